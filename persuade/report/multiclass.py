"""The report of an audit of three or more outcomes."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from persuade import plot
from persuade.auditing import Audit, MulticlassAgentAudit, MulticlassAudit, conclusions
from persuade.auditing.multiclass import sentences
from persuade.auditing.promises import promise_of
from persuade.plot.classes_figure import worst_first
from persuade.report.page import Figure, Page, Section, percent, plainly
from persuade.text import Summary, counted

if TYPE_CHECKING:
    from matplotlib.axes import Axes

#: At most this many outcomes get a figure of their own. The table has them all.
_MAX_FIGURES = 6

_ECE = (
    "The ECE, or expected calibration error, is the mean share of probability that would have to"
    " move between outcomes for a row of forecasts to match what follows it."
)


def multiclass_page(audit: MulticlassAudit, name: str) -> Page:
    """Return the report of an audit of the forecaster with that `name`."""
    sections = [Section("Each outcome", _outcomes(audit))]
    if audit.agent is not None:
        sections.append(Section("The agent", _agent(audit.agent)))
    if audit.groups:
        sections.append(Section("Groups", _groups(audit)))
    sections.append(Section("How it was tested", _method(audit)))
    conclusion = audit.conclusion() + [_ECE] * (audit.promise is not None)
    title, lead = f"Audit of forecasts of {len(audit.classes)} outcomes", _finding(audit)
    return Page(
        title, f"{name}: {lead}.", conclusion, _highlights(audit), _figures(audit), sections
    )


def _finding(audit: MulticlassAudit) -> str:
    """Return every verdict, as the clauses of one sentence."""
    promised = promise_of(audit)
    clauses = [] if promised is None else [promised.finding()]
    if audit.miscalibrated:
        where = list(map(repr, audit.flagged_classes)) or sentences.flagged_tests(audit)
        clauses.append(f"the forecasts are miscalibrated (flagged: {conclusions.listed(where)})")
    elif audit.too_small:
        clauses.append("the rows are too few to judge calibration")
    else:
        clauses.append("the tests found no miscalibration" + " overall" * bool(audit.groups))
    if count := len(audit.impossible_rows):
        clauses.append(f"in {counted(count)} the outcome had been given no chance")
    if audit.groups:
        count = len(audit.flagged)
        verb = "are" if count > 1 else "is"
        clauses.append(f"{count or 'none'} of {counted(len(audit.groups), 'group')} {verb} flagged")
    if audit.looks_dependent:
        clauses.append("but the tests take the rows as independent, and they do not look it")
    return "; ".join(clauses)


def _highlights(audit: MulticlassAudit) -> dict[str, str]:
    cases = "Cases" if audit.clusters is None else f"Cases, in {audit.clusters:,} clusters"
    shown = {
        cases: f"{audit.rows:,}",
        "Outcomes flagged": f"{len(audit.flagged_classes)} of {len(audit.classes)}",
    }
    if audit.groups:
        shown["Groups flagged"] = f"{len(audit.flagged):,} of {len(audit.groups):,}"
    shown["Likeliest outcome occurred"] = percent(audit.accuracy)
    if audit.agent is not None:
        shown["Agent's regret, per case"] = f"{audit.agent.regret:.3g}"
    return shown


def _figures(audit: MulticlassAudit) -> list[Figure]:
    caption = (
        "How often each outcome followed its forecast, fitted so that the curve never falls. A"
        " calibrated forecaster's curves would stay mostly within their shading, which is wide"
        " where forecasts are few."
    )
    figures = [Figure("Every outcome", caption, partial(plot.audit, audit), 5.2)]
    worst = worst_first(audit)[:_MAX_FIGURES]
    parts = [(f"Outcome {name!r}", part) for name, part in audit.classes.items() if name in worst]
    for title, part in [*parts, ("Each row's likeliest outcome", audit.top_label)]:
        finding = "Too few to judge" if part.too_small else conclusions.status(part).capitalize()
        caption = f"{finding} (p = {part.p_value:.2g})."
        if len(figures) == 1:
            caption += (
                " Above: how often it followed each forecast. Below: what someone who acts on it"
                " above each threshold loses by believing the forecasts. Grey shows chance."
            )
        figures.append(Figure(title, caption, partial(_one_outcome, part), 5.2))
    return figures


def _one_outcome(part: Audit, ax: Axes) -> None:
    plot.audit(part, ax).set_ylabel("Frequency of the outcome")
    ax.figure.axes[-1].set_xlabel("Forecast, or threshold")


def _outcomes(audit: MulticlassAudit) -> Summary:
    lines = [
        "Each outcome is audited against the rest. The last line takes each row's highest"
        " probability as a forecast that its outcome occurs."
    ]
    footer = [
        "Events: the cases with that outcome. Forecast and observed: how often it was expected, and"
        " how often it came." + " All but the events use the weights." * audit.weighted,
        "Slope: 1 if calibrated, less if over-confident, and more if under-confident. It leaves out"
        " forecasts of 0 and 1.",
        f"Binned ECE: the {audit.top_label.comparisons['binned_ece'].label}, which is the mean gap"
        " between forecast and frequency. Beside it is what a calibrated forecaster would show by"
        " chance, on average.",
    ]
    return replace(sentences.classes_table(audit), lines=lines, footer=footer)


def _agent(agent: MulticlassAgentAudit) -> Summary:
    ece = agent.comparisons["agent_ece"]
    lines = [
        "The agent takes the action with the highest expected payoff under each forecast. Payoffs"
        " are means over the rows on which it took that action.",
        f"With the rows pooled by action, {percent(ece.observed)} of the probability is on the"
        f" wrong outcome, against {percent(ece.typical)} by chance. The test of that and of"
        f" the regret gives p = {agent.p_value:.2g}.",
    ]
    footer = [
        f"The regret, {plainly(agent.regret)}, is what the best actions in hindsight add over all"
        " the rows. It is in sample, and misses a gain from changing only some of an action's rows,"
        " which recalibration can find."
    ]
    return replace(sentences.actions_table(agent), lines=lines, footer=footer)


def _groups(audit: MulticlassAudit) -> Summary:
    lines = [
        "Each group has the same tests, and each p allows for all the tests of all the groups."
        " Flagged groups come first. One that is not flagged has not been shown to be calibrated."
    ]
    return replace(sentences.groups_table(audit), lines=lines)


def _method(audit: MulticlassAudit) -> Summary:
    drawn = "the outcomes drawn from the forecasts themselves"
    if audit.clusters is not None or audit.weighted:
        drawn = f"the sign of each {'cluster' if audit.clusters else 'case'}'s errors set at random"
    last = ", one for the likeliest outcome, and one for the agent's actions"
    if audit.agent is None:
        last = ", and one for the likeliest outcome"
    return Summary(
        [
            "Forecasts are calibrated if each outcome occurs as often as they say. On a finite"
            " sample even those show some error, so each test compares the rows with simulations,"
            f" with {drawn}. Each row of forecasts is first divided by its sum, to undo rounding.",
            f"There is a test for each outcome{last}. Every p is adjusted by Holm's method, which"
            " holds the chance of any false finding among them to"
            f" {percent(1 - audit.confidence)}. {conclusions.assumption(audit)}",
            "Finding nothing is no proof of calibration. An error can be too small for these rows"
            " to show, or can cancel within each of these views of the forecasts.",
        ]
    )
