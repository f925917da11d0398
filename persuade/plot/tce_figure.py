"""Threshold calibration error, for each way to split the rows."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from persuade import checks as check
from persuade.checks import Floats
from persuade.plot import style
from persuade.plot.signals import required
from persuade.regression.calibration import TCESurface

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def tce_surface(surface: TCESurface, ax: Axes | None = None, *, vmax: float | None = None) -> Axes:
    """Draw the threshold calibration error by threshold and alpha, and mark the worst cell.

    Cells with too few rows are left blank.

    Parameters
    ----------
    surface : TCESurface
        From `persuade.regression.tce_surface`.
    ax : matplotlib.axes.Axes, optional
        By default, those of a new figure. A colour bar takes room from them.
    vmax : float, optional
        The top of the colour scale, to compare several surfaces. By default, the worst cell.

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> from matplotlib.figure import Figure
    >>> from persuade import regression
    >>> mean = np.linspace(-2, 2, 100)
    >>> surface = regression.tce_surface(mean / 2, regression.Gaussian(mean, std=1))
    >>> tce_surface(surface, Figure().add_subplot()).collections[0].get_array().shape
    (20, 50)
    """
    worst = required("surface", surface, TCESurface).worst
    top = (worst.value or 1.0) if vmax is None else check.number("vmax", vmax, 0, strict=True)
    ax = style.axes(ax)
    thresholds, rows = np.unique(surface.thresholds, return_index=True)
    alphas, columns = np.unique(surface.alphas, return_index=True)
    values = np.ma.masked_invalid(surface.values[np.ix_(rows, columns)].T)
    mesh = ax.pcolormesh(
        _edges(thresholds),
        _edges(alphas).clip(0, 1),
        values,
        cmap="cividis",
        vmin=0,
        vmax=top,
        rasterized=True,  # vector cells would show seams
    )
    look: dict[str, Any] = {"marker": "X", "color": style.INK, "mec": "white", "linestyle": ""}
    (cross,) = ax.plot(worst.threshold, worst.alpha, markersize=7, clip_on=False, **look)
    ax.set_xlabel("Threshold " + style.symbol("y_0", "y₀"))
    ax.set_ylabel("Split at " + style.symbol(r"\alpha", "\N{GREEK SMALL LETTER ALPHA}"))
    style.few_ticks(ax)
    # A single cell has no real width, so other ticks would name values that were never scored.
    for axis, centres in (ax.xaxis, thresholds), (ax.yaxis, alphas):
        if len(centres) == 1:
            axis.set_ticks(centres)
    style.legend(ax, {f"Worst cell {worst.value:.3g} (mean {surface.mean:.3g})": cross})
    bar = ax.figure.colorbar(
        mesh, ax=ax, pad=0.03, extend="max" if top < worst.value else "neither"
    )
    style.few_ticks(bar.ax, "y")
    bar.set_label("TCE", fontsize=style.font_size(0.9))
    bar.ax.tick_params(labelsize=style.font_size(0.8), length=3, pad=2)
    return ax


def _edges(centres: Floats) -> Floats:
    """Return the edges of the cells around increasing `centres`, even a single one."""
    if len(centres) == 1:
        return np.array(style.padded(centres[0], centres[0]))
    inner = (centres[:-1] + centres[1:]) / 2
    return np.concatenate([[2 * centres[0] - inner[0]], inner, [2 * centres[-1] - inner[-1]]])
