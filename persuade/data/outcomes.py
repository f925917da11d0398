"""Rows of K probabilities, and the outcomes that they forecast."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from persuade import checks as check
from persuade.checks import Floats, Ints
from persuade.errors import PersuadeError

#: Rounding to two decimals moves each probability by at most this, and a row's sum by K times it.
_ROUNDED_BY = 0.005
#: However many outcomes there are, a sum that is further from 1 means that something is missing.
_MAX_SHORTFALL = 0.05
#: The rounding of the sum itself, which must not decide whether 0.33 + 0.33 + 0.325 passes.
_SUMMED = 1e-9


def probability_rows(name: str, values: Any) -> Floats:
    """Return a new array with a row of two or more probabilities for each case, summing to 1.

    A row that misses 1 by no more than rounding to two decimals could explain is divided by its
    sum.

    Examples
    --------
    >>> probability_rows("forecasts", [[0.33, 0.33, 0.33]]).round(4)
    array([[0.3333, 0.3333, 0.3333]])
    """
    rows = check.floats(name, values)
    if rows.ndim != 2 or rows.shape[1] < 2:
        raise PersuadeError(
            f"{name} must have a row for each case and a column for each outcome, but has shape "
            f"{rows.shape}"
        )
    if not len(rows):
        raise PersuadeError(f"{name} is empty")
    if not (rows.min() >= 0 and rows.max() <= 1 + _SUMMED):
        check.require(name, rows, (rows >= 0) & (rows <= 1 + _SUMMED), "in [0, 1]")
    totals = rows @ np.ones(rows.shape[1])
    room = min(_ROUNDED_BY * rows.shape[1], _MAX_SHORTFALL) + _SUMMED
    if totals.min() < 1 - room or totals.max() > 1 + room:
        at = int((np.abs(totals - 1) > room).argmax())
        raise PersuadeError(
            f"each row of {name} must sum to 1, to within rounding, but {name}[{at}] sums to "
            f"{totals[at]:.6g}. Give a column for every outcome, or divide each row by its sum"
        )
    return np.asarray(np.divide(rows, totals[:, None], order="C"))


def column_names(table: Any) -> tuple[str, ...] | None:
    """Return the headings of a pandas, polars or Arrow table, if they are all text."""
    found = check.table_headings(table)
    if found is None or not all(isinstance(heading, str) for heading in found):
        return None
    return tuple(found)


def require_same_order(name: str, found: Sequence[str] | None, known: Sequence[str] | None) -> None:
    """Raise if a column is headed by the name of an outcome that belongs in another position."""
    if found is None or known is None:
        return
    if any(one != other and one in known for one, other in zip(found, known, strict=False)):
        raise PersuadeError(
            f"the columns of {name} are {list(found)}, but must be in the order {list(known)}"
        )


def outcome_codes(name: str, values: Any, count: int, names: Sequence[str] | None = None) -> Ints:
    """Return the position of each row's outcome among `count` outcomes.

    An outcome is one of the `names`, or a position from 0, or a row with a single 1.

    Examples
    --------
    >>> outcome_codes("results", ["away", "home"], 3, ["home", "draw", "away"]).tolist()
    [2, 0]
    """
    if hidden := check.count_masked(values):
        raise PersuadeError(f"{name} has {hidden} masked values")
    if getattr(values, "null_count", 0) and hasattr(values, "to_pylist"):
        values = values.to_pylist()  # Arrow would hand NumPy some other category for a null
    column = np.asarray(values, dtype=None if hasattr(values, "__array__") else object)
    if column.ndim == 2 and column.shape[1] == count:
        require_same_order(name, column_names(values), names)
        return _from_indicators(name, check.floats(name, values))
    if column.shape[1:] not in ((), (1,)) or not column.size:
        raise PersuadeError(f"{name} must have one outcome a row, but has shape {column.shape}")
    labels = column.ravel().tolist()
    try:
        texts = {label: _text(label) for label in set(labels)}
    except TypeError:
        raise PersuadeError(f"{name} must have one outcome a row, as a name or a number") from None
    positions = tuple(map(str, range(count)))
    # Names such as "1", "2" and "3" look like positions, so the two are never mixed.
    found = set(texts.values())
    named = len(found.intersection(names or ())) >= len(found.intersection(positions))
    known = {text: at for at, text in enumerate(names if names and named else positions)}
    codes = np.array([known.get(texts[label], -1) for label in labels], np.intp)
    if codes.min() < 0:
        at = int(codes.argmin())
        allowed = f"one of {list(names)}, or " if names else ""
        raise PersuadeError(
            f"{name} must be {allowed}a position from 0 to {count - 1}, but {name}[{at}] is "
            f"{labels[at]!r}"
        )
    return codes


def _text(label: Any) -> str:
    """Spell a label, so that 1, 1.0 and True are all "1"."""
    whole = isinstance(label, bool | float | np.bool_ | np.floating) and float(label).is_integer()
    return str(int(label)) if whole else str(label)


def _from_indicators(name: str, rows: Floats) -> Ints:
    check.require(name, rows, (rows == 0) | (rows == 1), "0 or 1")
    totals = rows.sum(axis=1)
    check.require(f"{name}'s row sums", totals, totals == 1, "1")
    return np.asarray(rows.argmax(axis=1))
