"""What the measures return, where one number is not enough."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from persuade import checks as check
from persuade.checks import Floats
from persuade.text import Printable, Summary


@dataclass(frozen=True, repr=False)
class Decomposition(Printable):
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
class Cutoff(Printable):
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


@dataclass(frozen=True, eq=False)
class Cuts:
    """Increasing levels, and the mass of cases and of outcome 1 from each level up.

    The masses have one more entry than the levels, a final 0. `precision` is as for `Groups`.
    """

    levels: Floats
    masses: Floats
    positives: Floats
    precision: type[np.floating[Any]]

    def gains(self, thresholds: Floats) -> Floats:
        """Return E[(Y - c) 1(act)] for each threshold c, acting on the levels above it.

        A level equal to the threshold counts whichever way gains less.
        """
        stored = thresholds.astype(self.precision)
        first = np.searchsorted(self.levels, stored, side="left")
        above = np.searchsorted(self.levels, stored, side="right")
        return np.minimum(
            self.positives[first] - thresholds * self.masses[first],
            self.positives[above] - thresholds * self.masses[above],
        )


@dataclass(frozen=True, repr=False, eq=False)
class RegretCurve(Printable):
    """Regret as a function of the agent's threshold. Call it on a number or an array.

    Examples
    --------
    >>> from persuade.metrics import regret
    >>> curve = regret([0, 0, 1, 1], [0.25, 0.25, 0.5, 0.5])
    >>> curve([0.1, 0.4, 0.8]).round(3)
    array([0.05, 0.  , 0.1 ])
    >>> curve
    Regret is at most 0.25, which it reaches at threshold 0.5
    """

    _stated: Cuts
    _recalibrated: Cuts

    def __call__(self, thresholds: ArrayLike) -> Floats:
        """Return the regret at each of `thresholds`, in their shape."""
        at = check.floats("thresholds", thresholds)
        check.require("thresholds", at, (at >= 0) & (at <= 1), "in [0, 1]")
        return np.maximum(self._recalibrated.gains(at) - self._stated.gains(at), 0.0)

    @property
    def worst(self) -> float:
        """The greatest regret over all thresholds in [0, 1]."""
        return float(self._at_forecasts.max())

    @property
    def worst_threshold(self) -> float:
        """A threshold at which the regret is greatest."""
        return float(self._stated.levels[self._at_forecasts.argmax()])

    @cached_property
    def _at_forecasts(self) -> Floats:
        # The curve is convex between neighbouring forecasts, so it peaks at one of them.
        return self(self._stated.levels)

    def summary(self) -> Summary:
        """Return what it prints as."""
        where = f"which it reaches at threshold {self.worst_threshold:.4g}"
        return Summary([f"Regret is at most {self.worst:.4g}, {where}"])
