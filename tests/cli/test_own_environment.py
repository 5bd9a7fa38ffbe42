"""The page "Bring your own environment", followed to the letter in an empty folder."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

PAGE = (Path(__file__).parents[2] / "docs" / "own-environment.md").read_text("utf-8")
# -P keeps the current folder off the path, as it is for the installed command.
PROGRAMS = {"fractile": [sys.executable, "-P", "-m", "fractile"], "python": [sys.executable]}


@pytest.mark.long
def test_the_page_leads_to_a_policy_that_keeps_stock_well(tmp_path):
    outputs = []
    for name, kind, block in re.findall(r"(?:Save this as `(\S+)`:\n\n)?```(python|bash)\n(.*?)```", PAGE, re.DOTALL):
        if kind == "python":
            (tmp_path / name).write_text(block)
            continue
        program, *words = shlex.split(block)
        result = subprocess.run([*PROGRAMS[program], *words], cwd=tmp_path, capture_output=True, text=True)
        assert result.returncode == 0, result.stderr
        assert "warning" not in result.stderr.lower()
        outputs.append(result.stdout)
    trained, evaluated, decided = outputs
    assert "runs/shop" in trained
    promised = float(re.search(r"Expect a mean above (\d+)", PAGE)[1])
    assert float(re.match(r"Mean return (\S+) over 100 episodes", evaluated)[1]) > promised
    assert re.match(r"Orders: [45] [0-3]\n", decided), decided
