import gc
import math
import pickle
import tracemalloc
import weakref

import numpy as np
import pytest

import persuade
from persuade import PersuadeError, PersuadeWarning, Prior

SHAPES = {
    "uniform": lambda u: u,
    "rare": lambda u: 1e-9 * u,
    "every scale": lambda u: np.exp(-800 * u),  # down to subnormal numbers and 0
    "near 1": lambda u: 1 - np.exp(-45 * u),  # up to 1 itself
    "narrow": lambda u: 0.3 + 1e-10 * u,
    "both zeros": lambda u: np.select([u < 0.2, u < 0.4], [0.0, -0.0], u),
    "clipped": lambda u: u.clip(0.2, 0.7),
    "sorted": np.sort,
}


def columns(prior):
    states = prior.support
    return np.array([states.means, states.weights, states.lows, states.highs])


@pytest.mark.parametrize("shape", SHAPES)
def test_ranges_describe_the_rows_before_and_after_refining(shape, big, assert_describes):
    values = SHAPES[shape](np.sqrt(big))
    states = Prior(values).support
    assert states.weights[states.lows < states.highs].max() < 1e-3
    widest = np.argsort(states.weights * (states.highs - states.lows))[-5:]
    finer = states.refined(np.append(widest, [0, len(states) - 1]))
    assert len(finer) > len(states)
    assert_describes(states, finer, values=values)


def test_weights_count_and_rows_without_weight_do_not(big, assert_describes):
    weights = np.random.default_rng(2).lognormal(0, 3, len(big)) * (big < 0.9)
    states = Prior(big, weights * 1e300).support
    finer = states.refined(np.arange(0, len(states), 1000))
    assert_describes(states, finer, values=big, weights=weights)


def test_equal_weights_on_one_value_do_not_gather_rounding_error(size):
    values, weights = np.full(size, 0.3), np.full(size, 0.1)
    values[0], weights[0] = 0.9, 1
    assert Prior(values, weights).weights[1] == pytest.approx(1 / (1 + 0.1 * (size - 1)), 1e-15, 0)


@pytest.mark.parametrize("distinct", [1, 100])
def test_few_distinct_values_give_the_exact_prior(distinct, size):
    values = np.random.default_rng(3).integers(distinct, size=size) / 100 + 0.005
    prior, (expected, counts) = Prior(values), np.unique(values, return_counts=True)
    assert prior.support.exact
    assert np.array_equal(prior.states, expected)
    assert np.array_equal(prior.weights, counts / size)


def test_a_common_value_on_a_threshold_is_a_state_of_its_own(with_a_common_value, utilities):
    values, exact = with_a_common_value
    prior = Prior(values)
    at = prior.states.searchsorted(0.5)
    assert prior.support.lows[at] == prior.support.highs[at] == 0.5
    assert persuade.solve(prior, utilities, 0.01).value == pytest.approx(exact, abs=1e-9)


@pytest.mark.parametrize("refining", [False, True])
def test_the_bound_and_the_figures_hold_for_the_rows(refining, request, big, utilities, optimum):
    if refining:
        request.getfixturevalue("coarse")
    prior = Prior(big)
    for norm in (1, 2, math.inf):
        solution, best = persuade.solve(prior, utilities, 0.01, norm), optimum(norm)
        assert best.value - 1e-9 <= solution.value <= best.upper_bound + 1e-13
        assert best.value - 1e-13 <= solution.upper_bound
        assert (len(solution.problem.prior.states) > len(prior.states)) == refining
    predictor = solution.predictor
    kernel = np.ascontiguousarray(predictor.kernel(big).T)
    masses = kernel.mean(axis=1)
    assert masses == pytest.approx(predictor.masses, abs=1e-13)
    truths = (kernel * big).mean(axis=1) / masses
    assert truths == pytest.approx(predictor.true_probabilities, abs=1e-13)


def test_a_loose_bound_on_coarse_ranges_still_holds(coarse, big, utilities, optimum):
    loose = persuade.solve(big, utilities, 0.01, tol=1e-3)
    assert loose.value + 1e-9 < optimum(1).value < loose.upper_bound


def test_every_layout_gives_the_same_prior(few):
    import pandas as pd
    import polars as pl

    single = few.astype(np.float32)
    decimals = pl.Series(single).cast(pl.String).cast(pl.Float64).to_numpy()
    expected = columns(Prior(decimals))
    layouts = [
        single,
        single.astype(">f4"),
        decimals.astype(">f8"),
        single.repeat(2)[::2],
        single[::-1].copy()[::-1],
        single[:, None],
        np.ma.array(single),
        pd.Series(single),
        pd.DataFrame({"p": single}),
        pl.Series(single),
        decimals.tolist(),
    ]
    for layout in layouts:
        assert np.array_equal(columns(Prior(layout)), expected)
    assert Prior(few > 0.25).weights[1] == np.mean(few > 0.25)


def test_the_input_is_not_copied(big, utilities):
    values = np.broadcast_to(np.float32(0.25), 20_000_000)
    persuade.solve(big, utilities, 0.01)  # compile first
    tracemalloc.start()
    persuade.solve(values, utilities, 0.01)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 80e6  # what a copy in float32 would take


def test_the_number_of_threads_changes_no_digit(big, monkeypatch):
    values = np.concatenate([big, big / 2, big / 3, 1 - big, 1 - big / 2])
    results = []
    for threads in (1, 3):
        monkeypatch.setattr("persuade.jit.thread_count", lambda threads=threads: threads)
        results.append(columns(Prior(values, values[::-1])))
    assert np.array_equal(*results)


@pytest.mark.parametrize("bad", [math.nan, math.inf, -math.inf, -5e-324, 1 + 2**-52])
def test_a_bad_value_is_named_with_its_position(bad, big, utilities):
    values = big.copy()
    values[[2_050_001, 2_050_002]] = bad
    with pytest.raises(PersuadeError, match=rf"in \[0, 1\], but prior\[2050001\] is {bad!r}"):
        persuade.solve(values, utilities, 0.1)


def test_other_bad_input_is_named(big, size):
    negative, missing = np.ones(size), np.ones(size)
    negative[-1], missing[7] = -2, np.nan
    for weights, message in [
        (negative, rf"non-negative, but weights\[{size - 1}\] is -2.0"),
        (missing, r"finite, but weights\[7\] is nan"),
        (np.zeros(size), "must not all be 0"),
        ([1, 2], f"must have length {size}, but has length 2"),
    ]:
        with pytest.raises(PersuadeError, match=message):
            Prior(big, weights)
    with pytest.raises(PersuadeError, match=r"states\[0\] is nan"):
        Prior(np.full(size, np.nan))
    with pytest.raises(PersuadeError, match="1 masked values"):
        Prior(np.ma.masked_invalid(missing))
    with pytest.raises(PersuadeError, match="too many states"):
        Prior(np.broadcast_to(np.float32(0.5), 10**11))


@pytest.mark.parametrize("change", ["one value", "one weight", "all NaN"])
def test_changed_data_warns_and_the_answer_is_for_the_old(change, coarse, few, utilities):
    values, weights = few.copy(), np.ones(len(few))
    prior = Prior(values, weights)
    before = persuade.solve(prior, utilities, 0.01)
    if change == "all NaN":
        values[:] = np.nan
    else:
        (values if change == "one value" else weights)[5] = 0.5
    with pytest.warns(PersuadeWarning) as caught:
        after = persuade.solve(prior, utilities, 0.01)
    assert "the data has changed" in str(caught[0].message)
    assert "misses tol" in str(caught[-1].message)
    assert after.value < before.value < after.upper_bound


def test_shuffled_data_is_the_same_data(coarse, few, utilities):
    values = few.copy()
    prior = Prior(values)
    values.sort()
    assert persuade.solve(prior, utilities, 0.01).gap < 1e-9


def test_a_solution_lets_the_data_go(few, utilities):
    values = few.copy()
    alive = weakref.ref(values)
    solution = persuade.solve(values, utilities, 0.01)
    del values
    gc.collect()
    assert alive() is None
    assert persuade.verify(solution).ok


def test_pickles_hold_the_summary_and_not_the_data(big, utilities):
    prior = Prior(big)
    solution = persuade.solve(prior, utilities, 0.01)
    assert len(pickle.dumps(prior)) < len(pickle.dumps(solution)) < big.nbytes
    prior_again, solution_again = pickle.loads(pickle.dumps((prior, solution)))
    assert not prior_again.states.flags.writeable
    assert persuade.solve(prior_again, utilities, 0.01).value == solution.value
    draws = solution.predictor.predict(big, rng=1)
    assert np.array_equal(solution_again.predictor.predict(big, rng=1), draws)
