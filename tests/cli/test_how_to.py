"""The command lines on the pages about other people's forecasts run as they are written."""

import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

from persuade import regression
from persuade.cli import app

CREDIT = """\
eps = 0.04

[prior]
table = "old.csv"
score = "score"
outcome = "outcome"

[utilities]
actions = ["refuse", "lend"]
thresholds = [0.8]
principal = [0, 1]
"""
DOCS = Path(__file__).parents[2] / "docs"


@pytest.fixture
def tables(run, judge, forecasts, demand, hub):
    """Small simulated tables, with the names and the columns that the pages use."""
    pd = pytest.importorskip("pandas")
    q, y = (column[:400] for column in forecasts)
    row = np.arange(400)
    log = pd.DataFrame({"date": row, "forecast": q, "outcome": y})
    made = {
        "forecasts": log,
        "january": log[:200],
        "february": log[200:],
        "support": {"model": q, "physician": q.round(1), "outcome": y},
        "compas": {"decile_score": q // 0.1, "sex": row % 2, "race": row // 200, "outcome": y},
        "soccer": {"home": q, "draw": 0.1 * (1 - q), "away": 0.9 * (1 - q)}
        | {"result": np.where(y, "home", "away")},
    }
    for name, columns in made.items():
        pd.DataFrame(columns).to_csv(f"{name}.csv", index=False)
    shutil.copy(judge, "problem.toml")
    few = pd.read_csv("hub.csv", dtype={"location": str}).query("location < '04'")
    few.to_csv("flu_forecasts.csv", index=False)
    Path("flu_outcomes.csv").write_text(
        Path("cases.csv").read_text().replace("cases", "admissions")
    )


@pytest.mark.parametrize("page", ["auditing", "comparing", "monitoring", "regression"])
@pytest.mark.usefixtures("no_drawing")
def test_each_command_line_runs(tables, page):
    text = (DOCS / f"{page}.md").read_text(encoding="utf-8").replace("\\\n", "")
    lines = re.findall(r"^persuade (.+)$", text, re.MULTILINE)
    assert lines
    for line in lines:
        result = CliRunner().invoke(app, shlex.split(line), catch_exceptions=False)
        # So few rows can show neither a promise kept nor a contract met.
        judged = line.startswith("audit") and ("--eps" in line or "--max-loss" in line)
        assert result.exit_code == int(judged), f"{line}\n{result.output}"


def block(page, language, having=""):
    text = (DOCS / f"{page}.md").read_text(encoding="utf-8").replace("\\\n", "")
    return next(x for x in re.findall(f"```{language}\n(.*?)```", text, re.DOTALL) if having in x)


@pytest.mark.usefixtures("no_drawing")
def test_the_python_for_a_hub_ranks_as_the_command_does(tables, run):
    names = {"regression": regression}
    exec(block("regression", "python", "read_forecasts"), names)
    files = "flu_forecasts.csv --outcomes flu_outcomes.csv --outcome admissions"
    expected = run(f"compare {files}")
    assert expected.stdout.split() == repr(names["hub"].rank()).split()
    run(f"recalibrate {files} --output o.csv")
    written = pd.read_csv("o.csv").query("output_type_id == 0.5").recalibrated
    np.testing.assert_allclose(written, names["recalibrated"].quantile(0.5))


def test_a_rule_with_a_promise_for_each_group_ships_and_is_audited(run):
    Path("credit.toml").write_text(CREDIT)
    rng = np.random.default_rng(0)
    for name in ("old", "new"):
        scores = rng.integers(5, 10, 30_000) / 10
        rows = zip(scores, rng.random(30_000) < scores, ["female", "male"] * 15_000, strict=True)
        text = "".join(f"{score},{outcome},{sex}\n" for score, outcome, sex in rows)
        Path(f"{name}.csv").write_text(f"score,outcome,sex\n{text}")
    run(
        "solve credit.toml --group sex --monotone --decimals 2 --confidence 0.95"
        " --save-predictor rule.json"
    )
    run("export rule.json --column score --group-column sex --sql rule.sql")
    run("apply rule.json new.csv --column score --group sex --output log.csv")
    audit = (
        "audit log.csv --forecast prediction --outcome outcome --by sex"
        " --group-eps female=0.04 --group-eps male=0.04"
    )
    assert "0.04 in each group is kept" in run(audit).stdout
