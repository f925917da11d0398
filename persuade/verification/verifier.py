"""Every check of a solution, in order."""

from __future__ import annotations

import math
from dataclasses import replace
from functools import singledispatch

import numpy as np

from persuade import checks as check
from persuade import progress
from persuade.errors import PersuadeError
from persuade.model.indirect import interpolation_figures
from persuade.model.monotone import MonotoneCertificate
from persuade.model.payoff_scale import VALUE_ROUNDING, allowed_gap
from persuade.model.solution import CaseCertificate, Certificate, GroupCertificates, Solution
from persuade.verification.cells import problem_cells
from persuade.verification.feasible import feasibility_checks, well_formed
from persuade.verification.monotone import check_monotone
from persuade.verification.prices import check_case_prices, check_prices
from persuade.verification.recount import Recount
from persuade.verification.results import SUMMED, Check, Structure, Verification, unproved
from persuade.verification.structure import ONE_PROBABILITY

#: What a solution states that no check covers. None of it bears on the verdict of optimality.
_UNCHECKED = ("shadow_price", "among_optima", "method", "tol")
_MALFORMED = Structure(False, "the solution is malformed")


def verify(solution: object, *, tol: float | None = None) -> Verification:
    """Check that a solution is feasible and worth what it says, and how near it is to optimal.

    The cells, constraints, values, ECE and bound are derived again from the raw problem, the
    predictor's rule and the certificate.

    Parameters
    ----------
    solution : Solution or AuctionSolution
    tol : float, optional
        Fail if the gap is more than this share of the payoff scale. Without it a sound
        solution passes whatever its gap, and ``optimal`` says whether that is within 1e-9.
        In an auction, that scale is the upper bound.

    Returns
    -------
    Verification
        True if every check passed. It prints each failure with its size.

    Notes
    -----
    The payoff scale is derived from the problem, and never from the solution's own ``tol``,
    ``method`` or ``scale``. It is the largest of:

    - what a cell could add to the value, times the share of cases that could reach it;
    - the step from the best payoff to the next;
    - the spread of the payoffs received;
    - the gain over giving no information, up to 10,000 times the others.

    Each check allows for the rounding of its own terms, and NaN fails. The certificate may be off
    by 1e-12 of its scale. The bound may be off by its rounding too, up to 1e-4 of the payoff
    scale, and that counts in the gap. A solution whose arrays do not fit together fails the check
    "shapes".

    The three-interval theorem is not applied if the gap is over 1e-6 of the payoff scale. If the
    budget is slack, it covers only the optimum with the least ECE. A solution within a gap may hold
    a light signal that breaks the pattern, so a violation passes if the gap could pay for it.

    Examples
    --------
    >>> import dataclasses, persuade
    >>> judge = persuade.Utilities.from_thresholds([0.5], principal=[0, 1])
    >>> solution = persuade.solve({0: 0.7, 1: 0.3}, judge, eps=0.05)
    >>> verify(solution)
    Verified: all 15 checks passed.
    The solution is optimal, to 1e-09 of the payoff scale.
    The three-interval structure holds: q_low 0, q_high 0, alpha 2.
    Not checked: shadow_price, among_optima, method, tol.
    >>> check = verify(dataclasses.replace(solution, ece=0.04))
    >>> check.ok, [(failure.name, round(failure.excess, 6)) for failure in check.failures]
    (False, [('ece', 0.01)])
    """
    if tol is not None:
        tol = check.number("tol", tol, 0)
    # NaN and overflow are findings here: they spread to a check, which then fails.
    with np.errstate(all="ignore"), progress.shown("Verifying"):
        return run_checks(solution, tol)


@singledispatch
def run_checks(solution: object, tol: float | None) -> Verification:
    """Run the checks for this type of solution. An auction's are registered in its own folder."""
    raise PersuadeError(f"solution must be a Solution, but is {solution!r:.80}")


@run_checks.register
def _verify(solution: Solution, tol: float | None) -> Verification:
    problem, cells = solution.problem, problem_cells(solution.problem)
    if not (well_formed(solution) and cells.open.any()):
        claim = "the solution's arrays fit together, and its problem allows some prediction"
        return Verification((Check("shapes", claim, math.inf, 0),), _MALFORMED)
    recount = Recount(solution, cells)
    checks = feasibility_checks(recount)
    if not (np.isfinite(solution.value) and (recount.masses > 0).all()):
        claim = "the value is finite, and each prediction is made"
        return Verification((*checks, Check("shapes", claim, math.inf, 0)), _MALFORMED)

    proved, value = _check_certificate(recount), solution.value
    checks += proved.checks
    scale = recount.payoff_scale if math.isnan(proved.stake) else proved.stake
    has_bound = any(each.name == "bound" for each in checks)
    if has_bound and tol is None:
        excess, claim = value - solution.upper_bound, "the value is at most upper_bound"
        checks.append(Check("gap", claim, excess, allowed_gap(value, scale)))
    # A gap is proved only for a sound solution, but one that is only too wide is still known.
    gap = proved.gap if all(checks) else math.inf
    if has_bound and tol is not None:
        claim = f"the gap is at most {tol:g} of the payoff scale"
        checks.append(Check("gap", claim, proved.gap, allowed_gap(value, scale, tol)))
    optimal = all(checks) and gap <= allowed_gap(value, scale)
    unchecked, notes = _left_unchecked(solution, proved)
    among = solution.among if problem.blind_cuts else proved.among
    return Verification(
        tuple(checks), proved.structure, notes, gap, scale, optimal, unchecked, among
    )


def _check_certificate(recount: Recount) -> Verification:
    """Return what the certificate proves, if the predictor passes its own checks."""
    problem = recount.problem
    match certificate := recount.solution.certificate:
        case Certificate() if problem.cases is None:
            return check_prices(recount, certificate)
        case CaseCertificate() if problem.cases is not None:
            return check_case_prices(recount, certificate)
        case MonotoneCertificate() if problem.source.scalar:
            return check_monotone(recount, certificate)
        case GroupCertificates() if problem.separable:
            return _check_each_group(recount, certificate)
    return unproved("the certificate is of a kind that suits its problem")


def _check_each_group(recount: Recount, certificates: GroupCertificates) -> Verification:
    """Prove the bound of each group alone, and compare their mean with the stated one."""
    solution, problem = recount.solution, recount.problem
    if len(certificates.parts) != len(problem.budgets):
        return unproved("it has a solution for each group")
    if any(part.problem.monotone != problem.monotone for part in certificates.parts):
        return unproved("its solutions are monotone if and only if its problem is")
    # A part's own problem is only a claim, so it is checked against one made from the cases.
    pairs = zip(certificates.parts, problem.by_group(), strict=True)
    parts = tuple(replace(part, problem=own) for part, own in pairs)
    results = [_verify(part, None) for part in parts]
    for name, result in zip(problem.source.group_names, results, strict=True):
        for failure in result.failures:
            claim = f"in the solution of group {name!r} alone, {failure.claim}"
            failed = replace(failure, name="certificate", claim=claim)
            return replace(unproved(claim), checks=(failed,))

    masses, values = recount.joint.sum(axis=(1, 2)), np.array([part.value for part in parts])
    scale = float(masses @ [result.stake for result in results])
    stated = float(masses @ [part.upper_bound for part in parts])
    proved = float(masses @ (values + [result.gap for result in results]))
    noise = SUMMED * scale + VALUE_ROUNDING * float(masses @ np.abs(values))
    claim = "upper_bound is no lower than the mean of the bounds that are proved for the groups"
    return Verification(
        (Check("bound", claim, stated - solution.upper_bound, noise),),
        results[0].structure if problem.monotone else ONE_PROBABILITY,
        notes=tuple(note for result in results for note in result.notes),
        gap=max(proved, solution.upper_bound, solution.value) - solution.value,
        stake=scale,
        unchecked=tuple(name for result in results for name in result.unchecked),
        among=GroupCertificates(parts, scale).rivals() if problem.monotone else None,
    )


def _left_unchecked(solution: Solution, proved: Verification) -> tuple[tuple[str, ...], ...]:
    """Return the attributes that no check covers, and what must be said about them."""
    unchecked, notes = [*_UNCHECKED, *proved.unchecked], list(proved.notes)
    if len(solution.groups) > 1 and not solution.problem.monotone:
        unchecked.append("group_cost")
    if solution.guarantee is not None:
        unchecked.append("guarantee")
        notes.append(
            f"The promise of an ECE within {solution.guarantee.eps:g} on new cases was not"
            " checked, because it rests on rows that a solution does not hold."
        )
    if interpolated := interpolation_figures(solution.problem.utilities):
        unchecked += interpolated
        notes.append(
            "All of this is for the straight pieces that stand for U. Their distance from the"
            " function was not checked, because a solution does not hold the function."
        )
    return tuple(dict.fromkeys(unchecked)), tuple(dict.fromkeys(notes))
