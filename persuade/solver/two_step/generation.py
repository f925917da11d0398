"""Which columns of chi to give the linear program. Creating them all would be far slower."""

from __future__ import annotations

import math

import numpy as np

from persuade import checks as check
from persuade.checks import Floats, sums
from persuade.solver.binary.bound import DualBound
from persuade.solver.binary.columns import Columns, Linear
from persuade.solver.binary.pricing import best_cells, best_predictions
from persuade.solver.binary.scaling import ScaledProblem
from persuade.tolerances import MAX_GRID_COLUMNS

#: Pooling columns can carry mass to any atom, so a start needs columns at only about so many.
_FIRST_POINTS = 33
#: Multiples of a guess at the budget's multiplier, under each of which a start is optimised.
_FIRST_WEIGHTS = (16, 4, 1)
#: Above norm 1, a start has errors of these multiples of the unit, and errors of these costs.
_FIRST_ERRORS, _FIRST_COSTS = np.array([0.25, 0.5, 1]), np.array([4, 16, 256])
#: Every pivot reads every column. With more new atoms than this, spare columns cost more time than
#: the round that they might save.
_MANY_ATOMS = 200
#: Under a smooth utility and a curved error, each multiplier has its own best predictions. Columns
#: for two that differ by this share hold the multiplier between them, and lose about its square.
_BRACKET = 4e-5
#: Steps from a cell's present mean, as shares of the way to its best column.
_STEPS = np.array([-1, -0.5, -0.25, -0.1, 0, 0.1, 0.25, 0.5, 0.75])


class ColumnGenerator:
    """Proposes columns for one problem."""

    def __init__(self, scaled: ScaledProblem) -> None:
        self._scaled, self._cells, self._error = scaled, scaled.cells, scaled.error
        (self._low, self._high), self._mean = scaled.states.hull, scaled.states.mean
        #: A column at each end of each cell, with no error to pay for.
        self.at_ends = self._beyond_ends(np.zeros((1, 1)))
        #: The cells' ends, in order. Pooled mass gathers there, unless the error is curved.
        self.cell_ends = np.sort(self.at_ends.points)

    def first(self, atoms: Floats, objective: Linear) -> Columns:
        """Return columns for a start, when the price of error is not yet known."""
        unit, power = self._error.unit, self._error.power
        weights = [math.inf]
        if not self._error.pointwise:
            # At this price, an error as wide as the prior costs about the payoff at stake.
            guess = (unit / max(self._high - self._low, unit)) ** min(power, 2)
            weights += [*(multiple * guess for multiple in _FIRST_WEIGHTS), 0.0]
        some = atoms[: -1 : 1 + len(atoms) // _FIRST_POINTS]
        points = np.concatenate([(self._mean, atoms[-1]), some])
        parts = [self._best(points, objective, weights), self.at_ends]
        if power > 1 and objective.tilt is None:
            distances = unit * np.append(_FIRST_ERRORS, _FIRST_COSTS ** (1 / power))
            parts.append(self._beyond_ends(distances[:, None]))
        return Columns.joined(parts)

    def all(self, points: Floats) -> Columns:
        """Return every cell's column at each of `points` and of the cells' ends."""
        points = np.append(points.clip(self._low, self._high), self.cell_ends)
        points, size = np.unique(self._with_allowed(points)), len(self._cells)
        check.at_most("grid points times cells", len(points) * size, MAX_GRID_COLUMNS)
        cell = np.tile(np.arange(size), len(points))
        return Columns.nearest(self._cells, points.repeat(size), cell)

    def least_error(self, points: Floats) -> Columns:
        """Return the column with the least error at each of `points`, for phase one."""
        return self._best(points, self._scaled.weighted_sum(), [1.0])

    def after_split(self, atoms: Floats, new_atoms: Floats, lagrangian: Linear) -> Columns:
        """Return columns for the new atoms, and for the cells' ends beside them."""
        weight = lagrangian.error_weight
        weights = [weight] if weight == math.inf else [weight / 2, weight, 2 * weight, math.inf]
        if len(new_atoms) > _MANY_ATOMS:
            weights = [weight]
        if lagrangian.tilt is not None and self._error.power > 1:
            weights = [weight * (1 - _BRACKET), weight * (1 + _BRACKET)]
        is_new = np.zeros(len(atoms) + 2, dtype=bool)
        is_new[atoms.searchsorted(new_atoms) + 1] = True
        place = atoms.searchsorted(self.at_ends.points)
        beside = (is_new[place] | is_new[place + 1]).nonzero()[0]
        return Columns.joined([self._best(new_atoms, lagrangian, weights), self.at_ends[beside]])

    def gaining(
        self, atoms: Floats, bound: DualBound, least: float, used: Columns, masses: Floats
    ) -> Columns:
        """Return columns whose reduced cost is over `least`: each cell's best, and each atom's."""
        lagrangian = bound.lagrangian
        gains = bound.reduced_costs > least
        if lagrangian.tilt is not None:
            # Neighbouring pieces of a smooth utility are nearly alike, so the best of them will do.
            padded = np.pad(bound.reduced_costs, 1, constant_values=-np.inf)
            gains &= padded[1:-1] >= np.maximum(padded[:-2], padded[2:])
        by_cell = bound.candidates[gains.nonzero()[0]]
        by_atom = self._best(atoms, lagrangian, [lagrangian.error_weight])
        errors = self._error(by_atom.points, by_atom.predictions)
        reduced_costs = lagrangian(by_atom, errors) - bound.price(by_atom.points)
        parts = [by_cell, by_atom[(reduced_costs > least).nonzero()[0]]]
        if self._error.power > 1 and not lagrangian.curvature:
            parts.append(self._steps_towards(by_cell, used, masses, lagrangian))
        return Columns.joined(parts)

    def _best(self, points: Floats, worth: Linear, error_weights: list[float]) -> Columns:
        points = self._with_allowed(points)
        return best_cells(self._cells, self._error, worth, points, error_weights)

    def _steps_towards(
        self, best: Columns, used: Columns, masses: Floats, worth: Linear
    ) -> Columns:
        """Return columns on the line from each cell's present mean to its `best` column.

        With a curved error the optimum lies between the two. Adding only the best column would
        find it no faster than bisection.
        """
        totals = sums(used.cell, masses, len(self._cells))[best.cell]
        moments = sums(used.cell, masses * used.points, len(self._cells))[best.cell]
        held = totals > (0 if worth.tilt is None else 1 / _FIRST_POINTS)
        means = moments[held] / totals[held]
        points = (means[:, None] + np.outer(best.points[held] - means, _STEPS)).ravel()
        cell = best.cell[held].repeat(len(_STEPS))
        points, weight = points.clip(self._low, self._high), worth.error_weight
        predictions = best_predictions(self._cells, self._error, worth, weight, cell, points)
        return Columns(points, cell, predictions)

    def _beyond_ends(self, distances: Floats) -> Columns:
        """Return columns at each of `distances` beyond both ends of every cell."""
        cells, reach = self._cells, self._error.radius + distances
        points = np.concatenate([cells.lo - reach, cells.hi + reach]).ravel()
        inside = ((points >= self._low) & (points <= self._high)).nonzero()[0]
        return Columns.nearest(cells, points[inside], inside % len(cells))

    def _with_allowed(self, points: Floats) -> Floats:
        """Add the allowed predictions beside each point, where it could be pooled for free."""
        if self._cells.allowed is None:
            return points
        beside = np.concatenate(self._cells.allowed.around(points))
        return np.unique(np.append(points, beside[(beside >= self._low) & (beside <= self._high)]))
