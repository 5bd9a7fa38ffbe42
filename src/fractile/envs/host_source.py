"""Gymnasium environments, as a source."""

import inspect
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import gymnasium
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv

from fractile.config.settings.run import RunSettings
from fractile.envs.action_names import with_offered_names
from fractile.envs.gym_vector import GymVectorEnv, autoreset_mode, vector_mask_method
from fractile.envs.reading import Reader, mask_in
from fractile.envs.replayable_env import mask_method, reset_result
from fractile.envs.serial import SerialEnvs
from fractile.envs.source import Source, Spaces
from fractile.envs.vector_env import VectorEnv
from fractile.envs.workers import WorkerEnvs
from fractile.envs.wrappers import running_statistics
from fractile.errors import FractileError
from fractile.spaces.observations import without_keys
from fractile.spaces.task import Task, action_space_of


class HostSource(Source):
    """Gymnasium environments, single or vector. `make` gives more, where it can. Those that it made are `owned`."""

    def __init__(self, env: Any, make: Callable[[], Any] | None, owned: Sequence[Any] = (), shortage: str = "") -> None:
        self._env, self._make, self.lone = env, make, None if make else env.unwrapped
        self._spares, self._lent = list(owned), list[Any]()
        self.fixed_num_envs = env.num_envs if _is_vector(env) else None if make else 1
        self._task = cache(self._inspected)
        try:
            self._spaces, self._first = _spaces_of(env), _first_reset(env)
            alone = f"The one copy is trained on, and evaluated at the end, since {shortage}"
            self.shortage, self.notes = shortage, (alone,) * bool(shortage) + _notes_on(env)
        except BaseException:
            self.close()
            raise

    def spaces(self, settings: RunSettings) -> Spaces:
        return without_keys(self._spaces[0], settings.ignore_obs), self._spaces[1]

    def task(self, settings: RunSettings) -> Task:
        return self._task(settings.ignore_obs)

    def vector_env(self, num_envs: int, settings: RunSettings) -> VectorEnv:
        env, task = self._env, self.task(settings)
        reading = settings.life_loss_terminal, settings.info_keys, settings.cost_keys
        if type(env) is AsyncVectorEnv and autoreset_mode(env) == AutoresetMode.SAME_STEP:
            # Its workers reset before they send the last observation, which is lost if its buffer is reused.
            return WorkerEnvs(env.env_fns, task, env.num_envs, *reading)
        if _is_vector(env):
            if self._make:
                self._lent.append(env := self._another())
            if type(env) is SyncVectorEnv:  # Its members can be seeded one by one, and so restored.
                return SerialEnvs(env.envs, task, *reading, owned=False)
            return GymVectorEnv(env, task, *reading)
        if self._make is None:
            return SerialEnvs([env], task, *reading, owned=False)
        if settings.workers:
            return WorkerEnvs([self._make] * num_envs, task, settings.workers, *reading)
        return SerialEnvs([self._another() for _ in range(num_envs)], task, *reading)

    def close(self) -> None:
        for envs in (self._spares, self._lent):
            while envs:
                envs.pop().close()

    def _another(self) -> Any:
        return self._spares.pop() if self._spares else self._make()  # type: ignore[misc]

    def _inspected(self, ignore_obs: tuple[str, ...]) -> Task:
        """The first reset shows whether there are masks, and any mistake in the observation."""
        env, (obs, info) = self._env, self._first
        method = vector_mask_method(env) if _is_vector(env) else mask_method(env)
        task = Task.of(
            *self.spaces(RunSettings(ignore_obs=ignore_obs)), method is not None or mask_in(info) is not None
        )
        if not _is_vector(env):
            Reader(task).legal(task.observations.flatten(obs), info, False, method)
        return with_offered_names(task, env.envs[0] if type(env) is SyncVectorEnv else env)


def _is_vector(env: Any) -> bool:
    return isinstance(env, gymnasium.vector.VectorEnv)


def _spaces_of(env: Any) -> Spaces:
    prefix = "single_" if _is_vector(env) else ""
    observations, actions = (getattr(env, f"{prefix}{name}_space", None) for name in ("observation", "action"))
    if not (isinstance(observations, gymnasium.Space) and isinstance(actions, gymnasium.Space)):
        raise FractileError(
            f"The environment must set {prefix}observation_space and {prefix}action_space to Gymnasium spaces."
        )
    action_space_of(actions)
    return observations, actions


def _first_reset(env: Any) -> tuple[Any, dict[str, Any]]:
    """Wrappers, those of gymnasium.make too, pass `options` on."""
    members = env.unwrapped.envs[:1] if isinstance(env.unwrapped, SyncVectorEnv) else []
    for outer in (env, *members):
        arguments = {"seed": 0} | ({"options": None} if outer is not outer.unwrapped or outer is not env else {})
        try:
            inspect.signature(outer.unwrapped.reset).bind(**arguments)
        except TypeError:
            raise FractileError(
                f"The environment's reset must take {'a seed and options' if 'options' in arguments else 'a seed'}: "
                "reset(self, *, seed=None, options=None)."
            ) from None
    return reset_result(env.reset(seed=0))


def _notes_on(env: Any) -> tuple[str, ...]:
    kept, notes = running_statistics(env), []
    if "obs_rms.mean" in kept:
        notes.append(
            "NormalizeObservation keeps running statistics. The run stores them, and evaluates with them frozen. But "
            "policy.act and an ONNX file then take normalised observations. To ship the policy, drop that wrapper: "
            "normalize_observations does the same inside it."
        )
    if "return_rms.mean" in kept:
        notes.append(
            "NormalizeReward keeps running statistics, so scores and quantiles are in its units and not the task's. "
            "Drop that wrapper: normalize_rewards does the same, and reports real rewards."
        )
    spec = env.unwrapped.spec
    if type(env.unwrapped).__name__ == "AtariVectorEnv" and (spec.kwargs if spec else {}).get("reward_clipping", True):
        notes.append(
            "ALE's vector environment clips rewards unless it is made with reward_clipping=False, and scores are then "
            "clipped too. An id such as ALE/Pong-v5 gives real scores."
        )
    return tuple(notes)
