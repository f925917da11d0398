"""What a predictor must be told about a case, and a caller's columns once checked against it."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Protocol, Self

import numpy as np

from persuade import checks as check
from persuade.checks import Floats, Ints
from persuade.data.columns import FINITE, PROBABILITY, Allowed
from persuade.data.labels import Labels, column_names, group_codes, positions_of, require_same_order
from persuade.errors import PersuadeError
from persuade.model.case_blocks import CaseBlock, as_rows, checked_stakes
from persuade.model.cases import Cases, checked_outcomes
from persuade.model.rule import Intervals, Rule
from persuade.model.scores import IsotonicSteps, ScoreMap, recalibrated


@dataclass(frozen=True, eq=False)
class CaseInputs:
    """Checked columns of new cases. A rule ignores stakes or groups that it does not read."""

    #: Scores or probabilities: one number a case, or a row with one for each outcome.
    x: Floats
    stakes: Floats | None = None
    #: The position of each case's group.
    codes: Ints | None = None

    def __len__(self) -> int:
        return len(self.x)


@dataclass(frozen=True, eq=False)
class CaseForm:
    """What a predictor reads of a case. The defaults are for one probability and nothing else."""

    takes_scores: bool = False
    #: Whether a case and its prediction are one number each, as against a row.
    scalar: bool = True
    outcome_count: int = 2
    outcome_names: tuple[str, ...] | None = None
    #: 0, 1, or the number of actions.
    stake_columns: int = 0
    stake_names: tuple[str, ...] | None = None
    #: Empty if the rule does not see the group.
    group_names: tuple[Any, ...] = ()
    #: From scores to the probabilities that a tree reads, for each group or for all. Intervals
    #: are of the input itself, and need none.
    maps: tuple[ScoreMap, ...] = ()

    def seeing(self, cases: Cases) -> CaseForm:
        """Return this form with the stakes and the groups of some cases."""
        stakes: Any = {"stake_columns": cases.stake_columns, "stake_names": cases.stake_names}
        return replace(self, group_names=cases.group_names, **stakes)

    @property
    def is_one_number(self) -> bool:
        """Whether the rule reads one score or probability, and no stake or group."""
        return self.scalar and not self.stake_columns and not self.group_names

    @property
    def allowed(self) -> Allowed:
        """The values that an input may have."""
        return FINITE if self.takes_scores and self.scalar else PROBABILITY

    @property
    def outcomes(self) -> tuple[str, ...]:
        """The outcomes' names, which are their positions if they have no others."""
        return self.outcome_names or tuple(map(str, range(self.outcome_count)))

    def headings(self, name: str) -> list[str]:
        """Return the names of the columns that a prediction fills in a table."""
        return [name] if self.scalar else [f"{name}_{outcome}" for outcome in self.outcomes]

    def read(self, x: Any, stakes: Any = None, groups: Any = None, name: str = "x") -> CaseInputs:
        """Check new cases, given as `Cases` or as columns. Errors call `x` by `name`."""
        codes, names, stake_names = None, column_names(x), column_names(stakes)
        if isinstance(x, Cases):
            if stakes is not None or groups is not None:
                raise PersuadeError("give the stakes and groups in the Cases, not beside them")
            if self.group_names and x.block.codes is not None:
                codes = positions_of(x.group_names, self.group_names)[x.block.codes]
            names, stake_names = x.outcome_names, x.stake_names
            x, stakes = x.inputs(self.takes_scores), x.given_stakes
        x = self._inputs(name, x)
        if not self.scalar:
            require_same_order("probabilities", names, self.outcome_names)
        if self.group_names and codes is None:
            if groups is None:
                raise PersuadeError(
                    "this rule needs the group of each case, in the argument groups"
                )
            codes = group_codes(groups, self.group_names, len(x))
        if not (count := self.stake_columns):
            return CaseInputs(x, None, codes)
        if count > 1:
            require_same_order("stakes", stake_names, self.stake_names)
        if (stakes := checked_stakes(stakes, len(x))) is None or stakes.shape[1] != count:
            each = "case" if count == 1 else f"case and {count} actions"
            raise PersuadeError(f"this predictor needs a stake for each {each}")
        return CaseInputs(x, stakes, codes)

    def locate(self, rule: Rule, cases: CaseInputs) -> Ints:
        """Return the region of a rule that each of some checked cases is in."""
        x, stakes = cases.x, cases.stakes if self.stake_columns else None
        codes = cases.codes if self.group_names else None
        if self.maps:
            x, stakes = recalibrated(self.maps, x, stakes, codes)
        return rule.partition.locate(x, stakes, codes)

    def intervals(self, rule: Rule, code: int) -> Rule:
        """Return one group's rule as intervals, if it reads one number and no stake."""
        partition = rule.partition
        if isinstance(partition, Intervals):
            return rule.between(partition.edges[code], partition.regions_of(code))
        # The tree treats all inputs between two edges alike, so one from each tells all.
        if self.maps:
            steps = self.maps[code]
            assert isinstance(steps, IsotonicSteps)
            edges, inputs = steps.edges, np.append(np.finfo(float).min, steps.edges)
        else:
            edges = partition.edges()
            lows, highs = np.append(0, edges), np.append(edges, 1)
            inputs = np.minimum((lows + highs) / 2, np.nextafter(highs, 0)).clip(lows)
        cases = CaseInputs(inputs, None, np.full(len(inputs), code))
        return rule.between(edges, self.locate(rule, cases))

    def _inputs(self, name: str, x: Any) -> Floats:
        x = check.floats(name, x)
        if x.shape[:1] == (0,):
            return np.empty(0 if self.scalar else (0, self.outcome_count))
        if self.scalar:
            return check.vector(name, x) if self.takes_scores else check.probabilities(name, x)
        if x.shape[1:] != (self.outcome_count,):
            raise PersuadeError(
                f"{name} must have shape (cases, {self.outcome_count}), but has shape {x.shape}"
            )
        return as_rows(name, x)


@dataclass(frozen=True, eq=False, kw_only=True)
class ScoredRows(CaseInputs):
    """Checked cases with what happened to each: the rows that a rule is fitted to, or judged on."""

    form: CaseForm
    #: The position of each row's outcome.
    outcomes: Ints
    weights: Floats | None
    clusters: Labels | None

    @classmethod
    def of(
        cls,
        form: CaseForm,
        scores: Any,
        outcomes: Any,
        weights: Any = None,
        stakes: Any = None,
        groups: Any = None,
        clusters: Any = None,
    ) -> Self:
        """Check a caller's columns. `scores` may be `Cases`, with weights, stakes and groups."""
        beside = {"weights": weights, "stakes": stakes, "groups": groups, "clusters": clusters}
        check.same_order(scores=scores, outcomes=outcomes, **beside)
        if isinstance(scores, Cases) and scores.block.weights is not None:
            if weights is not None:
                raise PersuadeError("give the weights in the Cases or beside them, and not both")
            weights = scores.block.weights
        seen = form.read(scores, stakes, groups, "scores")
        return cls(
            seen.x.copy(),
            seen.stakes,
            seen.codes,
            form=form,
            outcomes=checked_outcomes(seen.x, outcomes, form.outcome_names),
            weights=None if weights is None else check.weights(weights, len(seen)),
            clusters=None if clusters is None else Labels.of("clusters", clusters, len(seen)),
        )

    def __getitem__(self, at: Ints) -> Self:
        columns = {
            name: getattr(self, name) for name in ("x", "stakes", "codes", "outcomes", "weights")
        }
        taken = {name: column[at] for name, column in columns.items() if column is not None}
        return replace(self, **taken, clusters=self.clusters and self.clusters.select(at))

    @cached_property
    def masses(self) -> Floats:
        """The weights, scaled so that the heaviest row weighs 1, or else the heaviest cluster."""
        weights = np.ones(len(self)) if self.weights is None else self.weights
        totals = self.clusters.totals(weights) if self.clusters else weights
        return np.asarray(weights / totals.max(initial=0))

    @property
    def units(self) -> Ints:
        """The position of each row's cluster. Without clusters, each row is its own."""
        return np.arange(len(self)) if self.clusters is None else self.clusters.codes

    @property
    def independent(self) -> float:
        """How many independent rows of equal weight they are worth, by Kish's count."""
        totals = self.clusters.totals(self.masses) if self.clusters else self.masses
        return float(totals.sum() ** 2 / (totals @ totals))

    @property
    def block(self) -> CaseBlock:
        """The rows as cases that are certain of their outcomes."""
        rows = np.eye(self.form.outcome_count).take(self.outcomes, axis=0)
        even = self.weights is None and self.clusters is None
        return CaseBlock(rows, None if even else self.masses, self.stakes, self.codes)

    def members(self) -> list[Ints]:
        """Return the rows of each group, of which there may be none, or else all the rows."""
        codes = range(len(self.form.group_names))
        return [np.flatnonzero(self.codes == code) for code in codes] or [np.arange(len(self))]


@dataclass(frozen=True, match_args=False)  # which makes the fields read-only, as its own are
class PredictorLike(Protocol):
    """The fields of a `Predictor`, for the modules that its own methods call."""

    predictions: Floats
    masses: Floats
    true_probabilities: Floats
    actions: tuple[str, ...]
    form: CaseForm
    rule: Rule
    #: A `Mix`, or None.
    mix: Any

    @property
    def joint(self) -> Floats:
        """The probability of each prediction and outcome together."""

    def ece(self, norm: float) -> float:
        """Return the calibration error under the prior."""
