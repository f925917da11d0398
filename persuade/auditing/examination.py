"""The audit of one set of rows: all of them, or a group."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from persuade.auditing.agent import ThresholdSteps
from persuade.auditing.conclusions import label
from persuade.auditing.findings import AgentAudit, Audit, AuditCurves, Measure
from persuade.auditing.promises import check_promise
from persuade.auditing.scoring import Scorer, Simulated, Simulator, curve_grid
from persuade.checks import Floats, Ints, frozen
from persuade.model.cells import expected
from persuade.results import FrozenDict
from persuade.stats import null, significance, statistics
from persuade.stats.draws import DrawnTables
from persuade.stats.estimates import certain_and_wrong, performance
from persuade.stats.flips import SignFlips
from persuade.stats.results import RegretCurve
from persuade.stats.sample import Sample
from persuade.stats.table import TIE_RULES, Edges, FrequencyTable

#: A forecast with fewer rows than this has a frequency that is mostly noise.
_FEW_ROWS = 10

#: With no more distinct forecasts than this, it is the sample that is small, and no note is due.
_FEW_FORECASTS = 10

#: Below any of these, even an error of 25 points, or a doubled rate of events, is often missed.
_LEAST_CASES, _LEAST_CLUSTERS, _LEAST_EXPECTED = 30, 10, 5

#: Sandwich variances are known to be too small on fewer independent parts than about this.
_ENOUGH_FOR_SANDWICH = 25


@dataclass(frozen=True, eq=False)
class Settings:
    """The checked arguments of `audit` that are not columns.

    A promise is either `eps`, about all the rows, or `group_eps`, about each group.
    """

    agent: ThresholdSteps | None
    ties: str
    bins: int
    binning: str
    confidence: float
    simulations: int
    eps: float | None
    group_eps: Mapping[Any, float] | None
    norm: float
    ranks: bool
    rng: np.random.Generator

    @property
    def has_promise(self) -> bool:
        """Whether there is a promise of either kind."""
        return self.eps is not None or self.group_eps is not None


def null_model(part: Sample, whole: Sample, rows: Ints, *, ranks: bool) -> null.NullModel:
    """Choose how to draw the outcomes of `part`, which is those `rows` of the `whole`.

    With `ranks` the forecasts were fitted to the whole, so each one's residuals add up to 0 there.
    """
    table = part.table
    if not ranks:
        return null.IndependentOutcomes(table) if part.is_plain else SignFlips(table, part)
    entries = np.unique(whole.entries[rows])
    if whole.is_plain:
        return null.ShuffledOutcomes(table, whole.table.counts[entries])
    # The part's residuals are then a contrast with the rest: every row of the whole enters them,
    # with a weight of 1 if it is in the part, less the part's share of its forecast.
    masses, inside = whole.masses, np.zeros(len(whole))
    inside[rows] = 1
    shares = np.bincount(whole.entries, masses * inside) / whole.table.masses
    # The part's largest weight is 1, which may not be its weight in the whole.
    scale = table.total / masses[rows].sum()
    weights = scale * (inside - shares[whole.entries]) * masses / whole.counts
    return SignFlips(table, replace(whole, weights=weights).select(shares[whole.entries] > 0))


class Examination:
    """One sample's simulations, from which its audit is written once the p-value is settled."""

    def __init__(
        self,
        sample: Sample,
        model: null.NullModel,
        settings: Settings,
        progress: Callable[[float], object] | None = None,
    ) -> None:
        self._sample, self._settings, table = sample, settings, sample.table
        bin_edges = Edges.of_bins(settings.bins, settings.binning, table)
        scorer = Scorer.of(table, bin_edges, settings.agent, settings.ties)
        self._simulator = Simulator(table, model, scorer, exact=not isinstance(model, SignFlips))
        self._regret = statistics.regret(table, settings.ties)
        grid = curve_grid(table, self._regret.worst_threshold)
        simulated = self._simulator.run(settings.simulations, settings.rng, grid, progress)
        self.p_value = self._simulator.p_value(simulated)
        self._measures = self._compared(self._simulator.observed | scorer.errors(table), simulated)
        self._curves = _curves(table, grid.values, self._regret, simulated, settings.confidence)

    def finer_p_value(self, simulations: int) -> float:
        """Return the p-value from a fresh and larger set of draws."""
        return self._simulator.p_value(self._simulator.run(simulations, self._settings.rng))

    def audit(self, p_value: float, group_count: int = 0, dependence: str | None = None) -> Audit:
        """Return the audit, given the p-value of its verdict."""
        sample, table, settings = self._sample, self._sample.table, self._settings
        miscalibrated = significance.is_significant(p_value, settings.confidence)
        ranges = (
            self._simulator.ranges(self._measures["range_score"].limit) if miscalibrated else ()
        )
        agent = None if settings.agent is None else self._agent_audit(settings.agent)
        promised = None
        if settings.eps is not None:
            risk = (1 - settings.confidence) / max(group_count, 1)
            promised = check_promise(
                sample, settings.eps, settings.norm, risk, settings.simulations, settings.rng
            )
        return Audit(
            rows=table.rows,
            clusters=None if sample.clusters is None else len(sample.clusters),
            weighted=sample.weights is not None,
            effective_size=sample.effective_size,
            performance=performance(sample, settings.confidence),
            decomposition=statistics.corp(table),
            cutoff=statistics.cutoff(table),
            regret=self._regret,
            ranges=ranges,
            agent=agent,
            comparisons=self._measures,
            p_value=p_value,
            confidence=settings.confidence,
            curves=self._curves,
            notes=tuple(filter(None, [dependence, *_notes(sample, agent)])),
            promised=promised,
            groups=FrozenDict(),
            group_count=group_count,
            too_small=not miscalibrated and _is_small(sample),
            ranks=settings.ranks,
            looks_dependent=dependence is not None,
        )

    def _compared(self, exact: dict[str, float], simulated: Simulated) -> FrozenDict[str, Measure]:
        settings, figures = self._settings, np.column_stack(list(simulated.figures.values()))
        each = significance.p_values(np.array(list(self._simulator.observed.values())), figures)
        limits = significance.limit(figures, settings.confidence)
        baselines = np.column_stack([figures.mean(axis=0), limits, each]).tolist()
        return FrozenDict(
            (name, Measure(label(name, settings.bins, settings.binning), exact[name], *baseline))
            for name, baseline in zip(simulated.figures, baselines, strict=True)
        )

    def _agent_audit(self, steps: ThresholdSteps) -> AgentAudit:
        table, ties = self._sample.table, self._settings.ties
        rate, thresholds = table.base_rate, Edges.of(steps.thresholds)
        start = float(expected(steps.first, rate))
        values = {
            rule: start + float(steps.stakes @ table.tail_sums.gains(thresholds, rule))
            for rule in TIE_RULES
        }
        return AgentAudit(
            value=values[ties],
            uninformed_value=start + float(steps.stakes @ np.maximum(rate - steps.thresholds, 0)),
            regret=self._measures["agent_regret"].observed,
            ece=self._measures["agent_ece"].observed,
            thresholds=frozen(steps.thresholds),
            ties=ties,
            tied_rows=table.count_on(thresholds),
            value_by_ties=FrozenDict(values),
        )


def _curves(
    table: FrequencyTable, grid: Floats, regret: RegretCurve, drawn: Simulated, confidence: float
) -> AuditCurves:
    fits, each_side = drawn.frequencies.clip(0, 1), (1 + confidence) / 2
    at_or_below = table.masses.cumsum()[table.forecasts.searchsorted(grid, "right") - 1]
    return AuditCurves(
        grid=frozen(grid),
        frequency=frozen(DrawnTables(table, table.positives[None]).fitted(grid)[0]),
        frequency_low=frozen(-significance.limit(-fits, each_side)),
        frequency_high=frozen(significance.limit(fits, each_side)),
        regret=frozen(regret(grid)),
        regret_limit=frozen(significance.limit(drawn.regrets, confidence)),
        share=frozen(at_or_below / table.total),
    )


def _is_small(sample: Sample) -> bool:
    least = _LEAST_CASES if sample.clusters is None else _LEAST_CLUSTERS
    events = float(sample.counts @ sample.forecasts)
    fewest = min(events, float(sample.counts.sum()) - events)
    return round(sample.effective_size) < least or fewest < _LEAST_EXPECTED


def _notes(sample: Sample, agent: AgentAudit | None) -> list[str]:
    table, notes = sample.table, []
    if not sample.is_plain and sample.effective_size < _ENOUGH_FOR_SANDWICH:
        parts = "cases" if sample.clusters is None else "clusters"
        notes.append(
            f"These rows are worth only {sample.effective_size:.0f} {parts} of equal weight. With"
            " so few the test has little power, and the intervals may be too narrow."
        )
    rarely_repeated = table.counts[table.counts < _FEW_ROWS].sum()
    if len(table) > _FEW_FORECASTS and rarely_repeated > table.rows / 2:
        notes.append(
            "Most forecasts rarely repeat, so the ECE by distinct forecast is mostly noise."
        )
    if wrong := certain_and_wrong(sample):
        notes.append(
            f"A forecast of exactly 0 or 1 was wrong in {wrong:,} of the rows, which a calibrated"
            " one never is. That makes the log loss infinite. The test gives these rows no extra"
            " weight, since rounding can cause them, and the intercept and the slope leave out"
            " every such forecast."
        )
    if agent is not None and agent.tied_rows:
        notes.append(agent.ties_note())
    return notes
