"""Checked columns from text, workbooks, Parquet, Feather and Stata, whole or in chunks.

Each file is a `Source` of stored cells, which a `Parser` turns into values. Every mistake in a
file is a `PersuadeError` that names the place, and carries the `Setting` that deals with it.
`persuade.io.tables.extend` writes a table back with more columns.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from persuade import checks as check
from persuade.checks import Bools
from persuade.errors import PersuadeError, Setting
from persuade.io.atomic import PathLike
from persuade.io.tables.column import Column
from persuade.io.tables.delimited import Delimited
from persuade.io.tables.files import PARQUET_SUFFIXES, TableFile, table_files
from persuade.io.tables.parser import Parser
from persuade.io.tables.sheet import Sheet
from persuade.io.tables.source import Source, Stored, shown
from persuade.io.tables.tallies import MissingTally, SumTally
from persuade.io.tables.typed import Feather, Parquet, Stata
from persuade.io.tables.workbook import Workbook

__all__ = ["PARQUET_SUFFIXES", "Batch", "Chunk", "Column", "Progress", "Table"]

#: Called after each chunk with the rows done, and the rows in all where they are known.
Progress: TypeAlias = Callable[[int, int | None], object]

MAX_VALUES = 250_000_000
MAX_SKIP = 100_000
_TYPED = {"Parquet": Parquet, "Feather": Feather, "Stata": Stata}
_DELIMITERS = {"tab": "\t", "\\t": "\t", "comma": ",", "semicolon": ";", "space": " "}


@dataclass(frozen=True, eq=False)
class Chunk:
    """Consecutive rows of a table.

    Attributes
    ----------
    values : tuple of ndarray
        An array for each column asked for, in that order. They may be read-only.
    dropped : int
        How many rows were left out for a missing value.
    """

    values: tuple[NDArray[Any], ...]
    dropped: int


@dataclass(frozen=True, eq=False)
class Batch:
    """A chunk beside the rows that it came from. `kept` is None if all were kept."""

    chunk: Chunk
    stored: pa.RecordBatch
    kept: Bools | None
    decimal_marks: set[str]


class Table:
    r"""One file, or several read one after another, and how to read them.

    Parameters
    ----------
    paths : path or iterable of paths
        Local files, named literally; folders of Parquet files; or ``"-"`` for standard input.
        Each file must have the columns that are read, in any order.
    skip : int, optional
        The number of rows above the header. By default, empty rows and titles are skipped.
    encoding : str, optional
        Any encoding that Python knows. The default is UTF-8, or UTF-16 if it is marked so.
    delimiter : str, optional
        One character, or ``"tab"``. By default it is found from the first rows.
    sheet : str, optional
        A workbook's sheet, by name or by number from 1. By default, the one with the columns.
    positive : str, optional
        The label of outcome 1, if outcomes are not 0/1, true/false or yes/no.
    missing : sequence of str or float, optional
        More values that mark a missing one. ``"COLUMN=VALUE"`` is for one column.
    drop_missing : bool, default False
        Leave out and count the rows that miss a value that is read, and do not refuse them.

    Notes
    -----
    A title is a row above the header with one filled cell. The row names of R's ``write.table`` are
    skipped; without quotes they give a warning, or are refused between commas. Of the columns that
    fit a name, an exact match wins. A file named twice counts twice, with a warning. In a table of
    one column, an empty cell is an empty row.

    A value in `missing` that names no column applies to all of them, with two exceptions: 0 and 1
    stay outcomes, and beside outcomes a number between them, such as 0.5 for a draw, stays a
    forecast.

    ``1,234`` is 1.234 if other numbers have decimal commas, and 1234 if they have thousands commas.
    ``1.234`` is refused beside decimal commas, and in a table with semicolons where no other number
    shows a decimal point. A probability within rounding of 0 or 1 is read as that.

    These are refused too:

    - with `positive`, a third label, or no case with the label named;
    - a quote that is not closed;
    - among the last five rows of text or a sheet, one labelled Total, Sum, Average or Mean. Any
      other last row whose numbers are the sums of ten or more rows above it gives a warning;
    - the folder of a Delta Lake, Hudi or Iceberg table, which may hold deleted rows.

    Damage can go unseen in plain text, Feather, Stata and most Parquet, which have no checksum.

    Examples
    --------
    >>> path = getfixture("tmp_path") / "weather.csv"
    >>> _ = path.write_text("Chance;Rain\n35%;no\n0,8;yes\n;no\n")
    >>> table = Table(path, drop_missing=True)
    >>> columns = [Column("chance", "probability"), Column("rain", "outcome")]
    >>> table.read(columns)
    Chunk(values=(array([0.35, 0.8 ]), array([0., 1.])), dropped=1)
    >>> sum(len(chunk.values[0]) for chunk in table.chunks(columns))
    2
    """

    def __init__(
        self,
        paths: PathLike | Iterable[PathLike],
        *,
        skip: int | None = None,
        encoding: str | None = None,
        delimiter: str | None = None,
        sheet: str | None = None,
        positive: str | None = None,
        missing: str | float | Sequence[str | float] | None = None,
        drop_missing: bool = False,
    ) -> None:
        if skip is not None and not 0 <= skip <= MAX_SKIP:
            raise PersuadeError(Setting("skip"), f" must be from 0 to {MAX_SKIP:,}, but is {skip}")
        self.skip, self.sheet = skip, sheet
        self.encoding = None if encoding is None else _checked_encoding(encoding)
        self.delimiter = None if delimiter is None else _checked_delimiter(delimiter)
        self.positive, self.drop_missing = positive, drop_missing
        markers = [missing] if isinstance(missing, str | float | int) else missing or ()
        self.missing = tuple(map(str, markers))
        self._files = table_files([paths] if isinstance(paths, str | os.PathLike) else paths)
        #: Every file that is read, with those inside folders.
        self.paths = tuple(file.path for file in self._files)
        if sheet is not None and all(file.format != "a workbook" for file in self._files):
            raise PersuadeError(f"{self} is not a workbook, so ", Setting("sheet"), " has no use")

    def __str__(self) -> str:
        others = len(self.paths) - 1
        return self._files[0].name + f" (and {others:,} more)" * bool(others)

    def read(self, columns: Sequence[Column], *, progress: Progress | None = None) -> Chunk:
        """Return `columns` whole: all their `chunks`, joined. There is at least one row."""
        sources = self.sources(columns)
        what = f"values in {self} to hold in memory"
        check.at_most(what, sum(s.rows or 0 for s in sources) * len(columns), MAX_VALUES)
        chunks, count = [], 0
        with closing(self.batches(sources, columns, progress)) as batches:
            for batch in batches:
                chunks.append(batch.chunk)
                count += batch.stored.num_rows * len(columns)
                check.at_most(what, count, MAX_VALUES)
        pieces = zip(*(chunk.values for chunk in chunks if len(chunk.values[0])), strict=True)
        return Chunk(tuple(map(np.concatenate, pieces)), sum(chunk.dropped for chunk in chunks))

    def chunks(
        self, columns: Sequence[Column], *, progress: Progress | None = None
    ) -> Iterator[Chunk]:
        """Yield `columns` in order, in bounded memory. Call it again for another pass.

        No chunk is empty, and their ``dropped`` add up to the table's. Some mistakes, such as
        missing values and damage, are raised only at the end, so act on no result before.
        `progress` is called with the rows done and the rows in all, which is None for text.
        """
        held, dropped = None, 0
        for batch in self.batches(self.sources(columns), columns, progress):
            if len(batch.chunk.values[0]):
                if held is not None:
                    yield Chunk(held, dropped)
                    dropped = 0
                held = batch.chunk.values
            dropped += batch.chunk.dropped
        if held is not None:
            yield Chunk(held, dropped)

    def sources(self, columns: Sequence[Column]) -> list[Source]:
        """Open every file, so that a missing column is found before any long scan."""
        if not columns:
            raise PersuadeError("no column was named")
        return [self._source(file, [column.name for column in columns]) for file in self._files]

    def batches(
        self,
        sources: Sequence[Source],
        columns: Sequence[Column],
        progress: Progress | None,
        *,
        whole_rows: bool = False,
    ) -> Generator[Batch]:
        """Yield the batches under `read`, `chunks` and `persuade.io.tables.extend.add_columns`."""
        counts = [source.rows for source in sources]
        total = None if None in counts else sum(filter(None, counts))
        parser = Parser(columns, self.positive, self.missing)
        missing, done = MissingTally(columns), 0
        for source in sources:
            positions = [source.position(column.name) for column in columns]
            parser.start(source)
            sums = SumTally(columns if isinstance(source, Sheet) else ())
            scan = source.scan(None if whole_rows else positions)
            with source.file.blaming_damage(), closing(scan):
                for rows in scan:
                    cells = rows.cells.select(positions) if whole_rows else rows.cells
                    values = parser.parse(Stored(cells, rows.numbers))
                    if (kept := missing.count(values, source, rows)) is not None:
                        values = [column[kept] for column in values]
                    sums.add(values, kept, rows)
                    if self.drop_missing or not missing.rows:
                        chunk = Chunk(tuple(values), cells.num_rows - len(values[0]))
                        yield Batch(chunk, rows.cells, kept, parser.decimal_marks)
                    done += cells.num_rows
                    if progress is not None:
                        progress(done, total)
            sums.warn_of_total(source)
        self._check_whole(done, missing, parser)

    def _check_whole(self, rows: int, missing: MissingTally, parser: Parser) -> None:
        """Refuse the mistakes that show only once every row has been read."""
        if not rows:
            raise PersuadeError(f"{self} has a header but no rows")
        if missing.rows == rows:
            raise PersuadeError(f"{missing.describe(rows)}, so no row is left to use")
        if missing.rows and not self.drop_missing:
            advice = ". To leave them out, use ", Setting("drop_missing", True)
            raise PersuadeError(missing.describe(rows), *advice, *missing.remedies())
        for column, seen in parser.outcomes.items():
            if self.positive is not None and not seen.seen_positive:
                raise PersuadeError(
                    f"{self}, column {column.name!r}: no outcome is {self.positive!r}, which ",
                    Setting("positive"),
                    f" names. They are all {shown(seen.negative)}",
                )

    def _source(self, file: TableFile, wanted: Sequence[str]) -> Source:
        source: Source
        with file.blaming_damage():
            if file.format in _TYPED:
                source = _TYPED[file.format](file)
            elif file.format == "a workbook":
                source = Workbook(file, wanted, self.skip, self.sheet)
            else:
                source = Delimited(file, wanted, self.skip, self.encoding, self.delimiter)
            for name in wanted:
                source.position(name)
        return source


def _checked_encoding(encoding: str) -> str:
    try:
        "a".encode(encoding)
    except (LookupError, ValueError):
        raise PersuadeError(
            Setting("encoding", encoding),
            " is not known. Common ones are cp1252, latin-1 and utf-16",
        ) from None
    return encoding


def _checked_delimiter(delimiter: str) -> str:
    character = _DELIMITERS.get(delimiter.lower(), delimiter)
    if len(character) != 1 or character in '"\r\n\0':
        raise PersuadeError(
            Setting("delimiter"),
            f" must be one character, such as ';', or 'tab', but is {delimiter!r}",
        )
    return character
