"""The first grid of bids."""

from __future__ import annotations

import numpy as np

from persuade.checks import Floats
from persuade.model.auction.problem import CompiledAuction
from persuade.solver.auction.blocks import BLOCKS

#: The levels of the first grid, and the share of prices that it leaves out of each tail.
_LEVELS, _TAIL = 24, 0.01
#: The knots reach this many times the greatest worth plus all the budgets.
_REACH = 3.0


def first_levels(problem: CompiledAuction) -> tuple[Floats, Floats]:
    """Return a grid that is closest where prices are likely, and knots for the bound's slopes.

    The knots span every bid that matters. In a long log the grid leaves out the tails, because a
    level that few auctions reach is hard to calibrate and adds little.
    """
    worth, weights, spread = problem.worth, problem.weights, problem.allowances.sum()
    short = len(worth) <= BLOCKS
    tail = 0.0 if short else _TAIL
    # A price lies between the second worth and the mean of the first two, plus some budget.
    second, first = np.sort(worth, axis=1)[:, -2:].T
    guesses = np.append(second, (first + second) / 2 + spread / worth.shape[1])
    prices = _quantiles(guesses, np.tile(weights, 2), np.linspace(tail, 1 - tail, 201))
    # Rounding a bid costs about the square of the step, so steps follow the root of the density.
    rise = np.append(0, np.sqrt(np.diff(prices)).cumsum())
    likely = np.interp(np.linspace(0, rise[-1], _LEVELS), rise, prices)

    ends = np.minimum(problem.limits, _REACH * (problem.hull.max() + spread))
    low = np.linspace(ends.min(), likely[0], 5)
    high = np.geomspace(max(likely[-1], problem.unit), max(ends.max(), problem.unit), 6)
    knots = np.unique([*ends.ravel(), *likely, *low, *high, problem.hull.max()])
    knots = knots[knots <= ends.max()]
    if short:
        return np.union1d(knots, weights @ worth), knots

    # A bidder can be calibrated only if it has levels well to each side of its mean.
    grid = likely[likely <= ends.max()]
    for column, least, most in zip(worth.T, *ends, strict=True):
        mean = np.clip(weights @ column, column.min(), column.max())
        under, over = _quantiles(column, weights, np.array([0.1, 0.9]))
        under = under if under < mean else column.min()
        over = over if over > mean else column.max()
        for edge in (under, over):
            start, stop = sorted([edge, (edge + mean) / 2])
            if not ((grid >= max(start, least)) & (grid <= min(stop, most))).any():
                grid = np.append(grid, np.clip((start + stop) / 2, least, most))
    return grid, knots


def _quantiles(values: Floats, weights: Floats, shares: Floats) -> Floats:
    return np.asarray(np.quantile(values, shares, weights=weights, method="inverted_cdf"))
