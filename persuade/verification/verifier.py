"""Every check of a solution, in order."""

from __future__ import annotations

import math

import numpy as np

from persuade.errors import PersuadeError
from persuade.model.solution import Solution
from persuade.verification import feasible
from persuade.verification.bound import claimed_gap, defect, prove, scale_check
from persuade.verification.prior import replay
from persuade.verification.results import SUMMED, Check, Structure, Verification
from persuade.verification.structure import bias_checks, structure


def verify(solution: Solution) -> Verification:
    """Check that a solution is feasible, worth what it says, and optimal.

    The values, ECE and bound are counted again from the problem, the rule and the certificate.

    Parameters
    ----------
    solution : Solution

    Returns
    -------
    Verification
        True if every check passed. It prints each failure with its size.

    Examples
    --------
    >>> import dataclasses, persuade
    >>> judge = persuade.Utilities.from_thresholds([0.5], principal=[0, 1])
    >>> solution = persuade.solve({0: 0.7, 1: 0.3}, judge, eps=0.05)
    >>> verify(solution)
    Verified: all 15 checks passed.
    The three-interval structure holds: q_low 0, q_high 0, alpha 2.
    >>> check = verify(dataclasses.replace(solution, ece=0.04))
    >>> check.ok, [(failure.name, round(failure.excess, 9)) for failure in check.failures]
    (False, [('ece', 0.01)])
    """
    if not isinstance(solution, Solution):
        raise PersuadeError(f"solution must be a Solution, but is {solution!r:.80}")
    if not feasible.well_formed(solution):
        shapes = Check("shapes", "the solution's arrays fit together", math.inf, 0)
        return Verification((shapes,), Structure(False, "the solution is malformed"))
    # NaN and overflow are findings here: they spread to a check, which then fails.
    with np.errstate(all="ignore"):
        return _verify(solution)


def _verify(solution: Solution) -> Verification:
    problem, certificate, q = solution.problem, solution.certificate, solution.predictor.predictions
    replayed = replay(solution.predictor, problem.prior)
    checks = [
        *feasible.plan_checks(solution, replayed),
        *feasible.prediction_checks(solution),
        *feasible.figure_checks(solution, replayed),
        *feasible.rail_checks(problem, solution.cell_indices, q, replayed),
    ]
    unmet = defect(certificate, problem)
    if unmet:
        checks.append(Check("certificate", unmet, math.inf, 0))
    if unmet or not (np.isfinite([*q, solution.value]).all() and (replayed.masses > 0).all()):
        return Verification(tuple(checks), Structure(False, "the solution is malformed"))

    proof, gap = prove(solution), solution.upper_bound - solution.value
    noise = SUMMED / 10 * certificate.scale
    checks += [
        Check("certificate", "Gamma is convex and no multiplier is negative", proof.dent, noise),
        Check(
            "bound",
            "upper_bound is no lower than the certificate proves",
            proof.bound - gap,
            proof.rounding + noise,
        ),
        *bias_checks(solution, replayed, proof),
    ]
    notes = []
    if solution.method == "grid":
        notes.append(f"A solution on a grid claims only its reported gap, {solution.gap:.3g}.")
    else:
        claim = "the value is within tol of upper_bound"
        checks += [Check("gap", claim, gap, claimed_gap(solution)), scale_check(solution)]
    shape = structure(solution, replayed, proof)
    return Verification((*checks, *shape.checks), shape, tuple(notes))
