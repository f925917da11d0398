"""The pages of a solution, a worst case and a frontier say only what holds."""

from dataclasses import replace

import numpy as np
import pytest

from persuade import IndirectUtility, Population, Utilities, fit, frontier, solve, worst_case
from persuade.report.solutions import frontier_page, payoffs, solution_page, worst_case_page

JUDGE, COURT = Utilities.from_thresholds([0.5], [0, 1], ["acquit", "convict"]), {0: 0.7, 1: 0.3}
STATES = {0.15: 0.7, 0.55: 0.3}


def words(page):
    return " ".join([page.lead, *page.conclusion])


@pytest.mark.parametrize(
    ("limit", "named"),
    [
        ({"max_action_rates": {"convict": 0.1}}, "at most 10% of cases."),
        ({"min_agent_value": 0.01}, "must get at least 0.01"),
        ({"margin": 0.1}, "0.1 from every tie"),
        ({"decimals": 1}, "at most 1 decimal."),
        ({"predictions": [0.15, 0.6]}, "among (0.15, 0.6)"),
        ({"constraints": ["rate('convict', outcome=0) <= 0.1"]}, "10% of cases with outcome 0"),
    ],
    ids=str,
)
def test_each_constraint_is_named_and_the_truth_is_not_said_to_keep_it(limit, named):
    solved = solution_page(solve(STATES, JUDGE, 0.05, **limit))
    assert solved.lead.endswith("gets 0.3, the constraints aside.")
    for page in (solved, frontier_page(frontier(STATES, JUDGE, **limit), [])):
        assert named in words(page)
        assert "Gain from pooling cases" not in page.highlights


@pytest.mark.parametrize("limit", [{"monotone": True}, {"constraints": ["rate('convict') <= 0.1"]}])
def test_a_worst_case_names_what_it_is_the_worst_among(limit):
    page = worst_case_page(worst_case(STATES, JUDGE, 0.05, **limit))
    assert "and the constraints below" in page.lead
    assert "Beside the budget" in words(page)


def test_a_fitted_cap_is_named_on_real_data(binary_data):
    rows = binary_data("support2").dropna(subset="model")
    utilities = Utilities.from_thresholds([0.6], [0, 1])
    fitted = fit(
        rows["model"], rows["outcome"], utilities, 0.05, rng=0, max_action_rates={"1": 0.1}
    )
    page = solution_page(fitted)
    assert "in sample" in str(fitted)
    assert "the constraints aside" in words(page)
    assert "“1” may be chosen in at most 10% of cases" in words(page)


def test_a_wide_gap_leads_and_nothing_is_called_best():
    three = Utilities.from_thresholds([0.3, 0.6], [0, 0.4, 1])
    page = solution_page(solve(np.linspace(0, 0.8, 50), three, 0.01, norm=2, grid=3))
    assert page.lead.startswith("Not shown to be optimal")
    shown = " ".join([page.title, words(page), *(figure.title for figure in page.figures)])
    assert "best" not in shown
    assert "does better" not in shown
    worst = worst_case(COURT, 0.5, 0.05)
    assert worst_case_page(worst).lead == str(worst).splitlines()[0]
    loose = replace(worst, upper_bound=worst.value + 0.0101)
    for text in (worst_case_page(loose).lead, str(loose)):
        assert text.startswith("Not shown to be the very worst: the agent could get up to 0.011")


def test_a_solution_that_fails_has_no_figures_on_its_page():
    page = solution_page(replace(solve(COURT, JUDGE, 0.05), value=0.9))
    assert page.lead.startswith("Not verified")
    assert not page.highlights


def test_a_truth_that_is_not_on_the_grid_is_not_said_to_be_published():
    utility = IndirectUtility([0, 1], [0.2, 0.8])
    lead = solution_page(solve([0.2, 0.55], utility, 0.125)).lead
    assert "nearest prediction to each true probability gets 0.5, at any error" in lead


def test_the_question_that_was_asked_is_the_headline():
    answer = "The least eps that reaches a value of 0.9 is 0.15."
    assert frontier_page(frontier(COURT, JUDGE), [answer]).lead == answer


def test_a_rule_that_is_randomised_says_so():
    assert "randomised for 70% of the cases" in words(solution_page(solve(COURT, JUDGE, 0.05)))
    assert "monotone" not in words(solution_page(solve(COURT, JUDGE, 0.5)))


def test_a_smooth_utility_gets_its_rule_in_words_and_its_accuracy():
    utility = IndirectUtility(lambda q: 3 * q**2 - 2 * q**3)
    text = words(solution_page(solve(np.arange(101) / 100, utility, 0)))
    assert "Reveal up to 0.245, pool the rest at 0.625." in text
    assert "straight pieces, within 5e-07 of the function" in text


@pytest.mark.parametrize(
    ("utilities", "has_pairs"),
    [
        (JUDGE, True),
        (Utilities([[0, 0], [1, 1]], [1, 0]), False),
        (Population([JUDGE, JUDGE]), False),  # its table lists actions, with commas
        (IndirectUtility([0, 1], [0, 1]), False),
        (IndirectUtility([[0, 1], [1, 1]], [0, 1]), True),
    ],
)
def test_pairs_of_payoffs_are_explained_only_where_there_are_some(utilities, has_pairs):
    footer = " ".join(payoffs(utilities).content.footer)
    assert ("Several payoffs" in footer) == has_pairs
