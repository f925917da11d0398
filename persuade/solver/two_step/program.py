"""The two-step linear program of Feng and Tang, on a pooled prior.

Any predictor is a calibrated predictor F, followed by a miscalibration chi. The variable
chi(g, a) is the mass that has true probability g and is published in cell a:

    maximise    sum of chi(g, a) * payoff(g, a)
    subject to  sum of chi(g, a) * error(g, a) <= the budget
                one more row for each guard rail
                F(g) = sum over a of chi(g, a) is a mean-preserving contraction of the prior

`Master` holds the objective, the budget and the guard rails, and `Contraction` holds the last
line. There is a column for every real g, so `search` adds only those that it needs.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from persuade.checks import Floats
from persuade.errors import SolverError
from persuade.solver.binary.columns import Columns
from persuade.solver.binary.scaling import ScaledProblem
from persuade.solver.master import Master
from persuade.solver.method import Weights
from persuade.solver.two_step.contraction import Contraction

#: A variable under this share of its capacity is rounding error.
_NOISE = 1e-13
#: A solution whose mass is further than this from 1 cannot be mended.
_LOST_MASS = 1e-7


@dataclass(frozen=True, eq=False)
class Vertex:
    """An optimum of the program: the columns that it uses, their masses, and the duals."""

    columns: Columns
    masses: Floats
    #: The dual of each atom of the prior. Their lower convex hull is the price Gamma.
    duals: Floats
    multipliers: Weights
    violation: float


class TwoStepProgram:
    """The program with the columns that have been generated so far."""

    def __init__(self, scaled: ScaledProblem, master: Master) -> None:
        self._scaled, self._master = scaled, master
        self.contraction = Contraction(scaled.states, master)
        self._columns: list[Columns] = []
        self._positions, self._capacities = np.empty(0, np.intp), np.empty(0)

    def add(self, columns: Columns) -> None:
        """Add columns of chi."""
        errors = self._scaled.error(columns.points, columns.predictions)
        # Each variable is a share of the most mass that its column could hold. Otherwise a rare
        # event, or a large error within a small budget, would be lost in HiGHS's tolerances.
        capacities = 1 / np.maximum(self.contraction.row_scale(columns.points), errors)
        rows, entries = self.contraction.withdraw(columns.points, capacities)
        quantities = capacities * self._scaled.quantities(columns, errors)
        positions = self._master.add_columns(rows, entries, quantities)
        if not self._columns:
            self.contraction.start_from_pooling_all(float(columns.points[0]))
        self._columns.append(columns)
        self._positions = np.concatenate([self._positions, positions])
        self._capacities = np.concatenate([self._capacities, capacities])

    def solve(self) -> Vertex | None:
        """Return the optimum, or None if the constraints cannot be met with these columns."""
        solution = self._master.solve()
        if solution is None:
            return None
        if len(self._columns) > 1:
            self._columns = [Columns.joined(self._columns)]
        shares = solution.x[self._positions]
        used = (shares > _NOISE).nonzero()[0]
        masses = shares[used] * self._capacities[used]
        if abs(masses.sum() - 1) > _LOST_MASS:
            raise SolverError("HiGHS lost some of the prior's mass; the scales are too far apart")
        duals = self.contraction.duals(solution.duals)
        return Vertex(
            self._columns[0][used], masses, duals, solution.multipliers, solution.violation
        )
