"""A rule in `evaluate`, and the paired gain over one."""

import json

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from hardy import FIXTURES, TINY, Counter

import fractile
from fractile import FractileError
from fractile.cli.main import main
from fractile.training.evaluation.objective import gain_of


class Market(gymnasium.Env):
    """Five days of loud shared noise. Action 1 adds an exponential amount, with a mean of 0.2 a day."""

    observation_space = spaces.Dict(day=spaces.Discrete(6), price=spaces.Box(-np.inf, np.inf, (1,)))
    action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.day = 0
        return self.obs(), {}

    def step(self, action):
        noise, extra = self.np_random.normal(0, 10), self.np_random.exponential(0.2)
        self.day += 1
        return self.obs(), noise + extra * action, self.day == 5, False, {}

    def obs(self):
        return {"day": self.day, "price": np.ones(1, np.float32)}


def lean(obs):
    return int(obs[2] + obs[3] > 0)


def test_the_paired_interval_holds_the_known_gain_and_is_far_narrower_than_the_means():
    results = [fractile.evaluate(lambda _: 1, Market, 30, seed, against=lambda _: 0) for seed in range(40)]
    assert sum(own.gain_interval[0] <= 1 <= own.gain_interval[1] for own in results) >= 36
    assert all(np.ptp(own.gain_interval) < np.ptp(own.interval) / 10 for own in results)


def test_it_holds_where_the_two_seldom_part_and_then_by_much():
    draw = np.random.default_rng(0)
    gains = [gain_of((draw.random(100) < 0.05) * draw.exponential(20, 100), np.zeros(100)) for _ in range(200)]
    assert np.mean([own.low <= 1 <= own.high for own in gains]) >= 0.9


def test_each_side_plays_the_episodes_that_it_would_alone():
    policy = fractile.load(FIXTURES / "pole")
    result = fractile.evaluate(policy, episodes=5, seed=3, against=lean)
    assert result.returns.tolist() == fractile.evaluate(policy, episodes=5, seed=3).returns.tolist()
    assert result.against.returns.tolist() == fractile.evaluate(lean, "CartPole-v1", 5, 3).returns.tolist()
    assert result.gain == pytest.approx(result.mean - result.against.mean) and result.gain < -100
    assert fractile.evaluate(policy, episodes=5, against=policy.act).gain_interval == (0, 0)


def test_a_rule_sees_the_users_observations_but_never_the_last():
    seen = []

    class Careful:
        def act(self, obs):
            seen.append(obs)
            return 0

    fractile.evaluate(Careful(), Market(), 2)
    assert [own["day"] for own in seen] == [0, 1, 2, 3, 4] * 2
    assert all(map(Market.observation_space.contains, seen))


def test_a_tables_policy_plays_an_environment_with_its_columns(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    rows = np.arange(100)
    table = {"episode": rows // 5, "day": rows % 5, "price": 1 + rows % 3 / 10, "action": rows % 2, "reward": rows % 7}
    fractile.import_table(table, "market-v0")
    policy = fractile.train(dataset="market-v0", steps=64, hidden=[4], progress=False).policy
    by_hand = lambda obs: policy.act({"day": obs["day"], "price": obs["price"][0]})  # noqa: E731
    assert fractile.evaluate(policy, Market, 3, against=by_hand).gain_interval == (0, 0)
    with pytest.raises(FractileError, match="Dict observation with the keys"):
        fractile.evaluate(policy, "CartPole-v1")


@pytest.mark.parametrize(
    ("given", "options", "message"),
    [
        (lean, {"env": None}, "no environment of its own"),
        (lean, {"risk": "cvar:0.5"}, "takes no risk measure"),
        (lambda _: None, {}, "gave None"),
        (lambda _: 7, {}, "does not fit"),
        ("runs/pole", {}, "takes a policy"),
        (lambda _: 0, {"env": Counter(masked=True)}, "mask forbids"),
    ],
)
def test_mistakes_are_named(given, options, message):
    with pytest.raises(FractileError, match=message):
        fractile.evaluate(given, **{"env": "CartPole-v1", "episodes": 2} | options)


def test_the_commands_compare_with_a_named_rule(tmp_path, capsys):
    run, rule = tmp_path / "run", f"{__name__}:lean"
    policy = fractile.train("CartPole-v1", out=run, progress=False, **TINY).policy
    assert main(["eval", str(run), "--against", rule, "--episodes", "4", "--json"]) == 0
    record, result = json.loads(capsys.readouterr().out), fractile.evaluate(policy, episodes=4, against=lean)
    assert record["gain_interval"] == list(result.gain_interval)
    assert record["against"]["cvar"]["0.25"] == result.against.cvar(0.25)
    assert main(["eval", "--rule", rule, "--env", "CartPole-v1", "--episodes", "4"]) == 0
    assert capsys.readouterr().out.startswith(f"Mean return {result.against.mean:.6g} over 4")
    assert main(["eval", str(run), "--against", rule, "--episodes", "4"]) == 0
    assert f"is worse than that of {rule}" in capsys.readouterr().out


@pytest.mark.long
def test_the_report_draws_both_and_says_where_they_part(tmp_path):
    fractile.train("CartPole-v1", out=tmp_path / "run", progress=False, **TINY)
    page = tmp_path / "page.html"
    assert main(["report", str(tmp_path / "run"), "--against", f"{__name__}:lean", "--out", str(page)]) == 0
    text = page.read_text("utf-8")
    assert all(part in text for part in ("is worse than that of the rule", "The rule", "would have made"))
