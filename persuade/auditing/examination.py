"""The test of one set of yes-or-no forecasts against a calibrated forecaster's draws."""

from __future__ import annotations

import numpy as np

from persuade.auditing.agent import AgentAudit, ThresholdAgent
from persuade.auditing.findings import Audit, AuditCurves, Measure
from persuade.auditing.rows import Progress, Settings
from persuade.checks import Floats, frozen
from persuade.metrics.measures import Cutoff, Decomposition, RegretCurve
from persuade.results import FrozenDict
from persuade.stats import null, significance
from persuade.stats.estimates import Units, certain_and_wrong, performance
from persuade.stats.null import DrawnTables
from persuade.stats.sample import Edges, Sample

# The curves are computed at evenly spaced points, and at quantiles where the forecasts are dense.
_EVEN_POINTS = 201
_QUANTILE_POINTS = 101

#: Most miscalibration is a wrong slope or a wrong level, so the joint test adds this many standard
#: deviations to those two scores. That gives them most of its significance level, and of its power.
_OFFSETS = {"slope_score": 1.5, "intercept_score": 0.9}

#: Below any of these, even an error of 25 points, or a doubled rate of events, is often missed.
_LEAST_CASES = 30
_LEAST_CLUSTERS = 10
_LEAST_EXPECTED = 5

_LABELS = {
    "brier": "Brier score",
    "miscalibration": "miscalibration",
    "ece": "ECE by distinct forecast",
    "binned_ece": "ECE in {bins} bins",
    "cutoff_error": "cutoff error",
    "worst_regret": "regret at the worst threshold",
    "agent_ece": "ECE by the agent's action",
    "agent_regret": "the agent's regret",
    "slope_score": "slope, in standard errors",
    "intercept_score": "intercept, in standard errors",
    "range_score": "clearest range, in standard errors",
}


class Examination:
    """One sample's simulations, from which its audit is written once the p-value is settled.

    If there are very many forecasts the draws pool them into runs. The real figures are then
    measured on those runs too, for the p-values alone.
    """

    def __init__(
        self,
        sample: Sample,
        settings: Settings,
        progress: Progress | None = None,
        model: null.NullModel | None = None,
    ) -> None:
        agent = settings.agent if isinstance(settings.agent, ThresholdAgent) else None
        self._sample, self._settings, self._agent = sample, settings, agent
        self._model, table = model or null.model_of(sample), sample.table
        self._bin_edges = Edges.of_bins(settings.bins, settings.binning, table)
        thresholds = Edges.of(np.empty(0)) if agent is None else agent.edges
        scanned = significance.scan_edges(table, thresholds.values)
        kept = self._bin_edges, scanned, thresholds, thresholds.just_above()
        cuts = np.concatenate([edges.below(table.forecasts) for edges in kept])
        self._starts = null.run_starts(table, cuts)
        self._runs = table.pooled(self._starts)
        self._contrasts = significance.Contrasts.of(self._runs, scanned)
        self._variances = self._model.variances(self._contrasts, self._starts)  # real, and drawn

        real = DrawnTables(self._runs)
        self._exact = real if len(self._runs) == len(table) else DrawnTables(table)
        self._sums = self._contrasts.sums(real.residuals)
        self._real = self._errors(real, np.array([table.ece()]))
        self._real |= self._contrasts.scores(self._sums, self._variances[0])
        self._regret = RegretCurve(settings.ties, table)
        q = table.forecasts
        quantiles = q[np.linspace(0, len(q) - 1, _QUANTILE_POINTS).round().astype(np.intp)]
        even = np.linspace(q[0], q[-1], _EVEN_POINTS)
        grid = np.unique(np.concatenate([even, quantiles, [self._regret.worst_threshold]]))
        drawn = self._draw(settings.simulations, Edges.of(grid), progress)
        self.p_value, self._curves = self._p_value(drawn), self._curves_on(grid, drawn)
        self._measures = self._compared(drawn)

    def finer_p_value(self, simulations: int) -> float:
        """Return the p-value from a fresh and larger set of draws."""
        return self._p_value(self._draw(simulations))

    def audit(self, p_value: float) -> Audit:
        """Return the audit, given the p-value of its verdict."""
        sample, table, settings = self._sample, self._sample.table, self._settings
        miscalibrated = significance.is_significant(p_value, settings.confidence)
        size = table.rows if sample.is_plain else Units.of_cases(sample).effective_size
        agent, notes = None, []
        if wrong := certain_and_wrong(sample):
            notes.append(
                f"A forecast of exactly 0 or 1 was wrong in {wrong:,} of the rows, which a"
                " calibrated one never is. That makes the log loss infinite. The test gives these"
                " rows no extra weight, since rounding can cause them, and the intercept and the"
                " slope leave out every such forecast."
            )
        if self._agent is not None:
            errors = (self._measures[name].observed for name in ("agent_regret", "agent_ece"))
            agent = AgentAudit.of(self._agent, table, settings.ties, *errors)
            notes += [agent.ties_note()] if agent.tied_rows else []
        return Audit(
            rows=table.rows,
            clusters=None if sample.clusters is None else len(sample.clusters),
            weighted=sample.weights is not None,
            effective_size=float(size),
            brier=table.brier(),
            ece=self._measures["ece"].observed,
            binned_ece=self._measures["binned_ece"].observed,
            performance=performance(sample, settings.confidence),
            decomposition=Decomposition.of(table),
            cutoff=Cutoff.worst(table),
            regret=self._regret,
            ranges=self._ranges() if miscalibrated else (),
            agent=agent,
            comparisons=FrozenDict(self._measures),
            p_value=p_value,
            confidence=settings.confidence,
            curves=self._curves,
            notes=tuple(notes),
            too_small=not miscalibrated and self._is_small(size),
            ranks=settings.ranks,
        )

    def _errors(self, drawn: DrawnTables, eces: Floats) -> dict[str, Floats]:
        """Return the measures of error of each draw. Runs cannot give the `eces` themselves."""
        agent, ties = self._agent, self._settings.ties
        figures = {
            "brier": drawn.brier,
            "miscalibration": drawn.miscalibration(),
            "ece": eces,
            "binned_ece": drawn.binned_ece(self._bin_edges),
            "cutoff_error": drawn.cutoff_error(),
            "worst_regret": drawn.worst_regret(),
        }
        if agent is not None:
            figures["agent_ece"] = drawn.binned_ece(agent.edges.just_above(ties == "pass"))
            figures["agent_regret"] = drawn.regret(agent.edges, ties) @ agent.slopes
        return figures

    def _draw(
        self, count: int, grid: Edges | None = None, progress: Progress | None = None
    ) -> dict[str, Floats]:
        """Return each real figure and then its draws. With a `grid`, add the draws' two curves."""
        batches, done = [], 0
        for positives, eces in self._model.draws(self._starts, count, self._settings.rng):
            drawn = DrawnTables(self._runs, positives)
            batch = self._errors(drawn, eces) | {"sums": self._contrasts.sums(drawn.residuals)}
            if grid is not None:
                batch["fits"] = drawn.fitted(grid.values)
                batch["regrets"] = drawn.regret(grid, self._settings.ties)
            batches.append(batch)
            done += len(positives)
            if progress is not None:
                progress(done / count)
        figures = {name: np.concatenate([each[name] for each in batches]) for name in batches[0]}
        figures |= self._contrasts.scores(figures["sums"], self._variances[1])
        return figures | {name: np.append(real, figures[name]) for name, real in self._real.items()}

    def _p_value(self, drawn: dict[str, Floats]) -> float:
        """Flipped signs are trusted only for the scores, which carry their own variances."""
        names = significance.SCORES if isinstance(self._model, null.SignFlips) else [*self._real]
        offsets = np.array([_OFFSETS.get(name, 0.0) for name in names])
        return significance.joint_p_value(np.column_stack([drawn[x] for x in names]), offsets)

    def _compared(self, drawn: dict[str, Floats]) -> dict[str, Measure]:
        """Set each figure beside its draws. An error is then given for the rows, not the runs."""
        table, settings = self._sample.table, self._settings
        bins = settings.bins if settings.binning == "width" else f"{settings.bins} equal-mass"
        exact = self._real | self._errors(self._exact, self._real["ece"])
        exact["binned_ece"] = np.array(table.binned(self._bin_edges).ece())  # to the last digit
        labels, level = {x: _LABELS[x].format(bins=bins) for x in exact}, settings.confidence
        return {x: Measure.of(labels[x], exact[x].item(), drawn[x], level) for x in exact}

    def _curves_on(self, grid: Floats, drawn: dict[str, Floats]) -> AuditCurves:
        table, confidence = self._sample.table, self._settings.confidence
        fits, each_side = drawn["fits"].clip(0, 1), (1 + confidence) / 2
        at_or_below = table.masses.cumsum()[table.forecasts.searchsorted(grid, "right") - 1]
        return AuditCurves(
            grid=frozen(grid),
            frequency=frozen(self._exact.fitted(grid)[0]),
            frequency_low=frozen(-significance.limit(-fits, each_side)),
            frequency_high=frozen(significance.limit(fits, each_side)),
            regret=frozen(self._regret(grid)),
            regret_limit=frozen(significance.limit(drawn["regrets"], confidence)),
            share=frozen(at_or_below / table.total),
        )

    def _ranges(self) -> tuple[Cutoff, ...]:
        """Return the intervals of forecasts whose scores pass the limit for the largest of any."""
        table, limit = self._sample.table, self._measures["range_score"].limit
        cuts, q = np.append(self._starts, len(table))[self._contrasts.cuts], table.forecasts
        widths = q[cuts - 1] - q[np.minimum(cuts, len(q) - 1), None]
        found = self._contrasts.ranges(self._sums[0], self._variances[0], limit, widths)
        return tuple(Cutoff.of(table, cuts[start], cuts[stop]) for start, stop in found)

    def _is_small(self, effective_size: float) -> bool:
        sample, settings = self._sample, self._settings
        # Two of the 2 ** n ways to flip n clusters are as bad as the rows, however wrong those are.
        flips = 8 * settings.tests / (1 - settings.confidence)
        least = _LEAST_CASES if sample.clusters is None else max(_LEAST_CLUSTERS, np.log2(flips))
        events = float(sample.counts @ sample.forecasts)
        fewest = min(events, float(sample.counts.sum()) - events)
        return bool(round(effective_size) < least or fewest < _LEAST_EXPECTED)
