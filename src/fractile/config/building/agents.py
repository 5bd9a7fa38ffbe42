"""From a run's settings, and the user's parts, to an agent."""

from dataclasses import replace

from fractile.agents.agent import HELD_OUT, LOGS, BatchShare, Feed, LearnerData, PureAgent
from fractile.agents.own_parts import OwnSampler
from fractile.config.building.action_spaces import check_suits_actions
from fractile.config.building.couplings import build_couplings
from fractile.config.building.learners import build_actor, build_learner, exploring
from fractile.config.building.own_parts import Parts, check_kinds, parts_of
from fractile.config.settings.flat import Settings
from fractile.config.settings.learner import LearnerSettings
from fractile.errors import FractileError, warn
from fractile.maths.schedules import Linear, UpdateSchedule
from fractile.networks.architecture import Role
from fractile.replay.readers import NStepReader
from fractile.replay.replay import Replay
from fractile.replay.ring import Ring
from fractile.replay.samplers import Prioritized, Sampler, Uniform
from fractile.replay.sequences import SequenceReader
from fractile.spaces.task import Task

# Each replay's owner, whose settings it has, and the actor whose play it stores.
_REPLAYS = {"active": ("active", "active"), "passive": ("passive", "active"), "own": ("passive", "passive")}


def build_agent(
    settings: Settings, task: Task, parts: Parts, live: dict[str, LearnerSettings] | None = None
) -> PureAgent:
    """Builds the agent. `live` holds the same settings with traced numbers, inside compiled code."""
    check_kinds(parts)
    run, own = settings.run, {name: parts_of(name, settings, parts) for name in settings.learners}
    for name, learner in settings.learners.items():
        check_suits_actions(learner, task, own[name])
    schedule, data = UpdateSchedule(run.steps_per_update, run.warmup_steps), _learner_data(settings, own)
    live = live or settings.learners
    actors = {name: build_actor(settings, name, task, parts, live[name]) for name in settings.learners}
    learners = {
        name: build_learner(name, live[name], own[name], schedule, data[name].repeats, actors, run.parsed_limits)
        for name in settings.learners
    }
    if run.passive_own_share and len({getattr(actor.start(1).memory, "shape", ()) for actor in actors.values()}) > 1:
        raise FractileError("With passive_own_share both learners act, so they need the same memory and memory_size.")
    if "fraction_optimizer" in parts and not any(Role.FRACTIONS in learner.optimizers for learner in learners.values()):
        raise FractileError("fraction_optimizer trains FQF's fractions, and this agent has none. Drop it, or use fqf.")

    replays, feeds, players = {}, {}, {}
    for name, (owner, actor) in _REPLAYS.items():
        if readers := [
            learners[reader].reader for reader in data if any(s.replay == name for s in data[reader].shares)
        ]:
            ring = Ring(
                task, actors[actor].stacking, run.envs, settings.learners[owner].replay_capacity, len(run.limits)
            )
            _warn_if_too_short(ring, readers[0])
            replays[name] = Replay(ring, _sampler(live[owner], own[owner]), tuple(readers))
            feeds[name] = Feed(actor, run.fork_step if run.after_fork == "freeze_data" else None)
            players[actor] = exploring(actors[actor], live[actor], own[actor])
    if run.held_out:
        replays[HELD_OUT] = replace(replays["active"], sampler=Uniform())
    if run.live:
        replays[LOGS] = replace(replays["active"], ring=replace(ring, num_envs=1, capacity=run.logs_capacity))
    couplings = build_couplings(settings, learners, schedule)
    return PureAgent(task, run.envs, schedule, learners, data, players, replays, feeds, couplings, "sampler" in parts)


def _warn_if_too_short(ring: Ring, reader: NStepReader) -> None:
    if isinstance(reader, SequenceReader) and ring.rows < (needed := reader.burn_in + reader.length):
        warn(
            f"The replay keeps {ring.rows:,} steps of each environment, and a sequence needs {needed:,}. "
            "So every sequence is cut short. Raise replay_capacity, or lower envs."
        )


def _sampler(own: LearnerSettings, parts: Parts) -> Sampler:
    if "sampler" in parts:
        return OwnSampler(parts["sampler"])
    if not own.prioritized:
        return Uniform()
    importance = Linear(own.importance_start, own.importance_end, own.importance_steps)
    return Prioritized(own.priority_exponent, own.new_priority, importance)


def _learner_data(settings: Settings, parts: dict[str, Parts]) -> dict[str, LearnerData]:
    """A passive learner reads the active one's replay, unless it asks for another kind."""
    run, active = settings.run, (BatchShare("active", settings.learners["active"].batch_size, True),)
    if run.live:
        logged = max(1, round(run.logs_share * (size := active[0].size)))
        return {
            "active": LearnerData((BatchShare("active", max(1, size - logged), True), BatchShare(LOGS, logged, True)))
        }
    if (passive := settings.learners.get("passive")) is None:
        return {"active": LearnerData(active)}

    def kind(name: str) -> object:
        own = settings.learners[name]
        sampling = "sampler" in parts[name] or (own.prioritized and (own.priority_exponent, own.new_priority))
        return own.replay_capacity, sampling

    apart, own = kind("passive") != kind("active"), round(passive.batch_size * run.passive_own_share)
    if run.passive_own_share and not own:
        raise FractileError("passive_own_share is less than one transition of a batch. Raise it or the batch size.")
    shares = BatchShare("passive" if apart else "active", passive.batch_size - own, apart), BatchShare("own", own, True)
    return {
        "active": LearnerData(active, "passive"),
        "passive": LearnerData(tuple(share for share in shares if share.size), "active", run.passive_updates),
    }
