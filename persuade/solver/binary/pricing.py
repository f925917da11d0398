"""The convex price Gamma, and the pricing step: which columns gain most at that price.

A column's reduced cost is its worth in the Lagrangian, less the price of its true probability.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from persuade.checks import Floats, Ints
from persuade.model.cells import Cells
from persuade.solver.binary.columns import Columns, ErrorCost, Linear
from persuade.tolerances import TINY

#: Entries of a table of points by cells that are held at once.
_BLOCK = 2**16
#: Of many points, one in so many is compared with every cell.
_STRIDE = 32
#: A bend in the duals under this share of their size is rounding error, and not a kink.
_LEAST_BEND = 1e-13


@dataclass(frozen=True, eq=False)
class Price:
    """A convex piecewise-linear function. `corners` says which atoms are its knots."""

    corners: Ints
    knots: Floats
    values: Floats
    slopes: Floats

    @classmethod
    def under(cls, points: Floats, duals: Floats) -> Price:
        """Return the lower convex hull of `duals`, by Andrew's monotone chain."""
        slopes = (duals[1:] - duals[:-1]) / (points[1:] - points[:-1])
        bends = np.ones(len(points), dtype=bool)
        bends[1:-1] = slopes[1:] - slopes[:-1] > _LEAST_BEND * np.abs(slopes[1:])
        candidates = bends.nonzero()[0]
        x, y = points[candidates].tolist(), duals[candidates].tolist()
        hull = [0]
        for k in range(1, len(x)):
            while len(hull) > 1:
                i, j = hull[-2], hull[-1]
                chord = y[i] + (y[k] - y[i]) * (x[j] - x[i]) / (x[k] - x[i])
                if chord - y[j] > _LEAST_BEND * (1 + abs(chord)):
                    break
                hull.pop()
            hull.append(k)
        corners = candidates[hull]
        knots, values = points[corners], duals[corners]
        return cls(corners, knots, values, (values[1:] - values[:-1]) / (knots[1:] - knots[:-1]))

    def __call__(self, points: Floats) -> Floats:
        """Return the price of each point."""
        return np.asarray(np.interp(points, self.knots, self.values))


def best_predictions(
    cells: Cells, error: ErrorCost, worth: Linear, weight: float, cell: Ints, points: Floats
) -> Floats:
    """Return the best prediction in each `cell` for each point, with this `weight` on error."""
    if worth.tilt is not None:
        points = points + error.best_bias(worth.tilt, weight)[cell]
    return cells.nearest(cell, points)


def best_cells(
    cells: Cells, error: ErrorCost, worth: Linear, points: Floats, error_weights: list[float]
) -> Columns:
    """For each point, return its best column under each of several weights on error."""
    weights, every = np.array(error_weights)[:, None], np.arange(len(cells))
    charges = np.minimum(weights, 1 / TINY)  # infinity times no error would be NaN
    tilt = worth.tilt
    biases = None if tilt is None else np.array([error.best_bias(tilt, w) for w in error_weights])

    def predict(which: Ints, cell: Ints, at: Floats) -> Floats:
        return cells.nearest(cell, at if biases is None else at + biases[which, cell])

    def net_worth(which: Ints, cell: Ints, at: Floats) -> Floats:
        predictions = predict(which, cell, at)
        gross = worth.base[cell] + worth.slope[cell] * at
        if tilt is not None:
            gross = gross + tilt[cell] * (predictions - worth.anchor[cell])
        return np.asarray(gross - charges[which, 0] * error(at, predictions))

    which = np.arange(len(weights))
    step = max(_BLOCK // (len(cells) * len(weights)), 1)

    def among_all(some: Floats) -> Ints:
        blocks = (some[start : start + step, None, None] for start in range(0, len(some), step))
        found = [net_worth(which[:, None], every, block).argmax(2) for block in blocks]
        return np.concatenate([np.empty((0, len(weights)), np.intp), *found])

    if len(points) <= max(step, _STRIDE) or (np.diff(worth.slope) < 0).any():
        best = among_all(points)
    else:
        # The best cell never falls as the point rises, so the best cells of a few points fence
        # in those of the points between them.
        order, rank = points.argsort(), points.argsort().argsort() // _STRIDE
        fences = among_all(points[np.append(order[::_STRIDE], order[-1])])
        first = np.minimum(fences[rank], fences[rank + 1]).ravel()
        counts = np.abs(fences[rank + 1] - fences[rank]).ravel() + 1
        starts, pair = counts.cumsum() - counts, np.arange(len(counts)).repeat(counts)
        cell = np.arange(len(pair)) + (first - starts)[pair]
        found = net_worth(pair % len(weights), cell, points[pair // len(weights)])
        tops = (found == np.maximum.reduceat(found, starts)[pair]).nonzero()[0]
        best = cell[tops[tops.searchsorted(starts)]].reshape(len(points), -1)
    predictions = np.broadcast_to(predict(which, best, points[:, None]), best.shape)
    distinct = np.ones(best.shape, dtype=bool)
    distinct[:, 1:] = (best[:, 1:] != best[:, :-1]) | (predictions[:, 1:] != predictions[:, :-1])
    return Columns(points[distinct.nonzero()[0]], best[distinct], predictions[distinct])


def best_columns(
    cells: Cells, error: ErrorCost, lagrangian: Linear, price: Price, pieces: Floats
) -> tuple[Columns, Floats]:
    """Return columns among which is each cell's best, and their reduced costs.

    The reduced cost is concave in the true probability, so its maximiser has a closed form. A
    Lagrangian with curvature is not concave, so it is replaced by its chords over `pieces`. They
    lie above it, which keeps the bound valid.
    """
    cell, curvature, weight = np.arange(len(cells)), lagrangian.curvature, lagrangian.error_weight
    slope, lo, hi = lagrangian.slope, cells.lo, cells.hi
    if curvature:
        left, right = pieces[:-1].repeat(len(cells)), pieces[1:].repeat(len(cells))
        cell = np.tile(cell, len(pieces) - 1)
        slope = slope[cell] + curvature * (left + right - 2 * lagrangian.centre)
        lo, hi = lo[cell], hi[cell]
    if lagrangian.tilt is None:
        points = _best_points(price, error, weight, slope, lo, hi)
    else:
        # While the prediction can follow g, the error is fixed and the tilt adds to the slope.
        # Beyond that, the prediction stays at one end of the cell.
        following = price.knots[price.slopes.searchsorted(slope + lagrangian.tilt)]
        lowest, highest = (_best_points(price, error, weight, slope, q, q) for q in (lo, hi))
        points = np.minimum(np.maximum(following, lowest), highest)
    if curvature:
        points = points.clip(left, right)
    wanted = points
    if lagrangian.tilt is not None:
        wanted = points + error.best_bias(lagrangian.tilt, weight)
    predictions = np.minimum(np.maximum(wanted, lo), hi)
    if cells.allowed is not None:
        # The best reduced cost is concave in the prediction too, so a neighbour of it is best.
        cell, predictions = np.tile(cell, 2), np.concatenate(cells.allowed.around(predictions))
        points = _best_points(price, error, weight, slope[cell], predictions, predictions)
    columns = Columns(points, cell, predictions)
    reduced_costs = lagrangian(columns, error(points, predictions)) - price(points)
    if curvature:
        reduced_costs += curvature * (points - left) * (right - points)
    return columns, reduced_costs


def _best_points(
    price: Price, error: ErrorCost, weight: float, slope: Floats, lo: Floats, hi: Floats
) -> Floats:
    """Maximise ``slope * g - weight * error(g, [lo, hi]) - price(g)`` over the price's domain."""
    knots, slopes = price.knots, price.slopes
    if error.power == 1 or weight == 0 or len(knots) == 1:
        # With no charge for error, the best g is the knot where the price gets steeper than
        # `slope`. The charge moves it back towards the cell.
        charge = weight / error.unit
        lowest = np.minimum(lo - error.radius, knots[slopes.searchsorted(slope + charge)])
        highest = np.maximum(hi + error.radius, knots[slopes.searchsorted(slope - charge)])
        return np.minimum(np.maximum(knots[slopes.searchsorted(slope)], lowest), highest)

    def stationary(piece: Ints) -> Floats:
        """Return where the derivative is 0, if the price kept the slope of `piece` everywhere."""
        net_slope = slope - slopes[piece]
        with np.errstate(over="ignore"):
            ratio = np.abs(net_slope) * (error.unit / (weight * error.power))
            distance = error.unit * ratio ** (1 / (error.power - 1))
        return np.where(net_slope > 0, hi + distance, lo - distance)

    # Stationary points fall from piece to piece, so bisect for the first that is not past its own.
    piece = np.zeros(len(slope), np.intp)
    for power in reversed(range((len(slopes) - 1).bit_length())):
        onward = np.minimum(piece + 2**power, len(slopes) - 1)
        piece = np.where(stationary(onward - 1) > knots[onward], onward, piece)
    return np.minimum(np.maximum(stationary(piece), knots[piece]), knots[piece + 1])
