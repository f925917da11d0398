"""`Cases` as they were saved, to the last bit."""

from __future__ import annotations

from typing import Any

from persuade.checks import Floats
from persuade.model.cases.block import read_only
from persuade.model.cases.table import Cases


def restored(cases: Cases, rows: Floats | None, weights: Floats | None, **attributes: Any) -> Cases:
    """Give newly built cases the `rows`, `weights` and other attributes that were saved.

    Building them divided the rows and the weights by their sums again, which moves last bits.
    """
    vars(cases.block)["weights"] = weights
    return cases._with(cases.block.rows if rows is None else read_only(rows), **attributes)
