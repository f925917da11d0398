"""Saved monitors and recalibrators of yes-or-no forecasts."""

import contextlib
import json

import numpy as np
import pytest

from persuade import Monitor, PersuadeError, Recalibrator, load, monitor, save
from persuade.report.audits import monitor_page, recalibration_page
from tests.io.test_saved_damage import MISSING, changed, places

RNG = np.random.default_rng(0)
Q = RNG.uniform(0.4, 0.9, 120)
Y = RNG.random(120) < Q - 0.3
DAYS = np.datetime64("2024-01-01") + np.arange(120) // 10
THINGS = {
    "new monitor": lambda: monitor(eps=0.1),
    "monitor": lambda: monitor(Y, Q, times=DAYS),
    "clustered monitor": lambda: monitor(Y, Q, 0.3, clusters=np.arange(120) // 10),
    "none": lambda: Recalibrator("none").fit(Q, Y),
    "logistic": lambda: Recalibrator().fit(Q, Y),
    "isotonic": lambda: Recalibrator("isotonic").fit(10 * Q, Y, clusters=DAYS),
}


def document_of(name, path):
    save(THINGS[name](), path)
    return json.loads(path.read_text())


def opened(document, path):
    path.write_text(json.dumps(document))
    return load(path)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "file.json"


@pytest.mark.parametrize("name", THINGS)
def test_it_comes_back_exactly_and_needs_a_later_version(name, path):
    document, thing = document_of(name, path), THINGS[name]()
    thinned = {"history": None} if name == "clustered monitor" else {}  # no point is one cluster's
    assert load(path).to_dict() | thinned == thing.to_dict() | thinned
    assert repr(load(path)) == repr(thing)
    with pytest.raises(PersuadeError, match=r"has fields of version [23]"):
        opened(document | {"version": 1}, path)


@pytest.mark.parametrize(
    ("name", "place", "value", "message"),
    [
        ("monitor", ["alarm"], None, "alarm must be null exactly if"),
        ("monitor", ["log_peak"], 0.0, "log_peak must be at least"),
        ("monitor", ["confidence"], 1 - 1e-12, "alarm must be null exactly if"),
        ("monitor", ["alarm", "row"], 121, "alarm.row must be"),
        ("monitor", ["wealth", "logs", 0], 50.0, "does not agree"),
        ("monitor", ["bins", 0, 0], 1.0, "does not agree"),
        ("monitor", ["wealth", "learned", 0, 0], 2.0, "-1, 0 or 1"),
        ("logistic", ["method"], "isotonic", "must be given exactly if"),
        ("logistic", ["takes"], "scores", "candidates must be for"),
        ("logistic", ["validation", "gain"], 0.9, "a gain must be"),
        ("isotonic", ["isotonic", "probabilities", 0], 1.0, "increasing"),
    ],
)
def test_an_edit_that_contradicts_the_rest_is_refused(name, place, value, message, path):
    with pytest.raises(PersuadeError, match=message):
        opened(changed(document_of(name, path), place, value), path)


@pytest.mark.parametrize("name", THINGS)
def test_any_one_change_is_refused_or_gives_a_working_object(name, path):
    document, refused, rng = document_of(name, path), 0, np.random.default_rng(0)
    values = [MISSING, None, True, -1, 0, 0.5, 1e308, -1e308, 10**30, "inf", [], [[]], [0.5], {}]
    for place in places(document):
        for choice in rng.choice(len(values), 2, replace=False):
            try:
                thing = opened(changed(document, place, values[choice]), path)
            except PersuadeError:
                refused += 1
                continue
            json.dumps(thing.to_dict(), allow_nan=False)
            if isinstance(thing, Monitor):
                assert monitor_page(thing, "p").lead
                with contextlib.suppress(PersuadeError):  # it may need other columns
                    assert 0 <= thing.update(Y, Q, times=DAYS + 100).p_value <= 1
            else:
                assert recalibration_page(thing, "p").lead
                assert 0 <= thing.transform(Q).min() <= thing.transform(Q).max() <= 1
    assert refused > 25
