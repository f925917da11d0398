"""Forecasts that are kept at or above a minimum, as counts are at 0."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from persuade.checks import Floats
from persuade.regression.forecast import Forecast
from persuade.regression.loops import Loops


@dataclass(frozen=True, eq=False, repr=False)
class Floored(Forecast):
    """The `base`, with all its mass below the `minimum` moved onto it."""

    base: Forecast
    minimum: float
    _by_row = ("base",)

    def _cdf(self, y: Floats) -> Floats:
        return np.where(y < self.minimum, 0.0, self.base._cdf(y))

    def _below(self, y: Floats) -> Floats:
        return np.where(y <= self.minimum, 0.0, self.base._below(y))

    def _level_range(self, y: Floats) -> tuple[Floats, Floats]:
        low, high = self.base._level_range(y)
        return np.where(y <= self.minimum, 0.0, low), np.where(y < self.minimum, 0.0, high)

    def _scan(self, threshold: float, loops: Loops) -> Floats:
        if threshold <= self.minimum:
            return np.zeros(len(self))
        return self.base._scan(threshold, loops)

    def _quantile(self, level: Floats) -> Floats:
        return np.maximum(self.base._quantile(level), self.minimum)

    def _parameters(self) -> dict[str, Floats]:
        return self.base._parameters()


def floored(forecast: Forecast, minimum: float | None) -> Forecast:
    """Return the forecast kept at or above `minimum`, if there is one."""
    return forecast if minimum is None else Floored(forecast, minimum)
