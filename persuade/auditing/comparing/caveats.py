"""Sentences that qualify a comparison: rows left out, ties, and too little to go on."""

from __future__ import annotations

import numpy as np

from persuade.auditing.comparing.results import AgentComparison
from persuade.auditing.comparing.rows import CommonRows
from persuade.auditing.comparing.sentences import listed
from persuade.auditing.comparing.values import ThresholdAgent
from persuade.stats.dependence import dependence_note
from persuade.text import counted, without_residue

#: With fewer independent units than this, the intervals have not been seen to hold.
_FEW_UNITS = 20

#: On fewer rows than this, a real forecaster could be right every time by luck.
_TOO_MANY_TO_BE_LUCK = 20


def caveats(
    rows: CommonRows, agent: ThresholdAgent | None, found: AgentComparison | None, confidence: float
) -> tuple[str, ...]:
    """Return the sentences that apply to these rows."""
    notes = []
    if rows.missing.any():
        notes.append(_missing(rows))
    if rows.weightless:
        notes.append(f"{counted(rows.weightless)} had a weight of 0, and played no part.")
    if dependence := dependence_note(rows.samples[0]):
        notes.append(dependence)
    if rows.base_rate in (0, 1):
        notes.append(f"Every outcome is {rows.base_rate:g}, so these rows cannot test any skill.")
    worth = min(len(rows.units), round(1 / float(rows.units.masses @ rows.units.masses)))
    if worth < _FEW_UNITS:
        unit = "rows" if rows.units.clusters is None else "clusters"
        uneven = f", worth {worth} of equal weight" * (worth < len(rows.units))
        notes.append(f"With only {len(rows.units):,} {unit}{uneven}, the intervals are rough.")
    if len(rows.outcomes) >= _TOO_MANY_TO_BE_LUCK and 0 < rows.base_rate < 1:
        notes += [
            f"{name!r} equals the outcome in every row. Is it the column of outcomes?"
            for name, sample in zip(rows.names, rows.samples, strict=True)
            if np.array_equal(sample.forecasts, sample.outcomes)
        ]
    if agent is not None and found is not None and any(found.tied_rows.values()):
        notes.append(_ties(rows, agent, found, confidence))
    return tuple(notes)


def _missing(rows: CommonRows) -> str:
    lacking = [
        f"{rows.names[i]!r} misses {rows.missing[i]:,}"
        + f" ({rows.cost[i]:,} that all the others have)" * int(rows.cost[i] < rows.missing[i])
        for i in np.argsort(-rows.missing, kind="stable")[: np.count_nonzero(rows.missing)]
    ]
    common = len(rows.outcomes) + rows.weightless
    return (
        f"Only the {common:,} of {rows.given:,} rows that every forecaster has were used:"
        f" {listed(lacking)}. The findings may not hold for the rest."
    )


def _ties(
    rows: CommonRows, agent: ThresholdAgent, found: AgentComparison, confidence: float
) -> str:
    tied = [f"{count:,} from {name!r}" for name, count in found.tied_rows.items() if count]
    values = found.values_with_other_ties
    first, second, *_ = sorted(values, key=values.__getitem__, reverse=True)
    margin = without_residue(values[first] - values[second], abs(values[first]))
    effect = f"{first!r} would lead by {margin:.3g} a case" if margin else "the first two would tie"
    rule = "pass" if found.ties == "act" else "act"
    one, other = (
        agent.actions(rows.samples[rows.names.index(name)].forecasts, rule)
        for name in (first, second)
    )
    if margin and agent.difference(rows, one, other, confidence).low <= 0:
        effect += ", which could be chance"
    return (
        f"Some forecasts equal the agent's threshold: {listed(tied)}. It was taken to {found.ties}"
        f" on them. Under the other rule, {effect}."
    )
