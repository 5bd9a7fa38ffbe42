"""Settings' values in layers, each of which remembers why it holds them."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

Values = dict[str, Any]


@dataclass(frozen=True)
class Layers:
    """A value with no reason is the plain recipe's, or the setting's own default."""

    values: Values = field(default_factory=dict)
    reasons: dict[str, str] = field(default_factory=dict)

    @classmethod
    def of(cls, values: Mapping[str, Any], reason: str = "") -> "Layers":
        return cls(dict(values), dict.fromkeys(values, reason))

    def __or__(self, over: "Layers") -> "Layers":
        """A value that stays the same keeps its first reason."""
        changed = [name for name in over.values if name not in self.values or over.values[name] != self.values[name]]
        return Layers(self.values | over.values, self.reasons | {name: over.reasons[name] for name in changed})

    def only(self, names: Any) -> "Layers":
        kept = [name for name in self.values if name in names]
        return Layers({name: self.values[name] for name in kept}, {name: self.reasons[name] for name in kept})

    def prefixed(self, prefix: str) -> "Layers":
        return Layers(*({prefix + name: own[name] for name in own} for own in (self.values, self.reasons)))
