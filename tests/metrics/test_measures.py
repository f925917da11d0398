import subprocess
import sys
from dataclasses import astuple
from fractions import Fraction
from functools import cache
from itertools import combinations_with_replacement

import numpy as np
import pytest

from persuade import PersuadeError
from persuade.metrics import brier, corp, cutoff_error, ece, regret

MEASURES = [ece, brier, corp, cutoff_error, regret]


def sample(seed, size=40):
    """Miscalibrated forecasts with ties, and whole weights of which some are 0."""
    rng = np.random.default_rng(seed)
    forecasts = rng.integers(0, 21, size) / 20
    outcomes = (rng.random(size) < forecasts ** rng.uniform(0.3, 3)).astype(int)
    return outcomes, forecasts, rng.integers(0, 4, size)


def figures(outcomes, forecasts, weights=None):
    curve = regret(outcomes, forecasts, weights=weights)
    return [
        ece(outcomes, forecasts, weights=weights),
        ece(outcomes, forecasts, bins=7, norm=2, weights=weights),
        ece(outcomes, forecasts, norm=np.inf, weights=weights),
        brier(outcomes, forecasts, weights=weights),
        *astuple(corp(outcomes, forecasts, weights=weights)),
        cutoff_error(outcomes, forecasts, weights=weights).error,
        curve.worst,
        *curve([0, 0.3, 0.52, 1]),
    ]


@pytest.mark.parametrize(
    ("outcomes", "forecasts", "bins", "expected"),
    [
        ([1, 0], [0.8, 1], 4, 0.4),
        ([0, 1, 0, 1], [0, 0, 0.5, 0.5], None, 0.25),
        ([0, 1, 0, 1], [0, 0, 0.5, 0.5], 10, 0.25),
        ([0, 0], [0.2, 0.4], None, 0.3),
        ([0, 0], [0.2, 0.4], 10, 0.3),
        ([0, 1], [0.5, 0.5], None, 0),
        ([0, 1], [0, 1], None, 0),
        ([0, 1, 0, 1], [0, 0, 1, 1], None, 0.5),
        ([1, 0], [0, 1], None, 1),
        ([1, 0], [0.3, 0.39], 10, 0.155),
        ([1, 0, 1], [0.1, 0.2, 0.9], [0.1, 0.5, 0.9], 0.8 / 3),
    ],
)
def test_known_ece(outcomes, forecasts, bins, expected):
    assert ece(outcomes, forecasts, bins) == pytest.approx(expected, abs=1e-15)


def test_an_error_hidden_in_one_bin_shows_in_every_other_measure():
    forecasts = np.repeat([0.44, 0.49], 100)
    outcomes = np.repeat([1, 0, 1, 0], [90, 10, 3, 97])
    assert ece(outcomes, forecasts, bins=10) == pytest.approx(0, abs=1e-15)
    assert ece(outcomes, forecasts) == pytest.approx(0.46)
    assert cutoff_error(outcomes, forecasts).error == pytest.approx(0.23)
    assert regret(outcomes, forecasts)(0.45) == pytest.approx(0.225)


def test_a_high_norm_does_not_underflow():
    assert ece([0, 0], [1e-5, 2e-5], norm=500) == pytest.approx(2e-5 * 0.5 ** (1 / 500))


@pytest.mark.parametrize("seed", range(20))
def test_against_exact_brute_force(seed):
    outcomes, forecasts, weights = sample(seed)
    shares = [Fraction(int(w), int(weights.sum())) for w in weights]
    rows = [
        (int(y), Fraction(q), w) for y, q, w in zip(outcomes, forecasts, shares, strict=True) if w
    ]
    levels = sorted({q for _, q, _ in rows})

    @cache
    def totals(cut):
        """The residuals, the zeros and the ones of the rows from `cut` up."""
        above = [(w * (y - q), w * (1 - y), w * y) for y, q, w in rows if q >= cut]
        return [sum(each[at] for each in above) for at in range(3)]

    def after(level):
        return next((q for q in levels if q > level), 2)

    def error(low, high):
        return abs(totals(low)[0] - totals(after(high))[0])

    def loss(threshold, cut):
        return threshold * totals(cut)[1] + (1 - threshold) * (totals(0)[2] - totals(cut)[2])

    def true_regret(c):
        best = min(loss(c, cut) for cut in [*levels, 2])
        return float(max(loss(c, after(c)), loss(c, c)) - best)

    expected = sum(error(q, q) for q in levels)
    assert ece(outcomes, forecasts, weights=weights) == pytest.approx(expected, abs=1e-14)

    worst = cutoff_error(outcomes, forecasts, weights=weights)
    expected = max(error(*ends) for ends in combinations_with_replacement(levels, 2))
    assert worst.error == pytest.approx(expected, abs=1e-14)
    assert error(worst.low, worst.high) == pytest.approx(expected, abs=1e-14)
    assert worst.mass * abs(worst.forecast - worst.frequency) == pytest.approx(worst.error)

    curve = regret(outcomes, forecasts, weights=weights)
    thresholds = np.arange(0, 41, 5) / 40
    assert curve(thresholds) == pytest.approx(
        [true_regret(Fraction(c)) for c in thresholds], abs=1e-14
    )
    assert curve.worst == pytest.approx(true_regret(Fraction(curve.worst_threshold)), abs=1e-14)
    assert curve(np.linspace(0, 1, 2001)).max() <= curve.worst + 1e-14
    assert curve.worst <= worst.error + 1e-14


@pytest.mark.parametrize("seed", range(10))
def test_a_weight_counts_as_repeated_rows(seed):
    outcomes, forecasts, weights = sample(seed)
    repeated = figures(outcomes.repeat(weights), forecasts.repeat(weights))
    assert figures(outcomes, forecasts, weights * 1e300) == pytest.approx(repeated, abs=1e-14)


def test_the_area_under_the_regret_is_half_the_miscalibration():
    outcomes, forecasts, _ = sample(0, 300)
    midpoints = (np.arange(100_000) + 0.5) / 100_000
    area = regret(outcomes, forecasts)(midpoints).mean()
    assert 2 * area == pytest.approx(corp(outcomes, forecasts).miscalibration, abs=1e-9)


def test_calibrated_forecasts_have_no_error():
    outcomes, forecasts = [0, 0, 1, 1], [0, 0.5, 0.5, 1]
    assert astuple(cutoff_error(outcomes, forecasts)) == (0, 0, 1, 1, 0.5, 0.5)
    assert regret(outcomes, forecasts).worst == corp(outcomes, forecasts).miscalibration == 0


def test_published_decomposition(binary_data):
    table = binary_data("niamey")
    score, miscalibration, discrimination, uncertainty = astuple(corp(table.outcome, table.EMOS))
    assert (round(score, 3), round(uncertainty, 3)) == (0.232, 0.244)
    assert (round(miscalibration, 4), round(discrimination, 4)) == (0.0183, 0.0305)


def test_agrees_with_model_diagnostics():
    scoring = pytest.importorskip("model_diagnostics.scoring")
    outcomes, forecasts, weights = sample(1, 500)
    weights = weights + 0.5

    def theirs(score):
        return scoring.decompose(outcomes, forecasts, weights, scoring_function=score)

    expected = theirs(scoring.SquaredError())
    parts = corp(outcomes, forecasts, weights=weights)
    for name, value in vars(parts).items():
        assert value == pytest.approx(expected[name][0], abs=1e-13)
    curve = regret(outcomes, forecasts, weights=weights)
    for threshold in (0.13, 0.48, 0.77):
        expected = theirs(scoring.ElementaryScore(eta=threshold))["miscalibration"][0]
        assert curve(threshold) == pytest.approx(expected, abs=1e-13)


def test_agrees_with_scikit_learn():
    from sklearn.calibration import calibration_curve
    from sklearn.metrics import brier_score_loss

    rng = np.random.default_rng(0)
    forecasts, weights = rng.random((2, 500))
    outcomes = rng.random(500) < forecasts**2
    expected = brier_score_loss(outcomes, forecasts, sample_weight=weights)
    assert brier(outcomes, forecasts, weights=weights) == pytest.approx(expected, abs=1e-14)
    frequencies, means = calibration_curve(outcomes, forecasts, n_bins=10)
    errors, counts = abs(frequencies - means), np.histogram(forecasts, 10, (0, 1))[0]
    assert ece(outcomes, forecasts, 10) == pytest.approx(errors @ counts / 500, abs=1e-14)
    assert ece(outcomes, forecasts, 10, np.inf) == pytest.approx(errors.max(), abs=1e-14)


def test_columns_of_data_frames():
    import pandas as pd
    import polars as pl

    outcomes, forecasts, weights = sample(2)
    for series in (pd.Series, pl.Series):
        given = figures(series(outcomes == 1), series(forecasts), series(weights))
        assert given == figures(outcomes, forecasts, weights)


@pytest.mark.parametrize("measure", MEASURES)
@pytest.mark.parametrize(
    ("outcomes", "forecasts", "weights", "message"),
    [
        ([0, 1], [0.2, 1.3], None, r"forecasts\[1\] is 1.3"),
        ([0, 1], [np.nan, 0.3], None, r"forecasts\[0\] is nan"),
        ([0.2, 0.3], [0, 1], None, r"outcomes\[0\] is 0.2"),
        ([0, 1], [0.2], None, "lengths must match"),
        ([], [], None, "empty"),
        ([0, 1], [0.2, 0.3], [1, -1], r"weights\[1\] is -1"),
    ],
)
def test_bad_cases(measure, outcomes, forecasts, weights, message):
    with pytest.raises(PersuadeError, match=message):
        measure(outcomes, forecasts, weights=weights)


@pytest.mark.parametrize("bins", [0, 2.5, True, "auto", 10**12, [0.5], [0, 0.6, 0.5, 1], [0.3, 1]])
def test_bad_bins(bins):
    with pytest.raises(PersuadeError, match="bins must be"):
        ece([0, 1], [0.2, 0.7], bins)


def test_bad_threshold():
    with pytest.raises(PersuadeError, match=r"thresholds\[1\] is 45"):
        regret([0, 1], [0.2, 0.7])([0.5, 45])


@pytest.mark.integration
def test_importing_does_not_load_scipy():
    code = "import sys, persuade.metrics; sys.exit('scipy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_a_float32_forecast_on_an_edge_or_a_threshold_stays_on_it():
    rng = np.random.default_rng(0)
    forecasts = rng.integers(1, 10, 500) / 10
    outcomes, single, tenths = (
        rng.random(500) < 0.7,
        forecasts.astype(np.float32),
        np.arange(11) / 10,
    )
    for bins in 10, [0.1, 0.3, 0.7, 0.9], np.float32([0, 0.1, 0.7, 1]).tolist():
        expected = ece(outcomes, forecasts, np.round(bins, 1) if np.ndim(bins) else bins)
        assert ece(outcomes, single, bins) == pytest.approx(expected, abs=1e-7)
    assert ece([0], np.float32([0.1]), bins=[0, 0.1]) == pytest.approx(0.1)
    assert regret(outcomes, single)(tenths) == pytest.approx(regret(outcomes, forecasts)(tenths))


@pytest.mark.parametrize("dtype", [np.float64, np.float32, np.float16])
@pytest.mark.parametrize("bins", [10, np.linspace(0, 1, 11), np.arange(0, 1.05, 0.1)])
@pytest.mark.parametrize("tenth", range(1, 9))
def test_a_forecast_on_an_edge_goes_to_the_bin_above(tenth, bins, dtype):
    """The errors of two neighbouring tenths are opposite, and would cancel in one bin."""
    forecasts = np.repeat([tenth / 10, (tenth + 1) / 10], 50).astype(dtype)
    outcomes = np.append(np.arange(50) < 5 * tenth + 10, np.arange(50) < 5 * tenth - 5)
    assert ece(outcomes, forecasts, bins) == pytest.approx(0.2)


def test_repeated_edges_merge():
    outcomes, forecasts, _ = sample(0)
    expected = ece(outcomes, forecasts, [0, 0.5, 1])
    assert ece(outcomes, forecasts, [0, 0, 0.5, 0.5, 1, 1]) == expected
    assert ece([0, 1], [0.25, 0.25], [0.25, 0.25]) == 0.25


@pytest.mark.parametrize("seed", range(5))
def test_a_rule_for_ties_is_a_threshold_just_to_one_side(seed):
    outcomes, forecasts, _ = sample(seed)
    worse, acts, passes = (regret(outcomes, forecasts, ties=t) for t in ("worse", "act", "pass"))
    at = np.linspace(0, 1, 21)[1:-1]
    assert acts(at) == pytest.approx(worse(at - 1e-10), abs=1e-9)
    assert passes(at) == pytest.approx(worse(at + 1e-10), abs=1e-9)
    assert worse(at) == pytest.approx(np.maximum(acts(at), passes(at)))
    beside = np.clip(acts.worst_threshold + np.array([-1e-10, 0, 1e-10]), 0, 1)
    for curve in acts, passes:
        assert curve(beside).max() == pytest.approx(curve.worst, abs=1e-9)


def test_pandas_columns_in_different_orders_are_refused():
    import pandas as pd

    with pytest.raises(PersuadeError, match="different orders"):
        brier(pd.Series([0, 1]), pd.Series([0.9, 0.1], index=[1, 0]))
