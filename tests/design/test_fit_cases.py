"""`fit`, `evaluate` and the estimator, for stakes, groups and more outcomes."""

import json
import math
import pickle
import sqlite3

import numpy as np
import pytest
from sklearn.naive_bayes import GaussianNB

import persuade
from examples.fit_coverage_groups import EPS, POPULATIONS, ROWS
from persuade import Cases, InfeasibleError, PersuadeError, Utilities, fit
from persuade.estimator import PersuasiveClassifier

LENDER = Utilities.from_thresholds([0.75], [0, 1], ["refuse", "lend"])
THREE = POPULATIONS["3 groups"]


def sample(population=THREE, rows=ROWS, seed=0):
    return population.sample(rows, np.random.default_rng(seed))


@pytest.fixture(scope="module")
def fitted():
    scores, outcomes, groups = sample(rows=40_000)
    return fit(scores, outcomes, LENDER, {0: 0.03, 1: 0.05, 2: 0.08}, rng=0, groups=groups)


def test_each_group_keeps_and_spends_its_own_budget(fitted, tmp_path):
    errors, budgets = THREE.errors(fitted.predictor), np.array([0.03, 0.05, 0.08])
    assert (errors <= budgets).all()
    assert errors[2] > 0.03
    assert "within 0.03 in 0, 0.05 in 1, 0.08 in 2 at once, with 95%" in str(fitted)
    persuade.save(fitted, tmp_path / "s.json")
    loaded = persuade.load(tmp_path / "s.json")
    assert loaded.guarantee == fitted.guarantee
    assert persuade.verify(loaded).optimal


def test_rows_of_probabilities_keep_their_promise():
    assert POPULATIONS["2 groups, 3 outcomes"].trials(1, 0.95).max() <= EPS


def test_the_maximum_norm_tests_only_the_predictions_that_a_group_can_get():
    scores, outcomes, groups = sample()
    solution = fit(scores, outcomes, LENDER, 0.15, norm=math.inf, rng=0, groups=groups)
    assert min(solution.problem.budgets) > 0


def test_a_refusal_names_the_group_that_is_too_small():
    scores, outcomes, groups = sample()
    groups[:40] = 9
    with pytest.raises(InfeasibleError, match=r"40 rows are too few .* in group 9 "):
        fit(scores, outcomes, LENDER, 0.05, rng=0, groups=groups)


def test_stakes_that_foretell_the_outcome_are_not_blamed_on_few_rows():
    outcomes = np.arange(4000) % 2
    scores = np.where(np.arange(4000) % 4 == 1, 1, 0)
    with pytest.raises(InfeasibleError, match="Stakes may foretell the outcome"):
        fit(scores, outcomes, LENDER, 0.02, rng=0, stakes=1 + 9 * outcomes)


def test_cases_stand_for_their_columns():
    scores, outcomes, groups = sample(rows=600)
    by_columns = fit(scores, outcomes, LENDER, 0.3, rng=0, groups=groups)
    cases = Cases(scores, groups=groups)
    assert fit(cases, outcomes, LENDER, 0.3, rng=0).to_dict() == by_columns.to_dict()
    evaluation = by_columns.evaluate(scores, outcomes, groups=groups)
    assert by_columns.evaluate(cases, outcomes).to_dict() == evaluation.to_dict()
    with pytest.raises(PersuadeError, match="count equally"):
        fit(Cases(scores, 1 + groups, groups=groups), outcomes, LENDER, 0.3)


def test_evaluate_brackets_each_group_and_judges_them_together(fitted):
    scores, outcomes, groups = sample(rows=200_000, seed=1)
    held_out = fitted.evaluate(scores, outcomes, groups=groups, by={"high": scores > 0.5})
    for name, error in enumerate(THREE.errors(fitted.predictor)):
        low, high = held_out.groups[name].ece_interval
        assert low <= error <= high < low + 0.03
    assert (held_out.promise, held_out.groups["high=True"].promise) == ("kept", None)
    assert "every group's ECE is within its budget" in str(held_out)
    assert json.loads(json.dumps(held_out.to_dict()))["group_eps"]["2"] == 0.08

    present = groups > 0
    some = fitted.evaluate(scores[present], outcomes[present], groups=groups[present])
    assert some.promise == "undecided"
    assert "no rows: 0" in str(some)
    outcomes[groups == 2] = 0
    assert fitted.evaluate(scores, outcomes, groups=groups).promise == "broken"
    assert fitted.predictor.evaluate(scores, outcomes, eps=0.1, groups=groups).promise == "broken"
    with pytest.raises(PersuadeError, match="group 3 was not among"):
        fitted.evaluate(scores, outcomes, groups=groups + 1)


@pytest.mark.parametrize("width", [1, 3])
def test_rows_that_are_the_prior_give_the_solutions_own_figures(width):
    rng = np.random.default_rng(0)
    p, stakes = rng.dirichlet(np.ones(3), 30), rng.lognormal(size=(30, width))
    utilities = Utilities(np.eye(3)[::-1], rng.random((3, 3)), outcomes=list("xyz"))
    solution = persuade.solve(Cases(p, stakes=stakes), utilities, 0.04)
    rows = Cases(p.repeat(3, axis=0), p.ravel(), stakes.repeat(3, axis=0))
    found = solution.evaluate(rows, list("xyz") * 30)
    stated = solution.value, solution.agent_value, solution.ece
    assert (found.value, found.agent_value, found.ece) == pytest.approx(stated)
    assert found.value_interval[0] < solution.value < found.value_interval[1]
    assert "takes every stake to be from" in str(found)


def test_each_groups_sql_gives_the_numbers_of_predict(fitted):
    predictor, scores = fitted.predictor, np.linspace(0, 1, 41)
    for group in range(3):
        sql = f"SELECT {predictor.to_sql('x', draw='u', group=group)} FROM (SELECT ? x, ? u)"
        kernel = predictor.kernel(scores, groups=[group] * 41)
        database = sqlite3.connect(":memory:")
        found = [database.execute(sql, (x, 0.5)).fetchone()[0] for x in scores.tolist()]
        database.close()
        assert found == predictor.predictions[(kernel.cumsum(axis=1) > 0.5).argmax(axis=1)].tolist()


def test_the_estimator_takes_groups_and_stakes():
    scores, y, groups = sample(rows=4000)
    X, beside = scores[:, None], {"groups": groups, "stakes": 1 + np.arange(4000) % 2}
    model = PersuasiveClassifier(GaussianNB(), LENDER, 0.15, confidence=0.9, cv=2, random_state=0)
    model = pickle.loads(pickle.dumps(model.fit(X, y, **beside)))
    assert model.solution_.guarantee.group_eps == dict.fromkeys(range(3), 0.15)
    q, actions = model.predict_with_action(X, keys=np.arange(4000), **beside)
    assert np.array_equal(q >= 0.75, actions == "lend")
    assert model.evaluate(X, y, **beside).groups.keys() == {0, 1, 2}
    with pytest.raises(PersuadeError, match="needs the group"):
        model.predict_proba(X)
    with pytest.raises(PersuadeError, match="fit was given no stakes or groups"):
        model.fit(X, y).predict(X, groups=groups)


def test_the_estimator_matches_outcomes_with_classes_by_name():
    names = np.array(["home", "draw", "away"])
    outcomes = np.arange(600) % 3
    X = np.random.default_rng(0).normal(np.eye(3)[outcomes], 0.2)
    match = Utilities(np.eye(3), [1, 0, 0], actions=names, outcomes=names)
    model = PersuasiveClassifier(GaussianNB(), match, 0, cv=2, random_state=0)
    model.fit(X, names[outcomes])
    assert np.array_equal(model.predict(X), model.predict_action(X))
    assert (model.predict(X)[outcomes == 0] == "home").mean() > 0.99
    assert model.evaluate(X, names[outcomes]).ece < 0.03
    with pytest.raises(PersuadeError, match="the utilities have outcomes"):
        model.fit(X, np.array(list("abc"))[outcomes])
