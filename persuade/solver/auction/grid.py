"""The grid of bids: its first levels, and those that each round adds."""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np

from persuade.checks import Floats, sums
from persuade.model.auction.problem import CompiledAuction
from persuade.solver.auction.blocks import is_pooled
from persuade.solver.auction.prices import AuctionPrices, safe_budget_prices, subdivided

#: The levels of the first grid, and the share of prices that it leaves out of each tail.
_LEVELS, _TAIL = 24, 0.01
#: The knots reach this many times the greatest worth plus all the budgets.
_REACH = 3.0
#: A bidder gets a level between these shares of the way from its mean to its mean on either side.
_FROM_MEAN = (0.4, 0.95)
#: Bids off the grid are tried at this many points of each interval, on at most so many auctions.
_PARTS, _SAMPLE = 4, 20_000
#: A round halves at most this share of the intervals, and none that gains far less than the best.
_SPLIT, _WORTH_SPLITTING = 0.3, 0.1
#: A gain under this share of a typical bid is rounding, and so is such a change in a price.
_ROUNDING = 1e-10
#: If higher bids would earn more, the top of the grid is multiplied by this.
_HIGHER = 4


def first_knots(problem: CompiledAuction) -> Floats:
    """Return knots for the bound's slopes, which span every bid that matters."""
    likely, ends = _likely_prices(problem), _ends(problem)
    low = np.linspace(ends.min(), likely[0], 5)
    high = np.geomspace(max(likely[-1], problem.unit), max(ends.max(), problem.unit), 6)
    knots = np.unique([*ends.ravel(), *likely, *low, *high, problem.hull.max()])
    return np.asarray(knots[knots <= ends.max()])


def first_levels(problem: CompiledAuction) -> Floats:
    """Return a grid that is closest where prices are likely.

    In a long log it leaves out the tails, because a level that few auctions reach is hard to
    calibrate and adds little.
    """
    if not is_pooled(problem.worth):
        return np.union1d(first_knots(problem), problem.means)
    likely = _likely_prices(problem)
    grid = np.append(likely[likely <= _ends(problem).max()], problem.means[list(problem.silent)])
    for bidder in np.setdiff1d(range(len(problem.means)), problem.silent).tolist():
        for start, stop in _calibrated_ranges(problem, bidder):
            if not ((grid >= start) & (grid <= stop)).any():
                grid = np.append(grid, (start + stop) / 2)
    return grid


def new_levels(problem: CompiledAuction, prices: AuctionPrices, knots: Floats) -> Floats:
    """Return levels that halve the most promising intervals, and that extend the grid's ends."""
    levels, gains = prices.levels, _gains_off_grid(problem, prices)
    best = np.argsort(-gains)[: math.ceil(_SPLIT * len(gains))]
    best = best[gains[best] > _WORTH_SPLITTING * gains.max(initial=_ROUNDING * problem.unit)]
    tails = [*knots[knots < levels[0]][-1:], *knots[knots > levels[-1]][:1]]
    new = np.append((levels[best] + levels[best + 1]) / 2, tails)
    safe = safe_budget_prices(problem, prices.budget_prices, prices.gain_prices)
    if (safe > prices.budget_prices + _ROUNDING).any():
        new = np.append(new, np.minimum(_HIGHER * levels[-1], problem.ranges[1]))
    return new


def _gains_off_grid(problem: CompiledAuction, prices: AuctionPrices) -> Floats:
    """Return how much bids within each interval between levels would add to the mean score."""
    size, every = len(prices.levels), math.ceil(len(problem.worth) / _SAMPLE)
    worth, weights = np.ascontiguousarray(problem.worth[::every]), problem.weights[::every]
    fine = prices.on(subdivided(prices.levels, _PARTS), problem)
    scores, chosen, _ = fine.policy.choose(worth, problem.limits, free_ties=True)
    excess = weights * (scores - prices.policy.choose(worth, problem.limits)[0])
    off_grid = chosen % _PARTS > 0
    shared = excess[:, None] * off_grid / np.maximum(off_grid.sum(axis=1, keepdims=True), 1)
    gains = sums(chosen.ravel() // _PARTS, shared.ravel(), size)
    # The rest comes from choosing who wins a tie. A close level beside the price can do that.
    tied = sums(np.sort(chosen)[:, -2] // _PARTS, excess * ~off_grid.any(axis=1), size)
    return np.asarray(gains[:-1] + (tied[:-1] + tied[1:]) / 2)


def _ends(problem: CompiledAuction) -> Floats:
    """Return each bidder's least bid, and the greatest that is worth a knot at first."""
    reach: float = _REACH * (problem.hull.max() + problem.allowances.sum())
    return np.minimum(problem.ranges, reach)


def _likely_prices(problem: CompiledAuction) -> Floats:
    # A price lies between the second worth and the mean of the first two, plus some budget.
    second, first = np.sort(problem.worth, axis=1)[:, -2:].T
    guesses = np.append(second, (first + second) / 2 + problem.allowances.mean())
    tail = _TAIL if is_pooled(problem.worth) else 0.0
    shares, weights = np.linspace(tail, 1 - tail, 201), np.tile(problem.weights, 2)
    prices = np.quantile(guesses, shares, weights=weights, method="inverted_cdf")
    # Rounding a bid costs about the square of the step, so steps follow the root of the density.
    rise = np.append(0, np.sqrt(np.diff(prices)).cumsum())
    return np.asarray(np.interp(np.linspace(0, rise[-1], _LEVELS), rise, prices))


def _calibrated_ranges(problem: CompiledAuction, bidder: int) -> Iterator[list[float]]:
    """Yield two ranges of bids. With a level in each, this bidder can be calibrated exactly.

    Telling it only which side of its mean it is on gives two calibrated bids, and adding noise to
    that message moves them any distance towards the mean.
    """
    worth, mean = problem.worth[:, bidder], problem.means[bidder]
    for side in (worth <= mean, worth >= mean):
        furthest = np.average(worth[side], weights=problem.weights[side])
        yield sorted(mean + share * (furthest - mean) for share in _FROM_MEAN)
