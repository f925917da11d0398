"""What a monitor remembers, which does not grow with the rows, and how a batch changes it."""

from __future__ import annotations

import math
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from persuade.checks import Floats, sums
from persuade.errors import PersuadeError
from persuade.monitoring import bets
from persuade.monitoring.bets import BINS, OrderedRows, Wealth
from persuade.stats import dependence
from persuade.stats.sample import FrequencyTable, Sample
from persuade.tolerances import MIN_GROUP_ROWS

#: The history is thinned to at most this many points, which is all that a figure can show. Half as
#: many at its end are kept too, so that an export of the last few days can be recognised.
MAX_POINTS = 512

#: So many clusters' labels and distinct forecasts are remembered, to notice a cluster or an event
#: that spans batches. So are the first and the latest batches without times.
_MAX_REMEMBERED = 1000
_MAX_BATCHES = 20

#: Dependence that made an alarm ring has shown within this many rows, or by the alarm. What shows
#: later may be the fault itself, as when every outcome becomes 0, and does not withdraw the alarm.
#: Repeats that rounding or a file hides take up to ten times as long, and no fault looks like them.
_ROWS_TO_SETTLE = 1000
_LONGER_IF_ROUNDED = 10

#: A search for dependence takes longer than a short batch. So it is made once in this many rows at
#: first and after an alarm, and otherwise once in this many.
_SEARCH_OFTEN, _SEARCH_SELDOM = 20, 500

#: A sum of forecasts may differ by this much, and this much a row, if they were stored as float32.
_SUM_ERROR, _ROW_ERROR = 1e-4, 1e-7

#: One repeat of a batch is refused if its rows hold this many bits, so that chance is ruled out. A
#: digest has 6 bits fewer than they do, so that many other rows would give the same.
_BITS_TO_RECOGNISE = 30
_SPARE_BITS = 6

#: Shorter batches are refused once so many in a row have come twice, or fewer from the very first.
#: The chances of that are about 1e-9 and 1e-3, however often batches are equal by chance.
_DOUBLED = 24
_DOUBLED_FROM_START = 8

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

    seen: int
    expected: float
    #: Both are 1/2 if that unit is not known.
    last_outcome: float
    last_forecast: float

    def after(self, y: Floats, q: Floats) -> Changes:
        """Return the counts with more outcomes and their forecasts added."""
        if self.last_outcome in (0, 1):
            y, q = np.append(self.last_outcome, y), np.append(self.last_forecast, q)
        seen = self.seen + int(np.count_nonzero(y[1:] != y[:-1]))
        expected = self.expected + float(q[1:] @ (1 - q[:-1]) + q[:-1] @ (1 - q[1:]))
        return Changes(seen, expected, float(y[-1]), float(q[-1]))

    def are_too_few(self, rows: float, events: float) -> bool:
        """Return whether so many rows, with so many events, are plainly not independent."""
        # Wrong forecasts can explain few changes, and so can forecasts in sorted order. So the
        # count must be low by both the base rate and the forecasts: by a quarter, and by 5 sigma.
        expected = min(self.expected, 2 * events * (1 - events / rows))
        return expected - self.seen > max(expected / 4, 5 * math.sqrt(expected))


@dataclass(frozen=True)
class Waiting:
    """The `rows` from the time `start` to `until` that wait for an outcome, or for an earlier one.

    `known` of them have their own.
    """

    start: float
    until: float
    rows: int
    known: int


@dataclass(frozen=True)
class LastBatch:
    """The latest batch without times: its `rows`, some `bits` of its digest, and its `copies`.

    `doubled` counts the batches before it that came twice or thrice, since one came only once.
    """

    rows: int
    digest: int
    bits: int
    copies: int
    doubled: int

    def after(self, batch: OrderedRows) -> LastBatch:
        """Count another batch, unless it repeats this one in a stream that keeps doing so."""
        digest = int(batch.digest(len(batch)), 16)
        if (len(batch), digest % 2**self.bits) != (self.rows, self.digest):
            is_broken = self.copies == 1 and self.doubled < _DOUBLED
            doubled = 0 if is_broken else self.doubled + (self.copies in (2, 3))
            return LastBatch(len(batch), digest, 64, 1, doubled)
        if self.doubled >= _DOUBLED:
            raise PersuadeError(
                "this batch repeats the last, as those before it did, so the monitor has counted"
                " rows twice. Start again, and give each batch once, or give the rows' times"
            )
        return replace(self, copies=self.copies + 1)


@dataclass(frozen=True, eq=False)
class MonitorState:
    """Everything that a monitor knows."""

    #: One of `CLOCKS`. Without times, a row's number stands for its time.
    clock: str = "none"
    clustered: bool = False
    wealth: Wealth = field(default_factory=Wealth)
    #: The most evidence that there has been.
    log_peak: float = 0.0
    alarm: FirstAlarm | None = None
    #: A row for each of `HISTORY`, and a column for each point. The last point is the present.
    history: Floats = field(default_factory=lambda: np.zeros((len(HISTORY), 0)))
    #: The rows and the times of recent points that a file left out of it.
    unlisted: Floats = field(default_factory=lambda: np.zeros((2, 0)))
    #: The rows, the sum of their forecasts and the sum of their outcomes, in each bin.
    bins: Floats = field(default_factory=lambda: np.zeros((3, BINS)))
    #: The rows that were sorted into place, and those left out for not being new.
    late: int = 0
    skipped: int = 0
    #: Digests of labels, oldest first, and the length and digest of some batches without times.
    recent_clusters: tuple[str, ...] = ()
    recent_batches: tuple[tuple[int, str], ...] = ()
    last_batch: LastBatch | None = None
    #: What could show that the rows are not independent, and which of `dependence.SIGNS` did. The
    #: second has some forecasts with their rows and events, the last seen at the end.
    changes: Changes = Changes(0, 0.0, 0.5, 0.5)
    recent_forecasts: Floats = field(default_factory=lambda: np.zeros((3, 0)))
    dependence: str | None = None
    #: By bin, the evidence of repeats in the rare forecasts that files left out.
    forgotten: Floats = field(default_factory=lambda: np.zeros(BINS))
    waiting: Waiting | None = None

    @property
    def last_time(self) -> float:
        """The time of the latest unit."""
        return float(self.history[1, -1]) if self.wealth.rows else -math.inf

    def without_rows(self) -> MonitorState:
        """Return what a file may hold. Beside totals by bin, no figure is of under ten units."""
        rows, last = self.history[0], self.last_batch
        least = MIN_GROUP_ROWS * self.wealth.rows / max(self.wealth.units, 1)
        listed, following = np.zeros(len(rows), bool), math.inf
        for at in reversed(range(len(rows))):
            if following == math.inf or least <= rows[at] <= following - least:
                listed[at], following = True, rows[at]
        unlisted = np.unique(np.hstack([self.unlisted, self.history[:2, ~listed]]), axis=1)
        if last is not None:  # with half a bit for each row, many outcomes give the same digest
            bits = min(last.bits, last.rows // 2, _BITS_TO_RECOGNISE)
            last = replace(last, digest=last.digest % 2**bits, bits=bits)
        table, recent = _by_forecast(self.recent_forecasts)
        is_rare, evidence = table.counts < MIN_GROUP_ROWS, np.zeros(len(table))
        if (repeated := table.counts > 1).any():
            evidence[repeated] = dependence.repeat_evidence(table)[-1]
        forgotten = sums(bets.INNER_EDGES.bins(table.forecasts), evidence * is_rare, BINS)
        return replace(
            self,
            history=self.history[:, listed],
            unlisted=self.unlisted if self.clock == "none" else unlisted[:, -MAX_POINTS // 2 :],
            last_batch=last,
            changes=replace(self.changes, last_outcome=0.5, last_forecast=0.5),
            recent_forecasts=recent[:, recent[1] >= MIN_GROUP_ROWS],
            forgotten=self.forgotten + forgotten,
        )

    def has_counted(self, old: OrderedRows) -> bool:
        """Return whether rows from times already reached have the totals that were counted there.

        An export may start or end between two points of the history, so there it may have fewer.
        """

        def absent(times: Floats, totals: Floats, values: Floats) -> Floats:
            stretches = times.searchsorted(old.times)
            excess = np.diff(totals, prepend=0) - sums(stretches, values, len(times))
            return excess[stretches[0] : stretches[-1] + 1]

        rows, times, _, expected, events = self.history
        y = old.outcomes
        zeros, ones = absent(times, rows - events, 1 - y), absent(times, events, y)
        same = np.abs(absent(times, expected, old.forecasts)) <= _SUM_ERROR + _ROW_ERROR * len(y)
        every_row, every_time = np.unique(np.hstack([self.unlisted, self.history[:2]]), axis=1)
        counts = absent(every_time, every_row, old.counts)
        fits = min(zeros.min(), ones.min(), counts.min()) >= 0 and not counts[1:-1].any()
        return bool(fits and not counts.all() and same[zeros + ones == 0].all())

    def after(self, batch: OrderedRows, eps: float, threshold: float, progress: Any) -> Self:
        """Return the state with a batch of new rows added."""
        y, q = batch.outcomes, batch.forecasts
        wealth, logs, leaders = bets.bet(self.wealth, batch, eps, progress)
        last_rows = batch.unit_starts[batch.step_starts[1:]] - 1
        rows = self.wealth.rows + last_rows + 1.0
        times, alarm = rows if self.clock == "none" else batch.times[last_rows], self.alarm
        if alarm is None and logs.max() >= math.log(threshold):
            at = int((logs >= math.log(threshold)).argmax())
            pattern = list(bets.SIGNS)[leaders[at]]
            alarm = FirstAlarm(int(rows[at]), float(times[at]), float(logs[at]), pattern)
        _, expected, events = self.bins.sum(axis=1)
        totals = expected + q.cumsum()[last_rows], events + y.cumsum()[last_rows]
        history = np.hstack([self.history, [rows, times, logs, *totals]])
        # The last point of each equal stretch of rows is kept. They double as rows are added.
        stretch = 2 ** max(0, math.ceil(math.log2(wealth.rows / MAX_POINTS)))
        stretches = (history[0, : 1 - MAX_POINTS // 2] - 1) // stretch
        history = np.delete(history, np.flatnonzero(stretches[:-1] == stretches[1:]), axis=1)
        bins, labels = bets.INNER_EDGES.bins(q), batch.cluster_digests(_MAX_REMEMBERED)
        state = replace(
            self,
            wealth=wealth,
            log_peak=max(self.log_peak, float(logs.max())),
            alarm=alarm,
            history=history,
            bins=self.bins + np.array([sums(bins, each, BINS) for each in (batch.counts, q, y)]),
            late=self.late + int(batch.late.sum()),
            recent_clusters=(*self.recent_clusters, *labels)[-_MAX_REMEMBERED:],
        )
        return state if self.clustered or self.dependence else state._with_signs(batch)

    def _with_signs(self, batch: OrderedRows) -> Self:
        """Record what could show dependence in the batch that was just added, and look for it."""
        y, q, before = batch.outcomes, batch.forecasts, self.wealth.rows - len(batch)
        last_row = math.inf if self.alarm is None else max(self.alarm.row, _ROWS_TO_SETTLE)
        if before >= _LONGER_IF_ROUNDED * last_row:
            return self
        telling = early = np.arange(len(y)) < last_row - before
        if (is_tied := batch.times[1:] == batch.times[:-1]).any():
            # The order of a time's rows is harmless if their outcome changes just once.
            steps = np.append(0, np.cumsum(~is_tied))
            flips = np.bincount(steps[1:][is_tied & (y[1:] != y[:-1])], minlength=len(y))
            telling = early & (flips[steps] != 1)
        changes = self.changes.after(y[telling], q[telling]) if telling.any() else self.changes
        recent = np.concatenate([self.recent_forecasts, [q, batch.counts, y]], axis=1)
        between = _SEARCH_OFTEN if self.alarm or before < _ROWS_TO_SETTLE else _SEARCH_SELDOM
        has_just_rung = self.alarm is not None and self.alarm.row > before
        if self.wealth.rows % between >= len(y) and not has_just_rung:
            return replace(self, changes=changes, recent_forecasts=recent)
        table, recent = _by_forecast(recent)
        signs = {
            "repeats": dependence.has_repeats(table),
            "pairs": dependence.is_mirrored(Sample(y, q)),
            "runs": changes.are_too_few(before + early.sum(), self.bins[2].sum() - y[~early].sum()),
        }
        found = next(filter(signs.get, signs), None) if early.any() else None
        if self.alarm and not found and self._has_hidden_repeats(table):
            found = "repeats"
        return replace(self, changes=changes, recent_forecasts=recent, dependence=found)

    def _has_hidden_repeats(self, recent: FrequencyTable) -> bool:
        """Return whether events repeat behind forecasts that are rounded, or that files forgot."""
        # One forecast that is badly wrong may be in every batch, so the strongest bin is left out.
        if self.forgotten.sum() - self.forgotten.max() >= math.log(dependence.LEAST_RATIO):
            return True
        rows, totals, events = self.bins[:, 3:-3][:, self.bins[0, 3:-3] > 0]  # of equal width
        tables = recent, FrequencyTable.of_counts(totals / rows, rows, events)
        return any(map(dependence.has_rounded_repeats, tables))

    def remembering(self, batch: OrderedRows) -> MonitorState:
        """Return the state with the digests of a batch without times, unless it is a repeat."""
        for rows, digest in self.recent_batches:
            # A file of version 2 has the digests of the rows as float64.
            found = (batch.digest(rows, dtype).startswith(digest) for dtype in ("<f4", "<f8"))
            if rows <= len(batch) and any(found):
                raise PersuadeError(
                    f"the monitor has already counted the first {rows:,} rows. Give only new rows,"
                    " or start again with the rows' times"
                )
        counts = np.unique(batch.forecasts + 2 * batch.outcomes, return_counts=True)[1]
        bits = int(counts @ np.log2(len(batch) / counts))
        if bits < _BITS_TO_RECOGNISE:
            last = self.last_batch or LastBatch(0, 0, 0, 0, _DOUBLED - _DOUBLED_FROM_START)
            return replace(self, last_batch=last.after(batch))
        digest = batch.digest(len(batch))[: (bits - _SPARE_BITS) // 4]
        known = (*self.recent_batches, (len(batch), digest))
        return replace(self, recent_batches=known[:1] + known[1:][1 - _MAX_BATCHES :])


def _by_forecast(columns: Floats) -> tuple[FrequencyTable, Floats]:
    """Sum columns of forecasts, rows and events. Return their table, and its latest columns."""
    forecasts, rows, events = columns[:, ::-1]
    distinct, newest, entries = np.unique(forecasts, return_index=True, return_inverse=True)
    summed = np.array([distinct, sums(entries, rows), sums(entries, events)])
    return FrequencyTable.of_counts(*summed), summed[:, np.argsort(-newest)[-_MAX_REMEMBERED:]]
