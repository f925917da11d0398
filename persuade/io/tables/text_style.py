"""A table as the bytes of a CSV or TSV file."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from persuade.errors import PersuadeError
from persuade.io.tables.cells import floats
from persuade.io.tables.delimited import Delimited
from persuade.io.tables.numbers import TWO_WAYS
from persuade.io.tables.source import Source, shown
from persuade.io.tables.typed import readable

#: A spreadsheet runs a cell that starts like this, unless an apostrophe comes first.
_FORMULA = r"^(\s*[=+\-@])"
#: A signed number or duration, and a lone sign, are not run.
_HARMLESS = r"(?i)^\s*[+-]([\d.,]+(e[+-]?\d+)?( ?%| [mun]?s)?|inf)?\s*$"


@dataclass(frozen=True)
class TextStyle:
    """How text is written, so that the spreadsheet that saved the input opens the output."""

    delimiter: str
    decimal_comma: bool
    bom: bool
    #: Whether the input was itself text, so that a spreadsheet finds nothing new in its cells.
    from_text: bool

    @classmethod
    def like(cls, source: Source, decimal_marks: set[str], output: str) -> TextStyle:
        """Return the style for the file named `output`, from that of its first `source`."""
        tabs = output.removesuffix(".gz").endswith(".tsv")
        if not isinstance(source, Delimited):
            return cls("\t" if tabs else ",", decimal_comma=False, bom=False, from_text=False)
        delimiter = source.delimiter
        comma = decimal_marks == {","} if decimal_marks else delimiter == ";"
        if tabs:
            delimiter = "\t"
        elif delimiter in "\t ":
            delimiter = ";" if comma else ","
        # Without the mark, Excel would take UTF-8 for the encoding that the input had.
        return cls(delimiter, comma, source.is_marked, from_text=True)

    def text(
        self, schema: pa.Schema, content: Iterable[pa.RecordBatch], added: int
    ) -> Iterator[bytes]:
        """Yield the file's bytes. The last `added` columns are ours, and the rest are copied."""
        own = len(schema) - added
        header = [pa.array([name]) for name in schema.names]
        yield "\ufeff".encode() * self.bom
        yield self._lines([*map(self._copied, header[:own]), *map(self._added, header[own:])])
        for batch in content:
            copied = map(self._copied, map(_as_text, list(schema)[:own], batch.columns))
            yield self._lines([*copied, *map(self._added, batch.columns[own:])])

    def _copied(self, text: pa.Array) -> pa.Array:
        if self.from_text or not pc.any(pc.match_substring_regex(text, _FORMULA)).as_py():
            return text
        return pc.if_else(pc.match_substring_regex(text, _HARMLESS), text, _as_no_formula(text))

    def _added(self, array: pa.Array) -> pa.Array:
        if array.type == pa.string():
            return _as_no_formula(array)
        text = array.cast(pa.string())  # the shortest digits that read back exactly
        if not self.decimal_comma and self.delimiter != ";":
            return text
        mark = "," if self.decimal_comma else "."
        text = pc.replace_substring(text, ".", mark)
        # A final 0 tells 1,234 from a number in the thousands.
        return pc.replace_substring_regex(text, f"({TWO_WAYS[mark]})", r"\10")

    def _lines(self, columns: Sequence[pa.Array]) -> bytes:
        cells = []
        for column in columns:
            special = pc.match_substring_regex(column, rf'["\r\n\x{{{ord(self.delimiter):x}}}]')
            if pc.any(special).as_py():
                escaped = pc.replace_substring(column, '"', '""')
                enclosed = pc.binary_join_element_wise('"', escaped, '"', "")
                column = pc.if_else(special, enclosed, column)
            cells.append(column.fill_null(""))
        lines = pc.binary_join_element_wise(*cells, self.delimiter)
        joined = pc.binary_join(pa.ListArray.from_arrays([0, len(lines)], lines), "\n")
        return bytes(joined[0].as_buffer()) + b"\n"


def _as_no_formula(text: pa.Array) -> pa.Array:
    return pc.replace_substring_regex(text, _FORMULA, r"'\1")


def _as_text(field: pa.Field, array: pa.Array) -> pa.Array:
    array = readable(field, array)
    if pa.types.is_float16(array.type):  # Arrow would print the digits of a float32
        array = pa.array(floats(array), from_pandas=True)
    try:
        text = array.cast(pa.string())
    except pa.ArrowException:
        raise PersuadeError(
            f"the column {shown(field.name)} holds {array.type}, which CSV and TSV cannot."
            " Write the output as .parquet"
        ) from None
    if pa.types.is_duration(array.type):  # Arrow would give the count without its unit
        return pc.binary_join_element_wise(text, array.type.unit, " ")
    return text
