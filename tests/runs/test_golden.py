"""Short runs of every preset end as they were recorded, so that moving code cannot change a result unnoticed."""

import json
import os
import subprocess
import sys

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


@pytest.mark.long
@pytest.mark.parametrize("name", ["fqf", "btr", "ids", "tqc", "dataset", "both", "table", "amounts"])
def test_a_process_that_finds_all_compiled_ends_the_same(name, tmp_path):
    program = "import json, sys; from fixtures.make_golden import *\n"
    program += "print(json.dumps(outcome(sys.argv[1], Path(sys.argv[2]))))"
    variables = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    for launch in ("first", "again"):
        printed = subprocess.check_output([sys.executable, "-c", program, name, tmp_path / launch], env=variables)
        assert json.loads(printed) == pytest.approx(KNOWN[name], rel=2e-4, abs=1e-5)
