"""What a trained policy would have chosen at each logged step."""

import jax
import numpy as np
from jaxtyping import Float, Int

from fractile.maths.risk import Risk
from fractile.offline.estimation.columns import is_wide, narrowed
from fractile.offline.estimation.stitching import Player
from fractile.policies.record import Episodes, PolicyRecord
from fractile.timestep import Action, Inputs, VectorStep

_ENVS, _ROUND_BYTES = 256, 50_000_000


def policy_actions(
    policy: PolicyRecord, risk: Risk, rows: VectorStep, logged: Action
) -> tuple[Action, Float[np.ndarray, "time known"]]:
    """Runs the policy along the logged episodes, and returns its action at each row.

    It also returns what the policy knows there: its value, any memory and stock, and its features of images or stacked
    frames.
    """
    count, starts = len(logged), np.flatnonzero(rows.restarted)
    num_envs = min(_ENVS, max_num_envs(rows))
    firsts = np.unique(starts[np.searchsorted(starts, np.arange(num_envs) * count / num_envs, "right") - 1])
    lasts = np.append(firsts[1:], count) - 1
    playing = Episodes(policy, risk, len(firsts))
    describe = jax.jit(lambda *given: _described(policy, *given))
    found = []
    for offset in range(np.max(lasts - firsts) + 1):
        at, live = np.minimum(firsts + offset, lasts), firsts + offset <= lasts
        shown = VectorStep.showing(rows.obs, rows.mask, rows.restarted, rows.reward)
        action = playing.act(jax.tree.map(lambda array, at=at: array[at], shown))
        results = at, action, describe(policy.params, playing.inputs, policy.task.actions.places(action))
        playing.played(policy.task.actions.known(logged[at]))
        found.append([np.asarray(own)[live] for own in results])
    at, chosen, known = (np.concatenate(own) for own in zip(*found))
    order = np.argsort(at)
    return chosen[order], known[order]


def player_of(policy: PolicyRecord, risk: Risk, rows: VectorStep, num_envs: int) -> Player:
    """Plays episodes side by side, each at whichever logged observation it is given."""
    playing = Episodes(policy, risk, num_envs)

    def act(at: Int[np.ndarray, " env"], reward: np.ndarray | None) -> np.ndarray:
        obs, mask = jax.tree.map(lambda array: array[at], (rows.obs, rows.mask))
        paid = np.zeros(num_envs) if reward is None else reward
        return playing.act(VectorStep.showing(obs, mask, np.full(num_envs, reward is None), paid.astype(np.float32)))

    return act


def max_num_envs(rows: VectorStep) -> int:
    return max(1, _ROUND_BYTES * len(rows.reward) // sum(leaf.nbytes for leaf in rows.obs))


def _described(policy: PolicyRecord, params: dict, inputs: Inputs, action: jax.Array) -> Float[jax.Array, "env known"]:
    network, functions = policy.functions.actor.architecture.bind(params), policy.functions
    known = [functions.q_values(params, inputs, policy.forecaster)[np.arange(len(action)), action][:, None]]
    known += [narrowed(network.stepped(inputs)[0])] if network.memory else []
    known += [inputs.stock.surplus[:, None]] if inputs.stock else []
    if policy.run.frame_stack > 1 or any(map(is_wide, policy.task.observations.leaves)):
        known.append(narrowed(functions.features(params, inputs)))
    return jax.numpy.concatenate(known, axis=1)
