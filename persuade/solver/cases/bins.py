"""The bins of cases, and the lotteries that an assignment gives them."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from persuade.checks import Floats, Ints
from persuade.model.cases.tree import Tree
from persuade.solver.cases.scan import Scanner

#: Each signal's worth is raised by its own share of about this size, some hundreds of roundings.
_TIE_STEP = 2.0**-43
#: Its multiples fall far apart modulo 1, so no two signals get nearly the same step.
_GOLDEN_RATIO = (5**0.5 - 1) / 2


@dataclass(frozen=True, eq=False)
class CaseBins:
    """A bin for each node of the `tree`, with its groups and the sums of their features."""

    tree: Tree
    groups: Ints
    sums: Floats
    #: None if the bins are the kinds of case of a blind rule, which cannot be split.
    scanner: Scanner | None

    def inherited(self, shares: Floats) -> Floats:
        """Return each leaf's lottery, given the share that each of the first nodes sends itself."""
        tree = self.tree
        lotteries = np.zeros((len(tree), shares.shape[1]))
        lotteries[: len(shares)] = shares
        ancestors = parents(tree)
        # Each step doubles the number of generations that have been summed.
        while len(below := np.flatnonzero(ancestors >= 0)):
            lotteries[below] += lotteries[ancestors[below]]
            ancestors[below] = ancestors[ancestors[below]]
        lotteries[tree.first < tree.last] = 0
        return lotteries

    def signal_sums(self, lotteries: Floats, group_count: int) -> Floats:
        """Return the sums of the features that each group sends to each cell."""
        bins, cells = lotteries.nonzero()
        totals = np.zeros((group_count, lotteries.shape[1], self.sums.shape[2]))
        sent = lotteries[bins, cells, None, None] * self.sums[bins]
        np.add.at(totals, (self.groups[bins], cells[:, None]), sent)
        return totals


def parents(tree: Tree) -> Ints:
    """Return the parent of each node, or -1 for a root."""
    inner = np.flatnonzero(tree.first < tree.last)
    inner = inner[tree.first[inner].argsort()]
    found = np.full(len(tree), -1)
    found[tree.children] = inner.repeat((tree.last - tree.first)[inner])
    return found


def untied(worth: Floats, sizes: Floats, outcomes: int) -> Floats:
    """Raise each cell's worth slightly, given the typical `sizes` of the features.

    Duals make some cases exactly indifferent. Rounding must not decide where those go, because
    the predictor and the verifier repeat the test with arithmetic of their own.
    """
    steps = _TIE_STEP * (1 + np.arange(1, worth.shape[1] + 1) * _GOLDEN_RATIO % 1)
    raised = worth.copy()
    raised[..., :outcomes] += (steps * (np.abs(worth) @ sizes))[..., None]
    return raised
