"""What an update computes where actions are continuous, and whose weights each loss moves."""

from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces
from tiny_agents import agent_for, random_batch

from fractile.agents.context import Clock
from fractile.agents.exploration import ActorNoise
from fractile.maths.randomness import KeySequence, normal
from fractile.spaces.task import Task

TASK = Task.of(spaces.Box(-1, 1, (3,)), spaces.Box(0, 5, (2,)))
SETTINGS = {"agent": "tqc", "critics": 2, "hidden": (8, 8), "quantiles": 5, "temperature": 0.5}
BATCH = random_batch(3, 2)._replace(action=jnp.asarray(np.random.default_rng(0).uniform(-1, 1, (6, 2)), jnp.float32))


def on_context(function, **settings):
    learner = agent_for(TASK, **SETTINGS | settings).learners["active"]
    state, clock = learner.init(learner.architecture.init(0), {}), Clock(KeySequence(jnp.uint32(0), jnp.int32(0)), 0)

    def of(params):
        own = state._replace(params=params)
        return function(context := learner.context(own, BATCH, clock), lambda: learner.losses(own, context).means)

    return of, state.params


@pytest.mark.parametrize(("head", "kept"), [("table", 8), ("scalar", 1)])
def test_the_critics_target_is_tqcs_or_sacs(head, kept):
    def pieces(context, _):
        following, target = context.online_next, context.target_next
        noise = normal(following.key("action"), (6, 2))
        action, log_density = following.network.selector.distribution(following).normal.sample_and_log_prob(noise)
        atoms = jnp.concatenate([critic.atoms().values[:, 0] for critic in target.critics(action)[0]], axis=1)
        return context.target_atoms.mean(), atoms, log_density

    of, params = on_context(pieces, head=head, dropped_share=0.2)
    soft, atoms, log_density = jax.device_get(jax.jit(of)(params))
    reward, discount = np.asarray(BATCH.reward), np.asarray(BATCH.discount)
    expected = reward + discount * (np.sort(atoms)[:, :kept].mean(axis=1) - 0.5 * log_density)
    np.testing.assert_allclose(soft, expected, atol=1e-5)


def test_each_loss_moves_its_own_weights_alone():
    of, params = on_context(lambda _, losses: losses(), cloning=1, risk="cvar:0.5")
    moved = {
        loss: {".".join(name.split(".")[:3]) for name, gradient in by_name.items() if np.any(gradient)}
        for loss, by_name in jax.jit(jax.jacrev(of))(params).items()
    }
    actor = {"control.actor.trunk", "control.actor.output"}
    assert moved == {
        "quantile": {"control.critics.0", "control.critics.1"},
        "actor": actor,
        "cloning": actor,
        "entropy": {"control.actor.log_temperature"},
    }


@pytest.mark.parametrize("num_envs", [1, 2, 3, 4])
def test_the_noise_is_held_in_a_quarter_of_the_steps_with_any_number_of_environments(num_envs):
    def played(step):
        rng = KeySequence(jnp.uint32(0), step * num_envs)
        forward = SimpleNamespace(obs=(np.zeros(num_envs),), rng=rng, mask=None, network=TASK)
        return ActorNoise(2).in_warmup(forward, rng.key("explore"))

    pairs = np.array(jax.jit(jax.vmap(played))(jnp.arange(512))).reshape(256, 2, num_envs, 2)
    assert np.mean(pairs[:, 0] == pairs[:, 1]) == 0.25
