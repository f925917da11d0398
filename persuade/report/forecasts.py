"""The scores of regression forecasts, alone or before and after recalibration."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from persuade import plot
from persuade.checks import Floats
from persuade.plot import style
from persuade.regression import Forecast, TCESurface
from persuade.regression.labelled import Labelled
from persuade.report.page import Figure, Page, Section, percent, plainly
from persuade.text import Summary

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_LEVELS = np.linspace(0, 1, 101)
_MEANINGS = {
    "ECE": "how far the forecast's quantiles are from covering their share of outcomes",
    "TCE": "the same error, taken apart for the rows where people act and where they do not",
    "reliability gap": "how far the loss that the forecast predicts is from the true loss",
    "decision loss": "the mean cost to those who trust the forecast",
}


@dataclass(frozen=True, eq=False)
class Scores:
    """Every score of one forecast."""

    rows: int
    ece: float
    surface: TCESurface | None
    reliability_gap: float
    decision_loss: float
    #: The share of outcomes at or below the forecast's quantile, at each whole percent.
    covered: Floats

    @classmethod
    def of(
        cls,
        y: Floats,
        forecast: Forecast,
        ece: float,
        surface: TCESurface | None,
        reliability_gap: float,
        decision_loss: float,
    ) -> Scores:
        """Return the scores, with the coverage of each quantile."""
        covered = np.sort(Labelled(y, forecast).pit()).searchsorted(_LEVELS, side="right") / len(y)
        return cls(len(y), ece, surface, reliability_gap, decision_loss, covered)

    @property
    def tce(self) -> float | None:
        """The threshold calibration error, if there were enough rows for one."""
        return None if self.surface is None else self.surface.mean

    @property
    def coverage_90(self) -> float:
        """The share of outcomes inside the central 90% interval."""
        return float(self.covered[95] - self.covered[5])

    def named(self) -> dict[str, str]:
        """Return each score as text, by its name."""
        values = (self.ece, self.tce, self.reliability_gap, self.decision_loss)
        pairs = zip(_MEANINGS, values, strict=True)
        return {name: "" if value is None else plainly(value) for name, value in pairs}


def scores_summary(before: Scores, after: Scores | None) -> Summary:
    """Return the conclusion and the table of scores."""
    columns = [scores.named() for scores in (before, after) if scores is not None]
    rows = [(name, *(column[name] for column in columns)) for name in _MEANINGS]
    covered = f"The 90% intervals hold {percent(before.coverage_90)} of {before.rows:,} outcomes"
    if after is None:
        lines = [
            f"Those who act on the forecast lose {plainly(before.decision_loss)} a case, and it"
            f" misstates their loss by {plainly(before.reliability_gap)}.",
            f"{covered}.",
        ]
        if before.surface is not None:
            threshold, alpha, value = before.surface.worst
            lines.append(
                f"Its TCE is worst, at {plainly(value)}, for one who acts when the chance of"
                f" reaching {plainly(threshold)} is at least {percent(1 - alpha)}."
            )
        return Summary(lines, ("score", "value"), rows)
    lines = [
        f"Recalibration {_change(before.reliability_gap, after.reliability_gap)} the error in the"
        f" loss that the forecast predicts, from {plainly(before.reliability_gap)} to"
        f" {plainly(after.reliability_gap)}.",
        f"It {_change(before.decision_loss, after.decision_loss)} the loss itself, from"
        f" {plainly(before.decision_loss)} to {plainly(after.decision_loss)} a case.",
        f"{covered} before, and {percent(after.coverage_90)} after.",
    ]
    return Summary(lines, ("score", "before", "after"), rows)


def scores_page(before: Scores, after: Scores | None) -> Page:
    """Return the report of a forecast's scores, and of what recalibration does to them."""
    summary = scores_summary(before, after)
    stages = {"Forecast": before} if after is None else {"Before": before, "After": after}
    figures = []
    surfaces = {name: each.surface for name, each in stages.items() if each.surface is not None}
    top = max((surface.worst.value for surface in surfaces.values()), default=0) or None
    for name, surface in surfaces.items():
        title = "Error by decision" + f", {name.lower()}" * (after is not None)
        caption = (
            "The TCE for one who acts when the chance of falling below the threshold is at most"
            " alpha. Blank cells have too few rows."
        )
        figures.append(Figure(title, caption, partial(plot.tce_surface, surface, vmax=top)))
    caption = "With no excess, 10% of outcomes fall below the 10% quantile, and so on."
    figures.append(Figure("Coverage of the quantiles", caption, partial(_coverage, stages)))
    highlights = {
        name[0].upper() + name[1:] + f" (was {values[0]})" * (after is not None): values[-1]
        for name, *values in summary.rows
        if all(values)
    }
    footer = [f"The {name} is {meaning}." for name, meaning in _MEANINGS.items()]
    table = Section("Scores", replace(summary, lines=["Lower is better for each."], footer=footer))
    title = "Scores of a forecast" if after is None else "Recalibration"
    return Page(title, summary.lines[0], summary.lines[1:], highlights, figures, [table])


def _change(before: float, after: float) -> str:
    if plainly(before) == plainly(after):
        return "does not change"
    return "lowers" if after < before else "raises"


def _coverage(stages: dict[str, Scores], ax: Axes) -> None:
    style.axes(ax).axhline(0, **style.GUIDE)
    looks = [(style.BLUE, "-"), (style.VERMILION, "--")][: len(stages)]
    lines = {
        name: ax.plot(_LEVELS, scores.covered - _LEVELS, color=color, linestyle=dash)[0]
        for (name, scores), (color, dash) in zip(stages.items(), reversed(looks), strict=True)
    }
    ax.set(xlabel="Level of the quantile", ylabel="Excess share of outcomes below it", xlim=(0, 1))
    style.few_ticks(ax)
    if len(lines) > 1:
        style.legend(ax, lines)
