"""The two-step view shows the solution's own F and predictions, and loses no mass on the way."""

import numpy as np
import pytest
from matplotlib.figure import Figure
from scipy import stats

from persuade import Cases, IndirectUtility, PersuadeError, plot, solve
from tests.case_examples import LENDER, example, loans
from tests.plot.conftest import THREE, _scored


def pieces(ax, label):
    """Return the ends of the lines that have a label, as (line, end, coordinate)."""
    return np.concatenate([c.get_segments() for c in ax.collections if c.get_label() == label])


def stems(ax, label):
    """Return the places of some stems, and their heights as shares of the total."""
    lines = pieces(ax, label)
    heights = lines[:, 1, 1] - lines[:, 0, 1]
    return lines[:, 0, 0], heights / heights.sum()


def test_the_judge_has_the_closed_form(case, ax):
    plot.two_step(case("judge"), ax)
    assert np.allclose(stems(ax, "F"), [[0, 3 / 7], [0.3, 0.7]])
    assert np.allclose(stems(ax, "Predictions"), [[0, 0.5], [0.3, 0.7]])
    places, masses = stems(ax, "Prior")
    assert np.allclose([places[masses > 0], masses[masses > 0]], [[0, 0, 1], [0.3, 0.4, 0.3]])
    assert np.allclose(pieces(ax, "Pooling")[:, :, 0], [[0, 0], [0, 3 / 7], [1, 3 / 7]])


def test_the_first_step_keeps_the_mean_and_the_second_spends_the_ece(solution, ax):
    assert plot.two_step(solution, ax) is ax
    (truths, masses), (predictions, same) = stems(ax, "F"), stems(ax, "Predictions")
    assert np.allclose(masses, same)
    assert masses @ truths == pytest.approx(solution.problem.prior.mean, rel=1e-9)
    assert masses @ np.abs(predictions - truths) == pytest.approx(solution.predictor.ece(), 1e-6)


def test_a_monotone_rule_that_cuts_a_state_pools_it_into_both_sides(ax):
    solution = solve(_scored(), THREE, 0.03, monotone=True)
    assert not np.isin(solution.predictor.rule.edges, solution.problem.prior.score_edges).all()
    lines = pieces(plot.two_step(solution, ax), "Pooling")[:, :, 0]
    assert set(lines[:, 0]) == set(solution.problem.prior.states)
    assert len(lines) > len(solution.problem.prior.states)
    assert (np.diff(lines, axis=0) >= 0).all()


def test_a_run_that_reveals_is_binned_and_the_pool_is_not(ax):
    solution = solve(stats.beta(2, 3), IndirectUtility(stats.beta(6, 4).cdf), 0.02, tol=1e-5)
    predictor, (places, masses) = solution.predictor, stems(plot.two_step(solution, ax), "F")
    assert len(places) < 40 < len(predictor.masses)
    assert places[masses.argmax()] == pytest.approx(predictor.true_probabilities[-1])
    assert [text.get_text() for text in ax.texts][:-2] == [f"{predictor.masses[-1]:.0%}"]


@pytest.mark.parametrize(
    "name", ["stakes and groups", "blind", "monotone", "two columns", "one case", "three"]
)
def test_cases_are_drawn_with_two_outcomes_and_refused_with_more(name, ax):
    solution = example(name)
    if solution.problem.cases.outcome_count > 2:
        with pytest.raises(PersuadeError, match="needs two outcomes"):
            plot.two_step(solution, ax)
        return
    for group in list(solution.groups)[:1] or [None]:
        plot.two_step(solution, ax, group=group)
        (truths, masses), (predictions, _) = stems(ax, "F"), stems(ax, "Predictions")
        error = solution.ece if group is None else solution.group_ece[group]
        if solution.problem.norm == 1:
            assert masses @ np.abs(predictions - truths) == pytest.approx(error, abs=1e-9)
        # Each colour of the histogram holds the mass of that colour's stems.
        bars = [patch.get_data() for patch in ax.patches]
        areas = np.array([(values - baseline).sum() for values, _, baseline in bars])
        signs = np.sign((predictions - truths).round(6))
        assert np.allclose(areas / areas.sum(), [masses @ (signs == sign) for sign in (-1, 0, 1)])


@pytest.mark.integration
def test_cases_in_partitions_give_the_same_prior():
    da, held = pytest.importorskip("dask.array"), loans(200, names=())
    columns = (da.from_array(np.array(x), 80) for x in (held.probabilities, held.stakes))
    histograms = []
    for cases in held, Cases(next(columns), stakes=next(columns)):
        ax = plot.two_step(solve(cases, LENDER, 0.02), Figure().add_subplot())
        histograms.append([patch.get_data().values for patch in ax.patches])
    assert np.allclose(*histograms, atol=1e-6)
