"""Small tasks whose best CVaR, or best chance of a goal, is known exactly, and the exact value of a trained policy."""

import itertools
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces

import fractile
from fractile.config.settings.risk import parse_episode_risk
from fractile.policies.policy import record_of


@dataclass(frozen=True)
class Rounds:
    """A pure JAX environment. `outcomes(round, state, action)` lists (chance, whole reward, next state).

    It shows the round, unless `timed`: then a time limit ends it. The first state is drawn evenly from `starts`.
    """

    rounds: int
    outcomes: Callable
    actions: int = 2
    states: int = 1
    starts: tuple = (0,)
    unit: float = 1.0
    timed: bool = False

    @property
    def observation_space(self):
        return spaces.MultiDiscrete([1 if self.timed else self.rounds + 1, self.states])

    @property
    def action_space(self):
        return spaces.Discrete(self.actions)

    def seen(self, round_, state):
        return [round_ * (not self.timed), state]

    def reset(self, key):
        state = jnp.asarray(self.starts)[jax.random.randint(key, (), 0, len(self.starts))]
        return (0, state), fractile.TimeStep(jnp.array(self.seen(0, state)))

    def step(self, now, action, key):
        cases = [self.outcomes(*case) for case in np.ndindex(self.rounds, self.states, self.actions)]
        table = [[*own, *[(0, 0, 0)] * (max(map(len, cases)) - len(own))] for own in cases]
        chances, rewards, states = jnp.array(table, float)[(now[0] * self.states + now[1]) * self.actions + action].T
        drawn = jnp.argmax(jnp.cumsum(chances) >= jax.random.uniform(key) * chances.sum())
        now, last = (now[0] + 1, states[drawn].astype(int)), now[0] + 1 == self.rounds
        ends = last & (not self.timed), last & self.timed
        return now, fractile.TimeStep(jnp.array(self.seen(*now)), rewards[drawn] * self.unit, *ends)


def returns_of(task, choose):
    """The chance of each return, where `choose(round, places)` gives an action for each (state, reward so far)."""
    places = {(state, 0): 1 / len(task.starts) for state in task.starts}
    for round_ in range(task.rounds):
        following = defaultdict(float)
        for ((state, so_far), chance), action in zip(places.items(), choose(round_, list(places))):
            for share, reward, reached in task.outcomes(round_, state, int(action)):
                following[reached, so_far + reward] += chance * share
        places = following
    totals = defaultdict(float)
    for (_, total), chance in places.items():
        totals[total] += chance
    return dict(sorted(totals.items()))


def value_of(returns, spec):
    """In whole rewards."""
    name, level = parse_episode_risk(spec)
    if name == "reach":
        return sum(chance for total, chance in returns.items() if total >= level)
    return float(np.diff(np.minimum(np.cumsum([0, *returns.values()]), level)) @ list(returns)) / level


def optimum(task, spec):
    """By dynamic programming over the reward so far."""
    name, level = parse_episode_risk(spec)

    @cache
    def worth(round_, state, surplus):
        if round_ == task.rounds:
            return float(surplus >= 0) if name == "reach" else min(surplus, 0)
        return max(
            sum(
                chance * worth(round_ + 1, reached, surplus + reward)
                for chance, reward, reached in task.outcomes(round_, state, action)
            )
            for action in range(task.actions)
        )

    def at_start(threshold):
        return np.mean([worth(0, state, -threshold) for state in task.starts])

    if name == "reach":
        return at_start(level)
    lowest, highest = return_range(task)
    return max(threshold + at_start(threshold) / level for threshold in range(lowest, highest + 1))


def return_range(task):
    @cache
    def extreme(pick, round_, state):
        cases = (
            [own for action in range(task.actions) for own in task.outcomes(round_, state, action)]
            if round_ < task.rounds
            else []
        )
        return pick([reward + extreme(pick, round_ + 1, reached) for _, reward, reached in cases] or [0])

    return [pick(extreme(pick, 0, state) for state in task.starts) for pick in (min, max)]


def blind(task, spec, restarts=5):
    """The best policy that ignores the reward so far: of all, where they are few, and else by a local search."""
    shape = task.rounds, task.states

    def value(table):
        return value_of(returns_of(task, lambda round_, places: [table[round_, state] for state, _ in places]), spec)

    if task.actions ** np.prod(shape, dtype=float) <= 5_000:
        return max(
            value(np.reshape(table, shape)) for table in itertools.product(range(task.actions), repeat=np.prod(shape))
        )
    generator, found = np.random.default_rng(0), []
    for restart in range(restarts):
        table = np.full(shape, restart) if restart < task.actions else generator.integers(task.actions, size=shape)
        best, before = value(table), -np.inf
        while best > before:
            before = best
            for *cell, action in reversed(list(np.ndindex(*shape, task.actions))):
                trial = table.copy()
                trial[tuple(cell)] = action
                if (score := value(trial)) > best + 1e-12:
                    table, best = trial, score
        found.append(best)
    return max(found)


def in_units(task, spec):
    name, level = parse_episode_risk(spec)
    return f"{name}:{level * (task.unit if name == 'reach' else 1)}"


def achieved(task, policy, spec, seen=None):
    """The policy's exact value, its own prediction of that, and its exact mean, in whole rewards."""
    record = record_of(policy).aimed(in_units(task, spec))
    act, seen = jax.jit(record.functions.actor.act_on_stacks), seen or (lambda *place: (task.seen(*place),))

    def choose(round_, places):
        rows = np.resize(np.array(places), (1 << max(6, len(places).bit_length()), 2))  # Few sizes, to compile little.
        stacks = tuple(np.array(leaf)[:, None] for leaf in zip(*(seen(round_, state) for state in rows[:, 0])))
        carried = np.stack([rows[:, 1] * task.unit - record.aim.threshold, np.full(len(rows), round_)], axis=1)
        return np.asarray(act(record.acting_params, stacks, None, np.float32(carried))[2])

    returns = returns_of(task, choose)
    return (
        value_of(returns, spec),
        record.aim.predicted / (1 if spec.startswith("reach") else task.unit),
        value_of(returns, "cvar:1"),
    )


def _gamble(safe, win, loss, chance):
    return lambda round_, state, action: [(chance, win, 0), (1 - chance, loss, 0)] if action else [(1, safe, 0)]


def _catch_up(round_, state, action):
    return _gamble(0, 8, -6, 0.75)(round_, state, action) if round_ else [(0.75, 8, 0), (0.25, 0, 0)]


def _markets(round_, state, action):
    """A good, a middling or a bad market, which lasts. The stake is 0, 1 or 2."""
    return [
        (chance, action * gain + (not action), state)
        for chance, gain in ((0.4 + 0.15 * state, 5), (0.6 - 0.15 * state, -3))
    ]


def _stakes(round_, state, action):
    """The stake is 0, 1 or 2, and the odds are good in every second week."""
    chance = 0.66 if round_ // 5 % 2 else 0.52
    return [(chance, action, 0), (1 - chance, -action, 0)]


# Each task, with the objectives that one training of each kind must serve.
TUNED = {
    "Catch-up": (Rounds(2, _catch_up), ("cvar:0.25", "cvar:0.5", "reach:6")),
    "Eight coins": (Rounds(8, _gamble(0, 1, -1, 0.75)), ("cvar:0.25",)),
    "Six bets": (Rounds(6, _gamble(1, 4, -1, 0.5)), ("cvar:0.75", "reach:10")),
}
HELD_OUT = {
    "Twelve coins, in thousandths, with a time limit": (
        Rounds(12, _gamble(0, 1, -1, 0.7), unit=0.001, timed=True),
        ("cvar:0.3",),
    ),
    "Five costs, in thousands": (Rounds(5, _gamble(-4, -1, -9, 0.7), unit=1_000), ("cvar:0.7", "reach:-16")),
    "Three markets": (Rounds(4, _markets, actions=3, states=3, starts=(0, 1, 2)), ("cvar:0.7", "reach:8")),
}
LONG = {
    "A hundred coins": (Rounds(100, _gamble(0, 1, -1, 0.6)), ("cvar:0.1",)),
    "A hundred stakes": (Rounds(100, _stakes, actions=3), ("cvar:0.1",)),
    "150 premiums": (Rounds(150, _gamble(-1, 0, -12, 0.95), timed=True), ("cvar:0.1",)),
}
