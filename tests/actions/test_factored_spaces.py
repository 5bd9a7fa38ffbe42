"""Actions of floats, whole numbers and choices: their forms, their masks, and whole runs with them."""

from copy import deepcopy

import equinox as eqx
import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import onnxruntime
import pytest
from gymnasium import spaces
from hardy import TINY, assert_same_arrays

import fractile
from benchmarks.tasks.action_tasks import Warehouse
from fractile.errors import FractileError, FractileWarning
from fractile.export.files import export
from fractile.maths.action_distribution import ActionDistribution, SquashedNormal
from fractile.offline.collecting import collect
from fractile.parts import Selector
from fractile.reports.page.details import Play
from fractile.reports.page.report import write_report
from fractile.spaces.task import Task
from fractile.training.evaluation.evaluate import EnvChoice

MIXED = spaces.Dict(
    switch=spaces.Discrete(3, start=-1),
    setting=spaces.Tuple([spaces.Box(-3, 5, (2,)), spaces.Box(0, 1_000, (), np.int64), spaces.MultiBinary(1)]),
)
SPACES = {
    "many choices": spaces.MultiDiscrete([10] * 5, start=[-2] * 5),
    "uneven choices": spaces.MultiDiscrete([[2, 100], [300, 7]]),
    "whole numbers": spaces.Box(-5, 500, (3,), np.int32),
    "one large choice": spaces.Discrete(10_000),
    "many flags": spaces.MultiBinary(40),
    "mixed": MIXED,
}
SMALL = TINY | {"agent": "tqc", "critics": 2, "noise_steps": 4, "steps": 60, "log_period_steps": 0, "kappa": 0}
QUICK = {"hidden": (32, 32), "steps": 6_000, "envs": 16, "steps_per_update": 4, "batch_size": 64, "quantiles": 8}
QUICK |= {"temperature": 0.3, "forecast_steps": 0, "eval_episodes": 0, "log_period_steps": 0, "progress": False}


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "datasets"))


def actions_of(space):
    return Task.of(spaces.Discrete(1), space).actions


class Console(gymnasium.Env):
    """It pays for the switch that the cue names, and a level near the cue. The switch after that one is broken."""

    observation_space = spaces.Discrete(3, start=-1)

    def __init__(self, length=3):
        self.action_space, self.length = deepcopy(MIXED), length

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return self.shown()

    def step(self, action):
        assert self.action_space.contains(action) and self.mask[action["switch"] + 1]
        reward = (action["switch"] == self.cue) - (action["setting"][0][0] - 2 * self.cue) ** 2 / 8
        self.steps += 1
        obs, info = self.shown()
        return obs, reward, self.steps == self.length, False, info

    def shown(self):
        self.cue = int(self.np_random.integers(-1, 2))
        self.mask = np.arange(3) != (self.cue + 2) % 3
        return self.cue, {"action_mask": {"switch": self.mask, "setting": (None, None, np.ones(2, bool))}}


@pytest.mark.parametrize("name", SPACES)
def test_actions_keep_the_users_form(name):
    space, actions = SPACES[name], actions_of(SPACES[name])
    numbers = actions.random(np.random.default_rng(0).random((200, actions.random_size)), None)
    numbers[:2] = [[-1], [1]]
    assert not actions.is_enumerated and all(space.contains(actions.action(number)) for number in numbers)
    np.testing.assert_allclose(
        actions.values(actions.numbers(actions.actions(numbers), 200)), actions.values(numbers), atol=1e-6
    )
    assert actions.values(numbers[:2]).tolist() == [list(actions.low), list(actions.high)]
    compiled = jax.jit(lambda numbers: actions.actions(numbers, jnp))(numbers)
    jax.tree.map(lambda *pair: np.testing.assert_allclose(*pair, atol=1e-5), compiled, actions.actions(numbers))
    task = Task.of(spaces.Discrete(1), space)
    assert Task.from_json(task.to_json()) == task


def test_a_forgotten_mask_is_warned_of_and_a_dict_is_labelled_by_its_keys():
    policy = fractile.train(Console, **TINY | {"agent": "tqc", "critics": 1, "steps": 24}).policy
    for player in (policy, policy.actor()):
        with pytest.warns(FractileWarning, match="was given none"):
            player.act(0)
    assert actions_of(MIXED).label(np.zeros(actions_of(MIXED).width)).endswith("; switch = 0")


def test_few_whole_numbers_are_listed():
    actions = actions_of(spaces.Box(-1, 1, (2,), np.int32))
    assert actions.is_enumerated and actions.table[[0, -1]].tolist() == [[-1, -1], [1, 1]]


@pytest.mark.parametrize(
    ("space", "message"),
    [
        (spaces.Text(3), "Text.*among its actions"),
        (spaces.Dict(rate=spaces.Box(0, np.inf, ())), "finite bounds"),
        (spaces.Box(0, 2**40, (1,), np.int64), "whole number must stay within"),
        (spaces.MultiBinary(20_000), "1 to 4,096 numbers"),
    ],
)
def test_a_space_that_cannot_be_played_is_refused(space, message):
    with pytest.raises(FractileError, match=message):
        actions_of(space)


def test_masks_work_by_component_in_random_and_in_learned_choices():
    actions, generator, count = actions_of(spaces.MultiDiscrete([3, 300, 5, 2])), np.random.default_rng(0), 20_000
    flags = [1, 0, 1], [0, 0, 0, 1, 1], [1, 1]
    mask = actions.legal(tuple(map(np.array, flags)))
    assert mask.tolist() == actions.legal(np.concatenate(flags)).tolist()
    with pytest.raises(FractileError, match=r"3 for action\[0\], 5 for action\[2\], 2 for action\[3\]\. It is array"):
        actions.legal(np.ones(4))
    masks, logits = (
        np.tile(mask, (count, 1)),
        jnp.log(jnp.tile(jnp.array([1.0, 9, 3, 9, 9, 9, 1, 1, 1, 4]), (count, 1))),
    )
    random = actions.random(generator.random((count, actions.random_size)), masks)
    normal = SquashedNormal(jnp.zeros((count, 1)), jnp.zeros((count, 1)))
    sampled = ActionDistribution(actions, normal, logits, masks).sample(generator.normal(size=(count, 4))).action
    for numbers, shares in (
        (random, [1, 0, 1, 0, 0, 0, 1, 1, 1, 1]),
        (sampled, [0.5, 0, 1.5, 0, 0, 0, 1, 1, 0.4, 1.6]),
    ):
        np.testing.assert_allclose(actions.one_hot(np.asarray(numbers)).mean(axis=0), np.array(shares) / 2, atol=0.015)


def test_an_alternative_changes_one_component_to_another_legal_value_and_has_its_odds():
    actions, generator, count = actions_of(spaces.MultiDiscrete([3, 300, 5, 2])), np.random.default_rng(0), 500
    masks = np.tile(np.array([1, 0, 1, 1, 1, 0, 1, 1, 0, 1], bool), (count, 1))
    logits = generator.normal(size=(count, 10)).astype(np.float32) * 8
    distribution = ActionDistribution(actions, SquashedNormal(*jnp.zeros((2, count, 1))), jnp.asarray(logits), masks)
    taken = distribution.sample(generator.normal(size=(count, 4))).action
    others, log_odds, exists = map(np.asarray, distribution.alternatives(taken, jax.random.key(0), 3))
    changed = others != np.asarray(taken)
    assert (changed.sum(axis=2) == exists).all() and (changed.sum(axis=0) == [1, 0, 1, 0]).all()
    flags, taken_flags = actions.one_hot(others), actions.one_hot(np.asarray(taken))
    assert not (flags & ~masks).any()
    np.testing.assert_allclose(log_odds, (logits * flags).sum(axis=2) - (logits * taken_flags).sum(axis=1), atol=1e-4)


@pytest.mark.long
def test_five_products_whose_sizes_have_no_order_are_ordered_nearly_optimally(optimized_loops):
    env = Warehouse(shuffled=True)
    policy = fractile.train(lambda: Warehouse(shuffled=True), steps=200_000, forecast_steps=0, eval_episodes=0).policy
    assert env.daily_cost(policy.act) < 1.08 * env.best_known()


@pytest.mark.long
def test_mixed_actions_are_learned_within_their_masks_and_again_from_logs():
    policy = fractile.train(Console, out="run", **QUICK).policy
    for cue in (-1, 0, 1):
        action = policy.act(cue, mask={"switch": np.arange(3) != (cue + 2) % 3, "setting": (None, None, [1, 1])})
        assert action["switch"] == cue and action["setting"][0][0] == pytest.approx(2 * cue, abs=0.5)
    assert policy.act(0, mask={"switch": [1, 0, 0], "setting": (None, None, [1, 1])})["switch"] == -1
    collect(policy, "console-v0", 3_000, env=Console, epsilon=0.5)
    settings = {name: QUICK[name] for name in ("hidden", "batch_size", "quantiles", "progress")}
    learned = fractile.train(dataset="console-v0", steps=3_000, **settings).policy
    masks = np.hstack([np.ones((3, 2)), 1 - np.roll(np.eye(3), 1, axis=1)])
    assert learned.act(np.array([-1, 0, 1]), mask=masks)["switch"].tolist() == [-1, 0, 1]


@pytest.mark.parametrize(
    "parts",
    [
        {"memory": "gru", "memory_size": 2, "sequence_length": 4, "burn_in": 1, "episode_risk": "cvar:0.5"},
        {"memory": "gru", "memory_size": 2, "sequence_length": 4, "episode_risk": "reach:1", "smooth_stock": True},
        {"passive_agent": "tqc", "passive_loss": "q_regression", "forecast_steps": 300, "log_period_steps": 30},
    ],
    ids=["memory and episode risk", "smooth stock", "tandem and forecaster"],
)
@pytest.mark.long
def test_a_mixed_run_resumes_exactly_and_exports_in_the_users_form(parts, tmp_path):
    settings = SMALL | parts | {"envs": 2}
    whole = fractile.train(Console, out="whole", **settings)
    if "memory" in parts:
        fractile.train(Console, out="parts", **settings | {"steps": 34})
        assert_same_arrays(whole.folder, fractile.train(Console, out="parts", **settings).folder)
    else:
        write_report(["whole"], tmp_path / "report.html", None, Play(None, False, None, EnvChoice(Console)))
        assert "of the action taken" in (tmp_path / "report.html").read_text()
    export(policy := fractile.load("whole"), "policy.onnx")
    session, mask = onnxruntime.InferenceSession("policy.onnx"), np.array([1, 1, 0, 1, 0], bool)
    feed = {port.name: np.zeros((1, *port.shape[1:]), np.float32) for port in session.get_inputs()}
    found = dict(
        zip((port.name for port in session.get_outputs()), session.run(None, feed | {"obs": [1], "mask": [mask]}))
    )
    action = policy.actor().act(1, mask)
    assert (found["action.switch"][0], found["action.setting.1"][0]) == (action["switch"], action["setting"][1])
    assert action["switch"] == 0 and found["action.switch"].dtype == np.int64
    np.testing.assert_allclose(found["action.setting.0"][0], action["setting"][0], atol=1e-3)


class Product(eqx.Module):
    """A critic in which the action scales the features."""

    layers: tuple

    def __init__(self, features, actions, key):
        self.layers = tuple(
            eqx.nn.Linear(size, 16, key=own) for size, own in zip((features, actions), jax.random.split(key))
        )

    def __call__(self, features, action):
        return self.layers[0](features) * self.layers[1](action)


class Grid(Selector):
    """The best of 21 amounts."""

    def __init__(self, features, actions, key):
        pass

    def best_action(self, forward):
        amounts = jnp.linspace(-1, 1, 21)
        scores = jax.vmap(lambda amount: forward.scores_of(jnp.full((len(forward.features), 1), amount)))(amounts)
        return amounts[scores.argmax(axis=0), None]


class Match(gymnasium.Env):
    observation_space = spaces.Discrete(3)

    def __init__(self, action_space):
        self.action_space = action_space

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cue = int(self.np_random.integers(3))
        return self.cue, {}

    def step(self, action):
        return self.cue, -abs(float(np.sum(action)) - self.cue), True, False, {}


@pytest.mark.long
@pytest.mark.parametrize(
    ("space", "agent"),
    [(spaces.Discrete(3), fractile.Agent(critic=Product)), (spaces.Box(-1, 3, (1,)), fractile.Agent(selector=Grid))],
    ids=["critic", "selector"],
)
def test_a_critic_or_a_selector_of_the_users_own_learns_and_is_needed_to_load(space, agent):
    settings = {name: value for name, value in QUICK.items() if name != "temperature"} | {"steps": 3_000}
    fractile.train(lambda: Match(space), agent, out="run", **settings)
    np.testing.assert_allclose(fractile.load("run", agent=agent).act(np.arange(3)).ravel(), [0, 1, 2], atol=0.3)
    with pytest.raises(FractileError, match=r"trained with (critic|selector)"):
        fractile.load("run")
