"""The tutorials write files and open figures, as their readers would."""

import pytest


@pytest.fixture(autouse=True)
def _leave_nothing_behind(tmp_path, monkeypatch):
    from matplotlib import pyplot

    monkeypatch.chdir(tmp_path)
    yield
    pyplot.close("all")
