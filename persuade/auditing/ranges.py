"""Where the forecasts are wrong: a scan of intervals for errors that are large beside their noise.

The cutoff error weighs all intervals alike, so the noise of the wide ones hides a narrow error.
"""

from __future__ import annotations

import numpy as np

from persuade.checks import Floats, Ints
from persuade.metrics import Cutoff
from persuade.metrics.groups import Groups

_ENDS = 64  # of each kind
_MAX_RANGES = 8
_ABOUT = 6.0  # the 95% point of chi-squared with a degree of freedom for each end


def scan_edges(groups: Groups, thresholds: Floats) -> Floats:
    """Return where an interval may end: at quantiles, at even steps, and at the thresholds."""
    q = groups.forecasts
    if len(q) <= 2 * _ENDS:
        return q
    quantiles = q[groups.masses.cumsum().searchsorted(np.arange(_ENDS) / _ENDS * groups.total)]
    steps = np.linspace(q[0], q[-1], _ENDS + 1)
    some = groups.stored(thresholds[:: len(thresholds) // _ENDS + 1])
    return np.concatenate([quantiles, steps, some])


def scan(groups: Groups, edges: Floats) -> tuple[Ints, Floats]:
    """Return the cuts at `edges`, and the error between each two in standard errors."""
    q, rows = groups.forecasts, groups.masses
    cuts = np.unique(np.append([0, len(q)], q.searchsorted(edges)))
    excess, noise = (
        np.append(0, np.add.reduceat(terms, cuts[:-1]).cumsum())
        for terms in (rows * q - groups.positives, rows * q * (1 - q))
    )
    # The 1 stops a single surprise among near-certain forecasts from ruling the scan.
    return cuts, np.abs(excess - excess[:, None]) / np.sqrt(np.abs(noise - noise[:, None]) + 1)


def biased_ranges(groups: Groups, edges: Floats, limit: float) -> tuple[Cutoff, ...]:
    """Return disjoint intervals that score above `limit`, taking the clearest first.

    The limit is one for the highest score of any interval, so searching does not inflate it.
    """
    cuts, scores = scan(groups, edges)
    scores, q = np.triu(scores), groups.forecasts
    widths = q[cuts - 1] - q[np.minimum(cuts, len(q) - 1), None]
    found: list[Cutoff] = []
    while len(found) < _MAX_RANGES and scores.max() > limit * (1 + 1e-9):
        # Chance stretches the best interval over calibrated neighbours, so take the narrowest
        # that is about as clear.
        clear = (scores**2 >= scores.max() ** 2 - _ABOUT) & (scores > limit * (1 + 1e-9))
        start, stop = np.unravel_index(np.where(clear, widths, np.inf).argmin(), scores.shape)
        found.append(groups.interval(cuts[start], cuts[stop]))
        scores[:stop, start + 1 :] = 0
    return tuple(sorted(found, key=lambda interval: interval.low))
