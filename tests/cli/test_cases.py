"""Cases that differ, from a problem file to a table of predictions."""

import json
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import persuade
from tests.cli.conftest import write_csv

LENDER = '[utilities]\nactions = ["refuse", "lend"]\nthresholds = [0.5]\nprincipal = [0, 1]\n'
MATCH = """\
eps = 0.05
[prior]
table = "matches.csv"
probabilities = ["home", "draw", "away"]
weight = "n"
[utilities]
outcomes = ["home", "draw", "away"]
agent = [[1, 0, 0], [0, 1, 0], [0, 0, 1]]
principal = [1, 0, [0, 0, 0]]
"""


@pytest.fixture
def loans(run):
    """Worth 0.65 within groups, and 0.9 with one budget."""
    columns = {"p": [0, 1, 0, 1], "n": [9, 1, 3, 7], "size": [5, 5, 1, 1], "sex": list("ffmm")}
    write_csv(Path("loans.csv"), id=range(4), **columns)
    prior = '[prior]\ntable = "loans.csv"\nprobability = "p"\nweight = "n"\ngroup = "sex"\n'
    Path("loans.toml").write_text(f"eps = 0.05\n{prior}{LENDER}")


@pytest.fixture
def matches(run):
    write_csv(Path("matches.csv"), home=[1, 0, 0], draw=[0, 1, 0], away=[0, 0, 1], n=[1, 4, 5])
    Path("match.toml").write_text(MATCH)


@pytest.fixture
def scored(run):
    rng = np.random.default_rng(0)
    score, sex = rng.random(6000).round(1), rng.choice(["f", "m"], 6000)
    outcome = (rng.random(6000) < score * np.where(sex == "f", 0.6, 0.7)).astype(int)
    write_csv(Path("rows.csv"), id=range(6000), score=score, sex=sex, outcome=outcome)
    prior = '[prior]\ntable = "rows.csv"\nscore = "score"\noutcome = "outcome"\n'
    Path("rows.toml").write_text(f"eps = 0.07\n{prior}{LENDER}")
    return pd.read_csv("rows.csv")


def test_groups_and_stakes_reach_the_known_answers(run, loans):
    found = run.json("solve loans.toml")
    assert (found["value"], found["group_cost"]) == pytest.approx((0.65, 0.25))
    assert [group["group"] for group in found["groups"]] == ["f", "m"]
    assert run.json("solve loans.toml --stake size")["value"] == pytest.approx(1.25)
    assert run.json("solve loans.toml --max-rate-gaps lend=0")["value"] == pytest.approx(0.3)
    assert run.json("frontier loans.toml --eps 0.05")["value"] == pytest.approx(0.65)
    assert run.json("worst-case loans.toml")["agent_value"] < 0.2


def test_a_budget_for_each_group(run, loans):
    flags = run.json("solve loans.toml --group-eps f=0.1 --group-eps m=0 --save s.json")
    assert flags["value"] == pytest.approx(0.7)
    assert run.json("verify s.json")["group_eps"] == {"f": 0.1, "m": 0}
    text = Path("loans.toml").read_text().replace("0.05", "{ f = 0.1, m = 0 }")
    Path("loans.toml").write_text(text)
    assert run.json("solve loans.toml")["value"] == flags["value"]
    assert "their own were not used" in run("frontier loans.toml").stdout
    assert "one budget for each of the groups" in run.error("solve loans.toml --group-eps x=1")
    assert "and not both" in run.error("solve loans.toml --group-eps f=0 --eps 0")
    assert "no stake or group" in run.error("contract loans.toml --max-loss 0.5")


def test_three_outcomes_from_file_to_table(run, matches):
    assert run.json("solve match.toml --save s.json")["value"] == pytest.approx(0.45)
    assert run.json("verify s.json")["optimal"]
    line = "apply s.json matches.csv --output out.csv"
    assert "--columns for each outcome: home, draw, away" in run.error(f"{line} --column home")
    swapped = "--columns draw --columns home --columns away"
    assert "must be in the order" in run.error(f"{line} {swapped}")
    done = run.json(f"{line} --columns home --columns draw --columns away --action-name act")
    out = pd.read_csv("out.csv")
    rows = out[["prediction_home", "prediction_draw", "prediction_away"]].to_numpy()
    assert rows == pytest.approx(persuade.load("s.json").predictor.predict(np.eye(3), done["seed"]))
    assert rows.argmax(axis=1).tolist() == out["act"].tolist()


def test_rows_of_predictions_come_from_a_file_or_from_flags(run, matches):
    rows = [[0.1, 0.1, 0.8], [0.1, 0.8, 0.1], [0.4, 0.3, 0.3]]
    flags = " ".join(f"--predictions {','.join(map(str, row))}" for row in rows)
    by_flags = run.json(f"solve match.toml --eps 0.2 {flags}")
    Path("match.toml").write_text(Path("match.toml").read_text() + f"[options]\npredictions={rows}")
    assert run.json("solve match.toml --eps 0.2") == by_flags
    assert all(each["prediction"] in rows for each in by_flags["predictions"])


def test_rows_of_scores_take_outcomes_by_name(run, matches):
    rows = {"H": [0.6, 0.2, 0.1], "D": [0.2, 0.6, 0.1], "A": [0.2, 0.2, 0.8]}
    write_csv(Path("past.csv"), **rows, result=["home", "draw", "away"], n=[1, 1, 1])
    found = run.json("solve match.toml past.csv --scores H --scores D --scores A --outcome result")
    cases = persuade.Cases.from_scores(np.column_stack([*rows.values()]), [0, 1, 2])
    expected = persuade.solve(cases, persuade.Utilities(np.eye(3), [1, 0, 0]), 0.05)
    assert found["value"] == pytest.approx(expected.value)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('outcomes = ["home", "draw", "away"]', "", "For more, name them in outcomes"),
        ("[0, 1, 0]", "[0, 1]", "agent[2]: it must be a payoff for each of the 3 outcomes"),
        ('ies = ["home", "draw",', 'ies = ["draw", "home",', "must be in the order"),
        ('ies = ["home", "draw",', 'ies = ["home", "home",', "a different column for each"),
        ("probabilities", "scores", "Scores need a column of outcomes"),
        ("0.05", "{ a = -1 }", "that of 'a' must be at least 0"),
    ],
)
def test_mistakes_in_a_file_of_three_outcomes(run, matches, old, new, message):
    Path("match.toml").write_text(MATCH.replace(old, new))
    assert message in run.error("solve match.toml")


def test_a_promise_for_each_group_is_fitted_applied_and_exported(run, scored):
    found = run.json("solve rows.toml --group sex --confidence 0.9 --decimals 1 --save s.json")
    assert found["guarantee"]["group_eps"] == {"f": 0.07, "m": 0.07}
    predictor = persuade.load("s.json").predictor
    scored.sample(frac=1, random_state=0).to_parquet("shuffled.parquet", index=False)
    line = "apply s.json shuffled.parquet --column score --key id --seed 3 --output out.csv"
    assert "needs --group" in run.error(line)
    run(f"{line} --group sex")
    expected = predictor.predict(scored.score, 3, keys=scored.id, groups=scored.sex)
    assert np.array_equal(pd.read_csv("out.csv").sort_values("id").prediction, expected)

    rule = pd.DataFrame(json.loads(run("export s.json --json").stdout)["rule"])
    rule = rule.astype({"low": float, "high": float}).fillna({"low": -np.inf, "high": np.inf})
    pairs = scored.merge(rule, left_on="sex", right_on="group").query("low <= score < high")
    means = (pairs.chance * pairs.prediction).groupby(pairs.id).sum()
    kernel = predictor.kernel(scored.score, groups=scored.sex)
    assert means.to_numpy() == pytest.approx(kernel @ predictor.predictions)
    assert "give either --group-column or --group" in run.error(
        "export s.json --column score --draw u"
    )
    assert "CASE" in run("export s.json --column score --draw u --group f").stdout


def test_an_unseen_group_writes_nothing(run, loans):
    run("solve loans.toml --save-predictor p.json")
    write_csv(Path("new.csv"), p=[0, 1], sex=["f", "x"])
    message = run.error("apply p.json new.csv --column p --group sex --output out.csv")
    assert "group 'x' was not among" in message
    assert not Path("out.csv").exists()


def test_labels_that_are_numbers_in_python_match_a_tables_text(run):
    cases, lender = persuade.Cases([0.2, 0.4], groups=[1, 2]), persuade.Utilities(np.eye(2), [0, 1])
    persuade.save(persuade.solve(cases, lender, 0).predictor, "p.json")
    write_csv(Path("new.csv"), p=[0.3, 0.3], band=[2, 1])
    run("apply p.json new.csv --column p --group band --output out.csv")
    assert pd.read_csv("out.csv").prediction.tolist() == pytest.approx([0.4, 0.2])


@pytest.mark.usefixtures("no_drawing")
def test_a_monotone_rule_for_each_group(run, scored):
    run("solve rows.toml --group sex --monotone --confidence 0.9 --save s.json --report s.html")
    assert run.json("verify s.json")["optimal"]
    run("apply s.json rows.csv --column score --group sex --output out.csv")
    out = pd.read_csv("out.csv").sort_values("score")
    assert out.groupby("sex").prediction.is_monotonic_increasing.all()
    sql = run("export s.json --column score --group-column sex").stdout
    with closing(sqlite3.connect(":memory:")) as database:
        out.to_sql("applicants", database)
        found = pd.read_sql(f"SELECT {sql} AS q, prediction FROM applicants", database)
    assert found.q.tolist() == pytest.approx(found.prediction.tolist(), rel=1e-14)


def test_where_chooses_the_rows_to_fit_and_to_apply_to(run, scored):
    line = "solve rows.toml --where sex=f --monotone --confidence 0.975 --save-predictor f.json"
    women = scored[scored.sex == "f"]
    lender = persuade.Utilities.from_thresholds([0.5], [0, 1])
    expected = persuade.fit(women.score, women.outcome, lender, 0.07, 0.975, rng=0, monotone=True)
    assert run.json(line)["value"] == expected.value
    found = run.json("apply f.json rows.csv --where sex=f --column score --output out.csv")
    out = pd.read_csv("out.csv")
    assert found["rows"] == len(women)
    assert out.prediction.isna().equals(out.sex != "f")
    assert out.prediction.dropna().tolist() == pytest.approx(
        expected.predictor.predict(women.score)
    )
    assert "no row of rows.csv has sex" in run.error("solve rows.toml --where sex=x")


def test_a_group_that_is_named_twice_counts_once(run, loans):
    found = run.json("solve loans.toml --group sex --group sex --save s.json")
    assert found["value"] == pytest.approx(0.65)
    run("apply s.json loans.csv --column p --group sex --group sex --output out.csv")


@pytest.mark.parametrize("command", ["solve", "fit --approximate"])
def test_two_actions_may_share_a_column_of_stakes(run, scored, command):
    (rows := scored.assign(k=1 + scored.id % 2)[:1500]).to_csv("rows.csv", index=False)
    twice = "--stake k --stake k"
    found = run.json(f"{command} rows.toml {twice} --save s.json")
    assert found["value"] == pytest.approx(run.json(f"{command} rows.toml --stake k")["value"])
    assert run.json("verify s.json")["ok"]
    run(f"apply s.json rows.csv --column score {twice} --seed 1 --output out.csv")
    expected = persuade.load("s.json").predictor.predict(rows.score, 1, stakes=rows[["k", "k"]])
    assert pd.read_csv("out.csv").prediction.tolist() == pytest.approx(expected)
    run(f"evaluate s.json rows.csv --score score --outcome outcome {twice}")
    run("export s.json --column score --stake-column k --stake-column k --draw u")
