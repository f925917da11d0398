"""Where persuasion meets threshold calibration.

`score` measures a binary predictor with the regression metrics. `solve` designs a predictor on
top of a regression forecaster, and `lift` turns its predictions back into full CDFs.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from persuade import checks as check
from persuade import rounding
from persuade.checks import Bools, Floats, Seed
from persuade.data.labels import outcome_codes
from persuade.design.solve import solve as solve_binary
from persuade.errors import PersuadeError
from persuade.model.form import ScoredRows
from persuade.model.joint import JointTable
from persuade.model.predictor import Predictor
from persuade.model.prior import Prior
from persuade.model.solution import Solution
from persuade.model.utilities import Utilities
from persuade.regression import metrics
from persuade.regression.families import as_forecast
from persuade.regression.forecast import NEGLIGIBLE, Forecast, Rescaled, below, inclusive, indexed
from persuade.regression.metrics import MIN_ROWS, Costs, alphas_or, costs_or_paper
from persuade.regression.rows import Labelled
from persuade.results import AsDict
from persuade.text import Printable, Summary

__all__ = ["Persuasion", "Score", "exceedance", "lift", "score", "solve"]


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
    exact, rounded = below(base, np.array([threshold, rounding.span(threshold)[0]]))
    # Only a point mass makes the two differ by more than rounding.
    return np.asarray(1 - np.where(exact - rounded > NEGLIGIBLE, rounded, exact))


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
    check.same_order(predictions=predictions, forecast=base)
    return _with_level(base, check.number("threshold", threshold), 1 - q)


def _with_level(base: Forecast, threshold: float, level: Floats) -> Forecast:
    least = float(rounding.span(threshold)[0])
    if np.any(below(base, threshold) - below(base, least) > NEGLIGIBLE):
        threshold = least  # so that a point mass on the threshold, up to rounding, stays above it
    old, new = (check.frozen(p[:, None]) for p in (below(base, threshold), level))
    return indexed(Rescaled(base, check.frozen([threshold]), old, new, check.frozen([])), base)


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
    >>> costs = Costs(false_positive=3, false_negative=1)
    >>> persuasion = solve(Gaussian([-1, 1], std=1), [-1, 1], threshold=0, costs=costs, eps=0)
    >>> persuasion.solution.predictor.predictions.round(4)
    array([0.  , 0.75])
    """

    solution: Solution
    threshold: float
    costs: Costs

    def transform(self, forecast: Any, *, rng: Seed = None, keys: Any = None) -> Forecast:
        """Return what the principal publishes in place of new forecasts from the same forecaster.

        Parameters
        ----------
        forecast : Forecast or frozen SciPy distribution
        rng, keys : optional
            As for `Predictor.predict`, for the rows whose prediction is random.

        Returns
        -------
        Forecast

        Examples
        --------
        >>> from persuade.regression import Costs, Gaussian
        >>> costs = Costs(false_positive=3, false_negative=1)
        >>> persuasion = solve(Gaussian([-1, 1], std=1), [-1, 1], threshold=0, costs=costs, eps=0)
        >>> exceedance(persuasion.transform(Gaussian(2, std=1)), 0).round(6)
        array([0.75])
        """
        base, alpha = as_forecast(forecast), self.costs.bayes_alpha
        check.same_order(keys=keys, forecast=base)
        q = self.solution.predictor.predict(exceedance(base, self.threshold), rng=rng, keys=keys)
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
    if not sample.y.min() < threshold <= sample.y.max():
        found = f"is {threshold:g}, and y runs from {sample.y.min():g} to {sample.y.max():g}"
        raise PersuadeError(f"threshold must have outcomes on both sides, but {found}")
    prior = Prior.from_scores(exceedance(sample.forecast, threshold), sample.y >= threshold)
    costs = costs_or_paper(costs)
    if (count := len(costs.false_positive)) > 1:
        raise PersuadeError(f"costs must describe one agent, but describes {count}")
    if inclusive(costs.bayes_alpha)[0] >= 1:  # it acts at a tie, even at a prediction of 0
        cause = "false_positive costs next to nothing more than true_negative"
        raise PersuadeError(f"the agent acts whatever is published: {cause}")
    waiting = np.r_[costs.true_negative, costs.false_negative]
    agent = np.negative([waiting, np.r_[costs.false_positive, costs.true_positive]])
    utilities = Utilities(agent, principal, actions=["wait", "act"])
    return Persuasion(solve_binary(prior, utilities, eps=eps, norm=norm), threshold, costs)


@dataclass(frozen=True, repr=False)
class Score(AsDict, Printable):
    """What each calibration metric sees of a binary predictor, from `score`.

    Attributes
    ----------
    ece : float
        The mean of ``abs(q - E[Y | q])``: norm 1, whatever the norm of the budget.
    regression_ece : float
        At most ``ece / 2``, and less where errors of opposite sign cancel.
    tce : float
        The mean over the alphas that split the predictions. If none does, `regression_ece`.
    reliability_gap, decision_loss : float
        Means over the agents.

    Examples
    --------
    >>> score(Predictor.from_kernel([0, 1], predictions=[0, 1], kernel=[[0, 1], [1, 0]])).ece
    1.0
    """

    ece: float
    regression_ece: float
    tce: float
    reliability_gap: float
    decision_loss: float

    def summary(self) -> Summary:
        """Return what it prints as."""
        header = ("ECE", "regression ECE", "TCE", "reliability gap", "decision loss")
        return Summary([], header, [[f"{value:.4g}" for value in self.to_dict().values()]])


def score(
    solution: Solution | Predictor | Persuasion,
    scores: ArrayLike | None = None,
    outcomes: ArrayLike | None = None,
    *,
    stakes: Any = None,
    groups: Any = None,
    outcome: Any = None,
    costs: Costs | None = None,
    alphas: ArrayLike | None = None,
) -> Score:
    """Score a predictor with the metrics of threshold calibration, without sampling.

    Parameters
    ----------
    solution : Solution, Predictor, or another result that holds one
    scores, outcomes : array_like, optional
        Held-out inputs of the predictor, and their outcomes. Each row counts towards
        every prediction that it might get. Without them, the predictor is scored under its prior.
    stakes, groups : array_like, optional
        Those of the held-out rows, if the predictor reads them. The scores are over all groups.
    outcome : str or int, optional
        The outcome whose predictions are scored against the rest. With two, by default outcome 1.
    costs : Costs, optional
        The agents, who should act on that outcome. By default `Costs.paper`.
    alphas : array_like, optional
        The rules "act if ``1 - q <= alpha``", for TCE and the gap. By default the paper's.

    Returns
    -------
    Score

    Notes
    -----
    Held-out rows must number at least 42, since an alpha counts towards TCE only if it leaves 21 on
    each side. Errors on opposite sides of an alpha do not cancel in TCE, as they do in the
    regression ECE.

    Examples
    --------
    >>> import persuade
    >>> utilities = persuade.Utilities.from_thresholds([0.5], principal=[0, 1])
    >>> result = score(persuade.solve({0: 0.7, 1: 0.3}, utilities, eps=0.05))
    >>> round(result.ece, 6), round(result.regression_ece, 6)
    (0.05, 0.025)
    """
    solved = getattr(solution, "solution", solution)
    predictor = getattr(solved, "predictor", solved)
    if not isinstance(predictor, Predictor):
        kind = type(solution).__name__
        raise PersuadeError(f"solution must be a Solution or a Predictor, but is of type {kind}")
    costs, form = costs_or_paper(costs), predictor.form
    if outcome is None and form.outcome_count > 2:
        raise PersuadeError("name one of the outcomes to score, with the argument outcome")
    names = form.outcome_names
    if isinstance(solved, Solution):  # a rule of one probability leaves them to its utilities
        names = names or solved.problem.utilities.outcomes
    position = 1
    if outcome is not None:
        position = outcome_codes("outcome", [outcome], form.outcome_count, names)[0]
    q = predictor.predictions
    q = q[:, position] if q.ndim == 2 else (1 - q, q)[position]
    if scores is None and outcomes is None and stakes is None and groups is None:
        shares, least_mass = predictor.joint, 0.0
    elif scores is None or outcomes is None:
        raise PersuadeError("give both scores and outcomes, or neither")
    else:
        rows = ScoredRows.of(form, scores, outcomes, stakes=stakes, groups=groups)
        metrics.require_rows(len(rows), MIN_ROWS)
        shares = JointTable.on_rows(predictor, rows).shares
        least_mass = (MIN_ROWS - 0.5) / len(rows)
    # Two signals can share a prediction, and a metric sees only the prediction.
    falling, places = np.unique(-q, return_inverse=True)
    q, masses = -falling, check.sums(places, shares.sum(axis=1))
    positives = check.sums(places, shares[:, position])
    errors, sums = masses * q - positives, np.stack([masses, masses * (1 - q), masses - positives])

    def acts(default: Floats) -> Bools:
        rules = alphas_or(default, alphas)[:, None]
        return np.asarray((1 - q <= rules) | rounding.equal(1 - q, rules, q))

    def sides(acting: Bools) -> Floats:
        return np.stack([sums @ acting.T, sums @ ~acting.T])[:, :, None]

    overall = _distance(q, errors / masses.sum())
    cells = [
        sum(_distance(q[side], errors[side] / (masses @ side)) for side in (low, ~low))
        for low in acts(metrics.TCE_ALPHAS)
        if min(masses @ low, masses @ ~low) > least_mass
    ]
    return Score(
        ece=float(np.abs(errors).sum()),
        regression_ece=overall,
        tce=float(np.mean(cells)) if cells else overall,
        reliability_gap=float(metrics.gaps(sides(acts(metrics.GAP_ALPHAS)), costs).mean()),
        decision_loss=float(metrics.losses(sides(costs.act_on(q)), costs).mean()),
    )


def _distance(q: Floats, errors: Floats) -> float:
    """Integrate ``abs(P(u <= c) - c)``, by docs/bridge.md's formula. The `q` decrease."""
    p = 1 - q
    # A prediction of 0 or 1 has only one slope: the other would apply on an empty interval.
    falling = np.r_[0, np.cumsum(np.divide(errors, q, out=np.zeros(len(q)), where=p < 1))]
    rising = np.divide(errors, p, out=np.zeros(len(q)), where=p > 0)
    rising = np.r_[np.cumsum(rising[::-1])[::-1], 0]
    c, rest = np.r_[0, p, 1], np.r_[1, q, 0]
    start = rising * c[:-1] + falling * rest[:-1]
    end = rising * c[1:] + falling * rest[1:]
    heights = np.abs(start) + np.abs(end)
    np.divide(start**2 + end**2, heights, out=heights, where=start * end < 0)
    return float(np.diff(c) @ heights / 2)
