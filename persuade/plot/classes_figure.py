"""An audit of three or more outcomes: each one's reliability curve."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from persuade.auditing import MulticlassAudit
from persuade.checks import Floats
from persuade.plot import style
from persuade.plot.signals import View
from persuade.text import level_text

if TYPE_CHECKING:
    from matplotlib.axes import Axes

#: With a colour, each of these tells one outcome from the others. The rest are drawn in grey.
_DASHES: tuple[Any, ...] = ("-", "--", "-.", (0, (1, 1)), (0, (6, 1.5)), (0, (3, 1, 1, 1, 1, 1)))
#: The vertical axis is fitted to the rows between these shares. At the last few rows the fit can
#: leap to 1, which must not flatten a curve of rare events.
_BULK_SHARES = 0.005, 0.995


def worst_first(result: MulticlassAudit) -> list[str]:
    """Return the outcomes with the flagged ones first, and then by their cutoff error."""
    parts = result.classes
    return sorted(
        parts, key=lambda name: (not parts[name].miscalibrated, -parts[name].cutoff.error)
    )


def bulk_heights(curves: Any) -> Floats:
    """Return the heights of an audit's fit and of its band, without the last few rows."""
    bulk = slice(*curves.share.searchsorted(_BULK_SHARES) + np.array([0, 1]))
    fits = curves.frequency, curves.frequency_low, curves.frequency_high
    return np.concatenate([fit[bulk] for fit in fits])


def reliability_curves(result: MulticlassAudit, ax: Axes | None) -> Axes:
    """Draw each outcome's isotonic fit, over the band where a calibrated forecaster's would lie."""
    ax, worst = style.axes(ax, height=4.6), worst_first(result)[: len(_DASHES)]
    looks, entries = zip(style.SERIES, _DASHES, strict=True), {}
    for name, part in result.classes.items():
        curves = part.curves
        marker = "o" if len(curves.grid) == 1 else ""  # a constant forecast has no curve
        if name not in worst:
            ax.plot(curves.grid, curves.frequency, marker=marker, color=style.PALE, linewidth=0.7)
            continue
        colour, dash = next(looks)
        band = curves.grid, curves.frequency_low, curves.frequency_high
        ax.fill_between(*band, color=colour, alpha=0.13, linewidth=8 if marker else 0)
        label = style.shortened(name) + " (flagged)" * part.miscalibrated
        while label in entries:  # long names can shorten alike
            label += " "
        look = {"color": colour, "linestyle": dash, "marker": marker, "linewidth": 1.4}
        entries[label] = ax.plot(curves.grid, curves.frequency, zorder=3, **look)[0]
    if others := len(result.classes) - len(worst):
        entries[f"{others} more"] = style.key(color=style.PALE, linewidth=0.7)
    band_key = style.key(color=style.GREY, alpha=0.25, linewidth=5)
    entries[f"If calibrated ({level_text(result.confidence)})"] = band_key
    every = [part.curves for part in result.classes.values()]
    view = View.holding(np.concatenate([curves.grid for curves in every]))
    heights = np.concatenate([[view.low, view.high], *map(bulk_heights, every)])
    ax.plot(view.limits, view.limits, **style.GUIDE)
    ax.set(xlim=view.limits, ylim=View.holding(heights).limits)
    ax.set(xlabel="Forecast", ylabel="Frequency of the outcome")
    style.few_ticks(ax)
    style.legend(ax, entries)
    return ax
