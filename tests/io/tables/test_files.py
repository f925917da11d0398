import bz2
import csv
import gzip
import io
import lzma
import os
import subprocess
import sys
import tempfile
import threading

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from persuade import PersuadeError
from persuade.io.tables.extend import add_columns
from persuade.io.tables.table import Column, Scan, Table
from tests.io.tables.reading import P, Y, read

FRAME = pd.DataFrame({"id": ["a", "b", "c"], "p": [0.35, 0.056, 1], "y": [1, 0, 1]})
EXPECTED = [[0.35, 0.056, 1], [1, 0, 1]]
WRITERS = {
    "t.csv": FRAME.to_csv,
    "t.csv.gz": FRAME.to_csv,
    "t.csv.bz2": FRAME.to_csv,
    "t.csv.xz": FRAME.to_csv,
    "t.parquet": FRAME.to_parquet,
    "t.feather": FRAME.to_feather,
    "t.dta": FRAME.astype({"p": "float32"}).to_stata,
    "new.dta": lambda path: FRAME.to_stata(path, version=118),
    "t.xlsx": FRAME.to_excel,
}


@pytest.mark.parametrize("name", WRITERS)
def test_each_format_by_name_by_content_and_piped(tmp_path, monkeypatch, name):
    WRITERS[name](path := tmp_path / name)
    assert read(path) == EXPECTED
    path = path.rename(tmp_path / "download")
    assert read(path) == EXPECTED
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(path.read_bytes())))
    table = Table("-")
    for _ in range(2):  # a prior reads its table again for more detail
        assert [values.tolist() for values in Scan(table, [P, Y]).read()] == EXPECTED


@pytest.mark.parametrize("header", ["PAR1", "BZh9", "PK", "ARROW1"])
def test_a_header_is_not_taken_for_a_signature(save, header):
    assert read(save(f"{header},p,y\n1,0.5,1\n")) == [[0.5], [1]]


@pytest.mark.skipif(not os.path.isdir("/dev/fd"), reason="needs a path for a pipe")
def test_a_pipe_with_a_path():
    out, into = os.pipe()
    os.write(into, FRAME.to_csv().encode())
    os.close(into)
    assert read(f"/dev/fd/{out}") == EXPECTED
    os.close(out)


def test_stata_without_pandas_is_named(tmp_path, monkeypatch):
    FRAME.to_stata(tmp_path / "t.dta")
    monkeypatch.setitem(sys.modules, "pandas", None)
    with pytest.raises(PersuadeError, match=r"is a Stata file.*Install pandas"):
        read(tmp_path / "t.dta")


@pytest.mark.parametrize("compress", [gzip.compress, bz2.compress, lzma.compress])
def test_damage_never_changes_a_value(tmp_path, compress):
    rng = np.random.default_rng(0)
    values = rng.random(3000).round(4).tolist()
    whole = compress("\n".join(["p", *map(str, values)]).encode())
    for at in rng.integers(20, len(whole) - 20, 12):
        flipped = bytearray(whole)
        flipped[at] ^= 1 << rng.integers(8)
        for damaged in (flipped, whole[:at]):
            (path := tmp_path / "t").write_bytes(damaged)
            with pytest.raises(PersuadeError, match="is damaged"):
                read(path, [P])


def test_a_folder_is_read_in_order_with_its_partitions(tmp_path):
    for name, p in [("a=x%20y/part-10", 0.2), ("a=x%20y/part-2", 0.1), ("a=z/part-0", 0.3)]:
        (path := tmp_path / f"{name}.parquet").parent.mkdir(exist_ok=True)
        pq.write_table(pa.table({"p": [p]}), path)
    (tmp_path / "_temporary").mkdir()
    for litter in ("_SUCCESS", ".part-0.parquet", "_temporary/part-0.parquet", "README"):
        (tmp_path / litter).write_text("unfinished")
    group = Column("a", "label")
    assert read(tmp_path, [P, group]) == [[0.1, 0.2, 0.3], ["x y", "x y", "z"]]
    assert read(tmp_path, [group]) == [["x y", "x y", "z"]]
    (tmp_path / "_delta_log").mkdir()
    with pytest.raises(PersuadeError, match="Delta Lake"):
        read(tmp_path)


def test_a_file_named_twice_under_any_name(tmp_path):
    FRAME.to_parquet(path := tmp_path / "t.parquet")
    for again in (path, tmp_path, f"{tmp_path}/./t.parquet"):
        with pytest.raises(PersuadeError, match=r"t\.parquet is named more than once"):
            read([path, again])


def test_reading_leaves_no_trace(save, tmp_path, monkeypatch):
    path = save("p,y,é\n".encode("cp1252") + b"0.5,1," + b"x" * 200_000)
    (scratch := tmp_path / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(path.read_bytes())))

    def state():
        threads = set(threading.enumerate())
        return csv.field_size_limit(), pa.cpu_count(), pa.io_thread_count(), threads

    before, table = state(), Table([path, "-"], encoding="cp1252")
    assert Scan(table, [P]).read()[0].tolist() == [0.5, 0.5]
    assert state() == before
    assert not sys.stdin.closed
    assert os.name == "nt" or not list(scratch.iterdir())


@pytest.mark.integration
@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_reading_works_after_a_fork(tmp_path):
    FRAME.to_csv(tmp_path / "t.csv")
    FRAME.to_parquet(tmp_path / "t.parquet")
    code = """
import os
from persuade.io.tables.table import Column, Scan, Table
read = lambda: len(Scan(Table(["t.csv", "t.parquet"]), [Column("p", "number")]).read()[0])
read()
os._exit(os.waitstatus_to_exitcode(os.wait()[1]) if os.fork() else read())
"""
    done = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, timeout=120)
    assert done.returncode == 6


def test_every_table_in_a_folder_is_read_whatever_its_name(tmp_path):
    (folder := tmp_path / "team=a").mkdir()
    for name, write in WRITERS.items():
        write(folder / name)
    FRAME.to_parquet(folder / "000000_0")
    FRAME.to_csv(folder / "part-00001")
    FRAME.to_csv(folder / "scores.txt", sep="\t")
    (folder / "part-00002").touch()
    for litter in ("README.md", "metadata-a.txt", "model.yml", "LICENSE", "~$t.xlsx", "plot.png"):
        (folder / litter).write_text("no table")
    p, teams = read(tmp_path, [P, Column("team", "label")])
    assert (p, set(teams)) == (EXPECTED[0] * (len(WRITERS) + 3), {"a"})
    (folder / "more.csv.zip").write_text("PK")
    with pytest.raises(PersuadeError, match=r"more\.csv\.zip is a \.zip file"):
        read(tmp_path)


def test_an_int96_date_does_not_wrap_round(tmp_path):
    days = np.array(["9999-12-31", "0001-01-01", "2024-01-31"], "datetime64[us]")
    path = tmp_path / "t.parquet"
    pq.write_table(pa.table({"day": days}), path, use_deprecated_int96_timestamps=True)
    assert read(path, [Column("day", "time")]) == [days.tolist()]


@pytest.mark.parametrize("kind", [pl.Categorical, pl.Enum(["b", "a"]), pl.String])
@pytest.mark.parametrize("output", ["out.csv", "out.parquet"])
def test_polars_categories_are_read_and_copied(tmp_path, kind, output):
    frame = pl.DataFrame({"g": pl.Series(["a", None, "b"], dtype=kind), "p": 0.5})
    frame.write_ipc(path := tmp_path / "t.feather")
    add_columns(Scan(Table(path), [P]), lambda p: [p], {"q": float}, tmp_path / output)
    for each in (path, tmp_path / output):
        assert read(each, [Column("g", "label")], where=["g=b"]) == [["b"]]
        assert read(each, [Column("g", "label", optional=True)]) == [["a", None, "b"]]


def test_text_that_was_guarded_against_formulas_is_read_back(tmp_path):
    groups = ["+65 years", "=A1", "@home", "-ve", "'quoted'"]
    pq.write_table(pa.table({"-g": groups, "p": [0.5] * 5}), path := tmp_path / "t.parquet")
    add_columns(Scan(Table(path), [P]), lambda p: [p], {"q": float}, output := tmp_path / "out.csv")
    assert output.read_text().startswith("'-g,p,q\n'+65 years,")
    assert read(output, [Column("-g", "label")]) == [groups]
