"""A recalibrator of yes-or-no forecasts: its map, beside the outcomes."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from persuade.errors import PersuadeError
from persuade.plot import style
from persuade.recalibration.recalibrator import Recalibrator

if TYPE_CHECKING:
    from matplotlib.axes import Axes

#: Enough points for a curve to look smooth.
_POINTS = 300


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
    if not isinstance(recalibrator, Recalibrator):
        raise PersuadeError(f"expected a persuade.Recalibrator, but got {recalibrator!r:.80}")
    found, ax = recalibrator.validation_, style.axes(ax, height=4.4)
    scores, outcomes = np.array([(each.score, each.outcome) for each in found.bins]).T
    low, high = style.padded(scores[0], scores[-1], 0.12)
    entries: dict[str, Any] = {}
    if found.of_probabilities:
        low, high = max(low, 0), min(high, 1)
        [entries["Unchanged"]] = ax.plot([low, high], [low, high], ":", color=style.GREY, lw=1)
    if found.method != "none":
        grid = np.linspace(low, high, _POINTS)
        [entries["Recalibrated"]] = ax.plot(grid, recalibrator.transform(grid), color=style.BLUE)
    [entries["Mean outcome"]] = ax.plot(scores, outcomes, "o", color=style.INK, markersize=4.5)
    ax.set(xlabel="Forecast" if found.of_probabilities else "Score", ylabel="Chance of outcome 1")
    style.few_ticks(ax)
    style.legend(ax, entries)
    return ax
