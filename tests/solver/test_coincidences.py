"""Problems in which numbers coincide, or are too small to divide by."""

import math

import numpy as np
import pytest
from scipy import stats

from examples.validate_options import judge
from persuade import (
    Cases,
    IndirectUtility,
    InfeasibleError,
    Utilities,
    frontier,
    rate,
    solve,
    verify,
)

NORMS = [1, 2, math.inf]
thresholds = Utilities.from_thresholds


def test_every_option_on_round_numbers_agrees_with_the_oracle():
    # The first two have a constraint that is constant, but for rounding.
    hard = [109, 9913, 1175, 6546, 10513, 16418, 16768, 18606, 24888, 30065, 45946, 51386, 60784]
    verdicts = {seed: judge(seed) for seed in [*hard, 63161, 85808, *range(100)]}
    assert {seed: each for seed, each in verdicts.items() if each[0] != "right"} == {}


def test_a_budget_of_0_has_no_price_if_a_constraint_forbids_spending_it():
    # Only a prediction of 0.7 would gain, and the agent would lose by believing it.
    utilities = thresholds([0.4, 0.7], [2, 0, 3])
    assert solve([0.3, 0.4], utilities, 0.01, min_agent_value=0).value == pytest.approx(2)
    assert solve([0.3, 0.4], utilities, 0, min_agent_value=0).shadow_price == pytest.approx(0)


TIED = [0.2, 0.5, 0.6, 0.7, 0.9], [3, 1, 3, 3, 4]
FALLING = thresholds([0.1, 0.4, 0.6], [4, 3, 1, 0])
HALVES = Cases([0, 0.3, 0.5, 1] * 2, [4, 4, 1, 3, 3, 1, 4, 4], [1] * 8, [0] * 4 + [1] * 4)


@pytest.mark.parametrize(
    ("prior", "utilities", "norm", "method"),
    [
        (Cases(*TIED), FALLING, 2, "two-step"),
        (Cases(*TIED), FALLING, math.inf, "two-step"),
        (Cases(*TIED, stakes=[3] * 5), FALLING, math.inf, "two-step"),
        (HALVES, thresholds([0.4, 0.7], [1, 2, 3]), math.inf, "two-step"),
        (stats.uniform(), thresholds([0.5, 0.8], [[0, 2], [1, 0], [0, 0]]), 2, "two-step"),
        ({0.2: 3, 0.4: 4, 0.8: 1}, thresholds([0.2], [[2, 1], [1, 4]]), 2, "direct"),
        ({0.2: 3, 0.4: 4, 0.8: 1}, thresholds([0.2], [[2, 1], [1, 4]]), math.inf, "direct"),
    ],
)
def test_where_optima_tie_at_a_budget_of_0_its_price_is_the_slope_of_the_value(
    prior, utilities, norm, method
):
    at_zero, near = (solve(prior, utilities, eps, norm, method) for eps in (0, 1e-5))
    slope = pytest.approx((near.value - at_zero.value) / 1e-5, rel=2e-3, abs=1e-3)
    assert at_zero.shadow_price == slope
    assert near.shadow_price == slope
    if at_zero.groups:
        assert sum(group.shadow_price for group in at_zero.groups.values()) == slope


def test_a_frontier_starts_with_that_slope():
    near = solve(Cases(*TIED), FALLING, 1e-5, math.inf)
    first = frontier(Cases(*TIED), FALLING, math.inf).shadow_prices[0]
    assert first == pytest.approx(near.shadow_price, rel=1e-3)


@pytest.mark.parametrize("eps", [1e-30, 1e-15, 1e-12, 1e-9])
def test_the_price_of_a_tiny_budget(eps):
    # The judge convicts a mass m with an error of 0.5 - 0.3 / m, so near 0 the error is m - 0.6,
    # over 1.2. The ECE is that times 0.6 ** (1 / norm).
    for norm in NORMS:
        solution = solve({0: 0.7, 1: 0.3}, thresholds([0.5], [0, 1]), eps, norm)
        assert solution.shadow_price == pytest.approx(1.2 / 0.6 ** (1 / norm))


@pytest.mark.parametrize("norm", [1e6, 1e9, 1e11])
def test_the_price_under_a_huge_norm_is_that_under_the_maximum(norm):
    solution = solve({0: 0.7, 1: 0.3}, thresholds([0.5], [0, 1]), 0.05, norm)
    assert solution.shadow_price == pytest.approx(0.3 / 0.45**2, rel=1e-4)


def test_the_attainable_sum_of_rates_that_pull_two_groups_apart():
    # With no budget nobody can be told yes, so the two rates are 1 and 0.
    cases = Cases([0.1, 0.2, 0.3, 0.4], groups=list("aabb"))
    wanted = rate("0", group="a") + rate("1", group="b") >= 1.5
    with pytest.raises(InfeasibleError, match=r"the most that is attainable is 1$"):
        solve(cases, thresholds([0.5], [0, 1]), 0, constraints=[wanted])


def test_a_margin_that_leaves_one_prediction():
    for low in range(1, 90, 4):
        state, ends = (low + 5) / 100, [low / 100, (low + 10) / 100]
        for eps, norm in ((0.1, 1), (0, 2)):
            solution = solve([state], thresholds(ends, [0, 1, 0]), eps, norm, margin=0.05)
            assert solution.value == 1
            assert verify(solution).optimal


@pytest.mark.parametrize("norm", NORMS)
@pytest.mark.parametrize(
    ("state", "agent"), [(0.05, [[3, 3], [2.95, 3.95]]), (1 / 3, [[3, 3], [2.9, 3.2]])]
)
def test_a_state_on_a_threshold_that_comes_from_payoffs(state, agent, norm):
    assert solve([state, 0.9], Utilities(agent, [1, 0]), 0, norm).value == pytest.approx(0.5)
    solution = solve([0.01, state], Utilities(agent, [0, 1]), 0, norm)
    assert solution.value == pytest.approx(0.5)
    assert verify(solution).optimal


@pytest.mark.parametrize("method", ["two-step", "direct"])
@pytest.mark.parametrize("tiny", [[0, 1e-310], [1e-320, 1e-200], [1e-101, 1e-99], [0, 1e-30]])
def test_probabilities_too_small_to_divide_by(tiny, method):
    solution = solve([*tiny, 0.9], thresholds([0.5], [0, 1]), 0.05, method=method)
    assert solution.value == pytest.approx(0.7)
    assert verify(solution).optimal


def test_a_prior_of_only_tiny_probabilities():
    prior, judge = [2.5e-111, 2.6e-123], thresholds([0.5], [0, 1])
    solution = solve(prior, judge, 0.05)
    assert solution.value == pytest.approx(0.1)
    assert verify(solution).optimal
    with pytest.raises(InfeasibleError, match="min_agent_value"):  # finding the cause once hung
        solve(prior, judge, 0.05, 8, decimals=3, min_agent_value=0.1)


@pytest.mark.parametrize("options", [{}, {"method": "direct"}, {"monotone": True}])
def test_a_constraint_whose_payoffs_differ_only_by_rounding(options):
    # At the only state, both predictions pay the agent 0.25.
    utilities = thresholds([0.1, 0.35], [0, 0, 1])
    solution = solve([0.35], utilities, 0.1, predictions=[0.3, 0.45], min_agent_value=0, **options)
    assert solution.value == pytest.approx(1)
    assert verify(solution).optimal


def square(points):
    return IndirectUtility(lambda q: q**2, np.linspace(0, 1, points))


@pytest.mark.parametrize(("points", "norm"), [(11, 1), (51, 1), (11, 2)])
def test_a_prediction_that_only_touches_a_density_makes_the_shadow_price_infinite(points, norm):
    assert solve(stats.uniform(), square(points), 0, norm).shadow_price == math.inf


def test_under_the_maximum_norm_that_shadow_price_is_the_finite_slope():
    here, near = (solve(stats.uniform(), square(11), eps, math.inf) for eps in (0, 1e-5))
    assert here.shadow_price == pytest.approx((near.value - here.value) / 1e-5, rel=1e-3)


def test_the_shadow_price_is_finite_if_no_prediction_only_touches():
    solution = solve(stats.uniform(), thresholds([0.75], [0, 1]), 0)
    assert solution.shadow_price == pytest.approx(4, rel=1e-8)  # of 1/4 + sqrt(1/16 + 2 eps)


@pytest.mark.parametrize("points", [11, 51, 101])
def test_no_signal_is_made_of_noise(points):
    utility = IndirectUtility(lambda q: 3 * q**2 - 2 * q**3, np.linspace(0, 1, points))
    solution = solve(stats.uniform(), utility, 0)
    assert solution.predictor.masses.min() > 1e-3
    assert verify(solution).optimal


def test_a_continuous_prior_is_random_only_on_slivers():
    predictor = solve(stats.uniform(), thresholds([1 / 3, 2 / 3], [0, 1, 3]), 0).predictor
    x = (np.arange(10**6) + 0.5) / 10**6
    assert ((predictor.kernel(x) > 0).sum(axis=1) > 1).mean() < 2 * 1e-5
