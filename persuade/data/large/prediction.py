"""Lazy predictions for a Dask column, with a random stream for each partition or with keys."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from persuade.checks import Floats
from persuade.data.columns import is_dask, located
from persuade.data.large.partitions import aligned_arrays, one_column

Predict: TypeAlias = Callable[[Any, np.random.SeedSequence], Floats]
KeyedPredict: TypeAlias = Callable[..., Floats]

#: The first rows of a partition that are hashed to seed its draws.
_HASHED_ROWS = 64


def predict(function: Predict, x: Any, rng: np.random.Generator) -> Any:
    """Map ``function(x, rng)`` lazily over partitions, each with its own random stream."""
    x, entropy = one_column("x", x), int.from_bytes(rng.bytes(16))
    if hasattr(x, "to_frame"):
        return x.map_partitions(_on_series, function, entropy, meta=("prediction", "float64"))
    return x.map_blocks(_on_block, function, entropy, meta=np.empty(0))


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


def predict_with_keys(function: KeyedPredict, x: Any, keys: Any) -> Any:
    """Map ``function(x, keys=keys)`` lazily over the partitions of `x`. No draw depends on them.

    Two Dask columns are matched as Dask matches them, by index. Anything else is matched by
    position, and keys that are not Dask's must be a NumPy array.
    """
    import dask.array as da

    x, keys = one_column("x", x), one_column("keys", keys)
    if not is_dask(keys):
        keys = da.from_array(keys, chunks=-1, name=False)
    if not hasattr(x, "to_frame"):
        arrays = aligned_arrays({"x": x, "keys": keys})
        return da.map_blocks(_on_keyed_block, *arrays, function=function, meta=np.empty(0))
    if not hasattr(keys, "to_frame"):
        import dask.dataframe as dd

        keys = dd.from_dask_array(aligned_arrays({"x": x, "keys": keys})[1], index=x.index)
    elif hasattr(type(keys), "to_series"):  # an index
        keys = keys.to_series()
    frame = x.to_frame("x").assign(key=keys)
    return frame.map_partitions(_on_keyed_frame, function, meta=("prediction", "float64"))


def _on_keyed_block(x: Any, keys: Any, function: KeyedPredict, block_id: Any = None) -> Floats:
    with located(f"partition {block_id[0]}"):
        return function(x, keys=keys)


def _on_keyed_frame(frame: Any, function: KeyedPredict, partition_info: Any = None) -> Any:
    import pandas as pd

    with located(f"partition {partition_info['number']}"):
        predictions = function(frame["x"], keys=frame["key"])
    return pd.Series(predictions, index=frame.index, name="prediction")
