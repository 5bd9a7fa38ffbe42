"""From a learner's settings, and the user's torso and head, to a network."""

from functools import partial
from typing import Any

import equinox as eqx
import jax
import numpy as np

from fractile.config.building.action_spaces import takes_action_as_input
from fractile.config.building.critics import build_critic, build_selector
from fractile.config.building.layers import build_readout, dense_layers, initializer_for
from fractile.config.building.own_parts import Parts
from fractile.config.settings.learner import LearnerSettings
from fractile.config.settings.risk import parse_episode_risk
from fractile.config.settings.run import CHANNELS_FIRST
from fractile.errors import FractileError
from fractile.maths.utilities import Reach, Shortfall
from fractile.networks.action_ranges import ActionRanges
from fractile.networks.architecture import Architecture
from fractile.networks.behaviour import Behaviour, DiscreteBehaviour, FactoredBehaviour
from fractile.networks.convolution import Convolution
from fractile.networks.cores import Core, Gru
from fractile.networks.coverage import Coverage
from fractile.networks.critics import Trunk
from fractile.networks.dense import Dense
from fractile.networks.encoder import VECTOR, Encoder
from fractile.networks.heads import QuantileHead, ScalarHead
from fractile.networks.initializers import Initializer
from fractile.networks.memory import Memory
from fractile.networks.multipliers import Multipliers
from fractile.networks.network import Network
from fractile.networks.prior import Prior
from fractile.networks.readout import Branch
from fractile.networks.reward_offset import RewardOffset
from fractile.networks.reward_scale import RewardScale
from fractile.networks.scales import Moments, Scale, Scales
from fractile.networks.stock import Stock
from fractile.networks.torsos import ImpalaStack, PlainStack, Shapes, Torso, UserTorso, feature_count
from fractile.spaces.actions import ActionSpace
from fractile.spaces.factored_actions import FactoredActions
from fractile.spaces.task import Task

_FACTORIES = {"torso": "shape, key", "core": "inputs, key"}
_FACTORIES |= dict.fromkeys(("head", "critic", "selector"), "features, actions, key")
_UTILITIES = {"cvar": Shortfall(), "reach": Reach()}
_NATURE_KERNELS = ((8, 4), (4, 2), (3, 1))  # Side and stride. Further stages are like the last.
_TIME_WIDTH = 64
_PATCHES, _LARGEST_PATCH = 14, 8  # How many lie along an image's shorter side, and the most pixels along a patch's.
_FILTERS = {"minatar": (16,), "nature": (32, 64, 64), "impala": (32, 64, 64)}


def build_architecture(
    settings: LearnerSettings, task: Task, frames: int, channels: str, parts: Parts, limits: int = 0
) -> Architecture[Network]:
    for role, call in _FACTORIES.items():
        if isinstance(parts.get(role), eqx.Module):
            raise FractileError(f"{role} must be a class or a function, called as {role}({call}), not a module.")
    encoder = Encoder(task.observations, frames, CHANNELS_FIRST[channels])
    return Architecture(partial(_network, settings, encoder, task, parts, limits))


def _network(settings: LearnerSettings, encoder: Encoder, task: Task, parts: Parts, limits: int, seed: int) -> Network:
    """The order of these steps is that of the random draws, so it is part of what a seed means."""
    initializer, shapes = initializer_for(settings.initializer, np.random.default_rng(seed)), encoder.shapes
    initializer.advice, actions = encoder.spec.advice_if_large(), task.actions
    stock = None
    if utility := _UTILITIES.get(parse_episode_risk(settings.episode_risk).name):
        stacks = tuple(jax.ShapeDtypeStruct((encoder.frames, *leaf.shape), leaf.dtype) for leaf in encoder.spec.leaves)
        mask = jax.ShapeDtypeStruct((actions.mask_size,), bool) if task.masked else None
        stock = Stock.empty(stacks, mask, settings.gamma, utility.exact_share, settings.smooth_stock)
    remembers = "core" in parts or settings.memory != "none"
    multipliers = Multipliers.empty(limits) if limits else None
    conditions = sum(own.input_count for own in (stock, multipliers) if own)
    if conditions and not remembers:
        shapes[VECTOR] = (sum(shapes.get(VECTOR, ())) + conditions,)
    torso = (
        UserTorso(parts["torso"], shapes, initializer.key())
        if "torso" in parts
        else _torso(settings, shapes, initializer, takes_action_as_input(settings, parts))
    )
    features, memory = feature_count(torso, shapes), None
    if remembers:
        memory, features = _memory(settings, initializer, features, actions, conditions, parts)
    critic, heads = build_critic(settings, initializer, features, actions, utility, limits, parts)
    selector = build_selector(settings, initializer, features, actions, parts)
    ensemble = prior = None
    if settings.exploration == "information":
        readout = partial(build_readout, settings, initializer, features, actions.count)
        members = [ScalarHead(readout(1), squared=settings.loss == "mc_return") for _ in range(settings.ensemble)]
        ensemble = jax.tree.map(lambda *arrays: np.stack(arrays), *members)
        if settings.ensemble_prior:
            prior = Prior(encoder.shapes, settings.ensemble, actions.count, settings.ensemble_prior, initializer)
    network = Network(
        encoder=encoder,
        actions=actions,
        feature_count=features,
        torso=torso,
        memory=memory,
        head=heads.head,
        ensemble=ensemble,
        utility=heads.utility,
        costs=heads.costs,
        critic=critic,
        selector=selector,
        behaviour=_behaviour(settings, initializer, features, actions, encoder),
        offset=_reward_offset(settings, initializer, features),
        prior=prior,
        scales=_scales(settings, encoder, isinstance(heads.head, QuantileHead) and ensemble is None),
        stock=stock,
        multipliers=multipliers,
    )
    if not encoder.is_one_hot or not isinstance(torso, Torso) or conditions:
        return network
    if torso.dense:
        return eqx.tree_at(lambda own: own.torso.dense[0], network, replace_fn=Dense.for_one_hot)
    if memory or "head" in parts or takes_action_as_input(settings, parts) or not hasattr(heads.head, "readout"):
        return network
    return eqx.tree_at(_first_layers_of_readout, network, replace_fn=Dense.for_one_hot)


def _first_layers_of_readout(network: Any) -> list[Dense]:
    readout = network.head.readout
    return [branch.hidden or branch.output for branch in (readout.advantage, readout.value) if branch]


def _scales(settings: LearnerSettings, encoder: Encoder, learns_quantiles: bool) -> Scales:
    obs: tuple[Scale, ...] = (None,) * len(encoder.spec.leaves)
    if settings.normalize_observations:
        obs = encoder.empty_moments(settings.robust_scales, settings.subtract_background)
    if not settings.normalize_rewards:
        return Scales(obs, None)
    reward = RewardScale.empty(learns_quantiles) if settings.robust_scales else Moments.empty(1)
    return Scales(obs, reward, settings.min_reward_scale, settings.reward_size)


def _behaviour(
    settings: LearnerSettings, initializer: Initializer, features: int, actions: ActionSpace, encoder: Encoder
) -> Behaviour | None:
    if not settings.support:
        return None

    def model(hidden: tuple[int, ...], outputs: int) -> tuple[Trunk, Dense, float]:
        output = Dense((features, *hidden)[-1], outputs, initializer, settings.precision).restarted(0.1, bias=0)
        return Trunk(dense_layers(settings, initializer, (features, *hidden))), output, settings.support

    if isinstance(actions, FactoredActions):
        log_std = np.zeros(len(actions.ordered), np.float32)
        return FactoredBehaviour(*model(settings.hidden, 2 * len(log_std) + actions.mask_size), actions, log_std)
    coverage = Coverage.empty(features, settings.replay_capacity)
    ranges = ActionRanges.unbounded(encoder, actions.count)
    return DiscreteBehaviour(*model(settings.hidden[-1:], actions.count), coverage, ranges)


def _reward_offset(settings: LearnerSettings, initializer: Initializer, features: int) -> RewardOffset | None:
    if not settings.reward_offset:
        return None
    share_left = None
    if settings.episode_steps > 1:
        (hidden,) = dense_layers(settings, initializer, (features, _TIME_WIDTH))
        share_left = Branch(hidden, Dense(_TIME_WIDTH, 1, initializer).restarted(0.1, bias=0.5))
    return RewardOffset(settings.reward_offset, settings.gamma, settings.episode_steps, share_left)


def _memory(
    settings: LearnerSettings,
    initializer: Initializer,
    seen: int,
    actions: ActionSpace,
    conditions: int,
    parts: Parts,
) -> tuple[Memory, int]:
    """Also gives the number of features that the head reads."""
    inputs = seen + actions.encoded_size + 1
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
    if not conditions:
        return Memory(core, None, actions), features
    blend = Dense(features + conditions, features, initializer, settings.precision, layer_norm=settings.layer_norm)
    return Memory(core, blend, actions), features


def _torso(settings: LearnerSettings, shapes: Shapes, initializer: Initializer, is_shared: bool) -> Torso:
    """Critics and an actor that share it have dense layers of their own. It then has only one, to narrow an image."""
    convolved = [name for name in shapes if name != VECTOR and settings.torso != "mlp"]
    images = {name: _image_stack(settings, shapes[name], initializer) for name in convolved}
    widths = settings.hidden[: bool(images)] if is_shared else settings.hidden[:-1]
    return Torso(images, dense_layers(settings, initializer, (feature_count(Torso(images), shapes), *widths)))


def _image_stack(
    settings: LearnerSettings, shape: tuple[int, ...], initializer: Initializer
) -> PlainStack | ImpalaStack:
    kind = settings.torso if settings.torso != "auto" else "nature" if min(shape[:2]) >= 36 else "minatar"
    filters = settings.filters or _FILTERS[kind]
    widths = list(zip((shape[2], *filters), filters))
    layer = partial(Convolution, initializer=initializer, precision=settings.precision)
    if kind == "impala":
        residual = partial(layer, spectral_norm=settings.spectral_norm)
        stages = tuple(
            (layer(before, width, 3), *(residual(width, width, 3) for _ in range(4))) for before, width in widths
        )
        return ImpalaStack(stages, settings.impala_pool)
    kernels = [_NATURE_KERNELS[min(stage, 2) if kind == "nature" else 2] for stage in range(len(widths))]
    if settings.patchify and kind == "nature":
        patch = max(1, min(round(min(shape[:2]) / _PATCHES), _LARGEST_PATCH))
        kernels[0] = patch, patch
    padded = settings.padding == "same"
    return PlainStack(
        tuple(layer(*width, side, stride=stride, padded=padded) for width, (side, stride) in zip(widths, kernels))
    )
