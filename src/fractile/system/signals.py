"""Ctrl-C and SIGTERM wait until the run is saved."""

import contextlib
import signal
import sys
import threading
from collections.abc import Iterator
from types import FrameType
from typing import Any

from greenlet import getcurrent


class Signals:
    """Inside the block, the first signal is only noted, and takes effect when the block ends. A second acts at once."""

    def __init__(self, enabled: bool) -> None:
        self.received: int | None = None
        self.repeated = False
        self._enabled = enabled and threading.current_thread() is threading.main_thread()
        self._handlers: dict[int, Any] = {}
        self._owner = getcurrent()

    def __enter__(self) -> "Signals":
        for number in (signal.SIGINT, signal.SIGTERM) if self._enabled else ():
            if signal.getsignal(number) is not None:  # None: a handler from outside Python, which cannot be put back.
                self._handlers[number] = signal.signal(number, self._note)
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        for number, handler in self._handlers.items():
            signal.signal(number, handler)
        if kind is None and self.received is not None:
            _stop(self.received)

    def _note(self, number: int, frame: FrameType | None) -> None:
        if getcurrent() is not self._owner:  # The block is suspended, and the program that calls the agent runs.
            earlier = self._handlers[number]
            (earlier if callable(earlier) else lambda *_: _stop(number))(number, frame)
            return
        if self.received is not None:
            self.repeated = True
            _stop(number)
        self.received = number


@contextlib.contextmanager
def repeating_lost_interrupts() -> Iterator[None]:
    """Python drops a Ctrl-C that lands in JAX's callback for the garbage collector, as most do during imports."""
    report = sys.unraisablehook

    def repeat(lost: "sys.UnraisableHookArgs") -> None:
        if lost.exc_type is KeyboardInterrupt:
            threading.Timer(0.01, signal.raise_signal, (signal.SIGINT,)).start()  # Sent at once, it would land here.
        else:
            report(lost)

    sys.unraisablehook = repeat
    try:
        yield
    finally:
        sys.unraisablehook = report


def _stop(number: int) -> None:
    raise KeyboardInterrupt if number == signal.SIGINT else SystemExit(128 + number)
