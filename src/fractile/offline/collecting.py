"""A policy's play, written as a Minari dataset."""

import contextlib
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
from gymnasium import spaces
from gymnasium.envs.registration import EnvSpec

from fractile.config.settings.fields import checked
from fractile.config.settings.flat import FIELDS
from fractile.envs.gym_ids import gym_factory
from fractile.errors import FractileError, import_extra
from fractile.offline.datasets.staging import new_dataset
from fractile.policies.policy import Policy, record_of
from fractile.policies.record import PolicyRecord
from fractile.spaces.observations import MASK_KEY, KeyPath
from fractile.spaces.task import Task
from fractile.timestep import Inputs
from fractile.training.evaluation.evaluate import EnvChoice, protocol_for, source_for
from fractile.training.evaluation.rollouts import Move, Protocol, moves

_STEPS_PER_ENV = 1_000  # Steps past the last are wasted, so a small dataset uses few environments.
_ROUND_BYTES = 1_000_000_000


@dataclass(frozen=True)
class Collected:
    path: Path
    steps: int
    episodes: int
    returns: list[float]  # Only of the episodes that ended before the dataset did.


def collect(
    trained: Policy,
    dataset_id: str,
    steps: int,
    env: Any = None,
    *,
    env_kwargs: dict[str, Any] | None = None,
    wrappers: Sequence[str] | None = None,
    on_progress: Callable[[int, int, str], None] = lambda *_: None,
    seed: int = 0,
    **options: Any,
) -> Collected:
    """Writes the first `steps` steps of the episodes that `evaluate` would play. `options` are its own."""
    minari, policy = import_extra("minari", "data", "Collecting a dataset"), record_of(trained)
    steps, protocol = checked("steps", steps, FIELDS["steps"]), protocol_for(policy, seed, **options)
    run = replace(policy.run, life_loss_terminal=False)  # A dataset has the game's own ends.
    choice = EnvChoice(env, env_kwargs or {}, wrappers)
    returns: list[float] = []
    with new_dataset(minari, dataset_id) as staged, source_for(policy, choice) as source:
        observations, actions = source.spaces(run)
        task = source.task(run)
        _check_keys(observations)
        spec = None if source.shortage or source.game or run.ignore_obs else _spec(*choice.resolved(policy))
        storage = minari.dataset.minari_storage.MinariStorage.new(
            staged, observations, actions, spec, "hdf5", jpeg_encoding=False
        )
        storage.update_metadata(_metadata(minari, dataset_id, policy, protocol))

        def buffers(played: Iterator[Move]) -> Iterator[Any]:
            written = 0
            for episode, env_index in _episodes(played, steps):
                fields = _fields(episode, env_index, task, observations)
                yield minari.data_collector.EpisodeBuffer(**fields)
                written += len(episode)
                if episode[-1].last[env_index]:
                    returns.append(float(fields["rewards"].sum()))
                on_progress(written, steps, f"return {returns[-1]:.4g}" if returns else "")

        with contextlib.closing(source.evaluation_env(_num_envs(policy, steps, protocol), run)) as vector_env:
            storage.update_episodes(buffers(moves(policy, vector_env, protocol)))
        episodes = storage.total_episodes
    return Collected(minari.storage.get_dataset_path(dataset_id), steps, episodes, returns)


def _check_keys(space: spaces.Space[Any]) -> None:
    """HDF5 reads a key as a path."""
    for key in space if isinstance(space, spaces.Dict) else ():
        if not isinstance(key, str) or key in ("", ".") or "/" in key:
            raise FractileError(f"Minari cannot store the observation's key {key!r}. Use text with no / as a key.")
    if isinstance(space, spaces.Dict | spaces.Tuple):
        for child in space.values() if isinstance(space, spaces.Dict) else space:
            _check_keys(child)


def _spec(env: Any, kwargs: dict[str, Any], wrappers: Sequence[str]) -> EnvSpec | None:
    """What lets Minari make the environment again, where it can be written down."""
    if not isinstance(env, str) or wrappers:
        return None
    with gym_factory(env, kwargs)() as made:
        spec: Any = made.spec
    try:
        spec.to_json()
    except (TypeError, ValueError):
        return None
    return spec


def _metadata(minari: ModuleType, dataset_id: str, policy: PolicyRecord, protocol: Protocol) -> dict[str, str]:
    run = policy.run
    return {
        "dataset_id": dataset_id,
        "minari_version": minari.__version__,
        "algorithm_name": f"fractile {run.agent}",
        "description": f"Played by a policy of {policy.step} steps on {run.env or 'an environment with no id'}, with "
        f"risk = {protocol.risk}, epsilon = {protocol.epsilon:g} and seed = {protocol.seed}.",
    }


def _num_envs(policy: PolicyRecord, steps: int, protocol: Protocol) -> int:
    """Episodes that are played side by side wait in memory until the longest ends."""
    frame = sum(math.prod(leaf.shape) * np.dtype(leaf.dtype).itemsize for leaf in policy.task.observations.leaves)
    return max(1, min(steps // _STEPS_PER_ENV, _ROUND_BYTES // (frame * min(steps, protocol.max_steps))))


def _episodes(played: Iterator[Move], steps: int) -> Iterator[tuple[list[Move], int]]:
    """Each episode's moves and its environment's index, in order, so that only the last is truncated to fit `steps`."""
    round_: list[Move] = []
    env_index = 0
    for move in played:
        if not round_:
            lengths = np.zeros(len(move.live), int)
        # Only an episode's first move needs what was seen before it.
        round_.append(
            move._replace(inputs=Inputs(()), vector_step=move.vector_step._replace(obs=())) if round_ else move
        )
        lengths += move.live
        going_on = move.live & ~move.last
        while env_index < len(lengths) and (not going_on[env_index] or lengths[env_index] >= steps):
            yield round_[: min(lengths[env_index], steps)], env_index
            env_index, steps = env_index + 1, steps - lengths[env_index]
            if steps <= 0:
                return
        if not going_on.any():
            round_, env_index = [], 0


def _fields(episode: list[Move], env_index: int, task: Task, space: spaces.Space[Any]) -> dict[str, Any]:
    first, rows = episode[0], [move.vector_step for move in episode]
    leaves = {
        leaf.path: np.array(
            [first.inputs.obs[index][env_index, -1], *(step.next_obs[index][env_index] for step in rows)]
        )
        for index, leaf in enumerate(task.observations.leaves)
    }
    terminations = np.array([step.terminal[env_index] for step in rows])
    infos = {}
    if first.inputs.mask is not None:
        masks = np.array([first.inputs.mask[env_index], *(step.next_mask[env_index] for step in rows)], np.int8)
        infos[MASK_KEY] = masks.reshape(
            len(masks), *getattr(task.actions, "sizes", [-1])
        )  # A flat one can be ambiguous.
    return {
        "observations": _nested(space, leaves),
        "actions": task.actions.actions([move.action[env_index] for move in episode]),
        "rewards": np.array([step.reward[env_index] for step in rows], np.float64),
        "terminations": terminations,
        "truncations": (np.arange(len(rows)) == len(rows) - 1) & ~terminations,
        "infos": infos,
    }


def _nested(space: spaces.Space[Any], leaves: dict[KeyPath, np.ndarray], path: KeyPath = ()) -> Any:
    """In the space's own containers and types."""
    if isinstance(space, spaces.Dict):
        return {key: _nested(child, leaves, (*path, key)) for key, child in space.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(_nested(child, leaves, (*path, index)) for index, child in enumerate(space))
    return leaves[path].astype(space.dtype, copy=False)
