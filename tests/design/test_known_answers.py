"""Optima that are known exactly: from rational arithmetic, or in closed form."""

import json
import math
from pathlib import Path

import numpy as np
import pytest
from scipy import integrate, optimize, stats

from persuade import Cases, Predictor, Prior, Utilities, frontier, rate, solve, verify

CASES = [json.loads(line) for line in Path(__file__).with_name("exact_optima.jsonl").open()]
JUDGE = {0: 0.7, 1: 0.3}
B = {0.1: 0.75, 0.5: 0.25}


def threshold(at):
    return Utilities.from_thresholds([at], [0, 1])


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["family"])
def test_exact_optima(case):
    utilities = Utilities.from_thresholds(case["thresholds"], case["principal"])
    p = np.array(case["probabilities"])
    unit = np.ptp(utilities.principal @ [1 - p, p])
    solution = solve(Prior(p, case["weights"]), utilities, case["eps"], case["norm"])
    assert abs(solution.value - case["value"]) <= 2e-9 * unit + 1e-15 * abs(case["value"])
    assert verify(solution).ok


JUDGE_FORMS = {
    1: lambda eps: 0.6 + 2 * eps,
    2: lambda eps: (eps + math.sqrt(eps**2 + 0.6)) ** 2,
    math.inf: lambda eps: 0.3 / (0.5 - eps),
}


@pytest.mark.parametrize("norm", JUDGE_FORMS)
@pytest.mark.parametrize("eps", [0, 1e-7, 0.05, 0.15, 0.3])
def test_judge(norm, eps):
    def exact(eps):
        return min(JUDGE_FORMS[norm](eps), 1)

    solution = solve(JUDGE, threshold(0.5), eps, norm)
    assert solution.value == pytest.approx(exact(eps), abs=1e-9)
    assert solution.upper_bound >= exact(eps) - 1e-14
    assert solution.ece == pytest.approx(min(eps, 0.2), abs=1e-7)
    if eps != 1e-7:
        assert solution.shadow_price == pytest.approx((exact(eps + 1e-7) - exact(eps)) / 1e-7, 1e-4)


@pytest.mark.parametrize("norm", [1.01, 1.5, 3, 10, 200])
def test_judge_under_any_norm(norm):
    convicted = optimize.brentq(
        lambda m: m ** (1 / norm) * (0.5 - 0.3 / m) - 0.05, 0.6, 1, xtol=1e-14
    )
    assert solve(JUDGE, threshold(0.5), 0.05, norm).value == pytest.approx(convicted, abs=1e-9)


@pytest.mark.parametrize("eps", [0, 0.02, 0.2, 0.3])
def test_uniform_prior(eps):
    solution = solve(stats.uniform(), threshold(0.75), eps)
    assert solution.value == pytest.approx(min(1, 1 / 4 + math.sqrt(1 / 16 + 2 * eps)), abs=1e-9)
    assert verify(solution).ok


def test_uniform_prior_needs_nested_windows():
    solution = solve(stats.uniform(), Utilities.from_thresholds([1 / 3, 2 / 3], [0, 1, 3]), 0)
    assert solution.value == pytest.approx(25 / 12, abs=1e-8)
    assert solution.predictor.masses == pytest.approx([1 / 6, 5 / 24, 5 / 8], abs=1e-4)
    assert solution.predictor.predictions == pytest.approx([1 / 12, 1 / 3, 2 / 3], abs=1e-4)


@pytest.mark.parametrize(
    ("a", "b", "at", "eps"),
    [(0.1, 0.3, 0.6, 0.02), (0.5, 0.5, 0.8, 0), (2, 500, 0.01, 1e-4), (0.3, 3000, 0.002, 1e-5)],
)
def test_beta_priors_with_poles_and_thin_tails(a, b, at, eps):
    prior, size_biased = stats.beta(a, b), stats.beta(a + 1, b)
    cut = optimize.brentq(
        lambda x: at * prior.sf(x) - prior.mean() * size_biased.sf(x) - eps, 0, at, xtol=1e-300
    )
    solution = solve(prior, threshold(at), eps)
    assert solution.value == pytest.approx(prior.sf(cut), abs=1e-8)
    assert verify(solution).ok


def test_mixture_with_an_atom():
    parts = [stats.triang(0.2), stats.uniform(0.1, 0.3), {0.9: 1}]
    solution = solve(Prior.mixture(parts, [5, 4, 1]), threshold(0.6), 0.01)

    def above(x, function):
        def integrand(p):
            return function(p) * (0.5 * parts[0].pdf(p) + 0.4 * parts[1].pdf(p))

        return integrate.quad(integrand, x, 1, points=[0.1, 0.2, 0.4])[0] + 0.1 * function(0.9)

    cut = optimize.brentq(lambda x: above(x, lambda p: 0.6 - p) - 0.01, 0, 0.6)
    assert solution.value == pytest.approx(above(cut, lambda p: 1), abs=1e-8)
    assert verify(solution).ok


@pytest.mark.parametrize(("eps", "value"), [(0.199999, 0), (0.2, 1), (0.200001, 1)])
def test_the_maximum_norm_jumps(eps, value):
    assert solve([0.3], threshold(0.5), eps, math.inf).value == value


def test_two_signals_share_a_threshold():
    solution = solve([0, 1], Utilities.from_thresholds([0.5], [[0, 1], [1, 0]]), 0.5)
    assert solution.value == pytest.approx(1)
    below, above = solution.predictor.predictions
    assert 0.5 - 1e-7 < below < 0.5 < above < 0.5 + 1e-7


@pytest.mark.parametrize(
    ("predictions", "kernel", "ece"),
    [
        ([0.5], [[1], [1]], 0),
        ([0, 1], np.eye(2), 0),
        ([0, 1], np.full((2, 2), 0.5), 0.5),
        ([0, 1], np.eye(2)[::-1], 1),
    ],
)
def test_four_predictors_of_a_fair_coin(predictions, kernel, ece):
    assert Predictor.from_kernel([0, 1], predictions, kernel).ece() == ece


@pytest.mark.parametrize("method", ["two-step", "direct"])
@pytest.mark.parametrize(
    ("prior", "utilities", "eps", "value"),
    [
        (B, threshold(0.3), 0, 0.5),
        (B, threshold(0.3), 0.02, 0.6),
        (B, threshold(0.3), 0.1, 1),
        ({0.1: 3, 0.5: 1}, threshold(0.3), 0.02, 0.6),
        (B, Utilities.from_thresholds([0.3, 0.9], [0, 1, -1e18]), 0.02, 0.6),
        ({1e-9: 3, 3e-9: 1}, threshold(2e-9), 0, 0.5),
    ],
)
def test_badly_scaled_inputs(prior, utilities, eps, value, method):
    assert solve(prior, utilities, eps, method=method).value == pytest.approx(value, abs=1e-9)


def test_a_mass_of_one_in_a_trillion():
    assert solve({0: 1 - 1e-12, 1: 1e-12}, threshold(2e-12), 0).value == pytest.approx(0.5)


@pytest.mark.parametrize("staked", [False, True])
@pytest.mark.parametrize(("ruin", "share"), [(1e6, 1e-6), (1e7, 1e-5), (1e9, 1e-7)])
def test_a_ruinous_action_that_a_constraint_forces_costs_all_of_its_payoff(ruin, share, staked):
    # Sending so few cases there changes what the others earn by less than twice their share.
    utilities = Utilities.from_thresholds([0.1, 0.5], [-ruin, 0, 1])
    prior = Cases([0, 0.25, 1], [2, 4, 2], stakes=[1, 1, 1] if staked else None)
    forced = [rate(0) >= share]
    expected = solve(prior, utilities, 0.05).value - ruin * share
    solution = solve(prior, utilities, 0.05, constraints=forced)
    curve = frontier(prior, utilities, constraints=forced)
    assert solution.value == pytest.approx(expected, abs=2 * share)
    assert curve(0.05) == pytest.approx(solution.value, abs=1e-6)
    assert verify(solution).optimal


def test_a_frontier_counts_a_payoff_that_is_too_ruinous_for_the_program_to_hold():
    utilities = Utilities.from_thresholds([0.1, 0.5], [-1e11, 0, 1])
    prior = Cases([0, 0.25, 1], [2, 4, 2], stakes=[1, 1, 1])
    curve = frontier(prior, utilities, constraints=[rate(0) >= 1e-11])
    assert curve(0.05) == pytest.approx(solve(prior, utilities, 0.05).value - 1, abs=1e-5)


@pytest.mark.parametrize("ruin", [-1e6, -1e18, -1e90])
def test_a_ruinous_action_at_the_mean_does_not_set_the_scale(ruin):
    utilities = Utilities.from_thresholds([0.4, 0.6], [0.25, ruin, 1])
    solution = solve([0, 1], utilities, 0)
    assert solution.value == pytest.approx(0.25 + 0.75 * 0.5 / 0.6, abs=1e-9)
    assert solution.gap < 1e-9
    escaped = solve([0.2, 0.9], Utilities.from_thresholds([0.5], [0.33, ruin]), 0.1)
    assert escaped.value == pytest.approx(0.33, abs=1e-12)
