"""`persuade score`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated

from persuade.cli.flags import Reading, Tables, option, read
from persuade.cli.forecasts import Deciders, ForecastFlags, saved_recalibrator, scores_data
from persuade.cli.runner import Reporting, Result

if TYPE_CHECKING:
    from persuade.report.page import Page


def score(
    *,
    tables: Tables,
    outcome: Annotated[str, option("COLUMN", "The number that was observed.")],
    forecasts: ForecastFlags,
    deciders: Deciders,
    recalibrator: Annotated[
        str | None, option("FILE", "Also score the forecasts after this saved recalibrator.")
    ] = None,
    run: Reporting,
    reading: Reading,
) -> Result:
    """Score forecasts of a number, for those who act on them.

    It gives the regression ECE, the threshold calibration error (TCE), the reliability gap and
    the decision loss. Lower is better for each.

    \b
    Example:
      persuade score demand.csv --outcome sold --mean mean --std std --report score.html
      persuade score demand.csv --outcome sold --quantile 0.1=p10 --quantile 0.9=p90
      persuade score demand.csv --outcome sold --threshold 120 --costs 1 4
    """
    from persuade.io.tables.table import Column
    from persuade.report.forecasts import scores_page, scores_summary

    table, layout = reading.table(tables), forecasts.layout()
    run.claim([*tables, recalibrator] if recalibrator else tables, {})
    saved = None if recalibrator is None else saved_recalibrator(run, recalibrator)
    deciders.checked_costs()
    *values, y = read(run, table, [*layout.columns, Column(outcome, "number")])
    run.sources |= {"Forecast": str(layout), "Outcome": outcome}
    forecast = layout.make(*values)
    before = deciders.scores(run, y, forecast)
    after = None if saved is None else deciders.scores(run, y, saved.transform(forecast))

    def page() -> Page:
        return scores_page(before, after)

    data = scores_data(before) | {"recalibrated": after and scores_data(after)}
    return Result(scores_summary(before, after).text(), data, page)
