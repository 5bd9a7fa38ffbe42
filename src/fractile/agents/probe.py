"""What the log says about learning. It is measured on fresh batches, so that updates need not compute it."""

from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from fractile.agents.agent import Agent, AgentState
from fractile.agents.exploration import epsilon
from fractile.maths.choice import best_score, greedy, normalized_variance
from fractile.maths.randomness import Stream

PROBE_BATCHES = 4


def metric_prefix(learner: str) -> str:
    return "" if learner == "active" else f"{learner}/"


def probe(agent: Agent, state: AgentState) -> dict[str, Array]:
    """Metrics by name, with a leading axis of batches. Variances have the further axes (batch, action)."""
    elapsed_steps = agent.schedule.steps_after_warmup(state.updates)

    def measure(index: Array) -> dict[str, Array]:
        stream = Stream(state.seed, state.updates * PROBE_BATCHES + index, "probe")
        metrics: dict[str, Any] = {
            "epsilon": epsilon(agent.learners["active"].settings, state.steps - agent.schedule.warmup_steps)
        }
        for name, learner in agent.learners.items():
            batch, _ = agent.sample(name, state, stream)
            other = agent.other_context(name, state, batch, stream)
            context = learner.context(state.learners[name], batch, stream, other, elapsed_steps)
            unit = context.reward_unit
            variance, value = context.online.atoms().variance() * unit**2, context.online.means() * unit
            own = {f"loss/{loss}": mean for loss, mean in learner.losses(context)[0].items()}
            own |= {"value": best_score(value, batch.mask).mean(), "reward_scale": unit}
            own |= {"variance": variance, "normalized_variance": normalized_variance(variance, batch.mask)}
            if rate := learner.optimizers["values"].rate:
                own["learning_rate"] = rate(elapsed_steps)
            metrics |= {metric_prefix(name) + metric: values for metric, values in own.items()}
            if name == "active" and (passive := context.other):
                choices = [greedy(side.online.scores(side.risk), batch.mask) for side in (context, passive)]
                metrics["tandem/disagreement"] = jnp.mean(choices[0] != choices[1])
                passive_value = best_score(passive.online.means() * passive.reward_unit, batch.mask).mean()
                metrics["tandem/overestimation"] = passive_value - own["value"]
        return metrics

    return lax.map(measure, jnp.arange(PROBE_BATCHES))
