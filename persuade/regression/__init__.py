"""Forecasts of a real number: their scores, and their recalibration.

After Sahoo, Zhao, Chen and Ermon, "Reliable Decisions with Threshold Calibration" (2021).
"""

from persuade.regression.calibration import TCESurface, WorstCell, ece, tce, tce_surface
from persuade.regression.decisions import Costs, decision_loss, reliability_gap
from persuade.regression.ensemble import Ensemble
from persuade.regression.forecast import Forecast
from persuade.regression.grouped import GroupRecalibrator
from persuade.regression.parametric import Gaussian, GaussianLaplace, as_forecast
from persuade.regression.pit import PITHistogram, pit_histogram
from persuade.regression.proper import crps
from persuade.regression.quantiles import Quantiles
from persuade.regression.ranking import Placing, Ranking, rank
from persuade.regression.recalibrators import AverageRecalibrator, DistributionRecalibrator
from persuade.regression.threshold import ThresholdRecalibrator

__all__ = [
    "AverageRecalibrator",
    "Costs",
    "DistributionRecalibrator",
    "Ensemble",
    "Forecast",
    "Gaussian",
    "GaussianLaplace",
    "GroupRecalibrator",
    "PITHistogram",
    "Placing",
    "Quantiles",
    "Ranking",
    "TCESurface",
    "ThresholdRecalibrator",
    "WorstCell",
    "as_forecast",
    "crps",
    "decision_loss",
    "ece",
    "pit_histogram",
    "rank",
    "reliability_gap",
    "tce",
    "tce_surface",
]
