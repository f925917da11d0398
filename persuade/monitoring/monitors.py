"""The monitor: which rows it accepts, and what it says of them."""

from __future__ import annotations

import math
import sys
from collections.abc import Callable, Sized
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from persuade import checks as check
from persuade.errors import PersuadeError, Setting
from persuade.monitoring import bets
from persuade.monitoring.bets import CLOCKS, OrderedRows
from persuade.monitoring.state import FirstAlarm, MonitorState, Waiting
from persuade.stats import dependence
from persuade.text import Printable, Summary

#: So few clusters could hardly ring the alarm, however wrong the forecasts were.
_FEW_CLUSTERS = 10

#: A date is shown in the longest unit that it is a whole number of. These are in microseconds.
_UNITS = {"D": 86_400e6, "s": 1e6}

_SKIP_SEEN = Setting("skip_seen", True)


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
