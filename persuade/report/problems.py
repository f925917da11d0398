"""A problem, as the inputs of a report."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any

from persuade.model.options import LIMITS, ActionRates, Domain, ProbabilitySet
from persuade.model.problem import Problem
from persuade.model.utilities import Preferences
from persuade.report.page import Section, percent, plainly


def error_name(norm: float) -> str:
    """Return what the ECE is under a norm, in words."""
    names = {1: "average", 2: "root-mean-square", math.inf: "largest"}
    return f"{names.get(norm, f'norm-{norm:g}')} calibration error"


def settings(problem: Problem) -> dict[str, str]:
    """Return the prior, the norm, and each limit that was set."""
    prior = problem.prior
    low, high = prior.support.hull
    return {
        "Prior": f"true probabilities from {plainly(low)} to {plainly(high)},"
        f" with mean {plainly(prior.mean)}",
        "Norm": f"{problem.norm:g}, the {error_name(problem.norm)}",
        **{
            str(LIMITS[name].label): _shown(LIMITS[name].domain, value)
            for name, value in problem.limits.items()
        },
    }


def _shown(domain: Domain, value: Any) -> str:
    if isinstance(domain, ProbabilitySet):
        return ", ".join(f"{q:.15g}" for q in value)
    if isinstance(domain, ActionRates):
        return ", ".join(f"{action} {percent(rate)}" for action, rate in value)
    return "yes" if value is True else str(value)


def payoffs(utilities: Preferences) -> Section:
    """Return the table of both parties' utilities."""
    summary = replace(utilities.summary(), text_columns=("action", "actions", "best for"))
    if "principal" in summary.header:
        pair = "Of two payoffs, the first is under outcome 0 and the second under outcome 1."
        summary = replace(summary, footer=[pair])
    return Section("Utilities", summary)
