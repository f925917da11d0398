"""What the statistics return, where one number is not enough."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from persuade import checks as check
from persuade.checks import Floats
from persuade.results import AsDict, StaysFrozen
from persuade.rounding import equal
from persuade.stats.table import Edges, TailSums
from persuade.text import Printable, Summary


@dataclass(frozen=True, repr=False)
class Decomposition(Printable, AsDict):
    """A Brier score, split as ``miscalibration - discrimination + uncertainty``.

    Attributes
    ----------
    score : float
        The Brier score.
    miscalibration : float
        What isotonic recalibration would take off the score.
    discrimination : float
        How far the recalibrated forecasts beat the base rate.
    uncertainty : float
        The score of always forecasting the base rate.

    Examples
    --------
    >>> from persuade.metrics import corp
    >>> corp([0, 1], [0.25, 0.75])
    Brier score 0.0625 = miscalibration 0.0625 - discrimination 0.25 + uncertainty 0.25
    """

    score: float
    miscalibration: float
    discrimination: float
    uncertainty: float

    def summary(self) -> Summary:
        """Return what it prints as."""
        line = (
            f"Brier score {self.score:.4g} = miscalibration {self.miscalibration:.4g}"
            f" - discrimination {self.discrimination:.4g} + uncertainty {self.uncertainty:.4g}"
        )
        return Summary([line])


@dataclass(frozen=True, repr=False)
class Cutoff(Printable, AsDict):
    """The calibration error over one interval of forecasts.

    Attributes
    ----------
    error : float
        ``mass * abs(forecast - frequency)``.
    low, high : float
        The least and the greatest forecast in the interval.
    mass : float
        The interval's share of the cases.
    forecast, frequency : float
        Its mean forecast and its mean outcome.

    Examples
    --------
    >>> from persuade.metrics import cutoff_error
    >>> worst = cutoff_error([0, 1, 0, 0], [0.1, 0.5, 0.7, 0.9])
    >>> worst.low, worst.high, worst.forecast > worst.frequency
    (0.7, 0.9, True)
    """

    error: float
    low: float
    high: float
    mass: float
    forecast: float
    frequency: float

    def summary(self) -> Summary:
        """Return what it prints as."""
        return Summary(
            [
                f"Cutoff calibration error {self.error:.4g}",
                f"Forecasts from {self.low:.4g} to {self.high:.4g} ({self.mass:.1%} of cases)"
                f" average {self.forecast:.4g}, and their outcomes {self.frequency:.4g}.",
            ]
        )


@dataclass(frozen=True, repr=False, eq=False)
class RegretCurve(Printable, StaysFrozen):
    """Regret as a function of the agent's threshold. Call it on a number or an array.

    Attributes
    ----------
    ties : str
        What the agent does on a forecast that equals its threshold: "worse", "act" or "pass".
    worst : float
    worst_threshold : float

    Examples
    --------
    >>> from persuade.metrics import regret
    >>> curve = regret([0, 0, 1, 1], [0.25, 0.25, 0.5, 0.5])
    >>> curve([0.1, 0.4, 0.8]).round(3)
    array([0.05, 0.  , 0.1 ])
    >>> curve
    Regret is at most 0.25, which it reaches at threshold 0.5
    """

    ties: str
    _stated: TailSums
    _recalibrated: TailSums

    def __call__(self, thresholds: ArrayLike) -> Floats:
        """Return the regret at each of `thresholds`, in their shape."""
        at = check.floats("thresholds", thresholds)
        check.require("thresholds", at, (at >= 0) & (at <= 1), "in [0, 1]")
        return regret_at(Edges.of(at), self._stated, self._recalibrated, self.ties)

    @property
    def worst(self) -> float:
        """The greatest regret over all thresholds in [0, 1], whatever the rule for ties."""
        return self._peak[0]

    @property
    def worst_threshold(self) -> float:
        """A threshold at which the regret is greatest, or just beside which, for some `ties`."""
        return self._peak[1]

    @cached_property
    def _peak(self) -> tuple[float, float]:
        # The curve is convex between neighbouring forecasts, so it peaks at one of them. A
        # threshold just to one side of that forecast takes the worse action under any rule.
        forecasts = self._stated.forecasts
        regrets = regret_at(Edges.exact(forecasts), self._stated, self._recalibrated, "worse")
        worst, where = float(regrets.max()), float(forecasts[regrets.argmax()])
        # Regret is a difference of terms no larger than the threshold or the base rate.
        size = max(where, float(self._stated.positives[0]))
        return 0.0 if equal(worst, 0.0, size) else worst, where

    def to_dict(self) -> dict[str, Any]:
        """Return the peak of the curve, as values that `json.dumps` accepts."""
        return {"worst": self.worst, "worst_threshold": self.worst_threshold, "ties": self.ties}

    def summary(self) -> Summary:
        """Return what it prints as."""
        at = "at" if self.ties == "worse" else "at or just beside"
        where = f"which it reaches {at} threshold {self.worst_threshold:.4g}"
        return Summary([f"Regret is at most {self.worst:.4g}, {where}"])


def regret_at(thresholds: Edges, stated: TailSums, recalibrated: TailSums, ties: str) -> Floats:
    """Return what acting on the `recalibrated` forecasts gains over acting on the `stated` ones."""
    # On a calibrated forecast both actions gain the same at a tie, so any rule will do.
    best = recalibrated.gains(Edges.exact(thresholds.values), "act")
    return np.maximum(best - stated.gains(thresholds, ties), 0.0)
