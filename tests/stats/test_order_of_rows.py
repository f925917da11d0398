"""Rows that share a date err together, whether the table is sorted by date or by place."""

import numpy as np
import pytest

import persuade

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
