import numpy as np
import pytest
from scipy import stats
from scipy.optimize import linprog
from sklearn.isotonic import IsotonicRegression

import persuade
from persuade import PersuadeError, Predictor, Prior
from persuade.metrics import ece, informativeness_gap
from persuade.metrics.gap import GainDifference
from persuade.stats.sample import Sample

JUDGE = persuade.Utilities.from_thresholds([0.5], [0, 1])


def best_task(y, a, b, weights):
    """The gap by its definition: choose two payoffs for the action taken at each forecast."""
    values, taken = np.unique([a, b], return_inverse=True)
    count, objective = len(values), np.zeros((len(values), 2))
    for actions, sign in zip(taken.reshape(2, -1), (1, -1), strict=True):
        np.add.at(objective, (actions, y), sign * weights / weights.sum())
    eye = np.eye(count)
    no_better_action = [
        np.outer(other - own, [1 - q, q]).ravel()
        for q, own in zip(values, eye, strict=True)
        for other in eye
    ]
    slopes = np.kron(eye, [-1, 1])
    limits = np.r_[np.zeros(count**2), np.ones(2 * count)]
    rows = np.vstack([no_better_action, slopes, -slopes])
    return -linprog(-objective.ravel(), rows, limits, bounds=(None, None)).fun


def tied_rows(seed):
    rng = np.random.default_rng(seed)
    rows, levels = rng.integers(1, 40), np.r_[0, 1, rng.random(rng.integers(1, 7))]
    a, b = rng.choice(levels, (2, rows))
    weights = np.r_[1.0, rng.integers(0, 4, rows - 1) * rng.random(rows - 1)] if seed % 2 else None
    return (rng.random(rows) < a).astype(int), a, b, weights


def test_it_is_the_optimum_of_a_linear_program_over_all_tasks():
    for seed in range(200):
        y, a, b, weights = tied_rows(seed)
        expected = best_task(y, a, b, np.ones(len(y)) if weights is None else weights)
        assert informativeness_gap(y, a, b, weights).value == pytest.approx(expected, abs=1e-9)


def test_the_agent_that_it_names_gains_that_much():
    for seed in range(100):
        y, a, b, weights = tied_rows(seed)
        gap = informativeness_gap(y, a, b, weights)
        if gap.value:
            acts = np.greater_equal if gap.ties == "act" else np.greater
            gains = (y - gap.threshold) * (1.0 * acts(a, gap.threshold) - acts(b, gap.threshold))
            assert 2 * np.average(gains, weights=weights) == pytest.approx(float(gap))
        else:
            assert gap.to_dict() == {"value": 0, "threshold": None, "ties": None}


def test_recalibration_is_never_beaten_and_gains_at_most_twice_the_ece():
    for seed in range(100):
        y, _, q, weights = tied_rows(seed)
        w = np.ones(len(y)) if weights is None else weights + 0.01
        entry = np.unique(q, return_inverse=True)[1]
        by_value = (np.bincount(entry, w * y) / np.bincount(entry, w))[entry]
        for better in by_value, IsotonicRegression().fit_transform(q, y, sample_weight=w):
            assert informativeness_gap(y, q, better, w).value == 0
            assert informativeness_gap(y, better, q, w).value <= 2 * ece(y, q, weights=w) + 1e-12


# Each row is a state of the world: its mass, its chance of outcome 1, and what A and B say.
@pytest.mark.parametrize(
    ("states", "expected"),
    [
        ([(0.7, 0, 0, 0.3), (0.3, 1, 1, 0.3)], (21 / 50, 0)),
        ([(2, 0, 0, 0.25), (2, 0.5, 0.75, 0.25), (2, 1, 0.75, 1)], (1 / 6, 1 / 6)),
        ([(1, 0.5, 0.5, 0.8)], (3 / 5, 0)),
        ([(0.3, 0, 0, 0), (0.7, 3 / 7, 3 / 7, 0.5)], (1 / 10, 0)),
        ([(0.5, 0.2, 0.2, 0.5), (0.5, 0.8, 0.5, 0.8)], (3 / 10, 3 / 10)),
    ],
)
def test_exact_values(states, expected):
    mass, chance, a, b = np.repeat(states, 2, axis=0).T
    y = np.tile([0, 1], len(states))
    weights = mass * np.where(y, chance, 1 - chance)
    found = [informativeness_gap(y, *pair, weights).value for pair in ((a, b), (b, a))]
    assert found == pytest.approx(expected, abs=1e-15)


@pytest.mark.parametrize(
    ("name", "a", "b", "expected"),
    [
        ("niamey", "Logistic", "ENS", (0.2107023, 0.0434783)),
        ("support2", "model", "physician", (0.0189240, 0.0096531)),
    ],
)
def test_real_forecasts(binary_data, name, a, b, expected):
    data = binary_data(name).dropna()
    found = [informativeness_gap(data.outcome, data[x], data[z]).value for x, z in ((a, b), (b, a))]
    assert found == pytest.approx(expected, abs=5e-8)


@pytest.mark.parametrize("other", [0.1 + 0.2, np.float32(0.3)])
def test_no_threshold_separates_forecasts_that_differ_by_rounding(other):
    assert informativeness_gap([1, 1], [other] * 2, [0.3] * 2).value == 0


def test_negative_zero_strides_and_tiny_numbers_sort_as_numbers():
    table = np.array([[-0.0, 0.0], [1e-310, 0.0], [0.0, -0.0]])
    gap = informativeness_gap([0, 1, 0], table[:, 0], table[:, 1])
    assert (gap.value, gap.threshold, gap.ties) == (pytest.approx(2 / 3), 0, "pass")


def test_predictors_agree_with_the_rows_that_they_would_give():
    prior = Prior([0.1, 0.4, 0.6, 0.9], [4, 3, 2, 1])
    one, other = (persuade.solve(prior, JUDGE, eps) for eps in (0, 0.04))
    first, second = (each.predictor.kernel(prior.states) for each in (one, other))
    chances = np.array([1 - prior.states, prior.states]) * prior.weights
    joint = np.einsum("ys,sa,sb->ysab", chances, first, second)
    y, state, i, j = np.indices(joint.shape).reshape(4, -1)
    rows = {0: prior.states[state], 1: one.predictor.predictions[i]}
    rows[2] = other.predictor.predictions[j]
    given = {0: prior, 1: one, 2: other.predictor}
    for a, b in np.ndindex(3, 3):
        expected = informativeness_gap(y, rows[a], rows[b], joint.ravel()).value
        assert informativeness_gap(prior, given[a], given[b]).value == pytest.approx(expected)


def test_the_truth_of_a_continuous_prior():
    # Everyone is told 0.6. An agent with that threshold who acts gets -0.1; the truth gives 0.08.
    prior = Prior(stats.uniform())
    solution = persuade.solve(prior, persuade.Utilities.from_thresholds([0.6], [0, 1]), 0.1)
    gap = informativeness_gap(prior, prior, solution)
    [told] = solution.predictor.predictions  # just above 0.6, to stay there as a float32
    assert told == pytest.approx(0.6, rel=2e-7)
    assert (gap.value, gap.threshold) == pytest.approx((told**2, told), abs=1e-8)
    assert informativeness_gap(prior, solution, prior).value == 0


def test_a_predictor_is_counted_under_the_given_prior_and_not_its_own():
    rule = Predictor.from_cuts([0, 1], [0.5], [0.1, 0.9])
    states, outcomes, weights = [0.4, 0.4, 0.6, 0.6], [0, 1, 0, 1], [0.6, 0.4, 0.4, 0.6]
    expected = best_task(np.array(outcomes), states, [0.1, 0.1, 0.9, 0.9], np.array(weights) / 2)
    assert informativeness_gap(states, states, rule).value == pytest.approx(expected)


SOLVED = persuade.solve([0, 1], JUDGE, 0)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([0, 1], [0.5], [0.5, 0.5]), "a has 1"),
        (([0, 1], [0.5, 0.5], [0.5, np.nan]), r"b\[1\] is nan"),
        (([0, 2], [0.5, 0.5], [0.5, 0.5]), "0 or 1"),
        ((stats.uniform(), stats.beta(5, 5), SOLVED), "a must be a Predictor, a Solution or the"),
        (([0, 1], SOLVED, [0.2, 0.7]), "b must be a Predictor, a Solution or the prior"),
        (([0, 1], SOLVED, SOLVED, [1, 2]), "weights must be None"),
    ],
)
def test_mistakes_are_named(arguments, message):
    with pytest.raises(PersuadeError, match=message):
        informativeness_gap(*arguments)


@pytest.mark.parametrize(("rows", "decimals"), [(64, 9), (128, 9), (40_000, 9), (40_000, 2)])
def test_counting_rows_agrees_with_summing_tables(rows, decimals):
    rng = np.random.default_rng(rows)
    a, b = (rng.random((2, rows)) * [[0.5], [0.3]] + [[0], [0.6]]).round(decimals)
    y = 1.0 * (rng.random(rows) < a)
    for weights in None, rng.random(rows):
        tables = (Sample.of(y, q, weights).table for q in (a, b))
        expected = GainDifference.of_tables(*tables).gap().to_dict()
        assert informativeness_gap(y, a, b, weights).to_dict() == pytest.approx(expected)
