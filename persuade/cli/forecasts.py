"""What the commands for regression forecasts share: their columns, and their scores."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any

import persuade
from persuade.cli.flags import number, option
from persuade.cli.runner import Run
from persuade.errors import PersuadeError

if TYPE_CHECKING:
    from persuade.checks import Floats
    from persuade.io.tables.table import Column
    from persuade.regression import Costs, Forecast
    from persuade.regression.recalibrators import Recalibrator
    from persuade.report.forecasts import Scores


@dataclass(frozen=True)
class Layout:
    """The columns of a forecast, and how to make it from their values."""

    name: str
    columns: Sequence[Column]
    make: Callable[..., Forecast]
    #: The levels, if the forecast is quantiles.
    levels: Sequence[float] = ()

    def __str__(self) -> str:
        return f"{self.name}, from {', '.join(column.name for column in self.columns)}"


@dataclass(frozen=True)
class ForecastFlags:
    """Which columns hold the forecast."""

    mean: Annotated[str | None, option("COLUMN", "A Gaussian's mean. By default, mean.")] = None
    std: Annotated[str | None, option("COLUMN", "Its standard deviation. By default, std.")] = None
    quantile: Annotated[
        list[str] | None, option("LEVEL=COLUMN", "A quantile, as in 0.9=p90. Repeat it for each.")
    ] = None
    member: Annotated[
        list[str] | None, option("COLUMN", "A member of an ensemble. Repeat it for each.")
    ] = None
    laplace: Annotated[
        tuple[str, str, str] | None,
        option("WEIGHT LOC SCALE", "Columns for a mixture: the Gaussian's share, and a Laplace."),
    ] = None

    def layout(self) -> Layout:
        """Return the one kind of forecast that the flags describe."""
        import numpy as np

        from persuade.io.tables.table import Column

        regression = persuade.regression
        if sum(map(bool, [self.mean or self.std or self.laplace, self.quantile, self.member])) > 1:
            raise PersuadeError(
                "give one kind of forecast: --mean and --std, --quantile or --member"
            )
        if listed := self.quantile or self.member:
            if len(listed) < 2:
                raise PersuadeError("a forecast needs --quantile or --member at least twice")
            if self.quantile:
                return _quantiles(self.quantile)
            members = [Column(name, "number") for name in listed]
            return Layout("Ensemble", members, lambda *x: regression.Ensemble(np.column_stack(x)))
        normal = [Column(self.mean or "mean", "number"), Column(self.std or "std", "positive")]
        if not self.laplace:
            return Layout("Gaussian", normal, regression.Gaussian)
        weight, loc, scale = self.laplace
        columns = [Column(weight, "probability"), *normal]
        columns += [Column(loc, "number"), Column(scale, "positive")]
        return Layout("Gaussian-Laplace mixture", columns, regression.GaussianLaplace)


def _quantiles(pairs: Sequence[str]) -> Layout:
    import numpy as np

    from persuade.io.tables.table import Column

    names: dict[float, str] = {}
    for pair in pairs:
        text, equals, name = pair.partition("=")
        if not equals or not 0 <= (level := number("--quantile", text)) <= 1 or level in names:
            raise PersuadeError(
                f"--quantile takes a new level from 0 to 1 and a column, as in 0.9=p90,"
                f" but was given {pair!r}"
            )
        names[level] = name
    levels = sorted(names)
    columns = [Column(names[level], "number", rising=level > levels[0]) for level in levels]

    def make(*values: Floats) -> Forecast:
        return persuade.regression.Quantiles(np.column_stack(values), levels)

    return Layout("Quantiles", columns, make, levels)


@dataclass(frozen=True)
class Deciders:
    """Whose decisions the scores are about."""

    threshold: Annotated[
        list[float] | None,
        option("Y", "People act if the outcome will reach Y. Repeatable. By default, 50 values."),
    ] = None
    costs: Annotated[
        tuple[float, float] | None,
        option("FP FN", "What acting and not acting cost when wrong. By default, 50 pairs."),
    ] = None

    def checked_costs(self) -> Costs | None:
        """Return the costs as the library takes them."""
        if not self.costs:
            return None
        if not all(0 < cost < float("inf") for cost in self.costs):
            raise PersuadeError(f"--costs takes two numbers above 0, but was given {self.costs}")
        return persuade.regression.Costs(false_positive=self.costs[0], false_negative=self.costs[1])

    def scores(self, run: Run, y: Floats, forecast: Forecast) -> Scores:
        """Return every score. Too few rows for a TCE leave only that one out."""
        from persuade.report.forecasts import Scores

        run.display.step("Scoring")
        regression, thresholds = persuade.regression, self.threshold or None
        options: dict[str, Any] = {"thresholds": thresholds, "costs": self.checked_costs()}
        ece = regression.ece(y, forecast)
        gap = regression.reliability_gap(y, forecast, **options)
        loss = regression.decision_loss(y, forecast, **options)
        try:
            surface = regression.tce_surface(y, forecast, thresholds=thresholds)
        except PersuadeError as error:
            surface = None
            if (note := f"There is no TCE: {error}.") not in run.notes:
                run.notes.append(note)
        listed = ", ".join(f"{value:g}" for value in thresholds or ())
        run.sources["Thresholds"] = listed or "50, from the least outcome to the greatest"
        run.sources["Costs"] = "50 pairs that add up to 10"
        if self.costs:
            run.sources["Costs"] = "false positive {:g}, false negative {:g}".format(*self.costs)
        return Scores.of(y, forecast, ece, surface, gap, loss)


def saved_recalibrator(run: Run, path: str) -> Recalibrator[Any]:
    """Load a recalibrator, and refuse any other saved file."""
    from persuade.regression.recalibrators import Recalibrator

    saved = persuade.load(path)
    if not isinstance(saved, Recalibrator):
        raise PersuadeError(
            f"{path} holds a {type(saved).__name__}, and not a recalibrator."
            " Make one with `persuade recalibrate --save`"
        )
    run.sources["Recalibrator"] = path
    return saved


def scores_data(scores: Scores) -> dict[str, Any]:
    """Return the members of the scores' JSON."""
    worst = None if scores.surface is None else scores.surface.worst._asdict()
    names = ("ece", "tce", "reliability_gap", "decision_loss", "coverage_90")
    return {name: getattr(scores, name) for name in names} | {"worst_tce": worst}
