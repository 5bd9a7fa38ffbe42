"""Gradient-boosted trees, each fitted without the fold that it answers for (Chernozhukov et al. 2018)."""

from collections.abc import Callable
from itertools import islice

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy.special import expit
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from threadpoolctl import ThreadpoolController

from fractile.offline.estimation.logs import Columns, Logs
from fractile.offline.estimation.relevance import SIGNIFICANT, association, levels_of

FOLDS = 5
_FEWEST_ROWS, _MOST_ROWS = 40, 80_000
_THREADS = ThreadpoolController()
_SETTINGS = {"learning_rate": 0.2, "max_iter": 100, "max_leaf_nodes": 10, "n_iter_no_change": 6, "tol": 1e-4}

Rows = Float[np.ndarray, "row column"]
Model = Callable[[Rows], Float[np.ndarray, " row"]]


def folds_of(logs: Logs) -> Int[np.ndarray, " time"]:
    """Assigns folds by unit. With too few units there is still a figure, though no verdict."""
    units = np.unique(logs.unit, return_inverse=True)[1]
    if units.max() + 1 < FOLDS:
        return np.arange(len(logs.first)) * FOLDS // len(logs.first)
    return np.random.default_rng(0).permutation(units.max() + 1)[units[logs.episode]] % FOLDS


def boosted(columns: Columns, target: np.ndarray, is_held_out: Bool[np.ndarray, " row"]) -> Model:
    """Boosted regression, or classification for a flag. The held-out rows choose only the number of trees."""
    generator = np.random.default_rng(0)
    train, test = (generator.permutation(np.flatnonzero(own))[:_MOST_ROWS] for own in (~is_held_out, is_held_out))
    mean, spread = (target[train].mean(), target[train].std()) if len(train) else (0, 0)
    is_flag = target.dtype == bool
    if len(train) < _FEWEST_ROWS or not len(test) or not spread:
        return lambda rows: np.full(len(rows), mean, float)
    scores = (target - mean) / spread
    training_rows, encoded = _with_encoded_codes(columns.at(train), scores[train])
    kind, labels = (HistGradientBoostingClassifier, target) if is_flag else (HistGradientBoostingRegressor, scores)
    trees = kind(early_stopping=True, l2_regularization=1, random_state=0, **_SETTINGS)
    with _THREADS.limit(limits=1, user_api="openmp"):  # On tables of this size, more threads mostly wait.
        trees.fit(training_rows, labels[train], X_val=encoded(columns.values[test]), y_val=labels[test])
    best = int(np.argmax(trees.validation_score_))

    def predicted(rows: Rows) -> Float[np.ndarray, " row"]:
        if not best or not len(rows):
            return np.full(len(rows), mean, float)
        stages = (trees.staged_decision_function if is_flag else trees.staged_predict)(encoded(rows))
        with _THREADS.limit(limits=1, user_api="openmp"):
            outputs = next(islice(stages, best - 1, None))
        return expit(outputs) if is_flag else mean + spread * outputs

    return predicted


def _with_encoded_codes(columns: Columns, scores: Float[np.ndarray, " row"]) -> tuple[Rows, Callable[[Rows], Rows]]:
    """Target encoding: adds each level's shrunk mean target, for codes where it varies (Micci-Barreca 2001).

    Training rows get the encoding from other rows. The returned function encodes new rows.
    """
    part, tables, own = np.arange(len(scores)) % FOLDS, {}, []
    for place, (values, is_category) in enumerate(zip(columns.values.T, columns.is_category)):
        if (levels := levels_of(values, is_category)) is None:
            continue
        labels, codes = levels
        if (found := association(codes, scores)).z > SIGNIFICANT:
            sums, counts = (
                np.bincount(codes * FOLDS + part, weights, len(labels) * FOLDS).reshape(-1, FOLDS)
                for weights in (scores, None)
            )
            totals, sizes, prior = sums.sum(axis=1), counts.sum(axis=1), 1 / found.share - 1 + 1e-3
            tables[place] = labels, totals / (sizes + prior)
            own.append((totals[codes] - sums[codes, part]) / (sizes[codes] - counts[codes, part] + prior))

    def encoded(rows: Rows) -> Rows:
        means = []
        for place, (labels, table) in tables.items():
            codes = np.minimum(np.searchsorted(labels, rows[:, place]), len(labels) - 1)
            means.append(np.where(labels[codes] == rows[:, place], table[codes], 0))
        return np.column_stack([rows[:, known], *means])

    known = ~np.isnan(columns.values).all(axis=0)
    return np.column_stack([columns.values[:, known], *own]), encoded
