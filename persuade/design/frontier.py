"""The frontier: the principal's value for every budget."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import repeat
from typing import Any

import numpy as np

from persuade import checks as check
from persuade.checks import Floats
from persuade.design.methods import FRONTIER, choose_method
from persuade.design.solve import for_each_group, optimal_value, solve_problem
from persuade.errors import InfeasibleError, SolverError
from persuade.model.constraints import Constraint
from persuade.model.joint import baselines
from persuade.model.problem import Problem, checked_problem
from persuade.model.solution import Solution
from persuade.model.utilities import Preferences
from persuade.results import StaysFrozen, data_frame, plain
from persuade.solver.tracing import GroupTracer, Tracer
from persuade.text import Printable, Summary, number_text
from persuade.tolerances import GAP

#: A jump is a rise of this share of the payoff scale, within this share of eps.
_JUMP_HEIGHT, _JUMP_WIDTH = 1e-5, 1e-8
#: Up to this many pieces of a smooth utility, the knots of its frontier are few enough to list.
_FEW_PIECES = 50
#: For `Cases`, jumps are found by bisection, and HiGHS's tolerance limits it to this width.
_JUMP_WIDTH_OF_CASES = 1e-5
#: The rounding errors of an interpolated value and of its eps, as shares of their scales.
_VALUE_NOISE, _EPS_NOISE = 1e-13, 1e-14
#: The least feasible eps may be found by bisection, which ends within this share above it.
_LEAST_EPS_NOISE = 2e-6
#: More `Cases` than this have too many knots to list, so their table only samples the curve.
_FEW_CASES = 100
_COLUMNS = ("eps", "value", "agent_value", "shadow_price")
_HEADINGS = ("eps", "value", "agent's value", "shadow price")


@dataclass(frozen=True, eq=False, repr=False)
class Frontier(Printable, StaysFrozen):
    """The principal's value for every eps. Call it with an eps, or an array of them.

    The arrays are a table from the least feasible eps, usually 0, to `saturation`. For a finite
    prior under norm 1 its rows are the knots of the curve. A call is always within `tol`: it
    interpolates where the table is certified to be that close, and solves elsewhere.

    Attributes
    ----------
    eps, values : ndarray
    agent_values : ndarray or None
        What the agent gets from one optimum at each eps. Other optima may give it more or less,
        and `solution` finds the extremes.
    shadow_prices : ndarray
        The slope of the value to the right of each eps.
    jumps : ndarray
        Each eps at which the value jumps, which only the maximum norm allows. The table has a
        row just before the jump and a row at it.
    truthful_value, truthful_agent_value : float
        What each party gets when every true probability is published.
    no_information_value, no_information_agent_value : float
        What each party gets when only the prior's mean is published. Neither baseline is held to
        constraints or to limits on predictions.
    norm, tol : float
    pooling_gain : float
    saturation : float

    Notes
    -----
    For a continuous prior, or a finite norm above 1, the table follows the curve to 1e-4 of the
    payoff scale, or to `tol` if that is looser. Under the maximum norm it has about 100 rows.

    Examples
    --------
    >>> import persuade
    >>> judge = persuade.Utilities.from_thresholds([0.5], principal=[0, 1])
    >>> curve = persuade.frontier({0: 0.7, 1: 0.3}, judge)
    >>> curve([0, 0.05, 0.5]).round(9)
    array([0.6, 0.7, 1. ])
    """

    eps: Floats
    values: Floats
    agent_values: Floats | None
    shadow_prices: Floats
    jumps: Floats
    truthful_value: float
    truthful_agent_value: float | None
    no_information_value: float
    no_information_agent_value: float | None
    norm: float
    tol: float
    problem: Problem
    #: Whether interpolation is within `tol`, on the stretch after each row.
    _certified: tuple[bool, ...]
    scale: float

    @property
    def saturation(self) -> float:
        """The eps beyond which more budget is worth nothing."""
        return float(self.eps[-1])

    @property
    def pooling_gain(self) -> float:
        """What the principal gains over the truthful predictor with no budget, by pooling."""
        return float(self.values[0]) - self.truthful_value

    def __call__(self, eps: Any) -> Any:
        """Return the principal's value: a float for a number, an array for an array."""
        budgets = check.finite("eps", eps)
        check.require("eps", budgets, budgets >= 0, "at least 0")
        values = np.array([self._value(budget) for budget in budgets.ravel().tolist()])
        return values.reshape(budgets.shape) if budgets.ndim else float(values[0])

    def miscalibration_gain(self, eps: Any) -> Any:
        """Return what a budget adds to `pooling_gain`. Together they are the whole gain.

        Examples
        --------
        >>> import persuade
        >>> judge = persuade.Utilities.from_thresholds([0.5], principal=[0, 1])
        >>> curve = persuade.frontier({0: 0.7, 1: 0.3}, judge)
        >>> round(curve.pooling_gain, 9), round(curve.miscalibration_gain(0.05), 9)
        (0.3, 0.1)
        """
        return self(eps) - float(self.values[0])

    def solution(self, eps: float, *, among_optima: str = "least_ece") -> Solution:
        """Return the solution at one eps, as `solve` would.

        Examples
        --------
        >>> import persuade
        >>> judge = persuade.Utilities.from_thresholds([0.5], principal=[0, 1])
        >>> round(persuade.frontier({0: 0.7, 1: 0.3}, judge).solution(0.05).shadow_price, 9)
        2.0
        """
        problem = replace(self.problem, eps=check.number("eps", eps, 0))
        return solve_problem(problem, among_optima=among_optima)

    def least_eps(self, value: float) -> float:
        """Return the least eps with which the principal reaches `value`.

        Examples
        --------
        >>> import persuade
        >>> judge = persuade.Utilities.from_thresholds([0.5], principal=[0, 1])
        >>> round(persuade.frontier({0: 0.7, 1: 0.3}, judge).least_eps(0.9), 9)
        0.15
        """
        value = check.number("value", value)
        nearly = value - GAP * self.scale
        if nearly > self.values[-1]:
            raise InfeasibleError(
                f"no eps reaches a value of {value:g}; the most is {self.values[-1]:.9g}, "
                f"from eps = {self.saturation:.6g}"
            )
        row = int(np.argmax(self.values >= nearly))
        if row == 0 or (self.values[row] <= value and self.norm < math.inf):
            return float(self.eps[row])
        low, high = self.eps[row - 1 : row + 1].tolist()
        target = min(value, self.values[row]) - _VALUE_NOISE * self.scale
        while high - low > (_EPS_NOISE if self._certified[row - 1] else GAP) * high:
            middle, reached = (low + high) / 2, False
            with suppress(SolverError):  # just short of a jump, HiGHS cannot tell what is in reach
                reached = self._value(middle) >= target
            low, high = (low, middle) if reached else (middle, high)
        return float(high)

    def to_frame(self) -> Any:
        """Return the table as a pandas data frame.

        Examples
        --------
        >>> import persuade
        >>> judge = persuade.Utilities([[1, 0], [0, 1]], principal=[0, 1])
        >>> persuade.frontier({0: 0.7, 1: 0.3}, judge).to_frame()
           eps  value  agent_value  shadow_price  pooling_gain  miscalibration_gain
        0  0.0    0.6          0.7           2.0           0.3                  0.0
        1  0.2    1.0          0.3           0.0           0.3                  0.4
        """
        table = data_frame(dict(zip(_COLUMNS, self._columns(), strict=True))).astype(float)
        gains = self.values - self.values[0]
        return table.assign(pooling_gain=self.pooling_gain, miscalibration_gain=gains)

    def to_dict(self) -> dict[str, Any]:
        """Return the baselines and the table, as plain data.

        Examples
        --------
        >>> import persuade
        >>> judge = persuade.Utilities.from_thresholds([0.5], principal=[0, 1])
        >>> data = persuade.frontier({0: 0.7, 1: 0.3}, judge).to_dict()
        >>> [round(point["value"], 9) for point in data["points"]]
        [0.6, 1.0]
        """
        names = ["norm", "saturation", "pooling_gain", "jumps"]
        names += [name for name in vars(self) if name.endswith("_value")]
        rows = zip(*self._columns(), strict=True)
        points = [dict(zip(_COLUMNS, row, strict=True)) for row in rows]
        return {name: plain(getattr(self, name)) for name in names} | {"points": points}

    def _columns(self) -> list[list[Any]]:
        columns = self.eps, self.values, self.agent_values, self.shadow_prices
        return [[None] * len(self.eps) if x is None else x.tolist() for x in columns]

    def _value(self, eps: float) -> float:
        row = int(self.eps.searchsorted(eps, side="right")) - 1
        if row < 0 and eps >= self.eps[0] * (1 - _LEAST_EPS_NOISE):
            return self.solution(eps).value
        if row < 0:
            raise InfeasibleError(
                f"no predictor meets the request within eps = {eps:g}; the least eps that would "
                f"do is {self.eps[0]:.9g}"
            )
        if row == len(self.eps) - 1 or eps == self.eps[row]:
            return float(self.values[row])
        if not self._certified[row]:
            return optimal_value(replace(self.problem, eps=eps), min(self.tol, GAP))
        start, here = (np.array([self.eps[row], eps]) / self.eps[row + 1]) ** self.norm
        return float(np.interp(here, [start, 1], self.values[row : row + 2]))

    def summary(self) -> Summary:
        """Return what it prints as."""
        start = f"Pooling adds {number_text(self.pooling_gain, self.scale)}."
        if self.problem.limits or self.eps[0]:
            # The truth may break the limits, so the difference from it is not pooling's alone.
            start = f"Within the limits it gets {self.values[0]:.6g} at eps = {self.eps[0]:.6g}."
        lines = [
            f"The principal gets {self.no_information_value:.6g} with no information and "
            f"{self.truthful_value:.6g} by telling the truth.",
            f"{start} Miscalibration (norm {self.norm:g}) adds up to "
            f"{self.values[-1] - self.values[0]:.6g} more, by eps = {self.saturation:.6g}.",
        ]
        if len(self.jumps):
            digits = 6 if self.problem.cases is None else 5  # bisection finds no more of theirs
            jumps = ", ".join(f"{x:.{digits}g}" for x in self.jumps)
            lines.append(f"The value jumps at eps = {jumps}.")
        lines += self.problem.utilities.cautions()
        if self.problem.prior.recalibration is not None:
            lines.append("These figures are in sample, on the rows that gave the prior.")
        shown = {
            heading: map(number_text, column, repeat(np.abs(column).max()))
            for heading, column in zip(_HEADINGS, self._columns(), strict=True)
            if None not in column
        }
        return Summary(lines, tuple(shown), list(zip(*shown.values(), strict=True)))


def frontier(
    prior: Any,
    utilities: Preferences,
    norm: float = 1,
    tol: float = 1e-7,
    *,
    decimals: int | None = None,
    margin: float = 0.0,
    predictions: Any = None,
    constraints: Sequence[Constraint | str] | None = None,
    min_agent_value: float | None = None,
    max_action_rates: Mapping[Any, float] | None = None,
    monotone: bool = False,
    max_rate_gaps: Mapping[Any, float] | None = None,
    blind: bool = False,
) -> Frontier:
    """Find the principal's value for every budget eps.

    Parameters
    ----------
    prior, utilities, norm
        As for `solve`. The groups of `Cases` all have the same budget.
    tol : float, default 1e-7
        How close the curve is certified to be, as a share of the payoff scale. Many states
        mean many knots, so a looser one is faster.
    decimals, margin, predictions, blind
        As for `solve`.
    constraints, min_agent_value, max_action_rates, max_rate_gaps
        As for `solve`. If they make eps 0 infeasible, the curve starts at the least feasible eps.
    monotone : bool, default False
        True is refused. A monotone rule's value rises by jumps, so there is no curve to certify.

    Returns
    -------
    Frontier

    Examples
    --------
    >>> from persuade import Utilities
    >>> frontier({0: 0.7, 1: 0.3}, Utilities([[1, 0], [0, 1]], principal=[0, 1]))
    The principal gets 0 with no information and 0.3 by telling the truth.
    Pooling adds 0.3. Miscalibration (norm 1) adds up to 0.4 more, by eps = 0.2.
    <BLANKLINE>
    eps  value  agent's value  shadow price
      0    0.6            0.7             2
    0.2      1            0.3             0
    """
    problem = checked_problem(
        prior,
        utilities,
        1.0,
        norm,
        constraints=constraints,
        decimals=decimals,
        margin=margin,
        predictions=predictions,
        min_agent_value=min_agent_value,
        max_action_rates=max_action_rates,
        monotone=monotone,
        max_rate_gaps=max_rate_gaps,
        blind=blind,
    )
    chosen = choose_method(problem, FRONTIER)
    tol = check.number("tol", tol, GAP)
    if chosen.by_group:
        parts, tracers = problem.by_group(), for_each_group(problem, Tracer, chosen.kind, tol)
        tracer: Tracer = GroupTracer(tracers, problem.prior.group_masses)
    else:
        parts, tracer = [problem], Tracer(problem, chosen.kind, tol)
    few_knots, possible_jumps, (jump_width, *_) = zip(*map(_outline, parts), strict=True)
    trace = tracer.trace(all(few_knots), np.unique(np.concatenate(possible_jumps)), jump_width / 10)
    table = [(p.eps, p.value, p.agent_value, p.shadow_price) for p in trace.points]
    eps, values, agent_values, prices = check.frozen(table).T
    sudden = (np.diff(eps) <= jump_width * eps[1:]) & (np.diff(values) > _JUMP_HEIGHT * trace.scale)
    jumps = check.frozen(eps[1:][sudden & (problem.norm == math.inf)])
    curve = eps, values, None if problem.cells.agent is None else agent_values, prices, jumps
    truth, silence = baselines(problem.prior, problem.utilities)
    others = truth.value or 0.0, truth.agent_value, silence.value or 0.0, silence.agent_value
    certified = tuple(gap <= tol * trace.scale for gap in trace.gaps)
    return Frontier(*curve, *others, problem.norm, tol, problem, certified, trace.scale)


def _outline(problem: Problem) -> tuple[bool, Floats, float]:
    """Return whether the frontier has few enough knots to list, where it may jump, and how sharply.

    Under the maximum norm, it may jump wherever a cell comes within reach of a prior.
    """
    cells, polygon = problem.cells, problem.norm == 1
    if problem.cases is not None:
        return polygon and len(problem.cases) <= _FEW_CASES, np.empty(0), _JUMP_WIDTH_OF_CASES
    polygon, (low, high) = polygon and problem.states.exact, problem.states.hull
    if cells.slope is not None:  # many pieces make the frontier as good as curved
        return polygon and len(cells) <= _FEW_PIECES, np.empty(0), _JUMP_WIDTH
    return polygon, np.maximum(cells.lo - high, low - cells.hi), _JUMP_WIDTH
