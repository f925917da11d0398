"""One problem from start to finish: the optimum, then the choice among optima."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable
from dataclasses import replace
from typing import TypeAlias

import numpy as np

from persuade.errors import SolverError
from persuade.model.cells import expected
from persuade.model.predictor import weighted_norm
from persuade.model.prior import Prior
from persuade.model.problem import Problem
from persuade.model.solution import Solution
from persuade.solver import answer
from persuade.solver.bound import Method, Plan, Unattainable
from persuade.solver.price import Goal
from persuade.solver.units import Units

Maker: TypeAlias = Callable[[Units], Method]

AMONG_OPTIMA = ("least_ece", "best_for_agent", "worst_for_agent")


def optimum(problem: Problem, make: Maker, tol: float, among_optima: str) -> Solution:
    """Solve `problem` by the method that `make` sets up. Raise `Unattainable` if infeasible."""
    method, proof = best_plan(problem, make, tol)
    units, plan = method.units, proof
    # The choice among optima is a refinement, so if its arithmetic fails the optimum stands.
    with contextlib.suppress(SolverError):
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
    goal, weight, leeway = units.goal, 1.0, tol / 4
    if units.strict:
        slack = answer.shadow_price(units, plan, units.problem.eps) <= 1e-9 * units.scale
    else:
        free = plan.bound.multipliers[0] <= tol / 8
        slack = free or _spent(units, plan) < -0.999 * method.floors[0]
    if among_optima != "least_ece" and agent is not None:
        payoffs = agent if among_optima == "best_for_agent" else -agent
        second = Goal.of(payoffs, float(payoffs[plan.columns.cell[0], 0]), units.spread(agent))
        plan, weight = _tie_broken(method, plan, goal, second, weight, leeway)
        goal, leeway = goal.plus(weight, second), min(leeway, 1e-8 * weight)
    if not slack or units.problem.eps == 0:
        return plan
    return least_error(method, make, plan, goal, weight, leeway)


def _tie_broken(
    method: Method, plan: Plan, goal: Goal, second: Goal, weight: float, leeway: float
) -> tuple[Plan, float]:
    """Favour `second` as much as costs `goal` at most `leeway`. Return the weight that did it.

    Holding `goal` at its optimum by a constraint would leave a feasible set with no inside,
    where the arithmetic breaks down.
    """
    target = _worth(goal, plan) - leeway
    for share in (1e-2, 1e-4, 1e-6, 1e-8):
        trial = method.maximise(
            goal.plus(share * weight, second), max(1e-9 * share * weight, 5e-12)
        )
        if _worth(goal, trial) >= target:
            return trial, share * weight
    return plan, 0.0


def least_error(
    method: Method, make: Maker, plan: Plan, goal: Goal, weight: float = 1.0, leeway: float = 0.0
) -> Plan:
    """Return the plan with the least ECE among those that are as good as `plan` for `goal`."""
    units = method.units
    target = _worth(goal, plan)

    def within(eps: float) -> Method:
        prior = Prior.of_support(
            plan.bins.states
        )  # a continuous prior keeps the detail it has gained
        return make(Units.of(replace(units.problem, prior=prior, eps=eps)))

    if units.problem.norm < math.inf:
        while ece(units, plan) > 1e-12 * units.problem.prior.mean:
            lost = max(target - _worth(goal, plan), 0)
            plan, _ = _tie_broken(
                method, plan, goal, method.nothing.charging(1.0), weight, leeway - lost
            )
            # A high power of a small error is lost in the tolerance, so measure in smaller units.
            spent, power = _spent(method.units, plan), units.error.power
            if power == 1 or spent > 1e-2 or ece(units, plan) == 0:
                break
            # In one long step, the error that has to be made could dwarf the new unit.
            method = within(method.error.unit * (2 * max(spent, 1e-8)) ** (1 / power))
            method.hints.append(plan.columns)
        return plan

    # The largest error is not linear in chi, so bisect, after trying both ends.
    low, high = 0.0, ece(units, plan)
    trials = [0.0, high * (1 - 1e-7)]
    while high - low > 2e-7 * high and high > 1e-12 * units.problem.eps:
        eps = trials.pop() if trials else (low + high) / 2
        with contextlib.suppress(Unattainable):
            trial = within(eps).maximise(goal, max(leeway / 4, 5e-12))
            if trial.value >= target - min(leeway, 1e-12 + trial.gap):
                plan, high = trial, min(eps, ece(units, trial))
                continue
        low = max(low, eps)
    return plan


def _worth(goal: Goal, plan: Plan) -> float:
    columns = plan.columns
    return float(plan.masses @ goal(columns.cell, columns.points, np.zeros(len(columns))))


def ece(units: Units, plan: Plan) -> float:
    """Return the ECE of a plan, before its signals are merged."""
    errors = abs(plan.columns.points - plan.columns.predictions)
    return weighted_norm(errors, plan.masses, units.problem.norm)


def _spent(units: Units, plan: Plan) -> float:
    return float(plan.masses @ units.error(plan.columns.points, plan.columns.predictions))
