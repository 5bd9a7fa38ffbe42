"""One network on one batch of observations. Each result is computed at most once."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from jax import Array
from jax.lax import stop_gradient
from jaxtyping import Float, Int

from fractile.maths.atoms import Atoms
from fractile.maths.choice import Mask, Scores, greedy, legal_only
from fractile.maths.randomness import Stream
from fractile.maths.risk import Blended, Distortion, Risk
from fractile.maths.value_transform import Transform
from fractile.networks.behaviour import DiscreteBehaviour
from fractile.networks.heads import Head
from fractile.networks.network import Network
from fractile.networks.torsos import Features
from fractile.timestep import Leaves

_TIE_BREAK = 1e-3  # The mean's share in an episode's score. It decides where the threshold is safe or out of reach.


@dataclass(eq=False)
class Pass:
    """Values are in the learner's own units. With no stream it is deterministic, as a policy is."""

    network: Network
    obs: Leaves
    mask: Mask
    risk: Risk
    stream: Stream | None
    proposer: "Pass | None" = None  # The pass whose levels this one uses, where that is another.
    features_from: Callable[[], Features] | None = None  # Where they depend on the steps before.
    _levels: dict[str, Any] = field(default_factory=dict, init=False)

    @cached_property
    def features(self) -> Features:
        if self.features_from is not None:
            return self.features_from()
        return (
            self.network.blended(self.stepped[1], self.obs) if self.network.memory else self.network.features(self.obs)
        )

    @cached_property
    def transform(self) -> Transform:
        return self.network.scales.value_transform()

    @cached_property
    def head(self) -> Head:
        return self.network.head.through(self.transform)

    @cached_property
    def stepped(self) -> tuple[Float[Array, "batch state"], Features]:
        return self.network.stepped(self.obs)

    @cached_property
    def members(self) -> Float[Array, "member batch action"]:
        return self.network.members(self.obs, self.features)

    @cached_property
    def worth_outputs(self) -> Scores:
        assert self.network.worth is not None
        return self.network.worth.outputs(self.features)

    @cached_property
    def worth(self) -> Scores:
        """Each action's expected worth of the episode's end, in the stock's unit."""
        assert self.network.worth is not None and self.network.stock is not None
        return self.network.worth.expected(self.worth_outputs, self.obs[-1][:, 0, 0] / self.network.stock.unit())

    @cached_property
    def candidates(self) -> Mask:
        """The legal actions. With a model of a dataset's behaviour, only those of them that it supports."""
        behaviour = self.network.behaviour
        if not isinstance(behaviour, DiscreteBehaviour):
            return self.mask
        return behaviour.supported(self.obs, self.features, self.mask)

    @cached_property
    def offset_value(self) -> Float[Array, " batch"] | None:
        """What the reward offset adds to each observation's returns, in the environment's rewards."""
        return None if self.network.offset is None else stop_gradient(self.network.offset.value(self.features))

    def in_rewards(self, values: Float[Array, "batch *rest"]) -> Float[Array, "batch *rest"]:
        """Returns from these observations, from the learner's own units to the environment's."""
        return self._shifted(values * self.network.scales.reward_unit(), 1)

    def atoms_in_rewards(self, purpose: str = "predict") -> Atoms:
        values, probabilities = self.atoms(purpose)
        return Atoms(self.in_rewards(values), probabilities)

    def levels(self, purpose: str) -> Any:
        if self.proposer is not None:
            return self.proposer.levels(purpose)
        if self.stream is None:
            return self.head.levels(self.features, None, "policy")
        if purpose not in self._levels:
            self._levels[purpose] = self.head.levels(self.features, self.stream.key(purpose), purpose)
        return self._levels[purpose]

    def atoms(self, purpose: str = "predict") -> Atoms:
        """Each action's return distribution, with the axes (batch, action, atom)."""
        return self.head.atoms(self.features, self.levels(purpose))

    def means(self, purpose: str = "predict") -> Scores:
        """Each action's value: by the ensemble, where there is one."""
        if self.network.ensemble is not None:
            return self.members.mean(axis=0)
        return self.head.means(self.features, self.levels(purpose))

    def scores(self, risk: Risk | None = None) -> Scores:
        """What the greedy action maximises: by default, the learner's own risk measure."""
        risk = self.risk if risk is None else risk
        if self.network.ensemble is not None:
            return self.means()
        if (stock := self.network.stock) is not None:
            return self.worth + _TIE_BREAK * self.means("choose") * self.network.scales.reward_unit() / stock.unit()
        if isinstance(risk, Blended):
            return risk.blend(self.scores)
        if isinstance(risk, Distortion):
            return self.head.scores(self.features, self.levels("choose"), risk)
        # Other measures, such as a penalty on variance, depend on the unit.
        return self._shifted(risk.score(self.atoms_in_rewards("choose")), -1) / self.network.scales.reward_unit()

    def legal_scores(self) -> Scores:
        """The scores, with -inf for the actions that are no candidates."""
        return legal_only(self.scores(), self.candidates)

    def best_action(self) -> Int[Array, " batch"]:
        """The candidate with the highest score."""
        return greedy(self.scores(), self.candidates)

    def _shifted(self, values: Float[Array, "batch *rest"], sign: int) -> Float[Array, "batch *rest"]:
        if self.offset_value is None:
            return values
        return values + sign * self.offset_value.reshape(-1, *[1] * (values.ndim - 1))


class MemberPass(Pass):
    """One member of a pass's ensemble, as a network that has one atom."""

    def __init__(self, whole: Pass, values: Scores) -> None:
        super().__init__(whole.network, whole.obs, whole.mask, whole.risk, whole.stream)
        self.features, self._values = whole.features, values

    def atoms(self, purpose: str = "predict") -> Atoms:
        return Atoms.equal(self._values[:, :, None])

    def means(self, purpose: str = "predict") -> Scores:
        return self._values
