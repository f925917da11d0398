"""`solve`, `frontier` and `worst_case` on cases, against known answers and the direct program."""

import json
import pickle
import warnings
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import persuade
from persuade import (
    Cases,
    InfeasibleError,
    PersuadeError,
    PersuadeWarning,
    Utilities,
    solve,
    verify,
)
from persuade.design.solve import solve_problem
from persuade.model.joint import baselines
from persuade.model.problem import checked_problem
from tests.case_oracle import direct_value, random_problem, replay

JUDGE = Utilities.from_thresholds([0.5], [0, 1], ["refuse", "lend"])
BETTOR = Utilities([[0, 0, 0], [0.9, -1, -1], [-1, 2.4, -1], [-1, -1, 2]], [0, 1, 3, 2])
FIRST = Utilities(np.eye(3), [1, 0, 0])
PRICES = np.arange(1, 4)[:, None]
SELLER = Utilities(PRICES * (PRICES.T >= PRICES), np.maximum(PRICES.T - PRICES, 0))
LOANS = Cases([0, 0, 0, 1], stakes=[1, 1, 10, 1])
GROUPS = Cases([0, 1, 0, 1], weights=[9, 1, 3, 7], groups=list("aabb"))
LINEAR = persuade.IndirectUtility(lambda q: q, np.arange(11) / 10)


@pytest.mark.parametrize(
    ("cases", "utilities", "eps", "value"),
    [
        (LOANS, JUDGE, 0, 2.75),
        (LOANS, JUDGE, 0.05, 2.85),
        (Cases([0.2, 0.8], stakes=[3, 1]), LINEAR, 0, 1),
        (Cases([0.2, 0.8], stakes=[1, 3]), LINEAR, 0, 1.3),
        (GROUPS, JUDGE, 0.05, 0.65),
        (GROUPS, JUDGE, {"a": 0.1, "b": 0}, 0.7),
        (Cases(np.eye(3), [1, 4, 5]), FIRST, 0, 0.3),
        (Cases(np.eye(3), [1, 4, 5]), FIRST, 0.05, 0.45),
        (Cases(np.eye(3)), SELLER, 0, 2 / 3),
        (Cases(np.eye(3)), SELLER, 0.05, 23 / 30),
    ],
)
def test_known_answers(cases, utilities, eps, value):
    solution = solve(cases, utilities, eps)
    assert solution.value == pytest.approx(value, abs=1e-9)
    assert verify(solution).optimal


def test_a_constraint_whose_payoffs_cancel_is_still_diagnosed():
    cases = Cases([0.3, 0.4, 0.25, 0.8], np.array([4, 1, 3, 4]) / 12, groups=[0, 1, 2, 2])
    agent = Utilities([[0, 0], [-2.7, 0.3]], [1, 2])
    wrongly, rightly = (persuade.rate("1", y, 0) - persuade.rate("1", y, 1) for y in (0, 1))
    with pytest.raises(InfeasibleError, match="attainable"):
        solve(cases, agent, 0.15, decimals=1, constraints=[abs(wrongly) <= 0, rightly == 0.2])


@pytest.mark.filterwarnings("ignore::persuade.PersuadeWarning")
def test_a_stray_share_of_a_light_bin_does_not_break_the_maximum_norm():
    p, agent, principal, eps, norm, columns, _ = random_problem(424)
    solution = solve(Cases(p, **columns), Utilities(agent, principal), eps, norm)
    expected = direct_value(p, agent, principal, eps, norm, **columns)
    assert solution.value == pytest.approx(expected, abs=1e-8)


def test_soccer(data_folder):
    table = pd.read_csv(data_folder / "multiclass" / "soccer.csv.gz")
    cases = Cases(table[["home", "draw", "away"]])
    solution = solve(cases, BETTOR, 0.01)
    assert solution.value == pytest.approx(2.6406154, abs=1e-7)
    assert replay(solution.predictor, cases, BETTOR)[0] == pytest.approx(solution.value, abs=1e-11)
    assert solution.predictor.random_share < 0.01
    assert verify(solution).optimal
    truth = baselines(solution.problem.prior, solution.problem.utilities)[0].value
    assert truth == pytest.approx(1.2671305, abs=1e-7)


@pytest.mark.parametrize("seed", range(60))
def test_it_agrees_with_the_direct_program_and_a_plain_agent(seed):
    p, agent, principal, eps, norm, columns, limits = random_problem(seed)
    cases, utilities = Cases(p, **columns), Utilities(agent, principal)
    if limits.get("blind"):  # it reads its inputs in bins
        columns["kinds"] = checked_problem(cases, utilities, eps, **limits).kinds.of_case
    expected = direct_value(p, agent, principal, eps, norm, **columns, **limits)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*at best ties")
        if expected is None:
            with pytest.raises(InfeasibleError):
                solve(cases, utilities, eps, norm, **limits)
            return
        solution = solve(cases, utilities, eps, norm, **limits)
    assert solution.value == pytest.approx(expected, abs=1e-8)
    verdict = verify(solution)
    assert verdict.optimal
    if not verdict.notes:  # otherwise it counts on a tie
        value, errors = replay(solution.predictor, cases, utilities, norm)
        assert value == pytest.approx(solution.value, abs=1e-11)
        for group, error in errors.items():
            assert error <= (eps[group] if isinstance(eps, dict) else eps) + 2e-7
    if solution.group_cost is not None and not isinstance(eps, dict):
        overall = direct_value(p, agent, principal, eps, norm, **columns, **limits, overall=True)
        assert solution.value + solution.group_cost == pytest.approx(overall, abs=1e-8)


@pytest.mark.parametrize("norm", [1, np.inf])
@pytest.mark.parametrize(
    "limits", [{}, {"margin": 0.03}, {"decimals": 1}, {"max_action_rates": {2: 0.2}}]
)
def test_two_outcomes_as_rows_match_the_binary_solver(norm, limits):
    p = np.random.default_rng(0).beta(2, 3, 500)
    utilities = Utilities.from_thresholds([0.35, 0.65], [[0, 0], [1, 0.5], [2, 3]])
    binary = solve(Cases(p), utilities, 0.02, norm, **limits)
    rows = solve(Cases(np.column_stack([1 - p, p])), utilities, 0.02, norm, **limits)
    assert (binary.method, rows.method) == ("two-step", "cases")
    assert rows.value == pytest.approx(binary.value, abs=5e-9)
    assert rows.shadow_price == pytest.approx(binary.shadow_price, rel=1e-2)
    assert rows.predictor.predictions.shape[1] == 2
    assert np.array_equal(binary.predictor.kernel(Cases(p)), binary.predictor.kernel(p))


@pytest.mark.parametrize(
    ("cases", "utilities", "eps", "value"),
    [
        (
            Cases([0.1, 0.5], [3, 1], [1, 1]),
            Utilities.from_thresholds([0.3, 0.9], [0, 1, -1e18]),
            0.02,
            0.6,
        ),
        (
            Cases([0.1, 0.5, 1], [3, 1, 1], [1, 1, 1]),
            Utilities.from_thresholds([0.3, 0.9], [0, 1, -1e18]),
            0,
            1,
        ),
        (Cases([1e-9, 3e-9], [3, 1], [1, 1]), Utilities.from_thresholds([2e-9], [0, 1]), 0, 0.5),
        (Cases([0, 1], [1, 1e-12], [1, 1]), Utilities.from_thresholds([2e-12], [0, 1]), 0, 0.5),
        (
            Cases([0, 1], [7, 3], [1, 1]),
            Utilities.from_thresholds([0.5], [1e6, 1e6 + 1]),
            0,
            1e6 + 0.6,
        ),
        (Cases([0, 1, 0, 1], [7, 3, 9e-12, 1e-12], groups=list("aabb")), JUDGE, 0, 0.6),
        (Cases([0, 1], stakes=[0, 0]), JUDGE, 0.1, 0),
        (Cases([[1, 0, 0]]), Utilities([[1, 2, 3]], [4]), 5, 4),
    ],
)
def test_scales_that_are_far_apart(cases, utilities, eps, value):
    solution = solve(cases, utilities, eps)
    assert solution.value == pytest.approx(value, abs=1e-8)
    assert verify(solution).optimal


def test_the_solution_shows_each_group_and_what_their_budgets_cost():
    solution = solve(GROUPS, JUDGE, 0.05)
    a, b = solution.groups.values()
    assert (a.ece, a.value, a.shadow_price, a.action_rates["lend"]) == pytest.approx(
        (0.05, 0.3, 1, 0.3)
    )
    assert (b.ece, b.value, b.shadow_price) == pytest.approx(
        (0, 1, 0)
    )  # it spends no needless error
    assert solution.group_cost == pytest.approx(0.25)
    assert "One budget over all cases would give the principal 0.25 more." in repr(solution)
    assert json.loads(json.dumps(solution.to_dict()))["groups"][0]["group"] == "a"
    assert verify(pickle.loads(pickle.dumps(solution))).optimal


def test_rate_gaps_and_blindness():
    rates = solve(GROUPS, JUDGE, 0.05, max_rate_gaps={"lend": 0.1}).groups
    assert [group.action_rates["lend"] for group in rates.values()] == pytest.approx([0.3, 0.4])
    blind = solve(GROUPS, JUDGE, 0.05, decimals=1, blind=True)
    kernel = blind.predictor.kernel(GROUPS)
    assert np.array_equal(kernel[:2], kernel[2:])
    assert np.array_equal(blind.predictor.kernel([0, 1]), kernel[:2])


def test_ties_between_optima_go_as_asked():
    cases, aloof = Cases(np.eye(3), [1, 4, 5]), Utilities(np.eye(3), [0, 0, 0])
    assert solve(cases, aloof, 0.1).ece == pytest.approx(0, abs=2e-7)
    assert solve(cases, aloof, 0, among_optima="best_for_agent").agent_value == pytest.approx(1)
    assert solve(cases, aloof, 0, among_optima="worst_for_agent").agent_value == pytest.approx(0.5)


def test_an_action_that_only_ties_is_used_with_a_warning():
    hedger = Utilities([[1, 0, 0], [0, 1, 1], [0.5, 0.5, 0.5]], [0, 0, 1])
    with pytest.warns(PersuadeWarning, match="at best ties"):
        solution = solve(Cases(np.eye(3)), hedger, 0)
    assert solution.value == pytest.approx(2 / 3)
    assert "at best ties" in repr(verify(solution))
    assert solve(Cases(np.eye(3)), hedger, 0, margin=0.01).value == 0


SPLIT = Cases.from_scores([0] * 20, [1] + [0] * 9 + [1] * 3 + [0] * 7, groups=np.arange(20) // 10)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: solve(GROUPS, JUDGE, 0.01, predictions=[0.1]), "in group 'b', .* is 0.6$"),
        (lambda: solve(SPLIT, JUDGE, 0.01, decimals=1, blind=True), "together; .* is 0.1"),
        (lambda: solve(LOANS, JUDGE, 0, min_agent_value=1), "the most that is attainable is 0.125"),
        (
            lambda: solve(Cases([0, 1], groups=[0, 1]), JUDGE, 0, max_rate_gaps={"lend": 0.5}),
            "max_rate_gaps.* is 1$",
        ),
        (lambda: solve(Cases(np.eye(3)), FIRST, 1, margin=0.6), "no eps would do"),
    ],
)
def test_an_impossible_request_says_what_is_attainable(call, message):
    with pytest.raises(InfeasibleError, match=message):
        call()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: solve(LOANS, JUDGE, 0, 2), "norms other than 1 and infinity"),
        (lambda: solve(LOANS, persuade.IndirectUtility(lambda q: q * q), 0), "predictions"),
        (lambda: solve(LOANS, JUDGE, 0, method="direct"), "cannot be used with method"),
        (lambda: solve(LOANS, JUDGE, 0, blind=True), "blind needs Cases that have groups"),
        (lambda: solve(GROUPS, JUDGE, 0, blind=True), "blind needs decimals or predictions"),
        (lambda: solve(GROUPS, JUDGE, {"a": 0}), "one budget for each of the groups"),
        (lambda: solve(GROUPS, JUDGE, {"a": 0, "b": -1}), r"eps\['b'\] must be at least 0"),
        (
            lambda: solve(Cases(np.eye(3)), FIRST, 0, decimals=1),
            "decimals cannot be used with more",
        ),
        (lambda: solve(Cases(np.eye(3)), JUDGE, 0), "3 outcomes, but the utilities have 2"),
        (lambda: solve(Cases([0], stakes=[[1, 2, 3]]), JUDGE, 0), "each of the 2 actions"),
        (
            lambda: persuade.worst_case(GROUPS, 0.5, 0, min_resolution=0.5, decimals=1),
            "cannot be used with min_resolution",
        ),
    ],
)
def test_what_does_not_go_with_cases_is_refused(call, message):
    with pytest.raises(PersuadeError, match=message):
        call()


@pytest.mark.parametrize(("size", "norm"), [(12, 1), (150, 1), (5, np.inf)])
def test_the_frontier_agrees_with_the_direct_program(size, norm):
    rng = np.random.default_rng(size)
    p = rng.dirichlet(np.ones(3), size)
    columns = {"stakes": rng.lognormal(size=size), "groups": np.arange(size) % 2}
    curve = persuade.frontier(Cases(p, **columns), BETTOR, norm)
    for eps in (0, 0.013, 0.06, curve.saturation, 1):
        expected = direct_value(p, BETTOR.agent, BETTOR.principal, eps, norm, **columns)
        assert curve(eps) == pytest.approx(expected, abs=1e-7 * curve.scale)
    taken = (p @ BETTOR.agent.T).argmax(axis=1)
    assert curve.truthful_value == pytest.approx(
        np.mean(columns["stakes"] * BETTOR.principal[taken, 0])
    )
    assert verify(curve.solution(0.02)).optimal


def test_the_frontier_finds_a_jump_and_the_least_feasible_budget():
    assert persuade.frontier(Cases([0.3], stakes=[2]), JUDGE, np.inf).jumps == pytest.approx(
        [0.2], rel=1e-5
    )
    assert persuade.frontier(SPLIT, JUDGE, decimals=1, blind=True).eps[0] == pytest.approx(0.1)


def test_the_worst_case_ignores_stakes_and_keeps_each_groups_budget():
    p, groups = np.random.default_rng(0).dirichlet(np.ones(3), 40), np.arange(40) % 2
    eps, agent = {0: 0.01, 1: 0.05}, BETTOR.agent
    worst = persuade.worst_case(Cases(p, stakes=np.arange(40), groups=groups), agent, eps)
    assert isinstance(worst, persuade.auditing.WorstCase)
    assert -worst.agent_value == pytest.approx(
        direct_value(p, agent, -agent, eps, groups=groups), abs=1e-9
    )
    assert worst.truthful_value == pytest.approx((p @ agent.T).max(axis=1).mean())
    assert worst.uninformed_value == pytest.approx((agent @ p.mean(axis=0)).max())
    assert "within its budget (norm 1) in each group" in repr(worst)
    assert verify(worst).optimal


SIXTY = Utilities.from_thresholds([0.6], [0, 1])


@pytest.mark.parametrize(("low", "step"), [(0.2, 1e-9), (0.2, 1e-4), (0, 1e-9), (0.2, -3e-9)])
def test_a_blind_rule_cannot_tell_the_group_by_a_last_digit(low, step):
    cases = Cases([low, 0.8, low + step, 0.8], [3, 1, 3, 7], groups=list("aabb"))
    solution = solve(cases, SIXTY, 0.02, decimals=2, blind=True)
    kernel = solution.predictor.kernel(cases)
    assert np.array_equal(kernel[:2], kernel[2:])
    assert verify(solution).optimal


def test_a_blind_rule_cannot_tell_the_group_by_the_last_digit_of_a_stake():
    stakes = [5, 5, 5 + 1e-7, 5]
    cases = Cases([0.2, 0.8, 0.2, 0.8], [3, 1, 3, 7], stakes, list("aabb"))
    kernel = solve(cases, SIXTY, 0.02, decimals=1, blind=True).predictor.kernel(cases)
    assert np.array_equal(kernel[:2], kernel[2:])


@pytest.mark.parametrize("decimals", [2, 15])
def test_a_blind_rule_does_not_learn_its_rows_by_heart(decimals, tmp_path):
    rng = np.random.default_rng(0)

    def sample(rows):
        groups = np.arange(rows) % 2
        return rng.beta(2 + 2 * groups, 4 - 2 * groups).round(decimals), groups

    p, groups = sample(2000)
    persuade.save(
        solve(Cases(p, groups=groups), SIXTY, 0.01, decimals=2, blind=True), tmp_path / "s.json"
    )
    solution = persuade.load(tmp_path / "s.json")
    assert verify(solution).optimal
    p, groups = sample(100_000)
    for own in (p[groups == 0], p[groups == 1]):
        errors = solution.predictor.kernel(own) * (solution.predictor.predictions - own[:, None])
        assert np.abs(errors.mean(axis=0)).sum() < 0.015


def test_a_table_of_counts_keeps_every_value_for_a_blind_rule():
    p = np.tile(np.arange(1, 50) / 50, 2)
    cases = Cases(p, np.arange(1, 99), groups=np.arange(98) // 49)
    assert len(solve(cases, SIXTY, 0.05, decimals=1, blind=True).problem.kinds) == 49


@pytest.mark.parametrize("headings", [[2, 1, 0], ["p_2", "p_0", "p_1"]])
def test_headings_that_contradict_unnamed_payoffs_are_refused(headings):
    table = pd.DataFrame(np.eye(3), columns=headings)
    with pytest.raises(PersuadeError, match="must be in the order"):
        solve(Cases(table), Utilities(np.eye(3), [1, 0, 0]), 0.05)
    with pytest.raises(PersuadeError, match="must be in the order"):
        Utilities(table.iloc[:, :2], [1, 0, 0])


def test_a_rule_from_rows_of_scores_rules_no_outcome_out():
    agent, outcomes = Utilities(np.eye(3), np.eye(3)), np.arange(600) % 3
    assert solve(Cases.from_scores(np.eye(3)[outcomes], outcomes), agent, 0.01).problem.clip == 1e-6
    solution = solve_problem(replace(checked_problem(Cases(np.eye(3)), agent, 0.01), clip=1e-6))
    assert solution.predictor.predictions.min() == pytest.approx(1e-6)
    assert verify(solution).optimal
    stricter = replace(solution.problem, clip=1e-5)
    assert not verify(replace(solution, problem=stricter))["predictions"]


@pytest.mark.parametrize(("states", "threshold"), [([0.8, 0.9], 0.8), ([0.15, 0.2], 0.15)])
def test_a_gain_that_is_only_rounding_does_not_set_the_payoff_scale(states, threshold):
    agent = Utilities.from_thresholds([threshold], [0, 1])
    check = verify(persuade.worst_case(dict(zip(states, (4, 1), strict=True)), agent, 0.25, np.inf))
    assert check.optimal
    assert check.stake > 1e-3
