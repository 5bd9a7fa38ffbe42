"""Whatever the user gave as an environment, as something that opens banks."""

import abc
import inspect
from collections.abc import Callable
from functools import cache
from typing import Any

import gymnasium
from gymnasium.vector import SyncVectorEnv, VectorEnv

from fractile.envs.atari import AtariBank, atari_game
from fractile.envs.bank import Bank
from fractile.envs.gym_bank import GymBank
from fractile.envs.gym_ids import gym_factory
from fractile.envs.gym_lane import reset_result
from fractile.envs.jax_envs import JaxBank, JaxEnvs
from fractile.envs.minatar import MinAtar
from fractile.envs.vector_bank import VectorBank
from fractile.envs.workers import WorkerBank
from fractile.errors import FractileError
from fractile.settings.run import RunSettings
from fractile.spaces.actions import ActionSpec
from fractile.spaces.observations import MASK_KEY
from fractile.spaces.task import Task

Spaces = tuple[gymnasium.Space[Any], gymnasium.Space[Any]]


class Source(abc.ABC):
    game = ""  # "atari" or "minatar".
    fixed_lanes: int | None = None  # Set where the user gave the environments themselves, so there are no others.
    evaluation_lanes = 10

    @abc.abstractmethod
    def spaces(self, settings: RunSettings) -> Spaces:
        """Of one environment's observations and actions."""

    @abc.abstractmethod
    def task(self, settings: RunSettings) -> Task: ...

    @abc.abstractmethod
    def bank(self, lanes: int, settings: RunSettings) -> Bank: ...

    def evaluation_bank(self, episodes: int, settings: RunSettings) -> Bank:
        return self.bank(min(episodes, self.evaluation_lanes), settings)

    def close(self) -> None:  # noqa: B027
        pass


class HostSource(Source):
    """Gymnasium environments. `make` gives more of them, where that is possible."""

    def __init__(self, env: gymnasium.Env[Any, Any] | VectorEnv, make: Callable[[], Any] | None) -> None:
        self._env, self._make = env, make
        if isinstance(env, VectorEnv):
            self._spaces, self.fixed_lanes = (env.single_observation_space, env.single_action_space), env.num_envs
        else:
            self._spaces, self.fixed_lanes = (env.observation_space, env.action_space), None if make else 1
        ActionSpec.of(self._spaces[1])
        self._task = Task.of(*self._spaces, gives_mask=MASK_KEY in reset_result(env.reset(seed=0))[1])
        self._spares: list[Any] = [env] if make else []

    def spaces(self, settings: RunSettings) -> Spaces:
        return self._spaces

    def task(self, settings: RunSettings) -> Task:
        return self._task

    def bank(self, lanes: int, settings: RunSettings) -> Bank:
        env, options = self._env, (self._task, settings.life_loss_terminal)
        if type(env) is SyncVectorEnv:  # Its members can be seeded one by one, and so restored.
            return GymBank(env.envs, *options, owned=False)
        if isinstance(env, VectorEnv):
            return VectorBank(env, *options)
        if self._make is None:
            return GymBank([env], *options, owned=False)
        if settings.workers:
            return WorkerBank(self._make, self._task, lanes, settings.workers, settings.life_loss_terminal)
        return GymBank([self._spares.pop() if self._spares else self._make() for _ in range(lanes)], *options)

    def close(self) -> None:
        while self._spares:
            self._spares.pop().close()


class AtariSource(Source):
    game = "atari"

    def __init__(self, env_id: str) -> None:
        self._game = atari_game(env_id)

    def spaces(self, settings: RunSettings) -> Spaces:
        bank = AtariBank(self._game, 1, settings)
        bank.close()
        return bank.frame_space, bank.env.single_action_space

    def task(self, settings: RunSettings) -> Task:
        return Task.of(*self.spaces(settings))

    def bank(self, lanes: int, settings: RunSettings) -> Bank:
        return AtariBank(self._game, lanes, settings)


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

    def bank(self, lanes: int, settings: RunSettings) -> Bank:
        return JaxBank(self.envs(settings), lanes)


def open_source(env: Any, kwargs: dict[str, Any]) -> Source:
    """`env` is an id, an environment of any kind, or a function that makes one from `kwargs`."""
    if isinstance(env, str) and not env.lower().startswith(("ale/", "minatar/")):
        make = gym_factory(env, kwargs)
        return HostSource(make(), make)
    if isinstance(env, type) or (callable(env) and not hasattr(env, "step")):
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
    if not isinstance(first, gymnasium.Env):
        return _given(first)
    second = make()
    if second.unwrapped is first.unwrapped:  # Such as `lambda: env`, which has only the one to give.
        return _given(first)
    second.close()
    return HostSource(first, make)


def _given(env: Any) -> Source:
    if isinstance(env, gymnasium.Env | VectorEnv):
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
    if ":" in env_id:
        raise FractileError(
            f"This run's environment is {env_id!r}, and a module that a run names is never imported. If you trust "
            "it, give it again, with --env or as env=... in Python."
        )
    return env_id
