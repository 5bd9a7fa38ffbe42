"""The manual is true: its examples run, its links lead somewhere, and its tables are those of their sources."""

import re
import runpy
import shlex
from pathlib import Path

import pytest

from fractile.cli.main import COMMANDS
from fractile.cli.parser import Parser

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").rglob("*.md"))]
TESTED_ELSEWHERE = {"own-environment.md", "rule-from-csv.md"}
LONG = {"extending.md", "reports.md", "environments.md", "policies.md", "risk.md"}


def blocks(page, language):
    return re.findall(rf"^```(?:{language})\n(.*?)^```", page.read_text("utf-8"), re.DOTALL | re.MULTILINE)


def name(page):
    return str(page.relative_to(ROOT))


@pytest.mark.parametrize(
    "page",
    [
        pytest.param(page, marks=[pytest.mark.long] * (page.name in LONG), id=name(page))
        for page in PAGES
        if blocks(page, "python") and page.name not in TESTED_ELSEWHERE
    ],
)
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "__main__"}
    for block in blocks(page, "python"):
        exec(compile(block, name(page), "exec"), namespace)


def test_commands_have_the_flags_that_the_pages_give_them():
    commands = {command.NAME: command for command in COMMANDS}
    lines = [
        line
        for page in PAGES
        for block in blocks(page, "sh|bash|shell")
        for line in block.replace("\\\n", "").splitlines()
    ]
    typed = [shlex.split(line, comments=True) for line in lines if line.startswith("fractile ")]
    assert len(typed) > 10
    for _, command, *words in typed:
        parser = Parser()
        commands[command].add_arguments(parser)
        assert {word.partition("=")[0] for word in words if word.startswith("--")} <= set(parser._option_string_actions)


@pytest.mark.parametrize("page", PAGES, ids=name)
def test_links_lead_to_files(page):
    text = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text("utf-8"), flags=re.DOTALL)
    links = [link for link in re.findall(r"\]\(([^)#]+)", text) if "://" not in link]
    assert [link for link in links if not (page.parent / link).exists()] == []


def test_the_settings_page_is_current():
    script = runpy.run_path(str(ROOT / "docs" / "settings.py"))
    assert script["PAGE"].read_text("utf-8") == script["page"]()
