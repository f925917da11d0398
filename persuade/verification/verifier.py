"""Every check of a solution, in order."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from functools import singledispatch

import numpy as np

from persuade import checks as check
from persuade import progress
from persuade.checks import Floats, sums
from persuade.errors import PersuadeError
from persuade.model.certificates import CaseCertificate, Certificate, MonotoneCertificate
from persuade.model.payoff_scale import VALUE_ROUNDING, allowed_gap
from persuade.model.predictor import Predictor
from persuade.model.problem import Problem, ece_allowance
from persuade.model.rule import Intervals
from persuade.model.scores import recalibrated
from persuade.model.solution import GroupCertificates, GroupFigures, Solution
from persuade.rounding import SLACK
from persuade.tolerances import CONSTRAINT_MISS, FLOAT32_MOVE
from persuade.verification.cells import DerivedCells, problem_cells
from persuade.verification.monotone import check_monotone
from persuade.verification.prices import check_case_prices, check_prices
from persuade.verification.recount import (
    SUMMED,
    TIE_STEP,
    Recount,
    blocks,
    conditional,
    input_ranges,
    relative,
)
from persuade.verification.results import Check, Structure, Verification, unproved, worst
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
    if not (_well_formed(solution) and cells.open.any()):
        claim = "the solution's arrays fit together, and its problem allows some prediction"
        return Verification((Check("shapes", claim, math.inf, 0),), _MALFORMED)
    recount = Recount(solution, cells)
    checks = [
        *_two_step_checks(recount),
        *_rule_checks(recount),
        *_prediction_checks(recount),
        *_figure_checks(recount, slice(None), solution),
        worst(_budget_checks(recount)),
        *_group_checks(recount),
        *_constraint_checks(recount),
    ]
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
    return Verification((*checks,), proved.structure, notes, gap, scale, optimal, unchecked, among)


def _check_certificate(recount: Recount) -> Verification:
    """Return what the certificate proves, if the predictor passes its own checks."""
    problem = recount.problem
    match certificate := recount.solution.certificate:
        case Certificate() if problem.cases is None:
            return check_prices(recount, certificate)
        case CaseCertificate() if problem.cases is not None:
            return check_case_prices(recount, certificate)
        case MonotoneCertificate() if problem.prior.scalar:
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
    for name, result in zip(problem.prior.group_names, results, strict=True):
        for failure in result.failures:
            claim = f"in the solution of group {name!r} alone, {failure.claim}"
            return unproved(claim, failure.excess, failure.allowed)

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
    if interpolated := solution.problem.utilities.interpolation():
        unchecked += interpolated
        notes.append(
            "All of this is for the straight pieces that stand for U. Their distance from the"
            " function was not checked, because a solution does not hold the function."
        )
    return tuple(dict.fromkeys(unchecked)), tuple(dict.fromkeys(notes))


def _well_formed(solution: Solution) -> bool:
    """Return whether the parts of a solution fit its problem well enough to be checked."""
    source = solution.problem.prior
    predictor, chi, f = solution.predictor, solution.miscalibration, solution.calibrated
    form, lottery = predictor.form, predictor.lottery
    size, outcomes = len(predictor.actions), source.moments.shape[1]
    shape = (size,) if source.scalar else (size, outcomes)
    return bool(
        size > 0
        and predictor.predictions.shape == predictor.true_probabilities.shape == shape
        and predictor.masses.shape == (size,)
        and np.isfinite(predictor.predictions).all()
        and 0 < len(chi.masses) == len(chi.predictions) == len(chi.true_probabilities)
        and 0 < len(f.masses) == len(f.probabilities)
        and (form.scalar, form.outcome_count) == (source.scalar, outcomes)
        and form.group_names in ((), source.group_names)
        and len(lottery.starts) == len(predictor.partition) + 1
        and lottery.starts[0] == 0
        and 0 < lottery.starts[-1] == len(lottery.signals) == len(lottery.shares)
        and 0 <= lottery.signals.min() <= lottery.signals.max() < size
        and _can_be_followed(solution)
    )


def _can_be_followed(solution: Solution) -> bool:
    """Return whether the partition takes each of the problem's cases to a lottery."""
    form, partition = solution.predictor.form, solution.predictor.partition
    cases, roots = solution.problem.cases, len(form.group_names) or 1
    entries = np.diff(solution.predictor.lottery.starts)
    if isinstance(partition, Intervals):
        return bool(
            form.scalar
            and not (form.maps or form.stake_columns)
            and len(partition.edges) == roots
            and all((np.diff(edges) >= 0).all() for edges in partition.edges)
            and not any(np.isnan(edges).any() for edges in partition.edges)
            and (entries > 0).all()
        )
    tree, features = partition, form.outcome_count * (1 + form.stake_columns)
    if not (
        cases is not None
        and (len(form.maps), form.stake_columns) == (len(cases.maps), cases.stake_columns)
        and tree.tests.shape == (len(tree.children), features)
        and np.isfinite(tree.tests).all()
        and roots <= len(tree) == len(tree.last)
        and ((tree.first >= 0) & (tree.first <= tree.last) & (tree.last <= len(tree.tests))).all()
        and (entries >= (tree.first == tree.last)).all()
    ):
        return False
    # Children that come after their parents make every path end.
    below = (tree.children[a:b] for a, b in zip(tree.first, tree.last, strict=True))
    return all(((node < own) & (own < len(tree))).all() for node, own in enumerate(below))


def _two_step_checks(recount: Recount) -> Iterator[Check]:
    """Check F against a `Prior`, and chi against F and the predictor."""
    solution, problem = recount.solution, recount.problem
    f, chi, predictor = solution.calibrated, solution.miscalibration, solution.predictor
    if problem.cases is None:
        claim = "F is a mean-preserving contraction of the prior"
        yield Check("contraction", claim, _overspread(f.probabilities, f.masses, problem), SUMMED)
    points, merged = np.unique(chi.true_probabilities, axis=0, return_inverse=True)
    misses = [
        relative(points, f.probabilities),
        relative(sums(merged.ravel(), chi.masses), f.masses),
        relative(chi.predictions, predictor.predictions),
        relative(chi.true_probabilities, predictor.true_probabilities),
        relative(chi.masses, predictor.masses),
    ]
    yield Check("chi", "chi agrees with F and with the predictor", np.max(misses), SUMMED)


def _rule_checks(recount: Recount) -> Iterator[Check]:
    """Check the predictor's table against its rule, and the rule's shape against the request."""
    problem, predictor = recount.problem, recount.predictor
    lottery, joint = predictor.lottery, recount.joint.sum(axis=0)
    regions = np.arange(len(predictor.partition)).repeat(np.diff(lottery.starts))
    truths = recount.truths if problem.prior.scalar else joint / recount.masses[:, None]
    misses = [
        np.abs(sums(regions, lottery.shares)[regions] - 1).max(),
        -lottery.shares.min(),
        relative(recount.masses, predictor.masses),
        relative(truths, predictor.true_probabilities),
        _misread(problem, predictor),
    ]
    if predictor.stated_random_share is not None:
        misses.append(abs(recount.randomised.sum() - predictor.stated_random_share))
    claim = "the predictor's rule gives its stated masses and true probabilities"
    yield Check("replay", claim, np.max(misses), SUMMED)
    if problem.blind:
        sees = bool(predictor.form.group_names) or len(predictor.form.maps) > 1
        yield Check("blind", "the rule does not see the group", int(sees), 0)
    if problem.monotone:
        claim = "the rule is non-decreasing and deterministic"
        yield Check("monotone", claim, _disorder(predictor), 0)


def _misread(problem: Problem, predictor: Predictor) -> float:
    """Measure how far the rule is from reading each case as the replay took it to."""
    if predictor.takes_scores != (problem.prior.recalibration is not None):
        return 1.0
    if (cases := problem.cases) is None:
        # A state that is a range, of scores or of probabilities, must lie within one interval.
        (lows, highs, weights, _), edges = input_ranges(problem), predictor.rule.edges
        if predictor.takes_scores:
            return float(not np.isin(edges, lows[1:]).all())
        divided = edges.searchsorted(lows, "right") != edges.searchsorted(highs, "right")
        return float(weights[divided].sum())
    if cases.scores is None or not predictor.form.maps:
        return 0.0
    seen = cases.block.rows if cases.blind_rows is None else cases.blind_rows
    columns = cases.scores, cases.given_stakes, cases.block.codes
    rows, stakes = recalibrated(predictor.form.maps, *columns)
    if stakes is None or cases.block.stakes is None:
        return relative(rows, seen)
    return max(relative(rows, seen), relative(stakes, cases.block.stakes))


def _disorder(predictor: Predictor) -> float:
    """Count the intervals that are randomised, or that get less than the one before."""
    partition, lottery = predictor.partition, predictor.lottery
    if not isinstance(partition, Intervals):
        return math.inf
    published = predictor.predictions[lottery.signals[lottery.starts[:-1]]]
    groups = np.split(published, np.cumsum([len(edges) + 1 for edges in partition.edges])[:-1])
    decreases = sum(int((np.diff(own) < 0).sum()) for own in groups)
    return decreases + int((np.diff(lottery.starts) > 1).sum())


def _prediction_checks(recount: Recount) -> Iterator[Check]:
    """Check that each prediction may be published, and has the effect that is claimed."""
    cells, cell, q = recount.any_cells, recount.cell, recount.predictions
    predictor, outside = recount.predictor, cells.outside(cell, q)
    if predictor.predictions.shape[1:] == (2,):
        outside = np.append(outside, np.abs(predictor.predictions.sum(axis=1) - 1) - 2 * SLACK)
    yield Check("predictions", "each prediction is allowed and in its cell", np.max(outside), 0)

    faults = int(cells.misnamed(cell, q, predictor.actions)[0].sum())
    faults += len(q) - len(np.unique(np.column_stack([cell, q]), axis=0))
    if recount.problem.cases is None:
        faults += int((np.diff(q) < 0).sum())
    claim = "predictions are distinct, and the agent takes the stated action at each"
    yield Check("actions", claim, faults, 0)


def _figure_checks(
    recount: Recount, groups: slice, stated: Solution | GroupFigures
) -> Iterator[Check]:
    """Check the `stated` value, agent's value and ECE of some of the groups together."""
    joint, staked = recount.joint[groups].sum(axis=0), recount.staked[groups].sum(axis=0)
    joint, staked, cells = joint / joint.sum(), staked / joint.sum(), recount.any_cells
    yield _value_check(recount, "value", stated.value, recount.paid, joint, staked)
    if cells.agent is not None:
        figure = math.nan if stated.agent_value is None else stated.agent_value
        yield _value_check(recount, "agent value", figure, cells.agent[recount.cell], joint, joint)
    ece, noise = _ece(recount, joint)
    allowed = SUMMED * ece + noise
    yield Check("ece", "the stated ECE is the predictor's", abs(ece - stated.ece), allowed)


def _value_check(
    recount: Recount, name: str, stated: float, payoffs: Floats, joint: Floats, staked: Floats
) -> Check:
    # Measured from the stated figure, a large common offset hides no error.
    terms = joint * (payoffs - stated) + (staked - joint) * payoffs
    scale = recount.payoff_scale if name == "value" else 0.0
    if recount.problem.cases is not None:
        # The method for cases sums payoffs as they are, so its figures keep their rounding.
        allowed = SUMMED * (np.abs(staked * payoffs).sum() + scale)
    else:
        # A true probability is itself rounded, which moves the payoff by its slope.
        slopes = np.abs(payoffs[:, 1] - payoffs[:, 0])
        size = abs(stated) + (slopes * joint[:, 1]) @ (joint[:, 0] > 0)
        if recount.cells.heights is not None:
            size += scale  # a payoff between two knots keeps the rounding of theirs
        allowed = SUMMED * np.abs(terms).sum() + 2 * VALUE_ROUNDING * size
    return Check(name, f"the stated {name} is the predictor's", abs(terms.sum()), allowed)


def _ece(recount: Recount, joint: Floats, *, charged: bool = False) -> tuple[float, float]:
    """Return the ECE of some cases, given their mass by prediction and outcome, and its rounding.

    The ECE that is `charged` to the budget leaves out the moves off thresholds.
    """
    problem, cells, used = recount.problem, recount.any_cells, joint.any(axis=1)
    q, truths = recount.predictions[used], conditional(joint[used])
    masses = joint[used].sum(axis=1) / joint.sum()
    if isinstance(cells, DerivedCells):
        errors = np.abs((cells.unmoved(recount.cell[used], q, truths) if charged else q) - truths)
    else:
        errors = np.abs(q - truths).sum(axis=1) / 2
        if charged and problem.predictions is None:
            errors = np.maximum(errors - FLOAT32_MOVE, 0)
    if problem.cases is None:
        rounding = TIE_STEP * _power_mean(q, masses, problem.norm)
    else:
        size = 1.0 if problem.norm > 1 else min(problem.prior.error_scale + problem.eps, 1.0)
        rounding = SUMMED * size + joint.shape[1] * VALUE_ROUNDING
    return _power_mean(errors, masses, problem.norm), rounding


def _budget_checks(recount: Recount) -> Iterator[Check]:
    problem = recount.problem
    for group, eps in enumerate(problem.budgets):
        claim = "the ECE is at most eps"
        if problem.prior.group_names:
            claim += f" in group {problem.prior.group_names[group]!r}"
        ece, rounding = _ece(recount, recount.joint[group], charged=True)
        allowed = ece_allowance(problem.prior.error_scale, eps) + rounding
        yield Check("budget", claim, ece - eps, allowed)


def _group_checks(recount: Recount) -> Iterator[Check]:
    """Check what the solution says of each group."""
    solution, names = recount.solution, recount.problem.prior.group_names
    if tuple(solution.groups) != names:
        yield Check("groups", "the solution lists the groups of its cases", math.inf, 0)
        return
    checks = []
    for at, (name, stated) in enumerate(solution.groups.items()):
        mass, eps = recount.joint[at].sum(), recount.problem.budgets[at]
        excess = defaultdict(float, stated.action_rates)
        for action, joint in zip(solution.predictor.actions, recount.joint[at], strict=True):
            excess[action] -= joint.sum() / mass
        misses = [stated.mass / mass - 1, stated.eps - eps, *excess.values()]
        claim = f"the stated figures of group {name!r} are the predictor's"
        checks.append(Check("groups", claim, np.abs(misses).max(), SUMMED))
        own = _figure_checks(recount, slice(at, at + 1), stated)
        checks += [Check("groups", claim, each.excess, each.allowed) for each in own]
    if checks:
        yield worst(checks)


def _constraint_checks(recount: Recount) -> Iterator[Check]:
    """Check each constraint beside the budget, to a share of its range."""
    found, group_masses = defaultdict(list), recount.joint.sum(axis=(1, 2))
    for constraint in recount.constraints:
        met = np.vdot(recount.joint, constraint.payoffs[:, recount.cell] - constraint.floor)
        if constraint.curvature:
            met += constraint.curvature * _variance(recount, recount.joint[constraint.group])
        payoffs = constraint.payoffs[:, recount.any_cells.open]
        if recount.problem.cases is None:
            span = np.ptp(recount.at_hull(payoffs[0]))
        else:
            span = (group_masses @ np.ptp(payoffs, axis=1)).max() or np.abs(payoffs).max()
        allowed = CONSTRAINT_MISS * (span or 1.0)
        found[constraint.name].append(Check(constraint.name, constraint.claim, -met, allowed))
    yield from map(worst, found.values())


def _variance(recount: Recount, joint: Floats) -> float:
    """Return the variance of the true probability, for someone who reads only the prediction."""
    published = np.unique(recount.predictions, return_inverse=True)[1]
    masses, ones = (sums(published, x) / joint.sum() for x in (joint.sum(axis=1), joint[:, 1]))
    deviations = ones - masses * ones.sum()
    return float(np.sum(deviations[masses > 0] ** 2 / masses[masses > 0]))


def _power_mean(sizes: Floats, masses: Floats, norm: float) -> float:
    """Return the norm of `sizes` under `masses`, with no underflow for a high norm."""
    top = float(np.max(sizes))
    if norm == math.inf or not top > 0:
        return top
    return top * float(np.sum(masses * (sizes / top) ** norm) ** (1 / norm))


def _overspread(points: Floats, masses: Floats, problem: Problem) -> float:
    """Measure how far a distribution is from a mean-preserving contraction of the prior.

    In a contraction the lowest mass m has at least the moment of the prior's lowest m, and the
    highest at most that of the prior's highest. Either implies the other, but each resolves
    only its own tail. The result is a share of the moment.
    """
    (*_, weights, means), mean, order = input_ranges(problem), problem.states.mean, points.argsort()
    points, masses = points[order], masses[order]
    # States increase already, but counts by score need not.
    rising = slice(None) if problem.prior.recalibration is None else means.argsort()
    means, weights = means[rising], weights[rising]
    least = _moments(means, weights, masses.cumsum() * (1 - SUMMED / 10))
    most = _moments(means[::-1], weights[::-1], masses[::-1].cumsum() * (1 + SUMMED / 10))
    lower, upper = (points * masses).cumsum(), (points * masses)[::-1].cumsum()
    misses = [
        abs(masses.sum() - 1),
        np.max(-masses / np.maximum(np.abs(masses), 1e-300)),
        np.max((least - lower) / np.maximum(least, 1e-300)),
        np.max((upper - most) / np.maximum(upper, 1e-300)),
        abs(lower[-1] - mean) / max(mean, 1e-300),
    ]
    return float(np.max(misses))


def _moments(means: Floats, weights: Floats, masses: Floats) -> Floats:
    """Return the moment of the first part of a distribution, for each of increasing `masses`."""
    found, done, mass, moment = np.zeros(len(masses)), 0, 0.0, 0.0
    for block in blocks(len(means)):
        x = mass + np.append(0, weights[block].cumsum())
        y = moment + np.append(0, (weights[block] * means[block]).cumsum())
        reached = int(masses.searchsorted(x[-1]))
        found[done:reached] = np.interp(masses[done:reached], x, y)
        mass, moment, done = x[-1], y[-1], reached
    found[done:] = moment
    return found
