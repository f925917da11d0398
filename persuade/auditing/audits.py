"""The audit of binary forecasts against their outcomes."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from persuade import checks as check
from persuade.auditing.agent import Steps, opposed
from persuade.auditing.baseline import Scorer, Scores, limit, p_values, simulate
from persuade.auditing.findings import AgentAudit, Audit, Comparison, Curves, beyond_chance, label
from persuade.auditing.ranges import biased_ranges, scan_edges
from persuade.checks import Floats, Seed, frozen
from persuade.errors import PersuadeError
from persuade.metrics.groups import Groups
from persuade.model.cells import expected

_MAX_BINS = 10_000
_MAX_SIMULATIONS = 20_000


def audit(
    outcomes: ArrayLike,
    forecasts: ArrayLike,
    agent: Any = None,
    *,
    bins: int = 10,
    confidence: float = 0.95,
    simulations: int = 499,
    rng: Seed = 0,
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
    if not beyond_chance(1 / (simulations + 1), confidence):
        raise PersuadeError(
            f"simulations must be at least {math.ceil(1 / (1 - confidence) - 1 - 1e-6):,} for "
            f"confidence {confidence!r}, but is {simulations}"
        )
    generator = check.generator(rng)
    steps = None if agent is None else Steps.of(opposed(agent))
    groups = Groups.of(outcomes, forecasts)

    regret = groups.regret()
    ends = scan_edges(groups, np.empty(0) if steps is None else steps.thresholds)
    scorer = Scorer(np.arange(1.0, bins) / bins, ends, _grid(groups, regret.worst_threshold), steps)
    observed = scorer(groups)
    comparable, draws = simulate(groups, scorer, observed, simulations, generator)
    simulated = np.array([list(draw.figures.values()) for draw in draws])
    each, p_value = p_values(comparable, simulated)
    baselines = np.column_stack([simulated.mean(axis=0), limit(simulated, confidence), each])
    comparisons = {
        name: Comparison(label(name, bins), figure, *baseline)
        for (name, figure), baseline in zip(
            observed.figures.items(), baselines.tolist(), strict=True
        )
    }
    flagged = beyond_chance(p_value, confidence)
    return Audit(
        rows=round(groups.total),
        decomposition=groups.corp(),
        cutoff=groups.cutoff(),
        regret=regret,
        ranges=biased_ranges(groups, ends, comparisons["range_score"].limit) if flagged else (),
        agent=None if steps is None else _agent_audit(groups, steps, observed),
        comparisons=comparisons,
        p_value=p_value,
        confidence=confidence,
        curves=_curves(groups, scorer.grid, observed, draws, confidence),
        notes=_notes(groups, steps),
    )


def _grid(groups: Groups, peak: float) -> Floats:
    """Return points spread over the forecasts' range, and more where the forecasts are dense."""
    q = groups.forecasts
    ranks = np.linspace(0, len(q) - 1, 101).round().astype(np.intp)
    return frozen(np.unique(np.concatenate([np.linspace(q[0], q[-1], 201), q[ranks], [peak]])))


def _agent_audit(groups: Groups, steps: Steps, observed: Scores) -> AgentAudit:
    rate = float(groups.positives.sum()) / groups.total
    start = float(expected(steps.first, rate))
    return AgentAudit(
        value=start + float(steps.stakes @ groups.cuts().gains(steps.thresholds)),
        uninformed_value=start + float(steps.stakes @ np.maximum(rate - steps.thresholds, 0)),
        regret=observed.figures["agent_regret"],
        ece=observed.figures["agent_ece"],
        thresholds=frozen(steps.thresholds),
    )


def _curves(
    groups: Groups, grid: Floats, observed: Scores, draws: list[Scores], confidence: float
) -> Curves:
    fits, both_sides = np.array([draw.frequency for draw in draws]), (1 + confidence) / 2
    below = groups.masses.cumsum()[groups.forecasts.searchsorted(grid, "right") - 1]
    return Curves(
        grid=grid,
        frequency=frozen(observed.frequency),
        frequency_low=frozen(-limit(-fits, both_sides)),
        frequency_high=frozen(limit(fits, both_sides)),
        regret=frozen(observed.regret),
        regret_limit=frozen(limit(np.array([draw.regret for draw in draws]), confidence)),
        share=frozen(below / groups.total),
    )


def _notes(groups: Groups, steps: Steps | None) -> tuple[str, ...]:
    q, rows, notes = groups.forecasts, groups.masses, []
    if len(q) > 10 and rows[rows < 10].sum() > groups.total / 2:
        notes.append(
            "Most forecasts rarely repeat, so the ECE by distinct forecast is mostly noise."
        )
    wrong = groups.positives[q == 0].sum() + (rows - groups.positives)[q == 1].sum()
    if wrong:
        notes.append(
            f"A forecast of exactly 0 or 1 was wrong in {wrong:,.0f} of the rows, which a"
            " calibrated one never is."
        )
    tied = 0 if steps is None else rows[np.isin(q, groups.stored(steps.thresholds))].sum()
    if tied:
        notes.append(
            f"The forecast equals one of the agent's thresholds in {tied:,.0f} of the rows, where"
            " the action that turned out worse is counted."
        )
    return tuple(notes)
