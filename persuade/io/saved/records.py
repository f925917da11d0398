"""What the records of a saved file share: their base class, kinds of value and checks."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from inspect import signature
from itertools import chain
from typing import Annotated, Any, ClassVar, Self, TypeVar, get_origin

import numpy as np
import pydantic
from pydantic import AfterValidator, Field, PlainSerializer, PlainValidator

from persuade import checks as check
from persuade.checks import Floats, Ints
from persuade.data.labels import probability_rows
from persuade.errors import PersuadeError
from persuade.model.utilities import distinct_names

Thing = TypeVar("Thing")
#: Masses that miss a sum of 1 by more than this are damaged. Smaller errors are for `verify`.
_SUM_TOLERANCE = 1e-6
_signature = cache(signature)


@dataclass(frozen=True)
class Since:
    """Marks a field that a later version added: ``monotone: Annotated[bool, Since(2)] = False``.

    Its default is what earlier files mean. While it has that value it is not written.
    """

    version: int


class Record(pydantic.BaseModel):
    """A JSON object. Its fields are the file format, so changing one needs a new version.

    ``Record.of(thing)`` describes a thing, and ``record.build()`` checks it and makes it again.
    Each field is the thing's attribute of that name, unless `fields_of` gives it. A thing in a
    field that takes a record is described in turn. A record with nothing more to check only names
    what it `builds`, as in ``class SavedMap(Record, builds=LevelMap)``.

    A field with a default and no `Since` is one that only some files have. It is written if given.
    """

    #: The version that added this kind of record.
    since: ClassVar[int] = 1
    builds: ClassVar[Any]

    model_config = pydantic.ConfigDict(
        strict=True,
        extra="forbid",
        allow_inf_nan=False,
        arbitrary_types_allowed=True,
        defer_build=True,
    )

    def __init_subclass__(cls, builds: Any = None) -> None:
        super().__init_subclass__()
        cls.builds = builds

    @classmethod
    def of(cls, thing: Any, **given: Any) -> Self:
        """Return the record of a `thing`, with some fields `given`."""
        return cls(**cls._described(thing, given))

    @classmethod
    def fields_of(cls, thing: Any) -> dict[str, Any]:
        """Return the fields that are not simply attributes of the `thing`."""
        return {}

    @pydantic.model_validator(mode="before")
    @classmethod
    def _from_json_or_thing(cls, value: Any) -> Any:
        is_json = value is None or isinstance(value, (dict, Record, list, str, int, float))
        return value if is_json else cls._described(value, {})

    @classmethod
    def _described(cls, thing: Any, given: dict[str, Any]) -> dict[str, Any]:
        given = cls.fields_of(thing) | given
        names = {name for name, x in cls.model_fields.items() if x.is_required()} | {*cls._added()}
        fields = {name: getattr(thing, name) for name in names - given.keys()} | given
        for name, value in fields.items():
            is_list = type(value) is tuple or get_origin(cls.model_fields[name].annotation) is list
            fields[name] = list(value) if is_list else _spelt(value)
        unused = {x for x in cls._added() if _is_default(fields[x], cls.model_fields[x].default)}
        return {name: value for name, value in fields.items() if name not in unused}

    def build(self, *context: Any, **more: Any) -> Any:
        """Return the thing. Some kinds of record need a `context`, such as the problem."""
        return self.made(type(self).builds)

    def made(self, kind: Callable[..., Thing], /, **given: Any) -> Thing:
        """Call `kind` with the `given` arguments, and build its others from the fields so named."""
        names = _signature(kind).parameters.keys() - given.keys()
        return kind(**{name: _built(value) for name, value in self if name in names}, **given)

    def headings(self, field: str, count: int) -> tuple[str, ...] | None:
        """Return the names of `count` columns from a `field`, if it has any."""
        names = getattr(self, field)
        return None if names is None else distinct_names(field, names, count)

    def require_fields(self, wanted: bool, *names: str) -> None:
        """Raise unless the file has all these fields if they are `wanted`, and otherwise none."""
        for name in names:
            if (name in self.model_fields_set) != wanted:
                fault = "it is missing" if wanted else "there is no such field"
                raise PersuadeError(f"{name}: {fault}")

    def least_version(self) -> int:
        """Return the earliest version of the format that can hold this record."""
        versions = [self.since, *(self._added().get(name, 1) for name in self.model_fields_set)]
        for _, value in self:
            items = value if isinstance(value, list) else [value]
            versions += [item.least_version() for item in items if isinstance(item, Record)]
        return max(versions)

    @classmethod
    @cache
    def _added(cls) -> dict[str, int]:
        """Return the version of each field that came after the first."""
        marks = ((name, m) for name, field in cls.model_fields.items() for m in field.metadata)
        return {name: mark.version for name, mark in marks if isinstance(mark, Since)}


def _is_default(value: Any, default: Any) -> bool:
    return np.array_equal(value, default) if isinstance(value, np.ndarray) else value == default


def _built(value: Any) -> Any:
    if type(value) is list:
        return tuple(map(_built, value))
    return value.build() if isinstance(value, Record) else value


def _array(values: Any, *, dtype: Any = np.float64) -> Any:
    types, what = ({int}, "whole numbers") if dtype is np.intp else ({int, float}, "numbers")
    if not isinstance(values, np.ndarray):
        if not isinstance(values, list):
            raise ValueError(f"it must be a list of {what}, but is {values!r:.40}")
        if not set(map(type, values)) <= types:
            at = next(i for i, value in enumerate(values) if type(value) not in types)
            raise ValueError(f"it must hold {what}, but entry {at} is {values[at]!r:.40}")
    try:
        array = check.frozen(values, dtype)
    except OverflowError:
        raise ValueError("it holds a number that is too large") from None
    if not np.isfinite(array).all():
        raise ValueError(f"entry {np.isfinite(array).argmin()} is not finite")
    return array


def _rows(values: Any) -> Any:
    if isinstance(values, np.ndarray):
        return _array(values)
    if not isinstance(values, list) or not all(isinstance(row, list) for row in values):
        raise ValueError(f"it must be a list of lists of numbers, but is {values!r:.40}")
    if len(set(map(len, values))) > 1:
        raise ValueError("its lists must all have the same length")
    flat = _array(list(chain.from_iterable(values)))
    return flat.reshape(len(values), len(values[0]) if values else 0)


def _numbers_or_rows(values: Any) -> Any:
    nested = isinstance(values, list) and values and isinstance(values[0], list)
    return _rows(values) if nested else _array(values)


def _unbounded(value: Any) -> float:
    return math.inf if value == "inf" else check.number("it", value)


def _spelt(value: Any) -> Any:
    return "inf" if isinstance(value, float) and value == math.inf else value


def require_rising(name: str, values: Floats, *, strictly: bool = True) -> Floats:
    """Return the values, which must increase."""
    rises = np.greater if strictly else np.greater_equal
    check.require(name, values, rises(values, np.r_[-np.inf, values][:-1]), "in increasing order")
    return values


def require_masses(name: str, masses: Floats, *, within: float = _SUM_TOLERANCE) -> Floats:
    """Return the masses, which must be a distribution."""
    check.require(name, masses, (masses >= 0) & (masses < 2), "in [0, 1]")
    if abs(masses.sum() - 1) > within:
        raise PersuadeError(f"{name} must sum to 1, but sum to {float(masses.sum())!r}")
    return masses


def require_within(name: str, positions: Ints, size: int) -> None:
    """Raise unless the positions are those of a list of `size` things."""
    if len(outside := positions[(positions < 0) | (positions >= size)]):
        raise PersuadeError(f"{name} must be from 0 to {size - 1}, but one is {outside[0]}")


def matrix(name: str, rows: list[Floats] | Floats, shape: tuple[int, int]) -> Floats:
    """Return the rows as one read-only array, which must have this `shape`."""
    if [len(row) for row in rows] != [shape[1]] * shape[0]:
        raise PersuadeError(f"{name} must have {shape[0]} by {shape[1]} numbers")
    return check.frozen(rows).reshape(shape)


def require_table(name: str, masses: Floats, **columns: Floats) -> None:
    """Raise unless each mass has a probability, or a row of them, in each of the `columns`."""
    for column, values in columns.items():
        (check.probabilities if values.ndim == 1 else probability_rows)(f"{name}.{column}", values)
        check.same_length(**{f"{name}.{column}": values, f"{name}.masses": masses})
    if len({values.shape for values in columns.values()}) > 1:
        raise PersuadeError(f"in {name}, {' and '.join(columns)} must have the same shape")
    require_masses(f"{name}.masses", masses)


_AS_LIST = PlainSerializer(np.ndarray.tolist, return_type=Any)
Numbers = Annotated[Floats, PlainValidator(_array), _AS_LIST]
Positions = Annotated[Ints, PlainValidator(lambda values: _array(values, dtype=np.intp)), _AS_LIST]
Rows = Annotated[Floats, PlainValidator(_rows), _AS_LIST]
NumbersOrRows = Annotated[Floats, PlainValidator(_numbers_or_rows), _AS_LIST]
Count = Annotated[int, Field(ge=0, le=2**53)]
Probability = Annotated[float, Field(ge=0, le=1)]
#: JSON has no infinity, so it is written "inf".
Unbounded = Annotated[float, PlainValidator(_unbounded), PlainSerializer(_spelt, return_type=Any)]
Rising = Annotated[Numbers, AfterValidator(partial(require_rising, "it"))]
Masses = Annotated[Numbers, AfterValidator(partial(require_masses, "it"))]
Probabilities = Annotated[Numbers, AfterValidator(partial(check.probabilities, "it"))]
