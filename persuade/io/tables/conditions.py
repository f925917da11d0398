"""Conditions that choose some of a table's rows by their labels."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from persuade.checks import Bools
from persuade.errors import PersuadeError, Setting
from persuade.io.tables.cells import meaning
from persuade.io.tables.column import Column
from persuade.io.tables.long import encoded
from persuade.io.tables.source import listed, shown


@dataclass(frozen=True)
class RowCondition:
    """That a `column` has a `value`, or has any other if it is `negated`.

    Examples
    --------
    >>> RowCondition.of("location!=US")
    RowCondition(column='location', value='US', negated=True)
    """

    column: str
    value: str
    negated: bool

    @classmethod
    def of(cls, text: str) -> Self:
        """Read ``COLUMN=VALUE`` or ``COLUMN!=VALUE``."""
        column, equals, value = text.partition("=")
        if not equals or not column.removesuffix("!").strip():
            raise PersuadeError(
                Setting("where"), f" takes COLUMN=VALUE or COLUMN!=VALUE, but was given {text!r}"
            )
        return cls(column.removesuffix("!").strip(), value.strip(), column.endswith("!"))

    def equal(self, labels: NDArray[Any]) -> Bools:
        """Return the rows that have the value. If none spells it so, 1 also matches 1.0 and 01."""
        codes, distinct = encoded(labels)
        same = [(label or "") == self.value for label in distinct]
        if not any(same):
            same = [meaning(label) == meaning(self.value) for label in distinct]
        return np.asarray(np.array(same, bool)[codes])


def chosen(
    conditions: Sequence[RowCondition], labels: Mapping[str, NDArray[Any]], rows: int
) -> Bools:
    """Return the rows that have one of the wanted values in each column, and no unwanted one."""
    kept = np.ones(rows, bool)
    wanted: dict[str, Bools] = {}
    for condition in conditions:
        equal = condition.equal(labels[condition.column])
        if condition.negated:
            kept &= ~equal
        else:
            wanted[condition.column] = equal | wanted.get(condition.column, False)
    return np.asarray(np.logical_and.reduce([kept, *wanted.values()]))


def require_present(
    table: str, conditions: Sequence[RowCondition], labels: Mapping[str, NDArray[Any]]
) -> None:
    """Refuse a value that no row has, since it is probably mistyped."""
    for condition in conditions:
        if not condition.equal(column := labels[condition.column]).any():
            raise PersuadeError(
                f"no row of {table} has {condition.column} {shown(condition.value)}, which ",
                Setting("where"),
                f" names. It has {listed([label or '' for label in encoded(column)[1]])}",
            )


def labels_of(conditions: Sequence[RowCondition]) -> list[Column]:
    """Return the column that each condition reads."""
    return [Column(each.column, "label", optional=True) for each in conditions]


def by_column(conditions: Sequence[RowCondition], values: Sequence[Any]) -> dict[str, Any]:
    """Return what was read for `labels_of`, by the columns' names."""
    return dict(zip((each.column for each in conditions), values, strict=True))
