"""The layers that every head ends in."""

import equinox as eqx
from jax import Array
from jaxtyping import Float

from fractile.kernels.control import materialize
from fractile.kernels.modulation import Embedded, Features, modulated
from fractile.kernels.products import product, transposed
from fractile.networks.dense import Dense


class Branch(eqx.Module):
    """The head's hidden layer, if there is one, and a linear output of `width` numbers for each of `groups`."""

    hidden: Dense | None
    output: Dense

    def __call__(self, features: Float[Array, "*batch feature"], width: int) -> Float[Array, "*batch group width"]:
        hidden = features if self.hidden is None else self.hidden(features, relu=True)
        return self.output(hidden).reshape(*features.shape[:-1], self.output.weight.shape[1] // width, width)


class Readout(eqx.Module):
    """Features to `width` numbers per action. With a value branch it is dueling (Wang et al. 2016)."""

    advantage: Branch
    value: Branch | None
    width: int = eqx.field(static=True)

    def __call__(self, features: Float[Array, "*batch feature"]) -> Float[Array, "*batch action width"]:
        advantage = self.advantage(features, self.width)
        if self.value is None:
            return advantage
        return self.value(features, self.width) + advantage - advantage.mean(axis=-2, keepdims=True)

    def of_modulated(self, features: Features, embedded: Embedded) -> Float[Array, "batch action level"]:
        """Reads each state's features times each level's embedding."""
        is_linear, output = self.advantage.hidden is None and self.value is None, self.advantage.output
        if not (is_linear and len(embedded) == 1 < len(features)):
            return self(materialize(modulated(features, embedded)))[..., 0].swapaxes(1, 2)
        # With shared levels the two products commute. This order has a row for each action, not for each level.
        by_action = materialize(modulated(features, transposed(output.weight)[None]))
        return product(by_action, transposed(embedded[0]), output.precision) + output.full_bias()[None, :, None]
