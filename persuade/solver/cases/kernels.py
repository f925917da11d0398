"""The pass over the cases as a compiled loop, which runs in threads."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from persuade.checks import Bools, Floats
from persuade.jit import in_threads, kernel

if TYPE_CHECKING:
    from persuade.solver.cases.scan import Question

#: Each task takes at least this many cases. It depends on no count of cores, so neither do sums.
_CASES_PER_TASK = 1 << 16
#: A task's table of sums should cost little beside its cases.
_CASES_PER_SUM = 4


def scan(features: Floats, weights: Floats, nodes: Any, question: Question) -> tuple[Floats, Bools]:
    """Move `nodes` on to the leaves. Return the sums of a `Tally`, and which cases are close."""
    tree, close = question.tree, np.empty(len(nodes), bool)
    shape = (2, len(question.groups), *question.worth.shape[1:])
    step = max(_CASES_PER_TASK, _CASES_PER_SUM * shape[1] * shape[2])
    # numba compiles for each length of a tuple, and can then unroll the loops over the features.
    width = (0,) * features.shape[1]
    fixed = (tree.first, tree.last, tree.tests, tree.children, question.slots, question.groups)
    shared = tuple(map(_read_only, (*fixed, question.worth, question.radii)))

    def task(start: int) -> Floats:
        rows, sums = slice(start, start + step), np.zeros(shape)
        own = _read_only(features[rows]), _read_only(weights[rows] if len(weights) > 1 else weights)
        _scan(width, *own, nodes[rows], close[rows], sums, *shared)
        return sums

    starts = range(0, len(nodes), step)
    parts = in_threads(task, starts) if len(starts) > 1 else [task(0)]
    return sum(parts[1:], parts[0]), close


def _read_only(array: Any) -> Any:
    """Return the one form of array that the loop is compiled for."""
    view = np.ascontiguousarray(array).view()
    view.flags.writeable = False
    return view


@kernel
def _scan(
    width: Any,
    features: Any,
    weights: Any,
    nodes: Any,
    close: Any,
    sums: Any,
    first: Any,
    last: Any,
    tests: Any,
    children: Any,
    slots: Any,
    groups: Any,
    worth: Any,
    radii: Any,
) -> None:
    size, stride = len(width), np.uint64(len(weights) > 1)
    # Unsigned positions spare numba its check for negative ones.
    for i in range(np.uint64(len(nodes))):
        node = np.uint64(nodes[i])
        while first[node] < last[node]:
            taken, top = np.uint64(0), -np.inf
            for branch in range(np.uint64(first[node]), np.uint64(last[node])):
                score = 0.0
                for f in range(size):
                    score += tests[branch, f] * features[i, f]
                taken = np.uint64(branch) if score > top else taken
                top = score if score > top else top
            node = np.uint64(children[taken])
        nodes[i] = node
        slot = np.uint64(slots[node])
        group, best, top, second = np.uint64(groups[slot]), np.uint64(0), -np.inf, -np.inf
        for cell in range(np.uint64(worth.shape[1])):
            score = 0.0
            for f in range(size):
                score += worth[group, cell, f] * features[i, f]
            second = max(second, min(top, score))
            best = np.uint64(cell) if score > top else best
            top = max(top, score)
        is_close = top - second <= radii[slot]
        close[i] = is_close
        weight = weights[i * stride]
        for f in range(size):
            sums[np.uint64(is_close), slot, best, f] += weight * features[i, f]
