"""What a monitor remembers of past rows. None of it grows with their number."""

from __future__ import annotations

import math
from dataclasses import dataclass, field

import numpy as np

from persuade.checks import Floats, sums
from persuade.monitoring.batches import OrderedRows, label_digest
from persuade.monitoring.bets import BINS, SIGNS, Wealth, bet, bins_of

#: The history keeps from half this many points to this many, which is all that a figure can show.
MAX_POINTS = 512

#: The clusters whose labels are remembered, so that one split between batches is noticed.
MAX_CLUSTERS = 1000

#: The batches without times that are remembered: the first, and the latest.
MAX_BATCHES = 20

#: A batch with fewer rows of either outcome could equal another by chance.
_FEWEST_TO_RECOGNISE = 10

#: Rows plainly depend on each other if the outcome changes less than this share as often as
#: expected, and that is this many standard deviations short.
_FEW_CHANGES, _DEVIATIONS = 0.75, 5

#: The columns of the history. The last two are running totals.
HISTORY = ("rows", "times", "log_evidence", "expected", "events")


@dataclass(frozen=True)
class FirstAlarm:
    """When the evidence first reached the threshold, and the sign of the richest bet then."""

    row: int
    time: float
    log_evidence: float
    pattern: str


@dataclass(frozen=True)
class Changes:
    """How often the outcome differed from that of the unit before, and how often it should have."""

    seen: int = 0
    expected: float = 0.0
    last_outcome: float = 0.0
    last_forecast: float = 0.0

    def after(self, outcomes: Floats, forecasts: Floats, *, is_first: bool) -> Changes:
        """Return the counts with more rows added."""
        y = outcomes if is_first else np.append(self.last_outcome, outcomes)
        q = forecasts if is_first else np.append(self.last_forecast, forecasts)
        seen = self.seen + int(np.count_nonzero(np.diff(y)))
        expected = self.expected + float(q[1:] @ (1 - q[:-1]) + q[:-1] @ (1 - q[1:]))
        return Changes(seen, expected, float(y[-1]), float(q[-1]))


@dataclass(frozen=True, eq=False)
class MonitorState:
    """Everything that a monitor knows.

    Attributes
    ----------
    clock
        One of `CLOCKS`. Without times, a row's number stands for its time.
    clustered
    wealth
    log_peak
        The most evidence that there has been.
    alarm
    history
        A row for each of `HISTORY`, and a column for each point. The last point is the present.
    bins
        The rows, the sum of their forecasts and the sum of their outcomes, in each bin.
    changes
    late, skipped
        The rows that were sorted into place, and those left out for not being new.
    recent_clusters
        Digests of labels, oldest first.
    recent_batches
        The length and the digest of some batches without times.
    """

    clock: str = "none"
    clustered: bool = False
    wealth: Wealth = field(default_factory=Wealth.at_start)
    log_peak: float = 0.0
    alarm: FirstAlarm | None = None
    history: Floats = field(default_factory=lambda: np.zeros((len(HISTORY), 0)))
    bins: Floats = field(default_factory=lambda: np.zeros((3, BINS)))
    changes: Changes = Changes()
    late: int = 0
    skipped: int = 0
    recent_clusters: tuple[str, ...] = ()
    recent_batches: tuple[tuple[int, str], ...] = ()

    @property
    def last_time(self) -> float:
        """The time of the latest unit."""
        return float(self.history[1, -1]) if self.wealth.rows else -math.inf

    @property
    def has_long_runs(self) -> bool:
        """Whether rows that were taken as independent plainly are not."""
        rows, _, events = self.bins.sum(axis=1).tolist()
        if self.clustered or not rows:
            return False
        # Wrong forecasts can explain few changes, and so can forecasts in sorted order. So the
        # count must be low by both the base rate and the forecasts.
        expected = min(self.changes.expected, 2 * events * (1 - events / rows))
        limit = min(_FEW_CHANGES * expected, expected - _DEVIATIONS * math.sqrt(expected))
        return self.changes.seen < limit

    def repeated_rows(self, batch: OrderedRows) -> int:
        """Return how many of the first rows of a batch without times repeat an earlier batch."""
        candidates = [(rows, digest) for rows, digest in self.recent_batches if rows <= len(batch)]
        return max((rows for rows, digest in candidates if batch.digest(rows) == digest), default=0)

    def after(self, batch: OrderedRows, eps: float, log_threshold: float) -> MonitorState:
        """Return the state with a batch of new rows added."""
        y, q = batch.outcomes, batch.forecasts
        won = bet(self.wealth, batch, eps)
        last_rows = batch.unit_starts[batch.step_starts[1:]] - 1
        rows = self.wealth.rows + last_rows + 1.0
        times = rows if batch.times is None else batch.times[last_rows]
        alarm = self.alarm
        if alarm is None and won.log_totals.max() >= log_threshold:
            at = int((won.log_totals >= log_threshold).argmax())
            pattern = list(SIGNS)[won.leaders[at]]
            alarm = FirstAlarm(int(rows[at]), float(times[at]), float(won.log_totals[at]), pattern)
        _, expected, events = self.bins.sum(axis=1)
        totals = expected + q.cumsum()[last_rows], events + y.cumsum()[last_rows]
        bins, labels = bins_of(q), batch.cluster_names()[-MAX_CLUSTERS:]
        return MonitorState(
            clock=batch.clock,
            clustered=batch.clusters is not None,
            wealth=won.wealth,
            log_peak=max(self.log_peak, float(won.log_totals.max())),
            alarm=alarm,
            history=_thinned(np.hstack([self.history, [rows, times, won.log_totals, *totals]])),
            bins=self.bins + np.array([sums(bins, each, BINS) for each in (np.ones(len(y)), q, y)]),
            changes=self.changes.after(y, q, is_first=not self.wealth.rows),
            late=self.late + int(batch.late.sum()),
            skipped=self.skipped,
            recent_clusters=(*self.recent_clusters, *map(label_digest, labels))[-MAX_CLUSTERS:],
            recent_batches=self.recent_batches,
        )

    def batches_with(self, batch: OrderedRows) -> tuple[tuple[int, str], ...]:
        """Return `recent_batches` with one more, if it could be recognised again."""
        events, known = batch.outcomes.sum(), self.recent_batches
        if batch.times is not None or min(events, len(batch) - events) < _FEWEST_TO_RECOGNISE:
            return known
        known += ((len(batch), batch.digest(len(batch))),)
        return known[:1] + known[1:][1 - MAX_BATCHES :]


def _thinned(history: Floats) -> Floats:
    """Keep the last point of each equal stretch of rows. The stretches double as rows are added."""
    stretch = 2 ** max(0, math.ceil(math.log2(history[0, -1] / MAX_POINTS)))
    stretches = (history[0] - 1) // stretch
    return history[:, np.append(np.diff(stretches) > 0, True)]
