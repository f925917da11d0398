"""Summarise an array of probabilities in one pass, and go back to the rows for more detail."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import reduce
from typing import Any, TypeAlias, cast

import numpy as np
from numpy.typing import NDArray

from persuade import checks as check
from persuade.checks import Floats, Ints
from persuade.data.columns import PROBABILITY, Block, Rows, largest_weight, refuse, window
from persuade.data.large import kernels
from persuade.data.states import States
from persuade.errors import PersuadeError
from persuade.jit import in_threads
from persuade.rounding import widen

#: The bins of the first pass: enough for the default gap on most data, in about 11 MB.
_BINS = 350_000
#: The rows that are sampled to lay out those bins.
_SAMPLE = 1 << 16
#: Bins start this many times below the least sampled value, since the data may go lower.
_HEADROOM = 1024
#: A tile's count, capped, is also spread over this many tiles around it.
_SMOOTHING_TILES = 129
_SMOOTHING_CAP = 4
#: Every tile gets at least this fraction of the average tile's bins.
_LEAST_SHARE = 1 / 16
#: Rows are converted this many at a time, so that they stay in the processor's cache.
_BLOCK = 1 << 16
#: The rows are cut into this many stripes for the threads. It is fixed, so that sums do not
#: depend on the number of cores.
_STRIPES = 4
#: Each stripe needs a table of its own, which a shorter stripe would not repay.
_LEAST_STRIPE = 64 * _BLOCK
#: A bin with more of the mass than this is divided at once, in up to so many more passes.
_CROWDED = 1e-3
_CROWDED_PASSES = 3
#: A later pass shares this many bins among the ranges that it divides, with a minimum for each.
_FINER_BINS = 1 << 17
_LEAST_PARTS = 4
#: A range's neighbours are divided with it. The solver's cut tends to move into one of them
#: next, and each pass over the rows is costly.
_NEIGHBOURS = np.arange(-8, 9)
_MANTISSA_BITS = 52
_CACHE_LINE = 64  # bytes

#: A table of bins, and the checksum of the rows behind it.
Counted: TypeAlias = tuple[Floats, int]


def summarise(name: str, values: NDArray[Any], weights: NDArray[Any] | None) -> States:
    """Return the states of one-dimensional arrays of any real type, without copying them."""
    rows = _array_rows(values, weights)
    chosen = np.random.default_rng(0).integers(len(values), size=_SAMPLE)
    floor, tiles = _tiling(widen(values[chosen]))

    def tally(table: Floats, block: Block) -> None:
        if not kernels.tally_tiling(table, block.values, block.weights, floor, tiles):
            refuse(name, values, PROBABILITY)  # the pass does not know which value it was

    table, checksum = _counted(rows, int(tiles["first"][-1]) + 1, tally)
    states = States.of_masses(*_columns(table), Rescan(rows, checksum))
    for _ in range(_CROWDED_PASSES):  # no pass is made once every heavy state is a point
        states = states.refined(np.flatnonzero(states.weights > _CROWDED))
    return states


def _array_rows(values: NDArray[Any], weights: NDArray[Any] | None) -> Rows:
    """Return the rows in the user's own arrays, which are worked on in a few stripes in threads."""
    size, step = len(values), max(-(-len(values) // _STRIPES), _LEAST_STRIPE)
    if weights is not None and len(weights) != size:
        raise PersuadeError(f"weights must have length {size}, but has length {len(weights)}")
    # Dividing by the largest weight keeps the sums from overflowing.
    if not (unit := 1.0 if weights is None else largest_weight(weights)):
        raise PersuadeError("weights must not all be 0")

    def stripe(start: int) -> Iterator[Block]:
        for first in range(start, min(start + step, size), _BLOCK):
            rows = slice(first, min(first + _BLOCK, start + step))
            shares = None if weights is None else window(weights, rows) / unit
            yield Block(window(values, rows), None, shares)

    return lambda work, merge: reduce(merge, in_threads(work, map(stripe, range(0, size, step))))


def _tiling(sample: Floats) -> tuple[int, NDArray[Any]]:
    """Return bins that suit a sample, as the floor and the tiles of `kernels.tally_tiling`.

    The leading bits of a float choose a tile, which is a short interval, and each tile is cut
    evenly into its own number of bins. So finding a value's bin needs no search.

    Each tile gets bins in proportion to the square root of its mass. That makes a bin's mass times
    its width, which bounds its error, about equal everywhere. A value that repeats often would
    widen the bound of the bin that held it, so the commonest of each tile has a bin to itself.
    """
    values, repeats = np.unique(sample[(sample >= 0) & (sample <= 1)], return_counts=True)
    least = np.float64(values[values > 0].min(initial=1.0) / _HEADROOM)
    floor = int(least.view(np.int64)) >> _MANTISSA_BITS << _MANTISSA_BITS  # a power of 2
    tile, size = kernels.tiles(values, floor), kernels.tiles(np.ones(1), floor)[0] + 1
    seen = np.bincount(tile, minlength=size)
    # Tiles that the sample missed by chance, or that lie just beyond it, get their share.
    box = np.full(_SMOOTHING_TILES, 1 / _SMOOTHING_TILES)
    shares = np.sqrt(seen + np.convolve(np.minimum(seen, _SMOOTHING_CAP), box, "same"))
    shares += (shares.mean() or 1.0) * _LEAST_SHARE
    count = np.diff((shares.cumsum() * (_BINS / shares.sum())).round(), prepend=0)
    common = np.lexsort((repeats, tile))
    common = common[(np.diff(tile[common], append=size) > 0) & (repeats[common] > 1)]
    tiles = np.zeros(size + 1, kernels.TILE)
    tiles["count"][:-1], tiles["atom"] = count, np.nan
    tiles["atom"][tile[common]] = values[common]
    tiles["first"][1:] = (count + 2 * (tiles["atom"][:-1] >= 0)).cumsum()
    return floor, tiles


@dataclass(frozen=True, eq=False)
class Rescan:
    """The source of a summary's states: another pass over the rows, if they are unchanged."""

    rows: Rows
    checksum: int
    holds_data = True

    def __call__(self, states: States, positions: Ints) -> States:
        """Divide the ranges at `positions`, and those beside them."""
        positions = np.unique((positions[:, None] + _NEIGHBOURS).clip(0, len(states) - 1))
        lows, highs = states.lows[positions], states.highs[positions]
        near, parts = kernels.prefilter(lows, highs), max(_FINER_BINS // len(lows), _LEAST_PARTS)

        def tally(table: Floats, block: Block) -> None:
            kernels.tally_ranges(table, block.values, block.weights, near, lows, highs)

        table, checksum = _counted(self.rows, len(lows) * parts, tally)
        if checksum != self.checksum:
            check.warn(
                "the data has changed since the prior was built from it. The result holds for "
                "the data as it was, but the prior can no longer be refined"
            )
            return States(*states.columns(positions))
        means, masses, starts, ends = _columns(table)
        parents = lows.searchsorted(starts, side="right") - 1
        shares = masses / check.sums(parents, masses)[parents]
        return States(means, shares * states.weights[positions][parents], starts, ends)


def _counted(rows: Rows, size: int, tally: Callable[[Floats, Block], None]) -> Counted:
    """Make one pass over the rows, in which `tally` adds each block to a table of `size` bins."""

    def count(blocks: Iterable[Block]) -> Counted:
        table, checksum = None, 0
        for block in blocks:
            if table is None:
                table = _empty_table(size, block.weights is not None)
            tally(table, block)
            checksum += int(kernels.checksum(block.values, block.weights))
        return _empty_table(size, False) if table is None else table, checksum % 2**64

    return cast(Counted, rows(count, _add))


def _empty_table(size: int, weighted: bool) -> Floats:
    width = 4 + weighted
    memory = np.zeros(size * width + _CACHE_LINE)
    # Start on a cache line, so that no unweighted bin, of 32 bytes, lies across two.
    start = -memory.ctypes.data % _CACHE_LINE // memory.itemsize
    table = memory[start : start + size * width].reshape(size, width)
    table[:, 0] = 1  # the least value so far, which any probability can only lower
    return table


def _add(one: Counted, other: Counted) -> Counted:
    table = one[0].copy()  # Dask may run a task twice
    kernels.add_table(table, other[0])
    return table, (one[1] + other[1]) % 2**64


def _columns(table: Floats) -> tuple[Floats, Floats, Floats, Floats]:
    """Return the means, masses, lows and highs of the bins that hold mass."""
    held = table[:, 2] > 0
    lows, highs, masses, moments = (table[:, column][held] for column in range(4))
    lows += 0.0  # -0.0 becomes 0.0
    return (moments / masses).clip(lows, highs), masses, lows, highs
