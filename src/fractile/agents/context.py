"""What a loss term reads: a batch, and the forward passes on it, each computed at most once."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

from jax import Array
from jaxtyping import Float

from fractile.maths.atoms import Atoms
from fractile.maths.choice import Scores
from fractile.maths.randomness import Stream
from fractile.networks.network import Network
from fractile.networks.torsos import Features
from fractile.replay.readers import Batch
from fractile.settings.risk import Risk
from fractile.timestep import Leaves


class Pass:
    """One network on one batch of observations. With no stream it is deterministic, as a policy is.

    `proposer` is the pass whose levels this one uses, where that is another.
    """

    def __init__(self, network: Network, obs: Leaves, stream: Stream | None, proposer: "Pass | None" = None) -> None:
        self.network = network
        self._obs, self._stream, self._proposer = obs, stream, proposer
        self._levels: dict[str, Any] = {}

    @cached_property
    def features(self) -> Features:
        return self.network.features(self._obs)

    @cached_property
    def members(self) -> Float[Array, "member batch action"]:
        return self.members_from(self.features)

    def members_from(self, features: Features) -> Float[Array, "member batch action"]:
        return self.network.members(self._obs, features)

    def levels(self, purpose: str) -> Any:
        if self._proposer is not None:
            return self._proposer.levels(purpose)
        if self._stream is None:
            return self.network.head.levels(self.features, None, "policy")
        if purpose not in self._levels:
            self._levels[purpose] = self.network.head.levels(self.features, self._stream.key(purpose), purpose)
        return self._levels[purpose]

    def atoms(self, purpose: str = "predict") -> Atoms:
        """Each action's return distribution, with the axes (batch, action, atom)."""
        return self.network.head.atoms(self.features, self.levels(purpose))

    def means(self, purpose: str = "predict") -> Scores:
        """Each action's value: by the ensemble, where there is one."""
        if self.network.ensemble is not None:
            return self.members.mean(axis=0)
        return self.network.head.means(self.features, self.levels(purpose))

    def scores(self, risk: Risk) -> Scores:
        """What the greedy action maximises."""
        if self.network.ensemble is not None:
            return self.means()
        return self.network.head.scores(self.features, self.levels("choose"), risk)


@dataclass(frozen=True)
class Context:
    """Rewards and values are in the learner's own units. Only the two online passes carry a gradient."""

    batch: Batch
    online: Pass
    online_next: Pass
    target: Pass
    target_next: Pass
    risk: Risk
    other: "Context | None" = None  # A tandem's other learner on the same batch, held constant.

    @property
    def reward_unit(self) -> Float[Array, ""]:
        return self.online.network.scales.reward_unit()

    def learner(self, role: str) -> "Context":
        return self.other if role == "other" and self.other else self
