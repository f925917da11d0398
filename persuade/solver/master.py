"""The restricted master problem of column generation, which every method builds on.

It holds a row for each named constraint, and the value of each named quantity in each column. So
it can change its objective, move a constraint, or turn to phase one, and keep its basis.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from persuade.checks import Floats, Ints
from persuade.solver.highs import LinearProgram
from persuade.solver.method import Weights

#: HiGHS allows no tolerance under 1e-10, so right-hand sides and costs are multiplied instead. A
#: power of two adds no rounding error.
_MAGNIFY = 64.0
#: A ruinous column need only cost enough to stay out of the optimum. More would cost digits.
_WORST_COST = 1e5


@dataclass(frozen=True, eq=False)
class MasterSolution:
    """An optimum of the restricted master problem."""

    x: Floats
    #: The dual of every row.
    duals: Floats
    #: The multiplier of each named constraint, which is never negative.
    multipliers: dict[str, float]
    #: By how much the constraints are missed in all. It is 0 outside phase one.
    violation: float


class Master:
    """Maximise a weighted sum of `quantities`, keeping those in `floors` at or above them.

    A method adds its own rows, such as those that say where mass comes from, and the columns.
    """

    def __init__(self, quantities: Sequence[str], floors: Weights) -> None:
        self._lp = LinearProgram()
        self._quantities, self._names = quantities, list(floors)
        self._constrained = [quantities.index(name) for name in floors]
        self.constraint_rows = self._lp.add_rows(*self._row_bounds(floors))
        self.objective: Weights = {}
        self._weights = np.zeros(len(quantities))
        self._in_phase_one = False
        #: In phase one, a column for each constraint makes up its shortfall at a cost of 1 a unit.
        self._artificials = np.empty(0, np.intp)
        #: For each batch of columns that has quantities, its positions and those quantities.
        self._batches: list[tuple[slice, Floats]] = []
        #: Each call to HiGHS has a fixed cost, so new columns wait to be sent together.
        self._unsent: list[tuple[Floats, Ints, Ints, Floats]] = []
        self.columns = 0

    @property
    def rows(self) -> int:
        """The number of rows."""
        return self._lp.rows

    def add_rows(self, lower: Floats, upper: Floats) -> Ints:
        """Add empty rows, and return their positions."""
        return self._lp.add_rows(_MAGNIFY * lower, _MAGNIFY * upper)

    def set_rows(self, rows: Ints, targets: Floats) -> None:
        """Require increasing `rows` to equal `targets`."""
        self._lp.bound_rows(rows, _MAGNIFY * targets, _MAGNIFY * targets)

    def set_floors(self, floors: Weights) -> None:
        """Move the floors of all the named constraints, given in their first order."""
        self._lp.bound_rows(self.constraint_rows, *self._row_bounds(floors))

    def add_columns(
        self, rows: Ints, entries: Floats, quantities: Floats | None = None, *, padded: bool = False
    ) -> Ints:
        """Add columns, and return their positions.

        `rows` and `entries` have a line for each column. `quantities` has a line for each named
        quantity, with its value in each column, and is None if they are all 0. If lines are
        `padded`, their entries of 0 may name any row, even twice.
        """
        count, costs = len(rows), np.zeros(len(rows))
        if quantities is not None:
            self._batches.append((slice(self.columns, self.columns + count), quantities))
            costs = self._costs(quantities)
            rows = np.concatenate([rows, self.constraint_rows[None].repeat(count, 0)], axis=1)
            entries = np.concatenate([entries, quantities[self._constrained].T], axis=1)
        if padded:
            kept = entries != 0
            self._unsent.append((costs, np.count_nonzero(kept, axis=1), rows[kept], entries[kept]))
        elif count:
            lengths = np.full(count, rows.shape[1])
            self._unsent.append((costs, lengths, rows.ravel(), entries.ravel()))
        self.columns += count
        return np.arange(self.columns - count, self.columns)

    def set_objective(self, objective: Weights, *, phase_one: bool = False) -> None:
        """Change the objective. In phase one, the constraints may be missed at a cost."""
        if objective == self.objective and phase_one == self._in_phase_one:
            return
        self.objective, self._in_phase_one = objective, phase_one
        self._weights = np.array([objective.get(name, 0.0) for name in self._quantities])
        if not self.columns:
            return
        if phase_one and not len(self._artificials):
            rows = self.constraint_rows[:, None]
            self._artificials = self.add_columns(rows, np.ones(rows.shape))
        self._send()
        costs = np.zeros(self.columns)
        for positions, quantities in self._batches:
            costs[positions] = self._costs(quantities)
        if len(self._artificials):
            costs[self._artificials] = -_MAGNIFY * phase_one
            self._lp.bound_columns(self._artificials, np.inf if phase_one else 0.0)
        self._lp.set_costs(costs)

    def start_from(self, columns: Ints, rows: Ints) -> None:
        """Make a basis of these `columns`, and the slacks of these `rows` and the constraints."""
        self._send()
        self._lp.start_from(columns, np.concatenate([self.constraint_rows, rows]))

    def solve(self) -> MasterSolution | None:
        """Return the optimum, or None if the constraints cannot be met with these columns."""
        self._send()
        result = self._lp.solve()
        if result is None:
            return None
        x, duals = result[0] / _MAGNIFY, result[1] / _MAGNIFY
        prices = (max(-dual, 0.0) for dual in duals[self.constraint_rows].tolist())
        violation = float(x[self._artificials].sum()) if self._in_phase_one else 0.0
        return MasterSolution(x, duals, dict(zip(self._names, prices, strict=True)), violation)

    def _costs(self, quantities: Floats) -> Floats:
        return np.asarray(_MAGNIFY * np.maximum(self._weights @ quantities, -_WORST_COST))

    def _send(self) -> None:
        if self._unsent:
            self._lp.add_columns(*map(np.concatenate, zip(*self._unsent, strict=True)))
            self._unsent.clear()

    @staticmethod
    def _row_bounds(floors: Weights) -> tuple[Floats, Floats]:
        return _MAGNIFY * np.array(list(floors.values())), np.full(len(floors), np.inf)
