"""Each safety net is forced, and must give either the right answer or a clear error."""

import math
from dataclasses import replace

import numpy as np
import pytest
from highspy import HighsModelStatus

from persuade import PersuadeWarning, Prior, SolverError, Utilities, frontier, solve, verify
from persuade.solver import driver
from persuade.solver.highs import LinearProgram
from persuade.solver.two_step.answer import TwoStepAssignment
from persuade.solver.two_step.search import TwoStep

GUILT = {0: 0.7, 1: 0.3}
JUDGE = Utilities([[1, 0], [0, 1]], [0, 1], ["acquit", "convict"])
MANY = Prior(np.random.default_rng(0).random(5000))
THREE = Utilities.from_thresholds([0.55, 0.8], [0, 1, 2.5])


def intercept(monkeypatch, owner, name, change):
    """Pass what a method returns through `change`, with the number of its earlier calls."""
    original, calls = getattr(owner, name), []

    def changed(*args, **kwargs):
        calls.append(args)
        count = len(calls) - 1
        return change(original(*args, **kwargs), count)

    monkeypatch.setattr(owner, name, changed)
    return calls


def failing(when):
    def change(result, call):
        if when(call):
            raise SolverError("forced")
        return result

    return change


def test_a_rule_over_the_budget_is_refused(monkeypatch):
    def less_guilty(signals, _):
        return replace(signals, true_probabilities=0.9 * signals.true_probabilities)

    intercept(monkeypatch, TwoStepAssignment, "scheme", less_guilty)
    with pytest.raises(SolverError, match=r"has ECE 0\.08.* over eps = 0\.05"):
        solve(GUILT, JUDGE, 0.05, margin=1e-3, predictions=[0, 0.501])


@pytest.mark.parametrize(
    "limit", [{"max_action_rates": {"convict": 0.4}}, {"min_agent_value": 0.9}]
)
def test_a_rule_that_misses_a_constraint_is_refused(monkeypatch, limit):
    def more_convicted(signals, _):
        return replace(signals, masses=signals.masses + np.array([-0.01, 0.01]))

    intercept(monkeypatch, TwoStepAssignment, "scheme", more_convicted)
    with pytest.raises(SolverError, match=f"misses {next(iter(limit))}"):
        solve(GUILT, JUDGE, 0.05, **limit)


def test_a_stray_signal_moves_to_the_cell_of_its_truth(monkeypatch):
    prior, honest = {0.1: 1, 0.9: 1e-6}, Utilities(JUDGE.agent, JUDGE.agent, JUDGE.actions)

    def all_in_the_first_cell(signals, _):
        return replace(signals, cell=0 * signals.cell)

    intercept(monkeypatch, TwoStepAssignment, "scheme", all_in_the_first_cell)
    solution = solve(prior, honest, 0, math.inf)
    assert solution.predictor.actions == ("acquit", "convict")
    assert solution.ece < 1e-12


def test_two_signals_on_one_threshold_get_different_predictions():
    contrary = Utilities.from_thresholds([0.5, 0.5], [[0, 1], [0, 0], [1, 0]])
    solution = solve([0, 1], contrary, 0.5)
    assert solution.value == pytest.approx(1)
    assert len(set(solution.predictor.predictions.tolist())) == 2


def test_a_failure_in_a_later_round_keeps_the_last_sound_answer(monkeypatch):
    best = solve(MANY, THREE, 0.02).value
    intercept(monkeypatch, LinearProgram, "solve", failing(lambda call: call > 0))
    with pytest.warns(PersuadeWarning, match="misses tol"):
        solution = solve(MANY, THREE, 0.02)
    assert solution.value < best <= solution.upper_bound
    check = verify(solution)
    assert check.ok
    assert not check.optimal


def test_a_failure_in_the_first_round_is_retried(monkeypatch):
    intercept(monkeypatch, LinearProgram, "solve", failing(lambda call: call == 0))
    assert solve(GUILT, JUDGE, 0.05).value == pytest.approx(0.7)


def test_a_failure_that_lasts_is_an_error_and_not_called_infeasible(monkeypatch):
    intercept(monkeypatch, LinearProgram, "solve", failing(lambda call: True))
    with pytest.raises(SolverError, match="forced"):
        solve(GUILT, JUDGE, 0.05)


def test_a_feasible_request_that_the_method_cannot_meet_is_not_called_infeasible(monkeypatch):
    original = TwoStep.maximise

    def blind(self, objective, tol):
        best = original(self, objective, tol)
        return None if self.problem.side_constraints else best

    monkeypatch.setattr(TwoStep, "maximise", blind)
    with pytest.raises(SolverError, match="too close to impossible"):
        solve(GUILT, JUDGE, 0.05, min_agent_value=0.8)


def test_a_failure_in_breaking_ties_keeps_the_optimum_and_says_so(monkeypatch):
    intercept(monkeypatch, driver, "break_ties", failing(lambda call: True))
    with pytest.warns(PersuadeWarning, match="lost to rounding"):
        solution = solve(GUILT, JUDGE, 0.05, among_optima="best_for_agent")
    assert (solution.among_optima, solution.value) == ("any", pytest.approx(0.7))


def test_lost_mass_is_noticed(monkeypatch):
    intercept(monkeypatch, LinearProgram, "solve", lambda found, _: (0.99 * found[0], found[1]))
    with pytest.raises(SolverError, match="lost some of the prior's mass"):
        solve(GUILT, JUDGE, 0.05)


def test_the_frontier_starts_afresh_after_an_infeasible_answer(monkeypatch):
    def overspent(best, call):
        return replace(best, masses=best.masses[::-1]) if call == 0 else best

    def after_the_first(_, call):
        if call == 1:  # the first is for the frontier's far end
            intercept(monkeypatch, driver, "maximise", overspent)

    solves = intercept(monkeypatch, driver, "single_out_shadow_price", after_the_first)
    curve = frontier(GUILT, JUDGE)
    assert curve([0, 0.1, 0.2]) == pytest.approx([0.6, 0.8, 1])
    assert [budget.bound for call in solves[1:3] for budget in call[1]] == [0, 0]


@pytest.mark.parametrize("failures", [1, 2, 3, 4])
def test_each_fallback_of_highs_gives_the_optimum(monkeypatch, failures):
    def stuck(status, call):
        return HighsModelStatus.kSolveError if call < failures else status

    runs = intercept(monkeypatch, LinearProgram, "_run", stuck)
    solution = solve(GUILT, JUDGE, 0.05)
    assert len({id(run[0]) for run in runs}) == 1  # the driver did not have to start again
    assert solution.value == pytest.approx(0.7)
    assert verify(solution).optimal


def test_highs_failing_every_way_names_its_status(monkeypatch):
    intercept(monkeypatch, LinearProgram, "_run", lambda *_: HighsModelStatus.kSolveError)
    with pytest.raises(SolverError, match="status 'Solve error'"):
        solve(GUILT, JUDGE, 0.05)


def test_a_near_miss_of_highs_is_used(monkeypatch):
    runs = intercept(monkeypatch, LinearProgram, "_run", lambda *_: HighsModelStatus.kUnknown)
    assert verify(solve(GUILT, JUDGE, 0.05)).optimal
    assert runs[0][0]._reusable  # no fallback was tried


@pytest.mark.parametrize(("entry", "message"), [(math.nan, "overflow"), (1e30, "out of range")])
def test_numbers_that_highs_cannot_take(entry, message):
    program = LinearProgram()
    rows = program.add_rows(np.zeros(1), np.ones(1))
    with pytest.raises(SolverError, match=message):
        program.add_columns(np.ones(1), np.array([1]), rows, np.array([entry]))
