"""A recalibrator for each group of rows, and the forecast that their parts make together."""

from __future__ import annotations

import copy
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from persuade import checks as check
from persuade.checks import Floats, Ints
from persuade.errors import PersuadeError
from persuade.regression.forecast import Forecast, same_rows
from persuade.regression.groups import Grouping, described
from persuade.regression.labelled import Labelled
from persuade.regression.loops import groups
from persuade.regression.parametric import as_forecast
from persuade.regression.recalibrators import ForecastRecalibrator
from persuade.regression.threshold import FEWEST_ROWS
from persuade.results import FrozenDict


@dataclass(frozen=True, eq=False, repr=False)
class Stitched(Forecast):
    """The `base`, with each row replaced by its own in one of the `parts`.

    Row i is in ``parts[choices[i]]``, which holds its rows in their order here.
    """

    base: Forecast
    parts: tuple[Forecast, ...]
    choices: Ints
    _by_row = ("base",)

    def _cdf(self, y: Floats) -> Floats:
        return self._gathered(y, lambda part, values: part._cdf(values))

    def _below(self, y: Floats) -> Floats:
        return self._gathered(y, lambda part, values: part._below(values))

    def _quantile(self, level: Floats) -> Floats:
        return self._gathered(level, lambda part, values: part._quantile(values))

    def _level_range(self, y: Floats) -> tuple[Floats, Floats]:
        low = self._gathered(y, lambda part, values: part._level_range(values)[0])
        return low, self._gathered(y, lambda part, values: part._level_range(values)[1])

    def _gathered(self, table: Floats, method: Callable[[Forecast, Floats], Floats]) -> Floats:
        result = np.empty(table.shape)
        for choice, rows in groups(self.choices):
            result[:, rows] = method(self.parts[choice], np.ascontiguousarray(table[:, rows]))
        return result

    def _select(self, rows: Ints) -> Self:
        places = np.empty(len(self), np.intp)
        for _, members in groups(self.choices):
            places[members] = np.arange(len(members))
        parts = list(self.parts)
        for choice, members in groups(self.choices[rows]):
            parts[choice] = parts[choice][places[rows[members]]]
        return type(self)(self.base[rows], tuple(parts), check.frozen(self.choices[rows], np.intp))


@dataclass(frozen=True, eq=False)
class GroupFits:
    """The recalibrator of all rows, and those of groups by their labels in the columns `names`."""

    names: tuple[str, ...]
    pooled: ForecastRecalibrator[Any]
    fits: FrozenDict[tuple[str, ...], ForecastRecalibrator[Any]]


@dataclass(eq=False)
class GroupRecalibrator:
    """Fit a copy of a recalibrator to each group of rows, such as each model or horizon.

    A group with too few rows, or one that is new, gets a copy fitted to all the rows, and a
    warning says so.

    Parameters
    ----------
    recalibrator : AverageRecalibrator, DistributionRecalibrator or ThresholdRecalibrator
        Only its settings are used.
    min_rows : int, default 50
        The fewest rows from which a group learns alone. At least 20.

    Examples
    --------
    >>> from persuade.regression import AverageRecalibrator, Gaussian
    >>> horizon = np.repeat([1, 2], 2000)
    >>> y, forecast = np.random.default_rng(0).normal(horizon), Gaussian(0 * horizon, std=1)
    >>> recalibrator = GroupRecalibrator(AverageRecalibrator()).fit(forecast, y, by=horizon)
    >>> recalibrator.transform(forecast[:2], by=[2, 1]).quantile(0.5).round()
    array([2., 1.])
    """

    recalibrator: ForecastRecalibrator[Any]
    min_rows: int = field(default=50, kw_only=True)
    state_: GroupFits | None = field(default=None, init=False, repr=False)

    def __post_init__(self) -> None:
        if not isinstance(self.recalibrator, ForecastRecalibrator):
            raise PersuadeError(
                "recalibrator must be one such as ThresholdRecalibrator(), but is"
                f" {self.recalibrator!r:.60}"
            )
        self.min_rows = check.integer("min_rows", self.min_rows, FEWEST_ROWS)

    def fit(self, forecast: Any, y: ArrayLike, *, by: Any) -> Self:
        """Learn from forecasts and their outcomes, and return this recalibrator.

        Parameters
        ----------
        forecast : Forecast or frozen SciPy distribution
        y : array_like
        by : array_like, dict of array_like or data frame
            Each row's group: one column of labels, or several.

        Returns
        -------
        self

        Examples
        --------
        >>> from persuade.regression import AverageRecalibrator, Gaussian
        >>> forecast, y = Gaussian(np.zeros(50), std=1), np.arange(50)
        >>> GroupRecalibrator(AverageRecalibrator()).fit(forecast, y, by=["a"] * 50).min_rows
        50
        """
        sample = Labelled.of(y, forecast)
        grouping = Grouping.of(by, sample.forecast)

        def fitted(some: Labelled) -> ForecastRecalibrator[Any]:
            return copy.copy(self.recalibrator).fit(some.forecast, some.y)

        pooled = fitted(sample)
        fits = {
            labels: fitted(sample.select(rows))
            for labels, rows in zip(grouping.labels, grouping.rows, strict=True)
            if len(rows) >= self.min_rows and np.ptp(sample.y[rows]) > 0
        }
        self.state_ = GroupFits(grouping.names, pooled, FrozenDict(fits))
        return self

    def transform(self, forecast: Any, *, by: Any) -> Forecast:
        """Return new forecasts, each recalibrated as its group was.

        Parameters
        ----------
        forecast : Forecast or frozen SciPy distribution
        by : array_like, dict of array_like or data frame
            As for `fit`. Several columns must have the same names as they had there.

        Returns
        -------
        Forecast

        Examples
        --------
        >>> from persuade.regression import AverageRecalibrator, Gaussian
        >>> forecast, y, by = Gaussian(np.zeros(50), std=1), np.linspace(0, 2, 50), ["a"] * 50
        >>> recalibrator = GroupRecalibrator(AverageRecalibrator()).fit(forecast, y, by=by)
        >>> recalibrator.transform(forecast[0], by=["a"]).quantile(0.5).round()
        array([1.])
        """
        if (state := self.state_) is None:
            raise PersuadeError("this GroupRecalibrator is not fitted: call fit first")
        base = as_forecast(forecast)
        grouping = Grouping.of(by, base)
        names = grouping.names if len(grouping.names) == len(state.names) == 1 else state.names
        if sorted(grouping.names) != sorted(names):
            raise PersuadeError(
                f"the recalibrator's groups are by {state.names}, but by has {grouping.names}"
            )
        choices, parts, pooled = np.empty(len(base), np.intp), list[Forecast](), []
        for group, rows in grouping:
            if (own := state.fits.get(tuple(group[name] for name in names))) is None:
                pooled.append(group)
            choices[rows] = len(parts)
            parts.append((own or state.pooled).transform(base[rows]))
        if pooled:
            check.warn(
                f"{len(pooled):,} of {len(parts):,} groups, such as {described(pooled[0])}, were"
                " recalibrated as all the rows together were. A group learns alone only from"
                f" {self.min_rows} or more rows whose outcomes differ"
            )
        return same_rows(Stitched(base, tuple(parts), check.frozen(choices, np.intp)), base)
