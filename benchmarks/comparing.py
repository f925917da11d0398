"""Time the informativeness gap beside sorting both of its columns, and then `compare`.

Usage: python benchmarks/comparing.py

The gap on 10^6 rows should take at most 5 times as long as the sorts. Weights have to follow
their rows, so with them the peer finds each column's order.
"""

from functools import partial

import numpy as np
from timing import best_time

import persuade
from persuade.metrics import informativeness_gap

ROWS = 1_000_000


def forecasters(rows, count):
    rng = np.random.default_rng(0)
    truth = rng.random(rows)
    stated = 1 / (1 + (1 / truth - 1) * rng.lognormal(0, 0.5, (count, rows)))
    return (rng.random(rows) < truth).astype(float), stated


def main():
    outcomes, stated = forecasters(ROWS, 2)
    weights = np.random.default_rng(1).random(ROWS)
    print("| gap on 10^6 rows | peer | time | peer's | ratio |\n| --- | --- | ---: | ---: | ---: |")
    for name, columns, given, peer in (
        ("distinct forecasts", stated, None, np.sort),
        ("two decimals", stated.round(2), None, np.sort),
        ("weighted", stated, weights, np.argsort),
    ):
        ours = best_time(partial(informativeness_gap, outcomes, *columns, given))
        theirs = best_time(partial(peer, columns))
        times = f"{1e3 * ours:.0f} ms | {1e3 * theirs:.0f} ms | {ours / theirs:.1f}"
        print(f"| {name} | `np.{peer.__name__}` | {times} |")

    print("\n| `compare`, with an agent | time |\n| --- | ---: |")
    for rows, count in (10_000, 2), (ROWS, 2), (10_000, 50):
        outcomes, stated = forecasters(rows, count)
        seconds = best_time(partial(persuade.compare, outcomes, dict(enumerate(stated)), 0.3), 2)
        print(f"| {count} forecasters, {rows:,} rows | {seconds:.2f} s |")


if __name__ == "__main__":
    main()
