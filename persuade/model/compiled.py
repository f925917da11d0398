"""A problem as the solver sees it: cases, cells, an objective and named constraints.

An option changes the cells or adds a constraint here, so the solver does not know its name.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, Self

import numpy as np

from persuade.checks import Floats
from persuade.errors import PersuadeError
from persuade.model.cells import Cells
from persuade.model.prior import Prior
from persuade.model.problem import Problem


@dataclass(frozen=True, eq=False)
class Payoff:
    """The quantity ``E[table[cell, outcome]] + variance_weight * Var(E[Y|q])``."""

    table: Floats
    variance_weight: float = 0.0

    def times(self, factor: float) -> Self:
        """Return this quantity multiplied by `factor`."""
        return replace(
            self, table=factor * self.table, variance_weight=factor * self.variance_weight
        )


@dataclass(frozen=True)
class CalibrationError:
    """The ECE in one norm."""

    norm: float


@dataclass(frozen=True, eq=False)
class Constraint:
    """A budget or a guard rail. `name` is how the user would write it, such as "eps"."""

    name: str
    quantity: Payoff | CalibrationError
    sense: Literal["<=", ">="]
    bound: float

    @property
    def sign(self) -> int:
        """1 or -1, such that the slack ``sign * (quantity - bound)`` must not be negative."""
        return 1 if self.sense == ">=" else -1

    @property
    def payoff(self) -> Payoff:
        """The quantity of a guard rail."""
        assert isinstance(self.quantity, Payoff)
        return self.quantity

    def __str__(self) -> str:
        return f"{self.name} = {self.bound:g}"


@dataclass(frozen=True, eq=False)
class CompiledProblem:
    """Send each of the `cases` to `cells`, so as to maximise `objective` under `constraints`."""

    cases: Prior
    cells: Cells
    objective: Payoff
    constraints: tuple[Constraint, ...]
    #: What the user asked for.
    request: Problem

    @cached_property
    def budgets(self) -> tuple[Constraint, ...]:
        """The constraints on calibration error."""
        return tuple(c for c in self.constraints if isinstance(c.quantity, CalibrationError))

    @cached_property
    def guard_rails(self) -> tuple[Constraint, ...]:
        """The other constraints, in the order of a certificate's `rail_prices`."""
        return tuple(c for c in self.constraints if c not in self.budgets)

    @property
    def eps(self) -> float:
        """The largest budget."""
        return max(budget.bound for budget in self.budgets)

    @property
    def norm(self) -> float:
        """The norm that the budgets share."""
        return self.request.norm

    @property
    def values_variance(self) -> bool:
        """Whether the variance of E[Y|q] counts, so that signals in one cell must not merge."""
        payoffs = [self.objective, *(rail.payoff for rail in self.guard_rails)]
        return any(payoff.variance_weight for payoff in payoffs)

    def with_eps(self, eps: float) -> Self:
        """Return the same problem with another budget."""
        request = replace(self.request, eps=eps)
        budgets = tuple(replace(budget, bound=eps) for budget in self.budgets)
        # The budget moves the cells' ends by rounding errors, but never adds or removes a cell.
        return replace(
            self, cells=request.cells, constraints=budgets + self.guard_rails, request=request
        )


def compile_problem(problem: Problem) -> CompiledProblem:
    """Return the cells, the objective and the constraints of a checked problem."""
    cells = problem.cells
    constraints = [Constraint("eps", CalibrationError(problem.norm), "<=", problem.eps)]
    if problem.min_agent_value is not None:
        if cells.agent is None:
            raise PersuadeError("min_agent_value needs an agent; an IndirectUtility has none")
        floor = problem.min_agent_value
        constraints.append(Constraint("min_agent_value", Payoff(cells.agent), ">=", floor))
    for action, rate in problem.max_action_rates:
        shares = problem.utilities.action_shares(action)[cells.origin]
        taken = Payoff(np.column_stack([shares, shares]))
        constraints.append(Constraint(f"max_action_rates[{action!r}]", taken, "<=", rate))
    if problem.min_resolution > 0 and (variance := problem.prior.support.variance) > 0:
        resolution = Payoff(np.zeros((len(cells), 2)), 1 / variance)
        constraints.append(Constraint("min_resolution", resolution, ">=", problem.min_resolution))
    objective = Payoff(cells.principal)
    return CompiledProblem(problem.prior, cells, objective, tuple(constraints), problem)
