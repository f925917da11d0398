"""What recalibrators share, the two that need only one step, and a copy for each group."""

from __future__ import annotations

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Generic, Self, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from persuade import checks as check
from persuade.checks import Floats, Ints
from persuade.data.labels import label_key
from persuade.errors import PersuadeError, Setting
from persuade.regression.families import as_forecast
from persuade.regression.forecast import (
    Forecast,
    LevelMap,
    Recalibrated,
    Side,
    floored,
    groups,
    indexed,
    original,
)
from persuade.regression.rows import Labelled, described, grouped
from persuade.results import FrozenDict

State = TypeVar("State")

#: The fewest rows to learn from: four for each fold of a cross-validation.
FEWEST_ROWS = 20


@dataclass(eq=False)
class ForecastRecalibrator(ABC, Generic[State]):
    """Settings, given to the constructor, and the frozen `state_` that `fit` learns."""

    state_: State | None = field(default=None, init=False, repr=False)
    minimum: float | None = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        if self.minimum is not None:
            self.minimum = check.number("minimum", self.minimum)

    def fit(self, forecast: Any, y: ArrayLike) -> Self:
        """Learn from forecasts and their outcomes, and return this recalibrator.

        Use rows on which the forecaster was not trained.

        Parameters
        ----------
        forecast : Forecast or frozen SciPy distribution
        y : array_like
            One outcome for each row.

        Returns
        -------
        self

        Examples
        --------
        >>> from persuade.regression import Gaussian
        >>> AverageRecalibrator().fit(Gaussian([0, 0], std=1), y=[1, 2])
        AverageRecalibrator(minimum=None)
        """
        sample = Labelled.of(y, forecast)
        sample.require_varied()
        if self.minimum is not None and (under := sample.y < self.minimum).any():
            raise PersuadeError(
                Setting("minimum"),
                f" is {self.minimum:g}, but {under.sum():,} of the outcomes are below that, down"
                f" to {sample.y.min():g}",
            )
        self.state_ = self._fit(Labelled(sample.y, floored(sample.forecast, self.minimum)))
        return self

    def transform(self, forecast: Any) -> Forecast:
        """Return new forecasts from the same forecaster, recalibrated.

        Parameters
        ----------
        forecast : Forecast or frozen SciPy distribution

        Returns
        -------
        Forecast

        Examples
        --------
        >>> from persuade.regression import Gaussian
        >>> recalibrator = AverageRecalibrator().fit(Gaussian([0, 0], std=1), y=[1, 2])
        >>> recalibrator.transform(Gaussian(10, std=1)).quantile(0.5).round(6)
        array([12.])
        """
        state, base = state_of(self), as_forecast(forecast)
        recalibrated = self._transform(state, floored(base, self.minimum))
        # Recalibration can put mass where the forecast had none, so the floor is applied again.
        if getattr(original(base), "counts", False):
            recalibrated = floored(recalibrated, 0.0)
        return indexed(floored(recalibrated, self.minimum), base)

    @abstractmethod
    def _fit(self, sample: Labelled) -> State: ...

    @abstractmethod
    def _transform(self, state: State, forecast: Forecast) -> Forecast: ...


def state_of(recalibrator: Any) -> Any:
    """Return what a recalibrator has learnt, or refuse one that is not fitted."""
    if recalibrator.state_ is None:
        raise PersuadeError(f"this {type(recalibrator).__name__} is not fitted: call fit first")
    return recalibrator.state_


@dataclass(eq=False)
class AverageRecalibrator(ForecastRecalibrator[LevelMap]):
    """Pass every CDF through one map, which makes the levels ``F(y)`` uniform overall.

    Parameters
    ----------
    minimum : float, optional
        The least possible outcome, such as 0 for counts. No recalibrated quantile is below it.

    Notes
    -----
    The map is linear between the points ``(u[k], k / (m + 2))``, where ``u[k]`` is the k-th
    smallest of the m levels. It keeps at most 4,096 of them. A map cannot tell apart outcomes whose
    level rounds to 1: for a Gaussian, those more than 8.3 standard deviations up. From about 6, a
    recalibrated CDF rises in small steps.

    Probability below `minimum` moves onto it, both before and after recalibration. Quantiles with
    ``counts=True`` stay at or above 0 without it.

    Examples
    --------
    >>> from persuade.regression import Gaussian
    >>> y = np.random.default_rng(0).normal(scale=2, size=5000)
    >>> too_narrow = Gaussian(np.zeros(5000), std=1)
    >>> recalibrator = AverageRecalibrator().fit(too_narrow, y)
    >>> recalibrator.transform(Gaussian(10, std=1)).quantile([0.16, 0.84]).round()
    array([ 8., 12.])
    """

    def _fit(self, sample: Labelled) -> LevelMap:
        return LevelMap.fit(sample.pit)

    def _transform(self, state: LevelMap, forecast: Forecast) -> Forecast:
        return Recalibrated(forecast, (state,), np.zeros((len(forecast), 1), np.int32))


@dataclass(frozen=True, eq=False)
class CellMaps:
    """A grid from `low` to `high` over the named `parameters`, and a map per occupied cell.

    Each line of `cells` holds one cell's bin for each parameter.
    """

    parameters: tuple[str, ...]
    bins: int
    low: Floats
    high: Floats
    cells: Ints
    maps: tuple[LevelMap, ...]


@dataclass(eq=False, kw_only=True)
class DistributionRecalibrator(ForecastRecalibrator[CellMaps]):
    """Fit one map for each cell of a grid over the forecast's parameters.

    Forecasts in a cell that held no calibration row, or outside the grid, are unchanged.
    A forecast that has no parameters is placed by its median and interquartile range.

    Parameters
    ----------
    bins : int, default 20
        Equal bins for each parameter, over its range in the calibration rows.
    minimum : float, optional
        The least possible outcome, such as 0 for counts. No recalibrated quantile is below it.

    Examples
    --------
    >>> from persuade.regression import Gaussian
    >>> mean = np.repeat([0, 10], 2000)
    >>> y = np.random.default_rng(0).normal(np.repeat([1, 9], 2000))
    >>> recalibrator = DistributionRecalibrator().fit(Gaussian(mean, std=1), y)
    >>> recalibrator.transform(Gaussian([0, 5, 10], std=1)).quantile(0.5).round()
    array([1., 5., 9.])
    """

    bins: int = 20

    def __post_init__(self) -> None:
        super().__post_init__()
        self.bins = check.integer("bins", self.bins, 1, 10**6)  # by then each row has its own cell

    def _fit(self, sample: Labelled) -> CellMaps:
        parameters = sample.forecast._parameters()
        table = np.column_stack([*parameters.values()])
        low, high = check.frozen(table.min(axis=0)), check.frozen(table.max(axis=0))
        cells, places = np.unique(_bin(table, low, high, self.bins), axis=0, return_inverse=True)
        maps = tuple(LevelMap.fit(sample.pit[rows]) for _, rows in groups(places.ravel()))
        return CellMaps(tuple(parameters), self.bins, low, high, check.frozen(cells, np.intp), maps)

    def _transform(self, state: CellMaps, forecast: Forecast) -> Forecast:
        parameters = forecast._parameters()
        if tuple(parameters) != state.parameters:
            raise PersuadeError(
                f"the recalibrator was fitted on forecasts with parameters {state.parameters}, "
                f"but this one has {tuple(parameters)}"
            )
        binned = _bin(np.column_stack([*parameters.values()]), state.low, state.high, state.bins)
        cells, places = np.unique(binned, axis=0, return_inverse=True)
        known = {tuple(cell): index for index, cell in enumerate(state.cells.tolist())}
        choices = np.array([known.get(tuple(cell), -1) for cell in cells.tolist()], np.int32)
        return Recalibrated(forecast, state.maps, choices[places.reshape(-1, 1)])


def _bin(table: Floats, low: Floats, high: Floats, bins: int) -> Ints:
    """Return each parameter's bin, or -1 where it is out of range."""
    share = (np.clip(table, low, high) - low) / np.where(high > low, high - low, 1)
    inside = (table >= low) & (table <= high)
    return np.where(inside, np.minimum(share * bins, bins - 1), -1).astype(np.intp)


@dataclass(frozen=True, eq=False, repr=False)
class Stitched(Forecast):
    """The `base`, with each row replaced by its own in one of the `parts`.

    Row i is in ``parts[choices[i]]``, which holds its rows in their order here.
    """

    base: Forecast
    parts: tuple[Forecast, ...]
    choices: Ints
    _by_row = ("base",)

    def _level(self, y: Floats, side: Side) -> Floats:
        return self._gathered(y, lambda part, values: part._level(values, side))

    def _quantile(self, level: Floats) -> Floats:
        return self._gathered(level, lambda part, values: part._quantile(values))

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
            rule = "recalibrator must be one such as ThresholdRecalibrator()"
            raise PersuadeError(f"{rule}, but is {self.recalibrator!r:.60}")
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
        if not (found := grouped(by, sample.forecast)):
            raise PersuadeError("by must give each row's group, but is None")

        def fitted(rows: Any) -> ForecastRecalibrator[Any]:
            return copy.copy(self.recalibrator).fit(sample.forecast[rows], sample.y[rows])

        pooled, fits = fitted(slice(None)), {}
        for group, rows in found:
            if len(rows) >= self.min_rows and np.ptp(sample.y[rows]) > 0:
                fits[tuple(group.values())] = fitted(rows)
        self.state_ = GroupFits(tuple(found[0][0]), pooled, FrozenDict(fits))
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
        state, base = state_of(self), as_forecast(forecast)
        found = grouped(by, base)
        given = tuple(found[0][0]) if found else ()
        names = given if len(given) == len(state.names) == 1 else state.names
        if sorted(given) != sorted(names):
            raise PersuadeError(f"the groups were learnt by {state.names}, but by has {given}")
        by_key = {tuple(map(label_key, labels)): own for labels, own in state.fits.items()}
        choices, parts, pooled = np.empty(len(base), np.intp), list[Forecast](), []
        for group, rows in found:
            labels = tuple(group[name] for name in names)
            if (own := state.fits.get(labels) or by_key.get(tuple(map(label_key, labels)))) is None:
                pooled.append(group)
            choices[rows] = len(parts)
            parts.append((own or state.pooled).transform(base[rows]))
        if pooled:
            check.warn(
                f"{len(pooled):,} of {len(parts):,} groups, such as {described(pooled[0])}, were"
                " recalibrated as all the rows together were. A group learns alone only from"
                f" {self.min_rows} or more rows whose outcomes differ"
            )
        return indexed(Stitched(base, tuple(parts), check.frozen(choices, np.intp)), base)
