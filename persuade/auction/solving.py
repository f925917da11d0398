"""`persuade.auction.solve`."""

from __future__ import annotations

from typing import Any

from persuade import checks as check
from persuade import progress
from persuade.errors import SolverError
from persuade.model.auction.problem import AuctionLog, AuctionProblem, CompiledAuction
from persuade.model.auction.replay import replay, rounding_of
from persuade.model.auction.solution import AuctionSolution
from persuade.model.stake import rounded_up
from persuade.solver import driver
from persuade.solver.auction.search import AuctionSearch
from persuade.tolerances import ece_allowance

#: A certificate for a smaller gap would need too many cells.
_LEAST_TOL = 1e-5


def solve(
    rates: Any,
    weights: Any = None,
    values: Any = None,
    eps: Any = 0.0,
    participation: bool = True,
    tol: float = 0.01,
) -> AuctionSolution:
    """Find the private click predictions that earn a second-price auction the most.

    Each bidder is told a prediction q and bids its value times q. The highest bid wins, and pays
    the second for the impression. A bidder's ECE is over all auctions, won or not.

    Parameters
    ----------
    rates : array_like, data frame, dict or list of priors
        A log: a row for each auction, of every bidder's true click rate. A data frame or a dict
        of columns names the bidders. Or independent priors: a list or a dict with a finite
        `Prior`, or a dict from rate to chance, for each bidder. There may be 2 to 10 bidders, and
        500,000 rows or combinations.
    weights : array_like, optional
        How much each row counts.
    values : float, array_like or dict, default 1
        Each bidder's value of a click.
    eps : float, array_like or dict, default 0
        The most ECE, for every bidder or for each. It is in the units of a rate.
    participation : bool, default True
        Whether each bidder's true gain must be at least 0.
    tol : float, default 0.01
        The gap to reach, as a share of the upper bound. At least 1e-5.

    Returns
    -------
    AuctionSolution

    Warns
    -----
    PersuadeWarning
        If the search reaches its limit of work with a gap over `tol`. The bound still holds.

    Examples
    --------
    >>> result = solve([{0: 0.5, 1: 0.5}] * 3, eps=0.05, tol=0.001)
    >>> round(result.revenue, 2), result.truth, result.ece.round(3).tolist()
    (0.8, 0.5, [0.05, 0.05, 0.05])
    """
    tol = check.number("tol", tol, _LEAST_TOL, 1)
    return solved(AuctionProblem.of(AuctionLog.of(rates, weights), values, eps, participation), tol)


@progress.shown()
def solved(problem: AuctionProblem, tol: float) -> AuctionSolution:
    """Solve a checked problem, and count every figure again from the finished rule."""
    found = driver.maximise(AuctionSearch(CompiledAuction.of(problem)), driver.PRINCIPAL, tol)
    totals, log = replay(found.rule, problem.log), problem.log
    noise = rounding_of(totals.revenue, problem.baselines[2])
    allowed = problem.eps + list(map(ece_allowance, log.weights @ log.rates, problem.eps))
    if (totals.ece > allowed).any() or (problem.participation and totals.gains.min() < -noise):
        raise SolverError(
            "the rule that was found misses a constraint by more than rounding; the bidders' rates,"
            " values or weights are probably too far apart for float64"
        )
    bound = max(found.upper_bound, totals.revenue)
    each = totals.ece, totals.win_rates, totals.gains
    result = AuctionSolution(
        problem, found.rule, found.certificate, totals.revenue, bound, *each, tol
    )
    if bound - totals.revenue > tol * bound + noise:
        check.warn(
            f"the search for eps up to {problem.eps.max():g} reached its limit of work with an"
            f" optimality gap of {rounded_up(result.gap)}, which is over tol = {tol:g}. The rule is"
            " feasible, and the bound holds"
        )
    return result
