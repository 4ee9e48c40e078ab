"""Holds back Python's signal handlers, which could raise between the parts of an engine's call."""

import contextlib
import signal
import threading
from collections.abc import Iterator
from typing import Any

# Those by which a user or a scheduler stops a job.
_STOPS = (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1, signal.SIGHUP)


class HeldSignals:
    def __init__(self) -> None:
        self._handlers: dict[int, Any] = {}
        self.waiting: list[int] = []

    def hold(self) -> None:
        if threading.current_thread() is not threading.main_thread():
            return  # handlers run only there
        for number in _STOPS:
            if callable(handler := signal.getsignal(number)):
                self._handlers[number] = handler
                signal.signal(number, lambda number, _: self.waiting.append(number))

    def release(self) -> None:
        """Runs the handlers of the signals that have come meanwhile."""
        handlers, self._handlers = self._handlers, {}
        for number, handler in handlers.items():
            signal.signal(number, handler)
        waiting, self.waiting = self.waiting, []
        for number in waiting:
            handlers[number](number, None)


@contextlib.contextmanager
def held_signals() -> Iterator[HeldSignals]:
    held = HeldSignals()
    try:
        held.hold()
        yield held
    finally:
        held.release()
