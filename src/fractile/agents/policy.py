"""A trained network, as users call it."""

from collections.abc import Sequence
from functools import cache, cached_property, partial
from typing import Any

import jax
import numpy as np
from jax import Array
from jaxtyping import Float, Int

from fractile.agents.caveats import Caveats, level_caveats, return_caveats
from fractile.agents.context import Pass
from fractile.agents.learner import kappa_after
from fractile.agents.terms import metric_for
from fractile.errors import FractileError, warn
from fractile.maths.atoms import Atoms
from fractile.maths.choice import Mask, Scores, greedy, normalized_variance
from fractile.maths.metrics import Pairs
from fractile.networks.network import Architecture, Params
from fractile.settings.flat import Settings
from fractile.settings.risk import Risk, check_risk, parse_risk, warn_if_spread_is_understated
from fractile.timestep import Leaves


class PolicyFunctions:
    """Pure functions of (params, stacks), in the environment's reward units. One set serves all of a run's policies,
    so that each compiles once."""

    def __init__(self, architecture: Architecture) -> None:
        self.architecture = architecture
        self.compiled_action = cache(lambda risk: jax.jit(partial(self.action, risk=risk)))
        self.compiled = cache(lambda name: jax.jit(getattr(self, name)))

    def _forward(self, params: Params, stacks: Leaves) -> Pass:
        return Pass(self.architecture.bind(params), stacks, None)

    def scores(self, params: Params, stacks: Leaves, risk: Risk) -> Scores:
        return self._forward(params, stacks).scores(risk)

    def action(self, params: Params, stacks: Leaves, mask: Mask, risk: Risk) -> Int[Array, " batch"]:
        return greedy(self.scores(params, stacks, risk), mask)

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


class Policy:
    """A deterministic policy with no state. Get one from `fractile.train` or `fractile.load`.

    Methods take one observation as the environment gives it, or a batch of them. Where frames are stacked they take
    the stack, with the frames on the first axis; `actor()` does the stacking. Results list the actions in the action
    space's order.
    """

    def __init__(self, functions: PolicyFunctions, params: Params, settings: Settings, step: int) -> None:
        self._functions, self._params, self._settings, self._step = functions, params, settings, step
        self._architecture = functions.architecture
        self._task, self._stacking = self._architecture.task, self._architecture.stacking
        self._trained_risk = parse_risk(self._architecture.settings.risk)
        self._warned_of: set[str] = set()

    def act(self, obs: Any, mask: Any = None, risk: str | None = None) -> Any:
        """The best legal action, in the environment's own action space. `risk` replaces the one used in training."""
        stacks, batched = self._stacks(obs)
        numbers = self._numbers(stacks, self._legal(stacks, mask, batched), self._risk(risk))
        return self._task.actions.table[numbers] if batched else self._task.actions.action(numbers[0])

    def q_values(self, obs: Any) -> Float[np.ndarray, "*batch action"]:
        """Each action's expected discounted return."""
        return self._call("q_values", obs)

    def quantiles(self, obs: Any, levels: Sequence[float]) -> Float[np.ndarray, "*batch action level"]:
        """Each action's discounted return at the given levels, which lie between 0 and 1.

        It warns, once, where these are not the plain return's quantiles, or a level lies beyond the outermost atom.
        """
        try:
            taus = np.atleast_1d(np.asarray(levels, np.float32))
        except (TypeError, ValueError):
            taus = np.full(1, np.nan)
        if taus.ndim != 1 or not np.all((taus >= 0) & (taus <= 1)):
            raise FractileError(f"Levels are a list of shares from 0 to 1, such as [0.1, 0.5, 0.9], not {levels}.")
        stacks, batched = self._stacks(obs)
        quantiles, caveats = self._quantiles(stacks, taus)
        for topic in [topic for topic in caveats if topic not in self._warned_of]:
            self._warned_of.add(topic)
            warn(caveats[topic], stacklevel=2)
        return quantiles if batched else quantiles[0]

    def variance(self, obs: Any, normalized: bool = False) -> Float[np.ndarray, "*batch action"]:
        """The variance of each action's return. With `normalized`, it is divided by its mean over the actions."""
        variance = self._call("variance", obs)
        return np.array(normalized_variance(jax.numpy.asarray(variance))) if normalized else variance

    def features(self, obs: Any) -> Float[np.ndarray, "*batch feature"]:
        """The torso's output."""
        return self._call("features", obs)

    def distance(self, obs: Any, other_obs: Any) -> Float[np.ndarray, "*batch"]:
        """The behavioural distance that KSMe or MICo learned. It is 0 between an observation and itself."""
        if (metric := metric_for(self._architecture.settings)) is None:
            raise FractileError("This policy learned no distance. Train it with representation = ksme or mico.")
        ours, theirs = self.features(obs), self.features(other_obs)
        if ours.ndim == theirs.ndim and ours.shape != theirs.shape:
            raise FractileError(f"The two batches have {len(ours)} and {len(theirs)} observations. Make them equal.")
        rows = np.broadcast_arrays(np.atleast_2d(ours), np.atleast_2d(theirs))
        distances = np.array(metric.separation(Pairs.rows(*map(jax.numpy.asarray, rows))))
        return distances if max(ours.ndim, theirs.ndim) == 2 else distances[0]

    def actor(self, risk: str | None = None) -> "Actor":
        """An object that plays one episode at a time, frame by frame."""
        return Actor(self, self._risk(risk))

    def _risk(self, spec: str | None) -> Risk:
        if spec is None or (risk := parse_risk(spec)) == self._trained_risk:
            return self._trained_risk
        settings = self._architecture.settings
        check_risk(risk, settings.head, settings.exploration)
        warn_if_spread_is_understated(risk, settings.head, self._kappa)
        return risk

    def _quantiles(self, stacks: Leaves, levels: Any) -> tuple[Float[np.ndarray, "batch action level"], Caveats]:
        """With what the user should know about them."""
        taus = np.asarray(levels, np.float32)
        quantiles, outermost = self._functions.compiled("quantiles_and_reach")(self._params, stacks, taus)
        return np.array(quantiles), self._caveats(taus.tolist(), np.asarray(outermost))

    def _caveats(self, levels: Sequence[float], outermost: Float[np.ndarray, "*batch 2"]) -> Caveats:
        architecture = self._architecture
        return return_caveats(architecture.settings, self._kappa) | level_caveats(architecture, levels, outermost)

    @cached_property
    def _kappa(self) -> float:
        """At the step that this policy is from. It does not reach a user's own head."""
        elapsed_steps = self._step - self._settings.run.warmup_steps
        return 0.0 if self._architecture.head else float(kappa_after(self._architecture.settings, elapsed_steps))

    def _numbers(self, stacks: Leaves, legal: Any, risk: Risk) -> Int[np.ndarray, " batch"]:
        return np.asarray(self._functions.compiled_action(risk)(self._params, stacks, legal))

    def _call(self, function: str, obs: Any, *arguments: Any) -> np.ndarray:
        stacks, batched = self._stacks(obs)
        result = np.array(self._functions.compiled(function)(self._params, stacks, *arguments))
        return result if batched else result[0]

    def _legal(self, stacks: Leaves, mask: Any, batched: bool) -> Any:
        batch = (len(stacks[0]),) if batched else ()
        legal = self._task.legal(tuple(stack[:, -1] if batched else stack[0, -1] for stack in stacks), mask, batch)
        if legal is not None and not legal.any(axis=-1).all():
            raise FractileError("The action mask allows no action. At least one flag must be true.")
        return legal if batched or legal is None else legal[None]

    def _stacks(self, obs: Any, frames: tuple[int, ...] | None = None) -> tuple[Leaves, bool]:
        """Checked arrays with the axes (batch, frame, ...), and whether the user gave a batch."""
        if frames is None:
            frames = (self._stacking.size,) if self._stacking.size > 1 else ()
        leaves = self._task.observations.leaves
        if isinstance(obs, list) and obs and leaves[0].path and isinstance(obs[0], dict | tuple):
            arrays = [np.stack([leaf.array(one) for one in obs]) for leaf in leaves]
        else:
            arrays = [leaf.array(obs) for leaf in leaves]
        batch = arrays[0].shape[:1] if arrays[0].ndim > len(frames + leaves[0].shape) else ()
        if batch == (0,):
            raise FractileError("The batch is empty. Give at least one observation.")
        if batch and isinstance(leaves[0].path[:1] and leaves[0].path[0], int) and _holds_rows(obs):
            raise FractileError("Give a batch of Tuple observations as a list of tuples, or as a tuple of arrays.")
        for leaf, array in zip(leaves, arrays):
            if array.shape != batch + frames + leaf.shape:
                hint = " That is a stack of frames: policy.actor() builds it from single ones." if frames else ""
                raise FractileError(
                    f"{leaf.name} has shape {array.shape}. This policy takes {frames + leaf.shape}, "
                    f"or a batch of those.{hint}"
                )
            if array.dtype.kind == "f" and not np.isfinite(array).all():
                raise FractileError(f"{leaf.name} holds a NaN or infinite number. Give the policy finite ones.")
            leaf.check_categories(array)
        shape = (batch or (1,)) + (frames or (1,))
        return tuple(array.reshape(shape + leaf.shape) for leaf, array in zip(leaves, arrays)), bool(batch)


def _holds_rows(obs: Any) -> bool:
    """Whether it could be either one row for each observation, or one for each part of a Tuple."""
    return isinstance(obs, np.ndarray) or (isinstance(obs, list) and not isinstance(obs[0], tuple | dict))


class Actor:
    """Plays one environment, and stacks its frames as training did. Call `reset` when an episode starts."""

    def __init__(self, policy: Policy, risk: Risk) -> None:
        self._policy, self._risk = policy, risk
        self._stacks: Leaves | None = None

    def reset(self) -> None:
        self._stacks = None

    def act(self, obs: Any, mask: Any = None) -> Any:
        policy = self._policy
        frames, batched = policy._stacks(obs, frames=())
        if batched:
            raise FractileError(f"An actor takes one frame at a time, and this is {len(frames[0])} of them.")
        newest, stacking = tuple(frame[:, 0] for frame in frames), policy._stacking
        stacks = stacking.start(newest) if self._stacks is None else stacking.push(self._stacks, newest)
        number = policy._numbers(stacks, policy._legal(stacks, mask, False), self._risk)[0]
        self._stacks = stacks
        return policy._task.actions.action(number)
