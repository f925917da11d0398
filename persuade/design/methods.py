"""What each method supports, and the one place that chooses a method or refuses a request.

tests/design/test_combinations.py makes the manual's table of what goes together from `METHODS`.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import combinations
from pkgutil import resolve_name
from typing import Any, TypeAlias

from persuade import checks as check
from persuade import tolerances as limits
from persuade.errors import PersuadeError, Setting
from persuade.model.problem import Problem
from persuade.model.utilities import IndirectUtility

#: What a request may have, beyond one probability a case and a budget, as an error calls it.
Feature: TypeAlias = str | Setting
OTHER_NORMS = "norms other than 1 and infinity"
DECIMALS = Setting("decimals")
PREDICTIONS = Setting("predictions")
CONSTRAINTS = "constraints"
#: An `IndirectUtility` under which any prediction may be published.
SMOOTH_U = "a smooth U"
MONOTONE = Setting("monotone")
STAKES = "stakes"
GROUPS = "groups"
BLIND = Setting("blind")
MANY_OUTCOMES = "more than two outcomes"
RESOLUTION = Setting("min_resolution")
DASK = "Cases in Dask"
ROWS = "rows of probabilities"
NO_AGENT = "an IndirectUtility"
# The rest are choices of how to solve.
AMONG_OPTIMA = Setting("among_optima")
DIRECT = Setting("method", "direct")
GRID = Setting("grid")
FRONTIER = "frontier"


@dataclass(frozen=True)
class Declaration:
    """A method suits a request that has what it `needs`, and besides only what it `takes`."""

    #: Where its class is. It is imported only once it is chosen.
    home: str
    takes: set[Feature]
    needs: tuple[Feature, ...] = ()
    #: Whether it solves each group as a problem of its own, by `for_each_group`.
    by_group: bool = False
    #: Pairs of those that it takes only one at a time.
    apart: tuple[set[Feature], ...] = ()

    @cached_property
    def kind(self) -> Any:
        """The class of `Method` that the driver runs."""
        return resolve_name(f"persuade.solver.{self.home}")


_ONE_NUMBER: set[Feature] = {OTHER_NORMS, CONSTRAINTS, DECIMALS, PREDICTIONS}
_OF_CASES: set[Feature] = {STAKES, GROUPS, BLIND}
_FOR_A_PRIOR = (
    Declaration("two_step.search:TwoStep", _ONE_NUMBER | {SMOOTH_U, FRONTIER}),
    # Signals that share an allowed prediction would merge, and lose the resolution counted on.
    Declaration("two_step.search:TwoStep", {OTHER_NORMS, CONSTRAINTS}, needs=(RESOLUTION,)),
    Declaration("two_step.search:FixedGrid", _ONE_NUMBER, needs=(GRID,)),
    Declaration("direct:Direct", _ONE_NUMBER, needs=(DIRECT,)),
    Declaration("monotone.method:Monotone", _ONE_NUMBER, needs=(MONOTONE,)),
)
_FOR_CASES = Declaration(
    "cases.search:CaseSearch",
    (_ONE_NUMBER - {OTHER_NORMS}) | _OF_CASES | {ROWS, MANY_OUTCOMES, DASK, FRONTIER},
    apart=({MANY_OUTCOMES, DECIMALS}, {BLIND, DASK}),
)
#: The first that suits a request is chosen.
METHODS = (
    *_FOR_A_PRIOR,
    # Those can solve groups apart, unless a constraint joins them.
    *(Declaration(x.home, x.takes - {CONSTRAINTS}, (*x.needs, GROUPS), True) for x in _FOR_A_PRIOR),
    Declaration("monotone.method:Monotone", _ONE_NUMBER | _OF_CASES, needs=(MONOTONE,)),
    _FOR_CASES,
)

#: Pairs that no method could support, and why.
MEANINGLESS: dict[tuple[Feature, Feature], str] = {
    (CONSTRAINTS, NO_AGENT): "it describes no agent and no actions",
    (NO_AGENT, AMONG_OPTIMA): "it describes no agent",
    (RESOLUTION, NO_AGENT): "a worst case needs an agent",
    (MANY_OUTCOMES, NO_AGENT): "U is a function of one number",
    (MONOTONE, ROWS): "rows have no order",
    (STAKES, RESOLUTION): "a worst case ignores stakes",
    (MONOTONE, FRONTIER): "its value rises by jumps, and follows no curve",
}
#: What to do about a feature that stands in the way.
_REMEDIES: dict[Feature, str] = {
    SMOOTH_U: "Give decimals or predictions as well",
    DASK: "Compute their columns first",
    FRONTIER: "Solve at each budget of interest",
}


def choose_method(problem: Problem, *choices: Feature) -> Declaration:
    """Return the method for a problem and some `choices` of how to solve it, or name a conflict."""
    source, utilities = problem.prior, problem.utilities
    indirect = isinstance(utilities, IndirectUtility)
    own_grid = getattr(utilities, "predictions", None) is not None
    fixed = own_grid or problem.decimals is not None or problem.predictions is not None
    if problem.blind and not source.group_names:
        raise PersuadeError(BLIND, " needs Cases that have groups")
    has: list[tuple[Feature, Any]] = [
        (OTHER_NORMS, problem.norm not in (1, math.inf)),
        (DECIMALS, problem.decimals is not None),
        (PREDICTIONS, problem.predictions is not None),
        (CONSTRAINTS, problem.constraints),
        (SMOOTH_U, indirect and not fixed),
        (MONOTONE, problem.monotone),
        (STAKES, source.stake_columns),
        (GROUPS, source.group_names),
        (BLIND, problem.blind),
        (MANY_OUTCOMES, source.outcome_count > 2),
        (RESOLUTION, problem.min_resolution),
        (DASK, source.lazy),
        (ROWS, not source.scalar),
        (NO_AGENT, indirect),
    ]
    chosen = _first_to_suit((*[feature for feature, present in has if present], *choices))
    if problem.blind and not fixed:
        either = () if source.outcome_count > 2 else (DECIMALS, " or ")
        raise PersuadeError(BLIND, " needs ", *either, PREDICTIONS, " as well")
    if chosen is _FOR_CASES:
        _require_few_signals(problem)
    return chosen


@cache
def _first_to_suit(features: tuple[Feature, ...]) -> Declaration:
    for pair, reason in MEANINGLESS.items():
        if set(pair).issubset(features):
            raise _conflict(pair, f", because {reason}")
    if suited := suited_methods(features, features):
        return suited[0]
    # Name the fewest of the features that no method has together.
    sizes = range(2, len(features) + 1)
    subsets = (some for size in sizes for some in combinations(features, size))
    raise _conflict(next(some for some in subsets if not suited_methods(some, features)))


def suited_methods(some: Collection[Feature], asked: Collection[Feature]) -> list[Declaration]:
    """Return the methods that can do `some` of what is `asked`, and need nothing beyond that."""
    usable = (x for x in METHODS if set(x.needs).issubset(asked))
    able = (x for x in usable if {*x.takes, *x.needs, NO_AGENT, AMONG_OPTIMA}.issuperset(some))
    return [x for x in able if not any(pair.issubset(some) for pair in x.apart)]


def _conflict(features: Sequence[Feature], reason: str = "") -> PersuadeError:
    first, second, *others = features
    more = (part for other in others for part in (" and ", other))
    remedies = (f". {text}" for each, text in _REMEDIES.items() if each in features)
    return PersuadeError(first, " cannot be used with ", second, *more, reason, *remedies)


def _require_few_signals(problem: Problem) -> None:
    """Refuse a problem whose one linear program over all groups would take many minutes."""
    groups, cells, outcomes = len(problem.budgets), len(problem.cells), problem.prior.outcome_count
    # Each signal has a row for each outcome and, in a polytope, for each rival action.
    rows = groups * cells * outcomes
    if outcomes == 2 or problem.predictions is not None:
        check.at_most("actions or predictions for Cases", cells, limits.MAX_FIXED_PREDICTIONS)
    else:
        rows += groups * cells**2
    check.at_most("rows for groups times actions or predictions", rows, limits.MAX_SIGNAL_ROWS)
    # Each group adds pivots to the one program, and makes every pivot dearer.
    if groups > (most := limits.MAX_SQUARED_PRICES // (cells * outcomes) ** 2):
        raise PersuadeError(
            f"too many groups for {cells} actions or allowed predictions and {outcomes} outcomes: "
            f"{groups}, and the limit is {most}. Allow fewer predictions, or solve each group's "
            "rows alone, which loses nothing unless a constraint or blind joins them"
        )
    if problem.blind and len(problem.kinds) > limits.MAX_BLIND_KINDS:
        raise PersuadeError(
            f"too many distinct cases for a blind rule: {len(problem.kinds):,}, and the limit is "
            f"{limits.MAX_BLIND_KINDS:,}. Round the probabilities and the stakes"
        )
