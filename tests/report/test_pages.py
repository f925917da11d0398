import base64
import json
import re
from html import unescape
from xml.etree import ElementTree

import matplotlib
import numpy as np
import pytest
from typer.testing import CliRunner

import persuade
from persuade.cli import app
from persuade.report.page import Page, Section, page_of
from persuade.report.solutions import frontier_page, solution_page, worst_case_page
from persuade.text import Summary, percent, plainly

MARKUP = "<img src=x onerror=alert(1)></table><script>document.title='run'</script>{{7*7}}"
MATHS, LONG = "$5 <b>& $\\x 買", "w" * 150
TABLE, COLUMN = "&lt;it's $x$.csv", "<u>p'; DROP"
#: The tables that must be scrolled sideways, and the large numbers that break across lines.
CUT_OFF = """[
    ...[...document.querySelectorAll('.scroll')].filter(e => e.scrollWidth > e.clientWidth),
    ...[...document.querySelectorAll('.highlights dd')].filter(
        e => /^[0-9.,]+$/.test(e.innerText) && e.clientHeight > 40),
].map(e => e.innerText)"""
LINES = {
    "solve": ["solve", "p.toml"],
    "verify": ["verify", "s.json"],
    "frontier": ["frontier", "p.toml", "--tol", "1e-3"],
    "worst-case": ["worst-case", "p.toml"],
    "contract": ["contract", "p.toml", "--max-loss", "2"],
    "audit": ["audit", TABLE, "--forecast", COLUMN, "--outcome", "y", "--simulations", "19"],
    "compare": ["compare", TABLE, "--forecast", COLUMN, "--forecast", "std", "--outcome", "y"],
    "recalibrate": ["recalibrate", TABLE, "--mean", COLUMN, "--outcome", "z"],
}


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    """Return each command's report, on input whose names look like code."""
    folder, rng = tmp_path_factory.mktemp("reports"), np.random.default_rng(0)
    p = rng.choice([0.05, 0.3, 0.5, 0.9], 600)
    rows = np.column_stack([p, rng.random(600) < p**2, np.full(600, 0.3), rng.normal(p / 2, 0.3)])
    np.savetxt(folder / TABLE, rows, "%.6f", "\t", header=f"{COLUMN}\ty\tstd\tz", comments="")
    (folder / "p.toml").write_text(
        f"eps = 0.01\n[prior]\ntable = {json.dumps(TABLE)}\nprobability = {json.dumps(COLUMN)}\n"
        f"[utilities]\nactions = {json.dumps([MARKUP, MATHS, LONG])}\n"
        "thresholds = [0.4, 0.8]\nprincipal = [0, 2, 3.5]\n"
    )

    def invoke(*line):
        with pytest.MonkeyPatch.context() as patch:
            patch.chdir(folder)
            result = CliRunner().invoke(app, line)
        assert result.exit_code == 0, result.output

    def report(name):
        if not (path := folder / f"{name}.html").exists():
            invoke(*LINES[name], "--report", path.name)
        return path

    invoke("solve", "p.toml", "--save", "s.json")
    return report


def drawings(html):
    found = re.findall(r'src="data:image/svg\+xml;base64,([^"]*)"', html)
    return [ElementTree.fromstring(base64.b64decode(each)) for each in found]


@pytest.mark.integration
@pytest.mark.parametrize("name", LINES)
def test_a_page_loads_nothing_and_fits_a_desk_and_a_phone(browser, report, name):
    for width in (1200, 360):
        browser.open(report(name), width)
        browser.value("document.querySelectorAll('details').forEach(each => each.open = true)")
        assert browser.value("document.documentElement.scrollWidth") <= width
        sizes = browser.value(
            "[...document.images].map(image => [image.naturalWidth, image.width])"
        )
        assert bool(sizes) == (name != "contract")
        assert all(min(size) > 300 for size in sizes)
    assert browser.value(CUT_OFF) == []
    assert browser.value("performance.getEntriesByType('resource').length") == 0
    assert browser.value("document.querySelectorAll('script, u, td *, dd *, p *').length") == 0
    assert browser.complaints() == []


@pytest.mark.integration
def test_the_browser_would_notice_a_load(browser, report, tmp_path):
    html = report("audit").read_text(encoding="utf-8").replace("<main>", "<main><img src=x.png>")
    (path := tmp_path / "leaky.html").write_text(html, encoding="utf-8")
    browser.open(path, 1200)
    assert "x.png" in browser.complaints()[0]["message"]


@pytest.mark.integration
def test_names_are_shown_as_they_are_written(browser, report):
    browser.open(report("solve"), 1200)
    text = browser.value("document.body.innerText")
    assert all(name in text for name in (MARKUP, MATHS, LONG, TABLE, COLUMN))
    assert browser.value("document.title") == "The best predictor"


def test_a_solution_reads_in_order_and_keeps_names_as_text(report):
    html = report("solve").read_text(encoding="utf-8")
    headings = [
        "What changes",
        "Figures",
        "In full",
        "Predictions",
        "Rule",
        "Certificate",
        "Inputs",
    ]
    assert re.findall("<h2>(.*)</h2>", html) == headings
    assert html.index('class="lead"') < html.index("<h2>")
    assert "<script" not in html
    assert MARKUP in unescape(html)
    assert MATHS in [text for drawing in drawings(html) for text in drawing.itertext()]


def test_the_conclusion_has_the_closed_form():
    judge = persuade.Utilities([[1, 0], [0, 1]], [0, 1], ["acquit", "convict"])
    page = solution_page(persuade.solve({0: 0.7, 1: 0.3}, judge, 0.05))
    assert "can get 0.7. Publishing the true probabilities gets 0.3." in page.lead
    assert "“convict” rises from 30% to 70% of the cases" in " ".join(page.conclusion)
    assert "The value to the agent falls from 1 to 0.6" in " ".join(page.conclusion)
    rule = [
        ["below 0.5", "0, “acquit” (42.9%) or 0.5, “convict” (57.1%)"],
        ["from 0.5", "0.5, “convict”"],
    ]
    assert page.sections[2].rows == rule
    lead = frontier_page(persuade.frontier({0: 0.7, 1: 0.3}, judge), []).lead
    assert re.findall(r"\d[\d.]*\d|\d", lead) == ["0.6", "1", "0.2"]


def test_predictions_on_both_sides_of_a_threshold_are_told_apart_by_their_actions():
    agent = persuade.Utilities.from_thresholds([0.35, 0.6], [0, 1, 2])
    worst = persuade.worst_case(np.linspace(0.2, 0.8, 10), agent, 0.03, min_resolution=0.8)
    (rule,) = (str(each.rows) for each in worst_case_page(worst).sections if each.title == "Rule")
    assert "0.35, “0”" in rule
    assert "0.35, “1”" in rule


def test_a_page_verifies_once(tmp_path, monkeypatch):
    judge, calls = persuade.Utilities.from_thresholds([0.5], [0, 1]), []

    def counted(solution):
        calls.append(solution)
        return persuade.verify(solution)

    for module in ("report.solutions", "plot.calibration"):
        monkeypatch.setattr(f"persuade.{module}.verify", counted)
    solution, path = persuade.solve({0: 0.7, 1: 0.3}, judge, 0.05), tmp_path / "page.html"
    persuade.write_report(solution, path, inputs={"Table": "a&b.csv"}, notes=["Mind <this>."])
    assert len(calls) == 1
    html = path.read_text(encoding="utf-8")
    assert ("a&amp;b.csv" in html, "Mind &lt;this&gt;." in html) == (True, True)


def test_a_page_from_python_says_which_rows_were_left_out(tmp_path):
    outcomes, forecasts = [1, 0, 0, 1] * 10, [0.6, 0.4, 0.3, 0.7] * 10
    watch = persuade.monitor()
    for _ in range(2):
        watch.update(outcomes, forecasts, times=range(40), skip_seen=True)
    for result in (
        persuade.audit([None, *outcomes[1:]], forecasts, drop_missing=True, simulations=19),
        persuade.compare(outcomes, {"a": forecasts, "b": [None, *forecasts[1:]]}),
        watch,
    ):
        note = result.notes[0]
        for notes in [], [note]:
            persuade.write_report(result, tmp_path / "page.html", notes=notes)
            assert unescape((tmp_path / "page.html").read_text("utf-8")).count(note) == 1


def test_what_a_report_cannot_show_is_refused_and_no_file_is_left(tmp_path):
    with pytest.raises(persuade.PersuadeError, match="a list has no report"):
        persuade.write_report([], tmp_path / "page.html")
    with pytest.raises(persuade.PersuadeError, match=r"cannot show title\. It takes only name"):
        persuade.write_report(persuade.monitor([1], [0.5]), tmp_path / "page.html", title="x")
    solution = persuade.solve([0.5], persuade.Utilities.from_thresholds([0.5], [0, 1]), 0)
    for name, wrong in {"inputs": ["a.csv"], "notes": "Mind.", "verification": True}.items():
        with pytest.raises(persuade.PersuadeError, match=name):
            persuade.write_report(solution, tmp_path / "page.html", **{name: wrong})
    assert not list(tmp_path.iterdir())


def test_a_problem_with_no_agent_names_none():
    utility = persuade.IndirectUtility([0, 1], [0.2, 0.8])
    solved = solution_page(persuade.solve([0.2, 0.8], utility, 0.1))
    for page in (solved, frontier_page(persuade.frontier([0.2, 0.8], utility), [])):
        assert "agent" not in " ".join([*page.conclusion, *page.highlights]).lower()


def test_a_long_table_keeps_its_ends():
    section = Section("Long", Summary([], ["n"], [[str(n)] for n in range(1000)]))
    html = Page("Title", "Lead.", sections=[section]).html({}, []).decode()
    cells = re.findall("<td.*?>(.*?)</td>", html)
    assert (cells[0], cells[100], cells[-1], len(cells)) == ("0", "800 more rows", "999", 201)


def test_numbers_are_plain():
    assert [plainly(x, 1) for x in (1e-15, 0.123456, 123456.7)] == ["0", "0.1235", "123,457"]
    assert [plainly(x) for x in (-1.33333e-5, 1e-6, 2e-7)] == ["-0.00001333", "0.000001", "2e-07"]
    assert [percent(x) for x in (1, 0.9999, 0.12345, 25)] == ["100%", "99.99%", "12.3%", "2500%"]


def test_a_figure_ignores_the_users_settings_and_shows_no_latex():
    judge = persuade.Utilities([[1, 0], [0, 1]], [0, 1], ["acquit", "convict"])
    figure = solution_page(persuade.solve({0: 0.7, 1: 0.3}, judge, 0.05)).figures[-1]
    with matplotlib.rc_context({"font.size": 30, "axes.grid": True}):
        source = figure.source()
        assert matplotlib.rcParams["font.size"] == 30
    assert source == figure.source()
    texts = {text for each in drawings(f'src="{source}"') for text in each.itertext()}
    assert {"Prediction q", "Price Γ*"} <= texts


@pytest.mark.integration
def test_a_phone_shows_every_cell_of_a_wide_table_and_a_long_number_whole(browser, tmp_path):
    header = [f'"column" {n}' for n in range(9)]
    table = Section("Wide", Summary([], header, [["0.00123"] * 9]))
    page = Page("Title", "Lead.", highlights={"a": "1", "b": "630,000,000,000"}, sections=[table])
    (path := tmp_path / "wide.html").write_bytes(page.html({}, []))
    browser.open(path, 375)
    assert browser.value(CUT_OFF) == []
    assert browser.value("[...document.querySelectorAll('td')].map(e => e.dataset.label)") == header


def test_rounding_error_is_not_shown_as_a_gap_or_as_miscalibration():
    judge = persuade.Utilities([[1, 0], [0, 1]], [0, 1], ["acquit", "convict"])
    page = solution_page(persuade.solve({0.1234567: 0.7, 1: 0.3}, judge, 0.01))
    _, predictions, _, certificate = page.sections
    assert predictions.rows[0][:2] == ("0.123457", "0.123457")
    assert certificate.content.lines[0].endswith("the two agree to within rounding.")


def test_a_rule_with_no_error_has_no_figure_of_it_and_a_caption_is_given_once():
    judge = persuade.Utilities.from_thresholds([0.5], [0, 1])
    for eps in (0, 0.05):
        page = solution_page(persuade.solve({0: 0.7, 1: 0.3}, judge, eps))
        assert ("Where the budget goes" in [each.title for each in page.figures]) == bool(eps)
    page.draw("Again", page.figures[0].caption, print, None)
    assert not page.figures[-1].caption


def test_scores_that_were_recalibrated_on_the_rows_are_not_shown_as_calibrated():
    rng = np.random.default_rng(0)
    scores, groups = rng.integers(1, 11, 400), rng.integers(2, size=400)
    found = persuade.audit(rng.random(400) < scores / 12, scores, by=groups, ranks=True)
    assert b"if calibrated" not in page_of(found).html({}, [])
