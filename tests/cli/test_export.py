from pathlib import Path

import pandas as pd
import pytest

import persuade


@pytest.fixture
def predictor(run, judge):
    run("solve judge.toml --save-predictor p.json --save s.json")
    return persuade.load("p.json")


@pytest.mark.parametrize("saved", ["p.json", "s.json"])
def test_both_files_are_the_librarys(run, predictor, saved):
    answer = run.json(f"export {saved} --table r.csv --sql r.sql --column 'my \"p\"' --draw u")
    assert Path("r.sql").read_text() == predictor.to_sql('my "p"', draw="u") + "\n"
    assert answer["sql"] == predictor.to_sql('my "p"', draw="u")
    written = pd.read_csv("r.csv", converters={"prediction": float, "chance": float})
    assert written.to_dict("list") == predictor.to_frame().to_dict("list")
    assert [row["action"] for row in answer["rule"]] == ["acquit", "convict", "convict"]
    assert answer["rule"][0]["low"] == "-inf"


def test_with_no_file_it_prints(run, predictor):
    assert run("export p.json --column p --draw u").stdout == predictor.to_sql("p", draw="u") + "\n"
    text = run("export s.json").stdout
    assert repr(predictor.predictions[1].item()) in text
    assert "randomised for 70% of the cases" in text


def test_actions_stay_text_or_are_empty(run):
    names = ["=1+1", 'a,"b"']
    agent = persuade.Utilities.from_thresholds([0.5], [0, 1], names)
    persuade.save(persuade.solve([0.1, 0.6], agent, 0), "named.json")
    persuade.save(persuade.Predictor.from_kernel([0.5], [0.5], [[1]]), "bare.json")
    run("export named.json --table named.csv")
    run("export bare.json --table bare.csv")
    assert set(pd.read_csv("named.csv").action) == {"'=1+1", names[1]}
    assert Path("bare.csv").read_text() == "low,high,prediction,chance,action\n-inf,inf,0.5,1,\n"


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--table r.csv --sql r.sql --column p", "Name it with --draw, or give --key"),
        ("--sql r.sql", "needs --column"),
        ("--draw u", "needs --column"),
        ("--column '' --draw u", "--column must be the name"),
        ("--table r.xlsx", "must end in .csv"),
        ("--sql p.json --column p --draw u", "it is the input"),
        ("--table r.csv --sql r.csv --column p --draw u", "both name"),
    ],
)
def test_a_mistake_writes_nothing(run, predictor, flags, message):
    assert message in run.error(f"export p.json {flags}")
    assert not list(Path().glob("r.*"))


def test_another_kind_of_file_is_named(run):
    persuade.save(persuade.monitor([0, 1], [0.4, 0.6]), "m.json")
    assert "holds a Monitor" in run.error("export m.json")
