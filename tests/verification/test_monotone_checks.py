import json
import math
from dataclasses import replace

import numpy as np
import pytest
from matplotlib.figure import Figure

import persuade
from examples.validate_monotone import random_cases, random_problem
from persuade import InfeasibleError, PersuadeError, Prior, load, plot, save, solve, verify
from persuade.report.solutions import solution_page
from persuade.verification import monotone

LENDER = persuade.Utilities.from_thresholds([0.5, 0.8], [0, 1, 3], ["decline", "small", "large"])


@pytest.fixture(scope="module")
def solution():
    rng = np.random.default_rng(0)
    scores = rng.random(300)
    prior = Prior.from_scores(scores, rng.random(300) < scores)
    return solve(prior, LENDER, 0.02, 2, max_action_rates={"large": 0.5}, monotone=True)


def failures(solution):
    return {check.name for check in verify(solution).failures}


@pytest.mark.parametrize("of_cases", [False, True])
def test_a_rule_that_is_not_the_best_is_caught_whatever_its_prices(of_cases):
    caught = 0
    for seed in range(36):
        arguments = random_cases(seed)[1] if of_cases else random_problem(seed)[2]
        budget = 0.3 if of_cases else arguments["eps"]
        try:
            worse, best = (
                solve(**arguments | {"eps": k * budget}, monotone=True) for k in (0.5, 1)
            )
        except InfeasibleError:
            continue
        if not hasattr(worse.certificate, "cuts"):  # its groups were solved apart
            continue
        price = (0.0, 0.1, 30.0)[seed % 3]
        prices = price + 0 * worse.certificate.budget_price
        false = replace(worse.certificate, budget_price=prices, value_step=price / 7)
        groups = {name: replace(group, eps=budget) for name, group in worse.groups.items()}
        check = verify(replace(worse, problem=best.problem, certificate=false, groups=groups))
        lost = best.value - worse.value
        assert check.optimal == (lost < 1e-9)
        assert check["bound"].excess == pytest.approx(lost, abs=1e-9)
        caught += not check.ok
    assert caught > 3


def test_it_says_what_it_left_unchecked(solution):
    check = verify(solution)
    assert check.optimal
    assert check.among == solution.among == "monotone rules that change only at 299 chosen scores"
    assert "free_value" in check.unchecked
    assert "upper_bound" not in check.unchecked


@pytest.mark.parametrize("limit", ["MAX_WORK", "_MAX_HELD"])
def test_a_search_that_cannot_finish_proves_only_a_gap(monkeypatch, limit):
    ladder = persuade.Utilities.from_thresholds(np.arange(1, 8) / 8, range(8))
    solution = solve(np.linspace(0.05, 0.95, 40), ladder, 0.02, monotone=True)
    monkeypatch.setattr(monotone, limit, -1)
    unpriced = replace(solution.certificate, budget_price=0.0, value_step=0.0)
    check = verify(replace(solution, certificate=unpriced))
    assert (check.ok, check.optimal) == (True, False)
    assert 1e-3 < check.gap < math.inf
    assert "upper_bound" in check.unchecked
    assert "too large to finish" in repr(check)


def test_too_few_cuts_fail(solution):
    fewer = replace(solution.certificate, cuts=solution.predictor.rule.edges)
    assert failures(replace(solution, certificate=fewer)) == {"cuts"}


def test_a_rule_that_is_randomised_is_not_monotone():
    free = solve({0: 0.7, 1: 0.3}, LENDER, 0.01)
    assert failures(replace(free, problem=replace(free.problem, monotone=True))) == {"monotone"}


def test_a_monotone_certificate_proves_nothing_of_a_free_problem():
    found = solve([0.1, 0.6, 0.9], LENDER, 0.01, monotone=True)
    assert failures(replace(found, problem=replace(found.problem, monotone=False))) == {
        "certificate"
    }


def test_a_loaded_solution_verifies_but_does_not_call_itself_certified(solution, tmp_path):
    save(solution, path := tmp_path / "s.json")
    loaded = load(path)
    assert loaded.to_dict() == solution.to_dict()
    assert verify(loaded).optimal
    assert "Certified" not in repr(loaded)


@pytest.mark.parametrize(
    ("keys", "value", "outcome"),
    [
        (("problem", "prior", "score_counts", "frequencies", 150), 0.123, "counts"),
        (("problem", "eps"), 0.06, "bound"),
        (("upper_bound",), 0.0, "gap"),
        (("monotone_certificate", "rail_prices", 0), -1.0, "certificate"),
        (("monotone_certificate", "rail_prices"), [], "as many as the rows"),
        (("monotone_certificate", "cuts", 0), 5.0, "increasing order"),
        (("problem", "monotone"), False, "a monotone problem"),
        (("problem", "prior", "score_counts", "edges"), [0.5], "each bin's weight"),
        (("monotone_certificate",), None, "certificate must be"),
    ],
)
def test_an_edited_file_fails_or_is_refused(solution, tmp_path, keys, value, outcome):
    save(solution, path := tmp_path / "s.json")
    place = data = json.loads(path.read_text())
    for key in keys[:-1]:
        place = place[key]
    place[keys[-1]] = value
    path.write_text(json.dumps(data))
    if " " in outcome:
        with pytest.raises(PersuadeError, match=outcome):
            load(path)
    else:
        assert outcome in failures(load(path))


def test_the_report_claims_only_what_was_proved(solution):
    page = solution_page(solution)
    text = " ".join(page.conclusion)
    assert f"among {solution.among}" in text
    assert "shadow price" not in text
    for figure in page.figures:
        figure.draw(ax=Figure().add_subplot())
    with pytest.raises(PersuadeError, match="no price to draw"):
        plot.price(solution)


def test_the_figure_labels_crowded_cuts_that_change_the_action():
    states = [0.1, 0.5, 0.505, 0.51, 0.9]
    agent = persuade.Utilities.from_thresholds([0.3, 0.502, 0.507, 0.7], [0, 0, 0, 0, 0])
    found = solve(states, agent, 0, among_optima="best_for_agent", monotone=True)
    (top,) = plot.rule(found, Figure(figsize=(3.3, 2.7)).add_subplot()).child_axes
    labels = [float(label.get_text()) for label in top.get_xticklabels()]
    assert labels == pytest.approx(found.predictor.rule.edges, abs=1e-3)
    assert len(labels) == 4
