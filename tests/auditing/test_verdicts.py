"""Rows that tempt a wrong verdict, and the rates at a threshold."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy.stats import binomtest

import persuade
from persuade import PersuadeError
from persuade.report.audits import audit_page

RNG = np.random.default_rng(0)
P = RNG.random(2000)
Y = RNG.random(2000) < P


def audit(*columns, **options):
    return persuade.audit(*columns, **{"simulations": 39} | options)


@pytest.mark.parametrize(
    "headings", [(True, False), ("yes", "no"), (".pred_1", ".pred_0"), (1, 0), ("P(1)", "P(0)")]
)
def test_two_columns_are_read_by_their_headings(headings):
    table = pd.DataFrame(dict(zip(headings, (P, 1 - P), strict=True)))
    assert audit(Y, table).brier == pytest.approx(np.mean((P - Y) ** 2))


def test_headings_that_do_not_name_outcome_1_are_refused_if_they_look_swapped():
    table = pd.DataFrame({"won": P, "lost": 1 - P})
    with pytest.raises(PersuadeError, match="do not say which column is for outcome 1"):
        audit(Y, table)
    for found in audit(Y, table[["lost", "won"]]), audit(np.where(Y, "won", "lost"), table):
        assert found.brier == pytest.approx(np.mean((P - Y) ** 2))
    assert audit(np.where(Y, "lost", "won"), table).miscalibrated
    assert audit(Y, table.set_axis(["no", "yes"], axis=1)).miscalibrated


def test_three_columns_are_read_by_their_headings():
    p = RNG.dirichlet([1, 1, 1], 100)
    table = pd.DataFrame(p, columns=["p_0", "p_1", "p_2"])[["p_2", "p_0", "p_1"]]
    y = p.argmax(axis=1)
    assert audit(y, table).brier == pytest.approx(((p - np.eye(3)[y]) ** 2).sum() / 100)


@pytest.mark.parametrize("digits", [9, 2, 1])
def test_events_that_are_repeated_and_shuffled_are_not_accused(digits):
    rows = np.random.default_rng(digits).permutation(20_000) // 50
    found = audit(Y[rows], P[rows].round(digits))
    assert (found.looks_dependent, found.miscalibrated) == (True, False)


@pytest.mark.parametrize("digits", [2, 1])
def test_uneven_repeats_of_rounded_forecasts_are_not_accused(digits):
    found = []
    for rng in map(np.random.default_rng, range(10)):
        q = rng.random(400).round(digits)
        rows = rng.permutation(np.arange(400).repeat(rng.integers(5, 30, 400)))
        found.append(audit((rng.random(400) < q)[rows], q[rows], simulations=19).miscalibrated)
    assert sum(found) <= 2


@pytest.mark.parametrize("values", [19, 99])
def test_unevenly_popular_forecasts_with_errors_of_their_own_are_accused(values):
    # A model of a few categories is like this, and its rows are independent.
    for rng in map(np.random.default_rng, range(5)):
        at = rng.choice(values, 20_000, p=rng.dirichlet([2] * values))
        q = (at + 1) / (values + 1)
        found = audit(rng.random(20_000) < q + rng.normal(0, 0.08, values)[at], q, simulations=99)
        assert (found.looks_dependent, found.miscalibrated) == (False, True)


@pytest.mark.parametrize("kind", ["zigzag", "heaped", "persuasive"])
def test_real_errors_of_rounded_forecasts_are_not_taken_for_repeats(kind):
    rng = np.random.default_rng(0)
    tenths = rng.choice(9, 20_000, p=None if kind == "zigzag" else rng.dirichlet([2] * 9)) + 1
    errors = {"zigzag": 0.08 * (-1) ** tenths, "heaped": tenths * (10 - tenths) / 250}
    error = errors.get(kind, 0.08 * (tenths % 2) + 0.02)
    found = audit(rng.random(20_000) < tenths / 10 - error, tenths / 10)
    assert (found.looks_dependent, found.miscalibrated) == (False, True)


def test_repeats_do_not_excuse_a_real_fault_or_make_a_winner():
    rows = np.random.default_rng(0).permutation(8000) // 20
    assert audit(Y[rows], P[rows] ** 2).miscalibrated
    rivals = {name: (P + RNG.normal(0, 0.1, 2000)).clip(0, 1)[rows] for name in "ab"}
    assert 390 < persuade.compare(Y[rows], rivals).clusters <= 400
    assert persuade.contract([0.2, 0.8], 0.5, 0.5).check(Y[rows], P[rows]).verdict == "undecided"


def test_four_clusters_are_too_few_to_tell():
    clusters = np.arange(2000) // 500
    found = audit(P < 0.8, [0.2] * 2000, clusters=clusters)
    assert found.too_small
    assert "too few clusters to tell" in found.conclusion()[0]
    # Four coins all fall heads once in 16 times, so that shows nothing about these two.
    rivals = {"a": [0.3] * 2000, "b": [0.7] * 2000}
    assert persuade.compare([1] * 2000, rivals, clusters=clusters).best is None


def test_clusters_that_could_never_be_flagged_among_many_groups_are_too_few():
    rows = [0, 1] * 500, [0.5] * 1000
    by, clusters = np.arange(1000) // 100, np.arange(1000) // 10
    found = audit(*rows, by=by, clusters=clusters)
    assert {group.status for group in found.groups.values()} == {"too small"}
    assert audit(rows[0][:100], rows[1][:100], clusters=clusters[:100]).status == "not flagged"


def test_swapping_two_forecasts_is_shown_to_gain():
    found = audit([4500, 500], [0.45, 0.55], trials=[5000] * 2, agent=0.5)
    assert (found.agent.value, found.agent.swap_regret) == pytest.approx((-0.2, 0.4))
    assert "Swapping its actions, which changes that order, gives 0.2." in found.conclusion()


@pytest.mark.parametrize("gap_in", ["outcomes", "weights", "clusters", "by"])
@pytest.mark.parametrize("norm", [1, 2, np.inf])
def test_a_promise_allows_for_the_rows_that_were_left_out(gap_in, norm):
    q, events = np.repeat([0.9, 0.3], 100), np.repeat([900.0, 500.0], 100)
    columns = {"outcomes": events} | {
        gap_in: 1.0 + np.arange(200) % (50 if gap_in == "clusters" else 2)
    }
    if gap_in == "outcomes":
        columns = {"outcomes": events}
    columns[gap_in] = np.where(q > 0.8, columns[gap_in], np.nan)
    found = audit(forecasts=q, **columns, trials=1000, eps=0.05, norm=norm, drop_missing=True)
    assert (found.promise, found.missing) == ("undecided", 100)
    assert found.promised.low <= 0.2 * 0.5 ** (1 / norm) <= found.promised.high


def test_a_few_missing_outcomes_still_let_a_promise_be_judged():
    rows = {"forecasts": [0.9, 0.3], "trials": [100_000, 100], "eps": 0.05, "drop_missing": True}
    assert audit([90_000, None], **rows).promise == "kept"
    assert audit(pd.DataFrame({"events": [70_000, None]}), **rows).promise == "broken"


@pytest.mark.parametrize("outcomes", [2, 3])
def test_a_group_of_one_person_has_no_figures(outcomes):
    q = np.append(P[1:].round(1), 0.123)
    forecasts = q if outcomes == 2 else np.column_stack([1 - q, q, 0 * q])
    found = audit(Y * 1, forecasts, by=["many"] * 1999 + ["Ann"], eps=0.5)
    assert (list(found.groups), found.withheld, found.promise) == (["many"], ("Ann",), "undecided")
    assert "Ann" not in json.dumps(found.to_dict()["groups"])
    assert not [row for part in audit_page(found).sections for row in part.rows if "Ann" in row]


@pytest.mark.parametrize("outcomes", [2, 3])
@pytest.mark.parametrize("person", ["row", "cluster", "row, with another column"])
def test_no_figure_depends_on_the_outcome_of_a_withheld_person(outcomes, person):
    own, q = 12 if person == "cluster" else 1, P[:200].round(1).clip(0.1, 0.9)
    forecasts = q if outcomes == 2 else np.column_stack([1 - q, q / 2, q / 2])
    by = {"who": ["Ann"] * own + ["many"] * (200 - own)}
    if "column" in person:  # without Ann, her team is too small as well
        by["team"] = ["hers"] * 10 + ["other"] * 190
    clusters = np.arange(200).clip(min=own - 1) if person == "cluster" else None
    options = {"by": by, "clusters": clusters, "eps": 0.5, "simulations": 19}
    one, other = (audit([y] * own + [*Y[own:200] * 1], forecasts, **options) for y in (0, 1))
    assert one.to_dict() == other.to_dict()
    assert one.missing == 200 - one.rows == (10 if "column" in person else own)
    assert one.promised.missing == pytest.approx(one.missing / 200)
    assert "would give away" in one.notes[0]


def test_withheld_groups_that_hide_each_other_stay_in_the_totals():
    found = audit(Y, P, by=["a"] * 5 + ["b"] * 5 + ["many"] * 1990, simulations=19)
    assert (found.withheld, found.rows) == (("a", "b"), 2000)


def test_the_notes_say_how_labels_met_their_columns():
    rows = {"forecasts": [[0.5, 0.5]] * 4, "names": ["repaid", "default"]}
    two = "With two classes, this is the audit of 'default' as outcome 1."
    assert audit(["repaid", "default"] * 2, **rows).label_notes == (two,)
    read = "The outcomes were read as Repaid = repaid, Default = default."
    assert audit(["Repaid", "Default"] * 2, **rows).label_notes == (read, two)


def test_rates_are_counts_with_wilsons_intervals_in_the_order_of_the_labels():
    by = np.array([10, 2, 9])[np.arange(2000) % 3]
    found = audit(Y, P, 0.3, by=by)
    for name, group in found.groups.items():
        y, selected, rates = Y[by == name], P[by == name] >= 0.3, group.rates[0.3]
        counted = selected, selected[~y], ~selected[y]
        estimates = rates.selection, rates.false_positive, rates.false_negative
        for hits, rate in zip(counted, estimates, strict=True):
            wilson = binomtest(hits.sum(), len(hits)).proportion_ci(method="wilson")
            assert (rate.value, rate.low, rate.high) == pytest.approx((hits.mean(), *wilson))
    assert [row[0] for row in found.rates_tables()[0].rows] == ["(all)", "2", "9", "10"]


@pytest.mark.parametrize(("ties", "selected"), [("worse", 0.5), ("act", 0.5), ("pass", 0.25)])
def test_a_threshold_on_ranks_is_a_score(ties, selected):
    scores, by = np.arange(2000) % 4 * 100, np.arange(2000) // 1000
    assert (
        audit(Y, scores, 200, by=by, ranks=True, ties=ties).rates[200].selection.value == selected
    )


def test_rates_use_weights_and_trials_and_are_null_where_undefined():
    found = audit([0, 0], [0.2, 0.8], 0.5, trials=[30, 10], weights=[1, 6])
    [rates] = json.loads(json.dumps(found.to_dict(), allow_nan=False))["rates"]
    assert rates["false_positive"]["value"] == pytest.approx(2 / 3)
    assert rates["false_negative"] == dict.fromkeys(["value", "low", "high"])


@pytest.mark.parametrize("outcomes", [2, 3])
def test_raw_scores_can_keep_a_promise_about_bins(outcomes):
    def promise(power, **options):
        rng = np.random.default_rng(0)
        q = rng.random(4000)
        forecasts = q if outcomes == 2 else np.column_stack([1 - q, q, 0 * q])
        y = 1 * (rng.random(4000) < q**power)
        return audit(y, forecasts, eps=0.09, simulations=19, **options).promised, y, q

    assert promise(1)[0].verdict == "undecided"
    for power, verdict in (1, "kept"), (2, "broken"):
        found, y, q = promise(power, binned=True, bins=5)
        assert found.verdict == verdict
        assert found.ece == pytest.approx(persuade.metrics.ece(y, q, bins=5))


@pytest.mark.parametrize("by", [np.arange(400) // 8, np.arange(400) // 20, np.arange(400) < 4])
def test_scores_are_not_cleared_if_no_group_can_be_judged(by):
    rng = np.random.default_rng(0)
    scores = rng.random(400)
    outcomes = rng.random(400) < scores
    found = persuade.audit(outcomes, scores, by=by, ranks=True, simulations=19)
    assert found.conclusion()[0].startswith("Undecided")


def test_payoffs_are_not_read_against_their_headings():
    agent = pd.DataFrame([[0, 0], [1, -2]], columns=[1, 0])
    with pytest.raises(PersuadeError, match="must be in the order"):
        persuade.audit([0, 1], [0.2, 0.9], agent)
    with pytest.raises(PersuadeError, match="must be in the order"):
        persuade.worst_case([0.2, 0.9], agent, eps=0.02)
    assert persuade.audit([0, 1], [0.2, 0.9], agent[[0, 1]]).agent.value == pytest.approx(0.5)
