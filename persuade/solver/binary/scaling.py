"""A problem in the units that it is solved in: the budget is 1, and so is the payoff at stake.

HiGHS's tolerances are absolute, so they mean the same for every problem only after this scaling.
"""

from __future__ import annotations

import math

import numpy as np

from persuade.checks import Floats
from persuade.model.cells import expected
from persuade.model.compiled import CompiledProblem
from persuade.model.stake import smooth_stake
from persuade.rounding import SLACK
from persuade.solver.binary.columns import Columns, ErrorCost, Linear
from persuade.solver.method import AGENT, OBJECTIVE, PayoffScale, Weights
from persuade.tolerances import LEAST_REACH, TINY

#: With no budget to serve as the unit of error, it is this share of the prior's spread.
_SHARE_OF_SPREAD = 1e-3
#: A difference under this share of a payoff is rounding error.
_PAYOFF_NOISE = 1e-14
#: Where nothing can be gained, the payoff at stake is at most this multiple of the payoff itself.
_MAX_STAKE = 1e3
#: A scale is changed if the payoffs that the optimum uses span more, or less, than these multiples.
_TOO_SMALL_BY, _TOO_LARGE_BY = 10, 1e-4


class ScaledProblem:
    """The named quantities of a compiled problem, as linear functions of chi.

    Each constraint becomes "its quantity is at least its floor". A budget's quantity is minus the
    error cost, and a guard rail's is its slack, as a share of how much its payoffs vary.
    """

    def __init__(self, problem: CompiledProblem, scale: PayoffScale | None = None) -> None:
        self.problem, self.cells, self.states = problem, problem.cells, problem.cases.support
        (self.budget,) = problem.budgets
        self.error = _error_cost(problem)
        self.scale = scale or payoff_scale(problem)
        #: What one scaled unit of each guard rail is, in the user's units.
        self.rail_units = {c.name: spread(problem, c.payoff.table) for c in problem.guard_rails}

        payoff, nothing = problem.objective, np.zeros((len(self.cells), 2))
        terms = {OBJECTIVE: (payoff, self.scale.origin, self.scale.size)}
        for rail in problem.guard_rails:
            terms[rail.name] = rail.payoff, rail.bound, rail.sign * self.rail_units[rail.name]
        tables = [(p.table - origin) / unit for p, origin, unit in terms.values()]
        slopes = [(p.table[:, 1] - p.table[:, 0]) / unit for p, _, unit in terms.values()]
        agent = nothing if self.cells.agent is None else _standardised(problem, self.cells.agent)
        self.names = (*terms, AGENT, self.budget.name)
        self._base = np.array([table[:, 0] for table in (*tables, agent, nothing)])
        self._slope = np.array([*slopes, agent[:, 1] - agent[:, 0], nothing[:, 0]])
        curvatures = [p.variance_weight / unit for p, _, unit in terms.values()]
        self._curvature = np.array([*curvatures, 0.0, 0.0])
        self._curved = any(curvatures)
        self._tilt = None if self.cells.tilt is None else self.cells.tilt / self.scale.size

    def floors(self, eps: float) -> dict[str, float]:
        """Return each constraint's floor, with a budget of `eps`."""
        error = self.error
        # No column costs more than 1 once eps is past the unit, so a budget of 2 never binds.
        allowed = min(eps / error.unit, 2 ** (1 / error.power)) ** error.power
        budget = 0.0 if error.pointwise else float(allowed)
        return {self.budget.name: -budget, **dict.fromkeys(self.rail_units, 0.0)}

    def quantities(self, columns: Columns, errors: Floats) -> Floats:
        """Return a line for each of `names`, with what unit mass is worth in each column."""
        cell, points = columns.cell, columns.points
        table = self._base.take(cell, axis=1) + self._slope.take(cell, axis=1) * points
        if self._tilt is not None:
            from_end = columns.predictions - self.cells.better_end[cell]
            table[self.names.index(OBJECTIVE)] += self._tilt[cell] * from_end
        if self._curved:
            table += self._curvature[:, None] * (points - self.states.mean) ** 2
        table[self.names.index(self.budget.name)] = -errors
        return table

    def weighted_sum(self, *parts: Weights, forbid_error: bool = False) -> Linear:
        """Return the sum of the quantities under all of these weights."""
        totals = dict.fromkeys(self.names, 0.0)
        for part in parts:
            for name, weight in part.items():
                totals[name] += weight
        weights, error_weight = np.array(list(totals.values())), totals[self.budget.name]
        return Linear(
            weights @ self._base,
            weights @ self._slope,
            float(weights @ self._curvature) if self._curved else 0.0,
            self.states.mean,
            math.inf if forbid_error else error_weight,
            None if self._tilt is None else totals[OBJECTIVE] * self._tilt,
            self.cells.better_end,
        )

    def better_scale(self, used: Columns, masses: Floats, missed_tol: bool) -> PayoffScale | None:
        """Return a scale that suits the columns that an optimum has `used`, if this one does not.

        A guard rail can force far worse payoffs than were expected, and then the gap cannot close.
        Or it can rule out the best ones, and then `tol` would be a share of nothing real.
        """
        if self._tilt is not None:
            return None
        payoffs = expected(self.problem.objective.table[used.cell], used.points)
        span, size = float(payoffs.max() - payoffs.min()), self.scale.size
        too_small = missed_tol and span > _TOO_SMALL_BY * size
        if not too_small and span > _TOO_LARGE_BY * size:
            return None
        origin = float(masses @ payoffs if span else payoffs[0])
        better = max(payoff_scale(self.problem, origin).size, span)
        return PayoffScale(origin, better) if too_small or better <= _TOO_LARGE_BY * size else None


def payoff_scale(problem: CompiledProblem, origin: float | None = None) -> PayoffScale:
    """Return the most that a cell could add to `origin`, which by default is saying nothing.

    A cell outside the prior's support counts by the share of cases that the budget could send
    there. Losses do not count, so one ruinous action cannot loosen the tolerance.
    """
    cells, states, eps = problem.cells, problem.cases.support, problem.eps
    (low, high), mean = states.hull, states.mean
    if cells.tilt is not None:
        ends = cells.end_payoffs
        return PayoffScale(float(ends[0, cells.holding(np.array(mean))]), smooth_stake(ends))
    worth = expected(problem.objective.table, np.array([[low], [mean], [high]]))
    if origin is None:
        distance = np.abs(cells.nearest(slice(None), np.array([mean])) - mean)
        origin = float(worth[1][distance == distance.min()].max())
    outside = np.maximum(cells.lo - high, low - cells.hi)
    if eps == 0 or problem.norm == math.inf:
        reach = 1.0 * (outside <= eps + SLACK * np.maximum(cells.lo, low))
    else:
        reach = np.maximum((eps / np.maximum(outside, eps)) ** problem.norm, LEAST_REACH)
    worth -= origin
    noise = _PAYOFF_NOISE * abs(origin)
    if (gain := float((worth * reach).max())) > noise + TINY:
        return PayoffScale(origin, gain)
    # Nothing can be gained, so at stake is the least that could be lost.
    losses = np.abs(worth).max(axis=0)
    loss = float(losses[losses > noise].min(initial=_MAX_STAKE * abs(origin) or math.inf))
    return PayoffScale(origin, 1.0 if loss == math.inf else loss)


def spread(problem: CompiledProblem, table: Floats) -> float:
    """Return the range of expected payoffs over the cells and the prior's support.

    If they differ only by rounding, return their size instead, or 1 if they are all 0.
    """
    payoffs = expected(table, np.array(problem.cases.support.hull)[:, None])
    low, high = float(payoffs.min()), float(payoffs.max())
    size = max(-low, high)
    return high - low if high - low > _PAYOFF_NOISE * size else size or 1.0


def _standardised(problem: CompiledProblem, table: Floats) -> Floats:
    """Measure payoffs from those at the prior's mean, so that a common offset costs no digits."""
    usual = max(int(problem.cells.lo.searchsorted(problem.cases.mean, side="right")) - 1, 0)
    return np.asarray((table - table[usual, 0]) / spread(problem, table))


def _error_cost(problem: CompiledProblem) -> ErrorCost:
    cells, states, eps = problem.cells, problem.cases.support, problem.eps
    (low, high), mean = states.hull, states.mean
    if eps == 0 or problem.norm == math.inf:
        # Norm 1 keeps its budget row even at eps 0, because that row's dual is the shadow price.
        width = min(mean - low, high - mean) or mean or 1.0
        unit = _SHARE_OF_SPREAD * max(width, math.sqrt(TINY))
        return ErrorCost(unit, 1.0, eps, pointwise=problem.norm > 1)
    # A budget beyond the largest possible error would make every real error look like nothing.
    farthest = max(float(cells.lo[-1]) - low, high - float(cells.hi[0]))
    nearest_is_best = cells.allowed is None and cells.tilt is None
    unit = min(eps, farthest if farthest > 0 and nearest_is_best else 1.0)
    return ErrorCost(max(unit, TINY), problem.norm, 0.0, pointwise=False)
