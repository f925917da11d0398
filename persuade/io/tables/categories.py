"""Columns that name things: binary outcomes, and the labels of groups or cases."""

from __future__ import annotations

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from persuade.checks import Floats
from persuade.errors import Setting
from persuade.io.tables.cells import (
    MISSING,
    BadCellError,
    each_distinct,
    first_true,
    floats,
    is_numeric,
    meaning,
)
from persuade.io.tables.source import shown


class OutcomeReader:
    """Reads outcomes as 0 and 1. Their two labels must stay the same from one file to the next."""

    def __init__(self, positive: str | None) -> None:
        self.positive = positive
        self.negative: object = None
        self.seen_positive = False

    def read(self, cells: pa.Array) -> Floats:
        """Return the outcomes of a batch, with NaN for a missing one."""
        if self.positive is None and is_numeric(cells):
            values = floats(cells)
            if ((values == 0) | (values == 1)).all():
                return values
        if pa.types.is_floating(cells.type):
            cells = pa.array(floats(cells))
        return each_distinct(cells, self._outcome, float)

    def _outcome(self, label: object) -> float:
        meant = meaning(label)
        if self.positive is not None and meant == meaning(self.positive):
            self.seen_positive = True
            return 1.0
        if meant in MISSING:
            return np.nan
        if self.positive is None:
            if meant in (0, 1):
                return float(meant)
            raise BadCellError(
                "is not a known outcome: 0 or 1, true or false, yes or no."
                " For other labels, name that of outcome 1 with ",
                Setting("positive"),
            )
        if self.negative is None:
            self.negative = label
        if meant == meaning(self.negative):
            return 0.0
        raise BadCellError(
            f"is a third outcome beside {shown(self.negative)} and {self.positive!r}, which ",
            Setting("positive"),
            " names. There must be only two",
        )


def labels(cells: pa.Array) -> NDArray[Any]:
    """Return labels as `str`, without the spaces round them, and None for an empty one.

    Text such as NA is a label, since it may stand for Namibia or North America.
    """
    if pa.types.is_floating(cells.type):
        # pandas turns whole numbers into floats when one is missing, and long ones then merge.
        exact_below = 2.0 ** (np.finfo(cells.type.to_pandas_dtype()).nmant + 1)
        values = pa.array(floats(cells), from_pandas=True)
        if (index := first_true(pc.greater_equal(pc.abs(values), exact_below))) is not None:
            raise BadCellError(
                "is a float too large to tell from its neighbours. Save labels as integers or text",
                index=index,
            )
        whole = values.cast(pa.int64(), safe=False)
        cells = pc.if_else(
            pc.equal(values, pc.floor(values)), whole.cast(pa.string()), values.cast(pa.string())
        )
    text = pc.utf8_trim_whitespace(cells.cast(pa.string()))
    return np.asarray(pc.if_else(pc.equal(text, ""), None, text).to_numpy(zero_copy_only=False))
