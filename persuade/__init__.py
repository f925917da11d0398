"""Persuasive calibration: the best predictor within a calibration budget, and its audit."""

from persuade._errors import InfeasibleError, PersuadeError, PersuadeWarning

__version__ = "0.1.0"

__all__ = ["InfeasibleError", "PersuadeError", "PersuadeWarning"]
