"""Every score of a forecast at once, and how far a change in one could be chance."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import pairwise
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from persuade import checks as check
from persuade import rounding
from persuade.checks import Floats
from persuade.errors import PersuadeError
from persuade.regression.calibration import TCESurface, ece, tce_surface
from persuade.regression.decisions import (
    GAP_ALPHAS,
    Costs,
    costs_or_paper,
    decision_loss,
    mean_gap,
    mean_loss,
    reliability_gap,
    sides,
)
from persuade.regression.ensemble import Ensemble
from persuade.regression.forecast import Forecast
from persuade.regression.labelled import Labelled
from persuade.regression.loops import inclusive, loops_for
from persuade.regression.quantiles import Quantiles
from persuade.results import AsDict, plain

#: The levels at which `Scores.covered` is counted.
PERCENTS = check.frozen(np.arange(101) / 100)

#: The ends of the central 90% interval.
CENTRAL_LEVELS = (0.05, 0.95)

#: The confidence of the interval around a `Change`.
CONFIDENCE = 0.95

#: Groups of rows that the jackknife leaves out in turn. With more, its t quantile hardly falls.
_JACKKNIFE_GROUPS = 40
_GROUP_SEED = 0x2545F4914F6CDD1D


@dataclass(frozen=True)
class StatedLevel(AsDict):
    """The share of labels below, and at or below, the quantiles that were given for one level.

    For true quantiles of any distribution, the level lies between the two, up to chance.
    """

    level: float
    below: float
    at_or_below: float


@dataclass(frozen=True, eq=False)
class Scores:
    """Every score of one forecast, and the decision makers that they are about."""

    rows: int
    thresholds: Floats
    costs: Costs
    ece: float
    reliability_gap: float
    decision_loss: float
    #: None if no split of the rows is large enough, as `why_no_tce` then says.
    surface: TCESurface | None
    why_no_tce: str | None
    #: The share of labels in the central 90% interval, ends included, and the share on an end.
    coverage_90: float
    on_ends: float
    #: The share of the labels' levels that are at most each of `PERCENTS`.
    covered: Floats
    #: Empty unless the forecast is quantiles, and 0 unless it is an ensemble.
    stated_levels: tuple[StatedLevel, ...]
    members: int

    @classmethod
    def of(
        cls, y: Floats, forecast: Forecast, thresholds: ArrayLike | None, costs: Costs | None
    ) -> Self:
        """Score a forecast. Too few rows for a TCE leave only that one out."""
        sample, costs = Labelled.of(y, forecast), costs_or_paper(costs)
        average_error = ece(y, forecast)
        grid = check.frozen(sample.thresholds(thresholds))
        try:
            surface, why_no_tce = tce_surface(y, forecast, thresholds=grid), None
        except PersuadeError as error:
            surface, why_no_tce = None, str(error)
        low, high = forecast.quantile(np.c_[list(CENTRAL_LEVELS)])
        on_ends = rounding.equal(y, low) | rounding.equal(y, high)
        return cls(
            rows=len(y),
            thresholds=grid,
            costs=costs,
            ece=average_error,
            reliability_gap=reliability_gap(y, forecast, thresholds=grid, costs=costs),
            decision_loss=decision_loss(y, forecast, thresholds=grid, costs=costs),
            surface=surface,
            why_no_tce=why_no_tce,
            coverage_90=float(np.mean(on_ends | (low < y) & (y < high))),
            on_ends=float(on_ends.mean()),
            covered=check.frozen(np.sort(sample.pit()).searchsorted(PERCENTS, "right") / len(y)),
            stated_levels=_stated_levels(y, forecast),
            members=len(forecast.levels) if isinstance(forecast, Ensemble) else 0,
        )

    @property
    def tce(self) -> float | None:
        """The threshold calibration error, if there were enough rows for one."""
        return None if self.surface is None else self.surface.mean

    def to_dict(self) -> dict[str, Any]:
        """Return the scores as plain data, without the tables behind them."""
        names = ("ece", "tce", "reliability_gap", "decision_loss", "coverage_90", "stated_levels")
        worst = None if self.surface is None else self.surface.worst.to_dict()
        return {name: plain(getattr(self, name)) for name in names} | {"worst_tce": worst}


def _stated_levels(y: Floats, forecast: Forecast) -> tuple[StatedLevel, ...]:
    if not isinstance(forecast, Quantiles) or isinstance(forecast, Ensemble):
        return ()
    values = forecast.values.T
    on = rounding.equal(y, values)
    shares = (forecast.levels, np.mean((y < values) & ~on, 1), np.mean((y < values) | on, 1))
    return tuple(StatedLevel(*line) for line in np.column_stack(shares).tolist())


@dataclass(frozen=True)
class Change(AsDict):
    """A score after minus the score before, with an interval at `CONFIDENCE`."""

    estimate: float
    low: float
    high: float


@dataclass(frozen=True, eq=False)
class Recalibration(AsDict):
    """The scores of the same rows before and after recalibration, and the changes in two."""

    before: Scores
    after: Scores
    gap_change: Change
    loss_change: Change

    @classmethod
    def of(
        cls,
        y: Floats,
        before: Forecast,
        after: Forecast,
        thresholds: ArrayLike | None,
        costs: Costs | None,
    ) -> Self:
        """Score both forecasts. The intervals are a paired jackknife's, for independent rows."""
        from scipy.special import stdtrit

        old, new = (Scores.of(y, forecast, thresholds, costs) for forecast in (before, after))
        left_out = _without_each_group(y, after, old) - _without_each_group(y, before, old)
        groups = len(left_out)
        standard_errors = np.sqrt((groups - 1) * left_out.var(axis=0))
        margins = stdtrit(groups - 1, (1 + CONFIDENCE) / 2) * standard_errors
        changes = new.reliability_gap - old.reliability_gap, new.decision_loss - old.decision_loss
        pairs = zip(changes, margins.tolist(), strict=True)
        return cls(old, new, *(Change(c, c - margin, c + margin) for c, margin in pairs))


def _without_each_group(y: Floats, forecast: Forecast, scores: Scores) -> Floats:
    """Return the gap and the loss, with a line for each random group of rows that is left out."""
    order = np.random.default_rng(_GROUP_SEED).permutation(len(y))
    y, forecast = y[order], forecast[order]
    ends = np.linspace(0, len(y), min(_JACKKNIFE_GROUPS, len(y)) + 1).astype(int)
    rules = inclusive(np.r_[GAP_ALPHAS, scores.costs.bayes_alpha])
    alphas, places = np.unique(rules, return_inverse=True)
    gap_places, loss_places = np.split(places, [len(GAP_ALPHAS)])
    loops = loops_for(len(y) * len(scores.thresholds))

    def tallies(threshold: float) -> list[Floats]:
        p = forecast._scan(threshold, loops)
        return [loops.tally(p[a:b], y[a:b], threshold, alphas) for a, b in pairwise(ends)]

    by_group = np.swapaxes(np.array(list(loops.map(tallies, scores.thresholds))), 0, 1)
    return np.array(
        [
            (
                mean_gap(*sides(others, gap_places), scores.costs),
                mean_loss(*sides(others, loss_places), scores.costs),
            )
            for others in by_group.sum(axis=0) - by_group
        ]
    )
