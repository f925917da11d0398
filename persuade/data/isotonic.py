"""Isotonic regression of outcomes on scores."""

from __future__ import annotations

import numpy as np

from persuade.checks import Floats, Ints, sums


def pool_ties(scores: Floats, outcomes: Floats, weights: Floats) -> tuple[Floats, Floats, Floats]:
    """Return the distinct scores in order, the mass at each, and its mass of outcome 1.

    Rows with no weight are left out.
    """
    kept = weights > 0
    distinct, group = np.unique(scores[kept], return_inverse=True)
    masses = sums(group, weights[kept])
    return distinct, masses, sums(group, (weights * outcomes)[kept])


def area_under_roc(masses: Floats, positives: Floats) -> float:
    """Return the chance that a case with outcome 1 outscores one with outcome 0; ties count half.

    The groups are in order of score, and both outcomes must occur.
    """
    ones, zeros = positives / positives.sum(), (masses - positives) / (masses - positives).sum()
    return float(ones @ (zeros.cumsum() - zeros / 2))


def isotonic(masses: Floats, positives: Floats) -> Ints:
    """Return where each block of the non-decreasing fit to ``positives / masses`` starts."""
    from scipy.optimize import isotonic_regression

    blocks = isotonic_regression(positives / masses, weights=masses).blocks
    return np.asarray(blocks[:-1], dtype=np.intp)
