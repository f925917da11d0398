"""Parquet files."""

from __future__ import annotations

from collections.abc import Generator, Iterator, Sequence
from contextlib import contextmanager
from os import fsencode

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq

from persuade import checks as check
from persuade.errors import PersuadeError
from persuade.io.tables.source import MAX_COLUMNS, Source, batch_rows, connection, literal, quoted


class Parquet(Source):
    """A Parquet file. Its rows are numbered from 1."""

    def __init__(self, path: str) -> None:
        self.path = path
        with self._opened() as file:
            self.schema: pa.Schema = file.schema_arrow
            self.rows = file.metadata.num_rows
        self.names = self.schema.names
        check.at_most(f"columns in {path}", len(self.names), MAX_COLUMNS)

    def scan(self, positions: Sequence[int] | None) -> Generator[pa.RecordBatch]:
        """Yield the columns at `positions`, or all the columns as they are stored."""
        if positions is None:
            # DuckDB would change some types: durations, time zones, categories, long decimals.
            with self._opened() as file:
                yield from file.iter_batches(batch_rows(len(self.names), 1 << 17))
            return
        with self._explained(), connection() as database:
            columns = ", ".join(f"#{position + 1} AS c{i}" for i, position in enumerate(positions))
            file = quoted(literal(database, self.path))
            query = f"SELECT {columns} FROM read_parquet({file}, hive_partitioning = false)"
            yield from database.sql(query).to_arrow_reader(batch_rows(len(positions), 1 << 19))

    @contextmanager
    def _opened(self) -> Iterator[pq.ParquetFile]:
        # Given a name, Arrow would also accept a URL.
        with self._explained(), pa.OSFile(fsencode(self.path)) as stream:
            yield pq.ParquetFile(stream, pre_buffer=False, buffer_size=1 << 16)

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (duckdb.Error, pa.ArrowException, OSError, UnicodeError) as error:
            reason = str(error).partition("\n")[0]
            raise PersuadeError(f"{self.path} cannot be read as Parquet: {reason}") from None
