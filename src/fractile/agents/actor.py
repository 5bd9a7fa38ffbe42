"""Acting. Both training loops, evaluation, a user's policy and the ONNX file all choose through `Actor.act`."""

from dataclasses import dataclass
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Int, Shaped

from fractile.agents.exploration import Exploration, sometimes_random
from fractile.agents.forward import Pass
from fractile.maths.randomness import Stream
from fractile.maths.risk import Risk
from fractile.networks.architecture import Architecture, Params
from fractile.networks.dense import with_noise
from fractile.networks.network import Network
from fractile.networks.stock import Stock, Tracked
from fractile.spaces.stacking import Stacking
from fractile.spaces.task import Task
from fractile.timestep import Leaves, Tick, choose_lanes


class EpisodeState(NamedTuple):
    """What an actor remembers of the episodes under way. Every array has the lanes first."""

    stacks: Leaves  # The latest frames, with the axes (lane, frame, ...). What a stock tracks comes last.


@dataclass(frozen=True, eq=False)
class Actor:
    task: Task
    stacking: Stacking
    architecture: Architecture[Network]
    risk: Risk
    exploration: Exploration | None = None
    warmup_steps: int = 0

    def start(self, lanes: int) -> EpisodeState:
        """For a first tick, in which every lane restarts."""
        size, leaves = self.stacking.size, self.task.observations.leaves
        stacks = tuple(np.zeros((lanes, size, *leaf.shape), leaf.dtype) for leaf in leaves)
        return EpisodeState((*stacks, np.zeros((lanes, 1, 2), np.float32)) if self.needs_rewards else stacks)

    @property
    def needs_rewards(self) -> bool:
        return self.architecture.skeleton.stock is not None

    def act(
        self, params: Params, state: EpisodeState, tick: Tick, stream: Stream | None = None
    ) -> tuple[EpisodeState, Int[Array, " lane"]]:
        """With a stream, whose counter is the step count, it explores. Without one it is greedy and deterministic."""
        stacks = tuple(frame[:, None] for frame in tick.obs)
        if self.stacking.size > 1:
            stacks = tuple(self._pushed(*frames, tick.restarted) for frames in zip(state.stacks, stacks))
        network = self.architecture.bind(params)
        if network.stock is not None:
            stacks = (*stacks, _tracked(network.stock, state.stacks[-1], tick, stream))
        state = EpisodeState(stacks)
        if stream is None or self.exploration is None:
            return state, Pass(network, stacks, tick.mask, self.risk, None).best_action()
        forward = Pass(with_noise(network, stream.key("noise")), stacks, tick.mask, self.risk, stream)
        key, elapsed_steps = stream.key("explore"), stream.counter - self.warmup_steps
        random = sometimes_random(jnp.zeros((len(stacks[0]), self.task.actions.count)), tick.mask, 1.0, key)
        explored = self.exploration(forward, key, jnp.maximum(elapsed_steps, 0))
        return state, jnp.where(elapsed_steps < 0, random, explored)

    def act_on_stacks(
        self,
        params: Params,
        stacks: Leaves,
        mask: Array | None,
        tracked: Tracked | None = None,
        reward: Array | None = None,
    ) -> tuple[EpisodeState, Int[Array, " lane"]]:
        """For a caller that keeps the frames itself. An episode starts without `tracked`, or at -1 steps."""
        lanes, earlier = len(stacks[0]), tuple(stack[:, :-1] for stack in stacks)
        tracked = jnp.full((lanes, 1, 2), -1.0) if tracked is None else tracked
        tick = Tick.showing(
            tuple(stack[:, -1] for stack in stacks), mask, None, jnp.zeros(lanes) if reward is None else reward
        )
        return self.act(params, EpisodeState((*earlier, tracked)), tick)

    def _pushed(self, earlier: Array, newest: Array, restarted: Array | None) -> Shaped[Array, "lane frame *shape"]:
        kept = earlier[:, 1 - self.stacking.size :]
        if restarted is not None:
            kept = choose_lanes(restarted, jnp.zeros_like(newest) if self.stacking.zero_padded else newest, kept, jnp)
        return jnp.concatenate([kept, newest], axis=1)


def _tracked(stock: Stock, before: Tracked, tick: Tick, stream: Stream | None) -> Tracked:
    lanes = len(before)
    threshold = jnp.full(lanes, stock.threshold) if stream is None else stock.thresholds(stream.key("threshold"), lanes)
    restarted = before[:, 0, 1] < 0 if tick.restarted is None else tick.restarted
    return choose_lanes(restarted, stock.at(-threshold, jnp.zeros(lanes)), stock.stepped(before, tick.reward), jnp)
