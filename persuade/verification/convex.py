"""Convex piecewise-linear functions."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from persuade.checks import Floats
from persuade.data.states import States
from persuade.verification.prior import blocks


@dataclass(frozen=True, eq=False)
class Polyline:
    """A function that is linear between its increasing `knots`."""

    knots: Floats
    values: Floats

    @property
    def slopes(self) -> Floats:
        """The slope of each piece."""
        return np.diff(self.values) / np.diff(self.knots)

    @property
    def size(self) -> Polyline:
        """The size of the terms in each value, which sets its rounding error."""
        return Polyline(self.knots, np.abs(self.values))

    def __call__(self, x: Floats) -> Floats:
        """Interpolate from both ends, so that a huge value at one spoils no digit at the other."""
        if len(self.knots) == 1:
            return np.full(x.shape, self.values[0])
        right = self.knots.searchsorted(x).clip(1, len(self.knots) - 1)
        a, b = self.knots[right - 1], self.knots[right]
        lower, upper = (b - x) / (b - a), (x - a) / (b - a)
        return np.asarray(lower * self.values[right - 1] + upper * self.values[right])

    def convexified(self) -> Polyline:
        """Return the greatest convex function below this one."""
        x, y = self.knots.tolist(), self.values.tolist()
        stack = [(0, -np.inf)]  # each corner, with the slope that leads to it
        for new in range(1, len(x)):
            while True:
                last, before = stack[-1]
                slope = (y[new] - y[last]) / (x[new] - x[last])
                if slope > before or last == 0:
                    break
                stack.pop()
            stack.append((new, slope))
        corners = [corner for corner, _ in stack]
        return Polyline(self.knots[corners], self.values[corners])

    def between(self, low: float, high: float) -> Polyline:
        """Return the part of this function from `low` to `high`."""
        knots = np.unique(self.knots.clip(low, high))
        return Polyline(knots, self(knots))

    def flattened(self, alpha: float) -> Polyline:
        """Return ``min over g of f(g) + alpha |x - g|`` for x in [0, 1], for a convex f."""
        kept = slice(self.slopes.searchsorted(-alpha), self.slopes.searchsorted(alpha, "right") + 1)
        x, y = self.knots[kept], self.values[kept]
        ends = y[0] + alpha * x[0], y[-1] + alpha * (1 - x[-1])
        knots, first = np.unique(np.concatenate([x, [0, 1]]), return_index=True)
        return Polyline(knots, np.append(y, ends)[first])

    def expectation(self, states: States) -> float:
        """Return the mean over `states`, with each range spread to its ends.

        For a convex function that is the most that any distribution in those ranges gives.
        """
        parts = []
        for block in blocks(len(states)):
            lows, highs = states.lows[block], states.highs[block]
            values = self(lows)
            if not states.exact:
                share = (states.means[block] - lows) / np.maximum(highs - lows, 1e-300)
                values = (1 - share) * values + share * self(highs)
            parts.append((states.weights[block] * values).sum())
        return float(np.sum(parts))
