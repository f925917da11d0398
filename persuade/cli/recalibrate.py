"""`persuade recalibrate`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated, Any

import persuade
from persuade.cli.flags import Reading, Tables, added_to, option, read
from persuade.cli.forecasts import Deciders, ForecastFlags, Layout, saved_recalibrator, scores_data
from persuade.cli.runner import Reporting, Result
from persuade.errors import PersuadeError

if TYPE_CHECKING:
    from persuade.checks import Floats
    from persuade.io.tables.extend import Written
    from persuade.io.tables.table import Table
    from persuade.regression import Forecast
    from persuade.regression.recalibrators import Recalibrator
    from persuade.report.forecasts import Scores
    from persuade.report.page import Page

_METHODS = ("threshold", "paper", "average", "distribution")
_LEVELS = (0.05, 0.25, 0.5, 0.75, 0.95)
_FEWEST_TO_SPLIT = 60


def recalibrate(
    *,
    tables: Tables,
    outcome: Annotated[
        str | None, option("COLUMN", "The number that was observed, to learn from.")
    ] = None,
    forecasts: ForecastFlags,
    method: Annotated[
        str | None, option("NAME", "threshold (the default), paper, average or distribution.")
    ] = None,
    save: Annotated[str | None, option("FILE", "Save the recalibrator that is learnt.")] = None,
    recalibrator: Annotated[
        str | None, option("FILE", "Use this saved recalibrator, and learn nothing.")
    ] = None,
    output: Annotated[
        str | None, option("FILE", "Write the table with recalibrated quantiles added.")
    ] = None,
    level: Annotated[
        list[float] | None, option("P", "A quantile to write. Repeat it for each.")
    ] = None,
    name: Annotated[str, option("NAME", "What the new columns' names start with.")] = (
        "recalibrated"
    ),
    deciders: Deciders,
    seed: Annotated[int, option("N", "Chooses the rows that are held out.", min=0)] = 0,
    run: Reporting,
    reading: Reading,
) -> Result:
    """Make forecasts of a number reliable for decisions.

    With --outcome it learns a recalibrator from past forecasts. It shows what that gains on a
    third of the rows, held out, and then learns again from all of them. With --recalibrator it
    uses a saved one on new forecasts. For each --threshold, --output also gets the chance that
    the outcome reaches it.

    \b
    Example:
      persuade recalibrate demand.csv --outcome sold --save mend.json --report mend.html
      persuade recalibrate demand.csv --recalibrator mend.json --output mended.csv --threshold 120
    """
    from persuade import checks as check
    from persuade.io.tables.extend import check_addition
    from persuade.io.tables.table import Column
    from persuade.report.forecasts import scores_page, scores_summary

    table, layout = reading.table(tables), forecasts.layout()
    inputs = [*tables, recalibrator] if recalibrator else tables
    run.claim(inputs, {"--save": save, "--output": output})
    levels = level or [p for p in layout.levels if 0 < p < 1] or _LEVELS
    added = _new_columns(name, levels, deciders.threshold or ())
    if recalibrator is not None:
        learning = {"--outcome": outcome, "--method": method, "--save": save}
        learning |= {"--costs": deciders.costs and "given", "--report": run.report}
        if unused := [flag for flag, value in learning.items() if value]:
            raise PersuadeError(
                f"--recalibrator learns and scores nothing, so {', '.join(unused)} cannot go with"
                " it. To judge a saved recalibrator, use `persuade score --recalibrator`"
            )
        if output is None:
            raise PersuadeError("--recalibrator needs --output, the table to write")
        saved = saved_recalibrator(run, recalibrator)
        written = _write(run, table, layout, saved, added, output)
        text = f"{added_to(run, written, added)}."
        return Result(text, {"output": output, "columns": list(added)})
    if outcome is None:
        raise PersuadeError("give --outcome to learn a recalibrator, or --recalibrator to use one")
    method = check.choice("--method", method or "threshold", _METHODS)
    deciders.checked_costs()
    if output is not None:
        check_addition(table, layout.columns, dict.fromkeys(added, float), output)
    *values, y = read(run, table, [*layout.columns, Column(outcome, "number")])
    run.sources |= {"Forecast": str(layout), "Outcome": outcome, "Method": method}
    run.sources["Seed"] = str(seed)
    forecast, learner = layout.make(*values), _learner(method, deciders.threshold)
    before, after = _trial(run, learner, forecast, y, deciders, seed)
    run.display.step("Learning from all rows")
    learner.fit(forecast, y)
    if output is not None:
        _write(run, table, layout, learner, added, output)
    if len(y) > before.rows:
        run.notes.append(
            f"The scores are from {before.rows:,} rows that were held out of a trial. The"
            f" recalibrator was then learnt from all {len(y):,}."
        )

    def page() -> Page:
        return scores_page(before, after)

    data = {"method": method, "seed": seed, "held_out": before.rows * (len(y) > before.rows)}
    data |= {"before": scores_data(before), "after": after and scores_data(after)}
    data |= {"output": output, "columns": list(added) if output else []}
    return Result(scores_summary(before, after).text(), data, page, {"--save": learner})


def _learner(method: str, thresholds: Sequence[float] | None) -> Recalibrator[Any]:
    regression = persuade.regression
    if method == "average":
        return regression.AverageRecalibrator()
    if method == "distribution":
        return regression.DistributionRecalibrator()
    return regression.ThresholdRecalibrator(
        method="paper" if method == "paper" else "regularised",
        thresholds=tuple(thresholds) if thresholds else None,
    )


def _trial(
    run: Reporting,
    learner: Recalibrator[Any],
    forecast: Forecast,
    y: Floats,
    deciders: Deciders,
    seed: int,
) -> tuple[Scores, Scores | None]:
    """Score rows before and after a recalibrator that has not seen them."""
    import numpy as np

    held = np.random.default_rng(seed).permutation(len(y)) < len(y) // 3
    if len(y) < _FEWEST_TO_SPLIT or np.ptp(y[held]) == 0 or np.ptp(y[~held]) == 0:
        run.notes.append("There are too few rows to hold some out, so the gain was not measured.")
        return deciders.scores(run, y, forecast), None
    run.display.step("Learning from two thirds of the rows")
    mended = learner.fit(forecast[~held], y[~held]).transform(forecast[held])
    return deciders.scores(run, y[held], forecast[held]), deciders.scores(run, y[held], mended)


def _new_columns(
    name: str, levels: Sequence[float], thresholds: Sequence[float]
) -> dict[str, tuple[bool, float]]:
    """Return, for each column's name, whether it is a quantile, and its level or threshold."""
    from persuade import checks as check

    def spelt(number: float) -> str:
        return repr(number).removesuffix(".0")

    levels = [check.number("--level", level, 0, 1, strict=True) for level in levels]
    thresholds = [check.number("--threshold", threshold) for threshold in thresholds]
    quantiles = {f"{name}_q{spelt(level)}": (True, level) for level in levels}
    return quantiles | {f"{name}_reaches_{spelt(y)}": (False, y) for y in thresholds}


def _write(
    run: Reporting,
    table: Table,
    layout: Layout,
    recalibrator: Recalibrator[Any],
    added: dict[str, tuple[bool, float]],
    output: str,
) -> Written:
    from persuade.bridge import exceedance
    from persuade.io.tables.extend import add_columns

    def compute(*values: Floats) -> list[Floats]:
        forecast = recalibrator.transform(layout.make(*values))
        return [
            forecast.quantile(x) if is_quantile else exceedance(forecast, x)
            for is_quantile, x in added.values()
        ]

    kinds: dict[str, type] = dict.fromkeys(added, float)
    progress = run.display.step("Writing")
    return add_columns(table, layout.columns, compute, kinds, output, progress=progress)
