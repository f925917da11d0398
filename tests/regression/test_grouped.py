"""Recalibrators with a minimum, and one for each group."""

import json

import numpy as np
import pytest

import persuade
from persuade import PersuadeError, PersuadeWarning
from persuade.regression import (
    AverageRecalibrator,
    DistributionRecalibrator,
    Gaussian,
    GroupRecalibrator,
    Quantiles,
    ThresholdRecalibrator,
    crps,
    ece,
)

RNG = np.random.default_rng(0)
MEAN = RNG.uniform(0, 6, 900)
Y, FORECAST = RNG.poisson(MEAN).astype(float), Gaussian(MEAN, 0.7)
BY = {"model": np.array(["a", "b", "c"] * 300), "horizon": np.arange(900) % 2}
LEVELS = np.c_[[0, 0.001, 0.1, 0.5, 0.9]]
KINDS = [AverageRecalibrator, DistributionRecalibrator, ThresholdRecalibrator]


def version(kind, least):
    """Threshold recalibration's curves have a field of version 3."""
    return 3 if kind is ThresholdRecalibrator else least


def saved_again(recalibrator, path):
    persuade.save(recalibrator, path)
    return json.loads(path.read_text()), persuade.load(path)


@pytest.mark.parametrize("kind", KINDS)
def test_a_minimum_holds_and_is_saved(kind, tmp_path):
    document, loaded = saved_again(kind(minimum=0).fit(FORECAST, Y), tmp_path / "r.json")
    assert (document["version"], loaded.minimum) == (version(kind, 2), 0)
    assert "minimum=0.0" in repr(loaded)
    mended = loaded.transform(Gaussian(np.r_[MEAN, -50], 0.7))
    assert mended.quantile(LEVELS).min() == 0
    assert not mended.cdf(-1e-9).any()
    assert persuade.bridge.exceedance(mended, 0).min() == 1
    assert ece(Y, mended[:-1]) < 0.03
    document, _ = saved_again(kind().fit(FORECAST, Y), tmp_path / "r.json")
    assert (document["version"], "minimum" in document) == (version(kind, 1), False)


def test_a_minimum_moves_only_the_mass_below_it():
    y = MEAN + 20 + RNG.normal(size=900)
    plain, floored = (
        AverageRecalibrator(minimum=minimum).fit(Gaussian(MEAN + 20, 2), y).transform(FORECAST)
        for minimum in (None, 1)
    )
    np.testing.assert_array_equal(floored.quantile(LEVELS), plain.quantile(LEVELS).clip(1))


def test_counts_stay_at_or_above_0_unasked_and_a_broken_minimum_is_refused():
    counts = Quantiles(MEAN[:, None] + [0, 0.5], [0.25, 0.75], counts=True)
    mended = ThresholdRecalibrator().fit(counts, np.r_[0, Y[1:] + 1]).transform(counts)
    assert mended.quantile(LEVELS).min() == 0
    with pytest.raises(PersuadeError, match=r"minimum is 1, but \d+ of the outcomes are below"):
        AverageRecalibrator(minimum=1).fit(FORECAST, Y)


@pytest.mark.parametrize("kind", KINDS)
def test_each_group_is_recalibrated_as_it_would_be_alone(kind, tmp_path):
    fitted = GroupRecalibrator(kind(minimum=0)).fit(FORECAST, Y, by=BY)
    document, loaded = saved_again(fitted, tmp_path / "r.json")
    assert (document["version"], document["by"]) == (version(kind, 2), ["model", "horizon"])
    mended = loaded.transform(FORECAST, by={"horizon": 1.0 * BY["horizon"], "model": BY["model"]})
    rows = np.flatnonzero((BY["model"] == "b") & (BY["horizon"] == 0))
    alone = kind(minimum=0).fit(FORECAST[rows], Y[rows]).transform(FORECAST[rows])
    np.testing.assert_array_equal(mended.quantile(LEVELS)[:, rows], alone.quantile(LEVELS))
    assert ece(Y[rows], mended[rows]) == ece(Y[rows], alone)
    assert crps(Y[rows], mended[rows]) == crps(Y[rows], alone)
    shuffled = RNG.integers(900, size=50)
    np.testing.assert_array_equal(mended[shuffled][5:].cdf(2), mended.cdf(2)[shuffled[5:]])


def test_small_and_new_groups_share_the_recalibrator_of_all_rows():
    by = np.where(np.arange(900) < 10, "small", "large")
    fitted = GroupRecalibrator(AverageRecalibrator()).fit(FORECAST, Y, by=by)
    with pytest.warns(PersuadeWarning, match="2 of 2 groups, such as group new"):
        mended = fitted.transform(FORECAST[:2], by=["small", "new"])
    pooled = AverageRecalibrator().fit(FORECAST, Y).transform(FORECAST[:2])
    np.testing.assert_array_equal(mended.cdf(3), pooled.cdf(3))
    with pytest.raises(PersuadeError, match="were learnt by"):
        fitted.transform(FORECAST, by=BY)


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda d: d.update(version=1), "has fields of version 2"),
        (lambda d: d.update(by=["model"]), "lengths must match"),
        (lambda d: d.update(by=["model", "model"]), "each once"),
        (lambda d: d["groups"].append(d["groups"][0]), "same labels"),
        (lambda d: d.update(pooled={}), "must have one of"),
    ],
)
def test_a_damaged_file_is_refused(edit, message, tmp_path):
    fitted = GroupRecalibrator(AverageRecalibrator()).fit(FORECAST, Y, by=BY)
    document, _ = saved_again(fitted, path := tmp_path / "r.json")
    edit(document)
    path.write_text(json.dumps(document))
    with pytest.raises(PersuadeError, match=message):
        persuade.load(path)
