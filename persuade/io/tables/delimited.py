"""CSV and TSV files, plain or gzipped.

DuckDB finds the delimiter and reads the rows, strictly and as text. It renames repeated columns
and does not number rows, so the header, and the row that a message names, come from `csv`.
"""

from __future__ import annotations

import csv
import gzip
import io
import re
import shutil
import zlib
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import dropwhile, islice
from pathlib import Path
from tempfile import TemporaryDirectory

import duckdb
import pyarrow as pa
import pyarrow.compute as pc

from persuade import checks as check
from persuade.errors import PersuadeError
from persuade.io.tables import source
from persuade.io.tables.source import Source, connection, literal, loosely, quoted, shown

MAX_ROW_BYTES = 2_000_000
_HEAD_LINES = 200
_MAX_REJECTS = 10_000
_MIXED = (
    "it mixes kinds of line end. Save it again, or pass --encoding utf-8, which reads it"
    " through a tidied copy"
)
_QUOTED = re.compile(r'(?<![^,;|\s])(?:"[^"]*")+')
_LINE_END = re.compile(r"\r\n|\r|\n")
_TOTAL = re.compile(r"(?i)\s*((grand |sub)?totals?|sum|average|mean)\s*(\(.*\))?\s*:?\s*")
_FOOTER_ROWS = 5


class Delimited(Source):
    """A text file. Its rows are numbered as a spreadsheet shows them, header and all."""

    def __init__(
        self,
        path: str,
        wanted: Sequence[str],
        skip: int | None,
        encoding: str | None,
        delimiter: str | None,
    ) -> None:
        self.path, self.encoding = path, encoding
        self._gzipped = path.lower().endswith(".gz")
        self._skip = skip or 0
        with self._text() as text:
            self.has_bom = text.read(1) == "\ufeff"
        with self._text() as text:
            sample = "".join(islice(self._lines(text), self._skip + _HEAD_LINES))
        # What is inside quotes would mislead DuckDB about the delimiter and the line end.
        sample = _QUOTED.sub("x", sample)
        line_end = _LINE_END.search(sample)
        self._line_end = line_end[0] if line_end and encoding is None else "\n"
        self.delimiter = delimiter or self._sniffed(_LINE_END.split(sample)[self._skip :])
        with self._records() as records:
            self._head = [
                (number, cells) for number, cells in islice(records, _HEAD_LINES) if _filled(cells)
            ]
        if not self._head:
            raise PersuadeError(f"{path} is empty" + f" after --skip {skip}" * bool(skip))
        # A title fills one cell of its row. So may a header, but then it names the column.
        headers = (
            (number, cells)
            for number, cells in self._head
            if skip is not None
            or _filled(cells) > 1
            or set(map(loosely, wanted)) == {loosely(cell) for cell in cells if cell.strip()}
        )
        self._header_row, self.names = next(headers, self._head[0])
        check.at_most(f"columns in {path}", len(self.names), source.MAX_COLUMNS)

    def scan(self, positions: Sequence[int] | None) -> Generator[pa.RecordBatch]:
        """Yield the columns at `positions`, or all of them, as text and without empty rows."""
        width, count = len(self.names), 0
        last: list[pa.RecordBatch] = []
        with self._explained(), self._in_utf8() as (path, gzipped), connection() as database:
            # An empty cell must not be NULL, or DuckDB forgives a row with one too many. And
            # null_padding must stay off: it drops the rest of a file after an unclosed quote.
            # Strict mode is the default, and naming it beside new_line breaks CRLF.
            query = f"""FROM read_csv(
                {quoted(literal(database, path))}, compression = {"gzip" if gzipped else "none"!r},
                columns = { ({f"c{i}": "VARCHAR" for i in range(width)}) },
                delim = {quoted(self.delimiter)}, quote = '"', escape = '"', nullstr = chr(1),
                new_line = {self._line_end!r}, skip = {self._header_row - 1},
                header = false, auto_detect = false,
                hive_partitioning = false, max_line_size = {MAX_ROW_BYTES},
                store_rejects = true, rejects_limit = {_MAX_REJECTS})"""
            batches = database.sql(query).to_arrow_reader(source.batch_rows(width, 1 << 16))
            for batch in self._after_header(iter(batches)):
                if (batch := _without_empty_rows(batch)).num_rows:
                    earlier = [each[-_FOOTER_ROWS:] for each in last[-_FOOTER_ROWS:]]
                    last, count = [*earlier, batch], count + batch.num_rows
                    yield batch if positions is None else batch.select(list(positions))
            rejects = "SELECT line, error_type, csv_line FROM reject_errors ORDER BY line"
            self._refuse_rejects(database.sql(rejects).fetchall())
        if last:
            self._refuse_total(pa.Table.from_batches(last), count)

    def row(self, index: int) -> int:
        """Return the spreadsheet's row number, reading the file again to count its empty rows."""
        width = len(self.names)
        with suppress(PersuadeError), self._records() as records:
            scanned = (
                number
                for number, cells in records
                if number > self._header_row and len(cells) == width and _filled(cells)
            )
            for number in islice(scanned, index, None):
                return number
        return self._header_row + index + 1

    def _after_header(self, batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        """Drop the header, which must come first: DuckDB skips too far over odd line ends."""
        first = next(batches, None)
        cells = [] if first is None else [column[0].as_py() for column in first.columns]
        if first is None or list(map(loosely, cells)) != list(map(loosely, self.names)):
            raise PersuadeError(
                f"{self.path} cannot be read from its header in row {self._header_row}:"
                f" a quote is out of place, or {_MIXED}"
            )
        yield first.slice(1)
        yield from batches

    def _advice(self, name: str) -> str:
        for number, cells in self._head:
            if loosely(name) in map(loosely, cells):
                return f". If the header is row {number}, pass --skip {number - 1}"
        return (
            f". They are from row {self._header_row}, split at {self.delimiter!r}:"
            " if that is not the header, pass --skip or --delimiter"
        )

    def _sniffed(self, lines: Iterable[str]) -> str:
        # DuckDB goes by its first line, which must not be a title without a delimiter.
        sample = "\n".join(dropwhile(set(",;\t|").isdisjoint, lines))
        if not sample:
            return ","
        with self._explained(), TemporaryDirectory() as folder, connection() as database:
            path = Path(folder, "head.csv")
            path.write_text(sample, encoding="utf-8")
            query = """SELECT Delimiter FROM sniff_csv(?, header = true, all_varchar = true,
                quote = '', escape = '', comment = '', ignore_errors = true)"""
            return str(database.execute(query, [literal(database, str(path))]).fetchall()[0][0])

    @contextmanager
    def _text(self, newline: str | None = "") -> Iterator[io.TextIOWrapper]:
        opener = gzip.open if self._gzipped else open
        with self._explained(), opener(self.path, "rb") as stream:
            yield io.TextIOWrapper(stream, self.encoding or "utf-8", newline=newline)

    def _lines(self, text: io.TextIOWrapper) -> Iterator[str]:
        lines = iter(lambda: text.readline(MAX_ROW_BYTES + 1), "")
        for number, line in enumerate(lines, 1):
            if len(line) > MAX_ROW_BYTES:
                raise self._too_long(number)
            if number == 1 and "\0" in line:
                raise self._not_text()
            yield line.removeprefix("\ufeff") if number == 1 else line

    @contextmanager
    def _records(self) -> Iterator[Iterator[tuple[int, list[str]]]]:
        csv.field_size_limit(max(csv.field_size_limit(), MAX_ROW_BYTES))
        with self._text() as text:
            records = csv.reader(self._lines(text), delimiter=self.delimiter, skipinitialspace=True)
            yield islice(enumerate(records, 1), self._skip, None)

    @contextmanager
    def _in_utf8(self) -> Iterator[tuple[str, bool]]:
        """Yield a file that DuckDB can decode without an extension, and whether it is gzipped."""
        if self.encoding is None:
            yield self.path, self._gzipped
            return
        with TemporaryDirectory() as folder:
            path = Path(folder, "decoded.csv")
            with self._text(None) as text, path.open("w", encoding="utf-8", newline="") as copy:
                shutil.copyfileobj(text, copy)
            yield str(path), False

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except UnicodeError:
            raise self._not_text() from None
        except (duckdb.Error, pa.ArrowException, csv.Error, zlib.error, OSError, EOFError) as error:
            reason = getattr(error, "strerror", None) or str(error).partition("\n")[0]
            if "state machine reached an invalid state" in reason:
                reason = _MIXED
            raise PersuadeError(f"{self.path} cannot be read: {reason}") from None

    def _refuse_rejects(self, rejects: Sequence[tuple[int, str, str]]) -> None:
        for number, kind, line in rejects:
            line = line.strip("\r\n")
            place = f"{self.path}, row {number}"
            if kind == "INVALID ENCODING":
                raise self._not_text(f" in row {number}")
            if kind == "LINE SIZE OVER MAXIMUM":
                raise self._too_long(number)
            if kind == "UNQUOTED VALUE":
                raise PersuadeError(
                    f"{place}: a quote is not closed where its cell ends: {shown(line)}"
                )
            if line.replace(self.delimiter, "").strip():
                more = "more" if kind == "TOO MANY COLUMNS" else "fewer"
                raise PersuadeError(
                    f"{place} has {more} cells than the {len(self.names)} of the header in row"
                    f" {self._header_row}: {shown(line)}. Mend the row or, if the header or the"
                    f" delimiter {self.delimiter!r} is wrong, pass --skip or --delimiter"
                )
        if len(rejects) >= _MAX_REJECTS:  # a bad row may be among those not kept
            raise PersuadeError(f"{self.path} has too many rows of only spaces. Delete them")

    def _refuse_total(self, end: pa.Table, count: int) -> None:
        """Refuse a labelled summary near the `end` of `count` rows. Notes may come after it."""
        for back in range(min(_FOOTER_ROWS, end.num_rows), 0, -1):
            cells = ((column, column[-back].as_py() or "") for column in end.columns)
            column, label = next((pair for pair in cells if pair[1].strip()), (None, ""))
            if _TOTAL.fullmatch(label) and pc.sum(pc.equal(column, label)).as_py() == 1:
                raise PersuadeError(
                    f"{self.path}, row {self.row(count - back)}: {shown(label)} looks like a"
                    " summary of the rows above. Delete its row or, if it is a case, rename it"
                )

    def _not_text(self, where: str = "") -> PersuadeError:
        return PersuadeError(
            f"{self.path} is not {self.encoding or 'UTF-8'} text{where}. If it is a table of"
            " text, name its encoding, as in --encoding cp1252 or --encoding utf-16"
        )

    def _too_long(self, number: int) -> PersuadeError:
        return PersuadeError(
            f"{self.path}, row {number} is longer than the limit of {MAX_ROW_BYTES:,} bytes,"
            " or has a quote that is not closed"
        )


def _filled(cells: Iterable[str]) -> int:
    return sum(bool(cell.strip()) for cell in cells)


def _without_empty_rows(batch: pa.RecordBatch) -> pa.RecordBatch:
    filled = pa.scalar(False)
    for column in batch.columns:
        filled = pc.or_(filled, pc.not_equal(pc.utf8_trim_whitespace(column), "").fill_null(False))
        if pc.all(filled).as_py():
            return batch
    return batch.filter(filled)
