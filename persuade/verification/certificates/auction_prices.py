"""The bound on an auction's revenue that a certificate proves.

Write x for a bidder's value times its true rate, and b for its bid. For any function a of b, the
mean of ``a(b) (x - b)`` is at least ``-max|a| * value * eps``, and with participation no gain is
negative. So revenue is at most the sum of those budget terms and the mean over auctions of

    max over bids and winners of  price + sum_i a_i(b_i) (x_i - b_i) + mu_winner (x_winner - price).

Each a is constant on cells, so this is linear in the bids until one of them meets an edge or the
price, and it is largest with every bid on an edge. Any of the highest bidders may win. A
prediction is a probability, so the bids of a bidder run from 0 to its value.
"""

from __future__ import annotations

import numpy as np

from persuade.checks import Floats
from persuade.model.auction.problem import AuctionProblem
from persuade.model.auction.solution import AuctionCertificate
from persuade.tolerances import ROUNDING

#: Auctions are taken in chunks of about this many numbers, which stay in the processor's cache.
_CHUNK = 100_000


def is_admissible(problem: AuctionProblem, certificate: AuctionCertificate) -> bool:
    """Return whether the cells cover every bid, and the multipliers have the right signs."""
    edges, slopes, prices = certificate.edges, certificate.slopes, certificate.gain_prices
    bidders = len(problem.values)
    return bool(
        slopes.shape == (bidders, len(edges) - 1)
        and prices.shape == (bidders,)
        and edges[0] == 0
        and (np.diff(edges) > 0).all()
        and np.isin(problem.values, edges).all()
        and (prices >= 0).all()
        and (problem.participation or not prices.any())
    )


def proved_bound(problem: AuctionProblem, certificate: AuctionCertificate) -> float:
    """Return the most that any predictor earns, with room for this sum's own rounding."""
    log, values = problem.log, problem.values
    total = float(values * problem.eps @ np.abs(certificate.slopes).max(axis=1))
    step = max(_CHUNK // certificate.slopes.size, 1)
    for start in range(0, len(log.rates), step):
        rows = slice(start, start + step)
        scores = _best_scores(log.rates[rows] * values, values, certificate)
        total += float(log.weights[rows] @ scores)
    return total


def _best_scores(worth: Floats, values: Floats, certificate: AuctionCertificate) -> Floats:
    """Return each auction's maximum. Arrays run over bidders, auctions and edges."""
    edges, slopes = certificate.edges, certificate.slopes[:, None]
    errors = worth.T[:, :, None] - edges
    exactly = np.full(errors.shape, -np.inf)
    exactly[..., :-1] = slopes * errors[..., :-1]
    np.maximum(exactly[..., 1:], slopes * errors[..., 1:], out=exactly[..., 1:])
    for scores, value in zip(exactly, values, strict=True):
        scores[:, edges.searchsorted(value, side="right") :] = -np.inf  # a prediction is at most 1
    at_most = np.maximum.accumulate(exactly, axis=2)
    at_least = np.maximum.accumulate(exactly[..., ::-1], axis=2)[..., ::-1]
    lifts = exactly - at_most

    # One bidder wins. The others bid at most the price, and the cheapest is lifted to set it.
    best = np.full(errors.shape[1:], -np.inf)
    for winner, gain_price in enumerate(certificate.gain_prices):
        others = np.arange(len(values)) != winner
        losers = at_most[others].sum(axis=0) + lifts[others].max(axis=0)
        np.maximum(best, losers + at_least[winner] + gain_price * errors[winner], out=best)
    # Huge terms that cancel could hide an error, so the positive ones are charged their rounding.
    size = np.maximum(at_least[..., 0], 0).sum(axis=0) + worth @ certificate.gain_prices
    return np.asarray((best + edges).max(axis=1) + 4 * len(values) * ROUNDING * size)
