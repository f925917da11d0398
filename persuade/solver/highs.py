"""The one wrapper of HiGHS: a linear program that grows, and re-solves from its last basis."""

from __future__ import annotations

from typing import Any, ClassVar

import numpy as np
from highspy import HighsBasis, HighsBasisStatus, HighsModelStatus, HighsStatus, ObjSense
from highspy._core import _Highs

from persuade.checks import Floats, Ints
from persuade.errors import SolverError

_DUAL, _PRIMAL = 1, 4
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
        count = len(columns)
        bounds = np.zeros(count), np.full(count, upper)
        _check(self._highs.changeColsBounds(count, columns.astype(np.int32), *bounds))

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
        return np.array(solution.col_value), np.array(solution.row_dual)

    def _run(self) -> Any:
        """Run in short slices, because HiGHS holds back Ctrl-C while it runs."""
        pivots = _LEAST_PIVOTS_PER_SLICE + _WORK_PER_SLICE // (self.rows + self.columns)
        longest, left = _MAX_SLICE_GROWTH * pivots, _MAX_PIVOTS_PER_ROW * self.rows
        while True:
            self._set({"simplex_iteration_limit": pivots})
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
