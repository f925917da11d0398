"""Problems in TOML. One error lists all of a file's mistakes, each with its key.

Each section has a rule for each of its keys, and a function that builds it. The readers of tables
bring Arrow, which is slow to import, so they wait until a key names one.
"""

from __future__ import annotations

import json
import os
import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from functools import partial
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
import tomli

from persuade import checks as check
from persuade.errors import PersuadeError, Setting
from persuade.io.atomic import PARQUET_SUFFIXES, matching_paths
from persuade.model.constraints import Constraint
from persuade.model.options import OPTIONS
from persuade.model.prior import Prior
from persuade.model.utilities import IndirectUtility, Population, Preferences, Utilities
from persuade.text import shown

if TYPE_CHECKING:
    from persuade.io.problems.table_prior import TablePrior

MAX_BYTES = 10_000_000
#: The parser's time and memory grow as the square of a dotted key's parts. Ours have up to four.
MAX_KEY_PARTS = 32
_KEY_PART = r"""\.[ \t]*+(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')[ \t]*+"""
_LONG_KEY = re.compile(f"(?:{_KEY_PART}){{{MAX_KEY_PARTS}}}")
_MAX_LISTED = 50
_MAX_KEY_SHOWN = 60

#: A key's path, such as ("population", 0, "share"). The empty path is the section itself.
Key: TypeAlias = tuple[str | int, ...]
Mistake: TypeAlias = tuple[Key, Sequence[str | Setting]]
#: Returns a value as it is used, or raises an error that calls the value "it".
Rule: TypeAlias = Callable[[Any], Any]
#: The forms that a section can take. Each is a key, and lists the others that go only with it.
Forms: TypeAlias = Mapping[str, Collection[str]]


@dataclass(frozen=True, eq=False)
class ProblemFile:
    """A checked problem. No row of a table has been read yet.

    `prior` and `eps` are None only if the file has none and they were not needed.
    """

    path: str
    prior: Prior | TablePrior | None
    #: The prior in a few words.
    origin: str
    utilities: Preferences
    #: A number, or a dict with one for each group.
    eps: Any
    norm: float
    #: The options that are set, by name.
    options: Mapping[str, Any]
    #: Every file that the problem names, used or not, and the problem itself.
    inputs: tuple[str, ...]


def read_problem(
    path: str,
    *,
    needs: Collection[str] = ("eps", "prior", "principal"),
    overrides: Mapping[str, Any] | None = None,
    tables: Sequence[str] = (),
) -> ProblemFile:
    r"""Read and check a problem file. Tables that it names are relative to its folder.

    A job `needs` some of "eps", "prior", "principal", "agent" and "max_loss". Payoffs of the
    principal that are not needed may be absent, and are then 0. The `overrides` that are not None
    replace the file's values, by key, and `tables` replace the prior's table.

    Examples
    --------
    >>> path = getfixture("tmp_path") / "judge.toml"
    >>> _ = path.write_text("esp = 0.1\n[prior]\nstates = [0, 2]\n")
    >>> read_problem(str(path), overrides={"eps": 0.1})
    Traceback (most recent call last):
    persuade.errors.PersuadeError: ...judge.toml has 3 mistakes:
      prior.states[2]: it must be at least 0 and at most 1, but is 2
      esp: there is no such key here. Did you mean eps?
      utilities: it is missing. Describe the agent under [utilities], or several as [[population]]
    """
    document = _document(path)
    inputs = [path, *_located(document, os.path.dirname(path)), *tables]
    overridden = _override(document, {**(overrides or {}), "table": list(tables) or None})
    if "prior" not in needs:  # its table may be somewhere else, and need not be found
        document.pop("prior", None)
    try:
        keys = _whole({"norm": 1.0, "options": {}, **document}, needs)
    except MistakesError as error:
        raise _error_for(path, error.args, overridden) from None
    prior, origin = keys.get("prior", (None, ""))
    if from_table := not isinstance(prior, Prior | None):
        inputs += prior.table.paths  # inside folders too
    stated = keys["utilities"], keys.get("eps"), keys["norm"], keys["options"]
    problem = ProblemFile(path, prior, origin, *stated, tuple(dict.fromkeys(inputs)))
    if from_table and "score" in prior.names:
        prior.table.require_outcome_1(path, problem.utilities.outcomes)
    return problem


def _document(path: str) -> dict[str, Any]:
    if path.lower().endswith((".csv", ".tsv", ".gz", ".xlsx", *PARQUET_SUFFIXES)):
        raise PersuadeError(f"{path} is a table. A problem, as `persuade init` writes, comes first")
    try:
        with open(path, encoding="utf-8-sig") as file:
            text = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise PersuadeError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeError:
        raise PersuadeError(f"{path} is not UTF-8 text, which TOML is. Save it as UTF-8") from None
    if len(text.encode()) > MAX_BYTES:
        raise PersuadeError(
            f"{path} is larger than a problem file's limit of {MAX_BYTES // 10**6} MB."
            " Put a large prior in a table, and name that in the problem"
        )
    if long_key := _LONG_KEY.search(text):
        where = f"{path}: line {len(text[: long_key.end()].splitlines()):,}"
        raise PersuadeError(f"{where} has more than {MAX_KEY_PARTS} words joined by dots")
    try:
        return tomli.loads(text)
    except (ValueError, RecursionError) as error:  # also a number too long, or lists too deep
        lines = text.rstrip().split("\n")[: getattr(error, "lineno", 0)]
        advice = f"\n  {lines[-1].strip()[:200]}\n{_advice(lines[-1])}" if lines else ""
        raise PersuadeError(f"{path} is not valid TOML: {error}{advice}") from None


def _advice(line: str) -> str:
    """Give the usual cause of a line that could not be read."""
    causes = {
        "^[{<]": "A problem in TOML comes first, and not a saved file or a report",
        r"[^\S \t]|[\u200b\ufeff]": "It has a special space, as pasted text may. Type it again",
        r"\\": "Write a Windows path with / or in 'single quotes'",
        "[\u2018\u2019\u201c\u201d\u201e]": 'Use straight quotes, as in "text"',
        r"=\s*[-+]?\d*,\d|\d\s*%|[=\[,]\s*-?\.\d": "Write numbers as in 0.05",
        "": 'Each line is key = value, with text in "quotes". `persuade init` writes a sample',
    }
    return next(causes[sign] for sign in causes if re.search(sign, line.partition(" #")[0]))


def _located(document: dict[str, Any], folder: str) -> list[str]:
    """Make the prior's tables relative to the working folder, and expand their patterns."""
    try:
        names = _one_or_more(_text)(document["prior"]["table"])
    except (KeyError, TypeError, MistakesError):  # any mistake is listed later, with the others
        return []
    document["prior"]["table"] = paths = [x for name in names for x in matching_paths(name, folder)]
    return paths


def _override(document: dict[str, Any], values: Mapping[str, Any]) -> set[Key]:
    """Put the values into the document, in place of what they contradict. Return their keys."""
    values = {key: value for key, value in values.items() if value is not None}
    if isinstance(prior := document.get("prior"), dict):
        for forms in (_PRIOR_FORMS, _COLUMN_FORMS):
            for form in forms.keys() & values:
                for key in {*forms, *_strays(forms, form)}:
                    prior.pop(key, None)
    overridden: set[Key] = set()
    for key, value in values.items():
        section = "options" if key in OPTIONS else "prior" if key in _PRIOR else None
        target = document if section is None else document.setdefault(section, {})
        if isinstance(target, dict):
            own = target.get(key)
            if isinstance(value, dict) and isinstance(own, dict):
                value = own | value
            elif key == "constraints" and isinstance(own, list | str):  # never drop one in silence
                value = [*([own] if isinstance(own, str) else own), *value]
            target[key] = value
            overridden.add((key,) if section is None else (section, key))
    return overridden - {("prior", "table")}


def _error_for(path: str, mistakes: Sequence[Mistake], overridden: set[Key]) -> PersuadeError:
    """Return the error for a file. A value that replaced the file's own is named as a `Setting`."""
    lines: list[list[str | Setting]] = []
    for key, cause in mistakes[:_MAX_LISTED]:
        name = Setting(str(key[:2][-1])) if key[:2] in overridden else _spelt(key)
        if key == ("prior", "table") and not any(each[0] == "prior" for each in overridden):
            cause = [part.as_key() if isinstance(part, Setting) else part for part in cause]
        lines.append([name, ": ", *cause])
    is_overridden = any(key[:2] in overridden for key, _ in mistakes)
    if len(mistakes) == 1:
        return PersuadeError("" if is_overridden else f"{path}: ", *lines[0])
    if len(mistakes) > _MAX_LISTED:
        lines.append([f"and {len(mistakes) - _MAX_LISTED:,} more"])
    subject = f"{path}, with the values that replace its own," if is_overridden else path
    parts = (part for line in lines for part in ("\n  ", *line))
    return PersuadeError(f"{subject} has {len(mistakes):,} mistakes:", *parts)


def _spelt(key: Key) -> str:
    """Return a key's path as TOML writes it, with the entries of a list numbered from 1."""
    path = ""
    for step in key:
        name = str(step)[:_MAX_KEY_SHOWN]
        quoted = name if re.fullmatch(r"[\w-]+", name) else json.dumps(name, ensure_ascii=False)
        path += f"[{step + 1}]" if isinstance(step, int) else f".{quoted}"
    return path[1:]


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
        self._mistakes += [((key,), [_unknown(key, rules)]) for key in content if key not in rules]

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

    def one_form(self, forms: Forms, request: str = "give one of") -> str:
        """Return the one of `forms` that is here, or empty text."""
        present = [form for form in forms if form in self.content]
        if len(present) != 1:
            found = f", and not {' and '.join(present)}" if present else ""
            self.blame((), f"{request} {', '.join(forms)}{found}")
            return ""
        for key, owner in _strays(forms, present[0]).items():
            if key in self.content:
                self.blame((key,), f"it goes with {owner}, and not with {present[0]}")
        return present[0]

    def one_each(self, key: str, other: str, what: str, extra: int = 0) -> None:
        """Demand that a list is as long as an `other`, plus `extra`, if both are there."""
        entries, others = self.content.get(key), self.content.get(other)
        if type(entries) is type(others) is list and len(entries) != len(others) + extra:
            need = f"it must have an entry for each of the {len(others) + extra:,} {what}"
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


def _strays(forms: Forms, form: str) -> dict[str, str]:
    """Return each key that does not go with this `form`, and one that it does go with."""
    return {key: other for other in forms for key in forms[other] if key not in forms[form]}


def _unknown(key: str, known: Collection[str]) -> str:
    sections: Forms = {"options": OPTIONS, "prior": _PRIOR, "utilities": _AGENT | _INDIRECT}
    if key in _TOP:
        return "this key belongs at the top, above every [section]"
    if home := next((name for name, keys in sections.items() if key in keys), None):
        return f"this key belongs under [{home}]"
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


def _values(rule: Rule, table: Any) -> dict[Any, Any]:
    return Keys(table, dict.fromkeys(_table(table), rule)).checked()


def _each(rule: Rule) -> Rule:
    """Return the rule for a list, which locates the mistake in each entry."""
    return lambda value: list(_values(rule, dict(enumerate(_list(value)))).values())


def _one_or_more(rule: Rule) -> Rule:
    return lambda value: _each(rule)(value if isinstance(value, list) else [value])


def _budget(value: Any) -> float | dict[str, float]:
    if not isinstance(value, dict) or not value:
        return _non_negative(value)
    return {group: check.number(f"that of {group!r}", eps, 0) for group, eps in value.items()}


def _cell(value: Any) -> str | float:
    return _number(value) if type(value) in (int, float) else str(_text(value))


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
_SPREAD: dict[str, Rule] = {
    "states": _each(_probability),
    "weights": _each(_non_negative),
    "distribution": _family,
    "parameters": partial(_values, _number),
}
#: The names of a `TablePrior`.
_COLUMNS: dict[str, Rule] = {
    **dict.fromkeys(["probability", "score", "outcome", "weight"], lambda name: [_label(name)]),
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
_PRIOR: dict[str, Rule] = {**_SPREAD, **_COLUMNS, **_READING}
_PRIOR |= {"mixture": _list, "table": _one_or_more(_text)}
_SPREAD_FORMS = {"states": ["weights"], "distribution": ["parameters"]}
_PRIOR_FORMS = _SPREAD_FORMS | {"mixture": [], "table": [*_COLUMNS, *_READING]}
_COLUMN_FORMS: dict[str, list[str]] = {"probability": [], "probabilities": []}
_COLUMN_FORMS |= {"scores": ["outcome"], "score": ["outcome", "positive"]}


def _prior(content: Any) -> tuple[Prior | TablePrior, str]:
    """Return the prior, and where it comes from in a few words."""
    section = Keys(content, _PRIOR | {"mixture": _each(_component)})
    form, shares = section.one_form(_PRIOR_FORMS), section.shares("mixture")
    if form == "table":
        return (prior := _table_prior(section)), str(prior)
    if form == "mixture":
        parts = section.checked()["mixture"]
        return Prior.mixture(parts, shares), f"a mixture of {len(parts)} priors"
    return _spread(section)


def _component(content: Any) -> Prior:
    section = Keys(content, _SPREAD | {"share": _non_negative})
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
    listed = ", ".join(f"{name}={value:g}" for name, value in given.items())
    return Prior(family(**values.get("parameters", {}))), f"{family.name}({listed})"


def _table_prior(section: Keys) -> TablePrior:
    from persuade.io.problems.table_prior import TablePrior
    from persuade.io.tables.table import Table

    reading = {key: value for key, value in section.values.items() if key in _READING}
    section.check("table", partial(Table, **reading))
    if _COLUMN_FORMS.get(section.one_form(_COLUMN_FORMS, "name the table's column with one of")):
        section.require("outcome", "Scores need a column of outcomes")
    values = section.checked()
    return TablePrior(values["table"], {key: values[key] for key in values.keys() & _COLUMNS})


_AGENT: dict[str, Rule] = {"actions": _each(_label), "outcomes": _each(_label)}
# The payoffs are checked later, once the number of outcomes is known.
_AGENT |= {"agent": _list, "thresholds": _each(_probability), "principal": _list}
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


def _utilities(other_keys: dict[str, Rule], needs: Collection[str], content: Any) -> Any:
    """Build [utilities], or a member of a population. They differ in their `other_keys`."""
    section = Keys(content, _AGENT | other_keys)
    count = len(section.values.get("outcomes", ())) or 2
    row = partial(_payoffs, count)
    section.check("agent", _each(row))
    section.check("principal", _each(lambda x: row(x if isinstance(x, list) else [x] * count)))
    forms = {name: ["actions", "outcomes"] for name in ("thresholds", "agent")}
    form = section.one_form(forms | {name: [] for name in _INDIRECT if name in other_keys})
    if form in _INDIRECT and "agent" in needs:
        section.blame((), "this command needs an agent: give agent or thresholds")
    if form in _INDIRECT or "principal" in needs:
        section.require("principal", "Give the principal's payoffs")
    counted = {"agent": "actions in agent", "thresholds": "actions that the thresholds separate"}
    extra = int(form == "thresholds")
    for key in ("actions", "principal"):
        section.one_each(key, form, counted.get(form, form), extra)
    values = section.checked()
    if form in _INDIRECT:
        return IndirectUtility(values["principal"], **{form: values[form]})
    principal = values.get("principal") or np.zeros(len(values[form]) + extra)
    make = Utilities.from_thresholds if form == "thresholds" else Utilities
    return make(values[form], principal, values.get("actions"), outcomes=values.get("outcomes"))


def _prediction(value: Any) -> Any:
    return _each(_probability)(value) if isinstance(value, list) else _probability(value)


def _options(utilities: Preferences | None, needs: Collection[str], content: Any) -> dict[str, Any]:
    """Check the options, and the actions that they name. The groups are not yet known."""
    known: Rule = str if utilities is None else utilities.action_shares  # which refuses any other

    def rate(action: str, value: Any) -> float:
        known(action)
        return _probability(value)

    def constraint(text: Any) -> Any:
        for term in Constraint.parse(_text(text)).sides[0].terms:
            for action in term.actions or ():
                known(action)
        return text

    by_kind: dict[Any, Rule] = {
        list[float]: _each(_prediction),
        list[str]: _one_or_more(constraint),
        dict[str, float]: lambda x: Keys(x, {a: partial(rate, a) for a in _table(x)}).checked(),
    }
    rules = {key: by_kind.get(x.kind, partial(x.checked, name="it")) for key, x in OPTIONS.items()}
    section = Keys(content, rules)
    for name in OPTIONS.keys() & needs:
        section.require(name, "Add it, or pass ", Setting(name))
    return section.checked()


_TOP: dict[str, Rule] = {"eps": _budget, "norm": check.norm, "prior": _prior}
# These are built later, since they depend on the job and on each other.
_TOP |= {"utilities": _table, "population": _list, "options": _table}


def _whole(document: dict[str, Any], needs: Collection[str]) -> dict[str, Any]:
    """Return what each key of a whole file describes. A population is under "utilities" too."""
    top = Keys(document, _TOP | {"utilities": partial(_utilities, _INDIRECT, needs)})
    shares = top.shares("population")
    members = _each(partial(_utilities, {"share": _non_negative}, needs))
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
    return top.checked() | {"utilities": utilities}
