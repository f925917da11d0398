"""Checks that the predictor is what the solution says, and that it meets the request."""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np

from persuade.checks import Bools, Floats, Ints, sums
from persuade.model.problem import Problem
from persuade.model.solution import Solution
from persuade.model.utilities import Utilities
from persuade.tolerances import RAIL, ROUNDING, ece_allowance
from persuade.verification.prior import Replay, blocks, overspread
from persuade.verification.results import SUMMED, Check, relative


def well_formed(solution: Solution) -> bool:
    """Return whether the parts of a solution fit together well enough to be checked."""
    predictor, chi, rule = solution.predictor, solution.miscalibration, solution.predictor.rule
    size, cell = len(predictor.predictions), solution.cell_indices
    return bool(
        0 < size == len(cell) == len(predictor.masses) == len(predictor.true_probabilities)
        and 0 < len(chi.masses) == len(chi.predictions) == len(chi.true_probabilities)
        and 0 < len(solution.calibrated.masses) == len(solution.calibrated.probabilities)
        and 0 <= cell.min() <= cell.max() < len(solution.problem.cells)
        and len(rule.starts) == len(rule.edges) + 2
        and (np.diff(rule.starts) > 0).all()
        and (np.diff(rule.edges) >= 0).all()
        and rule.starts[0] == 0 < rule.starts[-1] == len(rule.signals) == len(rule.shares)
        and 0 <= rule.signals.min() <= rule.signals.max() < size
    )


def plan_checks(solution: Solution, replayed: Replay) -> Iterator[Check]:
    """Check F against the prior, chi against F and the predictor, and that against its rule."""
    f, chi, predictor = solution.calibrated, solution.miscalibration, solution.predictor
    excess = overspread(f.probabilities, f.masses, solution.problem.prior)
    yield Check("contraction", "F is a mean-preserving contraction of the prior", excess, SUMMED)

    points, group = np.unique(chi.true_probabilities, return_inverse=True)
    misses = [
        relative(points, f.probabilities),
        relative(sums(group, chi.masses), f.masses),
        relative(chi.predictions, predictor.predictions),
        relative(chi.true_probabilities, predictor.true_probabilities),
        relative(chi.masses, predictor.masses),
    ]
    yield Check("chi", "chi agrees with F and with the predictor", np.max(misses), SUMMED)

    misses = [
        replayed.flaw,
        relative(replayed.masses, predictor.masses),
        relative(replayed.truths, predictor.true_probabilities),
    ]
    claim = "the predictor's rule gives its stated masses and true probabilities"
    yield Check("replay", claim, np.max(misses), SUMMED)


def prediction_checks(solution: Solution) -> Iterator[Check]:
    """Check that each prediction may be published, and has the effect that is claimed."""
    problem, cell, q = solution.problem, solution.cell_indices, solution.predictor.predictions
    cells, own = problem.cells, problem.utilities.cells
    origin = cells.origin[cell]
    outside = [cells.lo[cell] - q, q - cells.hi[cell]]
    if problem.margin:
        # An end that is no threshold, such as 0 or 1, needs no margin.
        room = problem.margin - 8 * ROUNDING * np.maximum(q, problem.margin)
        outside.append(np.where(own.safe_lo > own.lo, own.lo, -1)[origin] + room - q)
        outside.append(q + room - np.where(own.safe_hi < own.hi, own.hi, 2)[origin])
    if problem.decimals is not None:
        outside.append(np.abs(q - [round(x, problem.decimals) for x in q.tolist()]))
    if problem.predictions is not None:
        listed = problem.predictions
        outside.append(np.abs(q - listed[listed.searchsorted(q).clip(max=len(listed) - 1)]))
    yield Check("predictions", "each prediction is allowed and in its cell", np.max(outside), 0)

    separable = (cells.safe_lo <= cells.safe_hi)[cell]
    labels = [problem.utilities.action_in(position) for position in origin.tolist()]
    wrong = np.full(len(q), labels != list(solution.predictor.actions))
    wrong[1:] |= (q[1:] < q[:-1]) | ((q[1:] == q[:-1]) & separable[1:] & separable[:-1])
    if isinstance(problem.utilities, Utilities):
        action = problem.utilities._ranges[0][origin]
        wrong |= _disobeyed(problem.utilities._meant, action, q, separable)
    else:
        wrong |= separable & ((q < cells.safe_lo[cell]) | (q > cells.safe_hi[cell]))
    claim = "predictions are distinct, and the agent takes the stated action at each"
    yield Check("actions", claim, int(wrong.sum()), 0)


def _disobeyed(agent: Floats, action: Ints, q: Floats, separable: Bools) -> Bools:
    """Return where a float64 argmax picks another action. Ties that cannot be left may stand."""
    odds = np.column_stack([1 - q, q])
    best = np.concatenate(
        [(odds[block] @ agent.T).argmax(axis=1) for block in blocks(len(q), 2**18 // len(agent))]
    )
    lead = (odds * (agent[best] - agent[action])).sum(axis=1)
    noise = 8 * ROUNDING * (odds * (np.abs(agent[best]) + np.abs(agent[action]))).sum(axis=1)
    return np.asarray(np.where(separable, (agent[best] != agent[action]).any(axis=1), lead > noise))


def figure_checks(solution: Solution, replayed: Replay) -> Iterator[Check]:
    """Check the stated value, agent's value and ECE, and then the budget."""
    problem, cell, q = solution.problem, solution.cell_indices, solution.predictor.predictions
    principal, agent = problem.cells.principal, problem.cells.agent
    yield _worth("value", principal[cell], solution.value, replayed)
    if agent is not None:
        stated = math.nan if solution.agent_value is None else solution.agent_value
        yield _worth("agent value", agent[cell], stated, replayed)

    ece = power_mean(np.abs(q - replayed.truths), replayed.masses, problem.norm)
    rounding = 2e-13 * power_mean(q, replayed.masses, problem.norm)
    claim = "the stated ECE is the predictor's"
    yield Check("ece", claim, abs(ece - solution.ece), SUMMED * ece + rounding)
    allowed = ece_allowance(problem.prior.mean, problem.eps) + rounding
    yield Check("budget", "the ECE is at most eps", ece - problem.eps, allowed)


def _worth(name: str, payoffs: Floats, stated: float, replayed: Replay) -> Check:
    masses, g = replayed.masses, replayed.truths
    # Measured from the stated figure, a large common offset hides no error.
    terms = masses[:, None] * np.column_stack([1 - g, g]) * (payoffs - stated)
    sway = masses @ (np.abs(payoffs[:, 1] - payoffs[:, 0]) * g * (g != 1))
    allowed = SUMMED * np.abs(terms).sum() + 32 * ROUNDING * (abs(stated) + sway)
    return Check(name, f"the stated {name} is the predictor's", abs(terms.sum()), allowed)


def rail_checks(problem: Problem, cell: Ints, q: Floats, replayed: Replay) -> Iterator[Check]:
    """Check each guard rail, to a share of its range."""
    masses, g = replayed.masses, replayed.truths
    group = np.unique(q, return_inverse=True)[1]
    variance = np.sum(sums(group, masses * (g - problem.prior.mean)) ** 2 / sums(group, masses))
    low, high = problem.prior.support.hull
    for rail in problem.rails:
        surplus = rail.payoffs[cell] - rail.floor
        miss = -masses @ ((1 - g) * surplus[:, 0] + g * surplus[:, 1]) - rail.curvature * variance
        span = np.ptp(rail.payoffs @ np.array([[1 - low, 1 - high], [low, high]])) or 1.0
        yield Check(rail.name, "the guard rail holds", float(miss), RAIL * span)


def power_mean(sizes: Floats, masses: Floats, norm: float) -> float:
    """Return the norm of `sizes` under `masses`, with no underflow for a high norm."""
    top = float(np.max(sizes))
    if norm == math.inf or not top > 0:
        return top
    return top * float(np.sum(masses * (sizes / top) ** norm) ** (1 / norm))
