"""What a long solve is doing, on one line of a terminal and nowhere else.

A method calls `report` whenever it has finished a round. The driver wraps each solve in `shown`.
"""

from __future__ import annotations

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from contextvars import ContextVar
from typing import Any

#: Most solves end sooner than this many seconds, and show nothing.
_PATIENCE = 1.0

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
    """Show the reports of a job that takes long, unless something else shows them."""
    with closing(Display(activity, _PATIENCE)) as own, sent_to(_listener.get() or own.detail):
        yield


class Display:
    """One line of progress on standard error, if that is a terminal. It leaves no trace."""

    def __init__(self, label: str = "", patience: float = 0) -> None:
        self._label, self._due = label, time.monotonic() + patience
        self._bar: Any = None

    def step(self, label: str) -> Callable[[int, int | None], None]:
        """Show that a step has begun, and return the function that counts its rows."""
        self.close()
        self._label = label
        self.detail("")

        def count(done: int, total: int | None) -> None:
            rows = f"{done:,} rows" if total is None else f"{done:,} of {total:,} rows"
            self.detail(rows, completed=done, total=total)

        return count

    def detail(self, status: str, **amounts: int | None) -> None:
        """Show how far the step has got, in words."""
        due = self._bar is None and time.monotonic() >= self._due
        if due and sys.stderr is not None and sys.stderr.isatty():
            from rich import console, progress

            columns = progress.BarColumn(), "{task.fields[status]}", progress.TimeElapsedColumn()
            options: Any = {"transient": True, "redirect_stdout": False, "refresh_per_second": 4}
            screen = console.Console(stderr=True)
            self._bar = progress.Progress("{task.description}", *columns, console=screen, **options)
            self._bar.add_task(self._label, total=None, status=status)
            self._bar.start()
        if self._bar is not None:
            self._bar.update(self._bar.task_ids[0], status=status, **amounts)

    def close(self) -> None:
        """Remove the line."""
        if self._bar is not None:
            self._bar.stop()
            self._bar = None
