"""The public measures: checks and documentation over the arithmetic of `persuade.stats`."""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike

from persuade import checks as check
from persuade.errors import PersuadeError
from persuade.stats import statistics
from persuade.stats.results import Cutoff, Decomposition, RegretCurve
from persuade.stats.sample import Sample
from persuade.stats.table import BINNINGS, TIE_RULES, Edges, FrequencyTable

_MAX_BINS = 1_000_000


def ece(
    outcomes: ArrayLike,
    forecasts: ArrayLike,
    bins: int | ArrayLike | None = None,
    norm: float = 1,
    weights: ArrayLike | None = None,
    *,
    binning: str = "width",
) -> float:
    """Return the expected calibration error, ``(E |q - E[Y|q]|^t)^(1/t)`` for norm t.

    Parameters
    ----------
    outcomes : array_like
        What happened: 0 or 1 for each case.
    forecasts : array_like
        The stated probabilities of outcome 1.
    bins : int or array_like, optional
        A number of bins, or increasing edges that span the forecasts. A bin holds
        its lower edge, and the last bin both. Repeated edges merge. By default each distinct
        forecast is its own bin.
    norm : float, default 1
        At least 1. With ``inf`` the result is the largest error of any bin.
    weights : array_like, optional
        Non-negative weights of the cases, on any scale.
    binning : {"width", "mass"}, default "width"
        What a number of bins have equal. Equal forecasts always share a bin.

    Returns
    -------
    float

    Notes
    -----
    Without bins, forecasts that rarely repeat score badly however well they are calibrated.
    With bins, opposite errors inside one bin cancel. `cutoff_error` has neither fault.

    Examples
    --------
    >>> ece([0, 1, 0, 1], [0, 0, 0.5, 0.5])
    0.25
    >>> ece([1, 0], [0.25, 0.75]), ece([1, 0], [0.25, 0.75], bins=1)
    (0.75, 0.0)
    """
    exponent = check.norm(norm)
    table = Sample.of(outcomes, forecasts, weights).table
    if check.choice("binning", binning, BINNINGS) == "mass" and not np.isscalar(bins):
        raise PersuadeError("binning='mass' needs bins to be a number of bins")
    if bins is not None:
        table = table.binned(_inner_edges(bins, binning, table))
    return statistics.ece(table, exponent)


def brier(outcomes: ArrayLike, forecasts: ArrayLike, *, weights: ArrayLike | None = None) -> float:
    """Return the Brier score, ``E (q - Y)^2``. Lower is better.

    Parameters
    ----------
    outcomes, forecasts, weights : array_like
        As for `ece`.

    Returns
    -------
    float

    Examples
    --------
    >>> brier([0, 1], [0.25, 0.75])
    0.0625
    """
    sample = Sample.of(outcomes, forecasts, weights)  # its table would need a sort
    return float(np.average((sample.forecasts - sample.outcomes) ** 2, weights=sample.weights))


def corp(
    outcomes: ArrayLike, forecasts: ArrayLike, *, weights: ArrayLike | None = None
) -> Decomposition:
    """Split the Brier score into miscalibration, discrimination and uncertainty.

    This is the CORP decomposition of Dimitriadis, Gneiting and Jordan (2021). It estimates
    E[Y|q] by isotonic regression, so it needs no bins and no part is negative.

    Parameters
    ----------
    outcomes, forecasts, weights : array_like
        As for `ece`.

    Returns
    -------
    Decomposition

    Examples
    --------
    >>> parts = corp([0, 1, 0, 1], [0, 0, 0.5, 0.5])
    >>> parts.score, parts.miscalibration, parts.discrimination, parts.uncertainty
    (0.375, 0.125, 0.0, 0.25)
    """
    return statistics.corp(Sample.of(outcomes, forecasts, weights).table)


def cutoff_error(
    outcomes: ArrayLike, forecasts: ArrayLike, *, weights: ArrayLike | None = None
) -> Cutoff:
    """Return the largest ``|E[(Y - q) 1(q in I)]|`` over intervals I, with its interval.

    It needs no bins, and for calibrated forecasts it falls to 0 as cases accumulate. It is at
    most the ECE by distinct forecast, and at least the `regret` at any threshold.

    Parameters
    ----------
    outcomes, forecasts, weights : array_like
        As for `ece`.

    Returns
    -------
    Cutoff

    Examples
    --------
    >>> worst = cutoff_error([0, 1, 0, 0], [0.1, 0.5, 0.7, 0.9])
    >>> worst.error
    0.4
    >>> worst
    Cutoff calibration error 0.4
    Forecasts from 0.7 to 0.9 (50.0% of cases) average 0.8, and their outcomes 0.
    """
    return statistics.cutoff(Sample.of(outcomes, forecasts, weights).table)


def regret(
    outcomes: ArrayLike,
    forecasts: ArrayLike,
    *,
    weights: ArrayLike | None = None,
    ties: str = "worse",
) -> RegretCurve:
    """Return what an agent loses by taking the forecasts at face value, at every threshold.

    An agent with threshold c loses c by acting when the outcome is 0, and 1 - c by not acting
    when it is 1, so it acts when the forecast exceeds c. Its regret is its mean loss less that
    of the best cutoff on the same forecasts, chosen in hindsight.

    The area under the curve is half the miscalibration of `corp`.

    Parameters
    ----------
    outcomes, forecasts, weights : array_like
        As for `ece`.
    ties : {"worse", "act", "pass"}, default "worse"
        What the agent does on a forecast equal to c, which leaves it indifferent. By default,
        whichever turned out worse.

    Returns
    -------
    RegretCurve

    Examples
    --------
    >>> curve = regret([0, 0, 1, 1], [0.25, 0.25, 0.5, 0.5])
    >>> float(curve(0.75)), curve.worst, curve.worst_threshold
    (0.125, 0.25, 0.5)
    """
    ties = check.choice("ties", ties, TIE_RULES)
    return statistics.regret(Sample.of(outcomes, forecasts, weights).table, ties)


def _inner_edges(bins: int | ArrayLike, binning: str, table: FrequencyTable) -> Edges:
    if np.isscalar(bins):
        return Edges.of_bins(check.integer("bins", bins, 1, _MAX_BINS), binning, table)
    edges = check.vector("bins", bins)
    check.require("bins", edges, np.append(True, np.diff(edges) >= 0), "increasing")
    forecasts, ends = table.forecasts, Edges.of(edges[[0, -1]])
    if len(edges) < 2 or ends.low[0] > forecasts[0] or ends.high[1] < forecasts[-1]:
        raise PersuadeError(
            f"bins must be two or more edges that span the forecasts, {forecasts[0]} to"
            f" {forecasts[-1]}, but they run from {edges[0]} to {edges[-1]}"
        )
    return Edges.of(np.unique(edges)[1:-1])
