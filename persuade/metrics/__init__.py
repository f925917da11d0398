"""Measures of probability forecasts of a binary outcome. Each takes the outcomes first."""

from persuade.metrics.gap import Gap, informativeness_gap
from persuade.metrics.measures import (
    Cutoff,
    Decomposition,
    RegretCurve,
    brier,
    corp,
    cutoff_error,
    ece,
    regret,
)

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
