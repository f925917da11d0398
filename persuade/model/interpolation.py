"""A function of the prediction, replaced by straight lines between knots."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from persuade.checks import Bools, Floats
from persuade.errors import PersuadeError
from persuade.model.utilities import payoff_table
from persuade.rounding import SLACK
from persuade.tolerances import INTERPOLATION, MAX_ACTIONS

#: The first knots are 0.005 apart, so that round decimals are among them.
_FIRST_PIECES = 200
#: Where each piece is compared with the function, as shares of its width. Two are irrational, or
#: a staircase with a step at every knot and midpoint would pass for a line.
_PROBES = np.array([0.5, 5**0.5 / 4 - 0.25, 5**0.5 / 4 + 0.25])
#: A piece that still misses the function at this width holds a jump. A square root needs 4e-12.
_LEAST_WIDTH = 1e-12
_USE_A_GRID = "give `predictions`, a grid of the values that may be published"


class Sampler:
    """Calls a user's function, checks what it returns, and counts the calls."""

    def __init__(self, function: Callable[[float], Any]) -> None:
        self._function, self.calls = function, 0

    def __call__(self, points: Floats) -> Floats:
        """Return the function's value at each point."""
        self.calls += points.size
        return np.array([self._at(q) for q in points.ravel()]).reshape(points.shape)

    def _at(self, q: float) -> float:
        try:
            with np.errstate(all="ignore"):  # a NaN gets a better message below
                value = self._function(q)
        except (ArithmeticError, ValueError) as error:
            raise PersuadeError(
                f"utility must be defined on all of [0, 1], but at {q:.12g} it raised {error!r}"
            ) from error
        if isinstance(value, float):
            if not np.isfinite(value):
                raise PersuadeError(f"utility must be finite, but is {value} at {q:.12g}")
            return value
        table = payoff_table(f"utility at {q:.12g}", [value], per_action=True)
        return float(one_payoff(table, np.array([q]))[0])


def one_payoff(table: Floats, points: Floats) -> Floats:
    """Return the payoff at each point, which must be the same under both outcomes.

    Otherwise the expected payoff holds the product of the prediction and its true probability,
    and one prediction for each piece is no longer enough.
    """
    if len(differing := (table[:, 0] != table[:, 1]).nonzero()[0]):
        raise PersuadeError(
            f"a utility with no grid cannot pay by outcome, as this one does at "
            f"{points[differing[0]]:.12g}; {_USE_A_GRID}"
        )
    return table[:, 0]


def probe(sample: Sampler, ends: Floats, values: Floats) -> tuple[Floats, Floats]:
    """Return the function at the middle of each piece, and how far from it each piece is seen.

    `ends` and `values` have one row for the left ends and one for the right.
    """
    points = ends[0, :, None] + np.outer(ends[1] - ends[0], _PROBES)
    found = sample(points)
    lines = values[0, :, None] + np.outer(values[1] - values[0], _PROBES)
    return found[:, 0], np.abs(found - lines).max(axis=1)


def pieces(points: Floats) -> Floats:
    """Return the left and the right end of each piece, as two rows."""
    return np.array([points[:-1], points[1:]])


def interpolate(sample: Sampler) -> tuple[Floats, Floats, float]:
    """Halve pieces until they are close to the function. Return knots, values and the distance."""
    knots = np.arange(_FIRST_PIECES + 1) / _FIRST_PIECES
    values = sample(knots)
    ends, heights, distance = pieces(knots), pieces(values), 0.0
    while ends.size:
        centres, misses = probe(sample, ends, heights)
        far = misses > INTERPOLATION * np.ptp(values) + 4 * SLACK * np.abs(values).max()
        distance = max(distance, float(misses[~far].max(initial=0)))
        ends, heights, centres = ends[:, far], heights[:, far], centres[far]
        _require_progress(ends, heights, len(knots))
        middles = ends[0] + (ends[1] - ends[0]) / 2
        knots, values = np.append(knots, middles), np.append(values, centres)
        ends = np.hstack([[ends[0], middles], [middles, ends[1]]])
        heights = np.hstack([[heights[0], centres], [centres, heights[1]]])
    order = knots.argsort()
    knots, values = knots[order], values[order]
    kept = _bends(knots, values)
    straightened = np.abs(np.interp(knots, knots[kept], values[kept]) - values).max()
    return knots[kept], values[kept], distance + float(straightened)


def _require_progress(ends: Floats, heights: Floats, knots: int) -> None:
    """Raise if the pieces that still miss the function are too narrow or too many to halve."""
    if (narrow := ends[1] - ends[0] < _LEAST_WIDTH).any():
        at = (np.abs(heights[1] - heights[0]) * narrow).argmax()
        raise PersuadeError(
            f"utility jumps at {round(ends[0, at], 10):.10g}, from {heights[0, at]:.6g} to "
            f"{heights[1, at]:.6g}, or is too steep there to follow. Describe steps with "
            f"Utilities.from_thresholds, or {_USE_A_GRID}"
        )
    if knots + ends.shape[1] > MAX_ACTIONS:
        raise PersuadeError(
            f"utility is too rough to follow with {MAX_ACTIONS:,} straight pieces, as noise or many"
            f" jumps would make it; give `knots` to interpolate between, or {_USE_A_GRID}"
        )


def _bends(knots: Floats, values: Floats) -> Bools:
    """Return which knots to keep: the ends, and those off the line between their neighbours."""
    share = (knots[1:-1] - knots[:-2]) / (knots[2:] - knots[:-2])
    chords = values[:-2] + share * (values[2:] - values[:-2])
    bent = np.abs(values[1:-1] - chords) > SLACK * np.abs(values).max()
    return np.concatenate([[True], bent, [True]])
