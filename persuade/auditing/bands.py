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
from statistics import NormalDist

import numpy as np

from persuade.checks import Floats, frozen
from persuade.data.states import States

_MAX_SPLITS = 400


@dataclass(frozen=True, eq=False)
class Design:
    """An audit that tells the truthful forecaster from any that breaks the terms."""

    rows: int
    edges: Floats
    max_ece: float
    min_resolution: float


class Planner:
    """Chooses bands for one prior and agent. Its sample sizes use the normal approximation."""

    def __init__(self, states: States, thresholds: Floats, confidence: float) -> None:
        self.variance, mean = states.variance, states.mean
        self.uncertainty = mean * (1 - mean)
        self.z = NormalDist().inv_cdf((1 + confidence) / 2)  # half the risk for each of two terms
        # A row adds 2 d (Y - g) + d ** 2 to the resolution, where d = g - mean. The mean square of
        # that is under this convex function of g, so no predictor has more than the prior's.
        squares = (states.means - mean) ** 2
        middle = np.clip(0.5, np.minimum(states.means, mean), np.maximum(states.means, mean))
        self.sway = float(states.weights @ (squares * (4 * middle * (1 - middle) + squares)))
        self.bandings = []
        for edges in _finer_bands(states, thresholds):
            cuts = np.unique(np.append([0, len(states)], states.means.searchsorted(edges)))
            masses, means = states.pool(cuts[:-1], cuts[1:])
            self.bandings.append((edges, masses, means))

    def design(self, eps: float, resolution: float) -> Design | None:
        """Return the audit with the fewest rows, or None if no bands keep enough resolution."""
        designs = filter(None, (self._on(*bands, eps, resolution) for bands in self.bandings))
        return min(designs, key=lambda design: design.rows, default=None)

    def _on(
        self, edges: Floats, masses: Floats, means: Floats, eps: float, resolution: float
    ) -> Design | None:
        # Each figure of noise is for one row, and falls as the root of the rows.
        noise = masses * means * (1 - means)
        honest = math.sqrt(2 / math.pi) * np.sqrt(noise).sum() + self.z * math.sqrt(noise.sum())
        lucky = self.z * math.sqrt(self.uncertainty + eps)
        roots, mark = [(honest + lucky) / eps], 0.0
        if resolution:
            floor = resolution * self.variance
            kept = float(masses @ (means - masses @ means) ** 2)
            if kept <= floor:
                return None
            above, below = (self.z * math.sqrt(max(self.sway - r**2, 0)) for r in (floor, kept))
            bias, room = len(masses) * self.uncertainty, kept - floor
            root = (above + below + math.sqrt((above + below) ** 2 + 4 * room * bias)) / (2 * room)
            roots.append(root)
            mark = (
                floor + room * (above + bias / root) / (above + below + bias / root)
            ) / self.variance
        everything = frozen(np.unique(np.append([0, 1], edges)))
        max_ece = float(eps * honest / (honest + lucky))
        return Design(math.ceil(max(roots) ** 2), everything, max_ece, mark)


def _finer_bands(states: States, thresholds: Floats) -> Iterator[Floats]:
    """Yield the thresholds, then more edges, each where it adds the most resolution."""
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

    for start, stop in pairwise([0, *states.means.searchsorted(thresholds), len(states)]):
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
