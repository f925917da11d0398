"""Good prices for a long log, by stochastic gradient descent on the bound.

The master's own duals swing widely until it has many columns. These prices cost the same for a
log of any length, and column generation then searches near them.
"""

from __future__ import annotations

import numpy as np

from persuade.checks import Floats, sums
from persuade.model.auction.problem import CompiledAuction
from persuade.solver.auction.prices import AuctionPrices, safe_budget_prices, subdivided

_STEPS, _BATCH = 240, 1000
#: Bids are tried at this many points of each interval, since the bound must hold between levels.
_PARTS = 3
#: The step size falls geometrically to this share of its first value.
_LAST_STEP = 0.04
#: Adam's decay of the mean gradient, and of its mean square.
_MOMENTUM, _MEMORY = 0.8, 0.97
#: A gradient under this share of the revenue is not worth a full step.
_NEGLIGIBLE = 1e-6
#: Bystanders together are among the top two in auctions that earn at most this share of revenue.
_BYSTANDING = 1e-3


def first_guess(problem: CompiledAuction, levels: Floats) -> AuctionPrices:
    """Return slopes that rise to 1/2, at which two tied bidders are worth their mean."""
    bidders = problem.worth.shape[1]
    slopes = np.tile(np.clip(0.7 * levels / problem.unit - 0.35, 0, 0.5), (bidders, 1))
    return AuctionPrices(levels, slopes, np.zeros(bidders), np.full(bidders, 0.55))


def bystanders(problem: CompiledAuction, prices: AuctionPrices) -> tuple[int, ...]:
    """Return the bidders who, at these prices, almost never win or set the price.

    Their slopes are near 0, so a policy gives them arbitrary bids, which take many columns to
    calibrate. Telling them their means is calibrated, and costs almost nothing.
    """
    _, chosen, winners = prices.policy.choose(problem.worth, problem.limits)
    ranking = np.argsort(-chosen, axis=1, kind="stable")
    paid = problem.weights * prices.levels[np.sort(chosen, axis=1)[:, -2]]
    at_stake = sums(winners, paid, len(problem.means)) + problem.allowances * prices.budget_prices
    at_stake += sums(ranking[:, 1], paid, len(problem.means))
    order = at_stake.argsort()[:-2]
    return tuple(order[at_stake[order].cumsum() <= _BYSTANDING * paid.sum()].tolist())


def descend(
    problem: CompiledAuction,
    start: AuctionPrices,
    size: float,
    effort: int = 1,
    on_grid: bool = False,
) -> list[AuctionPrices]:
    """Return the last third of Adam's iterates, and then their mean.

    The first step is about `size`. What falls is the bound on all bids, or on the grid alone.
    """
    parts, visited = 1 if on_grid else _PARTS, []
    rng, levels = np.random.default_rng(effort), start.levels
    fine, bidders = subdivided(levels, parts), len(start.slopes)
    cumulative, batch = problem.weights.cumsum(), _BATCH * effort
    # A slope is held as a share of its budget's price, so that its limits are -1 and 1.
    shares = start.slopes / np.maximum(start.budget_prices, _NEGLIGIBLE)[:, None]
    point = np.column_stack([shares, start.gain_prices, start.budget_prices])
    mean, square, average = np.zeros(point.shape), np.zeros(point.shape), None
    for step in range(_STEPS):
        prices = AuctionPrices(levels, point[:, :-2] * point[:, -1:], *point[:, -2:].T.copy())
        if (averaged := step + 1 - 2 * _STEPS // 3) > 0:
            average = (average or prices).towards(prices, 1 / averaged)
            visited.append(prices)
        worth, weights = problem.worth, problem.weights
        if len(worth) > batch:
            rows = cumulative.searchsorted(rng.random(batch) * cumulative[-1])
            worth, weights = worth[rows], np.full(batch, 1 / batch)
        _, chosen, winners = prices.on(fine, problem).policy.choose(
            worth, problem.limits, not on_grid
        )

        # An error at a bid between two levels counts towards the slopes of both.
        errors = weights[:, None] * (worth - fine[chosen])
        place, upper = chosen // parts + len(levels) * np.arange(bidders), chosen % parts / parts
        by_level = sums(place.ravel(), (errors * (1 - upper)).ravel(), shares.size)
        by_level += sums(place.ravel() + 1, (errors * upper).ravel(), shares.size + 1)[:-1]
        by_level = by_level.reshape(shares.shape)
        paid = fine[np.sort(chosen, axis=1)[:, -2]]
        gains = sums(winners, weights * (worth[np.arange(len(worth)), winners] - paid), bidders)
        unspent = problem.allowances + (point[:, :-2] * by_level).sum(axis=1)
        gradient = np.column_stack([by_level, gains, unspent]) / problem.unit

        mean += (1 - _MOMENTUM) * (gradient - mean)
        square += (1 - _MEMORY) * (gradient**2 - square)
        typical = np.sqrt(square / (1 - _MEMORY ** (step + 1))) + _NEGLIGIBLE
        point -= size * _LAST_STEP ** (step / _STEPS) * mean / typical
        point[:, :-2] = np.clip(point[:, :-2], -1, 1)
        point[:, -2] = np.maximum(point[:, -2], 0) * problem.request.participation
        point[:, -1] = safe_budget_prices(problem, np.maximum(point[:, -1], 0), point[:, -2])
    assert average is not None
    return [*visited, average]
