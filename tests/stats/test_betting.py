"""The bounds, against their exact chance of failing and against the normal approximation."""

import itertools
import math

import numpy as np
import pytest
from scipy import stats

from persuade import Predictor
from persuade.stats.betting import ConditionalMean, OutcomeCounts, sum_upper_bound

NORMS = [1, 1.2, 2, 5, math.inf]
PREDICTOR = Predictor.from_kernel({0.2: 0.4, 0.6: 0.6}, [0.2, 0.7], np.eye(2))


def population(masses, truths):
    masses, truths = np.array(masses), np.array(truths)
    return np.column_stack([masses * (1 - truths), masses * truths])


def counted(predictor, counts, rows):
    expected = population(predictor.masses, predictor.true_probabilities)
    return OutcomeCounts(predictor.predictions, expected, counts, rows)


def true_ece(joint, norm, predictor=PREDICTOR):
    masses = joint.sum(axis=1)
    errors = np.abs(predictor.predictions - joint[:, 1] / masses)
    return errors.max() if norm == math.inf else (masses @ errors**norm) ** (1 / norm)


@pytest.fixture(scope="module")
def every_sample():
    """All the samples of 14 rows, and their chances under truths near the plan and far from it."""
    heads = (head for head in itertools.product(range(15), repeat=3) if sum(head) <= 14)
    samples = np.array([(*head, 14 - sum(head)) for head in heads])
    grid = itertools.product([0.03, 0.4, 0.97], *[np.linspace(0, 1, 11)] * 2)
    joints = [population([mass, 1 - mass], truths) for mass, *truths in grid]
    return samples, [(x, stats.multinomial.pmf(samples, 14, x.ravel())) for x in joints]


@pytest.mark.parametrize("norm", NORMS)
def test_the_exact_chance_of_failing_is_within_the_risk(norm, every_sample):
    rows, risk, payoffs = 14, 0.4, np.array([[0.0, -1.0], [2.0, 5.0]])
    samples, truths = every_sample
    tallies = [counted(PREDICTOR, counts.reshape(2, 2), rows) for counts in samples]
    most = np.array([tally.ece_upper_bound(norm, risk, 0.3) for tally in tallies])
    least = np.array([tally.ece_lower_bound(norm, risk, 0.3) for tally in tallies])
    low, high = np.array([tally.interval(payoffs, risk) for tally in tallies]).T
    worst = np.zeros(3)
    for joint, chances in truths:
        ece, value = true_ece(joint, norm), (joint * payoffs).sum()
        fails = [most < ece - 1e-12, least > ece + 1e-12, (value < low) | (value > high + 1e-12)]
        worst = np.maximum(worst, np.array(fails) @ chances)
    assert (worst <= risk).all()
    assert worst[0] > risk / 10  # so the test could see a bound that is much too small


@pytest.mark.parametrize("norm", NORMS)
def test_the_bounds_hold_the_rows_own_ece_and_close_in_on_it(norm):
    joint = population([0.5, 0.5], [0.25, 0.55])
    ece, widths = true_ece(joint, norm), []
    for rows in (10**2, 10**4, 10**6, 10**9):
        tally = counted(PREDICTOR, rows * joint, rows)
        least, most = tally.ece_lower_bound(norm, 0.05, 0.1), tally.ece_upper_bound(norm, 0.05, 0.1)
        assert least < ece < most
        widths.append(most - least)
    assert widths == sorted(widths, reverse=True)
    assert widths[-1] < 0.03 * ece


def test_the_margin_is_that_of_a_gaussian_tail():
    rows, joint = 10**6, population([0.4, 0.6], [0.2, 0.6])
    brier = 0.4 * 0.16 + 0.6 * (0.24 + 0.01)
    margin = counted(PREDICTOR, rows * joint, rows).ece_upper_bound(1, 0.05, 0.1) - 0.06
    assert margin == pytest.approx(math.sqrt(2 * brier * math.log(20) / rows), rel=0.02)


def test_a_poor_plan_still_closes_in():
    perfect, rows = Predictor.from_kernel([0, 1], [0, 1], np.eye(2)), 10**6
    tally = counted(perfect, rows * population([0.5, 0.5], [0.3, 0.7]), rows)
    assert (
        0.295 < tally.ece_lower_bound(1, 0.05, 0) < 0.3 < tally.ece_upper_bound(1, 0.05, 0) < 0.305
    )


def test_a_prediction_that_got_no_rows_could_be_as_wrong_as_any():
    tally = counted(PREDICTOR, np.array([[800.0, 200.0], [0, 0]]), 1000)
    assert tally.ece_upper_bound(math.inf, 0.05, 0.1) == 0.7


@pytest.mark.parametrize("overlap", [False, True])
def test_a_gap_between_rates_is_bounded_whatever_was_expected(overlap):
    # Two groups of two lines each: the agent passes, or acts. Their rates are 0.3 and 0.25.
    shares = np.array([[0.35], [0.15], [0.375], [0.125]])
    acts, first = np.array([[0.0], [1], [0], [1]]), np.arange(4)[:, None] < 2
    means = [
        ConditionalMean(acts, first),
        ConditionalMean(-acts, first | True if overlap else ~first),
    ]
    truth = 0.025 if overlap else 0.05
    samples = np.random.default_rng(0).multinomial(2000, shares.ravel(), 400)[..., None]
    for expected in (shares[::-1] ** 3, shares):
        bounds = np.array([sum_upper_bound(means, each, expected, 0.2) for each in samples])
        assert np.mean(bounds < truth) <= 0.2
    assert bounds.mean() < truth + 0.06
