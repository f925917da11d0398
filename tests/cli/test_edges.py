"""The library and the command give the same figures, for every float type and kind of file."""

import numpy as np
import pandas as pd
import pytest

import persuade
from persuade import metrics, regression

pytestmark = [
    pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64]),
    pytest.mark.parametrize("path", ["t.parquet", "t.csv"]),
]


def write(path, **columns):
    table = pd.DataFrame(columns)
    (table.to_csv if path.endswith("csv") else table.to_parquet)(path, index=False)


@pytest.mark.parametrize(("levels", "positives"), [((0.6, 0.7), (40, 25)), ((0.2, 0.3), (20, 5))])
def test_forecasts_on_bin_edges(run, dtype, path, levels, positives):
    q = np.repeat(np.array(levels, dtype), 50)
    y = np.concatenate([np.arange(50) < count for count in positives]).astype(int)
    for bins in 10, np.linspace(0, 1, 11):
        assert metrics.ece(y, q, bins=bins) == pytest.approx(0.2, abs=1e-15)
    write(path, forecast=q, outcome=y)
    answer = run.json(f"audit {path} --forecast forecast --outcome outcome --simulations 19")
    assert answer["binned_ece"] == pytest.approx(0.2, abs=1e-15)


def test_outcomes_on_a_threshold(run, dtype, path):
    y, mean = np.array([0.7, 0.7, 0.1], dtype), np.array([9, 9, -9], dtype)
    assert regression.decision_loss(y, regression.Gaussian(mean, 1), thresholds=0.7) == 0
    write(path, y=y, mean=mean, std=1)
    assert run.json(f"score {path} --outcome y --threshold 0.7")["decision_loss"] == 0


def test_states_on_a_threshold(run, dtype, path, judge):
    judge.write_text(judge.read_text().replace("[[1, 0], [0, 1]]", "[[0, 0], [-7, 3]]"))
    states = np.array([0.7, 0.7], dtype)
    agent = persuade.Utilities([[0, 0], [-7, 3]], [0, 1])
    assert persuade.solve(states, agent, 0).value == 1
    write(path, p=states)
    assert run.json(f"solve judge.toml {path} --probability p --eps 0")["value"] == 1
