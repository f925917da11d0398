"""The keys of a problem file, and what each may hold. Every mistake is collected with its key."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from difflib import get_close_matches
from typing import Annotated, Any, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, PlainValidator, ValidationError

from persuade import checks as check
from persuade.errors import PersuadeError
from persuade.io.tables.source import shown
from persuade.tolerances import MAX_DECIMALS, MAX_GRID_POINTS

#: A key's path from the top of the file, such as ("population", 0, "share").
Key = tuple[str | int, ...]
Mistakes = list[tuple[Key, str]]


def _checked(rule: Callable[..., Any], *limits: Any, **options: Any) -> PlainValidator:
    def validate(value: Any) -> Any:
        try:
            return rule("it", value, *limits, **options)
        except OverflowError:
            raise PersuadeError("it is too large") from None

    return PlainValidator(validate)


def _norm(name: str, value: Any) -> float:
    return math.inf if value in ("inf", math.inf) else check.number(name, value, 1)


def _pair(name: str, value: Any) -> list[float]:
    if not isinstance(value, list) or len(value) != 2:
        raise PersuadeError(f"it must be two payoffs, for outcomes 0 and 1, but is {shown(value)}")
    return [check.number("a payoff", payoff) for payoff in value]


def _payoff(name: str, value: Any) -> list[float]:
    return _pair(name, value) if isinstance(value, list) else [check.number(name, value)] * 2


def _grid(name: str, value: Any) -> int | list[float]:
    if isinstance(value, list):
        return [check.number("a point", point, 0, 1) for point in value]
    return check.integer(name, value, 2, MAX_GRID_POINTS)


Number = Annotated[float, _checked(check.number)]
Probability = Annotated[float, _checked(check.number, 0, 1)]
NonNegative = Annotated[float, _checked(check.number, 0)]
Whole = Annotated[int, _checked(check.integer, 0)]
Label = Annotated[str, BeforeValidator(lambda value: str(value) if type(value) is int else value)]
Names = Annotated[list[str], BeforeValidator(lambda name: [name] if type(name) is str else name)]
_AMONG_OPTIMA = ("least_ece", "best_for_agent", "worst_for_agent")


class Section(BaseModel):
    """A TOML table. Keys are optional here, because which are needed depends on the others."""

    model_config = ConfigDict(strict=True, extra="forbid", frozen=True, defer_build=True)

    def given(self, *keys: str) -> dict[str, Any]:
        """Return those of `keys`, or of all the keys, that have a value."""
        return {key: value for key, value in self if value is not None and key in (keys or [key])}


class TopKeys(Section):
    eps: NonNegative | None = None
    norm: Annotated[float, _checked(_norm)] = 1.0
    prior: dict[str, Any] | None = None
    utilities: dict[str, Any] | None = None
    population: list[Any] | None = None
    options: dict[str, Any] | None = None


class _Spread(Section):
    states: list[Probability] | None = None
    weights: list[NonNegative] | None = None
    distribution: str | None = None
    parameters: dict[str, Number] | None = None


class ComponentKeys(_Spread):
    share: NonNegative | None = None


class PriorKeys(_Spread):
    mixture: list[Any] | None = None
    table: Names | None = None
    probability: Label | None = None
    score: Label | None = None
    outcome: Label | None = None
    weight: Label | None = None
    skip: Whole | None = None
    encoding: str | None = None
    delimiter: str | None = None
    positive: Label | None = None
    drop_missing: bool | None = None


class _Agent(Section):
    actions: list[Label] | None = None
    agent: list[Annotated[list[float], _checked(_pair)]] | None = None
    thresholds: list[Probability] | None = None
    principal: list[Annotated[list[float], _checked(_payoff)]] | None = None


class MemberKeys(_Agent):
    share: NonNegative | None = None


class UtilityKeys(_Agent):
    predictions: list[Probability] | None = None


class OptionKeys(Section):
    decimals: Annotated[int, _checked(check.integer, 0, MAX_DECIMALS)] | None = None
    margin: Probability | None = None
    predictions: list[Probability] | None = None
    min_agent_value: Number | None = None
    max_action_rates: dict[str, Probability] | None = None
    among_optima: Annotated[str, _checked(check.choice, _AMONG_OPTIMA)] | None = None
    method: Annotated[str, _checked(check.choice, ("two-step", "direct"))] | None = None
    tol: Annotated[float, _checked(check.number, 0, strict=True)] | None = None
    grid: Annotated[int | list[float], _checked(_grid)] | None = None
    confidence: Annotated[float, _checked(check.number, 0, 1, strict=True)] | None = None
    seed: Whole | None = None
    min_resolution: Probability | None = None
    max_loss: NonNegative | None = None


S = TypeVar("S", bound=Section)

_HOMES: dict[str, type[Section]] = {
    "at the top, above every [section]": TopKeys,
    "under [options]": OptionKeys,
    "under [prior]": PriorKeys,
    "under [utilities]": UtilityKeys,
}
_TYPES = {
    "list_type": "a list, in square brackets",
    "dict_type": "a section, or a table in braces",
    "model_type": "a section, or a table in braces",
    "string_type": "text, in quotes",
    "bool_type": "true or false",
}


def validated(kind: type[S], content: Any, place: Key, mistakes: Mistakes) -> S:
    """Return the section with its valid keys, and add a mistake for each of the others."""
    try:
        return kind.model_validate(content)
    except ValidationError as error:
        faults = error.errors()
    for fault in faults:
        if fault["type"] == "extra_forbidden":
            message = _unknown(str(fault["loc"][-1]), kind)
        elif fault["type"] in _TYPES:
            message = f"it must be {_TYPES[fault['type']]}, but is {shown(fault['input'])}"
        else:
            message = fault["msg"].removeprefix("Value error, ")
        mistakes.append(((*place, *fault["loc"]), message))
    if not isinstance(content, dict):
        return kind()
    bad = {fault["loc"][0] for fault in faults}
    return kind.model_validate({key: value for key, value in content.items() if key not in bad})


def suggestion(word: str, known: Iterable[str]) -> str:
    """Return a sentence that offers the known word nearest to a misspelt one, if any is near."""
    near = get_close_matches(word[:100].lower().replace("epsilon", "eps"), list(known), 1)
    return f" Did you mean {near[0]}?" if near else ""


def _unknown(key: str, kind: type[Section]) -> str:
    homes = [where for where, other in _HOMES.items() if key in other.model_fields]
    if homes:
        return f"this key belongs {homes[0]}"
    advice = suggestion(key, kind.model_fields) or f" The keys are {', '.join(kind.model_fields)}"
    return f"there is no such key here.{advice}"
