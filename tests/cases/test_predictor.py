"""`Cases` as people build them, and the predictor on cases that it has not seen."""

import numpy as np
import pandas as pd
import pytest

from persuade import Cases, PersuadeError, PersuadeWarning, Population, Utilities, solve, verify
from persuade.data.labels import outcome_codes
from tests.case_oracle import replay

NAMES = ["home", "draw", "away"]
BETTOR = Utilities(
    [[0, 0, 0], [0.9, -1, -1], [-1, 2.4, -1], [-1, -1, 2]], [0, 1, 3, 2], outcomes=NAMES
)
LENDER = Utilities.from_thresholds([0.6], [0, 1])


def loans(seed, size=4000):
    rng = np.random.default_rng(seed)
    return Cases(rng.beta(3, 3, size), None, rng.lognormal(size=size), rng.choice(["f", "m"], size))


def test_new_cases_get_nearly_the_same_value_and_error():
    solution = solve(loans(0), LENDER, 0.02)
    value, errors = replay(solution.predictor, loans(1, 50_000), LENDER)
    assert value == pytest.approx(solution.value, rel=0.05)
    assert list(errors.values()) == pytest.approx([0.02, 0.02], abs=0.005)


@pytest.mark.parametrize("eps", [0, 0.01])
@pytest.mark.parametrize("seed", range(3))
def test_under_a_hundredth_is_random_even_where_whole_regions_tie(seed, eps):
    rng = np.random.default_rng(seed)
    cases = Cases(rng.dirichlet(np.ones(3), 3000))
    # Only a cap is at stake here, so any fifth of one region will do.
    solution = solve(cases, BETTOR, eps, max_action_rates={2: 0.2, 3: 0.3})
    random = (solution.predictor.kernel(cases).max(axis=1) < 1).mean()
    assert random == pytest.approx(solution.predictor.random_share)
    assert random < 0.01
    assert verify(solution).optimal


def test_heavy_cases_are_drawn_by_key_in_their_shares():
    predictor = solve(Cases([0, 1], [7, 3], [1, 1]), LENDER, 0).predictor
    assert predictor.random_share == pytest.approx(0.7)
    zeros, ones, keys = np.zeros(5000), np.ones(5000), np.arange(5000)
    drawn = predictor.predict(zeros, rng=1, keys=keys, stakes=ones)
    assert (drawn > 0).mean() == pytest.approx(2 / 7, abs=0.02)
    again = predictor.predict(zeros[:50], rng=1, keys=keys[::-100], stakes=ones[:50])
    assert np.array_equal(again, drawn[::-100])
    assert predictor.predict([], stakes=[]).shape == (0,)


def test_new_cases_must_have_what_the_rule_reads():
    predictor = solve(loans(0, 50), LENDER, 0.02).predictor
    alone = predictor.kernel(Cases([0.5], stakes=[1], groups=["m"]))
    assert np.array_equal(alone, predictor.kernel([0.5, 0.5], stakes=[1, 1], groups=["f", "m"])[1:])
    for columns, message in [
        ({"stakes": [1], "groups": ["x"]}, "group 'x' was not among"),
        ({"stakes": [1]}, "needs the group.*argument groups"),
        ({"groups": ["f"]}, "needs a stake"),
    ]:
        with pytest.raises(PersuadeError, match=message):
            predictor.predict(Cases([0.5], **columns))
        with pytest.raises(PersuadeError, match=message):
            predictor.predict([0.5], **columns)


def test_columns_in_another_order_are_refused():
    table = pd.DataFrame([[0.33, 0.33, 0.33], [0.5, 0.3, 0.2]], columns=NAMES)
    predictor = solve(Cases(table), BETTOR, 0.01).predictor
    with pytest.raises(PersuadeError, match="must be in the order"):
        predictor.predict(table[NAMES[::-1]])
    with pytest.raises(PersuadeError, match="must be in the order"):
        solve(Cases(table[NAMES[::-1]]), BETTOR, 0.01)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([[0.5, 0.3, 0.1]],), r"probabilities\[0\] sums to 0.9"),
        (([[1.2, -0.2]],), r"probabilities\[0, 0\] is 1.2"),
        (([[np.nan, 1]],), "is nan"),
        (([],), "is empty"),
        (([0.1, 0.2], None, [1]), r"stakes must have shape \(2,\)"),
        (([0.1, 0.2], None, [1, np.inf]), r"stakes\[1\] is inf"),
        (([0.1, 0.2], None, None, ["a", None]), "missing label"),
        (([0.1, 0.2], [1, 0], None, ["a", "b"]), "group 'b' has no weight"),
    ],
)
def test_bad_cases_are_named(arguments, message):
    with pytest.raises(PersuadeError, match=message):
        Cases(*arguments)


def test_outcomes_are_names_positions_or_indicators():
    for given in (["away", "home"], [2, 0], [2.0, 0.0], [[0, 0, 1], [1, 0, 0]]):
        assert outcome_codes("y", given, 3, NAMES).tolist() == [2, 0]
    assert outcome_codes("y", [1, 2], 3, ["1", "2", "3"]).tolist() == [0, 1]
    for given in (["home", "abroad"], [0, 3], [0, 0.5], [0, None]):
        with pytest.raises(PersuadeError, match=r"y\[1\] is"):
            outcome_codes("y", given, 3, NAMES)


def test_rows_of_scores_are_recalibrated_and_the_predictor_takes_scores():
    rng = np.random.default_rng(0)
    truth = rng.dirichlet([4, 3, 3], 20_000)
    happened = (rng.random((len(truth), 1)) > truth.cumsum(axis=1)).sum(axis=1)
    scores = truth**2 * [1, 0.5, 1]
    scores /= scores.sum(axis=1, keepdims=True)
    cases = Cases.from_scores(pd.DataFrame(scores, columns=NAMES), np.array(NAMES)[happened])
    assert "by histogram binning" in repr(cases)
    assert np.abs(cases.probabilities - truth).mean() < 0.03  # the scores are 0.11 off
    solution = solve(cases, BETTOR, 0.01)
    assert np.array_equal(solution.predictor.kernel(scores), solution.predictor.kernel(cases))
    assert replay(solution.predictor, cases, BETTOR)[0] == pytest.approx(solution.value)
    assert verify(solution).optimal
    never = Cases.from_scores([[0.5, 0, 0.5], [1, 0, 0]], [1, 0])
    assert never.probabilities[0, 1] > 0.1


@pytest.mark.parametrize("limits", [{}, {"blind": True, "decimals": 1}])
def test_from_scores_the_budget_holds_on_each_groups_own_outcomes(limits):
    rng = np.random.default_rng(0)
    scores, groups = rng.normal(size=3000), rng.integers(0, 2, 3000)
    outcomes = rng.random(3000) < 1 / (1 + np.exp(0.2 * groups - 2 * scores))
    solution = solve(Cases.from_scores(scores, outcomes, groups=groups), LENDER, 0.05, **limits)
    predictor = solution.predictor
    kernel = predictor.kernel(scores, groups=groups)
    for group in (0, 1):
        own = groups == group
        bias = (kernel[own] * (predictor.predictions - outcomes[own, None])).mean(axis=0)
        assert np.abs(bias).sum() == pytest.approx(solution.group_ece[group], abs=1e-12)
    assert np.array_equal(kernel, predictor.kernel(scores, groups=1 - groups)) == bool(limits)
    assert verify(solution).optimal


@pytest.mark.parametrize("twin", ["CAF\u00c9", "caf\u00e9."])
def test_a_group_that_is_spelt_in_two_ways_gets_a_warning(twin):
    with pytest.warns(PersuadeWarning, match="spelt nearly alike"):
        cases = Cases([0.1, 0.2, 0.3], groups=["caf\u00e9", twin, "bar"])
    assert len(cases.group_names) == 3


def test_a_populations_outcomes_must_be_in_the_order_of_the_columns():
    one, other = (Utilities(np.eye(2), [0, 1], outcomes=list(names)) for names in ("ab", "ba"))
    with pytest.raises(PersuadeError, match="must be in the order"):
        solve(Cases(pd.DataFrame({"b": [0.2], "a": [0.8]})), Population([one]), 0)
    with pytest.raises(PersuadeError, match="must be in the order"):
        Population([one, other])
