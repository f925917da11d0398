"""The sections of a problem file, checked across their keys and made into the model's objects."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np

from persuade.errors import PersuadeError
from persuade.io.problems.keys import (
    ComponentKeys,
    Key,
    MemberKeys,
    Mistakes,
    OptionKeys,
    PriorKeys,
    TopKeys,
    UtilityKeys,
    suggestion,
    validated,
)
from persuade.io.problems.table_prior import TablePrior
from persuade.io.tables.table import Table
from persuade.model.indirect import IndirectUtility
from persuade.model.population import Population
from persuade.model.prior import Prior
from persuade.model.utilities import Preferences, Utilities

T = TypeVar("T")

SPREAD_KEYS = ("states", "weights", "distribution", "parameters")
_COLUMN_KEYS = ("probability", "score", "outcome", "weight")
_READING_KEYS = ("skip", "encoding", "delimiter", "positive", "drop_missing")
#: Each way to give a thing, and the keys that go with it alone.
_SPREAD_FORMS = {"states": ("weights",), "distribution": ("parameters",)}
_PRIOR_FORMS = {**_SPREAD_FORMS, "mixture": (), "table": _COLUMN_KEYS + _READING_KEYS}


class Builder:
    """Builds what it can, and adds to `mistakes` for the rest. None is a part that has one.

    Presence is judged on the file's own content, so that a bad value is not also called missing.
    """

    def __init__(self, mistakes: Mistakes, *, needs_principal: bool) -> None:
        self._mistakes = mistakes
        self._needs_principal = needs_principal

    def prior(self, content: dict[str, Any]) -> tuple[Prior | TablePrior | None, str]:
        """Return the prior, and where it comes from in a few words."""
        place = ("prior",)
        keys = validated(PriorKeys, content, place, self._mistakes)
        form = self._form(place, content, _PRIOR_FORMS)
        if form == "table":
            table = self._table(content, keys)
            return table, str(table)
        if form == "mixture" and keys.mixture is not None:
            return self._mixture(keys.mixture), f"a mixture of {len(keys.mixture)} priors"
        if keys.distribution is None:
            return self._spread(place, content, keys), "the states listed"
        values = ", ".join(f"{name}={value:g}" for name, value in (keys.parameters or {}).items())
        return self._spread(place, content, keys), f"{keys.distribution}({values})"

    def preferences(self, document: dict[str, Any], top: TopKeys) -> Preferences | None:
        """Return the one agent, the population, or the indirect utility."""
        if "utilities" in document and "population" in document:
            self._add(("population",), "give [utilities] or [[population]], and not both")
        elif "utilities" not in document and "population" not in document:
            advice = "Describe the agent under [utilities], or several as [[population]]"
            self._add(("utilities",), f"it is missing. {advice}")
        if top.population is not None:
            return self._population(top.population)
        if top.utilities is None:
            return None
        place = ("utilities",)
        keys = validated(UtilityKeys, top.utilities, place, self._mistakes)
        forms = dict.fromkeys(("agent", "thresholds", "predictions"), ())
        if self._form(place, top.utilities, forms) != "predictions":
            return self._utilities(place, top.utilities, keys)
        if "actions" in top.utilities:
            self._add((*place, "actions"), "with predictions there is no agent, and no action")
        self._require(place, top.utilities, "principal", "Give a payoff for each prediction")
        self._count(place, "principal", keys.principal, keys.predictions, "predictions")
        if keys.principal is None or keys.predictions is None:
            return None
        return self._built(place, IndirectUtility, keys.principal, keys.predictions)

    def check_caps(self, options: OptionKeys, utilities: Preferences | None) -> None:
        """Check that every capped action exists."""
        if utilities is not None:
            for action in options.max_action_rates or ():
                self._built(
                    ("options", "max_action_rates", action), utilities.action_shares, action
                )

    def _table(self, content: dict[str, Any], keys: PriorKeys) -> TablePrior | None:
        place = ("prior",)
        columns = {"probability": (), "score": ("outcome",)}
        if (
            self._form(
                place, content, columns, "name the table's column with one of the keys or flags"
            )
            == "score"
        ):
            self._require(place, content, "outcome", "Scores need a column of outcomes")
        if keys.table is None:
            return None
        table = self._built((*place, "table"), Table, keys.table, **keys.given(*_READING_KEYS))
        return None if table is None else TablePrior(table, **keys.given(*_COLUMN_KEYS))

    def _mixture(self, contents: list[Any]) -> Prior | None:
        parts, shares = [], []
        for number, content in enumerate(contents):
            place = ("prior", "mixture", number)
            keys = validated(ComponentKeys, content, place, self._mistakes)
            if isinstance(content, dict):
                self._form(place, content, _SPREAD_FORMS)
                parts.append(self._spread(place, content, keys))
                shares.append(keys.share)
        weights = self._shares(("prior", "mixture"), contents, shares)
        return self._built(("prior", "mixture"), Prior.mixture, parts, weights)

    def _spread(
        self, place: Key, content: dict[str, Any], keys: PriorKeys | ComponentKeys
    ) -> Prior | None:
        if keys.states is not None:
            self._count(place, "weights", keys.weights, keys.states, "states")
            return self._built(place, Prior, keys.states, keys.weights)
        if keys.distribution is None:
            return None
        family = self._built((*place, "distribution"), _family, keys.distribution)
        if family is None or ("parameters" in content and keys.parameters is None):
            return None
        frozen = self._built((*place, "parameters"), _frozen, family, keys.parameters or {})
        return None if frozen is None else self._built(place, Prior, frozen)

    def _population(self, contents: list[Any]) -> Population | None:
        members, shares = [], []
        for number, content in enumerate(contents):
            place = ("population", number)
            keys = validated(MemberKeys, content, place, self._mistakes)
            if isinstance(content, dict):
                self._form(place, content, dict.fromkeys(("agent", "thresholds"), ()))
                members.append(self._utilities(place, content, keys))
                shares.append(keys.share)
        weights = self._shares(("population",), contents, shares)
        return self._built(("population",), Population, members, weights)

    def _utilities(
        self, place: Key, content: dict[str, Any], keys: UtilityKeys | MemberKeys
    ) -> Utilities | None:
        if self._needs_principal:
            self._require(place, content, "principal", "Give its payoff for each action")
        agent = keys.thresholds if keys.agent is None else keys.agent
        if agent is None:
            return None
        make: Callable[..., Utilities] = Utilities
        count, what = len(agent), "actions in agent"
        if keys.agent is None:
            make, count = Utilities.from_thresholds, count + 1
            what = "actions, which are one more than the thresholds"
        self._count(place, "actions", keys.actions, range(count), what)
        self._count(place, "principal", keys.principal, range(count), what)
        return self._built(place, make, agent, keys.principal or np.zeros(count), keys.actions)

    def _shares(
        self, place: Key, contents: list[Any], shares: list[float | None]
    ) -> list[float | None] | None:
        """Return the shares, which all the parts give or none does."""
        if all(share is None for share in shares):
            return None
        for number, content in enumerate(contents):
            if isinstance(content, dict):
                self._require((*place, number), content, "share", "The others have one")
        return shares

    def _form(
        self,
        place: Key,
        content: dict[str, Any],
        forms: Mapping[str, Sequence[str]],
        request: str = "give one of",
    ) -> str | None:
        """Return which of the exclusive `forms` the section has."""
        present = [form for form in forms if form in content]
        if len(present) != 1:
            found = f", and not {' and '.join(present)}" if present else ""
            self._add(place, f"{request} {', '.join(forms)}{found}")
            return None
        for form, companions in forms.items():
            for key in companions:
                if key in content and form != present[0]:
                    self._add((*place, key), f"it goes with {form}, and not with {present[0]}")
        return present[0]

    def _require(self, place: Key, content: dict[str, Any], key: str, advice: str) -> None:
        if key not in content:
            self._add((*place, key), f"it is missing. {advice}")

    def _count(
        self,
        place: Key,
        key: str,
        entries: Sequence[Any] | None,
        others: Sequence[Any] | None,
        what: str,
    ) -> None:
        if entries is not None and others is not None and len(entries) != len(others):
            need = f"it must have an entry for each of the {len(others):,} {what}"
            self._add((*place, key), f"{need}, but has {len(entries):,}")

    def _built(self, place: Key, make: Callable[..., T], *args: Any, **options: Any) -> T | None:
        """Return what `make` makes, unless there is a mistake at or under `place`."""
        if any(key[: len(place)] == place for key, _ in self._mistakes):
            return None
        try:
            return make(*args, **options)
        except PersuadeError as error:
            self._add(place, str(error))
            return None

    def _add(self, key: Key, message: str) -> None:
        self._mistakes.append((key, message))


def _family(name: str) -> Any:
    from scipy import stats

    kinds = (stats.rv_continuous, stats.rv_discrete)
    families = {key: value for key, value in vars(stats).items() if isinstance(value, kinds)}
    if name.lower() not in families:
        advice = suggestion(name, families) or " Some are beta, uniform, triang and truncnorm"
        raise PersuadeError(f"scipy.stats has no distribution {name!r:.60}.{advice}")
    return families[name.lower()]


def _frozen(family: Any, parameters: dict[str, float]) -> Any:
    shapes = (family.shapes or "").replace(",", " ").split()
    optional = ["loc"] if hasattr(family, "pmf") else ["loc", "scale"]
    if not set(shapes) <= set(parameters) <= {*shapes, *optional}:
        needed = f"needs {' and '.join(shapes)}, and " if shapes else ""
        raise PersuadeError(
            f"{family.name} {needed}may have {' and '.join(optional)},"
            f" but was given {', '.join(parameters) or 'none'}"
        )
    return family(**parameters)
