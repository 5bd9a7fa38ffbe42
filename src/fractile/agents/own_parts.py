"""A user's parts, behind checks that name a mistake. Wrong shapes would otherwise broadcast without a word."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Bool, Float

from fractile.agents.context import Context
from fractile.agents.exploration import Exploration
from fractile.agents.forward import Pass
from fractile.agents.selectors import Selector
from fractile.agents.targets import Target
from fractile.errors import FractileError
from fractile.maths.atoms import Atoms
from fractile.maths.loss import Loss
from fractile.maths.risk import Risk
from fractile.maths.schedules import Count
from fractile.networks.architecture import Params
from fractile.replay.readers import Batch
from fractile.replay.ring import Slots
from fractile.replay.samplers import Sampler, Transitions, Weights
from fractile.timestep import Action


@dataclass(frozen=True, eq=False)
class OwnTarget(Target):
    rule: Any

    @property
    def needs_next_action(self) -> bool:  # type: ignore[override]
        return getattr(self.rule, "needs_next_action", False)

    def __call__(self, context: Context) -> Atoms:
        atoms, batch = self.rule(context), len(context.batch.action)
        if not (isinstance(atoms, Atoms) and _shapes(atoms) == Atoms(*[(batch, *jnp.shape(atoms.values)[-1:])] * 2)):  # type: ignore[arg-type]
            raise FractileError(
                f"A target must return Atoms whose two arrays have one shape, ({batch}, atoms), and it gave "
                f"{_shapes(atoms)}. Pick each transition's action with atoms.of(action), or use Atoms.equal(values)."
            )
        return atoms

    def usable(self, batch: Batch) -> Bool[Array, " batch"] | None:
        return self.rule.usable(batch) if hasattr(self.rule, "usable") else None


@dataclass(frozen=True, eq=False)
class OwnExploration(Exploration):
    """Replaces an illegal action by the unknown action, which makes the training loop raise an error."""

    rule: Any

    def __call__(self, forward: Pass, key: Array, elapsed_steps: Count) -> Action:
        return _validated("An exploration", forward, self.rule(forward, key, elapsed_steps))

    def metrics(self, elapsed_steps: Count) -> dict[str, Float[Array, ""]]:
        own = self.rule.metrics(elapsed_steps) if hasattr(self.rule, "metrics") else {}
        return {name: jnp.float32(value) for name, value in own.items()}


class OwnSelector(Selector):
    rule: Selector

    def best_action(self, forward: Pass) -> Action:
        return _validated("A selector's best_action", forward, self.rule.best_action(forward))

    def sample(self, forward: Pass, key: Array) -> tuple[Action, Float[Array, " batch"] | None]:
        drawn, batch = self.rule.sample(forward, key), len(forward.features)
        if not isinstance(drawn, tuple) or len(drawn) != 2 or _shapes(drawn[1]) not in (None, (batch,)):
            raise FractileError(
                f"A selector's sample must return the actions, and None or a bonus of shape ({batch},)."
            )
        return _validated("A selector's sample", forward, drawn[0]), drawn[1]

    def losses(self, context: Context) -> dict[str, Loss]:
        return self.rule.losses(context)

    def metrics(self, forward: Pass) -> dict[str, Array]:
        return self.rule.metrics(forward)


@dataclass(frozen=True, eq=False)
class OwnRisk(Risk):
    measure: Risk
    name: str

    def score(self, atoms: Atoms) -> Float[Array, "*batch"]:
        if jnp.shape(scores := self.measure.score(atoms)) != atoms.values.shape[:-1]:
            raise FractileError(
                f"{self.name}.score must give one number for each distribution, in the shape "
                f"{atoms.values.shape[:-1]}, and it gave {jnp.shape(scores)}. Reduce the last axis alone."
            )
        return scores

    def __str__(self) -> str:
        return self.name


class OwnSampler(Sampler):
    def __init__(self, sampler: Sampler) -> None:
        self._sampler = sampler
        self.init, self.written, self.updated = sampler.init, sampler.written, sampler.updated  # type: ignore[method-assign]

    def sample(
        self, state: Any, transitions: Transitions, key: Array, count: int, elapsed_steps: Count
    ) -> tuple[Slots, Weights]:
        drawn = self._sampler.sample(state, transitions, key, count, elapsed_steps)
        if _shapes(drawn) != ((count,), (count,)) or not jnp.issubdtype(drawn[0].dtype, jnp.integer):
            raise FractileError(
                f"A sampler's sample must return (slots, weights): integers and floats, each of shape ({count},). "
                f"It gave {_shapes(drawn)}."
            )
        return drawn[0].astype(jnp.int32), drawn[1].astype(jnp.float32)


@dataclass(frozen=True, eq=False)
class OwnTargetUpdate:
    rule: Callable[[Params, Params, Count], Params]

    def __call__(self, online: Params, target: Params, updates: Count) -> Params:
        if _shapes(moved := self.rule(dict(online), dict(target), updates)) != _shapes(target):
            raise FractileError(
                "A target_update must return the target's new arrays, in a dict with the same names and shapes, "
                "as optax.incremental_update(online, target, 0.01) does."
            )
        return {name: array.astype(target[name].dtype) for name, array in moved.items()}


def _validated(part: str, forward: Pass, action: Any) -> Action:
    action = jnp.asarray(action)
    try:
        return forward.network.actions.validated(action, forward.mask, len(forward.obs[0]), jnp)
    except FractileError as error:
        raise FractileError(f"{part} {error}") from None


def _shapes(tree: object) -> object:
    return jax.tree.map(jnp.shape, tree)
