"""The direct method: one variable for each state and cell, stated in cvxpy."""

from __future__ import annotations

import warnings
from concurrent.futures import Future
from threading import Thread
from typing import Any

import cvxpy as cp
import numpy as np

from persuade import checks as check
from persuade.checks import Floats, Ints
from persuade.errors import PersuadeError, SolverError
from persuade.model.cells import Cells, Listed
from persuade.solver.bins import Bins
from persuade.solver.bound import Method, Plan, Unattainable
from persuade.solver.price import Columns, Goal, Price
from persuade.solver.units import Units
from persuade.tolerances import MAX_DIRECT_VARIABLES

_LINEAR: tuple[dict[str, Any], ...] = tuple(
    {
        "solver": "HIGHS",
        "primal_feasibility_tolerance": 1e-10,
        "dual_feasibility_tolerance": 1e-10,
        "small_matrix_value": 1e-12,
        "presolve": presolve,
    }
    for presolve in ("off", "on")
)
_CONIC: tuple[dict[str, Any], ...] = tuple(
    {
        "solver": "CLARABEL",
        "tol_gap_abs": tol,
        "tol_gap_rel": tol,
        "tol_feas": tol,
        "max_step_fraction": step,
    }
    for tol, step in ((1e-10, 0.9), (1e-9, 0.7), (1e-8, 0.5))
)
_MAGNIFY = 64.0


class Direct(Method):
    """Sends a share of each state to each cell. It shares no formulation with `Search`."""

    name = "direct"

    def __init__(self, units: Units) -> None:
        super().__init__(units)
        if units.problem.min_resolution:
            raise PersuadeError("method='direct' merges signals, so it cannot keep a resolution")
        states = units.problem.prior.support
        self._cell, self._lo, self._hi = _spelt_out(self.cells, len(states))
        self._bins = Bins.at(states, np.arange(len(states)))
        # A cell far from the prior can hold little mass, and its shares are measured in that.
        ends = np.array(states.hull)
        nearest = np.maximum(self._lo, ends[0]).clip(max=self._hi)
        self._size = 1 / np.maximum(self.error(nearest.clip(*ends), nearest), 1)

    def maximise(self, goal: Goal, tol: float) -> Plan:
        """Solve, and tighten the budget if the solver's tolerance let it slip."""
        budget = -self.floors[0]
        tightened = budget
        for _ in range(4):
            shares, duals, multipliers = self._solve(goal, tightened)
            columns, masses = self._signals(shares)
            errors = self.error(columns.points, columns.predictions)
            excess = float(masses @ errors) - budget
            if excess <= 1e-10 or budget == 0:
                break
            tightened = max(tightened - 2 * excess, tightened / 2)
        bins, states = self._bins, self._bins.states
        heights = np.interp(bins.atoms, states.means, duals / states.weights)
        price = Price.under(bins.atoms, heights)
        loss = float(bins.losses(price)[1].sum())
        # Any multiplier gives a bound, and a cone solver's can be a hair too low for a tight one.
        pads = (0, 1e-9, 1e-8, 1e-7) if self.error.power > 1 else (0,)
        raised = [np.append(multipliers[0] + pad, multipliers[1:]) for pad in pads]
        bounds = [
            self.bound(goal, bins, price, m, loss, self.units.strict, bins.atoms) for m in raised
        ]
        bound = min(bounds, key=lambda candidate: candidate.value)
        return Plan(
            bins, columns, masses, float(masses @ goal(columns.cell, columns.points, errors)), bound
        )

    def _solve(self, goal: Goal, budget: float) -> tuple[Floats, Floats, Floats]:
        """Return the shares, the states' duals and the constraints' multipliers."""
        states, error = self._bins.states, self.error
        p, w = states.means[:, None], states.weights[:, None]
        shares = cp.Variable((len(states), len(self._cell)), nonneg=True)

        def total(values: Any) -> Any:
            return cp.sum(cp.multiply(w * values, shares), axis=0)

        errors = spent = cp.Variable(len(self._cell), nonneg=True)
        per_distance = self._size ** (1 / error.power) / error.unit
        rows = [
            shares @ self._size == 1,
            total((self._lo - error.radius - p) * per_distance) <= errors,
            total((p - self._hi - error.radius) * per_distance) <= errors,
        ]
        if error.power > 1:
            spent = cp.Variable(len(self._cell), nonneg=True)
            rows.append(cp.PowCone3D(spent, total(np.ones(shares.shape)), errors, 1 / error.power))

        def worth(of: Goal) -> Any:
            payoffs = self._size * (of.base[self._cell] + of.slope[self._cell] * p)
            return cp.sum(total(np.maximum(payoffs, -1e5 / w))) - of.error_weight * cp.sum(spent)

        floors = [-budget, *self.floors[1:]]
        limits = [worth(c) >= floor for c, floor in zip(self.constraints, floors, strict=True)]
        magnify = _MAGNIFY if error.power == 1 else 1.0
        program = cp.Problem(cp.Maximize(magnify * worth(goal)), rows + limits)
        _optimise(program, _LINEAR if error.power == 1 else _CONIC)
        multipliers = np.maximum([float(limit.dual_value) for limit in limits], 0)
        return shares.value, rows[0].dual_value / magnify, multipliers / magnify

    def _signals(self, shares: Floats) -> tuple[Columns, Floats]:
        states = self._bins.states
        # An interior-point solver leaves a trace of every state in every cell.
        shares = np.where(
            shares.max(axis=0) > (1e-7 if self.error.power > 1 else 0), shares, 0
        ).clip(0)
        shares *= self._size
        joint = states.weights[:, None] * shares / shares.sum(axis=1, keepdims=True)
        masses = joint.sum(axis=0)
        used = (masses > 0).nonzero()[0]
        points = ((states.means @ joint)[used] / masses[used]).clip(*states.hull)
        return Columns(
            points, self._cell[used], points.clip(self._lo[used], self._hi[used])
        ), masses[used]


def _spelt_out(cells: Cells, states: int) -> tuple[Ints, Floats, Floats]:
    """Return cells and their ends, with each allowed prediction as a cell of its own."""
    allowed = cells.allowed
    if allowed is None:
        count = len(cells)
    else:
        count = len(allowed.values) if isinstance(allowed, Listed) else 10**allowed.places + 1
    check.at_most("states times cells for method='direct'", states * count, MAX_DIRECT_VARIABLES)
    if allowed is None:
        return np.arange(count), cells.lo, cells.hi
    values = allowed.values if isinstance(allowed, Listed) else np.arange(count) / (count - 1)
    cell, position = ((values >= cells.lo[:, None]) & (values <= cells.hi[:, None])).nonzero()
    return cell, values[position], values[position]


def _optimise(program: Any, settings: tuple[dict[str, Any], ...]) -> None:
    """Try each of `settings` until one gives an optimum."""
    for options in settings:
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")  # the status says all that they do
                _interruptibly(program, options)
        except (cp.SolverError, ValueError):
            continue
        if program.status == cp.OPTIMAL:
            return
        if program.status == cp.INFEASIBLE:
            raise Unattainable
    if program.status != cp.OPTIMAL_INACCURATE:
        raise SolverError(
            "the direct method's solver failed on this problem; use method='two-step'"
        )


def _interruptibly(program: Any, options: dict[str, Any]) -> None:
    """Solve in another thread, because the solvers hold back Ctrl-C in their own."""
    outcome: Future[Any] = Future()

    def work() -> None:
        try:
            outcome.set_result(program.solve(warm_start=False, **options))
        except BaseException as error:
            outcome.set_exception(error)

    Thread(target=work, daemon=True).start()
    outcome.result()
