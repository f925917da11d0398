"""Forecasts given as the members of an ensemble."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from persuade import checks as check
from persuade.checks import Floats, Ints
from persuade.errors import PersuadeError
from persuade.regression.forecast import REPAIR, count_preceding
from persuade.regression.quantiles import Quantiles, require_table

FEWEST_MEMBERS = 2


@dataclass(frozen=True, eq=False, repr=False, init=False)
class Ensemble(Quantiles):
    """Equally likely draws from each row's distribution.

    The k-th smallest of m members is read as the quantile at level ``k / (m + 1)``: the chance
    that one more draw falls below it. See `Quantiles` for the CDF between and beyond members.
    An outcome that equals k members could have any of k + 1 ranks, and the metrics draw one of
    them.

    Parameters
    ----------
    members : array_like of shape (rows, m)
        Two or more members for each row, in any order.
    repair : bool, default False
        Read a NaN or masked member as missing, use the row's other members, and mark the row in
        `repaired`. Its missing members are NaN at the end of its `values`.

    Examples
    --------
    >>> Ensemble([[3, 1, 2], [8, 2, 4]]).cdf(2)
    array([0.5 , 0.25])
    >>> Ensemble([[3, 1, 2], [8, 2, np.nan]], repair=True).cdf(2).round(3)
    array([0.5  , 0.333])
    """

    #: How many members each row has.
    _sizes: Ints
    _by_row = ("values", "repaired", "_sizes")

    def __init__(self, members: ArrayLike, *, repair: bool = False) -> None:
        table = check.floats("members", _masks_as_nan(members) if repair else members)
        missing = np.isnan(table)
        require_table("members", check.finite("members", np.where(missing, 0, table)))
        size, sizes = table.shape[1], np.count_nonzero(~missing, axis=1)
        if missing.any() and not repair:
            row, column = np.argwhere(missing)[0]
            raise PersuadeError(
                f"members must be finite, but members[{row}, {column}] is nan. Some are missing in "
                f"{np.count_nonzero(sizes < size):,} of {len(table):,} rows, where ",
                REPAIR,
                " would use the others",
            )
        if sizes.min() < FEWEST_MEMBERS:
            raise PersuadeError(
                f"each row needs {FEWEST_MEMBERS} or more members, "
                f"but members[{sizes.argmin()}] has {sizes.min()}"
            )
        levels = np.arange(1.0, size + 1) / (size + 1)
        self._set_up(np.sort(table, axis=1), levels, sizes < size, counts=False)
        self._store(_sizes=sizes)
        self._keep_index(members)

    def _check_labels(self, y: Floats) -> None:
        """Accept any outcomes, because `_level_range` accounts for ties."""

    def _level_range(self, y: Floats) -> tuple[Floats, Floats]:
        """Return the ends of the outcome's ranks wherever there are ties, and else its CDF.

        The outcome of a perfect forecast is one more draw, so its rank is uniform once ties are
        broken at random. Its place between two members would not be, if values repeat.
        """
        less = count_preceding(self.values, y, np.less)
        at_most = count_preceding(self.values, y, np.less_equal)
        level = self._interpolate(y, at_most)
        repeats = (self.values[:, 1:] == self.values[:, :-1]).any(axis=1)
        lower_scale, upper_scale = self._tail_scales()
        # How far an outcome lies in a tail is kept, as it shows how much too narrow a forecast is.
        in_tail = (at_most == 0) & (lower_scale > 0) | (less == self._sizes) & (upper_scale > 0)
        ranked = (at_most > less) | repeats & ~in_tail
        low, high = self._level_of(less - 1), self._level_of(at_most)
        return np.where(ranked, low, level), np.where(ranked, high, level)

    def _last(self) -> Ints | int:
        # One number is quicker to index with than one for each row.
        return self._sizes - 1 if self.repaired.any() else len(self.levels) - 1

    def _level_of(self, column: Ints | int) -> Floats:
        return np.asarray((column + 1) / (self._last() + 2))

    def _levels_up_to(self, level: Floats) -> Ints:
        nearest = np.rint(level * (self._sizes + 1)).astype(np.intp)
        return nearest - (self._level_of(nearest - 1) > level)


def _masks_as_nan(members: Any) -> Any:
    """Return a table, or a list of its rows, with NaN for each masked value."""
    if isinstance(members, list | tuple):
        return [_masks_as_nan(part) for part in members]
    if isinstance(members, np.ma.MaskedArray):
        return np.where(members.mask, np.nan, check.floats("members", members.data))
    return members
