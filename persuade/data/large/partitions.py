"""Dask arrays and columns. Dask does all the scheduling, and is imported only to do it."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import numpy as np

from persuade import checks as check
from persuade.checks import Floats, is_dask
from persuade.data.columns import Merge, Result, Rows, checked, column, located, regrouped
from persuade.errors import PersuadeError

#: Results are merged this many at a time, which bounds how many are in memory.
_FAN_IN = 4
#: The first rows of a partition that are hashed to seed its draws.
_HASHED_ROWS = 64


def dask_rows(columns: dict[str, Any]) -> Rows:
    """Line up columns, of which at least one is Dask's. None stands for no column."""
    import dask

    given = ((name, x) for name, x in columns.items() if x is not None)
    columns = {name: (one_column if is_dask(x) else column)(name, x) for name, x in given}
    if all(hasattr(type(x), "divisions") for x in columns.values()):
        (name, first), *others = columns.items()
        frames = first.to_frame(name).assign(**dict(others)).to_delayed()
        parts = [dask.delayed(dict)(frame) for frame in frames]
    else:
        parts = aligned(columns)
    return lambda work, merge: map_reduce(lambda x: work(regrouped([checked(x)])), merge, parts)


def map_reduce(
    work: Callable[[dict[str, Any]], Result], merge: Merge[Result], parts: Sequence[Any]
) -> Result:
    """Compute `work` on each delayed part, and merge the results in a fixed tree.

    The tree does not depend on the scheduler, so neither does the rounding of a sum.
    """
    import dask

    results, join = _each(lambda _, part: work(part), parts), dask.delayed(reduce)
    while len(results) > 1:
        results = [join(merge, results[i : i + _FAN_IN]) for i in range(0, len(results), _FAN_IN)]
    result: Result = results[0].compute()
    return result


def mapped(
    work: Callable[[int, dict[str, Any]], Floats], columns: dict[str, Any], shape: tuple[int, ...]
) -> Any:
    """Return the lazy array of ``work(number, partition)``, which has this `shape` for a row."""
    import dask.array as da

    first, blocks = next(filter(is_dask, columns.values())), _each(work, aligned(columns))
    lengths = first.chunks[0] if hasattr(type(first), "chunks") else [np.nan] * len(blocks)
    arrays = [da.from_delayed(x, (n, *shape), float) for x, n in zip(blocks, lengths, strict=True)]
    return da.concatenate(arrays, allow_unknown_chunksizes=True)


def mapped_column(work: Callable[[int, dict[str, Any]], Floats], x: Any, keys: Any) -> Any:
    """Return the lazy column of `work` on `x` and `keys`, as in `mapped`, with the index of `x`.

    Another column is matched to it by that index, and an array by position.
    """
    import dask.dataframe as dd
    import pandas as pd

    def on_frame(frame: Any, partition_info: Any = None) -> Any:
        # Dask renumbers partitions when only some are selected, so one is known by its first rows.
        number = int(pd.util.hash_pandas_object(frame["x"].iloc[:_HASHED_ROWS]).to_numpy().sum())
        with located(f"partition {partition_info['number']}"):
            return frame.assign(prediction=work(number, dict(frame)))["prediction"]

    x, keys = one_column("x", x), one_column("keys", keys)
    frame = x.to_frame("x")
    if hasattr(keys, "divisions"):
        frame = frame.assign(keys=keys.to_series() if hasattr(type(keys), "to_series") else keys)
    elif keys is not None:
        cut = _aligned_arrays({"x": x, "keys": keys})[1]
        frame = frame.assign(keys=dd.from_dask_array(cut, index=x.index))
    return frame.map_partitions(on_frame, meta=("prediction", "float64"))


def keeps_its_partitions(x: Any) -> bool:
    """Return whether every query divides a Dask column alike, and no two of its parts are alike."""
    # Optimising joins the files of Parquet the more, the fewer of their columns a query reads.
    return bool(x.known_divisions and x.optimize().npartitions == x.npartitions)


def one_column(name: str, x: Any) -> Any:
    """Return a Dask array or table of one column as one-dimensional."""
    if not is_dask(x):
        return x
    if hasattr(type(x), "columns") and x.ndim == 2 and len(x.columns) == 1:
        return x[x.columns[0]]
    if hasattr(type(x), "chunks") and x.shape[1:] == (1,):
        return x[:, 0]
    if not hasattr(type(x), "ndim") or x.ndim != 1:
        raise PersuadeError(f"{name} must be a one-dimensional Dask array or one Dask column")
    return x


def aligned(columns: dict[str, Any]) -> list[Any]:
    """Return each partition as a delayed dict of the columns, which are matched by position.

    Columns of Dask data frames that share their partitions keep them, with no pass to count rows.
    """
    import dask

    divisions = {getattr(x, "divisions", None) if is_dask(x) else None for x in columns.values()}
    if len(divisions) == 1 and None not in divisions:
        # Optimising would join the partitions of Parquet differently for each width of column.
        parts = [x.to_delayed(optimize_graph=False) for x in columns.values()]
    else:
        parts = [x.to_delayed().ravel().tolist() for x in _aligned_arrays(columns)]
    pairs = (list(zip(columns, part, strict=True)) for part in zip(*parts, strict=True))
    return list(map(dask.delayed(dict), pairs))


def _aligned_arrays(columns: dict[str, Any]) -> list[Any]:
    """Return the columns as arrays that are cut at the same rows as the first one in Dask."""
    first = next(name for name, x in columns.items() if is_dask(x))
    if len(columns) == 1 and columns[first].ndim == 1:  # which need not be counted
        return [columns[first]]
    arrays = {name: _counted_array(x) for name, x in columns.items()}
    check.same_length(**arrays)
    return [x.rechunk((arrays[first].chunks[0], *x.shape[1:])) for x in arrays.values()]


def _counted_array(x: Any) -> Any:
    """Return an array, column or table as a Dask array that knows the length of each chunk."""
    import dask.array as da

    if not is_dask(x):
        # From a list, NumPy would turn a missing label into the text "nan".
        has_text = not hasattr(x, "__array__") and np.asarray(x).dtype.kind == "U"
        array = np.atleast_1d(np.asarray(x, dtype=object if has_text else None))
        return da.from_array(array, chunks=array.shape, name=False)
    if not hasattr(x, "to_dask_array"):
        return x.copy().compute_chunk_sizes() if np.isnan(x.size) else x
    if x.ndim == 1 and not isinstance(x.dtype, np.dtype):
        x = x.astype(object)  # such as pandas' own text, which arrays cannot hold
    # Optimising can join partitions, as it does those of Parquet, so it comes before counting.
    return x.optimize().to_dask_array(lengths=True)


def _each(work: Callable[[int, dict[str, Any]], Any], parts: Sequence[Any]) -> list[Any]:
    """Return the delayed ``work(number, part)`` of each part. An error names its partition."""
    import dask

    def run(number: int, part: dict[str, Any]) -> Any:
        with located(f"partition {number}"):
            return work(number, part)

    shared = dask.delayed(run)  # so that the graph holds it once, and not once for each part
    return [dask.delayed(operator.call)(shared, *each) for each in enumerate(parts)]
