"""Measures of error and of skill, each a function of a `FrequencyTable`."""

from __future__ import annotations

import numpy as np

from persuade.stats.norms import weighted_norm
from persuade.stats.results import Cutoff, Decomposition, RegretCurve
from persuade.stats.table import FrequencyTable


def ece(table: FrequencyTable, norm: float = 1) -> float:
    """Return the mean of order `norm` of the entries' absolute errors."""
    errors = np.abs(table.forecasts - table.frequencies)
    return weighted_norm(errors, table.masses / table.total, norm)


def brier(table: FrequencyTable) -> float:
    """Return the mean squared error of the forecasts."""
    q, negatives = table.forecasts, table.masses - table.positives
    return float(table.positives @ (1 - q) ** 2 + negatives @ q**2) / table.total


def resolution(table: FrequencyTable) -> float:
    """Return the variance of the entries' mean outcomes."""
    return float(table.masses @ (table.frequencies - table.base_rate) ** 2) / table.total


def corp(table: FrequencyTable) -> Decomposition:
    """Return the Brier score and its isotonic decomposition."""
    score, fit = brier(table), table.recalibrated
    return Decomposition(
        score=score,
        miscalibration=max(score - brier(fit), 0.0),
        discrimination=resolution(fit),
        uncertainty=fit.base_rate * (1 - fit.base_rate),
    )


def cutoff(table: FrequencyTable) -> Cutoff:
    """Return the interval of forecasts with the greatest error either way."""
    excess = np.append(0.0, np.cumsum(table.masses * table.forecasts - table.positives))
    start, stop = sorted((int(excess.argmin()), int(excess.argmax())))
    if start == stop:  # every entry is calibrated
        start, stop = 0, len(table)
    return error_between(table, start, stop)


def error_between(table: FrequencyTable, start: int, stop: int) -> Cutoff:
    """Return the error over the entries from `start` up to, but without, `stop`."""
    forecasts, masses = table.forecasts[start:stop], table.masses[start:stop]
    mass, expected = float(masses.sum()), float(masses @ forecasts)
    observed = float(table.positives[start:stop].sum())
    return Cutoff(
        error=abs(expected - observed) / table.total,
        low=float(forecasts[0]),
        high=float(forecasts[-1]),
        mass=mass / table.total,
        forecast=expected / mass,
        frequency=observed / mass,
    )


def regret(table: FrequencyTable, ties: str) -> RegretCurve:
    """Return the regret of acting on the forecasts and not on their isotonic fit."""
    return RegretCurve(ties, table.tail_sums, table.recalibrated.tail_sums)
