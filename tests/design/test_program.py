"""`Program` against `solve`, against closed forms, and against measures that are counted apart."""

import math
import pickle
import sqlite3

import cvxpy as cp
import numpy as np
import pytest
from matplotlib.figure import Figure
from scipy import optimize, stats

import persuade
from persuade import (
    Cases,
    IndirectUtility,
    InfeasibleError,
    PersuadeError,
    Population,
    Prior,
    Program,
    Utilities,
    metrics,
    solve,
)

steps = Utilities.from_thresholds
JUDGE, COURT = steps([0.5], [0, 1], ["acquit", "convict"]), {0: 0.7, 1: 0.3}
THREE = steps([0.3, 0.7], [0, 1, 2.5], ["refuse", "small", "large"])
#: How far a published prediction may be moved off a threshold.
MOVE = 2e-7


def best(program, *limits):
    return program.solve(cp.Maximize(program.value()), limits)


def seeded(seed):
    rng = np.random.default_rng(seed)
    count, actions = rng.integers(1, 12), rng.integers(2, 5)
    prior = dict(zip(rng.random(count).tolist(), rng.random(count) + 0.05, strict=True))
    principal = rng.normal(size=(actions, 2) if seed % 2 else actions)
    utilities = Utilities(rng.normal(size=(actions, 2)), principal)
    if seed % 3:
        utilities = steps(np.sort(rng.random(actions - 1)), principal)
    return prior, utilities, rng.choice([0, 0.01, 0.1])


@pytest.mark.parametrize("seed", range(12))
def test_the_default_grid_is_exact_for_the_ece(seed):
    prior, utilities, eps = seeded(seed)
    program, solution = Program(prior, utilities), solve(prior, utilities, eps)
    result = best(program, program.ece() <= eps)
    assert result.value == pytest.approx(solution.value, abs=1e-8)
    predictor, states = result.predictor, np.array(list(prior))
    assert predictor.ece() == pytest.approx(solution.ece, abs=MOVE)
    assert program.agent_value().value == pytest.approx(solution.agent_value, abs=1e-6)
    acts = (np.c_[1 - predictor.predictions, predictor.predictions] @ utilities.agent.T).argmax(1)
    assert [utilities.actions[act] for act in acts] == list(predictor.actions)
    paid = np.c_[1 - states, states] @ utilities.principal[acts].T
    earned = program.weights @ (predictor.kernel(states) * paid).sum(axis=1)
    assert earned == pytest.approx(result.value, abs=1e-9)


@pytest.mark.parametrize(("seed", "norm"), [(18, 3), (37, 2), (4, 1.5), (7, math.inf)])
def test_a_grid_comes_near_the_optimum_under_a_higher_norm(seed, norm):
    prior, utilities, _ = seeded(seed)
    program, optimum = Program(prior, utilities), solve(prior, utilities, 0.003, norm).value
    assert optimum - 2e-3 <= best(program, program.ece(norm) <= 0.003).value <= optimum + 1e-6


@pytest.mark.parametrize("seed", range(4))
def test_stakes_groups_and_rates_agree_with_solve(seed):
    rng = np.random.default_rng(seed)
    stakes = rng.lognormal(size=(30, 3) if seed % 2 else 30)
    cases = Cases(rng.random(30), rng.random(30), stakes, ["a", "b"] * 15)
    gap = persuade.rate("large", 1, "a") - persuade.rate("large", 1, "b")
    solution = solve(cases, THREE, 0.03, constraints=[abs(gap) <= 0.01])
    program = Program(cases, THREE)
    budgets = [program.ece(weights=cases.groups == name) <= 0.03 for name in "ab"]
    gap = program.rate("large", 1, "a") - program.rate("large", 1, "b")
    result = best(program, *budgets, cp.abs(gap) <= 0.01)
    assert result.value == pytest.approx(solution.value, abs=1e-8)
    used = result.kernel.any(axis=0)
    assert np.allclose(result.predictor.kernel(cases), result.kernel[:, used])


@pytest.mark.parametrize("seed", range(3))
def test_the_predictor_follows_the_kernel_where_round_numbers_nearly_coincide(seed):
    rng = np.random.default_rng(seed)
    p = rng.integers(6, size=40) / 10 + rng.integers(4, size=40) / 10  # 0.1 + 0.2 is not 0.3
    cases, grid = Cases(p, stakes=rng.integers(1, 7, 40)), np.arange(11) / 10
    program = Program(cases, THREE, grid)
    own = np.eye(11)[(np.rint(10 * p) + 3 * cases.stakes).astype(int) % 11]
    predictor = program.solve(cp.Minimize(0), [program.kernel == own]).predictor
    assert np.allclose(predictor.kernel(cases), own[:, own.any(axis=0)])


@pytest.mark.parametrize("principal", [[0, 1, 2], [[0, 0], [3, 0], [0, 2]]])
def test_actions_that_are_the_same_to_the_agent_go_the_principals_way(principal):
    twins, prior = Utilities([[2, 0], [0, 1], [0, 1]], principal), [0, 0, 0.7, 0.9]
    program = Program(prior, twins)
    result = best(program, program.ece() <= 0.02)
    assert result.value == pytest.approx(solve(prior, twins, 0.02).value)
    paid = twins.principal[[twins.actions.index(x) for x in result.predictor.actions]]
    assert np.vdot(result.predictor.joint, paid) == pytest.approx(result.value)


@pytest.mark.parametrize(
    ("norm", "value", "slope"),
    [
        (1, 0.7, 2),
        (2, (0.05 + math.sqrt(0.6025)) ** 2, 2 * (0.05 + math.sqrt(0.6025)) ** 2 / 0.6025**0.5),
        (math.inf, 0.3 / 0.45, None),
    ],
)
def test_the_judge_in_each_norm(norm, value, slope):
    program = Program(COURT, JUDGE)
    result = best(program, program.ece(norm) <= 0.05)
    assert result.value == pytest.approx(value, abs=1e-6)
    assert program.ece(norm).value == pytest.approx(0.05, abs=1e-6)
    assert result.predictor.ece(norm) == pytest.approx(0.05, abs=1e-6)
    assert slope is None or result.duals[0] == pytest.approx(slope, abs=1e-3)
    assert result.solver == ("CLARABEL" if norm == 2 else "HIGHS")
    assert best(program, program.ece(norm) <= 0).value == pytest.approx(0.6)


@pytest.mark.parametrize("norm", [1, 2])
@pytest.mark.parametrize("payoff", [1e-12, 1e9])
def test_the_unit_of_the_payoffs_does_not_matter(payoff, norm):
    program, unit = Program(COURT, steps([0.5], [0, payoff])), Program(COURT, JUDGE)
    budget, expected = program.ece(norm) <= 0.05, best(unit, unit.ece(norm) <= 0.05)
    result = best(program, budget)
    assert result.value / payoff == pytest.approx(expected.value, abs=1e-6)
    assert budget.dual_value / payoff == pytest.approx(expected.duals[0], abs=1e-3)
    assert len(result.predictor.predictions) == 2


@pytest.mark.parametrize("norm", [1, math.inf])
@pytest.mark.parametrize("rare", [{2e-6: 3, 6e-6: 1}, {0: 1, 0.3: 4e-6, 0.8: 2e-6}])
def test_events_of_a_few_in_a_million_agree_with_solve(rare, norm):
    agent = steps([0.6 * max(rare)], [0, 1])
    program, solution = Program(rare, agent), solve(rare, agent, 1e-7, norm)
    result = best(program, program.ece(norm) <= 1e-7)
    assert result.value == pytest.approx(solution.value, rel=1e-6)


def test_a_ruinous_action_changes_nothing():
    program = Program({0.1: 3, 0.5: 1}, steps([0.3, 0.9], [0, 1, -1e18]))
    assert best(program, program.ece() <= 0.02).value == pytest.approx(0.6)
    with pytest.raises(persuade.SolverError, match="like scales"):
        best(program, program.ece(2) <= 0.02)


def test_a_quadratic_objective():
    program = Program([0.3], steps([0.5], [0, 100]))
    result = program.solve(cp.Maximize(program.value() - cp.square(program.value()) / 80))
    assert (result.value, program.value().value) == pytest.approx((20, 40), abs=1e-3)


def test_the_power_of_a_higher_norm_can_be_minimised():
    program = Program([0.3], JUDGE)
    least = program.solve(cp.Minimize(program.ece(3).power), [program.value() >= 0.5])
    assert least.value == pytest.approx(0.5 * 0.2**3, abs=1e-7)


@pytest.mark.parametrize(
    ("measure", "value"), [("ece", 0.2), ("cutoff_error", 0.4), ("smooth_error", 0.8)]
)
def test_one_state_under_each_measure(measure, value):
    program = Program([0.5], steps([0.25, 0.75], [1, 0, 1]))
    assert best(program, getattr(program, measure)() <= 0.05).value == pytest.approx(value)


def test_groups_may_overlap():
    program = Program([0.1, 0.4, 0.4, 0.7], JUDGE)
    rows, columns = (np.array([x, ~x]) for x in (np.arange(4) < 2, np.arange(4) % 2 == 0))
    for masks, value in (([*rows, *columns], 0.45), (rows, 0.6), (np.eye(4, dtype=bool), 0.3625)):
        result = best(program, *(program.ece(weights=mask) <= 0.02 for mask in masks))
        assert result.value == pytest.approx(value)


def test_equal_cases_that_are_treated_apart_need_labels_for_a_predictor():
    probabilities, first = [0.1, 0.4, 0.4, 0.7], np.arange(4) < 2
    for prior in (Cases(probabilities, groups=first), probabilities):
        program = Program(prior, JUDGE)
        result = best(program, *(program.ece(weights=mask) <= 0.02 for mask in (first, ~first)))
        if isinstance(prior, Cases):
            assert result.predictor.kernel(prior)[2] @ result.predictor.predictions > 0.49
    with pytest.raises(PersuadeError, match=r"Cases\(\.\.\., groups=\)"):
        _ = result.predictor
    assert str(result).startswith("Value 0.6, optimal on its grid")
    plain = best(program, program.ece() <= 0.02)
    assert plain.predictor.ece() <= 0.02 + MOVE
    assert np.array_equal(plain.kernel[1], plain.kernel[2])


def test_a_mask_keeps_the_priors_weights_and_numbers_replace_them():
    program = Program({0.2: 1, 0.4: 3, 0.9: 4}, JUDGE)
    best(program)  # everyone is convicted
    for mask in ([True, True, False], np.array([True, True, False], object)):
        assert program.agent_value(weights=mask).value == pytest.approx(0.35 - 0.5)
    assert program.agent_value(weights=[1, 1, 0]).value == pytest.approx(0.3 - 0.5)


def test_an_unknown_base_rate():
    program = Program(COURT, JUDGE)
    priors = [[1 - rate, rate] for rate in np.linspace(0.25, 0.35, 5)]
    assert best(program, *(program.ece(weights=w) <= 0.05 for w in priors)).value == pytest.approx(
        47 / 75
    )
    plain = Program(COURT, JUDGE, [0, 0.5])
    best(plain, plain.ece() <= 0.05)
    assert plain.ece(weights=priors[0]).value == pytest.approx(5 / 56)


@pytest.mark.parametrize(("mean", "regret"), [(0.3, 1 / math.e), (0.5, math.log(2) / 2)])
def test_an_unknown_threshold(mean, regret):
    grid = np.arange(401) / 400
    program = Program({0: 1 - mean, 1: mean}, JUDGE, grid)
    # With a threshold just above each point, the grid can only make the regret larger.
    above = 1 - cp.cumsum(program.masses())[:-1]
    losses = np.minimum(1, mean / np.maximum(grid[:-1], 1e-9)) - above
    result = program.solve(cp.Minimize(cp.max(losses)), [program.ece() <= 0])
    assert regret <= result.value <= regret + 2e-3


def test_other_agents_act_on_the_same_predictions():
    program, cuts = Program(COURT, JUDGE), [0.25, 0.5, 0.755]
    agents = [steps([cut], [0, 1]) for cut in cuts]
    value = sum(program.value(utilities=agent) for agent in agents) / 3
    result = program.solve(cp.Maximize(value), [program.ece() <= 0.05])
    on_grid = Population([steps([cut], [0, 1]) for cut in (0.25, 0.5, 0.76)])
    assert result.value == pytest.approx(solve(COURT, on_grid, 0.05).value)


@pytest.mark.parametrize(
    ("thresholds", "principal", "grid", "value", "masses", "cut"),
    [
        ([1 / 3, 2 / 3], [0, 1, 3], [1 / 12, 1 / 3, 2 / 3], 25 / 12, [4, 5, 15], 1 / 6),
        ([0.4, 0.6], [0, 0.5, 1], [0.1, 0.4, 0.6], 0.8, [1, 4], 0.2),
    ],
)
def test_a_uniform_prior(thresholds, principal, grid, value, masses, cut):
    utilities, middles = steps(thresholds, principal), (np.arange(240) + 0.5) / 240
    program = Program(middles, utilities, grid)
    result = best(program, program.ece() <= 0)
    assert result.value == pytest.approx(value)
    assert result.predictor.masses == pytest.approx(np.divide(masses, sum(masses)))
    assert result.predictor.rule.edges[0] == pytest.approx(cut)


def test_a_density_is_pooled_finely():
    program = Program(stats.uniform(), steps([1 / 3, 2 / 3], [0, 1, 3]))
    assert 25 / 12 - 1e-3 < best(program, program.ece() <= 0).value <= 25 / 12 + 1e-9


def test_both_sides_of_a_threshold_are_on_the_default_grid():
    program = Program([0, 1], steps([0.5], [[0, 1], [1, 0]]))
    result = best(program, program.ece() <= 0.5)
    assert (result.value, result.predictor.actions) == (pytest.approx(1), ("0", "1"))


@pytest.mark.parametrize("grid", [None, np.arange(11) / 10])
def test_an_indirect_utility(grid):
    utility = IndirectUtility(lambda q: q**2, grid)
    program = Program([0.2, 0.8], utility)
    assert best(program, program.ece() <= 0).value == pytest.approx(0.34, abs=1e-6)


@pytest.mark.parametrize("seed", range(3))
def test_each_measure_is_what_rows_would_show(seed):
    rng = np.random.default_rng(seed)
    p, q, kernel = rng.random(6), np.sort(rng.random(5)), rng.dirichlet(np.ones(5), 6)
    program, weights = Program(p, THREE, q), rng.dirichlet(np.ones(6))
    program.solve(cp.Minimize(0), [program.kernel == kernel])
    joint = np.array([weights * (1 - p), weights * p]) @ kernel
    rows = {"outcomes": np.repeat([0, 1], 5), "forecasts": np.tile(q, 2), "weights": joint.ravel()}
    for norm in (1, 3, math.inf):
        found = program.ece(norm, weights=weights).value
        assert found == pytest.approx(metrics.ece(**rows, norm=norm))
    cutoff = program.cutoff_error(weights=weights).value
    assert cutoff == pytest.approx(metrics.cutoff_error(**rows).error)
    residuals, slopes = q * joint.sum(axis=0) - joint[1], np.diff(np.eye(5), axis=0)
    witness = optimize.linprog(
        -residuals, np.r_[slopes, -slopes], [*np.diff(q)] * 2, bounds=(-1, 1)
    )
    assert program.smooth_error(weights=weights).value == pytest.approx(-witness.fun)
    cuts = np.r_[np.linspace(0, 1, 101), q - 1e-12, q + 1e-12][:, None]
    gains = joint[1] - cuts * joint.sum(axis=0)
    loss = (np.maximum(gains, 0) - gains * (q > cuts)).sum(axis=1).max()
    assert program.decision_loss(weights=weights).value == pytest.approx(loss)
    assert loss >= metrics.regret(**rows).worst - 1e-12


def test_a_cap_on_decision_loss_is_spent_and_kept():
    program = Program(COURT, JUDGE, np.arange(21) / 20)
    result = best(program, program.decision_loss() <= 0.05)
    # Convicting a share x with true probability 0.3 / x costs the judge x / 2 - 0.3.
    assert (result.value, program.decision_loss().value) == pytest.approx((0.7, 0.05))
    constant = Program(COURT, JUDGE, [0.5])
    assert constant.solve(cp.Minimize(constant.decision_loss())).value == pytest.approx(0.2)


def test_a_multiple_of_a_rate_counts_inside_an_abs_or_a_max():
    cases = Cases([0.1, 0.6, 0.2, 0.9], groups=list("aabb"))
    program = Program(cases, JUDGE, [0.1, 0.5, 0.9])
    a, b = (program.rate("convict", group=name) for name in "ab")
    for joined, apart in (
        (cp.abs(2 * a - 0.8 * b) <= 0.2, [2 * a - 0.8 * b <= 0.2, 0.8 * b - 2 * a <= 0.2]),
        (cp.maximum(2 * a, 3 * b) <= 1, [2 * a <= 1, 3 * b <= 1]),
    ):
        assert best(program, joined).value == pytest.approx(best(program, *apart).value)


def scored():
    rng = np.random.default_rng(0)
    scores = rng.normal(size=120).round(1)
    return scores, rng.random(120) < stats.norm.cdf(scores)


@pytest.mark.parametrize("kind", ["array", "scores", "groups", "groups from scores"])
def test_the_predictor_is_like_any_other(kind, tmp_path):
    (scores, outcomes), groups = scored(), ["a", "b"] * 60 if "groups" in kind else None
    x = scores if "scores" in kind else stats.norm.cdf(scores)
    prior = {
        "array": lambda: x,
        "scores": lambda: Prior.from_scores(x, outcomes),
        "groups": lambda: Cases(x, groups=groups),
        "groups from scores": lambda: Cases.from_scores(x, outcomes, groups=groups),
    }[kind]()
    program = Program(prior, THREE, np.arange(11) / 10)
    result = pickle.loads(pickle.dumps(best(program, program.ece() <= 0.02)))
    persuade.save(result.predictor, tmp_path / "rule.json")
    predictor = persuade.load(tmp_path / "rule.json")
    kernel = predictor.kernel(x, groups=groups)
    truths = outcomes if "scores" in kind else x
    errors = (kernel * (predictor.predictions - truths[:, None])).mean(axis=0)
    assert np.abs(errors).sum() <= 0.02 + MOVE
    assert kernel.mean(axis=0) == pytest.approx(predictor.masses)
    sql = predictor.to_sql("x", draw="u", **({"group_column": "g"} if groups else {}))
    query = f"SELECT {sql} FROM (SELECT ? AS x, 0.0 AS u, 'a' AS g)"
    (first,) = sqlite3.connect(":memory:").execute(query, [x[0]]).fetchone()
    assert first == predictor.predictions[np.flatnonzero(kernel[0])[0]]
    assert persuade.plot.reliability(predictor, Figure().add_subplot()).has_data()
    assert persuade.plot.rule(predictor, Figure().add_subplot()).has_data()
    assert result.to_dict()["duals"] == list(result.duals)


def test_a_rule_from_rows_is_never_certain_and_counts_as_it_says():
    (scores, outcomes), stakes = scored(), np.arange(120) % 3 + 1.0
    for cases in (Cases.from_scores(scores, outcomes, stakes=x) for x in (None, stakes)):
        program = Program(cases, THREE)
        result = program.solve(cp.Maximize(program.agent_value()), [program.ece() <= 0.01])
        predictor = result.predictor
        assert 0 < predictor.predictions.min() <= predictor.predictions.max() < 1
        assert predictor.evaluate(cases, outcomes).ece == pytest.approx(predictor.ece())
        assert predictor.score(cases, THREE).value == pytest.approx(program.value().value)
        assert "in sample" in str(result)
    program = Program(Prior.from_scores(scores, outcomes), Utilities([[0, 0], [0, 1]], [1, 0]))
    assert best(program, program.ece() <= 0.01).value == 0  # it would pay only at exactly 0
    program = Program(COURT, JUDGE)
    assert best(program, program.ece() <= 0.05).predictor.random_share == pytest.approx(0.7)


@pytest.mark.parametrize("threshold", [0.55, 0.7, 0.83])
def test_every_agent_acts_the_same_on_predictions_stored_as_float32(threshold):
    program, other = Program([0.1, 0.9], steps([threshold], [0, 1])), steps([0.3], [0, 1])
    value = program.value() + program.value(utilities=other)
    predictor = program.solve(cp.Maximize(value), [program.ece() <= 0.02]).predictor
    for stored in (predictor.predictions, predictor.predictions.astype(np.float32).astype(float)):
        acting = (stored[:, None] > [threshold, 0.3]).sum(axis=1)
        assert predictor.masses @ acting == pytest.approx(value.value)


def test_integer_variables_make_a_rule_that_is_not_randomised():
    program = Program([0.1, 0.4, 0.6, 0.9], steps([0.7], [0, 1]), [0.25, 0.4, 0.7, 0.75])
    whole = program.kernel == cp.Variable(program.kernel.shape, boolean=True)
    result = best(program, program.ece() <= 0.04, whole)
    assert (result.value, result.predictor.random_share) == (0.5, 0)


def test_an_infeasible_request_is_called_that_where_the_simplex_method_gives_up():
    lender = steps([0.6, 0.85], [0, 3, 2], ["refuse", "small", "large"])
    program = Program([0.1, 0.1, 0.8, 0.5, 1.0, 0.1, 0.2, 0.5, 0.2, 0.4], lender)
    with pytest.raises(InfeasibleError):
        best(program, program.ece() <= 0, program.rate("refuse", outcome=1) <= 0.1)


def test_requests_that_cannot_be_met_get_plain_errors():
    program, free = Program(COURT, JUDGE), cp.Variable()
    with pytest.raises(InfeasibleError, match="no predictor on this grid"):
        best(program, program.ece() <= 0, program.value() >= 0.9)
    tiny = Utilities(1e-12 * JUDGE.agent, [0, 1])
    mistakes = {
        r"constraints\[0\] is not convex": lambda: best(program, program.smooth_error() >= 0.1),
        "the objective is not convex": lambda: program.solve(cp.Maximize(program.decision_loss())),
        "its attribute power": lambda: cp.Minimize(program.ece(2)),
        "norm inf is not convex": lambda: program.value() - 2 * program.ece(math.inf),
        "no finite optimum": lambda: program.solve(cp.Maximize(free)),
        "cvxpy.Maximize": lambda: program.solve(program.value()),
        "program.rate": lambda: best(program, persuade.rate("convict") <= 0.5),
        "another Program": lambda: best(program, Program(COURT, JUDGE).ece() <= 0),
        "length 2": lambda: program.ece(weights=[1, 1, 1]),
        "over no cases": lambda: program.rate("convict", 1, weights=[1, 0]),
        "outcome must be": lambda: program.rate("convict", 2),
        "at most 300,000 cases times": lambda: Program(np.linspace(0, 1, 10_000), JUDGE),
        "rarer events": lambda: Program([1e-9, 3e-9], JUDGE),
        "one has 1e-12": lambda: Program({1: 1, 0: 1e-12}, JUDGE),
        "has a NaN": lambda: best(program, program.ece() <= math.nan),
        "Parameter with no value": lambda: best(program, program.ece() <= cp.Parameter()),
        "Bound it by <=": lambda: program.ece(2) < 0.1,
        "misses a constraint": lambda: best(program, program.agent_value(utilities=tiny) >= 0),
        "one probability": lambda: Program(Cases(np.eye(3)), JUDGE),
        "among those of the utility": lambda: Program([0.5], IndirectUtility([0], [0.2]), [0.3]),
    }
    for message, request in mistakes.items():
        with pytest.raises(PersuadeError, match=message):
            request()
