from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import persuade
from persuade import regression

SCORE, LEARN = "score demand.csv --outcome sold", "recalibrate demand.csv --outcome sold"


def test_protein_has_its_reference_scores(run, data_folder):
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
    answer = run.json(f"{SCORE} --recalibrator r.json --threshold 110")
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
        (f"{LEARN} --recalibrator p.json", "--outcome cannot go with --recalibrator"),
        (f"{LEARN} --method best", "--method must be one of"),
        (f"{LEARN} --level 95", "--level must be above 0 and below 1"),
        (f"{SCORE} --mean mean --member p10", "one kind of forecast"),
        (f"{SCORE} --quantile 10=p10 --quantile 90=p90", "level from 0 to 1"),
        (f"{SCORE} --quantile 0.1=p10", "at least twice"),
        (f"{SCORE} --counts", "--counts goes with --quantile"),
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


def test_counts_on_the_ends_of_their_intervals_are_covered(run):
    pd.DataFrame({"low": 0, "high": 1, "y": np.arange(100) % 2}).to_csv("t.csv")
    line = "score t.csv --outcome y --quantile 0.05=low --quantile 0.95=high"
    answer = run.json(line)
    assert answer["coverage_90"] == 1
    assert answer["stated_levels"][1] == {"level": 0.95, "below": 0.5, "at_or_below": 1}
    assert "the counts option" in answer["notes"][-1]
    assert "the 100% that lie on an end" in run(line).stdout
    as_counts = run.json(f"{line} --counts")
    assert as_counts["coverage_90"] == 1
    assert not any("Warning" in note for note in as_counts["notes"])


def test_an_outlier_does_not_set_the_thresholds(run, demand):
    table = pd.read_csv("demand.csv")
    table.loc[0, "sold"] = 1e5
    table.to_csv("demand.csv")
    assert "spaced by rank" in run(SCORE).stdout
    assert run.json(SCORE) == run.json(f"{SCORE} --rank-thresholds")
    assert not run.json(f"{SCORE} --threshold 100")["notes"]
    assert "on one side of 0." in run(f"{SCORE} --threshold 0").stdout


def test_a_group_of_one_row_is_in_no_figure(run, demand):
    table = pd.read_csv("demand.csv").assign(shop=["alone", *["chain"] * 599])
    table.to_csv("demand.csv")
    answer = run.json(f"{SCORE} --by shop --threshold 100")
    assert [each["group"] for each in answer["groups"]] == [{"shop": "chain"}]
    assert (answer["rows"], answer["crps"]) == (599, answer["groups"][0]["crps"])


def test_only_a_gain_beyond_noise_is_called_one(run, demand):
    assert "Recalibration lowers the error" in run(LEARN).stdout
    mean, std, _ = demand
    sold = np.random.default_rng(1).normal(mean, std)
    pd.DataFrame({"mean": mean, "std": std, "sold": sold}).to_csv("demand.csv")
    answer, text = run.json(f"{LEARN} --method average"), run(f"{LEARN} --method average").stdout
    change = answer["loss_change"]
    assert (
        change["estimate"] == answer["after"]["decision_loss"] - answer["before"]["decision_loss"]
    )
    assert change["low"] < 0 < change["high"]
    assert "no clear difference to the loss" in text
    assert "lowers" not in text
    assert "Recalibration leaves the loss" in run(LEARN).stdout


IRREGULAR = {
    "": (lambda a, b: regression.Gaussian(a, b, repair=True), 0),
    "--quantile 0.1=mean --quantile 0.9=std": (
        lambda a, b: regression.Quantiles(np.c_[a, b], [0.1, 0.9], repair=True),
        -9,
    ),
    "--member mean --member std --member third": (
        lambda a, b: regression.Ensemble(np.c_[a, b, a - 1], repair=True),
        np.nan,
    ),
}


@pytest.mark.parametrize("flags", IRREGULAR)
def test_irregular_rows_are_refused_or_repaired_or_dropped(run, flags):
    rng = np.random.default_rng(0)
    make, bad = IRREGULAR[flags]
    a, b, y = rng.random(90), 1 + rng.random(90), rng.normal(size=90)
    b[[3, 50]] = bad
    pd.DataFrame({"mean": a, "std": b, "third": a - 1, "y": y}).to_csv("t.csv", index=False)
    forecast, line = make(a, b), f"t.csv {flags} --threshold 0.5"
    error = run.error(f"score {line} --outcome y")
    assert "row 5" in error
    assert "--repair" in error
    repaired = run.json(f"score {line} --outcome y --repair")
    assert (repaired["rows"], repaired["repaired"], repaired["dropped"]) == (90, 2, 0)
    assert repaired["ece"] == regression.ece(y, forecast)
    dropped, kept = run.json(f"score {line} --outcome y --drop-invalid"), ~forecast.repaired
    assert (dropped["rows"], dropped["repaired"], dropped["dropped"]) == (88, 0, 2)
    assert dropped["ece"] == regression.ece(y[kept], forecast[kept])
    assert dropped["notes"][0].startswith("2 rows with")
    learn = f"recalibrate {line} --outcome y --method average --save r.json --output first.csv"
    assert run.json(f"{learn} --drop-invalid")["dropped"] == 2
    for flag, empty in ("--drop-invalid", [3, 50]), ("--repair", []):
        answer = run.json(f"recalibrate {line} --recalibrator r.json --output o.csv {flag}")
        assert (answer["dropped"], answer["repaired"]) == (len(empty), 2 - len(empty))
        lines = Path("o.csv").read_text().splitlines()[1:]
        assert [row for row, text in enumerate(lines) if text.endswith(",")] == empty


def test_a_row_with_one_member_cannot_be_repaired(run):
    Path("t.csv").write_text("a,b,c,y\n1,2,3,1\n1,,,2\n1,,3,3\n")
    line = "score t.csv --outcome y --member a --member b --member c --repair"
    assert "--drop-invalid" in run.error(line)
    answer = run.json(f"{line} --drop-invalid")
    assert (answer["rows"], answer["repaired"], answer["dropped"]) == (2, 1, 1)
