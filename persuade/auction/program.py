"""An auction's linear program: its prices and their bound, its blocks, its grid and its columns.

Similar auctions form a block, and share a lottery. Each block has a row for its mass, and each
bidder and level of the grid a row for its error. A column gives a block one profile of bids, or one
policy. Its variable is the mass that gets it.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import TypeAlias

import numpy as np

from persuade.auction.problem import BLOCKS, TIE_BREAK, CompiledAuction
from persuade.auction.rule import AuctionRule, BidPolicy, barred, best_profiles, features
from persuade.auction.solution import AuctionCertificate
from persuade.checks import Floats, Ints, frozen, sums
from persuade.errors import SolverError
from persuade.model.rule import Lottery, Tree
from persuade.solver.highs import Master, MasterSolution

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

#: A block is halved if it is this many times its due size, which leaves the halves nearer to it.
_OVERSIZED = 1.5
#: Auctions that differ by less than this share cannot safely be parted by a test.
_ALIKE = 1e-9
#: The levels of the first grid, and the share of prices that it leaves out of each tail.
_LEVELS, _TAIL = 24, 0.01
#: It is placed from this many quantiles of the prices, with so many knots below and above them.
_QUANTILES, _LOW_KNOTS, _HIGH_KNOTS = 201, 5, 6
#: A price this share below a bidder's worth leaves it next to no gain.
_UNDERCUT = 2e-3
#: The knots reach this many times the greatest worth plus all the budgets.
_REACH = 3.0
#: Bids off the grid are tried at this many points of each interval, on at most so many auctions.
_PARTS, _SAMPLE = 4, 20_000
#: A round halves at most this share of the intervals, and none that gains far less than the best.
_SPLIT, _WORTH_SPLITTING = 0.3, 0.1
#: A gain under this share of a typical bid is rounding, and so is such a change in a price.
_ROUNDING = 1e-10
#: If higher bids would earn more, the top of the grid is multiplied by this.
_HIGHER = 4
#: A column must add this share of the revenue, for each unit of mass, to be worth adding.
_WORTH_ADDING = 1e-9
#: An error under this share of a bidder's typical bid is left out of the program, whose bases it
#: would make nearly singular. `AuctionProblem.tie_errors` has room for it.
_NO_ERROR = TIE_BREAK / 2

#: A descent takes this many steps, each on a batch of auctions.
_STEPS = 240
_BATCH = 1000
#: Bids are tried at this many points of each interval, since the bound must hold between levels.
_TRIED = 3
#: The step size falls geometrically to this share of its first value.
_LAST_STEP = 0.04
#: Adam's decay of the mean gradient, and of its mean square.
_MOMENTUM, _MEMORY = 0.8, 0.97
#: A gradient under this share of the revenue is not worth a full step.
_NEGLIGIBLE = 1e-6

#: What a column gives its block: a profile of bids, or a policy.
Choice: TypeAlias = tuple[float, ...] | BidPolicy


@dataclass(frozen=True, eq=False)
class AuctionPrices(BidPolicy):
    """A policy whose slopes are linear between its levels, and the price of each budget."""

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
    values, (least, greatest) = problem.request.values, problem.hull[:, :, None]
    # Given a copy of the levels, `on` makes each bidder's slopes flat beyond its limits.
    moves = np.abs(np.diff(prices.on(prices.levels.copy(), problem).slopes)).max(axis=0)
    # A slope multiplies a bid's error, so it must move by less where bids are large.
    moves *= np.maximum(prices.levels[1:] / (_LARGE_BID * problem.unit), 1)
    step = max(step, moves.sum() / min(_MAX_CELLS, _MAX_WORK / problem.worth.size))
    edges = subdivided(prices.levels, 1 + (moves / step).astype(np.intp))
    edges = np.union1d(edges[edges < values.max()], [0.0, *values, *problem.hull.ravel()])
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


def descend(
    problem: CompiledAuction, start: AuctionPrices, size: float, on_grid: bool, effort: int = 1
) -> list[AuctionPrices]:
    """Return the last third of Adam's iterates, and then their mean.

    What falls is the bound on all bids, or on the grid alone. The first step is about `size`, and
    `effort` multiplies the batch.
    """
    parts, batch = 1 if on_grid else _TRIED, effort * _BATCH
    rng, levels, visited = np.random.default_rng(effort), start.levels, []
    fine, bidders = subdivided(levels, parts), len(start.slopes)
    cumulative, limits = problem.weights.cumsum(), problem.limits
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
        _, chosen, winners = prices.on(fine, problem).choose(worth, limits, not on_grid)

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


def block_tree(worth: Floats) -> Tree:
    """Return a tree whose leaves hold similar auctions."""
    table, bidders = features(worth), worth.shape[1]
    tree, axes = Tree.of_roots(1, bidders + 1), np.eye(bidders, bidders + 1)
    size = math.ceil(len(worth) / BLOCKS)
    waiting: list[tuple[int, Ints, tuple[int, ...]]] = [(0, np.arange(len(worth)), ())]
    while waiting:
        node, rows, leaders = waiting.pop()
        ranking = len(leaders) < 2 and len(rows) > size * (bidders - 1) / 2
        if len(rows) <= size or (size > 1 and len(rows) < _OVERSIZED * size):
            continue
        if ranking:
            others = np.setdiff1d(np.arange(bidders), leaders)
            found = others[np.unique(worth[rows][:, others].argmax(axis=1))]
            tests = axes[found]
        else:
            tests = _halving(table[rows], [axes[list(leaders)].sum(axis=0), *axes])
        children = len(tree) + np.arange(len(tests))
        divided = tree.split(np.full(len(tests), node), tests, children)
        reached = divided.route(table[rows], np.full(len(rows), node))
        if ranking or reached.min() < reached.max():  # rounding can leave one half empty
            tree = divided
            for branch, child in enumerate(children.tolist()):
                known = (*leaders, int(found[branch])) if ranking else leaders
                waiting.append((child, rows[reached == child], known))
    return tree


def _halving(table: Floats, directions: list[Floats]) -> Floats:
    """Return two tests that cut the rows in two, along the first direction in which they differ."""
    for direction in directions:
        heights = np.unique(table @ direction)
        if heights[-1] > heights[0] * (1 + _ALIKE):
            break
    middle = len(heights) // 2
    test = np.append(direction[:-1], -(heights[middle - 1] + heights[middle]) / 2)
    return np.array([np.zeros_like(test), test])


def first_grids(problem: CompiledAuction) -> tuple[Floats, Floats]:
    """Return knots for the bound's slopes, which span every bid that matters, and levels of bids.

    Both are closest where prices are likely. In a long log the levels leave out the tails, because
    a level that few auctions reach is hard to calibrate and adds little.
    """
    # A price lies between the second worth and the mean of the first two, plus some budget.
    second, first = np.sort(problem.worth, axis=1)[:, -2:].T
    guesses = np.append(second, (first + second) / 2 + problem.allowances.mean())
    tail = _TAIL if problem.pooled else 0.0
    shares, weights = np.linspace(tail, 1 - tail, _QUANTILES), np.tile(problem.weights, 2)
    prices = np.quantile(guesses, shares, weights=weights, method="inverted_cdf")
    # Rounding a bid costs about the square of the step, so steps follow the root of the density.
    rise = np.append(0, np.sqrt(np.diff(prices)).cumsum())
    likely = np.interp(np.linspace(0, rise[-1], _LEVELS), rise, prices)

    ends = np.minimum(problem.ranges, _REACH * (problem.hull.max() + problem.allowances.sum()))
    low = np.linspace(ends.min(), likely[0], _LOW_KNOTS)
    high = np.geomspace(max(likely[-1], problem.unit), max(ends.max(), problem.unit), _HIGH_KNOTS)
    knots = np.unique([*ends.ravel(), *likely, *low, *high, problem.hull.max()])
    knots, likely = knots[knots <= ends.max()], likely[likely <= ends.max()]
    if problem.pooled:
        return knots, likely
    # Budgets this large can charge a winner all its worth. A tie goes to the first bidder, so a
    # later one needs a price just below that.
    ample = problem.allowances.sum() > problem.means.max()
    undercutting = problem.hull[1, 1:] * (1 - _UNDERCUT) if ample else []
    return knots, np.unique([*knots, *problem.means, *undercutting])


def _gains_off_grid(problem: CompiledAuction, prices: AuctionPrices) -> Floats:
    """Return how much bids within each interval between levels would add to the mean score."""
    size, every = len(prices.levels), math.ceil(len(problem.worth) / _SAMPLE)
    worth, weights = np.ascontiguousarray(problem.worth[::every]), problem.weights[::every]
    fine = prices.on(subdivided(prices.levels, _PARTS), problem)
    scores, chosen, _ = fine.choose(worth, problem.limits, free_ties=True)
    excess = weights * (scores - prices.choose(worth, problem.limits)[0])
    off_grid = chosen % _PARTS > 0
    shared = excess[:, None] * off_grid / np.maximum(off_grid.sum(axis=1, keepdims=True), 1)
    gains = sums(chosen.ravel() // _PARTS, shared.ravel(), size)
    # The rest comes from choosing who wins a tie. A close level beside the price can do that.
    tied = sums(np.sort(chosen)[:, -2] // _PARTS, excess * ~off_grid.any(axis=1), size)
    return np.asarray(gains[:-1] + (tied[:-1] + tied[1:]) / 2)


class AuctionProgram:
    """Its first column tells every bidder its mean in every auction, which is always feasible.

    With `free_ties` a column may give a tie to any bidder. No real auction does that, so such a
    program serves only for its duals.
    """

    def __init__(self, problem: CompiledAuction, levels: Floats, free_ties: bool = False) -> None:
        self.free_ties, self._same_bid = free_ties, problem.request.same_bid
        #: Whether its columns have become so nearly dependent that HiGHS cannot solve it.
        self.is_lost = False
        self.problem, self._tree = problem, block_tree(problem.worth)
        worth, weights = problem.worth, problem.weights
        leaves = self._tree.route(features(worth), np.zeros(len(worth), np.intp))
        self._leaves, self._block = np.unique(leaves, return_inverse=True)
        self.masses = sums(self._block, weights)
        self._within = weights / self.masses[self._block]
        self.means = np.column_stack([sums(self._block, self._within * each) for each in worth.T])

        #: The unit of each bidder's errors, so that a small bidder's are not lost beside others'.
        typical = problem.means + problem.allowances
        self._sizes = np.where(typical > 0, typical, problem.unit)
        #: The unit of each bidder's gain, which can dwarf the revenue.
        self._gain_units = np.maximum(problem.means, problem.unit)
        spendable = problem.allowances - problem.request.values * problem.request.tie_errors
        budgets = np.maximum(spendable, 0) / self._sizes
        floors = {f"budget {i}": -budget for i, budget in enumerate(budgets)}
        if problem.request.participation:
            floors |= {f"gain {i}": 0.0 for i in range(len(typical))}
        self.master = Master(["revenue", *floors], floors)
        self.master.set_objective({"revenue": 1.0})
        self._mass_rows = self.master.add_rows(self.masses, self.masses)
        self.levels, self._error_rows = np.empty(0), np.empty((len(typical), 0), np.intp)
        #: The block, the revenue and the choice of each column that was offered, by its position.
        self._columns: dict[int, tuple[int, float, Choice]] = {}
        silence = problem.means.copy()
        for lower, upper in pairwise(silence.argsort()):
            if silence[upper] <= silence[lower] * (1 + self._same_bid):
                silence[upper] = silence[lower]
        self._silence, price = tuple(silence.tolist()), np.sort(silence)[-2]
        gains = np.where(np.arange(len(silence)) == silence.argmax(), problem.means - price, 0)
        named = self._quantities(np.array([price]), gains[:, None])
        self.master.add_columns(self._mass_rows[None], self.masses[None], named)
        #: The mass, the block, the revenue and the choice of each column in the last optimum.
        self._used = self._in_use(np.ones(1))
        # To be calibrated, a bidder needs a level on each side of its mean, or else the mean.
        sides = np.where(barred(levels, problem.ranges) == 0, levels - problem.means[:, None], 0)
        one_sided = (sides.min(axis=1) >= 0) | (sides.max(axis=1) <= 0)
        self.add_levels(np.append(levels, problem.means[one_sided]))

    def _quantities(self, revenues: Floats, gains: Floats) -> Floats:
        """Return some columns' revenues, budgets spent and any gains, in the master's units."""
        lines = revenues / self.problem.unit, 0 * gains, gains / self._gain_units[:, None]
        return np.vstack(lines)[: 1 + len(self.master.floors)]

    def solve(self) -> MasterSolution | None:
        """Return the optimum, or None if rounding hides it. The last one is then still feasible."""
        try:
            solution = self.master.solve()
        except SolverError:
            solution = None
        if solution is None:
            self.is_lost = True
        else:
            self._used = self._in_use(solution.x)
        return solution

    def refine(self, prices: AuctionPrices, knots: Floats) -> None:
        """Add levels that halve the most promising intervals, and that extend the grid's ends."""
        problem, levels, gains = self.problem, prices.levels, _gains_off_grid(self.problem, prices)
        best = np.argsort(-gains)[: math.ceil(_SPLIT * len(gains))]
        best = best[gains[best] > _WORTH_SPLITTING * gains.max(initial=_ROUNDING * problem.unit)]
        tails = [*knots[knots < levels[0]][-1:], *knots[knots > levels[-1]][:1]]
        new = np.append((levels[best] + levels[best + 1]) / 2, tails)
        safe = safe_budget_prices(problem, prices.budget_prices, prices.gain_prices)
        if (safe > prices.budget_prices + _ROUNDING).any():
            new = np.append(new, np.minimum(_HIGHER * levels[-1], problem.ranges[1]))
        self.add_levels(new)

    def add_levels(self, levels: Floats) -> None:
        """Add those bids to the grid that it does not have."""
        new = np.empty(0)
        for level in sorted(levels.tolist()):  # so that the lower of two near levels is kept
            if not (np.abs(np.append(self.levels, new) - level) <= self._same_bid * level).any():
                new = np.append(new, level)
        if not (count := len(self._sizes) * len(new)):
            return
        rows = self.master.add_rows(np.zeros(count), np.zeros(count))
        # Two columns for each row pay for an error of either sign out of the bidder's budget.
        spent = -np.eye(1 + len(self.master.floors))[:, 1 + np.arange(count) // len(new)]
        for sign in (-1.0, 1.0):
            self.master.add_columns(rows[:, None], np.full((count, 1), sign), spent)
        self.levels, order = np.unique(np.append(self.levels, new), return_index=True)
        self._error_rows = np.hstack([self._error_rows, rows.reshape(-1, len(new))])[:, order]

    def prices(self, solution: MasterSolution) -> AuctionPrices:
        """Return the master's duals in the user's units."""
        bidders, ratio = len(self._sizes), self.problem.unit / self._sizes
        multipliers = np.zeros(2 * bidders)
        multipliers[: len(solution.multipliers)] = list(solution.multipliers.values())
        slopes = -solution.duals[self._error_rows] * ratio[:, None]
        budget, gain = multipliers.reshape(2, bidders)
        gain *= self.problem.unit / self._gain_units
        return AuctionPrices(self.levels, slopes, gain, budget * ratio)

    def offer(
        self, prices: AuctionPrices, solution: MasterSolution | None, as_profiles: bool = False
    ) -> tuple[float, int]:
        """Offer each block the policy of these prices, or the profile that it gives their mean.

        Add the columns whose reduced cost is positive. Return the bound that the prices prove on
        this grid, and the number of columns.
        """
        problem, (count, bidders), size = self.problem, self.means.shape, len(self.levels)
        worth, block, within = problem.worth, self._block, self._within
        if as_profiles := as_profiles or not problem.pooled:
            worth, block, within = self.means, np.arange(count), np.ones(count)
        scores, chosen, winners = prices.choose(worth, problem.limits, self.free_ties)
        bids = self.levels[chosen]
        paid = np.sort(bids, axis=1)[:, -2]
        gained = within * (worth[np.arange(len(worth)), winners] - paid)
        gains = sums(winners * count + block, gained, bidders * count).reshape(bidders, count)
        revenues = sums(block, within * paid)
        named = self._quantities(revenues, gains)

        # A worth that was merged with a level has no error, and nor has a mean.
        merged = np.maximum(self._same_bid * worth, _NO_ERROR * self._sizes)
        errors = np.where(np.abs(worth - bids) > merged, worth - bids, 0)
        errors[:, problem.silent] = 0
        errors *= within[:, None] / self._sizes
        rows = self._error_rows[np.arange(bidders), chosen]
        if not as_profiles:
            places = (block[:, None] * bidders + np.arange(bidders)) * size + chosen
            errors = sums(places.ravel(), errors.ravel(), count * bidders * size).reshape(count, -1)
            rows = np.tile(self._error_rows.ravel(), (count, 1))
        rows = np.column_stack([self._mass_rows, rows])
        entries = np.column_stack([np.ones(count), errors])

        taken: Ints = np.arange(count)
        if solution is not None:
            earned = np.array([1, *solution.multipliers.values()]) @ named
            taken = taken[earned - (solution.duals[rows] * entries).sum(axis=1) > _WORTH_ADDING]
        columns = self.master.add_columns(rows[taken], entries[taken], named[:, taken], padded=True)
        for column, at in zip(columns.tolist(), taken.tolist(), strict=True):
            choice = tuple(bids[at].tolist()) if as_profiles else prices
            self._columns[column] = at, revenues[at], choice
        score = (self.masses[block] * within) @ scores
        return float(score + prices.budget_prices @ problem.allowances), len(taken)

    def _in_use(self, x: Floats) -> list[tuple[float, int, float, Choice]]:
        price, masses = sorted(self._silence)[-2], x[0] * self.masses
        used = [(mass, at, price, self._silence) for at, mass in enumerate(masses) if mass > 0]
        offered = filter(self._columns.__contains__, np.flatnonzero(x > 0).tolist())
        return [*used, *((x[column], *self._columns[column]) for column in offered)]

    @property
    def revenue(self) -> float:
        """What the last optimum earns at least, once its ties are parted."""
        earned = sum(mass * revenue for mass, _, revenue, _ in self._used)
        return float(earned * (1 - self._same_bid))

    def rule(self) -> AuctionRule:
        """Return the last optimum's lotteries. A leaf with no mass tells bidders their means."""
        used, leaves = self._used, self._tree.leaves
        choices = dict.fromkeys([self._silence, *(choice for *_, choice in used)])
        profiles = [choice for choice in choices if isinstance(choice, tuple)]
        policies = [choice for choice in choices if isinstance(choice, BidPolicy)]
        signals, kernel = [*profiles, *policies], np.zeros((len(self._tree), len(choices)))
        for mass, block, _, choice in used:
            kernel[self._leaves[block], signals.index(choice)] += mass
        kernel[leaves, 0] += ~kernel[leaves].any(axis=1)
        kernel[leaves] /= kernel[leaves].sum(axis=1, keepdims=True)
        kept = tuple(BidPolicy(*map(frozen, (x.levels, x.slopes, x.gain_prices))) for x in policies)
        bids = self.problem.request.values, frozen(self.problem.limits)
        lottery = Lottery.from_kernel(kernel)
        return AuctionRule(*bids, self._tree, lottery, frozen(profiles), kept, TIE_BREAK)
