"""What holds for every figure."""

import io
import subprocess
import sys
from functools import cache, partial
from xml.etree import ElementTree

import matplotlib
import numpy as np
import pytest
from matplotlib import pyplot
from matplotlib.backends.backend_pdf import PdfPages
from matplotlib.figure import Figure
from matplotlib.text import Text

import persuade
from persuade import PersuadeError, plot, regression
from persuade.plot import style
from tests.plot.conftest import solved

FIGURES = ["two_step", "reliability", "price", "miscalibration", "rule", "frontier", "tce_surface"]


@cache
def subject(figure, name="three intervals"):
    if figure == "tce_surface":
        mean = np.linspace(-2, 2, 100)
        return regression.tce_surface(mean / 2, regression.Gaussian(mean, 1))
    problem = solved(name).problem
    if figure == "frontier":
        return persuade.frontier(problem.prior, problem.utilities, tol=1e-3)
    return solved(name)


def svg_text(ax):
    file = io.StringIO()
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        ax.figure.savefig(file, format="svg")
    return [node.text for node in ElementTree.fromstring(file.getvalue()).findall(".//{*}text")]


@pytest.mark.parametrize(
    ("figure", "name"),
    [(figure, "three intervals") for figure in FIGURES]
    + [("reliability", "tiny"), ("rule", "scores"), ("rule", "rare"), ("miscalibration", "names")],
)
def test_a_figure_fits_one_column_and_changes_nothing_else(figure, name, ax):
    ax.figure.set_layout_engine("constrained")
    settings, numbers = matplotlib.rcParams.copy(), pyplot.get_fignums()
    assert getattr(plot, figure)(subject(figure, name), ax) is ax
    ax.figure.draw_without_rendering()
    assert dict.__eq__(settings, matplotlib.rcParams)
    assert pyplot.get_fignums() == numbers

    x0, y0, x1, y1 = ax.figure.get_tightbbox().extents
    assert min(x0, y0, 3.3 - x1, 2.7 - y1) > -0.01
    assert ax.get_position().width > 0.4
    assert min(text.get_fontsize() for text in ax.figure.findobj(Text) if text.get_text()) >= 7
    (panel,) = (panel for panel in ax.figure.axes if panel.get_legend())
    assert panel.get_legend().get_window_extent().y1 <= panel.xaxis.label.get_window_extent().y0


def test_without_a_layout_engine_the_legend_is_inside(case):
    ax = plot.price(case("three intervals"), Figure().add_subplot())
    ax.figure.draw_without_rendering()
    assert ax.bbox.count_contains(ax.get_legend().get_window_extent().corners()) == 4


def test_without_axes_there_is_a_new_figure(case):
    pyplot.switch_backend("agg")
    ax = plot.rule(case("judge"))
    assert ax.figure is pyplot.gcf()
    pyplot.close(ax.figure)


@pytest.mark.parametrize("figure", [plot.rule, plot.miscalibration])
def test_names_of_actions_stay_text(figure, case, ax):
    shown = svg_text(figure(case("names"), ax))
    assert {"_$5 to $10", r"<b>$\oops{$", "[1]"} <= set(shown)
    assert any(line.startswith("[1] 50% & a very long name") for line in shown)


def test_names_of_curves_stay_text(ax):
    names = ["_base", r"$\oops$ <b>"]
    assert set(names) <= set(svg_text(plot.frontier(dict.fromkeys(names, subject("frontier")), ax)))


@pytest.mark.parametrize("figure", FIGURES)
def test_bad_input_is_refused_before_a_figure_opens(figure):
    numbers = pyplot.get_fignums()
    with pytest.raises(PersuadeError, match="is of type float"):
        getattr(plot, figure)(0.5)
    with pytest.raises(PersuadeError, match="of type Axes, but is of type ndarray"):
        getattr(plot, figure)(subject(figure), Figure().subplots(2))
    assert pyplot.get_fignums() == numbers


@pytest.mark.integration
def test_matplotlib_loads_on_first_use_and_pyplot_only_without_axes():
    script = """
import sys
from persuade import *
assert Program and not {"matplotlib", "cvxpy"} & set(sys.modules)
from matplotlib.figure import Figure
curve = frontier([0, 1], Utilities.from_thresholds([0.7], [0, 1]))
plot.frontier(curve, Figure().add_subplot())
for figure in (plot.reliability, plot.price, plot.miscalibration, plot.rule):
    figure(curve.solution(0.1), Figure().add_subplot())
assert "matplotlib.pyplot" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize(("kind", "type_3"), [("pdf", b"/Type3"), ("eps", b"/FontType 3 ")])
def test_savefig_embeds_no_type_3_font_and_changes_no_setting(kind, type_3, ax):
    def saved(figure):
        figure.savefig(file := io.BytesIO(), format=kind)
        return file.getvalue()

    settings, foreign = matplotlib.rcParams.copy(), Figure()
    assert type_3 not in saved(style.axes(ax).figure)
    assert dict.__eq__(settings, matplotlib.rcParams)
    foreign.text(0, 0, "not ours")
    assert type_3 in saved(foreign)


@pytest.mark.parametrize(("fonttype", "font"), [(3, b"/Type3"), (42, b"/CIDFontType2")])
def test_a_file_of_many_pages_is_saved_as_the_user_has_set(fonttype, font):
    figure, files = style.axes(Figure().add_subplot()).figure, []
    for save in (figure.savefig, partial(Figure.savefig, figure)):
        file = io.BytesIO()
        with (
            matplotlib.rc_context({"pdf.fonttype": fonttype}),
            PdfPages(file, metadata={"CreationDate": None}) as pages,
        ):
            save(pages, format="pdf")
        files.append(file.getvalue())
    assert files[0] == files[1]
    assert font in files[0]
