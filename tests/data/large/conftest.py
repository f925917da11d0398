import math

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
def assert_describes():
    """Assert that states are disjoint ranges with the true ends, masses and means of the rows."""

    def check(states, values, weights=None):
        if weights is None:
            values, weights = np.sort(values.astype(float)), np.ones(len(values))
        else:
            order = np.flatnonzero(weights)[values[weights > 0].argsort()]
            values, weights = values[order].astype(float), weights[order].astype(float)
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
