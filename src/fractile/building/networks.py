"""From a learner's settings, and the user's torso and head, to a network."""

import math
from collections.abc import Callable
from functools import partial
from itertools import pairwise

import equinox as eqx
import jax
import numpy as np

from fractile.building.own_parts import Parts
from fractile.errors import FractileError
from fractile.maths.schedules import Linear, is_on
from fractile.maths.utilities import Reach, Shortfall
from fractile.networks.action_ranges import ActionRanges
from fractile.networks.architecture import Architecture
from fractile.networks.behaviour import Behaviour, DiscreteBehaviour, GaussianBehaviour
from fractile.networks.control import Control, Critic, LearnedActor, Trunk
from fractile.networks.convolution import Convolution
from fractile.networks.cores import Core, Gru
from fractile.networks.coverage import Coverage
from fractile.networks.dense import Dense
from fractile.networks.encoder import VECTOR, Encoder
from fractile.networks.heads import CategoricalHead, Head, QuantileHead, ScalarHead, TableHead
from fractile.networks.implicit_heads import ImplicitHead, ProposedHead, QuantileFunction
from fractile.networks.initializers import Initializer
from fractile.networks.memory import Memory
from fractile.networks.network import Network
from fractile.networks.prior import Prior
from fractile.networks.readout import Branch, Readout
from fractile.networks.reward_offset import RewardOffset
from fractile.networks.reward_scale import RewardScale
from fractile.networks.scales import Moments, Scales
from fractile.networks.stock import Stock
from fractile.networks.torsos import ImpalaStack, PlainStack, Shapes, Torso, UserTorso, feature_count
from fractile.networks.worth import WorthHead
from fractile.settings.learner import LearnerSettings
from fractile.settings.risk import parse_episode_risk
from fractile.settings.run import CHANNELS_FIRST
from fractile.spaces.task import Task

# The square of a uniform weight's limit, from the layer's fan-in and fan-out.
_SQUARED_LIMITS: dict[str, Callable[[int, int], float] | None] = {
    "fan_in": lambda inputs, _: 1 / inputs,
    "dopamine": lambda inputs, _: math.sqrt(3) / inputs,
    "glorot": lambda inputs, outputs: 6 / (inputs + outputs),
    "he": lambda inputs, _: 6 / inputs,
    "orthogonal": None,
}
_UTILITIES = {"cvar": Shortfall(), "reach": Reach()}
_NATURE_KERNELS = ((8, 4), (4, 2), (3, 1))  # Side and stride. Further stages are like the last.
_TIME_WIDTH = 64
_FILTERS = {"minatar": (16,), "nature": (32, 64, 64), "impala": (32, 64, 64)}


def build_architecture(
    settings: LearnerSettings, task: Task, frames: int, channels: str, parts: Parts
) -> Architecture[Network]:
    for role, call in (("torso", "shape, key"), ("core", "inputs, key"), ("head", "features, actions, key")):
        if isinstance(parts.get(role), eqx.Module):
            raise FractileError(f"{role} must be a class or a function, called as {role}({call}), not a module.")
    encoder = Encoder(task.observations, frames, CHANNELS_FIRST[channels])
    return Architecture(partial(_network, settings, encoder, task, parts))


def initializer_for(scheme: str, generator: np.random.Generator) -> Initializer:
    return Initializer(generator, _SQUARED_LIMITS[scheme], random_biases=scheme == "fan_in")


def rate_share(settings: LearnerSettings, first: float = 1.0) -> Linear:
    """The learning rate's schedule, starting from `first`."""
    length = settings.learning_rate_decay_steps
    return Linear(first, first * settings.learning_rate_decay, length) if is_on(length) else Linear.constant(first)


def kappa_schedule(settings: LearnerSettings) -> Linear:
    return Linear(settings.kappa_start, settings.kappa, settings.kappa_decay_steps)


def _network(settings: LearnerSettings, encoder: Encoder, task: Task, parts: Parts, seed: int) -> Network:
    """The order of these steps is that of the random draws, so it is part of what a seed means."""
    initializer, shapes = initializer_for(settings.initializer, np.random.default_rng(seed)), encoder.shapes
    initializer.advice, actions = encoder.spec.advice_if_large(), task.actions.count
    stock = worth = None
    if utility := _UTILITIES.get(parse_episode_risk(settings.episode_risk).name):
        stacks = tuple(jax.ShapeDtypeStruct((encoder.frames, *leaf.shape), leaf.dtype) for leaf in encoder.spec.leaves)
        stock = Stock.empty(
            stacks, jax.ShapeDtypeStruct((actions,), bool) if task.masked else None, settings.gamma, utility.exact_share
        )
    remembers = "core" in parts or settings.memory != "none"
    if stock and not remembers:
        shapes[VECTOR] = (sum(shapes.get(VECTOR, ())) + stock.input_count,)
    torso = (
        UserTorso(parts["torso"], shapes, initializer.key())
        if "torso" in parts
        else _torso(settings, shapes, initializer, task.is_continuous)
    )
    features, memory = feature_count(torso, shapes), None
    if remembers:
        memory, features = _memory(settings, initializer, features, actions, stock, parts)
    readout, control = partial(_readout, settings, initializer, features, actions), None
    if task.is_continuous:
        control, head = _control(settings, initializer, features, task.actions.number_shape[0], parts)
    else:
        head = _any_head(settings, initializer, features, actions, parts)
    if utility:
        if not head.offers_distribution:
            raise FractileError(
                "episode_risk needs a distribution, and the scalar head learns only the mean. Use qrdqn."
            )
        worth = WorthHead(_branch(settings, initializer, features, 1 + actions, 1), utility)
    ensemble = prior = None
    if settings.exploration == "information":
        members = [ScalarHead(readout(1), squared=settings.loss == "mc_return") for _ in range(settings.ensemble)]
        ensemble = jax.tree.map(lambda *arrays: np.stack(arrays), *members)
        if settings.ensemble_prior:
            prior = Prior(shapes, settings.ensemble, actions, settings.ensemble_prior, initializer)
    scales = _scales(settings, encoder, isinstance(head, QuantileHead) and ensemble is None)
    of_logs = (
        _behaviour(settings, initializer, features, task, encoder),
        _reward_offset(settings, initializer, features),
    )
    return Network(encoder, features, torso, memory, head, ensemble, worth, control, *of_logs, prior, scales, stock)


def _scales(settings: LearnerSettings, encoder: Encoder, learns_quantiles: bool) -> Scales:
    obs: tuple[Moments | None, ...] = (None,) * len(encoder.spec.leaves)
    if settings.normalize_observations:
        obs = encoder.empty_moments(settings.robust_scales)
    if not settings.normalize_rewards:
        return Scales(obs, None)
    reward = RewardScale.empty(learns_quantiles) if settings.robust_scales else Moments.empty(1)
    return Scales(obs, reward, settings.min_reward_scale)


def _behaviour(
    settings: LearnerSettings, initializer: Initializer, features: int, task: Task, encoder: Encoder
) -> Behaviour | None:
    if not settings.support:
        return None
    widths = features, *(settings.hidden if task.is_continuous else settings.hidden[-1:])
    outputs = 2 * task.actions.number_shape[0] if task.is_continuous else task.actions.count
    output = Dense(widths[-1], outputs, initializer, settings.precision).restarted(0.1, bias=0)
    model = Trunk(_dense_layers(settings, initializer, widths)), output, settings.support
    if task.is_continuous:
        return GaussianBehaviour(*model, np.zeros(outputs // 2, np.float32))
    coverage = Coverage.empty(features, settings.replay_capacity)
    return DiscreteBehaviour(*model, coverage, ActionRanges.unbounded(encoder, outputs))


def _reward_offset(settings: LearnerSettings, initializer: Initializer, features: int) -> RewardOffset | None:
    if not settings.reward_offset:
        return None
    share_left = None
    if settings.episode_steps > 1:
        (hidden,) = _dense_layers(settings, initializer, (features, _TIME_WIDTH))
        share_left = Branch(hidden, Dense(_TIME_WIDTH, 1, initializer).restarted(0.1, bias=0.5))
    return RewardOffset(settings.reward_offset, settings.gamma, settings.episode_steps, share_left)


def _control(
    settings: LearnerSettings, initializer: Initializer, features: int, dimensions: int, parts: Parts
) -> tuple[Control, Head]:
    """Also gives a head of the critics' kind, without arrays."""
    if not settings.hidden:
        raise FractileError("A critic needs a layer in which the action meets the observation. Give hidden a width.")

    def critic() -> Critic:
        widths = features + dimensions, *settings.hidden[:-1]
        return Critic(
            Trunk(_dense_layers(settings, initializer, widths)), _any_head(settings, initializer, widths[-1], 1, parts)
        )

    template, *critics = (critic() for _ in range(1 + settings.critics))
    trunk = Trunk(_dense_layers(settings, initializer, (features, *settings.hidden)))
    output = Dense(settings.hidden[-1], 2 * dimensions, initializer, settings.precision).restarted(0.1, bias=0)
    actor = LearnedActor(trunk, output, np.array(math.log(settings.temperature), np.float32))
    return Control(tuple(critics), actor), eqx.filter(template.head, eqx.is_array, inverse=True)


def _any_head(settings: LearnerSettings, initializer: Initializer, features: int, actions: int, parts: Parts) -> Head:
    if "head" not in parts:
        return _head(settings, initializer, features, partial(_readout, settings, initializer, features, actions))
    if not isinstance(head := parts["head"](features, actions, initializer.key()), Head):
        raise FractileError(f"A head must be a subclass of fractile.parts.Head, and {type(head).__name__} is not.")
    return head


def _memory(
    settings: LearnerSettings, initializer: Initializer, seen: int, actions: int, stock: Stock | None, parts: Parts
) -> tuple[Memory, int]:
    """Also gives the number of features that the head reads."""
    inputs = seen + actions + 1
    core = (
        parts["core"](inputs, initializer.key()) if "core" in parts else Gru(inputs, settings.memory_size, initializer)
    )
    if not isinstance(core, Core):
        raise FractileError(f"A core must be a subclass of fractile.parts.Core, and {type(core).__name__} is not.")
    given = (jax.ShapeDtypeStruct((size,), np.float32) for size in (core.size, inputs))
    answer = jax.eval_shape(lambda *given: core(*given), *given)
    if (
        not isinstance(answer, tuple)
        or [getattr(own, "ndim", 0) for own in answer] != [1, 1]
        or len(answer[0]) != core.size
    ):
        raise FractileError(f"A core must return two vectors: its new state, of size {core.size}, and its features.")
    features = seen + len(answer[1])
    if stock is None:
        return Memory(core, None, actions), features
    blend = Dense(
        features + stock.input_count, features, initializer, settings.precision, layer_norm=settings.layer_norm
    )
    return Memory(core, blend, actions), features


def _torso(settings: LearnerSettings, shapes: Shapes, initializer: Initializer, is_shared: bool) -> Torso:
    """Critics and an actor that share it have dense layers of their own. It then has only one, to narrow an image."""
    convolved = [name for name in shapes if name != VECTOR and settings.torso != "mlp"]
    images = {name: _image_stack(settings, shapes[name], initializer) for name in convolved}
    widths = settings.hidden[: bool(images)] if is_shared else settings.hidden[:-1]
    return Torso(images, _dense_layers(settings, initializer, (feature_count(Torso(images), shapes), *widths)))


def _dense_layers(settings: LearnerSettings, initializer: Initializer, widths: tuple[int, ...]) -> tuple[Dense, ...]:
    return tuple(
        Dense(inputs, outputs, initializer, settings.precision, layer_norm=settings.layer_norm)
        for inputs, outputs in pairwise(widths)
    )


def _image_stack(
    settings: LearnerSettings, shape: tuple[int, ...], initializer: Initializer
) -> PlainStack | ImpalaStack:
    kind = settings.torso if settings.torso != "auto" else "nature" if min(shape[:2]) >= 36 else "minatar"
    filters = settings.filters or _FILTERS[kind]
    widths = list(zip((shape[2], *filters), filters))
    layer = partial(Convolution, initializer=initializer, precision=settings.precision)
    if kind == "impala":
        stages = tuple(
            (
                layer(inputs, outputs, 3),
                *(layer(outputs, outputs, 3, spectral_norm=settings.spectral_norm) for _ in range(4)),
            )
            for inputs, outputs in widths
        )
        return ImpalaStack(stages, settings.impala_pool)
    kernels = [_NATURE_KERNELS[min(stage, 2) if kind == "nature" else 2] for stage in range(len(widths))]
    padded = settings.padding == "same"
    return PlainStack(
        tuple(layer(*width, side, stride=stride, padded=padded) for width, (side, stride) in zip(widths, kernels))
    )


def _readout(settings: LearnerSettings, initializer: Initializer, features: int, actions: int, width: int) -> Readout:
    branch = partial(_branch, settings, initializer, features)
    return Readout(branch(actions, width), branch(1, width) if settings.dueling else None, width)


def _branch(settings: LearnerSettings, initializer: Initializer, features: int, groups: int, width: int) -> Branch:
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
