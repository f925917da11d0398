"""The report of a contract: what to demand of a forecaster."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from persuade.auditing import Contract
from persuade.model.utilities import Preferences
from persuade.plot import style
from persuade.report import problems
from persuade.report.page import Figure, Page, Section, percent
from persuade.text import Summary

if TYPE_CHECKING:
    from matplotlib.axes import Axes

RESOLUTION = "Resolution is the share of the prior's variance that the predictions keep."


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
    lead, conclusion = contract.headline(), [*contract.explanation(), RESOLUTION]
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
