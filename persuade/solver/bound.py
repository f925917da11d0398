"""The certified bound, and what the two methods of solving have in common."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from persuade.checks import Floats
from persuade.errors import SolverError
from persuade.solver.bins import Bins
from persuade.solver.price import Columns, Error, Goal, Price, best_points
from persuade.solver.units import Units


class Unattainable(SolverError):
    """No predictor meets every constraint. Callers replace this by what can be attained."""

    def __init__(self, *_: object) -> None:
        super().__init__("the request is too close to impossible to solve; loosen it")


@dataclass(frozen=True, eq=False)
class Bound:
    """Prices, and the upper bound that they prove."""

    value: float
    price: Price
    #: Where the bound takes chords of a curved goal. The price's knots are among them.
    pieces: Floats
    #: What must be added to the price for no column to gain by it.
    shift: float
    multipliers: Floats
    #: The goal plus the priced constraints, each cell's best column, and what that gains.
    lagrangian: Goal
    offers: Columns
    gains: Floats


@dataclass(frozen=True, eq=False)
class Plan:
    """A feasible chi, its value, and the best bound found."""

    bins: Bins
    columns: Columns
    masses: Floats
    value: float
    bound: Bound

    @property
    def gap(self) -> float:
        """How far the value may be from the optimum."""
        return self.bound.value - self.value

    def require_feasible(self, error: Error, budget: float) -> None:
        """Raise unless F is a contraction of the pooled prior and the budget holds.

        This is for a plan whose value is used without building its predictor.
        """
        points = np.concatenate([self.bins.atoms, self.columns.points])
        order = points.argsort()
        surplus = np.concatenate([self.bins.masses, -self.masses])[order].cumsum()
        points = points[order]
        slack = (surplus[:-1] * (points[1:] - points[:-1])).cumsum()
        spent = self.masses @ error(self.columns.points, self.columns.predictions)
        if max(abs(surplus[-1]), abs(slack[-1]), -slack.min(), spent - budget) > 1e-9:
            raise SolverError("HiGHS returned an infeasible answer; the scales are too far apart")


class Method:
    """Maximises goals over the predictors that meet a problem's budget and guard rails.

    Constraint 0 is the budget, which keeps minus the expected error above its floor.
    """

    name: str

    def __init__(self, units: Units) -> None:
        self.units, self.cells, self.error = units, units.problem.cells, units.error
        self.nothing = Goal(np.zeros(len(self.cells)), np.zeros(len(self.cells)))
        self.constraints: list[Goal] = []
        self.floors: list[float] = []
        #: Columns known to be feasible, for a start. Under a high norm they are hard to find.
        self.hints: list[Columns] = []
        self.constrain(self.nothing.charging(1.0), -units.budget(units.problem.eps))
        for rail in units.problem.rails:
            self.constrain(units.surplus(rail), 0.0)

    def constrain(self, constraint: Goal, floor: float) -> None:
        """Require the expectation of `constraint` to be at least `floor`."""
        self.constraints.append(constraint)
        self.floors.append(floor)

    def move_floor(self, position: int, floor: float) -> None:
        """Change the floor of one constraint."""
        self.floors[position] = floor

    def maximise(self, goal: Goal, tol: float) -> Plan:
        """Return a plan within `tol` of its bound, or the nearest that float64 allows."""
        raise NotImplementedError

    def bound(
        self,
        goal: Goal,
        bins: Bins,
        price: Price,
        multipliers: Floats,
        loss: float,
        strict: bool,
        marks: Floats,
    ) -> Bound:
        """Bound `goal` by Jensen's inequality, for any convex price and multipliers >= 0.

        `loss` is how much pooling the prior into `bins` lowers its expected price.
        """
        lagrangian = goal.charging(math.inf if strict else goal.error_weight + multipliers[0])
        for weight, constraint in zip(multipliers[1:], self.constraints[1:], strict=True):
            lagrangian = lagrangian.plus(weight, constraint)
        pieces = price.knots
        if lagrangian.curvature:
            pieces = np.unique(np.append(bins.atoms, marks.clip(pieces[0], pieces[-1])))
        offers, gains = best_points(self.cells, self.error, lagrangian, price, pieces)
        shift = float(gains.max())
        value = bins.masses @ price(bins.atoms) + loss + shift - multipliers @ self.floors
        return Bound(float(value), price, pieces, shift, multipliers, lagrangian, offers, gains)
