"""Figures. Each draws on `ax`, or on a new pyplot figure, and returns the Axes."""

from typing import TYPE_CHECKING

from persuade import lazy

if TYPE_CHECKING:
    from persuade.plot.auction_figure import auction
    from persuade.plot.audit_figure import audit
    from persuade.plot.comparison_figures import murphy, net_benefit
    from persuade.plot.frontier_figure import frontier
    from persuade.plot.groups_figure import groups
    from persuade.plot.miscalibration_figure import miscalibration
    from persuade.plot.monitor_figure import monitor
    from persuade.plot.pit_figure import pit_histogram
    from persuade.plot.price_figure import price
    from persuade.plot.recalibration_figure import recalibration
    from persuade.plot.reliability_figure import reliability
    from persuade.plot.rule_figure import rule
    from persuade.plot.tce_figure import tce_surface
    from persuade.plot.two_step_figure import two_step

__all__ = [
    "auction",
    "audit",
    "frontier",
    "groups",
    "miscalibration",
    "monitor",
    "murphy",
    "net_benefit",
    "pit_histogram",
    "price",
    "recalibration",
    "reliability",
    "rule",
    "tce_surface",
    "two_step",
]

# A figure imports the results that it draws, so all of them together load most of the package.
_HOMES = {
    "auction": "auction_figure",
    "audit": "audit_figure",
    "frontier": "frontier_figure",
    "groups": "groups_figure",
    "miscalibration": "miscalibration_figure",
    "monitor": "monitor_figure",
    "murphy": "comparison_figures",
    "net_benefit": "comparison_figures",
    "pit_histogram": "pit_figure",
    "price": "price_figure",
    "recalibration": "recalibration_figure",
    "reliability": "reliability_figure",
    "rule": "rule_figure",
    "tce_surface": "tce_figure",
    "two_step": "two_step_figure",
}

if not TYPE_CHECKING:
    __getattr__, __dir__ = lazy.on_first_use(__name__, _HOMES)
