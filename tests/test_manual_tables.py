"""The manual's tables say what the product does, and its lists of pages and names are whole."""

import re
import tomllib
from pathlib import Path

import pytest

import fractile
from fractile import parts, reports
from fractile.cli.main import main
from fractile.config.presets.agents import PRESETS
from fractile.config.settings import aliases
from fractile.config.settings.flat import FIELDS

ROOT = Path(__file__).parents[1]
# The command for each column of the table of agents.
COLUMNS = [
    "CartPole-v1",
    "Pendulum-v1",
    "CartPole-v1 --risk cvar:0.5",
    "CartPole-v1 --episode-risk cvar:0.5",
    "Taxi-v4 --limits prob<=5",
    "CartPole-v1 --memory gru",
    "CartPole-v1 --passive-agent dqn",
]


def text(page):
    return (ROOT / page).read_text("utf-8")


def rows(page, name):
    """The names in each row's first cell, and its other cells."""
    table = text(page).partition(f"<!-- {name} -->\n")[2].partition("<!-- end -->")[0]
    cells = [line.strip("| ").split(" | ") for line in table.splitlines()[2:]]
    return [(re.findall("`(.*?)`", first), others) for first, *others in cells]


def dry_run(words):
    return main(["train", *words.split(), "--dry-run"])


@pytest.mark.long
@pytest.mark.parametrize("agent", PRESETS)
def test_an_agent_is_refused_just_where_the_table_says(agent):
    (said,) = (cells for agents, cells in rows("docs/reference/agents.md", "support") if agent in agents)
    assert [{0: "yes", 2: "no"}[dry_run(f"{words} --agent {agent} --steps 1000")] for words in COLUMNS] == said


def test_the_page_of_tqc_has_every_difference_between_its_recipes(capsys):
    def settings(recipe):
        assert dry_run(f"LunarLanderContinuous-v3 --recipe {recipe} --steps 300000") == 0
        return tomllib.loads(capsys.readouterr().out)

    recipes, said = [settings("published"), settings("default")], rows("docs/reference/agents/tqc.md", "recipes")
    for names, cells in said:
        assert [", ".join(str(own[name]).lower().removesuffix(".0") for name in names) for own in recipes] == cells
    differing = {name for name in recipes[0] if recipes[0][name] != recipes[1][name]}
    of_no_effect = re.compile("recipe|epsilon_.*|importance_steps|.*_period_steps|eval_share|forecast_steps|keep_best")
    missing = differing - {name for names, _ in said for name in names} - {"kappa_decay_steps"}
    assert [name for name in missing if not of_no_effect.fullmatch(name)] == []


@pytest.mark.parametrize(("theirs", "ours"), aliases.SETTINGS.items())
def test_a_name_from_stable_baselines3_gets_the_setting_that_the_page_gives(theirs, ours):
    assert ours in FIELDS
    assert re.search(
        rf"^\|[^|]*\b{theirs}\b[^|]*\|[^|]*\b{ours}\b", text("docs/first-steps/stable-baselines3.md"), re.M
    )
    with pytest.raises(fractile.FractileError, match=f"the nearest here is {ours}"):
        fractile.train("CartPole-v1", **{theirs: 1})


def test_the_api_reference_has_every_public_name():
    shown = set(re.findall(r"^- \[`(\S+)`", text("docs/reference/api.md"), re.MULTILINE))
    public = {f"{module.__name__}.{name}" for module in (fractile, parts, reports) for name in module.__all__}
    assert public - shown == {"fractile.parts.Context", "fractile.parts.Pass"}  # The guide has their public side.


def test_every_page_is_in_the_navigation_and_is_reached_from_the_readme():
    pages = {path.relative_to(ROOT).as_posix() for path in (ROOT / "docs").rglob("*.md")}
    assert pages - set(re.findall(r'"(\S+\.md)"', text("zensical.toml"))) == set()
    linked = set(re.findall(r"\]\((\S+?\.md)", text("README.md")))
    linked |= {f"docs/reference/{link}" for link in re.findall(r"\]\((\S+?\.md)", text("docs/reference/agents.md"))}
    assert pages - linked == set()


def test_the_version_is_one():
    version = tomllib.loads(text("pyproject.toml"))["project"]["version"]
    assert f"\nversion: {version}\n" in text("CITATION.cff")
    assert re.search(r"^## (\d\S+)$", text("CHANGELOG.md"), re.MULTILINE)[1] == version
