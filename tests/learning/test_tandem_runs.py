"""A passive learner beside the active one, and the settings that bind the two."""

import jax
import numpy as np
import pytest
from learning.tiny_runs import RANDOM_PLAY, annealed, differing, train, trainer_for
from learning.tiny_worlds import Corridor, Drought, Wander

import fractile
from fractile.maths.randomness import KeySequence
from fractile.networks.architecture import named_arrays

PLACES = 6
ENVS, FORK, END = 4, 128, 256  # One vector step of all the environments makes one update.

pytestmark = pytest.mark.long


def learners(loop):
    """A copy of each learner's weights, target network and optimiser state."""
    return [jax.tree.map(np.array, named_arrays(loop.state.learners[name])) for name in ("active", "passive")]


def weights(learner):
    return {name.removeprefix("params."): array for name, array in learner.items() if name.startswith("params.")}


def test_a_passive_learner_leaves_the_active_one_unchanged_bit_for_bit():
    def active_side(**passive):
        settings = {"prioritized": True, "normalize_rewards": True, **passive}
        with trainer_for(Wander(), "iqn", **settings) as trainer:
            trainer.loop.advance(END)
            state = trainer.loop.state
        return named_arrays((state.learners["active"], state.replays["active"], state.episode_stats))

    assert not differing(active_side(), active_side(passive_agent="m-iqn", passive_updates=2, passive_own_share=0.25))


@pytest.fixture(scope="module")
def tandem(tmp_path_factory):
    """The right action, which pays 1, alternates. The passive learner is another agent, whose learning rate is 0."""
    settings = {"passive_agent": "ksme-m-iqn", "passive_learning_rate": 0, "learning_rate": 0.01, "eval_episodes": 1}
    env = Corridor(PLACES, lambda place, action, luck: action == place % 2)
    return train(env, "dqn", out=tmp_path_factory.mktemp("tandem"), steps=4_000, **settings, **RANDOM_PLAY)


def test_both_learners_are_evaluated_and_logged(tandem):
    row = tandem.metrics[-1]
    places = np.arange(PLACES)
    right = tandem.policies["passive"].act(places) == places % 2
    assert row["eval/return"] == PLACES > row["passive/eval/return"] == right.sum()
    assert row["tandem/disagreement"] == pytest.approx(1 - right.mean(), abs=0.25)
    assert {"loss/td", "passive/loss/quantile", "passive/loss/metric", "passive/loss/total"} <= row.keys()
    assert row["variance/mean"] == 0 < row["passive/variance/mean"]
    assert (row["learning_rate"], row["passive/learning_rate"]) == pytest.approx((0.01, 0))


@pytest.mark.parametrize("learner", ["active", "passive"])
def test_both_learners_are_saved_and_loaded(tandem, learner):
    for best in (False, True):  # The only evaluation is the last.
        loaded = fractile.load(tandem.folder, learner=learner, best=best)
        assert not differing(loaded._record.params, tandem.policies[learner]._record.params)
        assert loaded._record.learner_settings.munchausen == (learner == "passive")


def test_with_equal_weights_keys_and_settings_the_two_stay_equal(monkeypatch):
    within = KeySequence.within
    monkeypatch.setattr(KeySequence, "within", lambda rng, name: within(rng, name.replace("passive", "active")))
    with trainer_for(Wander(), "iqn", passive_agent="iqn", double=True) as trainer:
        loop = trainer.loop
        first, independent = learners(loop)
        assert differing(weights(first), weights(independent)) == weights(first).keys()
        active = loop.state.learners["active"]
        copy = jax.device_put(jax.tree.map(np.array, active), may_alias=False)
        loop.state = loop.state._replace(learners={"active": active, "passive": copy})
        loop.advance(END)
        active, passive = learners(loop)
    assert differing(active, first) == first.keys()
    assert not differing(active, passive)


@pytest.fixture(scope="module")
def tied():
    with trainer_for(Wander(), "tandem", hidden=(8, 8, 8), tied_layers=2, passive_updates=3) as trainer:
        before = learners(trainer.loop)
        trainer.loop.advance(END)
        return before, learners(trainer.loop)


def test_tied_layers_are_copied_after_each_update_and_not_before_the_first(tied):
    before, after = ([weights(learner) for learner in pair] for pair in tied)
    assert differing(*before) == before[0].keys()
    assert differing(*after) == {name for name in after[0] if name.startswith("head.")} != after[0].keys()
    assert differing(before[0], after[0]) == after[0].keys()


def test_the_passive_learner_makes_as_many_more_updates_as_asked(tied):
    assert [learner["optimizers.values.count"] for learner in tied[1]] == [48, 3 * 48]


class Fork:
    """The two learners and the stored rewards at the fork, one update after it, and at the end."""

    def __init__(self, after_fork):
        self.active, self.passive, self.rewards = {}, {}, {}
        with trainer_for(Wander(), "tandem", fork_step=FORK, after_fork=after_fork) as trainer:
            for step in (FORK - ENVS, FORK, FORK + ENVS, END):
                trainer.loop.advance(step)
                self.active[step], self.passive[step] = learners(trainer.loop)
                self.rewards[step] = np.count_nonzero(trainer.loop.state.replays["active"].columns["reward"])


@pytest.fixture(scope="module")
def plain_fork():
    return Fork("continue")


def test_a_fork_copies_the_weights_the_target_and_the_optimiser(plain_fork):
    active, passive = plain_fork.active, plain_fork.passive
    assert differing(active[FORK - ENVS], passive[FORK - ENVS]) >= active[FORK].keys() - {"optimizers.values.count"}
    assert not differing(active[FORK + ENVS], passive[FORK + ENVS])
    assert not differing(active[END], passive[END])
    assert differing(active[FORK], active[END]) == active[END].keys()


@pytest.mark.parametrize("after_fork", ["freeze_policy", "freeze_data"])
def test_freezing_stops_the_active_learner_and_the_data_only_if_asked(plain_fork, after_fork):
    fork = Fork(after_fork)
    assert differing(fork.active[FORK - ENVS], fork.active[FORK])
    assert not differing(fork.active[FORK], fork.active[END])
    assert differing(fork.passive[FORK + ENVS], fork.passive[END]) == fork.passive[END].keys()
    assert fork.rewards[FORK] == plain_fork.rewards[FORK]
    if after_fork == "freeze_data":
        assert fork.rewards[END] == fork.rewards[FORK]
    else:  # The passive learner goes on as the active one would have.
        assert fork.rewards[END] > fork.rewards[FORK + ENVS]
        for name, array in fork.passive[FORK + ENVS].items():
            np.testing.assert_allclose(array, plain_fork.active[FORK + ENVS][name], atol=1e-5)


def test_own_data_teaches_the_passive_learner_what_the_active_one_never_tries():
    """Both arms pay 5. The active learner never explores, so it keeps to the first that it pulls."""
    settings = {"warmup_steps": 0, "epsilon_start": 0, "epsilon_end": 0, "hidden": (), "learning_rate": 0.05}
    settings |= {"passive_own_share": 0.25, "passive_epsilon_start": 1, "passive_epsilon_end": 1, "batch_size": 8}
    with trainer_for(Corridor(1, lambda *_: 5.0), "tandem", envs=1, steps_per_update=1, **settings) as trainer:
        loop = trainer.loop
        loop.advance(600)
        active, passive = (trainer.policy(name).q_values(0) for name in ("active", "passive"))
        sample = jax.vmap(
            lambda count: loop.agent.sample("passive", loop.state, KeySequence(loop.state.seed, count))[0]
        )
        actions = np.asarray(jax.jit(sample)(np.arange(256)).action)
    assert active.max() == pytest.approx(5, abs=0.1) and active.min() < 2.5
    assert passive == pytest.approx(5, abs=0.1)
    # The active learner's data never has that arm, and half of the passive learner's own quarter does.
    assert np.mean(actions == active.argmin()) == pytest.approx(0.25 / 2, abs=0.03)


def test_a_longer_replay_remembers_what_the_active_learner_has_forgotten():
    """A quarter of all steps paid 1, and none of the last hundred did."""
    settings = annealed(2_000, 0.02) | {"replay_capacity": 100, "passive_replay_capacity": 4_000}
    settings |= {"envs": 1, "steps_per_update": 1, "gamma": 0, "hidden": (), "batch_size": 32}
    run = train(Drought(rainy=500), "tandem", **settings, **RANDOM_PLAY)
    active, passive = (run.policies[name].q_values(0) for name in ("active", "passive"))
    assert active == pytest.approx(0, abs=0.01)
    assert passive == pytest.approx(0.25, abs=0.06)
    row = run.metrics[-1]
    assert row["tandem/overestimation"] == pytest.approx(passive.max() - active.max(), abs=1e-5)
    assert row["tandem/disagreement"] == (active.argmax() != passive.argmax())
