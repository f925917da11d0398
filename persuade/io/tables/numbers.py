"""The spellings of numbers, and the range of each kind of column."""

from __future__ import annotations

import sys
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from persuade import rounding
from persuade.checks import Floats
from persuade.io.tables.cells import MISSING_NUMBER, PLAIN_NUMBER, BadCellError, first_true, floats
from persuade.io.tables.column import Kind

_HUGE = sys.float_info.max
RANGES = {
    "probability": (0.0, 1.0, "a probability from 0 to 1"),
    "number": (-_HUGE, _HUGE, "a finite number"),
    "positive": (5e-324, _HUGE, "a finite number above 0"),
    "non-negative": (0.0, _HUGE, "a finite number of 0 or more"),
    "weight": (0.0, _HUGE, "a finite weight of 0 or more"),
}

_LEAD = r"^[+-]?[1-9]\d{0,2}"
#: Numbers such as 1,234, whose mark may be a decimal mark or a thousands mark.
TWO_WAYS = {mark: rf"{_LEAD}[{mark}]\d{{3}}$" for mark in ".,"}
_DECIMAL = {mark: rf"^[+-]?\d*[{mark}]\d+(e[+-]?\d+)?$" for mark in ".,"}
_GROUPED = {
    ".": rf"{_LEAD}(\.\d{{3}})+(,\d*)?$",
    ",": rf"{_LEAD}(,\d{{3}})+(\.\d*)?$",
    " ": rf"{_LEAD}([ '\x{{2019}}]\d{{3}})+([.,]\d*)?$",
}
_FEW = 100
_OTHER = {".": ",", ",": "."}


def in_range(values: Floats, kind: Kind) -> Floats:
    """Return `values` if all are in the range of their `kind`, or missing."""
    low, high, rule = RANGES[kind]
    if values.min() >= low and values.max() <= high:
        return values
    if kind == "probability":  # a sum of probabilities can round to 1.0000000000000002
        clipped = values.clip(0, 1)
        values = np.where(np.isfinite(values) & rounding.equal(values, clipped, 1), clipped, values)
    outside = (values < low) | (values > high)
    if not outside.any():
        return values
    index = int(outside.argmax())
    if is_percentage := kind == "probability" and 2 <= values[index] <= 100:
        rule += f". If it is a percentage, write {values[index]:g}%"
    raise BadCellError(f"is not {rule}", index=index, may_be_missing=not is_percentage)


class NumberText:
    """A column of numbers in text, spelt again with a decimal point and nothing else."""

    def __init__(self, cells: pa.Array, is_probability: bool) -> None:
        self.cells = self.digits = cells
        self.decimal_marks: set[str] = set()
        self.thousands_marks: set[str] = set()
        #: For each mark, which cells are like 1,234.
        self.two_ways: dict[str, pa.Array] = {}
        #: The values, if every cell is already spelt in that way.
        self.plain: Floats | None = None
        self._percent = pa.scalar(False)
        with suppress(pa.ArrowInvalid):
            self.plain = floats(cells)
        if self.plain is None:
            self._tidy()
        written = self.digits
        for mark in ".," if self.plain is None else ".":
            if not _any_match(written, f"[{mark}]"):
                continue
            certain = written
            if not is_probability:  # no probability is in the thousands
                doubtful = pc.match_substring_regex(written, TWO_WAYS[mark])
                self.two_ways[mark] = pc.and_not(doubtful, self._percent)
                certain = written.filter(pc.invert(self.two_ways[mark]))
            if _any_match(certain, _DECIMAL[mark]):
                self.decimal_marks.add(mark)
            if self.plain is None:
                grouped = pc.match_substring_regex(written, _GROUPED[mark])
                grouped = pc.and_not(grouped, pc.match_substring_regex(written, TWO_WAYS[mark]))
                if pc.any(grouped).as_py():
                    self.thousands_marks.add(mark)
                    self.decimal_marks.add(_OTHER[mark])
                    self.digits = _replaced(self.digits, grouped, f"[{mark}]", "")
        if self.plain is None:
            self.digits = pc.replace_substring(self.digits, ",", ".")

    def read_as_thousands(self, mark: str) -> None:
        """Take `mark` for a thousands mark in the numbers that could be read two ways."""
        self.plain = None
        self.digits = _replaced(self.digits, self.two_ways[mark], r"\.", "")

    def values(self) -> Floats:
        """Return the numbers, with NaN for a missing one."""
        if self.plain is not None:
            return self.plain
        unread = pc.invert(pc.match_substring_regex(self.digits, PLAIN_NUMBER))
        if (index := first_true(unread)) is not None:
            if not any(map(str.isdigit, self.cells[index].as_py())):
                raise BadCellError("is not a number", index=index)
            advice = "Write numbers as in -1234.5, with no units, brackets or words"
            raise BadCellError(f"is not a number. {advice}", index=index, may_be_missing=False)
        if not pc.any(self._percent).as_py():
            return floats(self.digits)
        # Moving the exponent keeps 5.6% equal to 0.056, and a division would not.
        shifted = pc.and_not(self._percent, pc.match_substring(self.digits, "e"))
        values = floats(_replaced(self.digits, shifted, r"^(.+)$", r"\1e-2"))
        divided = pc.xor(self._percent, shifted).fill_null(False).to_numpy(zero_copy_only=False)
        return np.where(divided, values / 100, values)

    def _tidy(self) -> None:
        text = self.cells
        if not pc.all(pc.string_is_ascii(text), min_count=0).as_py():
            text = pc.replace_substring(text, "\u2212", "-")
            text = pc.replace_substring_regex(text, r"\p{Zs}", " ")
        text = pc.ascii_lower(pc.ascii_trim_whitespace(text))
        text = pc.if_else(pc.is_in(text, pa.array(MISSING_NUMBER)), None, text)
        self._percent = pc.ends_with(text, "%")
        text = _replaced(text, self._percent, " *%$", "")
        spaced = pc.match_substring_regex(text, _GROUPED[" "])
        self.digits = _replaced(text, spaced, r"[ '\x{2019}]", "")


def _any_match(text: pa.Array, pattern: str) -> bool:
    # The first few cells usually settle it, which spares a pass over the rest.
    return any(pc.any(pc.match_substring_regex(t, pattern)).as_py() for t in (text[:_FEW], text))


def _replaced(text: pa.Array, where: pa.Array, pattern: str, replacement: str) -> pa.Array:
    if not pc.any(where).as_py():
        return text
    return pc.if_else(where, pc.replace_substring_regex(text, pattern, replacement), text)
