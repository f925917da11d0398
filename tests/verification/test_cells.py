"""The verifier's own cells, against exact arithmetic, and the wrong answers that they expose."""

import ast
import math
from dataclasses import replace
from fractions import Fraction
from itertools import permutations
from pathlib import Path

import numpy as np
import pytest

import persuade
from persuade import Population, Utilities, solve, verify
from persuade.model.problem import checked_problem
from persuade.verification.cells import problem_cells, utility_cells

#: Files that release 0.1.0 wrote, certified and verified. Each has the value 0, which is too low.
WRONG = Path(__file__).parent / "wrong"


@pytest.mark.parametrize(
    ("name", "missed"), [("margin", 1), ("support-norm-2", 0.5), ("support-norm-inf", 0.5)]
)
def test_an_answer_that_lost_a_cell_to_rounding_fails(name, missed):
    check = verify(persuade.load(WRONG / f"{name}.json"))
    assert not check.optimal
    assert check["bound"].excess >= missed - 1e-12
    assert not check["bound"]


def test_prices_outside_the_prior_cannot_hide_a_cell_that_reaches_it():
    wrong = persuade.load(WRONG / "support-norm-2.json")
    cliff = {"knots": np.array([0.05 - 1e-16, 0.05, 0.9]), "prices": np.array([1.0, 0, 0])}
    assert not verify(replace(wrong, certificate=replace(wrong.certificate, **cliff)))["bound"]


def typed_ranges(payoffs):
    """Where each action is best, from the decimals as typed, by comparing every pair."""
    ranges = {}
    for a, (a0, a1) in enumerate(payoffs):
        lo, hi = Fraction(0), Fraction(1)
        for b0, b1 in payoffs:
            lead, slope = a0 - b0, (a1 - a0) - (b1 - b0)
            if slope > 0:
                lo = max(lo, -lead / slope)
            elif slope < 0:
                hi = min(hi, -lead / slope)
            elif lead < 0:
                hi = -1
        if lo <= hi:
            ranges[a] = float(lo), float(hi)
    return ranges


@pytest.mark.parametrize("offset", [0, 3, 1000])
def test_the_ranges_are_those_of_the_decimals_as_typed(offset):
    rng, points = np.random.default_rng(offset), 0
    for _ in range(300):
        tenths = rng.integers(0, 8, (rng.integers(1, 8), 2)).tolist()
        typed = [[Fraction(x, 10) + offset for x in row] for row in tenths]
        best = utility_cells(Utilities(np.array(typed, float), np.arange(len(typed))))
        expected = typed_ranges(typed)
        assert sorted(best.actions.tolist()) == sorted(expected)
        ends = np.array([expected[a] for a in best.actions]).T
        assert (np.abs(best.ends - ends) <= best.rounding).all()
        points += (ends[0] == ends[1]).sum()
    assert points > 50


def test_a_margin_that_leaves_one_point_leaves_it():
    for low in range(1, 90):
        utilities = Utilities.from_thresholds([low / 100, (low + 10) / 100], [0, 1, 0])
        for options in ({}, {"decimals": 2}, {"predictions": [(low + 5) / 100]}):
            cells = problem_cells(checked_problem([0.5], utilities, 1, margin=0.05, **options))
            assert cells.open[1]
            assert cells.ends[:, 1] == pytest.approx((low + 5) / 100, rel=1e-14)
        assert not problem_cells(checked_problem([0.5], utilities, 1, margin=0.05 + 1e-13)).open[1]


def test_a_population_pays_the_average_of_its_members():
    rng = np.random.default_rng(0)
    members = [Utilities(rng.random((4, 2)), rng.random((4, 2))) for _ in range(5)]
    members += [Utilities.from_thresholds([c], [0, 1]) for c in (0.3, 0.1 + 0.2)]
    crowd = Population(members, rng.random(7))
    cells = utility_cells(crowd)
    assert np.diff(cells.ends, axis=0).min() > 1e-9
    for cell, q in enumerate(cells.ends.mean(axis=0)):
        taken = np.array([(member.agent @ [1 - q, q]).argmax() for member in members])
        paid = [member.principal[a] for member, a in zip(members, taken, strict=True)]
        assert cells.principal[cell] == pytest.approx(crowd.shares @ paid)
        assert cells.usage("1")[cell] == pytest.approx(crowd.shares @ (taken == 1))


def test_the_most_actions_have_their_closed_form():
    report = np.linspace(0, 1, 20_000)
    brier = -np.column_stack([report**2, (1 - report) ** 2])
    best = utility_cells(Utilities(brier, report))
    assert best.ends[1, :-1] == pytest.approx((report[:-1] + report[1:]) / 2, abs=1e-11)


@pytest.mark.parametrize("norm", [1, 2, math.inf])
def test_a_solver_that_is_given_too_few_cells_is_caught(norm):
    full = Utilities.from_thresholds([0.3, 0.6], [0, 0.4, 1])
    poorer = solve([0.1, 0.7], Utilities.from_thresholds([0.3], [0, 0.4]), 0.0, norm)
    posed = replace(poorer, problem=replace(poorer.problem, utilities=full))
    assert not verify(posed)["bound"]


def test_the_verifier_reads_nothing_that_the_solver_works_from():
    derived = {"cells", "coefficients", "cell_indices", "action_in", "action_shares"}
    its_own = {"self", "self.runs", "recount", "object"}  # these hold cells that it derived
    for path in Path(persuade.verification.__file__).parent.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.ImportFrom):
                assert not node.module.endswith(("model.cells", "model.envelope")), path
            if isinstance(node, ast.Attribute) and (node.attr in derived or node.attr[0] == "_"):
                assert ast.unparse(node.value) in its_own, (path, node.lineno)


@pytest.mark.filterwarnings("ignore:the predictor counts on an action that at best ties")
@pytest.mark.parametrize("order", list(permutations(range(3))))
@pytest.mark.parametrize("monotone", [False, True])
def test_actions_that_tie_at_one_point_are_priced_in_any_order(order, monotone):
    agent, principal = np.array([[0, -2], [0, -3], [0, 3]]), np.array([0, 5, 1])
    utilities = Utilities(agent[list(order)], principal[list(order)])
    cases = persuade.Cases([0.01, 0.6], stakes=[1, 2])
    assert verify(solve(cases, utilities, 0.02, monotone=monotone)).optimal
