"""Threshold recalibration."""

from __future__ import annotations

import warnings
from dataclasses import dataclass
from typing import Self

import numpy as np

from persuade import _checks
from persuade._checks import Floats
from persuade._errors import PersuadeWarning
from persuade.regression._loops import Loops, loops_for
from persuade.regression._sample import THRESHOLD_COUNT, Sample, below
from persuade.regression.calibration import TCE_ALPHAS
from persuade.regression.forecast import Forecast
from persuade.regression.maps import LevelMap, Recalibrated
from persuade.regression.recalibrators import Recalibrator


@dataclass(frozen=True, eq=False)
class Split:
    """One round: rows with ``P(Y < threshold) <= alpha`` take the `low` map, others the `high`."""

    threshold: float
    alpha: float
    low: LevelMap
    high: LevelMap

    def apply(self, table: Floats, probabilities: Floats, loops: Loops) -> None:
        """Recalibrate a table of levels in place, given each row's ``P(Y < threshold)``."""
        low = probabilities <= self.alpha
        for side, level_map in (low, self.low), (~low, self.high):
            loops.interpolate(table, np.flatnonzero(side), level_map.knots, level_map.levels)


@dataclass(eq=False, kw_only=True)
class ThresholdRecalibrator(Recalibrator[tuple[Split, ...]]):
    """Recalibrate the two sides of the worst split of the rows, again and again."""

    rounds: int = 40
    min_rows: int = 201

    def __post_init__(self) -> None:
        self.rounds = _checks.integer("rounds", self.rounds, 1, 1000)
        self.min_rows = _checks.integer("min_rows", self.min_rows, 2)

    @classmethod
    def paper(cls) -> Self:
        """Return a recalibrator with the settings behind the published tables."""
        return cls()

    def _fit(self, sample: Sample) -> tuple[Split, ...]:
        first, last = np.quantile(sample.y, [0.2, 0.8])
        thresholds = sample.snap(np.linspace(first, last, THRESHOLD_COUNT))
        table = np.vstack([below(sample.forecast, thresholds), sample.pit()])
        pit = table[-1]
        loops = loops_for(table.size * self.rounds)
        splits = []
        for _ in range(self.rounds):
            order = np.argsort(pit)
            found = [loops.deviations(pit[order], p[order], TCE_ALPHAS) for p in table[:-1]]
            sizes, errors = np.transpose(found, (1, 0, 2, 3))
            values = np.where(sizes.min(axis=1) >= self.min_rows, errors.sum(axis=1), -1)
            if values.max() < 0:
                break
            line, column = np.unravel_index(np.argmax(values), values.shape)
            low = table[line] <= TCE_ALPHAS[column]
            maps = LevelMap.fit(pit[low]), LevelMap.fit(pit[~low])
            splits.append(Split(float(thresholds[line]), float(TCE_ALPHAS[column]), *maps))
            splits[-1].apply(table, table[line], loops)
        if not splits:
            warnings.warn(
                f"forecasts will be left unchanged: no split of the {len(sample)} rows has "
                f"{self.min_rows} on each side",
                PersuadeWarning,
                stacklevel=3,
            )
        return tuple(splits)

    def _transform(self, state: tuple[Split, ...], forecast: Forecast) -> Forecast:
        if not state:
            return forecast
        table = below(forecast, np.array([split.threshold for split in state]))
        loops = loops_for(table.size * len(state))
        choices = np.empty((len(forecast), len(state)), np.int16)
        for step, split in enumerate(state):
            choices[:, step] = 2 * step + (table[step] > split.alpha)
            split.apply(table[step + 1 :], table[step], loops)
        return Recalibrated(forecast, tuple(m for s in state for m in (s.low, s.high)), choices)
