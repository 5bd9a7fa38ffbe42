"""Which logged steps a policy learned from. They are known by their content, whatever a dataset is called."""

import zlib
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Int, UInt32, UInt64

from fractile.errors import without_warnings
from fractile.offline.datasets.dataset import STRANGE_ACTION, Dataset, Episode
from fractile.offline.datasets.held_out import learned_episodes
from fractile.spaces.task import Task

Checksums = UInt32[np.ndarray, " step"]
StepFlags = Bool[np.ndarray, " step"]
EpisodeFlags = Bool[np.ndarray, " episode"]

_WINDOWS = (1, 2, 4, 8, 16, 32, 64)
_CHANCE_MATCHES = 1e-3  # The share of fresh episodes that may be taken for known ones.
_STIR = np.uint64(0x9E3779B97F4A7C15)


class Fingerprints(NamedTuple):
    """Checksums of the training steps. A row can be guessed from its checksum, so shared policies leave them out."""

    steps: Checksums  # One for each (observation, action, reward), in the dataset's order.
    learned: StepFlags
    own: Int[np.ndarray, ""]  # How many of the last steps are this run's own. The others came with init_from.

    @classmethod
    def of(cls, dataset: Dataset, task: Task, held_out: float) -> "Fingerprints":
        steps, episode = checksums(dataset, task)
        return cls(steps, learned_episodes(dataset, held_out)[episode], np.array(len(steps)))

    def after(self, earlier: "Fingerprints | None") -> "Fingerprints":
        if earlier is None:
            return self
        return Fingerprints(np.append(earlier.steps, self.steps), np.append(earlier.learned, self.learned), self.own)

    def are_of(self, dataset: Dataset, task: Task) -> bool:
        return np.array_equal(self.steps[len(self.steps) - self.own :], checksums(dataset, task)[0])

    def found_in(self, dataset: Dataset, task: Task, among: EpisodeFlags) -> EpisodeFlags:
        """The episodes that were learned from, in whole or in part."""
        steps, episode = checksums(dataset, task, among)
        if np.array_equal(steps, self.steps):
            return np.bincount(episode, self.learned, dataset.episodes) > 0
        lengths = np.bincount(episode, minlength=dataset.episodes)
        known, learned = self._in_order(steps, _CHANCE_MATCHES / lengths[among].mean())
        if self._are_shuffled(steps[~known], steps[known]):
            return np.bincount(episode, self._in_any_order(steps), dataset.episodes) > lengths / 2
        return np.bincount(episode, learned, dataset.episodes) > 0

    def _in_order(self, steps: Checksums, chance: float) -> tuple[StepFlags, StepFlags]:
        """Matches runs of consecutive steps, since single rows recur by chance. Flags the known and the trained."""
        longest = min(len(steps), len(self.steps))
        for size in (min(size, longest) for size in _WINDOWS):
            ours, kinds = np.unique(_windows(self.steps, size), return_inverse=True)
            if len(ours) >= (1 - chance) * (len(self.steps) - size + 1):
                break
        theirs = _windows(steps, size)
        places = np.minimum(np.searchsorted(ours, theirs), len(ours) - 1)
        starts, (known, learned) = np.flatnonzero(ours[places] == theirs), np.zeros((2, len(steps)), bool)
        for offset in range(size):
            known[starts + offset] = True
            learned[starts + offset] |= np.bincount(kinds, self.learned[offset:][: len(kinds)])[places[starts]] > 0
        return known, learned

    def _are_shuffled(self, unmatched: Checksums, matched: Checksums) -> bool:
        """Whether unique steps recur more often than in a fresh log (Good 1953), or all of them recur."""
        values, counts = np.unique(self.steps, return_counts=True)
        once = np.setdiff1d(values[counts == 1], matched)
        rate = 2 * (np.sum(counts == 2) + 1) / (np.sum(counts == 1) + 1) * len(unmatched) / len(self.steps)
        expected = len(once) * -np.expm1(-rate)
        recur = np.isin(once, unmatched).sum() > 1.2 * expected + 5 * np.sqrt(expected + 1)
        are_all = np.array_equal(np.sort(np.append(matched, unmatched)), np.sort(self.steps))
        return bool(recur or (are_all and len(unmatched)))

    def _in_any_order(self, steps: Checksums) -> StepFlags:
        """Matches single steps, and flags as many copies of each as were trained on."""
        order, learned = np.argsort(steps, kind="stable"), np.sort(self.steps[self.learned])
        ordered, flags = steps[order], np.empty(len(steps), bool)
        copies = np.searchsorted(learned, ordered, "right") - np.searchsorted(learned, ordered)
        flags[order] = np.arange(len(steps)) - np.searchsorted(ordered, ordered) < copies
        return flags


def checksums(
    dataset: Dataset, task: Task, among: EpisodeFlags | None = None
) -> tuple[Checksums, Int[np.ndarray, " step"]]:
    """A checksum of each step as `task` reads it, and the step's episode."""
    with without_warnings():
        parts = [_checksums(*own) for own in dataset.numbered_steps(task, among, STRANGE_ACTION)]
    steps, episodes = map(np.concatenate, zip(*parts))
    return steps, episodes


def _checksums(part: Episode, numbers: Int[np.ndarray, " episode"]) -> tuple[Checksums, Int[np.ndarray, " step"]]:
    step, action = part
    at = np.flatnonzero(step.stepped[:, 0]) - 1
    fields = (*(leaf[at] for leaf in step.obs), action[at], step.reward[at + 1])
    rows = np.hstack([own.reshape(len(at), own[:1].size).view(np.uint8) for own in fields])
    return np.fromiter(map(zlib.crc32, rows), np.uint32, len(at)), numbers[np.cumsum(step.restarted)[at] - 1]


def _windows(steps: Checksums, size: int) -> UInt64[np.ndarray, " window"]:
    hashes = np.zeros(len(steps) - size + 1, np.uint64)
    for offset in range(size):
        hashes = hashes * _STIR + steps[offset : offset + len(hashes)]
    return hashes
