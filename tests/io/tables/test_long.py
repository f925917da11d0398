import numpy as np
import pandas as pd
import pytest

from persuade import PersuadeError
from persuade.io.tables.long import Pivot, RowKeys, in_one_spelling, join


def keys(table="a.csv", **columns):
    return RowKeys(
        table, {name: np.array(list(labels), object) for name, labels in columns.items()}
    )


@pytest.mark.parametrize("seed", range(5))
def test_a_pivot_and_a_join_agree_with_pandas(seed):
    rng = np.random.default_rng(seed)
    rows = pd.DataFrame({name: rng.choice(list("abcdef"), 150) for name in ("u", "v", "model")})
    rows = rows.drop_duplicates().assign(p=lambda frame: rng.random(len(frame)))
    long = keys(u=rows.u, v=rows.v)
    wide = Pivot(long, "model", rows.model.to_numpy(object), "p", rows.p.to_numpy())
    index = pd.MultiIndex.from_arrays(list(wide.keys.columns.values()), names=["u", "v"])
    expected = rows.pivot(index=["u", "v"], columns="model", values="p")
    np.testing.assert_array_equal(wide.values, expected.loc[index, list(wide.labels)])

    seen = rows.drop_duplicates(["u", "v"]).sample(frac=0.7, random_state=seed)
    joined = join(wide.keys, keys("b.csv", u=seen.u, v=seen.v), "p", seen.p.to_numpy())
    np.testing.assert_array_equal(joined[0], seen.set_index(["u", "v"]).p.reindex(index))


def test_repeats_are_counted_if_they_agree_and_refused_if_not():
    games, models = keys(game="aab"), np.array(["m", "m", "m"], object)
    wide = Pivot(games, "model", models, "p", np.array([0.1, 0.1, 0.3]))
    assert wide.values.tolist() == [[0.1], [0.3]]
    assert wide.notes == ["1 row of a.csv repeated an earlier key and its value, and counted once."]
    with pytest.raises(PersuadeError, match=r"game 'a', model 'm', .* in 'p': 0.1 and 0.2"):
        Pivot(games, "model", models, "p", np.array([0.1, 0.2, 0.3]))
    with pytest.raises(PersuadeError, match="game 'a', and they differ in 'won': 0 and 1"):
        wide.constant("won", np.array([0, 1, 1]))
    assert join(wide.keys, keys("b.csv", game="azz"), "won", np.arange(3.0))[0][0] == 0
    with pytest.raises(PersuadeError, match=r"b.csv has more than one row with game 'a'"):
        join(wide.keys, keys("b.csv", game="aa"), "won", np.array([0.0, 1.0]))


def test_a_join_counts_what_does_not_match():
    joined = join(keys(k="abcd"), keys("b.csv", k="aacxy"), "y", np.array([1, 1, np.nan, 4, 5]))
    np.testing.assert_equal(joined, ([1, np.nan, np.nan, np.nan], 2, 1))
    with pytest.raises(PersuadeError, match="k 'a' in one, and k 'x' in the other"):
        join(keys(k="ab"), keys("b.csv", k="xy"), "y", np.ones(2))


@pytest.mark.parametrize(
    ("ours", "theirs", "expected"),
    [
        (["06", "US"], ["US", "6"], [1, 0]),
        (["6", "7"], ["7.0", "6.0"], [1, 0]),
        (["2024-11-23", "2024-12-07"], ["12/7/2024", "11/23/2024"], [1, 0]),
        (["2024-11-23", "2024-12-07"], ["2024-11-23 00:00:00.000", "2025-01-01"], [0, np.nan]),
        (["06", "6"], ["6", "7"], [np.nan, 0]),
        (["006", "7"], ["6", "06", "7"], [np.nan, 2]),
        (["Bogot\u00e1"], ["Lima", "Bogota\u0301"], [1]),
        ([None, "a"], ["a", None], [1, 0]),
        (["NA", "1"], ["1.0", None], [1, 0]),
        (["1/4/25", "1/11/25"], ["2025-01-11", "2025-01-04 00:00:00Z"], [1, 0]),
        (["4/1/25", "11/1/25"], ["2025-01-11", "2025-01-04"], [1, 0]),
        (["1/2/25", "a"], ["2025-01-02", "2025-02-01", "a"], [np.nan, 2]),
        (["2025-01-04 00:00-05:00"], ["2025-01-03", "2025-01-04"], [1]),
        (["2025-01-04 00:00-05:00"], ["2025-01-04 00:00Z", "2025-01-04 05:00Z"], [1]),
        (["Monaco 2024-05-26", "a"], ["Montreal 2024-05-26", "a"], [np.nan, 1]),
        (["Marseille 1-2020", "a"], ["Martinique 1-2020", "a"], [np.nan, 1]),
        (["2024-01-05A01", "a"], ["2024-01-05B01", "a"], [np.nan, 1]),
        (["2024-01-01/2024-01-07", "a"], ["2024-01-01/2024-01-31", "a"], [np.nan, 1]),
        (["2024-01", "Feb 2024"], ["2024-02-01", "2024-01-01"], [1, 0]),
        (["2024-01", "Feb 2024"], ["2024-02", "2024-01"], [1, 0]),
        (["2024-01", "a"], ["2024-01-01", "2024-01-02", "a"], [np.nan, 2]),
        (["1.2.10", "a"], ["1.02.10", "a"], [np.nan, 1]),
        (["04.01.25", "11.1.25"], ["2025-01-11", "2025-01-04"], [1, 0]),
        (["2024/1", "2024/02"], ["2024-02-01", "2024-01-01"], [1, 0]),
        (["2024.1", "a"], ["2024.10", "a"], [np.nan, 1]),
        (["12345678901234567891", "1"], ["12345678901234567892", "1"], [np.nan, 1]),
    ],
)
def test_two_spellings_of_a_key_match_only_if_neither_file_tells_them_apart(ours, theirs, expected):
    joined = join(keys(k=ours), keys(k=theirs), "y", np.arange(len(theirs), dtype=float))
    np.testing.assert_array_equal(joined[0], expected)


def test_each_forecaster_may_spell_the_keys_in_its_own_way():
    days = keys(day=["2025-01-25", "2025-02-01", "1/25/25", "2/1/25"], n=["1", "2", "1.0", "02"])
    models = np.array(["caf\u00e9", "cafe\u0301", "b", "b"], object)
    assert Pivot(days, "model", models, "p", np.arange(4.0)).values.tolist() == [[0, 2], [1, 3]]


@pytest.mark.parametrize(
    "names",
    [
        ["2011-12", "2012-13", "2024-01-05-02", "20240105-02"],
        ["1.2.9", "1.2.10", "01.02.10", "2024.1.10", "2010-02-02"],
        ["2011/12", "2012/13", "2024-1"],
    ],
)
def test_a_season_a_game_or_a_version_keeps_its_name(names):
    assert in_one_spelling(np.array(names, object)).tolist() == names
