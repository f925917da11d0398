"""The figures of `Cases` show what the predictor's own kernel does."""

import math
from functools import partial

import numpy as np
import pytest
from matplotlib.colors import to_rgb
from matplotlib.figure import Figure

from persuade import Cases, PersuadeError, Utilities, frontier, plot, solve
from persuade.plot.rules import CORNERS, MAX_SHOWN, sample
from persuade.plot.signals import Subject
from persuade.plot.style import BIASES
from tests.case_examples import AWKWARD, BETTOR, JUDGE, LENDER, TWO_GROUPS, example, loans


def axes():
    return Figure().add_subplot()


def legend(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def chance_of(solution, action):
    predictor = solution.predictor
    return predictor.kernel(solution.problem.cases) @ (np.array(predictor.actions) == action)


def as_set(points):
    return set(map(tuple, np.round(points, 9).tolist()))


def on_triangle(points):
    return np.linalg.solve(
        np.vstack([CORNERS.T, np.ones(3)]), np.c_[points, np.ones(len(points))].T
    ).T


@pytest.mark.parametrize("name", ["population", "indirect", "one case", "three, certain"])
def test_each_figure_takes_unusual_solutions(name):
    solution = example(name)
    for draw in (plot.rule, plot.reliability, plot.miscalibration):
        ax = axes()
        assert draw(solution, ax) is ax
        assert ax.has_data()
        assert np.isfinite(ax.axis()).all()
    with pytest.raises(PersuadeError, match="no one price curve"):
        plot.price(solution, axes())


def test_each_panel_holds_its_own_groups_cases_by_action(drawn):
    solution = example("stakes and groups")
    cases, panels = solution.problem.cases, plot.rule(solution, axes()).figure.axes
    assert [panel.get_title("left") for panel in panels] == ["north", "south"]
    for panel in panels:
        for action in LENDER.actions:
            mine = (cases.groups == panel.get_title("left")) & (chance_of(solution, action) > 0)
            expected = np.c_[cases.probabilities, cases.stakes][mine]
            assert as_set(drawn(action, ax=panel)) == as_set(expected)


@pytest.mark.parametrize("name", ["groups", "many groups", "two columns", "monotone", "blind"])
@pytest.mark.parametrize("bare", [False, True])
def test_a_rule_that_reads_no_stake_is_its_kernel_in_each_panel(name, bare, drawn):
    solution = example(name)
    predictor, cases = solution.predictor, solution.problem.cases
    for panel in plot.rule(predictor if bare else solution, axes()).figure.axes:
        mine, title = np.ones(len(cases), bool), panel.get_title("left").removeprefix("group ")
        if title:
            mine = cases.groups.astype(str) == title
        x = cases.inputs(predictor.takes_scores).reshape(len(cases), -1)[mine, -1]
        if panel.figure.axes[-1].get_xlabel().startswith("Percentile"):
            x = 100 * (x.argsort().argsort() + 0.5) / len(x)
        ends = np.concatenate([drawn(name, ["lines"], panel) for name, _, _ in BIASES.values()])
        starts, stops, heights = ends[::2, 0], ends[1::2, 0], ends[::2, 1]
        published = predictor.predictions.reshape(len(predictor.masses), -1)[:, -1]
        places = x.clip(starts.min(), stops.max())
        for place, chances in zip(places, predictor.kernel(cases)[mine], strict=True):
            assert set(heights[(starts <= place) & (place <= stops)]) >= set(published[chances > 0])


def test_the_tint_is_what_a_new_case_gets():
    solution = example("stakes and groups")
    ax = plot.rule(solution, axes(), group="south")
    *markers, mesh = ax.collections
    colours = {each.get_label(): each.get_edgecolor()[0] for each in markers}
    tints, steps = np.asarray(mesh.get_array()), np.arange(3, 200, 14)
    row, column = (x.ravel() for x in np.meshgrid(steps, steps))
    corners = np.asarray(mesh.get_coordinates())
    ones, stakes = (corners[row, column] + corners[row + 1, column + 1]).T / 2
    kernel = solution.predictor.kernel(ones, stakes=stakes, groups=["south"] * len(ones))
    expected = [to_rgb(colours[solution.predictor.actions[at]]) for at in kernel.argmax(axis=1)]
    assert len(set(expected)) == 3
    assert np.allclose((1 - tints[row, column]) / 0.13, 1 - np.array(expected))


def test_reliability_by_group_matches_the_closed_form(drawn):
    # Group a has 10% positives and gets "yes" in 30% of cases. Group b is pooled at its 70%.
    ax = plot.reliability(example("groups"), axes())
    assert legend(ax) == ["a: ECE 0.05", "b: ECE 0"]
    assert np.allclose(drawn("a: ECE 0.05", ax=ax), [[0, 0], [0.5, 1 / 3]])
    assert np.allclose(drawn("b: ECE 0", ax=ax), [[0.7, 0.7]])


@pytest.mark.parametrize(
    "name", ["stakes and groups", "blind", "gap", "names", "five", "max norm", "norm 2"]
)
def test_the_bars_add_up_to_each_groups_ece(name):
    solution = solve(TWO_GROUPS, JUDGE, 0.05, norm=2) if name == "norm 2" else example(name)
    ax = plot.miscalibration(solution, axes())
    widths = np.sum([[bar.get_width() for bar in bars] for bars in ax.containers], axis=0)
    assert np.allclose(widths, list(solution.group_ece.values()), atol=1e-8)


def test_the_cells_tile_the_triangle_and_hold_their_actions(drawn):
    solution = example("three")
    ax, area = plot.rule(solution, axes()), 0
    for patch in (patch for patch in ax.patches if patch.get_label() in BETTOR.actions):
        x, y = patch.get_xy().T
        area += abs(x[:-1] @ y[1:] - x[1:] @ y[:-1]) / 2
        payoffs = on_triangle(patch.get_xy()) @ BETTOR.agent.T
        assert np.allclose(payoffs[:, BETTOR.actions.index(patch.get_label())], payoffs.max(axis=1))
    assert area == pytest.approx(math.sqrt(3) / 4)
    assert np.allclose(on_triangle(drawn("Prediction", ax=ax)), solution.predictor.predictions)
    backed = solution.problem.cases.probabilities[chance_of(solution, "back draw") > 0]
    assert as_set(on_triangle(drawn("back draw", ax=ax))) == as_set(backed)


@pytest.mark.parametrize("group", [None, "y"])
def test_many_outcomes_are_counted_by_action(group):
    solution = example("five")
    cases, utilities = solution.problem.cases, solution.problem.utilities
    truthful = (cases.probabilities @ utilities.agent.T).argmax(axis=1)
    taken = np.column_stack([chance_of(solution, action) for action in utilities.actions])
    mine = np.ones(len(cases), bool) if group is None else cases.groups == group
    expected = np.eye(5)[truthful[mine]].T @ taken[mine] / mine.sum()
    (mesh,) = plot.rule(solution, axes(), group=group).collections
    assert np.allclose(mesh.get_array(), expected)


def test_what_is_left_out_is_said():
    panels = plot.rule(example("many groups"), axes()).figure.axes
    assert panels[-1].get_legend().get_title().get_text() == "The 4 largest of 9 groups"
    ax = plot.rule(example("twelve"), axes())
    assert ax.collections[0].get_array().sum() == pytest.approx(1)


@pytest.mark.parametrize("lazy", [False, pytest.param(True, marks=pytest.mark.integration)])
def test_a_sample_follows_the_weights_and_keeps_a_tiny_group(lazy):
    rng, wrap = np.random.default_rng(0), np.asarray
    if lazy:
        wrap = partial(pytest.importorskip("dask.array").from_array, chunks=4000)
    chances, groups = rng.random(10_000), (np.arange(10_000) < 5).astype(int)
    solution = solve(Cases(wrap(chances), wrap(chances**2), groups=wrap(groups)), JUDGE, 0.01)
    block, _, note = sample(Subject(solution), [0, 1])
    assert note
    assert len(block) <= MAX_SHOWN
    assert (block.codes == 1).sum() == 5
    assert np.average(block.rows[:, 1], weights=block.weights) == pytest.approx(0.75, abs=0.03)


def test_names_stay_text():
    for draw in (plot.rule, plot.reliability, plot.miscalibration):
        for options in [{}, {"group": AWKWARD[2]}][: 1 + (draw is not plot.miscalibration)]:
            ax = draw(example("names"), axes(), **options)
            ax.figure.draw_without_rendering()  # mathematics with \oops in it would raise
            assert any("$" in text for text in legend(ax))


def test_a_bare_predictor_and_a_frontier_are_drawn():
    predictor = example("three").predictor
    assert plot.reliability(predictor, axes()).get_legend().get_title().get_text() == "ECE 0.03"
    bars = plot.miscalibration(predictor, axes()).patches
    assert sum(bar.get_width() for bar in bars) == pytest.approx(0.03)
    calibrated = solve(Cases(np.eye(3)), BETTOR, 0).predictor
    assert plot.miscalibration(calibrated, axes()).get_xlim()[1] == pytest.approx(1.03)
    with pytest.raises(PersuadeError, match="give the solution"):
        plot.rule(predictor, axes())
    curve = frontier(Cases(np.eye(3), [1, 4, 5]), Utilities(np.eye(3), [1, 0, 0]))
    assert plot.frontier(curve, axes()).lines[0].get_ydata()[0] == pytest.approx(0.3)


@pytest.mark.parametrize("draw", [plot.rule, plot.reliability])
def test_a_group_that_is_not_there_is_refused(draw):
    with pytest.raises(PersuadeError, match="'west' was not among"):
        draw(example("groups"), axes(), group="west")
    with pytest.raises(PersuadeError, match="one label"):
        draw(example("groups"), axes(), group=["a"])
    for solution in (solve([0.2, 0.7], JUDGE, 0), solve(loans(9, ()), JUDGE, 0)):
        with pytest.raises(PersuadeError, match="Cases that have groups"):
            draw(solution, axes(), group="a")
