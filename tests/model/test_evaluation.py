import json
import math
import tracemalloc
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.stats import beta, uniform

import persuade
from persuade import Cases, IndirectUtility, PersuadeError, Predictor, Prior, Utilities, rate
from persuade.model.mix import Mix

UTILITIES = Utilities([[1, 0], [0.8, 0.5], [0, 1]], [[0, 0], [1, 0.5], [2, 3]])
STATES = np.array([0.05, 0.3, 0.5, 0.9])


def replay(solution, x, truths, weights):
    """Return the ECE and both values, with an agent that takes the argmax."""
    q, kernel = solution.predictor.predictions, solution.predictor.kernel(x)
    joint = kernel.T @ (weights[:, None] * np.column_stack([1 - truths, truths]))
    actions = (np.column_stack([1 - q, q]) @ UTILITIES.agent.T).argmax(axis=1)
    masses, norm = joint.sum(axis=1), solution.problem.norm
    errors = np.abs(q - joint[:, 1] / masses)
    ece = errors.max() if norm == math.inf else (masses @ errors**norm) ** (1 / norm)
    return (
        ece,
        (joint * UTILITIES.principal[actions]).sum(),
        (joint * UTILITIES.agent[actions]).sum(),
    )


@pytest.mark.parametrize("norm", [1, 2, math.inf])
def test_estimates_and_coverage_under_a_known_truth(norm):
    solution = persuade.solve(STATES, UTILITIES, 0.03, norm)
    truths, weights = np.array([0.1, 0.2, 0.45, 0.8]), np.array([0.3, 0.3, 0.2, 0.2])
    expected = replay(solution, STATES, truths, weights)
    rng, covered, detected = np.random.default_rng(0), [], 0
    for _ in range(40):
        state = rng.choice(4, 4000, p=weights)
        x, y = STATES[state], rng.random(4000) < truths[state]
        held = solution.evaluate(x, y, confidence=0.8)
        intervals = (held.ece_interval, held.value_interval, held.agent_value_interval)
        covered.append([a <= t <= b for t, (a, b) in zip(expected, intervals, strict=True)])
        detected += held.ece_interval[0] > 0.03
    assert (np.mean(covered, axis=0) >= 0.8).all()
    assert detected > 36
    counted = replay(solution, x, 1.0 * y, np.full(4000, 1 / 4000))
    assert (held.ece, held.value, held.agent_value) == pytest.approx(counted)
    assert held.masses @ held.true_probabilities == pytest.approx(y.mean())


def test_the_rows_of_the_prior_give_the_solutions_own_figures():
    rng = np.random.default_rng(0)
    scores = rng.normal(size=2000)
    outcomes = rng.normal(size=2000) < scores
    solution = persuade.solve(Prior.from_scores(scores, outcomes), UTILITIES, 0.02)
    held = solution.evaluate(scores, outcomes)
    promised = (solution.ece, solution.value, solution.agent_value)
    assert (held.ece, held.value, held.agent_value) == pytest.approx(promised)
    assert "cannot tell" in repr(held)


def test_what_it_says():
    solution = persuade.solve([0.2, 0.8], IndirectUtility([1, 1], [0.2, 0.8]), eps=0.1)
    x = np.repeat([0.2, 0.8], 1000)
    y = np.arange(2000) % 10 < 10 * x
    held = solution.evaluate(x, y)
    assert (held.agent_value, held.agent_value_interval) == (None, None)
    assert held.value_interval == (1, 1)
    assert "show that the rule keeps an ECE within 0.1" in repr(held)
    assert "breaks an ECE within 0.1" in solution.evaluate(x, ~y)._repr_html_()


def test_one_row():
    held = persuade.solve(STATES, UTILITIES, 0.03).evaluate([0.9], [1])
    assert held.ece_interval[0] == 0
    assert np.isnan(held.true_probabilities[held.masses == 0]).all()
    assert "1 held-out row," in repr(held)


@pytest.mark.parametrize(
    ("scores", "outcomes", "confidence", "message"),
    [
        ([0.2, 1.3], [0, 1], 0.9, r"scores\[1\] is 1.3"),
        ([0.2, 0.3], [0, 2], 0.9, r"outcomes\[1\] is 2"),
        ([0.2, 0.3], [0], 0.9, "lengths must match"),
        ([], [], 0.9, "empty"),
        ([0.2], [0], 95, "confidence must be above 0 and below 1"),
    ],
)
def test_bad_input(scores, outcomes, confidence, message):
    with pytest.raises(PersuadeError, match=message):
        persuade.solve(STATES, UTILITIES, 0.03).evaluate(scores, outcomes, confidence=confidence)


def test_the_promise_that_is_shown_is_the_one_that_fit_made():
    rng = np.random.default_rng(0)
    x = rng.random(20_000)
    y = rng.random(20_000) < x
    solution = persuade.fit(x[:15_000], y[:15_000], UTILITIES, 0.04, rng=0)
    held = solution.evaluate(x[15_000:], y[15_000:])
    assert held.prior_ece == solution.ece < held.eps == 0.04
    assert "keeps an ECE within 0.04" in repr(held)


def test_the_weighted_rows_of_a_prior_give_the_solutions_own_figures():
    rng = np.random.default_rng(0)
    p = rng.random(20_000)
    y, weights = rng.random(20_000) < p, 1 + 9 * p
    solution = persuade.solve(
        Prior.from_scores(p, y, weights), Utilities.from_thresholds([0.8], [0, 1]), 0.02
    )
    held = solution.evaluate(p, y, weights=1e6 * weights)
    own = (solution.ece, solution.value, solution.agent_value)
    assert (held.ece, held.value, held.agent_value) == pytest.approx(own)
    assert (held.promise, held.rows) == ("undecided", 20_000)
    assert f"They count as {weights.sum() / weights.max():,.0f}" in repr(held)
    assert solution.evaluate(p, y).ece != pytest.approx(0.02, rel=0.1)
    equal = solution.evaluate(p, y, weights=np.full(20_000, 0.3))
    assert equal.to_dict() == solution.evaluate(p, y).to_dict()
    with pytest.raises(PersuadeError, match="weights must be non-negative"):
        solution.evaluate(p, y, weights=-weights)


@pytest.mark.parametrize("norm", [1, 2, math.inf])
def test_coverage_when_the_weights_depend_on_the_outcome(norm):
    """As in a case-control study: negatives are sampled at a fifth of the rate."""
    solution = persuade.solve(STATES, UTILITIES, 0.03, norm)
    truths = np.array([0.1, 0.2, 0.45, 0.8])
    expected = replay(solution, STATES, truths, np.full(4, 0.25))
    sampled = np.append((1 - truths) / 5, truths)
    rng, covered = np.random.default_rng(0), []
    for _ in range(30):
        y, state = np.divmod(rng.choice(8, 2000, p=sampled / sampled.sum()), 4)
        held = solution.evaluate(STATES[state], y, confidence=0.8, weights=5 - 4 * y)
        intervals = (held.ece_interval, held.value_interval, held.agent_value_interval)
        covered.append([a <= t <= b for t, (a, b) in zip(expected, intervals, strict=True)])
    assert (np.mean(covered, axis=0) >= 0.8).all()
    assert held.value_interval[1] - held.value_interval[0] < 0.25


JUDGE = persuade.Utilities.from_thresholds([0.5], principal=[0, 1])
SOLUTION = persuade.solve({0: 0.7, 1: 0.3}, JUDGE, eps=0.05)
GUILTY = np.repeat([0, 1, 0, 1], [900, 100, 700, 300])
COURT = np.repeat(["north", "south"], 1000)


@pytest.mark.parametrize("evaluate", [SOLUTION.evaluate, SOLUTION.predictor.evaluate])
def test_a_group_is_evaluated_as_its_rows_alone_with_a_share_of_the_risk(evaluate):
    weights = np.where(COURT == "north", 1, 5) * (np.arange(2000) % 3)
    found = evaluate(GUILTY, GUILTY, weights=weights, by=COURT)
    assert list(found.groups) == ["north", "south"]
    for name, group in found.groups.items():
        rows = (name == COURT) & (weights > 0)
        alone = evaluate(GUILTY[rows], GUILTY[rows], weights=weights[rows], confidence=0.975)
        assert group.ece_interval == pytest.approx(alone.ece_interval)
        assert (group.rows, group.value) == (alone.rows, pytest.approx(alone.value))
    assert found.ece == evaluate(GUILTY, GUILTY, weights=weights).ece
    assert "north" in str(found)
    assert json.loads(json.dumps(found.to_dict()))["groups"].keys() == {"north", "south"}


def test_groups_come_in_the_order_of_their_labels_and_a_tiny_one_has_no_figures():
    by = np.repeat([10, 2, 9, 77], [1000, 500, 499, 1])
    found = SOLUTION.evaluate(GUILTY, GUILTY, by=by)
    assert list(found.groups) == [2, 9, 10]
    names = [row[0] for table in found.tables().values() for row in table.rows]
    assert "ECE in group 9 (499 rows)" in names
    assert not [name for name in names if "77" in name]
    assert "leave out 1 group of under 10 rows" in str(found)
    flipped = np.append(GUILTY[:-1], 1 - GUILTY[-1])
    assert SOLUTION.evaluate(GUILTY, flipped, by=by).to_dict() == found.to_dict()


LENDER = Utilities.from_thresholds([0.8], [0, 1], ["decline", "approve"])


def loans(size, seed, power=1.0):
    """Scores that are too high, their outcomes, a group and a stake."""
    rng = np.random.default_rng(seed)
    scores = rng.beta(5, 2, size) ** power
    beside = {"groups": rng.choice(["f", "m"], size), "stakes": rng.integers(1, 4, size)}
    return scores, rng.random(size) < scores - 0.05, beside


def test_the_rule_stands_beside_the_raw_and_the_recalibrated_scores():
    (old, happened, _), (x, y, beside) = loans(3000, 0), loans(3000, 1)
    prior = Prior.from_scores(old, happened)
    solution = persuade.solve(prior, LENDER, 0.03)
    found = solution.evaluate(x, y, by=beside["groups"], parties=("the broker", "the lender"))
    chances = {
        "raw": 1.0 * (x >= 0.8),
        "recalibrated": 1.0 * (prior.probabilities(x) >= 0.8),
        None: solution.predictor.kernel(x) @ (solution.predictor.predictions > 0.8),
    }
    for part, rows in [(found, x > 0), (found.groups["m"], beside["groups"] == "m")]:
        for name, approved in chances.items():
            figures = getattr(part, name) if name else part
            assert figures.action_rates["approve"] == pytest.approx(approved[rows].mean())
            assert figures.agent_value == pytest.approx((approved * (y - 0.8))[rows].mean())
            assert figures.false_positive_rate == pytest.approx(approved[rows & ~y].mean())
            assert figures.false_negative_rate == pytest.approx(1 - approved[rows & y].mean())
    lead, _, lender = found.headline()[:3]
    before, after = (f"{100 * chances[name].mean():.3g}%" for name in ("raw", None))
    assert f"in place of the raw scores, “approve” rises from {before} to {after}" in lead
    assert lender.startswith("The lender goes from a gain of ")
    logits = persuade.solve(Prior.from_scores(10 * old, happened), LENDER, 0.03).evaluate(10 * x, y)
    assert logits.raw is None
    assert logits.recalibrated.value == pytest.approx(found.recalibrated.value)


def test_a_blind_rule_is_paid_by_stakes_and_judged_by_groups_that_it_does_not_read():
    (old, happened, columns), (x, y, beside) = loans(600, 0), loans(2000, 1)
    cases = Cases.from_scores(old, happened, **columns)
    solution = persuade.solve(cases, LENDER, 0.1, monotone=True, blind=True, decimals=2)
    found, approved = solution.evaluate(x, y, **beside), solution.predictor.predict(x) > 0.8
    assert found.value == pytest.approx((approved * beside["stakes"]).mean())
    assert found.raw.value == pytest.approx(((x >= 0.8) * beside["stakes"]).mean())
    assert [each.promise[-7:] for each in found.findings] == ["group f", "group m"]
    with pytest.raises(PersuadeError, match="needs a stake"):
        solution.evaluate(x, y, groups=beside["groups"])


def test_each_constraint_is_kept_broken_or_undecided():
    constraints = [rate("1", outcome=0) <= 0.25, rate("1") >= 0.45, rate("1", outcome=1) >= 0.5]
    solution = persuade.solve({0: 0.7, 1: 0.3}, JUDGE, 0.05, constraints=constraints)
    found = solution.evaluate(GUILTY, GUILTY)
    assert [each.value for each in found.findings[1:]] == pytest.approx([0.25, 0.4, 1])
    assert [each.verdict for each in found.findings[1:]] == ["undecided", "broken", "kept"]
    assert found.promise == "broken"
    assert "the rule breaks “1” for at least 45% of cases." in str(found)
    unseen = solution.evaluate(np.zeros(50), np.zeros(50)).findings[-1]
    assert (unseen.value, unseen.interval, unseen.verdict) == (None, (0, 1), "undecided")


def test_the_interval_of_a_gap_covers_the_populations():
    p, groups = np.tile([0.2, 0.7], 2), np.repeat(["a", "b"], 2)
    gap = abs(rate("1", outcome=1, group="a") - rate("1", outcome=1, group="b")) <= 0.3
    solution = persuade.solve(Cases(p, [3, 1, 1, 3], groups=groups), JUDGE, 0.02, constraints=[gap])
    truth, rng, covered = solution.constraints[0].value, np.random.default_rng(0), []
    for _ in range(30):
        at = rng.choice(4, 1500, p=np.array([3, 1, 1, 3]) / 8)
        found = solution.evaluate(p[at], rng.random(1500) < p[at], groups=groups[at])
        low, high = found.findings[-1].interval
        covered.append(low <= truth <= high < low + 0.4)
    assert all(covered)


def test_repeated_rows_do_not_earn_a_verdict():
    rng = np.random.default_rng(0)
    x = rng.random(100)
    y, truthful = rng.random(100) < x, Predictor.from_cuts(uniform(), np.arange(1, 10) / 10)
    once = truthful.evaluate(x, y, eps=0.02)
    for clusters in (None, np.arange(100).repeat(50)):
        found = truthful.evaluate(x.repeat(50), y.repeat(50), eps=0.02, clusters=clusters)
        assert found.promise == "undecided"
        assert found.ece_interval == pytest.approx(once.ece_interval)


def test_a_shift_is_found_without_outcomes_and_survives_saving(tmp_path):
    scores, outcomes, _ = loans(2000, 0)
    solution = persuade.solve(Prior.from_scores(scores, outcomes), LENDER, 0.03, monotone=True)
    persuade.save(
        replace(solution.predictor, mix=Mix.of(scores, np.ones(2000), 2000)), tmp_path / "p.json"
    )
    predictor = persuade.load(tmp_path / "p.json")
    assert not any(predictor.shift(loans(n, n)[0]) for n in [*range(1, 200, 3), 2001, 100_000])
    lower = loans(2000, 1, power=1.3)
    shift = predictor.shift(lower[0])
    edge = float(shift.cases.removeprefix("score below "))
    assert shift.found == pytest.approx((lower[0] < edge).mean(), abs=0.002)
    assert shift.fitted == pytest.approx((scores < edge).mean(), abs=0.002)
    assert "The mix of scores has left" in str(predictor.evaluate(*lower[:2]))
    assert predictor.shift(Cases(scores, weights=scores**4))
    assert solution.predictor.shift(lower[0]).cases.startswith("get a prediction below")
    same = predictor.evaluate(scores[::-1], outcomes[::-1], eps=0.2)
    assert (same.promise, str(same)[:9]) == ("undecided", "In sample")
    assert predictor.evaluate(*loans(2000, 1)[:2], eps=0.2).promise == "kept"


@pytest.mark.parametrize(
    ("kernel", "ece", "regret"),
    [
        ([[0, 1, 0], [0, 1, 0]], 0, 0),
        ([[1, 0, 0], [0, 0, 1]], 0, 0),
        ([[0.5, 0, 0.5], [0.5, 0, 0.5]], 0.5, 0),
        ([[0, 0, 1], [1, 0, 0]], 1, 1),
    ],
    ids=["base rate", "perfect", "independent", "inverted"],
)
def test_the_four_predictors_of_a_fair_coin(kernel, ece, regret):
    found = Predictor.from_kernel([0, 1], [0, 0.5, 1], kernel).score(
        [0, 1], Utilities(np.eye(2), [0, 1])
    )
    assert (found.ece, found.regret) == pytest.approx((ece, regret))


@pytest.mark.parametrize("seed", range(5))
def test_any_rule_is_scored_under_another_prior_as_by_counting(seed):
    rng = np.random.default_rng(seed)
    rule = Predictor.from_kernel(STATES, rng.random(5), rng.dirichlet(np.ones(5), 4))
    x, weights = rng.random(30), rng.dirichlet(np.ones(30))
    found, q = rule.score(Prior(x, weights), UTILITIES, norm=2), rule.predictions
    joint = rule.kernel(x).T @ (weights[:, None] * np.column_stack([1 - x, x]))
    actions = (np.column_stack([1 - q, q]) @ UTILITIES.agent.T).argmax(axis=1)
    got, masses = (joint * UTILITIES.agent[actions]).sum(), joint.sum(axis=1)
    assert found.value == pytest.approx((joint * UTILITIES.principal[actions]).sum())
    assert found.false_positive_rate == pytest.approx(
        joint[actions > 0, 0].sum() / (weights @ (1 - x))
    )
    assert found.regret == pytest.approx((joint @ UTILITIES.agent.T).max(axis=1).sum() - got)
    assert found.ece == pytest.approx((masses @ (q - joint[:, 1] / masses) ** 2) ** 0.5)


def test_conjectured_rules_have_their_closed_forms():
    pooled = Predictor.from_cuts(uniform(), [0.4], [None, 0.75])
    buyer = Utilities.from_thresholds([0.75], [0, 1])
    found = pooled.score(uniform(), buyer)
    assert (found.value, found.ece, found.regret) == pytest.approx((0.6, 0.03, 0.03), abs=1e-12)
    assert pooled.score(beta(2, 1), buyer).value == pytest.approx(1 - 0.4**2, abs=1e-12)
    censored = Predictor.from_cuts(uniform(), np.linspace(0, 0.25, 200)[1:])
    s_curve = IndirectUtility(lambda q: 3 * q**2 - 2 * q**3)
    assert censored.score(uniform(), s_curve).value == pytest.approx(0.5263671875, abs=1e-6)


def test_a_cutoff_on_scores_is_counted_on_their_rows():
    x, y, beside = loans(3000, 0)
    cases = Cases.from_scores(x, y, **beside)
    found = Predictor.from_cuts(cases, [0.6789], [None, 0.81]).score(cases, LENDER)
    assert found.value == pytest.approx(((x >= 0.6789) * beside["stakes"]).mean())
    assert found.ece == pytest.approx(abs(((x >= 0.6789) * (0.81 - y)).mean()))
    assert found.groups["f"].action_rates["approve"] == pytest.approx(
        (x >= 0.6789)[beside["groups"] == "f"].mean()
    )
    with pytest.raises(PersuadeError, match=r"Give the rows as Cases\.from_scores"):
        Predictor.from_cuts(Prior.from_scores(x, y), [0.6789])


def test_a_tree_is_scored_on_the_outcomes_of_other_rows():
    (old, happened, columns), (x, y, beside) = loans(600, 0), loans(600, 1)
    solution = persuade.solve(Cases.from_scores(old, happened, **columns), LENDER, 0.05)
    found = solution.predictor.score(Cases.from_scores(x, y, **beside), LENDER)
    counted = solution.evaluate(x, y, **beside)
    assert (found.value, found.ece) == pytest.approx((counted.value, counted.ece))


@pytest.mark.parametrize(
    ("cuts", "predictions", "message"),
    [
        ([0.5, 0.5], None, "cuts must be increasing"),
        ([40], None, "cuts must be in"),
        ([0.5], [[0.1, 0.2], 0.3], "predictions must be a regular array"),
        ([0.5], [0.1], "each interval: 2 in all"),
        ([0.5], [0.1, 7], "predictions must be in"),
        ([0.5], [0.1, {0.2: 0.5, 0.3: 0.1}], "must be 1"),
    ],
)
def test_a_badly_written_rule_is_refused(cuts, predictions, message):
    with pytest.raises(PersuadeError, match=message):
        Predictor.from_cuts(STATES, cuts, predictions)


def test_memory_does_not_grow_with_the_square_of_the_actions():
    many = Utilities.from_thresholds(np.arange(1, 3000) / 3000, np.arange(3000))
    solution = persuade.solve([0.2001, 0.7001], many, 0)
    tracemalloc.start()
    raw = solution.evaluate([0.2001, 0.7001], [0, 1]).raw
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert raw.action_rates["600"] == raw.action_rates["2100"] == 0.5
    assert peak < 3000**2


def test_a_constraint_is_named_in_words_with_its_outcomes_name():
    lender = persuade.Utilities(
        [[0, 0], [-3, 1]], [0, 1], ["decline", "approve"], outcomes=["default", "repay"]
    )
    cap = persuade.rate("approve", outcome=0) <= 0.25
    solution = persuade.solve([0.5, 0.9], lender, 0.05, constraints=[cap])
    found = solution.evaluate([0.5, 0.9] * 20, [0, 1] * 20)
    words = "“approve” for at most 25% of cases with outcome “default”"
    assert found.findings[-1].promise == words


def test_a_group_of_one_persons_visits_has_no_figures():
    rng = np.random.default_rng(0)
    scores, people = rng.random(300), np.arange(300) // 12
    rule = persuade.Predictor.from_cuts([0.25, 0.75], [0.5], [0.25, 0.75])
    by = np.where(people == 0, "rare", "common")
    found = rule.evaluate(scores, rng.random(300) < scores, by=by, clusters=people)
    assert (list(found.groups), found.rows) == (["common"], 288)


@pytest.mark.parametrize("options", [{}, {"approximate": True, "clusters": np.arange(3000) // 2}])
def test_the_rows_that_were_given_to_fit_are_not_called_held_out(options):
    x, y, beside = loans(3000, 0)
    solution = persuade.fit(x, y, LENDER, 0.3, **options)
    found = solution.evaluate(x, y, by=beside["groups"], parties=("the broker", "the lender"))
    for each in (found, found.groups["f"]):
        assert (each.in_sample, each.promise) == (True, "undecided")
        assert "held" not in str(each)
        assert "value to the broker" in str(each)
    assert solution.evaluate(*loans(3000, 1)[:2]).promise == "kept"


def test_a_constraint_within_a_tiny_group_gives_away_no_outcome():
    cases = Cases(np.tile([0.3, 0.9], 3), groups=np.repeat(list("abc"), 2))
    caps = [rate("approve", outcome=1, group=name) <= 0.9 for name in "ac"]
    solution = persuade.solve(cases, LENDER, 0.05, constraints=caps)
    x, y, _ = loans(100, 0)
    groups = np.repeat(list("abc"), [90, 9, 1])
    one, other = (solution.evaluate(x, [*y[:-1], last], groups=groups) for last in (0, 1))
    assert one.findings == other.findings
    assert one.findings[-2].value > 0


def test_weights_do_not_make_a_few_people_a_table_of_counts():
    with pytest.raises(PersuadeError, match="give away their outcomes"):
        Cases.from_scores([1, 3, 3, 6, 8], [0, 0, 1, 1, 1], [2, 1, 1, 3, 1], groups=["a"] * 5)
    counts = Cases.from_scores([1, 1, 3, 3], [0, 1, 0, 1], [90, 10, 20, 80], groups=["a"] * 4)
    assert counts.probabilities == pytest.approx([0.1, 0.1, 0.8, 0.8])


def test_cases_from_scores_remember_the_order_of_their_rows():
    x, y = map(pd.Series, loans(50, 0)[:2])
    with pytest.raises(PersuadeError, match="different orders"):
        SOLUTION.evaluate(Cases.from_scores(x, y), y[::-1])


@pytest.mark.parametrize("columns", [1, 2])
def test_a_bare_rule_does_not_guess_which_action_is_negative(columns):
    x, y, _ = loans(300, 0)
    x = x if columns == 1 else np.column_stack([1 - x, x])
    lender = Utilities.from_thresholds([0.1, 0.8], [0, 1, 2], ["decline", "small", "large"])
    solution = persuade.solve(Cases(x), lender, 0.01)
    whole, bare = solution.evaluate(x, y), solution.predictor.evaluate(x, y)
    assert (whole.action_rates["decline"], whole.false_positive_rate) == (0, 1)
    assert (bare.false_positive_rate, bare.false_negative_rate) == (None, None)
    assert bare.outcome_rates["large"] == whole.outcome_rates["large"]
    assert ["need the whole solution" in str(each) for each in (whole, bare)] == [False, True]


@pytest.mark.parametrize(("low", "width"), [(0.9999, 1e-4), (20_000, 10)])
def test_a_shift_names_its_score_with_enough_digits(low, width):
    x, y, _ = loans(1000, 0)
    rule, new = persuade.fit(low + width * x, y, LENDER, 0.03, None).predictor, low + width * x**2
    shift = rule.shift(new)
    edge = float(shift.cases.removeprefix("score below "))
    assert shift.found == pytest.approx((new < edge).mean(), abs=0.002)
