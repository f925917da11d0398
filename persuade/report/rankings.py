"""A ranking of forecasters of a number."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from persuade import plot
from persuade.plot import style
from persuade.regression.pit import PITHistogram
from persuade.regression.ranking import Ranking
from persuade.report.page import Figure, Page, Section, plainly
from persuade.text import Summary

if TYPE_CHECKING:
    from matplotlib.axes import Axes

#: Beyond these, a page shows the best forecasters alone, and leaves groups to their table.
_MOST_DRAWN, _MOST_GROUPS_DRAWN = 4, 60
_MARKERS = "os^D"
_PIT_CAPTION = (
    "Flat is calibrated. Tall bars on the left mean that the forecast runs high, and on the right"
    " that it runs low. Tall bars at both ends mean too narrow, and a hump too wide."
)


def ranking_page(ranking: Ranking) -> Page:
    """Return the report of a ranking."""
    summary, drawn = ranking.summary(), ranking.placings[:_MOST_DRAWN]
    caption = (
        f"How much worse than {ranking.best} each one scores, with its interval. One that crosses"
        " 0 could be chance."
    )
    height = _height(len(ranking.placings))
    figures = [Figure("Behind the best", caption, partial(_behind, ranking), height)]
    if 0 < len(ranking.groups) <= _MOST_GROUPS_DRAWN:
        caption = f"Each score over that of {ranking.best} in the same group. Below 1 is better."
        height = _height(len(ranking.groups)) + 0.5
        figures.append(Figure("By group", caption, partial(_by_group, ranking), height))
    figures += pit_figures({each.name: each.pit for each in drawn})
    sections = [Section("Ranking", replace(summary, lines=[], more=()))]
    sections += [Section("By group", each) for each in summary.more]
    verdicts = [" ".join(each.pit.sentences(each.name)) for each in ranking.placings]
    sections.append(Section("High, low, narrow or wide", Summary(verdicts)))
    highlights = {f"{ranking.short_name} of {each.name}": plainly(each.crps) for each in drawn}
    conclusion = [each.pit.sentences(each.name)[0] for each in drawn]
    title = "Which forecaster to believe"
    return Page(
        title,
        summary.lines[0],
        [" ".join(conclusion), *summary.footer[1:]],
        highlights,
        figures,
        sections,
    )


def pit_figures(histograms: Mapping[str, PITHistogram]) -> list[Figure]:
    """Return a figure of each histogram, by what it is of, all on one scale."""
    top = max(float(each.shares.max()) for each in histograms.values())
    return [
        Figure(
            "PIT histogram" + f", {name}" * bool(name),
            _PIT_CAPTION,
            partial(plot.pit_histogram, each, top=top),
            height=3.4,
        )
        for name, each in histograms.items()
    ]


def _height(lines: int) -> float:
    return 1.3 + 0.22 * max(lines, 4)


def _name_lines(ax: Axes, names: Sequence[str]) -> None:
    """Give each name a line of the y axis, from the top down."""
    ax.set_yticks(range(len(names)), list(map(style.shortened, names)), **style.plain())
    ax.set_ylim(len(names) - 0.5, -0.5)
    style.few_ticks(ax, "x")


def _behind(ranking: Ranking, ax: Axes) -> None:
    style.axes(ax).axvline(0, **style.GUIDE)
    for line, each in enumerate(ranking.placings):
        if each.behind is not None:
            ax.plot([each.behind.low, each.behind.high], [line, line], color=style.BLUE)
        ax.plot(each.crps - ranking.placings[0].crps, line, "o", color=style.BLUE)
    _name_lines(ax, [each.name for each in ranking.placings])
    ax.set_xlabel(f"{ranking.short_name} minus the best")


def _by_group(ranking: Ranking, ax: Axes) -> None:
    style.axes(ax).axvline(1, **style.GUIDE)
    scores = [{each.name: each.crps for each in group.placings} for group in ranking.groups]
    lines = {}
    for placing, color, marker in zip(ranking.placings[1:], style.SERIES, _MARKERS, strict=False):
        ratios = [s[placing.name] / s[ranking.best] if s[ranking.best] else np.nan for s in scores]
        drawn = ax.plot(ratios, range(len(scores)), marker, color=color, markersize=5)
        lines[style.shortened(placing.name)] = drawn[0]
    _name_lines(ax, [", ".join(group.group.values()) for group in ranking.groups])
    ax.set_xlabel(f"{ranking.short_name} over the best's")
    ax.set_ylabel(style.shortened(", ".join(ranking.groups[0].group)), **style.plain())
    ax.grid(axis="y", color=style.PALE, linewidth=0.4)
    style.legend(ax, lines)
