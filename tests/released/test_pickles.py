"""Estimators that earlier releases fitted and pickled still load, and predict as they did."""

import json
import pickle
from pathlib import Path

import numpy as np
import pytest
from sklearn.base import clone

import persuade

HERE = Path(__file__).parent
#: From commits 0bb42a0, b1d1c1b and b3bc722. Each JSON file has what that commit's models gave.
FILES = ("estimators", "estimators-0.2.0", "estimators-b3bc722")
RECORDED = {file: json.loads((HERE / f"{file}.json").read_text()) for file in FILES}
MODELS = [(file, name) for file in FILES for name in RECORDED[file]["expected"]]

# The classifier inside is scikit-learn's, which warns when its own version has moved.
pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")


@pytest.fixture(params=MODELS, ids=" ".join)
def released(request):
    """A model, its rows, its other arguments, and what it gave."""
    file, name = request.param
    model = pickle.loads((HERE / f"{file}.pickle").read_bytes())[name]
    expected = RECORDED[file]["expected"][name]
    return model, RECORDED[file]["X"], expected.get("arguments", {}), expected


def test_it_makes_the_recorded_predictions(released):
    model, X, arguments, expected = released
    for copy in (model, pickle.loads(pickle.dumps(model))):
        published = copy.predict_proba(X, **arguments)
        if np.ndim(expected["predictions"]) == 1:
            published = published[:, 1]
        assert published.tolist() == expected["predictions"]
        assert copy.predict_action(X, **arguments).tolist() == expected["actions"]
        if "keyed" in expected:
            keyed = copy.predict_proba(X, keys=np.arange(len(X)), **arguments)
            assert keyed.tolist() == expected["keyed"]


def test_its_solution_verifies_prints_and_saves(released, tmp_path):
    model, _, _, expected = released
    assert persuade.verify(model.solution_).ok
    assert f"{expected['value']:.6g}" in repr(model.solution_)
    persuade.save(model.solution_, tmp_path / "solution.json")
    loaded = persuade.load(tmp_path / "solution.json")
    assert persuade.verify(loaded).ok
    for name in ("value", "group_cost", "free_value"):
        assert getattr(loaded, name, None) == expected.get(name)


def test_it_can_be_evaluated_and_cloned(released):
    model, X, arguments, _ = released
    classes = model.classes_[np.arange(40) % len(model.classes_)]
    assert model.evaluate(X, classes, **arguments).rows == 40
    assert clone(model).get_params()["eps"] == model.eps
