"""Figures zoom where the predictions are, keep labels in one order and print no rounding noise."""

import numpy as np
import pytest
from matplotlib.figure import Figure
from scipy import stats

from persuade import Cases, IndirectUtility, Population, Utilities, audit, plot, solve
from persuade.plot import style


def threshold(at):
    return Utilities.from_thresholds([at], [0, 1], ["pass", "bid"])


@pytest.mark.parametrize(
    ("limits", "labels"),
    [
        ((-0.31, 0.1), ["-0.3", "-0.2", "-0.1", "0", "0.1"]),
        ((0, 1e-4), ["0", "0.000025", "0.00005", "0.000075", "0.0001"]),
        ((0, 4e-9), ["0", "1e-09", "2e-09", "3e-09", "4e-09"]),
        ((1e6, 1e6 + 4), ["1000000", "1000001", "1000002", "1000003", "1000004"]),
    ],
)
def test_ticks_are_whole_and_have_no_noise(limits, labels, ax):
    ax.set_xlim(limits)
    style.axes(ax)
    write = ax.xaxis.get_major_formatter()
    texts = [write(tick) for tick in ax.get_xticks()]
    assert set(labels) <= {text.replace("\N{MINUS SIGN}", "-") for text in texts}
    assert write(-0.0) == write(-1e-17 * np.ptp(limits)) == "0"


@pytest.mark.parametrize(("a", "b", "at"), [(2, 1998, 0.0015), (900, 20, 0.98)])
def test_the_reliability_of_cases_fills_its_axes(a, b, at, ax):
    rng = np.random.default_rng(0)
    cases = Cases(rng.beta(a, b, 200), groups=np.arange(200) % 2)
    solution = solve(cases, threshold(at), 1e-4)
    plot.reliability(solution, ax)
    assert np.ptp(solution.predictor.predictions) > 0.4 * np.ptp(ax.get_xlim())


def test_the_rule_for_rare_events_is_not_squeezed_by_the_priors_tail(case, ax):
    solution = case("rare")
    plot.rule(solution, ax)
    assert ax.get_xlim()[1] > 3 * solution.predictor.predictions.max() > 2 * ax.get_ylim()[1]


def test_a_populations_actions_keep_their_order(ax):
    market = Population([threshold(0.3), threshold(0.6), threshold(0.95)], [2, 6, 2])
    solution = solve([0.3, 0.6], market, 1e-3)
    assert "80% bid, 20% pass" in solution.predictor.actions
    notes = {text.get_text() for text in plot.miscalibration(solution, ax).texts}
    assert {"80% pass, 20% bid", "20% pass, 80% bid"} <= notes


@pytest.mark.parametrize("draw", [plot.rule, plot.miscalibration])
def test_actions_named_like_a_populations_are_drawn_as_written(draw, ax):
    offers = ["5% off, 1% back", "2% back, 9% off"]
    solution = solve([0.2, 0.6], Utilities.from_thresholds([0.5], [0, 1], offers), 1e-3)
    assert set(offers) <= {text.get_text() for text in draw(solution, ax).texts}


@pytest.mark.parametrize("draw", [plot.rule, plot.miscalibration])
@pytest.mark.parametrize("names", [("a, b", "c"), ("a", "9% c")])
def test_a_populations_order_does_not_depend_on_the_names(draw, names, ax):
    members = [Utilities.from_thresholds([at], [0, 1], names) for at in (0.3, 0.6, 0.95)]
    solution = solve([0.3, 0.6], Population(members, [2, 6, 2]), 1e-3)
    expected = {f"{share}% {names[0]}, {100 - share}% {names[1]}" for share in (20, 80)}
    assert expected <= {text.get_text() for text in draw(solution, ax).texts}


@pytest.mark.parametrize("rows", [[0.3, 0.6], [[0.7, 0.3], [0.4, 0.6]]])
def test_a_populations_actions_keep_their_order_in_a_legend_of_cases(rows, ax):
    market = Population([threshold(0.3), threshold(0.6), threshold(0.95)], [2, 6, 2])
    solution = solve(Cases(rows * 2, groups=list("aabb")), market, 1e-3)
    assert "80% bid, 20% pass" in solution.predictor.actions
    keys = {text.get_text() for text in plot.miscalibration(solution, ax).get_legend().get_texts()}
    assert "20% pass, 80% bid" in keys
    assert "80% bid, 20% pass" not in keys


@pytest.mark.parametrize("grid", [None, np.linspace(0, 1, 21), np.linspace(0, 1, 201)])
def test_a_smooth_payoff_is_one_unbroken_line(grid, ax):
    payoff = stats.beta(3, 2).cdf
    knots = np.linspace(0, 1, 201) if grid is None else None
    plot.price(solve([0.1, 0.9], IndirectUtility(payoff, grid, knots=knots), 0.02), ax)
    (line,) = (
        line for line in ax.lines if line.get_label().startswith("Payoff") and len(line.get_xdata())
    )
    x, y = line.get_data()
    assert line.get_linestyle() == "-"
    assert np.allclose(y, payoff(x), atol=1e-4)
    assert (x[0], x[-1]) == (0, 1)


def test_a_short_logarithmic_axis_of_stakes_has_plain_numbers(ax):
    cases = Cases(np.linspace(0.1, 0.7, 20), stakes=np.geomspace(1500, 60_000, 20))
    plot.rule(solve(cases, threshold(0.5), 0.01), ax)
    labels = {label.get_text() for label in ax.get_yticklabels(which="both")}
    assert {"3,000", "10,000", "30,000"} <= labels
    assert not any("$" in label for label in labels)


def test_an_audit_of_many_unlikely_outcomes_fills_its_axes(ax):
    rng = np.random.default_rng(0)
    forecasts = rng.dirichlet([20] * 8, 400)
    plot.audit(audit(rng.integers(8, size=400), forecasts, simulations=19), ax)
    assert forecasts.max() < ax.get_xlim()[1] < 1.1 * forecasts.max()


def test_rare_actions_that_the_rule_changes_are_not_merged_away(ax):
    rows, weights = np.eye(14), np.append(np.ones(12), [0.01, 0.01])
    rows[12, 12:] = 0.51, 0.49
    # Only the last action pays, and the agent can be led to it only from the one before.
    agent = Utilities(np.eye(14), np.append(np.ones(12), [0, 1]))
    plot.rule(solve(Cases(rows, weights), agent, 0, among_optima="best_for_agent"), ax)
    names = [label.get_text() for label in ax.get_yticklabels()]
    assert {"action 12", "action 13"} <= set(names)
    assert names[-1].endswith("others")


def test_crossed_groups_have_their_whole_labels(ax):
    names = [f"race=African-American & age={age} & sex=Female" for age in ("25 - 45", "45 - 99")]
    plot.groups(audit([0, 1] * 100, [0.5] * 200, by=np.repeat(names, 100), simulations=19), ax)
    assert {" ".join(label.get_text().split()) for label in ax.get_yticklabels()} == set(names)


def test_labels_of_several_lines_leave_room_for_the_figure():
    names = ["a name of many words " * 6, "b"]
    solution = solve(Cases([0.2, 0.3], groups=names), threshold(0.5), 0.01)
    ax = plot.miscalibration(solution, style.unsized_axes(Figure(layout="constrained")))
    ax.figure.draw_without_rendering()
    assert ax.get_position().width > 0.4
    assert ax.get_legend().get_window_extent().x0 >= 0


def test_names_are_mathematics_only_where_that_is_asked(ax):
    names = [r"$a_0$", r"$\alpha_{\mathrm{high}} \geq \frac{1}{2}$"]
    solution = solve([0.2, 0.6], Utilities.from_thresholds([0.5], [0, 1], names), 1e-3)
    with plot.math_labels():
        drawn = {text.get_text(): text.get_parse_math() for text in plot.rule(solution, ax).texts}
    ax.figure.draw_without_rendering()
    assert [drawn[name] for name in names] == [True, True]
    ax.clear()
    assert not any(text.get_parse_math() for text in plot.rule(solution, ax).texts)
