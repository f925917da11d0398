"""The convex price Gamma, and the best response to it."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from persuade.checks import Floats, Ints
from persuade.model.cells import Cells

_BLOCK = 2**16  # entries of a table of points by cells that are held at once


@dataclass(frozen=True, eq=False)
class Price:
    """A convex piecewise-linear function. `corners` says which atoms are its knots."""

    corners: Ints
    knots: Floats
    values: Floats
    slopes: Floats

    @classmethod
    def under(cls, points: Floats, heights: Floats) -> Price:
        """Return the greatest convex function under `heights`, ignoring kinks of rounding size."""
        slopes = (heights[1:] - heights[:-1]) / (points[1:] - points[:-1])
        bends = np.ones(len(points), dtype=bool)
        bends[1:-1] = slopes[1:] - slopes[:-1] > 1e-13 * np.abs(slopes[1:])
        candidates = bends.nonzero()[0]
        x, y = points[candidates].tolist(), heights[candidates].tolist()
        hull = [0]
        for k in range(1, len(x)):
            while len(hull) > 1:
                i, j = hull[-2], hull[-1]
                chord = y[i] + (y[k] - y[i]) * (x[j] - x[i]) / (x[k] - x[i])
                if chord - y[j] > 1e-13 * (1 + abs(chord)):
                    break
                hull.pop()
            hull.append(k)
        corners = candidates[hull]
        knots, values = points[corners], heights[corners]
        return cls(corners, knots, values, (values[1:] - values[:-1]) / (knots[1:] - knots[:-1]))

    def __call__(self, points: Floats) -> Floats:
        """Return the price of each point."""
        return np.asarray(np.interp(points, self.knots, self.values))


@dataclass(frozen=True, eq=False)
class Error:
    """How calibration error is charged: (distance beyond `radius` / `unit`) ** `power`.

    The maximum norm is a radius of eps with a budget of nothing beyond it.
    """

    unit: float
    power: float
    radius: float

    def __call__(self, points: Floats, predictions: Floats) -> Floats:
        """Return the error of publishing each point as its prediction."""
        distance = np.abs(points - predictions)
        if self.radius:
            # The rounding of prediction + radius must not count as error.
            distance -= self.radius + 4e-16 * np.maximum(points, predictions)
            np.maximum(distance, 0, out=distance)
        distance /= self.unit
        if self.power == 1:
            return distance
        return np.asarray(np.minimum(distance, 1e200 ** (1 / self.power)) ** self.power)


@dataclass(frozen=True, eq=False)
class Goal:
    """A linear function of chi.

    Unit mass with true probability g in cell a is worth
    ``base[a] + slope[a] * g + curvature * (g - centre) ** 2 - error_weight * error``.
    """

    base: Floats
    slope: Floats
    error_weight: float = 0.0
    curvature: float = 0.0
    centre: float = 0.0

    @classmethod
    def of(cls, payoffs: Floats, origin: float, scale: float) -> Goal:
        """Return the goal that is the expected payoff, less `origin`, in units of `scale`."""
        return cls((payoffs[:, 0] - origin) / scale, (payoffs[:, 1] - payoffs[:, 0]) / scale)

    def plus(self, weight: float, other: Goal) -> Goal:
        """Return this goal and `weight` times another."""
        return Goal(
            self.base + weight * other.base,
            self.slope + weight * other.slope,
            self.error_weight + weight * other.error_weight,
            self.curvature + weight * other.curvature,
            other.centre if other.curvature else self.centre,
        )

    def charging(self, error_weight: float) -> Goal:
        """Return this goal with another weight on error."""
        return Goal(self.base, self.slope, error_weight, self.curvature, self.centre)

    def __call__(self, cell: Ints | slice, points: Floats, errors: Floats) -> Floats:
        """Return what unit mass is worth in each column."""
        worth = self.base[cell] + self.slope[cell] * points
        if self.curvature:
            worth += self.curvature * (points - self.centre) ** 2
        if self.error_weight == math.inf:
            return np.where(errors > 0, -math.inf, worth)
        return worth - self.error_weight * errors if self.error_weight else worth


@dataclass(frozen=True, eq=False)
class Columns:
    """Entries of chi: a true probability, its cell, and its prediction in that cell."""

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


def best_cells(
    cells: Cells, error: Error, goal: Goal, points: Floats, weights: list[float]
) -> Columns:
    """For each point, return its best cell under each of several weights on error."""
    best = np.empty((len(points), len(weights)), np.intp)
    charges = np.minimum(weights, 1e100)[:, None]
    step = max(_BLOCK // (len(cells) * len(weights)), 1)
    for start in range(0, len(points), step):
        block = points[start : start + step, None, None]
        errors = error(block, cells.nearest(slice(None), block))
        best[start : start + step] = (goal.base + goal.slope * block - charges * errors).argmax(2)
    fresh = np.ones(best.shape, dtype=bool)
    fresh[:, 1:] = best[:, 1:] != best[:, :-1]
    return Columns.nearest(cells, points[fresh.nonzero()[0]], best[fresh])


def best_points(
    cells: Cells, error: Error, goal: Goal, price: Price, pieces: Floats
) -> tuple[Columns, Floats]:
    """Return columns among which is each cell's best, and what each gains over its price.

    The gain is concave in the true probability, so its maximiser has a closed form. A goal with
    curvature is first replaced by its chords over `pieces`, which lie above it.
    """
    cell = np.arange(len(cells))
    slope, lo, hi = goal.slope, cells.lo, cells.hi
    if goal.curvature:
        left, right = pieces[:-1].repeat(len(cells)), pieces[1:].repeat(len(cells))
        cell = np.tile(cell, len(pieces) - 1)
        slope = slope[cell] + goal.curvature * (left + right - 2 * goal.centre)
        lo, hi = lo[cell], hi[cell]
    points = _summit(price, error, goal.error_weight, slope, lo, hi)
    if goal.curvature:
        points = points.clip(left, right)
    predictions = np.minimum(np.maximum(points, lo), hi)
    if cells.allowed is not None:
        # The best gain is concave in the prediction too, so one of its neighbours is best.
        cell, predictions = np.tile(cell, 2), np.concatenate(cells.allowed.around(predictions))
        points = _summit(price, error, goal.error_weight, slope[cell], predictions, predictions)
    gains = goal(cell, points, error(points, predictions)) - price(points)
    if goal.curvature:
        gains += goal.curvature * (points - left) * (right - points)
    return Columns(points, cell, predictions), gains


def _summit(
    price: Price, error: Error, weight: float, slope: Floats, lo: Floats, hi: Floats
) -> Floats:
    """Maximise ``slope * g - weight * error(g, [lo, hi]) - price(g)`` over the price's domain."""
    knots, slopes = price.knots, price.slopes
    if error.power == 1 or weight == 0 or len(knots) == 1:
        pull = weight / error.unit
        lowest = np.minimum(lo - error.radius, knots[slopes.searchsorted(slope + pull)])
        highest = np.maximum(hi + error.radius, knots[slopes.searchsorted(slope - pull)])
        return np.minimum(np.maximum(knots[slopes.searchsorted(slope)], lowest), highest)

    def stationary(piece: Ints) -> Floats:
        lead = slope - slopes[piece]
        with np.errstate(over="ignore"):
            ratio = np.abs(lead) * (error.unit / (weight * error.power))
            reach = error.unit * ratio ** (1 / (error.power - 1))
        return np.where(lead > 0, hi + reach, lo - reach)

    # Stationary points fall from piece to piece, so bisect for the first that is not past its own.
    piece = np.zeros(len(slope), np.intp)
    for power in reversed(range((len(slopes) - 1).bit_length())):
        onward = np.minimum(piece + 2**power, len(slopes) - 1)
        piece = np.where(stationary(onward - 1) > knots[onward], onward, piece)
    return np.minimum(np.maximum(stationary(piece), knots[piece]), knots[piece + 1])
