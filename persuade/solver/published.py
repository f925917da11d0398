"""Signals that are sent within groups, as one solution. Its figures come from one `JointTable`."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from persuade.checks import Floats, Ints
from persuade.errors import SolverError
from persuade.model.form import CaseForm
from persuade.model.joint import JointTable
from persuade.model.predictor import Predictor
from persuade.model.problem import Problem, ece_allowance
from persuade.model.rule import Rule, Tree
from persuade.model.solution import GroupFigures, Solution
from persuade.results import FrozenDict
from persuade.tolerances import CONSTRAINT_MISS, FLOAT32_MOVE


class Published:
    """The distinct predictions, in order. Groups that publish the same one share it."""

    def __init__(self, problem: Problem, groups: Ints, cell: Ints, q: Floats, mass: Floats) -> None:
        """Merge signals. Each has a group, a cell, a prediction `q` and a mass for each outcome.

        With two outcomes a prediction is one number.
        """
        # Complex numbers sort by prediction and then by cell, far faster than rows do.
        keys = q + 1j * cell if q.ndim == 1 else np.c_[cell, q]
        _, first, places = np.unique(keys, axis=0, return_index=True, return_inverse=True)
        #: The cell of each prediction, and the position among them of each signal that was given.
        self.cell, self.places = cell[first], places.ravel()
        joint = np.zeros((len(problem.budgets), len(first), mass.shape[1]))
        np.add.at(joint, (groups, self.places), mass)
        self.problem, self.table = problem, JointTable(q[first], joint)

    def solution(
        self,
        rule: Rule,
        random_share: float | None,
        values: Iterable[float],
        shadow_prices: Iterable[float],
        upper_bound: float,
        **stated: Any,
    ) -> Solution:
        """Return the solution that publishes by `rule`, given each group's value and price."""
        problem, predictor = self.problem, self._predictor(rule, random_share)
        pairs = enumerate(zip(values, shadow_prices, strict=True))
        groups = [self._figures(group, predictor, *pair) for group, pair in pairs]
        for each in groups:
            require_within_budget(each.ece, each.eps, problem.prior.error_scale, FLOAT32_MOVE)
        for row in problem.rows:
            miss = float(np.vdot(row.coefficients[:, self.cell], self.table.mass)) - row.bound
            require_met(row.name, miss, range_of(row.coefficients, problem.prior.group_masses))
        value = sum(group.mass * group.value for group in groups)
        return Solution.of(
            problem,
            predictor,
            self.cell,
            value=value,
            agent_value=self._agent_value(self.table),
            upper_bound=max(upper_bound, value),
            shadow_price=sum(group.shadow_price for group in groups),
            groups=FrozenDict(zip(problem.prior.group_names, groups, strict=False)),
            **stated,
        )

    def _predictor(self, rule: Rule, random_share: float | None) -> Predictor:
        problem, cases, utilities = self.problem, self.problem.cases, self.problem.utilities
        form = CaseForm(takes_scores=problem.prior.recalibration is not None)
        if cases is not None:
            seen = () if problem.blind else cases.group_names
            form = replace(form, outcome_names=utilities.outcomes, group_names=seen)
        if cases is not None and isinstance(rule.partition, Tree):
            form = replace(
                form,
                scalar=cases.scalar,
                outcome_count=cases.outcome_count,
                outcome_names=cases.outcome_names or utilities.outcomes,
                stake_columns=cases.stake_columns,
                stake_names=cases.stake_names or getattr(utilities, "actions", None),
                maps=cases.maps,
            )
        table = self.table
        if not form.scalar and table.predictions.ndim == 1:
            table = replace(table, predictions=np.c_[1 - table.predictions, table.predictions])
        figures = table.predictions, table.shares.sum(axis=1), table.true_probabilities
        actions = tuple(map(utilities.action_in, problem.cells.origin[self.cell].tolist()))
        return Predictor(*figures, actions, form, rule, random_share)

    def _figures(self, group: int, rule: Predictor, value: float, price: float) -> GroupFigures:
        own, rates = self.table.of_group(group), defaultdict[str, float](float)
        for action, share in zip(rule.actions, own.shares.sum(axis=1).tolist(), strict=True):
            if share:
                rates[action] += share
        mass, eps = float(own.mass.sum() / self.table.mass.sum()), self.problem.budgets[group]
        figures = own.ece(self.problem.norm), float(value), self._agent_value(own), float(price)
        return GroupFigures(mass, eps, *figures, FrozenDict(rates))

    def _agent_value(self, table: JointTable) -> float | None:
        agent = self.problem.cells.agent
        return None if agent is None else float(np.vdot(table.shares, agent[self.cell]))


def require_within_budget(ece: float, eps: float, error_scale: float, moved: float) -> None:
    """Raise if a finished predictor's ECE is over `eps`, beyond what it `moved` to leave ties."""
    if ece > eps + ece_allowance(error_scale, eps) + moved:
        raise SolverError(
            f"the best predictor found has ECE {ece!r}, over eps = {eps!r}; the problem's scales"
            " are too far apart for float64"
        )


def require_met(constraint: str, miss: float, unit: float) -> None:
    """Raise if a finished predictor misses a constraint whose payoffs vary by `unit`."""
    if miss > CONSTRAINT_MISS * unit:
        raise SolverError(f"the best predictor found misses {constraint} by {miss:.3g}")


def range_of(payoffs: Floats, group_masses: Floats) -> float:
    """Return how much payoffs vary between cells. They may have a first axis for the group."""
    spans = np.ptp(payoffs, axis=-2)
    if spans.ndim == 2:
        spans = group_masses @ spans
    return float(spans.max() or np.abs(payoffs).max() or 1.0)
