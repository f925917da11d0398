"""The monitor: what it remembers, which does not grow with the rows, and what it says."""

from __future__ import annotations

import math
import sys
from collections.abc import Callable, Sized
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from persuade import checks as check
from persuade.checks import Floats, sums
from persuade.errors import PersuadeError, Setting
from persuade.monitoring import bets
from persuade.monitoring.bets import BINS, CLOCKS, OrderedRows, Wealth
from persuade.stats import dependence
from persuade.stats.sample import FrequencyTable, Sample
from persuade.text import Printable, Summary
from persuade.tolerances import MIN_GROUP_ROWS

#: So few clusters could hardly ring the alarm, however wrong the forecasts were.
_FEW_CLUSTERS = 10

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

#: A date is shown in the longest unit that it is a whole number of. These are in microseconds.
_UNITS = {"D": 86_400e6, "s": 1e6}

_SKIP_SEEN = Setting("skip_seen", True)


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


def monitor(
    outcomes: ArrayLike = (),
    forecasts: ArrayLike = (),
    eps: float = 0,
    confidence: float = 0.95,
    *,
    times: ArrayLike | None = None,
    clusters: ArrayLike | None = None,
) -> Monitor:
    """Start an alarm on a stream of forecasts, which may be looked at after every row.

    While the ECE of each new row, given all earlier ones, is at most `eps`, the chance that the
    alarm ever rings is at most ``1 - confidence``. So no outcome may depend on an earlier one in
    a way that its forecast did not allow for. Rows that share an event need `clusters`.

    Parameters
    ----------
    outcomes, forecasts : array_like, optional
        The first batch: 0 or 1, and the stated probabilities of 1.
    eps : float, default 0
        The ECE that was promised. At 0, any miscalibration raises the alarm in the end.
    confidence : float, default 0.95
    times, clusters : array_like, optional
        As for `Monitor.update`.

    Returns
    -------
    Monitor

    Notes
    -----
    The bets are on bias, on over- and under-confidence, on errors in three ranges, and on the signs
    of past errors in 24 bins. Errors that cancel within a bin can go unseen.

    Without `clusters`, repeated events, long runs of one outcome and pairs of opposite rows make
    the `verdict` undecided, if they show by about the alarm. Shuffling hides the last two.

    Examples
    --------
    >>> watch = monitor([0, 1, 1, 1] * 50, [0.75] * 200)
    >>> watch.alarm is None
    True
    >>> watch.update([0, 1] * 100, [0.8] * 200).alarm > 200
    True
    """
    start = Monitor.of(eps, confidence, MonitorState())
    return start.update(outcomes, forecasts, times=times, clusters=clusters)


@dataclass(frozen=True, eq=False, repr=False)
class Monitor(Printable):
    """The evidence against a forecaster so far. `update` changes it in place.

    Attributes
    ----------
    verdict : str
    alarm : int or None
    alarm_time : str, float or None
    pattern : str or None
    evidence : float
    threshold : float
    p_value : float
    rows : int
    waiting : int
    eps, confidence : float
    notes : tuple of str

    Examples
    --------
    >>> watch = monitor([0] * 30, [0.5] * 30)
    >>> watch.alarm, round(watch.threshold)
    (22, 20)
    """

    eps: float
    confidence: float
    state: MonitorState

    @classmethod
    def of(cls, eps: float, confidence: float, state: MonitorState) -> Monitor:
        """Check the terms."""
        eps = check.number("eps", eps, 0, 1)
        return cls(eps, check.number("confidence", confidence, 0, 1, strict=True), state)

    def update(
        self,
        outcomes: ArrayLike,
        forecasts: ArrayLike,
        *,
        times: ArrayLike | None = None,
        clusters: ArrayLike | None = None,
        skip_seen: bool = False,
        progress: Callable[[int, int], object] | None = None,
    ) -> Self:
        """Add a batch of new rows, and return this monitor. After an error it is as it was.

        Parameters
        ----------
        outcomes, forecasts : array_like
            With `times`, a missing outcome is pending. The rows from its time on are not counted
            yet, and must come again in the next batch.
        times : array_like, optional
            Numbers, dates, or text such as ``"2024-01-31"``. The batch is sorted by them, and must
            be later than all earlier batches. Without times, rows are taken in the order given,
            and a batch that starts with an earlier one is refused. If it is so short that chance
            could repeat it, that happens once batch after batch has come twice.
        clusters : array_like, optional
            A label for each row. Rows with one label may depend on each other in any way, and
            must come in one batch. They all count at the time of the earliest.
        skip_seen : bool, default False
            Leave out the rows that are not later than earlier batches, if they are those that were
            counted, as in an export of everything so far. It needs `times`.
        progress : callable, optional
            Called now and then with the rows done and the rows in all.

        Returns
        -------
        self

        Notes
        -----
        Rows with one time count together, and must come in one batch. To catch a cluster that spans
        batches, the last 1,000 labels are remembered. A cluster's rows beyond twice the mean size
        of earlier clusters are counted, but not bet on.

        Bad outcomes often arrive first, so counting the known ones alone would raise false alarms.
        That is why the monitor waits.

        Examples
        --------
        >>> watch = monitor([1], [0.5], times=["2024-01-01"])
        >>> watch.update([1, 0], [0.5] * 2, times=["2024-01-01", "2024-01-02"], skip_seen=True).rows
        2
        """
        if _is_empty(outcomes) and _is_empty(forecasts):
            return self
        batch, state = OrderedRows.of(outcomes, forecasts, times, clusters), self.state
        had, have = (
            f"{CLOCKS[clock]} and {'clusters' if clustered else 'no clusters'}"
            for clock, clustered in ((state.clock, state.clustered), (batch.clock, batch.clusters))
        )
        if (self.rows or self.waiting) and had != have:
            raise PersuadeError(f"the monitor's earlier rows had {had}, but these have {have}")
        state = replace(state, clock=batch.clock, clustered=clusters is not None)
        if times is not None:
            unseen = self._unseen(batch, skip_seen)
            (new, waiting), seen = self._ready(unseen, batch.times[0]), len(batch) - len(unseen)
            state = replace(state, skipped=state.skipped + seen, waiting=waiting)
        elif skip_seen:
            raise PersuadeError(_SKIP_SEEN, " needs the rows' times, to tell which are new")
        else:
            new, state = batch, state.remembering(batch)
        labels = new.cluster_digests() if state.recent_clusters else {}
        if split := [labels[digest] for digest in state.recent_clusters if digest in labels]:
            raise PersuadeError(
                f"the cluster {split[0]!r:.60} was in an earlier batch. All the rows of a cluster"
                " must come in one batch"
            )
        state = state.after(new, self.eps, self.threshold, progress) if len(new) else state
        object.__setattr__(self, "state", state)  # only the terms are fixed
        return self

    @property
    def threshold(self) -> float:
        """The evidence that raises the alarm, ``1 / (1 - confidence)``."""
        return 1 / (1 - self.confidence)

    @property
    def rows(self) -> int:
        """The rows that were counted."""
        return self.state.wealth.rows

    @property
    def evidence(self) -> float:
        """The present e-value, which starts at 1."""
        log = self.state.wealth.log_total if self.rows else 0.0
        return math.exp(log) if log < math.log(sys.float_info.max) else math.inf

    @property
    def p_value(self) -> float:
        """One over the most evidence that there has been. It is valid whenever it is read."""
        return 1.0 if self.state.dependence else math.exp(-self.state.log_peak)

    @property
    def waiting(self) -> int:
        """The rows of the last batch that were not counted, for want of an outcome."""
        return 0 if self.state.waiting is None else self.state.waiting.rows

    @property
    def verdict(self) -> str:
        """One of "alarm", "no alarm" and, if the rows prove not to be independent, "undecided"."""
        if self.state.dependence:
            return "undecided"
        return "alarm" if self.alarm else "no alarm"

    @property
    def alarm(self) -> int | None:
        """The row, from 1 in time order, at which it first rang. Only "undecided" withdraws it."""
        return None if self._alarm is None else self._alarm.row

    @property
    def alarm_time(self) -> str | float | None:
        """That row's time, if there are times. A date is in ISO 8601."""
        return None if self._alarm is None else self._time(self._alarm.time)

    @property
    def pattern(self) -> str | None:
        """A hint: what the most successful bet was on at that row, such as ``"too high"``."""
        return None if self._alarm is None else self._alarm.pattern

    @property
    def notes(self) -> tuple[str, ...]:
        """A sentence for each way in which rows were not simply counted."""
        state = self.state
        counts = {
            "come out of time order, and been sorted into place": state.late,
            "been left out, for having been counted already": state.skipped,
            "not been bet on, in clusters larger than those before them": state.wealth.unused,
        }
        return tuple(f"{_rows(count)} {what}." for what, count in counts.items() if count)

    def to_dict(self) -> dict[str, Any]:
        """Return the finding, the evidence over time and the rows by forecast, as plain data."""
        state = self.state
        names = "verdict", "alarm", "alarm_time", "pattern", "evidence", "threshold", "p_value"
        rows, times, logs, _, _ = state.history.tolist()
        _, expected, events = state.bins.sum(axis=1).tolist()
        terms = "eps", "confidence", "rows", "waiting"
        bins = zip(pairwise(bets.BIN_EDGES.tolist()), state.bins.T.tolist(), strict=True)
        return {name: getattr(self, name) for name in (*names, *terms)} | {
            "events": int(events),
            "expected_events": expected,
            "clusters": state.wealth.units if state.clustered else None,
            "last_time": self._time(state.last_time),
            "dependent": state.dependence is not None,
            "late": state.late,
            "skipped": state.skipped,
            "unused": state.wealth.unused,
            "history": {
                "rows": list(map(int, rows)),
                "times": list(map(self._time, times)),
                "log10_evidence": [log / math.log(10) for log in logs],
            },
            "bins": [
                {"low": low, "high": high, "rows": int(n), "forecast": q / n, "outcome": y / n}
                for (low, high), (n, q, y) in bins
                if n
            ],
            "notes": list(self.notes),
        }

    def summary(self, name: str | None = None) -> Summary:
        """Return what it prints as, for the forecaster of this `name`."""
        subject = "the forecasts" if name is None else f"the forecasts in {name!r}"
        if self.state.dependence:
            lines = [
                f"Undecided: no alarm about {subject} could be trusted.",
                f"The rows do not look independent: {dependence.SIGNS[self.state.dependence]}.",
                "Start a new monitor, with the column that names each row's cluster. If the rows"
                " were only sorted, give their times.",
            ]
            return Summary(lines, footer=self.notes)
        lines = self._finding(subject)
        if self.rows:
            rows, expected, events = self.state.bins.sum(axis=1).tolist()
            until = self._time(self.state.last_time)
            lines.append(
                f"Over all rows{'' if until is None else f' up to {until}'}, the mean forecast was"
                f" {expected / rows:.3g} and the mean outcome {events / rows:.3g}."
            )
        if (waiting := self.state.waiting) is not None:
            lines.append(
                f"{_rows(waiting.rows)} not been counted yet, from {self._time(waiting.start)} on,"
                " where an outcome is pending. Give them again with the next batch, without any"
                " whose outcome will never come."
            )
        return Summary(lines, footer=[self.assumption(), *self.notes])

    def assumption(self) -> str:
        """Return the guarantee, and what it rests on."""
        holds, throughout = "the forecasts stay calibrated", ""
        if self.eps:
            holds = f"the ECE of new rows stays within {self.eps:g}"
            throughout = " It also takes the promise to hold throughout, and not only on average."
        units = f"{self.state.wealth.units:,} clusters" if self.state.clustered else "rows"
        return (
            f"While {holds}, the chance of ever raising an alarm is at most"
            f" {100 * (1 - self.confidence):.6g}%, however often one looks. This takes the {units}"
            f" as independent, apart from what their forecasts allow for.{throughout}"
        )

    def _finding(self, subject: str) -> list[str]:
        """Return whether the alarm has rung, and the evidence."""
        now, threshold = evidence_text(self.state.wealth.log_total), f"{self.threshold:.6g}"
        promise = f"the promised ECE of {self.eps:g}"
        if self.alarm is None:
            fault = f"break {promise}" if self.eps else "are miscalibrated"
            claim = "the promise is kept" if self.eps else "they are calibrated"
            lead = f"No alarm: {_rows(self.rows)} not shown that {subject} {fault}."
            if self.state.clustered and (units := self.state.wealth.units) < _FEW_CLUSTERS:
                lead = f"No alarm, but there are too few clusters to tell: {units}."
            stands = f"The evidence stands at {now}, and the alarm rings at {threshold}."
            return [lead, f"{stands} That does not show that {claim}."]
        when = "" if self.alarm_time is None else f" ({self.alarm_time})"
        return [
            f"Alarm: {subject} have {f'broken {promise}' if self.eps else 'been miscalibrated'}.",
            f"The evidence passed {threshold} at row {self.alarm:,} of {self.rows:,}{when}, and now"
            f" stands at {now}.",
            f"At the alarm, the strongest sign was of forecasts that are {self.pattern}.",
        ]

    @property
    def _alarm(self) -> FirstAlarm | None:
        return None if self.state.dependence else self.state.alarm

    def _time(self, moment: float) -> str | float | None:
        if self.state.clock == "none" or math.isinf(moment):
            return None
        if self.state.clock == "numbers":
            return int(moment) if moment.is_integer() else moment
        unit: Any = next((name for name, size in _UNITS.items() if moment % size == 0), "us")
        return str(np.datetime_as_string(bets.as_dates(moment), unit))

    def _unseen(self, batch: OrderedRows, skip_seen: bool) -> OrderedRows:
        """Refuse or leave out the rows from times that were reached already."""
        old, reached = batch.times <= self.state.last_time, self._time(self.state.last_time)
        if old.any() and not skip_seen:
            raise PersuadeError(
                f"{old.sum():,} of {len(batch):,} rows are not later than {reached}, which the"
                " monitor has already reached. Each batch must be new, and hold all the rows of its"
                " times. If those rows were counted before, give ",
                _SKIP_SEEN,
            )
        known = old & ~np.isnan(batch.outcomes)
        if known.any() and not self.state.has_counted(batch.select(known)):
            raise PersuadeError(
                f"the rows up to {reached} are not those that the monitor counted: some have come"
                " late, or have changed. Start again on all the rows. From then on, give each row"
                " as soon as it has a forecast, with its outcome empty, and the monitor will wait"
            )
        return batch.select(~old)

    def _ready(self, batch: OrderedRows, first: float) -> tuple[OrderedRows, Waiting | None]:
        """Part the new rows of a batch that began at time `first`, before any pending outcome."""
        times, known, waited = batch.times, ~np.isnan(batch.outcomes), self.state.waiting
        # A pending row is given up by leaving it out of a batch that covers its time.
        if waited is not None and (
            first > waited.until or (known & (times <= waited.until)).sum() < waited.known
        ):
            raise PersuadeError(
                f"{_rows(waited.rows)} been waiting, from {self._time(waited.start)} to"
                f" {self._time(waited.until)}, and this batch does not have them all. Give them"
                " again, so that they count"
            )
        if known.all():
            return batch, None
        start = float(times[~known].min())
        later = times >= start
        waiting = Waiting(start, float(times[-1]), int(later.sum()), int(known[later].sum()))
        return batch.select(~later), waiting


def _is_empty(values: Any) -> bool:
    return isinstance(values, Sized) and getattr(values, "shape", None) != () and not len(values)


def evidence_text(log_evidence: float) -> str:
    """Show evidence that may be far too large for a float."""
    digits = log_evidence / math.log(10)
    if digits >= 6:
        return f"over 10^{math.floor(digits)}"
    return f"{10**digits:,.0f}" if digits >= 2 else f"{10**digits:.3g}"


def _rows(count: int) -> str:
    return "1 row has" if count == 1 else f"{count:,} rows have"
