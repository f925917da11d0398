"""The discretizer: the prior pooled into bins, which split where the price has a kink."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from persuade.checks import Floats, Ints
from persuade.data.states import States
from persuade.solver.price import Price

_FIRST_BINS = 32
_FEW_STATES = 128  # one round on all of these is quicker than several on bins
_PARTS = 8


@dataclass(frozen=True, eq=False)
class Bins:
    """Runs of states, each pooled into an atom at its mean.

    This is a contraction of the prior, so whatever is feasible for it is feasible for the prior.
    The outer atoms are the ends of the hull, with no mass unless a state lies there.
    """

    states: States
    cuts: Ints
    masses: Floats
    atoms: Floats

    @classmethod
    def at(cls, states: States, cuts: Ints) -> Bins:
        """Return the bins between `cuts`, which may repeat and come in any order."""
        size = len(states)
        cuts = np.concatenate([(0, 1, size - 1, size), cuts])
        cuts.sort()
        cuts = cuts[np.append(True, cuts[1:] > cuts[:-1])]
        masses, atoms = states.pool(cuts[:-1], cuts[1:])
        low, high = states.hull
        if low < atoms[0]:
            cuts, masses, atoms = np.append(0, cuts), np.append(0, masses), np.append(low, atoms)
        if high > atoms[-1]:
            cuts, masses, atoms = (
                np.append(cuts, size),
                np.append(masses, 0),
                np.append(atoms, high),
            )
        return cls(states, cuts, masses, atoms)

    @classmethod
    def first(cls, states: States) -> Bins:
        """Return a few bins with equally many states."""
        size, means = len(states), states.means
        if size > _FEW_STATES:
            return cls.at(states, np.arange(_FIRST_BINS) * size // _FIRST_BINS)
        # Atoms that all but coincide cost digits, so such states part only if the gap asks.
        apart = means[1:] - means[:-1] > 1e-6 * np.minimum(means[1:], means[-1] - means[0])
        if states.exact and apart.all():
            return cls(states, np.arange(size + 1), states.weights, means)
        return cls.at(states, apart.nonzero()[0] + 1)

    def losses(self, price: Price) -> tuple[Ints, Floats]:
        """Return the bins that hold a kink, and how much pooling each lowers the expected price."""
        kinks = price.corners[1:-1]
        stops = self.cuts[kinks + 1]
        pooled = stops - self.cuts[kinks] > (1 if self.states.exact else 0)
        if not pooled.any():
            return kinks, np.zeros(len(kinks))
        excess = self.states.excess(self.atoms[kinks], stops) * pooled
        return kinks, excess * (price.slopes[1:] - price.slopes[:-1])

    def split(self, chosen: Ints, landmarks: Floats) -> Bins:
        """Split the `chosen` bins evenly, at their atoms, and at a few increasing `landmarks`."""
        starts, stops = self.cuts[chosen], self.cuts[chosen + 1]
        parts = _PARTS if len(chosen) > 16 else 2 * _PARTS
        even = starts[:, None] + np.outer(stops - starts, np.arange(1, parts)) // parts
        means = self.states.means
        first, last = (
            landmarks.searchsorted(means[starts]),
            landmarks.searchsorted(means[stops - 1]),
        )
        inside = first[:, None] + np.outer(last - first, np.arange(parts)) // parts
        marks = np.append(self.atoms[chosen], landmarks[inside[last > first]])
        return self.at(
            self.states, np.concatenate([self.cuts, even.ravel(), means.searchsorted(marks)])
        )

    def refined(self, chosen: Ints, landmarks: Floats) -> Bins:
        """Return finer bins, or these if there are none.

        Going back to the prior's source is costly, so that waits until every chosen bin is
        down to one state.
        """
        starts = self.cuts[chosen]
        several = self.cuts[chosen + 1] - starts > 1
        if several.any():
            return self.split(chosen[several], landmarks)
        old = self.states
        near = (starts[:, None] + np.arange(-1, 2)).clip(0, len(old) - 1)
        states = old.refined(near.ravel())
        if np.array_equal(states.lows, old.lows) and np.array_equal(states.highs, old.highs):
            return self
        moved = np.append(states.means.searchsorted(old.lows), len(states))
        bins = self.at(states, moved[self.cuts])
        return bins.split(bins.cuts.searchsorted(moved[starts], side="right") - 1, landmarks)
