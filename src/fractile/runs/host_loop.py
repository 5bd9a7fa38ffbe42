"""The loop for environments that step on the host: Gymnasium's and Atari.

A compiled call costs time for each array that it is given. So a small one chooses the actions, and ticks wait in a
few packed arrays until an update is due. That call returns at once, and the environments step while it runs.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array, lax

from fractile.agents.actor import EpisodeState
from fractile.agents.agent import AgentState, PureAgent
from fractile.agents.faults import fault_error
from fractile.envs.vector_env import SeedOf, Snapshot, VectorEnv
from fractile.envs.wrappers import Statistics
from fractile.errors import FractileError
from fractile.maths.randomness import Stream
from fractile.networks.architecture import Params, named_arrays, with_arrays
from fractile.runs.info_means import InfoMeans
from fractile.runs.loop import Loop
from fractile.runs.programs import Programs
from fractile.seeds import derived_seed
from fractile.storage.state_files import host_copy
from fractile.timestep import Leaves, Played, Tick

_MAX_WAITING_TICKS = 32


class Waiting(NamedTuple):
    """Ticks not yet stored, on the first axis. Observations and masks are pairs: where a step led, and what is next."""

    numbers: Any  # (tick, 5, lane): the bits of the reward, and four flags.
    actions: Any
    obs: Leaves
    mask: Any

    def put(self, index: int, tick: Tick, action: np.ndarray, last_action: np.ndarray) -> None:
        flags = tick.stepped, tick.cut, tick.ended, tick.restarted
        self.numbers[index] = tick.reward.view(np.int32), *flags
        self.actions[index] = action, last_action
        for pairs, reached, current in zip(self.obs, tick.next_obs, tick.obs):
            pairs[index, 0], pairs[index, 1] = reached, current
        if self.mask is not None:
            self.mask[index] = tick.next_mask, tick.mask

    def get(self, index: Array) -> tuple[Tick, Played, Played]:
        (reward, *flags), (action, last_action), obs, mask = jax.tree.map(lambda array: array[index], tuple(self))
        stepped, cut, ended, restarted = (flag != 0 for flag in flags)
        reached, current = (jax.tree.map(lambda pair: pair[side], (obs, mask)) for side in (0, 1))  # noqa: B023
        reward = lax.bitcast_convert_type(reward, np.float32)
        return Tick(stepped, reward, cut, ended, reached[0], reached[1], restarted, *current), action, last_action


class HostLoop(Loop):
    def __init__(self, programs: Programs, state: AgentState, vector_env: VectorEnv, info_keys: Sequence[str]) -> None:
        super().__init__(programs, state)
        agent = self.agent
        self._vector_env, self._steps, self._seed = vector_env, int(state.steps), int(state.seed)
        ticks = min(math.ceil(agent.schedule.steps_per_update / agent.envs), _MAX_WAITING_TICKS)
        lanes, task = agent.lanes, agent.task
        obs = tuple(np.zeros((ticks, 2, lanes, *leaf.shape), leaf.dtype) for leaf in task.observations.leaves)
        mask = np.zeros((ticks, 2, lanes, task.actions.count), bool) if task.masked else None
        self._unknown = np.full((lanes, *task.actions.number_shape), task.actions.unknown, task.actions.number_type)
        actions = np.zeros((ticks, 2, *self._unknown.shape), self._unknown.dtype)
        self._waiting, self._count = Waiting(np.zeros((ticks, 5, lanes), np.int32), actions, obs, mask), 0
        self._infos = InfoMeans(info_keys)
        self._act, self._last_action = (
            programs.compiled(_by_clock, act) for act in (PureAgent.act, PureAgent.last_action)
        )
        self._absorb = programs.compiled(_absorbed, donated=1)

    def start(self) -> None:
        self._first_step = self._steps
        tick = self._vector_env.reset(self._seed_of())
        self._episodes = self.agent.start_episodes()
        self._see(tick)
        self._flush()

    def advance(self, until_steps: int) -> None:
        envs, updates_due = self.agent.envs, self.agent.schedule.updates_due
        jax.block_until_ready(self.state.steps)
        updates = updates_due(self._steps)
        while self._steps < until_steps:
            try:
                tick = self._vector_env.step(self._action)
            except FractileError as error:
                raise FractileError(f"At step {self._steps + 1}: {error}") from None
            except Exception as error:
                error.add_note(f"The environment raised this at step {self._steps + 1} of training.")
                raise
            self._steps += int(np.count_nonzero(tick.stepped[:envs]))
            if tick.infos is not None:
                self._infos.add(tick.infos[:envs])
            self._see(tick)
            if (due := updates_due(self._steps)) > updates or self._count == len(self._waiting.numbers):
                updates = due
                self._flush()
        self._flush()

    def snapshot(self) -> Snapshot:
        own = host_copy(named_arrays(self._episodes)) | self._infos.snapshot()
        own |= {"action": self._action, "first_step": np.array(self._first_step)}
        return own | {f"envs.{name}": array for name, array in self._vector_env.snapshot().items()}

    def restore(self, snapshot: Snapshot) -> bool:
        self._infos.restore(snapshot)
        if "first_step" not in snapshot:
            return False
        self._action, self._first_step = snapshot["action"], int(snapshot["first_step"])
        self._episodes = with_arrays(self.agent.start_episodes(), snapshot)
        envs = {name.removeprefix("envs."): array for name, array in snapshot.items() if name.startswith("envs.")}
        return self._vector_env.restore(envs, self._seed_of())

    def info_means(self) -> dict[str, float]:
        return self._infos.taken()

    def statistics(self) -> Statistics:
        return self._vector_env.statistics()

    def adopt(self, statistics: Statistics) -> None:
        self._vector_env.adopt(statistics, frozen=False)

    def close(self) -> None:
        self._vector_env.close()

    def _seed_of(self) -> SeedOf:
        """A seed for each episode. It includes the step of the last `start`, which counts episodes from 0 again."""
        return partial(derived_seed, self._seed, self._first_step)

    def _see(self, tick: Tick) -> None:
        agent, params = self.agent, self.agent.acting_params(self.state)
        if tick.mask is not None and (~tick.mask.any(axis=1) & (tick.restarted | ~tick.ended)).any():
            raise fault_error("mask", self._steps)  # At once, or the environment would be sent an illegal action.
        clock, last_action = np.array([self._seed, self._steps], np.uint32), self._unknown
        if agent.needs_last_actions and tick.ended.any():
            last_action = np.asarray(self._last_action(params, self._episodes, tick._replace(infos=None), clock))
        self._episodes, action = self._act(
            params, self._episodes, Tick.showing(tick.obs, tick.mask, tick.restarted, tick.reward), clock
        )
        self._action = np.asarray(action)
        if agent.task.actions.unknown in self._action.ravel().tolist():
            raise fault_error("exploration", self._steps)
        # Acting waited for the last call that read these arrays, so they are free to write.
        self._waiting.put(self._count, tick, self._action, last_action)
        self._count += 1

    def _flush(self) -> None:
        if self._count:
            self.state, self._count = self._absorb(self.state, self._waiting, self._count), 0


def _absorbed(agent: PureAgent, state: AgentState, waiting: Waiting, count: Array) -> AgentState:
    def store(index: Array, state: AgentState) -> AgentState:
        tick, *actions = waiting.get(index)
        return agent.observe(state._replace(steps=state.steps + tick.stepped[: agent.envs].sum()), tick, *actions)

    return agent.catch_up(lax.fori_loop(0, count, store, state))


def _by_clock(
    agent: PureAgent,
    act: Callable[..., Any],
    params: dict[str, Params],
    episodes: EpisodeState,
    tick: Tick,
    clock: Array,
) -> Any:
    """`clock` has the seed and the step count, as one argument."""
    return act(agent, params, episodes, tick, Stream(clock[0], clock[1].astype(np.int32)))
