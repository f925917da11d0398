"""A predictor's rule: a partition sends a case to a region, and a lottery there picks a signal.

A signal is the position of a prediction. The regions are intervals of one number, or the leaves
of a tree.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from persuade.checks import Bools, Floats, Ints, generator, ranges, sums
from persuade.data.columns import Allowed, refuse, window
from persuade.errors import PersuadeError
from persuade.model.cells import envelope
from persuade.model.draws import Draws, KeyedDraws, count_small_batch
from persuade.model.prior import Prior
from persuade.results import freeze
from persuade.rounding import narrow_edges

#: How many cases of a large array one thread takes at a time.
_BLOCK = 1 << 19


@dataclass(frozen=True, eq=False)
class Intervals:
    """Intervals of a score or a probability, with their own edges in each group.

    An interval holds its lower edge, and a group's first and last have no outer end. They are
    numbered through the groups in order. A rule that sees no group has one array of edges.
    """

    edges: tuple[Floats, ...]

    def __post_init__(self) -> None:
        freeze(self)

    def __len__(self) -> int:
        return sum(len(edges) + 1 for edges in self.edges)

    def regions_of(self, code: int) -> Ints:
        """Return the intervals of one group."""
        first = sum(len(edges) + 1 for edges in self.edges[:code])
        return np.arange(first, first + len(self.edges[code]) + 1)

    def locate(self, x: Floats, stakes: Floats | None = None, codes: Ints | None = None) -> Ints:
        """Return the interval of each case. Stakes play no part."""
        if codes is None or len(self.edges) == 1:
            return self.edges[0].searchsorted(x, side="right")
        regions, first = np.empty(len(x), np.intp), 0
        for code, edges in enumerate(self.edges):
            members = np.flatnonzero(codes == code)
            regions[members] = first + edges.searchsorted(x[members], side="right")
            first += len(edges) + 1
        return regions

    @cached_property
    def for_float32(self) -> Intervals:
        """The intervals for float32 as it is stored, which saves finding each input's decimal."""
        return Intervals(tuple(map(narrow_edges, self.edges)))


@dataclass(frozen=True, eq=False)
class Tree:
    """Node n has the branches ``first[n]`` up to ``last[n]``, and is a leaf if it has none.

    A case takes the first branch b for which ``tests[b] @ features`` is largest, to
    ``children[b]``. It starts at the node whose number is its group's, and children come after
    their parents. Every node counts as a region, though cases end only in the leaves.
    """

    first: Ints
    last: Ints
    tests: Floats
    children: Ints

    def __post_init__(self) -> None:
        freeze(self)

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

    def regions_of(self, code: int) -> Ints:
        """Return the leaves that a case of one group can reach."""
        reached = np.arange(len(self)) == code
        for node in np.flatnonzero(self.first < self.last):
            reached[self.children[self.first[node] : self.last[node]]] |= reached[node]
        return np.flatnonzero(reached & (self.first == self.last))

    def locate(self, x: Floats, stakes: Floats | None = None, codes: Ints | None = None) -> Ints:
        """Return the leaf of each case, given its probability of outcome 1 or a row of them.

        Its features are the probability of each outcome, and then those times each of its stakes.
        """
        features = rows = np.column_stack([1 - x, x]) if x.ndim == 1 else x
        if stakes is not None:
            features = np.hstack([rows, *(stake[:, None] * rows for stake in stakes.T)])
        return self.route(features, np.zeros(len(x), np.intp) if codes is None else codes)

    def edges(self) -> Floats:
        """Return every probability at which the leaf may change, for two outcomes and no stakes.

        An input may be a round number on an edge, and its side is then a matter of the tree's own
        rounding. So such a number gets an interval of its own.
        """
        inner = np.flatnonzero(self.first < self.last)
        ends = (envelope(self.tests[self.first[node] : self.last[node]])[1] for node in inner)
        edges = np.concatenate([np.zeros(1), *ends])
        rounded = np.array([float(f"{edge:.12g}") for edge in edges.tolist()])
        near = np.abs(rounded - edges) <= 16 * np.spacing(edges)
        edges = np.concatenate([edges[~near], rounded[near], np.nextafter(rounded[near], 1), [1]])
        return np.unique(edges[edges > 0])

    def absorbing(self, principal: Floats) -> Tree:
        """Return the tree for `locate`, from one whose last features are what each action pays.

        Those need the `principal`'s payoffs, by action and outcome, which are not to be shipped.
        Here they become part of the tests, and each node's tests are scaled to at most 1.
        """
        outcomes = principal.shape[1]
        staked = self.tests[:, outcomes:, None] * principal
        tests = np.hstack([self.tests[:, :outcomes], staked.reshape(-1, principal.size)])
        for node in np.flatnonzero(self.first < self.last):
            own = tests[self.first[node] : self.last[node]]
            own /= np.abs(own).max() or 1
        return replace(self, tests=tests)


@dataclass(frozen=True, eq=False)
class Lottery:
    """For each region of a partition, the chance of each signal.

    Region r has the entries ``starts[r]:starts[r + 1]``, and entry e sends the share ``shares[e]``
    of its cases to signal ``signals[e]``.
    """

    starts: Ints
    signals: Ints
    shares: Floats

    def __post_init__(self) -> None:
        freeze(self)

    @classmethod
    def certain(cls, signals: Ints) -> Lottery:
        """Return the lottery in which each region has one signal."""
        return cls(np.arange(len(signals) + 1), signals.copy(), np.ones(len(signals)))

    @classmethod
    def from_kernel(cls, kernel: Floats) -> Lottery:
        """Return the lottery with these chances, by region and signal."""
        regions, signals = kernel.nonzero()
        return cls(regions.searchsorted(np.arange(len(kernel) + 1)), signals, kernel[kernel != 0])

    @cached_property
    def sizes(self) -> Ints:
        """How many entries each region has."""
        return np.diff(self.starts)

    @cached_property
    def regions(self) -> Ints:
        """The region of each entry."""
        return np.arange(len(self.sizes)).repeat(self.sizes)

    @property
    def randomised(self) -> Bools:
        """Whether each region has more than one signal."""
        return self.sizes > 1

    @property
    def is_random(self) -> bool:
        """Whether any region has more than one signal."""
        return bool(self.randomised.any())

    @cached_property
    def cumulative(self) -> Floats:
        """The running total of the shares within each region.

        A uniform number picks the first entry whose total exceeds it. The last is infinite.
        """
        totals = self.shares.copy()
        entries, stops = self.starts[:-1] + 1, self.starts[1:]
        while (within := entries < stops).any():
            entries, stops = entries[within], stops[within]
            totals[entries] += totals[entries - 1]
            entries += 1
        totals[self.starts[1:] - 1] = np.inf
        freeze(totals)
        return totals

    def entries(self, regions: Ints) -> tuple[Ints, Ints]:
        """Pair each case with each entry of its region, and return the cases and the entries."""
        return ranges(self.starts[regions], self.sizes[regions])

    def select(self, regions: Ints) -> Lottery:
        """Return the lotteries of some regions, in that order."""
        entries = self.entries(regions)[1]
        starts = np.append(0, self.sizes[regions].cumsum())
        return Lottery(starts, self.signals[entries], self.shares[entries])

    def kernel(self, regions: Ints, size: int) -> Floats:
        """Return the chance of each of `size` signals, for cases in these regions."""
        cases, entries = self.entries(regions)
        table = np.zeros((len(regions), size))
        table[cases, self.signals[entries]] = self.shares[entries]
        return table

    def shared_out(self, amounts: Floats, size: int) -> Floats:
        """Return what each of `size` signals gets of `amounts`, whose first axis is by region."""
        totals = np.zeros((size, *amounts.shape[1:]))
        np.add.at(totals, self.signals, (amounts[self.regions].T * self.shares).T)
        return totals

    def draws(self, rng: Any, keys: Any, cases: NDArray[Any]) -> Draws:
        """Return the source of randomness for some cases, from a caller's `rng` and `keys`."""
        if keys is not None:
            return KeyedDraws.of(rng, keys, len(cases))
        if self.is_random:
            count_small_batch(rng, self.shares, cases)
        return generator(rng)

    def draw(self, regions: Ints, draws: Draws) -> Ints:
        """Return a signal for each case. Only those in a randomised region use a random number."""
        entry = self.starts[regions]
        undecided = np.flatnonzero(self.randomised[regions])
        if isinstance(draws, KeyedDraws):
            drawn = draws.uniforms(undecided)
        else:
            drawn = draws.random(len(undecided))
        while len(onward := np.flatnonzero(drawn >= self.cumulative[entry[undecided]])):
            undecided, drawn = undecided[onward], drawn[onward]
            entry[undecided] += 1
        return self.signals[entry]


@dataclass(frozen=True, eq=False)
class Rule:
    """Which signal each case gets."""

    partition: Intervals | Tree
    lottery: Lottery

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
        partition = Intervals((edges[intervals[starts[1:-1]] - 1],))
        return cls(partition, Lottery(starts, signals[~repeated], shares[~repeated]))

    @classmethod
    def joined(cls, rules: Sequence[Rule]) -> Rule:
        """Return one rule of intervals from each group's own. They must number signals alike."""
        sizes, signals, shares = (
            np.concatenate([getattr(rule.lottery, name) for rule in rules])
            for name in ("sizes", "signals", "shares")
        )
        lottery = Lottery(np.append(0, sizes.cumsum()), signals, shares)
        return cls(Intervals(tuple(rule.edges for rule in rules)), lottery)

    @classmethod
    def of_search_tree(cls, tree: Tree, lottery: Lottery, groups: int) -> Rule:
        """Return the intervals of a tree that bisects one number x, which is how they are stored.

        Its features are (1, x), and each node's tests are x - edge and then 0. The sign of a
        difference of floats is exact, so x goes up exactly when it is at least the edge.
        """
        inner = tree.first < tree.last
        sound = tree.tests.shape[1] == 2 and (tree.last - tree.first == 2)[inner].all()
        if not sound or (tree.tests[::2, 1] != 1).any() or tree.tests[1::2].any():
            raise PersuadeError("with steps_of, each node's tests must be [[-edge, 1], [0, 0]]")
        edges = np.unique(0 - tree.tests[::2, 0])
        inputs = np.append(np.finfo(float).min, edges)
        features, rules = np.column_stack([np.ones(len(inputs)), inputs]), []
        for code in range(groups):
            own = tree.route(features, np.full(len(inputs), code))
            changes = np.flatnonzero(np.diff(own))
            leaves = own[np.append(0, changes + 1)]
            rules.append(cls(Intervals((edges[changes],)), lottery.select(leaves)))
        return cls.joined(rules)

    @property
    def edges(self) -> Floats:
        """The edges of a rule of intervals that sees no group."""
        assert isinstance(self.partition, Intervals)
        (edges,) = self.partition.edges
        return edges

    def interval_masses(self, prior: Prior) -> Floats:
        """Return the share of the prior's cases in each interval."""
        edges, starts, size = self.edges, prior.score_edges, len(self.partition)
        if starts is None:
            cuts = np.concatenate([[0], prior.states.searchsorted(edges), [len(prior.states)]])
            masses, filled = np.zeros(size), cuts[:-1] < cuts[1:]
            masses[filled] = prior.support.pool(cuts[:-1][filled], cuts[1:][filled])[0]
            return masses
        weights = prior.weights
        if prior.score_counts is not None:  # a monotone rule may part scores that share a state
            starts, weights = prior.score_counts.edges, prior.score_counts.weights
        return sums(self.partition.locate(np.append(-np.inf, starts)), weights, size)

    def between(self, edges: Floats, regions: Ints) -> Rule:
        """Return the rule that treats each interval between `edges` as this does a region."""
        changes = np.diff(regions) != 0
        own = self.lottery.select(regions[np.append(True, changes)])
        return Rule.from_entries(edges[changes], own.regions, own.signals, own.shares)

    def renumbered(self, signals: Ints) -> Rule:
        """Return the rule that gives ``signals[s]`` in place of each signal s."""
        return Rule(self.partition, replace(self.lottery, signals=signals[self.lottery.signals]))


def predict_in_threads(
    rule: Rule, predictions: Floats, x: NDArray[Any], allowed: Allowed, draws: Draws
) -> Floats:
    """Apply a rule of intervals to a large array, and check `x` in the same pass.

    It gives the same predictions as `Intervals.locate` and `Lottery.draw`. Float32 is compared as
    it is stored, so it needs `Intervals.for_float32`.
    """
    from persuade.data.large import kernels
    from persuade.jit import in_threads

    lottery, size = rule.lottery, len(rule.edges)
    published = predictions[lottery.signals]
    # No prediction is negative, so a negative answer can name a randomised interval.
    answers = np.where(
        lottery.randomised, -1.0 - np.arange(size + 1), published[lottery.starts[:-1]]
    )
    padding = 2 ** size.bit_length() - 1 - size
    edges = np.append(rule.edges, np.full(padding, np.nan))  # no input is at or above NaN
    out = np.empty(len(x))
    blocks = [slice(start, start + _BLOCK) for start in range(0, len(x), _BLOCK)]

    def look_up(rows: slice) -> int:
        part = window(x, rows, as_stored=x.dtype == np.float32)
        return kernels.look_up(part, *allowed[:2], edges, answers, out[rows])

    counts = in_threads(look_up, blocks)
    if min(counts) < 0:
        refuse("x", x, allowed)

    def with_draws(rows: slice, count: int) -> tuple[Floats, Floats]:
        if isinstance(draws, KeyedDraws):
            return out[rows], draws.uniforms(rows.start + np.flatnonzero(out[rows] < 0))
        return out[rows], draws.random(count)

    # This thread draws in order, while the others use what it has drawn.
    parts = (with_draws(rows, count) for rows, count in zip(blocks, counts, strict=True) if count)
    lotteries = lottery.starts, lottery.cumulative, published
    in_threads(lambda part: kernels.draw(part[0], part[1], *lotteries), parts)
    return out
