"""Cells as values: the spellings of numbers, outcomes, labels and times."""

from __future__ import annotations

import json
import math
import re
import sys
import unicodedata
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta
from functools import lru_cache, partial
from itertools import combinations, starmap
from typing import Any, Literal, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from persuade import rounding
from persuade.checks import Floats, Ints
from persuade.data.labels import label_text
from persuade.errors import PersuadeError, Setting
from persuade.io.tables.files import pandas_for
from persuade.text import listed, shown

Kind: TypeAlias = Literal[
    "probability", "number", "positive", "non-negative", "weight", "outcome", "label", "time"
]

MISSING = ("", "na", "n/a", "#n/a", "<na>", "nan", "null", "\\n", "?", ".")
#: These too are missing, except among outcomes, where they could be labels.
MISSING_NUMBER = (*MISSING, "none", "-", "\u2013", "\u2014")
PLAIN_NUMBER = r"^[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?$"
_WORDS = {"true": 1, "t": 1, "yes": 1, "y": 1, "false": 0, "f": 0, "no": 0, "n": 0}

_HUGE = sys.float_info.max
RANGES = {
    "probability": (0.0, 1.0, "a probability from 0 to 1"),
    "number": (-_HUGE, _HUGE, "a finite number"),
    "positive": (math.ulp(0), _HUGE, "a finite number above 0"),
    "non-negative": (0.0, _HUGE, "a finite number of 0 or more"),
    "weight": (0.0, _HUGE, "a finite weight of 0 or more"),
}

_LEAD = r"^[+-]?[1-9]\d{0,2}"
#: Numbers such as 1,234, whose mark may be a decimal mark or a thousands mark.
TWO_WAYS = {mark: rf"{_LEAD}[{mark}]\d{{3}}$" for mark in ".,"}
#: Numbers in which the mark is certainly a decimal mark, and certainly a thousands mark.
#: The exponent e0 shows nothing, because `Workbook.unambiguous` adds it.
_DECIMAL = {
    mark: rf"^[+-]?((0\d*|\d{{4,}})?[{mark}]\d+|\d*[{mark}](\d\d?|\d{{4,}}|\d+e([+\-1-9]|0\d)\d*))$"
    for mark in ".,"
}
_OTHER = {".": ",", ",": "."}
_GROUPED = {
    mark: rf"{_LEAD}[{mark}]\d{{3}}(([{mark}]\d{{3}})+([{other}]\d*)?|[{other}]\d*)(e-2)?$"
    for mark, other in _OTHER.items()
}
_SPACED = rf"{_LEAD}([ '\x{{2019}}]\d{{3}})+([.,]\d*)?(e-2)?$"
#: What a percentage that has an exponent of its own becomes.
_TWO_EXPONENTS = r"e([+-]?\d{1,3})e-2$"

_MOMENT = np.dtype("datetime64[us]")
_EPOCH = datetime(1970, 1, 1)
_NUMBER, _NAIVE, _ZONED = "a number", "a time with no zone", "a time with a zone"

_MONTHS = "JANUARY FEBRUARY MARCH APRIL MAY JUNE JULY AUGUST SEPTEMBER OCTOBER NOVEMBER DECEMBER"
#: The names of months, whole or cut to three or four letters, and the quarters that they begin.
_NAMED = {name[:end]: f"M{n}" for n, name in enumerate(_MONTHS.split(), 1) for end in (3, 4, None)}
_NAMED |= {"Q1": "M1", "Q2": "M4", "Q3": "M7", "Q4": "M10"}
_WEEKDAY = r"^(MON|TUES?|WED(NES)?|THU(RS?)?|FRI|SAT(UR)?|SUN)(DAY)?\b"
#: The last day of a period, such as a week, as pandas writes it after the first.
_PERIOD_END = r"/\d{4}-\d\d-\d\d$"
#: What says nothing about the day: those two, and the ending of 1st.
_NO_PART = re.compile(rf"{_WEEKDAY}|(?<=\d)(ST|ND|RD|TH)|{_PERIOD_END}")
#: Python alone would take any character for the T, and read the id 2024-01-05-02 as two o'clock.
_ISO = re.compile(r"\d{4}-?(\d\d-?\d\d|W\d\d-?\d?)([T ].*)?")
#: The orders of a date's parts, after M is put before the number of a month that was named.
_ORDERS = ("%Y %m %d", "%Y %m", "%Y M%m %d", "%Y M%m", "M%m %Y", "%d M%m %Y", "M%m %d %Y")
_YEAR_LAST = re.compile(r"\s*\d\d?(?:([/.])\d\d?\1\d\d|-\d\d?-\d{4})")
_CLOCK = re.compile(r"(?:^|[T :])(\d\d?)(:\d\d[\d:.,]*) ?([AP]M)? ?(Z|UTC|[+-][\d:]+)?$")
#: A quick test before parsing: two numbers, or a number and a month, with something between.
_MAYBE_DATE = re.compile(rf"\d[-/.]\d|(?i:{'|'.join(x[:3] for x in _MONTHS.split())}).*\d")
_ADVICE = "Write dates as in 2024-01-31"


class BadCellError(Exception):
    """What is wrong with the cell at `index` in a batch, in words that follow its value.

    `may_be_missing` says that the value might be the file's way to mark a missing one.
    """

    def __init__(self, *complaint: str | Setting, index: int = 0, may_be_missing: bool = True):
        super().__init__(*complaint)
        self.index, self.may_be_missing = index, may_be_missing


def folded(cell: object) -> str | float:
    """Return a cell's number, or else its text without its letter case."""
    text = unicodedata.normalize("NFKC", "" if cell is None else str(cell)).strip().casefold()
    number = text.replace(",", ".").replace("\u2212", "-")
    return float(number) if re.match(PLAIN_NUMBER, number) else text


def alike(one: object, other: object) -> bool:
    """Return whether two cells spell one value, as 1, 1.0, Yes and TRUE do.

    A letter stands only for its own word, since F and N may be fraud and normal.
    """
    a, b = folded(one), folded(other)
    if isinstance(a, str) and isinstance(b, str) and 1 in (len(a), len(b)) and a[:1] != b[:1]:
        return False
    return _WORDS.get(str(a), a) == _WORDS.get(str(b), b)


def encoded(column: Any) -> tuple[Ints, list[Any]]:
    """Return the position of each value among the distinct ones, and those, as they appear."""
    if isinstance(column, np.ndarray):
        column = pa.array(column, pa.large_string() if column.dtype == object else None)
    coded = column.dictionary_encode(null_encoding="encode")
    return coded.indices.to_numpy().astype(np.intp), coded.dictionary.to_pylist()


def each_distinct(cells: Any, read: Callable[[Any], object], dtype: Any) -> NDArray[Any]:
    """Return `read` of every cell, calling it once for each distinct value."""
    codes, distinct = encoded(cells)
    values = np.empty(len(distinct), dtype)
    for code, cell in enumerate(distinct):
        try:
            values[code] = read(cell)
        except BadCellError as bad:
            bad.index = int(np.argmax(codes == code))
            raise
    return np.asarray(values[codes])


def readable(field: pa.Field, array: pa.Array) -> pa.Array:
    """Return `array` in a plain type: as text if only its `field` says what its values mean."""
    if pa.types.is_dictionary(array.type):
        # Arrow cannot decode a dictionary of string views, which is how polars saves categories.
        return readable(field, array.dictionary).take(array.indices)
    if pa.types.is_string_view(array.type) or pa.types.is_null(array.type):
        return array.cast(pa.string())
    if isinstance(array.type, pa.UuidType):
        return pa.array([cell and str(cell) for cell in array.to_pylist()], pa.string())
    # pandas saves the month 2024-01 as 648. Arrow knows that type only once pandas has used it.
    notes = field.metadata or {}
    if getattr(array.type, "extension_name", None) == "pandas.period":
        array, frequency = array.storage, array.type.freq
    elif notes.get(b"ARROW:extension:name") == b"pandas.period":
        frequency = json.loads(notes[b"ARROW:extension:metadata"])["freq"]
    else:
        return array
    pandas = pandas_for(f"the column {shown(field.name)} holds pandas periods")
    periods = pandas.PeriodIndex.from_ordinals(array.fill_null(0).to_numpy(), freq=frequency)
    missing = array.is_null().to_numpy(zero_copy_only=False)
    return pa.array(periods.astype(str).to_numpy(), pa.string(), mask=missing)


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


def in_range(values: Floats, kind: Kind) -> Floats:
    """Return `values` if all are in the range of their `kind`, or missing."""
    low, high, rule = RANGES[kind]
    if values.min(initial=low) >= low and values.max(initial=high) <= high:
        return values
    if kind == "probability":  # a sum of probabilities can round to 1.0000000000000002
        clipped = values.clip(0, 1)
        values = np.where(np.isfinite(values) & rounding.equal(values, clipped, 1), clipped, values)
    outside = (values < low) | (values > high)
    if not outside.any():
        return values
    index = int(outside.argmax())
    # A value just above 1 is more likely a slip than a percentage.
    if is_percentage := kind == "probability" and 2 <= values[index] <= 100:
        rule += f". If it is a percentage, write {values[index]:g}%"
    raise BadCellError(f"is not {rule}", index=index, may_be_missing=not is_percentage)


class NumberText:
    """A column of numbers in text, and what it shows about the marks in them."""

    def __init__(self, cells: pa.Array) -> None:
        self.text = cells
        #: The values, if every cell is spelt with a decimal point and nothing else.
        self._plain: Floats | None = None
        try:
            self._plain = floats(cells)
        except pa.ArrowInvalid:
            self.text = _tidied(cells)
        possible = ".," if self._plain is None else "."
        self.marks = [mark for mark in possible if _any_match(self.text, f"[{mark}]")]
        grouped = self.marks if self._plain is None else []
        self.thousands_marks = {mark for mark in grouped if _any_match(self.text, _GROUPED[mark])}
        self.decimal_marks = {mark for mark in self.marks if _any_match(self.text, _DECIMAL[mark])}
        self.decimal_marks |= {_OTHER[mark] for mark in self.thousands_marks}

    def values(self, as_thousands: Sequence[str]) -> Floats:
        """Return the numbers or NaN. Between 1 and 234, the marks `as_thousands` give 1234."""
        if self._plain is not None and not as_thousands:
            return self._plain
        text = self.text
        for mark in as_thousands:
            text = _replaced(text, TWO_WAYS[mark], f"[{mark}]", "")
        for mark in self.thousands_marks:
            text = _replaced(text, _GROUPED[mark], f"[{mark}]", "")
        text = pc.replace_substring(text, ",", ".")
        unread = pc.invert(pc.match_substring_regex(text, PLAIN_NUMBER, ignore_case=True))
        if (index := first_true(unread)) is None:
            return floats(text)
        advice = "Write numbers as in -1234.5, with no units, brackets or words"
        is_word = not re.search(r"^[^#]*\d", self.text[index].as_py())  # as is #DIV/0!
        raise BadCellError(f"is not a number. {advice}", index=index, may_be_missing=is_word)


def _tidied(text: pa.Array) -> pa.Array:
    """Return numbers with no spaces or percent signs, and a null for each that is missing."""
    if not pc.all(pc.string_is_ascii(text), min_count=0).as_py():
        text = pc.replace_substring_regex(pc.replace_substring(text, "\u2212", "-"), r"\p{Zs}", " ")
    text = pc.ascii_lower(pc.ascii_trim_whitespace(text))
    text = pc.if_else(pc.is_in(text, pa.array(MISSING_NUMBER)), None, text)
    if pc.any(pc.ends_with(text, "%")).as_py():
        # An exponent keeps 5.6% equal to 0.056, and a division would not.
        text = pc.replace_substring_regex(text, " *%$", "e-2")
        if _any_match(text, _TWO_EXPONENTS):
            lower = partial(re.sub, _TWO_EXPONENTS, lambda found: f"e{int(found[1]) - 2}")
            text = pa.array([cell and lower(cell) for cell in text.to_pylist()], text.type)
    return _replaced(text, _SPACED, r"[ '\x{2019}]", "")


def _any_match(text: pa.Array, pattern: str) -> bool:
    # The first few cells usually settle it, which spares a pass over the rest.
    return any(pc.any(pc.match_substring_regex(t, pattern)).as_py() for t in (text[:100], text))


def _replaced(text: pa.Array, where: str, pattern: str, replacement: str) -> pa.Array:
    """Replace a `pattern` in those cells that match the pattern `where`."""
    if not pc.any(chosen := pc.match_substring_regex(text, where)).as_py():
        return text
    return pc.if_else(chosen, pc.replace_substring_regex(text, pattern, replacement), text)


class OutcomeReader:
    """Reads outcomes as 0 and 1. Their two labels must stay the same from one file to the next."""

    def __init__(self, positive: str | None) -> None:
        self.positive = positive
        self.negative: object = None
        self.seen_positive = False
        self._labels: set[str] = set()

    def read(self, cells: pa.Array) -> Floats:
        """Return the outcomes of a batch, with NaN for a missing one."""
        if self.positive is None and is_numeric(cells):
            values = floats(cells)
            if ((values == 0) | (values == 1)).all():
                return values
        if pa.types.is_floating(cells.type):
            cells = pa.array(floats(cells))
        return each_distinct(cells, self._outcome, float)

    def require_understood(self, where: str) -> None:
        """Once all are read, raise if every outcome came out the same only through a mistake."""
        if self.positive is not None and not self.seen_positive:
            others = f" names. They are all {shown(self.negative)}"
            cause = f"{where}: no outcome is {self.positive!r}, which "
            raise PersuadeError(cause, Setting("positive"), others)
        # F and N would both be read as 0, though they may be fraud and normal.
        is_constant = len({alike(label, 1) for label in self._labels}) == 1
        if is_constant and not all(starmap(alike, combinations(self._labels, 2))):
            cause = f"{where}: the outcomes are {listed(sorted(self._labels))}."
            raise PersuadeError(cause, " Name that of outcome 1 with ", Setting("positive"))

    def _outcome(self, label: object) -> float:
        if self.positive is not None and alike(label, self.positive):
            self.seen_positive = True
            return 1.0
        if folded(label) in MISSING:
            return np.nan
        if self.positive is None:
            if alike(label, 0) or alike(label, 1):
                self._labels.add(str(label))
                return float(alike(label, 1))
            raise BadCellError(
                "is not a known outcome. This takes two outcomes: 0 or 1, true or false, yes or no."
                " For other labels, name that of outcome 1 with ",
                Setting("positive"),
            )
        if self.negative is None:
            self.negative = label
        if alike(label, self.negative):
            return 0.0
        raise BadCellError(
            f"is a third outcome beside {shown(self.negative)} and {self.positive!r}, which ",
            Setting("positive"),
            " names. There must be only two",
        )


def labels(cells: pa.Array) -> NDArray[Any]:
    """Return labels as `str`, without the spaces round them, and None for an empty one.

    Text such as NA is a label, since it may stand for Namibia or North America.
    """
    if pa.types.is_floating(cells.type):
        # pandas turns whole numbers into floats when one is missing, and long ones then merge.
        exact_below = 2.0 ** (np.finfo(cells.type.to_pandas_dtype()).nmant + 1)
        values = pa.array(floats(cells), from_pandas=True)
        if (index := first_true(pc.greater_equal(pc.abs(values), exact_below))) is not None:
            raise BadCellError(
                "is a float too large to tell from its neighbours. Save labels as integers or text",
                index=index,
            )
        whole = values.cast(pa.int64(), safe=False).cast(pa.string())
        cells = pc.if_else(pc.equal(values, pc.floor(values)), whole, values.cast(pa.string()))
    text = pc.utf8_trim_whitespace(cells.cast(pa.string()))
    return np.asarray(pc.if_else(pc.equal(text, ""), None, text).to_numpy(zero_copy_only=False))


class TimeReader:
    """Reads one column through all its files, which must write times that can be compared."""

    def __init__(self) -> None:
        self._sort: str | None = None
        #: What dates such as 31/01/2024 and 01/31/2024 have shown: whether the day comes first.
        self._day_first: set[bool] = set()

    def read(self, cells: pa.Array) -> NDArray[Any]:
        """Return the times of a batch, with NaT or NaN for a missing one."""
        if is_numeric(cells) or pa.types.is_duration(cells.type):
            self._require(_NUMBER)
            return floats(cells if is_numeric(cells) else cells.cast(pa.int64()))
        if not (is_text(cells) or pa.types.is_time(cells.type)):
            self._require(_ZONED if getattr(cells.type, "tz", None) else _NAIVE)
            return np.asarray(cells.to_numpy(zero_copy_only=False).astype(_MOMENT))
        cells = cells.cast(pa.large_string())
        for cell in filter(_YEAR_LAST.match, cells.unique().drop_null().to_pylist()):
            month_first, day_first = readings(cell)
            if (month_first is None) != (day_first is None):
                self._day_first.add(month_first is None)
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
        month_first, day_first = readings(text)
        if month_first != day_first and len(self._day_first) != 1:
            complaint = f"could have its day or its month first. {_ADVICE}"
            raise BadCellError(complaint, may_be_missing=False)
        if (moment := day_first if True in self._day_first else month_first) is None:
            raise BadCellError(f"is not a date or a time. {_ADVICE}")
        sort = _ZONED if moment.tzinfo else _NAIVE
        self._require("a time of day" if _CLOCK.match(text) else sort)
        return (moment - _EPOCH.replace(tzinfo=moment.tzinfo and UTC)) // timedelta(microseconds=1)

    def _require(self, sort: str) -> None:
        self._sort = self._sort or sort
        if sort != self._sort:
            raise BadCellError(f"is {sort}, and cannot be put in order with {self._sort} above it")


def readings(cell: str) -> tuple[datetime | None, datetime | None]:
    """Return the time in some text if months come first, and if days do. None is no time.

    Examples
    --------
    >>> [each and each.month for each in (*readings("1/2/24"), *readings("1/13/24"))]
    [1, 2, 1, None]
    """
    text, clock = " ".join(cell.upper().split()), time()
    if _ISO.fullmatch(text):
        with suppress(ValueError):
            return (moment := datetime.fromisoformat(text)), moment
    if found := _CLOCK.search(text):
        hour, rest, half, zone = found.groups("")
        hours = int(hour) % 12 + 12 * (half == "PM") if half else int(hour)
        try:
            clock = time.fromisoformat(f"{hours:02}{rest}{zone.replace('UTC', 'Z')}")
        except ValueError:
            return None, None
        text = text[: found.start()] or str(_EPOCH.date())
    month_first, day_first = (datetime.combine(x, clock) if x else None for x in _days(text))
    return month_first, day_first


@lru_cache(maxsize=10_000)
def _days(text: str) -> tuple[date | None, date | None]:
    """Return the `readings` of a date alone. A year of two digits is from 1969 to 2068."""
    parts = re.findall(r"Q\d|\d+|[A-Z]+|[^-/., ]", _NO_PART.sub("", text))
    plain = " ".join(_NAMED.get(part, part) for part in parts)

    def parsed(*orders: str) -> date | None:
        short = (order.replace(" %Y", " %y") for order in orders if "%d" in order)
        for order in (*orders, *short):
            with suppress(ValueError):
                return datetime.strptime(plain, order).date()
        return None

    if not _YEAR_LAST.match(text):  # nor is 24-01-13, which may have its year first
        return (day := parsed(*_ORDERS)), day
    day_first = parsed("%d %m %Y")  # with points, the day is always first
    return day_first if "." in text else parsed("%m %d %Y"), day_first


def date_texts(label: str) -> list[str]:
    """Return the `readings` of a label as ISO text. Empty text is no date.

    A period is not its first day, so a month stays a month, and a quarter or a range is no date.
    """
    if not _MAYBE_DATE.search(label) or re.search(rf"{PLAIN_NUMBER}|{_PERIOD_END}|Q\d", label):
        return ["", ""]
    is_month = len(re.findall(r"\d+|[A-Za-z]+", label)) == 2
    texts = [label_text(moment) if moment else "" for moment in readings(label)]
    return [text.removesuffix("-01") for text in texts] if is_month else texts


def plain_date(both: list[str]) -> str:
    """Return the one date among a label's `date_texts`, or empty text if there are two or none."""
    dates = set(both) - {""}
    return dates.pop() if len(dates) == 1 else ""
