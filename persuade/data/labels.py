"""The one reader of labels: of groups, of clusters, and of classes with their columns.

A label is often written in several ways on its route from a database or a data frame to a file.
`label_text` gives one spelling for all of them, and labels with the same spelling are one label:

- 1, 1.0 and their text, but not "01" or "1.10", which may be codes;
- True, "true" and "TRUE", which are also 1;
- a date in any type or unit, and its ISO text;
- text with its accents composed or not, with no-break or plain spaces, and with any round it.

Labels that differ in letter case stay apart. Only the name of a class is matched more loosely.
"""

from __future__ import annotations

import re
import sys
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, date, datetime, time
from decimal import Decimal
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from persuade import checks as check
from persuade.checks import Bools, Floats, Ints
from persuade.errors import PersuadeError
from persuade.rounding import widen

#: More groups than this could not be read, and each takes longer to test the more there are.
MAX_GROUPS = 500

#: In CSV that we write, an apostrophe keeps a spreadsheet from running text such as "+65 years".
FORMULA_GUARD = r"^'(\s*[=+\-@])"
NO_BREAK_SPACES = "\u00a0\u2007\u202f"

_BOOLEANS = {
    spelling: word for word in ("True", "False") for spelling in (word, word.lower(), word.upper())
}
_BITS = {"True": "1", "False": "0"}
#: How programs write a float other than in its plain digits: 7.0, 1e-05 and 1e+05.
_WRITTEN_FLOAT = re.compile(r"-?(0|[1-9]\d*)\.0|-?[1-9](\.\d+)?e[+-]\d{1,2}")
_ISO_TIME = re.compile(r"(\d{4}-\d\d-\d\d[T ]\d\d:\d\d(?::\d\d(?:\.\d{1,6})?)?)0*(Z|[+-][\d:]+)?")
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)")
#: The words of a heading, such as "pred" and "1" in ".pred_1". A minus after a letter is a hyphen.
_WORD = re.compile(r"(?:(?<![^\W_])-)?\d+(?:\.\d+)?|[^\W\d_]+")
#: What else the two outcomes of a yes-or-no event are called.
_YES_OR_NO = {
    **dict.fromkeys(["true", "t", "yes", "y", "positive", "pos"], "1"),
    **dict.fromkeys(["false", "f", "no", "n", "negative", "neg"], "0"),
}

#: Rounding to two decimals moves each probability by at most this, and a row's sum by K times it.
_ROUNDED_BY = 0.005
#: However many outcomes there are, a sum that is further from 1 means that something is missing.
_MAX_SHORTFALL = 0.05
#: The rounding of the sum itself, which must not decide whether 0.33 + 0.33 + 0.325 passes.
_SUMMED = 1e-9


@dataclass(frozen=True, eq=False)
class Labels:
    """Each row's label, as its position among the distinct `names`.

    Every name has at least one row, and the length is the number of names. Numbers come first, by
    value, and then text. Random draws follow this order, so a column gives the same figures whether
    it comes as numbers from Python or as text from a file.

    Examples
    --------
    >>> labels = Labels.of("by", ["10", "north", 9, "9.0"], 4)
    >>> labels.names.tolist(), labels.codes.tolist()
    ([9, '10', 'north'], [1, 2, 0, 0])
    """

    codes: Ints
    names: NDArray[Any]

    @classmethod
    def of(cls, name: str, values: Any, rows: int) -> Labels:
        """Check a caller's column of text, numbers, dates or categories, one for each row.

        A dict or a table of several columns gives a label to each combination, as in "2024, Ohio".
        """
        if len(parts := list(labels_by_title(name, values, rows).values())) == 1:
            return parts[0]
        crossed = cls.crossed(parts)
        texts = [", ".join(each) for each in crossed.names]
        if len(set(texts)) < len(texts):
            raise PersuadeError(f"two combinations of {name} read alike. Take the commas out of it")
        return cls(crossed.codes, _objects(texts))

    @classmethod
    def crossed(cls, parts: Sequence[Labels]) -> Labels:
        """Return a label for each combination that occurs. Its name is a tuple of their texts."""
        codes = np.zeros(len(parts[0].codes), np.intp)
        for part in parts:
            pairs = codes * len(part) + part.codes
            _, examples, codes = np.unique(pairs, return_index=True, return_inverse=True)
        columns = (_objects(part.texts())[part.codes[examples]] for part in parts)
        return cls(codes, _objects(list(zip(*columns, strict=True))))

    def __len__(self) -> int:
        return len(self.names)

    def texts(self) -> list[str]:
        """Return the `label_text` of each name."""
        return [label_text(name) for name in self.names.tolist()]

    def select(self, rows: Ints | Bools) -> Labels:
        """Return the labels of some of the rows, without the names that no longer occur."""
        kept, codes = np.unique(self.codes[rows], return_inverse=True)
        return Labels(codes, self.names[kept])

    def totals(self, values: Floats) -> Floats:
        """Return the sum of the rows' `values` for each label."""
        return check.sums(self.codes, values, len(self))

    def members(self) -> list[Ints]:
        """Return the rows of each label, in their own order."""
        order = np.argsort(self.codes, kind="stable")
        return np.split(order, np.bincount(self.codes).cumsum()[:-1])


def labels_by_title(name: str, values: Any, rows: int) -> dict[Any, Labels]:
    """Return the labels in each column of a dict or a table. A lone column has the title None."""
    if (titles := check.column_keys(values)) is None:
        return {None: _labels(name, values, rows)}
    if not titles:
        raise PersuadeError(f"{name} has no columns")
    check.same_order(**{name: values})
    return {title: _labels(f"{name}[{title!r}]", values[title], rows) for title in titles}


def _labels(name: str, values: Any, rows: int) -> Labels:
    if isinstance(values, Labels):
        return values
    if len(column := label_column(name, values)) != rows:
        raise PersuadeError(f"{name} must have length {rows}, but has length {len(column)}")
    codes, found = _distinct(name, column)
    if (missing := _missing(found)).any():
        without = np.flatnonzero(missing[codes])
        raise PersuadeError(
            f"{name} has a missing label in {len(without):,} of the rows, first at"
            f" {name}[{without[0]}]. Drop those rows, or give them a label"
        )
    if found.dtype.kind in "biuf":  # numbers of one type are already distinct and in order
        return Labels(codes, widen(found) if found.dtype.kind == "f" else found)
    places, names = _merged(list(found) if found.dtype.kind in "OmM" else found.tolist())
    return Labels(places[codes], _objects(names))


def label_text(label: Any) -> str:
    """Return the one spelling of a label, whatever its type and however a file wrote it.

    Examples
    --------
    >>> [label_text(each) for each in (7.0, "7.0", "07", "TRUE", np.datetime64("2024-01-31", "ns"))]
    ['7', '7', '07', 'True', '2024-01-31']
    """
    if isinstance(label, bytes):
        label = label.decode(errors="backslashreplace")
    if isinstance(label, str):
        text = unicodedata.normalize("NFC", label.strip())
        if not text.isascii():
            text = re.sub(f"[{NO_BREAK_SPACES}]", " ", text)
        if text.startswith("'"):
            text = re.sub(FORMULA_GUARD, r"\1", text).strip()
        if _WRITTEN_FLOAT.fullmatch(text):
            return label_text(Decimal(text))
        if found := _ISO_TIME.fullmatch(text):
            with suppress(ValueError, OverflowError):
                return label_text(datetime.fromisoformat("".join(found.groups(""))))
        return _BOOLEANS.get(text, text)
    label = _plain(label)
    if isinstance(label, float | Decimal):
        number = Decimal(str(label))
        if number.is_finite() and number == int(number):
            return str(int(number))
        return f"{number.normalize():f}"
    return str(label)


def label_key(label: Any) -> str:
    """Return what is equal for two labels exactly if they are one label."""
    text = label_text(label)
    return _BITS.get(text, text)


@lru_cache(maxsize=4096)  # a hub's thousands of files repeat the same few names
def loosely(name: str) -> str:
    """Return a column's name without its letter case, spaces and underscores."""
    plain = unicodedata.normalize("NFKC", re.sub(FORMULA_GUARD, r"\1", name))
    return re.sub(r"[\s_\u200b\ufeff]", "", plain.casefold())


def find_labels(labels: Iterable[Any], known: Sequence[Any]) -> list[int | None]:
    """Return the position of each label among the `known` ones, or None if it is not there.

    A stored rule may know two spellings of one label as two groups. Each is then found only by its
    own spelling.
    """
    exact = {name: at for at, name in enumerate(known)}
    spelt = _unique_positions(map(label_key, known))
    return [exact.get(label, spelt.get(label_key(label))) for label in labels]


def positions_of(groups: Sequence[Any], known: Sequence[Any]) -> Ints:
    """Return the position of each of some groups among those that a rule was made for."""
    places = find_labels(groups, known)
    if None in places:
        raise PersuadeError(
            f"group {groups[places.index(None)]!r} was not among the cases that this was made for,"
            f" so nothing is known about it. Their groups were {list(known)!r:.200}"
        )
    return np.array(places, np.intp)


def group_codes(groups: Any, known: Sequence[Any], size: int) -> Ints:
    """Return the position of each case's group among those that a rule was made for."""
    labels = Labels.of("groups", groups, size)
    if len(set(map(label_key, known))) < len(known):  # see `find_labels`
        labels = Labels(*_distinct("groups", label_column("groups", groups)))
    return positions_of(labels.names.tolist(), known)[labels.codes]


def groups_of(name: str, by: Any, used: Bools, cases: Floats | None = None) -> dict[Any, Ints]:
    """Return each group's rows, as positions among the `used` ones, by the group's name.

    One column names its groups by their labels. A mapping or a table of columns names them as
    "column=label". `cases` is how many each row stands for, if not one.
    """
    groups: dict[Any, Ints] = {}
    for title, given in labels_by_title(name, by, len(used)).items():
        where, labels = name if title is None else f"{name}[{title!r}]", given.select(used)
        if 1 < len(labels) == (used.sum() if cases is None else cases[used].sum()):
            raise PersuadeError(
                f"{where} gives each of the {len(labels):,} rows a group of its own. Choose a"
                " column with few values, or cut this one into bands"
            )
        check.at_most(f"groups in {name}", len(groups) + len(labels), MAX_GROUPS)
        names = labels.names.tolist()
        note_lookalikes(names)
        keys = names if title is None else [f"{title}={label}" for label in names]
        if not groups.keys().isdisjoint(keys):
            raise PersuadeError(f"{where} names a group as another column does. Rename one column")
        groups |= zip(keys, labels.members(), strict=True)
    return groups


def without_exposed(
    kept: Bools, groups: Sequence[Ints], size: int, can_show: Callable[[Ints], bool]
) -> Bools:
    """Return the `kept` rows, less any few that the totals minus the shown groups would reveal.

    The `groups` come column by column, and those of each column hold `size` rows in all.
    """
    remaining, seen = kept.copy(), 0
    for rows in groups:
        if can_show(rows[kept[rows]]):
            remaining[rows] = False
        seen += len(rows)
        if seen % size == 0:  # the column's last group
            if 0 < remaining.sum() < kept.sum() and not can_show(np.flatnonzero(remaining)):
                return without_exposed(kept & ~remaining, groups, size, can_show)
            remaining = kept.copy()
    return kept


def missing_rows(name: str, values: Any) -> Bools:
    """Return the rows of a column that have no label or number."""
    return _missing(label_column(name, values))


def note_lookalikes(groups: Iterable[Any]) -> None:
    """Warn of labels that stay apart, though they may be one group that was typed in two ways."""
    seen: dict[str, str] = {}
    for name in (each for each in groups if isinstance(each, str)):
        if (other := seen.setdefault(loosely(name).strip(".\0"), name)) != name:
            check.warn(
                f"the groups {other!r} and {name!r} are spelt nearly alike, and are kept apart."
                " If they are one group, give them one label"
            )
            return


def label_column(name: str, values: Any) -> NDArray[Any]:
    """Return a caller's labels as a one-dimensional array, each as it was given."""
    if check.count_masked(values):
        values = values.tolist()  # a masked value becomes None
    if hasattr(values, "to_pylist") and getattr(values, "null_count", False):
        values = values.to_pylist()  # Arrow would hand NumPy some other category for a null
    # From a list, NumPy would turn a NaN among text into "nan", and a tuple into a row of a table.
    column = _objects(values) if isinstance(values, list | tuple) else np.asarray(values)
    if column.ndim == 2 and column.shape[1] == 1:
        column = column[:, 0]
    if column.ndim != 1:
        found = f"is {values!r:.60}" if column.ndim == 0 else f"has shape {column.shape}"
        raise PersuadeError(f"{name} must be one column, with a label for each row, but {found}")
    return column


def _objects(values: Sequence[Any]) -> NDArray[Any]:
    return np.fromiter(values, object, len(values))


def _distinct(name: str, column: NDArray[Any]) -> tuple[Ints, NDArray[Any]]:
    """Return the position of each value among the distinct values, and those."""
    if column.dtype != object:
        found, codes = np.unique(column, return_inverse=True)
        return codes, found
    # Hashing is much faster than sorting Python objects, and copes with a mixture of types.
    places: dict[Any, int] = {}
    try:
        numbers = [places.setdefault(label, len(places)) for label in column.tolist()]
    except TypeError as error:
        raise PersuadeError(f"{name} must hold labels, such as text or numbers: {error}") from None
    return np.array(numbers, np.intp), _objects(list(places))


def _missing(names: NDArray[Any]) -> Bools:
    """Return which names are None, NaN, NaT, pandas' NA or blank text."""
    if names.dtype.kind not in "OUST":
        return np.asarray(names != names)
    pandas_missing = getattr(sys.modules.get("pandas"), "NA", None)

    def is_missing(label: Any) -> bool:
        if isinstance(label, str | bytes):
            return not label.strip()
        return label is None or label is pandas_missing or bool(label != label)

    return np.fromiter(map(is_missing, names.tolist()), bool, len(names))


def _merged(found: list[Any]) -> tuple[Ints, list[Any]]:
    """Join the spellings of each label. Return the place of each spelling, and the sorted names."""
    keys = list(map(label_key, found))
    names: dict[str, Any] = {}
    for key, label in zip(keys, map(_plain, found), strict=True):
        names[key] = min(names[key], label, key=_preference) if key in names else label
    numbers = [key for _, key in sorted((Decimal(x), x) for x in names if _NUMBER.fullmatch(x))]
    others = sorted(names.keys() - set(numbers))
    if not any(isinstance(names[key], str) for key in others):
        with suppress(TypeError):  # tuples and durations have an order of their own
            others = sorted(others, key=names.__getitem__)
    order = numbers + others
    places = {key: at for at, key in enumerate(order)}
    return np.array([places[key] for key in keys], np.intp), [names[key] for key in order]


def _preference(label: Any) -> tuple[bool, bool, str]:
    """Rank the spellings of a label, so that its name does not depend on the order of the rows."""
    return isinstance(label, str), str(label) != label_text(label), str(label)


def _plain(label: Any) -> Any:
    """Return a label in Python's own type. A time is in UTC, and at midnight it is a date."""
    if type(label) is str:
        return label
    if getattr(label, "nanosecond", 0):  # pandas' time, finer than Python's
        label = label.to_datetime64()
    if isinstance(label, np.datetime64 | np.timedelta64):
        coarse = label.astype(f"{label.dtype.kind}8[us]")
        if coarse != label or isinstance(coarse.item(), int):
            return label
        label = coarse.item()
    elif isinstance(label, np.generic):
        label = float(widen(label)) if isinstance(label, np.floating) else label.item()
    if isinstance(label, datetime):
        moment = label.astimezone(UTC) if label.tzinfo else label
        day = date(moment.year, moment.month, moment.day)
        return day if moment.time() == time() else datetime.combine(day, moment.time())
    return label


def _unique_positions(keys: Iterable[str]) -> dict[str, int | None]:
    """Return the position of each key, or None for one that occurs twice."""
    places: dict[str, int | None] = {}
    for at, key in enumerate(keys):
        places[key] = None if key in places else at
    return places


def sum_tolerance(outcomes: int) -> float:
    """Return how far from 1 a row of so many probabilities may sum."""
    return min(_ROUNDED_BY * outcomes, _MAX_SHORTFALL) + _SUMMED


def probability_rows(name: str, values: Any) -> Floats:
    """Return a new array with a row of two or more probabilities for each case, summing to 1.

    A row that misses 1 by no more than rounding to two decimals explains is divided by its sum.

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
    room = sum_tolerance(rows.shape[1])
    if totals.min() < 1 - room or totals.max() > 1 + room:
        at = int((np.abs(totals - 1) > room).argmax())
        raise PersuadeError(
            f"each row of {name} must sum to 1, to within rounding, but {name}[{at}] sums to "
            f"{totals[at]:.6g}. Give a column for every outcome, or divide each row by its sum"
        )
    return np.asarray(np.divide(rows, totals[:, None], order="C"))


def column_names(table: Any) -> tuple[str, ...] | None:
    """Return the headings of a pandas, polars or Arrow table as text, unless they only count."""
    found = check.table_headings(table)
    if found is None:
        return None
    names = tuple(each if isinstance(each, str) else label_text(each) for each in found)
    if names == check.position_names(len(names)) and not isinstance(next(iter(found), ""), str):
        return None
    return names


def stake_headings(stakes: Any) -> tuple[str, ...] | None:
    """Return the `column_names` of stakes, unless one repeats: actions may share a column."""
    names = column_names(stakes)
    return names if names and len(set(names)) == len(names) else None


def column_order(headings: Sequence[Any], outcomes: Sequence[str] | None = None) -> list[int]:
    """Return the column of each outcome, as far as the columns' `headings` say which that is.

    A heading names an outcome whatever its letter case, and whatever words all the headings share.
    If none does, or the outcomes have no names, headings that are numbers or yes and no go in
    rising order. The other columns keep their order.

    Examples
    --------
    >>> column_order(["p_2", "p_0", "p_1"]), column_order([True, False])
    ([1, 2, 0], [1, 0])
    >>> column_order([".pred_Default", ".pred_Repaid"], ["repaid", "default"])
    [1, 0]
    """
    count = len(headings)
    places: list[int | None] = [None] * count
    if outcomes is not None and len(outcomes) == count and not are_positions(outcomes):
        places = _named(headings, outcomes, headed=True)
    columns = {place: column for column, place in enumerate(places) if place is not None}
    if not columns:
        words = _class_texts(headings, count, own=True)
        numbered = [column for column, word in enumerate(words) if _NUMBER.fullmatch(word)]
        columns = dict(zip(numbered, sorted(numbered, key=lambda c: float(words[c])), strict=True))
    others = (column for column in range(count) if column not in columns.values())
    return [columns[place] if place in columns else next(others) for place in range(count)]


def require_same_order(name: str, found: Sequence[str] | None, known: Sequence[str] | None) -> None:
    """Raise if the headings `found` put the columns in another order than the `known` names.

    None stands for no headings, or for no names.
    """
    if found is None or (known is not None and tuple(found) == tuple(known)):
        return
    order = column_order(found, known)
    if known is None or are_positions(known):
        # Of two headings, one can settle the order: "yes" is outcome 1 whatever the other says.
        words = _class_texts(found, len(found), own=True)
        if [x if _NUMBER.fullmatch(x) else None for x in words] in (["1", None], [None, "0"]):
            order = [1, 0]
        known = [found[column] for column in order]
    if order != sorted(order):
        raise PersuadeError(
            f"the columns of {name} are {list(found)}, but must be in the order {list(known)}"
        )


def class_order(classes: Sequence[Any], outcomes: Sequence[str]) -> list[int]:
    """Return the position of each outcome among a classifier's sorted `classes`, or refuse.

    Examples
    --------
    >>> class_order(["Default", "Repaid"], ["repaid", "default"]), class_order([0.0, 1.0], "10")
    ([1, 0], [1, 0])
    """
    count = len(classes)
    if not are_positions(outcomes):
        matched = set(_named(classes, outcomes, headed=False)) - {None}
        numbered = all(map(_NUMBER.fullmatch, _class_texts(classes, count)))
        # Of two classes in words, one name settles both. Two numbers say which is outcome 1.
        settled = count == 2 and len(matched) == (0 if numbered else 1)
        if len(matched) < count and not settled:
            raise PersuadeError(
                f"the utilities have outcomes {list(outcomes)}, but y has"
                f" {list(map(label_text, classes))}. Give the outcomes the names of the classes"
            )
    return column_order(classes, outcomes)


def outcome_codes(name: str, values: Any, count: int, names: Sequence[str] | None = None) -> Ints:
    """Return the position of each row's outcome among `count` outcomes.

    An outcome is one of the `names`, or a position from 0, or a row with a single 1.

    Examples
    --------
    >>> outcome_codes("results", ["away", "home"], 3, ["p_home", "p_draw", "p_away"]).tolist()
    [2, 0]
    """
    column = np.asarray(values, dtype=None if hasattr(values, "__array__") else object)
    if column.shape[1:] == (count,):
        require_same_order(name, column_names(values), names)
        marks = check.floats(name, values)
        check.require(name, marks, (marks == 0) | (marks == 1), "0 or 1")
        check.require(f"{name}'s row sums", marks.sum(axis=1), marks.sum(axis=1) == 1, "1")
        return np.asarray(marks.argmax(axis=1))
    if not column.size:
        raise PersuadeError(f"{name} is empty")
    rows, distinct = _distinct(name, label_column(name, values if column.ndim == 1 else column))
    found = distinct.tolist()
    places = find_labels(map(label_key, found), check.position_names(count))
    if names is not None:
        # Names such as "1", "2" and "3" look like positions, so the two are never mixed.
        places = min(_named(found, names, headed=False), places, key=lambda each: each.count(None))
    codes = np.array([-1 if place is None else place for place in places], np.intp)[rows]
    if codes.min() < 0:
        at = int(codes.argmin())
        allowed = f"one of {list(names)}, or " if names else ""
        raise PersuadeError(
            f"{name} must be {allowed}a position from 0 to {count - 1}, but {name}[{at}] is "
            f"{found[rows[at]]!r}"
        )
    return codes


def are_positions(outcomes: Sequence[str]) -> bool:
    """Return whether the names of the outcomes are only "0", "1" and so on."""
    return tuple(outcomes) == check.position_names(len(outcomes))


def _named(labels: Sequence[Any], outcomes: Sequence[str], *, headed: bool) -> list[int | None]:
    """Return the outcome that each label names, under the strictest spelling that finds the most.

    Only labels that are `headed` columns may share words that are no part of a name.
    """

    def spellings(names: Sequence[Any]) -> list[list[str]]:
        loose = (_class_texts(names, len(outcomes), own=own) for own in (False, True))
        return [list(map(label_key, names)), *loose]

    attempts = []
    for ours in spellings(labels)[: 3 if headed else 2]:
        for places in map(_unique_positions, spellings(outcomes)):
            attempts.append([places.get(text) for text in ours])
    return min(attempts, key=lambda places: places.count(None))


def _words(label: Any) -> list[str]:
    text = unicodedata.normalize("NFKC", label_text(label))
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", text).casefold()
    return [label_text(word) for word in _WORD.findall(spaced)] or [text]


def _class_texts(labels: Sequence[Any], count: int, *, own: bool = False) -> list[str]:
    """Spell the names of `count` classes without their letter case and their punctuation.

    With `own`, the words that all of them start or end with are left out.
    """
    words = [_words(label) for label in labels]
    for end, rest in ((0, slice(1, None)), (-1, slice(-1))) if own else ():
        while all(len(each) > 1 for each in words) and len({each[end] for each in words}) == 1:
            words = [each[rest] for each in words]
    texts = (label_key(("" if all(map(str.isalpha, x)) else " ").join(x)) for x in words)
    return [_YES_OR_NO.get(text, text) if count == 2 else text for text in texts]
