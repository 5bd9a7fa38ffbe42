"""By default a policy keeps to what its logs show, whatever constant their rewards hold."""

import gymnasium
import jax
import minari
import numpy as np
import pytest
from gymnasium import spaces
from minari.data_collector import EpisodeBuffer

import fractile
from fractile.export.files import export
from fractile.networks.coverage import Coverage
from fractile.offline.datasets.dataset import Dataset
from fractile.offline.datasets.held_out import split_steps

pytestmark = [pytest.mark.long, pytest.mark.filterwarnings("ignore::UserWarning:minari")]


class Shelf(gymnasium.Env):
    """An order arrives after three days. A unit costs 1 a night, and a lost sale 9. It never ends."""

    observation_space, action_space = spaces.Box(0, np.inf, (3,)), spaces.Discrete(9)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.stocks = np.float32([[8, 4, 4]])
        return self.stocks[0], {}

    def step(self, action):
        self.stocks, cost = next_day(self.stocks, np.array([action]), self.np_random)
        return self.stocks[0], -cost[0], False, False, {}


def next_day(stocks, orders, generator):
    left = stocks[:, 0] - generator.poisson(4, len(stocks))
    return np.float32([np.maximum(left, 0) + stocks[:, 1], stocks[:, 2], orders]).T, np.maximum(left, -9 * left)


def top_up(level):
    return lambda stocks: np.clip(level - stocks.sum(axis=1), 0, 8).astype(int)


def daily_cost(rule):
    generator, stocks, costs = np.random.default_rng(0), np.tile(np.float32([8, 4, 4]), (64, 1)), []
    for _ in range(1_000):
        stocks, cost = next_day(stocks, rule(stocks), generator)
        costs.append(cost)
    return np.mean(costs)


def log_days(rule, days, noise=0.0, bonus=0, name="shelf-v0"):
    generator, stocks, orders, rewards = np.random.default_rng(1), [np.float32([[8, 4, 4]])], [], []
    for _ in range(days):
        orders.append(generator.integers(9, size=1) if generator.random() < noise else rule(stocks[-1]))
        following, cost = next_day(stocks[-1], orders[-1], generator)
        stocks.append(following), rewards.append(bonus - cost)
    arrays = map(np.concatenate, (stocks, orders, rewards))
    log = EpisodeBuffer(None, None, None, *arrays, np.zeros(days, bool), np.arange(days) == days - 1)
    minari.create_dataset_from_buffers(
        name, [log], observation_space=Shelf.observation_space, action_space=Shelf.action_space
    )
    return name


def trained(dataset, env=None, **settings):
    return fractile.train(env, dataset=dataset, progress=False, **settings)


@pytest.mark.parametrize("env", [None, Shelf])
@pytest.mark.parametrize("noise", [0, 0.03])
@pytest.mark.usefixtures("optimized_loops")
def test_logs_that_hardly_varied_give_a_policy_as_good_as_their_rule(env, noise):
    policy = trained(log_days(top_up(19), 10_000, noise), env).policy
    assert daily_cost(policy.act) < 1.03 * daily_cost(top_up(19))


@pytest.mark.usefixtures("optimized_loops")
def test_logs_that_varied_give_a_better_policy_than_their_rule():
    policy = trained(log_days(top_up(25), 10_000, noise=0.3)).policy
    assert daily_cost(policy.act) < 0.9 * daily_cost(top_up(25))


def test_a_constant_in_the_rewards_changes_the_values_alone_and_an_environment_changes_nothing():
    small = {"steps": 2_000, "hidden": [16], "quantiles": 4}
    plain = trained(log_days(top_up(19), 1_000, 0.3), **small).policy
    raised = trained(log_days(top_up(19), 1_000, 0.3, 100, "raised-v0"), **small).policy
    played = trained("shelf-v0", Shelf, **small, eval_episodes=0, forecast_steps=0).policy
    stocks = np.random.default_rng(0).integers(9, size=(200, 3))
    assert len(set(plain.act(stocks))) > 2
    assert plain.act(stocks).tolist() == raised.act(stocks).tolist() == played.act(stocks).tolist()
    assert raised.q_values(stocks) - plain.q_values(stocks) == pytest.approx(100 / (1 - 0.99), rel=1e-4)


def test_a_constant_in_the_rewards_does_not_pull_a_continuous_action_to_the_logs_mean():
    generator = np.random.default_rng(0)
    prices, weather = generator.uniform(0, 10, (2, 3_000))
    fractile.import_table(
        {"weather": weather, "action": prices, "reward": 100 - (prices - 8) ** 2}, "prices-v0", episode="none"
    )
    policy = trained("prices-v0", steps=3_000, hidden=[32]).policy
    assert policy.act({"weather": 5.0}) == pytest.approx(8, abs=0.5)


def test_a_continuous_rule_that_never_varied_is_kept_however_the_critics_guess(tmp_path):
    weather = np.random.default_rng(0).uniform(0, 10, 2_000)
    table = {"weather": weather, "action": 2 + weather / 2, "reward": 3 * weather}
    fractile.import_table(table, "prices-v0", episode="none", numbers=["weather"])
    run = trained("prices-v0", steps=3_000, hidden=[32], cloning=0)
    assert run.steps == 3_000
    assert run.policy.act({"weather": [2.0, 5.0, 8.0]}) == pytest.approx([3, 4.5, 6], abs=0.15)
    export(run.policy, tmp_path / "prices.onnx")  # It checks the file against the policy.


def test_one_slip_among_the_amounts_does_not_take_the_policy_from_the_logs():
    generator = np.random.default_rng(0)
    prices, weather = np.append(generator.normal(10, 0.3, 2_999), 1_000), generator.random(3_000)
    table = {"weather": weather, "action": prices, "reward": prices * (prices < 12) + generator.normal(0, 0.1, 3_000)}
    assert "1 far outside" in str(fractile.import_table(table, "prices-v0", episode="none"))
    policy = trained("prices-v0", steps=3_000, hidden=[32]).policy
    assert 10.2 < (price := policy.act({"weather": 0.5})) < 10.7
    assert fractile.estimate(policy, "prices-v0").mean == pytest.approx(price, abs=0.15)


def test_a_small_group_among_many_columns_never_gets_what_it_never_got():
    generator = np.random.default_rng(0)
    seen = {f"lab{own}": generator.normal(size=8_000) for own in range(20)} | {
        "allergic": generator.random(8_000) < 0.01
    }
    spared = seen["allergic"] | (seen["lab0"] > 2.3)
    drug = (generator.random(8_000) < 0.5) & ~spared
    table = seen | {"action": np.where(drug, "drug", "none"), "reward": 3 * drug + generator.normal(size=8_000)}
    fractile.import_table(table, "drugs-v0", episode="none")
    given = trained("drugs-v0", steps=2_000, hidden=[32]).policy.act(seen) == "drug"
    assert not given[spared].any() and given[~spared].mean() > 0.9
    with pytest.warns(UserWarning, match="almost never make 0.[89]%"):
        fractile.estimate(lambda row: "none" if row["lab1"] > 1.7 or row["lab0"] > 2.3 else "drug", "drugs-v0")


def test_one_long_episode_holds_out_its_last_steps_and_loses_none():
    data = Dataset(log_days(top_up(19), 400, 0.3))
    ((whole, orders),) = data.vector_steps(task := data.task(()))
    ((first, first_orders),), ((last, last_orders),) = (split_steps(data, task, 0.25, own) for own in (False, True))
    assert (first.stepped.sum(), last.stepped.sum()) == (300, 100)
    assert np.array_equal(np.concatenate([first.reward[1:], last.reward[1:]]), whole.reward[1:])
    assert np.array_equal(np.concatenate([first_orders[:-1], last_orders]), orders)
    assert not first.terminal.any()


def test_with_one_hot_features_the_leverage_is_one_over_the_visits():
    features = np.eye(4, dtype=np.float32)[np.repeat([0, 1, 2], [70, 25, 5])]
    coverage = jax.lax.fori_loop(0, 8, lambda _, own: own.observed(features), Coverage.empty(4, rows=2_000))
    visits = 1 / coverage.leverage(np.eye(4, dtype=np.float32))
    assert visits == pytest.approx([1_400, 500, 100, 0], rel=0.01, abs=1)
