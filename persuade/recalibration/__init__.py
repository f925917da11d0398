"""Recalibration of yes-or-no forecasts.

- `maps`: the three ways to turn a score into a probability.
- `validation`: the cross-validation that chooses one, and `results`: what it found.
- `recalibrator`: the public class.
"""
