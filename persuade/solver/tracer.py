"""The principal's value at many budgets, from a linear program that is kept between them."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from persuade.errors import SolverError
from persuade.model.cells import expected
from persuade.model.problem import Problem
from persuade.solver import answer
from persuade.solver.attainable import from_least_error, least_eps
from persuade.solver.bound import Method, Plan, Unattainable
from persuade.solver.optimum import best_plan, chosen, ece, maximise
from persuade.solver.search import Search
from persuade.solver.units import Units

_TABLE_GAP = 1e-4  # a curved frontier would need thousands of points for less
_MAX_POINTS = 20_000
_STEP = 1 / 64  # under the maximum norm, the most that the value may rise between points
_JUST = 1e-9  # how far before a jump, as a share of eps, its lower side is measured


@dataclass(frozen=True, eq=False)
class Point:
    """The optimum at one budget, in the user's units."""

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
    """Traces one problem's frontier. Raises `Unattainable` if no budget is feasible."""

    def __init__(self, problem: Problem, tol: float) -> None:
        self._problem, self._tol = problem, tol
        self._inner_tol = min(tol / 8, 1e-9) if problem.norm == 1 else min(tol / 8, 1e-7)
        method, proof = best_plan(replace(problem, eps=1.0), Search, 1e-9)
        plan = chosen(method, proof, Search, 1e-9, "least_ece")
        self._units = method.units
        top = _point(method.units, replace(plan, value=proof.value, bound=proof.bound), 1.0)
        self._top = replace(top, eps=ece(method.units, plan), shadow_price=0.0)
        self._search: Search | None = None
        self._limit = 0

    def trace(self) -> Trace:
        """Return the frontier's table."""
        problem, top = self._problem, self._top
        try:
            first = self._at(0.0)
        except Unattainable:
            first = self._at(least_eps(problem) * (1 + 1e-9))
        scale = max(self._units.scale, top.value - first.value)
        if top.eps <= first.eps or top.value - first.value <= 1e-12 * scale:
            return Trace([replace(first, shadow_price=0.0)], [], scale)
        if problem.norm == math.inf:
            return self._steps(first, scale)
        exact = problem.norm == 1 and problem.prior.support.exact
        tol = scale * (self._tol if exact else max(self._tol, _TABLE_GAP))
        points, gaps, ahead = [first], [], [top]
        while ahead:
            eps, gap = _widest_gap(points[-1], ahead[-1], problem.norm)
            inside = (
                points[-1].eps * (1 + 1e-12) + 1e-12 * top.eps < eps < ahead[-1].eps * (1 - 1e-12)
            )
            if gap > tol / 2 and inside and len(points) < _MAX_POINTS:
                ahead.append(self._at(eps))
            else:
                points.append(ahead.pop())
                gaps.append(gap)
        trace = Trace(points, gaps, scale)
        return _knots(trace) if exact else trace

    def _steps(self, first: Point, scale: float) -> Trace:
        """Trace the maximum norm, whose value is known only never to fall."""
        top, cells = self._top, self._problem.cells
        low, high = self._problem.prior.support.hull
        # The value can jump where a cell first comes within reach of the prior.
        reaches = np.unique(np.maximum(cells.lo - high, low - cells.hi))
        points, ahead = [first], [top]
        while ahead:
            left, right = points[-1], ahead[-1]
            rise, width = right.value - left.value, right.eps - left.eps
            between = reaches[(reaches > left.eps) & (reaches < right.eps * (1 + _JUST))]
            if rise <= self._tol * scale or width <= 3 * _JUST * right.eps + 1e-15 * top.eps:
                points.append(ahead.pop())
            elif len(between):
                reach = float(between[len(between) // 2])
                if reach < right.eps * (1 - _JUST):
                    ahead.append(self._at(reach))
                if reach * (1 - _JUST) > left.eps:
                    ahead.append(self._at(reach * (1 - _JUST)))
                reaches = reaches[reaches != reach]
            elif rise > _STEP * (top.value - first.value) or width > 2 * _STEP * top.eps:
                ahead.append(self._at(left.eps + width / 2))
            else:
                points.append(ahead.pop())
        gaps = [right.upper_bound - left.value for left, right in pairwise(points)]
        return Trace(points, gaps, scale)

    def _at(self, eps: float) -> Point:
        search = self._search_for(eps)
        try:
            plan = maximise(search, eps, self._inner_tol)
            self._limit = self._limit or 3 * search.size + 500
            return _checked_point(search, plan, eps)
        except SolverError:
            # A program that has served many budgets can be ill-conditioned for the next.
            self._search = None
            problem = replace(self._problem, eps=eps)
            method, plan = best_plan(problem, from_least_error(problem), self._inner_tol)
            return _checked_point(method, plan, eps)

    def _search_for(self, eps: float) -> Search:
        """Keep the last program, unless its units do not suit `eps` or it has grown stale."""
        search, norm = self._search, self._problem.norm
        if search is not None and not search.units.strict and search.size <= self._limit:
            share = eps / search.error.unit
            if norm == 1 or 1e-4 ** (1 / norm) < share <= 1:
                return search
        widest = eps if norm == math.inf or (eps == 0 and norm > 1) else self._top.eps
        if 1 < norm < math.inf:
            widest = min(widest, eps * 100 ** (1 / norm))
        units = Units.of(replace(self._problem, eps=widest))
        search = self._search = Search(
            replace(units, origin=self._units.origin, scale=self._units.scale)
        )
        self._limit = 0
        return search


def _checked_point(method: Method, plan: Plan, eps: float) -> Point:
    plan.require_feasible(method.error, method.units.budget(eps))
    return _point(method.units, plan, eps)


def _point(units: Units, plan: Plan, eps: float) -> Point:
    agent, columns = units.problem.cells.agent, plan.columns
    payoffs = (
        math.nan * plan.masses if agent is None else expected(agent[columns.cell], columns.points)
    )
    return Point(
        eps,
        units.origin + units.scale * plan.value,
        units.origin + units.scale * max(plan.bound.value, plan.value),
        answer.shadow_price(units, plan, eps),
        float(plan.masses @ payoffs),
    )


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


def _knots(trace: Trace) -> Trace:
    """Drop the points that lie on a straight piece, and give each knot the slope to its right."""
    points, gaps = [trace.points[0]], []
    gap = 0.0
    for point, following, stretch in zip(
        trace.points[1:], [*trace.points[2:], None], trace.gaps, strict=True
    ):
        gap, last = max(gap, stretch), points[-1]
        slope = (point.value - last.value) / (point.eps - last.eps)
        if following is not None:
            share = (point.eps - last.eps) / (following.eps - last.eps)
            bulge = point.value - last.value - share * (following.value - last.value)
            if bulge <= 1e-12 * trace.scale + 4e-16 * abs(point.value):
                gap += max(bulge, 0)
                continue
        points[-1] = replace(last, shadow_price=slope)
        points.append(point)
        gaps.append(gap)
        gap = 0.0
    return Trace(points, gaps, trace.scale)
