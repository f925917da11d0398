"""Files that an editor saved again, and files that are damaged, foreign or newer."""

import contextlib
import json
import pickle
import re
from pathlib import Path

import numpy as np
import pytest

from persuade import PersuadeError, Predictor, Solution, load, save
from persuade.io.saved import files
from persuade.regression import Gaussian

FILES = sorted((Path(__file__).parent / "version1").glob("*.json"))
TEXTS = {path.stem: path.read_text() for path in FILES}
MISSING = object()


def changed(document, place, value):
    document = json.loads(json.dumps(document))
    parent = document
    for key in place[:-1]:
        parent = parent[key]
    if value is MISSING:
        del parent[place[-1]]
    else:
        parent[place[-1]] = value
    return document


@pytest.fixture
def opened(tmp_path):
    """Load a file with this content."""

    def opened(content):
        path = tmp_path / "file.json"
        path.write_bytes(content if isinstance(content, bytes) else json.dumps(content).encode())
        return load(path)

    return opened


@pytest.mark.parametrize(
    "resave",
    [
        lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: text.encode("utf-16"),
        lambda text: text.replace(".0,", ",").replace(".0]", "]").encode(),
        lambda text: json.dumps(
            json.loads(text), indent="\t", sort_keys=True, ensure_ascii=False
        ).encode(),
    ],
    ids=["BOM and CRLF", "UTF-16", "1 for 1.0", "sorted and unescaped"],
)
@pytest.mark.parametrize("name", ["solution", "predictor", "threshold-recalibrator"])
def test_a_file_that_an_editor_saved_again(name, resave, opened, tmp_path):
    save(opened(resave(TEXTS[name])), tmp_path / "again.json")
    assert json.loads((tmp_path / "again.json").read_text()) == json.loads(TEXTS[name])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "empty"),
        (b"score,outcome\n0.5,1\n", "not JSON.*line 1"),
        (pickle.dumps({"format": files.FORMAT}), "not JSON"),
        (b"[" * 200_000, "not JSON"),
        (b"[1, 2]", "did not write it"),
        (b'{"cells": [], "nbformat": 4}', "did not write it"),
        (b'{"a": 1, "a": 2}', "key 'a' twice"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_foreign_files(content, message, opened):
    with pytest.raises(PersuadeError, match=f"cannot load .*file.json: .*{message}"):
        opened(content)


def test_paths_that_cannot_be_read(tmp_path):
    for path in (tmp_path / "absent.json", tmp_path):
        with pytest.raises(PersuadeError, match=f"cannot load .*{path.name}"):
            load(path)
    with pytest.raises(PersuadeError, match="name of a file"):
        load(0)


def test_a_file_past_the_limit(opened, monkeypatch):
    monkeypatch.setattr(files, "MAX_BYTES", 100)
    with pytest.raises(PersuadeError, match="larger than the limit"):
        opened(TEXTS["predictor"].encode())


def test_a_file_cut_short(opened):
    content = TEXTS["predictor"].rstrip().encode()
    for size in range(1, len(content), 7):
        with pytest.raises(PersuadeError, match="damaged"):
            opened(content[:size])


@pytest.mark.parametrize(
    ("name", "place", "value", "message"),
    [
        ("predictor", "version", 4, "version 4 .* reads up to 3. Upgrade"),
        ("predictor", "version", True, "its version must be .* not True"),
        ("predictor", "kind", "oracle", "its kind is 'oracle'"),
        ("predictor", "masses", MISSING, "masses: it is missing"),
        ("predictor", "note", "hello", "note: there is no such field"),
        ("predictor", "predictions.0", "0.1", "predictions: .* entry 0 is '0.1'"),
        ("predictor", "predictions.0", 10**400, "too large"),
        ("predictor", "predictions.-1", 1.3, r"predictions\[\d\] is 1.3"),
        ("predictor", "predictions.0", 1.0, "increasing"),
        ("predictor", "masses.0", 0.999, "sum to 1"),
        ("predictor", "actions.0", MISSING, "lengths must match"),
        ("predictor", "rule.edges.0", 1e9, "increasing"),
        ("predictor", "rule.edges.0", MISSING, "one longer"),
        ("predictor", "rule.choices.0.0", -1, r"choices\[0\] must be from 0"),
        ("predictor", "rule.choices.0.0", 0.5, "whole numbers"),
        ("predictor", "rule.shares.0.0", 0.001, r"shares\[0\] must sum to 1"),
        ("solution", "guarantee.confidence", 1, "confidence: .* less than 1"),
        ("solution", "guarantee.eps", 0.001, "at least problem.eps"),
        ("solution", "cells.0", 7, "cells must be from 0"),
        ("solution", "agent_value", None, "agent_value is null"),
        ("solution", "ece", -0.1, "ece: .* greater than or equal to 0"),
        ("solution", "problem.norm", 0.5, "norm must be at least 1"),
        ("solution", "problem.prior.states.0", 1.0, "increasing"),
        ("solution", "problem.prior.score_edges", None, "takes scores"),
        ("solution", "problem.utilities.thresholds.0", 0.99, "increasing"),
        ("solution", "certificate.rail_prices", [1, 2, 3], "rows of the constraints"),
        ("solution-population", "problem.prior.ranges.lows.1", 0.0, "do not overlap"),
        ("solution-population", "problem.utilities.shares.0", 0.0, "sum to 1"),
        ("average-recalibrator", "map.levels.1", 0.0, "rise strictly"),
        ("distribution-recalibrator", "cells.0.bins.0", 99, "must be from 0"),
        ("distribution-recalibrator", "low.0", 1e9, "at least low"),
        ("threshold-recalibrator", "splits.0.alpha", 2, "alpha"),
        ("threshold-recalibrator", "curves.shifts.0.0", MISSING, "shifts"),
    ],
    ids=lambda value: f"{value!s:.30}" if value is not MISSING else "missing",
)
def test_impossible_content(name, place, value, message, opened):
    keys = [int(key) if key.lstrip("-").isdigit() else key for key in place.split(".")]
    with pytest.raises(PersuadeError, match=message):
        opened(changed(json.loads(TEXTS[name]), keys, value))


@pytest.mark.parametrize("number", ["1e999", "NaN", "-Infinity"])
@pytest.mark.parametrize("field", ["norm", "value", "masses"])
def test_a_number_that_is_not_finite_is_refused(field, number, opened):
    text = re.sub(rf'("{field}": \[?)[\d.e-]+', rf"\g<1>{number}", TEXTS["solution"])
    with pytest.raises(PersuadeError, match=f"{field}: .*finite"):
        opened(text.encode())


def places(node, place=()):
    if isinstance(node, dict):
        for key, child in node.items():
            yield (*place, key)
            yield from places(child, (*place, key))
    elif isinstance(node, list) and node:
        yield (*place, 0)
        yield from places(node[0], (*place, 0))


@pytest.mark.parametrize("name", TEXTS)
def test_any_one_change_is_refused_or_gives_a_working_object(name, opened):
    document, refused = json.loads(TEXTS[name]), 0
    rng = np.random.default_rng(0)
    values = [MISSING, None, True, -1, 0, 0.5, 1e308, 10**30, "inf", [], [[]], [0.5], {}]
    for place in places(document):
        for choice in rng.choice(len(values), 2, replace=False):
            try:
                thing = opened(changed(document, place, values[choice]))
            except PersuadeError:
                refused += 1
                continue
            assert repr(thing)
            if isinstance(thing, Solution | Predictor):
                kernel = getattr(thing, "predictor", thing).kernel(np.linspace(0, 1, 50))
                np.testing.assert_allclose(kernel.sum(axis=1), 1, atol=1e-6)
            else:
                with contextlib.suppress(PersuadeError):  # a parameter may have been renamed
                    levels = thing.transform(Gaussian([-1, 0, 1], std=1)).cdf(0.2)
                    assert ((levels >= 0) & (levels <= 1)).all()
    assert refused > 7
