"""The distributions that a problem file can name, which are SciPy's."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

from persuade.errors import PersuadeError
from persuade.io.problems import keys
from persuade.io.problems.keys import Conflicts


def _families() -> dict[str, Any]:
    from scipy import stats

    kinds = (stats.rv_continuous, stats.rv_discrete)
    return {name: value for name, value in vars(stats).items() if isinstance(value, kinds)}


def family_named(name: str) -> Any:
    """Return the family of distributions with this name, in any case of letters."""
    families = _families()
    if name.lower() not in families:
        advice = keys.suggestion(name, families) or " Some are beta, uniform, triang and truncnorm"
        raise PersuadeError(f"scipy.stats has no distribution {name!r:.60}.{advice}")
    return families[name.lower()]


def wrong_parameters(name: str, given: Collection[str]) -> Conflicts:
    """Yield a mistake if the family exists, and does not take the parameters `given`."""
    family = _families().get(name.lower())
    if family is None:
        return
    shapes = (family.shapes or "").replace(",", " ").split()
    optional = ["loc"] if hasattr(family, "pmf") else ["loc", "scale"]
    if not set(shapes) <= set(given) <= {*shapes, *optional}:
        needed = f"needs {' and '.join(shapes)}, and " if shapes else ""
        takes = f"{family.name} {needed}may have {' and '.join(optional)}"
        yield ("parameters",), f"{takes}, but was given {', '.join(given) or 'none'}"
