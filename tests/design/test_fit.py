"""`fit`, against populations whose truth is known."""

import json
import math
import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import persuade
from examples.fit_coverage import simulated
from persuade import Cases, InfeasibleError, PersuadeError, Prior, Utilities, fit, rate
from persuade.design.candidates import Tally
from persuade.design.fit import checked_rows

DESIGNS = simulated()
UNIFORM, TWO = DESIGNS["uniform"].population, DESIGNS["two groups"].population
BUYER, EPS = UNIFORM.utilities, UNIFORM.eps
BOTH = pytest.mark.parametrize("approximate", [False, True])


def sample(rows, population=UNIFORM, seed=0, **sampling):
    return population.sample(rows, np.random.default_rng(seed), **sampling)


ROWS = sample(20_000)
SCORES, OUTCOMES = ROWS.values()


@pytest.mark.parametrize(("approximate", "rows"), [(False, 20_000), (True, 4000)])
def test_the_promise_holds_and_keeps_most_of_the_budgets_gain(approximate, rows):
    design = replace(DESIGNS["uniform"], rows=rows)
    broke, values = design.trials(5, approximate=approximate)  # the example runs hundreds
    assert broke.tolist() == [False] * 5
    assert design.gain_kept(values) > 0.55
    assert design.trials(5, confidence=None)[0].sum() >= 3


@pytest.mark.parametrize(
    "name", ["a cap on false positives", "a floor on the agent", "equal opportunity"]
)
@BOTH
def test_a_constraint_binds_with_room_for_new_cases(name, approximate, tmp_path):
    design = DESIGNS[name]
    population, options = design.population, design.options | {"approximate": approximate}
    rows = sample(6000 if approximate else 40_000, population, seed=1)
    solution = fit(**rows, utilities=population.utilities, eps=population.eps, **options)
    assert design.keeps(population, solution.predictor)
    assert 0.002 < max(solution.problem.constraint_margins) < 0.05
    assert "and every constraint holds" in str(solution)
    assert ("normal approximation" in str(solution)) == approximate
    persuade.save(solution, tmp_path / "rule.json")
    loaded = persuade.load(tmp_path / "rule.json")
    assert loaded.guarantee == solution.guarantee
    assert persuade.verify(loaded).optimal


def test_the_noise_of_a_gap_between_rates_is_the_textbooks():
    rows, design = sample(6000, TWO), DESIGNS["equal opportunity"]
    solution = fit(**rows, utilities=BUYER, eps=0.05, confidence=None, **design.options)
    tally = Tally(solution, checked_rows(**rows, utilities=BUYER))
    acts = np.array(solution.predictor.actions) == "act"
    taken = solution.predictor.kernel(rows["scores"], groups=rows["groups"]) @ acts
    parts = [taken[(rows["groups"] == group) & (rows["outcomes"] == 1)] for group in (0, 1)]
    assert tally.figures[2] == pytest.approx(parts[0].mean() - parts[1].mean())
    error = math.sqrt(sum(part.var() / len(part) for part in parts))
    assert tally.figures_after(tally.noise)[:, 2].std() == pytest.approx(error, rel=0.05)


@pytest.mark.parametrize("norm", [2, math.inf])
@BOTH
def test_other_norms(norm, approximate):
    solution = fit(SCORES, OUTCOMES, BUYER, EPS, norm=norm, approximate=approximate)
    assert persuade.verify(solution).ok
    assert EPS / 4 < UNIFORM.ece(solution.predictor, norm) <= EPS
    assert solution.problem.eps <= solution.guarantee.eps == EPS


def test_no_confidence_gives_the_bare_optimum():
    solution = fit(SCORES, OUTCOMES, BUYER, EPS, None)
    assert solution.guarantee is None
    assert solution.value == persuade.solve(Prior.from_scores(SCORES, OUTCOMES), BUYER, EPS).value


def test_the_test_stops_at_the_first_failure_and_never_sees_the_designs_rows(monkeypatch):
    tested, upper_bounds = [], Tally.upper_bounds

    def failing_once(tally, *arguments):
        tested.append(tally)
        return upper_bounds(tally, *arguments) + (len(tested) == 4)

    designed, prior = [], Prior.from_scores
    monkeypatch.setattr(Tally, "upper_bounds", failing_once)
    monkeypatch.setattr(Prior, "from_scores", lambda *x: designed.append(x[0]) or prior(*x))
    distinct = SCORES + np.arange(20_000) * 1e-9
    solution = fit(distinct, OUTCOMES, BUYER, EPS)
    assert len(tested) == 4
    assert solution.value == tested[2].solution.value
    assert (solution.guarantee.fit_rows, solution.guarantee.test_rows) == (6000, 14_000)
    assert sorted([*designed[0], *tested[0].rows.x]) == sorted(distinct)


@BOTH
def test_every_run_gives_the_same_rule_even_from_sorted_rows(approximate):
    order = np.lexsort((SCORES, OUTCOMES))
    first, again = (
        fit(SCORES[order], OUTCOMES[order], BUYER, EPS, approximate=approximate) for _ in range(2)
    )
    assert first.to_dict() == again.to_dict()
    assert UNIFORM.ece(first.predictor) <= EPS


@pytest.mark.parametrize("monotone", [False, True])
@BOTH
def test_rounding_is_no_reason_for_more_predictions(monotone, approximate):
    options = {"decimals": 2, "margin": 0.02, "monotone": monotone, "approximate": approximate}
    solution = fit(SCORES[:6000], OUTCOMES[:6000], BUYER, 0.05, **options)
    assert solution.predictor.actions == ("pass", "act")
    assert solution.predictor.predictions[-1] == 0.77
    assert "limited by margin and decimals." in str(solution)
    assert ("held to 2 predictions, which fit chose" in str(solution)) != monotone
    assert persuade.verify(solution).optimal


def test_coarse_predictions_are_divided_and_small_budgets_passed_over():
    solution = fit(SCORES, OUTCOMES, BUYER, 0.03, predictions=[0.1, 0.5, 0.8], approximate=True)
    assert solution.predictor.predictions.tolist() == [0.1, 0.5, 0.8]
    solution = fit(SCORES, OUTCOMES, BUYER, 0.15, predictions=[0.6, 0.8])
    assert 0.1 < UNIFORM.ece(solution.predictor) <= 0.15  # the least eps is 0.1
    with pytest.raises(InfeasibleError, match="least eps"):
        fit(SCORES, OUTCOMES, BUYER, 0.05, predictions=[0.6, 0.8])


def test_a_budget_that_cannot_be_spent():
    assert fit(SCORES, OUTCOMES, BUYER, 5).value == pytest.approx(1)
    assert fit([0.5], [1], BUYER, 1).guarantee.test_rows == 0
    assert 0 < fit(SCORES, np.zeros(20_000), BUYER, 0.001).ece < 0.001


@pytest.mark.parametrize(("approximate", "size"), [(False, 900), (True, 200)])
def test_what_a_refusal_offers_can_be_had(approximate, size):
    few = {"scores": SCORES[:size], "outcomes": OUTCOMES[:size], "approximate": approximate}
    with pytest.raises(InfeasibleError, match=r"00 rows are too few .* 95% confidence") as error:
        fit(**few, utilities=BUYER, eps=EPS)
    assert ("approximate=True" in str(error.value)) != approximate
    least, rows = re.search(r"about (\S+), and roughly (\S+) rows", str(error.value)).groups()
    assert fit(**few, utilities=BUYER, eps=float(least)).guarantee.eps == float(least)
    with pytest.raises(InfeasibleError):
        fit(**few, utilities=BUYER, eps=0.9 * float(least))
    larger = replace(DESIGNS["uniform"], rows=int(rows.replace(",", "")))
    assert len(larger.trials(4, approximate=approximate)[0]) >= 3


@BOTH
def test_a_refusal_names_the_constraint_or_the_group(approximate):
    rows = sample(6000, TWO) | {"utilities": BUYER, "approximate": approximate}
    with pytest.raises(InfeasibleError, match=r"promise max_rate_gaps.* a bound of about 0.0"):
        fit(**rows, eps=0.1, max_rate_gaps={"act": 0.005})
    rows["groups"][:60] = 9
    with pytest.raises(InfeasibleError, match=r"60 rows are too few .* in group 9 "):
        fit(**rows, eps=0.06)


def test_each_group_keeps_its_own_budget_and_cases_stand_for_their_columns():
    rows, budgets = sample(12_000, TWO), {0: 0.04, 1: 0.09}
    solution = fit(**rows, utilities=BUYER, eps=budgets)
    assert 0.04 < TWO.ece(solution.predictor) <= 0.09
    first = replace(
        TWO,
        shares=TWO.shares[:200],
        groups=TWO.groups[:200],
        scores=TWO.scores[:200],
        truths=TWO.truths[:200],
    )
    assert first.ece(solution.predictor) <= 0.04
    assert "within 0.04 in 0, 0.09 in 1 at once, with 95%" in str(solution)
    cases = Cases(rows["scores"], groups=rows["groups"])
    assert fit(cases, rows["outcomes"], BUYER, budgets).to_dict() == solution.to_dict()
    assert json.dumps(solution.to_dict())


@pytest.mark.parametrize("name", ["three outcomes", "stakes that foretell"])
def test_stakes_and_more_outcomes(name):
    broke, _ = replace(DESIGNS[name], rows=20_000).trials(1)
    assert broke.tolist() == [False]


def test_weights_undo_oversampling_and_rows_with_none_play_no_part():
    rows = sample(8000, oversampling=10.0) | {"utilities": BUYER, "eps": EPS, "approximate": True}
    solution = fit(**rows)
    assert UNIFORM.ece(solution.predictor) <= EPS
    assert solution.value == pytest.approx(UNIFORM.value(solution.predictor), abs=0.02)
    for name, extra in ("scores", 0.99), ("outcomes", 0), ("weights", 0):
        rows[name] = np.append(rows[name], [extra] * 500)
    assert fit(**rows).value == pytest.approx(solution.value)


def test_repeated_events_count_once():
    events = np.random.default_rng(0).permutation(np.arange(400).repeat(50))
    scores = (SCORES + np.arange(20_000) * 1e-9)[events]
    asked = {"outcomes": OUTCOMES[events], "utilities": BUYER, "eps": 0.08}
    with pytest.raises(PersuadeError, match="as when events are repeated"):
        fit(scores, **asked)
    found = fit(scores, **asked, approximate=True)
    once = fit(scores=SCORES[:400], **asked | {"outcomes": OUTCOMES[:400]}, approximate=True)
    assert "takes 400 clusters of rows as independent" in str(found)
    assert found.problem.eps == pytest.approx(once.problem.eps, abs=0.01)
    named = fit(scores, **asked, approximate=True, clusters=events)
    assert named.problem.eps == pytest.approx(found.problem.eps, abs=0.01)


def test_repeats_of_rounded_scores_count_unless_the_rows_are_only_resampled():
    rng, scores = np.random.default_rng(0), SCORES.round(2)
    asked = {"utilities": BUYER, "eps": 0.08}
    events = rng.permutation(np.arange(1500).repeat(rng.integers(1, 20, 1500)))
    for rows in events, rng.permutation(np.arange(3000).repeat(2)):
        with pytest.raises(PersuadeError, match="as when events are repeated"):
            fit(scores[rows], OUTCOMES[rows], **asked)
    resampled = rng.choice(4000, 8000)
    assert fit(scores[resampled], OUTCOMES[resampled], **asked).guarantee.test_rows == 5600


APPROXIMATE, GAP = {"approximate": True}, rate("act", outcome=0) - rate("act", outcome=1)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"eps": -1}, "eps must be at least 0"),
        ({"scores": [0.5], "outcomes": [1]}, "1 row is too few"),
        ({"confidence": 95}, "confidence must be above 0 and below 1"),
        ({"confidence": True}, "confidence must be a number"),
        ({"scores": np.append(SCORES[1:], np.nan)}, r"scores\[19999\] is nan"),
        ({"outcomes": OUTCOMES[1:]}, "lengths must match"),
        ({"scores": np.broadcast_to(np.float32(0), 200_000_001)}, "too many scores"),
        ({"utilities": [0.5]}, "utilities must be"),
        ({"rng": "seed"}, "rng must be"),
        ({"constraints": [rate("act") == 0.3]}, "Give it a tolerance"),
        ({"constraints": [abs(GAP) <= 0], **APPROXIMATE}, "Give it a tolerance"),
        ({"weights": 1 + SCORES}, "With weights, set approximate=True"),
        ({"clusters": np.arange(20_000) % 99}, "With clusters, set approximate=True"),
        ({"clusters": np.arange(20_000), "confidence": None}, "clusters needs a confidence"),
        ({"confidence": None, **APPROXIMATE}, "approximate needs a confidence"),
        ({"approximate": "false"}, "approximate must be true or false"),
        ({"clusters": np.arange(20_000) % 12, **APPROXIMATE}, "clusters count as 12"),
        ({"clusters": np.maximum(np.arange(20_000), 9000), **APPROXIMATE}, "count as 5"),
        ({"outcomes": np.arange(20_000) % 5000 == 0, **APPROXIMATE}, "only 4 rows have"),
    ],
)
def test_bad_input(arguments, message):
    with pytest.raises(PersuadeError, match=message):
        fit(**{**ROWS, "utilities": BUYER, "eps": EPS, **arguments})


def test_forecasts_that_follow_one_game_count_as_clusters(data_folder):
    table = pd.read_csv(data_folder / "binary" / "march_madness.csv.gz")
    with pytest.raises(PersuadeError, match="the proof needs independent rows"):
        fit(table.forecast, table.outcome, BUYER, 0.15)


def test_the_shipped_rule_on_real_rows(data_folder, tmp_path):
    table = pd.read_csv(data_folder / "binary" / "credit.csv.gz")
    past, new = table[:15_000], table[15_000:]
    lender = Utilities.from_thresholds([0.88], [0, 1], ["refuse", "approve"])
    asked = {"monotone": True, "blind": True, "decimals": 2, "approximate": True}
    asked |= {"constraints": [rate("approve", outcome=0) <= 0.4], "stakes": past.limit}
    solution = fit(past.score, past.outcome, lender, 0.03, groups=past.sex, **asked)
    persuade.save(solution, tmp_path / "rule.json")
    loaded = persuade.load(tmp_path / "rule.json")
    assert persuade.verify(loaded).ok
    assert len(loaded.predictor.predictions) == 2
    assert loaded.predictor.mix is not None
    approved = loaded.predictor.predict(new.score) > 0.88
    assert 0.36 < approved[new.outcome == 0].mean() < 0.42


def test_a_blind_rule_on_continuous_scores_holds_on_new_cases():
    design = DESIGNS["two groups, blind"]
    rows = sample(6000, TWO)
    rows["scores"] = rows["scores"] + 1e-9 * rows["groups"] + 1e-12 * np.arange(6000)
    rule = fit(**rows, utilities=BUYER, eps=0.05, approximate=True, **design.options).predictor
    assert len(rule.predictions) == 2
    assert np.array_equal(rule.kernel(TWO.scores), rule.kernel(TWO.scores + 1e-9))
    assert TWO.ece(rule) <= 0.05


def test_rows_without_an_event_are_not_told_zero():
    rule = fit(
        SCORES[:998], np.zeros(998), BUYER, 0.02, None, max_action_rates={"act": 0}
    ).predictor
    assert rule.predictions.tolist() == [0.001]


def test_support(binary_data):
    table = binary_data("support2")
    triage = Utilities.from_thresholds([0.7], [0, 1])
    solution = fit(table.model[:7000], table.outcome[:7000], triage, 0.05)
    assert solution.evaluate(table.model[7000:], table.outcome[7000:]).ece_interval[0] < 0.05


def test_a_cap_that_every_rule_keeps_costs_nothing():
    rng = np.random.default_rng(0)
    scores = rng.random(6000)
    buyer = persuade.Utilities.from_thresholds([0.75], [0, 1], ["pass", "buy"])
    found = persuade.fit(scores, rng.random(6000) < scores, buyer, 0.5, max_action_rates={"buy": 1})
    assert found.value == pytest.approx(1)
