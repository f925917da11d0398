"""A calibration curve for ``P(Y < threshold)`` at each of many thresholds, fitted together.

Each curve adds a shift to the log odds, which is linear between knots. The shifts grow from zero
by small Newton steps on the log loss, each smoothed over neighbouring knots and thresholds.
Cross-validation says when to stop, so a calibrated forecast is left almost as it is.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from persuade import checks as check
from persuade.checks import Bools, Floats, Ints
from persuade.errors import PersuadeError
from persuade.regression.forecast import Forecast
from persuade.regression.labelled import Labelled, below, blocks
from persuade.regression.loops import loops_for
from persuade.regression.rescaled import Rescaled

# These two give saved shifts their meaning, and must not change.
_KNOTS = np.linspace(-6, 6, 25)
_KEPT = 0.01  # each tail keeps at least this share of its probability, so nothing is ruled out

_PAD = 1 / (1 + np.exp(_KNOTS[-1]))  # moves probabilities 0 and 1 onto the outer knots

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
# The held-out log likelihood must gain this much, which a calibrated forecast seldom does by luck.
_MIN_GAIN, _MIN_GAIN_PER_THRESHOLD = 2.0, 0.3
_FOLD_SEED = 0x5DEECE66D


@dataclass(frozen=True, eq=False)
class Curves:
    """The `shifts` of the log odds, with a line for each threshold and a column for each knot.

    `atoms` are repeated outcomes that lie alone between two thresholds, and get all the mass there.
    """

    thresholds: Floats
    shifts: Floats
    atoms: Floats

    def __post_init__(self) -> None:
        for name in ("thresholds", "shifts", "atoms"):
            values = check.frozen(check.finite(name, getattr(self, name)))
            object.__setattr__(self, name, values)
        if self.thresholds.ndim != 1 or np.any(np.diff(self.thresholds) <= 0):
            raise PersuadeError("the curves' thresholds must rise strictly")
        if self.shifts.shape != (len(self.thresholds), len(_KNOTS)) or self.atoms.ndim != 1:
            raise PersuadeError(
                f"curves need {len(_KNOTS)} shifts for each threshold, and a list of atoms"
            )

    @classmethod
    def unshifted(cls, y: Floats, thresholds: Floats) -> Self:
        """Return curves at the sorted `thresholds` that only gather mass onto the atoms of `y`."""
        outcomes, counts = np.unique(y, return_counts=True)
        intervals = np.searchsorted(thresholds, outcomes, side="right")
        atoms = outcomes[(np.bincount(intervals)[intervals] == 1) & (counts >= _ATOM_ROWS)]
        return cls(thresholds, np.zeros((len(thresholds), len(_KNOTS))), atoms)

    def fit(self, sample: Labelled) -> Self:
        """Return these curves, with the shifts that the sample supports."""
        folds = np.random.default_rng(_FOLD_SEED).permutation(len(sample)) % _FOLDS
        loops = loops_for(len(sample) * len(self.thresholds))
        tallies = loops.map(lambda threshold: _tally(sample, threshold, folds), self.thresholds)
        rows, hits = np.transpose(list(tallies), (1, 2, 0, 3))
        return replace(self, shifts=_boost(rows, hits, _places(sample.y, self.thresholds)))

    def apply(self, forecast: Forecast) -> Forecast:
        """Return the forecast with each probability at a threshold moved onto its curve."""
        if not self.shifts.any() and not self.atoms.size:
            return forecast
        base_levels, levels = np.empty((2, len(forecast), len(self.thresholds)))

        def fill(rows: slice) -> None:
            for k, p in enumerate(below(forecast[rows], self.thresholds)):
                log_odds = _log_odds(p)
                shifted = _logistic(log_odds + np.interp(log_odds, _KNOTS, self.shifts[k]))
                unpadded = (shifted - _PAD) / (1 - 2 * _PAD)
                base_levels[rows, k] = p
                levels[rows, k] = unpadded.clip(_KEPT * p, 1 - _KEPT * (1 - p))

        list(loops_for(levels.size).map(fill, blocks(len(forecast))))
        levels.sort(axis=1)  # curves may cross, and sorting only brings a CDF nearer the truth
        base_levels.flags.writeable = levels.flags.writeable = False
        return Rescaled(forecast, self.thresholds, base_levels, levels, self.atoms)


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
    outcomes = np.sort(y)
    by_value = np.interp(thresholds, outcomes[[0, -1]], [0, 1])
    return np.asarray(
        (1 - _VALUE_WEIGHT) * np.searchsorted(outcomes, thresholds) / len(y)
        + _VALUE_WEIGHT * by_value
    )


def _tally(sample: Labelled, threshold: float, folds: Ints) -> Floats:
    """Count the rows, and those below the threshold, for each fold and knot.

    A row is shared between the two knots around its log odds.
    """
    position = np.interp(_log_odds(below(sample.forecast, threshold)), _KNOTS, range(len(_KNOTS)))
    knot = np.minimum(position.astype(np.intp), len(_KNOTS) - 2)
    cell, upper, size = folds * len(_KNOTS) + knot, position - knot, _FOLDS * len(_KNOTS)
    sums = [
        np.bincount(cell, weight * (1 - upper), size) + np.bincount(cell + 1, weight * upper, size)
        for weight in (1, _padded(sample.y < threshold))
    ]
    return np.reshape(sums, (2, _FOLDS, len(_KNOTS)))


def _boost(rows: Floats, hits: Floats, places: Floats) -> Floats:
    """Return the shifts, from tallies of shape (folds, thresholds, knots)."""
    # One model leaves out each fold, and a last one leaves out nothing.
    seen_rows, seen_hits = (
        tally.sum(axis=0) - np.concatenate([tally, np.zeros_like(tally[:1])])
        for tally in (rows, hits)
    )
    across = _gaussian_weights(places, _PLACE_BANDWIDTH) / (
        _THRESHOLDS * _PLACE_BANDWIDTH * (2 * np.pi) ** 0.5
    )
    along = _gaussian_weights(_KNOTS, _KNOT_BANDWIDTH)
    shifts = np.zeros_like(seen_rows)
    path, losses = [], []
    for _ in range(_MAX_STEPS + 1):
        log_odds = _KNOTS + shifts
        path.append(shifts[-1])
        losses.append(np.sum(rows * np.logaddexp(0, log_odds[:-1]) - hits * log_odds[:-1]))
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


def _log_odds(p: Floats) -> Floats:
    padded = _padded(p)
    return np.asarray(np.log(padded / (1 - padded)))


def _logistic(log_odds: Floats) -> Floats:
    return np.asarray((1 + np.tanh(log_odds / 2)) / 2)
