"""The columns of chi, and what a unit of mass in one is worth."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from persuade.checks import Floats, Ints
from persuade.model.cells import Cells
from persuade.rounding import SLACK

#: Errors are cut off here, so that a high power of one does not overflow.
_LARGEST_ERROR = 1e200


@dataclass(frozen=True, eq=False)
class Columns:
    """Entries of chi: a true probability g in `points`, its cell, and its prediction there."""

    points: Floats
    cell: Ints
    predictions: Floats

    @classmethod
    def nearest(cls, cells: Cells, points: Floats, cell: Ints) -> Columns:
        """Return columns that publish each point as the nearest prediction in its cell."""
        return cls(points, cell, cells.nearest(cell, points))

    @classmethod
    def joined(cls, parts: list[Columns]) -> Columns:
        """Return all the columns of `parts`."""
        return cls(
            np.concatenate([part.points for part in parts]),
            np.concatenate([part.cell for part in parts]),
            np.concatenate([part.predictions for part in parts]),
        )

    def __len__(self) -> int:
        return len(self.points)

    def __getitem__(self, index: Ints) -> Columns:
        return Columns(self.points[index], self.cell[index], self.predictions[index])


@dataclass(frozen=True, eq=False)
class ErrorCost:
    """What a signal takes from the budget: (distance beyond `radius` / `unit`) ** `power`.

    A `pointwise` budget limits each prediction's error, and not their average. Its radius is eps,
    and nothing may be spent beyond it.
    """

    unit: float
    power: float
    radius: float
    pointwise: bool

    def __call__(self, points: Floats, predictions: Floats) -> Floats:
        """Return the cost of publishing each point as its prediction."""
        distance = np.abs(points - predictions)
        if self.pointwise:
            distance -= self.radius + SLACK * np.maximum(points, predictions)
            np.maximum(distance, 0, out=distance)
        distance /= self.unit
        if self.power == 1:
            return distance
        return np.asarray(np.minimum(distance, _LARGEST_ERROR ** (1 / self.power)) ** self.power)

    def best_bias(self, tilt: Floats, weight: float) -> Floats:
        """Return the b in [-1, 1] that maximises ``tilt * b - weight * cost(b)``."""
        gain = np.abs(tilt) * self.unit
        if self.power == 1 or weight in (0, math.inf):
            size = np.where(gain > weight, 1.0, self.radius)
        else:
            with np.errstate(over="ignore"):
                size = self.unit * (gain / (weight * self.power)) ** (1 / (self.power - 1))
        return np.asarray(np.sign(tilt) * np.minimum(size, 1))


@dataclass(frozen=True, eq=False)
class Linear:
    """A linear function of chi, such as the objective or the Lagrangian.

    Unit mass with true probability g in cell a is worth
    ``base[a] + slope[a] * g + curvature * (g - centre) ** 2 - error_weight * error``.
    An infinite `error_weight` forbids any error. Under a smooth utility, its prediction q adds
    ``tilt[a] * (q - anchor[a])``.
    """

    base: Floats
    slope: Floats
    curvature: float
    centre: float
    error_weight: float
    tilt: Floats | None
    anchor: Floats

    def __call__(self, columns: Columns, errors: Floats) -> Floats:
        """Return what unit mass is worth in each column, given the columns' error costs."""
        worth = self.base[columns.cell] + self.slope[columns.cell] * columns.points
        if self.tilt is not None:
            worth += self.tilt[columns.cell] * (columns.predictions - self.anchor[columns.cell])
        if self.curvature:
            worth += self.curvature * (columns.points - self.centre) ** 2
        if self.error_weight == math.inf:
            return np.where(errors > 0, -math.inf, worth)
        return worth - self.error_weight * errors if self.error_weight else worth
