"""From a regression forecaster to a persuasive predictor at one threshold, and back to CDFs."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from persuade import checks as check
from persuade import rounding
from persuade.checks import Floats, Seed
from persuade.design.solve import solve as solve_binary
from persuade.errors import PersuadeError
from persuade.model.prior import Prior
from persuade.model.solution import Solution
from persuade.model.utilities import Utilities
from persuade.regression.decisions import Costs, costs_or_paper
from persuade.regression.forecast import Forecast, paired, same_rows
from persuade.regression.labelled import Labelled, below
from persuade.regression.loops import inclusive
from persuade.regression.parametric import as_forecast
from persuade.regression.rescaled import NEGLIGIBLE, Rescaled
from persuade.results import AsDict
from persuade.text import Printable, Summary


def exceedance(forecast: Any, threshold: float) -> Floats:
    """Return each row's probability that the outcome reaches `threshold`.

    These are the scores for `Prior.from_scores`, with the outcomes ``y >= threshold``. A point
    mass that misses the threshold only by rounding reaches it.

    Parameters
    ----------
    forecast : Forecast or frozen SciPy distribution
    threshold : float

    Returns
    -------
    ndarray

    Examples
    --------
    >>> from persuade.regression import Gaussian
    >>> exceedance(Gaussian([0, 1], std=1), threshold=1).round(3)
    array([0.159, 0.5  ])
    """
    base, threshold = as_forecast(forecast), check.number("threshold", threshold)
    exact, rounded = below(base, np.array([threshold, _least_to_reach(threshold)]))
    # Only a point mass makes the two differ by more than rounding.
    return np.asarray(1 - np.where(exact - rounded > NEGLIGIBLE, rounded, exact))


def _least_to_reach(threshold: float) -> float:
    return float(rounding.span(threshold)[0])


def lift(forecast: Any, threshold: float, predictions: ArrayLike) -> Forecast:
    """Return the forecast with a new probability of reaching `threshold` in each row.

    Each side of the threshold keeps its shape. Where the forecast gives a side no more than 1e-9,
    that side's new mass is put next to the threshold.

    Parameters
    ----------
    forecast : Forecast or frozen SciPy distribution
    threshold : float
    predictions : array_like
        One probability for each row.

    Returns
    -------
    Forecast

    Notes
    -----
    Solve for the predictions with a `margin` such as 1e-12, so that rounding ``1 - q`` cannot carry
    a prediction q across the agent's threshold.

    Examples
    --------
    >>> from persuade.regression import Gaussian
    >>> lift(Gaussian([0, 0], std=1), 0, predictions=[0.5, 0.9]).cdf([[-0.6745], [0]]).round(3)
    array([[0.25, 0.05],
           [0.5 , 0.1 ]])
    """
    base, q = as_forecast(forecast), check.probabilities("predictions", predictions)
    check.same_length(forecast=base, predictions=q)
    paired(base, predictions=predictions)
    return _with_level(base, check.number("threshold", threshold), 1 - q)


def _with_level(base: Forecast, threshold: float, level: Floats) -> Forecast:
    least = _least_to_reach(threshold)
    if np.any(below(base, threshold) - below(base, least) > NEGLIGIBLE):
        threshold = least  # so that a point mass on the threshold, up to rounding, stays above it
    old, new = (check.frozen(p[:, None]) for p in (below(base, threshold), level))
    return same_rows(Rescaled(base, check.frozen([threshold]), old, new, check.frozen([])), base)


@dataclass(frozen=True, eq=False, repr=False)
class Persuasion(AsDict, Printable):
    """A persuasive predictor of whether the outcome reaches a threshold, from `solve`.

    Attributes
    ----------
    solution : Solution
        Its predictor takes the scores from `exceedance`.
    threshold : float
    costs : Costs

    Examples
    --------
    >>> from persuade.regression import Costs, Gaussian
    >>> forecast = Gaussian([-1, 1], std=1)
    >>> costs = Costs(false_positive=3, false_negative=1)
    >>> persuasion = solve(forecast, [-1, 1], threshold=0, costs=costs, eps=0)
    >>> persuasion.solution.predictor.predictions.round(6)
    array([0.  , 0.75])
    """

    solution: Solution
    threshold: float
    costs: Costs

    def transform(self, forecast: Any, *, rng: Seed = None) -> Forecast:
        """Return what the principal publishes in place of new forecasts from the same forecaster.

        Parameters
        ----------
        forecast : Forecast or frozen SciPy distribution
        rng : int or numpy.random.Generator, optional
            The source of randomness, for the rows whose prediction is random.

        Returns
        -------
        Forecast

        Examples
        --------
        >>> from persuade.regression import Costs, Gaussian
        >>> forecast = Gaussian([-1, 1], std=1)
        >>> costs = Costs(false_positive=3, false_negative=1)
        >>> persuasion = solve(forecast, [-1, 1], threshold=0, costs=costs, eps=0)
        >>> exceedance(persuasion.transform(Gaussian(2, std=1)), 0).round(6)
        array([0.75])
        """
        base, alpha = as_forecast(forecast), self.costs.bayes_alpha
        q = self.solution.predictor.predict(exceedance(base, self.threshold), rng=rng)
        # Many predictions lie just beside the agent's threshold, and 1 - q could round across it.
        least_to_wait = np.nextafter(inclusive(alpha), 1)
        acting, waiting = np.minimum(1 - q, alpha), np.maximum(1 - q, least_to_wait)
        level = np.where(self.costs.act_on(q)[0], acting, waiting)
        return _with_level(base, self.threshold, level)

    def summary(self) -> Summary:
        """Return what it prints as."""
        summary = self.solution.summary()
        return replace(summary, lines=[f"Outcome 1 is y >= {self.threshold:g}.", *summary.lines])


def solve(
    forecast: Any,
    y: ArrayLike,
    *,
    threshold: float,
    costs: Costs,
    eps: float,
    principal: ArrayLike = (0, 1),
    norm: float = 1,
) -> Persuasion:
    """Find the best predictor for a principal who publishes forecasts to one agent.

    The prior is the isotonic regression of ``y >= threshold`` on the forecasts' `exceedance`.

    Parameters
    ----------
    forecast : Forecast or frozen SciPy distribution
    y : array_like
        Outcomes on which the forecaster was not trained.
    threshold : float
    costs : Costs
        One agent.
    eps : float
        The budget for the ECE of the predictions of ``y >= threshold``.
    principal : array_like of shape (2,) or (2, 2), default (0, 1)
        The principal's payoff when the agent waits, and acts; or for each of those and
        each outcome.
    norm : float, default 1

    Returns
    -------
    Persuasion

    Notes
    -----
    In `costs`, a false positive must cost more than a true negative. The budget holds on the rows
    given, and on new rows only up to sampling error.

    Examples
    --------
    >>> from persuade.regression import Costs, Gaussian
    >>> rng = np.random.default_rng(0)
    >>> forecast = Gaussian(rng.normal(size=2000), std=1)
    >>> y, costs = rng.normal(forecast.mean), Costs(false_positive=1, false_negative=1)
    >>> persuasion = solve(forecast, y, threshold=1, costs=costs, eps=0.05)
    >>> published = persuasion.transform(forecast, rng=0)
    >>> [float(np.mean(f.cdf(1) <= 0.5).round(1)) for f in (forecast, published)]  # acts
    [0.2, 0.5]
    """
    sample = Labelled.of(y, forecast)
    threshold = sample.thresholds(check.number("threshold", threshold)).item()
    outcomes = sample.y >= threshold
    if outcomes.all() or not outcomes.any():
        raise PersuadeError(
            f"threshold must have outcomes on both sides, but is {threshold:g}, "
            f"and y runs from {sample.y.min():g} to {sample.y.max():g}"
        )
    prior = Prior.from_scores(exceedance(sample.forecast, threshold), outcomes)
    costs = costs_or_paper(costs)
    utilities = Utilities(_payoffs(costs), principal, actions=["wait", "act"])
    return Persuasion(solve_binary(prior, utilities, eps=eps, norm=norm), threshold, costs)


def _payoffs(costs: Costs) -> Floats:
    count = len(costs.false_positive)
    if count > 1:
        raise PersuadeError(f"costs must describe one agent, but describes {count}")
    if inclusive(costs.bayes_alpha)[0] >= 1:  # it acts at a tie, even at a prediction of 0
        raise PersuadeError(
            "the agent acts whatever is published: false_positive costs next to nothing "
            "more than true_negative"
        )
    waiting = np.r_[costs.true_negative, costs.false_negative]
    return np.negative([waiting, np.r_[costs.false_positive, costs.true_positive]])
