"""Outcomes paired with their forecasts, and what metrics and recalibrators read from the pair."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from persuade import checks as check
from persuade import rounding
from persuade.checks import Floats, Ints
from persuade.errors import PersuadeError
from persuade.regression.forecast import Forecast, require_moderate
from persuade.regression.parametric import as_forecast

#: The number of thresholds in the paper's evaluation.
THRESHOLD_COUNT = 50

#: The value of `thresholds` that places them by the outcomes' ranks.
BY_RANK = "rank"

#: Rows at a time, so that a table with a line for each threshold stays small.
_BLOCK = 16_384

#: An evenly spaced threshold this near an outcome, as a share of their range, is that outcome.
_GRID_ERROR = 1e-9

#: With fewer outcomes than this, most of them can fall between two thresholds by chance.
_FEWEST_TO_CROWD = 20

_SEED = 0x9E3779B97F4A7C15  # not one that a caller would also use to simulate outcomes


@dataclass(frozen=True, eq=False)
class Labelled:
    """Checked outcomes, with a forecast for each."""

    y: Floats
    forecast: Forecast

    @classmethod
    def of(cls, y: ArrayLike, forecast: Any) -> Self:
        """Check a caller's arguments."""
        if callable(getattr(y, "cdf", None)):
            raise PersuadeError(
                "y is a forecast: metrics take (y, forecast), and fit takes (forecast, y)"
            )
        sample = cls(check.vector("y", y), as_forecast(forecast))
        require_moderate("y", sample.y)
        check.same_length(y=sample.y, forecast=sample.forecast)
        sample.forecast._check_order(y=y)
        return sample

    @classmethod
    def to_score(cls, y: ArrayLike, forecast: Any) -> Self:
        """Check a metric's arguments, and that the forecast can be scored fairly on these rows."""
        sample = cls.of(y, forecast)
        sample.forecast._check_labels(sample.y)
        return sample

    def __len__(self) -> int:
        return len(self.y)

    def pit(self) -> Floats:
        """Return F(y) for each row. On a point mass it is drawn across the jump, reproducibly."""
        (low,), (high,) = self.forecast._level_range(self.y[None])
        return np.asarray(low + np.random.default_rng(_SEED).random(len(self)) * (high - low))

    def select(self, rows: Ints) -> Labelled:
        """Return some of the rows."""
        return Labelled(self.y[rows], self.forecast[rows])

    def thinned(self, size: int) -> Labelled:
        """Return at most `size` of the rows, drawn reproducibly."""
        if len(self) <= size:
            return self
        rows = np.random.default_rng(_SEED).choice(len(self), size, replace=False)
        return self.select(np.sort(rows))

    def require_varied(self) -> None:
        """Raise if every outcome is the same."""
        if self.y.min() == self.y.max():
            raise PersuadeError(f"the outcomes are constant: every y is {self.y[0]}")

    def thresholds(self, given: ArrayLike | None) -> Floats:
        """Return the caller's thresholds, those placed by rank, or the paper's even steps."""
        if isinstance(given, str):
            check.choice("thresholds", given, (BY_RANK,))
            return self._ranked_thresholds()
        if given is not None:
            return self.on_labels(check.vector("thresholds", given))
        self.require_varied()
        grid = self.even_thresholds(self.y.min(), self.y.max())
        self._warn_if_crowded(grid)
        return grid

    def _ranked_thresholds(self) -> Floats:
        """Return distinct outcomes at evenly spaced ranks, but for the least, which all reach."""
        self.require_varied()
        outcomes = np.sort(self.y)
        ranks = np.arange(1, THRESHOLD_COUNT + 1) * len(outcomes) // (THRESHOLD_COUNT + 1)
        return np.unique(outcomes[ranks.clip(min=outcomes.searchsorted(outcomes[0], "right"))])

    def on_labels(self, thresholds: Floats) -> Floats:
        """Move each threshold onto the least outcome that it misses only by rounding, if any."""
        return self._moved(thresholds, *rounding.span(thresholds))

    def even_thresholds(self, first: float, last: float) -> Floats:
        """Return evenly spaced thresholds. One that is meant to be on an outcome is exactly on it.

        Otherwise the side on which that outcome falls would depend on the units.
        """
        grid = np.linspace(first, last, THRESHOLD_COUNT)
        reach = _GRID_ERROR * np.ptp(self.y) + rounding.SLACK * np.abs(grid)
        return self._moved(grid, grid - reach, grid + reach)

    def _moved(self, thresholds: Floats, low: Floats, high: Floats) -> Floats:
        outcomes = np.sort(self.y)
        nearest = outcomes[np.minimum(np.searchsorted(outcomes, low), len(outcomes) - 1)]
        return np.where((low <= nearest) & (nearest <= high), nearest, thresholds)

    def _warn_if_crowded(self, grid: Floats) -> None:
        """Warn if most outcomes lie between two neighbouring thresholds, and differ there."""
        step = int(np.searchsorted(grid, np.median(self.y), side="right")) - 1
        if len(self) < _FEWEST_TO_CROWD or step == len(grid) - 1:
            return
        inside = self.y[(self.y >= grid[step]) & (self.y < grid[step + 1])]
        if 2 * len(inside) > len(self) and np.ptp(inside) > 0:
            check.warn(
                f"{len(inside) / len(self):.0%} of the outcomes lie between two neighbouring "
                f"default thresholds, {grid[step]:.4g} and {grid[step + 1]:.4g}, so TCE, the gap "
                "and the loss depend mostly on the few extreme outcomes. Give the thresholds at "
                "which people act, or ask for rank thresholds"
            )


def below(forecast: Forecast, thresholds: Floats | float) -> Floats:
    """Return P(Y < threshold) for each row: a vector, or a table with a line per threshold."""
    return forecast._broadcast(forecast._below, "thresholds", np.asarray(thresholds)[..., None])


def blocks(size: int) -> list[slice]:
    """Cut the rows into blocks, so that a table with a line per threshold stays small."""
    return [slice(start, start + _BLOCK) for start in range(0, size, _BLOCK)]
