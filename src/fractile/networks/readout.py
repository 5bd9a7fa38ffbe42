"""The layers that every head ends in."""

import equinox as eqx
from jax import Array
from jaxtyping import Float

from fractile.networks.dense import Dense
from fractile.networks.initializers import Initializer
from fractile.settings.learner import LearnerSettings


class Branch(eqx.Module):
    """The head's hidden layer, if there is one, and a linear output of `width` numbers for each of `groups`."""

    hidden: Dense | None
    output: Dense

    def __init__(
        self, features: int, groups: int, width: int, settings: LearnerSettings, initializer: Initializer
    ) -> None:
        noise = settings.noise_scale if settings.noisy else None
        inputs = settings.hidden[-1] if settings.hidden else features
        self.hidden = (
            Dense(features, inputs, initializer, settings.precision, layer_norm=settings.layer_norm, noise_scale=noise)
            if settings.hidden
            else None
        )
        biases = width if settings.shared_bias else None
        self.output = Dense(inputs, groups * width, initializer, settings.precision, noise_scale=noise, biases=biases)

    def __call__(self, features: Float[Array, "*batch feature"], width: int) -> Float[Array, "*batch group width"]:
        hidden = features if self.hidden is None else self.hidden(features, relu=True)
        return self.output(hidden).reshape(*features.shape[:-1], self.output.weight.shape[1] // width, width)


class Readout(eqx.Module):
    """Features to `width` numbers per action. With a value branch it is dueling (Wang et al. 2016)."""

    advantage: Branch
    value: Branch | None
    width: int = eqx.field(static=True)

    def __init__(
        self, features: int, actions: int, width: int, settings: LearnerSettings, initializer: Initializer
    ) -> None:
        self.advantage = Branch(features, actions, width, settings, initializer)
        self.value = Branch(features, 1, width, settings, initializer) if settings.dueling else None
        self.width = width

    def __call__(self, features: Float[Array, "*batch feature"]) -> Float[Array, "*batch action width"]:
        advantage = self.advantage(features, self.width)
        if self.value is None:
            return advantage
        return self.value(features, self.width) + advantage - advantage.mean(axis=-2, keepdims=True)
