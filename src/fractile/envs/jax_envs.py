"""Pure JAX environments, side by side and with automatic resets."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Int, UInt32

from fractile.envs.vector_env import Actions, Flags, SeedOf, VectorEnv, first_tick
from fractile.errors import FractileError
from fractile.maths.randomness import Stream
from fractile.spaces.task import Task
from fractile.timestep import Leaves, Tick, TimeStep, choose_lanes

Seeds = UInt32[Array, " lane"]


class JaxEnvs:
    """Pure functions. Each lane's keys follow from its seed and a counter."""

    def __init__(self, env: Any) -> None:
        self._env = env
        _, first = _checked("reset", jax.eval_shape(lambda: env.reset(jax.random.key(0))))
        self.task = Task.of(env.observation_space, env.action_space, first.mask is not None)

    def reset(self, seeds: Seeds, counter: Array) -> tuple[Any, Tick]:
        states, obs, mask = self._reset(seeds, counter)
        # A state may start with a Python 0 where steps give floats, and a compiled loop needs one type throughout.
        later, _ = jax.eval_shape(self.step, states, jnp.zeros(len(seeds), jnp.int32), seeds, counter)
        return jax.tree.map(lambda first, like: first.astype(like.dtype), states, later), first_tick(obs, mask, jnp)

    def step(self, states: Any, actions: Int[Array, " lane"], seeds: Seeds, counter: Array) -> tuple[Any, Tick]:
        def step_one(state: Any, action: Array, seed: Array) -> Any:
            action = jnp.asarray(self.task.actions.table)[action]
            state, result = _checked("step", self._env.step(state, action, Stream(seed, counter).key("step")))
            flags = (jnp.asarray(flag, bool).reshape(()) for flag in (result.terminated, result.truncated))
            return (state, *self._view(result)), jnp.asarray(result.reward, jnp.float32).reshape(()), *flags

        reached, reward, terminated, truncated = jax.vmap(step_one)(states, actions, seeds)
        ended = terminated | truncated
        fresh = self._reset(seeds, counter)
        states, obs, mask = jax.tree.map(lambda new, old: choose_lanes(ended, new, old, jnp), fresh, reached)
        return states, Tick(jnp.ones_like(ended), reward, terminated, ended, reached[1], reached[2], ended, obs, mask)

    def _reset(self, seeds: Seeds, counter: Array) -> tuple[Any, Leaves, Any]:
        def reset_one(seed: Array) -> Any:
            state, result = self._env.reset(Stream(seed, counter).key("reset"))
            return state, *self._view(result)

        return jax.vmap(reset_one)(seeds)

    def _view(self, result: TimeStep) -> tuple[Leaves, Any]:
        obs = self.task.observations.flatten(result.obs, xp=jnp)
        legal = self.task.legal(obs, result.mask, xp=jnp)
        if (legal is not None) != self.task.masked:
            raise FractileError("A JAX environment must give a mask from both reset and step, or from neither.")
        return obs, legal


def _checked(method: str, result: Any) -> tuple[Any, TimeStep]:
    if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], TimeStep)):
        raise FractileError(f"A JAX environment's {method} must return (state, fractile.TimeStep(...)).")
    return result


class JaxVectorEnv(VectorEnv):
    """Steps them from the host, for evaluation."""

    def __init__(self, envs: JaxEnvs, lanes: int) -> None:
        self.task, self.lanes = envs.task, lanes
        self._reset, self._step = jax.jit(envs.reset), jax.jit(envs.step)

    def reset(self, seed_of: SeedOf) -> Tick:
        self._seeds, self._counter = np.array([seed_of(lane, 0) for lane in range(self.lanes)], np.uint32), 0
        self._states, tick = self._reset(self._seeds, np.int32(0))
        return jax.tree.map(np.asarray, tick)

    def step(self, actions: Actions, live: Flags | None = None) -> Tick:
        self._counter += 1
        self._states, tick = self._step(self._states, actions.astype(np.int32), self._seeds, np.int32(self._counter))
        return jax.tree.map(np.asarray, tick)
