"""Numbers in the sentences of audits and contracts."""

from __future__ import annotations

from persuade.rounding import equal

#: Summing millions of rows leaves an error of up to about this share of the sum.
_RESIDUE = 1e-12


def contrasted(first: float, second: float, digits: int = 3) -> tuple[str, str]:
    """Show two numbers with `digits` digits, or with as many more as tell them apart."""
    while not equal(first, second) and f"{first:.{digits}g}" == f"{second:.{digits}g}":
        digits += 1
    return f"{first:.{digits}g}", f"{second:.{digits}g}"


def rows_text(rows: int, noun: str = "row") -> str:
    """Return "1 row", "2,000 rows" and so on."""
    return f"{rows:,} {noun}{'s' * (rows != 1)}"


def without_residue(number: float, scale: float) -> float:
    """Return 0 for what is only the rounding error of sums of size `scale`."""
    return number if abs(number) > _RESIDUE * scale else 0.0
