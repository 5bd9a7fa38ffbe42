"""All that a policy is. Evaluation, the reports and the export read this record."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cache, cached_property, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float

from fractile.agents.actor import EpisodeState
from fractile.agents.forward import Pass
from fractile.agents.learned_actor import LearnedActor
from fractile.config.building.layers import kappa_schedule
from fractile.config.building.learners import build_actor
from fractile.config.building.own_parts import Parts, reaches
from fractile.config.building.risks import build_risk, kappa_of, warn_if_spread_is_understated
from fractile.config.settings.flat import Settings
from fractile.config.settings.learner import LearnerSettings
from fractile.config.settings.limits import Limit
from fractile.config.settings.risk import EpisodeRisk, parse_episode_risk
from fractile.config.settings.run import RunSettings
from fractile.envs.wrappers import Statistics
from fractile.errors import FractileError
from fractile.maths.atoms import Atoms
from fractile.maths.choice import Mask, Scores
from fractile.maths.risk import MEAN, Risk
from fractile.networks.architecture import Params
from fractile.networks.heads import Head, QuantileHead
from fractile.networks.network import Network
from fractile.offline.datasets.fingerprints import Fingerprints
from fractile.policies.aiming import Aim, aim_for, filled
from fractile.policies.forecaster import AnyForecaster, Forecaster, View, view_of
from fractile.policies.limit_check import LimitCheck
from fractile.spaces.task import Task
from fractile.system.jax_process import check_not_forked
from fractile.timestep import Action, Inputs, Leaves, VectorStep

ROLES_IN_A_POLICY = (
    "torso",
    "core",
    "head",
    "critic",
    "selector",
    "risk",
)  # The user's other parts act only in training.


class Quantiles(NamedTuple):
    values: Float[Array, "batch action level"]
    outermost_levels: Float[Array, "batch action 2"]
    novelty: Float[Array, "batch action"]


class PolicyFunctions:
    """Pure functions of (params, inputs), in the environment's reward units.

    One set serves all of a learner's policies, so that each function compiles once. Only training's set keeps its
    code on disk, by its `jit`: a stored policy reads nothing but its own file.
    """

    def __init__(
        self, settings: Settings, learner: str, task: Task, parts: Parts, jit: Callable[..., Any] = jax.jit
    ) -> None:
        self._recipe = settings, learner, task, {role: parts[role] for role in ROLES_IN_A_POLICY if role in parts}
        self.actor = actor = build_actor(*self._recipe)
        self._jit = cache(jit)
        self.actor_with = cache(lambda risk: replace(actor, risk=risk))
        self._own_risks: dict[int, tuple[object, Risk]] = {}

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        """Compiled functions cannot be pickled, so they are built again."""
        return PolicyFunctions, self._recipe

    def compiled(self, function: Callable[..., Any]) -> Callable[..., Any]:
        check_not_forked()
        return self._jit(function)

    def for_a_new_run(self) -> "PolicyFunctions":
        """Drops the cached risk measures, since a user's may read values that have changed."""
        self._own_risks.clear()
        return self

    def risk(self, given: Any) -> Risk:
        """The same function or object gives the same measure again."""
        network = self.actor.architecture.skeleton
        if isinstance(given, str):
            return build_risk(given, network)
        if id(given) not in self._own_risks:
            self._own_risks[id(given)] = given, build_risk(given, network)
        return self._own_risks[id(given)][1]

    def scores(self, params: Params, inputs: Inputs, risk: Risk) -> Scores:
        """What the policy maximises. For a goal it is a chance."""
        forward = self._forward(params, inputs)
        return _in_rewards(forward, forward.scores(risk))

    def best_action(self, params: Params, inputs: Inputs, risk: Risk) -> Action:
        return self._forward(params, inputs, risk).best_action()

    def candidates(self, params: Params, inputs: Inputs) -> Mask:
        return self._forward(params, inputs).candidates

    def utility_at_start(self, params: Params, threshold: Array) -> Float[Array, " start"]:
        """The expected utility of the policy's action, at each stored first observation."""
        stock = self.actor.architecture.bind(params).stock
        assert stock is not None
        stacks, mask = stock.starts.rows
        forward = self._forward(params, self.at_start(params | {"stock.threshold": threshold}, stacks, mask))
        return _in_rewards(forward, forward.expected_utility_of(forward.best_action()))

    def at_start(self, params: Params, stacks: Leaves, mask: Mask) -> Inputs:
        """What the network sees of these stacks at an episode's first step."""
        return self.actor.act_on_stacks(params, stacks, mask)[0]

    def forecast(self, params: Params, inputs: Inputs, forecaster: AnyForecaster) -> tuple[Atoms, Scores]:
        """Each action's discounted return, and its novelty. With no forecaster it is the agent's own head's."""
        forward = self._forward(params, inputs)
        if forecaster is not None:
            return forecaster.atoms(forward)
        atoms = forward.atoms_in_rewards()
        return atoms, jnp.zeros(atoms.values.shape[:2])

    def q_values(self, params: Params, inputs: Inputs, forecaster: AnyForecaster = None) -> Scores:
        """The head's means for discrete actions. A critic's include the entropy bonus, so a forecaster goes first."""
        if self.actor.task.is_factored and forecaster is not None:
            return self.forecast(params, inputs, forecaster)[0].mean()
        forward = self._forward(params, inputs)
        return forward.in_rewards(forward.means())

    def quantiles(self, params: Params, inputs: Inputs, forecaster: AnyForecaster, taus: Array) -> Quantiles:
        atoms, novelty = self.forecast(params, inputs, forecaster)
        return Quantiles(atoms.quantiles(taus), atoms.outermost_levels(), novelty)

    def variance(self, params: Params, inputs: Inputs, forecaster: AnyForecaster) -> Scores:
        return self.forecast(params, inputs, forecaster)[0].variance()

    def view(self, params: Params, inputs: Inputs) -> View:
        return view_of(self._forward(params, inputs), inputs.action)

    def summed_quantiles(
        self, view: View, forecaster: Forecaster, age: Array, horizon: Array, taus: Array
    ) -> Quantiles:
        atoms, novelty = forecaster.sums(view, age, horizon)
        return Quantiles(atoms.quantiles(taus)[:, None], atoms.outermost_levels()[:, None], novelty[:, None])

    def features(self, params: Params, inputs: Inputs) -> Float[Array, "batch feature"]:
        return self._forward(params, inputs).features

    def _forward(self, params: Params, inputs: Inputs, risk: Risk | None = None) -> Pass:
        return Pass(self.actor.architecture.bind(params), inputs, risk or self.actor.risk, None)


def _in_rewards(forward: Pass, scores: Array) -> Array:
    network = forward.network
    if network.utility is None or network.stock is None:
        return forward.in_rewards(scores)
    return network.utility.utility.scaled(scores, network.stock.unit())


@dataclass(frozen=True, eq=False)
class PolicyRecord:
    functions: PolicyFunctions
    params: Params
    settings: Settings
    learner: str
    step: int
    parts: dict[str, str] = field(default_factory=dict)  # Descriptions of the run's own parts, by their roles.
    statistics: Statistics = field(default_factory=dict)  # Of the wrappers that its observations came through.
    is_stored: bool = False  # Loaded from disk, so do not import the modules that its settings name.
    level: EpisodeRisk | None = None  # Overrides the run's own episode_risk.
    forecaster: AnyForecaster = None
    fingerprints: Fingerprints | None = None  # Checksums of the logs that it trained on.
    check: LimitCheck | None = None  # Its costs on real episodes, where it has limits.

    @property
    def task(self) -> Task:
        return self.functions.actor.task

    @property
    def run(self) -> RunSettings:
        return self.settings.run

    @property
    def learner_settings(self) -> LearnerSettings:
        return self.settings.learners[self.learner]

    @property
    def network(self) -> Network:
        return self.functions.actor.architecture.bind(self.params)

    @property
    def limits(self) -> tuple[Limit, ...]:
        return self.run.parsed_limits

    @property
    def log_multipliers(self) -> Float[np.ndarray, " limit"]:
        return np.asarray(self.params["multipliers.centre"], float)

    @property
    def trained_multipliers(self) -> Float[np.ndarray, " limit"]:
        """The log multipliers around which its network learned."""
        return np.asarray(self.params["multipliers.upcoming"], float)

    def at_multipliers(self, logs: Float[np.ndarray, " limit"]) -> "PolicyRecord":
        """The same network, with other log multipliers. It plays otherwise, so it has no forecaster and no check."""
        params = self.params | {"multipliers.centre": jax.device_put(logs.astype(np.float32))}
        return replace(self, params=params, forecaster=None, check=None)

    def check_text(self) -> str:
        """What is known of its limits. Empty where it has none."""
        unchecked = "The policy's limits are not checked, since it is not the one that a run gave when it ended."
        return str(self.check or unchecked) if self.limits else ""

    @property
    def head(self) -> Head:
        """The head without its arrays. `functions` may come from an earlier run, which had another kappa."""
        head = self.functions.actor.architecture.skeleton.head
        return replace(head, kappa=kappa_schedule(self.learner_settings)) if isinstance(head, QuantileHead) else head

    @cached_property
    def kappa(self) -> float:
        """Huber's kappa at the step that this policy is from."""
        return kappa_of(self.head, self.step - self.run.warmup_steps)

    @property
    def episode_risk(self) -> EpisodeRisk | None:
        trained = parse_episode_risk(self.learner_settings.episode_risk)
        return None if trained == EpisodeRisk() else self.level or trained

    def aimed(self, spec: str | None) -> "PolicyRecord":
        """The same network, for another level of CVaR or another goal. It plays otherwise, so it has no forecaster."""
        if spec is None or (level := parse_episode_risk(spec)) == (self.episode_risk or EpisodeRisk()):
            return self
        if self.episode_risk is None:
            raise FractileError(
                f"This policy does not see the reward so far. Train with episode_risk = {level} to choose a level."
            )
        if level.name != self.episode_risk.name:
            raise FractileError(
                f"This policy was trained for {self.episode_risk}. It takes any level of that kind, but not {level}."
            )
        return replace(self, level=level, forecaster=None)

    def uncalibrated(self) -> "PolicyRecord":
        """The same policy without its forecaster."""
        return replace(self, forecaster=None)

    @cached_property
    def aim(self) -> Aim | None:
        stock, functions = self.network.stock, self.functions
        if stock is None or self.episode_risk is None:
            return None
        expected_utility, known = functions.compiled(functions.utility_at_start), filled(stock.starts)
        return aim_for(
            self.episode_risk,
            stock,
            lambda at: float(np.asarray(expected_utility(self.params, np.float32(at)))[known].mean()),
        )

    @cached_property
    def acting_params(self) -> Params:
        """The arrays, with the threshold that its episodes start at."""
        return self.params if self.aim is None else self.params | {"stock.threshold": jnp.float32(self.aim.threshold)}

    @property
    def has_state(self) -> bool:
        """Whether it has a recurrent state or a stock. It then needs each step's reward."""
        return self.functions.actor.state_size > 0

    def at_start(self, stacks: Leaves, mask: Any = None) -> Inputs:
        """A user's stacks, with the state of an episode's first step if the policy has any."""
        if not self.has_state:
            return Inputs(stacks, mask)
        return self.functions.compiled(self.functions.at_start)(self.acting_params, stacks, mask)

    def view(self, inputs: Inputs, action: Action) -> View:
        return self.functions.compiled(self.functions.view)(self.params, inputs._replace(action=action))

    def has_own(self, role: str) -> bool:
        return role in self.parts and reaches(role, self.learner, self.settings)

    def risk(self, given: Any = None) -> Risk:
        """What a user gave as a risk measure. By default, the one used in training."""
        if given is None or (risk := self.functions.risk(given)) == self.functions.actor.risk:
            return self.functions.actor.risk
        if isinstance(self.functions.actor.architecture.skeleton.selector, LearnedActor):
            raise FractileError(
                f"This policy's actor was trained for the risk measure {self.functions.actor.risk}, and it "
                f"cannot choose for another. Train with risk = {risk}."
            )
        warn_if_spread_is_understated(risk, self.kappa)
        return risk

    def scores(self, inputs: Inputs, risk: Risk) -> tuple[Float[np.ndarray, " action"], Any, Action]:
        """Each action's score at one state, as an actor saw it, the candidates among them, and the action that wins."""
        scores, action = (
            np.asarray(jax.jit(partial(function, risk=risk))(self.params, inputs))[0]
            for function in (self.functions.scores, self.functions.best_action)
        )
        return scores, jax.jit(self.functions.candidates)(self.params, inputs), action

    def score_meaning(self, risk: Risk) -> str:
        if self.episode_risk is None or self.aim is None:
            earned = "the mean return" if risk == MEAN else f"{risk} of the return from here on"
            return earned + ", less each cost times its multiplier" * bool(self.limits)
        if self.episode_risk.name == "reach":
            return f"the chance of a return of {self.episode_risk.level:g} or more"
        return f"minus the expected shortfall of the return below {self.aim.threshold:.6g}"

    def maximises_mean(self, risk: Risk) -> bool:
        return risk == MEAN and self.episode_risk is None and not self.limits

    def player(self, num_envs: int, risk: Risk | None = None) -> "Episodes":
        return Episodes(self, risk or self.risk(), num_envs)

    def choose(self, stacks: Leaves, legal: Any, risk: Risk) -> Action:
        """The greedy actions' numbers, for whole stacks."""
        act = self.functions.compiled(self.functions.actor_with(risk).act_on_stacks)
        return np.asarray(act(self.acting_params, stacks, legal)[2])


class Episodes:
    """A policy acting in a vector environment. The first step must be a reset of every environment."""

    def __init__(self, policy: PolicyRecord, risk: Risk, num_envs: int) -> None:
        self._policy, self._risk, self.state = policy, risk, policy.functions.actor.start(num_envs)

    def act(self, step: VectorStep) -> Action:
        """Also sets `inputs`, which is what the network read."""
        self.state, self.inputs, action = self._acted(step)
        return np.asarray(action)

    def peek(self, step: VectorStep) -> tuple[Inputs, Action]:
        """What the policy would see and do. The episodes stay as they are."""
        _, inputs, action = self._acted(step)
        return inputs, np.asarray(action)

    def _acted(self, step: VectorStep) -> tuple[EpisodeState, Inputs, Array]:
        policy, shown = self._policy, VectorStep.showing(step.obs, step.mask, step.restarted, step.reward)
        act = policy.functions.compiled(policy.functions.actor_with(self._risk).act)
        return act(policy.acting_params, self.state, shown)

    def played(self, action: Action) -> None:
        self.state = self._policy.functions.actor.played(self.state, action, np)
