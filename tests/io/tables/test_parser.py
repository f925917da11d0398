"""Labels, times, narrow floats, and values that mark a missing one."""

from datetime import date, datetime

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from persuade import PersuadeError
from persuade.errors import Setting
from persuade.io.tables.extend import add_columns
from persuade.io.tables.table import Column, Scan, Table
from tests.io.tables.reading import read


@pytest.fixture
def column(save, tmp_path):
    """Read a list as the cells of a text file, and anything else as a column of Parquet."""

    def column(cells, kind, **options):
        if isinstance(cells, list):
            path = save("x\tn\n" + "".join(f"{cell}\ta\n" for cell in cells))
        else:
            pq.write_table(pa.table({"x": cells}), path := tmp_path / "t.parquet")
        return read(path, [Column("x", kind)], **options)[0]

    return column


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["007", "7", " NA ", "", str(2**63 - 1)], ["007", "7", "NA", str(2**63 - 1)]),
        (pa.array([2**63 - 1, None, 2**63 - 2]), [str(2**63 - 1), str(2**63 - 2)]),
        (pa.array([2**64 - 1], pa.uint64()), [str(2**64 - 1)]),
        (pa.array([101.0, np.nan, 1e15, 0.5]), ["101", str(10**15), "0.5"]),
        (pa.array(["b", None, "a"]).dictionary_encode(), ["b", "a"]),
        (pa.array([date(2024, 1, 2)]), ["2024-01-02"]),
        (pa.array(pd.PeriodIndex(["2024-01", None], freq="M")), ["2024-01"]),
    ],
)
def test_labels(column, cells, expected):
    assert column(cells, "label", drop_missing=True) == expected


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (
            ["2024-01-31", "2024/2/1", "02.01.2024", "NaT"],
            ["2024-01-31", "2024-02-01", "2024-01-02"],
        ),
        (["2024-01-31T09:30:00.000001", "2024-03"], ["2024-01-31 09:30:00.000001", "2024-03-01"]),
        (["2024-01-01 00:30+01:00", "2024-01-01T00:00Z"], ["2023-12-31 23:30", "2024-01-01"]),
        (["1/2/2024 12:05 am", "1/13/2024 1:00 PM"], ["2024-01-02 00:05", "2024-01-13 13:00"]),
        (["01/02/2024", "13/01/2024"], ["2024-02-01", "2024-01-13"]),
        (["8-Jan-2024", "March 2, 2024 9:00"], ["2024-01-08", "2024-03-02 09:00"]),
        (["9:05", "10:00:01"], ["1970-01-01 09:05", "1970-01-01 10:00:01"]),
        (pa.array([date(2024, 1, 2), None]), ["2024-01-02"]),
        (pa.array([3_600 * 10**9], pa.timestamp("ns", "Asia/Tokyo")), ["1970-01-01 01:00"]),
        (pa.array(pd.PeriodIndex(["2024Q2"], freq="Q")), ["2024-04-01"]),
        (pa.array(pd.PeriodIndex(["2024-01-03"], freq="W")), ["2024-01-01"]),
    ],
)
def test_times(column, cells, expected):
    assert column(cells, "time", drop_missing=True) == list(map(datetime.fromisoformat, expected))


@pytest.mark.usefixtures("small_batches")
def test_plain_numbers_order_rows_too(column):
    assert column(["", "", "10", "9", "2024.5"], "time", drop_missing=True) == [10, 9, 2024.5]
    assert column(pa.array([10, 9]), "time") == [10, 9]


@pytest.mark.parametrize(
    ("cells", "kind", "message"),
    [
        (["01/02/2024"], "time", "row 2.*its day or its month first"),
        (["13/01/2024", "01/13/2024"], "time", "its day or its month first"),
        (["2024-01-01", "2024-02-30"], "time", "row 3.*is not a date"),
        (["2024-01-01", "45293"], "time", "row 3.*is a number, and cannot be put in order"),
        (["2024-01-01 09:00Z", "2024-01-01 09:00"], "time", "row 3.*no zone"),
        (pa.array([1.0, 2.0**53]), "label", "row 2.*too large to tell from its neighbours"),
        (pa.array([[1]]), "label", "holds list.*not labels"),
        (["a", ""], "label", "row 3.*missing"),
    ],
)
def test_labels_and_times_that_are_refused(column, cells, kind, message):
    with pytest.raises(PersuadeError, match=message):
        column(cells, kind)


@pytest.mark.usefixtures("small_batches")
def test_labels_and_times_reach_added_columns(save, tmp_path):
    table = Table(save("id,day\n007,2024-01-31\n,2024-01-01\n08,1.2.2024\n"), drop_missing=True)
    columns, added = [Column("id", "label"), Column("day", "time")], {"key": str, "days": int}

    def compute(keys, days):
        return keys, (days - np.datetime64("2024-01-01")) // np.timedelta64(1, "D")

    add_columns(scan := Scan(table, columns), compute, added, tmp_path / "o.parquet")
    assert (scan.rows, scan.dropped) == (3, 1)
    written = pq.read_table(tmp_path / "o.parquet", columns=list(added)).to_pydict()
    assert written == {"key": ["007", None, "08"], "days": [30, None, 31]}


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_a_narrow_float_is_the_decimal_that_it_prints_as(column, dtype):
    cells = pa.array(np.array([0.6, 0.7, -0.01, np.nan], dtype))
    assert column(cells, "probability", missing=[-0.01], drop_missing=True) == [0.6, 0.7]
    with pytest.raises(PersuadeError, match=r": -0\.01 is not a probability"):
        column(cells, "probability")


def test_rounding_past_either_end_of_a_probability(column):
    cells = pa.array([1.0000000000000002, 1 - 0.9 - 0.1, 0.5])
    assert column(cells, "probability") == [1, 0, 0.5]


MARKED = "p;y\n0,5;1\n0,2;0,50\n0,3; mkt\n-0,010;0\n0;0\n"


def test_marked_values_are_missing_however_they_are_spelt(save):
    options = {"missing": [".5", "MKT", -0.01], "drop_missing": True}
    assert read(save(MARKED), **options) == [[0.5, 0], [1, 0]]
    with pytest.raises(PersuadeError, match=r"missing in 3 of 5 rows.*drop_missing=True"):
        read(save(MARKED), missing=options["missing"])


@pytest.mark.parametrize(
    ("missing", "expected"),
    [("0", [0.5, 0.2]), ("P=0.5", [0.2, 0]), ("y=0", [0.5, 0]), (0.5, [0.5, 0.2, 0])],
)
def test_a_marker_spares_good_values_unless_its_column_is_named(save, missing, expected):
    path = save("p,y\n0.5,1\n0.2,0\n0,1\n")
    assert read(path, missing=missing, drop_missing=True)[0] == expected


def test_following_the_errors_advice_reads_the_file(save):
    missing = []
    for _ in range(3):
        with pytest.raises(PersuadeError) as caught:
            read(save(MARKED), missing=missing, drop_missing=True)
        settings = [part for part in caught.value.args if isinstance(part, Setting)]
        missing += [setting.value for setting in settings if setting.name == "missing"]
    assert read(save(MARKED), missing=missing, drop_missing=True) == [[0.5, 0], [1, 0]]


def test_a_number_in_another_spelling_is_not_offered_as_missing(column):
    with pytest.raises(PersuadeError, match=r"is not a number.*or words$"):
        column(["(1995.58)"], "number")


def test_a_spreadsheets_error_is_offered_as_missing(column):
    with pytest.raises(PersuadeError, match="use missing='#DIV/0!'"):
        column(["#DIV/0!"], "number")


def test_an_optional_value_keeps_its_row_and_a_remedy_is_named(save, tmp_path):
    table = Table(save("a,b\n1,\n2,-3\n"))
    columns = [Column("a", "number"), Column("b", "number", optional=True)]
    add_columns(Scan(table, columns), lambda a, b: [a + b], {"c": float}, tmp_path / "o.csv")
    assert (tmp_path / "o.csv").read_text() == "a,b,c\n1,,\n2,-3,-1\n"
    for kind in ("number", "non-negative"):  # one misses a value, and one is out of range
        with pytest.raises(PersuadeError, match=r"See also repair=True$"):
            Scan(table, [Column("b", kind, remedy=Setting("repair", True))]).read()


@pytest.mark.parametrize(
    "cell",
    [
        *("01/13/24", "13/1/24", "13.01.24", "13-Jan-24", "13Jan2024", "13JAN24", "13/Jan/2024"),
        *("Jan-13-2024", "January 13th, 2024", "Sat, 13 Jan 2024", "2024-Jan-13", "13. Jan 2024"),
        "13JAN2024:00:00:00",
    ],
)
def test_dates_as_spreadsheets_stata_and_sas_write_them(column, cell):
    assert column([cell], "time") == [np.datetime64("2024-01-13", "us").item()]


@pytest.mark.parametrize("cell", ["01/02/24", "13-01-24", "Jan-24", "Jan 13 15:04"])
def test_a_short_date_that_reads_two_ways_is_refused(column, cell):
    with pytest.raises(PersuadeError, match="Write dates as in"):
        column([cell], "time")


@pytest.mark.parametrize(("one", "other"), ["FN", "NF", "TY", ("F", "no")])
def test_two_letters_that_could_both_mean_no_or_yes_stay_two_labels(save, column, one, other):
    assert column([other, one, one.lower()], "outcome", positive=one) == [0, 1, 1]
    with pytest.raises(PersuadeError, match="Name that of outcome 1 with positive"):
        column([other, one], "outcome")
    assert column([other, one], "label", missing=one, drop_missing=True) == [other]
    path, p = save(f"p,g\n0.1,{other}\n0.9,{one}\n"), [Column("p", "probability")]
    assert read(path, p, where=[f"g={one.lower()}"]) == [[0.9]]


def test_a_marker_is_not_read_as_yes_or_no(column):
    assert column(["0", "N", "0.5"], "number", missing="N", drop_missing=True) == [0, 0.5]
    assert column(["F", "0", "M"], "label", missing=0, drop_missing=True) == ["F", "M"]
