"""The compiled pass, the cases that it sets aside, Dask, and the limits on size."""

import os
import re
import signal
import time
import tracemalloc
from pathlib import Path

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

import persuade
from persuade import Cases, PersuadeError, Utilities, progress, solve, tolerances, verify
from persuade.solver import highs
from persuade.solver.cases import scan

MATCH = Utilities([[0, 0, 0], [0.9, -1, -1], [-1, 2.4, -1], [-1, -1, 2]], [0, 1, 3, 2])
LENDER = Utilities.from_thresholds([0.4, 0.7], [0, 1, 3])


def rows(size, outcomes=3):
    return np.random.default_rng(0).dirichlet(np.ones(outcomes), size)


def loans(size):
    rng = np.random.default_rng(1)
    columns = {
        "p": rng.beta(2, 4, size),
        "w": rng.integers(0, 4, size),
        "s": rng.lognormal(size=size),
    }
    return pd.DataFrame(columns | {"g": rng.choice(["x", "y"], size)})


@pytest.mark.parametrize("groups", [None, np.arange(6000) % 2])
def test_the_compiled_pass_agrees_with_numpy_and_uses_threads(groups, monkeypatch):
    cases = Cases(rows(6000), weights=np.arange(6000), groups=groups)
    plain = solve(cases, MATCH, 0.01)
    monkeypatch.setattr(scan, "_WORTH_COMPILING", 0)
    monkeypatch.setattr(scan, "_CASES_PER_TASK", 1000)
    monkeypatch.setattr(scan.Points, "scan", None)
    compiled = solve(cases, MATCH, 0.01)
    assert compiled.value == pytest.approx(plain.value, abs=2e-9)
    assert verify(compiled).optimal


def test_late_passes_revisit_few_cases_and_the_bound_still_covers_all(monkeypatch):
    sizes, tally = [], scan.Points.tally
    monkeypatch.setattr(scan.Points, "tally", lambda s, q: sizes.append(len(s)) or tally(s, q))
    # Under this agent the prices settle slowly, so that there are many late passes.
    solution = solve(Cases(rows(50_000)), Utilities(np.eye(3), [0, 1, 3]), 0.01)
    assert max(sizes) == 50_000
    assert min(sizes) < 2_500
    assert verify(solution).optimal


def test_memory_stays_under_three_times_the_input():
    probabilities = rows(400_000)
    solve(Cases(probabilities[:100_000]), MATCH, 0.01, tol=0.1)  # loads numba
    tracemalloc.start()
    solve(Cases(probabilities), MATCH, 0.01, tol=1e-7)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 3 * probabilities.nbytes


def test_a_dask_array_gives_the_answer_of_its_rows():
    probabilities = rows(5000)
    lazy = Cases(da.from_array(probabilities, chunks=((2000, 0, 3000), (2, 1))))
    solution = solve(lazy, MATCH, 0.01)
    assert solution.value == pytest.approx(solve(Cases(probabilities), MATCH, 0.01).value, abs=2e-9)
    assert verify(solution).optimal
    predictor = solution.predictor
    assert np.array_equal(predictor.kernel(lazy).compute(), predictor.kernel(probabilities))
    drawn = predictor.predict(lazy, rng=0)
    assert drawn.shape == (5000, 3)
    assert np.array_equal(drawn.compute(), drawn.compute())


def test_dask_columns_carry_weights_stakes_groups_and_keys():
    table = loans(600).sort_values("g").reset_index(drop=True)  # a partition lacks a group
    frame = dd.from_pandas(table, npartitions=3)
    lazy, held = (
        Cases(frame.p, frame.w, frame.s, frame.g),
        Cases(table.p, table.w, table.s, table.g),
    )
    solution = solve(lazy, LENDER, 0.02, tol=1e-7)
    assert solution.value == pytest.approx(solve(held, LENDER, 0.02).value, abs=1e-6)
    assert verify(solution, tol=1e-7)
    keys = np.arange(600)
    drawn = solution.predictor.predict(lazy, rng=3, keys=keys).compute()
    assert np.array_equal(drawn, solution.predictor.predict(held, rng=3, keys=keys))
    worst = (persuade.worst_case(cases, 0.5, 0.02) for cases in (lazy, held))
    assert next(worst).loss == pytest.approx(next(worst).loss, abs=1e-8)
    assert solve(Cases(frame.p, frame.w), LENDER, 0.02).method == "two-step"


def test_dask_cases_name_the_partition_of_a_fault_and_refuse_what_needs_memory():
    with pytest.raises(PersuadeError, match=r"in partition 1: .* is 1\.5"):
        Cases(da.from_array(np.array([0.1, 0.2, 1.5]), chunks=2), stakes=[1, 2, 3])
    halves = da.from_array(np.array([0.2, 0.6]), chunks=1)
    with pytest.raises(PersuadeError, match="lengths must match"):
        Cases(halves, stakes=[1, 2, 3])
    with pytest.raises(PersuadeError, match="blind cannot be used with Cases in Dask"):
        solve(Cases(halves, groups=["a", "b"]), LENDER, 0.1, decimals=1, blind=True)
    with pytest.raises(PersuadeError, match="from_scores needs its columns in memory"):
        Cases.from_scores(halves, [0, 1])


def joined(groups):
    """Stakes keep the groups in one program. Without them, each is solved alone."""
    return Cases(np.zeros(groups), stakes=np.ones(groups), groups=range(groups))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: solve(Cases(np.eye(30)), Utilities(np.eye(30), range(30)), 0), "30 times 30"),
        (lambda: Cases(np.eye(101)), "too many outcomes: 101"),
        (lambda: Cases(np.zeros(201), groups=range(201)), "too many groups: 201"),
        (lambda: solve(Cases([0.5], stakes=[1]), LENDER, 0.1, decimals=9), "allowed predictions"),
        (
            lambda: solve(joined(99), LENDER, 0.1, decimals=2),
            "groups times actions or predictions",
        ),
        (
            lambda: solve(joined(13), LENDER, 0.1, decimals=2),
            "too many groups for 99 actions or allowed predictions and 2 outcomes: 13, .* is 12",
        ),
        (
            lambda: solve(Cases(np.zeros(21), groups=range(21)), LENDER, 0, max_rate_gaps={1: 0}),
            "groups for max_rate_gaps: 21",
        ),
    ],
)
def test_a_problem_past_a_limit_is_refused_before_any_round(call, message):
    with progress.sent_to(pytest.fail), pytest.raises(PersuadeError, match=message):
        call()


def test_a_blind_rule_with_too_many_bins_is_refused(monkeypatch):
    monkeypatch.setattr("persuade.tolerances.MAX_BLIND_KINDS", 2)
    with pytest.raises(PersuadeError, match="for a blind rule"):
        solve(Cases([0.1, 0.5, 0.9], groups=list("aab")), LENDER, 0.1, decimals=1, blind=True)


def test_ctrl_c_stops_a_solve_and_the_next_one_works():
    cases, rounds = Cases(rows(20_000, 10)), []

    def interrupt(status):
        rounds.append(status)
        if len(rounds) == 3:
            os.kill(os.getpid(), signal.SIGINT)
            time.sleep(1)

    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with progress.sent_to(interrupt), pytest.raises(KeyboardInterrupt):
            solve(cases, Utilities(np.eye(10), np.arange(10) ** 2), 0.01)
    finally:
        signal.signal(signal.SIGINT, handler)
    assert len(rounds) == 3
    assert verify(solve(Cases(rows(50)), MATCH, 0.01)).optimal


def test_many_groups_do_not_stall_in_short_slices_of_the_simplex_method(monkeypatch):
    """Slices of one length made no progress on 200 groups. Shorter ones show it on a few."""
    monkeypatch.setattr(highs, "_WORK_PER_SLICE", 0)
    monkeypatch.setattr(highs, "_LEAST_PIVOTS_PER_SLICE", 12)
    monkeypatch.setattr(highs, "_FALLBACKS", ())
    table = loans(300)
    cases = Cases(table.p, stakes=table.s, groups=np.arange(300) % 8)
    steps = Utilities.from_thresholds(np.arange(1, 12) / 12, np.arange(12) * 7 % 12)
    assert verify(solve(cases, steps, 0.02)).optimal


def test_the_manual_states_the_limits_that_hold():
    page = (Path(__file__).parents[2] / "docs/cases.md").read_text(encoding="utf-8")
    table = page.partition("## Limits")[2]
    stated = " ".join(line.split("|")[-2] for line in table.splitlines() if line.startswith("|"))
    names = "SIGNAL_SIZE OUTCOMES FIXED_PREDICTIONS GROUPS GROUPS_COMPARED SIGNAL_ROWS"
    limits = [*names.split(), "SQUARED_PRICES", "BLIND_KINDS"]
    expected = [f"{getattr(tolerances, f'MAX_{name}'):,}" for name in limits]
    assert re.findall(r"(?<!=)\b\d(?:[\d,]*\d)?", stated) == expected
