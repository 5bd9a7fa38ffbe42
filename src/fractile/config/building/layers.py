"""From a learner's settings to dense layers and heads."""

import math
from collections.abc import Callable
from functools import partial
from itertools import pairwise

import numpy as np

from fractile.config.building.own_parts import Parts
from fractile.config.settings.learner import LearnerSettings
from fractile.errors import FractileError
from fractile.maths.schedules import Linear, is_on
from fractile.networks.dense import Dense
from fractile.networks.heads import CategoricalHead, Head, ScalarHead, TableHead
from fractile.networks.implicit_heads import ImplicitHead, ProposedHead, QuantileFunction
from fractile.networks.initializers import Initializer
from fractile.networks.readout import Branch, Readout

# The square of a uniform weight's limit, from the layer's fan-in and fan-out.
_SQUARED_LIMITS: dict[str, Callable[[int, int], float] | None] = {
    "fan_in": lambda inputs, _: 1 / inputs,
    "dopamine": lambda inputs, _: math.sqrt(3) / inputs,
    "glorot": lambda inputs, outputs: 6 / (inputs + outputs),
    "he": lambda inputs, _: 6 / inputs,
    "orthogonal": None,
}


def initializer_for(scheme: str, generator: np.random.Generator) -> Initializer:
    return Initializer(generator, _SQUARED_LIMITS[scheme], random_biases=scheme == "fan_in")


def rate_share(settings: LearnerSettings, first: float = 1.0) -> Linear:
    """The learning rate's schedule, starting from `first`."""
    length, hold = settings.learning_rate_decay_steps, settings.learning_rate_hold_steps
    last = first * settings.learning_rate_decay if is_on(length) or settings.settle_share else first
    return Linear(first, last, length, hold) if is_on(length) else Linear.constant(first)


def kappa_schedule(settings: LearnerSettings) -> Linear:
    return Linear(settings.kappa_start, settings.kappa, settings.kappa_decay_steps)


def any_head(settings: LearnerSettings, initializer: Initializer, features: int, actions: int, parts: Parts) -> Head:
    if "head" not in parts:
        return _head(settings, initializer, features, partial(build_readout, settings, initializer, features, actions))
    if not isinstance(head := parts["head"](features, actions, initializer.key()), Head):
        raise FractileError(f"A head must be a subclass of fractile.parts.Head, and {type(head).__name__} is not.")
    return head


def dense_layers(settings: LearnerSettings, initializer: Initializer, widths: tuple[int, ...]) -> tuple[Dense, ...]:
    return tuple(
        Dense(inputs, outputs, initializer, settings.precision, layer_norm=settings.layer_norm)
        for inputs, outputs in pairwise(widths)
    )


def build_readout(
    settings: LearnerSettings, initializer: Initializer, features: int, actions: int, width: int
) -> Readout:
    make = partial(branch, settings, initializer, features)
    return Readout(make(actions, width), make(1, width) if settings.dueling else None, width)


def branch(settings: LearnerSettings, initializer: Initializer, features: int, groups: int, width: int) -> Branch:
    noise = settings.noise_scale if settings.noisy else None
    dense = partial(Dense, initializer=initializer, precision=settings.precision, noise_scale=noise)
    inputs = settings.hidden[-1] if settings.hidden else features
    hidden = dense(features, inputs, layer_norm=settings.layer_norm) if settings.hidden else None
    return Branch(hidden, dense(inputs, groups * width, biases=width if settings.shared_bias else None))


def _head(
    settings: LearnerSettings, initializer: Initializer, features: int, readout: Callable[[int], Readout]
) -> Head:
    if settings.head == "scalar":
        return ScalarHead(readout(1), squared=settings.loss == "mc_return" or settings.scalar_loss == "squared")
    count = settings.quantiles
    if settings.head == "categorical":
        if settings.adaptive_grid:
            return CategoricalHead(readout(count), np.array([-1, 1], np.float32), rate_share=rate_share(settings))
        return CategoricalHead(readout(count), None, (settings.value_min, settings.value_max))

    length = settings.kappa_decay_steps
    kappa = kappa_schedule(settings) if is_on(length) else Linear.constant(settings.kappa)
    if settings.head == "table":
        return TableHead(readout(count), Linear.constant(settings.mean_weight), kappa=kappa)
    embedding = Dense(settings.cosines, features, initializer, settings.precision)
    if settings.neutral_embedding:  # A random one switches off another half of the features at each level.
        embedding = embedding.restarted(0.1, bias=1)
    function = QuantileFunction(embedding, readout(1), settings.first_cosine)
    if settings.head == "implicit":
        counts = count, settings.target_quantiles or count, settings.acting_quantiles or count
        return ImplicitHead(function, counts, settings.stratified_levels, settings.shared_levels, kappa=kappa)
    proposal = Dense(features, count, initializer_for("glorot", initializer.generator)).restarted(0.01, bias=0)
    return ProposedHead(
        function, settings.fraction_rule == "signed", Linear.constant(settings.fraction_entropy), proposal, kappa=kappa
    )
