"""What a forecast costs the people who act on it, and how well it foretells that cost."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from persuade import checks as check
from persuade import rounding
from persuade.checks import Bools, Floats, Ints
from persuade.errors import PersuadeError
from persuade.regression.calibration import alphas_or
from persuade.regression.forecast import per_row
from persuade.regression.labelled import Labelled
from persuade.regression.loops import inclusive, loops_for
from persuade.results import AsDict

#: The paper's rules for the gap, which are also the Bayes rules of its agents.
GAP_ALPHAS = check.frozen(np.linspace(0.05, 0.95, 50))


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
        for wrong, right in (
            ("false_positive", "true_negative"),
            ("false_negative", "true_positive"),
        ):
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


class SideTotals(NamedTuple):
    """Shares of all rows, on one side of each rule: arrays of shape (thresholds, alphas)."""

    rows: Floats
    predicted_below: Floats
    truly_below: Floats


def decision_loss(
    y: ArrayLike, forecast: Any, *, thresholds: ArrayLike | None = None, costs: Costs | None = None
) -> float:
    """Return the mean cost to agents who trust the forecast.

    There is one agent for each threshold and each set of costs.

    Parameters
    ----------
    y : array_like
        The observed outcomes.
    forecast : Forecast or frozen SciPy distribution
        One forecast for each outcome.
    thresholds : array_like or "rank", optional
        By default 50, evenly spaced from the least outcome to the greatest. ``"rank"`` takes the
        outcomes at 50 evenly spaced ranks, which suits skewed outcomes.
    costs : Costs, optional
        By default `Costs.paper`.

    Returns
    -------
    float

    Notes
    -----
    One outlier stretches the default thresholds, and so lowers the loss. There is a warning when
    most outcomes fall between two neighbouring thresholds.

    An outcome that equals a threshold reaches it, and an agent acts on a probability that
    equals its alpha. Both hold up to rounding.

    Examples
    --------
    >>> from persuade.regression import Gaussian
    >>> costs = Costs(false_positive=1, false_negative=3)
    >>> decision_loss([4, 6], Gaussian([6, 7], std=1), thresholds=5, costs=costs)
    0.5
    """
    costs = costs_or_paper(costs)
    return mean_loss(*_totals(Labelled.to_score(y, forecast), thresholds, costs.bayes_alpha), costs)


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
    return mean_gap(*_totals(Labelled.to_score(y, forecast), thresholds, rules), costs)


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


def mean_loss(acting: SideTotals, waiting: SideTotals, costs: Costs) -> float:
    """Return the decision loss, from the totals at each agent's Bayes rule."""
    loss = (
        costs.false_positive * acting.truly_below
        + costs.true_positive * (acting.rows - acting.truly_below)
        + costs.true_negative * waiting.truly_below
        + costs.false_negative * (waiting.rows - waiting.truly_below)
    )
    return float(loss.mean())


def mean_gap(acting: SideTotals, waiting: SideTotals, costs: Costs) -> float:
    """Return the reliability gap, from the totals at each rule."""
    errors = np.stack([side.predicted_below - side.truly_below for side in (acting, waiting)], -1)
    stakes = np.stack(
        [costs.false_positive - costs.true_positive, costs.true_negative - costs.false_negative]
    )
    return float(np.mean([np.abs(at_threshold @ stakes).mean() for at_threshold in errors]))


def _totals(
    sample: Labelled, thresholds: ArrayLike | None, alphas: Floats
) -> tuple[SideTotals, SideTotals]:
    """Add up the rows on which each rule acts, and those on which it waits."""
    grid = sample.thresholds(thresholds)
    ordered, places = np.unique(inclusive(alphas), return_inverse=True)
    loops = loops_for(len(sample) * len(grid))

    def histogram(threshold: float) -> Floats:
        return loops.tally(sample.forecast._scan(threshold, loops), sample.y, threshold, ordered)

    return sides(np.array(list(loops.map(histogram, grid))), places)


def sides(histograms: Floats, places: Ints) -> tuple[SideTotals, SideTotals]:
    """Return the shares on each side of the alphas at `places`, from a `tally` per threshold."""
    running = np.cumsum(histograms, axis=1).transpose(2, 0, 1)
    acting, total = running[:, :, places], running[:, :, -1:]
    return SideTotals(*acting / total[0]), SideTotals(*(total - acting) / total[0])
