"""Input checks. Each error names the argument, the value and its position."""

from __future__ import annotations

import math
import numbers
from collections.abc import Sized
from typing import Any, TypeAlias, cast

import numpy as np
from numpy.typing import NDArray

from persuade.errors import PersuadeError

Floats: TypeAlias = NDArray[np.float64]
Ints: TypeAlias = NDArray[np.intp]
Bools: TypeAlias = NDArray[np.bool_]
Seed: TypeAlias = "int | np.random.SeedSequence | np.random.Generator | None"


def floats(name: str, values: Any) -> Floats:
    """Return `values` as a float64 array of any shape, without a copy where possible."""
    if isinstance(values, np.ma.MaskedArray) and np.ma.is_masked(values):
        raise PersuadeError(f"{name} has {np.count_nonzero(values.mask)} masked values")
    try:
        array = np.asarray(values)
        # NumPy would quietly parse text, count dates and drop imaginary parts.
        if array.dtype.kind not in "biufO":
            raise TypeError(f"got values of type {array.dtype}")
        return array.astype(np.float64, copy=False)
    except (TypeError, ValueError, OverflowError) as error:
        raise PersuadeError(f"{name} must be a regular array of real numbers: {error}") from None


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
        value = value.item()
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise PersuadeError(f"{name} must be a number, but is {value!r}")
    result = float(value)
    if not math.isfinite(result):
        raise PersuadeError(f"{name} must be finite, but is {result!r}")
    if not (low < result < high if strict else low <= result <= high):
        above, below = ("above", "below") if strict else ("at least", "at most")
        limits = [f"{above} {low:g}"] * (low > -math.inf) + [f"{below} {high:g}"] * (
            high < math.inf
        )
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
    if isinstance(value, str | numbers.Real) and value in ("inf", math.inf):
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


def frozen(values: Any, dtype: Any = np.float64) -> NDArray[Any]:
    """Return a read-only copy, so that results and their inputs cannot change each other."""
    array = np.array(values, dtype=dtype)
    array.flags.writeable = False
    return array
