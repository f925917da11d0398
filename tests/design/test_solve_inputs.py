"""What `solve` accepts, what it refuses, and how it behaves in a process."""

import math
import pickle
import signal
import subprocess
import sys
import time

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import stats

from persuade import (
    IndirectUtility,
    PersuadeError,
    PersuadeWarning,
    Population,
    Prior,
    Utilities,
    solve,
)

JUDGE = Utilities([[1, 0], [0, 1]], [0, 1], ["acquit", "<b>convict</b>"])
STATES = [0.125, 0.75, 0.125, 0.25]


@pytest.mark.parametrize(
    "prior",
    [
        tuple(STATES),
        *(np.array(STATES, dtype) for dtype in (np.float16, np.float32, np.longdouble)),
        pd.Series(STATES, index=[3, 1, 2, 0]),
        pd.Series(STATES, dtype="Float64"),
        pd.DataFrame({"p": STATES}),
        pl.Series(STATES),
        {0.75: 1, 0.125: 2, 0.25: 1, 0.9: 0},
        Prior(STATES, np.full(4, 1e308)),
        stats.rv_discrete(values=([0.125, 0.25, 0.75], [0.5, 0.25, 0.25])),
        Prior.mixture([[0.125], [0.25, 0.75]]),
    ],
    ids=lambda prior: type(prior).__name__,
)
def test_every_form_of_prior(prior):
    assert solve(prior, JUDGE, np.float32(0.03125)).value == pytest.approx(0.5 + 0.03125 / 0.375)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: solve([0.2, math.nan], JUDGE, 0), r"prior\[1\] is nan"),
        (lambda: Prior([0.2, 1.3]), r"states\[1\] is 1\.3"),
        (lambda: Prior([]), "states is empty"),
        (lambda: Prior(["0.2"]), "real numbers"),
        (lambda: Prior([0, 1], [1, -2]), r"weights\[1\] is -2"),
        (lambda: Prior([0, 1], [0, 0]), "weights must not all be 0"),
        (lambda: Prior([0, 1], [1]), "weights must have length 2"),
        (lambda: Prior(np.zeros((2, 2))), r"shape \(2, 2\)"),
        (lambda: Prior(stats.norm()), r"support is \[-inf, inf\]"),
        (lambda: Prior(stats.beta), "must be frozen"),
        (lambda: Prior(stats.beta(-1, 2)), "not valid"),
        (lambda: Prior.from_scores([1, 2], [0, 2]), r"outcomes\[1\] is 2"),
        (lambda: Utilities([[1]], [0]), r"agent must have shape \(actions, 2\)"),
        (lambda: solve(STATES, Utilities([[1, 0, 0]], [0]), 0), "3 outcomes, and this takes two"),
        (lambda: solve(STATES, JUDGE, 0, blind=True), "blind needs Cases that have groups"),
        (lambda: solve(STATES, JUDGE, {"a": 0}), "dict only for Cases that have groups"),
        (lambda: Utilities([[1, math.inf]], [0]), r"agent\[0, 1\] is inf"),
        (lambda: Utilities([[1, 0]], [0, 1]), "each of the 1 actions"),
        (lambda: Utilities(np.eye(2), [0, 1], ["a", "a"]), "'a' is repeated"),
        (lambda: Utilities(np.zeros((20_001, 2)), np.zeros(20_001)), "limit is 20,000"),
        (lambda: Utilities.from_thresholds([0.6, 0.3], [0, 1, 2]), r"thresholds\[1\] is 0\.3"),
        (lambda: Population([JUDGE, 3]), "list of Utilities"),
        (lambda: IndirectUtility([0, 1], [0.5, 0.5]), r"predictions\[1\] is 0\.5"),
        (lambda: IndirectUtility(lambda q: math.nan, [0.5]), r"utility\[0\] is nan"),
        (lambda: solve(STATES, np.eye(2), 0), "utilities must be"),
        (lambda: solve(STATES, JUDGE, -0.1), r"eps must be at least 0, but is -0\.1"),
        (lambda: solve(STATES, JUDGE, math.nan), "eps must be finite"),
        (lambda: solve(STATES, JUDGE, 0, norm=0.5), r"norm must be at least 1, but is 0\.5"),
        (lambda: solve(STATES, JUDGE, 0, method="lp"), "method must be one of"),
        (lambda: solve(STATES, JUDGE, 0, tol=0), "tol must be above 0"),
        (lambda: solve(STATES, JUDGE, 0, grid=10**9), "grid must be"),
        (lambda: solve(STATES, JUDGE, 0, method="direct", grid=5), "cannot be used with grid"),
        (
            lambda: solve(STATES, JUDGE, 0, method="direct", decimals=9),
            "for method=.direct. on 3",
        ),
        (lambda: solve(STATES, JUDGE, 0, decimals=1, predictions=[0.25]), "1 decimals"),
        (lambda: solve(STATES, JUDGE, 0, max_action_rates={"hang": 0}), "'acquit'.*'hang'"),
    ],
)
def test_bad_input_names_the_argument_and_the_value(call, message):
    with pytest.raises(PersuadeError, match=message):
        call()


def test_the_prior_from_scores_remembers_its_map():
    assert Prior.from_scores([0.1, 0.5, 0.9], [0, 1, 0], [1, 0, 1]).states.tolist() == [0]
    prior = Prior.from_scores([0.2, 0.6], [0, 1])
    assert prior.probabilities([0.9, 0.6, -5]).tolist() == [1, 1, 0]
    predictor = solve(prior, Utilities(np.eye(2), np.eye(2)), 0).predictor
    assert predictor.predict([0.9, 0.6, -5]).round(5).tolist() == [1, 1, 0]


def test_nothing_is_changed_or_printed(capfd):
    states, weights, agent = np.array(STATES), np.arange(4.0), np.eye(2)
    solution = solve(Prior(states, weights), Utilities(agent, agent), 0.02)
    solve(states, JUDGE, 0.02, 2, "direct")
    assert (states.tolist(), weights.tolist()) == (STATES, [0, 1, 2, 3])
    assert all(array.flags.writeable for array in (states, weights, agent))
    assert not solution.predictor.predictions.flags.writeable
    assert capfd.readouterr() == ("", "")


def test_a_solution_prints_in_a_notebook_and_pickles():
    solution = solve(STATES, JUDGE, 0.02)
    assert "&lt;b&gt;convict" in solution._repr_html_()
    assert str(pickle.loads(pickle.dumps(solution))) == str(solution)


def test_a_tolerance_beyond_float64_warns_with_the_true_gap():
    with pytest.warns(PersuadeWarning, match="misses tol"):
        assert solve(stats.beta(2, 5), JUDGE, 0.02, 3, tol=1e-30).gap < 1e-9


def test_a_small_solve_loads_no_heavy_dependency():
    code = (
        "import sys, persuade\n"
        "persuade.verify(persuade.solve([0, 1], persuade.Utilities([[1, 0], [0, 1]], [0, 1]), 0))\n"
        "print(*{'numba', 'matplotlib', 'sklearn', 'scipy.stats'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == ""


@pytest.mark.skipif(sys.platform == "win32", reason="sends a POSIX signal")
@pytest.mark.parametrize("options", ["grid=20_000", "method='direct'"])
@pytest.mark.integration
def test_ctrl_c_stops_a_long_solve(options):
    code = (
        "import signal, numpy as np, persuade\n"
        "signal.signal(signal.SIGINT, signal.default_int_handler)\n"
        "cuts = np.arange(1, 10) / 10\n"
        "utilities = persuade.Utilities.from_thresholds(cuts, np.append(0, cuts) ** 2)\n"
        "print(flush=True)\n"
        f"persuade.solve(np.random.default_rng(0).random(30_000), utilities, 0.02, {options})"
    )
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", code], text=True, **pipes) as process:
        process.stdout.readline()
        time.sleep(2)
        process.send_signal(signal.SIGINT)
        try:
            assert "KeyboardInterrupt" in process.communicate(timeout=20)[1]
        finally:
            process.kill()


def test_a_whole_number_past_the_largest_float_is_refused():
    with pytest.raises(PersuadeError, match="eps is too large"):
        solve([0.1], Utilities.from_thresholds([0.5], [0, 1]), 10**400)
