import gc
from pathlib import Path

import pytest

from persuade.model import draws

DATA = Path(__file__).resolve().parents[2] / "shared" / "data"

# The libraries and the collected tests last for the whole run. By default, Python's collector of
# cycles would look through them again and again.
gc.set_threshold(50_000, 20, 20)


def pytest_collection_finish():
    gc.freeze()


@pytest.fixture(autouse=True)
def _as_a_new_process():
    """Keep one test's seeded batches from counting against another's."""
    draws.small_batches.cache_clear()


@pytest.fixture(scope="session")
def data_folder():
    """The folder of real data sets, which are not distributed with the project."""
    if not DATA.is_dir():
        pytest.skip("the real data sets are not in ../shared/data")
    return DATA


@pytest.fixture(scope="session")
def binary_data(data_folder):
    """Read a table of binary forecasts by name, as a data frame."""
    import pandas as pd

    return lambda name: pd.read_csv(data_folder / "binary" / f"{name}.csv")
