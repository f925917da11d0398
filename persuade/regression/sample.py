"""Labels paired with their forecasts, and what metrics and recalibrators read from the pair."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from persuade import checks as check
from persuade.checks import Floats
from persuade.errors import PersuadeError
from persuade.regression.forecast import Forecast, require_moderate
from persuade.regression.parametric import as_forecast

THRESHOLD_COUNT = 50
_BLOCK = 16_384
_SNAP = 1e-9  # as a share of the labels' range
_SEED = 0x9E3779B97F4A7C15  # not one that a caller would also use to simulate labels


@dataclass(frozen=True, eq=False)
class Sample:
    """Checked labels, with a forecast for each. `single` labels came as float32."""

    y: Floats
    forecast: Forecast
    single: bool = False

    @classmethod
    def of(cls, y: ArrayLike, forecast: Any) -> Self:
        """Check a caller's arguments."""
        if callable(getattr(y, "cdf", None)):
            raise PersuadeError(
                "y is a forecast: metrics take (y, forecast), and fit takes (forecast, y)"
            )
        sample = cls(check.vector("y", y), as_forecast(forecast), np.asarray(y).dtype == np.float32)
        require_moderate("y", sample.y)
        check.same_length(y=sample.y, forecast=sample.forecast)
        return sample

    def __len__(self) -> int:
        return len(self.y)

    def pit(self) -> Floats:
        """Return F(y) for each row. On a point mass it is drawn across the jump, reproducibly."""
        low, high = self.forecast._below(self.y[None])[0], self.forecast._cdf(self.y[None])[0]
        return np.asarray(low + np.random.default_rng(_SEED).random(len(self)) * (high - low))

    def thinned(self, size: int) -> Sample:
        """Return at most `size` of the rows, drawn reproducibly."""
        if len(self) <= size:
            return self
        rows = np.sort(np.random.default_rng(_SEED).choice(len(self), size, replace=False))
        return Sample(self.y[rows], self.forecast[rows], self.single)

    def require_varied(self) -> None:
        """Raise if every label is the same."""
        if self.y.min() == self.y.max():
            raise PersuadeError(f"the labels are constant: every y is {self.y[0]}")

    def thresholds(self, given: ArrayLike | None) -> Floats:
        """Return the caller's thresholds, or the paper's: evenly spaced over the labels."""
        if given is not None:
            return check.vector("thresholds", given)
        self.require_varied()
        return self.snap(np.linspace(self.y.min(), self.y.max(), THRESHOLD_COUNT))

    def snap(self, thresholds: Floats) -> Floats:
        """Move each threshold onto a label that it misses only by rounding.

        Otherwise the side on which that label falls would depend on the units.
        """
        labels = np.sort(self.y)
        reach = _SNAP * (labels[-1] - labels[0]) + 4 * np.spacing(np.abs(thresholds))
        if self.single:
            reach += np.spacing(np.float32(max(-labels[0], labels[-1])))
        nearest = labels[np.minimum(np.searchsorted(labels, thresholds - reach), len(labels) - 1)]
        return np.where(np.abs(nearest - thresholds) <= reach, nearest, thresholds)


def below(forecast: Forecast, thresholds: Floats | float) -> Floats:
    """Return P(Y < threshold) for each row: a vector, or a table with a line per threshold."""
    return forecast._broadcast(forecast._below, "thresholds", np.asarray(thresholds)[..., None])


def blocks(size: int) -> list[slice]:
    """Cut the rows into blocks, so that a table with a line per threshold stays small."""
    return [slice(start, start + _BLOCK) for start in range(0, size, _BLOCK)]
