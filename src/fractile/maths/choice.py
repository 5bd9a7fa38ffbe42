"""From one score per action to a choice. Illegal actions are left out by selection, never by a penalty."""

import jax.numpy as jnp
from jax import Array
from jax.nn import logsumexp
from jaxtyping import Bool, Float, Int

Scores = Float[Array, "batch action"]
Mask = Bool[Array, "batch action"] | None


def legal_only(scores: Scores, mask: Mask) -> Scores:
    """An empty mask, as terminal states may have, counts as a full one, so that what follows stays finite."""
    if mask is None:
        return scores
    return jnp.where(mask | ~jnp.any(mask, axis=-1, keepdims=True), scores, -jnp.inf)


def greedy(scores: Scores, mask: Mask) -> Int[Array, " batch"]:
    return jnp.argmax(legal_only(scores, mask), axis=-1)


def best_score(scores: Scores, mask: Mask) -> Float[Array, " batch"]:
    return jnp.max(legal_only(scores, mask), axis=-1)


def soft_maximum(scores: Scores, mask: Mask, temperature: float = 1.0) -> Float[Array, " batch"]:
    return temperature * logsumexp(legal_only(scores / temperature, mask), axis=-1)


def soft_policy(scores: Scores, mask: Mask, temperature: float) -> tuple[Scores, Scores]:
    """The softmax policy, and the temperature times its logarithm (Vieillard et al. 2020). Both are 0 if illegal."""
    gaps = legal_only(scores, mask) - best_score(scores, mask)[:, None]
    weights = jnp.exp(gaps / temperature)
    total = jnp.sum(weights, axis=-1, keepdims=True)
    return weights / total, jnp.where(gaps == -jnp.inf, 0, gaps - temperature * jnp.log(total))


def normalized_variance(variance: Scores, mask: Mask = None) -> Scores:
    """Each action's variance over the mean of the legal actions' variances. 1 where nothing varies."""
    average = jnp.mean(variance, axis=-1, keepdims=True, where=mask)
    return jnp.where(average > 0, variance / average, 1)


def information_ratio(
    ensemble: Float[Array, "member batch action"], variance: Scores, mask: Mask, confidence: float = 0.1
) -> Scores:
    """Squared regret per unit of information, which information-directed sampling minimises (Nikolov et al. 2019)."""
    mean, std = ensemble.mean(axis=0), ensemble.std(axis=0)
    regret = best_score(mean + confidence * std, mask)[:, None] - (mean - confidence * std)
    noise = jnp.maximum(0.25, normalized_variance(variance, mask))
    return regret**2 / (jnp.log1p(std**2 / noise) + 1e-5)
