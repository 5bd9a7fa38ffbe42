"""What a trained policy would have chosen at each logged step."""

import jax
import numpy as np
from jaxtyping import Float, Int

from fractile.maths.risk import Risk
from fractile.offline.estimation.columns import is_wide, narrowed
from fractile.offline.estimation.stitching import Player
from fractile.policies.record import Episodes, PolicyRecord
from fractile.timestep import Inputs, Played, Tick

_LANES, _ROUND_BYTES = 256, 50_000_000


def shadowed(
    policy: PolicyRecord, risk: Risk, ticks: Tick, logged: Played
) -> tuple[Played, Float[np.ndarray, "tick known"]]:
    """The policy follows the logged episodes, several side by side, and its choices change nothing.

    Also gives what it knows at each: its value, any memory and stock, and its features of images or stacked frames.
    """
    count, starts = len(logged), np.flatnonzero(ticks.restarted)
    lanes = min(_LANES, most_lanes(ticks))
    firsts = np.unique(starts[np.searchsorted(starts, np.arange(lanes) * count / lanes, "right") - 1])
    lasts = np.append(firsts[1:], count) - 1
    playing, describe, found = (
        Episodes(policy, risk, len(firsts)),
        jax.jit(lambda *given: _described(policy, *given)),
        [],
    )
    for offset in range(np.max(lasts - firsts) + 1):
        at, live = np.minimum(firsts + offset, lasts), firsts + offset <= lasts
        shown = Tick.showing(ticks.obs, ticks.mask, ticks.restarted, ticks.reward)
        action = playing.act(jax.tree.map(lambda array, at=at: array[at], shown))
        results = at, action, describe(policy.params, playing.inputs, policy.task.actions.places(action))
        playing.played(np.maximum(logged[at], policy.task.actions.unknown + 1))
        found.append([np.asarray(own)[live] for own in results])
    at, chosen, known = (np.concatenate(own) for own in zip(*found))
    order = np.argsort(at)
    return chosen[order], known[order]


def player_of(policy: PolicyRecord, risk: Risk, ticks: Tick, lanes: int) -> Player:
    """Plays episodes side by side, each at whichever logged observation it is given."""
    playing = Episodes(policy, risk, lanes)

    def act(at: Int[np.ndarray, " lane"], reward: np.ndarray | None) -> np.ndarray:
        obs, mask = jax.tree.map(lambda array: array[at], (ticks.obs, ticks.mask))
        paid = np.zeros(lanes) if reward is None else reward
        return playing.act(Tick.showing(obs, mask, np.full(lanes, reward is None), paid.astype(np.float32)))

    return act


def most_lanes(ticks: Tick) -> int:
    return max(1, _ROUND_BYTES * len(ticks.reward) // sum(leaf.nbytes for leaf in ticks.obs))


def _described(policy: PolicyRecord, params: dict, inputs: Inputs, action: jax.Array) -> Float[jax.Array, "lane known"]:
    network, functions = policy.functions.actor.architecture.bind(params), policy.functions
    known = [functions.q_values(params, inputs, policy.forecaster)[np.arange(len(action)), action][:, None]]
    known += [narrowed(network.stepped(inputs)[0])] if network.memory else []
    known += [inputs.stock.surplus[:, None]] if inputs.stock else []
    if policy.run.frame_stack > 1 or any(map(is_wide, policy.task.observations.leaves)):
        known.append(narrowed(functions.features(params, inputs)))
    return jax.numpy.concatenate(known, axis=1)
