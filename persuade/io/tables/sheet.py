"""What CSV files and workbooks share: cells of text, among titles, empty rows and totals."""

from __future__ import annotations

import re
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import closing
from typing import TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from persuade import checks as check
from persuade.errors import PersuadeError, Setting
from persuade.io.tables.source import MAX_COLUMNS, Source, Stored, batch_rows, loosely, shown

#: The first rows that are not empty: the cells of each, by its number.
Head: TypeAlias = dict[int, list[str]]

#: How far down the header is looked for.
HEAD_ROWS = 200
_TOTAL = re.compile(r"(?i)\s*((grand |sub)?totals?|sum|average|mean)\s*(\(.*\))?\s*:?\s*")
#: A row of totals may have a few rows of notes under it.
_FOOTER_ROWS = 5


class Sheet(Source):
    """A table as a person lays it out. Rows are numbered as a spreadsheet shows them."""

    def __init__(self, head: Head, wanted: Sequence[str], skip: int | None) -> None:
        if not head:
            after = [" after ", Setting("skip", skip)] if skip else []
            raise PersuadeError(f"{self.name} is empty", *after)
        self._head = head
        self._header_row = header_row(head, wanted, skip)
        names = head[self._header_row]
        check.at_most(f"columns in {self.name}", len(names), MAX_COLUMNS)
        self.schema = pa.schema([(name, pa.string()) for name in names])

    def scan(self, positions: Sequence[int] | None) -> Generator[Stored]:
        """Yield the columns at `positions`, or all of them, as text and without empty rows."""
        size = batch_rows(len(self.schema))
        with closing(self._body()) as body:
            for cells, numbers in self._without_total(map(_without_empty_rows, body)):
                wanted = cells if positions is None else cells.select(positions)
                for start in range(0, len(numbers), size):
                    yield Stored(wanted[start : start + size], numbers[start : start + size])

    def _body(self) -> Generator[Stored]:
        """Yield every row under the header."""
        raise NotImplementedError

    def _advice(self, name: str) -> Sequence[str | Setting]:
        for number, cells in self._head.items():
            if holds(cells, [name]):
                return f". If the header is row {number}, use ", Setting("skip", number - 1)
        header = f". They are from row {self._header_row}: if that is not the header, use "
        return header, Setting("skip")

    def _without_total(self, blocks: Iterable[Stored]) -> Iterator[Stored]:
        """Yield each block late, so that a total is refused as one before its numbers are read."""
        last: list[Stored] = []
        for block in blocks:
            if len(block.numbers):
                yield from last[-1:]
                last = [*last[-1:], block]
        if last:
            self._refuse_total(last)
            yield last[-1]

    def _refuse_total(self, last: Sequence[Stored]) -> None:
        """Refuse a row near the end whose first cell is a label such as Total, used only there."""
        end = pa.Table.from_batches([rows.cells for rows in last])
        numbers = np.concatenate([rows.numbers for rows in last])
        for back in range(min(_FOOTER_ROWS, end.num_rows), 0, -1):
            cells = ((column, column[-back].as_py()) for column in end.columns)
            column, label = next((pair for pair in cells if pair[1].strip()), (None, ""))
            if _TOTAL.fullmatch(label) and pc.sum(pc.equal(column, label)).as_py() == 1:
                raise PersuadeError(
                    f"{self.name}, row {numbers[-back]}: {shown(label)} looks like a"
                    " summary of the rows above. Delete its row or, if it is a case, rename it"
                )


def head_of(rows: Iterable[Sequence[str]], skip: int | None) -> Head:
    """Return the head of `rows`, which come after the `skip` rows that were skipped."""
    numbered = zip(range(HEAD_ROWS), rows, strict=False)
    return {(skip or 0) + i + 1: list(cells) for i, cells in numbered if _filled(cells)}


def header_row(head: Head, wanted: Sequence[str], skip: int | None) -> int:
    """Return the number of the first row that is not a title. With `skip`, none is a title."""
    for number, cells in head.items():
        # A title fills one cell of its row. So may a header, but then it names the column.
        if skip is not None or _filled(cells) > 1 or holds(cells, wanted):
            return number
    return min(head)


def holds(cells: Iterable[str], names: Iterable[str]) -> bool:
    """Return whether every one of `names` is among `cells`."""
    return set(map(loosely, names)) <= set(map(loosely, cells))


def _filled(cells: Iterable[str]) -> int:
    return sum(bool(cell.strip()) for cell in cells)


def _without_empty_rows(rows: Stored) -> Stored:
    filled = pa.scalar(False)
    for column in rows.cells.columns:
        filled = pc.or_(filled, pc.not_equal(pc.utf8_trim_whitespace(column), ""))
        if pc.all(filled, min_count=0).as_py():
            return rows
    kept = filled.to_numpy(zero_copy_only=False)
    return Stored(rows.cells.filter(filled), np.asarray(rows.numbers)[kept])
