"""Forecasts of an outcome: audited, compared, monitored and recalibrated."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.ticker import MaxNLocator

from persuade.auditing import Audit, Comparison, MulticlassAudit
from persuade.checks import Floats
from persuade.errors import PersuadeError
from persuade.monitoring.bets import as_dates
from persuade.monitoring.monitors import Monitor
from persuade.plot import style
from persuade.recalibration.recalibrator import Recalibrator
from persuade.text import level_text

#: The vertical axis is fitted to the rows between these shares. At the last few rows the fit can
#: leap to 1, which must not flatten a curve of rare events.
_BULK_SHARES = 0.005, 0.995

_LOOKS: dict[str, dict[str, Any]] = {
    "flagged": {"color": style.VERMILION, "marker": "D"},
    "not flagged": {"color": style.INK, "marker": "o"},
    "too small": {"color": style.GREY, "marker": "o", "markerfacecolor": "white"},
}

#: The axis ends where the two best forecasters act on under this share of the cases, so that a few
#: high forecasts of a rare event do not squeeze the rest into a corner.
_TAIL = 0.005

#: The lower panel has at most this many stretches, of at least this many rows, to steady its means.
_STRETCHES, _FEWEST_ROWS = 12, 50

_SUPERSCRIPTS = str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹")


def audit(result: Audit | MulticlassAudit, ax: Axes | None = None) -> Axes:
    """Draw the reliability curve of audited forecasts, above the regret at each threshold.

    The curve is the isotonic fit of outcomes to forecasts. Grey shows where a calibrated
    forecaster would lie. Markers show the ranges that are wrong by more than chance, which the
    fit hides if they are the wrong way round. The rug marks every 2% of the rows.

    For three or more outcomes it draws each one's reliability curve, and names the worst six. Pass
    one of ``result.classes`` to see that outcome in full.

    Parameters
    ----------
    result : Audit or MulticlassAudit
    ax : matplotlib.axes.Axes, optional
        By default, those of a new figure. The regret takes the lowest part of their room.

    Returns
    -------
    matplotlib.axes.Axes
        Those of the reliability curve.

    Examples
    --------
    >>> import persuade
    >>> from matplotlib.figure import Figure
    >>> result = persuade.audit([0, 1] * 100, [0.2, 0.4] * 100)
    >>> ax = audit(result, Figure().add_subplot())
    >>> [text.get_text() for text in ax.get_legend().get_texts()]
    ['Outcomes, fitted', 'If calibrated (95%)', 'Under-predicts', 'Over-predicts']
    """
    if isinstance(result, MulticlassAudit):
        return _reliability_curves(result, ax)
    style.require("result", result, Audit)
    ax, panel = style.panels(style.axes(ax, height=4.6), 0.72, 0.28)
    curves, grid = result.curves, result.curves.grid
    band: dict[str, Any] = {"color": style.PALE, "alpha": 0.7, "linewidth": 0}
    line: dict[str, Any] = {"color": style.INK, "linewidth": 1.2}
    if len(grid) == 1:  # a constant forecast has no curve, so it gets a point and a bar
        band["linewidth"], line["marker"] = 8, "o"

    ax.fill_between(grid, curves.frequency_low, curves.frequency_high, **band)
    entries = {
        "Outcomes, fitted": ax.plot(grid, curves.frequency, **line)[0],
        f"If calibrated ({level_text(result.confidence)})": style.key(lw=5, color=style.PALE),
    }
    for found in sorted(result.ranges, key=lambda found: found.forecast > found.frequency):
        name, colour, marker = style.BIASES[1 if found.forecast > found.frequency else -1]
        ax.hlines(found.frequency, found.low, found.high, colour, linewidth=1.5, zorder=3)
        point = found.forecast, found.frequency
        [entries[name]] = ax.plot(*point, marker, color=colour, ms=6, zorder=4)
    rug = grid[curves.share.searchsorted(np.arange(0.01, 1, 0.02))]  # the middle of every 2%
    ax.vlines(rug, 0, 0.025, style.GREY, linewidth=0.5, transform=ax.get_xaxis_transform())

    panel.fill_between(grid, 0, curves.regret_limit, **band)
    panel.plot(grid, curves.regret, **line)
    for threshold in _thresholds(result, *style.padded(grid[0], grid[-1])):
        for axes in (ax, panel):
            entries["Agent's threshold"] = axes.axvline(threshold, c=style.GREEN, lw=0.9, ls="--")

    _frame(ax, [result], *(found.frequency for found in result.ranges))
    panel.set(xlabel="Forecast, or the agent's threshold", ylabel="Regret", ylim=(0, None))
    panel.yaxis.set_major_locator(MaxNLocator(3, steps=[1, 2, 2.5, 5, 10]))
    style.legend(ax, entries, loc="best")
    return ax


def _thresholds(result: Audit | Comparison, low: float = 0, high: float = 1) -> list[float]:
    return [] if result.agent is None else style.few_within(result.agent.thresholds, low, high)


def _frame(ax: Axes, audits: Iterable[Audit], *marked: float) -> None:
    """Fit the axes to some reliability curves and `marked` heights, and draw the diagonal."""
    forecasts, heights = [], list(marked)
    for curves in (each.curves for each in audits):
        first, last = curves.share.searchsorted(_BULK_SHARES)
        fits = np.array([curves.frequency, curves.frequency_low, curves.frequency_high])
        forecasts += [curves.grid[0], curves.grid[-1]]
        heights += [*fits[:, first : last + 1].flat]
    limits, room = (style.padded(min(x), max(x)) for x in (forecasts, forecasts + heights))
    ax.plot(limits, limits, **style.GUIDE)
    ax.set(xlim=limits, ylim=room, ylabel="Frequency of the outcome")


def _reliability_curves(result: MulticlassAudit, ax: Axes | None) -> Axes:
    """Draw each outcome's isotonic fit, over the band where a calibrated forecaster's would lie."""
    ax, worst = style.axes(ax, height=4.6), result.worst_first()[: len(style.SERIES)]
    entries: dict[str, Any] = {}
    labels = style.labels(result.classes)
    for label, (name, part) in zip(labels, result.classes.items(), strict=True):
        curves, look = part.curves, style.stroke(len(entries))
        marker = "o" if len(curves.grid) == 1 else ""  # a constant forecast has no curve
        if name not in worst:
            ax.plot(curves.grid, curves.frequency, marker=marker, color=style.PALE, linewidth=0.7)
            continue
        band = curves.grid, curves.frequency_low, curves.frequency_high
        ax.fill_between(*band, color=look["color"], alpha=0.13, linewidth=8 if marker else 0)
        (line,) = ax.plot(curves.grid, curves.frequency, marker=marker, lw=1.4, zorder=3, **look)
        entries[f"{label} (flagged)" if part.miscalibrated else label] = line
    if others := len(result.classes) - len(worst):
        entries[f"{others} more"] = style.key(color=style.PALE, linewidth=0.7)
    band_key = style.key(color=style.GREY, alpha=0.25, linewidth=5)
    entries[f"If calibrated ({level_text(result.confidence)})"] = band_key
    _frame(ax, result.classes.values())
    ax.set_xlabel("Forecast")
    style.legend(ax, entries)
    return ax


def groups(result: Audit, ax: Axes | None = None) -> Axes:
    """Draw how far each group's mean forecast is from its outcomes, worst first.

    Each bar is an interval at the audit's confidence, on its own. A group can be flagged with a
    bar that crosses 0, since its errors may cancel in the mean.

    Parameters
    ----------
    result : Audit
        Made with `by`.
    ax : matplotlib.axes.Axes, optional
        By default, those of a new figure that is as tall as the groups need.

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> import persuade
    >>> from matplotlib.figure import Figure
    >>> result = persuade.audit([0, 1] * 50 + [1] * 100, [0.5] * 200, by=["a"] * 100 + ["b"] * 100)
    >>> [label.get_text() for label in groups(result, Figure().add_subplot()).get_yticklabels()]
    ['b', 'a']
    """
    if not isinstance(result, Audit) or not result.groups:
        raise PersuadeError("result must be an audit of a yes-or-no outcome, with groups in by")
    ax, audits = style.axes_of_rows(ax, result.groups), list(result.groups.values())
    biases = (each.performance.bias for each in audits)
    value, low, high = 100 * np.array([(bias.value, bias.low, bias.high) for bias in biases]).T
    findings, entries = np.array([each.status for each in audits]), {}
    for finding, look in _LOOKS.items():
        if (lines := np.flatnonzero(findings == finding)).size:
            ax.hlines(lines, low[lines], high[lines], look["color"], linewidth=1.2)
            [entries[finding.capitalize()]] = ax.plot(value[lines], lines, ls="", ms=5, **look)
    ax.axvline(0, **style.GUIDE)
    # The long bars of small groups run off the edge, so that they do not crush the others.
    judged = findings != "too small"
    shown = np.concatenate([[0], value, low[judged], high[judged]])
    ax.set_xlim(style.padded(np.nanmin(shown), np.nanmax(shown)))
    ax.set_xlabel("Forecast minus outcome,\nin percentage points")
    style.legend(ax, entries)
    return ax


def murphy(result: Comparison, ax: Axes | None = None) -> Axes:
    """Draw what an agent with each threshold loses by believing each forecaster.

    Lower is better. The area under a curve is the Brier score, and the informativeness gap is the
    most that one curve falls below another. A curve is thick, on a tinted ground, where its
    forecaster is the best by more than chance. Six forecasters at most are named.

    Parameters
    ----------
    result : Comparison
    ax : matplotlib.axes.Axes, optional
        By default, those of a new figure.

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> import persuade
    >>> from matplotlib.figure import Figure
    >>> result = persuade.compare([0, 1] * 50, {"a": [0.1, 0.9] * 50, "b": [0.5] * 100})
    >>> [x.get_text() for x in murphy(result, Figure().add_subplot()).get_legend().texts]
    ['a', 'b', 'base rate']
    """
    ax = _comparison_axes(result, ax)
    t, rate, curves = result.curves.thresholds, result.base_rate, result.curves.murphy
    uninformed = 2 * np.minimum(t * (1 - rate), (1 - t) * rate)
    shown = t <= ax.get_xlim()[1]
    top = max(curve[shown].max() for curve in (uninformed, *curves.values())) or 1.0
    ax.set(ylim=(0, 1.12 * top), ylabel="Mean loss (lower is better)")
    return _draw_forecasters(ax, result, curves, {"base rate": uninformed})


def net_benefit(result: Comparison, ax: Axes | None = None) -> Axes:
    """Draw each forecaster's decision curve, beside always and never acting.

    Net benefit at threshold t is the share of true positives less t / (1 - t) times that of false
    ones. Higher is better. Thick lines, tints and names are as in `murphy`.

    Parameters
    ----------
    result : Comparison
    ax : matplotlib.axes.Axes, optional
        By default, those of a new figure.

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> import persuade
    >>> from matplotlib.figure import Figure
    >>> result = persuade.compare([0, 1] * 50, {"a": [0.1, 0.9] * 50, "b": [0.5] * 100})
    >>> [x.get_text() for x in net_benefit(result, Figure().add_subplot()).get_legend().texts]
    ['a', 'b', 'always act', 'never act']
    """
    ax = _comparison_axes(result, ax)
    t, rate = result.curves.thresholds, result.base_rate
    # No curve passes the base rate, and one far below 0 says only that acting does harm.
    ax.set(ylim=np.array([-0.2, 1.1]) * (rate or 1.0), ylabel="Net benefit (higher is better)")
    baselines = {"always act": (rate - t) / (1 - t), "never act": np.zeros(len(t))}
    return _draw_forecasters(ax, result, result.curves.net_benefit, baselines)


def _comparison_axes(result: Comparison, ax: Axes | None) -> Axes:
    style.require("result", result, Comparison)
    ax, t, own = style.axes(ax), result.curves.thresholds, _thresholds(result)
    acting = np.maximum(*(result.curves.acting[name] for name in result.ranking[:2]))
    bulk = t[min(int(np.count_nonzero(acting > _TAIL)), len(t) - 1)]
    led = [lead.high for lead in result.leads if lead.best is not None]
    limits = style.padded(min([t[0], *own]), max([bulk, *led, *own]), 0.02)
    ax.set(xlim=limits, xlabel="Threshold for acting")
    return ax


def _draw_forecasters(
    ax: Axes, result: Comparison, curves: Mapping[str, Floats], baselines: Mapping[str, Floats]
) -> Axes:
    t, entries = result.curves.thresholds, dict[str, Any]()
    marker = "o" if t[0] == t[-1] else ""  # one threshold makes no line
    leaders = [lead.best for lead in result.leads if lead.best is not None]
    named = list(dict.fromkeys([*leaders, *result.ranking]))[: len(style.SERIES)]
    labels = style.labels([*curves, *baselines])
    for label, (name, curve) in zip(labels, curves.items(), strict=False):
        if name not in named:
            ax.plot(t, curve, color=style.PALE, linewidth=0.6, marker=marker, zorder=1)
            continue
        look = style.stroke(len(entries))
        [entries[label]] = ax.plot(t, curve, lw=1.2, marker=marker, zorder=3, label=name, **look)
        for lead in (lead for lead in result.leads if lead.best == name):
            run = (lead.low <= t) & (t <= lead.high)
            ax.plot(t[run], curve[run], lw=2.8, marker=marker, zorder=3, color=look["color"])
            ax.axvspan(lead.low, lead.high, color=look["color"], alpha=0.1, zorder=0)
    for label, curve, dash in zip(labels[len(curves) :], baselines.values(), "-:", strict=False):
        [entries[label]] = ax.plot(t, curve, dash, color=style.GREY, linewidth=0.9, zorder=2)
    for threshold in _thresholds(result):
        entries["Agent's threshold"] = ax.axvline(threshold, color=style.INK, lw=0.8, ls="--")
    style.legend(ax, entries)
    return ax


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
    style.require("result", result, Monitor)
    if not result.rows:
        raise PersuadeError("the monitor has seen no rows, so there is nothing to draw")
    state, (ax, panel) = result.state, style.panels(style.axes(ax, height=4.6), 0.7, 0.3)

    def placed(times: Any) -> Any:
        return as_dates(times) if state.clock == "dates" else times

    rows, times, logs, expected, events = state.history
    path, alarm = np.array([times, logs / math.log(10)]), state.alarm if result.alarm else None
    level = ax.axhline(math.log10(result.threshold), color=style.VERMILION, lw=1, linestyle="--")
    entries: dict[str, Any] = {f"Threshold, {result.threshold:.6g}": level}
    if alarm is not None:
        point = alarm.time, alarm.log_evidence / math.log(10)
        path = np.insert(path, times.searchsorted(alarm.time), point, axis=1)
        dot = placed([point[0]]), [point[1]]
        [entries["Alarm"]] = ax.plot(*dot, "o", color=style.VERMILION, zorder=3)
    ax.plot(placed(path[0]), path[1], color=style.INK, lw=1.2, marker="." if len(rows) == 1 else "")
    ax.axhline(0, **style.GUIDE)
    ax.set_ylabel("Evidence")
    ax.yaxis.set_major_locator(MaxNLocator(5, integer=True, min_n_ticks=1))
    ax.yaxis.set_major_formatter(lambda power, _: _power_of_ten(power))

    ends, errors = _stretches(rows, expected - events)
    edges = placed(np.append(times[0], times[ends]))
    panel.fill_between(edges, np.append(errors[0], errors), step="pre", color=style.SKY, lw=0)
    panel.axhline(0, color=style.INK, lw=0.7)
    panel.set(xlabel="Row" if state.clock == "none" else "Time", ylabel="Forecast minus\noutcome")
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
    if abs(power) < 3:
        return f"{10**power:,.3g}"
    return style.symbol(f"10^{{{power:.0f}}}", "10" + f"{power:.0f}".translate(_SUPERSCRIPTS))


def recalibration(recalibrator: Recalibrator, ax: Axes | None = None) -> Axes:
    """Draw a fitted recalibrator's map, and the mean outcome of each tenth of its rows.

    Parameters
    ----------
    recalibrator : Recalibrator
    ax : matplotlib.axes.Axes, optional
        By default, those of a new figure.

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> from matplotlib.figure import Figure
    >>> fitted = Recalibrator().fit([0.8, 0.8, 0.9, 0.9] * 50, [0, 1] * 100)
    >>> recalibration(fitted, Figure().add_subplot()).get_xlabel()
    'Forecast'
    """
    style.require("recalibrator", recalibrator, Recalibrator)
    found, ax = recalibrator.validation_, style.axes(ax, height=4.4)
    scores, outcomes = np.array([(each.score, each.outcome) for each in found.bins]).T
    low, high = style.padded(scores[0], scores[-1], 0.12)
    entries: dict[str, Any] = {}
    if found.of_probabilities:
        low, high = max(low, 0), min(high, 1)
        [entries["Unchanged"]] = ax.plot([low, high], [low, high], ":", color=style.GREY, lw=1)
    if found.method != "none":
        grid = np.linspace(low, high, 300)
        [entries["Recalibrated"]] = ax.plot(grid, recalibrator.transform(grid), color=style.BLUE)
    [entries["Mean outcome"]] = ax.plot(scores, outcomes, "o", color=style.INK, markersize=4.5)
    ax.set(xlabel="Forecast" if found.of_probabilities else "Score", ylabel="Chance of outcome 1")
    style.legend(ax, entries)
    return ax
