import contextlib
import importlib

import numpy as np
import pytest
from gymnasium import spaces
from PIL import Image, ImageSequence
from reports.picture_helpers import BROKEN_LAMP, DIE, LAMP, stored_run

import fractile
from fractile.config.settings.run import RunSettings
from fractile.envs.action_names import action_names
from fractile.envs.sources import open_source
from fractile.reports.playing.cameras import Camera, RecordedEnv, rendering_source
from fractile.reports.playing.observation_pictures import observation_picture
from fractile.reports.playing.rollouts import play_rollouts, rollout_env
from fractile.seeds import derived_seed
from fractile.spaces.discrete_actions import DiscreteActions
from fractile.spaces.observations import ObservationSpec
from fractile.training.evaluation.evaluate import EnvChoice

SCENE = np.s_[34:, :340]


def frames(path):
    with Image.open(path) as gif:
        return np.stack([np.asarray(frame.convert("RGB"), int) for frame in ImageSequence.Iterator(gif)])


def marked_height(frame):
    """Where the orange of the chosen action is, as a share of the height."""
    orange = np.abs(frame[:, 340:] - [224, 112, 11]).max(axis=-1) < 16
    return np.nonzero(orange)[0].mean() / len(frame)


def test_each_frame_shows_the_state_in_which_the_marked_action_was_chosen(command, die_run, tmp_path):
    assert command("watch", die_run, "--env", LAMP) == (0, "")
    video = frames(tmp_path / "play.gif")
    np.testing.assert_allclose(video[:, video.shape[1] // 2, 170, 0], [0, 60, 120, 180], atol=6)
    assert (video[:, 0, 0] == 255).all()

    # A taste for risk takes the third action, which is drawn below the second.
    status, said = command("watch", die_run, "--env", LAMP, "--risk", "wang:2", "--out", "bold.gif")
    assert status == 0 and said.endswith("later actions chosen by mean, as in training, and not by wang:2.\n")
    assert marked_height(frames(tmp_path / "bold.gif")[0]) > marked_height(video[0]) + 0.1


def test_it_stops_at_the_step_limit_and_says_so(command, tandem_run, tmp_path):
    status, errors = command("watch", tandem_run.folder, "--learner", "passive", "--max-steps", 3)
    video = frames(tmp_path / "play.gif")
    assert (status, len(video)) == (0, 3)
    assert "cut short at 3 steps" in errors
    assert (video[0][SCENE] == 0).all(axis=-1).sum() > 300  # The black cart.


@pytest.mark.parametrize(("env", "steps", "warnings"), [(DIE, 1, 0), (BROKEN_LAMP, 4, 1)])
def test_an_environment_that_draws_nothing_is_shown_by_its_observation(
    command, die_run, tmp_path, env, steps, warnings
):
    status, errors = command("watch", die_run, "--env", env)
    video = frames(tmp_path / "play.gif")
    assert (status, len(video), errors.count("warning"), errors.count("no display")) == (0, steps, warnings, warnings)
    assert (video[0][SCENE] < 128).any()
    assert len({frame[SCENE].tobytes() for frame in video}) == steps


def test_minatar_is_drawn_in_colour(command, tmp_path):
    run = stored_run(tmp_path / "run", "MinAtar/Breakout-v1", torso="mlp", quantiles=4)
    assert command("watch", run, "--max-steps", 3)[0] == 0
    scenes = [frame[SCENE] for frame in frames(tmp_path / "play.gif")]
    assert len({scene.tobytes() for scene in scenes}) == 3
    assert len(np.unique(scenes[2].reshape(-1, 3), axis=0)) == 6  # The page, the field and four kinds of object.


def test_ataris_colour_screen_is_the_game_that_the_policy_plays(tmp_path):
    settings = dict(torso="mlp", quantiles=2, hidden=[2], sticky_actions=0.5, noop_max=30)
    policy = fractile.load(stored_run(tmp_path / "run", "ALE/Breakout-v5", **settings))
    seen, shown, generator = [], [], np.random.default_rng(0)
    with contextlib.closing(
        RecordedEnv(policy._record, open_source("ALE/Breakout-v5", {}).vector_env(1, policy._record.run))
    ) as vector_env:
        step = vector_env.reset(lambda *_: 12_345)
        for _ in range(60):
            seen.append(np.average(np.arange(5, 79) + 0.5, weights=step.obs[0][0, 77, 5:79]) / 84)
            step = vector_env.step(generator.integers(2, 4, size=1))
            shown.append(np.average(np.arange(10, 150), weights=np.asarray(vector_env.picture)[191, 10:150, 0]) / 160)
    assert (vector_env.picture.size, vector_env.picture.mode) == ((160, 210), "RGB")
    assert np.ptp(seen) > 0.3
    np.testing.assert_allclose(shown, seen, atol=0.03)  # Where the paddle is.
    assert action_names(RunSettings(env="ALE/Breakout-v5"), vector_env.task.actions) == [
        "noop (0)",
        "fire (1)",
        "right (2)",
        "left (3)",
    ]


def test_a_telling_state_is_found_and_pictured_as_it_was(tmp_path):
    policy = fractile.load(stored_run(tmp_path / "run", LAMP, quantiles=4))
    with (
        rendering_source(policy._record, EnvChoice(LAMP)) as source,
        contextlib.closing(rollout_env(policy._record, source)) as vector_env,
    ):
        rollouts, camera = play_rollouts(policy._record, vector_env, episodes=20), Camera(policy._record, vector_env)
        for key_state in rollouts.key_states:
            seed, actions = (
                derived_seed(0, "episode", key_state.episode),
                rollouts.actions[key_state.episode][: key_state.step],
            )
            picture = camera.picture_after(seed, actions, key_state.obs)
            assert picture.getpixel((0, 0)) == (*(240 * key_state.obs[0]).astype(int), 0)
        assert camera.picture_after(seed + 1, actions, key_state.obs).size != picture.size
    assert any(key_state.step and key_state.episode for key_state in rollouts.key_states)
    (lowest,) = [key_state for key_state in rollouts.key_states if "lowest value" in key_state.title.lower()]
    assert lowest.state_forecast.values.max() == rollouts.calibration.checked()[1].min()


@pytest.mark.parametrize("game", ["Asterix", "Breakout", "Freeway", "Seaquest", "SpaceInvaders"])
def test_minatars_action_names_are_the_games_own(game):
    module = importlib.import_module(f"pgx.minatar.{game.lower().replace('invaders', '_invaders')}")
    own = getattr(module, f"MinAtar{game}")().minimal_action_set.tolist()

    def meanings(version, count):
        names = action_names(RunSettings(env=f"MinAtar/{game}-v{version}"), DiscreteActions.of(spaces.Discrete(count)))
        return [name.split()[0] for name in names]

    assert meanings(1, len(own)) == [meanings(0, 6)[action] for action in own]


@pytest.mark.parametrize(
    "space",
    [
        spaces.Discrete(500, start=-3),
        spaces.Box(-np.inf, np.inf, (4,)),
        spaces.Box(-1, 1, (50,)),
        spaces.Box(-1, 1, (6, 7)),
        spaces.MultiBinary((3, 8, 8)),
        spaces.Box(0, 255, (40, 50), np.uint8),
        spaces.Box(0, 10, (7, 7, 3), np.uint8),
        spaces.Box(0, 1, (2, 9, 9)),
        spaces.Dict(action_mask=spaces.MultiBinary(20), at=spaces.Tuple([spaces.MultiDiscrete([9, 9])])),
    ],
    ids=lambda space: f"{type(space).__name__}{space.shape}",
)
def test_every_kind_of_observation_has_a_picture_that_depends_on_it(space):
    spec = ObservationSpec.of(space)
    space.seed(0)
    first, second = (observation_picture(spec, spec.flatten(space.sample())) for _ in range(2))
    assert (first.mode, first.size) == ("RGB", second.size)
    assert first.tobytes() != second.tobytes()
    assert np.ptp(np.asarray(first)) > 100


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--env", DIE, "--out", "play.mp4"], "ends in .gif"),
        (["--env", DIE, "--max-steps", "1e6"], "at most 2,000"),
        (["--env", DIE, "--risk", "cvar:25"], "cvar:0.25"),
        (["--env", "CartPole-v1"], "do not fit"),
        ([], "never imported"),
    ],
)
def test_a_mistake_stops_it_and_writes_nothing(command, die_run, tmp_path, words, message):
    status, errors = command("watch", die_run, *words)
    assert (status, list(tmp_path.iterdir())) == (2, [])
    assert message in errors


@pytest.mark.parametrize("shape", [(2,), (20,), (6, 6, 1)], ids=["bars", "cells", "image"])
def test_a_bounded_observation_is_drawn_on_its_own_range(shape):
    def drawn(high, value):
        spec = ObservationSpec.of(spaces.Box(0, high, shape))
        picture = np.asarray(observation_picture(spec, (np.full(shape, value, np.float32),)))
        return picture[:, 215:] if shape == (2,) else picture  # Without the bars' numbers.

    assert np.array_equal(drawn(1, 0.25), drawn(4_000, 1_000))
    assert not np.array_equal(drawn(4_000, 1_000), drawn(4_000, 3_000))
