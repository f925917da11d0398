"""The figures of `statistics`, for many draws of the same forecasts' outcomes at once.

Each method returns a value, or a row of values, for each draw. One draw at a time would spend
most of its time in Python.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from persuade.checks import Floats, Ints
from persuade.rounding import SLACK
from persuade.stats.table import Edges, FrequencyTable


@dataclass(frozen=True, eq=False)
class _Fits:
    """The blocks of every draw's isotonic fit, one draw after another.

    Each draw ends with an empty block, whose mean is above every threshold.

    Attributes
    ----------
    starts
        Each block's first entry, as a flat position in a table by draw and cut.
    draws, cuts
        The row and the column of that position.
    positives, means
    spacing
        More than the range of the means, so that adding it once for each earlier draw sorts them.
    """

    starts: Ints
    draws: Ints
    cuts: Ints
    positives: Floats
    means: Floats
    spacing: float


@dataclass(frozen=True, eq=False)
class DrawnTables:
    """The forecasts of `table`, with other `positives`: by draw and entry."""

    table: FrequencyTable
    positives: Floats

    @cached_property
    def residuals(self) -> Floats:
        """Each entry's mass of outcome 1, less what was forecast."""
        return self.positives - self.table.masses * self.table.forecasts

    @cached_property
    def brier(self) -> Floats:
        """The Brier score."""
        q, table = self.table.forecasts, self.table
        if_all_zero = np.einsum("i,i,i", table.masses, q, q)
        return np.asarray(
            (np.einsum("ij,j", self.positives, 1 - 2 * q) + if_all_zero) / table.total
        )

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
        expected = _from_each_up((self.table.masses * self.table.forecasts)[None])
        return np.asarray(np.ptp(self._positives_above - expected, axis=1) / self.table.total)

    def regret(self, thresholds: Edges, ties: str) -> Floats:
        """Return the regret at each threshold."""
        fits, q, c = self._fits, self.table.forecasts, thresholds.values
        shifts = fits.spacing * np.arange(len(self.positives))
        blocks = (fits.means + shifts[fits.draws]).searchsorted(c + shifts[:, None])
        positives, masses = self._positives_above, self._masses_above
        best = positives.ravel()[fits.starts[blocks]] - c * masses[fits.cuts[blocks]]
        cuts = {"act": thresholds.below(q), "pass": thresholds.at_or_below(q)}
        gains = {rule: positives[:, at] - c * masses[at] for rule, at in cuts.items()}
        gains["worse"] = np.minimum(gains["act"], gains["pass"])
        return _without_rounding(best - gains[ties], positives[:, :1]) / self.table.total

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
    def _masses_above(self) -> Floats:
        return _from_each_up(self.table.masses[None]).ravel()

    @cached_property
    def _positives_above(self) -> Floats:
        return _from_each_up(self.positives)

    @cached_property
    def _fits(self) -> _Fits:
        """Fit all the draws in one call, each lifted above the one before so that none mix."""
        from scipy.optimize import isotonic_regression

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
        return replace(fits, means=_rising_in_each(fits.means, fits.draws))


def _rising_in_each(means: Floats, draws: Ints) -> Floats:
    """Mend the order of neighbouring blocks whose means differ only by rounding."""
    while (falls := np.flatnonzero((np.diff(means) < 0) & (np.diff(draws) == 0))).size:
        means[falls + 1] = means[falls]
    return means


def _from_each_up(values: Floats) -> Floats:
    """Return each row's sum from each cut up, so the last column is 0."""
    above = np.zeros((len(values), values.shape[1] + 1))
    np.cumsum(values[:, ::-1], axis=1, out=above[:, -2::-1])
    return above


def _without_rounding(differences: Floats, sizes: Floats) -> Floats:
    """Return 0 for a difference that is negative, or only the rounding of terms of that size."""
    return np.where(differences > SLACK * np.abs(sizes), differences, 0.0)
