"""The answer for `Cases`, with each group's share of it and the prices that prove it optimal."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from persuade import checks as check
from persuade.checks import Floats
from persuade.errors import PersuadeError
from persuade.model.cases.evaluation import CaseEvaluation, evaluated, measure_case_solution
from persuade.model.cases.held_out import HeldOutCases
from persuade.model.cases.predictor import CasePredictor
from persuade.model.cases.steps import GroupCertificates
from persuade.model.monotone import cost_text
from persuade.model.solution import Guarantee, Solution
from persuade.results import AsDict, FrozenDict
from persuade.text import Summary, number_text


@dataclass(frozen=True, eq=False)
class CaseCertificate:
    """Prices that bound the value of every predictor within the budgets.

    Attributes
    ----------
    prices : ndarray, shape (groups, cells, outcomes)
        Lambda: a case with probabilities p is paid ``prices[group, cell] @ p`` for being sent to
        a cell. That is never less than minus what its error would cost.
    face_prices : ndarray, shape (groups, cells, cells)
        The multiplier of "this cell's action is no worse than that one's", which proves it. With
        two outcomes a cell's ends do, and the last axis is empty.
    budget_prices : ndarray, shape (groups,)
        Alpha: what error costs in each group. They are 0 under the maximum norm.
    rail_prices : ndarray
        The multipliers of the agent's floor, the caps on actions, and for each action in
        ``max_rate_gaps`` each ordered pair of groups.
    scale : float
        The payoff at stake, of which ``tol`` is a share.
    """

    prices: Floats
    face_prices: Floats
    budget_prices: Floats
    rail_prices: Floats
    scale: float


@dataclass(frozen=True)
class GroupFigures(AsDict):
    """What a solution does within one group.

    Attributes
    ----------
    mass : float
        The group's share of the cases.
    eps, ece, value, agent_value : float
        Its budget, its calibration error, and what each party gets from one of its cases.
    shadow_price : float
        The derivative of the whole solution's value with respect to this group's eps.
    action_rates : dict
        The share of its cases in which each action is taken, for those that are.
    """

    mass: float
    eps: float
    ece: float
    value: float
    agent_value: float | None
    shadow_price: float
    action_rates: Mapping[str, float]


@dataclass(frozen=True)
class GroupGuarantee(Guarantee):
    """A `Guarantee` for every group at once. Its `eps` is the largest of their budgets.

    Attributes
    ----------
    group_eps : dict
        The chance that `fit` returns a predictor whose ECE is over its budget in any of these
        groups is at most ``1 - confidence``.
    """

    group_eps: Mapping[Any, float]

    def to_dict(self) -> dict[str, Any]:
        """Return the terms as plain data, with the labels as text."""
        budgets = {str(name): eps for name, eps in self.group_eps.items()}
        return super().to_dict() | {"group_eps": budgets}


@dataclass(frozen=True, eq=False, repr=False)
class CaseSolution(Solution):
    """A `Solution` for `Cases` that have stakes, groups or rows of probabilities.

    Its `ece` is over all the cases, and `shadow_price` is for raising every budget together.

    Attributes
    ----------
    predictor : CasePredictor
    groups : dict
        For each group's label, its `mass`, `eps`, `ece`, `value`, `agent_value`, `shadow_price`
        and `action_rates`. Empty without groups.
    group_ece : dict
    group_cost : float or None
        How much more the principal would get if the budget held only over all the cases. That
        budget is the mean of the groups' own, or the largest under the maximum norm. It is None
        with `monotone`.

    Examples
    --------
    >>> import persuade
    >>> people = persuade.Cases([0, 1, 0, 1], weights=[9, 1, 3, 7], groups=list("aabb"))
    >>> judge = persuade.Utilities.from_thresholds([0.5], principal=[0, 1])
    >>> solution = persuade.solve(people, judge, eps=0.05)
    >>> [round(x, 6) for x in (solution.value, solution.group_ece["a"], solution.group_cost)]
    [0.65, 0.05, 0.25]
    """

    predictor: CasePredictor  # type: ignore[assignment]
    certificate: CaseCertificate | GroupCertificates  # type: ignore[assignment]
    groups: Mapping[Any, GroupFigures] = field(default_factory=FrozenDict)
    group_cost: float | None = None

    def __post_init__(self) -> None:
        """Leave the predictor as it is, since it has counted what it needs of the cases."""

    @property
    def group_ece(self) -> Mapping[Any, float]:
        """The calibration error within each group."""
        return FrozenDict({name: group.ece for name, group in self.groups.items()})

    @property
    def among(self) -> str | None:
        """With `monotone`, the rules that `upper_bound` covers, in words. Otherwise None."""
        certificate = self.certificate
        return certificate.rivals() if isinstance(certificate, GroupCertificates) else None

    def evaluate(
        self,
        scores: Any,
        outcomes: Any,
        *,
        confidence: float = 0.95,
        weights: Any = None,
        by: Any = None,
        stakes: Any = None,
        groups: Any = None,
    ) -> CaseEvaluation:
        """Measure the ECE and both parties' values on held-out rows, overall and in each group.

        Parameters
        ----------
        scores, stakes, groups
            The cases, as for the predictor's `predict`.
        outcomes : array_like
            0 or 1; for rows of probabilities, the outcome's name or position.
        confidence, weights, by
            As for `Solution.evaluate`.

        Returns
        -------
        Evaluation
            Its ``promise`` is "kept" only if every group is shown to be within its budget.

        Examples
        --------
        >>> import persuade
        >>> people = persuade.Cases([0.2, 0.2], groups=["a", "b"])
        >>> judge = persuade.Utilities.from_thresholds([0.5], principal=[0, 1])
        >>> solution = persuade.solve(people, judge, eps=0.05)
        >>> outcomes, groups = [0, 0, 0, 0, 1] * 20 + [1] * 100, ["a"] * 100 + ["b"] * 100
        >>> solution.evaluate([0.2] * 200, outcomes, groups=groups).groups["b"].promise
        'broken'
        """
        names, budgets = tuple(self.groups), self.problem.budgets
        if groups is not None and not names:
            raise PersuadeError("these cases had no groups. To evaluate some, give them as by")
        if isinstance(self.guarantee, GroupGuarantee):
            budgets = tuple(self.guarantee.group_eps.values())
        check.same_order(scores=scores, outcomes=outcomes, groups=groups, by=by)
        rows = HeldOutCases.of(
            self.predictor.form, names, scores, outcomes, weights, stakes, groups
        )
        return evaluated(partial(measure_case_solution, self), rows, names, budgets, by, confidence)

    def to_dict(self) -> dict[str, Any]:
        """Return the figures, the predictions and the groups, as plain data."""
        groups = [{"group": str(name), **group.to_dict()} for name, group in self.groups.items()]
        return super().to_dict() | {"groups": groups, "group_cost": self.group_cost}

    def summary(self) -> Summary:
        """Return what it prints as."""
        problem, stake = self.problem, self._stake()
        values = f"Principal's value {number_text(self.value, stake)}"
        if self.agent_value is not None:
            values += f", agent's value {self.agent_value:.6g}"
        budget = " over all cases, with a budget for each group"
        if not self.groups:
            budget = f" of a budget of {problem.eps:g}"
        budget += f" (norm {problem.norm:g})"
        if not problem.monotone:
            budget += f", shadow price {number_text(self.shadow_price, stake)}"
        lines = [f"{values}.", f"ECE {self._error_text(self.ece)}{budget}."]
        if self.group_cost is not None:
            cost = number_text(self.group_cost, 1e3 * stake)
            lines.append(f"One budget over all cases would give the principal {cost} more.")
        if limits := [name for name in problem.limits if name != "monotone"]:
            lines.append(f"The predictor is also limited by {', '.join(limits)}.")
        if problem.monotone:
            lines.append("Within each group, the rule never falls and never draws lots.")
        if self.free_value is not None:
            lines.append(cost_text(self.value, self.free_value, stake))
        return self.qualified(lines, self._promise_text())

    def _promise_text(self) -> list[str]:
        """Say what `fit` promised, if anything."""
        if not isinstance(promise := self.guarantee, GroupGuarantee):
            return super()._promise_text()
        within = f"{promise.eps:g} in every group"
        if len(set(promise.group_eps.values())) > 1:
            within = ", ".join(f"{eps:g} in {name}" for name, eps in promise.group_eps.items())
        return [
            promise.text(f"{within} at once"),
            "The table's eps is what each group could spend. The rest is room for sampling error.",
        ]

    def qualified(self, figures: list[str], after: list[str]) -> Summary:
        """Return a summary that says how far its `figures` can be trusted, and shows the groups."""
        cases = self.problem.cases
        if cases is not None and cases.recalibration and not self.problem.monotone:
            figures = [*figures, f"The true probabilities are estimated by {cases.recalibration}."]
        whole = replace(super().qualified(figures, after), footer=self.predictor.cautions())
        if not self.groups:
            return whole
        rows: list[tuple[str, ...]] = [
            (
                str(name),
                f"{group.mass:.4g}",
                f"{group.eps:g}",
                self._error_text(group.ece),
                number_text(group.value, self._stake()),
                "" if group.agent_value is None else f"{group.agent_value:.6g}",
                number_text(group.shadow_price, self._stake()),
            )
            for name, group in self.groups.items()
        ]
        header: tuple[str, ...] = (
            "group",
            "mass",
            "eps",
            "ECE",
            "value",
            "agent's value",
            "shadow price",
        )
        if self.problem.monotone:  # its value rises only by jumps, so it has no shadow prices
            header, rows = header[:-1], [row[:-1] for row in rows]
        return Summary(whole.lines, header, rows, (), ["group"], [replace(whole, lines=[])])

    def _error_text(self, error: float) -> str:
        cases = self.problem.cases
        return number_text(error, 1e3 * (1.0 if cases is None else cases.error_scale))

    def _stake(self) -> float:
        return self.certificate.scale
