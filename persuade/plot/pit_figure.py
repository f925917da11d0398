"""Where outcomes fall in their forecasts."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from persuade import checks as check
from persuade.plot import style
from persuade.plot.signals import required
from persuade.regression.pit import PITHistogram

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def pit_histogram(
    histogram: PITHistogram, ax: Axes | None = None, *, top: float | None = None
) -> Axes:
    """Draw the PIT histogram, with a line at the height that a calibrated forecast would give.

    Parameters
    ----------
    histogram : PITHistogram
        From `persuade.regression.pit_histogram`.
    ax : matplotlib.axes.Axes, optional
        By default, those of a new figure.
    top : float, optional
        A share that the y axis must reach, to compare several histograms.

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> from matplotlib.figure import Figure
    >>> from persuade import regression
    >>> found = regression.pit_histogram([-1, 0, 3], regression.Gaussian([0, 0, 0], std=1))
    >>> len(pit_histogram(found, Figure().add_subplot()).patches)
    10
    """
    from matplotlib.ticker import MaxNLocator

    shares = required("histogram", histogram, PITHistogram).shares
    highest = max(shares.max(), 0 if top is None else check.number("top", top, 0, 1))
    ax, width = style.axes(ax), 1 / len(shares)
    ax.bar((np.arange(len(shares)) + 0.5) * width, shares, 0.94 * width, color=style.SKY)
    flat = ax.axhline(width, color=style.INK, linestyle="--", linewidth=1)
    ax.set(xlim=(0, 1), ylim=(0, 1.05 * highest), ylabel="Share of outcomes")
    ax.set_xlabel("Forecast's chance of a lower outcome")
    for axis in ax.xaxis, ax.yaxis:
        axis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
        axis.set_major_formatter(lambda share, _: f"{round(100 * share, 6) + 0:g}%")
    style.legend(ax, {"A calibrated forecast": flat})
    return ax
