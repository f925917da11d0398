"""Average and threshold calibration error."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from persuade import checks as check
from persuade.checks import Floats
from persuade.errors import PersuadeError
from persuade.regression.labelled import Labelled
from persuade.regression.loops import inclusive, loops_for
from persuade.results import AsDict
from persuade.text import Printable, Summary

#: The paper's splits, and the fewest rows that it takes on each side of one.
TCE_ALPHAS = check.frozen(np.linspace(0.05, 0.95, 20))
MIN_ROWS = 21


class WorstCell(NamedTuple):
    """The split of the rows with the largest threshold calibration error.

    Attributes
    ----------
    threshold, alpha : float
        The rows are split by whether ``P(Y < threshold) <= alpha``.
    value : float

    Examples
    --------
    >>> WorstCell(120.0, 0.5, 0.3).to_dict()
    {'threshold': 120.0, 'alpha': 0.5, 'value': 0.3}
    """

    threshold: float
    alpha: float
    value: float

    def to_dict(self) -> dict[str, float]:
        """Return the figures by name."""
        return self._asdict()


@dataclass(frozen=True, eq=False, repr=False)
class TCESurface(AsDict, Printable):
    """Threshold calibration error for each threshold and alpha, from `tce_surface`.

    Attributes
    ----------
    thresholds, alphas : ndarray
        The two axes, as they were given.
    values : ndarray of shape (len(thresholds), len(alphas))
        NaN marks a cell with too few rows on one side. At least one cell is a number.
    mean : float
    worst : WorstCell

    Examples
    --------
    >>> from persuade.regression import Gaussian
    >>> mean = np.linspace(-2, 2, 100)
    >>> surface = tce_surface(mean / 2, Gaussian(mean, std=1), thresholds=[0, 5], alphas=[0.5])
    >>> surface.worst.threshold, np.isnan(surface.values).ravel().tolist()
    (0.0, [False, True])
    """

    thresholds: Floats
    alphas: Floats
    values: Floats

    @property
    def mean(self) -> float:
        """The mean over the cells that have enough rows: the TCE."""
        return float(np.nanmean(self.values))

    @property
    def worst(self) -> WorstCell:
        """The ``threshold``, ``alpha`` and ``value`` of the largest cell."""
        i, j = np.unravel_index(np.nanargmax(self.values), self.values.shape)
        return WorstCell(*map(float, (self.thresholds[i], self.alphas[j], self.values[i, j])))

    def to_dict(self) -> dict[str, Any]:
        """Return the figures as plain data, with None for a cell that has too few rows."""
        values = np.where(np.isnan(self.values), np.array(None), self.values).tolist()
        derived = {"values": values, "mean": self.mean, "worst": self.worst.to_dict()}
        return super().to_dict() | derived

    def summary(self) -> Summary:
        """Return what it prints as."""
        threshold, alpha, value = self.worst
        cells = np.count_nonzero(~np.isnan(self.values))
        return Summary(
            [
                f"TCE {self.mean:.4g}, over the {cells} of {self.values.size} cells "
                "that have enough rows.",
                f"The worst is {value:.4g}, at threshold {threshold:.4g} and alpha {alpha:.4g}.",
            ]
        )


def ece(y: ArrayLike, forecast: Any) -> float:
    """Return the regression ECE: how far the levels ``F(y)`` are from uniform.

    It is the integral of ``abs(P(F(y) <= c) - c)`` over c in [0, 1], exact for the given rows,
    and lies between 0 and 1/2.

    Parameters
    ----------
    y : array_like
        The observed outcomes.
    forecast : Forecast or frozen SciPy distribution
        One forecast for each outcome.

    Returns
    -------
    float

    Notes
    -----
    Where an outcome falls on a point mass, its level is drawn uniformly across the jump. The seed
    is fixed, so the same rows in the same order give the same result. Quantiles do not say how much
    probability an outcome that equals one of them has, so the metrics warn when 5% of the outcomes
    do.

    Examples
    --------
    >>> from persuade.regression import Gaussian
    >>> ece([0, 1], Gaussian([0, 1], std=1))  # every outcome is at its median
    0.25
    """
    sample = Labelled.to_score(y, forecast)
    sample.require_varied()
    return distance_from_uniform(sample.pit())


def distance_from_uniform(levels: Floats) -> float:
    """Return the `ece` of the outcomes' levels."""
    pit = np.sort(levels)
    edges, shares = np.concatenate([[0], pit, [1]]), np.linspace(0, 1, len(pit) + 1)
    start, end = edges[:-1] - shares, edges[1:] - shares
    return float(np.sum(end * np.abs(end) - start * np.abs(start)) / 2)


def tce(
    y: ArrayLike,
    forecast: Any,
    *,
    thresholds: ArrayLike | None = None,
    alphas: ArrayLike | None = None,
    min_rows: int = MIN_ROWS,
) -> float:
    """Return the threshold calibration error: the mean of `tce_surface`.

    Parameters
    ----------
    y, forecast, thresholds, alphas, min_rows
        As for `tce_surface`.

    Returns
    -------
    float

    Examples
    --------
    A forecaster that gives ignorant forecasts a spread is calibrated only on average.

    >>> from persuade.regression import Gaussian
    >>> rng = np.random.default_rng(0)
    >>> noise = rng.normal(size=4000)
    >>> y, forecast = rng.normal(size=4000), Gaussian(noise, std=2**0.5)
    >>> round(ece(y, forecast), 2), round(tce(y, forecast), 1)
    (0.01, 0.4)
    """
    return tce_surface(y, forecast, thresholds=thresholds, alphas=alphas, min_rows=min_rows).mean


def tce_surface(
    y: ArrayLike,
    forecast: Any,
    *,
    thresholds: ArrayLike | None = None,
    alphas: ArrayLike | None = None,
    min_rows: int = MIN_ROWS,
) -> TCESurface:
    """Return the threshold calibration error of each way to split the rows.

    A cell splits the rows by whether ``P(Y < threshold) <= alpha``, and adds up both sides'
    distance from uniform: the mean of ``abs(u[k] - k / (m - 1))`` over the side's m sorted
    levels ``u = F(y)``.

    Parameters
    ----------
    y : array_like
        The observed outcomes.
    forecast : Forecast or frozen SciPy distribution
        One forecast for each outcome.
    thresholds : array_like or "rank", optional
        By default 50, evenly spaced from the least outcome to the greatest. ``"rank"`` takes the
        outcomes at 50 evenly spaced ranks, which suits skewed outcomes.
    alphas : array_like, optional
        By default 20, evenly spaced from 0.05 to 0.95.
    min_rows : int, default 21
        A cell counts only if both sides have at least this many rows.

    Returns
    -------
    TCESurface

    Notes
    -----
    A perfect forecaster does not score 0: a side of m rows adds about ``0.3 / sqrt(m)``.

    It is an error if no cell has enough rows, or if the outcomes are constant and no thresholds are
    given. Thresholds are taken one at a time, so memory stays at a few numbers for each row.

    Examples
    --------
    >>> from persuade.regression import Gaussian
    >>> mean = np.linspace(-2, 2, 100)
    >>> tce_surface(mean / 2, Gaussian(mean, std=1), thresholds=[0, 5], alphas=[0.5]).values.shape
    (2, 1)
    """
    sample = Labelled.to_score(y, forecast)
    grid = sample.thresholds(thresholds)
    splits = check.frozen(alphas_or(TCE_ALPHAS, alphas))
    min_rows = check.integer("min_rows", min_rows, 2)
    require_rows(len(sample), min_rows)
    pit = sample.pit()
    order = np.argsort(pit)
    pit, ordered = pit[order], sample.forecast[order]
    loops = loops_for(len(sample) * len(grid))

    def line(threshold: float) -> Floats:
        sizes, errors = loops.deviations(pit, ordered._scan(threshold, loops), inclusive(splits))
        return np.where(sizes.min(axis=0) >= min_rows, errors.sum(axis=0), np.nan)

    values = check.frozen(list(loops.map(line, grid)))
    if np.isnan(values).all():
        raise PersuadeError(
            f"too few rows for any TCE cell: no threshold and alpha leave {min_rows} rows on each "
            "side. The forecasts are nearly all alike, or lie far from the thresholds"
        )
    given = grid if isinstance(thresholds, str | None) else check.vector("thresholds", thresholds)
    return TCESurface(check.frozen(given), splits, values)


def require_rows(count: int, min_rows: int) -> None:
    """Raise if `count` rows cannot fill both sides of a split."""
    if count < 2 * min_rows:
        raise PersuadeError(
            f"too few rows for any TCE cell: it needs {min_rows} on each side, "
            f"and there are {count} in all"
        )


def alphas_or(default: Floats, alphas: ArrayLike | None) -> Floats:
    """Return the caller's alphas, checked, or the `default`."""
    return default if alphas is None else check.probabilities("alphas", alphas)
