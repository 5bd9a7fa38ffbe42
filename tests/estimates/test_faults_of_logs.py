"""Logs whose truth is known. Where they hold the answer the estimate gives it, and else it says why not."""

import itertools
import warnings

import numpy as np
import pandas as pd
import pytest

import fractile
from benchmarks.tasks.log_kinds import KINDS, always, ramp, scored, shared_days, subscribers
from benchmarks.tasks.logged_tasks import TASKS
from fractile.errors import FractileWarning
from fractile.offline.datasets.dataset import Dataset
from fractile.offline.datasets.held_out import learned_episodes

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
_NUMBERS = itertools.count()


def estimated(frame, rule, against=None, gamma=None, **roles):
    fractile.import_table(frame, name := f"log-v{next(_NUMBERS)}", **roles)
    with warnings.catch_warnings(action="ignore", category=FractileWarning):
        return fractile.estimate(rule, name, against=against, gamma=gamma)


def holds(interval, truth, widest):
    return interval[0] < truth < interval[1] < interval[0] + widest


def coin_flips(rows, seed=0, length=1):
    generator = np.random.default_rng(seed)
    columns = {"x": generator.normal(size=rows).round(2), "action": generator.integers(2, size=rows)}
    frame = pd.DataFrame(columns | {"episode": np.arange(rows) // length})
    return frame.assign(reward=(frame["action"] == (frame["x"] > 0)) + generator.normal(size=rows))


def matching(row):
    return row["x"] > 0


@pytest.mark.parametrize(
    ("name", "widest", "correction"),
    [
        ("Forty columns", 0.1, None),
        ("Ramp", 0.1, None),
        ("Ramp, no date", 0.15, "drift"),
        ("Later cost", 9, "Earlier steps"),
        ("Logged chances", 0.2, None),
        ("Clusters", 1.5, None),
        ("Clusters, not named", 2.5, "share their luck"),
        ("Store numbers", 0.2, None),
        ("Market", 60, None),
        ("Still running", 4, "cut short"),
    ],
)
def test_the_gain_is_right_where_the_log_holds_it(name, widest, correction):
    kind = KINDS[name]
    (truth, logged), found = kind.truth(kind.rule), estimated(kind.log(0), kind.rule, **kind.roles)
    assert holds(found.gain_interval, truth - logged, widest) and not found.problems
    assert [correction in own for own in found.corrections] == [True] * bool(correction)
    assert abs(found.mean - np.mean(found.interval)) < np.ptp(found.interval) / 4


@pytest.mark.parametrize(("name", "widest"), [("Shop", 30), ("Seats", 1.2)])
def test_a_rule_on_episodes_has_its_exact_mean_and_tail(name, widest):
    task = TASKS[name]
    rule = {"Shop": lambda row: f"order_{max(3 - row['stock'], 0)}", "Seats": always(70)}[name]
    values, chances = task.returns_of(lambda frame: list(map(rule, frame.to_dict("records"))))
    found, worst = estimated(task.logs(15_000, 0), rule), np.diff(np.minimum(np.cumsum(chances), 0.1), prepend=0)
    assert holds(found.interval, values @ chances, widest) and holds(
        found.cvar_interval(0.1), 10 * values @ worst, widest
    )
    assert found.returns.std() == pytest.approx(np.sqrt((values - values @ chances) ** 2 @ chances), rel=0.15)
    assert found.returns.mean() == pytest.approx(found.mean, rel=0.01)


def test_a_gain_over_another_rule_is_paired():
    frame = coin_flips(4_000).assign(wealth=np.random.default_rng(1).normal(0, 10, 4_000))
    frame["reward"] += frame["wealth"]
    found = estimated(frame, matching, against=lambda row: row["x"] > 0.25)
    assert holds(found.gain_interval, 0.0987, 0.12) and np.ptp(found.interval) > 0.5
    assert found.gain == found.mean - found.against.mean
    assert estimated(frame, matching, against=matching).gain_interval == pytest.approx((0, 0), abs=1e-9)


def test_a_small_group_that_never_got_the_action_withholds_the_verdict():
    kind = KINDS["Allergies"]
    found = estimated(kind.log(0), kind.rule, **kind.roles)
    assert "almost never" in found.problems[0] and found.unsupported == pytest.approx(0.04, abs=0.01)
    careful = estimated(kind.log(0), lambda row: "none" if row["allergic"] else "drug", against=kind.rule, **kind.roles)
    assert careful.problems[0].startswith("Of the other rule") and holds(careful.interval, 0.96, 0.1)


@pytest.mark.parametrize("roles", [{"order": "date"}, {"adjust": "date"}, {"ignore": "date"}])
def test_a_switch_on_one_day_cannot_be_told_from_a_trend(roles):
    frame = ramp(0).assign(action=np.repeat(["none", "offer"], 4_000))
    assert "almost never" in estimated(frame, always("offer"), episode="none", **roles).problems[0]


def test_a_date_is_adjusted_for_in_any_order_of_the_rows_and_is_a_cluster_where_a_day_has_one_action():
    shuffled = ramp(0).sample(frac=1, random_state=0).assign(date=lambda own: own["date"].dt.strftime("%d.%m.%Y"))
    assert holds(estimated(shuffled, always("offer"), episode="none", adjust="date").gain_interval, -0.15, 0.1)
    days = shared_days(0).assign(day=lambda own: np.datetime64("2024-01-01") + own["day"].to_numpy())
    found = estimated(days, always("promote"), episode="none", order="day")
    assert holds(found.gain_interval, -0.1, 1.5) and np.ptp(found.gain_interval) > 0.4 and not found.problems


def test_a_cluster_within_which_actions_vary_is_adjusted_for():
    frame = KINDS["Store numbers"].log(0)
    found = estimated(frame, always("advertise"), episode="none", cluster="store")
    assert holds(found.gain_interval, -0.1, 0.2) and np.ptp(found.interval) > 0.2 and not found.problems
    learned = learned_episodes(Dataset(f"log-v{next(_NUMBERS) - 1}"), 0.25)
    assert set(pd.Series(learned).groupby(frame["store"]).mean()) == {0, 1}


@pytest.mark.parametrize("keys", [["reward"], ["action"], ["action", "reward"], ["x"]])
def test_a_sorted_table_is_not_taken_for_drift(keys):
    found = estimated(coin_flips(3_000).sort_values(keys).drop(columns="episode"), matching, episode="none")
    assert holds(found.interval, 1, 0.15) and not found.problems + found.corrections


def test_an_amount_beside_a_jump_widens_the_interval():
    generator = np.random.default_rng(0)
    prices, x = generator.uniform(15, 25, 8_000).round(2), generator.normal(size=8_000)
    frame = {"x": x, "action": prices, "reward": prices * (generator.random(8_000) < np.where(prices < 20, 0.7, 0.4))}
    beside, away = (estimated(frame, always(price), episode="none") for price in (19.99, 17.5))
    assert holds(beside.interval, 0.7 * 19.99, 10) and "jump" in beside.corrections[0]
    assert holds(away.interval, 0.7 * 17.5, 2) and not away.corrections


def test_a_rare_action_is_supported_if_it_is_evenly_rare():
    frame = coin_flips(20_000).assign(action=np.random.default_rng(1).random(20_000) < 0.008)
    found = estimated(frame.assign(reward=frame["x"].sample(frac=1, random_state=0).to_numpy()), always(True))
    assert holds(found.interval, 0, 0.5) and not found.problems


@pytest.mark.parametrize("role", ["order", "ignore"])
def test_the_last_months_leavers_count_no_more_than_those_who_stayed(role):
    frame = subscribers(0, people=12_000, months=4)
    imported = fractile.import_table(frame, "short-v0", **{role: "month"})
    assert imported.mean_return == pytest.approx(0.95 * np.sum(0.9 ** np.arange(4)), abs=0.04)
    assert holds(fractile.estimate(always("offer"), "short-v0", gamma=0.95).interval, 0.9 / (1 - 0.95 * 0.92), 1.5)


def test_one_extreme_reward_withholds_the_verdict():
    frame = coin_flips(1_000)
    frame.loc[(frame["action"] == 1).idxmax(), "reward"] = -1_000
    found = estimated(frame, always(1))
    assert "-1000" in found.problems[0] and found.interval[0] < found.mean - 5 < found.mean < found.interval[1]


def test_chances_of_the_wrong_action_are_noticed():
    frame = scored(0)
    frame["chance"] = frame["chance"].where(frame["action"] == "call", 1 - frame["chance"])
    assert "--propensity" in estimated(frame, always("none"), episode="none", propensity="chance").problems[0]


def test_returns_are_ones_that_can_happen():
    generator = np.random.default_rng(0)
    spend = (generator.random(8_000) < 0.02) * generator.integers(20, 200, 8_000)
    found = estimated(coin_flips(8_000).assign(reward=spend), matching)
    assert set(found.returns) <= set(spend) and found.cvar(0.05) == 0 and found.cvar_interval(0.05) == (0, 0)
    assert found.returns.mean() == pytest.approx(found.mean, rel=0.01) and found.quantiles([0.99])[0] in spend


def test_long_episodes_spread_as_they_should():
    frame = coin_flips(25_000, length=1_000).assign(reward=lambda own: own["reward"] + 100)
    found = estimated(frame, matching)
    assert found.returns.std() == pytest.approx(np.sqrt(1_000), rel=0.2) and holds(found.interval, 101_000, 80)


def test_episodes_that_never_end_are_discounted():
    frame = coin_flips(12_000, length=300).assign(truncated=lambda own: own.index % 300 == 299)
    found = estimated(frame, matching, gamma=0.9)
    assert holds(found.interval, 10, 1.5) and found.returns.std() == pytest.approx(np.sqrt(1 / 0.19), rel=0.15)


def test_a_reward_at_the_end_alone():
    generator = np.random.default_rng(0)
    pushes, starts = generator.integers(2, size=(3_000, 5)), generator.integers(-4, 1, (3_000, 1))
    after = starts + pushes.cumsum(axis=1)
    columns = {"episode": np.arange(15_000) // 5, "place": (after - pushes).ravel(), "action": pushes.ravel()}
    frame = columns | {"reward": ((after == 2) & (np.arange(5) == 4)).ravel() * 1.0}
    found = estimated(frame, lambda row: row["place"] < 2)
    assert holds(found.interval, 0.8, 0.3) and set(found.returns) == {0, 1} and not found.problems


def test_with_many_amounts_a_far_one_is_not_near():
    generator, names = np.random.default_rng(0), [f"valve{own}" for own in range(14)]
    frame = pd.DataFrame(generator.uniform(-1, 1, (4_000, 16)), columns=[*names, "x", "reward"])
    frame[names[1:]] *= 0.05
    frame.loc[:1, names] = [[-1] * 14, [1] * 14]
    frame["valve0"] = np.where(frame.index < 2, frame["valve0"], generator.normal(0, 0.05, 4_000))
    with pytest.raises(fractile.FractileError, match="never does what"):
        estimated(frame, always(dict.fromkeys(names, 0) | {"valve0": 0.9}), episode="none", action=names)


@pytest.mark.parametrize(("rows", "length"), [(2, 1), (6, 1), (12, 4), (60, 60), (150, 15)])
def test_a_tiny_log_gives_a_figure_and_no_verdict(rows, length):
    frame = coin_flips(rows, length=length).assign(action=np.arange(rows) % 2)
    found = estimated(frame, always(1))
    assert np.isfinite([found.mean, found.cvar(0.5)]).all() and "Log more" in " ".join(found.problems)


@pytest.mark.parametrize("length", [1, 5])
def test_rewards_that_never_vary(length):
    found = estimated(coin_flips(1_000, length=length).assign(reward=3), matching)
    assert found.interval == pytest.approx((3 * length,) * 2, rel=2e-3) and not found.problems + found.corrections
    assert found.gain_interval[0] <= 0 <= found.gain_interval[1]


def test_a_constant_in_the_rewards_or_another_unit_changes_nothing_else():
    frame = coin_flips(3_000, length=5)
    plain, other = (estimated(frame.assign(reward=frame["reward"] * a + b), matching) for a, b in ((1, 0), (100, 1e5)))
    assert np.array(other.gain_interval) / 100 == pytest.approx(plain.gain_interval, abs=0.02)


@pytest.mark.long
@pytest.mark.parametrize("length", [1, 8])
def test_the_intervals_of_the_mean_and_of_cvar_hold_as_often_as_they_say(length):
    frames = [coin_flips(2_000, seed, length) for seed in range(60)]
    found = [estimated(frame, matching) for frame in frames]
    # The exact interval, from the matching steps alone, holds in only 52 of these logs.
    matched = [frame["reward"][frame["action"] == matching(frame)] for frame in frames]
    exact = sum(abs(own.mean() - 1) < 1.96 * own.sem() for own in matched)
    assert sum(holds(own.interval, length, np.inf) for own in found) >= exact - 2
    assert sum(holds(own.cvar_interval(0.1), length - 1.755 * length**0.5, 0.5 * length) for own in found) >= 53
