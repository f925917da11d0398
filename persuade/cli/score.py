"""`persuade score`."""

from __future__ import annotations

from functools import partial
from typing import Annotated

from persuade.cli.deciders import Deciders
from persuade.cli.flags import Reading, Tables, option
from persuade.cli.forecasts import ForecastFlags, saved_recalibrator
from persuade.cli.runner import Reporting, Result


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
    from persuade.report.forecasts import scores_page, scores_summary

    table, builder = reading.table(tables), forecasts.builder()
    run.claim([*table.paths, recalibrator] if recalibrator else table.paths, {})
    saved = None if recalibrator is None else saved_recalibrator(run, recalibrator)
    deciders.checked_costs()
    y, forecast = builder.read(run, table, outcome)
    if saved is None:
        scores = deciders.scores(run, y, forecast)
        data = scores.to_dict() | {"recalibrated": None}
        return Result(scores_summary(scores).text(), data, partial(scores_page, scores))
    result = deciders.compare(run, y, forecast, saved.transform(forecast))
    run.notes.append("If the recalibrator was learnt from these rows, any gain is overstated.")
    data = result.to_dict()
    data |= data.pop("before") | {"recalibrated": data.pop("after")}
    return Result(scores_summary(result).text(), data, partial(scores_page, result))
