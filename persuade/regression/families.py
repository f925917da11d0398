"""The forecasts that users give: parametric families, quantiles and ensembles."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import ndtri

from persuade import checks as check
from persuade import rounding
from persuade.checks import Bools, Floats, Ints
from persuade.errors import PersuadeError
from persuade.regression.forecast import (
    AT_MOST,
    BELOW,
    REPAIR,
    Forecast,
    Loops,
    Side,
    count_passed,
    indexed,
    moderate,
    normal_below,
    original,
    per_row,
)

_FAR = 1e300  # stands for an infinite parameter, such as an open end, when parameters are binned
_CDF_ERROR = 1e-6  # how far SciPy's numerical integration may carry a CDF outside [0, 1]
_MAX_STEPS = 2_000  # with more jumps in a CDF, each is so small that an integral does as well

#: Fewer ties between outcomes and quantiles than this share, or this number, move no score by much.
_TIED_SHARE, _TIED_ROWS = 0.05, 10

#: The least scale of a tail of counts. Any share of a tail may belong to the outermost quantile's
#: own count, and this scale gives it half.
_COUNT_TAIL_SCALE = 0.5 / np.log(2)

FEWEST_MEMBERS = 2


@dataclass(frozen=True, eq=False, repr=False, init=False)
class Gaussian(Forecast):
    """A normal distribution for each row.

    Parameters
    ----------
    mean, std : array_like
        One value for each row, or one number for all. `std` is positive.
    repair : bool, default False
        Read a `std` of 0 as a point mass at the mean, and mark the row in `repaired`.

    Examples
    --------
    >>> Gaussian([0, 1], std=[1, 2]).cdf(1).round(3)
    array([0.841, 0.5  ])
    """

    mean: Floats
    std: Floats
    repaired: Bools
    _by_row = ("mean", "std", "repaired")

    def __init__(self, mean: ArrayLike, std: ArrayLike, *, repair: bool = False) -> None:
        self._store(**per_row(mean=mean, std=std))
        self._store(repaired=_point_masses("std", self.std, repair))
        indexed(self, mean, std)

    def _level(self, y: Floats, side: Side) -> Floats:
        return _normal_level(y, self.mean, self.std, side)

    def _scan(self, threshold: float, loops: Loops) -> Floats:
        if self.repaired.any():  # the compiled loop divides by std
            return super()._scan(threshold, loops)
        return loops.normal_below(threshold, self.mean, self.std)

    def _quantile(self, level: Floats) -> Floats:
        if not level.strides[1]:  # the rows share their levels, so each is inverted only once
            level = level[:, :1]
        return _scaled(ndtri(level), self.mean, self.std)

    def _parameters(self) -> dict[str, Floats]:
        return {"mean": self.mean, "variance": self.std**2}


@dataclass(frozen=True, eq=False, repr=False, init=False)
class GaussianLaplace(Forecast):
    """A mixture of a normal and a Laplace distribution for each row.

    Parameters
    ----------
    weight : array_like
        The normal component's share, from 0 to 1.
    mean, std : array_like
        The normal component. `std` is positive.
    loc, scale : array_like
        The Laplace component, with density ``exp(-abs(y - loc) / scale) / (2 * scale)``.
    repair : bool, default False
        Read a `std` or `scale` of 0 as a point mass, and mark the row in `repaired`.

    Examples
    --------
    >>> forecast = GaussianLaplace([0.25, 0.75], mean=-50, std=1, loc=50, scale=1)
    >>> forecast.cdf(0).round(3)
    array([0.25, 0.75])
    """

    weight: Floats
    mean: Floats
    std: Floats
    loc: Floats
    scale: Floats
    repaired: Bools
    _by_row = ("weight", "mean", "std", "loc", "scale", "repaired")

    def __init__(
        self,
        weight: ArrayLike,
        mean: ArrayLike,
        std: ArrayLike,
        loc: ArrayLike,
        scale: ArrayLike,
        *,
        repair: bool = False,
    ) -> None:
        self._store(**per_row(weight=weight, mean=mean, std=std, loc=loc, scale=scale))
        check.probabilities("weight", self.weight)
        normal = _point_masses("std", self.std, repair)
        self._store(repaired=normal | _point_masses("scale", self.scale, repair))
        indexed(self, weight, mean, std, loc, scale)

    def _level(self, y: Floats, side: Side) -> Floats:
        with np.errstate(all="ignore"):
            tail = np.where(self.scale > 0, np.exp(-np.abs(y - self.loc) / self.scale) / 2, 0)
        laplace = np.where(side.passes(y, self.loc), 1 - tail, tail)
        normal = _normal_level(y, self.mean, self.std, side)
        return self.weight * normal + (1 - self.weight) * laplace

    def _quantile(self, level: Floats) -> Floats:
        with np.errstate(divide="ignore"):
            distance = -np.log(2 * np.minimum(level, 1 - level))
        laplace = _scaled(np.copysign(distance, level - 0.5), self.loc, self.scale)
        normal = _scaled(ndtri(level), self.mean, self.std)
        # A mixture's quantile lies between those of its components.
        low, high = np.minimum(normal, laplace), np.maximum(normal, laplace)
        high = np.where(self._level(low, AT_MOST) >= level, low, high)  # a point mass at `low`
        for _ in range(64):  # enough to halve any bracket down to rounding error
            middle = low / 2 + high / 2
            reached = self._level(middle, AT_MOST) >= level
            low, high = np.where(reached, low, middle), np.where(reached, middle, high)
        return np.asarray(high)

    def _parameters(self) -> dict[str, Floats]:
        normal = {"weight": self.weight, "mean": self.mean, "variance": self.std**2}
        return {**normal, "loc": self.loc, "scale": self.scale}


@dataclass(frozen=True, eq=False, repr=False)
class SciPy(Forecast):
    """A SciPy family, with a column of `arguments` for each of its parameters `names`."""

    family: Any
    names: tuple[str, ...]
    arguments: Floats
    _by_row = ("arguments",)

    def _level(self, y: Floats, side: Side) -> Floats:
        if not hasattr(self.family, "pmf"):
            return self._call("cdf", y)
        # Between the points of their support, some of SciPy's discrete CDFs are NaN or slope.
        loc = self._keywords()["loc"]
        if hasattr(self.family, "xk"):  # the caller listed the support
            support = self.family.xk
            nearest = np.searchsorted(support[:-1] / 2 + support[1:] / 2, y - loc)
            last = np.append(support, -np.inf)[nearest - ~side.passes(y, support[nearest] + loc)]
        else:
            whole = np.round(y - loc)
            last = whole - ~side.passes(y, whole + loc)
        return self._call("cdf", last, loc=0)

    def _quantile(self, level: Floats) -> Floats:
        # SciPy puts a discrete family's quantile at level 0 one below its support.
        lowest, _ = self.family.support(**self._keywords())
        return np.asarray(np.maximum(self._call("ppf", level), lowest))

    def _parameters(self) -> dict[str, Floats]:
        return {name: column.clip(-_FAR, _FAR) for name, column in self._keywords().items()}

    def _steps(self, cuts: Floats) -> Floats | None:
        """Return where each row's CDF can jump between its `cuts`, if those places are few."""
        if hasattr(self.family, "xk"):
            support = self.family.xk[:, None]
            return support + self._keywords()["loc"] if len(support) <= _MAX_STEPS else None
        span = np.max(cuts[-1] - cuts[0])
        discrete = hasattr(self.family, "pmf") and span < _MAX_STEPS
        return cuts[0] + np.arange(span + 1)[:, None] if discrete else None

    def _keywords(self) -> dict[str, Floats]:
        return dict(zip(self.names, self.arguments.T, strict=True))

    def _call(self, method: str, values: Floats, **replaced: float) -> Floats:
        keywords = {**self._keywords(), **replaced}
        result = np.asarray(getattr(self.family, method)(values, **keywords), np.float64)
        low, high = (0, 1) if method == "cdf" else (-np.inf, np.inf)
        valid = (result >= low - _CDF_ERROR) & (result <= high + _CDF_ERROR)
        if not valid.all():
            line, row = np.argwhere(~valid)[0]
            raise PersuadeError(
                f"SciPy's {method} is {result[line, row]:g} for row {row}: {self._describe(row)}"
            )
        return result.clip(low, high)

    def _describe(self, row: int) -> str:
        values = ", ".join(f"{name}={column[row]:g}" for name, column in self._keywords().items())
        return f"{self.family.name}({values})"


def as_forecast(forecast: Any) -> Forecast:
    """Return a forecast as it is, or wrap a frozen SciPy distribution as one.

    Every metric and recalibrator does this itself.

    Parameters
    ----------
    forecast : Forecast or frozen SciPy distribution
        A distribution's parameters have one value for each row, or one number for all. Of
        SciPy's newer interface, only ``scipy.stats.Normal`` is taken.

    Returns
    -------
    Forecast

    Examples
    --------
    >>> from scipy import stats
    >>> as_forecast(stats.uniform(0, scale=[1, 2, 4]))[1:].cdf(1)
    array([0.5 , 0.25])
    """
    if isinstance(forecast, Forecast):
        return forecast
    if not all(hasattr(forecast, name) for name in ("dist", "args", "kwds")):
        from scipy.stats import Normal

        # The rest of SciPy's newer interface has no public way to select rows.
        if isinstance(forecast, Normal):
            std = np.atleast_1d(forecast.standard_deviation())
            rule = "positive, with a finite mu (SciPy makes both NaN otherwise)"
            check.require("sigma", std, std > 0, rule)
            return Gaussian(forecast.mean(), forecast.standard_deviation())
        raise PersuadeError(
            "forecast must be a Gaussian, GaussianLaplace, Quantiles, Ensemble or recalibrated "
            "forecast, or a frozen SciPy distribution such as scipy.stats.norm(mean, std), "
            f"but is of type {type(forecast).__name__}"
        )
    family = forecast.dist
    shapes = (family.shapes or "").replace(",", " ").split()
    given = dict(zip([*shapes, "loc", "scale"], forecast.args, strict=False))
    defaults = {"loc": 0} if hasattr(family, "pmf") else {"loc": 0, "scale": 1}
    bounds = shapes if family.name.startswith("trunc") else []  # one side may be left open
    columns = per_row(bounds, **dict(sorted({**defaults, **given, **forecast.kwds}.items())))
    wrapped = SciPy(family, tuple(columns), check.frozen(np.column_stack([*columns.values()])))
    indexed(wrapped, *forecast.args, *forecast.kwds.values())
    with np.errstate(invalid="ignore"):  # a scale of 0 times an infinite end
        invalid = np.isnan(family.support(**columns)[0])
    if invalid.any():
        row = int(np.argmax(invalid))
        raise PersuadeError(
            f"forecast[{row}] has a scale that is not positive, or another parameter out of range: "
            f"{wrapped._describe(row)}"
        )
    return wrapped


def _point_masses(name: str, spread: Floats, repair: bool) -> Bools:
    """Return the rows whose `spread` is 0. Raise for those unless `repair`, and for any below 0."""
    check.require(name, spread, spread >= 0, "positive")
    zero: Bools = spread == 0
    if zero.any() and not repair:
        raise PersuadeError(
            f"{name} must be positive, but {name}[{zero.argmax()}] is 0. It is 0 in "
            f"{zero.sum():,} of {len(zero):,} rows, which ",
            REPAIR,
            " would read as point masses",
        )
    return zero


def _normal_level(y: Floats, mean: Floats, std: Floats, side: Side) -> Floats:
    """Return the normal CDF, which is a step where `std` is 0."""
    if std.all():
        return normal_below(y, mean, std)
    return np.where(std > 0, normal_below(y, mean, np.where(std > 0, std, 1)), side.passes(y, mean))


def _scaled(standard: Floats, loc: Floats, scale: Floats) -> Floats:
    """Return ``loc + scale * standard``, which is `loc` at a scale of 0 even for infinity."""
    return loc + scale * np.where(scale > 0, standard, 0)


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
    repaired: Bools
    counts: bool = False
    _by_row: ClassVar[tuple[str, ...]] = ("values", "repaired")

    def __init__(
        self, values: ArrayLike, levels: ArrayLike, *, counts: bool = False, repair: bool = False
    ) -> None:
        table = _require_table("values", values)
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
        self._store(values=table, levels=ordered, repaired=crossed)
        object.__setattr__(self, "counts", bool(counts))
        indexed(self, values)

    def _check_outcomes(self, y: Floats) -> None:
        if self.counts:
            check.require("y", y, (y >= 0) & (y == np.rint(y)), "counts, as the forecast is")
            return
        tied = np.count_nonzero((self.values == y[:, None]).any(axis=1))
        if tied >= max(_TIED_SHARE * len(y), _TIED_ROWS):
            check.warn(
                "many outcomes equal one of their forecast's quantiles. Quantiles do not say how"
                " much probability such a value has, so even a perfect forecaster shows an ECE, a"
                " TCE and a gap. More levels reduce that, and for counts so does the counts option"
            )

    def _level(self, y: Floats, side: Side) -> Floats:
        if not self.counts:
            return self._interpolate(y, count_passed(self.values, y, side))
        edge = np.floor(y) + 0.5 if side.upper else np.ceil(y) - 0.5
        level = self._interpolate(edge, count_passed(self.values, edge, AT_MOST))
        return np.where(edge < 0, 0.0, level)

    def _interpolate(self, y: Floats, passed: Ints) -> Floats:
        """Return the continuous CDF at `y`, given how many of each row's values `y` has passed."""
        left, right, low, high = self._segment(passed)
        lower_scale, upper_scale = self._tail_scales()
        # Each formula is also worked out where it does not apply, and may be 0 / 0 there.
        with np.errstate(all="ignore"):
            inside = low + (y - left) / (right - left) * (high - low)
            lower = np.where(lower_scale > 0, np.exp((y - left) / lower_scale), 0)
            upper = np.where(upper_scale > 0, -np.expm1((right - y) / upper_scale), 1)
            tails = [low * lower, high + (1 - high) * upper]
        return np.select([passed == 0, passed > self._last()], tails, np.minimum(inside, high))

    def _quantile(self, level: Floats) -> Floats:
        left, right, low, high = self._segment(self._levels_up_to(level))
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

    def _segment(self, column: Ints | int) -> tuple[Floats, Floats, Floats, Floats]:
        """Return the values and the levels at the ends of the segment nearest before `column`."""
        rows, k = np.arange(len(self)), np.clip(column, 1, self._last())
        left, right = self.values[rows, k - 1], self.values[rows, k]
        return left, right, self._level_of(k - 1), self._level_of(k)

    def _tail_scales(self) -> tuple[Floats, Floats]:
        left, right, low, high = self._segment(1)
        lower = low * (right - left) / (high - low)
        left, right, low, high = self._segment(self._last())
        upper = (1 - high) * (right - left) / (high - low)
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


def _require_table(name: str, values: ArrayLike) -> Floats:
    """Return finite `values`, if they have a row for each forecast and two or more columns."""
    table = moderate(name, check.finite(name, values))
    if table.ndim != 2 or table.shape[0] < 1 or table.shape[1] < 2:
        raise PersuadeError(
            f"{name} must be a table with a row for each forecast and two or more columns, "
            f"but has shape {table.shape}"
        )
    return table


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
    _sizes: Ints = field(init=False)
    _by_row = ("values", "repaired", "_sizes")

    def __init__(self, members: ArrayLike, *, repair: bool = False) -> None:
        table = check.floats("members", _masks_as_nan(members) if repair else members)
        missing = np.isnan(table)
        _require_table("members", np.where(missing, 0, table))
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
        self._store(values=np.sort(table), levels=levels, repaired=sizes < size, _sizes=sizes)
        indexed(self, members)

    def _level(self, y: Floats, side: Side) -> Floats:
        """Return the CDF or, if `side` is ranked and there are ties, an end of the outcome's ranks.

        The outcome of a perfect forecast is one more draw, so its rank is uniform once ties are
        broken at random. Its place between two members would not be, if values repeat.
        """
        if not side.ranked:
            return super()._level(y, side)
        less, at_most = (count_passed(self.values, y, each) for each in (BELOW, AT_MOST))
        repeats = (self.values[:, 1:] == self.values[:, :-1]).any(axis=1)
        lower_scale, upper_scale = self._tail_scales()
        # How far an outcome lies in a tail is kept, as it shows how much too narrow a forecast is.
        in_tail = (at_most == 0) & (lower_scale > 0) | (less == self._sizes) & (upper_scale > 0)
        ranked = (at_most > less) | repeats & ~in_tail
        end = self._level_of(at_most if side.upper else less - 1)
        return np.where(ranked, end, self._interpolate(y, at_most))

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
