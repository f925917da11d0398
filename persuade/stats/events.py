"""Bounds on the ECE of rows of K probabilities, by the bet of `persuade.stats.betting`.

Half the L1 distance between two rows is the largest difference that they give to an event, which
is a set of outcomes. So events take the place that the two signs have with two outcomes.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from persuade.checks import Floats
from persuade.stats.betting import _NO_ROWS, OutcomeCounts
from persuade.stats.norms import weighted_norm

#: Every event is tried, and there are 2 ** K of them.
MAX_OUTCOMES_BOUNDED = 12


@dataclass(frozen=True, eq=False)
class EventCounts(OutcomeCounts):
    """`OutcomeCounts` whose predictions are rows of probabilities. The norm is 1 or infinity."""

    def ece(self, norm: float) -> float:
        """Return the ECE of the rows themselves."""
        seen = self.counts.sum(axis=1)
        misses = np.abs(self.counts - seen[:, None] * self.predictions).sum(axis=1) / 2
        return weighted_norm(misses[seen > 0] / seen[seen > 0], seen[seen > 0] / self.rows, norm)

    def ece_upper_bound(self, norm: float, risk: float, near: float) -> float:
        """Bound the population's ECE from above."""
        z = self._residuals
        if not self.rows:
            return float(z.max())
        if norm == math.inf:
            return float(np.minimum(self._event_bounds(z, risk), z.max(axis=2)).max())

        def log_wealth(stake: float) -> float:
            # Which event is right for a prediction is unknown, so take the least favourable.
            return float(self._log_wealth(z, stake).min(axis=0).sum())

        bound = self._mean_bound(log_wealth, self._moments.max(axis=0).sum(), risk, self.rows)
        return float(np.clip(bound, 0, z.max()))

    def ece_lower_bound(self, norm: float, risk: float, near: float) -> float:
        """Bound the population's ECE from below."""
        z = -self._residuals
        if norm == math.inf:
            return max(0.0, -float(self._event_bounds(z, risk / self._moments.size).min()))

        def log_wealth(stake: float) -> float:
            # Each prediction spreads its wealth evenly over the events.
            logs = self._log_wealth(z, stake)
            return float((np.logaddexp.reduce(logs) - math.log(len(logs))).sum())

        moment = self._moments.max(axis=0).sum()
        return max(0.0, -float(self._mean_bound(log_wealth, moment, risk, self.rows)))

    @cached_property
    def _residuals(self) -> Floats:
        """An event's predicted chance, less 1 if it occurs: by event, prediction and outcome."""
        count = self.predictions.shape[1]
        events = np.arange(1, 2**count - 1)[:, None] >> np.arange(count) & 1
        return np.asarray((events @ self.predictions.T).clip(0, 1)[..., None] - events[:, None])

    @cached_property
    def _moments(self) -> Floats:
        """What each prediction was expected to add to the mean squared residual of each event."""
        return np.asarray((self.expected * self._residuals**2).sum(axis=2))

    def _event_bounds(self, z: Floats, risk: float) -> Any:
        """Bound the mean of z from above, for each event and prediction on its own."""
        rows = np.maximum(self.counts.sum(axis=1), _NO_ROWS)
        return self._mean_bound(lambda stake: self._log_wealth(z, stake), self._moments, risk, rows)
