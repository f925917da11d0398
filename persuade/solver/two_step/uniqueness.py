"""A quick proof that an optimum is the only one, which saves breaking a tie that is not there.

By complementary slackness, every optimum puts mass only where a cell's Lagrangian touches the
price. It also spends the whole budget, and keeps the prior's expectation of each function that is
linear between the price's knots. If those equations have one solution, so does the problem.
"""

from __future__ import annotations

from bisect import bisect_left, bisect_right

import numpy as np

from persuade.solver.binary.bound import DualBound
from persuade.solver.binary.columns import Columns
from persuade.solver.binary.scaling import ScaledProblem

#: Scaled reduced costs, slopes or singular values this small may be 0.
_TIED = 1e-6
#: With more knots than this, the rank costs as much as another solve.
_MAX_KNOTS = 32


def is_unique(scaled: ScaledProblem, bound: DualBound, used: Columns) -> bool:
    """Return True if every optimum gives each cell the mass and the mean that `used` does.

    The budget must bind. Only plain problems under norm 1 are examined.
    """
    cells, knots, slopes = scaled.cells, bound.price.knots.tolist(), bound.price.slopes.tolist()
    plain = scaled.problem.norm == 1 and not scaled.rail_units and cells.allowed is None
    point_in = dict(zip(used.cell.tolist(), used.points.tolist(), strict=True))
    touching = np.count_nonzero(bound.reduced_costs > bound.max_reduced_cost - _TIED)
    if not plain or touching != len(point_in) or not 2 <= len(knots) <= _MAX_KNOTS:
        return False

    def unknown(piece: int, left: float, right: float, error: float) -> list[float]:
        """Return what one unknown adds to the equation of each knot, and to the error."""
        return [0.0] * piece + [left, right] + [0.0] * (len(knots) - piece - 2) + [error]

    charge, unknowns = bound.lagrangian.error_weight / scaled.error.unit, []
    for cell, point in point_in.items():
        lo, hi, slope = cells.lo.item(cell), cells.hi.item(cell), bound.lagrangian.slope.item(cell)
        before, after = bisect_left(knots, point) - 1, bisect_right(knots, point) - 1
        piece = min(after, len(slopes) - 1)
        along = (point - knots[piece]) / (knots[piece + 1] - knots[piece])
        unknowns.append(unknown(piece, 1 - along, along, max(lo - point, point - hi, 0)))
        # Where the Lagrangian runs along the price, the cell's mean is unknown too. `towards` is 1
        # below the cell, where moving up lowers the error, and -1 above it.
        sides = {(before, (point <= lo) - (point > hi)), (after, (point < lo) - (point >= hi))}
        for piece, towards in sides:
            if 0 <= piece < len(slopes) and abs(slope + towards * charge - slopes[piece]) < _TIED:
                unknowns.append(unknown(piece, -1, 1, towards * (knots[piece] - knots[piece + 1])))
    if len(unknowns) > len(knots) + 1:
        return False
    return bool(np.linalg.svd(unknowns, compute_uv=False)[-1] > _TIED)
