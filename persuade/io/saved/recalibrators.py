"""The records of fitted recalibrators: of forecasts of a number, then of yes-or-no forecasts."""

from __future__ import annotations

from typing import Annotated, Any, TypeVar

import numpy as np
from pydantic import Field

from persuade import checks as check
from persuade.errors import PersuadeError
from persuade.io.saved import records
from persuade.io.saved.records import Count, Numbers, Probability, Record, Rising, Since
from persuade.recalibration import recalibrator as binary
from persuade.recalibration.recalibrator import METHODS, Recalibrator
from persuade.regression import AverageRecalibrator, DistributionRecalibrator, GroupRecalibrator
from persuade.regression.forecast import LevelMap
from persuade.regression.recalibrators import CellMaps, ForecastRecalibrator, GroupFits, state_of
from persuade.regression.threshold import KNOTS, Curves, Layers, Split, ThresholdRecalibrator
from persuade.results import FrozenDict

Fitted = TypeVar("Fitted", bound=ForecastRecalibrator[Any] | GroupRecalibrator | Recalibrator)
Minimum = Annotated[float | None, Since(2)]
Interval = Annotated[list[float], Field(min_length=2, max_length=2)]


def _fitted(recalibrator: Fitted, state: Any) -> Fitted:
    recalibrator.state_ = state
    return recalibrator


class SavedMap(Record, builds=LevelMap):
    knots: Numbers
    levels: Numbers


class SavedAverage(Record):
    map: SavedMap
    minimum: Minimum = None

    @classmethod
    def fields_of(cls, recalibrator: AverageRecalibrator) -> dict[str, Any]:
        return {"map": state_of(recalibrator)}

    def build(self) -> AverageRecalibrator:
        return _fitted(AverageRecalibrator(minimum=self.minimum), self.map.build())


class SavedCell(Record):
    bins: records.Positions
    map: SavedMap


class SavedDistribution(Record):
    bins: int
    parameters: list[str]
    low: Numbers
    high: Numbers
    cells: list[SavedCell]
    minimum: Minimum = None

    @classmethod
    def fields_of(cls, recalibrator: DistributionRecalibrator) -> dict[str, Any]:
        state = state_of(recalibrator)
        cells = [{"bins": bins, "map": m} for bins, m in zip(state.cells, state.maps, strict=True)]
        return {key: vars(state)[key] for key in ("parameters", "low", "high")} | {"cells": cells}

    def build(self) -> DistributionRecalibrator:
        recalibrator = self.made(DistributionRecalibrator)
        if not self.cells or not self.parameters:
            raise PersuadeError("cells and parameters must not be empty")
        check.same_length(parameters=self.parameters, low=self.low, high=self.high)
        for i, cell in enumerate(self.cells):
            check.same_length(**{f"cells[{i}].bins": cell.bins}, parameters=self.parameters)
            records.require_within(f"cells[{i}].bins", cell.bins, self.bins)
        cells = check.frozen([cell.bins for cell in self.cells], np.intp)
        if len(np.unique(cells, axis=0)) < len(cells):
            raise PersuadeError("two cells have the same bins")
        maps = tuple(cell.map.build() for cell in self.cells)
        check.require("high", self.high, self.high >= self.low, "at least low")
        return _fitted(recalibrator, self.made(CellMaps, cells=cells, maps=maps))


class SavedSplit(Record, builds=Split):
    threshold: float
    alpha: Probability
    low: SavedMap
    high: SavedMap


class SavedCurves(Record):
    thresholds: Rising
    shifts: list[Numbers]
    atoms: Numbers
    capped: Annotated[bool, Since(3)] = False

    def build(self) -> Curves:
        shifts = records.matrix("curves.shifts", self.shifts, (len(self.thresholds), len(KNOTS)))
        return self.made(Curves, shifts=shifts)


class SavedThreshold(Record):
    method: str
    rounds: int
    min_rows: int | None
    thresholds: list[float] | None
    splits: list[SavedSplit]
    curves: SavedCurves | None
    minimum: Minimum = None

    @classmethod
    def fields_of(cls, recalibrator: ThresholdRecalibrator) -> dict[str, Any]:
        return dict(vars(state_of(recalibrator)))

    def build(self) -> ThresholdRecalibrator:
        recalibrator = self.made(ThresholdRecalibrator)
        check.at_most("splits", len(self.splits), self.rounds)
        return _fitted(recalibrator, self.made(Layers))


class SavedFit(Record):
    """One fitted recalibrator, in the field that names its kind."""

    since = 2
    average: Annotated[SavedAverage | None, Since(2)] = None
    distribution: Annotated[SavedDistribution | None, Since(2)] = None
    threshold: Annotated[SavedThreshold | None, Since(2)] = None

    @classmethod
    def fields_of(cls, recalibrator: ForecastRecalibrator[Any]) -> dict[str, Any]:
        for name, kind, _ in KINDS:
            if type(recalibrator) is kind:
                unused = dict.fromkeys(cls.model_fields)
                return unused | {name.removesuffix("-recalibrator"): recalibrator}
        raise PersuadeError(f"a {type(recalibrator).__name__} has no saved form")

    def build(self) -> ForecastRecalibrator[Any]:
        given = [each for each in (self.average, self.distribution, self.threshold) if each]
        if len(given) != 1:
            raise PersuadeError("a fit must have one of average, distribution and threshold")
        return given[0].build()


class SavedGroup(Record):
    labels: list[str]
    fit: SavedFit


class SavedGrouped(Record):
    since = 2
    by: list[str]
    min_rows: int
    pooled: SavedFit
    groups: list[SavedGroup]

    @classmethod
    def fields_of(cls, recalibrator: GroupRecalibrator) -> dict[str, Any]:
        state = state_of(recalibrator)
        groups = [{"labels": list(labels), "fit": fit} for labels, fit in state.fits.items()]
        return {"by": state.names, "pooled": state.pooled, "groups": groups}

    def build(self) -> GroupRecalibrator:
        if not self.by or len(set(self.by)) < len(self.by):
            raise PersuadeError("by must name one or more columns, each once")
        for i, group in enumerate(self.groups):
            check.same_length(**{f"groups[{i}].labels": group.labels}, by=self.by)
        fits = {tuple(group.labels): group.fit.build() for group in self.groups}
        if len(fits) < len(self.groups):
            raise PersuadeError("two groups have the same labels")
        pooled = self.pooled.build()
        state = GroupFits(tuple(self.by), pooled, FrozenDict(fits))
        return _fitted(GroupRecalibrator(pooled, min_rows=self.min_rows), state)


class SavedLogistic(Record):
    intercept: float
    slope: float


class SavedIsotonic(Record):
    scores: Rising
    probabilities: records.Probabilities

    def build(self) -> binary.IsotonicMap:
        check.same_length(scores=self.scores, probabilities=self.probabilities)
        records.require_rising("isotonic.probabilities", self.probabilities, strictly=False)
        return binary.IsotonicMap(self.scores, self.probabilities)


class SavedCandidate(Record, builds=binary.Candidate):
    method: str
    brier: Annotated[float, Field(ge=0)]
    log_loss: Annotated[float, Field(ge=0)]
    gain: float
    interval: Interval


class SavedScoreBin(Record, builds=binary.ScoreBin):
    rows: Count
    score: float
    recalibrated: Probability
    outcome: Probability


class SavedValidation(Record):
    gain: float
    interval: Interval
    confidence: float
    candidates: list[SavedCandidate]
    bins: list[SavedScoreBin]
    rows: Count
    events: Count
    clusters: Count | None
    folds: Count

    def build(self, method: str, of_probabilities: bool) -> binary.CrossValidation:
        names = ["none" if of_probabilities else "base rate", *METHODS[1:]]
        if [each.method for each in self.candidates] != names:
            raise PersuadeError(f"validation.candidates must be for {names}")
        check.choice("method", method, METHODS if of_probabilities else METHODS[1:])
        check.integer("validation.events", self.events, 1, self.rows - 1)
        if sum(each.rows for each in self.bins) != self.rows:
            raise PersuadeError("validation.bins must hold all of validation.rows")
        measured: list[SavedValidation | SavedCandidate] = [self, *self.candidates]
        for each in measured:
            check.number("a gain", each.gain, each.interval[0], each.interval[1])
        return self.made(binary.CrossValidation, method=method)


class SavedRecalibrator(Record):
    since = 2
    takes: str
    method: str
    logistic: SavedLogistic | None
    isotonic: SavedIsotonic | None
    method_asked: str
    validation: SavedValidation

    @classmethod
    def fields_of(cls, recalibrator: Recalibrator) -> dict[str, Any]:
        fitted, found = recalibrator.map_, recalibrator.validation_
        return {
            "takes": "probabilities" if found.of_probabilities else "scores",
            "method": fitted.method,
            "logistic": fitted if isinstance(fitted, binary.LogisticMap) else None,
            "isotonic": fitted if isinstance(fitted, binary.IsotonicMap) else None,
            "method_asked": recalibrator.method,
            "validation": found,
        }

    def build(self) -> Recalibrator:
        check.choice("takes", self.takes, ("probabilities", "scores"))
        of_probabilities = self.takes == "probabilities"
        validation = self.validation.build(self.method, of_probabilities)
        for name in METHODS[1:]:
            if (getattr(self, name) is None) == (self.method == name):
                raise PersuadeError(f"{name} must be given exactly if it is the method")
        fitted: binary.ProbabilityMap = binary.IdentityMap()
        if self.logistic is not None:
            fitted = self.logistic.made(binary.LogisticMap, of_log_odds=of_probabilities)
        elif self.isotonic is not None:
            fitted = self.isotonic.build()
        recalibrator = Recalibrator(
            check.choice("method_asked", self.method_asked, ("auto", self.method)),
            confidence=validation.confidence,
            scores="probabilities" if of_probabilities else "any",
        )
        return _fitted(recalibrator, (fitted, validation))


KINDS: tuple[tuple[str, type, Any], ...] = (
    ("average-recalibrator", AverageRecalibrator, SavedAverage),
    ("distribution-recalibrator", DistributionRecalibrator, SavedDistribution),
    ("threshold-recalibrator", ThresholdRecalibrator, SavedThreshold),
    ("group-recalibrator", GroupRecalibrator, SavedGrouped),
    ("recalibrator", Recalibrator, SavedRecalibrator),
)
