"""How often `fit` breaks its promise, and what the promise costs, where the truth is known.

Run ``python examples/fit_coverage.py [TRIALS] [monotone]``. docs/guarantee.md quotes the table
that it prints.
"""

import math
import sys
from dataclasses import dataclass

import numpy as np

import persuade

EPS = 0.04
SCORES = (np.arange(1000) + 0.5) / 1000


@dataclass(frozen=True)
class Truth:
    """A population: how common each score is, and its true probability of outcome 1."""

    density: np.ndarray
    probabilities: np.ndarray
    utilities: persuade.Utilities

    def sample(self, rows, rng):
        chosen = rng.choice(len(SCORES), rows, p=self.density / self.density.sum())
        return SCORES[chosen], rng.random(rows) < self.probabilities[chosen]

    def figures(self, predictor, norm):
        """Return the exact ECE and value, against an agent that takes the argmax."""
        outcomes = np.column_stack([1 - self.probabilities, self.probabilities])
        joint = predictor.kernel(SCORES).T * self.density @ outcomes / self.density.sum()
        q, masses = predictor.predictions, joint.sum(axis=1)
        errors = np.abs(q - joint[:, 1] / masses)
        ece = errors.max() if norm == math.inf else (masses @ errors**norm) ** (1 / norm)
        actions = (np.column_stack([1 - q, q]) @ self.utilities.agent.T).argmax(axis=1)
        return ece, (joint * self.utilities.principal[actions]).sum()

    def trials(self, count, rows, confidence=0.95, norm=1, monotone=False):
        """Return the ECE, and the share of the budget's worth kept, of each fit not refused."""
        prior = persuade.Prior(self.probabilities, self.density)
        nothing, best = (persuade.solve(prior, self.utilities, e, norm).value for e in (0, EPS))
        found = []
        for rng in np.random.default_rng(rows).spawn(count):
            sample = self.sample(rows, rng)
            try:
                options = {"norm": norm, "rng": rng, "monotone": monotone}
                fitted = persuade.fit(*sample, self.utilities, EPS, confidence, **options)
            except persuade.InfeasibleError:
                continue
            ece, value = self.figures(fitted.predictor, norm)
            found.append((ece, (value - nothing) / (best - nothing)))
        return np.reshape(found, (-1, 2)).T


def agent(*thresholds):
    return persuade.Utilities.from_thresholds(thresholds, [0, 1, 3][: len(thresholds) + 1])


TRUTHS = {
    "uniform": Truth(np.ones(1000), SCORES, agent(0.75)),
    "skewed": Truth(SCORES * (1 - SCORES) ** 4, SCORES, agent(0.5)),
    "three actions": Truth(SCORES * (1 - SCORES), SCORES, agent(0.4, 0.7)),
    "wavy": Truth(np.ones(1000), 0.15 + 0.6 * SCORES + 0.1 * np.sin(25 * SCORES), agent(0.65)),
}


def main(count, monotone):
    cases = [(name, 20_000, 1, 0.95) for name in TRUTHS]
    cases += [("uniform", rows, 1, 0.95) for rows in (2_000, 5_000, 100_000)]
    cases += [("uniform", 20_000, norm, 0.95) for norm in (2, math.inf)]
    cases += [("uniform", 20_000, 1, confidence) for confidence in (0.5, None)]
    if monotone:
        cases = [(name, 20_000, 1, 0.95) for name in ("uniform", "skewed", "wavy")]
        cases += [("uniform", 20_000, 2, 0.95), ("uniform", 20_000, 1, None)]
    print("| truth | rows | norm | confidence | refused | over budget | worth kept |")
    print("| --- | ---: | ---: | ---: | ---: | ---: | ---: |")
    for name, rows, norm, confidence in cases:
        ece, kept = TRUTHS[name].trials(count, rows, confidence, norm, monotone)
        print(
            f"| {name} | {rows:,} | {norm} | {confidence} | {1 - len(ece) / count:.1%} "
            f"| {np.sum(ece > EPS) / count:.1%} | {kept.mean() if len(kept) else math.nan:.0%} |",
            flush=True,
        )


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 500, "monotone" in sys.argv[2:])
