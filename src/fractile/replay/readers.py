"""Frame stacks and n-step windows, built from the ring when a batch is sampled."""

from dataclasses import dataclass
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax, vmap
from jaxtyping import Bool, Float, Int

from fractile.maths.randomness import uniform
from fractile.replay.ring import Columns, Cursor, Ring, Slots, put, take
from fractile.timestep import Action, Inputs, Leaves, StockInput


class EpisodePlace(NamedTuple):
    """Where each transition stands in its episode."""

    so_far: Float[Array, " batch"]  # The discounted sum of the rewards before it.
    steps: Int[Array, " batch"]  # The number of steps before it.
    next_steps: Int[Array, " batch"]
    ended: Bool[Array, " batch"]  # Its n-step return reaches a termination or a truncation.


class Sequences(NamedTuple):
    """The sequences that a batch's transitions come from. The time axis starts with the burn-in."""

    obs: Leaves  # With the axes (sequence, time, frame, ...).
    past: dict[str, Float[Array, "sequence time packed"]]  # Stored recurrent inputs, by learner's column.
    starts: Bool[Array, "sequence time"]  # Whether an episode starts here.
    waits: Bool[Array, "sequence burn_in"]  # The step has been overwritten, so the burn-in skips it.
    now: Int[Array, "sequence row"]  # Each row's time after the burn-in,
    following: Int[Array, "sequence row"]  # and that of its next observation.
    slots: Int[Array, "sequence later"]  # Replay slots after the burn-in. Those past the newest are out of range.


class Batch(NamedTuple):
    """Transitions of up to n steps. Observations have the axes (batch, frame, ...)."""

    obs: Leaves
    mask: Bool[Array, "batch action"] | None
    action: Action
    reward: Float[Array, " batch"]  # The discounted sum of up to n rewards.
    discount: Float[Array, " batch"]  # gamma to the number of those rewards, or 0 after a terminal.
    next_obs: Leaves
    next_mask: Bool[Array, "batch action"] | None
    next_action: Action
    weight: Float[Array, " batch"]  # The importance weight.
    first_reward: Float[Array, " batch"]
    full_return: Float[Array, " batch"]  # The Monte Carlo return, if a learner asked for it and `finished` holds.
    finished: Bool[Array, " batch"]
    place: EpisodePlace | None = None  # Where a learner asked for it.
    sequences: Sequences | None = None  # Where a learner is recurrent.
    age: Int[Array, " batch"] | None = None  # Steps since the episode began.
    stock: StockInput | None = None  # A learner for the episode's risk fills these in.
    next_stock: StockInput | None = None
    costs: Float[Array, "batch limit"] | None = None  # With limits, sums like `reward`.
    multipliers: Float[Array, "batch limit"] | None = None  # A learner with limits fills in their logs.

    @property
    def inputs(self) -> Inputs:
        return Inputs(self.obs, self.mask, stock=self.stock, multipliers=self.multipliers)

    @property
    def next_inputs(self) -> Inputs:
        return Inputs(self.next_obs, self.next_mask, stock=self.next_stock, multipliers=self.multipliers)


@dataclass(frozen=True)
class NStepReader:
    """Builds n-step transitions. It may ask for replay columns with the return to go and the reward so far."""

    gamma: float
    n_step: int = 1
    clip_rewards: bool = False
    return_column: str | None = None
    so_far_column: str | None = None
    td_lambda: float = 1.0
    one_step_share: float = 0.0  # The share of each batch, at its start, that has 1-step returns.
    reward_offset: float = 0.0
    one_step: Bool[Array, ""] | None = None  # If true, every return has one step.

    def draws(self, batch_size: int) -> int:
        """The number of slots to sample for a batch."""
        return batch_size

    def own_columns(self) -> dict[str, tuple[int, ...]]:
        """The shape of a slot in each column that it asks for."""
        return {name: () for name in (self.return_column, self.so_far_column) if name}

    def priorities(self, batch: Batch, slots: Slots, losses: Float[Array, " batch"]) -> tuple[Slots, Array]:
        """The slots and losses with which to update the sampler's priorities."""
        return slots, losses

    def rewards(self, columns: Columns, slots: Slots) -> Float[Array, "*shape"]:
        rewards = take(columns["reward"], slots)
        return (jnp.clip(rewards, -1, 1) if self.clip_rewards else rewards) - self.reward_offset

    def batch(
        self, ring: Ring, columns: Columns, cursor: Cursor, slots: Slots, weight: Array, key: Array | None = None
    ) -> Batch:
        return self.windows(ring, columns, cursor, slots, weight, key)[0]

    def windows(
        self, ring: Ring, columns: Columns, cursor: Cursor, slots: Slots, weight: Array, key: Array | None
    ) -> tuple[Batch, Int[Array, " batch"]]:
        """n-step transitions, and their lengths. Each stops early at a terminal, a truncation or the newest slot.

        It goes on past each step with the probability `td_lambda`. So the target is a mixture of n-step ones, and keeps
        the spread that an average of them would lose.
        """
        to_cursor = ring.rows_to_cursor(cursor, slots)
        offsets = jnp.arange(self.n_step)[None, :]
        steps = ring.shifted(slots[:, None], offsets)
        rewards, terminals = self.rewards(columns, steps), take(columns["cut"], steps)
        if self.n_step == 1:
            inside = jnp.ones_like(terminals)
        else:
            ages = take(columns["age"], ring.shifted(steps, 1))
            same_episode = (ages - offsets == ages[:, :1]) & (offsets < to_cursor[:, None])
            inside = same_episode & (
                offsets <= jnp.min(jnp.where(terminals, offsets, self.n_step), axis=1, keepdims=True)
            )
            if self.one_step_share:
                inside &= (offsets == 0) | (np.arange(len(slots)) >= self.one_step_share * len(slots))[:, None]
            if self.one_step is not None:
                inside &= (offsets == 0) | ~self.one_step
            if self.td_lambda < 1 and key is not None:
                inside &= uniform(key, (len(slots), 1)) <= jnp.float32(self.td_lambda) ** offsets
        length = inside.sum(axis=1)
        powers = jnp.float32(self.gamma) ** np.arange(self.n_step + 1, dtype=np.float32)
        ends = ring.shifted(slots, length)
        masks = [take(columns["mask"], where) if ring.task.masked else None for where in (slots, ends)]
        terminal, place, age = jnp.any(inside & terminals, axis=1), None, take(columns["age"], slots)
        if self.so_far_column:
            restarts = (take(columns["age"], ring.shifted(ends, 1)) == 0) & (to_cursor > length)
            place = EpisodePlace(take(columns[self.so_far_column], slots), age, age + length, terminal | restarts)

        def summed(values: Float[Array, "batch step"]) -> Float[Array, " batch"]:
            return jnp.sum(jnp.where(inside, values * powers[None, :-1], 0), axis=1)

        batch = Batch(
            obs=stacks_at(ring, columns, slots),
            mask=masks[0],
            action=take(columns["action"], slots),
            reward=summed(rewards),
            discount=jnp.where(terminal, 0, take(powers, length)),
            next_obs=stacks_at(ring, columns, ends),
            next_mask=masks[1],
            next_action=take(columns["action"], ends),
            weight=weight,
            first_reward=rewards[:, 0],
            full_return=take(columns[self.return_column], slots) if self.return_column else jnp.zeros_like(weight),
            finished=to_cursor > cursor.age[slots % ring.num_envs],
            place=place,
            age=age,
            costs=vmap(summed, 2, 1)(take(columns["cost"], steps)) if ring.limits else None,
        )
        return batch, length

    def filled_so_far(self, ring: Ring, columns: Columns, before: Cursor, after: Cursor, restarted: Array) -> Array:
        """The column of the rewards so far, with each env's newest observation filled in."""
        column, left = columns[str(self.so_far_column)], ring.slot(before.position)
        total = take(column, left) + jnp.float32(self.gamma) ** before.age * self.rewards(columns, left)
        return put(column, ring.slot(after.position, after.position > before.position), jnp.where(restarted, 0, total))

    def filled_returns(self, ring: Ring, columns: Columns, last_position: Array, length: Array) -> Array:
        """The column of returns, with each env's `length` steps before `last_position` filled in, backwards."""
        length = jnp.minimum(length, ring.rows - 2)  # Older slots are overwritten already.

        def step_back(back: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
            column, following = carry
            position = last_position - 1 - back
            slots = ring.slot(position)
            value = self.rewards(columns, slots) + jnp.where(take(columns["cut"], slots), 0, self.gamma * following)
            return put(column, ring.slot(position, back < length), value), value

        start = columns[str(self.return_column)], jnp.zeros(ring.num_envs, jnp.float32)
        return lax.fori_loop(0, length.max(), step_back, start)[0]


def stacks_at(ring: Ring, columns: Columns, slots: Slots) -> Leaves:
    size = ring.stacking.size
    back, ages = jnp.arange(size - 1, -1, -1)[None, :], take(columns["age"], slots)[:, None]
    sources = slots[:, None] if size == 1 else ring.shifted(slots[:, None], -jnp.minimum(back, ages))
    stacks = []
    for index, leaf in enumerate(ring.task.observations.leaves):
        frames = take(columns[f"obs.{index}"], sources)
        if size > 1 and ring.stacking.zero_padded:
            frames = jnp.where((back <= ages)[:, :, None], frames, jnp.zeros((), frames.dtype))
        stacks.append(frames.reshape(len(slots), size, *leaf.shape))
    return tuple(stacks)
