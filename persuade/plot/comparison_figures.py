"""Forecasters side by side at every threshold: Murphy curves and net benefit."""

from __future__ import annotations

from collections.abc import Mapping
from itertools import product
from typing import TYPE_CHECKING, Any

import numpy as np

from persuade.auditing import Comparison
from persuade.checks import Floats
from persuade.errors import PersuadeError
from persuade.plot import style

if TYPE_CHECKING:
    from matplotlib.axes import Axes

#: One for each colour. Forecasters past these are drawn in grey, with no name.
_DASHES = ("-", (0, (4, 1.2)), (0, (1, 1)), (0, (5, 1, 1, 1)), (0, (2.5, 2.5)), (0, (8, 1.5)))

#: The axis ends where the two best forecasters act on under this share of the cases, so that a few
#: high forecasts of a rare event do not squeeze the rest into a corner.
_TAIL = 0.005

#: More lines than this would hide the curves, so then no threshold is drawn.
_MAX_THRESHOLDS = 12

#: Where a name may stand, from its point on the curve, in its own widths and heights.
_OFFSETS = np.array(list(product((-0.65, 0, 0.65), (-4.5, -3, -1.6, 1.6, 3, 4.5))))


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
    >>> [text.get_text() for text in murphy(result, Figure().add_subplot()).texts]
    ['a', 'b', 'base rate']
    """
    ax = _axes(result, ax)
    t, rate, curves = result.curves.thresholds, result.base_rate, result.curves.murphy
    uninformed = 2 * np.minimum(t * (1 - rate), (1 - t) * rate)
    shown = t <= ax.get_xlim()[1]
    top = max(curve[shown].max() for curve in (uninformed, *curves.values())) or 1.0
    ax.set(ylim=(0, 1.12 * top), ylabel="Mean loss (lower is better)")
    return _draw(ax, result, curves, {"base rate": uninformed})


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
    >>> [text.get_text() for text in net_benefit(result, Figure().add_subplot()).texts]
    ['a', 'b', 'always act', 'never act']
    """
    ax = _axes(result, ax)
    t, rate = result.curves.thresholds, result.base_rate
    # No curve passes the base rate, and one far below 0 says only that acting does harm.
    ax.set(ylim=np.array([-0.2, 1.1]) * (rate or 1.0), ylabel="Net benefit (higher is better)")
    baselines = {"always act": (rate - t) / (1 - t), "never act": np.zeros(len(t))}
    return _draw(ax, result, result.curves.net_benefit, baselines)


def _axes(result: Comparison, ax: Axes | None) -> Axes:
    if not isinstance(result, Comparison):
        raise PersuadeError(f"result must come from persuade.compare, but is {result!r:.80}")
    ax, t = style.axes(ax), result.curves.thresholds
    acting = np.maximum(*(result.curves.acting[name] for name in result.ranking[:2]))
    bulk = t[min(int(np.count_nonzero(acting > _TAIL)), len(t) - 1)]
    led = [lead.high for lead in result.leads if lead.best is not None]
    own = _agent_thresholds(result)
    limits = style.padded(min([t[0], *own]), max([bulk, *led, *own]), 0.02)
    ax.set(xlim=limits, xlabel="Threshold for acting")
    return ax


def _agent_thresholds(result: Comparison) -> list[float]:
    agent = result.agent
    return [] if agent is None or len(agent.thresholds) > _MAX_THRESHOLDS else [*agent.thresholds]


def _draw(
    ax: Axes, result: Comparison, curves: Mapping[str, Floats], baselines: Mapping[str, Floats]
) -> Axes:
    t = result.curves.thresholds
    marker = "o" if t[0] == t[-1] else ""  # one threshold makes no line
    leaders = [lead.best for lead in result.leads if lead.best is not None]
    chosen = list(dict.fromkeys([*leaders, *result.ranking]))[: len(_DASHES)]
    named = [name for name in curves if name in chosen]
    labelled = []
    for name in curves.keys() - chosen:
        ax.plot(t, curves[name], color=style.PALE, linewidth=0.6, marker=marker, zorder=1)
    for name, colour, dashes in zip(named, style.SERIES, _DASHES, strict=False):
        look: dict[str, Any] = {"color": colour, "marker": marker, "zorder": 3}
        ax.plot(t, curves[name], linestyle=dashes, linewidth=1.2, label=name, **look)
        for lead in (lead for lead in result.leads if lead.best == name):
            run = (lead.low <= t) & (t <= lead.high)
            ax.plot(t[run], curves[name][run], linewidth=2.8, **look)
            ax.axvspan(lead.low, lead.high, color=colour, alpha=0.1, zorder=0)
        labelled.append((style.shortened(name), colour, curves[name]))
    for name, curve in baselines.items():
        ax.plot(t, curve, color=style.GREY, linewidth=0.8, zorder=2)
        labelled.append((name, style.GREY, curve))
    for threshold in _agent_thresholds(result):
        ax.axvline(threshold, color=style.INK, linewidth=0.8, linestyle="--", zorder=2)
    style.few_ticks(ax)
    _name_curves(ax, t, labelled)
    return ax


def _name_curves(ax: Axes, t: Floats, curves: list[tuple[str, str, Floats]]) -> None:
    """Write each name in clear space near its curve, pointing where that is apart from the rest.

    Positions are shares of the axes.
    """
    (left, right), (bottom, top) = ax.get_xlim(), ax.get_ylim()
    thresholds = np.linspace(t[0], min(t[-1], right), 100)
    x = (thresholds - left) / (right - left)
    heights = np.array([np.interp(thresholds, t, y) - bottom for *_, y in curves]) / (top - bottom)
    obstacles = np.column_stack([np.tile(x, len(curves)), heights.ravel()])
    for position, (name, colour, _) in enumerate(curves):
        y = heights[position].clip(0, 1)
        size = style.font_size() * np.array([0.62 * len(name) + 1, 1.3]) / style.size(ax)
        centres = np.column_stack([x, y])[:, None] + _OFFSETS * size
        covered = (np.abs(centres[:, :, None] - obstacles) < 0.6 * size).all(axis=-1).sum(axis=-1)
        outside = (np.abs(centres - 0.5) > 0.5 - size / 2).any(axis=-1)
        hidden = y != heights[position]
        apart = np.abs(np.delete(heights, position, axis=0) - y).min(axis=0)
        # A name must be visible, then clear of others, then unambiguous, then close to its curve.
        costs = 1000 * (outside | hidden[:, None]) + 10 * (covered > 0) + 0.1 * covered
        costs += 0.4 * np.abs(_OFFSETS[:, 1]) - 12 * np.sqrt(apart.clip(max=0.1))[:, None]
        point, offset = np.unravel_index(costs.argmin(), costs.shape)
        centre = centres[point, offset]
        ax.annotate(
            name,
            (thresholds[point], bottom + y[point] * (top - bottom)),
            tuple(centre),
            textcoords="axes fraction",
            ha="center",
            va="center",
            color=colour,
            arrowprops={"arrowstyle": "-", "color": colour, "linewidth": 0.6, "shrinkB": 0},
            **style.plain(),
        ).set_in_layout(False)
        box = np.array(list(product(np.linspace(-0.5, 0.5, 15), (-0.5, 0, 0.5)))) * size
        obstacles = np.vstack([obstacles, centre + box])
