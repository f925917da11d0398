"""The states of a prior, and the questions that the solver may ask about them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from persuade.checks import Floats, Ints

_LEAST_WIDTH = 1e-300  # keeps a range that is a single point from dividing 0 by 0

Source: TypeAlias = Callable[["States", Ints], "States"]


@dataclass(frozen=True, eq=False)
class States:
    """A distribution on [0, 1], as masses in disjoint, increasing ranges.

    State i has mass ``weights[i]`` and mean ``means[i]``, and lies somewhere from ``lows[i]``
    to ``highs[i]``. A finite prior's ranges are points. A continuous prior, or a summary of
    many scores, has true ranges, and `source` describes chosen ones again in finer detail.

    A run of states is given by two cuts, as a slice is.
    """

    means: Floats
    weights: Floats
    lows: Floats
    highs: Floats
    #: Given the positions of some ranges, returns states that cover those and perhaps others,
    #: with weights on the scale of the whole prior. Ranges that cannot be divided come back as
    #: they were. A source that keeps the user's data alive has ``holds_data = True``. One that
    #: can divide ranges at any point has a method ``cut_at``.
    source: Source | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        for array in (self.means, self.weights, self.lows, self.highs):
            array.flags.writeable = False

    @classmethod
    def points(cls, values: Floats, weights: Floats) -> States:
        """Return the states for distinct, increasing `values` with positive `weights`."""
        return cls(values, weights, values, values)

    @classmethod
    def of_masses(
        cls, means: Floats, masses: Floats, lows: Floats, highs: Floats, source: Source | None
    ) -> States:
        """Return the states for `masses` of any total. Points need no source."""
        weights = masses / masses.sum()
        if not weights.all():  # some were too light for float64
            means, weights, lows, highs = (x[weights > 0] for x in (means, weights, lows, highs))
        if (lows == highs).all():
            return cls.points(means, weights)
        return cls(means, weights, lows, highs, source)

    @classmethod
    def joined(cls, one: Sequence[Floats], other: Sequence[Floats], source: Any = None) -> States:
        """Return the states in two sets of `columns`, in increasing order."""
        means, weights, lows, highs = map(np.concatenate, zip(one, other, strict=True))
        order = lows.argsort(kind="stable")
        return cls(means[order], weights[order], lows[order], highs[order], source)

    def columns(self, at: Any) -> tuple[Floats, Floats, Floats, Floats]:
        """Return the means, weights, lows and highs of the states `at` some index."""
        return self.means[at], self.weights[at], self.lows[at], self.highs[at]

    def __len__(self) -> int:
        return len(self.means)

    def __reduce__(self) -> tuple[Any, ...]:
        return States, (self.means, self.weights, self.lows, self.highs, self.detached().source)

    def detached(self) -> States:
        """Return these states without a reference to the data that they summarise."""
        if not getattr(self.source, "holds_data", False):
            return self
        states = States(self.means, self.weights, self.lows, self.highs)
        object.__setattr__(states, "_running", self._running)  # too slow to sum again in each solve
        return states

    @cached_property
    def exact(self) -> bool:
        """Whether every state is a single probability."""
        return self.lows is self.highs or bool((self.lows == self.highs).all())

    @property
    def has_density(self) -> bool:
        """Whether the ranges come from a density, and so can be divided at any point."""
        return hasattr(self.source, "cut_at")

    @cached_property
    def hull(self) -> tuple[float, float]:
        """The least and the greatest probability."""
        return float(self.lows[0]), float(self.highs[-1])

    @cached_property
    def mean(self) -> float:
        """The probability of outcome 1."""
        total = self._running.item(0, -1) + self._running.item(1, -1)
        return min(max(float(total.imag / total.real), self.hull[0]), self.hull[1])

    @cached_property
    def variance(self) -> float:
        """The variance of the states' means."""
        return float(self.weights @ (self.means - self.mean) ** 2)

    @cached_property
    def _running(self) -> NDArray[np.complex128]:
        """Cumulative sums of the mass and the first moment, and under them their rounding errors.

        Without the errors, a mass of 1e-12 that follows a mass of 1 would keep four digits.
        """
        # As complex numbers, the mass and the moment are summed in one pass.
        sums, errors = table = np.zeros((2, len(self) + 1), complex)
        terms = np.empty(len(self), complex)
        terms.real, terms.imag = self.weights, self.weights * self.means
        before, after = sums[:-1], terms.cumsum(out=sums[1:])
        # Knuth's TwoSum gives the exact error of each addition. It works in place, to save memory.
        added = after - before
        terms -= added
        np.subtract(after, added, out=added)
        terms += np.subtract(before, added, out=added)
        terms.cumsum(out=errors[1:])
        return table

    def _sums(self, starts: Ints, stops: Ints) -> tuple[Floats, Floats]:
        sums, errors = self._running
        change = (sums[stops] - sums[starts]) + (errors[stops] - errors[starts])
        return change.real, change.imag

    def cumulative(self) -> tuple[Floats, Floats]:
        """Return the mass and the first moment before each cut."""
        totals = self._running.sum(axis=0)
        return totals.real, totals.imag

    def holding(self, masses: Floats) -> Ints:
        """Return the state within which the mass from the left reaches each of `masses`."""
        return self._running[0, 1:].searchsorted(masses)

    def pool(self, starts: Ints, stops: Ints) -> tuple[Floats, Floats]:
        """Return the mass and the mean of each non-empty run."""
        masses, moments = self._sums(starts, stops)
        masses = np.maximum(masses, self.weights[starts])
        means = np.maximum(moments / masses, self.means[starts])
        return masses, np.minimum(means, self.means[stops - 1])

    def excess(self, points: Floats, stops: Ints) -> Floats:
        """Bound E[max(p - point, 0)] over the states before each stop, from above.

        The bound is exact unless the point is inside a range. That range's mass is then taken
        to lie at its two ends, the widest spread that has its mean.
        """
        first = np.minimum(self.highs.searchsorted(points), stops - 1)
        masses, moments = self._sums(first + 1, stops)
        above = self.means[first] - points
        if not self.exact:
            low, high = self.lows[first], self.highs[first]
            at_low = (high - self.means[first]) / np.maximum(high - low, _LEAST_WIDTH)
            above += at_low * np.maximum(points - low, 0)
        return np.maximum(moments - points * masses + self.weights[first] * above, 0)

    @cached_property
    def _borders(self) -> Floats:
        """The ends of the hull, and the points halfway between neighbouring states."""
        return np.concatenate([self.lows[:1], self.edges(np.arange(1, len(self))), self.highs[-1:]])

    def below(self, points: Floats) -> tuple[Floats, Floats, Floats]:
        """Estimate the mass and the first moment below each point, and the density at it.

        Each range gets the linear density that has its mean. A single probability is spread out
        halfway to its neighbours.
        """
        at = self._borders[1:-1].searchsorted(points)
        low, width = self._borders[at], self._borders[at + 1] - self._borders[at]
        t, weight = ((points - low) / width).clip(0, 1), self.weights[at]
        skew = (6 * (self.means[at] - low) / width - 3).clip(-1, 1)
        mass, moment = self._sums(np.zeros_like(at), at)
        part = weight * t * (1 + skew * (t - 1))
        moment += low * part + weight * width * t**2 * (1 / 2 + skew * (2 * t / 3 - 1 / 2))
        return mass + part, moment, weight / width * (1 + skew * (2 * t - 1))

    def edges(self, cuts: Ints) -> Floats:
        """Return the probability at each inner cut: halfway between its two states."""
        return halfway(self.highs[cuts - 1], self.lows[cuts])

    def refined(self, positions: Ints) -> States:
        """Return the same distribution with the ranges at `positions` in finer detail."""
        positions = np.unique(positions[self.lows[positions] < self.highs[positions]])
        if self.source is None or not len(positions):
            return self
        return self._replaced(positions, self.source(self, positions))

    def cut_at(self, points: Floats) -> States:
        """Return the same distribution with ranges that end at `points`, if the source can."""
        cut = getattr(self.source, "cut_at", None)
        at = np.minimum(self.highs.searchsorted(points), len(self) - 1)
        inside = (self.lows[at] < points) & (points < self.highs[at])
        if cut is None or not inside.any():
            return self
        positions = np.unique(at[inside])
        return self._replaced(positions, cut(self, positions, points[inside]))

    def _replaced(self, positions: Ints, parts: States) -> States:
        kept = np.ones(len(self), dtype=bool)
        kept[positions] = kept[self.lows.searchsorted(parts.lows, side="right") - 1] = False
        return States.joined(self.columns(kept), parts.columns(slice(None)), self.source)


def halfway(below: Floats, above: Floats) -> Floats:
    """Return edges that exceed `below` and do not exceed `above`, even for adjacent floats."""
    middle = below / 2 + above / 2
    return np.where(middle > below, middle, above)
