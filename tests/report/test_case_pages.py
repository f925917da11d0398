"""The pages of `Cases` answer the question, name every constraint and show each group."""

import re
from dataclasses import replace

import numpy as np
import pytest
from matplotlib.figure import Figure
from matplotlib.text import Text

from persuade import Cases, PersuadeError, frontier, plot, solve, worst_case
from persuade.report.solutions import frontier_page, solution_page, worst_case_page
from tests.case_examples import AWKWARD, JUDGE, TWO_GROUPS, example


def words(page):
    return " ".join([page.lead, *page.conclusion])


def table(page, title):
    (content,) = (each.content for each in page.sections if each.title.startswith(title))
    return [dict(zip(content.header, row, strict=True)) for row in content.rows]


@pytest.mark.parametrize("name", ["gap", "blind", "population", "indirect", "one case", "three"])
def test_a_page_has_the_value_and_says_once_all_that_the_solution_prints(name):
    solution = example(name)
    page = solution_page(solution)
    assert f"the principal can get {solution.value:.4g}." in words(page)
    assert ("within the constraints below" in words(page)) == bool(solution.problem.limits)
    (details,) = (each.content.lines[0] for each in page.sections if each.title == "In full")
    assert all((words(page) + details).count(line) == 1 for line in solution.summary().lines)


def test_each_group_is_shown_beside_the_truth():
    page = solution_page(example("groups"))
    assert "held to 0.05 in each group, the principal can get 0.65" in page.lead
    assert [row["ECE"] for row in table(page, "Groups")] == ["0.05", "0"]
    rows = {tuple(row.values()) for row in table(page, "What changes in each group")}
    assert {("a", "value to the principal", "0.1", "0.3"), ("b", "“yes”", "70%", "100%")} <= rows


@pytest.mark.parametrize("stakes", [None, np.arange(1.0, 25)])
def test_a_group_of_a_few_people_has_no_figures_in_a_page_or_a_plot(stakes):
    groups = ["Ann", *["twins"] * 2, *["others"] * 21]
    cases = Cases(np.linspace(0.9, 0.1, 24), stakes=stakes, groups=groups)
    page = solution_page(solution := solve(cases, JUDGE, 0.02))
    assert "too few cases to show: Ann, twins" in words(page)
    firsts = {row[0] for section in page.sections for row in section.rows}
    assert firsts & set(groups) == {"others"}
    for figure in page.figures[:3]:
        figure.draw(ax := Figure().add_subplot())
        texts = " ".join(text.get_text() for text in ax.figure.findobj(Text))
        assert [name for name in ("Ann", "twins", "others") if name in texts] == ["others"]
    with pytest.raises(PersuadeError, match="too few cases"):
        plot.rule(solution, ax, group="Ann")


def test_a_blind_rule_of_one_score_is_listed():
    assert table(solution_page(example("blind")), "Rule")[0]["score"].startswith("below")


def test_budgets_by_group_are_named_and_not_replaced_by_the_largest():
    budgets = {"a": 0.02, "b": 0.1}
    for page, lead in (
        (solution_page(solve(TWO_GROUPS, JUDGE, budgets)), "0.02 in “a” and 0.1 in “b”"),
        (worst_case_page(worst_case(TWO_GROUPS, JUDGE, budgets)), "within its budget"),
    ):
        assert lead in page.lead
        assert page.settings["Budget (eps)"] == "0.02 in “a” and 0.1 in “b”"


@pytest.mark.parametrize(
    ("limit", "named"),
    [
        ({"max_rate_gaps": {"yes": 0.2}}, "at most 20 percentage points"),
        ({"max_action_rates": {"yes": 0.3}}, "at most 30% of cases"),
        ({"min_agent_value": 0.1}, "must get at least 0.1"),
        ({"margin": 0.1}, "0.1 from every tie"),
        ({"blind": True, "decimals": 1}, "differ only in group"),
        ({"predictions": [0.05, 0.7]}, "among (0.05, 0.7)"),
    ],
    ids=str,
)
def test_each_constraint_is_named(limit, named):
    solved = solution_page(solve(TWO_GROUPS, JUDGE, 0.1, **limit))
    for page in (solved, frontier_page(frontier(TWO_GROUPS, JUDGE, **limit), [])):
        assert named in words(page)


def test_figures_from_scores_are_called_in_sample():
    assert "in sample" in words(solution_page(example("blind")))


def test_a_files_unchecked_figures_are_not_stated_as_facts():
    page = solution_page(replace(example("groups"), from_file=True, _group_cost=7.0))
    assert page.lead.startswith("Verified")
    assert not re.search("7 more|shadow price", words(page))
    (stated,) = (each.content for each in page.sections if each.title == "What the file states")
    assert re.search(r"7 more.*Not checked: [^.]*group_cost", stated.text(), re.DOTALL)


def test_a_spoiled_solution_repeats_no_claim():
    page = solution_page(replace(example("names"), value=9.0))
    assert page.lead.startswith("Not verified")
    assert [section.title for section in page.sections] == ["Checks"]


def test_a_worst_case_speaks_of_the_agent():
    page = worst_case_page(worst_case(TWO_GROUPS, JUDGE, 0.05))
    assert "Also demand some resolution" in words(page)
    rows = table(page, "What changes in each group")
    truths = [row["true probabilities"] for row in rows if row["figure"] == "value to the agent"]
    assert truths == ["0.05", "0.35"]


@pytest.mark.integration
@pytest.mark.parametrize("width", [360, 1200])
def test_names_stay_text_and_the_page_fits(browser, tmp_path, width):
    path = tmp_path / "page.html"
    path.write_bytes(solution_page(example("names")).html({}, []))
    browser.open(path, width)
    assert all(name in browser.value("document.body.innerText") for name in AWKWARD)
    assert browser.value("document.scripts.length") == 0
    assert browser.value("document.documentElement.scrollWidth") <= width
    assert browser.value("[...document.images].every(image => image.naturalWidth > 0)")
    assert not browser.complaints()
