"""The interface that every forecast of a real number shares."""

from __future__ import annotations

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Container
from dataclasses import dataclass
from typing import Any, ClassVar, NoReturn, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from persuade import checks as check
from persuade.checks import Floats, Ints
from persuade.errors import PersuadeError, Setting
from persuade.regression.loops import Loops

#: What errors name as the cure for crossing quantiles, a spread of 0 or a missing member.
REPAIR = Setting("repair", True)

#: The levels nearest to 0 and 1 at which every family's quantile is still finite.
_SMALLEST_LEVEL, _LARGEST_LEVEL = 1e-300, 1 - 2.0**-53

#: The square of a larger number would be close to overflow.
_LARGEST_SIZE = 1e150


class Forecast(ABC):
    """One predictive distribution for each row of a data set.

    Arguments broadcast as in SciPy, with the rows on the last axis. A number applies to every
    row, ``n`` values go one to a row, and a column of shape ``(k, 1)`` gives a ``(k, n)`` table.
    Indexing selects rows, and always gives a forecast.

    Notes
    -----
    After ``repair=True``, ``forecast[~forecast.repaired]`` drops the repaired rows.

    Rows pair with outcomes by position. Outcomes that have the forecast's pandas index in another
    order get a warning. NaN, numbers beyond 1e150 and mismatched lengths are errors.

    Examples
    --------
    >>> from persuade.regression import Gaussian
    >>> forecast = Gaussian([0, 10, 20], std=1)
    >>> forecast.cdf([0, 10, 20])
    array([0.5, 0.5, 0.5])
    >>> forecast[1:].quantile([[0.05], [0.95]]).round(2)
    array([[ 8.36, 18.36],
           [11.64, 21.64]])
    """

    #: The attributes that have one entry for each row, along their first axis.
    _by_row: ClassVar[tuple[str, ...]]

    #: The pandas index of the rows, if they came with one, to warn of outcomes in another order.
    _index: Any = None

    def cdf(self, y: ArrayLike) -> Floats:
        """Return the probability that each row's outcome is at most `y`.

        Parameters
        ----------
        y : array_like
            One number, one for each row, or a column of shape (k, 1).

        Returns
        -------
        ndarray

        Examples
        --------
        >>> from persuade.regression import Gaussian
        >>> Gaussian([0, 1], std=1).cdf(1).round(3)
        array([0.841, 0.5  ])
        """
        points = check.floats("y", y)
        self._check_order(y=y)
        check.require("y", points, ~np.isnan(points), "a number")
        return self._broadcast(self._cdf, "y", points)

    def quantile(self, level: ArrayLike) -> Floats:
        """Return the least outcome at which each row's CDF reaches `level`, from 0 to 1.

        Parameters
        ----------
        level : array_like
            One number, one for each row, or a column of shape (k, 1).

        Returns
        -------
        ndarray

        Examples
        --------
        >>> from persuade.regression import Gaussian
        >>> Gaussian([0, 1], std=1).quantile(0.975).round(2)
        array([1.96, 2.96])
        """
        levels = check.floats("level", level)
        self._check_order(level=level)
        check.require("level", levels, (levels >= 0) & (levels <= 1), "in [0, 1]")
        return self._broadcast(self._quantile, "level", levels)

    def __len__(self) -> int:
        return len(getattr(self, self._by_row[0]))

    def __getitem__(self, rows: Any) -> Self:
        self._check_order(**{"the mask": rows} if _is_mask(rows) else {})
        if isinstance(rows, slice):  # without counting through all the rows
            chosen = np.arange(*rows.indices(len(self)))
        else:
            chosen = np.atleast_1d(np.arange(len(self))[rows])
        if chosen.ndim != 1 or chosen.size == 0:
            raise PersuadeError(f"select one or more rows, not an array of shape {chosen.shape}")
        selected = self._select(chosen)
        if self._index is not None:
            object.__setattr__(selected, "_index", self._index[chosen])
        return selected

    def __array__(self, *args: Any, **kwargs: Any) -> NoReturn:
        # Each row is a forecast again, so NumPy would index every row 64 times before giving up.
        raise TypeError("got a forecast, whose cdf and quantile methods give numbers")

    def __repr__(self) -> str:
        return f"<{type(self).__name__} forecast of {len(self):,} rows>"

    # The methods below take and return tables of shape (k, len(self)).

    @abstractmethod
    def _cdf(self, y: Floats) -> Floats:
        """Return P(Y <= y), as a new array."""

    @abstractmethod
    def _quantile(self, level: Floats) -> Floats: ...

    def _below(self, y: Floats) -> Floats:
        """Return P(Y < y), which differs from the CDF only at a point mass."""
        return self._cdf(y)

    def _level_range(self, y: Floats) -> tuple[Floats, Floats]:
        """Return the ends of the range from which an outcome's level is drawn: the CDF's jump."""
        return self._below(y), self._cdf(y)

    def _check_labels(self, y: Floats) -> None:  # noqa: B027
        """Raise or warn if this kind of forecast cannot be scored fairly on these outcomes."""

    def _scan(self, threshold: float, loops: Loops) -> Floats:
        """Return each row's P(Y < threshold), for a metric that goes through many thresholds."""
        return self._below(np.full((1, len(self)), threshold)).ravel()

    def _parameters(self) -> dict[str, Floats]:
        """Return the numbers by which distribution recalibration groups similar rows."""
        low, median, high = self.quantile([[0.25], [0.5], [0.75]])
        return {"median": median, "interquartile range": high - low}

    def _select(self, rows: Ints) -> Self:
        selected = copy.copy(self)
        for name in self._by_row:
            part = getattr(self, name)[rows]
            if isinstance(part, np.ndarray):
                part.flags.writeable = False
            object.__setattr__(selected, name, part)
        return selected

    def _store(self, **arrays: NDArray[Any]) -> None:
        for name, array in arrays.items():
            object.__setattr__(self, name, check.frozen(array, array.dtype))

    def _keep_index(self, *sources: Any) -> None:
        """Remember the index of the first of the caller's columns that has one for these rows."""
        indexes = (check.index_of(source) for source in sources)
        kept = (index for index in indexes if index is not None and len(index) == len(self))
        object.__setattr__(self, "_index", next(kept, None))

    def _check_order(self, **columns: Any) -> None:
        indexes = {name: check.index_of(column) for name, column in columns.items()}
        check.same_index_order(**indexes, forecast=self._index)

    def _broadcast(self, method: Callable[[Floats], Floats], name: str, values: Floats) -> Floats:
        try:
            shape = np.broadcast_shapes(values.shape, (len(self),))
        except ValueError:
            raise PersuadeError(
                f"{name} has shape {values.shape}, but the forecast has {len(self)} rows: give one "
                "number, one for each row, or a column of shape (k, 1) to apply k to every row"
            ) from None
        return method(np.broadcast_to(values, shape).reshape(-1, len(self))).reshape(shape)


@dataclass(frozen=True, eq=False, repr=False)
class Warped(Forecast):
    """A forecast whose CDF is an increasing function of another's, row by row."""

    base: Forecast

    @abstractmethod
    def _warp(self, levels: Floats) -> Floats:
        """Map the base's levels to ours. May overwrite its argument."""

    @abstractmethod
    def _unwarp(self, levels: Floats) -> Floats:
        """Map our levels to the base's. May overwrite its argument."""

    def _cdf(self, y: Floats) -> Floats:
        return self._warp(self.base._cdf(y))

    def _below(self, y: Floats) -> Floats:
        return self._warp(self.base._below(y))

    def _level_range(self, y: Floats) -> tuple[Floats, Floats]:
        low, high = self.base._level_range(y)
        return self._warp(low), self._warp(high)

    def _quantile(self, level: Floats) -> Floats:
        return self.base._quantile(keep_inside(self._unwarp(np.array(level, order="C")), level))


def original(forecast: Forecast) -> Forecast:
    """Return the forecast as it was first given, before any recalibration."""
    while (base := getattr(forecast, "base", None)) is not None:
        forecast = base
    return forecast


def paired(forecast: Forecast, **columns: Any) -> None:
    """Warn if the caller's `columns` have the forecast's pandas labels in another order."""
    forecast._check_order(**columns)


def same_rows(derived: Forecast, source: Forecast) -> Forecast:
    """Return `derived`, which now remembers the pandas index of its `source`."""
    object.__setattr__(derived, "_index", source._index)
    return derived


def _is_mask(rows: Any) -> bool:
    return getattr(getattr(rows, "dtype", None), "kind", "") == "b"


def keep_inside(inner: Floats, level: Floats) -> Floats:
    """Keep `inner` off 0 and 1 where `level` is, lest rounding make a quantile infinite."""
    kept = np.clip(inner, _SMALLEST_LEVEL, _LARGEST_LEVEL)
    return np.where((level > 0) & (level < 1), kept, inner)


def count_preceding(table: Floats, values: Floats, precedes: np.ufunc) -> Ints:
    """Count the entries of each sorted row of `table` that precede that row's `values`."""
    rows, size = np.arange(len(table)), table.shape[1]
    count = np.zeros(values.shape, np.intp)
    for bit in reversed(range(size.bit_length())):  # a binary search of all rows at once
        trial = np.minimum(count + (1 << bit), size)
        count = np.where(precedes(table[rows, trial - 1], values), trial, count)
    return count


def per_row(unbounded: Container[str] = (), /, **parameters: ArrayLike) -> dict[str, Floats]:
    """Return vectors of one length, finite unless `unbounded`. A number stands for every row."""
    check.same_order(**parameters)
    vectors = {
        name: (check.column if name in unbounded else check.vector)(name, values)
        for name, values in parameters.items()
    }
    for name, values in vectors.items():
        if name not in unbounded:
            require_moderate(name, values)
    check.same_length(**{name: v for name, v in vectors.items() if np.ndim(parameters[name])})
    return dict(zip(vectors, np.broadcast_arrays(*vectors.values()), strict=True))


def require_moderate(name: str, values: Floats) -> None:
    """Raise for numbers so large that their differences or squares would overflow."""
    check.require(name, values, np.abs(values) <= _LARGEST_SIZE, "at most 1e150 in size")
