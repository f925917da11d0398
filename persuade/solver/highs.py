"""The one wrapper of HiGHS: a linear program that grows, and re-solves from its last basis."""

from __future__ import annotations

from typing import Any, ClassVar

import numpy as np
from highspy import HighsBasis, HighsBasisStatus, HighsModelStatus, HighsStatus, ObjSense
from highspy._core import _Highs

from persuade.checks import Floats, Ints
from persuade.errors import SolverError

_OPTIONS: dict[str, Any] = {
    "output_flag": False,  # first, or the other options print
    "presolve": "off",
    "solver": "simplex",
    "primal_feasibility_tolerance": 1e-10,
    "dual_feasibility_tolerance": 1e-10,
    "small_matrix_value": 1e-12,
    "simplex_strategy": 4,  # primal
    "simplex_scale_strategy": 0,  # the program comes scaled
}
_SETTLED = (HighsModelStatus.kOptimal, HighsModelStatus.kInfeasible)
_NO_ENTRIES = np.empty(0, np.int32), np.empty(0)

#: What to try, from a fresh basis, when a run ends in neither an optimum nor infeasibility.
_REMEDIES: tuple[dict[str, Any], ...] = (
    {"simplex_strategy": 1},
    {"simplex_strategy": 4, "simplex_scale_strategy": 2},
    {"simplex_strategy": 1, "presolve": "on"},
    {"solver": "ipm", "ipm_iteration_limit": 300},
)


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
        if self._reusable and self.rows < 500:  # a large one would hold on to its memory
            self._highs.clearModel()
            self._idle.append(self._highs)

    def _set(self, options: dict[str, Any]) -> None:
        for name, value in options.items():
            _check(self._highs.setOptionValue(name, value))

    def add_rows(self, lower: Floats, upper: Floats) -> Ints:
        """Add empty rows, and return their positions."""
        count = len(lower)
        _check(self._highs.addRows(count, lower, upper, 0, np.zeros(count, np.int32), *_NO_ENTRIES))
        self.rows += count
        return np.arange(self.rows - count, self.rows)

    def add_row(self, lower: float, upper: float, entries: Floats) -> int:
        """Add a row with an entry for every column so far, and return its position."""
        columns = np.arange(self.columns, dtype=np.int32)
        _check(self._highs.addRow(lower, upper, self.columns, columns, entries))
        self.rows += 1
        return self.rows - 1

    def add_columns(self, costs: Floats, rows: Ints, entries: Floats) -> None:
        """Add columns with no upper bound. `rows` and `entries` have one line for each."""
        count, width = rows.shape
        # HiGHS accepts NaN and calls the result optimal.
        if not np.isfinite(entries.sum() + costs.sum()):
            raise SolverError("the problem's numbers overflow float64; rescale the payoffs")
        starts = np.arange(0, rows.size, width, dtype=np.int32)
        bounds = np.zeros(count), np.full(count, np.inf)
        matrix = rows.size, starts, rows.astype(np.int32).ravel(), entries.ravel()
        _check(self._highs.addCols(count, costs, *bounds, *matrix))
        self.columns += count

    def bound_rows(self, rows: Ints, lower: Floats, upper: Floats) -> None:
        """Change the bounds of increasing `rows`."""
        _check(self._highs.changeRowsBounds(len(rows), rows.astype(np.int32), lower, upper))

    def bound_columns(self, columns: Ints, upper: Floats) -> None:
        """Change the upper bounds of increasing `columns`."""
        count = len(columns)
        _check(
            self._highs.changeColsBounds(count, columns.astype(np.int32), np.zeros(count), upper)
        )

    def set_costs(self, costs: Floats) -> None:
        """Replace the objective."""
        columns = np.arange(self.columns, dtype=np.int32)
        _check(self._highs.changeColsCost(self.columns, columns, costs))

    def start_from(self, columns: int, rows: list[bool]) -> None:
        """Make the first `columns` columns, and the slacks of the marked `rows`, the basis."""
        basic, other = HighsBasisStatus.kBasic, HighsBasisStatus.kLower
        basis = HighsBasis()
        basis.col_status = [basic] * columns + [other] * (self.columns - columns)
        basis.row_status = [basic if marked else other for marked in rows]
        basis.alien = False
        _check(self._highs.setBasis(basis))

    def solve(self) -> tuple[Floats, Floats] | None:
        """Return an optimal x and the rows' duals, or None if there is no feasible x."""
        status = self._run()
        for attempt, remedy in enumerate(_REMEDIES):
            if status in _SETTLED or self._nearly(status, 1e-8 * 5**attempt):
                break
            self._reusable = False
            self._highs.clearSolver()
            self._set(remedy)
            status = self._run()
            self._set(_OPTIONS)
        if status == HighsModelStatus.kInfeasible:
            return None
        if status != HighsModelStatus.kOptimal and not self._nearly(status, 1e-5):
            raise SolverError(
                f"HiGHS stopped with status {self._highs.modelStatusToString(status)!r}; the "
                "problem's scales are probably too far apart for float64"
            )
        solution = self._highs.getSolution()
        return np.array(solution.col_value), np.array(solution.row_dual)

    def _run(self) -> Any:
        # HiGHS holds back Ctrl-C while it runs, so it runs in slices of a fraction of a second.
        pivots = 100 + 10**7 // (self.rows + self.columns)
        self._set({"simplex_iteration_limit": pivots})
        for _ in range(1 + 100 * self.rows // pivots):
            self._highs.run()
            status = self._highs.getModelStatus()
            if status != HighsModelStatus.kIterationLimit:
                break
        return status

    def _nearly(self, status: Any, tolerance: float) -> bool:
        """Large duals cannot meet an absolute tolerance, and the answer is checked anyway."""
        info = self._highs.getInfo()
        primal, dual = info.max_primal_infeasibility, info.max_dual_infeasibility
        return bool(
            status == HighsModelStatus.kUnknown and 0 <= max(primal, dual / 100) < tolerance
        )


def _check(status: Any) -> None:
    if status == HighsStatus.kError:
        raise SolverError("HiGHS refused the linear program; its numbers are out of range")
