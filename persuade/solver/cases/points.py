"""One pass over some cases: which cell each prefers, summed by bin. The sums of two sets merge."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from persuade import checks as check
from persuade.checks import Bools, Floats, Ints
from persuade.model.cases.block import CaseBlock
from persuade.model.cases.tree import Tree

#: So few cases are quicker to revisit than to set aside.
FEW = 2_000
#: Cases are set aside only if at most this share of them is left,
_MAX_KEPT = 0.2
#: and at most this many numbers, which bounds what partitions send back.
MAX_KEPT_NUMBERS = 30_000_000


@dataclass(frozen=True, eq=False)
class Question:
    """What a pass asks of each case."""

    tree: Tree
    #: Where a case goes, by its node and its choice in the last pass. Empty if it must be tested.
    jumps: Ints
    #: The position of each leaf in the answer.
    slots: Ints
    #: The coefficients of each cell's worth, by group; and each leaf's group.
    worth: Floats
    groups: Ints
    #: A case is *close* if its best cell leads the next by no more than this, for its leaf.
    radii: Floats
    compiled: bool


@dataclass(frozen=True, eq=False)
class CaseTally:
    """The answer to a `Question`."""

    #: The weighted sums of the features, by whether a case is close, its leaf and its best cell.
    sums: Floats
    #: The close cases, or None if there are too many to be worth keeping.
    close: Points | None

    def merged(self, other: CaseTally) -> CaseTally:
        """Return the answer for both sets of cases."""
        sums, one, two = self.sums + other.sums, self.close, other.close
        if one is None or two is None or one.features.size + two.features.size > MAX_KEPT_NUMBERS:
            return CaseTally(sums, None)
        return CaseTally(sums, one.joined(two))


@dataclass(frozen=True, eq=False)
class Points:
    """Cases in memory. A pass writes down the leaf that each reached, and its choice of cell."""

    features: Floats
    #: One for each case, or one for all.
    weights: Floats
    nodes: NDArray[np.uint32]
    choices: NDArray[np.uint16]

    @classmethod
    def of(cls, block: CaseBlock, principal: Floats, total_weight: float) -> Points:
        """Put each case at the root of its group."""
        weights = (np.ones(1) if block.weights is None else block.weights) / total_weight
        codes, choices = block.codes, np.zeros(len(block), np.uint16)
        roots = np.zeros(len(block), np.uint32) if codes is None else codes.astype(np.uint32)
        return cls(block.features(principal), weights, roots, choices)

    def __len__(self) -> int:
        return len(self.nodes)

    def joined(self, other: Points) -> Points:
        """Return both sets of points, which must have a weight each."""
        pairs = zip(vars(self).values(), vars(other).values(), strict=True)
        return Points(*map(np.concatenate, pairs))

    def detached(self) -> Points:
        """Return the same cases, with their own record of passes."""
        return replace(self, nodes=self.nodes.copy(), choices=self.choices.copy())

    def tally(self, question: Question) -> CaseTally:
        """Pass over the cases."""
        if question.compiled:
            from persuade.solver.cases.kernels import scan

            sums, close = scan(self, question)
        else:
            sums, close = self.scan(question)
        if np.count_nonzero(close) > max(_MAX_KEPT * len(close), FEW):
            return CaseTally(sums, None)
        at = np.flatnonzero(close)
        features, weights = self.features.take(at, axis=0), np.broadcast_to(self.weights, len(self))
        return CaseTally(sums, Points(features, weights[at], self.nodes[at], self.choices[at]))

    def scan(self, question: Question) -> tuple[Floats, Bools]:
        """Move each case on to its leaf. Return the sums of a tally, and which cases are close."""
        nodes, (groups, cells, width) = self.nodes.astype(np.intp), question.worth.shape
        if len(question.jumps):
            nodes = question.jumps.take(nodes * cells + self.choices)
        self.nodes[:] = nodes = question.tree.route(self.features, nodes)
        slots = question.slots[nodes]
        values = question.worth[0] @ self.features.T
        for group in range(1, groups):
            members = np.flatnonzero(question.groups[slots] == group)
            values[:, members] = question.worth[group] @ self.features[members].T
        best, top, second = np.zeros(len(self), np.uint16), values[0], np.full(len(self), -np.inf)
        for cell in range(1, cells):
            np.maximum(second, np.minimum(top, values[cell]), out=second)
            np.maximum(best, np.uint16(cell) * (values[cell] > top), out=best)
            np.maximum(top, values[cell], out=top)
        self.choices[:], close = best, top - second <= question.radii[slots]
        shape = (2, len(question.groups), cells, width)
        places = (close * shape[1] + slots) * cells + best
        sums = [check.sums(places, x * self.weights, 2 * shape[1] * cells) for x in self.features.T]
        return np.column_stack(sums).reshape(shape), close
