"""The dual bound, and the certificate and the shadow price that it gives.

Take any convex price Gamma, and any multipliers that are not negative. By Jensen's inequality no
feasible predictor is worth more than

    E[Gamma(p)] + the largest reduced cost - the sum of multipliers times floors.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from persuade.checks import Floats, frozen
from persuade.model.solution import Certificate
from persuade.rounding import equal
from persuade.solver.binary.bins import Bins
from persuade.solver.binary.columns import Columns, Linear
from persuade.solver.binary.pricing import Price
from persuade.solver.binary.scaling import ScaledProblem
from persuade.solver.method import Weights
from persuade.stats.norms import weighted_norm
from persuade.tolerances import GAP

#: A kink with less than this mass beyond it is the price's way of jumping at the end of the prior.
_THIN_TAIL = 1e-4


@dataclass(frozen=True, eq=False)
class DualBound:
    """Prices, and the upper bound on the true problem that they prove."""

    value: float
    price: Price
    multipliers: Weights
    #: The objective plus each constraint times its multiplier.
    lagrangian: Linear
    #: Where the bound takes chords of a curved Lagrangian. The price's knots are among them.
    pieces: Floats
    #: Each cell's best column at these prices, their reduced costs, and the largest of those.
    candidates: Columns
    reduced_costs: Floats
    max_reduced_cost: float


def certificate(scaled: ScaledProblem, bound: DualBound) -> Certificate:
    """Return the prices in the user's units, raised until no column has a positive reduced cost."""
    size, origin, rail_prices = scaled.scale.size, scaled.scale.origin, []
    for name, unit in scaled.rail_units.items():
        rail_prices.append(size * bound.multipliers[name] / unit)
    for rail, price in zip(scaled.problem.guard_rails, rail_prices, strict=True):
        origin += price * rail.sign * rail.bound
    knots, high = bound.pieces, scaled.states.hull[1]
    if knots[-1] < high:  # a prior so narrow that it was pooled into one atom
        knots = np.append(knots, high)
    budget_price = size * bound.multipliers[scaled.budget.name]
    return Certificate(
        knots=frozen(knots),
        prices=frozen(origin + size * (bound.price(knots) + bound.max_reduced_cost)),
        budget_price=math.inf if scaled.error.pointwise else budget_price,
        unit=scaled.error.unit,
        norm=scaled.problem.norm,
        rail_prices=frozen(rail_prices),
        scale=size,
    )


def shadow_price(
    scaled: ScaledProblem, bound: DualBound, bins: Bins, used: Columns, masses: Floats, eps: float
) -> float:
    """Return the derivative of the value with respect to eps, in the user's units."""
    error, size, norm = scaled.error, scaled.scale.size, scaled.problem.norm
    from_ends = 0.0
    if not bins.states.exact and scaled.cells.tilt is None and (eps == 0 or norm == math.inf):
        from_ends = _gain_from_ends(scaled, bound, bins)
        if from_ends and norm < math.inf:
            return math.inf
    if not error.pointwise:
        name = scaled.budget.name
        ratio = (-scaled.floors(eps)[name]) ** (1 - 1 / error.power)
        return float(size * bound.multipliers[name] * error.power * ratio / error.unit)
    # More budget lets each signal's true probability move. That gains the slope of its own payoff,
    # less the slope of the price in that direction.
    lagrangian, price, points = bound.lagrangian, bound.price, used.points
    slope = lagrangian.slope[used.cell] + 2 * lagrangian.curvature * (points - lagrangian.centre)
    slopes = np.concatenate([[-math.inf], price.slopes, [math.inf]])
    downward = slopes[price.knots.searchsorted(points)] - slope
    upward = slope - slopes[price.knots.searchsorted(points, side="right")]
    gains = np.maximum(np.maximum(downward, upward), 0)
    if (tilt := lagrangian.tilt) is not None:
        # The prediction can move instead, along the piece on either side of it.
        q, cells = used.predictions, scaled.cells
        rising = tilt[cells.holding(q)] * (q < 1)
        falling = -tilt[cells.hi.searchsorted(q)] * (q > 0)
        gains = np.maximum(gains, np.maximum(rising, falling))
    if from_ends:
        gains[masses < _THIN_TAIL] = 0  # or those signals would be counted twice
    return size * (weighted_norm(gains, masses, 1 / (1 - 1 / norm)) + from_ends)


def _gain_from_ends(scaled: ScaledProblem, bound: DualBound, bins: Bins) -> float:
    """Return the rate of gain from cells that only touch the ends of a continuous prior.

    Such a cell can hold no mass now. With an error of d it holds the tail whose mean is d from
    the end, and each case there gains a fixed amount, which shows as a jump in the price. The rate
    is that gain per unit of d. An average norm charges the error on the tail alone, so under one
    any such gain makes the shadow price infinite.
    """
    states, price, cells, radius = bins.states, bound.price, scaled.cells, scaled.error.radius
    below = np.append(0, states.weights.cumsum())[states.means.searchsorted(price.knots)]
    body = np.flatnonzero((below[1:] > _THIN_TAIL) & (below[:-1] < 1 - _THIN_TAIL))
    tight = bound.candidates.cell[bound.reduced_costs >= bound.max_reduced_cost - GAP]
    low, high = states.hull
    rate = 0.0
    for end, at, nearest in ((low, 0, cells.hi + radius), (high, -1, cells.lo - radius)):
        inset = abs(states.means[at] - end)
        if inset and len(body) and equal(nearest[tight], end, radius).any():
            piece = body[at]
            extended = price.values[piece] + price.slopes[piece] * (end - price.knots[piece])
            if (jump := price.values[at] - extended) > GAP:
                rate += jump * states.weights[at] / inset
    return rate
