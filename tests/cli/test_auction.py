import json

import numpy as np
import pytest

import persuade
from tests.cli.conftest import write_csv

WIDE = "auction clicks.csv --rate shoes --rate books --rate games"
LONG = "auction tall.csv --bidder who --key id --rate rate"


@pytest.fixture
def tall(tmp_path, clicks):
    ids, names = np.arange(8).repeat(3), np.tile(["shoes", "books", "<games>"], 8)
    write_csv(tmp_path / "tall.csv", id=ids, who=names, rate=clicks.ravel(), n=ids + 1)
    write_csv(tmp_path / "gaps.csv", id=ids[:-1], who=names[:-1], rate=clicks.ravel()[:-1])


def test_both_layouts_give_the_librarys_answer(run, clicks, tall):
    flags = "--eps 0.0002 --eps books=0 --value shoes=1.5"
    expected = persuade.auction.solve(clicks, None, [1.5, 1, 1], [2e-4, 0, 2e-4])
    wide, long = run.json(f"{WIDE} {flags}"), run.json(f"{LONG} {flags} --held-out tall.csv")
    assert wide["revenue"] == long["revenue"] == long["held_out"]["revenue"] == expected.revenue
    assert wide["rows"] == long["rows"] == 8
    weighted = persuade.auction.solve(clicks, np.arange(1, 9), participation=False)
    assert run.json(f"{LONG} --weight n --no-participation")["revenue"] == weighted.revenue


def test_a_saved_auction_is_verified_and_reported(run, tall, tmp_path):
    run(f"{LONG} --eps 0.0002 --save auction.json --report page.html")
    page = (tmp_path / "page.html").read_text()
    assert "&lt;games&gt;" in page
    assert "Not checked: tol" in page
    assert "Revenue and gains against the budget" in page
    found = run.json("verify auction.json --tol 0.01")
    assert found["ok"]
    assert found["gap"] == pytest.approx(found["proved_gap"], abs=1e-12)
    assert "An auction predicts in Python" in run.error("export auction.json --table rule.csv")
    saved = json.loads((tmp_path / "auction.json").read_text())
    (tmp_path / "auction.json").write_text(json.dumps(saved | {"revenue": 0.777}))
    assert "revenue fails" in run("verify auction.json --report page.html", status=1).stdout
    page = (tmp_path / "page.html").read_text()
    assert "Do not rely" in page
    assert "Total welfare" not in page


@pytest.mark.usefixtures("no_drawing")
def test_a_confidence_reaches_the_output_the_file_and_the_page(run, tmp_path):
    log = np.random.default_rng(0).choice([0.001, 0.003], (2, 400))
    write_csv(tmp_path / "log.csv", a=log[0], b=log[1])
    flags = "--eps 0.0002 --confidence 0.9 --save auction.json --report page.html"
    assert run.json(f"auction log.csv --rate a --rate b {flags}")["confidence"] == 0.9
    assert persuade.load(tmp_path / "auction.json").confidence == 0.9
    assert "With 90% confidence" in (tmp_path / "page.html").read_text()
    assert "was not checked" not in (tmp_path / "page.html").read_text()
    run("verify auction.json --report page.html")
    assert "was not checked" in (tmp_path / "page.html").read_text().partition("</header>")[0]


def test_an_auction_that_lacks_a_bidder_is_refused_or_counted(run, tall):
    line = LONG.replace("tall", "gaps")
    assert "has id '7', and lacks '<games>'" in run.error(line)
    found = run.json(f"{line} --drop-missing")
    assert (found["rows"], found["dropped"]) == (7, 1)
    found = run.json(f"{LONG} --held-out gaps.csv --drop-missing")
    assert (found["rows"], found["dropped"]) == (8, 0)
    assert [note.partition(":")[0] for note in found["notes"]] == ["gaps.csv"]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("auction clicks.csv --rate shoes", "at least two bidders"),
        ("auction tall.csv --rate rate --bidder who", "needs both"),
        ("auction tall.csv --rate rate --bidder who --key id --tol 0", "tol must be"),
        (f"{WIDE} --value hats=2", "names 'hats'"),
        (f"{WIDE} --value 0", "must be positive"),
        (f"{WIDE} --eps 0.1 --eps 0.2", "given twice"),
    ],
)
def test_mistakes_are_named(run, tall, line, message):
    assert message in run.error(line)
