"""The files of a table, what every format offers, and the formats whose columns have types."""

from __future__ import annotations

import bz2
import gzip
import json
import lzma
import os
import re
import shutil
import sys
import tempfile
import weakref
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import IO, Any, NamedTuple, TypeAlias
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from persuade import checks as check
from persuade.checks import Bools
from persuade.data.labels import loosely
from persuade.errors import PersuadeError, Setting
from persuade.io.atomic import PARQUET_SUFFIXES, PathLike
from persuade.text import listed, shown

STANDARD_INPUT = "-"

#: How each format starts, and how its name ends. The start decides, since a stream has no name.
#: The name then gives a damaged file the error of its own format. Anything else is text.
_FORMATS = {
    "gzip": (rb"\x1f\x8b", ()),
    "bzip2": (rb"BZh[1-9](1AY&SY|\x17rE8P)", ()),
    "xz": (rb"\xfd7zXZ\x00", ()),
    "Parquet": (rb"PAR1[\x00-\x08\x0e-\x1f]", PARQUET_SUFFIXES),
    "Feather": (rb"ARROW1\x00", (".feather", ".arrow")),
    "Stata": (rb"<stata_dta>|[\x69-\x73][\x01\x02]\x01\x00", (".dta",)),
    "a workbook": (rb"PK\x03\x04|\xd0\xcf\x11\xe0", (".xlsx", ".xlsm", ".xlsb", ".ods")),
}
_DECOMPRESSORS: dict[str, Any] = {"gzip": gzip.open, "bzip2": bz2.open, "xz": lzma.open}
#: The suffixes of archives, and of formats that are not read.
_FOREIGN = re.compile(
    r"\.(zip|7z|rar|tgz|tar(\.\w+)?|zst|lz4|(json|jsonl|ndjson)(\.gz)?|numbers|rds|rda|rdata|xpt"
    r"|sas7bdat|z?sav|pkl|pickle|np[yz]|db|sqlite3?|duckdb|orc|avro|h5|hdf5|mat)$",
    re.IGNORECASE,
)
#: What lies in a folder beside its tables: notes, settings, code, pictures and litter. Any other
#: file is read, so that a table is never skipped for its name.
_BESIDE_TABLES = re.compile(
    r"(readme|licen[cs]e|changelog|metadata|manifest)([-_.].*)?(?<!\.csv)(?<!\.parquet)|~\$.*"
    r"|.*\.(md|rst|ya?ml|toml|ini|html?|pdf|docx?|png|jpe?g|svg|py|r|rmd|qmd|ipynb|sh|sql|log)"
    r"|.*\.(crc|md5|sha256)|thumbs\.db|(?!part-|\d).*\.json",
    re.IGNORECASE,
)
_PART = re.compile(r"(part[-.].*|\d+_\d+)(?<!\.parquet)")
#: Hive's name for a partition whose value is missing.
_NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"

MAX_COLUMNS = 2_000
#: Cells to hold at once, so that a wide table takes no more memory than a narrow one.
_BATCH_CELLS = 1 << 21
#: Longer batches are no quicker to read.
_BATCH_ROWS = 1 << 19

RowNumbers: TypeAlias = range | NDArray[np.int64]


class TableFile:
    """A file or a stream that can be opened again and again.

    `folders` are those between the file and the folder that the user named, if one was. One named
    ``region=north`` gives the file an `implied` column, with that value in every row.
    """

    def __init__(self, path: str, folders: tuple[str, ...]) -> None:
        self.path = path
        parts = (map(unquote, each.split("=", 1)) for each in folders if "=" in each)
        self.implied = {key: None if value == _NULL_PARTITION else value for key, value in parts}
        self.name = "standard input" if path == STANDARD_INPUT else path
        self._copy: IO[bytes] | None = None
        self.format = "text"
        with self.opened() as stream:
            self.start = stream.read(16)  # enough for each signature
        by_start = (name for name, (sign, _) in _FORMATS.items() if re.match(sign, self.start))
        by_name = (name for name, (_, ends) in _FORMATS.items() if path.lower().endswith(ends))
        self.format = next(by_start, None) or next(by_name, "text")

    @contextmanager
    def opened(self) -> Iterator[IO[bytes]]:
        """Yield the bytes from their start, decompressed. Any failure to read them is refused."""
        try:
            decompressed = _DECOMPRESSORS.get(self.format, nullcontext)
            with self._stored() as stored, decompressed(stored) as stream:
                yield stream
        except (PersuadeError, MemoryError):
            raise
        except Exception as error:  # the libraries raise every kind for a damaged file
            # Only the operating system's errors have a number. The rest are about the content.
            if isinstance(error, OSError) and error.errno:
                raise PersuadeError(f"{self.name} cannot be read: {error.strerror}") from None
            reason = str(error).partition("\n")[0]
            raise PersuadeError(
                f"{self.name} cannot be read as {self.format} ({reason}). It is damaged, has a"
                " password, or is something else. Save it again"
            ) from None

    @contextmanager
    def blaming_damage(self) -> Iterator[None]:
        """Replace a mistake found in a compressed file by the damage that caused it, if any.

        Damage garbles the rows long before the checksum at the end of the file reveals it.
        """
        try:
            yield
        except PersuadeError:
            if self.format in _DECOMPRESSORS:
                with self.opened() as stream:
                    stream.seek(0, os.SEEK_END)
            raise

    def _stored(self) -> IO[bytes]:
        piped = self.path == STANDARD_INPUT
        if not piped and os.path.isfile(self.path):
            return open(self.path, "rb")
        if self._copy is None:
            if piped and (sys.stdin is None or sys.stdin.isatty()):
                raise PersuadeError("'-' names standard input, but no table is piped to it")
            # A stream gives its bytes once. The copy has no name, so nothing can leave it behind.
            self._copy = tempfile.TemporaryFile()  # noqa: SIM115
            weakref.finalize(self, self._copy.close)
            with nullcontext(sys.stdin.buffer) if piped else open(self.path, "rb") as stream:
                shutil.copyfileobj(stream, self._copy)
            self._copy.flush()
        os.lseek(self._copy.fileno(), 0, os.SEEK_SET)
        return open(self._copy.fileno(), "rb", closefd=False)


def table_files(paths: Iterable[PathLike]) -> list[TableFile]:
    """Return the files that `paths` name, in order."""
    files: dict[object, TableFile] = {}
    for path, folders in (found for given in paths for found in _found(os.fspath(given))):
        identity: object = path
        if path != STANDARD_INPUT:
            status = os.stat(path)  # some network drives give every file the number 0
            identity = status.st_dev, status.st_ino or os.path.realpath(path)
        if identity in files:
            raise PersuadeError(
                f"{files[identity].name} is named more than once, so its rows would count twice."
                " Name it, or its folder, once"
            )
        files[identity] = TableFile(path, folders)
    if not files:
        raise PersuadeError("no table was given")
    return list(files.values())


def _found(path: str, folders: tuple[str, ...] | None = None) -> list[tuple[str, tuple[str, ...]]]:
    """Return a file, or the tables in a folder. `folders` lead to a path that was not named."""
    if path != STANDARD_INPUT and not os.path.exists(path):
        advice = ". Download it first" if "://" in path else ""
        raise PersuadeError(f"there is no file {path}{advice}")
    if not os.path.isdir(path):
        if foreign := _FOREIGN.search(path):
            raise PersuadeError(
                f"{path} is a {foreign[0]} file, which is not read. Save its table as CSV, Parquet"
                " or .xlsx"
            )
        # Spark leaves a part of text empty if it has no rows.
        is_part = folders is not None and _PART.fullmatch(os.path.basename(path))
        return [] if is_part and not os.path.getsize(path) else [(path, folders or ())]
    folder, found = Path(path), []
    if any(any(folder.glob(log)) for log in ("_delta_log", ".hoodie", "metadata/*.metadata.json")):
        raise PersuadeError(
            f"{folder} is a Delta Lake, Hudi or Iceberg table, whose files may hold rows that were"
            " since deleted. Export it as plain Parquet, or name the files to read"
        )
    try:  # part-2 comes before part-10
        names = sorted(os.listdir(path), key=lambda x: re.sub(r"\d+", lambda n: n[0].zfill(20), x))
    except OSError as error:
        raise PersuadeError(f"{folder} cannot be read: {error.strerror}") from None
    for name in names:
        if name.startswith(("_", ".")) and "=" not in name:
            continue  # Spark and Dask keep their logs and unfinished files under such names
        if (entry := folder / name).is_dir():
            found += _found(str(entry), (*(folders or ()), name))
        elif not _BESIDE_TABLES.fullmatch(name):
            found += _found(str(entry), folders or ())
    if not found and folders is None:
        raise PersuadeError(f"{folder} is a folder with no table in it")
    return found


class Stored(NamedTuple):
    """Consecutive rows as the file holds them, and the numbers that a user knows them by."""

    cells: pa.RecordBatch
    numbers: RowNumbers

    def filter(self, kept: Bools) -> Stored:
        """Return some of the rows."""
        return Stored(self.cells.filter(kept), np.asarray(self.numbers)[kept])


class Source:
    """One file of a table. After the columns that it stores come those that it only implies."""

    file: TableFile
    #: What messages call it.
    name: str
    #: The number of rows, where it is known before a scan.
    rows: int | None = None
    delimiter = ","

    def __init__(self, schema: pa.Schema) -> None:
        check.at_most(f"columns in {self.name}", len(schema), MAX_COLUMNS)
        self.schema, self._width = schema, len(schema)
        #: The marks that its numbers have so far shown to be decimal marks.
        self.decimal_marks: set[str] = set()
        self._implied: list[str | range | None] = []
        for key, value in self.file.implied.items():
            if not holds(schema.names, [key]):
                self.schema = self.schema.append(pa.field(key, pa.string()))
                self._implied.append(value)

    def scan(self, positions: Sequence[int]) -> Iterator[Stored]:
        """Yield the columns at `positions`. No batch is empty."""
        stored = sorted({i for i in positions if i < self._width}) or [0]
        schema = pa.schema(map(self.schema.field, positions))
        size = max(1, min(_BATCH_CELLS // len(positions), _BATCH_ROWS))
        for block, numbers in self._blocks(stored, size):
            for start in range(0, len(numbers), size):
                rows = numbers[start : start + size]
                own = dict(zip(stored, block[start : start + size].columns, strict=True))
                columns = [own[i] if i in own else self._implied_cells(i, rows) for i in positions]
                yield Stored(pa.RecordBatch.from_arrays(columns, schema=schema), rows)

    def _blocks(self, stored: list[int], size: int) -> Iterator[Stored]:
        """Yield the columns at the rising positions `stored`, ideally `size` rows at a time."""
        raise NotImplementedError

    def _implied_cells(self, position: int, numbers: RowNumbers) -> pa.Array:
        value = self._implied[position - self._width]
        if isinstance(value, range):
            return pa.array(value.start + value.step * np.arange(numbers[0] - 1, numbers[-1]))
        return pa.repeat(pa.scalar(value, pa.string()), len(numbers))

    def position(self, name: str) -> int:
        """Return where the column `name` is. An exact match wins over a loose one."""
        names = self.schema.names
        found = [i for i, other in enumerate(names) if other.strip() == name.strip()] or [
            i for i, other in enumerate(names) if loosely(other) == loosely(name)
        ]
        if not found:
            raise PersuadeError(
                f"{self.name} has no column {name!r}. Its columns are {listed(names)}",
                *self._advice(name),
            )
        if len(found) > 1:
            which = " and ".join(f"column {i + 1} ({shown(names[i])})" for i in found[:5])
            raise PersuadeError(
                f"{self.name} has more than one column {name!r}: {which}. Rename all but one"
            )
        return found[0]

    def spelt(self, name: str) -> str:
        """Return the header's own spelling of a column's name, or refuse it."""
        return str(self.schema.names[self.position(name)])

    def find(self, *names: str) -> str | None:
        """Return the header's own spelling of the first of these columns that it has."""
        return next((self.spelt(name) for name in names if holds(self.schema.names, [name])), None)

    def place(self, row: int, column: str) -> str:
        """Return where a cell is, as a message says it."""
        return f"{self.name}, row {row}, column {shown(self.spelt(column))}"

    def _advice(self, name: str) -> Sequence[str | Setting]:
        """Return what might reveal the column `name`, which was not found."""
        return ()


def holds(cells: Iterable[str], names: Iterable[str]) -> bool:
    """Return whether every one of `names` is among `cells`."""
    return set(map(loosely, names)) <= set(map(loosely, cells))


class Typed(Source):
    """A file with a schema: Parquet, Feather or Stata."""

    #: The name and values of an evenly spaced pandas index, which pandas saves only as a note.
    index: tuple[object, range] | None = None

    def __init__(self, file: TableFile) -> None:
        self.file, self.name = file, file.name
        with self.file.opened() as stream:
            schema, self.rows = self._describe(stream)
            match (schema.pandas_metadata or {}).get("index_columns"):
                case [{"kind": "range", "name": name, "start": start, "stop": stop, "step": step}]:
                    # Other programs pass the note on after they change the rows.
                    if len(values := range(start, stop, step)) == self.rows:
                        self.index = name, values
        super().__init__(schema)
        if self.index is not None and self.index[0] is not None:
            self.store_index()

    def store_index(self) -> None:
        """Make the pandas `index` a column, which pandas will again read as its index."""
        if self.index is None:
            return
        (name, values), self.index = self.index, None
        is_free = name is not None and str(name) not in self.schema.names
        field = str(name) if is_free else "__index_level_0__"
        notes = self.schema.pandas_metadata
        notes["index_columns"] = [field]
        kinds = {"pandas_type": "int64", "numpy_type": "int64", "metadata": None}
        notes["columns"].append({"name": name, "field_name": field, **kinds})
        metadata = self.schema.metadata | {b"pandas": json.dumps(notes)}
        self.schema = self.schema.append(pa.field(field, pa.int64())).with_metadata(metadata)
        self._implied.append(values)

    def _blocks(self, stored: list[int], size: int) -> Iterator[Stored]:
        first = 1
        with self.file.opened() as stream:
            for batch in self._batches(stream, stored, size):
                yield Stored(batch, range(first, first + len(batch)))
                first += len(batch)

    def _describe(self, stream: IO[bytes]) -> tuple[pa.Schema, int]:
        """Return the schema and the number of rows."""
        raise NotImplementedError

    def _batches(self, stream: IO[bytes], stored: list[int], size: int) -> Iterable[pa.RecordBatch]:
        """Yield the cells of the `_blocks`."""
        raise NotImplementedError


class Parquet(Typed):
    """A Parquet file."""

    def _describe(self, stream: IO[bytes]) -> tuple[pa.Schema, int]:
        file = self._reader(stream)
        return file.schema_arrow, file.metadata.num_rows

    def _batches(self, stream: IO[bytes], stored: list[int], size: int) -> Iterable[pa.RecordBatch]:
        file = self._reader(stream)
        names = None if len(stored) == self._width else [self.schema.names[i] for i in stored]
        for batch in file.iter_batches(size, columns=names, use_threads=False):
            # Asked for "a.b", Arrow also gives the member b of a column a.
            yield batch if names is None else batch.select(names)

    def _reader(self, stream: IO[bytes]) -> pq.ParquetFile:
        return pq.ParquetFile(
            stream,
            pre_buffer=False,
            buffer_size=1 << 20,  # so that a huge row group takes no more memory
            page_checksum_verification=True,
            coerce_int96_timestamp_unit="us",  # in nanoseconds, a date after 2262 wraps round
        )


class Feather(Typed):
    """An Arrow IPC file, which is version 2 of Feather."""

    def _describe(self, stream: IO[bytes]) -> tuple[pa.Schema, int]:
        first = self._reader(stream, [0])
        rows = sum(first.get_batch(i).num_rows for i in range(first.num_record_batches))
        return pa.ipc.open_file(stream).schema, rows

    def _batches(self, stream: IO[bytes], stored: list[int], size: int) -> Iterable[pa.RecordBatch]:
        file = self._reader(stream, stored)
        for batch in map(file.get_batch, range(file.num_record_batches)):
            batch.validate(full=True)  # Arrow trusts the file's offsets, which damage can change
            yield batch

    def _reader(self, stream: IO[bytes], stored: list[int]) -> pa.ipc.RecordBatchFileReader:
        options = pa.ipc.IpcReadOptions(included_fields=stored, use_threads=False)
        return pa.ipc.open_file(stream, options=options)


class Stata(Typed):
    """A Stata file, which is held in memory. A labelled value is read as its number."""

    def _describe(self, stream: IO[bytes]) -> tuple[pa.Schema, int]:
        pandas = pandas_for(f"{self.name} is a Stata file")
        frame = pandas.read_stata(stream, convert_categoricals=False)
        self._table = pa.Table.from_pandas(frame, preserve_index=False)
        return self._table.schema, self._table.num_rows

    def _batches(self, stream: IO[bytes], stored: list[int], size: int) -> Iterable[pa.RecordBatch]:
        return list(self._table.select(stored).to_batches(size))


def pandas_for(reason: str) -> Any:
    """Return pandas, or say that it is needed for this `reason`."""
    try:
        import pandas
    except ImportError:
        raise PersuadeError(f"{reason}, which only pandas can read. Install pandas") from None
    return pandas
