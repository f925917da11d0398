import numpy as np
import pytest
from scipy import stats

from persuade import read_forecasts
from persuade.regression import Costs, Gaussian, ThresholdRecalibrator
from persuade.regression.scores import scorecard

COSTS = Costs(false_positive=1, false_negative=3)


def test_the_interval_for_the_loss_is_the_paired_t_interval_when_each_row_is_a_group():
    rng = np.random.default_rng(0)
    y, means = rng.normal(size=40), rng.normal(size=(2, 40))
    found = scorecard(y, [Gaussian(m, 1) for m in means], None, None, [0], COSTS)
    change = found.changes["decision_loss"]
    acts = stats.norm.cdf(0, means) <= 0.75
    before, after = 1 * (acts & (y < 0)) + 3 * (~acts & (y >= 0))
    expected = stats.ttest_rel(after, before).confidence_interval(0.95)
    assert (change.low, change.high) == pytest.approx(tuple(expected))


def test_two_equally_good_forecasts_are_seldom_told_apart():
    rng, claims = np.random.default_rng(0), []
    for _ in range(60):
        centre = rng.normal(size=300)
        forecasts = [Gaussian(rng.normal(centre, 0.5), 0.8) for _ in range(2)]
        result = scorecard(rng.normal(centre), forecasts, None, None, [0], COSTS)
        claims.append([not c.low <= 0 <= c.high for c in result.changes.values()])
    assert np.sum(claims, axis=0).max() <= stats.binom.ppf(0.99, 60, 0.05)


def test_thresholds_in_a_column_are_named_when_no_outcome_reaches_them():
    found = scorecard(np.arange(3.0), [Gaussian([0, 1, 2], 1)], None, None, [[1], [9]], COSTS)
    assert "Every outcome is on one side of 9." in found.notes


def test_a_true_forecast_gains_nothing_from_rows_that_repeat_those_held_out(tmp_path):
    rng, path = np.random.default_rng(0), tmp_path / "repeats.csv"
    mean = rng.normal(size=60)
    rows = rng.permutation(np.c_[mean, np.ones(60), rng.normal(mean)].repeat(20, axis=0))
    np.savetxt(path, rows, delimiter=",", header="mean,std,sold", comments="")
    _, scores = read_forecasts(path, outcome="sold").recalibrate(ThresholdRecalibrator())
    assert (scores.rows, scores.pit.clusters) == (400, 20)
    assert scores.changes["crps"].value == 0
