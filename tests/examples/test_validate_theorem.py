from dataclasses import replace

import numpy as np
import pytest

import persuade
from examples import validate_theorem as script

SPREAD = persuade.Prior(np.linspace(0.1, 0.9, 9))
BRIER = 1 - (np.array([[0.02], [0.14], [0.5], [0.86], [0.98]]) - [0, 1]) ** 2
PROBLEM = script.Problem(SPREAD, persuade.Utilities(BRIER, [1, 0, 0.3, 0, 1]), 0.03, 1, False)


def failed(problem=PROBLEM):
    return {claim for claim, complaint in script.examine(problem)[0].items() if complaint}


def test_a_short_run_checks_every_claim(capsys):
    assert script.main(["--count", "25"]) == 0
    rows = capsys.readouterr().out.split("checked  failed\n")[1].splitlines()
    assert len(rows) == len(script.CLAIMS)
    assert all(int(row.split()[0]) > 0 and row.split()[1] == "0" for row in rows)


def test_a_method_that_wastes_budget_fails_the_run(monkeypatch, capsys):
    solve = persuade.solve

    def timid(prior, utilities, eps, norm, method):
        return solve(prior, utilities, eps * (0.999 if method == "direct" else 1), norm, method)

    monkeypatch.setattr(persuade, "solve", timid)
    assert script.main(["--count", "5"]) == 1
    assert ", agreement: missed by" in capsys.readouterr().out


def test_an_error_is_a_failure():
    assert failed() == set()
    assert failed(replace(PROBLEM, eps=-1)) == {"solved"}


@pytest.mark.parametrize(
    ("change", "claim"),
    [
        (lambda shape: {"q_low": 0.0}, "intervals"),
        (lambda shape: {"q_high": 1.0}, "intervals"),
        (lambda shape: {"applies": False}, "intervals"),
        (lambda shape: {"values": shape.values - 1e-6}, "payoff"),
        (lambda shape: {"alpha": shape.alpha + 1e-4}, "payoff"),
    ],
)
def test_a_wrong_structure_is_caught(change, claim, monkeypatch):
    verify = persuade.verify

    def wrong(solution):
        check = verify(solution)
        return replace(check, structure=replace(check.structure, **change(check.structure)))

    monkeypatch.setattr(persuade, "verify", wrong)
    assert claim in failed()


def test_a_wrong_predictor_is_caught(monkeypatch):
    solve = persuade.solve

    def shy(*arguments):
        """Pull the predictions towards the middle, but claim the same actions."""
        solution = solve(*arguments)
        predictor = solution.predictor
        kernel = predictor.kernel(SPREAD.states)
        pulled = persuade.Predictor.from_kernel(SPREAD, 0.25 + predictor.predictions / 2, kernel)
        return replace(solution, predictor=replace(pulled, actions=predictor.actions))

    monkeypatch.setattr(persuade, "solve", shy)
    assert failed(replace(PROBLEM, norm=2)) == {"verified", "feasible", "bias"}


def test_regret_is_measured_and_can_pass_one_ece():
    matching = persuade.Utilities([[1, 0], [0, 1]], [0, 1])
    problem = script.Problem(persuade.Prior([0.3]), matching, 0.2, 1, False)
    predictor = problem.solve("two-step").predictor
    recount = script.Recount(problem, predictor)
    assert (recount.regret, recount.ece()) == pytest.approx((0.4, 0.2))
    assert failed(problem) == set()
    # The bound needs payoffs in [0, 1].
    doubled = persuade.Utilities([[2, 0], [0, 2]], [0, 1])
    assert failed(replace(problem, utilities=doubled)) == {"regret"}
