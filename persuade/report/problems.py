"""A problem, as the inputs of a report."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from persuade.model.cases.table import Cases
from persuade.model.indirect import IndirectUtility
from persuade.model.options import LIMITS, ActionRates, Domain, ProbabilitySet
from persuade.model.prior import Prior
from persuade.model.problem import Problem
from persuade.model.utilities import Preferences, Utilities
from persuade.report.page import Section, percent, plainly
from persuade.text import counted, joined

#: A headline names the budgets of this many groups, and gives the range of more.
_NAMED_BUDGETS = 3


def error_name(norm: float) -> str:
    """Return what the ECE is under a norm, in words."""
    names = {1: "average", 2: "root-mean-square", math.inf: "largest"}
    return f"{names.get(norm, f'norm-{norm:g}')} calibration error"


def settings(problem: Problem) -> dict[str, str]:
    """Return the prior, the norm, and each limit that was set."""
    return {
        **(_prior(problem.prior) if problem.cases is None else _cases(problem.cases)),
        "Norm": f"{problem.norm:g}, the {error_name(problem.norm)}",
        **{
            str(LIMITS[name].label): _shown(LIMITS[name].domain, value)
            for name, value in problem.limits.items()
        },
    }


def _prior(prior: Prior) -> dict[str, str]:
    low, high = map(plainly, prior.support.hull)
    return {"Prior": f"true probabilities from {low} to {high}, with mean {plainly(prior.mean)}"}


def _cases(cases: Cases) -> dict[str, str]:
    means, groups = cases.moments.sum(axis=0), len(cases.group_names)
    text = f"{len(cases):,}" + f" in {counted(groups, 'group')}" * (groups > 0)
    if cases.outcome_count == 2:
        found = {"Cases": f"{text}, with mean true probability {plainly(means[1])}"}
    else:
        found = {
            "Cases": f"{text}, with mean true probabilities {', '.join(map(plainly, means))}",
            "Error": "half the L1 distance from a prediction to its true probabilities",
        }
    if cases.stake_columns:
        found["Stakes"] = "one for each case" + " and action" * (cases.stake_columns > 1)
        found["Stakes"] += ", which multiplies the principal's payoff"
    if cases.recalibration:
        found["True probabilities"] = f"estimated by {cases.recalibration}"
    return found


def budget_text(problem: Problem, budgets: Sequence[float]) -> str:
    """Say what the `budgets` are, one for each group, and where they hold."""
    names = () if problem.cases is None else problem.cases.group_names
    if len(set(budgets)) == 1:
        return f"{budgets[0]:g}" + " in each group" * (len(names) > 1)
    if len(names) > _NAMED_BUDGETS:
        return f"between {min(budgets):g} and {max(budgets):g}, according to the group"
    return joined([f"{eps:g} in “{name}”" for name, eps in zip(names, budgets, strict=True)])


def _shown(domain: Domain, value: Any) -> str:
    if isinstance(domain, ProbabilitySet):
        return ", ".join(f"{q:.15g}" for q in value)
    if isinstance(domain, ActionRates):
        return ", ".join(f"{action} {percent(rate)}" for action, rate in value)
    return "yes" if value is True else str(value)


def payoffs(utilities: Preferences) -> Section:
    """Return the table of both parties' utilities."""
    summary = replace(utilities.summary(), text_columns=("action", "actions", "best for"))
    if isinstance(utilities, Utilities) and len(utilities.outcomes) > 2:
        order = "Several payoffs are in the order of the outcomes. A single one holds under all."
        summary = replace(summary, footer=[order])
    elif _shows_pairs(utilities):
        pair = "Of two payoffs, the first is under outcome 0 and the second under outcome 1."
        summary = replace(summary, footer=[pair])
    return Section("Utilities", summary)


def _shows_pairs(utilities: Preferences) -> bool:
    """Return whether the table has a payoff that depends on the outcome."""
    if isinstance(utilities, Utilities):
        return bool(np.ptp([utilities.agent, utilities.principal], axis=2).any())
    if isinstance(utilities, IndirectUtility):
        return bool(np.ptp(utilities.principal, axis=1).any())
    return False  # a population's table has no payoffs
