import math
import re

import numpy as np
import pytest

import persuade
from examples.fit_coverage import EPS, TRUTHS
from persuade import InfeasibleError, PersuadeError, Prior, Utilities, fit
from persuade.design.fit import guaranteed
from persuade.stats.sorted_scores import SortedScores

UNIFORM = TRUTHS["uniform"]
SCORES, OUTCOMES = UNIFORM.sample(20_000, np.random.default_rng(0))
BUYER = Utilities.from_thresholds([0.75], [0, 1], ["pass", "buy"])


@pytest.mark.parametrize("name", ["uniform", "three actions"])
def test_the_promise_holds_and_keeps_most_of_the_budgets_worth(name):
    ece, kept = TRUTHS[name].trials(30, 20_000)
    assert len(ece) == 30
    assert np.sum(ece > EPS) <= 1
    assert kept.mean() > 0.58


def test_the_risk_is_taken_only_as_far_as_allowed():
    bare, _ = TRUTHS["wavy"].trials(40, 5000, confidence=None)
    risky, _ = TRUTHS["wavy"].trials(40, 5000, confidence=0.6)
    assert np.sum(risky > EPS) / 40 <= 0.4 < np.mean(bare > EPS)


@pytest.mark.parametrize("norm", [1, 2, math.inf])
def test_every_norm(norm):
    solution = fit(SCORES, OUTCOMES, BUYER, EPS, norm=norm, rng=0)
    assert persuade.verify(solution).ok
    assert EPS / 4 < UNIFORM.figures(solution.predictor, norm)[0] <= EPS
    assert solution.problem.eps <= solution.guarantee.eps == EPS
    assert "tested on 14,000 others: the population's ECE is within 0.04" in repr(solution)


def test_no_confidence_gives_the_bare_optimum():
    solution = fit(SCORES, OUTCOMES, BUYER, EPS, None)
    assert solution.guarantee is None
    assert solution.value == persuade.solve(Prior.from_scores(SCORES, OUTCOMES), BUYER, EPS).value


def test_the_test_stops_at_the_first_failure():
    prior, asked = Prior.from_scores(SCORES, OUTCOMES), []

    def optimum(eps):
        asked.append(eps)
        return persuade.solve(prior, BUYER, 0.2 if len(asked) == 5 else eps)

    solution = guaranteed(optimum, 1, SortedScores.of(SCORES, OUTCOMES), EPS, 0.95)
    assert len(asked) == 5
    assert solution.problem.eps == asked[3]


def test_each_row_is_in_the_prior_or_in_the_test_and_never_in_both(monkeypatch):
    seen, from_scores, of = [], Prior.from_scores, SortedScores.of
    monkeypatch.setattr(Prior, "from_scores", lambda x, y: seen.append(x) or from_scores(x, y))
    monkeypatch.setattr(SortedScores, "of", lambda x, y: seen.append(x) or of(x, y))
    fit(np.arange(300), OUTCOMES[:300], BUYER, 0.3, rng=1)
    assert list(map(len, seen)) == [90, 210]
    assert sorted(np.concatenate(seen)) == list(range(300))


def test_sorted_rows_and_seeds():
    order = np.lexsort((SCORES, OUTCOMES))
    first, again = (fit(SCORES[order], OUTCOMES[order], BUYER, EPS, rng=3) for _ in range(2))
    assert first.value == again.value
    assert UNIFORM.figures(first.predictor, 1)[0] <= EPS


def test_the_options_of_solve():
    solution = fit(SCORES, OUTCOMES, BUYER, EPS, rng=0, decimals=2, margin=0.02)
    assert solution.predictor.predictions[-1] == 0.77
    capped = fit(SCORES, OUTCOMES, BUYER, EPS, rng=0, max_action_rates={"buy": 0.3})
    assert capped.value == pytest.approx(0.3)
    assert persuade.verify(solution).ok
    assert persuade.verify(capped).ok


def test_budgets_too_small_for_the_allowed_predictions_are_passed_over():
    solution = fit(SCORES, OUTCOMES, BUYER, 0.15, rng=0, predictions=[0.6, 0.8])
    assert 0.1 < UNIFORM.figures(solution.predictor, 1)[0] <= 0.15  # the least eps is 0.1
    with pytest.raises(InfeasibleError, match="least eps"):
        fit(SCORES, OUTCOMES, BUYER, 0.05, rng=0, predictions=[0.6, 0.8])


def test_a_budget_that_cannot_be_spent():
    assert fit(SCORES, OUTCOMES, BUYER, 5, rng=0).value == pytest.approx(1)
    assert fit([0.5], [1], BUYER, 1, rng=0).guarantee.test_rows == 0
    never = fit(SCORES, np.zeros(20_000), BUYER, 0.001, rng=0)
    assert 0 < never.ece < 0.001


@pytest.mark.parametrize("norm", [1, math.inf])
def test_the_rows_that_a_refusal_asks_for_would_do_and_a_fifth_would_not(norm):
    with pytest.raises(InfeasibleError, match=r"600 rows are too few .* 95% confidence") as error:
        fit(SCORES[:600], OUTCOMES[:600], BUYER, EPS, norm=norm, rng=0)
    rows = int(re.search(r"about ([\d,]+) rows", str(error.value))[1].replace(",", ""))
    assert len(UNIFORM.trials(10, rows, norm=norm)[0]) >= 8
    assert len(UNIFORM.trials(10, rows // 5, norm=norm)[0]) <= 4


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"eps": 0}, "no number of rows"),
        ({"eps": -1}, "eps must be at least 0"),
        ({"scores": [0.5], "outcomes": [1]}, "1 row is too few"),
        ({"confidence": 95}, "confidence must be above 0 and below 1"),
        ({"confidence": True}, "confidence must be a number"),
        ({"scores": np.append(SCORES[1:], np.nan)}, r"scores\[19999\] is nan"),
        ({"outcomes": OUTCOMES[1:]}, "lengths must match"),
        ({"scores": np.broadcast_to(np.float32(0), 200_000_001)}, "too many scores"),
        ({"eps": 0.001}, "or ask for no confidence"),
        ({"utilities": [0.5]}, "utilities must be"),
        ({"rng": "seed"}, "rng must be"),
    ],
)
def test_bad_input(arguments, message):
    with pytest.raises(PersuadeError, match=message):
        fit(**{"scores": SCORES, "outcomes": OUTCOMES, "utilities": BUYER, "eps": EPS, **arguments})


def test_support(binary_data):
    table = binary_data("support2")
    triage = Utilities.from_thresholds([0.7], [0, 1])
    solution = fit(table.model[:7000], table.outcome[:7000], triage, 0.05, rng=0)
    assert persuade.verify(solution).ok
    assert solution.evaluate(table.model[7000:], table.outcome[7000:]).ece_interval[0] < 0.05
