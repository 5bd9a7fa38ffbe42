"""A user's rule: a function from one observation, or one row as a dict, to an action."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from gymnasium import spaces

from fractile.errors import FractileError, import_users_module, printable, suggestion
from fractile.policies.actor import PolicyActor
from fractile.spaces.actions import Mask
from fractile.spaces.allowed import key_of
from fractile.spaces.discrete_actions import DiscreteActions
from fractile.spaces.factored_actions import FactoredActions
from fractile.spaces.observations import KeyPath, Leaf
from fractile.spaces.rows import FLAG_WORDS, MISSING_LABEL, folded, label_of
from fractile.spaces.task import Task
from fractile.timestep import Action, Leaves


class Rule:
    """An object with a method `act` is one too. The rule's own errors keep their traceback."""

    def __init__(self, given: Any) -> None:
        if isinstance(given, PolicyActor):
            raise FractileError("This is an actor, which follows one episode. Give its policy.")
        self._act: Callable[[Any], Any] = getattr(given, "act", given)
        if isinstance(given, type) or not callable(self._act):
            raise FractileError(
                f"This takes a policy, as fractile.load gives it, or a rule, and got {given!r:.80}. A rule is a "
                "function from one observation or row to an action, or an object with such a method called act."
            )

    def numbers(self, task: Task, space: spaces.Space[Any], obs: Leaves, mask: Mask) -> Action:
        """Its actions for a batch. An amount beyond its bounds is clipped, and in a table it stays beyond them."""
        seen = _rows(task, obs, mask) if task.is_of_a_table else users_observations(task, space, obs)
        answers = [self._act(one) for one in seen]
        if any(own is None for own in answers):
            raise FractileError("The rule gave None. Make it return an action in every case.")
        return action_numbers(task, answers, "The rule's answer")


def action_numbers(task: Task, answers: list[Any], whose: str) -> Action:
    """From actions in the user's form. Listed ones may be given by their names."""
    try:
        if isinstance(spec := task.actions, FactoredActions):
            return _amounts(spec, answers)
        assert isinstance(spec, DiscreteActions)
        if spec.values:
            return _places(spec, answers)
        named = {name: [place] for place, name in enumerate(spec.names)}
        numbers = [named[own] if isinstance(own, str) and own in named else spec.numbers(own, 1) for own in answers]
        return np.concatenate(numbers).astype(spec.number_type)
    except FractileError as error:
        raise FractileError(f"{whose} does not fit. {error}") from None


def named_rule(name: str) -> Any:
    module, _, attribute = name.strip().rpartition(":")
    if not module or not attribute:
        raise FractileError(f"Name a rule as module:function, such as rules:restock for rules.py, and not {name!r}.")
    if not hasattr(home := import_users_module(module), attribute):
        advice = suggestion(attribute, [own for own in vars(home) if own[0] != "_"])
        raise FractileError(f"The module {module} has no {printable(attribute)}. {advice}")
    return getattr(home, attribute)


class _Flag(int):
    """True or false, which also equals the words for that, since the table may have said yes and no."""

    def __eq__(self, other: object) -> bool:
        return int(self) == (FLAG_WORDS.get(folded(other)) if isinstance(other, str) else other)

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __repr__(self) -> str:
        return repr(bool(self))

    __hash__ = int.__hash__


class _Row(dict[str, Any]):
    def __getattr__(self, name: str) -> Any:
        return self[name] if folded(name) in map(folded, self) else super().__getattribute__(name)

    def __missing__(self, key: object) -> Any:
        if (own := {folded(name): name for name in self}.get(folded(key))) is None:
            raise FractileError(
                f"The rule reads the column {key!r}, and a row has {printable(', '.join(self), 300)}. A column that is "
                "ignored, or has a role, is not among them."
            )
        return self[own]


def _rows(task: Task, obs: Leaves, mask: Mask) -> Iterator[_Row]:
    columns = {str(leaf.path[0]): _cells(leaf, values) for leaf, values in zip(task.observations.named, obs[0].T)}
    if mask is not None and isinstance(spec := task.actions, DiscreteActions):
        columns[task.allowed] = [[spec.values[own] for own in np.flatnonzero(flags)] for flags in mask]
    return (_Row(zip(columns, cells)) for cells in zip(*columns.values()))


def _cells(leaf: Leaf, values: np.ndarray) -> list[Any]:
    """As the table had them. A number is its shortest decimal, so that 0.3 equals 0.3 again."""
    distinct, places = np.unique(values, return_inverse=True)
    if leaf.labels:
        are_whole = all(own.isdecimal() and str(int(own)) == own for own in filter(None, leaf.labels))
        labels = [leaf.labels[int(own)] for own in distinct]
        cells: list[Any] = [None if own == MISSING_LABEL else int(own) if are_whole else own for own in labels]
    elif leaf.kind == "flag":
        cells = [None if np.isnan(own) else _Flag(own) for own in distinct]
    else:
        cells = list(map(int, distinct)) if np.all(distinct % 1 == 0) else list(map(float, distinct.astype(str)))
    return [cells[place] for place in places.tolist()]


def users_observations(task: Task, space: spaces.Space[Any], obs: Leaves) -> Iterator[Any]:
    """As the environment gave them. A float64 is its shortest decimal, as a table's number is."""
    arrays = {leaf.path: values for leaf, values in zip(task.observations.leaves, obs)}

    def nested(space: Any, path: KeyPath, index: int) -> Any:
        if isinstance(space, spaces.Dict):
            return {key: nested(child, (*path, key), index) for key, child in space.items()}
        if isinstance(space, spaces.Tuple):
            return tuple(nested(child, (*path, place), index) for place, child in enumerate(space))
        value = np.asarray(arrays[path][index] if path in arrays else np.zeros(space.shape))
        value = (value.astype(str) if space.dtype == np.float64 else value).astype(space.dtype)
        return int(value) if isinstance(space, spaces.Discrete) else value

    return (nested(space, (), index) for index in range(len(obs[0])))


def _places(spec: DiscreteActions, answers: list[Any]) -> Action:
    labels, places = list(map(label_of, answers)), {name: place for place, name in enumerate(spec.names)}
    known = {_meaning(name): place for name, place in places.items()}
    for label in set(labels) - places.keys():
        if _meaning(label) not in known:
            advice = suggestion(label, spec.names)
            raise FractileError(f"The logs never did {printable(label)!r}, so they say nothing of it. {advice}")
        places[label] = known[_meaning(label)]
    return np.array([places[label] for label in labels])


def _meaning(label: str) -> str:
    """True, yes and 1 are one action."""
    return str(FLAG_WORDS.get(key := key_of(label), key))


def _amounts(spec: FactoredActions, answers: list[Any]) -> Action:
    if len(spec.names) > 1 and not all(hasattr(own, "keys") or np.shape(own) == spec.shape for own in answers):
        raise FractileError(f"It must be a dict with a number for each of {printable(', '.join(spec.names), 200)}.")
    values = np.concatenate([spec.values_of(own, 1) for own in answers])
    if not np.isfinite(values).all():
        raise FractileError("It is not a finite number.")
    numbers = spec.unscaled(np.where(spec.is_whole, values.round(), values))
    return numbers if spec.is_of_a_table else np.clip(numbers, -1, 1)
