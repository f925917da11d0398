"""Forecasts of a number as hubs store them, through score, recalibrate and compare."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import persuade
from persuade import regression

FILES = "hub.csv --outcomes cases.csv --outcome cases"
#: One threshold is much quicker to score than fifty.
QUICK = f"{FILES} --threshold 50"
EVENT = ["target_end_date", "location"]


def read(name):
    return pd.read_csv(name, dtype={"location": str})


def edit(name, change):
    change(read(name)).to_csv(name, index=False)


def scores(keys="model_id"):
    """Twice the mean pinball loss, by pandas alone."""
    rows = read("hub.csv").merge(read("cases.csv"), on=EVENT)
    error = rows.value - rows.cases
    return (2 * ((error > 0) - rows.output_type_id) * error).groupby(rows[keys]).mean().to_dict()


def ranked(result):
    return {each["name"]: each["crps"] for each in result["placings"]}


def test_the_flu_hub_is_ranked_as_it_is(run, data_folder):
    folder = data_folder / "hub"
    files = [str(folder / "flu_forecasts.csv.gz"), "--outcomes", str(folder / "flu_outcomes.csv")]
    result = run.json("compare --outcome admissions", *files)
    expected = {"FluSight-ensemble": 203.324, "FluSight-baseline": 265.830}
    assert ranked(result) == pytest.approx(expected, abs=5e-4)
    assert (result["rows"], result["unmatched"], len(result["levels"])) == (636, 0, 23)


def test_the_commands_agree_with_pandas(run, hub):
    result = run.json(f"compare {FILES} --by horizon")
    assert ranked(result) == pytest.approx(scores())
    assert (result["best"], result["clear"], result["clusters"]) == ("sharp", True, 12)
    assert [group["group"] for group in result["groups"]] == [{"horizon": "0"}, {"horizon": "1"}]
    result = run.json(f"score {QUICK}")
    assert {g["group"]["model_id"]: g["crps"] for g in result["groups"]} == pytest.approx(scores())
    assert [group["pit"]["bias"] for group in result["groups"]] == ["low", None]
    assert result["rows"] == 480


def test_a_wide_table_gives_what_the_long_one_does(run, hub):
    long = read("hub.csv")
    wide = long.pivot(
        index=["model_id", "horizon", *EVENT], columns="output_type_id", values="value"
    )
    wide.reset_index().rename(columns={"model_id": "team"}).to_csv("wide.csv", index=False)
    flags = " ".join(f"--quantile {level}={level}" for level in wide.columns)
    line = f"wide.csv {flags} --outcomes cases.csv --outcome cases"
    assert ranked(run.json(f"compare {line} --model team")) == pytest.approx(scores())
    result = run.json(f"score {line} --where team=sharp --threshold 50")
    assert (result["crps"], result["rows"]) == (pytest.approx(scores()["sharp"]), 240)
    line_by_team = f"recalibrate {line} --by team --threshold 50"
    run(f"{line_by_team} --where horizon=1 --save by.json --output out.csv")
    written = pd.read_csv("out.csv")
    assert written["recalibrated_q0.5"].notna().equals(written.horizon == 1)
    mended = persuade.load("by.json").transform(
        regression.Quantiles(wide, wide.columns), by=written.team.to_numpy()
    )
    np.testing.assert_allclose(
        written["recalibrated_q0.5"].dropna(), mended.quantile(0.5)[written.horizon == 1]
    )
    pd.concat([pd.read_csv("wide.csv")] * 2).to_csv("wide.csv", index=False)
    assert run.json(f"compare {line} --model team")["repeated"] == 480


def test_other_columns_and_outcomes_in_the_same_table(run, hub):
    expected = scores()
    names = {"output_type_id": "p", "value": "q", "model_id": "team"}
    rows = read("hub.csv").merge(read("cases.csv"), on=EVENT).drop(columns="output_type")
    rows = rows.assign(output_type_id=[f"{100 * p:g}%" for p in rows.output_type_id])
    rows.rename(columns=names).sample(frac=1, random_state=0).to_csv("own.csv")
    assert ranked(run.json("compare own.csv --long p q --model team --outcome cases")) == (
        pytest.approx(expected)
    )


def test_a_hubs_own_files_are_read_with_their_other_outputs_and_targets(run, hub):
    expected, files = scores(), []
    for model, rows in read("hub.csv").groupby("model_id"):
        rows = rows.drop(columns="model_id").assign(target="cases")
        other = rows[:3].assign(output_type="pmf", output_type_id=["up", "down", "level"])
        visits = rows.assign(target="visits", value=rows.value / 1000)
        files.append(f"2024-11-23-{model}.csv")
        pd.concat([other, rows, visits]).to_csv(files[-1], index=False)
    edit("cases.csv", lambda t: t.rename(columns={"target_end_date": "date", "cases": "value"}))
    line = f"{' '.join(files)} --outcomes cases.csv --outcome value"
    assert "2 targets: 'cases', 'visits'. Choose one, as with --where target=cases" in run.error(
        f"compare {line}"
    )
    result = run.json(f"compare {line} --where target=cases")
    assert ranked(result) == pytest.approx(expected)
    assert (result["not_quantiles"], result["not_chosen"]) == (6, 2400)
    run(f"recalibrate {line} --where target!=visits --threshold 50 --output out.csv")
    out = read("out.csv")
    assert out.recalibrated.notna().equals(
        (out.target == "cases") & (out.output_type == "quantile")
    )
    assert out.model_id.value_counts().to_dict() == {"low": 2403, "sharp": 2403}


def test_unmatched_and_repeated_keys_are_counted(run, hub):
    edit("cases.csv", lambda t: pd.concat([t[1:], t[5:7], t[:3].assign(location="XX")[:1]]))
    edit("hub.csv", lambda t: t[~((t.model_id == "low") & (t.location == "03"))])
    edit("hub.csv", lambda t: pd.concat([t, t[:7]]))
    result = run.json(f"compare {FILES}")
    counted = {"unmatched": 4, "unused_outcomes": 1, "repeated_outcomes": 2, "repeated": 7}
    assert result.items() >= (counted | {"not_shared": {"sharp": 0, "low": 24}}).items()
    assert result["rows"] == 240 - 24 - 2
    notes = " ".join(result["notes"])
    assert "4 of 456 forecasts had no 'cases'" in notes
    assert "low lacks 24" in notes


def test_keys_match_after_a_spreadsheet_has_respelt_them(run, hub):
    expected = scores()
    table = pd.read_csv("cases.csv", parse_dates=["target_end_date"])
    table.to_csv("cases.csv", index=False, date_format="%m/%d/%Y")
    assert ranked(run.json(f"compare {FILES}")) == pytest.approx(expected)
    table.rename(columns={"location": "fips"}).to_parquet("cases.parquet")
    line = "compare hub.csv --outcomes cases.parquet --outcome cases"
    assert "tells them apart with --on" in run.error(line)
    assert ranked(run.json(f"{line} --on location=fips --on target_end_date")) == pytest.approx(
        expected
    )


@pytest.mark.parametrize(
    ("change", "message", "cure", "count"),
    [
        (lambda t: t[1:], "lack some of the 5 levels", "--drop-invalid", "dropped"),
        (
            lambda t: t.assign(value=np.r_[999, t.value[1:]]),
            "quantiles cross",
            "--repair",
            "repaired",
        ),
        (
            lambda t: t.assign(value=np.r_[999, t.value[1:]]),
            "location '00'",
            "--drop-invalid",
            "dropped",
        ),
        (
            lambda t: t.assign(value=np.r_[np.nan, t.value[1:]]),
            "lacks 0.05",
            "--drop-missing",
            "dropped",
        ),
    ],
)
def test_a_faulty_forecast_is_refused_until_a_flag_deals_with_it(
    run, hub, change, message, cure, count
):
    edit("hub.csv", change)
    assert message in run.error(f"score {QUICK}")
    result = run.json(f"recalibrate {QUICK} {cure} --method average --output out.csv")
    assert (result[count], result["rows"] + result["dropped"]) == (1, 480)
    out = read("out.csv")
    first = (out.model_id == "sharp") & (out.horizon == 0) & (out.location == "00")
    first &= out.target_end_date == out.target_end_date[0]
    assert out.recalibrated.isna().equals(first & (count == "dropped"))


@pytest.mark.parametrize(
    ("change", "line", "message"),
    [
        (lambda t: pd.concat([t, t[:1].assign(value=-1)]), "score", "differ in 'value'"),
        (lambda t: t.assign(id=range(len(t))), "score", "name the others with --key"),
        (
            lambda t: t.assign(output_type_id=t.output_type_id * 100),
            "score",
            "not a quantile's level",
        ),
        (lambda t: t.assign(output_type="sample"), "score", "2,400 of output_type 'sample'"),
        (lambda t: t.assign(location="x" + t.location), "score", "no row of hub.csv has a 'cases'"),
        (None, "score --where model_id=shrap", "values are 'sharp', 'low'"),
        (None, "score --where model_id", "COLUMN=VALUE"),
        (None, "score --by place", "has no column 'place'"),
        (None, "score --threshold 5 --rank-thresholds", "not both"),
        (None, "score --long a b --std s", "one kind of forecast"),
        (None, "compare --where model_id=low", "2 to 50 models"),
        (None, "compare --by model_id", "cannot also group"),
        (None, "compare --threshold 0.3", "--threshold is for"),
        (None, "compare --forecast value", "--outcomes is for"),
        (None, "compare --report cases.csv", "cases.csv"),
        (None, "recalibrate --output out.csv --level 0.5", "--level has no use"),
        (None, "recalibrate --minimum 50", "--minimum is 50"),
    ],
)
def test_mistakes_are_named(run, hub, change, line, message):
    if change:
        edit("hub.csv", change)
    assert message in run.error(f"{line} {FILES}")


def test_recalibration_by_group_is_saved_and_gives_new_forecasts_the_same(run, hub):
    edit("cases.csv", lambda t: t[:-10])
    result = run.json(f"recalibrate {QUICK} --by horizon --minimum 0 --save r.json --output a.csv")
    assert result["before"]["pit"]["clusters"] == 3
    assert result["held_out"] == 3 * 40
    assert result["crps_change"]["estimate"] == pytest.approx(
        result["after"]["crps"] - result["before"]["crps"]
    )
    run("recalibrate hub.csv --recalibrator r.json --output b.csv --threshold 50")
    assert Path("a.csv").read_text() == Path("b.csv").read_text()
    assert read("a.csv").recalibrated.min() >= 0
    assert read("a.csv").recalibrated.notna().all()  # forecasts with no outcome yet included
    judged = run.json(f"score {QUICK} --recalibrator r.json")
    written = run.json(
        "score a.csv --long output_type_id recalibrated --outcomes cases.csv --outcome cases"
        " --key horizon --key location --key target_end_date --threshold 50"
    )
    assert written["crps"] == pytest.approx(judged["recalibrated"]["crps"])
    assert judged["groups"][0]["recalibrated"]["crps"] < judged["groups"][0]["crps"]
    line = "recalibrate hub.csv --recalibrator r.json --output b.csv --by location"
    assert "was learnt by model_id, horizon" in run.error(line)


def test_quantiles_of_counts_stay_at_0_or_above(run, hub):
    edit("hub.csv", lambda t: t.assign(value=(t.value - 25).clip(0)))
    edit("cases.csv", lambda t: t.assign(cases=(t.cases - 30).clip(0)))
    line = f"recalibrate {QUICK} --method average --output out.csv"
    assert "taken for the minimum" in run(line).stdout
    assert read("out.csv").recalibrated.min() == 0
    run(f"{line} --minimum -99")
    assert read("out.csv").recalibrated.min() < 0


def test_the_pages_show_names_as_text(run, hub):
    edit("hub.csv", lambda t: t.replace({"sharp": "<b>$a^$"}))
    for line in "compare --by horizon", "score --rank-thresholds":
        run(f"{line} {FILES} --report page.html")
        page = Path("page.html").read_text()
        assert "&lt;b&gt;$a^$" in page
        assert "<b>$a" not in page
        assert "PIT histogram" in page


def test_a_recalibrator_of_the_wrong_kind_is_named_before_any_column(run, forecasts):
    persuade.save(persuade.Recalibrator().fit(*forecasts), "odds.json")
    line = "recalibrate forecasts.csv --recalibrator odds.json --output out.csv"
    assert "is for yes-or-no forecasts" in run.error(line)


def write_hub(folder, name, change=lambda rows: rows):
    """Write each model's file, by `name` of the model. `change` respells the best one's rows."""
    for model, rows in read("hub.csv").groupby("model_id"):
        (path := Path(folder, name(f"team-{model}"))).parent.mkdir(parents=True, exist_ok=True)
        rows = rows.drop(columns="model_id")
        rows = change(rows) if model == "sharp" else rows
        if ".csv" in path.name:
            rows.to_csv(path, index=False)
        else:
            rows.to_parquet(path)


def in_python(paths, **options):
    table = persuade.read_forecasts(paths, outcomes="cases.csv", outcome="cases", **options)
    return {each.name.removeprefix("team-"): each.crps for each in table.rank().placings}


@pytest.mark.parametrize(
    "name",
    [
        lambda m: f"{m}/2024-11-23-{m}.{'csv' if 'sharp' in m else 'parquet'}",
        lambda m: f"2024-11-23-{m}.{'snappy' if 'sharp' in m else 'zstd'}.parquet",
        lambda m: f"{m}/round-1-{m}.csv.gz",
        lambda m: f"2024-11-23-{m}.{'csv.txt' if 'sharp' in m else 'parq'}",
        lambda m: f"EW202447-{m}.csv",
        lambda m: f"{m}/part-00000",
        lambda m: f"model_id={m}/0.csv",
    ],
)
def test_every_model_of_a_folder_is_found(run, hub, name):
    write_hub("model-output", name)
    Path("model-output/README.md").write_text("# Submissions")
    assert in_python("model-output") == pytest.approx(scores())


def dates(rows):
    return pd.to_datetime(rows.target_end_date)


@pytest.mark.parametrize(
    "respelt",
    [
        {"target_end_date": dates},
        {"target_end_date": lambda rows: dates(rows).dt.tz_localize("UTC")},
        {"target_end_date": lambda rows: dates(rows).dt.strftime("%m/%d/%Y")},
        {"target_end_date": lambda rows: dates(rows).dt.strftime("%d/%m/%y")},
        {"target_end_date": lambda rows: dates(rows).dt.tz_localize("America/New_York")},
        {"target_end_date": lambda rows: dates(rows).dt.strftime("%Y%m%d")},
        {"location": lambda rows: rows.location.astype(int)},
        {"horizon": lambda rows: rows.horizon.astype(float).astype(str)},
    ],
)
def test_a_model_that_spells_its_keys_otherwise_loses_no_row(run, hub, respelt):
    write_hub("hub", lambda m: f"2024-11-23-{m}.parquet", lambda rows: rows.assign(**respelt))
    assert in_python("hub") == pytest.approx(scores())
    table = persuade.read_forecasts("hub", where=["location=03", "target_end_date=2024-12-07"])
    assert len(table) == 4


def test_a_model_that_loses_all_its_rows_is_named(run, hub):
    write_hub(
        "hub",
        lambda m: f"2024-11-23-{m}.csv",
        lambda rows: rows.assign(location="x" + rows.location),
    )
    line = "hub --outcomes cases.csv --outcome cases"
    assert "team-sharp lacks 240" in run.error(f"compare {line}")
    assert "left to use of the models 'team-sharp'" in run(f"score {line} --threshold 50").stdout


def test_a_model_whose_file_has_no_rows_or_is_not_read_is_named(run, hub):
    write_hub("hub", lambda m: f"2024-11-23-{m}.csv", lambda rows: rows[:0])
    assert "of the models 'team-sharp'" in persuade.read_forecasts("hub").notes[0]
    (path := Path("hub/2024-11-23-team-sharp.csv")).write_text("")
    for name in path, path.with_suffix(".json"):
        path.rename(name)
        with pytest.raises(persuade.PersuadeError, match="team-sharp"):
            persuade.read_forecasts("hub")


def test_the_latest_version_of_each_outcome_is_used(run, hub):
    expected, now = scores(), read("cases.csv")
    early = now.assign(cases=now.cases - 9, as_of="2025-02-01")
    clash = now[:2].assign(location="XX", target_end_date="2020-01-04", as_of="2025-03-01")
    versions = [early[:60], now[:100].assign(as_of="2025-03-01"), clash, early[60:100]]
    versions.append(early[:5].assign(as_of=None))
    pd.concat([*versions, now[100:].assign(as_of="2025-02-01")]).to_csv("cases.csv", index=False)
    assert in_python("hub.csv") == pytest.approx(expected)


@pytest.mark.parametrize("level", ["quantile", "type_id"])
def test_the_older_layouts_are_read(run, hub, level):
    expected, names = scores(), {"output_type": "type", "output_type_id": level}
    rows = read("hub.csv").rename(columns=names | {"target_end_date": "target_date"})
    means = rows[::5].assign(type="mean", **{level: None})
    pd.concat([rows[:100], means, rows[100:]]).to_csv("hub.csv", index=False, na_rep="NA")
    result = run.json(f"compare {FILES}")
    assert ranked(result) == pytest.approx(expected)
    assert (result["not_quantiles"], result["clusters"]) == (480, 12)


def test_several_cluster_columns_are_crossed(run, hub):
    assert run.json(f"compare {FILES} --cluster horizon --cluster location")["clusters"] == 20


def test_one_target_date_decides_nothing(run, hub):
    line = f"{FILES} --where target_end_date=2024-11-23"
    assert not run.json(f"compare {line}")["clear"]
    run(f"recalibrate {QUICK} --method average --save r.json")
    judged = run(f"score {line} --threshold 50 --recalibrator r.json")
    assert "cannot tell that from chance" in judged.stdout


@pytest.mark.usefixtures("no_drawing")
def test_python_gives_what_the_commands_do(run, hub):
    table = persuade.read_forecasts("hub.csv", outcomes="cases.csv", outcome="cases")
    found, printed = (
        table.score(by="horizon", thresholds=50),
        run.json(f"score {QUICK} --by horizon"),
    )
    assert json.loads(json.dumps(found.to_dict())).items() <= printed.items()
    persuade.write_report(found, "page.html")
    assert "joined on" in Path("page.html").read_text()


def test_python_recalibrates_as_the_command_does(run, hub):
    table = persuade.read_forecasts("hub.csv", outcomes="cases.csv", outcome="cases")
    fitted, found = table.recalibrate(regression.AverageRecalibrator(), thresholds=50)
    with pytest.raises(persuade.PersuadeError, match="recalibrator must be"):
        table.transform("r.json")
    printed = run.json(f"recalibrate {QUICK} --method average --output a.csv")
    assert printed["crps_change"]["low"] == found.changes["crps"].low
    medians = read("a.csv").query("output_type_id == 0.5").recalibrated
    np.testing.assert_allclose(medians, table.transform(fitted).quantile(0.5))


def test_a_flag_that_has_no_use_is_not_ignored_in_silence(run, hub):
    printed = run.json(f"recalibrate {QUICK} --method average --name new --level 0.5")
    unused = [note.split()[0] for note in printed["notes"] if "not used" in note]
    assert unused == ["--name", "--level"]


def test_forecasts_of_several_dates_are_never_given_one_outcome(run, hub):
    expected = scores()
    edit("cases.csv", lambda t: t.rename(columns={"target_end_date": "week"}))
    edit("cases.csv", lambda t: t.assign(as_of=t.week))
    assert "differ in 'target_end_date'" in run.error(f"compare {FILES}")
    assert in_python("hub.csv", on=["location", "target_end_date=week"]) == pytest.approx(expected)
