"""Columns that order the rows: dates and times, or plain numbers such as years."""

from __future__ import annotations

import re
from datetime import UTC, date, datetime, time, timedelta
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from persuade.io.tables.cells import (
    MISSING_NUMBER,
    PLAIN_NUMBER,
    BadCellError,
    each_distinct,
    floats,
    is_numeric,
    is_text,
)

_MOMENT = np.dtype("datetime64[us]")
_EPOCH = datetime(1970, 1, 1)
_NUMBER, _NAIVE, _ZONED = "a number", "a time with no zone", "a time with a zone"
_CLOCK_ONLY = "a time of day"

_YEAR_FIRST = re.compile(r"(\d{4})[-/.](\d\d?)(?:[-/.](\d\d?))?(?:[T ]+(.+))?")
_YEAR_LAST = re.compile(r"(\d\d?)([-/.])(\d\d?)\2(\d{4})(?:,?[T ]+(.+))?")
_MONTHS = ("JAN", "FEB", "MAR", "APR", "MAY", "JUN", "JUL", "AUG", "SEP", "OCT", "NOV", "DEC")
_MONTH = rf"(?P<month>{'|'.join(_MONTHS)})[A-Z]*\.?"
_YEAR_AND_CLOCK = r"(?P<year>\d{4})(?:,? (?P<clock>.+))?"
_DAY_THEN_NAME = re.compile(rf"(?:(?P<day>\d\d?)[- ])?{_MONTH}[- ]{_YEAR_AND_CLOCK}")
_NAME_THEN_DAY = re.compile(rf"{_MONTH} (?P<day>\d\d?),? {_YEAR_AND_CLOCK}")
_QUARTER = re.compile(r"(\d{4})[- ]?Q([1-4])")
_CLOCK = re.compile(r"(\d\d?)(:[\d:.,]+) ?([AP]M)? ?(Z|UTC|[+-][\d:]+)?")
#: How pandas writes a week. Its first day stands for it.
_SPAN = re.compile(r"(\d{4}-\d\d-\d\d)/\d{4}-\d\d-\d\d")
_ADVICE = "Write dates as in 2024-01-31"


class TimeReader:
    """Reads one column through all its files, which must write times that can be compared."""

    def __init__(self) -> None:
        self._sort: str | None = None
        #: What dates such as 31/01/2024 and 01/31/2024 have shown: whether the day comes first.
        self._day_first: set[bool] = set()

    def read(self, cells: pa.Array) -> NDArray[Any]:
        """Return the times of a batch, with NaT or NaN for a missing one."""
        if is_text(cells):
            return self._from_text(cells)
        if pa.types.is_duration(cells.type):
            cells = cells.cast(pa.int64())
        if is_numeric(cells):
            self._require(_NUMBER)
            return floats(cells)
        if pa.types.is_time(cells.type):
            return self._from_text(cells.cast(pa.string()))
        self._require(_ZONED if getattr(cells.type, "tz", None) else _NAIVE)
        return np.asarray(cells.to_numpy(zero_copy_only=False).astype(_MOMENT))

    def _from_text(self, cells: pa.Array) -> NDArray[Any]:
        for cell in cells.unique().drop_null().to_pylist():
            if (found := _YEAR_LAST.match(cell.strip())) and found[2] != ".":
                first, second = int(found[1]), int(found[3])
                if max(first, second) > 12:
                    self._day_first.add(first > second)
        values = each_distinct(cells, self._value, object)
        return values.astype(float if self._sort == _NUMBER else _MOMENT)

    def _value(self, cell: str | None) -> float | None:
        """Return a number as it is, and a time in microseconds since 1970."""
        text = " ".join((cell or "").upper().split())
        if text.lower() in (*MISSING_NUMBER, "nat"):
            return None
        if re.match(PLAIN_NUMBER, text.lower()):
            self._require(_NUMBER)
            return float(text)
        try:
            moment = self._moment(text)
        except ValueError:
            raise BadCellError(f"is not a date or a time. {_ADVICE}") from None
        self._require(
            _CLOCK_ONLY if _CLOCK.fullmatch(text) else _ZONED if moment.tzinfo else _NAIVE
        )
        return (moment - _EPOCH.replace(tzinfo=moment.tzinfo and UTC)) // timedelta(microseconds=1)

    def _moment(self, text: str) -> datetime:
        if found := _SPAN.fullmatch(text):
            text = found[1]
        if _CLOCK.fullmatch(text):
            return datetime.combine(_EPOCH, _clock(text))
        if found := _QUARTER.fullmatch(text):
            return datetime(int(found[1]), 3 * int(found[2]) - 2, 1)
        if found := _YEAR_FIRST.fullmatch(text):
            year, month, day, clock = found.groups()
        elif found := _DAY_THEN_NAME.fullmatch(text) or _NAME_THEN_DAY.fullmatch(text):
            year, name, day, clock = found.group("year", "month", "day", "clock")
            month = _MONTHS.index(name) + 1
        elif found := _YEAR_LAST.fullmatch(text):
            day, separator, month, year, clock = found.groups()
            if separator != "." and int(day) != int(month):  # with points, the day is first
                if len(self._day_first) != 1:
                    complaint = f"could have its day or its month first. {_ADVICE}"
                    raise BadCellError(complaint, may_be_missing=False)
                if self._day_first == {False}:
                    day, month = month, day
        else:
            return datetime.fromisoformat(text)
        return datetime.combine(date(int(year), int(month), int(day or 1)), _clock(clock or "0:00"))

    def _require(self, sort: str) -> None:
        self._sort = self._sort or sort
        if sort != self._sort:
            raise BadCellError(f"is {sort}, and cannot be put in order with {self._sort} above it")


def _clock(text: str) -> time:
    if not (found := _CLOCK.fullmatch(text)):
        return time.fromisoformat(text)
    hour, rest, half, zone = found.groups("")
    hours = int(hour) % 12 + 12 * (half == "PM") if half else int(hour)
    return time.fromisoformat(f"{hours:02}{rest}{zone.replace('UTC', 'Z')}")
