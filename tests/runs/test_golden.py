"""Short runs of every preset end as they were recorded, so that moving code cannot change a result unnoticed."""

import json

import pytest
from fixtures.make_golden import CASES, GOLDEN, outcome

from fractile.config.presets.agents import PRESETS

KNOWN = json.loads(GOLDEN.read_text())


def test_every_preset_has_a_golden_run():
    assert PRESETS.keys() <= CASES.keys() == KNOWN.keys()


@pytest.mark.parametrize("name", CASES)
def test_a_run_ends_as_recorded(name, tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "datasets"))
    assert outcome(name, tmp_path / "run") == pytest.approx(KNOWN[name], rel=2e-4, abs=1e-5)
