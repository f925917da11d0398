"""The cells of a table's files, turned into values, with a message for any that cannot be."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from persuade.checks import Floats
from persuade.errors import PersuadeError, Setting
from persuade.io.tables.categories import OutcomeReader, labels
from persuade.io.tables.cells import (
    BadCellError,
    each_distinct,
    first_true,
    floats,
    is_numeric,
    is_text,
    meaning,
)
from persuade.io.tables.column import Column
from persuade.io.tables.numbers import RANGES, NumberText, in_range
from persuade.io.tables.source import Source, Stored, loosely, shown
from persuade.io.tables.times import TimeReader
from persuade.io.tables.typed import readable


class Parser:
    """Reads `columns` from one file after another. Call `start` before each file."""

    def __init__(
        self, columns: Sequence[Column], positive: str | None, missing: Sequence[str]
    ) -> None:
        self._columns = columns
        self._markers = [_markers(missing, column, columns) for column in columns]
        self.outcomes = {c: OutcomeReader(positive) for c in columns if c.kind == "outcome"}
        self._times = {c: TimeReader() for c in columns if c.kind == "time"}

    def start(self, source: Source) -> None:
        """Forget how the last file wrote its numbers."""
        self._source = source
        self.decimal_marks: set[str] = set()
        self._thousands_marks: set[str] = set()
        # For each mark, the first number that can be read two ways, and the way it was read.
        self._doubts: dict[str, tuple[PersuadeError, bool]] = {}

    def parse(self, rows: Stored) -> list[NDArray[Any]]:
        """Return the values of a batch that holds the columns, in their order."""
        self._numbers = rows.numbers
        self._cells = list(map(readable, rows.cells.schema, rows.cells.columns))
        cells = list(map(_blanked, self._cells, self._markers))
        # Any number in the batch may show what the mark in another one means.
        texts = {
            i: NumberText(cells[i], column.kind == "probability")
            for i, column in enumerate(self._columns)
            if column.kind in RANGES and is_text(cells[i])
        }
        for text in texts.values():
            self.decimal_marks |= text.decimal_marks
            self._thousands_marks |= text.thousands_marks
        for mark, (doubt, as_thousands) in self._doubts.items():
            if self._is_thousands(mark) != as_thousands:
                raise doubt
        values: list[NDArray[Any]] = []
        for i, column in enumerate(self._columns):
            try:
                if i in texts:
                    self._settle_marks(i, texts[i])
                values.append(self._values(i, cells[i], texts.get(i)))
            except BadCellError as bad:
                raise self._error(i, bad) from None
            if column.rising:
                self._require_rising(i, values[i - 1], values[i])
        return values

    def _require_rising(self, i: int, lower: Floats, values: Floats) -> None:
        if (falls := values < lower).any():
            index, other = int(falls.argmax()), self._columns[i - 1].name
            raise self._placed(
                i,
                index,
                f"{values[index]:.15g} is below the {lower[index]:.15g} in column {other!r},"
                " so the quantiles cross",
            )

    def _values(self, i: int, cells: pa.Array, text: NumberText | None) -> NDArray[Any]:
        column = self._columns[i]
        is_key = column.kind in ("label", "time")
        if not (
            is_text(cells) or is_numeric(cells) or (is_key and pa.types.is_temporal(cells.type))
        ):
            needed = f"{column.kind}s" if is_key else "numbers"
            raise self._placed(i, 0, f"it holds {cells.type}, and not {needed}")
        if column.kind == "label":
            return labels(cells)
        if column.kind == "time":
            return self._times[column].read(cells)
        if column.kind == "outcome":
            return self.outcomes[column].read(cells)
        return in_range(floats(cells) if text is None else text.values(), column.kind)

    def _is_thousands(self, mark: str) -> bool | None:
        """Say what `mark` does in 1,234 or 1.234, or None if the file does not settle it."""
        if mark in self._thousands_marks:
            return None if mark in self.decimal_marks else True
        if not self.decimal_marks and mark == "." and self._source.delimiter != ";":
            return False  # semicolons are a sign of places where points mark thousands
        return False if self.decimal_marks == {mark} else None

    def _settle_marks(self, i: int, text: NumberText) -> None:
        """Read numbers such as 1,234 in the way that the file's other numbers show."""
        for mark, doubtful in text.two_ways.items():
            if (index := first_true(doubtful)) is None:
                continue
            digits = text.digits[index].as_py()
            ways = f"{digits.replace('.', '')} or as {digits.replace('.', mark)}0"
            complaint = f"could be read two ways. Write it as {ways}"
            doubt = self._error(i, BadCellError(complaint, index=index, may_be_missing=False))
            if (as_thousands := self._is_thousands(mark)) is None:
                raise doubt
            self._doubts.setdefault(mark, (doubt, as_thousands))
            if as_thousands:
                text.read_as_thousands(mark)

    def _error(self, i: int, bad: BadCellError) -> PersuadeError:
        column, cell = self._columns[i], self._cells[i][bad.index : bad.index + 1]
        value = floats(cell).item() if pa.types.is_floating(cell.type) else cell[0].as_py()
        parts = [f"{shown(value)} ", *bad.args]
        if bad.may_be_missing and shown(marker := str(value).strip()) == repr(marker):
            if not _markers([marker], column, self._columns):
                marker = f"{column.name}={marker}"
            parts += [". If it marks a missing value, use ", Setting("missing", marker)]
            parts += [" and ", Setting("drop_missing", True)]
        return self._placed(i, bad.index, *parts)

    def _placed(self, i: int, index: int, *complaint: str | Setting) -> PersuadeError:
        column = self._columns[i]
        place = self._source.place(self._numbers[index], column.name)
        remedy = () if column.remedy is None else (". See also ", column.remedy)
        return PersuadeError(f"{place}: ", *complaint, *remedy)


def _markers(missing: Sequence[str], column: Column, columns: Sequence[Column]) -> list[str]:
    """Return the values among `missing` that mark a missing value in `column`.

    One written as ``COLUMN=VALUE`` is for that column. Any other is for every column, with two
    exceptions, so that good rows are not lost: 0 and 1 stay outcomes, and beside a column of
    outcomes a number between them stands for a draw, and stays a forecast or a weight.
    """
    names = {loosely(each.name) for each in columns}
    has_outcomes = any(each.kind == "outcome" for each in columns)
    markers = []
    for marker in missing:
        name, equals, value = marker.rpartition("=")
        meant = meaning(marker)
        if equals and loosely(name) in names:
            markers += [value] * (loosely(name) == loosely(column.name))
        elif column.kind == "outcome":
            markers += [marker] * (meant not in (0, 1))
        elif not (has_outcomes and isinstance(meant, float) and 0 < meant < 1):
            markers.append(marker)
    return markers


def _blanked(cells: pa.Array, markers: Sequence[str]) -> pa.Array:
    """Return `cells` with a null for each that is one of `markers`, however it is spelt."""
    if not markers or pa.types.is_nested(cells.type):
        return cells
    meanings = set(map(meaning, markers))
    if is_numeric(cells):
        numbers = [float(m) for m in meanings if not isinstance(m, str) or m in ("inf", "-inf")]
        marked = np.isin(floats(cells), numbers)
    else:
        marked = each_distinct(cells, lambda cell: meaning(cell) in meanings, bool)
    return cells.take(pa.array(np.arange(len(cells)), mask=marked))
