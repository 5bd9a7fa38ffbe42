"""Acting. Both training loops, evaluation, a user's policy and the ONNX file all choose through `Actor.act`."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float, Shaped

from fractile.agents.exploration import Exploration
from fractile.agents.forward import Pass
from fractile.maths.randomness import KeySequence
from fractile.maths.risk import Risk, phased_in
from fractile.networks.architecture import Architecture, Params
from fractile.networks.dense import with_noise
from fractile.networks.network import Network
from fractile.networks.stock import Stock
from fractile.spaces.stacking import Stacking
from fractile.spaces.task import Task
from fractile.timestep import Action, Inputs, Leaves, StockInput, VectorStep, where_rows

Carried = Float[Array, "env carried"]  # An episode's state as one vector, without its frames. Zeros at the start.


class EpisodeState(NamedTuple):
    """What an actor remembers of the running episodes. The first axis of every array is the env."""

    stacks: Leaves  # The latest frames, with the axes (env, frame, ...).
    memory: Float[Array | np.ndarray, "env carried"] | None = None  # Recurrent state and previous action.
    stock: StockInput | None = None


@dataclass(frozen=True, eq=False)
class Actor:
    task: Task
    stacking: Stacking
    architecture: Architecture[Network]
    risk: Risk
    exploration: Exploration | None = None
    warmup_steps: int = 0
    risk_ramp_steps: int = 0
    warms_up_at_random: bool = True

    def start(self, num_envs: int) -> EpisodeState:
        """The state before the first reset."""
        size, leaves = self.stacking.size, self.task.observations.leaves
        stacks = tuple(np.zeros((num_envs, size, *leaf.shape), leaf.dtype) for leaf in leaves)
        network, zeros = self.architecture.skeleton, np.zeros(num_envs, np.float32)
        memory = np.zeros((num_envs, network.memory.width - 1), np.float32) if network.memory else None
        return EpisodeState(stacks, memory, StockInput(zeros, zeros.copy()) if network.stock else None)

    @property
    def state_size(self) -> int:
        """The size of the recurrent state and the stock, as one vector. If it is above 0, acting needs rewards."""
        network = self.architecture.skeleton
        return (network.memory.width - 1 if network.memory else 0) + (2 if network.stock else 0)

    def act(
        self, params: Params, state: EpisodeState, step: VectorStep, rng: KeySequence | None = None
    ) -> tuple[EpisodeState, Inputs, Action]:
        """With `rng`, whose counter is the step count, it explores. Without it, it is greedy and deterministic."""
        inputs = self._inputs(network := self.architecture.bind(params), state, step, rng)
        if rng is None or self.exploration is None:
            forward = Pass(network, inputs, self.risk, None)
            action = forward.best_action()
        else:
            key, elapsed_steps = rng.key("explore"), rng.counter - self.warmup_steps
            risk = phased_in(self.risk, self.risk_ramp_steps, elapsed_steps)
            forward = Pass(with_noise(network, rng.key("noise")), inputs, risk, rng)
            action = self.exploration(forward, key, jnp.maximum(elapsed_steps, 0))
            if self.warms_up_at_random:
                action = jnp.where(elapsed_steps < 0, self.exploration.in_warmup(forward, key), action)
        # Never send a NaN to an environment. Its cause is reported later.
        action = jnp.where(action != action, 0, action)
        memory = network.memory.packed(forward.stepped[0], action) if network.memory else None
        return EpisodeState(inputs.obs, memory, inputs.stock), inputs, action

    def played(self, state: EpisodeState, action: Action, xp: Any = jnp) -> EpisodeState:
        """The state after `act`, where other actions were played than those that it gave."""
        if (memory := self.architecture.skeleton.memory) is None:
            return state
        return state._replace(memory=memory.packed(xp.asarray(state.memory)[:, : memory.core.size], action, xp=xp))

    def act_on_stacks(
        self,
        params: Params,
        stacks: Leaves,
        mask: Array | None,
        carried: Carried | None = None,
        reward: Array | None = None,
    ) -> tuple[Inputs, Carried, Action]:
        """`act` for a caller that stacks the frames itself. The stored step count is 1 more, so 0 means a reset."""
        num_envs, network = len(stacks[0]), self.architecture.skeleton
        carried = jnp.zeros((num_envs, self.state_size)) if carried is None else carried
        before = EpisodeState(
            tuple(stack[:, :-1] for stack in stacks),
            carried[:, : network.memory.width - 1] if network.memory else None,
            StockInput(carried[:, -2], carried[:, -1] - 1) if network.stock else None,
        )
        step = VectorStep.showing(
            tuple(stack[:, -1] for stack in stacks), mask, None, jnp.zeros(num_envs) if reward is None else reward
        )
        (_, memory, stock), inputs, action = self.act(params, before, step)
        parts = [] if memory is None else [memory]
        parts += [jnp.stack([stock.surplus, stock.steps + 1], axis=1)] if stock else []
        return inputs, jnp.concatenate(parts, axis=1) if parts else carried, action

    def _inputs(self, network: Network, state: EpisodeState, step: VectorStep, rng: KeySequence | None) -> Inputs:
        stacks, recurrent, stock = tuple(frame[:, None] for frame in step.obs), None, None
        if self.stacking.size > 1:
            stacks = tuple(self._pushed(*frames, step.restarted) for frames in zip(state.stacks, stacks))
        if network.memory is not None and state.memory is not None:
            restarted = state.memory[:, -1] == 0 if step.restarted is None else step.restarted
            packed = jnp.concatenate([state.memory, step.reward[:, None]], axis=1)
            recurrent = network.memory.unpacked(jnp.where(restarted[:, None], 0, packed))
        if network.stock is not None and state.stock is not None:
            stock = _stepped_stock(network.stock, state.stock, step, rng)
        multipliers = self.exploration.multipliers(network, rng, len(stacks[0])) if rng and self.exploration else None
        return Inputs(stacks, step.mask, recurrent, stock, multipliers=multipliers)

    def _pushed(self, earlier: Array, newest: Array, restarted: Array | None) -> Shaped[Array, "env frame *shape"]:
        kept = earlier[:, 1 - self.stacking.size :]
        if restarted is not None:
            kept = where_rows(restarted, jnp.zeros_like(newest) if self.stacking.zero_padded else newest, kept, jnp)
        return jnp.concatenate([kept, newest], axis=1)


def _stepped_stock(stock: Stock, before: StockInput, step: VectorStep, rng: KeySequence | None) -> StockInput:
    num_envs = len(before.steps)
    threshold = jnp.full(num_envs, stock.threshold) if rng is None else stock.thresholds(rng.key("threshold"), num_envs)
    restarted = before.steps < 0 if step.restarted is None else step.restarted
    fresh, onward = stock.at(-threshold, jnp.zeros(num_envs)), stock.stepped(before, step.reward)
    return StockInput(*(jnp.where(restarted, *pair) for pair in zip(fresh, onward)))
