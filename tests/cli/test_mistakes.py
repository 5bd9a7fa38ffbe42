"""Each mistake gets one message with the cause and the remedy, and exit status 2, before anything is written."""

import shlex
import subprocess
import sys

import pytest
from hardy import FIXTURES, contents, copy_of

from fractile.cli.main import main

POLE = shlex.quote(str(FIXTURES / "pole"))
MODULE = """
import gymnasium
class Wrong(gymnasium.Env):
    observation_space, action_space = gymnasium.spaces.Box(0, 1, (3,)), gymnasium.spaces.Discrete(2)
    def __init__(self, size=4):
        self.share = 1 / size
    def reset(self, *, seed=None, options=None):
        return [0.0] * 4, {}
gymnasium.register("MisshapenShop-v0", Wrong)
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    (tmp_path / "misshapen_shop.py").write_text(MODULE)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))


def refusal(command, capsys):
    status = main(shlex.split(command))
    out, error = capsys.readouterr()
    assert (status, out, error.count("\n")) == (2, "", 1), error
    assert error.startswith("error: ")
    return error


@pytest.mark.parametrize(
    ("command", "wanted"),
    [
        ("trian CartPole-v1", "Did you mean train?"),
        ("--", "--help"),
        ("train", "Name an environment"),
        ("train CartPol-v1", "Did you mean CartPole-v1?"),
        ("train cartpole", "Did you mean CartPole-v1?"),
        ("train Taxi-v3", "Did you mean Taxi-v4?"),
        ("train LunarLander-v2", "Did you mean LunarLander-v3?"),
        ("train ALE/Pong-v4", "Did you mean ALE/Pong-v5?"),
        ("train MinAtar/Breakout", "Did you mean MinAtar/Breakout-v"),
        ("train no_such_module:Env-v0", "There is no module no_such_module"),
        ("train misshapen_shop.py:MisshapenShop-v0", "write my_module:"),
        ("train misshapen_shop:MisshapenShop-v1", "Did you mean MisshapenShop-v0?"),
        ("train misshapen_shop:Wrong", "gymnasium.register"),
        ("train misshapen_shop:MisshapenShop-v0", "obs has shape (4,), and the observation space declares (3,)"),
        ("train Pendulum-v1 --agent m-iqn", "munchausen compares all actions"),
        ("train FrozenLake-v1 --env-kwargs slippery=false", "Did you mean is_slippery?"),
        ("train FrozenLake-v1 --env-kwargs map_name=9x9", "cannot be made with env_kwargs"),
        ("train FrozenLake-v1 --env-kwargs max_episode_steps=0", "max_episode_steps must be"),
        ("train FrozenLake-v1 --env-kwargs is_slippery", "NAME=VALUE"),
        ("train ALE/Pong-v5 --env-kwargs frameskip=2", "settings of their own"),
        ("train CartPole-v1 --sticky-actions 0.25", "setting of Atari games"),
        ("train CartPole-v1 --agent qr-dqn", "Did you mean qrdqn?"),
        ("train CartPole-v1 --buffer-size 1000", "the nearest here is --replay-capacity"),
        ("train Pendulum-v1 --agent SAC", "tqc with head = scalar"),
        ("train CartPole-v1 --agent ''", "Unknown agent ''"),
        ("train CartPole-v1 --passive-agent iqm", "Did you mean iqn?"),
        ("train CartPole-v1 --agent misshapen_shop:agent", "no fractile.Agent called agent"),
        ("train CartPole-v1 --recipe publised", "Did you mean published?"),
        ("train CartPole-v1 --n-steps 3", "Did you mean --n-step?"),
        ("train CartPole-v1 --learning_rat=0.1", "Did you mean --learning-rate?"),
        ("train CartPole-v1 --lr 0.1", "Did you mean --learning-rate?"),
        ("train CartPole-v1 --double true", "A switch takes no value"),
        ("train CartPole-v1 --steps", "expected one argument"),
        ("train CartPole-v1 --steps 1,000", "must be a number"),
        ("train CartPole-v1 --steps 10.5", "whole number"),
        ("train CartPole-v1 --steps 1e10", "at most 1,000,000,000"),
        ("train CartPole-v1 --seed -1", "seed must be at least 0"),
        ("train CartPole-v1 --gamma 99", "gamma must be at least 0 and at most 1"),
        ("train CartPole-v1 --learning-rate nan", "finite"),
        ("train CartPole-v1 --learning-rate -1e-3", "at least 0"),
        ("train CartPole-v1 --risk cvar:25", "use cvar:0.25"),
        ("train CartPole-v1 --risk cvar", "needs a number"),
        ("train CartPole-v1 --agent dqn --risk cvar:0.25", "needs a distribution"),
        ("train CartPole-v1 --passive-gamma 0.9", "needs a passive learner"),
        ("train CartPole-v1 --hidden 64 100000", "at most 16,384"),
        ("train CartPole-v1 --hidden" + " 4" * 33, "the limit is 32"),
        ("train CartPole-v1 --agent qrdqn --batch-size 65536 --quantiles 4096", "Lower batch_size"),
        ("train ALE/Pong-v5 --replay-capacity 1e9", "Lower replay_capacity"),
        ("train CartPole-v1 --config missing.toml", "Cannot read missing.toml"),
        ("train CartPole-v1 --init-from missing", "missing is not a run"),
        ("train CartPole-v1 --out .", "holds other files"),
        ("train CartPole-v1 --out misshapen_shop.py/run", "Cannot write"),
        ("train CartPole-v1 --out " + "x" * 300, "Cannot write"),
        ("eval", "RUN"),
        ("eval missing", "no such folder"),
        ("eval ~missing", "no such folder"),
        ("eval " + "x" * 300, "Cannot read"),
        ("eval .", "has no run.json"),
        ("eval misshapen_shop.py", "is not a saved policy"),
        (f"eval {POLE}/..", "a folder of runs"),
        (f"eval {POLE} --episodes 0", "episodes must be at least 1"),
        (f"eval {POLE} --learner pasive", "Did you mean passive?"),
        (f"eval {POLE} --risk cvar:25", "use cvar:0.25"),
        (f"eval {POLE} --epsilon 5", "epsilon must be"),
        (f"eval {POLE} --env Acrobot-v1", "do not fit the policy"),
        (f"eval {POLE}/../lamp", "--env"),
        (f"eval {POLE}/../lamp --best", "never evaluated"),
    ],
    ids=lambda text: text.replace(POLE, "RUN")[:50],
)
def test_a_mistake_gets_one_message(command, wanted, capsys, tmp_path):
    assert wanted in refusal(command, capsys)
    assert {path.name for path in tmp_path.iterdir()} <= {"misshapen_shop.py", "__pycache__"}


@pytest.mark.parametrize(
    ("words", "wanted"),
    [
        ("CartPole-v1 --gamma 0.9", "gamma = 0.99, and gamma is now 0.9"),
        ("CartPole-v1 --seed 1", "seed = 0"),
        ("CartPole-v1 --agent iqn", "agent = 'ids'"),
        ("Acrobot-v1", "env = 'CartPole-v1'"),
        ("CartPole-v1 --steps 10", "can only be extended"),
    ],
)
def test_a_resume_that_would_change_the_learning_is_refused(words, wanted, capsys, tmp_path):
    run = copy_of(FIXTURES / "pole", tmp_path)
    assert wanted in refusal(f"train {words} --out copy", capsys)
    assert contents(run) == contents(FIXTURES / "pole")


def test_a_bug_in_the_users_module_keeps_its_traceback(tmp_path):
    with pytest.raises(ZeroDivisionError):
        main(["train", "misshapen_shop:MisshapenShop-v0", "--env-kwargs", "size=0"])
    (tmp_path / "needy.py").write_text("import a_package_that_is_missing")
    with pytest.raises(ModuleNotFoundError, match="a_package_that_is_missing"):
        main(["train", "needy:Env-v0"])


def test_help_and_a_wrong_value_answer_without_importing_jax():
    script = """
import sys
sys.modules["jax"] = None
from fractile.cli.main import main
print(main(["train", "CartPole-v1", "--gamma", "2"]), main(["agents"]))
main(["train", "--help"])
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "error: gamma must be at least 0 and at most 1, not 2.\n")
    assert all(text in result.stdout for text in ("ksme-m-iqn", "2 0\n", "--n-step N", "--no-double"))


def test_a_ctrl_c_that_lands_in_the_garbage_collector_still_stops_the_command():
    script = """
import gc, signal, sys, time
from fractile.cli import agents, main
def interrupt(*_):
    gc.callbacks.clear()
    signal.raise_signal(signal.SIGINT)
def run(arguments):
    gc.callbacks.append(interrupt)
    gc.collect()
    for _ in range(500):
        time.sleep(0.01)
agents.run = run
signal.signal(signal.SIGINT, signal.default_int_handler)
sys.exit(main.main(["agents"]))
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (130, "")
