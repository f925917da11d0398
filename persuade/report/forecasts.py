"""The scores of regression forecasts, alone or before and after recalibration."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from persuade import plot
from persuade.plot import style
from persuade.regression.decisions import GAP_ALPHAS
from persuade.regression.intervals import CONFIDENCE
from persuade.regression.scores import (
    CENTRAL_LEVELS,
    PERCENTS,
    Change,
    Recalibration,
    Scores,
)
from persuade.report.page import Figure, Page, Section, percent, plainly
from persuade.text import Summary

if TYPE_CHECKING:
    from matplotlib.axes import Axes

#: Each score's label, its attribute and its meaning.
_SCORES = (
    ("ECE", "ece", "how far the forecast's quantiles are from covering their share of outcomes"),
    ("TCE", "tce", "the same error, taken apart for the rows where people act and where they wait"),
    (
        "reliability gap",
        "reliability_gap",
        "how far the loss that the forecast predicts is from the true loss",
    ),
    ("decision loss", "decision_loss", "the mean cost to those who trust the forecast"),
)

#: A smaller share of outcomes on the ends of their intervals does not move the coverage visibly.
_NOTABLE_TIES = 0.01


def scores_summary(result: Scores | Recalibration) -> Summary:
    """Return the conclusion, the table of scores, and what they rest on."""
    stages = _stages(result)
    first = next(iter(stages.values()))
    rows = [(label, *(_text(s, name) for s in stages.values())) for label, name, _ in _SCORES]
    footer = [_decision_makers(first), _noise(first)]
    if isinstance(result, Scores):
        lines, header = _conclusion(result), ["score", "value"]
    else:
        lines, header = _comparison(result), ["score", "before", "after"]
        footer.append(
            f"A change is called one only if its {percent(CONFIDENCE)} interval leaves out 0."
            " The intervals assume independent rows."
        )
    return Summary(lines, header, rows, footer, text_columns=("score",))


def scores_page(result: Scores | Recalibration) -> Page:
    """Return the report of a forecast's scores, and of what recalibration does to them."""
    summary, stages = scores_summary(result), _stages(result)
    compared = isinstance(result, Recalibration)
    figures = []
    surfaces = {name: each.surface for name, each in stages.items() if each.surface is not None}
    top = max((surface.worst.value for surface in surfaces.values()), default=0) or None
    for name, surface in surfaces.items():
        title = "Error by decision" + f", {name.lower()}" * compared
        caption = (
            "The TCE for one who acts when the chance of falling below the threshold is at most"
            " alpha. Blank cells have too few rows."
        )
        figures.append(Figure(title, caption, partial(plot.tce_surface, surface, vmax=top)))
    caption = (
        "With no excess, 10% of outcomes fall below the 10% quantile, and so on. An outcome that"
        " ties with several quantiles is placed at random among them."
    )
    figures.append(Figure("Coverage of the quantiles", caption, partial(_coverage, stages)))
    highlights = {}
    for label, name, _ in _SCORES:
        values = [_text(scores, name) for scores in stages.values()]
        if all(values):
            was = f" (was {values[0]})" * compared
            highlights[label[0].upper() + label[1:] + was] = values[-1]
    footer = [*(f"The {label} is {meaning}." for label, _, meaning in _SCORES), *summary.footer]
    table = replace(summary, lines=["Lower is better for each."], footer=footer)
    sections = [Section("Scores", table), *_stated_levels(next(iter(stages.values())))]
    title = "Recalibration" if compared else "Scores of a forecast"
    return Page(title, summary.lines[0], summary.lines[1:], highlights, figures, sections)


def _stages(result: Scores | Recalibration) -> dict[str, Scores]:
    if isinstance(result, Scores):
        return {"Forecast": result}
    return {"Before": result.before, "After": result.after}


def _text(scores: Scores, name: str) -> str:
    value = getattr(scores, name)
    return "" if value is None else plainly(value)


def _conclusion(scores: Scores) -> list[str]:
    lines = [
        f"Those who act on the forecast lose {plainly(scores.decision_loss)} a case on these rows."
        f" The loss that it predicts is off by {plainly(scores.reliability_gap)} on average.",
        f"{_coverage_sentence(scores)}.",
        *_about_coverage(scores),
    ]
    if scores.surface is not None:
        threshold, alpha, value = scores.surface.worst
        lines.append(
            f"Its TCE is largest, at {plainly(value)}, for one who acts when the chance of"
            f" reaching {plainly(threshold)} is at least {percent(1 - alpha)}."
        )
    return [*lines, *_about_form(scores)]


def _comparison(result: Recalibration) -> list[str]:
    before, after = result.before, result.after
    gaps = before.reliability_gap, after.reliability_gap
    losses = before.decision_loss, after.decision_loss
    return [
        _change("the error in the loss that the forecast predicts", result.gap_change, *gaps),
        _change("the loss a case", result.loss_change, *losses),
        f"{_coverage_sentence(before)} before, and {percent(after.coverage_90)} after.",
        *_about_coverage(before, after),
        *_about_form(before),
    ]


def _change(what: str, change: Change, before: float, after: float) -> str:
    if change.low == change.high == 0:
        return f"Recalibration leaves {what} at {plainly(before)}."
    values = f"from {plainly(before)} to {plainly(after)}"
    interval = f"(the change is between {change.low:.2g} and {change.high:.2g})"
    if change.low <= 0 <= change.high:
        return f"Recalibration makes no clear difference to {what}: {values} {interval}."
    return f"Recalibration {'lowers' if change.high < 0 else 'raises'} {what}, {values} {interval}."


def _coverage_sentence(scores: Scores) -> str:
    return f"The 90% intervals hold {percent(scores.coverage_90)} of {scores.rows:,} outcomes"


def _about_coverage(*stages: Scores) -> list[str]:
    if max(scores.on_ends for scores in stages) < _NOTABLE_TIES:
        return []
    shares = " and then ".join(percent(scores.on_ends) for scores in stages)
    return [
        f"That counts the {shares} that lie on an end. With such ties, true intervals can hold more"
        " than 90%."
    ]


def _about_form(scores: Scores) -> list[str]:
    """Say what was assumed in making a distribution of quantiles or members."""
    if scores.members:
        return [
            f"{scores.members} members give each probability only roughly, so even a perfect"
            " ensemble shows some error, above all in TCE and the gap."
        ]
    if not (stated := scores.stated_levels):
        return []
    ends = sum(level not in {each.level for each in stated} for level in CENTRAL_LEVELS)
    worst = max(
        stated, key=lambda each: max(each.below - each.level, each.level - each.at_or_below)
    )
    return [
        f"The scores{' and the 90% intervals' * bool(ends)} rest on interpolating {len(stated)}"
        " quantiles, so even true quantiles show some error.",
        f"Among the quantiles as given, the level that fits worst is {percent(worst.level)}:"
        f" {percent(worst.below)} of outcomes are below its quantiles, and"
        f" {percent(worst.at_or_below)} at or below.",
    ]


def _decision_makers(scores: Scores) -> str:
    thresholds, costs = scores.thresholds, scores.costs
    where = f"the threshold {plainly(thresholds[0])}"
    if len(thresholds) > 1:
        ends = plainly(thresholds.min()), plainly(thresholds.max())
        where = f"{len(thresholds)} thresholds from {ends[0]} to {ends[1]}"
    who = f"{len(costs.false_positive)} pairs of costs"
    if len(costs.false_positive) == 1:
        mistakes = plainly(costs.false_positive[0]), plainly(costs.false_negative[0])
        who = f"costs of {mistakes[0]} for acting and {mistakes[1]} for waiting when wrong"
    return (
        f"The loss and the gap are for {where}, and {who}. The gap is a mean over"
        f" {len(GAP_ALPHAS)} rules for when to act."
    )


def _noise(scores: Scores) -> str:
    return (
        f"On {scores.rows:,} rows, chance alone gives a calibrated forecast some ECE, TCE and gap."
    )


def _stated_levels(scores: Scores) -> list[Section]:
    rows = [
        (percent(each.level), percent(each.below), percent(each.at_or_below))
        for each in scores.stated_levels
    ]
    lines = ["For true quantiles, each level lies between its two shares, up to chance."]
    table = Summary(lines, ("level", "outcomes below", "at or below"), rows)
    return [Section("The quantiles as given", table)] if rows else []


def _coverage(stages: dict[str, Scores], ax: Axes) -> None:
    style.axes(ax).axhline(0, **style.GUIDE)
    looks = [(style.BLUE, "-"), (style.VERMILION, "--")][: len(stages)]
    lines = {
        name: ax.plot(PERCENTS, scores.covered - PERCENTS, color=color, linestyle=dash)[0]
        for (name, scores), (color, dash) in zip(stages.items(), reversed(looks), strict=True)
    }
    ax.set(xlabel="Level of the quantile", ylabel="Excess share of outcomes below it", xlim=(0, 1))
    style.few_ticks(ax)
    if len(lines) > 1:
        style.legend(ax, lines)
