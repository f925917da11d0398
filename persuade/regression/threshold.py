"""Threshold recalibration: the paper's, and the regularised default."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Self

import numpy as np

from persuade import checks as check
from persuade.checks import Floats
from persuade.errors import PersuadeError
from persuade.regression.curves import Curves, cuts
from persuade.regression.forecast import Forecast
from persuade.regression.labelled import Labelled
from persuade.regression.maps import LevelMap
from persuade.regression.recalibrators import ForecastRecalibrator
from persuade.regression.splits import Split, fit_splits, replay

#: The default for the fewest rows on a side of a split. The published tables used over 200.
_MIN_ROWS = {"regularised": 30, "paper": 201}
FEWEST_ROWS = 20  # four for each fold of the curves' cross-validation
#: Splits are fitted to at most this many rows. Their noise is by then far below the error that
#: the curves remove.
_SPLIT_ROWS = 50_000
_MAX_THRESHOLDS = 200  # a recalibrated forecast holds two numbers for each row and threshold
_MAX_ROUNDS = 1000  # applying the splits takes time in proportion to the square of their number
#: The paper places its thresholds between these quantiles of the outcomes.
_PAPER_QUANTILES = (0.2, 0.8)
#: The scaled error of a calibrated forecast's worst split is seldom larger than this.
_NOISE = 1.15
#: A smooth map has this many knots, and one more for each so many of the square root of the rows.
_FEWEST_KNOTS = 8
_ROOT_ROWS_PER_KNOT = 8


@dataclass(frozen=True, eq=False)
class Layers:
    """What threshold recalibration learns: the `splits` in order, then any `curves`."""

    splits: tuple[Split, ...]
    curves: Curves | None


@dataclass(eq=False, repr=False, kw_only=True)
class ThresholdRecalibrator(ForecastRecalibrator[Layers]):
    """Make forecasts reliable for everyone who acts on ``P(Y < threshold) <= alpha``.

    Each round finds the threshold and alpha that split the rows worst, and passes the CDFs on
    each side through one map.

    Parameters
    ----------
    method : {"regularised", "paper"}, default "regularised"
        ``"paper"`` is Algorithms 2 and 3 as published. The default takes half steps with smooth
        maps, and stops when the worst split could be sampling noise. It then fits a smooth
        calibration curve at each of about 40 thresholds, as far as cross-validation supports,
        and gives point masses to outcomes that repeat.
    rounds : int, default 40
        The most splits, up to 1,000.
    min_rows : int, optional
        The fewest rows on each side of a split: by default 30, and 201 for ``"paper"``.
    thresholds : array_like, optional
        Up to 200 thresholds that agents use, beside those taken from the outcomes.
    minimum : float, optional
        The least possible outcome, such as 0 for counts. No recalibrated quantile is below it.

    Notes
    -----
    The published method overfits. The default differs from it in four ways:

    - It places about 40 thresholds between the outcomes, mostly by rank. The paper's lie between
      the outcomes' 20% and 80% quantiles.
    - In its rounds, each side of a split is weighted by the root of its size, and the maps have few
      knots. This stage uses at most 50,000 rows.
    - Its calibration curves are smoothed over neighbouring thresholds, and five-fold
      cross-validation decides how far they move. Between thresholds the CDF keeps its shape.
    - An outcome that occurs five times or more, alone between two thresholds, gets all the
      probability between them. This suits counts, and rounded or clipped outcomes.

    The rounds and the curves need clear evidence, so a calibrated forecaster usually comes back
    unchanged. The default also has limits:

    - If the least or the greatest outcome occurs five times or more, it is taken for a bound, and
      no probability is left beyond it.
    - A recalibrated forecast of counts can have fractional quantiles.
    - The curves do not resolve probabilities within about 0.002 of 0 or 1.
    - A recalibrated forecast takes about 700 bytes a row, so transform millions of rows in parts.

    Examples
    --------
    This forecaster exaggerates: the outcomes move half as far as its means.

    >>> from persuade.regression import Gaussian, tce
    >>> rng = np.random.default_rng(0)
    >>> mean = rng.normal(size=6000)
    >>> y, forecast = rng.normal(mean / 2), Gaussian(mean, std=1)
    >>> recalibrator = ThresholdRecalibrator().fit(forecast[:2000], y[:2000])
    >>> recalibrated = recalibrator.transform(forecast[2000:])
    >>> tce(y[2000:], recalibrated) < tce(y[2000:], forecast[2000:]) / 3
    True
    """

    method: str = "regularised"
    rounds: int = 40
    min_rows: int | None = None
    thresholds: tuple[float, ...] | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        self.method = check.choice("method", self.method, tuple(_MIN_ROWS))
        self.rounds = check.integer("rounds", self.rounds, 1, _MAX_ROUNDS)
        if self.min_rows is not None:
            self.min_rows = check.integer("min_rows", self.min_rows, 2)
        if self.thresholds is not None:
            given = check.vector("thresholds", self.thresholds)
            check.at_most("thresholds", len(given), _MAX_THRESHOLDS)
            self.thresholds = tuple(given.tolist())

    @classmethod
    def paper(cls) -> Self:
        """Return a recalibrator with the settings behind the published tables.

        With 401 rows or fewer no split has enough on each side, and `fit` warns.

        Returns
        -------
        ThresholdRecalibrator

        Examples
        --------
        >>> ThresholdRecalibrator.paper()
        ThresholdRecalibrator(method='paper', rounds=40, min_rows=None, thresholds=None)
        """
        return cls(method="paper")

    def _fit(self, sample: Labelled) -> Layers:
        fit = self._fit_paper if self.method == "paper" else self._fit_regularised
        return fit(sample, self.min_rows or _MIN_ROWS[self.method])

    def _given(self, sample: Labelled) -> Floats:
        return sample.on_labels(np.array(self.thresholds or ()))

    def _fit_paper(self, sample: Labelled, min_rows: int) -> Layers:
        first, last = np.quantile(sample.y, _PAPER_QUANTILES)
        grid = sample.even_thresholds(first, last)
        splits = fit_splits(
            sample,
            np.union1d(grid, self._given(sample)),
            rounds=self.rounds,
            min_rows=min_rows,
            merit=lambda sizes, errors: errors.sum(axis=0),
            fit_map=LevelMap.fit,
        )
        if not splits:
            check.warn(
                f"forecasts will be left unchanged: no split of the {len(sample)} rows has "
                f"{min_rows} on each side. The default method needs no such split"
            )
        return Layers(splits, None)

    def _fit_regularised(self, sample: Labelled, min_rows: int) -> Layers:
        if len(sample) < FEWEST_ROWS:
            raise PersuadeError(
                f"too few rows for threshold recalibration: its cross-validation needs "
                f"{FEWEST_ROWS}, and there are {len(sample)}"
            )
        curves = Curves.unshifted(sample.y, np.union1d(cuts(sample.y), self._given(sample)))
        some = sample.thinned(_SPLIT_ROWS)
        # The point masses come first. Without them, repeated outcomes would look like errors.
        splits = fit_splits(
            Labelled(some.y, curves.apply(some.forecast)),
            curves.thresholds,
            rounds=self.rounds,
            min_rows=min_rows,
            merit=_beyond_noise,
            fit_map=_half_step,
        )
        return Layers(splits, curves.fit(Labelled(sample.y, replay(splits, sample.forecast))))

    def _transform(self, state: Layers, forecast: Forecast) -> Forecast:
        forecast = replay(state.splits, forecast)
        return forecast if state.curves is None else state.curves.apply(forecast)


def _beyond_noise(sizes: Floats, errors: Floats) -> Floats:
    """Weigh each side by its size: noise alone leaves m rows about ``0.3 / sqrt(m)`` off."""
    return np.asarray(np.sqrt(np.sum(sizes * errors**2, axis=0)) - _NOISE)


def _half_step(pit: Floats) -> LevelMap:
    """Return a smooth map that goes half way to making `pit` uniform."""
    full = LevelMap.fit(pit, max_knots=_FEWEST_KNOTS + int(len(pit) ** 0.5 / _ROOT_ROWS_PER_KNOT))
    return LevelMap(full.knots, (full.knots + full.levels) / 2)
