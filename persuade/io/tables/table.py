"""Checked columns from text, workbooks, Parquet, Feather and Stata, whole or in chunks.

A `Scan` opens each file of a `Table` as a `Source` of stored cells, which a `Parser` turns into
values. Every mistake in a file is a `PersuadeError` that names the place, and carries the `Setting`
that deals with it. `persuade.io.tables.extend` writes a table back with more columns.
"""

from __future__ import annotations

import os
import re
from collections import Counter
from collections.abc import Callable, Generator, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from persuade import checks as check
from persuade.checks import Bools, Floats
from persuade.data.labels import FORMULA_GUARD, are_positions, label_key, loosely
from persuade.errors import PersuadeError, Setting
from persuade.io.atomic import PathLike
from persuade.io.tables import files
from persuade.io.tables import values as spelling
from persuade.io.tables.files import RowNumbers, Source, Stored, TableFile
from persuade.io.tables.sheets import Delimited, Sheet, Workbook
from persuade.io.tables.values import BadCellError, NumberText, OutcomeReader, TimeReader, alike
from persuade.text import listed, shown

#: Called after each chunk with the rows done, and the rows in all where they are known.
Progress: TypeAlias = Callable[[int, int | None], object]

MAX_VALUES = 250_000_000
MAX_SKIP = 100_000
_TYPED = {"Parquet": files.Parquet, "Feather": files.Feather, "Stata": files.Stata}
_DELIMITERS = {"tab": "\t", "\\t": "\t", "comma": ",", "semicolon": ";", "space": " "}
#: With fewer rows, the last may be the sum of the others by chance.
_FEWEST_TO_SUM = 10
#: Cells are saved as they are shown, so their rounding blurs a total by about this share.
_TOTAL_TOLERANCE = 5e-4


class Column(NamedTuple):
    """A column to read. Letter case, spaces and underscores in its name may differ in the header.

    A ``"label"`` is read as an object array of `str`. A ``"time"`` is read as ``datetime64[us]``,
    in UTC if it has a zone, unless it is a plain number. Every other kind is read as float64.
    """

    name: str
    kind: spelling.Kind
    #: Whether a value below that of the column before it is a mistake, as among quantiles.
    rising: bool = False
    #: Whether a row may miss this value and still be used. The value is then NaN, NaT or None.
    optional: bool = False
    #: A setting of the caller's that an error about this column's values should mention.
    remedy: Setting | None = None

    @property
    def see_also(self) -> tuple[str | Setting, ...]:
        """The end of such an error."""
        return (". See also ", self.remedy) if self.remedy else ()


#: Columns by the argument that they fill, as in a call of `Cases` or `Predictor.signals`.
Roles: TypeAlias = Mapping[str, Sequence[Column]]


def as_arguments(roles: Roles, values: Iterable[NDArray[Any]]) -> dict[str, Any]:
    """Deal out `values` in order. A role with several gets a table, which keeps their headings."""
    remaining, found = iter(values), {}
    for role, columns in roles.items():
        taken = [next(remaining) for _ in columns]
        found[role] = pa.table(taken, [c.name for c in columns]) if len(taken) > 1 else taken[0]
    return found


class SumTally:
    """Finds a spreadsheet's row of totals by its numbers, whatever its label or language."""

    def __init__(self, columns: Sequence[Column]) -> None:
        # Most other kinds, such as a probability, would refuse a total as out of range.
        self._names = {i: c.name for i, c in enumerate(columns) if c.kind in ("number", "weight")}
        self._sums = self._last = np.zeros(len(self._names))
        self._rows = self._last_row = 0

    def add(self, values: Sequence[Floats], numbers: RowNumbers) -> None:
        """Add the `values` of the rows with these `numbers`."""
        if self._names and len(numbers):
            with np.errstate(all="ignore"):
                self._sums = self._sums + [values[i].sum() for i in self._names]
            self._last = np.array([values[i][-1] for i in self._names])
            self._rows, self._last_row = self._rows + len(numbers), numbers[-1]

    def refuse_total(self, source: Source) -> None:
        """Raise if the last row is the sum of the others in every column."""
        is_sum = np.isclose(self._sums / 2, self._last, rtol=_TOTAL_TOLERANCE, atol=0)
        if self._rows > _FEWEST_TO_SUM and (is_sum & (self._last != 0)).all():
            place = source.place(self._last_row, self._names[min(self._names)])
            advice = "Delete its row or, if it is a case, move it up"
            raise PersuadeError(f"{place} is the sum of the rows above. {advice}")


def _is_missing(values: NDArray[Any]) -> Bools:
    return np.asarray(values == None if values.dtype == object else np.isnan(values))  # noqa: E711


class Parser:
    """Reads `columns` from one file. The `readers` of outcomes and times last from file to file."""

    def __init__(
        self,
        source: Source,
        columns: Sequence[Column],
        missing: Sequence[str],
        readers: Mapping[Column, OutcomeReader | TimeReader],
    ) -> None:
        self._source, self._columns, self._readers = source, columns, readers
        self._markers = [_markers(missing, column, columns) for column in columns]
        self._thousands_marks: set[str] = set()
        # For each mark, the first number that can be read two ways, and the way it was read.
        self._doubts: dict[str, tuple[PersuadeError, bool]] = {}

    def parse(self, rows: Stored) -> list[NDArray[Any]]:
        """Return the values of a batch that starts with the columns, in their order."""
        if not len(rows.numbers):
            return [np.empty(0)] * len(self._columns)
        self._rows = rows
        # Any number in the batch may show what the mark in another one means.
        prepared = list(map(self._prepared, self._columns, rows.cells.columns, self._markers))
        for mark, (doubt, as_thousands) in self._doubts.items():
            if self._is_thousands(mark) != as_thousands:
                raise doubt
        values: list[NDArray[Any]] = []
        for i, column in enumerate(self._columns):
            try:
                values.append(self._values(i, prepared[i]))
            except BadCellError as bad:
                raise self._error(i, bad) from None
            if column.rising and (falls := values[i] < values[i - 1]).any():
                at, other = int(falls.argmax()), self._columns[i - 1].name
                below = f"{values[i][at]:.15g} is below the {values[i - 1][at]:.15g}"
                raise self._placed(i, at, f"{below} in column {other!r}, so the quantiles cross")
        return values

    def _prepared(self, column: Column, cells: pa.Array, markers: Sequence[str]) -> Any:
        """Return cells without the `markers`. If they are numbers in text, learn their marks."""
        cells = _blanked(cells, markers)
        if not spelling.is_text(cells):
            return cells
        if column.kind not in spelling.RANGES:
            is_guarded = pc.any(pc.starts_with(cells, "'")).as_py()
            return pc.replace_substring_regex(cells, FORMULA_GUARD, r"\1") if is_guarded else cells
        if isinstance(self._source, Workbook):
            cells = self._source.unambiguous(cells, column.name, self._rows.numbers)
        text = NumberText(cells)
        self._source.decimal_marks |= text.decimal_marks
        self._thousands_marks |= text.thousands_marks
        return text

    def _values(self, i: int, cells: Any) -> NDArray[Any]:
        column = self._columns[i]
        if isinstance(cells, NumberText):
            marks = [] if column.kind == "probability" else cells.marks  # none is in the thousands
            as_thousands = [mark for mark in marks if self._marks_thousands(i, cells.text, mark)]
            return spelling.in_range(cells.values(as_thousands), column.kind)
        is_key = column.kind in ("label", "time")
        is_time = is_key and pa.types.is_temporal(cells.type)
        if not (spelling.is_text(cells) or spelling.is_numeric(cells) or is_time):
            needed = f"{column.kind}s" if is_key else "numbers"
            raise self._placed(i, 0, f"it holds {cells.type}, and not {needed}")
        if column.kind == "label":
            return spelling.labels(cells)
        if column in self._readers:
            return self._readers[column].read(cells)
        return spelling.in_range(spelling.floats(cells), column.kind)

    def _is_thousands(self, mark: str) -> bool | None:
        """Say what `mark` does in 1,234 or 1.234, or None if the file does not settle it."""
        decimal_marks = self._source.decimal_marks
        if mark in self._thousands_marks:
            return None if mark in decimal_marks else True
        if not decimal_marks and mark == "." and self._source.delimiter != ";":
            return False  # semicolons are a sign of places where points mark thousands
        return False if decimal_marks == {mark} else None

    def _marks_thousands(self, i: int, text: pa.Array, mark: str) -> bool:
        """Say whether numbers such as 1,234 are among `text` and in the thousands, or refuse."""
        index = spelling.first_true(pc.match_substring_regex(text, spelling.TWO_WAYS[mark]))
        if index is None:
            return False
        number = text[index].as_py()
        advice = f"could be read two ways. Write it as {number.replace(mark, '')} or as {number}0"
        doubt = self._error(i, BadCellError(advice, index=index, may_be_missing=False))
        if (as_thousands := self._is_thousands(mark)) is None:
            raise doubt
        self._doubts.setdefault(mark, (doubt, as_thousands))
        return as_thousands

    def _error(self, i: int, bad: BadCellError) -> PersuadeError:
        column, cell = self._columns[i], self._rows.cells[i][bad.index : bad.index + 1]
        value = spelling.floats(cell).item() if pa.types.is_floating(cell.type) else cell[0].as_py()
        parts = [f"{shown(value)} ", *bad.args]
        if bad.may_be_missing and shown(marker := str(value).strip()) == repr(marker):
            if not _markers([marker], column, self._columns):
                marker = f"{column.name}={marker}"
            parts += [". If it marks a missing value, use ", Setting("missing", marker)]
            parts += [" and ", Setting("drop_missing", True)]
        return self._placed(i, bad.index, *parts)

    def _placed(self, i: int, index: int, *complaint: str | Setting) -> PersuadeError:
        place = self._source.place(self._rows.numbers[index], self._columns[i].name)
        return PersuadeError(f"{place}: ", *complaint, *self._columns[i].see_also)


def _markers(missing: Sequence[str], column: Column, columns: Sequence[Column]) -> list[str]:
    """Return the values among `missing` that mark a missing value in `column`.

    One written as ``COLUMN=VALUE`` is for that column. Any other is for every column, with two
    exceptions, so that good rows are not lost: 0 and 1 stay outcomes, and beside a column of
    outcomes a number between them stands for a draw, and stays a forecast or a weight.
    """
    markers = []
    for marker in missing:
        name, equals, value = marker.rpartition("=")
        number = spelling.folded(marker)
        is_share = isinstance(number, float) and 0 < number < 1
        if equals and files.holds((each.name for each in columns), [name]):
            if loosely(name) == loosely(column.name):
                markers.append(value)
        elif column.kind == "outcome":
            if not (alike(marker, 0) or alike(marker, 1)):
                markers.append(marker)
        elif not (is_share and any(each.kind == "outcome" for each in columns)):
            markers.append(marker)
    return markers


def _blanked(cells: pa.Array, markers: Sequence[str]) -> pa.Array:
    """Return `cells` with a null for each that is one of `markers`, as a number or as text."""
    if not markers or pa.types.is_nested(cells.type):
        return cells
    marks = set(map(spelling.folded, markers))
    if spelling.is_numeric(cells):
        numbers = [float(m) for m in marks if not isinstance(m, str) or m in ("inf", "-inf")]
        marked = np.isin(spelling.floats(cells), numbers)
    else:
        marked = spelling.each_distinct(cells, lambda cell: spelling.folded(cell) in marks, bool)
    return cells.take(pa.array(np.arange(len(cells)), mask=marked))


class RowCondition(NamedTuple):
    """That a `column` has a `value`, or has any other if it is `negated`."""

    column: str
    value: str
    negated: bool

    @classmethod
    def of(cls, text: str) -> RowCondition:
        """Read ``COLUMN=VALUE`` or ``COLUMN!=VALUE``."""
        column, equals, value = text.partition("=")
        if not equals or not column.removesuffix("!").strip():
            rule = f" takes COLUMN=VALUE or COLUMN!=VALUE, but was given {text!r}"
            raise PersuadeError(Setting("where"), rule)
        return cls(column.removesuffix("!").strip(), value.strip(), column.endswith("!"))

    def __str__(self) -> str:
        return f"{self.column}{'!=' if self.negated else '='}{self.value}"


class Where:
    """Chooses the rows of a `table` that have a wanted value in each column, and no unwanted one.

    If no row has exactly a value, others that mean the same do: 1 matches 01, and yes matches Y.
    """

    def __init__(self, table: object, conditions: Sequence[RowCondition]) -> None:
        self._table, self.conditions = table, conditions
        #: For each condition that has met its value, whether that was exactly so.
        self._exact: dict[RowCondition, bool] = {}
        self._seen: dict[RowCondition, list[str]] = {}

    def rows(self, labels: Sequence[NDArray[Any]], size: int) -> Bools:
        """Return the chosen rows of a batch, given the `labels` that each condition tests."""
        kept, wanted = np.ones(size, bool), dict[str, Bools]()
        for condition, column in zip(self.conditions, labels, strict=True):
            equal, name = self._equal(condition, column), loosely(condition.column)
            if condition.negated:
                kept &= ~equal
            else:
                wanted[name] = equal | wanted.get(name, False)
        return np.asarray(np.logical_and.reduce([kept, *wanted.values()]))

    def _equal(self, condition: RowCondition, column: NDArray[Any]) -> Bools:
        (codes, found), value = spelling.encoded(column), condition.value
        labels = self._seen[condition] = [label or "" for label in found]
        keys = {label_key(value), spelling.plain_date(spelling.date_texts(value)) or None}
        same = [label_key(label) in keys for label in labels]
        if not (exact := any(same)) and not self._exact.get(condition):
            same = [alike(label, value) for label in labels]
        if any(same) and self._exact.setdefault(condition, exact) != exact:
            raise PersuadeError(
                f"{self._table} spells {condition.column} {shown(value)} in two ways. Keep to one"
            )
        return np.asarray(np.array(same, bool)[codes])

    def require_found(self, chosen: int) -> None:
        """Refuse a value that no row had, since it is probably mistyped, and no row `chosen`."""
        for each in self.conditions:
            if each not in self._exact:
                raise PersuadeError(
                    f"no row of {self._table} has {each.column} {shown(each.value)}, which ",
                    Setting("where"),
                    f" names. Among its values are {listed(self._seen[each])}",
                )
        if not chosen:
            raise PersuadeError(f"no row of {self._table} meets every ", Setting("where"))


class Table:
    """Files, folders or ``"-"`` for standard input, read one after another, and how to read them.

    Each option is the flag of that name, which docs/formats.md describes. Each file must have the
    columns that are read, in any order. A title is a row above the header with one filled cell.
    Damage can go unseen in plain text, Feather, Stata and most Parquet, which have no checksum.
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
        where: Sequence[str] | None = None,
    ) -> None:
        if skip is not None and not 0 <= skip <= MAX_SKIP:
            raise PersuadeError(Setting("skip"), f" must be from 0 to {MAX_SKIP:,}, but is {skip}")
        try:
            "a".encode(encoding or "UTF-8")
        except (LookupError, ValueError):
            advice = " is not known. Common ones are cp1252, latin-1 and utf-16"
            raise PersuadeError(Setting("encoding", encoding), advice) from None
        self.delimiter = delimiter and _DELIMITERS.get(delimiter.lower(), delimiter)
        if self.delimiter is not None and not re.fullmatch(r'[^"\r\n\0]', self.delimiter):
            rule = f" must be one character, such as ';', or 'tab', but is {delimiter!r}"
            raise PersuadeError(Setting("delimiter"), rule)
        self.skip, self.sheet, self.encoding = skip, sheet, encoding
        self.positive, self.drop_missing = positive, drop_missing
        markers = [missing] if isinstance(missing, str | float | int) else missing or ()
        self.missing = tuple(map(str, markers))
        self.where = list(map(RowCondition.of, where or ()))
        self.files = files.table_files([paths] if isinstance(paths, str | os.PathLike) else paths)
        #: Every file that is read, with those inside folders.
        self.paths = tuple(file.path for file in self.files)
        if sheet is not None and all(file.format != "a workbook" for file in self.files):
            raise PersuadeError(f"{self} is not a workbook, so ", Setting("sheet"), " has no use")

    def __str__(self) -> str:
        first, others = self.files[0].name, len(self.files) - 1
        return f"{first} (and {others:,} more)" if others else first

    def require_outcome_1(self, path: str, names: Sequence[str]) -> None:
        """Raise if outcome 1 here, `positive` or else yes, is outcome 0 of `names` in `path`."""
        first, second, *more = names
        turned = alike(first, self.positive or 1) and not alike(second, self.positive or 1)
        if turned and not more and not are_positions(names):
            raise PersuadeError(
                f"{path} has the outcomes {first!r} and {second!r}, so its outcome 1 is {second!r},"
                f" but the table's would be {first!r}. Put the outcomes and their payoffs in the"
                " other order, or change ",
                Setting("positive"),
            )

    def source(self, file: TableFile, wanted: Sequence[str]) -> Source:
        """Open one of the files, which must have the columns `wanted`."""
        source: Source
        stored = [name for name in wanted if not files.holds(file.implied, [name])]
        with file.blaming_damage():
            if file.format in _TYPED:
                source = _TYPED[file.format](file)
            elif file.format == "a workbook":
                source = Workbook(file, stored, self.skip, self.sheet)
            else:
                source = Delimited(file, stored, self.skip, self.encoding, self.delimiter)
            for name in wanted:
                source.position(name)
        return source


class Batch(NamedTuple):
    """Some consecutive rows as they are `stored`, and the `values` of those that are used."""

    #: An array for each column that was asked for. They may be read-only.
    values: list[NDArray[Any]]
    numbers: RowNumbers
    stored: Stored


class Scan:
    r"""Reads some `columns` of a table, and counts the rows of its latest pass.

    It opens every file first, so that a missing column is found before any long work.

    Examples
    --------
    >>> path = getfixture("tmp_path") / "weather.csv"
    >>> _ = path.write_text("Chance;Rain\n35%;no\n0,8;yes\n;no\n")
    >>> columns = [Column("chance", "probability"), Column("rain", "outcome")]
    >>> scan = Scan(Table(path, drop_missing=True), columns)
    >>> scan.read(), scan.used, scan.dropped
    ([array([0.35, 0.8 ]), array([0., 1.])], 2, 1)
    """

    def __init__(self, table: Table, columns: Iterable[Column], progress: Progress | None = None):
        self.table, self.columns, self._progress = table, list(columns), progress
        self._tested = [Column(each.column, "label", optional=True) for each in table.where]
        self._names = [column.name for column in (*self.columns, *self._tested)]
        self.sources = [table.source(file, self._names) for file in table.files]
        self._start()

    def _start(self) -> None:
        #: How many rows were used, and how many of them each source gave.
        self.used, self.sizes = 0, dict.fromkeys(self.sources, 0)
        #: How many were left out for a missing value, and by the table's ``where``.
        self.dropped = self.unchosen = 0
        #: Where the first missing value is, and how many each column has.
        self._first_gap, self._gaps = "", Counter[Column]()

    @property
    def rows(self) -> int:
        """How many rows have been read, used or not."""
        return self.used + self.dropped + self.unchosen

    def notes(self) -> list[str]:
        """Return a sentence about the rows that missed a value, if any did."""
        share = f"{self.dropped:,} of {self.used + self.dropped:,}"
        return [f"{share} rows miss a value, and were not used."] if self.dropped else []

    def read(self) -> list[NDArray[Any]]:
        """Return the columns whole. There is at least one row."""
        what, width, parts = f"values in {self.table} to hold in memory", len(self.columns), []
        if not self.table.where:
            check.at_most(what, sum(each.rows or 0 for each in self.sources) * width, MAX_VALUES)
        for batch in self.batches():
            check.at_most(what, self.used * width, MAX_VALUES)
            parts += [batch.values] if len(batch.numbers) else []
        return list(map(np.concatenate, zip(*parts, strict=True)))

    def batches(self, *, whole_rows: bool = False) -> Generator[Batch]:
        """Yield the columns in bounded memory. Some mistakes are raised only after the last batch.

        With `whole_rows`, each batch stores every column.
        """
        self._start()
        table, columns, where = self.table, self.columns, Where(self.table, self.table.where)
        counts = [source.rows for source in self.sources]
        total = None if None in counts else sum(filter(None, counts))
        outcomes = {c: OutcomeReader(table.positive) for c in columns if c.kind == "outcome"}
        readers: dict[Column, Any] = {c: TimeReader() for c in columns if c.kind == "time"}
        for source in self.sources:
            with source.file.blaming_damage():
                for batch in self._parsed(source, where, readers | outcomes, whole_rows):
                    if table.drop_missing or not self.dropped:
                        yield batch
                    if self._progress is not None:
                        self._progress(self.rows, total)
        if not self.rows:
            raise PersuadeError(f"{table} has a header but no rows")
        if not whole_rows:  # a table that is only added to need not have every value
            where.require_found(self.used + self.dropped)
        if self.dropped and not (table.drop_missing and self.used):
            raise self._missing_values()
        for column, seen in outcomes.items() if self.used else ():
            seen.require_understood(f"{table}, column {column.name!r}")

    def _parsed(
        self, source: Source, where: Where, readers: Mapping[Column, Any], whole_rows: bool
    ) -> Generator[Batch]:
        """Yield the batches of one file, and count their rows."""
        positions, width = list(map(source.position, self._names)), len(self.columns)
        tester = Parser(source, self._tested, (), {})
        parser = Parser(source, self.columns, self.table.missing, readers)
        sums = SumTally(self.columns if isinstance(source, Sheet) else ())
        for stored in source.scan(range(len(source.schema)) if whole_rows else positions):
            cells = stored.cells.select(positions) if whole_rows else stored.cells
            plain = list(map(spelling.readable, cells.schema, cells.columns))
            rows = Stored(pa.record_batch(plain, cells.schema.names), stored.numbers)
            if self._tested:
                labels = Stored(rows.cells.select(range(width, len(positions))), rows.numbers)
                rows = rows.filter(where.rows(tester.parse(labels), len(cells)))
                self.unchosen += len(cells) - len(rows.cells)
            batch = self._without_gaps(Batch(parser.parse(rows), rows.numbers, stored), source)
            self.used += len(batch.numbers)
            self.sizes[source] += len(batch.numbers)
            sums.add(batch.values, batch.numbers)
            yield batch
        sums.refuse_total(source)

    def _without_gaps(self, batch: Batch, source: Source) -> Batch:
        """Leave out and count the rows that miss a value."""
        values, numbers, stored = batch
        needed = ((c, x) for c, x in zip(self.columns, values, strict=True) if not c.optional)
        if not (gaps := {column: gap for column, x in needed if (gap := _is_missing(x)).any()}):
            return batch
        lost: Bools = np.logical_or.reduce(list(gaps.values()))
        first = min(gaps, key=lambda column: gaps[column].argmax())
        self._first_gap = self._first_gap or source.place(numbers[int(lost.argmax())], first.name)
        self._gaps.update({column: int(gap.sum()) for column, gap in gaps.items()})
        self.dropped += int(lost.sum())
        return Batch([x[~lost] for x in values], np.asarray(numbers)[~lost], stored)

    def _missing_values(self) -> PersuadeError:
        problem = f"{self._first_gap}: the value is missing."
        problem += f" Values are missing in {self.dropped:,} of {self.used + self.dropped:,} rows"
        if len(worst := self._gaps.most_common(5)) > 1:
            problem += f" ({', '.join(f'{count:,} in {each.name!r}' for each, count in worst)})"
        if not self.used:
            return PersuadeError(f"{problem}, so no row is left to use")
        advice = ". To leave them out, use ", Setting("drop_missing", True)
        return PersuadeError(problem, *advice, *max((each.see_also for each, _ in worst), key=len))
