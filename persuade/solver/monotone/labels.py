"""The exact search: extend partial paths layer by layer, and drop those that cannot be best.

A partial path is called a label, as usual for shortest paths under constraints. It is dropped if
its bound is under a floor, if it cannot meet a constraint, or if another at its cut dominates it.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from persuade import progress
from persuade.checks import Bools, Floats, Ints
from persuade.solver.monotone.graph import Arcs, Graph, Path
from persuade.solver.monotone.prices import Program

#: A label that has used more or less than its share of a constraint is bounded better by another
#: price, so each price is also tried at these multiples.
_OTHER_PRICES = (0.0, 0.7, 0.95, 1.05, 1.5, 4.0)
#: That takes a pass over the graph for each, which pays once a layer makes this many labels.
_MANY_LABELS = 5000
#: Totals are compared in multiples of this, so that rounding does not hide that two are equal.
RESOLUTION = 2.0**-46


@dataclass(frozen=True, eq=False)
class Found:
    """The feasible paths that a search kept to the end."""

    #: Shape (tables, paths).
    totals: Floats
    #: The most that a path could be worth which was left out by the limit on labels.
    left_out: float
    #: For each layer, its arcs, and each label's arc and the label that it extends.
    trail: list[tuple[Arcs, Ints, Ints]]

    def path(self, label: int) -> Path:
        """Return one of the paths."""
        rows = []
        for arcs, taken, parents in reversed(self.trail):
            rows.append(arcs.row(taken[label]))
            label = parents[label]
        return np.array(rows[::-1])


def search(
    graph: Graph, program: Program, prices: Floats, floor: float, least_value: float, limit: int
) -> Found:
    """Find or dominate every feasible path worth `least_value` whose priced value is over `floor`.

    If a layer would make more labels than the `limit`, the least promising are left out.
    """
    tables, weights, rates = program.tables, np.append(1, prices), program.priced(prices)
    onward = graph.onward(rates)
    # Each test is a sum of the totals, the most that can be added to it, and the least it may be.
    units = np.eye(len(tables))
    tests = [(unit, graph.onward(np.tensordot(unit, tables, 1)), 0.0) for unit in units[1:]]
    others = [weights + (k - 1) * weights * unit for unit in units[1:] for k in _OTHER_PRICES]
    others = [other for other in others if (other != weights).any()]

    cuts, totals, left_out = np.zeros(1, np.intp), np.zeros((len(tables), 1)), -math.inf
    trail = []
    for cell, layer in enumerate(graph.layers):
        progress.report(f"extending {len(cuts):,} partial rules to cell {cell + 1:,}")
        losses = -(rates[cell] @ layer.measures + onward[cell + 1, layer.stops])
        # Complex numbers sort by their real part first, so one search finds each label's arcs.
        keys = _pairs(layer.starts, losses)
        order = keys.argsort()
        arcs, keys, earned = layer.select(order), keys[order], weights @ totals
        first = arcs.starts.searchsorted(cuts)
        counts = keys.searchsorted(_pairs(cuts, earned - floor), side="right") - first
        if counts.sum() > limit:
            bounds = earned + onward[cell, cuts]
            ranked = np.argsort(-bounds)
            surplus = ranked[counts[ranked].cumsum() > limit]
            left_out, counts[surplus] = max(left_out, float(bounds[surplus[0]])), 0
        if counts.sum() > _MANY_LABELS:
            tests += [(w, graph.onward(np.tensordot(w, tables, 1)), least_value) for w in others]
            others = []
        parents = np.arange(len(cuts)).repeat(counts)
        taken = np.arange(len(parents)) + (first - counts.cumsum() + counts).repeat(counts)
        totals = totals.take(parents, axis=1) + (tables[:, cell] @ arcs.measures).take(
            taken, axis=1
        )
        cuts = arcs.stops[taken]
        passed = np.ones(len(cuts), dtype=bool)
        for weighting, most, least in tests:
            passed &= weighting @ totals + most[cell + 1].take(cuts) >= least
        kept = np.flatnonzero(passed)
        kept = kept[_undominated(cuts[kept], totals[: program.size].take(kept, axis=1))]
        cuts, totals = cuts[kept], totals.take(kept, axis=1)
        trail.append((arcs, taken[kept], parents[kept]))
    return Found(totals, left_out, trail)


def _undominated(cuts: Ints, totals: Floats) -> Ints:
    """Return the labels to keep. With one constraint, they are exactly the Pareto front.

    Going down the labels of a cut by value, each is compared with the one that has the most slack
    so far, for each constraint. With several that misses some, which costs time and nothing else.
    """
    totals = np.rint(totals / RESOLUTION)
    order = np.lexsort((*-totals[1:2], -totals[0], cuts))
    cuts, slacks, positions = cuts[order], totals[1:].take(order, axis=1), np.arange(len(order))
    dominated: Bools = np.zeros(len(order), dtype=bool)
    for slack in slacks if len(slacks) else [np.zeros(len(order))]:
        keys = _pairs(cuts, slack)
        is_record = np.ones(len(order), dtype=bool)
        is_record[1:] = keys[1:] > np.maximum.accumulate(keys)[:-1]
        leader = np.maximum.accumulate(positions * is_record)
        dominated |= ~is_record & (slacks.take(leader, axis=1) >= slacks).all(axis=0)
    return np.asarray(order[~dominated])


def _pairs(first: Ints, second: Floats) -> np.ndarray:
    pairs = first.astype(complex)
    pairs.imag = second  # multiplying an infinity by 1j would give NaN
    return pairs
