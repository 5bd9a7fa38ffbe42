"""All that a policy knows about its environment."""

import math
import operator
from dataclasses import asdict, dataclass
from typing import Any, cast

import numpy as np
from gymnasium import spaces

from fractile.errors import FractileError
from fractile.spaces.actions import ActionSpace
from fractile.spaces.discrete_actions import DiscreteActions
from fractile.spaces.factored_actions import FactoredActions, is_of_floats
from fractile.spaces.observations import Leaf, ObservationSpec, values_text
from fractile.timestep import Leaves

_MOST_LISTED, _MOST_LISTED_OF_A_BOX = 4_096, 256  # Actions. A Box has an order, which only a factored space uses.


@dataclass(frozen=True)
class Task:
    observations: ObservationSpec
    actions: ActionSpace
    masked: bool = False
    allowed: str = ""  # The column of a table that names each row's legal actions.

    @classmethod
    def of(cls, observations: spaces.Space[Any], actions: spaces.Space[Any], gives_mask: bool = False) -> "Task":
        own, spec = action_space_of(actions), ObservationSpec.of(observations)
        return cls(spec, own, gives_mask or spec.mask_leaf is not None)

    @property
    def is_of_a_table(self) -> bool:
        return self.actions.is_of_a_table

    @property
    def is_factored(self) -> bool:
        return not self.actions.is_enumerated

    def legal(self, obs: Leaves, mask: Any, batch: tuple[int, ...] = (), xp: Any = np) -> Any:
        """The legal actions, by `mask` or else by the observation's own. None where neither has any."""
        if mask is None and (parts := self.observations.mask_leaves):
            mask = obs[parts[0]] if len(parts) == 1 else tuple(obs[index] for index in parts)
        return None if mask is None else self.actions.legal(mask, batch, xp)

    def check_fits(self, other: "Task", this_is: str, other_is: str) -> None:
        """Refuses a task with other observations or actions. Types may differ, since values are converted."""
        if self.is_of_a_table and not other.is_of_a_table:
            raise FractileError(
                f"{this_is.capitalize()} is of a table's columns, and {other_is} is not. Judge it with `fractile eval` "
                "or `fractile estimate`, or pass each observation to policy.act as a row."
            )
        for part, describe in (("observations", _observations_text), ("actions", lambda task: task.actions.text)):
            if describe(self) != describe(other):
                raise FractileError(
                    f"The {part} of {other_is} do not fit {this_is}: it has {describe(other)}, not {describe(self)}. "
                    "Give the same environment, with the same env_kwargs."
                )

    def to_json(self) -> dict[str, Any]:
        leaves = [
            {key: value for key, value in vars(leaf).items() if key not in ("bounds", "columns")}
            for leaf in self.observations.named
        ]
        masks = {"masked": self.masked} | ({"allowed": self.allowed} if self.allowed else {})
        return {"observations": leaves, "actions": asdict(cast(Any, self.actions))} | masks

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "Task":
        """Raises ValueError, TypeError or KeyError where it is not what `to_json` gives."""

        def numbers(fields: dict[str, Any]) -> dict[str, Any]:
            lists = {name: tuple(map(operator.index, fields[name])) for name in ("shape", "sizes", "starts")}
            counts = {len(lists["sizes"]), len(lists["starts"])}
            if counts not in ({0}, {math.prod(lists["shape"])}) or min((1, *lists["shape"], *lists["sizes"])) < 1:
                raise ValueError(f"no space has {lists}")
            return lists | {"dtype": np.dtype(fields["dtype"]).name}

        def actions(fields: dict[str, Any]) -> ActionSpace:
            parts, names = fields.get("parts"), tuple(map(str, fields.get("names", ())))
            if isinstance(parts, dict):
                parts = {key: actions(part) for key, part in parts.items()}
            elif parts:
                parts = list(map(actions, parts))
            if "low" not in fields:
                return DiscreteActions(
                    **numbers(fields), parts=parts, names=names, values=tuple(fields.get("values", ()))
                )
            shape, kinds = tuple(map(operator.index, fields["shape"])), tuple(map(str, fields.get("kinds", ())))
            low, high = (tuple(map(float, fields[end])) for end in ("low", "high"))
            return FactoredActions(shape, low, high, np.dtype(fields["dtype"]).name, names, kinds, parts)

        leaves = tuple(
            Leaf(
                tuple(leaf["path"]),
                leaf["kind"],
                **numbers(leaf),
                declared=np.dtype(leaf["declared"]).name,
                labels=tuple(map(str, leaf.get("labels", ()))),
                optional=bool(leaf.get("optional")),
            )
            for leaf in stored["observations"]
        )
        own = actions(stored["actions"])
        observations = ObservationSpec.of_columns(leaves) if own.is_of_a_table else ObservationSpec(leaves)
        return cls(observations, own, bool(stored["masked"]), str(stored.get("allowed", "")))


def action_space_of(space: spaces.Space[Any]) -> ActionSpace:
    """The one place that chooses between the two kinds."""
    leaves = _leaf_spaces(space)
    factored, has_a_box = FactoredActions.of, any(isinstance(leaf, spaces.Box) for leaf in leaves)
    if any(map(is_of_floats, leaves)):
        return factored(space)
    listed = DiscreteActions.of(space)
    return listed if 0 < listed.count <= (_MOST_LISTED_OF_A_BOX if has_a_box else _MOST_LISTED) else factored(space)


def _leaf_spaces(space: spaces.Space[Any]) -> list[spaces.Space[Any]]:
    if isinstance(space, spaces.Dict | spaces.Tuple):
        children = space.values() if isinstance(space, spaces.Dict) else space
        return [leaf for child in children for leaf in _leaf_spaces(child)]
    return [space]


def _observations_text(task: Task) -> str:
    return ", ".join(
        f"{leaf.name} with {values_text(leaf.sizes, leaf.starts) or f'shape {leaf.shape}'}"
        for leaf in task.observations.named
    )
