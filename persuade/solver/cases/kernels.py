"""The pass over the cases as a compiled loop, which runs in threads."""

from __future__ import annotations

from typing import Any

import numpy as np

from persuade.checks import Bools, Floats
from persuade.jit import in_threads, kernel

#: Each task takes at least this many cases. It depends on no count of cores, so neither do sums.
_CASES_PER_TASK = 1 << 17
#: A task's table of sums should cost little beside its cases.
_CASES_PER_SUM = 4
#: Cases are compared this many at a time, in loops with no branches that stay in the cache.
_BATCH = 256


def scan(points: Any, question: Any) -> tuple[Floats, Bools]:
    """Do as `Points.scan` does, given the `Points` and the `Question`."""
    tree, close, weights = question.tree, np.empty(len(points), bool), points.weights
    shape = (2, len(question.groups), *question.coefficients.shape[1:])
    step = max(_CASES_PER_TASK, _CASES_PER_SUM * shape[1] * shape[2])
    # numba compiles for each length of a tuple, and can then unroll the loops over the features.
    width = (0,) * shape[3]
    paths = _read_only(question.jumps, tree.first, tree.last, tree.tests, tree.children)
    asked = _read_only(question.slots, question.groups, question.coefficients, question.radii)

    def task(start: int) -> Floats:
        rows, sums = slice(start, start + step), np.zeros(shape)
        own = weights[rows] if len(weights) > 1 else weights
        features, own = _read_only(points.features[rows], own)
        nodes, choices = points.nodes[rows], points.choices[rows]
        _route(width, features, nodes, choices, paths)
        _choose(width, (features, own, nodes), asked, (choices, close[rows], sums))
        return sums

    starts = range(0, len(points), step)
    parts = in_threads(task, starts) if len(starts) > 1 else [task(0)]
    return sum(parts[1:], parts[0]), close


def _read_only(*arrays: Any) -> tuple[Any, ...]:
    """Return arrays in the one form that the loops are compiled for."""
    views = tuple(np.ascontiguousarray(array).view() for array in arrays)
    for view in views:
        view.flags.writeable = False
    return views


# Positions are unsigned throughout, which spares numba its check for negative ones.
@kernel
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


@kernel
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
