"""Held-out rows, sorted so that many rules can be counted on them quickly."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from persuade.checks import Floats


@dataclass(frozen=True, eq=False)
class SortedScores:
    """Rows sorted once by score, so that each set of intervals is counted in logarithmic time.

    Both fields have an array for outcome 0 and one for outcome 1: the rows' increasing `scores`,
    and the weight of the first 0, 1, 2, ... of them. No row weighs more than 1.
    """

    scores: tuple[Floats, ...]
    cumulative_weights: tuple[Floats, ...]

    @classmethod
    def of(cls, scores: Floats, outcomes: Floats, weights: Floats | None = None) -> SortedScores:
        """Sort checked rows."""
        ordered, cumulative = [], []
        for rows in (outcomes == 0, outcomes == 1):
            ordered.append(np.sort(scores[rows]))
            if weights is None:
                cumulative.append(np.arange(len(ordered[-1]) + 1.0))
            else:
                cumulative.append(np.append(0.0, weights[rows][scores[rows].argsort()].cumsum()))
        return cls(tuple(ordered), tuple(cumulative))

    def __len__(self) -> int:
        return sum(map(len, self.scores))

    @property
    def total(self) -> float:
        """The weight of all the rows."""
        return float(sum(weights[-1] for weights in self.cumulative_weights))

    def between(self, edges: Floats) -> Floats:
        """Return the weight by interval and outcome. An interval holds its lower edge."""
        columns = [
            np.diff(weights[scores.searchsorted(edges)], prepend=0, append=weights[-1])
            for scores, weights in zip(self.scores, self.cumulative_weights, strict=True)
        ]
        return np.column_stack(columns)
