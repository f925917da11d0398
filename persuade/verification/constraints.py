"""The constraints beside the budget, derived from the options as the user gave them."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from persuade.checks import Floats
from persuade.model.problem import Problem
from persuade.verification.cells import DerivedCells


@dataclass(frozen=True, eq=False)
class DerivedConstraint:
    """The constraint ``E[payoffs[cell, outcome]] + curvature * Var(E[Y|q]) >= floor``."""

    name: str
    claim: str
    payoffs: Floats
    floor: float
    curvature: float = 0.0


def constraints(problem: Problem, cells: DerivedCells) -> tuple[DerivedConstraint, ...]:
    """Return the constraints in the order of a certificate's `rail_prices`."""
    found, nothing = [], np.zeros_like(cells.principal)
    if (floor := problem.min_agent_value) is not None:
        agent = nothing + np.nan if cells.agent is None else cells.agent
        claim = f"the agent's value is at least {floor:g}"
        found.append(DerivedConstraint("min_agent_value", claim, agent, floor))
    for action, rate in problem.max_action_rates:
        name, usage = f"max_action_rates[{action!r}]", cells.usage(action)[:, None]
        claim = f"the share of action {action!r} is at most {rate:g}"
        found.append(DerivedConstraint(name, claim, nothing - usage, -rate))
    if (floor := problem.min_resolution) > 0:
        prior = problem.prior
        # A prior with one state has no variance to keep, so every predictor meets the floor.
        if (variance := float(prior.weights @ (prior.states - prior.mean) ** 2)) > 0:
            claim = f"the resolution is at least {floor:g}"
            found.append(DerivedConstraint("min_resolution", claim, nothing, floor, 1 / variance))
    return tuple(found)
