"""Multipliers for an auction's constraints, and the bound on revenue that they prove."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from persuade.checks import Floats, frozen
from persuade.model.auction.problem import CompiledAuction
from persuade.model.auction.rule import BidPolicy, barred
from persuade.model.auction.solution import AuctionCertificate

#: A bidder with no budget pays this slope for a bid outside its worths, which rules the bid out.
_PROHIBITIVE = 1e9
#: A bidder's bids are called unbounded if they can reach this many times the greatest worth.
_FAR = 3.0
#: Such bids lose at least this share of themselves, or their rounding could decide the bound.
_MARGIN = 1e-12
#: A bid is large from this many times the revenue.
_LARGE_BID = 3.0
#: The most cells in a certificate, and the most pairs of a cell and a rate.
_MAX_CELLS, _MAX_WORK = 50_000, 2e9


@dataclass(frozen=True, eq=False)
class AuctionPrices:
    """For each bidder: a slope at each level, linear between them, and two multipliers."""

    levels: Floats
    slopes: Floats
    gain_prices: Floats
    #: No slope of a bidder is larger than this in size.
    budget_prices: Floats

    def on(self, levels: Floats, problem: CompiledAuction) -> AuctionPrices:
        """Return the same prices at other levels."""
        if levels is self.levels:
            return self
        known = barred(self.levels, problem.limits) == 0
        pairs = zip(self.slopes, known, strict=True)
        slopes = np.array([np.interp(levels, self.levels[k], each[k]) for each, k in pairs])
        return replace(self, levels=levels, slopes=slopes)

    def towards(self, other: AuctionPrices, share: float) -> AuctionPrices:
        """Return the prices that are this `share` of the way to `other`, on the same levels."""
        return AuctionPrices(
            self.levels,
            (1 - share) * self.slopes + share * other.slopes,
            (1 - share) * self.gain_prices + share * other.gain_prices,
            (1 - share) * self.budget_prices + share * other.budget_prices,
        )

    @property
    def policy(self) -> BidPolicy:
        """The rule that answers these prices best."""
        return BidPolicy(self.levels, self.slopes, self.gain_prices)


def welfare_prices(like: AuctionPrices) -> AuctionPrices:
    """Return the prices that prove that, with participation, revenue cannot pass welfare."""
    nothing = np.zeros(len(like.slopes))
    return AuctionPrices(like.levels, np.zeros(like.slopes.shape), nothing + 1, nothing)


def safe_budget_prices(problem: CompiledAuction, budget: Floats, gain: Floats) -> Floats:
    """Raise the budgets' prices until no two bidders add to the score by bidding far too much.

    When rates are small, a prediction near 1 is a huge bid. Each unit of it adds 1 to the price,
    and costs the two budgets and the winner's gain, so those three prices must add up to 1.
    """
    far = problem.limits[1] > _FAR * problem.hull[1].max() + _FAR * problem.allowances.sum()
    short = 1 + _MARGIN - budget[:, None] - budget - np.minimum(gain[:, None], gain)
    short *= np.outer(far, far) & ~np.eye(len(far), dtype=bool)
    return np.asarray(budget + np.maximum(short.max(axis=1), 0) / 2)


def subdivided(levels: Floats, parts: int | np.ndarray) -> Floats:
    """Cut each interval between levels into so many equal parts."""
    counts = np.broadcast_to(parts, len(levels) - 1)
    interval = np.arange(len(counts)).repeat(counts)
    shares = (np.arange(len(interval)) - (counts.cumsum() - counts)[interval]) / counts[interval]
    return np.append(levels[interval] + shares * np.diff(levels)[interval], levels[-1])


def certify(
    problem: CompiledAuction, prices: AuctionPrices, step: float
) -> tuple[float, AuctionCertificate]:
    """Return a bound on every predictor, from slopes that move by about `step` from cell to cell.

    With constant slopes the score is linear in the bids, so it is largest at the cells' edges.
    """
    from persuade.model.auction.kernel import best_profiles

    values, (least, greatest) = problem.request.values, problem.hull[:, :, None]
    moves = np.abs(np.diff(prices.on(prices.levels.copy(), problem).slopes)).max(axis=0)
    # A slope multiplies a bid's error, so it must move by less where bids are large.
    moves *= np.maximum(prices.levels[1:] / (_LARGE_BID * problem.unit), 1)
    step = max(step, moves.sum() / min(_MAX_CELLS, _MAX_WORK / problem.worth.size))
    edges = subdivided(prices.levels, 1 + (moves / step).astype(np.intp))
    edges = np.unique([0.0, *edges[edges < values.max()], *values, *problem.hull.ravel()])
    slopes = prices.on((edges[:-1] + edges[1:]) / 2, problem).slopes

    # Outside a bidder's worths every error has one sign, so the steepest slope is the best.
    steepest = np.maximum(prices.budget_prices, np.abs(slopes).max(axis=1))
    steepest = safe_budget_prices(problem, steepest, prices.gain_prices)
    steepest = np.where(problem.allowances > 0, steepest, _PROHIBITIVE)[:, None]
    slopes = np.where(edges[:-1] >= greatest, steepest, slopes)
    slopes = np.where(edges[1:] <= least, -steepest, slopes)

    # An edge may use the slope on either side of it.
    sides = np.column_stack([slopes[:, 0], slopes]), np.column_stack([slopes, slopes[:, -1]])
    bars = np.where(edges <= values[:, None], 0.0, -np.inf)
    scores = best_profiles(problem.worth, edges, sides, bars, prices.gain_prices, True)[0]
    bound = problem.weights @ scores + problem.allowances @ np.abs(slopes).max(axis=1)
    return float(bound), AuctionCertificate(*map(frozen, (edges, slopes, prices.gain_prices)))
