"""The paper's metrics: calibration errors, and what a forecast costs those who act on it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from persuade import checks as check
from persuade import rounding
from persuade.checks import Bools, Floats
from persuade.errors import PersuadeError
from persuade.regression.forecast import inclusive, loops_for, per_row
from persuade.regression.rows import Labelled
from persuade.results import AsDict
from persuade.text import Printable, Summary

#: The paper's splits, and the fewest rows that it takes on each side of one.
TCE_ALPHAS = check.frozen(np.linspace(0.05, 0.95, 20))
MIN_ROWS = 21

#: The paper's rules for the gap, which are also the Bayes rules of its agents.
GAP_ALPHAS = check.frozen(np.linspace(0.05, 0.95, 50))


class WorstCell(NamedTuple):
    """The split of the rows with the largest threshold calibration error.

    Attributes
    ----------
    threshold, alpha : float
        The rows are split by whether ``P(Y < threshold) <= alpha``.
    value : float

    Examples
    --------
    >>> WorstCell(120.0, 0.5, 0.3).to_dict()
    {'threshold': 120.0, 'alpha': 0.5, 'value': 0.3}
    """

    threshold: float
    alpha: float
    value: float

    def to_dict(self) -> dict[str, float]:
        """Return the figures by name."""
        return self._asdict()


@dataclass(frozen=True, eq=False, repr=False)
class TCESurface(AsDict, Printable):
    """Threshold calibration error for each threshold and alpha, from `tce_surface`.

    Attributes
    ----------
    thresholds, alphas : ndarray
        The two axes, as they were given.
    values : ndarray of shape (len(thresholds), len(alphas))
        NaN marks a cell with too few rows on one side. At least one cell is a number.
    mean : float
    worst : WorstCell

    Examples
    --------
    >>> from persuade.regression import Gaussian
    >>> mean = np.linspace(-2, 2, 100)
    >>> surface = tce_surface(mean / 2, Gaussian(mean, std=1), thresholds=[0, 5], alphas=[0.5])
    >>> surface.worst.threshold, np.isnan(surface.values).ravel().tolist()
    (0.0, [False, True])
    """

    thresholds: Floats
    alphas: Floats
    values: Floats

    @property
    def mean(self) -> float:
        """The mean over the cells that have enough rows: the TCE."""
        return float(np.nanmean(self.values))

    @property
    def worst(self) -> WorstCell:
        """The ``threshold``, ``alpha`` and ``value`` of the largest cell."""
        i, j = np.unravel_index(np.nanargmax(self.values), self.values.shape)
        return WorstCell(*map(float, (self.thresholds[i], self.alphas[j], self.values[i, j])))

    def to_dict(self) -> dict[str, Any]:
        """Return the figures as plain data, with None for a cell that has too few rows."""
        values = np.where(np.isnan(self.values), np.array(None), self.values).tolist()
        derived = {"values": values, "mean": self.mean, "worst": self.worst.to_dict()}
        return super().to_dict() | derived

    def summary(self) -> Summary:
        """Return what it prints as."""
        threshold, alpha, value = self.worst
        cells = np.count_nonzero(~np.isnan(self.values))
        mean = f"TCE {self.mean:.4g}, over the {cells} of {self.values.size} cells"
        worst = f"The worst is {value:.4g}, at threshold {threshold:.4g} and alpha {alpha:.4g}."
        return Summary([f"{mean} that have enough rows.", worst])


def ece(y: ArrayLike, forecast: Any) -> float:
    """Return the regression ECE: how far the levels ``F(y)`` are from uniform.

    It is the integral of ``abs(P(F(y) <= c) - c)`` over c in [0, 1], exact for the given rows,
    and lies between 0 and 1/2.

    Parameters
    ----------
    y : array_like
        The observed outcomes.
    forecast : Forecast or frozen SciPy distribution
        One forecast for each outcome.

    Returns
    -------
    float

    Notes
    -----
    Where an outcome falls on a point mass, its level is drawn uniformly across the jump. The seed
    is fixed, so the same rows in the same order give the same result. Quantiles do not say how much
    probability an outcome that equals one of them has, so the metrics warn when 5% of the outcomes
    do.

    Examples
    --------
    >>> from persuade.regression import Gaussian
    >>> ece([0, 1], Gaussian([0, 1], std=1))  # every outcome is at its median
    0.25
    """
    sample = Labelled.to_score(y, forecast)
    sample.require_varied()
    return distance_from_uniform(sample.pit)


def distance_from_uniform(levels: Floats) -> float:
    """Return the `ece` of the outcomes' levels."""
    pit = np.sort(levels)
    edges, shares = np.concatenate([[0], pit, [1]]), np.linspace(0, 1, len(pit) + 1)
    start, end = edges[:-1] - shares, edges[1:] - shares
    return float(np.sum(end * np.abs(end) - start * np.abs(start)) / 2)


def tce(
    y: ArrayLike,
    forecast: Any,
    *,
    thresholds: ArrayLike | None = None,
    alphas: ArrayLike | None = None,
    min_rows: int = MIN_ROWS,
) -> float:
    """Return the threshold calibration error: the mean of `tce_surface`.

    Parameters
    ----------
    y, forecast, thresholds, alphas, min_rows
        As for `tce_surface`.

    Returns
    -------
    float

    Examples
    --------
    A forecaster that gives ignorant forecasts a spread is calibrated only on average.

    >>> from persuade.regression import Gaussian
    >>> rng = np.random.default_rng(0)
    >>> noise = rng.normal(size=4000)
    >>> y, forecast = rng.normal(size=4000), Gaussian(noise, std=2**0.5)
    >>> round(ece(y, forecast), 2), round(tce(y, forecast), 1)
    (0.01, 0.4)
    """
    return tce_surface(y, forecast, thresholds=thresholds, alphas=alphas, min_rows=min_rows).mean


def tce_surface(
    y: ArrayLike,
    forecast: Any,
    *,
    thresholds: ArrayLike | None = None,
    alphas: ArrayLike | None = None,
    min_rows: int = MIN_ROWS,
) -> TCESurface:
    """Return the threshold calibration error of each way to split the rows.

    A cell splits the rows by whether ``P(Y < threshold) <= alpha``, and adds up both sides'
    distance from uniform: the mean of ``abs(u[k] - k / (m - 1))`` over the side's m sorted
    levels ``u = F(y)``.

    Parameters
    ----------
    y, forecast
        As for `ece`.
    thresholds : array_like or "rank", optional
        By default 50, evenly spaced from the least outcome to the greatest. ``"rank"`` takes the
        outcomes at 50 evenly spaced ranks, and is the default if one even step holds most of them.
    alphas : array_like, optional
        By default 20, evenly spaced from 0.05 to 0.95.
    min_rows : int, default 21
        A cell counts only if both sides have at least this many rows.

    Returns
    -------
    TCESurface

    Notes
    -----
    A perfect forecaster does not score 0: a side of m rows adds about ``0.3 / sqrt(m)``.

    It is an error if no cell has enough rows, or if the outcomes are constant and no thresholds are
    given. Thresholds are taken one at a time, so memory stays at a few numbers for each row.

    Examples
    --------
    >>> from persuade.regression import Gaussian
    >>> mean = np.linspace(-2, 2, 100)
    >>> tce_surface(mean / 2, Gaussian(mean, std=1), thresholds=[0, 5], alphas=[0.5]).values.shape
    (2, 1)
    """
    sample = Labelled.to_score(y, forecast)
    grid = sample.thresholds(thresholds)
    splits = check.frozen(alphas_or(TCE_ALPHAS, alphas))
    min_rows = check.integer("min_rows", min_rows, 2)
    require_rows(len(sample), min_rows)
    order = np.argsort(sample.pit)
    pit, ordered = sample.pit[order], sample.forecast[order]
    loops = loops_for(len(sample) * len(grid))

    def line(threshold: float) -> Floats:
        sizes, errors = loops.deviations(pit, ordered._scan(threshold, loops), inclusive(splits))
        return np.where(sizes.min(axis=0) >= min_rows, errors.sum(axis=0), np.nan)

    values = check.frozen(list(loops.map(line, grid)))
    if np.isnan(values).all():
        raise PersuadeError(
            f"too few rows for any TCE cell: no threshold and alpha leave {min_rows} rows on each "
            "side. The forecasts are nearly all alike, or lie far from the thresholds"
        )
    given = grid if isinstance(thresholds, str | None) else check.vector("thresholds", thresholds)
    return TCESurface(check.frozen(given), splits, values)


def require_rows(count: int, min_rows: int) -> None:
    """Raise if `count` rows cannot fill both sides of a split."""
    if count < 2 * min_rows:
        raise PersuadeError(
            f"too few rows for any TCE cell: it needs {min_rows} on each side, "
            f"and there are {count} in all"
        )


def alphas_or(default: Floats, alphas: ArrayLike | None) -> Floats:
    """Return the caller's alphas, checked, or the `default`."""
    return default if alphas is None else check.probabilities("alphas", alphas)


@dataclass(frozen=True, eq=False, init=False)
class Costs(AsDict):
    """The four costs of an agent who should act when the outcome reaches a threshold.

    Each is a number, or an array with one entry for each of several agents.

    Parameters
    ----------
    false_positive : array_like
        Acting when the outcome is below the threshold.
    false_negative : array_like
        Not acting when the outcome is at or above it.
    true_positive, true_negative : array_like, default 0
        Acting, and not acting, when that is right. Neither may cost more than the mistake.

    Attributes
    ----------
    bayes_alpha : ndarray

    Notes
    -----
    `bayes_alpha` is ``(FN - TP) / (FN - TP + FP - TN)``. The paper's appendix B.1 prints another
    numerator, which does not follow from the inequality above it.

    Examples
    --------
    >>> Costs(false_positive=1, false_negative=3).bayes_alpha
    array([0.75])
    """

    false_positive: Floats
    false_negative: Floats
    true_positive: Floats
    true_negative: Floats

    def __init__(
        self,
        *,
        false_positive: ArrayLike,
        false_negative: ArrayLike,
        true_positive: ArrayLike = 0,
        true_negative: ArrayLike = 0,
    ) -> None:
        costs = per_row(
            false_positive=false_positive,
            false_negative=false_negative,
            true_positive=true_positive,
            true_negative=true_negative,
        )
        for name, values in costs.items():
            object.__setattr__(self, name, check.frozen(values))
        mistakes = {"false_positive": "true_negative", "false_negative": "true_positive"}
        for wrong, right in mistakes.items():
            check.require(wrong, costs[wrong], costs[wrong] >= costs[right], f"at least {right}")
        if not np.all(sum(self._regrets()) > 0):
            raise PersuadeError("an agent has nothing at stake: no mistake costs extra")

    @classmethod
    def paper(cls) -> Self:
        """Return the paper's 50: mistakes cost ``10 (1 - c)`` and ``10 c``, c from 0.05 to 0.95.

        Returns
        -------
        Costs

        Examples
        --------
        >>> Costs.paper().bayes_alpha[[0, -1]]
        array([0.05, 0.95])
        """
        return cls(false_positive=10 * (1 - GAP_ALPHAS), false_negative=10 * GAP_ALPHAS)

    @property
    def bayes_alpha(self) -> Floats:
        """The best rule for one who trusts the forecast: act if ``P(Y < threshold) <= alpha``."""
        of_acting, of_waiting = self._regrets()
        return of_waiting / (of_acting + of_waiting)

    def act_on(self, predictions: Floats) -> Bools:
        """Say who acts on each probability q of reaching the threshold: a line for each of them.

        This is the Bayes rule. It avoids alpha, because 1 - q loses the last digits of a small q.
        """
        of_acting, of_waiting = self._regrets()
        acting, waiting = np.outer(of_acting, 1 - predictions), np.outer(of_waiting, predictions)
        tied = rounding.equal(acting, waiting, np.outer(of_acting, predictions))
        return np.asarray((acting <= waiting) | tied)

    def _regrets(self) -> tuple[Floats, Floats]:
        return self.false_positive - self.true_negative, self.false_negative - self.true_positive


def decision_loss(
    y: ArrayLike, forecast: Any, *, thresholds: ArrayLike | None = None, costs: Costs | None = None
) -> float:
    """Return the mean cost to agents who trust the forecast.

    There is one agent for each threshold and each set of costs.

    Parameters
    ----------
    y, forecast, thresholds
        As for `tce_surface`.
    costs : Costs, optional
        By default `Costs.paper`.

    Returns
    -------
    float

    Notes
    -----
    An outcome that equals a threshold reaches it, and an agent acts on a probability that
    equals its alpha. Both hold up to rounding.

    Examples
    --------
    >>> from persuade.regression import Gaussian
    >>> costs = Costs(false_positive=1, false_negative=3)
    >>> decision_loss([4, 6], Gaussian([6, 7], std=1), thresholds=5, costs=costs)
    0.5
    """
    sample, costs = Labelled.to_score(y, forecast), costs_or_paper(costs)
    return float(losses(sides(sample, thresholds, costs.bayes_alpha)[0], costs).mean())


def reliability_gap(
    y: ArrayLike,
    forecast: Any,
    *,
    thresholds: ArrayLike | None = None,
    costs: Costs | None = None,
    alphas: ArrayLike | None = None,
) -> float:
    """Return how far the loss that the forecast predicts is from the true loss.

    The absolute difference is averaged over the agents, and over the rules "act if
    ``P(Y < threshold) <= alpha``".

    Parameters
    ----------
    y, forecast, thresholds, costs
        As for `decision_loss`.
    alphas : array_like, optional
        The rules. By default 50, evenly spaced from 0.05 to 0.95.

    Returns
    -------
    float

    Examples
    --------
    The forecast sees an even chance of a false positive, and there is none.

    >>> from persuade.regression import Gaussian
    >>> costs = Costs(false_positive=1, false_negative=3)
    >>> reliability_gap([6], Gaussian(5, std=1), thresholds=5, costs=costs, alphas=0.75)
    0.5
    """
    costs, rules = costs_or_paper(costs), alphas_or(GAP_ALPHAS, alphas)
    return float(gaps(sides(Labelled.to_score(y, forecast), thresholds, rules)[0], costs).mean())


@dataclass(frozen=True, eq=False, repr=False)
class DecisionSurface(AsDict, Printable):
    """The loss and the reliability gap of each agent, from `decision_surface`.

    Attributes
    ----------
    thresholds : ndarray
    costs : Costs
    loss, gap : ndarray of shape (thresholds, costs)
        Their means are `decision_loss` and `reliability_gap`.

    Examples
    --------
    >>> from persuade.regression import Gaussian
    >>> decision_surface([4, 6], Gaussian([6, 7], std=1)).gap.shape
    (50, 50)
    """

    thresholds: Floats
    costs: Costs
    loss: Floats
    gap: Floats

    def summary(self) -> Summary:
        """Return what it prints as."""
        rows = []
        for name, table in ("decision loss", self.loss), ("reliability gap", self.gap):
            i, j = np.unravel_index(table.argmax(), table.shape)
            figures = table.mean(), table[i, j], self.thresholds[i], self.costs.bayes_alpha[j]
            rows.append([name, *(f"{figure:.4g}" for figure in figures)])
        return Summary([], ("", "mean", "largest", "at threshold", "and alpha"), rows)


def decision_surface(
    y: ArrayLike,
    forecast: Any,
    *,
    thresholds: ArrayLike | None = None,
    costs: Costs | None = None,
    alphas: ArrayLike | None = None,
) -> DecisionSurface:
    """Return the decision loss and the reliability gap for each threshold and each set of costs.

    `persuade.plot.decisions` draws them, as in the paper's Figures 5 to 8.

    Parameters
    ----------
    y, forecast, thresholds, costs, alphas
        As for `reliability_gap`.

    Returns
    -------
    DecisionSurface

    Examples
    --------
    >>> from persuade.regression import Gaussian
    >>> costs = Costs(false_positive=[1, 2], false_negative=3)
    >>> decision_surface([4, 6], Gaussian([6, 7], std=1), thresholds=[3, 5], costs=costs).loss
    array([[0. , 0. ],
           [0.5, 1. ]])
    """
    sample, costs = Labelled.to_score(y, forecast), costs_or_paper(costs)
    grid, rules = sample.thresholds(thresholds), alphas_or(GAP_ALPHAS, alphas)
    (shares,) = sides(sample, grid, np.r_[rules, costs.bayes_alpha])
    loss, gap = losses(shares[..., len(rules) :], costs), gaps(shares[..., : len(rules)], costs)
    return DecisionSurface(check.frozen(grid), costs, check.frozen(loss), check.frozen(gap))


def costs_or_paper(costs: Costs | None) -> Costs:
    """Return the caller's costs, checked, or the paper's."""
    if costs is None:
        return Costs.paper()
    if not isinstance(costs, Costs):
        raise PersuadeError(
            "costs must be Costs(false_positive=..., false_negative=...), "
            f"but is of type {type(costs).__name__}"
        )
    return costs


def losses(totals: Floats, costs: Costs) -> Floats:
    """Return the decision loss by threshold and agent, from the `sides` of their Bayes rules."""
    (acting, _, acting_below), (waiting, _, waiting_below) = totals
    return np.asarray(
        costs.false_positive * acting_below
        + costs.true_positive * (acting - acting_below)
        + costs.true_negative * waiting_below
        + costs.false_negative * (waiting - waiting_below)
    )


def gaps(totals: Floats, costs: Costs) -> Floats:
    """Return the reliability gap by threshold and agent, from the `sides` of each rule."""
    errors = np.stack([predicted - true for _, predicted, true in totals], axis=-1)
    slopes = np.stack(
        [costs.false_positive - costs.true_positive, costs.true_negative - costs.false_negative]
    )
    return np.array([np.abs(at_threshold @ slopes).mean(axis=0) for at_threshold in errors])


def sides(
    sample: Labelled, thresholds: ArrayLike | None, alphas: Floats, cuts: Sequence[int] = ()
) -> Floats:
    """Return the shares of the rows on each side of each alpha, for each part between `cuts`.

    The axes are: part; acting or waiting; all rows, predicted below or truly below; threshold;
    alpha.
    """
    grid, parts = sample.thresholds(thresholds), list(pairwise([0, *cuts, len(sample)]))
    ordered, places = np.unique(inclusive(alphas), return_inverse=True)
    loops = loops_for(len(sample) * len(grid))

    def tallies(threshold: float) -> list[Floats]:
        p = sample.forecast._scan(threshold, loops)
        return [loops.tally(p[a:b], sample.y[a:b], threshold, ordered) for a, b in parts]

    running = np.cumsum(list(loops.map(tallies, grid)), axis=2).transpose(1, 3, 0, 2)
    acting, total = running[..., places], running[..., -1:]
    return np.asarray(np.stack([acting, total - acting], axis=1) / len(sample))
