import sys

import numpy as np
import pytest
from scipy import integrate, stats

from persuade import PersuadeError
from persuade.regression import (
    AverageRecalibrator,
    Ensemble,
    Gaussian,
    GaussianLaplace,
    Quantiles,
    ThresholdRecalibrator,
    crps,
)
from persuade.regression.forecast import LevelMap, Recalibrated

with pytest.MonkeyPatch.context() as patch:
    # Where it finds numba, it compiles for seconds a back end that these tests do not use.
    patch.setitem(sys.modules, "numba", None)
    scoringrules = pytest.importorskip("scoringrules")

RNG = np.random.default_rng(0)
MEAN, STD, Y = RNG.normal(size=50), RNG.uniform(0.2, 2, 50), RNG.normal(size=50) * 3
HUB_LEVELS = np.r_[0.01, 0.025, np.arange(1, 20) / 20, 0.975, 0.99]


def peer(name, *arguments, **options):
    return np.mean(getattr(scoringrules, name)(*arguments, **{"backend": "numpy"} | options))


def test_a_gaussian_agrees_with_scoringrules():
    assert crps(Y, Gaussian(MEAN, STD)) == pytest.approx(peer("crps_normal", Y, MEAN, STD), 1e-12)
    assert crps(Y, Gaussian(MEAN, 0, repair=True)) == pytest.approx(np.abs(Y - MEAN).mean())


@pytest.mark.parametrize(
    ("y", "forecast", "name", "arguments"),
    [
        (Y, stats.norm(MEAN, STD), "crps_normal", (MEAN, STD)),
        (Y, stats.t(3, MEAN, STD), "crps_t", (3.0, MEAN, STD)),
        (Y, stats.laplace(MEAN, STD), "crps_laplace", (MEAN, STD)),
        (np.exp(Y), stats.lognorm(STD, scale=np.exp(MEAN)), "crps_lognormal", (MEAN, STD)),
        (np.abs(Y), stats.gamma(STD, scale=2), "crps_gamma", (STD, 0.5)),
        (np.abs(Y).round(), stats.poisson(3 * STD), "crps_poisson", (3 * STD,)),
    ],
)
def test_scipy_families_agree_with_scoringrules(y, forecast, name, arguments):
    assert crps(y, forecast) == pytest.approx(peer(name, y, *arguments), rel=1e-5)


def test_a_listed_support_and_a_wide_lattice():
    listed = stats.rv_discrete(values=([0, 0.5, 4], [0.25, 0.25, 0.5]))(loc=[0, 1])
    members = np.array([[0, 0.5, 4, 4], [1, 1.5, 5, 5]])
    assert crps([1, 7], listed) == pytest.approx(peer("crps_ensemble", np.array([1, 7]), members))
    nearly = crps([10**6], Gaussian(10**6, 1000))
    assert crps([10**6], stats.poisson(10**6)) == pytest.approx(nearly, rel=1e-3)


def test_quantiles_get_the_weighted_interval_score():
    values = stats.norm.ppf(HUB_LEVELS, MEAN[:, None], STD[:, None])
    score = crps(Y, Quantiles(values, HUB_LEVELS))
    assert score == pytest.approx(peer("crps_quantile", Y, values, HUB_LEVELS), 1e-12)
    alphas, lower, upper = 2 * HUB_LEVELS[:11], values[:, :11], values[:, :11:-1]
    # In 0.10, the NumPy back end's own sum of these adds the median in place of the median's error.
    parts = [peer("interval_score", Y, lower[:, k], upper[:, k], alphas[k]) for k in range(11)]
    expected = (np.abs(Y - MEAN).mean() + alphas @ parts) / 23
    assert score == pytest.approx(expected, 1e-12)
    assert crps(Y, Gaussian(MEAN, STD), levels=HUB_LEVELS) == pytest.approx(score)
    with pytest.raises(PersuadeError, match="levels must be above 0"):
        crps(Y, Gaussian(MEAN, STD), levels=[0, 0.5])


def test_an_ensemble_agrees_with_scoringrules_whatever_members_it_misses():
    members = RNG.normal(size=(50, 7)).round(1)
    assert crps(Y, Ensemble(members)) == pytest.approx(peer("crps_ensemble", Y, members), 1e-12)
    expected = peer("crps_ensemble", Y[:25], members[:25, 2:])
    expected += peer("crps_ensemble", Y[25:], members[25:])
    members[:25, :2] = np.nan
    assert crps(Y, Ensemble(members, repair=True)) == pytest.approx(expected / 2, 1e-12)


def by_quadrature(y, forecast, points):
    def squared_error(x):
        return (forecast.cdf(x).item() - (x >= y)) ** 2

    return integrate.quad(squared_error, -90, 90, points=[y, *points], limit=200)[0]


@pytest.mark.parametrize(("std", "scale"), [(1, 2), (3, 1e-9), (1e-9, 1), (0, 1), (1, 0), (0, 0)])
def test_a_mixture_agrees_with_the_integral(std, scale):
    forecast = GaussianLaplace(0.3, -1, std, 2, scale, repair=True)
    assert crps([0.5], forecast) == pytest.approx(by_quadrature(0.5, forecast, [-1, 2]), 1e-7)


@pytest.mark.parametrize("kind", [AverageRecalibrator, ThresholdRecalibrator])
def test_a_recalibrated_forecast_agrees_with_a_fine_sum(kind):
    rng = np.random.default_rng(1)
    mean = rng.normal(1, size=1000)
    y = rng.normal(mean / 2, 2).clip(0)
    mended = kind(minimum=0).fit(Gaussian(mean, 1), y).transform(Gaussian(mean[:40], 1))
    x = (np.arange(20_000)[:, None] + 0.5) / 1000
    expected = ((mended.cdf(x) - (x >= y[:40])) ** 2).sum(axis=0).mean() / 1000
    assert crps(y[:40], mended) == pytest.approx(expected, rel=1e-3)


def test_a_recalibration_that_changes_nothing_changes_no_score():
    table = np.sort(RNG.normal(size=(50, 3)), axis=1)
    for forecast in Quantiles(table, [0, 0.3, 1]), Ensemble(table), Gaussian(MEAN, STD):
        same = Recalibrated(forecast, (LevelMap([0, 1], [0, 1]),), np.zeros((50, 1), np.int32))
        assert crps(Y, same) == pytest.approx(crps(Y, forecast), rel=1e-6)


@pytest.mark.parametrize("forecast", [stats.t(0.4), stats.t(0.5), stats.pareto(0.3)])
def test_an_infinite_crps_is_refused(forecast):
    # A tail like x ** -a has a squared tail with no integral, if a is at most 1/2.
    with pytest.raises(PersuadeError, match="infinite"):
        crps([1], forecast)
