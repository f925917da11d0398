"""The interface of a forecast of a number, the forecasts that are made from another, and loops.

Each hot loop is in plain NumPy here, and compiled in `kernels`. Loading numba takes about a second,
which a small job would never win back.
"""

from __future__ import annotations

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, NoReturn, Self, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import ndtr

from persuade import checks as check
from persuade import rounding
from persuade.checks import Bools, Floats, Ints
from persuade.errors import PersuadeError, Setting

Choices: TypeAlias = NDArray[np.int32]

#: What errors name as the cure for crossing quantiles, a spread of 0 or a missing member.
REPAIR = Setting("repair", True)

MAX_KNOTS = 4096  # keeps a saved map small, and moves no level by more than about 1 / 4096
_SMALL_JOB = 250_000  # evaluations of a CDF that NumPy finishes before numba would have loaded
_SMALLEST_KNOT = 1e-280  # closer to 0, the slope between two knots could overflow
_INSIDE = 1e-300, 1 - 2.0**-53  # the outermost levels at which every family's quantile is finite
NEGLIGIBLE = 1e-9  # a difference of two CDF values this small has too few digits to rescale


class Side(NamedTuple):
    """Which end of a jump in a CDF is meant. With `ranked`, an ensemble's ties make jumps too."""

    upper: bool
    ranked: bool = False

    @property
    def passes(self) -> np.ufunc:
        """The test of whether the mass at its second argument counts at its first."""
        return np.greater_equal if self.upper else np.greater


AT_MOST, BELOW = Side(upper=True), Side(upper=False)


class Forecast(ABC):
    """One predictive distribution for each row of a data set.

    Arguments broadcast as in SciPy, with the rows on the last axis. A number applies to every
    row, ``n`` values go one to a row, and a column of shape ``(k, 1)`` gives a ``(k, n)`` table.
    Indexing selects rows, and always gives a forecast.

    Notes
    -----
    After ``repair=True``, ``forecast[~forecast.repaired]`` drops the repaired rows.

    Rows pair with outcomes by position. Outcomes that have the forecast's pandas index in another
    order are refused. NaN, numbers beyond 1e150 and mismatched lengths are errors.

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

    #: The pandas index of the rows, if they came with one, to refuse outcomes in another order.
    row_index: Any = None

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
        check.same_order(y=y, forecast=self)
        check.require("y", points, ~np.isnan(points), "a number")
        return self._broadcast(lambda table: self._level(table, AT_MOST), "y", points)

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
        check.same_order(level=level, forecast=self)
        check.require("level", levels, (levels >= 0) & (levels <= 1), "in [0, 1]")
        return self._broadcast(self._quantile, "level", levels)

    def __len__(self) -> int:
        return len(getattr(self, self._by_row[0]))

    def __getitem__(self, rows: Any) -> Self:
        if getattr(getattr(rows, "dtype", None), "kind", "") == "b":
            check.same_order(mask=rows, forecast=self)
        if isinstance(rows, slice):  # without counting through all the rows
            chosen = np.arange(*rows.indices(len(self)))
        else:
            chosen = np.atleast_1d(np.arange(len(self))[rows])
        if chosen.ndim != 1 or chosen.size == 0:
            raise PersuadeError(f"select one or more rows, not an array of shape {chosen.shape}")
        selected = self._select(chosen)
        if self.row_index is not None:
            object.__setattr__(selected, "row_index", self.row_index[chosen])
        return selected

    def __array__(self, *args: Any, **kwargs: Any) -> NoReturn:
        # Each row is a forecast again, so NumPy would index every row 64 times before giving up.
        raise TypeError("got a forecast, whose cdf and quantile methods give numbers")

    def __repr__(self) -> str:
        return f"<{type(self).__name__} forecast of {len(self):,} rows>"

    # The methods below take and return tables of shape (k, len(self)).

    @abstractmethod
    def _level(self, y: Floats, side: Side) -> Floats:
        """Return P(Y <= y) or P(Y < y), as a new array."""

    @abstractmethod
    def _quantile(self, level: Floats) -> Floats: ...

    def _scan(self, threshold: float, loops: Loops) -> Floats:
        """Return each row's P(Y < threshold), for a metric that goes through many thresholds."""
        return self._level(np.full((1, len(self)), threshold), BELOW).ravel()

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

    def _broadcast(self, method: Callable[[Floats], Floats], name: str, values: Floats) -> Floats:
        try:
            shape = np.broadcast_shapes(values.shape, (len(self),))
        except ValueError:
            raise PersuadeError(
                f"{name} has shape {values.shape}, but the forecast has {len(self)} rows: give one "
                "number, one for each row, or a column of shape (k, 1) to apply k to every row"
            ) from None
        return method(np.broadcast_to(values, shape).reshape(-1, len(self))).reshape(shape)


def original(forecast: Forecast) -> Forecast:
    """Return the forecast as it was first given, before any recalibration."""
    while (base := getattr(forecast, "base", None)) is not None:
        forecast = base
    return forecast


def indexed(forecast: Forecast, *sources: Any) -> Forecast:
    """Return a new `forecast`, with the pandas index of the first source that has its rows."""
    indexes = (check.index_of(source) for source in sources)
    kept = (index for index in indexes if index is not None and len(index) == len(forecast))
    object.__setattr__(forecast, "row_index", next(kept, None))
    return forecast


def below(forecast: Forecast, thresholds: Floats | float) -> Floats:
    """Return P(Y < threshold) for each row: a vector, or a table with a line per threshold."""
    column = np.asarray(thresholds)[..., None]
    return forecast._broadcast(lambda table: forecast._level(table, BELOW), "thresholds", column)


def keep_inside(inner: Floats, level: Floats) -> Floats:
    """Keep `inner` off 0 and 1 where `level` is, lest rounding make a quantile infinite."""
    return np.where((level > 0) & (level < 1), np.clip(inner, *_INSIDE), inner)


def count_passed(table: Floats, values: Floats, side: Side) -> Ints:
    """Count the entries of each sorted row of `table` that that row's `values` have passed."""
    rows, size = np.arange(len(table)), table.shape[1]
    count = np.zeros(values.shape, np.intp)
    for bit in reversed(range(size.bit_length())):  # a binary search of all rows at once
        trial = np.minimum(count + (1 << bit), size)
        count = np.where(side.passes(values, table[rows, trial - 1]), trial, count)
    return count


def per_row(unbounded: Container[str] = (), /, **parameters: ArrayLike) -> dict[str, Floats]:
    """Return vectors of one length, finite unless `unbounded`. A number stands for every row."""
    check.same_order(**parameters)
    vectors = {}
    for name, values in parameters.items():
        if name in unbounded:
            vectors[name] = check.column(name, values)
        else:
            vectors[name] = moderate(name, check.vector(name, values))
    check.same_length(**{name: v for name, v in vectors.items() if np.ndim(parameters[name])})
    return dict(zip(vectors, np.broadcast_arrays(*vectors.values()), strict=True))


def moderate(name: str, values: Floats) -> Floats:
    """Return `values`, unless some are so large that differences or squares would overflow."""
    check.require(name, values, np.abs(values) <= 1e150, "at most 1e150 in size")
    return values


@dataclass(frozen=True, eq=False)
class LevelMap:
    """The piecewise linear map through ``(knots[k], levels[k])``. Both rise from 0 to 1."""

    knots: Floats
    levels: Floats

    def __post_init__(self) -> None:
        for name in ("knots", "levels"):
            values = check.frozen(check.vector(name, getattr(self, name)))
            if values[0] != 0 or values[-1] != 1 or np.any(np.diff(values) <= 0):
                raise PersuadeError(f"a map's {name} must rise strictly from 0 to 1")
            object.__setattr__(self, name, values)
        check.same_length(knots=self.knots, levels=self.levels)

    @classmethod
    def fit(cls, pit: Floats, max_knots: int = MAX_KNOTS) -> Self:
        """Return the map that takes the k-th of m levels to ``k / (m + 2)``, ties averaged."""
        knots, counts = np.unique(pit, return_counts=True)
        levels = (np.cumsum(counts) - (counts - 1) / 2) / (len(pit) + 2)
        # Levels of 0 and 1 count in the ranks, but must stay put for the result to be a CDF.
        kept = np.flatnonzero((knots > _SMALLEST_KNOT) & (knots < 1))
        if len(kept) > max_knots:
            kept = kept[np.linspace(0, len(kept) - 1, max_knots).astype(np.intp)]
        return cls(np.r_[0, knots[kept], 1], np.r_[0, levels[kept], 1])


@dataclass(frozen=True, eq=False, repr=False)
class Recalibrated(Forecast):
    """A forecast whose CDF passes through a chain of maps that differs from row to row.

    At step s, row i goes through ``maps[choices[i, s]]``, or through none if that is negative.
    """

    base: Forecast
    maps: tuple[LevelMap, ...]
    choices: Choices
    _by_row = ("base", "choices")

    def _level(self, y: Floats, side: Side) -> Floats:
        return _mapped(self.base._level(y, side), self.choices, *pack(self.maps))

    def _quantile(self, level: Floats) -> Floats:
        starts, knots, values = pack(self.maps)
        backwards = np.ascontiguousarray(self.choices[:, ::-1])
        inner = _mapped(np.array(level, order="C"), backwards, starts, values, knots)
        return self.base._quantile(keep_inside(inner, level))


def _mapped(table: Floats, choices: Choices, *maps: Any) -> Floats:
    # The work counts tenfold, because metrics ask about many thresholds, one at a time.
    loops_for(10 * table.size * choices.shape[1]).compose(table, choices, *maps)
    return table


def pack(maps: Sequence[LevelMap]) -> tuple[Ints, Floats, Floats]:
    """Return where each map starts, all their knots, and all their levels."""
    knots, levels = [m.knots for m in maps], [m.levels for m in maps]
    return np.cumsum([0, *map(len, knots)]), np.concatenate(knots), np.concatenate(levels)


@dataclass(frozen=True, eq=False, repr=False)
class Floored(Forecast):
    """The `base`, with all its mass below the `minimum` moved onto it."""

    base: Forecast
    minimum: float
    _by_row = ("base",)

    def _level(self, y: Floats, side: Side) -> Floats:
        return np.where(side.passes(y, self.minimum), self.base._level(y, side), 0.0)

    def _quantile(self, level: Floats) -> Floats:
        return np.maximum(self.base._quantile(level), self.minimum)

    def _parameters(self) -> dict[str, Floats]:
        return self.base._parameters()


def floored(forecast: Forecast, minimum: float | None) -> Forecast:
    """Return the forecast kept at or above `minimum`, if there is one."""
    return forecast if minimum is None else Floored(forecast, minimum)


@dataclass(frozen=True, eq=False, repr=False)
class Rescaled(Forecast):
    """The `base`, rescaled on each interval between the sorted `thresholds`.

    Row i has ``P(Y < thresholds[k]) = levels[i, k]``, where the base has ``base_levels[i, k]``.
    An interval that holds one of the `atoms` has all its mass there. Where the base has no mass
    to rescale, it is spread evenly over a bounded interval, and put at the near end of another.
    """

    base: Forecast
    thresholds: Floats
    base_levels: Floats
    levels: Floats
    atoms: Floats
    _by_row = ("base", "base_levels", "levels")

    def _level(self, y: Floats, side: Side) -> Floats:
        base_level = self.base._level(y, side)
        k = np.searchsorted(self.thresholds, y, side="right")
        base_low, base_high, shaped, start, end = self._interval(k)
        with np.errstate(all="ignore"):  # each formula may be 0 / 0 where it does not apply
            flat = np.where(end > start, (y - start) / (end - start), side.passes(y, start))
            share = np.where(shaped, (base_level - base_low) / (base_high - base_low), flat)
        low, high = _at_ends(self.levels, k)
        return np.where(share >= 1, high, np.minimum(low + share.clip(0, 1) * (high - low), high))

    def _quantile(self, level: Floats) -> Floats:
        # At level 0, skip the intervals that have no mass.
        k = count_passed(self.levels, np.maximum(level, np.finfo(float).tiny), BELOW)
        low, high = _at_ends(self.levels, k)
        share = (level - low) / (high - low)
        base_low, base_high, shaped, start, end = self._interval(k)
        inner = np.where(share >= 1, base_high, base_low + share * (base_high - base_low))
        edges = np.r_[-np.inf, self.thresholds, np.inf]
        inside = self.base._quantile(keep_inside(np.minimum(inner, base_high), level))
        return np.where(shaped, inside.clip(edges[k], edges[k + 1]), start + share * (end - start))

    def _interval(self, k: Ints) -> tuple[Floats, Floats, Bools, Floats, Floats]:
        """Return the base's levels at the ends of interval `k`, and whether its shape is used.

        Then comes where the interval's mass starts and ends, if that shape is not used.
        """
        low, high = _at_ends(self.base_levels, k)
        with_atoms = np.searchsorted(self.thresholds, self.atoms, side="right")
        no_atom = np.bincount(with_atoms, minlength=len(self.thresholds) + 1) == 0
        just_below = np.nextafter(rounding.span(self.thresholds[0])[0], -np.inf)
        start = np.r_[just_below, self.thresholds]
        end = np.r_[just_below, self.thresholds[1:], self.thresholds[-1]]
        start[with_atoms] = end[with_atoms] = self.atoms
        return low, high, (high - low > NEGLIGIBLE) & no_atom[k], start[k], end[k]


def _at_ends(levels: Floats, k: Ints) -> tuple[Floats, Floats]:
    """Return each row's levels at the two ends of interval `k`."""
    rows, last = np.arange(len(levels)), levels.shape[1] - 1
    return (
        np.where(k > 0, levels[rows, np.maximum(k - 1, 0)], 0),
        np.where(k <= last, levels[rows, np.minimum(k, last)], 1),
    )


def inclusive(alphas: Floats) -> Floats:
    """Return alphas for ``p <= alpha``, which a p that is equal up to rounding then passes."""
    return alphas * (1 + rounding.SLACK)


def normal_below(threshold: Floats | float, mean: Floats, std: Floats) -> Floats:
    """Return the probability below `threshold` of each normal distribution."""
    with np.errstate(over="ignore"):
        return np.asarray(ndtr((threshold - mean) / std))


def tally(p: Floats, y: Floats, threshold: float, alphas: Floats) -> Floats:
    """Sum 1, `p` and ``y < threshold`` over the rows between each two of the sorted `alphas`.

    Line j of the result covers ``alphas[j - 1] < p <= alphas[j]``.
    """
    bins = np.searchsorted(alphas, p)
    sums = [np.bincount(bins, weights, len(alphas) + 1) for weights in (None, p, y < threshold)]
    return np.column_stack(sums)


def deviations(pit: Floats, p: Floats, alphas: Floats) -> tuple[Floats, Floats]:
    """Return the size of each side of each alpha, and how far its sorted `pit` is from uniform.

    Both have shape ``(2, len(alphas))``, with the rows where ``p <= alpha`` first.
    """
    low = p <= alphas[:, None]
    passed = np.cumsum(low, axis=1, dtype=np.int32)
    sizes = np.array([passed[:, -1], len(p) - passed[:, -1]], float)
    ranks = np.where(low, passed - 1, np.arange(len(p), dtype=np.int32) - passed)
    errors = np.abs(pit - ranks / np.where(low, *np.maximum(sizes - 1, 1)[:, :, None]))
    return sizes, np.array([(errors * side).sum(axis=1) for side in (low, ~low)]) / sizes.clip(1)


def compose(table: Floats, choices: Choices, starts: Ints, knots: Floats, levels: Floats) -> None:
    """Pass each column of `table` through its own chain of piecewise linear maps, in place.

    At step s, column i takes map ``choices[i, s]``, or none if that is negative. Map j has the
    `knots` and `levels` from ``starts[j]`` up to ``starts[j + 1]``.
    """
    for step in choices.T:
        for choice, rows in groups(step):
            part = slice(starts[choice], starts[choice + 1])
            table[:, rows] = np.minimum(np.interp(table[:, rows], knots[part], levels[part]), 1)


def groups(labels: Choices | Ints) -> Iterator[tuple[int, Ints]]:
    """Yield each label that is not negative, with the rows that have it."""
    order = np.argsort(labels, kind="stable")
    for rows in np.split(order, np.flatnonzero(np.diff(labels[order])) + 1):
        if labels[rows[0]] >= 0:
            yield int(labels[rows[0]]), rows


class Loops(NamedTuple):
    """One implementation of each hot loop, and a way to repeat one over many items."""

    normal_below: Callable[[float, Floats, Floats], Floats]
    tally: Callable[[Floats, Floats, float, Floats], Floats]
    deviations: Callable[[Floats, Floats, Floats], tuple[Floats, Floats]]
    compose: Callable[[Floats, Choices, Ints, Floats, Floats], None]
    map: Callable[[Callable[[Any], Any], Iterable[Any]], Iterable[Any]]


def loops_for(work: int) -> Loops:
    """Return the quicker implementation for a job of `work` evaluations of a CDF."""
    if work <= _SMALL_JOB:
        return Loops(normal_below, tally, deviations, compose, map)
    from persuade.jit import in_threads
    from persuade.regression import kernels

    compiled = kernels.normal_below, kernels.tally, kernels.deviations, kernels.compose
    return Loops(*compiled, in_threads)
