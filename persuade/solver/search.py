"""The two-step method: solve on the pooled prior, bound the true problem, refine the difference."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from persuade.checks import Floats, Ints
from persuade.errors import SolverError
from persuade.solver.bins import Bins
from persuade.solver.bound import Bound, Method, Plan, Unattainable
from persuade.solver.price import Goal, Price
from persuade.solver.program import Program, Vertex
from persuade.solver.seeds import Seeds
from persuade.solver.units import Units

_MAX_ROUNDS = 200
_MAX_STALLS = 20
_MAX_ATOMS = 20_000
_SMALL = 1e-12  # the least gain, in units of the goal, that the linear program can see
_MISSED = 1e-9  # floors missed by more than this cannot be met


class _Round(NamedTuple):
    """One solve, its price, the bins that hold a kink and what each loses, and the bound."""

    vertex: Vertex
    price: Price
    kinks: Ints
    losses: Floats
    bound: Bound


class Search(Method):
    """The adaptive two-step method. It keeps its linear program from call to call."""

    name = "two-step"

    def __init__(self, units: Units) -> None:
        states = units.problem.prior.support
        self._program = Program(states, units.error)
        self._seeds = Seeds(units)
        self._marks = self._seeds.landmarks
        self._bins = self._first_bins(units)
        super().__init__(units)

    def _first_bins(self, units: Units) -> Bins:
        return Bins.first(units.problem.prior.support)

    @property
    def size(self) -> int:
        """How many columns the linear program has gathered."""
        return self._program.width

    def constrain(self, constraint: Goal, floor: float) -> None:
        """Add the constraint as a row."""
        super().constrain(constraint, floor)
        self._program.constrain(constraint, floor)

    def move_floor(self, position: int, floor: float) -> None:
        """Change the row's bound."""
        super().move_floor(position, floor)
        self._program.move_floor(position, floor)

    def maximise(self, goal: Goal, tol: float) -> Plan:
        """Return a plan within `tol` of its bound, or the nearest that float64 allows."""
        self._program.aim(goal)
        if not self._program.width:
            self._start(goal)
        for _ in range(3):
            plan = self._climb(goal, tol, self.units.strict)
            if plan is not None:
                return plan
            self._reach_floors()
            self._program.aim(goal)
        raise Unattainable

    def _start(self, goal: Goal) -> None:
        self._program.add(self._seeds.first(self._program.place(self._bins), goal))
        for columns in self.hints:
            self._program.add(columns)

    def _reach_floors(self) -> None:
        """Refine until the pooled problem is feasible, or prove that the true one is not."""
        self._program.aim(self.nothing, stretch=True)
        self._program.add(self._seeds.best(self._bins.atoms, self.nothing, [1.0]))
        plan = self._climb(self.nothing, _SMALL, False, ceiling=0.0)
        if plan is None or plan.value < -_MISSED:
            raise Unattainable
        if plan.value < 0:
            # A floor that can only just be met, such as the agent's best, is missed by rounding.
            for position, floor in enumerate(self.floors):
                self._program.move_floor(position, floor + (1 + 1e-3) * plan.value)

    def _climb(
        self, goal: Goal, tol: float, strict: bool, ceiling: float = math.inf
    ) -> Plan | None:
        """Refine until the gap closes. Return None if the pooled problem is infeasible.

        With a `ceiling`, stop as soon as it is reached or shown to be out of reach.
        """
        plan, stalls = None, 0
        for _ in range(_MAX_ROUNDS):
            try:
                vertex, bins = self._program.solve(), self._bins
            except SolverError:
                if plan is None:
                    raise
                break  # the last round's plan and bound still hold
            if vertex is None:
                return None
            price = Price.under(bins.atoms, vertex.heights)
            kinks, losses = bins.losses(price)
            loss = float(losses.sum())
            bound = self.bound(goal, bins, price, vertex.multipliers, loss, strict, self._marks)
            stalled = plan is not None and plan.bins is bins and vertex.value <= plan.value + 1e-15
            stalls = stalls + 1 if stalled else 0
            # Error that looks free draws offers far out in a thin tail, one small step a round.
            free = self.error.power > 1 and vertex.multipliers[0] < _SMALL and bound.shift > tol
            if (stalled or free) and bound.value - vertex.value > tol:
                bound = self._padded(goal, bound, loss, strict, tol)
            best = plan.bound if plan and plan.bound.value < bound.value - 0.1 * tol else bound
            plan = Plan(bins, vertex.columns, vertex.masses, vertex.value, best)
            reached = min(best.value, ceiling) - plan.value <= tol
            if reached or best.value < ceiling - _MISSED < math.inf or stalls > _MAX_STALLS:
                break
            if not self._refine(_Round(vertex, price, kinks, losses, bound), tol):
                break
        return plan

    def _padded(self, goal: Goal, bound: Bound, loss: float, strict: bool, tol: float) -> Bound:
        """Return the best bound after raising the price of columns too small for HiGHS to see.

        Such a column can hold little mass, because it is far from the mean or has a large
        error. Charging more for both costs the bound little.
        """
        bins, price, bounds = self._bins, bound.price, [bound]
        low, high = bins.states.hull
        ends = self._program.rarity(np.array([low, high]))
        tilt = (ends[1] - ends[0]) / (high - low) if high > low else 0.0
        for pad in (1e-2 * tol, 0.2 * tol):
            values = price.values + pad * tilt * (price.knots - bins.states.mean)
            padded = replace(price, values=values, slopes=price.slopes + pad * tilt)
            multipliers = bound.multipliers.copy()
            multipliers[0] += pad
            bounds.append(self.bound(goal, bins, padded, multipliers, loss, strict, self._marks))
        return min(bounds, key=lambda candidate: candidate.value)

    def _refine(self, last: _Round, tol: float) -> bool:
        """Add what the gap asks for. Return whether there was anything to add."""
        vertex, price, kinks, losses, bound = last
        program, seeds, atoms = self._program, self._seeds, self._bins.atoms
        least, width = max(0.05 * tol, _SMALL), program.width
        # Pooling between neighbours makes the duals convex only to the solver's tolerance.
        above = (vertex.heights - price(atoms) > least).nonzero()[0]
        if len(above):
            right = price.corners.searchsorted(above)
            program.link(price.corners[right - 1], above, price.corners[right])
        if bound.shift > least:
            program.add(seeds.gaining(atoms, bound, least, vertex.columns, vertex.masses))
            if bound.lagrangian.curvature:
                self._marks = np.append(self._marks, bound.offers.points[bound.gains > least])
        if losses.sum() > 0.5 * tol and len(atoms) < _MAX_ATOMS:
            bins = self._bins.refined(kinks[losses > 0.25 * tol / len(kinks)], seeds.landmarks)
            if bins is not self._bins:
                self._bins = bins
                program.add(seeds.after_split(bins.atoms, program.place(bins), bound.lagrangian))
                return True
        return program.width > width


class GridSearch(Search):
    """The textbook program: bins and true probabilities fixed by a grid, and every column."""

    name = "grid"

    def __init__(self, units: Units, grid: Floats) -> None:
        self._grid = grid
        super().__init__(units)

    def _first_bins(self, units: Units) -> Bins:
        states = units.problem.prior.support
        return Bins.at(states, states.means.searchsorted(np.append(self._grid, self._marks)))

    def _start(self, goal: Goal) -> None:
        columns = self._seeds.all(np.append(self._bins.atoms, self._grid))
        self._program.place(self._bins)
        self._program.add(columns)

    def _refine(self, last: _Round, tol: float) -> bool:
        return False
