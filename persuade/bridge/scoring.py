"""The regression metrics of a binary predictor, in closed form.

Prediction q is a Bernoulli forecast, with ``P(Y < 1) = 1 - q``. Its level u is uniform across the
jump that the outcome falls on, so a signal with true probability mu has

    P(u <= c) - c = (q - mu) * min(c / (1 - q), (1 - c) / q)
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from persuade import rounding
from persuade.bridge.lifting import Persuasion
from persuade.checks import Bools, Floats
from persuade.errors import PersuadeError
from persuade.model.evaluation import checked_rows, count_outcomes
from persuade.model.predictor import Predictor
from persuade.model.solution import Solution
from persuade.regression.calibration import MIN_ROWS, TCE_ALPHAS, alphas_or, require_rows
from persuade.regression.decisions import (
    GAP_ALPHAS,
    Costs,
    SideTotals,
    costs_or_paper,
    mean_gap,
    mean_loss,
)
from persuade.results import AsDict
from persuade.text import Printable, Summary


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


class _Signals(NamedTuple):
    """Distinct predictions in decreasing order, the mass of each, and its mass of outcome 1."""

    predictions: Floats
    masses: Floats
    positives: Floats

    @property
    def errors(self) -> Floats:
        return self.masses * self.predictions - self.positives

    def acts(self, alphas: Floats) -> Bools:
        below, rules = 1 - self.predictions, alphas[:, None]
        return np.asarray((below <= rules) | rounding.equal(below, rules, self.predictions))


def score(
    solution: Solution | Predictor | Persuasion,
    scores: ArrayLike | None = None,
    outcomes: ArrayLike | None = None,
    *,
    costs: Costs | None = None,
    alphas: ArrayLike | None = None,
) -> Score:
    """Score a binary predictor with the metrics of threshold calibration, without sampling.

    Parameters
    ----------
    solution : Solution, Predictor or Persuasion
    scores, outcomes : array_like, optional
        Held-out inputs of the predictor, and their outcomes, 0 or 1. Each row counts towards
        every prediction that it might get. Without them, the predictor is scored under its prior.
    costs : Costs, optional
        The agents, who should act on outcome 1. By default `Costs.paper`.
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
    if isinstance(solution, Persuasion):
        solution = solution.solution
    predictor = solution.predictor if isinstance(solution, Solution) else solution
    if not isinstance(predictor, Predictor):
        raise PersuadeError(
            f"solution must be a Solution or a Predictor, but is of type {type(solution).__name__}"
        )
    costs = costs_or_paper(costs)
    if scores is None and outcomes is None:
        masses, least_mass = predictor.masses, 0.0
        positives = masses * predictor.true_probabilities
    else:
        masses, positives, least_mass = _held_out(predictor, scores, outcomes)
    # Two signals can share a prediction, and a metric sees only the prediction.
    values, places = np.unique(-predictor.predictions, return_inverse=True)
    signals = _Signals(
        -values, *(np.bincount(places, m).astype(float) for m in (masses, positives))
    )
    overall = _distance(signals, np.ones(len(values), bool))
    cells = [
        _distance(signals, low) + _distance(signals, ~low)
        for low in signals.acts(alphas_or(TCE_ALPHAS, alphas))
        if min(signals.masses @ low, signals.masses @ ~low) > least_mass
    ]
    return Score(
        ece=float(np.abs(signals.errors).sum()),
        regression_ece=overall,
        tce=float(np.mean(cells)) if cells else overall,
        reliability_gap=mean_gap(
            *_totals(signals, signals.acts(alphas_or(GAP_ALPHAS, alphas))), costs
        ),
        decision_loss=mean_loss(*_totals(signals, costs.act_on(signals.predictions)), costs),
    )


def _held_out(
    predictor: Predictor, scores: ArrayLike | None, outcomes: ArrayLike | None
) -> tuple[Floats, Floats, float]:
    """Return each signal's mass, its mass of outcome 1, and the mass too small for a TCE cell."""
    if scores is None or outcomes is None:
        raise PersuadeError("give both scores and outcomes, or neither")
    rows = checked_rows(predictor, scores, outcomes)
    require_rows(len(rows), MIN_ROWS)
    shares = count_outcomes(predictor, rows).counts / len(rows)
    return shares.sum(axis=1), shares[:, 1], (MIN_ROWS - 0.5) / len(rows)


def _distance(signals: _Signals, chosen: Bools) -> float:
    """Integrate ``abs(P(u <= c) - c)`` for the chosen signals. It is linear between the 1 - q."""
    q, errors = signals.predictions[chosen], signals.errors[chosen] / (signals.masses @ chosen)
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


def _totals(signals: _Signals, acts: Bools) -> tuple[SideTotals, SideTotals]:
    masses = signals.masses
    sums = np.stack([masses, masses * (1 - signals.predictions), masses - signals.positives])
    return SideTotals(*(sums @ acts.T)[:, None]), SideTotals(*(sums @ ~acts.T)[:, None])
