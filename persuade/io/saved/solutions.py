"""The record of a solution, with its problem: the prior or the cases, the utilities and the limits.

Building one refuses what no solution could hold. It leaves the stated figures as they are, true
or not, for `verify` to judge.
"""

from __future__ import annotations

from dataclasses import replace
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PlainValidator, PositiveFloat

from persuade import checks as check
from persuade.checks import Floats
from persuade.data.counts import ScoreCounts
from persuade.data.labels import probability_rows
from persuade.data.states import States
from persuade.design.methods import choose_method
from persuade.errors import PersuadeError
from persuade.io.saved import predictors, records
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
)
from persuade.model import solution as model
from persuade.model.cases import Cases
from persuade.model.certificates import CaseCertificate, Certificate, MonotoneCertificate
from persuade.model.options import LIMITS
from persuade.model.predictor import Predictor
from persuade.model.prior import Prior
from persuade.model.problem import Problem, stored_problem
from persuade.model.scores import recalibrated
from persuade.model.utilities import IndirectUtility, Population, Preferences, Utilities
from persuade.results import FrozenDict, set_fields

#: Saved rows of probabilities were divided by their sums, and saved maps gave them, to within this.
_ROUNDED = 1e-12


class SavedCases(Record):
    since = 2

    probabilities: NumbersOrRows
    weights: Numbers | None
    stakes: NumbersOrRows | None
    groups: Positions | None
    group_names: list[predictors.GroupName]
    outcome_names: list[str] | None
    stake_names: list[str] | None
    scores: NumbersOrRows | None
    outcomes: Positions | None
    maps: predictors.SavedMaps

    @classmethod
    def fields_of(cls, cases: Cases) -> dict[str, Any]:
        names, block = predictors.saved_names(cases.group_names), cases.block
        maps = map(predictors.saved_map, cases.maps)
        return {"weights": block.weights, "groups": block.codes, "group_names": names, "maps": maps}

    def build(self, blind: bool) -> Cases:
        truths, names = self.probabilities, predictors.built_names(self.group_names)
        if self.weights is not None:
            records.require_masses("cases.weights", self.weights, within=_ROUNDED)
        cases = Cases(truths, self.weights, self.stakes, self.groups)
        if cases.group_names != tuple(range(len(names))):
            raise PersuadeError("cases.groups must hold each position in group_names, and no other")
        if truths.ndim == 2 and np.abs(truths.sum(axis=1) - 1).max() > _ROUNDED:
            raise PersuadeError("each row of cases.probabilities must sum to 1")
        fit = self._from_scores(cases, blind)
        # Building them divided the rows and the weights by their sums again, which moves last bits.
        block = replace(
            cases.block, weights=self.weights, stakes=fit.pop("stakes", cases.block.stakes)
        )
        return cases.changed(
            block if cases.scalar else replace(block, rows=truths),
            group_names=names,
            outcome_names=self.headings("outcome_names", cases.outcome_count),
            stake_names=self.headings("stake_names", cases.stake_columns),
            **fit,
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
        records.require_within("cases.outcomes", outcomes, cases.outcome_count)
        seen_groups = 0 if blind else len(self.group_names)
        maps = predictors.built_maps(self.maps, scores, seen_groups, cases.stake_columns)
        with np.errstate(all="ignore"):
            seen, stakes = recalibrated(maps, scores, cases.block.stakes, cases.block.codes)
        if not blind and not (np.abs(seen - cases.block.rows) <= _ROUNDED).all():
            raise PersuadeError("cases.probabilities must be what cases.maps make of the scores")
        fit = {"maps": maps, "blind_rows": check.frozen(seen) if blind else None}
        return {"scores": scores, "outcomes": outcomes, "stakes": stakes, **fit}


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
            raise PersuadeError("prior.score_counts must have each bin's weight and frequency")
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


class SavedPayoffs(Record, builds=Utilities):
    form: Literal["payoffs"]
    actions: list[str]
    agent: Rows
    principal: Rows
    outcomes: Annotated[list[str] | None, Since(2)] = None


class SavedThresholds(Record, builds=Utilities.from_thresholds):
    form: Literal["thresholds"]
    actions: list[str]
    thresholds: Numbers
    principal: Rows
    outcomes: Annotated[list[str] | None, Since(3)] = None


class SavedPopulation(Record):
    form: Literal["population"]
    members: list[Annotated[SavedPayoffs | SavedThresholds, Field(discriminator="form")]]
    shares: Masses

    def build(self) -> Population:
        population = self.made(Population)
        set_fields(population, shares=self.shares)  # normalising again could change a last digit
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
        set_fields(utilities, **self.model_dump(include={"interpolation_error", "points_tried"}))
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

    @classmethod
    def fields_of(cls, pair: tuple[str, float]) -> dict[str, Any]:
        return {"action": pair[0], "rate": pair[1]}


def built_rates(name: str, rates: list[SavedRate]) -> dict[str, float]:
    """Return the rate of each action, none of which may come twice."""
    if len({each.action for each in rates}) < len(rates):
        raise PersuadeError(f"{name} names an action twice")
    return {each.action: each.rate for each in rates}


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
        constraints = map(str, problem.given_constraints)
        fields = {"constraints": constraints, "utilities": _utilities(problem.utilities)}
        if isinstance(problem.prior, Cases):
            return fields | {"cases": problem.prior, "group_eps": list(problem.group_eps) or None}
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
            binned = problem.blind and problem.prior.group_names and not problem.monotone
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


class SavedCalibrated(Record):
    probabilities: NumbersOrRows
    masses: Numbers

    def build(self) -> model.Calibrated:
        records.require_table("calibrated", self.masses, probabilities=self.probabilities)
        if self.probabilities.ndim == 1:
            records.require_rising("calibrated.probabilities", self.probabilities)
        return self.made(model.Calibrated)


class SavedMiscalibration(Record):
    true_probabilities: Numbers
    predictions: Numbers
    masses: Numbers

    def build(self) -> model.Miscalibration:
        records.require_table("miscalibration", **dict(self))
        return self.made(model.Miscalibration)


class SavedCertificate(Record):
    knots: Numbers
    prices: Numbers
    budget_price: Unbounded
    unit: PositiveFloat
    rail_prices: Numbers
    scale: PositiveFloat

    def build(self, problem: Problem) -> Certificate:
        knots = check.probabilities("certificate.knots", self.knots)
        records.require_rising("certificate.knots", knots, strictly=False)
        check.same_length(**{"certificate.knots": knots, "certificate.prices": self.prices})
        return self.made(Certificate, norm=problem.norm)


class SavedCaseCertificate(Record):
    prices: list[Rows]
    face_prices: list[Rows]
    budget_prices: Numbers
    rail_prices: Numbers
    scale: PositiveFloat

    def build(self, problem: Problem) -> CaseCertificate:
        for name in ("prices", "face_prices"):
            if len({table.shape for table in getattr(self, name)}) != 1:
                raise PersuadeError(f"certificate.{name} must have one shape for every group")
        prices, face_prices = check.frozen(self.prices), check.frozen(self.face_prices)
        return self.made(CaseCertificate, prices=prices, face_prices=face_prices)


class SavedMonotone(Record, builds=MonotoneCertificate):
    since = 2

    cuts: Rising
    budget_price: NonNegativeFloat | Numbers
    rail_prices: Numbers
    value_step: NonNegativeFloat
    scale: PositiveFloat
    one_step: Annotated[bool, Since(3)] = False


class SavedGroupCertificates(Record):
    parts: list[SavedSolution]
    scale: PositiveFloat

    def build(self, problem: Problem) -> model.GroupCertificates:
        if not self.parts or any(part.problem.cases for part in self.parts):
            raise PersuadeError("the certificate's parts must have a solution for each group")
        return model.GroupCertificates(tuple(part.build() for part in self.parts), self.scale)


def _certificate(value: Any) -> Any:
    """Return the record of any kind of certificate. In a file, one of its fields tells which."""
    for kind, field, record in (
        (model.GroupCertificates, "parts", SavedGroupCertificates),
        (CaseCertificate, "face_prices", SavedCaseCertificate),
        (MonotoneCertificate, "cuts", SavedMonotone),
    ):
        if isinstance(value, kind) or (isinstance(value, dict) and field in value):
            return record.model_validate(value)
    return None if value is None else SavedCertificate.model_validate(value)


class SavedGuarantee(Record):
    eps: NonNegativeFloat
    confidence: float = Field(gt=0, lt=1)
    fit_rows: int = Field(gt=0)
    test_rows: NonNegativeInt
    constraints: Annotated[list[str], Since(3)] = Field(default=[])
    approximate: Annotated[bool, Since(3)] = False
    clusters: Annotated[int | None, Field(gt=0), Since(3)] = None
    group_eps: Numbers | None = None

    def build(self, problem: Problem) -> model.Guarantee:
        if self.constraints and self.constraints != list(map(str, problem.constraints)):
            raise PersuadeError("guarantee.constraints must be those of the problem, or be empty")
        if self.test_rows if self.approximate else self.clusters is not None:
            raise PersuadeError("only a proved guarantee has test_rows, and it has no clusters")
        names = problem.prior.group_names
        budgets = [self.eps] if self.group_eps is None else self.group_eps.tolist()
        if bool(names) == (self.group_eps is None) or len(budgets) != len(problem.budgets):
            raise PersuadeError("guarantee.group_eps must have a budget for each group, or be null")
        if self.eps != max(budgets) or np.less(budgets, problem.budgets).any():
            raise PersuadeError("guarantee.eps must be at least problem.eps, in every group too")
        return self.made(model.Guarantee, group_eps=FrozenDict(zip(names, budgets, strict=False)))


class SavedGroupFigures(Record):
    mass: NonNegativeFloat
    eps: NonNegativeFloat
    ece: NonNegativeFloat
    value: float
    agent_value: float | None
    shadow_price: Unbounded
    action_rates: list[SavedRate]

    @classmethod
    def fields_of(cls, group: model.GroupFigures) -> dict[str, Any]:
        return {"action_rates": group.action_rates.items()}

    def build(self) -> model.GroupFigures:
        rates = FrozenDict(built_rates("a group's action_rates", self.action_rates))
        return self.made(model.GroupFigures, action_rates=rates)


class SavedSolution(Record):
    """With a prior it has `cells` and `miscalibration`, and with cases `groups` and their cost."""

    value: float
    agent_value: float | None
    ece: NonNegativeFloat
    upper_bound: Unbounded
    shadow_price: Unbounded
    method: Literal["two-step", "grid", "direct", "monotone", "cases"]
    tol: PositiveFloat
    among_optima: Literal["least_ece", "best_for_agent", "worst_for_agent", "any"]
    predictor: predictors.SavedPredictor
    calibrated: SavedCalibrated
    free_value: Annotated[float | None, Since(2)] = None
    guarantee: SavedGuarantee | None
    cells: Positions | None = None
    miscalibration: SavedMiscalibration | None = None
    groups: list[SavedGroupFigures] = Field(default=[])
    group_cost: NonNegativeFloat | None = None
    certificate: Annotated[Any, PlainValidator(_certificate)]
    monotone_certificate: Annotated[Any, PlainValidator(_certificate), Since(2)] = None
    problem: SavedProblem

    @classmethod
    def fields_of(cls, solution: model.Solution) -> dict[str, Any]:
        problem, promise = solution.problem, solution.guarantee
        fields: dict[str, Any] = {"certificate": None, "monotone_certificate": None}
        fields["monotone_certificate" if problem.monotone else "certificate"] = solution.certificate
        if problem.cases is None:
            cells = problem.cells.origin[solution.cell_indices]
            return fields | {"cells": cells, "miscalibration": solution.miscalibration}
        if promise is not None:
            budgets = list(promise.group_eps.values()) or None
            fields["guarantee"] = SavedGuarantee.of(promise, group_eps=budgets)
        return fields | {"groups": solution.groups.values(), "group_cost": solution.group_cost}

    @property
    def of_cases(self) -> bool:
        """Whether the kind in its file's header begins with "case-"."""
        return self.problem.cases is not None

    def least_version(self) -> int:
        joint = self.of_cases and isinstance(self.monotone_certificate, SavedMonotone)
        split = isinstance(self.certificate, SavedGroupCertificates)
        return 3 if joint or split else super().least_version()

    def build(self) -> model.Solution:
        predictor, problem = self.predictor.build(), self.problem.build()
        self.require_fields(not self.of_cases, "cells", "miscalibration")
        self.require_fields(self.of_cases, "groups", "group_cost")
        self._require_consistent(problem, predictor)
        figures = {"value", "agent_value", "ece", "upper_bound", "shadow_price"}
        stated = {name: getattr(self, name) for name in figures | {"method", "tol", "among_optima"}}
        if self.miscalibration is not None:
            stated["miscalibration"] = self.miscalibration.build()
        groups = (group.build() for group in self.groups)
        return model.Solution.of(
            problem,
            predictor,
            model.cells_of(predictor, problem),  # `cells` could be false, unknown to `verify`
            calibrated=self.calibrated.build(),
            certificate=self._proof(problem).build(problem),
            guarantee=self.guarantee and self.guarantee.build(problem),
            from_file=True,
            groups=FrozenDict(zip(problem.prior.group_names, groups, strict=True)),
            _group_cost=self.group_cost,
            _free_value=self.free_value,
            **stated,
        )

    def _proof(self, problem: Problem) -> Any:
        """Return the record of the one certificate, which must suit the problem."""
        proof, other = self.certificate, self.monotone_certificate
        suited: type[Any] = SavedCaseCertificate if self.of_cases else SavedCertificate
        if problem.monotone:
            proof, other, suited = other, proof, SavedMonotone
        split = problem.separable and isinstance(proof, SavedGroupCertificates)
        if other is not None or not (split or isinstance(proof, suited)):
            raise PersuadeError("the certificate must be of the one kind that this problem has")
        floor = not self.of_cases and problem.min_resolution and problem.states.variance
        if not split and len(proof.rail_prices) != len(problem.rows) + bool(floor):
            raise PersuadeError("rail_prices must be as many as the rows of the constraints")
        return proof

    def _require_consistent(self, problem: Problem, predictor: Predictor) -> None:
        """Refuse fields that could not belong to a solution of this problem."""
        stated = [self.agent_value, *(group.agent_value for group in self.groups)]
        if any((value is None) != (problem.cells.agent is None) for value in stated):
            raise PersuadeError("agent_value is null if and only if the utilities are indirect")
        if self.free_value is not None and not problem.monotone:
            raise PersuadeError("free_value needs a monotone problem")
        if len(self.groups) != len(problem.prior.group_names):
            raise PersuadeError("groups must have an entry for each group of the cases")
        if self.group_cost is not None and (len(self.groups) < 2 or problem.monotone):
            raise PersuadeError("group_cost needs several groups, and a rule that is not monotone")
        if (cases := problem.cases) is not None:
            if predictor.predictions.shape[1:] != cases.probabilities.shape[1:]:
                raise PersuadeError("the predictions must have the form of the probabilities")
            for own, theirs in (("outcome_names", "outcomes"), ("stake_names", "actions")):
                known = getattr(cases, own) or getattr(problem.utilities, theirs, None)
                if getattr(predictor.form, own) not in (None, known):
                    raise PersuadeError(f"predictor.{own} must be those of the problem")
            return
        if self.cells is None or self.miscalibration is None:
            raise PersuadeError("cells and miscalibration must not be null")
        if not predictor.form.is_one_number or self.calibrated.probabilities.ndim != 1:
            raise PersuadeError("the predictor for a prior must take and give one number")
        if predictor.takes_scores != (problem.prior.recalibration is not None):
            raise PersuadeError("the predictor takes scores if and only if prior has score_edges")
        check.same_length(cells=self.cells, predictions=predictor.predictions)
        records.require_within("cells", self.cells, len(problem.utilities.cells))
