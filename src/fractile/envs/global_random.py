"""Many environments draw from `np.random` or `random`, and not from their own `np_random`.

Such an environment gets global generators of its own while it runs, so that an episode's seed determines it too.
"""

import random
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

Result = TypeVar("Result")
_NUMPY: Any = np.random  # Its stubs lack the functions that swap the global generator.
_WATCHED_CALLS = 64  # An environment that has drawn from neither by then is left alone, which costs nothing.


class GlobalRandom:
    def __init__(self) -> None:
        self._calls, self._uses_numpy, self._uses_python = 0, False, False

    @property
    def is_needed(self) -> bool:
        return self._calls < _WATCHED_CALLS or self._uses_numpy or self._uses_python

    def seed(self, seed: int) -> None:
        self._numpy, self._python = np.random.MT19937(seed), random.Random(seed).getstate()

    def call(self, function: Callable[..., Result], *arguments: Any, **keywords: Any) -> Result:
        watching = self._calls < _WATCHED_CALLS
        self._calls += 1
        numpy = _NUMPY.get_bit_generator() if watching or self._uses_numpy else None
        python = random.getstate() if watching or self._uses_python else None
        place = self._numpy.state["state"]["pos"] if watching else None
        if numpy is not None:
            _NUMPY.set_bit_generator(self._numpy)
        if python is not None:
            random.setstate(self._python)
        try:
            return function(*arguments, **keywords)
        finally:
            if numpy is not None:
                _NUMPY.set_bit_generator(numpy)
                self._uses_numpy |= watching and place != self._numpy.state["state"]["pos"]
            if python is not None:
                before, self._python = self._python, random.getstate()
                random.setstate(python)
                self._uses_python |= watching and before != self._python
