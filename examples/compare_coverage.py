"""How often each interval of `compare` holds the truth, where that is known.

Run ``python examples/compare_coverage.py [TRIALS]``. It prints the table in docs/comparing.md.

Each design is a large, fixed population of clusters, so its true figures can be counted. A trial
draws clusters from it with replacement. Forecasters are made exactly equally good by repeating
the population with their names rotated.
"""

import sys
from dataclasses import dataclass
from functools import cached_property
from itertools import permutations

import numpy as np
from scipy.special import expit

import persuade

POPULATION_ROWS = 100_000


@dataclass(frozen=True)
class Design:
    """How the rows arise. Every spread and shift is in log odds."""

    #: The clusters in a sample. Each has from 1 to `rows` rows.
    units: int
    rows: int = 1
    #: Each forecaster's noise. If they are all the same, so are the forecasters.
    noises: tuple[float, ...] = (0.7, 0.7)
    centre: float = 0.0
    threshold: float = 0.3
    #: Whether all the rows of a cluster have one outcome, or only share part of their chance.
    one_outcome: bool = False
    decimals: int = 4
    weight_spread: float = 0.0

    @cached_property
    def population(self):
        """Outcomes, weights and each forecaster's forecasts, by cluster and row."""
        rng, count = np.random.default_rng(0), len(self.noises)
        shape = clusters, _ = POPULATION_ROWS // self.rows, self.rows

        def normal():  # half of the variance is shared within a cluster
            return (rng.normal(size=(clusters, 1)) + rng.normal(size=shape)) / np.sqrt(2)

        log_odds = self.centre + 1.2 * normal()
        outcomes = rng.random(shape) < expit(log_odds)
        if self.one_outcome:
            log_odds, outcomes = log_odds[:, :1], outcomes[:, :1].repeat(self.rows, axis=1)
        stated = np.array([expit(log_odds + noise * normal()) for noise in self.noises])
        present = np.arange(self.rows) < rng.integers(1, self.rows + 1, (clusters, 1))
        weights = present * rng.lognormal(0, self.weight_spread, shape)
        turns = count if len(set(self.noises)) == 1 else 1
        forecasts = np.hstack([np.roll(stated, turn, axis=0) for turn in range(turns)])
        outcomes, weights = (np.tile(column, (turns, 1)) for column in (outcomes, weights))
        return outcomes, weights, forecasts.round(self.decimals)

    def compare(self, chosen, rng=0):
        outcomes, weights, forecasts = self.population
        kept = weights[chosen] > 0
        return persuade.compare(
            outcomes[chosen][kept],
            {str(name): each[chosen][kept] for name, each in enumerate(forecasts)},
            self.threshold,
            weights=weights[chosen][kept],
            clusters=kept.nonzero()[0] if self.rows > 1 else None,
            rng=rng,
        )

    def coverage(self, trials):
        """Return the share of trials in which each kind of finding is true."""
        size = len(self.population[0])
        truth, found = self.compare(np.arange(size)), []
        for rng in np.random.default_rng(self.units).spawn(trials):
            result = self.compare(rng.integers(size, size=self.units), rng)
            pairs = zip(intervals(result), intervals(truth), strict=True)
            held = [each.low - 1e-12 <= true.value <= each.high + 1e-12 for each, true in pairs]
            named = (
                result.best is None or truth.advantage(*rivals(truth, result.best)).value > 1e-12
            )
            found.append([*held, self.leads_hold(result), named])
        return np.mean(found, axis=0)

    @cached_property
    def sorted_population(self):
        """Each forecaster's rising forecasts, with the weight and the positives up to each."""
        outcomes, weights, forecasts = self.population
        columns = np.array([weights.ravel(), (weights * outcomes).ravel()]) / weights.sum()
        orders = [each.ravel().argsort() for each in forecasts]
        return [
            (each.ravel()[order], np.pad(columns[:, order].cumsum(axis=1), ((0, 0), (1, 0))))
            for each, order in zip(forecasts, orders, strict=True)
        ]

    def leads_hold(self, result):
        """Return whether every forecaster that was ruled out is truly beaten there."""
        t, gains = result.curves.thresholds, []
        for forecasts, running in self.sorted_population:
            masses, positives = running[:, forecasts.searchsorted(t)]
            gains.append(t * masses - positives)
        beaten = np.array(gains) < np.max(gains, axis=0) - 1e-12
        return all(
            beaten[int(name), (lead.low <= t) & (t <= lead.high)].all()
            for lead in result.leads
            for name in result.forecasters.keys() - set(lead.contenders)
        )


def rivals(truth, name):
    return name, next(other for other in truth.ranking if other != name)


def intervals(result):
    one, other = (result.pairs[names] for names in permutations("01"))
    agent = result.agent
    baseline = agent.over_baselines["0"]["always act"]
    return one.gap, other.gap, one.brier, one.value, agent.values["0"], baseline


DESIGNS = {
    "equal, 1,000 rows": Design(1000),
    "equal, 100 rows": Design(100),
    "five equal, 500 rows": Design(500, noises=(0.7,) * 5),
    "unequal, 1,000 rows": Design(1000, noises=(0.3, 1.2)),
    "unequal, in tenths, 1,000 rows": Design(1000, noises=(0.3, 1.2), decimals=1),
    "equal, 1% positive, 2,000 rows": Design(2000, centre=-5.3, threshold=0.02),
    "unequal, lognormal weights, 500 rows": Design(500, noises=(0.3, 1.2), weight_spread=1.0),
    "equal, 100 games of up to 40 updates": Design(100, 40, one_outcome=True),
    "unequal, 20 clusters of up to 100": Design(20, 100, noises=(0.3, 1.2)),
}


def main(trials):
    print("| forecasters | gap | gap back | Brier | agent | value | baseline | leads | best |")
    print("| --- |" + " ---: |" * 8)
    for name, design in DESIGNS.items():
        shares = " | ".join(f"{100 * share:.1f}" for share in design.coverage(trials))
        print(f"| {name} | {shares} |", flush=True)


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 1000)
