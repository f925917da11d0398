"""Null models, which draw a calibrated forecaster's outcomes, and the errors of those draws."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from scipy.optimize import isotonic_regression
from scipy.sparse import csr_array
from scipy.special import gammaln, xlog1py, xlogy

from persuade.checks import Floats, Ints, sums
from persuade.rounding import SLACK
from persuade.stats.sample import Edges, FrequencyTable, Sample, from_each_up
from persuade.stats.significance import Contrasts, Variances

#: More distinct forecasts than this are pooled for the simulation, into about as many runs.
MAX_ENTRIES = 2**14
#: In the ECE of pooled forecasts, this many of the noisiest terms are drawn one by one.
_EXACT_TERMS = 512

#: A batch: the mass of outcome 1 by draw and run, and each draw's ECE by distinct forecast.
Draws: TypeAlias = tuple[Floats, Floats]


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
    size = max(2**17 // width, 1)  # enough numbers to hide the cost of each call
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

    def draws(self, starts: Ints, count: int, rng: np.random.Generator) -> Iterator[Draws]:
        """Yield `count` draws in batches, for the entries pooled into runs from `starts`."""
        runs, done = self.table.pooled(starts), 0
        eces = self.distinct_eces(count, rng) if len(runs) < len(self.table) else None
        for size in batch_sizes(count, len(runs)):
            positives = binomials(runs.counts, runs.forecasts, size, rng)
            yield positives, _eces(runs, positives) if eces is None else eces[done : done + size]
            done += size

    def variances(self, contrasts: Contrasts, starts: Ints) -> tuple[Variances, Variances]:
        """Return the variances that standardise the real runs' contrasts, and a draw's."""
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

    def draws(self, starts: Ints, count: int, rng: np.random.Generator) -> Iterator[Draws]:
        """Do as `IndependentOutcomes.draws` says."""
        ones = np.rint(self.all_counts * self.table.forecasts)
        urns = np.array([ones, self.all_counts - ones, self.table.counts], dtype=np.int64)
        for size in batch_sizes(count, len(ones)):
            drawn = rng.hypergeometric(urns[0], urns[1], urns[2], (size, len(ones))).astype(float)
            yield np.add.reduceat(drawn, starts, axis=1), _eces(self.table, drawn)

    def variances(self, contrasts: Contrasts, starts: Ints) -> tuple[Variances, Variances]:
        """Do as `IndependentOutcomes.variances` says."""
        n, q = self.table.counts, self.table.forecasts
        others = (self.all_counts - n) / np.maximum(self.all_counts - 1, 1)
        exact = contrasts.variances(np.add.reduceat(n * q * (1 - q) * others, starts))
        return exact, exact


def _absolute_error_moments(n: Floats, q: Floats) -> tuple[Floats, Floats]:
    """Return the mean and the variance of ``abs(X - n q)``, for X binomial."""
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


class SignFlips:
    """The null model that flips the residuals of each cluster, or else of each case.

    Nothing says how the rows of a cluster depend on each other, and a survey's weights may depend
    on the outcome, so such outcomes cannot be drawn afresh. But if the forecasts are calibrated,
    each independent part's residuals have mean 0. Flipping their signs is the wild bootstrap. Its
    level is approximate, and examples/audit_levels.py measures it.

    The `rows` have the forecasts of the real `table`, and residuals that add up to its own. They
    are usually the table's, but may be others, with weights that are negative.
    """

    def __init__(self, table: FrequencyTable, rows: Sample) -> None:
        self.table, self.rows, q = table, rows, rows.forecasts
        # Each entry's sum of the squared residuals of single cases, and what the forecasts expect
        # that to be. Where one outcome was sampled more densely its cases weigh less, so a case is
        # not imagined to have that outcome and keep a weight that none of ten or more has.
        weights = np.ones(len(rows)) if rows.weights is None else np.abs(rows.weights)
        if_zero, if_one = (
            weights.clip(max=weights[cases > 0].max() if cases.sum() >= 10 else np.inf)
            for cases in (rows.counts - rows.outcomes, rows.outcomes)
        )
        expected = rows.counts * weights * q * (1 - q) * ((1 - q) * if_one + q * if_zero)
        self._seen = sums(rows.entries, rows.squares(q, 1 - q))
        self._expected = sums(rows.entries, expected)
        #: The shortfall of all the rows, by which the variance of a draw is raised.
        self._inflation = float(_shortfall(self._expected.sum(), self._seen.sum()))
        if rows.clusters is not None:  # the residuals summed by cluster and entry
            self._by_cluster = csr_array((rows.residuals, (rows.clusters.codes, rows.entries)))

    def draws(self, starts: Ints, count: int, rng: np.random.Generator) -> Iterator[Draws]:
        """Do as `IndependentOutcomes.draws` says."""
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
            steps = np.sqrt(self._inflation * self._seen / cases)
            for size in batch_sizes(count, len(cases)):
                yield steps * (2 * binomials(cases, halves, size, rng) - cases)
            return
        by_entry, step = self._by_cluster.T.tocsr(), np.sqrt(self._inflation)
        for size in batch_sizes(count, max(by_entry.shape)):
            heads = rng.integers(2, size=(by_entry.shape[1], size), dtype=bool)
            yield np.ascontiguousarray((by_entry @ ((2 * step) * heads - step)).T)

    def variances(self, contrasts: Contrasts, starts: Ints) -> tuple[Variances, Variances]:
        """Do as `IndependentOutcomes.variances` says.

        The sandwich variance is too small when fewer surprises came than the forecasts expected,
        so that a run of zeros would look damning. It is then raised by that shortfall.
        """
        seen = contrasts.variances(np.add.reduceat(self._seen, starts))
        expected = contrasts.variances(np.add.reduceat(self._expected, starts))
        sandwich = seen if self.rows.clusters is None else self._sandwich(contrasts, starts)
        raised = Variances(
            sandwich.between * _shortfall(expected.between, seen.between),
            sandwich.slope * float(_shortfall(expected.slope, seen.slope)),
        )
        drawn = Variances(self._inflation * sandwich.between, self._inflation * sandwich.slope)
        return raised, drawn

    def _sandwich(self, contrasts: Contrasts, starts: Ints) -> Variances:
        """Return the sum, over the clusters, of the square of each contrast."""
        entries = np.arange(len(self.table))
        runs = starts.searchsorted(entries, side="right") - 1
        pieces = contrasts.cuts.searchsorted(runs, side="right") - 1
        by_piece = self._by_cluster @ csr_array((np.ones(len(entries)), (entries, pieces)))
        before = np.pad((by_piece.T @ by_piece).toarray().cumsum(0).cumsum(1), (1, 0))
        between = before.diagonal() + before.diagonal()[:, None] - 2 * before
        slopes = self._by_cluster @ contrasts.slope[runs]
        return Variances(between.clip(min=0), float(slopes @ slopes))


NullModel: TypeAlias = IndependentOutcomes | ShuffledOutcomes | SignFlips


def model_of(sample: Sample) -> NullModel:
    """Choose how to draw the outcomes of forecasts that were made beforehand."""
    return IndependentOutcomes(sample.table) if sample.is_plain else SignFlips(sample.table, sample)


def fitted_model_of(table: FrequencyTable, whole: Sample, rows: Ints) -> NullModel:
    """Do the same for the `table` of some `rows`, whose forecasts were fitted to the `whole`."""
    if whole.is_plain:
        return ShuffledOutcomes(table, whole.table.counts[np.unique(whole.entries[rows])])
    # Each forecast's residuals add up to 0 in the whole, so the part's are a contrast with the
    # rest. A row's weight in it is 1 if it is in the part, less the part's share of its forecast.
    masses, inside = whole.masses, np.zeros(len(whole))
    inside[rows] = 1
    shares = (sums(whole.entries, masses * inside) / whole.table.masses)[whole.entries]
    # The part's largest weight is 1, which may not be its weight in the whole.
    weights = table.total / masses[rows].sum() * (inside - shares) * masses / whole.counts
    return SignFlips(table, replace(whole, weights=weights).select(shares > 0))


def _shortfall(expected: Any, seen: Any) -> Floats:
    """Return how many times `expected` exceeds `seen`, and 1 where it does not or none is seen."""
    return np.asarray(np.maximum(expected / np.where(seen > 0, seen, np.inf), 1))


class _Fits(NamedTuple):
    """The blocks of every draw's isotonic fit, one draw after another.

    Each draw ends with an empty block, whose mean is above every threshold. A block `starts` at a
    flat position in a table, whose row and column are its `draws` and `cuts`. `spacing` is more
    than the range of the `means`, so that adding it once for each earlier draw sorts them.
    """

    starts: Ints
    draws: Ints
    cuts: Ints
    positives: Floats
    means: Floats
    spacing: float


class DrawnTables:
    """The forecasts of `table`, with other `positives` by draw and entry, or else with its own.

    Each method gives a measure of error, or a row of them, for each draw. One draw at a time
    would spend most of its time in Python.
    """

    def __init__(self, table: FrequencyTable, positives: Floats | None = None) -> None:
        positives, q = table.positives[None] if positives is None else positives, table.forecasts
        self.table, self.positives, self.residuals = table, positives, positives - table.masses * q
        squares = np.einsum("ij,j", positives, 1 - 2 * q) + np.sum(table.masses * q**2)
        self.brier = squares / table.total
        self._masses_above = from_each_up(table.masses[None]).ravel()
        self._positives_above = from_each_up(positives)

    def miscalibration(self) -> Floats:
        """Return what the isotonic fit takes off the Brier score."""
        fits = self._fits
        fitted = np.bincount(fits.draws, fits.positives * (1 - fits.means)) / self.table.total
        return _without_rounding(self.brier - fitted, self.brier)

    def binned_ece(self, edges: Edges) -> Floats:
        """Return the ECE in the bins between inner `edges`."""
        starts = self.table.starts(edges.below(self.table.forecasts))
        errors = np.abs(np.add.reduceat(self.residuals, starts, axis=1)).sum(axis=1)
        return np.asarray(errors / self.table.total)

    def cutoff_error(self) -> Floats:
        """Return the greatest error of any interval."""
        expected = from_each_up((self.table.masses * self.table.forecasts)[None])
        return np.asarray(np.ptp(self._positives_above - expected, axis=1) / self.table.total)

    def regret(self, thresholds: Edges, ties: str) -> Floats:
        """Return the regret at each threshold."""
        fits, q, c = self._fits, self.table.forecasts, thresholds.values
        shifts = fits.spacing * np.arange(len(self.positives))
        blocks = (fits.means + shifts[fits.draws]).searchsorted(c + shifts[:, None])
        positives, masses = self._positives_above, self._masses_above
        best = positives.ravel()[fits.starts[blocks]] - c * masses[fits.cuts[blocks]]
        gains = thresholds.gains(q, masses, positives, ties)
        return _without_rounding(best - gains, positives[:, :1]) / self.table.total

    def worst_regret(self) -> Floats:
        """Return the greatest regret at any threshold, which it has at one of the forecasts."""
        fits, q = self._fits, self.table.forecasts
        positives, masses = self._positives_above, self._masses_above
        # The best cut for a threshold is the start of the first block whose mean reaches it.
        served = np.diff(fits.draws * len(q) + q.searchsorted(fits.means, "right"), prepend=0)
        regrets = positives.ravel()[fits.starts].repeat(served).reshape(-1, len(q))
        regrets -= positives[:, 1:]
        costs = masses[fits.cuts].repeat(served).reshape(-1, len(q))
        costs -= masses[1:]
        costs *= q
        regrets -= costs
        # That is for an agent who passes on the forecast itself. Acting on it may be worse.
        regrets -= np.minimum(self.residuals, 0, out=costs)
        return _without_rounding(regrets.max(axis=1), positives[:, 0]) / self.table.total

    def fitted(self, grid: Floats) -> Floats:
        """Return the isotonic fit at each point, drawn straight from one forecast to the next."""
        fits, q = self._fits, self.table.forecasts
        position = np.interp(grid, q, np.arange(len(q)))
        rows = (len(q) + 1) * np.arange(len(self.positives))[:, None]
        left, right = (
            fits.means[fits.starts.searchsorted(rows + entry.astype(np.intp), "right") - 1]
            for entry in (np.floor(position), np.ceil(position))
        )
        return np.asarray(left + (right - left) * (position % 1))

    @cached_property
    def _fits(self) -> _Fits:
        """Fit all the draws in one call, each lifted above the one before so that none mix."""
        count, entries = self.positives.shape
        # A block can start only where the mean rises, and most entries are not such a place.
        is_plain = (self.table.masses == 1).all()
        means = self.positives if is_plain else self.positives / self.table.masses
        rises = np.ones((count, entries + 1), dtype=bool)
        np.greater(means[:, 1:], means[:, :-1], out=rises[:, 1:-1])
        # A null model that flips signs can give a mean outside [0, 1].
        lowest, highest = min(float(means.min()), 0.0), max(float(means.max()), 1.0)
        spacing, least_mass = highest - lowest + 2, self.table.masses.min()

        def pooled(starts: Ints) -> tuple[_Fits, Floats]:
            draws = starts // (entries + 1)
            cuts = starts - draws * (entries + 1)
            positives = -np.diff(self._positives_above.ravel()[starts], append=0.0)
            masses = -np.diff(self._masses_above[cuts], append=0.0)
            # Besides each draw's last block, one of negligible weight can come out as empty.
            empty = masses <= 0
            positives[empty], masses[empty] = 0, least_mass
            block_means = (positives / masses).clip(lowest, highest)
            block_means[cuts == entries] = highest + 1
            return _Fits(starts, draws, cuts, positives, block_means, spacing), masses

        runs, masses = pooled(np.flatnonzero(rises))
        blocks = isotonic_regression(runs.means + spacing * runs.draws, weights=masses).blocks
        # The offset that keeps the draws apart loses digits, so the blocks' means are computed
        # again without it.
        fits = pooled(runs.starts[blocks[:-1]])[0]
        # Neighbouring means that differ only by rounding may now be out of order.
        is_same_draw = np.diff(fits.draws) == 0
        while len(falls := np.flatnonzero(is_same_draw & (np.diff(fits.means) < 0))):
            fits.means[falls + 1] = fits.means[falls]
        return fits


def _without_rounding(differences: Floats, sizes: Floats) -> Floats:
    """Return 0 for a difference that is negative, or only the rounding of terms of that size."""
    return np.where(differences > SLACK * np.abs(sizes), differences, 0.0)
