"""The discretizer: the prior pooled into bins, which split where the price has a kink."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from persuade.checks import Floats, Ints
from persuade.data.states import States
from persuade.solver.binary.pricing import Price
from persuade.tolerances import TINY

_FIRST_BINS = 32
#: One round on all of so many states is quicker than several rounds on bins.
_FEW_STATES = 128
#: Atoms nearer than this share of their size cost digits, so they part only if the gap asks.
_CLOSE = 1e-6
#: A bin splits into this many parts, or twice as many if at most `_FEW_SPLITS` bins split.
_PARTS, _FEW_SPLITS = 8, 16


@dataclass(frozen=True, eq=False)
class Bins:
    """Runs of states, each pooled into an atom at its mean.

    This is a contraction of the prior, so whatever is feasible for it is feasible for the prior.
    The outer atoms are the ends of the support, with no mass unless a state lies there.
    """

    states: States
    cuts: Ints
    masses: Floats
    atoms: Floats

    @classmethod
    def at(cls, states: States, cuts: Ints) -> Bins:
        """Return the bins between `cuts`, which may repeat and come in any order."""
        size, (low, high) = len(states), states.hull
        # Dividing by the distance between two probabilities under TINY could overflow, so they
        # all share the first bin, whose atom is the least of them.
        tiny = int(states.means.searchsorted(TINY))
        cuts = np.append(0, np.maximum(np.concatenate([(1, size - 1, size), cuts]), tiny))
        cuts.sort()
        cuts = cuts[np.append(True, cuts[1:] > cuts[:-1])]
        masses, atoms = states.pool(cuts[:-1], cuts[1:])
        if tiny:
            atoms[0] = low
        if low < atoms[0]:
            cuts, masses, atoms = np.append(0, cuts), np.append(0, masses), np.append(low, atoms)
        if high > max(atoms[-1], TINY):
            cuts, masses = np.append(cuts, size), np.append(masses, 0)
            atoms = np.append(atoms, high)
        return cls(states, cuts, masses, atoms)

    @classmethod
    def first(cls, states: States) -> Bins:
        """Return a few bins with equally many states."""
        size, means = len(states), states.means
        if size > _FEW_STATES:
            return cls.at(states, np.arange(_FIRST_BINS) * size // _FIRST_BINS)
        close = _CLOSE * np.minimum(means[1:], means[-1] - means[0])
        apart = means[1:] - means[:-1] > close + TINY
        if states.exact and apart.all():
            return cls(states, np.arange(size + 1), states.weights, means)
        return cls.at(states, apart.nonzero()[0] + 1)

    @property
    def means(self) -> Floats:
        """The mean of each bin. It is the atom, unless that stands for probabilities under TINY."""
        if self.atoms[0] >= TINY or self.cuts[1] < 2:
            return self.atoms
        return np.append(self.states.pool(self.cuts[:1], self.cuts[1:2])[1], self.atoms[1:])

    def pooling_losses(self, price: Price) -> tuple[Ints, Floats]:
        """Return the bins that hold a kink, and how much pooling each lowers the expected price.

        The price is linear on every other bin, so pooling those changes nothing.
        """
        kinks = price.corners[1:-1]
        stops = self.cuts[kinks + 1]
        pooled = stops - self.cuts[kinks] > (1 if self.states.exact else 0)
        if not pooled.any():
            return kinks, np.zeros(len(kinks))
        excess = self.states.excess(self.atoms[kinks], stops) * pooled
        return kinks, excess * (price.slopes[1:] - price.slopes[:-1])

    def refined(self, chosen: Ints, cell_ends: Floats) -> Bins:
        """Return finer bins where `chosen`, or these if there are none.

        Dividing a state means integrating, or reading the data again. That is costly, so it waits
        until every chosen bin is down to one state.
        """
        starts = self.cuts[chosen]
        several = self.cuts[chosen + 1] - starts > 1
        if several.any():
            bins = self._split(chosen[several], cell_ends)
            return bins if len(bins.cuts) > len(self.cuts) else self
        old = self.states
        with_neighbours = (starts[:, None] + np.arange(-1, 2)).clip(0, len(old) - 1)
        states = old.refined(with_neighbours.ravel())
        if np.array_equal(states.lows, old.lows) and np.array_equal(states.highs, old.highs):
            return self
        moved = np.append(states.means.searchsorted(old.lows), len(states))
        bins = self.at(states, moved[self.cuts])
        return bins._split(bins.cuts.searchsorted(moved[starts], side="right") - 1, cell_ends)

    def _split(self, chosen: Ints, cell_ends: Floats) -> Bins:
        """Split the `chosen` bins evenly, at their atoms, and at a few of the cells' ends."""
        starts, stops, means = self.cuts[chosen], self.cuts[chosen + 1], self.states.means
        parts = _PARTS if len(chosen) > _FEW_SPLITS else 2 * _PARTS
        even = starts[:, None] + np.outer(stops - starts, np.arange(1, parts)) // parts
        first = cell_ends.searchsorted(means[starts])
        last = cell_ends.searchsorted(means[stops - 1])
        inside = first[:, None] + np.outer(last - first, np.arange(parts)) // parts
        points = np.append(self.atoms[chosen], cell_ends[inside[last > first]])
        cuts = np.concatenate([self.cuts, even.ravel(), means.searchsorted(points)])
        return self.at(self.states, cuts)
