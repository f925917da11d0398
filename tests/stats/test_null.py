import numpy as np
import pytest

from persuade.stats.null import IndependentOutcomes
from persuade.stats.sample import FrequencyTable
from persuade.stats.significance import is_significant, least_draws

ONES, NEAR_HALF = np.ones(1500), np.linspace(0.499, 0.501, 1501)[:-1]
DESIGNS = {
    "uniform": (np.linspace(0, 1, 1500), ONES),
    "near a half": (NEAR_HALF, ONES),
    "rare": (np.linspace(0, 2e-4, 1500), ONES),
    "near a half, and rare": (np.append(np.linspace(0, 1e-5, 750), NEAR_HALF[::2]), ONES),
    "near a half, and one common": (np.append(0.3, NEAR_HALF[1:]), np.append(1000, ONES[1:])),
    "repeated": (np.linspace(0, 1, 1500), 1.0 + np.arange(1500) % 3),
    "rare and repeated": (np.linspace(0, 1e-3, 1500), 1.0 + np.arange(1500) % 3),
}


@pytest.mark.parametrize("name", DESIGNS)
def test_the_p_value_of_the_distinct_ece_is_uniform(name):
    (q, rows), rng = DESIGNS[name], np.random.default_rng(0)
    positives, many = 1.0 * (rng.random((1200, len(q))) < q), rows > 1
    positives[:, many] = rng.binomial(rows[many].astype(int), q[many], (1200, many.sum()))
    real = np.abs(positives - rows * q).sum(axis=1) / rows.sum()
    table = FrequencyTable.of_counts(q, rows, 0 * q)
    drawn = IndependentOutcomes(table).distinct_eces(2000, rng)
    p_values = 1 - np.sort(drawn).searchsorted(real * (1 - 1e-9)) / len(drawn)
    assert np.mean(p_values <= 0.05) < 0.075
    assert drawn.mean() == pytest.approx(real.mean(), abs=0.15 * real.std())
    if "rare" not in name:  # a count of rare events has too few values for an exact level
        assert np.mean(p_values <= 0.05) > 0.025
        assert drawn.std() == pytest.approx(real.std(), rel=0.1)


@pytest.mark.parametrize("confidence", [0.8, 0.9, 0.95, 0.97, 0.99, 0.999])
def test_the_least_draws_are_just_enough(confidence):
    draws = least_draws(confidence)
    assert is_significant(1 / (draws + 1), confidence)
    assert not is_significant(1 / draws, confidence)
