"""Tables as people lay them out, among titles, empty rows and totals: in text, or in a workbook.

The first rows of text are read by the `csv` module, to find the delimiter and the header. The rest
go to Arrow in blocks of whole rows. `Quoting` cuts the blocks and checks their quotes, because
Arrow would quietly take all the rows after an unclosed quote for one cell.
"""

from __future__ import annotations

import codecs
import csv
import io
import re
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import chain, groupby, islice
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as arrow_csv

from persuade.errors import PersuadeError, Setting
from persuade.io.tables.files import RowNumbers, Source, Stored, TableFile, holds
from persuade.io.tables.values import PLAIN_NUMBER
from persuade.text import listed, shown

if TYPE_CHECKING:
    import fastexcel

#: The first rows that are not empty: the cells of each, by its number.
Head: TypeAlias = dict[int, list[str]]

#: How far down the header is looked for.
HEAD_ROWS = 200
_TOTAL = re.compile(r"(?i)\s*((grand |sub)?totals?|sum|average|mean)\s*(\(.*\))?\s*:?\s*")
#: A row of totals may have a few rows of notes under it.
_FOOTER_ROWS = 5

#: fastexcel sets aside 32 bytes for each cell of a sheet's rectangle, and if memory cannot hold
#: them it ends the process.
MAX_SHEET_CELLS = 100_000_000
_CORNER = re.compile(rb'<dimension ref="\w+:([A-Z]+)(\d+)"')
_FILLED_CELL = re.compile(rb'<c r="([A-Z]+)(\d+)"[^>/]*><[^/]')
#: The errors that a spreadsheet does not show as their name between # and !.
_ERRORS = {"NA": "#N/A", "Div0": "#DIV/0!", "Name": "#NAME?"}

#: A quoted cell may hold anything, with its own quotes doubled.
_QUOTED = r'"[^"]*(?:""[^"]*)*"'
MAX_ROW_CHARACTERS = 2_000_000
#: In order of preference. R's write.table puts spaces between cells.
_DELIMITERS = ",;\t| "
#: Arrow splits only at ASCII, so a rare delimiter is swapped for this control code meanwhile.
_STAND_IN = "\x1f"


class Sheet(Source):
    """A table as a person lays it out. Rows are numbered as a spreadsheet shows them."""

    def __init__(self, head: Head, wanted: Sequence[str], skip: int | None) -> None:
        if not head:
            after = [" after ", Setting("skip", skip)] if skip else []
            raise PersuadeError(f"{self.name} is empty", *after)
        self._head, self._wanted = head, wanted
        self._header_row = _find_header(head, wanted, skip)
        super().__init__(pa.schema([(name, pa.string()) for name in self._headings()]))

    def _headings(self) -> list[str]:
        return self._head[self._header_row]

    def _blocks(self, stored: list[int], size: int) -> Iterator[Stored]:
        # Each block is yielded late, so that a total is refused as one before its numbers are read.
        last: list[Stored] = []
        for block in map(_without_empty_rows, self._body()):
            if len(block.numbers):
                yield from (Stored(cells.select(stored), rows) for cells, rows in last[-1:])
                last = [*last[-1:], block]
        if last:
            self._refuse_total(last)
            yield Stored(last[-1].cells.select(stored), last[-1].numbers)

    def _body(self) -> Iterator[Stored]:
        """Yield every row under the header."""
        raise NotImplementedError

    def _advice(self, name: str) -> Sequence[str | Setting]:
        for number, cells in self._head.items():
            # A row of data may hold one of the names too, such as "mean", but numbers beside it.
            is_words = not any(re.match(PLAIN_NUMBER, cell) for cell in cells)
            if holds(cells, [name]) and (is_words or holds(cells, self._wanted)):
                return f". If the header is row {number}, use ", Setting("skip", number - 1)
        header = f". They are from row {self._header_row}: if that is not the header, use "
        return header, Setting("skip")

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


def _head(rows: Iterable[Sequence[str]], skip: int | None) -> Head:
    numbered = islice(enumerate(rows, 1), skip, (skip or 0) + HEAD_ROWS)
    return {number: list(cells) for number, cells in numbered if _filled(cells)}


def _find_header(head: Head, wanted: Sequence[str], skip: int | None) -> int:
    """Return the number of the first row that is not a title. With `skip`, none is a title."""
    for number, cells in head.items():
        # A title fills one cell of its row. So may a header, but then it names the column.
        if skip is not None or _filled(cells) > 1 or holds(cells, wanted):
            return number
    return min(head, default=0)


def _filled(cells: Iterable[str]) -> int:
    return sum(bool(cell.strip()) for cell in cells)


def _without_empty_rows(rows: Stored) -> Stored:
    filled = pa.scalar(False)
    for column in rows.cells.columns:
        filled = pc.or_(filled, pc.not_equal(pc.utf8_trim_whitespace(column), ""))
        if pc.all(filled, min_count=0).as_py():
            return rows
    return rows.filter(filled.to_numpy(zero_copy_only=False))


class Quoting:
    """The grammar of rows whose cells are parted by `delimiter`, an ASCII character."""

    def __init__(self, delimiter: str) -> None:
        between = rf"\x{ord(delimiter):02x}"
        ends = rf"{between}\r\n"
        padding = "" if delimiter == " " else " *"
        # In a cell that does not start with a quote, a quote is a plain character.
        cell = rf'{padding}(?:{_QUOTED}{padding}|[^ "{ends}][^{ends}]*)?'
        self._row = rf"{cell}(?:{between}{cell})*(?:\r\n|\r|\n)"
        self._padded_quote = rf'(?:^|[{ends}]) +"|" +[{ends}]' if padding else None
        self._quoted_cell = re.compile(rf"(?<![^{ends}]){padding}({_QUOTED}){padding}")

    def cut(self, text: str) -> tuple[str, str]:
        """Split `text` after its last whole row, or before a row with a quote out of place."""
        head = text.removesuffix("\r")  # its "\n" may be yet to come
        if '"' in head:
            rest = pc.replace_substring_regex(_bytes(head), f"^(?:{self._row})*", "")
            end = len(head) - pc.binary_length(rest).as_py()
        else:
            end = max(head.rfind("\n"), head.rfind("\r")) + 1
        return text[:end], text[end:]

    def unpadded(self, rows: str) -> str:
        """Remove the spaces round quoted cells, which Arrow would take for part of the cell."""
        if self._padded_quote is None or '"' not in rows:
            return rows
        is_padded = pc.match_substring_regex(_bytes(rows), self._padded_quote).as_py()
        return self._quoted_cell.sub(r"\1", rows) if is_padded else rows


def _bytes(text: str) -> pa.Scalar:
    """Return a byte for each character, for Arrow's patterns, which are quicker than Python's."""
    return pa.scalar(text.encode("ascii", "replace"))


class Delimited(Sheet):
    """A text file."""

    def __init__(
        self,
        file: TableFile,
        wanted: Sequence[str],
        skip: int | None,
        encoding: str | None,
        delimiter: str | None,
    ) -> None:
        self.file, self.name = file, file.name
        is_utf16 = file.start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        self._encoding = encoding or ("UTF-16" if is_utf16 else "UTF-8")
        #: Whether the text has a byte-order mark, or an encoding other than the default.
        self.is_marked = self._encoding != "UTF-8" or file.start.startswith(codecs.BOM_UTF8)
        with self._text() as text:
            every = iter(lambda: text.readline(MAX_ROW_CHARACTERS), "")
            lines = list(islice(every, (skip or 0) + HEAD_ROWS))
            if lines and "\0" in lines[0]:  # UTF-16 with no mark can pass for UTF-8
                raise UnicodeError
        # Delimiters that do not occur all leave the lines whole, so the first stands for them all.
        absent = [each for each in _DELIMITERS if each not in "".join(lines)]
        tried = delimiter or [each for each in _DELIMITERS if each not in absent[1:]]
        heads = {each: _head(_rows(lines, each), skip) for each in tried}
        self.delimiter = max(heads, key=lambda d: _fit(heads[d], lines, d, wanted, skip))
        self._split_at = self.delimiter if self.delimiter.isascii() else _STAND_IN
        self._first_lines = lines
        super().__init__(heads[self.delimiter], wanted, skip)

    def _headings(self) -> list[str]:
        """Return the header, with an empty heading first if R has left out that of row names."""
        header = super()._headings()
        body = [cells for number, cells in self._head.items() if number > self._header_row]
        if not (
            {len(cells) for cells in body} == {len(header) + 1}
            and len({cells[0] for cells in body}) == len(body)
            and any(cells[-1].strip() for cells in body)  # or the rows just end in a delimiter
        ):
            return header
        # By default R quotes the name and leaves numbers bare, which no other mistake resembles.
        row = self._first_lines[self._header_row]
        quoted = row.startswith('"') and row.count('"') < 2 * len(body[0])
        # Otherwise only R's default names show it. Between commas, 1,5 may still be one number.
        counted = [cells[0] for cells in body] == [str(i + 1) for i in range(len(body))]
        has_names = quoted or (counted and len(body) > 1 and self.delimiter != ",")
        return ["", *header] if has_names else header

    @contextmanager
    def _text(self) -> Iterator[io.TextIOWrapper]:
        with self.file.opened() as raw, io.TextIOWrapper(raw, self._encoding, newline="") as text:
            try:
                if text.read(1) != "\ufeff":
                    text.seek(0)
                yield text
            except UnicodeError as error:
                problem = f"{self.name} is not {self._encoding} text"
                if isinstance(error, UnicodeDecodeError):
                    problem += f" at {error.object[error.start :][:20]!r}"
                problem += ". If it is a table of text, name its encoding, as in "
                raise PersuadeError(problem, Setting("encoding", "cp1252"), " or utf-16") from None

    def _body(self) -> Iterator[Stored]:
        quoting, number, rest = Quoting(self._split_at), self._header_row + 1, ""
        with self._text() as text:
            for _ in islice(_rows(text, self.delimiter), self._header_row):
                pass
            while len(rest) <= MAX_ROW_CHARACTERS:
                more = text.read(MAX_ROW_CHARACTERS + 1 - len(rest))
                if not more and not rest:
                    return
                more = more.replace(self.delimiter, self._split_at)
                block, rest = quoting.cut(rest + (more or "\n"))
                if block:
                    rows, number = self._parsed(quoting.unpadded(block), number)
                    yield rows
                if not more:
                    break
        place = f"{self.name}, row {number}"
        if '"' in rest:
            row = shown(rest.splitlines()[0])
            raise PersuadeError(f"{place}: a quote is not closed where its cell ends: {row}")
        if rest:
            limit = f"{MAX_ROW_CHARACTERS:,} characters"
            raise PersuadeError(f"{place} is longer than the limit of {limit}")

    def _parsed(self, block: str, first: int) -> tuple[Stored, int]:
        """Return the rows of a `block` that starts in row `first`, and the next row's number."""
        # Arrow drops a leading byte-order mark. With one added, it cannot drop a cell's own.
        content = codecs.BOM_UTF8 + block.encode()
        names = [str(i) for i in range(self._width)]
        others: list[arrow_csv.InvalidRow] = []

        def set_aside(row: arrow_csv.InvalidRow) -> str:
            others.append(row)
            return "skip"

        size = len(content) + 1
        reading = arrow_csv.ReadOptions(column_names=names, use_threads=False, block_size=size)
        parsing = arrow_csv.ParseOptions(
            delimiter=self._split_at,
            newlines_in_values=True,
            ignore_empty_lines=False,  # they count when rows are numbered
            invalid_row_handler=set_aside,
        )
        as_text = arrow_csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string()))
        table = arrow_csv.read_csv(pa.BufferReader(content), reading, parsing, as_text)
        if ragged := [row for row in others if row.text.replace(self._split_at, "").strip()]:
            raise self._ragged(ragged[0], first)
        columns = [column.combine_chunks() for column in table.columns]
        if self._split_at != self.delimiter:
            columns = [pc.replace_substring(each, _STAND_IN, self.delimiter) for each in columns]
        after = first + table.num_rows + len(others)
        numbers = np.delete(np.arange(first, after), [row.number - 1 for row in others])
        return Stored(pa.record_batch(columns, names), numbers), after

    def _advice(self, name: str) -> Sequence[str | Setting]:
        cells = chain.from_iterable(self._head.values())
        split = f". Cells were split at {self.delimiter!r}: if that is wrong, use "
        more = () if holds(cells, [name]) else (split, Setting("delimiter"))
        return [*super()._advice(name), *more]

    def _ragged(self, row: arrow_csv.InvalidRow, first: int) -> PersuadeError:
        text = row.text.replace(self._split_at, self.delimiter)
        more = "more" if row.actual_columns > row.expected_columns else "fewer"
        problem = (
            f"{self.name}, row {first + row.number - 1} has {more} cells than the {self._width} of"
            f" the header in row {self._header_row}: {shown(text)}. Mend it, or the header if"
            f" row names have no heading. If the header or delimiter {self.delimiter!r} is wrong,"
        )
        return PersuadeError(f"{problem} use ", Setting("skip"), " or ", Setting("delimiter"))


def _rows(lines: Iterable[str], delimiter: str) -> Iterator[list[str]]:
    # A cell past the module's limit on size ends the head. The limit is global, so it stays.
    with suppress(csv.Error):
        yield from csv.reader(lines, delimiter=delimiter, skipinitialspace=delimiter != " ")


def _fit(
    head: Head, lines: Sequence[str], delimiter: str, wanted: Sequence[str], skip: int | None
) -> tuple[int, ...]:
    """Return how well `delimiter` splits the first `lines` of a file, which gives `head`.

    The best reveals the wanted columns. Among equals, it splits most rows as it does the header,
    and failing that, it is what follows a quoted cell.
    """
    wide = {number: cells for number, cells in head.items() if len(cells) >= len(set(wanted))}
    named = next((number for number, cells in wide.items() if holds(cells, wanted)), None)
    header = named or _find_header(head, wanted, skip)
    rows = (cells for number, cells in head.items() if number >= header)
    alike = sum(len(cells) == len(head[header]) > 1 for cells in rows)
    if delimiter == " ":  # names and numbers hold spaces too, so this is the last resort
        if not (named and set("".join(head[header])).isdisjoint(_DELIMITERS.strip(" "))):
            return (-1,)
        alike = 0
    after_quotes = re.compile('"[^"]*"' + re.escape(delimiter) + r"\S")
    return named is not None, alike, any(map(after_quotes.match, lines[header:]))


class Workbook(Sheet):
    """The sheet named `sheet`, or else the only visible one that has the `wanted` columns."""

    def __init__(
        self, file: TableFile, wanted: Sequence[str], skip: int | None, sheet: str | None
    ) -> None:
        self.file = file
        with self._opened() as book:
            self._titles = book.sheet_names
            visible = (t for t in self._titles if book.load_sheet(t, n_rows=0).visible == "visible")
            titles = list(visible) if sheet is None else [self._named(sheet)]
            heads = {title: _sheet_head(book, title, skip) for title in titles or self._titles}
        fitting = [t for t, head in heads.items() if any(holds(c, wanted) for c in head.values())]
        if len(fitting) > 1:
            raise PersuadeError(
                f"{file.name} has the columns in sheets {listed(fitting)}. Choose one, as in ",
                Setting("sheet", fitting[0]),
            )
        self._title = fitting[0] if fitting else max(heads, key=lambda title: bool(heads[title]))
        self.name = f"{file.name}, sheet {shown(self._title)}"
        super().__init__(heads[self._title], wanted, skip)

    def unambiguous(self, cells: pa.Array, name: str, numbers: RowNumbers) -> pa.Array:
        """Return a column's text, with the number 1.234 as 1.234e0, which has only one reading."""
        if (position := self.position(name)) >= self._width:
            return cells
        is_number = self._is_number[position].take(np.asarray(numbers) - 1)
        return pc.if_else(is_number, pc.replace_substring_regex(cells, r"\.\d+$", r"\0e0"), cells)

    def _named(self, sheet: str) -> str:
        by_number = {str(number): title for number, title in enumerate(self._titles, 1)}
        by_title = {title.strip().casefold(): title for title in self._titles}
        if (title := (by_number | by_title).get(sheet.strip().casefold())) is None:
            raise PersuadeError(
                f"{self.file.name} has no sheet {sheet!r}. Its sheets are {listed(self._titles)}"
            )
        return title

    def _body(self) -> Iterator[Stored]:
        with self._opened() as book:
            cells = _cells(book, self._title, None)
            # As a boolean, fastexcel reads a number, but no text.
            truths = _load(book, self._title, None, "boolean").to_arrow()
        self._is_number = [column.is_valid() for column in truths.columns]
        yield Stored(cells[self._header_row :], range(self._header_row + 1, len(cells) + 1))

    def _advice(self, name: str) -> Sequence[str | Setting]:
        sheets = f". The sheets are {listed(self._titles)}: for another, use ", Setting("sheet")
        return [*super()._advice(name), *(sheets if len(self._titles) > 1 else ())]

    @contextmanager
    def _opened(self) -> Iterator[fastexcel.ExcelReader]:
        import fastexcel

        with self.file.opened() as stream:
            content = stream.read()
            if content.startswith(b"PK"):  # every kind but the old .xls is a zip archive
                _check_archive(self.file.name, content)
            yield fastexcel.read_excel(content)


def _check_archive(name: str, content: bytes) -> None:
    """Check the checksums, which fastexcel may not reach, and the size of each .xlsx sheet."""
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        for xml in map(archive.read, archive.infolist()):
            # The stated rectangle also takes in cells that have only a format, and cost nothing.
            is_wide = _area(_CORNER.findall(xml)) > MAX_SHEET_CELLS
            if is_wide and (area := _area(_FILLED_CELL.findall(xml))) > MAX_SHEET_CELLS:
                raise PersuadeError(
                    f"{name} has a sheet that spans {area:,} cells, over {MAX_SHEET_CELLS:,}."
                    " Delete any stray cells far from the table, or save it as CSV"
                )


def _area(cells: Sequence[tuple[bytes, bytes]]) -> int:
    """Return the size of the rectangle from A1 that holds `cells`, given by letters and row."""
    columns = {letters for letters, _ in cells}
    widths = (sum((c - ord("A") + 1) * 26**i for i, c in enumerate(each[::-1])) for each in columns)
    return max(widths, default=0) * max((int(row) for _, row in cells), default=0)


def _sheet_head(book: fastexcel.ExcelReader, title: str, skip: int | None) -> Head:
    cells = _cells(book, title, (skip or 0) + HEAD_ROWS)
    return _head(zip(*(column.to_pylist() for column in cells.columns), strict=True), skip)


def _load(book: fastexcel.ExcelReader, title: str, rows: int | None, dtype: Any) -> Any:
    # Without skip_rows, empty rows at the top would be left out, and not be numbered.
    return book.load_sheet(title, header_row=None, skip_rows=0, n_rows=rows, dtypes=dtype)


def _cells(book: fastexcel.ExcelReader, title: str, rows: int | None) -> pa.RecordBatch:
    """Return a sheet's first `rows`, or all of them, as text."""
    texts, errors = _load(book, title, rows, "string").to_arrow_with_errors()
    numbers = _load(book, title, rows, "float").to_arrow()
    columns = list(map(_in_full, texts.columns, numbers.columns))
    for column, failed in groupby(errors.errors if errors else (), lambda x: x.offset_position[1]):
        cells = columns[column].to_numpy(zero_copy_only=False)
        for error in failed:
            kind = re.findall(r"\w+", error.detail)[-1]  # which ends as in Error(Ref)
            cells[error.offset_position[0]] = _ERRORS.get(kind, f"#{kind.upper()}!")
        columns[column] = pa.array(cells, pa.string())
    return pa.record_batch(columns, texts.schema.names)


def _in_full(texts: pa.Array, numbers: pa.Array) -> pa.Array:
    """Return a column's text with every digit of its numbers, which fastexcel cuts to nine."""
    written = pc.if_else(pc.match_substring_regex(texts, r"^-?\d+(\.\d+)?$"), texts, None)
    # A cell of text, such as 007, equals its number and so stays as it is.
    rounded = pc.not_equal(written.cast(pa.float64()), numbers).fill_null(False)
    texts = pc.if_else(rounded, numbers.cast(pa.string()), texts).fill_null("")
    # A workbook keeps a date as a time at midnight, and a time of day as one on its day zero.
    texts = pc.replace_substring_regex(texts, r"^1899-12-31 (\d\d:\d\d:[\d.]+)$", r"\1")
    return pc.replace_substring_regex(texts, r"^(\d{4}-\d\d-\d\d) 00:00:00$", r"\1")
