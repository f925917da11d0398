"""A tree of linear tests, which sends each case to a leaf, and the lotteries at its leaves."""

from __future__ import annotations

from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from persuade.checks import Floats, Ints


@dataclass(frozen=True, eq=False)
class Tree:
    """Node n has the branches ``first[n]`` up to ``last[n]``, and is a leaf if it has none.

    A case takes the branch b for which ``tests[b] @ features`` is largest, to ``children[b]``.
    It starts at the node whose number is its group's, and children come after their parents.
    """

    first: Ints
    last: Ints
    tests: Floats
    children: Ints

    def __post_init__(self) -> None:
        _freeze(self)

    @classmethod
    def of_roots(cls, count: int, features: int) -> Tree:
        """Return `count` nodes with no branches."""
        nowhere = np.zeros(count, np.intp)
        return cls(nowhere, nowhere, np.empty((0, features)), np.empty(0, np.intp))

    def __len__(self) -> int:
        return len(self.first)

    @cached_property
    def leaves(self) -> Ints:
        """The nodes that have no branches."""
        return np.flatnonzero(self.first == self.last)

    @property
    def edges(self) -> Floats | None:
        """For the tree of a monotone rule, the inputs at which a path changes. Otherwise None.

        Such a tree reads (1, x), and each of its inner nodes has the tests x - edge and 0.
        """
        inner = self.first < self.last
        if self.tests.shape[1] != 2 or (self.last - self.first != 2)[inner].any():
            return None
        upper, lower = self.tests[self.first[inner]], self.tests[self.first[inner] + 1]
        return None if (upper[:, 1] != 1).any() or lower.any() else np.unique(0 - upper[:, 0])

    def split(self, parents: Ints, tests: Floats, children: Ints) -> Tree:
        """Give leaves new branches, listed with each parent's together, which lead to new nodes."""
        added = np.zeros(children.max() + 1 - len(self), np.intp)
        first, last = np.append(self.first, added), np.append(self.last, added)
        nodes, starts, counts = np.unique(parents, return_index=True, return_counts=True)
        first[nodes] = len(self.tests) + starts
        last[nodes] = first[nodes] + counts
        return Tree(first, last, np.vstack([self.tests, tests]), np.append(self.children, children))

    def route(self, features: Floats, nodes: NDArray[np.integer[Any]]) -> Ints:
        """Return the leaf that each case reaches from the node that it is at."""
        nodes = nodes.astype(np.intp)
        moving = np.flatnonzero((self.first < self.last)[nodes])
        while len(moving):
            at, rows = nodes[moving], features.take(moving, axis=0)
            taken, last = self.first[at], self.last[at]
            best = np.einsum("ij,ij->i", rows, self.tests.take(taken, axis=0))
            among, branch = np.arange(len(moving)), taken + 1
            while len(more := np.flatnonzero(branch < last)):
                if len(more) < len(among):
                    among, branch, last, rows = among[more], branch[more], last[more], rows[more]
                score = np.einsum("ij,ij->i", rows, self.tests.take(branch, axis=0))
                better = np.flatnonzero(score > best[among])
                best[among[better]], taken[among[better]] = score[better], branch[better]
                branch = branch + 1
            nodes[moving] = reached = self.children[taken]
            moving = moving[self.first[reached] < self.last[reached]]
        return nodes


@dataclass(frozen=True, eq=False)
class CaseRule:
    """Which prediction a case gets.

    Leaf n of the `tree` gives prediction ``signals[e]`` with chance ``shares[e]``, for e from
    ``starts[n]`` up to ``starts[n + 1]``.
    """

    tree: Tree
    starts: Ints
    signals: Ints
    shares: Floats
    #: The principal's payoffs, which the features need if there is a stake for each action.
    principal: Floats

    def __post_init__(self) -> None:
        _freeze(self)

    def kernel(self, leaves: Ints, size: int) -> Floats:
        """Return the chance of each of `size` predictions, for cases at these leaves."""
        table = np.zeros((len(self.tree), size))
        table[np.arange(len(self.tree)).repeat(np.diff(self.starts)), self.signals] = self.shares
        return table[leaves]

    def is_random(self, leaves: Ints) -> Any:
        """Return whether each of these leaves has more than one prediction."""
        return (np.diff(self.starts) > 1)[leaves]

    def draw(self, leaves: Ints, uniforms: Floats) -> Ints:
        """Return the prediction at each leaf, given a number in [0, 1) for each random one."""
        entries = self.starts[leaves]
        random = np.flatnonzero(self.is_random(leaves))
        while len(random):
            uniforms = uniforms - self.shares[entries[random]]
            onward = (uniforms >= 0) & (entries[random] + 1 < self.starts[leaves[random] + 1])
            random, uniforms = random[onward], uniforms[onward]
            entries[random] += 1
        return self.signals[entries]


def _freeze(record: Any) -> None:
    for field in fields(record):
        if isinstance(value := getattr(record, field.name), np.ndarray):
            value.flags.writeable = False
