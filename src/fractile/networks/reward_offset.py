"""Reward centring (Naik et al. 2024): what a constant, taken from every reward in learning, adds to a state's value."""

import equinox as eqx
import jax.numpy as jnp
from jax import Array
from jax.lax import stop_gradient
from jaxtyping import Float, Int

from fractile.networks.readout import Branch
from fractile.networks.torsos import Features


class RewardOffset(eqx.Module):
    """It changes no action's rank if episodes never terminate, or all do after `episode_steps`."""

    offset: float = eqx.field(static=True)
    gamma: float = eqx.field(static=True)
    episode_steps: int = eqx.field(static=True)  # 0: they never terminate.
    # Predicts the share of the discounted horizon that is left, since the policy has no clock.
    share_left: Branch | None

    def value(self, features: Features) -> Float[Array, " batch"]:
        whole = self._discounted(self.episode_steps) if self.episode_steps else 1 / (1 - self.gamma)
        share = jnp.ones(len(features)) if self.share_left is None else self._share_left(features)
        return self.offset * whole * share

    def errors(self, features: Features, age: Int[Array, " batch"]) -> Float[Array, " batch"]:
        """The errors of `share_left`, at `age` steps into an episode."""
        left = self._discounted(self.episode_steps - age.astype(jnp.float32)) / self._discounted(self.episode_steps)
        return self._share_left(features) - left

    def _share_left(self, features: Features) -> Float[Array, " batch"]:
        assert self.share_left is not None
        return self.share_left(stop_gradient(features), 1)[:, 0, 0]

    def _discounted(self, steps: Array | float) -> Array | float:
        return steps if self.gamma == 1 else (1 - self.gamma**steps) / (1 - self.gamma)
