import math

import numpy as np
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose

from persuade import IndirectUtility, PersuadeError, Utilities, frontier, plot

JUDGE = Utilities([[1, 0], [0, 1]], [0, 1])
PRIOR = {0: 0.7, 1: 0.3}


def levels(ax, name):
    return [line.get_ydata()[0] for line in ax.lines if line.get_label() == name]


def test_the_judges_closed_forms_for_both_parties(ax, drawn):
    assert plot.frontier([frontier(PRIOR, JUDGE, t) for t in (1, 2, math.inf)], ax) is ax
    _, below = ax.figure.axes
    for label, value in {
        "norm 1": lambda eps: 0.6 + 2 * eps,
        "norm 2": lambda eps: (eps + np.sqrt(eps**2 + 0.6)) ** 2,
        "max norm": lambda eps: 0.3 / (0.5 - eps),
    }.items():
        eps = np.linspace(0, 0.22, 300)
        expected = np.minimum(value(eps), 1)
        assert_allclose(np.interp(eps, *drawn(label).T), expected, atol=2e-4)
        # Every guilty defendant is convicted, so each further conviction is a mistake.
        assert_allclose(np.interp(eps, *drawn(label, ax=below).T), 1.3 - expected, atol=2e-4)
    assert_allclose(levels(ax, "truth") + levels(ax, "no info"), [0.3, 0])
    assert_allclose(levels(below, "truth") + levels(below, "no info"), [1, 0.7])


def test_two_rows_under_norm_2_are_joined_by_a_parabola(ax, drawn):
    plot.frontier(frontier([0.3], JUDGE, 2), ax, party="principal")
    assert np.interp(0.1, *drawn("norm 2").T) == pytest.approx(0.25, abs=1e-4)
    assert ax.figure.axes == [ax]


def test_max_eps_fits_both_axes_to_small_budgets(ax, drawn):
    curves = [frontier([0.3], JUDGE, t) for t in (1, 2, math.inf)]
    plot.frontier(curves, ax, max_eps=0.02)
    ends = [drawn(label)[-1] for label in ("norm 1", "norm 2", "max norm")]
    assert_allclose(ends, [[0.02, 0.1], [0.02, 0.01], [0.02, 0]], atol=1e-8)
    assert ax.get_xlim()[1] == 0.02
    assert 0.1 < ax.get_ylim()[1] < 0.12
    assert not ax.collections
    with pytest.raises(PersuadeError, match="max_eps must be above 0"):
        plot.frontier(curves, ax, max_eps=0)


def test_a_jump_is_a_break_between_a_hollow_and_a_filled_point(ax):
    plot.frontier(frontier([0.3], JUDGE, math.inf), ax)
    eps, values = ax.lines[0].get_data()
    (gap,) = np.flatnonzero(np.isnan(values))
    assert_allclose(eps[[gap - 1, gap + 1]], 0.2)
    assert set(values[:gap].round(9)) == {0}
    assert set(values[gap + 1 :].round(9)) == {1}
    _, hollow, filled = ax.collections
    assert_allclose([*hollow.get_offsets(), *filled.get_offsets()], [[0.2, 0], [0.2, 1]], atol=1e-8)
    assert hollow.get_facecolor().tolist() == [[1, 1, 1, 1]] != filled.get_facecolor().tolist()


def test_a_curve_starts_at_the_least_feasible_budget(ax, drawn):
    plot.frontier(frontier([0.33], JUDGE, decimals=0), ax)
    assert drawn("norm 1")[0, 0] == pytest.approx(0.33)
    assert ax.collections[0].get_offsets()[0, 0] == pytest.approx(0.33)


@pytest.mark.parametrize("norm", [1, 2, math.inf])
def test_a_flat_frontier_is_a_line_across_the_axes(norm, ax):
    plot.frontier(frontier([0.7], JUDGE, norm), ax)
    assert_allclose(ax.lines[0].get_xydata(), [[0, 1], [1, 1]])
    assert np.ptp(ax.get_ylim()) > 0.1


def test_different_problems_keep_their_own_baselines_and_labels(ax):
    plot.frontier([frontier(PRIOR, JUDGE), frontier([0.2, 0.6], JUDGE)], ax, party="agent")
    assert_allclose(levels(ax, "truth"), [1, 0.7])
    assert [text.get_text() for text in ax.get_legend().get_texts()] == ["norm 1 (1)", "norm 1 (2)"]


def test_without_an_agent_there_is_one_panel(ax):
    curve = frontier([0.2, 0.8], IndirectUtility(lambda q: q**2, [0, 0.5, 1]))
    assert plot.frontier(curve, ax).figure.axes == [ax]
    with pytest.raises(PersuadeError, match="needs an agent"):
        plot.frontier(curve, ax, party="agent")


def test_the_second_panel_stays_in_the_room_of_the_first():
    figure, curve = Figure(), frontier(PRIOR, JUDGE)
    for ax in (figure.add_subplot(2, 2, 1), figure.add_axes((0.6, 0.1, 0.3, 0.4))):
        room, current = ax.get_position().frozen(), figure.gca()
        plot.frontier(curve, ax)
        upper, lower = ax.get_position(), figure.axes[-1].get_position()
        assert_allclose([lower.x0, lower.y0, upper.x1, upper.y1], room.extents)
        assert lower.y1 < upper.y0
        assert figure.gca() is current
    with pytest.raises(PersuadeError, match="inset"):
        plot.frontier(curve, ax.inset_axes((0, 0, 0.5, 0.5)))


@pytest.mark.parametrize(
    ("curves", "party", "message"),
    [([], "both", "empty"), ([1.0], "both", "of type Frontier"), (None, "us", "party must be")],
)
def test_bad_input(curves, party, message, ax):
    with pytest.raises(PersuadeError, match=message):
        plot.frontier(frontier(PRIOR, JUDGE) if curves is None else curves, ax, party=party)
