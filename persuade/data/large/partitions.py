"""Dask arrays and columns. Dask does all the scheduling, and is imported only to do it."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any, TypeAlias

import numpy as np

from persuade import checks as check
from persuade.checks import Floats
from persuade.data.columns import Merge, Result, Work, checked, column, is_dask, located, regrouped
from persuade.errors import PersuadeError

Predict: TypeAlias = Callable[[Any, np.random.SeedSequence], Floats]

#: Summaries are merged this many at a time, which bounds how many are in memory.
_FAN_IN = 4
#: The first rows of a partition that are hashed to seed its draws.
_HASHED_ROWS = 64


@dataclass(frozen=True, eq=False)
class Partitions:
    """Rows in Dask. Each part is a delayed sequence of the columns called `names`."""

    names: tuple[str, ...]
    parts: Sequence[Any]

    @classmethod
    def of(cls, columns: dict[str, Any]) -> Partitions:
        """Line up columns, of which at least one is Dask's. None stands for no column."""
        import dask

        columns = {name: _column(name, x) for name, x in columns.items() if x is not None}
        if all(is_dask(x) and hasattr(x, "to_frame") for x in columns.values()):
            (name, first), *others = columns.items()
            frames = first.to_frame(name).assign(**dict(others)).to_delayed()
            parts = [dask.delayed(_split)(frame) for frame in frames]
        else:
            parts = list(zip(*(array.to_delayed() for array in _aligned(columns)), strict=True))
        return cls(tuple(columns), parts)

    def fold(self, work: Work[Result], merge: Merge[Result]) -> Result:
        """Run `work` on each partition, and merge the results in a fixed tree."""
        import dask

        shared = dask.delayed(partial(_work_on, work, self.names))  # once in the graph
        run, join = dask.delayed(operator.call), dask.delayed(partial(reduce, merge))
        results = [run(shared, part, number) for number, part in enumerate(self.parts)]
        while len(results) > 1:
            results = [join(results[i : i + _FAN_IN]) for i in range(0, len(results), _FAN_IN)]
        result: Result = results[0].compute()
        return result


def predict(function: Predict, x: Any, rng: np.random.Generator) -> Any:
    """Map ``function(x, rng)`` lazily over partitions, each with its own random stream."""
    x, entropy = _column("x", x), int.from_bytes(rng.bytes(16))
    if hasattr(x, "to_frame"):
        return x.map_partitions(_on_series, function, entropy, meta=("prediction", "float64"))
    return x.map_blocks(_on_block, function, entropy, meta=np.empty(0))


def _column(name: str, x: Any) -> Any:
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


def _aligned(columns: dict[str, Any]) -> list[Any]:
    """Return the columns as arrays with the same chunks, matched by position."""
    import dask.array as da

    if len(columns) == 1:
        return list(columns.values())
    arrays = {}
    for name, x in columns.items():
        if not is_dask(x):
            arrays[name] = da.from_array(column(name, x), chunks=-1, name=False)
        elif hasattr(x, "to_frame"):
            arrays[name] = x.to_dask_array(lengths=True)
        else:
            arrays[name] = x.copy().compute_chunk_sizes() if np.isnan(x.size) else x
    check.same_length(**arrays)
    chunks = next(arrays[name].chunks for name, x in columns.items() if is_dask(x))
    return [array.rechunk(chunks) for array in arrays.values()]


def _split(frame: Any) -> list[Any]:
    return [frame[name] for name in frame.columns]


def _work_on(work: Work[Result], names: Sequence[str], part: Sequence[Any], number: int) -> Result:
    with located(f"partition {number}"):
        block = checked(dict(zip(names, part, strict=True)))
    return work(regrouped([block]))


def _on_block(x: Any, function: Predict, entropy: int, block_id: Any = None) -> Floats:
    with located(f"partition {block_id[0]}"):
        return function(x, np.random.SeedSequence(entropy, spawn_key=block_id))


def _on_series(x: Any, function: Predict, entropy: int, partition_info: Any = None) -> Any:
    import pandas as pd

    # A partition must get the same draws each time, but Dask renumbers partitions when only some
    # are selected. So the seed comes from a hash of its first rows, with their index. If the
    # divisions are unknown, two partitions can begin alike, and the number is needed as well.
    number = partition_info["number"]
    name = int(pd.util.hash_pandas_object(x.iloc[:_HASHED_ROWS]).to_numpy().sum())
    key = (name, number) if partition_info["division"] is None else (name,)
    with located(f"partition {number}"):
        predictions = function(x, np.random.SeedSequence(entropy, spawn_key=key))
    return pd.Series(predictions, index=x.index, name="prediction")
