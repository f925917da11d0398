"""What a fitted classifier publishes for new cases."""

from __future__ import annotations

import numbers
from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from persuade import checks as check
from persuade.checks import Floats, Ints
from persuade.model.draws import checked_seed, draws_for
from persuade.model.solution import Solution

#: Below this many rows a call, draws that repeat in every call are far from uniform.
_SMALL_BATCH = 30


class Publishes:
    """The methods of `PersuasiveClassifier` that predict."""

    classes_: Any
    estimator_: Any
    random_state: Any
    solution_: Solution

    def predict_with_action(self, X: Any, *, keys: Any = None) -> tuple[Floats, Any]:
        """Return each case's published prediction, and the action that the agent takes at it.

        Parameters
        ----------
        X : array_like
            The cases, in any form that the classifier takes.
        keys : array_like of int or str, optional
            Each case's identity, as for `Predictor.predict`. Its draw then depends on that and
            on `random_state` alone, which must be an int.

        Returns
        -------
        predictions : ndarray
            The published probability of ``classes_[1]``.
        actions : ndarray of str

        Examples
        --------
        >>> from sklearn.naive_bayes import GaussianNB
        >>> from persuade import Utilities
        >>> from persuade.estimator import PersuasiveClassifier
        >>> X, y = [[0], [1]] * 50, ["no", "yes"] * 50
        >>> buyer = Utilities.from_thresholds([0.8], principal=[0, 1], actions=["pass", "buy"])
        >>> model = PersuasiveClassifier(GaussianNB(), buyer, eps=0, random_state=7).fit(X, y)
        >>> predictions, actions = model.predict_with_action([[0], [1]], keys=["ann", "bob"])
        >>> predictions.round(6).tolist(), actions.tolist()
        ([0.8, 0.8], ['buy', 'buy'])
        """
        signals = self._draw(X, keys)
        predictor = self.solution_.predictor
        return predictor.predictions[signals], np.array(predictor.actions)[signals]

    def predict_proba(self, X: Any, *, keys: Any = None) -> Floats:
        """Return the published predictions: a row ``[1 - q, q]`` for each case.

        Parameters
        ----------
        X : array_like
            The cases, in any form that the classifier takes.
        keys : array_like of int or str, optional
            As for `predict_with_action`.

        Returns
        -------
        ndarray, shape (cases, 2)

        Examples
        --------
        >>> from sklearn.naive_bayes import GaussianNB
        >>> from persuade import Utilities
        >>> from persuade.estimator import PersuasiveClassifier
        >>> X, y = [[0], [1]] * 50, ["no", "yes"] * 50
        >>> buyer = Utilities.from_thresholds([0.8], principal=[0, 1], actions=["pass", "buy"])
        >>> model = PersuasiveClassifier(GaussianNB(), buyer, eps=0).fit(X, y)
        >>> model.predict_proba([[1]]).round(6)
        array([[0.2, 0.8]])
        """
        signals = self._draw(X, keys)
        published = self.solution_.predictor.predictions[signals]
        return np.column_stack([1 - published, published])

    def predict(self, X: Any, *, keys: Any = None) -> Any:
        """Return the class that is published as the likelier. See also `predict_action`.

        Parameters
        ----------
        X : array_like
            The cases, in any form that the classifier takes.
        keys : array_like of int or str, optional
            As for `predict_with_action`.

        Returns
        -------
        ndarray

        Examples
        --------
        >>> from sklearn.naive_bayes import GaussianNB
        >>> from persuade import Utilities
        >>> from persuade.estimator import PersuasiveClassifier
        >>> X, y = [[0], [1]] * 50, ["no", "yes"] * 50
        >>> buyer = Utilities.from_thresholds([0.8], principal=[0, 1], actions=["pass", "buy"])
        >>> model = PersuasiveClassifier(GaussianNB(), buyer, eps=0).fit(X, y)
        >>> model.predict([[1]]).tolist()
        ['yes']
        """
        likelier = self.predict_proba(X, keys=keys).argmax(axis=1)
        return self.classes_[likelier]

    def predict_action(self, X: Any, *, keys: Any = None) -> Any:
        """Return the name of the action that the agent takes in each case.

        Each call draws afresh, so the actions match an earlier `predict_proba` only if
        `random_state` is an int. `predict_with_action` gives both from one draw.

        Parameters
        ----------
        X : array_like
            The cases, in any form that the classifier takes.
        keys : array_like of int or str, optional
            As for `predict_with_action`.

        Returns
        -------
        ndarray of str

        Examples
        --------
        >>> from sklearn.naive_bayes import GaussianNB
        >>> from persuade import Utilities
        >>> from persuade.estimator import PersuasiveClassifier
        >>> X, y = [[0], [1]] * 50, ["no", "yes"] * 50
        >>> buyer = Utilities.from_thresholds([0.8], principal=[0, 1], actions=["pass", "buy"])
        >>> model = PersuasiveClassifier(GaussianNB(), buyer, eps=0).fit(X, y)
        >>> model.predict_action([[1]]).tolist()
        ['buy']
        """
        return self.predict_with_action(X, keys=keys)[1]

    def _draw(self, X: Any, keys: Any) -> Ints:
        check_is_fitted(self)
        rule, scores = (
            self.solution_.predictor.rule,
            scores_of(self.estimator_, X, self.classes_[1]),
        )
        repeats = isinstance(self.random_state, numbers.Integral) and len(scores) < _SMALL_BATCH
        if keys is not None:
            checked_seed(self.random_state, "random_state")
            check.same_order(X=X, keys=keys)
        elif repeats and (np.diff(rule.starts)[rule.locate(scores)] > 1).any():
            check.warn(
                "an int random_state repeats the same draws in every call, so predictions "
                "made a few rows at a time miss their ECE. To serve, give keys, or set "
                "random_state to None"
            )
        return rule.draw(scores, draws_for(self.random_state, keys, len(scores)))


def scores_of(estimator: Any, X: Any, positive: Any) -> Floats:
    """Return the wrapped classifier's score of the class `positive` for each case."""
    if hasattr(estimator, "predict_proba"):
        scores = estimator.predict_proba(X)[:, 1]
    elif hasattr(estimator, "decision_function"):
        scores = estimator.decision_function(X)
    else:
        scores = estimator.predict(X) == positive
    return check.vector("the classifier's scores", scores)
