"""What reaches the terminal: plain text, strict JSON, and progress."""

from __future__ import annotations

import json
import math
import re
import sys
from typing import TYPE_CHECKING, Any, TextIO

if TYPE_CHECKING:
    import rich.progress

    from persuade.io.tables.table import Progress

# Control codes but the line feed, and the marks that reorder text.
_UNSAFE = re.compile("[\x00-\x09\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def say(text: str, stream: TextIO) -> None:
    """Print text that may hold a user's names, so that none of it can act on a terminal."""
    visible = _UNSAFE.sub(lambda found: ascii(found[0])[1:-1], text)
    encoding = stream.encoding or "utf-8"
    print(visible.encode(encoding, "backslashreplace").decode(encoding), file=stream, flush=True)


def as_json(data: Any) -> str:
    """Return strict JSON. Infinity is "inf", as in saved files, and NaN is null."""

    def strict(value: Any) -> Any:
        if hasattr(value, "tolist"):
            value = value.tolist()
        if isinstance(value, dict):
            return {key: strict(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [strict(item) for item in value]
        if isinstance(value, float) and not math.isfinite(value):
            return None if math.isnan(value) else str(value)
        return value

    return json.dumps(strict(data), indent=2, allow_nan=False)


class Display:
    """One line of progress on standard error, if that is a terminal. It leaves no trace."""

    def __init__(self) -> None:
        self._bar: rich.progress.Progress | None = None

    def step(self, label: str) -> Progress:
        """Show that a step has begun, and return the function that counts its rows."""
        if not sys.stderr.isatty():
            return lambda done, total: None
        bar = self._bar = self._bar or _started_bar()
        for earlier in bar.task_ids:
            bar.remove_task(earlier)
        task = bar.add_task(label, total=None, rows="")

        def count(done: int, total: int | None) -> None:
            rows = f"{done:,} rows" if total is None else f"{done:,} of {total:,} rows"
            bar.update(task, completed=done, total=total, rows=rows)

        return count

    def detail(self, status: str) -> None:
        """Show how far the step has got, in words."""
        if self._bar is not None:
            for task in self._bar.task_ids:
                self._bar.update(task, rows=status)

    def close(self) -> None:
        """Remove the line."""
        if self._bar is not None:
            self._bar.stop()
            self._bar = None


def _started_bar() -> rich.progress.Progress:
    from rich import progress
    from rich.console import Console

    bar = progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.TextColumn("{task.fields[rows]}"),
        progress.TimeElapsedColumn(),
        console=Console(stderr=True),
        transient=True,
        redirect_stdout=False,
        refresh_per_second=4,
    )
    bar.start()
    return bar
