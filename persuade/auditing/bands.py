"""How many rows it takes to check a contract, and in which bands of forecasts.

Replacing each forecast by the mean of its band changes no action, as long as the agent's
thresholds are among the edges. So terms that hold for the banded forecast protect the agent,
and an audit need only estimate a few frequencies.
"""

from __future__ import annotations

import heapq
import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from persuade.checks import Floats, Ints, frozen
from persuade.data.states import States
from persuade.stats.paired import z_critical
from persuade.stats.table import Edges

#: The most edges that are added to the agent's thresholds.
_MAX_SPLITS = 400

#: The mean size of a standard normal variable.
MEAN_ABSOLUTE_NORMAL = math.sqrt(2 / math.pi)


@dataclass(frozen=True, eq=False)
class AuditPlan:
    """An audit that tells the truthful forecaster from any that breaks the terms."""

    rows: int
    edges: Floats
    pass_ece: float
    pass_resolution: float


def band_edges(inner: Floats, thresholds: Floats, ties: str) -> Edges:
    """Return edges that put a forecast on a threshold in the band of the action that it gets."""
    return Edges.of(inner).just_above(np.isin(inner, thresholds) & (ties == "pass"))


def resolution_second_moment(states: States) -> float:
    """Bound the mean square of one row's share of the measured resolution, for any predictor.

    A row adds 2 d (Y - g) + d ** 2, where g is the true probability in its band and d = g - mean.
    The mean square of that is under a convex function of g, so the prior itself has the most.
    """
    p, mean = states.means, states.mean
    squares = (p - mean) ** 2
    noisiest = np.clip(0.5, np.minimum(p, mean), np.maximum(p, mean))
    return float(states.weights @ (squares * (4 * noisiest * (1 - noisiest) + squares)))


class Planner:
    """Chooses bands for one prior and agent. Its sample sizes use the normal approximation.

    Every margin below is for one row, and shrinks as the square root of the rows.
    """

    def __init__(self, states: States, thresholds: Floats, confidence: float, ties: str) -> None:
        self._variance, self._outcome_variance = states.variance, states.mean * (1 - states.mean)
        self._z = z_critical(confidence)  # each of the two terms takes half the risk
        self._second_moment = resolution_second_moment(states)
        self._bandings = []
        first_cuts = band_edges(thresholds, thresholds, ties).below(states.means)
        for edges in _finer_bands(states, thresholds, first_cuts):
            cuts = band_edges(edges, thresholds, ties).below(states.means)
            cuts = np.unique(np.append([0, len(states)], cuts))
            self._bandings.append((edges, *states.pool(cuts[:-1], cuts[1:])))

    def plan(self, eps: float, resolution: float) -> AuditPlan | None:
        """Return the audit with the fewest rows, or None if no bands keep enough resolution."""
        plans = (self._plan_in(*bands, eps, resolution) for bands in self._bandings)
        return min(filter(None, plans), key=lambda plan: plan.rows, default=None)

    def _plan_in(
        self, edges: Floats, masses: Floats, means: Floats, eps: float, resolution: float
    ) -> AuditPlan | None:
        for_resolution = self._for_resolution(masses, means, resolution)
        if for_resolution is None:
            return None
        rows, marks = zip(self._for_ece(masses, means, eps), for_resolution, strict=True)
        return AuditPlan(math.ceil(max(rows)), frozen(np.unique(np.append([0, 1], edges))), *marks)

    def _for_ece(self, masses: Floats, means: Floats, eps: float) -> tuple[float, float]:
        """Return the rows and the mark that tell an ECE of 0 from one of `eps`."""
        variances = masses * means * (1 - means)
        # How far noise can raise the truthful forecaster's ECE, and lower that of one at eps.
        rise = MEAN_ABSOLUTE_NORMAL * np.sqrt(variances).sum() + self._z * math.sqrt(
            variances.sum()
        )
        fall = self._z * math.sqrt(self._outcome_variance + eps)
        return ((rise + fall) / eps) ** 2, float(eps * rise / (rise + fall))

    def _for_resolution(
        self, masses: Floats, means: Floats, resolution: float
    ) -> tuple[float, float] | None:
        """Return the rows and the mark that tell the truth's resolution from the floor."""
        if not resolution:
            return 0.0, 0.0
        floor, kept = resolution * self._variance, float(masses @ (means - masses @ means) ** 2)
        if kept <= floor:
            return None
        # How far noise can raise the resolution of one at the floor, and lower the truth's. It also
        # biases the figure upwards, by an amount that shrinks as the rows themselves.
        rise, fall = (
            self._z * math.sqrt(max(self._second_moment - r**2, 0)) for r in (floor, kept)
        )
        bias, gap = len(masses) * self._outcome_variance, kept - floor
        # With root = sqrt(rows), solve (rise + fall) / root + bias / root ** 2 = gap.
        root = (rise + fall + math.sqrt((rise + fall) ** 2 + 4 * gap * bias)) / (2 * gap)
        return root**2, (floor + rise / root + bias / root**2) / self._variance


def _finer_bands(states: States, thresholds: Floats, cuts: Ints) -> Iterator[Floats]:
    """Yield the thresholds, then more edges, each where it adds the most resolution.

    `cuts` are where the thresholds divide the states.
    """
    edges = thresholds.tolist()
    splits: list[tuple[float, float, int, int, int]] = []

    def consider(start: int, stop: int) -> None:
        if stop - start < 2:
            return
        mean = float(states.pool(np.array([start]), np.array([stop]))[1][0])
        low, high = states.means[start], states.means[stop - 1]
        edge = round(mean, 1 - math.floor(math.log10(high - low)))  # an edge that people can read
        if not low < edge < high:  # an edge at 1 would have no band above it
            above = min(max(int(states.means.searchsorted(mean)), start + 1), stop - 1)
            left, right = states.means[above - 1 : above + 1].tolist()
            edge = max((left + right) / 2, math.nextafter(left, 1))
        cut = int(states.means.searchsorted(edge))
        masses, means = states.pool(np.array([start, cut]), np.array([cut, stop]))
        heapq.heappush(splits, (-float(masses @ (means - mean) ** 2), edge, start, cut, stop))

    for start, stop in pairwise([0, *cuts, len(states)]):
        consider(start, stop)
    yield thresholds
    for _ in range(_MAX_SPLITS):
        if not splits:
            return
        _, edge, start, cut, stop = heapq.heappop(splits)
        consider(start, cut)
        consider(cut, stop)
        edges.append(edge)
        yield np.array(edges)
