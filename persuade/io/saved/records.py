"""What the records of a saved file share: kinds of value, checks, labels and maps of scores."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import date
from functools import partial
from inspect import signature
from itertools import chain
from typing import Annotated, Any, ClassVar, Literal, Self, TypeVar, get_origin

import numpy as np
import pydantic
from pydantic import AfterValidator, Field, PlainSerializer, PlainValidator

from persuade import checks as check
from persuade.checks import Floats, Ints
from persuade.data.labels import label_text, probability_rows
from persuade.errors import PersuadeError
from persuade.model.scores import IsotonicSteps, ScoreBins, ScoreMap, StakeBands, TemperatureMap
from persuade.model.utilities import distinct_names

Thing = TypeVar("Thing")
#: Masses that miss a sum of 1 by more than this are damaged. Smaller errors are for `verify`.
_SUM_TOLERANCE = 1e-6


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
    field that takes a record is described in turn.

    A field with a default and no `Since` is one that only some files have. It is written if given.
    """

    #: The version that added this kind of record.
    since: ClassVar[int] = 1

    model_config = pydantic.ConfigDict(
        strict=True,
        extra="forbid",
        allow_inf_nan=False,
        arbitrary_types_allowed=True,
        defer_build=True,
    )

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
        return fields

    def made(self, kind: Callable[..., Thing], /, **given: Any) -> Thing:
        """Call `kind` with the `given` arguments, and take its others from the fields so named."""
        names = signature(kind).parameters
        own = {name: tuple(x) if type(x) is list else x for name, x in self if name in names}
        return kind(**own | given)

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
        versions = [self.since, *(v for name, v in self._added().items() if self._is_set(name))]
        for _, value in self:
            items = value if isinstance(value, list) else [value]
            versions += [item.least_version() for item in items if isinstance(item, Record)]
        return max(versions)

    @pydantic.model_serializer(mode="wrap")
    def _without_unused_fields(self, serialize: Any) -> Any:
        used = self.model_fields_set - {name for name in self._added() if not self._is_set(name)}
        return {name: value for name, value in serialize(self).items() if name in used}

    @classmethod
    def _added(cls) -> dict[str, int]:
        """Return the version of each field that came after the first."""
        marks = ((name, m) for name, field in cls.model_fields.items() for m in field.metadata)
        return {name: mark.version for name, mark in marks if isinstance(mark, Since)}

    def _is_set(self, name: str) -> bool:
        value, default = getattr(self, name), type(self).model_fields[name].default
        return isinstance(value, np.ndarray) or bool(value != default)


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
GroupName = str | bool | int | float


class SavedSteps(Record):
    form: Literal["isotonic"]
    edges: Rising
    levels: Probabilities
    stakes: Annotated[NumbersOrRows | None, Since(3)] = None

    def build(self, outcomes: int | None, stakes: int) -> IsotonicSteps:
        if outcomes is not None or len(self.levels) != len(self.edges) + 1:
            raise PersuadeError("an isotonic map takes one score, and has a level more than edges")
        if self.stakes is not None and self.stakes.shape != (len(self.levels), stakes):
            raise PersuadeError("a map's stakes must be a case's stakes for each level")
        return IsotonicSteps(self.edges, self.levels, self.stakes)


class SavedBins(Record):
    since = 3

    form: Literal["bins"]
    parts: Positions
    columns: Positions
    cuts: Numbers
    rows: Rows
    stakes: NumbersOrRows | None

    def build(self, outcomes: int | None, stakes: int) -> ScoreBins:
        check.same_length(parts=self.parts, columns=self.columns, cuts=self.cuts)
        count = len(self.cuts) + 1
        earlier = (self.parts >= 0) & (self.parts < np.arange(1, count))
        if self.rows.shape != (count, outcomes) or not earlier.all():
            raise PersuadeError("a map of bins must cut earlier bins, and have a row for each")
        require_within("a map's columns", self.columns, outcomes or 0)
        if getattr(self.stakes, "shape", (count, 0)) != (count, stakes):
            raise PersuadeError("a map's stakes must be a case's stakes for each bin")
        probability_rows("a map's rows", self.rows)
        cuts = zip(self.parts.tolist(), self.columns.tolist(), self.cuts.tolist(), strict=True)
        return ScoreBins(tuple(cuts), self.rows, self.stakes)


class SavedTemperature(Record):
    form: Literal["temperature"]
    slope: float
    biases: Numbers

    def build(self, outcomes: int | None, stakes: int) -> TemperatureMap:
        if len(self.biases) != outcomes:
            raise PersuadeError("a temperature map takes rows, and has a bias for each outcome")
        return TemperatureMap(self.slope, self.biases)


class SavedBands(Record):
    since = 3

    form: Literal["bands"]
    column: int
    cut: float
    #: The maps below the cut and from it.
    parts: SavedMaps

    def build(self, outcomes: int | None, stakes: int) -> StakeBands:
        if not 0 <= self.column < stakes or len(self.parts) != 2:
            raise PersuadeError("a map of bands must cut one of the stakes into two parts")
        return StakeBands(self.column, self.cut, *(x.build(outcomes, stakes) for x in self.parts))


SavedMap = SavedSteps | SavedBins | SavedTemperature | SavedBands
SavedMaps = list[Annotated[SavedMap, Field(discriminator="form")]]


def saved_map(each: ScoreMap) -> SavedMap:
    """Return the record of a map from scores to probabilities."""
    if isinstance(each, StakeBands):
        halves = [saved_map(each.below), saved_map(each.above)]
        return SavedBands.of(each, form="bands", parts=halves)
    if isinstance(each, ScoreBins):
        parts, columns, cuts = ([cut[at] for cut in each.cuts] for at in range(3))
        return SavedBins.of(each, form="bins", parts=parts, columns=columns, cuts=cuts)
    if isinstance(each, IsotonicSteps):
        return SavedSteps.of(each, form="isotonic")
    return SavedTemperature.of(each, form="temperature")


def built_maps(maps: SavedMaps, like: Floats, groups: int, stakes: int) -> tuple[ScoreMap, ...]:
    """Return maps to probabilities of the form of `like`: none, or one for each of the `groups`."""
    if len(maps) not in (0, max(groups, 1)):
        raise PersuadeError("maps must have one map for each group that the rule sees, or none")
    return tuple(each.build(like.shape[1] if like.ndim == 2 else None, stakes) for each in maps)


def saved_names(names: Sequence[Any]) -> list[GroupName]:
    """Return the labels of groups, if JSON can give them back as they are."""
    names = [label_text(name) if isinstance(name, date) else name for name in names]
    if odd := [name for name in names if type(name) not in (str, bool, int, float)]:
        raise PersuadeError(
            f"the label of a group must be text or a number, but one is {odd[0]!r:.80}. "
            "Make the labels text, and solve again"
        )
    return list(names)


def built_names(names: list[GroupName]) -> tuple[GroupName, ...]:
    """Return the labels of groups, which must differ."""
    if len(set(names)) < len(names):
        raise PersuadeError("group_names has a label twice")
    return tuple(names)
