"""P-values and limits from the draws of any null model, and Holm's adjustment."""

from __future__ import annotations

import math

import numpy as np

from persuade.checks import Floats

#: Figures that differ by less than this share of their size are tied, as they would be without
#: rounding. So are a p-value and the level that it is held against.
_TIE_TOLERANCE = 1e-9

#: A figure that never varies is divided by this many tolerances, in place of its spread of 0.
_LEAST_SPREAD = 1e3

#: Standardised figures that differ by less than this are tied.
_STANDARD_TIE_TOLERANCE = 1e-6


def p_values(observed: Floats, simulated: Floats) -> Floats:
    """Return each figure's p-value. `simulated` has a row for each draw, and a column a figure."""
    figures = np.vstack([observed, simulated])
    return np.asarray((figures >= observed - _tolerances(figures)).mean(axis=0))


def joint_p_value(observed: Floats, simulated: Floats, offsets: Floats) -> float:
    """Return one p-value for all the figures together.

    Under the null model the real outcomes are one more draw, so the rank of their largest
    standardised figure is an exact test. Each has one of the `offsets` added first, and a larger
    offset gives a figure more of the significance level.
    """
    figures = np.vstack([observed, simulated])
    spread = figures.std(axis=0) + _LEAST_SPREAD * _tolerances(figures)
    scores = (figures - figures.mean(axis=0)) / spread
    # A gross error inflates the spread that it is divided by. Taking its own part out again
    # lets it exceed the offset of another figure, even among few draws.
    scores /= np.sqrt(1 - scores**2 / len(figures))
    largest = (scores + offsets).max(axis=1)
    return float((largest >= largest[0] - _STANDARD_TIE_TOLERANCE).mean())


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
