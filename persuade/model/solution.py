"""The answer to a problem, with the evidence that it is optimal."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self, TypeAlias

import numpy as np

from persuade import checks as check
from persuade.checks import Floats, Ints, weighted_norm
from persuade.errors import PersuadeError
from persuade.model import description
from persuade.model import payoff_scale as scales
from persuade.model.cases import as_rows
from persuade.model.cells import Polytopes
from persuade.model.certificates import CaseCertificate, Certificate, MonotoneCertificate, cost_text
from persuade.model.constraints import ConstraintFigures
from persuade.model.evaluation import Evaluation, Evaluator
from persuade.model.exact import ExactSolution, exact_optimum
from persuade.model.joint import PARTIES, JointTable
from persuade.model.predictor import Predictor
from persuade.model.prior import Prior
from persuade.model.problem import Problem
from persuade.model.utilities import Utilities
from persuade.results import AsDict, FrozenDict, StaysFrozen, plain
from persuade.text import Printable, Summary, counted, joined, level_text, number_text
from persuade.tolerances import FLOAT32_MOVE

#: A figure that takes a solve of its own: the number, or a function that finds it once.
Deferred: TypeAlias = float | Callable[[], float | None] | None

#: The solver's figures are good to about a billionth. Scaling by this makes `number_text` print
#: anything smaller as 0.
_PRINT_SCALE = 1e3


@dataclass(frozen=True, eq=False)
class Calibrated:
    """F, the calibrated predictor: a mean-preserving contraction of the prior.

    Attributes
    ----------
    probabilities : ndarray
        Distinct true probabilities, in increasing order.
    masses : ndarray
    """

    probabilities: Floats
    masses: Floats


@dataclass(frozen=True, eq=False)
class Miscalibration:
    """chi: ``masses[i]`` has ``true_probabilities[i]`` and is published as ``predictions[i]``.

    Attributes
    ----------
    true_probabilities, predictions : ndarray
    masses : ndarray
        Joint masses, which sum to 1.
    """

    true_probabilities: Floats
    predictions: Floats
    masses: Floats


@dataclass(frozen=True, eq=False)
class GroupCertificates:
    """The proof for groups that nothing joins, so that each is a problem of its own.

    Attributes
    ----------
    parts : tuple of Solution
        Each group's own solution, in the order of the groups, with its certificate.
    scale : float
        The payoff scale, of which ``tol`` is a share: the mean of the groups' own.
    """

    parts: tuple[Solution, ...]
    scale: float

    def rivals(self) -> str:
        """Name the monotone rules that the bound covers."""
        words = "rules that are monotone in each group"
        if all(part.among == "monotone rules" for part in self.parts):
            return words
        cuts = sum(len(getattr(part.certificate, "cuts", ())) for part in self.parts)
        inputs = "chosen score" if self.parts[0].predictor.takes_scores else "chosen point"
        return f"{words} and change only at {counted(cuts, inputs)} in all"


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
class Guarantee(AsDict):
    """What `persuade.fit` promises of the population that its rows came from.

    Attributes
    ----------
    eps, confidence : float
        The chance that `fit` returns a predictor whose ECE in the population is over `eps`, or
        that breaks one of the `constraints` there, is at most ``1 - confidence``.
    fit_rows : int
        How many rows gave the prior, on which the solution's own figures are counted.
    test_rows : int
        How many other rows tested the predictor. It is 0 if `approximate`.
    group_eps : dict
        The budget of each group. The promise is for all of them at once, and `eps` is the
        largest. Empty without groups.
    constraints : tuple of str
        The constraints that are promised too.
    approximate : bool
        Whether the confidence rests on a normal approximation, and not on a proof.
    clusters : int or None
        How many independent clusters the rows were taken to be. None if each row is independent.
    """

    eps: float
    confidence: float
    fit_rows: int
    test_rows: int
    group_eps: Mapping[Any, float] = field(default_factory=FrozenDict, hash=False, repr=False)
    constraints: tuple[str, ...] = field(default=(), repr=False)
    approximate: bool = field(default=False, repr=False)
    clusters: int | None = field(default=None, repr=False)

    def to_dict(self) -> dict[str, Any]:
        """Return the terms as plain data, with the groups' labels as text."""
        terms = super().to_dict()
        if budgets := terms.pop("group_eps"):
            terms["group_eps"] = {str(name): eps for name, eps in budgets.items()}
        return terms

    def sentences(self) -> list[str]:
        """Return the promise in words."""
        promised = f"{self.eps:g}"
        if len(set(self.group_eps.values())) > 1:
            each = (f"{eps:g} in {name}" for name, eps in self.group_eps.items())
            promised = f"{', '.join(each)} at once"
        elif self.group_eps:
            promised += " in every group at once"
        if self.constraints:
            promised += " and every constraint holds"
        rows, level = f"{self.fit_rows:,} rows", f"{level_text(self.confidence)} confidence."
        claim = f"the population's ECE is within {promised}"
        lines = [f"Fitted on {rows} and tested on {self.test_rows:,} others: {claim}, with {level}"]
        if self.approximate:
            units = "the rows" if self.clusters is None else f"{self.clusters:,} clusters of rows"
            lines = [f"Fitted on {rows}: {claim}, with about {level}"]
            lines.append(f"That rests on a normal approximation, and takes {units} as independent.")
        return [*lines, "It is optimal at smaller limits, which leave room for sampling error."]


@dataclass(frozen=True, eq=False, repr=False)
class Solution(Printable, StaysFrozen):
    """An optimal predictor, what it is worth, and the proof.

    Attributes
    ----------
    predictor : Predictor
    value : float
        The principal's expected utility.
    agent_value : float or None
        The agent's expected utility. None for an `IndirectUtility`.
    ece : float
        The predictor's calibration error over all the cases, in the problem's norm.
    upper_bound : float
        No predictor that meets the request is worth more to the principal. With `monotone`, that
        covers the rules that change only at ``certificate.cuts``.
    shadow_price : float
        The derivative of `value` with respect to eps, or to every group's together. With
        `monotone` it is 0, because the value rises only by jumps.
    groups : dict
        For each group's label, its `mass`, `eps`, `ece`, `value`, `agent_value`, `shadow_price`
        and `action_rates`. Empty without groups.
    calibrated : Calibrated
        F, the first step: the distribution of the true probability given the prediction.
    miscalibration : Miscalibration
        chi, the second step: how true probabilities are published.
    certificate : Certificate
        The prices from which `upper_bound` follows.
    problem : Problem
        The arguments of `solve`, once checked: ``problem.prior``, ``problem.eps`` and so on.
    method : str
        "two-step", "grid", "direct", "monotone" or "cases".
    tol : float
        The gap that was asked for, as a share of ``certificate.scale``.
    among_optima : str
        How the choice among optimal predictors was made.
    guarantee : Guarantee or None
        The promise about the population, for a solution from `fit` with a confidence.
        ``problem.eps`` is then the part of ``guarantee.eps`` that it was safe to spend.
    from_file : bool
        Whether it was loaded, so that its figures are claims until `persuade.verify` checks them.
    gap : float
    constraints : tuple
    group_ece : dict
    group_cost, free_value : float or None

    Examples
    --------
    >>> import persuade
    >>> utilities = persuade.Utilities.from_thresholds([0.5], principal=[0, 1])
    >>> solution = persuade.solve({0: 0.7, 1: 0.3}, utilities, eps=0.05)
    >>> round(solution.value, 9), round(solution.shadow_price, 9), solution.gap < 1e-9
    (0.7, 2.0, True)
    >>> people = persuade.Cases([0, 1, 0, 1], weights=[9, 1, 3, 7], groups=list("aabb"))
    >>> solution = persuade.solve(people, utilities, eps=0.05)
    >>> [round(x, 6) for x in (solution.value, solution.group_ece["a"], solution.group_cost)]
    [0.65, 0.05, 0.25]
    """

    predictor: Predictor
    value: float
    agent_value: float | None
    ece: float
    upper_bound: float
    shadow_price: float
    calibrated: Calibrated
    miscalibration: Miscalibration
    certificate: Certificate | CaseCertificate | MonotoneCertificate | GroupCertificates
    problem: Problem
    method: str
    tol: float
    among_optima: str
    #: Which of the problem's cells each prediction is in.
    cell_indices: Ints
    guarantee: Guarantee | None = None
    from_file: bool = False
    groups: Mapping[Any, GroupFigures] = field(default_factory=FrozenDict)
    _group_cost: Deferred = None
    _free_value: Deferred = None

    @classmethod
    def of(cls, problem: Problem, predictor: Predictor, cell_indices: Ints, **stated: Any) -> Self:
        """Return the solution that publishes by `predictor`. The rest of its fields are `stated`.

        The ECE and the two steps follow from the predictor, unless a file states them too.
        """
        truths, masses = predictor.true_probabilities, predictor.masses
        if truths.ndim == 1:
            distinct = np.array(sorted(set(truths.tolist())))  # far quicker than `np.unique`
            merged = distinct.searchsorted(truths)
        else:
            distinct, merged = np.unique(truths, axis=0, return_inverse=True)
        pooled = check.frozen(check.sums(merged.ravel(), masses))
        stated.setdefault("ece", predictor.ece(problem.norm))
        stated.setdefault("calibrated", Calibrated(check.frozen(distinct), pooled))
        stated.setdefault("miscalibration", Miscalibration(truths, predictor.predictions, masses))
        if isinstance(problem.prior, Prior):
            predictor = predictor.on(problem.prior)
        cells = check.frozen(cell_indices, np.intp)
        return cls(predictor=predictor, problem=problem, cell_indices=cells, **stated)

    def __getstate__(self) -> dict[str, Any]:
        # A pickle holds these as numbers, so that it names none of the solver's functions.
        return vars(self) | {"_group_cost": self.group_cost, "_free_value": self.free_value}

    @property
    def group_cost(self) -> float | None:
        """How much more the principal would get if the budget held only over all the cases.

        That budget is the one that the groups' own imply: their mean under norm 1, and the largest
        under the maximum norm. It is solved on first use. It is None without several groups, and
        with `monotone`.
        """
        return self._group_cost() if callable(self._group_cost) else self._group_cost

    @property
    def free_value(self) -> float | None:
        """With `monotone`, the optimum without it, which is solved on first use."""
        return self._free_value() if callable(self._free_value) else self._free_value

    @cached_property
    def constraints(self) -> tuple[ConstraintFigures, ...]:
        """The `name`, `value`, `bound`, `slack` and `shadow_price` of each constraint."""
        problem, rows, predictor = self.problem, self.problem.rows, self.predictor
        if not rows:
            return ()
        mass = predictor.masses[None, :, None] * as_rows("truths", predictor.true_probabilities)
        if self.groups:
            mass = JointTable.on_prior(predictor, problem.prior).mass
        totals = np.array([np.vdot(row.coefficients[:, self.cell_indices], mass) for row in rows])
        prices = None if problem.monotone else getattr(self.certificate, "rail_prices", None)
        return ConstraintFigures.of_rows(problem.constraints, totals, prices)

    @property
    def group_ece(self) -> Mapping[Any, float]:
        """The calibration error within each group."""
        return FrozenDict({name: group.ece for name, group in self.groups.items()})

    @property
    def gap(self) -> float:
        """The most that any other predictor could add to `value`."""
        return max(self.upper_bound - self.value, 0.0)

    @property
    def among(self) -> str | None:
        """The rules that `upper_bound` covers, in words, if they are monotone or read bins."""
        if isinstance(self.certificate, MonotoneCertificate):
            return self.certificate.rivals(self.problem)
        if isinstance(self.certificate, GroupCertificates) and self.problem.monotone:
            return self.certificate.rivals()
        return "blind rules that read the same bins" if self.problem.blind_cuts else None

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
        clusters: Any = None,
        parties: tuple[str, str] = PARTIES,
    ) -> Evaluation:
        """Set the rule beside the scores on held-out rows, and judge each of its promises.

        The rows must be independent, and must have played no part in making the predictor or
        the model that scores them. A random prediction is averaged over, not drawn.

        Parameters
        ----------
        scores : array_like
            Scores if the predictor takes scores, else probabilities.
        outcomes : array_like
            0 or 1; for rows of probabilities, the outcome's name or position.
        confidence : float, default 0.95
            Each interval holds the population's figure with at least this probability,
            whatever the number of rows.
        weights : array_like, optional
            How much of the population each row stands for, on any scale, as for
            `Prior.from_scores`. The intervals take the largest as the largest that there is.
        by : array_like, dict or DataFrame, optional
            Labels, as for `persuade.audit`, to evaluate each group too.
        stakes, groups : array_like, optional
            Each case's own, if the solution's cases had them.
        clusters : array_like, optional
            Labels. Rows that share one need not be independent.
        parties : pair of str, optional
            What the sentences call the principal and the agent.

        Returns
        -------
        Evaluation
            Its ``promise`` is "kept" only if every budget and constraint is shown to hold.

        Examples
        --------
        >>> import persuade
        >>> utilities = persuade.Utilities.from_thresholds([0.5], principal=[0, 1])
        >>> solution = persuade.solve({0: 0.7, 1: 0.3}, utilities, eps=0.05)
        >>> guilty = [0] * 800 + [1] * 200  # fewer than the prior expects
        >>> held_out = solution.evaluate(guilty, guilty)
        >>> round(held_out.ece, 4), round(held_out.value, 4), held_out.ece_interval[0] > 0.05
        (0.1286, 0.6571, True)
        """
        beside = {"weights": weights, "stakes": stakes, "groups": groups, "clusters": clusters}
        return Evaluator.of(self).evaluate(scores, outcomes, confidence, by, parties, **beside)

    def exact(self) -> ExactSolution:
        """Return the optimum in fractions, proved optimal in rational arithmetic.

        Each input is read as the simplest fraction that rounds to it. This needs a prior of at
        most 200 states, norm 1 or infinity, and no `monotone` or smooth utility.

        Returns
        -------
        ExactSolution

        Examples
        --------
        >>> import persuade
        >>> utilities = persuade.Utilities.from_thresholds([0.5], principal=[0, 1])
        >>> exact = persuade.solve({0: 0.7, 1: 0.3}, utilities, eps=0.05).exact()
        >>> print(exact.value, exact.true_probabilities[1], exact.shadow_price)
        7/10 3/7 2
        """
        found = exact_optimum(self.problem, self.predictor, self.cell_indices, self.among_optima)
        room = scales.allowed_gap(self.value, self.payoff_scale)
        if not self.value - room <= found.value <= self.upper_bound + room:
            raise PersuadeError(
                f"read as fractions, the inputs have the optimum {float(found.value)!r}, not "
                f"{self.value!r}, so this solution rests on their rounding"
            )
        return found

    def to_dict(self) -> dict[str, Any]:
        """Return the figures, the predictions and the groups, as plain data.

        For a solution from `fit`, "eps" is the promised budget, and the guarantee's
        "design_eps" is the part of it that was spent.

        Examples
        --------
        >>> import persuade
        >>> utilities = persuade.Utilities.from_thresholds([0.5], principal=[0, 1])
        >>> round(persuade.solve({0: 0.7, 1: 0.3}, utilities, eps=0.05).to_dict()["value"], 9)
        0.7
        """
        problem, promise = self.problem, self.guarantee
        figures = ("value", "agent_value", "ece", "upper_bound", "gap", "shadow_price", "method")
        with_options = ("free_value", "among", "group_cost", "constraints")
        return {
            "eps": (promise or problem).eps,
            "norm": problem.norm,
            **{name: plain(getattr(self, name)) for name in figures + with_options},
            "groups": [{"group": str(name), **x.to_dict()} for name, x in self.groups.items()],
            **self.predictor.to_dict(),
            **problem.utilities.interpolation(),
            "guarantee": promise and promise.to_dict() | {"design_eps": problem.eps},
        }

    def summary(self) -> Summary:
        """Return what it prints as. Any doubt leads."""
        optimal = self.gap <= scales.allowed_gap(self.value, self.payoff_scale)
        lines = [] if optimal else [self.doubt(self.gap)]
        if self.from_file:
            lines.append("These are the claims of a file. Check them with persuade.verify.")
        lines += self.sentences() + self.caveats(certified=optimal and not self.from_file)
        if self.guarantee is not None:
            lines += self.guarantee.sentences()
        table = description.table(self.predictor)
        tables = [x for x in (self.group_table(self.groups), self.constraint_table()) if x.rows]
        first, *more = *tables, replace(table, lines=[], footer=self.predictor.cautions())
        return replace(first, lines=[*lines, *table.lines], more=more)

    def sentences(self) -> list[str]:
        """Give the figures in words."""
        problem, scale = self.problem, self.payoff_scale
        values = f"Principal's value {number_text(self.value, scale)}"
        if self.agent_value is not None:
            values += f", agent's value {self._agent_text(self.agent_value)}"
        budget = f"of a budget of {problem.eps:g} (norm {problem.norm:g})"
        if self.groups:
            budget = f"over all cases, with a budget for each group (norm {problem.norm:g})"
        if not problem.monotone:
            budget += f", shadow price {number_text(self.shadow_price, scale)}"
        lines = [f"{values}.", f"ECE {self._error_text(self.ece)} {budget}."]
        if self.group_cost is not None:
            cost = number_text(self.group_cost, _PRINT_SCALE * scale)
            lines.append(f"One budget over all cases would give the principal {cost} more.")
        lines += self.limit_sentences()
        if self.free_value is not None:
            lines.append(cost_text(self.problem, self.value, self.free_value, scale))
        return lines

    def limit_sentences(self) -> list[str]:
        """Say what limits the predictor, beside the budget."""
        problem, given, lines = self.problem, self.problem.limits, []
        if self.guarantee is not None and (tried := given.pop("predictions", None)) is not None:
            held = counted(len(tried), "prediction")
            lines.append(f"It is held to {held}, which fit chose from those allowed.")
        if limits := [name for name in ("margin", "decimals", "predictions") if name in given]:
            lines.append(f"The predictions are limited by {joined(limits)}.")
        if problem.blind:
            lines.append("The rule does not see the group.")
        if problem.monotone:
            within = " within each group" if self.groups and not problem.blind else ""
            lines.append(f"The rule is non-decreasing{within} and not randomised.")
        return lines

    def caveats(self, certified: bool) -> list[str]:
        """Say how far the figures can be trusted, and that they are `certified` if so."""
        problem, cases, lines = self.problem, self.problem.cases, []
        if cases is not None and cases.recalibration and not problem.monotone:
            lines.append(f"The true probabilities are estimated by {cases.recalibration}.")
        if self.predictor.takes_scores:
            lines.append("These figures are in sample, on the rows that gave the prior.")
        if certified:
            lines.append(f"Certified {scales.optimal_text(self.among)}.")
        return [*lines, *problem.utilities.cautions()]

    def doubt(self, gap: float) -> str:
        """Say what a wide `gap` leaves open."""
        return scales.gap_text(gap, self.among)

    def group_table(self, names: Collection[Any]) -> Summary:
        """Return the figures of some groups."""
        groups, scale = [self.groups[name] for name in names], self.payoff_scale
        columns = {
            "group": [str(name) for name in names],
            "mass": [f"{group.mass:.4g}" for group in groups],
            "eps": [f"{group.eps:g}" for group in groups],
            "ECE": [self._error_text(group.ece) for group in groups],
            "value": [number_text(group.value, scale) for group in groups],
        }
        if self.agent_value is not None:
            columns["agent's value"] = [self._agent_text(x.agent_value or 0) for x in groups]
        if not self.problem.monotone:  # whose value rises only by jumps
            columns["shadow price"] = [number_text(group.shadow_price, scale) for group in groups]
        rows = list(zip(*columns.values(), strict=True))
        return Summary([], tuple(columns), rows, text_columns=["group"])

    def constraint_table(self) -> Summary:
        """Return the figures of the constraints."""
        header, rows = ("constraint", "value", "slack", "shadow price"), []
        for each in self.constraints:
            scale = _PRINT_SCALE * max(abs(each.value), 1)
            rows.append([each.name, number_text(each.value, scale), number_text(each.slack, scale)])
            if each.shadow_price is not None:
                rows[-1].append(number_text(each.shadow_price, _PRINT_SCALE * self.payoff_scale))
        return Summary(
            [], header[: 3 if self.problem.monotone else 4], rows, text_columns=header[:1]
        )

    def _agent_text(self, value: float) -> str:
        """Show a value of the agent's, and 0 if its payoffs cancelled to rounding error."""
        payoffs = np.abs(np.asarray(self.problem.cells.agent)[self.cell_indices])
        return number_text(value, float(self.predictor.masses @ payoffs.min(axis=1)))

    def _error_text(self, error: float) -> str:
        """Show an ECE without the digits that the move off the agent's thresholds changes."""
        predictor = self.predictor
        sizes = predictor.predictions.reshape(len(predictor.masses), -1).max(axis=1)
        moved = FLOAT32_MOVE * weighted_norm(sizes, predictor.masses, self.problem.norm)
        return f"{round(error, -math.ceil(math.log10(2 * moved))) if moved else error:.6g}"

    @property
    def payoff_scale(self) -> float:
        """The size of the differences in payoff that the problem turns on."""
        cells, predictor = self.problem.cells, self.predictor
        if self.problem.cases is not None:
            return self.certificate.scale
        if cells.slope is not None:
            return scales.scale_of_smooth(cells.end_payoffs)
        used = cells.principal[self.cell_indices], predictor.masses, predictor.true_probabilities
        return scales.scale_of_prior(self.problem, cells.lo, cells.hi, cells.principal, *used)


def cells_of(predictor: Predictor, problem: Problem) -> Ints:
    """Return the cell of each prediction: the nearest of those in which its action is taken."""
    cells, utilities, q = problem.cells, problem.utilities, predictor.predictions
    if isinstance(cells, Polytopes) and problem.predictions is not None:
        return np.asarray(np.abs(q[:, None] - cells.corners[:, 0]).sum(axis=2).argmin(axis=1))
    if cells.slope is not None:
        return cells.holding(q)
    nearest = np.zeros(len(q), np.intp)
    if problem.prior.outcome_count == 2:
        nearest = ((cells.hi[:-1] + cells.lo[1:]) / 2).searchsorted(q if q.ndim == 1 else q[:, 1])
    if not isinstance(utilities, Utilities):
        return nearest
    # Several actions may be best at one prediction, and the predictor says which is taken. An
    # action's cells are neighbours.
    actions = [utilities.action_in(origin) for origin in cells.origin.tolist()]
    last = {action: at for at, action in enumerate(actions)}
    first = {action: at for at, action in reversed(list(enumerate(actions)))}
    pairs = zip(predictor.actions, nearest.tolist(), strict=True)
    return np.array([min(max(at, first.get(x, at)), last.get(x, at)) for x, at in pairs], np.intp)
