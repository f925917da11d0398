"""What an agent gains by believing one forecaster and not another, at every threshold.

An agent with threshold t gets Y - t by acting and 0 by passing. Believing A in place of B gains it

    D(t) = E[(t - Y) (1[A <= t] - 1[B <= t])].

Every decision task is a sum of such agents. In a task where no action's payoff moves by more than
1 with the outcome, their stakes add up to at most 2. So the informativeness gap is 2 max D.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from persuade.checks import Floats
from persuade.results import AsDict
from persuade.rounding import SLACK
from persuade.stats.table import FrequencyTable
from persuade.text import Printable, Summary

#: The most that the stakes of a task's thresholds can add up to.
STAKES = 2.0

#: Running sums over millions of weights are wrong by up to about this share of their terms.
_SUM_ERROR = 1e-12

#: Stretches handled at a time, so that the temporary arrays stay in the processor's cache.
_BLOCK = 1 << 14


@dataclass(frozen=True, repr=False)
class Gap(Printable, AsDict):
    """The most that any agent gains by believing forecaster A instead of B.

    Attributes
    ----------
    value : float
        The gain for each case, in a task where no action's payoff moves by more than 1 with the
        outcome. It is from 0 to 2, and ``float(gap)`` gives it too.
    threshold : float or None
        The one who gains it acts on forecasts above this. None if nobody gains.
    ties : {"act", "pass"} or None
        What that one does on a forecast equal to the threshold.

    Examples
    --------
    >>> from persuade.metrics import informativeness_gap
    >>> gap = informativeness_gap([0, 1], [0.5, 0.5], [0.75, 0.75])
    >>> gap.value, gap.threshold, gap.ties
    (0.5, 0.75, 'act')
    """

    value: float
    threshold: float | None
    ties: str | None

    def __float__(self) -> float:
        return self.value

    def summary(self) -> Summary:
        """Return what it prints as."""
        if self.threshold is None:
            return Summary(["Informativeness gap 0: nobody gains by believing A instead of B"])
        where = "at or above" if self.ties == "act" else "above"
        who = f"an agent who acts {where} {self.threshold:.6g}"
        return Summary([f"Informativeness gap {self.value:.4g}, for {who}"])


@dataclass(frozen=True, eq=False)
class GainDifference:
    """D(t), which is linear on each stretch between neighbouring `forecasts` of A and B together.

    On the stretch that starts at ``forecasts[i]`` it is ``(t * masses[i] - positives[i]) / total``.
    Those are A's weight up to there less B's, in all and with outcome 1.
    """

    forecasts: Floats
    masses: Floats
    positives: Floats
    total: float

    @classmethod
    def of_tables(cls, a: FrequencyTable, b: FrequencyTable) -> GainDifference:
        """Return it for two forecasters with one base rate."""
        forecasts = np.concatenate([a.forecasts, b.forecasts])
        order = forecasts.argsort(kind="stable")  # which merges two sorted runs in linear time

        def running(of_a: Floats, of_b: Floats) -> Floats:
            return np.concatenate([of_a / a.total, of_b / -b.total])[order].cumsum()[:-1]

        masses, positives = running(a.masses, b.masses), running(a.positives, b.positives)
        return cls(forecasts[order], masses, positives, 1.0)

    @classmethod
    def of_rows(
        cls, outcomes: Floats, a: Floats, b: Floats, weights: Floats | None
    ) -> GainDifference:
        """Return it for checked rows, with one sort."""
        # The bits of a float in [0, 1] sort as it does, and their top two are 0. Shifting them up
        # makes room to carry the outcome and the forecaster through the sort.
        keys = np.empty((2, len(a)), np.uint64)
        ones = outcomes.astype(np.uint8)
        for key, forecasts, tag in (keys[0], a, ones | 2), (keys[1], b, ones):
            np.left_shift(forecasts.view(np.uint64), 2, out=key)
            key |= tag
        merged = keys.ravel()
        sizes: Any = 1 if weights is None else weights.take(merged.argsort(), mode="wrap")
        merged.sort()  # which is quicker than gathering them in that order
        opens = np.append(True, merged[1:] != merged[:-1])
        if np.count_nonzero(opens) < len(a):  # with so many ties, pooling them saves time
            starts = np.flatnonzero(opens)
            counts = np.diff(starts, append=len(merged))
            merged = merged[starts]
            sizes = counts if weights is None else np.add.reduceat(sizes, starts)
        tags = merged.astype(np.int8)
        steps = ((tags & 2) - 1) * sizes
        merged >>= 2
        kind = np.float64 if weights is not None else np.min_scalar_type(-2 * len(a))
        masses, positives = (x[:-1].cumsum(dtype=kind) for x in (steps, steps * (tags & 1)))
        total = len(a) if weights is None else float(weights.sum())
        return cls(merged.view(np.float64), masses, positives, total)

    def reversed(self) -> GainDifference:
        """Return what believing B in place of A gains."""
        return GainDifference(self.forecasts, -self.masses, -self.positives, self.total)

    @cached_property
    def peaks(self) -> Floats:
        """Twice the greatest D on each stretch, which is at one of its ends."""
        peaks = np.empty(len(self.masses))
        for first in range(0, len(peaks), _BLOCK):
            block = slice(first, first + _BLOCK)
            starts, ends = self.forecasts[:-1][block], self.forecasts[1:][block]
            masses = self.masses[block].astype(np.float64)
            highest = np.maximum(starts * masses, ends * masses) - self.positives[block]
            # No threshold separates forecasts that are equal, or that differ only by rounding.
            highest *= starts < ends * (1 - SLACK)
            np.divide(highest, self.total / STAKES, out=peaks[block])
        return peaks

    def gap(self) -> Gap:
        """Return the informativeness gap of A over B."""
        best = int(self.peaks.argmax())
        rising = bool(self.masses[best] > 0)
        value, threshold = float(self.peaks[best]), float(self.forecasts[best + rising])
        size = max(threshold, float(self.positives.max(initial=0)) / self.total)
        if value <= _SUM_ERROR * size:
            return Gap(0.0, None, None)
        return Gap(value, threshold, "act" if rising else "pass")
