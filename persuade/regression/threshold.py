"""Threshold recalibration: the paper's, and the regularised default.

Each calibration curve of the default adds a shift to the log odds of ``P(Y < threshold)``, which is
linear between knots. The shifts grow from zero by small Newton steps on the log loss.
"""

from __future__ import annotations

import copy
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from persuade import checks as check
from persuade.checks import Bools, Floats, Ints
from persuade.errors import PersuadeError, Setting
from persuade.regression import recalibrators
from persuade.regression.forecast import (
    Forecast,
    LevelMap,
    Loops,
    Recalibrated,
    Rescaled,
    below,
    loops_for,
    pack,
)
from persuade.regression.metrics import TCE_ALPHAS
from persuade.regression.recalibrators import FEWEST_ROWS, ForecastRecalibrator, state_of
from persuade.regression.rows import SEED, Labelled, blocks

# These three give saved shifts their meaning, and must not change.
KNOTS = np.linspace(-6, 6, 25)
_KEPT = 0.01  # each tail keeps at least this share of its probability, so nothing is ruled out
_FAR_TAIL = 0.02  # the share at each end of a forecast that `_capped` keeps from growing outwards

_PAD = 1 / (1 + np.exp(KNOTS[-1]))  # moves probabilities 0 and 1 onto the outer knots

# The settings below were chosen on held-out rows; docs/validation.md says which.
_THRESHOLDS = 40
# A threshold's place, from 0 to 1, is a weighted mean of its scaled value and its rank.
_VALUE_WEIGHT = 0.3
_ATOM_ROWS = 5  # an outcome that occurs this often can get a point mass
_PLACE_BANDWIDTH = 0.04  # for smoothing over the places of the thresholds
_KNOT_BANDWIDTH = 1.0  # for smoothing over the knots, in log odds
_FOLDS = 5
_MAX_STEPS = 100
_LEARNING_RATE = 0.5
_MAX_NEWTON_STEP = 2.0  # in log odds, so that a knot with only one outcome does not run away
_RIDGE = 5.0  # added to the curvature, so that a knot with few rows moves little
# The held-out log likelihood must gain this much, which a calibrated forecast seldom does.
_MIN_GAIN, _MIN_GAIN_PER_THRESHOLD = 2.0, 0.3
#: A smooth map has this many knots, and one more for each such step in the root of its rows.
_FEWEST_KNOTS, _ROOT_ROWS_PER_KNOT = 8, 8
_FOLD_SEED = 0x5DEECE66D

#: The default for the fewest rows on a side of a split. The published tables used over 200.
_MIN_ROWS = {"regularised": 30, "paper": 201}
#: Splits are fitted to at most this many rows. Their noise is by then far below the error that
#: the curves remove.
_SPLIT_ROWS = 50_000
_MAX_THRESHOLDS = 200  # a recalibrated forecast holds two numbers for each row and threshold
_MAX_ROUNDS = 1000  # applying the splits takes time in proportion to the square of their number
#: The scaled error of a calibrated forecast's worst split is seldom larger than this.
_NOISE = 1.15
_PAPER_LEVELS = 0.2, 0.8  # the paper's thresholds lie between these quantiles of the outcomes


@dataclass(frozen=True, eq=False)
class Split:
    """One round: rows with ``P(Y < threshold) <= alpha`` take the `low` map, others the `high`."""

    threshold: float
    alpha: float
    low: LevelMap
    high: LevelMap

    def apply(self, table: Floats, probabilities: Floats, loops: Loops) -> None:
        """Recalibrate a table of levels in place, given each row's ``P(Y < threshold)``."""
        choices = (probabilities > self.alpha).astype(np.int32)[:, None]
        loops.compose(table, choices, *pack([self.low, self.high]))


def fit_splits(
    sample: Labelled, thresholds: Floats, rounds: int, min_rows: int, *, regularised: bool
) -> tuple[Split, ...]:
    """Recalibrate both sides of the worst split in each round, until none is bad enough."""
    fit_map = _half_step if regularised else LevelMap.fit
    table = np.vstack([below(sample.forecast, thresholds), sample.pit])
    pit = table[-1]
    loops = loops_for(table.size * rounds)
    splits: list[Split] = []
    while len(splits) < rounds:
        order = np.argsort(pit)
        ordered = pit[order]
        found = [loops.deviations(ordered, p[order], TCE_ALPHAS) for p in table[:-1]]
        sizes, errors = np.transpose(found, (1, 2, 0, 3))
        merits = errors.sum(axis=0)
        if regularised:  # noise alone leaves a side of m rows about 0.3 / sqrt(m) off
            merits = np.sqrt(np.sum(sizes * errors**2, axis=0)) - _NOISE
        merits = np.where(sizes.min(axis=0) >= min_rows, merits, 0)
        if merits.max() <= 0:
            break
        line, column = np.unravel_index(np.argmax(merits), merits.shape)
        low = table[line] <= TCE_ALPHAS[column]
        maps = fit_map(pit[low]), fit_map(pit[~low])
        splits.append(Split(float(thresholds[line]), float(TCE_ALPHAS[column]), *maps))
        splits[-1].apply(table, table[line], loops)
    return tuple(splits)


def _without_copies(sample: Labelled) -> Labelled:
    """If events are repeated, keep about as many rows as there are events.

    Copies would pass for evidence, and for point masses. Rows are kept at even steps in the order
    of their outcomes, so that an outcome that really is common keeps its share.
    """
    if sample.repeats() is None:
        return sample
    columns = sample.y, sample.medians
    count = max(len(np.unique(np.column_stack(columns), axis=0)), FEWEST_ROWS)
    # Many outcomes for each forecast are no copies, even if some forecasts always have the same.
    if count > 2 * max(len(np.unique(column)) for column in columns):
        return sample
    steps = np.arange(count) * (len(sample) - 1) // (count - 1)
    return sample.select(np.sort(np.lexsort(columns[::-1])[steps]))


def _half_step(pit: Floats) -> LevelMap:
    """Return a map that goes half way to making `pit` uniform. Few knots keep it smooth."""
    full = LevelMap.fit(pit, _FEWEST_KNOTS + int(len(pit) ** 0.5 / _ROOT_ROWS_PER_KNOT))
    return LevelMap(full.knots, (full.knots + full.levels) / 2)


def replay(splits: tuple[Split, ...], forecast: Forecast) -> Forecast:
    """Return the forecast after every split, tracking it only at the splits' thresholds."""
    if not splits:
        return forecast
    thresholds = np.array([split.threshold for split in splits])
    loops = loops_for(len(forecast) * len(splits) ** 2)
    choices = np.empty((len(forecast), len(splits)), np.int32)
    for rows in blocks(len(forecast)):
        table = below(forecast[rows], thresholds)
        for step, split in enumerate(splits):
            choices[rows, step] = 2 * step + (table[step] > split.alpha)
            split.apply(table[step + 1 :], table[step], loops)
    return Recalibrated(forecast, tuple(m for s in splits for m in (s.low, s.high)), choices)


@dataclass(frozen=True, eq=False)
class Curves:
    """The `shifts` of the log odds, with a line for each threshold and a column for each knot.

    `atoms` are repeated outcomes that lie alone between two thresholds, and get all the mass there.
    """

    thresholds: Floats
    shifts: Floats
    atoms: Floats
    #: Whether a far tail is kept from growing outwards. In older files it is not.
    capped: bool = False

    @classmethod
    def unshifted(cls, y: Floats, thresholds: Floats) -> Self:
        """Return curves at the sorted `thresholds` that only gather mass onto the atoms of `y`."""
        outcomes, counts = np.unique(y, return_counts=True)
        intervals = np.searchsorted(thresholds, outcomes, side="right")
        atoms = outcomes[(np.bincount(intervals)[intervals] == 1) & (counts >= _ATOM_ROWS)]
        shifts = np.zeros((len(thresholds), len(KNOTS)))
        return cls(check.frozen(thresholds), check.frozen(shifts), check.frozen(atoms))

    def fit(self, sample: Labelled) -> Self:
        """Return these curves, with the shifts that the sample supports."""
        folds = np.random.default_rng(_FOLD_SEED).permutation(len(sample)) % _FOLDS
        loops = loops_for(len(sample) * len(self.thresholds))
        tallies = loops.map(lambda threshold: _tally(sample, threshold, folds), self.thresholds)
        rows, hits = np.transpose(list(tallies), (1, 2, 0, 3))
        shifts = _boost(rows, hits, _places(sample.y, self.thresholds))
        return replace(self, shifts=check.frozen(shifts), capped=bool(shifts.any()))

    def apply(self, forecast: Forecast) -> Forecast:
        """Return the forecast with each probability at a threshold moved onto its curve."""
        if not self.shifts.any() and not self.atoms.size:
            return forecast
        base_levels, levels = np.empty((2, len(forecast), len(self.thresholds)))

        def fill(rows: slice) -> None:
            for k, p in enumerate(below(forecast[rows], self.thresholds)):
                log_odds = _log_odds(p)
                shifted = _logistic(log_odds + np.interp(log_odds, KNOTS, self.shifts[k]))
                unpadded = (shifted - _PAD) / (1 - 2 * _PAD)
                base_levels[rows, k] = p
                levels[rows, k] = unpadded.clip(_KEPT * p, 1 - _KEPT * (1 - p))
            if self.capped:
                levels[rows] = _capped(levels[rows], base_levels[rows])

        list(loops_for(levels.size).map(fill, blocks(len(forecast))))
        levels.sort(axis=1)  # curves may cross, and sorting only brings a CDF nearer the truth
        base_levels.flags.writeable = levels.flags.writeable = False
        return Rescaled(forecast, self.thresholds, base_levels, levels, self.atoms)


def _capped(levels: Floats, base_levels: Floats) -> Floats:
    """Give no threshold in a row's far tail more probability beyond it than a nearer one has.

    A curve pools every row that all but rules its threshold out. A few surprises among small places
    would otherwise give a large one the same chance of falling to their size.
    """
    low = np.minimum.accumulate(levels[:, ::-1], axis=1)[:, ::-1]
    high = np.maximum.accumulate(levels, axis=1)
    return np.select([base_levels < _FAR_TAIL, base_levels > 1 - _FAR_TAIL], [low, high], levels)


def cuts(y: Floats) -> Floats:
    """Return about 40 thresholds, halfway between outcomes, that set the common outcomes apart.

    There is also one beyond each extreme, unless that outcome repeats: then it is taken for a
    bound, and as an atom it gets the whole tail.
    """
    outcomes, counts = np.unique(y, return_counts=True)
    padded = np.r_[2 * outcomes[0] - outcomes[1], outcomes, 2 * outcomes[-1] - outcomes[-2]]
    halfway = padded[:-1] / 2 + padded[1:] / 2
    spread = np.searchsorted(_places(y, halfway), np.linspace(0, 1, _THRESHOLDS)[1:-1])
    common = np.flatnonzero(counts >= max(len(y) / _THRESHOLDS, _ATOM_ROWS))
    first, last = int(counts[0] >= _ATOM_ROWS), len(outcomes) - int(counts[-1] >= _ATOM_ROWS)
    return np.unique(halfway[np.r_[first, spread, common, common + 1, last].clip(first, last)])


def _places(y: Floats, thresholds: Floats) -> Floats:
    """Place thresholds in [0, 1], mostly by rank, but so that a long tail also has room."""
    by_value = np.interp(thresholds, [y.min(), y.max()], [0, 1])
    ranks = np.searchsorted(np.sort(y), thresholds)
    return np.asarray((1 - _VALUE_WEIGHT) * ranks / len(y) + _VALUE_WEIGHT * by_value)


def _tally(sample: Labelled, threshold: float, folds: Ints) -> Floats:
    """Count the rows, and those below the threshold, for each fold and knot.

    A row is shared between the two knots around its log odds.
    """
    position = np.interp(_log_odds(below(sample.forecast, threshold)), KNOTS, range(len(KNOTS)))
    knot = np.minimum(position.astype(np.intp), len(KNOTS) - 2)
    cell, upper, size = folds * len(KNOTS) + knot, position - knot, _FOLDS * len(KNOTS)
    sums = [
        np.bincount(cell, weight * (1 - upper), size) + np.bincount(cell + 1, weight * upper, size)
        for weight in (1, _padded(sample.y < threshold))
    ]
    return np.reshape(sums, (2, _FOLDS, len(KNOTS)))


def _boost(rows: Floats, hits: Floats, places: Floats) -> Floats:
    """Return the shifts, from tallies of shape (folds, thresholds, knots)."""
    # One model leaves out each fold, and a last one leaves out nothing.
    seen_rows, seen_hits = (
        tally.sum(axis=0) - np.concatenate([tally, np.zeros_like(tally[:1])])
        for tally in (rows, hits)
    )
    total_weight = _THRESHOLDS * _PLACE_BANDWIDTH * (2 * np.pi) ** 0.5
    across = _gaussian_weights(places, _PLACE_BANDWIDTH) / total_weight
    along = _gaussian_weights(KNOTS, _KNOT_BANDWIDTH)
    shifts = np.zeros_like(seen_rows)
    path, losses = [], []
    for _ in range(_MAX_STEPS + 1):
        log_odds = KNOTS + shifts
        path.append(shifts[-1])
        losses.append(np.sum(rows * np.log1p(np.exp(log_odds[:-1])) - hits * log_odds[:-1]))
        p = _logistic(log_odds)
        gradient = across @ (seen_hits - seen_rows * p) @ along
        curvature = across @ (seen_rows * p * (1 - p)) @ along
        step = np.clip(gradient / (curvature + _RIDGE), -_MAX_NEWTON_STEP, _MAX_NEWTON_STEP)
        shifts = shifts + _LEARNING_RATE * step
    best = int(np.argmin(losses))
    needed = _MIN_GAIN + _MIN_GAIN_PER_THRESHOLD * len(places)
    return np.asarray(path[best if losses[0] - losses[best] > needed else 0])


def _gaussian_weights(points: Floats, bandwidth: float) -> Floats:
    return np.exp(-(((points[:, None] - points) / bandwidth) ** 2) / 2)


def _padded(p: Floats | Bools) -> Floats:
    return np.asarray(_PAD + (1 - 2 * _PAD) * p)


# SciPy's logit and expit round otherwise. Where outcomes lie far in a tail, that changes the fit.


def _log_odds(p: Floats) -> Floats:
    padded = _padded(p)
    return np.asarray(np.log(padded / (1 - padded)))


def _logistic(log_odds: Floats) -> Floats:
    return np.asarray((1 + np.tanh(log_odds / 2)) / 2)


@dataclass(frozen=True, eq=False)
class Layers:
    """What threshold recalibration learns: the `splits` in order, then any `curves`."""

    splits: tuple[Split, ...]
    curves: Curves | None


@dataclass(eq=False, kw_only=True)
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
      cross-validation decides how far they move. Between thresholds the CDF keeps its shape. In a
      row's outer 2%, no threshold gets more probability beyond it than a nearer one has.
    - An outcome that occurs five times or more, alone between two thresholds, gets all the
      probability between them. This suits counts, and rounded or clipped outcomes.

    The rounds and the curves need clear evidence, so a calibrated forecaster usually comes back
    unchanged. The default also has limits:

    - Rows that plainly repeat events, forecast and all, are thinned to about one for each. Rows of
      one event with different forecasts count as independent.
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
        >>> ThresholdRecalibrator.paper().method
        'paper'
        """
        return cls(method="paper")

    def staged_transform(self, forecast: Any) -> Iterator[Forecast]:
        """Yield the forecast as it is given, and after each round. The last is `transform`'s.

        The default method's calibration curves count as one more round.

        Parameters
        ----------
        forecast : Forecast or frozen SciPy distribution

        Yields
        ------
        Forecast

        Examples
        --------
        >>> from persuade.regression import Gaussian, crps
        >>> mean = np.linspace(-2, 2, 1000)
        >>> y, forecast = np.random.default_rng(0).normal(mean / 2), Gaussian(mean, std=1)
        >>> fitted = ThresholdRecalibrator(method="paper", rounds=1).fit(forecast, y)
        >>> before, after = (crps(y, each) for each in fitted.staged_transform(forecast))
        >>> after < before
        True
        """
        state, earlier = state_of(self), copy.copy(self)
        for count in range(len(state.splits) + (state.curves is not None)):
            earlier.state_ = Layers(state.splits[:count], None)
            yield earlier.transform(forecast)
        yield self.transform(forecast)

    def _fit(self, sample: Labelled) -> Layers:
        given = sample.on_outcomes(np.array(self.thresholds or ()))
        min_rows = self.min_rows or _MIN_ROWS[self.method]
        if self.method == "paper":
            grid = np.union1d(sample.even_thresholds(*np.quantile(sample.y, _PAPER_LEVELS)), given)
            splits = fit_splits(sample, grid, self.rounds, min_rows, regularised=False)
            if not splits:
                check.warn(
                    f"forecasts will be left unchanged: no split of the {len(sample)} rows has "
                    f"{min_rows} on each side. The default method needs no such split"
                )
            return Layers(splits, None)
        if len(sample) < FEWEST_ROWS:
            raise PersuadeError(
                f"too few rows for threshold recalibration: its cross-validation needs "
                f"{FEWEST_ROWS}, and there are {len(sample)}"
            )
        sample = _without_copies(sample)
        curves = Curves.unshifted(sample.y, np.union1d(cuts(sample.y), given))
        some = sample
        if len(sample) > _SPLIT_ROWS:
            rows = np.random.default_rng(SEED).choice(len(sample), _SPLIT_ROWS, replace=False)
            some = sample.select(np.sort(rows))
        # The point masses come first. Without them, repeated outcomes would look like errors.
        some = Labelled(some.y, curves.apply(some.forecast))
        splits = fit_splits(some, curves.thresholds, self.rounds, min_rows, regularised=True)
        return Layers(splits, curves.fit(Labelled(sample.y, replay(splits, sample.forecast))))

    def _transform(self, state: Layers, forecast: Forecast) -> Forecast:
        forecast = replay(state.splits, forecast)
        return forecast if state.curves is None else state.curves.apply(forecast)


def recalibrator_of(
    method: str, thresholds: Sequence[float], minimum: float | None
) -> ForecastRecalibrator[Any]:
    """Return the recalibrator that a `method` names. Those that can will use the `thresholds`."""
    given = tuple(thresholds) or None
    kinds: dict[str, ForecastRecalibrator[Any]] = {
        "threshold": ThresholdRecalibrator(thresholds=given, minimum=minimum),
        "paper": ThresholdRecalibrator(method="paper", thresholds=given, minimum=minimum),
        "average": recalibrators.AverageRecalibrator(minimum=minimum),
        "distribution": recalibrators.DistributionRecalibrator(minimum=minimum),
    }
    if method not in kinds:
        raise PersuadeError(Setting("method"), f" must be one of {list(kinds)}, but is {method!r}")
    return kinds[method]
