"""From a learner's settings, and the user's parts, to a learner and its actor."""

from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace

import optax

from fractile.agents.actor import Actor
from fractile.agents.episode_risk import StockAugmentation
from fractile.agents.exploration import ActorNoise, EpsilonGreedy, Exploration, InformationDirected
from fractile.agents.hooks import Hook
from fractile.agents.learned_actor import LearnedActor
from fractile.agents.learner import Learner
from fractile.agents.limits import MultiplierControl, WithGreedyQuarter
from fractile.agents.optimizers import Optimizer
from fractile.agents.own_parts import OwnExploration, OwnTarget, OwnTargetUpdate
from fractile.agents.recurrence import Recurrence
from fractile.agents.target_updates import Periodic, Polyak, RecentAverage, TargetUpdate
from fractile.agents.targets import Bootstrap, MonteCarlo, Munchausen, Sarsa, Target
from fractile.config.building.layers import rate_share
from fractile.config.building.networks import build_architecture
from fractile.config.building.own_parts import Parts, parts_of
from fractile.config.building.risks import build_risk
from fractile.config.building.terms import build_terms
from fractile.config.settings.flat import Settings, naming_the_passive_learner
from fractile.config.settings.learner import LearnerSettings
from fractile.config.settings.limits import Limit
from fractile.kernels.adam import scale_by_adam
from fractile.maths.schedules import Linear, UpdateSchedule, is_on
from fractile.networks.architecture import Role
from fractile.networks.critics import ActionAsInput
from fractile.networks.implicit_heads import ProposedHead
from fractile.networks.network import Network
from fractile.replay.readers import NStepReader
from fractile.replay.sequences import SequenceReader
from fractile.spaces.stacking import Stacking
from fractile.spaces.task import Task

_PROPOSERS = {
    "online": lambda now, following: (now, following),
    "current": lambda now, following: (now, now),
    "target": lambda now, following: (None, None),
}


def build_actor(
    settings: Settings, learner: str, task: Task, parts: Parts, live: LearnerSettings | None = None
) -> Actor:
    """A greedy actor, with no exploration."""
    own, run, parts = live or settings.learners[learner], settings.run, parts_of(learner, settings, parts)
    architecture = build_architecture(own, task, run.frame_stack, run.channels, parts, len(run.limits))
    network = architecture.skeleton
    with nullcontext() if learner == "active" else naming_the_passive_learner():
        risk = build_risk(own.risk if parts.get("risk") is None else parts["risk"], network)
    stacking = Stacking(run.frame_stack, zero_padded=run.frame_padding == "zeros")
    at_random = run.warmup_policy == "random"
    return Actor(task, stacking, architecture, risk, warmup_steps=run.warmup_steps, warms_up_at_random=at_random)


def exploring(actor: Actor, settings: LearnerSettings, parts: Parts) -> Actor:
    exploration: Exploration
    if "exploration" in parts:
        exploration = OwnExploration(parts["exploration"])
    elif isinstance(actor.architecture.skeleton.selector, LearnedActor):
        exploration = ActorNoise(settings.noise_steps)
    elif settings.exploration == "information":
        exploration = InformationDirected(settings.ensemble_confidence)
    else:
        epsilon = Linear(settings.epsilon_start, settings.epsilon_end, settings.epsilon_decay_steps)
        exploration = EpsilonGreedy(epsilon, settings.epsilon_repeats)
    if actor.architecture.skeleton.multipliers is not None:
        exploration = WithGreedyQuarter(exploration)
    return replace(actor, exploration=exploration, risk_ramp_steps=settings.risk_ramp_steps)


def build_learner(
    name: str,
    settings: LearnerSettings,
    parts: Parts,
    schedule: UpdateSchedule,
    repeats: int,
    actors: Mapping[str, Actor],
    limits: Sequence[Limit],
) -> Learner:
    """`actors` has every learner's, since each may read another's batches."""
    actor = actors[name]
    architecture, network = actor.architecture, actor.architecture.skeleton
    target = OwnTarget(parts["target"]) if "target" in parts else _target(settings, network)
    terms = build_terms(settings, actor, target, parts)

    values = Optimizer(parts["optimizer"]) if "optimizer" in parts else _value_optimizer(settings)
    optimizers = {Role.VALUES: values}
    if Role.FRACTIONS in architecture.roles.values():
        own = parts.get("fraction_optimizer")
        optimizers[Role.FRACTIONS] = _fraction_optimizer(settings) if own is None else Optimizer(own)
    optimizers |= {role: values for role in (Role.COMPLEX, Role.ACTOR) if role in architecture.roles.values()}
    if terms.having(terms.shapes, Role.VALUES, Role.COMPLEX):
        optimizers[Role.TERMS] = values
    return Learner(
        architecture,
        _reader(name, settings, actors),
        actor.risk,
        target,
        terms,
        optimizers,
        _target_update(settings, parts, schedule, repeats),
        td_weight=1 if settings.representation == "none" else 1 - settings.representation_weight,
        proposers=_PROPOSERS[settings.fraction_proposal if isinstance(network.head, ProposedHead) else "target"],
        hooks=_hooks(name, network, limits, schedule),
        risk_ramp_steps=settings.risk_ramp_steps,
        averaging=RecentAverage(settings.average_share) if is_on(settings.average_share) else None,
    )


def _hooks(name: str, network: Network, limits: Sequence[Limit], schedule: UpdateSchedule) -> tuple[Hook, ...]:
    hooks: list[Hook] = [StockAugmentation()] if network.stock else []
    if limits:
        keys, bounds, signs = zip(*limits)
        hooks.append(MultiplierControl(keys, bounds, signs, schedule.warmup_steps))
    return (*hooks, *[Recurrence(f"memory.{name}")] * bool(network.memory))


def _reader(name: str, settings: LearnerSettings, actors: Mapping[str, Actor]) -> NStepReader:
    networks = {own: actor.architecture.skeleton for own, actor in actors.items()}
    reader = NStepReader(
        settings.gamma,
        settings.n_step,
        settings.clip_rewards,
        return_column=f"return.{name}" if settings.loss == "mc_return" else None,
        so_far_column=f"so_far.{name}" if any(network.stock for network in networks.values()) else None,
        td_lambda=settings.td_lambda if settings.n_step > 1 else 1,
        reward_offset=settings.reward_offset,
        one_step_share=settings.one_step_share if settings.critics else 0,
    )
    if not (columns := tuple((f"memory.{own}", net.memory.width) for own, net in networks.items() if net.memory)):
        return reader
    return SequenceReader(
        **vars(reader), length=settings.sequence_length, burn_in=settings.burn_in, memory_columns=columns
    )


def _target(settings: LearnerSettings, network: Network) -> Target:
    head = network.head
    equal = isinstance(head, ProposedHead) and not settings.critics and settings.fraction_weighting == "equal"
    if settings.munchausen:
        constants = settings.munchausen_temperature, settings.munchausen_scale, settings.munchausen_clip
        return Munchausen(*constants, settings.munchausen_mixture or not head.actions_share_probabilities, equal)
    if settings.loss == "sarsa":
        return Sarsa(network.actions, equal)
    if settings.loss == "mc_return":
        return MonteCarlo()
    selects, evaluates = (settings.loss in (loss, "double_q_pv") for loss in ("double_q_p", "double_q_v"))
    dropped_share = None
    if isinstance(critic := network.critic, ActionAsInput):  # With scalar critics, keep only the minimum, as SAC does.
        dropped_share = settings.dropped_share if head.offers_distribution else 1 - 1 / len(critic.members)
    double = isinstance(network.selector, LearnedActor) or settings.double  # An actor has no target network.
    return Bootstrap(double, selects, evaluates, equal and not evaluates, dropped_share)


def _target_update(
    settings: LearnerSettings, parts: Parts, schedule: UpdateSchedule, repeats: int
) -> TargetUpdate | None:
    if "target_update" in parts:
        return OwnTargetUpdate(parts["target_update"])
    if is_on(settings.polyak):
        return Polyak(settings.polyak)
    return Periodic(settings.target_period_steps, schedule, repeats) if is_on(settings.target_period_steps) else None


def _value_optimizer(settings: LearnerSettings) -> Optimizer:
    epsilon = settings.optimizer_epsilon
    scaling = scale_by_adam(epsilon) if settings.optimizer == "adam" else optax.scale_by_stddev(0.95, epsilon)
    return Optimizer(
        scaling, rate_share(settings, settings.learning_rate), settings.max_gradient_norm, settings.weight_decay
    )


def _fraction_optimizer(settings: LearnerSettings) -> Optimizer:
    return Optimizer(
        optax.scale_by_rms(0.95, 1e-5, eps_in_sqrt=False), Linear.constant(settings.fraction_learning_rate)
    )
