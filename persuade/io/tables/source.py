"""What every kind of table file offers, and the DuckDB connection that scans it."""

from __future__ import annotations

import glob
import os
import re
import unicodedata
from collections.abc import Generator, Iterator, Sequence
from contextlib import contextmanager

import duckdb
import pyarrow as pa

from persuade.errors import PersuadeError

MAX_COLUMNS = 2_000
_MAX_LISTED = 40
_BATCH_CELLS = 1 << 21


class Source:
    """One file: the names of its columns, and its rows as Arrow batches."""

    path: str
    names: Sequence[str]
    rows: int | None = None  # where it is known before a scan
    delimiter = ","

    def scan(self, positions: Sequence[int] | None) -> Generator[pa.RecordBatch]:
        """Yield the columns at `positions`, or all the columns as they are stored."""
        raise NotImplementedError

    def row(self, index: int) -> int:
        """Return the row number that a user knows the scan's row `index` by."""
        return index + 1

    def position(self, name: str) -> int:
        """Return where the column `name` is. An exact match wins over a loose one."""
        found = [i for i, other in enumerate(self.names) if other.strip() == name.strip()] or [
            i for i, other in enumerate(self.names) if loosely(other) == loosely(name)
        ]
        if not found:
            raise PersuadeError(
                f"{self.path} has no column {name!r}. Its columns are {listed(self.names)}"
                + self._advice(name)
            )
        if len(found) > 1:
            which = " and ".join(f"column {i + 1} ({shown(self.names[i])})" for i in found[:5])
            raise PersuadeError(
                f"{self.path} has more than one column {name!r}: {which}. Rename all but one"
            )
        return found[0]

    def _advice(self, name: str) -> str:
        return ""


def loosely(name: str) -> str:
    """Return a column's name without its letter case, spaces and underscores."""
    return re.sub(r"[\s_\u200b\ufeff]", "", unicodedata.normalize("NFKC", name).casefold())


def shown(value: object) -> str:
    """Return a value from a file as a message shows it: short, with control codes escaped."""
    text = repr(value)
    return text if len(text) <= 60 else f"{text[:57]}..."


def listed(names: Sequence[str]) -> str:
    """Return the names of columns as a message shows them."""
    more = f" and {len(names) - _MAX_LISTED:,} more" * (len(names) > _MAX_LISTED)
    return ", ".join(map(shown, names[:_MAX_LISTED])) + more


def batch_rows(width: int, most: int) -> int:
    """Return how many rows to hold at once, so that a wide table takes no more memory."""
    return min(_BATCH_CELLS // width, most)


@contextmanager
def connection() -> Iterator[duckdb.DuckDBPyConnection]:
    """Yield a DuckDB connection that loads no extension, writes no file and prints nothing."""
    config: dict[str, str | bool | int | float | list[str]] = {
        "autoinstall_known_extensions": False,
        "autoload_known_extensions": False,
        "enable_external_file_cache": False,  # it would fill memory with the file
        "temp_directory": "",
        "threads": min(os.cpu_count() or 1, 4),  # each holds part of the file
    }
    with duckdb.connect(config=config) as database:
        try:
            database.execute("SET enable_progress_bar = false")
            yield database
        except RuntimeError as error:
            if str(error) == "Query interrupted":  # how DuckDB passes on Ctrl-C
                raise KeyboardInterrupt from None
            raise


def literal(database: duckdb.DuckDBPyConnection, path: str) -> str:
    """Return the pattern by which DuckDB finds the local file `path` and no other."""
    name = os.fsencode(os.path.realpath(path)).decode(errors="replace")
    pattern = glob.escape(name)
    if database.execute("FROM glob(?)", [pattern]).fetchall() != [(name,)]:
        raise PersuadeError(f"{path} has characters in its path that DuckDB misreads. Rename it")
    return pattern


def quoted(text: str) -> str:
    """Return `text` as a string in SQL. A query with parameters would not stream."""
    return "'" + text.replace("'", "''") + "'"
