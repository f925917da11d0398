import json

import numpy as np
import pytest
from matplotlib.figure import Figure
from scipy.stats import binom

from persuade import PersuadeError, Population, Utilities, audit, metrics, plot
from persuade.stats import null


def calibrated(rows, seed=0):
    rng = np.random.default_rng(seed)
    truths = rng.random(rows)
    return rng.random(rows) < truths, truths


def test_the_figures_are_those_of_the_metrics():
    outcomes, truths = calibrated(300)
    forecasts = (truths**2).round(2)
    result = audit(outcomes, forecasts, bins=7, simulations=19)
    assert result.brier == pytest.approx(np.mean((forecasts - outcomes) ** 2))
    assert result.decomposition == metrics.corp(outcomes, forecasts)
    assert result.ece == metrics.ece(outcomes, forecasts)
    assert result.binned_ece == metrics.ece(outcomes, forecasts, bins=7)
    assert result.cutoff == metrics.cutoff_error(outcomes, forecasts)
    assert result.regret.worst == result.curves.regret.max() > 0
    assert json.loads(json.dumps(result.to_dict(), allow_nan=False))["brier"] == result.brier


def test_baselines_match_the_binomial():
    result = audit([1] * 40 + [0] * 60, [0.3] * 100, simulations=1999)
    ece, counts = result.comparisons["ece"], np.arange(101)
    chances = binom.pmf(counts, 100, 0.3)
    assert ece.typical == pytest.approx(chances @ np.abs(counts - 30) / 100, rel=0.05)
    assert ece.p_value == pytest.approx(chances[np.abs(counts - 30) >= 10].sum(), abs=0.012)
    assert ece.limit == pytest.approx(0.09)
    assert result.comparisons["brier"].typical == pytest.approx(0.21, rel=0.01)


def test_a_perfect_forecaster_fails_a_binned_002_but_not_the_audit():
    result = audit(*calibrated(1000))
    assert result.comparisons["binned_ece"].typical > 0.03
    assert not result.miscalibrated
    assert not result.ranges
    assert "No miscalibration of the forecasts was found" in str(result)


@pytest.mark.parametrize("pooled", [False, True])
def test_false_alarms_are_as_rare_as_promised(pooled, monkeypatch):
    if pooled:
        monkeypatch.setattr(null, "MAX_ENTRIES", 16)
    alarms = [
        audit(*calibrated(60, seed), 0.4, confidence=0.8, simulations=4, rng=1000 + seed)
        for seed in range(100)
    ]
    assert (
        binom.ppf(0.005, 100, 0.2)
        <= sum(x.miscalibrated for x in alarms)
        <= binom.isf(0.005, 100, 0.2)
    )


def test_pooling_many_forecasts_keeps_the_baselines(monkeypatch):
    outcomes, forecasts = calibrated(6000)
    exact = audit(outcomes, forecasts, 0.4, simulations=199).comparisons
    monkeypatch.setattr(null, "MAX_ENTRIES", 2000)
    for name, pooled in audit(outcomes, forecasts, 0.4, simulations=199).comparisons.items():
        # A score is a test statistic, and is taken on the runs. The errors are exact.
        tolerance = 1e-4 if name.endswith("_score") else 0
        assert pooled.observed == pytest.approx(exact[name].observed, rel=tolerance, abs=0)
        assert pooled.typical == pytest.approx(exact[name].typical, rel=0.15), name


@pytest.mark.parametrize("agent", [None, 0.45])
def test_error_hidden_in_one_bin_is_exposed(agent):
    outcomes, forecasts = calibrated(2000)
    outcomes = np.append(outcomes, np.repeat([1, 0, 1, 0], [45, 5, 2, 48]))
    forecasts = np.append(forecasts, np.repeat([0.44, 0.49], 50))
    result = audit(outcomes, forecasts, agent, simulations=99)
    assert result.comparisons["binned_ece"].p_value > 0.05
    assert result.miscalibrated
    under, over = result.ranges
    assert 0.4 < under.low <= 0.44 <= under.high < over.low <= 0.49 <= over.high < 0.55
    assert under.forecast < under.frequency
    assert over.forecast > over.frequency
    assert "The ECE in 10 bins does not show this." in str(result)


def test_a_range_is_not_stretched_over_a_lucky_neighbour():
    forecasts = np.repeat([0.1, 0.4, 0.9], [10, 1000, 1000])
    outcomes = np.repeat([1, 0, 1, 0, 1, 0], [2, 8, 600, 400, 900, 100])
    (found,) = audit(outcomes, forecasts, simulations=99).ranges
    assert (found.low, found.high, found.frequency) == (0.4, 0.4, 0.6)


def test_the_agents_figures_match_a_replay():
    outcomes, truths = calibrated(400)
    forecasts, y = truths**3, outcomes.astype(int)
    payoffs = np.array([[3, -4], [-6, 5], [1, 1], [0, 0], [1, 1]])

    def value(beliefs, payoffs=payoffs):
        return payoffs[(np.column_stack([1 - beliefs, beliefs]) @ payoffs.T).argmax(1), y].mean()

    from sklearn.isotonic import IsotonicRegression

    agent = audit(outcomes, forecasts, payoffs, simulations=19).agent
    assert agent.value == pytest.approx(value(forecasts))
    assert agent.uninformed_value == pytest.approx(value(np.full(400, y.mean())))
    fitted = IsotonicRegression().fit_transform(forecasts, y)
    assert agent.regret == pytest.approx(value(fitted) - value(forecasts))
    assert agent.ece == pytest.approx(metrics.ece(y, forecasts, [0, 2 / 7, 7 / 11, 1]))
    crowd = Population([Utilities(payoffs, [0] * 5), Utilities(np.eye(2), [0, 0])], [1, 3])
    expected = (value(forecasts) + 3 * value(forecasts, np.eye(2))) / 4
    assert audit(y, forecasts, crowd, simulations=19).agent.value == pytest.approx(expected)


def test_a_report_is_reproducible_unless_asked():
    def report(**options):
        return audit(*calibrated(100), simulations=19, **options).to_dict()

    assert report() == report() != report(rng=1)


@pytest.mark.parametrize(
    ("outcomes", "forecasts", "miscalibrated", "words"),
    [
        ([1], [0.3], False, "on 1 row"),
        ([0, 1], [0, 1], False, "too few rows to tell"),
        ([0] * 9 + [1], [0] * 10, True, "exactly 0 or 1 was wrong in 1 of"),
        ([1] * 30, [0.5] * 30, True, "equals one of the agent's thresholds in 30"),
    ],
)
def test_degenerate_samples(outcomes, forecasts, miscalibrated, words):
    result = audit(outcomes, forecasts, 0.5, simulations=39)
    assert result.miscalibrated == miscalibrated
    assert words in str(result)
    assert plot.audit(result, Figure().add_subplot()).get_legend()


def test_real_forecasts(binary_data):
    rain = binary_data("niamey")
    result = audit(rain.outcome, rain.EMOS, simulations=99)
    assert (round(result.brier, 3), round(result.decomposition.miscalibration, 4)) == (
        0.232,
        0.0183,
    )
    assert not result.miscalibrated
    games = binary_data("nba")
    ranges = audit(games.outcome, games.forecast, simulations=99).ranges
    assert sum(found.mass for found in ranges if found.forecast > found.frequency) > 0.6


def test_the_figure_shows_the_audits_numbers():
    outcomes, truths = calibrated(20_000)
    result = audit(outcomes & (np.arange(20_000) % 50 == 0), truths / 100, 0.004, simulations=19)
    ax = plot.audit(result, Figure().add_subplot())
    panel = ax.figure.axes[1]
    assert np.array_equal(ax.lines[0].get_ydata(), result.curves.frequency)
    assert panel.lines[0].get_ydata().max() == result.regret.worst
    assert panel.lines[1].get_xdata()[0] == 0.004
    assert ax.get_ylim()[1] < 0.2
    with pytest.raises(PersuadeError, match="result must be of type Audit"):
        plot.audit(outcomes)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"forecasts": [0.2, 1.3]}, r"forecasts\[1\] is 1.3"),
        ({"outcomes": [0.2, 0.7], "forecasts": [0, 1]}, r"outcomes\[0\] is 0.2"),
        ({"agent": "treat"}, "agent must be"),
        ({"bins": 0}, "bins must be"),
        ({"confidence": 95}, "confidence must be"),
        ({"confidence": 0.999}, "simulations must be at least 999"),
        ({"simulations": 10**9}, "simulations must be"),
    ],
)
def test_bad_input(arguments, message):
    with pytest.raises(PersuadeError, match=message):
        audit(**{"outcomes": [0, 1], "forecasts": [0.2, 0.7], **arguments})


@pytest.mark.parametrize("threshold", [0.3, 0.7])  # float32 rounds one up and one down
@pytest.mark.parametrize("pooled", [False, True])
def test_float32_forecasts_on_a_threshold_are_ties(threshold, pooled, monkeypatch):
    if pooled:
        monkeypatch.setattr(null, "MAX_ENTRIES", 4)
    rng = np.random.default_rng(0)
    forecasts = rng.integers(1, 10, 2000) / 10
    outcomes = rng.random(2000) < np.where(forecasts == threshold, 0.5, forecasts)
    double, single = (
        audit(outcomes, q, threshold, simulations=199) for q in (forecasts, np.float32(forecasts))
    )
    assert single.notes == double.notes != ()
    assert single.agent.value == pytest.approx(double.agent.value)
    for name, figure in double.comparisons.items():
        assert single.comparisons[name].observed == pytest.approx(figure.observed, rel=1e-5)
        assert single.comparisons[name].typical == pytest.approx(figure.typical, rel=0.2)


def test_the_user_chooses_the_rule_for_ties_and_sees_what_it_changes():
    forecasts = np.repeat([0.1, 0.2, 0.6], 100)
    outcomes = np.concatenate([np.arange(100) < positives for positives in (5, 30, 60)])
    acting = {"act": forecasts >= 0.2, "pass": forecasts > 0.2, "worse": forecasts > 0.2}
    for ties, acts in acting.items():
        result = audit(outcomes, forecasts, 0.2, ties=ties, simulations=19)
        agent = result.agent
        assert agent.value == pytest.approx(np.mean(acts * (outcomes - 0.2)))
        assert agent.value + agent.regret == pytest.approx(0.5 / 3)
        assert agent.regret == pytest.approx(result.regret(0.2))
        assert (agent.ties, agent.tied_rows) == (ties, 100)
        assert "0.1667 a row with ties set to 'act', and 0.1333 with 'pass'" in str(result)
        assert agent.ece == pytest.approx(0.05 / 3 if ties == "pass" else 0.05)
    with pytest.raises(PersuadeError, match="ties must be one of"):
        audit(outcomes, forecasts, ties="above")


def test_the_value_after_recalibration_is_called_a_ceiling():
    result = audit(*calibrated(300), 0.4, simulations=19)
    ceiling = result.agent.value + result.agent.regret
    assert f"give {ceiling:.4g}. That is in sample" in str(result)
    assert "takes the rows as independent" in str(result)


def test_a_narrow_range_is_not_shown_as_one_forecast():
    forecasts = np.tile([0.5001, 0.5002, 0.5003], 10)
    assert "Forecasts from 0.5001 to 0.5003" in str(audit([1] * 30, forecasts, simulations=199))


def test_rounding_error_is_shown_as_0():
    result = audit([1] * 3 + [0] * 7, [0.1 + 0.2] * 10, simulations=19)
    assert result.ece > 0
    assert "e-" not in str(result)


def test_the_legend_names_no_threshold_that_is_out_of_sight():
    result = audit([0, 1] * 20, [0.6, 0.7] * 20, 0.1, simulations=19)
    legend = plot.audit(result, Figure().add_subplot()).get_legend()
    assert "Agent's threshold" not in [text.get_text() for text in legend.get_texts()]


def test_many_forecasts_near_a_half_get_the_ece_limit_of_the_normal_law():
    """Each row adds q or 1 - q, so the spread is tiny, and nothing like that of a count."""
    forecasts = np.linspace(0.499, 0.501, 20_000)
    ece = audit(np.arange(20_000) % 2, forecasts, simulations=99).comparisons["ece"]
    spread = np.sqrt(np.sum(forecasts * (1 - forecasts) * (1 - 2 * forecasts) ** 2)) / 20_000
    assert (ece.limit - ece.typical) / spread == pytest.approx(1.645, abs=0.5)
