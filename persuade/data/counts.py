"""Outcomes in the order of their scores: the isotonic fit, and counts in finer detail than it."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from persuade.checks import Floats, Ints, frozen
from persuade.data.states import halfway

#: Many inputs are divided into this many blocks. It is safely over the 1,000 cuts that a monotone
#: rule is promised, and a multiple of 100, so that every whole percentile is among them.
BLOCKS = 1100


@dataclass(frozen=True, eq=False)
class ScoreCounts:
    """The rows behind a prior from scores. Range i runs from ``edges[i - 1]`` to ``edges[i]``.

    It holds the share `weights[i]` of the rows, and the share `frequencies[i]` of those had
    outcome 1. The frequencies are as counted, so they need not increase.
    """

    edges: Floats
    weights: Floats
    frequencies: Floats

    @classmethod
    def of_groups(
        cls, lows: Floats, highs: Floats, masses: Floats, positives: Floats, kept: Ints
    ) -> ScoreCounts:
        """Pool increasing groups of scores at their quantiles. A range starts at each of `kept`."""
        starts = np.union1d(quantile_starts(masses), kept)
        weights = np.add.reduceat(masses, starts)
        frequencies = np.minimum(np.add.reduceat(positives, starts) / weights, 1)
        edges = halfway(highs[starts[1:] - 1], lows[starts[1:]])
        return cls(frozen(edges), frozen(weights / weights.sum()), frozen(frequencies))


def quantile_starts(masses: Floats) -> Ints:
    """Return where each of about `BLOCKS` blocks starts. Their masses are as equal as can be.

    Examples
    --------
    >>> len(quantile_starts(np.ones(5))), len(quantile_starts(np.append(1e9, np.ones(50_000))))
    (5, 1100)
    """
    if len(masses) <= BLOCKS:
        return np.arange(len(masses))
    # A heavy entry is a block by itself. It must count as one, or it would use up many quantiles.
    ranked = np.partition(masses, -BLOCKS)
    heaviest = np.sort(ranked[-BLOCKS:])
    shares = (ranked[:-BLOCKS].sum() + heaviest.cumsum()) / np.arange(1, BLOCKS + 1)
    share = shares[np.flatnonzero(heaviest <= shares)[-1]]
    capped = np.minimum(masses, share) / share
    return np.flatnonzero(np.diff(np.floor(capped.cumsum() - capped / 2), prepend=-1))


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
