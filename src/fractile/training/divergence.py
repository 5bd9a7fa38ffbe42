"""Why a loss may have diverged."""

import jax.numpy as jnp

from fractile.agents.agent import AgentState, PureAgent
from fractile.config.settings.flat import Settings

_HUGE = 1e15  # Sums of such numbers' squares come near the end of float32.


def likely_cause(agent: PureAgent, state: AgentState, settings: Settings, has_own_parts: bool) -> str:
    columns = {f"obs.{index}": leaf.name for index, leaf in enumerate(agent.task.observations.leaves)}
    for column, name in (columns | {"reward": "A reward"}).items():
        stored = [replay.columns[column] for replay in state.replays.values()]
        if stored[0].dtype.kind == "f" and (size := max(float(jnp.abs(values).max()) for values in stored)) > _HUGE:
            return f"{name} reached {size:.3g}, too large for float32 sums. Scale or clip it in the environment."
    guards = ("normalize_observations", "normalize_rewards", "max_gradient_norm")
    off = [name for name in guards if not all(getattr(own, name) for own in settings.learners.values())]
    advice = "Lower learning_rate" + (f", or turn on {' or '.join(off)}." if off else ".")
    return f"Check your own parts for a NaN. {advice}" if has_own_parts else advice
