import re
from pathlib import Path

import numpy as np
import pytest

import persuade
from tests.cli.conftest import write_csv

JUDGE = persuade.Utilities([[1, 0], [0, 1]], [0, 1], ["acquit", "convict"])
FIT = "fit judge.toml forecasts.csv --score forecast --outcome outcome"

pytestmark = pytest.mark.usefixtures("judge")


def test_it_is_the_function_and_its_rule_is_saved_verified_and_reported(run, forecasts):
    cap = "rate('convict', outcome=0) <= 0.2"
    outputs = "--save rule.json --report rule.html --agent 'the judge'"
    answer = run.json(f"{FIT} --monotone --decimals 2 {outputs} --constraints", cap)
    same = persuade.fit(*forecasts, JUDGE, 0.05, monotone=True, decimals=2, constraints=[cap])
    assert answer["value"] == same.value
    assert persuade.load("rule.json").guarantee == same.guarantee
    assert run.json("verify rule.json")["ok"]
    page = Path("rule.html").read_text()
    assert "the judge" in page
    assert "95% confidence" in page


@pytest.mark.usefixtures("no_drawing")
def test_a_fitted_rule_is_called_optimal_only_for_the_limits_that_it_is_optimal_for(run, forecasts):
    outputs = "--save rule.json --report rule.html"
    value = run.json(f"{FIT} --approximate --max-action-rates convict=0.3 {outputs}")["value"]
    verified, page = run("verify rule.json").stdout, Path("rule.html").read_text()
    assert "from 0 and 1" in verified
    for text in (verified, page):
        eps = float(re.search(r"(?:for eps =|error held to) ([\d.]*\d)", text)[1])
        room = float(re.search(r"at most 30% of cases \(with (\S+) to spare\)", text)[1])
        limits = {"max_action_rates": {"convict": 0.3 - room}}
        best = persuade.solve(persuade.Prior.from_scores(*forecasts), JUDGE, eps, **limits)
        assert best.value == pytest.approx(value, abs=1e-4)
        assert eps < 0.05


def test_weights_and_crossed_clusters_need_the_approximate_method(run, forecasts):
    (scores, outcomes), rows = forecasts, np.arange(5000)
    columns = {"w": 1 + rows % 3, "year": rows % 7, "state": rows % 11}
    write_csv(Path("forecasts.csv"), forecast=scores, outcome=outcomes, **columns)
    line = f"{FIT} --weight w --cluster year --cluster state"
    assert "set --approximate" in run.error(line)
    answer = run.json(f"{line} --approximate")
    beside = {"weights": columns["w"], "clusters": rows % 77}
    same = persuade.fit(*forecasts, JUDGE, 0.05, approximate=True, **beside)
    assert answer["guarantee"]["clusters"] == 77
    assert answer["value"] == pytest.approx(same.value, abs=0.005)


def test_a_refusal_names_the_flag_of_the_other_method(run, forecasts):
    refusal = run.error(f"{FIT} --eps 0.005", status=3)
    assert "least eps" in refusal
    assert "--approximate needs fewer" in refusal
    assert "score and outcome" in run.error("fit judge.toml")


@pytest.mark.parametrize("line", [FIT, f"{FIT.replace('fit', 'solve')} --confidence 0.9"])
def test_nothing_is_promised_if_rows_are_dropped(run, forecasts, line):
    scores, outcomes = forecasts
    write_csv(Path("forecasts.csv"), forecast=scores, outcome=["", *map(int, outcomes[1:])])
    assert "1 of 5,000 rows miss a value" in run.error(f"{line} --drop-missing")
