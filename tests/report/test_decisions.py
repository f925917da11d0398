"""The pages for whoever decides lead with what changes, in the user's names."""

import html
from dataclasses import replace

import numpy as np
import pytest
from matplotlib.figure import Figure

import persuade
from persuade.report.page import page_of

#: Scores of 0.2 and 0.6 that come true as often. The rule tells everyone 0.5.
SCORES = np.repeat([0.2, 0.6], 500)
REPAID = np.concatenate([np.arange(500) < 100, np.arange(500) < 300])
LENDER = persuade.Utilities.from_thresholds([0.5], [0, 1], ["refuse", "approve"])
PARTIES = "the broker", "the <lender>"
CHANGE = (
    "“approve” rises from 50% to 100% of the cases. The value to the broker rises from 0.5 to 1 a"
    " case. The <lender> goes from a gain of 0.05 a case to a loss of 0.1."
)


@pytest.fixture(scope="module")
def solution():
    return persuade.solve(persuade.Prior.from_scores(SCORES, REPAID), LENDER, 0.2, monotone=True)


def test_a_rule_from_rows_leads_with_its_effects(solution):
    page = page_of(solution, parties=PARTIES)
    assert page.lead.startswith("In sample")
    assert page.lead.endswith(CHANGE)
    with pytest.raises(persuade.PersuadeError, match="two names"):
        page_of(solution, parties="the broker")


def test_an_evaluation_leads_with_its_effects_and_then_its_promises(solution, tmp_path):
    evaluation = solution.evaluate(SCORES, REPAID, parties=PARTIES)
    page = page_of(evaluation)
    assert page.lead.endswith(CHANGE)
    assert page.conclusion == ["These rows show that the rule keeps an ECE within 0.2."]
    assert [section.title for section in page.leading] == ["What changes", "Promises"]
    assert page.highlights["Promises kept"] == "1 of 1"
    page.figures[0].draw(ax := Figure().add_subplot())
    approved = [bar.get_width() for bar in ax.containers[1]]
    assert approved == pytest.approx([50, 50, 100])
    persuade.write_report(evaluation, tmp_path / "page.html")
    assert html.escape(CHANGE) in (tmp_path / "page.html").read_text(encoding="utf-8")


@pytest.mark.parametrize("residue", [-1e-13, 1e-13])
def test_a_headline_rounds_a_rate_as_its_table_does(solution, residue):
    rates = {"refuse": 0.3735 - residue, "approve": 0.6265 + residue}
    page = page_of(replace(solution.evaluate(SCORES, REPAID), action_rates=rates))
    (row,) = (row for row in page.leading[0].rows if row[0] == "“approve”")
    assert f"“approve” rises from 50% to {row[-1]} of the cases" in page.lead


def test_the_rows_of_the_fit_are_not_called_new():
    fitted = persuade.fit(SCORES, REPAID, LENDER, 0.2, approximate=True)
    page = page_of(fitted.evaluate(SCORES, REPAID))
    assert page.lead.startswith("In sample")
    assert "new" not in page.title
    assert "Held-out rows" not in page.highlights


def test_a_bare_predictor_with_no_agent_is_evaluated_too():
    coin = persuade.Predictor.from_kernel([0.5], [0.5], [[1]])
    page = page_of(coin.evaluate(SCORES, REPAID))
    assert (page.lead, page.figures) == ("On 1,000 held-out rows, the ECE is 0.1.", [])


def test_each_constraint_has_its_slack_and_shadow_price():
    limits = [persuade.rate("approve", outcome=0) <= 0.25, persuade.rate("approve") >= 0.4]
    page = page_of(persuade.solve({0: 0.7, 1: 0.3}, LENDER, 0.05, constraints=limits))
    figures = [row[1:] for row in page.leading[1].rows]
    assert figures == [["0.25", "0", "0.7"], ["0.475", "0.075", "0"]]
