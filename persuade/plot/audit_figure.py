"""An audit: where the forecasts are wrong, and what that costs an agent."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from persuade.auditing import Audit, MulticlassAudit
from persuade.errors import PersuadeError
from persuade.plot import style
from persuade.plot.classes_figure import bulk_heights, reliability_curves
from persuade.text import level_text

if TYPE_CHECKING:
    from matplotlib.axes import Axes

#: More lines than this would hide the curves, so then no threshold is drawn.
_MAX_THRESHOLDS = 12

#: The rug has a mark in the middle of every 2% of the rows.
_RUG_SHARES = np.arange(0.01, 1, 0.02)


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
        return reliability_curves(result, ax)
    if not isinstance(result, Audit):
        raise PersuadeError(f"result must come from persuade.audit, but is {result!r:.80}")
    ax, curves = style.axes(ax, height=4.6), result.curves
    panel, grid = style.panel_below(ax, 0.28), curves.grid
    band: dict[str, Any] = {"color": style.PALE, "alpha": 0.7, "linewidth": 0}
    line: dict[str, Any] = {"color": style.INK, "linewidth": 1.2}
    if len(grid) == 1:  # a constant forecast has no curve, so it gets a point and a bar
        band["linewidth"], line["marker"] = 8, "o"

    ax.fill_between(grid, curves.frequency_low, curves.frequency_high, **band)
    entries = {
        "Outcomes, fitted": ax.plot(grid, curves.frequency, **line)[0],
        f"If calibrated ({level_text(result.confidence)})": style.key(**band | {"linewidth": 5}),
    }
    for found in sorted(result.ranges, key=lambda found: found.forecast > found.frequency):
        name, colour, marker = style.BIASES[1 if found.forecast > found.frequency else -1]
        ax.hlines(found.frequency, found.low, found.high, colour, linewidth=1.5, zorder=3)
        entries[name] = ax.plot(
            found.forecast, found.frequency, marker, color=colour, markersize=6, zorder=4
        )[0]
    rug = grid[curves.share.searchsorted(_RUG_SHARES)]
    ax.vlines(rug, 0, 0.025, style.GREY, linewidth=0.5, transform=ax.get_xaxis_transform())

    panel.fill_between(grid, 0, curves.regret_limit, **band)
    panel.plot(grid, curves.regret, **line)
    thresholds = np.empty(0) if result.agent is None else result.agent.thresholds
    limits = style.padded(grid[0], grid[-1])
    thresholds = thresholds[(limits[0] <= thresholds) & (thresholds <= limits[1])]
    thresholds = thresholds if len(thresholds) <= _MAX_THRESHOLDS else thresholds[:0]
    for threshold in thresholds:
        for axes in (ax, panel):
            entries["Agent's threshold"] = axes.axvline(
                threshold, color=style.GREEN, linewidth=0.9, linestyle="--", zorder=2
            )

    ax.plot(limits, limits, **style.GUIDE)
    marked = [found.frequency for found in result.ranges]
    heights = np.concatenate([grid, marked, bulk_heights(curves)])
    ax.set_ylim(style.padded(heights.min(), heights.max()))
    ax.set(xlim=limits, ylabel="Frequency of outcome 1")
    panel.set(xlabel="Forecast, or the agent's threshold", ylabel="Regret", ylim=(0, None))
    style.few_ticks(ax)
    style.few_ticks(panel)
    panel.locator_params("y", nbins=3)
    style.legend(ax, entries, loc="best")
    return ax
