"""Forecasts given as quantiles, or as the members of an ensemble."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from persuade import checks as check
from persuade.checks import Floats, Ints
from persuade.errors import PersuadeError
from persuade.regression.forecast import Forecast, count_preceding, require_moderate


@dataclass(frozen=True, eq=False, repr=False, init=False)
class Quantiles(Forecast):
    """The same quantiles of each row's distribution.

    The CDF is linear between quantiles. Beyond the outermost it decays exponentially, starting
    from the density just inside. Equal quantiles make a point mass.

    Parameters
    ----------
    values : array_like of shape (rows, k)
        One column for each level. Within a row, a higher level never has a lower value.
    levels : array_like of shape (k,)
        Two or more distinct numbers from 0 to 1, in any order.

    Examples
    --------
    >>> forecast = Quantiles([[0, 1, 3], [2, 4, 6]], levels=[0.1, 0.5, 0.9])
    >>> forecast.cdf(2)
    array([0.7, 0.1])
    """

    values: Floats
    levels: Floats
    _by_row = ("values",)

    def __init__(self, values: ArrayLike, levels: ArrayLike) -> None:
        table, given = _table("values", values), check.probabilities("levels", levels)
        if table.shape[1] != len(given):
            raise PersuadeError(
                f"values must have a column for each of the {len(given)} levels, "
                f"but has shape {table.shape}"
            )
        ordered, columns = np.unique(given, return_index=True)
        if len(ordered) < len(given):
            raise PersuadeError(f"levels must be distinct, but are {given.tolist()}")
        self._store(values=table[:, columns], levels=ordered)
        crossings = np.argwhere(self.values[:, 1:] < self.values[:, :-1])
        if len(crossings):
            row, k = crossings[0]
            raise PersuadeError(
                f"quantiles cross in row {row}: {self.values[row, k]} at level {ordered[k]:g} is "
                f"above {self.values[row, k + 1]} at level {ordered[k + 1]:g}"
            )

    def _cdf(self, y: Floats) -> Floats:
        return self._interpolate(y, count_preceding(self.values, y, np.less_equal))

    def _below(self, y: Floats) -> Floats:
        return self._interpolate(y, count_preceding(self.values, y, np.less))

    def _interpolate(self, y: Floats, count: Ints) -> Floats:
        values, levels, rows = self.values, self.levels, np.arange(len(self))
        k = np.clip(count, 1, len(levels) - 1)
        left, right = values[rows, k - 1], values[rows, k]
        lower_scale, upper_scale = self._tail_scales()
        # Each formula is also worked out where it does not apply, and may be 0 / 0 there.
        with np.errstate(all="ignore"):
            inside = levels[k - 1] + (y - left) / (right - left) * (levels[k] - levels[k - 1])
            lower = np.where(lower_scale > 0, np.exp((y - left) / lower_scale), 0)
            upper = np.where(upper_scale > 0, -np.expm1((right - y) / upper_scale), 1)
            table: Floats = np.select(
                [count == 0, count == len(levels)],
                [levels[0] * lower, levels[-1] + (1 - levels[-1]) * upper],
                np.minimum(inside, levels[k]),
            )
        return table

    def _quantile(self, level: Floats) -> Floats:
        values, levels, rows = self.values, self.levels, np.arange(len(self))
        k = np.clip(np.searchsorted(levels, level, side="right"), 1, len(levels) - 1)
        left, right = values[rows, k - 1], values[rows, k]
        share = (level - levels[k - 1]) / (levels[k] - levels[k - 1])
        lower_scale, upper_scale = self._tail_scales()
        with np.errstate(all="ignore"):
            lower = lower_scale * np.log(level / levels[0])
            upper = upper_scale * np.log((1 - levels[-1]) / (1 - level))
        table: Floats = np.select(
            [(level < levels[0]) & (lower_scale > 0), (level > levels[-1]) & (upper_scale > 0)],
            [left + lower, right + upper],
            np.clip(left + share * (right - left), left, right),
        )
        return table

    def _tail_scales(self) -> tuple[Floats, Floats]:
        values, levels = self.values, self.levels
        return (
            levels[0] * (values[:, 1] - values[:, 0]) / (levels[1] - levels[0]),
            (1 - levels[-1]) * (values[:, -1] - values[:, -2]) / (levels[-1] - levels[-2]),
        )


class Ensemble(Quantiles):
    """Equally likely draws from each row's distribution.

    The k-th smallest of m members is read as the quantile at level ``k / (m + 1)``: the chance
    that one more draw falls below it. See `Quantiles` for the CDF between and beyond members.

    Parameters
    ----------
    members : array_like of shape (rows, m)
        Two or more members for each row, in any order.

    Examples
    --------
    >>> Ensemble([[3, 1, 2], [8, 2, 4]]).cdf(2)
    array([0.5 , 0.25])
    """

    def __init__(self, members: ArrayLike) -> None:
        table = _table("members", members)
        size = table.shape[1]
        self._store(values=np.sort(table, axis=1), levels=np.arange(1.0, size + 1) / (size + 1))


def _table(name: str, values: ArrayLike) -> Floats:
    table = check.finite(name, values)
    require_moderate(name, table)
    if table.ndim != 2 or table.shape[0] < 1 or table.shape[1] < 2:
        raise PersuadeError(
            f"{name} must be a table with a row for each forecast and two or more columns, "
            f"but has shape {table.shape}"
        )
    return table
