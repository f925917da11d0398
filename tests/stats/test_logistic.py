import numpy as np
import pytest
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

from persuade.stats.estimates import log_odds, logistic_regression


def with_intercept(x):
    return np.column_stack([np.ones(len(x)), x])


@pytest.mark.parametrize("seed", range(2))
def test_weighted_fit_agrees_with_scikit_learn(seed):
    rng = np.random.default_rng(seed)
    x, weights = rng.normal(-2, 2, 400), rng.exponential(size=400)
    y = rng.random(400) < expit(0.4 + 1.3 * x)
    coefficients, _ = logistic_regression(with_intercept(x), weights * y, weights)
    peer = LogisticRegression(C=1e12, tol=1e-12).fit(x[:, None], y, sample_weight=weights)
    assert coefficients == pytest.approx([peer.intercept_[0], peer.coef_[0, 0]], abs=1e-5)


def test_two_by_two_table_gives_the_odds_ratio_and_woolfs_variance():
    columns = with_intercept([0.0, 1.0])
    coefficients, covariance = logistic_regression(
        columns, np.array([10.0, 30.0]), np.array([50.0, 45.0])
    )
    woolf = 1 / 10 + 1 / 40 + 1 / 30 + 1 / 15
    assert coefficients[1] == pytest.approx(np.log(8))
    assert covariance[1, 1] == pytest.approx(woolf)


def test_an_offset_far_from_the_truth_is_undone():
    offset = log_odds(np.zeros(1))
    coefficients, _ = logistic_regression(
        np.ones((1, 1)), np.array([9.0]), np.array([10.0]), offset
    )
    assert coefficients[0] + offset[0] == pytest.approx(np.log(9))


@pytest.mark.parametrize(
    ("x", "y"),
    [
        ([1, 2, 3, 4], [0, 0, 1, 1]),
        ([1, 2, 2, 4], [0, 0, 1, 1]),
        ([1, 2, 3, 4], [0, 0, 0, 0]),
        ([1, 2, 3, 4], [1, 1, 1, 1]),
        ([2, 2, 2, 2], [0, 1, 0, 1]),
        ([0, 0, 0, 0], [0, 1, 0, 1]),
    ],
)
def test_no_finite_maximum_gives_none(x, y):
    assert logistic_regression(with_intercept(x), np.array(y, float), np.ones(4)) is None
