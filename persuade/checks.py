"""Input checks. Each error names the argument, the value and its position."""

from __future__ import annotations

import math
import numbers
import sys
import warnings
from collections.abc import Mapping, Sized
from itertools import combinations
from typing import Any, TypeAlias, cast

import numpy as np
from numpy.typing import NDArray

from persuade.errors import PersuadeError, PersuadeWarning
from persuade.rounding import widen

Floats: TypeAlias = NDArray[np.float64]
Ints: TypeAlias = NDArray[np.intp]
Bools: TypeAlias = NDArray[np.bool_]
Seed: TypeAlias = "int | np.random.SeedSequence | np.random.Generator | None"

_NARROW = (np.float32, np.float16)


def floats(name: str, values: Any) -> Floats:
    """Return `values` as a float64 array of any shape, without a copy where possible.

    A float32 or a float16 becomes the decimal that it prints as; see `persuade.rounding`.
    """
    if type(values) is np.ndarray and values.dtype == np.float64:
        return values
    try:
        array = np.asarray(_with_parts_converted(name, values))
        # NumPy would quietly parse text, count dates and drop imaginary parts.
        if array.dtype.kind not in "biufO":
            raise TypeError(f"got values of type {array.dtype}")
        if array.dtype.kind == "O" and not set(map(type, array.flat)).isdisjoint(_NARROW):
            return floats(name, array.tolist())
        return widen(array) if array.dtype.type in _NARROW else array.astype(float, copy=False)
    except PersuadeError:
        raise
    except (TypeError, ValueError, OverflowError, RecursionError) as error:
        raise PersuadeError(f"{name} must be a regular array of real numbers: {error}") from None


def count_masked(values: Any) -> int:
    """Return how many entries a masked array hides, or 0 for anything else."""
    # This does without `np.ma`, whose import would be 4% of the command's start-up.
    is_array = isinstance(values, np.ndarray)
    return int(np.count_nonzero(getattr(values, "mask", False))) if is_array else 0


def _with_parts_converted(name: str, values: Any) -> Any:
    """Convert the entries of a list, or the columns of a table, where NumPy would misread them.

    In joining parts into one array, NumPy drops their masks, and turns a float32 beside a float64
    into its binary value.
    """
    if hidden := count_masked(values):
        raise PersuadeError(f"{name} has {hidden} masked values")
    if isinstance(values, list | tuple):
        types = set(map(type, values))
        if types == {np.ndarray}:
            types = {part.dtype.type for part in values}
        if types <= {float, int, bool, np.float64} or types in ({np.float32}, {np.float16}):
            return values
        kinds = (np.ndarray, list, tuple, *_NARROW)  # which may hold a mask or a narrow float
        parts = enumerate(values)
        return [floats(f"{name}[{i}]", x) if isinstance(x, kinds) else x for i, x in parts]
    if _is_pandas(values, "DataFrame"):
        columns = [column for _, column in values.items()]
    elif hasattr(type(values), "get_columns"):  # polars
        columns = values.get_columns()
    else:  # Arrow
        columns = values.columns if hasattr(type(values), "column_names") else []
    return np.column_stack([floats(name, column) for column in columns]) if columns else values


def table_headings(table: Any) -> list[Any] | None:
    """Return the headings of a pandas, polars or Arrow table, and None for anything else."""
    if hasattr(type(table), "column_names"):  # Arrow, whose ``columns`` are the data
        return list(table.column_names)
    # A single Dask column has ``columns`` too.
    is_table = hasattr(type(table), "columns") and getattr(table, "ndim", 2) == 2
    return list(table.columns) if is_table else None


def position_names(count: int) -> tuple[str, ...]:
    """Return the names of things that were given none: "0", "1" and so on."""
    return tuple(map(str, range(count)))


def column_keys(columns: Any) -> list[Any] | None:
    """Return the keys of a dict of columns or the headings of a table, and otherwise None."""
    return list(columns) if isinstance(columns, Mapping) else table_headings(columns)


def _is_pandas(value: Any, *classes: str) -> bool:
    """Return whether `value` is of one of pandas' classes, without importing pandas."""
    pandas = sys.modules.get("pandas")
    return pandas is not None and any(isinstance(value, getattr(pandas, name)) for name in classes)


def index_of(*columns: Any) -> Any:
    """Return the first pandas index of some columns, or the `row_index` of what was made of one."""
    for column in columns:
        if _is_pandas(column, "Series", "DataFrame"):
            return column.index
        if _is_pandas(index := getattr(column, "row_index", None), "Index"):
            return index
    return None


def same_order(**columns: Any) -> None:
    """Refuse pandas columns, as the caller gave them, whose indexes would pair other rows.

    pandas pairs rows by label, and this package by position. Only the caller knows which is meant
    where the two differ. An argument may also be a dict of columns.
    """
    if "pandas" not in sys.modules:
        return
    for name, column in list(columns.items()):
        if isinstance(column, Mapping):
            columns |= {f"{name}[{key!r}]": each for key, each in column.items()}
    indexes = {name: x for name, each in columns.items() if (x := index_of(each)) is not None}
    for (first, one), (second, other) in combinations(indexes.items(), 2):
        if len(one) != len(other) or one.equals(other):
            continue
        shared = one.to_flat_index().isin(other.to_flat_index())
        # An index that only counts the rows, as that of new predictions does, names none of them.
        if shared.all() or (shared.any() and not _counts_rows(one) and not _counts_rows(other)):
            raise PersuadeError(
                f"{first} and {second} have the same index labels in different orders. To pair "
                "their rows by label, take both from one data frame, or use .reindex(); to pair "
                "them by position, pass .to_numpy()"
            )


def _counts_rows(index: Any) -> bool:
    return index.dtype.kind in "iu" and np.array_equal(index, np.arange(len(index)))


def not_counts(name: str, values: Any) -> None:
    """Refuse the result of pandas' ``value_counts``, whose probabilities are in its index."""
    if not _is_pandas(values, "Series") or not isinstance(values.name, str):
        return
    if values.name in ("count", "proportion") and not _is_pandas(values.index, "RangeIndex"):
        raise PersuadeError(
            f"{name} looks like the result of value_counts(). If its values are the weights of "
            "its index, add .to_dict(); if they are the probabilities, add .to_numpy()"
        )


def warn(message: str) -> None:
    """Give a `PersuadeWarning` at the line of the caller's own code that led to it."""
    frame, level = sys._getframe(), 1
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("persuade."):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, PersuadeWarning, stacklevel=level)


def require(name: str, values: Floats, valid: Bools, rule: str) -> None:
    """Raise, naming the first entry of `values` that is not `valid`."""
    if valid.all():
        return
    index = np.unravel_index(np.argmin(valid), valid.shape)
    place = f"{name}[{', '.join(map(str, index))}]" if index else name
    raise PersuadeError(f"{name} must be {rule}, but {place} is {float(values[index])!r}")


def finite(name: str, values: Any) -> Floats:
    """Return an array of any shape with no NaN or infinity."""
    array = floats(name, values)
    require(name, array, np.isfinite(array), "finite")
    return array


def column(name: str, values: Any) -> Floats:
    """Return a non-empty 1-D array. A scalar or a one-column table counts as one."""
    array = np.atleast_1d(floats(name, values))
    if array.ndim == 2 and array.shape[1] == 1:
        array = array[:, 0]
    if array.ndim != 1:
        raise PersuadeError(f"{name} must be one-dimensional, but has shape {array.shape}")
    if array.size == 0:
        raise PersuadeError(f"{name} is empty")
    return array


def vector(name: str, values: Any) -> Floats:
    """Return a non-empty 1-D array of finite numbers."""
    return finite(name, column(name, values))


def probabilities(name: str, values: Any) -> Floats:
    """Return a non-empty 1-D array of numbers in [0, 1]."""
    array = column(name, values)
    if not (array.min() >= 0 and array.max() <= 1):
        require(name, array, (array >= 0) & (array <= 1), "in [0, 1]")
    return array


def outcomes(name: str, values: Any) -> Floats:
    """Return a non-empty 1-D array of zeros and ones."""
    array = column(name, values)
    require(name, array, (array == 0) | (array == 1), "0 or 1")
    return array


def weights(values: Any, size: int, name: str = "weights") -> Floats:
    """Return `size` non-negative weights that sum to 1; equal ones for None."""
    if values is None:
        return np.full(size, 1 / size)
    array = vector(name, values)
    if len(array) != size:
        raise PersuadeError(f"{name} must have length {size}, but has length {len(array)}")
    require(name, array, array >= 0, "non-negative")
    if not array.any():
        raise PersuadeError(f"{name} must not all be 0")
    scaled: Floats = array / array.max()  # the sum of huge weights would overflow
    return scaled / float(scaled.sum())


def same_length(**arrays: Sized) -> None:
    """Raise unless all the named arrays are equally long."""
    if len({len(array) for array in arrays.values()}) > 1:
        lengths = ", ".join(f"{name} has {len(array)}" for name, array in arrays.items())
        raise PersuadeError(f"lengths must match, but {lengths}")


def number(
    name: str, value: Any, low: float = -math.inf, high: float = math.inf, *, strict: bool = False
) -> float:
    """Return a finite number from `low` to `high`; `strict` excludes both ends."""
    if isinstance(value, np.ndarray) and value.ndim == 0:
        value = value[()]
    if isinstance(value, bool) or not isinstance(value, (float, int, numbers.Real)):
        raise PersuadeError(f"{name} must be a number, but is {value!r}")
    try:
        result = float(widen(value) if isinstance(value, np.floating) else value)
    except OverflowError:
        raise PersuadeError(f"{name} is too large") from None
    if not math.isfinite(result):
        raise PersuadeError(f"{name} must be finite, but is {result!r}")
    if not (low < result < high if strict else low <= result <= high):
        above, below = ("above", "below") if strict else ("at least", "at most")
        ends = ((above, low), (below, high))
        limits = [f"{side} {end:g}" for side, end in ends if math.isfinite(end)]
        raise PersuadeError(f"{name} must be {' and '.join(limits)}, but is {value}")
    return result


def integer(name: str, value: Any, low: int, high: float = math.inf) -> int:
    """Return a whole number from `low` to `high`."""
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise PersuadeError(f"{name} must be a whole number, but is {value!r}")
    number(name, value, low, high)
    return int(value)


def norm(value: Any) -> float:
    """Return the exponent of an ECE: at least 1, with infinity also spelt "inf"."""
    if isinstance(value, (float, int, str, numbers.Real)) and value in ("inf", math.inf):
        return math.inf
    exponent = number("norm", value, 1)
    return exponent if exponent <= 1e12 else math.inf  # float64 cannot tell the two apart


def choice(name: str, value: Any, allowed: tuple[str, ...]) -> str:
    """Return `value` if it is one of the `allowed` words."""
    if not isinstance(value, str) or value not in allowed:
        raise PersuadeError(f"{name} must be one of {list(allowed)}, but is {value!r}")
    return value


def at_most(what: str, count: int, limit: int) -> None:
    """Refuse input past a stated limit on size."""
    if count > limit:
        raise PersuadeError(f"too many {what}: {count:,}, and the limit is {limit:,}")


def not_too_long(limit: int, **columns: Any) -> None:
    """Refuse a column past `limit` rows, before any time or memory goes into converting it."""
    for name, values in columns.items():
        if isinstance(values, Sized) and getattr(values, "shape", None) != ():
            at_most(name, len(values), limit)


def generator(rng: Any) -> np.random.Generator:
    """Return the generator for a seed, as SciPy's ``rng=`` does."""
    try:
        return np.random.default_rng(rng)
    except (TypeError, ValueError):
        raise PersuadeError(
            f"rng must be None, a non-negative integer or a Generator, but is {rng!r}"
        ) from None


def sums(groups: Ints, values: Floats, size: int = 0) -> Floats:
    """Return the sum of `values` in each of at least `size` groups."""
    return cast(Floats, np.bincount(groups, values, size))


def ranges(firsts: Ints, counts: Ints) -> tuple[Ints, Ints]:
    """List `counts[i]` consecutive numbers from each `firsts[i]`. Return each i and each number."""
    owners = np.arange(len(counts)).repeat(counts)
    return owners, np.arange(len(owners)) + (firsts - counts.cumsum() + counts).repeat(counts)


def effective_count(weights: Floats) -> float:
    """Return how many rows of equal weight these are worth, by Kish's formula."""
    return float(weights.sum() ** 2 / (weights @ weights or 1))


def distances(predictions: Floats, truths: Floats) -> Floats:
    """Return the error of each prediction, which is a number or a row."""
    gaps = np.abs(predictions - truths)
    return np.asarray(gaps if gaps.ndim == 1 else gaps.sum(axis=-1) / 2)


def weighted_norm(sizes: Floats, masses: Floats, norm: float) -> float:
    """Return (sum of masses * sizes ** norm) ** (1 / norm), safe from underflow."""
    largest = float(sizes.max())
    if largest == 0 or norm == math.inf:
        return largest
    return float(largest * (masses @ (sizes / largest) ** norm) ** (1 / norm))


def is_dask(value: Any) -> bool:
    """Return whether `value` is a Dask collection, without importing Dask."""
    return type(value).__module__.startswith("dask.")


def is_distribution(value: Any) -> bool:
    """Return whether `value` is a SciPy distribution, of either of its two interfaces."""
    return hasattr(value, "cdf") and hasattr(value, "support")


def frozen(values: Any, dtype: Any = np.float64) -> NDArray[Any]:
    """Return a read-only copy, so that results and their inputs cannot change each other."""
    array = np.array(values, dtype=dtype)
    array.flags.writeable = False
    return array
