"""The report of a comparison of forecasters."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

from persuade import plot
from persuade.auditing import Comparison
from persuade.auditing.comparing import sentences
from persuade.plot import style
from persuade.report.page import Figure, Page, Section, percent
from persuade.text import Summary

#: A table of pairs or of thresholds with more rows than this starts folded.
_MAX_OPEN_ROWS = 12


def comparison_page(result: Comparison) -> Page:
    """Return the report: what to do, the curves, and then the tables behind them."""
    marks = "A line is thick, on a tint, where its forecaster is the best by more than chance."
    if len(result.forecasters) > len(style.SERIES):
        marks += " Only the leading forecasters are named, and the rest are pale."
    if result.agent is not None:
        marks += " A dashed upright marks the agent's threshold."
    figures = [
        Figure(
            "Murphy curves",
            "What an agent with each threshold loses by believing each forecaster, or the base"
            f" rate. The area under a curve is its Brier score. {marks}",
            partial(plot.murphy, result),
        ),
        Figure(
            "Net benefit",
            "The share of cases that are true positives, less the false ones at the price that"
            " the threshold implies. A forecaster is of use where it is above both always and"
            " never acting.",
            partial(plot.net_benefit, result),
        ),
    ]
    sections = [_leads(result), _gaps(result), _brier(result)]
    if result.agent is not None:
        reading = (
            "What the agent gets from believing each forecaster, and from using none. Judge a"
            " difference by the last column, which compares the two on the same rows."
        )
        table = replace(sentences.value_table(result), lines=[reading])
        sections.insert(0, Section("Worth to the agent", table))
    if any(standing.missing for standing in result.forecasters.values()):
        sections.append(_missing(result))
    conclusion = [*sentences.conclusion(result), sentences.basis(result)]
    lead = sentences.headline(result)
    return Page("Comparison of forecasters", lead, conclusion, {}, figures, sections)


def _section(title: str, table: Summary) -> Section:
    return Section(title, table, "Show the table" * (len(table.rows) > _MAX_OPEN_ROWS))


def _leads(result: Comparison) -> Section:
    reading = (
        "A threshold is the chance at which acting becomes worthwhile: 0.2 if a miss costs four"
        " times as much as a false alarm. Every hundredth among the forecasts was tried, and more"
        " where they crowd. These findings hold together, with about"
        f" {percent(result.confidence)} confidence."
    )
    table = replace(sentences.lead_table(result), lines=[reading])
    return _section("Who is best at which thresholds", table)


def _gaps(result: Comparison) -> Section:
    reading = (
        "The most that any agent gains for each case, if no action's payoff moves by more"
        " than 1 with the outcome. Even equally good forecasters show some gap on a sample, so"
        " only an interval that starts above 0 shows that someone gains."
    )
    table = replace(sentences.gap_table(result), lines=[reading])
    return _section("The informativeness gap", table)


def _brier(result: Comparison) -> Section:
    reading = (
        "Miscalibration is what recalibration would take off the Brier score, and discrimination"
        " is how far the forecasts would then beat the base rate. Both are in sample, which"
        " flatters a forecaster that uses many distinct values."
    )
    table = replace(sentences.brier_table(result), lines=[reading])
    return Section("Before and after recalibration", table)


def _missing(result: Comparison) -> Section:
    header = ("forecaster", "rows missing", "rows that only it misses")
    rows = [(name, f"{s.missing:,}", f"{s.cost:,}") for name, s in result.forecasters.items()]
    reading = "Leaving a forecaster out would bring back the rows that only it misses."
    return Section("Missing forecasts", Summary([reading], header, rows, text_columns=header[:1]))
