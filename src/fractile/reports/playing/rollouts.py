"""Episodes played to check a policy's predictions, and the states of them that say most."""

from collections import defaultdict
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from jaxtyping import Float

from fractile.envs.source import Source
from fractile.envs.vector_env import VectorEnv
from fractile.policies.record import PolicyRecord
from fractile.reports.playing.forecasts import Forecast, Predictor, StateForecast
from fractile.reports.statistics.calibration import Calibration, Episode
from fractile.timestep import Action, Leaves
from fractile.training.evaluation.evaluate import protocol_for
from fractile.training.evaluation.rollouts import Move, Protocol, moves

MAX_EPISODE_STEPS = 2_000
_MAX_EPISODES = 500
_ENOUGH_MOVES = 500  # No new round of episodes begins after so many vector steps.


@dataclass(frozen=True)
class KeyState:
    title: str
    episode: int
    step: int
    obs: Leaves
    state_forecast: StateForecast


@dataclass(frozen=True)
class Rollouts:
    protocol: Protocol
    calibration: Calibration
    head_calibration: Calibration | None  # The agent's own head on the same returns, where a forecaster answered.
    key_states: list[KeyState]
    actions: dict[int, list[Action]]  # By episode.
    outermost_levels: Float[np.ndarray, "moment action 2"]

    @property
    def mean_only(self) -> bool:
        return self.key_states[0].state_forecast.mean_only


def rollout_env(policy: PolicyRecord, source: Source, episodes: int | None = None) -> VectorEnv:
    num_envs = 4 if source.game == "atari" else 10
    return source.vector_env(min(num_envs, episodes or num_envs), replace(policy.run, workers=0))


def play_rollouts(policy: PolicyRecord, vector_env: VectorEnv, seed: int = 0, episodes: int | None = None) -> Rollouts:
    """Without `episodes`, it plays more where they are short."""
    protocol = protocol_for(policy, seed, max_steps=min(policy.run.eval_max_steps, MAX_EPISODE_STEPS))
    predictor = Predictor(policy, protocol.risk)
    settings, is_fitted = policy.learner_settings, policy.forecaster is not None
    limit_ends_return = settings.gamma == 1 and bool(is_fitted or policy.episode_risk)
    steps: dict[int, list[tuple[Any, ...]]] = defaultdict(list)
    by_head: dict[int, list[tuple[Any, ...]]] = defaultdict(list)
    actions: dict[int, list[Action]] = defaultdict(list)
    leaders: dict[str, tuple[float, Move, Forecast, int, int]] = {}
    for count, move in enumerate(moves(policy, vector_env, protocol, episodes or _MAX_EPISODES), 1):
        forecast = predictor(move.inputs, move.action, move.live)
        for title, interest in _interests(forecast, policy.task.actions.axis_mask(move.inputs.mask)).items():
            env_index = int(np.argmax(np.where(move.live, interest, -np.inf)))
            if title not in leaders or interest[env_index] > leaders[title][0]:
                leaders[title] = interest[env_index], move, forecast, env_index, len(actions[move.episode[env_index]])
        terminals = (
            move.vector_step.terminal & move.vector_step.ended if is_fitted else move.vector_step.terminal
        )  # A forecaster counts all the lives.
        terminals = move.vector_step.ended if limit_ends_return else terminals
        head_values = np.sum(np.prod(forecast.head_atoms, axis=0), axis=1)
        for env_index in np.flatnonzero(move.live).tolist():
            episode = int(move.episode[env_index])
            predicted = forecast.values[env_index, forecast.taken[env_index]], forecast.taken_quantiles[env_index]
            steps[episode].append((move.vector_step.reward[env_index], terminals[env_index], *predicted))
            by_head[episode].append((head_values[env_index], forecast.head_quantiles[env_index]))
            actions[episode].append(move.action[env_index])
        if episodes is None and count >= _ENOUGH_MOVES and (move.last == move.live).all():
            break

    key_states: dict[bytes, KeyState] = {}  # By observation, so that no state is shown twice.
    for title, (_, move, forecast, env_index, step) in leaders.items():
        obs = tuple(stack[env_index, -1] for stack in move.inputs.obs)
        state_forecast = predictor.state_forecast(forecast, env_index, move.action[env_index], move.inputs.mask)
        key = b"".join(leaf.tobytes() for leaf in obs)
        if key in key_states:
            key_states[key] = replace(key_states[key], title=f"{key_states[key].title}; {title.lower()}")
        else:
            key_states[key] = KeyState(title, int(move.episode[env_index]), step, obs, state_forecast)
    played = [Episode(*map(np.array, zip(*rows))) for rows in steps.values()]
    calibration = Calibration.of(played, settings.gamma, settings.clip_rewards and not is_fitted)
    heads = [Episode(*own[:2], *map(np.array, zip(*rows))) for own, rows in zip(played, by_head.values())]
    head_calibration = replace(calibration, episodes=heads) if is_fitted else None
    outermost = [forecast.outermost_levels[env_index] for _, _, forecast, env_index, _ in leaders.values()]
    return Rollouts(protocol, calibration, head_calibration, list(key_states.values()), actions, np.stack(outermost))


def _interests(forecast: Forecast, mask: Any) -> dict[str, np.ndarray]:
    """Each environment's score for each kind of notable state. The earliest wins a tie."""
    taken = np.arange(len(forecast.taken)), forecast.taken
    legal = True if mask is None else mask
    best = forecast.values.max(axis=1, where=legal, initial=-np.inf)
    worst = forecast.values.min(axis=1, where=legal, initial=np.inf)
    interests = {"First state": np.zeros(len(best))}
    if forecast.values.shape[1] > 1:
        interests["The choice matters most"] = best - worst
    if forecast.atoms.values.shape[-1] > 1:
        interests["Most uncertain"] = forecast.variances[taken]
    return interests | {"Lowest value": -best}
