"""The compiled loop that finds each auction's best bids at given prices.

For each level that could set the price, one pass over the bidders chooses who bids exactly that,
who bids at least as much and wins, and what the others bid below it. So an auction costs
O(bidders x levels), where trying every profile would cost levels ** bidders.
"""

from __future__ import annotations

import numpy as np

from persuade.checks import Floats, Ints
from persuade.jit import in_threads, kernel

#: A thread takes about this many pairs of a bidder and a level at a time: some milliseconds.
_WORK_PER_TASK = 2_000_000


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
    scores = np.empty(len(worth))
    profiles, winners = np.empty(worth.shape, np.intp), np.empty(len(worth), np.intp)
    step = max(_WORK_PER_TASK // barred.size, 1)
    shared = levels, *slopes, barred, gain_prices, int(not free_ties)

    def work(start: int) -> None:
        part = slice(start, start + step)
        _scan(worth[part], *shared, scores[part], profiles[part], winners[part])

    if len(worth) <= step:
        work(0)
    else:
        in_threads(work, range(0, len(worth), step))
    return scores, profiles, winners


@kernel
def _scan(
    worth: Floats,
    levels: Floats,
    one_slope: Floats,
    other_slope: Floats,
    barred: Floats,
    gain_prices: Floats,
    step: int,
    scores: Floats,
    profiles: Ints,
    winners: Ints,
) -> None:
    """Fill the last three arrays. `step` is 1 if a bidder must pass an earlier one to beat it."""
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
                if w == j:
                    continue
                total = at[j, k] + above[w, k + step * (w > j)]
                total += gain_prices[w] * (worth[row, w] - levels[k])
                for i in range(bidders):
                    if i != w and i != j:
                        total += below[i, k + 1 - step * (i < j)]
                if total > best:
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
