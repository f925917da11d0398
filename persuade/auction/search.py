"""The search for the best rule of an auction, and for the prices that bound every other.

Each round generates columns on the present grid of bids, tries its prices as a bound on all
bids, and adds levels where bids off the grid score higher. On a long log the program's own duals
swing widely until it has many columns, so stochastic descent finds prices to stay near.
"""

from __future__ import annotations

import math
from dataclasses import replace
from operator import attrgetter, itemgetter
from statistics import NormalDist
from typing import Any

import numpy as np

from persuade import checks as check
from persuade import progress
from persuade.auction.problem import AuctionLog, AuctionProblem, CompiledAuction
from persuade.auction.program import AuctionPrices, AuctionProgram, certify, descend, first_grids
from persuade.auction.rule import AuctionRule
from persuade.auction.solution import AuctionCertificate, AuctionSolution, Replay, rounding_of
from persuade.checks import Bools, frozen, sums
from persuade.errors import InfeasibleError, PersuadeError, SolverError
from persuade.model.problem import ece_allowance
from persuade.text import rounded_up

#: A certificate for a smaller gap would need too many cells.
_LEAST_TOL = 1e-5
#: A bound within this share of the payoff scale of the revenue is only its rounding.
_ROUNDING = 5e-12
#: A figure is drawn at these multiples of the budgets, or if there are none, of this share of the
#: mean rate.
_MULTIPLES = (0.0, 0.5, 1.0, 1.5, 2.0)
_TRIAL_BUDGET = 0.05
#: A normal approximation is not trusted on a shorter log.
_LEAST_AUCTIONS = 200
#: The mean distance between two independent standard normal draws.
_MEAN_DISTANCE = 2 / math.sqrt(math.pi)

#: The first slopes rise with the bid, at this rate, to the 1/2 at which two tied bidders are worth
#: their mean. Each budget's first price is a little over that.
_FIRST_RISE, _FIRST_BUDGET_PRICE = 0.7, 0.55
#: The first step of descent: from that guess, onto a new grid, and to improve a bound.
_FIRST_STEP, _GRID_STEP, _BOUND_STEP = 0.08, 0.04, 0.027
#: Each descent that improves a bound takes larger batches, up to this many times the first one's.
_MAX_EFFORT = 6
#: One in this many of the last iterates of a descent becomes a column. Their errors nearly cancel.
#: A policy's column is dense, and a profile's is not, so a short log can afford more.
_POLICY_SEEDS, _PROFILE_SEEDS = 8, 2
#: With more bidders than this, even a short log starts with a descent. Otherwise the master can
#: stay at saying nothing for hundreds of rounds, since leaving it must calibrate all at once.
_FEW_BIDDERS = 4
#: How far a typical slope may move from the best prices, and how much further any slope may.
_RADIUS, _OUTLIER = 0.04, 3.0
#: The quantile of the slopes' moves that counts as typical, and how fast the radius can grow.
_TYPICAL, _WIDER = 0.7, 1.5
#: Beyond the radius, columns are priced at these shares of it.
_WITHIN_RADIUS = (1 / 3, 1.0)
#: Within the radius, columns are priced at the duals, and at these shares of the way to them.
_SMOOTHED = (0.1, 0.4)
#: From cell to cell, a certificate's slopes move by this share of `tol`, and less in each round.
_CELL_STEP, _FINER = 0.4, 0.85
#: The grid is refined once more columns could close only this share of the gap.
_LEFT_ON_GRID = 0.3
#: Most short logs are solved in this many rounds, with no help from a second program.
_PLAIN_ROUNDS = 2
#: The search gives up, and returns a wider gap, after so many rounds, linear programs or levels.
_MAX_ROUNDS, _MAX_PROGRAMS, _MAX_LEVELS = 60, 3000, 400
#: The same when blocks hold many auctions, which makes each linear program dense and slow.
_MAX_POOLED_PROGRAMS = 150
#: Revenues and bounds within this share of a typical bid are equal.
_NO_GAP = 1e-10
#: The search aims at this share of `tol`, since the revenue is counted again from the rule.
_AIM = 1 - 1e-6
#: Bystanders together are among the top two in auctions that earn at most this share of revenue.
_BYSTANDING = 1e-3


def solve(
    rates: Any,
    weights: Any = None,
    values: Any = None,
    eps: Any = 0.0,
    participation: bool = True,
    tol: float = 0.01,
    *,
    confidence: float | None = None,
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
    confidence : float, optional
        Promise the budgets and participation on new auctions, all at once, by a normal
        approximation. It needs a log of 200 or more independent auctions, with no weights, and
        budgets over 0. Without it they hold on this log only.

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
    problem = AuctionProblem.of(AuctionLog.of(rates, weights), values, eps, participation)
    if confidence is not None:
        confidence = check.number("confidence", confidence, 0, 1, strict=True)
        _require_promisable(problem)
    return _solved(problem, tol, confidence)


def at_other_budgets(result: AuctionSolution) -> list[AuctionSolution]:
    """Solve the same auction with its budgets scaled, for a figure."""
    problem, base, curve = result.problem, result.eps, []
    if not base.any():
        base = base + _TRIAL_BUDGET * np.mean(problem.log.weights @ problem.log.rates)
    for multiple in _MULTIPLES:
        if ((eps := np.minimum(multiple * base, 1)) == result.eps).all():
            curve.append(result)
        elif multiple or result.confidence is None:
            curve.append(_solved(replace(problem, eps=eps), result.tol, result.confidence))
    return curve


@progress.shown()
def _solved(problem: AuctionProblem, tol: float, confidence: float | None) -> AuctionSolution:
    """Solve a checked problem, and count every figure again from the finished rule."""
    if confidence is None:
        search = AuctionSearch(problem, tol)
        rule, (bound, certificate) = search.run(), search.proof
    else:
        rule, prices = _promised_rule(problem, tol, confidence)
        priced = certify(CompiledAuction(problem), prices, _CELL_STEP * tol)
        bound, certificate = min(priced, _welfare_proof(problem), key=itemgetter(0))
    found, log = Replay(rule, problem.log), problem.log
    noise = rounding_of(found.revenue, problem.baselines[2])
    allowed = np.maximum(problem.eps, problem.tie_errors)
    allowed += list(map(ece_allowance, log.weights @ log.rates, problem.eps))
    if (found.ece > allowed).any() or (problem.participation and found.gains.min() < -noise):
        raise SolverError("the bidders' rates, values or weights are too far apart for float64")
    if bound <= found.revenue + _ROUNDING * problem.payoff_scale:
        bound = found.revenue
    figures = found.revenue, bound, found.ece, found.win_rates, found.gains
    result = AuctionSolution(problem, rule, certificate, *figures, tol, confidence)
    if confidence is None and bound - found.revenue > tol * bound + noise:
        check.warn(
            f"the search for eps up to {problem.eps.max():g} reached its limit of work with an"
            f" optimality gap of {rounded_up(result.gap)}, which is over tol = {tol:g}. The rule is"
            " feasible, and the bound holds"
        )
    return result


def _require_promisable(problem: AuctionProblem) -> None:
    log = problem.log
    if log.from_priors:
        raise PersuadeError("confidence is for a log; priors are no sample, so leave it out")
    if np.ptp(log.weights) > 0:
        raise PersuadeError("confidence needs a row for each auction, so leave the weights out")
    if len(log.rates) < _LEAST_AUCTIONS:
        raise InfeasibleError(
            f"confidence needs a log of at least {_LEAST_AUCTIONS} auctions, but it has"
            f" {len(log.rates)}"
        )
    for name, eps, least in zip(log.bidders, problem.eps, problem.tie_errors, strict=True):
        if eps <= least:
            raise InfeasibleError(
                f"a sample cannot promise bidder {name!r} an ECE within {eps:g}. With a confidence,"
                " give every bidder an eps over 0, such as a tenth of its mean rate"
            )


def _promised_rule(
    problem: AuctionProblem, tol: float, confidence: float
) -> tuple[AuctionRule, AuctionPrices]:
    """Design a rule on half of the log, and mix in the truth until it passes on the other half.

    The truth is calibrated and loses no bidder money, and each constraint is linear in its share.
    So the result breaks a constraint only if the one that needs the largest share passes wrongly,
    and the risk need not be divided among them. Also return prices that bound the revenue.
    """
    log, z = problem.log, NormalDist().inv_cdf(max(confidence, 0.5))
    halves = np.array_split(np.random.default_rng(0).permutation(log.rates), 2)
    fitted, tested = (AuctionLog.of(rates, bidders=log.bidders) for rates in halves)
    # A first rule shows how much of each budget the noise of the two halves will take.
    first = AuctionSearch(replace(problem, log=fitted), tol)
    trial = Replay(first.run(), fitted)
    margins = _MEAN_DISTANCE * trial.noise + z * trial.standard_error(trial.errors)
    design = replace(problem, log=fitted, eps=np.maximum(problem.eps - margins, 0))
    rule = AuctionSearch(design, tol).run()

    # The bounds also allow for one more auction that is as bad as the worst of the test.
    test, truth = Replay(rule, tested), Replay(rule.mixed_with_truth(1), tested)
    eces = test.ece + z * test.standard_error(test.errors)
    eces += log.rates.max(axis=0) / len(tested.rates)
    room = problem.eps - problem.tie_errors
    shares = 1 - room / np.maximum(eces, room)
    if problem.participation:
        losses = z * test.gain_errors - test.gains
        losses += np.maximum(-test.gained.min(axis=0), 0) / len(tested.rates)
        earned = np.maximum(truth.gains - z * truth.gain_errors, 0)[losses > 0]
        shares = np.append(shares, losses[losses > 0] / (losses[losses > 0] + earned))
    return rule.mixed_with_truth(float(shares.max())), first.proving


def _welfare_proof(problem: AuctionProblem) -> tuple[float, AuctionCertificate]:
    """Return welfare, which with participation bounds the revenue, and the prices that prove it."""
    edges, ones = np.unique([0, *problem.values]), np.ones(len(problem.values))
    certificate = AuctionCertificate(*map(frozen, (edges, np.outer(ones, 0 * edges[1:]), ones)))
    return problem.baselines[2] if problem.participation else math.inf, certificate


class AuctionSearch:
    """Column generation whose prices stay near the best that have been found."""

    def __init__(self, request: AuctionProblem, tol: float) -> None:
        self.problem = problem = CompiledAuction(request)
        (knots, levels), bidders, self.tol = first_grids(problem), len(problem.means), tol
        rising = np.clip(_FIRST_RISE * knots / problem.unit - _FIRST_RISE / 2, 0, 0.5)
        slopes, budget_prices = np.tile(rising, (bidders, 1)), np.full(bidders, _FIRST_BUDGET_PRICE)
        start = AuctionPrices(knots, slopes, np.zeros(bidders), budget_prices)
        self._descends = problem.pooled or bidders > _FEW_BIDDERS
        if self._descends:
            start = descend(problem, start, _FIRST_STEP, on_grid=False)[-1]
        if problem.pooled:
            # Only the rule is restricted. The bound still covers all that they could be told.
            problem = problem.silenced(_bystanders(problem, start))
        self._program = AuctionProgram(problem, levels)
        #: The lowest bound, and its certificate.
        self.proof = _welfare_proof(request)
        #: The prices with the lowest bound that the search has reached, and that bound.
        self.proving, self._proving_bound = start, math.inf
        self._programs_left = _MAX_POOLED_PROGRAMS if problem.pooled else _MAX_PROGRAMS
        self._cell_step = _CELL_STEP * tol

    def run(self) -> AuctionRule:
        """Solve and price on the grid, bound all bids, and stop or refine the grid."""
        program, problem, centre = self._program, self.problem, self.proving
        best, relaxed, free_centre = program, None, None
        self._bound_by(centre)
        for count in range(_MAX_ROUNDS):
            if program.is_lost:
                program = AuctionProgram(program.problem, program.levels)
            centre = centre.on(program.levels, problem)
            if problem.pooled or (self._descends and not count):
                *visited, centre = descend(program.problem, centre, _GRID_STEP, on_grid=True)
                for prices in visited[:: _POLICY_SEEDS if problem.pooled else _PROFILE_SEEDS]:
                    program.offer(prices, None)
            centre = self._generate(program, centre, self.tol)
            best = max(program, best, key=attrgetter("revenue"))
            revenue = best.revenue
            # The grid's prices, or their mean with the best so far, can bound only bids it spans.
            spans = not problem.pooled or program.levels[-1] >= problem.hull.max()
            for share in (0, 0.5):
                if spans and not self._closed(revenue, self.tol):
                    self._bound_by(centre.towards(self.proving.on(centre.levels, problem), share))
            loose = not problem.pooled and centre.gain_prices.any() and count >= _PLAIN_ROUNDS
            if loose and not self._closed(revenue, self.tol):
                # The bound lets any of the highest bidders win. Duals that know nothing of that can
                # stay loose however fine the grid is.
                if relaxed is None or relaxed.is_lost:
                    relaxed = AuctionProgram(problem, program.levels, free_ties=True)
                relaxed.add_levels(program.levels)
                free_centre = (free_centre or centre).on(relaxed.levels, problem)
                self._bound_by(free_centre := self._generate(relaxed, free_centre, 0))
            if problem.pooled and count and not self._closed(revenue, self.tol):
                # In the first round the grid is usually at fault, and later the bound may be.
                start = self.proving.on(np.union1d(program.levels, self.proving.levels), problem)
                effort = min(1 + count, _MAX_EFFORT)
                self._bound_by(descend(problem, start, _BOUND_STEP, False, effort)[-1])
            spent = self._programs_left <= 0 or len(program.levels) > _MAX_LEVELS
            if self._closed(revenue, self.tol) or spent:
                break
            self._cell_step *= _FINER
            for prices in filter(None, (centre, free_centre)):
                program.refine(prices, self.proving.levels)
        return best.rule()

    def _closed(self, revenue: float, tol: float) -> bool:
        bound = self.proof[0]
        return bound - revenue <= _AIM * tol * bound + _NO_GAP * self.problem.unit

    def _bound_by(self, prices: AuctionPrices) -> None:
        proof = certify(self.problem, prices, self._cell_step)
        self.proof = min(self.proof, proof, key=itemgetter(0))
        if proof[0] < self._proving_bound:
            self.proving, self._proving_bound = prices, proof[0]

    def _generate(
        self, program: AuctionProgram, centre: AuctionPrices, tol: float
    ) -> AuctionPrices:
        """Add columns until the gap closes, or most of it is due to the grid and the bound.

        Return the best prices for this grid, which start at `centre`.
        """
        on_grid, bound, pooled = math.inf, self.proof[0], self.problem.pooled
        radius = _RADIUS if pooled else math.inf
        while (solution := program.solve()) is not None:
            self._programs_left -= 1
            revenue, duals = program.revenue, program.prices(solution)
            progress.report(f"{len(program.levels)} bids, revenue {revenue:.4g} of {bound:.4g}")
            if self._closed(revenue, tol) or self._programs_left <= 0:
                break
            if on_grid == math.inf:
                on_grid = program.offer(centre, solution)[0]
            added = 0
            for trial in _trials(centre, duals, radius):
                proved, count = program.offer(trial, solution)
                added += count
                if proved < on_grid:
                    on_grid, centre = proved, trial
            # A new grid costs a long log another descent, so it tries to do without if it is close.
            left = on_grid - revenue
            is_close = pooled and (1 - tol) * bound - revenue <= _LEFT_ON_GRID * left
            if left <= _LEFT_ON_GRID * (bound - revenue) and not is_close:
                break
            if pooled:
                # Few columns improve if the prices are held too near. A profile is a cheap repair.
                radius *= _WIDER if added < len(program.masses) else 1.0
                added += program.offer(duals, solution, as_profiles=True)[1]
            if not added and trial is duals:
                break
        return centre


def _trials(centre: AuctionPrices, duals: AuctionPrices, radius: float) -> list[AuctionPrices]:
    """Return prices on the way from the best so far to the master's duals."""
    moves = np.abs(duals.slopes - centre.slopes)
    if moves.max() <= radius or (distance := float(np.quantile(moves, _TYPICAL))) <= radius:
        return [*(centre.towards(duals, share) for share in _SMOOTHED), duals]
    trials, furthest = [], _OUTLIER * radius
    for share in _WITHIN_RADIUS:
        trial = centre.towards(duals, share * radius / distance)
        slopes = np.clip(trial.slopes, centre.slopes - furthest, centre.slopes + furthest)
        gains = np.minimum(trial.gain_prices, centre.gain_prices + radius)
        trials.append(AuctionPrices(trial.levels, slopes, gains, np.abs(slopes).max(axis=1)))
    return trials


def _bystanders(problem: CompiledAuction, prices: AuctionPrices) -> Bools:
    """Return which bidders, at these prices, almost never win or set the price.

    Their slopes are near 0, so a policy gives them arbitrary bids, which take many columns to
    calibrate. Telling them their means is calibrated, and costs almost nothing.
    """
    _, chosen, winners = prices.choose(problem.worth, problem.limits)
    ranking = np.argsort(-chosen, axis=1, kind="stable")
    paid = problem.weights * prices.levels[np.sort(chosen, axis=1)[:, -2]]
    influence = sums(winners, paid, len(problem.means)) + problem.allowances * prices.budget_prices
    influence += sums(ranking[:, 1], paid, len(problem.means))
    order, silent = influence.argsort()[:-2], np.zeros(len(influence), bool)
    silent[order] = influence[order].cumsum() <= _BYSTANDING * paid.sum()
    return silent
