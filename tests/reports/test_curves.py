import itertools
import runpy
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import optax
import pytest
from reports.picture_helpers import logged_run, return_rows

from fractile import FractileError
from fractile.reports.reading import records as records_module
from fractile.reports.reading.records import by_environment, groups_of, read_records
from fractile.reports.statistics.curves import MAX_POINTS, combined, estimate, lines_of


def test_the_interquartile_mean_drops_a_quarter_at_each_end():
    middle, low, high = estimate(np.array([[1000.0, 3, 4, -50, 5, 1, 12, 40]]))[:, 0]
    assert middle == (3 + 4 + 5 + 12) / 4
    assert -50 < low < middle < high < 1000


def test_the_interval_holds_the_truth_about_as_often_as_it_says():
    _, low, high = estimate(np.random.default_rng(0).normal(size=(300, 20)))
    assert 0.9 < np.mean((low < 0) & (high > 0)) < 0.98


def test_a_run_counts_only_where_it_has_logged():
    curve = combined([(np.array([0.0, 10, 20]), np.array([0.0, 10, 20])), (np.array([0.0, 4]), np.array([2.0, 8]))])
    assert curve.x.tolist() == [0, 4, 10, 20]
    assert curve.middle.tolist() == [1, 6, 10, 20]
    assert curve.whole.tolist() == [True, True, False, False]


@pytest.mark.parametrize("rows", [MAX_POINTS + 1, 100_000])
def test_a_long_log_is_averaged_and_keeps_its_ends(rows):
    x = np.arange(float(rows))
    curve = combined([(x, 3 * x + (-1) ** x)])
    assert len(curve.x) <= MAX_POINTS
    assert (curve.x[0], curve.x[-1], curve.middle[-1]) == (0, rows - 1, 3 * x[-1] + (-1) ** x[-1])
    assert np.abs(curve.middle - 3 * curve.x)[1:-1].max() <= (0.01 if rows > 1_000 else 1)


def test_groups_ignore_seeds_and_periods_and_are_named_by_what_tells_them_apart(tmp_path):
    cells = [
        dict(agent="iqn", head="implicit", quantiles=8),
        dict(agent="qrdqn", steps=100, epsilon_decay_steps=20),
        dict(agent="qrdqn", steps=100, epsilon_decay_steps=20, seed=1, eval_period_steps=7, workers=2),
        dict(agent="qrdqn", steps=200, epsilon_decay_steps=40, hidden=[4, 4]),
        dict(agent="qrdqn", steps=200, epsilon_decay_steps=40, hidden=[8]),
        dict(agent="qrdqn", env="Acrobot-v1"),
    ]
    for number, settings in enumerate(cells):
        logged_run(tmp_path / str(number), **settings)
    environments = by_environment(read_records(tmp_path)[0])
    assert list(environments) == ["CartPole-v1", "Acrobot-v1"]
    assert {group.label: len(group.records) for group in groups_of(environments["CartPole-v1"])} == {
        "iqn": 1,
        "qrdqn, steps = 100": 2,
        "qrdqn, steps = 200, hidden = [4, 4]": 1,
        "qrdqn, steps = 200, hidden = [8]": 1,
    }


@dataclass
class Penalty:
    weight: float


def test_own_parts_name_a_group_and_runs_with_the_same_ones_are_its_seeds(tmp_path):
    logged_run(tmp_path / "a")
    for seed, weight in enumerate((0.5, 0.5, 2)):
        logged_run(tmp_path / f"b{seed}", parts={"loss_terms[0]": Penalty(weight)}, seed=seed)
    found = {group.label: len(group.records) for group in groups_of(read_records(tmp_path)[0])}
    assert found == {
        "qrdqn": 1,
        "qrdqn with loss_term Penalty(weight=0.5)": 2,
        "qrdqn with loss_term Penalty(weight=2)": 1,
    }


FOLDERS = itertools.count()


def defined(source):
    """As in a file that the user edits between runs."""
    path = Path(f"mine{next(FOLDERS)}.py").resolve()
    path.write_text(f"import equinox as eqx\n{source}\n")
    return runpy.run_path(path)["part"]


@pytest.mark.parametrize(
    ("role", "make"),
    [
        ("optimizer", lambda number: optax.chain(optax.clip(1), optax.adamw(optax.linear_schedule(number, 0, 10)))),
        ("risk", lambda number: lambda tau: number * tau),
        ("risk", lambda number: defined(f"part = lambda tau: tau**{number}")),
        ("head", lambda number: partial(Penalty, number)),
        ("sampler", lambda number: type("Own", (), {"alpha": number})()),
        ("risk", lambda number: partial(np.interp, xp=np.array([0, 1]), fp=np.array([0, number]))),
        (
            "loss_terms[0]",
            lambda number: defined(f"class part(eqx.Module):\n def __call__(self, x): return {number} * x"),
        ),
        ("target", lambda number: defined(f"def helper(x): return {number} * x\ndef part(x): return helper(x)")),
        ("target", lambda number: defined(f"WEIGHT = {number}\npart = lambda x: WEIGHT * x")),
    ],
)
def test_parts_that_share_a_name_are_told_apart_by_their_numbers_and_their_code(role, make, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for seed, number in enumerate((0.5, 0.5, 0.25)):
        logged_run(tmp_path / str(seed), parts={role: make(number)}, seed=seed)
    groups = groups_of(read_records(tmp_path)[0])
    assert [len(group.records) for group in groups] == [2, 1] and groups[0].label != groups[1].label


def test_of_too_many_lines_the_best_come_first(tmp_path):
    for n_step in range(1, 13):
        logged_run(tmp_path / str(n_step), return_rows([n_step]), n_step=n_step)
    lines = lines_of(groups_of(read_records(tmp_path)[0]))
    assert [line.label for line in lines] == [f"qrdqn, n_step = {n_step}" for n_step in range(12, 0, -1)]


def test_runs_are_found_in_nested_folders_and_counted_once(tmp_path):
    runs = [logged_run(tmp_path / "sweep" / group / "seed0") for group in "ab"]
    records, unread = read_records([tmp_path, runs[0], str(runs[1] / ".." / "seed0")])
    assert ([record.name for record in records], unread) == (["a/seed0", "b/seed0"], [])


def test_a_row_that_is_still_being_written_is_ignored(tmp_path):
    run = logged_run(tmp_path / "run", return_rows([1, 2]))
    with (run / "metrics.jsonl").open("a") as file:
        file.write('{"step": 300, "eval/re')
    assert read_records(run)[0][0].step == 200


@pytest.mark.parametrize("row", ["not json", '{"step": "soon"}', '{"eval/return": 3}'])
def test_a_damaged_run_is_left_out_of_a_sweep_and_refused_by_name(tmp_path, row):
    logged_run(tmp_path / "good")
    (logged_run(tmp_path / "bad") / "metrics.jsonl").write_text(row + "\n")
    records, unread = read_records(tmp_path)
    assert [record.name for record in records] == ["good"]
    assert "metrics.jsonl is damaged" in unread[0]
    with pytest.raises(FractileError, match="damaged"):
        read_records([tmp_path / "good", tmp_path / "bad"])


def test_the_number_of_runs_is_limited(tmp_path, monkeypatch):
    monkeypatch.setattr(records_module, "MAX_RUNS", 1)
    with pytest.raises(FractileError, match="2 runs, and the limit is 1"):
        read_records([logged_run(tmp_path / name) for name in "ab"])


def test_a_single_runs_evaluations_have_the_band_of_their_episodes(tmp_path):
    rows = [
        {"step": step, "eval/return": step, "eval/return_low": step - 1, "eval/return_high": step + 2}
        for step in (1, 5)
    ]
    (line,) = lines_of(groups_of(read_records(logged_run(tmp_path / "run", rows))[0]))
    curve = line.curve("eval/return")
    assert (curve.low.tolist(), curve.high.tolist()) == ([0, 4], [3, 7])
