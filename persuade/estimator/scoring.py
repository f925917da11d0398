"""A wrapped classifier's classes and scores, as the outcomes and scores of a problem."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from sklearn.base import clone
from sklearn.utils import _safe_indexing

from persuade import checks as check
from persuade.checks import Floats, Ints
from persuade.errors import PersuadeError
from persuade.model.cases.table import Cases
from persuade.model.utilities import Preferences


def outcome_count(utilities: Any) -> int:
    """Return how many outcomes the utilities have."""
    return len(utilities.outcomes) if isinstance(utilities, Preferences) else 2


@dataclass(frozen=True, eq=False)
class ClassOrder:
    """Which class each outcome is. scikit-learn sorts classes, and utilities may not."""

    classes: Any
    #: For each outcome, the position of its class.
    positions: Ints
    #: The names of more than two outcomes.
    names: tuple[str, ...] | None

    @classmethod
    def of(cls, classes: Any, utilities: Any) -> Self:
        """Match the sorted classes with the outcomes of `utilities`."""
        count, found = outcome_count(utilities), f"{len(classes)} class{'es' * (len(classes) != 1)}"
        if count == 2 != len(classes):
            raise PersuadeError(
                f"Only binary classification is supported by these utilities, but y has {found}"
            )
        if count != len(classes):
            raise PersuadeError(f"the utilities have {count} outcomes, but y has {found}")
        names, labels = getattr(utilities, "outcomes", ()), list(map(str, classes.tolist()))
        if count == 2:
            # Unnamed outcomes go by position, even if the classes are 1 and 2, or -1 and 0.
            named = names if names != Preferences.outcomes else ()
            turned = any(name == label for name, label in zip(named, labels[::-1], strict=False))
            return cls(classes, np.array([1, 0] if turned else [0, 1]), None)
        if set(names) == set(labels):
            return cls(classes, np.array([labels.index(name) for name in names]), names)
        if names != tuple(map(str, range(count))):
            raise PersuadeError(f"the utilities have outcomes {list(names)}, but y has {labels}")
        return cls(classes, np.arange(count), names)

    def outcomes(self, y: Any) -> Floats:
        """Return 0 or 1 for each label, or for more outcomes a row with a single 1."""
        indicators = (y[:, None] == self.classes[self.positions]).astype(np.float64)
        return np.asarray(indicators[:, 1] if self.names is None else indicators)

    def scores(self, estimator: Any, X: Any) -> Floats:
        """Return the classifier's score of outcome 1 for each case, or a row of probabilities."""
        if self.names is not None:
            if not hasattr(estimator, "predict_proba"):
                raise PersuadeError("with more than two classes, estimator needs predict_proba")
            rows = check.floats("the classifier's scores", estimator.predict_proba(X))
            return rows[:, self.positions]
        positive = self.positions[1]
        if hasattr(estimator, "predict_proba"):
            scores = estimator.predict_proba(X)[:, positive]
        elif hasattr(estimator, "decision_function"):  # which rises with the second class
            scores = estimator.decision_function(X)
            scores = scores if positive else -np.asarray(scores)
        else:
            scores = estimator.predict(X) == self.classes[positive]
        return check.vector("the classifier's scores", scores)

    def by_class(self, predictions: Floats) -> Floats:
        """Return the predictions as rows of probabilities, in the order of the classes."""
        if self.names is None:
            predictions = np.column_stack([1 - predictions, predictions])
        return predictions[:, self.positions.argsort()]

    def blank_cases(self, size: int, stakes: Any, groups: Any) -> Cases:
        """Return cases with these stakes and groups, about whose outcomes nothing is known yet."""
        shape = size if self.names is None else (size, len(self.names))
        return Cases(np.full(shape, 1 / len(self.classes)), None, stakes, groups)


def case_columns(cases: Cases) -> dict[str, Any]:
    """Return the checked stakes and groups as arrays, or None."""
    return {"stakes": cases.stakes, "groups": cases.groups}


def fold_scores(
    estimator: Any, X: Any, y: Any, order: ClassOrder, train: Ints, test: Ints
) -> Floats:
    """Return the scores of the `test` rows, from a classifier that is fitted on the others."""
    if (count := len(np.unique(y[train]))) < len(order.classes):
        raise PersuadeError(
            f"a fold has only {count} class{'es' * (count > 1)} to train on: "
            "a class has too few rows"
        )
    fitted = clone(estimator).fit(_safe_indexing(X, train), y[train])
    return order.scores(fitted, _safe_indexing(X, test))
