"""A monitor: the evidence over time, above the error in each stretch of rows."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from persuade.checks import Floats
from persuade.errors import PersuadeError
from persuade.monitoring.batches import as_dates
from persuade.monitoring.monitors import Monitor
from persuade.plot import style

if TYPE_CHECKING:
    from matplotlib.axes import Axes

#: The lower panel has at most this many stretches, of at least this many rows, to steady its means.
_STRETCHES, _FEWEST_ROWS = 12, 50

#: Evidence up to this many powers of ten is labelled in full.
_PLAIN_POWERS = 3
_SUPERSCRIPTS = str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹")


def monitor(result: Monitor, ax: Axes | None = None) -> Axes:
    """Draw a monitor's evidence over time, with its threshold and its alarm.

    The lower panel shows the mean forecast less the mean outcome in stretches of equally many
    rows. A long history is thinned, so a brief peak that raised no alarm may not show.

    Parameters
    ----------
    result : Monitor
    ax : matplotlib.axes.Axes, optional
        By default, those of a new figure. The errors take the lowest part of their room.

    Returns
    -------
    matplotlib.axes.Axes
        Those of the evidence. Their y coordinate is its logarithm to base 10.

    Examples
    --------
    >>> import persuade
    >>> from matplotlib.figure import Figure
    >>> ax = monitor(persuade.monitor([0, 1] * 100, [0.8] * 200), Figure().add_subplot())
    >>> [text.get_text() for text in ax.get_legend().get_texts()]
    ['Threshold, 20', 'Alarm']
    """
    from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
    from matplotlib.ticker import MaxNLocator

    if not isinstance(result, Monitor):
        raise PersuadeError(f"result must come from persuade.monitor, but is {result!r:.80}")
    if not result.rows:
        raise PersuadeError("the monitor has seen no rows, so there is nothing to draw")
    state, ax = result.state, style.axes(ax, height=4.6)
    panel = style.panel_below(ax, 0.3)

    def placed(times: Any) -> Any:
        return as_dates(times) if state.clock == "dates" else times

    rows, times, logs, expected, events = state.history
    path, alarm = np.array([times, logs / math.log(10)]), state.alarm
    level = ax.axhline(math.log10(result.threshold), color=style.VERMILION, lw=1, linestyle="--")
    entries: dict[str, Any] = {f"Threshold, {result.threshold:.6g}": level}
    if alarm is not None:
        point = alarm.time, alarm.log_evidence / math.log(10)
        path = np.insert(path, times.searchsorted(alarm.time), point, axis=1)
        [entries["Alarm"]] = ax.plot(
            placed([point[0]]), [point[1]], "o", color=style.VERMILION, zorder=3
        )
    ax.plot(placed(path[0]), path[1], color=style.INK, lw=1.2, marker="." * (len(rows) == 1))
    ax.axhline(0, **style.GUIDE)
    ax.set_ylabel("Evidence")
    ax.yaxis.set_major_locator(MaxNLocator(5, integer=True, min_n_ticks=1))
    ax.yaxis.set_major_formatter(lambda power, _: _power_of_ten(power))

    ends, errors = _stretches(rows, expected - events)
    edges = placed(np.append(times[0], times[ends]))
    panel.fill_between(edges, np.append(errors[0], errors), step="pre", color=style.SKY, lw=0)
    panel.axhline(0, color=style.INK, lw=0.7)
    panel.set(xlabel="Row" if state.clock == "none" else "Time", ylabel="Forecast minus\noutcome")
    style.few_ticks(panel)
    panel.yaxis.set_major_locator(MaxNLocator(3))
    if state.clock == "dates":
        locator = AutoDateLocator(minticks=3, maxticks=7)  # type: ignore[no-untyped-call]
        panel.xaxis.set_major_locator(locator)
        panel.xaxis.set_major_formatter(ConciseDateFormatter(locator))  # type: ignore[no-untyped-call]
    style.legend(ax, entries, loc="best")
    return ax


def _stretches(rows: Floats, total_errors: Floats) -> tuple[Any, Floats]:
    """Return the last point of each stretch of rows, and the stretch's mean error."""
    count = int(np.clip(rows[-1] // _FEWEST_ROWS, 1, _STRETCHES))
    ends = np.unique(rows.searchsorted(np.linspace(0, rows[-1], count + 1)[1:]))
    return ends, np.diff(total_errors[ends], prepend=0) / np.diff(rows[ends], prepend=0)


def _power_of_ten(power: float) -> str:
    if abs(power) < _PLAIN_POWERS:
        return f"{10**power:,.3g}"
    return style.symbol(f"10^{{{power:.0f}}}", "10" + f"{power:.0f}".translate(_SUPERSCRIPTS))
