"""A plan as the user sees it: a solution whose figures are counted from its predictor."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from persuade.checks import Floats, Ints, frozen, sums
from persuade.errors import SolverError
from persuade.model.cells import expected
from persuade.model.predictor import Predictor, weighted_norm
from persuade.model.prior import Prior
from persuade.model.solution import Calibrated, Certificate, Miscalibration, Solution
from persuade.solver.assemble import build_predictor
from persuade.solver.bound import Bound, Plan
from persuade.solver.price import Columns
from persuade.solver.units import Units
from persuade.tolerances import RAIL, ROUNDING, ece_allowance


def solution(
    units: Units, plan: Plan, proof: Plan, method: str, tol: float, among_optima: str
) -> Solution:
    """Carry out `plan`. The bound comes from `proof`, before any choice among optima."""
    problem = units.problem
    states = plan.bins.states.detached()  # a solution must not keep a large input alive
    if states is not problem.prior.support:
        problem = replace(problem, prior=Prior.of_support(states))
    cells = problem.cells
    predictor, cell = build_predictor(problem, plan.bins, *_without_dust(units, plan))
    masses, truths = predictor.masses, predictor.true_probabilities
    ece = weighted_norm(np.abs(predictor.predictions - truths), masses, problem.norm)
    _require_feasible(units, predictor, cell, ece)
    value = float(masses @ expected(cells.principal[cell], truths))
    agent = None if cells.agent is None else float(masses @ expected(cells.agent[cell], truths))
    distinct = frozen(sorted(set(truths.tolist())))
    return Solution(
        predictor=predictor,
        value=value,
        agent_value=agent,
        ece=ece,
        upper_bound=max(units.origin + units.scale * _ceiling(proof), value),
        shadow_price=shadow_price(units, proof, problem.eps),
        calibrated=Calibrated(distinct, frozen(sums(distinct.searchsorted(truths), masses))),
        miscalibration=Miscalibration(truths, predictor.predictions, masses),
        certificate=_certificate(units, proof.bound),
        problem=problem,
        method=method,
        tol=tol,
        among_optima=among_optima,
        cell_indices=frozen(cell, np.intp),
    )


def shadow_price(units: Units, plan: Plan, eps: float) -> float:
    """Return the derivative of the value with respect to eps."""
    problem, bound, error = units.problem, plan.bound, units.error
    if not units.strict:
        ratio = units.budget(eps) ** (1 - 1 / error.power)
        return float(units.scale * bound.multipliers[0] * error.power * ratio / error.unit)
    # A signal at the edge of its reach would gain its own slope less the price's.
    goal, price, points = units.goal, bound.price, plan.columns.points
    for weight, rail in zip(bound.multipliers[1:], problem.rails, strict=False):
        goal = goal.plus(weight, units.surplus(rail))
    slope = goal.slope[plan.columns.cell] + 2 * goal.curvature * (points - goal.centre)
    slopes = np.concatenate([[-math.inf], price.slopes, [math.inf]])
    downward = slopes[price.knots.searchsorted(points)] - slope
    upward = slope - slopes[price.knots.searchsorted(points, side="right")]
    gains = np.maximum(np.maximum(downward, upward), 0)
    return units.scale * weighted_norm(gains, plan.masses, 1 / (1 - 1 / problem.norm))


def _without_dust(units: Units, plan: Plan) -> tuple[Columns, Floats]:
    """Leave out signals from so far along a thin tail that they move neither value nor mean."""
    columns = plan.columns
    worth = np.abs(units.goal(columns.cell, columns.points, np.zeros(len(columns))))
    reach = np.maximum(worth, 1 / max(units.problem.prior.mean, 1e-100))
    kept = (plan.masses * reach > 1e-15).nonzero()[0]
    return columns[kept], plan.masses[kept]


def _ceiling(plan: Plan) -> float:
    """Return the bound, and what rounding the probabilities could hide from it."""
    price, columns, atoms = plan.bound.price, plan.columns, plan.bins.atoms
    hidden = plan.masses @ np.abs(columns.points * plan.bound.lagrangian.slope[columns.cell])
    if len(price.slopes):
        slopes = price.slopes[price.knots[1:-1].searchsorted(atoms)]
        hidden += plan.bins.masses @ np.abs(atoms * slopes)
    return plan.bound.value + ROUNDING * float(hidden)


def _certificate(units: Units, bound: Bound) -> Certificate:
    scale, origin, rail_prices = units.scale, units.origin, []
    for weight, rail in zip(bound.multipliers[1:], units.problem.rails, strict=False):
        rail_prices.append(scale * weight / units.spread(rail.payoffs))
        origin += rail_prices[-1] * rail.floor
    return Certificate(
        knots=frozen(bound.pieces),
        prices=frozen(origin + scale * (bound.price(bound.pieces) + bound.shift)),
        budget_price=math.inf if units.strict else scale * float(bound.multipliers[0]),
        unit=units.error.unit,
        norm=units.problem.norm,
        rail_prices=frozen(rail_prices),
        scale=scale,
    )


def _require_feasible(units: Units, predictor: Predictor, cell: Ints, ece: float) -> None:
    problem, masses, truths = units.problem, predictor.masses, predictor.true_probabilities
    mean = problem.prior.mean
    excess = ece - problem.eps - ece_allowance(mean, problem.eps)
    if excess > 0 and excess > 2e-13 * weighted_norm(predictor.predictions, masses, problem.norm):
        raise SolverError(
            f"the best predictor found has ECE {ece!r}, over eps = {problem.eps!r}; the "
            "problem's scales are too far apart for float64"
        )
    for rail in problem.rails:
        terms = expected(rail.payoffs[cell], truths) + rail.curvature * (truths - mean) ** 2
        miss = -float(masses @ (terms - rail.floor))
        if miss > RAIL * units.spread(rail.payoffs):
            raise SolverError(f"the best predictor found misses {rail.name} by {miss:.3g}")
