"""The null model for clusters and for weights, whose outcomes cannot be drawn afresh.

Nothing says how the rows of a cluster depend on each other, and a survey's weights may depend on
the outcome. But if the forecasts are calibrated, each independent part's residuals have mean 0.
So a draw flips the sign of each part at random, which is the wild bootstrap. Its level is
approximate, and examples/audit_levels.py measures it.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from persuade.checks import Floats, Ints, sums
from persuade.stats.contrasts import Contrasts, Variances
from persuade.stats.null import batch_sizes, binomials
from persuade.stats.sample import Sample
from persuade.stats.table import FrequencyTable

#: With this many cases of an outcome, their heaviest weight is taken as the most it could have.
_CASES_TO_CAP_WEIGHTS = 10


@dataclass(frozen=True, eq=False)
class SignFlips:
    """The null model that flips the residuals of each cluster, or else of each case.

    Attributes
    ----------
    table
        The real entries.
    rows
        Rows with the same distinct forecasts, whose residuals add up to the table's. They are
        usually the table's own. Their weights may be negative.
    """

    table: FrequencyTable
    rows: Sample

    def draws(
        self, starts: Ints, count: int, rng: np.random.Generator
    ) -> Iterator[tuple[Floats, Floats]]:
        """Do as `NullModel.draws` says."""
        expected = np.add.reduceat(self.table.masses * self.table.forecasts, starts)
        for noise in self.noise(count, rng):
            eces = np.abs(noise).sum(axis=1) / self.table.total
            pooled = noise if len(starts) == len(self.table) else np.add.reduceat(noise, starts, 1)
            yield expected + pooled, eces

    def noise(self, count: int, rng: np.random.Generator) -> Iterator[Floats]:
        """Yield `count` draws of the entries' residuals, in batches."""
        if self.rows.clusters is None:
            # An entry's cases are given one size, their root mean square, so that the draws
            # depend on how many there are and not on how they were written as rows.
            cases, halves = sums(self.rows.entries, self.rows.counts), np.full(len(self.table), 0.5)
            steps = np.sqrt(self._inflation * self._seen_squares / cases)
            for size in batch_sizes(count, len(cases)):
                yield steps * (2 * binomials(cases, halves, size, rng) - cases)
            return
        by_entry, step = self._by_cluster.T.tocsr(), np.sqrt(self._inflation)
        for size in batch_sizes(count, max(by_entry.shape)):
            heads = rng.integers(2, size=(by_entry.shape[1], size), dtype=bool)
            yield np.ascontiguousarray((by_entry @ ((2 * step) * heads - step)).T)

    def variances(self, contrasts: Contrasts, starts: Ints) -> tuple[Variances, Variances]:
        """Do as `NullModel.variances` says.

        The sandwich variance is too small when fewer surprises came than the forecasts expected,
        so that a run of zeros would look damning. It is then raised by that shortfall.
        """
        seen, expected = (
            contrasts.variances(np.add.reduceat(squares, starts))
            for squares in (self._seen_squares, self._expected_squares)
        )
        sandwich = seen if self.rows.clusters is None else self._sandwich(contrasts, starts)
        raised = Variances(
            sandwich.between * _shortfall(expected.between, seen.between),
            sandwich.slope * float(_shortfall(expected.slope, seen.slope)),
        )
        drawn = Variances(self._inflation * sandwich.between, self._inflation * sandwich.slope)
        return raised, drawn

    def _sandwich(self, contrasts: Contrasts, starts: Ints) -> Variances:
        """Return the sum, over the clusters, of the square of each contrast."""
        from scipy.sparse import csr_array

        entries = np.arange(len(self.table))
        runs = starts.searchsorted(entries, side="right") - 1
        pieces = contrasts.cuts.searchsorted(runs, side="right") - 1
        by_piece = self._by_cluster @ csr_array((np.ones(len(entries)), (entries, pieces)))
        before = np.pad((by_piece.T @ by_piece).toarray().cumsum(0).cumsum(1), (1, 0))
        between = before.diagonal() + before.diagonal()[:, None] - 2 * before
        slopes = self._by_cluster @ contrasts.slope[runs]
        return Variances(between.clip(min=0), float(slopes @ slopes))

    @cached_property
    def _by_cluster(self) -> Any:
        """The residuals summed by cluster and entry, as a sparse matrix."""
        from scipy.sparse import csr_array

        assert self.rows.clusters is not None
        return csr_array((self.rows.residuals, (self.rows.clusters.codes, self.rows.entries)))

    @cached_property
    def _seen_squares(self) -> Floats:
        """Each entry's sum of the squared residuals of single cases."""
        q = self.rows.forecasts
        return sums(self.rows.entries, self.rows.squares(q, 1 - q))

    @cached_property
    def _expected_squares(self) -> Floats:
        """What the forecasts expect that to be.

        Where one outcome was sampled more densely its cases weigh less, so a case is not imagined
        to have that outcome and keep a weight that none of them has.
        """
        rows, q = self.rows, self.rows.forecasts
        weights = np.ones(len(rows)) if rows.weights is None else np.abs(rows.weights)
        if_zero, if_one = (
            weights.clip(max=weights[cases > 0].max())
            if cases.sum() >= _CASES_TO_CAP_WEIGHTS
            else weights
            for cases in (rows.counts - rows.outcomes, rows.outcomes)
        )
        squares = rows.counts * weights * q * (1 - q) * ((1 - q) * if_one + q * if_zero)
        return sums(rows.entries, squares)

    @cached_property
    def _inflation(self) -> float:
        """The shortfall of all the rows, by which the variance of a draw is raised."""
        return float(_shortfall(self._expected_squares.sum(), self._seen_squares.sum()))


def _shortfall(expected: Any, seen: Any) -> Floats:
    """Return how many times `expected` exceeds `seen`, and 1 where it does not or none is seen."""
    return np.asarray(
        np.where(seen > 0, np.maximum(expected, seen) / np.where(seen > 0, seen, 1), 1)
    )
