"""Counts, dry days, and rows that are not a regular forecast."""

import json
import pickle
from dataclasses import FrozenInstanceError

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

from persuade import PersuadeError, PersuadeWarning, bridge
from persuade.regression import (
    AverageRecalibrator,
    Costs,
    Ensemble,
    Gaussian,
    GaussianLaplace,
    Quantiles,
    decision_loss,
    ece,
    reliability_gap,
    tce,
    tce_surface,
)
from persuade.regression.forecast import Side
from persuade.regression.rows import Labelled

ROWS = 20_000
NOISE = 0.006  # the ECE of this many uniform levels is about 0.002, and below this 99% of the time


def rain(rng, size):
    wet, amount = rng.beta(1, 2, (ROWS, 1)), rng.lognormal(0, 0.5, (ROWS, 1))
    return (rng.random((ROWS, size)) < wet) * rng.gamma(0.8, amount, (ROWS, size))


def counts(rng, size):
    return rng.poisson(rng.lognormal(0, 1, (ROWS, 1)), (ROWS, size))


@pytest.mark.parametrize("members", [10, 50])
@pytest.mark.parametrize("draw", [rain, counts])
def test_a_perfect_ensemble_with_ties_scores_as_one(draw, members):
    draws = draw(np.random.default_rng(0), members + 1)
    assert ece(draws[:, 0], Ensemble(draws[:, 1:])) < NOISE


@pytest.mark.parametrize("draw", [rain, counts])
def test_even_three_members_give_uniform_ranks(draw):
    draws = draw(np.random.default_rng(0), 4)
    levels = Labelled.of(draws[:, 0], Ensemble(draws[:, 1:])).pit
    assert stats.chisquare(np.histogram(levels, 4, (0, 1))[0]).pvalue > 0.01


def test_a_biased_ensemble_with_ties_still_shows_it_and_can_be_recalibrated():
    draws = counts(np.random.default_rng(1), 11)
    y, forecast = draws[:, 0], Ensemble(2 * draws[:, 1:])
    assert ece(y, forecast) > 0.1
    assert ece(y, AverageRecalibrator().fit(forecast, y).transform(forecast)) < 0.03


def test_tied_members_span_one_rank_more_than_their_number():
    labels = np.array([[0.0, 2, 5, 3]])
    forecast = Ensemble([[0, 0, 0, 2]] * 2 + [[0] * 4, [1, 2, 4, 5]])
    low, high = (forecast._level(labels, Side(upper, ranked=True)) for upper in (False, True))
    assert_allclose(5 * low, [[0, 3, 4, 2.5]])
    assert_allclose(5 * high, [[4, 5, 5, 2.5]])


@pytest.mark.parametrize("levels", [[0.1, 0.5, 0.9], [0.05, 0.5, 0.95], [0.25, 0.5, 0.75]])
def test_true_quantiles_of_counts_score_as_continuous_ones_do_or_else_warn(levels):
    rng = np.random.default_rng(0)
    rate = rng.lognormal(0, 1, ROWS)
    y, values = rng.poisson(rate), stats.poisson.ppf(levels, rate[:, None])
    with pytest.warns(PersuadeWarning, match="even a perfect forecaster .* the counts option"):
        plain = ece(y, Quantiles(values, levels))
    forecast = Quantiles(values, levels, counts=True)
    # Interpolation alone gives true quantiles of a normal distribution this much.
    normal = Quantiles(np.tile(stats.norm.ppf(levels), (ROWS, 1)), levels)
    assert ece(y, forecast) < max(ece(rng.normal(size=ROWS), normal), NOISE) < plain
    assert_array_equal(forecast.quantile(np.c_[levels]).T, values)


def test_counts_refuse_other_labels():
    with pytest.raises(PersuadeError, match=r"y must be counts.* y\[1\] is 0.5"):
        ece([1, 0.5], Quantiles([[0, 1]] * 2, [0.1, 0.9], counts=True))


def test_a_row_that_misses_members_is_the_ensemble_of_the_others(assert_valid):
    members = np.random.default_rng(0).normal(size=(6, 5)).round(1)
    members[[0, 2, 2, 2, 5], [0, 1, 3, 4, 2]] = np.nan
    with pytest.raises(PersuadeError, match=r"in 3 of 6 rows, where repair=True would"):
        Ensemble(members)
    masked = np.ma.masked_equal(np.nan_to_num(members, nan=-9999), -9999)
    with pytest.raises(PersuadeError, match="masked"):
        Ensemble(list(masked))
    points, levels = np.c_[np.arange(-30, 30) / 10], np.c_[np.arange(61) / 60]
    for given in members, masked, list(masked), pd.DataFrame(members).astype("Float64"):
        forecast = Ensemble(given, repair=True)
        assert forecast.repaired.tolist() == [True, False, True, False, False, True]
        for row, values in enumerate(members):
            alone = Ensemble([values[~np.isnan(values)]])
            assert_array_equal(forecast.cdf(points)[:, [row]], alone.cdf(points))
            assert_array_equal(forecast[row].quantile(levels), alone.quantile(levels))
    assert_valid(forecast)
    with pytest.raises(PersuadeError, match=r"members\[1\] has 1"):
        Ensemble([[1, 2], [1, np.nan]], repair=True)


def test_crossing_quantiles_are_sorted_if_asked():
    values, levels = np.array([[0.0, 1, 2], [3, 1, 2]]), [0.1, 0.5, 0.9]
    with pytest.raises(PersuadeError, match="in 1 of 2 rows, which repair=True would sort"):
        Quantiles(values, levels)
    forecast = Quantiles(values, levels, repair=True)
    assert forecast.values.tolist() == [[0, 1, 2], [1, 2, 3]]
    assert forecast.repaired.tolist() == [False, True]
    assert values[1, 0] == 3


def test_a_spread_of_0_is_a_point_mass_if_asked(assert_valid):
    with pytest.raises(PersuadeError, match="in 2 of 3 rows, which repair=True would"):
        Gaussian([1, 2, 3], [0, 1, 0])
    with pytest.raises(PersuadeError, match="std must be positive"):
        Gaussian([1], [-1], repair=True)
    normal = Gaussian([1, 2, 3], [0, 1, 0], repair=True)
    mixture = GaussianLaplace(0.25, 1, [0, 1, 0], 2, [0, 0, 1], repair=True)
    assert bridge.exceedance(normal, 1)[0] == normal.cdf(1)[0] == 1
    assert mixture[0].cdf([0.9, 1, 1.9, 2]).tolist() == [0, 0.25, 0.25, 1]
    assert mixture[0].quantile([0, 0.2, 0.3, 1]).tolist() == [1, 1, 2, 2]
    assert_valid(normal)
    assert_valid(mixture)
    y = np.arange(6000.0)  # enough for the compiled loops
    assert decision_loss(y, Gaussian(y, 0, repair=True)) == 0


@pytest.mark.parametrize("metric", [decision_loss, reliability_gap, tce])
def test_one_outlier_does_not_set_the_default_thresholds(metric, simulate):
    y, forecast = simulate(500, 0)
    y[0] = 300
    ranked = np.sort(y)[np.arange(1, 51) * 500 // 51]
    assert metric(y, forecast) == metric(y, forecast, thresholds=ranked)


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
@pytest.mark.parametrize("threshold", [0.7, np.float32(0.7), np.linspace(0, 1, 11)[7]])
def test_a_label_on_a_threshold_reaches_it(dtype, threshold):
    y, costs = np.array([0.7, 0.7, 0.1], dtype), Costs(false_positive=1, false_negative=1)
    for forecast in Gaussian([9, 9, -9], 1), Ensemble(np.c_[y, y]):
        assert decision_loss(y, forecast, thresholds=threshold, costs=costs) == 0
        persuasion = bridge.solve(forecast, y, threshold=threshold, costs=costs, eps=0)
        assert persuasion.solution.value == pytest.approx(1)


def test_a_probability_on_alpha_acts():
    costs = Costs(false_positive=0.9, false_negative=0.3)
    for alpha in 0.3, 0.7 - 0.4:
        forecast = Quantiles([[5, 9]], [0.1 + 0.2, 0.9])
        gap = reliability_gap([6], forecast, thresholds=5, costs=costs, alphas=alpha)
        assert gap == pytest.approx(0.3 * 0.9)


def test_results_are_frozen_and_plain(simulate):
    y, forecast = simulate(200, 0)
    surface = tce_surface(y, forecast, thresholds=[0, 50], alphas=[0.5])
    costs = Costs(false_positive=1, false_negative=1)
    persuasion = bridge.solve(forecast, y, threshold=0, costs=costs, eps=0.01)
    for result in surface, surface.worst, costs, persuasion, bridge.score(persuasion):
        data = json.loads(json.dumps(result.to_dict(), allow_nan=False))
        assert data == pickle.loads(pickle.dumps(result)).to_dict()
        with pytest.raises(AttributeError):
            setattr(result, next(iter(data)), None)
    assert surface.to_dict()["values"] == [[surface.mean], [None]]
    assert persuasion.to_dict()["solution"] == persuasion.solution.to_dict()
    ensemble = Ensemble([[1, 2]])
    with pytest.raises(FrozenInstanceError):
        ensemble.anything = 1
    arrays = surface.values, surface.thresholds, ensemble.values, ensemble[:1].repaired
    assert not any(array.flags.writeable for array in arrays)
