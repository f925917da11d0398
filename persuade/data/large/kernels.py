"""The compiled loops over rows and groups.

A *table* has a line for each bin: its least value, its greatest, its mass, and the sum of
weight * value. With weights, a fifth column holds the rounding error of the mass.
"""

from __future__ import annotations

from typing import Any, TypeAlias

import numpy as np
from llvmlite import ir
from numba import types
from numba.core.cgutils import get_or_insert_function
from numba.extending import intrinsic
from numpy.typing import NDArray

from persuade.checks import Bools, Floats, Ints
from persuade.jit import kernel

#: The lows, highs, masses and masses of outcome 1 of some groups.
Columns: TypeAlias = tuple[Floats, ...]

#: A tile is cut evenly into `count` bins from bin `first`, and `atom`, unless NaN, has its own.
TILE = np.dtype([("first", np.int32), ("count", np.int32), ("atom", np.float64)])

#: Floats that differ only in this many last bits share a tile, which gives 256 to a power of 2.
_TILE_BITS = 44
#: Loops take each step for this many rows before the next, so that the processor overlaps them.
_BATCH = 128
#: The prefilter ignores this many last bits of a float, and has this many slots.
_FILTER_BITS = 38
_FILTER_SIZE = 1 << 18
_HALF = 0x3FE0000000000000  # the bits of 0.5
_LAST = 0x3C90000000000000  # the bits of 2 ** -54; 1 - p is either 0 or more than that
#: No group of probabilities crosses a multiple of this, which bounds the width of every group.
_WIDEST = 2.0**-18
#: Odd multipliers that spread each bit of a word over all the higher ones.
_MIX_WEIGHT = np.uint64(0x9E3779B97F4A7C15)
_MIX_ROW = np.uint64(0xD6E8FEB86659FD93)


def _hint(typing_context: Any, address: Any) -> Any:
    """Ask the processor to fetch the memory at `address`. It is a hint, and cannot fail."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        pointer, flag = ir.IntType(8).as_pointer(), ir.IntType(32)
        form = ir.FunctionType(ir.VoidType(), [pointer, flag, flag, flag])
        function = get_or_insert_function(builder.module, form, "llvm.prefetch.p0")
        builder.call(function, [builder.inttoptr(arguments[0], pointer), flag(1), flag(3), flag(1)])

    return types.void(types.int64), generate


def _one_row(typing_context: Any, address: Any, value: Any) -> Any:
    """Count `value` in the line at `address`. One vector is a sixth quicker than four numbers."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        def lanes(first: Any, second: Any, chosen: list[int]) -> Any:
            return builder.shuffle_vector(first, second, ir.VectorType(ir.IntType(32), 4)(chosen))

        line = ir.VectorType(ir.DoubleType(), 4)
        pointer = builder.inttoptr(arguments[0], line.as_pointer())
        row = builder.insert_element(line([1.0] * 4), arguments[1], ir.IntType(32)(0))
        old, row = builder.load(pointer, align=8), lanes(row, row, [0, 0, 1, 0])
        least, most = (builder.select(builder.fcmp_ordered(x, row, old), row, old) for x in "<>")
        new = lanes(lanes(least, most, [0, 5, 2, 3]), builder.fadd(old, row), [0, 1, 6, 7])
        builder.store(new, pointer, align=8)

    return types.void(types.int64, types.float64), generate


_prefetch, _count = intrinsic(_hint), intrinsic(_one_row)


@kernel
def _kahan(total: float, term: float, error: float) -> tuple[float, float]:
    """Add a term by Kahan summation, since plain sums of 10 ** 8 weights lose digits."""
    term -= error
    return total + term, (total + term - total) - term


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
        found[i] = _key(values[i], floor) >> _TILE_BITS
    return found


@kernel
def checksum(values: Floats, weights: Floats | None) -> Any:
    """Return the sum of the rows' hashes, which detects changed data but ignores its order."""
    total = np.uint64(0)
    for i in range(len(values)):
        word = np.uint64(_bits(values[i] + 0.0) + 1)
        if weights is not None:
            word += np.uint64(_bits(weights[i])) * _MIX_WEIGHT
        word = (word ^ (word >> np.uint64(32))) * _MIX_ROW
        total += word ^ (word >> np.uint64(29))
    return total


@kernel
def _tally(table: Floats, bins: Ints, values: Floats, weights: Floats | None, start: int) -> None:
    """Add rows from `start` to their `bins`."""
    address, stride = np.int64(table.ctypes.data), table.strides[0]
    for i in range(len(bins)):
        row, line = np.uint64(start + i), np.uint64(bins[i])
        if weights is None:
            _count(address + stride * bins[i], values[row])
        elif weights[row] > 0:
            p, weight = values[row], weights[row]
            table[line, 0], table[line, 1] = min(p, table[line, 0]), max(p, table[line, 1])
            table[line, 2], table[line, 4] = _kahan(table[line, 2], weight, table[line, 4])
            table[line, 3] += weight * p


@kernel
def tally_tiling(
    table: Floats, values: Floats, weights: Floats | None, floor: int, grid: NDArray[Any]
) -> bool:
    """Add the rows to the bins of a grid of `TILE`s. Return whether all are probabilities."""
    valid, keys = True, np.empty(_BATCH, np.intp)
    address, stride = np.int64(table.ctypes.data), table.strides[0]
    for start in range(0, len(values), _BATCH):
        batch = values[start : start + _BATCH]
        for i in range(len(batch)):
            valid &= (batch[i] >= 0) & (batch[i] <= 1)
            keys[i] = _key(batch[i], floor)
        for i in range(len(batch)):
            p, tile = batch[i], grid[np.uint64(keys[i] >> _TILE_BITS)]
            along = (((keys[i] >> (_TILE_BITS - 32)) & 0xFFFFFFFF) * tile["count"]) >> 32
            keys[i] = tile["first"] + along + (p >= tile["atom"]) + (p > tile["atom"])
            _prefetch(address + stride * keys[i])  # without it the pass takes three times as long
        _tally(table, keys[: len(batch)], values, weights, start)
    return valid


@kernel
def prefilter(lows: Floats, highs: Floats) -> Bools:
    """Return a hash table that rules out most values outside the ranges, without a search."""
    near = np.zeros(_FILTER_SIZE, np.bool_)
    for k in range(len(lows)):
        first, last = _bits(lows[k]) >> _FILTER_BITS, _bits(highs[k]) >> _FILTER_BITS
        for slot in range(first, min(last + 1, first + _FILTER_SIZE)):
            near[slot % _FILTER_SIZE] = True
    return near


@kernel
def tally_ranges(
    table: Floats, values: Floats, weights: Floats | None, near: Bools, lows: Floats, highs: Floats
) -> None:
    """Add the rows that lie in the ranges, each of which has an equal share of the bins."""
    parts, bins = len(table) // len(lows), np.empty(1, np.intp)
    for i in range(len(values)):
        if not near[np.uint64(_bits(values[i]) >> _FILTER_BITS & _FILTER_SIZE - 1)]:
            continue
        p, at, span = values[i] + 0.0, 0, len(lows)
        while span > 1:
            half = span >> 1
            at += half * (lows[at + half] <= p)
            span -= half
        if lows[at] <= p <= highs[at]:
            step = (_bits(highs[at]) - _bits(lows[at])) // parts + 1
            bins[0] = at * parts + (_bits(p) - _bits(lows[at])) // step
            _tally(table, bins, values, weights, i)


@kernel
def add_table(table: Floats, other: Floats) -> None:
    """Add the rows that `other` has counted to `table`."""
    for k in range(len(table)):
        table[k, 0], table[k, 1] = min(table[k, 0], other[k, 0]), max(table[k, 1], other[k, 1])
        table[k, 2] += other[k, 2]
        table[k, 3] += other[k, 3]


@kernel
def merge_groups(one: Floats, other: Columns, out: Floats) -> int:
    """Write the groups of both in order, joining those that overlap. Return their number.

    The groups of `other` need only be sorted, so they can be single rows.
    """
    lows, highs, masses, positives = other
    i = j = size = 0
    top, mass_error, positive_error = -np.inf, 0.0, 0.0
    for _ in range(len(one) + len(lows)):
        if j == len(lows) or (i < len(one) and one[i, 0] <= lows[j]):
            low, high, mass, positive = one[i, 0], one[i, 1], one[i, 2], one[i, 3]
            i += 1
        else:
            low, high, mass, positive = lows[j] + 0.0, highs[j] + 0.0, masses[j], positives[j]
            j += 1
        if mass == 0:
            continue
        if low > top:
            out[size, 0], out[size, 2], out[size, 3] = low, mass, positive
            size, mass_error, positive_error = size + 1, 0.0, 0.0
        else:
            out[size - 1, 2], mass_error = _kahan(out[size - 1, 2], mass, mass_error)
            out[size - 1, 3], positive_error = _kahan(out[size - 1, 3], positive, positive_error)
        out[size - 1, 1] = top = max(top, high)
    return size


@kernel
def joining_costs(groups: Floats, probabilities: bool) -> Floats:
    """Return what would be lost by joining each group to the next.

    The leading bits of floats make a binary tree, and a cut divides one node of it. Removing the
    cut costs that node's mass, or for probabilities its mass times its relative width.
    """
    size = len(groups)
    costs, masses = np.empty(size), np.empty(size)
    levels, ends, depth = np.empty(size, np.uint64), np.empty(size, np.intp), 0
    for i in range(size):
        level, mass, high = ~np.uint64(0), groups[i, 2], groups[i, 1]
        if i + 1 < size:
            level = np.uint64(_bits(high) ^ _bits(groups[i + 1, 0]))
        while depth and levels[depth - 1] <= level:  # these nodes end at group i
            depth -= 1
            cut, low = ends[depth], groups[ends[depth - 1] + 1 if depth else 0, 0]
            costs[cut] = mass = mass + masses[depth]
            if probabilities:
                costs[cut] *= (high - low) / min(high, 1 - low)
                if int(low / _WIDEST) < int(high / _WIDEST):
                    costs[cut] = np.inf
        levels[depth], ends[depth], masses[depth] = level, i, mass
        depth += 1
    return costs[:-1]


@kernel
def join_groups(groups: Floats, kept: Bools) -> int:
    """Keep only the `kept` cuts between neighbours, in place. Return how many groups remain."""
    last = 0
    for i in range(1, len(groups)):
        low, high, mass, positive = groups[i, 0], groups[i, 1], groups[i, 2], groups[i, 3]
        if kept[i - 1]:
            last += 1
            groups[last, 0], groups[last, 2], groups[last, 3] = low, 0.0, 0.0
        groups[last, 1] = high
        groups[last, 2] += mass
        groups[last, 3] += positive
    return last + 1


@kernel
def look_up(x: Floats, low: float, high: float, edges: Floats, answers: Floats, out: Floats) -> int:
    """Write the answer of each input's interval. The `edges` number 2 ** k - 1.

    Return how many answers are negative, or -1 unless all inputs are from `low` to `high`.
    """
    valid, negative = True, 0
    at = np.empty(_BATCH, np.uint64)
    for start in range(0, len(x), _BATCH):
        batch, written = x[start : start + _BATCH], out[start : start + _BATCH]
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
def draw(out: Floats, uniforms: Floats, starts: Ints, totals: Floats, values: Floats) -> None:
    """Draw a prediction for each entry of `out` that `look_up` left as ``-1 - interval``.

    Each draw uses the next of the `uniforms`. An interval's lottery begins at its entry of
    `starts`, in the running `totals` of its shares and in their `values`.
    """
    used, waiting = 0, np.empty(_BATCH, np.uint64)
    for start in range(0, len(out), _BATCH):
        batch, count = out[start : start + _BATCH], 0
        for i in range(len(batch)):  # count without an `if`, which would be mispredicted
            waiting[np.uint64(count)] = i
            count += batch[i] < 0
        for k in range(count):
            interval, uniform = int(-1 - batch[waiting[k]]), uniforms[np.uint64(used + k)]
            entry = first = starts[np.uint64(interval)]
            while first + 1 < starts[np.uint64(interval + 1)]:
                entry, first = entry + (uniform >= totals[np.uint64(first)]), first + 1
            batch[waiting[k]] = values[np.uint64(entry)]
        used += count
