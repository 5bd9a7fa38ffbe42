"""What some episodes scored."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
from jaxtyping import Float, Int
from scipy.special import stdtrit

from fractile.envs.reading import logged_keys
from fractile.policies.inputs import checked_levels
from fractile.runs.rollouts import Move
from fractile.settings.fields import Rule, checked_number
from fractile.timestep import Leaves


@dataclass(frozen=True)
class Evaluation:
    """Undiscounted returns in the environment's own rewards. `cut_short` counts episodes that hit the step limit.

    `infos` has each of `info_keys`, and `is_success`, as each episode ended, with NaN where it did not give one.
    """

    returns: Float[np.ndarray, " episode"]
    lengths: Int[np.ndarray, " episode"]
    cut_short: int
    _first_stacks: Leaves = field(repr=False)  # Of the first episode, as a batch of one.
    infos: dict[str, Float[np.ndarray, " episode"]] = field(default_factory=dict)

    @property
    def mean(self) -> float:
        return float(np.mean(self.returns))

    @property
    def interval(self) -> tuple[float, float]:
        """A 95% interval of the mean, by Student's t. One episode bounds nothing."""
        if (count := len(self.returns)) < 2:
            return -math.inf, math.inf
        margin = float(stdtrit(count - 1, 0.975) * np.std(self.returns, ddof=1)) / math.sqrt(count)
        return self.mean - margin, self.mean + margin

    def quantiles(self, levels: Sequence[float]) -> Float[np.ndarray, " level"]:
        """Of the returns that really came, at levels from 0 to 1."""
        return np.quantile(self.returns, checked_levels(levels))

    def cvar(self, level: float) -> float:
        """The mean of the worst share of the returns, such as 0.1. An episode on the edge counts in part."""
        worst = len(self.returns) * checked_number("The level of cvar", level, float, Rule("", 0, 1, positive=True))
        return float(np.average(np.sort(self.returns), weights=np.clip(worst - np.arange(len(self.returns)), 0, 1)))

    def info_means(self) -> dict[str, float]:
        return {key: float(np.nanmean(values)) for key, values in self.infos.items() if not np.isnan(values).all()}


def scored(played: Iterator[Move], episodes: int, info_keys: Sequence[str] = ()) -> Evaluation:
    returns, lengths, cut_short, keys = np.zeros(episodes), np.zeros(episodes, int), 0, logged_keys(info_keys)
    first: Leaves = ()
    figures = np.full((episodes, len(keys)), np.nan)
    for move in played:
        first = first or tuple(stack[:1] for stack in move.stacks)
        returns[move.episode[move.live]] += move.tick.reward[move.live]
        lengths[move.episode[move.live]] += move.tick.stepped[move.live]
        cut_short += int(np.count_nonzero(move.last & ~move.tick.ended))
        if move.tick.infos is not None:
            figures[move.episode[move.last]] = move.tick.infos[move.last]
    infos = {key: own for key, own in zip(keys, figures.T) if key in info_keys or not np.isnan(own).all()}
    return Evaluation(returns, lengths, cut_short, first, infos)
