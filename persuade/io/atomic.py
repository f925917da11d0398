"""Paths: output that appears whole and replaces only its own kind, and patterns for inputs."""

from __future__ import annotations

import glob
import os
import re
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TypeAlias

from persuade.errors import PersuadeError

PathLike: TypeAlias = str | os.PathLike[str]

PARQUET_SUFFIXES = (".parquet", ".pq", ".parq")
#: This many bytes at each end of a file tell its kind.
_TELLING_BYTES = 512
_LONGEST_HEADER = 50_000
_SAVED = "solution|predictor|worst-case|auction|monitor|recalibrator"


def check_output(path: PathLike, *, inputs: Iterable[PathLike] = ()) -> Path:
    """Refuse a path that cannot be written, or is one of the `inputs` under any name or link.

    Return it with symbolic links followed. Call this before long work.

    Examples
    --------
    >>> check_output(__file__, inputs=[__file__])
    Traceback (most recent call last):
    persuade.errors.PersuadeError: cannot write ...: it is the input ...
    """
    name = os.fspath(path)
    target = Path(os.path.realpath(name))
    if os.path.isdir(target) or name.endswith(("/", os.sep)):
        raise PersuadeError(f"cannot write {name}: it names a folder, and a file is needed")
    if not os.path.isdir(target.parent):
        raise PersuadeError(f"cannot write {name}: there is no folder {target.parent}")
    if os.path.exists(name):
        for source in inputs:
            if os.path.exists(source) and os.path.samefile(source, name):
                raise PersuadeError(
                    f"cannot write {name}: it is the input {os.fspath(source)}."
                    " Choose another name for the output"
                )
        # A rename would replace a device or a pipe, and would ignore a file's write protection.
        if not os.path.isfile(name):
            raise PersuadeError(f"cannot write {name}: it is not a regular file")
        if not os.access(name, os.W_OK):
            raise PersuadeError(f"cannot write {name}: it is read-only")
    if not os.access(target.parent, os.W_OK):
        raise PersuadeError(f"cannot write {name}: the folder {target.parent} is read-only")
    return target


def require_replaceable(path: str, kind: str | None, writer: str) -> None:
    """Raise if `path` holds something other than this `kind`, which `writer` would put there.

    None stands for a table of rows, which has no mark. Its writer refuses any other name.
    """
    if not os.path.isfile(path) or not (size := os.path.getsize(path)):
        return
    try:
        with open(path, "rb") as file:
            head = (file.readline(_LONGEST_HEADER) + file.read(_TELLING_BYTES)).decode(
                errors="replace"
            )
            file.seek(max(size - _TELLING_BYTES, 0))
            found = "a report" if b"<footer>Made with persuade" in file.read() else None
    except OSError as error:
        raise PersuadeError(f"cannot see what {path} holds: {error.strerror}") from None
    if saved := re.search(f'"persuasive-calibration".*?"kind": *"[a-z-]*?({_SAVED})"', head, re.S):
        found = f"a saved {saved[1]}"
    elif re.match(r"(CAST|[\s(])*CASE\s+WHEN\b", head):
        found = "an SQL expression"
    elif re.match(r'.*,"?chance"?,"?action"?\r?\n', head):
        found = "a rule's table"
    if found != kind:
        raise PersuadeError(
            f"{writer} would replace {path}, which holds {found or 'something else'}, with"
            f" {kind or 'a table'}. Name another file, or delete that one"
        )


@contextmanager
def atomic_output(path: PathLike, *, inputs: Iterable[PathLike] = ()) -> Iterator[Path]:
    """Yield an empty temporary file that becomes `path` when the block ends without an error.

    After an error or Ctrl-C the temporary file is removed, and an earlier file at `path` is
    whole. A new file gets the usual permissions, and a replaced one keeps its own. An `OSError`
    in the block, such as a full disk, becomes a `PersuadeError` that names `path`.

    Examples
    --------
    >>> path = getfixture("tmp_path") / "note.txt"
    >>> with atomic_output(path) as draft:
    ...     _ = draft.write_text("whole")
    ...     path.exists()
    False
    >>> path.read_text()
    'whole'
    """
    target = check_output(path, inputs=inputs)
    draft = target.with_name(f".persuade-{os.urandom(8).hex()}.tmp")
    try:
        draft.touch(exist_ok=False)
        if target.exists():
            shutil.copymode(target, draft)
        yield draft
        with draft.open("rb+") as written:
            os.fsync(written.fileno())
        draft.replace(target)
    except OSError as error:
        raise PersuadeError(f"cannot write {os.fspath(path)}: {error.strerror or error}") from None
    finally:
        with suppress(OSError):
            draft.unlink()


def matching_paths(name: str, folder: str = "") -> list[str]:
    """Return the files that `name` stands for, when it is relative to `folder`.

    A file with exactly that name comes first, so ``data[1].csv`` never turns into ``data1.csv``.
    A name that matches nothing is returned too, for the reader to say that it is missing.
    """
    if name == "-" or "://" in name:  # standard input, or an address: neither is in a folder
        return [name]
    if "\0" in name or os.path.lexists(os.path.join(folder, name)):
        return [os.path.join(folder, name)]
    name = os.path.expanduser(name)
    matches = sorted(glob.glob(name, root_dir=folder or None, recursive=True))
    return [os.path.join(folder, match) for match in matches or [name]]
