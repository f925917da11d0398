"""Which predictions the bidders get in an auction.

A tree sends the auction to a leaf, and the leaf's lottery picks a fixed profile of bids or a
policy. A policy is a set of prices, and gives each auction the profile that scores best at them.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from persuade.checks import Floats, Ints, sums
from persuade.model.cases.tree import CaseRule
from persuade.model.draws import Draws, uniforms

#: Each bidder's predictions are lowered by this share more than the last one's, so that a tie goes
#: to the first. The share must not depend on who should win: that would tell the bidder something,
#: and the prediction would no longer be calibrated.
_TIE_BREAK = 2.0**-40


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
        from persuade.model.auction.kernel import best_profiles

        slopes, bars = (self.slopes, self.slopes), barred(self.levels, limits)
        return best_profiles(worth, self.levels, slopes, bars, self.gain_prices, free_ties)


def barred(levels: Floats, limits: Floats) -> Floats:
    """Return 0 for each level within a bidder's least and greatest bid, and -inf elsewhere."""
    lowest, highest = limits[:, :, None]
    within = (levels >= lowest) & (levels <= highest)
    return np.where(within, 0.0, -np.inf)


def features(worth: Floats) -> Floats:
    """Return what the tree's tests are linear in."""
    return np.column_stack([worth, np.ones(len(worth))])


@dataclass(frozen=True, eq=False)
class AuctionRule:
    """The signals of `lottery` number the `profiles` first, and then the `policies`."""

    values: Floats
    #: Each bidder's least and greatest bid under a policy.
    limits: Floats
    lottery: CaseRule
    profiles: Floats
    policies: tuple[BidPolicy, ...]

    def predict(self, rates: Floats, draws: Draws) -> Floats:
        """Return each bidder's prediction in each auction, with one draw for a whole auction."""
        leaves = self._leaves(rates)
        random = np.flatnonzero(self.lottery.is_random(leaves))
        signals = self.lottery.draw(leaves, uniforms(draws, random))
        predictions = np.empty(rates.shape)
        for signal in np.unique(signals).tolist():
            rows = np.flatnonzero(signals == signal)
            predictions[rows] = self._predictions(signal, rates[rows])
        return predictions

    def branches(self, rates: Floats) -> Iterator[tuple[Ints, Floats, Floats]]:
        """Yield, for each signal, the auctions that can get it, its chances and the predictions."""
        lottery, leaves = self.lottery, self._leaves(rates)
        owners = np.arange(len(lottery.tree)).repeat(np.diff(lottery.starts))
        for signal in np.unique(lottery.signals).tolist():
            own = lottery.signals == signal
            chances = sums(owners[own], lottery.shares[own], len(lottery.tree))[leaves]
            if len(rows := np.flatnonzero(chances)):
                yield rows, chances[rows], self._predictions(signal, rates[rows])

    def _leaves(self, rates: Floats) -> Ints:
        return self.lottery.tree.route(features(rates * self.values), np.zeros(len(rates), np.intp))

    def _predictions(self, signal: int, rates: Floats) -> Floats:
        if signal < len(self.profiles):
            bids = np.broadcast_to(self.profiles[signal], rates.shape)
        else:
            policy = self.policies[signal - len(self.profiles)]
            bids = policy.levels[policy.choose(rates * self.values, self.limits)[1]]
        lowered_by = _TIE_BREAK * np.arange(len(self.values))
        return np.asarray(bids / self.values * (1 - lowered_by))
