"""The payoff at stake among cases, of which a gap is a share."""

from __future__ import annotations

import numpy as np

from persuade.checks import Floats, Ints, sums

#: Payoffs that differ by less than this share of their size count as the same.
_SAME = 1e-6


def stake_of_cases(for_all: Floats, cell: Ints, masses: Floats, payoffs: Floats) -> float:
    """Return the size of the differences in payoff that a problem turns on.

    It is the larger of the spread of the payoffs received, and the step from the commonest cell
    to the one that pays most nearly the same. So a ruinous action that is never taken does not
    make every other difference look like rounding.

    Cell c would pay ``for_all[c]`` if it had every case. Each signal is in a `cell`, and adds one
    of `payoffs` to the value.
    """
    masses, payoffs = sums(cell, masses), sums(cell, payoffs)
    spread = 2 * np.abs(payoffs - masses * payoffs.sum()).sum()
    commonest = for_all[masses.argmax()]
    steps = np.abs(for_all - commonest)
    size = max(abs(commonest), np.abs(payoffs).sum())
    distinct = steps[steps > _SAME * size]
    step = distinct.min() if len(distinct) else steps.max()
    return float(max(spread, step, _SAME * size) or 1.0)
