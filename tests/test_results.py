import copy
import json
import pickle
from dataclasses import dataclass, fields, is_dataclass

import numpy as np
import pytest

import persuade
from persuade.results import AsDict, FrozenDict


@dataclass(frozen=True)
class Part(AsDict):
    value: object
    _hidden: int = 0


def test_nested_results_become_json():
    result = Part(FrozenDict(a=(Part(np.arange(2)), np.float32(0.5), np.True_, None)))
    assert json.dumps(result.to_dict()) == '{"value": {"a": [{"value": [0, 1]}, 0.5, true, null]}}'


def test_a_frozen_dict_refuses_changes_and_can_be_copied():
    frozen = FrozenDict(a=1)
    for same in frozen, copy.deepcopy(frozen), pickle.loads(pickle.dumps(frozen)):
        for change in "__setitem__", "__delitem__", "__ior__", "clear", "pop", "update":
            with pytest.raises(TypeError, match="cannot be changed"):
                getattr(same, change)("a")
        assert same == {"a": 1}


AGENT = persuade.Utilities.from_thresholds([0.5], [0, 1])
OUTCOMES, FORECASTS = [0, 1, 0, 1] * 20, [0.2, 0.8, 0.4, 0.4] * 20
RESULTS = {
    "solution": lambda: persuade.solve([0.2, 0.7], AGENT, 0.01),
    "cases": lambda: persuade.solve(persuade.Cases([0.2, 0.7], stakes=[1, 2]), AGENT, 0.01),
    "frontier": lambda: persuade.frontier([0.2, 0.7], AGENT),
    "audit": lambda: persuade.audit(OUTCOMES, FORECASTS, AGENT, simulations=99),
    "comparison": lambda: persuade.compare(OUTCOMES, {"a": FORECASTS, "b": [0.5] * 80}),
    "regret": lambda: persuade.metrics.regret(OUTCOMES, FORECASTS),
}


def arrays_in(value):
    if isinstance(value, np.ndarray):
        return [value]
    names = [each.name for each in fields(value)] if is_dataclass(value) else []
    return [array for name in names for array in arrays_in(getattr(value, name))]


@pytest.mark.parametrize("name", RESULTS)
def test_a_copy_of_a_result_is_frozen_too(name):
    result = RESULTS[name]()
    for same in copy.deepcopy(result), pickle.loads(pickle.dumps(result)):
        assert {array.flags.writeable for array in arrays_in(same)} == {False}
        assert same.to_dict() == result.to_dict()
