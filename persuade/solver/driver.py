"""The one driver: scaling, phase one, tie-breaking and retries, for every method.

`solve` is the whole story, and each function that it calls comes below it.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import TypeAlias, TypeVar

from persuade import progress
from persuade.errors import SolverError
from persuade.model.compiled import CompiledProblem
from persuade.solver import refusals
from persuade.solver.method import (
    AGENT,
    OBJECTIVE,
    Assignment,
    Found,
    Method,
    MethodFactory,
    Optimiser,
    Unattainable,
    Weights,
)
from persuade.tolerances import FEASIBLE, GAP, LEAST_GAP, TINY

Answer = TypeVar("Answer")

#: Makes the user's answer from the method, the chosen assignment, the assignment whose bound is
#: the proof, and the name of the choice. It raises `SolverError` if its recount finds a fault.
Finish: TypeAlias = Callable[[Method, Assignment, Assignment, str], Answer]

PRINCIPAL: Weights = {OBJECTIVE: 1.0}
_WEIGHT_OF_AGENT = {"least_ece": 0.0, "best_for_agent": 1.0, "worst_for_agent": -1.0}

_MAX_SCALINGS = 4
_MAX_PHASE_ONES = 3
#: Constraints are relaxed by a little more than they are missed, so that they are surely met.
_RELAXATION = 1.001
#: A scaled budget that is too small to change the value, and large enough for HiGHS to see.
_TINY_BUDGET = 1e-9
#: The weights of a second objective, tried in turn, as shares of the weight before it.
_TIE_WEIGHTS = (1e-2, 1e-4, 1e-6, 1e-8)
#: A weight on the agent that is too small to move a unique optimum, and the scaled gain for the
#: agent that is worth breaking a tie for.
_PROBE_WEIGHT, _WORTH_FAVOURING = 1e-6, 1e-4
#: With no first objective to protect, the first weight that is tried can be a full 1.
_FULL_WEIGHT = 1 / _TIE_WEIGHTS[0]
#: An ECE under this share of the prior's mean, or of the budget, is rounding error.
_NO_ERROR = 1e-12
#: An ECE over this share of the budget is all of it, but for rounding.
_ALL_SPENT = 1 - 1e-7
#: The least maximum error is found to this share of itself.
_BISECTED = 1e-7
#: A scaled error under the first share is measured again, but shrinks by at most the second.
_WELL_MEASURED, _MAX_SHRINKAGE = 1e-2, 1e-8


@progress.shown()
def solve(
    problem: CompiledProblem,
    make: MethodFactory,
    finish: Finish[Answer],
    tol: float,
    among_optima: str = "least_ece",
    reference: MethodFactory | None = None,
) -> Answer:
    """Solve `problem` to a gap of `tol` by the method that `make` sets up.

    If that fails, `reference` finds out whether the request is impossible, and then the error is
    an `InfeasibleError`. By default the method itself is the reference.
    """

    def attempt(start: Assignment | None) -> Answer:
        method, best = optimise(problem, make, tol, start)
        # Breaking ties is a refinement, so if its arithmetic fails the first optimum stands.
        with suppress(SolverError):
            chosen = break_ties(method, make, best, tol, among_optima)
            return finish(method, chosen, best, among_optima)
        return finish(method, best, best, "any")

    try:
        return attempt(None)
    except SolverError:
        # A request that is impossible by many orders of magnitude also breaks the arithmetic,
        # so every failure is diagnosed, and not only `Unattainable`.
        most_calibrated = require_attainable(problem, reference or make)
        if reference not in (None, make):
            raise
    # Under a high norm, the few predictors within a tight budget are hard to find from scratch.
    return attempt(most_calibrated)


def optimise(
    problem: CompiledProblem, make: MethodFactory, tol: float, start: Assignment | None = None
) -> tuple[Method, Assignment]:
    """Return an optimum and the method that holds it, in a scale that suits the optimum."""
    scale = None
    for _ in range(_MAX_SCALINGS):
        method = make(problem, scale, start)
        best = maximise_payoff(method, problem.eps, tol)
        if (scale := method.better_scale(best, tol)) is None:
            break
    return method, best


def maximise_payoff(method: Method, eps: float, tol: float) -> Assignment:
    """Maximise the problem's own objective. `eps` is the budget that the method now has."""
    if eps == 0 and method.problem.norm == 1:
        # With no budget, every large enough dual of the budget is optimal. The shadow price is
        # the least of them, which a tiny budget singles out, and the next solve keeps.
        method.relax(_on_budgets(method, _TINY_BUDGET))
        maximise(method, PRINCIPAL, tol / 2)
        method.relax(_on_budgets(method, 0.0))
    return maximise(method, PRINCIPAL, tol / 2)  # the rest of `tol` is left for breaking ties


def maximise(method: Optimiser[Found], objective: Weights, tol: float) -> Found:
    """Maximise `objective`, with a phase one whenever the method has no feasible assignment."""
    for _ in range(_MAX_PHASE_ONES):
        if (best := method.maximise(objective, tol)) is not None:
            return best
        violation = method.phase_one()
        if violation > FEASIBLE:
            break
        if violation > 0:
            # A bound that can only just be met, such as the agent's best, is missed by rounding.
            method.relax({c.name: _RELAXATION * violation for c in method.problem.constraints})
    raise Unattainable


def break_ties(
    method: Method, make: MethodFactory, best: Assignment, tol: float, among_optima: str
) -> Assignment:
    """Return the optimum that suits the agent as asked, and then spends the least ECE.

    If nothing is asked, the least ECE comes first, and then the best value for the agent.
    """
    chosen, objective, weight, allowed_loss = best, PRINCIPAL, 1.0, tol / 4
    if direction := _WEIGHT_OF_AGENT[among_optima]:
        chosen, weight = _favour(method, best, objective, {AGENT: direction}, weight, allowed_loss)
        objective = {**objective, AGENT: weight * direction}
        # The next step must not undo this one, which is worth only `weight` in the sum.
        allowed_loss = min(allowed_loss, _TIE_WEIGHTS[-1] * weight)
    problem = method.problem
    if thrifty := problem.eps > 0 and best.may_spend_less(tol):
        chosen = _least_error(method, make, chosen, objective, weight, allowed_loss)
    if direction or problem.cells.agent is None or problem.values_variance:
        return chosen
    if not thrifty and best.is_unique():
        return best
    with suppress(SolverError):
        # A budget of just what is needed keeps the next step from spending more.
        if thrifty or chosen.ece < _ALL_SPENT * problem.eps:
            needed = chosen.ece if chosen.ece > _NO_ERROR * problem.error_scale else 0.0
            method = make(problem.tightened(needed), method.scale, chosen)
        return _better_for_agent(method, chosen, tol)
    return chosen


def _better_for_agent(method: Method, best: Assignment, tol: float) -> Assignment:
    """Return the optimum that is best for the agent, unless `best` is nearly that already.

    Most optima are unique. One rough solve shows that, in far less time than breaking the tie.
    """
    rough = max(best.gap, 0) + _PROBE_WEIGHT * _WORTH_FAVOURING
    probe = maximise(method, {**PRINCIPAL, AGENT: _PROBE_WEIGHT}, rough)
    if probe.total({AGENT: 1.0}) <= best.total({AGENT: 1.0}) + _WORTH_FAVOURING:
        return best
    return _favour(method, best, PRINCIPAL, {AGENT: 1.0}, 1.0, tol / 8)[0]


def _favour(
    method: Method,
    best: Assignment,
    first: Weights,
    second: Weights,
    weight: float,
    allowed_loss: float,
) -> tuple[Assignment, float]:
    """Maximise `second` among the optima of `first`. Return the weight on it that did so.

    The weight falls until `first` loses at most `allowed_loss`. Holding `first` at its optimum
    by a constraint would leave a feasible set with no interior, on which HiGHS fails.
    """
    target = best.total(first) - allowed_loss
    for share in _TIE_WEIGHTS:
        both = {**first, **{name: share * weight * each for name, each in second.items()}}
        trial = maximise(method, both, max(GAP * share * weight, LEAST_GAP))
        if trial.total(first) >= target:
            return trial, share * weight
    return best, 0.0


def _least_error(
    method: Method,
    make: MethodFactory,
    best: Assignment,
    objective: Weights,
    weight: float,
    allowed_loss: float,
) -> Assignment:
    """Return the assignment with the least ECE among those as good as `best` for `objective`."""
    problem, less_error = method.problem, _on_budgets(method, 1.0)
    if problem.norm == math.inf:
        return _least_maximum_error(method, make, best, objective, allowed_loss)
    target = best.total(objective) - allowed_loss
    while best.ece > _NO_ERROR * problem.error_scale + TINY:
        left_to_lose = min(best.total(objective) - target, allowed_loss)
        trial, _ = _favour(method, best, objective, less_error, weight, left_to_lose)
        if len(problem.budgets) > 1:  # `ece` is the largest group's, and would hide the others'
            return trial
        best = min(trial, best, key=lambda each: each.ece)  # so that the rounds cannot cycle
        spent = (best.ece / method.error_unit) ** problem.norm
        if problem.norm == 1 or spent > _WELL_MEASURED or best.ece == 0:
            break
        # A high power of a small error is below HiGHS's tolerance. A budget of twice what was
        # spent makes the unit smaller, so that the next round can see the error again.
        eps = method.error_unit * (2 * max(spent, _MAX_SHRINKAGE)) ** (1 / problem.norm)
        method = make(problem.with_eps(eps), method.scale, best)
    return best


def _least_maximum_error(
    method: Method, make: MethodFactory, best: Assignment, objective: Weights, allowed_loss: float
) -> Assignment:
    """Bisect on the budget, because the largest error is not linear in the assignment."""
    problem, target = method.problem, best.total(objective)
    low, high = 0.0, best.ece
    likely = [0.0, high * (1 - _BISECTED)]  # usually either all of the error is needed, or none
    while high - low > 2 * _BISECTED * high and high > _NO_ERROR * problem.eps:
        eps = likely.pop() if likely else (low + high) / 2
        with suppress(Unattainable):
            tighter = make(problem.tightened(eps), method.scale, best)
            trial = maximise(tighter, objective, max(allowed_loss / 4, LEAST_GAP))
            if trial.value >= target - min(allowed_loss, _NO_ERROR + trial.gap):
                best, high = trial, min(eps, trial.ece)
                continue
        low = max(low, eps)
    return best


def require_attainable(problem: CompiledProblem, make: MethodFactory) -> Assignment:
    """Raise `InfeasibleError` for the first constraint that cannot be met with those before it.

    If there is none, return the assignment with the least ECE, guard rails aside.
    """
    start = _within_budgets(problem, make)
    met = problem.budgets
    for rail in problem.guard_rails:
        alone = replace(problem, objective=rail.payoff.times(rail.sign), constraints=met)
        method, best = optimise(alone, make, GAP, start)
        most, value = map(method.scale.unscaled, (best.upper_bound + LEAST_GAP, best.value))
        if most < rail.sign * rail.bound:
            raise refusals.guard_rail_too_tight(rail, met, rail.sign * value) from None
        met += (rail,)
    return start


def _within_budgets(problem: CompiledProblem, make: MethodFactory) -> Assignment:
    """Return an assignment that meets the budgets, or name one that cannot be met."""
    if len(problem.budgets) == 1:
        start = most_calibrated(problem, make)
        if start.ece > problem.eps * (1 + _NO_ERROR) + _NO_ERROR * problem.error_scale:
            raise refusals.budget_too_small(problem.budgets, start.ece) from None
        return start
    with suppress(SolverError):
        return maximise(make(replace(problem, constraints=problem.budgets)), {}, GAP)
    for budget in problem.budgets:
        _within_budgets(replace(problem, constraints=(budget,)), make)
    raise refusals.budgets_in_conflict(problem.budgets, most_calibrated(problem, make).ece)


def most_calibrated(problem: CompiledProblem, make: MethodFactory) -> Assignment:
    """Return the assignment to the problem's cells that has the least ECE, guard rails aside."""
    method = make(replace(problem, constraints=problem.budgets).with_eps(1.0))
    best = _least_error(method, make, maximise(method, {}, GAP), {}, _FULL_WEIGHT, 0.0)
    if len(problem.budgets) > 1 and problem.norm == 1:
        # That was the least sum of the groups' errors, which need not have the least largest one.
        return _least_maximum_error(method, make, best, {}, 0.0)
    return best


def _on_budgets(method: Method, amount: float) -> Weights:
    return {budget.name: amount for budget in method.problem.budgets}
