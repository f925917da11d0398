"""Sound solutions pass, and each check rejects a solution spoiled in its own way."""

import json
import math
from dataclasses import replace

import numpy as np
import pytest
from scipy.stats import beta

import persuade
from persuade import IndirectUtility, Population, Prior, Utilities, solve, verify
from persuade.model.form import CaseForm
from persuade.model.rule import Intervals
from persuade.model.solution import Calibrated
from persuade.verification.prices import Proof
from persuade.verification.recount import Recount

THREE = Utilities.from_thresholds([0.3, 0.6], principal=[0, 0.4, 1])


def problem_b(size=1.0, pay=1.0, offset=0.0):
    prior = {0.1 * size: 0.75, 0.5 * size: 0.25}
    utilities = Utilities.from_thresholds([0.3 * size], [offset, offset + pay])
    return solve(prior, utilities, 0.02 * size)


@pytest.fixture(
    scope="module",
    params=[{}, {"size": 1e-9}, {"size": 1e-12}, {"pay": 1e9}, {"pay": 1e-9}, {"offset": 1e3}],
    ids=str,
)
def sound(request):
    return problem_b(**request.param)


def failed(solution):
    return {check.name for check in verify(solution).failures}


def spoil(solution, part, **changes):
    return replace(solution, **{part: replace(getattr(solution, part), **changes)})


def random_problem(seed):
    rng = np.random.default_rng(seed)
    states, actions, size = rng.choice([1, 2, 6, 200]), rng.integers(1, 7), rng.choice([1, 1e-9])
    prior = Prior(size * rng.random(states), rng.random(states) ** rng.choice([1, 20]))
    principal = rng.random((actions, 2) if seed % 3 == 0 else actions) * rng.choice([1, 1e9])
    utilities = Utilities.from_thresholds(size * np.sort(rng.random(actions - 1)), principal)
    return prior, utilities, size * rng.choice([0, 1e-4, 0.03, 0.6])


@pytest.mark.parametrize("norm", [1, 1.5, 6, math.inf])
def test_random_solutions_pass(norm):
    for seed in range(40):
        check = verify(solve(*random_problem(seed), norm))
        assert check, f"seed {seed}: {check}"


@pytest.mark.parametrize(
    "options",
    [
        {"decimals": 1},
        {"margin": 0.02},
        {"predictions": [0.1, 0.45, 0.7, 0.9]},
        {"min_agent_value": 0.13},
        {"max_action_rates": {"2": 0.3}},
        {"among_optima": "best_for_agent"},
        {"tol": 1e-2},
    ],
    ids=str,
)
@pytest.mark.parametrize("norm", [1, 2, math.inf])
def test_options_pass(options, norm):
    check = verify(solve(np.linspace(0, 0.8, 50), THREE, 0.05, norm, **options))
    assert check, check


def test_other_priors_agents_and_methods_pass():
    rng = np.random.default_rng(0)
    scores = rng.normal(size=500)
    scored = Prior.from_scores(scores, rng.normal(size=500) < scores)
    crowd = Population([THREE, Utilities.from_thresholds([0.5], [0, 2])])
    wavy = IndirectUtility(lambda q: np.sin(9 * q), np.linspace(0, 1, 41))
    matrix = Utilities([[1, 0], [0, 1], [0.5, 0.5], [1, 0], [0, 0]], [0, 1, 2, 0.5, 9])
    for prior in (scored, beta(0.5, 2), Prior.mixture([beta(2, 2), {0.5: 1}])):
        for utilities in (crowd, wavy, matrix):
            assert verify(solve(prior, utilities, 0.02))
    assert verify(solve(scored, THREE, 0.02, method="direct"))


@pytest.mark.parametrize("norm", [1.5, math.inf])
def test_a_floor_with_a_huge_price_on_a_tiny_prior_passes(norm):
    utilities = Utilities.from_thresholds([3e-13], [1, 0])
    solution = solve({1e-13: 1, 6e-13: 1}, utilities, 1e-13, norm, min_agent_value=1e-13)
    assert solution.certificate.rail_prices[0] > 1e12
    assert verify(solution).optimal


def test_results_are_frozen_and_give_plain_data():
    check = verify(problem_b())
    data = json.loads(json.dumps(check.to_dict(), allow_nan=False))
    assert (data["ok"], data["optimal"], data["structure"]["holds"]) == (True, True, True)
    assert [each["name"] for each in data["checks"] if each["ok"]] == [c.name for c in check.checks]
    assert isinstance(check, persuade.Verification)
    with pytest.raises(ValueError, match="read-only"):
        check.structure.values[0] = 0
    for result in (check, check.structure, check.checks[0]):
        with pytest.raises(AttributeError):
            result.checks = ()


def test_a_huge_loss_and_a_rare_state_pass():
    ruin = Utilities.from_thresholds([0.3, 0.9], [0, 1, -1e18])
    solution = solve({0.1: 3, 0.5: 1}, ruin, 0.02)
    assert verify(solution)
    assert "value" in failed(replace(solution, value=solution.value + 1e-8))
    assert failed(spoil(solution, "certificate", scale=1e18)) == {"scale"}
    rare = Utilities.from_thresholds([2e-12], [0, 1])
    assert verify(solve({0: 1 - 1e-12, 1: 1e-12}, rare, 0))


@pytest.mark.parametrize("options", [{}, {"decimals": 1, "margin": 0.1}])
def test_payoffs_that_cancel_to_zero_pass(options):
    utilities = Utilities([[0.5, 0], [0.8, 0.6], [0.1, 0.7]], [[-3, 3], [3, -2], [1, -2]])
    assert verify(solve([0.6], utilities, 0, **options))


def test_a_wide_gap_passes_but_leads_and_is_not_optimal():
    solution = solve(np.linspace(0, 0.8, 50), THREE, 0.01, norm=2, grid=3)
    check = verify(solution)
    assert solution.gap > 1e-4
    assert check
    assert not check.optimal
    assert check.gap == pytest.approx(solution.gap)
    assert str(check).startswith("Not shown to be optimal")
    assert str(solution).startswith("Not shown to be optimal")
    assert verify(solution, tol=1.01 * check.gap / check.stake)
    strict = verify(solution, tol=0.99 * check.gap / check.stake)
    assert [failure.name for failure in strict.failures] == ["gap"]
    assert str(strict).startswith("Not shown to be optimal")
    assert "bound" in failed(replace(solution, upper_bound=solution.value))


def test_f_that_is_too_spread(sound):
    f, mean = sound.calibrated, sound.problem.prior.mean
    wider = Calibrated(mean + (f.probabilities - mean) * (1 + 1e-8), f.masses)
    assert "contraction" in failed(replace(sound, calibrated=wider))
    narrower = Calibrated(mean + (f.probabilities - mean) * (1 - 1e-8), f.masses)
    assert failed(replace(sound, calibrated=narrower)) == {"chi"}


def test_f_with_another_mean(sound):
    moved = Calibrated(np.array([sound.problem.prior.mean * (1 + 1e-9)]), np.ones(1))
    assert "contraction" in failed(replace(sound, calibrated=moved))


def test_f_that_overdraws_a_rare_tail():
    solution = solve({0.2: 1, 0.4: 1, 0.9: 2e-13}, THREE, 0)
    f = Calibrated(np.array([0.3, 0.9]), np.array([1 - 2e-13, 2e-13]))
    assert "contraction" in failed(replace(solution, calibrated=f))


def test_chi_with_other_predictions(sound):
    predictions = sound.miscalibration.predictions * (1 + 1e-9)
    assert failed(spoil(sound, "miscalibration", predictions=predictions)) == {"chi"}


def test_a_rule_that_sends_cases_elsewhere(sound):
    rule = sound.predictor.rule
    lottery = replace(rule.lottery, shares=rule.lottery.shares + np.array([1e-8, -1e-8, 0]))
    assert "replay" in failed(spoil(sound, "predictor", rule=replace(rule, lottery=lottery)))
    assert failed(spoil(sound, "predictor", form=CaseForm(takes_scores=True))) == {"replay"}


@pytest.mark.parametrize("prior", [beta(2, 3), Prior.from_scores(range(6), [0, 0, 1, 0, 0, 1])])
def test_a_rule_that_divides_a_state(prior):
    solution = solve(prior, THREE, 0.01)
    rule = solution.predictor.rule
    moved = replace(rule, partition=Intervals((rule.edges - 1e-4,)))
    assert "replay" in failed(spoil(solution, "predictor", rule=moved))


def republished(solution, predictions):
    solution = spoil(solution, "predictor", predictions=predictions)
    return spoil(solution, "miscalibration", predictions=predictions)


def test_a_prediction_outside_its_cell(sound):
    below = sound.problem.cells.lo[1] * (1 - 1e-13)
    spoiled = republished(sound, np.array([sound.predictor.predictions[0], below]))
    assert failed(spoiled) == {"predictions", "actions", "ece"}


def test_a_prediction_on_a_tie():
    solution = solve({0: 0.7, 1: 0.3}, Utilities([[1, 0], [0, 1]], [0, 1]), 0.05)
    assert failed(republished(solution, np.array([0, 0.5]))) == {"actions", "ece"}
    assert failed(spoil(solution, "predictor", actions=("1", "0"))) >= {"actions"}


def test_thresholds_that_are_not_the_agents():
    utilities = Utilities.from_thresholds([0.5], [0, 1])
    vars(utilities)["given_thresholds"] = np.array([0.4])
    assert failed(solve({0: 0.7, 1: 0.3}, utilities, 0.05)) == {"actions"}


@pytest.mark.parametrize(
    "options", [{"margin": 0.01}, {"decimals": 2}, {"predictions": [0, 0.51, 0.6]}], ids=str
)
def test_a_prediction_that_is_not_allowed(options):
    solution = solve({0: 0.7, 1: 0.3}, Utilities.from_thresholds([0.5], [0, 1]), 0.05, **options)
    moved = [0, 0.509 if "margin" in options else 0.515]
    assert "predictions" in failed(republished(solution, np.array(moved)))


def test_misstated_figures(sound):
    nudge = 1e-10 * sound.certificate.scale
    assert failed(replace(sound, value=sound.value + nudge)) == {"value"}
    assert failed(replace(sound, agent_value=sound.agent_value + 1e-6 * sound.ece)) == {
        "agent value"
    }
    check = verify(replace(sound, ece=sound.ece * (1 - 1e-8)))
    assert [failure.name for failure in check.failures] == ["ece"]
    assert check["ece"].excess == pytest.approx(1e-8 * sound.ece, rel=1e-4, abs=0)
    assert "ece fails by" in str(check)
    assert not check


def test_a_budget_that_is_passed(sound):
    assert failed(spoil(sound, "problem", eps=sound.problem.eps * (1 - 1e-7))) == {"budget"}


def test_guard_rails_that_are_missed():
    prior = np.linspace(0, 0.8, 50)
    floored = solve(prior, THREE, 0.05, min_agent_value=0.13)
    assert failed(spoil(floored, "problem", min_agent_value=0.13 + 1e-7)) == {"min_agent_value"}
    assert "certificate" in failed(spoil(floored, "certificate", rail_prices=np.array([-1.0])))
    assert "bound" in failed(spoil(floored, "certificate", rail_prices=np.array([0.0])))
    capped = solve(prior, THREE, 0.05, max_action_rates={"2": 0.3})
    tighter = spoil(capped, "problem", max_action_rates=(("2", 0.3 - 1e-7),))
    assert failed(tighter) == {"max_action_rates['2']"}


def test_a_price_that_is_not_convex(sound):
    knots, certificate = sound.certificate.knots, sound.certificate
    knots = np.insert(knots, 1, knots[:2].mean())
    prices = certificate.gamma(knots)
    prices[1] += 1e-9 * certificate.scale
    assert failed(spoil(sound, "certificate", knots=knots, prices=prices)) == {"certificate"}


@pytest.mark.parametrize(
    "changes",
    [
        {"budget_price": -1.0},
        {"budget_price": math.inf},
        {"norm": 2.0},
        {"unit": 0.0},
        {"knots": np.array([0.2, 0.5]), "prices": np.zeros(2)},
        {"rail_prices": np.ones(1)},
    ],
    ids=str,
)
def test_a_certificate_that_proves_nothing(changes):
    assert failed(spoil(problem_b(), "certificate", **changes)) == {"certificate"}


def test_a_bound_that_is_too_low_or_too_high(sound):
    scale = sound.certificate.scale
    assert failed(replace(sound, upper_bound=sound.upper_bound - 1e-10 * scale)) == {"bound"}
    high = replace(sound, upper_bound=sound.upper_bound + 1e-8 * scale)
    assert (verify(sound).optimal, verify(high).optimal, verify(high).ok) == (True, False, True)
    assert not verify(high, tol=1e-9)["gap"]
    cheap = spoil(sound, "certificate", budget_price=sound.certificate.budget_price * 0.999)
    assert "bound" in failed(cheap)
    assert failed(spoil(sound, "certificate", scale=scale * 10)) == {"scale"}


def test_nan_fails_wherever_it_is():
    solution = problem_b()
    for name in ("value", "agent_value", "ece", "upper_bound"):
        assert not verify(replace(solution, **{name: math.nan})), name
    for part in ("predictor", "calibrated", "miscalibration", "certificate"):
        for name, value in vars(getattr(solution, part)).items():
            if name == "interval_masses":  # no claim: a solution counts them from its prior
                continue
            if isinstance(value, float | np.ndarray) and np.size(value):
                bad = value * np.append(np.ones(np.size(value) - 1), math.nan).squeeze()
                check = verify(spoil(solution, part, **{name: bad}))
                assert not check, (part, name)
                assert "Not verified" in str(check)


def test_bad_input():
    assert failed(spoil(problem_b(), "predictor", masses=np.ones(3))) == {"shapes"}
    with pytest.raises(persuade.PersuadeError, match="solution must be a Solution"):
        verify(problem_b().predictor)
    with pytest.raises(persuade.PersuadeError, match="tol must be"):
        verify(problem_b(), tol=-1)


@pytest.mark.parametrize("norm", [1, 1.5, 3, math.inf])
@pytest.mark.parametrize("decimals", [None, 1])
@pytest.mark.parametrize("resolution", [0, 0.5])
def test_the_bound_of_any_prices_matches_brute_force(norm, decimals, resolution):
    rng = np.random.default_rng(5)
    utilities = Utilities.from_thresholds([0.25, 0.45, 0.75], rng.random((4, 2)))
    solution = solve(np.linspace(0.1, 0.9, 9), utilities, 0.07, norm, decimals=decimals)
    solution = spoil(solution, "problem", min_resolution=resolution)
    prior, cells = solution.problem.prior, solution.problem.cells
    g, knots = np.linspace(0.1, 0.9, 8001), np.linspace(0.1, 0.9, 9)
    for _ in range(5):
        prices = np.append(0, np.sort(rng.normal(size=8)).cumsum() * 0.1)
        price, weight = math.inf if norm == math.inf else 0.1 * rng.random(), 0.1 * rng.random()
        rails = np.array([weight] if resolution else [])
        changes = {"knots": knots, "prices": prices, "budget_price": price, "rail_prices": rails}
        proof = Proof(Recount(solution), replace(solution.certificate, unit=0.07, **changes))

        square = np.interp(g, knots, (knots - 0.5) ** 2) / np.var(prior.states) - resolution
        best = -math.inf
        for cell, (u0, u1) in enumerate(cells.principal):
            error = np.abs(cells.nearest(np.full(len(g), cell), g) - g) / 0.07
            cost = np.where(error > 1 + 1e-12, math.inf, 0) if price > 1 else price * error**norm
            gains = u0 + g * (u1 - u0) + rails.sum() * square - cost - np.interp(g, knots, prices)
            best = max(best, gains.max())
        expected = prices.mean() + (price if price < 1 else 0) + best
        assert -1e-12 < proof.bound + solution.value - expected < 1e-6
