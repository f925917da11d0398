from functools import cache

import numpy as np
import pytest
from scipy import stats

from persuade import regression


@pytest.fixture(scope="session")
def real_forecasts(data_folder):
    """Read one split of a data set's Gaussian forecasts, as (y, forecast)."""
    import pandas as pd

    @cache
    def read(name, split):
        table = pd.read_csv(data_folder / "regression" / f"{name}_gaussian_forecasts.csv.gz")
        rows = table[table["split"] == split]
        return rows["y"].to_numpy(), regression.Gaussian(rows["mean"], rows["std"])

    return read


@pytest.fixture(scope="session")
def simulate():
    """Draw (y, forecast). Unless it is calibrated, the forecast exaggerates and has thin tails."""

    def draw(rows, seed, *, calibrated=False, spread=0.6):
        rng = np.random.default_rng(seed)
        mean, std = rng.normal(size=rows), spread * rng.lognormal(0, 0.3, rows)
        noise = rng.normal(size=rows) if calibrated else rng.standard_t(4, rows) - np.tanh(mean)
        return mean + std * noise, regression.Gaussian(mean, std)

    return draw


def _members(mean, std):
    return mean[:, None] + std[:, None] * np.random.default_rng(1).normal(size=(len(mean), 12))


def _quantiles(mean, std):
    levels = [0.05, 0.3, 0.5, 0.7, 0.95]
    return regression.Quantiles(stats.norm.ppf(levels, mean[:, None], std[:, None]), levels)


FAMILIES = {
    "gaussian": regression.Gaussian,
    "mixture": lambda mean, std: regression.GaussianLaplace(0.3, mean, std, mean + std, std / 2),
    "quantiles": _quantiles,
    "ensemble": lambda mean, std: regression.Ensemble(_members(mean, std)),
    "tied ensemble": lambda mean, std: regression.Ensemble(_members(mean, std).round()),
    "count quantiles": lambda mean, std: regression.Quantiles(
        stats.poisson.ppf([0.1, 0.5, 0.9], np.exp(mean)[:, None]), [0.1, 0.5, 0.9], counts=True
    ),
    "student": lambda mean, std: regression.as_forecast(stats.t(5, mean, scale=std)),
    "bounded": lambda mean, std: regression.as_forecast(stats.uniform(mean - std, 2 * std)),
    "truncated": lambda mean, std: regression.as_forecast(stats.truncnorm(-1, np.inf, mean, std)),
    "counts": lambda mean, std: regression.as_forecast(stats.poisson(np.exp(mean), loc=-1)),
}


@pytest.fixture(params=FAMILIES)
def family(request):
    """Each kind of forecast, as a function of a centre and a spread."""
    return FAMILIES[request.param]


@pytest.fixture(scope="session")
def assert_valid():
    """Check that each row is a CDF, and that `quantile` is its generalised inverse.

    Floats run out in the far tails of its `base`, so a map that is steep there makes a stair,
    where the inverse holds only to one step.
    """

    def check(forecast, base=None):
        points = np.r_[-np.inf, -1e300, np.linspace(-12, 12, 193), 1e300, np.inf]
        table = forecast.cdf(points[:, None])
        np.testing.assert_array_equal(table[[0, -1]].T, [[0, 1]] * len(forecast))
        assert table.min() >= 0
        assert table.max() <= 1
        assert np.diff(table, axis=0).min() >= -1e-15
        levels = np.r_[0, 0.001, np.linspace(0.0123, 0.9876, 25), 0.999, 1][:, None]
        quantiles = forecast.quantile(levels)
        assert np.all(quantiles[1:] >= quantiles[:-1])
        assert np.isfinite(quantiles[1:-1]).all()
        inner = 0.5 if base is None else base.cdf(quantiles)
        stair = (inner < 1e-290) | (inner > 1 - 1e-9)
        assert np.all(stair | (forecast.cdf(quantiles + 1e-7) >= levels - 1e-7))
        assert np.all(stair | (forecast.cdf(quantiles - 1e-7) <= levels + 1e-7))
        rows = [2, 0, 2]
        np.testing.assert_allclose(forecast[rows].cdf(points[:, None]), table[:, rows], atol=1e-12)

    return check
