import json
import math
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import persuade
from persuade.io.tables.table import Scan

JUDGE = persuade.Utilities([[1, 0], [0, 1]], [0, 1], ["acquit", "convict"])
SCORES = "judge.toml forecasts.csv --score forecast --outcome outcome"

pytestmark = pytest.mark.usefixtures("judge")


def test_the_judge_has_her_closed_form(run):
    answer = run.json("solve judge.toml")
    assert (answer["value"], answer["shadow_price"]) == pytest.approx((0.7, 2))
    assert [row["action"] for row in answer["predictions"]] == ["acquit", "convict"]
    assert answer["predictions"][1]["true_probability"] == pytest.approx(3 / 7)
    assert run.json("solve judge.toml --eps 0.1")["value"] == pytest.approx(0.8)
    assert "Principal's value 0.7" in run("solve judge.toml").stdout


@pytest.mark.parametrize(
    ("flags", "options"),
    [
        ("--norm inf", {"norm": math.inf}),
        ("--norm 2 --tol 1e-7", {"norm": 2, "tol": 1e-7}),
        ("--decimals 1", {"decimals": 1}),
        ("--margin 0.05", {"margin": 0.05}),
        ("--predictions 0 --predictions 0.75", {"predictions": [0, 0.75]}),
        ("--min-agent-value 0.65", {"min_agent_value": 0.65}),
        ("--max-action-rates convict=0.5", {"max_action_rates": {"convict": 0.5}}),
        ("--among-optima best_for_agent", {"among_optima": "best_for_agent"}),
        ("--grid 4", {"grid": 4}),
        ("--method direct", {"method": "direct"}),
    ],
)
def test_each_flag_reaches_the_solver(run, flags, options):
    expected = persuade.solve({0: 0.7, 1: 0.3}, JUDGE, 0.05, **options)
    assert run.json(f"solve judge.toml {flags} --save s.json")["value"] == expected.value
    saved = persuade.load("s.json")
    assert (saved.tol, saved.method) == (expected.tol, expected.method)
    assert saved.among_optima == expected.among_optima


def test_infinity_is_strict_json(run):
    assert run.json("solve judge.toml --norm inf")["norm"] == "inf"


def test_an_impossible_request_has_its_own_status(run):
    assert "attainable" in run.error("solve judge.toml --min-agent-value 2", status=3)


def test_a_table_gives_the_librarys_prior(run, forecasts):
    p, y = forecasts
    answer = run.json(f"solve {SCORES}")
    assert answer["value"] == persuade.solve(persuade.Prior.from_scores(p, y), JUDGE, 0.05).value
    assert (answer["rows"], answer["dropped"]) == (len(p), 0)
    answer = run.json("solve judge.toml forecasts.csv --probability forecast --weight id")
    expected = persuade.solve(persuade.Prior(p, np.arange(len(p))), JUDGE, 0.05)
    assert answer["value"] == pytest.approx(expected.value, abs=1e-12)


def test_many_parquet_files_are_streamed(run, forecasts, monkeypatch):
    p, _ = forecasts
    for number, part in enumerate(np.array_split(p, 3)):
        pq.write_table(pa.table({"p": part}), f"part{number}.parquet")
    monkeypatch.delattr(Scan, "read")
    answer = run.json("solve judge.toml part0.parquet part1.parquet part2.parquet --probability p")
    assert answer["value"] == pytest.approx(persuade.solve(p, JUDGE, 0.05).value, abs=1e-12)


def test_confidence_fits_with_a_guarantee(run, forecasts):
    answer = run.json(f"solve {SCORES} --confidence 0.9 --seed 3")
    assert answer["value"] == persuade.fit(*forecasts, JUDGE, 0.05, 0.9, rng=3).value
    assert answer["eps"] == answer["guarantee"]["eps"] == 0.05
    assert answer["guarantee"]["design_eps"] < 0.05
    refusal = run.error(f"solve {SCORES} --confidence 0.9 --eps 0.002", status=3)
    assert "rows would do" in refusal
    assert "None" not in refusal
    assert "score and outcome" in run.error("solve judge.toml --confidence 0.9")


def test_missing_values_are_refused_then_counted(run, data_folder):
    table = str(data_folder / "binary" / "support2.csv")
    line = "solve judge.toml --score physician --outcome outcome"
    assert "1,632" in (message := run.error(line, table))
    assert "--drop-missing" in message
    assert run.json(line, table, "--drop-missing")["dropped"] == 1632
    assert "1,632 of 9,104 rows" in run(line, table, "--drop-missing").stdout


def test_likely_slips_are_pointed_out(run, forecasts):
    assert "allows any predictor" in run.json("solve judge.toml --eps 5")["notes"][0]
    assert "is a table" in run.error("solve forecasts.csv")


def test_an_option_that_is_not_used_is_named(run, judge):
    judge.write_text(judge.read_text() + "[options]\nmin_resolution = 0.9\n")
    assert "min_resolution" in run.json("solve judge.toml")["notes"][0]


def test_the_frontier_has_its_closed_form(run):
    answer = run.json("frontier judge.toml --target 0.9")
    knots = [(point["eps"], point["value"]) for point in answer["points"]]
    assert np.array(knots) == pytest.approx(np.array([(0, 0.6), (0.2, 1)]))
    assert (answer["value"], answer["least_eps"]) == pytest.approx((0.7, 0.15))
    assert "no eps reaches" in run.error("frontier judge.toml --target 2", status=3)


def test_a_frontier_may_start_above_the_problems_eps(run):
    answer = run.json("frontier judge.toml --predictions 0.9")
    assert answer["value"] is None
    assert answer["points"][0]["eps"] == pytest.approx(0.6)


def test_verify_vouches_for_nothing_that_it_did_not_check(run, forecasts, monkeypatch):
    monkeypatch.setattr("persuade.report.page.Figure.source", lambda figure: "")
    answer = run.json(f"solve {SCORES} --confidence 0.9 --save s.json --report solved.html")
    design = f"held to {answer['guarantee']['design_eps']:g},"
    assert "not checked" in run.json("verify s.json --report verified.html")["notes"][-1]
    solved, verified = (Path(f"{name}.html").read_text("utf-8") for name in ("solved", "verified"))
    assert design in solved
    assert design in verified
    for claim in ("90% confidence", "ECE is within 0.05"):
        assert claim in solved
        assert claim not in verified.split("What the file states")[0]


def test_the_status_of_verify_is_its_result(run):
    run("solve judge.toml --save s.json --save-predictor p.json")
    assert run.json("verify s.json")["ok"]
    document = json.loads(Path("s.json").read_text())
    Path("spoilt.json").write_text(json.dumps(document | {"value": 0.9}))
    answer = run.json("verify spoilt.json --report r.html", status=1)
    assert "value" in [check["name"] for check in answer["checks"] if not check["ok"]]
    assert "Not verified" in Path("r.html").read_text()
    assert "no certificate" in run.error("verify p.json")
    assert "not JSON" in run.error("verify judge.toml")


def test_the_starter_solves_and_is_never_written_over(run):
    run("init")
    assert run.json("solve problem.toml")["value"] == pytest.approx(0.7)
    Path("problem.toml").write_text("mine")
    assert "already exists" in run.error("init")
    assert Path("problem.toml").read_text() == "mine"


def test_each_option_in_the_starter_works(run):
    run("init")
    head, options = Path("problem.toml").read_text().split("[options]\n")
    for line in options.splitlines():
        if "confidence" not in line:
            Path("problem.toml").write_text(f"{head}[options]\n{line.removeprefix('# ')}")
            value = run.json("solve problem.toml")["value"]
            # With no lots, the judge's two states leave only the truth within the budget.
            assert value == pytest.approx(0.3) if "monotone" in line else 0.3 < value <= 0.7 + 1e-9


def test_a_table_of_knots_allows_any_prediction(run):
    table = "eps = 0.1\n[prior]\nstates = [0.3]\n[utilities]\nknots = [0, 0.5, 1]\nprincipal = "
    Path("knots.toml").write_text(table + "[0, 1, 1]")
    answer = run.json("solve knots.toml")
    assert (answer["value"], answer["predictions"][0]["prediction"]) == pytest.approx((0.8, 0.4))
    Path("knots.toml").write_text(table + "[0, 1]")
    assert "knots" in run.error("solve knots.toml")


def test_a_flag_adds_to_the_constraints_of_the_file(run, judge):
    cap, floor = "rate('convict', outcome=0) <= 0.25", "rate('convict') >= 0.1"
    judge.write_text(f'{judge.read_text()}[options]\nconstraints = "{cap}"\n')
    answer = run.json("solve judge.toml --constraints", floor)
    assert [each["name"] for each in answer["constraints"]] == [cap, floor]
    assert answer["value"] == pytest.approx(0.475)
    assert run.json("frontier judge.toml")["value"] == pytest.approx(0.475)
    assert run.json("worst-case judge.toml")["constraints"][0]["slack"] >= -1e-9
    impossible = run.error("solve judge.toml --constraints", "rate('convict') >= 0.6", status=3)
    assert "the most that is attainable is 0.475" in impossible
