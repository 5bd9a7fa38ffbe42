"""An agent: named learners and replays, as pure functions over one state."""

from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Int, UInt32

from fractile.agents.context import Context
from fractile.agents.episode_stats import EpisodeStats
from fractile.agents.faults import Fault, tick_faults
from fractile.agents.learner import Learner, LearnerState
from fractile.agents.tandem import Tandem
from fractile.kernels.control import when
from fractile.maths.choice import Mask
from fractile.maths.randomness import Stream
from fractile.maths.schedules import UpdateSchedule, linear
from fractile.networks.network import Params
from fractile.replay.readers import Batch
from fractile.replay.replay import Replay, ReplayState
from fractile.replay.ring import UNKNOWN_ACTION, PerLane, Slots
from fractile.seeds import derived_seed
from fractile.spaces.stacking import Stacking
from fractile.spaces.task import Task
from fractile.timestep import Leaves, Tick

OWN_REPLAY = "own"  # What the passive learner played itself, in lanes of its own after the active learner's.


class AgentState(NamedTuple):
    seed: UInt32[Array, ""]
    steps: Int[Array, ""]
    updates: Int[Array, ""]
    learners: dict[str, LearnerState]
    replays: dict[str, ReplayState]
    episode_stats: EpisodeStats
    fault: Fault


class BatchShare(NamedTuple):
    """A share of a learner's batch. Of the learners that read one replay, the first sets its priorities."""

    replay: str
    count: int  # type: ignore[assignment]
    sets_priorities: bool


@dataclass(frozen=True, eq=False)
class Agent:
    task: Task
    stacking: Stacking
    envs: int
    schedule: UpdateSchedule
    learners: dict[str, Learner]
    replays: dict[str, Replay]
    sources: dict[str, tuple[BatchShare, ...]]
    tandem: Tandem | None = None

    @property
    def actors(self) -> tuple[str, ...]:
        return ("active", "passive") if OWN_REPLAY in self.replays else ("active",)

    @property
    def lanes(self) -> int:
        return self.envs * len(self.actors)

    @property
    def needs_last_actions(self) -> bool:
        return any(learner.settings.loss == "sarsa" for learner in self.learners.values())

    def initial_params(self, seed: int) -> dict[str, Params]:
        return {name: learner.architecture.init(derived_seed(seed, name)) for name, learner in self.learners.items()}

    def init(self, seed: int, params: dict[str, Params]) -> AgentState:
        def fresh(seed: Array, params: dict[str, Params]) -> AgentState:
            learners = {name: learner.init(params[name]) for name, learner in self.learners.items()}
            replays = {name: replay.init() for name, replay in self.replays.items()}
            zero = jnp.int32(0)
            return AgentState(seed, zero, zero, learners, replays, EpisodeStats.empty(self.envs), Fault(zero, zero))

        return jax.jit(fresh)(jnp.uint32(derived_seed(seed)), params)

    def acting_params(self, state: AgentState) -> dict[str, Params]:
        return {name: state.learners[name].params for name in self.actors}

    def act(self, params: dict[str, Params], stream: Stream, stacks: Leaves, mask: Mask) -> PerLane:
        """The stream's counter is the step count."""
        actions = []
        for name in self.actors:
            obs, legal = self._lanes_of(name, (stacks, mask))
            elapsed = stream.counter - self.schedule.warmup_steps
            actions.append(self.learners[name].act(params[name], obs, legal, elapsed, stream.within(name)))
        return jnp.concatenate(actions)

    def observe(self, state: AgentState, tick: Tick, action: PerLane, last_action: PerLane | None) -> AgentState:
        """Stores a tick, with the actions chosen at its observations. The loop counts the steps."""
        if last_action is None:
            last_action = jnp.full_like(action, UNKNOWN_ACTION)
        stored = tick
        if self.tandem and self.tandem.freeze_data_step is not None:
            open_ = state.steps <= self.tandem.freeze_data_step
            stored = tick._replace(stepped=tick.stepped & open_, restarted=tick.restarted & open_)
        replays = {}
        for name, replay in self.replays.items():
            actor = "passive" if name == OWN_REPLAY else "active"
            replays[name] = replay.add(state.replays[name], *self._lanes_of(actor, (stored, action, last_action)))
        return state._replace(
            replays=replays,
            episode_stats=state.episode_stats.observed(self._lanes_of("active", tick)),
            fault=state.fault.noted(state.steps, **tick_faults(self.task, tick)),
        )

    def catch_up(self, state: AgentState) -> AgentState:
        """Makes the updates that the step count calls for."""
        due = self.schedule.updates_due(state.steps)
        return lax.while_loop(lambda state: state.updates < due, self.update, state)

    def update(self, state: AgentState) -> AgentState:
        """Both learners learn from the networks as they were before either changed."""
        if self.tandem:
            passive = self.tandem.forked(state.updates, state.learners["active"], state.learners["passive"])
            state = state._replace(learners=state.learners | {"passive": passive})
        before, stream = state, Stream(state.seed, state.updates)
        for name in self.learners:
            state = self._learn(name, stream, before, state)
        if self.tandem:
            state = self._finish_tandem_update(self.tandem, before, state)
        learners = {name: self._with_due_target(name, state) for name in self.learners}
        if self.tandem:
            learners["active"] = self.tandem.unless_frozen(state.updates, before.learners["active"], learners["active"])
        return state._replace(learners=learners, updates=state.updates + 1)

    def sample(self, name: str, state: AgentState, stream: Stream) -> tuple[Batch, list[Slots]]:
        """The key does not depend on the learner, so learners with the same sources get the same transitions."""
        batches, slots = [], []
        for source in self.sources[name]:
            owner = self.learners[name if source.sets_priorities else "active"].settings
            elapsed = self.schedule.steps_after_warmup(state.updates)
            importance = linear(owner.importance_start, owner.importance_end, owner.importance_steps, elapsed)
            replay, stored = self.replays[source.replay], state.replays[source.replay]
            drawn, weights = replay.sample(stored, stream.key(source.replay), source.count, importance)
            batches.append(replay.batch(stored, self.learners[name].window, drawn, weights))
            slots.append(drawn)
        return jax.tree.map(lambda *parts: jnp.concatenate(parts), *batches), slots

    def other_context(self, name: str, state: AgentState, batch: Batch, stream: Stream) -> Context | None:
        others = [other for other in self.learners if other != name]
        return (
            self.learners[others[0]].context(state.learners[others[0]], batch, stream.within("other"))
            if others
            else None
        )

    def _learn(self, name: str, stream: Stream, before: AgentState, state: AgentState) -> AgentState:
        batch, slots = self.sample(name, before, stream)
        stream, elapsed = stream.within(name), self.schedule.steps_after_warmup(state.updates)
        other = self.other_context(name, before, batch, stream)
        learned, result = self.learners[name].update(state.learners[name], batch, elapsed, stream, other)
        replays, start = dict(state.replays), 0
        for source, drawn in zip(self.sources[name], slots):
            if source.sets_priorities:
                losses = result.priorities[start : start + source.count]
                replays[source.replay] = self.replays[source.replay].reprioritized(
                    replays[source.replay], drawn, losses
                )
            start += source.count
        fault = state.fault.noted(state.steps, diverged=~result.finite)
        return state._replace(learners=state.learners | {name: learned}, replays=replays, fault=fault)

    def _finish_tandem_update(self, tandem: Tandem, before: AgentState, state: AgentState) -> AgentState:
        def tied(state: AgentState) -> AgentState:
            active = tandem.unless_frozen(state.updates, before.learners["active"], state.learners["active"])
            return state._replace(learners=state.learners | {"passive": tandem.tie(active, state.learners["passive"])})

        def extra_update(index: Array, state: AgentState) -> AgentState:
            stream = Stream(state.seed, state.updates * tandem.passive_updates + index, "extra")
            return tied(self._learn("passive", stream, state, state))

        state = tied(state)
        return state if tandem.passive_updates == 1 else lax.fori_loop(1, tandem.passive_updates, extra_update, state)

    def _with_due_target(self, name: str, state: AgentState) -> LearnerState:
        """Copies when a multiple of the period was passed, so that no two periods need to divide each other."""
        learner, current = self.learners[name], state.learners[name]
        if not (period := learner.settings.target_period_steps):
            return current
        earlier, later = (self.schedule.steps_after_warmup(state.updates + done) // period for done in (0, 1))
        return when(later > earlier, learner.synchronized, current)

    def _lanes_of(self, actor: str, tree: Any) -> Any:
        start = self.envs * self.actors.index(actor)
        return jax.tree.map(partial(lax.slice_in_dim, start_index=start, limit_index=start + self.envs), tree)
