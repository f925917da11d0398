"""The four figures of a solution, read back from what was drawn."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import persuade
from persuade import Predictor, Utilities, plot, solve
from persuade.verification import verify

KINDS = {"Under-predicts": -1, "Calibrated": 0, "Over-predicts": 1}
#: The share of a threshold by which a prediction leaves it, so as to survive float32.
MOVE = 2e-7


def tails(ax):
    return {p.get_label(): (p.get_x(), p.get_x() + p.get_width()) for p in ax.patches}


def words(ax):
    return [text.get_text() for text in ax.texts]


def inside(ax, points):
    limits = np.array([ax.get_xlim(), ax.get_ylim()])
    return ((limits[:, 0] < points) & (points < limits[:, 1])).all()


def test_reliability_shows_each_prediction_on_its_side_of_the_diagonal(solution, ax, drawn):
    plot.reliability(solution, ax)
    predictor, scale = solution.predictor, solution.predictor.predictions.max()
    points = np.concatenate([drawn(kind) for kind in KINDS])
    expected = zip(predictor.predictions, predictor.true_probabilities, strict=True)
    assert sorted(map(tuple, points)) == sorted(expected)
    assert inside(ax, points)
    for kind, sign in KINDS.items():
        q, truth = drawn(kind).T
        assert (np.sign(np.round((q - truth) / (scale or 1), 6)) == sign).all()
    applies, title = verify(solution).structure.applies, ax.get_legend().get_title().get_text()
    assert bool(tails(ax)) <= applies
    assert ("does not apply" in title) == (not applies)


@pytest.mark.parametrize("figure", [plot.reliability, plot.price])
def test_three_intervals(figure, case, ax, drawn):
    structure = verify(case("three intervals")).structure
    figure(case("three intervals"), ax)
    low, high = tails(ax)["Under-predicts"], tails(ax)["Over-predicts"]
    assert_allclose([*low, *high], [0, structure.q_low, structure.q_high, 1])
    under, calibrated, over = (drawn(kind)[:, 0] for kind in KINDS)
    assert under.max() <= low[1] < calibrated.min() < high[0] <= over.min()


def test_an_empty_interval_has_no_band_and_no_name(case, ax):
    plot.reliability(case("judge"), ax)
    assert tails(ax) == {"Over-predicts": (0, 1)}
    assert not any("low" in word for word in words(ax))
    assert "Under-predicts" not in [text.get_text() for text in ax.get_legend().get_texts()]


def test_a_tail_goes_on_past_the_view(case, ax):
    plot.reliability(case("one state"), ax)
    assert np.ptp(ax.get_xlim()) < 0.3
    assert_allclose(list(tails(ax).values()), [(0.3, 1)])


@pytest.mark.parametrize("figure", [plot.reliability, plot.price])
@pytest.mark.parametrize("threshold", [0.25, 0])
def test_a_calibrated_predictor_has_no_tails_and_no_error(figure, threshold, ax):
    judge = persuade.Utilities.from_thresholds([threshold, 0.5], [0, 1, 2])
    figure(persuade.solve({0: 0.7, 1: 0.3}, judge, 0), ax)
    legend = ax.get_legend()
    assert not tails(ax)
    assert not any("predicts" in text.get_text() for text in legend.get_texts())
    assert legend.get_title().get_text() in ("ECE 0", "")


def test_a_payoff_that_a_cap_makes_flat_is_not_magnified(ax):
    judge = persuade.Utilities([[1, 0], [0, 1]], [0, 1])
    capped = persuade.solve({0: 0.7, 1: 0.3}, judge, 0.05, max_action_rates={"1": 0.1}, decimals=2)
    assert np.ptp(plot.price(capped, ax).get_ylim()) > 0.1


def test_a_steep_price_keeps_its_tail(case, ax):
    assert tails(plot.reliability(case("tiny"), ax))["Over-predicts"][0] == pytest.approx(
        1e-9, abs=1e-15
    )


def test_marker_areas_follow_the_masses(case, ax):
    plot.reliability(case("judge"), ax)
    areas = {c.get_label(): c.get_sizes()[0] for c in ax.collections if c.get_label() in KINDS}
    assert areas["Calibrated"] / areas["Over-predicts"] == pytest.approx(3 / 7)


def test_a_bare_predictor_gets_no_intervals(ax, drawn):
    plot.reliability(Predictor.from_kernel([0, 1], [0, 1], [[0, 1], [1, 0]]), ax)
    assert drawn("Under-predicts").tolist() == [[0, 1]]
    assert drawn("Over-predicts").tolist() == [[1, 0]]
    assert not ax.patches


def test_rare_outcomes_fill_the_axes(case, ax):
    assert 0.002 < plot.rule(case("rare"), ax).get_xlim()[1] < 0.01


def test_a_far_light_prediction_is_left_out_and_owned_up_to(ax):
    prior = {0.001: 1, 0.002: 1, 0.9: 2e-4}
    plot.reliability(Predictor.from_kernel(prior, list(prior), np.eye(3)), ax)
    assert ax.get_xlim()[1] < 0.003
    assert "0.01% of cases are out of view" in ax.get_xlabel()


def test_the_price_is_convex_above_the_payoff_and_touches_the_support(solution, ax, drawn):
    plot.price(solution, ax, verification=(check := verify(solution)))
    knots, prices = drawn("Price").T
    slack = 1e-6 * solution.certificate.scale
    shares = np.diff(knots)[:-1] / (knots[2:] - knots[:-2])
    assert (prices[1:-1] <= prices[:-2] + shares * (prices[2:] - prices[:-2]) + slack).all()

    q, payoffs = np.concatenate([drawn("Payoff"), drawn("Payoff at a point")]).T
    priced = (knots[0] <= q) & (q <= knots[-1])
    assert (payoffs <= np.interp(q, knots, prices) + slack)[priced].all()

    support = {kind: drawn(kind, ["collections"]) for kind in KINDS}
    every = np.concatenate(list(support.values()))
    assert sorted(every[:, 0]) == solution.predictor.predictions.tolist()
    assert inside(ax, every)
    touching = every if check.structure.applies else support["Calibrated"]
    assert_allclose(np.interp(touching[:, 0], knots, prices), touching[:, 1], atol=slack)


@pytest.mark.parametrize("name", ["norm 2", "rails", "outcomes"])
def test_the_rise_from_the_price_pays_for_the_error(name, case, ax, drawn):
    solution = case(name)
    plot.price(solution, ax)
    lines = [line for line in ax.lines if line.get_color() in ("#0072B2", "#D55E00")]
    assert len(lines) == 2
    for line in lines:
        (truth, foot), (q, payoff) = line.get_xydata()[:2]
        cost = solution.certificate.alpha * abs(q - truth) ** solution.problem.norm
        assert payoff - foot == pytest.approx(cost, abs=1e-4)


def test_the_judges_payoff_and_price(case, ax, drawn):
    plot.price(case("judge"), ax)
    assert drawn("Payoff").tolist() == [[0, 0], [0.5, 0], [0.5, 1], [1, 1]]
    assert_allclose(drawn("Price")[:, 1], 2 * drawn("Price")[:, 0], atol=1e-9)
    assert_allclose(drawn("True probability"), [[3 / 7, 6 / 7]])


def test_only_allowed_predictions_have_a_payoff(case, ax, drawn):
    plot.price(case("decimals"), ax)
    assert not len(drawn("Payoff"))
    assert_allclose(drawn("Payoff at a point")[:, 0], [0, 0.1, 0.2, 0.3, 0.5, 0.7, 0.8, 0.9, 1])


def test_a_ruinous_action_does_not_set_the_scale(case, ax):
    assert -1 < plot.price(case("ruin"), ax).get_ylim()[0] < 0


def test_the_area_of_chi_is_the_ece(solution, ax, drawn):
    plot.miscalibration(solution, ax)
    chi = solution.miscalibration
    for label, values in (
        ("True probability", chi.true_probabilities),
        ("Prediction", chi.predictions),
    ):
        feet, heads = drawn(label)[::2], drawn(label)[1::2]
        assert feet[:, 0].tolist() == heads[:, 0].tolist() == values.tolist()
        assert_allclose(heads[:, 1] - feet[:, 1], chi.masses, atol=1e-15)
    slabs = [(KINDS[bars.get_label()], slab) for bars in ax.containers for slab in bars]
    area = sum(sign * slab.get_width() * slab.get_height() for sign, slab in slabs)
    assert area == pytest.approx(solution.predictor.ece(), abs=1e-7 * chi.predictions.max())


def test_an_arrow_runs_from_the_truth_to_the_prediction(case, ax):
    (arrow,) = (t for t in plot.miscalibration(case("judge"), ax).texts if t.arrow_patch)
    assert_allclose([arrow.xyann, arrow.xy], [[3 / 7, 0.65], [0.5, 0.65]], rtol=MOVE)


def test_the_rule_is_the_predictors_kernel(solution, ax, drawn):
    plot.rule(solution, ax)
    predictor, prior = solution.predictor, solution.problem.prior
    ends = np.concatenate([drawn(kind, ["lines"]) for kind in KINDS])
    starts, stops, heights = ends[::2, 0], ends[1::2, 0], ends[::2, 1]
    cases = np.linspace(400, 800, 200) if predictor.takes_scores else prior.states[::-1][::3]
    cases = cases[prior.probabilities(cases) < ax.get_xlim()[1]]
    for p, chances in zip(prior.probabilities(cases), predictor.kernel(cases), strict=True):
        assert set(heights[(starts <= p) & (p <= stops)]) == set(predictor.predictions[chances > 0])


def test_a_lottery_shows_its_chances(case, ax):
    plot.rule(case("judge"), ax)
    placed = {text.get_text(): text.xy for text in ax.texts}
    assert_allclose([placed["43%"], placed["57%"]], [[0, 0], [0, 0.5]], rtol=MOVE, atol=1e-9)
    (stems,) = (c for c in ax.collections if c.get_label() == "Prior")
    (_, (x0, height0)), (_, (x1, height1)) = stems.get_segments()
    assert (x0, x1, height1 / height0) == pytest.approx((0, 1, 3 / 7))


def test_options_on_both_sides_of_a_tie_have_one_chance(ax):
    worst = persuade.worst_case([0.2, 0.4, 0.8], 0.5, 0.02, min_resolution=0.8)
    chances = [word for word in words(plot.rule(worst, ax)) if "%" in word]
    assert sum(float(chance[:-1]) for chance in chances) == 200


def test_a_lottery_shows_at_an_atom_but_not_at_one_state_in_thousands(case, ax):
    assert sum("%" in word for word in words(plot.rule(case("mixture"), ax))) == 2
    ax.clear()
    assert not any("%" in word for word in words(plot.rule(case("many states"), ax)))


def test_the_histogram_is_the_prior(case, ax):
    (histogram,) = plot.rule(case("continuous"), ax).patches
    heights, edges, _ = histogram.get_data()
    assert_allclose(heights / heights.sum(), np.diff(stats.beta(2, 2).cdf(edges)), atol=1e-5)


def test_the_histogram_counts_states_at_both_ends(ax):
    solution = solve(np.linspace(0, 1, 61), Utilities.from_thresholds([0.7], [0, 1]), 0)
    heights = plot.rule(solution, ax).patches[0].get_data().values
    assert heights.sum() / heights[0] == pytest.approx(61)


def test_the_top_axis_gives_scores_at_which_the_rule_changes(case, ax):
    predictor = case("scores").predictor
    (top,) = plot.rule(case("scores"), ax).child_axes
    scores = np.array([float(label.get_text()) for label in top.get_xticklabels()])
    assert len(scores) >= 2
    assert (predictor.kernel(scores - 0.5) != predictor.kernel(scores + 0.5)).any(axis=1).all()


def test_both_actions_at_a_tie_are_named(case, ax):
    ax.figure.set_layout_engine("constrained")
    _, first, second = plot.rule(case("outcomes"), ax).texts
    ax.figure.draw_without_rendering()
    assert {first.get_text(), second.get_text()} == {"action 0", "action 1"}
    assert not first.get_window_extent().overlaps(second.get_window_extent())


def test_a_bare_rule_shows_its_last_interval(case, ax, drawn):
    plot.rule(case("judge").predictor, ax)
    assert drawn("Over-predicts", ["lines"])[:, 0].max() > 0.6
