"""What every result shares: it cannot be changed, and it converts to plain data."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from typing import Any, NoReturn, TypeVar

import numpy as np

Key = TypeVar("Key")
Value = TypeVar("Value")


class StaysFrozen:
    """A dataclass whose arrays are still read-only after it is pickled or copied.

    NumPy makes such copies writeable, and a result that a worker process returns is one.
    """

    def __setstate__(self, state: dict[str, Any]) -> None:
        set_fields(self, **state)
        freeze(self)


class AsDict(StaysFrozen):
    """A dataclass whose public fields are its data. Override `to_dict` to add derived figures."""

    def to_dict(self) -> dict[str, Any]:
        """Return the figures as dicts, lists, strings and numbers, which `json.dumps` accepts."""
        return _public_fields(self)


class FrozenDict(dict[Key, Value]):
    """A dict that cannot be changed. Unlike a `types.MappingProxyType`, it can be pickled."""

    def _refuse(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise TypeError("a result cannot be changed; copy it with dict() first")

    __setitem__ = __delitem__ = __ior__ = _refuse
    clear = pop = popitem = setdefault = update = _refuse

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (dict(self),)


def plain(value: Any) -> Any:
    """Return a copy of `value` made only of dicts, lists, strings, numbers and None."""
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if hasattr(value, "to_dict"):
        return value.to_dict()
    if is_dataclass(value):
        return _public_fields(value)
    if isinstance(value, Mapping):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    return value


def data_frame(columns: Mapping[str, Any]) -> Any:
    """Return the columns as a pandas data frame, for a result's ``to_frame``."""
    try:
        import pandas as pd
    except ImportError:
        raise ImportError("to_frame needs pandas, from this package's pandas extra") from None
    return pd.DataFrame(columns)


def set_fields(frozen: Any, /, **values: Any) -> None:
    """Assign to a frozen dataclass, as a constructor that checks its arguments has to."""
    vars(frozen).update(values)


def freeze(value: Any) -> None:
    """Make the arrays in `value` read-only, and those in the frozen dataclasses that it holds."""
    if isinstance(value, np.ndarray):
        value.flags.writeable = False
    elif isinstance(value, tuple):
        for item in value:
            freeze(item)
    elif is_dataclass(value) and value.__dataclass_params__.frozen:  # type: ignore[union-attr]
        for name in value.__dataclass_fields__:
            freeze(vars(value).get(name))


def _public_fields(result: Any) -> dict[str, Any]:
    names = (field.name for field in fields(result) if not field.name.startswith("_"))
    return {name: plain(getattr(result, name)) for name in names}
