"""A copy of a table with more columns, such as a predictor's, written in bounded memory."""

from __future__ import annotations

import gzip
import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from itertools import chain
from typing import IO, Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from numpy.typing import ArrayLike

from persuade.data.labels import loosely
from persuade.errors import PersuadeError, Setting
from persuade.io.atomic import PARQUET_SUFFIXES, PathLike, atomic_output
from persuade.io.tables.files import Source, Typed
from persuade.io.tables.sheets import Delimited
from persuade.io.tables.table import Batch, Roles, Scan, as_arguments
from persuade.io.tables.values import TWO_WAYS, floats, readable
from persuade.model.draws import LEAST_SEEDED_BATCH
from persuade.model.mix import MixCount
from persuade.model.predictor import Predictor
from persuade.text import listed, shown

#: The names of new columns, and their types: float, int or str.
Added = Mapping[str, type]
#: A float as programs write it: 7.0 from pandas, 7,5 in Europe, 1.23457E+11 from a spreadsheet.
_FLOAT = r"^[+-]?\d+([.,]\d+([eE][+-]?\d+)?|[eE][+-]\d+)$"

#: A spreadsheet runs a cell that starts like this, unless an apostrophe comes first.
_FORMULA = r"^(\s*[=+\-@])"
#: A signed number or duration, and a lone sign, are not run.
_HARMLESS = r"(?i)^\s*[+-]([\d.,]+(e[+-]?\d+)?( ?%| [mun]?s)?|inf)?\s*$"
_TYPES = {float: pa.float64(), int: pa.int64(), str: pa.string()}
_TEXT_SUFFIXES = (".csv", ".tsv", ".csv.gz", ".tsv.gz")
#: Higher levels take much longer, for a file that is little smaller.
_GZIP_LEVEL = 4


class TextStyle(NamedTuple):
    """How text is written, so that the spreadsheet that saved the input opens the output."""

    delimiter: str
    decimal_comma: bool
    bom: bool
    #: Whether the input was itself text, so that a spreadsheet finds nothing new in its cells.
    from_text: bool

    @classmethod
    def like(cls, source: Source, output: str) -> TextStyle:
        """Return the style for the file named `output`, from that of its first `source`."""
        tabs = output.removesuffix(".gz").endswith(".tsv")
        if not isinstance(source, Delimited):
            return cls("\t" if tabs else ",", decimal_comma=False, bom=False, from_text=False)
        delimiter, decimal_marks = source.delimiter, source.decimal_marks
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
        if self.bom:
            yield "\ufeff".encode()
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


def add_columns(
    scan: Scan, compute: Callable[..., Sequence[ArrayLike]], added: Added, output: PathLike
) -> None:
    r"""Write a scan's table to `output` atomically, with computed columns after its own.

    `compute` takes an array for each of the scan's columns, and returns one for each of `added`. It
    is called on non-empty batches in row order, so one generator can serve all its draws. NaN and
    None are empty cells, as are those of a row that is left out.

    Titles and empty rows are dropped. Cells copied from text or a workbook to Parquet stay text.
    CSV keeps the input's delimiter and decimal mark, except that tabs and spaces become commas, or
    semicolons beside decimal commas.

    Examples
    --------
    >>> from persuade.io.tables.table import Column, Table
    >>> folder = getfixture("tmp_path")
    >>> _ = (folder / "in.csv").write_text("id;p\n007;0,25\n008;\n")
    >>> scan = Scan(Table(folder / "in.csv", drop_missing=True), [Column("p", "probability")])
    >>> add_columns(scan, lambda p: [1 - p], {"q": float}, folder / "out.csv")
    >>> print((folder / "out.csv").read_text())
    id;p;q
    007;0,25;0,75
    008;;
    """
    name, schema = os.fspath(output).lower(), extended_schema(scan, added, output)
    writing = atomic_output(output, inputs=scan.table.paths)
    with writing as draft, draft.open("wb") as file, closing(scan.batches(whole_rows=True)) as rows:
        batches = chain([next(rows)], rows)  # the first shows the decimal mark
        content = (_extended(batch, compute, schema) for batch in batches)
        style = TextStyle.like(scan.sources[0], name)
        if name.endswith(PARQUET_SUFFIXES):
            _write_parquet(file, schema, content)
        elif name.endswith(".gz"):
            # Without a name or a time, the same table gives the same bytes.
            with gzip.GzipFile("", "wb", _GZIP_LEVEL, file, mtime=0) as zipped:
                zipped.writelines(style.text(schema, content, len(added)))
        else:
            file.writelines(style.text(schema, content, len(added)))


def extended_schema(scan: Scan, added: Added, output: PathLike) -> pa.Schema:
    """Return the schema that `add_columns` would write, or refuse its names. No row is read."""
    if not os.fspath(output).lower().endswith(_TEXT_SUFFIXES + PARQUET_SUFFIXES):
        raise PersuadeError(
            f"cannot write {os.fspath(output)}: its name must end in"
            f" {', '.join(_TEXT_SUFFIXES)} or .parquet"
        )
    # A pandas index is kept, unless it only counts the rows of each file from 0.
    typed = [source for source in scan.sources if isinstance(source, Typed)]
    if any(source.index and source.index[1] != range(source.rows or 0) for source in typed):
        for each in typed:
            each.store_index()
    first, schema = scan.sources[0], scan.sources[0].schema
    for source in scan.sources[1:]:
        if source.schema != schema:
            raise PersuadeError(
                f"{source.name} and {first.name} cannot go into one output: their columns differ"
                f" in name, order or type. They are {listed(source.schema.names)}"
                f" and {listed(schema.names)}"
            )
    for name, kind in added.items():
        if not loosely(name):
            raise PersuadeError(f"a new column needs a name, and {name!r} is blank")
        if same := [other for other in schema.names if loosely(other) == loosely(name)]:
            problem = f"{first.name} already has a column {shown(same[0])}, so {name!r} cannot be"
            raise PersuadeError(f"{problem} added. Give it another name, with ", Setting("name"))
        schema = schema.append(pa.field(name, _TYPES[kind]))
    return schema


def _extended(batch: Batch, compute: Callable[..., Any], schema: pa.Schema) -> pa.RecordBatch:
    cells, every = batch.stored
    types = schema.types[cells.num_columns :]
    results = compute(*batch.values) if len(batch.numbers) else [()] * len(types)
    pairs = zip(results, types, strict=True)
    arrays = [pa.array(np.asarray(result), from_pandas=True).cast(kind) for result, kind in pairs]
    if len(batch.numbers) < len(every):
        places = pc.index_in(pa.array(every), pa.array(batch.numbers))  # null for a row left out
        arrays = [array.take(places) for array in arrays]
    return pa.RecordBatch.from_arrays([*cells.columns, *arrays], schema=schema)


def _write_parquet(file: IO[bytes], schema: pa.Schema, content: Iterable[pa.RecordBatch]) -> None:
    if repeated := [name for name, count in Counter(schema.names).items() if count > 1]:
        raise PersuadeError(
            f"Parquet cannot hold two columns named {shown(repeated[0])}. Rename one, or write CSV"
        )
    for i, field in enumerate(schema):
        # Arrow cannot write the categories of polars, whose names are string views.
        if pa.types.is_dictionary(field.type) and pa.types.is_string_view(field.type.value_type):
            plain = pa.dictionary(field.type.index_type, pa.string(), field.type.ordered)
            schema = schema.set(i, field.with_type(plain))
    with pq.ParquetWriter(file, schema) as writer:
        for batch in content:
            writer.write_batch(batch if batch.schema == schema else batch.cast(schema))


def add_predictions(
    predictor: Predictor, scan: Scan, roles: Roles, added: Added, output: str, seed: int
) -> Any:
    """Stream a table to `output`, with its predictions and then any actions as the `added` columns.

    Return any shift from the mix of scores that was fitted.
    """
    # Without keys, each lottery takes the next random number: where chunks end cannot matter.
    rng = seed if "keys" in roles else np.random.default_rng(seed)
    actions, mix = np.array(predictor.actions, dtype=object), MixCount(predictor)
    published = [*predictor.predictions.reshape(len(actions), -1).T, actions][: len(added)]

    def compute(*values: Any) -> list[Any]:
        given = as_arguments(roles, values)
        keys = _no_floats(given.pop("keys"), roles["keys"][0].name) if "keys" in roles else None
        signals = predictor.signals(rng=rng, keys=keys, **given)
        mix.add(predictor.form.read(**given), np.ones(len(signals)))
        return [column[signals] for column in published]

    add_columns(scan, compute, added, output)
    return mix.shift(mix.total)


def require_large(scan: Scan) -> None:
    """Raise if a table is so small that one seed, used for each like it, would break the budget."""
    if not any(scan.used >= LEAST_SEEDED_BATCH for _ in scan.batches()):
        seed, key = Setting("seed"), Setting("key")
        harm = f"on under {LEAST_SEEDED_BATCH:,} rows would break this randomised rule's budget"
        cause = seed, f" gives the same draws in every run, which {harm}"
        raise PersuadeError(*cause, ". Add ", key, ", a column of ids, or leave out ", seed)


def _no_floats(keys: Any, column: str) -> Any:
    """Return a column's keys, unless one is a float. As text, 7.0 would not be the key 7."""
    text = pa.array(keys, pa.large_string())
    if len(floats := text.filter(pc.match_substring_regex(text, _FLOAT))):
        raise PersuadeError(
            f"the key {floats[0].as_py()!r:.80} in {column!r} is a float, which may have lost"
            " digits or changed its spelling. Save the keys as integers, or as other text"
        )
    return text


def as_csv(columns: dict[str, list[Any]]) -> bytes:
    """Return a rule's columns as a file, in which no name can be a spreadsheet's formula."""
    batch = pa.record_batch(columns)
    style = TextStyle(",", decimal_comma=False, bom=False, from_text=False)
    return b"".join(style.text(batch.schema, [batch], added=len(columns)))
