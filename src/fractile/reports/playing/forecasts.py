"""What a policy predicts at a state, in the form that the plots need."""

from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Bool, Float, Int

from fractile.envs.action_names import action_names
from fractile.errors import FractileError
from fractile.maths.atoms import Atoms, midpoints
from fractile.maths.risk import Risk
from fractile.networks.architecture import Params
from fractile.policies.caveats import Caveats, return_caveats, source_caveats
from fractile.policies.forecaster import AnyForecaster
from fractile.policies.record import PolicyFunctions, PolicyRecord
from fractile.spaces.factored_actions import FactoredActions
from fractile.timestep import Action, Inputs

MAX_SHOWN_ACTIONS = 18
CHECKED_LEVELS = np.arange(1, 20, dtype=np.float32) / 20
_DRAWN_LEVELS = midpoints(128)
_quantiles = jax.jit(Atoms.quantiles)


class Forecast(NamedTuple):
    """For a batch of states."""

    atoms: Atoms
    values: Float[np.ndarray, "env action"]
    variances: Float[np.ndarray, "env action"]
    taken_quantiles: Float[np.ndarray, "env level"]  # Of the action taken, at CHECKED_LEVELS.
    taken: Int[np.ndarray, " env"]  # Its place on the axis of actions.
    outermost_levels: Float[np.ndarray, "env action 2"]
    scores: Float[np.ndarray, "env action"]
    head_atoms: Atoms  # Of the action taken, by the agent's own head.
    head_quantiles: Float[np.ndarray, "env level"]


@dataclass(frozen=True)
class StateForecast:
    """For one state, with a row for each action that is shown."""

    names: list[str]
    quantiles: Float[np.ndarray, "row level"]  # At even levels.
    values: Float[np.ndarray, " row"]
    variances: Float[np.ndarray, " row"]
    legal: Bool[np.ndarray, " row"]
    chosen: int
    chosen_atoms: tuple[Float[np.ndarray, " atom"], Float[np.ndarray, " atom"]]  # By the agent's own head.
    actions: int  # Shown or not.
    mean_only: bool
    scores: Float[np.ndarray, " row"] | None = None  # What the policy maximises, where that is not the value.


class Predictor:
    def __init__(self, policy: PolicyRecord, risk: Risk) -> None:
        self._forecast = jax.jit(partial(_forecast, policy.functions, risk))
        self._by_value = policy.maximises_mean(risk)
        self._policy, self._names = policy, action_names(policy.run, policy.task.actions)

    def __call__(self, inputs: Inputs, taken: Action, live: Any = slice(None)) -> Forecast:
        inputs, places = inputs._replace(action=taken), self._policy.task.actions.places(taken)
        forecast = jax.device_get(
            self._forecast(self._policy.params, self._policy.forecaster, inputs, places.astype(np.int32))
        )
        if not np.isfinite(forecast.variances[live]).all():
            raise FractileError("The policy's values are not finite. Check the observations for NaN or huge numbers.")
        return forecast

    def state_forecast(self, forecast: Forecast, env_index: int, action: Action, mask: Any) -> StateForecast:
        """Of too many actions, it keeps the one taken and the best legal ones."""
        values, actions = forecast.values[env_index], self._policy.task.actions
        taken = int(actions.places(action))
        names = [actions.label(action)] if isinstance(actions, FactoredActions) else self._names
        legal = np.ones(len(values), bool) if (mask := actions.axis_mask(mask)) is None else mask[env_index]
        rows = np.sort(
            np.lexsort((-forecast.scores[env_index], ~legal, np.arange(len(values)) != taken))[:MAX_SHOWN_ACTIONS]
        )
        atoms = Atoms(*(part[env_index, rows] for part in forecast.atoms))
        chosen = rows.tolist().index(taken)
        return StateForecast(
            [names[row] for row in rows],
            np.asarray(_quantiles(atoms, _DRAWN_LEVELS)),
            values[rows],
            forecast.variances[env_index, rows],
            legal[rows],
            chosen,
            (np.array(forecast.head_atoms.values[env_index]), np.array(forecast.head_atoms.probabilities[env_index])),
            len(values),
            atoms.values.shape[-1] == 1,
            None if self._by_value else forecast.scores[env_index, rows],
        )


def _forecast(
    functions: PolicyFunctions, risk: Risk, params: Params, forecaster: AnyForecaster, inputs: Inputs, taken: Any
) -> tuple[Any, ...]:
    atoms: Any = functions.forecast(params, inputs, forecaster)[0]
    head: Any = functions.forecast(params, inputs, None)[0].of(taken)
    values: Any = functions.q_values(params, inputs) if forecaster is None else atoms.mean()
    scores: Any = functions.scores(params, inputs, risk)
    levels = jax.numpy.asarray(CHECKED_LEVELS)
    shown = atoms, values, atoms.variance(), atoms.of(taken).quantiles(levels), taken, atoms.outermost_levels(), scores
    return Forecast(*shown, head, head.quantiles(levels))


def return_label(policy: PolicyRecord) -> str:
    """What the policy's values are values of."""
    return _label(policy, source_caveats(policy) | return_caveats(policy))


def head_label(policy: PolicyRecord) -> str:
    return _label(policy, return_caveats(policy.uncalibrated()))


def _label(policy: PolicyRecord, caveats: Caveats) -> str:
    name = "discounted " * (policy.learner_settings.gamma < 1) + "return"
    return f"{name}\n({', '.join(caveats)})" if caveats else name
