"""The figures of an audit, computed alike for the real outcomes and for simulated ones."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from persuade.auditing.agent import ThresholdSteps
from persuade.checks import Floats, Ints
from persuade.stats import statistics
from persuade.stats.null import IndependentOutcomes
from persuade.stats.ranges import scan, scan_edges
from persuade.stats.results import regret_at
from persuade.stats.table import Edges, FrequencyTable

# The curves are computed at evenly spaced points, and at quantiles where the forecasts are dense.
_EVEN_POINTS = 201
_QUANTILE_POINTS = 101


@dataclass(frozen=True, eq=False)
class Scorecard:
    """The error figures of one set of outcomes, and its curves on a grid."""

    figures: dict[str, float]
    frequency: Floats
    regret: Floats


@dataclass(frozen=True, eq=False)
class Scorer:
    """Everything that the figures need besides the outcomes.

    `stakes` is None without an agent. `action_edges` are its `thresholds` as edges of bins, each
    of which holds the forecasts that lead to one action.
    """

    bin_edges: Edges
    scan_edges: Edges
    grid: Edges
    thresholds: Edges
    action_edges: Edges
    stakes: Floats | None
    ties: str

    @classmethod
    def of(
        cls, table: FrequencyTable, bins: int, agent: ThresholdSteps | None, ties: str, peak: float
    ) -> Scorer:
        """Return the scorer for a table's forecasts, with the `peak` of its regret on the grid."""
        q = table.forecasts
        quantiles = q[np.linspace(0, len(q) - 1, _QUANTILE_POINTS).round().astype(np.intp)]
        grid = np.concatenate([np.linspace(q[0], q[-1], _EVEN_POINTS), quantiles, [peak]])
        thresholds = Edges.of(np.empty(0) if agent is None else agent.thresholds)
        return cls(
            bin_edges=Edges.of_equal_bins(bins),
            scan_edges=scan_edges(table, thresholds.values),
            grid=Edges.of(np.unique(grid)),
            thresholds=thresholds,
            action_edges=thresholds.just_above(ties == "pass"),
            stakes=None if agent is None else agent.stakes,
            ties=ties,
        )

    def __call__(self, table: FrequencyTable) -> Scorecard:
        """Return every error figure of `table`."""
        parts, fit = statistics.corp(table), table.recalibrated
        figures = {
            "brier": parts.score,
            "miscalibration": parts.miscalibration,
            "ece": statistics.ece(table),
            "binned_ece": statistics.ece(table.binned(self.bin_edges)),
            "cutoff_error": statistics.cutoff(table).error,
            "range_score": float(scan(table, self.scan_edges)[1].max()),
            "worst_regret": statistics.regret(table, self.ties).worst,
        }

        def regret(thresholds: Edges) -> Floats:
            return regret_at(thresholds, table.tail_sums, fit.tail_sums, self.ties)

        if self.stakes is not None:
            figures["agent_ece"] = statistics.ece(table.binned(self.action_edges))
            figures["agent_regret"] = float(self.stakes @ regret(self.thresholds))
        # The fit is level within each block, and drawn straight from one block to the next.
        lasts = np.append(table.blocks[1:], len(table)) - 1
        corners = table.forecasts[np.column_stack([table.blocks, lasts]).ravel()]
        frequency = np.interp(self.grid.values, corners, fit.forecasts.repeat(2))
        return Scorecard(figures, frequency, regret(self.grid))

    def cuts(self, forecasts: Floats) -> Ints:
        """Return where the figures divide the increasing `forecasts`."""
        starts = [edges.below(forecasts) for edges in (self.bin_edges, self.scan_edges)]
        ties = [self.thresholds.below(forecasts), self.thresholds.at_or_below(forecasts)]
        return np.concatenate(starts + ties)


def simulate(
    table: FrequencyTable, scorer: Scorer, observed: Scorecard, count: int, rng: np.random.Generator
) -> tuple[Floats, list[Scorecard]]:
    """Return the real figures, measured as the simulated ones are, and `count` simulations."""
    model = IndependentOutcomes.of(table, scorer.cuts(table.forecasts))
    draws, figures = [scorer(draw) for draw in model.tables(count, rng)], observed.figures
    if model.is_pooled:
        # Pooling barely moves the other figures, but this one is about the single forecasts.
        for draw, ece in zip(draws, model.distinct_eces(count, rng), strict=True):
            draw.figures["ece"] = ece
        figures = scorer(model.runs).figures | {"ece": observed.figures["ece"]}
    return np.array(list(figures.values())), draws
