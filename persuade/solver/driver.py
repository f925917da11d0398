"""The one driver: scaling, phase one, tie-breaking and diagnosis, for every method.

`solve` shows every stage, and each function that it calls comes below it.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from decimal import ROUND_CEILING, ROUND_FLOOR, Context

import numpy as np

from persuade import progress
from persuade.checks import Floats
from persuade.errors import InfeasibleError, SolverError
from persuade.model.problem import Budget, CompiledProblem, Payoff, SideConstraint
from persuade.model.solution import Solution
from persuade.rounding import SLACK
from persuade.solver.highs import Weights
from persuade.solver.method import (
    AGENT,
    OBJECTIVE,
    PRINCIPAL,
    PRINCIPAL_THEN_AGENT,
    Assignment,
    Method,
    Unattainable,
)
from persuade.tolerances import FEASIBLE, GAP, LEAST_GAP, TINY

_WEIGHT_OF_AGENT = {"least_ece": 0.0, "best_for_agent": 1.0, "worst_for_agent": -1.0}

_MAX_SCALINGS = 4
_MAX_PHASE_ONES = 3
#: Constraints are relaxed by a little more than they are missed, so that they are surely met.
_RELAXATION = 1.001
#: A budget, scaled or as a share of the prior's mean, that is too small to change the value. It is
#: large enough for HiGHS to see what spending it does to the other constraints.
_TINY_BUDGET = 1e-6
#: A budget under this share of the prior's mean is too small to have a price of its own.
_UNPRICED = 1e-8
#: A solve that is made only for its shadow price must see what such a tiny budget gains.
GAP_FOR_PRICE = GAP / 100
#: The price at a tiny budget is good only to this share, so a smaller difference is its error.
_SAME_PRICE = 2e-3
#: The weights of a second objective, tried in turn, as shares of the weight before it.
_TIE_WEIGHTS = (1e-2, 1e-4, 1e-6, 1e-8)
#: The scaled gain for the agent that is worth breaking a tie for.
_LEAST_GAIN = 1e-4
#: A smaller gain is taken too if it has been found exactly, unless it could be rounding.
_LEAST_EXACT_GAIN = 1e-6
#: A choice among optima counts as made if it is within this share of the agent's range.
_ROUGHEST_TIE = 1e-2
#: With no first objective to protect, the first weight that is tried can be a full 1.
_FULL_WEIGHT = 1 / _TIE_WEIGHTS[0]
#: An ECE under this share of the prior's mean, or of the budget, is rounding error.
_NO_ERROR = 1e-12
#: An ECE over this share of the budget is all of it, but for rounding.
_ALL_SPENT = 1 - 1e-7
#: The least maximum error is found to this share of itself.
_BISECTED = 1e-7
#: A scaled error under this is measured again, in smaller units.
_WELL_MEASURED = 1e-2
#: The unit shrinks by at most this factor each time.
_MAX_SHRINKAGE = 1e-8


def solve(
    problem: CompiledProblem, kind: type[Method], tol: float, among_optima: str = "least_ece"
) -> Solution:
    """Solve `problem` to a gap of `tol` by this `kind` of method."""
    with progress.shown():
        try:
            method, best = optimise(problem, kind, tol)
            return choose_among_optima(method, best, tol, among_optima)
        except SolverError:
            # A request that is impossible by many orders of magnitude also breaks the arithmetic,
            # so every failure is diagnosed, and not only `Unattainable`.
            start = require_attainable(problem, kind.reference or kind)
            if kind.reference is not None:
                raise
        # Under a high norm, the few predictors within a tight budget are hard to find from scratch.
        method, best = optimise(problem, kind, tol, start)
        return choose_among_optima(method, best, tol, among_optima)


def optimise(
    problem: CompiledProblem, kind: type[Method], tol: float, start: Assignment | None = None
) -> tuple[Method, Assignment]:
    """Return an optimum and the method that holds it, in a scale that suits the optimum."""
    scale = None
    for _ in range(_MAX_SCALINGS):
        method = kind(problem, scale, start)
        single_out_shadow_price(method, problem.budgets, tol)
        # The other half of `tol` is left for breaking ties.
        best = method.optimum_for_both(tol / 2) or maximise(method, PRINCIPAL, tol / 2)
        if (scale := best.better_scale(tol)) is None:
            break
    return method, best


def optimal_value(problem: CompiledProblem, kind: type[Method], tol: float) -> float:
    """Return the optimum alone. It is counted afresh, since the program caps a ruinous payoff."""
    method, best = optimise(problem, kind, tol)
    return method.scale.unscaled(best.total(PRINCIPAL))


def choose_among_optima(
    method: Method, best: Assignment, tol: float, among_optima: str
) -> Solution:
    """Break ties, polish, and return the solution. If that fails, the first optimum stands."""
    stated = {"method": method.name, "tol": tol}
    try:
        chosen, exact = method.polished(break_ties(method, best, tol, among_optima), best)
        prices = shadow_prices(method.problem, type(method), exact)
        return chosen.solution(exact, prices, **stated, among_optima=among_optima)
    except SolverError:
        prices = shadow_prices(method.problem, type(method), best)
        return best.solution(best, prices, **stated, among_optima="any")


def shadow_prices(problem: CompiledProblem, kind: type[Method], best: Assignment) -> Floats:
    """Return the slope of the optimum in each budget. Near 0, that takes another solve."""
    prices, is_zero = best.shadow_prices(problem.eps), any(x.bound == 0 for x in problem.budgets)
    if problem.request.monotone or math.inf in prices:
        return prices
    with suppress(SolverError):
        if 0 < problem.eps < _UNPRICED * problem.error_scale and problem.norm < math.inf:
            # The budget gains too little for HiGHS to find its price, so state the price at 0.
            problem = problem.with_eps(0.0)
            at_zero = shadow_prices(problem, kind, optimise(problem, kind, GAP)[1])
            return prices if math.inf in at_zero else at_zero
        if is_zero and problem.norm > 1:
            # Optima that tie at 0 can differ in slope. A tiny budget picks the steepest, and the
            # duals that go with it. Where the two agree, the price at 0 has more digits.
            loosened = problem.within(_TINY_BUDGET * problem.error_scale, math.inf)
            steepest = optimise(loosened, kind, GAP_FOR_PRICE)[1].shadow_prices(problem.eps)
            return np.where(np.isclose(steepest, prices, rtol=_SAME_PRICE), prices, steepest)
    return prices


def single_out_shadow_price(method: Method, budgets: Sequence[Budget], tol: float) -> None:
    """Under norm 1, leave the method at the optimum whose duals are the shadow prices.

    Every large enough dual of a budget of 0 is optimal. The shadow price is the least of them,
    which a tiny budget singles out, and the next solve keeps.
    """
    zero = [budget.name for budget in budgets if budget.bound == 0]
    if zero and method.problem.norm == 1:
        method.relax(dict.fromkeys(zero, _TINY_BUDGET))
        maximise(method, PRINCIPAL, tol / 2)
        method.relax(dict.fromkeys(zero, 0.0))


def maximise(method: Method, objective: Weights, tol: float) -> Assignment:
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


def break_ties(method: Method, best: Assignment, tol: float, among_optima: str) -> Assignment:
    """Return the optimum that suits the agent as asked, and then spends the least ECE.

    If nothing is asked, the least ECE comes first, and then the best value for the agent.
    """
    chosen, objective, weight, allowed_loss = best, PRINCIPAL, 1.0, tol / 4
    if direction := _WEIGHT_OF_AGENT[among_optima]:
        chosen, weight = _extreme_for_agent(method, best, direction, allowed_loss)
        objective = {**objective, AGENT: weight * direction}
        # The next step must not undo this one, which is worth only `weight` in the sum.
        allowed_loss = min(allowed_loss, _TIE_WEIGHTS[-1] * weight)
    problem = method.problem
    if budget_is_slack := problem.eps > 0 and best.may_spend_less(tol):
        least = _least_error(method, chosen, objective, weight, allowed_loss)
        if not direction or _gain(least, chosen, direction) >= -_LEAST_GAIN:
            chosen = least
    if direction or problem.cells.agent is None or problem.values_variance:
        return chosen
    if not budget_is_slack and best.best_for_agent:
        return best
    with suppress(SolverError):
        # A budget of just what is needed keeps the next step from spending more.
        if budget_is_slack or chosen.ece < _ALL_SPENT * problem.eps:
            needed = chosen.ece if chosen.ece > _NO_ERROR * problem.error_scale else 0.0
            method = type(method)(problem.within(0, needed), method.scale, chosen)
        return _better_for_agent(method, chosen, tol)
    return chosen


def _extreme_for_agent(
    method: Method, best: Assignment, direction: float, allowed_loss: float
) -> tuple[Assignment, float]:
    """Return the optimum that is best or worst for the agent, and the weight that singles it out.

    Raise `SolverError` if float64 cannot tell which that is.
    """
    chosen, weight = _favour(method, best, PRINCIPAL, {AGENT: direction}, 1.0, allowed_loss)
    if weight:
        return chosen, weight
    # The agent's value spans 1, so this weight cannot cost more than is allowed. HiGHS would not
    # see it, unless the whole objective is magnified.
    weight = allowed_loss / 2
    magnified = {OBJECTIVE: _TIE_WEIGHTS[-1] / weight, AGENT: direction * _TIE_WEIGHTS[-1]}
    chosen = maximise(method, magnified, LEAST_GAP)
    # A value above the bound is HiGHS's tolerance, which then counted for more than the agent.
    value, most = chosen.total(PRINCIPAL), best.upper_bound + _ROUGHEST_TIE * weight
    optimal = best.total(PRINCIPAL) - allowed_loss <= value <= max(most, best.value)
    if not optimal or chosen.gap > _ROUGHEST_TIE * _TIE_WEIGHTS[-1]:
        raise SolverError("the optima differ too little for float64 to choose among them")
    return chosen, weight


def _better_for_agent(method: Method, best: Assignment, tol: float) -> Assignment:
    """Return the optimum that is best for the agent, unless `best` is nearly that already.

    One rough solve shows that an optimum is unique, and on separate states it is often exact.
    """
    rough = max(best.gap, 0) + PRINCIPAL_THEN_AGENT[AGENT] * _LEAST_GAIN
    probe = maximise(method, PRINCIPAL_THEN_AGENT, rough)
    exact = probe.gap <= LEAST_GAP and probe.total(PRINCIPAL) >= best.total(PRINCIPAL) - tol / 8
    if _gain(probe, best, 1.0) <= (_LEAST_EXACT_GAIN if exact else _LEAST_GAIN):
        return best
    return probe if exact else _favour(method, best, PRINCIPAL, {AGENT: 1.0}, 1.0, tol / 8)[0]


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
    best: Assignment,
    objective: Weights,
    weight: float,
    allowed_loss: float,
) -> Assignment:
    """Return the assignment with the least ECE among those as good as `best` for `objective`."""
    problem = method.problem
    if problem.norm == math.inf:
        return _least_maximum_error(method, best, objective, allowed_loss)
    less_error = {budget.name: 1.0 for budget in problem.budgets}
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
        method = type(method)(problem.with_eps(eps), method.scale, best)
    return best


def _least_maximum_error(
    method: Method, best: Assignment, objective: Weights, allowed_loss: float
) -> Assignment:
    """Bisect on the budget, because the largest error is not linear in the assignment."""
    problem, target = method.problem, best.total(objective)
    low, high = 0.0, best.ece
    likely = [0.0, high * (1 - _BISECTED)]  # usually either all of the error is needed, or none
    while high - low > 2 * _BISECTED * high and high > _NO_ERROR * problem.eps:
        eps, too_low = likely.pop() if likely else (low + high) / 2, True
        with suppress(SolverError):  # HiGHS may also give up, at the edge of what is attainable
            tighter = type(method)(problem.within(0, eps), method.scale, best)
            trial = maximise(tighter, objective, max(allowed_loss / 4, LEAST_GAP))
            if trial.value >= target - min(allowed_loss, _NO_ERROR + trial.gap):
                # At that edge, a speck of mass within HiGHS's tolerance can have any error. The
                # first guess is so near to `high` that such a speck does not show it to be too low.
                too_low = not likely
                trial.require_feasible()
                if trial.ece <= eps + _BISECTED * high:
                    best, high = trial, min(eps, trial.ece)
                    continue
        if too_low:
            low = max(low, eps)
    return best


def require_attainable(problem: CompiledProblem, kind: type[Method]) -> Assignment:
    """Raise `InfeasibleError` for the first constraint that cannot be met with those before it.

    If there is none, return the assignment with the least ECE, other constraints aside.
    """
    start = _within_budgets(replace(problem, side_constraints=()), kind)
    for at, row in enumerate(problem.side_constraints):
        met = problem.side_constraints[:at]
        slack = Payoff(row.sign * row.payoff.table, row.sign * row.payoff.variance_weight)
        alone = replace(problem, objective=slack, side_constraints=met)
        method, best = optimise(alone, kind, GAP, start)
        most, value = map(method.scale.unscaled, (best.upper_bound + LEAST_GAP, best.value))
        if most + SLACK * abs(row.payoff.table).max() < row.sign * row.bound:
            raise _constraint_too_tight(row, alone, row.sign * value) from None
    return start


def _within_budgets(problem: CompiledProblem, kind: type[Method]) -> Assignment:
    """Return an assignment that meets the budgets, or name one that cannot be met."""
    if len(problem.budgets) == 1:
        start = most_calibrated(problem, kind)
        if start.ece > problem.eps * (1 + _NO_ERROR) + _NO_ERROR * problem.error_scale:
            raise _budget_too_small(problem.budgets, start.ece) from None
        return start
    with suppress(SolverError):
        return maximise(kind(problem), {}, GAP)
    for budget in problem.budgets:
        _within_budgets(replace(problem, budgets=(budget,)), kind)
    raise _budgets_in_conflict(problem.budgets, most_calibrated(problem, kind).ece)


def most_calibrated(problem: CompiledProblem, kind: type[Method]) -> Assignment:
    """Return the assignment with the least ECE that meets every constraint but the budgets."""
    method = kind(problem.with_eps(1.0))
    best = _least_error(method, maximise(method, {}, GAP), {}, _FULL_WEIGHT, 0.0)
    if len(problem.budgets) > 1 and problem.norm == 1:
        # That was the least sum of the groups' errors, which need not have the least largest one.
        return _least_maximum_error(method, best, {}, 0.0)
    return best


def _gain(new: Assignment, old: Assignment, direction: float) -> float:
    return new.total({AGENT: direction}) - old.total({AGENT: direction})


def _budget_too_small(budgets: Sequence[Budget], least: float) -> InfeasibleError:
    """Return the error for allowed predictions that are too far from the truth."""
    return InfeasibleError(
        f"no predictor with these predictions has an ECE within {_listed(budgets)}; "
        f"the least eps that would do is {_rounded(least, ROUND_CEILING)}"
    )


def _budgets_in_conflict(budgets: Sequence[Budget], least: float) -> InfeasibleError:
    """Return the error for groups whose budgets can each be met, but not all by one rule."""
    return InfeasibleError(
        f"no predictor with these predictions meets {_listed(budgets)} together; "
        f"the least eps that would do for every group is {_rounded(least, ROUND_CEILING)}"
    )


def _constraint_too_tight(
    row: SideConstraint, met: CompiledProblem, attainable: float
) -> InfeasibleError:
    """Return the error for a row that cannot join a problem's constraints, which can be `met`."""
    extreme, rounding = ("most", ROUND_FLOOR) if row.sign > 0 else ("least", ROUND_CEILING)
    others = (x.text for x in met.side_constraints if x.text != row.text)  # it may have many rows
    return InfeasibleError(
        f"no predictor meets {row.text} with {_listed([*met.budgets, *others])}; "
        f"the {extreme} that is attainable is {_rounded(attainable, rounding)}"
    )


def _listed(constraints: Sequence[object]) -> str:
    return " and ".join(dict.fromkeys(map(str, constraints)))


def _rounded(number: float, direction: str) -> str:
    """Show six digits, rounded the way that keeps the figure attainable."""
    without_noise = Context(prec=12).create_decimal_from_float(number)
    return f"{float(Context(prec=6, rounding=direction).plus(without_noise)) + 0:g}"
