"""Confidence bounds on what a fixed predictor does in the population, from independent rows.

They hold at every sample size. All rest on one bet, which docs/guarantee.md proves: if z <= 1
and 0 < stake < 1, the product of (1 - stake z) / (1 - stake E[z]) over the rows has mean 1, so
it reaches 1 / risk with probability at most risk. A stake must not depend on the rows. It is
planned from the predictor's own figures, and a poor plan only widens the bound.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from persuade import checks as check
from persuade.checks import Floats, sums
from persuade.model.predictor import Predictor, weighted_norm

_RESERVE = 0.05  # of the risk, for a second stake in case the plan is far off
_CHORD_ENDS = np.append(0, np.geomspace(1e-6, 1, 280))
_TANGENT_POINTS = np.geomspace(1e-3, 1, 24)


@dataclass(frozen=True, eq=False)
class Rows:
    """Held-out scores, sorted, for outcome 0 and for outcome 1."""

    scores: tuple[Floats, Floats]

    @classmethod
    def of(cls, scores: Floats, outcomes: Floats) -> Rows:
        """Sort checked rows once, so that each predictor is tallied in logarithmic time."""
        return cls((np.sort(scores[outcomes == 0]), np.sort(scores[outcomes == 1])))

    def __len__(self) -> int:
        return sum(map(len, self.scores))

    def tally(self, predictor: Predictor) -> Tally:
        """Count the rows by prediction and outcome, sharing out those that get a lottery."""
        rule, columns = predictor.rule, []
        for scores in self.scores:
            rows = np.diff(scores.searchsorted(rule.edges), prepend=0, append=len(scores))
            shared = rows[rule.intervals] * rule.shares
            columns.append(sums(rule.signals, shared, len(predictor.predictions)))
        return Tally(predictor, np.column_stack(columns), len(self))


@dataclass(frozen=True, eq=False)
class Tally:
    """The `counts` of held-out rows, with a line for each prediction and a column per outcome."""

    predictor: Predictor
    counts: Floats
    rows: int

    @classmethod
    def of(cls, predictor: Predictor, scores: Any, outcomes: Any) -> Tally:
        """Check a caller's held-out rows, and count them."""
        scores = (check.vector if predictor.takes_scores else check.probabilities)("scores", scores)
        outcomes = check.outcomes("outcomes", outcomes)
        check.same_length(scores=scores, outcomes=outcomes)
        return Rows.of(scores, outcomes).tally(predictor)

    def ece(self, norm: float) -> float:
        """Return the ECE of the rows themselves."""
        seen = self.counts.sum(axis=1)
        errors = np.abs((self.counts * self._residuals).sum(axis=1))[seen > 0] / seen[seen > 0]
        return weighted_norm(errors, seen[seen > 0] / self.rows, norm)

    def most_ece(self, norm: float, risk: float, size: float) -> float:
        """Bound the population's ECE from above. The bound is sharpest for one near `size`."""
        largest = float(np.abs(self._residuals).max())
        if not self.rows:
            return largest
        if norm == math.inf:
            # Only the largest error's own bound has to hold, so the risk is not divided.
            most = np.maximum(self._most_bias(1, risk), self._most_bias(-1, risk))
            return float(most.max())
        ends = np.array([0.0, 1.0]) if norm == 1 else _CHORD_ENDS
        slopes = np.diff(ends**norm) / np.diff(ends)
        chords = self._lines(slopes, ends[:-1] ** norm - slopes * ends[:-1])
        most_power = self._most(
            lambda stake: self._gains(chords, stake).min(axis=0).sum(),
            self._square(norm, size),
            risk,
        )
        return min(max(float(most_power), 0.0) ** (1 / norm), largest)

    def least_ece(self, norm: float, risk: float, size: float) -> float:
        """Bound the population's ECE from below. The bound is sharpest for one near `size`."""
        if norm == math.inf:
            each = risk / self.counts.size
            most = np.minimum(self._most_bias(1, each), self._most_bias(-1, each))
            return max(-float(most.min()), 0.0)
        points = np.ones(1) if norm == 1 else _TANGENT_POINTS
        tangents = self._lines(norm * points ** (norm - 1), (1 - norm) * points**norm)
        tangents[(tangents < -1).any(axis=2)] = 0  # such a bet could lose more than it has

        def mixed(stake: float) -> float:
            gains = self._gains(-tangents, stake)
            return float((np.logaddexp.reduce(gains) - math.log(len(gains))).sum())

        least_power = -self._most(mixed, self._square(norm, size), risk)
        return float(max(0.0, least_power) ** (1 / norm))

    def mean(self, payoffs: Floats) -> float:
        """Return the rows' mean of `payoffs`, given by prediction and outcome."""
        least = float(payoffs.min())
        return least + float((self.counts * (payoffs - least)).sum()) / self.rows

    def interval(self, payoffs: Floats, risk: float) -> tuple[float, float]:
        """Bound the population's mean of `payoffs` on both sides."""
        least, most = float(payoffs.min()), float(payoffs.max())
        if least == most:
            return least, most
        shares = (payoffs - least) / (most - least)
        centre = min(float((self._planned * shares).sum()), 1.0)
        square = (self._planned * (shares - centre) ** 2).sum()

        def reach(z: Floats) -> float:
            return float(self._most(lambda stake: self._gains(z, stake).sum(), square, risk / 2))

        low, high = centre - reach(centre - shares), centre + reach(shares - centre)
        return max(least + (most - least) * low, least), min(least + (most - least) * high, most)

    @property
    def _residuals(self) -> Floats:
        """Each prediction less each outcome."""
        return np.column_stack([self.predictor.predictions, self.predictor.predictions - 1])

    @property
    def _planned(self) -> Floats:
        """The share of rows that the predictor expects in each entry of `counts`."""
        masses, truths = self.predictor.masses, self.predictor.true_probabilities
        return np.column_stack([masses * (1 - truths), masses * truths])

    def _square(self, norm: float, size: float) -> float:
        """Return the planned mean of z ** 2, for the line that touches the power at `size`."""
        brier = float((self._planned * self._residuals**2).sum())
        return float(brier * (norm * min(size, 1.0) ** (norm - 1)) ** 2)

    def _lines(self, slopes: Floats, heights: Floats) -> Floats:
        """Return each line and its mirror image at the residuals: by line, prediction, outcome."""
        slopes, heights = np.append(slopes, -slopes), np.append(heights, heights)
        return slopes[:, None, None] * self._residuals + heights[:, None, None]

    def _gains(self, z: Floats, stake: Any) -> Floats:
        """Return the logarithm of what the bet wins on each prediction's rows."""
        return np.asarray((self.counts * np.log1p(-np.asarray(stake)[..., None] * z)).sum(axis=-1))

    def _most_bias(self, sign: int, risk: float) -> Floats:
        """Bound ``sign * (q - E[Y|q])`` from above, for each prediction q on its own."""
        z = sign * self._residuals
        squares = (self._planned * z**2).sum(axis=1)
        seen = np.maximum(self.counts.sum(axis=1), 1e-9)
        most = self._most(lambda stake: self._gains(z, stake), squares, risk, seen)
        return np.asarray(np.minimum(most, z.max(axis=1)))

    def _most(self, gain: Callable[[Any], Any], square: Any, risk: float, rows: Any = None) -> Any:
        """Return the mean of z above which the bet has multiplied its money by 1 / `risk`.

        ``gain(stake)`` is the sum of log(1 - stake z), and `square` the planned mean of z ** 2.
        If only some `rows` are bet on, the others count in `square` as 0.
        """
        rows, bounds = self.rows if rows is None else rows, []
        for share, planned in ((1 - _RESERVE, square), (_RESERVE, 0.25)):
            surprise = -math.log(share * risk)
            stake = 1 / (1 + np.sqrt(np.maximum(self.rows * planned, 1) / (2 * surprise)))
            bounds.append(-np.expm1((gain(stake) - surprise) / rows) / stake)
        return np.minimum(*bounds)
