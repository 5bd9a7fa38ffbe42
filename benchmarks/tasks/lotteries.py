"""Four return distributions that are known, in one environment, and how near a policy comes to them."""

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium.spaces import Box, Discrete

import fractile

LEVELS = (np.arange(1_000) + 0.5) / 1_000
GAMMA = 0.99  # The general recipes' own.
_DRAWS = 400_000


def skewed(luck, xp):
    return -xp.log1p(-luck)


def two_peaks(luck, xp):
    return xp.where(luck < 0.3, -1.25 + luck / 0.3 / 2, 0.75 + (luck - 0.3) / 0.7 / 2)


def toss(luck, xp):
    return xp.where(luck < 0.3, 1.0, 0.0)


def trade(luck, xp):
    """A day's profit: up to 1, and one day in twenty a loss of up to 3."""
    return xp.where(luck < 0.05, -3 + 60 * luck, (luck - 0.05) / 0.95)


# A step's reward as a function of a uniform number, and the steps of an episode.
GAMES = {"Skewed": (skewed, 1), "Two peaks": (two_peaks, 1), "Four tosses": (toss, 4), "Ten days": (trade, 10)}
CONTINUOUS = ("Skewed", "Two peaks", "Ten days")  # No interval holds just 90% of a return that takes few values.
_LENGTHS = np.array([steps for _, steps in GAMES.values()])
_ENDS = np.cumsum(_LENGTHS)
_STARTS = _ENDS - _LENGTHS


class Lotteries:
    """Each game is a row of places. The second action pays 1 less than the first. `unit` multiplies the rewards."""

    action_space = Discrete(2)

    def __init__(self, unit=1.0, vector=False):
        self.unit, self.vector = unit, vector
        self.observation_space = Box(0, 1, (_ENDS[-1],)) if vector else Discrete(_ENDS[-1])

    def seen(self, place):
        return jax.nn.one_hot(place, _ENDS[-1]) if self.vector else place

    def reset(self, key):
        place = jnp.asarray(_STARTS)[jax.random.randint(key, (), 0, len(GAMES))]
        return place, fractile.TimeStep(self.seen(place))

    def step(self, place, action, key):
        luck, game = jax.random.uniform(key), jnp.sum(place >= _ENDS)
        reward = jnp.stack([pay(luck, jnp) for pay, _ in GAMES.values()])[game] - action
        ended = jnp.any(place + 1 == _ENDS)
        place = jnp.where(ended, place, place + 1)
        return place, fractile.TimeStep(self.seen(place), self.unit * reward, ended)


def real_returns(game):
    """A large sample of the best policy's discounted return, in order."""
    pay, steps = GAMES[game]
    return np.sort(pay(np.random.default_rng(0).random((_DRAWS, steps)), np) @ GAMMA ** np.arange(steps))


def calibration(policy, env):
    """For each game, at its start: the quantiles' mean error over the 5-to-95% range, and the 90% interval's share."""
    figures = {}
    learned = policy.quantiles(np.asarray(env.seen(_STARTS)), [0.05, 0.95, *LEVELS])[:, 0] / env.unit
    for game, (low, high, *quantiles) in zip(GAMES, learned):
        returns = real_returns(game)
        span = np.ptp(np.quantile(returns, [0.05, 0.95]))
        figures[game] = {
            "error": float(np.abs(quantiles - np.quantile(returns, LEVELS)).mean() / span),
            "held": float(np.mean((returns >= low) & (returns <= high))),
        }
    return figures
