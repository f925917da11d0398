"""The figures of an audit, computed alike for the real outcomes and for simulated ones."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from persuade.auditing.agent import ThresholdSteps
from persuade.checks import Floats
from persuade.stats import null, significance, statistics
from persuade.stats.contrasts import SCORES, Contrasts
from persuade.stats.draws import DrawnTables
from persuade.stats.ranges import biased_ranges, scan_edges
from persuade.stats.results import Cutoff, regret_at
from persuade.stats.table import Edges, FrequencyTable

# The curves are computed at evenly spaced points, and at quantiles where the forecasts are dense.
_EVEN_POINTS = 201
_QUANTILE_POINTS = 101

#: Most miscalibration is a wrong slope or a wrong level, so the joint test adds this many standard
#: deviations to those two scores. That gives them most of its significance level, and of its power.
_OFFSETS = {"slope_score": 1.5, "intercept_score": 0.9}


@dataclass(frozen=True, eq=False)
class Scorer:
    """Everything that the figures need besides the outcomes.

    `stakes` is None without an agent. `action_edges` are its `thresholds` as edges of bins, each
    of which holds the forecasts that lead to one action.
    """

    bin_edges: Edges
    scan_edges: Edges
    thresholds: Edges
    action_edges: Edges
    stakes: Floats | None
    ties: str

    @classmethod
    def of(
        cls, table: FrequencyTable, bin_edges: Edges, agent: ThresholdSteps | None, ties: str
    ) -> Scorer:
        """Return the scorer for a table's forecasts."""
        thresholds = Edges.of(np.empty(0) if agent is None else agent.thresholds)
        return cls(
            bin_edges=bin_edges,
            scan_edges=scan_edges(table, thresholds.values),
            thresholds=thresholds,
            action_edges=thresholds.just_above(ties == "pass"),
            stakes=None if agent is None else agent.stakes,
            ties=ties,
        )

    def errors(self, table: FrequencyTable) -> dict[str, float]:
        """Return the measures of error of the real rows, exactly as `persuade.metrics` does."""
        parts = statistics.corp(table)
        figures = {
            "brier": parts.score,
            "miscalibration": parts.miscalibration,
            "ece": statistics.ece(table),
            "binned_ece": statistics.ece(table.binned(self.bin_edges)),
            "cutoff_error": statistics.cutoff(table).error,
            "worst_regret": statistics.regret(table, self.ties).worst,
        }
        if self.stakes is not None:
            sums = table.tail_sums, table.recalibrated.tail_sums
            figures["agent_ece"] = statistics.ece(table.binned(self.action_edges))
            regrets = regret_at(self.thresholds, *sums, self.ties)
            figures["agent_regret"] = float(self.stakes @ regrets)
        return figures

    def drawn_errors(self, drawn: DrawnTables, eces: Floats) -> dict[str, Floats]:
        """Return the same for each draw. Runs cannot give the `eces` by distinct forecast."""
        figures = {
            "brier": drawn.brier,
            "miscalibration": drawn.miscalibration(),
            "ece": eces,
            "binned_ece": drawn.binned_ece(self.bin_edges),
            "cutoff_error": drawn.cutoff_error(),
            "worst_regret": drawn.worst_regret(),
        }
        if self.stakes is not None:
            figures["agent_ece"] = drawn.binned_ece(self.action_edges)
            figures["agent_regret"] = drawn.regret(self.thresholds, self.ties) @ self.stakes
        return figures


@dataclass(frozen=True, eq=False)
class Simulated:
    """Each figure by draw, and the two curves by draw and point."""

    figures: dict[str, Floats]
    frequencies: Floats
    regrets: Floats


class Simulator:
    """Holds a table's figures against those of a null model's draws.

    `observed` has the real figures, measured as the drawn ones are: on runs of forecasts, if there
    are so many that they are pooled.
    """

    def __init__(
        self, table: FrequencyTable, model: null.NullModel, scorer: Scorer, *, exact: bool
    ) -> None:
        self._model, self._scorer, self._exact, q = model, scorer, exact, table.forecasts
        edges = (
            scorer.bin_edges,
            scorer.scan_edges,
            scorer.thresholds,
            scorer.thresholds.just_above(),
        )
        self._table = table
        self._starts = null.run_starts(table, np.concatenate([each.below(q) for each in edges]))
        self._runs = table.pooled(self._starts)
        self._contrasts = Contrasts.of(self._runs, scorer.scan_edges)
        self._variances, self._drawn_variances = model.variances(self._contrasts, self._starts)
        real = DrawnTables(self._runs, self._runs.positives[None])
        self._sums = self._contrasts.sums(real.residuals)
        figures = scorer.drawn_errors(real, np.array([statistics.ece(table)]))
        figures |= self._contrasts.scores(self._sums, self._variances)
        self.observed = {name: float(values[0]) for name, values in figures.items()}

    def run(
        self,
        count: int,
        rng: np.random.Generator,
        grid: Edges | None = None,
        progress: Callable[[float], object] | None = None,
    ) -> Simulated:
        """Make `count` draws, with curves if there is a `grid`. `progress` hears the share done."""
        errors, sums, frequencies, regrets, done = [], [], [], [], 0
        for positives, eces in self._model.draws(self._starts, count, rng):
            drawn = DrawnTables(self._runs, positives)
            errors.append(self._scorer.drawn_errors(drawn, eces))
            sums.append(self._contrasts.sums(drawn.residuals))
            if grid is not None:
                frequencies.append(drawn.fitted(grid.values))
                regrets.append(drawn.regret(grid, self._scorer.ties))
            done += len(positives)
            if progress is not None:
                progress(done / count)
        figures = {name: np.concatenate([batch[name] for batch in errors]) for name in errors[0]}
        figures |= self._contrasts.scores(np.concatenate(sums), self._drawn_variances)
        curves = (np.concatenate(parts or [np.empty((0, 0))]) for parts in (frequencies, regrets))
        return Simulated(figures, *curves)

    def p_value(self, simulated: Simulated) -> float:
        """Return the p-value of the verdict.

        A model that is not exact is trusted only for the scores, which carry their own variances.
        """
        names = list(self.observed) if self._exact else SCORES
        return significance.joint_p_value(
            np.array([self.observed[name] for name in names]),
            np.column_stack([simulated.figures[name] for name in names]),
            np.array([_OFFSETS.get(name, 0.0) for name in names]),
        )

    def ranges(self, limit: float) -> tuple[Cutoff, ...]:
        """Return the intervals of forecasts whose score passes `limit`."""
        scores = self._contrasts.interval_scores(self._sums[0], self._variances)
        cuts = np.append(self._starts, len(self._table))[self._contrasts.cuts]
        return biased_ranges(self._table, cuts, scores, limit)


def curve_grid(table: FrequencyTable, peak: float) -> Edges:
    """Return where to compute the curves, with the `peak` of the regret among the points."""
    q = table.forecasts
    quantiles = q[np.linspace(0, len(q) - 1, _QUANTILE_POINTS).round().astype(np.intp)]
    even = np.linspace(q[0], q[-1], _EVEN_POINTS)
    return Edges.of(np.unique(np.concatenate([even, quantiles, [peak]])))
