import gzip
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import persuade

AUDIT = "audit --forecast forecast --outcome outcome --simulations 19"
CLEAN = "forecast,outcome\n0.35,0\n0.8,1\n0.1,1\n"
BRIER = (0.35**2 + 0.2**2 + 0.9**2) / 3


def test_the_audit_is_the_librarys(run, forecasts):
    p, y = forecasts
    answer = run.json(f"{AUDIT} forecasts.csv --threshold 0.305 --seed 2 --bins 5")
    assert answer["brier"] == pytest.approx(np.mean((p - y) ** 2))
    expected = persuade.audit(y, p, 0.305, bins=5, simulations=19, rng=2).to_dict()
    assert answer == expected | {"dropped": 0, "contract": None, "cases": len(p)}


def test_the_status_follows_the_promise_for_each_group(run):
    Path("log.csv").write_text("forecast,outcome,n,sex\n0.5,6000,10000,f\n0.5,4000,10000,m\n")
    line = f"{AUDIT} log.csv --trials n --by sex"
    assert "in each group is broken" in run(f"{line} --eps 0.04", status=1).stdout
    each = f"{line} --group-eps f=0.2 --group-eps"
    assert run.json(f"{each} m=0.04", status=1)["promise"] == "broken"
    assert run.json(f"{each} m=0.2")["promise"] == "kept"
    assert "not both" in run.error(f"{each} m=0.2 --eps 0.1")
    assert "needs --by" in run.error(f"{AUDIT} log.csv --trials n --group-eps f=0.2")


def test_scores_that_are_not_probabilities_are_sent_to_ranks(run):
    Path("t.csv").write_text("forecast,outcome,sex\n" + "5,1,f\n2,0,f\n5,0,m\n2,0,m\n" * 50)
    assert "--ranks" in run.error(f"{AUDIT} t.csv --by sex")
    text = run(f"{AUDIT} t.csv --by sex --ranks").stdout
    assert text.startswith("A score does not mean the same risk in every group.")
    with pytest.raises(persuade.PersuadeError, match="ranks=True"):
        persuade.audit([1, 0, 0, 0], [5, 2, 5, 2], by=list("ffmm"))


def test_the_agent_may_come_from_a_problem_with_nothing_else(run, forecasts):
    Path("agent.toml").write_text("[utilities]\nthresholds = [0.305]\n")
    line = f"{AUDIT} forecasts.csv"
    assert run.json(f"{line} --problem agent.toml") == run.json(f"{line} --threshold 0.305")


@pytest.mark.parametrize(
    ("name", "content", "flags"),
    [
        ("t.csv", b"Forecast ;OUTCOME\r\n0,35;no\r\n;\r\n0,8;yes\r\n0,1;yes\r\n", ""),
        ("t.tsv", b"\xef\xbb\xbfRain\n\nforecast\toutcome\n35%\tFALSE\n80%\tTRUE\n10%\tTRUE\n", ""),
        ("t.csv.gz", gzip.compress(CLEAN.encode(), mtime=0), ""),
        ("t.csv", CLEAN.encode("utf-16"), "--encoding utf-16"),
        ("t.csv", b"by,me\n" + CLEAN.replace(",", ":").encode(), "--skip 1 --delimiter :"),
        ("t.csv", b"forecast,outcome\n0.35,dry\n0.8,wet\n0.1,wet\n", "--positive wet"),
        ("t.csv", CLEAN.encode() + b"NA,1\n", "--drop-missing"),
        ("it's [a] $1 *.csv", CLEAN.encode(), ""),
    ],
)
def test_a_file_as_people_save_it_reads_as_a_clean_one(run, name, content, flags):
    Path(name).write_bytes(content)
    assert run.json(f"{AUDIT} {flags}", name)["brier"] == pytest.approx(BRIER)


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("1.7,1", "t.csv, row 5, column 'forecast': '1.7'"),
        ("0.5,maybe", "t.csv, row 5, column 'outcome': 'maybe'"),
        ("0.5,1,2", "t.csv, row 5 has more cells"),
    ],
)
def test_a_bad_row_is_named(run, row, message):
    Path("t.csv").write_text(f"{CLEAN}{row}\n")
    assert message in run.error(f"{AUDIT} t.csv")


@pytest.fixture
def agent(tmp_path):
    text = "eps = 0.05\n[prior]\nstates = [0.2, 0.8]\n[utilities]\nagent = [[1, 0], [0, 1]]\n"
    (tmp_path / "agent.toml").write_text(text)


def test_the_worst_case_has_its_closed_form_and_verifies(run, agent):
    # A constant 0.5 leaves the agent 0.5, and each unit of error on it costs 1 more.
    answer = run.json("worst-case agent.toml --save w.json")
    assert (answer["agent_value"], answer["loss_share"]) == pytest.approx((0.45, 0.35 / 0.3))
    assert run.json("verify w.json")["ok"]
    answer = run.json("worst-case agent.toml --eps 0 --min-resolution 0.9")
    assert answer["loss_share"] == pytest.approx(0.1, abs=1e-6)


def test_a_contract_passes_the_truth_and_fails_a_constant(run, agent):
    terms = run.json("contract agent.toml --max-loss 0.5")
    flags = f"--eps {terms['eps']} --min-resolution {terms['min_resolution']}"
    assert run.json(f"worst-case agent.toml {flags}")["loss_share"] <= 0.5
    block = "0.2,1\n" + "0.2,0\n" * 4 + "0.8,0\n" + "0.8,1\n" * 4
    truth = "forecast,outcome\n" + block * (terms["audit_rows"] // 10 + 1)
    Path("truth.csv").write_text(truth)
    Path("constant.csv").write_text(truth.replace("0.2", "0.5").replace("0.8", "0.5"))
    line = f"{AUDIT} --problem agent.toml --max-loss 0.5"
    assert run.json(f"{line} truth.csv")["contract"]["ok"]
    assert "resolution must" in run(f"{line} constant.csv", status=1).stdout
    assert "--max-loss" in run.error("contract agent.toml")


@pytest.mark.parametrize(
    ("low", "high", "blocks", "verdict", "headline"),
    [
        ("0.2", "0.8", 1000, "passed", "Passed"),
        ("0.5", "0.5", 1000, "failed", "Not passed"),
        ("0.2", "0.8", 2, "undecided", "Undecided"),
        ("0.2", None, 1000, "prior contradicted", "No verdict on the forecaster"),
    ],
)
@pytest.mark.usefixtures("no_drawing")
def test_the_headline_is_the_contracts_verdict(run, agent, low, high, blocks, verdict, headline):
    block = f"{low},1\n" + f"{low},0\n" * 4 + (f"{high},0\n" + f"{high},1\n" * 4 if high else "")
    Path("t.csv").write_text("forecast,outcome\n" + block * blocks)
    line, status = f"{AUDIT} t.csv --problem agent.toml --max-loss 0.5", int(verdict != "passed")
    assert run(line, status=status).stdout.startswith(headline)
    if verdict == "failed":
        run(f"{line} --report r.html", status=status)
        assert "of t.csv: not passed" in Path("r.html").read_text(encoding="utf-8")
    found = json.loads(run(f"{line} --json", status=status).stdout)["contract"]
    assert (found["verdict"], found["ok"]) == (verdict, not status)


def test_a_contracts_figures_do_not_reveal_a_withheld_group(run, agent):
    block = "0.2,1,a\n" + "0.2,0,a\n" * 4 + "0.8,0,a\n" + "0.8,1,a\n" * 4
    line, found = f"{AUDIT} t.csv --by g --problem agent.toml --max-loss 0.5", []
    for outcome in (0, 1):
        Path("t.csv").write_text(f"forecast,outcome,g\n{block * 1000}0.8,{outcome},z\n")
        found.append(run.json(line)["contract"])
    assert found[0] == found[1]
    assert found[0]["verdict"] == "passed"


def test_the_rule_for_ties_reaches_the_audit_and_the_contract(run, agent):
    Path("t.csv").write_text("forecast,outcome\n0.5,1\n0.2,0\n")
    line = f"{AUDIT} t.csv --threshold 0.5"
    values = [run.json(f"{line} {flag}")["agent"]["value"] for flag in ("", "--ties act")]
    assert values == pytest.approx([0, 0.25])
    assert "--ties must be one of" in run.error(f"{line} --ties above")
    line = f"{AUDIT} t.csv --problem agent.toml --max-loss 0.5 --ties pass"
    assert "takes the agent to pass" in run(line, status=1).stdout
    assert run.json("contract agent.toml --max-loss 0.5 --ties pass")["ties"] == "pass"


def test_a_problems_settings_that_the_contract_leaves_out_are_named(run, agent):
    Path("p.toml").write_text(
        f"norm = 2\n{Path('agent.toml').read_text()}[options]\nconfidence = 0.9"
    )
    Path("t.csv").write_text(CLEAN)
    text = run(f"{AUDIT} t.csv --problem p.toml --max-loss 0.5", status=1).stdout
    assert "norm = 2 was not used" in text
    assert "confidence = 0.9 was not used" in text


def test_float32_parquet_is_binned_as_the_library_bins_it(run):
    forecasts = np.repeat(np.float32([0.6, 0.7]), 50)
    outcomes = np.append(np.arange(50) < 40, np.arange(50) < 25)
    pd.DataFrame({"forecast": forecasts, "outcome": outcomes}).to_parquet("t.parquet")
    assert run.json(f"{AUDIT} t.parquet")["binned_ece"] == pytest.approx(0.2)


def test_a_report_cannot_replace_a_file_of_the_folder_that_is_read(run):
    Path("parts").mkdir()
    pd.DataFrame({"forecast": [0.5], "outcome": [1]}).to_parquet("parts/a.parquet")
    assert "parts/a.parquet" in run.error(f"{AUDIT} parts --report parts/a.parquet")
    assert run.json(f"{AUDIT} parts")["rows"] == 1


@pytest.fixture
def visits(run):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"forecast": rng.choice([0.2, 0.8], 240), "n": rng.integers(1, 99, 240)})
    table = table.assign(patient=np.arange(240) // 3, w=rng.integers(1, 4, 240))
    table = table.assign(sex=["f", "<b>m"] * 120, site=["NA", "EU", "EU"] * 80)
    table["outcome"] = rng.binomial(table.n, table.forecast - 0.1 * (table.sex == "f"))
    table.to_csv("visits.csv", index=False)
    return table


def test_every_column_reaches_the_audit_and_the_page(run, visits):
    flags = "--trials n --weight w --cluster patient --by sex --by site --eps 0.3 --norm 2"
    answer = run.json(f"{AUDIT} visits.csv {flags} --binning mass --name Acme --report r.html")
    columns = {"trials": visits.n, "weights": visits.w, "clusters": visits.patient.astype(str)}
    options = {"by": visits[["sex", "site"]], "eps": 0.3, "norm": 2, "binning": "mass"}
    expected = persuade.audit(visits.outcome, visits.forecast, simulations=19, **columns, **options)
    extra = {"rows": 240, "cases": visits.n.sum(), "dropped": 0, "contract": None}
    assert answer == expected.to_dict() | extra
    assert (answer["promise"], answer["flagged"][0]) == ("kept", "sex=f")
    page = Path("r.html").read_text(encoding="utf-8")
    assert (
        'class="lead">Acme: on these rows the promise of an ECE within 0.3 in norm 2 in each'
        in page
    )
    assert "<b>m" not in page
    headings = [f"<h2>{title}" for title in ("Groups", "Performance", "Statistical tests")]
    assert sorted(headings, key=page.index) == headings


def test_crossed_groups_of_ranks(run, visits):
    answer = run.json(f"{AUDIT} visits.csv --trials n --by sex --by site --cross --ranks")
    assert len(answer["groups"]) == 4
    women = visits[(visits.sex == "f") & (visits.site == "NA")]
    assert answer["groups"]["sex=f & site=NA"]["rows"] == women.n.sum()


@pytest.mark.parametrize(("eps", "status"), [(0.01, 1), (0.05, 1), (0.2, 0)])
def test_only_a_kept_promise_exits_with_0(run, visits, eps, status):
    run(f"{AUDIT} visits.csv --trials n --eps {eps}", status=status)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--ranks", "--ranks needs --by"),
        ("--by sex --cross", "--cross needs two columns or more in --by"),
        ("--positive 1", "the outcomes are counts"),
        ("--norm 2", "needs --eps"),
        ("--problem agent.toml --max-loss 0.5 --cluster patient", "--cluster cannot go with"),
        ("--problem agent.toml --max-loss 0.5 --weight w", "--weight cannot go with"),
    ],
)
def test_flags_that_cannot_go_together(run, visits, agent, flags, message):
    assert message in run.error(f"{AUDIT} visits.csv --trials n {flags}")


def test_a_contract_is_checked_on_counts(run, agent):
    Path("t.csv").write_text("forecast,outcome,n\n0.2,1000,5000\n0.8,4000,5000\n")
    line = f"{AUDIT} t.csv --trials n --problem agent.toml --max-loss 0.5"
    assert run.json(line)["contract"]["rows"] == 10_000


def test_a_second_cluster_column_is_crossed_with_the_first(run, forecasts):
    table = pd.read_csv("rivals.csv")[:600]
    table.assign(year=table.index % 3, state=table.index // 30).to_csv("t.csv")
    flags = "t.csv --forecast ours --outcome outcome --cluster year --cluster state"
    for command in "audit", "compare --forecast theirs", "monitor", "recalibrate":
        assert run.json(f"{command} {flags}")["clusters"] == 60


@pytest.mark.parametrize("command", ["audit", "compare --forecast away", "monitor", "recalibrate"])
def test_three_outcomes_beside_one_forecast_are_refused(run, forecasts, command):
    assert "two outcomes" in run.error(f"{command} results.csv --forecast home --outcome result")


def test_a_promise_is_undecided_if_only_high_forecasts_have_outcomes(run):
    Path("t.csv").write_text("forecast,outcome,n\n0.9,9000,10000\n0.3,,10000\n")
    found = run.json(f"{AUDIT} t.csv --trials n --eps 0.05 --drop-missing", status=1)
    assert (found["promise"], found["rows"], found["dropped"]) == ("undecided", 1, 1)
    assert "Their forecasts are from 0.3 to 0.3" in found["notes"][0]


def test_where_chooses_rows_and_the_others_may_miss_values(run):
    Path("t.csv").write_text("forecast,outcome,year\n0.35,0,1\n0.8,1,1\n0.1,1,1\n,,2\n0.5,1,3\n")
    for flags in "--where year=1", "--where year!=2 --where year!=3":
        assert run.json(f"{AUDIT} t.csv {flags}")["brier"] == pytest.approx(BRIER)
    assert "year" in run.error(f"{AUDIT} t.csv --where year=4")


@pytest.mark.usefixtures("no_drawing")
def test_propublicas_error_rates_are_in_the_text_the_json_and_the_page(run, data_folder):
    table = data_folder / "binary" / "compas_groups.csv.gz"
    line = (
        f"audit {table} --forecast decile_score --outcome outcome --ranks --threshold 5 --by race"
    )
    text = run(f"{line} --simulations 19 --report r.html").stdout
    for shown in text, Path("r.html").read_text(encoding="utf-8"):
        assert "the false-positive rate is 44.8% against 23.5%" in shown
        assert "44.8% (42.6 to 47.2)" in shown
    [rates] = run.json(f"{line} --simulations 19")["groups"]["race=Caucasian"]["rates"]
    assert rates["false_positive"]["value"] == 349 / 1488
    assert rates["false_negative"]["value"] == 461 / 966
