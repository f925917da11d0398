"""The solver against the short two-step program that the manual prints."""

import doctest
from pathlib import Path

import numpy as np
import pytest

from persuade import Prior, Utilities, solve


@pytest.fixture(scope="module")
def two_step():
    page = Path(__file__).resolve().parents[2] / "docs" / "method.md"
    names = {}
    for example in doctest.DocTestParser().get_examples(page.read_text(encoding="utf-8")):
        exec(example.source, names)
    return names["two_step"]


def drawn(seed):
    rng = np.random.default_rng(seed)
    states, cells = rng.choice([1, 3, 20, 150]), rng.integers(2, 6)
    weights = rng.dirichlet(np.ones(states))
    return rng.random(states), weights, np.sort(rng.random(cells - 1)), rng.random((cells, 2))


@pytest.mark.parametrize("method", ["two-step", "direct"])
def test_norm_one_is_exact(two_step, method):
    for seed in range(15):
        states, weights, thresholds, payoffs = problem = drawn(seed)
        eps, utilities = [0, 0.01, 0.1][seed % 3], Utilities.from_thresholds(thresholds, payoffs)
        solution = solve(Prior(states, weights), utilities, eps, method=method)
        assert solution.value == pytest.approx(two_step(*problem, eps), abs=1e-7)


def test_a_finer_grid_approaches_norm_two_from_below(two_step):
    for seed in range(1, 4):
        states, weights, thresholds, payoffs = problem = drawn(seed)
        best = solve(Prior(states, weights), Utilities.from_thresholds(thresholds, payoffs), 0.1, 2)
        on_grid = two_step(*problem, 0.1, 2, np.linspace(0, 1, 151))
        assert best.value - 1e-3 < on_grid <= best.upper_bound + 1e-7


def test_the_direct_method_keeps_the_rule_that_it_found(monkeypatch):
    monkeypatch.delattr("persuade.solver.two_step.answer.TwoStepAssignment.scheme")
    judge = Utilities.from_thresholds([0.5], [0, 1])
    predictor = solve({0: 0.7, 1: 0.3}, judge, 0.05, method="direct").predictor
    assert predictor.kernel([0, 1]) == pytest.approx(np.array([[3 / 7, 4 / 7], [0, 1]]))
