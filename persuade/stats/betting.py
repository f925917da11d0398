"""Confidence bounds on the ECE and the mean payoff of fixed predictions, from independent rows.

They hold at every sample size. All rest on one bet, which docs/guarantee.md proves: if z <= 1
and 0 < stake < 1, the product of (1 - stake z) / (1 - stake E[z]) over the rows has mean 1, so
it reaches 1 / risk with probability at most risk. A stake must not depend on the rows. It is
chosen from the shares that were expected beforehand, and a poor choice only widens the bound.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from persuade.checks import Bools, Floats

#: Chords of ``error ** norm`` between these errors lie above it, and give the upper bound.
_CHORD_ENDS = np.append(0, np.geomspace(1e-6, 1, 280))

#: Its tangents at these errors lie below it, and give the lower bound.
_TANGENT_POINTS = np.geomspace(1e-3, 1, 24)

#: Stands for a count of 0 in a denominator, where it makes the bound the trivial one.
_NO_ROWS = 1e-9

#: Every event is tried, and there are 2 ** K of them.
MAX_OUTCOMES_BOUNDED = 12


@dataclass(frozen=True, eq=False)
class OutcomeCounts:
    """How often each outcome followed each of some predictions that were fixed beforehand.

    A prediction's error is the most by which it overstates the chance of any event, which is a set
    of outcomes. That is half the L1 distance, and with two outcomes it is ``abs(q - E[Y|q])``.
    """

    #: Chances of outcome 1, or rows of probabilities.
    predictions: Floats
    #: The share of the rows that was expected, by prediction and outcome. It sets the stakes.
    expected: Floats
    #: The rows that were seen, by prediction and outcome, and their total. A row may be shared
    #: among predictions, and may have a weight below 1.
    counts: Floats
    rows: float

    def ece_upper_bound(self, norm: float, risk: float, near: float) -> float:
        """Bound the population's ECE from above. The bound is sharpest for an ECE of `near`."""
        largest = float(self._residuals.max())
        if not self.rows:
            return largest
        if norm == math.inf:
            # Only the largest error's own bound has to hold, so the risk is not divided.
            return float(self._event_bounds(self._residuals, risk).max())
        ends = np.array([0.0, 1.0]) if norm == 1 else _CHORD_ENDS
        slopes = np.diff(ends**norm) / np.diff(ends)
        chords = self._lines(slopes, ends[:-1] ** norm - slopes * ends[:-1])

        def log_wealth(stake: float) -> float:
            # Which chord and event are right is unknown, so take the least favourable.
            return float(self._log_wealth(chords, stake).min(axis=0).sum())

        power = self._mean_bound(log_wealth, self._second_moment(norm, near), risk)
        return min(float(max(float(power), 0.0) ** (1 / norm)), largest)

    def ece_lower_bound(self, norm: float, risk: float, near: float) -> float:
        """Bound the population's ECE from below. The bound is sharpest for an ECE of `near`."""
        if norm == math.inf:
            bounds = self._event_bounds(-self._residuals, risk / self._moments.size)
            return max(0.0, -float(bounds.min()))
        points = np.ones(1) if norm == 1 else _TANGENT_POINTS
        tangents = self._lines(norm * points ** (norm - 1), (1 - norm) * points**norm)
        tangents[(tangents < -1).any(axis=2)] = 0  # such a bet could lose more than it has

        def log_wealth(stake: float) -> float:
            # Each prediction spreads its wealth evenly over the tangents and events.
            logs = self._log_wealth(-tangents, stake)
            return float((np.logaddexp.reduce(logs) - math.log(len(logs))).sum())

        power = -self._mean_bound(log_wealth, self._second_moment(norm, near), risk)
        return float(max(0.0, power) ** (1 / norm))

    def mean(self, payoffs: Floats) -> float:
        """Return the rows' mean of `payoffs`, given by prediction and outcome."""
        least = float(payoffs.min())
        return least + float((self.counts * (payoffs - least)).sum()) / self.rows

    def interval(self, payoffs: Floats, risk: float) -> tuple[float, float]:
        """Bound the population's mean of `payoffs` on both sides, with half the risk for each."""
        return self.lower_bound(payoffs, risk / 2), self.upper_bound(payoffs, risk / 2)

    def lower_bound(self, payoffs: Floats, risk: float) -> float:
        """Bound the population's mean of `payoffs` from below."""
        return 0.0 - self.upper_bound(-payoffs, risk)

    def upper_bound(self, payoffs: Floats, risk: float) -> float:
        """Bound the population's mean of `payoffs` from above."""
        least, most = float(payoffs.min()), float(payoffs.max())
        if least == most:
            return most
        shares = (payoffs - least) / (most - least)
        centre = min(float((self.expected * shares).sum()), 1.0)
        z = shares - centre
        moment = (self.expected * z**2).sum()
        excess = self._mean_bound(lambda stake: self._log_wealth(z, stake).sum(), moment, risk)
        return min(least + (most - least) * (centre + float(excess)), most)

    @cached_property
    def _residuals(self) -> Floats:
        """An event's predicted chance, less 1 if it occurs: by event, prediction and outcome."""
        q = self.predictions
        rows = np.column_stack([1 - q, q]) if q.ndim == 1 else q
        events = np.arange(1, 2 ** rows.shape[1] - 1)[:, None] >> np.arange(rows.shape[1]) & 1
        return np.asarray((events @ rows.T).clip(0, 1)[..., None] - events[:, None])

    @cached_property
    def _moments(self) -> Floats:
        """What each prediction was expected to add to the mean squared residual of each event."""
        return np.asarray((self.expected * self._residuals**2).sum(axis=2))

    def _second_moment(self, norm: float, near: float) -> float:
        """Return the expected mean of z ** 2, for the tangent to ``error ** norm`` at `near`."""
        return float(self._moments.max(axis=0).sum() * (norm * min(near, 1.0) ** (norm - 1)) ** 2)

    def _lines(self, slopes: Floats, heights: Floats) -> Floats:
        """Return each line at the residuals: by line and event together, prediction and outcome."""
        lines = np.multiply.outer(slopes, self._residuals) + heights[:, None, None, None]
        return lines.reshape(-1, *self.counts.shape)

    def _log_wealth(self, z: Floats, stake: Any) -> Floats:
        """Return the sum of log(1 - stake z) over each prediction's rows."""
        return np.asarray((self.counts * np.log1p(-np.asarray(stake)[..., None] * z)).sum(axis=-1))

    def _event_bounds(self, z: Floats, risk: float) -> Floats:
        """Bound the mean of z from above, for each event and prediction on its own."""
        rows = np.maximum(self.counts.sum(axis=1), _NO_ROWS)
        bounds = self._mean_bound(partial(self._log_wealth, z), self._moments, risk, rows)
        return np.asarray(np.minimum(bounds, z.max(axis=2)))

    def _mean_bound(
        self, log_wealth: Callable[[Any], Any], second_moment: Any, risk: float, rows: Any = None
    ) -> Any:
        """Return the mean of z above which the bet has multiplied its wealth by 1 / `risk`.

        ``log_wealth(stake)`` is the sum of log(1 - stake z) over the `rows` bet on, by default all.
        `second_moment` is the expected mean of z ** 2, in which any other rows count as 0.
        """
        # In case the expected shares are far off, a little of the risk goes to a second stake: the
        # best one for the largest variance that an outcome can have.
        bounds, rows = [], self.rows if rows is None else rows
        for share, moment in (0.95, second_moment), (0.05, 0.25):
            log_target = -math.log(share * risk)
            stake = 1 / (1 + np.sqrt(np.maximum(self.rows * moment, 1) / (2 * log_target)))
            bounds.append(-np.expm1((log_wealth(stake) - log_target) / rows) / stake)
        return np.minimum(*bounds)


def by_outcome(masses: Floats, probabilities: Floats) -> Floats:
    """Split each mass into a column for outcome 0 and one for outcome 1."""
    return np.column_stack([masses * (1 - probabilities), masses * probabilities])


def promise_verdict(low: float, high: float, eps: float) -> str:
    """Return "kept", "broken" or "undecided", for an ECE with these bounds and a promised `eps`."""
    return "broken" if low > eps else "kept" if high <= eps else "undecided"


def joint_verdict(verdicts: Iterable[str | None]) -> str:
    """Return "broken" if any of several promises is, "kept" if all are, and else "undecided"."""
    found = set(verdicts)
    return "broken" if "broken" in found else "kept" if found == {"kept"} else "undecided"


class ConditionalMean(NamedTuple):
    """The mean of `payoffs` over the rows that are `given`. Both have the shape of some counts.

    What is given is a group, an outcome or both, and never a prediction.
    """

    payoffs: Floats
    given: Bools


def sum_upper_bound(
    means: Sequence[ConditionalMean], counts: Floats, expected: Floats, risk: float
) -> float:
    """Bound the population's sum of conditional `means` from above, such as a gap between rates.

    The bound holds whatever the number of rows in each mean. `expected` is the `counts` that were
    expected, on any scale. Means over different rows share one bet, and others divide the risk.
    """
    if (np.sum([mean.given for mean in means], axis=0) > 1).any():
        return sum(sum_upper_bound([mean], counts, expected, risk / len(means)) for mean in means)
    centres, variance, seen, steps = 0.0, 0.0, [], []
    for payoffs, given in means:
        values, rows = payoffs[given], counts[given].sum()
        if rows == 0 or not np.ptp(values):
            centres += values.max()
            continue
        shares = expected[given] + expected[given].sum() / rows + _NO_ROWS
        centre = np.average(values, weights=shares)
        centres += centre
        variance += np.average((values - centre) ** 2, weights=shares) / rows
        seen.append(counts[given])
        steps.append((values - centre) / rows)
    if not seen:
        return float(centres)
    z, log_target = np.concatenate(steps), -math.log(risk)
    stake = 1 / (z.max() + math.sqrt(variance / (2 * log_target)))
    log_wealth = np.concatenate(seen) @ np.log1p(-stake * z)
    most = sum(payoffs[given].max() for payoffs, given in means)
    return float(min(centres + (log_target - log_wealth) / stake, most))
