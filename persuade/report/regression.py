"""The reports of forecasts of a number: their scores, and their ranking."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
from matplotlib.axes import Axes

from persuade import plot
from persuade.plot import style
from persuade.regression.metrics import TCESurface
from persuade.regression.pit import PITHistogram
from persuade.regression.ranking import Ranking
from persuade.regression.rows import described
from persuade.regression.scores import Scorecard
from persuade.report.page import Page, Section
from persuade.text import Summary, percent, plainly

#: With more groups than this, a page leads with the histogram and the scores of all rows.
_MOST_GROUPS_SHOWN = 4
#: This many of the best forecasters get a histogram. The table has them all.
_MOST_DRAWN = 4
_MEANINGS = {
    "crps": "the proper score to rank by: a mean distance from the outcome, in its units",
    "ece": "how far the forecast's quantiles are from covering their share of outcomes",
    "tce": "the same error, taken apart for the rows where people act and where they wait",
    "reliability_gap": "how far the loss that the forecast predicts is from the true loss",
    "decision_loss": "the mean cost to those who trust the forecast",
}


def scores_page(found: Scorecard) -> Page:
    """Return the report of a forecast's scores, and of what recalibration does to them."""
    summary, compared = found.summary(), found.recalibrated is not None
    stages = found.stages if compared else {"": found}
    shown = {described(each.group): each for each in found.groups}
    if compared or not 1 < len(shown) <= _MOST_GROUPS_SHOWN:
        shown = {}
    lead, *conclusion = summary.lines
    page = Page("Recalibration" if compared else "Scores of a forecast", lead, conclusion)
    _draw_histograms(page, {name: each.pit for name, each in (shown or stages).items()})
    surfaces = {name: each.surface for name, each in stages.items() if each.surface}
    top = max((surface.worst.value for surface in surfaces.values()), default=0) or None
    draw = _surface_by_rank if found.agents.by_rank else plot.tce_surface
    caption = (
        "The TCE for one who acts when the chance of falling below the threshold is at most"
        " alpha. Blank cells have too few rows."
    )
    for name, surface in surfaces.items():
        title = f"Error by decision, {name}" if name else "Error by decision"
        page.draw(title, caption, draw, surface, vmax=top)
    page.highlights = {f"Score of {name}": plainly(each.crps) for name, each in shown.items()}
    for name, label in () if shown else found.labels.items():
        if all(values := [scores.text(name) for scores in stages.values()]):
            was = f" (was {values[0]})" if compared else ""
            page.highlights[label[0].upper() + label[1:] + was] = values[-1]
    footer = [f"The {label} is {_MEANINGS[name]}." for name, label in found.labels.items()]
    page.sections = [Section("By group", each) for each in summary.more]
    title = "Scores of all rows" if found.groups else "Scores"
    page.show(title, summary, "Lower is better.", footer=[*footer, *summary.footer])
    if rows := [list(map(percent, each.values())) for each in found.stated_levels]:
        table = Summary([], ("level", "outcomes below", "at or below"), rows)
        reading = "For true quantiles, each level lies between its two shares, up to chance."
        page.show("The quantiles as given", table, reading, fold=True)
    return page


def _surface_by_rank(surface: TCESurface, ax: Axes, vmax: float | None) -> None:
    """Draw each threshold equally wide, since skewed ones would crowd into one corner."""
    thresholds = surface.thresholds
    plot.tce_surface(replace(surface, thresholds=np.arange(float(len(thresholds)))), ax, vmax=vmax)
    ticks = np.unique(np.linspace(0, len(thresholds) - 1, num=5).round().astype(int))
    ax.set_xticks(ticks, [plainly(value) for value in thresholds[ticks]])
    ax.set_xlabel("Threshold, spaced by rank")


def ranking_page(ranking: Ranking) -> Page:
    """Return the report of a ranking."""
    summary, drawn = ranking.summary(), ranking.placings[:_MOST_DRAWN]
    runs = " ".join(each.pit.sentences(each.name)[0] for each in drawn)
    page = Page("Which forecaster to believe", summary.lines[0], [runs])
    page.highlights = {f"{ranking.short_name} of {each.name}": plainly(each.crps) for each in drawn}
    _draw_histograms(page, {each.name: each.pit for each in drawn})
    caption = (
        f"How much worse than {ranking.best} each one scores, with its interval. One that crosses"
        " 0 could be chance."
    )
    page.draw("Behind the best", caption, _behind, ranking)
    page.show("Ranking", summary)
    page.sections += [Section("By group", each) for each in summary.more]
    verdicts = [" ".join(each.pit.sentences(each.name)) for each in ranking.placings]
    page.say("High, low, narrow or wide", *verdicts)
    return page


def _draw_histograms(page: Page, histograms: Mapping[str, PITHistogram]) -> None:
    """Add a figure of each histogram, by what it is of, all on one scale."""
    top = max(each.shares.max() for each in histograms.values())
    caption = (
        "Flat is calibrated. Tall bars on the left mean that the forecast runs high, and on the"
        " right that it runs low. Tall bars at both ends mean too narrow, and a hump too wide."
    )
    for name, each in histograms.items():
        title = f"PIT histogram, {name}" if name else "PIT histogram"
        page.draw(title, caption, plot.pit_histogram, each, top=top)


def _behind(ranking: Ranking, ax: Axes) -> None:
    style.axes_of_rows(ax, [each.name for each in ranking.placings]).axvline(0, **style.GUIDE)
    for line, each in enumerate(ranking.placings):
        if each.behind is not None:
            ax.plot([each.behind.low, each.behind.high], [line, line], color=style.BLUE)
        ax.plot(each.crps - ranking.placings[0].crps, line, "o", color=style.BLUE)
    ax.set_xlabel(f"{ranking.short_name} minus the best")
