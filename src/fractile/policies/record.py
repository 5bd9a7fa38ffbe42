"""All that a policy is. Evaluation, the reports and the export read this record."""

from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from typing import Any

import jax
import numpy as np
from jax import Array
from jaxtyping import Float, Int

from fractile.agents.forward import Pass
from fractile.building.learners import build_actor
from fractile.building.own_parts import Parts, reaches
from fractile.building.risks import build_risk, kappa_of, warn_if_spread_is_understated
from fractile.envs.wrappers import Statistics
from fractile.maths.atoms import Atoms
from fractile.maths.choice import Scores
from fractile.maths.risk import Risk
from fractile.networks.architecture import Params
from fractile.networks.heads import Head
from fractile.settings.flat import Settings
from fractile.settings.learner import LearnerSettings
from fractile.settings.run import RunSettings
from fractile.spaces.task import Task
from fractile.timestep import Leaves, Tick

ROLES_IN_A_POLICY = ("torso", "head", "risk")  # The user's other parts act only in training.


class PolicyFunctions:
    """Pure functions of (params, stacks), in the environment's reward units.

    One set serves all of a learner's policies, so that each function compiles once.
    """

    def __init__(self, settings: Settings, learner: str, task: Task, parts: Parts) -> None:
        self._recipe = settings, learner, task, {role: parts[role] for role in ROLES_IN_A_POLICY if role in parts}
        self.actor = actor = build_actor(*self._recipe)
        self.compiled = cache(jax.jit)
        self.actor_with = cache(lambda risk: replace(actor, risk=risk))
        self._own_risks: dict[int, tuple[object, Risk]] = {}

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        """Compiled functions cannot be pickled, so they are built again."""
        return PolicyFunctions, self._recipe

    def risk(self, given: Any) -> Risk:
        """The same function or object gives the same measure again."""
        network = self.actor.architecture.skeleton
        if isinstance(given, str):
            return build_risk(given, network)
        if id(given) not in self._own_risks:
            self._own_risks[id(given)] = given, build_risk(given, network)
        return self._own_risks[id(given)][1]

    def scores(self, params: Params, stacks: Leaves, risk: Risk) -> Scores:
        """In the learner's own units."""
        return self._forward(params, stacks).scores(risk)

    def atoms(self, params: Params, stacks: Leaves) -> Atoms:
        forward = self._forward(params, stacks)
        return forward.atoms().scaled(forward.network.scales.reward_unit())

    def q_values(self, params: Params, stacks: Leaves) -> Scores:
        forward = self._forward(params, stacks)
        return forward.means() * forward.network.scales.reward_unit()

    def quantiles(self, params: Params, stacks: Leaves, taus: Array) -> Float[Array, "batch action level"]:
        return self.atoms(params, stacks).quantiles(taus)

    def quantiles_and_reach(
        self, params: Params, stacks: Leaves, taus: Array
    ) -> tuple[Float[Array, "batch action level"], Float[Array, "batch action 2"]]:
        atoms = self.atoms(params, stacks)
        return atoms.quantiles(taus), atoms.outermost_levels()

    def variance(self, params: Params, stacks: Leaves) -> Scores:
        return self.atoms(params, stacks).variance()

    def features(self, params: Params, stacks: Leaves) -> Float[Array, "batch feature"]:
        return self._forward(params, stacks).features

    def _forward(self, params: Params, stacks: Leaves) -> Pass:
        return Pass(self.actor.architecture.bind(params), stacks, None, self.actor.risk, None)


@dataclass(frozen=True, eq=False)
class PolicyRecord:
    functions: PolicyFunctions
    params: Params
    settings: Settings
    learner: str
    step: int
    parts: dict[str, str] = field(default_factory=dict)  # Descriptions of the run's own parts, by their roles.
    statistics: Statistics = field(default_factory=dict)  # Of the wrappers that its observations came through.
    is_stored: bool = False  # Its settings are a run folder's word, and not this user's.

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
    def head(self) -> Head:
        """Without its arrays."""
        return self.functions.actor.architecture.skeleton.head

    @cached_property
    def kappa(self) -> float:
        """At the step that this policy is from."""
        return kappa_of(self.head, self.step - self.run.warmup_steps)

    def has_own(self, role: str) -> bool:
        return role in self.parts and reaches(role, self.learner, self.settings)

    def risk(self, given: Any = None) -> Risk:
        """What a user gave as a risk measure. By default, the one used in training."""
        if given is None or (risk := self.functions.risk(given)) == self.functions.actor.risk:
            return self.functions.actor.risk
        warn_if_spread_is_understated(risk, self.kappa)
        return risk

    def choose(self, stacks: Leaves, legal: Any, risk: Risk) -> Int[np.ndarray, " batch"]:
        """The greedy actions' numbers, for whole stacks."""
        act = self.functions.compiled(self.functions.actor_with(risk).act_on_stacks)
        return np.asarray(act(self.params, stacks, legal))


class Episodes:
    """Episodes side by side, in which a policy chooses the actions. In the first tick, every lane restarts."""

    def __init__(self, policy: PolicyRecord, risk: Risk, lanes: int) -> None:
        actor = policy.functions.actor_with(risk)
        self._act, self._params, self.state = policy.functions.compiled(actor.act), policy.params, actor.start(lanes)

    def act(self, tick: Tick) -> Int[np.ndarray, " lane"]:
        self.state, action = self._act(self._params, self.state, Tick.showing(tick.obs, tick.mask, tick.restarted))
        return np.asarray(action)
