"""Resolved settings, and the user's own parts, to an agent."""

from fractile import agent_spec
from fractile.agents.agent import OWN_REPLAY, Agent, BatchShare
from fractile.agents.learner import Learner
from fractile.agents.optimizers import Optimizer, fraction_optimizer, value_optimizer
from fractile.agents.tandem import Tandem, check_can_fork, tied_names
from fractile.agents.targets import target_for
from fractile.agents.terms import terms_for
from fractile.errors import FractileError
from fractile.maths.schedules import UpdateSchedule
from fractile.networks.network import Architecture
from fractile.replay.readers import NStepReader
from fractile.replay.replay import Replay
from fractile.replay.ring import Ring
from fractile.replay.samplers import Prioritized
from fractile.settings.flat import Settings
from fractile.settings.learner import LearnerSettings
from fractile.spaces.stacking import Stacking
from fractile.spaces.task import Task

_NO_PARTS = agent_spec.Agent()


def build_architecture(settings: Settings, learner: str, task: Task, parts: agent_spec.Agent | None) -> Architecture:
    """Both learners of a tandem have the user's torso. The user's head is the active one's alone."""
    parts, run = parts or _NO_PARTS, settings.run
    head = parts.head if learner == "active" else None
    stacking = Stacking(run.frame_stack, run.frame_padding)
    return Architecture(task, settings.learners[learner], stacking, run.channels, parts.torso, head)


def build_agent(settings: Settings, task: Task, parts: agent_spec.Agent | None = None) -> Agent:
    run = settings.run
    learners = {name: _learner(settings, name, task, parts or _NO_PARTS) for name in settings.learners}
    if parts and parts.fraction_optimizer and not any("fractions" in own.optimizers for own in learners.values()):
        raise FractileError("fraction_optimizer trains FQF's fractions, and this agent has none. Drop it, or use fqf.")
    stacking, schedule = (
        learners["active"].architecture.stacking,
        UpdateSchedule(run.steps_per_update, run.warmup_steps),
    )
    sources = _sources(settings)
    replays = {}
    for name in dict.fromkeys(source.replay for own in sources.values() for source in own):
        owner = settings.learners["active" if name == "active" else "passive"]
        readers = [learners[reader] for reader, own in sources.items() if any(s.replay == name for s in own)]
        windows = tuple(reader.window for reader in readers if reader.window.return_column)
        replays[name] = Replay(Ring(task, stacking, run.envs, owner.replay_capacity), _sampler(owner), windows)
    tandem = _tandem(settings, learners, schedule) if "passive" in learners else None
    return Agent(task, stacking, run.envs, schedule, learners, replays, sources, tandem)


def _learner(settings: Settings, name: str, task: Task, parts: agent_spec.Agent) -> Learner:
    own, architecture = settings.learners[name], build_architecture(settings, name, task, parts)
    window = NStepReader(own.gamma, own.n_step, own.clip_rewards, f"return.{name}" if own.loss == "mc_return" else None)
    target = target_for(own, learned_probabilities=own.head == "categorical" or architecture.head is not None)
    optimizers = {"values": _users(parts.optimizer, "optimizer") or value_optimizer(own)}
    if own.head == "proposed" and architecture.head is None:
        optimizers["fractions"] = _users(parts.fraction_optimizer, "fraction_optimizer") or fraction_optimizer(own)
    return Learner(architecture, window, target, (*terms_for(own, target), *parts.loss_terms), optimizers)


def _users(transformation: object, role: str) -> Optimizer | None:
    if transformation is not None and not (hasattr(transformation, "init") and hasattr(transformation, "update")):
        raise FractileError(f"{role} must be an Optax optimiser, such as optax.adamw(1e-3), not {transformation!r}.")
    return None if transformation is None else Optimizer(transformation)  # type: ignore[arg-type]


def _sampler(settings: LearnerSettings) -> Prioritized | None:
    return Prioritized(settings.priority_exponent, settings.new_priority) if settings.prioritized else None


def _sources(settings: Settings) -> dict[str, tuple[BatchShare, ...]]:
    """A passive learner reads the active one's replay, unless it asks for another kind."""
    active = settings.learners["active"]
    sources: dict[str, tuple[BatchShare, ...]] = {"active": (BatchShare("active", active.batch_size, True),)}
    if passive := settings.learners.get("passive"):
        apart = (passive.replay_capacity, _sampler(passive)) != (active.replay_capacity, _sampler(active))
        own = round(passive.batch_size * settings.run.passive_own_share)
        if settings.run.passive_own_share and not own:
            raise FractileError("passive_own_share is less than one transition of a batch. Raise it or the batch size.")
        shares = (
            BatchShare("passive" if apart else "active", passive.batch_size - own, apart),
            BatchShare(OWN_REPLAY, own, True),
        )
        sources["passive"] = tuple(source for source in shares if source.count)
    return sources


def _tandem(settings: Settings, learners: dict[str, Learner], schedule: UpdateSchedule) -> Tandem:
    run, pair = settings.run, (learners["active"], learners["passive"])
    if run.fork_step:
        check_can_fork(*pair)
    if run.after_fork == "freeze_data" and run.fork_step < run.envs:
        raise FractileError(f"freeze_data would leave the replay empty. Raise fork_step to at least {run.envs}.")
    return Tandem(
        tied=tied_names(*pair, run.tied_layers),
        passive_updates=run.passive_updates,
        fork_update=schedule.updates_due(run.fork_step) if run.fork_step else None,
        freeze_active=run.after_fork != "continue",
        freeze_data_step=run.fork_step if run.after_fork == "freeze_data" else None,
    )
