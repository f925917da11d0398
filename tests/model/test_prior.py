import tracemalloc

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.metrics import roc_auc_score

import persuade
from persuade import PersuadeError, Prior
from persuade.tolerances import MAX_SORTED, MAX_STATES

NORMAL = stats.Normal(mu=0.3, sigma=0.2)


@pytest.mark.parametrize(
    ("distribution", "mean"),
    [
        (stats.truncate(NORMAL, 0, 1), stats.truncnorm(-1.5, 3.5, 0.3, 0.2).mean()),
        (stats.Uniform(a=0, b=1) * 0.5 + 0.1, 0.35),
        (stats.Uniform(a=0, b=1) ** 2, 1 / 3),
        (stats.Mixture([stats.Uniform(a=0, b=0.2), stats.Uniform(a=0.4, b=1)]), 0.4),
        (stats.Binomial(n=1, p=0.3), 0.3),
        (stats.Binomial(n=1, p=0.999), 0.999),
    ],
    ids=["truncated", "scaled", "squared", "mixed", "discrete", "nearly certain"],
)
def test_distributions_of_scipys_newer_interface(distribution, mean):
    assert Prior(distribution).mean == pytest.approx(mean, abs=1e-9)


def rows(size, seed=0):
    rng = np.random.default_rng(seed)
    p = rng.random(size).round(2)
    return p, (rng.random(size) < p).astype(float)


def test_reversed_scores_are_refused_by_every_way_in():
    p, y = rows(2000)
    weights, buyer = 1.5 + p, persuade.Utilities.from_thresholds([0.7], [0, 1])
    with pytest.raises(PersuadeError, match=f"AUC {roc_auc_score(y, -p):.2f}.*other class"):
        Prior.from_scores(-p, y)
    with pytest.raises(PersuadeError, match=f"{roc_auc_score(y, -p, sample_weight=weights):.2f}"):
        Prior.from_scores(-p, y, weights)
    with pytest.raises(PersuadeError, match="other class"):
        Prior.from_scores([1, 1, 2, 2], [0, 1, 0, 1], weights=[10, 90, 80, 20])
    with pytest.raises(PersuadeError, match="other class"):
        persuade.fit(-p, y, buyer, 0.2, confidence=None)
    with pytest.raises(PersuadeError, match="other class"):
        Prior.from_chunks([{"scores": -p, "outcomes": y}] * (MAX_SORTED // len(p) + 1))


def test_noise_and_a_few_unlucky_rows_get_no_warning():
    for seed in range(50):
        Prior.from_scores(rows(200, seed)[0], rows(200, seed + 50)[1])
    for outcomes in ([1, 0, 0], [0, 0, 0], [1, 1, 1]):
        assert len(Prior.from_scores([1, 2, 3], outcomes).states) == 1


@pytest.mark.parametrize("column", [np.broadcast_to(np.int8(1), MAX_STATES + 1), range(10**9)])
def test_too_many_rows_are_refused_before_any_is_read(column):
    tracemalloc.start()
    try:
        for call in (
            lambda: Prior.from_scores(column, column),
            lambda: Prior.from_scores([1], [1], column),
            lambda: Prior(column),
        ):
            with pytest.raises(PersuadeError, match="the limit is 200,000,000"):
                call()
        assert tracemalloc.get_traced_memory()[1] < 10**6
    finally:
        tracemalloc.stop()


def test_misread_pandas_columns_are_refused():
    scores, outcomes = pd.Series([0.1, 0.9]), pd.Series([0, 1], index=[1, 0])
    for call in (Prior, Prior.from_scores):
        with pytest.raises(PersuadeError, match="different orders"):
            call(scores, outcomes)
    with pytest.raises(PersuadeError, match="value_counts"):
        Prior(pd.Series([0.1, 0.1, 0.7]).value_counts(normalize=True))
