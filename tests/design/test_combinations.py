"""The manual's table of what goes together: each tick works, and each cross is refused."""

import math
from pathlib import Path

import numpy as np
import pytest

import persuade
from persuade import Cases, IndirectUtility, PersuadeError, Population, Utilities
from persuade.model.options import LIMITS

pytestmark = pytest.mark.filterwarnings("ignore::persuade.PersuadeWarning")

RAILS = ("min_agent_value", "max_action_rates")
ONE = Utilities(np.eye(2), [0, 1])
SCORES, OUTCOMES = np.repeat([0, 1], 200), np.r_[np.arange(200) < 20, np.arange(200) < 140] * 1
GROUPS = np.arange(400) % 2
ROWS = np.array([[0.8, 0.1, 0.1], [0.3, 0.6, 0.1]])[SCORES]
COLUMNS = {
    "population": {"utilities": Population([ONE, Utilities.from_thresholds([0.3], [0, 1])])},
    "U on a grid": {"utilities": IndirectUtility([0, 0.2, 1], [0.1, 0.4, 0.7])},
    "smooth U": {"utilities": IndirectUtility([0, 0.1, 1], knots=[0, 0.5, 1])},
    "`monotone`": {"monotone": True},
    "stakes": {"stakes": 1 + GROUPS},
    "groups": {"groups": GROUPS},
    "`blind`": {"groups": GROUPS, "blind": True, "predictions": [0.1, 0.4, 0.7]},
    "3+ outcomes": {"scores": ROWS, "utilities": Utilities(np.eye(3), [0, 1, 0])},
}
#: For each row, what it stands for. Every one of these must behave as the table says.
REQUESTS = {
    "norm 1 or infinity, `margin`": [{}, {"norm": math.inf}, {"margin": 0.01}],
    "other norms": [{"norm": 2}],
    "`decimals`, `predictions`": [{"decimals": 1}, {"predictions": [0.1, 0.4, 0.7]}],
    "guard rails, `among_optima`": [
        {"min_agent_value": 0},
        {"max_action_rates": {"1": 0.6}},
        {"among_optima": "best_for_agent"},
    ],
    "`method`, `grid`": [{"method": "direct"}, {"grid": 11}],
    "`monotone`": [{"monotone": True}],
    "stakes": [COLUMNS["stakes"]],
    "groups": [COLUMNS["groups"]],
    "`blind`": [COLUMNS["`blind`"]],
    "`max_rate_gaps`": [{"groups": GROUPS, "max_rate_gaps": {"1": 0.1}}],
    "`fit`, `evaluate`": [{"job": "fit"}],
    "`frontier`": [{"job": "frontier"}],
    "`worst_case`": [{"job": "worst_case"}],
    "`min_resolution`": [{"job": "worst_case", "min_resolution": 0.5}],
    "`to_frame`, `to_sql`": [{"job": "export"}],
}


def documented():
    page = (Path(__file__).parents[2] / "docs/model.md").read_text(encoding="utf-8")
    section = page.partition("## What goes together")[2].split("\n## ")[0]
    lines = [line.split("|")[1:-1] for line in section.splitlines() if line.startswith("|")]
    return {
        (row.strip(), column.strip()): cell.strip()
        for row, *cells in lines[2:]
        for column, cell in zip(lines[0][1:], cells, strict=True)
    }


def answer(job="solve", scores=SCORES, utilities=ONE, stakes=None, groups=None, **options):
    """Do the job, check that its answer is sound and has every limit, and return its mark."""
    beside = {name: x for name, x in (("stakes", stakes), ("groups", groups)) if x is not None}
    cases = Cases.from_scores(scores, OUTCOMES, **beside)
    prior = cases.as_prior() or cases
    if job == "fit":
        solution = persuade.fit(scores, OUTCOMES, utilities, 0.3, 0.5, rng=0, **beside, **options)
        assert solution.evaluate(scores, OUTCOMES, **beside).promise != "broken"
    elif job == "frontier":
        solution = persuade.frontier(prior, utilities, tol=0.01, **options).solution(0.1)
    elif job == "worst_case":
        if options.keys() - {"min_resolution"}:  # Python itself refuses an unknown argument
            with pytest.raises(TypeError):
                persuade.worst_case(prior, utilities, 0.1, **options)
            raise PersuadeError
        solution = persuade.worst_case(prior, utilities, 0.1, **options)
    else:
        solution = persuade.solve(prior, utilities, 0.1, **options)
    if job == "export":
        frame = solution.predictor.to_frame()
        group = {"group": 0} if "group" in frame else {}
        assert solution.predictor.to_sql("score", draw="u", **group)
    assert persuade.verify(solution)
    assert solution.problem.limits.keys() == options.keys() & LIMITS.keys()
    assert solution.problem.norm == options.get("norm", 1)
    kept = solution.problem.cases
    assert (groups is None) == (kept is None or kept.groups is None)
    return "✓" if stakes is None or (kept is not None and kept.stakes is not None) else "moot"


def mark(row, column):
    marks = set()
    for request in REQUESTS[row]:
        try:
            marks.add(answer(**COLUMNS[column] | request))
        except PersuadeError as error:
            if type(error) is not PersuadeError:  # infeasible, or a breakdown, is no refusal
                raise
            marks.add("✗")
    return "".join(sorted(marks))


def test_the_table_has_every_row_and_column():
    assert documented().keys() == {(row, column) for row in REQUESTS for column in COLUMNS}
    assert all(f"`{name}`" in "".join(REQUESTS) for name in LIMITS.keys() - {*RAILS})


@pytest.mark.parametrize("row", REQUESTS)
def test_the_table_is_true(row):
    table = documented()
    assert {column: mark(row, column) for column in COLUMNS} == {c: table[row, c] for c in COLUMNS}
