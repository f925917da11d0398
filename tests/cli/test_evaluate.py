import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import persuade

LENDER = persuade.Utilities.from_thresholds([0.7], [0, 1], ["decline", "approve"])
COLUMNS = "--score score --stake amount --group age"


@pytest.fixture
def loans(run):
    """A rule in rule.json and predictor.json, and other rows in new.csv."""
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"score": rng.beta(4, 2, 3000).round(3), "day": np.arange(3000) // 2})
    rows["repaid"] = rng.random(3000) < rows.score
    rows["amount"], rows["age"] = rng.integers(1, 3, 3000), rng.choice(["+65 years", "young"], 3000)
    old, new = rows[:1000], rows[1000:]
    cases = persuade.Cases.from_scores(old.score, old.repaid, stakes=old.amount, groups=old.age)
    solution = persuade.solve(cases, LENDER, 0.05)
    persuade.save(solution, "rule.json")
    persuade.save(solution.predictor, "predictor.json")
    new.to_csv("new.csv", index=False)
    return solution, new


def test_it_gives_the_librarys_figures_in_the_users_names(run, loans):
    solution, new = loans
    line = f"evaluate rule.json new.csv {COLUMNS} --outcome repaid --cluster day --agent 'A <b>ank'"
    beside = {"stakes": new.amount, "groups": new.age, "clusters": new.day}
    expected = solution.evaluate(new.score, new.repaid, **beside).to_dict()
    found = run.json(f"{line} --report page.html")
    assert {name: found[name] for name in expected} == json.loads(json.dumps(expected))
    for text in (run(line).stdout, Path("page.html").read_text()):
        assert "“approve” rises from" in text
    assert "A &lt;b&gt;ank" in Path("page.html").read_text()
    assert run.json(f"{line} --where age=young")["rows"] == (new.age == "young").sum()


def test_a_predictor_has_no_payoffs_and_a_broken_promise_fails(run, loans):
    line = f"evaluate predictor.json new.csv {COLUMNS} --outcome repaid"
    found = run.json(line)
    assert (found["value"], found["raw"], found["promise"]) == (None, None, None)
    assert run.json(f"{line} --eps 0.001", status=1)["promise"] == "broken"
    assert "needs a solution" in run.error(f"{line} --agent bank")
    assert "has its own budget" in run.error(f"{line.replace('predictor', 'rule')} --eps 0.1")
    assert "needs --stake" in run.error(line.replace("--stake amount", ""))


def test_rows_without_outcomes_leave_the_promise_undecided(run, loans):
    _, new = loans
    new.assign(repaid=new.repaid.where(new.score > 0.3)).to_csv("some.csv", index=False)
    line = f"evaluate predictor.json some.csv {COLUMNS} --outcome repaid --drop-missing --eps"
    for eps in (0.001, 0.5):
        found = run.json(f"{line} {eps}")
        assert {each["promise"] for each in (found, *found["groups"].values())} == {"undecided"}


def test_apply_reads_its_own_output_back(run, loans):
    loans[1].to_parquet("new.parquet")
    run(f"apply predictor.json new.parquet {COLUMNS} --seed 1 --output once.csv")
    run(f"apply predictor.json once.csv {COLUMNS} --seed 1 --output twice.csv --name again")
    twice = pd.read_csv("twice.csv")
    assert set(twice.age) == {"'+65 years", "young"}
    assert twice.again.equals(twice.prediction)


def test_export_takes_the_stakes_and_names_the_flag_for_a_column_of_groups(run, loans):
    line = "export predictor.json --column score --stake-column amount --draw u"
    assert "use --group-column" in run.error(f"{line} --group age")
    settings = {"stake_column": "amount", "draw": "u", "group_column": "age", "dialect": "mysql"}
    expected = loans[0].predictor.to_sql("score", **settings)
    assert run.json(f"{line} --group-column age --dialect mysql")["sql"] == expected


@pytest.mark.parametrize(
    ("names", "wrong"), [(["default", "repaid"], "--positive default"), (["yes", "no"], "")]
)
def test_outcomes_are_not_read_the_other_way_round_than_the_rule_has_them(run, names, wrong):
    lender = persuade.Utilities.from_thresholds([0.5], [0, 1], outcomes=names)
    persuade.save(persuade.solve([0, 1], lender, 0, decimals=0), "rule.json")
    pd.DataFrame({"p": [0, 1] * 10, "y": names * 10}).to_csv("new.csv", index=False)
    line = "evaluate rule.json new.csv --score p --outcome y"
    assert f"its outcome 1 is {names[1]!r}" in run.error(f"{line} {wrong}")
    assert run.json(f"{line} --positive {names[1]}")["ece"] == 0
