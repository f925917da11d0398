import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import persuade
from persuade import PersuadeError, bridge, regression
from persuade.model.predictor import Predictor
from persuade.regression import Costs, Gaussian
from tests.case_examples import EXAMPLES, example

EVEN = Costs(false_positive=1, false_negative=1)


def random_predictor(rng):
    """A random prior and kernel. Predictions of exactly 0 and 1 are common."""
    states = np.sort(rng.random(4))
    predictions = rng.uniform(-0.2, 1.2, rng.integers(1, 7)).clip(0, 1)
    kernel = rng.dirichlet(np.ones(len(predictions)), 4)
    return states, Predictor.from_kernel(states, predictions, kernel)


def simulate(rows, seed):
    rng = np.random.default_rng(seed)
    forecast = Gaussian(rng.normal(size=rows), rng.uniform(0.5, 1, rows))
    return forecast, rng.normal(forecast.mean, forecast.std)


def test_the_inverted_predictor_by_hand():
    # Every level is 0 or 1, so each side of a split is 1/2 from uniform, and both are 1/4.
    result = bridge.score(Predictor.from_kernel([0, 1], [0, 1], [[0, 1], [1, 0]]))
    assert_allclose(list(vars(result).values()), [1, 0.25, 1, 5, 5])
    assert "regression ECE" in repr(result)


def test_opposite_errors_cancel_in_regression_ece_but_not_in_tce():
    result = bridge.score(Predictor.from_kernel([0.3, 0.7], [0.45, 0.55], np.eye(2)), alphas=0.5)
    assert result.ece == pytest.approx(0.15)
    assert result.tce == pytest.approx(0.15)
    assert result.regression_ece < 0.01


def test_one_prediction_has_no_split():
    result = bridge.score(Predictor.from_kernel([0.2], [0.5], [[1]]))
    assert result.tce == result.regression_ece == pytest.approx(0.15)


@pytest.mark.parametrize("seed", range(6))
def test_closed_forms_match_sampling(seed):
    rng = np.random.default_rng(seed)
    states, predictor = random_predictor(rng)
    x = rng.choice(states, 60_000)
    y, q = rng.random(len(x)) < x, predictor.predict(x, rng=rng)
    # Uniform on [0, 1) with probability 1 - q, and on [1, 2) with q: this draws the PIT itself.
    labels = y + rng.random(len(x))
    forecast = bridge.lift(regression.Quantiles([[0, 2]], [0, 1])[np.zeros(len(x), int)], 1, q)
    sampled = [
        persuade.metrics.ece(y, q),
        regression.ece(labels, forecast),
        regression.tce(labels, forecast, thresholds=1) if np.ptp(q) > 0.1 else np.nan,
        regression.reliability_gap(labels, forecast, thresholds=1),
        regression.decision_loss(labels, forecast, thresholds=1),
    ]
    for result in bridge.score(predictor), bridge.score(predictor, x, y):
        errors = np.abs(np.array(list(vars(result).values())) - sampled)
        assert not np.any(errors > [0.006, 0.004, 0.008, 0.04, 0.04])  # three standard errors


def test_regression_ece_matches_quadrature():
    c = (np.arange(50_000) + 0.5)[:, None] / 50_000
    for seed in range(20):
        _, predictor = random_predictor(np.random.default_rng(seed))
        p, mu = 1 - predictor.predictions, predictor.true_probabilities
        with np.errstate(divide="ignore"):
            share = (1 - mu) * (c / p).clip(0, 1) + mu * ((c - p) / (1 - p)).clip(0, 1)
        expected = np.abs(share @ predictor.masses - c[:, 0]).mean()
        assert bridge.score(predictor).regression_ece == pytest.approx(expected, abs=1e-7)


def test_the_two_bounds():
    rng = np.random.default_rng(0)
    for _ in range(200):
        (_, predictor), c = random_predictor(rng), rng.random()
        costs = Costs(false_positive=10 * (1 - c), false_negative=10 * c)
        result = bridge.score(predictor, costs=costs, alphas=rng.random())
        assert result.ece == pytest.approx(predictor.ece())
        assert result.regression_ece <= result.ece / 2 + 1e-15
        assert result.reliability_gap <= 10 * max(c, 1 - c) * result.ece + 1e-14
        if len(set(np.sign(predictor.predictions - predictor.true_probabilities))) == 1:
            assert result.regression_ece == pytest.approx(result.ece / 2)


def test_held_out_rows_count_towards_every_prediction():
    predictor = Predictor.from_kernel([0, 1], [0, 0.6], [[0.5, 0.5], [0, 1]])
    x = np.repeat([0, 1], 100)
    exact, held_out = bridge.score(predictor), bridge.score(predictor, x, x)
    assert_allclose(list(vars(held_out).values()), list(vars(exact).values()))
    assert bridge.score(predictor, x, 1 - x).ece == pytest.approx(0.25 + 0.75 * (0.6 - 1 / 3))
    assert bridge.score(predictor, x[100:].clip(1), x[100:]).ece == pytest.approx(0.4)


def test_lift_rescales_each_side():
    forecast, _ = simulate(50, 1)
    q, p = np.linspace(0, 1, 50), forecast.cdf(0.2)
    lifted = bridge.lift(forecast, 0.2, q)
    assert_allclose(lifted.cdf(-0.4), (1 - q) * forecast.cdf(-0.4) / p)
    assert_allclose(1 - lifted.cdf(0.9), q * (1 - forecast.cdf(0.9)) / (1 - p), atol=1e-12)
    assert_allclose(bridge.exceedance(lifted, 0.2), q, atol=1e-15)
    assert_allclose(lifted.cdf(lifted.quantile(0.37)), 0.37)
    unchanged = bridge.lift(forecast, 0.2, bridge.exceedance(forecast, 0.2))
    assert_allclose(unchanged.quantile([[0.1], [0.9]]), forecast.quantile([[0.1], [0.9]]))


def test_lift_of_a_forecast_with_nothing_on_one_side():
    lifted = bridge.lift(Gaussian([-100, 100], 1), 0, [0.3, 0.3])
    assert_allclose(bridge.exceedance(lifted, 0), 0.3)
    expected = [[0, 0], [0.7, 0], [1, 0.7], [1, 1]]
    assert_allclose(lifted.cdf([[-200], [-1e-9], [0], [200]]), expected)
    assert_allclose(lifted.quantile([[0.35], [0.85]]), [[-100, 0], [0, 100]], atol=1e-9)


def test_a_point_mass_at_the_threshold_reaches_it():
    counts = stats.poisson([1, 3])
    assert_allclose(bridge.exceedance(counts, 2), counts.sf(1))
    assert_allclose(bridge.lift(counts, 2, [0.4, 0.4]).cdf(1), 0.6)


@pytest.mark.parametrize("principal", [(0, 1), (1, 0)])
@pytest.mark.parametrize("eps", [0, 0.03])
@pytest.mark.parametrize("miss", [1e-3, 0.3, 1, 7, 1e3])
def test_the_decision_maker_does_what_the_solver_expects(principal, eps, miss):
    """Most of the mass sits on the agent's threshold, where both worlds must break ties alike."""
    forecast, y = simulate(1500, 2)
    costs = Costs(false_positive=1.1, false_negative=miss, true_negative=0.1)
    options = {"threshold": 0.4, "costs": costs, "eps": eps, "principal": principal}
    persuasion = bridge.solve(forecast, y, **options)
    solution, scores = persuasion.solution, bridge.exceedance(forecast, 0.4)
    for result in (
        bridge.score(solution, costs=costs),
        bridge.score(solution, scores, y >= 0.4, costs=costs),
    ):
        assert result.decision_loss == pytest.approx(-solution.agent_value)
        assert result.ece <= eps + 2e-7
    predictor = solution.predictor
    signals = np.searchsorted(predictor.predictions, predictor.predict(scores, rng=0))
    acts = (np.array(predictor.actions) == "act")[signals]
    expected = np.where(y >= 0.4, np.where(acts, 0, miss), np.where(acts, 1.1, 0.1)).mean()
    published = persuasion.transform(forecast, rng=0)
    loss = regression.decision_loss(y, published, thresholds=0.4, costs=costs)
    assert loss == pytest.approx(expected)


def test_published_forecasts_are_scored_and_recalibrated_like_any_other():
    (forecast, y), (new, new_y) = simulate(8000, 3), simulate(20_000, 4)
    persuasion = bridge.solve(forecast, y, threshold=1, costs=EVEN, eps=0.05)
    assert "y >= 1" in repr(persuasion)
    published = persuasion.transform(new, rng=0)
    assert_array_equal(published.cdf(0), persuasion.transform(new, rng=0).cdf(0))
    expected = bridge.score(persuasion.solution, bridge.exceedance(new, 1), new_y >= 1, costs=EVEN)
    loss = regression.decision_loss(new_y, published, thresholds=1, costs=EVEN)
    assert loss == pytest.approx(expected.decision_loss, abs=0.005)
    recalibrator = regression.ThresholdRecalibrator(thresholds=1)
    mended = recalibrator.fit(persuasion.transform(forecast, rng=1), y).transform(published)
    assert regression.decision_loss(new_y, mended, thresholds=1, costs=EVEN) < loss - 0.05


def test_bad_input_names_its_cause():
    forecast, y = simulate(60, 5)
    predictor = Predictor.from_kernel([0, 1], [0.5], [[1], [1]])
    x, free = np.ones(60), Costs(false_positive=0, false_negative=1)
    for call, cause in [
        (lambda: bridge.score(forecast), "Solution or a Predictor"),
        (lambda: bridge.score(predictor, x), "both scores and outcomes"),
        (lambda: bridge.score(predictor, x, y), "outcomes must be 0 or 1"),
        (lambda: bridge.score(predictor, y, x), r"scores must be in \[0, 1\]"),
        (lambda: bridge.score(predictor, x, x[1:]), "lengths must match"),
        (lambda: bridge.score(predictor, x[:9], x[:9]), "too few rows"),
        (lambda: bridge.lift(forecast, 0, x[1:]), "forecast has 60, predictions has 59"),
        (lambda: bridge.lift(forecast, np.nan, x), "threshold must be finite"),
        (lambda: bridge.solve(forecast, y, threshold=9, costs=EVEN, eps=0), "on both sides"),
        (lambda: bridge.solve(forecast, y, threshold=0, costs=Costs.paper(), eps=0), "one agent"),
        (lambda: bridge.solve(forecast, y, threshold=0, costs=free, eps=0), "acts whatever"),
        (lambda: bridge.score(predictor, forecast, x), "got a forecast"),
    ]:
        with pytest.raises(PersuadeError, match=cause):
            call()


def test_the_result_of_solve_can_be_scored():
    mean, noise = np.random.default_rng(0).normal(size=(2, 500))
    persuasion = bridge.solve(Gaussian(mean, 1), mean + noise, threshold=1, costs=EVEN, eps=0.03)
    assert bridge.score(persuasion).ece == pytest.approx(0.03)


@pytest.mark.parametrize("mass", [0.3, 0.1 + 0.2, np.float32(0.3)])
@pytest.mark.parametrize("threshold", [0.3, 0.1 + 0.2, float(np.float32(0.3))])
def test_a_point_mass_that_misses_the_threshold_by_rounding_reaches_it(mass, threshold):
    forecast = regression.Quantiles(np.array([[0, mass, mass, 1]]), [0, 0.25, 0.75, 1])
    assert bridge.exceedance(forecast, threshold) == pytest.approx(0.75)
    lifted = bridge.lift(forecast, threshold, [0.3])
    assert bridge.exceedance(lifted, threshold) == pytest.approx(0.3)
    assert lifted.cdf(0.31) - lifted.cdf(0.29) > 0.2  # the mass is scaled with the upper side


@pytest.mark.parametrize("threshold", [0.3, 5 / 6, 0, -7])
def test_mass_lifted_below_a_threshold_stays_below_it(threshold):
    lifted = bridge.lift(Gaussian(100, 1), threshold, [0.25])
    assert bridge.exceedance(lifted, threshold) == 0.25


def test_a_prediction_on_a_rule_acts_however_it_was_rounded():
    for percent in range(1, 100):
        q = percent / 100
        costs = Costs(false_positive=percent, false_negative=100 - percent)
        on, above = (
            bridge.score(
                persuade.Predictor.from_kernel([0, 1], [0, high], [[1, 0], [0, 1]]),
                costs=costs,
                alphas=(100 - percent) / 100,
            )
            for high in (q, q + 1e-9)
        )
        assert on.to_dict() == pytest.approx(above.to_dict(), abs=1e-6)


def test_any_solution_is_scored():
    agent = persuade.Utilities.from_thresholds([0.5], [0, 1])
    x, beside = np.tile([0.0, 0, 0, 1], 15), {"groups": np.tile(["a", "b", "c"], 20)}
    plain = bridge.score(persuade.solve(x, agent, 0.05)).to_dict()
    for cases in persuade.Cases(x, **beside), persuade.Cases(np.c_[1 - x, x], np.ones(60)):
        solution = persuade.solve(cases, agent, 0.05)
        assert bridge.score(solution).to_dict() == pytest.approx(plain, abs=1e-6)
        assert bridge.score(solution, cases, x).to_dict() == pytest.approx(plain, abs=1e-6)
    beside["stakes"] = np.tile([1, 1, 10, 1], 15)
    solution = persuade.solve(persuade.Cases(x, **beside), agent, 0.05)
    assert bridge.score(solution, x, x, **beside).ece == pytest.approx(solution.ece)


def test_an_outcome_of_a_plain_prior_is_found_by_its_name():
    judge = persuade.Utilities.from_thresholds([0.5], [0, 1], outcomes=["innocent", "guilty"])
    solution = persuade.solve({0: 0.7, 1: 0.3}, judge, 0.05)
    for position, name in enumerate(judge.outcomes):
        by_name, by_position = (bridge.score(solution, outcome=x) for x in (name, position))
        assert by_name.to_dict() == by_position.to_dict()


def test_one_of_several_outcomes_is_scored_against_the_rest():
    guess = persuade.Utilities(np.eye(3), [1, 0, 0])
    solution = persuade.solve(persuade.Cases(np.eye(3), [1, 4, 5]), guess, 0.05)
    # The whole budget goes on overstating the first outcome.
    assert bridge.score(solution, outcome=0).ece == pytest.approx(0.05, abs=1e-6)
    with pytest.raises(PersuadeError, match="one of the outcomes"):
        bridge.score(solution)


@pytest.mark.parametrize("name", EXAMPLES)
def test_no_outcome_of_any_solution_has_more_error_than_the_whole(name):
    solution = example(name)
    assert bridge.score(solution, outcome=1).ece <= solution.ece + 1e-9
