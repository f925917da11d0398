"""Measures of probability forecasts of a binary outcome. Each takes the outcomes first."""

from persuade.metrics.measures import brier, corp, cutoff_error, ece, regret
from persuade.stats.results import Cutoff, Decomposition, RegretCurve

__all__ = [
    "Cutoff",
    "Decomposition",
    "RegretCurve",
    "brier",
    "corp",
    "cutoff_error",
    "ece",
    "regret",
]
