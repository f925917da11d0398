"""What each party gets at every budget, along a frontier or in an auction."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from operator import attrgetter
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from persuade import checks as check
from persuade.auction.solution import AuctionSolution
from persuade.checks import Floats
from persuade.design.frontier import Frontier
from persuade.errors import PersuadeError
from persuade.plot import style
from persuade.text import without_residue

#: A frontier's values for each party, then what it gets from the truth and from no information.
_FIGURES = {
    "principal": ("values", "truthful_value", "no_information_value"),
    "agent": ("agent_values", "truthful_agent_value", "no_information_agent_value"),
}


def frontier(
    curves: Frontier | Sequence[Frontier] | Mapping[Any, Frontier],
    ax: Axes | None = None,
    *,
    party: str = "both",
    max_eps: float | None = None,
) -> Axes:
    """Draw the value against eps, beside that of the truth and that of no information.

    At a jump the curve breaks, from a hollow point to a filled one. The agent's curve is what
    one optimum gives it: other optima may give it more or less.

    Parameters
    ----------
    curves : Frontier, sequence of Frontier or dict
        A dict's keys label its curves. Otherwise their norms do.
    ax : matplotlib.axes.Axes, optional
        By default, those of a new figure.
    party : {"both", "principal", "agent"}
        The two have different units, so "both" takes room from `ax` for a second panel, as a
        colour bar does. It draws only the principal if no curve has an agent.
    max_eps : float, optional
        The largest budget to show. By default, a little past the last saturation. The vertical
        axes fit what is shown.

    Returns
    -------
    matplotlib.axes.Axes
        With two panels, the principal's.

    Examples
    --------
    >>> import persuade
    >>> from matplotlib.figure import Figure
    >>> judge = persuade.Utilities.from_thresholds([0.5], principal=[0, 1])
    >>> curves = [persuade.frontier({0: 0.7, 1: 0.3}, judge, norm) for norm in (1, 2)]
    >>> ax = frontier(curves, Figure().add_subplot())
    >>> [panel.get_ylabel() for panel in ax.figure.axes]
    ["Principal's value", "Agent's value"]
    """
    named = _named(curves)
    check.choice("party", party, ("both", "principal", "agent"))
    has_agent = any(curve.agent_values is not None for curve in named.values())
    if party == "agent" and not has_agent:
        raise PersuadeError("party='agent' needs an agent; an IndirectUtility has none")
    end = 1.12 * max(curve.saturation for curve in named.values()) or 1.0
    if max_eps is not None:
        least = min(float(curve.eps[0]) for curve in named.values())
        end = check.number("max_eps", max_eps, least, strict=True)
    parties = ["agent" if party == "agent" else "principal"]
    if party == "both" and has_agent:
        parties.append("agent")
    ax = style.axes(ax, height=3.2 + 0.7 * len(parties))
    looks = {label: style.stroke(at) for at, label in enumerate(named)}
    for who, panel in zip(parties, style.panels(ax, *[0.58, 0.42][: len(parties)]), strict=True):
        truths, nothings = {}, {}
        for label, curve in named.items():
            values, truth, nothing = attrgetter(*_FIGURES[who])(curve)
            if values is not None and curve.eps[0] <= end:
                _draw_curve(panel, curve, values, end, label=label, **looks[label])
                truths[looks[label]["color"]], nothings[looks[label]["color"]] = truth, nothing
        if truths:
            _draw_baselines(panel, {"truth": truths, "no info": nothings})
        panel.set(xlim=(-0.02 * end, end), ylabel=f"{who.capitalize()}'s value")
    panel.set_xlabel("Budget " + style.symbol(r"\varepsilon", "ε"))
    entries = {label: style.key(**look) for label, look in looks.items()}
    style.legend(panel, entries, handlelength=2.4)
    return ax


def _named(curves: Any) -> dict[str, Frontier]:
    """Return each curve with a label of its own."""
    given = curves if isinstance(curves, Mapping | list | tuple) else [curves]
    listed = list(given.values() if isinstance(given, Mapping) else given)
    if not listed:
        raise PersuadeError("curves is empty")
    for curve in listed:
        style.require("each curve", curve, Frontier)
    names = given if isinstance(given, Mapping) else [style.norm_name(x.norm) for x in listed]
    return dict(zip(style.labels(names), listed, strict=True))


def _draw_curve(ax: Axes, curve: Frontier, values: Floats, end: float, **look: Any) -> None:
    eps, heights = curve.eps, values
    if 1 < curve.norm < math.inf and len(eps) > 1:
        eps, heights = _filled_in(curve, values, end)
    shown, last = eps <= end, np.interp(end, eps, heights)
    eps, heights = np.append(eps[shown], end), np.append(heights[shown], last)
    at = eps.searchsorted(curve.jumps[curve.jumps <= end])
    ax.plot(np.insert(eps, at, np.nan), np.insert(heights, at, np.nan), **look)
    dot: dict[str, Any] = {"edgecolors": look["color"], "linewidths": 1, "zorder": 3, "s": 14}
    if len(at):
        ax.vlines(eps[at], heights[at - 1], heights[at], look["color"], linewidth=0.5, alpha=0.4)
        ax.scatter(eps[at], heights[at - 1], facecolors="white", **dot)
        ax.scatter(eps[at], heights[at], facecolors=look["color"], **dot)
    if eps[0] > 0:  # no smaller budget is feasible
        ax.scatter(eps[0], heights[0], facecolors=look["color"], **dot)


def _filled_in(curve: Frontier, values: Floats, end: float) -> tuple[Floats, Floats]:
    """Add points between the rows, which are joined by lines in eps ** norm and not in eps."""
    eps = np.union1d(curve.eps, np.linspace(curve.eps[0], min(curve.saturation, end), 200))
    right = np.maximum(curve.eps.searchsorted(eps), 1)
    start, here = (np.array([curve.eps[right - 1], eps]) / curve.eps[right]) ** curve.norm
    return eps, values[right - 1] + (here - start) / (1 - start) * np.diff(values)[right - 1]


def _draw_baselines(ax: Axes, baselines: Mapping[str, Mapping[str, float]]) -> None:
    """Draw each named level once, or in each curve's colour where they differ. Fit the y axis."""
    notes = []
    for (name, levels), dash in zip(baselines.items(), ("-", (0, (5, 2)), ":"), strict=False):
        if np.ptp(list(levels.values())) <= 1e-6 * np.ptp(ax.get_ylim()):
            levels = {style.GREY: max(levels.values())}
        for colour, level in levels.items():
            ax.axhline(level, color=colour, linewidth=0.6, linestyle=dash, zorder=1, label=name)
            notes.append((level, name))
    # A flat curve must not be magnified until its rounding errors show.
    low, high = map(float, ax.dataLim.intervaly)
    ax.set_ylim(style.padded(low if without_residue(high - low, abs(high)) else high, high, 0.08))
    style.margin_notes(ax, notes, color=style.GREY)


def auction(results: Iterable[AuctionSolution], ax: Axes | None = None) -> Axes:
    """Draw an auction's revenue against eps, and below it each bidder's true gain.

    A band reaches from the revenue up to its bound. Rules that earn nearly the same can share the
    gains differently, so those lines need not be smooth. "Truth" beside them marks what all the
    bidders gain together if each is told its rate.

    Parameters
    ----------
    results : iterable of AuctionSolution
        Solutions of one auction at several budgets. Each stands at its largest bidder's eps.
    ax : matplotlib.axes.Axes, optional
        By default, those of a new figure. The gains take the lower part of their room.

    Returns
    -------
    matplotlib.axes.Axes
        Those of the revenue.

    Examples
    --------
    >>> import persuade
    >>> from matplotlib.figure import Figure
    >>> results = [persuade.auction.solve([{0: 1, 1: 1}] * 3, eps=eps) for eps in (0, 0.05)]
    >>> auction(results, Figure().add_subplot()).get_ylabel()
    'Revenue'
    """
    listed = list(results) if isinstance(results, Iterable) else [results]
    if not listed or not all(isinstance(each, AuctionSolution) for each in listed):
        raise PersuadeError(f"results must come from auction.solve, but are {results!r:.80}")
    if len({(each.bidders, each.problem.baselines, each.participation) for each in listed}) > 1:
        raise PersuadeError("results must differ only in eps, but are of different auctions")
    ordered = sorted(listed, key=lambda each: each.eps.max())
    first, (ax, panel) = ordered[0], style.panels(style.axes(ax, height=5.2), 0.55, 0.45)
    eps = [result.eps.max() for result in ordered]
    revenues = [result.revenue for result in ordered]
    bounds = [result.upper_bound for result in ordered]
    ax.fill_between(eps, revenues, bounds, color=style.PALE, lw=0)
    ax.plot(eps, revenues, "o-", color=style.INK, lw=1.4, markersize=4)
    marks = {"Truth": first.truth, "Nothing": first.no_information, "Welfare": first.welfare}
    _draw_baselines(ax, {name: {style.GREY: level} for name, level in marks.items()})

    gains = np.array([result.gains for result in ordered])
    entries = {}
    *names, everyone = style.labels([*first.bidders, "All"], "Bidder")
    for position, label in enumerate(names):
        [entries[label]] = panel.plot(eps, gains[:, position], lw=1, ms=4, **style.look(position))
    [entries[everyone]] = panel.plot(eps, gains.sum(axis=1), "--", color=style.INK, lw=1.2)
    panel.axhline(0, **style.GUIDE)
    # Gains that are all 0 but for rounding must not fill the panel.
    panel.update_datalim([(eps[0], 0.01 * max(bounds))])
    _draw_baselines(panel, {"Truth": {style.GREY: first.welfare - first.truth}})
    alike = all(np.ptp(result.eps) == 0 for result in ordered)
    ax.set_ylabel("Revenue")
    panel.set(xlabel="Budget eps" if alike else "Largest budget eps", ylabel="True gain")
    style.legend(panel, entries)
    return ax
