"""The sections of a problem file. Each has a rule for each key, and a function that builds it.

The readers of tables bring Arrow, which is slow to import, so they wait until a key names one.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from difflib import get_close_matches
from functools import partial
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from persuade import checks as check
from persuade.errors import PersuadeError, Setting
from persuade.model.constraints import Constraint
from persuade.model.indirect import IndirectUtility
from persuade.model.options import OPTIONS, Option
from persuade.model.prior import Prior
from persuade.model.utilities import Population, Preferences, Utilities
from persuade.text import shown

if TYPE_CHECKING:
    from persuade.io.problems.table_prior import TablePrior

#: A key's path, such as ("population", 0, "share"). The empty path is the section itself.
Key: TypeAlias = tuple[str | int, ...]
Mistake: TypeAlias = tuple[Key, Sequence[str | Setting]]
#: Returns a value as it is used, or raises an error that calls the value "it".
Rule: TypeAlias = Callable[[Any], Any]


class MistakesError(Exception):
    """Its arguments are every `Mistake` inside one value."""


class Keys:
    """The keys of a TOML table, checked by `rules`. It gathers all their mistakes."""

    def __init__(self, content: Any, rules: Mapping[Any, Rule]) -> None:
        self.content = _table(content)
        #: The keys that have passed their rules so far.
        self.values = dict(content)
        self._mistakes: list[Mistake] = []
        for key, rule in rules.items():
            self.check(key, rule)
        for key in (key for key in content if key not in rules):
            self.blame((key,), _unknown(key, rules))

    def check(self, key: Any, rule: Rule) -> None:
        """Replace a key's value by what a `rule` makes of it, unless it is absent or has failed."""
        try:
            if key in self.values:
                self.values[key] = rule(self.values.pop(key))
        except MistakesError as error:
            self._mistakes += [((key, *inner), cause) for inner, cause in error.args]
        except ValueError as error:
            self.blame((key,), *error.args if isinstance(error, PersuadeError) else [str(error)])

    def blame(self, key: Key, *cause: str | Setting) -> None:
        """Record a mistake."""
        self._mistakes.append((key, cause))

    def require(self, key: str, *advice: str | Setting) -> None:
        """Demand a key."""
        if key not in self.content:
            self.blame((key,), "it is missing. ", *advice)

    def one_form(self, forms: Mapping[str, Iterable[str]], request: str = "give one of") -> str:
        """Return the one of `forms` that is here, or empty text. Each lists its own other keys."""
        present = [form for form in forms if form in self.content]
        if len(present) != 1:
            found = f", and not {' and '.join(present)}" if present else ""
            self.blame((), f"{request} {', '.join(forms)}{found}")
            return ""
        for form, companions in forms.items():
            for key in companions:
                if key in self.content and form != present[0]:
                    self.blame((key,), f"it goes with {form}, and not with {present[0]}")
        return present[0]

    def one_each(self, key: str, other: str, what: str, extra: int = 0) -> None:
        """Demand that a list is as long as an `other`, plus `extra`, if both are there."""
        entries, others = self.content.get(key), self.content.get(other)
        if isinstance(entries, list) and isinstance(others, list):
            need = f"it must have an entry for each of the {len(others) + extra:,} {what}"
            if len(entries) != len(others) + extra:
                self.blame((key,), f"{need}, but has {len(entries):,}")

    def shares(self, key: str) -> list[Any] | None:
        """Return the share of each section in a list, if any has one. Then all must."""
        parts = self.content[key] if isinstance(self.content.get(key), list) else []
        shares = {i: part.get("share") for i, part in enumerate(parts) if isinstance(part, dict)}
        missing = [i for i, share in shares.items() if share is None]
        for i in missing if len(missing) < len(shares) else ():
            self.blame((key, i, "share"), "it is missing. The others have one")
        return None if missing else list(shares.values())

    def checked(self) -> dict[Any, Any]:
        """Return the values, or raise the mistakes."""
        if self._mistakes:
            raise MistakesError(*self._mistakes)
        return self.values


def _unknown(key: str, known: Collection[str]) -> str:
    for where, rules in _HOMES.items():
        if key in rules:
            return f"this key belongs {where}"
    advice = _suggestion(key, known) or f" The keys are {', '.join(known)}"
    return f"there is no such key here.{advice}"


def _suggestion(word: str, known: Iterable[str]) -> str:
    near = get_close_matches(word[:100].lower().replace("epsilon", "eps"), list(known), 1)
    return f" Did you mean {near[0]}?" if near else ""


def _of_type(kind: type, words: str, value: Any) -> Any:
    if not isinstance(value, kind):
        raise PersuadeError(f"it must be {words}, but is {shown(value)}")
    return value


_list = partial(_of_type, list, "a list, in square brackets")
_table = partial(_of_type, dict, "a section, or a table in braces")
_text = partial(_of_type, str, "text, in quotes")
_number = partial(check.number, "it")
_probability = partial(_number, low=0, high=1)
_non_negative = partial(_number, low=0)


def _label(value: Any) -> str:
    return str(value if type(value) is int else _text(value))


def _each(rule: Rule) -> Rule:
    """Return the rule for a list, which locates the mistake in each entry."""

    def checked(value: Any) -> list[Any]:
        entries = dict(enumerate(_list(value)))
        return list(Keys(entries, dict.fromkeys(entries, rule)).checked().values())

    return checked


def _one_or_more(rule: Rule) -> Rule:
    return lambda value: _each(rule)(value if isinstance(value, list) else [value])


def _budget(value: Any) -> float | dict[str, float]:
    if not isinstance(value, dict) or not value:
        return _non_negative(value)
    return {group: check.number(f"that of {group!r}", eps, 0) for group, eps in value.items()}


def _cell(value: Any) -> str | float:
    if type(value) not in (str, int, float):
        raise PersuadeError(f"it must be text or a number, but is {shown(value)}")
    return value if isinstance(value, str) else _number(value)


def _column_for_each_outcome(value: Any) -> Any:
    columns = _one_or_more(_label)(value)
    if len(set(columns)) < max(len(columns), 2):
        raise PersuadeError("it must name a different column for each of two or more outcomes")
    return columns


def _family(name: Any) -> Any:
    """Return SciPy's family of distributions with this name, in any case of letters."""
    from scipy import stats

    kinds = (stats.rv_continuous, stats.rv_discrete)
    families = {key: value for key, value in vars(stats).items() if isinstance(value, kinds)}
    if _text(name).lower() not in families:
        advice = _suggestion(name, families) or " Some are beta, uniform, triang and truncnorm"
        raise PersuadeError(f"scipy.stats has no distribution {name!r:.60}.{advice}")
    return families[name.lower()]


#: A prior that is listed states, or a distribution.
SPREAD: dict[str, Rule] = {
    "states": _each(_probability),
    "weights": _each(_non_negative),
    "distribution": _family,
    "parameters": lambda value: Keys(value, dict.fromkeys(_table(value), _number)).checked(),
}
_SPREAD_FORMS = {"states": ["weights"], "distribution": ["parameters"]}
#: The arguments of a `TablePrior`.
_COLUMNS: dict[str, Rule] = {
    **dict.fromkeys(["probability", "score", "outcome", "weight"], _label),
    **dict.fromkeys(["probabilities", "scores"], _column_for_each_outcome),
    **dict.fromkeys(["stake", "group"], _one_or_more(_label)),
}
#: The arguments of a `Table`.
_READING: dict[str, Rule] = {
    "skip": partial(check.integer, "it", low=0),
    **dict.fromkeys(["encoding", "delimiter"], _text),
    **dict.fromkeys(["sheet", "positive"], _label),
    "missing": _one_or_more(_cell),
    "drop_missing": partial(_of_type, bool, "true or false"),
    "where": _one_or_more(_text),
}
PRIOR: dict[str, Rule] = {**SPREAD, **_COLUMNS, **_READING}
PRIOR |= {"mixture": _list, "table": _one_or_more(_text)}


def _prior(content: Any) -> tuple[Prior | TablePrior, str]:
    """Return the prior, and where it comes from in a few words."""
    section = Keys(content, PRIOR)
    section.check("mixture", _each(_component))
    form = section.one_form(_SPREAD_FORMS | {"mixture": [], "table": [*_COLUMNS, *_READING]})
    shares = section.shares("mixture")
    if form == "table":
        return (prior := _table_prior(section)), str(prior)
    if form == "mixture":
        parts = section.checked()["mixture"]
        return Prior.mixture(parts, shares), f"a mixture of {len(parts)} priors"
    return _spread(section)


def _component(content: Any) -> Prior:
    section = Keys(content, SPREAD | {"share": _non_negative})
    section.one_form(_SPREAD_FORMS)
    return _spread(section)[0]


def _spread(section: Keys) -> tuple[Prior, str]:
    section.one_each("weights", "states", "states")
    family, given = section.values.get("distribution"), section.content.get("parameters", {})
    if family is not None and isinstance(given, dict):
        shapes = (family.shapes or "").replace(",", " ").split()
        optional = ["loc"] if hasattr(family, "pmf") else ["loc", "scale"]
        if not set(shapes) <= set(given) <= {*shapes, *optional}:
            needed = f"needs {' and '.join(shapes)}, and " if shapes else ""
            takes = f"{family.name} {needed}may have {' and '.join(optional)}"
            section.blame(("parameters",), f"{takes}, but was given {', '.join(given) or 'none'}")
    values = section.checked()
    if family is None:
        return Prior(values["states"], values.get("weights")), "the states listed"
    parameters = values.get("parameters", {})
    listed = ", ".join(f"{name}={value:g}" for name, value in parameters.items())
    return Prior(family(**parameters)), f"{family.name}({listed})"


def _table_prior(section: Keys) -> TablePrior:
    from persuade.io.problems.table_prior import TablePrior
    from persuade.io.tables.table import Table

    reading = {key: value for key, value in section.values.items() if key in _READING}
    section.check("table", partial(Table, **reading))
    forms = {"probability": [], "score": ["outcome"]}
    if "probabilities" in section.content:
        forms["probabilities"] = []
    if "scores" in section.content:
        forms |= {"score": ["positive"], "scores": ["outcome"]}
    if section.one_form(forms, "name the table's column with one of") in ("score", "scores"):
        section.require("outcome", "Scores need a column of outcomes")
    values = section.checked()
    return TablePrior(**{key: values[key] for key in values.keys() - _READING})


#: The payoffs are checked later, once the number of outcomes is known.
_AGENT: dict[str, Rule] = {
    "actions": _each(_label),
    "outcomes": _each(_label),
    "agent": _list,
    "thresholds": _each(_probability),
    "principal": _list,
}
#: A utility with no agent: on a grid, or as lines between knots.
_INDIRECT = dict.fromkeys(["predictions", "knots"], _each(_probability))


def _payoffs(count: int, value: Any) -> list[float]:
    """Check an action's payoff under each of `count` outcomes."""
    if not isinstance(value, list) or len(value) != count:
        more = count == 2 and isinstance(value, list) and len(value) > 2
        raise PersuadeError(
            f"it must be a payoff for each of the {count} outcomes, but is {shown(value)}",
            ". For more, name them in outcomes" if more else "",
        )
    return [check.number("a payoff", payoff) for payoff in value]


def _one_or_all_payoffs(count: int, value: Any) -> list[float]:
    return _payoffs(count, value) if isinstance(value, list) else [_number(value)] * count


def _utilities(other_keys: dict[str, Rule], needs: Collection[str], content: Any) -> Any:
    """Build [utilities], or a member of a population. They differ in their `other_keys`."""
    section = Keys(content, _AGENT | other_keys)
    count = len(section.values.get("outcomes", ())) or 2
    section.check("agent", _each(partial(_payoffs, count)))
    section.check("principal", _each(partial(_one_or_all_payoffs, count)))
    indirect = {form: () for form in _INDIRECT if form in other_keys}
    form = section.one_form({"agent": (), "thresholds": (), **indirect})
    if form in indirect:
        if "agent" in needs:
            section.blame((), "this command needs an agent: give agent or thresholds")
        for key in content.keys() & {"actions", "outcomes"}:
            section.blame((key,), f"with {form} there is no agent, and no {key[:-1]} to name")
        section.require("principal", f"Give a payoff for each {form[:-1]}")
        section.one_each("principal", form, form)
        values = section.checked()
        return IndirectUtility(values["principal"], **{form: values[form]})
    if "principal" in needs:
        section.require("principal", "Give its payoff for each action")
    extra, actions = 0, "actions in agent"
    if form == "thresholds":
        extra, actions = 1, "actions, which are one more than the thresholds"
    for key in ("actions", "principal"):
        section.one_each(key, form, actions, extra)
    values = section.checked()
    principal = values.get("principal") or np.zeros(len(values[form]) + extra)
    make = Utilities.from_thresholds if form == "thresholds" else Utilities
    return make(values[form], principal, values.get("actions"), outcomes=values.get("outcomes"))


def _prediction(value: Any) -> float | list[float]:
    if isinstance(value, list):
        return [check.number("each entry", entry, 0, 1) for entry in value]
    return _probability(value)


def _option(option: Option, utilities: Preferences | None, value: Any) -> Any:
    """Check an option, and the actions that it names. Its groups are not yet known."""

    def require_known(actions: Iterable[str]) -> None:
        if utilities is not None:
            for action in actions:
                utilities.action_shares(action)  # raises if there is no such action

    def rate(action: str, value: Any) -> float:
        require_known([action])
        return _probability(value)

    def constraint(text: Any) -> Any:
        for term in Constraint.parse(_text(text)).sides[0].terms:
            require_known(term.actions or ())
        return text

    if option.kind == list[float]:
        return _each(_prediction)(value)
    if option.kind == dict[str, float]:
        return Keys(value, {action: partial(rate, action) for action in _table(value)}).checked()
    if option.kind == list[str]:
        return _one_or_more(constraint)(value)
    return option.checked(value, "it")


def _options(utilities: Preferences | None, needs: Collection[str], content: Any) -> dict[str, Any]:
    rules = {name: partial(_option, option, utilities) for name, option in OPTIONS.items()}
    section = Keys(content, rules)
    for name in OPTIONS.keys() & needs:
        section.require(name, "Add it, or pass ", Setting(name))
    return section.checked()


_TOP: dict[str, Rule] = {
    "eps": _budget,
    "norm": check.norm,
    "prior": _prior,
    "utilities": _table,
    "population": _list,
    "options": _table,
}
_HOMES: dict[str, Collection[str]] = {
    "at the top, above every [section]": _TOP,
    "under [options]": OPTIONS,
    "under [prior]": PRIOR,
    "under [utilities]": _AGENT | _INDIRECT,
}


def built(document: dict[str, Any], needs: Collection[str]) -> dict[str, Any]:
    """Return what each key of a whole file describes. A population is under "utilities" too."""
    top = Keys({"norm": 1.0, "options": {}, **document}, _TOP)
    shares = top.shares("population")
    members = _each(partial(_utilities, {"share": _non_negative}, needs))
    top.check("utilities", partial(_utilities, _INDIRECT, needs))
    top.check("population", lambda parts: Population(members(parts), shares))
    utilities = top.values.get("population", top.values.get("utilities"))
    top.check("options", partial(_options, utilities, needs))
    if "eps" in needs:
        top.require("eps", "Put it above every [section], or pass ", Setting("eps"))
    if "prior" in needs:
        top.require("prior", "Add a [prior] section")
    if "population" not in document:
        advice = "Describe the agent under [utilities], or several as [[population]]"
        top.require("utilities", advice)
    elif "utilities" in document:
        top.blame(("population",), "give [utilities] or [[population]], and not both")
    return {"eps": None} | top.checked() | {"utilities": utilities}
