"""The optimum at many budgets, from a linear program that is kept between them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise

from persuade.checks import Floats
from persuade.errors import SolverError
from persuade.model.problem import Problem, compile_problem
from persuade.rounding import SLACK
from persuade.solver import driver
from persuade.solver.method import PRINCIPAL, Assignment, Method, PayoffScale, Unattainable
from persuade.tolerances import GAP

_MAX_POINTS = 20_000
#: The accuracy of the table of a curved frontier, which would need thousands of points for more.
_CURVED_GAP = 1e-4
#: The gap of each point on it.
_CURVED_POINT_GAP = 1e-7
#: Under the maximum norm, the share of the whole rise that may lie between two points.
_STEP = 1 / 64
#: How far from a jump, or from the least feasible eps, a point is measured, as a share of eps.
_JUST = 1e-9
#: The least eps may be feasible only to within HiGHS's tolerance. This share more is clear of it.
_CLEAR = 1e-6
#: Budgets or values that differ by less than this share are the same.
_SAME = 1e-12
#: A stretch is straight if its gap is at most this share of its rise.
_STRAIGHT = 1e-6
#: Above norm 1, a new program is scaled for a budget this much larger, to serve its neighbours.
_HEADROOM = 100


@dataclass(frozen=True, eq=False)
class Point:
    """The optimum at one budget, in the user's units. `agent_value` is NaN if there is no agent."""

    eps: float
    value: float
    upper_bound: float
    shadow_price: float
    agent_value: float


@dataclass(frozen=True, eq=False)
class Trace:
    """Points from the least feasible eps to saturation."""

    points: list[Point]
    #: For each stretch between points, how far interpolation can be from the optimum.
    gaps: list[float]
    scale: float


class Tracer:
    """Traces one problem's frontier. It names any constraint that no budget can meet."""

    def __init__(self, problem: Problem, kind: type[Method], tol: float) -> None:
        self._problem, self._kind, self._tol = compile_problem(problem), kind, tol
        self._point_tol = min(tol / 8, GAP if problem.norm == 1 else _CURVED_POINT_GAP)
        self._kept: Method | None = None
        # With no limit on error, the least ECE of an optimum is where the frontier levels off.
        try:
            method, best = driver.optimise(self._problem.with_eps(1.0), kind, GAP)
            least_error = driver.break_ties(method, best, GAP, "least_ece")
        except SolverError:
            driver.require_attainable(self._problem, kind)
            raise
        self._scale = method.scale
        self._last = Point(least_error.ece, *_values(method, best), 0.0, _agent_value(least_error))

    def trace(self, polygonal: bool, possible_jumps: Floats, resolution: float = _JUST) -> Trace:
        """Return the frontier's table.

        A `polygonal` frontier is piecewise linear, and the table then has exactly its knots. Under
        the maximum norm, both sides of each of the `possible_jumps` are measured if need be. Any
        other jump is bracketed to a few times `resolution`, as a share of its eps.
        """
        first = self._first()
        rise = self._last.value - first.value
        scale = max(self._scale.size, rise)
        if self._last.eps <= first.eps or rise <= _SAME * scale:
            return Trace([replace(first, shadow_price=0.0)], [], scale)
        if self._problem.norm == math.inf:
            return self._rising(first, scale, possible_jumps, resolution)
        if polygonal:
            return _only_knots(self._concave(first, scale, self._tol))
        return self._concave(first, scale, max(self._tol, _CURVED_GAP))

    @cached_property
    def _calibrated(self) -> Assignment:
        return driver.most_calibrated(self._problem, self._kind)

    def _first(self) -> Point:
        """Return the optimum at the least feasible eps."""
        try:
            return self._at(0.0)
        except Unattainable:
            least = self._calibrated.ece
        with suppress(SolverError):
            return self._at(least * (1 + _JUST))
        return self._at(least * (1 + _CLEAR))

    def _concave(self, first: Point, scale: float, tol: float) -> Trace:
        """Solve where two neighbours' tangents cross, until they are near their chord."""
        points, gaps, ahead, norm = [first], [], [self._last], self._problem.norm
        # With several budgets the last point has the least sum of errors, and not the least
        # largest one. So the value may level off sooner, at this height.
        top = self._last.value - GAP * scale / 2 if len(self._problem.budgets) > 1 else math.inf
        while ahead and points[-1].value < top:
            left, right = points[-1], ahead[-1]
            eps, gap = _widest_gap(left, right, norm)
            inside = left.eps + _SAME * (left.eps + self._last.eps) < eps < right.eps * (1 - _SAME)
            unsettled = gap > scale * tol / 2 or right.value >= top
            if unsettled and inside and len(points) < _MAX_POINTS:
                ahead.append(self._at(eps))
                continue
            if gap < _STRAIGHT * (right.value - left.value):  # a kink's dual may be too steep
                points[-1] = replace(left, shadow_price=_chord_slope(left, right, norm))
            points.append(ahead.pop())
            gaps.append(gap)
        points[-1] = replace(points[-1], shadow_price=0.0)
        return Trace(points, gaps, scale)

    def _rising(self, first: Point, scale: float, jumps: Floats, resolution: float) -> Trace:
        """Trace the maximum norm by bisection, since its value is known only never to fall."""
        last = self._last
        points, ahead = [first], [last]
        while ahead:
            left, right = points[-1], ahead[-1]
            rise, width = right.value - left.value, right.eps - left.eps
            between = jumps[(jumps > left.eps) & (jumps < right.eps * (1 + _JUST))]
            if rise <= self._tol * scale or width <= 3 * resolution * right.eps + SLACK * last.eps:
                points.append(ahead.pop())
            elif len(between):
                jump = float(between[len(between) // 2])
                if jump < right.eps * (1 - _JUST):
                    ahead.append(self._at(jump))
                if jump * (1 - _JUST) > left.eps:
                    ahead.append(self._at(jump * (1 - _JUST)))
                jumps = jumps[jumps != jump]
            elif rise > _STEP * (last.value - first.value) or width > 2 * _STEP * last.eps:
                # Just short of a jump, HiGHS cannot tell what is within reach.
                for share in (1 / 2, 1 / 3):
                    with suppress(SolverError):
                        ahead.append(self._at(left.eps + share * width))
                        break
                else:
                    points.append(ahead.pop())
            else:
                points.append(ahead.pop())
        gaps = [right.upper_bound - left.value for left, right in pairwise(points)]
        return Trace(points, gaps, scale)

    def _at(self, eps: float) -> Point:
        method, problem = self._method_for(eps), self._problem.with_eps(eps)
        try:
            driver.single_out_shadow_price(method, problem.budgets, self._point_tol)
            best = driver.maximise(method, PRINCIPAL, self._point_tol / 2)
            best.require_feasible()
        except SolverError:
            # A program that has served many budgets can be ill-conditioned for the next.
            self._kept = None
            method, best = driver.optimise(problem, self._kind, self._point_tol, self._calibrated)
            best.require_feasible()
        best = method.polished(best, best)[1]
        price = float(driver.shadow_prices(problem, self._kind, best).sum())
        return Point(eps, *_values(method, best), price, _agent_value(best))

    def _method_for(self, eps: float) -> Method:
        """Return the last method with its budget moved to `eps`, or else a new one."""
        if self._kept is not None and self._kept.move_budget(eps):
            return self._kept
        norm = self._problem.norm
        roomy = self._last.eps if norm == 1 else min(self._last.eps, eps * _HEADROOM ** (1 / norm))
        self._kept = self._kind(self._problem.with_eps(roomy), self._scale)
        if roomy != eps and not self._kept.move_budget(eps):
            self._kept = self._kind(self._problem.with_eps(eps), self._scale)
        return self._kept


class GroupTracer(Tracer):
    """Traces the frontier of groups that nothing joins, which is the mean of their own."""

    def __init__(self, parts: Sequence[Tracer], masses: Floats) -> None:
        self._parts, self._masses = parts, masses
        self._problem, self._tol = parts[0]._problem, parts[0]._tol
        self._scale = PayoffScale(0.0, float(masses @ [part._scale.size for part in parts]))
        self._last = self._at(max(part._last.eps for part in parts))

    def _first(self) -> Point:
        return self._at(max(part._first().eps for part in self._parts))

    def _at(self, eps: float) -> Point:
        points = (part._last if eps >= part._last.eps else part._at(eps) for part in self._parts)
        figures = [[x.value, x.upper_bound, x.shadow_price, x.agent_value] for x in points]
        return Point(eps, *(self._masses @ figures).tolist())


def _values(method: Method, best: Assignment) -> tuple[float, float]:
    """Return the value, as counted from the assignment, and its bound, in the user's units."""
    value = best.total(PRINCIPAL)
    return method.scale.unscaled(value), method.scale.unscaled(max(best.upper_bound, value))


def _agent_value(assignment: Assignment) -> float:
    value = assignment.agent_value
    return math.nan if value is None else value


def _widest_gap(left: Point, right: Point, norm: float) -> tuple[float, float]:
    """Return where the two points' tangents are furthest above their chord, and how far.

    The value is concave in x = (eps / right.eps) ** norm, and each certificate bounds it by a
    line in x. Where the lines cross is a knot, or lies on a piece that has not been seen.
    """
    start = (left.eps / right.eps) ** norm
    right_slope = right.shadow_price * right.eps / norm
    right_line = right.upper_bound - right_slope * (1 - start)
    if start == 0 and norm > 1:
        # The slope in x is infinite at 0, so only the right point bounds this stretch.
        return (left.eps + right.eps) / 2, max(
            right_line - left.value, right.upper_bound - right.value
        )
    left_slope = left.shadow_price * right.eps / norm / start ** (1 - 1 / norm)
    steeper = left_slope - right_slope
    run = min(max((right_line - left.upper_bound) / steeper, 0), 1 - start) if steeper > 0 else 0
    bound = min(left.upper_bound + left_slope * run, right_line + right_slope * run)
    chord = left.value + (right.value - left.value) * run / (1 - start)
    gap = max(bound - chord, left.upper_bound - left.value, right.upper_bound - right.value)
    return right.eps * (start + run) ** (1 / norm), gap


def _chord_slope(left: Point, right: Point, norm: float) -> float:
    """Return the slope at `left` of the curve to `right` that is straight in ``eps ** norm``."""
    ratio, rise = left.eps / right.eps, right.value - left.value
    return float(rise / (1 - ratio**norm) * norm * ratio ** (norm - 1) / right.eps)


def _only_knots(trace: Trace) -> Trace:
    """Drop the points that lie on a straight piece, and give each knot the slope to its right."""
    points, gaps = [trace.points[0]], []
    gap = 0.0
    for point, following, stretch in zip(
        trace.points[1:], [*trace.points[2:], None], trace.gaps, strict=True
    ):
        gap, last = max(gap, stretch), points[-1]
        if following is not None:
            share = (point.eps - last.eps) / (following.eps - last.eps)
            bulge = point.value - last.value - share * (following.value - last.value)
            if bulge <= _SAME * trace.scale + SLACK * abs(point.value):
                gap += max(bulge, 0)
                continue
        points[-1] = replace(last, shadow_price=_chord_slope(last, point, 1))
        points.append(point)
        gaps.append(gap)
        gap = 0.0
    return Trace(points, gaps, trace.scale)
