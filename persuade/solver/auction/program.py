"""The restricted master problem of an auction.

Each block of auctions has a row for its mass, and each bidder and level a row for its error. A
column gives a block one profile of bids, or one policy. Its variable is the mass that gets it.
"""

from __future__ import annotations

import numpy as np

from persuade.checks import Floats, Ints, frozen, sums
from persuade.model.auction.problem import SAME_BID, CompiledAuction
from persuade.model.auction.rule import AuctionRule, BidPolicy, features
from persuade.model.cases.tree import CaseRule
from persuade.solver.auction.blocks import block_tree
from persuade.solver.auction.prices import AuctionPrices
from persuade.solver.master import Master, MasterSolution
from persuade.solver.method import OBJECTIVE, Weights

#: A column must add this share of the revenue, for each unit of mass, to be worth adding.
_WORTH_ADDING = 1e-9


class AuctionProgram:
    """Its first column tells every bidder its mean in every auction, which is always feasible.

    With `free_ties` a column may give a tie to any bidder. No real auction does that, so such a
    program serves only for its duals.
    """

    def __init__(self, problem: CompiledAuction, levels: Floats, free_ties: bool = False) -> None:
        self.free_ties = free_ties
        self.problem, self._tree = problem, block_tree(problem.worth)
        worth, weights = problem.worth, problem.weights
        leaves = self._tree.route(features(worth), np.zeros(len(worth), np.intp))
        self._leaves, self._block = np.unique(leaves, return_inverse=True)
        self.masses = sums(self._block, weights)
        self._within = weights / self.masses[self._block]
        self.means = np.column_stack([sums(self._block, self._within * each) for each in worth.T])
        #: Whether some block has several auctions, so that a policy is more than a profile.
        self.pooled = len(self.masses) < len(worth)

        #: The unit of each bidder's errors, so that a small bidder's are not lost beside others'.
        typical = problem.means + problem.allowances
        self._sizes = np.where(typical > 0, typical, problem.unit)
        self._names = [each.name for each in problem.constraints]
        self.master = Master([OBJECTIVE, *self._names], self.floors({}))
        self.master.set_objective({OBJECTIVE: 1.0})
        self._mass_rows = self.master.add_rows(self.masses, self.masses)
        self.levels, self._error_rows = np.empty(0), np.empty((len(typical), 0), np.intp)
        #: For each batch of columns: their positions, blocks and revenues, and what they do.
        self._batches: list[tuple[Ints, Ints, Floats, Floats | BidPolicy]] = []
        self._silence = problem.means
        named = np.zeros((1 + len(self._names), 1))
        named[0] = np.sort(self._silence)[-2] / problem.unit
        if problem.request.participation:
            gain = self._silence.max() / problem.unit - named[0]
            named[1 + len(typical) + self._silence.argmax()] = gain
        self.master.add_columns(self._mass_rows[None], self.masses[None], named)
        self.add_levels(levels)

    def floors(self, relaxed: Weights) -> dict[str, float]:
        """Return the scaled floor of each constraint, which may be missed by these amounts."""
        floors = dict.fromkeys(self._names, 0.0)
        floors.update(zip(self._names, -self.problem.allowances / self._sizes, strict=False))
        return {name: floor - relaxed.get(name, 0.0) for name, floor in floors.items()}

    def add_levels(self, levels: Floats) -> int:
        """Add those bids to the grid that it does not have, and return how many they are."""
        new = np.empty(0)
        for level in sorted(levels.tolist()):  # so that the lower of two near levels is kept
            if not (np.abs(np.append(self.levels, new) - level) <= SAME_BID * level).any():
                new = np.append(new, level)
        count = len(self._sizes) * len(new)
        if count:
            rows = self.master.add_rows(np.zeros(count), np.zeros(count))
            # Two columns for each row pay for an error of either sign out of the bidder's budget.
            spent = np.zeros((1 + len(self._names), count))
            spent[1 + np.arange(count) // len(new), np.arange(count)] = -1
            for sign in (-1.0, 1.0):
                self.master.add_columns(rows[:, None], np.full((count, 1), sign), spent)
            order = np.append(self.levels, new).argsort()
            self.levels = np.append(self.levels, new)[order]
            self._error_rows = np.hstack([self._error_rows, rows.reshape(-1, len(new))])[:, order]
        return len(new)

    def prices(self, solution: MasterSolution) -> AuctionPrices:
        """Return the master's duals in the user's units."""
        bidders, ratio = len(self._sizes), self.problem.unit / self._sizes
        multipliers = np.zeros(2 * bidders)
        multipliers[: len(self._names)] = list(solution.multipliers.values())
        slopes = -solution.duals[self._error_rows] * ratio[:, None]
        budget, gain = multipliers.reshape(2, bidders)
        return AuctionPrices(self.levels, slopes, gain, budget * ratio)

    def revenue(self, solution: MasterSolution) -> float:
        """Return what a solution earns."""
        batches = (batch for batch in self._batches if batch[0][-1] < len(solution.x))
        earned = sum(solution.x[columns] @ revenues for columns, _, revenues, _ in batches)
        return float(earned + solution.x[0] * np.sort(self._silence)[-2])

    def offer(self, policy: BidPolicy, solution: MasterSolution | None) -> tuple[float, int]:
        """Offer each block what a policy gives it, as a fixed profile where that is the same."""
        return (self._add_policy if self.pooled else self.add_profiles)(policy, solution)

    def add_profiles(self, policy: BidPolicy, solution: MasterSolution | None) -> tuple[float, int]:
        """Offer each block the profile that a policy gives its mean. See `_add_policy`."""
        scores, chosen, winners = policy.choose(self.means, self.problem.limits, self.free_ties)
        blocks, bids = np.arange(len(chosen)), self.levels[chosen]
        paid, gains = np.sort(bids, axis=1)[:, -2], np.zeros(bids.shape)
        gains[blocks, winners] = self.means[blocks, winners] - paid
        rows = self._error_rows[np.arange(len(self._sizes)), chosen]
        added = self._add(rows, self._errors(self.means, bids), paid, gains, bids, solution)
        return float(self.masses @ scores), added

    def _add_policy(self, policy: BidPolicy, solution: MasterSolution | None) -> tuple[float, int]:
        """Offer each block a policy. Return its mean score, and for how many blocks it improves."""
        worth, block, within = self.problem.worth, self._block, self._within
        scores, chosen, winners = policy.choose(worth, self.problem.limits)
        (count, bidders), size, bids = self.means.shape, len(self.levels), self.levels[chosen]
        paid = np.sort(bids, axis=1)[:, -2]
        gained = within * (worth[np.arange(len(worth)), winners] - paid)
        gains = sums(block * bidders + winners, gained, count * bidders).reshape(count, -1)
        places = (block[:, None] * bidders + np.arange(bidders)) * size + chosen
        errors = within[:, None] * self._errors(worth, bids)
        errors = sums(places.ravel(), errors.ravel(), count * bidders * size).reshape(count, -1)
        rows = np.tile(self._error_rows.ravel(), (count, 1))
        added = self._add(rows, errors, sums(block, within * paid), gains, policy, solution)
        return float(self.problem.weights @ scores), added

    def _errors(self, worth: Floats, bids: Floats) -> Floats:
        """Return scaled errors. A worth so near a level that it was merged with it has none."""
        errors = worth - bids
        errors[:, list(self.problem.silent)] = 0  # a mean is calibrated, whatever else is done
        return np.where(np.abs(errors) > SAME_BID * worth, errors, 0) / self._sizes

    def _add(
        self,
        rows: Ints,
        errors: Floats,
        revenues: Floats,
        gains: Floats,
        choice: Floats | BidPolicy,
        solution: MasterSolution | None,
    ) -> int:
        """Add the column of each block in which its reduced cost is positive."""
        rows = np.column_stack([self._mass_rows, rows])
        entries = np.column_stack([np.ones(len(rows)), errors])
        named = np.vstack([revenues, 0 * gains.T, gains.T])[: 1 + len(self._names)]
        named /= self.problem.unit
        blocks: Ints = np.arange(len(rows))
        if solution is not None:
            earned = np.array([1, *solution.multipliers.values()]) @ named
            blocks = blocks[earned - (solution.duals[rows] * entries).sum(axis=1) > _WORTH_ADDING]
        if len(blocks):
            columns = self.master.add_columns(rows[blocks], entries[blocks], named[:, blocks])
            kept = choice if isinstance(choice, BidPolicy) else choice[blocks]
            self._batches.append((columns, blocks, revenues[blocks], kept))
        return len(blocks)

    def rule(self, solution: MasterSolution) -> AuctionRule:
        """Return the lotteries of a solution. A leaf that has no mass tells bidders their means."""
        profiles = {tuple(self._silence.tolist()): 0}
        policies: dict[BidPolicy, int] = {}
        # Each entry is a leaf, a mass, whether it gets a policy, and the number of what it gets.
        entries: list[tuple[int, float, bool, int]] = []
        if solution.x[0] > 0:
            silent = zip(self._leaves, solution.x[0] * self.masses, strict=True)
            entries += [(leaf, mass, False, 0) for leaf, mass in silent]
        for columns, blocks, _, choice in self._batches:
            if columns[-1] >= len(solution.x):
                break
            for at in np.flatnonzero(solution.x[columns] > 0).tolist():
                if isinstance(choice, BidPolicy):
                    number = True, policies.setdefault(choice, len(policies))
                else:
                    number = False, profiles.setdefault(tuple(choice[at].tolist()), len(profiles))
                entries.append((self._leaves[blocks[at]], solution.x[columns[at]], *number))
        empty = np.setdiff1d(self._tree.leaves, [entry[0] for entry in entries])
        entries += [(leaf, 1.0, False, 0) for leaf in empty.tolist()]
        leaves, masses, is_policy, numbers = map(np.array, zip(*sorted(entries), strict=True))
        starts = leaves.searchsorted(np.arange(len(self._tree) + 1))
        shares = masses / sums(leaves, masses)[leaves]
        signals = numbers + is_policy * len(profiles)
        return AuctionRule(
            self.problem.request.values,
            frozen(self.problem.limits),
            CaseRule(self._tree, starts, signals, shares, np.empty((0, 0))),
            frozen(list(profiles)),
            tuple(BidPolicy(*map(frozen, vars(each).values())) for each in policies),
        )
