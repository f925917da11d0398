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
from persuade.design.fit_cases import fit_cases
from persuade.design.sequence import (
    larger_sizes,
    last_to_pass,
    readable,
    rows_to_fit,
    unspent_shares,
)
from persuade.design.solve import solve
from persuade.errors import InfeasibleError
from persuade.model.cases.rows import cases_to_fit
from persuade.model.evaluation import count_outcomes
from persuade.model.options import limits_among
from persuade.model.prior import Prior
from persuade.model.solution import Guarantee, Solution
from persuade.model.utilities import Preferences
from persuade.stats.betting import OutcomeCounts, by_outcome
from persuade.stats.sorted_scores import SortedScores
from persuade.text import level_text
from persuade.tolerances import GAP, MAX_STATES

# A refusal's advice allows for every prediction to be off by some standard errors, and for the
# estimator's other splits of the rows.
_STANDARD_ERRORS = 1.5
_FIT_SHARE_RANGE = 0.1, 0.9

#: A frequency of 0 or 1 in a few rows says little about the variance, so the advice adds this many
#: rows, half of them positive, as the Agresti-Coull interval does.
_ADDED_ROWS = 4


def fit(
    scores: Any,
    outcomes: Any,
    utilities: Preferences,
    eps: float | Mapping[Any, float],
    confidence: float | None = 0.95,
    *,
    norm: float = 1,
    rng: Seed = None,
    stakes: Any = None,
    groups: Any = None,
    tol: float = GAP,
    decimals: int | None = None,
    margin: float = 0.0,
    predictions: Any = None,
    min_agent_value: float | None = None,
    max_action_rates: Mapping[Any, float] | None = None,
    monotone: bool = False,
    max_rate_gaps: Mapping[Any, float] | None = None,
    blind: bool = False,
    among_optima: str = "least_ece",
) -> Solution:
    """Learn a predictor whose ECE is within `eps` in the population, not only on these rows.

    A random 30% of the rows give the prior. Its optimal predictors are tested on the rest in
    order of growing budget, and the last before the first failure is returned.

    Parameters
    ----------
    scores : array_like
        Any finite numbers, higher where outcome 1 is likelier. The rows must be independent,
        and the model that scores them must not have been trained on them. For more outcomes,
        a row of probabilities. `Cases` with no weights give their scores, stakes and groups.
    outcomes : array_like
        0 or 1 for each score; for rows, the outcome's name or position.
    utilities : Utilities, Population or IndirectUtility
    eps : float or dict
        The budget for the population's ECE, in each group if there are any.
    confidence : float or None, default 0.95
        The chance of returning a predictor that is over `eps` is at most ``1 - confidence``,
        at every sample size. None gives the bare optimum for all the rows, which on new rows
        is usually over budget.
    norm : float, default 1
        At least 1, or ``math.inf``. Norm 1 needs the fewest rows.
    rng : int or numpy.random.Generator, optional
        Splits the rows. Trying seeds until one suits voids the guarantee.
    stakes, groups : array_like, optional
        As for `Cases`. The confidence is for all the groups at once.
    max_rate_gaps, blind
        As for `solve`, with `groups`.
    tol, decimals, margin, predictions, min_agent_value, max_action_rates, monotone, among_optima
        As for `solve`. Guard rails hold on the prior, with no promise beyond it.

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
    limits, generator = limits_among(locals()), check.generator(rng)
    optimum: Callable[..., Solution] = partial(
        solve, utilities=utilities, norm=norm, tol=tol, among_optima=among_optima, **limits
    )
    check.not_too_long(MAX_STATES, scores=scores, outcomes=outcomes)
    if (cases := cases_to_fit(scores, outcomes, stakes, groups, utilities)) is not None:
        if confidence is None:
            return optimum(cases, eps=eps)
        if cases.as_prior() is None:
            request = {"utilities": utilities, "eps": eps, "norm": norm, **limits}
            options = {"tol": tol, "among_optima": among_optima}
            return fit_cases(cases, request, confidence, generator, **options)
        scores = cases.scores
    check.same_order(scores=scores, outcomes=outcomes)
    scores, outcomes = check.vector("scores", scores), check.outcomes("outcomes", outcomes)
    check.same_length(scores=scores, outcomes=outcomes)
    if confidence is None:
        return optimum(Prior.from_scores(scores, outcomes), eps=eps)
    fitted, tested = np.split(generator.permutation(len(scores)), [rows_to_fit(len(scores))])
    prior = Prior.from_scores(scores[fitted], outcomes[fitted])
    rows = SortedScores.of(scores[tested], outcomes[tested])
    return guaranteed(partial(optimum, prior), len(fitted), rows, eps, confidence)


@progress.shown()
def guaranteed(
    optimum: Callable[..., Solution], fit_rows: int, rows: SortedScores, eps: Any, confidence: Any
) -> Solution:
    """Test ``optimum(eps=budget)`` on `rows`, which it must not depend on, at growing budgets."""
    confidence = check.number("confidence", confidence, 0, 1, strict=True)
    promise = Guarantee(check.number("eps", eps, 0), confidence, fit_rows, len(rows))

    def bound(candidate: Solution) -> float:
        return _bound(candidate, count_outcomes(candidate.predictor, rows), promise)

    passed = last_to_pass(
        _candidates(optimum, promise),
        lambda candidate: bound(candidate) <= promise.eps,
        lambda safest: _refusal(safest, bound(safest), promise),
    )
    return replace(passed, guarantee=promise)


def _bound(solution: Solution, counts: OutcomeCounts, promise: Guarantee) -> float:
    return counts.ece_upper_bound(solution.problem.norm, 1 - promise.confidence, promise.eps)


def _candidates(optimum: Callable[..., Solution], promise: Guarantee) -> Iterator[Solution]:
    """Yield optima in order of budget, in steps that shrink as the budget nears eps."""
    last = optimum(eps=promise.eps)  # raises if no budget at all is feasible
    for unspent in unspent_shares(promise.eps * math.sqrt(promise.test_rows)):
        if (budget := readable(min(promise.eps, 1) * (1 - unspent))) >= last.ece:
            break
        with suppress(InfeasibleError):
            yield optimum(eps=budget)
    yield last


def _refusal(safest: Solution, bound: float, promise: Guarantee) -> str:
    rows = promise.fit_rows + promise.test_rows
    request = f"an ECE within {promise.eps:g} with {level_text(promise.confidence)} confidence"
    larger = larger_sizes(rows)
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
