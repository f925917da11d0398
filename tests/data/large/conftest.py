import math
from functools import cache

import numpy as np
import pytest

import persuade
from persuade.data.states import States


@pytest.fixture(scope="session")
def size():
    """A number of rows that is just too many to sort."""
    return 2_100_000


@pytest.fixture(scope="session")
def big(size):
    values = np.random.default_rng(0).random(size) ** 2
    values.flags.writeable = False
    return values


@pytest.fixture
def few(big, monkeypatch):
    """Fewer rows, which count as too many to sort, for tests in which the size plays no part."""
    for module in ("persuade.data.columns", "persuade.model.prior"):
        monkeypatch.setattr(f"{module}.MAX_SORTED", 200_000)
    return big[:210_000]


@pytest.fixture(scope="session")
def utilities():
    """Convex payoffs, so that the optimum has many signals and depends on the prior's detail."""
    return persuade.Utilities.from_thresholds(np.arange(1, 10) / 10, (np.arange(10) / 9) ** 2)


@pytest.fixture(scope="session")
def sorted_prior():
    """Build the exact prior of any number of rows, by sorting them."""

    def build(values, weights=None):
        distinct, group = np.unique(values.astype(float), return_inverse=True)
        masses = np.bincount(group, weights)
        held = masses > 0
        states = States.points(distinct[held], masses[held] / masses.sum())
        return persuade.Prior.of_support(states)

    return build


@pytest.fixture(scope="session")
def optimum(big, utilities, sorted_prior):
    """Solve on the exact prior of the `big` rows, once for each norm."""
    exact = sorted_prior(big)
    return cache(lambda norm: persuade.solve(exact, utilities, 0.01, norm, tol=1e-10))


@pytest.fixture(scope="session")
def with_a_common_value(big, utilities, sorted_prior):
    """Rows of which a third are on a threshold, and the value of their exact prior."""
    values = np.where(np.arange(len(big)) % 3, big, 0.5)
    return values, persuade.solve(sorted_prior(values), utilities, 0.01).value


@pytest.fixture(scope="session")
def assert_describes():
    """Assert that states are disjoint ranges with the true ends, masses and means of the rows."""

    def check(*summaries, values, weights=None):
        if weights is None:
            values, weights = np.sort(values.astype(float)), np.ones(len(values))
        else:
            order = np.flatnonzero(weights)[values[weights > 0].argsort()]
            values, weights = values[order].astype(float), weights[order].astype(float)
        for states in summaries:
            check_sorted(states, values, weights)

    def check_sorted(states, values, weights):
        starts = values.searchsorted(states.lows)
        stops = values.searchsorted(states.highs, side="right")
        assert np.array_equal(np.append(starts, len(values)), np.append(0, stops))
        assert np.array_equal(values[starts], states.lows)
        assert np.array_equal(values[stops - 1], states.highs)
        assert not np.signbit(states.lows).any()
        assert ((states.lows <= states.means) & (states.means <= states.highs)).all()
        masses = np.add.reduceat(weights, starts)
        assert np.abs(states.weights * math.fsum(masses) / masses - 1).max() < 1e-14
        means = np.add.reduceat(weights * values, starts) / masses
        assert (np.abs(states.means - means) <= 1e-14 * means + 1e-320).all()

    return check


@pytest.fixture
def coarse(monkeypatch):
    """Make summaries so coarse that any solve must go back to the rows."""
    monkeypatch.setattr("persuade.data.large.histogram._BINS", 300)
    monkeypatch.setattr("persuade.data.large.histogram._CROWDED", 1)
    monkeypatch.setattr("persuade.data.large.groups._MAX_GROUPS", 1000)
    monkeypatch.setattr("persuade.data.large.groups._GROUPS_KEPT", 300)
