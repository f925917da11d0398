"""Cases a block at a time: in memory, or in Dask's partitions, each checked as it is read.

A sum over all cases is a sum over such blocks.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np

from persuade import checks as check
from persuade.checks import Floats, Ints
from persuade.data.labels import Labels, group_codes, probability_rows
from persuade.data.large.partitions import aligned, map_reduce
from persuade.errors import PersuadeError
from persuade.tolerances import MAX_GROUPS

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

    @classmethod
    def read(cls, columns: dict[str, Any]) -> tuple[CasePartitions, int, Floats]:
        """Line up the columns that are not None. Return the count and each group's moments too."""
        columns = {name: column for name, column in columns.items() if column is not None}
        if not (found := map_reduce(_census, _merged, parts := aligned(columns))):
            raise PersuadeError("probabilities is empty")
        labels = Labels.of("groups", list(found), len(found))
        totals = np.column_stack([labels.totals(each) for each in np.array([*found.values()]).T])
        names = tuple(labels.names.tolist()) if "groups" in columns else ()
        return cls(columns, parts, names), int(totals[:, 0].sum()), totals[:, 1:]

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
