"""Null models: ways to draw the outcomes that a calibrated forecaster would get."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from persuade.checks import Floats, Ints, sums
from persuade.stats.contrasts import Contrasts, Variances
from persuade.stats.table import FrequencyTable

#: More distinct forecasts than this are pooled for the simulation, into about as many runs.
MAX_ENTRIES = 2**14

#: Draws are made in batches of about this many numbers: enough to hide the cost of each call.
_BATCH_SIZE = 2**17

#: In the ECE of pooled forecasts, this many of the noisiest terms are drawn one by one.
_EXACT_TERMS = 512


class NullModel(Protocol):
    """A way to draw the outcomes of a table's forecasts as if they were calibrated."""

    def draws(
        self, starts: Ints, count: int, rng: np.random.Generator
    ) -> Iterator[tuple[Floats, Floats]]:
        """Yield `count` draws in batches, for the entries pooled into runs from `starts`.

        A batch is the mass of outcome 1 by draw and run, and each draw's ECE by distinct forecast.
        """

    def variances(self, contrasts: Contrasts, starts: Ints) -> tuple[Variances, Variances]:
        """Return the variances that standardise the real runs' contrasts, and a draw's."""


def run_starts(table: FrequencyTable, kept_cuts: Ints) -> Ints:
    """Return where runs of neighbouring entries start. No run crosses one of the `kept_cuts`."""
    if len(table) <= MAX_ENTRIES:
        return np.arange(len(table))
    # A run is short both in rows and in variance, so that rare events keep their detail.
    variances = table.counts * table.forecasts * (1 - table.forecasts)
    sizes = (table.counts / table.rows + variances / variances.sum()).cumsum()
    cuts = sizes.searchsorted(np.linspace(0, sizes[-1], MAX_ENTRIES, endpoint=False))
    return table.starts(np.append(cuts, kept_cuts))


def batch_sizes(count: int, width: int) -> list[int]:
    """Divide `count` draws of `width` numbers each into batches."""
    size = max(_BATCH_SIZE // width, 1)
    return [min(size, count - done) for done in range(0, count, size)]


def binomials(trials: Floats, chances: Floats, count: int, rng: np.random.Generator) -> Floats:
    """Return `count` draws of each binomial. A single trial takes a much quicker route."""
    drawn = rng.random((count, len(trials)))
    np.less(drawn, chances, out=drawn)
    many = np.flatnonzero(trials != 1)
    drawn[:, many] = rng.binomial(trials[many].astype(np.int64), chances[many], (count, len(many)))
    return drawn


def _eces(table: FrequencyTable, positives: Floats) -> Floats:
    errors = positives - table.masses * table.forecasts
    return np.asarray(np.abs(errors, out=errors).sum(axis=1) / table.total)


@dataclass(frozen=True, eq=False)
class IndependentOutcomes:
    """The null model in which each row's outcome is drawn independently from its forecast.

    The rows of `table` must have weight 1, so that an entry's positives are binomial.
    """

    table: FrequencyTable

    def draws(
        self, starts: Ints, count: int, rng: np.random.Generator
    ) -> Iterator[tuple[Floats, Floats]]:
        """Do as `NullModel.draws` says."""
        runs, done = self.table.pooled(starts), 0
        eces = self.distinct_eces(count, rng) if len(runs) < len(self.table) else None
        for size in batch_sizes(count, len(runs)):
            positives = binomials(runs.counts, runs.forecasts, size, rng)
            yield positives, _eces(runs, positives) if eces is None else eces[done : done + size]
            done += size

    def variances(self, contrasts: Contrasts, starts: Ints) -> tuple[Variances, Variances]:
        """Do as `NullModel.variances` says."""
        q = self.table.forecasts
        variances = self.table.counts * q * (1 - q)
        third_moment = np.add.reduceat(variances * (1 - 2 * q), starts) @ contrasts.slope**3
        exact = contrasts.variances(np.add.reduceat(variances, starts))
        exact = exact._replace(slope_third_moment=float(third_moment))
        return exact, exact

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


@dataclass(frozen=True, eq=False)
class ShuffledOutcomes:
    """The null model of a group whose forecasts were fitted to the rows of all the groups.

    The fit has used up each entry's total, so the outcomes are not drawn afresh. They are shuffled
    among all the rows with that forecast, of which there are `all_counts`.
    """

    table: FrequencyTable
    all_counts: Floats

    def draws(
        self, starts: Ints, count: int, rng: np.random.Generator
    ) -> Iterator[tuple[Floats, Floats]]:
        """Do as `NullModel.draws` says."""
        ones = np.rint(self.all_counts * self.table.forecasts)
        urns = np.array([ones, self.all_counts - ones, self.table.counts], dtype=np.int64)
        for size in batch_sizes(count, len(ones)):
            drawn = rng.hypergeometric(urns[0], urns[1], urns[2], (size, len(ones))).astype(float)
            yield np.add.reduceat(drawn, starts, axis=1), _eces(self.table, drawn)

    def variances(self, contrasts: Contrasts, starts: Ints) -> tuple[Variances, Variances]:
        """Do as `NullModel.variances` says."""
        n, q = self.table.counts, self.table.forecasts
        others = (self.all_counts - n) / np.maximum(self.all_counts - 1, 1)
        exact = contrasts.variances(np.add.reduceat(n * q * (1 - q) * others, starts))
        return exact, exact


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
