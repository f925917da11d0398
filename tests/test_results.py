import copy
import json
import pickle
from dataclasses import dataclass

import numpy as np
import pytest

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
