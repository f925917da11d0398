"""Checked rows of outcomes, with their forecasts or their scores."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from persuade import checks as check
from persuade.checks import Bools, Floats, Ints, sums
from persuade.stats.table import FrequencyTable


@dataclass(frozen=True, eq=False)
class Sample:
    """Rows in the order that they were given, so that any other column lines up with them.

    `weights` is None if the rows count equally. Otherwise the largest weight is 1.
    """

    outcomes: Floats
    forecasts: Floats
    weights: Floats | None = None

    @classmethod
    def of(
        cls, outcomes: ArrayLike, forecasts: ArrayLike, weights: ArrayLike | None = None
    ) -> Sample:
        """Check a caller's columns."""
        y, q = check.outcomes("outcomes", outcomes), check.probabilities("forecasts", forecasts)
        check.same_length(outcomes=y, forecasts=q)
        check.same_order(outcomes=outcomes, forecasts=forecasts, weights=weights)
        return cls(y, q, relative_weights(weights, len(y)))

    def __len__(self) -> int:
        return len(self.outcomes)

    def select(self, rows: Ints | Bools) -> Sample:
        """Return some of the rows, with the weights that they have here."""
        weights = None if self.weights is None else self.weights[rows]
        return Sample(self.outcomes[rows], self.forecasts[rows], weights)

    @cached_property
    def table(self) -> FrequencyTable:
        """The rows summed by distinct forecast. Rows with no weight are left out."""
        weights = self.weights
        if weights is not None and not weights.all():
            return self.select(weights > 0).table
        forecasts, entry = np.unique(self.forecasts, return_inverse=True)
        counts = np.bincount(entry).astype(np.float64)
        if weights is None:
            return FrequencyTable.of_counts(forecasts, counts, sums(entry, self.outcomes))
        return FrequencyTable(
            forecasts,
            counts,
            masses=sums(entry, weights),
            squared_weights=sums(entry, weights**2),
            positives=sums(entry, weights * self.outcomes),
        )


@dataclass(frozen=True, eq=False)
class SortedScores:
    """Rows sorted once by score, so that each set of intervals is counted in logarithmic time.

    Both fields have an array for outcome 0 and one for outcome 1: the rows' increasing `scores`,
    and the weight of the first 0, 1, 2, ... of them. No row weighs more than 1.
    """

    scores: tuple[Floats, ...]
    cumulative_weights: tuple[Floats, ...]

    @classmethod
    def of(cls, scores: Floats, outcomes: Floats, weights: Floats | None = None) -> SortedScores:
        """Sort checked rows."""
        ordered, cumulative = [], []
        for rows in (outcomes == 0, outcomes == 1):
            ordered.append(np.sort(scores[rows]))
            if weights is None:
                cumulative.append(np.arange(len(ordered[-1]) + 1.0))
            else:
                cumulative.append(np.append(0.0, weights[rows][scores[rows].argsort()].cumsum()))
        return cls(tuple(ordered), tuple(cumulative))

    def __len__(self) -> int:
        return sum(map(len, self.scores))

    @property
    def total(self) -> float:
        """The weight of all the rows."""
        return float(sum(weights[-1] for weights in self.cumulative_weights))

    def between(self, edges: Floats) -> Floats:
        """Return the weight by interval and outcome. An interval holds its lower edge."""
        columns = [
            np.diff(weights[scores.searchsorted(edges)], prepend=0, append=weights[-1])
            for scores, weights in zip(self.scores, self.cumulative_weights, strict=True)
        ]
        return np.column_stack(columns)


def relative_weights(weights: ArrayLike | None, rows: int) -> Floats | None:
    """Check a caller's weights, and scale them so that the largest is 1."""
    if weights is None:
        return None
    shares = check.weights(weights, rows)
    return shares / float(shares.max())
