"""How many frames an agent sees at once. The actor and the replay build the same stacks from single frames."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Stacking:
    """A stack has the axes (env, frame, ...), with the newest frame last."""

    size: int = 1
    zero_padded: bool = False  # At an episode's start. Otherwise its first frame is repeated.
