"""When a request cannot be met, find out what can."""

from __future__ import annotations

from dataclasses import replace
from decimal import ROUND_CEILING, ROUND_FLOOR, Context

from persuade.model.problem import Problem
from persuade.solver.bound import Plan
from persuade.solver.optimum import Maker, ece, least_error
from persuade.solver.search import Search
from persuade.solver.units import Units
from persuade.tolerances import GAP


def obstacle(problem: Problem) -> str | None:
    """Say which part of an infeasible problem is the first that cannot be met, and what can."""
    bare = _bare(problem)
    least = least_eps(bare)
    if least > problem.eps + 1e-15:
        return (
            f"no predictor with these predictions has an ECE within eps = {problem.eps:g}; "
            f"the least eps that would do is {_rounded(least, ROUND_CEILING)}"
        )
    search = Search(Units.of(bare))
    units, met = Units.of(problem), [f"eps = {problem.eps:g}"]
    for rail in problem.rails:
        surplus = units.surplus(rail)
        shortfall = search.maximise(surplus, GAP).value * units.spread(rail.payoffs)
        sign = -1 if rail.name.startswith("max") else 1
        request = f"{rail.name} = {sign * rail.floor:g}"
        if shortfall < 0:
            best = _rounded(
                sign * (rail.floor + shortfall), ROUND_FLOOR if sign > 0 else ROUND_CEILING
            )
            return (
                f"no predictor meets {request} with {' and '.join(met)}; "
                f"the {'most' if sign > 0 else 'least'} that is attainable is {best}"
            )
        search.constrain(surplus, 0.0)
        met.append(request)
    return None


def least_eps(problem: Problem) -> float:
    """Return the least budget within which some predictor makes only the allowed predictions."""
    return ece(*_most_calibrated(problem))


def from_least_error(problem: Problem) -> Maker:
    """Return a maker of searches that start from the least ECE, if that is within the budget.

    Under a high norm, the few predictors within a tight budget are otherwise hard to find.
    """
    measured_in, plan = _most_calibrated(_bare(problem))
    if ece(measured_in, plan) > problem.eps:
        return Search

    def started(units: Units) -> Search:
        search = Search(units)
        search.hints.append(plan.columns)
        return search

    return started


def _most_calibrated(problem: Problem) -> tuple[Units, Plan]:
    search = Search(Units.of(replace(problem, eps=1.0)))
    plan = search.maximise(search.nothing, GAP)
    return search.units, least_error(search, Search, plan, search.nothing, weight=100)


def _bare(problem: Problem) -> Problem:
    return replace(problem, min_agent_value=None, max_action_rates=(), min_resolution=0.0)


def _rounded(number: float, direction: str) -> str:
    """Show six digits, rounded the way that keeps the figure attainable."""
    exact = Context(prec=12).create_decimal_from_float(number)
    return f"{float(Context(prec=6, rounding=direction).plus(exact)) + 0:g}"
