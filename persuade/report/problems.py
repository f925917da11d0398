"""A problem, as the inputs of a report."""

from __future__ import annotations

import math
from dataclasses import replace

from persuade.model.problem import Problem
from persuade.model.utilities import Preferences
from persuade.report.page import Section, percent, plainly


def error_name(norm: float) -> str:
    """Return what the ECE is under a norm, in words."""
    names = {1: "average", 2: "root-mean-square", math.inf: "largest"}
    return f"{names.get(norm, f'norm-{norm:g}')} calibration error"


def settings(problem: Problem) -> dict[str, str]:
    """Return the prior, the norm, and each limit that was set."""
    prior, listed = problem.prior, problem.predictions
    low, high = prior.support.hull
    limits = {
        "Decimals": problem.decimals,
        "Margin": problem.margin or None,
        "Allowed predictions": None if listed is None else ", ".join(f"{q:g}" for q in listed),
        "Least value for the agent": problem.min_agent_value,
        "Largest shares": ", ".join(f"{a} {percent(r)}" for a, r in problem.max_action_rates)
        or None,
        "Least resolution": problem.min_resolution or None,
    }
    return {
        "Prior": f"true probabilities from {plainly(low)} to {plainly(high)},"
        f" with mean {plainly(prior.mean)}",
        "Norm": f"{problem.norm:g}, the {error_name(problem.norm)}",
        **{name: str(value) for name, value in limits.items() if value is not None},
    }


def payoffs(utilities: Preferences) -> Section:
    """Return the table of both parties' utilities."""
    summary = utilities.summary()
    if "principal" in summary.header:
        pair = "Of two payoffs, the first is under outcome 0 and the second under outcome 1."
        summary = replace(summary, footer=[pair])
    return Section("Utilities", summary)
