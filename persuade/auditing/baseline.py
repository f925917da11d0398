"""What a calibrated forecaster would score: the same forecasts, with outcomes drawn from them."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np

from persuade.auditing.agent import Steps
from persuade.auditing.ranges import scan
from persuade.checks import Floats
from persuade.metrics.groups import Groups

#: More distinct forecasts than this are pooled for the simulation, into about as many runs.
MAX_GROUPS = 2**14


@dataclass(frozen=True, eq=False)
class Scores:
    """The error figures of one set of outcomes, and its curves on a grid."""

    figures: dict[str, float]
    frequency: Floats
    regret: Floats


@dataclass(frozen=True, eq=False)
class Scorer:
    """Scores real and simulated outcomes alike."""

    bin_edges: Floats
    scan_edges: Floats
    grid: Floats
    agent: Steps | None

    def __call__(self, groups: Groups) -> Scores:
        """Return every error figure of `groups`."""
        regret = groups.regret()
        figures = {
            "brier": groups.brier(),
            "miscalibration": groups.corp().miscalibration,
            "ece": groups.ece(),
            "binned_ece": groups.binned(self.bin_edges).ece(),
            "cutoff_error": groups.cutoff().error,
            "range_score": float(scan(groups, self.scan_edges)[1].max()),
            "worst_regret": regret.worst,
        }
        if self.agent is not None:
            figures["agent_ece"] = groups.binned(self.agent.thresholds).ece()
            figures["agent_regret"] = float(self.agent.stakes @ regret(self.agent.thresholds))
        ends = np.append(groups.blocks[1:], len(groups.forecasts)) - 1
        corners = groups.forecasts[np.column_stack([groups.blocks, ends]).ravel()]
        fit = np.interp(self.grid, corners, groups.recalibrated().forecasts.repeat(2))
        return Scores(figures, fit, regret(self.grid))


def simulate(
    groups: Groups, scorer: Scorer, observed: Scores, count: int, rng: np.random.Generator
) -> tuple[Floats, list[Scores]]:
    """Return the real figures, measured as the simulated ones are, and `count` simulations."""
    runs = groups if len(groups.forecasts) <= MAX_GROUPS else _pooled(groups, scorer)
    rows = runs.masses.astype(np.int64)
    draws = [
        scorer(replace(runs, positives=rng.binomial(rows, runs.forecasts).astype(np.float64)))
        for _ in range(count)
    ]
    if runs is groups:
        return np.array(list(observed.figures.values())), draws
    # Pooling barely moves the other figures, but this one is about the single forecasts.
    for draw, ece in zip(draws, _distinct_eces(groups, count, rng), strict=True):
        draw.figures["ece"] = ece
    figures = scorer(runs).figures | {"ece": observed.figures["ece"]}
    return np.array(list(figures.values())), draws


def _pooled(groups: Groups, scorer: Scorer) -> Groups:
    """Pool neighbours into runs with few rows and little noise, which cross no bin or threshold."""
    q, masses = groups.forecasts, groups.masses
    noise = masses * q * (1 - q)
    size = (masses / groups.total + noise / noise.sum()).cumsum()
    edges = [q[size.searchsorted(np.linspace(0, size[-1], MAX_GROUPS, endpoint=False))]]
    edges += [scorer.bin_edges, scorer.scan_edges]
    if scorer.agent is not None:
        thresholds = scorer.agent.thresholds.astype(groups.precision)
        edges += [thresholds, np.nextafter(thresholds, 2)]
    return groups.binned(np.concatenate(edges))


def _distinct_eces(groups: Groups, count: int, rng: np.random.Generator) -> Floats:
    """Draw the ECE by distinct forecast, a sum of very many independent terms.

    The draws have its exact mean and variance. They are Poisson in shape, which is right for
    rare events, where each adds 1, and is normal otherwise.
    """
    from scipy.special import gammaln, xlog1py, xlogy

    n, q = groups.masses, groups.forecasts
    k = np.minimum(np.floor(n * q) + 1, n)
    # De Moivre's formula for the mean absolute deviation of a binomial.
    ways = gammaln(n + 1) - gammaln(k + 1) - gammaln(n - k + 1)
    deviations = 2 * k * np.exp(ways + xlogy(k, q) + xlog1py(n - k + 1, -q))
    variance = max(float(np.sum(n * q * (1 - q) - deviations**2)), 0.0)
    draws = deviations.sum() + rng.poisson(variance, count) - variance
    return np.asarray(draws / groups.total)


def p_values(observed: Floats, simulated: Floats) -> tuple[Floats, float]:
    """Return the p-value of each figure, and one for all of them together.

    For a calibrated forecaster the real outcomes are one more simulation, so the rank of their
    largest standardised figure is an exact test.
    """
    table = np.vstack([observed, simulated])
    noise = 1e-9 * np.abs(table).max(axis=0) + 1e-300  # equal scores must tie, despite rounding
    each = (table >= observed - noise).mean(axis=0)
    worst = ((table - table.mean(axis=0)) / (table.std(axis=0) + 1e3 * noise)).max(axis=1)
    return each, float((worst >= worst[0] - 1e-6).mean())


def limit(simulated: Floats, confidence: float) -> Floats:
    """Return the simulated value that a figure must pass to have p <= 1 - `confidence`."""
    beyond = max(math.floor((1 - confidence) * (len(simulated) + 1) + 1e-9), 1)
    return np.asarray(np.sort(simulated, axis=0)[-beyond])
