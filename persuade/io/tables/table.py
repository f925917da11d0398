"""Checked columns of numbers from CSV, TSV and Parquet files, whole or in chunks.

Every mistake in a file is a `PersuadeError` that names the place, and the command's flag that
deals with it. `persuade.io.tables.extend` writes a table back with more columns.
"""

from __future__ import annotations

import os
import warnings
from collections import Counter
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import TypeAlias, get_args

import numpy as np
import pyarrow as pa

from persuade import checks as check
from persuade.checks import Bools, Floats
from persuade.errors import PersuadeError, PersuadeWarning
from persuade.io.atomic import PathLike
from persuade.io.tables.delimited import Delimited
from persuade.io.tables.parquet import Parquet
from persuade.io.tables.source import Source, shown
from persuade.io.tables.values import BadValueError, Kind, Labels, Parser

#: Called after each chunk with the rows done, and the rows in all where they are known.
Progress: TypeAlias = Callable[[int, int | None], object]

MAX_VALUES = 250_000_000
PARQUET_SUFFIXES = (".parquet", ".pq", ".parq")
_FOREIGN_SUFFIXES = (".xls", ".xlsx", ".xlsm", ".ods", ".numbers", ".json", ".jsonl", ".zip")
_FEWEST_TO_SUM = 10
_DELIMITERS = {"tab": "\t", "\\t": "\t", "comma": ",", "semicolon": ";"}


@dataclass(frozen=True)
class Column:
    """A column to read.

    Attributes
    ----------
    name : str
        Its name in the header. Letter case, spaces and underscores may differ.
    kind : {"probability", "number", "positive", "weight", "outcome"}
        What it holds: numbers in [0, 1]; finite numbers, such as scores; numbers above 0;
        numbers of 0 or more; or binary outcomes, which are read as 0 and 1.
    rising : bool, default False
        Whether a value below that of the column read just before it is a mistake, as it is
        among quantiles.

    Examples
    --------
    >>> Column("rain", "outcome")
    Column(name='rain', kind='outcome', rising=False)
    """

    name: str
    kind: Kind
    rising: bool = False

    def __post_init__(self) -> None:
        check.choice("kind", self.kind, get_args(Kind))


@dataclass(frozen=True, eq=False)
class Chunk:
    """Consecutive rows of a table.

    Attributes
    ----------
    values : tuple of ndarray
        A float64 array for each column asked for, in that order. They may be read-only.
    dropped : int
        How many rows were left out for a missing value.
    """

    values: tuple[Floats, ...]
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
        Local files, named literally. ``.parquet`` is Parquet, ``.gz`` is gzipped text, and
        any other is text. Each must have the columns that are read, in any order.
    skip : int, optional
        The number of rows above the header. By default, empty rows and titles are skipped.
    encoding : str, optional
        Any encoding that Python knows. The default is UTF-8.
    delimiter : str, optional
        One character, or ``"tab"``. By default DuckDB finds it.
    positive : str, optional
        The label of outcome 1, if outcomes are not 0/1, true/false or yes/no.
    drop_missing : bool, default False
        Leave out and count the rows that miss a value that is read, and do not refuse them.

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
        positive: str | None = None,
        drop_missing: bool = False,
    ) -> None:
        given = [paths] if isinstance(paths, str | os.PathLike) else paths
        self.paths = tuple(map(_checked_path, given))
        if not self.paths:
            raise PersuadeError("no table was given")
        self.skip = None if skip is None else check.integer("--skip", skip, 0, 100_000)
        self.encoding = None if encoding is None else _checked_encoding(encoding)
        self.delimiter = None if delimiter is None else _checked_delimiter(delimiter)
        self.positive = positive
        self.drop_missing = drop_missing

    def __str__(self) -> str:
        others = len(self.paths) - 1
        return self.paths[0] + f" (and {others:,} more)" * bool(others)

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
        pieces = zip(*(chunk.values for chunk in chunks), strict=True)
        return Chunk(tuple(map(np.concatenate, pieces)), sum(chunk.dropped for chunk in chunks))

    def chunks(
        self, columns: Sequence[Column], *, progress: Progress | None = None
    ) -> Iterator[Chunk]:
        """Yield `columns` in order, in bounded memory. Call it again for another pass.

        No chunk is empty, and their ``dropped`` add up to the table's. Some mistakes, such as
        missing values and ragged rows, are raised only at the end, so act on no result before.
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
        sources = [self._source(path, [column.name for column in columns]) for path in self.paths]
        for source in sources:
            for column in columns:
                source.position(column.name)
        return sources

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
        labels = [Labels(self.positive) for _ in columns]
        missing, done = _Missing(columns), 0
        for source in sources:
            positions = [source.position(column.name) for column in columns]
            parser = Parser([column.kind for column in columns], labels, source.delimiter)
            sums = _Sums(columns if isinstance(source, Delimited) else ())
            with closing(source.scan(None if whole_rows else positions)) as scan:
                for stored in scan:
                    start = parser.rows
                    arrays = (stored.select(positions) if whole_rows else stored).columns
                    try:
                        values = parser.parse(arrays)
                        _require_rising(columns, values, start)
                    except BadValueError as bad:
                        place = _place(source, bad.index, columns[bad.column])
                        raise PersuadeError(f"{place}: {bad.complaint}") from None
                    if (kept := missing.count(values, source, start)) is not None:
                        values = [column[kept] for column in values]
                    sums.add(values, kept, start)
                    if self.drop_missing or not missing.rows:
                        chunk = Chunk(tuple(values), stored.num_rows - len(values[0]))
                        yield Batch(chunk, stored, kept, parser.decimal_marks)
                    done += stored.num_rows
                    if progress is not None:
                        progress(done, total)
            sums.warn_of_total(source)
        if not done:
            raise PersuadeError(f"{self} has a header but no rows")
        if missing.rows == done:
            raise PersuadeError(f"{missing.describe(done)}, so no row is left to use")
        if missing.rows and not self.drop_missing:
            raise PersuadeError(f"{missing.describe(done)}. Pass --drop-missing to leave them out")
        for column, seen in zip(columns, labels, strict=True):
            if column.kind == "outcome" and self.positive is not None and not seen.seen_positive:
                raise PersuadeError(
                    f"{self}, column {column.name!r}: no outcome is {self.positive!r}, which"
                    f" --positive names. They are all {shown(seen.negative)}"
                )

    def _source(self, path: str, wanted: Sequence[str]) -> Source:
        if path.lower().endswith(PARQUET_SUFFIXES):
            return Parquet(path)
        return Delimited(path, wanted, self.skip, self.encoding, self.delimiter)


class _Missing:
    """The count of missing values, and where the first is."""

    def __init__(self, columns: Sequence[Column]) -> None:
        self.rows = 0
        self._columns = columns
        self._by_column: Counter[int] = Counter()
        self._first: tuple[Source, int, Column]

    def count(self, values: Sequence[Floats], source: Source, start: int) -> Bools | None:
        """Count a batch's missing values, and return which rows have none, unless all do."""
        gaps = {i: gap for i, column in enumerate(values) if (gap := np.isnan(column)).any()}
        if not gaps:
            return None
        if not self.rows:
            index, column = min((int(gap.argmax()), i) for i, gap in gaps.items())
            self._first = source, start + index, self._columns[column]
        self._by_column.update({i: int(gap.sum()) for i, gap in gaps.items()})
        lost: Bools = np.logical_or.reduce(list(gaps.values()))
        self.rows += int(lost.sum())
        return ~lost

    def describe(self, total: int) -> str:
        counts = ", ".join(
            f"{count:,} in {self._columns[i].name!r}" for i, count in self._by_column.most_common(5)
        )
        return (
            f"{_place(*self._first)}: the value is missing. Values are missing in {self.rows:,}"
            f" of {total:,} rows" + f" ({counts})" * (len(self._by_column) > 1)
        )


class _Sums:
    """Finds a spreadsheet's row of totals by its numbers, whatever its label or language."""

    def __init__(self, columns: Sequence[Column]) -> None:
        kinds = ("number", "weight")  # the ranges of most others refuse a total
        self._columns = {i: column for i, column in enumerate(columns) if column.kind in kinds}
        self._sums = self._last = np.zeros(len(self._columns))
        self._rows = self._index = 0

    def add(self, values: Sequence[Floats], kept: Bools | None, start: int) -> None:
        if self._columns and (rows := len(values[0])):
            with np.errstate(all="ignore"):
                self._sums = self._sums + [values[i].sum() for i in self._columns]
            self._last = np.array([values[i][-1] for i in self._columns])
            self._rows += rows
            self._index = start + (rows - 1 if kept is None else int(np.flatnonzero(kept)[-1]))

    def warn_of_total(self, source: Source) -> None:
        # Cells are saved as they are shown, so their rounding blurs a total.
        totals = (self._last != 0) & np.isclose(self._sums / 2, self._last, rtol=5e-4, atol=0)
        if self._rows > _FEWEST_TO_SUM and totals.all():
            warnings.warn(
                f"{_place(source, self._index, next(iter(self._columns.values())))} is the sum of"
                " the rows above, and was read as a case. If it is a total, delete its row",
                PersuadeWarning,
                stacklevel=2,
            )


def _require_rising(columns: Sequence[Column], values: Sequence[Floats], start: int) -> None:
    for i, column in enumerate(columns):
        if column.rising and (falls := values[i] < values[i - 1]).any():
            row = int(falls.argmax())
            other = f"the {values[i - 1][row]:.15g} in column {columns[i - 1].name!r}"
            complaint = f"{values[i][row]:.15g} is below {other}, so the quantiles cross"
            raise BadValueError(i, start + row, complaint)


def _place(source: Source, index: int, column: Column) -> str:
    name = source.names[source.position(column.name)]
    return f"{source.path}, row {source.row(index)}, column {shown(name)}"


def _checked_path(path: PathLike) -> str:
    name = os.fspath(path)
    if not os.path.exists(name):
        raise PersuadeError(f"there is no file {name}" + ". Download it first" * ("://" in name))
    if not os.path.isfile(name):
        raise PersuadeError(f"{name} is a folder or a stream. Name the files of the table")
    if Path(name).suffix.lower() in _FOREIGN_SUFFIXES:
        raise PersuadeError(f"{name} is not CSV, TSV or Parquet. Save it as one of them")
    return name


def _checked_encoding(encoding: str) -> str:
    try:
        "a".encode(encoding)
    except (LookupError, ValueError):
        raise PersuadeError(
            f"--encoding {encoding!r} is not known. Common ones are cp1252, latin-1 and utf-16"
        ) from None
    return encoding


def _checked_delimiter(delimiter: str) -> str:
    character = _DELIMITERS.get(delimiter.lower(), delimiter)
    if len(character) != 1 or character in '"\r\n\0':
        raise PersuadeError(
            f"--delimiter must be one character, such as ';', or 'tab', but is {delimiter!r}"
        )
    return character
