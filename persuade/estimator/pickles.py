"""Loading the classifiers that earlier versions pickled.

A pickle names each class by its module, and holds its fields by name. It names the classifier
first, so importing that can answer for the names that have since gone. The objects then arrive with
their old fields, which `upgrade` turns into today's.

A class that leaves its module goes in `_MOVED`, and a field that is renamed in `_RENAMED`. A new
field needs a default.
"""

from __future__ import annotations

import importlib
import sys
from dataclasses import MISSING, fields, is_dataclass
from types import ModuleType
from typing import Any

from persuade.data.states import States
from persuade.model.cases import CaseBlock, Cases
from persuade.model.certificates import CaseCertificate, MonotoneCertificate
from persuade.model.form import CaseForm
from persuade.model.mix import Mix
from persuade.model.predictor import Predictor
from persuade.model.prior import Prior
from persuade.model.rule import Intervals, Lottery, Rule, Tree
from persuade.model.scores import IsotonicSteps, TemperatureMap
from persuade.model.solution import GroupCertificates, GroupFigures, Guarantee, Solution
from persuade.model.utilities import IndirectUtility, Population

#: Marks a pickle whose objects have today's fields. Raise it when a release changes them.
LAYOUT = 4


class _Cached:
    """Stands for a class that pickles hold only in a cache, which `upgrade` discards."""


#: Today's class for each name that has gone, by the module that it was in, under `persuade`.
_MOVED: dict[str, dict[str, type]] = {
    "model/blind": {"Kinds": _Cached},
    "model/case_blocks": {"CaseBlock": CaseBlock},
    "model/cells": {"Cells": _Cached, "Decimals": _Cached, "Listed": _Cached},
    "model/evaluation": {"Mix": Mix},
    "model/indirect": {"IndirectUtility": IndirectUtility},
    "model/monotone": {"MonotoneCertificate": MonotoneCertificate},
    "model/polytopes": {"Polytopes": _Cached},
    "model/population": {"Population": Population},
    "model/problem": {"Rail": _Cached},
    "model/rule": {"_SeedUse": _Cached},
    "model/states": {"States": States},
    "model/cases/block": {"CaseBlock": CaseBlock},
    "model/cases/polytopes": {"Polytopes": _Cached},
    "model/cases/predictor": {"CaseForm": CaseForm, "CasePredictor": Predictor},
    "model/cases/scores": {"IsotonicSteps": IsotonicSteps, "TemperatureMap": TemperatureMap},
    "model/cases/solution": {
        "CaseCertificate": CaseCertificate,
        "CaseSolution": Solution,
        "GroupFigures": GroupFigures,
        "GroupGuarantee": Guarantee,
    },
    "model/cases/steps": {"GroupCertificates": GroupCertificates},
    "model/cases/table": {"Cases": Cases},
    "model/cases/tree": {"CaseRule": Rule, "Tree": Tree},
}

#: Today's name of a field. It applies only in a class that has a field of that name.
_RENAMED = {
    "_cell": "cell_indices",
    "_rule": "rule",
    "_score_edges": "score_edges",
    "_states": "support",
    "_thresholds": "given_thresholds",
    "random_share": "stated_random_share",
    "free_value": "_free_value",
    "group_cost": "_group_cost",
}


def _answer_for_old_names() -> None:
    """Let `pickle` find each class where it once was."""
    for path, classes in _MOVED.items():
        name = ".".join(["persuade", *path.split("/")])
        try:
            module = importlib.import_module(name)
        except ModuleNotFoundError:
            module = sys.modules[name] = ModuleType(name)
        for old, today in classes.items():
            vars(module).setdefault(old, today)


def upgrade(thing: Any) -> None:
    """Give an object from an old pickle, and all that it holds, today's fields.

    It is changed in place, since others may share it. Caches go, to be computed by today's code.
    """
    if isinstance(thing, tuple | list | dict):
        for item in thing.values() if isinstance(thing, dict) else thing:
            upgrade(item)
    if not (is_dataclass(thing) and type(thing).__module__.startswith("persuade.")):
        return
    state = vars(thing) | {_RENAMED[name]: x for name, x in vars(thing).items() if name in _RENAMED}
    if isinstance(thing, Predictor):
        state |= _form_and_rule(state)
    vars(thing).clear()
    for field in fields(thing):
        if field.name in state:
            upgrade(state[field.name])
            vars(thing)[field.name] = state[field.name]
        elif field.default_factory is not MISSING:
            vars(thing)[field.name] = field.default_factory()
    if isinstance(thing, Solution) and isinstance(thing.problem.prior, Prior):
        vars(thing)["predictor"] = thing.predictor.on(thing.problem.prior)


def _form_and_rule(predictor: dict[str, Any]) -> dict[str, Any]:
    """Return these two fields from the old ones of a `Predictor` or a `CasePredictor`."""
    rule = vars(predictor["rule"])
    if "lottery" in rule:  # it is shared, and was upgraded where it was first met
        return {}
    lottery = Lottery(rule["starts"], rule["signals"], rule["shares"])
    if "edges" in rule:
        form = CaseForm(takes_scores=predictor["takes_scores"])
        return {"form": form, "rule": Rule(Intervals((rule["edges"],)), lottery)}
    old, tree = dict(vars(predictor["form"])), rule["tree"]
    steps_of = old.pop("steps_of")
    form = CaseForm(takes_scores=bool(old["maps"]) or steps_of == "scores", **old)
    if steps_of is not None:
        return {"form": form, "rule": Rule.of_search_tree(tree, lottery, len(form.group_names))}
    if form.stake_columns > 1:
        tree = tree.absorbing(rule["principal"])
    return {"form": form, "rule": Rule(tree, lottery)}


_answer_for_old_names()
