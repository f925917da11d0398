"""Forecasts given as quantiles."""

from __future__ import annotations

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from numpy.typing import ArrayLike

from persuade import checks as check
from persuade import rounding
from persuade.checks import Bools, Floats, Ints
from persuade.errors import PersuadeError
from persuade.regression.forecast import (
    REPAIR,
    Forecast,
    count_preceding,
    original,
    require_moderate,
)

#: Fewer ties between outcomes and quantiles than this share, or this number, move no score by much.
_TIED_SHARE, _TIED_ROWS = 0.05, 10

#: The least scale of a tail of counts. Any share of a tail may belong to the outermost quantile's
#: own count, and this scale gives it half.
_COUNT_TAIL_SCALE = 0.5 / np.log(2)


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
    counts : bool, default False
        Whether the outcomes are counts: 0, 1, 2 and so on. Each count then gets the probability of
        the numbers that round to it, which is the usual continuity correction.
    repair : bool, default False
        Sort the quantiles of a row in which they cross, and mark the row in `repaired`.

    Examples
    --------
    >>> forecast = Quantiles([[0, 1, 3], [2, 4, 6]], levels=[0.1, 0.5, 0.9])
    >>> forecast.cdf(2)
    array([0.7, 0.1])
    >>> Quantiles([[0, 1, 3]], levels=[0.1, 0.5, 0.9], counts=True).cdf(2)
    array([0.8])
    """

    values: Floats
    levels: Floats
    counts: bool
    repaired: Bools
    _by_row: ClassVar[tuple[str, ...]] = ("values", "repaired")

    def __init__(
        self, values: ArrayLike, levels: ArrayLike, *, counts: bool = False, repair: bool = False
    ) -> None:
        table = require_table("values", check.finite("values", values))
        given = check.probabilities("levels", levels)
        if table.shape[1] != len(given):
            raise PersuadeError(
                f"values must have a column for each of the {len(given)} levels, "
                f"but has shape {table.shape}"
            )
        ordered, columns = np.unique(given, return_index=True)
        if len(ordered) < len(given):
            raise PersuadeError(f"levels must be distinct, but are {given.tolist()}")
        table = table[:, columns]
        falls = table[:, 1:] < table[:, :-1]
        crossed = np.asarray(falls.any(axis=1))
        if crossed.any() and not repair:
            row, k = np.argwhere(falls)[0]
            raise PersuadeError(
                f"quantiles cross in row {row}: {table[row, k]} at level {ordered[k]:g} is above "
                f"{table[row, k + 1]} at level {ordered[k + 1]:g}. They cross in "
                f"{crossed.sum():,} of {len(table):,} rows, which ",
                REPAIR,
                " would sort",
            )
        table[crossed] = np.sort(table[crossed], axis=1)
        self._set_up(table, ordered, crossed, bool(counts))
        self._keep_index(values)

    def _set_up(self, values: Floats, levels: Floats, repaired: Bools, counts: bool) -> None:
        self._store(values=values, levels=levels, repaired=repaired)
        object.__setattr__(self, "counts", counts)

    def _check_labels(self, y: Floats) -> None:
        if self.counts:
            check.require("y", y, (y >= 0) & (y == np.rint(y)), "counts, as the forecast is")
            return
        tied = np.count_nonzero((self.values == y[:, None]).any(axis=1))
        if tied >= max(_TIED_SHARE * len(y), _TIED_ROWS):
            whole = np.all((y >= 0) & (y == np.rint(y)))
            check.warn(
                "many outcomes equal one of their forecast's quantiles. Quantiles do not say how "
                "much probability such a value has, so even a perfect forecaster shows an ECE, a "
                "TCE and a gap. "
                + (
                    "If the outcomes are counts, the counts option reduces that"
                    if whole
                    else "Quantiles at more levels would reduce that"
                )
            )

    def _cdf(self, y: Floats) -> Floats:
        if self.counts:
            return self._up_to_count(np.floor(y))
        return self._interpolate(y, count_preceding(self.values, y, np.less_equal))

    def _below(self, y: Floats) -> Floats:
        if self.counts:
            return self._up_to_count(np.ceil(y) - 1)
        return self._interpolate(y, count_preceding(self.values, y, np.less))

    def _up_to_count(self, count: Floats) -> Floats:
        edge = count + 0.5
        level = self._interpolate(edge, count_preceding(self.values, edge, np.less_equal))
        return np.where(count < 0, 0.0, level)

    def _interpolate(self, y: Floats, passed: Ints) -> Floats:
        """Return the continuous CDF at `y`, given how many of each row's values `y` has passed."""
        rows, last = np.arange(len(self)), self._last()
        k = np.clip(passed, 1, last)
        left, right = self.values[rows, k - 1], self.values[rows, k]
        low, high = self._level_of(k - 1), self._level_of(k)
        lower_scale, upper_scale = self._tail_scales()
        # Each formula is also worked out where it does not apply, and may be 0 / 0 there.
        with np.errstate(all="ignore"):
            inside = low + (y - left) / (right - left) * (high - low)
            lower = np.where(lower_scale > 0, np.exp((y - left) / lower_scale), 0)
            upper = np.where(upper_scale > 0, -np.expm1((right - y) / upper_scale), 1)
            table: Floats = np.select(
                [passed == 0, passed > last],
                [low * lower, high + (1 - high) * upper],
                np.minimum(inside, high),
            )
        return table

    def _quantile(self, level: Floats) -> Floats:
        rows = np.arange(len(self))
        k = np.clip(self._levels_up_to(level), 1, self._last())
        left, right = self.values[rows, k - 1], self.values[rows, k]
        low, high = self._level_of(k - 1), self._level_of(k)
        share = (level - low) / (high - low)
        lower_scale, upper_scale = self._tail_scales()
        with np.errstate(all="ignore"):
            lower = lower_scale * np.log(level / low)
            upper = upper_scale * np.log((1 - high) / (1 - level))
        table: Floats = np.select(
            [(level < low) & (lower_scale > 0), (level > high) & (upper_scale > 0), share == 1],
            [left + lower, right + upper, right],
            np.clip(left + share * (right - left), left, right),
        )
        return np.maximum(np.ceil(table - 0.5), 0) + 0.0 if self.counts else table

    def _tail_scales(self) -> tuple[Floats, Floats]:
        values, rows, last = self.values, np.arange(len(self)), self._last()
        first, second = self._level_of(0), self._level_of(1)
        second_last, final = self._level_of(last - 1), self._level_of(last)
        lower = first * (values[:, 1] - values[:, 0]) / (second - first)
        upper = (1 - final) * (values[rows, last] - values[rows, last - 1]) / (final - second_last)
        if self.counts:
            return np.maximum(lower, _COUNT_TAIL_SCALE), np.maximum(upper, _COUNT_TAIL_SCALE)
        return lower, upper

    # An ensemble replaces these three, because its rows can differ in length.

    def _last(self) -> Ints | int:
        """Return the column of each row's last value."""
        return len(self.levels) - 1

    def _level_of(self, column: Ints | int) -> Floats:
        return np.asarray(self.levels[column])

    def _levels_up_to(self, level: Floats) -> Ints:
        """Count each row's levels that are at most `level`."""
        return np.searchsorted(self.levels, level, side="right")


def stated_levels(forecast: Forecast) -> Floats | None:
    """Return the levels of the quantiles that a forecast was first given as, if it was."""
    source = original(forecast)
    return source.levels if type(source) is Quantiles else None


def quantiles_at(forecast: Forecast, levels: Floats) -> Floats:
    """Return a line of quantiles for each level. Those that were given come back unchanged."""
    if type(forecast) is Quantiles:
        same = rounding.equal(levels[:, None], forecast.levels)
        if same.any(axis=1).all():
            return np.asarray(forecast.values.T[same.argmax(axis=1)])
    return forecast.quantile(levels[:, None])


def require_table(name: str, table: Floats) -> Floats:
    """Return `table`, if it has a row for each forecast and two or more columns."""
    require_moderate(name, table)
    if table.ndim != 2 or table.shape[0] < 1 or table.shape[1] < 2:
        raise PersuadeError(
            f"{name} must be a table with a row for each forecast and two or more columns, "
            f"but has shape {table.shape}"
        )
    return table
