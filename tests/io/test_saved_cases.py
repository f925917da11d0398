"""Solutions for cases come back whole, and no edit of their file gets a false claim verified."""

import datetime
import json
import math
import re
from functools import reduce
from operator import getitem

import numpy as np
import pytest

import persuade
from persuade import Cases, IndirectUtility, PersuadeError, Population, Utilities, solve, verify
from persuade.tolerances import FLOAT32_MOVE
from tests.case_oracle import direct_value, random_problem, replay
from tests.verification.test_edited_files import document_of, documented_fields, edits, verified

pytestmark = pytest.mark.filterwarnings("ignore::persuade.PersuadeWarning")

LENDER = Utilities([[1, 0], [0, 1]], [0, 1], ["refuse", "lend"])
MATCH = Utilities(np.eye(3), [1, 0, 0.2], outcomes=["home", "draw", "away"])
LOANS = Cases([0.1, 0.9, 0.2, 0.7], [9, 1, 3, 4], [5, 4, 1, 2], list("aabb"))
ROWS = [[0.6, 0.3, 0.1], [0.1, 0.7, 0.2], [0.1, 0.1, 0.8], [0.2, 0.5, 0.3]]
SCORED = Cases.from_scores(
    [1, 2, 3] * 8,
    [0, 0, 1, 0, 1, 1] * 2 + [0, 0, 0, 0, 0, 1] * 2,
    [1] * 24,
    groups=[0] * 12 + [1] * 12,
)
SOLUTIONS = {
    "groups": lambda: solve(LOANS, LENDER, {"a": 0.02, "b": 0.05}, max_rate_gaps={"lend": 0.3}),
    "rows": lambda: solve(Cases(ROWS, stakes=np.arange(1, 13).reshape(4, 3)), MATCH, 0.03),
    "blind": lambda: solve(SCORED, LENDER, 0.2, predictions=[0.1, 0.6, 0.9], blind=True),
    "worst case": lambda: persuade.worst_case(SCORED, LENDER, 0.05, math.inf),
}
OTHERS = {
    "rows of scores": lambda: solve(Cases.from_scores(ROWS, [0, 1, 2, 0]), MATCH, 0.03),
    "population": lambda: solve(
        LOANS, Population([LENDER, Utilities.from_thresholds([0.3], [0, 1])]), 0.05
    ),
    "indirect": lambda: solve(LOANS, IndirectUtility([0, 1, 0.5], [0.1, 0.5, 0.9]), 0.1),
}


def assert_round_trip(solution, folder):
    document = document_of(solution, folder)
    loaded, cases = persuade.load(folder / "file.json"), solution.problem.cases
    newer = cases.stake_columns > 1 or solution.problem.separable or solution.problem.blind_cuts
    newer = newer or "binning" in str(cases.recalibration)
    assert document["version"] == (3 if newer or solution.problem.clip else 2)
    assert document["predictor"]["principal"] is None
    assert type(loaded) is type(solution)
    assert loaded.to_dict() == solution.to_dict()
    assert document_of(loaded, folder) == document
    assert np.array_equal(loaded.problem.cases.block.rows, cases.block.rows)
    assert np.array_equal(loaded.cell_indices, solution.cell_indices)
    assert verify(loaded).optimal
    persuade.save(solution.predictor, folder / "rule.json")
    kernel = persuade.load(folder / "rule.json").kernel(cases)
    assert np.array_equal(kernel, solution.predictor.kernel(cases))


@pytest.mark.parametrize("name", SOLUTIONS | OTHERS)
def test_a_solution_comes_back_whole(name, tmp_path):
    assert_round_trip((SOLUTIONS | OTHERS)[name](), tmp_path)


@pytest.mark.parametrize("seed", range(8))
def test_a_random_solution_comes_back_whole(seed, tmp_path):
    p, agent, principal, eps, norm, columns, limits = random_problem(seed)
    if direct_value(p, agent, principal, eps, norm, **columns, **limits) is None:
        pytest.skip("no predictor meets this request")
    cases, utilities = Cases(p, **columns), Utilities(agent, principal)
    assert_round_trip(solve(cases, utilities, eps, norm, **limits), tmp_path)


def recounted(solution):
    """Return the value by a separate agent's replay, and the direct program's optimum."""
    problem, cases, utilities = solution.problem, solution.problem.cases, solution.problem.utilities
    value, errors = replay(solution.predictor, cases, utilities, problem.norm)
    budgets = dict(zip(cases.group_names or [0], problem.budgets, strict=True))
    assert all(errors[name] <= eps + FLOAT32_MOVE for name, eps in budgets.items())
    assert all(errors[name] == pytest.approx(x, abs=1e-9) for name, x in solution.group_ece.items())
    if problem.blind:  # the direct program cannot be told that the rule sees other probabilities
        return value, None
    gaps = {utilities.actions.index(action): gap for action, gap in problem.max_rate_gaps}
    columns = {"weights": cases.weights, "stakes": cases.stakes, "groups": cases.groups}
    request = cases.probabilities, utilities.agent, utilities.principal, budgets, problem.norm
    return value, direct_value(*request, **columns, margin=problem.margin, max_rate_gaps=gaps)


def assert_true(result, value, best):
    assert result.data["value"] == pytest.approx(value, abs=1e-9)
    if best is not None:
        assert best <= value + result.data["proved_gap"] + 1e-7
        assert best <= value + 1e-7 or not re.search("is optimal", result.text)


@pytest.mark.parametrize("name", SOLUTIONS)
def test_every_claim_that_survives_an_edit_is_true(name, tmp_path):
    document, fields = document_of(SOLUTIONS[name](), tmp_path), documented_fields()
    original, survived = verified(document, tmp_path), set()
    unedited = recounted(persuade.load(tmp_path / "file.json"))
    assert original.data["optimal"]
    assert document.keys() <= fields.keys()
    for place, edited in edits(document):
        if reduce(getitem, place, edited) == pytest.approx(reduce(getitem, place, document)):
            continue  # a share was taken off what is only rounding error
        result = verified(edited, tmp_path)
        if result is not None and not result.status:
            survived.add(place[-1] if place[0] == "groups" else place[0])
            if place[0] == "certificate":  # which is no part of the problem, the rule or a figure
                assert_true(result, *unedited)
            elif place[0] not in original.data["unchecked"]:
                assert_true(result, *recounted(persuade.load(tmp_path / "file.json")))
    harmless = {"problem", "predictor", "certificate", "upper_bound", "version"}
    assert survived <= {*harmless, *original.data["unchecked"]}


def test_a_tree_with_a_cycle_is_refused(tmp_path):
    document = document_of(SOLUTIONS["rows"]().predictor, tmp_path)
    document["nodes"][0]["children"][0] = 0
    (tmp_path / "file.json").write_text(json.dumps(document))
    with pytest.raises(PersuadeError, match=r"nodes\[0\].children must be later nodes"):
        persuade.load(tmp_path / "file.json")


def test_every_edit_of_a_predictor_is_refused_or_can_be_applied(tmp_path):
    predictor = solve(SCORED, LENDER, 0.05).predictor
    for _, edited in edits(document_of(predictor, tmp_path)):
        (tmp_path / "file.json").write_text(json.dumps(edited))
        try:
            kernel = persuade.load(tmp_path / "file.json").kernel(SCORED)
        except PersuadeError:
            continue
        assert kernel.sum(axis=1) == pytest.approx(1)


def test_a_group_that_is_a_date_comes_back(tmp_path):
    days = [datetime.date(2020, 1, day) for day in (1, 2)]
    solution = solve(Cases([0.2, 0.4], groups=days), LENDER, 0.1)
    persuade.save(solution, tmp_path / "file.json")
    kernel = persuade.load(tmp_path / "file.json").predictor.kernel([0.2, 0.4], groups=days)
    assert np.array_equal(kernel, solution.predictor.kernel([0.2, 0.4], groups=days))


def test_a_label_that_would_not_come_back_is_refused(tmp_path):
    cases = Cases([0.2, 0.4], groups=[datetime.time(hour) for hour in (1, 2)])
    with pytest.raises(PersuadeError, match="must be text or a number"):
        persuade.save(solve(cases, LENDER, 0.1), tmp_path / "file.json")
    assert not list(tmp_path.iterdir())
