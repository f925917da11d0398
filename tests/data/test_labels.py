from datetime import date, datetime
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from persuade import PersuadeError, PersuadeWarning
from persuade.data.labels import (
    Labels,
    class_order,
    column_names,
    column_order,
    group_codes,
    groups_of,
    outcome_codes,
    require_same_order,
)
from persuade.stats.sample import Sample

TEXT = ["b", "a", "b", "c"]


@pytest.mark.parametrize(
    "column",
    [
        TEXT,
        np.array(TEXT),
        pd.Series(TEXT),
        pd.Series(TEXT, dtype=pd.CategoricalDtype(["z", "c", "b", "a"])),
        pd.DataFrame({"team": TEXT}),
        pa.array(TEXT).dictionary_encode(),
        [2**62 + 1, 2**62, 2**62 + 1, 2**62 + 2],
        np.array([0.5, 0.25, 0.5, 1]),
        np.array(["2024-02", "2024-01", "2024-02", "2024-03"], dtype="datetime64[M]"),
        [("x", 2), ("x", 1), ("x", 2), ("y", 1)],
        ["a", 1, "a", "b"],
    ],
)
def test_any_kind_of_label_gives_the_same_sets_of_rows(column):
    labels = Labels.of("by", column, 4)
    assert labels.codes.tolist() == [1, 0, 1, 2]
    assert [rows.tolist() for rows in labels.members()] == [[1], [0, 2], [3]]


@pytest.mark.parametrize(
    "column",
    [
        ["a", None, "b"],
        ["a", float("nan"), "b"],
        ["a", " ", "b"],
        np.array([1, np.nan, 2]),
        np.ma.array([1, 2, 3], mask=[0, 1, 0]),
        pd.Series(["a", None, "b"], dtype="string"),
        pd.Series([1, None, 2], dtype="Int64"),
        pd.Series(["a", None, "b"], dtype="category"),
        pd.to_datetime(["2024-01-01", None, "2024-01-02"]),
        pa.array(["a", None, "b"]),
        pa.array(["a", None, "b"]).dictionary_encode(),
        pa.chunked_array([pa.array(["a", None, "b"]).dictionary_encode()]),
    ],
)
def test_a_missing_label_is_named(column):
    with pytest.raises(PersuadeError, match=r"missing label in 1 of the rows, first at by\[1\]"):
        Labels.of("by", column, 3)


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"clusters": [7, 7]}, "every row in one cluster, 7"),
        ({"clusters": [1, 2, 3]}, "must have length 2"),
        ({"clusters": "game"}, "one column, with a label for each row, but is 'game'"),
        ({"clusters": [[1], [2]]}, "must hold labels"),
        ({"trials": [1, 0]}, r"more events than trials: outcomes\[1\] is 1, and trials\[1\] is 0"),
        ({"trials": [1, 2.5]}, r"whole number of 0 or more, but trials\[1\] is 2.5"),
        ({"trials": [0, 1], "weights": [1, 0]}, "no row has both"),
    ],
)
def test_bad_columns_are_refused(columns, message):
    with pytest.raises(PersuadeError, match=message):
        Sample.of([0, 1], [0.5, 0.5], **columns)


def test_values_are_summed_by_label_and_a_selection_forgets_the_others():
    labels = Labels.of("clusters", ["x", "x", "y"], 3)
    assert labels.totals(np.array([1, 2, 4.0])).tolist() == [3, 4]
    assert labels.select(np.array([2])).names.tolist() == ["y"]


@pytest.mark.parametrize("as_text", [list, np.array, pd.Series])
def test_numbers_as_text_are_in_the_order_of_the_numbers(as_text):
    numbers = [10, 9, -1, 100, 9]
    text = Labels.of("by", as_text(list(map(str, numbers))), 5)
    assert text.names.tolist() == ["-1", "9", "10", "100"]
    assert text.codes.tolist() == Labels.of("by", numbers, 5).codes.tolist()


DAY = date(2024, 1, 31)
SPELLINGS = [
    [1, 1.0, "1", "1.0", " 1 ", np.float32(1), Decimal("1.00"), True, "true", "TRUE", "True"],
    [0, -0.0, "0", "-0.0", False, "false"],
    [0.1, "0.1", np.float32(0.1), Decimal("0.10")],
    [1e-5, "1e-05", "0.00001"],
    [100000, "1e+05"],
    ["caf\u00e9", "cafe\u0301", "caf\u00e9 ", "caf\u00e9".encode()],
    ["Le Mans", "Le\u00a0Mans", "\u00a0Le Mans\u202f", "Le\u202fMans", "Le\u2007Mans"],
    [
        *(DAY, "2024-01-31", "2024-01-31 00:00:00.000000000", "2024-01-31T00:00Z"),
        *(np.datetime64(DAY, "ns"), np.datetime64(DAY), pd.Timestamp(DAY)),
        pd.Timestamp("2024-01-31 01:00", tz="Europe/Paris"),
    ],
    [datetime(2024, 1, 31, 9, 30), "2024-01-31T09:30", np.datetime64("2024-01-31T09:30", "ns")],
    [np.datetime64("2024-01-31T09:30:00.000000001"), pd.Timestamp("2024-01-31 09:30:00.000000001")],
    *([text] for text in ["01", "1.1", "1.10", "1.00", "1E5", "Caf\u00e9", "2024-13-01 00:00"]),
]


def test_every_spelling_of_a_label_is_that_label_and_no_other():
    column = [label for same in SPELLINGS for label in same]
    wanted = np.repeat(range(len(SPELLINGS)), list(map(len, SPELLINGS)))
    labels = Labels.of("by", column, len(column))
    assert len(set(zip(labels.codes, wanted, strict=True))) == len(labels) == len(SPELLINGS)
    assert Labels.of("by", column[::-1], len(column)).names.tolist() == labels.names.tolist()
    known = [same[-1] for same in SPELLINGS]
    assert group_codes(column, known, len(column)).tolist() == wanted.tolist()


@pytest.mark.parametrize("unit", ["D", "s", "us", "ns"])
def test_dates_are_named_as_dates(unit):
    days = np.array(["2024-02-01", "2024-01-31"], f"datetime64[{unit}]")
    for column in (days, pd.Series(days), pa.array(days), list(days)):
        assert Labels.of("by", column, 2).names.tolist() == [DAY, date(2024, 2, 1)]


def test_a_stored_rule_keeps_two_spellings_apart():
    assert group_codes(["1.0", "1", "true"], ["1", "1.0", "true"], 3).tolist() == [1, 0, 2]
    assert group_codes(["a\u00a0b", "a b"], ["a b", "a\u00a0b"], 2).tolist() == [1, 0]


def test_several_columns_give_a_label_to_each_combination():
    columns = {"year": [10, 9, 9.0, 10], "urban": ["true", "TRUE", True, False]}
    for given in (columns, pd.DataFrame(columns)):
        labels = Labels.of("clusters", given, 4)
        assert labels.names[labels.codes].tolist() == [
            "10, True",
            "9, True",
            "9, True",
            "10, False",
        ]
        assert labels.codes.tolist() == [2, 0, 0, 1]
    with pytest.raises(PersuadeError, match="read alike"):
        Labels.of("by", {"a": ["x, y", "x"], "b": ["z", "y, z"]}, 2)


@pytest.mark.parametrize("other", ["F", "f\u200b", "f\0"])
def test_groups_that_look_alike_stay_apart_with_a_note(other):
    with pytest.warns(PersuadeWarning, match="kept apart"):
        assert list(groups_of("by", ["f", other, "f"], np.ones(3, bool))) == sorted([other, "f"])


@pytest.mark.parametrize(
    ("headings", "outcomes", "order"),
    [
        *((pair, None, [1, 0]) for pair in [(True, False), ("Yes", "No"), (1.0, 0.0), ("Y", "N")]),
        *((pair, None, [1, 0]) for pair in [(".pred_1", ".pred_0"), ("p1", "p0"), ("1", "-1")]),
        (["probYes", "probNo"], "01", [1, 0]),
        (["P(y=1)", "P(y=0)"], ["repaid", "default"], [1, 0]),
        (["p_2", "p_0", "p_1"], "012", [1, 2, 0]),
        (["class-10", "class-2", "class-1"], None, [2, 1, 0]),
        (["yes", "no"], ["yes", "no"], [0, 1]),
        ([False, True], ["yes", "no"], [1, 0]),
        (["Away win %", "Home win %"], ["home", "away"], [1, 0]),
        (["a", "A"], ["A", "a"], [1, 0]),
        ([1, 2, 3], "012", [0, 1, 2]),
        (["1", "X", "2"], None, [0, 1, 2]),
        (["positive", "neutral", "negative"], None, [0, 1, 2]),
        (["rain", "dry"], None, [0, 1]),
    ],
)
def test_columns_are_matched_to_outcomes_by_heading(headings, outcomes, order):
    assert column_order(headings, outcomes) == order
    names = column_names(pd.DataFrame(columns=list(headings)))
    require_same_order("x", [names[column] for column in order], outcomes)
    if order != sorted(order):
        with pytest.raises(PersuadeError, match="must be in the order"):
            require_same_order("x", names, outcomes)


@pytest.mark.parametrize(
    ("classes", "outcomes", "order"),
    [
        (["Default", "Repaid"], ["repaid", "default"], [1, 0]),
        ([0.0, 1.0], ["1", "0"], [1, 0]),
        ([False, True], ["yes", "no"], [1, 0]),
        (["ham", "spam"], ["spam", "other"], [1, 0]),
        ([0, 1], ["repaid", "default"], [0, 1]),
        (["no", "yes"], ["repaid", "default"], [0, 1]),
        ([-1, 0], ["0", "1"], [0, 1]),
        (["A", "D", "H"], ["h", "d", "a"], [2, 1, 0]),
        (["bad", "good"], ["repaid", "default"], None),
        ([0, 1], ["1", "2"], None),
        ([0, 1, 2], ["1", "2", "3"], None),
    ],
)
def test_classes_are_matched_to_outcomes_or_refused(classes, outcomes, order):
    if order is not None:
        assert class_order(classes, outcomes) == order
    else:
        with pytest.raises(PersuadeError, match="the names of the classes"):
            class_order(classes, outcomes)


@pytest.mark.parametrize(
    ("values", "names", "codes"),
    [
        ([1, 0], ["True", "False"], [0, 1]),
        ([True, False], ["yes", "no"], [0, 1]),
        (pd.array([0, 2], "Int64"), ["p_2", "p_0", "p_1"], [1, 0]),
        (["Default", "REPAID"], [".pred_repaid", ".pred_default"], [1, 0]),
        ([0, 1, 2], ["1", "2", "3"], [0, 1, 2]),
        ([3.0, 1.0], ["1", "2", "3"], [2, 0]),
        ([True, False], ["rain", "dry"], [1, 0]),
    ],
)
def test_outcomes_are_matched_to_names(values, names, codes):
    assert outcome_codes("y", values, len(names), names).tolist() == codes
