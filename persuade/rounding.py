"""When two numbers count as equal, at a threshold, a margin or a bin edge.

There are two rules, and everything that compares numbers takes them from here.

1. A float32 or a float16 stands for the shortest decimal that rounds to it, which is how it
   prints and what a CSV file of it holds. `widen` applies this once, where data comes in, so the
   rest of the package sees only float64, and gives the same answer however the data was stored.
2. Two float64 are `equal` if they differ by a few roundings. `span` gives all the numbers that
   are on an edge, for counting the data on each side of it.
"""

from __future__ import annotations

import sys
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from persuade.tolerances import ROUNDING

#: Typing a decimal, and each sum or product of it, moves a float64 by up to half of `ROUNDING`
#: times its size. This allows for a few such steps, as in 0.1 + 0.2 or ``np.linspace``.
SLACK = 4 * ROUNDING

#: Edges such as 1/3 and 5/6 come from at most 100 equal bins, or members of an ensemble.
_FRACTIONS = np.sort(np.concatenate([np.arange(n + 1) / n for n in range(1, 101)]))

#: Below this, float32 holds every whole number, so the decimal of a whole number is itself.
_WHOLE_FLOAT32 = 2.0**24

#: Values widened at a time, so that the temporary arrays stay in the processor's cache.
_BLOCK = 1 << 14

#: From this many values, the compiled loop repays the second that numba takes to load.
_WORTH_LOADING_NUMBA = 50_000_000

#: For each float32 exponent, the most decimal places whose step is no finer than those floats'.
_PLACES = np.floor(-np.log10(np.ldexp(1.0, np.arange(256).clip(min=1) - 150))).astype(int).tolist()
#: Ten to that power for each sign and exponent, or NaN from 2 ** 24 up.
_SCALES = np.tile([float(10**places) if places >= 0 else np.nan for places in _PLACES], 2)


def equal(a: Any, b: Any, size: Any = 0.0) -> Any:
    """Return whether `a` and `b` differ only by rounding.

    A difference keeps the rounding of its terms, so give their `size` if it is larger than both.
    """
    return np.abs(a - b) <= SLACK * np.maximum(np.maximum(np.abs(a), np.abs(b)), size)


def span(edges: ArrayLike) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Return the least and the greatest number that count as on each edge or threshold.

    So ``x < low`` is below an edge, and ``x > high`` is above it. The span holds what is `equal`
    to the edge. It also reaches to the edge's float32 decimal in two cases: a fraction such as
    5/6, which float32 data holds as 0.8333333, and an edge that was itself once a float32, as
    ``float(np.float32(0.1))`` is.
    """
    edges = widen(edges)
    modest = np.where(np.abs(edges) < _WHOLE_FLOAT32, edges, 0.0)
    single = modest.astype(np.float32)
    fraction = _FRACTIONS.take(_FRACTIONS.searchsorted(modest * (1 - SLACK)), mode="clip")
    reaches = (single == edges) | equal(fraction, modest) & (modest == edges)
    decimal = np.where(reaches, widen(single), edges)
    low, high = np.minimum(edges, decimal), np.maximum(edges, decimal)
    slack = SLACK * np.where(np.isfinite(edges), np.abs(edges), 0.0)
    return low - slack, high + slack


def widen(values: ArrayLike) -> NDArray[np.float64]:
    """Return an array as float64. A narrow float becomes the shortest decimal that rounds to it.

    Order is kept, and distinct values stay distinct. A float64 array is not copied. Below 1e-14,
    where powers of ten are not exact, the result can miss the decimal by one rounding.
    """
    array = np.asarray(values)
    if array.dtype.kind != "f" or array.dtype.itemsize >= 8:
        return array.astype(np.float64, copy=False)
    flat = np.require(array, array.dtype.newbyteorder("="), "A").ravel()
    if flat.dtype == np.float16:
        return _float16_decimals()[flat.view(np.uint16)].reshape(array.shape)
    wide, fill = np.empty(len(flat)), _fill
    if len(flat) >= (_BLOCK if "numba" in sys.modules else _WORTH_LOADING_NUMBA):
        from persuade.jit import compiled

        fill = compiled(_fill_by_rows)
    for start in range(0, len(flat), _BLOCK):
        part, decimals = flat[start : start + _BLOCK], wide[start : start + _BLOCK]
        if fill(part, _SCALES, decimals):
            missed = decimals.astype(np.float32) != part  # mostly the huge and the missing
            decimals[missed] = _printed(part[missed])
    return wide.reshape(array.shape)


def narrow_edges(edges: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return edges for float32 as it is stored: ``x >= result`` just if ``widen(x) >= edges``.

    Moving a few edges is much quicker than widening many rows.
    """
    with np.errstate(over="ignore"):  # an edge beyond the type's range becomes infinite
        nearest = edges.astype(np.float32)
        following = np.nextafter(nearest, np.float32(np.inf))
    return np.where(widen(nearest) >= edges, nearest, following).astype(np.float64)


def _printed(values: NDArray[Any]) -> NDArray[np.float64]:
    """Return the shortest decimals by printing them, which is slow but right for every value."""
    with np.errstate(invalid="ignore"):  # a signalling NaN is only a missing value here
        distinct, position = np.unique(values, return_inverse=True)
    return np.array([float(np.format_float_scientific(value)) for value in distinct])[position]


@cache
def _float16_decimals() -> NDArray[np.float64]:
    """Return the decimal of every float16, indexed by its bits."""
    return _printed(np.arange(1 << 16, dtype=np.uint16).view(np.float16))


def _fill(values: NDArray[Any], scales: NDArray[Any], out: NDArray[Any]) -> int:
    """Write each value's shortest decimal to `out`, and return for how many that failed.

    At most one decimal with `_PLACES` places rounds to a given float, and if there is one it is the
    shortest. Otherwise the nearest decimal with one more place is.
    """
    scale = scales.take(values.view(np.uint32) >> 23)
    with np.errstate(invalid="ignore"):
        scaled = values * scale
        short = np.rint(scaled) / scale
        longer = np.rint(scaled * 10) / (scale * 10)
        out[:] = np.where(short.astype(np.float32) == values, short, longer)
        return int(np.count_nonzero(out.astype(np.float32) != values))


def _fill_by_rows(values: Any, scales: Any, out: Any) -> int:
    """Do the same in loops, which are 25 times as quick once numba has compiled them."""
    bits = values.view(np.uint32)
    for row in range(len(values)):  # the look-up is kept apart, so that the next loop is vectorised
        out[row] = scales[bits[row] >> 23]
    missed = 0
    for row in range(len(values)):
        value, scale = values[row], out[row]
        scaled = value * scale
        # np.divide does not test for a divisor of 0, which would stop the vectorising.
        short = np.divide(np.rint(scaled), scale)
        longer = np.divide(np.rint(scaled * 10), scale * 10)
        decimal = short if np.float32(short) == value else longer
        missed += np.float32(decimal) != value
        out[row] = decimal
    return missed
