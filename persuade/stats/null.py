"""What a calibrated forecaster would score, and p-values against that.

A null model makes the draws. `p_values` and `limit` take any model's draws.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from persuade.checks import Floats, Ints, sums
from persuade.stats.table import FrequencyTable

#: More distinct forecasts than this are pooled for the simulation, into about as many runs.
MAX_ENTRIES = 2**14

#: In the ECE of more forecasts than that, this many of the noisiest terms are drawn one by one.
_EXACT_TERMS = 512

#: Figures that differ by less than this share of their size are tied, as they would be without
#: rounding. So are a p-value and the level that it is held against.
_TIE_TOLERANCE = 1e-9

#: A figure that never varies is divided by this many tolerances, in place of its spread of 0.
_LEAST_SPREAD = 1e3

#: Standardised figures that differ by less than this are tied.
_STANDARD_TIE_TOLERANCE = 1e-6


@dataclass(frozen=True, eq=False)
class IndependentOutcomes:
    """The null model in which each row's outcome is drawn independently from its forecast.

    The rows must have equal weights, so that an entry's positives are binomial.

    Attributes
    ----------
    table
        The real rows.
    runs
        The entries that are drawn, with their real outcomes: `table` itself, or its neighbours
        pooled if they are many. Compare the figures of a draw with the figures of this.
    """

    table: FrequencyTable
    runs: FrequencyTable

    @classmethod
    def of(cls, table: FrequencyTable, kept_cuts: Ints) -> IndependentOutcomes:
        """Return the model of a table. No run crosses one of the `kept_cuts`."""
        assert np.array_equal(table.masses, table.counts)
        if len(table) <= MAX_ENTRIES:
            return cls(table, table)
        # A run is short both in rows and in variance, so that rare events keep their detail.
        variances = table.counts * table.forecasts * (1 - table.forecasts)
        sizes = (table.counts / table.total + variances / variances.sum()).cumsum()
        cuts = sizes.searchsorted(np.linspace(0, sizes[-1], MAX_ENTRIES, endpoint=False))
        return cls(table, table.pooled(np.append(cuts, kept_cuts)))

    @property
    def is_pooled(self) -> bool:
        """Whether the draws have fewer entries than the real rows."""
        return self.runs is not self.table

    def tables(self, count: int, rng: np.random.Generator) -> Iterator[FrequencyTable]:
        """Yield `count` draws of the runs."""
        runs, rows = self.runs, self.runs.counts.astype(np.int64)
        for _ in range(count):
            yield runs.with_positives(rng.binomial(rows, runs.forecasts).astype(np.float64))

    def distinct_eces(self, count: int, rng: np.random.Generator) -> Floats:
        """Return `count` draws of the ECE by distinct forecast, which pooled runs cannot give.

        That ECE is a sum of independent terms, one for each entry. The noisiest are drawn
        exactly. The others are grouped by how far one unexpected outcome moves them, and each
        group is drawn as a Poisson number of such steps, with the exact mean and variance. That
        shape is right for rare events, and tends to the normal for common ones.
        """
        n, q = self.table.counts, self.table.forecasts
        means, variances = _absolute_error_moments(n, q)
        noisiest, others = np.split(np.argsort(-variances), [_EXACT_TERMS])
        positives = rng.binomial(n[noisiest].astype(np.int64), q[noisiest], (count, len(noisiest)))
        errors = np.abs(positives - (n * q)[noisiest]).sum(axis=1) + means[others].sum()

        # The error of a lone row is q or 1 - q, so near 1/2 its outcome hardly matters.
        others = others[variances[others] > 0]
        steps = np.where(n[others] == 1, np.abs(1 - 2 * q[others]), 1.0)
        halvings = np.floor(-np.log2(steps)).astype(np.intp)
        group_variances = sums(halvings, variances[others])
        group_steps = 0.5 ** np.arange(len(group_variances))
        rates = group_variances / group_steps**2
        errors += (rng.poisson(rates, (count, len(rates))) - rates) @ group_steps
        return np.asarray(errors / self.table.total)


def _absolute_error_moments(n: Floats, q: Floats) -> tuple[Floats, Floats]:
    """Return the mean and the variance of ``abs(X - n q)``, for X binomial."""
    from scipy.special import gammaln, xlog1py, xlogy

    # One row has closed forms, which also avoid the cancellation of the general variance.
    means, variances = 2 * q * (1 - q), q * (1 - q) * (1 - 2 * q) ** 2
    repeated = n > 1
    n, q = n[repeated], q[repeated]
    # De Moivre's formula for the mean absolute deviation of a binomial.
    k = np.minimum(np.floor(n * q) + 1, n)
    log_ways = gammaln(n + 1) - gammaln(k + 1) - gammaln(n - k + 1)
    means[repeated] = 2 * k * np.exp(log_ways + xlogy(k, q) + xlog1py(n - k + 1, -q))
    variances[repeated] = np.maximum(n * q * (1 - q) - means[repeated] ** 2, 0)
    return means, variances


def p_values(observed: Floats, simulated: Floats) -> tuple[Floats, float]:
    """Return the p-value of each figure, and one for all of them together.

    `simulated` has a row for each draw and a column for each figure. Under the null model the real
    outcomes are one more draw, so the rank of their largest standardised figure is an exact test.
    """
    figures = np.vstack([observed, simulated])
    tolerance = _TIE_TOLERANCE * np.abs(figures).max(axis=0) + np.finfo(float).tiny
    each = (figures >= observed - tolerance).mean(axis=0)
    spread = figures.std(axis=0) + _LEAST_SPREAD * tolerance
    largest = ((figures - figures.mean(axis=0)) / spread).max(axis=1)
    return each, float((largest >= largest[0] - _STANDARD_TIE_TOLERANCE).mean())


def limit(simulated: Floats, confidence: float) -> Floats:
    """Return the simulated value that a figure must pass to have p <= 1 - `confidence`."""
    beyond = max(math.floor((1 - confidence) * (len(simulated) + 1) + _TIE_TOLERANCE), 1)
    return np.asarray(np.sort(simulated, axis=0)[-beyond])


def is_significant(p_value: float, confidence: float) -> bool:
    """Return whether `p_value` is at most 1 - `confidence`, whichever way that rounds."""
    return p_value <= (1 - confidence) * (1 + _TIE_TOLERANCE)


def least_draws(confidence: float) -> int:
    """Return the fewest draws with which a p-value can be significant."""
    return math.ceil(1 / ((1 - confidence) * (1 + _TIE_TOLERANCE)) - 1)
