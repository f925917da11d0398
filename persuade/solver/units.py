"""The units in which a problem is solved: the budget is 1, and so is the payoff at stake."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from persuade.checks import Floats
from persuade.model.cells import expected
from persuade.model.problem import Problem, Rail
from persuade.solver.price import Error, Goal
from persuade.tolerances import LEAST_REACH


@dataclass(frozen=True, eq=False)
class Units:
    """The principal's payoff is measured from `origin` in units of `scale`."""

    problem: Problem
    error: Error
    #: Whether the budget binds each prediction separately, rather than their average.
    strict: bool
    origin: float
    scale: float

    @classmethod
    def of(cls, problem: Problem, origin: float | None = None) -> Units:
        """Choose units. At stake is what a cell could add to `origin`, or to saying nothing."""
        cells, states, eps = problem.cells, problem.prior.support, problem.eps
        (low, high), mean = states.hull, states.mean
        strict = problem.norm == math.inf or (eps == 0 and problem.norm > 1)
        if strict or eps == 0:
            spread = min(mean - low, high - mean) or mean or 1.0
            error = Error(1e-3 * max(spread, 1e-50), 1.0, eps)
        else:
            farthest = max(float(cells.lo[-1]) - low, high - float(cells.hi[0]))
            unit = min(eps, farthest if farthest > 0 and cells.allowed is None else 1.0)
            error = Error(max(unit, 1e-100), problem.norm, 0.0)

        points = np.array([[low], [mean], [high]])
        worth = expected(cells.principal, points)
        if origin is None:
            distance = np.abs(cells.nearest(slice(None), points[1]) - mean)
            origin = float(worth[1][distance == distance.min()].max())
        outside = np.maximum(cells.lo - high, low - cells.hi)
        if strict or eps == 0:
            reach = 1.0 * (outside <= eps)
        else:
            reach = np.maximum((eps / np.maximum(outside, eps)) ** problem.norm, LEAST_REACH)
        worth -= origin
        noise = 1e-14 * abs(origin)
        scale = float((worth * reach).max())
        if scale <= noise + 1e-100:
            sizes = np.abs(worth).max(axis=0)
            # Nothing can be gained, so at stake is the least that could be lost, within reason.
            scale = float(sizes[sizes > noise].min(initial=1e3 * abs(origin) or math.inf))
            scale = 1.0 if scale == math.inf else scale
        return cls(problem, error, strict, origin, scale)

    @cached_property
    def goal(self) -> Goal:
        """The principal's payoff."""
        return Goal.of(self.problem.cells.principal, self.origin, self.scale)

    def budget(self, eps: float) -> float:
        """Return the expected error that `eps` allows."""
        if self.strict:
            return 0.0
        # No column's error exceeds 1 once eps is past the unit.
        return float(min(eps / self.error.unit, 2 ** (1 / self.error.power)) ** self.error.power)

    def spread(self, payoffs: Floats) -> float:
        """Return the range of expected payoffs over cells and the prior's hull, or 1 for 0."""
        ends = np.array(self.problem.prior.support.hull)[:, None]
        return float(np.ptp(expected(payoffs, ends))) or 1.0

    def surplus(self, rail: Rail) -> Goal:
        """Return by how much a guard rail is met, in units of its spread."""
        scale = self.spread(rail.payoffs)
        goal = Goal.of(rail.payoffs, rail.floor, scale)
        return replace(goal, curvature=rail.curvature / scale, centre=self.problem.prior.mean)
