"""Signs, in the order of a table's rows, that they are not independent."""

from __future__ import annotations

import numpy as np

from persuade.checks import Floats
from persuade.stats.sample import Sample, recalibrated

#: Residuals are summed over stretches of this many neighbouring rows.
_STRETCHES = (2, 8, 32, 128, 512)

#: A sign counts if it is this many standard errors from chance, which independent rows almost
#: never are, and if it raises the variance by this factor, which is enough to mislead a test.
_LEAST_SCORE = 4.0
_LEAST_INFLATION = 1.5

#: Rows are taken to list both sides of each event if this share of at least so many pairs do.
_MIRRORED_SHARE = 0.95
_LEAST_PAIRS = 20

#: Two forecasts that were rounded for print still add up to 1 within this.
_PRINTED_ROUNDING = 0.011


def dependence_note(sample: Sample) -> str | None:
    """Return a warning if rows without clusters plainly depend on their neighbours.

    None is no evidence of independence: shuffling the rows hides every sign.
    """
    if sample.clusters is not None:
        return None
    remedy = "name the clusters, or chance will be underrated."
    if sample.trials is None and is_mirrored(sample):
        return (
            "The rows do not look independent: they come in pairs with opposite forecasts and"
            f" outcomes. If these are the two sides of one event, {remedy}"
        )
    # Residuals from the isotonic fit, so that miscalibration is not mistaken for dependence.
    residuals = sample.positives - sample.masses * recalibrated(sample).forecasts
    if any(_move_together(residuals, length) for length in _STRETCHES):
        return (
            "The rows do not look independent: neighbours err in the same direction, as in long"
            " runs of one outcome. That is harmless if the table was only sorted by outcome. If"
            f" rows share an event, a patient or a day, {remedy}"
        )
    return None


def _move_together(residuals: Floats, length: int) -> bool:
    stretches = residuals[: len(residuals) // length * length].reshape(-1, length)
    squares = (stretches**2).sum(axis=1)
    products = stretches.sum(axis=1) ** 2 - squares
    least = _LEAST_SCORE * np.sqrt(products @ products), (_LEAST_INFLATION - 1) * squares.sum()
    return bool(products.sum() > max(least))


def is_mirrored(sample: Sample) -> bool:
    """Return whether the rows come in pairs with opposite forecasts and outcomes."""
    pairs = len(sample) // 2
    q, y = (column[: 2 * pairs].reshape(-1, 2) for column in (sample.forecasts, sample.outcomes))
    mirrored = (np.abs(q.sum(axis=1) - 1) <= _PRINTED_ROUNDING) & (y.sum(axis=1) == 1)
    # Near-certain forecasts are mostly right, so such pairs are mirrored even if independent.
    by_chance = (q[:, 0] * (1 - q[:, 1]) + q[:, 1] * (1 - q[:, 0])).sum()
    return bool(mirrored.sum() >= max(_MIRRORED_SHARE * pairs, by_chance + _LEAST_PAIRS))
