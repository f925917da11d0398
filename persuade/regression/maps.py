"""Increasing maps of [0, 1] onto itself, and forecasts whose CDFs pass through them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from persuade import checks as check
from persuade.checks import Floats, Ints
from persuade.errors import PersuadeError
from persuade.regression.forecast import Warped
from persuade.regression.loops import Choices, Loops, loops_for

MAX_KNOTS = 4096  # keeps a saved map small, and moves no level by more than about 1 / 4096
_TYPICAL_CALLS = 10  # metrics ask one forecast about many thresholds, one at a time
_SMALLEST_KNOT = 1e-280  # closer to 0, the slope between two knots could overflow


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
class Recalibrated(Warped):
    """A forecast whose CDF passes through a chain of maps that differs from row to row.

    At step s, row i goes through ``maps[choices[i, s]]``, or through none if that is negative.
    """

    maps: tuple[LevelMap, ...]
    choices: Choices
    _by_row = ("base", "choices")

    def _warp(self, levels: Floats) -> Floats:
        starts, knots, values = pack(self.maps)
        self._loops(levels).compose(levels, self.choices, starts, knots, values)
        return levels

    def _unwarp(self, levels: Floats) -> Floats:
        starts, knots, values = pack(self.maps)
        backwards = np.ascontiguousarray(self.choices[:, ::-1])
        self._loops(levels).compose(levels, backwards, starts, values, knots)
        return levels

    def _loops(self, levels: Floats) -> Loops:
        return loops_for(levels.size * self.choices.shape[1] * _TYPICAL_CALLS)


def pack(maps: Sequence[LevelMap]) -> tuple[Ints, Floats, Floats]:
    """Return where each map starts, all their knots, and all their levels."""
    knots, levels = [m.knots for m in maps], [m.levels for m in maps]
    return np.cumsum([0, *map(len, knots)]), np.concatenate(knots), np.concatenate(levels)
