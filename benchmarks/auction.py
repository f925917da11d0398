"""Time `auction.solve` beside one linear program over whole profiles, and on long logs.

Usage: python benchmarks/auction.py

The small auctions are solved to a gap of 0.1%, and the linear program has 41 levels of bids. The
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


def small_auctions():
    """Yield a name, and the rates and weights of 8 states and 3 bidders."""
    yield "rates of 0 or 1", np.indices((2, 2, 2)).reshape(3, -1).T * 1.0, np.full(8, 1 / 8)
    for seed in range(4):
        rng = np.random.default_rng(seed)
        yield f"random, seed {seed}", rng.random((8, 3)), rng.dirichlet(np.ones(8))


def main():
    print("| 8 states, 3 bidders | revenue | time | whole profiles | time | ratio |")
    print("| --- | ---: | ---: | ---: | ---: | ---: |")
    for name, rates, weights in small_auctions():
        request = rates, weights, np.ones(3), 0.05, True
        result, ours = timed(partial(auction.solve, *request, tol=1e-3), 3)
        value, theirs = timed(partial(brute_force, *request, np.linspace(0, 1, 41)))
        both = f"{result.revenue:.5f} | {ours:.2f} s | {value:.5f} | {theirs:.1f} s"
        print(f"| {name} | {both} | {theirs / ours:.0f} |", flush=True)

    print("\n| auctions, 5 bidders | gap | time | ratio |\n| --- | ---: | ---: | ---: |")
    rng, first = np.random.default_rng(0), None
    for rows in 10**4, 10**5:
        rates = np.exp(rng.normal(-7, 0.5, (rows, 5)) + rng.normal(0, 0.4, (rows, 1)))
        result, seconds = timed(partial(auction.solve, rates, None, [1, 1.2, 0.8, 1.5, 1], 3e-5))
        first = first or seconds
        print(f"| {rows:,} | {result.gap:.2%} | {seconds:.1f} s | {seconds / first:.1f} |")


if __name__ == "__main__":
    main()
