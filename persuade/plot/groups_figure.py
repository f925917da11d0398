"""An audit's groups, side by side."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from persuade.auditing import Audit
from persuade.auditing.conclusions import status
from persuade.errors import PersuadeError
from persuade.plot import style

if TYPE_CHECKING:
    from matplotlib.axes import Axes

#: In inches: the room for the axis and the legend, and for each group's line.
_MARGIN_HEIGHT, _LINE_HEIGHT = 1.4, 0.25

#: The most characters of a group's name that are shown. Two columns' labels fit in this.
_LONGEST_NAME = 32

_LOOKS: dict[str, dict[str, Any]] = {
    "flagged": {"color": style.VERMILION, "marker": "D"},
    "not flagged": {"color": style.INK, "marker": "o"},
    "too small": {"color": style.GREY, "marker": "o", "markerfacecolor": "white"},
}


def groups_height(result: Audit) -> float:
    """Return the height, in inches, at which every group's name can be read."""
    return _MARGIN_HEIGHT + _LINE_HEIGHT * len(result.groups)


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
        raise PersuadeError(
            "result must be an audit of a yes-or-no outcome, with groups given in by"
        )
    ax, audits = style.axes(ax, height=groups_height(result)), list(result.groups.values())
    biases = (each.performance.bias for each in audits)
    value, low, high = 100 * np.array([(bias.value, bias.low, bias.high) for bias in biases]).T
    findings, entries = np.array([status(each) for each in audits]), {}
    for finding, look in _LOOKS.items():
        if (lines := np.flatnonzero(findings == finding)).size:
            ax.hlines(lines, low[lines], high[lines], look["color"], linewidth=1.2)
            entries[finding.capitalize()] = ax.plot(
                value[lines], lines, linestyle="none", markersize=5, **look
            )[0]
    ax.axvline(0, **style.GUIDE)
    # The long bars of small groups run off the edge, so that they do not crush the others.
    judged = findings != "too small"
    shown = np.concatenate([[0], value, low[judged], high[judged]])
    ax.set_xlim(style.padded(np.nanmin(shown), np.nanmax(shown)))
    ax.set(ylim=(len(audits) - 0.4, -0.6), xlabel="Forecast minus outcome,\nin percentage points")
    names = [style.shortened(str(name), _LONGEST_NAME) for name in result.groups]
    ax.set_yticks(range(len(names)), names, **style.plain())
    ax.tick_params(axis="y", length=0)
    style.few_ticks(ax, "x")
    style.legend(ax, entries)
    return ax
