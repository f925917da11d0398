"""The audit of binary forecasts against their outcomes."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from persuade import checks as check
from persuade.auditing.agent import ThresholdSteps, opposed
from persuade.auditing.findings import AgentAudit, Audit, AuditCurves, Measure, label
from persuade.auditing.scoring import Scorecard, Scorer, simulate
from persuade.checks import Floats, Seed, frozen
from persuade.errors import PersuadeError
from persuade.model.cells import expected
from persuade.results import FrozenDict
from persuade.stats import null, statistics
from persuade.stats.ranges import biased_ranges
from persuade.stats.sample import Sample
from persuade.stats.table import TIE_RULES, Edges, FrequencyTable

_MAX_BINS = 10_000
_MAX_SIMULATIONS = 20_000

#: A forecast with fewer rows than this has a frequency that is mostly noise.
_FEW_ROWS = 10

#: With no more distinct forecasts than this, it is the sample that is small, and no note is due.
_FEW_FORECASTS = 10


def audit(
    outcomes: ArrayLike,
    forecasts: ArrayLike,
    agent: Any = None,
    *,
    bins: int = 10,
    confidence: float = 0.95,
    simulations: int = 499,
    rng: Seed = 0,
    ties: str = "worse",
) -> Audit:
    """Measure the errors of probability forecasts, beside those of a calibrated forecaster.

    On a finite sample every forecaster shows some error. So each figure is also computed for
    outcomes drawn from the forecasts themselves, which are calibrated by construction.

    Parameters
    ----------
    outcomes : array_like
        What happened: 0 or 1 for each row. Rows are taken to be independent.
    forecasts : array_like
        The stated probabilities of outcome 1.
    agent : float, array_like, Utilities or Population, optional
        Who acts on the forecasts: a threshold, or payoffs by action and outcome.
    bins : int, default 10
        How many equally wide bins the binned ECE uses.
    confidence : float, default 0.95
        A calibrated forecaster is called miscalibrated with at most 1 minus this probability.
    simulations : int, default 499
        The least p-value is ``1 / (simulations + 1)``.
    rng : int or numpy.random.Generator, default 0
        The default makes a report reproducible. None draws afresh.
    ties : {"worse", "act", "pass"}, default "worse"
        What an agent does on a forecast that equals its threshold: whichever turned out worse,
        the action for higher forecasts, or the action for lower ones.

    Returns
    -------
    Audit

    Examples
    --------
    Forecasts of 0.44 and 0.49, the wrong way round a threshold, cancel in one bin:

    >>> forecasts = [0.44] * 100 + [0.49] * 100
    >>> outcomes = [1] * 90 + [0] * 107 + [1] * 3
    >>> result = audit(outcomes, forecasts, agent=0.45)
    >>> round(result.binned_ece, 9), round(result.agent.ece, 9), result.miscalibrated
    (0.0, 0.46, True)
    """
    bins = check.integer("bins", bins, 1, _MAX_BINS)
    confidence = check.number("confidence", confidence, 0.5, 1, strict=True)
    simulations = check.integer("simulations", simulations, 1, _MAX_SIMULATIONS)
    if simulations < null.least_draws(confidence):
        raise PersuadeError(
            f"simulations must be at least {null.least_draws(confidence):,} for "
            f"confidence {confidence!r}, but is {simulations}"
        )
    generator, ties = check.generator(rng), check.choice("ties", ties, TIE_RULES)
    steps = None if agent is None else ThresholdSteps.of(opposed(agent))
    table = Sample.of(outcomes, forecasts).table

    regret = statistics.regret(table, ties)
    scorer = Scorer.of(table, bins, steps, ties, regret.worst_threshold)
    observed = scorer(table)
    comparable, draws = simulate(table, scorer, observed, simulations, generator)

    simulated = np.array([list(draw.figures.values()) for draw in draws])
    each, p_value = null.p_values(comparable, simulated)
    baselines = np.column_stack([simulated.mean(axis=0), null.limit(simulated, confidence), each])
    measures = FrozenDict(
        (name, Measure(label(name, bins), figure, *baseline))
        for (name, figure), baseline in zip(
            observed.figures.items(), baselines.tolist(), strict=True
        )
    )
    miscalibrated = null.is_significant(p_value, confidence)
    range_limit = measures["range_score"].limit
    for_agent = None if steps is None else _agent_audit(table, steps, ties, observed)
    return Audit(
        rows=table.rows,
        decomposition=statistics.corp(table),
        cutoff=statistics.cutoff(table),
        regret=regret,
        ranges=biased_ranges(table, scorer.scan_edges, range_limit) if miscalibrated else (),
        agent=for_agent,
        comparisons=measures,
        p_value=p_value,
        confidence=confidence,
        curves=_curves(table, scorer.grid.values, observed, draws, confidence),
        notes=_notes(table, for_agent),
    )


def _agent_audit(
    table: FrequencyTable, steps: ThresholdSteps, ties: str, observed: Scorecard
) -> AgentAudit:
    rate, thresholds = table.base_rate, Edges.of(steps.thresholds)
    start = float(expected(steps.first, rate))
    values = {
        rule: start + float(steps.stakes @ table.tail_sums.gains(thresholds, rule))
        for rule in TIE_RULES
    }
    return AgentAudit(
        value=values[ties],
        uninformed_value=start + float(steps.stakes @ np.maximum(rate - steps.thresholds, 0)),
        regret=observed.figures["agent_regret"],
        ece=observed.figures["agent_ece"],
        thresholds=frozen(steps.thresholds),
        ties=ties,
        tied_rows=table.count_on(thresholds),
        value_by_ties=FrozenDict(values),
    )


def _curves(
    table: FrequencyTable,
    grid: Floats,
    observed: Scorecard,
    draws: list[Scorecard],
    confidence: float,
) -> AuditCurves:
    fits, each_side = np.array([draw.frequency for draw in draws]), (1 + confidence) / 2
    at_or_below = table.masses.cumsum()[table.forecasts.searchsorted(grid, "right") - 1]
    return AuditCurves(
        grid=frozen(grid),
        frequency=frozen(observed.frequency),
        frequency_low=frozen(-null.limit(-fits, each_side)),
        frequency_high=frozen(null.limit(fits, each_side)),
        regret=frozen(observed.regret),
        regret_limit=frozen(null.limit(np.array([draw.regret for draw in draws]), confidence)),
        share=frozen(at_or_below / table.total),
    )


def _notes(table: FrequencyTable, agent: AgentAudit | None) -> tuple[str, ...]:
    q, rows, notes = table.forecasts, table.counts, []
    if len(q) > _FEW_FORECASTS and rows[rows < _FEW_ROWS].sum() > table.rows / 2:
        notes.append(
            "Most forecasts rarely repeat, so the ECE by distinct forecast is mostly noise."
        )
    wrong = table.positives[q == 0].sum() + (rows - table.positives)[q == 1].sum()
    if wrong:
        notes.append(
            f"A forecast of exactly 0 or 1 was wrong in {wrong:,.0f} of the rows, which a"
            " calibrated one never is. The test gives these rows no extra weight, since rounding"
            " can cause them."
        )
    if agent is not None and agent.tied_rows:
        notes.append(agent.ties_note())
    return tuple(notes)
