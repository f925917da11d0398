"""The search for the best rule of an auction, and for the prices that bound every other.

Each round generates columns on the present grid of bids, tries its prices as a bound on all
bids, and adds levels where bids off the grid score higher.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from persuade import progress
from persuade.model.auction.problem import CompiledAuction
from persuade.model.auction.rule import AuctionRule
from persuade.model.auction.solution import AuctionCertificate
from persuade.solver.auction.blocks import is_pooled
from persuade.solver.auction.descent import bystanders, descend, first_guess
from persuade.solver.auction.grid import first_knots, first_levels, new_levels
from persuade.solver.auction.prices import AuctionPrices, certify, welfare_prices
from persuade.solver.auction.program import AuctionProgram
from persuade.solver.master import MasterSolution
from persuade.solver.method import OBJECTIVE, Optimiser, Weights

#: The first step of descent: from a guess, onto a new grid, and to improve a bound.
_FIRST_STEP, _GRID_STEP, _POLISHING_STEP = 0.08, 0.04, 0.027
#: Each later descent takes larger batches, up to this many times the first one's.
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


@dataclass(frozen=True, eq=False)
class AuctionAnswer:
    """A feasible rule, and a bound on every predictor with its proof, in the user's units."""

    rule: AuctionRule
    upper_bound: float
    certificate: AuctionCertificate


class AuctionSearch(Optimiser[AuctionAnswer]):
    """Column generation whose prices stay near the best that have been found."""

    problem: CompiledAuction

    def __init__(self, problem: CompiledAuction) -> None:
        self.problem = problem
        start, restricted = first_guess(problem, first_knots(problem)), problem
        self._descends = is_pooled(problem.worth) or len(problem.means) > _FEW_BIDDERS
        if self._descends:
            start = descend(problem, start, _FIRST_STEP)[-1]
        if is_pooled(problem.worth):
            # Only the rule is restricted. The bound still covers all that they could be told.
            restricted = replace(problem, silent=bystanders(problem, start))
        self._program = AuctionProgram(restricted, first_levels(restricted))
        self._bound = math.inf
        self._certificate: AuctionCertificate | None = None
        #: The prices with the lowest bound that the search has reached, and that bound.
        self._proving, self._proving_bound = start, math.inf
        self._programs_left = _MAX_POOLED_PROGRAMS if self._program.pooled else _MAX_PROGRAMS
        self._cell_step = _CELL_STEP
        #: The same program with free ties, if the bound has needed it, and its best prices.
        self._relaxed: AuctionProgram | None = None
        self._relaxed_centre: AuctionPrices | None = None

    def maximise(self, objective: Weights, tol: float) -> AuctionAnswer | None:
        """Return a rule whose revenue is within the share `tol` of its bound, if one is found."""
        assert objective == {OBJECTIVE: 1.0}, "the bound is on revenue alone"
        program, problem = self._program, self.problem
        program.master.set_objective(objective)
        self._try_as_bound(self._proving, tol)
        centre = self._proving
        if problem.request.participation:
            # These prices are no place to search from, so only their bound is kept.
            self._keep_if_lower(*certify(problem, welfare_prices(centre), tol))
        for count in range(_MAX_ROUNDS):
            centre = centre.on(program.levels, problem)
            if program.pooled or (self._descends and not count):
                centre = self._seed(centre)
            if (found := self._generate(program, centre, tol)) is None:
                return None
            solution, centre = found
            revenue = program.revenue(solution)
            candidates = self._candidates(centre, count)
            while not self._closed(revenue, tol) and (trial := next(candidates, None)):
                self._try_as_bound(trial, tol)
            spent = self._programs_left <= 0 or len(program.levels) > _MAX_LEVELS
            if self._closed(revenue, tol) or spent:
                break
            self._cell_step *= _FINER
            for prices in filter(None, (centre, self._relaxed_centre)):
                program.add_levels(new_levels(program.problem, prices, self._proving.levels))
        assert self._certificate is not None
        return AuctionAnswer(program.rule(solution), self._bound, self._certificate)

    def phase_one(self) -> float:
        """Return the violation, which is only rounding, since saying nothing is feasible."""
        self._program.master.set_objective({}, phase_one=True)
        solution = self._program.master.solve()
        return math.inf if solution is None else solution.violation

    def relax(self, amounts: Weights) -> None:
        """Let the named constraints be missed by these amounts."""
        self._program.master.set_floors(self._program.floors(amounts))

    def _seed(self, start: AuctionPrices) -> AuctionPrices:
        """Descend on the present grid, add columns from the last steps, and return their mean."""
        *visited, centre = descend(self._program.problem, start, _GRID_STEP, on_grid=True)
        for prices in visited[:: _POLICY_SEEDS if self._program.pooled else _PROFILE_SEEDS]:
            self._program.offer(prices.policy, None)
        return centre

    def _closed(self, revenue: float, tol: float) -> bool:
        return self._bound - revenue <= tol * self._bound * (1 - 1e-6) + _NO_GAP * self.problem.unit

    def _candidates(self, centre: AuctionPrices, count: int) -> Iterator[AuctionPrices]:
        """Yield prices that may give a lower bound, the cheapest to find first."""
        problem, levels = self.problem, centre.levels
        if not self._program.pooled or levels[-1] >= problem.hull.max():
            yield centre
            yield centre.towards(self._proving.on(levels, problem), 0.5)
        if not self._program.pooled and centre.gain_prices.any() and count >= _PLAIN_ROUNDS:
            # The bound lets any of the highest bidders win. Duals that know nothing of that can
            # stay loose however fine the grid is.
            self._relaxed = self._relaxed or AuctionProgram(problem, levels, free_ties=True)
            self._relaxed.add_levels(levels)
            start = (self._relaxed_centre or centre).on(self._relaxed.levels, problem)
            if found := self._generate(self._relaxed, start, 0):
                self._relaxed_centre = found[1]
                yield found[1]
        if self._program.pooled and count:  # in the first round, the grid is usually at fault
            start = self._proving.on(np.union1d(levels, self._proving.levels), problem)
            yield descend(problem, start, _POLISHING_STEP, min(1 + count, _MAX_EFFORT))[-1]

    def _try_as_bound(self, prices: AuctionPrices, tol: float) -> None:
        bound, certificate = certify(self.problem, prices, self._cell_step * tol)
        self._keep_if_lower(bound, certificate)
        if bound < self._proving_bound:
            self._proving, self._proving_bound = prices, bound

    def _keep_if_lower(self, bound: float, certificate: AuctionCertificate) -> None:
        if bound < self._bound:
            self._bound, self._certificate = bound, certificate

    def _generate(
        self, program: AuctionProgram, centre: AuctionPrices, tol: float
    ) -> tuple[MasterSolution, AuctionPrices] | None:
        """Add columns until the gap closes, or most of it is due to the grid and the bound.

        Return the master's solution and the best prices for this grid, which start at `centre`.
        """
        on_grid, radius = math.inf, _RADIUS
        while (solution := program.master.solve()) is not None:
            self._programs_left -= 1
            revenue, duals = program.revenue(solution), program.prices(solution)
            progress.report(
                f"{len(program.levels)} bids, revenue {revenue:.4g} of {self._bound:.4g}"
            )
            if self._closed(revenue, 0 if program.free_ties else tol) or self._programs_left <= 0:
                return solution, centre
            if on_grid == math.inf:
                on_grid = self._offer(program, centre, solution)[0]
            added = 0
            for trial in self._trials(centre, duals, radius):
                bound, count = self._offer(program, trial, solution)
                added += count
                if bound < on_grid:
                    on_grid, centre = bound, trial
            if on_grid - revenue <= _LEFT_ON_GRID * (self._bound - revenue):
                return solution, centre
            if program.pooled:
                # Few columns improve if the prices are held too near. A profile is a cheap repair.
                radius *= _WIDER if added < len(program.masses) else 1.0
                added += program.add_profiles(duals.policy, solution)[1]
            if not added and trial is duals:
                return solution, centre
        return None

    def _trials(
        self, centre: AuctionPrices, duals: AuctionPrices, radius: float
    ) -> list[AuctionPrices]:
        """Return prices on the way from the best so far to the master's duals."""
        moves = np.abs(duals.slopes - centre.slopes)
        if not self._program.pooled or (distance := float(np.quantile(moves, _TYPICAL))) <= radius:
            return [*(centre.towards(duals, share) for share in _SMOOTHED), duals]
        trials, furthest = [], _OUTLIER * radius
        for share in (1 / 3, 1.0):
            trial = centre.towards(duals, share * radius / distance)
            slopes = np.clip(trial.slopes, centre.slopes - furthest, centre.slopes + furthest)
            gains = np.minimum(trial.gain_prices, centre.gain_prices + radius)
            trials.append(AuctionPrices(trial.levels, slopes, gains, np.abs(slopes).max(axis=1)))
        return trials

    def _offer(
        self, program: AuctionProgram, prices: AuctionPrices, solution: MasterSolution
    ) -> tuple[float, int]:
        """Offer the best columns at `prices`. Return their bound on this grid, and those taken."""
        score, added = program.offer(prices.policy, solution)
        return score + float(prices.budget_prices @ self.problem.allowances), added
