"""How often each 95% interval about forecasts of a number holds the population's figure.

The population is a million simulated rows. Each run draws a new sample from the same process.

The table in docs/regression.md has the lower coverage of two comparisons: with an equally good
rival, and with a biased and narrow one. Each figure has a standard error of about 0.7 points.
"""

import sys
import warnings

import numpy as np

from persuade import PersuadeWarning
from persuade.data.labels import Labels
from persuade.regression import Costs, Gaussian, rank
from persuade.regression.rows import Labelled
from persuade.regression.scores import decision_changes
from persuade.stats.estimates import Estimate, Units

RUNS, POPULATION = 1_000, 1_000_000
THRESHOLDS = np.array([-1.0, 0.0, 1.0])
#: The clusters, the rows in each, the share of variance common to a cluster, and the standard
#: deviation of the log of the outcomes' scale. At 1.5, 5% of the rows make half of the score.
DESIGNS = {
    "50 rows": (50, 1, 0, 0),
    "600 rows": (600, 1, 0, 0),
    "600 skewed rows": (600, 1, 0, 1.5),
    "40 clusters of 15": (40, 15, 0.5, 0),
    "6 clusters of 100": (6, 100, 0.5, 0),
    "6 skewed clusters of 100": (6, 100, 0.5, 1.5),
}


def draw(rng: np.random.Generator, clusters: int, size: int, common: float, skew: float) -> tuple:
    """Return outcomes, two equally good forecasters and a worse one, and each row's cluster."""
    labels = np.repeat(np.arange(clusters), size)

    def noise() -> np.ndarray:
        shared = rng.normal(size=clusters)[labels]
        return common**0.5 * shared + (1 - common) ** 0.5 * rng.normal(size=len(labels))

    scale, signal = rng.lognormal(0, skew, len(labels)), rng.normal(size=len(labels))
    forecasts = {
        name: Gaussian(scale * (signal + bias + 0.5 * noise()), scale * spread)
        for name, (bias, spread) in {"a": (0, 1.1), "b": (0, 1.1), "worse": (0.7, 0.6)}.items()
    }
    return scale * (signal + noise()), forecasts, labels if size > 1 else None


def figures(y: np.ndarray, forecasts: dict, clusters: np.ndarray | None) -> dict[str, tuple]:
    """Return each figure, and the ends of its interval."""
    labels = None if clusters is None else Labels.of("clusters", clusters, len(y))
    found, units = {}, Units.of(len(y), None, labels)
    for other in "b", "worse":
        pair = {name: forecasts[name] for name in ("a", other)}
        ranking = rank(y, pair, clusters=clusters)
        # Rarely, independent rows look like one cluster. There is then no interval to miss.
        behind = ranking.placings[1].behind or Estimate(np.nan, -np.inf, np.inf)
        found[f"CRPS, {other}"] = behind if ranking.best == "a" else -behind
        pit = next(each.pit for each in ranking.placings if each.name == other)
        found[f"below, {other}"], found[f"covered, {other}"] = pit.below, pit.covered
        samples = [Labelled(y, forecast) for forecast in pair.values()]
        changes = decision_changes(samples, THRESHOLDS, Costs.paper(), units)
        found[f"gap, {other}"], found[f"loss, {other}"] = changes
    return {name: (each.value, each.low, each.high) for name, each in found.items()}


def main(runs: int) -> None:
    """Print a Markdown table of the lower of the two pairs' coverages."""
    warnings.simplefilter("ignore", PersuadeWarning)
    kinds = ("CRPS", "below", "covered", "gap", "loss")
    print(f"| design | {' | '.join(kinds)} |\n|{' --- |' * (len(kinds) + 1)}")
    for design, (clusters, size, common, skew) in DESIGNS.items():
        rng = np.random.default_rng(0)
        truth = {k: v[0] for k, v in figures(*draw(rng, POPULATION, 1, common, skew)).items()}
        truth |= dict.fromkeys(["CRPS, b", "gap, b", "loss, b"], 0.0)  # by symmetry
        held = dict.fromkeys(truth, 0)
        for _ in range(runs):
            sample = figures(*draw(rng, clusters, size, common, skew))
            for name, (_, low, high) in sample.items():
                held[name] += low <= truth[name] <= high
        worst = (min(held[f"{kind}, b"], held[f"{kind}, worse"]) / runs for kind in kinds)
        print(f"| {design} | {' | '.join(f'{share:.1%}' for share in worst)} |", flush=True)


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else RUNS)
