"""A whole network, and its arrays under stable names."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import equinox as eqx
import jax
import numpy as np
from jax import Array
from jaxtyping import Float

from fractile.errors import FractileError
from fractile.networks.convolution import power_iteration
from fractile.networks.encoder import Encoder
from fractile.networks.heads import CategoricalHead, Head, ScalarHead, TableHead
from fractile.networks.implicit_heads import ImplicitHead, ProposedHead
from fractile.networks.initializers import Initializer
from fractile.networks.prior import Prior
from fractile.networks.scales import Moments, Scales
from fractile.networks.torsos import Features, Torso, UserTorso, feature_count
from fractile.settings.learner import LearnerSettings
from fractile.spaces.stacking import Stacking
from fractile.spaces.task import Task
from fractile.timestep import Leaves

Params = dict[str, Any]
GRID_ENDS = "head.ends"

_HEADS: dict[str, Callable[..., Head]] = {
    "scalar": ScalarHead,
    "categorical": CategoricalHead,
    "table": TableHead,
    "implicit": ImplicitHead,
    "proposed": ProposedHead,
}


class Network(eqx.Module):
    torso: Any
    head: Head
    ensemble: ScalarHead | None  # Its arrays have a leading axis of members.
    prior: Prior | None
    scales: Scales
    encoder: Encoder = eqx.field(static=True)

    def features(self, stacks: Leaves) -> Features:
        return self.torso(self.encoder(stacks, self.scales.obs))

    def members(self, stacks: Leaves, features: Features) -> Float[Array, "member batch action"]:
        learned = jax.vmap(lambda head: head.means(features, None))(self.ensemble)
        return learned if self.prior is None else learned + self.prior(self.encoder(stacks, self.scales.obs))


def named_arrays(tree: Any, prefix: str = "") -> Params:
    """Every array in a tree, under a dotted name. Checkpoints store these names."""
    leaves = jax.tree.leaves_with_path(tree)
    return {prefix + _name(path): leaf for path, leaf in leaves if _is_array(leaf)}


def with_arrays(tree: Any, arrays: Params) -> Any:
    """The tree, with each of its arrays replaced by the one of the same name."""
    return jax.tree.map_with_path(lambda path, leaf: arrays[_name(path)] if _is_array(leaf) else leaf, tree)


def _name(path: Any) -> str:
    return jax.tree_util.keystr(path, simple=True, separator=".")


def _is_array(leaf: Any) -> bool:
    return eqx.is_array(leaf) or isinstance(leaf, jax.ShapeDtypeStruct)


@dataclass(frozen=True, eq=False)
class Architecture:
    """A network without its arrays. `torso` and `head` make the user's own parts."""

    task: Task
    settings: LearnerSettings
    stacking: Stacking = Stacking()  # noqa: RUF009
    channels: str = "auto"
    torso: Callable[..., Any] | None = None
    head: Callable[..., Head] | None = None

    def init(self, seed: int) -> Params:
        return named_arrays(self._build(seed))

    def bind(self, params: Params) -> Network:
        return with_arrays(self._skeleton, params)

    @cached_property
    def shapes(self) -> dict[str, jax.ShapeDtypeStruct]:
        return named_arrays(self._skeleton)

    @property
    def lowers_kappa(self) -> bool:
        has_kappa = self.head is None and self.settings.head in ("table", "implicit", "proposed")
        return has_kappa and self.settings.kappa_decay_steps > 0

    def group(self, name: str) -> str:
        """What changes an array: the optimiser of "values" or of "fractions", "scales", or else no optimiser."""
        if name.startswith("scales."):
            return "scales"
        untrained = self._is_direction(name) or name.startswith("prior.") or (self.head is None and name == GRID_ENDS)
        if untrained or not np.issubdtype(self.shapes[name].dtype, np.floating):
            return "fixed"
        return "fractions" if self.head is None and name.startswith("head.proposal.") else "values"

    def hidden_layers(self) -> list[list[str]]:
        """The names of each layer's arrays, from the input on, without the outputs."""
        layers: dict[str, list[str]] = {}
        for name in self.shapes:
            in_layer = self.group(name) in ("values", "fixed") and name != GRID_ENDS and not name.startswith("prior.")
            if in_layer and ".output." not in name:
                layers.setdefault(name.rpartition(".")[0], []).append(name)
        return list(layers.values())

    def refreshed_directions(self, params: Params) -> Params:
        """One more step of spectral normalisation's power iteration."""
        directions = filter(self._is_direction, params)
        return {
            name: power_iteration(params[name.replace("direction", "weight")], params[name])[1] for name in directions
        }

    def _is_direction(self, name: str) -> bool:
        return self.torso is None and name.startswith("torso.") and name.endswith(".direction")

    @cached_property
    def _skeleton(self) -> Network:
        def without_data(leaf: Any) -> Any:
            return jax.ShapeDtypeStruct(leaf.shape, leaf.dtype) if eqx.is_array(leaf) else leaf

        with jax.ensure_compile_time_eval():
            return jax.tree.map(without_data, self._build(0))

    def _build(self, seed: int) -> Network:
        settings, spec, actions = self.settings, self.task.observations, self.task.actions.count
        initializer = Initializer(settings.initializer, np.random.default_rng(seed))
        encoder = Encoder(spec, self.channels)
        scales = Scales(
            obs=encoder.empty_moments() if settings.normalize_observations else (None,) * len(spec.leaves),
            reward=Moments.empty(1) if settings.normalize_rewards else None,
            least_unit=settings.min_reward_scale,
        )
        example = tuple(jax.ShapeDtypeStruct((1, self.stacking.size, *leaf.shape), leaf.dtype) for leaf in spec.leaves)
        inputs = jax.eval_shape(lambda stacks: encoder(stacks, scales.obs), example)
        shapes = {name: array.shape[1:] for name, array in inputs.items()}

        for role, call in (("torso", "shape, key"), ("head", "features, actions, key")):
            if isinstance(getattr(self, role), eqx.Module):
                raise FractileError(f"{role} must be a class or a function, called as {role}({call}), not a module.")

        def key() -> Array:
            return jax.random.key(initializer.generator.integers(2**31))

        torso = Torso(shapes, settings, initializer) if self.torso is None else UserTorso(self.torso, shapes, key())
        features = feature_count(torso, shapes)
        if self.head is None:
            head = _HEADS[settings.head](features, actions, settings, initializer)
        elif not isinstance(head := self.head(features, actions, key()), Head):
            raise FractileError(f"A head must be a subclass of fractile.parts.Head, and {type(head).__name__} is not.")
        ensemble = prior = None
        if settings.exploration == "information":
            plain = replace(settings, scalar_loss="huber", loss="auto")
            members = [ScalarHead(features, actions, plain, initializer) for _ in range(settings.ensemble)]
            ensemble = jax.tree.map(lambda *arrays: np.stack(arrays), *members)
            if settings.ensemble_prior:
                prior = Prior(shapes, settings.ensemble, actions, settings.ensemble_prior, initializer)
        return Network(torso, head, ensemble, prior, scales, encoder)
