"""The direct linear program. It shares no formulation, and no rule, with the two-step method.

The variable x(i, a) is the share of state i that is sent to cell a:

    maximise    sum of w(i) x(i, a) payoff(i, a)
    subject to  sum over a of x(i, a) = 1                                  for each state
                sum over i of w(i) x(i, a) (lo(a) - p(i)) <= bias(a)       for each cell
                sum over i of w(i) x(i, a) (p(i) - hi(a)) <= bias(a)       for each cell
                sum over a of bias(a) ** t / mass(a) ** (t - 1) <= eps ** t
                one more row for each other constraint

Under norm t = 1 that is linear. Above it, each cell's cost is convex in its mean error
r = bias / mass, and is replaced by chords: a column for a fixed r covers some of the cell's mass,
and r times as much of its bias, at a cost of r ** t. More such columns are generated as needed.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from persuade import checks as check
from persuade.checks import Floats, Ints, sums
from persuade.model.cells import Cells
from persuade.model.problem import CompiledProblem
from persuade.solver import driver
from persuade.solver.highs import NOISE, MasterSolution, Weights
from persuade.solver.method import Assignment, PayoffScale
from persuade.solver.two_step.answer import BinaryAssignment
from persuade.solver.two_step.pricing import Columns
from persuade.solver.two_step.program import Bins
from persuade.solver.two_step.search import BinaryMethod, TwoStep
from persuade.solver.two_step.windows import Shares, SignallingScheme
from persuade.tolerances import GAP, LEAST_REDUCED_COST, MAX_DIRECT_VARIABLES

_MAX_ROUNDS = 200
#: The mean errors of the first chords, as multiples of the budget.
_FIRST_ERRORS = np.array([0.25, 0.5, 1, 2, 4])


@dataclass(frozen=True, eq=False)
class DirectAssignment(BinaryAssignment):
    """An optimum of the direct program, whose variables are already a rule."""

    shares: Shares

    def scheme(self) -> SignallingScheme:
        """Return the rule that the program found."""
        return self.shares.scheme(self.scaled.problem.prior, self.columns)

    def shadow_prices(self, eps: float) -> Floats:
        """Return the slope in the budget.

        A limit on each prediction's error has no dual of its own here, so the two-step method is
        solved for the slope under the maximum norm, and at a budget of 0 under a norm above 1.
        """
        problem = self.scaled.problem
        if problem.norm == 1 or (problem.norm < np.inf and eps > 0):
            return super().shadow_prices(eps)
        return driver.optimise(problem, TwoStep, driver.GAP_FOR_PRICE)[1].shadow_prices(eps)


class Direct(BinaryMethod):
    """Sends a share of each state to each cell."""

    name = "direct"
    reference = TwoStep

    def __init__(
        self,
        problem: CompiledProblem,
        scale: PayoffScale | None = None,
        start: Assignment | None = None,
    ) -> None:
        super().__init__(problem, scale)
        states, error = self.scaled.states, self.scaled.error
        self._cell, self._lo, self._hi = _spelt_out(problem.cells, len(states))
        self._bins = Bins.at(states, np.arange(len(states)))
        self._filled = self._bins.masses.nonzero()[0]
        self._p, self._w = self._bins.atoms[self._filled], self._bins.masses[self._filled]
        # A cell far from the prior can hold little mass, so its shares are measured in that mass.
        low, high = states.hull
        nearest = np.maximum(self._lo, low).clip(max=self._hi)
        self._capacity = 1 / np.maximum(error(nearest.clip(low, high), nearest), 1)
        self._per_distance = self._capacity ** (1 / error.power) / error.unit
        self._largest_error = (
            np.maximum(self._lo - low, high - self._hi).clip(0) * self._per_distance
        )

        size, ones = len(self._cell), np.ones(len(self._p))
        self._state_rows = self.master.add_rows(ones, ones)
        #: For each cell, the rows that bound its bias from both sides, and the row of its mass.
        self._cell_rows = self.master.add_rows(np.full(3 * size, -np.inf), np.zeros(3 * size))
        self._cell_rows = self._cell_rows.reshape(size, 3)
        self._variables = self._add_shares()
        everywhere = np.arange(size)
        if error.power == 1:
            self._add_chords(everywhere, np.ones(size))
        else:
            for mean_error in (*_FIRST_ERRORS, np.inf):
                self._add_chords(everywhere, np.minimum(mean_error, self._largest_error))

    def maximise(self, objective: Weights, tol: float) -> Assignment | None:
        """Solve, adding chords until none would gain."""
        self.master.set_objective(objective)
        for _ in range(_MAX_ROUNDS):
            if (solution := self.master.solve()) is None:
                return None
            best = self._assignment(solution, objective)
            if best.gap <= tol or not self._add_gaining_chords(solution):
                break
        return best

    def phase_one(self) -> float:
        """Add chords until the constraints are met, or none would help."""
        self.master.set_objective({}, phase_one=True)
        violation = np.inf
        for _ in range(_MAX_ROUNDS):
            if (solution := self.master.solve()) is None:
                break
            if (violation := solution.violation) <= 0 or not self._add_gaining_chords(solution):
                break
        return violation

    def _add_shares(self) -> Ints:
        """Add x(i, a), and return its positions."""
        state, cell = np.divmod(np.arange(len(self._p) * len(self._cell)), len(self._cell))
        p, w, radius = self._p[state], self._w[state], self.scaled.error.radius
        per_distance, capacity = w * self._per_distance[cell], self._capacity[cell]
        # An end beyond the prior can never bind, and would only add huge entries.
        low, high = self.scaled.states.hull
        under = (np.maximum(self._lo[cell] - radius, low) - p) * per_distance
        over = (p - np.minimum(self._hi[cell] + radius, high)) * per_distance
        rows = np.column_stack([self._state_rows[state], self._cell_rows[cell]])
        entries = np.column_stack([capacity, under, over, -w])
        payoffs = self.scaled.quantities(Columns(p, self._cell[cell], p))
        return self.master.add_columns(rows, entries, w * capacity * payoffs)

    def _add_chords(self, cell: Ints, errors: Floats) -> None:
        """Add columns that cover the bias of each `cell` at a mean error of `errors`."""
        power = self.scaled.error.power
        costs = (
            self.scaled.error(errors * self.error_unit, np.zeros(len(cell)))
            if power > 1
            else errors
        )
        amounts = 1 / np.maximum(costs, 1)  # no more than this fits in the budget
        uses_mass = amounts * (power > 1)
        entries = np.column_stack([-errors * amounts, -errors * amounts, uses_mass])
        quantities = np.zeros((len(self.scaled.names), len(cell)))
        quantities[-1] = -costs * amounts
        self.master.add_columns(self._cell_rows[cell], entries, quantities)

    def _add_gaining_chords(self, solution: MasterSolution) -> bool:
        """Add each cell's best chord if its reduced cost is positive. Return whether any was."""
        power, name = self.scaled.error.power, self.scaled.budget.name
        if power == 1:
            return False
        duals = solution.duals[self._cell_rows].clip(0)
        per_bias, per_mass = duals[:, 0] + duals[:, 1], duals[:, 2]
        per_cost = max(
            solution.multipliers[name] + self.master.objective.get(name, 0.0), LEAST_REDUCED_COST
        )
        with np.errstate(over="ignore"):
            errors = (per_bias / (per_cost * power)) ** (1 / (power - 1))
        errors = np.minimum(errors, self._largest_error)
        costs = errors**power
        reduced_costs = (per_bias * errors - per_cost * costs - per_mass) / np.maximum(costs, 1)
        gaining = np.flatnonzero(reduced_costs > 2 * LEAST_REDUCED_COST)
        self._add_chords(gaining, errors[gaining])
        return bool(len(gaining))

    def _assignment(self, solution: MasterSolution, objective: Weights) -> DirectAssignment:
        x = solution.x[self._variables].reshape(len(self._p), -1)
        state, cell = (x * self._capacity > NOISE).nonzero()
        shares = x[state, cell] * self._capacity[cell]
        shares /= sums(state, shares)[state]
        used, signal = np.unique(cell, return_inverse=True)
        joint, bins = self._w[state] * shares, self._bins
        masses = sums(signal, joint)
        points = (sums(signal, joint * self._p[state]) / masses).clip(*bins.states.hull)
        columns = Columns(points, self._cell[used], points.clip(self._lo[used], self._hi[used]))
        totals = self.scaled.totals(columns, masses)
        value = sum(weight * totals[name] for name, weight in objective.items())

        duals = np.interp(bins.atoms, self._p, solution.duals[self._state_rows] / self._w)
        prices = bins.prices(duals, solution.multipliers)
        # A cell whose capacity is below HiGHS's tolerance may leave the budget with no price. Any
        # multipliers give a valid bound, so a slightly higher one is tried too.
        found, name = solution.multipliers, self.scaled.budget.name
        higher = replace(prices, multipliers={**found, name: found[name] + GAP / 10})
        bounds = [self.bound(each) for each in (prices, higher)]
        bound = min(bounds, key=lambda each: each.value)
        rule = Shares(bins, self._filled[state], signal, shares)
        chi = columns, masses, totals
        return DirectAssignment(self.scaled, bins, *chi, value, bound, self.master.floors, rule)


def _spelt_out(cells: Cells, states: int) -> tuple[Ints, Floats, Floats]:
    """Return cells and their ends, with each allowed prediction as a cell of its own."""
    most = max(MAX_DIRECT_VARIABLES // states, 1)
    spelt = cells.one_by_one(f"method='direct' on {states:,} states", most)
    variables = states * len(spelt)
    check.at_most("states times cells for method='direct'", variables, MAX_DIRECT_VARIABLES)
    return np.arange(len(cells)) if spelt is cells else cells.holding(spelt.lo), spelt.lo, spelt.hi
