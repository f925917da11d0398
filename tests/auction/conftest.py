import numpy as np
import pytest

from persuade import auction


@pytest.fixture(scope="session")
def logs():
    """Two simulated logs of three bidders, with rates near 0.001."""
    rng = np.random.default_rng(0)
    return np.exp(rng.normal(-7, 0.5, (2, 1500, 3)) + rng.normal(0, 0.4, (2, 1500, 1)))


@pytest.fixture(scope="session")
def fitted(logs):
    columns = dict(zip("abc", logs[0].T, strict=True))
    return auction.solve(columns, values={"c": 0.8, "a": 1, "b": 1.2}, eps=[1e-4, 0, 5e-5])
