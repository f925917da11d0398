"""Time an audit beside drawing 499 samples and fitting each with SciPy, and as the rows grow.

Usage: python benchmarks/audit.py [most rows]

By default the rows grow to 100,000. Give 1000000 for a longer run.
"""

import sys
import tracemalloc
from functools import partial

import numpy as np
from scipy.optimize import isotonic_regression
from timing import best_time

import persuade

SIMULATIONS = 499


def rows(count):
    """Return calibrated forecasts that never repeat, which is the slowest case."""
    rng = np.random.default_rng(0)
    forecasts = rng.random(count)
    return rng.random(count) < forecasts, forecasts


DRAWS = {
    "binomial": lambda rng, q: rng.binomial(1, q),
    "comparison": lambda rng, q: rng.random(len(q)) < q,
}


def draw_and_fit(forecasts, draw):
    rng, ordered = np.random.default_rng(0), np.sort(forecasts)
    for _ in range(SIMULATIONS):
        isotonic_regression(draw(rng, ordered))


def peak_bytes(function):
    tracemalloc.start()
    function()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def main(most=100_000):
    outcomes, forecasts = rows(10_000)
    ours = best_time(partial(persuade.audit, outcomes, forecasts))
    print(f"An audit of 10,000 rows: {ours:.3f} s")
    for name, draw in DRAWS.items():
        peer = best_time(partial(draw_and_fit, forecasts, draw))
        print(f"SciPy, drawing by {name}: {peer:.3f} s, ratio {ours / peer:.2f}")

    print(f"{'rows':>10} {'with':>16} {'seconds':>8} {'peak MB':>8}")
    for count in (10_000, 100_000, 1_000_000):
        index = np.arange(count)
        designs = {
            "nothing": {},
            "clusters of 20": {"clusters": index // 20},
            "weights": {"weights": 1 + index % 5},
            "4 groups": {"by": index % 4},
        }
        for name, columns in designs.items() if count <= int(most) else ():
            run = partial(persuade.audit, *rows(count), **columns)
            # Tracing is slow. Draws are made in batches, so fewer need nearly as much memory.
            seconds, peak = best_time(run, 1), peak_bytes(partial(run, simulations=99))
            print(f"{count:>10,} {name:>16} {seconds:>8.2f} {peak / 1e6:>8.0f}", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
