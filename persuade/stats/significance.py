"""Score tests, p-values against the draws of any null model, and the ranges that are wrong."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from persuade.checks import Floats, Ints
from persuade.stats.estimates import log_odds
from persuade.stats.sample import Edges, FrequencyTable

#: Figures that differ by less than this share of their size are tied, as they would be without
#: rounding. So are a p-value and the level that it is held against.
_TIE_TOLERANCE = 1e-9


def p_value(figures: Floats) -> float:
    """Return the p-value of the first of some `figures`, the real one, among its draws."""
    return float((figures >= figures[0] - _tolerances(figures)).mean())


def joint_p_value(figures: Floats, offsets: Floats | float = 0.0) -> float:
    """Do the same for several figures together, given a column of each.

    Under the null model the real outcomes are one more draw, so the rank of their largest
    standardised figure is an exact test. Each has one of the `offsets` added first, and a larger
    offset gives a figure more of the significance level.
    """
    spread = figures.std(axis=0) + 1e3 * _tolerances(figures)  # a figure may never vary
    scores = (figures - figures.mean(axis=0)) / spread
    # A gross error inflates the spread that it is divided by. Taking its own part out again
    # lets it exceed the offset of another figure, even among few draws.
    scores /= np.sqrt(1 - scores**2 / len(figures))
    largest = (scores + offsets).max(axis=1)
    return float((largest >= largest[0] - 1e-6).mean())  # rounding must not break a tie


def _tolerances(figures: Floats) -> Floats:
    return np.asarray(_TIE_TOLERANCE * np.abs(figures).max(axis=0) + np.finfo(float).tiny)


def holm(p: Floats) -> Floats:
    """Adjust p-values by Holm's method, which bounds the chance of any false finding among them."""
    order, adjusted = np.argsort(p), np.empty(len(p))
    adjusted[order] = np.maximum.accumulate(p[order] * np.arange(len(p), 0, -1))
    return adjusted.clip(max=1.0)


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


#: The scores that `Contrasts.scores` gives.
SCORES = ("slope_score", "intercept_score", "range_score")

#: The scan tries every pair of ends, so it takes only this many of each kind.
_ENDS = 64
#: More ranges than this would not be read.
_MAX_RANGES = 8
#: Two intervals fit about equally well if their squared scores differ by less than this. It is the
#: 95% point of chi-squared, with a degree of freedom for each end.
_EQUAL_FIT = 6


def scan_edges(table: FrequencyTable, thresholds: Floats) -> Edges:
    """Return where an interval may end: at quantiles, at even steps, and at the thresholds."""
    q = table.forecasts
    if len(q) <= 2 * _ENDS:
        return Edges.exact(q)
    quantiles = q[table.masses.cumsum().searchsorted(np.arange(_ENDS) / _ENDS * table.total)]
    steps = np.linspace(q[0], q[-1], _ENDS + 1)
    some_thresholds = thresholds[:: len(thresholds) // _ENDS + 1]
    return Edges.of(np.concatenate([quantiles, steps, some_thresholds]))


class Variances(NamedTuple):
    """The variance of the sum between each two cuts, and of the sum for the slope.

    `slope_third_moment` is 0 where it is not known.
    """

    between: Floats
    slope: float
    slope_third_moment: float = 0.0


@dataclass(frozen=True, eq=False)
class Contrasts:
    """Sums of residuals, over a table's entries, that have mean 0 for calibrated forecasts.

    There is one for each interval of forecasts, and one that weights the residuals by the centred
    log odds. The sum over all the forecasts, and that last one, are the score tests of the
    calibration intercept and slope. The cutoff error weighs all intervals alike, so the noise of
    wide ones hides a narrow error. Here each is measured in its own standard errors.
    """

    #: Where intervals may end, increasing from 0 to the number of entries.
    cuts: Ints
    #: Each entry's log odds, standardised. It is 0 for a forecast of 0 or 1.
    slope: Floats
    #: A case's mean squared weight. It is added to each variance, so that one surprise among
    #: near-certain forecasts cannot give the largest score.
    floor: float

    @classmethod
    def of(cls, table: FrequencyTable, edges: Edges, floor: float) -> Contrasts:
        """Return the contrasts whose intervals end at `edges`."""
        q = table.forecasts
        information, slope = table.masses * q * (1 - q), np.zeros(len(q))
        if information.any():
            centred = log_odds(q) - np.average(log_odds(q), weights=information)
            spread = np.sqrt(np.average(centred**2, weights=information))
            if spread > 1e-9:  # or else they are constant, but for rounding
                slope = np.where(information > 0, centred / spread, 0.0)
        return cls(np.unique(np.append([0, len(q)], edges.below(q))), slope, floor)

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
        before = np.ascontiguousarray(sums[:, :-1].T)
        errors = np.sqrt(variances.between + self.floor)
        largest = np.zeros(len(sums))
        for start in range(len(before) - 1):
            scores = np.abs(before[start + 1 :] - before[start]) / errors[start, start + 1 :, None]
            np.maximum(largest, scores.max(axis=0), out=largest)
        error = np.sqrt(variances.slope + self.floor)
        slope = np.abs(_unskewed(sums[:, -1] / error, variances.slope_third_moment / error**3))
        found = np.array([slope, np.abs(before[-1]) / errors[0, -1], largest])
        # The rounding error of a sum that is 0 must not be ranked among the draws.
        return dict(zip(SCORES, np.where(found > 1e-7, found, 0.0), strict=True))

    def ranges(
        self, sums: Floats, variances: Variances, limit: float, widths: Floats
    ) -> list[tuple[int, int]]:
        """Return the places among `cuts` of disjoint intervals that score above `limit`.

        `sums` is one row, and `widths` are by each two cuts. The clearest interval is taken first.
        The limit is one for the highest score of any interval, so searching does not inflate it.
        """
        between = np.triu(sums[:-1] - sums[:-1, None])
        scores = np.abs(between) / np.sqrt(variances.between + self.floor)
        limit, found = limit * (1 + _TIE_TOLERANCE), list[Any]()
        while len(found) < _MAX_RANGES and scores.max() > limit:
            # Chance stretches the best interval over calibrated neighbours, so take the narrowest
            # that fits about as well.
            clear = (scores**2 >= scores.max() ** 2 - _EQUAL_FIT) & (scores > limit)
            start, stop = np.unravel_index(np.where(clear, widths, np.inf).argmin(), scores.shape)
            found.append((start, stop))
            scores[:stop, start + 1 :] = 0  # every interval that overlaps this one
        return sorted(found)


def _unskewed(z: Floats, skewness: float) -> Floats:
    """Make a standardised sum nearly symmetric, by Wilson and Hilferty's cube root.

    Otherwise the long tail would take most of a two-sided test's risk, and under-confidence, which
    is on the short side, would be missed. This is ``6 (root - 1) / skewness``, without dividing.
    """
    root = np.cbrt(1 + skewness * z / 2)
    return np.asarray(3 * z / (root**2 + root + 1))
