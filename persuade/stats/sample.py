"""Checked rows of outcomes and forecasts, and the table that sums them by forecast."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from persuade import checks as check
from persuade import rounding
from persuade.checks import Bools, Floats, Ints, sums
from persuade.data.counts import isotonic
from persuade.data.labels import Labels
from persuade.errors import PersuadeError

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
    def of_bins(cls, count: int, binning: str, table: FrequencyTable) -> Edges:
        """Return the inner edges of up to `count` bins, by one of the `BINNINGS`.

        Equal forecasts are never parted, so each cut is the one nearest to its share of the mass.
        """
        if binning == "width":
            return cls.of(np.arange(1.0, count) / count)
        middles = (table.masses.cumsum() - table.masses / 2) / table.total
        cuts = np.unique(middles.searchsorted(np.arange(1, count) / count))
        return cls.exact(table.forecasts[cuts[(cuts > 0) & (cuts < len(table))]])

    def just_above(self, moved: Bools | bool = True) -> Edges:
        """Return these edges, with the `moved` ones sending a forecast on them to the bin below."""
        beyond = np.nextafter(self.high, np.inf)
        return Edges(self.values, *(np.where(moved, beyond, end) for end in (self.low, self.high)))

    def bins(self, forecasts: Floats) -> Ints:
        """Return the bin of each forecast. One on an edge goes to the bin above."""
        return self.low.searchsorted(forecasts, side="right")

    def below(self, forecasts: Floats) -> Ints:
        """Return how many of the increasing `forecasts` are below each edge."""
        return forecasts.searchsorted(self.low)

    def at_or_below(self, forecasts: Floats) -> Ints:
        """Return how many of the increasing `forecasts` are on or below each edge."""
        return forecasts.searchsorted(self.high, side="right")

    def gains(self, forecasts: Floats, masses: Floats, positives: Floats, ties: str) -> Floats:
        """Return the sum of Y - c over the increasing `forecasts` above each threshold c.

        `masses` and `positives` are summed `from_each_up`. `ties`, one of `TIE_RULES`, says what is
        done on a forecast that equals c.
        """
        cuts = self.below(forecasts), self.at_or_below(forecasts)
        acts, passes = (positives[..., at] - self.values * masses[at] for at in cuts)
        return np.asarray({"act": acts, "pass": passes, "worse": np.minimum(acts, passes)}[ties])


@dataclass(frozen=True, eq=False)
class FrequencyTable:
    """Sums over the rows that share a forecast, with one entry for each forecast.

    A *cut* is a position between entries, as in a slice.
    """

    #: Increasing.
    forecasts: Floats
    #: The number of rows, which says how much evidence there is.
    counts: Floats
    #: The sum of their weights, which says how much they matter. Positive, on any scale.
    masses: Floats
    #: The mass of outcome 1.
    positives: Floats

    @classmethod
    def of_counts(cls, forecasts: Floats, counts: Floats, positives: Floats) -> FrequencyTable:
        """Return the table of rows that each have weight 1."""
        return cls(forecasts, counts, counts, positives)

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
    def by_outcome(self) -> Floats:
        """The masses by entry and outcome."""
        return np.column_stack([self.masses - self.positives, self.positives])

    @property
    def frequencies(self) -> Floats:
        """The mean outcome of each entry."""
        return self.positives / self.masses

    def ece(self, norm: float = 1) -> float:
        """Return the mean of order `norm` of the entries' absolute errors."""
        errors = np.abs(self.forecasts - self.frequencies)
        return check.weighted_norm(errors, self.masses / self.total, norm)

    def mean(self, if_zero: Floats, if_one: Floats) -> float:
        """Return the mean of a figure that is given by entry, for each outcome."""
        negatives = self.masses - self.positives
        return float(self.positives @ if_one + negatives @ if_zero) / self.total

    def brier(self) -> float:
        """Return the mean squared error of the forecasts."""
        return self.mean(self.forecasts**2, (1 - self.forecasts) ** 2)

    def resolution(self) -> float:
        """Return the variance of the entries' mean outcomes."""
        return float(self.masses @ (self.frequencies - self.base_rate) ** 2) / self.total

    @cached_property
    def recalibrated(self) -> FrequencyTable:
        """The blocks of the isotonic fit, each forecasting its own mean outcome."""
        blocks = self.pooled(isotonic(self.masses, self.positives))
        return replace(blocks, forecasts=blocks.frequencies)

    @property
    def fitted(self) -> Floats:
        """The isotonic fit at each entry."""
        blocks = self.recalibrated
        ends = self.counts.cumsum().searchsorted(blocks.counts.cumsum(), side="right")
        return blocks.forecasts.repeat(np.diff(ends, prepend=0))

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
        columns = self.counts, self.masses, self.positives
        counts, masses, positives = (np.add.reduceat(x, starts) for x in columns)
        means = np.add.reduceat(self.masses * self.forecasts, starts) / masses
        # Rounding must not carry a mean across an edge, nor off a threshold that it was on.
        lasts = np.append(starts[1:], len(self)) - 1
        means = means.clip(self.forecasts[starts], self.forecasts[lasts])
        return FrequencyTable(means, counts, masses, positives)

    def count_on(self, edges: Edges) -> int:
        """Return the number of rows whose forecast is on one of the increasing `edges`."""
        q = self.forecasts
        return int(self.counts[edges.bins(q) > edges.high.searchsorted(q)].sum())

    def gains(self, thresholds: Edges, ties: str) -> Floats:
        """Return E[(Y - c) 1(act)] for each threshold c, as `Edges.gains` says."""
        return thresholds.gains(self.forecasts, self._tails[0], self._tails[1], ties)

    @cached_property
    def _tails(self) -> Floats:
        """The share of the mass, and of it with outcome 1, from each cut up."""
        return from_each_up(np.array([self.masses, self.positives])) / self.total


def from_each_up(values: Floats) -> Floats:
    """Return each row's sum from each cut up, so the last column is 0."""
    above = np.zeros((len(values), values.shape[1] + 1))
    np.cumsum(values[:, ::-1], axis=1, out=above[:, -2::-1])
    return above


_TAKES_TWO = (
    "This takes two outcomes, as 0 and 1, and the chance of 1. With more, take one against the"
    " rest, or audit a column of forecasts for each. For a number, use persuade.regression.rank"
)


@dataclass(frozen=True, eq=False)
class Observations:
    """Rows in the order that they were given, so that any other column lines up with them."""

    outcomes: NDArray[Any]
    forecasts: Floats
    #: None if the rows count equally. Otherwise the largest weight is 1.
    weights: Floats | None = None
    #: None if the rows are independent. Otherwise only rows of different clusters are.
    clusters: Labels | None = None
    #: How many cases each row stands for, or None for one each.
    trials: Floats | None = None

    def __len__(self) -> int:
        return len(self.outcomes)

    @property
    def is_plain(self) -> bool:
        """Whether the cases are independent and count equally."""
        return self.weights is None and self.clusters is None

    @property
    def counts(self) -> Floats:
        """The number of cases in each row."""
        return np.ones(len(self)) if self.trials is None else self.trials

    @property
    def masses(self) -> Floats:
        """The weight of each row's cases together."""
        return self._weighted(self.counts)

    def select(self, rows: Ints | Bools) -> Self:
        """Return some of the rows, with the weights that they have here."""
        columns = ((field.name, getattr(self, field.name)) for field in fields(self))
        arrays: dict[str, Any] = {name: x[rows] for name, x in columns if isinstance(x, np.ndarray)}
        return replace(self, **arrays, clusters=self.clusters and self.clusters.select(rows))

    def part(self, rows: Ints | Bools) -> Self:
        """Return some rows that all have weight, on their own scale. Equal weights are dropped."""
        kept = self.select(rows)
        if kept.weights is None:
            return kept
        scaled = kept.weights / kept.weights.max()
        return replace(kept, weights=None if scaled.min() == 1 else scaled)

    def _weighted(self, values: Floats) -> Floats:
        return values if self.weights is None else self.weights * values


@dataclass(frozen=True, eq=False)
class Sample(Observations):
    """Rows of a yes-or-no outcome: 0 or 1, or with `trials` how many of them had outcome 1."""

    #: Each row's entry in `table`, from 0 and with no gaps, if its forecast alone does not say.
    keys: Ints | None = None

    @classmethod
    def of(
        cls,
        outcomes: ArrayLike,
        forecasts: ArrayLike,
        weights: ArrayLike | None = None,
        *,
        clusters: ArrayLike | None = None,
        trials: ArrayLike | None = None,
    ) -> Sample:
        """Check a caller's columns."""
        y, n = (yes_or_no(outcomes), None) if trials is None else _checked_counts(outcomes, trials)
        q = check.probabilities("forecasts", of_outcome_1("forecasts", forecasts))
        check.same_length(outcomes=y, forecasts=q)
        others = {"weights": weights, "clusters": clusters, "trials": trials}
        check.same_order(outcomes=outcomes, forecasts=forecasts, **others)
        shares = None if weights is None else check.weights(weights, len(y))
        labels = None if clusters is None else Labels.of("clusters", clusters, len(y))
        if labels is not None and len(labels) == 1:
            raise PersuadeError(
                f"clusters puts every row in one cluster, {labels.names.tolist()[0]!r}, and chance"
                " can be judged only from many. Label the rows by the event, case or day they share"
            )
        sample = cls(y, q, None if shares is None else shares / shares.max(), labels, n)
        if n is not None and not sample.masses.any():
            raise PersuadeError("no row has both a trial and a weight above 0")
        return sample

    def of_each(self) -> list[Sample]:
        """Return the rows of each outcome that needs a test. Of two outcomes, one does."""
        return [self]

    @property
    def positives(self) -> Floats:
        """The weight of those with outcome 1."""
        return self._weighted(self.outcomes)

    @property
    def residuals(self) -> Floats:
        """Each row's outcome less its forecast, summed over its cases with their weight."""
        return self.positives - self.masses * self.forecasts

    @cached_property
    def entries(self) -> Ints:
        """Each row's position among the distinct forecasts, as in `table` if no row is empty."""
        return np.unique(self.forecasts, return_inverse=True)[1] if self.keys is None else self.keys

    def split_by(self, codes: Ints) -> Sample:
        """Return these rows with an entry for each code. Rows with one code have one forecast."""
        forecasts = np.empty(codes.max() + 1)
        forecasts[codes] = self.forecasts
        return replace(self, keys=forecasts.argsort(kind="stable").argsort()[codes])

    @cached_property
    def table(self) -> FrequencyTable:
        """The rows summed by distinct forecast. Rows with no weight or no trials are left out."""
        masses = self.masses
        if not masses.all():
            return self.select(masses > 0).table
        entry = self.entries
        counts, positives = sums(entry, self.counts), sums(entry, self.positives)
        forecasts = np.empty(len(counts))
        forecasts[entry] = self.forecasts
        masses = counts if self.weights is None else sums(entry, masses)
        return FrequencyTable(forecasts, counts, masses, positives)

    def squares(self, if_zero: Floats | float, if_one: Floats | float) -> Floats:
        """Sum the squares of weighted terms over each row's cases, given one for each outcome."""
        squares = self.outcomes * if_one**2 + (self.counts - self.outcomes) * if_zero**2
        return self._weighted(self._weighted(squares))


def combinations_of(codes: Iterable[Ints]) -> Ints:
    """Return a number for each different row that some columns of codes make, in their order."""
    combined, *others = codes
    for column in others:
        if np.bincount(combined).max() > 1:  # or else no two rows are equal
            combined = combined * (column.max() + 1) + column
            combined = np.unique(combined, return_inverse=True)[1]
    return combined


def yes_or_no(outcomes: Any) -> Floats:
    """Check outcomes of 0 or 1. If they are anything else, the error says what takes them."""
    try:
        return check.outcomes("outcomes", outcomes)
    except PersuadeError as error:
        raise PersuadeError(f"{error}. {_TAKES_TWO}") from None


def of_outcome_1(name: str, forecasts: Any) -> Floats:
    """Return forecasts as numbers, unless they have a column for each outcome."""
    if (q := check.floats(name, forecasts)).ndim == 2 and q.shape[1] > 1:
        raise PersuadeError(f"{name} must be one column, but has shape {q.shape}. {_TAKES_TWO}")
    return q


def _checked_counts(outcomes: Any, trials: Any) -> tuple[Floats, Floats]:
    events, cases = check.vector("outcomes", outcomes), check.vector("trials", trials)
    if np.ndim(trials) == 0:
        cases = np.full(len(events), cases[0])
    check.same_length(outcomes=events, trials=cases)
    for name, counts in ("trials", cases), ("outcomes", events):
        whole = (counts >= 0) & (counts == counts.round())
        check.require(name, counts, whole, "a count: a whole number of 0 or more")
    check.require("trials", cases, cases <= 2**53 / len(cases), "small enough to sum exactly")
    if (events > cases).any():
        row = int(np.argmax(events > cases))
        found = f"outcomes[{row}] is {events[row]:.0f}, and trials[{row}] is {cases[row]:.0f}"
        raise PersuadeError(f"there are more events than trials: {found}")
    return events, cases
