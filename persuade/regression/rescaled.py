"""Forecasts that keep another's shape between thresholds, and give it new probabilities."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from persuade import rounding
from persuade.checks import Bools, Floats, Ints
from persuade.regression.forecast import Forecast, count_preceding, keep_inside

NEGLIGIBLE = 1e-9  # a difference of two CDF values this small has too few digits to rescale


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

    def _cdf(self, y: Floats) -> Floats:
        return self._level(y, self.base._cdf(y), np.greater_equal)

    def _below(self, y: Floats) -> Floats:
        return self._level(y, self.base._below(y), np.greater)

    def _level_range(self, y: Floats) -> tuple[Floats, Floats]:
        low, high = self.base._level_range(y)
        return self._level(y, low, np.greater), self._level(y, high, np.greater_equal)

    def _level(self, y: Floats, base_level: Floats, passes: np.ufunc) -> Floats:
        k = np.searchsorted(self.thresholds, y, side="right")
        base_low, base_high, shaped = self._shape(k)
        start, end = self._spans(k)
        with np.errstate(all="ignore"):  # each formula may be 0 / 0 where it does not apply
            flat = np.where(end > start, (y - start) / (end - start), passes(y, start))
            share = np.where(shaped, (base_level - base_low) / (base_high - base_low), flat)
        low, high = _at_ends(self.levels, k)
        return np.where(share >= 1, high, np.minimum(low + share.clip(0, 1) * (high - low), high))

    def _quantile(self, level: Floats) -> Floats:
        # At level 0, skip the intervals that have no mass.
        k = count_preceding(self.levels, np.maximum(level, np.finfo(float).tiny), np.less)
        low, high = _at_ends(self.levels, k)
        share = (level - low) / (high - low)
        base_low, base_high, shaped = self._shape(k)
        inner = np.where(share >= 1, base_high, base_low + share * (base_high - base_low))
        edges = np.r_[-np.inf, self.thresholds, np.inf]
        inside = self.base._quantile(keep_inside(np.minimum(inner, base_high), level))
        start, end = self._spans(k)
        return np.where(shaped, inside.clip(edges[k], edges[k + 1]), start + share * (end - start))

    def _shape(self, k: Ints) -> tuple[Floats, Floats, Bools]:
        """Return the base's levels at the ends of interval `k`, and whether its shape is used."""
        low, high = _at_ends(self.base_levels, k)
        has_atom = np.zeros(len(self.thresholds) + 1, bool)
        has_atom[self._atom_intervals()] = True
        return low, high, (high - low > NEGLIGIBLE) & ~has_atom[k]

    def _spans(self, k: Ints) -> tuple[Floats, Floats]:
        """Return where the mass of interval `k` lies when the base's shape is not used."""
        just_below = np.nextafter(rounding.span(self.thresholds[0])[0], -np.inf)
        start = np.r_[just_below, self.thresholds]
        end = np.r_[just_below, self.thresholds[1:], self.thresholds[-1]]
        start[self._atom_intervals()] = end[self._atom_intervals()] = self.atoms
        return start[k], end[k]

    def _atom_intervals(self) -> Ints:
        return np.searchsorted(self.thresholds, self.atoms, side="right")


def _at_ends(levels: Floats, k: Ints) -> tuple[Floats, Floats]:
    """Return each row's levels at the two ends of interval `k`."""
    rows, last = np.arange(len(levels)), levels.shape[1] - 1
    return (
        np.where(k > 0, levels[rows, np.maximum(k - 1, 0)], 0),
        np.where(k <= last, levels[rows, np.minimum(k, last)], 1),
    )
