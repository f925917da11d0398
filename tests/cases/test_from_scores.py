"""A rule from rows has the figures that it states, when they are counted on those rows."""

import json
import sqlite3
from contextlib import closing, suppress

import numpy as np
import pandas as pd
import pytest

import persuade
from persuade import Cases, PersuadeError, Utilities

BUYER = Utilities.from_thresholds([0.7], [0, 1])
RNG = np.random.default_rng(0)
SCORES, UNIFORM = RNG.uniform(0.15, 0.85, 4000), RNG.random(4000)
GROUPS = np.where(RNG.random(4000) < SCORES, "a", "b")
OUTCOMES = RNG.random(4000) < SCORES + 0.3 * (0.5 - UNIFORM)
STAKES = {
    "two": np.where(UNIFORM > 0.5, 10.0, 1.0),
    "skewed": np.exp(4 * UNIFORM),
    "by action": np.column_stack([RNG.random(4000), 5 * UNIFORM]),
}
BLIND = {"blind": True, "predictions": [0.2, 0.3, 0.4, 0.5, 0.71, 0.8]}


@pytest.mark.parametrize(
    ("stakes", "grouped", "options"),
    [
        ("two", False, {}),
        ("skewed", True, {}),
        ("by action", False, {}),
        ("skewed", False, {"monotone": True}),
        ("skewed", True, BLIND),
        (None, True, BLIND),
    ],
)
def test_stakes_that_foretell_and_blind_rules(stakes, grouped, options, tmp_path):
    columns = {"stakes": STAKES.get(stakes), "groups": GROUPS if grouped else None}
    solution = persuade.solve(
        Cases.from_scores(SCORES, OUTCOMES, **columns), BUYER, 0.02, **options
    )
    persuade.save(solution, tmp_path / "rule.json")
    loaded = persuade.load(tmp_path / "rule.json")
    assert persuade.verify(loaded).optimal
    rule = loaded.predictor
    kernel = rule.kernel(SCORES, **columns)
    errors = kernel * (rule.predictions - OUTCOMES[:, None])
    assert np.abs(errors.mean(axis=0)).sum() == pytest.approx(solution.ece, abs=1e-6)
    for name, ece in solution.group_ece.items():
        assert np.abs(errors[name == GROUPS].mean(axis=0)).sum() == pytest.approx(ece, abs=1e-6)
    paid = 1 if stakes is None else STAKES[stakes].reshape(4000, -1)[:, -1]
    assert np.mean(paid * (kernel @ (rule.predictions > 0.7))) == pytest.approx(solution.value)


def test_a_blind_rule_is_set_beside_scores_that_are_blind_too(tmp_path):
    cases = Cases.from_scores(SCORES, OUTCOMES, groups=GROUPS)
    persuade.write_report(persuade.solve(cases, BUYER, 0.02, **BLIND), tmp_path / "page.html")
    share = np.mean(persuade.Prior.from_scores(SCORES, OUTCOMES).probabilities(SCORES) >= 0.7)
    assert f"rises from {share:.1%} to" in (tmp_path / "page.html").read_text(encoding="utf-8")


def test_the_cases_of_a_blind_solution_can_be_solved_with_groups_seen(tmp_path):
    rng, agent = np.random.default_rng(0), persuade.Utilities.from_thresholds([0.6], [0, 1])
    x, groups = rng.random(500), rng.integers(2, size=500)
    cases = persuade.Cases.from_scores(x, rng.random(500) < x ** (1 + groups), groups=groups)
    blind = persuade.solve(cases, agent, 0.1, blind=True, decimals=1)
    persuade.save(seen := persuade.solve(blind.problem.prior, agent, 0.1), tmp_path / "seen.json")
    assert seen.value == persuade.solve(cases, agent, 0.1).value


def test_a_stake_is_worth_reading():
    cases = Cases.from_scores(SCORES, OUTCOMES, stakes=STAKES["skewed"])
    values = [persuade.solve(cases, BUYER, 0.05, monotone=x).value for x in (False, True)]
    assert values[0] > 1.1 * values[1]


@pytest.mark.parametrize("outcomes", [2, 3])
def test_the_bands_are_in_the_sql(outcomes):
    scores, names, happened, agent = SCORES[:1000], "x", OUTCOMES[:1000] * 1, BUYER
    table = pd.DataFrame({"x": scores, "stake": STAKES["skewed"][:1000], "draw": 0.5})
    if outcomes == 3:
        table["y"], table["z"] = 0.4 * (1 - scores), 0.6 * (1 - scores)
        names, agent = list("xyz"), Utilities(np.eye(3), [0, 1, 0])
        scores, happened = table[names].to_numpy(), np.where(happened, 0, 1 + np.arange(1000) % 2)
    cases = Cases.from_scores(scores, happened, stakes=table["stake"])
    assert "by stake" in cases.recalibration
    rule = persuade.solve(cases, agent, 0.02).predictor
    query = rule.to_sql(names, stake_column="stake", draw="draw")
    with closing(sqlite3.connect(":memory:")) as database:
        table.to_sql("t", database)
        found = np.array(database.execute(f"SELECT {query} FROM t").fetchall())
    kernel = rule.kernel(scores, stakes=table["stake"])
    sure = kernel.max(axis=1) == 1
    assert sure.mean() > 0.8
    assert np.array_equal(found[sure].squeeze(), rule.predictions[kernel.argmax(axis=1)][sure])


@pytest.mark.parametrize("weights", [None, np.full(4000, 1000.0)])
def test_a_tiny_group_is_refused(weights):
    groups = np.where(np.arange(4000) < 2, "c", GROUPS)
    with pytest.raises(PersuadeError, match="group 'c' has 2 rows, so its rule would give away"):
        Cases.from_scores(SCORES, OUTCOMES, weights, groups=groups)


def test_a_table_of_counts_describes_no_one():
    cases = Cases.from_scores([1, 1, 1, 1], [0, 1, 0, 1], [30, 10, 20, 20], groups=list("aabb"))
    assert cases.probabilities.tolist() == [0.25, 0.25, 0.5, 0.5]


CONVEX = persuade.IndirectUtility(lambda q: (q - 0.5) ** 2)


@pytest.mark.parametrize(
    ("utilities", "eps", "options"),
    [
        (BUYER, 0.3, {}),
        (BUYER, 0.02, {"monotone": True, "decimals": 2}),
        (BUYER, 0.3, {"monotone": True}),
        (BUYER, 0.02, {"decimals": 1, "norm": np.inf}),
        (Utilities.from_thresholds([0.02, 0.99], [3, 0, 3]), 0.001, {"margin": 0.001}),
        (CONVEX, 0.01, {}),
        (CONVEX, 0.01, {"decimals": 2}),
    ],
)
@pytest.mark.parametrize("groups", [None, GROUPS])
def test_it_never_publishes_certainty(utilities, eps, options, groups, tmp_path):
    cases = Cases.from_scores(UNIFORM, (SCORES - 0.15) / 0.7 < 1.4 * UNIFORM - 0.2, groups=groups)
    persuade.save(persuade.solve(cases, utilities, eps, **options), tmp_path / "rule.json")
    solution = persuade.load(tmp_path / "rule.json")
    published = solution.predictor.predictions.astype(np.float32)
    assert 0 < published.min() <= published.max() < 1
    assert persuade.verify(solution).ok


def test_it_does_if_predictions_lists_it():
    prior = persuade.Prior.from_scores([1, 2], [0, 1])
    solution = persuade.solve(prior, BUYER, 0, predictions=[0, 1])
    assert solution.predictor.predictions.tolist() == [0, 1]


def test_rows_of_scores_have_their_stated_figures_whatever_their_outcomes():
    rng, agent = np.random.default_rng(0), Utilities(np.eye(3), [1, 0, 0])
    scores = rng.dirichlet([1, 2, 2], 6000)
    outcomes = (rng.random((6000, 1)) > scores.cumsum(axis=1)[:, :2]).sum(axis=1)
    outcomes[np.abs(scores[:, 0] - 0.4) < 0.15] = 1
    cap = [persuade.rate("0", outcome=1) <= 0.1]
    solution = persuade.solve(Cases.from_scores(scores, outcomes), agent, 0.02, constraints=cap)
    q, joint = (
        solution.predictor.predictions,
        solution.predictor.kernel(scores).T @ np.eye(3)[outcomes],
    )
    ece = np.abs(joint - q * joint.sum(axis=1, keepdims=True)).sum() / 2 / 6000
    assert (ece, solution.ece) == pytest.approx((0.02, 0.02), abs=1e-6)
    assert joint[q.argmax(axis=1) == 0, 1].sum() / joint[:, 1].sum() == pytest.approx(0.1)


def test_a_table_of_counts_keeps_each_row_of_scores():
    scores, counts = np.repeat([[0.5, 0.3, 0.2], [0.5, 0.2, 0.3]], 3, axis=0), [6, 3, 1, 2, 1, 1]
    found = Cases.from_scores(scores, [0, 1, 2] * 2, counts).probabilities[::3]
    assert found == pytest.approx(np.array([[0.6, 0.3, 0.1], [0.5, 0.25, 0.25]]))


@pytest.mark.parametrize("field", ["parts", "columns", "cuts", "rows"])
@pytest.mark.parametrize("change", [lambda x: x[1:], lambda x: (np.array(x) + 3).tolist()])
def test_edited_bins_are_refused_or_fail(field, change, tmp_path):
    scores, path = np.column_stack([SCORES, 1 - SCORES])[:500], tmp_path / "s.json"
    persuade.save(persuade.solve(Cases.from_scores(scores, OUTCOMES[:500] * 1), BUYER, 0.02), path)
    document = json.loads(path.read_text())
    bins = document["predictor"]["maps"][0]
    bins[field] = change(bins[field])
    path.write_text(json.dumps(document))
    with suppress(PersuadeError):
        assert not persuade.verify(persuade.load(path)).ok


def test_huge_weights_give_the_same_bins():
    scores, weights = np.column_stack([SCORES, 1 - SCORES]), UNIFORM + 0.5
    one, other = (Cases.from_scores(scores, OUTCOMES * 1, weights * x) for x in (1, 2.0**1023))
    assert np.array_equal(one.probabilities, other.probabilities)


@pytest.mark.parametrize("edit", [{"column": 1}, {"parts": []}, {"cut": 0.5}])
def test_edited_bands_are_refused_or_fail(edit, tmp_path):
    cases, path = Cases.from_scores(SCORES, OUTCOMES, stakes=STAKES["two"]), tmp_path / "s.json"
    persuade.save(persuade.solve(cases, BUYER, 0.02), path)
    text = json.dumps(json.loads(path.read_text()))
    start = text.rindex('{"form": "bands"')
    bands, end = json.JSONDecoder().raw_decode(text, start)
    path.write_text(text[:start] + json.dumps(bands | edit) + text[end:])
    with suppress(PersuadeError):
        assert not persuade.verify(persuade.load(path)).ok
