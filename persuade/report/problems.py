"""A problem in words: its inputs, its constraints, and whether the truth would meet them."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

import persuade
from persuade.checks import Floats
from persuade.model.constraints import ConstraintFigures, Term, in_words
from persuade.model.indirect import IndirectUtility
from persuade.model.joint import Consequences
from persuade.model.prior import Prior
from persuade.model.problem import Problem
from persuade.model.utilities import Preferences
from persuade.report.page import Section
from persuade.text import counted, first_few, joined, plainly
from persuade.tolerances import CONSTRAINT_MISS

#: A headline names the budgets of this many groups, and gives the range of more.
_NAMED_BUDGETS = 3
#: A sentence lists this many of the allowed predictions.
_MAX_LISTED = 21


def error_name(norm: float) -> str:
    """Return what the ECE is under a norm, in words."""
    names = {1: "average", 2: "root-mean-square", math.inf: "largest"}
    return f"{names.get(norm, f'norm-{norm:g}')} calibration error"


def settings(problem: Problem) -> dict[str, str]:
    """Return the prior and the norm, for a page's list of inputs."""
    prior = problem.prior if problem.cases is None else problem.cases
    means, groups = list(map(plainly, prior.moments.sum(axis=0))), len(prior.group_names)
    if isinstance(prior, Prior):
        low, high = map(plainly, prior.support.hull)
        found = {"Prior": f"true probabilities from {low} to {high}, with mean {means[1]}"}
    else:
        text = f"{len(prior):,} in {counted(groups, 'group')}" if groups else f"{len(prior):,}"
        found = {"Cases": f"{text}, with mean true probability {means[1]}"}
    if len(means) > 2:
        found["Cases"] = f"{text}, with mean true probabilities {', '.join(means)}"
        found["Error"] = "half the L1 distance from a prediction to its true probabilities"
    if prior.stake_columns:
        each = "case" if prior.stake_columns == 1 else "case and action"
        found["Stakes"] = f"one for each {each}, which multiplies the principal's payoff"
    if prior.recalibration:
        found["True probabilities"] = f"estimated by {prior.recalibration}"
    return found | {"Norm": f"{problem.norm:g}, the {error_name(problem.norm)}"}


def budget_text(problem: Problem, budgets: Sequence[float]) -> str:
    """Say what the `budgets` are, one for each group, and where they hold."""
    names = problem.prior.group_names
    if len(set(budgets)) == 1:
        return f"{budgets[0]:g} in each group" if len(names) > 1 else f"{budgets[0]:g}"
    if len(names) > _NAMED_BUDGETS:
        return f"between {min(budgets):g} and {max(budgets):g}, according to the group"
    return joined([f"{eps:g} in “{name}”" for name, eps in zip(names, budgets, strict=True)])


def _prediction(q: Floats) -> str:
    return f"({', '.join(map(_prediction, q))})" if q.ndim else f"{q:.15g}"


def payoffs(utilities: Preferences) -> Section:
    """Return the table of both parties' utilities."""
    summary = replace(utilities.summary(), text_columns=("action", "actions", "best for"))
    # A population's table has no payoffs.
    tables = (getattr(utilities, party, [[0]]) for party in ("agent", "principal"))
    if any(np.ptp(table, axis=1).any() for table in tables):
        order = "Several payoffs are in the order of the outcomes. A single one holds under all."
        summary = replace(summary, footer=[order])
    return Section("Utilities", summary)


def conditions(problem: Problem) -> list[str]:
    """Return every constraint of a problem but its budget, in words."""
    found = [in_words(each, problem.utilities.outcomes).demand for each in problem.constraints]
    for name, value in problem.limits.items():
        match name:
            case "min_resolution":
                found.append(f"the resolution must be at least {value:g}")
            case "margin":
                found.append(f"predictions must stay {value:g} from every tie between actions")
            case "decimals":
                found.append(f"predictions must have at most {counted(value, 'decimal')}")
            case "predictions":
                listed = first_few(value, _MAX_LISTED, _prediction)
                found.append(f"predictions must be among ({listed})")
            case "monotone":
                found.append("the rule must be non-decreasing and not randomised")
            case "blind":
                found.append("cases that differ only in group must be treated alike")
    return found


def claims(solution: persuade.Solution, check: persuade.Verification) -> tuple[str, dict[str, Any]]:
    """Return what a solution says that it gets, and on what terms, in words and as data."""
    problem, stated = solution.problem, solution.to_dict()
    data = {name: stated[name] for name in ("norm", "value", "agent_value", "ece", "gap")}
    # A file's promise is not checked, so the budget is the one that its predictor was solved for.
    data["eps"], budget = problem.eps, f"eps = {problem.eps:g}"
    outcome = f"a value of {solution.value:.6g}"
    if isinstance(solution, persuade.auditing.WorstCase):
        outcome = f"a worst case for the agent of {-solution.value:.6g}"
        if check and not check.optimal:
            outcome += ", less up to that gap,"
    if names := problem.prior.group_names:
        data["group_eps"] = dict(zip(map(str, names), problem.budgets, strict=True))
        each = (f"{eps:g} in group {name!r}" for name, eps in data["group_eps"].items())
        budget = f"eps = {', '.join(each)}" if problem.group_eps else f"{budget} in each group"
    text = f"{outcome} for {budget} (norm {problem.norm:g})."
    if found := conditions(problem):  # each one makes optimality easier to claim
        text += f"\nIn its problem, {joined(found)}."
    return text, data


def truth_and_limits(problem: Problem, truth: Consequences, scale: float) -> tuple[str, str]:
    """Say what the truth gets the principal. Then name the constraints, and any that it breaks."""
    value, found = plainly(truth.value or 0.0, scale), conditions(problem)
    gets = f"Publishing the true probabilities gets {value}."
    limits = f"Beside the budget, {joined(found)}." if found else ""
    if breaches := list(_breaches(problem, truth)):
        gets = f"Publishing the true probabilities would get {value}, but breaks the constraints."
        limits += f" The truth breaks the constraints: {joined(breaches)}."
    elif problem.restricted or problem.blind:  # which the truth was not checked against
        gets = f"Publishing the true probabilities gets {value}, the constraints aside."
    if isinstance(problem.utilities, IndirectUtility) and problem.utilities.predictions is not None:
        # The utility is known only on its grid, and moving to that may take more than the budget.
        gets = f"The grid's nearest prediction to each true probability gets {value}, at any error."
    return gets, limits


def _breaches(problem: Problem, truth: Consequences) -> Iterator[str]:
    """Say what the truth does instead, for each constraint that it breaks."""
    if not problem.rows:
        return

    def mean(term: Term) -> Any:
        found: Any = truth if term.group is None else list(truth.groups.values())[term.group]
        if term.actions is None:
            return found.agent_value
        if term.outcome is None:
            return sum(found.action_rates[action] for action in term.actions)
        return sum(found.outcome_rates[action][term.outcome] for action in term.actions)

    sides = np.array([sum(x.factor * mean(x) for x in row.terms) for row in problem.rows])
    slacks = np.add([row.bound for row in problem.rows], problem.constraint_margins or 0) - sides
    figures = ConstraintFigures.of_rows(problem.constraints, problem.rows, slacks)
    for constraint, each in zip(problem.constraints, figures, strict=True):
        if each.slack < -CONSTRAINT_MISS * max(abs(each.value), 1):
            yield in_words(constraint, problem.utilities.outcomes, each.value).breach
