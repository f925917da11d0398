"""The files of a table: finding them, telling their format, and opening their bytes."""

from __future__ import annotations

import bz2
import gzip
import lzma
import os
import re
import shutil
import sys
import tempfile
import weakref
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from persuade.checks import warn
from persuade.errors import PersuadeError
from persuade.io.atomic import PathLike

STANDARD_INPUT = "-"
PARQUET_SUFFIXES = (".parquet", ".pq", ".parq")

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
_SIGNATURE_BYTES = 16
_DECOMPRESSORS: dict[str, Callable[..., Any]] = {
    "gzip": gzip.open,
    "bzip2": bz2.open,
    "xz": lzma.open,
}
#: Formats that are not read, by the suffixes that they go by.
_FOREIGN = {
    "an archive": (".zip", ".7z", ".rar", ".tar", ".tgz", ".tar.gz", ".tar.bz2", ".tar.xz"),
    "compressed in a way that is not read": (".zst", ".lz4"),
    "JSON": (".json", ".jsonl", ".ndjson", ".json.gz", ".jsonl.gz"),
    "a Numbers document": (".numbers",),
    "an R data file": (".rds", ".rda", ".rdata"),
    "a SAS file": (".sas7bdat", ".xpt"),
    "an SPSS file": (".sav", ".zsav"),
    "a Python or NumPy object": (".pkl", ".pickle", ".npy", ".npz"),
    "a database": (".db", ".sqlite", ".sqlite3", ".duckdb"),
    "an ORC, Avro, HDF5 or MATLAB file": (".orc", ".avro", ".h5", ".hdf5", ".mat"),
}


class TableFile:
    """A file or a stream that can be opened again and again.

    `folders` are those between the file and the folder that the user named, if one was.
    """

    def __init__(self, path: str, folders: tuple[str, ...] = ()) -> None:
        self.path, self.folders = path, folders
        self.name = "standard input" if path == STANDARD_INPUT else path
        self._copy: IO[bytes] | None = None
        self.format = "text"
        with self.opened() as stream:
            start = stream.read(_SIGNATURE_BYTES)
        by_start = (name for name, (sign, _) in _FORMATS.items() if re.match(sign, start))
        by_name = (name for name, (_, ends) in _FORMATS.items() if path.lower().endswith(ends))
        self.format = next(by_start, None) or next(by_name, "text")

    @contextmanager
    def opened(self) -> Iterator[IO[bytes]]:
        """Yield the bytes from their start, decompressed."""
        try:
            with self._stored() as stream:
                if self.format not in _DECOMPRESSORS:
                    yield stream
                    return
                with _DECOMPRESSORS[self.format](stream) as decompressed:
                    yield decompressed
        except (OSError, EOFError, zlib.error, lzma.LZMAError) as error:
            # Only the operating system's errors have a number. The rest are about the content.
            if isinstance(error, OSError) and error.errno:
                raise PersuadeError(f"{self.name} cannot be read: {error.strerror}") from None
            raise PersuadeError(
                f"{self.name} is damaged, and cannot be read as {self.format}: {error}"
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
        if self.path != STANDARD_INPUT and os.path.isfile(self.path):
            return open(self.path, "rb")
        if self._copy is None:
            # A stream gives its bytes once. The copy has no name, so nothing can leave it behind.
            self._copy = tempfile.TemporaryFile()  # noqa: SIM115
            weakref.finalize(self, self._copy.close)
            with self._stream() as stream:
                shutil.copyfileobj(stream, self._copy)
            self._copy.flush()
        os.lseek(self._copy.fileno(), 0, os.SEEK_SET)
        return open(self._copy.fileno(), "rb", closefd=False)

    @contextmanager
    def _stream(self) -> Iterator[IO[bytes]]:
        if self.path != STANDARD_INPUT:
            with open(self.path, "rb") as pipe:
                yield pipe
        elif sys.stdin is None or sys.stdin.isatty():
            raise PersuadeError("'-' names standard input, but no table is piped to it")
        else:
            yield sys.stdin.buffer


def table_files(paths: Iterable[PathLike]) -> list[TableFile]:
    """Return the files that `paths` name, in order, and warn if one is named twice."""
    files: list[TableFile] = []
    first: dict[object, TableFile] = {}
    repeated = []
    for path, folders in (found for given in paths for found in _found(os.fspath(given))):
        identity = _identity(path)
        if identity in first:
            repeated.append(first[identity].name)
        else:
            first[identity] = TableFile(path, folders)
        files.append(first[identity])
    if not files:
        raise PersuadeError("no table was given")
    if repeated:
        warn(f"{repeated[0]} is named more than once, and its rows count each time")
    return files


def _identity(path: str) -> object:
    """Return what is the same for a file under all its names and links."""
    if path == STANDARD_INPUT:
        return path
    status = os.stat(path)
    # Some network drives give every file the number 0.
    return status.st_dev, status.st_ino or os.path.realpath(path)


def _found(path: str) -> list[tuple[str, tuple[str, ...]]]:
    if path == STANDARD_INPUT:
        return [(path, ())]
    if not os.path.exists(path):
        raise PersuadeError(f"there is no file {path}" + ". Download it first" * ("://" in path))
    if os.path.isdir(path):
        return [(str(part), part.relative_to(path).parts[:-1]) for part in _parts(Path(path))]
    for what, suffixes in _FOREIGN.items():
        if path.lower().endswith(suffixes):
            raise PersuadeError(f"{path} is {what}. Save its table as CSV, Parquet or .xlsx")
    return [(path, ())]


def _parts(folder: Path) -> list[Path]:
    """Return the Parquet files under `folder`, with part-2 before part-10."""
    if any(any(folder.glob(log)) for log in ("_delta_log", ".hoodie", "metadata/*.metadata.json")):
        raise PersuadeError(
            f"{folder} is a Delta Lake, Hudi or Iceberg table, whose files may hold rows that were"
            " since deleted. Export it as plain Parquet, or name the files to read"
        )
    parts = list(_parquet_under(folder))
    if not parts:
        raise PersuadeError(f"{folder} is a folder with no .parquet file. Name the table's files")
    return parts


def _parquet_under(folder: Path) -> Iterator[Path]:
    def by_number(path: Path) -> list[int | str]:
        pieces = re.split(r"(\d+)", path.name)
        return [int(piece) if i % 2 else piece for i, piece in enumerate(pieces)]

    try:
        entries = sorted(folder.iterdir(), key=by_number)
    except OSError as error:
        raise PersuadeError(f"{folder} cannot be read: {error.strerror}") from None
    for entry in entries:
        if entry.name.startswith(("_", ".")) and "=" not in entry.name:
            continue  # Spark and Dask keep their logs and unfinished files under such names
        if entry.is_dir():
            yield from _parquet_under(entry)
        elif entry.suffix.lower() in PARQUET_SUFFIXES:
            _found(str(entry))  # refuses a link to nothing
            yield entry
