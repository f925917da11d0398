"""The problem as CVXPY expressions, for whoever wants to change the model."""

from __future__ import annotations

import importlib
import math
import warnings
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, NoReturn

import numpy as np
from highspy import Highs

from persuade import checks as check
from persuade.checks import Floats, weighted_norm
from persuade.design.grid import Grid, ProgramResult
from persuade.errors import InfeasibleError, PersuadeError, SolverError
from persuade.model.cells import expected
from persuade.model.constraints import located, rate
from persuade.model.utilities import Preferences, checked_utilities
from persuade.text import counted

#: The decision loss has a term for each pair of predictions.
_MAX_PREDICTIONS_FOR_LOSS = 300
#: By solver: a smaller chance in the kernel may be only its rounding. The first that works is used.
_NEGLIGIBLE = {"HIGHS": (1e-9, 1e-12), "CLARABEL": (1e-5, 1e-7)}
_TOLERANCE = 1e-9
#: How far a cleaned answer may miss a constraint, as a share of the sizes that it compares.
_MISS = 1e-6
_RESCALE = "Bring the payoffs and the constraints to like scales, or use fewer predictions"
_KERNEL = "Program.kernel"
_HIGHS_OPTIONS = {
    # On these wide programs the primal simplex method, with no presolve, is several times faster.
    "simplex_strategy": 4,
    "primal_feasibility_tolerance": _TOLERANCE,
    "dual_feasibility_tolerance": _TOLERANCE,
    "small_matrix_value": 1e-12,
    "mip_rel_gap": 0.0,
}
#: It aims high, so that unused entries come near 0. What it calls inaccurate is still within 1e-7.
_CLARABEL_OPTIONS = {
    f"{prefix}tol_{name}": tolerance
    for prefix, tolerance in (("", 1e-11), ("reduced_", 1e-7))
    for name in ("gap_abs", "gap_rel", "feas")
}
# With its own, longer steps it stalls on some of the power cones.
_CLARABEL_OPTIONS |= {"max_step_fraction": 0.9, "min_switch_step_length": 1e-3}


class _Cvxpy:
    """CVXPY, which takes a second to import, so ``from persuade import *`` must not wait for it."""

    def __getattr__(self, name: str) -> Any:
        return getattr(importlib.import_module("cvxpy"), name)


cp = _Cvxpy()


class Program:
    """A problem as CVXPY expressions. You write the objective and the constraints.

    Each method's `weights` has an entry for each case, in the order given. A mask of booleans is a
    group, with the prior's weights within it, and groups may overlap. Numbers are another prior,
    and are scaled to sum to 1. Its `utilities` are those of another agent or principal.

    Parameters
    ----------
    prior : array_like, dict, Prior, Cases or SciPy distribution
        With two outcomes. The cases of a `Prior` are its states. A density, or a summary of many
        probabilities, is pooled into 240 ranges of about equal mass.
    utilities : Utilities, Population or IndirectUtility
    predictions : array_like, optional
        The grid. One that is on a threshold leads to the action that the principal prefers. By
        default it has 101 even points, each threshold once for each side, the prior's mean, and up
        to 100 distinct probabilities or else 21 of their quantiles.

    Attributes
    ----------
    kernel : cvxpy.Variable, shape (cases, predictions)
        The chance of each prediction for each case. `solve` makes its rows sum to 1.
    predictions : ndarray
        The grid, in order.
    probabilities, weights : ndarray
        Each case's true probability, and its mass under the prior.

    Raises
    ------
    PersuadeError
        If the cases times the predictions are over 300,000, or an outcome's chance is between 0
        and one in a million.

    Examples
    --------
    >>> import cvxpy as cp, persuade
    >>> judge = persuade.Utilities.from_thresholds([0.5], principal=[0, 1])
    >>> program = Program({0: 0.7, 1: 0.3}, judge)
    >>> result = program.solve(cp.Maximize(program.value()), [program.ece() <= 0.05])
    >>> round(result.value, 9), round(result.duals[0], 9)
    (0.7, 2.0)
    """

    def __init__(self, prior: Any, utilities: Preferences, predictions: Any = None) -> None:
        self._grid = grid = Grid(prior, checked_utilities(utilities), predictions)
        self.predictions: Floats = grid.points
        self.probabilities: Floats = grid.cases.probabilities
        self.weights: Floats = grid.cases.weights
        self.kernel: Any = cp.Variable(grid.shape, nonneg=True, name=_KERNEL)
        self._helpers: list[tuple[Any, list[Any], Callable[[], Any]]] = []

    def value(self, *, weights: Any = None, utilities: Preferences | None = None) -> Any:
        """Return the principal's expected payoff, which is linear.

        Examples
        --------
        >>> import cvxpy as cp, persuade
        >>> program = Program([0.3], persuade.Utilities.from_thresholds([0.5], [0, 1]))
        >>> program.solve(cp.Maximize(program.value())).value
        1.0
        """
        utilities, cells = self._grid.responses(utilities)
        payoffs = utilities.cells.payoffs(cells, self.predictions)
        return self._mean(payoffs, weights, self._grid.staked(utilities, cells))

    def agent_value(self, *, weights: Any = None, utilities: Preferences | None = None) -> Any:
        """Return the agent's expected payoff from believing the predictions, which is linear.

        Examples
        --------
        >>> import cvxpy as cp, persuade
        >>> program = Program([0.25], persuade.Utilities.from_thresholds([0.5], [0, 1]))
        >>> program.solve(cp.Minimize(program.agent_value())).value
        -0.25
        """
        utilities, cells = self._grid.responses(utilities)
        if (payoffs := utilities.cells.agent) is None:
            raise PersuadeError("agent_value needs an agent, and an IndirectUtility has none")
        return self._mean(payoffs[cells], weights)

    def rate(
        self,
        actions: Any,
        outcome: Any = None,
        group: Any = None,
        *,
        weights: Any = None,
        utilities: Preferences | None = None,
    ) -> Any:
        """Return the chance of some actions, given an outcome and a group, as `persuade.rate` does.

        Examples
        --------
        >>> import cvxpy as cp, persuade
        >>> judge = persuade.Utilities.from_thresholds([0.5], [0, 1], ["acquit", "convict"])
        >>> program = Program({0: 0.7, 1: 0.3}, judge)
        >>> limits = [program.ece() <= 0.05, program.rate("convict", outcome=0) <= 0.25]
        >>> round(program.solve(cp.Maximize(program.value()), limits).value, 9)
        0.475
        """
        utilities, cells = self._grid.responses(utilities)
        (term,) = rate(actions, outcome, group).terms
        term = located(term, utilities, self._grid.form.group_names)
        taken = np.sum([utilities.action_shares(x) for x in term.actions or ()], axis=0)[cells]
        given = self._grid.shares(weights)
        if term.group is not None:
            given = given * (self._grid.codes == term.group)
        if term.outcome is not None:
            given = given * (self.probabilities if term.outcome else 1 - self.probabilities)
        if not given.any():
            raise PersuadeError("this rate is over no cases: none has that outcome and group")
        return self.masses(weights=given) @ taken

    def masses(self, *, weights: Any = None) -> Any:
        """Return how often each prediction is made, which is linear.

        Examples
        --------
        >>> import persuade
        >>> Program([0.3], persuade.Utilities.from_thresholds([0.5], [0, 1]), [0, 1]).masses().shape
        (2,)
        """
        return self._grid.shares(weights) @ self.kernel

    def residuals(self, *, weights: Any = None) -> Any:
        """Return r: each prediction's mass times its excess over its true probability.

        It is linear, and every measure of calibration here is built from it.

        Examples
        --------
        >>> import cvxpy as cp, persuade
        >>> program = Program([0.25], persuade.Utilities.from_thresholds([0.5], [0, 1]))
        >>> unbiased = cp.sum(program.residuals()) == 0
        >>> round(program.solve(cp.Maximize(program.value()), [unbiased]).value, 9)
        0.5
        """
        shares, errors = self._grid.shares(weights), self.predictions - self.probabilities[:, None]
        return cp.sum(cp.multiply(shares[:, None] * errors, self.kernel), axis=0)

    def ece(self, norm: float = 1, *, weights: Any = None) -> Any:
        """Return the expected calibration error. Under norm 1 it is ``norm1(r)``, which is convex.

        Under a higher norm it is not convex, though a bound on it is. The result then takes only
        ``<= eps``, and has a ``value``. Under a finite one, its ``power`` is the convex expression
        ``ece ** norm``.

        Examples
        --------
        >>> import cvxpy as cp, persuade
        >>> program = Program({0: 0.7, 1: 0.3}, persuade.Utilities.from_thresholds([0.5], [0, 1]))
        >>> largest = program.ece(math.inf)
        >>> round(program.solve(cp.Maximize(program.value()), [largest <= 0.1]).value, 9)
        0.75
        """
        residuals = self.residuals(weights=weights)
        if (norm := check.norm(norm)) == 1:
            return cp.norm1(residuals)
        return _HigherNorm(self, norm, self.masses(weights=weights), residuals)

    def cutoff_error(self, *, weights: Any = None) -> Any:
        """Return the largest net error of a range of predictions, as `metrics.cutoff_error` does.

        It is the range of the running total of r, from 0, and is convex.

        Examples
        --------
        >>> import cvxpy as cp, persuade
        >>> program = Program([0.5], persuade.Utilities.from_thresholds([0.25, 0.75], [1, 0, 1]))
        >>> budget = program.cutoff_error() <= 0.05
        >>> round(program.solve(cp.Maximize(program.value()), [budget]).value, 9)
        0.4
        """
        totals = cp.hstack([0, cp.cumsum(self.residuals(weights=weights))])
        return cp.max(totals) - cp.min(totals)

    def smooth_error(self, *, weights: Any = None) -> Any:
        """Return the smooth calibration error, which is convex.

        It is the most of ``E[f(q) (q - Y)]`` over f from -1 to 1 whose slope is at most 1. By
        duality, error may flow to a neighbouring prediction and cancel there, at the price of the
        distance: it is the least ``norm1(r - diff(flows)) + gaps @ abs(flows)``.

        Examples
        --------
        >>> import cvxpy as cp, persuade
        >>> program = Program([0.5], persuade.Utilities.from_thresholds([0.25, 0.75], [1, 0, 1]))
        >>> budget = program.smooth_error() <= 0.05
        >>> round(program.solve(cp.Maximize(program.value()), [budget]).value, 9)
        0.8
        """
        residuals, gaps = self.residuals(weights=weights), np.diff(self.predictions)
        if not len(gaps):
            return cp.norm1(residuals)

        def cost(errors: Any, flows: Any) -> Any:
            return cp.norm1(errors - cp.diff(cp.hstack([0, flows, 0]))) + gaps @ cp.abs(flows)

        def best_flows() -> Any:
            flows = cp.Variable(len(gaps))
            _optimise(cp.Problem(cp.Minimize(cost(residuals.value, flows))))
            return flows.value

        return cost(residuals, self._helper(cp.Variable(len(gaps)), [], best_flows))

    def decision_loss(self, *, weights: Any = None) -> Any:
        """Return the most that any threshold agent loses by believing the predictions.

        An agent with threshold c loses c by acting on outcome 0, and 1 - c by passing on outcome 1,
        as in `metrics.regret`. Its loss here is against the best response to each prediction, so it
        is never less than that regret, which is against the best cutoff. It is convex, and takes a
        grid of at most 300 predictions.

        Examples
        --------
        >>> import cvxpy as cp, persuade
        >>> program = Program([0.25], persuade.Utilities.from_thresholds([0.5], [0, 1]))
        >>> budget = program.decision_loss() <= 0.05
        >>> round(program.solve(cp.Maximize(program.value()), [budget]).value, 9)
        0.2
        """
        q, shares = self.predictions, self._grid.shares(weights)
        check.at_most("predictions for decision_loss", len(q), _MAX_PREDICTIONS_FOR_LOSS)
        totals = np.array([shares, shares * self.probabilities]) @ self.kernel
        # A variable stands for each prediction's mass and ones, so that their uses stay sparse.
        named = cp.Variable(totals.shape, nonneg=True)
        self._helper(named, [named == totals], lambda: totals.value)
        # The loss is convex in c between predictions, so it is largest with c on one of them. By
        # threshold and prediction, this is what the agent would gain by the other action.
        gains = cp.multiply(2 * np.tri(len(q)) - 1, np.column_stack([-q, np.ones(len(q))]) @ named)
        losses = cp.Variable(gains.shape, nonneg=True)  # which takes half the rows of cp.pos
        self._helper(losses, [losses >= gains], lambda: np.maximum(gains.value, 0))
        # That has it pass on a tie, where it may also act.
        return cp.max(cp.sum(losses, axis=1) + cp.neg(named[1] - cp.multiply(q, named[0])))

    def solve(self, objective: Any, constraints: Iterable[Any] = ()) -> ProgramResult:
        """Optimise over the kernel, and over any variables of your own.

        Afterwards each expression's ``value`` is that under the result's kernel. Among the optima
        of a linear program with no integers, it prefers the least ECE and then the best value for
        the agent, as `persuade.solve` does. For another choice, solve again with the first
        objective as a constraint.

        Parameters
        ----------
        objective : cvxpy.Maximize or cvxpy.Minimize
        constraints : list of CVXPY constraints

        Returns
        -------
        ProgramResult

        Raises
        ------
        InfeasibleError
            If no kernel on this grid meets the constraints.
        PersuadeError
            If the request is not convex by CVXPY's rules, or has no finite optimum.

        Examples
        --------
        >>> import cvxpy as cp, persuade
        >>> program = Program([0, 1], persuade.Utilities.from_thresholds([0.75], [0, 1]), [0, 0.75])
        >>> program.solve(cp.Maximize(program.value()), [program.ece() <= 0])
        Value 0.666667, optimal on its grid of 2 predictions.
        <BLANKLINE>
        prediction  true probability      mass  action
                 0                 0  0.333333       0
              0.75              0.75  0.666667       1
        """
        limits = _checked_request(objective, constraints)
        problem = self._problem(objective, limits)
        solver, unit, reduced_costs = _optimise(problem, self.kernel)
        optimum, duals = float(problem.value), tuple(map(_dual, limits))
        if reduced_costs is not None:
            self._break_ties(problem, limits, unit, reduced_costs)

        def holds(kernel: Floats) -> bool:
            """Put in a kernel, and return whether it is as good as the solver's."""
            self.kernel.value = kernel
            for variable, _, exact in self._helpers:
                variable.project_and_assign(exact())
            lost = abs(objective.value - optimum) > _MISS * max(abs(optimum), unit)
            return not lost and all(_is_met(each, self._grid.floor) for each in limits)

        cleaned = [self.kernel.value * (self.kernel.value > x) for x in _NEGLIGIBLE[solver]]
        cleaned = [each / each.sum(axis=1, keepdims=True) for each in cleaned]
        predictor = None
        if (kernel := next(filter(holds, map(self._grid.shared, cleaned)), None)) is not None:
            predictor = self._grid.predictor(kernel)
        elif (kernel := next(filter(holds, cleaned), None)) is None:
            raise SolverError(f"the answer of {solver} misses a constraint. {_RESCALE}")
        value, kernel = float(objective.value), check.frozen(kernel)
        in_sample = self._grid.form.takes_scores
        return ProgramResult(value, kernel, self.predictions, duals, solver, predictor, in_sample)

    def _problem(self, objective: Any, limits: list[Any]) -> Any:
        """Return the request, with the constraints that define the variables which it uses."""
        used = {each.id for each in cp.Problem(objective, limits).variables()}
        definitions = [x for variable, own, _ in self._helpers if variable.id in used for x in own]
        problem = cp.Problem(objective, [*limits, *definitions, cp.sum(self.kernel, axis=1) == 1])
        if sum(each.name() == _KERNEL for each in problem.variables()) > 1:
            raise PersuadeError(
                "the request has expressions of another Program. For another prior or agent, give"
                " this one's methods weights or utilities"
            )
        return problem

    def _break_ties(self, solved: Any, limits: list[Any], unit: float, costs: Floats) -> None:
        """Move the variables to the optimum that is preferred."""
        goals = [cp.Minimize(self.ece())]
        if self._grid.utilities.cells.agent is not None:
            goals.append(cp.Maximize(self.agent_value()))
        # No optimum uses an entry that has a reduced cost, which leaves little to solve.
        unused = cp.vdot(costs > _TOLERANCE, self.kernel)
        # The user's own constraints must keep the duals of the first solve.
        limits = [*(each.copy() for each in limits), unused == 0]
        for goal in goals:
            values = [(variable, variable.value) for variable in solved.variables()]
            change = (solved.objective.expr - solved.objective.value) / unit
            limits.append(change >= 0 if isinstance(solved.objective, cp.Maximize) else change <= 0)
            solved = self._problem(goal, limits)
            try:
                _, unit, _ = _optimise(solved, presolve="on")
            except PersuadeError:  # rounding has left no room, so the optimum at hand stands
                for variable, value in values:
                    variable.save_value(value)
                return

    def __repr__(self) -> str:
        cases, predictions = self.kernel.shape
        return f"<Program: {counted(cases, 'case')} by {counted(predictions, 'prediction')}>"

    def _mean(self, payoffs: Floats, weights: Any, stakes: Any = 1.0) -> Any:
        """Return the expectation of `payoffs`, which are by prediction and outcome."""
        table = stakes * expected(payoffs[None], self.probabilities[:, None])
        return cp.sum(cp.multiply(self._grid.shares(weights)[:, None] * table, self.kernel))

    def _helper(self, variable: Any, constraints: list[Any], exact: Callable[[], Any]) -> Any:
        """Record a variable that an expression needs, with the constraints that define it.

        A solver may leave it at any value that is good enough, so `exact` finds the kernel's own.
        """
        self._helpers.append((variable, constraints, exact))
        if self.kernel.value is not None:
            variable.project_and_assign(exact())
        return variable


@dataclass(frozen=True, eq=False)
class _HigherNorm:
    """The ECE under a norm above 1. Its level sets are convex, though it is not."""

    program: Program = field(repr=False)
    norm: float
    masses: Any = field(repr=False)
    residuals: Any = field(repr=False)

    @property
    def value(self) -> float | None:
        """The ECE under the kernel of the last solve."""
        masses = self.masses.value
        return None if masses is None else weighted_norm(self._errors(), masses, self.norm)

    @property
    def power(self) -> Any:
        """The ECE to the power of its norm, which is convex."""
        if self.norm == math.inf:
            self._refuse()
        return self._power(1.0)

    def __le__(self, eps: float) -> Any:
        if (eps := check.number("a bound on the ECE", eps, 0)) == 0:
            return cp.norm1(self.residuals) <= 0
        if self.norm == math.inf:
            return cp.abs(self.residuals) <= eps * self.masses
        # On this scale the constraint's dual is the derivative of the optimum with respect to eps.
        return eps / self.norm * self._power(eps) <= eps / self.norm

    def _errors(self) -> Floats:
        masses = self.masses.value
        return np.asarray(np.abs(self.residuals.value) / np.where(masses > 0, masses, 1))

    def _power(self, unit: float) -> Any:
        """Return ``(ece / unit) ** norm``, as the sum of each prediction's part in it."""
        parts = cp.Variable(self.masses.shape)
        cone = cp.PowCone3D(parts, self.masses, self.residuals / unit, 1 / self.norm)

        def exact() -> Any:
            return self.masses.value * (self._errors() / unit) ** self.norm

        return cp.norm1(self.program._helper(parts, [cone], exact))

    def _refuse(self, *_: Any, **__: Any) -> NoReturn:
        advice = "" if self.norm == math.inf else ", or use its attribute power, which is"
        raise PersuadeError(
            f"the ECE under norm {self.norm:g} is not convex. Bound it by <= a number{advice}"
        )

    __array__ = __lt__ = __gt__ = __ge__ = __eq__ = _refuse
    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __neg__ = _refuse
    __array_priority__ = 1  # so that a NumPy number on the left defers to these methods


def _checked_request(objective: Any, constraints: Any) -> list[Any]:
    """Return the constraints as a list, or name the part of the request that is not convex."""
    if not isinstance(objective, cp.Maximize | cp.Minimize):
        raise PersuadeError("objective must be cvxpy.Maximize(...) or cvxpy.Minimize(...)")
    limits = list(constraints) if isinstance(constraints, Iterable) else [constraints]
    parts = {f"constraints[{at}]": each for at, each in enumerate(limits)}
    for name, each in {"the objective": objective, **parts}.items():
        if name in parts and not isinstance(each, cp.Constraint):
            raise PersuadeError(
                f"{name} must compare this program's expressions, as program.rate(...) <= 0.25"
                f" does, but is {each!r:.80}"
            )
        numbers = [part.value for part in (*each.constants(), *each.parameters())]
        if any(x is None or np.isnan(np.max(x)) for x in numbers):
            raise PersuadeError(f"{name} has a NaN, or a Parameter with no value")
        if not each.is_dcp():
            raise PersuadeError(
                f"{name} is not convex, by CVXPY's rules. An error can be capped or minimised, but"
                " not given a floor or maximised, and two expressions cannot be multiplied"
            )
    return limits


def _optimise(problem: Any, kernel: Any = None, presolve: str = "off") -> tuple[str, float, Any]:
    """Solve a CVXPY problem. Return the solver, what the objective was divided by, and any costs.

    Those are the reduced costs of `kernel`, in a linear program with no integers.
    """
    solver = "HIGHS" if problem.is_lp() else "CLARABEL"
    if solver == "CLARABEL" and problem.is_mixed_integer():
        raise PersuadeError("a program with integer variables must be linear")
    options = {"highs_options": _HIGHS_OPTIONS | {"presolve": presolve}}
    try:
        with warnings.catch_warnings(action="ignore"):  # the status says all that they do
            build_chain = cp.reductions.solvers.solving_chain.resolve_and_build_chain
            chain = build_chain(problem, solver, use_param_free_diffengine=True)
            # CVXPY 1.10 takes a multiple of a matrix product for 0 when it infers the bounds of an
            # abs or a max, and so cuts off the optimum. Variables keep their own bounds.
            chain.solver_context.solver_supports_bounds = False
            data, inverse = chain.apply(problem)
            # Tolerances are absolute. Only the simplex method copes with large payoffs.
            sizes = np.abs(data["c"])
            unit = float(sizes.max() if solver == "CLARABEL" else min(sizes.max(), 1)) or 1.0
            data |= {key: data[key] / unit for key in ("c", "P") if key in data}
            given = options if solver == "HIGHS" else _CLARABEL_OPTIONS
            answer = chain.solve_via_data(problem, data, solver_opts=given)
            if solver == "HIGHS" and answer["model_status"] == "kUnknown":
                # The simplex method often fails to prove that nothing is feasible.
                interior_point = {"highs_options": _HIGHS_OPTIONS | {"solver": "ipm"}}
                answer = chain.solve_via_data(problem, data, solver_opts=interior_point)
            problem.unpack_results(answer, chain, inverse)
    except (cp.SolverError, ValueError):
        raise SolverError(f"{solver} broke down. {_RESCALE}") from None
    finally:
        Highs.resetThreadScheduler(True)  # it would outlive the run, and hang in a forked child
    if problem.status in (cp.INFEASIBLE, cp.INFEASIBLE_INACCURATE):
        raise InfeasibleError(
            "no predictor on this grid meets the constraints. To see what is attainable, make one"
            " of them the objective"
        )
    if problem.status in cp.settings.INF_OR_UNB:
        raise PersuadeError("the objective has no finite optimum. Bound your own variables")
    if problem.status not in (cp.OPTIMAL, cp.OPTIMAL_INACCURATE):
        raise SolverError(f"{solver} stopped at {problem.status!r}. {_RESCALE}")
    if solver == "CLARABEL" and 0 < sizes @ (np.abs(answer.x) > _MISS) < _MISS * unit:
        raise SolverError(f"a payoff that is never earned dwarfs the others. {_RESCALE}")
    for dual in (each for limit in problem.constraints for each in limit.dual_variables):
        dual.save_value(None if dual.value is None else unit * dual.value)
    if kernel is None or solver != "HIGHS" or problem.is_mixed_integer():
        return solver, unit, None
    # CVXPY reports no reduced costs, but it maps them to its variables as it would their values.
    answer["solution"].col_value = answer["solution"].col_dual
    return solver, unit, chain.invert(answer, inverse).primal_vars[kernel.id]


def _dual(constraint: Any) -> Any:
    dual = constraint.dual_value
    if dual is None or isinstance(dual, list):  # a cone's has several parts
        return dual
    return float(dual) if np.ndim(dual) == 0 else check.frozen(dual)


def _is_met(constraint: Any, floor: float) -> bool:
    size = max(float(np.abs(side.value).max()) for side in constraint.args)
    # The solvers take a constraint whose coefficients are all tiny for one that always holds.
    largest = max((np.max(abs(each.value)) for each in constraint.constants()), default=1) or 1
    return bool(np.max(constraint.violation()) <= _MISS * max(size, min(floor, 1e3 * largest)))
