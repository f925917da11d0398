"""The principal's payoff given directly as a function of the prediction."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from persuade import checks as check
from persuade.checks import Floats
from persuade.errors import PersuadeError
from persuade.model.cells import Cells
from persuade.model.payoff_scale import rounded_up
from persuade.model.utilities import Preferences, payoff_table, payoff_text
from persuade.results import set_fields
from persuade.rounding import SLACK
from persuade.text import Summary, counted
from persuade.tolerances import INTERPOLATION, MAX_ACTIONS

#: Between nearer knots, the rounding of a prediction would change its payoff visibly.
_LEAST_STEP = 1e-13
_SHOWN = np.arange(11) / 10
#: The first knots are 0.005 apart, so that round decimals are among them.
_FIRST_PIECES = 200
#: Where each piece is compared with the function, as shares of its width. Two are irrational, or
#: a staircase with a step at every knot and midpoint would pass for a line.
_PROBES = np.array([0.5, 5**0.5 / 4 - 0.25, 5**0.5 / 4 + 0.25])
#: A piece that still misses the function at this width holds a jump. A square root needs 4e-12.
_LEAST_WIDTH = 1e-12
_USE_A_GRID = "give `predictions`, a grid of the values that may be published"


@dataclass(frozen=True, eq=False, init=False, repr=False)
class IndirectUtility(Preferences):
    """The principal's utility U(q) of each prediction q, with no agent described.

    Without `predictions`, any prediction may be published, and U is a line between each two
    knots. By default the knots are placed so that the lines are within 5e-7 of the function's
    range wherever it was tried.

    Parameters
    ----------
    utility : callable or array_like
        A function that is called with one prediction at a time, or its values at `predictions`
        or at `knots`. A value is a number. With `predictions` it may also be a pair of payoffs,
        under outcome 0 and outcome 1.
    predictions : array_like, optional
        The only predictions that may be published.
    knots : array_like, optional
        The points to interpolate between, with 0 and 1 among them.

    Attributes
    ----------
    predictions, knots : ndarray or None
        In increasing order. One of the two is None.
    principal : ndarray, shape (predictions or knots, 2)
    interpolation_error : float or None
        The largest distance from the lines to the function, at the points tried. An optimum
        moves by no more than the largest distance anywhere. None if no function was interpolated.
    points_tried : int
        At how many points the two were compared, knots included.

    Raises
    ------
    PersuadeError
        If a function with no grid jumps, is not finite, or pays by outcome.

    Notes
    -----
    A solution's certificate is exact for the lines between the knots, and its payoff scale is
    their range. A spike in the function that is narrower than 0.002 can go unseen, unless `knots`
    marks it.

    Where an optimum reveals, it has one prediction for each line. The sentence that a solution
    prints describes those steps to within the distance that it states. Under a finite norm above 1,
    `solve` may stop at a gap between 1e-9 and 1e-7, with a warning that ``tol=1e-7`` avoids.

    Examples
    --------
    >>> import persuade
    >>> round(persuade.solve([1 / 3], IndirectUtility(lambda q: q**2), eps=0).value, 5)
    0.11111
    >>> on_grid = IndirectUtility(lambda q: q**2, predictions=np.linspace(0, 1, 11))
    >>> round(persuade.solve([0.2, 0.8], on_grid, eps=0).value, 9)
    0.34
    """

    predictions: Floats | None
    principal: Floats
    knots: Floats | None = None
    interpolation_error: float | None = None
    points_tried: int = 0

    def __init__(
        self, utility: Callable[[float], Any] | Any, predictions: Any = None, *, knots: Any = None
    ) -> None:
        if predictions is not None and knots is not None:
            raise PersuadeError("give predictions or knots, but not both")
        check.same_order(utility=utility, predictions=predictions, knots=knots)
        if predictions is not None:
            grid, payoffs = _table("predictions", predictions, utility)
            set_fields(self, predictions=grid, principal=payoffs)
            return
        if not callable(utility) and knots is None:
            raise PersuadeError("utility must be a function, or come with predictions or knots")
        sample, error = _Sampler(utility), None
        if knots is None:
            knots, utility, error = _interpolate(sample)
        knots, payoffs = _table("knots", knots, sample if callable(utility) else utility)
        if knots[0] != 0 or knots[-1] != 1:
            raise PersuadeError(f"knots must run from 0 to 1, not {knots[0]:g} to {knots[-1]:g}")
        check.require("knots", knots, np.diff(knots, prepend=-1) > _LEAST_STEP, "over 1e-13 apart")
        values = _one_payoff(payoffs, knots)
        if callable(utility):
            error = float(sample.probe(_pieces(knots), _pieces(values))[1].max())
        set_fields(self, predictions=None, principal=payoffs, knots=knots)
        set_fields(self, interpolation_error=error, points_tried=sample.calls)

    @cached_property
    def cells(self) -> Cells:
        """A cell for each prediction on the grid, or for each piece between knots."""
        if (grid := self.predictions) is not None:
            return Cells(grid, grid, grid, grid, self.principal, None, np.arange(len(grid)))
        lo, hi = _pieces(np.asarray(self.knots))
        best = np.maximum(self.principal[:-1], self.principal[1:])
        slope = np.diff(self.principal[:, 0]) / (hi - lo)
        return Cells(lo, hi, lo, hi, best, None, np.arange(len(lo)), slope=slope)

    def summary(self) -> Summary:
        """Return what it prints as."""
        points, name = self.cells.lo, "prediction"
        lines = [f"The principal's utility at {len(points)} predictions."]
        if self.knots is not None:
            points, name = self.knots, "knot"
            lines = [f"The principal's utility of any prediction, with {len(points):,} knots."]
        shown = np.arange(len(points))
        if self.interpolation_error is not None:
            # The knots are only a means to follow the function, so a few of them show its shape.
            shown = np.unique(points.searchsorted(_SHOWN))
        rows = [(f"{points[i]:.6g}", payoff_text(self.principal[i])) for i in shown]
        return Summary([*lines, *interpolation_text(self)], (name, "principal"), rows)


def interpolation_figures(utilities: Preferences) -> dict[str, float]:
    """Return how far a function is from the lines that replace it, or nothing if none do."""
    if not isinstance(utilities, IndirectUtility) or utilities.interpolation_error is None:
        return {}
    return {name: getattr(utilities, name) for name in ("interpolation_error", "points_tried")}


def interpolation_text(utilities: Preferences) -> list[str]:
    """Say how far the utility that is solved for is from the user's function, if it differs."""
    if not (figures := interpolation_figures(utilities)):
        return []
    pieces = counted(len(utilities.cells), "straight piece")
    error, tried = rounded_up(figures["interpolation_error"]), f"{figures['points_tried']:,}"
    return [f"U is taken as {pieces}, within {error} of the function at the {tried} points tried."]


def _table(name: str, given: Any, utility: Any) -> tuple[Floats, Floats]:
    """Return the `given` points in order, with the payoffs at each."""
    points = check.probabilities(name, given)
    check.at_most(name, len(points), MAX_ACTIONS)
    order = points.argsort(kind="stable")
    check.require(name, points, np.diff(points[order], prepend=-1)[order.argsort()] > 0, "distinct")
    values = [utility(q) for q in points] if callable(utility) else utility
    payoffs = payoff_table("utility", values, per_action=True)
    check.same_length(**{"utility": payoffs, name: points})
    return check.frozen(points[order]), check.frozen(payoffs[order])


class _Sampler:
    """Calls a user's function, checks what it returns, and counts the calls."""

    def __init__(self, function: Callable[[float], Any]) -> None:
        self._function, self.calls = function, 0

    def __call__(self, q: float) -> float:
        self.calls += 1
        try:
            with np.errstate(all="ignore"):  # a NaN gets a better message below
                value = self._function(q)
        except (ArithmeticError, ValueError) as error:
            raise PersuadeError(
                f"utility must be defined on all of [0, 1], but at {q:.12g} it raised {error!r}"
            ) from error
        if not isinstance(value, float):
            table = payoff_table(f"utility at {q:.12g}", [value], per_action=True)
            return float(_one_payoff(table, np.array([q]))[0])
        if not np.isfinite(value):
            raise PersuadeError(f"utility must be finite, but is {value} at {q:.12g}")
        return value

    def probe(self, ends: Floats, values: Floats) -> tuple[Floats, Floats]:
        """Return the function at the middle of each piece, and how far from it each piece is seen.

        `ends` and `values` have one row for the left ends and one for the right.
        """
        points, lines = (x[0, :, None] + np.outer(x[1] - x[0], _PROBES) for x in (ends, values))
        found = np.reshape([self(q) for q in points.flat], points.shape)
        return found[:, 0], np.abs(found - lines).max(axis=1)


def _one_payoff(table: Floats, points: Floats) -> Floats:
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


def _pieces(points: Floats) -> Floats:
    """Return the left and the right end of each piece, as two rows."""
    return np.array([points[:-1], points[1:]])


def _interpolate(sample: _Sampler) -> tuple[Floats, Floats, float]:
    """Halve pieces until they are close to the function. Return knots, values and the distance."""
    knots = np.arange(_FIRST_PIECES + 1) / _FIRST_PIECES
    values = np.array([sample(q) for q in knots])
    untried, distance = np.arange(_FIRST_PIECES), 0.0
    while len(untried):
        centres, misses = sample.probe(_pieces(knots)[:, untried], _pieces(values)[:, untried])
        far = misses > INTERPOLATION * np.ptp(values) + 4 * SLACK * np.abs(values).max()
        distance, at = max(distance, float(misses[~far].max(initial=0))), untried[far]
        _require_progress(_pieces(knots)[:, at], _pieces(values)[:, at], len(knots))
        knots = np.insert(knots, at + 1, knots[at] + (knots[at + 1] - knots[at]) / 2)
        values = np.insert(values, at + 1, centres[far])
        untried = np.add.outer(at + np.arange(len(at)), [0, 1]).ravel()
    # A knot that is on the line between its neighbours can go.
    share = (knots[1:-1] - knots[:-2]) / (knots[2:] - knots[:-2])
    chords = values[:-2] + share * (values[2:] - values[:-2])
    kept = np.r_[True, np.abs(values[1:-1] - chords) > SLACK * np.abs(values).max(), True]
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
