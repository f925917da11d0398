"""Rows summed by forecast, and where bin edges and thresholds fall among the forecasts."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from persuade import rounding
from persuade.checks import Bools, Floats, Ints
from persuade.data.isotonic import isotonic

#: What an agent does when the forecast equals its threshold: whichever turned out worse, the
#: action for higher forecasts, or the action for lower ones.
TIE_RULES = ("worse", "act", "pass")

#: What a number of bins have equal: their width on [0, 1], or their mass.
BINNINGS = ("width", "mass")


@dataclass(frozen=True, eq=False)
class Edges:
    """Bin edges or thresholds. A forecast from `low` to `high` is on the edge at that position."""

    values: Floats
    low: Floats
    high: Floats

    @classmethod
    def of(cls, values: Floats) -> Edges:
        """Return edges that allow for rounding, by the rule of `persuade.rounding`."""
        return cls(values, *rounding.span(values))

    @classmethod
    def exact(cls, values: Floats) -> Edges:
        """Return edges that were taken from the forecasts, and so need no allowance."""
        return cls(values, values, values)

    @classmethod
    def of_equal_bins(cls, count: int) -> Edges:
        """Return the inner edges of `count` equally wide bins on [0, 1]."""
        return cls.of(np.arange(1.0, count) / count)

    @classmethod
    def of_bins(cls, count: int, binning: str, table: FrequencyTable) -> Edges:
        """Return the inner edges of up to `count` bins, by one of the `BINNINGS`.

        Equal forecasts are never parted, so each cut is the one nearest to its share of the mass.
        """
        if binning == "width":
            return cls.of_equal_bins(count)
        middles = (table.masses.cumsum() - table.masses / 2) / table.total
        cuts = np.unique(middles.searchsorted(np.arange(1, count) / count))
        return cls.exact(table.forecasts[cuts[(cuts > 0) & (cuts < len(table))]])

    def just_above(self, moved: Bools | bool = True) -> Edges:
        """Return these edges, with the `moved` ones sending a forecast on them to the bin below."""
        beyond = np.nextafter(self.high, np.inf)
        return Edges(self.values, *(np.where(moved, beyond, end) for end in (self.low, self.high)))

    def below(self, forecasts: Floats) -> Ints:
        """Return how many of the increasing `forecasts` are below each edge."""
        return forecasts.searchsorted(self.low)

    def at_or_below(self, forecasts: Floats) -> Ints:
        """Return how many of the increasing `forecasts` are on or below each edge."""
        return forecasts.searchsorted(self.high, side="right")


@dataclass(frozen=True, eq=False)
class FrequencyTable:
    """Sums over the rows that share a forecast, with one entry for each forecast.

    A *cut* is a position between entries, as in a slice.

    Attributes
    ----------
    forecasts
        Increasing.
    counts
        The number of rows, which says how much evidence there is.
    masses
        The sum of their weights, which says how much they matter. Positive, on any scale.
    squared_weights
        The sum of their squared weights, which sets the variance of `positives`.
    positives
        The mass of outcome 1.
    """

    forecasts: Floats
    counts: Floats
    masses: Floats
    squared_weights: Floats
    positives: Floats

    @classmethod
    def of_counts(cls, forecasts: Floats, counts: Floats, positives: Floats) -> FrequencyTable:
        """Return the table of rows that each have weight 1."""
        return cls(forecasts, counts, counts, counts, positives)

    def __len__(self) -> int:
        return len(self.forecasts)

    @property
    def rows(self) -> int:
        """The number of rows."""
        return int(self.counts.sum())

    @cached_property
    def total(self) -> float:
        """The mass of all the rows."""
        return float(self.masses.sum())

    @property
    def base_rate(self) -> float:
        """The mean outcome of all the rows."""
        return float(self.positives.sum()) / self.total

    @property
    def frequencies(self) -> Floats:
        """The mean outcome of each entry."""
        return self.positives / self.masses

    @cached_property
    def blocks(self) -> Ints:
        """The first entry of each block of the isotonic fit."""
        return isotonic(self.masses, self.positives)

    @cached_property
    def recalibrated(self) -> FrequencyTable:
        """The blocks of the isotonic fit, each forecasting its own mean outcome."""
        counts, masses, squared_weights, positives = self._sums(self.blocks)
        return FrequencyTable(positives / masses, counts, masses, squared_weights, positives)

    def binned(self, edges: Edges) -> FrequencyTable:
        """Pool the entries between inner `edges`. One on an edge goes to the bin above."""
        return self.pooled(edges.below(self.forecasts))

    def starts(self, cuts: Ints) -> Ints:
        """Return the first entry of each run between `cuts`, which may be in any order."""
        starts = np.unique(np.append(0, cuts))
        return starts[starts < len(self)]

    def pooled(self, cuts: Ints) -> FrequencyTable:
        """Pool the entries between `cuts`, in any order, at their mean forecast."""
        starts = self.starts(cuts)
        counts, masses, squared_weights, positives = self._sums(starts)
        means = np.add.reduceat(self.masses * self.forecasts, starts) / masses
        # Rounding must not carry a mean across an edge, nor off a threshold that it was on.
        lasts = np.append(starts[1:], len(self)) - 1
        means = means.clip(self.forecasts[starts], self.forecasts[lasts])
        return FrequencyTable(means, counts, masses, squared_weights, positives)

    def count_on(self, edges: Edges) -> int:
        """Return the number of rows whose forecast is on one of the `edges`."""
        on_edge = np.zeros(len(self), dtype=bool)
        for run in map(slice, edges.below(self.forecasts), edges.at_or_below(self.forecasts)):
            on_edge[run] = True
        return int(self.counts[on_edge].sum())

    @cached_property
    def tail_sums(self) -> TailSums:
        """The share of the mass, and of it with outcome 1, from each forecast up."""

        def from_each_up(values: Floats) -> Floats:
            return np.cumsum(np.append(values, 0.0)[::-1], dtype=np.float64)[::-1] / self.total

        return TailSums(self.forecasts, from_each_up(self.masses), from_each_up(self.positives))

    def _sums(self, starts: Ints) -> list[Floats]:
        columns = self.counts, self.masses, self.squared_weights, self.positives
        return [np.add.reduceat(column, starts) for column in columns]


@dataclass(frozen=True, eq=False)
class TailSums:
    """Increasing forecasts, and the share of all the mass that is at or above each.

    `positives` is the part of that share with outcome 1. Both end with one more entry, a 0.
    """

    forecasts: Floats
    masses: Floats
    positives: Floats

    def gains(self, thresholds: Edges, ties: str) -> Floats:
        """Return E[(Y - c) 1(act)] for each threshold c, acting on the forecasts above it.

        `ties`, one of `TIE_RULES`, says what is done on a forecast that equals c.
        """

        def acting_from(cuts: Ints) -> Floats:
            return self.positives[cuts] - thresholds.values * self.masses[cuts]

        acts = acting_from(thresholds.below(self.forecasts))
        if ties == "act":
            return acts
        passes = acting_from(thresholds.at_or_below(self.forecasts))
        return passes if ties == "pass" else np.minimum(acts, passes)
