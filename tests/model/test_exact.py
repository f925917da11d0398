"""Optima in fractions, against closed forms, recorded optima and the float solver."""

import json
import math
from dataclasses import replace
from fractions import Fraction as F
from pathlib import Path

import numpy as np
import pytest
from scipy.stats import uniform

from persuade import (
    Cases,
    IndirectUtility,
    PersuadeError,
    Population,
    Prior,
    Utilities,
    rate,
    solve,
)
from persuade.model.exact import RationalProgram, as_fraction

COURT, JUDGE = {0: 0.7, 1: 0.3}, Utilities.from_thresholds([0.5], [0, 1], ["acquit", "convict"])
LENDER = Utilities.from_thresholds([0.6, 0.8], [0, 1, 3], ["refuse", "small", "large"])


def test_the_judge():
    exact = solve(COURT, JUDGE, 0.05).exact()
    assert (exact.value, exact.ece, exact.shadow_price) == (F(7, 10), F(1, 20), 2)
    assert (exact.predictions, exact.true_probabilities) == ((0, F(1, 2)), (0, F(3, 7)))
    assert exact.kernel == ((F(3, 7), F(4, 7)), (0, 1))
    assert json.loads(json.dumps(exact.to_dict()))["masses"] == ["3/10", "7/10"]


@pytest.mark.parametrize(("eps", "slope"), [(0, 2), (0.2, 0)])
def test_at_a_kink_the_shadow_price_is_the_slope_to_the_right(eps, slope):
    assert solve(COURT, JUDGE, eps).exact().shadow_price == slope


@pytest.mark.parametrize("eps", [F(0), F(1, 20), F(1, 7)])
def test_the_maximum_norm_has_its_closed_form_and_slope(eps):
    exact, room = solve(COURT, JUDGE, float(eps), math.inf).exact(), F(1, 2) - eps
    assert (exact.value, exact.shadow_price) == (F(3, 10) / room, F(3, 10) / room**2)


def test_a_slack_budget_on_the_largest_error_is_not_spent():
    found = solve({0.1: 1, 1: 2}, Utilities.from_thresholds([0.4, 0.85], [3, 1, 3]), 0.05, math.inf)
    assert (found.exact().value, found.exact().ece) == (3, 0)


def test_a_populations_shares_are_fractions_too():
    exact = solve([0.1], Population([LENDER, JUDGE], [1, 2]), 0).exact()
    assert exact.actions == ("1/3 refuse, 2/3 acquit",)


def test_constraints_have_their_known_answers():
    capped = solve(COURT, JUDGE, 0.05, constraints=[rate("convict", outcome=0) <= 0.25])
    assert capped.exact().value == F(19, 40)
    floored = solve([0.2, 0.5, 0.9], LENDER, 0.02, constraints=[rate("small") >= 0.4])
    assert floored.exact().value == F(41, 30)


def test_it_matches_every_recorded_optimum():
    for line in (Path(__file__).parents[1] / "design/exact_optima.jsonl").read_text().splitlines():
        case = json.loads(line)
        prior = Prior(case["probabilities"], case["weights"])
        utilities = Utilities.from_thresholds(case["thresholds"], case["principal"])
        exact = solve(prior, utilities, case["eps"], float(case["norm"])).exact()
        assert float(exact.value) == pytest.approx(case["value"], rel=1e-13, abs=0)


@pytest.mark.parametrize("norm", [1, math.inf])
@pytest.mark.parametrize(
    ("utilities", "options"),
    [
        (Utilities([[0.3, 0.1], [0.2, 0.4], [-0.4, 0.6], [-1, -1]], [0, 1, 2, 9]), {}),
        (LENDER, {"margin": 0.02, "among_optima": "worst_for_agent"}),
        (LENDER, {"decimals": 1, "min_agent_value": 0.0}),
        (LENDER, {"predictions": [0.2, 0.4, 0.6, 0.65, 0.85], "max_action_rates": {"large": 0.1}}),
        (Population([LENDER, JUDGE], [1, 2]), {}),
        (IndirectUtility([0, 0.1, 1, 0.7], [0.2, 0.4, 0.6, 0.8]), {}),
    ],
)
def test_it_agrees_with_the_float_solution(utilities, options, norm):
    for seed in range(3):
        rng = np.random.default_rng(seed)
        scores = rng.integers(2, 9, 60)
        prior = Prior.from_scores(scores, rng.random(60) < scores / 10) if seed else scores / 10
        solution = solve(prior, utilities, 0.06, norm, **options)
        exact = solution.exact()
        assert float(exact.value) == pytest.approx(solution.value, abs=1e-8)
        assert exact.ece <= exact.eps == F(3, 50)
        assert exact.agent_value is None or exact.agent_value == pytest.approx(
            solution.agent_value, abs=1e-6
        )


def test_it_improves_on_a_rough_solution():
    states = np.arange(1, 20) / 20
    rough = solve(states, LENDER, 0.01, grid=2)
    assert rough.gap > 0.01
    assert rough.exact().value == solve(states, LENDER, 0.01).exact().value


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        ((uniform(), JUDGE, 0), {}, "finitely many states"),
        ((COURT, JUDGE, 0.05, 2), {}, "norm 1 or infinity"),
        ((COURT, JUDGE, 0.05), {"monotone": True}, "monotone"),
        ((Cases([0, 1], stakes=[1, 2]), JUDGE, 0), {}, "needs a Prior"),
        ((COURT, IndirectUtility([0, 1], knots=[0, 1]), 0), {}, "its predictions"),
        ((np.linspace(0, 1, 500), JUDGE, 0), {}, "states"),
    ],
)
def test_it_refuses_what_it_cannot_prove(arguments, options, message):
    with pytest.raises(PersuadeError, match=message):
        solve(*arguments, **options).exact()


def test_it_refuses_an_optimum_that_the_float_solution_contradicts():
    with pytest.raises(PersuadeError, match="rounding"):
        replace(solve(COURT, JUDGE, 0.05), value=0.8, upper_bound=0.8).exact()


def test_floats_are_read_as_they_were_meant():
    typed = [0.1 + 0.2, 1 / 3, 0.123456789, -1e-16, 1e18, 0.0, 1 - 1e-12]
    meant = [F(3, 10), F(1, 3), F(123456789, 10**9), F(-1, 10**16), 10**18, 0, 1 - F(1, 10**12)]
    assert list(map(as_fraction, typed)) == meant


def test_the_proof_rejects_each_kind_of_false_claim():
    program = RationalProgram(*map(np.array, ([0, F(1), 0, 0], [[0, F(2), 0, 0]], [F(1)], [F(1)])))

    def proves(x, dual):
        return program.proves(np.array([*x, 0, 0], object), np.array([dual], object))

    half = F(1, 2)
    assert proves([half, half], half)
    for x, dual in [([1, 0], half), ([0, 1], 0), ([0, half], half), ([1, 0], -1)]:
        assert not proves(x, dual)
