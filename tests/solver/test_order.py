"""Of optima that tie, the one that is better for the agent, then the more orderly, is returned."""

import math

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from persuade import Cases, Prior, Utilities, solve, verify
from persuade.model.problem import checked_problem, compile_problem
from persuade.solver.driver import optimise
from persuade.solver.two_step.search import TwoStep
from tests.oracle import best_on_grid

thresholds = Utilities.from_thresholds
X = (np.arange(10_000) + 0.5) / 10_000


def is_non_decreasing(predictor, x=X):
    """A higher input gets at least as good a chance of reaching each prediction."""
    return np.diff(predictor.kernel(x).cumsum(axis=1), axis=0).max() < 1e-9


def random_share(predictor, x=X):
    return ((predictor.kernel(x) > 0).sum(axis=1) > 1).mean()


@pytest.mark.parametrize("norm", [1, 2, math.inf])
@pytest.mark.parametrize("eps", [0, 0.02])
@pytest.mark.parametrize("decimals", [None, 2])
def test_a_cap_says_yes_to_the_top(eps, norm, decimals):
    options = {"max_action_rates": {"1": 0.3}, "decimals": decimals}
    solution = solve(stats.uniform(), thresholds([0.6], [0, 1]), eps, norm, **options)
    assert solution.predictor.predict(X) == pytest.approx(np.where(X > 0.7, 0.85, 0.35), abs=1e-6)
    assert len(solution.predictor.lottery.shares) == 2
    assert solution.agent_value == pytest.approx(0.3 * (0.85 - 0.6))
    assert verify(solution).optimal


def test_the_agent_gets_its_best_among_optima_with_the_same_ece():
    for seed in range(24):
        rng = np.random.default_rng(seed)
        states, cuts = rng.choice(21, 4, replace=False) / 20, np.sort(rng.choice(19, 2, False) + 1)
        utilities = thresholds(cuts / 20, rng.integers(0, 2, 3))
        grid = np.setdiff1d(np.arange(21), cuts) / 20
        solution = solve(states, utilities, [0.05, 0.3][seed % 2], margin=1e-3, predictions=grid)
        if solution.ece < solution.problem.eps - 1e-9:
            continue  # spare budget may have gone on rounding
        actions = np.searchsorted(cuts / 20, grid)
        floor = [(utilities.principal[actions], solution.value - 1e-10)]
        agent, eps = utilities.agent[actions], solution.problem.eps
        best = best_on_grid(states, [0.25] * 4, grid, agent, eps, floors=floor)
        assert solution.agent_value >= best - 1e-4
    either = thresholds([0.3, 0.6], [0, 1, 1])
    assert solve([0.1, 0.9], either, 0.02).agent_value == pytest.approx(0.3)
    assert solve([0.1, 0.9], either, 0.02).ece < 1e-7


@pytest.mark.parametrize("threshold", [0.6, 0.75, 0.83])
@pytest.mark.parametrize("prior", [stats.uniform(), X[::50]], ids=["density", "states"])
def test_decimals_never_make_the_rule_fall(prior, threshold):
    solution = solve(prior, thresholds([threshold], [0, 1]), 0.01, decimals=2)
    assert is_non_decreasing(solution.predictor)
    assert random_share(solution.predictor) < 0.06
    assert len(solution.predictor.rule.edges) < 8
    assert verify(solution).optimal


def test_decimals_are_not_randomised_while_the_budget_has_room():
    options = {"max_action_rates": {"1": 0.333}, "decimals": 2}
    solution = solve(stats.uniform(), thresholds([0.6], [0, 1]), 0.02, **options)
    assert solution.predictor.predictions.tolist() == [0.33, 0.83]
    assert random_share(solution.predictor) == 0
    assert verify(solution).optimal


def test_a_density_with_few_signals_is_not_randomised():
    for seed in range(12):
        rng = np.random.default_rng(seed)
        utilities = thresholds(np.sort(rng.random(3)), np.sort(rng.random(4)))
        solution = solve(stats.beta(2, 3), utilities, [0, 0.02][seed % 2])
        assert (solution.predictor.lottery.shares == 1).all()
        assert verify(solution).optimal


@pytest.mark.parametrize("decimals", [None, 2])
def test_the_best_customers_are_not_turned_away_under_a_cap(data_folder, decimals):
    table = pd.read_csv(data_folder / "binary" / "credit.csv.gz")
    lender = thresholds([0.7, 0.85], [0, 1, 3], ["refuse", "small", "large"])
    prior = Prior.from_scores(table["score"], table["outcome"])
    solution = solve(prior, lender, 0.02, max_action_rates={"large": 0.3}, decimals=decimals)
    assert is_non_decreasing(solution.predictor)


def test_a_group_spends_no_error_that_gains_nobody_anything():
    # Everyone can be told yes. Group a can be told the truth, and group b's mean is 0.45.
    cases = Cases([0.9, 0.7, 0.5, 0.2], groups=list("abab"))
    solution = solve(cases, thresholds([0.45], [0, 1]), 0.2, blind=True, decimals=1)
    assert dict(solution.group_ece) == pytest.approx({"a": 0, "b": 0.05})


def test_an_optimum_that_one_search_finds_for_both_is_the_best_for_the_agent():
    found = 0
    for seed in range(100):
        rng = np.random.default_rng(seed)
        states = rng.choice(11, rng.integers(1, 6), replace=False) / 10
        cuts = np.sort(rng.choice(9, 3, replace=False) + 1) / 10
        utilities = thresholds(cuts, rng.integers(0, 4, (4, 1 + seed % 2)))
        problem = states, utilities, rng.choice([0, 0.02, 0.1])
        _, best = optimise(compile_problem(checked_problem(*problem)), TwoStep, 1e-9)
        if best.best_for_agent:
            found += 1
            other = solve(*problem, method="direct", among_optima="best_for_agent")
            assert other.agent_value == pytest.approx(best.agent_value, abs=1e-6)
    assert found > 50


@pytest.mark.parametrize("less", [1e-6, 1e-8, 2e-9])
@pytest.mark.parametrize("source", [Prior([0, 1]), Cases([0, 1], stakes=[1, 1])])
def test_the_worst_for_the_agent_is_found_beside_a_near_tie(source, less):
    utilities = Utilities.from_thresholds([0.2, 0.5, 0.8], [2, 1, 1, 1 - less])
    options = {"max_action_rates": {"0": 0.2}, "among_optima": "worst_for_agent"}
    solution = solve(source, utilities, 1, **options)
    # The first action goes to the positive cases, the second to the rest of them, and the third to
    # the negative ones. The last would be worse still, but it costs the principal.
    assert solution.among_optima == "worst_for_agent"
    assert solution.agent_value == pytest.approx(0.3 * 0.8 - 0.5 * 0.7)


@pytest.mark.parametrize(
    ("source", "less", "norm", "choice", "expected"),
    [
        (stats.uniform(), 1e-12, 1, "best_for_agent", 0.465),
        (stats.uniform(), 2e-9, 1, "worst_for_agent", 0.035),
        (Cases([0, 1], stakes=[1, 1]), 6e-10, math.inf, "best_for_agent", 0.59),
    ],
)
@pytest.mark.filterwarnings("ignore:among_optima")
def test_a_choice_among_near_ties_is_right_or_is_not_claimed(source, less, norm, choice, expected):
    utilities = Utilities.from_thresholds([0.2, 0.5, 0.8], [2, 1, 1, 1 - less])
    solution = solve(source, utilities, 1, norm, max_action_rates={"0": 0.2}, among_optima=choice)
    assert solution.among_optima == "any" or solution.agent_value == pytest.approx(expected, 1e-4)
