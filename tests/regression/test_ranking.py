"""Verdicts on one forecaster, rankings of several, and their intervals."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from persuade import PersuadeError
from persuade.data.labels import Labels
from persuade.io.tables.long import dependence
from persuade.regression import (
    Ensemble,
    Gaussian,
    Quantiles,
    crps,
    decision_loss,
    pit_histogram,
    rank,
    tce_surface,
)
from persuade.regression.rows import Clusters, share, skewed_mean
from persuade.regression.scores import scorecard
from persuade.stats.estimates import Units

RNG = np.random.default_rng(0)
MEAN = RNG.normal(size=3000)
Y = RNG.normal(MEAN)


@pytest.mark.parametrize(
    ("shift", "std", "verdict"),
    [
        (0, 1, "unclear"),
        (1, 1, "high"),
        (-2, 1, "low"),
        (0, 0.7, "narrow"),
        (0, 1.5, "wide"),
        (-0.3, 0.5, "low, narrow"),
        (0.3, 2, "high, wide"),
    ],
)
def test_the_verdict_names_the_fault_and_no_other(shift, std, verdict):
    found = pit_histogram(Y, Gaussian(MEAN + shift, std))
    assert found.verdict == verdict
    edges = stats.norm.cdf(shift + std * stats.norm.ppf(np.linspace(0, 1, 11)))
    np.testing.assert_allclose(found.shares, np.diff(edges), atol=0.025)
    assert ("could account for" in str(found)) == (verdict in ("high", "low"))


@pytest.mark.filterwarnings("ignore:many outcomes equal")
def test_neither_ties_nor_interpolation_accuse_a_perfect_forecaster():
    rng = np.random.default_rng(1)
    scale = rng.uniform(0.1, 2, 20_000)
    for truth in stats.poisson(scale), stats.lognorm(1, scale=scale):
        y, *members = truth.rvs((5, len(scale)), random_state=rng)
        forecasts = [truth, Ensemble(np.transpose(members))]
        for levels in [0.1, 0.9], [0.05, 0.5, 0.95], [0.6, 0.7]:
            forecasts.append(Quantiles(truth.ppf(np.c_[levels]).T, levels))
        for forecast in forecasts:
            assert pit_histogram(y, forecast, confidence=0.999).verdict == "unclear"


def test_a_share_of_independent_rows_has_the_exact_binomial_interval():
    for hits in 0, 7, 30:
        found = share(Units.of(30), 1.0 * (np.arange(30) < hits), 0.95)
        assert (found.low, found.high) == pytest.approx(stats.binomtest(hits, 30).proportion_ci())


def test_intervals_cover_with_skewed_values_and_with_few_clusters():
    rng, units = np.random.default_rng(0), Units.of(200)
    means = [skewed_mean(units, rng.lognormal(size=200), 0.95) for _ in range(1000)]
    assert np.mean([each.low <= np.exp(0.5) <= each.high for each in means]) >= 0.93
    units = Units.of(300, None, Labels.of("clusters", np.arange(300) % 6, 300))
    draws = (np.tile(rng.normal(size=6), 50) + rng.normal(size=300) for _ in range(1000))
    shares = [share(units, 1.0 * (np.abs(z) < 2**0.5 * 1.28155), 0.95) for z in draws]
    assert np.mean([each.low <= 0.8 <= each.high for each in shares]) >= 0.93


def test_symmetric_differences_get_students_interval():
    values = np.r_[Y[:20], -Y[:20]] + 1
    found = skewed_mean(Units.of(40), values, 0.9)
    assert (found.low, found.high) == pytest.approx(
        stats.ttest_1samp(values, 0).confidence_interval(0.9)
    )


def test_copies_of_a_row_in_its_cluster_add_no_certainty():
    y, forecasts = Y[:30], [Gaussian(MEAN[:30], 1), Gaussian(0 * MEAN[:30], 2)]
    rows = np.tile(np.arange(30), 5)
    copies, clusters = [f[rows] for f in forecasts], Labels.of("clusters", rows, 150)
    once = rank(y, dict(zip("ab", forecasts, strict=True))).placings[1].behind
    often = rank(y[rows], dict(zip("ab", copies, strict=True)), clusters=rows).placings[1].behind
    assert often.to_dict() == pytest.approx(once.to_dict())
    once = scorecard(y, forecasts, None, None, [0], None)
    often = scorecard(y[rows], copies, None, clusters, [0], None)
    for name in "reliability_gap", "decision_loss", "crps":
        assert often.changes[name].to_dict() == pytest.approx(once.changes[name].to_dict())


def test_a_ranking_orders_by_the_score_overall_and_in_each_group():
    by = pd.DataFrame({"horizon": np.arange(3000) % 3 * 5.0, "up": MEAN > 0})
    forecasts = {"wide": Gaussian(MEAN, 3), "true": Gaussian(MEAN, 1), "twin": Gaussian(MEAN, 1)}
    ranking = rank(Y, forecasts, by=by)
    assert [(p.name, p.clearly_behind) for p in ranking.placings] == [
        ("true", False),
        ("twin", False),
        ("wide", True),
    ]
    assert (ranking.clear, str(ranking).startswith("true and twin tie")) == (False, True)
    assert [each.group["horizon"] for each in ranking.groups[::2]] == ["0", "5", "10"]
    rows = ((by.horizon == 10) & by.up).to_numpy()
    assert ranking.groups[-1].placings[2].crps == pytest.approx(
        crps(Y[rows], forecasts["wide"][rows])
    )
    pair = rank(Y, {name: forecasts[name] for name in ("true", "wide")}, confidence=1 - 0.05 / 3)
    assert pair.placings[1].behind.to_dict() == pytest.approx(ranking.placings[2].behind.to_dict())
    assert json.loads(json.dumps(ranking.to_dict()))["groups"][0]["best"] == "true"


def test_all_are_scored_at_the_levels_that_the_quantiles_share():
    def quantiles(*levels):
        return Quantiles(MEAN[:, None] + stats.norm.ppf(levels), levels)

    forecasts = {"a": quantiles(0.1, 0.3, 0.9), "b": quantiles(0.1 + 0.2, 0.5, 0.9)}
    ranking = rank(Y, forecasts | {"c": Gaussian(MEAN, 1)})
    assert (ranking.levels, "at the 2 shared levels" in str(ranking)) == ((0.3, 0.9), True)
    assert [p.crps for p in ranking.placings] == pytest.approx([crps(Y, quantiles(0.3, 0.9))] * 3)
    with pytest.raises(PersuadeError, match="no level in common"):
        rank(Y, forecasts | {"c": quantiles(0.2, 0.8)})


def test_one_cluster_decides_nothing():
    ranking = rank(Y, {"a": Gaussian(MEAN, 1), "b": Gaussian(MEAN + 5, 1)}, clusters=[0] * 3000)
    assert (ranking.clear, ranking.placings[1].pit.verdict) == (False, "perhaps high")
    assert "Chance cannot be judged from one cluster" in str(ranking)


@pytest.mark.parametrize(
    ("forecasts", "message"),
    [
        ([Gaussian(MEAN, 1)] * 2, "must be a dict"),
        ({"a": Gaussian(MEAN, 1)}, "2 to 50"),
        ({"a": Gaussian(MEAN, 1), "b": Gaussian(MEAN[1:], 1)}, "forecaster 'b'"),
        ({1: Gaussian(MEAN, 1), "1": Gaussian(MEAN, 1)}, "two forecasters are named"),
    ],
)
def test_a_ranking_refuses(forecasts, message):
    with pytest.raises(PersuadeError, match=message):
        rank(Y, forecasts)


def test_thresholds_by_rank_follow_the_labels_and_ignore_an_outlier():
    y, forecast = np.exp(Y), stats.lognorm(1, scale=np.exp(MEAN))
    grid = tce_surface(y, forecast, thresholds="rank").thresholds
    np.testing.assert_allclose((y < grid[:, None]).mean(1), np.arange(1, 51) / 51, atol=1 / 3000)
    stretched = np.where(y == y.max(), 10 * y, y)
    losses = [decision_loss(each, forecast, thresholds="rank") for each in (y, stretched)]
    assert (
        losses[0]
        == losses[1]
        == pytest.approx(decision_loss(np.log(y), Gaussian(MEAN, 1), thresholds="rank"))
    )
    rare = 1.0 * (Y > 3.5)
    assert tce_surface(rare, Gaussian(MEAN, 1), thresholds="rank").thresholds.tolist() == [1]
    with pytest.raises(PersuadeError, match="thresholds must be"):
        decision_loss(y, forecast, thresholds="ranks")


ROWS = np.arange(1000)


def equal_models(rng, *labels):
    """Return outcomes, and two equally good models that each err alike within these labels."""
    size = len(labels[0])

    def errors():
        shared = sum(rng.normal(size=each.max() + 1)[each] for each in labels)
        return shared + 0.5 * rng.normal(size=size)

    return rng.normal(size=size), {name: Gaussian(errors(), 1) for name in "ab"}


@pytest.mark.parametrize("dates", [ROWS // 50, ROWS // 5, ROWS % 20, ROWS % 4, ROWS // 4 % 20])
def test_rows_that_err_by_date_give_no_false_winner(dates):
    rng = np.random.default_rng(0)
    found = [rank(*equal_models(rng, dates)) for _ in range(40)]
    assert sum(each.clear for each in found) <= stats.binom.ppf(0.99, 40, 0.05)
    assert "name their clusters" in str(found[0])
    y, models = equal_models(rng, dates)
    assert rank(y, {"a": models["a"], "b": Gaussian(models["b"].mean + 6, 1)}).clear


def test_groups_that_take_turns_are_not_taken_for_dates():
    horizon = np.arange(3000) % 4
    models = {"true": Gaussian(MEAN, 1), "late": Gaussian(MEAN + 1 + horizon, 1)}
    ranking = rank(Y, models, by=horizon)
    assert ranking.clusters is None
    assert all(each.clear for each in ranking.groups)


def test_a_tiny_group_has_no_figures_and_the_totals_do_not_give_it_away():
    by = np.r_[["alone"], ["a", "b"] * 50]
    models = {"true": Gaussian(MEAN[:101], 1), "wide": Gaussian(MEAN[:101], 2)}
    found = []
    for secret in 0, 99:
        y = np.r_[secret, Y[1:101]]
        card = scorecard(y, list(models.values()), by, None, None, None)
        found.append([rank(y, models, by=by).to_dict(), card.to_dict()])
    assert found[0] == found[1]
    for each in found[0]:
        assert [group["group"]["group"] for group in each["groups"]] == ["a", "b"]
        assert (each["rows"], "leave out 1 group of under 10" in each["notes"][0]) == (100, True)


def test_dates_that_take_turns_unevenly_decide_nothing():
    rng = np.random.default_rng(0)
    dates = np.flatnonzero(rng.random(1100) < 0.9) % 20
    found = [rank(*equal_models(rng, dates)) for _ in range(20)]
    assert sum(each.clear for each in found) <= stats.binom.ppf(0.99, 20, 0.05)
    assert "name their clusters" in str(found[0])


def test_repeated_events_count_once_in_any_order():
    rows = np.random.default_rng(0).permutation(np.arange(100).repeat(20))
    models = {"a": Gaussian(MEAN, 1)[rows], "b": Gaussian(MEAN, 1.2)[rows]}
    assert rank(Y[rows], models).clusters == pit_histogram(Y[rows], models["a"]).clusters == 100


def test_repeated_events_are_seen_behind_a_constant_baseline():
    rows = np.random.default_rng(0).permutation(np.arange(100).repeat(20))
    models = {"baseline": Gaussian(0 * MEAN, 1.4)[rows], "model": Gaussian(MEAN, 1)[rows]}
    once = rank(Y[:100], {"baseline": Gaussian(0 * Y[:100], 1.4), "model": Gaussian(MEAN[:100], 1)})
    found = rank(Y[rows], models).placings[1].behind
    assert found.to_dict() == pytest.approx(once.placings[1].behind.to_dict())


@pytest.mark.parametrize("shared", ["origin", "target"])
def test_a_hubs_models_may_err_by_origin_or_by_target(shared):
    rng, (origin, horizon, _) = np.random.default_rng(0), np.indices((20, 4, 5)).reshape(3, -1)
    dates = {"origin": origin, "target": origin + horizon}
    days = (np.datetime64("2024-01-06") + 7 * dates["target"]).astype(str).astype(object)
    ways = dependence({"target_date": days, "horizon": horizon.astype(str).astype(object)})
    assert ways["origin"].tolist() == origin.tolist()
    clusters = Clusters(400, tuple(Labels.of("way", each, 400) for each in ways.values()))
    clear = [rank(*equal_models(rng, dates[shared]), clusters=clusters).clear for _ in range(60)]
    assert sum(clear) <= stats.binom.ppf(0.99, 60, 0.05)


def test_a_histogram_states_its_confidence_as_it_was_given():
    found = pit_histogram([0, 1], Gaussian([0, 0], 1), confidence=0.9975)
    assert "at 99.75%" in found.basis()


def test_half_of_the_counts_are_not_due_above_their_median():
    forecast = Quantiles(np.tile([0, 1, 2], (300, 1)), [0.1, 0.5, 0.9], counts=True)
    found = pit_histogram(np.random.default_rng(0).integers(0, 3, 300), forecast)
    assert "where at most 50% should be" in str(found)
