import itertools
import math

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import linprog
from scipy.stats import beta

import persuade
from persuade import (
    Cases,
    IndirectUtility,
    PersuadeError,
    Population,
    Prior,
    Utilities,
    verify,
    worst_case,
)

MATCH = [[1, 0], [0, 1]]


def by_brute_force(states, weights, agent, eps, resolution):
    """The least value with one signal for each action and each true probability on a grid."""
    grid = np.unique(np.append(np.linspace(0, 1, 201), states))
    cells = Utilities(agent, np.zeros(len(agent))).cells
    g, cell = grid.repeat(len(cells)), np.tile(np.arange(len(cells)), len(grid))
    values = cells.agent[cell, 0] * (1 - g) + cells.agent[cell, 1] * g
    errors = np.abs(g - g.clip(cells.lo[cell], cells.hi[cell]))
    mean = weights @ states
    rows = [*np.maximum(g - grid[:, None], 0), errors, -((g - mean) ** 2)]
    limits = [*(np.maximum(states - grid[:, None], 0) @ weights), eps]
    limits.append(-resolution * weights @ (states - mean) ** 2)
    return linprog(values, rows, limits, [np.ones(len(g)), g], [1, mean]).fun


@pytest.mark.parametrize("seed", range(6))
def test_against_a_plain_linear_program(seed):
    rng = np.random.default_rng(seed)
    states, weights = rng.integers(0, 21, 6) / 20, rng.dirichlet(np.ones(6))
    agent = Utilities.from_thresholds([0.3, 0.65], [0, 0, 0]).agent
    eps, resolution = rng.choice([0, 0.01, 0.05]), rng.choice([0, 0.6, 0.9])
    worst = worst_case(Prior(states, weights), agent, eps, min_resolution=resolution)
    on_grid = by_brute_force(states, weights, agent, eps, resolution)
    assert on_grid - 2e-5 < worst.agent_value < on_grid + 1e-8
    assert worst.value == pytest.approx(-worst.agent_value)
    assert verify(worst)


def test_calibration_alone_promises_nothing():
    worst = worst_case([0.1, 0.3, 0.9], MATCH, 0)
    assert worst.agent_value == pytest.approx(1 - 1.3 / 3)
    assert (worst.truthful_value, worst.loss_share) == pytest.approx((2.5 / 3, 1))
    assert "100% of what the truthful forecast is worth" in str(worst)


def test_full_resolution_with_no_error_is_the_truth():
    assert worst_case([0.1, 0.3, 0.9], MATCH, 0, min_resolution=1).loss == pytest.approx(0)


@pytest.mark.parametrize("norm", [1, 2, math.inf])
@pytest.mark.parametrize("prior", [np.linspace(0, 1, 40) ** 2, np.arange(5000) / 5000, beta(2, 3)])
def test_a_floor_on_resolution_is_met_and_certified(prior, norm):
    worst = worst_case(prior, 0.4, 0.02, norm, 0.9)
    predictor, states = worst.predictor, Prior(prior)
    assert len({f"{q:.13g}" for q in predictor.predictions}) == len(predictor.predictions)
    kept = predictor.masses @ (predictor.true_probabilities - states.mean) ** 2
    assert kept >= (0.9 - 1e-7) * states.weights @ (states.states - states.mean) ** 2
    assert verify(worst), verify(worst)
    assert worst.loss < worst_case(prior, 0.4, 0.02, norm).loss


def test_every_form_of_an_agent_agrees():
    prior, utilities = np.linspace(0, 1, 9), Utilities.from_thresholds([0.3], [5, -7])
    forms = [0.3, utilities, utilities.agent, Population([utilities, utilities])]
    values = [worst_case(prior, agent, 0.03).agent_value for agent in forms]
    assert values == pytest.approx([values[0]] * 4)
    crowd = Population([utilities, Utilities(MATCH, [0, 1])], shares=[3, 1])
    assert verify(worst_case(prior, crowd, 0.03, min_resolution=0.8))


@pytest.mark.parametrize("extra", [[0.5, 0.5], [-9, 1]])
def test_an_action_that_is_best_at_one_point_cannot_fake_resolution(extra):
    prior = np.linspace(0, 1, 21)
    worst = worst_case(prior, [*MATCH, extra], 0.1, min_resolution=0.9)
    assert verify(worst)
    assert worst.loss == pytest.approx(worst_case(prior, MATCH, 0.1, min_resolution=0.9).loss)


def test_a_forecast_that_is_worth_nothing():
    assert worst_case([0.1, 0.2], 0.5, 0).loss_share == 0
    harmed = worst_case([0.1, 0.2], 0.5, 0.1)
    assert (harmed.worth, harmed.loss_share) == (0, math.inf)
    assert "worth nothing" in str(harmed)


def test_it_can_be_saved(tmp_path):
    worst = worst_case(beta(2, 3), MATCH, 0.02, min_resolution=0.9)
    persuade.save(worst, tmp_path / "worst.json")
    assert verify(persuade.load(tmp_path / "worst.json"))


def test_support(binary_data):
    table = binary_data("support2")
    prior = Prior.from_scores(table.model, table.outcome)
    shares = [worst_case(prior, 0.5, 0.02, min_resolution=r).loss_share for r in (0, 0.9)]
    assert np.round(shares, 2).tolist() == [1.21, 0.47]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"agent": None}, "agent must be a threshold"),
        ({"agent": IndirectUtility([0], [0.5])}, "has no agent"),
        ({"agent": 45}, "threshold must be at least 0 and at most 1, but is 45"),
        ({"agent": [0.3, 0.6]}, r"agent must have shape \(actions, 2\)"),
        ({"min_resolution": 90}, "min_resolution must be .* but is 90"),
        ({"prior": beta(2, 2), "min_resolution": 1}, "at most 0.99999"),
    ],
)
def test_bad_input(arguments, message):
    with pytest.raises(PersuadeError, match=message):
        worst_case(**{"prior": [0.2, 0.8], "agent": MATCH, "eps": 0.01, **arguments})


def test_two_named_outcomes_in_another_order_are_refused():
    judge = persuade.Utilities([[1, 0], [0, 3]], [0, 1], outcomes=["innocent", "guilty"])
    table = pd.DataFrame({"innocent": [0.9, 0.2], "guilty": [0.1, 0.8]})
    worst = persuade.worst_case(persuade.Cases(table), judge, 0.05)
    assert worst.problem.utilities.outcomes == judge.outcomes
    with pytest.raises(persuade.PersuadeError, match="must be in the order"):
        persuade.worst_case(persuade.Cases(table[["guilty", "innocent"]]), judge, 0.05)


def test_each_group_keeps_its_own_resolution():
    p = np.random.default_rng(0).beta(2, 2, 1000)
    agent, options = [[1, 0], [0.5, 0.5], [0, 1]], {"eps": 0.01, "min_resolution": 0.8}
    worst = worst_case(Cases(p, groups=np.arange(1000) % 2), agent, **options)
    alone = [worst_case(p[group::2], agent, **options) for group in (0, 1)]
    assert worst.agent_value == pytest.approx(np.mean([each.agent_value for each in alone]))
    assert worst.tol == alone[0].tol
    assert verify(worst).ok


def test_a_constraint_may_name_an_outcome_of_an_agent_of_thresholds():
    agent = Utilities.from_thresholds([0.5], [0, 1], ["no", "lend"], outcomes=["bad", "good"])
    named, numbered = ([persuade.rate("lend", outcome=x) <= 0.3] for x in ("bad", 0))
    plain = Utilities.from_thresholds([0.5], [0, 1], ["no", "lend"])
    expected = worst_case([0.2, 0.8], plain, 0.05, constraints=numbered).loss
    assert worst_case([0.2, 0.8], agent, 0.05, constraints=named).loss == pytest.approx(expected)


def on_a_grid(states, weights, thresholds, grid, eps):
    """The least value over every rule on the grid, and every action on each threshold."""
    states, values = np.array(states), []
    errors = (weights * (states - grid[:, None]))[:, None] * np.eye(len(grid))[..., None]
    errors, sizes = errors.reshape(len(grid), -1), -np.eye(len(grid))
    rows = np.block([[errors, sizes], [-errors, sizes], [0 * errors[0], np.ones(len(grid))]])
    whole = np.hstack([np.tile(np.eye(len(states)), len(grid)), np.zeros((len(states), len(grid)))])
    for rules in itertools.product([np.greater, np.greater_equal], repeat=len(thresholds)):
        steps = zip(rules, thresholds, strict=True)
        paid = sum(np.outer(acts(grid, t), weights * (states - t)) for acts, t in steps)
        costs, limits = np.append(paid, 0 * grid), [0] * 2 * len(grid) + [eps]
        values.append(linprog(costs, rows, limits, whole, np.ones(len(states))).fun)
    return min(values)


@pytest.mark.parametrize("thresholds", [[0.5], [0.3, 0.7], [0, 0.45, 0.6], [0.4, 0.4, 1]])
@pytest.mark.parametrize("form", ["thresholds", "payoffs", "population"])
def test_a_rounded_forecast_may_sit_on_a_threshold(thresholds, form):
    rng, count = np.random.default_rng(len(form)), len(thresholds)
    states, weights, grid = rng.random(5), rng.dirichlet(np.ones(5)), np.arange(11) / 10
    agent, limit = Utilities.from_thresholds(thresholds, [0] * (count + 1)), {"decimals": 1}
    if form == "payoffs":
        agent, limit = agent.agent[::-1], {"predictions": grid}
    if form == "population":
        agent = Population([Utilities([[0, 0], [-t, 1 - t]], [0, 0]) for t in thresholds])
    worst = worst_case(Prior(states, weights), agent, 0.05, **limit)
    least = on_a_grid(states, weights, thresholds, grid, 0.05)
    assert -worst.value * (count if form == "population" else 1) == pytest.approx(least, abs=1e-9)
    assert set(worst.predictor.predictions) <= set(grid)
    assert verify(worst)


def test_a_threshold_that_is_just_within_reach_is_published(tmp_path):
    worst = worst_case([0.25], 0.5, 0.25, math.inf, decimals=1)
    assert (worst.predictor.predictions.tolist(), worst.loss) == ([0.5], 0.25)
    assert worst.headline().endswith("can fall to -0.25.")
    persuade.save(worst, tmp_path / "worst.json")
    assert verify(persuade.load(tmp_path / "worst.json"))
    assert worst_case([0.5], 0.5, 0, predictions=[0.5]).loss == 0


def test_a_refusal_states_no_limit_that_holds_for_only_one_way_to_break_a_tie():
    # An agent that acts on 0.5 can be made to act more often than one that passes there.
    with pytest.raises(PersuadeError, match=r"however the agent breaks ties$"):
        worst_case([0.2, 0.5], 0.5, 0.01, decimals=1, constraints=["rate('act') >= 0.9"])


def test_ties_that_cannot_all_be_tried_are_refused():
    agent = Utilities.from_thresholds(np.arange(1, 12) / 100, [0] * 12)
    with pytest.raises(PersuadeError, match=r"are the agent's thresholds: 11.*Leave out decimals"):
        worst_case([0.2, 0.8], agent, 0.05, decimals=2)
    rows = [[0.5, 0.5, 0], [0.2, 0.2, 0.6]]
    with pytest.raises(PersuadeError, match="none of a worst case's predictions may be a tie"):
        worst_case(Cases(rows), np.eye(3), 0.5, predictions=rows)
