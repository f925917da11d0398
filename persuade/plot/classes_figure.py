"""An audit of three or more outcomes: each one's reliability curve."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from persuade.auditing import MulticlassAudit
from persuade.plot import style
from persuade.text import level_text

if TYPE_CHECKING:
    from matplotlib.axes import Axes

#: With a colour, each of these tells one outcome from the others. The rest are drawn in grey.
_DASHES: tuple[Any, ...] = ("-", "--", "-.", (0, (1, 1)), (0, (6, 1.5)), (0, (3, 1, 1, 1, 1, 1)))


def worst_first(result: MulticlassAudit) -> list[str]:
    """Return the outcomes with the flagged ones first, and then by their cutoff error."""
    parts = result.classes
    return sorted(
        parts, key=lambda name: (not parts[name].miscalibrated, -parts[name].cutoff.error)
    )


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
    limits = style.padded(0, 1, 0.02)
    ax.plot(limits, limits, **style.GUIDE)
    ax.set(xlim=limits, ylim=limits, xlabel="Forecast", ylabel="Frequency of the outcome")
    style.few_ticks(ax)
    style.legend(ax, entries)
    return ax
