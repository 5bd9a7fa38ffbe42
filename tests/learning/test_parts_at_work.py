"""Each part does the job that it is there for."""

import jax.numpy as jnp
import numpy as np
import optax
import pytest
from learning.tiny_runs import RANDOM_PLAY, annealed, train, trainer_for
from learning.tiny_worlds import Carousel, Corridor

import fractile


def test_ksmes_distance_approaches_its_exact_fixed_point():
    gamma, places = 0.5, np.arange(4)
    # K = 1 - |r(x) - r(y)| / 2 + gamma P K P', solved as a linear system over pairs of places.
    immediate = 1 - np.abs(Carousel.REWARDS[:, None] - Carousel.REWARDS[None, :]) / 2
    both_move = np.kron(Carousel.TRANSITIONS, Carousel.TRANSITIONS)
    kernel = np.linalg.solve(np.eye(16) - gamma * both_move, immediate.ravel()).reshape(4, 4)
    exact = np.diag(kernel)[:, None] + np.diag(kernel)[None, :] - 2 * kernel

    settings = {"representation": "ksme", "representation_weight": 1, "reward_range": 2, "gamma": gamma}
    settings |= {"hidden": (32, 4), "batch_size": 64, "target_period_steps": 8, "warmup_steps": 1_024}
    with trainer_for(Carousel(), "dqn", **settings, **annealed(8_000, 1e-2)) as trainer:
        untrained = trainer.policy("active")
        trainer.loop.advance(8_000)
        trained = trainer.policy("active")

    def worst_error(policy):
        return np.abs(policy.distance(places.repeat(4), np.tile(places, 4)) - exact.ravel()).max()

    assert worst_error(trained) < 0.05 * exact.max() < worst_error(untrained) / 5
    features = trained.features(places)
    np.testing.assert_allclose(features @ features.T, kernel, rtol=0.05)


def test_munchausen_widens_the_action_gap_by_the_factor_that_theory_gives():
    """The gap grows by 1 / (1 - scale) (Vieillard et al. 2020). A plain twin learns from the same batches."""
    gap, scale = 0.1, 0.75
    env = Corridor(2, lambda place, action, luck: 1 - gap * action)
    settings = {"munchausen": True, "munchausen_scale": scale, "munchausen_temperature": 0.03, "munchausen_clip": -1}
    settings |= {"passive_agent": "qrdqn", "passive_munchausen": False, "kappa": 1, "batch_size": 16}
    with trainer_for(env, "qrdqn", **settings, **annealed(6_000, 1e-2), **RANDOM_PLAY) as trainer:
        trainer.loop.advance(6_000)
        munchausen, plain = (trainer.policy(name).q_values([0, 1]) for name in ("active", "passive"))
    np.testing.assert_allclose(plain[:, 0] - plain[:, 1], gap, rtol=0.05)
    np.testing.assert_allclose(munchausen[:, 0] - munchausen[:, 1], gap / (1 - scale), rtol=0.05)


def test_priorities_learn_a_sparse_chain_in_fewer_updates():
    """Schaul et al.'s blind cliff walk: only ten right moves in a row pay. Both learners have the same data."""
    length, gamma, warmup, steps = 10, 0.9, 8_192, 32_000
    env = Corridor(length, lambda place, action, luck: (place == length - 1) & (action == 0), cliff=True)
    exact = np.stack([gamma ** np.arange(length)[::-1], np.zeros(length)], axis=1)
    table = fractile.Agent("dqn", optimizer=optax.sgd(1.0), hidden=(), scalar_loss="squared", target_period_steps=0)
    settings = {"passive_agent": "dqn", "passive_prioritized": True, "priority_exponent": 0.5, "importance_end": 0}
    settings |= {"gamma": gamma, "batch_size": 16, "steps_per_update": 1, "warmup_steps": warmup}
    needed = {}
    with trainer_for(env, table, steps=steps, replay_capacity=2 * steps, **settings, **RANDOM_PLAY) as trainer:
        while len(needed) < 2 and not trainer.finished:
            trainer.loop.advance(max(trainer.loop.steps, warmup) + 100)
            for name in ("active", "passive"):
                if np.abs(trainer.policy(name).q_values(np.arange(length)) - exact).max() < 0.1:
                    needed.setdefault(name, int(trainer.loop.state.updates))
    print(needed)
    assert 2 * needed["passive"] < needed["active"]


def test_cvar_in_training_plays_the_safe_arm_and_bootstraps_from_it():
    """The arms come one step after the start. The safe one pays 1, and the risky one 1.5 on average."""

    def pay(place, action, luck):
        return place * jnp.where(action == 0, 1.0, jnp.where(luck < 0.75, 3.0, -3.0))

    settings = {"risk": "cvar:0.25", "quantiles": 16, "gamma": 0.9, "batch_size": 32, "warmup_steps": 512}
    settings |= {"epsilon_end": 0, "epsilon_decay_steps": 2_000, "log_period_steps": 1_000, "eval_episodes": 8}
    run = train(Corridor(2, pay), "qrdqn", **settings, **annealed(4_000, 1e-2))
    start, arms = 0, 1
    assert run.metrics[-1]["train/return"] == run.metrics[-1]["eval/return"] == 1
    assert (run.policy.act(arms), run.policy.act(arms, risk="mean")) == (0, 1)
    # Bootstrapping from the risky arm would give -2.7 and 2.7.
    assert run.policy.quantiles(start, [0.1, 0.9]) == pytest.approx(0.9, abs=0.1)
