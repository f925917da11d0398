"""The classifier in scikit-learn's searches: its scorer, and a guard against what they lose."""

from __future__ import annotations

import inspect
import traceback
from typing import Any

from sklearn import get_config
from sklearn.pipeline import Pipeline
from sklearn.utils.metadata_routing import MetadataRequest, get_routing_for_object

from persuade.errors import PersuadeError
from persuade.model.form import CaseForm

#: What describes a case beside its features. Under metadata routing, each method asks for these.
BESIDE = {"stakes": True, "groups": True}


class _PrincipalValue:
    """A scorer: the principal's mean payoff on held-out rows, with each lottery averaged over.

    Pass it as ``scoring`` for a `PersuasiveClassifier`, or for a pipeline that ends in one.

    Examples
    --------
    >>> from sklearn.datasets import make_classification
    >>> from sklearn.linear_model import LogisticRegression
    >>> from sklearn.model_selection import cross_val_score
    >>> from persuade import Utilities
    >>> from persuade.estimator import PersuasiveClassifier
    >>> buyer = Utilities.from_thresholds([0.8], principal=[0, 1])
    >>> model = PersuasiveClassifier(LogisticRegression(), buyer, eps=0.08)
    >>> X, y = make_classification(1000, random_state=0)
    >>> bool(cross_val_score(model, X, y, cv=2, scoring=principal_value).min() > 0.5)
    True
    """

    def __call__(
        self, estimator: Any, X: Any, y: Any, sample_weight: Any = None, **beside: Any
    ) -> float:
        while isinstance(estimator, Pipeline):
            if len(estimator) > 1:
                X = estimator[:-1].transform(X)
            estimator = estimator[-1]
        if not hasattr(estimator, "predict_with_action"):
            raise PersuadeError(
                f"principal_value scores a PersuasiveClassifier, but was given {estimator!r:.80}"
            )
        return float(estimator.evaluate(X, y, weights=sample_weight, **beside).value)

    def get_metadata_routing(self) -> Any:
        """Ask scikit-learn for the weights, the stakes and the groups."""
        request = MetadataRequest(owner="principal_value")
        for name in ("sample_weight", *BESIDE):
            request.score.add_request(param=name, alias=True)
        return request

    def _accept_sample_weight(self) -> bool:
        """Answer what a search asks of its scorer, when metadata routing is off."""
        return True

    def __repr__(self) -> str:
        return "principal_value"


principal_value = _PrincipalValue()


def require_routing(given: CaseForm, read: CaseForm) -> None:
    """Refuse a search that loses stakes or groups, from those `given` to `fit` and those `read`.

    Without routing, scikit-learn keeps those that `fit` gets from the scorer, and its own `groups`
    from `fit`. It tells an estimator nothing of that, so only its call can show it.
    """
    if get_config()["enable_metadata_routing"]:
        return
    for frame, _ in traceback.walk_stack(inspect.currentframe()):
        if not frame.f_globals.get("__name__", "").startswith("sklearn.model_selection"):
            continue
        call = frame.f_locals
        unused = not given.group_names and "permutation" not in frame.f_code.co_name
        if (unused and _ignores_groups(call)) or _scorer_lacks(call, given, read):
            raise PersuadeError(
                "in a search or a cross-validation, stakes and groups are lost unless you call"
                " sklearn.set_config(enable_metadata_routing=True)"
            )


def _ignores_groups(call: dict[str, Any]) -> bool:
    """Return whether scikit-learn's `call` has groups for a splitter that is known to take none."""
    cv = call.get("cv", getattr(call.get("self"), "cv", None))
    groups = call.get("groups", (call.get("params") or {}).get("groups"))
    known = type(cv).__module__.startswith(("builtins", "sklearn"))
    return groups is not None and known and not takes_groups(cv)


def _scorer_lacks(call: dict[str, Any], given: CaseForm, read: CaseForm) -> bool:
    """Return whether a scorer needs what only `fit` was passed. A user's own may have it."""
    passed = {name.rpartition("__")[2] for name in call.get("fit_params") or ()}
    for scorer in getattr(call.get("scorer"), "_scorers", {"": call.get("scorer")}).values():
        is_ours = isinstance(scorer, _PrincipalValue)
        form = given if is_ours else read
        needs = map({"stakes": form.stake_columns, "groups": form.group_names}.get, passed)
        if any(needs) and (is_ours or type(scorer).__module__.startswith("sklearn")):
            return True
    return False


def takes_groups(splitter: Any) -> bool:
    """Return whether a splitter reads the groups that it is given."""
    return bool(get_routing_for_object(splitter).consumes("split", ["groups"]))
