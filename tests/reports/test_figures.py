import io
import sys

import matplotlib
import numpy as np
import pytest
from matplotlib.text import Text
from numpy.testing import assert_allclose
from reports.picture_helpers import DIE, HOSTILE, LAMP, logged_run, return_rows, stored_run

import fractile
from fractile import FractileError, reports
from fractile.reports.playing.forecasts import CHECKED_LEVELS


def texts(artist):
    return [text.get_text() for text in artist.findobj(Text) if text.get_text()]


@pytest.fixture(scope="module")
def die_policy(die_run):
    return fractile.load(die_run)


def test_curves_show_the_interquartile_mean_by_steps_and_by_time(tmp_path):
    for seed, last in enumerate([0, 10, 20, 900]):
        logged_run(tmp_path / str(seed), return_rows([1, last]), seed=seed)
    for by, x in (("steps", [100, 200]), ("time", [2, 4])):
        (axes,) = reports.plot_curves(tmp_path, by=by).axes
        assert_allclose(axes.lines[0].get_data(), [x, [1, 15]])
        assert axes.collections[0].get_paths()[0].vertices[:, 1].max() > 20


def test_each_baseline_is_drawn_with_its_own_kind_of_return(tmp_path):
    run, file = logged_run(tmp_path / "run", return_rows([1, 2])), tmp_path / "scores.csv"
    rows = ["T,CartPole,7,,training", "U,CartPole,9,,", "C,CartPole,0,0,evaluation", "C,CartPole,100,2040,evaluation"]
    file.write_text("\n".join(["agent,env,mean,steps,return_kind", *rows]))
    training, evaluation = (reports.plot_curves(run, name, baseline=file) for name in ("train/return", "eval/return"))
    assert [line.get_ydata()[-1] for line in training.axes[0].lines[1:]] == [7]
    assert_allclose([line.get_ydata()[-1] for line in evaluation.axes[0].lines[1:]], [9, 10])
    assert {"B: U, kind of return not stated", "C: C"} < set(texts(evaluation))


def test_names_stay_text_and_matplotlibs_settings_stay_the_users(tmp_path):
    run, before = (
        logged_run(tmp_path / "run", return_rows([1]), agent="_my:$x^{$", env=HOSTILE),
        dict(matplotlib.rcParams),
    )
    figure, file = reports.plot_curves(run), io.StringIO()
    assert dict(matplotlib.rcParams) == before
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        figure.savefig(file, format="svg")
    assert ">_my:$x^{$</text>" in file.getvalue()
    assert HOSTILE in texts(figure)


def test_a_tandem_has_a_line_for_each_learner_and_needs_no_folder(tandem_run):
    figure = reports.plot_curves(tandem_run, "loss/total")
    assert {"fqf (active)", "fqf (passive)"} < set(texts(figure))
    for line, name in zip(figure.axes[0].lines, ("loss/total", "passive/loss/total"), strict=True):
        assert line.get_ydata().tolist() == [row[name] for row in tandem_run.metrics if name in row]


def test_distributions_show_each_actions_shape_value_and_variance(die_policy):
    shapes, values, variances = reports.plot_distributions(die_policy, [0, 0]).axes
    assert [text.get_text() for text in shapes.texts] == ["5", "▸ 6", "7"]
    assert [text.get_text() for text in values.texts] == ["0", "2.5", "2"]
    assert [text.get_text() for text in variances.texts] == ["0", "1.25", "25"]
    assert [path.vertices[:, 0].max() for path in variances.collections[0].get_paths()] == [0, 1.25, 25]
    assert [text.get_text() for text in variances.child_axes[0].texts] == ["0", "1.12", "5"]
    x, y = shapes.collections[1].get_paths()[2].vertices.T
    assert set(np.round(x[y < y.min() + 0.2 * np.ptp(y)])) == {-3, 7}


def test_the_mark_follows_the_mask_and_the_risk_measure(die_policy):
    figure = reports.plot_distributions(die_policy, [0, 0], [True, False, True], risk="cvar:0.25")
    assert [text.get_text() for text in figure.axes[0].texts] == ["▸ 5", "6", "7"]
    assert [text.get_text() for text in figure.axes[1].texts] == ["0", "illegal", "\N{MINUS SIGN}3"]  # The scores.


def test_of_many_actions_the_best_are_shown(tmp_path, monkeypatch):
    monkeypatch.setattr("fractile.reports.playing.forecasts.MAX_SHOWN_ACTIONS", 2)
    policy = fractile.load(stored_run(tmp_path / "run", LAMP, [2, 1, 3], head="scalar"))
    means, _ = reports.plot_distributions(policy, [0, 0]).axes
    assert [text.get_text() for text in means.texts] == ["5", "▸ 7"]


def test_calibration_agrees_with_a_known_distribution(die_policy):
    _, means, reliability = reports.plot_calibration(die_policy, DIE, episodes=400).axes
    predicted, followed = means.lines[0].get_data()
    assert (set(predicted), set(followed)) == ({2.5}, {1, 2, 3, 4})
    x, y = reliability.collections[0].get_paths()[0].vertices.T
    for level in CHECKED_LEVELS:
        assert y[x == level].min() - 0.05 < level < y[x == level].max() + 0.05
        assert np.ptp(y[x == level]) < 0.31


def test_fractions_are_the_steps_of_the_chosen_actions_distribution(tandem_run):
    policy, obs = tandem_run.policy, np.float32([0.1, 1, 0.1, -1])
    (axes,) = reports.plot_fractions(policy, obs).axes
    values, edges, _ = axes.patches[0].get_data()
    assert_allclose([len(values), edges[0], edges[-1]], [4, 0, 1], atol=1e-6)
    assert_allclose(values @ np.diff(edges), policy.q_values(obs).max(), atol=1e-5)
    assert "clipped rewards, with Munchausen's bonus" in axes.get_ylabel()


def test_mistakes_name_their_cause(die_policy, tmp_path):
    run = logged_run(tmp_path / "run", return_rows([1]))
    mistakes = {
        "Did you mean eval/return": lambda: reports.plot_curves(run, "eval/returns"),
        "steps. or .time": lambda: reports.plot_curves(run, by="hours"),
        "Baselines are drawn": lambda: reports.plot_curves(run, by="time", baseline="scores.csv"),
        "one or more runs": lambda: reports.plot_curves(die_policy),
        "Give a policy": lambda: reports.plot_distributions(run, [0, 0]),
        "a batch of 3": lambda: reports.plot_distributions(die_policy, np.zeros((3, 2))),
        "Only FQF": lambda: reports.plot_fractions(die_policy, [0, 0]),
        "never imported": lambda: reports.plot_calibration(die_policy),
        "episodes must be": lambda: reports.plot_calibration(die_policy, DIE, 0),
    }
    for message, mistake in mistakes.items():
        with pytest.raises(FractileError, match=message):
            mistake()


@pytest.mark.parametrize(("missing", "words"), [("matplotlib", ["watch"]), ("jinja2", ["report"])])
def test_a_missing_extra_gives_the_install_command(command, die_run, monkeypatch, missing, words):
    monkeypatch.setitem(sys.modules, missing, None)
    for name in [name for name in sys.modules if name.startswith("fractile.reports") and missing == "matplotlib"]:
        monkeypatch.delitem(sys.modules, name)
    status, errors = command(*words, die_run)
    assert status == 2
    assert 'pip install ".[report]"' in errors
