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
from typing import Any, Literal, Self, cast

import numpy as np

from persuade import checks as check
from persuade.checks import Floats, weighted_norm
from persuade.data.labels import column_names, find_labels, require_same_order
from persuade.errors import InfeasibleError, PersuadeError
from persuade.model.blind import Kinds, blind_cuts
from persuade.model.cases import Cases
from persuade.model.cells import Cells, Decimals, Listed
from persuade.model.constraints import Constraint, Row, checked_constraints, rows_of, short_forms
from persuade.model.options import LIMITS
from persuade.model.polytopes import Polytopes
from persuade.model.prior import Prior, as_prior
from persuade.model.utilities import Preferences, Utilities, checked_utilities
from persuade.results import StaysFrozen
from persuade.tolerances import MAX_FIXED_PREDICTIONS

#: A prior with fewer ranges is divided once more before it is fixed, so that their means keep
#: nearly all of its variance.
_FINE_ENOUGH = 2000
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

    #: Or `Cases`. Code for both reads `source`, and code for `Cases` alone reads `cases`.
    prior: Prior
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
        prior = self.prior
        rows = rows_of(
            self.constraints, self.utilities, self.cells, prior.moments, prior.group_names
        )
        margins = zip(rows, self.constraint_margins or [0.0] * len(rows), strict=True)
        return tuple(replace(row, bound=row.bound - margin) for row, margin in margins)

    @property
    def source(self) -> Prior | Cases:
        """The prior or the cases."""
        return self.prior

    @property
    def cases(self) -> Cases | None:
        """The prior, if it is `Cases`. Those that a `Prior` can stand for have become one."""
        prior: object = self.prior
        return prior if isinstance(prior, Cases) else None

    @property
    def budgets(self) -> tuple[float, ...]:
        """The budget of each group, or the only one."""
        return self.group_eps or (self.eps,) * max(len(self.source.group_names), 1)

    @property
    def overall_budget(self) -> float:
        """The budget over all the cases that those of the groups imply."""
        return weighted_norm(np.minimum(self.budgets, 1), self.source.group_masses, self.norm)

    @property
    def limits(self) -> dict[str, Any]:
        """The limits that are set, by their names in the table of options."""
        return _set_limits({name: getattr(self, _field(name)) for name in LIMITS})

    def by_group(self) -> list[Problem]:
        """Return each group's problem on its own, where a case is one number."""
        return [
            replace(
                self, prior=_fixed(prior) if self.min_resolution else prior, eps=eps, group_eps=()
            )
            for prior, eps in zip(self.source.by_group(), self.budgets, strict=True)
        ]

    @property
    def separable(self) -> bool:
        """Whether it is a problem for each group, of one number a case, and nothing joins them."""
        source = self.source
        one_number = source.scalar and not source.stake_columns and not source.lazy
        return bool(source.group_names) and one_number and not (self.constraints or self.blind)

    @cached_property
    def kinds(self) -> Kinds:
        """The kinds of case that a blind rule can tell apart."""
        if self.cases is None or not self.blind:
            raise AttributeError("only a blind problem has kinds of case")
        return Kinds.of(self.cases, _principal(self.utilities), self.blind_cuts)

    @cached_property
    def cells(self) -> Cells:
        """The ranges of predictions over which the payoffs are fixed."""
        if self.cases is not None:
            return self._cells_of_cases(self.cases)
        allowance = ece_allowance(self.prior.mean, self.eps) / 2
        cells, radius = self._publishable(allowance), self.eps * (self.norm == math.inf)
        if cells.agent is None or cells.allowed is not None or self.eps > radius:
            return cells  # no end comes from a threshold, or a small distance costs little
        low, high = self.prior.support.hull
        below, above = (x[cells.origin] for x in self.utilities.cells.end_errors(allowance))
        return cells.stretched_to(low - radius, high + radius, below, above)

    def _cells_of_cases(self, cases: Cases) -> Cells:
        if cases.outcome_count > 2:
            assert isinstance(self.utilities, Utilities)
            # Polytopes have the same payoffs and origins as `Cells`, which is all that most code
            # reads. Only the code for cases reads their faces.
            return cast(Cells, Polytopes.of(self.utilities, self.margin, self.predictions))
        allowance = ece_allowance(cases.error_scale, min(self.budgets)) / 2
        cells = self._publishable(allowance)
        return cells if self.separable else _each_prediction(cells)

    def _publishable(self, allowance: float) -> Cells:
        if not self.restricted:
            return self.utilities.cells.within_reach(allowance).clipped(self.clip)
        self.utilities._require_no_twins()
        allowed: Decimals | Listed | None = None
        if self.decimals is not None:
            allowed = Decimals(self.decimals)
        if self.predictions is not None:
            allowed = Listed(self.predictions)
        cells = self.utilities.cells.restricted(self.margin, allowed, allowance).clipped(self.clip)
        if not len(cells):
            raise InfeasibleError(
                "no eps would do: every allowed prediction is on, or within the margin of, "
                "one of the agent's thresholds"
            )
        return cells

    @property
    def restricted(self) -> bool:
        """Whether some predictions may not be published."""
        return self.margin > 0 or self.decimals is not None or self.predictions is not None


def ece_allowance(mean: float, eps: float) -> float:
    """Return how far an ECE may pass `eps`: the room that predictions have to leave a tie."""
    return 1e-9 * (mean + eps) or 1e-12


def checked_problem(prior: Any, utilities: Any, eps: Any, norm: Any = 1, **limits: Any) -> Problem:
    """Return the problem for a user's arguments, or raise an error that names the bad one."""
    problem = stored_problem(prior, utilities, eps, norm, **limits)
    if problem.prior.recalibration is not None:
        problem = replace(problem, clip=_clip(problem))
    if (cases := problem.cases) is None:
        return problem
    # Columns go by position, so their headings must not say otherwise, as 2, 1, 0 would.
    require_same_order("probabilities", cases.outcome_names, utilities.outcomes)
    if cases.stake_columns > 1:
        require_same_order("stakes", cases.stake_names, utilities.actions)
    # One score a case is already read in bins, and a monotone rule has cuts of its own.
    read_as_given = (cases.scores is None or not cases.scalar) and not problem.monotone
    if problem.blind and cases.group_names and read_as_given and not cases.lazy:
        return replace(problem, blind_cuts=blind_cuts(cases, _principal(utilities)))
    return problem


def _clip(problem: Problem) -> float:
    """Return how far a rule from rows stays from 0 and 1, unless the request lists those."""
    source, grid = problem.source, getattr(problem.utilities, "predictions", None)
    listed = problem.predictions is not None or grid is not None or problem.decimals == 0
    if listed or source.outcome_count > 2:
        return 0.0
    return min(_CLIP, _CLIP_OF_MEAN * source.error_scale) or _CLIP


def stored_problem(prior: Any, utilities: Any, eps: Any, norm: Any, **limits: Any) -> Problem:
    """Return the problem exactly as it is stated, which is how a saved one must come back."""
    checked_utilities(utilities)
    if isinstance(prior, Cases):
        prior = prior.as_prior() or prior
    if isinstance(prior, Cases):
        _require_same_shape(prior, utilities)
    else:
        prior = as_prior(prior)
    group_eps = group_budgets(eps, prior.group_names) if isinstance(eps, Mapping) else ()
    eps, norm = check.number("eps", max(group_eps, default=eps), 0), check.norm(norm)
    limits = {
        _field(name): _checked_limit(name, value, utilities.outcomes)
        for name, value in _set_limits(limits).items()
    }
    if "predictions" in limits and "decimals" in limits and prior.outcome_count == 2:
        limits["predictions"] = _rounded(limits["predictions"], limits["decimals"])
    if limits.get("blind") and prior.group_names:
        prior = prior.blinded()
    if limits.get("min_resolution") and isinstance(prior, Prior):
        prior = _fixed(prior)
    return Problem(prior, utilities, eps, norm, **limits, group_eps=group_eps)


def _field(limit: str) -> str:
    return "given_constraints" if limit == "constraints" else limit


def _set_limits(limits: Mapping[str, Any]) -> dict[str, Any]:
    """Return the limits that differ from their defaults, in value or in type."""
    return {name: value for name, value in limits.items() if not _is_default(name, value)}


def _is_default(limit: str, value: Any) -> bool:
    default = getattr(Problem, _field(limit))
    if default == ():
        return value is None or (isinstance(value, tuple) and not value)
    return type(value) is type(default) and bool(value == default)


def _checked_limit(name: str, value: Any, outcomes: tuple[str, ...]) -> Any:
    """Return a user's value for a limit, in the form that `Problem` keeps."""
    if name == "constraints":
        return checked_constraints(name, value)
    if name == "predictions":
        return _checked_predictions(value, outcomes)
    if LIMITS[name].kind != dict[str, float]:
        return LIMITS[name].checked(value)
    if not isinstance(value, Mapping):
        raise PersuadeError(f"{name} must be a dict from action to rate, but is {value!r:.80}")
    return tuple((str(a), check.number(f"{name}[{a!r}]", x, 0, 1)) for a, x in value.items())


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
        raise PersuadeError(
            f"eps must have one budget for each of the groups {list(names)!r:.200}, but has "
            f"{list(eps)!r:.200}"
        )
    return tuple(check.number(f"eps[{name!r}]", given[at], 0) for at, name in enumerate(names))


def _require_same_shape(cases: Cases, utilities: Preferences) -> None:
    count = len(utilities.outcomes) if isinstance(utilities, Utilities) else 2
    if count != cases.outcome_count:
        raise PersuadeError(
            f"the cases have {cases.outcome_count} outcomes, but the utilities have {count}"
        )
    if isinstance(utilities, Utilities):
        if cases.stake_columns not in (0, 1, len(utilities.actions)):
            raise PersuadeError(
                f"stakes must have one column, or one for each of the {len(utilities.actions)} "
                f"actions, but has {cases.stake_columns}"
            )
    elif cases.stake_columns > 1:
        raise PersuadeError("a stake for each action needs the Utilities of a single agent")


def _principal(utilities: Preferences) -> Floats:
    """Return the payoffs that a stake for each action multiplies, if there can be such stakes."""
    return utilities.principal if isinstance(utilities, Utilities) else np.empty((0, 2))


def _fixed(prior: Prior) -> Prior:
    """Return the prior with states that will not change, since resolution is a share of theirs."""
    states = prior.support
    if states.source is None:
        return prior
    if len(states) < _FINE_ENOUGH:
        states = states.refined(np.arange(len(states)))
    return Prior.of_support(replace(states, source=None))


def _each_prediction(cells: Cells) -> Cells:
    """Return a cell of width zero for each allowed prediction, if only some are allowed."""
    if cells.allowed is None:
        return cells
    if isinstance(cells.allowed, Decimals):
        steps = 10**cells.allowed.places
        check.at_most("allowed predictions for Cases", steps + 1, MAX_FIXED_PREDICTIONS)
        points = np.arange(steps + 1) / steps
    else:
        points = cells.allowed.values
        check.at_most("allowed predictions for Cases", len(points), MAX_FIXED_PREDICTIONS)
    cell = np.minimum(cells.hi.searchsorted(points), len(cells) - 1)
    kept = (cells.lo[cell] <= points) & (points <= cells.hi[cell])
    points, own = points[kept], cells.select(cast(Any, cell[kept]))
    return replace(own, lo=points, hi=points, safe_lo=points, safe_hi=points, allowed=None)


def _rounded(predictions: Floats, decimals: int) -> Floats:
    rounded = predictions.round(decimals)
    short = np.abs(rounded - predictions) <= _DECIMAL_ROUNDING
    check.require("predictions", predictions, short, f"written with {decimals} decimals")
    return check.frozen(np.unique(rounded))


@dataclass(frozen=True, eq=False)
class Payoff:
    """The quantity ``E[table[cell, outcome]] + variance_weight * Var(E[Y|q])``."""

    #: For `Cases`, it may have a first axis for the group.
    table: Floats
    variance_weight: float = 0.0
    #: Whether a case's stake multiplies the table.
    staked: bool = False

    def times(self, factor: float) -> Self:
        """Return this quantity multiplied by `factor`."""
        return replace(
            self, table=factor * self.table, variance_weight=factor * self.variance_weight
        )


@dataclass(frozen=True)
class CalibrationError:
    """The ECE in one norm, over all cases or within the group that has this position."""

    norm: float
    group: int | None = None


@dataclass(frozen=True, eq=False)
class CompiledConstraint:
    """A budget or a side constraint. `name` is how the user would write it, such as "eps"."""

    name: str
    quantity: Payoff | CalibrationError
    sense: Literal["<=", ">="]
    bound: float
    #: How the user wrote it, if not as ``name = bound``.
    text: str | None = None

    @property
    def sign(self) -> int:
        """1 or -1, such that the slack ``sign * (quantity - bound)`` must not be negative."""
        return 1 if self.sense == ">=" else -1

    @property
    def payoff(self) -> Payoff:
        """The quantity of a side constraint."""
        assert isinstance(self.quantity, Payoff)
        return self.quantity

    def __str__(self) -> str:
        return self.text or f"{self.name} = {self.bound:g}"


@dataclass(frozen=True, eq=False)
class CompiledProblem:
    """Send each of the `cases` to `cells`, so as to maximise `objective` under `constraints`."""

    cases: Prior
    cells: Cells
    objective: Payoff
    constraints: tuple[CompiledConstraint, ...]
    #: What the user asked for.
    request: Problem
    #: For the method that does not refine, the true probabilities that it may use.
    grid: Floats = field(default_factory=lambda: np.empty(0))

    @cached_property
    def budgets(self) -> tuple[CompiledConstraint, ...]:
        """The constraints on calibration error."""
        return tuple(c for c in self.constraints if isinstance(c.quantity, CalibrationError))

    @cached_property
    def side_constraints(self) -> tuple[CompiledConstraint, ...]:
        """The other constraints, in the order of a certificate's `rail_prices`."""
        return tuple(c for c in self.constraints if isinstance(c.quantity, Payoff))

    @cached_property
    def eps(self) -> float:
        """The largest budget."""
        return max(budget.bound for budget in self.budgets)

    @property
    def norm(self) -> float:
        """The norm that the budgets share."""
        return self.request.norm

    @property
    def error_scale(self) -> float:
        """The probability beside which an error is large or small."""
        return self.request.prior.error_scale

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
        return replace(
            self, cells=request.cells, constraints=budgets + self.side_constraints, request=request
        )

    def with_one_budget(self) -> Self:
        """Return the problem with only the budget over all cases that the groups' budgets imply."""
        error, eps = CalibrationError(self.norm), self.request.overall_budget
        overall = CompiledConstraint("eps", error, "<=", eps)
        return replace(self, constraints=(overall, *self.side_constraints))

    def tightened(self, eps: float) -> Self:
        """Return the same problem with no budget over `eps`."""
        budgets = tuple(replace(budget, bound=min(budget.bound, eps)) for budget in self.budgets)
        return replace(self.with_eps(eps), constraints=budgets + self.side_constraints)


def compile_problem(problem: Problem) -> CompiledProblem:
    """Return the cells, the objective and the constraints of a checked problem."""
    cells = problem.cells
    groups = problem.prior.group_names
    constraints = [
        CompiledConstraint(f"eps[{name!r}]", CalibrationError(problem.norm, group), "<=", eps)
        for group, (name, eps) in enumerate(zip(groups, problem.budgets, strict=False))
    ] or [CompiledConstraint("eps", CalibrationError(problem.norm), "<=", problem.eps)]
    constraints += [_compiled_row(problem, row) for row in problem.rows]
    if problem.min_resolution > 0 and (variance := problem.prior.support.variance) > 0:
        resolution = Payoff(np.zeros((len(cells), 2)), 1 / variance)
        constraints.append(
            CompiledConstraint("min_resolution", resolution, ">=", problem.min_resolution)
        )
    objective = Payoff(cells.principal, staked=True)
    return CompiledProblem(problem.prior, cells, objective, tuple(constraints), problem)


def _compiled_row(problem: Problem, row: Row) -> CompiledConstraint:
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
    return CompiledConstraint(row.name, payoff, "<=" if row.sign > 0 else ">=", bound, str(written))
