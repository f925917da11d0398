"""The arithmetic of every measure, on cases grouped by their forecast.

Grouping is the only sort. To score other outcomes of the same forecasts, as a simulation does,
use ``dataclasses.replace(groups, positives=...)``.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from persuade import checks as check
from persuade.checks import Floats, Ints
from persuade.data.isotonic import isotonic, pool_ties
from persuade.metrics.results import Cutoff, Cuts, Decomposition, RegretCurve
from persuade.model.predictor import weighted_norm


def checked_cases(
    outcomes: ArrayLike, forecasts: ArrayLike, weights: ArrayLike | None
) -> tuple[Floats, Floats, Floats]:
    """Return the three as arrays. Absent weights are ones, so that their sums are exact."""
    y = check.outcomes("outcomes", outcomes)
    q = check.probabilities("forecasts", forecasts)
    check.same_length(outcomes=y, forecasts=q)
    return y, q, np.ones(len(y)) if weights is None else check.weights(weights, len(y))


@dataclass(frozen=True, eq=False)
class Groups:
    """Increasing forecasts, the mass of cases at each, and its mass of outcome 1.

    Masses are positive and need not sum to 1: for unweighted cases they are counts.

    Edges and thresholds are compared with the forecasts in the `precision` that those came in, as
    NumPy does. Otherwise a float32 0.7 would be below an edge at 0.7, and share a bin with 0.6.
    """

    forecasts: Floats
    masses: Floats
    positives: Floats
    precision: type[np.floating[Any]] = np.float64

    @classmethod
    def of(
        cls, outcomes: ArrayLike, forecasts: ArrayLike, weights: ArrayLike | None = None
    ) -> Groups:
        """Check the cases and group them by distinct forecast."""
        y, q, w = checked_cases(outcomes, forecasts, weights)
        single = np.asarray(forecasts).dtype == np.float32
        return cls(*pool_ties(q, y, w), np.float32 if single else np.float64)

    def stored(self, cuts: Floats) -> Floats:
        """Return edges or thresholds, rounded as the forecasts were."""
        return cuts.astype(self.precision).astype(np.float64)

    @cached_property
    def total(self) -> float:
        """The mass of all cases."""
        return float(self.masses.sum())

    @property
    def frequencies(self) -> Floats:
        """The mean outcome of each group."""
        return self.positives / self.masses

    @cached_property
    def blocks(self) -> Ints:
        """The first group of each block of the isotonic fit."""
        return isotonic(self.masses, self.positives)

    def binned(self, edges: Floats) -> Groups:
        """Pool the groups between inner `edges`; one on an edge goes to the bin above."""
        starts = np.unique(np.append(0, np.searchsorted(self.forecasts, self.stored(edges))))
        starts = starts[starts < len(self.forecasts)]
        masses, positives = self._pooled(starts)
        means = np.add.reduceat(self.masses * self.forecasts, starts) / masses
        # Rounding must not carry a mean across an edge, nor off a threshold that it was on.
        means = means.clip(self.forecasts[starts], self.forecasts[np.append(starts[1:], 0) - 1])
        return replace(self, forecasts=means, masses=masses, positives=positives)

    def recalibrated(self) -> Groups:
        """Return the blocks of the isotonic fit, each forecasting its own mean outcome."""
        masses, positives = self._pooled(self.blocks)
        return Groups(positives / masses, masses, positives)

    def ece(self, norm: float = 1) -> float:
        """Return the mean of order `norm` of the groups' absolute errors."""
        errors = np.abs(self.forecasts - self.frequencies)
        return weighted_norm(errors, self.masses / self.total, norm)

    def brier(self) -> float:
        """Return the mean squared error of the forecasts."""
        q, negatives = self.forecasts, self.masses - self.positives
        return float(self.positives @ (1 - q) ** 2 + negatives @ q**2) / self.total

    def corp(self) -> Decomposition:
        """Return the Brier score and its isotonic decomposition."""
        score, fit = self.brier(), self.recalibrated()
        rate = float(fit.positives.sum()) / fit.total
        return Decomposition(
            score=score,
            miscalibration=max(score - fit.brier(), 0.0),
            discrimination=float(fit.masses @ (fit.forecasts - rate) ** 2) / fit.total,
            uncertainty=rate * (1 - rate),
        )

    def cutoff(self) -> Cutoff:
        """Return the interval of forecasts with the greatest error either way."""
        excess = np.append(0.0, np.cumsum(self.masses * self.forecasts - self.positives))
        start, stop = sorted((int(excess.argmin()), int(excess.argmax())))
        if start == stop:  # every group is calibrated
            start, stop = 0, len(self.forecasts)
        return self.interval(start, stop)

    def interval(self, start: int, stop: int) -> Cutoff:
        """Return the error over the groups from `start` up to, but without, `stop`."""
        forecasts, masses = self.forecasts[start:stop], self.masses[start:stop]
        mass, expected = float(masses.sum()), float(masses @ forecasts)
        observed = float(self.positives[start:stop].sum())
        return Cutoff(
            error=abs(expected - observed) / self.total,
            low=float(forecasts[0]),
            high=float(forecasts[-1]),
            mass=mass / self.total,
            forecast=expected / mass,
            frequency=observed / mass,
        )

    def regret(self) -> RegretCurve:
        """Return the regret of acting on the forecasts and not on their isotonic fit."""
        return RegretCurve(self.cuts(), self.recalibrated().cuts())

    def _pooled(self, starts: Ints) -> tuple[Floats, Floats]:
        return np.add.reduceat(self.masses, starts), np.add.reduceat(self.positives, starts)

    def cuts(self) -> Cuts:
        """Return the share of cases, and of outcome 1, from each forecast up."""

        def from_each_up(values: Floats) -> Floats:
            return np.cumsum(np.append(values, 0.0)[::-1], dtype=np.float64)[::-1] / self.total

        masses, positives = from_each_up(self.masses), from_each_up(self.positives)
        return Cuts(self.forecasts, masses, positives, self.precision)
