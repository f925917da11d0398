"""Time the regression metrics beside NumPy written from the definitions, and as rows grow.

Usage: python benchmarks/regression.py [protein_gaussian_forecasts.csv.gz]

Without the file, simulated forecasts of Protein's size stand in.
"""

import sys
import tracemalloc
from functools import partial

import numpy as np
from scipy.special import ndtr
from timing import best_time

from persuade import regression

TCE_ALPHAS = np.linspace(0.05, 0.95, 20)
COSTS = np.linspace(0.05, 0.95, 50)


def probabilities(y, forecast):
    """Return the thresholds, and P(Y < threshold) with a line for each."""
    thresholds = np.linspace(y.min(), y.max(), 50)
    return thresholds, ndtr((thresholds[:, None] - forecast.mean) / forecast.std)


def numpy_tce(y, forecast):
    def distance(levels):
        return np.abs(np.sort(levels) - np.linspace(0, 1, len(levels))).mean()

    pit = ndtr((y - forecast.mean) / forecast.std)
    cells = [
        distance(pit[low]) + distance(pit[~low])
        for p in probabilities(y, forecast)[1]
        for low in p <= TCE_ALPHAS[:, None]
        if 20 < np.count_nonzero(low) < len(y) - 20
    ]
    return np.mean(cells)


def losses(c, false_positives, false_negatives):
    return 10 * (1 - c) * false_positives.mean(axis=1) + 10 * c * false_negatives.mean(axis=1)


def numpy_loss(y, forecast):
    true = []
    for threshold, p in zip(*probabilities(y, forecast), strict=True):
        acts, below = p <= COSTS[:, None], y < threshold
        true.append(losses(COSTS, acts & below, ~acts & ~below))
    return np.mean(true)


def numpy_gap(y, forecast):
    c, gaps = COSTS[:, None], []
    for threshold, p in zip(*probabilities(y, forecast), strict=True):
        acts, below = p <= COSTS[:, None], y < threshold
        true = losses(c, acts & below, ~acts & ~below)
        gaps.append(np.abs(losses(c, acts * p, ~acts * (1 - p)) - true))
    return np.mean(gaps)


METRICS = {
    "TCE": (regression.tce, numpy_tce),
    "reliability gap": (regression.reliability_gap, numpy_gap),
    "decision loss": (regression.decision_loss, numpy_loss),
}


def simulate(rows):
    rng = np.random.default_rng(0)
    mean, std = rng.normal(size=rows), rng.lognormal(-0.5, 0.3, rows)
    return rng.normal(0.8 * mean, std), regression.Gaussian(mean, std)


def read_test_rows(path):
    table = np.genfromtxt(path, delimiter=",", names=True, dtype=None)
    test = table[table["split"] == "test"]
    return test["y"].copy(), regression.Gaussian(test["mean"], test["std"])


def peak_megabytes(function):
    tracemalloc.start()
    function()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 1e6


def compare(y, forecast):
    print(f"{f'{len(y):,} rows':18}{'NumPy':>10}{'persuade':>12}{'ratio':>8}")
    for name, (ours, peer) in METRICS.items():
        np.testing.assert_allclose(ours(y, forecast), peer(y, forecast), rtol=1e-9)
        slow, quick = (best_time(partial(f, y, forecast), 9) for f in (peer, ours))
        print(f"{name:18}{1e3 * slow:7.1f} ms{1e3 * quick:9.1f} ms{slow / quick:8.1f}")


def grow():
    print(f"\n{'rows':18}{'100,000':>20}{'1,000,000':>20}{'time':>8}{'memory':>8}")
    samples = [simulate(rows) for rows in (10**5, 10**6)]
    for name, (ours, _) in METRICS.items():
        calls = [partial(ours, *sample) for sample in samples]
        times, peaks = [best_time(call, 3) for call in calls], list(map(peak_megabytes, calls))
        cells = "".join(f"{t:9.3f} s{m:6.0f} MB" for t, m in zip(times, peaks, strict=True))
        print(f"{name:18}{cells}{times[1] / times[0]:7.1f}x{peaks[1] / peaks[0]:7.1f}x")
    print("A table of 1,000,000 rows by 50 thresholds would take 400 MB.")


if __name__ == "__main__":
    compare(*(read_test_rows(sys.argv[1]) if len(sys.argv) > 1 else simulate(13_719)))
    grow()
