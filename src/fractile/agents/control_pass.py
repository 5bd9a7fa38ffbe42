"""A pass of a network whose actions are continuous."""

from dataclasses import replace
from functools import cached_property

import jax.numpy as jnp
from jax import Array
from jax.lax import stop_gradient
from jaxtyping import Float

from fractile.agents.forward import Pass
from fractile.maths.atoms import Atoms
from fractile.maths.choice import Scores
from fractile.maths.randomness import normal
from fractile.maths.risk import Risk
from fractile.maths.squashed import SquashedNormal, Vectors
from fractile.maths.truncation import pooled
from fractile.networks.behaviour import GaussianBehaviour
from fractile.networks.control import Control, Critic
from fractile.networks.network import Network
from fractile.networks.torsos import Features


class ControlPass(Pass):
    """Its atoms, means and scores are the critics', pooled, for one action: the policy's own, unless one ends `obs`.

    A method that is given fewer actions than there are observations judges the first ones. Only the critics' gradient
    reaches the torso (Yarats et al. 2021).
    """

    @property
    def control(self) -> Control:
        assert self.network.control is not None
        return self.network.control

    @property
    def temperature(self) -> Float[Array, ""]:
        return stop_gradient(jnp.exp(self.control.actor.log_temperature))

    def choice(self, rows: int | None = None) -> SquashedNormal:
        """The actor's distribution."""
        return self._whole_choice if rows in (None, len(self.features)) else self.control.actor(self._held(rows))

    def drawn(self, choice: SquashedNormal) -> tuple[Vectors, Float[Array, " batch"]]:
        assert self.stream is not None
        return choice.drawn(normal(self.stream.key("action"), choice.mean.shape))

    def best_action(self) -> Vectors:
        action, behaviour = self.choice().median(), self.network.behaviour
        return behaviour.within_support(self.features, action) if isinstance(behaviour, GaussianBehaviour) else action

    def critics(self, action: Vectors, held: bool = False) -> list[Pass]:
        """Each critic's pass on these actions. Where they are `held`, the gradient reaches the actions alone."""
        critics, rows = self.control.critics, len(action)
        critics, features = (stop_gradient(critics), self._held(rows)) if held else (critics, self.features[:rows])
        return [
            self.of_critic(critic, features, action, f"critic {place} {held}") for place, critic in enumerate(critics)
        ]

    @property
    def judged_action(self) -> Vectors:
        is_given = len(self.obs) > len(self.network.encoder.spec.leaves)
        return self.obs[-1][:, 0] if is_given else self.best_action()

    def atoms(self, purpose: str = "predict") -> Atoms:
        return pooled([critic.atoms(purpose) for critic in self._judges])

    def means(self, purpose: str = "predict") -> Scores:
        return jnp.stack([critic.means(purpose) for critic in self._judges]).mean(axis=0)

    def scores(self, risk: Risk | None = None) -> Scores:
        return jnp.stack([critic.scores(risk) for critic in self._judges]).mean(axis=0)

    @cached_property
    def _whole_choice(self) -> SquashedNormal:
        return self.control.actor(self._held(None))

    @cached_property
    def _judges(self) -> list[Pass]:
        return self.critics(self.judged_action)

    def _held(self, rows: int | None) -> Features:
        return stop_gradient(self.features[:rows])

    def of_critic(self, critic: Critic, features: Features, action: Vectors, name: str) -> Pass:
        network, stream = replace(self.network, head=critic.head), self.stream and self.stream.within(name)
        own = Pass(network, self.obs, None, self.risk, stream, features_from=lambda: critic.trunk(features, action))
        own.offset_value = None if self.offset_value is None else self.offset_value[: len(action)]
        return own


def pass_type(network: Network) -> type[Pass]:
    return Pass if network.control is None else ControlPass
