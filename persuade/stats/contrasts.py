"""Sums of residuals that have mean 0 if the forecasts are calibrated, in standard errors.

There is one for each interval of forecasts, and one that weights the residuals by the forecasts'
centred log odds. The sum over all the forecasts, and that last one, are the score tests of the
calibration intercept and slope.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from persuade.checks import Floats, Ints
from persuade.stats.logistic import log_odds
from persuade.stats.table import Edges, FrequencyTable

#: The scores that `Contrasts.scores` gives.
SCORES = ("slope_score", "intercept_score", "range_score")

#: This many rows' worth is added to each variance, so that one surprise among near-certain
#: forecasts cannot give the largest score.
_VARIANCE_FLOOR = 1.0

#: Log odds with a smaller spread than this are constant, but for rounding.
_LEAST_SPREAD = 1e-9

#: A smaller score is the rounding error of a sum that is 0, and must not be ranked among draws.
_LEAST_SCORE = 1e-7


class Variances(NamedTuple):
    """The variance of the sum between each two cuts, and of the sum for the slope.

    `slope_third_moment` is 0 where it is not known.
    """

    between: Floats
    slope: float
    slope_third_moment: float = 0.0


@dataclass(frozen=True, eq=False)
class Contrasts:
    """The sums to take over a table's entries.

    Attributes
    ----------
    cuts
        Where intervals may end, increasing from 0 to the number of entries.
    slope
        Each entry's log odds, standardised. It is 0 for a forecast of 0 or 1.
    floor
        What is added to each variance.
    """

    cuts: Ints
    slope: Floats
    floor: float

    @classmethod
    def of(cls, table: FrequencyTable, edges: Edges) -> Contrasts:
        """Return the contrasts whose intervals end at `edges`."""
        q = table.forecasts
        information, slope = table.masses * q * (1 - q), np.zeros(len(q))
        if information.any():
            centred = log_odds(q) - np.average(log_odds(q), weights=information)
            spread = np.sqrt(np.average(centred**2, weights=information))
            if spread > _LEAST_SPREAD:
                slope = np.where(information > 0, centred / spread, 0.0)
        cuts = np.unique(np.append([0, len(q)], edges.below(q)))
        return cls(cuts, slope, _VARIANCE_FLOOR * float(table.squared_weights.sum()) / table.rows)

    def variances(self, by_entry: Floats) -> Variances:
        """Return the variances of the sums, from those of independent entries."""
        before = np.append(0, np.add.reduceat(by_entry, self.cuts[:-1]).cumsum())
        return Variances(np.abs(before - before[:, None]), float(by_entry @ self.slope**2))

    def sums(self, residuals: Floats) -> Floats:
        """Return, for each row of `residuals`, the sum before each cut and then the slope's."""
        sums = np.zeros((len(residuals), len(self.cuts) + 1))
        sums[:, 1:-1] = np.add.reduceat(residuals, self.cuts[:-1], axis=1).cumsum(axis=1)
        sums[:, -1] = np.einsum("ij,j->i", residuals, self.slope)
        return sums

    def scores(self, sums: Floats, variances: Variances) -> dict[str, Floats]:
        """Return the `SCORES` of each row of `sums`. The range's is the largest of any interval."""
        before, errors = np.ascontiguousarray(sums[:, :-1].T), self._errors(variances)
        largest = np.zeros(len(sums))
        for start in range(len(before) - 1):
            scores = np.abs(before[start + 1 :] - before[start]) / errors[start, start + 1 :, None]
            np.maximum(largest, scores.max(axis=0), out=largest)
        error = np.sqrt(variances.slope + self.floor)
        slope = np.abs(_unskewed(sums[:, -1] / error, variances.slope_third_moment / error**3))
        found = np.array([slope, np.abs(before[-1]) / errors[0, -1], largest])
        return dict(zip(SCORES, np.where(found > _LEAST_SCORE, found, 0.0), strict=True))

    def interval_scores(self, sums: Floats, variances: Variances) -> Floats:
        """Return the score between each two cuts, for one row of `sums`."""
        return np.asarray(np.abs(sums[:-1] - sums[:-1, None]) / self._errors(variances))

    def _errors(self, variances: Variances) -> Floats:
        return np.sqrt(variances.between + self.floor)


def _unskewed(z: Floats, skewness: float) -> Floats:
    """Make a standardised sum nearly symmetric, by Wilson and Hilferty's cube root.

    Otherwise the long tail would take most of a two-sided test's risk, and under-confidence, which
    is on the short side, would be missed. This is ``6 (root - 1) / skewness``, without dividing.
    """
    root = np.cbrt(1 + skewness * z / 2)
    return np.asarray(3 * z / (root**2 + root + 1))
