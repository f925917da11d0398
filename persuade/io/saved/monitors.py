"""The record of a monitor."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Annotated, Any

import numpy as np

from persuade import checks as check
from persuade.errors import PersuadeError
from persuade.io.saved.records import Count, Numbers, Record, Rows, Since, matrix, require_rising
from persuade.monitoring.bets import BINS, CLOCKS, DATE_RANGE, SIGNS, STAKES, Wealth
from persuade.monitoring.monitors import Monitor
from persuade.monitoring.state import HISTORY, Changes, FirstAlarm, LastBatch, MonitorState, Waiting
from persuade.stats import dependence


class SavedWealth(Record):
    rows: Count
    units: Count
    unused: Count
    staked_at: Count
    logs: Numbers
    errors: Rows
    learned: Rows

    def build(self) -> Wealth:
        errors = matrix("wealth.errors", self.errors, (2, BINS))
        check.require("wealth.errors", errors, np.abs(errors) <= self.rows, "at most rows in size")
        learned = matrix("wealth.learned", self.learned, (2, BINS))
        check.require("wealth.learned", learned, np.isin(learned, (-1, 0, 1)), "-1, 0 or 1")
        matrix("wealth.logs", self.logs[None], (1, len(SIGNS) * len(STAKES)))
        # No row can double a bet's wealth, and none can take more than nine tenths of it.
        possible = np.abs(self.logs) <= math.log(10) * (self.rows + 10)
        check.require("wealth.logs", self.logs, possible, "within reach of so many rows")
        check.integer("wealth.units", self.units, self.staked_at, self.rows - self.unused)
        return self.made(Wealth)


class SavedAlarm(Record, builds=FirstAlarm):
    row: Count
    time: float
    log_evidence: float
    pattern: str


class SavedChanges(Record, builds=Changes):
    seen: Count
    expected: float
    last_outcome: float
    last_forecast: float


class SavedWaiting(Record, builds=Waiting):
    start: float
    until: float
    rows: Count
    known: Count


class SavedLastBatch(Record, builds=LastBatch):
    rows: Count
    digest: Count
    bits: Count
    copies: Count
    doubled: Count


class SavedBatch(Record):
    rows: Count
    digest: str


class SavedMonitor(Record):
    since = 2
    eps: float
    confidence: float
    clock: str
    clustered: bool
    alarm: SavedAlarm | None
    log_peak: float
    wealth: SavedWealth
    history: Rows
    bins: Rows
    changes: SavedChanges
    late: Count
    skipped: Count
    recent_clusters: list[str]
    recent_batches: list[SavedBatch]
    recent_forecasts: Annotated[Rows, Since(3)] = np.zeros((3, 0))
    dependence: Annotated[str | None, Since(3)] = None
    waiting: Annotated[SavedWaiting | None, Since(3)] = None
    last_batch: Annotated[SavedLastBatch | None, Since(3)] = None
    unlisted: Annotated[Rows, Since(3)] = np.zeros((2, 0))
    forgotten: Annotated[Numbers, Since(3)] = np.zeros(BINS)

    @classmethod
    def fields_of(cls, monitor: Monitor) -> dict[str, Any]:
        state = monitor.state.without_rows()
        batches = [{"rows": rows, "digest": digest} for rows, digest in state.recent_batches]
        return vars(state) | {"recent_batches": batches}

    def build(self) -> Monitor:
        rows, recent, forgotten = self.wealth.rows, self.recent_forecasts, self.forgotten
        points = max(self.history.shape[1], 1) if rows else 0
        check.require("forgotten", forgotten, np.abs(forgotten) <= 2 * rows, "of these rows")
        state = self.made(
            MonitorState,
            clock=check.choice("clock", self.clock, tuple(CLOCKS)),
            history=matrix("history", self.history, (len(HISTORY), points)),
            unlisted=matrix("unlisted", self.unlisted, (2, self.unlisted.shape[1])),
            forgotten=matrix("forgotten", [forgotten], (1, BINS))[0],
            bins=matrix("bins", self.bins, (3, BINS)),
            recent_batches=tuple((each.rows, each.digest) for each in self.recent_batches),
            recent_forecasts=matrix("recent_forecasts", recent, (3, recent.shape[1])),
        )
        _check_counts(state)
        if self.dependence is not None:
            check.choice("dependence", self.dependence, tuple(dependence.SIGNS))
        # The first files hold the last row and the sign of long runs, but not the finding.
        is_old = not recent.size and state.changes.last_outcome in (0, 1)
        if is_old and rows and not state.clustered:
            has_runs = state.changes.are_too_few(rows, state.bins[2].sum())
            state = replace(state, dependence="runs" if has_runs else state.dependence)
        monitor = Monitor.of(self.eps, self.confidence, state)
        _check_ranges(state, math.log(monitor.threshold))
        return monitor


def _check_counts(state: MonitorState) -> None:
    """Require the bins, the history and the wealth to describe the same rows."""
    wealth, bins = state.wealth, state.bins
    check.require("bins", bins, (bins >= 0) & (bins <= bins[0]), "from 0 to their rows")
    check.require("bins", bins, bins <= wealth.rows, "at most wealth.rows")
    if not state.clustered and wealth.units != wealth.rows:
        raise PersuadeError("wealth.units must equal wealth.rows, since there are no clusters")
    forecasts, counts, events = state.recent_forecasts
    possible = (forecasts >= 0) & (forecasts <= 1) & (events >= 0) & (counts >= events.clip(min=1))
    check.require("recent_forecasts", forecasts, possible, "forecasts with rows and events")
    if not wealth.rows:
        return
    rows, times, _, *totals = state.history
    check.require("history[0]", rows, rows >= 1, "at least 1")
    for steps in state.history[:2], np.unique(np.hstack([state.unlisted, [rows, times]]), axis=1):
        require_rising("history[0]", steps[0])
        require_rising("history[1]", steps[1])
    for total in totals:
        check.require("history", total, (total >= 0) & (total <= rows), "from 0 to its rows")
    if state.clock == "dates":
        is_date = (times >= DATE_RANGE[0]) & (times < DATE_RANGE[1])
        check.require("history[1]", times, is_date, "dates")
    present = [rows[-1], rows[-1], *state.history[2:, -1]]
    recounted = [wealth.rows, bins[0].sum(), wealth.log_total, *bins[1:].sum(axis=1)]
    if not np.allclose(present, recounted, rtol=1e-9, atol=1e-9):  # machines round differently
        raise PersuadeError("the last point of history does not agree with wealth and bins")


def _check_ranges(state: MonitorState, log_threshold: float) -> None:
    """Require each figure to be possible, and an alarm exactly if the evidence has earned one."""
    alarm, waiting, changes, rows = state.alarm, state.waiting, state.changes, state.wealth.rows
    earliest, latest = DATE_RANGE if state.clock == "dates" else (-math.inf, math.inf)
    check.number("log_peak", state.log_peak, float(state.history[2].max(initial=0)), rows)
    check.number("changes.expected", changes.expected, 0, rows)
    check.probabilities("changes' last row", [changes.last_outcome, changes.last_forecast])
    if (alarm is not None) != (state.log_peak >= log_threshold):
        raise PersuadeError("alarm must be null exactly if log_peak is below the threshold")
    if alarm is not None:
        check.integer("alarm.row", alarm.row, 1, rows)
        check.number("alarm.time", alarm.time, earliest, state.last_time)
        check.number("alarm.log_evidence", alarm.log_evidence, log_threshold, state.log_peak)
        check.choice("alarm.pattern", alarm.pattern, tuple(SIGNS))
    if waiting is not None:
        check.number("waiting.start", waiting.start, earliest, waiting.until)
        check.number("waiting.until", waiting.until, earliest, latest)
        check.integer("waiting.known", waiting.known, 0, waiting.rows - 1)
    if state.last_batch is not None:
        check.integer("last_batch.bits", state.last_batch.bits, 0, 64)
