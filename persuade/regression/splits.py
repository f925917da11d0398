"""Algorithms 2 and 3 of the paper: recalibrate the two sides of the worst split, and repeat."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from persuade import checks as check
from persuade.checks import Floats
from persuade.regression.calibration import TCE_ALPHAS
from persuade.regression.forecast import Forecast
from persuade.regression.labelled import Labelled, below, blocks
from persuade.regression.loops import Loops, loops_for
from persuade.regression.maps import LevelMap, Recalibrated, pack


@dataclass(frozen=True, eq=False)
class Split:
    """One round: rows with ``P(Y < threshold) <= alpha`` take the `low` map, others the `high`."""

    threshold: float
    alpha: float
    low: LevelMap
    high: LevelMap

    def __post_init__(self) -> None:
        check.number("a split's threshold", self.threshold)
        check.number("a split's alpha", self.alpha, 0, 1)

    def apply(self, table: Floats, probabilities: Floats, loops: Loops) -> None:
        """Recalibrate a table of levels in place, given each row's ``P(Y < threshold)``."""
        choices = (probabilities > self.alpha).astype(np.int32)[:, None]
        loops.compose(table, choices, *pack([self.low, self.high]))


def fit_splits(
    sample: Labelled,
    thresholds: Floats,
    *,
    rounds: int,
    min_rows: int,
    merit: Callable[[Floats, Floats], Floats],
    fit_map: Callable[[Floats], LevelMap],
) -> tuple[Split, ...]:
    """Take the split of the greatest `merit` in each round, until none has a positive one.

    `merit` gets the two sides' sizes and distances from uniform, with the sides on the first axis.
    """
    table = np.vstack([below(sample.forecast, thresholds), sample.pit()])
    pit = table[-1]
    loops = loops_for(table.size * rounds)
    splits: list[Split] = []
    while len(splits) < rounds:
        order = np.argsort(pit)
        ordered = pit[order]
        found = [loops.deviations(ordered, p[order], TCE_ALPHAS) for p in table[:-1]]
        sizes, errors = np.transpose(found, (1, 2, 0, 3))
        merits = np.where(sizes.min(axis=0) >= min_rows, merit(sizes, errors), 0)
        if merits.max() <= 0:
            break
        line, column = np.unravel_index(np.argmax(merits), merits.shape)
        low = table[line] <= TCE_ALPHAS[column]
        maps = fit_map(pit[low]), fit_map(pit[~low])
        splits.append(Split(float(thresholds[line]), float(TCE_ALPHAS[column]), *maps))
        splits[-1].apply(table, table[line], loops)
    return tuple(splits)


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
