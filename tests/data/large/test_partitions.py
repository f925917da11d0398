import numpy as np
import pandas as pd
import pytest

import persuade
from persuade import PersuadeError, Predictor, Prior

da = pytest.importorskip("dask.array")
dd = pytest.importorskip("dask.dataframe")

pytestmark = pytest.mark.integration

COIN = Predictor.from_kernel([0.5], [0, 1], [[0.5, 0.5]])


@pytest.fixture(scope="module")
def frame():
    rng = np.random.default_rng(0)
    p = rng.random(6000).round(3)
    return pd.DataFrame({"p": p, "y": rng.random(6000) < p, "w": rng.integers(4, size=6000)})


def assert_same(prior, expected):
    assert prior.states == pytest.approx(expected.states, abs=1e-14)
    assert prior.weights == pytest.approx(expected.weights, abs=1e-14)


def test_two_worker_processes_agree_with_memory(frame, utilities):
    distributed = pytest.importorskip("distributed")
    x = da.random.default_rng(0).random(1_200_000, chunks=250_000)
    table = dd.from_pandas(frame, npartitions=3)
    in_threads, whole = Prior(x), persuade.solve(x.compute(), utilities, 0.01)
    draws = COIN.predict(x, rng=0).compute()
    cluster = distributed.LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},  # where its health check listens
    )
    with cluster, distributed.Client(cluster):
        prior = Prior(x)
        assert np.array_equal(prior.states, in_threads.states)
        solution = persuade.solve(prior, utilities, 0.01)
        assert solution.value == pytest.approx(whole.value, abs=1e-9)
        assert len(prior.support.refined(np.arange(0, 500_000, 5000))) > len(prior.states)
        assert_same(Prior.from_scores(table.p, table.y), Prior.from_scores(frame.p, frame.y))
        assert np.array_equal(COIN.predict(x, rng=0).compute(), draws)
        assert COIN.predict(table.p, rng=0).mean().compute() == pytest.approx(0.5, abs=0.03)


def test_partitions_merge_into_a_true_summary(coarse, big, assert_describes):
    states = Prior(da.from_array(big[:90_000], chunks=10_000)).support
    assert_describes(states, values=big[:90_000])
    finer = states.refined(np.arange(0, len(states), 50))
    assert len(finer) > len(states)
    assert_describes(finer, values=big[:90_000])


def test_columns_line_up_however_they_are_held(frame):
    table = dd.from_pandas(frame, npartitions=5)
    p, y, w = (
        da.from_array(frame[c].to_numpy(), n) for c, n in [("p", 700), ("y", 999), ("w", 6000)]
    )
    fitted, weighted = Prior.from_scores(frame.p, frame.y, frame.w), Prior(frame.p, frame.w)
    for columns in [
        (table.p, table.y, table.w),
        (p, y, w),
        (p[:, None], table.y, frame.w),
        (frame.p, table.y.values, table[["w"]]),
    ]:
        assert_same(Prior.from_scores(*columns), fitted)
        assert_same(Prior(columns[0], columns[2]), weighted)


def test_parquet_columns_line_up_with_arrays_and_with_each_other(frame, utilities, tmp_path):
    wide = frame.assign(q=1 - frame.p, stake=1 + frame.w, unused=0.0)
    dd.from_pandas(wide, npartitions=8).to_parquet(tmp_path)
    table, y = dd.read_parquet(tmp_path), frame.y.to_numpy()
    assert_same(Prior.from_scores(table.p, y), Prior.from_scores(frame.p, y))
    expected = persuade.solve(persuade.Cases(wide.p, stakes=wide.stake), utilities, 0.01, tol=0.1)
    for stakes in (wide.stake.to_numpy(), table.stake):
        cases = persuade.Cases(table[["q", "p"]], stakes=stakes)
        value = persuade.solve(cases, utilities, 0.01, tol=0.1).value
        assert value == pytest.approx(expected.value)


def test_a_column_of_labels_is_not_taken_for_a_table(frame):
    rows = frame[:300].assign(g=["a", "b"] * 150)
    table = dd.from_pandas(rows, npartitions=2)
    for by in (table.g, table[["g"]]):
        assert len(persuade.audit(rows.y, table.p, by=by, simulations=99).groups) == 2


def test_empty_partitions_are_harmless(frame):
    table, kept = dd.from_pandas(frame.assign(row=frame.index), npartitions=6), frame[4500:]
    table = table[table.row >= 4500]
    assert_same(Prior(table.p), Prior(kept.p))
    assert_same(Prior.from_scores(table.p, table.y), Prior.from_scores(kept.p, kept.y))
    assert COIN.predict(table.p, rng=0).compute().index.equals(kept.index)


def test_predictions_match_memory_and_wait_to_be_computed(frame):
    predictor = Predictor.from_kernel([0.2, 0.8], [0.1, 0.9], np.eye(2))
    expected = predictor.predict(frame.p)
    for x in (da.from_array(frame.p.to_numpy(), 700), dd.from_pandas(frame, 4).p):
        assert np.array_equal(predictor.predict(x).compute(), expected)
    lazy = predictor.predict(da.from_array(np.array([0.5, 0.5, 0.5, 7]), 2))
    with pytest.raises(PersuadeError, match=r"in partition 1: .* x\[1\] is 7.0"):
        lazy.compute()


@pytest.mark.parametrize("kind", ["array", "series"])
def test_draws_are_independent_and_reproducible(kind):
    same = pd.DataFrame({"p": np.full(4000, 0.5)})
    x = {
        "array": lambda: da.from_array(same.p.to_numpy(), 1000),
        "series": lambda: dd.from_pandas(same, 4).p,
    }[kind]()
    lazy = COIN.predict(x, rng=1)
    draws, other = np.asarray(lazy.compute()), np.asarray(COIN.predict(x, rng=2).compute())
    assert np.array_equal(COIN.predict(x, rng=1).compute(scheduler="sync"), draws)
    assert np.abs(np.corrcoef(np.append(draws, other).reshape(8, -1)) - np.eye(8)).max() < 0.15
    unseeded = COIN.predict(x)
    assert np.array_equal(unseeded.compute(), unseeded.compute())
    assert np.array_equal(lazy.partitions[2].compute(), draws[2000:3000])


def test_predictions_join_the_table_that_they_came_from(frame, tmp_path):
    for name in "ab":
        frame.to_parquet(tmp_path / f"{name}.parquet", index=False)
    table = dd.read_parquet(tmp_path)
    predictor = Predictor.from_kernel([0.2, 0.8], [0.1, 0.9], np.eye(2))
    joined = table.assign(q=predictor.predict(table.p)).compute()
    assert np.array_equal(joined.q, np.tile(predictor.predict(frame.p), 2))
    assert_same(Prior.from_scores(table.p, table.y), Prior.from_scores(frame.p, frame.y))


def test_bad_dask_input_is_named(frame):
    x = da.from_array(np.array([0.5, 0.5, np.nan]), 2)
    for build, message in [
        (lambda: Prior(x), r"in partition 1: .* states\[0\] is nan"),
        (lambda: Prior(da.ones((4, 2))), "one-dimensional"),
        (lambda: Prior(dd.from_pandas(frame, 2)), "one Dask column"),
        (lambda: Prior(da.ones(0)), "no row"),
        (lambda: Prior(x, [1, 1]), "lengths must match"),
        (lambda: Prior.from_scores(x, None), "outcomes"),
    ]:
        with pytest.raises(PersuadeError, match=message):
            build()
