"""The settings that compiled code takes as inputs, so that a run which changes only them compiles nothing."""

from dataclasses import replace

import numpy as np
from jax import Array, lax
from jaxtyping import Int

from fractile.config.settings.flat import FIELDS, Settings
from fractile.config.settings.learner import LearnerSettings

# Parts are built from these while JAX traces them. A builder that branches on one fails loudly, so it asks `is_on`.
_INPUTS = """
    learning_rate learning_rate_decay learning_rate_decay_steps optimizer_epsilon max_gradient_norm
    gamma polyak target_period_steps kappa kappa_start kappa_decay_steps mean_weight
    epsilon_start epsilon_end epsilon_decay_steps ensemble_confidence fraction_learning_rate fraction_entropy
    munchausen_temperature munchausen_scale munchausen_clip representation_weight representation_beta cql
    priority_exponent importance_start importance_end importance_steps dropped_share entropy cloning
    risk_ramp_steps weight_decay imitation_steps average_share cql_temperature
""".split()  # noqa: SIM905
_NEVER_COMPILED = (
    "seed",
    "steps",
    "init_from",
    "rule_epsilon",
    "pretraining_updates",
    "temperature",
    "passive_temperature",
)

Numbers = Int[np.ndarray | Array, " number"]  # Floats are stored by their bits.


def numbers_of(settings: Settings) -> Numbers:
    values = [getattr(own, name) for own in settings.learners.values() for name in _inputs(own)]
    return np.array([own if isinstance(own, int) else np.float32(own).view(np.int32) for own in values], np.int32)


def with_numbers(settings: Settings, numbers: Numbers) -> dict[str, LearnerSettings]:
    """Each learner's settings, with arrays in place of those numbers."""
    given = iter(numbers)

    def array(like: float) -> Array:
        return next(given) if isinstance(like, int) else lax.bitcast_convert_type(next(given), np.float32)  # type: ignore[return-value]

    return {
        learner: replace(own, **{name: array(getattr(own, name)) for name in _inputs(own)})  # type: ignore[arg-type]
        for learner, own in settings.learners.items()
    }


def structure_of(settings: Settings) -> str:
    """The settings that are static in compiled code, as a cache key."""
    learners = {name: replace(own, **dict.fromkeys(_inputs(own), 1)) for name, own in settings.learners.items()}  # type: ignore[arg-type]
    values = replace(settings, learners=learners).flat()
    kept = (name for name in values if name not in _NEVER_COMPILED and FIELDS[name].metadata["rule"].affects_learning)
    return repr(({name: values[name] for name in kept}, [_inputs(own) for own in learners.values()]))


def _inputs(own: LearnerSettings) -> list[str]:
    """The settings that can be traced. A 0 switches its part off, and some networks need a static gamma."""
    fixed = ["gamma"] if own.episode_risk != "none" or own.reward_offset else []
    hold = [name for name in vars(own) if name == "learning_rate_hold_steps"]  # Only a run that settles has one.
    return [name for name in _INPUTS if getattr(own, name) and name not in fixed] + hold
