"""Outcomes with their forecasts, their groups and clusters, and intervals over them."""

from __future__ import annotations

import copy
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import betaincinv

from persuade import checks as check
from persuade import rounding
from persuade.checks import Floats, Ints
from persuade.data.labels import Labels, labels_by_title, note_lookalikes, without_exposed
from persuade.errors import PersuadeError
from persuade.regression.families import Quantiles, as_forecast
from persuade.regression.forecast import Forecast, Side, indexed, moderate, original
from persuade.results import FrozenDict
from persuade.stats.dependence import clusters_in_order, is_only_sorted, repeated_events
from persuade.stats.estimates import Estimate, Units, t_critical
from persuade.text import counted
from persuade.tolerances import MIN_GROUP_ROWS

#: A group's label in each column, and its rows.
Group = tuple[FrozenDict[str, str], Ints]

#: The number of thresholds in the paper's evaluation.
THRESHOLD_COUNT = 50
#: With fewer outcomes than this, most of them can fall between two thresholds by chance.
_FEWEST_TO_CROWD = 20
#: Each group is scored or fitted alone, which takes about a twentieth of a second.
MAX_GROUPS = 5_000
#: An evenly spaced threshold this near an outcome, as a share of their range, is that outcome.
_GRID_ERROR = 1e-9
_BLOCK_ROWS = 16_384  # so that a table with a line for each threshold stays small
SEED = 0x9E3779B97F4A7C15  # not one that a caller would also use to simulate outcomes
CONFIDENCE = 0.95


@dataclass(frozen=True, eq=False)
class Labelled:
    """Checked outcomes, with a forecast for each."""

    y: Floats
    forecast: Forecast

    @classmethod
    def of(cls, y: ArrayLike, forecast: Any) -> Self:
        """Check a caller's arguments."""
        if callable(getattr(y, "cdf", None)):
            raise PersuadeError(
                "y is a forecast: metrics take (y, forecast), and fit takes (forecast, y)"
            )
        sample = cls(moderate("y", check.vector("y", y)), as_forecast(forecast))
        check.same_length(y=sample.y, forecast=sample.forecast)
        check.same_order(y=y, forecast=sample.forecast)
        if sample.forecast.row_index is None and check.index_of(y) is not None:
            # Groups and clusters are then checked against the outcomes' index.
            return cls(sample.y, indexed(copy.copy(sample.forecast), y))
        return sample

    @classmethod
    def to_score(cls, y: ArrayLike, forecast: Any) -> Self:
        """Check a metric's arguments, and that the forecast can be scored fairly on these rows."""
        sample = cls.of(y, forecast)
        if type(sample.forecast) is Quantiles:  # an ensemble's ranks account for ties
            sample.forecast._check_outcomes(sample.y)
        return sample

    def __len__(self) -> int:
        return len(self.y)

    @cached_property
    def pit(self) -> Floats:
        """F(y) for each row. On a point mass it is drawn across the jump, reproducibly."""
        sides = Side(upper=False, ranked=True), Side(upper=True, ranked=True)
        low, high = (self.forecast._level(self.y[None], side)[0] for side in sides)
        return np.asarray(low + np.random.default_rng(SEED).random(len(self)) * (high - low))

    @cached_property
    def medians(self) -> Floats:
        """Each row's median, before any recalibration."""
        return original(self.forecast).quantile(0.5)

    def repeats(self) -> Labels | None:
        """Return a cluster for each distinct median, if the rows plainly repeat events."""
        return repeated_events(self.medians, (self.y > self.medians).astype(float))

    def select(self, rows: Ints | slice) -> Labelled:
        """Return some of the rows, which are given in their own order."""
        return self if len(y := self.y[rows]) == len(self) else Labelled(y, self.forecast[rows])

    @cached_property
    def _sorted(self) -> Floats:
        return np.sort(self.y)

    def require_varied(self) -> None:
        """Raise if every outcome is the same."""
        if self.y.min() == self.y.max():
            raise PersuadeError(f"the outcomes are constant: every y is {self.y[0]}")

    def thresholds(self, given: ArrayLike | None) -> Floats:
        """Return the caller's thresholds, those placed by rank, or the paper's even steps."""
        if not isinstance(given, str | None):
            return self.on_outcomes(check.vector("thresholds", given))
        self.require_varied()
        y = self._sorted
        if not self.by_rank(given):
            return self.even_thresholds(y[0], y[-1])
        ranks = np.arange(1, THRESHOLD_COUNT + 1) * len(y) // (THRESHOLD_COUNT + 1)
        # Every outcome reaches the least, so that is no threshold.
        return np.unique(y[ranks.clip(min=y.searchsorted(y[0], "right"))])

    def by_rank(self, given: ArrayLike | None) -> bool:
        """Return whether the thresholds go by rank: if asked, or if one even step holds most y."""
        if given is not None:
            return isinstance(given, str) and bool(check.choice("thresholds", given, ("rank",)))
        y = self._sorted
        inside = max(np.split(y, y.searchsorted(self.even_thresholds(y[0], y[-1]))), key=len)
        return bool(_FEWEST_TO_CROWD <= len(y) < 2 * len(inside) and inside[0] < inside[-1])

    def on_outcomes(self, thresholds: Floats, reach: float = 0.0) -> Floats:
        """Move each threshold onto the least outcome that it misses by rounding or by `reach`."""
        low, high = rounding.span(thresholds)
        nearest = self._sorted[self._sorted[:-1].searchsorted(low - reach)]
        return np.where((low - reach <= nearest) & (nearest <= high + reach), nearest, thresholds)

    def even_thresholds(self, first: float, last: float) -> Floats:
        """Return evenly spaced thresholds. One that is meant to be on an outcome is exactly on it.

        Otherwise the side on which that outcome falls would depend on the units.
        """
        even = np.linspace(first, last, THRESHOLD_COUNT)
        return self.on_outcomes(even, reach=_GRID_ERROR * np.ptp(self.y))


def blocks(rows: int) -> list[slice]:
    """Cut the rows into blocks, to work through one at a time."""
    return [slice(start, start + _BLOCK_ROWS) for start in range(0, rows, _BLOCK_ROWS)]


def grouped(by: Any, forecast: Forecast) -> list[Group]:
    """Return the groups of one column, several or None."""
    if by is None:
        return []
    check.same_order(by=by, forecast=forecast)
    columns = labels_by_title("by", by, len(forecast))
    for labels in columns.values():
        note_lookalikes(labels.names.tolist())
    own = getattr(by, "name", None)
    lone_title = own if isinstance(own, str) and own else "group"
    titles = [lone_title if title is None else str(title) for title in columns]
    groups = Labels.crossed(list(columns.values()))
    check.at_most("groups", len(groups), MAX_GROUPS)
    names = (FrozenDict(zip(titles, each, strict=True)) for each in groups.names)
    return list(zip(names, groups.members(), strict=True))


def shown_groups(by: Any, forecast: Forecast) -> tuple[list[Group], Ints, list[str]]:
    """Return the groups that may have figures, the rows that totals may count, and any note."""
    groups, size = grouped(by, forecast), len(forecast)
    shown = [(group, rows) for group, rows in groups if len(rows) >= MIN_GROUP_ROWS]
    if len(shown) == len(groups):
        return groups, np.arange(size), []
    members = [rows for _, rows in groups]
    kept = without_exposed(np.ones(size, bool), members, size, lambda x: len(x) >= MIN_GROUP_ROWS)
    note = f"The figures leave out {counted(len(groups) - len(shown), 'group')} of under"
    note += f" {MIN_GROUP_ROWS} rows, which could show one case's outcome."
    if lost := size - int(kept.sum()):
        note += f" So do the totals, which lose {counted(lost)}."
    return shown, np.flatnonzero(kept), [note]


def described(group: Mapping[str, str]) -> str:
    """Return a group as a sentence names it, such as ``horizon 1, location US``."""
    return ", ".join(f"{name} {label}" for name, label in group.items())


@dataclass(frozen=True, eq=False)
class Clusters:
    """Which rows may err together: those that share a label in any of the `ways`.

    With no way, the rows are independent. A hub has two: the target's date, and the forecast's.
    """

    rows: int
    ways: tuple[Labels, ...] = ()
    #: Whether the caller named none, so that any were seen in the rows.
    found: bool = False

    @classmethod
    def of(
        cls,
        clusters: Any,
        samples: Sequence[Labelled],
        scores: Any = (),
        groups: Sequence[Group] = (),
    ) -> Clusters:
        """Check a caller's clusters, or look for some in each forecaster's sample and `scores`."""
        if isinstance(clusters, Clusters):
            return clusters
        y, forecast = samples[0].y, samples[0].forecast
        if clusters is not None:
            check.same_order(clusters=clusters, forecast=forecast)
            return cls(len(y), (Labels.of("clusters", clusters, len(y)),))
        for sample in samples:  # a baseline that says the same of every event shows no repeats
            if repeats := sample.repeats():
                return cls(len(y), (repeats,), found=True)
        members = [rows for _, rows in groups]
        if all(is_only_sorted(y, sample.medians, members) for sample in samples):
            return cls(len(y), found=True)
        errors = [sample.pit for sample in samples]
        if len(samples) == 1:
            errors.append(np.abs(errors[0] - 0.5))
        else:  # what matters most is the difference between the best two
            errors.append(np.subtract(*scores[scores.mean(axis=1).argsort()[:2]]))
        return cls(len(y), tuple(clusters_in_order(errors, members)), found=True)

    @property
    def count(self) -> int | None:
        """The number of clusters, in the way that has the fewest."""
        return min(map(len, self.ways), default=None)

    def basis(self, level: str) -> str:
        """Return the sentences that say what intervals at a confidence `level` assume."""
        counts = [f"{len(way):,}" for way in self.ways]
        units = f"{counts[0]} clusters" if counts else "rows"
        assumed = f"assume that the {units} are independent"
        if len(counts) > 1:
            assumed = f"allow for errors shared in {units} of one kind, and {counts[1]} of another"
        text = f"The intervals are at {level}, and {assumed}."
        if (self.count or self.rows) < 2:
            text = f"Chance cannot be judged from one {'cluster' if self.ways else 'row'}."
        if self.found and self.ways:
            text += " The rows do not look independent: name their clusters for a sharper answer."
            text += " If they are only sorted by outcome or forecast, make each its own cluster."
        return text

    def select(self, rows: Ints) -> Clusters:
        """Return the clusters of some of the rows."""
        return Clusters(len(rows), tuple(way.select(rows) for way in self.ways), self.found)

    @cached_property
    def units(self) -> list[Units]:
        """The independent units of each way, then of both together. Empty if there is only one."""
        if (self.count or self.rows) < 2:
            return []
        both = [Labels.crossed(self.ways)] if len(self.ways) > 1 else []
        return [Units.of(self.rows, None, x) for x in (*self.ways, *both)] or [Units.of(self.rows)]

    def mean(self, values: Floats, confidence: float) -> Estimate | None:
        """Return the `skewed_mean`, if chance can be judged."""
        estimates = [skewed_mean(units, values, confidence) for units in self.units]
        return combined(estimates) if estimates else None

    def share(self, hits: Floats, confidence: float) -> Estimate:
        """Return the `share`. If chance cannot be judged, its interval is from 0 to 1."""
        if not self.units:
            return Estimate(float(hits.mean()), 0.0, 1.0)
        found = combined([share(units, hits, confidence) for units in self.units])
        return Estimate(found.value, max(found.low, 0.0), min(found.high, 1.0))


def combined(estimates: Sequence[Estimate]) -> Estimate:
    """Return one interval, from those for each of `Clusters.units`.

    Two ways' variances add, less the part that both count (Cameron, Gelbach and Miller, 2011).
    Here the margins stand for them, and the result is never shorter than either way's alone.
    """
    if len(estimates) == 1:
        return estimates[0]
    value = estimates[0].value
    first, second, both = ((np.array([each.low, each.high]) - value) ** 2 for each in estimates)
    below, above = np.sqrt(np.max([first, second, first + second - both], axis=0)).tolist()
    return Estimate(value, value - below, value + above)


def skewed_mean(units: Units, values: Floats, confidence: float) -> Estimate:
    """Return the mean of `values`, with Student's interval made longer on their skewed side.

    A few large outcomes often make up most of a score. A sample that misses them has both a low
    mean and a low variance, so Student's interval falls short. Hall's (1992) cubic transformation
    corrects for that. The interval is never made shorter, since the skewness is itself noisy.
    """
    mean, variance = units.mean_and_variance(values)
    student = units.around(mean, variance, confidence)
    residuals = units.totals(values) - units.masses * mean
    if not (size := np.abs(residuals).max()):
        return student
    residuals = residuals / size  # so that their cubes cannot overflow
    skew = (residuals**2 @ residuals) / (residuals @ residuals) ** 1.5
    x = np.array([1, -1]) * units.quantile(confidence) - skew / 6
    root = np.cbrt(1 + skew * x)
    # This is 3 (root - 1) / skew, in a form that also holds when there is no skew.
    low, high = (mean - np.sqrt(variance) * 3 * x / (root**2 + root + 1)).tolist()
    return Estimate(mean, min(low, student.low), max(high, student.high))


def share(units: Units, hits: Floats, confidence: float) -> Estimate:
    """Return the mean of `hits`, from 0 to 1, with Korn and Graubard's (1998) interval.

    That is Clopper and Pearson's, for as many independent rows as would be equally precise.
    """
    mean, tail = float(hits.mean()), (1 - confidence) / 2
    rows = float(len(units))
    if units.clusters is not None and 0 < mean < 1:
        rows = float(len(hits))
        # A few clusters often miss the rare one in which most rows fail. Allow for one more, half
        # a standard deviation from the rest. Without that, six clusters covered 90%.
        unseen = 0.5**2 * mean * (1 - mean) / len(units) ** 2
        # The variance is never taken to be less than it would be for independent rows.
        variance = max(units.mean_and_variance(hits)[1] + unseen, mean * (1 - mean) / rows)
        penalty = (t_critical(confidence, rows - 1) / units.quantile(confidence)) ** 2
        rows = mean * (1 - mean) / variance * penalty
    yes, no = rows * mean, rows * (1 - mean)
    low = betaincinv(yes, no + 1, tail) if yes else 0.0
    high = betaincinv(yes + 1, no, 1 - tail) if no else 1.0
    return Estimate(mean, float(low), float(high))
