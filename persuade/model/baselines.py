"""What each party gets without persuasion: from the whole truth, or from no information."""

from __future__ import annotations

import numpy as np

from persuade.checks import Floats
from persuade.data.states import States
from persuade.model.cases.baselines import case_baselines
from persuade.model.cells import Cells, expected
from persuade.model.problem import Problem


def baselines(problem: Problem) -> tuple[float, float | None, float, float | None]:
    """Return the principal's and the agent's value from the truth, and then from no information."""
    if problem.cases is not None:
        return case_baselines(problem.cases, problem.utilities)
    given = problem.prior.support, problem.utilities.cells
    return *truthful_values(*given), *uninformed_values(*given)


def truthful_values(states: States, cells: Cells) -> tuple[float, float | None]:
    """Return the principal's and the agent's value when each probability is published as it is.

    A tie goes to the principal. A probability between cells is published as the nearest
    prediction that exists.
    """
    if cells.tilt is not None:
        states = states.cut_at(cells.lo)
        payoffs = cells.payoffs(cells.holding(states.means), states.means)
        return float(states.weights @ payoffs[:, 0]), None
    lo, hi = cells.lo.copy(), cells.hi.copy()
    apart = hi[:-1] < lo[1:]
    lo[1:][apart] = hi[:-1][apart] = ((hi[:-1] + lo[1:]) / 2)[apart]
    lo[0], hi[-1] = 0, 1
    states = divided_at(states, lo)
    best, chosen = np.full(len(states), -np.inf), np.zeros(len(states), np.intp)
    runs = map(slice, states.means.searchsorted(lo), states.means.searchsorted(hi, side="right"))
    for cell, run in enumerate(runs):
        worth = expected(cells.principal[cell], states.means[run])
        chosen[run][worth > best[run]] = cell
        best[run] = np.maximum(best[run], worth)
    if cells.agent is None:
        return float(states.weights @ best), None
    agent = expected(cells.agent[chosen], states.means)
    return float(states.weights @ best), float(states.weights @ agent)


def uninformed_values(states: States, cells: Cells) -> tuple[float, float | None]:
    """Return the principal's and the agent's value when only the prior's mean is published."""
    return truthful_values(States.points(np.array([states.mean]), np.ones(1)), cells)


def divided_at(states: States, thresholds: Floats) -> States:
    """Refine the ranges that straddle a threshold, until they hold next to no mass."""
    while not states.exact:
        at = np.minimum(states.highs.searchsorted(thresholds), len(states) - 1)
        at = at[(states.lows[at] < thresholds) & (states.weights[at] > 1e-11)]
        finer = states.refined(at)
        if np.array_equal(finer.highs - finer.lows, states.highs - states.lows):
            break
        states = finer
    return states
