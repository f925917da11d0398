"""Names that are imported on first use behave like any other."""

import pickle

import pytest

import persuade


@pytest.mark.parametrize("package", [persuade, persuade.plot, persuade.regression])
def test_every_name_in_a_stub_can_be_imported(package):
    given = {}
    exec(f"from {package.__name__} import *", given)
    assert set(package.__all__) <= set(given)
    assert "estimator" not in given
    assert not hasattr(package, "absent")


def test_a_lazy_name_can_be_pickled():
    assert pickle.loads(pickle.dumps(persuade.plot.rule)) is persuade.plot.rule
