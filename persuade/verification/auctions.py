"""The checks of an auction's solution, from its log, its rule's predictions and its certificate."""

from __future__ import annotations

import math

import numpy as np

from persuade.checks import Floats
from persuade.model.auction.solution import AuctionSolution
from persuade.tolerances import GAP, RAIL, ece_allowance
from persuade.verification.certificates.auction_prices import is_admissible, proved_bound
from persuade.verification.results import SUMMED, Check, Structure, Verification

_NO_THEOREM = Structure(False, "it is for one agent, and an auction has several bidders")
#: What a solution states that no check covers. None of it bears on the revenue or the bound.
_UNCHECKED = ("tol", "bidders", "from_priors")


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
    gains = masses @ (won * (rates * problem.values - prices))
    ece = np.array([_ece(*pair, masses) for pair in zip(predictions.T, rates.T, strict=True)])

    scale = max(revenue, float(log.weights @ (log.rates * problem.values).max(axis=1)))
    # A bidder with a high value can make welfare so large that it would excuse a wrong revenue.
    exact = GAP * revenue + SUMMED * scale
    room = np.array(list(map(ece_allowance, log.weights @ log.rates, problem.eps)))
    lotteries = max(np.abs(np.bincount(rows, chances, len(log.rates)) - 1).max(), -chances.min())
    outside = np.maximum(-predictions, predictions - 1).max()
    checks = [
        Check("weights", "the weights sum to 1", abs(log.weights.sum() - 1), GAP),
        Check("lotteries", "each auction's chances sum to 1", lotteries, GAP),
        Check("predictions", "every prediction is in [0, 1]", outside, 0),
        _for_each("budget", "each bidder's ECE is within its eps", ece - problem.eps, room),
        _for_each("ece", "each ECE is as stated", np.abs(ece - solution.ece), room),
        Check("revenue", "the revenue is as stated", abs(revenue - solution.revenue), exact),
        _for_each("gains", "each gain is as stated", np.abs(gains - solution.gains), GAP * scale),
        _for_each(
            "win_rates",
            "each win rate is as stated",
            np.abs(masses @ won - solution.win_rates),
            GAP,
        ),
    ]
    if problem.participation:
        checks.append(_for_each("participation", "no true gain is below 0", -gains, RAIL * scale))
    if not is_admissible(problem, solution.certificate):
        claim = "the certificate's cells cover every bid, and its prices are allowed"
        return Verification((*checks, Check("certificate", claim, math.inf, 0)), _NO_THEOREM)

    bound = proved_bound(problem, solution.certificate)
    claim = "the certificate proves upper_bound for every predictor"
    checks.append(Check("bound", claim, bound - solution.upper_bound, exact + GAP * bound))
    gap = max(bound - revenue, 0.0) if all(checks) else math.inf
    if tol is not None:
        claim = f"the gap is at most {tol:g} of the bound"
        checks.append(Check("gap", claim, bound - revenue, tol * bound + GAP * scale))
    optimal = all(checks) and gap <= GAP * bound
    return Verification(tuple(checks), _NO_THEOREM, (), gap, bound, optimal, _UNCHECKED)


def _ece(predictions: Floats, rates: Floats, masses: Floats) -> float:
    order = predictions.argsort()
    starts = np.flatnonzero(np.diff(predictions[order], prepend=-1))
    return float(np.abs(np.add.reduceat((masses * (rates - predictions))[order], starts)).sum())


def _for_each(name: str, claim: str, excess: Floats, allowed: Floats | float) -> Check:
    """Return the check of the bidder who is furthest from meeting it."""
    limits = np.broadcast_to(allowed, excess.shape)
    worst = np.argmax(excess - limits)  # a NaN counts as the largest
    return Check(name, claim, excess[worst], limits[worst])
