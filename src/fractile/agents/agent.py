"""An agent: named learners, named replays and couplings, as pure functions over one state."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Int, UInt32

from fractile.agents.actor import Actor, EpisodeState
from fractile.agents.context import Clock, Context
from fractile.agents.couplings import Coupling
from fractile.agents.episode_stats import EpisodeStats
from fractile.agents.faults import Fault
from fractile.agents.learner import Learner, LearnerState
from fractile.kernels.control import repeated
from fractile.maths.randomness import KeySequence
from fractile.maths.schedules import Count, UpdateSchedule
from fractile.networks.architecture import Params, Tree, named_arrays
from fractile.replay.readers import Batch
from fractile.replay.replay import Replay, ReplayState
from fractile.replay.ring import Slots
from fractile.seeds import derived_seed
from fractile.spaces.task import Task
from fractile.timestep import Action, VectorStep

HELD_OUT = "held_out"  # The replay that holds validation data. No learner trains on it.
LOGS = "logs"  # The replay that holds a dataset beside live play. No actor feeds it.


class AgentState(NamedTuple):
    seed: UInt32[Array, ""]
    steps: Int[Array, ""]
    updates: Int[Array, ""]
    learners: dict[str, LearnerState]
    replays: dict[str, ReplayState]
    episode_stats: EpisodeStats
    fault: Fault


class Feed(NamedTuple):
    """The actor whose experience a replay stores, and the last step that it stores."""

    actor: str
    last_step: int | None = None


class BatchShare(NamedTuple):
    """A share of a learner's batch. Of the learners that read one replay, the first sets its priorities."""

    replay: str
    size: int
    sets_priorities: bool


class LearnerData(NamedTuple):
    """What a learner learns from."""

    shares: tuple[BatchShare, ...]
    other: str | None = None  # A learner whose forward passes its target and loss terms can read.
    repeats: int = 1  # Gradient steps for each update of the agent.


@dataclass(frozen=True, eq=False)
class PureAgent:
    """Each actor steps `envs` environments with its learner's weights. Only the first actor's steps are counted."""

    task: Task
    envs: int
    schedule: UpdateSchedule
    learners: dict[str, Learner]
    data: dict[str, LearnerData]
    actors: dict[str, Actor]
    replays: dict[str, Replay]
    feeds: dict[str, Feed]
    couplings: tuple[Coupling, ...] = ()
    checks_slots: bool = False  # Validate the sampled slots, as a user's sampler needs.

    @property
    def num_envs(self) -> int:
        return self.envs * len(self.actors)

    @property
    def needs_last_actions(self) -> bool:
        return any(learner.target.needs_next_action for learner in self.learners.values())

    def initial_params(self, seed: int) -> dict[str, Params]:
        return {name: learner.architecture.init(derived_seed(seed, name)) for name, learner in self.learners.items()}

    def init(self, seed: int, params: dict[str, Params], fresh: Callable[..., AgentState] | None = None) -> AgentState:
        """`fresh` is a compiled version of `self.fresh`, if the caller has one."""
        terms = {name: learner.terms.init(derived_seed(seed, name, "terms")) for name, learner in self.learners.items()}
        return (fresh or jax.jit(self.fresh))(np.uint32(derived_seed(seed)), params, terms)

    def fresh(self, seed: Array, params: dict[str, Params], terms: dict[str, Params]) -> AgentState:
        learners = {name: learner.init(params[name], terms[name]) for name, learner in self.learners.items()}
        replays, zero = {name: replay.init() for name, replay in self.replays.items()}, jnp.int32(0)
        return AgentState(seed, zero, zero, learners, replays, EpisodeStats.empty(self.envs), Fault(zero, zero))

    def start_episodes(self) -> EpisodeState:
        """The initial episode state of all environments. It has a stock if any actor needs one."""
        return max((actor.start(self.num_envs) for actor in self.actors.values()), key=lambda own: bool(own.stock))

    def acting_params(self, state: AgentState) -> dict[str, Params]:
        return {name: state.learners[name].params for name in self.actors}

    def act(
        self, params: dict[str, Params], episodes: EpisodeState, step: VectorStep, rng: KeySequence
    ) -> tuple[EpisodeState, Action]:
        """The actions of all environments. The counter of `rng` is the step count."""
        played = []
        for name, actor in self.actors.items():
            before, own = self._envs_of(name, (episodes, step))
            after, _, action = actor.act(params[name], before, own, rng.within(name))
            played.append((after._replace(stock=after.stock or before.stock), action))
        return _joined(played)

    def last_action(
        self, params: dict[str, Params], episodes: EpisodeState, step: VectorStep, rng: KeySequence
    ) -> Action:
        """The policy's action at `next_obs`, even where the episode ended. `episodes` is from before the step."""
        reached = VectorStep.showing(step.next_obs, step.next_mask, None, step.reward)
        return self.act(params, episodes, reached, rng.within("last"))[1]

    def played(self, episodes: EpisodeState, action: Action, xp: Any = jnp) -> EpisodeState:
        """Where a rule's actions were played in place of the actors' own."""
        for actor in self.actors.values():
            episodes = actor.played(episodes, action, xp)
        return episodes

    def observe(self, state: AgentState, step: VectorStep, action: Action, last_action: Action | None) -> AgentState:
        """Stores a vector step, with the actions chosen at its observations. The loop counts the steps."""
        if last_action is None:
            last_action = jnp.full_like(action, self.task.actions.unknown)
        replays = dict(state.replays)
        for name, feed in self.feeds.items():
            own, *actions = self._envs_of(feed.actor, (step, action, last_action))
            if feed.last_step is not None:
                is_open = state.steps <= feed.last_step
                own = own._replace(stepped=own.stepped & is_open, restarted=own.restarted & is_open)
            replays[name] = self._with_hooks(
                name, state, self.replays[name].add(state.replays[name], own, *actions), own
            )
        return state._replace(
            learners=state.learners | {name: self._played(name, state, step) for name in self.actors},
            replays=replays,
            episode_stats=state.episode_stats.observed(self._envs_of(next(iter(self.actors)), step)),
            fault=state.fault.checked(state.steps, self.task, step),
        )

    def catch_up(self, state: AgentState, block: int = 0) -> AgentState:
        """Runs the updates that are due at this step count."""
        return self.updated_until(self.schedule.updates_due(state.steps), state, block)

    def updated_until(self, updates: Count, state: AgentState, block: int = 0) -> AgentState:
        """As many as fit go in loops of the static length `block`."""
        if block:
            state = lax.while_loop(
                lambda own: own.updates + block <= updates, partial(repeated, block, self.update), state
            )
        return lax.while_loop(lambda own: own.updates < updates, self.update, state)

    def update(self, state: AgentState) -> AgentState:
        """One update of every learner, against the others' weights from before it, and then any extra ones."""
        for coupling in self.couplings:
            state = state._replace(learners=coupling.before_update(state.updates, state.learners))
        before = state
        for name in self.learners:
            state = self._learn(name, 0, KeySequence(state.seed, state.updates), before, state)
        for name, data in self.data.items():
            if data.repeats > 1:
                state = lax.fori_loop(1, data.repeats, partial(self._repeat, name), state)
        return state._replace(updates=state.updates + 1)

    def sample(self, name: str, state: AgentState, rng: KeySequence) -> tuple[Batch, list[tuple[Batch, Slots]]]:
        """A batch, and its part from each replay. Learners with the same replays and sizes get the same transitions."""
        shares, elapsed_steps = [], self.schedule.steps_after_warmup(state.updates)
        reader = self.learners[name].reader_for(state.learners[name])
        for share in self.data[name].shares:
            replay, held, key = self.replays[share.replay], state.replays[share.replay], rng.key(share.replay)
            drawn, weights = replay.sample(held, key, reader.draws(share.size), elapsed_steps)
            shares.append((replay.batch(held, reader, drawn, weights, rng.within(share.replay).key("n")), drawn))
        return _joined([batch for batch, _ in shares]), shares

    def other_context(self, name: str, state: AgentState, batch: Batch, clock: Clock) -> Context | None:
        if (other := self.data[name].other) is None:
            return None
        return self.learners[other].context(state.learners[other], batch, clock._replace(rng=clock.rng.within("other")))

    def _repeat(self, name: str, index: Array, state: AgentState) -> AgentState:
        rng = KeySequence(state.seed, state.updates * self.data[name].repeats + index, "extra")
        return self._learn(name, index, rng, state, state)

    def _learn(self, name: str, repeat: Count, rng: KeySequence, before: AgentState, state: AgentState) -> AgentState:
        data, updates, current = self.data[name], state.updates, state.learners[name]
        batch, shares = self.sample(name, before, rng)
        clock = Clock(rng.within(name), self.schedule.steps_after_warmup(updates), updates * data.repeats + repeat)
        tied = {key: array for coupling in self.couplings for key, array in coupling.tied(name, state.learners).items()}
        other = self.other_context(name, before, batch, clock)
        learned, result = self.learners[name].update(current, batch, clock, other, tied)
        for coupling in self.couplings:
            learned = coupling.kept(name, updates, current, learned)

        replays, fault, learner = dict(state.replays), state.fault, self.learners[name]
        losses = jnp.split(result.priorities, np.cumsum([len(own.action) for own, _ in shares]))
        ends = np.cumsum([0, *(len(drawn) for _, drawn in shares)])
        for place, (share, (own, drawn)) in enumerate(zip(data.shares, shares)):
            replay, held = self.replays[share.replay], replays[share.replay]
            if self.checks_slots:
                fault = fault.noted(state.steps, sampler=~replay.transitions(held).holds(drawn).all())
            if share.sets_priorities:
                held = replay.reprioritized(held, *learner.reader.priorities(own, drawn, losses[place]))
            for hook, found in zip(learner.hooks, result.of_hooks):
                if found is not None:
                    changed = hook.updated(held.columns, own, found[ends[place] : ends[place + 1]])
                    held = held._replace(columns=held.columns | changed)
            replays[share.replay] = held
        fault = fault.noted(state.steps, diverged=~result.finite)
        return state._replace(learners=state.learners | {name: learned}, replays=replays, fault=fault)

    def _played(self, name: str, before: AgentState, step: VectorStep) -> LearnerState:
        learner, state = self.learners[name], before.learners[name]
        ages = before.replays[self.data[name].shares[-1].replay].cursor.age
        for hook in learner.hooks:
            network = hook.played(
                learner.architecture.bind(state.params), self._envs_of(name, step), before.steps, ages
            )
            state = state._replace(params=named_arrays(network))
        return state

    def _with_hooks(self, name: str, before: AgentState, held: ReplayState, step: VectorStep) -> ReplayState:
        columns, cursor = dict(held.columns), before.replays[name].cursor
        for own, learner in self.learners.items():
            for hook in learner.hooks:
                network = learner.architecture.bind(before.learners[own].params)
                columns |= hook.written(network, self.replays[name].ring, columns, cursor, step)
        return held._replace(columns=columns)

    def _envs_of(self, actor: str, tree: Tree) -> Tree:
        start = self.envs * list(self.actors).index(actor)
        return jax.tree.map(partial(lax.slice_in_dim, start_index=start, limit_index=start + self.envs), tree)


def _joined(trees: list[Tree]) -> Tree:
    return jax.tree.map(lambda *parts: jnp.concatenate(parts), *trees)
