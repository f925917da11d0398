"""Long tables and forecast hubs: rows gathered by their keys, and joined to their outcomes.

A repeated key is counted if its rows agree, and refused if they do not. A key with no match is
counted, and refused if none has one. Nothing is left out without a sentence that says so.
"""

from __future__ import annotations

import os
import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from persuade import checks as check
from persuade.checks import Bools, Floats, Ints
from persuade.data.labels import label_key, loosely
from persuade.errors import PersuadeError, Setting
from persuade.io.tables import values as spelling
from persuade.io.tables.table import MAX_VALUES, Table
from persuade.io.tables.values import each_distinct, encoded
from persuade.text import counted, listed, shown

#: The columns of a quantile's level and of a row's kind: in the hubverse, which is the format that
#: the CDC's and the ECDC's hubs share, and in the two layouts before it.
LAYOUTS = {"output_type_id": "output_type", "type_id": "type", "quantile": "type"}
KIND, VALUE, MODEL, TARGET = "output_type", "value", "model_id", "target"
#: The date of the outcome, which a table of outcomes may also call "date"; and of the forecast.
TARGET_DATES = ("target_end_date", "target_date")
_ORIGINS = ("origin_date", "reference_date", "forecast_date", "nowcast_date", "round_id")

#: A hub keeps a file in its model's folder, names it ROUND-TEAM-MODEL, and stores no model in it.
_SUFFIXES = re.compile(
    r"(?i)(\.(csv|tsv|txt|dta|xls[xmb]?|ods|parq|parquet|pq|arrow|feather|ipc"
    r"|gz|gzip|bz2|xz|snappy|zstd|brotli|lz4))+$"
)
_AFTER_DATE = re.compile(r"\d{4}-\d\d-\d\d-(.+)")
_TEAM_AND_MODEL = r"[^\W\d][\w+.]*-[\w+.]+"
#: R's seq() writes the level 0.15 as 0.15000000000000002. It is the same level to this many places.
_LEVEL_PLACES = 12

_WHOLE_NUMBER = re.compile(r"[+-]?\d{1,30}(\.0*)?")
_MIDNIGHT = re.compile(r"\d{4}-\d\d-\d\d[T ]00:00[:.0]*[+-][\d:]+")
#: A version, a season or a term, such as 1.2.10, 2011/12 or 2024-1, which may read as a date too.
_CODE = re.compile(r"\d+\.\d+\.\d\d?|\d{4}(/\d\d?|-\d)")
#: A key such as 17 or game_17, which has no other spelling.
_PLAIN_KEY = re.compile(r"[1-9]\d*|[A-Za-z]+[-_ ]?\d+", re.ASCII)


@dataclass(frozen=True, eq=False)
class RowKeys:
    """One or more key columns by name, read as labels, and the name of their table."""

    table: str
    columns: Mapping[str, NDArray[Any]]

    def __len__(self) -> int:
        return len(next(iter(self.columns.values())))

    def select(self, rows: Ints | Bools) -> RowKeys:
        """Return the keys of some rows."""
        return RowKeys(self.table, {name: column[rows] for name, column in self.columns.items()})

    def respelt(self, writers: Ints | int = 0) -> RowKeys:
        """Return the keys `in_one_spelling`."""
        columns = {name: in_one_spelling(each, writers) for name, each in self.columns.items()}
        return RowKeys(self.table, columns)

    def numbers(self) -> Ints:
        """Return the number of each row's key, in order of appearance."""
        numbers = np.zeros(len(self), np.intp)
        for column in self.columns.values():
            codes, labels = encoded(column)
            numbers, _ = encoded(numbers * len(labels) + codes)
        return numbers

    def firsts(self, numbers: Ints, columns: Mapping[str, Any], setting: str = "key") -> Ints:
        """Return the first row with each number. The others must agree with it in `columns`."""
        _, first, places = np.unique(numbers, return_index=True, return_inverse=True)
        for name, column in columns.items():
            others = column[first[places]]
            if (differs := (column != others) & ((column == column) | (others == others))).any():
                row = int(differs.argmax())
                one, another = map(shown, column[[first[places[row]], row]].tolist())
                raise PersuadeError(
                    f"{self.table} has more than one row with {self.describe(row)}, and they differ"
                    f" in {name!r}: {one} and {another}. Remove one, or name the column that tells"
                    " them apart with ",
                    Setting(setting),
                )
        return first

    def describe(self, row: int) -> str:
        """Return one row's key as a message shows it."""
        cells = ((name, column[row : row + 1].item()) for name, column in self.columns.items())
        return ", ".join(f"{name} {'empty' if x is None else shown(x)}" for name, x in cells)

    def repeats(self, count: int) -> list[str]:
        """Return a sentence about `count` rows that repeat others, if there are any."""
        done = "repeated an earlier key and its value, and counted once"
        return [f"{counted(count)} of {self.table} {done}."] if count else []


class Pivot:
    """A long table made wide: the column `name` spread over the `labels` of the column `across`.

    Labels that are text name forecasters or bidders, and each may spell the keys in its own way.

    Examples
    --------
    >>> keys = RowKeys("games.csv", {"game": np.array(["7", "7.0", "8"], object)})
    >>> models = np.array(["elo", "market", "elo"], object)
    >>> wide = Pivot(keys, "model", models, "p", np.array([0.1, 0.2, 0.7]))
    >>> wide.labels, wide.values.tolist()
    (['elo', 'market'], [[0.1, 0.2], [0.7, nan]])
    """

    def __init__(self, keys: RowKeys, across: str, labels: NDArray[Any], name: str, values: Floats):
        is_text = labels.dtype == object
        #: The labels are in the order in which they first appear, as the keys are.
        places, self.labels = encoded(in_one_spelling(labels) if is_text else labels)
        self._rows = keys = keys.respelt(places) if is_text else keys
        #: The line that each row of the long table went to, and the keys of each line.
        self.lines = keys.numbers()
        self.keys = keys.select(keys.firsts(self.lines, {}))
        what = f"pairs of a key and a value of {across!r} in {keys.table}"
        check.at_most(what, len(self.keys) * len(self.labels), MAX_VALUES)
        whole = RowKeys(keys.table, {**keys.columns, across: labels})
        cells = whole.firsts(self.lines * len(self.labels) + places, {name: values})
        #: Rows that repeat the key, the label and the value of an earlier one, and a note on them.
        self.repeated = len(keys) - len(cells)
        self.notes = keys.repeats(self.repeated)
        #: NaN where the long table has no row.
        self.values = np.full((len(self.keys), len(self.labels)), np.nan)
        self.values[self.lines, places] = values

    def constant(self, name: str, column: NDArray[Any]) -> NDArray[Any]:
        """Return a column of the long table with one value for each key. Its rows must agree."""
        return np.asarray(column[self._rows.firsts(self.lines, {name: column})])

    def complete(self, what: str, drop_missing: bool) -> Bools:
        """Return the lines, each one of `what`, that have every label. Note any others."""
        if (whole := np.asarray(~np.isnan(self.values).any(axis=1))).all():
            return whole
        line, place = np.argwhere(np.isnan(self.values))[0]
        lacking = (
            f"{np.sum(~whole):,} of {whole.size:,} {what} in {self.keys.table} lack one of"
            f" {self.labels!r:.300}. The first has {self.keys.describe(line)}, and lacks"
            f" {self.labels[place]!r}"
        )
        if drop_missing and whole.any():
            self.notes.append(f"{lacking}. Those {what} were not used.")
            return whole
        remedy = [". Leave those out with ", Setting("drop_missing")] if whole.any() else []
        raise PersuadeError(lacking, *remedy)


def join(keys: RowKeys, other: RowKeys, name: str, values: Floats) -> tuple[Floats, int, int]:
    """Look up each of `keys` in `other`, whose column `name` has `values`. Columns pair in order.

    Return the values or NaN, the count of rows that no key wanted, and that of repeated rows.

    Examples
    --------
    >>> places = RowKeys("forecasts.csv", {"place": np.array(["06", "US", "72"], object)})
    >>> observed = RowKeys("outcomes.csv", {"place": np.array(["US", "6"], object)})
    >>> join(places, observed, "cases", np.array([90.0, 7.0]))
    (array([ 7., 90., nan]), 0, 0)
    """
    pairs = zip(keys.columns.items(), other.columns.values(), strict=True)
    both = RowKeys(keys.table, {column: np.r_[a, b] for (column, a), b in pairs})
    numbers = both.respelt(np.repeat([0, 1], [len(keys), len(other)])).numbers()
    ours, theirs = np.split(numbers, [len(keys)])
    # Our keys are numbered first. Rows of keys that we lack may disagree, and nothing is lost.
    wanted = theirs <= ours.max()
    rows = np.flatnonzero(wanted & ~np.isnan(values))
    if not len(rows):
        raise PersuadeError(
            f"no row of {keys.table} has a {name!r} in {other.table} with the same"
            f" {listed(list(keys.columns))}. The first has {keys.describe(0)} in one, and"
            f" {other.describe(0)} in the other"
        )
    first = other.select(rows).firsts(theirs[rows], {name: values[rows]}, "on")
    found = np.full(ours.max() + 1, np.nan)
    found[theirs[rows]] = values[rows]
    return found[ours], int((~wanted).sum()), len(rows) - len(first)


def latest(keys: RowKeys, times: NDArray[Any]) -> Bools:
    """Return the rows whose time is the latest of their key. A row with none is the earliest."""
    numbers = keys.respelt().numbers()
    last = times[keys.firsts(numbers, {})]
    np.fmax.at(last, numbers, times)
    return np.asarray((times == last[numbers]) | np.isnan(last)[numbers])


def in_one_spelling(column: NDArray[Any], writers: Ints | int = 0) -> NDArray[Any]:
    """Return labels that several files or models wrote, with one spelling for each key.

    Dates become ISO text. 06 and 6 are one key, and so are NA and an empty cell, unless one of the
    `writers` uses both.

    Examples
    --------
    >>> column = np.array(["06", "6", "06", "1/25/25", "2025-01-25 00:00"], object)
    >>> in_one_spelling(column, np.array([0, 1, 2, 1, 2])).tolist()
    ['06', '06', '06', '2025-01-25', '2025-01-25']
    """
    codes, labels = encoded(column)
    if None not in labels and all(map(_PLAIN_KEY.fullmatch, labels)):
        return column
    rows, pairs = encoded(writers * len(labels) + codes)
    written = [(pair // len(labels), labels[pair % len(labels)]) for pair in pairs]
    dates = _dates(written)
    keys = [dates.get(pair) or label_key(pair[1] or "") for pair in written]
    spelt = {(writer, key) for (writer, _), key in zip(written, keys, strict=True)}
    used = Counter((writer, _bare(key)) for writer, key in spelt)
    apart = {bare for (_, bare), spellings in used.items() if spellings > 1}
    keys = [key if _bare(key) in apart else _bare(key) for key in keys]
    names: dict[str, str | None] = {}
    for at in np.argsort(-np.bincount(rows), kind="stable"):  # the commonest is kept
        names.setdefault(keys[at], dates.get(written[at], written[at][1]))
    return np.array([names[key] for key in keys], object)[rows]


def _bare(key: str) -> str:
    """Return a key as it is after a spreadsheet or a data frame has held it."""
    if _WHOLE_NUMBER.fullmatch(key):
        return str(int(key.partition(".")[0]))
    return "" if key.lower() in spelling.MISSING else key


def _dates(written: Sequence[tuple[int, str | None]]) -> dict[tuple[int, str | None], str]:
    """Return each writer's dates as ISO text, but for those whose day and month cannot be told.

    A writer puts either days or months first. If both would do, it is whichever gives more of the
    dates that others wrote plainly.
    """
    texts = {label: spelling.date_texts(label or "") for label in {pair[1] for pair in written}}
    # Codes are dates only if a label of another form shows the day or the month of one of them.
    codes = {label for label in texts if _CODE.fullmatch(label or "")}
    certain = {date[:end] for x in texts.keys() - codes for date in texts[x] for end in (7, None)}
    if not any(date and date in certain for label in codes for date in texts[label]):
        texts |= {label: [] for label in codes}
    read = {pair: texts[pair[1]] for pair in written if any(texts[pair[1]])}
    dates = {pair: date for pair, both in read.items() if (date := spelling.plain_date(both))}
    # Where no time of day occurs, midnight in any zone means that day.
    days = {pair: str(pair[1])[:10] for pair in dates if _MIDNIGHT.fullmatch(pair[1] or "")}
    if not any(":" in date for date in (dates | days).values()):
        dates |= days
    plain = set(dates.values())
    # 20240131 is a date if another label shows it, and so is a month if every date begins one.
    shorter = {date.replace("-", ""): date for date in plain}
    full = [date for date in plain if date.count("-") > 1]
    if all(date.endswith("-01") for date in full):
        shorter |= {date.removesuffix("-01"): date for date in full}
    dates |= {pair: shorter[x] for pair in written if (x := dates.get(pair, pair[1])) in shorter}
    merits: dict[tuple[int, int], float] = defaultdict(float)
    for (writer, _), both in read.items():
        for order, date in enumerate(both):  # an order that fails for any date is ruled out
            merits[writer, order] += (date in plain) if date else -np.inf
    for (writer, label), both in read.items():
        if all(both) and merits[writer, 0] != merits[writer, 1]:
            dates[writer, label] = both[0] if merits[writer, 0] > merits[writer, 1] else both[1]
    return dates


def name_models(table: Table) -> None:
    """Give each of a table's files the column of its model, if all the files' names show one."""
    paths = [Path(os.path.abspath(path)) for path in table.paths]
    found = [_model_of(path) for path in paths]
    # Many a name has two hyphens. Without a date, it takes several models to show a hub.
    is_hub = len(set(found)) > 1 or all(_AFTER_DATE.match(path.name) for path in paths)
    if all(found) and is_hub:
        for file, model in zip(table.files, found, strict=True):
            file.implied.setdefault(MODEL, model)


def _model_of(path: Path) -> str | None:
    stem, folder = _SUFFIXES.sub("", path.name), path.parent.name
    if found := _AFTER_DATE.fullmatch(stem):
        return found[1]
    is_model = re.fullmatch(_TEAM_AND_MODEL, folder) and folder != "model-output"
    if is_model or stem.endswith(f"-{folder}"):
        return folder
    found = re.fullmatch(rf"(?!part-).+-({_TEAM_AND_MODEL})", stem)
    return found[1] if found else None


def dependence(labels: Mapping[str, NDArray[Any]]) -> dict[str, Ints]:
    """Return a number for each row's target date and for its origin, as far as the labels show.

    Forecasts of one date share its surprise, and those from one origin share what the model
    believed then. Given only one of the two, the horizon says how many steps away the other is.
    """
    names = {loosely(name): name for name in labels}
    target, origin, horizon = (
        next((names[loosely(name)] for name in options if loosely(name) in names), None)
        for options in (TARGET_DATES, _ORIGINS, ["horizon"])
    )
    ways = {name: encoded(labels[name])[0] for name in (target, origin) if name}
    if len(ways) != 1 or horizon is None:
        return ways
    try:
        times = spelling.TimeReader().read(pa.array(labels[str(target or origin)], pa.string()))
    except spelling.BadCellError:
        return ways
    # A step is the least gap between two dates, such as a week or a month.
    distinct, places = np.unique(times.astype(np.float64), return_inverse=True)
    gaps = np.diff(distinct)
    steps = np.r_[0, np.rint(gaps / gaps.min(initial=np.inf)).cumsum()][places]
    ahead = each_distinct(labels[horizon], _leading_number, float)
    if not np.ptp(ahead):
        return ways
    if target:
        return ways | {"origin": encoded(steps - ahead)[0]}
    return {"target date": encoded(steps + ahead)[0]} | ways


def _leading_number(label: str | None) -> float:
    return float(found[0]) if (found := re.search(r"-?\d+", label or "")) else 0.0


def levels_of(table: str, name: str, labels: NDArray[Any]) -> Floats:
    """Return the levels in the column `name`, with NaN for a row that has none."""
    codes, found = encoded(labels)
    try:
        numbers = spelling.NumberText(pa.array(found, pa.string())).values(as_thousands=())
        return spelling.in_range(numbers, "probability").round(_LEVEL_PLACES)[codes]
    except spelling.BadCellError as bad:
        raise PersuadeError(
            f"{table}, column {name!r}: {shown(found[bad.index])} is not a quantile's level, from 0"
            " to 1. If its rows are not quantiles, leave them out with ",
            Setting("where", f"{name}!={found[bad.index]}"),
        ) from None
