"""What a monitor says."""

from __future__ import annotations

import math

from persuade.monitoring.batches import time_value
from persuade.monitoring.records import MonitorState

#: Evidence below this many powers of ten is written out in full.
_PLAIN_DIGITS = 6


def headline(state: MonitorState, eps: float, name: str | None) -> str:
    """Return the finding, for the forecaster of this `name`."""
    subject = "the forecasts" if name is None else f"the forecasts in {name!r}"
    if state.alarm is None:
        fault = f"break the promised ECE of {eps:g}" if eps else "are miscalibrated"
        return f"No alarm: {_rows(state.wealth.rows)} not shown that {subject} {fault}."
    if state.has_long_runs:
        return f"The alarm rang for {subject}, but is unreliable: the rows are not independent."
    fault = f"have broken the promised ECE of {eps:g}" if eps else "have been miscalibrated"
    return f"Alarm: {subject} {fault}."


def conclusion(state: MonitorState, eps: float, confidence: float) -> list[str]:
    """Return the sentences that support the headline."""
    rows, expected, events = state.bins.sum(axis=1).tolist()
    if not rows:
        return []
    now, threshold = evidence_text(state.wealth.log_total), f"{1 / (1 - confidence):.6g}"
    span = "" if state.clock == "none" else f" up to {time_value(state.clock, state.last_time)}"
    totals = (
        f"Over all rows{span}, the mean forecast was {expected / rows:.3g} and the mean outcome"
        f" {events / rows:.3g}."
    )
    if state.alarm is None:
        claim = "the promise is kept" if eps else "they are calibrated"
        return [
            f"The evidence stands at {now}, and the alarm rings at {threshold}. That does not"
            f" show that {claim}.",
            totals,
        ]
    when = "" if state.clock == "none" else f" ({time_value(state.clock, state.alarm.time)})"
    return [
        f"The evidence passed {threshold} at row {state.alarm.row:,} of {rows:,.0f}{when}, and"
        f" now stands at {now}.",
        f"At the alarm, the strongest sign was of forecasts that are {state.alarm.pattern}.",
        totals,
    ]


def assumption(state: MonitorState, eps: float, confidence: float) -> str:
    """Return the guarantee, and what it rests on."""
    holds = f"the ECE of new rows stays within {eps:g}" if eps else "the forecasts stay calibrated"
    units = f"the {state.wealth.units:,} clusters" if state.clustered else "the rows"
    return (
        f"While {holds}, the chance of ever raising an alarm is at most"
        f" {100 * (1 - confidence):.6g}%, however often one looks. This takes {units} as"
        " independent, apart from what their forecasts allow for."
        + " It also takes the promise to hold throughout, and not only over all the rows together."
        * (eps > 0)
    )


def long_runs(state: MonitorState) -> str:
    """Return the warning that rows depend on each other."""
    return (
        f"the outcome changes only {state.changes.seen:,} times in {state.wealth.rows:,} rows, so"
        " they seem to share events or to be sorted by outcome, and an alarm may be false. Start"
        " again, with the column that names each row's cluster"
        + " or gives its time"
        * (state.clock == "none")
    )


def notes(state: MonitorState) -> tuple[str, ...]:
    """Return a sentence for each way in which rows were not simply counted."""
    counts = {
        "come out of time order, and been sorted into place": state.late,
        "been left out, for being no later than rows already counted": state.skipped,
        "not been bet on, for being beyond twice the mean size of earlier clusters": (
            state.wealth.unused
        ),
    }
    lines = [f"{_rows(count)} {what}." for what, count in counts.items() if count]
    return (f"Warning: {long_runs(state)}.",) * state.has_long_runs + tuple(lines)


def evidence_text(log_evidence: float) -> str:
    """Show evidence that may be far too large for a float."""
    digits = log_evidence / math.log(10)
    if digits >= _PLAIN_DIGITS:
        return f"over 10^{math.floor(digits)}"
    return f"{10**digits:,.0f}" if digits >= 2 else f"{10**digits:.3g}"


def _rows(count: int) -> str:
    return "1 row has" if count == 1 else f"{count:,} rows have"
