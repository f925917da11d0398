"""A problem of cases in the units that it is solved in, with every payoff linear in features."""

from __future__ import annotations

import math
from functools import cached_property

import numpy as np

from persuade.checks import Floats
from persuade.model.blind import Kinds
from persuade.model.cases import Cases
from persuade.model.cells import Cells
from persuade.model.payoff_scale import VALUE_ROUNDING, scale_of_cases
from persuade.model.polytopes import Polytopes
from persuade.model.problem import CompiledProblem, Payoff
from persuade.model.utilities import Utilities
from persuade.solver.method import AGENT, OBJECTIVE, PayoffScale, Weights

#: A budget is measured in this share of the unit of error. What the driver lets a constraint miss
#: is then well within what an ECE may pass its budget by.
BUDGET_SHARE = 1 / 8
#: An outcome's unit is at least this share of the unit of error, which keeps the entries of its
#: row within what HiGHS can tell apart.
_LEAST_OUTCOME_UNIT = 1e-4


class CaseLayout:
    """The features, signals and budgets of a problem, before any choice of a payoff's scale.

    A budget's *scope* is the groups that share it, and so share their signals. It is one group, or
    all of them. Each scope has a signal for each cell.
    """

    def __init__(self, problem: CompiledProblem) -> None:
        request, self.cells = problem.request, problem.cells
        assert request.cases is not None
        self.problem, self.maximum_norm = problem, problem.norm == math.inf
        self.cases: Cases = request.cases
        self.outcomes, self.group_masses = self.cases.outcome_count, self.cases.group_masses
        utilities, stakes = request.utilities, self.cases.stake_columns
        #: What `CaseBlock.features` needs.
        self.principal = (
            utilities.principal if isinstance(utilities, Utilities) else np.empty((0, 2))
        )
        self.features = self.outcomes + (self.outcomes if stakes == 1 else stakes)
        #: A cell's predictions are the mixtures of its `corners` that make no `faces` negative.
        self.corners, self.faces = _shapes(self.cells)
        #: Whether each cell is one prediction.
        self.discrete = bool((self.corners == self.corners[:, :1]).all())

        groups = [budget.group for budget in problem.budgets]
        count = len(self.group_masses)
        self.scope_of_group = np.zeros(count, np.intp) if None in groups else np.arange(count)
        self.scope_masses = np.bincount(self.scope_of_group, self.group_masses)
        #: The name of each scope's budget. A scope that has none may err as it likes.
        self.budget_names = {g or 0: c.name for g, c in zip(groups, problem.budgets, strict=True)}
        self.eps = np.ones(len(self.scope_masses))
        self.eps[list(self.budget_names)] = [min(c.bound, 1.0) for c in problem.budgets]

        self.error_unit = min(1.0, self.cases.error_scale + problem.eps) or 1.0
        means = self.cases.moments.sum(axis=0)
        self.outcome_units = np.clip(means + problem.eps, _LEAST_OUTCOME_UNIT * self.error_unit, 1)

    def linear(self, payoff: Payoff) -> Floats:
        """Return a payoff's coefficient for each group, cell and feature."""
        table, stakes = np.zeros((len(self.cells), self.features)), self.cases.stake_columns
        table = np.repeat(table[None], len(self.group_masses), axis=0)
        if not (payoff.staked and stakes):
            table[..., : self.outcomes] = payoff.table
        elif stakes == 1:
            table[..., self.outcomes :] = payoff.table
        else:
            utilities = self.problem.request.utilities
            assert isinstance(utilities, Utilities)
            actions = utilities.cell_actions[self.cells.origin]
            table[:, np.arange(len(actions)), self.outcomes + actions] = 1
        return table

    @cached_property
    def kinds(self) -> Kinds:
        """The kinds of case that a blind rule can tell apart."""
        return self.problem.request.kinds

    def payoff_scale(self, sums: Floats) -> tuple[float, float]:
        """Return the value and the payoff scale, given the sums by group and cell."""
        table = self.linear(self.problem.objective)
        for_all = np.einsum("gcf,gf->c", table, sums.sum(axis=1))
        for_all[np.abs(for_all) <= VALUE_ROUNDING * self.sizes(sums)] = 0
        masses, payoffs = (
            sums[..., : self.outcomes].sum(axis=(0, 2)),
            (table * sums).sum(axis=(0, 2)),
        )
        return float(payoffs.sum()), scale_of_cases(
            for_all, np.arange(len(masses)), masses, payoffs
        )

    def sizes(self, sums: Floats) -> Floats:
        """Return the size of the terms in what each cell would pay if it had every case."""
        table = np.abs(self.linear(self.problem.objective))
        return np.asarray(np.einsum("gcf,gf->c", table, np.abs(sums).sum(axis=1)))

    def row_unit(self, payoff: Payoff) -> float:
        """Return how much a constraint's payoffs vary between cells."""
        spans = np.ptp(payoff.table, axis=-2)
        if spans.ndim == 2:  # it differs by group
            spans = self.group_masses @ spans
        return float(spans.max() or np.abs(payoff.table).max() or 1.0)


def _shapes(cells: Cells | Polytopes) -> tuple[Floats, Floats]:
    """Return the corners and the faces of each cell, as rows with an entry for each outcome."""
    if isinstance(cells, Polytopes):
        return cells.corners, cells.faces
    ends = np.column_stack([cells.lo, cells.hi])
    return np.stack([1 - ends, ends], axis=2), np.empty((len(cells), 0, 2))


class ScaledCases:
    """The named quantities of a problem. Each constraint is "its quantity is at least its floor".

    A budget's quantity is minus the error, and any other's is its slack.
    """

    def __init__(self, layout: CaseLayout, scale: PayoffScale, totals: Floats) -> None:
        """`totals` has the sum of each feature over each group."""
        self.layout, self.scale, problem = layout, scale, layout.problem
        self.row_units = {c.name: layout.row_unit(c.payoff) for c in problem.side_constraints}
        # What every cell pays alike changes no choice, but it can be large and cost digits.
        table = layout.linear(problem.objective)
        common = table[:, np.abs(table).max(axis=(0, 2)).argmin()]
        if layout.cases.stake_columns > 1:
            common = np.zeros_like(common)
        origin = scale.origin - float(np.vdot(common, totals))
        terms = {OBJECTIVE: (table - common[:, None], origin, scale.size)}
        for row in problem.side_constraints:
            unit = row.sign * self.row_units[row.name]
            terms[row.name] = layout.linear(row.payoff), row.bound, unit
        if (payoffs := layout.cells.agent) is not None:
            agent = Payoff(payoffs - payoffs.max(axis=0))
            terms[AGENT] = layout.linear(agent), 0.0, layout.row_unit(agent)
        self.payoff_names = tuple(terms)
        self.names = (*terms, *layout.budget_names.values())
        # A case's probabilities sum to 1, so a constant is a coefficient on each of them.
        constant = np.arange(layout.features) < layout.outcomes
        #: By quantity, group, cell and feature.
        self.payoffs = np.array(
            [(table - origin * constant) / unit for table, origin, unit in terms.values()]
        )
        self.budget_unit = BUDGET_SHARE * layout.error_unit

    def floors(self) -> dict[str, float]:
        """Return each constraint's floor. Under the maximum norm, a budget counts only excess."""
        layout = self.layout
        budgets = np.where(layout.maximum_norm, 0, layout.eps) / self.budget_unit
        floors = {name: -float(budgets[scope]) for scope, name in layout.budget_names.items()}
        return floors | dict.fromkeys(self.row_units, 0.0)

    def weighted(self, *weights: Weights) -> Floats:
        """Return the coefficients of a weighted sum of the quantities, apart from the budgets."""
        each = np.array([sum(w.get(name, 0.0) for w in weights) for name in self.payoff_names])
        return np.asarray(
            (each @ self.payoffs.reshape(len(each), -1)).reshape(self.payoffs[0].shape)
        )
