"""A monotone rule for each group, against a search of every such rule."""

import json
import math
import sqlite3
from dataclasses import replace
from itertools import combinations_with_replacement

import numpy as np
import pytest

import persuade
from persuade import Cases, InfeasibleError, PersuadeError, Utilities, solve, verify
from persuade.model.rule import Rule
from persuade.solver.monotone import search
from tests.case_examples import JUDGE, LENDER, scored

BUYER = Utilities.from_thresholds([0.7], [0, 1])
FOUR = Cases([0.1, 0.4, 0.6, 0.9] * 2, groups=list("aaaabbbb"))


@pytest.fixture(scope="module")
def solution():
    return solve(scored(300), LENDER, {"north": 0.02, "south": 0.05}, monotone=True)


def best_by_enumeration(inputs, truths, weights, eps, norm):
    """Give each input one of LENDER's three ranges of predictions, in every rising way."""
    rank, best = np.unique(inputs, return_inverse=True)[1], -math.inf
    for steps in combinations_with_replacement(range(3), rank.max() + 1):
        cell = np.array(steps)[rank]
        masses, ones = (np.bincount(cell, weights * x, 3) / weights.sum() for x in (1, truths))
        errors = np.abs(ones - np.clip(ones, masses * [0, 0.6, 0.8], masses * [0.6, 0.8, 1]))
        ece = errors.sum() if norm == 1 else (errors[masses > 0] / masses[masses > 0]).max()
        if ece <= eps + 1e-12:
            best = max(best, masses @ [0, 1, 3])
    return best


def test_each_group_gets_the_known_optimum_of_its_budget():
    found = solve(FOUR, BUYER, {"a": 0.04, "b": 0.05}, monotone=True)
    assert [group.value for group in found.groups.values()] == pytest.approx([0.5, 0.75])
    assert found.free_value == pytest.approx((43 / 60 + 0.75) / 2)
    assert verify(found).among == found.among == "rules that are monotone in each group"
    assert "non-decreasing within each group" in str(found)
    assert "shadow price" not in str(found)


def test_a_blind_rule_is_compared_with_one_that_cannot_learn_the_groups_by_heart():
    x, groups = np.random.default_rng(0).random(200), np.arange(200) % 2
    request = Cases(np.where(groups, x, x**2), groups=groups), BUYER, 0.05
    free, found = (solve(*request, decimals=1, blind=True, monotone=x) for x in (False, True))
    assert found.free_value == pytest.approx(free.value)
    assert verify(free).among == free.among == "blind rules that read the same bins"


@pytest.mark.parametrize("seed", range(6))
def test_it_agrees_with_a_search_of_every_rule(seed):
    rng, norm = np.random.default_rng(seed), (1, math.inf)[seed % 3 == 0]
    inputs, weights = rng.integers(11, size=30) / 10, rng.integers(1, 5, 30)
    groups, eps = np.append(2, np.arange(29) % 2), {0: 0.0011, 1: 0.0703, 2: 0.0301}
    truths = rng.random(30) < inputs if seed % 2 else inputs
    cases = Cases(inputs, weights, groups=groups)
    if seed % 2:
        cases = Cases.from_scores(
            *(x.repeat(10) for x in (inputs, truths, weights)), groups=groups.repeat(10)
        )
    found = solve(cases, LENDER, eps, norm, monotone=True)
    published = found.predictor.predict(inputs, groups=groups)
    for name, budget in eps.items():
        at = groups == name
        best = best_by_enumeration(inputs[at], truths[at], weights[at], budget, norm)
        paid = (np.column_stack([1 - published, published]) @ LENDER.agent.T).argmax(axis=1)
        assert np.average(np.array([0, 1, 3])[paid[at]], weights=weights[at]) == pytest.approx(best)
        assert found.groups[name].value == pytest.approx(best)
        assert (np.diff(published[at][inputs[at].argsort()]) >= 0).all()
    assert verify(found).optimal


def test_neighbouring_floats_are_told_apart():
    inputs = [0.3, math.nextafter(0.3, 1)]
    cases = Cases.from_scores(inputs * 10, [0, 1, 1, 1] * 5, groups=list("aabb") * 5)
    predictor = solve(cases, JUDGE, 0, predictions=[0, 1], monotone=True).predictor
    assert predictor.predict(cases).tolist() == [0, 1, 1, 1] * 5
    assert predictor.predict([-1e308, 1e308], groups=["a", "a"]).tolist() == [0, 1]


def test_fit_promises_every_group_at_once():
    rows = scored(3000)
    scores = rows.scores.round(0)
    options = {"groups": rows.groups, "monotone": True, "rng": 0}
    fitted = persuade.fit(scores, rows.outcomes, JUDGE, 0.1, **options)
    assert fitted.guarantee.group_eps == {"north": 0.1, "south": 0.1}
    assert verify(fitted)["monotone"]
    fresh = scored(20_000)
    assert fitted.evaluate(fresh.scores.round(0), fresh.outcomes, groups=fresh.groups).promise == (
        "kept"
    )


def test_a_file_keeps_it_whole(solution, tmp_path):
    persuade.save(solution, tmp_path / "s.json")
    loaded, cases = persuade.load(tmp_path / "s.json"), solution.problem.cases
    assert verify(loaded).optimal
    assert loaded.to_dict() == solution.to_dict()
    assert np.array_equal(loaded.cell_indices, solution.cell_indices)
    assert np.array_equal(loaded.predictor.predict(cases), solution.predictor.predict(cases))


def test_a_file_whose_tests_are_not_steps_is_refused(solution, tmp_path):
    persuade.save(solution.predictor, path := tmp_path / "p.json")
    record = json.loads(path.read_text())
    holder = record if "nodes" in record else next(x for x in record.values() if type(x) is dict)
    holder["nodes"][0]["tests"][0][1] = -1
    path.write_text(json.dumps(record))
    with pytest.raises(PersuadeError, match="steps_of"):
        persuade.load(path)


@pytest.mark.parametrize(
    "labels", [["it's", "x'); --\ny"], [3, 1], [0.1, 2.5], [True, False], ["1", "2"]]
)
def test_one_sql_expression_serves_every_group(labels):
    cases = Cases([0.1, 0.4, 0.6, 0.9] * 2, groups=np.repeat(labels, 4))
    predictor = solve(
        cases, BUYER, dict(zip(labels, [0, 0.1], strict=True)), monotone=True
    ).predictor
    sql = f"SELECT {predictor.to_sql('x', group_column='g')} FROM (SELECT ? x, ? g)"
    database, inputs = sqlite3.connect(":memory:"), np.linspace(0, 1, 21).tolist()
    for label in labels:
        found = [database.execute(sql, (x, label)).fetchone()[0] for x in inputs]
        assert found == predictor.predict(inputs, groups=[label] * 21).tolist()
    assert database.execute(sql, (0.5, "unseen")).fetchone() == (None,)
    database.close()


def failures(solution, **changes):
    return {each.name for each in verify(replace(solution, **changes)).failures}


def test_the_verifier_rejects_a_rule_that_falls_where_no_case_is():
    scores = Cases.from_scores([1, 2] * 5, [0, 1] * 5, groups=["a"] * 10)
    found = solve(scores, JUDGE, 0, predictions=[0, 1], monotone=True)
    falling = Rule.from_entries(np.array([1.5, 9]), np.arange(3), np.array([0, 1, 0]), np.ones(3))
    assert failures(found, predictor=replace(found.predictor, rule=falling)) == {"monotone"}


def test_the_verifier_rejects_a_proof_for_another_problem():
    tight, loose = (solve(FOUR, BUYER, eps, monotone=True) for eps in (0.04, 0.05))
    groups = {name: replace(group, eps=0.05) for name, group in tight.groups.items()}
    assert failures(tight, problem=loose.problem, groups=groups) == {"certificate"}
    assert "budget" in failures(loose, problem=tight.problem)
    assert "bound" in failures(loose, upper_bound=0.7)
    assert "value" in failures(loose, value=0.8)
    fewer = replace(loose.certificate, parts=loose.certificate.parts[:1])
    assert failures(loose, certificate=fewer) == {"certificate"}
    assert failures(loose, certificate=solve(FOUR, BUYER, 0.05).certificate) == {"certificate"}


def test_an_infeasible_group_is_named():
    with pytest.raises(InfeasibleError, match="in group 'b', among monotone rules"):
        solve(Cases([0.2, 0.4], groups=["a", "b"]), JUDGE, 0, predictions=[0.2], monotone=True)


def test_a_cap_leaves_a_blind_rule_no_gap_and_one_sql_expression():
    rows = scored(4000)
    stakes = np.random.default_rng(0).lognormal(size=4000)
    cases = Cases.from_scores(rows.scores, rows.outcomes, stakes=stakes, groups=rows.groups)
    cap = persuade.rate("large", outcome=0) <= 0.04
    shipped = solve(cases, LENDER, 0.08, monotone=True, blind=True, decimals=2, constraints=[cap])
    assert verify(shipped).optimal
    assert 0.03 < shipped.constraints[0].value <= 0.04
    database, scores = sqlite3.connect(":memory:"), np.linspace(-4, 4, 81)
    sql = f"SELECT {shipped.predictor.to_sql('x')} FROM (SELECT ? x)"
    found = [database.execute(sql, (x,)).fetchone()[0] for x in scores.tolist()]
    database.close()
    assert found == sorted(found) == shipped.predictor.predict(scores).tolist()


def test_a_search_that_runs_out_does_not_call_the_request_impossible(monkeypatch):
    cases = Cases(np.tile(np.arange(1, 10) / 10, 2), groups=np.repeat(["a", "b"], 9))
    request = {"eps": 0.1, "monotone": True, "constraints": [persuade.rate("1") == 0.5]}
    assert solve(cases, BUYER, **request).value == pytest.approx(0.5)
    monkeypatch.setattr(search, "WORK_LIMITS", (1,))
    with pytest.raises(InfeasibleError, match="too large to rule one out"):
        solve(cases, BUYER, **request)
