"""The continuous ranked probability score, which for quantiles is the weighted interval score."""

from __future__ import annotations

import math
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from persuade import checks as check
from persuade.checks import Floats
from persuade.regression.ensemble import Ensemble
from persuade.regression.forecast import Forecast, original
from persuade.regression.labelled import Labelled, blocks
from persuade.regression.parametric import Gaussian, GaussianLaplace, SciPy
from persuade.regression.quantiles import quantiles_at, stated_levels

#: The integral is cut at the quantiles of these levels. They crowd into the tails, where a CDF
#: bends most. Beyond the outermost, the squared CDF is too small to count.
_TAIL = np.array([1e-9, 1e-6, 1e-4, 0.002, 0.02, 0.1, 0.3])
_CUT_LEVELS = np.r_[_TAIL, 0.5, 1 - _TAIL[::-1]]
#: Gauss-Legendre nodes on each piece. Six give five digits for the common smooth families.
_NODES = 6
#: A discrete distribution is summed over this many points at most. With more, each step is so
#: small that the integral is as good.
_MAX_STEPS = 2_000
_ROOT_PI = math.sqrt(math.pi)


def crps(y: ArrayLike, forecast: Any, *, levels: ArrayLike | None = None) -> float:
    """Return the mean continuous ranked probability score, in the outcomes' units.

    It is the integral of ``(F(x) - [x >= y]) ** 2`` over x. The score is proper: the true
    distribution has the lowest. `Quantiles` get the weighted interval score, which is twice the
    mean pinball loss at their levels, and an `Ensemble` gets the CRPS of its members. A
    recalibrated forecast is scored in the same way as its original.

    Parameters
    ----------
    y : array_like
        The observed outcomes.
    forecast : Forecast or frozen SciPy distribution
        One forecast for each outcome.
    levels : array_like, optional
        Score the quantiles at these levels, whatever the kind of forecast. Weighted interval
        scores can be compared only at the same levels.

    Returns
    -------
    float

    Notes
    -----
    Gaussian and Gaussian-Laplace forecasts are scored in closed form. Other distributions are
    summed over their support, or integrated to about five digits, or three after recalibration. An
    ensemble's members count as equally likely values, which favours larger ensembles.

    Examples
    --------
    >>> from persuade.regression import Gaussian, Quantiles
    >>> round(crps([0], Gaussian(0, std=1)), 4)
    0.2337
    >>> crps([5], Quantiles([[0, 1, 2]], levels=[0.25, 0.5, 0.75]))
    3.6666666666666665
    """
    sample = Labelled.of(y, forecast)
    if levels is not None:
        levels = check.vector("levels", levels)
        check.require("levels", levels, (levels > 0) & (levels < 1), "above 0 and below 1")
    return float(row_scores(sample, levels).mean())


def score_name(levels: Floats | tuple[float, ...] | None) -> str:
    """Return what users call the score, given the levels at which it was taken, if any."""
    return "CRPS" if levels is None else "weighted interval score"


def row_scores(sample: Labelled, levels: Floats | None = None) -> Floats:
    """Return the score of each row. See `crps`."""
    levels = stated_levels(sample.forecast) if levels is None else levels
    return np.concatenate(
        [_scores(sample.y[rows], sample.forecast[rows], levels) for rows in blocks(len(sample))]
    )


def _scores(y: Floats, forecast: Forecast, levels: Floats | None) -> Floats:
    if levels is not None:
        return np.asarray(_pinball(y, quantiles_at(forecast, levels), levels[:, None]).mean(axis=0))
    if isinstance(source := original(forecast), Ensemble):
        return _of_members(y, forecast, source)
    if isinstance(forecast, Gaussian):
        return _normal_distance(y - forecast.mean, forecast.std) - forecast.std / _ROOT_PI
    if isinstance(forecast, GaussianLaplace):
        return _of_mixture(y, forecast)
    cuts = forecast.quantile(_CUT_LEVELS[:, None])
    steps = forecast._steps(cuts[0], cuts[-1], _MAX_STEPS) if isinstance(forecast, SciPy) else None
    return _integral(y, forecast, *((cuts, _NODES) if steps is None else (steps, 1)))


def _pinball(y: Floats, quantiles: Floats, levels: Floats) -> Floats:
    """Return twice the pinball loss. An infinite quantile at level 0 or 1 costs nothing."""
    slopes = 2 * ((quantiles > y) - levels)
    return slopes * np.where(slopes == 0, 0, quantiles - y)


def _of_members(y: Floats, forecast: Forecast, source: Ensemble) -> Floats:
    """Return the CRPS of the members, each moved to the quantile that `forecast` has for it."""
    ranks, sizes = np.arange(1, source.values.shape[1] + 1)[:, None], source._sizes
    members = source.values.T
    if forecast is not source:
        members = forecast.quantile(np.minimum(ranks, sizes) / (sizes + 1))
    # The CRPS of m equally likely values is the mean of these losses at the levels (k - 1/2) / m.
    losses = _pinball(y, members, (ranks - 0.5) / sizes)
    return np.asarray(np.where(ranks <= sizes, losses, 0).sum(axis=0) / sizes)


def _of_mixture(y: Floats, forecast: GaussianLaplace) -> Floats:
    """Return ``E|X - y| - E|X - X'| / 2``, taking the mixture's components in pairs."""
    normal, std, scale = forecast.weight, forecast.std, forecast.scale
    laplace, apart = 1 - normal, forecast.mean - forecast.loc
    to_label = normal * _normal_distance(y - forecast.mean, std)
    to_label += laplace * _mixed_distance(y - forecast.loc, np.zeros_like(std), scale)
    within = normal**2 * std / _ROOT_PI + laplace**2 * 0.75 * scale
    return np.asarray(to_label - within - normal * laplace * _mixed_distance(apart, std, scale))


def _normal_distance(mean: Floats, std: Floats) -> Floats:
    """Return ``E|X|`` for a normal X, whose `std` may be 0."""
    from scipy.special import erf

    with np.errstate(all="ignore"):
        z = mean / (std * np.sqrt(2))
        distance = mean * erf(z) + std * np.sqrt(2 / np.pi) * np.exp(-(z**2))
    return np.where(std > 0, distance, np.abs(mean))


def _mixed_distance(mean: Floats, std: Floats, scale: Floats) -> Floats:
    """Return ``E|X + L|`` for a normal X and a Laplace L about 0. Either spread may be 0.

    Given X, it is ``|X| + scale * exp(-|X| / scale)``.
    """
    from scipy.special import erfc, erfcx

    def one_side(centre: Floats) -> Floats:
        ratio = std / scale
        z = (ratio - centre / std) / np.sqrt(2)
        # The two forms are equal. Each is used where the other would overflow.
        scaled = np.exp(-((centre / std) ** 2) / 2) * erfcx(z)
        direct = np.exp(ratio**2 / 2 - centre / scale) * erfc(z)
        return np.asarray(np.where(z > 0, scaled, direct) / 2)

    with np.errstate(all="ignore"):
        decay = np.where(std > 0, one_side(mean) + one_side(-mean), np.exp(-np.abs(mean) / scale))
    return np.asarray(_normal_distance(mean, std) + np.where(scale > 0, scale * decay, 0))


def _integral(y: Floats, forecast: Forecast, cuts: Floats, count: int) -> Floats:
    """Integrate with `count` nodes on each piece between a row's `cuts` and its outcome."""
    nodes, weights = np.polynomial.legendre.leggauss(count)
    total = np.zeros(len(y))
    ends = np.sort(np.vstack([cuts, y]), axis=0)
    for low, high in pairwise(ends):
        half = (high - low) / 2
        errors = forecast._cdf(low + half * (1 + nodes[:, None])) - (low >= y)
        total += half * (weights @ errors**2)
    return total
