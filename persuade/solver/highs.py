"""The one wrapper of HiGHS, and the restricted master problem that the methods build on it.

`LinearProgram` grows by rows and columns, and solves again from its last basis. `Master` adds named
quantities and constraints to it.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, TypeAlias

import numpy as np
from highspy import HighsBasis, HighsBasisStatus, HighsModelStatus, HighsStatus, ObjSense
from highspy._core import _Highs

from persuade.checks import Floats, Ints
from persuade.errors import SolverError

#: A number for each of some named quantities.
Weights: TypeAlias = Mapping[str, float]

_DUAL = 1
_PRIMAL = 4
_OPTIONS: dict[str, Any] = {
    "output_flag": False,  # first, or the other options print
    "threads": 1,
    "presolve": "off",
    "solver": "simplex",
    "simplex_strategy": _PRIMAL,  # new columns leave the last basis primal feasible
    "simplex_scale_strategy": 0,  # the program comes scaled
    # These three are the least that HiGHS allows.
    "primal_feasibility_tolerance": 1e-10,
    "dual_feasibility_tolerance": 1e-10,
    "small_matrix_value": 1e-12,
}
_SETTLED = (HighsModelStatus.kOptimal, HighsModelStatus.kInfeasible)

#: What to try, from a fresh basis, when a run ends in neither an optimum nor infeasibility. Each
#: is skipped if the run before it missed the optimality conditions by less than its number. A
#: near miss is safe to use, because the bound and the predictor are both recomputed from it.
_FALLBACKS: tuple[tuple[float, dict[str, Any]], ...] = (
    (1e-8, {"simplex_strategy": _DUAL}),
    (5e-8, {"simplex_scale_strategy": 2}),
    (2.5e-7, {"simplex_strategy": _DUAL, "presolve": "on"}),
    (1.25e-6, {"solver": "ipm", "ipm_iteration_limit": 300}),
)
_LAST_NEAR_MISS = 1e-5
#: Duals can be this much larger than masses, and so can their absolute errors.
_DUAL_LENIENCE = 100

#: Pivots times the program's size that take a fraction of a second.
_WORK_PER_SLICE = 10**7
_LEAST_PIVOTS_PER_SLICE = 100
#: Each slice starts its search afresh, so short ones may never leave a degenerate vertex. They
#: double in length, up to this many times the first, which takes about a second.
_MAX_SLICE_GROWTH = 32
#: More pivots than this for each row mean that the simplex method is cycling.
_MAX_PIVOTS_PER_ROW = 100
#: A solver that has held more rows keeps their memory, so it is not reused.
_MAX_REUSED_ROWS = 500


class LinearProgram:
    """Maximise ``costs @ x`` over ``0 <= x <= upper``, with bounds on each row of ``A @ x``."""

    #: Solvers that are free for reuse. Making one takes a tenth of the time of a small solve.
    _idle: ClassVar[list[Any]] = []
    _reusable = False

    def __init__(self) -> None:
        try:
            self._highs = self._idle.pop()
        except IndexError:
            self._highs = _Highs()
            self._set(_OPTIONS)
        self._highs.changeObjectiveSense(ObjSense.kMaximize)
        self.rows = self.columns = 0
        self._reusable = True

    def __del__(self) -> None:
        if self._reusable and self.rows < _MAX_REUSED_ROWS:
            self._highs.clearModel()
            self._idle.append(self._highs)

    def add_rows(self, lower: Floats, upper: Floats) -> Ints:
        """Add empty rows, and return their positions."""
        count = len(lower)
        no_entries = 0, np.zeros(count, np.int32), np.empty(0, np.int32), np.empty(0)
        _check(self._highs.addRows(count, lower, upper, *no_entries))
        self.rows += count
        return np.arange(self.rows - count, self.rows)

    def add_columns(self, costs: Floats, lengths: Ints, rows: Ints, entries: Floats) -> None:
        """Add columns with no upper bound. Each takes the next `lengths[i]` rows and entries."""
        # HiGHS accepts NaN and calls the result optimal.
        if not np.isfinite(entries.sum() + costs.sum()):
            raise SolverError("the problem's numbers overflow float64; rescale the payoffs")
        count, starts = len(costs), (lengths.cumsum() - lengths).astype(np.int32)
        bounds = np.zeros(count), np.full(count, np.inf)
        matrix = len(rows), starts, rows.astype(np.int32), entries
        _check(self._highs.addCols(count, costs, *bounds, *matrix))
        self.columns += count

    def bound_rows(self, rows: Ints, lower: Floats, upper: Floats) -> None:
        """Change the bounds of increasing `rows`."""
        _check(self._highs.changeRowsBounds(len(rows), rows.astype(np.int32), lower, upper))

    def bound_columns(self, columns: Ints, upper: float) -> None:
        """Change the upper bound of increasing `columns`."""
        bounds = np.zeros(len(columns)), np.full(len(columns), upper)
        _check(self._highs.changeColsBounds(len(columns), columns.astype(np.int32), *bounds))

    def set_costs(self, costs: Floats) -> None:
        """Replace the objective."""
        columns = np.arange(self.columns, dtype=np.int32)
        _check(self._highs.changeColsCost(self.columns, columns, costs))

    def start_from(self, columns: Ints, rows: Ints) -> None:
        """Make these `columns`, and the slacks of these `rows`, the basis."""

        def statuses(basic: Ints, size: int) -> list[Any]:
            listed = [HighsBasisStatus.kLower] * size
            status = HighsBasisStatus.kBasic
            for position in basic.tolist():
                listed[position] = status
            return listed

        basis = HighsBasis()
        basis.col_status = statuses(columns, self.columns)
        basis.row_status = statuses(rows, self.rows)
        basis.alien = False
        _check(self._highs.setBasis(basis))

    def solve(self) -> tuple[Floats, Floats] | None:
        """Return an optimal x and the rows' duals, or None if there is no feasible x."""
        status = self._run()
        for near_miss, options in _FALLBACKS:
            if status in _SETTLED or self._nearly_optimal(status, near_miss):
                break
            self._reusable = False
            self._highs.clearSolver()
            self._set(options)
            status = self._run()
            self._set(_OPTIONS)
        if status == HighsModelStatus.kInfeasible:
            return None
        if status not in _SETTLED and not self._nearly_optimal(status, _LAST_NEAR_MISS):
            raise SolverError(
                f"HiGHS stopped with status {self._highs.modelStatusToString(status)!r}; the "
                "problem's scales are probably too far apart for float64"
            )
        solution = self._highs.getSolution()
        return np.fromiter(solution.col_value, float), np.fromiter(solution.row_dual, float)

    def duals_for(self, costs: Floats) -> Floats:
        """Return the duals that the last optimal basis has under other `costs`."""
        status, basic = self._highs.getBasicVariables()  # a row's slack has a negative number
        _check(status)
        basic_costs = np.where(basic < 0, 0, costs[np.maximum(basic, 0)])
        status, duals = self._highs.getBasisTransposeSolve(basic_costs)
        _check(status)
        return np.asarray(duals)

    def _run(self) -> Any:
        """Run in short slices, because HiGHS holds back Ctrl-C while it runs."""
        pivots = _LEAST_PIVOTS_PER_SLICE + _WORK_PER_SLICE // (self.rows + self.columns)
        longest, left = _MAX_SLICE_GROWTH * pivots, _MAX_PIVOTS_PER_ROW * self.rows
        while True:
            _check(self._highs.setOptionValue("simplex_iteration_limit", pivots))
            status, left = self._run_as_guest(), left - pivots
            if status != HighsModelStatus.kIterationLimit or left < 0:
                return status
            pivots = min(2 * pivots, longest)

    def _run_as_guest(self) -> Any:
        """Run once, and leave HiGHS's thread scheduler as the user's own program can use it.

        The first run starts a scheduler that fixes the number of threads for all later runs, and
        that hangs in a forked child. So ours is shut down after each run.
        """
        refused = False
        try:
            failed = self._highs.run() == HighsStatus.kError
            refused = failed and self._highs.getModelStatus() == HighsModelStatus.kNotset
        finally:
            if not refused:
                _Highs.resetThreadScheduler(True)
        if refused:
            # The user has started a scheduler with more threads. Borrow it, and leave it running.
            self._set({"threads": 0})
            self._highs.run()
            self._set({"threads": _OPTIONS["threads"]})
        return self._highs.getModelStatus()

    def _nearly_optimal(self, status: Any, tolerance: float) -> bool:
        info = self._highs.getInfo()
        miss = max(info.max_primal_infeasibility, info.max_dual_infeasibility / _DUAL_LENIENCE)
        return bool(status == HighsModelStatus.kUnknown and 0 <= miss < tolerance)

    def _set(self, options: dict[str, Any]) -> None:
        for name, value in options.items():
            _check(self._highs.setOptionValue(name, value))


def _check(status: Any) -> None:
    if status == HighsStatus.kError:
        raise SolverError("HiGHS refused the linear program; its numbers are out of range")


#: HiGHS allows no tolerance under 1e-10, so right-hand sides and costs are multiplied instead. A
#: power of two adds no rounding error.
_MAGNIFY = 64.0
#: A ruinous column need only cost enough to stay out of the optimum, and more would cost digits. So
#: costs are capped at the first of these, and at the next if a constraint forces such a column in.
_COST_CAPS = (1e5, 1e8, 1e11)
#: A variable under this is rounding error.
NOISE = 1e-13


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

    It holds a row for each named constraint, and the value of each quantity in each column. So it
    can change its objective, move a constraint, or turn to phase one, and keep its basis.

    A method adds its own rows, such as those that say where mass comes from, and the columns.
    """

    def __init__(self, quantities: Sequence[str], floors: Weights) -> None:
        self._lp = LinearProgram()
        self._quantities, self._constrained = quantities, list(map(quantities.index, floors))
        #: A bound holds for the true floors, while the program may miss them by some amounts.
        self.floors, self.relaxed_by = floors, dict.fromkeys(floors, 0.0)
        self.constraint_rows = self._lp.add_rows(*self._row_bounds())
        self.objective: Weights = {}
        self._weights = np.zeros(len(quantities))
        self._cap, self._is_capped, self.in_phase_one = _COST_CAPS[0], False, False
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

    @property
    def relaxed_floors(self) -> Weights:
        """The floors that the program keeps to."""
        return {name: floor - self.relaxed_by[name] for name, floor in self.floors.items()}

    def set_floors(self, floors: Weights) -> None:
        """Move the floors of all the named constraints, given in their first order."""
        self.floors = floors
        self.relax(dict.fromkeys(floors, 0.0))

    def relax(self, amounts: Weights) -> None:
        """Let the named constraints be missed by these amounts, until told otherwise."""
        self.relaxed_by.update(amounts)
        self._lp.bound_rows(self.constraint_rows, *self._row_bounds())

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
            costs = self._capped(self._weights @ quantities)
            rows = np.concatenate([rows, self.constraint_rows[None].repeat(count, 0)], axis=1)
            entries = np.concatenate([entries, quantities.take(self._constrained, 0).T], axis=1)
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
        if objective == self.objective and phase_one == self.in_phase_one:
            return
        self.objective, self.in_phase_one = objective, phase_one
        self._weights = self._weights_of(objective)
        if not self.columns:
            return
        if phase_one and not len(self._artificials):
            rows = self.constraint_rows[:, None]
            self._artificials = self.add_columns(rows, np.ones(rows.shape))
        self._send()
        costs = self._capped(self._costs(self._weights))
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
        if self._is_capped and self._cap < _COST_CAPS[-1]:
            costs = self._costs(self._weights)
            if (x[costs < -self._cap] > NOISE).any():
                self._cap = _COST_CAPS[_COST_CAPS.index(self._cap) + 1]
                self._lp.set_costs(self._capped(costs))
                return self.solve()
        violation = float(x[self._artificials].sum()) if self.in_phase_one else 0.0
        return MasterSolution(x, duals, self._multipliers(duals), violation)

    def duals_for(self, objective: Weights) -> tuple[Floats, dict[str, float]]:
        """Return the duals and multipliers that the last basis has under another `objective`."""
        duals = (
            self._lp.duals_for(self._capped(self._costs(self._weights_of(objective)))) / _MAGNIFY
        )
        return duals, self._multipliers(duals)

    def _multipliers(self, duals: Floats) -> dict[str, float]:
        prices = (max(0.0, -dual) for dual in duals[: len(self.floors)].tolist())
        return dict(zip(self.floors, prices, strict=True))

    def _weights_of(self, objective: Weights) -> Floats:
        return np.array([objective.get(name, 0.0) for name in self._quantities])

    def _costs(self, weights: Floats) -> Floats:
        costs = np.zeros(self.columns)
        for positions, quantities in self._batches:
            costs[positions] = weights @ quantities
        return costs

    def _capped(self, costs: Floats) -> Floats:
        """Return the costs that HiGHS is given, and remember if any had to be capped."""
        self._is_capped |= bool(costs.min(initial=0) < -self._cap)
        return _MAGNIFY * (np.maximum(costs, -self._cap) if self._is_capped else costs)

    def _send(self) -> None:
        if self._unsent:
            self._lp.add_columns(*map(np.concatenate, zip(*self._unsent, strict=True)))
            self._unsent.clear()

    def _row_bounds(self) -> tuple[Floats, Floats]:
        floors = np.array(list(self.relaxed_floors.values()))
        return _MAGNIFY * floors, np.full(len(floors), np.inf)
