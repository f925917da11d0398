"""The report of a recalibrator of yes-or-no forecasts."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

from persuade import plot
from persuade.recalibration.recalibrator import Recalibrator
from persuade.recalibration.results import interval_text
from persuade.report.page import Figure, Page, Section
from persuade.text import Summary, level_text

_BRIER = "The Brier score is the mean squared error of the probabilities, so lower is better."
_MEASURES = (
    "Each row was scored by a fit that had not seen it. The gain is the fall in Brier score. The"
    " log loss is another error, which punishes confident mistakes more.",
    "Logistic recalibration shifts and stretches the odds. Isotonic recalibration follows the"
    " outcomes with a curve that never falls, and needs more rows.",
)
_CHOICE = (
    "The method is the simplest whose held-out Brier score is within one standard error of the"
    " best. For the gain in the headline, that choice was made again without each fold, so it is"
    " not flattered by being the best of several. Its interval is widened to hold the method's own."
)
_INTERVALS = (
    "Intervals are Student's t on the paired differences in squared error, summed by cluster if"
    " there are clusters. They leave out the variation between the folds' fits, so they are"
    " approximate, most of all when the gain is near 0."
)


def recalibration_page(recalibrator: Recalibrator, name: str) -> Page:
    """Return the report on the forecaster of this `name`."""
    found, summary = recalibrator.validation_, recalibrator.summary(name)
    lead, conclusion = found.headline(name), [*found.conclusion(), _BRIER, *found.assumptions()]
    highlights = {"Method": found.method.capitalize(), "Rows": f"{found.rows:,}"}
    if found.method != "none":
        highlights["Held-out gain in Brier score"] = f"{found.gain:.2g}"
        highlights[f"Its {level_text(found.confidence)} interval"] = interval_text(found.interval)
    term = "forecast" if found.of_probabilities else "score"
    caption = (
        f"Each dot is how often outcome 1 followed a group of rows with neighbouring {term}s."
        + " The blue curve was fitted to those same rows." * (found.method != "none")
        + " Calibrated forecasts would lie near the dotted line." * found.of_probabilities
    )
    figure = Figure("The recalibration", caption, partial(plot.recalibration, recalibrator), 4.4)
    rows = [
        (f"{each.rows:,}", *(f"{x:#.4g}" for x in (each.score, each.recalibrated, each.outcome)))
        for each in found.bins
    ]
    header = "rows", term, "recalibrated", "outcome"
    reading = f"Means for the rows in order of {term}. The recalibrated values are held out."
    choice = _CHOICE if recalibrator.method == "auto" else "The method was given, and not chosen."
    sections = [
        Section("The methods compared", replace(summary, lines=_MEASURES, footer=())),
        Section("Before and after", Summary([reading], header, rows)),
        Section("For the statistician", Summary([recalibrator.formula(), choice, _INTERVALS])),
    ]
    return Page("Recalibration of forecasts", lead, conclusion, highlights, [figure], sections)
