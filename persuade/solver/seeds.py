"""Which chi columns to offer the linear program. Creating them all would be far slower."""

from __future__ import annotations

import math

import numpy as np

from persuade import checks as check
from persuade.checks import Floats, sums
from persuade.solver.bound import Bound
from persuade.solver.price import Columns, Goal, best_cells
from persuade.solver.units import Units
from persuade.tolerances import MAX_GRID_COLUMNS

_FAN = np.array([-1, -0.5, -0.25, -0.1, 0, 0.1, 0.25, 0.5, 0.75])


class Seeds:
    """Proposes columns for one problem."""

    def __init__(self, units: Units) -> None:
        self._strict, self._error = units.strict, units.error
        self._cells, states = units.problem.cells, units.problem.prior.support
        (self._low, self._high), self._mean = states.hull, states.mean
        #: The cells' ends, where pooled mass gathers unless the error is curved.
        self.ends = self._outside(np.zeros((1, 1)))
        self.landmarks = np.sort(self.ends.points)

    def first(self, atoms: Floats, goal: Goal) -> Columns:
        """Return columns for a start, when the price of error is not yet known."""
        unit, power = self._error.unit, self._error.power
        guess = (unit / max(self._high - self._low, unit)) ** min(power, 2)
        weights = [math.inf] if self._strict else [math.inf, 16 * guess, 4 * guess, guess, 0.0]
        # Pooling columns can carry mass to any atom, so a start needs columns only at some.
        points = np.concatenate([(self._mean, atoms[-1]), atoms[: -1 : 1 + len(atoms) // 33]])
        parts = [self.best(points, goal, weights), self.ends]
        if power > 1:
            sizes = [0.25, 0.5, 1, 4 ** (1 / power), 16 ** (1 / power), 256 ** (1 / power)]
            parts.append(self._outside(unit * np.array(sizes)[:, None]))
        return Columns.joined(parts)

    def all(self, points: Floats) -> Columns:
        """Return every cell's column at each of `points` and of the cells' ends."""
        points = np.append(points.clip(self._low, self._high), self.landmarks)
        points, size = np.unique(self._with_allowed(points)), len(self._cells)
        check.at_most("grid points times cells", len(points) * size, MAX_GRID_COLUMNS)
        return Columns.nearest(
            self._cells, points.repeat(size), np.tile(np.arange(size), len(points))
        )

    def best(self, points: Floats, goal: Goal, weights: list[float]) -> Columns:
        """Return the best columns at `points` under each of several weights on error."""
        return best_cells(self._cells, self._error, goal, self._with_allowed(points), weights)

    def after_split(self, atoms: Floats, fresh: Floats, lagrangian: Goal) -> Columns:
        """Return columns for the `fresh` atoms, and for the cells' ends beside them."""
        weight = lagrangian.error_weight
        weights = [weight] if weight == math.inf else [weight / 2, weight, 2 * weight, math.inf]
        arrived = np.zeros(len(atoms) + 2, dtype=bool)
        arrived[atoms.searchsorted(fresh) + 1] = True
        place = atoms.searchsorted(self.ends.points)
        beside = (arrived[place] | arrived[place + 1]).nonzero()[0]
        return Columns.joined([self.best(fresh, lagrangian, weights), self.ends[beside]])

    def gaining(
        self, atoms: Floats, bound: Bound, least: float, used: Columns, masses: Floats
    ) -> Columns:
        """Return columns that gain more than `least` at the prices of `bound`."""
        goal = bound.lagrangian
        offers = bound.offers[(bound.gains > least).nonzero()[0]]
        others = self.best(atoms, goal, [goal.error_weight])
        errors = self._error(others.points, others.predictions)
        gains = goal(others.cell, others.points, errors) - bound.price(others.points)
        parts = [offers, others[(gains > least).nonzero()[0]]]
        if self._error.power > 1 and not goal.curvature:
            parts.append(self._fan(offers, used, masses))
        return Columns.joined(parts)

    def _fan(self, offers: Columns, used: Columns, masses: Floats) -> Columns:
        """Return points around each cell's present mean, out to where the prices say to go.

        With a curved error the best point is in between, and adding only the offer would find
        it no faster than bisection.
        """
        totals = sums(used.cell, masses, len(self._cells))[offers.cell]
        moments = sums(used.cell, masses * used.points, len(self._cells))[offers.cell]
        held = totals > 0
        means = moments[held] / totals[held]
        points = (means[:, None] + np.outer(offers.points[held] - means, _FAN)).ravel()
        cell = offers.cell[held].repeat(len(_FAN))
        return Columns.nearest(self._cells, points.clip(self._low, self._high), cell)

    def _outside(self, distances: Floats) -> Columns:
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
