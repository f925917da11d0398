"""What a file that a command wrote holds, so that no other kind is written over it."""

from __future__ import annotations

import os
import re

from persuade.errors import PersuadeError

#: This many bytes at each end of a file tell its kind.
_TELLING_BYTES = 512
_SAVED = "solution|predictor|worst-case|auction|monitor|recalibrator"


def require_replaceable(path: str, kind: str | None, writer: str) -> None:
    """Raise if `path` holds something other than this `kind`, which `writer` would put there.

    None stands for a table, which has no mark. Its writer refuses a name that is not a table's.
    """
    if not os.path.isfile(path) or not (size := os.path.getsize(path)):
        return
    try:
        with open(path, "rb") as file:
            head = file.read(_TELLING_BYTES).decode(errors="replace")
            file.seek(max(size - _TELLING_BYTES, 0))
            found = "a report" if b"<footer>Made with persuade" in file.read() else None
    except OSError as error:
        raise PersuadeError(f"cannot see what {path} holds: {error.strerror}") from None
    if saved := re.search(f'"persuasive-calibration".*?"kind": *"[a-z-]*?({_SAVED})"', head, re.S):
        found = f"a saved {saved[1]}"
    elif re.match(r"(CAST|[\s(])*CASE\s+WHEN\b", head):
        found = "an SQL expression"
    if found != kind:
        raise PersuadeError(
            f"{writer} would replace {path}, which holds {found or 'something else'}, with"
            f" {kind or 'a table'}. Name another file, or delete that one"
        )
