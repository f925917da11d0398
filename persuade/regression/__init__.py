"""Forecasts of a real number: their scores, and their recalibration.

After Sahoo, Zhao, Chen and Ermon, "Reliable Decisions with Threshold Calibration" (2021).
"""

import lazy_loader

# Each name in __init__.pyi is imported on first use, so a saved recalibrator loads no scorer.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
