"""Basis functions of the state for least-squares TD learning. Only the relevant columns enter."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int
from scipy import sparse

from fractile.offline.estimation.logs import Columns, Logs, Rows
from fractile.offline.estimation.relevance import SIGNIFICANT, association, bins_of, levels_of, means_by, winsorized

Dense = Float[np.ndarray, "time function"]

_MOST_COLUMNS, _MOST_LEVELS, _FEW_LEVELS, _PERIODS = 24, 2_048, 16, 32
_MOST_SIGMOIDS, _STEPS_PER_SIGMOID = 256, 10
_LINEAR_SIZE, _SIGMOID_SIZE = 1.5, 4  # Feature scales, which set how much the ridge shrinks each.
_MOST_PRODUCTS = 32  # Of a continuous action with the columns, since its effect depends on them.
_MOST_CALENDARS, _BLOCK = 4, 8_192


class Code(NamedTuple):
    levels: Int[np.ndarray, " time"]
    size: float  # The feature scale. Levels that differ more are shrunk less.


class Basis(NamedTuple):
    """`offsets` are functions of a followed step's amounts and date. They are 0 at the policy's own, and on average."""

    dense: Dense
    levels: sparse.csr_array
    offsets: Float[np.ndarray, "followed function"]

    def at_rows(self, weights: Float[np.ndarray, " function"]) -> Float[np.ndarray, " time"]:
        dense, levels, _ = self.split(weights)
        return self.dense @ dense.astype(np.float32) + self.levels @ levels

    def of_offsets(self, weights: Float[np.ndarray, " function"]) -> Float[np.ndarray, " followed"]:
        return self.offsets @ self.split(weights)[2]

    def summed(
        self, rows: Rows, weights: Float[np.ndarray, " step"], are_followed: bool = True
    ) -> Float[np.ndarray, " function"]:
        """Weighted sums of the basis over the followed steps, or else over rows at the policy's own action."""
        by_row = np.bincount(rows, weights, len(self.dense))
        dense = sum(by_row[part] @ self.dense[part].astype(float) for part in _blocks(len(by_row)))
        offsets = weights @ self.offsets if are_followed else np.zeros(self.offsets.shape[1])
        return np.concatenate([dense, by_row @ self.levels, offsets])

    def bellman_matrix(self, logs: Logs, weights: Float[np.ndarray, " followed"]) -> Float[np.ndarray, "f f"]:
        """The LSTD matrix: the weighted sum, over followed steps, of phi times (phi - gamma * next phi)."""
        size, used = sum(own.shape[1] for own in self), np.flatnonzero(weights)
        matrix = np.zeros((size, size))
        for part in (used[block] for block in _blocks(len(used))):
            now, falls = self._falls(logs, part)
            products = [[(ours * weights[part, None]).T @ theirs for theirs in falls] for ours in now]
            products[1][1] = products[1][1].toarray()
            matrix += np.block(products)
        return matrix

    def leverages(self, logs: Logs, inverse: Float[np.ndarray, "f f"]) -> Float[np.ndarray, " followed"]:
        """Each step's leverage, for a unit weight."""
        found = np.zeros(len(logs.followed))
        for part in _blocks(len(found)):
            now, falls = self._falls(logs, part)
            solved = np.transpose(sum(own @ rows for own, rows in zip(falls, self.split(inverse))))
            found[part] = sum((own * columns.T).sum(axis=1) for own, columns in zip(now, self.split(solved)))
        return found

    def _falls(self, logs: Logs, part: slice | Rows) -> tuple[tuple[Any, ...], tuple[Any, ...]]:
        steps = logs.followed[part]
        now = self.dense[steps].astype(float), self.levels[steps], self.offsets[part]
        onward = logs.onward[steps + 1, None]
        return now, (now[0] - onward * self.dense[steps + 1], now[1] - self.levels[steps + 1] * onward, now[2])

    def split(self, weights: Float[np.ndarray, "function ..."]) -> list[np.ndarray]:
        return np.split(weights, np.cumsum([self.dense.shape[1], self.levels.shape[1]]))


def basis_of(logs: Logs) -> Basis:
    """A constant, those columns and their levels. Where episodes go on, also periods and sigmoids of the columns."""
    inputs, codes = relevant(logs)
    functions = of_unit_size(inputs)
    if logs.onward.any():
        count = min(_MOST_SIGMOIDS, len(logs.followed) // _STEPS_PER_SIGMOID)
        functions = np.hstack([_LINEAR_SIZE * functions, _SIGMOID_SIZE * sigmoids(inputs, count)]) * envelope(logs)
        codes += [Code(logs.clock * min(logs.age.max(), _PERIODS) // logs.age.max(), 1)] * bool(logs.clock.any())
    rows = np.arange(len(inputs))
    levels = [sparse.csr_array((np.full(len(rows), float(size)), (rows, own))) for own, size in codes]
    offsets = logs.offsets[logs.agrees].astype(float)
    offsets = np.hstack([offsets, offsets**2]) * envelope(logs)[logs.followed]
    varying = inputs[logs.followed, : _MOST_PRODUCTS // max(offsets.shape[1], 1)]
    products = (offsets[:, :, None] * varying[:, None]).reshape(len(offsets), offsets.shape[1] * varying.shape[1])
    return Basis(
        np.hstack([np.full((len(inputs), 1), 10, np.float32), functions]),
        sparse.hstack([sparse.csr_array((len(rows), 0)), *levels], format="csr"),
        np.hstack([3 * offsets, products, *_seasons(logs)]),
    )


def _seasons(logs: Logs) -> Iterator[Float[np.ndarray, "followed season"]]:
    """Seasonal terms. Values cannot be extrapolated past the log's last date, so they are those of an average date."""
    for values in logs.columns.values[logs.steps].T[logs.calendar][:_MOST_CALENDARS]:
        seasons = (bins := bins_of(values, False))[:, None] == np.unique(bins)
        yield 3 * (seasons - seasons.mean(axis=0))[logs.agrees]


def envelope(logs: Logs) -> Float[np.ndarray, "time 1"]:
    """A factor that shrinks the basis near a time limit, as far as the logged returns to go lose their variance.

    Without it, early values would be extrapolated to late states that the logs seldom reach.
    """
    totals, clock = np.cumsum(logs.reward), logs.clock[logs.steps]
    to_come = totals[logs.ends[logs.episode[logs.steps]]] - totals[logs.steps]
    variance = np.append(means_by(clock, (to_come - means_by(clock, to_come)[clock]) ** 2), 0)
    shares = np.maximum(np.linspace(1, 0, len(variance)), np.minimum(variance / (variance[0] or 1), 1))
    shares[-1] = shares[-2]
    return shares[logs.clock, None].astype(np.float32)


def sigmoids(inputs: Dense, count: int) -> Dense:
    """Random sigmoid features, each centred on a logged row."""
    generator = np.random.default_rng(0)
    directions = generator.standard_normal((inputs.shape[1], count), np.float32)
    directions *= generator.random(directions.shape) < generator.random(count) ** 2 + 1.5 / len(directions)
    heights = inputs @ (directions * (2 / (np.linalg.norm(directions, axis=0) + 1e-9)))
    heights -= heights[generator.integers(len(heights), size=count), np.arange(count)]
    return of_unit_size(np.tanh(heights, out=heights))


def of_unit_size(block: Dense) -> Dense:
    centred = block - block.mean(axis=0, dtype=float).astype(np.float32)
    centred /= np.sqrt(np.einsum("ij,ij->", centred, centred, dtype=float) / len(block)) + 1e-12
    return centred


def standardized(values: Float[np.ndarray, " time"]) -> Float[np.ndarray, " time"]:
    """Clips outliers, and fills missing values with the mean."""
    low, high = np.nanquantile(values, [0.01, 0.99])
    values = np.clip(values, 2 * low - high, 2 * high - low) if low < high else values
    return np.nan_to_num((values - np.nanmean(values, dtype=float)) / (np.nanstd(values, dtype=float) or 1))


def relevant(logs: Logs) -> tuple[Dense, list[Code]]:
    """The columns that predict the reward or the return to go: as inputs, and as high-cardinality codes."""
    targets = [winsorized(logs.reward[logs.steps + 1]), *[winsorized(_to_come(logs))] * bool(logs.onward.any())]
    tests = [(logs.steps, own) for own in targets] + [(logs.followed, own[logs.agrees]) for own in targets]
    found = []
    for place, (values, is_category) in enumerate(zip(logs.state.values.T, logs.state.is_category)):
        bins, levels = bins_of(values, is_category), levels_of(values, is_category)
        shares = [own.share for at, target in tests if (own := association(bins[at], target)).z > SIGNIFICANT]
        has_levels = levels is not None and len(levels[0]) > _FEW_LEVELS and _spans_units(logs, levels[1])
        if levels and has_levels and not is_category:  # Treat integers as codes only if binning explains less.
            rests = [(at, target - means_by(bins[at], target)[bins[at]]) for at, target in tests]
            more = [own.share for at, rest in rests if (own := association(levels[1][at], rest)).z > SIGNIFICANT]
            shares, has_levels = shares + more, bool(more)
        if shares:
            found.append((max(shares), place, levels[1] if levels and has_levels else None))
    kept, codes = [], list[Code]()
    for share, place, code in sorted(found, key=lambda own: -own[0])[:_MOST_COLUMNS]:
        if code is not None and code.max() + sum(own.levels.max() for own in codes) < _MOST_LEVELS:
            codes.append(Code(code, np.clip(2 * np.sqrt(share / max(1 - share, 0.05)), 0.5, 8)))
        kept.append(place)
    ages = Columns.of(logs.clock)
    return inputs_of(Columns.joined(logs.state.only(kept), ages)), codes


def _spans_units(logs: Logs, levels: Int[np.ndarray, " time"]) -> bool:
    """Whether levels recur across units. A level of one unit would only fit that unit's noise."""
    return len(np.unique(levels * (logs.unit.max() + 1) + logs.unit[logs.episode])) > 1.5 * (levels.max() + 1)


def inputs_of(columns: Columns) -> Dense:
    """Centred and scaled features. A category is one-hot in its most frequent levels."""
    inputs = []
    for values, is_category in zip(columns.values.T, columns.is_category):
        if is_category:
            levels, counts = np.unique(values, return_counts=True)
            inputs += [2.0 * (values == level) for level in levels[np.argsort(-counts)[:_FEW_LEVELS]]]
        elif not (missing := np.isnan(values)).all():
            inputs += [standardized(values), *[2.0 * missing] * bool(missing.any())]
    stacked = np.column_stack(inputs).astype(np.float32)
    return stacked - stacked.mean(axis=0)


def _to_come(logs: Logs) -> Float[np.ndarray, " step"]:
    """The logged rewards of the next steps, less their mean at that step index."""
    totals, steps = np.cumsum(logs.reward), logs.steps
    ahead = totals[np.minimum(steps + 20, logs.ends[logs.episode[steps]])] - totals[steps]
    ages = logs.clock[steps]
    return ahead - means_by(ages, ahead)[ages]


def _blocks(count: int) -> list[slice]:
    return [slice(start, start + _BLOCK) for start in range(0, count, _BLOCK)]
