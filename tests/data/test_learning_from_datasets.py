import json

import gymnasium
import jax
import numpy as np
import pytest
from gymnasium import spaces
from shipping_parts import SMALL, Lottery

import fractile
from fractile.cli.main import main
from fractile.config.building.agents import build_agent
from fractile.config.settings.flat import Settings
from fractile.errors import FractileError
from fractile.offline.datasets.dataset import Dataset
from fractile.spaces.task import Task
from fractile.training.loops.compiled_functions import CompiledFunctions
from fractile.training.loops.dataset_loop import DatasetLoop

minari = pytest.importorskip("minari")
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:minari")
BOX = spaces.Box(-100, 100, (1,), np.float32)


class TwoEpisodes(gymnasium.Env):
    """0, 1 ends by termination, and 10, 11, 12, 13 by truncation. Each step pays the number that it reaches."""

    observation_space, action_space = BOX, spaces.Discrete(5)

    def reset(self, *, seed=None, options=None):
        self.number = (options or {}).get("start", 0)
        return np.float32([self.number]), {}

    def step(self, action):
        self.number += 1
        return np.float32([self.number]), self.number, self.number == 1, self.number == 13, {}


class Untouchable(TwoEpisodes):
    def step(self, action):
        raise AssertionError("Nothing may act.")


def record(env, plays, dataset_id="logs-v0", **options):
    """With Minari's own collector. A play is the options of a reset, and the actions."""
    collector = minari.DataCollector(env, **options)
    for reset_options, actions in plays:
        collector.reset(seed=0, options=reset_options)
        for action in actions:
            collector.step(action)
    collector.create_dataset(dataset_id)


@pytest.fixture
def logs(datasets):
    record(TwoEpisodes(), [({"start": 0}, [2]), ({"start": 10}, [0, 3, 2])])
    return datasets / "logs-v0" / "data"


def stored_transitions(dataset, task, **values):
    """All that the replay can give, by observation."""
    values |= {"gamma": 0.5, "hidden": (4,), "batch_size": 8, "replay_capacity": dataset.slots(1)}
    agent = build_agent(Settings.from_flat(values), task, {})
    loop = DatasetLoop(CompiledFunctions(agent, {}), agent.init(0, agent.initial_params(0)), dataset)
    loop.start()
    replay, window = agent.replays["active"], agent.learners["active"].reader

    def sampled(state):
        return replay.batch(state, window, *replay.sample(state, jax.random.key(0), 8_192, 1.0))

    batch = jax.device_get(jax.jit(sampled)(loop.state.replays["active"]))
    _, rows = np.unique(batch.obs[0].ravel(), return_index=True)
    return jax.tree.map(lambda column: column[rows].squeeze().tolist(), batch)


def test_the_declared_actions_and_every_transition_are_loaded_and_a_truncation_bootstraps(logs):
    dataset, task = Dataset("logs-v0"), Task.of(BOX, spaces.Discrete(5))
    dataset.check_fits(task)
    with pytest.raises(FractileError, match="5 values from 0, not 4 values"):
        dataset.check_fits(Task.of(BOX, spaces.Discrete(4)))
    batch = stored_transitions(dataset, task, loss="mc_return")
    assert dataset.transitions == 4
    assert (batch.obs[0], batch.next_obs[0]) == ([0, 10, 11, 12], [1, 11, 12, 13])
    assert (batch.action, batch.reward, batch.discount) == ([2, 0, 3, 2], [1, 11, 12, 13], [0, 0.5, 0.5, 0.5])
    assert batch.full_return == [1, 11 + 6 + 3.25, 12 + 6.5, 13] and all(batch.finished)


def test_episodes_that_straddle_the_blocks_of_loading_arrive_whole_under_priorities():
    env = Lottery(BOX, spaces.Discrete(3, start=-1), masked=True)
    collector = minari.DataCollector(env, record_infos=True)
    for seed in range(80):
        collector.reset(seed=seed)
        while not any(collector.step(seed % 3 - 1)[2:4]):
            pass
    collector.create_dataset("many-v0")
    truth = sorted(
        (float(one["obs"][step][0]), float(one["obs"][step + 1][0]), action + 1, one["mask"][step + 1].tolist())
        for one in env.log
        for step, action in enumerate(one["action"])
    )
    assert len(truth) + 80 > 256
    batch = stored_transitions(Dataset("many-v0"), Task.of(BOX, env.action_space, True), prioritized=True)
    assert list(zip(batch.obs[0], batch.next_obs[0], batch.action, batch.next_mask)) == truth


def test_a_run_learns_without_acting_and_resumes_exactly_without_the_dataset(logs, tmp_path):
    settings = SMALL | {"dataset": "logs-v0", "cql": 1, "gamma": 0.5, "learning_rate": 0.02, "progress": False}
    settings |= {"normalize_observations": True, "hidden": (32,)}
    whole = fractile.train(Untouchable(), **settings)
    assert whole.metrics[-1]["updates"] == 400 and "train/return" not in whole.metrics[-1]
    assert whole.policy.act(np.float32([[0], [10], [11], [12]])).tolist() == [2, 0, 3, 2]
    assert whole.policy.q_values(np.float32([0]))[2] == pytest.approx(1, abs=0.3)

    half = fractile.train(Untouchable(), out=tmp_path / "run", callback=lambda row, _: row["step"] >= 200, **settings)
    (logs / "main_data.hdf5").unlink()
    resumed = fractile.train(Untouchable(), out=tmp_path / "run", **settings)
    assert (half.steps, resumed.steps) == (200, 400)
    jax.tree.map(np.testing.assert_array_equal, resumed.policy._record.params, whole.policy._record.params)


def edit_metadata(folder, **changes):
    file = folder / "metadata.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | changes))


def test_a_dataset_too_large_for_memory_is_refused_before_it_is_read(logs, tmp_path):
    edit_metadata(logs, total_steps=10**12)
    (logs / "main_data.hdf5").write_bytes(b"never read")
    with pytest.raises(FractileError, match=r"The replay needs [\d,.]+ GB.*all of the dataset logs-v0"):
        fractile.train(Untouchable(), dataset="logs-v0", out=tmp_path / "run", **SMALL)
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--dataset logs-v0", "observations of the dataset logs-v0 do not fit the environment"),
        ("--dataset log-v0", "Did you mean logs-v0?"),
        ("--dataset logs-v0 --envs 4", "envs must be 1"),
        ("--dataset logs-v0 --replay-capacity 3", "replay_capacity of 7"),
    ],
)
def test_a_request_that_does_not_fit_is_refused(logs, tmp_path, capsys, words, message):
    assert main(["train", "CartPole-v1", "--out", str(tmp_path / "run"), *words.split()]) == 2
    assert message in capsys.readouterr().err
    assert not (tmp_path / "run").exists()


def test_continuous_actions_do_not_fit_discrete_ones():
    record(env := gymnasium.make("Pendulum-v1"), [(None, [np.float32([0])])])
    with pytest.raises(FractileError, match=r"it has shape \(1,\), from -2 to 2, not 2 values"):
        Dataset("logs-v0").check_fits(Task.of(env.observation_space, spaces.Discrete(2)))


def overwrite(name, value):
    def damage(folder):
        with pytest.importorskip("h5py").File(folder / "main_data.hdf5", "a") as file:
            file[f"episode_1/{name}"][1] = value

    return damage


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (overwrite("actions", 5), "In episode 1 of the dataset logs-v0: An action is outside"),
        (overwrite("observations", np.nan), "In episode 1 .* NaN"),
        (lambda folder: edit_metadata(folder, total_steps=3), "counts 3 steps, and its episodes have 4"),
        (lambda folder: edit_metadata(folder, total_episodes=3), "Cannot read"),
        (lambda folder: (folder / "main_data.hdf5").write_bytes(b"cut short"), "Cannot read"),
        (lambda folder: (folder / "metadata.json").write_text("{"), "Cannot read"),
    ],
)
def test_damage_is_named(logs, damage, message):
    damage(logs)
    with pytest.raises(FractileError, match=message):
        list(Dataset("logs-v0").vector_steps(Task.of(BOX, spaces.Discrete(5))))


def test_a_dataset_without_the_environments_masks_is_refused(logs):
    with pytest.raises(FractileError, match="record_infos=True"):
        list(Dataset("logs-v0").vector_steps(Task.of(BOX, spaces.Discrete(5), gives_mask=True)))


def write_logs(observation_space, action_space, *episodes):
    ends = {"terminations": [False, True], "truncations": [False, False], "rewards": [0.0, 1.0]}
    buffers = [minari.data_collector.EpisodeBuffer(**ends | episode) for episode in episodes]
    minari.create_dataset_from_buffers(
        "logs-v0", buffers, observation_space=observation_space, action_space=action_space
    )


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"actions": np.array([0.9, 1])}, "An action is 0.9, which is not a whole number"),
        ({"actions": np.array([[0, 1], [1, 0]])}, "An action is outside"),
        ({"rewards": np.ones((2, 2))}, "A reward must be one number for each of 2"),
        ({"rewards": [0, np.inf]}, "A reward is NaN or infinite"),
        ({"observations": np.array([0, 0.5, 1])}, "int32 cannot hold its values"),
        ({"observations": [0, 6, 1]}, "obs is outside its space"),
    ],
)
def test_logged_values_are_checked_as_live_ones_are(changes, message):
    write_logs(
        spaces.Discrete(6), spaces.Discrete(2), {"observations": [0, 1, 2], "actions": np.array([0.0, 1.0])} | changes
    )
    with pytest.raises(FractileError, match=message):
        list(Dataset("logs-v0").vector_steps(Task.of(spaces.Discrete(6), spaces.Discrete(2))))


def test_further_keys_are_not_read_and_tuples_of_actions_and_masks_are():
    actions, seen = spaces.Tuple([spaces.Discrete(2)] * 2), spaces.Dict(place=spaces.Discrete(6))
    episode = {"observations": {"place": [0, 1, 2], "mission": ["go"] * 3}, "actions": ([0, 1], [1, 1])}
    episode["infos"] = {"action_mask": (np.array([[1, 1]] * 3), np.array([[0, 1]] * 3))}
    write_logs(spaces.Dict({**seen, "mission": spaces.Text(9)}), actions, episode)
    dataset, task = Dataset("logs-v0"), Task.of(seen, actions, gives_mask=True)
    dataset.check_fits(task)
    ((vector_steps, taken),) = dataset.vector_steps(task)
    assert taken[:2, 0].tolist() == [1, 3] and vector_steps.mask[0, 0].tolist() == [False, True, False, True]


def test_a_datasets_masks_limit_the_targets_though_the_environment_has_none(tmp_path):
    def episode(action, reward, mask):
        logged = {"observations": [2 * action, 1, 3], "actions": [0, action], "rewards": [0.0, reward]}
        return logged | {"infos": {"action_mask": np.array([[1, 1], mask, mask])}}

    write_logs(spaces.Discrete(6), spaces.Discrete(2), episode(0, 1.0, [1, 0]), episode(1, 10.0, [1, 1]))
    env = Lottery(spaces.Discrete(6), spaces.Discrete(2))
    fractile.train(env, dataset="logs-v0", out=tmp_path / "run", **SMALL | {"gamma": 0.9, "learning_rate": 0.02})
    policy = fractile.train(env, out=tmp_path / "run", steps=600).policy
    assert policy.q_values([0, 2])[:, 0] == pytest.approx([0.9, 9], abs=0.2)
