"""The split of a dataset into training and held-out steps."""

from collections.abc import Iterator

import jax
import numpy as np
from jaxtyping import Bool

from fractile.offline.datasets.dataset import Dataset, Episode
from fractile.spaces.task import Task

_FEWEST_EPISODES = 5
_FEWEST_STEPS = 100  # The least mean length of a held-out episode end.


def held_out_episodes(count: int, share: float) -> Bool[np.ndarray, " episode"]:
    """Chooses episodes by a golden-ratio sequence, which is even and does not align with any period in the logs."""
    return np.arange(count) * ((5**0.5 - 1) / 2) % 1 > 1 - share


def can_hold_out(dataset: Dataset, share: float) -> bool:
    """With few long episodes their last steps are held out, unless those have terminations, which training needs."""
    is_long = share * dataset.transitions >= _FEWEST_STEPS * dataset.episodes
    return _by_episode(dataset, share) or (is_long and not dataset.outcomes.terminal_ages.size)


def learned_episodes(dataset: Dataset, share: float) -> Bool[np.ndarray, " episode"]:
    """The episodes that are trained on, in whole or in part."""
    return ~_held_out(dataset, share if _by_episode(dataset, share) else 0)


def split_steps(dataset: Dataset, task: Task, share: float, held_out: bool) -> Iterator[Episode]:
    """The part that is held out, or the rest."""
    if not share or _by_episode(dataset, share):
        return dataset.vector_steps(task, _held_out(dataset, share) == held_out)
    return (_part_of_each(episodes, share, held_out, task.actions.unknown) for episodes in dataset.vector_steps(task))


def _held_out(dataset: Dataset, share: float) -> Bool[np.ndarray, " episode"]:
    """A cluster stays together, unless there are too few to hold one out."""
    cluster = dataset.table.context.cluster if dataset.table else None
    flags = np.zeros(0, bool) if cluster is None else held_out_episodes(cluster.max() + 1, share)[cluster]
    return flags if flags.sum() >= _FEWEST_EPISODES else held_out_episodes(dataset.episodes, share)


def _by_episode(dataset: Dataset, share: float) -> bool:
    return bool(_held_out(dataset, share).sum() >= _FEWEST_EPISODES)


def _part_of_each(episodes: Episode, share: float, last: bool, no_action: int) -> Episode:
    """Cuts each episode in two. The observation at the cut ends the first part, and starts the last."""
    step, actions = episodes
    firsts, lasts = np.flatnonzero(step.restarted), np.flatnonzero(step.ended)
    terminals = np.repeat(lasts - np.floor(share * (lasts - firsts)).astype(int), lasts - firsts + 1)
    after = np.arange(len(actions)) - terminals
    at_cut = (after == 0)[:, None]
    if last:
        step = step._replace(stepped=step.stepped & ~at_cut, restarted=at_cut, reward=step.reward * ~at_cut)
    else:
        step, actions = step._replace(ended=at_cut), actions.copy()
        actions[at_cut] = no_action
    return jax.tree.map(lambda array: array[after >= 0 if last else after <= 0], (step, actions))
