"""The rule of a predictor: which signal each input gets."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from persuade.checks import Floats, Ints
from persuade.model.draws import Draws, uniforms


@dataclass(frozen=True, eq=False)
class Rule:
    """A table from intervals of the input to lotteries over signals.

    Interval i runs from ``edges[i - 1]``, included, up to ``edges[i]``; the first and the last
    have no outer end. Its entries are ``starts[i]:starts[i + 1]``, and entry e sends the share
    ``shares[e]`` of the interval to signal ``signals[e]``.
    """

    edges: Floats
    starts: Ints
    signals: Ints
    shares: Floats

    def __post_init__(self) -> None:
        for array in (self.edges, self.starts, self.signals, self.shares):
            array.flags.writeable = False

    @classmethod
    def from_entries(cls, edges: Floats, intervals: Ints, signals: Ints, shares: Floats) -> Rule:
        """Return the rule of entries sorted by interval. Neighbours with one signal merge."""
        alone = np.bincount(intervals)[intervals] == 1  # a share can round to 1 beside another
        repeated = np.zeros(len(signals), dtype=bool)
        repeated[1:] = (signals[1:] == signals[:-1]) & alone[1:] & alone[:-1]
        intervals = intervals[~repeated]
        opens = np.ones(len(intervals) + 1, dtype=bool)
        opens[1:-1] = intervals[1:] > intervals[:-1]
        starts = opens.nonzero()[0]
        return cls(
            edges[intervals[starts[1:-1]] - 1], starts, signals[~repeated], shares[~repeated]
        )

    @cached_property
    def intervals(self) -> Ints:
        """The interval of each entry."""
        return np.arange(len(self.edges) + 1).repeat(np.diff(self.starts))

    @property
    def is_random(self) -> bool:
        """Whether some interval has a lottery."""
        return len(self.signals) > len(self.edges) + 1

    @cached_property
    def cumulative(self) -> Floats:
        """The running total of the shares within each interval.

        A uniform number picks the first entry whose total exceeds it, or else the last entry.
        """
        totals = self.shares.copy()
        entries, stops = self.starts[:-1] + 1, self.starts[1:]
        while (within := entries < stops).any():
            entries, stops = entries[within], stops[within]
            totals[entries] += totals[entries - 1]
            entries += 1
        totals.flags.writeable = False
        return totals

    def locate(self, x: Floats) -> Ints:
        """Return the interval of each input."""
        return self.edges.searchsorted(x, side="right")

    def kernel(self, x: Floats, size: int) -> Floats:
        """Return the probability of each of `size` signals for each input."""
        used, position = np.unique(self.locate(x), return_inverse=True)
        entries = np.isin(self.intervals, used)
        table = np.zeros((len(used), size))
        rows = used.searchsorted(self.intervals[entries])
        table[rows, self.signals[entries]] = self.shares[entries]
        return table[position]

    def draw(self, x: Floats, draws: Draws) -> Ints:
        """Return a signal for each input. Only inputs with a lottery use a random number."""
        interval = self.locate(x)
        entry, last = self.starts[interval], self.starts[interval + 1] - 1
        undecided = np.flatnonzero(entry < last)
        luck = uniforms(draws, undecided)
        while len(undecided):
            reached = entry[undecided]
            onward = (luck >= self.cumulative[reached]) & (reached < last[undecided])
            undecided, luck = undecided[onward], luck[onward]
            entry[undecided] += 1
        return self.signals[entry]
