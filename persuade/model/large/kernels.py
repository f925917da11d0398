"""The compiled loops over rows and groups.

A *table* has a line for each bin: its least value, its greatest, its mass, and the sum of
weight * (value - least). With weights, a fifth column holds the rounding error of the mass.
"""

from __future__ import annotations

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from persuade._checks import Bools, Floats, Ints
from persuade._jit import kernel

Slots: TypeAlias = NDArray[np.int32]

#: Floats that differ only in this many last bits share a tile: 256 tiles to a power of 2.
TILE_BITS = 44
_HALF = 0x3FE0000000000000  # the bits of 0.5
_LAST = 0x3C90000000000000  # the bits of 2 ** -54, less than any 1 - p but 0
_WIDEST = 2.0**-18  # no group of probabilities crosses a multiple of this


@kernel
def _bits(value: float) -> Any:
    return np.float64(value).view(np.int64)


@kernel
def _key(p: float, floor: int) -> Any:
    """Return an integer that rises with `p`, as its logarithm near 0 and likewise near 1.

    It is 0 up to the float whose bits are `floor`, and in bounds even for an invalid `p`.
    """
    low, high = max(_bits(p), floor), 2 * _HALF - max(_bits(1 - p), _LAST)
    return (high if p > 0.5 else min(low, _HALF)) - floor


@kernel
def tiles(values: Floats, floor: int) -> Ints:
    """Return the tile of each probability."""
    found = np.empty(len(values), np.intp)
    for i in range(len(values)):
        found[i] = _key(values[i], floor) >> TILE_BITS
    return found


@kernel
def checksum(values: Floats, weights: Floats | None) -> Any:
    """Return a sum of scrambled rows, which any change but a change of order alters."""
    total = np.uint64(0)
    for i in range(len(values)):
        word = np.uint64(_bits(values[i] + 0.0) + 1)
        if weights is not None:
            word += np.uint64(_bits(weights[i])) * np.uint64(0x9E3779B97F4A7C15)
        word = (word ^ (word >> np.uint64(32))) * np.uint64(0xD6E8FEB86659FD93)
        total += word ^ (word >> np.uint64(29))
    return total


@kernel
def place_in_tiles(
    values: Floats, floor: int, first: Slots, count: Slots, atoms: Floats, slots: Slots
) -> bool:
    """Write each value's bin to `slots`. Return whether all the values are probabilities."""
    valid = True
    for i in range(len(values)):
        p = values[i]
        valid &= (p >= 0) & (p <= 1)
        key = _key(p, floor)
        tile = np.uint64(key >> TILE_BITS)
        along = (((key >> (TILE_BITS - 32)) & 0xFFFFFFFF) * count[tile]) >> 32
        slots[i] = first[tile] + along + (p >= atoms[tile]) + (p > atoms[tile])
    return valid


@kernel
def place_in_ranges(
    values: Floats, floor: int, near: Bools, lows: Floats, highs: Floats, parts: int, slots: Slots
) -> None:
    """Write which of `parts` parts of which range each value is in, or -1 for none.

    `near` marks the tiles that hold a range, which spares most values the search.
    """
    for i in range(len(values)):
        p, slots[i] = values[i] + 0.0, -1
        if not near[np.uint64(_key(p, floor) >> TILE_BITS)]:
            continue
        at, span = 0, len(lows)
        while span > 1:
            half = span >> 1
            at += half * (lows[at + half] <= p)
            span -= half
        if lows[at] <= p <= highs[at]:
            step = (_bits(highs[at]) - _bits(lows[at])) // parts + 1
            slots[i] = at * parts + (_bits(p) - _bits(lows[at])) // step


@kernel
def tally(table: Floats, slots: Slots, values: Floats, weights: Floats | None) -> None:
    """Add each row to its bin. No term is negative, so the sums lose nothing by cancelling."""
    for i in range(len(values)):
        weight = 1.0 if weights is None else weights[i]
        if slots[i] < 0 or weight == 0:
            continue
        line, p = np.uint64(slots[i]), values[i]
        low, high, mass = table[line, 0], table[line, 1], table[line, 2]
        least = p if p < low else low
        table[line, 0], table[line, 1] = least, p if p > high else high
        table[line, 3] += mass * (low - least) + weight * (p - least)
        if weights is not None:  # Kahan's sum: a bin can have 10 ** 8 terms
            weight -= table[line, 4]
            table[line, 4] = (mass + weight - mass) - weight
        table[line, 2] = mass + weight


@kernel
def add_table(table: Floats, other: Floats) -> None:
    """Add the rows that `other` has counted to `table`."""
    for k in range(len(table)):
        least = min(table[k, 0], other[k, 0])
        table[k, 3] += other[k, 3] + table[k, 2] * (table[k, 0] - least)
        table[k, 3] += other[k, 2] * (other[k, 0] - least)
        table[k, 0], table[k, 1] = least, max(table[k, 1], other[k, 1])
        table[k, 2] += other[k, 2]


@kernel
def point_groups(values: Floats, weights: Floats | None, rates: Floats) -> Floats:
    """Return a group for each distinct one of the sorted `values`."""
    groups, size, error = np.empty((len(values), 4)), 0, 0.0
    for i in range(len(values)):
        weight = 1.0 if weights is None else weights[i]
        if weight == 0:
            continue
        if size == 0 or values[i] > groups[size - 1, 0]:
            groups[size, 0] = groups[size, 1] = values[i] + 0.0
            groups[size, 2], size, error = 0.0, size + 1, 0.0
        mass = groups[size - 1, 2]
        groups[size - 1, 2] = mass + (weight - error)
        error = (groups[size - 1, 2] - mass) - (weight - error)
        groups[size - 1, 3] = groups[size - 1, 2] * rates[i]
    return groups[:size]


@kernel
def _absorb(groups: Floats, line: int, source: Floats, at: int, fresh: bool) -> None:
    if fresh:
        for column in range(4):
            groups[line, column] = source[at, column]
    else:
        groups[line, 1] = max(groups[line, 1], source[at, 1])
        groups[line, 2] += source[at, 2]
        groups[line, 3] += source[at, 3]


@kernel
def merge_groups(one: Floats, other: Floats) -> Floats:
    """Return the groups of both in order, with those that overlap joined."""
    groups = np.empty((len(one) + len(other), 4))
    i = j = size = 0
    while i < len(one) or j < len(other):
        mine = j == len(other) or (i < len(one) and one[i, 0] <= other[j, 0])
        fresh = size == 0 or (one[i, 0] if mine else other[j, 0]) > groups[size - 1, 1]
        size += fresh
        if mine:
            _absorb(groups, size - 1, one, i, fresh)
            i += 1
        else:
            _absorb(groups, size - 1, other, j, fresh)
            j += 1
    return groups[:size]


@kernel
def worth_of_cuts(groups: Floats, probabilities: bool) -> Floats:
    """Return what would be lost by joining each group to the next.

    The leading bits of floats make a binary tree, and a cut divides one node of it. It is worth
    that node's mass, and for probabilities its mass times its relative width.
    """
    size = len(groups)
    worth, masses = np.empty(size), np.empty(size)
    levels, ends, depth = np.empty(size, np.uint64), np.empty(size, np.intp), 0
    for i in range(size):
        level, mass, high = ~np.uint64(0), groups[i, 2], groups[i, 1]
        if i + 1 < size:
            level = np.uint64(_bits(high) ^ _bits(groups[i + 1, 0]))
        while depth and levels[depth - 1] <= level:  # these nodes end at group i
            depth -= 1
            cut, low = ends[depth], groups[ends[depth - 1] + 1 if depth else 0, 0]
            worth[cut] = mass = mass + masses[depth]
            if probabilities:
                worth[cut] *= (high - low) / min(high, 1 - low)
                if int(low / _WIDEST) < int(high / _WIDEST):
                    worth[cut] = np.inf
        levels[depth], ends[depth], masses[depth] = level, i, mass
        depth += 1
    return worth[:-1]


@kernel
def join_groups(groups: Floats, kept: Bools) -> Floats:
    """Return the groups that remain when only the `kept` cuts between neighbours do."""
    joined, size = np.empty((kept.sum() + 1, 4)), 0
    for i in range(len(groups)):
        fresh = i == 0 or kept[i - 1]
        size += fresh
        _absorb(joined, size - 1, groups, i, fresh)
    return joined


@kernel
def look_up(x: Floats, low: float, high: float, edges: Floats, answers: Floats, out: Floats) -> int:
    """Write the answer of each input's interval. The `edges` number 2 ** k - 1.

    Return how many answers are negative, or -1 unless all inputs are from `low` to `high`.
    """
    valid, negative = True, 0
    at = np.empty(256, np.uint64)
    for start in range(0, len(x), 256):
        batch, written = x[start : start + 256], out[start : start + 256]
        at[:] = 0
        # One step of the search for the whole batch, so that no comparison waits for another.
        step = np.uint64((len(edges) + 1) >> 1)
        while step:
            for i in range(len(batch)):
                at[i] += step * np.uint64(edges[at[i] + step - np.uint64(1)] <= batch[i])
            step >>= np.uint64(1)
        for i in range(len(batch)):
            valid &= (batch[i] >= low) & (batch[i] <= high)
            written[i] = answers[at[i]]
            negative += answers[at[i]] < 0
    return negative if valid else -1


@kernel
def draw_lots(out: Floats, luck: Floats, starts: Ints, shares: Floats, prizes: Floats) -> None:
    """Replace each ``-1 - interval`` in `out` with that interval's prize for the next `luck`."""
    used = 0
    for i in range(len(out)):
        if out[i] < 0:
            interval = int(-1 - out[i])
            entry, left = starts[interval], luck[used]
            used += 1
            for candidate in range(starts[interval], starts[interval + 1] - 1):
                left -= shares[candidate]
                entry += left >= 0
            out[i] = prizes[entry]
