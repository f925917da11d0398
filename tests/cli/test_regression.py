from pathlib import Path

import numpy as np
import pytest

import persuade
from persuade import regression

SCORE, LEARN = "score demand.csv --outcome sold", "recalibrate demand.csv --outcome sold"


def test_protein_has_its_reference_scores(run, data_folder):
    import pandas as pd

    table = pd.read_csv(data_folder / "regression" / "protein_gaussian_forecasts.csv.gz")
    table[table.split == "test"].to_parquet("test.parquet")
    answer = run.json("score test.parquet --outcome y")
    scores = [answer[name] for name in ("reliability_gap", "decision_loss", "tce", "ece")]
    assert scores == pytest.approx([0.171645, 0.524825, 0.120641, 0.023162], abs=1e-5)


def test_each_kind_of_forecast_is_the_librarys(run, demand):
    mean, std, y = demand
    ends = np.column_stack([mean - 1.28 * std, mean + 1.28 * std])
    kinds = {
        "": regression.Gaussian(mean, std),
        "--quantile 0.9=p90 --quantile 0.1=p10": regression.Quantiles(ends, [0.1, 0.9]),
        "--member p90 --member p10": regression.Ensemble(ends),
    }
    costs = regression.Costs(false_positive=1, false_negative=4)
    for flags, forecast in kinds.items():
        answer = run.json(f"{SCORE} {flags} --threshold 110 --costs 1 4")
        assert answer["tce"] == regression.tce(y, forecast, thresholds=110)
        loss = regression.decision_loss(y, forecast, thresholds=110, costs=costs)
        assert answer["decision_loss"] == loss
    inside = np.mean(np.abs(y - mean) <= 1.6448536 * std)
    assert run.json(SCORE)["coverage_90"] == pytest.approx(inside)


def test_a_mixture_on_few_rows_has_every_score_but_tce(run):
    Path("t.csv").write_text("w,mean,std,m,b,y\n0.25,0,1,3,2,1\n0.5,1,2,0,3,-1\n")
    answer = run.json("score t.csv --outcome y --laplace w m b")
    forecast = regression.GaussianLaplace([0.25, 0.5], [0, 1], [1, 2], [3, 0], [2, 3])
    assert (answer["ece"], answer["tce"]) == (regression.ece([1, -1], forecast), None)
    assert "too few rows" in answer["notes"][0]


def test_bad_forecasts_name_their_row(run):
    Path("t.csv").write_text("Title\nlow,high,y\n1,2,1\n\n3,0,2\n")
    crossing = run.error("score t.csv --outcome y --quantile 0.1=low --quantile 0.9=high")
    assert "t.csv, row 5, column 'high': 0 is below the 3 in column 'low'" in crossing
    assert "row 5, column 'high'" in run.error("score t.csv --outcome y --mean low --std high")


def test_the_gain_is_measured_on_held_out_rows(run, demand):
    mean, std, y = demand
    answer = run.json(f"{LEARN} --seed 5")
    held = np.random.default_rng(5).permutation(600) < 200
    forecast = regression.Gaussian(mean, std)
    trial = regression.ThresholdRecalibrator().fit(forecast[~held], y[~held])
    assert answer["held_out"] == 200
    assert answer["after"]["tce"] == regression.tce(y[held], trial.transform(forecast[held]))
    assert answer["after"]["reliability_gap"] < answer["before"]["reliability_gap"] / 2


@pytest.mark.parametrize(
    ("method", "recalibrator"),
    [
        ("threshold", regression.ThresholdRecalibrator(thresholds=[110])),
        ("average", regression.AverageRecalibrator()),
        ("distribution", regression.DistributionRecalibrator()),
    ],
)
def test_a_saved_recalibrator_is_reused(run, demand, method, recalibrator):
    mean, std, y = demand
    columns = "--level 0.9 --threshold 110"
    run(f"{LEARN} --method {method} --save r.json --output first.csv {columns}")
    run(f"recalibrate demand.csv --recalibrator r.json --output again.csv {columns}")
    assert Path("first.csv").read_text() == Path("again.csv").read_text()
    header = Path("first.csv").read_text().partition("\n")[0]
    assert header.endswith("sold,recalibrated_q0.9,recalibrated_reaches_110")
    forecast = regression.Gaussian(mean, std)
    mended = recalibrator.fit(forecast, y).transform(forecast)
    quantile, chance = np.loadtxt("first.csv", delimiter=",", skiprows=1)[:, -2:].T
    assert np.array_equal(quantile, mended.quantile(0.9))
    assert chance == pytest.approx(1 - mended.cdf(110), abs=1e-12)
    answer = run.json(f"{SCORE} --recalibrator r.json")
    assert answer["recalibrated"]["ece"] == regression.ece(y, mended)


def test_few_rows_claim_no_gain_and_warnings_are_kept(run, demand):
    Path("few.csv").write_text("\n".join(Path("demand.csv").read_text().split("\n")[:51]))
    answer = run.json("recalibrate few.csv --outcome sold --method paper")
    assert (answer["after"], answer["held_out"]) == (None, 0)
    assert "left unchanged" in answer["notes"][-1]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("recalibrate demand.csv", "give --outcome"),
        ("recalibrate demand.csv --recalibrator p.json", "needs --output"),
        ("recalibrate demand.csv --recalibrator p.json --output o.csv", "not a recalibrator"),
        (f"{LEARN} --recalibrator p.json", "--outcome cannot go with it"),
        (f"{LEARN} --method best", "--method must be one of"),
        (f"{LEARN} --level 95", "--level must be above 0 and below 1"),
        (f"{SCORE} --mean mean --member p10", "one kind of forecast"),
        (f"{SCORE} --quantile 10=p10 --quantile 90=p90", "level from 0 to 1"),
        (f"{SCORE} --quantile 0.1=p10", "at least twice"),
        (f"{SCORE} --costs 0 1", "above 0"),
    ],
)
def test_flags_that_cannot_work_are_refused(run, demand, line, message):
    persuade.save(persuade.Predictor.from_kernel([0.5], [0.5], [[1]]), "p.json")
    assert message in run.error(line)


def test_an_output_is_refused_before_any_learning(run, demand, monkeypatch):
    run(f"{LEARN} --method average --output first.csv")
    monkeypatch.setattr(regression.ThresholdRecalibrator, "fit", lambda *_: 1 / 0)
    assert "must end in" in run.error(f"{LEARN} --output mended.xlsx")
    assert "--name" in run.error("recalibrate first.csv --outcome sold --output again.csv")
