import gymnasium
import jax
import numpy as np
import pytest
from gymnasium import spaces
from shipping_parts import NESTED, Lottery, policy_for, untrained_policy

import fractile
from fractile.errors import FractileError
from fractile.offline.collecting import collect
from fractile.offline.datasets.dataset import Dataset

minari = pytest.importorskip("minari")
BOX = spaces.Box(-1, 1, (2,), np.float32)


@pytest.fixture(scope="module")
def pole():
    return policy_for(gymnasium.make("CartPole-v1"), env="CartPole-v1")


def episodes(dataset_id):
    return list(minari.load_dataset(dataset_id).iterate_episodes())


def test_a_dataset_holds_just_what_the_environment_gave_and_was_given():
    env = Lottery(NESTED, spaces.MultiDiscrete([2, 2], start=[-1, 5]), masked=True)
    policy = policy_for(env, torso="mlp")
    collect(policy, "lottery-v0", 40, env, epsilon=0.5)
    data = minari.load_dataset("lottery-v0")
    assert (data.observation_space, data.action_space, data.total_steps) == (NESTED, env.action_space, 40)
    played = [episode for episode in env.log if episode["action"]]
    for episode, truth in zip(episodes("lottery-v0"), played, strict=True):
        expected = jax.tree.map(lambda *frames: np.stack(frames), *truth["obs"])
        for ours, theirs in zip(jax.tree.leaves(episode.observations), jax.tree.leaves(expected), strict=True):
            np.testing.assert_array_equal(ours, theirs, strict=True)  # JPEG would change the picture.
        np.testing.assert_array_equal(episode.actions, truth["action"])
        np.testing.assert_array_equal(episode.rewards, truth["reward"])
        np.testing.assert_array_equal(episode.infos["action_mask"], truth["mask"])
        assert all(mask[first + 1, second - 5] for mask, (first, second) in zip(truth["mask"], truth["action"]))
        terminated = truth["terminates"] and (truth is not played[-1] or not env.left)
        assert episode.terminations.tolist() == [False] * (len(episode) - 1) + [terminated]
        assert episode.truncations.tolist() == [False] * (len(episode) - 1) + [not terminated]
    masks = [vector_steps.mask[:, 0] for vector_steps, _ in Dataset("lottery-v0").vector_steps(policy._record.task)]
    np.testing.assert_array_equal(masks[0], np.reshape(played[0]["mask"], (-1, 4)))


@pytest.mark.parametrize("steps", [1, 2_003])
def test_it_has_exactly_the_steps_asked_for_and_only_its_last_episode_is_cut(pole, steps):
    result = collect(pole, "pole/first-v0", steps, seed=3)
    written = episodes("pole/first-v0")
    assert sum(map(len, written)) == minari.load_dataset("pole/first-v0").total_steps == steps
    whole = fractile.evaluate(pole, episodes=len(written), seed=3)
    assert [len(episode) for episode in written[:-1]] == whole.lengths[:-1].tolist()
    assert written[-1].truncations[-1] == (len(written[-1]) < whole.lengths[-1])
    assert result.returns == whole.returns[: len(result.returns)].tolist()
    assert minari.load_dataset("pole/first-v0").recover_environment().spec.id == "CartPole-v1"
    assert list(minari.list_local_datasets()) == ["pole/first-v0"]


def test_the_seed_decides_the_data_and_epsilon_the_share_of_random_actions(pole):
    for name, seed, epsilon in [("a", 1, 0.4), ("b", 1, 0.4), ("c", 2, 0.4), ("d", 1, 0)]:
        collect(pole, f"{name}-v0", 400, seed=seed, epsilon=epsilon)
    obs, actions = (
        {name: np.concatenate([part(episode) for episode in episodes(f"{name}-v0")]) for name in "abcd"}
        for part in (lambda episode: episode.observations[:-1], lambda episode: episode.actions)
    )
    assert np.array_equal(obs["a"], obs["b"]) and not np.array_equal(obs["a"], obs["c"])
    assert np.array_equal(actions["d"], pole.act(obs["d"]))
    assert np.mean(actions["a"] != pole.act(obs["a"])) == pytest.approx(0.2, abs=0.06)


@pytest.mark.parametrize(
    ("env", "module", "frame", "actions", "settings"),
    [
        ("MinAtar/Breakout-v1", "pgx", spaces.Box(0, 1, (10, 10, 4), np.bool_), 3, {}),
        ("ALE/Breakout-v5", "ale_py", spaces.Box(0, 255, (84, 84), np.uint8), 4, {"life_loss_terminal": True}),
    ],
)
def test_games_are_stored_as_single_frames_and_whole_games(env, module, frame, actions, settings):
    pytest.importorskip(module)
    policy = untrained_policy(frame, spaces.Discrete(actions), env=env, frame_stack=2, torso="mlp", **settings)
    collect(policy, "game-v0", 100, epsilon=1)
    Dataset("game-v0").check_fits(policy._record.task)
    written = episodes("game-v0")
    assert sum(map(len, written)) == 100
    for episode in written:
        assert episode.observations.shape == (len(episode) + 1, *frame.shape)
        assert episode.observations.dtype == frame.dtype and episode.observations.any()
        assert not episode.terminations[:-1].any()


def test_an_existing_dataset_is_never_overwritten(pole):
    collect(pole, "kept-v0", 5)
    with pytest.raises(FractileError, match="already"):
        collect(pole, "kept-v0", 9)
    assert minari.load_dataset("kept-v0").total_steps == 5


def test_an_interruption_leaves_nothing(pole, datasets):
    def interrupt(*_):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        collect(pole, "pole/half-v0", 500, on_progress=interrupt)
    assert not list(datasets.iterdir())


@pytest.mark.parametrize("dataset_id", ["", "no-version", "../up-v0", "/root-v0", "two words-v0"])
def test_a_malformed_id_is_refused(pole, dataset_id):
    with pytest.raises(FractileError, match="such as expert-v0"):
        collect(pole, dataset_id, 5)


def test_a_key_that_minari_cannot_store_is_refused(datasets):
    env = Lottery(spaces.Tuple([spaces.Dict({"speed m/s": BOX})]), spaces.Discrete(2))
    with pytest.raises(FractileError, match="key 'speed m/s'"):
        collect(policy_for(env), "keys-v0", 5, env)
    assert not list(datasets.iterdir())
