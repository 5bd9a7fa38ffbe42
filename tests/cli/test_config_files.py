"""Settings as people save and type them mean what clean ones do."""

import pytest

from fractile import FractileError
from fractile.cli.main import main
from fractile.training import train as training
from fractile.training.request import Request

CLEAN = """env = "FrozenLake-v1"
agent = "m-iqn"
steps = 1000000
n_step = 3
gamma = 1.0
hidden = [64, 32]
dueling = false
risk = "cvar:0.25"
init_from = "données/mon run"
env_kwargs = { map_name = "8x8", is_slippery = false }
"""
MEANING = {"env": "FrozenLake-v1", "agent": "m-iqn", "steps": 1_000_000, "n_step": 3, "gamma": 1.0, "hidden": (64, 32)}
MEANING |= {"dueling": False, "risk": "cvar:0.25", "init_from": "données/mon run"}
MEANING |= {"env_kwargs": {"map_name": "8x8", "is_slippery": False}}


def typed(settings):
    return {name: (type(value), value) for name, value in settings.items()}


def read(content, tmp_path):
    path = tmp_path / "mes réglages.toml"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return Request.of(None, None, {}, path).given


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("env = ", "\ufeffenv = "),
        ("\n", "\r\n"),
        ("\n", "  # réglé\n\n\t"),
        ("1000000", "1e6"),
        ("1000000", "1_000_000"),
        ("1000000", '"1e6"'),
        ("1.0", "1"),
        ("n_step = 3", "n-step = 3.0"),
        ("n_step", "N_STEP"),
        ("[64, 32]", '"64, 32"'),
        ("dueling = false", 'dueling = "False"'),
        ("m-iqn", "M_IQN"),
        ("cvar:0.25", "CVaR: .25"),
        ("FrozenLake-v1", "FrozenLake-v1 "),
        (
            'env_kwargs = { map_name = "8x8", is_slippery = false }',
            '[env-kwargs]\nmap_name = "8x8"\nis_slippery = false',
        ),
    ],
)
def test_a_file_as_people_save_it_means_the_same(old, new, tmp_path):
    assert typed(read(CLEAN.replace(old, new), tmp_path)) == typed(MEANING)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN.encode("utf-16"), "Save it as UTF-8"),
        (CLEAN.encode("cp1252"), "Save it as UTF-8"),
        ("agent = iqn", 'not valid TOML.*agent = "iqn"'),
        ("steps = 10\ngamma = 0,99", "not valid TOML.*line 2"),
        ("n_step = 3\nn-step = 5", "given twice"),
        ("nstep = 3", "Did you mean n_step"),
        ("[train]\nsteps = 5", r"Remove the heading \[train\]"),
        ("seed = [0, 1]", "seed must be a number"),
        ("steps = true", "steps must be a number"),
        ("steps = " + "9" * 5_000, "not valid TOML"),
        ("#" * 1_000_001, "larger than 1,000,000 bytes"),
        ("env_kwargs.a = " + "[" * 40 + "]" * 40, "nested more than 32"),
        ("hidden = " + "[" * 5_000 + "]" * 5_000, "nested too deeply"),
    ],
    ids=range(13),
)
def test_a_file_that_cannot_be_read_names_itself_and_the_cause(content, message, tmp_path):
    with pytest.raises(FractileError, match=f"mes réglages.toml.*{message}"):
        read(content, tmp_path)


@pytest.fixture
def request_of(monkeypatch):
    """What a command line asks to train."""

    def parsed(*words):
        requests = []

        def capture(request, *_):
            requests.append(request)
            raise KeyboardInterrupt

        monkeypatch.setattr(training, "train_as_requested", capture)
        assert main(["train", *map(str, words)]) == 130
        return requests[0]

    return parsed


@pytest.mark.parametrize("hidden", [["64", "32"], ["64,32"], ["[64, 32]"]])
def test_flags_mean_what_the_file_does(hidden, request_of):
    words = "FrozenLake-v1 --agent m-iqn --steps 1e6 --n_step=3 --gamma 1 --no-dueling --risk cvar:0.25".split()  # noqa: SIM905
    words += ["--init-from", "données/mon run", "--env-kwargs", "map_name=8x8", "is_slippery=False"]
    request = request_of(*words, "--hidden", *hidden)
    assert (typed(request.given), request.out.as_posix()) == (typed(MEANING), "runs/FrozenLake-v1-m-iqn-seed0")


def test_flags_override_the_file_one_by_one(request_of, tmp_path):
    (path := tmp_path / "run.toml").write_text(CLEAN, "utf-8")
    given = request_of("--config", path, "--dueling", "--agent", "fqf", "--env-kwargs", "map_name=4x4").given
    assert given == MEANING | {"dueling": True, "agent": "fqf", "env_kwargs": {"map_name": "4x4", "is_slippery": False}}
