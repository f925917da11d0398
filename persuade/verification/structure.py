"""The three-interval theorem, for a bare predictor or with the prices of a certificate."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from persuade import checks as check
from persuade.checks import Floats, frozen
from persuade.data.counts import isotonic
from persuade.errors import PersuadeError
from persuade.model.certificates import Certificate
from persuade.model.payoff_scale import VALUE_ROUNDING, allowed_gap
from persuade.model.predictor import Predictor
from persuade.model.problem import ece_allowance
from persuade.model.utilities import Preferences, checked_utilities
from persuade.tolerances import CONIC_GAP, GAP
from persuade.verification.cells import DerivedCells, utility_cells
from persuade.verification.recount import TIE_STEP, Recount
from persuade.verification.results import Check, Structure

_PATTERN = "three intervals", "no over-prediction lies below an under-prediction"
_PAYOFF = "convex payoff", "the support lies on a convex Gamma* >= U with linear tails"
_OUTCOME = "the principal's payoff depends on the outcome"
ONE_PROBABILITY = Structure(False, "it is for cases that differ only in one probability")

#: A budget whose price is below this share of the payoff scale is slack.
_SLACK_PRICE = 1e-12
#: The least ECE among optima is found to this many times the solver's tolerance.
_LEAST_ECE_ROOM = 10


@dataclass(frozen=True, eq=False)
class Polyline:
    """A function that is linear between its increasing `knots`."""

    knots: Floats
    values: Floats

    @property
    def slopes(self) -> Floats:
        """The slope of each piece."""
        return np.diff(self.values) / np.diff(self.knots)

    @property
    def size(self) -> Polyline:
        """The size of the terms in each value, which sets its rounding error."""
        return Polyline(self.knots, np.abs(self.values))

    def __call__(self, x: Floats) -> Floats:
        """Interpolate from both ends, so that a huge value at one spoils no digit at the other."""
        if len(self.knots) == 1:
            return np.full(x.shape, self.values[0])
        right = self.knots.searchsorted(x).clip(1, len(self.knots) - 1)
        a, b = self.knots[right - 1], self.knots[right]
        lower, upper = (b - x) / (b - a), (x - a) / (b - a)
        return np.asarray(lower * self.values[right - 1] + upper * self.values[right])

    def convexified(self) -> Polyline:
        """Return the greatest convex function below this one."""
        x, y = self.knots.tolist(), self.values.tolist()
        stack = [(0, -np.inf)]  # each corner, with the slope that leads to it
        for new in range(1, len(x)):
            while True:
                last, before = stack[-1]
                slope = (y[new] - y[last]) / (x[new] - x[last])
                if slope > before or last == 0:
                    break
                stack.pop()
            stack.append((new, slope))
        corners = [corner for corner, _ in stack]
        return Polyline(self.knots[corners], self.values[corners])

    def flattened(self, alpha: float) -> Polyline:
        """Return ``min over g of f(g) + alpha |x - g|`` for x in [0, 1], for a convex f."""
        kept = slice(self.slopes.searchsorted(-alpha), self.slopes.searchsorted(alpha, "right") + 1)
        x, y = self.knots[kept], self.values[kept]
        ends = y[0] + alpha * x[0], y[-1] + alpha * (1 - x[-1])
        knots, first = np.unique(np.concatenate([x, [0, 1]]), return_index=True)
        return Polyline(knots, np.append(y, ends)[first])


def _depends_on_outcome(cells: DerivedCells) -> bool:
    """Return whether the principal's payoff differs by outcome in any open cell."""
    return bool(np.diff(cells.principal[cells.open]).any())


def _sorted_bias(bias: Floats, masses: Floats) -> Floats:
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

    Notes
    -----
    Here ``q_low`` is the last prediction that is too low, and ``q_high`` the first that is too
    high. `verify` reports where the tails of the certificate's Gamma* begin. Both satisfy the
    theorem.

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
    if not predictor.form.is_one_number:
        raise PersuadeError(
            "the structure is that of a rule with no stakes, groups or more outcomes"
        )
    if (count := len(checked_utilities(utilities).outcomes)) != 2:
        raise PersuadeError(f"the theorem is for two outcomes, but utilities has {count}")
    tol, cells = check.number("tol", tol, 0, 1), utility_cells(utilities)
    if _depends_on_outcome(cells):
        return Structure(False, _OUTCOME)

    moments = predictor.masses * predictor.true_probabilities
    kept = predictor.masses >= min(tol, predictor.masses.max())
    q, first = np.unique(predictor.predictions[kept], return_index=True)
    masses = np.add.reduceat(predictor.masses[kept], first)
    truths = np.add.reduceat(moments[kept], first) / masses
    if cells.agent is not None:
        q = cells.unmoved(cells.locate(q), q, truths)
    bias = q - truths
    nothing = (tol + TIE_STEP) * moments.sum()
    pooled = _sorted_bias(bias, masses)
    pattern = Check(*_PATTERN, masses @ np.abs(bias) - masses @ np.abs(pooled), nothing)
    q_low, q_high = _intervals(q, pooled * (masses * np.abs(pooled) > nothing))

    if cells.heights is not None:
        # Gamma* and U are both linear between these points, so no other needs checking.
        cells = cells.only_at(np.union1d(cells.ends, q))
    payoffs = _indirect_utility(cells, q)
    origin = payoffs[masses.argmax()]
    support, heights = Polyline(q, payoffs - origin), cells.principal[:, 0] - origin
    star, alpha = _highest_price(support, q_low, q_high, cells, heights)
    lowest = star.knots[star.values.argmin()].clip(*cells.ends)
    misses = np.append(np.abs(star(q) - support.values), heights - star(lowest))
    allowed = tol * np.ptp(payoffs) + VALUE_ROUNDING * (np.abs(payoffs).max() + alpha * q[-1])
    checks = pattern, Check(*_PAYOFF, misses.max(), allowed)
    values = frozen(star.values + origin)
    return Structure(True, "", checks, q_low, q_high, alpha, frozen(star.knots), values)


def _widened(cells: DerivedCells) -> tuple[Floats, Floats]:
    """Return the cells' ends, moved out by their rounding, and still in order."""
    lo, hi = cells.ends[0] - cells.rounding[0], cells.ends[1] + cells.rounding[1]
    return np.minimum.accumulate(lo[::-1])[::-1], np.maximum.accumulate(hi)


def _indirect_utility(cells: DerivedCells, q: Floats) -> Floats:
    """Return U(q), the best payoff among the cells that hold q to within rounding."""
    lo, hi = _widened(cells)
    first, stop = hi.searchsorted(q), lo.searchsorted(q, "right")
    check.require("predictions", q, first < stop, "among those that the utilities allow")
    return np.array([cells.principal[a:b, 0].max() for a, b in zip(first, stop, strict=True)])


def _highest_price(
    support: Polyline, q_low: float, q_high: float, cells: DerivedCells, heights: Floats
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
        lo, hi = _widened(cells)
        left, right = hi < q[0], lo > q[-1]
        to_the_left = (heights[left] - payoffs[0]) / (q[0] - cells.ends[1, left])
        to_the_right = (heights[right] - payoffs[-1]) / (cells.ends[0, right] - q[-1])
        needed = np.concatenate([np.abs(middle.slopes), to_the_left, to_the_right])
    alpha = float(needed.max(initial=0))
    return middle.flattened(alpha), alpha


def check_theorem(
    recount: Recount, certificate: Certificate, gamma: Polyline, gap: float, rounding: float
) -> tuple[Structure, tuple[Check, ...]]:
    """Check both halves of the theorem, or else what is left of it under a norm above 1.

    A solution that is within a gap of the optimum may hold light signals that break the pattern.
    So each violation is weighed by what it costs the principal.
    """
    solution, problem, scale = recount.solution, recount.problem, recount.payoff_scale
    g, masses, price = recount.truths, recount.masses, certificate.budget_price
    q = recount.cells.unmoved(recount.cell, recount.predictions, g)
    alpha, bias, pooled = certificate.alpha, q - g, _sorted_bias(q - g, masses)
    # What the violations may cost in all.
    room, reason = gap + allowed_gap(solution.value, scale) + rounding, _obstacle(recount, gap)
    if problem.norm != 1:
        untold = Structure(False, f"it is about norm 1, and the norm is {problem.norm:g}")
        if reason or not 0 < price < math.inf:
            return untold, ()
        sizes = np.abs([bias, pooled, np.full_like(bias, problem.eps)]) / certificate.unit
        spent, needed, budget = price * sizes**problem.norm @ masses
        claim = "the bias never decreases as the prediction grows"
        room += max(spent - budget, 0)
        return untold, (Check("monotone bias", claim, spent - needed, room),)
    slack = problem.eps > 0 and price <= _SLACK_PRICE * scale
    least_ece = solution.among_optima == "least_ece" and solution.method != "grid"
    if not reason and slack and (not least_ece or solution.tol > CONIC_GAP):
        reason = "the budget is slack, and then it speaks only of the optimum with the least ECE"
    if reason or alpha == math.inf:
        return Structure(False, reason or "the certificate puts no finite price on error"), ()

    off_ties = TIE_STEP * float(masses @ q)
    allowance = ece_allowance(problem.states.mean, problem.eps) + off_ties
    room += alpha * (np.clip(masses @ np.abs(bias) - problem.eps, 0, allowance) + off_ties)
    spare = room / alpha if alpha else 0.0  # the needless error that this would pay for
    if slack:
        spare = _LEAST_ECE_ROOM * max(solution.tol, GAP) * min(problem.eps, 1)
    needless = float(masses @ (np.abs(bias) - np.abs(pooled)))
    star = gamma.flattened(alpha)
    payoffs = recount.paid[:, 0] - solution.value
    below = float(masses @ np.abs(star(q) - payoffs))
    bent = float(masses @ np.abs(star(g) + alpha * np.abs(bias) - star(q)))
    checks = Check(*_PATTERN, needless, spare + allowance), Check(*_PAYOFF, below + bent, room)

    left, right = star.values + alpha * star.knots, star.values - alpha * star.knots
    level = GAP * scale + VALUE_ROUNDING * (np.abs(star.values) + alpha * star.knots)
    q_low = float(star.knots[left <= left[0] + level].max(initial=0))
    q_high = float(star.knots[right <= (right + level).min() + level].min(initial=1))
    if q_low > q_high:  # Gamma* is flat, so only the predictor can tell the intervals apart
        q_low, q_high = _intervals(q, pooled * (np.abs(pooled) > allowance))
    values = frozen(star.values + solution.value)
    return Structure(True, "", checks, q_low, q_high, alpha, frozen(star.knots), values), checks


def _obstacle(recount: Recount, gap: float) -> str:
    """Say why the theorem's argument does not cover a solution, whatever its norm."""
    if _depends_on_outcome(recount.cells):
        return _OUTCOME
    if recount.constraints:
        return f"the problem has a constraint, {recount.constraints[0].name}"
    # A wide gap could pay for any violation, and then the checks could not fail.
    if not gap <= allowed_gap(recount.solution.value, recount.payoff_scale, CONIC_GAP):
        return "it speaks of an optimum, and the gap is too wide for that"
    return ""
