import re

import pytest

from fractile.errors import FractileError
from fractile.sweeps.grid import read_grid

CLEAN = 'env = ["CartPole-v1", "MinAtar/Breakout-v0"]\nseed = [0, 1]\nn_step = [1, 3]\nagent = "m-iqn"\nsteps = 50000\n'


@pytest.fixture
def grid(tmp_path):
    def read(text, encoding="utf-8"):
        (tmp_path / "grid.toml").write_bytes(text.encode(encoding))
        return {cell.name: cell.settings for cell in read_grid(tmp_path / "grid.toml")}

    return read


def test_lists_are_axes_and_the_rest_is_fixed(grid):
    cells = grid(CLEAN)
    assert len(cells) == 8
    assert list(cells)[:2] == ["CartPole-v1-m-iqn-n_step=1-seed0", "CartPole-v1-m-iqn-n_step=1-seed1"]
    settings = {"env": "MinAtar/Breakout-v0", "seed": 1, "n_step": 3, "agent": "m-iqn", "steps": 50_000}
    assert cells["MinAtar-Breakout-v0-m-iqn-n_step=3-seed1"] == settings


def test_a_setting_that_takes_a_list_is_an_axis_as_a_list_of_lists(grid):
    fixed = grid('env = "A-v0"\nhidden = [8, 4]\nfilters = []\n[env_kwargs]\nrows = [1, 2]')
    assert fixed == {"A-v0-seed0": {"env": "A-v0", "hidden": (8, 4), "filters": (), "env_kwargs": {"rows": [1, 2]}}}
    varied = grid('env = "A-v0"\nhidden = [[8, 4], []]')
    assert {name: cell["hidden"] for name, cell in varied.items()} == {
        "A-v0-hidden=8x4-seed0": (8, 4),
        "A-v0-hidden=none-seed0": (),
    }


def test_a_file_as_people_save_and_type_it_gives_the_same_cells(grid):
    typed = (
        '# My grid\n\nSteps = 5e4\nn-step = ["1", 3.0,]\nagent = "M_IQN"\nseed = [\n 0,\n 1]\n' + CLEAN.split("\n")[0]
    )
    assert grid(typed.replace("\n", "\r\n"), "utf-8-sig") == grid(CLEAN)


def test_a_grid_that_grows_keeps_its_folders(grid):
    grown = CLEAN.replace("[0, 1]", "[2, 1, 0]").replace('"m-iqn"', '["dqn", "m-iqn"]').replace("50000", "90000")
    assert grid(CLEAN).keys() < grid(grown).keys()


def test_names_are_safe_and_distinct_whatever_the_values(grid):
    values = ["a/b", "a:b", "A-b", "../..", "x" * 300, "x" * 301, "é", "ü", "$(ls) *"]
    names = grid(f"env = ['../up', '-flag']\ndataset = {values}")
    assert len({name.lower() for name in names}) == 2 * len(values)
    assert all(re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_.=-]{0,200}", name) for name in names)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("seed = [0, 1]", "needs an environment"),
        ('env = "A-v0"\nseeds = [0, 1]', "Did you mean seed?"),
        ('env = "A-v0"\nseed = []', "seed is an empty list"),
        ('env = "A-v0"\nagent = ["iqn", "IQN"]', "more than once"),
        ('env = "A-v0"\ngamma = [0.9, 9]', "gamma must be"),
        ('env = "A-v0"\nn_step = [1]\nn-step = [2]', "given twice"),
        (f"env = 'A-v0'\nseed = {[*range(101)]}\nsteps = {[*range(1, 101)]}", "10,100 cells, and the limit is 10,000"),
    ],
)
def test_mistakes_are_named(grid, text, message):
    with pytest.raises(FractileError, match=f"grid.toml: .*{re.escape(message)}"):
        grid(text)
