"""How a learner chooses its actions in training."""

import jax.numpy as jnp
from jax import Array
from jaxtyping import Float, Int

from fractile.agents.context import Pass
from fractile.maths.choice import Mask, epsilon_greedy, information_ratio
from fractile.maths.randomness import uniform
from fractile.maths.schedules import linear
from fractile.settings.learner import LearnerSettings
from fractile.settings.risk import parse_risk


def epsilon(settings: LearnerSettings, elapsed_steps: Int[Array, ""]) -> Float[Array, ""]:
    """The chance of a random action. `elapsed_steps` is negative during warm-up, when all actions are random."""
    scheduled = linear(settings.epsilon_start, settings.epsilon_end, settings.epsilon_decay_steps, elapsed_steps)
    return jnp.where(elapsed_steps < 0, 1, scheduled if settings.exploration == "epsilon" else jnp.float32(0))


def explore(
    settings: LearnerSettings, forward: Pass, mask: Mask, elapsed_steps: Int[Array, ""], key: Array
) -> Int[Array, " lane"]:
    if settings.exploration == "information":
        variance = forward.atoms("choose").variance()
        scores = -information_ratio(forward.members, variance, mask, settings.ensemble_confidence)
    else:
        scores = forward.scores(parse_risk(settings.risk))
    uniforms = uniform(key, (scores.shape[0], scores.shape[1] + 1))
    return epsilon_greedy(scores, mask, epsilon(settings, elapsed_steps), uniforms)
