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


def isotonic(masses: Floats, positives: Floats) -> Ints:
    """Return where each block of the non-decreasing fit to ``positives / masses`` starts."""
    from scipy.optimize import isotonic_regression

    blocks = isotonic_regression(positives / masses, weights=masses).blocks
    return np.asarray(blocks[:-1], dtype=np.intp)
