"""The compiled twins of the functions in `_loops`, which says what each computes."""

from __future__ import annotations

import numpy as np

from persuade._checks import Floats, Ints
from persuade._jit import kernel

_BUCKETS = 4096  # a power of two, so that scaling a probability by it is exact


@kernel
def _index(points: Floats) -> Ints:
    """Count the sorted `points` below each multiple of ``1 / _BUCKETS``, to shorten searches."""
    counts = np.empty(_BUCKETS + 2, np.intp)
    count = 0
    for bucket in range(_BUCKETS + 2):
        while count < len(points) and points[count] * _BUCKETS < bucket:
            count += 1
        counts[bucket] = count
    return counts


@kernel
def _count_below(points: Floats, index: Ints, value: float) -> int:
    bucket = min(max(int(value * _BUCKETS), 0), _BUCKETS)
    low, high = index[bucket], index[bucket + 1]
    while low < high:
        middle = (low + high) >> 1
        if points[middle] < value:
            low = middle + 1
        else:
            high = middle
    return int(low)


@kernel
def tally(p: Floats, y: Floats, threshold: float, alphas: Floats) -> Floats:
    """Sum 1, `p` and ``y < threshold`` between each two of the sorted `alphas`."""
    index = _index(alphas)
    sums = np.zeros((len(alphas) + 1, 3))
    for row in range(len(p)):
        line = _count_below(alphas, index, p[row])
        sums[line, 0] += 1
        sums[line, 1] += p[row]
        sums[line, 2] += y[row] < threshold
    return sums


@kernel
def deviations(pit: Floats, p: Floats, alphas: Floats) -> tuple[Floats, Floats]:
    """Return the size of each side of each alpha, and its distance from uniform."""
    count = len(alphas)
    sizes, errors = np.zeros((2, count)), np.zeros((2, count))
    low_step, high_step, low_rank = np.empty(count), np.empty(count), np.zeros(count)
    low_error, high_error = np.zeros(count), np.zeros(count)
    for a in range(count):
        size = 0
        for row in range(len(p)):
            size += p[row] <= alphas[a]
        sizes[0, a], sizes[1, a] = size, len(p) - size
        low_step[a], high_step[a] = 1 / max(size - 1, 1), 1 / max(len(p) - size - 1, 1)
    for row in range(len(p)):
        level, probability = pit[row], p[row]
        for a in range(count):  # free of branches, so that it compiles to vector instructions
            low = 1.0 if probability <= alphas[a] else 0.0
            low_error[a] += low * abs(level - low_rank[a] * low_step[a])
            high_error[a] += (1 - low) * abs(level - (row - low_rank[a]) * high_step[a])
            low_rank[a] += low
    for a in range(count):
        errors[0, a] = low_error[a] / max(sizes[0, a], 1)
        errors[1, a] = high_error[a] / max(sizes[1, a], 1)
    return sizes, errors


@kernel
def interpolate(table: Floats, rows: Ints, knots: Floats, levels: Floats) -> None:
    """Pass ``table[:, rows]`` through a piecewise linear map of [0, 1], in place."""
    index = _index(knots)
    for line in range(len(table)):
        for row in rows:
            value = table[line, row]
            k = min(max(_count_below(knots, index, value), 1), len(knots) - 1)
            if value >= knots[k]:
                table[line, row] = levels[k]
            else:
                slope = (levels[k] - levels[k - 1]) / (knots[k] - knots[k - 1])
                table[line, row] = min(slope * (value - knots[k - 1]) + levels[k - 1], levels[k])
