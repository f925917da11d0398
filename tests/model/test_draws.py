import hashlib
import itertools
import pickle

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from persuade import PersuadeError, Predictor, Utilities, solve
from persuade.data import columns
from persuade.model import rule
from persuade.model.draws import KeyedDraws

KERNEL = [[0.2, 0.3, 0.5], [0, 1, 0], [0.6, 0, 0.4]]
RULE = Predictor.from_kernel([0.1, 0.5, 0.9], [0.2, 0.4, 0.8], KERNEL)
X = np.random.default_rng(0).random(600)
IDS = np.random.default_rng(1).permutation(600) * 7919 - 1000


def documented(seed, key):
    return int(hashlib.md5(f"{seed}:{key}".encode()).hexdigest()[:13], 16) / 16**13


def numbers(seed, keys):
    return KeyedDraws.of(seed, keys, len(keys)).uniforms(np.arange(len(keys))).tolist()


def by_the_book(x, seed, keys):
    drawn = np.array([documented(seed, key) for key in keys])
    return RULE.predictions[(RULE.kernel(x).cumsum(axis=1) > drawn[:, None]).argmax(axis=1)]


def test_the_hash_never_changes():
    # From md5sum.
    assert numbers(7, [42, "ann"]) == [0xAD177C67BDAFB / 16**13, 0xCFEE14DD35432 / 16**13]


@pytest.mark.parametrize("seed", [0, np.uint8(7), 10**70])
def test_keys_of_every_length_have_the_documented_number(seed):
    keys = ["x" * size for size in range(1, 300)] + [
        "é",
        "o\u0308",
        "顧客",
        "a\0b",
        "🙂" * 40,
        "007",
        "NA",
    ]
    assert numbers(seed, keys) == [documented(seed, key) for key in keys]
    for extremes in ([-(2**63), 2**63 - 1], np.array([0, 2**64 - 1], np.uint64), [10**30, -1]):
        assert numbers(seed, extremes) == [documented(seed, key) for key in extremes]


@pytest.mark.parametrize(
    "form",
    [
        list,
        tuple,
        lambda ids: ids.astype(">i4"),
        lambda ids: ids.astype(str),
        lambda ids: ids.astype(np.dtypes.StringDType()),
        lambda ids: ids[:, None],
        lambda ids: [key if key % 2 else f" {key}\t" for key in ids.tolist()],
        np.ma.masked_array,
        pd.Index,
        pd.DataFrame,
        lambda ids: pd.Series(ids, dtype="Int64"),
        lambda ids: pd.Series(ids, dtype="category"),
        lambda ids: pd.Series(ids).astype("string"),
        lambda ids: pd.Series(ids.astype(str), dtype=object),
        pl.Series,
        lambda ids: pl.Series(ids.astype(str)).cast(pl.Categorical),
        lambda ids: pa.chunked_array([ids[:7], ids[7:]]),
        lambda ids: pa.array(["0", *ids.astype(str)])[1:].dictionary_encode(),
    ],
)
def test_a_key_is_the_same_however_it_is_stored(form):
    assert np.array_equal(RULE.predict(X, 3, keys=form(IDS)), by_the_book(X, 3, IDS))


def test_the_batch_and_the_order_do_not_matter():
    whole = RULE.predict(X, 3, keys=IDS)
    assert np.array_equal(RULE.predict(X[::-3], 3, keys=IDS[::-3]), whole[::-3])
    assert [RULE.predict(X[i], 3, keys=str(IDS[i]))[0] for i in range(40)] == whole[:40].tolist()
    assert RULE.predict([], 3, keys=[]).shape == (0,)
    assert RULE.predict([0.5], 3, keys=["ann"]) == 0.4


def test_consecutive_keys_follow_the_kernel_and_seeds_are_independent():
    size = 40_000
    one, other = (RULE.predict(np.zeros(size), seed, keys=np.arange(size)) for seed in (1, 2))
    for first, second in [(one, other), (one[1:], one[:-1])]:
        joint = pd.crosstab(first, second, normalize=True).to_numpy()
        assert joint == pytest.approx(np.outer(KERNEL[0], KERNEL[0]), abs=4 * 0.5 / size**0.5)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("keys", [IDS, IDS.astype(str)], ids=["integers", "text"])
def test_the_compiled_path_gives_the_same_numbers(keys, dtype, monkeypatch):
    monkeypatch.setattr(columns, "MAX_SORTED", 10)
    monkeypatch.setattr(rule, "_BLOCK", 64)
    x = np.concatenate([X[:400], np.full(200, 0.5)]).astype(dtype)  # some blocks need no draw
    assert np.array_equal(RULE.predict(x, 3, keys=keys), by_the_book(x, 3, IDS))


@pytest.mark.integration
@pytest.mark.filterwarnings("ignore:Dask currently has limited support")
@pytest.mark.parametrize("parts", [1, 4])
def test_dask_partitions_do_not_matter(parts):
    frame = pd.DataFrame({"x": X, "id": IDS, "name": IDS.astype(str)})
    table, indexed = (dd.from_pandas(f, parts, sort=False) for f in (frame, frame.set_index("id")))
    array = da.from_array(X, chunks=600 // parts)
    for x, keys in [
        (table.x, table.id),
        (table.x, table.name),
        (table.x, IDS),
        (table.x, da.from_array(IDS, chunks=77)),
        (indexed.x, indexed.index),
        (indexed.x, indexed.name),
        (array, da.from_array(IDS, chunks=77)),
        (array, frame.name),
        (array, table.name),
    ]:
        lazy = RULE.predict(x, 3, keys=keys)
        assert lazy.npartitions == parts
        assert np.array_equal(lazy.compute(scheduler="sync"), by_the_book(X, 3, IDS))
    assert np.array_equal(RULE.predict(X, 3, keys=table.id), by_the_book(X, 3, IDS))


@pytest.mark.integration
def test_dask_rows_may_be_filtered_and_an_error_names_its_partition():
    table = dd.from_pandas(pd.DataFrame({"x": X, "id": IDS, "row": range(600)}), 4)
    some = table[table.row >= 200]  # the first partition is empty
    kept = some.assign(q=RULE.predict(some.x, 3, keys=some.id)).q.compute(scheduler="sync")
    assert np.array_equal(kept, by_the_book(X, 3, IDS)[200:])
    with pytest.raises(PersuadeError, match=r"in partition \d: keys must be integers or text"):
        RULE.predict(table.x, 3, keys=table.x).compute(scheduler="sync")
    with pytest.raises(PersuadeError, match="lengths must match"):
        RULE.predict(table.x, 3, keys=IDS[1:])
    with pytest.raises(PersuadeError, match="with keys, rng must be"):
        RULE.predict(table.x, keys=table.id)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        *(
            (keys, r"keys\[1\] is missing")
            for keys in [
                [1, None],
                ["a", np.nan],
                ["a", pd.NA],
                ["a", " "],
                np.array([1, np.nan]),
                np.ma.masked_array([1, 2], [0, 1]),
                pd.Series([1, None], dtype="Int64"),
                pd.Series(["a", None]),
                pd.Series(["a", None], dtype="category"),
                pl.Series([1, None]),
            ]
        ),
        (np.array([1.0, 2.0]), "Floats lose"),
        (pd.Series([1.0, 2.0], dtype="Float32"), "Floats lose"),
        (["a", 2.0], r"keys\[1\] is 2.0. Floats lose"),
        ([1, True], r"keys\[1\] is True"),
        ([b"a", b"b"], "integers or text"),
        (np.array(["2024-01", "2024-02"], "M8[M]"), "integers or text"),
        (["a", "\ud800"], "valid Unicode"),
        (["Zoë", "Zoe\u0308"], r"'Zoe\\u0308' spell one name"),
        (pd.Series(["Zoë", "Zoe\u0308"]), "spell one name"),
        (np.eye(2, dtype=int), "must be one column"),
        ({1, 2}, "integers or text"),
        ([1, 2, 3], "2 cases, but 3 keys"),
        ("ab", "2 cases, but 1 key"),
    ],
)
def test_bad_keys_are_refused_even_where_nothing_is_drawn(keys, message):
    with pytest.raises(PersuadeError, match=message):
        RULE.predict([0.5, 0.5], 3, keys=keys)


@pytest.mark.parametrize("rng", [None, -1, 1.0, True, np.random.default_rng(0)])
def test_keys_need_a_fixed_seed(rng):
    with pytest.raises(PersuadeError, match="with keys, rng must be a non-negative integer"):
        RULE.predict([0.1], rng, keys=[1])


def test_keys_in_another_order_of_labels_are_refused():
    with pytest.raises(PersuadeError, match="x and keys have the same index labels"):
        RULE.predict(pd.Series(X), 3, keys=pd.Series(IDS)[::-1])


def test_a_seed_that_would_repeat_its_draws_is_refused_and_a_generator_keeps_the_budget():
    judge = Utilities.from_thresholds([0.5], [0, 1])
    predictor = solve({0: 0.7, 1: 0.3}, judge, 0.05).predictor
    guilt = 1.0 * (np.random.default_rng(0).random(6000) < 0.3)
    for size in (1, 2, 50, 500):
        with pytest.raises(PersuadeError, match=r"same draws at every call.*default_rng\(7\)"):
            [predictor.predict(batch, 7) for batch in guilt.reshape(-1, size)]
    rng = np.random.default_rng(7)
    served = np.concatenate([predictor.predict(batch, rng) for batch in guilt.reshape(-1, 5)])
    assert np.array_equal(served, predictor.predict(guilt, 7))
    assert np.mean(served - guilt) == pytest.approx(0.05, abs=0.015)


def test_a_rule_that_is_loaded_for_each_batch_is_refused_too_but_not_for_a_rerun():
    stored = pickle.dumps(RULE)
    assert len({pickle.loads(stored).predict(X[:5], 70).tobytes() for _ in range(20)}) == 1
    with pytest.raises(PersuadeError, match="same draws at every call"):
        [pickle.loads(stored).predict(batch, 71) for batch in X.reshape(-1, 5)]


def test_seeds_and_rules_that_take_turns_are_refused_too():
    coin = Predictor.from_kernel([0.5], [0.4, 0.6], [[0.5, 0.5]])
    turns = itertools.cycle(itertools.product([RULE, coin], [1, 2, 3]))
    with pytest.raises(PersuadeError, match="same draws at every call"):
        [x.predict(batch, seed) for batch, (x, seed) in zip(X.reshape(-1, 5), turns, strict=False)]


def test_a_seed_is_taken_where_it_does_no_harm():
    assert np.array_equal(RULE.predict(X[:5], 1), RULE.predict(X[:5], 1))
    assert len({RULE.predict(X[:20], seed).tobytes() for seed in range(20)}) == 20
    assert len({RULE.predict(np.tile(X, 2), 1).tobytes() for _ in range(20)}) == 1
    assert Predictor.from_kernel([0.5], [0.4], [[1]]).predict(0.5, 7) == 0.4


@pytest.mark.integration
def test_every_query_sees_one_draw_for_a_row_or_keys_are_asked_for(tmp_path):
    frame = pd.DataFrame({"x": X, "id": IDS} | {f"other {at}": X**at for at in range(9)})
    table = dd.from_pandas(frame, 8)
    table.to_parquet(tmp_path)
    stored = [dd.read_parquet(tmp_path, calculate_divisions=known) for known in (False, True)]
    for each in stored:
        with pytest.raises(PersuadeError, match=r"anew for each query.*Give keys"):
            RULE.predict(each.x, 0)
    for each, keys in [(table, None), *((each, each.id) for each in stored)]:
        served = each.assign(q=RULE.predict(each.x, 0, keys=keys))
        assert np.array_equal(served.compute().q, served[["q"]].compute().q)


@pytest.mark.integration
def test_a_partition_of_one_row_is_not_a_batch_of_one():
    assert RULE.predict(da.from_array(X[:5], chunks=4), 0).compute(scheduler="sync").shape == (5,)


@pytest.mark.parametrize("seed", [[7, 8], np.random.SeedSequence(7)])
def test_any_kind_of_seed_is_refused_for_one_case(seed):
    judge = Utilities.from_thresholds([0.5], [0, 1])
    with pytest.raises(PersuadeError, match="same draws at every call"):
        solve({0: 0.7, 1: 0.3}, judge, 0.05).predictor.predict([0.0], rng=seed)
