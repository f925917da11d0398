import datetime
import itertools
import json
import math

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

import persuade
from persuade import PersuadeError, monitor
from persuade.monitoring import bets
from persuade.monitoring.state import MAX_POINTS


def stream(rows, bias=0.0, seed=0):
    rng = np.random.default_rng(seed)
    q = rng.uniform(0.2, 0.9, rows)
    return (rng.random(rows) < q - bias).astype(float), q


def mean_evidence(chances, forecasts, **options):
    """Average the evidence over every sequence of outcomes."""
    total = 0
    for y in itertools.product([0, 1], repeat=len(chances)):
        chance = np.prod(np.where(y, chances, 1 - np.array(chances)))
        total += chance * monitor(y, forecasts, **options).evidence
    return total


def test_the_evidence_has_mean_one_under_calibration(monkeypatch):
    monkeypatch.setattr(bets, "_PERIOD", 2)  # so that money is added and signs are learned
    q = [0.1, 0.7, 0.1, 0.7, 0.5, 0.95]
    assert mean_evidence(q, q) == pytest.approx(1, abs=1e-12)
    assert mean_evidence(q, q, times=[1, 1, 1, 2, 3, 3]) == pytest.approx(1, abs=1e-12)
    wrong = np.array(q) - 0.1
    assert mean_evidence(wrong, q, eps=0.1) < 1 < mean_evidence(wrong, q)


def test_clusters_whose_size_depends_on_the_outcome_keep_the_mean_at_one():
    # A game at 0.2 is lost at once with chance 0.75. Otherwise it goes on at 0.8.
    games = [(0.75, 0, [0.2]), (0.2, 1, [0.2, 0.8]), (0.05, 0, [0.2, 0.8])]
    total = 0
    for season in itertools.product(games, repeat=4):
        rows = [(y, q, game) for game, (_, y, path) in enumerate(season) for q in path]
        y, q, game = zip(*rows, strict=True)
        total += math.prod(each[0] for each in season) * monitor(y, q, clusters=game).evidence
    assert total == pytest.approx(1, abs=1e-12)


def test_the_evidence_of_a_run_of_zeros_has_a_closed_form():
    # At a forecast of 0.5, only the bets on all forecasts and on the middle range win or lose.
    stakes = 0.8 / 2.0 ** np.arange(8)
    both_ways = np.mean((1 + stakes / 2) ** 30 + (1 - stakes / 2) ** 30)
    watch = monitor([0] * 30, [0.5] * 30)
    assert watch.evidence == pytest.approx(0.5 + 0.5 * (0.225 * both_ways + 0.55))
    assert watch.p_value == pytest.approx(1 / watch.evidence)
    before, at = (monitor([0] * n, [0.5] * n).evidence for n in (watch.alarm - 1, watch.alarm))
    assert before < 20 <= at


@pytest.mark.parametrize("timed", [False, True])
@pytest.mark.parametrize("clustered", [False, True])
def test_batches_and_files_change_nothing(timed, clustered, tmp_path):
    y, q = stream(6000, 0.1)
    columns = {"times": np.arange(6000) // 6} if timed else {}
    columns |= {"clusters": np.arange(6000) // 3} if clustered else {}
    whole = monitor(y, q, 0.01, **columns)
    parts = monitor(eps=0.01)
    for rows in itertools.starmap(slice, itertools.pairwise([0, 6, 6, 300, 1254, 6000])):
        persuade.save(parts, tmp_path / "watch.json")
        parts = persuade.load(tmp_path / "watch.json")
        parts.update(y[rows], q[rows], **{name: each[rows] for name, each in columns.items()})
    assert whole.alarm is not None
    assert (parts.alarm, repr(parts)) == (whole.alarm, repr(whole))
    ours, theirs = parts.state.history, whole.state.history  # a file leaves out some points
    assert np.isin(theirs[0], ours[0]).mean() > 0.8
    np.testing.assert_allclose(
        ours[:, np.isin(ours[0], theirs[0])], theirs[:, np.isin(theirs[0], ours[0])], atol=1e-9
    )


def test_memory_does_not_grow(tmp_path):
    watch, sizes = monitor(), []
    for batch in range(32):
        watch.update(*stream(1024, seed=batch), clusters=np.arange(1024) + 1024 * batch)
        if batch in (15, 31):
            persuade.save(watch, tmp_path / "watch.json")
            sizes.append((tmp_path / "watch.json").stat().st_size)
    assert watch.state.history.shape[1] <= 1.5 * MAX_POINTS
    assert sizes[1] < 1.05 * sizes[0]


def test_the_order_within_one_time_cannot_raise_an_alarm():
    y, q = stream(300)
    order = np.argsort(y)
    assert monitor(y[order], q[order]).verdict == "undecided"
    together = monitor(y[order], q[order], times=np.zeros(300))
    assert together.verdict == "no alarm"
    assert together.evidence == pytest.approx(monitor(y, q, times=np.zeros(300)).evidence)


def test_an_alarm_stays_raised_and_huge_evidence_prints():
    watch = monitor([0, 1] * 40, [0.95] * 80)
    row = watch.alarm
    assert watch.update([0, 1] * 1000, [0.05] * 2000).alarm == row
    watch.update(np.zeros(3000), np.ones(3000))
    assert (watch.evidence, watch.p_value) == (math.inf, 0)
    assert "over 10^" in repr(watch)


def test_a_promise_of_our_own_is_kept_and_a_tighter_one_is_not():
    judge = persuade.Utilities.from_thresholds([0.5], [0, 1])
    predictor = persuade.solve({0: 0.7, 1: 0.3}, judge, 0.1).predictor
    guilty = (np.random.default_rng(0).random(5000) < 0.3).astype(float)
    published = predictor.predict(guilty, rng=1)
    assert monitor(guilty, published, eps=0.1).alarm is None
    assert "broken the promised ECE of 0.05" in repr(monitor(guilty, published, eps=0.05))


DAYS = ["2024-03-02", "2024-03-01", "2024-03-03"]


@pytest.mark.parametrize(
    "times",
    [
        DAYS,
        pd.Series(DAYS),
        np.array(DAYS, "datetime64[D]"),
        pd.Series(pd.to_datetime(DAYS)),
        pd.Series(pd.to_datetime(DAYS, utc=True).tz_convert("Asia/Tokyo")),
        [datetime.date.fromisoformat(day) for day in DAYS],
    ],
)
def test_dates_in_any_form_are_sorted_and_the_sorting_is_noted(times):
    data = monitor([1, 0, 1], [0.5] * 3, times=times).to_dict()
    assert (data["history"]["times"], data["late"]) == (sorted(DAYS), 1)
    assert "out of time order" in data["notes"][0]
    json.dumps(data)


def test_rows_that_were_seen_are_refused_or_left_out():
    (y, q), times = stream(400), np.arange(400) // 2
    watch = monitor(y[:200], q[:200], times=times[:200])
    before = watch.to_dict()
    with pytest.raises(PersuadeError, match=r"200 of 400 rows are not later than 99.*skip_seen"):
        watch.update(y, q, times=times)
    assert watch.to_dict() == before
    watch.update(y, q, times=times, skip_seen=True).update(y, q, times=times, skip_seen=True)
    assert watch.evidence == pytest.approx(monitor(y, q, times=times).evidence)
    assert watch.notes[0].startswith("600 rows have been left out")


@pytest.mark.parametrize(("rows", "digits"), [(12, 9), (30, 1), (200, 0)])
def test_a_batch_that_is_sent_twice_is_refused(rows, digits):
    watch = monitor()
    for seed in range(3):
        y, q = stream(rows, seed=seed)
        watch.update(y, batch := q.round(digits).clip(0.4, 0.7))
        with pytest.raises(PersuadeError, match=f"already counted the first {rows} rows"):
            watch.update(y, batch)
    assert watch.rows == 3 * rows


def test_a_batch_that_comes_again_as_float32_is_refused():
    y, q = stream(100)
    with pytest.raises(PersuadeError, match="already counted the first 100 rows"):
        monitor(y, q).update(y, q.astype(np.float32))


def test_short_batches_may_be_equal_by_chance():
    assert monitor([0, 1], [0.5] * 2).update([0, 1], [0.5] * 2).rows == 4


def through_a_file(watch, path):
    persuade.save(watch, path / "watch.json")
    return persuade.load(path / "watch.json")


@pytest.mark.parametrize(("rows", "saved"), [(1, False), (3, False), (8, False), (4, True)])
def test_short_batches_that_all_come_twice_are_refused(rows, saved, tmp_path):
    def send(copies):
        watch = monitor()
        for seed in range(24):
            y, q = stream(rows, seed=seed)
            for _ in range(copies):
                watch.update(y, q.round(1))
                watch = through_a_file(watch, tmp_path) if saved else watch
        return watch

    assert send(1).rows == 24 * rows
    with pytest.raises(PersuadeError, match="counted rows twice"):
        send(2)


@pytest.mark.parametrize("timed", [False, True])
def test_a_file_holds_no_recent_row(timed, tmp_path):
    y, q = stream(1000)
    y[-2:], times, documents = 0, np.arange(1000) if timed else None, []
    for last in ([0, 1], [1, 0]):  # two rows swap their outcomes
        y[-2:], q[-2:] = last, [0.6123, 0.6234]
        watch = monitor(y[:-1], q[:-1], times=times[:-1] if timed else None)
        watch.update(y[-1:], q[-1:], times=times[-1:] if timed else None)
        state = through_a_file(watch, tmp_path).state
        assert np.diff(state.history[0], prepend=0).min() >= 10
        documents.append(json.loads((tmp_path / "watch.json").read_text()))
    differing = {name for name in documents[0] if documents[0][name] != documents[1][name]}
    assert differing <= {"wealth", "history", "changes", "recent_batches"}
    assert documents[0]["changes"]["last_outcome"] == documents[1]["changes"]["last_outcome"]
    assert "0.6234" not in json.dumps(documents[0]).replace(",", " ").split()


def test_a_saved_monitor_still_recognises_its_last_few_rows(tmp_path):
    (y, q), times = stream(103), np.arange(103) // 2
    watch = through_a_file(monitor(y[:100], q[:100], times=times[:100]), tmp_path)
    late = [*range(96, 103), 97]
    with pytest.raises(PersuadeError, match="some have come late"):
        watch.update(y[late], q[late], times=times[late], skip_seen=True)
    assert watch.update(y[96:], q[96:], times=times[96:], skip_seen=True).rows == 103


@pytest.mark.parametrize(("digits", "batches"), [(1, 1), (2, 1), (1, 20)])
def test_uneven_repeats_of_rounded_forecasts_raise_no_alarm(digits, batches):
    rng, watch = np.random.default_rng(0), monitor()
    q = rng.random(400).round(digits)
    y, order = rng.random(400) < q, rng.permutation(np.arange(400).repeat(rng.integers(5, 99, 400)))
    for rows in np.array_split(order, batches):
        watch.update(y[rows], q[rows])
    assert watch.verdict == "undecided"


def in_short_batches_through_files(y, q, path):
    watch = monitor()
    for start in range(0, len(y), 25):
        watch = through_a_file(watch.update(y[start:][:25], q[start:][:25]), path)
        if watch.verdict == "undecided":
            break
    return watch


def test_files_keep_the_evidence_of_repeats_but_not_their_forecasts(tmp_path):
    (y, q), sizes = stream(400), 1 / np.arange(1, 401)
    rows = np.random.default_rng(0).choice(400, 2000, p=sizes / sizes.sum())
    watch = in_short_batches_through_files(y[rows], q[rows], tmp_path)
    assert (watch.verdict, watch.state.recent_forecasts.size) == ("undecided", 0)


def test_one_wrong_forecast_in_every_short_batch_is_no_sign_of_repeats(tmp_path):
    y, q = stream(800)
    y[::7], q[::7] = 0, 0.5
    assert in_short_batches_through_files(y, q, tmp_path).verdict == "alarm"


@pytest.mark.parametrize(("steps", "guesses"), [(20, 4), (100, 10)])
def test_guesses_at_round_numbers_are_not_excused_as_repeats(steps, guesses):
    rng, watch = np.random.default_rng(0), monitor()
    p, guessed = rng.beta(2, 2, 20_000), (rng.random(20_000) * guesses).round() / guesses
    y = rng.random(20_000) < p
    q = np.where(rng.random(20_000) < 0.35, guessed, (p * steps).round() / steps)
    for rows in np.split(np.arange(5000), 10):
        watch.update(y[rows], q[rows])
    found = persuade.audit(y, q, simulations=19)
    assert (watch.verdict, found.miscalibrated, found.looks_dependent) == ("alarm", True, False)


def test_a_placeholder_among_rounded_forecasts_is_not_excused_as_repeats():
    for rng in map(np.random.default_rng, range(10)):
        q, is_placeholder = rng.integers(1, 10, 3000) / 10, rng.random(3000) < 0.15
        y = (rng.random(3000) < q) & ~is_placeholder
        assert monitor(y, np.where(is_placeholder, 0.5, q)).verdict == "alarm"


def late_labels(days=30, rows=50):
    """Return calibrated rows with their days, and the day on which each outcome is known."""
    (y, q), day = stream(days * rows), np.arange(days * rows) // rows
    return y, q, day, day + np.where(y, 0, np.random.default_rng(1).integers(8, size=len(y)))


@pytest.mark.parametrize(("window", "clustered"), [(10, False), (1000, True)])
def test_each_late_outcome_counts_once_though_the_events_come_first(window, clustered, tmp_path):
    y, q, day, known = late_labels()
    watch, clusters = monitor(), np.arange(len(y)) // 2
    for today in range(0, 40, 2):
        rows = (day <= today) & (day > today - window)
        columns = {"times": day[rows], "clusters": clusters[rows] if clustered else None}
        watch.update(np.where(known <= today, y, np.nan)[rows], q[rows], **columns, skip_seen=True)
        assert watch.rows + watch.waiting == (day <= today).sum()
        persuade.save(watch, tmp_path / "watch.json")
        watch = persuade.load(tmp_path / "watch.json")
    whole = monitor(y, q, times=day, clusters=clusters if clustered else None)
    assert (watch.rows, watch.verdict) == (len(y), "no alarm")
    assert watch.evidence == pytest.approx(whole.evidence)


def test_an_export_that_gains_rows_in_the_past_is_refused():
    y, q, day, known = late_labels()
    first, second = known <= 10, known <= 11
    watch = monitor(y[first], q[first], times=day[first])
    with pytest.raises(PersuadeError, match="some have come late"):
        watch.update(y[second], q[second], times=day[second], skip_seen=True)


def test_pending_rows_must_come_again_or_be_given_up():
    watch = monitor([1, None, None], [0.5] * 3, times=[1, 2, 2])
    assert "2 rows have not been counted yet, from 2 on" in repr(watch)
    with pytest.raises(PersuadeError, match="2 rows have been waiting"):
        watch.update([0], [0.5], times=[3])
    watch.update([1, 0], [0.5] * 2, times=[1, 3], skip_seen=True)
    assert (watch.rows, watch.waiting) == (2, 0)


@pytest.mark.parametrize("batches", [1, 100])
def test_events_that_are_repeated_and_shuffled_raise_no_alarm(batches):
    (y, q), watch = stream(400), monitor()
    for rows in np.split(np.random.default_rng(0).permutation(20_000) // 50, batches):
        watch.update(y[rows], q[rows])
    assert (watch.alarm, watch.verdict, watch.p_value) == (None, "undecided", 1)


def test_four_clusters_are_too_few_to_tell():
    watch = monitor(np.arange(2000) % 5 > 0, [0.2] * 2000, clusters=np.arange(2000) // 500)
    assert "too few clusters to tell" in repr(watch)


@pytest.mark.parametrize(
    ("first", "second", "message"),
    [
        ({"times": [1, 2]}, {}, "had numbers as times and no clusters, but these have no times"),
        ({"times": [1, 2]}, {"times": DAYS[:2]}, "these have dates"),
        ({"clusters": [1, 2]}, {}, "and clusters, but"),
        ({}, {"clusters": [1, 2]}, "and no clusters, but"),
        ({"clusters": [1, 2]}, {"clusters": [3.0, 2.0]}, "cluster 2.0 was in an earlier batch"),
        ({}, {"skip_seen": True}, "needs the rows' times"),
        ({}, {"times": [1]}, "lengths must match"),
        ({}, {"times": [1, np.nan]}, r"times\[1\] is nan"),
        ({}, {"times": [DAYS[0], None]}, r"times\[1\] is missing"),
        ({}, {"times": [None, DAYS[0]]}, "times"),
        ({}, {"times": ["20240131", "20240201"]}, "in the year 20240131"),
        ({}, {"times": ["1/2/2024", "3/2/2024"]}, "text such as"),
        ({}, {"clusters": ["a", None]}, "missing label"),
        ({}, {"outcomes": [0, None]}, "needs the rows' times"),
        ({}, {"outcomes": ["home", "draw"]}, "takes two outcomes"),
        ({}, {"outcomes": np.eye(3), "forecasts": np.eye(3)}, "takes two outcomes"),
        ({}, {"outcomes": [0, 0.5]}, r"outcomes\[1\] is 0.5"),
        ({}, {"forecasts": [0, 1.3]}, r"forecasts\[1\] is 1.3"),
        ({}, {"forecasts": []}, "forecasts is empty"),
        ({"eps": -0.1}, {}, "eps must be at least 0"),
        ({"confidence": 1}, {}, "confidence must be"),
    ],
)
def test_bad_input_is_named(first, second, message):
    rows = {"outcomes": [0, 1], "forecasts": [0.5, 0.5]}
    with pytest.raises(PersuadeError, match=message):
        monitor(**rows, **first).update(**rows | second)


def test_shared_events_are_noticed_even_one_row_at_a_time():
    y, q = (column.repeat(10) for column in stream(20))
    watch = monitor()
    for outcome, forecast in zip(y, q, strict=True):
        watch.update([outcome], [forecast])
    assert watch.to_dict()["dependent"]


def test_both_sides_of_each_game_leave_it_undecided():
    y, q = (np.column_stack([column, 1 - column]).ravel() for column in stream(200))
    assert "two sides of a game" in repr(monitor(y, q))
    assert monitor(y, q, clusters=np.arange(400) // 2).alarm is None


@pytest.mark.parametrize("rows", [1, 3000])
def test_the_figure_shows_the_alarm_and_the_bias(rows):
    watch = monitor(*stream(rows, 0.1), times=np.datetime64("2024-01-01") + np.arange(rows))
    ax = persuade.plot.monitor(watch, Figure().add_subplot())
    ax.figure.draw_without_rendering()
    assert ax.lines[-2].get_ydata()[-1] == pytest.approx(math.log10(watch.evidence))
    assert len(ax.get_legend().get_texts()) == 1 + (rows > 1)


def test_real_forecasts(binary_data, data_folder):
    nba = binary_data("nba")
    watch = monitor(nba.outcome, nba.forecast, times=nba.date)
    assert (watch.alarm_time, watch.pattern) == ("2016-12-09", "too high")
    games = pd.read_csv(data_folder / "binary" / "march_madness.csv.gz")
    assert monitor(games.outcome, games.forecast).verdict == "undecided"
    assert monitor(games.outcome, games.forecast, clusters=games.game).alarm is None
