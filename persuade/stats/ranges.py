"""Where the forecasts are wrong: a scan of intervals for errors that are large beside their noise.

The cutoff error weighs all intervals alike, so the noise of the wide ones hides a narrow error.
"""

from __future__ import annotations

import numpy as np

from persuade.checks import Floats, Ints
from persuade.stats.results import Cutoff
from persuade.stats.statistics import error_between
from persuade.stats.table import Edges, FrequencyTable

#: The scan tries every pair of ends, so it takes only this many of each kind.
_ENDS = 64

#: More ranges than this would not be read.
_MAX_RANGES = 8

#: Two intervals fit about equally well if their squared scores differ by less than this: the 95%
#: point of chi-squared with a degree of freedom for each end.
_EQUAL_FIT = 6.0

#: A score must pass the limit by this share of it, so that rounding does not break a tie.
_TIE_TOLERANCE = 1e-9


def scan_edges(table: FrequencyTable, thresholds: Floats) -> Edges:
    """Return where an interval may end: at quantiles, at even steps, and at the thresholds."""
    q = table.forecasts
    if len(q) <= 2 * _ENDS:
        return Edges.exact(q)
    quantiles = q[table.masses.cumsum().searchsorted(np.arange(_ENDS) / _ENDS * table.total)]
    steps = np.linspace(q[0], q[-1], _ENDS + 1)
    some_thresholds = thresholds[:: len(thresholds) // _ENDS + 1]
    return Edges.of(np.concatenate([quantiles, steps, some_thresholds]))


def biased_ranges(
    table: FrequencyTable, cuts: Ints, scores: Floats, limit: float
) -> tuple[Cutoff, ...]:
    """Return disjoint intervals that score above `limit`, taking the clearest first.

    `scores` has the error between each two `cuts`, in standard errors.
    The limit is one for the highest score of any interval, so searching does not inflate it.
    """
    scores, q, limit = np.triu(scores), table.forecasts, limit * (1 + _TIE_TOLERANCE)
    widths = q[cuts - 1] - q[np.minimum(cuts, len(q) - 1), None]
    found: list[Cutoff] = []
    while len(found) < _MAX_RANGES and scores.max() > limit:
        # Chance stretches the best interval over calibrated neighbours, so take the narrowest
        # that fits about as well.
        clear = (scores**2 >= scores.max() ** 2 - _EQUAL_FIT) & (scores > limit)
        start, stop = np.unravel_index(np.where(clear, widths, np.inf).argmin(), scores.shape)
        found.append(error_between(table, cuts[start], cuts[stop]))
        scores[:stop, start + 1 :] = 0  # every interval that overlaps this one
    return tuple(sorted(found, key=lambda interval: interval.low))
