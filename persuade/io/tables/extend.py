"""A copy of a table with more columns, written in bounded memory."""

from __future__ import annotations

import gzip
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from itertools import chain
from typing import IO

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import ArrayLike

from persuade.errors import PersuadeError, Setting
from persuade.io.atomic import PathLike, atomic_output
from persuade.io.tables.source import Source, listed, loosely, shown
from persuade.io.tables.table import PARQUET_SUFFIXES, Batch, Column, Progress, Table
from persuade.io.tables.text_style import TextStyle
from persuade.io.tables.typed import Typed

_TYPES = {float: pa.float64(), int: pa.int64(), str: pa.string()}
_TEXT_SUFFIXES = (".csv", ".tsv", ".csv.gz", ".tsv.gz")


@dataclass(frozen=True)
class Written:
    """How many `rows` were written, and how many of them have empty results for a missing input."""

    rows: int
    missing: int


def add_columns(
    table: Table,
    columns: Sequence[Column],
    compute: Callable[..., Sequence[ArrayLike]],
    added: Mapping[str, type],
    output: PathLike,
    *,
    progress: Progress | None = None,
) -> Written:
    r"""Write `table` to `output` atomically, with computed columns after its own.

    Rows keep their order and cells their values. Titles and empty rows are left out. With the
    table's ``drop_missing``, a row that misses an input stays, and its new cells are empty.

    Parameters
    ----------
    table : Table
        If it has several files, they must have the same columns.
    columns : sequence of Column
        The inputs of `compute`.
    compute : callable
        Takes an array for each of `columns`, and returns an array for each of `added`. It is
        called on non-empty chunks in row order, so one generator can serve all its draws.
        A NaN or None that it returns is written as an empty cell.
    added : mapping of str to type
        The name of each new column, which the table must not have, and float, int or str.
    output : path
        Ends in ``.csv`` or ``.tsv``, with or without ``.gz``, or in ``.parquet``.
    progress : callable, optional
        As for `Table.chunks`.

    Notes
    -----
    Parquet columns keep their types. Columns copied from text or a workbook to Parquet stay text. A
    pandas index is kept unless it is the default. In CSV it becomes a column, with periods written
    as in ``2024-01``.

    CSV keeps the input's delimiter and decimal mark, except that tabs and spaces become commas, or
    semicolons beside decimal commas. Text is UTF-8, with a byte-order mark if the input had one or
    needed an encoding. Text that starts with ``=``, ``+``, ``-`` or ``@`` gets a leading ``'``,
    unless it is a signed number or was copied from CSV or TSV.

    Examples
    --------
    >>> folder = getfixture("tmp_path")
    >>> _ = (folder / "in.csv").write_text("id;p\n007;0,25\n008;\n")
    >>> table = Table(folder / "in.csv", drop_missing=True)
    >>> p = Column("p", "probability")
    >>> add_columns(table, [p], lambda p: [1 - p], {"q": float}, folder / "out.csv")
    Written(rows=2, missing=1)
    >>> print((folder / "out.csv").read_text())
    id;p;q
    007;0,25;0,75
    008;;
    """
    name = os.fspath(output).lower()
    with atomic_output(output, inputs=table.paths) as draft, draft.open("wb") as file:
        sources, schema = check_addition(table, columns, added, output)
        rows = missing = 0

        def extended(batches: Iterable[Batch]) -> Iterator[pa.RecordBatch]:
            nonlocal rows, missing
            for batch in batches:
                rows, missing = rows + batch.stored.num_rows, missing + batch.chunk.dropped
                arrays = [*batch.stored.columns, *_computed(batch, compute, added)]
                yield pa.RecordBatch.from_arrays(arrays, schema=schema)

        with closing(table.batches(sources, columns, progress, whole_rows=True)) as batches:
            first = next(batches)
            content = extended(chain([first], batches))
            if name.endswith(PARQUET_SUFFIXES):
                _write_parquet(file, schema, content)
            else:
                style = TextStyle.like(sources[0], first.decimal_marks, name)
                if name.endswith(".gz"):
                    # Without a name or a time, the same table gives the same bytes.
                    with gzip.GzipFile("", "wb", 4, file, mtime=0) as zipped:
                        zipped.writelines(style.text(schema, content, len(added)))
                else:
                    file.writelines(style.text(schema, content, len(added)))
    return Written(rows, missing)


def check_addition(
    table: Table, columns: Sequence[Column], added: Mapping[str, type], output: PathLike
) -> tuple[list[Source], pa.Schema]:
    """Refuse the names that `add_columns` would, with no scan. Return its files and its schema."""
    if not os.fspath(output).lower().endswith(_TEXT_SUFFIXES + PARQUET_SUFFIXES):
        raise PersuadeError(
            f"cannot write {os.fspath(output)}: its name must end in"
            f" {', '.join(_TEXT_SUFFIXES)} or .parquet"
        )
    sources = table.sources(columns)
    return sources, _schema(sources, added)


def _schema(sources: Sequence[Source], added: Mapping[str, type]) -> pa.Schema:
    # A pandas index is kept, unless it only counts the rows of each file from 0.
    typed = [source for source in sources if isinstance(source, Typed)]
    if any(source.index and source.index[1] != range(source.rows or 0) for source in typed):
        for each in typed:
            each.store_index()
    first, schema = sources[0], sources[0].schema
    for source in sources[1:]:
        if source.schema != schema:
            raise PersuadeError(
                f"{source.name} and {first.name} cannot go into one output: their columns differ"
                f" in name, order or type. They are {listed(source.schema.names)}"
                f" and {listed(schema.names)}"
            )
    for name, kind in added.items():
        if not loosely(name):
            raise PersuadeError(f"a new column needs a name, and {name!r} is blank")
        for other in schema.names:
            if loosely(other) == loosely(name):
                raise PersuadeError(
                    f"{first.name} already has a column {shown(other)}, so {name!r} cannot be"
                    " added. Give the new one another name, with ",
                    Setting("name"),
                )
        schema = schema.append(pa.field(name, _TYPES[kind]))
    return schema


def _computed(
    batch: Batch, compute: Callable[..., Sequence[ArrayLike]], added: Mapping[str, type]
) -> list[pa.Array]:
    values, types = batch.chunk.values, [_TYPES[kind] for kind in added.values()]
    if not len(values[0]):
        return [pa.nulls(batch.stored.num_rows, kind) for kind in types]
    results = zip(compute(*values), types, strict=True)
    arrays = [pa.array(np.asarray(result), from_pandas=True).cast(kind) for result, kind in results]
    if any(len(array) != len(values[0]) for array in arrays):
        raise ValueError("compute must return one value for each row")
    if batch.kept is None:
        return arrays
    places = pa.array(np.cumsum(batch.kept) - 1, mask=~batch.kept)
    return [array.take(places) for array in arrays]


def _write_parquet(file: IO[bytes], schema: pa.Schema, content: Iterable[pa.RecordBatch]) -> None:
    if len(set(schema.names)) < len(schema.names):
        repeated = next(name for name in schema.names if schema.names.count(name) > 1)
        raise PersuadeError(
            f"Parquet cannot hold two columns named {shown(repeated)}. Rename one, or write CSV"
        )
    with pq.ParquetWriter(file, schema) as writer:
        for batch in content:
            writer.write_batch(batch)
