from datetime import date, datetime, time

import numpy as np
import pytest
import xlsxwriter

from persuade import PersuadeError
from persuade.io.tables.extend import add_columns
from persuade.io.tables.table import Column, Scan, Table
from tests.io.tables.reading import P, read

FORMATS = {float: "0%", date: "d/m/yy", datetime: "d/m/yy h:mm", time: "h:mm"}


@pytest.fixture
def book(tmp_path):
    """Write sheets from cell B3 on, with floats as percentages. A tuple is a formula's cell."""

    def book(**sheets):
        with xlsxwriter.Workbook(path := tmp_path / "t.xlsx", {"strings_to_formulas": False}) as b:
            for title, rows in sheets.items():
                sheet = b.add_worksheet(title)
                if title == "hidden":
                    sheet.hide()
                for i, row in enumerate(rows, 2):
                    for j, cell in enumerate(row, 1):
                        style = b.add_format({"num_format": FORMATS.get(type(cell), "General")})
                        if isinstance(cell, tuple):
                            sheet.write_formula(i, j, cell[0], style, cell[1])
                        else:
                            sheet.write(i, j, cell, style)
        return path

    return book


def test_titles_percentages_formulas_and_mixed_cells(book):
    rows = [["Forecasts"], [], ["P", "Y"], [0.35, True], ["5,6%", "no"], [], [("=1/4", 0.25), 1]]
    assert read(book(data=rows)) == [[0.35, 0.056, 0.25], [1, 0, 1]]


def test_numbers_keep_every_digit(book):
    rng = np.random.default_rng(0)
    drawn = rng.normal(size=300) * 10.0 ** rng.integers(-30, 30, 300)
    values = [1.234, *(float(f"{value:.16g}") for value in drawn)]  # the digits that are written
    assert read(book(data=[["x"], *zip(values)]), [Column("x", "number")]) == [values]


def test_the_sheet_is_found_by_its_columns_or_named(book):
    one, two = ([["p", "y"], [p, 1]] for p in (0.1, 0.2))
    path = book(notes=[["Read me"]], empty=[], May=one, hidden=two)
    assert read(path) == [[0.1], [1]]
    assert read(path, sheet="hidden") == [[0.2], [1]]
    path = book(May=one, June=two)
    assert read(path, sheet="june") == read(path, sheet="2") == [[0.2], [1]]
    with pytest.raises(PersuadeError, match=r"sheets 'May', 'June'.*sheet='May'"):
        read(path)
    with pytest.raises(PersuadeError, match=r"no sheet 'July'\. Its sheets are 'May', 'June'"):
        read(path, sheet="July")
    with pytest.raises(PersuadeError, match=r"no column 'q'.*The sheets are 'May', 'June'"):
        read(path, [Column("q", "number")])


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([["p", "y"], [0.5, 1], [], [35, 1]], "sheet 'data', row 6, column 'p': '35'"),
        ([["p", "y"], [("=1/0", "#DIV/0!"), 1]], "row 4, column 'p': '#DIV/0!' is not a number"),
        ([["p", "y"], [0.5, 1], [("=NA()", "#N/A"), 1]], "row 5.*the value is missing"),
        ([["p", "y"], [date(2024, 1, 2), 1]], "'2024-01-02' is not a number"),
        ([["n", "p", "y"], ["a", 0.5, 1], ["Total", 0.5, 1]], "row 5: 'Total' looks like"),
        ([["Exported", "today"], ["p", "y"], [0.5, 1]], "header is row 4, use skip=3"),
        ([["p", "y"]], "no rows"),
        ([], "is empty"),
    ],
)
def test_mistakes_are_named(book, rows, message):
    with pytest.raises(PersuadeError, match=message):
        read(book(data=rows))


def test_a_far_cell_is_refused_unless_it_has_only_a_format(tmp_path):
    def corner(value):
        with xlsxwriter.Workbook(path := tmp_path / "t.xlsx") as book:
            sheet = book.add_worksheet()
            sheet.write_column("A1", ["p", 0.5])
            sheet.write("XFD8192", value, book.add_format({"bold": True}))
        return read(path, [P])

    assert corner(None) == [[0.5]]
    with pytest.raises(PersuadeError, match=f"spans {2**27:,} cells"):
        corner(" ")


def test_damage_never_changes_a_value(book):
    rng = np.random.default_rng(0)
    values = rng.random(50).round(3).tolist()
    path = book(data=[["p"], *zip(values)])
    whole, refusals = path.read_bytes(), []
    for at in range(0, len(whole), 23):
        path.write_bytes(whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :])
        try:
            assert read(path, [P]) == [values]
        except PersuadeError as error:
            refusals.append(str(error))
    assert refusals
    assert all("damaged" in refusal for refusal in refusals)


def test_skip_counts_the_sheets_own_rows(book):
    assert read(book(data=[["Exported", "today"], ["p", "y"], [0.5, 1]]), skip=3) == [[0.5], [1]]


def test_a_sheet_is_not_ignored_for_text(save):
    with pytest.raises(PersuadeError, match="is not a workbook"):
        read(save("p,y\n0,1\n"), sheet="May")


def test_cells_are_copied_as_they_read(book, tmp_path):
    row = ["007", 123456789012345, date(2024, 1, 2), datetime(2024, 1, 2, 3, 4), time(5, 6)]
    path = book(data=[[*"abcdefgp"], [*row, "=1+1", -2, 0.5]])
    add_columns(Scan(Table(path), [P]), lambda p: [p], {"q": float}, tmp_path / "o.csv")
    assert (tmp_path / "o.csv").read_text().splitlines()[1] == (
        "007,123456789012345,2024-01-02,2024-01-02 03:04:00,05:06:00,'=1+1,-2,0.5,0.5"
    )


def test_the_marks_in_cells_of_text_do_not_apply_to_cells_that_are_numbers(book):
    path = book(data=[["x"], [1.234], ["1.234,5"], ["1.234"], [-9.0], [0.5], ["2,5"]])
    values = read(path, [Column("x", "number")], missing=-9, drop_missing=True)
    assert values == [[1.234, 1234.5, 1234, 0.5, 2.5]]
