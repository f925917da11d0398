"""The main job: the best predictor within a budget on calibration error."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from itertools import compress
from typing import Any

import numpy as np

from persuade import checks as check
from persuade.checks import weighted_norm
from persuade.design.methods import AMONG_OPTIMA, DIRECT, GRID, choose_method
from persuade.errors import InfeasibleError, PersuadeError
from persuade.model.constraints import Constraint
from persuade.model.options import OPTIONS
from persuade.model.prior import Prior
from persuade.model.problem import (
    Budget,
    Problem,
    checked_problem,
    compile_problem,
    with_blind_cuts,
)
from persuade.model.rule import Rule
from persuade.model.solution import GroupCertificates, Solution, cells_of
from persuade.model.utilities import Preferences
from persuade.rounding import SLACK
from persuade.solver import driver
from persuade.solver.method import Unattainable
from persuade.solver.published import Published
from persuade.tolerances import GAP


def solve(
    prior: Any,
    utilities: Preferences,
    eps: float | Mapping[Any, float],
    norm: float = 1,
    method: str = "two-step",
    tol: float = GAP,
    *,
    grid: Any = None,
    decimals: int | None = None,
    margin: float = 0.0,
    predictions: Any = None,
    constraints: Sequence[Constraint | str] | None = None,
    min_agent_value: float | None = None,
    max_action_rates: Mapping[Any, float] | None = None,
    monotone: bool = False,
    max_rate_gaps: Mapping[Any, float] | None = None,
    blind: bool = False,
    among_optima: str = "least_ece",
) -> Solution:
    """Find the predictor that is best for the principal among those with ECE at most `eps`.

    The ECE is ``(E |q - E[Y|q]| ** norm) ** (1 / norm)``, for prediction q and outcome Y.

    Parameters
    ----------
    prior : Prior, Cases, array_like, dict or SciPy distribution
        The distribution of the true probability over cases.
    utilities : Utilities, Population or IndirectUtility
    eps : float or dict
        The budget, at least 0. It holds within each group of `Cases`. A dict gives each its own.
    norm : float, default 1
        At least 1. ``math.inf`` bounds the largest error.
    method : {"two-step", "direct"}
        "direct" is an independent formulation for cross-checks. It is slow past 10,000 states.
    tol : float, default 1e-9
        The gap to certify, as a share of the payoff scale.
    grid : int or array_like, optional
        Solve once on this many evenly spaced probabilities, or on these, without refining.
        The solution reports the gap that it reached.
    decimals : int, optional
        Publish only predictions with this many decimal places, none of them on a threshold.
    margin : float, default 0
        Keep every prediction at least this far from the agent's thresholds.
    predictions : array_like, optional
        Publish only these values, or rows for more outcomes. One on a threshold is not used.
    constraints : list, optional
        Comparisons of rates, such as ``rate("convict", outcome=0) <= 0.25``. See `rate`.
    min_agent_value : float, optional
        A floor on the agent's expected utility.
    max_action_rates : dict, optional
        Short for ``rate(action) <= share``, for each action and share.
    max_rate_gaps : dict, optional
        For an action's name, the most by which its share of cases may differ between two groups.
    blind : bool, default False
        Give the same lottery to cases that differ only in group. This needs `decimals` or
        `predictions`.
    monotone : bool, default False
        Return the best step function of the input that is non-decreasing and not randomised. It is
        exact for up to 1,100 states. Larger, continuous and score priors are cut at 1,000 places
        or more. ``free_value`` is the optimum without this limit. With groups, each gets its own.
    among_optima : {"least_ece", "best_for_agent", "worst_for_agent"}
        Which optimal predictor to return.

    Returns
    -------
    Solution

    Raises
    ------
    InfeasibleError
        If no predictor meets the request. The message says what is attainable.
    PersuadeError
        For bad input.

    Warns
    -----
    PersuadeWarning
        If float64 arithmetic could not reach `tol`. The solution reports its true gap.

    Notes
    -----
    **Among optima.** The default takes the least ECE. It then takes the best for the agent, if that
    gains the agent over 1e-4 of the range of its payoffs, and then a monotone rule. So a cap on an
    action gives it to the highest cases. With `decimals`, budget that is left over pays for
    rounding each pool. If there is none, a pool is divided between two predictions, and the few
    cases nearest the cut are randomised.

    **Ties.** Each prediction is moved off the agent's thresholds, far enough to survive storage as
    float32. That adds at most 2e-7 of the threshold to the ECE. `decimals`, `margin` and
    `predictions` never rely on a tie. They leave out an action that is best at one probability
    only, and the prediction 0 or 1 if the agent is indifferent there. They refuse two actions that
    are the same to the agent but not to the principal.

    **Cross-checks.** `grid` is exact under norm 1 if it holds the prior's states.

    Examples
    --------
    >>> from persuade import Utilities
    >>> judge = Utilities([[1, 0], [0, 1]], principal=[0, 1], actions=["acquit", "convict"])
    >>> solve({0: 0.7, 1: 0.3}, judge, eps=0.05)
    Principal's value 0.7, agent's value 0.6.
    ECE 0.05 of a budget of 0.05 (norm 1), shadow price 2.
    Certified optimal, to 1e-09 of the payoff scale.
    <BLANKLINE>
    prediction  true probability  mass   action
             0                 0   0.3   acquit
           0.5          0.428571   0.7  convict
    <BLANKLINE>
    The rule is randomised for 70% of the cases.
    The option monotone gives a non-decreasing rule that is not randomised.
    """
    problem = checked_problem(
        prior,
        utilities,
        eps,
        norm,
        constraints=constraints,
        decimals=decimals,
        margin=margin,
        predictions=predictions,
        min_agent_value=min_agent_value,
        max_action_rates=max_action_rates,
        monotone=monotone,
        max_rate_gaps=max_rate_gaps,
        blind=blind,
    )
    return solve_problem(problem, method, tol, grid=grid, among_optima=among_optima)


def solve_problem(
    problem: Problem,
    method: str = "two-step",
    tol: float = GAP,
    *,
    grid: Any = None,
    among_optima: str = "least_ece",
    diagnose: bool = True,
) -> Solution:
    """Solve a problem that has been checked. The other arguments are those of `solve`.

    Without `diagnose`, an impossible one raises `SolverError`, with no search for the cause.
    """
    tol = check.number("tol", tol, 0, strict=True)
    check.choice("method", method, OPTIONS["method"].allowed)
    check.choice("among_optima", among_optima, OPTIONS["among_optima"].allowed)
    asked = among_optima != "least_ece", method == "direct", grid is not None
    chosen = choose_method(problem, *compress((AMONG_OPTIMA, DIRECT, GRID), asked))
    if chosen.by_group:
        alone = partial(solve_problem, grid=grid, among_optima=among_optima, diagnose=diagnose)
        return _with_comparison(_joined(problem, for_each_group(problem, alone, method, tol)))

    compiled = compile_problem(problem)
    if grid is not None:
        if isinstance(points := OPTIONS["grid"].checked(grid), int):
            points = np.linspace(*problem.states.hull, points)
        compiled = replace(compiled, grid=points)
    try:
        if diagnose:
            solution = driver.solve(compiled, chosen.kind, tol, among_optima)
        else:
            found = driver.optimise(compiled, chosen.kind, tol)
            solution = driver.choose_among_optima(*found, tol, among_optima)
    except InfeasibleError as error:
        if not problem.monotone:
            raise
        raise InfeasibleError(f"among monotone rules, {error}") from None
    except Unattainable:
        if grid is None:
            raise
        raise InfeasibleError("the request can be met, but not on this grid") from None

    gap = (solution.gap - 2 * SLACK * abs(solution.value)) / solution.certificate.scale
    if gap > tol and grid is None:
        check.warn(f"the gap is {gap:.2g} of the payoff scale, which misses tol = {tol:g}")
    if among_optima not in ("least_ece", solution.among_optima):
        check.warn(f"among_optima={among_optima!r} was lost to rounding: this is another optimum")
    return _with_comparison(solution)


def optimal_value(problem: Problem, tol: float = GAP) -> float:
    """Return the principal's optimum alone, which needs no ties broken and no predictor."""
    chosen = choose_method(problem)
    if chosen.by_group:
        return float(problem.prior.group_masses @ for_each_group(problem, optimal_value, tol))
    return driver.optimal_value(compile_problem(problem), chosen.kind, tol)


def _with_comparison(solution: Solution) -> Solution:
    """Let a solution find its `free_value` or its `group_cost`, if that is ever asked for."""
    problem = solution.problem
    if problem.monotone:
        return replace(solution, _free_value=cache(partial(_free_value, problem)))
    if len(solution.groups) > 1 and not problem.min_resolution:
        return replace(solution, _group_cost=cache(partial(_group_cost, solution)))
    return solution


def _free_value(problem: Problem) -> float | None:
    # A prior from scores may have none, since its isotonic fit is coarser than its counts.
    with suppress(PersuadeError):
        return optimal_value(with_blind_cuts(replace(problem, monotone=False)))
    return None


def _group_cost(solution: Solution) -> float:
    """Solve again with only the budget over all cases that those of the groups imply."""
    problem, shares = solution.problem, solution.problem.prior.group_masses
    eps = weighted_norm(np.minimum(problem.budgets, 1), shares, problem.norm)
    if problem.separable:  # nothing else tells the groups apart, so they become one prior
        priors = problem.prior.by_group()
        states = np.concatenate([each.states for each in priors])
        weights = np.concatenate([x * each.weights for x, each in zip(shares, priors, strict=True)])
        problem = replace(problem, prior=Prior(states, weights), eps=eps, group_eps=())
    pooled = replace(compile_problem(problem), budgets=(Budget("eps", eps),))
    value = driver.optimal_value(pooled, choose_method(problem).kind, solution.tol)
    return max(value - solution.value, 0.0)


def for_each_group(problem: Problem, work: Callable[..., Any], *arguments: Any) -> list[Any]:
    """Call `work` with each group's own problem, if nothing joins them. A refusal names it."""
    found = []
    for name, part in zip(problem.prior.group_names, problem.by_group(), strict=True):
        try:
            found.append(work(part, *arguments))
        except InfeasibleError as error:
            raise InfeasibleError(f"in group {name!r}, {error}") from None
    return found


def _joined(problem: Problem, parts: Sequence[Solution]) -> Solution:
    """Return the solution of the whole problem, from that of each group."""
    own, shares = [part.predictor for part in parts], problem.prior.group_masses
    groups = np.arange(len(own)).repeat([len(each.masses) for each in own])
    figures = [(each.predictions, each.masses, each.true_probabilities) for each in own]
    predictions, masses, truths = np.hstack(figures)
    mass = (shares[groups] * masses * [1 - truths, truths]).T
    cell = np.concatenate([cells_of(each, problem) for each in own])
    published = Published(problem, groups, cell, predictions, mass)
    rules = [x.rule.renumbered(published.places[groups == at]) for at, x in enumerate(own)]
    choices = {part.among_optima for part in parts}
    scale = float(shares @ [part.certificate.scale for part in parts])
    return published.solution(
        Rule.joined(rules),
        float(shares @ np.array([each.random_share for each in own])),
        [part.value for part in parts],
        shares * [part.shadow_price for part in parts],
        float(shares @ [part.upper_bound for part in parts]),
        certificate=GroupCertificates(tuple(parts), scale),
        method=parts[0].method,
        tol=parts[0].tol,
        among_optima=choices.pop() if len(choices) == 1 else "any",
    )
