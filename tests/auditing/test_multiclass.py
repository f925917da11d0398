import json
import pickle

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

import persuade
from persuade import PersuadeError, Utilities

NAMES = ["home", "draw", "away"]
BETTOR = np.array([[0, 0, 0], [0.9, -1, -1], [-1, 2.4, -1], [-1, -1, 2]])


def audit(*columns, **options):
    return persuade.audit(*columns, **{"simulations": 99} | options)


def matches(count=300, shape=(3, 2, 2), seed=0):
    rng = np.random.default_rng(seed)
    p = rng.dirichlet(shape, 20)[rng.integers(20, size=count)]
    return (rng.random((count, 1)) > p.cumsum(axis=1)[:, :-1]).sum(axis=1), p


def written_out(*kinds):
    """Return rows from pairs of a forecast and the count of each outcome after it."""
    outcomes = np.concatenate([np.repeat(range(len(counts)), counts) for _, counts in kinds])
    forecasts = np.concatenate([[forecast] * sum(counts) for forecast, counts in kinds])
    order = np.random.default_rng(0).permutation(len(outcomes))
    return outcomes[order], forecasts[order]


@pytest.mark.parametrize("option", ["plain", "weights", "clusters", "by"])
def test_two_columns_are_the_binary_audit(option):
    y, p = matches(shape=(2, 3))
    options = (
        {} if option == "plain" else {option: 1 + np.arange(300) % (3 + 40 * (option != "by"))}
    )
    q = p[:, 1].round(2)
    table = pd.DataFrame({"no": 1 - q, "yes": q})
    both = audit(np.array(["no", "yes"])[y], table, 0.4, eps=0.1, **options)
    assert both.to_dict() == audit(y, q, 0.4, eps=0.1, **options).to_dict()


def test_an_outcome_that_never_matters_leaves_the_binary_figures():
    y, p = matches(shape=(2, 3))
    binary = audit(y, p[:, 1], [[1, 0], [0, 2]], eps=0.1)
    found = audit(y, np.pad(p, ((0, 0), (0, 1))), [[1, 0, 0], [0, 2, 0]], eps=0.1)
    assert found.brier == pytest.approx(2 * binary.brier)
    assert found.promised.ece == pytest.approx(binary.ece)
    for name in ("value", "uninformed_value", "ece"):
        assert getattr(found.agent, name) == pytest.approx(getattr(binary.agent, name))
    assert found.classes["2"].too_small


def test_figures_match_their_definitions():
    from sklearn.metrics import accuracy_score, log_loss

    (y, _), (_, p) = matches(seed=1), matches()
    w = np.random.default_rng(0).integers(4, size=300)
    found = audit(y, p, BETTOR, weights=w)
    shares, taken = w / w.sum(), (p @ BETTOR.T).argmax(axis=1)
    assert found.rows == np.count_nonzero(w)
    assert found.log_loss == pytest.approx(log_loss(y, p, sample_weight=w))
    assert found.accuracy == pytest.approx(accuracy_score(y, p.argmax(1), sample_weight=w))
    assert found.brier == pytest.approx(shares @ ((p - np.eye(3)[y]) ** 2).sum(axis=1))
    value = shares @ BETTOR[taken, y]
    best = sum(max(shares @ (other[y] * (taken == a)) for other in BETTOR) for a in range(4))
    assert found.agent.value == pytest.approx(value)
    assert found.agent.expected_value == pytest.approx(shares @ (p @ BETTOR.T).max(axis=1))
    assert found.agent.regret == pytest.approx(best - value)
    assert found.agent.regret > 0
    actions = found.agent.actions.values()
    assert sum(each.share * each.best_value for each in actions) == pytest.approx(best)
    for k, part in enumerate(found.classes.values()):
        assert part.binned_ece == pytest.approx(
            persuade.metrics.ece(y == k, p[:, k], bins=10, weights=w)
        )


def test_every_form_of_input_gives_one_answer():
    y, p = matches(100)
    p = p.round(2)  # many rows now sum to 0.99 or 1.01
    labels, frame = np.array(NAMES)[y], pd.DataFrame(p, columns=NAMES)
    expected = audit(y, p, BETTOR, names=NAMES).to_dict()
    for found in (
        audit(pd.Series(labels, dtype="category"), frame.astype("float32"), BETTOR),
        audit(labels.tolist(), p.tolist(), Utilities(BETTOR, [0] * 4, outcomes=NAMES)),
        audit(np.eye(3)[y], frame, pd.DataFrame(BETTOR, columns=NAMES)),
    ):
        assert found.to_dict() == expected
    assert json.loads(json.dumps(expected, allow_nan=False)) == expected
    assert pickle.loads(pickle.dumps(found)).to_dict() == expected


def test_numbered_headings_are_names_and_not_positions():
    y, p = matches(100)
    found = audit(y, pd.DataFrame(p[:, ::-1], columns=[2, 1, 0]))
    assert found.brier == pytest.approx(audit(y, p).brier)


def test_the_likeliest_outcome_shows_what_no_one_class_can():
    rng = np.random.default_rng(0)
    named = rng.integers(20, size=400)
    y = np.where(rng.random(400) < 0.79, named, (named + rng.integers(1, 20, 400)) % 20)
    found = audit(y, 0.1 / 19 + (0.9 - 0.1 / 19) * np.eye(20)[named])
    assert found.top_label.miscalibrated
    assert "likeliest outcome, the forecasts are too high" in str(found)
    legend = persuade.plot.audit(found, Figure().add_subplot()).get_legend().get_texts()
    assert [text.get_text() for text in legend][6:] == ["14 more", "If calibrated (95%)"]


@pytest.mark.parametrize("design", [{}, {"clusters": np.arange(1200) // 3}])
def test_the_agent_shows_errors_that_cancel_in_every_class(design):
    # Each forecast of each outcome is too high in one kind of row, and as much too low in another.
    rotations = [([0.5, 0.3, 0.2], [100, 20, 80]), ([0.5, 0.2, 0.3], [100, 0, 100])]
    kinds = [(np.roll(q, turn), np.roll(n, turn)) for q, n in rotations for turn in range(3)]
    y, p = written_out(*kinds)
    # In all, 0.3 is followed by (20 + 100) / 400, and 0.2 by (80 + 0) / 400.
    assert not audit(y, p, **design).miscalibrated
    found = audit(y, p, [[0, 0, 0], [0, 1, -1]], **design)
    assert found.miscalibrated
    assert not found.flagged_classes
    assert found.p_value == found.agent.p_value


def test_the_agents_baseline_is_that_of_multinomial_draws():
    y, p = written_out(([0.5, 0.3, 0.2], [25, 15, 10]))
    counts = np.random.default_rng(1).multinomial(50, p[0], 20_000) / 50
    found = audit(y, p, np.eye(3), simulations=4000).agent.comparisons
    assert found["agent_ece"].typical == pytest.approx(
        np.abs(counts - p[0]).sum(1).mean() / 2, 0.04
    )
    assert found["agent_regret"].typical == pytest.approx(
        (counts.max(1) - counts[:, 0]).mean(), 0.3
    )


def test_ties_and_copied_actions():
    y, p = written_out(([0.1 + 0.2, 0.3, 0.4], [10, 30, 60]))
    agent = [[1, 0, 0], [0, 1, 0]]
    found = {rule: audit(y, p, agent, ties=rule).agent for rule in ("worse", "act", "pass")}
    assert [each.value for each in found.values()] == pytest.approx([0.1, 0.3, 0.1])
    assert [each.regret for each in found.values()] == pytest.approx([0.2, 0, 0.2])
    assert found["act"].tied_rows == 100
    assert audit(y, p, [[0, 0, 1], [0, 0, 1]]).agent.tied_rows == 0


def test_recalibration_finds_a_gain_that_no_swap_does():
    y, p = written_out(([0.9, 0.05, 0.05], [700, 50, 50]), ([0.5, 0.4, 0.1], [80, 280, 40]))
    found = audit(y, p, np.eye(3)).agent
    assert found.regret == 0
    assert found.recalibration_gain.value == pytest.approx(200 / 1200)
    assert found.recalibration_gain.low > 0
    assert audit(y[:20], p[:20], np.eye(3)).agent.recalibration_gain is None


def test_clusters_add_no_evidence():
    y, p = written_out(([0.4, 0.3, 0.3], [20, 10, 10]))
    y, p = y.repeat(20), p.repeat(20, axis=0)
    alone = audit(y, p, BETTOR)
    assert (alone.miscalibrated, alone.looks_dependent) == (False, True)
    assert audit(y, p, BETTOR, clusters=np.arange(800)).miscalibrated
    assert not audit(y, p, BETTOR, clusters=np.arange(800) // 20).miscalibrated


def test_a_run_without_rare_outcomes_is_not_damning():
    found = audit([0] * 200, [[0.998, 0.001, 0.001]] * 200, np.eye(3), clusters=np.arange(200) // 2)
    assert not found.miscalibrated


def test_groups_and_the_rows_that_were_given_no_chance():
    right, wrong = ([0.5, 0.5, 0], [100, 100, 0]), ([0.5, 0.5, 0], [150, 49, 1])
    y, p = map(np.concatenate, zip(written_out(right), written_out(wrong), strict=True))
    by, weights = ["c"] * 3 + ["a"] * 197 + ["b"] * 200, np.arange(400) > 0
    found = audit(y, p, by=by, weights=weights)
    assert (found.flagged, list(found.groups)) == (("b",), ["b", "a"])
    assert found.withheld == ("c",)
    for each in (found, found.groups["b"]):
        assert each.impossible_rows.tolist() == np.flatnonzero(y == 2).tolist()
    assert found.log_loss == np.inf
    assert found.to_dict()["log_loss"] is None
    assert "'2' in 1 of the 397 rows that gave it 0" in found.notes[-1]


@pytest.mark.parametrize("norm", [1, 2, np.inf])
def test_a_promise_is_about_whole_rows(norm):
    # Outcome 0 is calibrated on its own, but half the L1 error is 0.1 in every row.
    y, p = written_out(([0.4, 0.5, 0.1], [2000, 1600, 400]), ([0.4, 0.1, 0.5], [1200, 600, 2200]))
    found = {eps: audit(y, p, eps=eps, norm=norm) for eps in (0.04, 0.1, 0.2)}
    assert [each.promise for each in found.values()] == ["broken", "undecided", "kept"]
    assert found[0.1].promised.ece == pytest.approx(0.1)
    assert found[0.1].classes["0"].ece == pytest.approx(0)
    assert audit(y, p, eps=0.2, norm=norm, clusters=np.arange(8000) // 4).promise == "kept"


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"forecasts": [[0.5, 0.3, 0.1]] * 3}, r"forecasts\[0\] sums to 0.9"),
        ({"outcomes": NAMES}, r"outcomes\[0\] is 'home'.*give names"),
        ({"outcomes": [1, 2, 3]}, r"outcomes\[2\] is 3"),
        ({"outcomes": [0, 1]}, "length"),
        ({"names": ["a", "b"]}, "3 names"),
        ({"agent": 0.5}, "A threshold"),
        ({"agent": [[0, 1], [1, 0]]}, r"\(actions, 3\)"),
        ({"agent": Utilities(np.eye(2), [0, 1])}, "payoffs for 2"),
        ({"agent": Utilities(np.eye(3), [0] * 3, outcomes=NAMES[::-1]), "names": NAMES}, "order"),
        ({"trials": [1, 1, 1]}, "trials is for one yes-or-no outcome"),
        ({"ranks": True}, "ranks=True is for one yes-or-no outcome"),
        ({"clusters": [0, 0, 1], "weights": [1, 1, 0]}, "only one of the clusters"),
        ({"forecasts": [0.5] * 3, "names": NAMES}, "a column for each outcome"),
        ({"forecasts": np.full((3, 101), 1 / 101)}, "100"),
    ],
)
def test_refusals(change, message):
    with pytest.raises(PersuadeError, match=message):
        audit(**{"outcomes": [0, 1, 2], "forecasts": [[0.5, 0.3, 0.2]] * 3} | change)


def test_soccer(data_folder):
    table = pd.read_csv(data_folder / "multiclass" / "soccer.csv.gz")
    found = audit(table.result, table[NAMES], simulations=39)
    assert found.brier == pytest.approx(0.59648, abs=1e-5)
    assert "draw" in found.flagged_classes
    assert table.result[found.impossible_rows].tolist() == ["draw"] * 5
