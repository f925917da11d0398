import json
import math

import numpy as np
import pytest
import statsmodels.api as sm
from scipy.special import expit, logit
from scipy.stats import binomtest, norm, t
from sklearn.metrics import brier_score_loss, log_loss, roc_auc_score

from persuade.stats.estimates import performance
from persuade.stats.sample import Sample

RNG = np.random.default_rng(0)
Q = RNG.integers(1, 100, 600) / 100
Y = (RNG.random(600) < expit(0.3 + 0.7 * logit(Q))).astype(float)
WEIGHTS, CLUSTERS = RNG.lognormal(size=600), RNG.integers(40, size=600)


def ends(estimate):
    return pytest.approx([estimate.value, estimate.low, estimate.high], rel=1e-6)


@pytest.mark.parametrize("weights", [None, WEIGHTS])
@pytest.mark.parametrize("clusters", [None, CLUSTERS])
def test_the_figures_are_those_of_statsmodels_and_scikit_learn(weights, clusters):
    found = performance(Sample.of(Y, Q, weights, clusters=clusters), 0.9)
    shares = (np.ones(600) if weights is None else weights) / (
        600 if weights is None else weights.sum()
    )
    units = np.arange(600) if clusters is None else clusters
    sizes = np.bincount(units, shares)
    models = (
        (found.slope, sm.add_constant(logit(Q)), None),
        (found.intercept, np.ones(600), logit(Q)),
    )
    for estimate, columns, offset in models:
        model = sm.GLM(Y, columns, sm.families.Binomial(), offset, var_weights=weights)
        fit = model.fit(tol=1e-12)
        margin = norm.ppf(0.95) * fit.bse[-1]
        if weights is not None or clusters is not None:
            # The sandwich, with each unit's square over one less its share of the weight.
            scores = model.score_obs(fit.params) @ np.linalg.inv(-model.hessian(fit.params))[-1]
            variance = (np.bincount(units, scores) ** 2 / (1 - sizes)).sum()
            margin = t.ppf(0.95, (sizes**2).sum() ** 2 / (sizes**4).sum() - 1) * variance**0.5
        assert fit.params[-1] + margin * np.array([0, -1, 1]) == ends(estimate)
    assert found.auc.value == pytest.approx(roc_auc_score(Y, Q, sample_weight=weights))
    assert found.log_loss.value == pytest.approx(log_loss(Y, Q, sample_weight=weights))
    assert found.brier.value == pytest.approx(brier_score_loss(Y, Q, sample_weight=weights))
    ratio = np.average(Y, weights=weights) / np.average(Q, weights=weights)
    assert (found.events, found.observed_over_expected.value) == (Y.sum(), pytest.approx(ratio))


def test_the_base_rate_has_wilsons_interval_and_the_auc_delongs():
    found = performance(Sample.of(Y, Q), 0.95)
    wilson = binomtest(int(Y.sum()), 600).proportion_ci(method="wilson")
    assert [Y.mean(), *wilson] == ends(found.base_rate)
    wins = (1 + np.sign(Q[Y == 1, None] - Q[Y == 0])) / 2
    area, variance = wins.mean(), sum(wins.mean(k).var() / wins.shape[1 - k] for k in (0, 1))
    steps = norm.ppf(0.975) * math.sqrt(variance) / (area * (1 - area)) * np.array([0, -1, 1])
    assert expit(logit(area) + steps) == ends(found.auc)


def test_the_intervals_cover_the_population_in_weighted_clusters():
    def sample(rng, clusters):
        labels = np.arange(5 * clusters) // 5
        q = rng.integers(1, 10, clusters)[labels] / 10
        y = rng.random(clusters)[labels] < q**1.3
        return Sample.of(y, q, rng.uniform(1, 3, len(q)), clusters=labels)

    rng = np.random.default_rng(1)
    truth = performance(sample(rng, 50_000), 0.5).to_dict()
    runs = [performance(sample(rng, 150), 0.8).to_dict() for _ in range(200)]
    for name in truth.keys() - {"events", "mean_forecast"}:
        covered = [run[name]["low"] <= truth[name]["value"] <= run[name]["high"] for run in runs]
        assert 0.71 < np.mean(covered) < 0.89, name


@pytest.mark.parametrize("sizes", [[475] + [25] * 19, 600 // np.arange(1, 21)])
@pytest.mark.parametrize("shape", [3, 1e6])  # rows share an error, or are independent
def test_the_intervals_allow_for_uneven_clusters_and_no_more(sizes, shape):
    rng, sizes, covered, covered_at_95 = np.random.default_rng(0), np.array(sizes), [], []
    for _ in range(100):
        events = rng.binomial(sizes, rng.beta(shape, shape, 20))
        rows = Sample.of(events, [0.5] * 20, clusters=np.arange(20), trials=sizes)
        found = performance(rows, 0.8)
        rate, bias = found.base_rate, found.bias
        covered.append([bias.low <= 0 <= bias.high, rate.low <= 0.5 <= rate.high])
        bias = performance(rows, 0.95).bias
        covered_at_95.append(bias.low <= 0 <= bias.high)
    assert np.mean(covered, axis=0) == pytest.approx([0.86] * 2, abs=0.08)
    if shape == 3:  # without a shared error it is near 95%, which 100 runs cannot show
        assert np.mean(covered_at_95) >= 0.94


@pytest.mark.parametrize(
    ("outcomes", "forecasts", "undefined"),
    [
        ([0, 0, 0], [0.1, 0.2, 0.3], {"intercept", "slope", "auc"}),
        ([0, 1, 1], [0.5] * 3, {"slope"}),
        ([0, 0, 1], [0.1, 0.2, 0.3], {"slope"}),
        ([0, 1], [0, 0], {"observed_over_expected", "intercept", "slope", "log_loss"}),
    ],
)
def test_what_the_rows_do_not_define_is_null(outcomes, forecasts, undefined):
    figures = performance(Sample.of(outcomes, forecasts), 0.95).to_dict()
    json.dumps(figures, allow_nan=False)
    nulls = {name for name, x in figures.items() if isinstance(x, dict) and x["value"] is None}
    assert nulls == undefined
