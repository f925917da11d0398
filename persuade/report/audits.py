"""The reports for one who receives a forecast: its audit and a contract."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from persuade import plot
from persuade.auditing import Audit, Compliance, Contract
from persuade.auditing.wording import without_residue
from persuade.model.utilities import Preferences
from persuade.plot import style
from persuade.report import problems
from persuade.report.page import Figure, Page, Section, percent, plainly
from persuade.text import Summary

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_RESOLUTION = "Resolution is the share of the prior's variance that the predictions keep."


def audit_page(audit: Audit, compliance: Compliance | None = None) -> Page:
    """Return the report of an audit. If a contract was checked, its verdict is the headline."""
    lead, *conclusion = audit.conclusion()
    highlights = {"Rows": f"{audit.rows:,}", "Brier score": plainly(audit.brier)}
    for name in ("binned_ece", "cutoff_error"):
        figure = audit.comparisons[name]
        label = f"{figure.label[0].upper()}{figure.label[1:]} ({figure.typical:.2g} if calibrated)"
        highlights[label] = f"{without_residue(figure.observed, figure.limit):.3g}"
    caption = (
        "Above: how often outcome 1 followed each forecast. Below: what an agent with each"
        " threshold loses by taking the forecasts at face value. A calibrated forecaster's curves"
        " would stay mostly within the grey."
    )
    figures = [Figure("Forecasts against outcomes", caption, partial(plot.audit, audit), 5.2)]
    reading = (
        "On a finite sample every forecaster shows some error. So each measure stands beside what"
        " it would be if outcomes were drawn from the forecasts themselves: its mean, the limit"
        f" that it stays under {percent(audit.confidence)} of the time, and the chance p of a"
        " value as large as the one observed."
    )
    measures = replace(audit.summary(), lines=[reading])
    if compliance is None:
        sections = [Section("Measures", measures)]
        return Page("Audit of forecasts", lead, conclusion, highlights, figures, sections)
    sections = [
        Section("The contract", _marks(compliance)),
        Section("Calibration, apart from the contract", Summary(audit.conclusion())),
        Section("Measures", measures),
    ]
    lead, conclusion = compliance.headline(), compliance.explanation()
    return Page("Audit against a contract", lead, conclusion, highlights, figures, sections)


def _marks(found: Compliance) -> Summary:
    """Return the terms and the marks, beside what the rows measure in the contract's bands."""
    ece = found.eps, found.pass_ece, found.ece
    resolution = found.min_resolution, found.pass_resolution, found.resolution
    rows = [
        ("ECE, at most", *(plainly(figure, found.eps) for figure in ece)),
        ("resolution, at least", *(plainly(figure, 1) for figure in resolution)),
        ("rows, at least", "", f"{found.rows_needed:,}", f"{found.rows:,}"),
    ]
    lines = [f"The marks are stricter than the terms, to allow for chance. {_RESOLUTION}"]
    if found.contradiction is not None:
        lines.append("They were set for a prior that these rows contradict, so they do not apply.")
    elif found.rows < found.rows_needed:
        lines.append("They were set for more rows than these, so they do not apply.")
    header = ("figure", "term", "mark", "measured")
    return Summary(lines, header, rows, text_columns=header[:1])


def contract_page(contract: Contract, utilities: Preferences) -> Page:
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
    lead, conclusion = contract.headline(), [*contract.explanation(), _RESOLUTION]
    appendices = [problems.payoffs(utilities)]
    return Page("A contract", lead, conclusion, highlights, [figure], sections, {}, appendices)


def _terms(contract: Contract, ax: Axes) -> None:
    points = [(terms.min_resolution, terms.eps) for terms in contract.options]
    style.axes(ax).plot(*zip(*points, strict=True), marker="o", markersize=4, color=style.BLUE)
    chosen = contract.min_resolution, contract.eps
    ax.plot(*chosen, "o", markersize=13, markerfacecolor="none", color=style.VERMILION)
    ax.set(xlabel="Least resolution", ylabel="Largest ECE")
    ax.margins(0.08)
    style.few_ticks(ax)
