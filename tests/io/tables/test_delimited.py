import csv
import io

import numpy as np
import pytest

from persuade import PersuadeError
from persuade.io.tables.table import Column, Scan, Table

N = Column("n", "number")


def cells(path):
    batches = Scan(Table(path), [N]).batches(whole_rows=True)
    return [list(row.values()) for batch in batches for row in batch.stored.cells.to_pylist()]


@pytest.mark.parametrize("seed", range(8))
def test_what_the_csv_module_writes_is_read_wherever_blocks_end(save, monkeypatch, seed):
    rng = np.random.default_rng(seed)
    monkeypatch.setattr("persuade.io.tables.sheets.MAX_ROW_CHARACTERS", 60 + 5 * seed)
    rows = [
        [str(n), *("".join(rng.choice([*'aé ,;\t|"\r\n'], rng.integers(8))) for _ in "ab")]
        for n in range(30)
    ]
    text = io.StringIO(newline="")
    quoting = csv.QUOTE_ALL if seed % 3 else csv.QUOTE_MINIMAL
    csv.writer(text, delimiter=",;\t|"[seed % 4], quoting=quoting).writerows([[*"nab"], *rows])
    assert cells(save(text.getvalue())) == rows
    with pytest.raises(PersuadeError, match="row 33 has fewer cells"):
        cells(save(text.getvalue() + "\r\n1\r\n"))
    with pytest.raises(PersuadeError, match="row 32: a quote is not closed"):
        cells(save(text.getvalue() + '"1\r\n' + "2\r\n" * 50))


def test_bare_row_names_are_read_only_if_they_count_the_rows(save):
    assert cells(save("n\tm\n1\t5\t6\n2\t7\t8\n")) == [["1", "5", "6"], ["2", "7", "8"]]
    with pytest.raises(PersuadeError, match=r"row 2 has more cells.*row names have no heading"):
        cells(save("n\tm\nBRCA1\t5\t6\nTP53\t7\t8\n"))


def test_spaces_in_a_title_or_a_name_part_no_cells(save):
    assert cells(save("Our n\nn\n1 234\n")) == [["1 234"]]
    with pytest.raises(PersuadeError, match=r"no column 'n'\. Its columns are 'id', 'final n'"):
        cells(save("id,final n\nlot 1,2\n"))


def test_a_mark_inside_the_file_is_part_of_its_cell(save):
    assert cells(save("a,n\n\ufeffx,1\n")) == [["\ufeffx", "1"]]
