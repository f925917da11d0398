"""A table of numbers in a saved file, which is a list of its rows."""

from __future__ import annotations

from persuade import checks as check
from persuade.checks import Floats
from persuade.errors import PersuadeError


def matrix(name: str, rows: list[Floats], shape: tuple[int, int]) -> Floats:
    """Return the rows as one read-only array, which must have this `shape`."""
    if [len(row) for row in rows] != [shape[1]] * shape[0]:
        raise PersuadeError(f"{name} must have {shape[0]} by {shape[1]} numbers")
    return check.frozen(rows).reshape(shape)
