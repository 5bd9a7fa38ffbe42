"""The loop for environments that step on the host: Gymnasium's and Atari.

A compiled call costs time for each array that it is given. So the state is kept packed, a small call chooses the
actions, and the steps wait in a few arrays until an update is due. That call is asynchronous, and the environments step
while it runs: once, or with `overlap` until the next update.
"""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array, lax

from fractile.agents.agent import AgentState, PureAgent
from fractile.envs.called import Hangup
from fractile.envs.vector_env import Actions, SeedOf, Snapshot, VectorEnv
from fractile.envs.wrappers import Statistics
from fractile.errors import FractileError
from fractile.kernels.control import repeated
from fractile.kernels.packing import Packed, Packing
from fractile.kernels.xla_options import block_length
from fractile.policies.players import Exploring
from fractile.seeds import derived_seed
from fractile.system.deadline import Deadline
from fractile.timestep import Action, Leaves, VectorStep
from fractile.training.loops.compiled_functions import CompiledFunctions
from fractile.training.loops.host_acting import HostActing, OverlappedActing, packed_weights
from fractile.training.loops.info_means import InfoMeans
from fractile.training.loops.loop import Loop

_MAX_PENDING_STEPS = 32
_ANY = -1  # As a number of updates: those that are due.


class PendingSteps(NamedTuple):
    """Steps that wait to be stored, on the first axis. `obs` and `mask` are pairs: before and after any reset."""

    numbers: Any  # (time, 5, env): the reward, and four flags.
    actions: Any
    obs: Leaves
    mask: Any
    costs: Any

    @classmethod
    def of(cls, steps: Sequence[VectorStep], actions: Sequence[tuple[Actions, Actions]]) -> "PendingSteps":
        numbers = [(step.reward, step.stepped, step.terminal, step.ended, step.restarted) for step in steps]
        obs = tuple([np.array(pairs) for pairs in zip(*[zip(step.next_obs, step.obs) for step in steps])])
        mask = None if steps[0].mask is None else np.array([(step.next_mask, step.mask) for step in steps])
        costs = None if steps[0].costs is None else np.array([step.costs for step in steps])
        return cls(np.array(numbers, np.float32), np.array(actions), obs, mask, costs)

    def get(self, index: Array) -> tuple[VectorStep, Action, Action]:
        (reward, *flags), (action, last_action), obs, mask, costs = jax.tree.map(lambda own: own[index], tuple(self))
        stepped, terminal, ended, restarted = (flag != 0 for flag in flags)
        reached, current = (jax.tree.map(lambda pair: pair[side], (obs, mask)) for side in (0, 1))  # noqa: B023
        step = VectorStep(stepped, reward, terminal, ended, reached[0], reached[1], restarted, *current)
        return step._replace(costs=costs), action, last_action


class HostLoop(Loop):
    _packed: Packed
    _state: AgentState | None  # The same, unpacked when it is first read.

    def __init__(
        self,
        functions: CompiledFunctions,
        state: AgentState,
        vector_env: VectorEnv,
        info_keys: Sequence[str],
        overlap: bool,
        guide: Exploring | None = None,
    ) -> None:
        self._packing = Packing.of(state)
        super().__init__(functions, state)
        self._guide = guide
        self._vector_env, self._steps, self._seed = vector_env, int(state.steps), int(state.seed)
        self._room = min(math.ceil(self.agent.schedule.steps_per_update / self.agent.envs), _MAX_PENDING_STEPS)
        self._vector_steps, self._actions = list[VectorStep](), list[tuple[Actions, Actions]]()
        self._infos = InfoMeans(info_keys)
        self._acting = (OverlappedActing if overlap else HostActing)(functions, state)
        absorb = partial(functions.compiled, _absorbed, self._packing, overlap, donated=1)
        self._absorb = absorb(_ANY)
        usual = self.agent.schedule.steady_updates(self._room * self.agent.envs)
        self._static = {(self._room, own): absorb(own) for own in (0, usual) if block_length()}

    @property
    def state(self) -> AgentState:
        if self._state is None:
            small = jax.tree.map(np.array, self._packed.small)  # Copies, since the next call overwrites the vectors.
            self._state = self._packing.unpacked(self._packed._replace(small=small), np)
        return self._state

    @state.setter
    def state(self, state: AgentState) -> None:
        self._state, self._packed = None, jax.device_put(self._packing.packed(state, np))

    def start(self) -> None:
        self._first_step = self._steps
        step = self._vector_env.reset(self._seed_of())
        self._acting.start()
        self._see(step)
        self._flush()

    def advance(self, until_steps: int) -> None:
        envs, updates_due = self.agent.envs, self.agent.schedule.updates_due
        updates = updates_due(self._steps)
        while self._steps < until_steps:
            try:
                step = self._vector_env.step(self._action)
            except Hangup:
                if self._vector_steps:
                    self._flush()
                raise
            except FractileError as error:
                raise FractileError(f"At step {self._steps + 1}: {error}") from None
            except Exception as error:
                error.add_note(f"The environment raised this at step {self._steps + 1} of training.")
                raise
            self._steps += step.stepped.tolist()[:envs].count(True)
            if step.infos is not None:
                self._infos.add(step.infos[:envs])
            self._see(step)
            if (due := updates_due(self._steps)) > updates:
                self._acting.updated(self._flush(due - updates))
                updates = due
            elif len(self._vector_steps) == self._room:
                self._flush()
        if self._vector_steps:
            self._flush()

    def pretrain(self, updates: int, deadline: Deadline) -> None:
        super().pretrain(updates, deadline)
        for _ in range(2):  # With overlap, acting is one update behind.
            self._acting.updated(packed_weights(self.agent, self.state, np))

    def snapshot(self) -> Snapshot:
        own = self._acting.snapshot() | self._infos.snapshot()
        own |= {"action": self._action, "first_step": np.array(self._first_step)}
        return own | {f"envs.{name}": array for name, array in self._vector_env.snapshot().items()}

    def restore(self, snapshot: Snapshot) -> bool:
        self._infos.restore(snapshot)
        if "first_step" not in snapshot:
            return False
        self._action, self._first_step = snapshot["action"], int(snapshot["first_step"])
        self._acting.restore(snapshot)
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

    def _see(self, step: VectorStep) -> None:
        actions = self._acting.chosen(self._packed, step, self._steps)
        if self._guide and self._steps < self.agent.schedule.warmup_steps + self.agent.envs:
            self._guide.steps = self._steps
            actions = self._guide.act(step), actions[1]
            self._acting.played(actions[0])
        self._action = actions[0]
        self._vector_steps.append(step)
        self._actions.append(actions)

    def _flush(self, updates: int = 0) -> Any:
        """`updates` have fallen due since the last call."""
        vector_steps, actions, spare = self._vector_steps, self._actions, self._room - len(self._vector_steps)
        waiting = PendingSteps.of(vector_steps + vector_steps[:1] * spare, actions + actions[:1] * spare)
        absorb = self._static.get((len(vector_steps), updates), self._absorb)
        self._packed, weights = absorb(self._packed, waiting, len(vector_steps))
        self._state, self._vector_steps, self._actions = None, [], []
        return weights


def _absorbed(
    agent: PureAgent, packing: Packing, overlap: bool, updates: int, packed: Packed, waiting: PendingSteps, count: Array
) -> tuple[Packed, Packed | None]:
    """Stores the steps and makes the updates that are due. With `overlap` it also returns a copy of the weights.

    Told how many `updates` follow a full set of steps, it has no loop at which a GPU would keep the host waiting.
    """

    def store(index: Array, state: AgentState) -> AgentState:
        step, *actions = waiting.get(index)
        return agent.observe(state._replace(steps=state.steps + step.stepped[: agent.envs].sum()), step, *actions)

    state = lax.fori_loop(0, count if updates == _ANY else len(waiting.numbers), store, packing.unpacked(packed))
    state = agent.catch_up(state) if updates == _ANY else repeated(updates, agent.update, state)
    return packing.packed(state), packed_weights(agent, state) if overlap else None
