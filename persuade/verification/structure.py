"""The three-interval theorem, for a solution with its prices or for a bare predictor."""

from __future__ import annotations

import math

import numpy as np

from persuade import checks as check
from persuade.checks import Floats, frozen
from persuade.data.isotonic import isotonic
from persuade.errors import PersuadeError
from persuade.model.cells import Cells
from persuade.model.predictor import Predictor
from persuade.model.solution import Solution
from persuade.model.utilities import Preferences
from persuade.tolerances import GAP, ROUNDING, ece_allowance
from persuade.verification.bound import Proof, claimed_gap
from persuade.verification.convex import Polyline
from persuade.verification.prior import Replay
from persuade.verification.results import Check, Structure

_PATTERN = "three intervals", "no over-prediction lies below an under-prediction"
_PAYOFF = "convex payoff", "the support lies on a convex Gamma* >= U with linear tails"
_OUTCOME = "the principal's payoff depends on the outcome"


def structure(solution: Solution, replayed: Replay, proof: Proof) -> Structure:
    """Check both halves of the theorem, weighing each violation by what it costs the principal.

    A solution that is within a gap of the optimum may hold light signals that break the pattern.
    """
    problem, certificate = solution.problem, solution.certificate
    reason = _obstacle(solution)
    if problem.norm != 1:
        reason = f"it is about norm 1, and the norm is {problem.norm:g}"
    slack = problem.eps > 0 and certificate.budget_price <= 1e-12 * certificate.scale
    if not reason and slack and (solution.among_optima != "least_ece" or solution.method == "grid"):
        reason = "the budget is slack, and then it speaks only of the optimum with the least ECE"
    if not reason and certificate.alpha == math.inf:
        reason = "the certificate puts no finite price on error"
    if reason:
        return Structure(False, reason)

    q, g, masses = solution.predictor.predictions, replayed.truths, replayed.masses
    alpha, bias = certificate.alpha, q - g
    allowance = ece_allowance(problem.prior.mean, problem.eps) + 2e-13 * float(masses @ q)
    overspent = float(np.clip(masses @ np.abs(bias) - problem.eps, 0, allowance))
    gap = claimed_gap(solution) + proof.rounding + alpha * (overspent + 2e-13 * float(masses @ q))

    sorted_bias = _sorted(bias, masses)
    needless = float(masses @ (np.abs(bias) - np.abs(sorted_bias)))
    spare = 10 * solution.tol * certificate.unit if slack else gap / alpha if alpha else 0.0
    star = proof.gamma.flattened(alpha)
    payoffs = problem.cells.principal[solution.cell_indices, 0] - solution.value
    below = float(masses @ np.abs(star(q) - payoffs))
    bent = float(masses @ np.abs(star(g) + alpha * np.abs(bias) - star(q)))
    checks = Check(*_PATTERN, needless, spare + allowance), Check(*_PAYOFF, below + bent, gap)

    left, right = star.values + alpha * star.knots, star.values - alpha * star.knots
    level = GAP * certificate.scale + 16 * ROUNDING * (np.abs(star.values) + alpha * star.knots)
    q_low = float(star.knots[left <= left[0] + level].max(initial=0))
    q_high = float(star.knots[right <= (right + level).min() + level].min(initial=1))
    if q_low > q_high:  # Gamma* is flat, so only the predictor can tell the intervals apart
        q_low, q_high = _intervals(q, sorted_bias * (np.abs(sorted_bias) > allowance))
    values = frozen(star.values + solution.value)
    return Structure(True, "", checks, q_low, q_high, alpha, frozen(star.knots), values)


def bias_checks(solution: Solution, replayed: Replay, proof: Proof) -> tuple[Check, ...]:
    """For a finite norm above 1 and a binding budget, check that the bias never decreases."""
    problem, certificate = solution.problem, solution.certificate
    if _obstacle(solution) or problem.norm == 1 or not 0 < certificate.budget_price < math.inf:
        return ()
    masses, bias = replayed.masses, solution.predictor.predictions - replayed.truths
    spent, needed = (
        certificate.budget_price * (masses @ (np.abs(errors) / certificate.unit) ** problem.norm)
        for errors in (bias, _sorted(bias, masses))
    )
    budget = certificate.budget_price * np.power(problem.eps / certificate.unit, problem.norm)
    allowed = claimed_gap(solution) + proof.rounding + max(spent - budget, 0)
    claim = "the bias never decreases as the prediction grows"
    return (Check("monotone bias", claim, float(spent - needed), allowed),)


def _obstacle(solution: Solution) -> str:
    if _depends_on_outcome(solution.problem.cells):
        return _OUTCOME
    if solution.problem.rails:
        return f"the problem has a guard rail, {solution.problem.rails[0].name}"
    return ""


def _depends_on_outcome(cells: Cells) -> bool:
    return bool((cells.principal[:, 0] != cells.principal[:, 1]).any())


def _sorted(bias: Floats, masses: Floats) -> Floats:
    """Return the isotonic regression of the bias, which is listed by prediction.

    Signals can trade cases until they have these biases, with the same predictions and masses.
    Any error that this removes was needless.
    """
    if not (np.diff(bias) < 0).any():
        return bias
    starts = isotonic(masses, masses * bias)
    pooled = np.add.reduceat(masses * bias, starts) / np.add.reduceat(masses, starts)
    return pooled.repeat(np.diff(starts, append=len(bias)))


def _intervals(q: Floats, bias: Floats) -> tuple[float, float]:
    """Return the last under-prediction and the first over-prediction."""
    return float(q[bias < 0].max(initial=0)), float(q[bias > 0].min(initial=1))


def verify_structure(
    predictor: Predictor, utilities: Preferences, *, tol: float = GAP
) -> Structure:
    """Decide whether any predictor has the three-interval structure.

    Every predictor that is optimal for some budget under norm 1, with no needless error, has it.
    The converse is false: the structure does not say that the right cases were pooled.

    Parameters
    ----------
    predictor : Predictor
    utilities : Utilities, Population or IndirectUtility
        A prediction on one of the agent's thresholds goes the principal's way.
    tol : float, default 1e-9
        What counts as nothing: a prediction with this mass, this share of the prior's mean in
        calibration error, and this share of the range of the predictions' payoffs.

    Returns
    -------
    Structure
        Where many Gamma* would do, it holds the highest of those with the least alpha.

    Examples
    --------
    >>> import persuade
    >>> judge = persuade.Utilities.from_thresholds([0.5], principal=[0, 1])
    >>> kernel = [[0.4, 0.6], [0, 1]]
    >>> verify_structure(Predictor.from_kernel({0: 0.7, 1: 0.3}, [0, 0.5], kernel), judge)
    The three-interval structure holds: q_low 0, q_high 0.5, alpha 2.
    >>> verify_structure(Predictor.from_kernel({0: 0.7, 1: 0.3}, [0, 0.9], kernel), judge).holds
    False
    """
    if not isinstance(predictor, Predictor):
        raise PersuadeError(f"predictor must be a Predictor, but is {predictor!r:.80}")
    if not isinstance(utilities, Preferences):
        raise PersuadeError(
            "utilities must be a Utilities, a Population or an IndirectUtility, "
            f"but is {utilities!r:.80}"
        )
    tol, cells = check.number("tol", tol, 0, 1), utilities.cells
    if _depends_on_outcome(cells):
        return Structure(False, _OUTCOME)

    moments = predictor.masses * predictor.true_probabilities
    kept = predictor.masses >= min(tol, predictor.masses.max())
    q, first = np.unique(predictor.predictions[kept], return_index=True)
    masses = np.add.reduceat(predictor.masses[kept], first)
    bias = q - np.add.reduceat(moments[kept], first) / masses
    nothing = (tol + 2e-13) * moments.sum()
    sorted_bias = _sorted(bias, masses)
    pattern = Check(*_PATTERN, masses @ np.abs(bias) - masses @ np.abs(sorted_bias), nothing)
    q_low, q_high = _intervals(q, sorted_bias * (masses * np.abs(sorted_bias) > nothing))

    payoffs = _indirect_utility(cells, q)
    origin = payoffs[masses.argmax()]
    support, heights = Polyline(q, payoffs - origin), cells.principal[:, 0] - origin
    star, alpha = _highest_price(support, q_low, q_high, cells, heights)
    lowest = star.knots[star.values.argmin()].clip(cells.lo, cells.hi)
    misses = np.append(np.abs(star(q) - support.values), heights - star(lowest))
    allowed = tol * np.ptp(payoffs) + 16 * ROUNDING * (np.abs(payoffs).max() + alpha * q[-1])
    checks = pattern, Check(*_PAYOFF, misses.max(), allowed)
    values = frozen(star.values + origin)
    return Structure(True, "", checks, q_low, q_high, alpha, frozen(star.knots), values)


def _indirect_utility(cells: Cells, q: Floats) -> Floats:
    """Return U(q), the best payoff among the cells that hold q to within rounding."""
    first = cells.hi.searchsorted(q * (1 - 2 * ROUNDING))
    stop = cells.lo.searchsorted(q * (1 + 2 * ROUNDING), "right")
    check.require("predictions", q, first < stop, "among those that the utilities allow")
    return np.array([cells.principal[a:b, 0].max() for a, b in zip(first, stop, strict=True)])


def _highest_price(
    support: Polyline, q_low: float, q_high: float, cells: Cells, heights: Floats
) -> tuple[Polyline, float]:
    """Return the only candidate for Gamma* that needs trying, and its alpha.

    No convex function through the support is above its chords. A tail with two predictions
    fixes alpha. Otherwise a steeper tail only helps, so take one that clears every cell.
    """
    q, payoffs = support.knots, support.values
    inner = (q >= q_low) & (q <= q_high)
    middle = Polyline(q[inner], payoffs[inner]).convexified()
    widths = np.array([middle.knots[0] - q[0], q[-1] - middle.knots[-1]])
    if widths.any():
        rises = payoffs[[0, -1]] - middle.values[[0, -1]]
        needed = rises[widths.argmax(), None] / widths.max()
    else:
        left, right = cells.hi < q[0] * (1 - 2 * ROUNDING), cells.lo > q[-1] * (1 + 2 * ROUNDING)
        needed = np.concatenate(
            [
                np.abs(middle.slopes),
                (heights[left] - payoffs[0]) / (q[0] - cells.hi[left]),
                (heights[right] - payoffs[-1]) / (cells.lo[right] - q[-1]),
            ]
        )
    alpha = float(needed.max(initial=0))
    return middle.flattened(alpha), alpha
