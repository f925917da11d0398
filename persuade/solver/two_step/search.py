"""The two-step method: solve on the pooled prior, price, bound the true problem, stop or refine.

The gap between a round's value and its bound has two causes. Columns with a positive reduced cost
may be missing, and bins may hide a kink of the price. `refinement` mends both. What goes wrong only
because of rounding is left to `_Safeguards`.
"""

from __future__ import annotations

import math
from contextlib import suppress
from dataclasses import replace
from functools import cached_property

import numpy as np

from persuade import checks as check
from persuade import progress
from persuade.checks import Floats
from persuade.data.states import States
from persuade.errors import SolverError
from persuade.model.problem import CompiledProblem
from persuade.solver.highs import Master, Weights
from persuade.solver.method import PRINCIPAL, PRINCIPAL_THEN_AGENT, Assignment, Method, PayoffScale
from persuade.solver.two_step import polishing
from persuade.solver.two_step.answer import BinaryAssignment, SmoothAssignment, TwoStepAssignment
from persuade.solver.two_step.pricing import (
    Columns,
    DualBound,
    Prices,
    ScaledProblem,
    best_cells,
    first_columns,
)
from persuade.solver.two_step.program import Bins, TwoStepProgram, Vertex
from persuade.solver.two_step.refinement import Refiner
from persuade.tolerances import FEASIBLE, LEAST_REDUCED_COST, MAX_GRID_COLUMNS

_MAX_ROUNDS = 200
#: A gap of this share of `tol` can hide no gain for the agent that would be worth a tie-break.
_AGENTS_SHARE = 0.2


class BinaryMethod(Method):
    """A method with a restricted master problem, whose duals give a convex price."""

    def __init__(self, problem: CompiledProblem, scale: PayoffScale | None) -> None:
        self.problem, self.scaled = problem, ScaledProblem(problem, scale)
        self.scale, self.error_unit = self.scaled.scale, self.scaled.error.unit
        self.master = Master(self.scaled.names, self.scaled.floors(problem.eps))

    def bound(self, prices: Prices) -> DualBound:
        """Return the bound that `prices` prove for the master problem's present objective."""
        objective, phase_one = self.master.objective, self.master.in_phase_one
        floors = self.master.relaxed_floors if phase_one else self.master.floors
        return DualBound.of(
            self.scaled, objective, prices, floors, self.breakpoints(), phase_one=phase_one
        )

    def breakpoints(self) -> list[Floats]:
        """Return where a curved Lagrangian is measured."""
        return []


class TwoStep(BinaryMethod):
    """The adaptive two-step method."""

    name = "two-step"

    def __init__(
        self,
        problem: CompiledProblem,
        scale: PayoffScale | None = None,
        start: Assignment | None = None,
    ) -> None:
        super().__init__(problem, scale)
        assert start is None or isinstance(start, BinaryAssignment)
        self._start = start
        # A continuous prior keeps the detail that it has gained.
        states = self.scaled.states if start is None else start.bins.states
        self.program = TwoStepProgram(self.scaled, self.master, self._first_bins(states))

    def maximise(self, objective: Weights, tol: float) -> TwoStepAssignment | None:
        """Refine until the gap closes. Return None if the pooled problem is infeasible."""
        self.master.set_objective(objective)
        if not self.master.columns:
            self.program.start(self._first_columns(objective))
            if self._start is not None:
                self.program.add(self._start.columns)
        return self._search(tol)

    def optimum_for_both(self, tol: float) -> Assignment | None:
        """Search with a tiny weight on the agent, and then take that weight out of the prices.

        On separate states the program is a finite one, so its basis is nearly always optimal for
        the principal alone too. If the bound does not show that, the search goes on.
        """
        problem = self.problem
        finite = self.scaled.states.exact and problem.norm == 1 and not problem.values_variance
        if not finite or problem.eps == 0 or problem.cells.agent is None:
            return None
        if (found := self.maximise(PRINCIPAL_THEN_AGENT, _AGENTS_SHARE * tol)) is None:
            return None
        closed, prices = found.gap <= _AGENTS_SHARE * tol, found.bound.prices
        if closed:
            with suppress(SolverError):  # HiGHS has no basis if it fell back on interior points
                prices = self.program.prices(PRINCIPAL)
        bound = DualBound.of(self.scaled, PRINCIPAL, prices, self.master.floors)
        best = replace(found, value=found.total(PRINCIPAL), bound=bound, best_for_agent=closed)
        if best.gap <= tol:
            return best
        self.master.set_objective(PRINCIPAL)
        return self._search(tol, best)

    def phase_one(self) -> float:
        """Refine until the pooled problem is feasible, or the true one is proved not to be."""
        self.master.set_objective({}, phase_one=True)
        nothing = self.scaled.weighted_sum()
        self.program.add(best_cells(self.scaled, nothing, self.program.bins.atoms, [1.0]))
        best = self._search(LEAST_REDUCED_COST)
        return np.inf if best is None else -best.value

    def _search(
        self, tol: float, best: TwoStepAssignment | None = None
    ) -> TwoStepAssignment | None:
        """Solve, price, bound, and stop or refine. `best` is an answer to fall back on."""
        safeguards = _Safeguards(self, tol)
        for round_ in range(1, _MAX_ROUNDS + 1):
            progress.report(f"round {round_}, gap {best.gap:.1g}" if best else "round 1")
            try:
                vertex = self.program.solve()
            except SolverError:
                if best is None:
                    raise
                break  # the last round's assignment and bound still hold
            if vertex is None:
                return None
            prices = self.program.bins.prices(vertex.duals, vertex.multipliers)
            bound = safeguards.tightened(self.bound(prices), vertex, best)
            best = self._assignment(vertex, safeguards.lower_of(bound, best))
            if best.gap <= tol or safeguards.give_up(best) or not self._refine(vertex, bound, tol):
                break
        return best

    def breakpoints(self) -> list[Floats]:
        """Return the atoms, and the points that the search has added."""
        return [self.program.bins.atoms, *self.program.breakpoints]

    def polished(self, chosen: Assignment, best: Assignment) -> tuple[Assignment, Assignment]:
        """On a density, take out what the bins leave in the cuts and the prices."""
        problem = self.problem
        if not self.scaled.states.has_density or problem.values_variance:
            return chosen, best
        if problem.cells.slope is not None:  # its straight pieces cost more digits than the bins
            return chosen, best
        assert isinstance(chosen, TwoStepAssignment)
        assert isinstance(best, TwoStepAssignment)
        exact = polishing.polished(best, best.bound)
        return exact if chosen is best else polishing.polished(chosen, exact.bound), exact

    def move_budget(self, eps: float) -> bool:
        """Keep the program for another budget, unless its units do not suit or it is stale."""
        if not self._refiner.serves_budget(eps):
            return False
        self.master.set_floors(self.scaled.floors(eps))
        return True

    def _assignment(self, vertex: Vertex, bound: DualBound) -> TwoStepAssignment:
        scaled, bins = self.scaled, self.program.bins
        kind = TwoStepAssignment if scaled.cells.slope is None else SmoothAssignment
        chi = vertex.columns, vertex.masses, vertex.totals
        return kind(scaled, bins, *chi, vertex.value, bound, self.master.floors)

    def _first_bins(self, states: States) -> Bins:
        return Bins.first(states)

    def _first_columns(self, objective: Weights) -> Columns:
        atoms = self.program.bins.atoms
        return first_columns(self.scaled, self.scaled.weighted_sum(objective), atoms)

    def _refine(self, vertex: Vertex, bound: DualBound, tol: float) -> bool:
        return self._refiner.refine(vertex, bound, tol)

    @cached_property
    def _refiner(self) -> Refiner:
        return Refiner(self.scaled, self.program)


class FixedGrid(TwoStep):
    """The textbook program: bins and true probabilities fixed by a grid, and every column."""

    name = "grid"
    reference = TwoStep

    def _first_bins(self, states: States) -> Bins:
        points = np.append(self.problem.grid, self.scaled.at_ends.points)
        return Bins.at(states, states.means.searchsorted(points))

    def _first_columns(self, objective: Weights) -> Columns:
        scaled, size = self.scaled, len(self.scaled.cells)
        points = np.append(self.program.bins.atoms, self.problem.grid).clip(*scaled.states.hull)
        points = np.unique(scaled.with_allowed(np.append(points, scaled.at_ends.points)))
        check.at_most("grid points times cells", len(points) * size, MAX_GRID_COLUMNS)
        cell = np.tile(np.arange(size), len(points))
        return Columns.nearest(scaled.cells, points.repeat(size), cell)

    def _refine(self, vertex: Vertex, bound: DualBound, tol: float) -> bool:
        return False

    polished = Method.polished


class _Safeguards:
    """What keeps one search finite, and its bound tight, at the limits of HiGHS and of float64."""

    #: A round stalls if it gains no more than this, which is rounding error.
    _NO_GAIN = 1e-15
    #: So many stalls in a row end the search.
    _MAX_STALLS = 20
    #: An older bound is kept only if it is lower by this share of `tol`.
    _CLEARLY_LOWER = 0.1
    #: Shares of `tol` by which prices are raised against columns that HiGHS cannot see.
    _PADDINGS = (0.01, 0.2)
    #: Under a curved norm, a smooth utility can need more rows than this. A round is then slow.
    _MANY_ROWS = 2000
    #: Such a search accepts this gap, which is less than the error of interpolating the utility.
    _SMALL_GAP = 1e-7

    def __init__(self, method: TwoStep, tol: float) -> None:
        self._method, self._scaled, self._tol = method, method.scaled, tol
        self._stalls, self._last_gap = 0, math.inf

    def tightened(
        self, bound: DualBound, vertex: Vertex, last: TwoStepAssignment | None
    ) -> DualBound:
        """Return the round's `bound`, or a lower one if new columns would not close its gap."""
        same_bins = last is not None and last.bins is self._method.program.bins
        if last is not None and same_bins and vertex.value <= last.value + self._NO_GAIN:
            self._stalls += 1
        else:
            self._stalls = 0
        if bound.value - vertex.value > self._tol and (self._stalls or self._error_is_free(bound)):
            return self._padded(bound)
        return bound

    def lower_of(self, bound: DualBound, last: TwoStepAssignment | None) -> DualBound:
        """Return this round's `bound`, unless an earlier one is clearly lower."""
        if last is not None and last.upper_bound < bound.value - self._CLEARLY_LOWER * self._tol:
            return last.bound
        return bound

    def give_up(self, best: TwoStepAssignment) -> bool:
        """Return whether more rounds would be of no use, although the gap is still open."""
        if self._stalls > self._MAX_STALLS:
            return True
        if self._method.master.in_phase_one:  # the constraints are met, or they cannot be
            return best.value >= -self._tol or best.upper_bound < -FEASIBLE
        slow = self._last_gap / 2 < best.gap <= self._SMALL_GAP
        self._last_gap = best.gap
        curved = self._scaled.cells.slope is not None and self._scaled.error.power > 1
        return slow and curved and self._method.master.rows > self._MANY_ROWS

    def _error_is_free(self, bound: DualBound) -> bool:
        """Return whether a curved budget has no price, although some column would still gain.

        The best column then lies far out in a thin tail, where it can hold little mass. Adding it
        gains next to nothing, and the next round asks for one a little further out.
        """
        unpriced = bound.prices.multipliers[self._scaled.budget.name] < LEAST_REDUCED_COST
        return self._scaled.error.power > 1 and unpriced and bound.max_reduced_cost > self._tol

    def _padded(self, bound: DualBound) -> DualBound:
        """Return the best bound after raising the price of columns too small for HiGHS to see.

        Such a column can hold little mass, because it is far from the mean or has a large error.
        Any prices give a valid bound, and charging a little more for both costs it little.
        """
        program, gamma, bounds = self._method.program, bound.prices.gamma, [bound]
        (low, high), mean = program.bins.states.hull, program.bins.states.mean
        at_low, at_high = program.contraction.row_scale(np.array([low, high]))
        slope = (at_high - at_low) / (high - low) if high > low else 0.0
        for share in self._PADDINGS:
            padding = share * self._tol
            values = gamma.values + padding * slope * (gamma.knots - mean)
            steeper = replace(gamma, values=values, slopes=gamma.slopes + padding * slope)
            raised = dict(bound.prices.multipliers)
            raised[self._scaled.budget.name] += padding
            bounds.append(self._method.bound(program.bins.priced(steeper, raised)))
        return min(bounds, key=lambda each: each.value)
