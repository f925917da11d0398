"""The mean of order t, which turns the errors of single predictions into an ECE."""

from __future__ import annotations

import math

from persuade.checks import Floats


def weighted_norm(sizes: Floats, masses: Floats, norm: float) -> float:
    """Return (sum of masses * sizes ** norm) ** (1 / norm), safe from underflow."""
    largest = float(sizes.max())
    if largest == 0 or norm == math.inf:
        return largest
    return float(largest * (masses @ (sizes / largest) ** norm) ** (1 / norm))
