"""How a pool publishes its mean exactly when only some predictions are allowed.

A pool whose mean is not allowed is divided between two allowed predictions, each calibrated. Its
lower cases get the lower one. A sharp cut rarely gives both means exactly, so the cases nearest
the cut draw lots. The pair that needs the fewest lots is chosen, and the rule never falls.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from persuade.checks import Bools, Floats
from persuade.model.cells import Cells, Decimals, Listed
from persuade.solver.binary.base import Shares
from persuade.solver.binary.columns import Columns

#: How many lower predictions are tried.
_CANDIDATES = 64
#: Halvings that find a number to the precision of float64.
_HALVINGS = 55
#: A share of a bin this small is rounding error.
_NOISE = 1e-12


def onto_allowed(
    cells: Cells, shares: Shares, signals: Columns, pools: Bools, leeway: float
) -> tuple[Shares, Columns] | None:
    """Give each signal in `pools` allowed predictions, or return None if one has too little spread.

    A pool whose mean is within `leeway` of an allowed prediction is not divided.
    """
    assert cells.allowed is not None
    means = shares.means(len(signals))
    nearest = cells.nearest(signals.cell, means)
    # Signal i becomes signals 2 i and 2 i + 1, and `to_lower` is the share that the first gets.
    predictions = np.where(pools, nearest, signals.predictions).repeat(2)
    to_lower = np.ones(len(shares.atom))
    lo, hi = cells.lo[signals.cell], cells.hi[signals.cell]
    for pool in np.flatnonzero(
        pools & (np.abs(nearest - means) > leeway) & (lo < means) & (means < hi)
    ):
        entries = shares.signal == pool
        atoms = shares.atom[entries]
        masses, points = (
            shares.bins.masses[atoms] * shares.shares[entries],
            shares.bins.atoms[atoms],
        )
        if (division := _divide(masses, points, cells.allowed, lo[pool], hi[pool])) is None:
            return None
        predictions[2 * pool : 2 * pool + 2], to_lower[entries] = division
    both = (shares.shares[:, None] * np.column_stack([to_lower, 1 - to_lower])).ravel()
    signal = (2 * shares.signal[:, None] + np.arange(2)).ravel()
    divided = Shares(shares.bins, shares.atom.repeat(2)[both > 0], signal[both > 0], both[both > 0])
    return divided, Columns(predictions, signals.cell.repeat(2), predictions)


def _divide(
    masses: Floats, points: Floats, allowed: Decimals | Listed, lo: float, hi: float
) -> tuple[Floats, Floats] | None:
    """Return two predictions from `lo` to `hi`, and the share of each point that gets the lower."""
    ends, moments = np.append(0, masses.cumsum()), np.append(0, (masses * points).cumsum())
    total, mean = ends[-1], moments[-1] / ends[-1]

    def moment(mass: Floats) -> Floats:
        """Return the sum of the probabilities of the lowest cases, up to `mass`."""
        return np.asarray(np.interp(mass, ends, moments))

    def bisect(too_small: Callable[[Floats], Bools]) -> Floats:
        """Return, for each candidate, the mass at which `too_small` stops being true."""
        low, step = np.zeros(len(lower)), total
        for _ in range(_HALVINGS):
            step /= 2
            low += step * too_small(low + step)
        return np.asarray(low + step)

    lower = np.unique(allowed.around(np.linspace(max(lo, points[0]), mean, _CANDIDATES))[0])
    lower = lower[(lower >= max(lo, points[0])) & (lower < mean)]
    # With a sharp cut at which the lower part has that mean, the upper part has the highest mean
    # that it can. The upper prediction is the allowed one below that.
    sharp = np.minimum(bisect(lambda mass: moment(mass) <= lower * mass), total * (1 - _NOISE))
    upper = allowed.around(np.minimum((moments[-1] - moment(sharp)) / (total - sharp), hi))[0]
    lower, upper = lower[upper > mean], upper[upper > mean]
    if not len(lower):
        return None
    cut = total * (upper - mean) / (upper - lower)

    def lottery(reach: Floats) -> tuple[Floats, Floats, Floats]:
        """Return where a lottery around the cut starts and stops, and its chance of `lower`."""
        start, stop = np.maximum(cut - reach, 0), np.minimum(cut + reach, total)
        return start, stop, (cut - start) / np.maximum(stop - start, _NOISE * total)

    def lower_part_too_low(reach: Floats) -> Bools:
        start, stop, chance = lottery(reach)
        received = moment(start) + chance * (moment(stop) - moment(start))
        return np.asarray(received < lower * cut * (1 - _NOISE))

    start, stop, chance = (x[:, None] for x in lottery(bisect(lower_part_too_low)))
    before, through = (((x - ends[:-1]) / masses).clip(0, 1) for x in (start, stop))
    to_lower = before + chance * (through - before)
    certain = np.minimum(to_lower, 1 - to_lower) < _NOISE
    best = (~certain @ masses).argmin()
    return np.array([lower[best], upper[best]]), np.where(certain, to_lower.round(), to_lower)[best]
