import gzip
import shutil
import subprocess
import sys
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from persuade import PersuadeError
from persuade.io.tables.extend import add_columns
from persuade.io.tables.table import Column, Scan, Table
from tests.io.tables.reading import P, Y, read

CLEAN = "id,p,y\na,0.35,1\nb,0.056,0\nc,1,1\n"
SEMICOLONS = CLEAN.replace(",", ";").replace(".", ",")
EXPECTED = [[0.35, 0.056, 1], [1, 0, 1]]


FORMS = {
    "clean": CLEAN,
    "semicolons": SEMICOLONS,
    "tabs": CLEAN.replace(",", "\t"),
    "tabs and decimal commas": SEMICOLONS.replace(";", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "bom": '\ufeff"p",y\n0.35,1\n0.056,0\n1,1',
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "mixed line ends": CLEAN.replace("\n", "\r\n", 2).replace("0\nc", "0\rc"),
    "mixed line ends in titles": "Title\r\nOf it\n" + CLEAN.replace("\n", "\r\n"),
    "utf-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "utf-16, big end first": ("\ufeff" + CLEAN).encode("utf-16-be"),
    "spaces round quotes": 'id, "p", y\n "a,b", "0.35" ,1\n5" x,  "0.056",0\nc",1,1\n',
    "a long cell": CLEAN.replace("a,", "a" * 200_000 + ","),
    "rounding past 1": CLEAN.replace("c,1,", "c,1.0000000000000002,"),
    "title": "Our forecasts\n\n" + CLEAN,
    "title and bom": "\ufeffOur forecasts\r\n\r\n" + CLEAN.replace("\n", "\r\n"),
    "padded title": '"Forecasts, 2024",,\n,,\n' + CLEAN,
    "title over semicolons": "Forecasts\n\n" + SEMICOLONS,
    "padded title over semicolons": "Forecasts, 2024;;\n;;\n" + SEMICOLONS,
    "title on two lines": '"Our\nforecasts",,\n' + CLEAN,
    "sep line": "sep=;\n" + SEMICOLONS,
    "empty rows": "\n\n" + CLEAN.replace("\nb", "\n\n,,\n  \n , , \n,\nb") + ",,\n\n",
    "header's case and spaces": CLEAN.replace("id,p,y", "ID, P ,Y\xa0"),
    "wrapped header": CLEAN.replace("\n", "\r\n").replace("id", '"case\nid"'),
    "wrapped cell": CLEAN.replace("\n", "\r\n").replace("a,", '"a\n""x"", y",'),
    "unnamed index": CLEAN.replace("id", ""),
    "trailing separator": CLEAN.replace("\n", ",\n"),
    "spaces": CLEAN.replace(",", ", "),
    "quotes": '"p";"y"\n"0,35";"1"\n"0,056";"0"\n"1";"1"\n',
    "hash": CLEAN.replace("a,", "#a,"),
    "apostrophes": CLEAN.replace("a,", "'a,").replace("c,", "c',"),
    "words": "p,y\n.35,TRUE\n5.6E-2,no\n+1.,Yes\n",
    "write.table": '"id" "p" "y"\n"1" "a b" 0.35 1\n"2" "" 0.056 0\n"7" NA 1 1\n',
    "write.table with commas": '"p","y"\n"a",0.35,1\n"b",0.056,0\n"c",1,1\n',
    "write.table with tabs": '"p"\t"y"\n"1"\t0,35\tTRUE\n"2"\t0,056\tFALSE\n"3"\t1\tTRUE\n',
    "percentages": "p;y\n35%;1,0\n5,6\xa0%;0.0\n1e2%;1\n",
}


@pytest.mark.parametrize("form", FORMS)
def test_forms_of_one_table(save, form):
    assert read(save(FORMS[form])) == EXPECTED


@pytest.mark.parametrize(
    ("content", "options"),
    [
        ("Exported,today\nRows,3\n" + CLEAN, {"skip": 2}),
        ("Forecasts, 2024\n" + SEMICOLONS, {"skip": 1}),
        ('"id" "p" "y"\n"a b" 0.35 1\n"" 0.056 0\nNA 1 1\n', {"delimiter": "space"}),
        (CLEAN.replace(",", ":"), {"delimiter": ":"}),
        (CLEAN.replace("a", '"a,é"').replace(",", "§"), {"delimiter": "§"}),
        (CLEAN.replace(",", "\t"), {"delimiter": "tab"}),
        (CLEAN.replace("a", "é€").encode("cp1252"), {"encoding": "cp1252"}),
        (CLEAN.replace(",", "\t").encode("utf-16"), {"encoding": "utf-16"}),
        (CLEAN.replace("\n", "\r\n", 2), {"encoding": "utf-8"}),
        ("p,y\n0.35,Died\n0.056,none\n1,died \n", {"positive": "DIED"}),
        ("p,y\n0.35,+\n0.056,-\n1,+\n", {"positive": "+"}),
        ("p,y\n0.35,0.0\n0.056,1\n1,0\n", {"positive": "0"}),
    ],
)
def test_forms_that_need_an_option(save, content, options):
    assert read(save(content), **options) == EXPECTED


@pytest.mark.parametrize(
    "name", ["t.tsv.gz", "T.CSV.GZ", "t[1].csv", "t*.csv", "t?.csv", "it's é.txt", "p=0/t.csv"]
)
def test_a_name_is_literal(save, name):
    save("p,y\n0,0\n", "t1.csv")
    assert read(save(CLEAN, name)) == EXPECTED


def test_a_column_name_stays_text(save):
    name = "x\"; DROP TABLE t; --'"
    path = save('"x""; DROP TABLE t; --\'",Chance of rain\n0.5,0.25\n')
    assert read(path, [Column(name, "number"), Column("chance_of_rain", "number")]) == [
        [0.5],
        [0.25],
    ]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("p,y\n0.5,1\n1.7,0\n", r"table.csv, row 3, column 'p': '1.7' is not a probability"),
        ('T\n\nP,y,n\n0.5,1,"a\nb"\n\n,,\n \n35,0,\n', r"row 8, column 'P': '35' .* write 35%"),
        ("p,y\n0.5,1\n0.5,maybe\n", r"row 3, column 'y': 'maybe' .* with positive"),
        ("p,y\n0.5,1\n0.5,2\n", r"row 3, column 'y': '2'"),
        ("p,y\n1.000000000001,1\n", "is not a probability"),
        ("p,y\n0,5,1\n1,0,0\n", "row 2 has more cells"),
        ('p,y\n"a",0.5,\n"b",0.5,\n', "row 2 has more cells"),
        ('n,p,y\n"a,0.5,1\n"b",0.5,1\n', "row 2: a quote is not closed"),
        ("p,y\ninf,1\n", "'inf' is not a probability"),
        ("p,y\nabout 0.5,1\n", "'about 0.5' is not a number"),
        ("p,y\n%,1\n", "'%' is not a number"),
        ("p,y\n0x1,1\n", "'0x1' is not a number"),
        ("p,y\n0.5,1\n\n0.5,1,3\n", r"row 4 has more cells .*'0.5,1,3'"),
        ("p,y,note\n0.5,1,\n0,1,1,\n", "row 3 has more cells"),
        ("p,y\n" + "0.5,1\n" * 500 + "0.5\n", "row 502 has fewer cells"),
        ('n,p,y\na,0.5,1\n"b,0.5,1\nc,0.5,1\n', "row 3: a quote is not closed"),
        ('p,y,n\n0.5,1,"a\n0.5,1,b\n', "row 2: a quote is not closed"),
        ("```\n" + CLEAN + "```\n", "row 6 has fewer cells"),
        ("p,y\n%,-\n0.5,1\n", "row 2, column 'p'"),
        ("Details,,Values\n" + CLEAN, "row 2, use skip=1"),
        ("q,y\n0.5,1\n", "no column 'p'. Its columns are 'q', 'y'.*use skip.*use delimiter"),
        ("Exported,today\n\np,y\n0.5,1\n", "row 3, use skip=2"),
        ("p,p ,y\n0.5,0.5,1\n", r"more than one column 'p': column 1 .* column 2"),
        ("P,_p,y\n0.5,0.5,1\n", "more than one column 'p'"),
        ("n,p,y\na,0.75,1\nb,0.5,1\nTotal,1.25,2\n", "row 4: 'Total' looks like a summary"),
        (CLEAN.replace("a", "é").encode("cp1252"), "not UTF-8.*encoding='cp1252'"),
        ((CLEAN + "a,0,0\n" * 5000 + "é,0,0\n").encode("cp1252"), r"xe9,0,0.*encoding='cp1252'"),
        (CLEAN.encode("utf-16-le"), "encoding="),
        ("", "is empty"),
        ("p,y\n,\n", "no rows"),
        ("p,y\n,1\n", "no row is left"),
        ("p,y" + ",x" * 2000 + "\n", "too many columns"),
        ("p,y\n0.5," + "1" * 2_000_001, "row 2 is longer than the limit"),
    ],
    ids=lambda value: repr(value[:30]),
)
def test_mistakes_are_named(save, content, message):
    with pytest.raises(PersuadeError, match=message):
        read(save(content))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"positive": "dead"}, "row 4, column 'y': 'died' is a third outcome beside 'alive'"),
        ({"encoding": "klingon"}, "encoding="),
        ({"encoding": "hex"}, "encoding="),
        ({"delimiter": ";;"}, "delimiter must"),
        ({"skip": -1}, "skip must"),
        ({"skip": 9}, "empty after skip=9"),
    ],
)
def test_bad_options(save, options, message):
    with pytest.raises(PersuadeError, match=message):
        read(save("p,y\n0,alive\n1,dead\n1,died\n"), **options)


CASES = "store,x,n\n" + "".join(f"s{i},{i}.5,{2 * i}\n" for i in range(12))
AMOUNTS = Column("x", "number"), Column("n", "weight")


@pytest.mark.parametrize(
    "footer",
    [
        "Total (12 stores),1,1",
        "Total,1,1\nCount,12,12",
        "Mean:,1,1\n,,\nSource: us,,\nMay,,\nDraft,,",
    ],
)
@pytest.mark.parametrize("cells", [4, 1000])
def test_a_summary_row_is_refused_above_notes(save, monkeypatch, footer, cells):
    monkeypatch.setattr("persuade.io.tables.files._BATCH_CELLS", cells)
    with pytest.raises(PersuadeError, match=r"row 14: .* looks like a summary"):
        read(save(CASES + footer), AMOUNTS, drop_missing=True)


@pytest.mark.parametrize("footer", [",72,132", "Gesamt,72.01,132\nQuelle,,"])
@pytest.mark.usefixtures("small_batches")
def test_a_total_is_known_by_its_numbers(save, footer):
    with pytest.raises(PersuadeError, match="row 14, column 'x' is the sum of the rows above"):
        read(save(CASES + footer), AMOUNTS, drop_missing=True)


@pytest.mark.parametrize(
    "ending", ["Total Foods,72,3", "Average,1,1\nAverage,2,2", "a,1e308,1\n" * 2]
)
def test_a_case_is_not_taken_for_a_total(save, ending):
    assert len(read(save(CASES + ending), AMOUNTS)[0]) > 12


def test_a_positive_label_that_never_occurs(save):
    with pytest.raises(PersuadeError, match="no outcome is 'dead'"):
        read(save("p,y\n0,alive\n"), positive="dead")


def test_files_that_are_not_tables(save, tmp_path):
    cut = tmp_path / "cut.csv.gz"
    cut.write_bytes(gzip.compress(b"p,y\n" + b"".join(b"0.%d,1\n" % i for i in range(9999)))[:-20])
    for path, message in [
        (tmp_path / "absent.csv", "there is no file"),
        (save("a", "empty/notes.md").parent, "is a folder with no table"),
        (save("PK", "book.xlsx"), "cannot be read as a workbook"),
        (save("x", "t.sav"), "sav file, which is not read"),
        (save("x", "t.csv.zip"), "zip file, which is not read"),
        (save("x", "t.feather"), "cannot be read as Feather"),
        (save("x", "t.dta"), "cannot be read as Stata"),
        (save(CLEAN, "text.parquet"), "cannot be read as Parquet"),
        (cut, "cannot be read"),
    ]:
        with pytest.raises(PersuadeError, match=message):
            read(path)


def numbers(save, cells, kind="number"):
    return read(save("x;n\n" + "".join(f"{cell};a\n" for cell in cells)), [Column("x", kind)])[0]


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1.234", "-2.5"], [1.234, -2.5]),
        (["1,234", "0,5"], [1.234, 0.5]),
        (["1,234", "1,200.5", "0.125"], [1234, 1200.5, 0.125]),
        (["1.234", "1.200,5", "1,234"], [1234, 1200.5, 1.234]),
        (["1\u202f234,5", "1'234.5", "\u22121,5e3"], [1234.5, 1234.5, -1500]),
        (["1,234,567", "12,345%"], [1234567, 0.12345]),
    ],
)
def test_spellings_of_numbers(save, cells, expected):
    assert numbers(save, cells) == expected


@pytest.mark.parametrize(
    ("cells", "kind", "message"),
    [
        (["5", "1,234"], "weight", "row 3, column 'x': '1,234' .* two ways.* 1234 or as 1,2340"),
        (["987", "1.234"], "number", "row 3.*two ways"),
        (["0.5", "1,234"], "number", "row 3.*two ways"),
        (["0,5", "1.234"], "number", "row 3.*two ways"),
        (["1.234", "1.5E3", "1.200,5"], "number", "row 2.*two ways"),
        (["2.5", "1.234", "1", "1", "0,5"], "number", "row 3.*two ways"),
        (["\uff11\uff12"], "number", "is not a number"),
        (["#DIV/0!"], "number", "'#DIV/0!' is not a number"),
        (["1,2,3"], "number", "is not a number"),
        (["1 2"], "number", "is not a number"),
        (["1e999"], "number", "not a finite number"),
        (["1", "0"], "positive", "row 3.*above 0"),
        (["0", "-1"], "weight", "row 3.*0 or more"),
    ],
)
@pytest.mark.usefixtures("small_batches")
def test_numbers_that_are_refused(save, cells, kind, message):
    with pytest.raises(PersuadeError, match=message):
        numbers(save, cells, kind)


def test_a_point_is_decimal_in_a_table_with_commas(save):
    assert read(save("x,n\n987,a\n1.234,b\n"), [Column("x", "number")]) == [[987, 1.234]]


def test_text_is_read_exactly_and_in_order(save):
    rng = np.random.default_rng(0)
    values = [1.0] * 30_000 + (rng.random(50_000) * 10.0 ** rng.integers(-30, 1, 50_000)).tolist()
    cells = [f"{value:.17g}" for value in values]
    assert numbers(save, cells) == values
    assert numbers(save, [cell.replace(".", ",") for cell in cells]) == values


@pytest.mark.usefixtures("small_batches")
def test_missing_values_are_counted_over_all_files(save):
    paths = [save("p,y\n0.5,1\nNA,0\nnan,\n,1\n0.25,0\n"), save("y,p\n?,0\n1,-\n1,#N/A\n", "b.csv")]
    message = r"row 3, column 'p'.* 6 of 8 rows \(5 in 'p', 2 in 'y'\).*drop_missing=True"
    with pytest.raises(PersuadeError, match=message):
        read(paths)
    scan = Scan(Table(paths, drop_missing=True), [P, Y])
    assert (scan.read()[0].tolist(), scan.dropped) == ([0.5, 0.25], 6)
    assert np.concatenate([batch.values[0] for batch in scan.batches()]).tolist() == [0.5, 0.25]
    assert (scan.dropped, list(scan.sizes.values())) == (6, [2, 0])


def test_real_missing_values(data_folder, binary_data):
    path, columns = data_folder / "binary" / "support2.csv", [Column("physician", "probability")]
    with pytest.raises(PersuadeError, match="missing in 1,632 of"):
        read(path, columns)
    expected = binary_data("support2").physician.dropna()
    assert read(path, columns, drop_missing=True)[0] == pytest.approx(expected, abs=1e-15)


@pytest.mark.parametrize(
    ("p", "y", "options"),
    [
        ([0.35, 0.056, 1], [True, False, True], {}),
        ([Decimal("0.35"), Decimal("0.056"), Decimal(1)], pa.array([1, 0, 1], pa.int8()), {}),
        (["35%", "0,056", "1"], pa.array(["yes", "no", "yes"]).dictionary_encode(), {}),
        ([0.35, 0.056, 1], [2, -1, 2], {"positive": "2"}),
        ([0.35, None, 0.056, np.nan, 0, 1], [1, 1, 0, 1, None, 1], {"drop_missing": True}),
    ],
)
def test_parquet(tmp_path, p, y, options):
    path = tmp_path / "it's [1].parquet"
    pq.write_table(pa.table({"Y": y, "nested": [{"a": 1, "b": 2}] * len(p), "p": p}), path)
    assert read(path, **options) == EXPECTED


@pytest.mark.parametrize(
    ("p", "message"), [([0, 1.7], "row 2, column 'p': 1.7 is not"), ([[0], [1]], "holds list")]
)
def test_mistakes_in_parquet(tmp_path, p, message):
    pq.write_table(pa.table({"p": p}), tmp_path / "t.parquet")
    with pytest.raises(PersuadeError, match=message):
        read(tmp_path / "t.parquet", [P])


def test_streaming_and_the_limit_on_whole_columns(tmp_path, monkeypatch):
    values, path, calls = np.linspace(0, 1, 600_000), tmp_path / "t.parquet", []
    pq.write_table(pa.table({"p": values}), path, row_group_size=50_000)
    monkeypatch.setattr("persuade.io.tables.table.MAX_VALUES", 1_000_000)
    table = Table([path, shutil.copy(path, tmp_path / "copy.parquet")])
    scan = Scan(table, [P], lambda *call: calls.append(call))
    with pytest.raises(PersuadeError, match="too many values"):
        scan.read()
    assert not calls
    chunks = [batch.values[0] for batch in scan.batches()]
    assert np.array_equal(np.concatenate(chunks), np.tile(values, 2))
    assert len(calls) == len(chunks) > 2
    assert calls[-1] == (1_200_000, 1_200_000)


def test_the_package_is_light():
    code = "import sys, persuade.io.atomic; sys.exit('pyarrow' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_a_word_in_the_data_is_not_offered_as_the_header(save):
    with pytest.raises(PersuadeError, match="They are from row 1"):
        read(save("type,value\nmean,3\n"), [Column("mean", "number"), Column("std", "number")])


@pytest.mark.usefixtures("small_batches")
def test_rows_that_where_leaves_out_are_not_read(save, tmp_path):
    path = save("g,n,p\na,01,0.1\nb,2,junk\nb,1,\nc,1,0.3\na,3,\na,2,0.5\n")
    table = Table(path, where=["g=a", "G=c", "n!=2"], drop_missing=True)
    scan = Scan(table, [P])
    assert (scan.read()[0].tolist(), scan.dropped, scan.unchosen) == ([0.1, 0.3], 1, 3)
    add_columns(Scan(table, [P]), lambda p: [p], {"q": float}, output := tmp_path / "out.csv")
    added = [line.rpartition(",")[2] for line in output.read_text().split()]
    assert added == ["q", "0.1", "", "", "0.3", "", ""]
    for where, message in [
        (["g=z"], "no row of .* has g 'z', which where names"),
        (["g=c", "n=3"], "meets every where"),
        (["g=a"], "row 6, column 'p': the value is missing. Values are missing in 1 of 3 rows"),
        (["n=1"], "spells n '1' in two ways"),
    ]:
        with pytest.raises(PersuadeError, match=message):
            read(path, [P], where=where)
