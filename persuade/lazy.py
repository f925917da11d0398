"""Public names that load their module on first use, so that a job waits only for its own code."""

import importlib
import sys
from collections.abc import Callable, Collection, Mapping
from typing import Any


def on_first_use(
    package: str, homes: Mapping[str, str], modules: Collection[str] = ()
) -> tuple[Callable[[str], Any], Callable[[], list[str]]]:
    """Return the ``__getattr__`` and ``__dir__`` of a package.

    `homes` gives the module of each name, relative to the package. `modules` are submodules that
    are public themselves. Type checkers and editors run none of this, so the package also imports
    the same names under ``if TYPE_CHECKING``.
    """
    namespace = vars(sys.modules[package])

    def attribute(name: str) -> Any:
        if name in modules:
            return importlib.import_module(f"{package}.{name}")
        if name not in homes:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        namespace[name] = getattr(importlib.import_module(f"{package}.{homes[name]}"), name)
        return namespace[name]

    return attribute, lambda: sorted(namespace["__all__"])
