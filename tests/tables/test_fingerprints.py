"""The episodes that a policy learned from are known by their content."""

import shutil

import numpy as np
import pandas as pd
import pytest

import fractile
from fractile.errors import FractileError, FractileWarning
from fractile.offline.datasets.dataset import Dataset
from fractile.offline.datasets.fingerprints import Fingerprints
from fractile.offline.datasets.held_out import held_out_episodes

SMALL = {"steps": 200, "hidden": [8], "quantiles": 4, "stop_overfit": 0, "progress": False}
LEARNED = ~held_out_episodes(400, 0.25)


def log(episodes, length, seed, kinds=10**7, first=0):
    """Its observations have so many different values. Its rewards are 0 or 1."""
    generator, rows = np.random.default_rng(seed), episodes * length
    columns = {"size": generator.integers(kinds, size=rows) / 2, "episode": first + np.arange(rows) // length}
    return pd.DataFrame(columns | {name: generator.integers(2, size=rows) for name in ("action", "reward")})


def found(old, new):
    fractile.import_table(old, "old-v0", order="none"), fractile.import_table(new, "new-v0", order="none")
    task = Dataset("old-v0").task(())
    return Fingerprints.of(Dataset("old-v0"), task, 0.25).found_in(
        new := Dataset("new-v0"), task, np.ones(new.episodes, bool)
    )


@pytest.mark.parametrize(("length", "kinds"), [(1, 10**7), (1, 3), (10, 3), (10, 10**7)])
def test_a_log_that_lost_its_first_episode_and_grew(length, kinds):
    old = log(400, length, 0, kinds)
    new = pd.concat([old[old.episode > 0], log(300, length, 1, kinds, first=400)])
    assert found(old, new).tolist() == [*LEARNED[1:], *[False] * 300]


@pytest.mark.parametrize(("length", "kinds"), [(1, 3), (1, 300), (10, 3), (10, 10**7)])
def test_a_fresh_log_has_none_though_its_rows_recur(length, kinds):
    assert found(log(400, length, 0, kinds), log(2_000, length, 1, kinds)).sum() <= 2


def test_episodes_that_went_on():
    whole = log(400, 6, 0)
    assert found(whole[whole.index % 6 < 2], whole).tolist() == LEARNED.tolist()


@pytest.mark.parametrize(("kinds", "more"), [(3, 0), (500, 100), (10**7, 100)])
def test_rows_in_another_order(kinds, more):
    old = log(400, 1, 0, kinds)
    new = pd.concat([old, log(more, 1, 1, kinds)]).sample(frac=1, random_state=0).assign(episode=range(400 + more))
    rows = [frame.drop(columns="episode").to_numpy().tolist() for frame in (old[LEARNED], new[found(old, new)])]
    assert sorted(rows[0]) == sorted(rows[1])


@pytest.mark.long
def test_a_run_keeps_them_and_does_not_resume_on_other_rows():
    imported = fractile.import_table(old := log(400, 1, 0), "old-v0")
    fractile.train(dataset="old-v0", out="run", **SMALL).policy.save("policy.fractile")
    fractile.import_table(pd.concat([old, log(100, 1, 1, first=400)]), "grown-v0")
    for source in ("run", "policy.fractile"):
        estimate = fractile.estimate(fractile.load(source), "grown-v0")
        assert (estimate.learned_from, estimate.episodes) == (LEARNED.sum(), 500 - LEARNED.sum())

    fractile.import_table(log(400, 1, 2), "other-v0")
    heir = fractile.train(dataset="other-v0", init_from="run", **SMALL).policy
    assert fractile.estimate(heir, "grown-v0").learned_from == LEARNED.sum()

    assert fractile.train(out="run", steps=220, progress=False).steps == 220
    shutil.rmtree(imported.path)
    with pytest.warns(FractileWarning, match="no record of the rows"):
        fractile.estimate(fractile.load("policy.fractile"), "grown-v0")
    fractile.import_table(old[1:], "old-v0")
    assert fractile.estimate(fractile.load("run"), "old-v0").learned_from == LEARNED[1:].sum()
    with pytest.raises(FractileError, match="no longer the one"):
        fractile.train(out="run", steps=240, progress=False)
