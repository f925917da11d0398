"""The measures of one forecaster's errors, and their results."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from persuade import checks as check
from persuade.checks import Floats
from persuade.errors import PersuadeError
from persuade.results import AsDict, StaysFrozen
from persuade.rounding import equal
from persuade.stats.sample import BINNINGS, TIE_RULES, Edges, FrequencyTable, Sample
from persuade.text import Printable, Summary


@dataclass(frozen=True, repr=False)
class Decomposition(Printable, AsDict):
    """A Brier score, split as ``miscalibration - discrimination + uncertainty``.

    Attributes
    ----------
    score : float
        The Brier score.
    miscalibration : float
        What isotonic recalibration would take off the score.
    discrimination : float
        How far the recalibrated forecasts beat the base rate.
    uncertainty : float
        The score of always forecasting the base rate.

    Examples
    --------
    >>> from persuade.metrics import corp
    >>> corp([0, 1], [0.25, 0.75])
    Brier score 0.0625 = miscalibration 0.0625 - discrimination 0.25 + uncertainty 0.25
    """

    score: float
    miscalibration: float
    discrimination: float
    uncertainty: float

    @classmethod
    def of(cls, table: FrequencyTable) -> Decomposition:
        """Split a table's score by its isotonic fit."""
        score, fit, rate = table.brier(), table.recalibrated, table.recalibrated.base_rate
        return cls(score, max(score - fit.brier(), 0.0), fit.resolution(), rate * (1 - rate))

    def summary(self) -> Summary:
        """Return what it prints as."""
        line = (
            f"Brier score {self.score:.4g} = miscalibration {self.miscalibration:.4g}"
            f" - discrimination {self.discrimination:.4g} + uncertainty {self.uncertainty:.4g}"
        )
        return Summary([line])


@dataclass(frozen=True, repr=False)
class Cutoff(Printable, AsDict):
    """The calibration error over one interval of forecasts.

    Attributes
    ----------
    error : float
        ``mass * abs(forecast - frequency)``.
    low, high : float
        The least and the greatest forecast in the interval.
    mass : float
        The interval's share of the cases.
    forecast, frequency : float
        Its mean forecast and its mean outcome.

    Examples
    --------
    >>> from persuade.metrics import cutoff_error
    >>> worst = cutoff_error([0, 1, 0, 0], [0.1, 0.5, 0.7, 0.9])
    >>> worst.low, worst.high, worst.forecast > worst.frequency
    (0.7, 0.9, True)
    """

    error: float
    low: float
    high: float
    mass: float
    forecast: float
    frequency: float

    @classmethod
    def of(cls, table: FrequencyTable, start: int, stop: int) -> Cutoff:
        """Return the error over the entries from `start` up to, but without, `stop`."""
        q, masses = table.forecasts[start:stop], table.masses[start:stop]
        mass, expected = float(masses.sum()), float(masses @ q)
        observed = float(table.positives[start:stop].sum())
        error, share = abs(expected - observed) / table.total, mass / table.total
        return cls(error, float(q[0]), float(q[-1]), share, expected / mass, observed / mass)

    @classmethod
    def worst(cls, table: FrequencyTable) -> Cutoff:
        """Return the interval with the greatest error either way, or all if none has any."""
        excess = np.append(0.0, np.cumsum(table.masses * table.forecasts - table.positives))
        start, stop = sorted((int(excess.argmin()), int(excess.argmax())))
        return cls.of(table, start, stop or len(table))

    def summary(self) -> Summary:
        """Return what it prints as."""
        where = f"Forecasts from {self.low:.4g} to {self.high:.4g} ({self.mass:.1%} of cases)"
        means = f"average {self.forecast:.4g}, and their outcomes {self.frequency:.4g}."
        return Summary([f"Cutoff calibration error {self.error:.4g}", f"{where} {means}"])


@dataclass(frozen=True, repr=False, eq=False)
class RegretCurve(Printable, StaysFrozen):
    """Regret as a function of the agent's threshold. Call it on a number or an array.

    Attributes
    ----------
    ties : str
        What the agent does on a forecast that equals its threshold: "worse", "act" or "pass".
    worst : float
    worst_threshold : float

    Examples
    --------
    >>> from persuade.metrics import regret
    >>> curve = regret([0, 0, 1, 1], [0.25, 0.25, 0.5, 0.5])
    >>> curve([0.1, 0.4, 0.8]).round(3)
    array([0.05, 0.  , 0.1 ])
    >>> curve
    Regret is at most 0.25, which it reaches at threshold 0.5
    """

    ties: str
    _stated: FrequencyTable

    def __call__(self, thresholds: ArrayLike) -> Floats:
        """Return the regret at each of `thresholds`, in their shape."""
        at = check.floats("thresholds", thresholds)
        check.require("thresholds", at, (at >= 0) & (at <= 1), "in [0, 1]")
        return self._at(Edges.of(at), self.ties)

    @property
    def worst(self) -> float:
        """The greatest regret over all thresholds in [0, 1], whatever the rule for ties."""
        return self._peak[0]

    @property
    def worst_threshold(self) -> float:
        """A threshold at which the regret is greatest, or just beside which, for some `ties`."""
        return self._peak[1]

    def _at(self, thresholds: Edges, ties: str) -> Floats:
        # On a calibrated forecast both actions gain the same at a tie, so any rule will do.
        best = self._stated.recalibrated.gains(Edges.exact(thresholds.values), "act")
        return np.maximum(best - self._stated.gains(thresholds, ties), 0.0)

    @cached_property
    def _peak(self) -> tuple[float, float]:
        # The curve is convex between neighbouring forecasts, so it peaks at one of them. A
        # threshold just to one side of that forecast takes the worse action under any rule.
        forecasts = self._stated.forecasts
        regrets = self._at(Edges.exact(forecasts), "worse")
        worst, where = float(regrets.max()), float(forecasts[regrets.argmax()])
        # Regret is a difference of terms no larger than the threshold or the base rate.
        size = max(where, self._stated.base_rate)
        return 0.0 if equal(worst, 0.0, size) else worst, where

    def to_dict(self) -> dict[str, Any]:
        """Return the peak of the curve, as values that `json.dumps` accepts."""
        return {"worst": self.worst, "worst_threshold": self.worst_threshold, "ties": self.ties}

    def summary(self) -> Summary:
        """Return what it prints as."""
        at = "at" if self.ties == "worse" else "at or just beside"
        where = f"which it reaches {at} threshold {self.worst_threshold:.4g}"
        return Summary([f"Regret is at most {self.worst:.4g}, {where}"])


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
    return table.ece(exponent)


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
    return Decomposition.of(Sample.of(outcomes, forecasts, weights).table)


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
    return Cutoff.worst(Sample.of(outcomes, forecasts, weights).table)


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
    return RegretCurve(ties, Sample.of(outcomes, forecasts, weights).table)


def _inner_edges(bins: int | ArrayLike, binning: str, table: FrequencyTable) -> Edges:
    if np.isscalar(bins):
        return Edges.of_bins(check.integer("bins", bins, 1, 1_000_000), binning, table)
    edges = check.vector("bins", bins)
    check.require("bins", edges, np.append(True, np.diff(edges) >= 0), "increasing")
    forecasts, ends = table.forecasts, Edges.of(edges[[0, -1]])
    if len(edges) < 2 or ends.low[0] > forecasts[0] or ends.high[1] < forecasts[-1]:
        raise PersuadeError(
            f"bins must be two or more edges that span the forecasts, {forecasts[0]} to"
            f" {forecasts[-1]}, but they run from {edges[0]} to {edges[-1]}"
        )
    return Edges.of(np.unique(edges)[1:-1])
