"""`train`, `load`, `evaluate` and the policy, as a script or a notebook calls them."""

from concurrent.futures import ThreadPoolExecutor

import equinox as eqx
import gymnasium
import numpy as np
import optax
import pytest
from fixtures.make_runs import Depot
from hardy import FIXTURES, TINY, Counter, Faulty, stored_arrays

import fractile
from fractile import FractileError
from fractile.errors import FractileWarning

EVALUATED = TINY | {"steps": 80, "eval_episodes": 2, "eval_period_steps": 40, "clip_rewards": True}
EVALUATED |= {"life_loss_terminal": True}


class Seedless(Counter):
    def reset(self):
        return super().reset()


class Lives(Counter):
    """Pays 10 for each of three lives."""

    def step(self, action):
        obs, _, *rest = super().step(action)
        return obs, 10, *rest

    def info(self):
        return {"lives": 3 - int(self.count[0])}


@pytest.fixture(scope="module")
def watched(tmp_path_factory):
    """A run on a lone object, with all that its callback saw."""
    env, seen = Lives(terminates=True), []

    def watch(metrics, policy):
        seen.append((metrics, policy, policy.q_values([0])))

    return fractile.train(env, out=tmp_path_factory.mktemp("run"), callback=watch, **EVALUATED), seen, env


def evaluated_steps(run):
    return [row["step"] for row in run.metrics if "eval/return" in row]


def test_a_callback_sees_each_row_and_a_policy_that_it_may_keep(watched):
    run, seen, _ = watched
    assert [metrics for metrics, *_ in seen] == run.metrics
    assert len({values.tobytes() for *_, values in seen}) == 4
    for _, policy, values in seen:
        np.testing.assert_array_equal(policy.q_values([0]), values)
    np.testing.assert_array_equal(run.policy.q_values([0]), seen[-1][2])


def test_a_lone_object_is_evaluated_only_at_the_end_and_stays_open(watched):
    run, _, env = watched
    assert (evaluated_steps(run), env.closed) == ([80], False)


def test_scores_are_whole_games_in_unclipped_rewards(watched):
    run = watched[0]
    assert {row["train/return"] for row in run.metrics} == {run.metrics[-1]["eval/return"]} == {30}
    assert stored_arrays(run.folder)["replay-active-0", "cut"][:4].tolist() == [True, True, True, False]


def test_training_again_in_a_thread_with_an_eval_env_learns_the_same(watched, tmp_path):
    options = {"eval_env": Lives(length=2), "out": tmp_path / "données de test"}
    with ThreadPoolExecutor(1) as pool:
        run = pool.submit(fractile.train, Lives(terminates=True), **options, **EVALUATED).result()
    assert (evaluated_steps(run), run.metrics[-1]["eval/return"]) == ([40, 80], 20)
    np.testing.assert_array_equal(run.policy.q_values([0]), watched[0].policy.q_values([0]))


def test_a_run_starts_from_anothers_weights_and_without_out_writes_nothing(watched, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    env, first = Lives(terminates=True), watched[0]
    settings = EVALUATED | {"seed": 1, "warmup_steps": 40, "init_from": first.folder, "progress": False}
    run = fractile.train(env, eval_env=gymnasium.Wrapper(env), callback=lambda row, _: row["step"] == 40, **settings)
    assert (run.steps, run.metrics[-1]["updates"], run.folder) == (40, 0, None)
    np.testing.assert_array_equal(run.policy.q_values([0]), first.policy.q_values([0]))
    assert evaluated_steps(run) == []  # That eval_env is the environment in training.
    assert (list(tmp_path.iterdir()), *capsys.readouterr()) == ([], "", "")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"init_from": FIXTURES / "pole"}, "observations of init_from"),
        ({"env": "CartPole-v1", "init_from": FIXTURES / "pole", "hidden": [7]}, "network of init_from"),
        ({"init_from": "nowhere"}, "nowhere is not a run"),
        ({"eval_env": "CartPole-v1"}, "observations of eval_env"),
        ({"callback": "print"}, "callback must be a function"),
        ({"config": {"steps": 5}}, "config must be a path"),
        ({"out": True}, "must be a path"),
        ({"agent": 3}, "agent must be a name"),
        ({"envs": 4}, "the object given has 1"),
        ({"workers": 2}, "workers make their own"),
        ({"env": Counter, "env_kwargs": {"length": object()}}, "config.toml cannot store"),
        ({"env": Counter, "env_kwargs": {"length": (3, 3)}}, "only as a list"),
        ({"env": Counter, "env_kwargs": {"length": np.ones(2)}}, "only as a list"),
        ({"env": Seedless()}, "reset must take a seed"),
        ({"env": "MinAtar/Breakout-v0", "workers": 2}, "no use for workers"),
        ({"agent": fractile.Agent(torso=eqx.nn.Identity())}, "torso must be a class or a function"),
        ({"agent": fractile.Agent(fraction_optimizer=optax.sgd(1))}, "this agent has none"),
        (
            {"agent": "tandem", "passive_replay_capacity": 10**9, "frame_stack": 2, "env": "ALE/Pong-v5"},
            "Lower .*passive_",
        ),
        (
            {"env": Counter, "passive_agent": "qrdqn", "envs": 4, "fork_step": 2, "after_fork": "freeze_data"},
            "replay empty",
        ),
    ],
)
def test_a_mistake_in_the_call_is_named_before_anything_is_written(options, message, tmp_path):
    with pytest.raises(FractileError, match=message):
        fractile.train(**TINY | {"env": Counter(), "out": tmp_path / "run"} | options)
    assert not list(tmp_path.iterdir())


def test_a_run_takes_the_network_of_init_from_in_place_of_the_recipes():
    old, obs = fractile.load(FIXTURES / "pole"), [0.01, -0.2, 0.03, 0.4]
    options = {"steps": 32, "warmup_steps": 64, "eval_episodes": 0, "progress": False}
    with pytest.warns(FractileWarning, match="before it learns"):
        run = fractile.train("CartPole-v1", "ids", init_from=FIXTURES / "pole", **options)
    assert list(run.settings["hidden"]) == [3, 3]
    np.testing.assert_array_equal(run.policy.q_values(obs), old.q_values(obs))


def test_weights_of_the_same_shape_with_another_meaning_are_refused(tmp_path):
    fractile.train(Counter(), **TINY | {"head": "categorical", "out": tmp_path})
    with pytest.raises(FractileError, match="its head is categorical"):
        fractile.train(Counter(), **TINY | {"agent": "qrdqn", "init_from": tmp_path})


def test_a_stored_config_does_not_train_its_agent_under_another_name():
    with pytest.raises(FractileError, match="is for ids, and its head, exploration would override the agent iqn"):
        fractile.train(agent="iqn", config=FIXTURES / "pole" / "config.toml")


def test_a_lone_loss_term_is_refused():
    with pytest.raises(FractileError, match=r"loss_terms=\[print\]"):
        fractile.Agent(loss_terms=print)


class Lottery(Counter):
    """Draws its start from its seed, and pays that number."""

    def step(self, action):
        return self.obs, self.np_random.integers(1_000), True, False, {}


def test_evaluation_episodes_differ_and_a_seed_repeats_them(watched):
    first, again, lone, other = (
        fractile.evaluate(watched[0].policy, env, episodes=20, seed=seed).returns.tolist()
        for env, seed in ((Lottery, 0), (Lottery, 0), (Lottery(), 0), (Lottery, 1))
    )
    assert len(set(first)) > 15
    assert first == again == lone
    assert len(set(first) & set(other)) < 5


def test_evaluation_finishes_where_an_episode_never_does(watched):
    with pytest.warns(FractileWarning, match="3 of 3 episodes were cut short at max_steps = 10,000"):
        result = fractile.evaluate(watched[0].policy, lambda: Counter(length=-1), episodes=3, max_steps=10_000)
    assert (result.lengths.tolist(), result.mean) == ([10_000] * 3, 10_000)


@pytest.mark.parametrize("mode", gymnasium.vector.AutoresetMode)
def test_evaluation_on_a_vector_environment_does_not_favour_short_episodes(watched, mode):
    vector = gymnasium.vector.SyncVectorEnv([lambda: Counter(1), lambda: Counter(9)], autoreset_mode=mode)
    result = fractile.evaluate(watched[0].policy, gymnasium.vector.VectorWrapper(vector), episodes=5)
    assert result.returns.tolist() == [1, 9, 1, 9, 1]


@pytest.mark.parametrize(
    ("env", "message"),
    [
        (None, "has no id"),
        ("CartPole-v1", "do not fit the policy"),
        (Faulty(lambda obs, reward, *rest: (obs, np.inf, *rest), at=2), "reward .* step 2 of an evaluation"),
        (Faulty(lambda obs, *rest: (obs * np.nan, *rest), at=2), "observation at step 2 of an evaluation"),
    ],
)
def test_an_evaluation_that_would_mean_nothing_is_refused(watched, env, message):
    with pytest.raises(FractileError, match=message):
        fractile.evaluate(watched[0].policy, env, episodes=1)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda policy: policy.act([1, 2]), r"obs has shape \(2,\). This policy takes \(1,\)"),
        (lambda policy: policy.act([[1], {}]), "must be an array of float32"),
        (lambda policy: policy.act([np.nan]), "NaN"),
        (lambda policy: policy.act(np.zeros((0, 1))), "batch is empty"),
        (lambda policy: policy.act([1], mask=[0, 0]), "allows no action"),
        (lambda policy: policy.act([[1], [2]], mask=[1, 0]), r"must have shape \(2, 2\)"),
        (lambda policy: policy.act([1], risk="cvar:25"), "use cvar:0.25"),
        (lambda policy: policy.quantiles([1], [10, 90]), "shares from 0 to 1"),
        (lambda policy: policy.distance([1], [2]), "learned no distance"),
        (lambda policy: policy.actor().act([[1], [2]]), "one frame at a time"),
    ],
)
def test_a_policy_names_what_is_wrong_with_its_input(watched, call, message):
    with pytest.raises(FractileError, match=message):
        call(watched[0].policy)


def test_an_actor_stacks_frames_and_reads_masks_from_the_observation():
    policy, env = fractile.load(FIXTURES / "depot"), Depot()
    actor = policy.actor()
    for seed in range(3):
        actor.reset()
        frames = [env.reset(seed=seed)[0]] * 2
        for _ in range(6):
            values = np.where(frames[-1]["action_mask"], policy.q_values(frames[-2:]), -np.inf)
            action = actor.act(frames[-1])
            assert action.tolist() == [1 + values.argmax() // 3, values.argmax() % 3]
            np.testing.assert_array_equal(actor._episodes.state.stacks[1][0], [frame["image"] for frame in frames[-2:]])
            frames.append(env.step(action)[0])
    with pytest.raises(FractileError, match=r"policy.actor\(\) builds it"):
        policy.act(frames[-1])
