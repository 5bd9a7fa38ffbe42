"""Learning metrics for the log. They are computed on separate batches, so that updates stay fast."""

from functools import partial

import jax.numpy as jnp
from jax import Array, lax

from fractile.agents.agent import HELD_OUT, AgentState, PureAgent
from fractile.agents.context import Clock, Context
from fractile.maths.atoms import chosen
from fractile.maths.randomness import KeySequence
from fractile.networks.architecture import Role
from fractile.replay.replay import Replay, ReplayState

PROBE_BATCHES, _HELD_OUT_ROWS = 4, 4_096


def probe(agent: PureAgent, state: AgentState) -> dict[str, Array]:
    """Metrics by name, with a leading axis of batches. Variances have the further axes (batch, action).

    Those of every learner but the first have its name in front.
    """
    first, actor = next(iter(agent.actors.items()))

    def measure(index: Array) -> dict[str, Array]:
        rng = KeySequence(state.seed, state.updates * PROBE_BATCHES + index, "probe")
        clock = Clock(rng, agent.schedule.steps_after_warmup(state.updates))
        metrics = actor.exploration.metrics(state.steps - actor.warmup_steps) if actor.exploration else {}
        for name, learner in agent.learners.items():
            batch, _ = agent.sample(name, state, rng)
            context = learner.context(
                state.learners[name], batch, clock, agent.other_context(name, state, batch, clock)
            )
            losses, unit = learner.losses(state.learners[name], context), context.reward_unit
            variance = context.online.atoms().variance() * unit**2
            own = {f"loss/{loss}": mean for loss, mean in (losses.means | {"total": losses.total}).items()}
            own |= {"value": _value(context), "reward_scale": unit}
            own["variance"] = variance
            own |= context.online.network.selector.metrics(context.online)
            for hook in learner.hooks:
                own |= hook.metrics(context.online.network)
            if rate := learner.optimizers[Role.VALUES].rate:
                own["learning_rate"] = rate(clock.elapsed_steps)
            if name == first and (other := context.other):
                own["tandem/disagreement"] = agent.task.actions.distance(
                    context.online.best_action(), other.online.best_action(), jnp
                ).mean()
                own["tandem/overestimation"] = _value(other) - own["value"]
            metrics |= own if name == first else {f"{name}/{metric}": values for metric, values in own.items()}
        return metrics

    return lax.map(measure, jnp.arange(PROBE_BATCHES)) | (
        _held_out(agent, state, first) if HELD_OUT in agent.replays else {}
    )


def _held_out(agent: PureAgent, state: AgentState, name: str) -> dict[str, Array]:
    """The squared TD error of held-out episodes, and its ratio to the others'. The draws are the same each time."""
    learner, own, share = agent.learners[name], state.learners[name], agent.data[name].shares[0]

    def loss(replay: Replay, held: ReplayState, index: Array) -> dict[str, Array]:
        rng = KeySequence(state.seed, index, HELD_OUT)
        slots = replay.transitions(held).uniform(rng.key("slots"), learner.reader.draws(share.size))
        batch = replay.batch(held, learner.reader, slots, jnp.ones(len(slots)), rng.key("n"))
        if sequences := batch.sequences:  # Zero the stored recurrent states: the held-out ones are never refreshed.
            past = {
                column: own.at[..., : -1 - agent.task.actions.width].set(0) for column, own in sequences.past.items()
            }
            batch = batch._replace(sequences=sequences._replace(past=past))
        clock = Clock(rng, agent.schedule.steps_after_warmup(state.updates))
        context = learner.context(own, batch, clock, agent.other_context(name, state, batch, clock))
        squares, online = (context.target_atoms.mean() - _taken_value(context)) ** 2, context.online
        found = {"held_out/loss": jnp.mean(squares, where=learner.target.usable(batch))}
        if (behaviour := online.network.behaviour) is not None:
            found["held_out/behaviour"] = behaviour.errors(online.features, batch.action, batch.mask).mean()
        return found

    def means(replay: str) -> dict[str, Array]:
        batches = jnp.arange(max(1, _HELD_OUT_ROWS // share.size))
        found = lax.map(partial(loss, agent.replays[replay], state.replays[replay]), batches)
        return {metric: values.mean(keepdims=True) for metric, values in found.items()}

    unseen, seen = means(HELD_OUT), means(share.replay)
    return unseen | {"held_out/ratio": (unseen["held_out/loss"] + 1e-12) / (seen["held_out/loss"] + 1e-12)}


def _taken_value(context: Context) -> Array:
    if context.online.network.ensemble is not None:
        return chosen(context.online.means(), context.batch.action)
    critics, index = context.online.critics(context.batch.action)
    return chosen(critics[0].means(), index)


def _value(context: Context) -> Array:
    return context.online.best_of(context.online.in_rewards(context.online.means())).mean()
