"""Measures of probability forecasts of a binary outcome. Each takes the outcomes first."""

from persuade.metrics.informativeness import informativeness_gap
from persuade.metrics.measures import brier, corp, cutoff_error, ece, regret
from persuade.stats.gap import Gap
from persuade.stats.results import Cutoff, Decomposition, RegretCurve

__all__ = [
    "Cutoff",
    "Decomposition",
    "Gap",
    "RegretCurve",
    "brier",
    "corp",
    "cutoff_error",
    "ece",
    "informativeness_gap",
    "regret",
]
