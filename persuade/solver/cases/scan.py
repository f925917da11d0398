"""The passes over a problem's cases, which revisit only those whose best cell could have changed.

Once the prices have nearly settled, most cases prefer their cell by more than the prices will
still move. Those are merged, one point for each bin and cell, and only the rest are kept apart.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from persuade.checks import Bools, Floats, Ints
from persuade.model.cases import CaseBlock
from persuade.model.rule import Tree
from persuade.solver.cases.layout import CaseLayout

#: So few cases are quicker to revisit than to set aside.
FEW = 2_000
#: Cases are set aside only if at most this share of them is left,
_MAX_KEPT = 0.2
#: and at most this many numbers, which bounds what partitions send back.
MAX_KEPT_NUMBERS = 30_000_000
#: From this many cases times cells, the compiled loop repays the second that numba takes to load.
_WORTH_COMPILING = 400_000
#: Each task takes at least this many cases. It depends on no count of cores, so neither do sums.
_CASES_PER_TASK = 1 << 17
#: A task's table of sums should cost little beside its cases.
_CASES_PER_SUM = 4
#: Cases are compared this many at a time, in loops with no branches that stay in the cache.
_BATCH = 256
_NO_JUMPS = np.empty((0, 0), np.intp)


#: The weighted sums of the features, by whether a case is close, its leaf and its best cell. Then
#: the close cases, or None if none were asked for, or there are too many to be worth keeping.
Tally: TypeAlias = tuple[Floats, "Points | None"]


class Question(NamedTuple):
    """What a pass asks of each case."""

    tree: Tree
    #: Where a case goes, by its node and its choice in the last pass. Empty if it must be tested.
    jumps: Ints
    #: The coefficients of each cell's value, by group; and each leaf's group.
    coefficients: Floats
    groups: Ints
    #: A case is *close* if its best cell leads the next by no more than this, for its leaf.
    radii: Floats
    compiled: bool

    @property
    def slots(self) -> Ints:
        """The position among the leaves of each node that is one."""
        return np.asarray((self.tree.first == self.tree.last).cumsum() - 1)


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

    @cached_property
    def _weighted(self) -> Floats:
        """A row for each feature, with its value times the weight of each case."""
        return np.ascontiguousarray(self.features.T * self.weights)

    def joined(self, other: Points) -> Points:
        """Return both sets of points, which must have a weight each."""
        names = "features", "weights", "nodes", "choices"
        return Points(*(np.concatenate([getattr(self, x), getattr(other, x)]) for x in names))

    def tally(self, question: Question) -> Tally:
        """Pass over the cases."""
        sums, close = self._compiled_scan(question) if question.compiled else self.scan(question)
        if question.radii.max() < 0 or np.count_nonzero(close) > max(_MAX_KEPT * len(close), FEW):
            return sums, None
        at = np.flatnonzero(close)
        features, weights = self.features.take(at, axis=0), np.broadcast_to(self.weights, len(self))
        return sums, Points(features, weights[at], self.nodes[at], self.choices[at])

    def scan(self, question: Question) -> tuple[Floats, Bools]:
        """Move each case on to its leaf. Return the sums of a tally, and which cases are close."""
        groups, cells, width = question.coefficients.shape
        if len(question.jumps):
            nodes = question.jumps.take(self.nodes * cells + self.choices)
        else:
            nodes = question.tree.route(self.features, self.nodes)
        self.nodes[:], slots = nodes, question.slots.take(nodes)
        values = question.coefficients[0] @ self.features.T
        for group in range(1, groups):
            members = np.flatnonzero(question.groups[slots] == group)
            values[:, members] = question.coefficients[group] @ self.features[members].T
        best, top, second = np.zeros(len(self), np.uint16), values[0], np.full(len(self), -np.inf)
        for cell in range(1, cells):
            np.maximum(second, np.minimum(top, values[cell]), out=second)
            np.maximum(best, np.uint16(cell) * (values[cell] > top), out=best)
            np.maximum(top, values[cell], out=top)
        self.choices[:], close = best, top - second <= question.radii.take(slots)
        shape = (2, len(question.groups), cells, width)
        places = (close * shape[1] + slots) * cells + best
        sums = [np.bincount(places, each, 2 * shape[1] * cells) for each in self._weighted]
        return np.array(sums, float).T.reshape(shape), close

    def _compiled_scan(self, question: Question) -> tuple[Floats, Bools]:
        """Do the same by compiled loops, in threads."""
        from persuade.jit import compiled, in_threads

        tree, close, weights = question.tree, np.empty(len(self), bool), self.weights
        shape = (2, len(question.groups), *question.coefficients.shape[1:])
        step = max(_CASES_PER_TASK, _CASES_PER_SUM * shape[1] * shape[2])
        # numba compiles for each length of a tuple, and can then unroll the loops over features.
        width = (0,) * shape[3]
        paths = _read_only(question.jumps, tree.first, tree.last, tree.tests, tree.children)
        asked = _read_only(question.slots, question.groups, question.coefficients, question.radii)

        def task(start: int) -> Floats:
            rows, sums = slice(start, start + step), np.zeros(shape)
            own = weights[rows] if len(weights) > 1 else weights
            features, own = _read_only(self.features[rows], own)
            nodes, choices = self.nodes[rows], self.choices[rows]
            compiled(_route)(width, features, nodes, choices, paths)
            compiled(_choose)(width, (features, own, nodes), asked, (choices, close[rows], sums))
            return sums

        starts = range(0, len(self), step)
        parts = in_threads(task, starts) if len(starts) > 1 else [task(0)]
        return sum(parts[1:], parts[0]), close


class Scanner:
    """Passes over one problem's cases. Those in Dask are read afresh for each pass."""

    def __init__(self, layout: CaseLayout) -> None:
        self._layout, cases = layout, layout.cases
        self._compiled = len(cases) * len(layout.cells) >= _WORTH_COMPILING
        self._all = None
        if not cases.lazy:
            self._all = Points.of(cases.block, layout.principal, cases.total_weight)
        #: Ever smaller stand-ins for the cases. Each holds while the prices stay within its radius.
        self._screens: list[tuple[Points, Floats, float]] = []
        self._jumps = _NO_JUMPS
        self._last_coefficients: Floats | None = None

    def sums(self, tree: Tree, groups: Ints, coefficients: Floats) -> Floats:
        """Return the sums of the features by leaf and best cell. `groups` has each leaf's.

        Set aside the cases whose choice would survive the last move of the prices again.
        """
        radius = self._distance(coefficients, self._last_coefficients)
        jumps, self._jumps, self._last_coefficients = self._jumps, _NO_JUMPS, coefficients
        for depth, (_, centre, reach) in enumerate(self._screens):
            if self._distance(coefficients, centre) >= reach:
                del self._screens[depth:]
                jumps = _NO_JUMPS  # what is left of the cases missed the last pass
                break
        source = self._screens[-1][0] if self._screens else self._all
        if source is None:
            jumps = _NO_JUMPS
        if radius == np.inf or (source is not None and len(source) <= FEW):
            radius = -1.0
        radii = np.full(len(groups), radius)
        question = Question(tree, jumps, coefficients, groups, radii, self._compiled)
        (settled, unsettled), close = self._tally(source, question)
        if radius > 0 and close is not None:
            masses = settled[..., : self._layout.outcomes].sum(axis=2)
            leaf, cell = masses.nonzero()
            state = tree.leaves[leaf].astype(np.uint32), cell.astype(np.uint16)
            means = settled[leaf, cell] / masses[leaf, cell, None]
            merged = Points(means, masses[leaf, cell], *state)
            self._screens.append((close.joined(merged), coefficients, radius))
        return np.asarray(settled + unsettled)

    def note_split(self, nodes: int, leaves: Ints, cells: Ints, children: Ints) -> None:
        """Learn where the choices of the last pass lead, so as not to test those cases again."""
        self._jumps = np.arange(nodes)[:, None].repeat(len(self._layout.cells), axis=1)
        self._jumps[leaves] = children[:, None]  # a case with no weight may go to any child
        self._jumps[leaves, cells] = children

    def within(self, tree: Tree, wanted: Bools, source: Points | None) -> Tally:
        """Return the sums of the features in each leaf, and what holds the `wanted` leaves' cases.

        The sums are right for the leaves of `source`, which is by default all the cases. They are
        left as they were, so the `tree` need not be the one that the search goes on with.
        """
        if source is None and (whole := self._all) is not None:
            source = replace(whole, nodes=whole.nodes.copy(), choices=whole.choices.copy())
        nothing, radii = np.zeros((1, 1, self._layout.features)), np.where(wanted, np.inf, -1.0)
        question = Question(tree, _NO_JUMPS, nothing, 0 * tree.leaves, radii, self._compiled)
        sums, close = self._tally(source, question)
        return sums.sum(axis=(0, 2)), close or source

    def _tally(self, source: Points | None, question: Question) -> Tally:
        if source is not None:
            return source.tally(question)
        cases, principal = self._layout.cases, self._layout.principal
        total = cases.total_weight
        return cases.fold(lambda block: Points.of(block, principal, total).tally(question), _merged)

    def _distance(self, coefficients: Floats, other: Floats | None) -> float:
        """Return the most by which the lead of one cell over another differs, for any case."""
        if other is None or (change := coefficients - other)[..., self._layout.outcomes :].any():
            return np.inf
        return float((change.max(axis=1) - change.min(axis=1)).max())


def _merged(first: Tally, second: Tally) -> Tally:
    sums, one, two = first[0] + second[0], first[1], second[1]
    if one is None or two is None or one.features.size + two.features.size > MAX_KEPT_NUMBERS:
        return sums, None
    return sums, one.joined(two)


def _read_only(*arrays: Any) -> tuple[Any, ...]:
    """Return arrays in the one form that the loops are compiled for."""
    views = tuple(np.ascontiguousarray(array).view() for array in arrays)
    for view in views:
        view.flags.writeable = False
    return views


# Positions are unsigned throughout, which spares numba its check for negative ones.
def _route(width: Any, features: Any, nodes: Any, choices: Any, paths: Any) -> None:
    jumps, first, last, tests, children = paths
    for i in range(np.uint64(len(nodes))):
        node = np.uint64(jumps[nodes[i], choices[i]] if len(jumps) else nodes[i])
        while first[node] < last[node]:
            taken, top = np.uint64(0), -np.inf
            for branch in range(np.uint64(first[node]), np.uint64(last[node])):
                score = 0.0
                for f in range(len(width)):
                    score += tests[branch, f] * features[i, f]
                if score > top:
                    taken, top = np.uint64(branch), score
            node = np.uint64(children[taken])
        nodes[i] = node


def _choose(width: Any, cases: Any, asked: Any, answers: Any) -> None:
    features, weights, nodes = cases
    slots, groups, coefficients, radii = asked
    choices, close, sums = answers
    size, stride = len(width), np.uint64(len(weights) > 1)
    columns, group = np.empty((size, _BATCH)), np.zeros(_BATCH, np.uint64)
    scores, top, second = np.empty(_BATCH), np.empty(_BATCH), np.empty(_BATCH)
    best = np.empty(_BATCH, np.uint64)
    for start in range(0, len(nodes), _BATCH):
        count, offset = np.uint64(min(_BATCH, len(nodes) - start)), np.uint64(start)
        for j in range(count):
            for f in range(size):
                columns[f, j] = features[offset + np.uint64(j), f]
            top[j], second[j], best[j] = -np.inf, -np.inf, 0
        if len(coefficients) > 1:
            for j in range(count):
                group[j] = groups[np.uint64(slots[nodes[offset + np.uint64(j)]])]
        for cell in range(np.uint64(coefficients.shape[1])):
            scores[:] = 0.0
            for f in range(size):
                if len(coefficients) > 1:
                    for j in range(count):
                        scores[j] += coefficients[group[j], cell, f] * columns[f, j]
                else:
                    coefficient = coefficients[0, cell, f]
                    for j in range(count):
                        scores[j] += coefficient * columns[f, j]
            for j in range(count):
                score, leader, rival, choice = scores[j], top[j], second[j], best[j]
                lower = leader if score > leader else score
                second[j] = lower if lower > rival else rival
                best[j] = np.uint64(cell) if score > leader else choice
                top[j] = score if score > leader else leader
        for j in range(count):
            i = offset + np.uint64(j)
            slot, weight = np.uint64(slots[nodes[i]]), weights[i * stride]
            is_close = top[j] - second[j] <= radii[slot]
            close[i], choices[i] = is_close, best[j]
            for f in range(size):
                sums[np.uint64(is_close), slot, best[j], f] += weight * columns[f, j]
