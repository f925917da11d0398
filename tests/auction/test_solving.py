import numpy as np
import pandas as pd
import pytest
from scipy import stats

import persuade
from examples.auction_promise import populations, trial
from persuade import PersuadeError, auction
from persuade.auction import search
from persuade.solver.highs import Master
from tests.auction_oracle import brute_force

COIN = {0: 0.5, 1: 0.5}
#: Priors and values; truth, silence and welfare; the optimum on a grid of .02 at eps 0 and its
#: bound; and that optimum at eps .05, without participation and with it.
KNOWN = [
    ([COIN] * 2, 1, (0.25, 0.5, 0.75), 0.5, 0.5, 0.55, 0.55),
    ([COIN] * 3, 1, (0.5, 0.5, 0.875), 0.72929, 0.72951, 0.80429, 0.80429),
    ([COIN] * 3, [1, 0.8, 0.5], (0.325, 0.4, 0.7625), 0.55916, 0.55940, 0.61306, 0.61306),
    ([{0: 0.2, 1: 0.8}] * 3, 1, (0.896, 0.8, 0.992), 0.98394, 0.98406, 1, 0.992),
    ([{0.1: 1, 0.3: 1}] * 3, 1, (0.2, 0.2, 0.275), 0.24575, 0.24718, 0.32075, 0.275),
]


@pytest.mark.parametrize("case", KNOWN)
def test_known_answers(case):
    priors, values, baselines, calibrated, bound, free, guarded = case
    for eps, participation, known in (
        (0, False, calibrated),
        (0.05, False, free),
        (0.05, True, guarded),
    ):
        result = auction.solve(priors, None, values, eps, participation, tol=1e-3)
        assert (result.truth, result.no_information, result.welfare) == pytest.approx(baselines)
        assert result.revenue == pytest.approx(known, rel=1e-3)
        assert result.upper_bound >= known - 5e-6  # the figures have five decimals
        assert eps or result.revenue <= bound + 5e-6
        assert persuade.verify(result, tol=1e-3)


@pytest.mark.parametrize("seed", [0, 1, 2, 5])
def test_two_bidders_give_the_closed_form(seed):
    rng = np.random.default_rng(seed)
    size = 0.002 if seed % 2 else 1
    rates, values = size * rng.random((200 if seed == 5 else 6, 2)), rng.uniform(0.5, 2, 2)
    eps = size * rng.random(2) * (seed > 0)
    exact = (values * np.minimum(1, rates.mean(axis=0) + eps)).min()
    result = auction.solve(rates, None, values, eps, participation=False)
    assert 0.99 * exact <= result.revenue <= exact * (1 + 1e-9)
    assert result.upper_bound >= exact * (1 - 1e-9)


@pytest.mark.parametrize("seed", [0, 3, 4, 5])
def test_no_grid_beats_the_bound_and_the_revenue_is_near_the_best_of_them(seed):
    rng = np.random.default_rng(seed)
    rates, weights = rng.integers(0, 6, (4, 3)) / 5, rng.dirichlet(np.ones(4))
    values, eps = rng.choice([0.5, 1], 3), rng.choice([0, 0.02, 0.1], 3)
    participation = seed % 3 > 0
    result = auction.solve(rates, weights, values, eps, participation, tol=2e-3)
    assert persuade.verify(result, tol=2e-3)
    request = rates, weights, values, eps, participation
    # The second grid is finest just where the rule bids, which is where it could be beaten.
    grid, used = np.arange(11) / 10, np.sort(result.rule.profiles, axis=1)[:, -2]
    near = np.quantile(used, [0.2, 0.5, 0.8])[:, None] * [0.997, 1.003]
    for levels in grid, np.union1d(rates * values, near):
        best = brute_force(*request, levels)
        assert best <= result.upper_bound + 1e-7
        assert result.revenue >= best * (1 - 2e-3) - 1e-7
    # On the rule's own bids, the other formulation must find at least the rule.
    if len(own := np.unique(result.rule.profiles)) <= 16:
        assert result.revenue - 1e-7 <= brute_force(*request, own) <= result.upper_bound + 1e-7


def test_the_units_of_rates_and_values_do_not_matter():
    small = auction.solve([{1e-4: 1, 3e-4: 1}] * 3, values=2e6, eps=5e-5, tol=1e-3)
    assert small.revenue == pytest.approx(0.275 * 2e3, rel=1e-3)
    assert persuade.verify(small, tol=1e-3)


@pytest.mark.parametrize("size", [1e-8, 1e-12])
def test_the_rounding_of_bids_far_above_tiny_rates_does_not_reach_the_bound(size):
    assert persuade.verify(auction.solve([{size: 1, 3 * size: 1}] * 3, eps=size / 10), tol=0.01)


@pytest.mark.parametrize("apart", [1e-11, 3e-7, 1e-6])
def test_values_that_nearly_tie_keep_the_order_of_bids(apart):
    result = auction.solve([COIN] * 3, values=[1, 1 + apart, 1 - apart], eps=0.3)
    assert persuade.verify(result, tol=0.01)
    told = result.predict(np.tile(result.problem.log.rates, (50, 1)), 0)
    assert (winners(told.astype(np.float32), result.values) == winners(told, result.values)).all()


def winners(predictions, values):
    return (predictions * values).argmax(axis=1)


@pytest.mark.parametrize("eps", [0, 1e-4])
def test_predictions_stored_as_float32_have_the_same_winners(eps):
    log = np.random.default_rng(0).choice([0.001, 0.003], (2000, 3))
    result = auction.solve(log, values=[1, 1, 1.2], eps=eps)
    told = result.predict(log, 0)
    for values in result.values, result.values.astype(np.float32):
        assert (winners(told.astype(np.float32), values) == winners(told, result.values)).all()
    assert result.ece.max() <= max(eps, 1e-9)


@pytest.mark.parametrize("values", [[1, 1, 100], [1000, 0.01, 1]])
def test_bidders_who_are_never_clicked_leave_no_gap(values):
    result = auction.solve([[0, 0, 0]], values=values, eps=1e-5)
    assert result.revenue == result.gap == 0
    assert persuade.verify(result, tol=0.01).optimal


def test_a_last_bidder_who_alone_is_clicked_pays_its_worth():
    result = auction.solve([[0, 0, 0.001]], values=[1.2, 0.01, 1], eps=[1, 0.01, 1e-5])
    assert result.revenue == pytest.approx(0.001, rel=0.01)


def test_a_promise_holds_in_the_population_and_keeps_much_of_the_gain():
    _, population, values, eps = next(populations())
    broken, gains = np.transpose([trial(population, values, eps, 1000, seed) for seed in range(6)])
    best = auction.solve(population, None, values, eps)
    assert not broken.any()
    assert gains.mean() > 0.4 * (best.revenue - best.truth)


def test_a_promised_rule_is_saved_and_tells_the_truth_as_often_as_it_says(tmp_path):
    log = np.random.default_rng(0).choice([0.001, 0.003], (1000, 3))
    result = auction.solve(log, values=[1, 1, 1.2], eps=1e-4, confidence=0.9)
    persuade.save(result, tmp_path / "auction.json")
    loaded = persuade.load(tmp_path / "auction.json")
    assert loaded.to_dict() == result.to_dict()
    assert "With 90% confidence" in repr(loaded)
    check = persuade.verify(loaded)
    assert check.ok
    assert "confidence" in check.unchecked
    new = np.tile([0.00123, 0.00234, 0.00345], (20_000, 1))
    truthful = np.isclose(loaded.predict(new, 0), new, rtol=1e-6, atol=0).all(axis=1)
    assert truthful.mean() == pytest.approx(result.truth_share, abs=0.01)


def test_with_participation_the_bound_is_at_most_welfare():
    rng = np.random.default_rng(0)
    rates, values = rng.choice([0.0005, 0.001, 0.003], (5, 10)), rng.uniform(0.5, 2, 10)
    result = auction.solve(rates, None, values, eps=0.01, tol=0.5)
    assert result.upper_bound <= result.welfare * (1 + 1e-9)


def test_many_calibrated_bidders_soon_leave_saying_nothing(monkeypatch):
    monkeypatch.setattr(search, "_MAX_PROGRAMS", 40)
    rng = np.random.default_rng(0)
    rates = 0.004 * rng.random((30, 8)) * (rng.random((30, 8)) < 0.4)
    assert auction.solve(rates, participation=False, tol=0.05).gap <= 0.05


def test_bidders_who_never_matter_are_told_their_means():
    rates = np.exp(np.random.default_rng(0).normal(-7, 0.5, (200, 4))) * [1, 0.001, 1, 0.01]
    result = auction.solve(rates)
    assert persuade.verify(result, tol=0.01)
    means = np.tile(rates.mean(axis=0), (200, 1))
    assert result.predict(rates, 0)[:, 1::2] == pytest.approx(means[:, 1::2], rel=1e-6)


def test_the_bound_improves_though_the_grid_leaves_out_the_highest_bids(monkeypatch):
    monkeypatch.setattr(search, "_MAX_ROUNDS", 2)
    rates = np.exp(np.random.default_rng(2).normal(-7, 0.5, (300, 6)))
    assert auction.solve(rates, values=[1, 1.2, 0.8, *[0.02] * 3]).gap <= 0.005


def test_a_series_is_matched_by_its_labels(fitted):
    frame = pd.DataFrame([[0.1, 0.2]], columns=[7, 3])
    assert auction.solve(frame, values=pd.Series({3: 2, 7: 1})).values.tolist() == [1, 2]
    assert auction.solve(frame, values=pd.Series([2, 1])).values.tolist() == [2, 1]
    row = pd.Series({"c": 0.003, "a": 0.0004, "b": 0.001})
    assert (
        fitted.predict(row, 0, keys=[1]) == fitted.predict(row[list("abc")].to_numpy(), 0, keys=[1])
    ).all()
    with pytest.raises(PersuadeError, match="same draws at every call"):
        fitted.predict(row, 0)


def test_rates_that_are_nearly_always_0_and_sometimes_1():
    """Bids a thousand times the revenue magnify every step in the certificate's slopes."""
    result = auction.solve([{0: 0.999, 1: 0.001}] * 3)
    assert persuade.verify(result, tol=0.01)
    assert result.revenue > 1.4 * result.no_information


@pytest.mark.parametrize("seed", [37, 59])
def test_rates_within_a_rounding_error_of_0_and_1(seed):
    rng = np.random.default_rng(seed)
    near = 10 ** rng.uniform(-10, -1, (6, 3))
    rates = np.where(rng.random((6, 3)) < 0.5, near, 1 - near)
    assert persuade.verify(auction.solve(rates, values=10 ** rng.uniform(-1, 1, 3)), tol=0.01)


def test_a_gain_that_dwarfs_the_revenue():
    rates = np.random.default_rng(0).random((5, 2)) * [2e-8, 0.03]
    result = auction.solve(rates, values=[0.004, 150])
    assert result.revenue == pytest.approx(0.004 * rates[:, 0].mean(), rel=1e-6, abs=0)
    assert persuade.verify(result, tol=0.01)


@pytest.mark.parametrize("failing", [1, 4])
def test_a_program_that_highs_cannot_solve_is_started_again(failing, monkeypatch):
    solve, masters = Master.solve, []

    def solve_until_lost(master):
        masters.append(master)
        if masters[failing - 1 : failing] == [master]:
            raise persuade.SolverError("HiGHS stopped")
        return solve(master)

    monkeypatch.setattr(Master, "solve", solve_until_lost)
    assert persuade.verify(auction.solve([COIN] * 3, tol=1e-3), tol=1e-3)
    assert masters[failing] is not masters[0]


@pytest.mark.parametrize(
    ("rates", "revenue"),
    [([[0, 0]], 0), ([[0.3, 0], [0.1, 0]], 0), ([[0.2, 0.2, 0.2]], 0.2), ([[1, 1], [1, 1]], 1)],
)
def test_logs_with_nothing_to_hide(rates, revenue):
    result = auction.solve(rates)
    assert result.revenue == pytest.approx(revenue) == result.upper_bound
    assert persuade.verify(result)
    assert "nan" not in repr(result) + repr(result.evaluate(rates))


def test_simulated_auctions_give_the_stated_figures(fitted, logs):
    rates = np.tile(logs[0], (100, 1))
    told = fitted.predict(rates, rng=1)
    bids = told * fitted.values
    ranked = np.sort(bids, axis=1)
    assert (ranked[:, -1] > ranked[:, -2]).all()  # so the rule for ties does not matter
    price, won = ranked[:, -2], bids == ranked[:, -1:]
    assert price.mean() == pytest.approx(fitted.revenue, rel=2e-3)
    assert won.mean(axis=0) == pytest.approx(fitted.win_rates, abs=3e-3)
    gains = (won * (rates * fitted.values - price[:, None])).mean(axis=0)
    assert gains == pytest.approx(fitted.gains, abs=3e-6)
    for i in range(3):
        errors = pd.Series(rates[:, i] - told[:, i]).groupby(told[:, i]).sum()
        assert errors.abs().sum() / len(rates) == pytest.approx(fitted.ece[i], abs=5e-6)
    assert fitted.gap <= 0.01
    assert fitted.revenue > 1.2 * fitted.truth


def test_participation_holds_in_the_replay(fitted, logs):
    again, later = fitted.evaluate(logs[0]), fitted.evaluate(logs[1])
    assert again.revenue == fitted.revenue
    assert again.gains.min() > -1e-12
    assert later.revenue == pytest.approx(fitted.revenue, abs=5 * later.revenue_error)
    assert again.losers == ()
    # Each log adds its own sampling noise to a gain that was fitted to be 0.
    noise = np.hypot(again.gain_errors, later.gain_errors)
    assert (later.gains >= -3 * noise).all()
    assert (noise < 0.02 * later.revenue).all()


def test_standard_errors_are_those_of_a_mean(fitted, logs):
    rows = logs[1][:12]
    singly = [fitted.evaluate(row) for row in rows]
    together = fitted.evaluate(rows)
    assert together.revenue_error == pytest.approx(stats.sem([each.revenue for each in singly]))
    assert together.gain_errors == pytest.approx(stats.sem([each.gains for each in singly]))
    assert np.isnan(singly[0].revenue_error)
    assert "standard error" not in repr(singly[0])


def test_a_replay_names_those_who_lose():
    result = auction.solve([{0.1: 1, 0.3: 1}] * 3, eps=0.05, participation=False)
    assert result.revenue > result.welfare
    replayed = result.evaluate(np.random.default_rng(0).choice([0.1, 0.3], (4000, 3)))
    assert "0" in replayed.losers
    assert "standard errors: '0'" in repr(replayed)


def test_predictions_follow_names_and_keys(fitted, logs):
    frame, keys = pd.DataFrame(logs[1], columns=list("abc")), np.arange(len(logs[1]))
    told = fitted.predict(logs[1], 7, keys=keys)
    assert (fitted.predict(frame[["c", "a", "b"]][::-1], 7, keys=keys[::-1])[::-1] == told).all()
    assert (fitted.predict(logs[1][3], 7, keys=[3]) == told[3]).all()
    extreme = fitted.predict([[0, 0, 0], [1, 1, 1]], 0)
    assert ((extreme >= 0) & (extreme <= 1)).all()
    with pytest.raises(PersuadeError, match="must name the bidders"):
        fitted.predict(frame.rename(columns={"a": "z"}))
    with pytest.raises(PersuadeError, match="must have 3 bidders, but has 2"):
        fitted.evaluate(logs[1][:, :2])


def test_a_search_that_is_cut_short_warns_and_is_still_sound(monkeypatch):
    monkeypatch.setattr(search, "_MAX_PROGRAMS", 2)
    with pytest.warns(persuade.PersuadeWarning, match="over tol = 0.001"):
        result = auction.solve([COIN] * 3, tol=1e-3)
    assert persuade.verify(result)
    assert not persuade.verify(result, tol=1e-3)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"rates": [[0.1], [0.2]]}, "at least two bidders"),
        ({"rates": [0.1, 0.2]}, "at least two bidders"),
        ({"rates": [COIN]}, "at least two bidders"),
        ({"rates": [[0.1, 1.2]]}, r"rates\[0, 1\] is 1.2"),
        ({"rates": {"a": [0.1, 0.2], "b": [0.1, np.nan]}}, "'b' has no rate in 1 .* row 1"),
        ({"rates": [[0.1, 0.2], [0.1]]}, "regular array"),
        ({"rates": np.zeros((1, 11))}, "too many bidders: 11"),
        ({"rates": np.broadcast_to(0.1, (10**9, 2))}, "too many auctions"),
        ({"rates": [persuade.Prior(np.linspace(0, 1, 100))] * 5}, "too many combinations"),
        ({"rates": [stats.beta(2, 9), COIN]}, "bidder 0 is continuous"),
        ({"rates": [COIN, [0.1, 0.2]]}, "mixes priors"),
        ({"rates": [COIN, COIN], "weights": [1, 1]}, "each prior has its own"),
        ({"rates": [{"a": 0.1, "b": 0.2}]}, "its keys are text"),
        ({"values": pd.Series([1, 2], ["0", "0"])}, "named once"),
        ({"values": [1, 0]}, r"positive, but values\[1\] is 0"),
        ({"values": [1, 2, 3]}, "one for each of the 2 bidders"),
        ({"eps": {"0": 0.1}}, "must name the bidders"),
        ({"eps": -0.1}, r"eps must be in \[0, 1\]"),
        ({"participation": "no"}, "True or False"),
        ({"tol": 0}, "tol must be at least"),
        ({"confidence": 1}, "confidence must be"),
        ({"confidence": 0.9, "eps": 0.1}, "at least 200 auctions, but it has 1"),
        ({"confidence": 0.9, "rates": [COIN, COIN]}, "priors are no sample"),
        ({"confidence": 0.9, "rates": np.zeros((200, 2))}, "give every bidder an eps over 0"),
        ({"confidence": 0.9, "rates": np.eye(2), "weights": [1, 2]}, "leave the weights out"),
    ],
)
def test_bad_input_is_named(arguments, message):
    with pytest.raises(PersuadeError, match=message):
        auction.solve(**{"rates": [[0.1, 0.2]], **arguments})
