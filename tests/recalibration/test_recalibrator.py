import json
import runpy
from pathlib import Path

import numpy as np
import pytest
from scipy import stats
from scipy.special import expit, logit
from sklearn.calibration import CalibratedClassifierCV
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression

from persuade import PersuadeError, PersuadeWarning, Recalibrator

GRID = np.linspace(0.1, 0.9, 8)


def rows(truth, size=4000, seed=0):
    rng = np.random.default_rng(seed)
    q = rng.uniform(0.02, 0.98, size)
    return q, (rng.random(size) < truth(q)).astype(float)


def shrunk(q):
    return expit(logit(q) / 2 - 0.3)


def step(q):
    return np.where(q < 0.5, 0.1, 0.7)


@pytest.mark.parametrize(
    ("truth", "method"), [(lambda q: q, "none"), (shrunk, "logistic"), (step, "isotonic")]
)
def test_it_chooses_the_method_that_suits_and_finds_the_true_gain(truth, method):
    fitted = Recalibrator(confidence=0.99).fit(*rows(truth))
    assert fitted.method_ == method
    assert fitted.transform(GRID) == pytest.approx(truth(GRID), abs=0.05)
    q = np.linspace(0.02, 0.98, 5000)
    gain = np.mean((q - truth(q)) ** 2 - (fitted.transform(q) - truth(q)) ** 2)
    low, high = fitted.validation_.interval
    assert low <= gain <= high
    assert json.loads(json.dumps(fitted.to_dict()))["method"] == method


def test_the_logistic_map_is_scikit_learns_sigmoid():
    q, y = rows(shrunk, 300)
    model = FrozenEstimator(LogisticRegression().fit(logit(q)[:, None], y))
    peer = CalibratedClassifierCV(model).fit(logit(q)[:, None], y)
    expected = peer.predict_proba(logit(GRID)[:, None])[:, 1]
    assert Recalibrator("logistic").fit(q, y).transform(GRID) == pytest.approx(expected, abs=1e-4)


def test_the_held_out_gain_is_that_of_folds_made_by_hand():
    q, y = rows(step, 500)
    folds, held_out = np.random.default_rng(3).permutation(500) % 5, np.empty(500)
    for held in folds == np.arange(5)[:, None]:
        held_out[held] = Recalibrator("isotonic").fit(q[~held], y[~held]).transform(q[held])
    paired = stats.ttest_rel((q - y) ** 2, (held_out - y) ** 2)
    found = Recalibrator("isotonic", rng=3).fit(q, y).validation_
    assert found.interval == pytest.approx(tuple(paired.confidence_interval()))


def test_each_fold_is_scored_on_a_choice_made_without_it():
    # Here the choice is close, so the folds do not all make the one that all the rows make.
    results = (Recalibrator().fit(*rows(lambda q: q**1.2, 600, seed)) for seed in range(10))
    flattery = [
        each.validation_.candidates[1].gain - each.validation_.gain
        for each in results
        if each.method_ == "logistic"
    ]
    assert np.mean(flattery) > 0


def test_repeated_rows_in_clusters_add_no_evidence():
    q, y = rows(shrunk, 400)
    once = Recalibrator("logistic").fit(q, y).validation_
    unit = np.arange(400).repeat(10)
    repeated = Recalibrator("logistic").fit(q[unit], y[unit], clusters=unit).validation_
    assert repeated.interval == pytest.approx(once.interval, abs=5e-4)
    assert "400 clusters" in repr(repeated)


def test_weights_undo_an_oversampling_of_events():
    q, y = rows(lambda q: q, 12_000)
    kept = (y == 1) | (np.arange(len(y)) % 4 == 0)
    assert Recalibrator().fit(q[kept], y[kept]).method_ == "logistic"
    assert Recalibrator().fit(q[kept], y[kept], weights=4 - 3 * y[kept]).method_ == "none"
    dropped = Recalibrator().fit(q, y, weights=kept)
    assert dropped.to_dict() == Recalibrator().fit(q[kept], y[kept]).to_dict()


@pytest.mark.parametrize(("scale", "offset"), [(10, 0), (1e-3, 1e6), (1e200, -1e200)])
def test_scores_on_any_scale_are_measured_from_the_base_rate(scale, offset):
    q, y = rows(lambda q: expit(4 * q - 2))
    fitted = Recalibrator().fit(offset + scale * q, y)
    assert fitted.transform(offset + scale * GRID) == pytest.approx(expit(4 * GRID - 2), abs=0.03)
    assert fitted.validation_.candidates[0].brier == pytest.approx(y.var(), abs=1e-3)
    assert "than the base rate" in repr(fitted)


@pytest.mark.parametrize("method", ["auto", "logistic", "isotonic"])
@pytest.mark.parametrize(
    ("scores", "outcomes"),
    [
        (np.linspace(0.4, 0.6, 40), [0] * 20 + [1] * 20),
        ([0.0] * 20 + [1.0] * 20, [0, 0, 0, 1] * 5 + [0, 1, 1, 1] * 5),
        ([0.9] * 40, [1] + [0] * 39),
    ],
)
def test_awkward_rows_give_no_certainty(method, scores, outcomes):
    found = Recalibrator(method).fit(scores, outcomes).transform(scores)
    assert 0 < found.min() <= found.max() < 1
    assert (np.diff(found) >= 0).all()
    assert found.mean() == pytest.approx(np.mean(outcomes), abs=0.04)


def test_forecasts_that_are_the_wrong_way_round_are_swapped():
    q, y = rows(lambda q: 1 - q, 1000)
    assert Recalibrator().fit(q, y).transform(GRID) == pytest.approx(1 - GRID, abs=0.05)


def test_repeated_events_are_held_out_whole():
    q, y = rows(lambda q: q, 200)
    repeats = np.random.default_rng(0).permutation(np.arange(200).repeat(20))
    with pytest.warns(PersuadeWarning, match="do not look independent"):
        found = Recalibrator().fit(q[repeats], y[repeats]).validation_
    assert (found.method, found.clusters) == ("none", 200)


def test_no_bin_is_one_row():
    assert [each.rows for each in Recalibrator().fit(*rows(step, 20)).validation_.bins] == [10, 10]
    q, y = rows(step, 200)
    lone = Recalibrator().fit(np.append(np.full(199, 0.5), 0.9), y).validation_
    uneven = Recalibrator().fit(q, y, weights=np.exp(8 * q)).validation_
    for found in lone, uneven:
        assert min(each.rows for each in found.bins) >= 10
        assert sum(each.rows for each in found.bins) == 200


def test_a_logistic_fit_finds_the_slope_of_scores_with_a_long_tail():
    rng = np.random.default_rng(0)
    scores = rng.lognormal(0, 2, 5000)
    fitted = Recalibrator("logistic").fit(scores, rng.random(5000) < expit(scores - 2)).map_
    assert (fitted.intercept, fitted.slope) == pytest.approx((-2, 1), abs=0.15)


Q, Y = rows(shrunk, 40)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Recalibrator("platt"), "method must be one of"),
        (lambda: Recalibrator(confidence=95), "confidence must be"),
        (lambda: Recalibrator().transform([0.5]), "not fitted"),
        (lambda: Recalibrator().fit(Y, Q), "outcomes must be 0 or 1"),
        (lambda: Recalibrator().fit([*Q, 1.3], [*Y, 1]), "1 of them, such as 1.3"),
        (lambda: Recalibrator().fit(Q, 0 * Y), "every outcome is 0"),
        (lambda: Recalibrator().fit(Q[:9], Y[:9]), "at least 10 rows, but has 9"),
        (lambda: Recalibrator().fit(Q, Y[1:]), "lengths must match"),
        (lambda: Recalibrator().fit(Q * np.nan, Y), "scores must be finite"),
        (lambda: Recalibrator().fit(Q, Y, weights=-Q), "weights must be non-negative"),
        (lambda: Recalibrator().fit(Q, Y, clusters=Y), "at least 10 clusters, but has 2"),
        (lambda: Recalibrator("none").fit(100 * Q, Y), "needs scores that are probabilities"),
        (lambda: Recalibrator().fit(Q, Y).transform([35]), r"scores\[0\] is 35"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(PersuadeError, match=message):
        call()


def test_on_later_nba_seasons_it_is_as_good_as_scikit_learn(binary_data):
    example = runpy.run_path(str(Path(__file__).parents[2] / "examples/recalibrator_gains.py"))
    losses = example["held_out_losses"](binary_data("nba"))
    peer = losses.filter(like="scikit-learn").mean().idxmin()
    excess = losses["persuade"] - losses[peer]
    assert excess.mean() < 2 * excess.sem()
    assert losses["persuade"].mean() < losses["unchanged"].mean()
