"""Rows that share a date err together, whether the table is sorted by date or by place."""

import numpy as np
import pytest

import persuade
from persuade.regression import Gaussian, ThresholdRecalibrator, crps, pit_histogram

DATES = {"by date": np.arange(2000) // 100, "by place": np.arange(2000) % 20}


def calibrated(dates, seed):
    """Return forecasts that are right on average, and outcomes that share each date's shock."""
    rng = np.random.default_rng(seed)
    forecasts = rng.uniform(0.3, 0.7, len(dates))
    return forecasts, rng.random(len(dates)) < forecasts + rng.uniform(-0.25, 0.25, 20)[dates]


@pytest.mark.parametrize("order", DATES)
def test_shared_shocks_do_not_prove_a_calibrated_rule_wrong(order):
    rule = persuade.Predictor.from_cuts([0.4, 0.6], [0.5], [0.4, 0.6])
    found = [rule.evaluate(*calibrated(DATES[order], seed)) for seed in range(20)]
    assert sum(each.ece_interval[0] > 0 for each in found) <= 1


def test_dates_in_turn_are_found_as_if_they_were_named():
    dates = DATES["by place"]
    forecasts, outcomes = calibrated(dates, 0)
    found, named = (persuade.audit(outcomes, forecasts, clusters=x) for x in (None, dates))
    assert found.performance.bias == named.performance.bias
    rivals = {"a": forecasts, "b": forecasts**2}
    found, named = (persuade.compare(outcomes, rivals, clusters=x) for x in (None, dates))
    assert found.to_dict()["pairs"] == named.to_dict()["pairs"]


def test_a_few_kinds_of_row_in_turn_are_no_excuse():
    rng = np.random.default_rng(0)
    forecasts = rng.uniform(0.3, 0.6, 2000)
    outcomes = rng.random(2000) < forecasts + 0.3 * (np.arange(2000) % 2)
    assert persuade.audit(outcomes, forecasts).miscalibrated


@pytest.mark.parametrize("models", [2, 6])
def test_models_that_each_list_many_events_share_their_clusters(models):
    rng = np.random.default_rng(0)
    y, means = np.tile(rng.normal(size=1200), models), rng.normal(0, 0.3, 1200 * models)
    forecast = Gaussian(means, 1)
    assert pit_histogram(y, forecast).clusters == 1200
    assert persuade.audit(y < 0, forecast.cdf(0), simulations=19).clusters == 1200


@pytest.mark.parametrize(("spread", "decimals"), [(0, 9), (1, 9), (3, 0)])
def test_sorting_numbers_by_outcome_changes_no_verdict(spread, decimals):
    rng = np.random.default_rng(0)
    means = rng.normal(0, spread, 1000)
    y, forecast = rng.normal(means + 0.3).round(decimals), Gaussian(means, 1)
    for order in y.argsort(), y.argsort()[::-1]:
        assert str(pit_histogram(y[order], forecast[order])) == str(pit_histogram(y, forecast))


def test_a_running_total_is_not_taken_for_sorted_rows():
    totals = np.random.default_rng(0).gamma(2, size=510).cumsum()
    assert pit_histogram(totals[10:], Gaussian(totals[:-10] + 20, 4.5)).clusters <= 50
    rng, dates = np.random.default_rng(0), np.arange(20).repeat(50)
    means = rng.normal(totals[dates] + rng.normal(size=20)[dates])
    assert pit_histogram(totals[dates], Gaussian(means, 1.4)).clusters <= 20


def test_copies_of_events_teach_a_recalibrator_no_more_than_the_events():
    rng = np.random.default_rng(0)
    means = rng.normal(size=1200)
    y, forecast = rng.normal(means / 2), Gaussian(means, 1)

    def score(rows):
        fitted = ThresholdRecalibrator().fit(forecast[rows], y[rows])
        return crps(y[200:], fitted.transform(forecast[200:]))

    events = np.arange(200)
    assert score(events.repeat(20)) == score(events) < crps(y[200:], forecast[200:])
    assert score(rng.permutation(events.repeat(rng.geometric(0.05, 200)))) < 1.05 * score(events)
