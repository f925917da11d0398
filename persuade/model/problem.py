"""A whole request, as the user asked for it and as it is compiled for the solver.

A `Problem` has the prior, the utilities, the budget and the options, once checked. A
`CompiledProblem` has only cases, cells, an objective and named constraints. An option changes the
cells or adds a constraint here, so the solver does not know its name.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self, cast

import numpy as np

from persuade import checks as check
from persuade.checks import Floats
from persuade.data.labels import column_names, find_labels, require_same_order
from persuade.data.states import States
from persuade.errors import InfeasibleError, PersuadeError
from persuade.model.cases import Cases
from persuade.model.cells import Cells, Decimals, Listed, Polytopes
from persuade.model.constraints import Constraint, Row, checked_constraints, rows_of, short_forms
from persuade.model.form import Kinds, blind_cuts
from persuade.model.options import LIMITS
from persuade.model.prior import Prior, as_prior
from persuade.model.utilities import Preferences, Utilities, checked_utilities, distinct_names
from persuade.results import StaysFrozen
from persuade.tolerances import MAX_FIXED_PREDICTIONS

#: The field of `Problem` that holds each limit.
_FIELD_OF = {name: name for name in LIMITS} | {"constraints": "given_constraints"}
#: How far arithmetic may leave a probability from the decimal that was meant, as in 0.1 + 0.2.
_DECIMAL_ROUNDING = 1e-15
#: A rule from rows stays this far off 0 and 1, or for a very rare outcome, this share of its rate.
_CLIP = 1e-6
_CLIP_OF_MEAN = 1e-3
#: A quantity that varies by less than this share of its terms is constant, but for rounding.
_CONSTANT = 1e-13


@dataclass(frozen=True, eq=False)
class Problem(StaysFrozen):
    """What was asked for. The fields are the arguments of `persuade.solve`, once checked."""

    prior: Prior | Cases
    utilities: Preferences
    eps: float
    norm: float = 1.0
    margin: float = 0.0
    decimals: int | None = None
    predictions: Floats | None = None
    min_agent_value: float | None = None
    max_action_rates: tuple[tuple[str, float], ...] = ()
    min_resolution: float = 0.0
    monotone: bool = False
    max_rate_gaps: tuple[tuple[str, float], ...] = ()
    blind: bool = False
    #: The budget of each group, if they were given one by one. `eps` is then the largest.
    group_eps: tuple[float, ...] = ()
    #: The argument ``constraints``. The property of that name has the short forms too.
    given_constraints: tuple[Constraint, ...] = ()
    #: What `fit` takes off the bound of each of the `rows`, as room for sampling error.
    constraint_margins: tuple[float, ...] = ()
    #: Predictions stay this far from 0 and from 1, since no rows can show an outcome to be certain.
    clip: float = 0.0
    #: Whether `fit` holds each action of a monotone rule to one of the allowed predictions.
    one_step: bool = False
    #: Where a blind rule's inputs are cut into bins. Empty if it reads each value as it is.
    blind_cuts: tuple[Floats, ...] = ()

    @property
    def cases(self) -> Cases | None:
        """The prior, if it is `Cases`. Those that a `Prior` can stand for have become one."""
        return self.prior if isinstance(self.prior, Cases) else None

    @property
    def states(self) -> States:
        """The states of the prior, for code that takes no `Cases`."""
        return as_prior(self.prior).support

    @cached_property
    def constraints(self) -> tuple[Constraint, ...]:
        """Every constraint on rates or on the agent's value, however it was written."""
        keywords = self.min_agent_value, self.max_action_rates, self.max_rate_gaps
        if keywords == (None, (), ()):
            return self.given_constraints
        return (*short_forms(self.prior.group_names, *keywords), *self.given_constraints)

    @cached_property
    def rows(self) -> tuple[Row, ...]:
        """The constraints as linear rows, in the order of a certificate's `rail_prices`."""
        if not self.constraints:
            return ()
        rows = list(rows_of(self.constraints, self.utilities, self.cells, self.prior))
        margins = zip(rows, self.constraint_margins or [0.0] * len(rows), strict=True)
        return tuple(replace(row, bound=row.bound - margin) for row, margin in margins)

    @property
    def budgets(self) -> tuple[float, ...]:
        """The budget of each group, or the only one."""
        return self.group_eps or (self.eps,) * max(len(self.prior.group_names), 1)

    @property
    def limits(self) -> dict[str, Any]:
        """The limits that are set, by their names in the table of options."""
        values = {name: getattr(self, _FIELD_OF[name]) for name in LIMITS}
        return {name: value for name, value in values.items() if not _is_default(name, value)}

    @property
    def restricted(self) -> bool:
        """Whether some predictions may not be published."""
        return self.margin > 0 or self.decimals is not None or self.predictions is not None

    @property
    def separable(self) -> bool:
        """Whether it is a problem for each group, of one number a case, and nothing joins them."""
        one_number = self.prior.scalar and not self.prior.stake_columns and not self.prior.lazy
        return bool(self.prior.group_names) and one_number and not (self.constraints or self.blind)

    def by_group(self) -> list[Problem]:
        """Return each group's problem on its own, where a case is one number."""
        priors = [x.fixed() if self.min_resolution else x for x in self.prior.by_group()]
        for action, _ in self.max_rate_gaps:  # one group has no gap, but the name may be mistaken
            self.utilities.action_shares(action)
        alone = replace(self, group_eps=(), max_rate_gaps=())
        return [replace(alone, prior=x, eps=y) for x, y in zip(priors, self.budgets, strict=True)]

    @cached_property
    def kinds(self) -> Kinds:
        """The kinds of case that a blind rule can tell apart."""
        if self.cases is None or not self.blind:
            raise AttributeError("only a blind problem has kinds of case")
        return Kinds.of(self.cases, _principal(self.utilities), self.blind_cuts)

    @cached_property
    def cells(self) -> Cells:
        """The ranges of predictions over which the payoffs are fixed."""
        allowance = ece_allowance(self.prior.error_scale, min(self.budgets)) / 2
        cells = self._publishable(allowance)
        if self.restricted:
            self.utilities._require_no_twins()
        if not len(cells):
            raise InfeasibleError(
                "no eps would do: every allowed prediction is on, or within the margin of, a tie "
                "between the agent's actions"
            )
        if self.cases is not None:
            as_they_are = self.cases.outcome_count > 2 or self.separable
            return cells if as_they_are else cells.one_by_one("Cases", MAX_FIXED_PREDICTIONS)
        radius = self.eps if self.norm == math.inf else 0.0
        if cells.agent is None or cells.allowed is not None or self.eps > radius:
            return cells  # no end comes from a threshold, or a small distance costs little
        low, high = self.states.hull
        below, above = (x[cells.origin] for x in self.utilities.cells.end_errors(allowance))
        return cells.stretched_to(low - radius, high + radius, below, above)

    def _publishable(self, allowance: float) -> Cells:
        utilities = self.utilities
        if self.prior.outcome_count > 2:
            assert isinstance(utilities, Utilities)
            # Polytopes have the same payoffs and origins as `Cells`, which is all that most code
            # reads. Only the code for cases reads their faces.
            limits = self.margin, self.predictions, self.clip
            return cast(Cells, Polytopes(utilities.agent, utilities.principal, *limits))
        if not self.restricted:
            return utilities.cells.within_reach(allowance).clipped(self.clip)
        decimals = None if self.decimals is None else Decimals(self.decimals)
        allowed = decimals if self.predictions is None else Listed(self.predictions)
        return utilities.cells.restricted(self.margin, allowed, allowance).clipped(self.clip)


def ece_allowance(mean: float, eps: float) -> float:
    """Return how far an ECE may pass `eps`: the room that predictions have to leave a tie."""
    return 1e-9 * (mean + eps) or 1e-12


def checked_problem(prior: Any, utilities: Any, eps: Any, norm: Any = 1, **limits: Any) -> Problem:
    """Return the problem for a user's arguments, or raise an error that names the bad one."""
    problem = stored_problem(prior, utilities, eps, norm, **limits)
    source, grid = problem.prior, getattr(utilities, "predictions", None)
    listed = problem.predictions is not None or grid is not None
    # A rule from rows stays off 0 and 1, unless the request lists what may be published.
    if source.recalibration is not None and not listed and problem.decimals != 0:
        problem = replace(problem, clip=min(_CLIP, _CLIP_OF_MEAN * source.error_scale) or _CLIP)
    if not isinstance(source, Cases):
        return problem
    # Columns go by position, so their headings must not say otherwise, as 2, 1, 0 would.
    require_same_order("probabilities", source.outcome_names, utilities.outcomes)
    if source.stake_columns > 1:
        require_same_order("stakes", source.stake_names, utilities.actions)
    return with_blind_cuts(problem)


def with_blind_cuts(problem: Problem) -> Problem:
    """Return the problem with the bins in which its rule reads the inputs, if that is blind."""
    if (cases := problem.cases) is None or not problem.blind or not cases.group_names or cases.lazy:
        return problem
    # One score a case is already read in bins, and a monotone rule has cuts of its own.
    if problem.monotone or (cases.scores is not None and cases.scalar):
        return problem
    return replace(problem, blind_cuts=blind_cuts(cases, _principal(problem.utilities)))


def stored_problem(prior: Any, utilities: Any, eps: Any, norm: Any, **given: Any) -> Problem:
    """Return the problem exactly as it is stated, which is how a saved one must come back."""
    checked_utilities(utilities)
    prior = (prior.as_prior() or prior) if isinstance(prior, Cases) else as_prior(prior)
    if isinstance(prior, Cases):
        _require_same_shape(prior, utilities)
    group_eps = group_budgets(eps, prior.group_names) if isinstance(eps, Mapping) else ()
    eps, norm = check.number("eps", max(group_eps, default=eps), 0), check.norm(norm)
    limits = {
        _FIELD_OF[name]: _checked_limit(name, value, utilities.outcomes)
        for name, value in given.items()
        if not _is_default(name, value)
    }
    if "predictions" in limits and "decimals" in limits and prior.outcome_count == 2:
        listed, places = limits["predictions"], limits["decimals"]
        short = np.abs(listed.round(places) - listed) <= _DECIMAL_ROUNDING
        check.require("predictions", listed, short, f"written with {places} decimals")
        limits["predictions"] = check.frozen(np.unique(listed.round(places)))
    if isinstance(prior, Cases) and prior.group_names:
        prior = prior.blinded() if limits.get("blind") else prior.unblinded()
    if limits.get("min_resolution") and isinstance(prior, Prior):
        prior = prior.fixed()
    return Problem(prior, utilities, eps, norm, **limits, group_eps=group_eps)


def _is_default(limit: str, value: Any) -> bool:
    default = getattr(Problem, _FIELD_OF[limit])
    return (value is None and default == ()) or (type(value) is type(default) and value == default)


def _checked_limit(name: str, value: Any, outcomes: tuple[str, ...]) -> Any:
    """Return a user's value for a limit, in the form that `Problem` keeps."""
    if name == "constraints":
        return checked_constraints(value)
    if name == "predictions":
        return _checked_predictions(value, outcomes)
    if LIMITS[name].kind != dict[str, float]:
        return LIMITS[name].checked(value)
    if not isinstance(value, Mapping):
        raise PersuadeError(f"{name} must be a dict from action to rate, but is {value!r:.80}")
    actions = distinct_names(f"the actions of {name}", value, len(value))
    rates = (check.number(f"{name}[{action!r}]", x, 0, 1) for action, x in value.items())
    return tuple(zip(actions, rates, strict=True))


def _checked_predictions(given: Any, names: tuple[str, ...]) -> Floats:
    """Return the distinct ones in increasing order: numbers, or rows for more than two outcomes."""
    rows, outcomes = check.floats("predictions", given), len(names)
    if outcomes == 2 and rows.shape[1:] in ((), (1,)):
        return check.frozen(np.unique(check.probabilities("predictions", rows)))
    if outcomes == 2 or rows.shape[1:] != (outcomes,) or not len(rows):
        each = f"a row of {outcomes} probabilities" if outcomes > 2 else "one number, for outcome 1"
        raise PersuadeError(f"each of the predictions must be {each}")
    require_same_order("predictions", column_names(given), names)
    check.require("predictions", rows, (rows >= 0) & (rows <= 1), "in [0, 1]")
    # They are published as they are, so they are not rescaled as the rows of cases are.
    totals, rounding = rows.sum(axis=1), outcomes * np.finfo(float).eps
    check.require("the row sums of predictions", totals, abs(totals - 1) <= rounding, "1")
    return check.frozen(np.unique(rows, axis=0))


def group_budgets(eps: Mapping[Any, Any], names: tuple[Any, ...]) -> tuple[float, ...]:
    """Return the budget of each group, from a dict that names them all."""
    if not names:
        raise PersuadeError("eps may be a dict only for Cases that have groups")
    given = dict(zip(find_labels(eps, names), eps.values(), strict=True))
    if None in given or not len(given) == len(eps) == len(names):
        groups = f"the groups {list(names)!r:.200}, but has {list(eps)!r:.200}"
        raise PersuadeError(f"eps must have one budget for each of {groups}")
    return tuple(check.number(f"eps[{name!r}]", given[at], 0) for at, name in enumerate(names))


def _require_same_shape(cases: Cases, utilities: Preferences) -> None:
    if (count := len(utilities.outcomes)) != cases.outcome_count:
        raise PersuadeError(
            f"the cases have {cases.outcome_count} outcomes, but the utilities have {count}"
        )
    if cases.stake_columns not in (0, 1, actions := len(_principal(utilities))):
        each = f"each of the {actions} actions" if actions else "each action of a single agent"
        raise PersuadeError(
            f"stakes must have one column, or one for {each}, but has {cases.stake_columns}"
        )


def _principal(utilities: Preferences) -> Floats:
    """Return the payoffs that a stake for each action multiplies, if there can be such stakes."""
    return utilities.principal if isinstance(utilities, Utilities) else np.empty((0, 2))


@dataclass(frozen=True, eq=False)
class Payoff:
    """The quantity ``E[table[cell, outcome]] + variance_weight * Var(E[Y|q])``."""

    #: For `Cases`, it may have a first axis for the group.
    table: Floats
    variance_weight: float = 0.0
    #: Whether a case's stake multiplies the table.
    staked: bool = False


@dataclass(frozen=True, eq=False)
class Budget:
    """A bound on the ECE, over all cases or within the `group` that has this position."""

    name: str
    bound: float
    group: int | None = None

    def __str__(self) -> str:
        return f"{self.name} = {self.bound:g}"


@dataclass(frozen=True, eq=False)
class SideConstraint:
    """``sign * (payoff - bound) >= 0``, which the user wrote as `text`. Its `name` is unique."""

    name: str
    payoff: Payoff
    sign: int
    bound: float
    text: str


@dataclass(frozen=True, eq=False)
class CompiledProblem:
    """Send each case to the `cells`, so as to maximise `objective` under `constraints`."""

    #: What the user asked for.
    request: Problem
    cells: Cells
    norm: float
    #: The probability beside which an error is large or small.
    error_scale: float
    objective: Payoff
    budgets: tuple[Budget, ...]
    #: In the order of a certificate's `rail_prices`.
    side_constraints: tuple[SideConstraint, ...]
    #: For the method that does not refine, the true probabilities that it may use.
    grid: Floats = field(default_factory=lambda: np.empty(0))

    @cached_property
    def prior(self) -> Prior:
        """The prior, for a method that takes no `Cases`."""
        return as_prior(self.request.prior)

    @property
    def constraints(self) -> tuple[Budget | SideConstraint, ...]:
        """The budgets, and then the side constraints."""
        return (*self.budgets, *self.side_constraints)

    @cached_property
    def eps(self) -> float:
        """The largest budget."""
        return max(budget.bound for budget in self.budgets)

    @cached_property
    def values_variance(self) -> bool:
        """Whether the variance of E[Y|q] counts, so that signals in one cell must not merge."""
        payoffs = [self.objective, *(row.payoff for row in self.side_constraints)]
        return any(payoff.variance_weight for payoff in payoffs)

    def with_eps(self, eps: float) -> Self:
        """Return the same problem with another budget, which is the same for every group."""
        request = replace(self.request, eps=eps, group_eps=())
        budgets = tuple(replace(budget, bound=eps) for budget in self.budgets)
        # The budget moves the cells' ends by rounding errors, but never adds or removes a cell.
        return replace(self, request=request, cells=request.cells, budgets=budgets)

    def within(self, least: float, most: float) -> Self:
        """Return the same problem with each budget moved into this range."""
        budgets = tuple(replace(x, bound=min(max(x.bound, least), most)) for x in self.budgets)
        return replace(self.with_eps(max(x.bound for x in budgets)), budgets=budgets)


def compile_problem(problem: Problem) -> CompiledProblem:
    """Return the cells, the objective and the constraints of a checked problem."""
    prior, cells, groups = problem.prior, problem.cells, enumerate(problem.prior.group_names)
    budgets = tuple(Budget(f"eps[{name!r}]", problem.budgets[at], at) for at, name in groups)
    budgets = budgets or (Budget("eps", problem.eps),)
    others = [_side_constraint(problem, *numbered) for numbered in enumerate(problem.rows, 1)]
    if (floor := problem.min_resolution) > 0 and (variance := problem.states.variance):
        kept = Payoff(np.zeros((len(cells), 2)), 1 / variance)
        others += [SideConstraint("min_resolution", kept, 1, floor, f"min_resolution = {floor:g}")]
    objective, scales = Payoff(cells.principal, staked=True), (problem.norm, prior.error_scale)
    return CompiledProblem(problem, cells, *scales, objective, budgets, tuple(others))


def _side_constraint(problem: Problem, number: int, row: Row) -> SideConstraint:
    """Return a row in the user's own terms, so that an error can say what bound is attainable."""
    written, table = problem.constraints[row.constraint], row.sign * row.coefficients
    table = table + (written.bound - row.sign * row.bound)
    # A bound far beyond all that is possible would ruin the solver's scaling. One that is just
    # beyond it allows the same predictors.
    least, most = (np.vdot(x, problem.prior.moments) for x in (table.min(1), table.max(1)))
    size = np.abs(table).max()
    room = most - least if most - least > _CONSTANT * size else size or 1.0
    bound = float(np.clip(written.bound, least - room, most + room))
    payoff = Payoff(table[0] if len(table) == 1 else table)
    return SideConstraint(f"{row.name} (row {number})", payoff, -row.sign, bound, str(written))
