"""A grid game with further channels that move, and that neither the actions nor the rewards have any part in."""

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium.spaces import Box

CHANNELS, DOTS = 4, 6


class Distracted:
    """Each further channel has dots that drift in straight lines, as the game's own objects do, and wrap around."""

    def __init__(self, game):
        self.game, self.action_space = game, game.action_space
        self.side, _, channels = game.observation_space.shape
        self.observation_space = Box(0, 1, (self.side, self.side, channels + CHANNELS), np.bool_)

    def reset(self, key):
        own, places, speeds = jax.random.split(key, 3)
        state, step = self.game.reset(own)
        place = jax.random.randint(places, (2, CHANNELS, DOTS), 0, self.side)
        return (state, place, jax.random.randint(speeds, place.shape, -1, 2)), self.shown(step, place)

    def step(self, state, action, key):
        state, place, speed = state
        (state, step), place = self.game.step(state, action, key), (place + speed) % self.side
        return (state, place, speed), self.shown(step, place)

    def shown(self, step, place):
        cells = np.arange(self.side**2).reshape(self.side, self.side, 1, 1)
        dots = (cells == self.side * place[0] + place[1]).any(axis=-1)
        return step._replace(obs=jnp.concatenate([step.obs, dots], axis=-1))
