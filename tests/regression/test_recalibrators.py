import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import norm, poisson, rankdata

from persuade import PersuadeError, PersuadeWarning, read_forecasts
from persuade.regression import (
    AverageRecalibrator,
    DistributionRecalibrator,
    Gaussian,
    GaussianLaplace,
    ThresholdRecalibrator,
    crps,
    decision_surface,
    ece,
    tce,
)

RECALIBRATORS = {
    "average": AverageRecalibrator,
    "distribution": lambda: DistributionRecalibrator(bins=3),
    "threshold": ThresholdRecalibrator,
    "paper": lambda: ThresholdRecalibrator(method="paper", rounds=4, min_rows=50),
}


@pytest.fixture(params=RECALIBRATORS)
def recalibrator(request):
    return RECALIBRATORS[request.param]()


def held_out(recalibrator, calibration, test):
    """Return the gap, loss and TCE on the test rows, recalibrated unless by None."""
    y, forecast = test
    if recalibrator is not None:
        forecast = recalibrator.fit(*calibration[::-1]).transform(forecast)
    found = decision_surface(y, forecast)
    return np.array([found.gap.mean(), found.loss.mean(), tce(y, forecast)])


@pytest.mark.parametrize("decimals", [0, 9])
def test_the_output_is_always_a_cdf(recalibrator, family, decimals, simulate, assert_valid):
    y, source = simulate(300, 0)
    recalibrator.fit(family(source.mean, source.std), y.round(decimals))
    # Two of these lie far outside the calibration rows, and one is all but certain.
    mean, std = np.array([-1, 0, 0.3, 2, -8, 8]), np.array([0.5, 1, 1e-3, 0.4, 0.1, 0.1])
    assert_valid(recalibrator.transform(family(mean, std)), family(mean, std))


def test_levels_of_exactly_0_and_1(recalibrator, simulate, assert_valid):
    y, source = simulate(400, 1)
    forecast = Gaussian(source.mean, source.std / 50)
    assert {0, 1} <= set(forecast.cdf(y))
    assert_valid(recalibrator.fit(forecast, y).transform(forecast[:5]), forecast[:5])


def test_a_recalibrated_forecast_can_be_recalibrated(recalibrator, simulate, assert_valid):
    y, forecast = simulate(400, 2)
    once = ThresholdRecalibrator().fit(forecast[:100], y[:100]).transform(forecast)
    assert_valid(recalibrator.fit(once, y).transform(once)[:5])


@pytest.mark.parametrize("decimals", [0, 9])
def test_units_do_not_matter(recalibrator, decimals, simulate):
    y, forecast = simulate(500, 3)
    y, points = y.round(decimals), np.linspace(-3.1, 3.1, 8)[:, None]
    expected = recalibrator.fit(forecast, y).transform(forecast).cdf(points)
    converted = Gaussian(forecast.mean * 1e-6 + 1e-4, forecast.std * 1e-6)
    found = recalibrator.fit(converted, y * 1e-6 + 1e-4).transform(converted)
    assert_allclose(found.cdf(points * 1e-6 + 1e-4), expected, atol=1e-7)


def test_a_row_does_not_depend_on_the_others(recalibrator, simulate):
    recalibrator.fit(*simulate(500, 4)[::-1])
    y, forecast = simulate(20_000, 5)  # two blocks, and compiled loops
    rows = [0, 9_999, 19_999]
    together = recalibrator.transform(forecast).cdf(y)[rows]
    assert_allclose(recalibrator.transform(forecast[rows]).cdf(y[rows]), together, atol=1e-12)


def test_the_average_map_by_hand():
    forecast = Gaussian(np.zeros(4), 1)
    y = forecast.quantile([0.1, 0.2, 0.2, 0.6])
    recalibrated = AverageRecalibrator().fit(forecast, y).transform(forecast)
    assert_allclose(recalibrated.cdf(y), np.array([1, 2.5, 2.5, 4]) / 6)
    assert_allclose(recalibrated.cdf(forecast.quantile(0.8)), 5 / 6)


def test_the_average_map_of_many_rows_is_small_and_still_calibrates(simulate):
    y, forecast = simulate(50_000, 6)
    recalibrator = AverageRecalibrator().fit(forecast, y)
    assert len(recalibrator.state_.knots) < 5000
    assert ece(y, recalibrator.transform(forecast)) < 1e-4


def test_distribution_does_not_mind_whether_a_default_scale_is_written():
    mean, noise = np.random.default_rng(0).normal(size=(2, 200))
    recalibrator = DistributionRecalibrator(bins=3).fit(norm(mean, 1), mean + 2 * noise)
    short, full = (recalibrator.transform(f).cdf(0.4) for f in (norm(mean), norm(mean, 1)))
    assert_array_equal(short, full)


def test_distribution_stores_only_occupied_cells_and_leaves_the_others():
    rng = np.random.default_rng(7)
    forecast = GaussianLaplace(*rng.uniform(0.1, 0.9, (5, 60)))
    recalibrator = DistributionRecalibrator().fit(forecast, rng.normal(size=60))
    assert len(recalibrator.state_.maps) == 60
    assert np.all(recalibrator.transform(forecast).cdf(0.4) != forecast.cdf(0.4))
    others = GaussianLaplace(*rng.uniform(0, 1, (5, 60)))
    assert_array_equal(recalibrator.transform(others).cdf(0.4), others.cdf(0.4))
    with pytest.raises(PersuadeError, match="fitted on forecasts with parameters"):
        recalibrator.transform(Gaussian(0, 1))


def test_the_paper_method_matches_the_pseudocode(simulate):
    y, forecast = simulate(300, 8)
    thresholds, alphas = np.linspace(*np.quantile(y, [0.2, 0.8]), 50), np.linspace(0.05, 0.95, 20)
    table, pit = forecast.cdf(thresholds[:, None]), forecast.cdf(y)

    def error(low):
        sides = np.sort(pit[low]), np.sort(pit[~low])
        if min(map(len, sides)) < 60:
            return 0
        return sum(np.abs(u - np.linspace(0, 1, len(u))).mean() for u in sides)

    for _ in range(3):
        low = max((p <= alpha for p in table for alpha in alphas), key=error)
        for side in low, ~low:
            u = np.sort(pit[side])
            knots = np.r_[0, u, 1], np.r_[0, rankdata(u) / (len(u) + 2), 1]
            table[:, side], pit[side] = (np.interp(v[..., side], *knots) for v in (table, pit))
    recalibrator = ThresholdRecalibrator(method="paper", rounds=3, min_rows=60).fit(forecast, y)
    assert_allclose(recalibrator.transform(forecast).cdf(thresholds[:, None]), table, atol=1e-9)


@pytest.mark.parametrize(
    ("make", "expected", "tolerance"),
    [
        (AverageRecalibrator, [0.1666, 0.5242, 0.1122], 1e-3),
        (DistributionRecalibrator, [0.054, 0.514, 0.075], 0.01),
        (ThresholdRecalibrator.paper, [0.041, 0.504, 0.060], 0.15),  # moves with tie-breaking
    ],
)
def test_reference_values_on_protein(real_forecasts, make, expected, tolerance):
    splits = [real_forecasts("protein", split) for split in ("calibration", "test")]
    assert_allclose(held_out(make(), *splits), expected, rtol=tolerance)


def test_the_default_beats_the_paper_on_real_data(real_forecasts):
    ratios = []
    for name in "energy", "crime":
        splits = [real_forecasts(name, split) for split in ("calibration", "test")]
        paper = held_out(ThresholdRecalibrator.paper(), *splits)
        ratios.append(held_out(ThresholdRecalibrator(), *splits) / paper)
    assert np.all(np.exp(np.log(ratios).mean(axis=0)) <= [0.8, 1.02, 1])


def test_the_default_does_not_harm_a_calibrated_forecaster(simulate):
    tests = [simulate(1000, 99 + seed, calibrated=True) for seed in range(12)]
    before = [held_out(None, None, test) for test in tests]
    for rows in 100, 1500:
        splits = ((simulate(rows, seed, calibrated=True), test) for seed, test in enumerate(tests))
        after = [held_out(ThresholdRecalibrator(), *each) for each in splits]
        assert np.all(np.mean(after, axis=0) - np.mean(before, axis=0) < np.std(before, axis=0))


def test_the_default_leaves_calibrated_counts_alone():
    """With few thresholds, cross-validation is more easily fooled."""
    changed = 0
    for seed in range(20):
        rng = np.random.default_rng(seed)
        forecast = poisson(rng.lognormal(-0.5, 0.7, 100))
        state = ThresholdRecalibrator().fit(forecast, forecast.rvs(random_state=rng)).state_
        changed += bool(state.splits) or state.curves.shifts.any()
    assert changed <= 2


def test_splits_are_sought_on_a_subsample_of_many_rows(simulate, monkeypatch):
    monkeypatch.setattr("persuade.regression.threshold._SPLIT_ROWS", 1000)
    y, forecast = simulate(3000, 16, spread=0.01)
    order = np.argsort(y)  # so that the first rows would not do
    splits = (y[order], forecast[order]), simulate(3000, 17, spread=0.01)
    assert held_out(ThresholdRecalibrator(), *splits)[2] < 0.4 * held_out(None, *splits)[2]


@pytest.mark.parametrize(("rows", "spread", "share"), [(100, 0.6, 0.7), (2000, 0.01, 0.3)])
def test_the_default_works_on_few_rows_and_on_sharp_forecasts(simulate, rows, spread, share):
    for seed in range(2):
        splits = simulate(rows, seed, spread=spread), simulate(3000, 9, spread=spread)
        gap, loss, error = held_out(ThresholdRecalibrator(), *splits) / held_out(None, *splits)
        assert max(gap, loss) < 1
        assert error < share


def test_a_common_label_gets_its_point_mass(simulate):
    (y, forecast), (new_y, new) = (simulate(3000, seed, calibrated=True) for seed in (10, 11))
    recalibrated = ThresholdRecalibrator().fit(forecast, y.clip(min=0)).transform(new)
    jump = recalibrated.cdf(0) - recalibrated.cdf(-1e-12)
    assert np.abs(jump - new.cdf(0)).mean() < 0.04
    assert ece(new_y.clip(min=0), recalibrated) < 0.02


def test_surprises_in_small_places_do_not_lower_a_large_ones_quantiles(data_folder):
    hub = read_forecasts(
        data_folder / "hub" / "flu_forecasts.csv.gz",
        outcomes=data_folder / "hub" / "flu_outcomes.csv",
        outcome="admissions",
        where="model_id=FluSight-baseline",
    )
    mended = ThresholdRecalibrator().fit(hub.forecast, hub.y).transform(hub.forecast)
    nation = hub.labels["location"] == "US"
    # The nation has thousands of admissions every week, and a few small places fell to 100.
    assert mended.quantile(0.025)[nation].min() > hub.y[nation].min() / 4
    assert crps(hub.y, mended, levels=[0.05]) < 0.8 * crps(hub.y, hub.forecast, levels=[0.05])


def test_the_users_thresholds_are_calibrated_directly(simulate):
    y, forecast = simulate(500, 12)
    state = ThresholdRecalibrator(thresholds=0.123).fit(forecast, y).state_
    assert 0.123 in state.curves.thresholds


def test_the_paper_method_says_when_it_does_nothing(simulate):
    y, forecast = simulate(401, 13)
    with pytest.warns(PersuadeWarning, match="no split of the 401 rows has 201") as caught:
        recalibrator = ThresholdRecalibrator.paper().fit(forecast, y)
    assert caught[0].filename == __file__
    assert_array_equal(recalibrator.transform(forecast).cdf(y), forecast.cdf(y))


def test_bad_input_names_its_cause(recalibrator, simulate):
    y, forecast = simulate(100, 14)
    with pytest.raises(PersuadeError, match="not fitted"):
        recalibrator.transform(forecast)
    with pytest.raises(PersuadeError, match="outcomes are constant"):
        recalibrator.fit(forecast, np.ones(100))
    with pytest.raises(PersuadeError, match="lengths must match"):
        recalibrator.fit(forecast, y[1:])
    with pytest.raises(PersuadeError, match=r"fit takes \(forecast, y\)"):
        recalibrator.fit(y, forecast)


@pytest.mark.parametrize(
    "settings",
    [{"method": "best"}, {"rounds": 0}, {"min_rows": 1.5}, {"thresholds": np.arange(201)}],
)
def test_bad_settings_are_named(settings):
    with pytest.raises(PersuadeError, match=next(iter(settings))):
        ThresholdRecalibrator(**settings)


def test_too_few_rows_to_cross_validate(simulate):
    with pytest.raises(PersuadeError, match="needs 20, and there are 19"):
        ThresholdRecalibrator().fit(*simulate(19, 15)[::-1])
