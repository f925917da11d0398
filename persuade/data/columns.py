"""Rows of probabilities, or of scores and outcomes, in blocks that bound the memory used."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple, NoReturn, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

from persuade import checks as check
from persuade.checks import Floats
from persuade.errors import PersuadeError
from persuade.rounding import widen
from persuade.tolerances import MAX_SORTED


class Block(NamedTuple):
    """Consecutive rows. The values are scores if there are outcomes, else probabilities."""

    values: NDArray[Any]
    outcomes: NDArray[Any] | None
    weights: NDArray[Any] | None


class Allowed(NamedTuple):
    """The values that a column may hold, and how an error puts that."""

    low: float
    high: float
    words: str


PROBABILITY = Allowed(0.0, 1.0, "in [0, 1]")
FINITE = Allowed(-sys.float_info.max, sys.float_info.max, "finite")
_NON_NEGATIVE = Allowed(0.0, sys.float_info.max, "non-negative")

Result = TypeVar("Result")
Work: TypeAlias = Callable[[Iterable[Block]], Result]
Merge: TypeAlias = Callable[[Result, Result], Result]
#: Data that can be read more than once. A call runs the work on each share of the rows, and merges
#: the results in a fixed order.
Rows: TypeAlias = Callable[[Work[Any], Merge[Any]], Any]


def is_large(values: Any) -> bool:
    """Return whether `values` is an array or a table with one column, too long to sort."""
    shape = getattr(values, "shape", ())
    return bool(shape and shape[0] > MAX_SORTED and shape[1:] in ((), (1,)))


def column(name: str, values: Any) -> NDArray[Any]:
    """Return a non-empty 1-D array: float64 if it is small, else of any real type, uncopied."""
    if is_large(values) and not np.ma.is_masked(values):
        values = np.asarray(values)
        if values.dtype.kind in "biuf":
            return np.asarray(values[:] if values.ndim == 1 else values[:, 0])
    return check.column(name, values)


def as_float32(values: Any) -> NDArray[np.float32] | None:
    """Return an array or a column uncopied, if it holds float32 and hides none of it."""
    if check.count_masked(values) or not hasattr(values, "__array__"):
        return None
    try:
        array = np.asarray(values)
    except (TypeError, ValueError):  # the usual checks will say what is wrong with it
        return None
    return array if array.dtype == np.float32 else None


def window(values: NDArray[Any], rows: slice, *, as_stored: bool = False) -> Floats:
    """Return some rows in the one form that the kernels are compiled for.

    With `as_stored`, a float32 keeps its binary value in place of its decimal, which is quicker.
    """
    part = np.require(values[rows] if as_stored else widen(values[rows]), np.float64, ["C", "A"])
    part.flags.writeable = False
    return part


def refuse(name: str, values: NDArray[Any], allowed: Allowed) -> NoReturn:
    """Raise, naming the first value that is not allowed, without a mask as long as `values`."""
    for start in range(0, len(values), MAX_SORTED):
        part = window(values, slice(start, start + MAX_SORTED))
        for at in np.flatnonzero(~((part >= allowed.low) & (part <= allowed.high)))[:1]:
            place = f"{name}[{start + at}]"
            raise PersuadeError(f"{name} must be {allowed.words}, but {place} is {part.item(at)!r}")
    raise PersuadeError(f"{name} changed while it was being read")


def largest(name: str, values: NDArray[Any], *rules: Allowed) -> float:
    """Return the largest value, after checking that every value is allowed by each rule."""
    low, high = float(values.min()), float(values.max())
    for allowed in rules:
        if not allowed.low <= low <= high <= allowed.high:
            refuse(name, values, allowed)
    return high


def largest_weight(weights: NDArray[Any]) -> float:
    """Return the largest weight, after checking them all."""
    return largest("weights", weights, FINITE, _NON_NEGATIVE)


@contextmanager
def located(place: str) -> Iterator[None]:
    """Say in which part of the data an error was found."""
    try:
        yield
    except PersuadeError as error:
        raise PersuadeError(f"in {place}: {error}") from None


def checked(columns: Mapping[str, Any]) -> Block:
    """Return the rows of named columns. The first holds the scores or the probabilities."""
    check.same_order(**columns)
    arrays = {
        name: np.empty(0) if _is_empty(values) else column(name, values)
        for name, values in columns.items()
    }
    check.same_length(**arrays)
    name, values = next(iter(arrays.items()))
    block = Block(values, arrays.get("outcomes"), arrays.get("weights"))
    if len(values):
        largest(name, values, PROBABILITY if block.outcomes is None else FINITE)
        if block.outcomes is not None:
            binary = (block.outcomes == 0) | (block.outcomes == 1)
            check.require("outcomes", block.outcomes, binary, "0 or 1")
        if block.weights is not None:
            largest_weight(block.weights)
    return block


def blocks_of(chunks: Any) -> Iterator[Block]:
    """Check a user's chunks, and yield their rows in blocks of `MAX_SORTED`."""
    whole = isinstance(chunks, Mapping | str) or hasattr(chunks, "shape")
    if whole or not isinstance(chunks, Iterable):
        raise PersuadeError(
            "chunks must be an iterable of arrays or of dicts, or a function that returns one, "
            f"but is of type {type(chunks).__name__}"
        )

    def blocks() -> Iterator[Block]:
        first = None
        for number, chunk in enumerate(chunks):
            with located(f"chunk {number}"):
                columns = _named(chunk)
                first = first or list(columns)
                if list(columns) != first:
                    raise PersuadeError(f"it has {list(columns)}, but chunk 0 has {first}")
                block = checked(columns)
            yield block

    return regrouped(blocks())


def regrouped(blocks: Iterable[Block]) -> Iterator[Block]:
    """Yield copies of the rows, `MAX_SORTED` at a time, so that no sum depends on the chunks."""
    held: list[Floats | None] = []
    size = 0
    for block in blocks:
        done, total = 0, len(block.values)
        while done < total:
            held = held or [None if given is None else np.empty(MAX_SORTED) for given in block]
            count = min(total - done, MAX_SORTED - size)
            for copy, given in zip(held, block, strict=True):
                if copy is not None and given is not None:
                    copy[size : size + count] = widen(given[done : done + count])
            done, size = done + count, size + count
            if size == MAX_SORTED:
                yield Block._make(held)
                held, size = [], 0
    if size:
        yield Block._make(None if copy is None else copy[:size] for copy in held)


def _named(chunk: Any) -> dict[str, Any]:
    if isinstance(chunk, tuple):  # (scores, outcomes) and (probabilities, weights) look alike
        raise PersuadeError("a chunk must be an array or a dict of named arrays, but is a tuple")
    if not isinstance(chunk, Mapping):
        return {"probabilities": chunk}
    given = {name for name, values in chunk.items() if values is not None}
    if given - {"weights"} not in ({"probabilities"}, {"scores", "outcomes"}):
        raise PersuadeError(
            "a dict must have 'probabilities', or 'scores' and 'outcomes', and may have "
            f"'weights', but has {list(chunk)!r:.200}"
        )
    names = ("probabilities", "scores", "outcomes", "weights")
    return {name: chunk[name] for name in names if name in given}


def _is_empty(values: Any) -> bool:
    shape = (len(values),) if isinstance(values, list) else getattr(values, "shape", ())
    return shape in ((0,), (0, 1))
