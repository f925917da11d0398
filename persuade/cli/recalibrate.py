"""`persuade recalibrate`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any

import persuade
from persuade.cli.deciders import Deciders
from persuade.cli.flags import Reading, Tables, added_to, option
from persuade.cli.forecasts import ForecastBuilder, ForecastFlags, saved_recalibrator
from persuade.cli.runner import Reporting, Result
from persuade.errors import PersuadeError

if TYPE_CHECKING:
    from persuade.checks import Floats
    from persuade.io.tables.extend import Written
    from persuade.io.tables.table import Table
    from persuade.regression import Forecast
    from persuade.regression.recalibrators import ForecastRecalibrator
    from persuade.regression.scores import Recalibration

_METHODS = ("threshold", "paper", "average", "distribution")
_LEVELS = (0.05, 0.25, 0.5, 0.75, 0.95)  # written unless the flags or the input name others
_NAME = "recalibrated"
_HELD_OUT_ONE_IN = 3
_FEWEST_TO_SPLIT = 60  # which holds out 20 rows, and leaves enough for every method to learn from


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
    name: Annotated[str, option("NAME", "What the new columns' names start with.")] = _NAME,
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
    from persuade.report.forecasts import scores_page, scores_summary

    table, builder = reading.table(tables), forecasts.builder()
    inputs = [*table.paths, recalibrator] if recalibrator else table.paths
    run.claim(inputs, {"--save": save, "--output": output})
    levels = level or [p for p in builder.layout.levels if 0 < p < 1] or _LEVELS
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
        written = _write(run, table, builder, saved, added, output)
        text = f"{added_to(run, written, added)}."
        builder.report(run, "given empty cells")
        if seed:
            run.notes.append("--seed was not used, because --recalibrator holds out no rows.")
        return Result(text, {"output": output, "columns": list(added)})
    if outcome is None:
        raise PersuadeError("give --outcome to learn a recalibrator, or --recalibrator to use one")
    method = check.choice("--method", method or "threshold", _METHODS)
    deciders.checked_costs()
    if output is not None:
        check_addition(table, builder.layout.columns, dict.fromkeys(added, float), output)
    y, forecast = builder.read(run, table, outcome)
    run.sources |= {"Method": method, "Seed": str(seed)}
    learner = _learner(method, deciders.threshold)
    trial = _trial(run, learner, forecast, y, deciders, seed)
    result = trial or deciders.scores(run, y, forecast)
    run.display.step("Learning from all rows")
    learner.fit(forecast, y)
    if output is not None:
        _write(run, table, replace(builder), learner, added, output)  # its rows are counted already
        run.notes.append(
            "The new columns are for the rows that the recalibrator was learnt from, so they may"
            " fit these outcomes better than they will fit new ones."
        )
    elif level or name != _NAME:
        run.notes.append("--level and --name were not used, because there is no --output.")
    data: dict[str, Any] = {"method": method, "seed": seed}
    if trial is None:
        data |= {"held_out": 0, "before": result.to_dict()}
        data |= dict.fromkeys(["after", "gap_change", "loss_change"])
    else:
        data |= {"held_out": trial.before.rows, **trial.to_dict()}
    data |= {"output": output, "columns": list(added) if output else []}
    page = partial(scores_page, result)
    return Result(scores_summary(result).text(), data, page, {"--save": learner})


def _learner(method: str, thresholds: Sequence[float] | None) -> ForecastRecalibrator[Any]:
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
    learner: ForecastRecalibrator[Any],
    forecast: Forecast,
    y: Floats,
    deciders: Deciders,
    seed: int,
) -> Recalibration | None:
    """Score rows before and after a recalibrator that has not seen them, if there are enough."""
    import numpy as np

    held = np.random.default_rng(seed).permutation(len(y)) < len(y) // _HELD_OUT_ONE_IN
    if len(y) < _FEWEST_TO_SPLIT or np.ptp(y[held]) == 0 or np.ptp(y[~held]) == 0:
        run.notes.append(
            f"There are too few {'rows' if len(y) < _FEWEST_TO_SPLIT else 'different outcomes'} to"
            " hold some out, so the gain was not measured."
            " The scores are from before recalibration."
        )
        return None
    run.display.step("Learning from two thirds of the rows")
    recalibrated = learner.fit(forecast[~held], y[~held]).transform(forecast[held])
    run.notes.append(
        f"The scores are from {held.sum():,} rows that were held out of a trial. The recalibrator"
        f" was then learnt from all {len(y):,}."
    )
    return deciders.compare(run, y[held], forecast[held], recalibrated)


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
    builder: ForecastBuilder,
    recalibrator: ForecastRecalibrator[Any],
    added: dict[str, tuple[bool, float]],
    output: str,
) -> Written:
    import numpy as np

    from persuade.bridge import exceedance
    from persuade.io.tables.extend import add_columns

    def compute(*values: Floats) -> list[Floats]:
        forecast, kept = builder.forecast(*values)
        columns = np.full((len(added), len(kept)), np.nan)
        if forecast is not None:
            forecast = recalibrator.transform(forecast)
            columns[:, kept] = [
                forecast.quantile(x) if is_quantile else exceedance(forecast, x)
                for is_quantile, x in added.values()
            ]
        return list(columns)

    kinds: dict[str, type] = dict.fromkeys(added, float)
    progress = run.display.step("Writing")
    return add_columns(table, builder.layout.columns, compute, kinds, output, progress=progress)
