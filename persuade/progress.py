"""What a long solve is doing, on one line of a terminal and nowhere else.

A method calls `report` whenever it has finished a round. The driver wraps each solve in `shown`.
"""

from __future__ import annotations

import shutil
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

#: Most solves end sooner than this many seconds, and show nothing.
_PATIENCE = 1.0
_SECONDS_BETWEEN_UPDATES = 0.25

_listener: ContextVar[Callable[[str], None] | None] = ContextVar("listener", default=None)


def report(status: str) -> None:
    """Say what the solve is doing now. It costs next to nothing if nobody is watching."""
    if (listener := _listener.get()) is not None:
        listener(status)


@contextmanager
def sent_to(listener: Callable[[str], None]) -> Iterator[None]:
    """Pass each report to `listener`, for a program that has a display of its own."""
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)


@contextmanager
def shown(activity: str = "Solving") -> Iterator[None]:
    """Show the reports on standard error, if that is a terminal and nothing else shows them."""
    if _listener.get() is not None or sys.stderr is None or not sys.stderr.isatty():
        yield
        return
    line = _StatusLine(activity)
    try:
        with sent_to(line.update):
            yield
    finally:
        line.erase()


class _StatusLine:
    def __init__(self, activity: str) -> None:
        self._activity, self._started = activity, time.monotonic()
        self._due = self._started + _PATIENCE
        self._width = 0

    def update(self, status: str) -> None:
        if (now := time.monotonic()) >= self._due:
            self._due = now + _SECONDS_BETWEEN_UPDATES
            # A line that wraps could not be overwritten.
            room = shutil.get_terminal_size().columns - 1
            self._write(f"{self._activity}, {now - self._started:.0f} s: {status}"[:room])

    def erase(self) -> None:
        if self._width:
            self._write("")

    def _write(self, text: str) -> None:
        print(f"\r{text:{self._width}}", end="\r", file=sys.stderr, flush=True)
        self._width = len(text)
