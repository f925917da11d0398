"""Which predictions the bidders get in an auction.

A tree sends the auction to a leaf, and the leaf's lottery picks a fixed profile of bids or a
policy. A policy is a set of prices, and gives each auction the profile that scores best at them.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from persuade.checks import Floats, Ints, sums
from persuade.model.draws import Draws
from persuade.model.rule import Lottery, Tree

#: A thread takes about this many pairs of a bidder and a level at a time: some milliseconds.
_WORK_PER_TASK = 2_000_000


@dataclass(frozen=True, eq=False)
class BidPolicy:
    """Prices on a rising grid of bids, which give every profile of bids a score.

    It is ``price + sum_i slopes[i, level_i] * (worth_i - bid_i) + gain_prices[winner] * gain``.
    """

    levels: Floats
    slopes: Floats
    gain_prices: Floats

    def choose(
        self, worth: Floats, limits: Floats, free_ties: bool = False
    ) -> tuple[Floats, Ints, Ints]:
        """Return each auction's best score, each bidder's level, and the winner."""
        slopes, bars = (self.slopes, self.slopes), barred(self.levels, limits)
        return best_profiles(worth, self.levels, slopes, bars, self.gain_prices, free_ties)


def barred(levels: Floats, limits: Floats) -> Floats:
    """Return 0 for each level within a bidder's least and greatest bid, and -inf elsewhere."""
    lowest, highest = limits[:, :, None]
    return np.where((levels >= lowest) & (levels <= highest), 0.0, -np.inf)


def features(worth: Floats) -> Floats:
    """Return what the tree's tests are linear in."""
    return np.column_stack([worth, np.ones(len(worth))])


@dataclass(frozen=True, eq=False)
class AuctionRule:
    """The signals of `lottery` number the `profiles`, then the `policies`, and last the truth."""

    values: Floats
    #: Each bidder's least and greatest bid under a policy.
    limits: Floats
    tree: Tree
    lottery: Lottery
    profiles: Floats
    policies: tuple[BidPolicy, ...]
    #: The share by which each bidder's predictions are lowered, more than the last one's.
    tie_break: float

    def predict(self, rates: Floats, draws: Draws) -> Floats:
        """Return each bidder's prediction in each auction, with one draw for a whole auction."""
        signals = self.lottery.draw(self._leaves(rates), draws)
        predictions = np.empty(rates.shape)
        for signal in np.unique(signals).tolist():
            rows = np.flatnonzero(signals == signal)
            predictions[rows] = self._predictions(signal, rates[rows])
        return predictions

    def branches(self, rates: Floats) -> Iterator[tuple[Ints, Floats, Floats]]:
        """Yield, for each signal, the auctions that can get it, its chances and the predictions."""
        lottery, leaves = self.lottery, self._leaves(rates)
        for signal in np.unique(lottery.signals).tolist():
            own = lottery.signals == signal
            chances = sums(lottery.regions[own], lottery.shares[own], len(self.tree))[leaves]
            if len(rows := np.flatnonzero(chances)):
                yield rows, chances[rows], self._predictions(signal, rates[rows])

    def mixed_with_truth(self, share: float) -> AuctionRule:
        """Return the rule that is this one, but tells the truth in a `share` of auctions."""
        kernel = (1 - share) * self.lottery.kernel(np.arange(len(self.tree)), self._truth + 1)
        kernel[self.tree.leaves, self._truth] += share
        return replace(self, lottery=Lottery.from_kernel(kernel))

    @property
    def truth_share(self) -> float:
        """The share of auctions in which the rule tells the truth."""
        return float(self.lottery.shares[self.lottery.signals == self._truth].max(initial=0))

    def _leaves(self, rates: Floats) -> Ints:
        return self.tree.route(features(rates * self.values), np.zeros(len(rates), np.intp))

    def _predictions(self, signal: int, rates: Floats) -> Floats:
        if signal < len(self.profiles):
            told = np.broadcast_to(self.profiles[signal], rates.shape) / self.values
        elif signal < self._truth:
            policy = self.policies[signal - len(self.profiles)]
            told = policy.levels[policy.choose(rates * self.values, self.limits)[1]] / self.values
        else:
            told = rates
        return np.asarray(told * (1 - self.tie_break * np.arange(len(self.values))))

    @property
    def _truth(self) -> int:
        return len(self.profiles) + len(self.policies)


def best_profiles(
    worth: Floats,
    levels: Floats,
    slopes: tuple[Floats, Floats],
    barred: Floats,
    gain_prices: Floats,
    free_ties: bool,
) -> tuple[Floats, Ints, Ints]:
    """Return each auction's best score, the level that each bidder then bids, and the winner.

    `worth` has a row of true values for each auction. A bid adds ``slope * (worth - bid)`` to
    the score, with whichever of its two `slopes` adds more, and `barred`, which is 0 or -inf.
    A tie goes to the first bidder, or with `free_ties` to whichever scores most.
    """
    from persuade.jit import compiled, in_threads

    scores = np.empty(len(worth))
    profiles, winners = np.empty(worth.shape, np.intp), np.empty(len(worth), np.intp)
    step = max(_WORK_PER_TASK // barred.size, 1)
    # These are copies, since numba would compile again for read-only or transposed arrays.
    prices = tuple(each.copy(order="C") for each in (levels, *slopes, barred, gain_prices))

    def work(start: int) -> None:
        part = slice(start, start + step)
        found = scores[part], profiles[part], winners[part]
        compiled(_scan)(worth[part], prices, int(not free_ties), found)

    if len(worth) <= step:
        work(0)
    else:
        in_threads(work, range(0, len(worth), step))
    return scores, profiles, winners


def _scan(worth: Floats, prices: Any, step: int, found: Any) -> None:
    """Fill the arrays in `found`. `step` is 1 if a bidder must pass an earlier one to beat it.

    For each level that could set the price, one pass over the bidders chooses who bids exactly
    that, who bids at least as much and wins, and what the others bid below it. So an auction costs
    O(bidders x levels), where trying every profile would cost levels ** bidders.
    """
    levels, one_slope, other_slope, barred, gain_prices = prices
    scores, profiles, winners = found
    bidders, size = barred.shape
    at = np.empty((bidders, size))
    # A bidder's best score at or below level k is below[k + 1], and at or above it above[k].
    below = np.full((bidders, size + 1), -np.inf)
    above = np.full((bidders, size + 1), -np.inf)
    # The best score of the bidders so far, by which of the two roles they have filled.
    neither, winner, setter, both = np.empty(size), np.empty(size), np.empty(size), np.empty(size)
    for row in range(len(worth)):
        for k in range(size):
            neither[k] = levels[k]
            winner[k] = setter[k] = both[k] = -np.inf
        for i in range(bidders):
            true, price, own, low, high = worth[row, i], gain_prices[i], at[i], below[i], above[i]
            for k in range(size):
                error = true - levels[k]
                own[k] = max(one_slope[i, k] * error, other_slope[i, k] * error) + barred[i, k]
            rising = falling = -np.inf
            for k in range(size):
                rising, falling = max(rising, own[k]), max(falling, own[size - 1 - k])
                low[k + 1], high[size - 1 - k] = rising, falling
            # Before the bidder who sets the price, a tie wins. After it, a tie loses.
            loses_early, loses_late, wins_late = low[1 - step :], low[1:], high[step:]
            for k in range(size):
                gain = price * (true - levels[k])
                filled = max(winner[k] + own[k], setter[k] + wins_late[k] + gain)
                both[k] = max(both[k] + loses_late[k], filled)
                setter[k] = max(setter[k] + loses_late[k], neither[k] + own[k])
                winner[k] = max(winner[k] + loses_early[k], neither[k] + high[k] + gain)
                neither[k] += loses_early[k]
        k = int(both.argmax())
        scores[row] = both[k]

        # Find the two bidders again, at the one level that matters.
        best, first, second = -np.inf, 0, 1
        for j in range(bidders):
            for w in range(bidders):
                total = at[j, k] + above[w, k + step * (w > j)]
                total += gain_prices[w] * (worth[row, w] - levels[k])
                for i in range(bidders):
                    if i != w and i != j:
                        total += below[i, k + 1 - step * (i < j)]
                if total > best and w != j:
                    best, first, second = total, w, j
        winners[row] = first
        for i in range(bidders):
            level = k
            if i == first:
                level += step * (i > second)
                while at[i, level] < above[i, level]:
                    level += 1
            elif i != second:
                level -= step * (i < second)
                while at[i, level] < below[i, level + 1]:
                    level -= 1
            profiles[row, i] = level
