"""A saved recalibrator of forecasts of a number: loading it, and applying it by group."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

import persuade
from persuade.cli.runner import Run
from persuade.errors import PersuadeError

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from persuade.regression import Forecast, GroupRecalibrator
    from persuade.regression.recalibrators import ForecastRecalibrator

    AnyRecalibrator: TypeAlias = ForecastRecalibrator[Any] | GroupRecalibrator


def saved_recalibrator(run: Run, path: str) -> AnyRecalibrator:
    """Load a recalibrator, and refuse any other saved file."""
    from persuade.regression import GroupRecalibrator
    from persuade.regression.recalibrators import ForecastRecalibrator

    saved = persuade.load(path)
    if isinstance(saved, persuade.Recalibrator):
        raise PersuadeError(
            f"{path} is for yes-or-no forecasts: use it with `persuade recalibrate --forecast`"
        )
    if not isinstance(saved, ForecastRecalibrator | GroupRecalibrator):
        raise PersuadeError(
            f"{path} holds a {type(saved).__name__}, and not a recalibrator."
            " Make one with `persuade recalibrate --save`"
        )
    run.sources["Recalibrator"] = path
    return saved


def group_columns(recalibrator: AnyRecalibrator) -> Sequence[str]:
    """Return the columns by which a fitted recalibrator tells its groups apart, if it has any."""
    return tuple(getattr(recalibrator.state_, "names", ()))


def transformed(
    recalibrator: AnyRecalibrator, forecast: Forecast, labels: Sequence[NDArray[Any]]
) -> Forecast:
    """Return the forecast recalibrated, given its `labels` in each of the `group_columns`."""
    from persuade.cli.regression.rows import filled
    from persuade.regression import GroupRecalibrator

    if not isinstance(recalibrator, GroupRecalibrator):
        return recalibrator.transform(forecast)
    by = dict(zip(group_columns(recalibrator), map(filled, labels), strict=True))
    return recalibrator.transform(forecast, by=by)
