"""Acting. Both training loops, evaluation, a user's policy and the ONNX file all choose through `Actor.act`."""

from dataclasses import dataclass
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float, Shaped

from fractile.agents.control_pass import pass_type
from fractile.agents.exploration import Exploration
from fractile.maths.randomness import Stream
from fractile.maths.risk import Risk, phased_in
from fractile.networks.architecture import Architecture, Params
from fractile.networks.dense import with_noise
from fractile.networks.network import Network
from fractile.networks.stock import Stock, Tracked
from fractile.spaces.stacking import Stacking
from fractile.spaces.task import Task
from fractile.timestep import Leaves, Played, Tick, choose_lanes

Carried = Float[Array, "lane carried"]  # All of an episode's state but its frames. Zeros start an episode.
_COUNTED = np.array([[0, 1]], np.float32)  # So a stock's steps count from 1 there.


class EpisodeState(NamedTuple):
    """What an actor remembers of the episodes under way. Every array has the lanes first."""

    stacks: Leaves  # The latest frames, with the axes (lane, frame, ...). Then what is recalled, and a stock.
    memory: Float[Array | np.ndarray, "lane carried"] | None = None  # The core's state, and 1 + the action played.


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
        network = self.architecture.skeleton
        widths = [*([network.memory.width] if network.memory else []), *([2] if network.stock else [])]
        stacks += tuple(np.zeros((lanes, 1, width), np.float32) for width in widths)
        return EpisodeState(stacks, np.zeros((lanes, widths[0] - 1), np.float32) if network.memory else None)

    @property
    def state_size(self) -> int:
        """Of what it carries beside the frames, as one vector. Where there is any, it needs rewards."""
        network = self.architecture.skeleton
        return (network.memory.width - 1 if network.memory else 0) + (2 if network.stock else 0)

    def act(
        self, params: Params, state: EpisodeState, tick: Tick, stream: Stream | None = None
    ) -> tuple[EpisodeState, Played]:
        """With a stream, whose counter is the step count, it explores. Without one it is greedy and deterministic."""
        stacks = tuple(frame[:, None] for frame in tick.obs)
        if self.stacking.size > 1:
            stacks = tuple(self._pushed(*frames, tick.restarted) for frames in zip(state.stacks, stacks))
        network = self.architecture.bind(params)
        if state.memory is not None:
            stacks = (*stacks, _recalled(state.memory, tick))
        if network.stock is not None:
            stacks = (*stacks, _tracked(network.stock, state.stacks[-1], tick, stream))
        if stream is None or self.exploration is None:
            forward = pass_type(network)(network, stacks, tick.mask, self.risk, None)
            action = forward.best_action()
        else:
            key, elapsed_steps = stream.key("explore"), stream.counter - self.warmup_steps
            risk = phased_in(self.risk, self.risk_ramp_steps, elapsed_steps)
            forward = pass_type(network)(with_noise(network, stream.key("noise")), stacks, tick.mask, risk, stream)
            random = self.exploration.in_warmup(forward, key, self.task.actions)
            action = jnp.where(elapsed_steps < 0, random, self.exploration(forward, key, jnp.maximum(elapsed_steps, 0)))
        if network.control is not None:  # The fault behind a NaN is reported later, and no environment may see it.
            action = jnp.where(jnp.isnan(action), 0, action)
        memory = jnp.concatenate([forward.stepped[0], 1.0 + action[:, None]], axis=1) if network.memory else None
        return EpisodeState(stacks, memory), action

    def act_on_stacks(
        self,
        params: Params,
        stacks: Leaves,
        mask: Array | None,
        carried: Carried | None = None,
        reward: Array | None = None,
    ) -> tuple[Leaves, Carried, Played]:
        """For a caller that keeps the frames itself. Also gives all that the network saw."""
        lanes, network = len(stacks[0]), self.architecture.skeleton
        carried = jnp.zeros((lanes, self.state_size)) if carried is None else carried
        earlier = (
            *(stack[:, :-1] for stack in stacks),
            *([(carried[:, -2:] - _COUNTED)[:, None]] if network.stock else []),
        )
        before = EpisodeState(earlier, carried[:, : network.memory.width - 1] if network.memory else None)
        tick = Tick.showing(
            tuple(stack[:, -1] for stack in stacks), mask, None, jnp.zeros(lanes) if reward is None else reward
        )
        (seen, memory), action = self.act(params, before, tick)
        parts = [*([] if memory is None else [memory]), *([seen[-1][:, 0] + _COUNTED] if network.stock else [])]
        return seen, jnp.concatenate(parts, axis=1) if parts else carried, action

    def _pushed(self, earlier: Array, newest: Array, restarted: Array | None) -> Shaped[Array, "lane frame *shape"]:
        kept = earlier[:, 1 - self.stacking.size :]
        if restarted is not None:
            kept = choose_lanes(restarted, jnp.zeros_like(newest) if self.stacking.zero_padded else newest, kept, jnp)
        return jnp.concatenate([kept, newest], axis=1)


def _recalled(memory: Array | np.ndarray, tick: Tick) -> Float[Array, "lane 1 recalled"]:
    restarted = memory[:, -1] == 0 if tick.restarted is None else tick.restarted
    return jnp.where(restarted[:, None], 0, jnp.concatenate([memory, tick.reward[:, None]], axis=1))[:, None]


def _tracked(stock: Stock, before: Tracked, tick: Tick, stream: Stream | None) -> Tracked:
    lanes = len(before)
    threshold = jnp.full(lanes, stock.threshold) if stream is None else stock.thresholds(stream.key("threshold"), lanes)
    restarted = before[:, 0, 1] < 0 if tick.restarted is None else tick.restarted
    return choose_lanes(restarted, stock.at(-threshold, jnp.zeros(lanes)), stock.stepped(before, tick.reward), jnp)
