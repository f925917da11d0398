"""The reports of an audit and of a contract."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

from matplotlib.axes import Axes

from persuade import plot
from persuade.auditing import Audit, Compliance, Contract, MulticlassAudit
from persuade.auditing.findings import figure_text
from persuade.model.utilities import Preferences
from persuade.plot import style
from persuade.report import problems
from persuade.report.page import RESOLUTION, Figure, Page, Section
from persuade.text import Summary, percent, plainly

#: At most this many outcomes get a figure of their own. The table has them all.
_MAX_FIGURES = 6

_ECE = (
    "The ECE, or expected calibration error, is the mean gap between a forecast and how often the"
    " outcome follows it."
)
_RATES = (
    "False-positive rate: the share of the cases with outcome 0 that are selected. False-negative"
    " rate: the share of those with outcome 1 that are not.",
    "Where groups differ in their base rates, these rates usually differ too, even if the forecasts"
    " are calibrated in each group.",
)
_GROUPS = (
    "Flagged groups come first. Each p allows for the number of groups, by Holm's method. A group"
    " that is not flagged has not been shown to be calibrated."
)
_RELIABILITY = (
    "Above: how often the outcome followed each forecast. Below: what an agent with each threshold"
    " loses by believing the forecasts. A calibrated forecaster would stay mostly within the grey."
)

#: What each line of the table of performance means.
_MEANINGS = {
    "events": "cases with outcome 1",
    "mean forecast": "how often the forecasts expected that outcome",
    "base rate": "how often it came",
    "observed / expected": "1 if calibrated, and less if the forecasts are too high",
    "calibration intercept": "0 if calibrated; what to add to the log odds to get the mean right",
    "calibration slope": "1 if calibrated, less if over-confident, and more if under-confident",
    "AUC": "the chance that a case with outcome 1 had a higher forecast than one without",
    "Brier score": "the mean squared error, so lower is better",
    "log loss": "like the Brier score, but harsher on confident mistakes",
}

#: The same for the tests, by their keys in `Audit.comparisons`.
_TEST_MEANINGS = {
    "brier": "the mean squared error",
    "miscalibration": "what the best order-keeping recalibration would take off the Brier score",
    "ece": "the mean gap between a forecast and the frequency of the outcome after it",
    "binned_ece": "the same gap with similar forecasts pooled, where opposite errors can cancel",
    "cutoff_error": "the largest net error of any range of forecasts, as a share of the cases",
    "worst_regret": "the most that anyone who acts above a threshold loses by believing them",
    "agent_ece": "the gap with the forecasts pooled by the action that they lead to",
    "agent_regret": "what the best cutoffs in hindsight would have gained the agent",
    "slope_score": "how clearly the calibration slope differs from 1",
    "intercept_score": "how clearly the calibration intercept differs from 0",
    "range_score": "how clearly the worst range of forecasts is wrong",
}


def audit_page(
    audit: Audit | MulticlassAudit, compliance: Compliance | None = None, name: str = ""
) -> Page:
    """Return the report of an audit of the forecaster with that `name`.

    If a contract was checked, its verdict leads.
    """
    cases = "Cases" if audit.clusters is None else f"Cases, in {audit.clusters:,} clusters"
    highlights = {cases: f"{audit.rows:,}"}
    own, figures, sections = _yes_or_no(audit) if isinstance(audit, Audit) else _classes(audit)
    if audit.groups:
        highlights["Groups flagged"] = f"{len(audit.flagged):,} of {len(audit.groups):,}"
        footer = [_explained("cutoff error", _TEST_MEANINGS["cutoff_error"])]
        table = replace(audit.groups_table(), lines=[_GROUPS])
        table = replace(table, footer=footer) if isinstance(audit, Audit) else table
        sections.insert(0, Section("Groups", table))
    title, lines = "Audit of forecasts", audit.conclusion()
    if audit.promise is not None:
        lines.append(_ECE)
    if compliance is not None:
        calibration = Section("Calibration, apart from the contract", Summary(lines))
        sections[:0] = [Section("The contract", _marks(compliance)), calibration]
        title, lines = "Audit against a contract", [*compliance.summary().lines]
    lead = f"{name}: {lines[0][0].lower()}{lines[0][1:]}" if name else lines[0]
    return Page(title, lead, lines[1:], highlights | own, figures, sections)


def _yes_or_no(audit: Audit) -> tuple[dict[str, str], list[Figure], list[Section]]:
    found, table = audit.performance, audit.performance_table()
    highlights, figures = {"AUC": figure_text(found.auc.value)}, []
    rows = [(_explained(name, _MEANINGS[name]), *cells) for name, *cells in table.rows]
    footer = ["The intervals are approximate. Every figure but the events uses any weights."]
    rates = (replace(each, footer=_RATES) for each in audit.rates_tables())
    sections = [Section("Selection and error rates", each) for each in rates]
    sections.append(Section("Performance", replace(table, rows=rows, footer=footer)))
    if audit.groups:
        caption = (
            "How far each group's mean forecast is from its outcomes, worst first. Each bar is a"
            f" {percent(audit.confidence)} interval on its own, so among many groups some miss 0 by"
            " chance. A flag allows for that, and also sees errors that cancel in the mean."
        )
        if audit.ranks:
            caption += " A score's forecast is the rate that followed it in all the groups."
        figures.append(Figure("Each group", caption, partial(plot.groups, audit)))
    if not audit.ranks:  # they are calibrated as a whole by construction
        ratio = found.observed_over_expected.value
        highlights["Observed / expected (1 is right)"] = figure_text(ratio)
        highlights["Calibration slope (1 is right)"] = figure_text(found.slope.value)
        draw = partial(plot.audit, audit)
        figures.append(Figure("Forecasts against outcomes", _RELIABILITY, draw))
        table = audit.measures_table()
        meanings = [
            _explained(x.label, _TEST_MEANINGS[key]) for key, x in audit.comparisons.items()
        ]
        reading = (
            f"{_method(audit)} Each measure stands beside their mean, the limit that they stay"
            f" under {percent(audit.confidence)} of the time, and the share p that reach it."
        )
        table = replace(table, lines=[reading], footer=[*meanings, *table.footer])
        sections.append(Section("Statistical tests", table))
    return highlights, figures, sections


def _explained(name: str, meaning: str) -> str:
    return f"{name[0].upper()}{name[1:]}: {meaning}."


def _method(audit: Audit | MulticlassAudit) -> str:
    drawn, tested = "draw the outcomes from the forecasts", "all the measures at once"
    if audit.clusters is not None or audit.weighted:
        drawn = f"flip the sign of each {'cluster' if audit.clusters else 'case'}'s errors"
        tested = "the slope, the intercept and the ranges"
    return (
        f"On a finite sample every forecaster shows some error. So the verdict tests {tested}"
        f" against simulations that {drawn}."
    )


def _classes(audit: MulticlassAudit) -> tuple[dict[str, str], list[Figure], list[Section]]:
    highlights = {
        "Outcomes flagged": f"{len(audit.flagged_classes)} of {len(audit.classes)}",
        "Likeliest outcome occurred": percent(audit.accuracy),
    }
    caption = (
        "How often each outcome followed its forecast, by a non-decreasing fit. A calibrated"
        " forecaster's curves would stay mostly within their shading."
    )
    figures = [Figure("Every outcome", caption, partial(plot.audit, audit))]
    worst = audit.worst_first()[:_MAX_FIGURES]
    parts = {f"Outcome {name!r}": audit.classes[name] for name in worst}
    for title, part in (parts | {"Each row's likeliest outcome": audit.top_label}).items():
        caption = f"{part.status.capitalize()} (p = {part.p_value:.2g})."
        caption += f" {_RELIABILITY}" if len(figures) == 1 else ""
        figures.append(Figure(title, caption, partial(plot.audit, part)))
    lines = [
        "Each outcome is audited against the rest. The last line takes each row's highest"
        " probability as a forecast that its outcome occurs.",
        f"{_method(audit)} Each p allows for all the tests, by Holm's method.",
    ]
    footer = [
        "Events: the cases with that outcome. Forecast and observed: how often it was expected, and"
        " how often it came, with any weights.",
        _explained("slope", _MEANINGS["calibration slope"]),
        "Binned ECE: the mean gap between forecast and frequency, beside what chance alone gives.",
    ]
    sections = [Section("Each outcome", replace(audit.classes_table(), lines=lines, footer=footer))]
    if (agent := audit.agent) is not None:
        highlights["Agent's regret, per case"] = f"{agent.regret:.3g}"
        ece = agent.comparisons["agent_ece"]
        lines = [
            "The agent takes the action with the highest expected payoff under each forecast."
            " Payoffs are means over the rows on which it took that action.",
            f"With the rows pooled by action, {percent(ece.observed)} of the probability is on the"
            f" wrong outcome, against {percent(ece.typical)} by chance. The test of that and of"
            f" the regret gives p = {agent.p_value:.2g}.",
        ]
        sections.append(Section("The agent", replace(agent.actions_table(), lines=lines)))
    return highlights, figures, sections


def _marks(found: Compliance) -> Summary:
    """Return the terms and the marks, beside what the rows measure in the contract's bands."""
    ece = found.eps, found.pass_ece, found.ece
    resolution = found.min_resolution, found.pass_resolution, found.resolution
    rows = [
        ("ECE, at most", *(plainly(figure, found.eps) for figure in ece)),
        ("resolution, at least", *(plainly(figure, 1) for figure in resolution)),
        ("rows, at least", "", f"{found.rows_needed:,}", f"{found.rows:,}"),
    ]
    lines = [f"The marks are stricter than the terms, to allow for chance. {RESOLUTION}"]
    if found.contradiction is not None:
        lines.append("They were set for a prior that these rows contradict, so they do not apply.")
    elif found.rows < found.rows_needed:
        lines.append("They were set for more rows than these, so they do not apply.")
    header = ("figure", "term", "mark", "measured")
    return Summary(lines, header, rows, text_columns=header[:1])


def contract_page(contract: Contract, utilities: Preferences | None = None) -> Page:
    """Return the report of the terms to demand."""
    highlights = {
        "Largest ECE": f"{contract.eps:g}",
        "Least resolution": f"{contract.min_resolution:g}",
        "Largest share of the worth lost": percent(contract.max_loss),
        "Rows to audit": f"{contract.rows:,}",
    }
    figure = Figure(
        "Terms that cap the loss",
        "More resolution allows more error. The ring marks those here that need the fewest rows.",
        partial(_terms, contract),
    )
    edges = ", ".join(f"{edge:.10g}" for edge in contract.edges)
    bands = [
        f"The audit groups forecasts between {edges}.",
        f"It takes the agent to {contract.ties} on a forecast that equals its threshold.",
    ]
    sections = [
        Section("Terms", replace(contract.summary(), lines=["Each pair of terms caps the loss."])),
        Section("Bands", Summary(bands)),
    ]
    lead, conclusion = contract.headline(), [*contract.explanation(), RESOLUTION]
    appendices = [] if utilities is None else [problems.payoffs(utilities)]
    return Page("A contract", lead, conclusion, highlights, [figure], sections, {}, appendices)


def _terms(contract: Contract, ax: Axes) -> None:
    points = [(terms.min_resolution, terms.eps) for terms in contract.options]
    style.axes(ax).plot(*zip(*points, strict=True), marker="o", markersize=4, color=style.BLUE)
    chosen = contract.min_resolution, contract.eps
    ax.plot(*chosen, "o", markersize=13, markerfacecolor="none", color=style.VERMILION)
    ax.set(xlabel="Least resolution", ylabel="Largest ECE")
    ax.margins(0.08)
