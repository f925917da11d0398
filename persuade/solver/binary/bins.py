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
#: With narrow bins come cuts this far from each end, as shares of the prior's range.
#: A tail lighter than the second number stays whole, or its end would be too light to see.
_TAILS, _HEAVY_TAIL = np.array([5e-7, 5e-6]), 1e-4
#: Half the width of the bin around a likely kink, at most and as a share of the distance to the
#: next. Pooling loses the square of the width, so such bins lose about 1e-11 in all.
_NARROW, _NARROW_SHARE = 2e-6, 2e-3
#: A rough kink gets this many times the room, and only in a bin that holds at most so many.
_ROUGH, _KINKS_IN_A_BIN = 8, 8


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
        until every chosen bin is down to one state, unless many bins of a density are chosen.
        """
        starts = self.cuts[chosen]
        several = self.cuts[chosen + 1] - starts > 1
        old = states = self.states
        if not several.any():
            with_neighbours = (starts[:, None] + np.arange(-1, 2)).clip(0, len(old) - 1)
            states = old.refined(with_neighbours.ravel())
        elif len(chosen) > _FEW_SPLITS and hasattr(old.source, "cut_at"):
            states = old.refined(starts[~several])
        same = states is old or (
            np.array_equal(states.lows, old.lows) and np.array_equal(states.highs, old.highs)
        )
        if same:
            bins = self._split(chosen[several], cell_ends) if several.any() else self
            return bins if len(bins.cuts) > len(self.cuts) else self
        moved = self._cuts_in(states)
        bins = self.at(states, moved)
        return bins._split(bins.cuts.searchsorted(moved[chosen], side="right") - 1, cell_ends)

    def around(self, kinks: Floats, chosen: Ints, *, rough: bool = False) -> tuple[Bins, Ints]:
        """Give a narrow bin to each of the likely `kinks` that lies in a `chosen` bin.

        The price can then bend there at once, where even splits would take several rounds and
        many more bins. Also return where the chosen bins that got no cut now are.

        Kinks that are only `rough` get a bin on each side, so that they can lie anywhere between
        the two atoms. They become less rough as bins shrink, so a bin with many is left uncut.
        """
        old, starts, stops = self.states, self.cuts[chosen], self.cuts[chosen + 1]
        gaps = np.diff(kinks, prepend=-1, append=2)
        radius = np.minimum(_NARROW, _NARROW_SHARE * np.minimum(gaps[:-1], gaps[1:]))
        radius, most = (_ROUGH * radius, _KINKS_IN_A_BIN) if rough else (radius, np.inf)
        holder = np.minimum(old.highs[stops - 1].searchsorted(kinks), len(chosen) - 1)
        lows, highs = old.lows[starts[holder]], old.highs[stops[holder] - 1]
        inside = (lows <= kinks) & (kinks <= highs) & (highs - lows > 3 * radius)
        counts = np.bincount(holder[inside], minlength=len(chosen))
        inside &= counts[holder] <= most
        if not inside.any():
            return self, chosen
        sides = kinks[inside] + np.outer([-1, 1], radius[inside])
        # The price may also jump at an end of the prior, which only a very light bin can follow.
        low, high = old.hull
        tails = np.array([low + _TAILS * (high - low), high - _TAILS * (high - low)])
        tails = tails[old.weights[[0, -1]] > _HEAVY_TAIL].ravel()
        others = np.append(tails, kinks[inside & rough])
        states = old.cut_at(np.append(sides, others))
        below, above = states.means.searchsorted(sides)
        # A kink that falls between two states needs a bend at each of them.
        beside = below[below == above] + np.array([[-1], [1]])
        moved, beside = self._cuts_in(states), beside.ravel().clip(0, len(states))
        cuts = np.concatenate([moved, below, above, beside, states.means.searchsorted(others)])
        bins = self.at(states, cuts)
        if len(bins.cuts) == len(self.cuts):
            return self, chosen
        uncut = moved[chosen[(counts == 0) | (counts > most)]]
        return bins, bins.cuts.searchsorted(uncut, side="right") - 1

    def _cuts_in(self, finer: States) -> Ints:
        """Return the same cuts, as positions among `finer` states."""
        if finer is self.states:
            return self.cuts
        return np.append(finer.means.searchsorted(self.states.lows), len(finer))[self.cuts]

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
