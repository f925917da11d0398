"""Constraints on rates: known answers, a linear program over kernels, and what is refused."""

import datetime
import html
import math
import pickle
import re

import numpy as np
import pytest
from scipy.optimize import linprog

import persuade
from persuade import Cases, InfeasibleError, PersuadeError, Utilities, rate, solve, verify
from persuade.model.constraints import Constraint

JUDGE = Utilities.from_thresholds([0.5], [0, 1], ["acquit", "convict"])
SUSPECTS = {0: 0.7, 1: 0.3}
TOWNS = Cases([0, 1, 0, 1], weights=[8, 2, 6, 4], groups=list("aabb"))
LENDER = Utilities.from_thresholds([0.6, 0.8], [0, 1, 3], ["none", "small", "large"])
FEW_INNOCENT = rate("convict", outcome=0) <= 0.25


@pytest.mark.parametrize(
    ("prior", "utilities", "eps", "constraints", "value"),
    [
        (SUSPECTS, JUDGE, 0.05, [FEW_INNOCENT], 0.475),
        (TOWNS, JUDGE, 0, [], 0.6),
        (TOWNS, JUDGE, 0, [rate("convict", 0, "a") == rate("convict", 0, "b")], 0.475),
        (TOWNS, JUDGE, 0, [rate("convict", group="a") == rate("convict", group="b")], 0.4),
        ([0.2, 0.5, 0.9], LENDER, 0.02, [rate("small") >= 0.4], 41 / 30),
        ([0.2, 0.5, 0.9], LENDER, 0.02, [], 23 / 15),
    ],
)
def test_known_answers(prior, utilities, eps, constraints, value, tmp_path):
    solution = solve(prior, utilities, eps, constraints=constraints)
    persuade.save(solution, tmp_path / "solution.json")
    for each in (persuade.load(tmp_path / "solution.json"), pickle.loads(pickle.dumps(solution))):
        assert each.value == pytest.approx(value, abs=1e-8)
        assert verify(each).optimal
        assert [x.name for x in each.constraints] == list(map(str, constraints))
        assert [x.slack for x in each.constraints] == pytest.approx(
            [0] * len(constraints), abs=1e-8
        )
    curve = persuade.frontier(prior, utilities, constraints=constraints)
    assert curve(eps) == pytest.approx(value, abs=1e-6)


def test_slack_and_shadow_price():
    solution = solve(SUSPECTS, JUDGE, 0.05, constraints=[FEW_INNOCENT], min_agent_value=-0.1)
    floor, cap = solution.constraints
    # The innocent are 0.7 of the cases, and the agent gets 0.5 * (0.3 - 0.175).
    assert (cap.value, cap.slack, cap.shadow_price) == pytest.approx((0.25, 0, 0.7), abs=1e-8)
    assert (floor.value, floor.slack, floor.shadow_price) == pytest.approx((0.0625, 0.1625, 0))
    assert re.search(r"outcome=0\) <= 0.25 +0.25 +0 +0.7\n", repr(solution))


GRID = np.array([0.05, 0.3, 0.55, 0.65, 0.75, 0.85, 0.95])
TAKEN = np.array([0.6, 0.8]).searchsorted(GRID)


def best_kernel(p, w, stakes, codes, eps, rows):
    """Maximise over kernels. Each of `rows` is (weight of each case, actions, cap)."""
    n, m, groups = len(p), len(GRID), codes.max() + 1
    errors, matrix, caps = groups * m, [], []
    for g in range(groups):
        own = w * (codes == g)
        for j in range(m):
            residual = np.outer(own * (GRID[j] - p), np.arange(m) == j).ravel()
            for sign in (1, -1):
                matrix.append(np.r_[sign * residual, -1.0 * (np.arange(errors) == g * m + j)])
                caps.append(0)
        matrix.append(np.r_[np.zeros(n * m), np.arange(errors) // m == g])
        caps.append(eps * own.sum())
    for weights, actions, cap in rows:
        matrix.append(np.r_[np.outer(weights, np.isin(TAKEN, actions)).ravel(), np.zeros(errors)])
        caps.append(cap)
    paid = np.r_[np.outer(w * stakes, LENDER.principal[TAKEN, 0]).ravel(), np.zeros(errors)]
    whole = np.hstack([np.kron(np.eye(n), np.ones(m)), np.zeros((n, errors))])
    found = linprog(-paid, matrix, caps, whole, np.ones(n))
    return -found.fun if found.success else None


@pytest.mark.parametrize("seed", range(12))
def test_against_a_program_over_kernels(seed):
    rng = np.random.default_rng(seed)
    p, w, codes = rng.uniform(size=8), rng.dirichlet(np.ones(8)), np.arange(8) % (1 + seed % 2)
    stakes = rng.uniform(1, 3, 8) if seed % 3 == 0 else None
    cases = Cases(p, w, stakes, codes if seed % 2 else None)

    def given(mask):
        return w * mask / (w @ mask)

    def request(cap):
        constraints = [rate("large", outcome=0) <= cap, 2 * rate(["small", "large"]) - 0.1 >= 0.3]
        rows = [(given(1 - p), [2], cap), (-w, [1, 2], -0.2)]
        if seed % 2:
            constraints.append(abs(rate("large", 1, 0) - rate("large", 1, 1) - 0.01) <= 0.02)
            gap = given(p * (codes == 0)) - given(p * (codes == 1))
            rows += [(gap, [2], 0.03), (-gap, [2], 0.01)]
        return constraints, best_kernel(p, w, 1 if stakes is None else stakes, codes, 0.08, rows)

    constraints, best = request(0.1)
    if best is None:
        with pytest.raises(InfeasibleError):
            solve(cases, LENDER, 0.08, predictions=GRID, constraints=constraints)
        return
    solution = solve(cases, LENDER, 0.08, predictions=GRID, constraints=constraints)
    assert solution.value == pytest.approx(best, abs=1e-7)
    assert verify(solution).optimal
    slope = (request(0.1 + 1e-5)[1] - best) / 1e-5
    assert solution.constraints[0].shadow_price == pytest.approx(slope, abs=1e-3)


def test_an_outcome_of_three_by_name():
    match = Utilities(np.eye(3), [1, 0, 0], outcomes=["home", "draw", "away"])
    cases = Cases(np.eye(3), [1, 4, 5])
    solution = solve(cases, match, 0, constraints=[rate(0, outcome="away") <= 0.1])
    assert solution.value == pytest.approx(0.1 + 0.1 + 0.05)
    assert verify(solution).optimal


def test_rows_of_scores_give_each_value_on_their_own_outcomes():
    rng = np.random.default_rng(0)
    scores = rng.dirichlet([3, 3, 3], 200)
    outcomes = (rng.random((200, 1)) > scores.cumsum(axis=1)[:, :2]).sum(axis=1)
    cases, cap = Cases.from_scores(scores, outcomes), rate(0, outcome=2) <= 0.3
    solution = solve(cases, Utilities(np.eye(3), [1, 0, 0]), 0.1, constraints=[cap])
    taken = np.equal(solution.predictor.actions, "0")
    counted = solution.predictor.kernel(scores[outcomes == 2]).mean(axis=0) @ taken
    assert solution.constraints[0].value == pytest.approx(counted)


def test_a_worst_case_within_constraints():
    # The agent loses at most the guilty who go free, which the floor keeps to a tenth of them.
    agent = Utilities([[0, -1], [0, 0]], [0, 0], ["acquit", "convict"])
    floor = rate("convict", outcome=1) >= 0.9
    worst = persuade.worst_case([0.1, 0.5], agent, 1, constraints=[floor])
    assert worst.agent_value == pytest.approx(-0.03)
    assert str(floor) in repr(worst)


@pytest.mark.parametrize("norm", [1, 2, math.inf])
def test_a_frontier_starts_at_the_least_budget_that_meets_the_constraints(norm):
    curve = persuade.frontier(SUSPECTS, JUDGE, norm, constraints=[rate("convict") >= 0.8])
    # The convicted are 3/8 guilty, and are told 1/2.
    least = 0.125 * 0.8 ** (1 / norm)
    assert curve.eps[0] == pytest.approx(least, rel=1e-6)
    assert curve(least * (1 + 1e-12)) == pytest.approx(0.8, abs=1e-6)
    with pytest.raises(InfeasibleError, match="least eps"):
        curve(0.99 * least)


def test_verify_finds_a_constraint_that_is_broken(tmp_path):
    path = tmp_path / "solution.json"
    persuade.save(solve(SUSPECTS, JUDGE, 0.05, constraints=[FEW_INNOCENT]), path)
    path.write_text(path.read_text().replace("<= 0.25", "<= 0.24"))
    excess = {each.name: each.excess for each in verify(persuade.load(path)).failures}
    assert excess["rate('convict', outcome=0) <= 0.24"] == pytest.approx(0.01)


@pytest.mark.parametrize(
    ("constraint", "attainable"),
    [
        (rate("convict") >= 0.8, "most that is attainable is 0.7"),
        (rate("convict") == 0.8, "most that is attainable is 0.7"),
        (abs(rate("convict") - 0.9) <= 0.1, "least that is attainable is 0.2"),
        (rate("convict") >= 1e25, "most that is attainable is 0.7"),
    ],
)
def test_an_impossible_one_says_what_is_attainable(constraint, attainable):
    with pytest.raises(InfeasibleError, match=f"{re.escape(str(constraint))}.*{attainable}$"):
        solve(SUSPECTS, JUDGE, 0.05, constraints=[constraint])


@pytest.mark.parametrize("options", [{}, {"monotone": True}, {"norm": math.inf}])
@pytest.mark.parametrize("prior", [[0.1, 0.4, 0.6], TOWNS])
@pytest.mark.parametrize("far", [1e12, 1e25, 1e300])
def test_a_bound_that_is_far_away_does_not_bind(prior, options, far):
    constraints = [rate("convict") <= far]
    solution = solve(prior, JUDGE, 0.05, min_agent_value=-far, constraints=constraints, **options)
    assert solution.value == pytest.approx(solve(prior, JUDGE, 0.05, **options).value, abs=1e-8)
    assert verify(solution).optimal


@pytest.mark.parametrize(
    "constraint",
    [
        0.1 - rate("it's", "a b", 7) / 3 >= np.float64(0.25) * rate(["x", 2], np.int64(1)),
        abs(-rate("x", group=datetime.date(2024, 1, 31)) + 1e-9) <= 0.5,
        sum(rate("x", group=name) for name in (True, 1.5, np.str_("é"))) == 1,
    ],
    ids=str,
)
def test_text_gives_the_constraint_back(constraint):
    again = Constraint.parse(str(constraint))
    assert (again.sense, again.bound) == (constraint.sense, constraint.bound)
    assert [(x.terms, x.constant) for x in again.sides] == [
        (x.terms, x.constant) for x in constraint.sides
    ]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("rate('convict') < 0.5", "compare rates by"),
        ("rate('convict') / rate('acquit') <= 2", "must be linear"),
        ("abs(rate('convict')) >= 0.1", "only linear use"),
        ("-abs(rate('convict')) >= -0.1", "only linear use"),
        ("1 / rate('convict') <= 2", "must be linear"),
        ("rate('jail') <= 0.5", "jail"),
        ("rate('convict', outcome=2) <= 0.5", "outcome must be one of"),
        ("rate('convict', group='a') <= 0.5", "needs Cases that have groups"),
        ("rate('convict', outcome=1) <= 0.5", "over no cases"),
        ("rate([]) <= 0.5", "at least one action"),
        ("rate('convict') <= 1e999", "finite"),
        *(
            (text, "is not a constraint")
            for text in ("", "rate(convict) <= 1", "0 <= rate('convict') <= 1", "1 <= 2", "f()")
        ),
    ],
)
def test_bad_constraints(text, cause):
    with pytest.raises(PersuadeError, match=cause):
        solve([0], JUDGE, 0.05, constraints=[text])


def test_one_group_has_no_gap():
    town = Cases([0, 1], weights=[7, 3], groups=["a", "a"])
    solution = solve(town, JUDGE, 0.05, max_rate_gaps={"convict": 0})
    assert solution.value == pytest.approx(0.7)
    assert verify(solution).optimal
    with pytest.raises(PersuadeError, match="jail"):
        solve(town, JUDGE, 0.05, max_rate_gaps={"jail": 0})


def test_a_chained_comparison_does_not_lose_half_of_itself():
    with pytest.raises(PersuadeError, match="one by one"):
        solve(SUSPECTS, JUDGE, 0.05, constraints=[0.1 <= rate("convict") <= 0.2])


@pytest.mark.parametrize("blind", [False, True])
def test_the_figures_of_a_monotone_rule_are_counted_on_its_rows(blind):
    rng = np.random.default_rng(0)
    scores, groups = rng.uniform(size=300).round(2), rng.integers(2, size=300)
    guilty = rng.uniform(size=300) < scores * (0.8 + 0.2 * groups)
    odds = (abs(rate("convict", y, 0) - rate("convict", y, 1)) <= 0.1 for y in (0, 1))
    cases = Cases.from_scores(scores, guilty, stakes=1 + 3 * scores, groups=groups)
    solution = solve(cases, JUDGE, 0.1, constraints=odds, monotone=True, blind=blind, decimals=1)
    convicted = solution.predictor.predict(scores, groups=None if blind else groups) > 0.5
    for y, figures in enumerate(solution.constraints):
        first, second = (convicted[(guilty == y) & (groups == each)].mean() for each in (0, 1))
        assert figures.value == pytest.approx(abs(first - second))
        assert figures.shadow_price is None


def test_the_report_says_each_in_words(tmp_path):
    constraints = [
        rate("convict", 1, "b") <= 0.9,
        abs(rate("convict", group="a") - rate("convict", group="b")) <= 0.1,
        rate("acquit", 0) >= 0.5,
        rate("convict", group="a") >= 0.8 * rate("convict", group="b"),
    ]
    persuade.write_report(solve(TOWNS, JUDGE, 0.05, constraints=constraints), tmp_path / "r.html")
    page = html.unescape((tmp_path / "r.html").read_text(encoding="utf-8"))
    assert "“acquit” must be chosen in at least 50% of cases with outcome 0" in page
    assert "may differ between “a” and “b” by at most 10 percentage points" in page
    assert "“convict” may be chosen in at most 90% of cases with outcome 1 in “b”" in page
    assert f"{constraints[-1]} must hold" in page


def test_a_far_bound_does_not_swallow_the_value_of_its_constraint():
    far = [rate("convict") <= 1e300, abs(rate("convict") - 1) <= 1e20]
    solution = solve(SUSPECTS, JUDGE, 0.05, min_agent_value=-1e25, constraints=far)
    assert [each.value for each in solution.constraints] == pytest.approx([-0.05, 0.7, 0.3])


def test_a_cap_that_names_an_action_twice_or_overflows_is_refused():
    with pytest.raises(PersuadeError, match="'1' is repeated"):
        solve(SUSPECTS, Utilities(np.eye(2), [0, 1]), 0.05, max_action_rates={1: 0.3, "1": 0.5})
    for text in ("rate('convict') * 1e300 * 1e300 <= 1", "rate('convict') - 1e308 <= 1e308"):
        with pytest.raises(PersuadeError, match="must be finite"):
            solve(SUSPECTS, JUDGE, 0.05, constraints=[text])
