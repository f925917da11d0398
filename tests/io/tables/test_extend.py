import csv
import gzip
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from persuade import PersuadeError
from persuade.io.tables.extend import add_columns
from persuade.io.tables.table import Column, Scan, Table

P = Column("p", "probability")


def halve(paths, output, **options):
    scan = Scan(Table(paths, **options), [P])
    add_columns(scan, lambda p: [p / 2], {"q": float}, output)
    return scan.rows, scan.dropped


@pytest.mark.parametrize(
    ("content", "name", "expected"),
    [
        (
            'id,p,n,n,\n007,50%,"a,""b""\nc", x ,1e3\n',
            "out.csv",
            'id,p,n,n,,q\n007,50%,"a,""b""\nc", x ,1e3,0.25\n',
        ),
        ("Title;\n;\nid;p\nNA;0,5\n\n", "out.csv", "id;p;q\nNA;0,5;0,25\n"),
        ("id;p\n1;0.5\n", "out.csv", "id;p;q\n1;0.5;0.25\n"),
        ("id;p\n1;50%\n", "out.csv", "id;p;q\n1;50%;0,25\n"),
        ('id,p\n1,"0,5"\n', "out.csv", 'id,p,q\n1,"0,5","0,25"\n'),
        ("id\tp\n1\t0,5\n", "out.csv", "id;p;q\n1;0,5;0,25\n"),
        ("\ufeffid,p\r\né,0.5\r\n", "out.TSV", "\ufeffid\tp\tq\né\t0.5\t0.25\n"),
    ],
)
def test_text_keeps_its_cells_and_its_style(save, tmp_path, content, name, expected):
    assert halve(save(content), tmp_path / name) == (1, 0)
    assert (tmp_path / name).read_bytes().decode() == expected


@pytest.mark.usefixtures("small_batches")
def test_rows_that_miss_an_input_are_kept(save, tmp_path):
    paths = [save("id,p\na,\nb,NA\nc,1\nd,\n"), save("id,p\ne,0.5\n", "more.csv")]
    assert halve(paths, tmp_path / "out.csv.gz", drop_missing=True) == (5, 3)
    text = gzip.decompress((tmp_path / "out.csv.gz").read_bytes())
    assert text == b"id,p,q\na,,\nb,NA,\nc,1,0.5\nd,,\ne,0.5,0.25\n"


@pytest.mark.parametrize("name", ["out.csv", "out.tsv.gz", "out.parquet"])
@pytest.mark.parametrize("cell", ["0.5", "0,5"])
def test_floats_read_back_exactly(save, tmp_path, name, cell):
    rng = np.random.default_rng(0)
    values = np.append(rng.normal(size=499) * 10.0 ** rng.integers(-300, 300, 499), 1.234)
    for part in (values, values[-1:]):
        table = Table(save("id;p\n" + f"1;{cell}\n" * len(part)))
        add_columns(Scan(table, [P]), lambda p, part=part: [part], {"q": float}, tmp_path / name)
        [found] = Scan(Table(tmp_path / name), [Column("q", "number")]).read()
        assert np.array_equal(found, part)


def test_added_text_is_not_a_formula(save, tmp_path):
    actions = ["=1+1", "+cmd", "-x", " @sum", 'say "a, b"']
    table = Table(save("p\n" + "0\n" * 5))
    for name in ("out.csv", "out.parquet"):
        added = {"=action": str, "n": int}
        add_columns(Scan(table, [P]), lambda p: [actions, [-1] * 5], added, tmp_path / name)
    _, written, numbers = zip(
        *csv.reader((tmp_path / "out.csv").read_text().splitlines()), strict=True
    )
    assert written == ("'=action", "'=1+1", "'+cmd", "'-x", "' @sum", 'say "a, b"')
    assert numbers[1] == "-1"
    assert pq.read_table(tmp_path / "out.parquet")["=action"].to_pylist() == actions


def test_parquet_keeps_its_types(tmp_path):
    columns = {
        "p": pa.array([0.5, None], pa.float32()),
        "when": pa.array([1234567891, None], pa.timestamp("ns", "Europe/Paris")),
        "wait": pa.array([5, 6], pa.duration("s")),
        "long": pa.array([Decimal("1" * 45), None], pa.decimal256(50, 0)),
        "group": pa.array(["a", "b"]).dictionary_encode(),
        "Group": [[1, 2], []],
    }
    source, output = tmp_path / "in.parquet", tmp_path / "out.parquet"
    pq.write_table(pa.table(columns), source)
    halve(source, output, drop_missing=True)
    assert pq.read_table(output).equals(pa.table(columns | {"q": [0.25, None]}))
    with pytest.raises(PersuadeError, match="'Group' holds list"):
        halve(source, tmp_path / "out.csv", drop_missing=True)


def test_between_text_and_parquet(save, tmp_path):
    halve(save("id,p\n007,0.5\n"), tmp_path / "a.parquet")
    assert pq.read_table(tmp_path / "a.parquet").to_pylist() == [
        {"id": "007", "p": "0.5", "q": 0.25}
    ]
    pq.write_table(pa.table({"id": [2**60], "p": [0.1], "ok": [True]}), tmp_path / "b.parquet")
    halve(tmp_path / "b.parquet", tmp_path / "b.csv")
    assert (tmp_path / "b.csv").read_text() == f"id,p,ok,q\n{2**60},0.1,true,0.05\n"


@pytest.mark.usefixtures("small_batches")
@pytest.mark.parametrize(
    ("contents", "name", "message"),
    [
        (["p,Q\n0.5,1\n"], "out.csv", "already has a column 'Q'"),
        (["p\n" + "0.5\n" * 9 + "7\n"], "out.parquet", "row 11"),
        (["p,n\n" + "0.5,a\n" * 9 + ",a\n"], "out.csv.gz", "drop_missing=True"),
        (["p,n\n,a\n"], "out.csv", "no row is left"),
        (["p,n\n0.5,a\n0.5\n"], "out.csv", "fewer cells"),
        (["p,n\n0.5,a\n", "n,p\na,0.5\n"], "out.csv", "columns differ"),
        (["p,n,n\n0.5,a,b\n"], "out.parquet", "two columns named 'n'"),
        (["p\n0.5\n"], "out.xlsx", "must end in"),
        (["p\n0.5\n"], "0.csv", "it is the input"),
    ],
)
def test_a_failure_changes_no_file(save, tmp_path, contents, name, message):
    save("earlier", name)
    paths = [save(content, f"{i}.csv") for i, content in enumerate(contents)]
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    with pytest.raises(PersuadeError, match=message):
        halve(paths, tmp_path / name)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


@pytest.mark.usefixtures("small_batches")
@pytest.mark.parametrize(
    "index",
    [
        pd.RangeIndex(101, 104),
        pd.RangeIndex(3, name="id"),
        pd.RangeIndex(9, 0, -3, name="id"),
        pd.Index([7, 3, 5], name="id"),
        pd.period_range("2024-01", periods=3, freq="M", name="id"),
    ],
)
def test_a_pandas_index_is_kept(tmp_path, index):
    frame = pd.DataFrame({"p": [0.5, 0.25, 1]}, index)
    paths = [tmp_path / "a.parquet", tmp_path / "b.parquet"]
    frame[:2].to_parquet(paths[0])
    frame[2:].to_parquet(paths[1])
    halve(paths, tmp_path / "o.parquet")
    written = pd.read_parquet(tmp_path / "o.parquet").drop(columns="q")
    pd.testing.assert_frame_equal(written, pd.concat(map(pd.read_parquet, paths)))
    halve(paths, tmp_path / "o.csv")
    written = pd.read_csv(tmp_path / "o.csv", dtype=str)
    assert written[index.name or "__index_level_0__"].tolist() == list(map(str, index))


def test_an_index_that_only_counts_rows_is_left_out(tmp_path):
    pd.DataFrame({"p": [0.5]}).to_parquet(tmp_path / "t.parquet")
    halve(tmp_path / "t.parquet", tmp_path / "o.csv")
    assert (tmp_path / "o.csv").read_text() == "p,q\n0.5,0.25\n"


def test_typed_cells_stay_readable_and_text_stays_text(tmp_path):
    month = {"ARROW:extension:name": "pandas.period", "ARROW:extension:metadata": '{"freq": "M"}'}
    columns = {
        "=note": pa.array(["=1+1", "-2.5"]).dictionary_encode(),
        "wait": pa.array([-5, None], pa.duration("s")),
        "p": np.array([0.7, 0.5], np.float16),
    }
    table = pa.table(columns).append_column(
        pa.field("month", "int64", metadata=month), [[648, None]]
    )
    pq.write_table(table, tmp_path / "t.parquet")
    halve(tmp_path / "t.parquet", tmp_path / "o.csv")
    assert (tmp_path / "o.csv").read_text() == (
        "'=note,wait,p,month,q\n'=1+1,-5 s,0.7,2024-01,0.35\n-2.5,,0.5,,0.25\n"
    )


def test_r_row_names_get_a_column(save, tmp_path):
    halve(save('"p"\n"a" 0.5\n"b" 1\n'), tmp_path / "o.csv")
    assert (tmp_path / "o.csv").read_text() == ",p,q\na,0.5,0.25\nb,1,0.5\n"
