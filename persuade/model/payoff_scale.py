"""The payoff scale, and when a gap is small enough beside it to call a solution optimal.

Neither rests on a solution's own `tol`, `method` or `certificate.scale`, which anyone can edit.
"""

from __future__ import annotations

import numpy as np

from persuade.checks import Floats, Ints, sums
from persuade.model.problem import Problem
from persuade.rounding import SLACK
from persuade.text import rounded_up
from persuade.tolerances import GAP

#: Saying nothing may be ruinous, and that must not make every other difference look like rounding.
#: So the gain over it counts for at most this many times the other payoffs in play.
_MAX_GAIN = 1e4
#: The rounding of a value, which is a sum of products.
VALUE_ROUNDING = 4 * SLACK
#: Payoffs that differ by less than this share of their size count as the same.
_SAME = 1e-6
#: A payoff scale under this share of the payoffs that were summed is their rounding error.
_CANCELLED = 1e-12


def scale_of_prior(
    problem: Problem,
    lo: Floats,
    hi: Floats,
    payoffs: Floats,
    used: Floats,
    masses: Floats,
    truths: Floats,
) -> float:
    """Return the size of the differences in payoff that a problem turns on.

    It is the largest of: what a cell could add to the value, the step down from the best payoff
    to the next, the spread of the payoffs received, and the gain over saying nothing.

    The cells run from `lo` to `hi` and pay `payoffs`. The predictor's signals pay `used`.
    """
    (low, high), mean = problem.states.hull, problem.states.mean
    received = (1 - truths) * used[:, 0] + truths * used[:, 1]
    value = masses @ received
    odds = np.array([[1 - low, 1 - high, 1 - mean], [low, high, mean]])
    gains = payoffs @ odds - value
    gains[np.abs(gains) <= SLACK * np.abs(payoffs) @ odds] = 0  # the outcomes' payoffs cancelled
    share = reach(problem, lo, hi)
    levels = np.where(gains > 0, gains * share[:, None], gains)[share > 0, :2]
    top = float(levels.max(initial=0))
    lower = levels[levels < top - VALUE_ROUNDING * (abs(value) + top)]
    step = top - lower.max() if len(lower) else 0.0
    in_play = max(top, step, 2 * masses @ np.abs(received - value))
    distance = np.maximum(np.maximum(lo - mean, mean - hi), 0)
    over_silence = -gains[distance <= distance.min(), 2].max(initial=-np.inf)
    scale = max(in_play, min(over_silence, _MAX_GAIN * in_play))
    # Where the outcomes' payoffs cancel, the value keeps their rounding, and no gap can be less.
    cancelled = masses @ ((1 - truths) * np.abs(used[:, 0]) + truths * np.abs(used[:, 1]))
    scale = max(scale, (cancelled - np.abs(received) @ masses) * VALUE_ROUNDING / GAP)
    # If everything within reach pays the same, then every predictor is optimal, in any unit.
    return float(scale or np.abs(gains).max() or 1.0)


def scale_of_smooth(values: Floats) -> float:
    """Return the payoff scale under a smooth utility with these `values` at its knots.

    It is their range, since the lines between knots are only accurate to a share of that.
    """
    return float(np.ptp(values) or np.abs(values).max() or 1.0)


def reach(problem: Problem, lo: Floats, hi: Floats) -> Floats:
    """Return the largest share of cases that the budget could send to each cell."""
    (low, high), eps = problem.states.hull, problem.eps
    outside = np.maximum(lo - high, low - hi)
    shares = np.ones(len(lo))
    far = outside > eps + SLACK * np.maximum(lo, low)
    shares[far] = (eps / outside[far]) ** problem.norm
    return shares


def allowed_gap(value: float, scale: float, tol: float = GAP) -> float:
    """Return the gap that is `tol` of the scale. Within the default, a solution is optimal."""
    return tol * scale + 2 * VALUE_ROUNDING * abs(value)


def optimal_text(among: str | None) -> str:
    """Say how nearly optimal a solution is. `among` names its rivals, if not all predictors."""
    optimal = f"optimal among {among}" if among else "optimal"
    return f"{optimal}, to {GAP:g} of the payoff scale"


def gap_text(gap: float, among: str | None = None) -> str:
    """Say that a solution has a gap too wide to call it optimal."""
    if gap == np.inf:
        return "Not shown to be optimal: nothing bounds what another predictor could get."
    rival = f" among {among}: one" if among else ": another predictor"
    return f"Not shown to be optimal{rival} could get up to {rounded_up(gap)} more."


def scale_of_cases(
    for_all: Floats, terms: Floats, cell: Ints, masses: Floats, payoffs: Floats
) -> float:
    """Return the size of the differences in payoff that a problem turns on.

    It is the larger of the spread of the payoffs received, and the step from the commonest cell
    to the one that pays most nearly the same. So a ruinous action that is never taken does not
    make every other difference look like rounding.

    Cell c would pay ``for_all[c]`` if it had every case, a sum whose terms have the size
    ``terms[c]``. Each signal is in a `cell`, and adds one of `payoffs` to the value.
    """
    masses, payoffs = sums(cell, masses), sums(cell, payoffs)
    spread = 2 * np.abs(payoffs - masses * payoffs.sum()).sum()
    for_all = np.where(np.abs(for_all) > VALUE_ROUNDING * terms, for_all, 0)
    commonest = for_all[masses.argmax()]
    steps = np.abs(for_all - commonest)
    size = max(abs(commonest), np.abs(payoffs).sum())
    distinct = steps[steps > _SAME * size]
    step = distinct.min() if len(distinct) else steps.max()
    scale = max(spread, step, _SAME * size) or 1.0
    summed = terms[terms > 0].min(initial=terms.max())
    # Payoffs can cancel, as in a difference between groups, and leave a scale that is rounding.
    return float(scale if scale > _CANCELLED * summed else summed)
