"""Time `auction.solve` beside one linear program over whole profiles, and on long logs.

Usage: python benchmarks/auction.py

On 8 states and 3 bidders, a gap of 0.1% should come at least 20 times faster than the program's
optimum on 41 levels. A log of 10^5 auctions should take at most 10 times as long as one of 10^4.
"""

import sys
from functools import partial
from pathlib import Path

import numpy as np
from timing import best_time

from persuade import auction

sys.path.append(str(Path(__file__).resolve().parents[1]))
from tests.auction_oracle import brute_force


def timed(function, repeats=1):
    results = []
    seconds = best_time(lambda: results.append(function()), repeats)
    return results[-1], seconds


def main():
    request = (
        np.indices((2, 2, 2)).reshape(3, -1).T * 1.0,
        np.full(8, 1 / 8),
        np.ones(3),
        0.05,
        True,
    )
    result, ours = timed(partial(auction.solve, *request, tol=1e-3), 3)
    value, theirs = timed(partial(brute_force, *request, np.linspace(0, 1, 41)))
    print("| 8 states, 3 bidders | revenue | gap | time |\n| --- | ---: | ---: | ---: |")
    print(f"| `auction.solve` | {result.revenue:.5f} | {result.gap:.3%} | {ours:.2f} s |")
    print(f"| whole profiles | {value:.5f} | | {theirs:.1f} s, {theirs / ours:.0f} times |")

    print("\n| auctions, 5 bidders | gap | time | ratio |\n| --- | ---: | ---: | ---: |")
    rng, first = np.random.default_rng(0), None
    for rows in 10**4, 10**5:
        rates = np.exp(rng.normal(-7, 0.5, (rows, 5)) + rng.normal(0, 0.4, (rows, 1)))
        result, seconds = timed(partial(auction.solve, rates, None, [1, 1.2, 0.8, 1.5, 1], 3e-5))
        first = first or seconds
        print(f"| {rows:,} | {result.gap:.2%} | {seconds:.1f} s | {seconds / first:.1f} |")


if __name__ == "__main__":
    main()
