"""The records of a problem: its prior or its cases, its utilities and its options."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace
from datetime import date
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field, NonNegativeFloat, NonNegativeInt

from persuade import checks as check
from persuade.checks import Floats
from persuade.data.counts import ScoreCounts
from persuade.data.labels import label_text, probability_rows
from persuade.data.states import States
from persuade.design.methods import choose_method
from persuade.errors import PersuadeError
from persuade.io.saved.records import (
    Masses,
    Numbers,
    NumbersOrRows,
    Positions,
    Probabilities,
    Record,
    Rising,
    Rows,
    Since,
    Unbounded,
    require_masses,
    require_within,
)
from persuade.model.cases import Cases, restored
from persuade.model.indirect import IndirectUtility
from persuade.model.options import LIMITS
from persuade.model.prior import Prior
from persuade.model.problem import Problem, stored_problem
from persuade.model.scores import IsotonicSteps, ScoreMap, StakeBands, TemperatureMap, recalibrated
from persuade.model.utilities import Population, Preferences, Utilities, distinct_names

#: Saved rows of probabilities were divided by their sums, and saved maps gave them, to within this.
_ROUNDED = 1e-12

GroupName = str | bool | int | float


class SavedSteps(Record):
    form: Literal["isotonic"]
    edges: Rising
    levels: Probabilities
    stakes: Annotated[NumbersOrRows | None, Since(3)] = None

    def build(self, outcomes: int | None, stakes: int) -> IsotonicSteps:
        if outcomes is not None or len(self.levels) != len(self.edges) + 1:
            raise PersuadeError("an isotonic map takes one score, and has a level more than edges")
        if self.stakes is not None and self.stakes.shape != (len(self.levels), stakes):
            raise PersuadeError("a map's stakes must be a case's stakes for each level")
        return IsotonicSteps(self.edges, self.levels, self.stakes)


class SavedTemperature(Record):
    form: Literal["temperature"]
    slope: float
    biases: Numbers

    def build(self, outcomes: int | None, stakes: int) -> TemperatureMap:
        if len(self.biases) != outcomes:
            raise PersuadeError("a temperature map takes rows, and has a bias for each outcome")
        return TemperatureMap(self.slope, self.biases)


class SavedBands(Record):
    since = 3

    form: Literal["bands"]
    column: int
    cut: float
    #: The maps below the cut and from it.
    parts: SavedMaps

    def build(self, outcomes: int | None, stakes: int) -> StakeBands:
        if not 0 <= self.column < stakes or len(self.parts) != 2:
            raise PersuadeError("a map of bands must cut one of the stakes into two parts")
        return StakeBands(self.column, self.cut, *(x.build(outcomes, stakes) for x in self.parts))


SavedMaps = list[Annotated[SavedSteps | SavedTemperature | SavedBands, Field(discriminator="form")]]


def saved_maps(maps: Sequence[ScoreMap]) -> SavedMaps:
    """Return the record of each map from scores to probabilities."""
    records: SavedMaps = []
    for each in maps:
        if isinstance(each, StakeBands):
            parts = saved_maps([each.below, each.above])
            records.append(SavedBands.of(each, form="bands", parts=parts))
        elif isinstance(each, IsotonicSteps):
            records.append(SavedSteps.of(each, form="isotonic"))
        else:
            records.append(SavedTemperature.of(each, form="temperature"))
    return records


def built_maps(maps: SavedMaps, like: Floats, groups: int, stakes: int) -> tuple[ScoreMap, ...]:
    """Return maps to probabilities of the form of `like`: none, or one for each of the `groups`."""
    if len(maps) not in (0, max(groups, 1)):
        raise PersuadeError("maps must have one map for each group that the rule sees, or none")
    return tuple(each.build(like.shape[1] if like.ndim == 2 else None, stakes) for each in maps)


def saved_names(names: Sequence[Any]) -> list[GroupName]:
    """Return the labels of groups, if JSON can give them back as they are."""
    names = [label_text(name) if isinstance(name, date) else name for name in names]
    for name in names:
        if type(name) not in (str, bool, int, float):
            raise PersuadeError(
                f"the label of a group must be text or a number, but one is {name!r:.80}. "
                "Make the labels text, and solve again"
            )
    return list(names)


def built_names(names: list[GroupName]) -> tuple[GroupName, ...]:
    """Return the labels of groups, which must differ."""
    if len(set(names)) < len(names):
        raise PersuadeError("group_names has a label twice")
    return tuple(names)


def built_headings(name: str, names: list[str] | None, count: int) -> tuple[str, ...] | None:
    """Return the names of `count` columns, if they have any."""
    return None if names is None else distinct_names(name, names, count)


class SavedCases(Record):
    since = 2

    probabilities: NumbersOrRows
    weights: Numbers | None
    stakes: NumbersOrRows | None
    groups: Positions | None
    group_names: list[GroupName]
    outcome_names: list[str] | None
    stake_names: list[str] | None
    scores: NumbersOrRows | None
    outcomes: Positions | None
    maps: SavedMaps

    @classmethod
    def fields_of(cls, cases: Cases) -> dict[str, Any]:
        labels = {"groups": cases.block.codes, "group_names": saved_names(cases.group_names)}
        return {"weights": cases.block.weights, "maps": saved_maps(cases.maps), **labels}

    def build(self, blind: bool) -> Cases:
        truths, names = self.probabilities, built_names(self.group_names)
        if self.weights is not None:
            require_masses("cases.weights", self.weights, within=_ROUNDED)
        cases = Cases(truths, self.weights, self.stakes, self.groups)
        if cases.group_names != tuple(range(len(names))):
            raise PersuadeError("cases.groups must hold each position in group_names, and no other")
        if truths.ndim == 2 and np.abs(truths.sum(axis=1) - 1).max() > _ROUNDED:
            raise PersuadeError("each row of cases.probabilities must sum to 1")
        return restored(
            cases,
            None if cases.scalar else truths,
            self.weights,
            group_names=names,
            outcome_names=built_headings("outcome_names", self.outcome_names, cases.outcome_count),
            stake_names=built_headings("stake_names", self.stake_names, cases.stake_columns),
            **self._from_scores(cases, blind),
        )

    def _from_scores(self, cases: Cases, blind: bool) -> dict[str, Any]:
        """Return the attributes that `Cases.from_scores` adds, if it made these."""
        scores, outcomes = self.scores, self.outcomes
        if scores is None and outcomes is None and not self.maps:
            return {}
        if scores is None or outcomes is None or not self.maps:
            raise PersuadeError("cases must have all of scores, outcomes and maps, or none")
        if scores.shape != self.probabilities.shape or len(outcomes) != len(scores):
            raise PersuadeError("cases.scores and cases.outcomes must match cases.probabilities")
        if not cases.scalar:
            probability_rows("cases.scores", scores)
        require_within("cases.outcomes", outcomes, cases.outcome_count)
        seen_groups = 0 if blind else len(self.group_names)
        maps = built_maps(self.maps, scores, seen_groups, cases.stake_columns)
        with np.errstate(all="ignore"):
            seen, stakes = recalibrated(maps, scores, cases.block.stakes, cases.block.codes)
        if not blind and not (np.abs(seen - cases.block.rows) <= _ROUNDED).all():
            raise PersuadeError("cases.probabilities must be what cases.maps make of the scores")
        return {
            "scores": scores,
            "outcomes": outcomes,
            "maps": maps,
            "blind_rows": check.frozen(seen) if blind else None,
            "counted_stakes": stakes,
        }


class Ranges(Record):
    lows: Probabilities
    highs: Probabilities


class SavedCounts(Record):
    edges: Rising
    weights: Masses
    frequencies: Probabilities

    def build(self, steps: Floats | None) -> ScoreCounts:
        check.require("prior.score_counts.weights", self.weights, self.weights > 0, "positive")
        if not len(self.weights) == len(self.frequencies) == len(self.edges) + 1:
            raise PersuadeError(
                "prior.score_counts must have a weight and a frequency for each bin"
            )
        if steps is None or not np.isin(steps, self.edges).all():
            raise PersuadeError("prior.score_counts must have an edge at each of prior.score_edges")
        return ScoreCounts(self.edges, self.weights, self.frequencies)


class SavedPrior(Record):
    states: Rising
    weights: Masses
    ranges: Ranges | None
    score_edges: Rising | None
    score_counts: Annotated[SavedCounts | None, Since(2)] = None

    @classmethod
    def fields_of(cls, prior: Prior) -> dict[str, Any]:
        return {"ranges": None if prior.support.exact else prior.support}

    def build(self) -> Prior:
        means, weights = check.probabilities("prior.states", self.states), self.weights
        lows, highs = (self.ranges.lows, self.ranges.highs) if self.ranges else (means, means)
        check.same_length(**{"prior.states": means}, weights=weights, lows=lows, highs=highs)
        check.require("prior.weights", weights, weights > 0, "positive")
        inside = (lows <= means) & (means <= highs)
        inside[1:] &= highs[:-1] <= lows[1:]
        check.require("prior.states", means, inside, "inside ranges that do not overlap")
        if self.score_edges is not None and len(self.score_edges) != len(means) - 1:
            raise PersuadeError("prior.score_edges must be one fewer than prior.states")
        counts = self.score_counts.build(self.score_edges) if self.score_counts else None
        return Prior.of_support(States(means, weights, lows, highs), self.score_edges, counts)


class SavedPayoffs(Record):
    form: Literal["payoffs"]
    actions: list[str]
    agent: Rows
    principal: Rows
    outcomes: Annotated[list[str] | None, Since(2)] = None

    def build(self) -> Utilities:
        return Utilities(self.agent, self.principal, self.actions, outcomes=self.outcomes)


class SavedThresholds(Record):
    form: Literal["thresholds"]
    actions: list[str]
    thresholds: Numbers
    principal: Rows
    outcomes: Annotated[list[str] | None, Since(3)] = None

    def build(self) -> Utilities:
        return self.made(Utilities.from_thresholds)


class SavedPopulation(Record):
    form: Literal["population"]
    members: list[Annotated[SavedPayoffs | SavedThresholds, Field(discriminator="form")]]
    shares: Masses

    def build(self) -> Population:
        population = Population([member.build() for member in self.members], self.shares)
        vars(population)["shares"] = self.shares  # normalising again could change a last digit
        return population


class SavedIndirect(Record):
    form: Literal["indirect"]
    predictions: Numbers
    principal: Rows

    def build(self) -> IndirectUtility:
        return IndirectUtility(self.principal, self.predictions)


class SavedSmooth(Record):
    since = 2

    form: Literal["smooth"]
    knots: Numbers
    principal: Numbers
    interpolation_error: NonNegativeFloat | None
    points_tried: NonNegativeInt

    def build(self) -> IndirectUtility:
        utilities = IndirectUtility(self.principal, knots=self.knots)
        vars(utilities).update(self.model_dump(include={"interpolation_error", "points_tried"}))
        return utilities


SavedUtilities = SavedPayoffs | SavedThresholds | SavedPopulation | SavedIndirect | SavedSmooth


def _utilities(given: Preferences) -> Record:
    if isinstance(given, Population):
        members = list(map(_utilities, given.members))
        return SavedPopulation.of(given, form="population", members=members)
    if isinstance(given, IndirectUtility):
        if given.predictions is None:
            return SavedSmooth.of(given, form="smooth", principal=given.principal[:, 0])
        return SavedIndirect.of(given, form="indirect")
    assert isinstance(given, Utilities)
    named = None if given.outcomes == Utilities.outcomes else given.outcomes
    if (cuts := given.given_thresholds) is not None:
        return SavedThresholds.of(given, form="thresholds", thresholds=cuts, outcomes=named)
    return SavedPayoffs.of(given, form="payoffs", outcomes=named)


class SavedRate(Record):
    action: str
    rate: float


def saved_rates(rates: Iterable[tuple[str, float]]) -> list[SavedRate]:
    """Return the records of pairs of an action and its rate."""
    return [SavedRate(action=action, rate=rate) for action, rate in rates]


def built_rates(name: str, records: list[SavedRate]) -> dict[str, float]:
    """Return the rate of each action, none of which may come twice."""
    rates = {each.action: each.rate for each in records}
    if len(rates) < len(records):
        raise PersuadeError(f"{name} names an action twice")
    return rates


class SavedProblem(Record):
    eps: float
    norm: Unbounded
    margin: float
    decimals: int | None
    predictions: NumbersOrRows | None
    constraints: Annotated[list[str], Since(3)] = Field(default=[])
    min_agent_value: float | None
    max_action_rates: list[SavedRate]
    max_rate_gaps: Annotated[list[SavedRate], Since(2)] = Field(default=[])
    blind: Annotated[bool, Since(2)] = False
    monotone: Annotated[bool, Since(2)] = False
    min_resolution: float
    clip: Annotated[float, Field(ge=0, lt=0.5), Since(3)] = 0.0
    constraint_margins: Annotated[list[NonNegativeFloat], Since(3)] = Field(default=[])
    utilities: Annotated[SavedUtilities, Field(discriminator="form")]
    prior: SavedPrior | None = None
    group_eps: Numbers | None = None
    blind_cuts: Annotated[list[Rising], Since(3)] = Field(default=[])
    cases: SavedCases | None = None

    @classmethod
    def fields_of(cls, problem: Problem) -> dict[str, Any]:
        fields = {
            "constraints": map(str, problem.given_constraints),
            "max_action_rates": saved_rates(problem.max_action_rates),
            "max_rate_gaps": saved_rates(problem.max_rate_gaps),
            "utilities": _utilities(problem.utilities),
        }
        if problem.cases is not None:
            return fields | {"cases": problem.cases, "group_eps": list(problem.group_eps) or None}
        # Only a monotone rule needs the counts, and without them version 1 can hold the prior.
        counts = problem.prior.score_counts if problem.monotone else None
        return fields | {"prior": SavedPrior.of(problem.prior, score_counts=counts)}

    def least_version(self) -> int:
        rows = self.predictions is not None and self.predictions.ndim == 2
        return 3 if rows else super().least_version()

    def build(self) -> Problem:
        limits = {name: getattr(self, name) for name in LIMITS}
        for name in ("max_action_rates", "max_rate_gaps"):
            limits[name] = built_rates(name, limits[name])
        source, eps = self._source_and_budget()
        problem = stored_problem(source, self.utilities.build(), eps, self.norm, **limits)
        if self.cases is not None and problem.cases is None:
            raise PersuadeError("cases must have stakes, groups or rows of probabilities")
        if len(self.constraint_margins) not in (0, len(problem.rows)):
            raise PersuadeError("constraint_margins must be one for each row of the constraints")
        if self.blind_cuts:
            binned = problem.blind and problem.source.group_names and not problem.monotone
            if not binned or len(self.blind_cuts) != len(problem.kinds.cuts):
                raise PersuadeError("blind_cuts must have a list for each feature of a blind rule")
        margins, cuts = tuple(self.constraint_margins), tuple(self.blind_cuts)
        problem = replace(problem, constraint_margins=margins, clip=self.clip, blind_cuts=cuts)
        choose_method(problem)  # raises if no method could have solved it
        return problem

    def _source_and_budget(self) -> tuple[Prior | Cases, Any]:
        self.require_fields(self.cases is not None, "cases", "group_eps")
        if self.cases is None:
            if self.prior is None:
                raise PersuadeError("problem.prior: it is missing")
            return self.prior.build(), self.eps
        self.require_fields(False, "prior")
        cases = self.cases.build(self.blind)
        if self.group_eps is None:
            return cases, self.eps
        budgets = self.group_eps.tolist()
        if len(budgets) != len(cases.group_names) or self.eps != max(budgets, default=None):
            raise PersuadeError("group_eps must be one for each group, and eps the largest")
        return cases, dict(zip(cases.group_names, budgets, strict=True))
