"""From a learner's settings, and the user's parts, to its critic and its selector."""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import equinox as eqx
import jax
import numpy as np

from fractile.agents.learned_actor import LearnedActor
from fractile.agents.own_parts import OwnSelector
from fractile.agents.selectors import Greedy, Selector
from fractile.config.building.action_spaces import takes_action_as_input
from fractile.config.building.layers import any_head, branch, dense_layers
from fractile.config.building.own_parts import Parts
from fractile.config.settings.learner import LearnerSettings
from fractile.errors import FractileError
from fractile.maths.utilities import Utility
from fractile.networks.cost_head import CostHead
from fractile.networks.critics import ActionAsInput, Critic, Member, OutputPerAction, Trunk, UserTrunk
from fractile.networks.dense import Dense
from fractile.networks.heads import Head
from fractile.networks.initializers import Initializer
from fractile.networks.utility_head import UtilityHead
from fractile.spaces.actions import ActionSpace
from fractile.spaces.factored_actions import FactoredActions


class Heads(NamedTuple):
    head: Head
    utility: UtilityHead | None
    costs: CostHead | None


def build_critic(
    settings: LearnerSettings,
    initializer: Initializer,
    features: int,
    actions: ActionSpace,
    utility: Utility | None,
    limits: int,
    parts: Parts,
) -> tuple[Critic, Heads]:
    """Also gives the network's own heads. Where the critic's members have theirs, these have no arrays."""

    def heads(inputs: int, outputs: int) -> Heads:
        head = any_head(settings, initializer, inputs, outputs, parts)
        if utility and not head.offers_distribution:
            raise FractileError(
                "episode_risk needs a distribution, and the scalar head learns only the mean. Use qrdqn."
            )
        dueling = partial(branch, settings, initializer, inputs, 1 + outputs)
        return Heads(
            head,
            UtilityHead(dueling(1 + settings.smooth_stock), utility, settings.smooth_stock) if utility else None,
            CostHead(dueling(limits), limits) if limits else None,
        )

    if not takes_action_as_input(settings, parts):
        return OutputPerAction(), heads(features, actions.count)
    member = partial(_member, settings, initializer, features, actions.encoded_size, heads, parts)
    template, *members = (member() for _ in range(1 + max(settings.critics, 1)))
    empty = eqx.filter(Heads(template.head, template.utility, template.costs), eqx.is_array, inverse=True)
    return ActionAsInput(tuple(members)), empty


def build_selector(
    settings: LearnerSettings, initializer: Initializer, features: int, actions: ActionSpace, parts: Parts
) -> Selector:
    if "selector" in parts:
        if not isinstance(own := parts["selector"](features, actions.encoded_size, initializer.key()), Selector):
            kind = type(own).__name__
            raise FractileError(f"A selector must be a subclass of fractile.parts.Selector, and {kind} is not.")
        return OwnSelector(own)
    if not isinstance(actions, FactoredActions):
        return Greedy()
    widths, outputs = (features, *settings.hidden), sum(LearnedActor.output_sizes(actions))
    trunk = Trunk(dense_layers(settings, initializer, widths))
    output = Dense(widths[-1], outputs, initializer, settings.precision).restarted(0.1, bias=0)
    return LearnedActor(trunk, output, np.array(math.log(settings.temperature), np.float32), actions)


def _member(
    settings: LearnerSettings,
    initializer: Initializer,
    features: int,
    action_inputs: int,
    heads: Callable[[int, int], Heads],
    parts: Parts,
) -> Member:
    if "critic" in parts:
        module = parts["critic"](features, action_inputs, initializer.key())
        given = (jax.ShapeDtypeStruct((size,), np.float32) for size in (features, action_inputs))
        shape: tuple[int, ...] = getattr(jax.eval_shape(lambda *given: module(*given), *given), "shape", ())
        if len(shape) != 1:
            raise FractileError(
                f"A critic must return one vector, which its head reads, and it gave the shape {shape}."
            )
        return Member(UserTrunk(module), *heads(shape[0], 1))
    if not settings.hidden:
        raise FractileError("A critic needs a layer in which the action meets the observation. Give hidden a width.")
    widths = features + action_inputs, *settings.hidden[:-1]
    return Member(Trunk(dense_layers(settings, initializer, widths)), *heads(widths[-1], 1))
