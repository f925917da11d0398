"""Cells to numbers: the spellings of numbers and outcomes, and the range of each kind of column.

A missing value becomes NaN.
"""

from __future__ import annotations

import re
import sys
import unicodedata
from collections.abc import Sequence
from contextlib import suppress
from typing import Literal, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from persuade.checks import Floats
from persuade.io.tables.source import shown

Kind: TypeAlias = Literal["probability", "number", "positive", "weight", "outcome"]

_HUGE = sys.float_info.max
_RANGES = {
    "probability": (0.0, 1.0, "a probability from 0 to 1"),
    "number": (-_HUGE, _HUGE, "a finite number"),
    "positive": (5e-324, _HUGE, "a finite number above 0"),
    "weight": (0.0, _HUGE, "a finite weight of 0 or more"),
}
_MISSING = ("", "na", "n/a", "#n/a", "<na>", "nan", "null", "\\n", "?", ".")
_MISSING_NUMBER = (*_MISSING, "none", "-", "\u2013", "\u2014")  # these could be outcomes' labels
_WORDS = dict.fromkeys(["true", "t", "yes", "y"], 1.0) | dict.fromkeys(["false", "f", "no", "n"], 0)

_PLAIN = r"^[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?$"
_LEAD = r"^[+-]?[1-9]\d{0,2}"
TWO_WAYS = {mark: rf"{_LEAD}[{mark}]\d{{3}}$" for mark in ".,"}
_DECIMAL = {mark: rf"^[+-]?\d*[{mark}]\d+(e[+-]?\d+)?$" for mark in ".,"}
_GROUPED = {
    ".": rf"{_LEAD}(\.\d{{3}})+(,\d*)?$",
    ",": rf"{_LEAD}(,\d{{3}})+(\.\d*)?$",
    " ": rf"{_LEAD}([ '\x{{2019}}]\d{{3}})+([.,]\d*)?$",
}
_OTHER = {".": ",", ",": "."}


class BadValueError(Exception):
    """The cell in row `index` of a file's `column`, and what is wrong with it."""

    def __init__(self, column: int, index: int, complaint: str) -> None:
        self.column, self.index, self.complaint = column, index, complaint


class Labels:
    """The labels of the two outcomes, which stay the same from one file to the next."""

    def __init__(self, positive: str | None) -> None:
        self.positive = positive
        self.negative: object = None
        self.seen_positive = False

    def outcome(self, label: object) -> float | str:
        """Return the outcome that `label` stands for, or a complaint."""
        meaning = _meaning(label)
        if self.positive is not None and meaning == _meaning(self.positive):
            self.seen_positive = True
            return 1.0
        if meaning in _MISSING:
            return np.nan
        if self.positive is None:
            if meaning in (0, 1):
                return float(meaning)
            return (
                "is not a known outcome: 0 or 1, true or false, yes or no."
                " For other labels, name that of outcome 1 with --positive"
            )
        if self.negative is None:
            self.negative = label
        if meaning == _meaning(self.negative):
            return 0.0
        return (
            f"is a third outcome beside {shown(self.negative)} and {self.positive!r},"
            " which --positive names. There must be only two"
        )


class Parser:
    """Reads the batches of one file, and remembers how the file writes its numbers."""

    def __init__(self, kinds: Sequence[Kind], labels: Sequence[Labels], delimiter: str) -> None:
        self.kinds, self.labels = kinds, labels
        self._semicolons = delimiter == ";"
        self.rows = 0
        self.decimal_marks: set[str] = set()
        self._thousands_marks: set[str] = set()
        # For each mark, the first number that can be read two ways, and the way it was read.
        self._doubts: dict[str, tuple[BadValueError, bool]] = {}

    def parse(self, arrays: Sequence[pa.Array]) -> list[Floats]:
        """Return the numbers in the next batch, or raise `BadValueError`."""
        cells = [_unwrapped(array) for array in arrays]
        texts = {
            i: _Text(array, kind)
            for i, (array, kind) in enumerate(zip(cells, self.kinds, strict=True))
            if kind != "outcome" and _is_text(array)
        }
        for text in texts.values():
            self.decimal_marks |= text.decimal_marks
            self._thousands_marks |= text.thousands_marks
        for mark, (doubt, as_thousands) in self._doubts.items():
            if self._is_thousands(mark) != as_thousands:
                raise doubt
        columns = []
        for i, (array, kind) in enumerate(zip(cells, self.kinds, strict=True)):
            if not (_is_text(array) or _is_numeric(array)):
                raise BadValueError(i, self.rows, f"it holds {array.type}, and not numbers")
            if kind == "outcome":
                columns.append(self._outcomes(i, array))
            else:
                values = self._numbers(i, texts[i]) if i in texts else _floats(array)
                columns.append(self._in_range(i, array, values))
        self.rows += len(cells[0])
        return columns

    def _is_thousands(self, mark: str) -> bool | None:
        """Say what `mark` does in 1,234 or 1.234, or None if the file does not settle it."""
        if mark in self._thousands_marks:
            return None if mark in self.decimal_marks else True
        if not self.decimal_marks and mark == "." and not self._semicolons:
            return False  # semicolons are a sign of places where points mark thousands
        return False if self.decimal_marks == {mark} else None

    def _numbers(self, column: int, text: _Text) -> Floats:
        if text.plain is None:
            unread = pc.invert(pc.match_substring_regex(text.digits, _PLAIN))
            if (index := _first(unread)) is not None:
                raise self._bad(column, text.cells, index, "is not a number")
        for mark, doubtful in text.two_ways.items():
            if (index := _first(doubtful)) is None:
                continue
            digits = text.digits[index].as_py()
            ways = f"{digits.replace('.', '')} or as {digits.replace('.', mark)}0"
            complaint = f"could be read two ways. Write it as {ways}"
            doubt = self._bad(column, text.cells, index, complaint)
            if (as_thousands := self._is_thousands(mark)) is None:
                raise doubt
            self._doubts.setdefault(mark, (doubt, as_thousands))
            if as_thousands:
                text.plain = None
                text.digits = _replaced(text.digits, doubtful, r"\.", "")
        return text.floats()

    def _in_range(self, column: int, cells: pa.Array, values: Floats) -> Floats:
        low, high, rule = _RANGES[self.kinds[column]]
        if values.min() >= low and values.max() <= high:
            return values
        outside = (values < low) | (values > high)
        if not outside.any():
            return values
        index = int(outside.argmax())
        if high == 1 and 2 <= values[index] <= 100:
            rule += f". If it is a percentage, write {values[index]:g}%"
        raise self._bad(column, cells, index, f"is not {rule}")

    def _outcomes(self, column: int, cells: pa.Array) -> Floats:
        labels = self.labels[column]
        if labels.positive is None and _is_numeric(cells):
            values = _floats(cells)
            if ((values == 0) | (values == 1)).all():
                return values
        coded = pc.dictionary_encode(cells, null_encoding="encode")
        codes = coded.indices.to_numpy()
        outcomes = np.empty(len(coded.dictionary))
        for code, label in enumerate(coded.dictionary):
            if isinstance(outcome := labels.outcome(label.as_py()), str):
                raise self._bad(column, cells, int(np.argmax(codes == code)), outcome)
            outcomes[code] = outcome
        return np.asarray(outcomes[codes])

    def _bad(self, column: int, cells: pa.Array, index: int, complaint: str) -> BadValueError:
        value = shown(cells[index].as_py())
        return BadValueError(column, self.rows + index, f"{value} {complaint}")


class _Text:
    """A column of numbers in text, spelt again with a decimal point and nothing else."""

    def __init__(self, cells: pa.Array, kind: Kind) -> None:
        self.cells = self.digits = cells
        self.decimal_marks: set[str] = set()
        self.thousands_marks: set[str] = set()
        self.two_ways: dict[str, pa.Array] = {}
        self.plain: Floats | None = None
        self._percent = pa.scalar(False)
        with suppress(pa.ArrowInvalid):
            self.plain = _floats(cells)
        if self.plain is None:
            self._tidy()
        written = self.digits
        for mark in ".,":
            if not pc.any(pc.match_substring(written, mark)).as_py():
                continue
            certain = pa.scalar(True)
            if kind != "probability":  # no probability is in the thousands
                doubtful = pc.match_substring_regex(written, TWO_WAYS[mark])
                self.two_ways[mark] = pc.and_not(doubtful, self._percent)
                certain = pc.invert(self.two_ways[mark])
            if pc.any(pc.and_(certain, pc.match_substring_regex(written, _DECIMAL[mark]))).as_py():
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

    def floats(self) -> Floats:
        if self.plain is not None:
            return self.plain
        if not pc.any(self._percent).as_py():
            return _floats(self.digits)
        # Moving the exponent keeps 5.6% equal to 0.056, and a division would not.
        shifted = pc.and_not(self._percent, pc.match_substring(self.digits, "e"))
        values = _floats(_replaced(self.digits, shifted, r"^(.+)$", r"\1e-2"))
        divided = pc.xor(self._percent, shifted).fill_null(False).to_numpy(zero_copy_only=False)
        return np.where(divided, values / 100, values)

    def _tidy(self) -> None:
        text = self.cells
        if not pc.all(pc.string_is_ascii(text), min_count=0).as_py():
            text = pc.replace_substring(text, "\u2212", "-")
            text = pc.replace_substring_regex(text, r"\p{Zs}", " ")
        text = pc.ascii_lower(pc.ascii_trim_whitespace(text))
        text = pc.if_else(pc.is_in(text, pa.array(_MISSING_NUMBER)), None, text)
        self._percent = pc.ends_with(text, "%")
        text = _replaced(text, self._percent, " *%$", "")
        spaced = pc.match_substring_regex(text, _GROUPED[" "])
        self.digits = _replaced(text, spaced, r"[ '\x{2019}]", "")


def _replaced(text: pa.Array, where: pa.Array, pattern: str, replacement: str) -> pa.Array:
    if not pc.any(where).as_py():
        return text
    return pc.if_else(where, pc.replace_substring_regex(text, pattern, replacement), text)


def _first(mask: pa.Array) -> int | None:
    index: int = pc.index(mask, True).as_py()
    return None if index < 0 else index


def _meaning(label: object) -> str | float:
    """Return what is the same in all spellings of a label, such as 1, 1.0, Yes and TRUE."""
    text = unicodedata.normalize("NFKC", "" if label is None else str(label)).strip().casefold()
    if re.match(_PLAIN, number := text.replace(",", ".")):
        return float(number)
    return _WORDS.get(text, text)


def _unwrapped(array: pa.Array) -> pa.Array:
    if pa.types.is_dictionary(array.type):
        array = array.dictionary_decode()
    if pa.types.is_string_view(array.type) or pa.types.is_null(array.type):
        return array.cast(pa.string())
    return array.cast(pa.float32()) if pa.types.is_float16(array.type) else array


def _is_text(array: pa.Array) -> bool:
    return array.type in (pa.string(), pa.large_string())


def _is_numeric(array: pa.Array) -> bool:
    kinds = (pa.types.is_floating, pa.types.is_integer, pa.types.is_boolean, pa.types.is_decimal)
    return any(is_kind(array.type) for is_kind in kinds)


def _floats(array: pa.Array) -> Floats:
    if pa.types.is_decimal(array.type):  # Arrow's own cast is not correctly rounded
        array = array.cast(pa.string())
    return np.asarray(array.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False))
