"""Acting. Both training loops, evaluation, a user's policy and the ONNX file all choose through `Actor.act`."""

from dataclasses import dataclass
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float, Shaped

from fractile.agents.exploration import Exploration
from fractile.agents.forward import Pass
from fractile.maths.randomness import Stream
from fractile.maths.risk import Risk, phased_in
from fractile.networks.architecture import Architecture, Params
from fractile.networks.dense import with_noise
from fractile.networks.network import Network
from fractile.networks.stock import Stock
from fractile.spaces.stacking import Stacking
from fractile.spaces.task import Task
from fractile.timestep import Inputs, Leaves, Played, StockInput, Tick, choose_lanes

Carried = Float[Array, "lane carried"]  # All of an episode's state but its frames. Zeros start an episode.


class EpisodeState(NamedTuple):
    """What an actor remembers of the episodes under way. Every array has the lanes first."""

    stacks: Leaves  # The latest frames, with the axes (lane, frame, ...).
    memory: Float[Array | np.ndarray, "lane carried"] | None = None  # The core's state and the action played, packed.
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

    def start(self, lanes: int) -> EpisodeState:
        """For a first tick, in which every lane restarts."""
        size, leaves = self.stacking.size, self.task.observations.leaves
        stacks = tuple(np.zeros((lanes, size, *leaf.shape), leaf.dtype) for leaf in leaves)
        network, zeros = self.architecture.skeleton, np.zeros(lanes, np.float32)
        memory = np.zeros((lanes, network.memory.width - 1), np.float32) if network.memory else None
        return EpisodeState(stacks, memory, StockInput(zeros, zeros.copy()) if network.stock else None)

    @property
    def state_size(self) -> int:
        """Of what it carries beside the frames, as one vector. Where there is any, it needs rewards."""
        network = self.architecture.skeleton
        return (network.memory.width - 1 if network.memory else 0) + (2 if network.stock else 0)

    def act(
        self, params: Params, state: EpisodeState, tick: Tick, stream: Stream | None = None
    ) -> tuple[EpisodeState, Inputs, Played]:
        """With a stream, whose counter is the step count, it explores. Without one it is greedy and deterministic."""
        inputs = self._inputs(network := self.architecture.bind(params), state, tick, stream)
        if stream is None or self.exploration is None:
            forward = Pass(network, inputs, self.risk, None)
            action = forward.best_action()
        else:
            key, elapsed_steps = stream.key("explore"), stream.counter - self.warmup_steps
            risk = phased_in(self.risk, self.risk_ramp_steps, elapsed_steps)
            forward = Pass(with_noise(network, stream.key("noise")), inputs, risk, stream)
            random = self.exploration.in_warmup(forward, key)
            action = jnp.where(elapsed_steps < 0, random, self.exploration(forward, key, jnp.maximum(elapsed_steps, 0)))
        action = jnp.where(action != action, 0, action)  # A NaN's cause is reported later. No environment may see it.
        memory = network.memory.packed(forward.stepped[0], action) if network.memory else None
        return EpisodeState(inputs.obs, memory, inputs.stock), inputs, action

    def act_on_stacks(
        self,
        params: Params,
        stacks: Leaves,
        mask: Array | None,
        carried: Carried | None = None,
        reward: Array | None = None,
    ) -> tuple[Inputs, Carried, Played]:
        """For a caller that keeps the frames itself. A carried stock counts its steps from 1, so that 0 is a start."""
        lanes, network = len(stacks[0]), self.architecture.skeleton
        carried = jnp.zeros((lanes, self.state_size)) if carried is None else carried
        before = EpisodeState(
            tuple(stack[:, :-1] for stack in stacks),
            carried[:, : network.memory.width - 1] if network.memory else None,
            StockInput(carried[:, -2], carried[:, -1] - 1) if network.stock else None,
        )
        tick = Tick.showing(
            tuple(stack[:, -1] for stack in stacks), mask, None, jnp.zeros(lanes) if reward is None else reward
        )
        (_, memory, stock), inputs, action = self.act(params, before, tick)
        parts = [] if memory is None else [memory]
        parts += [jnp.stack([stock.surplus, stock.steps + 1], axis=1)] if stock else []
        return inputs, jnp.concatenate(parts, axis=1) if parts else carried, action

    def _inputs(self, network: Network, state: EpisodeState, tick: Tick, stream: Stream | None) -> Inputs:
        stacks, recurrent, stock = tuple(frame[:, None] for frame in tick.obs), None, None
        if self.stacking.size > 1:
            stacks = tuple(self._pushed(*frames, tick.restarted) for frames in zip(state.stacks, stacks))
        if network.memory is not None and state.memory is not None:
            restarted = state.memory[:, -1] == 0 if tick.restarted is None else tick.restarted
            packed = jnp.concatenate([state.memory, tick.reward[:, None]], axis=1)
            recurrent = network.memory.unpacked(jnp.where(restarted[:, None], 0, packed))
        if network.stock is not None and state.stock is not None:
            stock = _stepped_stock(network.stock, state.stock, tick, stream)
        return Inputs(stacks, tick.mask, recurrent, stock)

    def _pushed(self, earlier: Array, newest: Array, restarted: Array | None) -> Shaped[Array, "lane frame *shape"]:
        kept = earlier[:, 1 - self.stacking.size :]
        if restarted is not None:
            kept = choose_lanes(restarted, jnp.zeros_like(newest) if self.stacking.zero_padded else newest, kept, jnp)
        return jnp.concatenate([kept, newest], axis=1)


def _stepped_stock(stock: Stock, before: StockInput, tick: Tick, stream: Stream | None) -> StockInput:
    lanes = len(before.steps)
    threshold = jnp.full(lanes, stock.threshold) if stream is None else stock.thresholds(stream.key("threshold"), lanes)
    restarted = before.steps < 0 if tick.restarted is None else tick.restarted
    fresh, onward = stock.at(-threshold, jnp.zeros(lanes)), stock.stepped(before, tick.reward)
    return StockInput(*(jnp.where(restarted, *pair) for pair in zip(fresh, onward)))
