"""Numbers in the sentences of audits and contracts."""

from __future__ import annotations

from persuade.rounding import equal


def contrasted(first: float, second: float, digits: int = 3) -> tuple[str, str]:
    """Show two numbers with `digits` digits, or with as many more as tell them apart."""
    while not equal(first, second) and f"{first:.{digits}g}" == f"{second:.{digits}g}":
        digits += 1
    return f"{first:.{digits}g}", f"{second:.{digits}g}"
