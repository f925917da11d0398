"""One problem from start to finish: the optimum, then the choice among optima."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable
from dataclasses import replace
from typing import TypeAlias

from persuade.model.cells import expected
from persuade.model.predictor import weighted_norm
from persuade.model.prior import Prior
from persuade.model.problem import Problem
from persuade.model.solution import Solution
from persuade.solver import answer
from persuade.solver.bound import Method, Plan, Unattainable
from persuade.solver.highs import SolverError
from persuade.solver.price import Goal
from persuade.solver.units import Units

Maker: TypeAlias = Callable[[Units], Method]

AMONG_OPTIMA = ("least_ece", "best_for_agent", "worst_for_agent")


def optimum(problem: Problem, make: Maker, tol: float, among_optima: str) -> Solution:
    """Solve `problem` by the method that `make` sets up. Raise `Unattainable` if infeasible."""
    method, proof = best_plan(problem, make, tol)
    units, plan = method.units, proof
    # The choice among optima is a refinement, so if its arithmetic fails the optimum stands.
    with contextlib.suppress(SolverError, Unattainable):
        plan = chosen(method, proof, make, tol, among_optima)
        return answer.solution(units, plan, proof, method.name, tol, among_optima)
    return answer.solution(units, proof, proof, method.name, tol, "any")


def best_plan(problem: Problem, make: Maker, tol: float) -> tuple[Method, Plan]:
    """Return an optimum, and the method that holds it, in units that suit what it achieves."""
    units = Units.of(problem)
    for _ in range(4):
        method = make(units)
        plan = maximise(method, problem.eps, tol)
        payoffs = expected(method.cells.principal[plan.columns.cell], plan.columns.points)
        value, used = float(plan.masses @ payoffs), float(payoffs.max() - payoffs.min())
        short = plan.gap > tol and used > 10 * units.scale
        if not short and used > 1e-4 * units.scale:
            break
        better = Units.of(problem, float(payoffs[plan.masses.argmax()]) if used == 0 else value)
        scale = max(better.scale, used)
        if not short and scale > 1e-4 * units.scale:
            break
        units = replace(better, scale=scale)
    return method, plan


def maximise(method: Method, eps: float, tol: float) -> Plan:
    """Maximise the principal's payoff within `eps`, which must suit the method's units."""
    units = method.units
    if eps == 0 and not units.strict:
        # At 0 any large price of error is optimal. The least, the true slope, holds just above.
        method.move_floor(0, -1e-9)
        method.maximise(units.goal, tol / 2)
    if method.floors[0] != -units.budget(eps):
        method.move_floor(0, -units.budget(eps))
    return method.maximise(units.goal, tol / 2)


def chosen(method: Method, plan: Plan, make: Maker, tol: float, among_optima: str) -> Plan:
    """Return the optimum that suits the agent as asked, and then spends the least ECE."""
    units, agent = method.units, method.cells.agent
    kept = [(units.goal, plan.value)]
    slack = plan.bound.multipliers[0] <= 1e-12 or _spent(units, plan) < -method.floors[0] * (
        1 - 1e-6
    )
    if units.strict:
        slack = answer.shadow_price(units, plan, units.problem.eps) <= 1e-9 * units.scale
    if among_optima != "least_ece" and agent is not None:
        sign = 1.0 if among_optima == "best_for_agent" else -1.0
        goal = Goal.of(
            sign * agent, sign * float(agent[plan.columns.cell[0], 0]), units.spread(agent)
        )
        method.constrain(*kept[0])
        plan = method.maximise(goal, 10 * tol)
        kept.append((goal, plan.value))
    if not slack or units.problem.eps == 0 or ece(units, plan) == 0:
        return plan
    if not units.strict:
        method.constrain(*kept[-1])
    return least_error(method, make, tol, kept, plan)


def least_error(
    method: Method, make: Maker, tol: float, kept: list[tuple[Goal, float]], plan: Plan
) -> Plan:
    """Return the plan with the least ECE among those that, like `plan`, reach the `kept` floors.

    Unless it is strict, `method` already has those floors.
    """
    units = method.units

    def within(eps: float) -> Method:
        prior = Prior._of(plan.bins.states)  # a continuous prior keeps the detail it has gained
        narrower = make(Units.of(replace(units.problem, prior=prior, eps=eps)))
        for goal, floor in kept:
            narrower.constrain(goal, floor)
        return narrower

    if units.problem.norm < math.inf:
        plan = method.maximise(method.nothing.charging(1.0), tol)
        # A high power of a small error is lost in the tolerance, so measure in smaller units.
        while units.error.power > 1 and 0 < _spent(method.units, plan) < 1e-3:
            eps = ece(units, plan) * 2 ** (1 / units.error.power)
            if eps < 1e-9 * units.problem.eps:
                break
            method = within(eps)
            plan = method.maximise(method.nothing.charging(1.0), tol)
        return plan

    # The largest error is not linear in chi, so bisect, after trying both ends.
    low, high = 0.0, ece(units, plan)
    trials = [0.0, high * (1 - 1e-7)]
    while high - low > 2e-7 * high and high > 1e-12 * units.problem.eps:
        eps = trials.pop() if trials else (low + high) / 2
        try:
            narrower = within(eps)
            plan = narrower.maximise(narrower.nothing, tol)
            high = min(eps, ece(units, plan))
        except Unattainable:
            low = max(low, eps)
    return plan


def ece(units: Units, plan: Plan) -> float:
    """Return the ECE of a plan, before its signals are merged."""
    errors = abs(plan.columns.points - plan.columns.predictions)
    return weighted_norm(errors, plan.masses, units.problem.norm)


def _spent(units: Units, plan: Plan) -> float:
    return float(plan.masses @ units.error(plan.columns.points, plan.columns.predictions))
