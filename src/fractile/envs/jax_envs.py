"""Pure JAX environments, side by side and with automatic resets."""

from collections.abc import Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import UInt32

from fractile.envs.action_names import with_offered_names
from fractile.envs.reading import keys_in, value_in
from fractile.envs.vector_env import Actions, Flags, SeedOf, VectorEnv, reset_step
from fractile.errors import FractileError
from fractile.maths.randomness import KeySequence
from fractile.spaces.observations import without_keys
from fractile.spaces.task import Task
from fractile.spaces.values import checked_flags, checked_rewards, is_exact
from fractile.system.cached_jit import CachedJit
from fractile.timestep import Action, Leaves, TimeStep, VectorStep, where_rows

Seeds = UInt32[Array, " env"]


class JaxEnvs:
    """Pure functions. Each environment's keys follow from its seed and a counter."""

    def __init__(self, env: Any, ignore_obs: Sequence[str] = (), cost_keys: Sequence[str] = ()) -> None:
        self._env, self._cost_keys = env, cost_keys
        self.given_keys = set[str]()  # Those of a step's `info`, once a step has been traced.
        _, first = _checked("reset", jax.eval_shape(lambda: env.reset(jax.random.key(0))))
        self.task = Task.of(without_keys(env.observation_space, ignore_obs), env.action_space, first.mask is not None)
        self.task = with_offered_names(self.task, env)
        self.compiled_reset, self.compiled_step = CachedJit(self.reset), CachedJit(self.step)

    def reset(self, seeds: Seeds, counter: Array) -> tuple[Any, VectorStep]:
        states, obs, mask, misfit = self._reset(seeds, counter)
        # A state may start with a Python 0 where steps give floats, and a compiled loop needs one type throughout.
        actions = jnp.zeros((len(seeds), *self.task.actions.number_shape), self.task.actions.number_type)
        later, _ = jax.eval_shape(self.step, states, actions, seeds, counter)
        step = reset_step(obs, mask, jnp, len(self._cost_keys))._replace(misfit=misfit)
        return jax.tree.map(lambda first, like: first.astype(like.dtype), states, later), step

    def step(self, states: Any, actions: Action, seeds: Seeds, counter: Array) -> tuple[Any, VectorStep]:
        def step_one(state: Any, action: Array, seed: Array) -> Any:
            action, key = self.task.actions.actions(action, jnp), KeySequence(seed, counter).key("step")
            state, result = _checked("step", self._env.step(state, action, key))
            flags = (checked_flags(name, getattr(result, name), xp=jnp) for name in ("terminated", "truncated"))
            return (state, *self._view(result)), checked_rewards(result.reward, xp=jnp), *flags, self._costs(result)

        reached, reward, terminated, truncated, costs = jax.vmap(step_one)(states, actions, seeds)
        ended = terminated | truncated
        fresh = self._reset(seeds, counter)
        states, obs, mask, misfit = jax.tree.map(lambda new, old: where_rows(ended, new, old, jnp), fresh, reached)
        step = VectorStep(jnp.ones_like(ended), reward, terminated, ended, reached[1], reached[2], ended, obs, mask)
        return states, step._replace(misfit=jnp.where(reached[3] == 0, misfit, reached[3]), costs=costs)

    def _reset(self, seeds: Seeds, counter: Array) -> tuple[Any, Leaves, Any, Array]:
        def reset_one(seed: Array) -> Any:
            state, result = self._env.reset(KeySequence(seed, counter).key("reset"))
            return state, *self._view(result)

        return jax.vmap(reset_one)(seeds)

    def _costs(self, result: TimeStep) -> Array | None:
        if not self._cost_keys:
            return None
        if not isinstance(info := {} if result.info is None else result.info, Mapping):
            raise FractileError(f"A TimeStep's info must be a dict, and not {type(info).__name__}.")
        self.given_keys |= keys_in(info)
        values = {key: value_in(info, key) for key in self._cost_keys}
        if wide := [key for key, value in values.items() if isinstance(value, Mapping) or np.size(value) != 1]:
            raise FractileError(f"limits has {wide[0]}, and in info that is not one number.")
        return jnp.stack([jnp.asarray(0 if own is None else own, jnp.float32).reshape(()) for own in values.values()])

    def _view(self, result: TimeStep) -> tuple[Leaves, Any, Array]:
        obs = self.task.observations.flatten(result.obs, xp=jnp)
        legal = self.task.legal(obs, result.mask, xp=jnp)
        if (legal is not None) != self.task.masked:
            raise FractileError("A JAX environment must give a mask from both reset and step, or from neither.")
        misfit = jnp.int32(0)
        for part in jax.tree.leaves(result.mask):
            misfit = jnp.where(is_exact(jnp.asarray(part, bool), jnp.asarray(part)), misfit, -1)
        for index, (leaf, array) in enumerate(zip(self.task.observations.leaves, obs)):
            misfit = jnp.where(is_exact(array, jnp.asarray(leaf.pick(result.obs))), misfit, 1 + index)
        return obs, legal, misfit


def _checked(method: str, result: Any) -> tuple[Any, TimeStep]:
    if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], TimeStep)):
        raise FractileError(f"A JAX environment's {method} must return (state, fractile.TimeStep(...)).")
    return result


class JaxVectorEnv(VectorEnv):
    """Steps them from the host, for evaluation."""

    def __init__(self, envs: JaxEnvs, num_envs: int) -> None:
        self.task, self.num_envs = envs.task, num_envs
        self._envs, self._reset, self._step = envs, envs.compiled_reset, envs.compiled_step

    def given_keys(self) -> set[str]:
        return self._envs.given_keys

    def reset(self, seed_of: SeedOf) -> VectorStep:
        self._seeds = np.array([seed_of(env_index, 0) for env_index in range(self.num_envs)], np.uint32)
        self._counter = 0
        self._states, step = self._reset(self._seeds, np.int32(0))
        return jax.tree.map(np.asarray, step)

    def step(self, actions: Actions, live: Flags | None = None) -> VectorStep:
        self._counter += 1
        actions = actions.astype(self.task.actions.number_type)
        self._states, step = self._step(self._states, actions, self._seeds, np.int32(self._counter))
        return jax.tree.map(np.asarray, step)
