"""How often `fit` breaks its promise in some group, where the truth is known.

Run ``python examples/fit_coverage_groups.py [TRIALS]``. docs/guarantee.md quotes its figures.
"""

import sys
from dataclasses import dataclass, replace

import numpy as np

import persuade

EPS, ROWS = 0.05, 12_000


@dataclass(frozen=True)
class Kinds:
    """A population of a few kinds of case: their scores, true probabilities, groups and shares."""

    scores: np.ndarray
    truths: np.ndarray
    groups: np.ndarray
    shares: np.ndarray
    utilities: persuade.Utilities
    monotone: bool = False

    def sample(self, rows, rng):
        """Return scores, outcomes and groups."""
        kind = rng.choice(len(self.shares), rows, p=self.shares / self.shares.sum())
        outcomes = (rng.random((rows, 1)) > self.truths[kind, :-1].cumsum(axis=1)).sum(axis=1)
        return self.scores[kind], outcomes, self.groups[kind]

    def errors(self, predictor):
        """Return the exact ECE of each group."""
        q = predictor.predictions
        q = np.column_stack([1 - q, q]) if q.ndim == 1 else q
        joint = self.shares[:, None] * predictor.kernel(self.scores, groups=self.groups)
        found = []
        for inside in self.groups == np.unique(self.groups)[:, None]:
            misses = joint[inside].T @ self.truths[inside] - joint[inside].sum(axis=0)[:, None] * q
            found.append(np.abs(misses).sum() / 2 / joint[inside].sum())
        return np.array(found)

    def trials(self, count, confidence):
        """Return each group's ECE, for each fit that was not refused."""
        found = []
        for rng in np.random.default_rng(0).spawn(count):
            scores, outcomes, groups = self.sample(ROWS, rng)
            options = {"rng": rng, "groups": groups, "monotone": self.monotone}
            try:
                fitted = persuade.fit(scores, outcomes, self.utilities, EPS, confidence, **options)
            except persuade.InfeasibleError:
                continue
            found.append(self.errors(fitted.predictor))
        return np.reshape(found, (-1, len(set(self.groups))))


def three_groups():
    """Return groups of 50%, 30% and 20%, in which one score means different things."""
    scores, groups = np.tile(np.linspace(0.05, 0.95, 10), 3), np.repeat([0, 1, 2], 10)
    ones = scores ** np.array([1, 1.5, 2])[groups]
    lender = persuade.Utilities.from_thresholds([0.75], [0, 1])
    shares = np.array([5, 3, 2])[groups]
    return Kinds(scores, np.column_stack([1 - ones, ones]), groups, shares, lender)


def three_outcomes():
    """Two equal groups, whose truth is not of the form that the recalibration assumes."""
    scores, groups = np.random.default_rng(0).dirichlet([1, 2, 2], 24), np.arange(24) % 2
    truths = 0.9 * scores + 0.1 * np.eye(3)[groups + 1]
    return Kinds(scores, truths, groups, np.ones(24), persuade.Utilities(np.eye(3), [1, 0, 0]))


POPULATIONS = {
    "3 groups": three_groups(),
    "3 groups, monotone": replace(three_groups(), monotone=True),
    "2 groups, 3 outcomes": three_outcomes(),
}


def main(count):
    print("| truth | confidence | refused | some group over budget | mean ECE |")
    print("| --- | ---: | ---: | ---: | ---: |")
    for name, population in POPULATIONS.items():
        for confidence in (0.95, None):
            errors = population.trials(count, confidence)
            print(
                f"| {name} | {confidence} | {1 - len(errors) / count:.0%} "
                f"| {np.sum(errors.max(axis=1) > EPS) / count:.0%} | {errors.mean():.3f} |",
                flush=True,
            )


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 50)
