"""The checks of an auction's solution, from its log, its rule's predictions and its certificate.

Write x for a bidder's value times its true rate, and b for its bid. For any function a of b, the
mean of ``a(b) (x - b)`` is at least ``-max|a| * value * eps``, and with participation no gain is
negative. So revenue is at most the sum of those budget terms and the mean over auctions of

    max over bids and winners of  price + sum_i a_i(b_i) (x_i - b_i) + mu_winner (x_winner - price).

Each a is constant on cells, so this is linear in the bids until one of them meets an edge or the
price, and it is largest with every bid on an edge. Any of the highest bidders may win. A
prediction is a probability, so the bids of a bidder run from 0 to its value.
"""

from __future__ import annotations

import math

import numpy as np

from persuade.auction.problem import AuctionProblem
from persuade.auction.solution import AuctionCertificate, AuctionSolution
from persuade.checks import Floats
from persuade.model.problem import ece_allowance
from persuade.tolerances import CONSTRAINT_MISS, GAP, ROUNDING
from persuade.verification.recount import SUMMED
from persuade.verification.results import Check, Structure, Verification, worst
from persuade.verification.verifier import run_checks

_NO_THEOREM = Structure(False, "it is for one agent, and an auction has several bidders")
#: What a solution states that no check covers. None of it bears on the revenue or the bound.
_UNCHECKED = ("tol", "bidders", "from_priors")
#: Auctions are taken in chunks of about this many numbers, which stay in the processor's cache.
_CHUNK = 100_000


@run_checks.register
def verify_auction(solution: AuctionSolution, tol: float | None) -> Verification:
    """Run every auction again, and derive the bound. `tol` is a share of that bound."""
    problem, log = solution.problem, solution.problem.log
    branches = list(solution.rule.branches(log.rates))
    rows, chances, predictions = map(np.concatenate, zip(*branches, strict=True))
    masses, rates, bids = log.weights[rows] * chances, log.rates[rows], predictions * problem.values
    ranking = np.argsort(-bids, axis=1, kind="stable")
    prices = np.take_along_axis(bids, ranking[:, 1:2], axis=1)
    won = ranking[:, :1] == np.arange(len(log.bidders))
    revenue = float(masses @ prices[:, 0])
    wins, gains = masses @ won, masses @ (won * (rates * problem.values - prices))
    ece = np.array([_ece(*pair, masses) for pair in zip(predictions.T, rates.T, strict=True)])

    scale = max(revenue, float(log.weights @ (log.rates * problem.values).max(axis=1)))
    # A bidder with a high value can make welfare so large that it would excuse a wrong revenue.
    exact = GAP * revenue + SUMMED * scale
    room = np.array(list(map(ece_allowance, log.weights @ log.rates, problem.eps)))
    # Parting ties is charged to a budget, unless that is too small to pay for it.
    ties = np.maximum(problem.tie_errors - problem.eps, 0)
    lotteries = max(np.abs(np.bincount(rows, chances, len(log.rates)) - 1).max(), -chances.min())
    outside = np.maximum(-predictions, predictions - 1).max()
    checks = [
        Check("weights", "the weights sum to 1", abs(log.weights.sum() - 1), GAP),
        Check("lotteries", "each auction's chances sum to 1", lotteries, GAP),
        Check("predictions", "every prediction is in [0, 1]", outside, 0),
        _for_each("budget", "each bidder's ECE is within its eps", ece - problem.eps, room + ties),
        _for_each("ece", "each ECE is as stated", np.abs(ece - solution.ece), room),
        Check("revenue", "the revenue is as stated", abs(revenue - solution.revenue), exact),
        _for_each("gains", "each gain is as stated", np.abs(gains - solution.gains), GAP * scale),
        _for_each("win_rates", "each win rate is as stated", abs(wins - solution.win_rates), GAP),
    ]
    if problem.participation:
        claim = "no true gain is below 0"
        checks.append(_for_each("participation", claim, -gains, CONSTRAINT_MISS * scale))
    edges, gain_prices = solution.certificate.edges, solution.certificate.gain_prices
    if not (
        solution.certificate.slopes.shape == (len(log.bidders), len(edges) - 1)
        and gain_prices.shape == (len(log.bidders),)
        and edges[0] == 0
        and (np.diff(edges) > 0).all()
        and np.isin(problem.values, edges).all()
        and (gain_prices >= 0).all()
        and (problem.participation or not gain_prices.any())
    ):
        claim = "the certificate's cells cover every bid, and its prices are allowed"
        return Verification((*checks, Check("certificate", claim, math.inf, 0)), _NO_THEOREM)

    bound = proved_bound(problem, solution.certificate)
    claim = "the certificate proves upper_bound for every predictor"
    rounding = SUMMED * problem.payoff_scale
    allowed = exact + GAP * bound + rounding
    checks.append(Check("bound", claim, bound - solution.upper_bound, allowed))
    gap = max(bound - revenue, 0.0) if all(checks) else math.inf
    if tol is not None:
        claim = f"the gap is at most {tol:g} of the bound"
        checks.append(Check("gap", claim, bound - revenue, tol * bound + GAP * scale + rounding))
    optimal = all(checks) and gap <= GAP * bound + rounding
    unchecked = _UNCHECKED if solution.confidence is None else (*_UNCHECKED, "confidence")
    return Verification(tuple(checks), _NO_THEOREM, (), gap, bound, optimal, unchecked)


def _ece(predictions: Floats, rates: Floats, masses: Floats) -> float:
    order = predictions.argsort()
    starts = np.flatnonzero(np.diff(predictions[order], prepend=-1))
    return float(np.abs(np.add.reduceat((masses * (rates - predictions))[order], starts)).sum())


def _for_each(name: str, claim: str, excess: Floats, allowed: Floats | float) -> Check:
    """Return the check of the bidder who is furthest from meeting it."""
    return worst(Check(name, claim, *pair) for pair in np.broadcast(excess, allowed))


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
