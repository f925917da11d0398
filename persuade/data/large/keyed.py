"""Predictions for Dask cases that have keys. No draw depends on the partitions."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from persuade.checks import Floats
from persuade.data.columns import is_dask, located
from persuade.data.large.partitions import _aligned, _column

KeyedPredict: TypeAlias = Callable[..., Floats]


def predict(function: KeyedPredict, x: Any, keys: Any) -> Any:
    """Map ``function(x, keys=keys)`` lazily over the partitions of `x`.

    Two Dask columns are matched as Dask matches them, by index. Anything else is matched by
    position, and keys that are not Dask's must be a NumPy array.
    """
    import dask.array as da

    x, keys = _column("x", x), _column("keys", keys)
    if not is_dask(keys):
        keys = da.from_array(keys, chunks=-1, name=False)
    if not hasattr(x, "to_frame"):
        arrays = _aligned({"x": x, "keys": keys})
        return da.map_blocks(_on_blocks, *arrays, function=function, meta=np.empty(0))
    if not hasattr(keys, "to_frame"):
        import dask.dataframe as dd

        keys = dd.from_dask_array(_aligned({"x": x, "keys": keys})[1], index=x.index)
    elif hasattr(type(keys), "to_series"):  # an index
        keys = keys.to_series()
    frame = x.to_frame("x").assign(key=keys)
    return frame.map_partitions(_on_frame, function, meta=("prediction", "float64"))


def _on_blocks(x: Any, keys: Any, function: KeyedPredict, block_id: Any = None) -> Floats:
    with located(f"partition {block_id[0]}"):
        return function(x, keys=keys)


def _on_frame(frame: Any, function: KeyedPredict, partition_info: Any = None) -> Any:
    import pandas as pd

    with located(f"partition {partition_info['number']}"):
        predictions = function(frame["x"], keys=frame["key"])
    return pd.Series(predictions, index=frame.index, name="prediction")
