"""The pass over the cases: which signal each prefers, summed by bin.

Once the prices have nearly settled, most cases prefer their signal by more than the prices will
still move. Those are merged, one point for each bin and signal, and only the rest are revisited.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from persuade import checks as check
from persuade.checks import Bools, Floats, Ints
from persuade.model.cases.block import CaseBlock
from persuade.model.cases.tree import Tree
from persuade.solver.cases.scaling import CaseLayout

#: From this many cases times cells, the compiled loop repays the second that numba takes to load.
_WORTH_COMPILING = 200_000
#: So few cases are quicker to revisit than to set aside.
_FEW = 2_000
#: Cases are set aside only if at most this share of them is left,
_MAX_KEPT = 0.3
#: and at most this many numbers, which bounds what partitions send back.
_MAX_KEPT_NUMBERS = 50_000_000


@dataclass(frozen=True, eq=False)
class Question:
    """What a pass asks of each case."""

    tree: Tree
    #: The position of each leaf in the answer.
    slots: Ints
    #: The coefficients of each cell's worth, by group; and each leaf's group.
    worth: Floats
    groups: Ints
    #: A case is *close* if its best cell leads the next by no more than this, for its leaf.
    radii: Floats
    compiled: bool


@dataclass(frozen=True, eq=False)
class Tally:
    """The answer to a `Question`. Those of two sets of cases merge into that of both."""

    #: The weighted sums of the features, by whether a case is close, its leaf and its best cell.
    sums: Floats
    #: The close cases, or None if there are too many to be worth keeping.
    close: Points | None

    def merged(self, other: Tally) -> Tally:
        """Return the answer for both sets of cases."""
        both = self.close and other.close and self.close.joined(other.close)
        fits = both is not None and both.features.size <= _MAX_KEPT_NUMBERS
        return Tally(self.sums + other.sums, both if fits else None)


class Scannable(Protocol):
    """Cases that can answer a question."""

    def tally(self, question: Question) -> Tally:
        """Pass over the cases."""


@dataclass(frozen=True, eq=False)
class Points:
    """Cases in memory, each with the last node that it was seen to reach."""

    features: Floats
    #: One for each case, or one for all.
    weights: Floats
    nodes: NDArray[np.int32]

    @classmethod
    def of(cls, block: CaseBlock, principal: Floats, total_weight: float) -> Points:
        """Put each case at the root of its group."""
        weights = (np.ones(1) if block.weights is None else block.weights) / total_weight
        roots = np.zeros(len(block), np.int32) if block.codes is None else block.codes
        return cls(block.features(principal), weights, roots.astype(np.int32, copy=False))

    def joined(self, other: Points) -> Points:
        """Return both sets of points, which must have a weight each."""
        pairs = zip(vars(self).values(), vars(other).values(), strict=True)
        return Points(*map(np.concatenate, pairs))

    def tally(self, question: Question) -> Tally:
        """Move each case on to its leaf, and find its best cell."""
        if question.compiled:
            from persuade.solver.cases.kernels import scan

            sums, close = scan(self.features, self.weights, self.nodes, question)
        else:
            sums, close = self._scan(question)
        if np.count_nonzero(close) > max(_MAX_KEPT * len(close), _FEW):
            return Tally(sums, None)
        at = np.flatnonzero(close)
        weights = np.broadcast_to(self.weights, len(close))[at]
        return Tally(sums, Points(self.features.take(at, axis=0), weights, self.nodes[at]))

    def _scan(self, question: Question) -> tuple[Floats, Bools]:
        self.nodes[:] = question.tree.route(self.features, self.nodes)
        slots, (groups, cells, width) = question.slots[self.nodes], question.worth.shape
        values = question.worth[0] @ self.features.T
        for group in range(1, groups):
            members = np.flatnonzero(question.groups[slots] == group)
            values[:, members] = question.worth[group] @ self.features[members].T
        best, top, second = np.zeros(len(slots), np.intp), values[0], np.full(len(slots), -np.inf)
        for cell in range(1, cells):
            np.maximum(second, np.minimum(top, values[cell]), out=second)
            np.maximum(best, cell * (values[cell] > top), out=best)
            top = np.maximum(top, values[cell])
        close = top - second <= question.radii[slots]
        shape = (2, len(question.groups), cells, width)
        places = (close * shape[1] + slots) * cells + best
        sums = [check.sums(places, x * self.weights, 2 * shape[1] * cells) for x in self.features.T]
        return np.column_stack(sums).reshape(shape), close


class Scanner:
    """Passes over one problem's cases, revisiting only those whose best cell could have changed."""

    def __init__(self, layout: CaseLayout) -> None:
        cases = layout.cases
        self._outcomes = layout.outcomes
        self._compiled = len(cases) * len(layout.cells) >= _WORTH_COMPILING
        self._all: Scannable = Points.of(cases.block, layout.principal, cases.total_weight)
        #: Ever smaller stand-ins for the cases. Each holds while the worth stays within its radius.
        self._screens: list[tuple[Points, Floats, float]] = []

    def sums(self, tree: Tree, groups: Ints, worth: Floats, radius: float = -1.0) -> Floats:
        """Return the sums of the features by leaf and best cell. `groups` has each node's.

        `radius` is a guess at how far the worth will move from now on.
        """
        for depth, (_, centre, reach) in enumerate(self._screens):
            if self.distance(worth, centre) >= reach:
                del self._screens[depth:]
                break
        source = self._screens[-1][0] if self._screens else self._all
        if radius == np.inf or (isinstance(source, Points) and len(source.nodes) <= _FEW):
            radius = -1.0
        leaves = tree.leaves
        tally = self._ask(source, tree, groups[leaves], worth, np.full(len(leaves), radius))
        if radius > 0 and tally.close is not None:
            masses = tally.sums[0, ..., : self._outcomes].sum(axis=2)
            leaf, cell = masses.nonzero()
            means = tally.sums[0, leaf, cell] / masses[leaf, cell, None]
            merged = Points(means, masses[leaf, cell], leaves[leaf].astype(np.int32))
            self._screens.append((tally.close.joined(merged), worth, radius))
        return np.asarray(tally.sums[0] + tally.sums[1])

    def within(
        self, tree: Tree, wanted: Bools, width: int, source: Scannable | None
    ) -> tuple[Floats, Scannable | None]:
        """Return the sums of the features in each leaf, and what holds the `wanted` leaves' cases.

        The sums are right for the leaves of `source`, which is by default all the cases. They
        are left as they were, so the `tree` need not be the one that the search goes on with.
        """
        held = source or self._all
        if held is self._all and isinstance(held, Points):
            held = source = Points(held.features, held.weights, held.nodes.copy())
        count = len(tree.leaves)
        radii = np.where(wanted, np.inf, -1.0)
        tally = self._ask(held, tree, np.zeros(count, np.intp), np.zeros((1, 1, width)), radii)
        return tally.sums.sum(axis=(0, 2)), tally.close or source

    def distance(self, worth: Floats, other: Floats) -> float:
        """Return the most by which the lead of one cell over another differs, for any case."""
        change = worth - other
        if change[..., self._outcomes :].any():
            return np.inf
        return float(np.ptp(change, axis=1).max())

    def _ask(
        self, source: Scannable, tree: Tree, groups: Ints, worth: Floats, radii: Floats
    ) -> Tally:
        slots = np.cumsum(tree.first == tree.last) - 1
        return source.tally(Question(tree, slots, worth, groups, radii, self._compiled))
