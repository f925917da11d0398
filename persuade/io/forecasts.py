"""Forecasts of a number in a wide table or a hub: read, and written back recalibrated."""

from __future__ import annotations

import copy
import os
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from persuade import checks as check
from persuade.bridge import exceedance
from persuade.checks import Bools, Floats, Ints
from persuade.data.labels import loosely
from persuade.errors import PersuadeError, Setting
from persuade.io.atomic import PathLike, matching_paths
from persuade.io.tables import long as hub
from persuade.io.tables.extend import add_columns, extended_schema
from persuade.io.tables.long import RowKeys
from persuade.io.tables.table import Column, Progress, RowCondition, Scan, Table, Where
from persuade.io.tables.values import each_distinct, encoded, folded
from persuade.regression import families
from persuade.regression.forecast import REPAIR, Forecast
from persuade.regression.table import (
    AnyRecalibrator,
    ForecastTable,
    as_list,
    filled,
    group_columns,
    transformed,
)
from persuade.results import FrozenDict
from persuade.text import counted, first_few, listed

#: The quantiles that are written, unless the caller or the input names others.
_LEVELS = (0.05, 0.25, 0.5, 0.75, 0.95)
_READING = ("skip", "encoding", "delimiter", "sheet", "missing", "drop_missing")
#: For each kind of forecast, what is wrong with a row that needs repair, and what the repair is.
_REPAIRS = {
    "Quantiles": ("crossing quantiles", "sorted"),
    "Ensemble": ("missing members", "read from the other members"),
    "Gaussian": ("a spread of 0", "read as certain"),
    "GaussianLaplace": ("a spread of 0", "read as certain"),
}


def read_forecasts(
    paths: PathLike | Iterable[PathLike],
    *,
    outcome: str | None = None,
    outcomes: PathLike | None = None,
    columns: str | Sequence[str] = (),
    **options: Any,
) -> ForecastTable:
    r"""Read forecasts of a number from a forecast hub or a table, and join their outcomes.

    A hub needs only `outcome` and `outcomes`. Each parameter is the command's flag of that name.

    Parameters
    ----------
    paths : path or iterable of paths
        Files, patterns or folders, such as a hub's ``model-output``.
    outcome : str, optional
        The column of the number that was observed.
    outcomes : path, optional
        A second table, which has that column. With ``as_of``, the latest version counts.
    columns : str or sequence of str, optional
        More labels to read, to group or cluster by.

    Returns
    -------
    regression.ForecastTable

    Other Parameters
    ----------------
    on : str or sequence of str, optional
        The columns to join it on, each as ``"NAME"`` or ``"OURS=ITS"``. By default, shared keys.
    where : str or sequence of str, optional
        Conditions such as ``"target=cases"`` or ``"location!=US"``.
    key : str or sequence of str, optional
        The columns that tell forecasts apart. By default, all the others of a long table, or of
        one with models.
    model : str, optional
        The column of the forecaster. By default ``model_id``, or what the files' names show.
    long : (str, str), optional
        The columns of the level and the value, if each quantile has a row but not a hub's names.
    mean, std : str, optional
        The columns of a Gaussian. By default, those with these names.
    laplace : (str, str, str), optional
        For a mixture, the columns of the Gaussian's share, and of a Laplace's centre and scale.
    quantile : dict of float to str, optional
        The column of each level.
    member : sequence of str, optional
        The columns of an ensemble.
    counts, repair : bool, default False
        As for `Quantiles`.
    drop_invalid : bool, default False
        Leave out and count forecasts that need repair or lack a level.
    skip, encoding, delimiter, sheet, missing, drop_missing
        How to read the files. Only `encoding` and `missing` apply to the `outcomes`.

    Examples
    --------
    >>> folder = getfixture("tmp_path")
    >>> for name, low in ("us-good", 4), ("us-poor", 1):
    ...     rows = f"location,output_type_id,value\n06,0.1,{low}\n06,0.9,{low + 2}\n"
    ...     _ = (folder / f"2025-01-04-{name}.csv").write_text(rows)
    >>> _ = (cases := folder / "cases.csv").write_text("location,cases\n6,5\n")
    >>> read_forecasts(folder / "2025-*", outcomes=cases, outcome="cases").rank().best
    'us-good'
    """
    given = [paths] if isinstance(paths, str | os.PathLike) else paths
    found = [path for each in given for path in matching_paths(os.fspath(each))]
    table = Table(found, **{name: options.pop(name) for name in _READING if name in options})
    options |= {name: as_list(options.get(name) or ()) for name in ("on", "where", "key", "member")}
    reader = ForecastReader(table, outcome, outcomes, **options)
    return reader.read(as_list(columns), keyed=reader.model is not None)


@dataclass
class ForecastReader:
    """The options of `read_forecasts`, and its steps. It opens the tables, and reads later."""

    table: Table
    outcome: str | None = None
    outcomes: PathLike | None = None
    on: Sequence[str] | None = None
    where: Sequence[str] | None = None
    key: Sequence[str] | None = None
    model: str | None = None
    long: tuple[str, str] | None = None
    mean: str | None = None
    std: str | None = None
    laplace: tuple[str, str, str] | None = None
    quantile: Mapping[float, str] | None = None
    member: Sequence[str] | None = None
    counts: bool = False
    repair: bool = False
    drop_invalid: bool = False
    #: What reading has done: in sentences, in figures, and as a report's sources.
    notes: list[str] = field(default_factory=list)
    tally: dict[str, int] = field(default_factory=dict)
    sources: dict[str, str] = field(default_factory=dict)
    #: It is told of each step that begins.
    step: Callable[[str], Progress | None] = lambda name: None

    def __post_init__(self) -> None:
        table = self.table
        kinds = self.mean or self.std or self.laplace, self.quantile, self.member, self.long
        if sum(map(bool, kinds)) > 1:
            named = Setting("mean"), ", ", Setting("quantile"), ", ", Setting("member"), " or "
            raise PersuadeError("give one kind of forecast: ", *named, Setting("long"))
        if len(self.quantile or self.member or ()) == 1:
            raise PersuadeError("a forecast needs a quantile or a member at least twice")
        if self.on and self.outcomes is None:
            raise PersuadeError(Setting("on"), " needs ", Setting("outcomes"))
        if self.outcomes and self.outcome is None:
            raise PersuadeError(Setting("outcomes"), " needs ", Setting("outcome"))
        for level in () if any(kinds) else hub.LAYOUTS:
            with suppress(PersuadeError):  # any other mistake is found again below
                header = table.source(table.files[0], [level, hub.VALUE])
                if not (header.find("mean") and header.find("std")):
                    self.long = level, hub.VALUE
                    break
        if self.long and self.model in (None, hub.MODEL):
            hub.name_models(table)
        self._family, self.columns = self._layout()
        own = self.long or [column.name for column in self.columns]
        self._header = header = table.source(table.files[0], own)
        self._own = self.spelt(own)
        self.model = header.find(hub.MODEL) if self.model is None else header.spelt(self.model)
        self.paths, self._theirs = list(table.paths), None
        if self.outcomes is not None:
            self._second = Table(self.outcomes, encoding=table.encoding, missing=table.missing)
            self._theirs = self._second.source(self._second.files[0], [str(self.outcome)])
            self.paths += self._second.paths
        self.conditions: list[RowCondition] = []
        for each in map(RowCondition.of, self.where or ()):
            if self._theirs and self._theirs.find(each.column) and not header.find(each.column):
                self._second.where.append(each)
            else:
                self.conditions.append(each._replace(column=header.spelt(each.column)))
        #: What `read` gave, once it has been called.
        self.whole: ForecastTable | None = None
        #: For each row of a long table that was read, its forecast or -1, and its level.
        self.lines: Ints = np.empty(0, np.intp)
        self.row_levels: Floats = np.empty(0)
        #: How many forecasts were repaired, and how many could not be used.
        self._repaired = self._invalid = 0

    def _layout(self) -> tuple[str, list[Column]]:
        """Return the kind of forecast, and its columns. They refuse rows that need repair."""
        lenient = self.repair or self.drop_invalid
        number = partial(Column, kind="number", remedy=REPAIR)
        spread = partial(Column, kind="non-negative" if lenient else "positive", remedy=REPAIR)
        if self.long:
            return "Quantiles", [Column(self.long[1], "number", optional=True)]
        if self.quantile:
            first, *others = (number(name) for _, name in sorted(self.quantile.items()))
            return "Quantiles", [first, *(each._replace(rising=not lenient) for each in others)]
        if self.counts:
            raise PersuadeError(Setting("counts", True), " goes with ", Setting("quantile"))
        if self.member:
            return "Ensemble", [number(name, optional=lenient) for name in self.member]
        normal = [Column(self.mean or "mean", "number"), spread(self.std or "std")]
        if not self.laplace:
            return "Gaussian", normal
        weight, loc, scale = self.laplace
        laplace = Column(loc, "number"), spread(scale)
        return "GaussianLaplace", [Column(weight, "probability"), *normal, *laplace]

    def spelt(self, names: Iterable[str | None]) -> list[str]:
        """Return the table's own spelling of each name that is not None, once."""
        return list(dict.fromkeys(self._header.spelt(name) for name in names if name is not None))

    def read(self, also: Sequence[str], *, keyed: bool = False) -> ForecastTable:
        """Return the forecasts with their labels, in the keys and the columns `also`.

        A long table always has keys. A wide one has them if they were named, or if `keyed`.
        """
        keyed, pairs, model = keyed or bool(self.long or self.key), self._pairs(), self.model
        names = self.spelt([*(self._keys() if keyed else [model]), *also, *pairs])
        if keyed and not names:
            raise PersuadeError(f"{self.table} has no column that tells its forecasts apart")
        values, y, keys, asked = self._rows(names, keyed)
        models = encoded(filled(keys.columns[model]))[1] if model else []
        levels = sorted(self.quantile or ())
        if self.long:
            self._require_one_target(keys, self.spelt(also))
            keys, values, y, levels = self._gathered(keys, values[:, 0], y)
        elif keyed:
            columns = dict(zip([*self._own, str(self.outcome)], [*values.T, y], strict=False))
            first = keys.firsts(keys.numbers(), columns)
            self.tally["repeated"] = len(y) - len(first)
            self.notes += keys.repeats(len(y) - len(first))
            keys, values, y = keys.select(first), values[first], y[first]
        forecast, kept = self.forecast_of(values, levels)
        if forecast is None:
            raise PersuadeError(f"no row is left, because each has {_REPAIRS[self._family][0]}")
        self.note_repairs("left out")
        kind = f"{self._family} of counts" if self.counts else self._family
        self.sources["Forecast"] = f"{kind}, from {', '.join(self._own)}"
        self.lines, keys = _renumbered(self.lines, kept), keys.select(kept)
        y = y[kept] if self.outcome is None else self._outcomes(y[kept], keys, pairs)
        used = ~np.isnan(y) | (self.outcome is None)
        self.tally["rows"] = int(used.sum())
        if model and (lost := sorted(asked - set(filled(keys.columns[model][used])))):
            self.notes.append(f"No forecast was left to use of the models {listed(lost)}.")
        ways = hub.dependence(keys.columns)
        if not ways and (events := list(pairs) or [n for n in names if keyed and n != model]):
            numbers = RowKeys("", {name: keys.columns[name] for name in events}).numbers()
            ways = {" and ".join(events): numbers} if numbers.any() else {}
        about = FrozenDict(keys.columns), model, tuple(self.notes), ways, tuple(models)
        self.whole = ForecastTable(forecast, check.frozen(y), *about)
        return self.whole

    def _keys(self) -> list[str]:
        if self.key:
            return self.spelt([self.model, self._header.find(hub.TARGET), *self.key])
        others = [*self._own, "", *([] if self._theirs else [self.outcome or ""])]
        if self.long:
            others += [*hub.LAYOUTS, hub.VALUE, hub.KIND]
        # pandas and R write their row numbers in a column that has no name.
        unnamed, left_out = ("Unnamed: ", "__index_level_"), set(map(loosely, others))
        names = (name for name in self._header.schema.names if not name.startswith(unnamed))
        return [name for name in names if loosely(name) not in left_out]

    def _pairs(self) -> dict[str, str]:
        """Return the outcomes' column for each of ours that they are joined on."""
        if (theirs := self._theirs) is None:
            return {}
        if self.on:
            parts = (text.partition("=") for text in self.on)
            pairs = {self._header.spelt(name): theirs.spelt(its or name) for name, _, its in parts}
        else:
            pairs, dates = {}, list(map(loosely, hub.TARGET_DATES))
            for name in self._keys():
                its = theirs.find(name, *((*dates, "date") if loosely(name) in dates else ()))
                if its and its != theirs.spelt(str(self.outcome)):
                    pairs[name] = its
        if not pairs or len(set(pairs.values())) < len(pairs):
            raise PersuadeError(
                f"the forecasts' keys ({listed(self._keys())}) do not pair with the columns of"
                f" {self._second} ({listed(theirs.schema.names)}). Pair them as in ",
                Setting("on", "day=date"),
            )
        return pairs

    def _rows(self, names: list[str], keyed: bool) -> tuple[Floats, Floats, RowKeys, set[str]]:
        """Return the numbers, outcomes and labels of the rows to use, and the models asked for."""
        tested, level, kind = [each.column for each in self.conditions], None, None
        if self.long:
            level = self._own[0]
            kind = self._header.find(hub.KIND, hub.LAYOUTS.get(level.lower(), hub.KIND))
        read = self.spelt([*names, *tested, level, kind])
        wanted = [*self.columns, *(Column(name, "label", optional=True) for name in read)]
        if own_outcome := self.outcome is not None and self._theirs is None:
            wanted.append(Column(str(self.outcome), "number", optional=bool(self.long)))
        scan, width = Scan(self.table, wanted, self.step("Reading")), len(self.columns)
        cells, size, sizes = scan.read(), scan.used, list(scan.sizes.values())
        labels = dict(zip(read, cells[width:], strict=False))
        self.sources["Table"], self.tally["dropped"] = str(self.table), scan.dropped
        self.notes += scan.notes()
        writers = np.arange(len(sizes)).repeat(sizes)
        if self.model is not None:
            codes, models = encoded(labels[self.model])
            writers = writers * len(models) + codes
        labels |= {name: hub.in_one_spelling(labels[name], writers) for name in names if keyed}
        where = Where(self.table, self.conditions)
        rows = where.rows([labels[name] for name in tested], size)
        where.require_found(count := int(rows.sum()))
        if tested:
            self.tally["not_chosen"] = size - count
            self.notes.append(f"The conditions left out {size - count:,} of {size:,} rows.")
        if level is not None:
            rows = self._quantile_rows(labels, rows, level, kind)
        y = cells[-1] if own_outcome else np.full(size, np.nan)
        keys = RowKeys(str(self.table), {name: labels[name][rows] for name in names})
        asked = self._asked(labels[self.model], scan) if self.model else set()
        return np.column_stack(cells[:width])[rows], y[rows], keys, asked

    def _asked(self, models: NDArray[Any], scan: Scan) -> set[str]:
        """Return the models of the rows and of any empty files, less those that `where` bars."""
        unread = (each.file.implied.get(hub.MODEL) for each, size in scan.sizes.items() if not size)
        every = np.array([*encoded(models)[1], *filter(None, unread)], object)
        named = [each for each in self.conditions if each.column == self.model]
        return set(filled(every[Where(self.table, named).rows([every] * len(named), len(every))]))

    def _quantile_rows(self, labels: dict[str, Any], rows: Bools, level: str, kind: Any) -> Bools:
        """Return those of the chosen `rows` that are quantiles, and record their levels."""
        quantiles = rows
        # Outside a hub, a column named "type" may be about something else.
        if kind:
            said = each_distinct(labels[kind], lambda each: folded(each) == "quantile", bool)
            quantiles = rows & said if said.any() or kind == hub.KIND else rows
        self.row_levels = levels = np.full(len(rows), np.nan)
        levels[quantiles] = hub.levels_of(str(self.table), level, labels[level][quantiles])
        others = Counter(f"of {kind} {each!r}" for each in labels[kind or level][rows & ~quantiles])
        others += Counter({f"with no {level}": int(np.isnan(levels[quantiles]).sum())})
        what = ", ".join(f"{count:,} {each}" for each, count in others.most_common(5))
        if np.isnan(levels).all():
            raise PersuadeError(f"no row of {self.table} is a quantile: there are {what}")
        self.tally["not_quantiles"] = others.total()
        if others:
            self.notes.append(f"Rows that are not quantiles were left out: {what}.")
        return np.asarray(~np.isnan(levels))

    def _require_one_target(self, keys: RowKeys, by: Sequence[str]) -> None:
        """Refuse to mix targets, which would all be given one column's outcomes, unless asked."""
        target = self._header.find(hub.TARGET)
        if target is None or len(targets := encoded(keys.columns[target])[1]) < 2:
            return
        joined = self._theirs is None or self._theirs.find(target)
        asked = any(each.column == target and not each.negated for each in self.conditions)
        if not asked and not (joined and target in by):
            problem = f"{self.table} has quantiles of {len(targets):,} targets: {listed(targets)}"
            choice = Setting("where", f"{target}={targets[0]}")
            raise PersuadeError(f"{problem}. Choose one, as with ", choice)

    def _gathered(
        self, keys: RowKeys, values: Floats, y: Floats
    ) -> tuple[RowKeys, Floats, Floats, list[float]]:
        """Return the keys, quantiles and outcomes of the forecasts with every level, and those."""
        (level, value), drop = self._own, Setting("drop_invalid", True)
        rows = ~np.isnan(self.row_levels)
        wide = hub.Pivot(keys, level, self.row_levels[rows], value, values)
        keys, levels = wide.keys, sorted(wide.labels)
        table = wide.values[:, np.argsort(wide.labels)]
        if len(levels) < 2:
            raise PersuadeError(f"a forecast needs two levels, but each {level!r} is {levels[0]}")
        absent, falls = np.isnan(table), table[:, 1:] < table[:, :-1]
        whole = np.asarray(~absent.any(axis=1))
        lacking = f"{np.sum(~whole):,} of {len(keys):,} forecasts in {keys.table} lack some of the"
        lacking += f" {len(levels):,} levels"
        if not (whole.all() or (whole.any() and (self.drop_invalid or self.table.drop_missing))):
            its = np.array(levels)[absent[line := int(whole.argmin())]].tolist()
            lacking += f". The first has {keys.describe(line)}, and lacks {first_few(its, 1)}. "
            if absent.mean() >= 0.5:  # as when a column such as a row's id splits every forecast
                cause = f"If one of {listed(list(keys.columns))} differs within a forecast,"
                raise PersuadeError(f"{lacking}{cause} name the others with ", Setting("key"))
            without = ", or those levels with ", Setting("where", f"{level}!={its[0]:g}")
            raise PersuadeError(f"{lacking}Leave those forecasts out with ", drop, *without)
        if falls.any() and not (self.repair or self.drop_invalid):
            line, k = np.argwhere(falls)[0]
            low, high = (f"{table[line, at]:.15g} at level {levels[at]:g}" for at in (k, k + 1))
            problem = (
                f"quantiles cross in {falls.any(axis=1).sum():,} of {len(keys):,} forecasts in"
                f" {keys.table}. The first has {keys.describe(line)}: {low} is above {high}"
            )
            raise PersuadeError(f"{problem}. See ", REPAIR, " and ", drop)
        self.tally |= {"dropped": int(np.sum(~whole)), "repeated": wide.repeated}
        self.notes += wide.notes + ([] if whole.all() else [f"{lacking}, and were left out."])
        self.lines = np.full(len(rows), -1)
        self.lines[rows] = _renumbered(wide.lines, whole)
        return keys.select(whole), table[whole], wide.constant(str(self.outcome), y)[whole], levels

    def forecast_of(self, values: Floats, levels: list[float]) -> tuple[Forecast | None, Bools]:
        """Return the forecast of the rows that can be used, if there are any, and those rows."""
        kept = np.sum(~np.isnan(values), axis=1) >= families.FEWEST_MEMBERS
        if not kept.all() and not self.drop_invalid:
            problem = "some rows have too few members to repair. Leave them out with "
            raise PersuadeError(problem, Setting("drop_invalid", True))
        forecast = None
        if kept.any():
            family = partial(getattr(families, self._family), repair=True)
            if levels:
                forecast = family(values[kept], levels, counts=self.counts)
            else:
                forecast = family(values[kept]) if self.member else family(*values[kept].T)
            if self.repair:
                self._repaired += int(forecast.repaired.sum())
            elif forecast.repaired.any():
                kept[kept] = ~forecast.repaired
                forecast = forecast[~forecast.repaired] if kept.any() else None
        self._invalid += int(np.sum(~kept))
        return forecast, kept

    def note_repairs(self, fate: str) -> None:
        """Record what was repaired, and the `fate` of what was invalid."""
        self.tally |= {"dropped": self.tally["dropped"] + self._invalid, "repaired": self._repaired}
        fault, cure = _REPAIRS[self._family]
        for count, done in (self._repaired, cure), (self._invalid, fate):
            if count:
                subject = counted(count, "forecast" if self.long else "row")
                verb = "was" if count == 1 else "were"
                self.notes.append(f"{subject} with {fault} {verb} {done}.")

    def _outcomes(self, y: Floats, keys: RowKeys, pairs: dict[str, str]) -> Floats:
        """Return the outcomes from whichever table has them, and count the forecasts with none."""
        self.sources["Outcome"] = name = str(self.outcome)
        if pairs:
            labels, target_date = keys.columns, self._header.find(*hub.TARGET_DATES)
            keys = RowKeys(keys.table, {name: labels[name] for name in pairs})
            if target_date and not self.on and target_date in labels.keys() - pairs.keys():
                # If the outcomes' date was not found, all dates would be given one outcome.
                keys.firsts(keys.numbers(), {target_date: labels[target_date]}, "on")
            theirs, values = self._observed(list(pairs.values()))
            y, unused, repeated = hub.join(keys, theirs, name, values)
            on = " and ".join(a if a == b else f"{a} = {b}" for a, b in pairs.items())
            self.sources["Outcome"] = f"{name} in {theirs.table}, joined on {on}"
            self.notes += [f"The outcomes were joined on {on}.", *theirs.repeats(repeated)]
            if unused:
                self.notes.append(f"{counted(unused)} of {theirs.table} matched no forecast.")
            self.tally |= {"unused_outcomes": unused, "repeated_outcomes": repeated}
        lacking = np.flatnonzero(np.isnan(y))
        if len(lacking) == len(y):
            raise PersuadeError(f"no forecast in {self.table} has a value in {name!r}")
        if len(lacking):
            self.notes.append(
                f"{len(lacking):,} of {len(y):,} forecasts had no {name!r}, and could not be used."
                f" The first has {keys.describe(lacking[0])}."
            )
        if pairs or self.long:
            self.tally["unmatched"] = len(lacking)
        self.sources["Forecasts used" if self.long else "Rows used"] = f"{len(y) - len(lacking):,}"
        return y

    def _observed(self, on: list[str]) -> tuple[RowKeys, Floats]:
        """Return the second table's keys in the columns `on`, and the latest outcome of each."""
        assert self._theirs is not None
        table, kind, version = self._second, self._theirs.find(hub.KIND), self._theirs.find("as_of")
        if kind:  # a hub's table of true answers has one for each output type
            table.where.append(RowCondition(kind, "quantile", negated=False))
        columns = [Column(name, "label", optional=True) for name in on]
        columns += [Column(version, "time", optional=True)] if version else []
        columns.append(Column(str(self.outcome), "number", optional=True))
        cells = (scan := Scan(table, columns, self.step("Reading the outcomes"))).read()
        keys = RowKeys(str(table), dict(zip(on, cells, strict=False)))
        if scan.unchosen:
            tested = " or ".join(dict.fromkeys(each.column for each in table.where))
            self.notes.append(f"{counted(scan.unchosen)} of {table} had another {tested}.")
        if not version or (rows := hub.latest(keys, cells[-2])).all():
            return keys, cells[-1]
        self.notes.append(f"Each outcome is its latest version, by {version}.")
        return keys.select(rows), cells[-1][rows]


class ForecastWriter:
    """Copies a reader's table with new columns, whose `names` are checked before any long work."""

    def __init__(
        self,
        reader: ForecastReader,
        path: PathLike,
        name: str,
        levels: Sequence[float],
        thresholds: Sequence[float],
    ) -> None:
        if reader.long and levels:
            raise PersuadeError(Setting("level"), " has no use: a long table keeps its own")
        self._reader, self._path = reader, path
        self._thresholds = [check.number("a threshold", each) for each in thresholds]
        self._levels = levels or sorted(p for p in reader.quantile or () if 0 < p < 1) or _LEVELS
        self.names = [name] if reader.long else [f"{name}_q{level}" for level in self._levels]
        self.names += [f"{name}_reaches_{y}".removesuffix(".0") for y in self._thresholds]
        extended_schema(Scan(reader.table, reader.columns), dict.fromkeys(self.names, float), path)

    def write(self, fitted: AnyRecalibrator, by: Sequence[str] = ()) -> str:
        """Write the table with its forecasts recalibrated, and say what was added.

        `by` may give other names to the columns of the recalibrator's groups.
        """
        reader, groups = self._reader, group_columns(fitted)
        if by and len(by) != len(groups):
            learnt = f"by {', '.join(groups)}" if groups else "from all rows together"
            problem = f"the recalibrator was learnt {learnt}, so "
            raise PersuadeError(problem, Setting("by"), f" {', '.join(by)} does not fit it")
        by = reader.spelt(by if by and sorted(by) != sorted(groups) else groups)
        table, columns, self._rows = copy.copy(reader.table), [*reader.columns], 0
        if reader.long:
            self._pending = self._long_columns(fitted, by)
        else:
            table.where = reader.conditions
            columns += [Column(name, "label", optional=True) for name in by]
        compute = self._next_rows if reader.long else partial(self._wide_columns, fitted)
        scan = Scan(table, columns, reader.step("Writing"))
        add_columns(scan, compute, dict.fromkeys(self.names, float), self._path)
        if reader.whole is None:  # otherwise the rows are already counted
            reader.tally |= {"rows": self._rows, "dropped": scan.dropped}
            reader.tally |= {"not_chosen": scan.unchosen} if table.where else {}
            reader.note_repairs("given empty cells")
        text = f"Added {listed(self.names)} to {counted(self._rows)}."
        empty = scan.rows - self._rows
        return f"{text} The other {empty:,} have empty cells." if empty else text

    def _wide_columns(self, fitted: AnyRecalibrator, *cells: Any) -> list[Floats]:
        """Return the new columns of a batch of a wide table."""
        reader, width = self._reader, len(self._reader.columns)
        values = np.column_stack(cells[:width])
        forecast, kept = reader.forecast_of(values, sorted(reader.quantile or ()))
        added = np.full((len(self.names), len(kept)), np.nan)
        if forecast is not None:
            after = transformed(fitted, forecast, [labels[kept] for labels in cells[width:]])
            chances = [exceedance(after, y) for y in self._thresholds]
            added[:, kept] = [*map(after.quantile, self._levels), *chances]
            self._rows += len(forecast)
        return list(added)

    def _long_columns(self, fitted: AnyRecalibrator, by: list[str]) -> Floats:
        """Return the new columns of a whole long table."""
        table = self._reader.whole or self._reader.read(by)
        after = transformed(fitted, table.forecast, [table.labels[name] for name in by])
        lines = self._reader.lines[used := self._reader.lines >= 0]
        levels, places = np.unique(self._reader.row_levels[used], return_inverse=True)
        chances = [exceedance(after, y)[lines] for y in self._thresholds]
        added, self._rows = np.full((len(self.names), len(used)), np.nan), len(lines)
        added[:, used] = [after.quantile(levels[:, None])[places, lines], *chances]
        return added

    def _next_rows(self, cells: Floats) -> list[Floats]:
        first, self._pending = np.hsplit(self._pending, [len(cells)])
        return list(first)


def _renumbered(lines: Ints, kept: Bools) -> Ints:
    """Return `lines` as positions among those that are `kept`, and -1 for any other."""
    return np.asarray(np.r_[np.where(kept, np.cumsum(kept) - 1, -1), -1][lines])
