import math

import numpy as np
import pytest
from scipy import stats

import persuade
from examples.validate_options import draw, floats
from persuade import (
    Cases,
    IndirectUtility,
    InfeasibleError,
    PersuadeError,
    Prior,
    Utilities,
    frontier,
    rate,
    solve,
    verify,
)
from tests.oracle import random_problem

JUDGE = {0: 0.7, 1: 0.3}, Utilities([[1, 0], [0, 1]], [0, 1])
BUDGETS = np.array([0, 1e-5, 0.013, 0.1, 0.199, 0.2, 3])


@pytest.mark.parametrize(
    ("norm", "exact"),
    [
        (1, 0.6 + 2 * BUDGETS),
        (2, (BUDGETS + np.sqrt(BUDGETS**2 + 0.6)) ** 2),
        (math.inf, 0.3 / (0.5 - BUDGETS.clip(0, 0.2))),
    ],
)
def test_judge(norm, exact):
    curve = frontier(*JUDGE, norm)
    assert curve(BUDGETS) == pytest.approx(exact.clip(0, 1), abs=1e-7)
    assert curve.saturation == pytest.approx(0.2, abs=1e-7)
    assert curve.least_eps(exact[3]) == pytest.approx(0.1, abs=1e-7)
    assert (curve.no_information_value, curve.truthful_value) == pytest.approx((0, 0.3))
    assert (curve.no_information_agent_value, curve.truthful_agent_value) == pytest.approx((0.7, 1))
    assert curve.pooling_gain + curve.miscalibration_gain(0.1) == pytest.approx(exact[3] - 0.3)
    assert not len(curve.jumps)


def test_knots_are_exactly_where_the_slope_changes():
    for seed in range(20):
        p, w, agent, principal = random_problem(seed, states=(1, 5, 20))
        problem = Prior(p, w), Utilities(agent, principal)
        curve = frontier(*problem)
        assert (np.diff(curve.shadow_prices) < 0).all()
        assert curve.shadow_prices[-1] == 0
        middles = np.append((curve.eps[1:] + curve.eps[:-1]) / 2, curve.saturation + 0.1)
        solutions = [solve(*problem, eps) for eps in middles]
        assert curve(middles) == pytest.approx([s.value for s in solutions], abs=1e-7)
        assert curve.shadow_prices == pytest.approx([s.shadow_price for s in solutions], abs=1e-3)
        assert curve.values == pytest.approx([solve(*problem, eps).value for eps in curve.eps])
        assert [curve.least_eps(value) for value in curve.values] == pytest.approx(curve.eps)


@pytest.mark.parametrize("copies", [1, 40])
def test_groups_that_are_joined_saturate_at_the_least_common_budget(copies):
    cases = Cases([0.9, 1, 0.6] * copies, [2, 1, 2] * copies, groups=list("baa") * copies)
    agent = Utilities.from_thresholds([0.35, 0.45, 0.75], [[2, -2], [-2, 1], [2, 3], [2, 4]])
    limits = {"constraints": [rate("3", outcome=1) <= 0.4], "max_rate_gaps": {"2": 0.05}}
    curve = frontier(cases, agent, **limits)
    at, short = (solve(cases, agent, x * curve.saturation, **limits).value for x in (1, 0.999))
    assert short + 1e-4 < at == pytest.approx(solve(cases, agent, 1, **limits).value)


def test_at_a_kink_under_norm_2_the_shadow_price_is_the_slope_to_the_right():
    cases = Cases([0.5, 0.6], groups=["a", "b"])
    agent = Utilities.from_thresholds([0.5, 0.75], [[0, -1], [-1, -1], [-1, 2]])
    other = Utilities.from_thresholds([0.2, 0.4], agent.principal)
    curve = frontier(cases, persuade.Population([other, agent], [0.3, 0.7]), 2)
    slopes = (curve(curve.eps + 1e-7) - curve.values) / 1e-7
    assert curve.shadow_prices == pytest.approx(slopes, abs=1e-3)


def test_a_speck_of_mass_does_not_hide_the_least_budget_on_the_largest_error():
    cases = Cases([1, 0.4], [4, 5], [4, 6], ["b", "a"])
    agent = Utilities.from_thresholds([0.15, 0.65, 0.95], [0, 3, 0, 4])
    limits = {"predictions": [0.02, 0.23, 0.41, 0.58, 0.77, 0.97], "max_action_rates": {"2": 0.4}}
    assert frontier(cases, agent, math.inf, blind=True, **limits).eps[0] == pytest.approx(0.03)


def test_the_least_budget_for_a_value_inside_a_jump_is_that_jump():
    cases = Cases([0.2, 0.9, 0.3, 0.4, 0.6, 0], [3, 2, 5, 1, 5, 1], [6, 3, 1, 6, 5, 3], [*"baabab"])
    agent = Utilities.from_thresholds([0.25], [[1, -1], [-2, 4]])
    allowed = [0.02, 0.23, 0.41, 0.58, 0.77, 0.97]
    curve = frontier(cases, agent, math.inf, predictions=allowed, blind=True)
    middles = (curve(0.999 * curve.jumps) + curve(curve.jumps)) / 2
    assert [curve.least_eps(x) for x in middles] == pytest.approx([0.01, 0.07], rel=1e-5)
    assert "jumps at eps = 0.01, 0.07." in str(curve)


def test_a_budget_just_short_of_a_jump_is_solved():
    cases, limits = Cases([0.9, 0, 0.6], [1, 4, 1], groups=list("aba")), [rate("1", 0) <= 0.1]
    limits.append(abs(rate("0", group="a") - rate("0", group="b")) <= 0.15)
    agent = Utilities.from_thresholds([0.15, 0.6], [1, 4, 1])
    assert verify(solve(cases, agent, 0.599466101820535, math.inf, constraints=limits)).optimal


@pytest.mark.parametrize("norm", [1.5, 5, math.inf])
def test_other_norms_match_solve(norm):
    for seed in range(3):
        p, w, agent, principal = random_problem(seed, states=(5, 12))
        problem = Prior(p, w), Utilities(agent, principal)
        curve = frontier(*problem, norm)
        budgets = np.append(curve.eps[::20], np.linspace(0, 1.2 * curve.saturation, 7))
        assert curve(budgets) == pytest.approx(
            [solve(*problem, x, norm).value for x in budgets], abs=1e-7
        )
        assert (np.diff(curve.values) >= -1e-7).all()


def test_a_looser_tolerance_gives_fewer_knots_and_holds():
    p, w, agent, principal = random_problem(2, states=(2000,))
    problem = Prior(p, w), Utilities(agent, principal)
    loose, tight = frontier(*problem, tol=1e-3), frontier(*problem, tol=1e-5)
    assert len(loose.eps) < len(tight.eps) / 3
    assert np.interp(tight.eps, loose.eps, loose.values) == pytest.approx(tight.values, abs=1e-3)


def test_continuous_prior():
    curve = frontier(stats.uniform(), Utilities.from_thresholds([0.7], [0, 1]))
    assert curve(0.033) == pytest.approx(0.3 + math.sqrt(0.09 + 0.066), abs=1e-7)
    assert curve.truthful_value == pytest.approx(0.3, abs=1e-9)
    assert curve.saturation == pytest.approx(0.2)
    assert verify(curve.solution(0.033)).ok


def test_the_maximum_norm_shows_its_jumps():
    curve = frontier([0.3], Utilities.from_thresholds([0.5, 0.9], [0, 1, 3]), math.inf)
    assert curve.jumps == pytest.approx([0.2, 0.6])
    assert curve([0.199999, 0.2, 0.599999, 0.600001]) == pytest.approx([0, 1, 1, 3])
    assert curve.least_eps(0.5) == pytest.approx(0.2)
    assert "jumps at eps = 0.2, 0.6" in str(curve)


def test_the_curve_starts_at_the_least_feasible_eps():
    curve = frontier([0.3], IndirectUtility([0, 1], predictions=[0.4, 0.8]))
    assert curve.eps == pytest.approx([0.1, 0.5])
    assert curve.agent_values is None
    with pytest.raises(InfeasibleError, match=r"least eps that would do is 0\.1"):
        curve(0.05)


def test_guard_rails_end_the_curve_early():
    assert frontier(*JUDGE, max_action_rates={1: 0.8}).saturation == pytest.approx(0.1)
    with pytest.raises(InfeasibleError, match="attainable is 1"):
        frontier(*JUDGE, min_agent_value=2)


def test_bad_questions():
    curve = frontier(*JUDGE)
    with pytest.raises(InfeasibleError, match="the most is 1"):
        curve.least_eps(1.1)
    with pytest.raises(PersuadeError, match=r"eps\[1\] is -0.1"):
        curve([0, -0.1])


# The last two are hard at their least eps and at a jump, so the table between need not be fine.
@pytest.mark.parametrize(("seed", "tol"), [(10468, 1e-7), (11112, 0.1), (11234, 0.1)])
def test_constrained_groups_at_the_edge_of_what_is_attainable(seed, tol):
    trial = draw(seed)
    cases = Cases(floats(trial.states), trial.weights, **trial.columns)
    options = {name: x for name, x in trial.options.items() if name != "among_optima"}
    options["constraints"] = list(map(str, trial.bounds))
    curve = frontier(cases, trial.utilities, math.inf, tol, **options)
    if curve.eps[0]:
        with pytest.raises(InfeasibleError):
            solve(cases, trial.utilities, 0.99 * curve.eps[0], math.inf, **options)
    eps = (curve.eps[0] + curve.saturation) / 2
    assert curve(eps) == pytest.approx(
        solve(cases, trial.utilities, eps, math.inf, **options).value
    )


def test_a_frontier_from_scores_says_that_it_is_in_sample():
    buyer = persuade.Utilities.from_thresholds([0.7], [0, 1])
    prior = persuade.Prior.from_scores([1, 2, 3, 4] * 10, [0, 1, 0, 1] * 10)
    assert "in sample" in str(persuade.frontier(prior, buyer))
    assert "in sample" not in str(persuade.frontier([0.2, 0.6], buyer))
