"""Weighted logistic regression on a few columns, by Newton's method."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from persuade.checks import Floats

#: A forecast of 0 or 1 has no log odds, so forecasts are first moved this far inside.
LEAST_PROBABILITY = 1e-6

#: Newton's method needs about six steps. Under separation each step adds about 1 to the log odds.
_MAX_STEPS = 30

#: The fit has converged when a step moves no log odds by more than this.
_TOLERANCE = 1e-8

#: Where the curvature is slight a full step can overshoot far, so no log odds move by more.
_LARGEST_MOVE = 10.0

#: A step may raise the loss by this share, which is rounding error in its sum.
_LOSS_ROUNDING = 1e-12

#: Columns are taken as collinear if their correlation matrix has an eigenvalue below this.
_COLLINEAR = 1e-12


def log_odds(probabilities: Floats, least: float = LEAST_PROBABILITY) -> Floats:
    """Return the log odds of probabilities, after moving them into [`least`, 1 - `least`]."""
    inside = np.clip(probabilities, least, 1 - least)
    return np.asarray(np.log(inside) - np.log1p(-inside))


def sigmoid(z: Floats) -> Floats:
    """Return the probabilities that have the log odds `z`."""
    small = np.exp(-np.abs(z))
    return np.asarray(np.where(z < 0, small, 1.0) / (1 + small))


@dataclass(frozen=True, eq=False)
class LogisticFit:
    """The maximum of the likelihood.

    Attributes
    ----------
    coefficients
        One for each column.
    inverse_information
        Their covariance, if the masses count independent rows. Otherwise see `covariance`.
    probabilities
        The fitted chance of outcome 1 for each row.
    """

    coefficients: Floats
    inverse_information: Floats
    probabilities: Floats

    def covariance(self, scores: Floats) -> Floats:
        """Return the sandwich covariance, which allows for weights and clusters.

        `scores` has a row for each independent unit: the sum, over the unit's rows, of
        ``weight * (outcome - fitted probability) * columns``.
        """
        influence = scores @ self.inverse_information
        return np.asarray(influence.T @ influence)


def logistic_regression(
    columns: Floats, positives: Floats, masses: Floats, offset: Floats | float = 0.0
) -> LogisticFit | None:
    """Fit the log odds ``offset + columns @ coefficients``. An intercept is a column of ones.

    Each row has a mass, of which `positives` had outcome 1, as in a `FrequencyTable`. The result
    is None if there is no single finite maximum: when only one outcome occurs, the columns
    separate the outcomes, or they are collinear.

    Examples
    --------
    >>> fit = logistic_regression(np.ones((1, 1)), np.array([1.0]), np.array([4.0]))
    >>> fit.probabilities.round(6)
    array([0.25])
    """

    def loss(z: Floats) -> float:
        return float(masses @ np.logaddexp(0, z) - positives @ z)

    coefficients = np.zeros(columns.shape[1])
    z = np.zeros(len(masses)) + offset
    least_loss = loss(z)
    for _ in range(_MAX_STEPS):
        fitted = sigmoid(z)
        inverse = _inverse((columns.T * (masses * fitted * (1 - fitted))) @ columns)
        if inverse is None:
            return None
        step = inverse @ ((positives - masses * fitted) @ columns)
        move = columns @ step
        largest = float(np.abs(move).max())
        if largest <= _TOLERANCE:
            return LogisticFit(coefficients + step, inverse, sigmoid(z + move))
        share = min(1.0, _LARGEST_MOVE / largest)
        while (new_loss := loss(z + share * move)) > least_loss + _LOSS_ROUNDING * masses.sum():
            share /= 2
        coefficients, z, least_loss = coefficients + share * step, z + share * move, new_loss
    return None


def _inverse(information: Floats) -> Floats | None:
    """Invert the information matrix, or return None if it is singular on any scale."""
    spread = np.sqrt(np.diag(information))
    if not spread.all():
        return None
    scale = np.outer(spread, spread)
    if np.linalg.eigvalsh(information / scale)[0] < _COLLINEAR:
        return None
    return np.asarray(np.linalg.inv(information / scale) / scale)
