"""From scores and outcomes to a predictor whose ECE holds in the population."""

from __future__ import annotations

import bisect
import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from persuade import checks as check
from persuade import progress
from persuade.checks import Seed
from persuade.design.solve import solve
from persuade.errors import InfeasibleError
from persuade.model.evaluation import count_outcomes
from persuade.model.options import limits_among
from persuade.model.prior import Prior
from persuade.model.solution import Guarantee, Solution
from persuade.model.utilities import Preferences
from persuade.stats.betting import OutcomeCounts, by_outcome
from persuade.stats.sample import SortedScores
from persuade.tolerances import GAP, MAX_STATES

#: The share of the rows that gives the prior. The test gets more, because its margin costs more of
#: the budget than the prior's noise does.
_FIT_SHARE = 0.3

#: Each budget that is tried spends this share of what the one before left of eps.
_STEP = 0.05

#: The steps end when what is left is this share of the test's margin, about 1 / sqrt(rows).
_LEAST_SHARE_OF_MARGIN = 0.1

# A refusal advises a round number of rows that is clearly more than was given. It allows for every
# prediction to be off by some standard errors, and for the estimator's other splits of the rows.
_ROUND_NUMBERS = [step * 10**power for power in range(11) for step in (10, 15, 20, 30, 50, 70)]
_LEAST_INCREASE = 1.3
_STANDARD_ERRORS = 1.5
_FIT_SHARE_RANGE = 0.1, 0.9

#: A frequency of 0 or 1 in a few rows says little about the variance, so the advice adds this many
#: rows, half of them positive, as the Agresti-Coull interval does.
_ADDED_ROWS = 4


def fit(
    scores: Any,
    outcomes: Any,
    utilities: Preferences,
    eps: float,
    confidence: float | None = 0.95,
    *,
    norm: float = 1,
    rng: Seed = None,
    tol: float = GAP,
    decimals: int | None = None,
    margin: float = 0.0,
    predictions: Any = None,
    min_agent_value: float | None = None,
    max_action_rates: Mapping[Any, float] | None = None,
    monotone: bool = False,
    among_optima: str = "least_ece",
) -> Solution:
    """Learn a predictor whose ECE is within `eps` in the population, not only on these rows.

    A random 30% of the rows give the prior. Its optimal predictors are tested on the rest in
    order of growing budget, and the last before the first failure is returned.

    Parameters
    ----------
    scores : array_like
        Any finite numbers, higher where outcome 1 is likelier. The rows must be independent,
        and the model that scores them must not have been trained on them.
    outcomes : array_like
        0 or 1 for each score.
    utilities : Utilities, Population or IndirectUtility
    eps : float
        The budget for the population's ECE.
    confidence : float or None, default 0.95
        The chance of returning a predictor that is over `eps` is at most ``1 - confidence``,
        at every sample size. None gives the bare optimum for all the rows, which on new rows
        is usually over budget.
    norm : float, default 1
        At least 1, or ``math.inf``. Norm 1 needs the fewest rows.
    rng : int or numpy.random.Generator, optional
        Splits the rows. Trying seeds until one suits voids the guarantee.
    tol, decimals, margin, predictions, min_agent_value, max_action_rates, monotone, among_optima
        As for `solve`. The two guard rails hold on the prior, with no promise beyond it.

    Returns
    -------
    Solution
        The optimum for the prior at the budget that passed, with a `guarantee`.

    Raises
    ------
    InfeasibleError
        If the rows are too few. The message says about how many would do.

    Examples
    --------
    >>> from persuade import Utilities
    >>> rng = np.random.default_rng(0)
    >>> scores = rng.random(20_000)
    >>> outcomes = rng.random(20_000) < scores
    >>> utilities = Utilities.from_thresholds([0.75], principal=[0, 1])
    >>> solution = fit(scores, outcomes, utilities, eps=0.04, rng=0)
    >>> solution.guarantee
    Guarantee(eps=0.04, confidence=0.95, fit_rows=6000, test_rows=14000)
    >>> fit(scores[:500], outcomes[:500], utilities, eps=0.04, rng=0)
    Traceback (most recent call last):
    persuade.errors.InfeasibleError: 500 rows are too few to promise an ECE within 0.04 ...
    """
    check.not_too_long(MAX_STATES, scores=scores, outcomes=outcomes)
    check.same_order(scores=scores, outcomes=outcomes)
    scores, outcomes = check.vector("scores", scores), check.outcomes("outcomes", outcomes)
    check.same_length(scores=scores, outcomes=outcomes)
    generator = check.generator(rng)
    optimum: Callable[..., Solution] = partial(
        solve,
        utilities=utilities,
        norm=norm,
        tol=tol,
        among_optima=among_optima,
        **limits_among(locals()),
    )
    if confidence is None:
        return optimum(Prior.from_scores(scores, outcomes), eps=eps)
    fitted, tested = np.split(
        generator.permutation(len(scores)), [max(round(_FIT_SHARE * len(scores)), 1)]
    )
    prior = Prior.from_scores(scores[fitted], outcomes[fitted])
    rows = SortedScores.of(scores[tested], outcomes[tested])
    return guaranteed(partial(optimum, prior), len(fitted), rows, eps, confidence)


@progress.shown()
def guaranteed(
    optimum: Callable[..., Solution], fit_rows: int, rows: SortedScores, eps: Any, confidence: Any
) -> Solution:
    """Test ``optimum(eps=budget)`` on `rows`, which it must not depend on, at growing budgets.

    This is fixed-sequence testing. The result can be over `eps` only if the first predictor that
    is over it passes, so the risk need not be divided among the predictors.
    """
    confidence = check.number("confidence", confidence, 0, 1, strict=True)
    promise = Guarantee(check.number("eps", eps, 0), confidence, fit_rows, len(rows))
    passed = None
    for candidate in _candidates(optimum, promise):
        bound = _bound(candidate, count_outcomes(candidate.predictor, rows), promise)
        if bound <= promise.eps:
            passed = candidate
        elif passed is None:
            raise InfeasibleError(_refusal(candidate, bound, promise))
        else:
            break
    assert passed is not None
    return replace(passed, guarantee=promise)


def _bound(solution: Solution, counts: OutcomeCounts, promise: Guarantee) -> float:
    return counts.ece_upper_bound(solution.problem.norm, 1 - promise.confidence, promise.eps)


def _candidates(optimum: Callable[..., Solution], promise: Guarantee) -> Iterator[Solution]:
    """Yield optima in order of budget, in steps that shrink as the budget nears eps."""
    last = optimum(eps=promise.eps)  # raises if no budget at all is feasible
    eps_in_margins = max(promise.eps * math.sqrt(promise.test_rows), 1)
    unspent, least = 1.0, min(_STEP, _LEAST_SHARE_OF_MARGIN / eps_in_margins)  # shares of eps
    while unspent > least and (budget := _readable(min(promise.eps, 1) * (1 - unspent))) < last.ece:
        with suppress(InfeasibleError):
            yield optimum(eps=budget)
        unspent *= 1 - _STEP
    yield last


def _readable(budget: float) -> float:
    return float(f"{budget:.4g}")


def _refusal(safest: Solution, bound: float, promise: Guarantee) -> str:
    rows = promise.fit_rows + promise.test_rows
    request = f"an ECE within {promise.eps:g} with {100 * promise.confidence:.12g}% confidence"
    larger = [size for size in _ROUND_NUMBERS if size >= _LEAST_INCREASE * rows]
    enough = bisect.bisect_left(larger, True, key=partial(_would_do, safest, promise))
    advice = "no number of rows within reach would do"
    if enough < len(larger):
        advice = f"about {larger[enough]:,} rows would do"
    return (
        f"{rows:,} {'rows are' if rows > 1 else 'row is'} too few to promise {request}: {advice}. "
        f"The safest predictor's ECE could be as high as {bound:.3g}. Raise eps, or ask for no "
        "confidence to get the optimum on these rows with no promise"
    )


def _would_do(safest: Solution, promise: Guarantee, rows: int) -> bool:
    """Return whether a predictor like `safest` would pass on so many rows, with some bad luck."""
    predictor = safest.predictor
    masses, truths = predictor.masses, predictor.true_probabilities
    share = promise.fit_rows / (promise.fit_rows + promise.test_rows)
    share = float(np.clip(share, *_FIT_SHARE_RANGE))
    likely = truths + (0.5 - truths) / (1 + masses * promise.fit_rows / _ADDED_ROWS)
    noise = np.sqrt(likely * (1 - likely) / (masses * rows * share * (1 - share)))
    errors = np.abs(predictor.predictions - truths) + _STANDARD_ERRORS * noise
    predictions = np.clip(likely + np.where(likely < 0.5, errors, -errors), 0, 1)
    tested, shares = round(rows * (1 - share)), by_outcome(masses, likely)
    imagined = OutcomeCounts(predictions, shares, tested * shares, tested)
    return _bound(safest, imagined, promise) <= promise.eps
