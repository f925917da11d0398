"""What a predictor must be told about a case, and a caller's columns once checked against it."""

from __future__ import annotations

from bisect import bisect_right
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Protocol, Self

import numpy as np

from persuade import checks as check
from persuade.checks import Floats, Ints
from persuade.data.columns import FINITE, PROBABILITY, Allowed
from persuade.data.labels import Labels, column_names, group_codes, positions_of, require_same_order
from persuade.errors import PersuadeError
from persuade.model.cases import Cases, as_rows, checked_outcomes, checked_stakes
from persuade.model.rule import Intervals, Rule, Tree
from persuade.model.scores import IsotonicSteps, ScoreMap, recalibrated

#: Numbers that differ by less than this share of themselves are one number, rounded differently.
_SAME = 1e-12
#: Numbers are alike if their square roots differ by less than this share of the largest root. So
#: 0.2 and 0.201 are alike, as are 0 and 1e-9, but no two probabilities with two decimals are.
_ALIKE = 0.003
#: A sample has about this many rows in each kind, so that the mix of groups in one is no accident.
_ROWS_PER_KIND = 100
_LEAST_KINDS = 16
_MOST_KINDS = 200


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
        return self.outcome_names or check.position_names(self.outcome_count)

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
        most = (self.clusters.totals(weights) if self.clusters else weights).max(initial=0)
        return weights if most == 1 else np.asarray(weights / most)

    @property
    def units(self) -> Ints:
        """The position of each row's cluster. Without clusters, each row is its own."""
        return np.arange(len(self)) if self.clusters is None else self.clusters.codes

    @property
    def independent(self) -> float:
        """How many independent rows of equal weight they are worth."""
        totals = self.clusters.totals(self.masses) if self.clusters else self.masses
        return check.effective_count(totals)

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


@dataclass(frozen=True, eq=False)
class Kinds:
    """What a blind rule can tell apart: cases are of one kind if no cut parts their features.

    A rule that read every digit could tell the group all the same: by a rounding error that only
    one group has, or by learning each row of a sample by heart.
    """

    #: The features of each case, as the rule sees them.
    features: Floats
    #: The kind of each case.
    of_case: Ints
    #: Its kind times the number of groups, plus its group.
    pairs: Ints
    #: For each kind, the rank of each of its features but the first, which the others imply.
    ranks: Ints
    #: For each of those features, a number between each rank and the next.
    cuts: tuple[Floats, ...]

    @classmethod
    def of(cls, cases: Cases, principal: Floats, cuts: tuple[Floats, ...] = ()) -> Kinds:
        """Sort cases into kinds by these `cuts`, or else by every difference between them."""
        block = cases.block
        seen = block if cases.blind_rows is None else replace(block, rows=cases.blind_rows)
        features = seen.features(principal)
        cuts = cuts or tuple(map(_every_cut, features.T[1:]))
        ranks = [own.searchsorted(x) for own, x in zip(cuts, features.T[1:], strict=True)]
        kinds = np.zeros(len(features), np.intp)
        for rank in ranks:
            pairs = kinds * (rank.max() + 1) + rank
            _, examples, kinds = np.unique(pairs, return_index=True, return_inverse=True)
        pairs = kinds if block.codes is None else kinds * len(cases.group_names) + block.codes
        return cls(features, kinds, pairs, np.column_stack(ranks)[examples], cuts)

    def __len__(self) -> int:
        return len(self.ranks)

    def tree(self, labels: Ints, outcomes: int) -> tuple[Tree, Ints]:
        """Return a tree of cuts on one feature at a time, and the label of each of its nodes.

        `labels` has a row for each root. A kind whose label is -1 has no weight, so goes anywhere.
        """
        width, found, tests = self.features.shape[1], [], []
        nodes = [(row, np.flatnonzero(row >= 0)) for row in labels]
        for row, own in nodes:  # it grows
            found.append(-1 if np.ptp(row[own]) else row[own[0]])
            if found[-1] >= 0:
                continue
            distinct = [np.unique(ranks) for ranks in self.ranks[own].T]
            column = int(np.argmax([len(ranks) for ranks in distinct]))
            below, above = distinct[column][len(distinct[column]) // 2 - 1 :][:2]
            low = self.ranks[own, column] <= below
            nodes += [(row, own[low]), (row, own[~low])]
            # The probabilities sum to 1, so the first test is the constant at which to cut.
            cut = self.cuts[column][(below + above - 1) // 2]
            tests += [cut * (np.arange(width) < outcomes), np.eye(width)[column + 1]]
        counts, children = 2 * (np.array(found) < 0), np.arange(len(labels), len(nodes))
        ends = counts.cumsum()
        return Tree(ends - counts, ends, np.reshape(tests, (-1, width)), children), np.array(found)


def blind_cuts(cases: Cases, principal: Floats) -> tuple[Floats, ...]:
    """Return where each feature is cut into bins, or nothing if each value may be its own bin."""
    exact = Kinds.of(cases, principal)
    cuts = tuple(map(_clear_cuts, columns := exact.features.T[1:]))
    kinds = Kinds.of(cases, principal, cuts)
    most = int(np.clip(len(cases) // _ROWS_PER_KIND, _LEAST_KINDS, _MOST_KINDS))
    # A table of counts states the mix of groups in each kind, as a sample's rows do not.
    once = cases.block.weights is not None and len(np.unique(kinds.pairs)) == len(cases)
    shared = np.bincount(kinds.of_case)[kinds.of_case] > 1
    if len(kinds) <= most or (once and cases.weights @ shared > 0.5):
        return cuts if len(kinds) < len(exact) else ()
    places = map(np.searchsorted, cuts, columns)
    shares = [np.bincount(each, cases.weights).cumsum()[:-1] for each in places]

    def thinned(bins: int) -> tuple[Floats, ...]:
        """Return the cuts that are nearest to each feature's quantiles."""
        levels = np.arange(1, bins)[:, None] / bins
        return tuple(
            own if len(own) < bins else own[np.unique(np.abs(below - levels).argmin(axis=1))]
            for own, below in zip(cuts, shares, strict=True)
        )

    counts = range(2, most + 1)
    within = bisect_right(counts, most, key=lambda x: len(Kinds.of(cases, principal, thinned(x))))
    return thinned(counts[max(within - 1, 0)])


def _clear_cuts(values: Floats) -> Floats:
    """Return cuts between the values that never part two that are alike, if that can be helped.

    Among dense values, every cut parts two that are alike. The widest gap nearby is then taken.
    """
    distinct = np.unique(values)
    roots = np.sign(distinct) * np.sqrt(np.abs(distinct))
    roots /= _ALIKE * np.abs(roots).max() or 1
    # Each value lies in a stretch of length 1, and the stretches at the two ends face no value.
    stretch = (roots - roots[0]).astype(np.intp) + 1
    gaps, widest = np.diff(roots), np.zeros(stretch[-1] + 2)
    np.maximum.at(widest, stretch, np.maximum(np.append(np.inf, gaps), np.append(gaps, np.inf)))
    nearby = np.max([widest[stretch[1:] + step] for step in (-1, 0, 1)], axis=0)
    return check.frozen((distinct[:-1] + distinct[1:])[gaps >= np.minimum(nearby, 1)] / 2)


def _every_cut(column: Floats) -> Floats:
    values = np.unique(column)
    apart = np.diff(values) > _SAME * np.abs(values[1:])
    return np.asarray((values[:-1] + values[1:])[apart] / 2)
