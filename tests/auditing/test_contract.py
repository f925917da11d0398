import numpy as np
import pytest

from persuade import InfeasibleError, PersuadeError, Prior, Utilities, contract, worst_case

PRIOR = Prior(np.linspace(0.02, 0.98, 49))
RARE = Prior(np.geomspace(1e-3, 0.2, 30))


@pytest.mark.parametrize(
    ("prior", "agent"), [(PRIOR, 0.5), (RARE, 0.03), (PRIOR, [[0, 0], [-3, 7], [-9, 11]])]
)
@pytest.mark.parametrize("max_loss", [0.2, 0.7, 1.5])
def test_every_option_caps_the_loss_with_no_eps_to_spare(prior, agent, max_loss):
    terms = contract(prior, agent, max_loss)
    assert terms.rows == min(option.rows for option in terms.options)
    for option in terms.options:
        at, past = (
            worst_case(prior, agent, option.eps * more, min_resolution=option.min_resolution)
            for more in (1, 1.011)
        )
        assert at.loss_share <= max_loss + 1e-8 < past.loss_share


def pass_rate(terms, forecasts, masses, truths):
    rng, passed = np.random.default_rng(0), 0
    for _ in range(40):
        trials = rng.multinomial(terms.rows, masses / masses.sum())
        found = terms.check(rng.binomial(trials, truths), forecasts, trials=trials)
        assert found.doubt is None
        passed += found.ok
    return passed / 40


@pytest.mark.parametrize(("prior", "threshold", "loss"), [(PRIOR, 0.5, 0.6), (RARE, 0.03, 1)])
def test_the_audit_passes_the_truth_and_fails_each_breach(prior, threshold, loss):
    terms = contract(prior, threshold, loss)
    assert threshold in terms.edges
    assert pass_rate(terms, prior.states, prior.weights, prior.states) >= 0.95
    inflated = prior.states + terms.eps * (1 - prior.states) / (1 - prior.mean)
    assert pass_rate(terms, inflated, prior.weights, prior.states) <= 0.05
    # Calibrated, but it withholds so many cases that its resolution is only the floor.
    vague = np.append(prior.states, prior.mean)
    masses = np.append(terms.min_resolution * prior.weights, 1 - terms.min_resolution)
    assert terms.min_resolution > 0
    assert pass_rate(terms, vague, masses, vague) <= 0.05
    worst = worst_case(prior, threshold, terms.eps, min_resolution=terms.min_resolution).predictor
    assert pass_rate(terms, worst.predictions, worst.masses, worst.true_probabilities) <= 0.05


def test_a_check_says_why_it_fails():
    terms = contract([0.2, 0.8], 0.5, 0.5)
    outcomes, forecasts = np.array([0, 0, 0, 0, 1, 1, 1, 1, 1, 0]), np.repeat([0.2, 0.8], 5)
    few = terms.check(outcomes, forecasts)
    assert (few.ece, few.resolution) == pytest.approx((0, 1))
    assert few.reasons == (f"The audit needs {terms.rows:,} rows.",)
    outcomes, forecasts = np.tile(outcomes, terms.rows), np.tile(forecasts, terms.rows)
    assert terms.check(outcomes, forecasts)
    assert "ECE must measure" in str(terms.check(outcomes, 1 - forecasts))


def test_stricter_wishes_need_more_rows():
    rows = contract(PRIOR, 0.5, 0.5).rows
    assert contract(PRIOR, 0.5, 0.2).rows > rows < contract(PRIOR, 0.5, 0.5, confidence=0.99).rows


def test_the_unit_of_payoff_changes_nothing():
    agent = Utilities.from_thresholds([0.375], [0, 0]).agent
    assert contract(PRIOR, 1e9 * agent, 0.5).options == contract(PRIOR, 0.375, 0.5).options


def test_a_loss_that_needs_no_terms():
    terms = contract([0.2, 0.8], 0.5, max_loss=3)
    assert (terms.eps, terms.min_resolution) == (1, 0)


def test_refusals():
    with pytest.raises(InfeasibleError, match=r"resolution 0\.9999 it can still be"):
        contract(PRIOR, 0.5, 1e-7)
    with pytest.raises(PersuadeError, match="no forecast is worth anything"):
        contract([0.1, 0.2], 0.5, 0.5)
    with pytest.raises(PersuadeError, match="max_loss must be above 0"):
        contract(PRIOR, 0.5, 0)


@pytest.mark.parametrize(
    ("states", "counts", "threshold", "dtype"),
    [
        ([0.45, 0.55, 1], [500_000, 500_000, 2000], 0.5, np.float64),
        ([0.3, 0.7, 0.9], [10_000] * 3, 0.7, np.float32),
    ],
)
def test_the_truth_passes_with_a_state_at_1_or_on_an_edge(states, counts, threshold, dtype):
    terms = contract(Prior(states, counts), threshold, 0.5 if dtype is np.float32 else 0.3)
    events = np.multiply(states, counts).round()
    result = terms.check(events, np.array(states, dtype), trials=counts)
    assert result.ok
    assert result.resolution == pytest.approx(1, abs=1e-3)
