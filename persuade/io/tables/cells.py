"""What the readers of every kind of column share: spellings, and the complaint about a cell."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from persuade import rounding
from persuade.checks import Floats
from persuade.errors import Setting

MISSING = ("", "na", "n/a", "#n/a", "<na>", "nan", "null", "\\n", "?", ".")
#: These too are missing, except among outcomes, where they could be labels.
MISSING_NUMBER = (*MISSING, "none", "-", "\u2013", "\u2014")
PLAIN_NUMBER = r"^[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?$"
_WORDS = dict.fromkeys(["true", "t", "yes", "y"], 1.0) | dict.fromkeys(["false", "f", "no", "n"], 0)


class BadCellError(Exception):
    """What is wrong with the cell at `index` in a batch, in words that follow its value.

    `may_be_missing` says that the value might be the file's way to mark a missing one.
    """

    def __init__(self, *complaint: str | Setting, index: int = 0, may_be_missing: bool = True):
        super().__init__(*complaint)
        self.index, self.may_be_missing = index, may_be_missing


def meaning(cell: object) -> str | float:
    """Return what is the same in all spellings of a value, such as 1, 1.0, Yes and TRUE."""
    text = unicodedata.normalize("NFKC", "" if cell is None else str(cell)).strip().casefold()
    if re.match(PLAIN_NUMBER, number := text.replace(",", ".").replace("\u2212", "-")):
        return float(number)
    return _WORDS.get(text, text)


def each_distinct(cells: pa.Array, read: Callable[[Any], object], dtype: Any) -> NDArray[Any]:
    """Return `read` of every cell, calling it once for each distinct value."""
    coded = pc.dictionary_encode(cells, null_encoding="encode")
    codes = coded.indices.to_numpy()
    values = np.empty(len(coded.dictionary), dtype)
    for code, cell in enumerate(coded.dictionary.to_pylist()):
        try:
            values[code] = read(cell)
        except BadCellError as bad:
            bad.index = int(np.argmax(codes == code))
            raise
    return np.asarray(values[codes])


def first_true(mask: pa.Array) -> int | None:
    """Return where `mask` is first true, if it ever is."""
    index: int = pc.index(mask, True).as_py()
    return None if index < 0 else index


def is_text(cells: pa.Array) -> bool:
    """Return whether `cells` are strings."""
    return cells.type in (pa.string(), pa.large_string())


def is_numeric(cells: pa.Array) -> bool:
    """Return whether `cells` are numbers or booleans."""
    kinds = (pa.types.is_floating, pa.types.is_integer, pa.types.is_boolean, pa.types.is_decimal)
    return any(is_kind(cells.type) for is_kind in kinds)


def floats(cells: pa.Array) -> Floats:
    """Return numbers, or their plainest spellings, as float64. A null becomes NaN."""
    if pa.types.is_decimal(cells.type):  # Arrow's own cast is not correctly rounded
        cells = cells.cast(pa.string())
    if not pa.types.is_floating(cells.type):
        cells = cells.cast(pa.float64(), safe=False)
    return rounding.widen(cells.to_numpy(zero_copy_only=False))
