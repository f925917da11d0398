"""`Cases`: what is known about each case, and what is at stake in it.

A sum over all cases is a sum over blocks of them: one in memory, or one for each Dask partition.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, TypeVar, cast

import numpy as np

from persuade import checks as check
from persuade.checks import Floats, Ints, is_dask
from persuade.data.labels import (
    Labels,
    are_positions,
    column_names,
    group_codes,
    note_lookalikes,
    outcome_codes,
    probability_rows,
    require_same_order,
    stake_headings,
)
from persuade.data.large.partitions import aligned, map_reduce
from persuade.errors import PersuadeError
from persuade.model.prior import Prior
from persuade.model.scores import ScoreMap, TemperatureMap, fitted_map, is_count_table, recalibrated
from persuade.model.utilities import Preferences, checked_utilities, distinct_names
from persuade.results import StaysFrozen, freeze, set_fields
from persuade.text import counted
from persuade.tolerances import MAX_GROUPS, MAX_OUTCOMES, MAX_STATES, MIN_GROUP_ROWS

#: The most that a stake or a weight in Dask may be, so that their sums stay far from overflow.
LARGEST = 1e100

Total = TypeVar("Total")


@dataclass(frozen=True, eq=False)
class CaseBlock:
    """Consecutive cases. A column that is None is the same for all of them."""

    #: The true probabilities, with a column for each outcome even if there are only two.
    rows: Floats
    weights: Floats | None = None
    #: One column, or one for each action.
    stakes: Floats | None = None
    #: The position of each case's group.
    codes: Ints | None = None

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, at: slice | Ints) -> CaseBlock:
        return replace(self, **{name: x[at] for name, x in vars(self).items() if x is not None})

    def features(self, principal: Floats) -> Floats:
        """Return the numbers in which every payoff of a case is linear.

        They are its probabilities; then those times its stake or, if there is a stake for each
        action, what each action pays the `principal`.
        """
        if self.stakes is None:
            return self.rows
        payoffs = self.rows if self.stakes.shape[1] == 1 else self.rows @ principal.T
        return np.hstack([self.rows, self.stakes * payoffs])

    def staked(self, at: Ints) -> Floats:
        """Return some cases' probabilities times each of their stakes, or 1, on a last axis."""
        rows = self.rows[at, :, None]
        return rows if self.stakes is None else rows * self.stakes[at, None]

    def totals(self, values: Floats, bins: Ints | None, count: int) -> Floats:
        """Return the weighted sum of each column of `values` in each of `count` bins."""
        if bins is None:
            weights = np.ones(len(self)) if self.weights is None else self.weights
            return np.asarray(weights @ values)[None]
        columns = values.T if self.weights is None else (x * self.weights for x in values.T)
        return np.column_stack([check.sums(bins, column, count) for column in columns])


def is_table(values: Any) -> bool:
    """Return whether an array has a row of several numbers for each case."""
    return bool(values.ndim == 2 and values.shape[1] > 1)


def as_rows(name: str, values: Any) -> Floats:
    """Return new rows of probabilities, from such rows or from the probability of outcome 1."""
    array = check.floats(name, values)
    if array.ndim > 1 and array.shape[1:] != (1,):
        return probability_rows(name, array)
    ones = check.probabilities(name, array)
    return np.column_stack([1 - ones, ones])


def checked_stakes(values: Any, size: int) -> Floats | None:
    """Return a copy of the stakes, with a row for each of `size` cases."""
    if values is None:
        return None
    stakes = check.floats("stakes", values)
    if stakes.ndim not in (1, 2) or len(stakes) != size or stakes.shape[1:] == (0,):
        raise PersuadeError(
            f"stakes must have shape ({size},) or ({size}, actions), but has shape {stakes.shape}"
        )
    check.require("stakes", stakes, abs(stakes) <= LARGEST, "finite, and within 1e100 of 0")
    return np.array(stakes if stakes.ndim == 2 else stakes[:, None], order="C")


def width_of(column: Any) -> int:
    """Return how many numbers a case has in a column or a table, without computing it."""
    shape = column.shape if hasattr(column, "shape") else np.shape(column)
    return int(shape[1]) if len(shape) > 1 else 1


@dataclass(frozen=True, eq=False)
class CasePartitions:
    """The arguments of `Cases`, and `parts` that are each a delayed dict of some of their rows."""

    columns: dict[str, Any]
    parts: Sequence[Any]
    group_names: tuple[Any, ...]

    def fold(
        self, work: Callable[[CaseBlock], Total], merge: Callable[[Total, Total], Total]
    ) -> Total:
        """Run `work` on each partition that has cases, and merge the results in a fixed tree."""
        names = self.group_names

        def on_part(part: dict[str, Any]) -> list[Total]:
            if (block := _block(part)) is None:
                return []
            codes = group_codes(part["groups"], names, len(block)) if names else None
            return [work(replace(block, codes=codes))]

        totals = map_reduce(on_part, lambda a, b: [merge(*a, *b)] if a and b else a + b, self.parts)
        if not totals:
            raise PersuadeError("the cases changed while they were being read")
        return totals[0]


def _block(part: dict[str, Any]) -> CaseBlock | None:
    """Return the checked cases of a partition, without their groups. None if it has no rows."""
    check.same_length(**part)
    if not len(part["probabilities"]):
        return None
    check.same_order(**part)
    rows, weights = as_rows("probabilities", part["probabilities"]), part.get("weights")
    if weights is not None:
        weights = check.vector("weights", weights)
        check.require("weights", weights, (weights >= 0) & (weights <= LARGEST), "from 0 to 1e100")
    return CaseBlock(rows, weights, checked_stakes(part.get("stakes"), len(rows)))


def _census(part: dict[str, Any]) -> dict[Any, Floats]:
    """Return each group's number of cases, and then the weighted sums of their probabilities."""
    if (block := _block(part)) is None:
        return {}
    if "groups" not in part:
        return {"all": np.append(len(block), block.totals(block.rows, None, 1))}
    labels = Labels.of("groups", part["groups"], len(block))
    check.at_most("groups", len(labels), MAX_GROUPS)
    sums = np.bincount(labels.codes), block.totals(block.rows, labels.codes, len(labels))
    return dict(zip(labels.names.tolist(), np.column_stack(sums), strict=True))


def _merged(one: dict[Any, Floats], other: dict[Any, Floats]) -> dict[Any, Floats]:
    sums = one | {name: one.get(name, 0) + x for name, x in other.items()}
    check.at_most("groups", len(sums), MAX_GROUPS)
    return sums


@dataclass(frozen=True, eq=False, init=False, repr=False)
class Cases(StaysFrozen):
    """Cases that differ in stake or group, or that have more than two outcomes.

    Pass them wherever a prior goes. Dask arrays, columns and data frames stay lazy, and are read
    once now and again for each pass of a solve.

    Parameters
    ----------
    probabilities : array_like, shape (cases,) or (cases, outcomes)
        The true probability of outcome 1, or of each outcome. A row that sums to 1 only after
        rounding is divided by its sum. A data frame's headings name the outcomes.
    weights : array_like, optional
        How many cases each row stands for, on any scale. They count in every figure.
    stakes : array_like, shape (cases,) or (cases, actions), optional
        Multiplies the principal's payoff. It enters neither the ECE nor the agent's payoff.
    groups : array_like, optional
        A label for each case. The budget then holds within each group.

    Attributes
    ----------
    probabilities, weights : ndarray
        The weights sum to 1.
    stakes, groups : ndarray or None
    group_names : tuple
        The distinct labels, in order. Empty without groups.
    recalibration : str or None
        How `from_scores` turned scores into probabilities.

    Examples
    --------
    >>> import persuade
    >>> loans = Cases([0, 0, 0, 1], stakes=[1, 1, 10, 1])
    >>> lender = persuade.Utilities.from_thresholds([0.5], principal=[0, 1])
    >>> round(persuade.solve(loans, lender, eps=0.05).value, 6)
    2.85
    """

    #: The cases themselves, in memory or in Dask, and their number.
    held: CaseBlock | CasePartitions
    count: int
    #: How many stakes a case has: 0, 1 or one for each action.
    stake_columns: int
    #: The sum of the weights that `fold` hands out.
    total_weight: float
    #: Whether a case is one number, as against a row of them. Its prediction has the same form.
    scalar: bool
    group_names: tuple[Any, ...]
    #: The headings of the probabilities and of the stakes, if they came in a table.
    outcome_names: tuple[str, ...] | None
    stake_names: tuple[str, ...] | None
    #: From `from_scores`: the raw columns, and a map for each group or one for all.
    scores: Floats | None = None
    outcomes: Ints | None = None
    maps: tuple[ScoreMap, ...] = ()
    #: The stakes as they were given, where `block` holds what the maps count them as.
    raw_stakes: Floats | None = None
    #: What a rule that is blind to the group sees, if that differs from the true probabilities.
    blind_rows: Floats | None = None

    def __init__(
        self, probabilities: Any, weights: Any = None, stakes: Any = None, groups: Any = None
    ) -> None:
        columns = {"probabilities": probabilities, "weights": weights, "stakes": stakes}
        columns["groups"] = groups
        if any(map(is_dask, columns.values())):
            self._hold_lazily(columns)
        else:
            self._hold(**columns)
        set_fields(
            self,
            stake_columns=0 if stakes is None else width_of(stakes),
            outcome_names=None if self.scalar else column_names(probabilities),
            stake_names=stake_headings(stakes),
            row_index=check.index_of(*columns.values()),
        )
        for name, mass in zip(self.group_names, self.group_masses, strict=False):
            if mass == 0:
                raise PersuadeError(f"group {name!r} has no weight; leave its rows out")
        note_lookalikes(self.group_names)
        freeze(self)

    def _hold_lazily(self, columns: dict[str, Any]) -> None:
        check.at_most("outcomes", width := width_of(columns["probabilities"]), MAX_OUTCOMES)
        columns = {name: column for name, column in columns.items() if column is not None}
        if not (found := map_reduce(_census, _merged, parts := aligned(columns))):
            raise PersuadeError("probabilities is empty")
        labels = Labels.of("groups", list(found), len(found))
        counts, *sums = map(labels.totals, np.array([*found.values()]).T)
        if not (total := float((moments := np.column_stack(sums)).sum())):
            raise PersuadeError("weights must not all be 0")
        names = tuple(labels.names.tolist()) if "groups" in columns else ()
        held = CasePartitions(columns, parts, names)
        set_fields(self, held=held, count=int(counts.sum()), scalar=width == 1, group_names=names)
        set_fields(self, total_weight=total, moments=check.frozen(moments / total))

    def _hold(self, probabilities: Any, weights: Any, stakes: Any, groups: Any) -> None:
        check.not_too_long(MAX_STATES, probabilities=probabilities)
        check.same_order(probabilities=probabilities, weights=weights, stakes=stakes, groups=groups)
        given = check.floats("probabilities", probabilities)
        check.at_most("outcomes", width_of(given), MAX_OUTCOMES)
        count = len(rows := as_rows("probabilities", given))
        shares = None if weights is None else check.weights(weights, count)
        labels = None if groups is None else Labels.of("groups", groups, count)
        names = tuple(labels.names.tolist()) if labels else ()
        check.at_most("groups", len(names), MAX_GROUPS)
        stakes = checked_stakes(stakes, count)
        held = CaseBlock(rows, shares, stakes, labels.codes if labels else None)
        set_fields(self, held=held, count=count, scalar=not is_table(given), group_names=names)
        set_fields(self, total_weight=float(count) if weights is None else 1.0)

    @classmethod
    def from_scores(
        cls,
        scores: Any,
        outcomes: Any,
        weights: Any = None,
        stakes: Any = None,
        groups: Any = None,
        *,
        names: Iterable[Any] | None = None,
    ) -> Cases:
        """Estimate true probabilities from a model's scores and what happened.

        One score a case is recalibrated by isotonic regression. Rows of them are put in bins, each
        with its own outcomes' frequencies. Each group has its own fit, and needs ten rows. So has
        each of a few bands of stakes, and a rule tells stakes apart only by band.

        Parameters
        ----------
        scores : array_like, shape (cases,) or (cases, outcomes)
            Any number that rises with the chance of outcome 1, or a row of probabilities. They
            must be for rows that the model was not trained on.
        outcomes : array_like
            0 or 1; for rows, the name or the position of the outcome that occurred.
        weights, stakes, groups : array_like, optional
            As for `Cases`.
        names : sequence of str, optional
            The outcome of each column of `scores`. By default, a data frame's headings.

        Returns
        -------
        Cases
            A predictor that is made from them takes scores.

        Examples
        --------
        >>> cases = Cases.from_scores([1, 2, 1, 2] * 5, [0, 1, 0, 0] * 5, groups=list("aabb") * 5)
        >>> cases.probabilities[:4]
        array([0., 1., 0., 0.])
        """
        beside = {"weights": weights, "stakes": stakes, "groups": groups}
        if any(map(is_dask, (scores, outcomes, *beside.values()))):
            raise PersuadeError("Cases.from_scores needs its columns in memory; compute them first")
        check.same_order(scores=scores, outcomes=outcomes, **beside)
        if is_table(given := check.floats("scores", scores)):
            count, given = given.shape[1], probability_rows("scores", given)
            names = column_names(scores) if names is None else distinct_names("names", names, count)
            require_same_order("scores", column_names(scores), names)
        elif names is None:
            given = check.vector("scores", given).copy()
        else:
            raise PersuadeError("names is for scores that have a column for each outcome")
        happened = checked_outcomes(given, outcomes, names)
        cases = cls(given if is_table(given) else happened, **beside)
        set_fields(cases, outcome_names=names, scores=given, outcomes=happened)
        set_fields(cases, row_index=check.index_of(scores, outcomes, *beside.values()))
        counts = None if weights is None else check.vector("weights", weights)
        for name, at in zip(cases.group_names, cases._members(), strict=False):
            _require_anonymous(name, given[at], happened[at], weighted=weights is not None)
        return cases._fitted(counts, cases._members())

    def _members(self) -> list[Ints]:
        """Return the cases that have weight in each group, or in all."""
        codes, used = self.block.codes, self.weights > 0
        groups = [codes == code for code in range(len(self.group_names))] or [used]
        return [np.flatnonzero(used & each) for each in groups]

    def _fitted(self, weights: Floats | None, members: list[Ints]) -> Cases:
        """Return these cases with a map fitted to each of some sets of their rows."""
        assert self.scores is not None
        masses = np.ones(len(self)) if weights is None else weights
        columns: Any = self.scores, self.outcomes, masses, self.given_stakes
        own: Any = ([x if x is None else x[at] for x in columns] for at in members)
        maps = tuple(fitted_map(*each) for each in own)
        rows, stakes = recalibrated(maps, self.scores, self.given_stakes, self.block.codes)
        block = replace(self.block, rows=rows, stakes=stakes)
        return self.changed(block, maps=maps, blind_rows=None)

    def changed(self, block: CaseBlock, **fields: Any) -> Cases:
        """Return these cases with another block, whose stakes are what theirs count as."""
        changed = Cases.__new__(Cases)
        fields = vars(self) | {"held": block, "raw_stakes": self.given_stakes} | fields
        changed.__setstate__({k: x for k, x in fields.items() if k not in ("moments", "_priors")})
        return changed

    def blinded(self) -> Cases:
        """Return the cases as a rule that may not see the group must take them.

        Scores and stakes are binned by one fit to all groups, or their last digits would give the
        group away. A case's true probabilities are then its own group's frequencies in its bin.
        """
        if self.outcomes is None or self.blind_rows is not None:
            return self
        pooled = self._fitted(self.block.weights, [np.flatnonzero(self.weights)])
        seen, bins = pooled.block, cast(Ints, self.block.codes)
        for column in (*seen.rows.T[1:], *([] if seen.stakes is None else seen.stakes.T)):
            values, ranks = np.unique(column, return_inverse=True)
            bins = np.unique(bins * len(values) + ranks, return_inverse=True)[1]
        counts = seen.totals(np.eye(self.outcome_count)[self.outcomes], bins, 0)[bins]
        masses = counts.sum(axis=1, keepdims=True)
        rows = np.divide(counts, masses, out=seen.rows.copy(), where=masses > 0)
        if self.scalar:  # a file holds only the second column
            rows = as_rows("frequencies", rows[:, 1])
        return pooled.changed(replace(seen, rows=rows), blind_rows=seen.rows)

    def unblinded(self) -> Cases:
        """Return the cases with each group's own fit, if they are those of a blind problem."""
        if self.blind_rows is None:
            return self
        return self._fitted(self.block.weights, self._members())

    def without_stakes(self) -> Cases:
        """Return the same cases with nothing that multiplies a payoff."""
        if not self.stake_columns:
            return self
        if isinstance(self.held, CasePartitions):
            return Cases(**self.held.columns | {"stakes": None})
        block = replace(self.held, stakes=None)
        bare = self.changed(block, stake_columns=0, stake_names=None, raw_stakes=None)
        if not self.maps or isinstance(self.maps[0], TemperatureMap):  # which reads no stake
            return bare
        return bare._fitted(block.weights, self._members())

    def as_prior(self) -> Prior | None:
        """Return the `Prior` that says all that these cases do, if there is one."""
        if not self.scalar or self.stake_columns or self.group_names:
            return None
        if isinstance(self.held, CasePartitions):
            return Prior(self.held.columns["probabilities"], self.held.columns.get("weights"))
        return self._priors[0]

    def by_group(self) -> tuple[Prior, ...]:
        """Return the `Prior` of each group alone, for cases of one probability or score."""
        return self._priors

    @cached_property
    def _priors(self) -> tuple[Prior, ...]:
        def prior(at: Ints | slice) -> Prior:
            weights = None if self.block.weights is None else self.block.weights[at]
            if self.scores is None or self.outcomes is None:
                return Prior(self.probabilities[at], weights)
            return Prior.from_scores(self.scores[at], self.outcomes[at], weights)

        return tuple(map(prior, self._members() if self.group_names else [slice(None)]))

    def inputs(self, takes_scores: bool) -> Floats:
        """Return what a predictor reads of these cases: their probabilities, or their scores."""
        return self.scores if takes_scores and self.scores is not None else self.probabilities

    def fold(
        self, work: Callable[[CaseBlock], Total], merge: Callable[[Total, Total], Total]
    ) -> Total:
        """Run `work` on each block of cases, and merge the results in a fixed order.

        The blocks' weights are on a common scale, on which they sum to `total_weight`.
        """
        return work(self.held) if isinstance(self.held, CaseBlock) else self.held.fold(work, merge)

    def __len__(self) -> int:
        return self.count

    @property
    def lazy(self) -> bool:
        """Whether the cases are in Dask, so that only `fold` can read them."""
        return isinstance(self.held, CasePartitions)

    @property
    def block(self) -> CaseBlock:
        """All the cases, which must be in memory."""
        if not isinstance(self.held, CaseBlock):
            raise PersuadeError("this needs Cases in memory, not Dask; compute their columns first")
        return self.held

    @property
    def probabilities(self) -> Floats:
        """The true probabilities, in the form that they were given in."""
        return self.block.rows[:, 1] if self.scalar else self.block.rows

    @property
    def weights(self) -> Floats:
        """The mass of each case. They sum to 1."""
        weights = self.block.weights
        return np.broadcast_to(1 / len(self), len(self)) if weights is None else weights

    @property
    def stakes(self) -> Floats | None:
        """What multiplies the principal's payoff, for each case or each case and action."""
        stakes = self.given_stakes
        return stakes if stakes is None or is_table(stakes) else stakes[:, 0]

    @property
    def given_stakes(self) -> Floats | None:
        """The stakes in columns, before any map has put them in bands."""
        return self.block.stakes if self.raw_stakes is None else self.raw_stakes

    @property
    def groups(self) -> Any:
        """The label of each case, or None."""
        names = np.fromiter(self.group_names, object, len(self.group_names))
        return None if self.block.codes is None else names[self.block.codes]

    @property
    def recalibration(self) -> str | None:
        """How `from_scores` turned scores into probabilities."""
        if not self.maps:
            return None
        method = self.maps[0].method
        return f"{method} within each group" if len(self.maps) > 1 else method

    @property
    def outcome_count(self) -> int:
        """How many outcomes there are."""
        return int(self.moments.shape[1])

    @cached_property
    def moments(self) -> Floats:
        """The joint probability of each group and outcome. Without groups there is one row."""
        block = self.block
        totals = block.totals(block.rows, block.codes, len(self.group_names))
        return check.frozen(totals / self.total_weight)

    @property
    def group_masses(self) -> Floats:
        """The share of the cases that is in each group."""
        return np.asarray(self.moments.sum(axis=1))

    @property
    def error_scale(self) -> float:
        """The probability beside which an error is large or small: that of the rarer outcomes."""
        means = self.moments.sum(axis=0)
        return float(min(means[1], 1) if len(means) == 2 else np.sort(means)[:-1].sum())

    def __repr__(self) -> str:
        parts = [f"{len(self):,} with {self.outcome_count} outcomes"]
        if self.stake_columns:
            parts.append("stakes")
        if count := len(self.group_names):
            parts.append(counted(count, "group"))
        if self.recalibration:
            parts.append(f"from scores by {self.recalibration}")
        return f"<Cases: {', '.join(parts)}>"


def checked_outcomes(scores: Floats, outcomes: Any, names: Any) -> Ints:
    """Return the position of the outcome that came with each of some checked scores."""
    if is_table(scores):
        happened = outcome_codes("outcomes", outcomes, scores.shape[1], names)
    else:
        happened = check.outcomes("outcomes", outcomes).astype(np.intp)
    check.same_length(scores=scores, outcomes=happened)
    return happened


def _require_anonymous(name: Any, scores: Floats, outcomes: Ints, weighted: bool) -> None:
    """Refuse a group so small that its rule would show its members' outcomes."""
    # A table of counts describes no one.
    if len(scores) < MIN_GROUP_ROWS and not (weighted and is_count_table(scores, outcomes)):
        raise PersuadeError(
            f"group {name!r} has {counted(len(scores), 'row')}, so its rule would give away their"
            f" outcomes. A group needs {MIN_GROUP_ROWS}: join it to another, or leave it out"
        )


def given_names(utilities: Preferences) -> tuple[str, ...] | None:
    """Return the names of the utilities' outcomes, unless they are only their positions."""
    return None if are_positions(utilities.outcomes) else utilities.outcomes


def outcome_names(scores: Any, utilities: Preferences) -> tuple[str, ...] | None:
    """Return the outcome of each column of `scores`: as the utilities name it, or its heading."""
    if (count := width_of(check.floats("scores", scores))) == 1:
        return None
    if (known := len(checked_utilities(utilities).outcomes)) != count:
        raise PersuadeError(f"the scores have {count} outcomes, but the utilities have {known}")
    headings, named = column_names(scores), given_names(utilities)
    if named is None:
        return headings
    require_same_order("scores", headings, named)
    return named
