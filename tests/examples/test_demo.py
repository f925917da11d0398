"""`make demo` tells the story that the README says it does."""

import re
import runpy
import sqlite3
import subprocess
from pathlib import Path

import pandas as pd
import pytest
from typer.testing import CliRunner

from persuade.cli import app
from persuade.report.page import Figure

DEMO = Path(__file__).parents[2] / "examples" / "demo.py"


def in_this_process(line, **_):
    result = CliRunner().invoke(app, line[3:], catch_exceptions=False)
    return subprocess.CompletedProcess(line, result.exit_code, result.stdout)


def test_the_rule_keeps_its_promise_and_still_misleads(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(subprocess, "run", in_this_process)
    monkeypatch.setattr(Figure, "source", lambda figure: "")  # tests/report does the drawing
    demo = runpy.run_path(str(DEMO))
    demo["main"](Path())
    text = capsys.readouterr().out
    assert len(text.splitlines()) <= 80
    assert "promise of an ECE within 0.03 is kept" in text

    # The printed SQL, run on the population, gives the printed truth.
    population = demo["write_tables"](Path())
    assert f"{len(population):,} records" in text
    database = sqlite3.connect(":memory:")
    population.to_sql("members", database)
    rule = re.search(r"^CAST.*^END[^\n]*", text, re.DOTALL | re.MULTILINE)[0]
    query = f"SELECT {rule} AS q, avg(frequent) AS rate, count(*) AS n FROM members GROUP BY q"
    pools = pd.read_sql(query, database)
    database.close()
    mass = pools.n / len(population)
    ece = (mass * abs(pools.q - pools.rate)).sum()
    assert f"true ECE is {ece:.4f}, within" in text
    own, ruled = (
        [float(x) for x in row] for row in re.findall(r"(\S+)% +\S+% +(\S+)$", text, re.M)
    )
    enrolled = pools.q > 0.5
    assert ruled[0] == pytest.approx(100 * mass[enrolled].sum(), abs=0.05)
    assert ruled[1] == pytest.approx((mass * (pools.rate - 0.5))[enrolled].sum(), abs=5e-5)
    assert ruled[0] > 2 * own[0]
    assert ruled[1] < 0 < own[1]
