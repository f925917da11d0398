"""The classifier: scores from scikit-learn, and a rule from `persuade.fit`."""

from __future__ import annotations

import copy
import numbers
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, ClassVar, Literal, Self

import numpy as np
from scipy.sparse import issparse
from sklearn.base import BaseEstimator, ClassifierMixin, MetaEstimatorMixin, clone, is_regressor
from sklearn.metrics import accuracy_score
from sklearn.model_selection import StratifiedGroupKFold, check_cv
from sklearn.utils import _safe_indexing, get_tags, indexable
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.parallel import Parallel, delayed
from sklearn.utils.validation import check_array, check_is_fitted, column_or_1d, has_fit_parameter

from persuade import checks as check
from persuade.checks import Floats, Ints
from persuade.data.labels import Labels, class_order
from persuade.design import fit as design
from persuade.design.candidates import Request
from persuade.errors import PersuadeError
from persuade.estimator import pickles
from persuade.estimator.searches import BESIDE, require_routing, takes_groups
from persuade.model.constraints import Constraint
from persuade.model.draws import checked_seed
from persuade.model.evaluation import Evaluation
from persuade.model.form import ScoredRows
from persuade.model.options import LIMITS
from persuade.model.solution import Solution
from persuade.model.utilities import Preferences
from persuade.tolerances import GAP

#: Rows with the same features are copies of one case if they never differ in class, and so many
#: cases repeat that chance cannot explain that. Under this share of the rows, copies do no harm.
_LEAST_COPIED, _HARMLESS_COPIES = 30, 0.1


@dataclass(eq=False, repr=False)
class PersuasiveClassifier(ClassifierMixin, MetaEstimatorMixin, BaseEstimator):  # type: ignore[misc]
    """Wrap a classifier, and publish the predictions that are best for the principal.

    The rule is learnt from out-of-fold scores, and the classifier is then fitted once more on
    all of those rows. Each outcome in `utilities` is the class of that name. If they have no names,
    it is the class in that position, so that outcome 1 is ``classes_[1]``.

    Parameters
    ----------
    estimator : classifier
        A case's score is its ``predict_proba`` of outcome 1, or failing that its
        ``decision_function``, or failing that its ``predict``.
    utilities : Utilities, Population or IndirectUtility
    eps : float or dict
        The budget on ECE, in each group if `fit` is given any.
    confidence : float, None or "auto", default "auto"
        "auto" keeps `eps` and the constraints on new cases with approximately 95% confidence. If
        the rows are too few, it publishes the most calibrated rule, and warns with what it can
        promise. A number is promised as by `persuade.fit`, or refused. None promises nothing.
    approximate : bool, default False
        With a number for `confidence`, use every row and a normal approximation, not a proof.
    test_size : float, default 0.5
        For a proof, the share of rows that is kept from the classifier for the test.
    cv : int or cross-validation splitter, default 5
        A splitter that takes groups gets the `clusters` of `fit`, or failing those its `groups`.
    n_jobs : int, optional
        How many folds to fit at once.
    random_state : int or random generator, optional
        Splits the rows, and draws the predictions that are random, as `rng` does in
        `persuade.fit` and `Predictor.predict`.
    norm, decimals, margin, predictions, monotone, blind, among_optima
        As for `persuade.fit`.
    constraints, min_agent_value, max_action_rates, max_rate_gaps
        As for `persuade.fit`.

    Attributes
    ----------
    solution_ : Solution
        Its predictor takes the scores of `estimator_`.
    estimator_ : classifier
    classes_ : ndarray
    n_features_in_, feature_names_in_
        Those of `estimator_`, if it has them.

    Notes
    -----
    In a search or a cross-validation, stakes and groups reach the scorer only with
    ``sklearn.set_config(enable_metadata_routing=True)``. Without it, a call that would lose them
    is refused, except that a splitter such as ``GroupKFold`` keeps `groups` for itself.

    Examples
    --------
    >>> from sklearn.datasets import make_classification
    >>> from sklearn.linear_model import LogisticRegression
    >>> from persuade import Utilities
    >>> X, y = make_classification(1000, random_state=0)
    >>> buyer = Utilities.from_thresholds([0.8], principal=[0, 1], actions=["pass", "buy"])
    >>> model = PersuasiveClassifier(LogisticRegression(), buyer, eps=0.05, decimals=2)
    >>> float(model.fit(X, y).predict_proba(X)[:, 1].max())
    0.81
    >>> np.unique(model.predict_action(X)).tolist()
    ['buy', 'pass']
    """

    __metadata_request__fit: ClassVar = BESIDE | {"sample_weight": True, "clusters": True}
    __metadata_request__score: ClassVar = BESIDE | {"sample_weight": True}
    __metadata_request__predict: ClassVar = BESIDE
    __metadata_request__predict_proba: ClassVar = BESIDE

    estimator: Any
    utilities: Preferences
    eps: float | Mapping[Any, float]
    _: KW_ONLY
    confidence: float | Literal["auto"] | None = "auto"
    approximate: bool = False
    test_size: float = 0.5
    cv: Any = 5
    n_jobs: int | None = None
    random_state: Any = None
    norm: float = 1
    decimals: int | None = None
    margin: float = 0.0
    predictions: Any = None
    constraints: Sequence[Constraint | str] | None = None
    min_agent_value: float | None = None
    max_action_rates: Mapping[Any, float] | None = None
    monotone: bool = False
    max_rate_gaps: Mapping[Any, float] | None = None
    blind: bool = False
    among_optima: str = "least_ece"

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        stakes: Any = None,
        groups: Any = None,
        clusters: Any = None,
    ) -> Self:
        """Fit the classifier and the predictor, and return this estimator.

        Parameters
        ----------
        X : array_like
            The cases, in any form that the classifier takes.
        y : array_like
            Their classes, one for each outcome.
        sample_weight : array_like, optional
            The `weights` of `persuade.fit`. The classifier gets them too, if it takes any.
        stakes, groups : array_like, optional
            As for `persuade.Cases`. Each group has its own budget. The methods that predict need
            whichever the rule reads.
        clusters : array_like, optional
            As for `persuade.fit`. `cv` must keep them in their folds, as a number does. By default,
            a promise takes the copies of a row for a cluster, if there are many.

        Returns
        -------
        self

        Raises
        ------
        InfeasibleError
            If no rule meets the request, or the rows are too few for a given `confidence`.

        Examples
        --------
        >>> from sklearn.naive_bayes import GaussianNB
        >>> from persuade import Utilities
        >>> X, y = [[0], [1]] * 50, ["no", "yes"] * 50
        >>> buyer = Utilities.from_thresholds([0.8], principal=[0, 1], actions=["pass", "buy"])
        >>> model = PersuasiveClassifier(GaussianNB(), buyer, 0.05, confidence=None).fit(X, y)
        >>> round(model.solution_.value, 2)
        0.69
        """
        beside = {"stakes": stakes, "groups": groups, "clusters": clusters}
        check.same_order(X=X, y=y, sample_weight=sample_weight, **beside)
        X, y = indexable(X, _labels(y))
        order = _ClassOrder(np.unique(y), self.utilities)
        if is_regressor(self.estimator):
            raise PersuadeError(f"estimator must be a classifier, but is {self.estimator!r:.80}")
        weights = None if sample_weight is None else check.vector("sample_weight", sample_weight)
        if weights is not None and not weights.any():
            raise PersuadeError("sample_weight must not be all zero")
        kept = np.flatnonzero(check.weights(weights, len(y)))
        # Utilities remember their cells, and scikit-learn wants parameters left as they came.
        utilities, outcomes = copy.deepcopy(self.utilities), order.outcomes(y)
        limits = {name: value for name, value in self.get_params(False).items() if name in LIMITS}
        request = Request(utilities, self.eps, self.norm, limits, GAP, self.among_optima)
        # The columns and the request are checked before the training, with stand-ins for scores.
        rows = design.checked_rows(outcomes, outcomes, utilities, weights, **beside)
        request.problem(rows)
        rng = check.generator(0 if self.random_state is None else self.random_state)
        auto, tested = self.confidence == "auto", None
        confidence = design.checked_confidence(0.95 if auto else self.confidence, self.approximate)
        if confidence is not None and clusters is None and not takes_groups(self.cv):
            rows = replace(rows, clusters=_copies(_safe_indexing(X, kept), y[kept]))
        if confidence is not None and not (auto or self.approximate):
            if rows.clusters is not None and clusters is None:
                raise PersuadeError(
                    "the proof needs independent rows, but many are copies of others. Drop those,"
                    " or set approximate=True. If they are independent, give each its own cluster"
                )
            designed, tested = self._divided_for_proof(rows, rng)
            new, unseen = kept[tested], rows[tested]
            kept, rows = kept[designed], rows[designed]

        def train(at: Ints) -> Any:
            weighs = weights is not None and has_fit_parameter(self.estimator, "sample_weight")
            given = {"sample_weight": _safe_indexing(weights, at)} if weighs else {}
            return clone(self.estimator).fit(_safe_indexing(X, at), y[at], **given)

        def score(seen: Ints, test: Ints) -> Floats:
            return order.scores(train(seen), _safe_indexing(X, test))

        estimator = train(kept)
        # A frozen classifier keeps the classes that it was trained on.
        classes = np.unique(y[kept]).tolist()
        if (known := np.asarray(getattr(estimator, "classes_", classes)).tolist()) != classes:
            raise PersuadeError(f"the classifier has classes {known}, but y has {classes}")
        rows = self._out_of_fold(X, y, score, rows, kept)
        if confidence is None:
            solution = design.optimum(request, rows)
        elif tested is None:
            solution = self._approximated(request, rows, confidence, rng)
        else:
            unseen = replace(unseen, x=order.scores(estimator, _safe_indexing(X, new)))
            design.require_independent(unseen)
            solution = design.proved(request, rows, unseen, confidence)
        require_routing(rows.form, solution.predictor.form)
        self.classes_, self.estimator_, self.solution_ = order.classes, estimator, solution
        return self

    def predict_with_action(
        self, X: Any, *, keys: Any = None, stakes: Any = None, groups: Any = None
    ) -> tuple[Floats, Any]:
        """Return each case's published prediction, and the action that the agent takes at it.

        Parameters
        ----------
        X : array_like
            The cases, in any form that the classifier takes.
        keys : array_like of int or str, optional
            Each case's identity, as for `Predictor.predict`. Its draw then depends on that and
            on `random_state` alone, which must be an int.
        stakes, groups : array_like, optional
            If `fit` was given them. An unseen group is an error.

        Returns
        -------
        predictions : ndarray
            The published probability of outcome 1, or with more classes a row as in
            `predict_proba`.
        actions : ndarray of str

        Examples
        --------
        >>> from sklearn.naive_bayes import GaussianNB
        >>> from persuade import Utilities
        >>> X, y = [[0], [1]] * 50, ["no", "yes"] * 50
        >>> buyer = Utilities.from_thresholds([0.8], principal=[0, 1], actions=["pass", "buy"])
        >>> model = PersuasiveClassifier(GaussianNB(), buyer, 0.05, confidence=None, random_state=7)
        >>> model = model.fit(X, y)
        >>> predictions, actions = model.predict_with_action([[0], [1]], keys=["ann", "bob"])
        >>> predictions.round(6).tolist(), actions.tolist()
        ([0.8, 0.8], ['buy', 'buy'])
        """
        signals = self._draw(X, keys, stakes, groups)
        predictor = self.solution_.predictor
        published = predictor.predictions
        if published.ndim > 1:
            published = self._order.by_class(published)
        return published[signals], np.array(predictor.actions)[signals]

    def predict_proba(
        self, X: Any, *, keys: Any = None, stakes: Any = None, groups: Any = None
    ) -> Floats:
        """Return the published predictions: a row for each case, in the order of `classes_`.

        Parameters
        ----------
        X, keys, stakes, groups : array_like
            As for `predict_with_action`.

        Returns
        -------
        ndarray, shape (cases, classes)

        Examples
        --------
        >>> from sklearn.naive_bayes import GaussianNB
        >>> from persuade import Utilities
        >>> X, y = [[0], [1]] * 50, ["no", "yes"] * 50
        >>> buyer = Utilities.from_thresholds([0.8], principal=[0, 1], actions=["pass", "buy"])
        >>> model = PersuasiveClassifier(GaussianNB(), buyer, 0.05, confidence=None).fit(X, y)
        >>> model.predict_proba([[1]]).round(6)
        array([[0.2, 0.8]])
        """
        signals = self._draw(X, keys, stakes, groups)
        return self._order.by_class(self.solution_.predictor.predictions)[signals]

    def predict(self, X: Any, *, keys: Any = None, stakes: Any = None, groups: Any = None) -> Any:
        """Return the class that is published as the likelier. See also `predict_action`.

        Parameters
        ----------
        X, keys, stakes, groups : array_like
            As for `predict_with_action`.

        Returns
        -------
        ndarray

        Examples
        --------
        >>> from sklearn.naive_bayes import GaussianNB
        >>> from persuade import Utilities
        >>> X, y = [[0], [1]] * 50, ["no", "yes"] * 50
        >>> buyer = Utilities.from_thresholds([0.8], principal=[0, 1], actions=["pass", "buy"])
        >>> model = PersuasiveClassifier(GaussianNB(), buyer, 0.05, confidence=None).fit(X, y)
        >>> model.predict([[1]]).tolist()
        ['yes']
        """
        likelier = self.predict_proba(X, keys=keys, stakes=stakes, groups=groups).argmax(axis=1)
        return self.classes_[likelier]

    def predict_action(
        self, X: Any, *, keys: Any = None, stakes: Any = None, groups: Any = None
    ) -> Any:
        """Return the name of the action that the agent takes in each case.

        Each call draws afresh, so the actions match an earlier `predict_proba` only if
        `random_state` is an int. `predict_with_action` gives both from one draw.

        Parameters
        ----------
        X, keys, stakes, groups : array_like
            As for `predict_with_action`.

        Returns
        -------
        ndarray of str

        Examples
        --------
        >>> from sklearn.naive_bayes import GaussianNB
        >>> from persuade import Utilities
        >>> X, y = [[0], [1]] * 50, ["no", "yes"] * 50
        >>> buyer = Utilities.from_thresholds([0.8], principal=[0, 1], actions=["pass", "buy"])
        >>> model = PersuasiveClassifier(GaussianNB(), buyer, 0.05, confidence=None).fit(X, y)
        >>> model.predict_action([[1]]).tolist()
        ['buy']
        """
        return self.predict_with_action(X, keys=keys, stakes=stakes, groups=groups)[1]

    def score(
        self, X: Any, y: Any, sample_weight: Any = None, *, stakes: Any = None, groups: Any = None
    ) -> float:
        """Return the accuracy of `predict`. To tune for the principal, use `principal_value`.

        Parameters
        ----------
        X, y, sample_weight, stakes, groups : array_like
            As for `fit`.

        Returns
        -------
        float

        Examples
        --------
        >>> from sklearn.naive_bayes import GaussianNB
        >>> from persuade import Utilities
        >>> X, y = [[0], [1]] * 50, ["no", "yes"] * 50
        >>> buyer = Utilities.from_thresholds([0.8], principal=[0, 1], actions=["pass", "buy"])
        >>> model = PersuasiveClassifier(GaussianNB(), buyer, 0.05, confidence=None).fit(X, y)
        >>> model.score([[1], [1]], ["yes", "no"])
        0.5
        """
        check.same_order(X=X, y=y, sample_weight=sample_weight, stakes=stakes, groups=groups)
        predicted = self.predict(X, stakes=stakes, groups=groups)
        return float(accuracy_score(y, predicted, sample_weight=sample_weight))

    def evaluate(
        self,
        X: Any,
        y: Any,
        *,
        confidence: float = 0.95,
        weights: Any = None,
        by: Any = None,
        stakes: Any = None,
        groups: Any = None,
        clusters: Any = None,
    ) -> Evaluation:
        """Return `Solution.evaluate` for held-out cases and their classes.

        Parameters
        ----------
        X, y : array_like
            As for `fit`, but rows that it has not seen.
        confidence, weights, by, stakes, groups, clusters
            As for `Solution.evaluate`.

        Returns
        -------
        Evaluation

        Examples
        --------
        >>> from sklearn.naive_bayes import GaussianNB
        >>> from persuade import Utilities
        >>> X, y = [[0], [1]] * 50, ["no", "yes"] * 50
        >>> buyer = Utilities.from_thresholds([0.8], principal=[0, 1], actions=["pass", "buy"])
        >>> model = PersuasiveClassifier(GaussianNB(), buyer, 0.05, confidence=None).fit(X, y)
        >>> round(model.evaluate([[0], [0], [0], [1]], ["no", "no", "no", "yes"]).value, 2)
        0.53
        """
        check_is_fitted(self)
        beside = {"weights": weights, "by": by, "stakes": stakes, "groups": groups}
        check.same_order(X=X, y=y, clusters=clusters, **beside)
        if not (known := np.isin(y := _labels(y), self.classes_)).all():
            raise PersuadeError(
                f"y must be one of {self.classes_.tolist()}, but has {y[~known].tolist()[0]!r}"
            )
        rows = self._order.scores(self.estimator_, X), self._order.outcomes(y)
        return self.solution_.evaluate(*rows, confidence=confidence, clusters=clusters, **beside)

    @property
    def n_features_in_(self) -> Any:
        """The number of features that the classifier was fitted on."""
        return self.estimator_.n_features_in_

    @property
    def feature_names_in_(self) -> Any:
        """The names of the features that the classifier was fitted on."""
        return self.estimator_.feature_names_in_

    def __getstate__(self) -> dict[str, Any]:
        return dict(super().__getstate__(), _layout=pickles.LAYOUT)

    def __setstate__(self, state: dict[str, Any]) -> None:
        if (state := dict(state)).pop("_layout", None) != pickles.LAYOUT:
            pickles.upgrade(state)
        super().__setstate__(state)

    def __sklearn_tags__(self) -> Any:
        tags, wrapped = super().__sklearn_tags__(), get_tags(self.estimator)
        tags.non_deterministic = True
        tags.classifier_tags.multi_class = len(getattr(self.utilities, "outcomes", ())) > 2
        tags.classifier_tags.poor_score = True  # accuracy is not what it maximises
        tags.input_tags = replace(wrapped.input_tags, pairwise=False)
        return tags

    @property
    def _order(self) -> _ClassOrder:
        return _ClassOrder(self.classes_, self.solution_.problem.utilities)

    def _divided_for_proof(self, rows: ScoredRows, rng: np.random.Generator) -> list[Ints]:
        """Return the rows that the classifier and the design get, and those that test the rule."""
        design.require_independent(replace(rows, x=np.indices(rows.x.shape, float)[0]))
        if isinstance(self.cv, Iterable):
            raise PersuadeError(
                "for a proof, cv must be a number or a splitter: "
                "it divides only the rows that are not kept for the test"
            )
        share = check.number("test_size", self.test_size, 0, 1, strict=True)
        return list(map(np.sort, design.split(rows, 1 - share, rng)))

    def _out_of_fold(
        self, X: Any, y: Any, score: Callable[[Ints, Ints], Floats], rows: ScoredRows, kept: Ints
    ) -> ScoredRows:
        """Give `rows`, which are those that were `kept`, scores from classifiers that lack them."""
        if isinstance(self.cv, Iterable):  # its splits number the caller's rows
            every = np.arange(len(y))
            folds = [[np.flatnonzero(np.isin(kept, every[x])) for x in fold] for fold in self.cv]
        else:
            splitter, labels = check_cv(self.cv, y, classifier=True), None
            if rows.clusters is not None and isinstance(self.cv, numbers.Integral):
                splitter = StratifiedGroupKFold(self.cv)
            if takes_groups(splitter):
                labels = rows.units if rows.clusters else rows.codes
                if labels is None:
                    raise PersuadeError(f"cv={splitter!r} needs the clusters or the groups of fit")
            folds = list(splitter.split(_safe_indexing(X, kept), y[kept], labels))
        if any(len(np.unique(y[kept[seen]])) < rows.form.outcome_count for seen, _ in folds):
            raise PersuadeError("a fold lacks 1 class or more to train on: some class is too rare")
        # A classifier that has seen a row's cluster scores it better than it will new cases.
        leaks = (np.isin(rows.units[test], rows.units[seen]).mean() for seen, test in folds)
        if rows.clusters is not None and max(leaks) > 0.5:
            raise PersuadeError(
                "cv tests most rows on a classifier that has seen their cluster, or copies of them."
                " Give cv as a number. If the rows are independent, give each its own cluster"
            )
        scores = Parallel(self.n_jobs)(delayed(score)(kept[seen], kept[x]) for seen, x in folds)
        scored = np.concatenate([test for _, test in folds])
        # The caller's order is restored, since it may show which rows depend on each other.
        rows = replace(rows[scored], x=np.concatenate(scores))[scored.argsort(kind="stable")]
        if rows.clusters is None and self.confidence is not None and np.bincount(scored).max() > 1:
            return replace(rows, clusters=Labels.of("rows", np.sort(scored), len(scored)))
        return rows

    def _approximated(
        self, request: Request, rows: ScoredRows, confidence: float, rng: np.random.Generator
    ) -> Solution:
        try:
            return design.approximated(request, rows, confidence, rng)
        except design.TooFewRowsError as error:
            if self.confidence != "auto" or error.safest is None:
                raise
            promise = "nothing"
            if (guarantee := error.safest.guarantee) is not None:
                promise = f"only an ECE within {guarantee.eps:g}"
            check.warn(f"{error}. So this is the most calibrated rule, which promises {promise}")
            return error.safest

    def _draw(self, X: Any, keys: Any, stakes: Any, groups: Any) -> Ints:
        check_is_fitted(self)
        beside = {"keys": keys, "stakes": stakes, "groups": groups}
        check.same_order(X=X, **beside)
        if keys is not None:
            checked_seed(self.random_state, "random_state")
        if self.solution_.problem.cases is None and (stakes is not None or groups is not None):
            raise PersuadeError("fit was given no stakes or groups, so leave them out here too")
        scores = self._order.scores(self.estimator_, X)
        return self.solution_.predictor.signals(scores, self.random_state, **beside)


def _copies(X: Any, y: Any) -> Labels | None:
    """Return a cluster for each distinct row of features, if the rows are plainly copied."""
    if issparse(X):  # equal rows, and no others, have one random projection
        X = X @ np.random.default_rng(0).random(X.shape[1])
    keys: Iterable[Any]
    if isinstance(X, list):  # whose entries may be text, dicts, or of unequal shapes
        keys = map(repr, X)
    elif (table := np.asarray(X).reshape(len(y), -1)).dtype == object:
        keys = map(repr, table.tolist())
    else:
        keys = map(np.ndarray.tobytes, table)
    first: dict[Any, int] = {}
    originals = np.array([first.setdefault(key, at) for at, key in enumerate(keys)])
    copied = np.count_nonzero(np.bincount(originals) > 1)
    are_many = copied >= _LEAST_COPIED and len(first) < (1 - _HARMLESS_COPIES) * len(y)
    return Labels.of("X", originals, len(y)) if are_many and (y == y[originals]).all() else None


def _labels(y: Any) -> Any:
    y = check_array(column_or_1d(y, warn=True), ensure_2d=False, dtype=None, input_name="y")
    check_classification_targets(y)
    return y


class _ClassOrder:
    """Which class each outcome is. scikit-learn sorts classes, and utilities may not."""

    def __init__(self, classes: Any, utilities: Any) -> None:
        names = getattr(utilities, "outcomes", Preferences.outcomes)
        if len(names) != len(classes):
            kind = "Only binary classification is supported, as " if len(names) == 2 else ""
            found = "1 class" if len(classes) == 1 else f"{len(classes)} classes"
            raise PersuadeError(
                f"{kind}the utilities have {len(names)} outcomes, but y has {found}"
            )
        self.classes, self.binary = classes, len(names) == 2
        #: For each outcome, the position of its class.
        self.positions = np.array(class_order(classes.tolist(), names))

    def outcomes(self, y: Any) -> Floats:
        """Return 0 or 1 for each label, or for more outcomes a row with a single 1."""
        indicators = (y[:, None] == self.classes[self.positions]).astype(np.float64)
        return np.asarray(indicators[:, 1] if self.binary else indicators)

    def scores(self, estimator: Any, X: Any) -> Floats:
        """Return the classifier's score of outcome 1 for each case, or a row of probabilities."""
        columns = self.positions[1] if self.binary else self.positions
        if hasattr(estimator, "predict_proba"):
            scores = np.asarray(estimator.predict_proba(X))[:, columns]
        elif not self.binary:
            raise PersuadeError("with more than two classes, estimator needs predict_proba")
        elif hasattr(estimator, "decision_function"):  # which rises with the second class
            scores = np.ravel(estimator.decision_function(X)) * (1 if columns else -1)
        else:
            scores = np.ravel(estimator.predict(X) == self.classes[columns])
        return check.finite("the classifier's scores", scores)

    def by_class(self, predictions: Floats) -> Floats:
        """Return the predictions as rows of probabilities, in the order of the classes."""
        rows = np.column_stack([1 - predictions, predictions]) if self.binary else predictions
        return rows[:, self.positions.argsort()]
