"""Whose decisions the scores of a regression forecast are about, and those scores."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated

import persuade
from persuade.cli.flags import option
from persuade.cli.runner import Run
from persuade.errors import PersuadeError

if TYPE_CHECKING:
    from persuade.checks import Floats
    from persuade.regression import Costs, Forecast
    from persuade.regression.scores import Recalibration, Scores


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
        """Return every score of a forecast."""
        from persuade.regression.scores import Scores

        run.display.step("Scoring")
        scores = Scores.of(y, forecast, self.threshold or None, self.checked_costs())
        self._describe(run, y, scores)
        return scores

    def compare(self, run: Run, y: Floats, before: Forecast, after: Forecast) -> Recalibration:
        """Return every score before and after recalibration."""
        from persuade.regression.scores import Recalibration

        run.display.step("Scoring")
        result = Recalibration.of(y, before, after, self.threshold or None, self.checked_costs())
        self._describe(run, y, result.before, result.after)
        return result

    def _describe(self, run: Run, y: Floats, *stages: Scores) -> None:
        """Record who the scores are about, and what they cannot show."""
        reasons = dict.fromkeys(scores.why_no_tce for scores in stages)
        run.notes += [f"A TCE is missing: {reason}." for reason in reasons if reason]
        thresholds = self.threshold or ()
        if outside := [f"{value:g}" for value in thresholds if not y.min() < value <= y.max()]:
            run.notes.append(
                f"The outcomes that were scored run from {y.min():g} to {y.max():g}, so all are on"
                f" one side of {' and of '.join(outside)}."
            )
        listed = ", ".join(f"{value:g}" for value in thresholds)
        run.sources["Thresholds"] = listed or "50, from the least outcome to the greatest"
        run.sources["Costs"] = "50 pairs that add up to 10"
        if self.costs:
            run.sources["Costs"] = "false positive {:g}, false negative {:g}".format(*self.costs)
