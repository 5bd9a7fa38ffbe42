"""A module's arrays as a flat dict with stable names, and what changes each of them."""

import dataclasses
import enum
from collections.abc import Callable
from functools import cached_property
from typing import Any, Generic, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp

Params = dict[str, Any]  # Arrays, NumPy's or JAX's, by dotted names. Checkpoints store these names.
Tree = TypeVar("Tree")
# The fields of a network whose arrays are stored under other names.
_STORED_AS = {"critic.members.": "control.critics.", "selector.": "control.actor.", "utility.": "worth."}


class Role(enum.StrEnum):
    """What changes an array. Those that are trained have an optimiser each, whose state is stored by this name."""

    VALUES = "values"
    FRACTIONS = "fractions"
    COMPLEX = "complex"
    TERMS = "terms"
    ACTOR = "actor"  # It has no copy in the target network.
    UNTRAINED = "untrained"
    SCALES = "scales"  # Running statistics, which the target network shares with the online one.


def in_role(role: Role) -> Any:
    """Declares a module's field, and all that it holds. A field that declares nothing has its module's role."""
    return eqx.field(metadata={"role": role})


def untrained() -> Any:
    """Declares a field of an Equinox module whose arrays no optimiser changes, as in `costs: Array = untrained()`."""
    return in_role(Role.UNTRAINED)


@dataclasses.dataclass(frozen=True, eq=False)
class Architecture(Generic[Tree]):
    """A tree of modules without its arrays. `make` builds it from a seed."""

    make: Callable[[int], Tree]

    def init(self, seed: int) -> Params:
        return named_arrays(self.make(seed))

    def bind(self, params: Params) -> Tree:
        return with_arrays(self.skeleton, params)

    @cached_property
    def skeleton(self) -> Tree:
        """With shapes in place of the arrays."""

        def without_data(leaf: object) -> object:
            return jax.ShapeDtypeStruct(jnp.shape(leaf), leaf.dtype) if eqx.is_array(leaf) else leaf  # type: ignore[attr-defined, arg-type]

        with jax.ensure_compile_time_eval():
            return jax.tree.map(without_data, self.make(0))

    @cached_property
    def shapes(self) -> dict[str, jax.ShapeDtypeStruct]:
        return named_arrays(self.skeleton)

    @cached_property
    def roles(self) -> dict[str, Role]:
        return dict(zip(self.shapes, _roles(self.skeleton, Role.VALUES), strict=True))

    def having(self, params: Params, *roles: Role) -> Params:
        return {name: array for name, array in params.items() if self.roles[name] in roles}


def _roles(tree: object, role: Role) -> list[Role]:
    """For each array, in the order of the tree's leaves."""
    found = []
    for node in jax.tree.leaves(tree, is_leaf=lambda node: isinstance(node, eqx.Module)):
        if isinstance(node, eqx.Module):
            declared = {field.name: field.metadata.get("role", role) for field in dataclasses.fields(node)}
            for path, child in jax.tree.leaves_with_path(node, is_leaf=lambda child: child is not node):  # noqa: B023
                found += _roles(child, declared.get(_name(path), role))
        elif _is_array(node):
            by_type = {"f": Role.VALUES, "c": Role.COMPLEX}.get(getattr(node.dtype, "kind", ""), Role.UNTRAINED)
            found.append(by_type if role is Role.VALUES else role)
    return found


def named_arrays(tree: object, prefix: str = "") -> Params:
    leaves = jax.tree.leaves_with_path(tree)
    return {prefix + _name(path): leaf for path, leaf in leaves if _is_array(leaf)}


def with_arrays(tree: Tree, arrays: Params) -> Tree:
    """The tree, with each of its arrays replaced by the one of the same name."""
    return jax.tree.map_with_path(lambda path, leaf: arrays[_name(path)] if _is_array(leaf) else leaf, tree)


def _name(path: jax.tree_util.KeyPath) -> str:
    name = jax.tree_util.keystr(path, simple=True, separator=".")
    return next((stored + name.removeprefix(own) for own, stored in _STORED_AS.items() if name.startswith(own)), name)


def _is_array(leaf: object) -> bool:
    return eqx.is_array(leaf) or isinstance(leaf, jax.ShapeDtypeStruct)
