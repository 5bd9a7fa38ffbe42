"""Episodes played to check a policy's predictions, and the states of them that say most."""

from collections import defaultdict
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from jaxtyping import Float

from fractile.agents.policy import Policy
from fractile.envs.bank import Bank
from fractile.envs.sources import Source
from fractile.evaluating import protocol_for
from fractile.reports.calibration import Calibration, Episode
from fractile.reports.forecasts import Forecast, Forecaster, Outlook
from fractile.runs.rollouts import Move, Protocol, moves
from fractile.timestep import Leaves

MAX_EPISODE_STEPS = 2_000
_MAX_EPISODES = 500
_ENOUGH_MOVES = 500  # Steps of all the lanes together, after which no new round of episodes begins.


@dataclass(frozen=True)
class Moment:
    title: str
    episode: int
    step: int
    obs: Leaves
    outlook: Outlook


@dataclass(frozen=True)
class Trial:
    protocol: Protocol
    calibration: Calibration
    moments: list[Moment]
    actions: dict[int, list[int]]  # By episode.
    outermost_levels: Float[np.ndarray, "moment action 2"]

    @property
    def mean_only(self) -> bool:
        return self.moments[0].outlook.mean_only


def trial_bank(policy: Policy, source: Source, episodes: int | None = None) -> Bank:
    lanes = 4 if source.game == "atari" else 10
    return source.bank(min(lanes, episodes or lanes), replace(policy._settings.run, workers=0))


def play_trial(policy: Policy, bank: Bank, seed: int = 0, episodes: int | None = None) -> Trial:
    """Without `episodes`, it plays more where they are short."""
    protocol = protocol_for(policy, seed, max_steps=min(policy._settings.run.eval_max_steps, MAX_EPISODE_STEPS))
    forecaster = Forecaster(policy)
    steps: dict[int, list[tuple[Any, ...]]] = defaultdict(list)
    actions: dict[int, list[int]] = defaultdict(list)
    leaders: dict[str, tuple[float, Move, Forecast, int, int]] = {}
    for count, move in enumerate(moves(policy, bank, protocol, episodes or _MAX_EPISODES), 1):
        forecast = forecaster(move.stacks, move.action, move.live)
        for title, interest in _interests(forecast, move).items():
            lane = int(np.argmax(np.where(move.live, interest, -np.inf)))
            if title not in leaders or interest[lane] > leaders[title][0]:
                leaders[title] = interest[lane], move, forecast, lane, len(actions[move.episode[lane]])
        for lane in np.flatnonzero(move.live).tolist():
            episode, action = int(move.episode[lane]), int(move.action[lane])
            predicted = forecast.values[lane, action], forecast.taken_quantiles[lane]
            steps[episode].append((move.tick.reward[lane], move.tick.cut[lane], *predicted))
            actions[episode].append(action)
        if episodes is None and count >= _ENOUGH_MOVES and (move.last == move.live).all():
            break

    moments: dict[bytes, Moment] = {}  # By observation, so that no state is shown twice.
    for title, (_, move, forecast, lane, step) in leaders.items():
        obs = tuple(stack[lane, -1] for stack in move.stacks)
        outlook = forecaster.outlook(forecast, lane, int(move.action[lane]), move.mask)
        key = b"".join(leaf.tobytes() for leaf in obs)
        if key in moments:
            moments[key] = replace(moments[key], title=f"{moments[key].title}; {title.lower()}")
        else:
            moments[key] = Moment(title, int(move.episode[lane]), step, obs, outlook)
    settings = policy._architecture.settings
    played = [Episode(*map(np.array, zip(*rows))) for rows in steps.values()]
    calibration = Calibration.of(played, settings.gamma, settings.clip_rewards)
    outermost = [forecast.outermost_levels[lane] for _, _, forecast, lane, _ in leaders.values()]
    return Trial(protocol, calibration, list(moments.values()), actions, np.stack(outermost))


def _interests(forecast: Forecast, move: Move) -> dict[str, np.ndarray]:
    """For each kind of telling state, how much each lane's state is of that kind. The earliest wins a tie."""
    taken = np.arange(len(move.action)), move.action
    legal = True if move.mask is None else move.mask
    best = forecast.values.max(axis=1, where=legal, initial=-np.inf)
    worst = forecast.values.min(axis=1, where=legal, initial=np.inf)
    interests = {"First state": np.zeros(len(best)), "The choice matters most": best - worst}
    if forecast.atoms.values.shape[-1] > 1:
        interests["Most uncertain"] = forecast.variances[taken]
    return interests | {"Lowest value": -best}
