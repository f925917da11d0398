"""What every format of table offers: the names of its columns, and its rows in batches."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Generator, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import NDArray

from persuade.errors import PersuadeError, Setting
from persuade.text import first_few

if TYPE_CHECKING:
    import pyarrow as pa

    from persuade.io.tables.files import TableFile

MAX_COLUMNS = 2_000
_MAX_LISTED = 40
_MAX_SHOWN = 60
#: Cells to hold at once, so that a wide table takes no more memory than a narrow one.
_BATCH_CELLS = 1 << 21
#: Longer batches are no quicker to read.
_BATCH_ROWS = 1 << 19


class Stored(NamedTuple):
    """Consecutive rows as the file holds them, and the numbers that a user knows them by."""

    cells: pa.RecordBatch
    numbers: range | NDArray[np.int64]


class Source:
    """One file of a table."""

    file: TableFile
    #: What messages call it.
    name: str
    schema: pa.Schema
    #: The number of rows, where it is known before a scan.
    rows: int | None = None
    delimiter = ","

    def scan(self, positions: Sequence[int] | None) -> Generator[Stored]:
        """Yield the columns at `positions`, or all the columns. No batch is empty."""
        raise NotImplementedError

    def position(self, name: str) -> int:
        """Return where the column `name` is. An exact match wins over a loose one."""
        names = self.schema.names
        found = [i for i, other in enumerate(names) if other.strip() == name.strip()] or [
            i for i, other in enumerate(names) if loosely(other) == loosely(name)
        ]
        if not found:
            raise PersuadeError(
                f"{self.name} has no column {name!r}. Its columns are {listed(names)}",
                *self._advice(name),
            )
        if len(found) > 1:
            which = " and ".join(f"column {i + 1} ({shown(names[i])})" for i in found[:5])
            raise PersuadeError(
                f"{self.name} has more than one column {name!r}: {which}. Rename all but one"
            )
        return found[0]

    def place(self, row: int, column: str) -> str:
        """Return where a cell is, as a message says it."""
        return f"{self.name}, row {row}, column {shown(self.schema.names[self.position(column)])}"

    def _advice(self, name: str) -> Sequence[str | Setting]:
        """Return what might reveal the column `name`, which was not found."""
        return ()


def loosely(name: str) -> str:
    """Return a column's name without its letter case, spaces and underscores."""
    return re.sub(r"[\s_\u200b\ufeff]", "", unicodedata.normalize("NFKC", name).casefold())


def shown(value: object) -> str:
    """Return a value from a file as a message shows it: short, with control codes escaped."""
    text = repr(value)
    return text if len(text) <= _MAX_SHOWN else f"{text[: _MAX_SHOWN - 3]}..."


def listed(names: Sequence[str]) -> str:
    """Return the names of columns or sheets as a message shows them."""
    return first_few(names, _MAX_LISTED, shown)


def batch_rows(width: int) -> int:
    """Return how many rows of `width` columns to hold at once."""
    return max(1, min(_BATCH_CELLS // width, _BATCH_ROWS))
