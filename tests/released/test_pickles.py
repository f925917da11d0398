"""Estimators that were fitted and pickled at commit 0bb42a0 still load and predict."""

import json
import pickle
from pathlib import Path

import numpy as np
import pytest
from sklearn.base import clone

import persuade

HERE = Path(__file__).parent
RECORDED = json.loads((HERE / "estimators.json").read_text())

# The classifier inside is scikit-learn's, which warns when its own version has moved.
pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")


@pytest.fixture(params=RECORDED["expected"])
def released(request):
    models = pickle.loads((HERE / "estimators.pickle").read_bytes())
    return models[request.param], RECORDED["expected"][request.param]


def test_it_makes_the_recorded_predictions(released):
    model, expected = released
    assert model.predict_proba(RECORDED["X"])[:, 1].tolist() == expected["predictions"]
    assert model.predict_action(RECORDED["X"]).tolist() == expected["actions"]


def test_its_solution_verifies_prints_and_saves(released, tmp_path):
    model, expected = released
    assert persuade.verify(model.solution_).ok
    assert f"{expected['value']:.6g}" in repr(model.solution_)
    persuade.save(model.solution_, tmp_path / "solution.json")
    assert persuade.load(tmp_path / "solution.json").value == expected["value"]


def test_it_can_be_evaluated_and_cloned(released):
    model, _ = released
    assert model.evaluate(RECORDED["X"], np.arange(40) % 2 == 0).rows == 40
    assert clone(model).get_params()["eps"] == model.eps
