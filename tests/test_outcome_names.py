"""An agent who names two outcomes in the order "repaid", "default" is never read the other way."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression, RidgeClassifier
from typer.testing import CliRunner

import persuade
from persuade.cli import app
from persuade.estimator import PersuasiveClassifier

RNG = np.random.default_rng(0)
RISK = RNG.integers(1, 10, 300) / 10
Y = (RNG.random(300) < RISK).astype(int)
NAMES = ["repaid", "default"]
LABELS = np.array(NAMES)[Y]
PAYOFFS = [[0, 0], [-7, 3]], [0, 1]
NAMED = persuade.Utilities(*PAYOFFS, outcomes=NAMES)
AGENTS = pytest.mark.parametrize("agent", [NAMED, persuade.Population([NAMED])], ids=["1", "many"])


@AGENTS
@pytest.mark.parametrize("classifier", [LogisticRegression, RidgeClassifier])
def test_the_estimator_finds_each_outcome_by_name(agent, classifier):
    def fitted(utilities, y):
        model = PersuasiveClassifier(classifier(), utilities, 0.1, decimals=2, random_state=0)
        return model.fit(RISK[:, None], y)

    named, numbered = fitted(agent, LABELS), fitted(persuade.Utilities(*PAYOFFS), Y)
    X = RISK[:, None]
    assert named.classes_.tolist() == ["default", "repaid"]
    assert named.solution_.value == pytest.approx(numbered.solution_.value)
    assert named.evaluate(X, LABELS).ece == pytest.approx(numbered.evaluate(X, Y).ece)
    assert named.predict_proba(X)[:, ::-1] == pytest.approx(numbered.predict_proba(X))
    assert named.predict_with_action(X)[0] == pytest.approx(numbered.predict_proba(X)[:, 1])


@AGENTS
def test_columns_in_the_other_order_are_refused(agent):
    columns = pd.DataFrame({"default": RISK, "repaid": 1 - RISK})
    with pytest.raises(persuade.PersuadeError, match="must be in the order"):
        persuade.audit(LABELS, columns, agent)
    with pytest.raises(persuade.PersuadeError, match="must be in the order"):
        persuade.fit(columns, LABELS, agent, 0.1, confidence=None)


@pytest.mark.parametrize(
    "line",
    [
        "solve p.toml",
        "audit t.csv --forecast x --outcome y --problem p.toml --simulations 99",
        "compare t.csv --forecast x --forecast z --outcome y --problem p.toml",
    ],
)
@pytest.mark.parametrize(
    ("names", "wrong"), [(NAMES, ["--positive", "Repaid"]), (["yes", "no"], [])]
)
def test_a_command_refuses_the_agents_outcome_0_as_1(line, names, wrong, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pd.DataFrame({"x": RISK, "z": 0.5, "y": np.array(names)[Y]}).to_csv("t.csv", index=False)
    Path("p.toml").write_text(
        'eps = 0.02\n[prior]\ntable = "t.csv"\nscore = "x"\noutcome = "y"\n'
        f"[utilities]\nagent = {PAYOFFS[0]}\nprincipal = [0, 1]\noutcomes = {names}\n"
    )
    refused = CliRunner().invoke(app, [*line.split(), *wrong])
    assert refused.exit_code == 2
    assert f"its outcome 1 is {names[1]!r}" in refused.stderr
    assert CliRunner().invoke(app, [*line.split(), "--positive", names[1]]).exit_code == 0


def test_headings_that_are_positions_out_of_order_are_refused():
    backwards = pd.DataFrame([[0.2, 0.3, 0.5], [0.5, 0.3, 0.2]], columns=[2, 1, 0])
    cases, agent = persuade.Cases(backwards.to_numpy()), persuade.Utilities(np.eye(3), [1, 0, 0])
    for call in (
        lambda: persuade.solve(persuade.Cases(backwards), agent, 0.1),
        lambda: persuade.solve(cases, agent, 0.1, predictions=backwards),
        lambda: persuade.Utilities(backwards, [1, 0]),
    ):
        with pytest.raises(persuade.PersuadeError, match="must be in the order"):
            call()


@pytest.mark.parametrize("headings", [["yes", "other"], ["p_churn", "p_no"]])
def test_one_heading_settles_the_order_of_two(headings):
    table = pd.DataFrame(np.column_stack([RISK, 1 - RISK]), columns=headings)
    plain = persuade.Utilities(*PAYOFFS)
    with pytest.raises(persuade.PersuadeError, match="must be in the order"):
        persuade.solve(persuade.Cases(table), plain, 0.02)
    found = persuade.solve(persuade.Cases(table[headings[::-1]]), plain, 0.02)
    assert found.value == pytest.approx(persuade.solve(RISK, plain, 0.02).value)


def test_names_in_another_order_than_a_tables_or_a_rules_are_refused():
    table = pd.DataFrame({"repaid": 1 - RISK, "default": RISK})
    solution = persuade.solve(persuade.Cases(table), NAMED, 0.02)
    rule, turned = solution.predictor, table[NAMES[::-1]]
    other = persuade.Utilities(*PAYOFFS, outcomes=NAMES[::-1])
    assert rule.score(persuade.Cases(table), NAMED).value == pytest.approx(solution.value)
    for call in (
        lambda: persuade.Cases.from_scores(turned, LABELS, names=NAMES),
        lambda: rule.score(persuade.Cases(turned), persuade.Utilities(*PAYOFFS)),
        lambda: rule.score(persuade.Cases(turned.to_numpy()), other),
    ):
        with pytest.raises(persuade.PersuadeError, match="must be in the order"):
            call()


@pytest.mark.parametrize(("names", "first"), [([1.0, 2.0], 1.0), ([True, False], True)])
def test_a_rate_finds_its_outcome_by_the_label_that_named_it(names, first):
    def value(outcomes, outcome):
        agent = persuade.Utilities(*PAYOFFS, outcomes=outcomes)
        cap = persuade.rate("1", outcome) <= 0.1
        return persuade.solve(RISK, agent, 0.02, constraints=[cap]).value

    assert value(names, first) == pytest.approx(value(None, 0))
    assert value(names, first) > value(None, 1) + 0.05


def test_payoffs_whose_rows_name_the_actions_in_another_order_are_refused():
    paid = pd.Series({"convict": 1, "acquit": 0})
    assert persuade.Utilities.from_thresholds([0.5], paid[::-1], paid.index[::-1]).principal[1, 0]
    with pytest.raises(persuade.PersuadeError, match="rows of principal must be in the order"):
        persuade.Utilities.from_thresholds([0.5], paid, ["acquit", "convict"])


def test_a_population_does_not_lose_shares_that_are_in_a_dict():
    with pytest.raises(persuade.PersuadeError, match="must be a list"):
        persuade.Population({NAMED: 3, persuade.Utilities(*PAYOFFS): 1})


def test_an_agent_of_thresholds_names_its_outcomes_in_its_file_and_its_page(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("p.toml").write_text(
        "eps = 0.02\n[prior]\nstates = [0.2, 0.9]\n[utilities]\nthresholds = [0.7]\n"
        f'principal = [0, 1]\noutcomes = {NAMES}\n[options]\nconstraints = "rate(1, 0) <= 0.2"'
    )
    line = ["solve", "p.toml", "--save", "s.json", "--report", "r.html"]
    assert CliRunner().invoke(app, line).exit_code == 0
    assert persuade.load("s.json").problem.utilities.outcomes == tuple(NAMES)
    page = Path("r.html").read_text(encoding="utf-8")
    assert "outcome “repaid”" in page
    assert "outcome 0" not in page
