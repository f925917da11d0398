"""Forecasts of a number: where the outcomes fall in them, and which decisions they mislead."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from persuade import checks as check
from persuade.checks import Floats
from persuade.errors import PersuadeError
from persuade.plot import style
from persuade.regression.metrics import DecisionSurface, TCESurface
from persuade.regression.pit import PITHistogram
from persuade.stats.estimates import t_critical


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
    style.require("histogram", histogram, PITHistogram)
    shares = histogram.shares
    highest = max(shares.max(), 0 if top is None else check.number("top", top, 0, 1))
    ax, width = style.axes(ax, height=3.2), 1 / len(shares)
    ax.bar((np.arange(len(shares)) + 0.5) * width, shares, 0.94 * width, color=style.SKY)
    flat = ax.axhline(width, color=style.INK, linestyle="--", linewidth=1)
    ax.set(xlim=(0, 1), ylim=(0, 1.05 * highest), ylabel="Share of outcomes")
    ax.set_xlabel("Forecast's chance of a lower outcome")
    for axis in ax.xaxis, ax.yaxis:
        axis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
        axis.set_major_formatter(lambda share, _: f"{round(100 * share, 6) + 0:g}%")
    style.legend(ax, {"A calibrated forecast": flat})
    return ax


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
    style.require("surface", surface, TCESurface)
    ax, worst = style.axes(ax), surface.worst
    top = (worst.value or 1.0) if vmax is None else check.number("vmax", vmax, 0, strict=True)
    thresholds, rows = np.unique(surface.thresholds, return_index=True)
    alphas, columns = np.unique(surface.alphas, return_index=True)
    values = np.ma.masked_invalid(surface.values[np.ix_(rows, columns)].T)
    edges = _edges(thresholds), _edges(alphas).clip(0, 1)
    # Vector cells would show seams.
    mesh = ax.pcolormesh(*edges, values, cmap="cividis", vmin=0, vmax=top, rasterized=True)
    look: dict[str, Any] = {"marker": "X", "color": style.INK, "mec": "white", "linestyle": ""}
    (cross,) = ax.plot(worst.threshold, worst.alpha, markersize=7, clip_on=False, **look)
    ax.set_xlabel("Threshold " + style.symbol("y_0", "y₀"))
    ax.set_ylabel("Split at " + style.symbol(r"\alpha", "\N{GREEK SMALL LETTER ALPHA}"))
    # A single cell has no real width, so other ticks would name values that were never scored.
    for axis, centres in (ax.xaxis, thresholds), (ax.yaxis, alphas):
        if len(centres) == 1:
            axis.set_ticks(centres)
    style.legend(ax, {f"Worst cell {worst.value:.3g} (mean {surface.mean:.3g})": cross})
    extend = "max" if top < worst.value else "neither"
    bar = ax.figure.colorbar(mesh, ax=ax, pad=0.03, extend=extend)
    bar.set_label("TCE")
    style.lettered(bar.ax.yaxis)
    return ax


def _edges(centres: Floats) -> Floats:
    """Return the edges of the cells around increasing `centres`, even a single one."""
    if len(centres) == 1:
        return np.array(style.padded(centres[0], centres[0]))
    inner = (centres[:-1] + centres[1:]) / 2
    return np.concatenate([[2 * centres[0] - inner[0]], inner, [2 * centres[-1] - inner[-1]]])


def decisions(
    surfaces: Mapping[str, DecisionSurface | Sequence[DecisionSurface]],
    ax: Axes | None = None,
    *,
    metric: str = "gap",
    by: str = "threshold",
) -> Axes:
    """Draw each forecaster's reliability gap or decision loss, by threshold or by cost.

    Parameters
    ----------
    surfaces : dict of str to DecisionSurface, or to a list of them
        From `persuade.regression.decision_surface`, for up to six forecasters. A list holds
        independent trials, and is drawn as their mean, with its 95% interval.
    ax : matplotlib.axes.Axes, optional
        By default, those of a new figure.
    metric : {"gap", "loss"}, default "gap"
    by : {"threshold", "cost"}, default "threshold"
        The metric is a mean over the other of the two. Costs are placed by `Costs.bayes_alpha`.

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> from matplotlib.figure import Figure
    >>> from persuade import regression
    >>> found = regression.decision_surface([4, 6], regression.Gaussian([6, 7], std=1))
    >>> decisions({"ours": found}, Figure().add_subplot(), metric="loss").get_ylabel()
    'Decision loss'
    """
    check.choice("metric", metric, ("gap", "loss"))
    by_cost = check.choice("by", by, ("threshold", "cost")) == "cost"
    if not isinstance(surfaces, Mapping) or not surfaces:
        raise PersuadeError("surfaces must be a dict from each forecaster's name to its surface")
    check.at_most("forecasters in one figure", len(surfaces), len(style.SERIES))
    ax, lines = style.axes(ax), []
    for i, (name, given) in enumerate(surfaces.items()):
        trials = given if isinstance(given, Sequence) else [given]
        for each in trials:
            style.require(f"surfaces[{name!r}]", each, DecisionSurface)
        if len({each.loss.shape for each in trials}) != 1:
            raise PersuadeError(f"the trials of {name!r} need equally many thresholds and costs")
        x = np.mean([each.costs.bayes_alpha if by_cost else each.thresholds for each in trials], 0)
        order = x.argsort()
        curves = np.mean([getattr(each, metric) for each in trials], axis=1 if by_cost else 2)
        x, curves = x[order], curves[:, order]
        mean, marker = curves.mean(axis=0), "o" if len(x) == 1 else ""
        lines += ax.plot(x, mean, marker=marker, **style.stroke(i))
        if (count := len(trials)) > 1:
            margin = t_critical(0.95, count - 1) * curves.std(axis=0, ddof=1) / count**0.5
            low = (mean - margin).clip(min=min(curves.min(), 0))
            ax.fill_between(x, low, mean + margin, color=style.SERIES[i], alpha=0.15, linewidth=0)
    threshold = "Threshold " + style.symbol("y_0", "y₀")
    ax.set_xlabel("False negative's cost share" if by_cost else threshold)
    ax.set_ylabel("Reliability gap" if metric == "gap" else "Decision loss")
    style.legend(ax, dict(zip(style.labels(surfaces), lines, strict=True)))
    return ax
