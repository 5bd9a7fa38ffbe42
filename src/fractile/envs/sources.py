"""Whatever the user gave as an environment, as something that opens vector environments."""

import abc
import inspect
from collections.abc import Callable
from dataclasses import replace
from functools import cache
from typing import Any

import gymnasium
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv

from fractile.envs.atari import AtariEnvs, atari_game
from fractile.envs.gym_ids import check_takes, gym_factory
from fractile.envs.gym_lane import reset_result
from fractile.envs.gym_vector import GymVectorEnv, autoreset_mode
from fractile.envs.jax_envs import JaxEnvs, JaxVectorEnv
from fractile.envs.minatar import MinAtar
from fractile.envs.serial import SerialEnvs
from fractile.envs.vector_env import VectorEnv
from fractile.envs.workers import WorkerEnvs
from fractile.errors import FractileError
from fractile.settings.run import RunSettings
from fractile.spaces.observations import MASK_KEY
from fractile.spaces.task import Task

Spaces = tuple[gymnasium.Space[Any], gymnasium.Space[Any]]


class Source(abc.ABC):
    game = ""  # "atari" or "minatar".
    fixed_lanes: int | None = None  # Set where there are this many lanes, however many are asked for.
    lone: Any = None  # The user's own object, unwrapped, where training and evaluation must share it.
    evaluation_lanes = 10

    @abc.abstractmethod
    def spaces(self, settings: RunSettings) -> Spaces:
        """Of one environment's observations and actions."""

    @abc.abstractmethod
    def task(self, settings: RunSettings) -> Task: ...

    @abc.abstractmethod
    def vector_env(self, lanes: int, settings: RunSettings) -> VectorEnv: ...

    def evaluation_env(self, episodes: int, settings: RunSettings) -> VectorEnv:
        return self.vector_env(min(episodes, self.evaluation_lanes), settings)

    def close(self) -> None:  # noqa: B027
        pass


class HostSource(Source):
    """Gymnasium environments, single or vector. `make` gives more, where it can. Only those that it made are closed."""

    def __init__(self, env: Any, make: Callable[[], Any] | None, *spares: Any) -> None:
        self._env, self._make, self.lone = env, make, None if make else env.unwrapped
        self._spares, self._lent = [*spares, env] if make else [], []  # type: ignore[var-annotated]
        self.fixed_lanes = env.num_envs if isinstance(env, gymnasium.vector.VectorEnv) else None if make else 1
        try:
            self._spaces, self._task = _inspected(env)
        except BaseException:
            self.close()
            raise

    def spaces(self, settings: RunSettings) -> Spaces:
        return self._spaces

    def task(self, settings: RunSettings) -> Task:
        return self._task

    def vector_env(self, lanes: int, settings: RunSettings) -> VectorEnv:
        env, task, life_loss_terminal = self._env, self._task, settings.life_loss_terminal
        if type(env) is AsyncVectorEnv and autoreset_mode(env) == AutoresetMode.SAME_STEP:
            # Its workers reset before they send the last observation, which is lost if its buffer is reused.
            return WorkerEnvs(env.env_fns, task, env.num_envs, life_loss_terminal)
        if isinstance(env, gymnasium.vector.VectorEnv):
            if self._make:
                self._lent.append(env := self._another())
            if type(env) is SyncVectorEnv:  # Its members can be seeded one by one, and so restored.
                return SerialEnvs(env.envs, task, life_loss_terminal, owned=False)
            return GymVectorEnv(env, task, life_loss_terminal)
        if self._make is None:
            return SerialEnvs([env], task, life_loss_terminal, owned=False)
        if settings.workers:
            return WorkerEnvs([self._make] * lanes, task, settings.workers, life_loss_terminal)
        return SerialEnvs([self._another() for _ in range(lanes)], task, life_loss_terminal)

    def close(self) -> None:
        for envs in (self._spares, self._lent):
            while envs:
                envs.pop().close()

    def _another(self) -> Any:
        return self._spares.pop() if self._spares else self._make()  # type: ignore[misc]


def _inspected(env: Any) -> tuple[Spaces, Task]:
    """One reset shows whether there are masks, and any mistake in the first observation."""
    prefix = "single_" if isinstance(env, gymnasium.vector.VectorEnv) else ""
    observations, actions = (getattr(env, f"{prefix}{name}_space", None) for name in ("observation", "action"))
    if not (isinstance(observations, gymnasium.Space) and isinstance(actions, gymnasium.Space)):
        raise FractileError(
            f"The environment must set {prefix}observation_space and {prefix}action_space to Gymnasium spaces."
        )
    task = Task.of(observations, actions)
    try:
        inspect.signature(env.unwrapped.reset).bind(seed=0)
    except TypeError:
        raise FractileError(
            "The environment's reset must take a seed: reset(self, *, seed=None, options=None)."
        ) from None
    obs, info = reset_result(env.reset(seed=0))
    if not prefix:
        task.legal(task.observations.flatten(obs), info.get(MASK_KEY))
    return (observations, actions), replace(task, masked=task.masked or info.get(MASK_KEY) is not None)


class AtariSource(Source):
    game = "atari"

    def __init__(self, env_id: str) -> None:
        self._game = atari_game(env_id)

    def spaces(self, settings: RunSettings) -> Spaces:
        vector_env = AtariEnvs(self._game, 1, settings)
        vector_env.close()
        return vector_env.frame_space, vector_env.env.single_action_space

    def task(self, settings: RunSettings) -> Task:
        return Task.of(*self.spaces(settings))

    def vector_env(self, lanes: int, settings: RunSettings) -> VectorEnv:
        return AtariEnvs(self._game, lanes, settings)


class JaxSource(Source):
    """`make` gives the environment for a chance of sticky actions."""

    evaluation_lanes = 100

    def __init__(self, make: Callable[[float], Any], game: str = "") -> None:
        self.game, self._make = game, make
        self._envs = cache(lambda sticky_actions: JaxEnvs(make(sticky_actions)))

    def envs(self, settings: RunSettings) -> JaxEnvs:
        return self._envs(settings.sticky_actions)

    def spaces(self, settings: RunSettings) -> Spaces:
        env = self._make(settings.sticky_actions)
        return env.observation_space, env.action_space

    def task(self, settings: RunSettings) -> Task:
        return self.envs(settings).task

    def vector_env(self, lanes: int, settings: RunSettings) -> VectorEnv:
        return JaxVectorEnv(self.envs(settings), lanes)


def open_source(env: Any, kwargs: dict[str, Any]) -> Source:
    """`env` is an id, an environment of any kind, or a function that makes one from `kwargs`."""
    if isinstance(env, str) and not env.lower().startswith(("ale/", "minatar/")):
        make = gym_factory(env, kwargs)
        return HostSource(make(), make)
    if isinstance(env, type) or (callable(env) and not hasattr(env, "step")):
        check_takes(env, kwargs, getattr(env, "__name__", "the function"))
        return _made_by(lambda: env(**kwargs))
    if kwargs:
        raise FractileError(
            "env_kwargs goes to the constructor of a Gymnasium id or to a function, and this environment takes none. "
            "Atari and MinAtar have settings of their own, such as sticky_actions."
        )
    if not isinstance(env, str):
        return _given(env)
    return (
        AtariSource(env)
        if env.lower().startswith("ale/")
        else JaxSource(lambda sticky: MinAtar(env, sticky), "minatar")
    )


def _made_by(make: Callable[[], Any]) -> Source:
    first = make()
    if not isinstance(first, gymnasium.Env | gymnasium.vector.VectorEnv):
        return _given(first)
    second = make()
    if second.unwrapped is first.unwrapped:  # Such as `lambda: env`, which has only the one to give.
        return _given(first)
    return HostSource(first, make, second)


def _given(env: Any) -> Source:
    if isinstance(env, gymnasium.Env | gymnasium.vector.VectorEnv):
        return HostSource(env, None)
    if all(hasattr(env, name) for name in ("observation_space", "action_space", "reset", "step")):
        if "seed" in inspect.signature(env.reset).parameters or len(inspect.signature(env.step).parameters) < 3:
            raise FractileError(
                f"{type(env).__name__} must be a subclass of gymnasium.Env, or else a pure JAX environment with "
                "reset(key) and step(state, action, key)."
            )
        return JaxSource(lambda _: env)
    raise FractileError(
        "The environment must be an id, a Gymnasium environment, a vector environment, a pure JAX environment, or a "
        f"function that returns one, and not {type(env).__name__}."
    )


def stored_env(env_id: str) -> str:
    """The id that a run recorded, if using it executes nothing that the run's author chose."""
    if not env_id:
        raise FractileError("This run's environment has no id. Give it again, with --env or as env=... in Python.")
    if ":" in env_id or env_id.startswith("GymV2"):  # Those wrap old Gym, which imports what env_kwargs names.
        raise FractileError(
            f"This run's environment is {env_id!r}, and a module that a run names is never imported. If you trust "
            "it, give it again, with --env or as env=... in Python."
        )
    return env_id
