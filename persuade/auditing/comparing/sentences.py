"""A comparison in words and tables, for a terminal, a notebook and a report."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import groupby
from typing import TYPE_CHECKING

from persuade.auditing.wording import contrasted
from persuade.stats.paired import Estimate
from persuade.text import Summary, counted, joined, level_text, without_residue

if TYPE_CHECKING:
    from persuade.auditing.comparing.results import AgentComparison, Comparison, Lead

#: A sentence lists at most this many names or ranges.
_MAX_LISTED = 4


def listed(parts: Sequence[str]) -> str:
    """Join parts as a sentence does, and count those that would make it too long."""
    if len(parts) > _MAX_LISTED:
        parts = [*parts[: _MAX_LISTED - 1], f"{len(parts) - _MAX_LISTED + 1} more"]
    return joined(parts)


def summary(result: Comparison) -> Summary:
    """Return the findings, above a table of the forecasters."""
    table = brier_table(result)
    if result.agent is not None:
        values = value_table(result)
        scores = [(row[1], row[-1]) for row in table.rows]
        scores += [("", "")] * len(result.agent.baselines)
        rows = [(*row, *more) for row, more in zip(values.rows, scores, strict=True)]
        table = replace(values, header=(*values.header, "Brier", "recalibrated"), rows=rows)
    lines = [headline(result), *conclusion(result)]
    return replace(table, lines=lines, footer=[*table.footer, basis(result), *result.notes])


def headline(result: Comparison) -> str:
    """Return the one sentence to act on."""
    if result.agent is not None:
        return _for_agent(result, result.agent)
    leaders = _leaders(result)
    if len(leaders) > 1:
        return f"The choice depends on your threshold: {_who_leads(leaders)}."
    for name, leads in leaders.items():
        if _is_beaten(result, name):
            return (
                f"Use {name!r} {_where(leads)}, where it is the best; at some other thresholds it"
                " is beaten."
            )
        return (
            f"Use {name!r}: it is the best {_where(leads)}, and is not shown to be beaten at any"
            " threshold."
        )
    if result.best is not None:
        doubt = "the rows show no best forecaster at any one threshold"
        if _is_beaten(result, result.best):
            doubt = "at some thresholds it is beaten"
        return (
            f"If your threshold is not known, use {result.best!r}: its Brier score is the lowest by"
            f" more than chance, though {doubt}."
        )
    return (
        f"These rows do not show which forecaster to use: {result.ranking[0]!r} has the lowest"
        f" Brier score, but not by more than chance against {_close_rivals(result)}."
    )


def conclusion(result: Comparison) -> list[str]:
    """Return the sentences that support the headline."""
    lines, (first, second, *_) = [], result.ranking
    leaders, unknown = _leaders(result), _runs(result).get(None)
    if result.agent is not None:
        margin = _margin(result, result.agent, result.advantage(first, second))
        following = ", the next best," * (len(result.ranking) > 2)
        found = _who_leads(leaders) if leaders else "the rows show no best forecaster at any"
        lines.append(f"{first!r} leads {second!r}{following} by {margin}.")
        lines.append(f"Allowing for a search over all thresholds, {found}.")
    if leaders and unknown:
        # Or this would seem to deny the headline, which tests the agent's own threshold alone.
        subject = "The rows" if result.agent is None else "That search"
        lines.append(f"{subject} cannot tell who is best {_where(unknown)}.")
    there, back = result.pairs[first, second].gap, result.pairs[second, first].gap
    lines.append(
        f"With payoffs scaled to 1, the most that anyone gains by believing {first!r} instead of"
        f" {second!r} is {there.value:.3g} a case on these rows ({_interval(result, there)}), and"
        f" the other way {back.value:.3g} ({_ends(back)})."
    )
    return [*lines, _after_recalibration(result)]


def _after_recalibration(result: Comparison) -> str:
    scores = {name: standing.recalibrated for name, standing in result.forecasters.items()}
    first, second, *_ = sorted(scores, key=scores.__getitem__)
    if not without_residue(scores[second] - scores[first], scores[second]):
        found = f"{first!r} and {second!r} would share the lowest Brier score, {scores[first]:.4g}"
    else:
        lowest, following = contrasted(scores[first], scores[second], 4)
        found = f"{first!r} would have the lowest Brier score, {lowest} against {following}"
        found += f" for {second!r}"
    return f"After recalibration, {found}. That is in sample, and not tested against chance."


def basis(result: Comparison) -> str:
    """Return what the intervals rest on."""
    units = f"{counted(result.rows)}, taken to be independent"
    if result.clusters is not None:
        units = f"{counted(result.rows)} in {result.clusters:,} clusters, taken to be independent"
    return (
        f"Intervals are approximate, at {level_text(result.confidence)} confidence, from {units}."
    )


def _for_agent(result: Comparison, agent: AgentComparison) -> str:
    first, *others = result.ranking
    who = "For this agent"
    if not agent.has_payoffs:
        who = f"At a threshold of {agent.thresholds[0]:g}"
    baseline = max(agent.baselines, key=lambda name: agent.baselines[name].value)
    if all(over[baseline].high < 0 for over in agent.over_baselines.values()):
        return f"{who}, use none of these forecasters: it is better to {baseline}."
    unbeaten = [name for name, over in agent.over_baselines[first].items() if over.low <= 0]
    if unbeaten:
        rival = baseline if baseline in unbeaten else unbeaten[0]
        return (
            f"{who}, even the leading forecaster, {first!r}, is not shown to be worth using: it may"
            f" be as good to {rival}."
        )
    if result.best is not None:
        rivals = repr(others[0]) if len(others) == 1 else "each of the others"
        proviso = f", provided that you {agent.ties} on forecasts equal to the threshold"
        proviso *= _lead_rests_on_ties(agent, first)
        return f"{who}, use {first!r}: it beats {rivals} by more than chance{proviso}."
    return f"{who}, use {first!r}, though the rows cannot tell it from {_close_rivals(result)}."


def _lead_rests_on_ties(agent: AgentComparison, leader: str) -> bool:
    """Return whether most of the lead would be lost under the other rule for ties."""

    def lead(values: Mapping[str, float]) -> float:
        return values[leader] - max(value for name, value in values.items() if name != leader)

    as_counted = {name: estimate.value for name, estimate in agent.values.items()}
    return lead(agent.values_with_other_ties) < lead(as_counted) / 2


def _close_rivals(result: Comparison) -> str:
    first, *others = result.ranking
    return listed([repr(other) for other in others if result.advantage(first, other).low <= 0])


def _margin(result: Comparison, agent: AgentComparison, lead: Estimate) -> str:
    """Return a difference of values in the terms that the agent was given in."""
    if agent.has_payoffs:
        return f"{lead.value:.3g} a case ({_interval(result, lead)})"
    scale = 1000 / (1 - float(agent.thresholds[0]))
    benefit = Estimate(scale * lead.value, scale * lead.low, scale * lead.high)
    return (
        f"the worth of {benefit.value:.3g} true positives in every 1,000 cases"
        f" ({_interval(result, benefit)})"
    )


def _runs(result: Comparison) -> dict[str | None, list[Lead]]:
    """Return the runs of thresholds by who is best. Neighbours merge, whoever the contenders."""
    runs: dict[str | None, list[Lead]] = {}
    for best, neighbours in groupby(result.leads, lambda lead: lead.best):
        leads = list(neighbours)
        runs.setdefault(best, []).append(replace(leads[0], high=leads[-1].high))
    return runs


def _leaders(result: Comparison) -> dict[str, list[Lead]]:
    return {best: leads for best, leads in _runs(result).items() if best is not None}


def _is_beaten(result: Comparison, name: str) -> bool:
    """Return whether the leads, or the interval of a gap, show that someone does better."""
    gaps = (pair.gap for pair in result.pairs.values() if pair.b == name)
    return any(name not in lead.contenders for lead in result.leads) or any(g.low for g in gaps)


def _who_leads(leaders: dict[str, list[Lead]]) -> str:
    return "; ".join(f"{name!r} is the best {_where(leads)}" for name, leads in leaders.items())


def _where(leads: Sequence[Lead]) -> str:
    """Name the runs of thresholds, or the widest of them if they are many."""
    widest = sorted(leads, key=lambda lead: lead.low - lead.high)[: _MAX_LISTED - 1]
    runs = [_run(lead) for lead in leads if lead in widest]
    runs += ["some others"] * (len(widest) < len(leads))
    plural = len(leads) > 1 or leads[0].low < leads[0].high
    return f"at threshold{'s' * plural} {listed(runs)}"


def _run(lead: Lead) -> str:
    return f"{lead.low:.6g}" + f" to {lead.high:.6g}" * (lead.low < lead.high)


def _interval(result: Comparison, estimate: Estimate) -> str:
    return f"{level_text(result.confidence)} interval {_ends(estimate)}"


def _ends(estimate: Estimate) -> str:
    return f"{estimate.low:.3g} to {estimate.high:.3g}"


def _cell(estimate: Estimate) -> str:
    value = without_residue(estimate.value, estimate.high - estimate.low)
    return f"{value:.3g} ({_ends(estimate)})"


def brier_table(result: Comparison) -> Summary:
    """Return each forecaster's Brier score and its parts."""
    header = ("forecaster", "Brier", "miscalibration", "discrimination", "recalibrated")
    rows = []
    for name in result.ranking:
        standing = result.forecasters[name]
        parts = standing.decomposition
        figures = parts.score, parts.miscalibration, parts.discrimination, standing.recalibrated
        rows.append((name, *(f"{without_residue(x, parts.score):.4g}" for x in figures)))
    footer = [f"Always forecasting the base rate scores {parts.uncertainty:.4g}. Lower is better."]
    return Summary([], header, rows, footer, header[:1])


def value_table(result: Comparison) -> Summary:
    """Return the agent's value from each forecaster and baseline, and what the leader adds."""
    agent, first = result.agent, result.ranking[0]
    assert agent is not None
    behind = {name: _cell(result.advantage(first, name)) for name in result.ranking[1:]}
    rows = [(name, _cell(agent.values[name]), behind.get(name, "")) for name in result.ranking]
    rows += [
        (f"({name})", _cell(value), _cell(agent.over_baselines[first][name]))
        for name, value in agent.baselines.items()
    ]
    units = "Values are the agent's mean payoff for each case."
    if not agent.has_payoffs:
        t = float(agent.thresholds[0])
        units = f"Values are means: acting gains {1 - t:g} on outcome 1, and loses {t:g} on 0."
    header = ("forecaster", "value", "behind the leader")
    return Summary([], header, rows, [units], header)


def lead_table(result: Comparison) -> Summary:
    """Return who is best on each run of thresholds."""
    rows = []
    for lead in result.leads:
        rivals = [name for name in result.ranking if name in lead.contenders]
        doubt = f"cannot tell: {listed(rivals)}" if len(rivals) > 1 else f"probably {rivals[0]}"
        rows.append((_run(lead), f"({doubt})" if lead.best is None else lead.best))
    header = ("thresholds", "best")
    return Summary([], header, rows, text_columns=header)


def gap_table(result: Comparison) -> Summary:
    """Return the informativeness gap of each pair, both ways, with the leader's pairs first."""
    ranking, rows = result.ranking, []
    for position, first in enumerate(ranking):
        for second in ranking[position + 1 :]:
            for pair in result.pairs[first, second], result.pairs[second, first]:
                threshold = "" if pair.threshold is None else f"{pair.threshold:.6g}"
                rows.append((pair.a, pair.b, _cell(pair.gap), threshold))
    header = ("believing", "instead of", "gains at most", "at threshold")
    return Summary([], header, rows, text_columns=header[:3])
