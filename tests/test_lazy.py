"""Names that load on first use are those that type checkers see, and behave like any other."""

import ast
import importlib
import pickle
from pathlib import Path

import pytest

import persuade

ROOT = Path(persuade.__file__).parent
LAZY = [
    ".".join(path.parent.relative_to(ROOT.parent).parts)
    for path in sorted(ROOT.rglob("__init__.py"))
    if "on_first_use" in path.read_text(encoding="utf-8")
]


@pytest.mark.parametrize("name", LAZY)
def test_a_package_gives_what_it_declares(name):
    package = importlib.import_module(name)
    declared, given = {}, {}
    for node in ast.walk(ast.parse(Path(package.__file__).read_text(encoding="utf-8"))):
        if isinstance(node, ast.ImportFrom):
            exec(ast.unparse(node), declared)
    exec(f"from {name} import *", given)
    assert dir(package) == sorted(package.__all__)
    assert set(package._HOMES) <= set(package.__all__)
    assert all(given[each] is declared[each] for each in package.__all__)
    with pytest.raises(AttributeError, match=f"module '{name}' has no attribute 'absent'"):
        _ = package.absent


def test_a_lazy_name_can_be_pickled():
    assert {"persuade", "persuade.plot"} <= set(LAZY)
    assert pickle.loads(pickle.dumps(persuade.plot.rule)) is persuade.plot.rule
