"""The manual's first steps, followed to the letter in an empty folder."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
# -P keeps the current folder off the path, as it is for the installed command.
PROGRAMS = {"fractile": [sys.executable, "-P", "-m", "fractile"], "python": [sys.executable]}
pytestmark = pytest.mark.long


def followed(name, folder):
    """The page, and what each of its commands printed. They are compiled as for a user."""
    page, outputs = (ROOT / "docs" / "first-steps" / name).read_text("utf-8"), []
    env = {name: value for name, value in os.environ.items() if name != "XLA_FLAGS"}
    env["MINARI_DATASETS_PATH"] = str(folder / "datasets")
    for file, kind, block in re.findall(r"(?:Save this as `(\S+)`:\n\n)?```(python|bash)\n(.*?)```", page, re.DOTALL):
        if kind == "python":
            (folder / file).write_text(block)
            continue
        program, *words = shlex.split(block)
        result = subprocess.run([*PROGRAMS[program], *words], cwd=folder, env=env, capture_output=True, text=True)
        assert result.returncode == 0, result.stderr
        assert "warning" not in result.stderr.lower()
        outputs.append(result.stdout)
    return page, outputs


def test_an_own_environment_leads_to_a_policy_that_keeps_stock_well_and_to_one_within_a_limit(tmp_path):
    page, (trained, evaluated, decided, limited) = followed("own-environment.md", tmp_path)
    assert "runs/shop" in trained
    promised = float(re.search(r"Expect a mean above (\d+)", page)[1])
    assert float(re.match(r"Mean return (\S+) over 100 episodes", evaluated)[1]) > promised
    assert re.match(r"Orders: [45] [0-3]\n", decided), decided
    assert "The policy met its limits" in limited


def test_a_csv_leads_to_the_estimate_that_the_page_shows(tmp_path):
    subprocess.run([sys.executable, ROOT / "examples" / "stall_log.py"], cwd=tmp_path, check=True)
    page, (_, estimated) = followed("rule-from-csv.md", tmp_path)
    verdict = r"The rule's mean is higher than the logged one: (\S+), with a 95% interval of (\S+) to (\S+)\.\n"
    shown, found = ([float(own) for own in re.search(verdict, text).groups()] for text in (page, estimated))
    assert found == pytest.approx(shown, abs=1)
