"""Forecasts from a parametric family."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from persuade import checks as check
from persuade.checks import Bools, Floats
from persuade.errors import PersuadeError
from persuade.regression.forecast import REPAIR, Forecast, per_row
from persuade.regression.loops import Loops, normal_below

_BISECTIONS = 64  # enough to halve any bracket down to rounding error
_FAR = 1e300  # stands for an infinite parameter, such as an open end, when parameters are binned
_CDF_ERROR = 1e-6  # how far SciPy's numerical integration may carry a CDF outside [0, 1]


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
        self._keep_index(mean, std)

    def _cdf(self, y: Floats) -> Floats:
        return _normal_level(y, self.mean, self.std, np.greater_equal)

    def _below(self, y: Floats) -> Floats:
        return _normal_level(y, self.mean, self.std, np.greater)

    def _scan(self, threshold: float, loops: Loops) -> Floats:
        if self.repaired.any():  # the compiled loop divides by std
            return super()._scan(threshold, loops)
        return loops.normal_below(threshold, self.mean, self.std)

    def _quantile(self, level: Floats) -> Floats:
        return _normal_quantile(level, self.mean, self.std)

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
        self._keep_index(weight, mean, std, loc, scale)

    def _cdf(self, y: Floats) -> Floats:
        return self._level(y, np.greater_equal)

    def _below(self, y: Floats) -> Floats:
        return self._level(y, np.greater)

    def _level(self, y: Floats, passes: np.ufunc) -> Floats:
        with np.errstate(all="ignore"):
            tail = np.where(self.scale > 0, np.exp(-np.abs(y - self.loc) / self.scale) / 2, 0)
        laplace = np.where(passes(y, self.loc), 1 - tail, tail)
        normal = _normal_level(y, self.mean, self.std, passes)
        return self.weight * normal + (1 - self.weight) * laplace

    def _quantile(self, level: Floats) -> Floats:
        with np.errstate(divide="ignore"):
            distance = -np.log(2 * np.minimum(level, 1 - level))
        laplace = _scaled(np.copysign(distance, level - 0.5), self.loc, self.scale)
        normal = _normal_quantile(level, self.mean, self.std)
        # A mixture's quantile lies between those of its components.
        low, high = np.minimum(normal, laplace), np.maximum(normal, laplace)
        high = np.where(self._cdf(low) >= level, low, high)  # as when `low` is a point mass
        for _ in range(_BISECTIONS):
            middle = low / 2 + high / 2
            reached = self._cdf(middle) >= level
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

    def _cdf(self, y: Floats) -> Floats:
        return self._level(y, np.greater)

    def _below(self, y: Floats) -> Floats:
        return self._level(y, np.greater_equal)

    def _level(self, y: Floats, left_out: np.ufunc) -> Floats:
        if not hasattr(self.family, "pmf"):
            return self._call("cdf", y)
        # Between the points of their support, some of SciPy's discrete CDFs are NaN or slope.
        loc = self._keywords()["loc"]
        if hasattr(self.family, "xk"):  # the caller listed the support
            support = self.family.xk
            nearest = np.searchsorted(support[:-1] / 2 + support[1:] / 2, y - loc)
            last = np.append(support, -np.inf)[nearest - left_out(support[nearest] + loc, y)]
        else:
            whole = np.round(y - loc)
            last = whole - left_out(whole + loc, y)
        return self._call("cdf", last, loc=0)

    def _quantile(self, level: Floats) -> Floats:
        # SciPy puts a discrete family's quantile at level 0 one below its support.
        lowest, _ = self.family.support(**self._keywords())
        return np.asarray(np.maximum(self._call("ppf", level), lowest))

    def _parameters(self) -> dict[str, Floats]:
        return {name: column.clip(-_FAR, _FAR) for name, column in self._keywords().items()}

    def _steps(self, low: Floats, high: Floats, most: int) -> Floats | None:
        """Return where each row's CDF can jump from `low` to `high`, if at `most` so often."""
        if hasattr(self.family, "xk"):
            support = self.family.xk[:, None]
            return support + self._keywords()["loc"] if len(support) <= most else None
        span = np.max(high - low)
        discrete = hasattr(self.family, "pmf") and span < most
        return low + np.arange(span + 1)[:, None] if discrete else None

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
    wrapped._keep_index(*forecast.args, *forecast.kwds.values())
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


def _normal_level(y: Floats, mean: Floats, std: Floats, passes: np.ufunc) -> Floats:
    """Return the normal CDF. Where `std` is 0, it is whether `y` `passes` the mean."""
    if std.all():
        return normal_below(y, mean, std)
    return np.where(std > 0, normal_below(y, mean, np.where(std > 0, std, 1)), passes(y, mean))


def _normal_quantile(level: Floats, mean: Floats, std: Floats) -> Floats:
    from scipy.special import ndtri

    return _scaled(ndtri(level), mean, std)


def _scaled(standard: Floats, loc: Floats, scale: Floats) -> Floats:
    """Return ``loc + scale * standard``, which is `loc` at a scale of 0 even for infinity."""
    return loc + scale * np.where(scale > 0, standard, 0)
