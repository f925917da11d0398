"""Time `auction.solve` beside one linear program over whole profiles, and on long logs.

Usage: python benchmarks/auction.py

The small auction is solved to a gap of 0.1%, and the linear program has 41 levels of bids. The
long logs are simulated, with rates near 0.001, and are solved to 1%.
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
    coins = np.indices((2, 2, 2)).reshape(3, -1).T * 1.0  # each rate is 0 or 1, evenly
    request = coins, np.full(8, 1 / 8), np.ones(3), 0.05, True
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
