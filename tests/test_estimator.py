import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from scipy.sparse import csr_array
from scipy.special import expit
from sklearn import clone, config_context
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LinearRegression, LogisticRegression, RidgeClassifier
from sklearn.model_selection import (
    GridSearchCV,
    GroupKFold,
    KFold,
    cross_val_predict,
    cross_val_score,
    cross_validate,
    permutation_test_score,
)
from sklearn.multiclass import OutputCodeClassifier
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeClassifier
from sklearn.utils.estimator_checks import check_estimator

import persuade
from persuade import InfeasibleError, PersuadeError, PersuadeWarning, Utilities, rate
from persuade.estimator import PersuasiveClassifier, principal_value

pytestmark = pytest.mark.filterwarnings("ignore:.*the most calibrated rule")

BUYER = Utilities.from_thresholds([0.75], [0, 1], ["pass", "buy"])


def sample(rows, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(rows, 3))
    return X, np.where(rng.logistic(size=rows) < 2 * X[:, 0], "yes", "no")


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
def test_scikit_learns_own_checks():
    results = check_estimator(PersuasiveClassifier(LogisticRegression(), BUYER, 0.02, cv=2))
    assert sum(result["status"] == "passed" for result in results) > 40


def test_the_prior_comes_from_out_of_fold_scores():
    X, y = sample(1000)
    tree = DecisionTreeClassifier(random_state=0)  # perfect on the rows that it has seen
    model = PersuasiveClassifier(tree, BUYER, 0.02, confidence=None).fit(X, y)
    scores = cross_val_predict(tree, X, y, method="predict_proba")[:, 1]
    assert model.solution_.value == persuade.fit(scores, y == "yes", BUYER, 0.02, None).value
    assert model.solution_.problem.prior.states.max() < 0.9
    assert model.estimator_.score(X, y) == 1
    assert persuade.verify(model.solution_).ok


@pytest.mark.parametrize(
    "classifier",
    [
        LogisticRegression(),
        RidgeClassifier(),
        OutputCodeClassifier(RidgeClassifier(), random_state=1),
    ],
    ids=["predict_proba", "decision_function", "predict"],
)
def test_any_classifier_in_a_pipeline(classifier):
    model = PersuasiveClassifier(classifier, BUYER, 0.03, random_state=0)
    pipeline = make_pipeline(StandardScaler(), model).fit(*sample(3000))
    X, y = sample(20_000, seed=1)
    published = pipeline.predict_proba(X)[:, 1]
    assert persuade.metrics.ece(y == "yes", published) < 0.03
    assert np.array_equal(pipeline.predict(X) == "yes", published > 0.5)
    buys = model.predict_action(pipeline[0].transform(X)) == "buy"
    assert np.array_equal(buys, published > 0.75)
    assert buys.mean() == pytest.approx(model.solution_.value, abs=0.03)
    assert buys.mean() > 0.35


def test_with_a_confidence_the_classifier_never_sees_the_rows_that_test():
    X, y = sample(8000)
    tree = DecisionTreeClassifier(random_state=0)
    model = PersuasiveClassifier(tree, BUYER, 0.06, confidence=0.95, test_size=0.75, random_state=0)
    guarantee = model.fit(X, y).solution_.guarantee
    assert (guarantee.fit_rows, guarantee.test_rows) == (2000, 6000)
    assert model.estimator_.tree_.n_node_samples[0] == 2000
    assert 0.01 < model.evaluate(*sample(200_000, seed=1)).ece < 0.06
    with pytest.raises(InfeasibleError, match="400 rows are too few"):
        model.fit(X[:400], y[:400])


def test_data_frames_and_a_search():
    X, y = sample(300)
    frame = pd.DataFrame(X, columns=list("abc"), index=np.arange(300)[::-1])
    model = PersuasiveClassifier(
        LogisticRegression(), BUYER, 0.02, cv=2, decimals=2, random_state=0
    )
    grid = {"eps": [0.3, 0], "estimator__C": [0.5]}
    search = GridSearchCV(model, grid, scoring="neg_log_loss", cv=2, error_score="raise")
    search.fit(frame, pd.Series(y, index=frame.index, dtype="category"))
    assert search.best_params_["eps"] == 0
    assert search.best_estimator_.feature_names_in_.tolist() == list("abc")


def test_one_row_at_a_time():
    X, y = sample(300)
    stump = DecisionTreeClassifier(max_depth=1, random_state=0)
    model = PersuasiveClassifier(stump, BUYER, 0.05, confidence=None, random_state=0).fit(X, y)
    predictor = model.solution_.predictor
    kernel = predictor.kernel(model.estimator_.predict_proba(X)[:, 1])
    row = kernel.max(axis=1).argmin()
    with pytest.raises(PersuadeError, match="same draws at every call"):
        model.predict_proba(X[[row]])
    model.set_params(random_state=np.random.RandomState(0))
    published = [model.predict_proba(X[[row]])[0, 1] for _ in range(400)]
    assert np.mean(published) == pytest.approx(kernel[row] @ predictor.predictions, abs=0.04)
    assert len(set(published)) > 1


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"eps": -1}, "eps must be at least 0"),
        ({"estimator": LinearRegression()}, "estimator must be a classifier"),
        ({"utilities": None}, "utilities must be"),
        ({"confidence": 0.9, "test_size": 50}, "test_size must be above 0 and below 1"),
        ({"confidence": 0.9, "cv": [([0, 1], [2, 3])]}, "cv must be a number or a splitter"),
    ],
)
def test_bad_parameters(parameters, message):
    model = PersuasiveClassifier(LogisticRegression(), BUYER, 0.02).set_params(**parameters)
    with pytest.raises(PersuadeError, match=message):
        model.fit(*sample(100))


def test_bad_classes():
    X, y = sample(100)
    model = PersuasiveClassifier(LogisticRegression(), BUYER, 0.02)
    with pytest.raises(PersuadeError, match="y has 3 classes"):
        model.fit(X, np.arange(100) % 3)
    with pytest.raises(PersuadeError, match=r"one of \['no', 'yes'\], but has 1"):
        model.fit(X, y).evaluate(X, np.ones(100, int))


def test_a_frozen_classifier_must_have_the_same_classes():
    X, y = sample(300)
    model = PersuasiveClassifier(FrozenEstimator(LogisticRegression().fit(X, y)), BUYER, 0.02)
    assert model.fit(X, y).solution_.value > 0.4
    with pytest.raises(
        PersuadeError, match=r"classes \['no', 'yes'\], but y has \['hit', 'miss'\]"
    ):
        model.fit(X, np.where(y == "yes", "hit", "miss"))


@pytest.mark.integration
def test_without_scikit_learn():
    code = "import sys; sys.modules['sklearn'] = None; import persuade.estimator"
    error = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stderr
    assert error.strip().endswith("pip install 'persuasive-calibration[sklearn]'")


def test_a_prediction_comes_with_its_own_action_and_keys_fix_both():
    X, y = sample(300)
    stump = DecisionTreeClassifier(max_depth=1, random_state=0)
    model = PersuasiveClassifier(stump, BUYER, 0.05, confidence=None).fit(X, y)
    predictions, actions = model.predict_with_action(X)
    assert np.array_equal(actions == "buy", predictions > 0.75)
    assert (model.predict_action(X) != actions).any()  # the rule is randomised
    ids = np.arange(len(X))
    with pytest.raises(PersuadeError, match="with keys, random_state must be"):
        model.predict(X, keys=ids)

    predictions, actions = model.set_params(random_state=5).predict_with_action(X, keys=ids)
    scores = model.estimator_.predict_proba(X)[:, 1]
    assert np.array_equal(predictions, model.solution_.predictor.predict(scores, 5, keys=ids))
    piped = make_pipeline("passthrough", model)
    for rows in np.split(ids[::-1], 15):  # small batches, which keys make safe
        assert np.array_equal(piped.predict_proba(X[rows], keys=rows)[:, 1], predictions[rows])
        assert np.array_equal(model.predict_action(X[rows], keys=rows), actions[rows])
        assert np.array_equal(model.predict(X[rows], keys=rows) == "yes", predictions[rows] > 0.5)


def test_by_default_it_keeps_its_budget_and_its_constraints():
    X, _ = sample(50_000, seed=99)
    truths, broken = 1 / (1 + np.exp(-2 * X[:, 0])), np.zeros(2)
    for seed in range(5):
        for at, confidence in enumerate(["auto", None]):
            asked = {"confidence": confidence, "constraints": [rate("buy", outcome=0) <= 0.25]}
            model = PersuasiveClassifier(LogisticRegression(), BUYER, 0.04, cv=2, **asked)
            rule = model.fit(*sample(2000, seed)).solution_.predictor
            kernel = rule.kernel(model.estimator_.predict_proba(X)[:, 1])
            ece = np.abs((kernel * (rule.predictions - truths[:, None])).mean(axis=0)).sum()
            broken[at] += ece > 0.04 or np.average(kernel[:, -1], weights=1 - truths) > 0.25
    assert broken[0] == 0
    assert broken[1] >= 2


@pytest.mark.parametrize(("rows", "promise"), [(200, "only an ECE within 0.0"), (20, "nothing")])
def test_with_too_few_rows_it_publishes_the_most_calibrated_rule(rows, promise):
    model = PersuasiveClassifier(LogisticRegression(), BUYER, 0.02)
    with pytest.warns(PersuadeWarning, match=f"most calibrated rule, which promises {promise}"):
        solution = model.fit(*sample(rows)).solution_
    assert solution.ece < 0.002
    assert solution.guarantee is None if rows < 30 else solution.guarantee.eps > 0.02
    with pytest.raises(InfeasibleError):
        model.set_params(confidence=0.95, approximate=True).fit(*sample(rows))


def test_sample_weight_undoes_oversampling():
    X, y = sample(8000)
    kept = (y == "yes") | (np.arange(8000) % 3 == 0)
    model = PersuasiveClassifier(LogisticRegression(), BUYER, 0.04, cv=2)
    new = sample(50_000, seed=1)
    assert model.fit(X[kept], y[kept]).evaluate(*new).ece > 0.1
    assert model.fit(X[kept], y[kept], np.where(y == "yes", 1, 3)[kept]).evaluate(*new).ece < 0.04


@pytest.mark.filterwarnings("ignore:The groups parameter is ignored")
def test_stakes_and_groups_reach_a_search_and_a_cross_validation():
    X, y = sample(600)
    columns = {"stakes": np.exp(X[:, 1]), "groups": np.where(X[:, 2] > 0, "a", "b")}
    model = PersuasiveClassifier(LogisticRegression(), BUYER, 0.1, cv=2, confidence=None)
    search = GridSearchCV(model, {"eps": [0.01, 0.1]}, scoring=principal_value, cv=2)
    for name, column in columns.items():
        with pytest.raises(ValueError, match="lost unless you call"):
            search.fit(X, y, **{name: column})
    for given in ({"groups": columns["groups"]}, {"params": {"stakes": columns["stakes"]}}):
        with pytest.raises(ValueError, match="lost unless you call"):
            cross_validate(model, X, y, cv=2, **given)
    assert cross_validate(model, X, y, groups=columns["groups"], cv=GroupKFold(2))[
        "test_score"
    ].all()
    with config_context(enable_metadata_routing=True):
        best = search.fit(X, y, **columns).best_estimator_
        piped = make_pipeline(StandardScaler(), model)
        for scoring in (None, principal_value):
            found = cross_validate(piped, X, y, params=columns, cv=2, scoring=scoring)
            assert (found["test_score"] > 0.5).all()
    assert (best.eps, list(best.solution_.groups)) == (0.1, ["a", "b"])
    rule, scores = best.solution_.predictor, best.estimator_.predict_proba(X)[:, 1]
    paid = columns["stakes"] * (rule.kernel(scores, **columns) @ (rule.predictions > 0.75))
    assert principal_value(best, X, y, **columns) == pytest.approx(paid.mean())


@pytest.mark.filterwarnings("ignore:The groups parameter is ignored")
def test_without_routing_only_a_search_that_loses_something_is_refused():
    X, y = sample(600)
    groups, stakes = X[:, 2] > 0, np.exp(X[:, 1])
    model = PersuasiveClassifier(LogisticRegression(), BUYER, 0.1, cv=2, confidence=None)
    blind = Pipeline([("step", clone(model).set_params(blind=True, decimals=1))])
    search = GridSearchCV(blind, {"step__eps": [0.1]}, cv=2)
    for own in ({}, {"groups": groups}):
        assert search.fit(X, y, step__groups=groups, **own).best_score_ > 0.5
        assert list(search.best_estimator_[-1].solution_.groups) == [False, True]
    with pytest.raises(ValueError, match="lost unless you call"):
        search.set_params(scoring=principal_value).fit(X, y, step__groups=groups)

    def scores(estimator, scoring=None, **params):
        return cross_val_score(estimator, X, y, cv=2, scoring=scoring, params=params)

    assert scores(model, lambda m, X, y: m.score(X, y, groups=X[:, 2] > 0), groups=groups).all()
    assert scores(clone(model).set_params(monotone=True), stakes=stakes).min() > 0.5
    assert scores(GridSearchCV(model, {}, cv=GroupKFold(2)), groups=groups).min() > 0.5
    assert permutation_test_score(model, X, y, groups=groups, cv=2, n_permutations=1)[0] > 0.5
    with pytest.raises(ValueError, match="lost unless you call"):
        scores(model, "neg_brier_score", groups=groups)


def test_a_cluster_stays_in_one_fold():
    X, y = sample(400)
    people = np.random.default_rng(0).permutation(np.arange(400).repeat(3))
    model = PersuasiveClassifier(DecisionTreeClassifier(random_state=0), BUYER, 0.1)
    for cv in (3, GroupKFold(3)):
        solution = model.set_params(cv=cv).fit(X[people], y[people], clusters=people).solution_
        assert solution.guarantee.clusters == 400
        assert solution.problem.prior.states.max() < 0.85  # a tree that had seen them would give 1
    with pytest.raises(PersuadeError, match="needs the clusters or the groups"):
        model.fit(X, y)
    with config_context(enable_metadata_routing=True):
        model.set_fit_request(groups=False, clusters="groups").set_score_request(groups=False)
        found = cross_validate(
            model, X[people], y[people], params={"groups": people}, cv=GroupKFold(2)
        )
    assert np.isfinite(found["test_score"]).all()


@pytest.mark.parametrize(
    ("outcomes", "labels", "dtype"),
    [(["repaid", "default"], ["Repaid", "Default"], object), (["1", "0"], [1, 0], "Int64")],
)
def test_outcomes_are_matched_with_classes_by_name(outcomes, labels, dtype):
    X, y = sample(1000)
    wary = Utilities([[1, -3], [0, 0]], [1, 0], ["lend", "refuse"], outcomes=outcomes)
    classes = pd.Series(np.where(y == "yes", *labels), dtype=dtype)
    model = PersuasiveClassifier(LogisticRegression(), wary, 0.05, cv=2).fit(X, classes)
    ends = [[3, 0, 0], [-3, 0, 0]]
    assert model.predict_action(ends).tolist() == ["lend", "refuse"]
    assert model.predict(ends)[1] == labels[1]


@pytest.mark.parametrize("form", [np.asarray, np.ndarray.tolist, csr_array])
def test_a_classifier_that_remembers_copies_of_a_case_is_not_tested_on_them(form):
    rng = np.random.default_rng(0)
    cases, new = rng.normal(size=(400, 2)), rng.normal(size=(3000, 2))
    classes, rows = rng.random(400) < expit(cases.sum(axis=1)), rng.permutation(2000) % 400
    model = PersuasiveClassifier(KNeighborsClassifier(15), BUYER, 0.08)
    assert model.fit(form(cases[rows]), classes[rows]).solution_.guarantee.clusters == 400
    published = model.predict_proba(form(new))[:, 1]
    errors = published - expit(new.sum(axis=1))
    assert sum(abs(errors[published == q].sum()) for q in set(published)) / len(new) < 0.08
    with pytest.raises(PersuadeError, match="has seen their cluster, or copies"):
        model.set_params(cv=KFold(3)).fit(form(cases[rows]), classes[rows])
    with pytest.raises(PersuadeError, match="many are copies of others"):
        model.set_params(cv=3, confidence=0.9).fit(form(cases[rows]), classes[rows])
