"""What is counted over a whole table while its batches go by."""

from __future__ import annotations

import warnings
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from persuade.checks import Bools, Floats
from persuade.errors import PersuadeWarning, Setting
from persuade.io.tables.column import Column
from persuade.io.tables.source import Source, Stored

#: With fewer rows, the last may be the sum of the others by chance.
_FEWEST_TO_SUM = 10
#: Cells are saved as they are shown, so their rounding blurs a total by about this share.
_TOTAL_TOLERANCE = 5e-4


class MissingTally:
    """The count of missing values, and where the first is."""

    def __init__(self, columns: Sequence[Column]) -> None:
        self.rows = 0
        self._needed = {i: column for i, column in enumerate(columns) if not column.optional}
        self._by_column: Counter[int] = Counter()
        self._first = ""

    def count(self, values: Sequence[NDArray[Any]], source: Source, rows: Stored) -> Bools | None:
        """Count a batch's missing values, and return which rows have none, unless all do."""
        gaps = {i: gap for i in self._needed if (gap := _is_missing(values[i])).any()}
        if not gaps:
            return None
        if not self.rows:
            index, column = min((int(gap.argmax()), i) for i, gap in gaps.items())
            self._first = source.place(rows.numbers[index], self._needed[column].name)
        self._by_column.update({i: int(gap.sum()) for i, gap in gaps.items()})
        lost: Bools = np.logical_or.reduce(list(gaps.values()))
        self.rows += int(lost.sum())
        return ~lost

    def describe(self, total: int) -> str:
        """Say where the first missing value is, and how many of `total` rows miss one."""
        counts = ", ".join(
            f"{count:,} in {self._needed[i].name!r}" for i, count in self._by_column.most_common(5)
        )
        return (
            f"{self._first}: the value is missing. Values are missing in {self.rows:,}"
            f" of {total:,} rows" + f" ({counts})" * (len(self._by_column) > 1)
        )

    def remedies(self) -> list[str | Setting]:
        """Return the part of a message that names the remedies of the columns that miss values."""
        named = dict.fromkeys(self._needed[i].remedy for i in self._by_column)
        return [part for remedy in named if remedy for part in (". See also ", remedy)]


class SumTally:
    """Finds a spreadsheet's row of totals by its numbers, whatever its label or language."""

    def __init__(self, columns: Sequence[Column]) -> None:
        # Most other kinds, such as a probability, would refuse a total as out of range.
        kinds = ("number", "weight")
        self._columns = {i: column for i, column in enumerate(columns) if column.kind in kinds}
        self._sums = self._last = np.zeros(len(self._columns))
        self._rows = self._last_row = 0

    def add(self, values: Sequence[Floats], kept: Bools | None, rows: Stored) -> None:
        """Add the `values` of those of a batch's `rows` that were `kept`."""
        if self._columns and len(values[0]):
            with np.errstate(all="ignore"):
                self._sums = self._sums + [values[i].sum() for i in self._columns]
            self._last = np.array([values[i][-1] for i in self._columns])
            self._rows += len(values[0])
            self._last_row = rows.numbers[-1 if kept is None else int(np.flatnonzero(kept)[-1])]

    def warn_of_total(self, source: Source) -> None:
        """Warn if the last row is the sum of the others in every column."""
        is_sum = np.isclose(self._sums / 2, self._last, rtol=_TOTAL_TOLERANCE, atol=0)
        if self._rows > _FEWEST_TO_SUM and (is_sum & (self._last != 0)).all():
            column = next(iter(self._columns.values()))
            warnings.warn(
                f"{source.place(self._last_row, column.name)} is the sum of the rows above, and"
                " was read as a case. If it is a total, delete its row",
                PersuadeWarning,
                stacklevel=2,
            )


def _is_missing(values: NDArray[Any]) -> Bools:
    missing: Bools = values == None if values.dtype == object else np.isnan(values)  # noqa: E711
    return missing
