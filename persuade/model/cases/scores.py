"""How a model's scores become true probabilities, in each group."""

from __future__ import annotations

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from persuade import checks as check
from persuade.checks import Floats, Ints
from persuade.model.prior import Prior

#: A score below this counts as this, so that an outcome that was given no chance can still occur.
_LEAST_SCORE = 1e-4
#: The weight, in rows, of a pull towards leaving the scores alone. Without it a small group, or
#: one in which some outcome never occurs, would have no finite fit.
_PULL = 0.1
_MAX_NEWTON_STEPS = 100
#: A step that would lower the mean log loss by less than this is the last.
_CONVERGED = 1e-14


@dataclass(frozen=True, eq=False)
class IsotonicSteps:
    """For two outcomes: a score from ``edges[i - 1]`` up to ``edges[i]`` means ``levels[i]``."""

    method: ClassVar[str] = "isotonic regression"
    edges: Floats
    levels: Floats

    @classmethod
    def fitted(cls, scores: Floats, outcomes: Ints, weights: Floats | None) -> IsotonicSteps:
        """Fit it as `Prior.from_scores` does."""
        prior = Prior.from_scores(scores, outcomes, weights)
        assert prior.score_edges is not None
        return cls(prior.score_edges, prior.states)

    def __call__(self, scores: Floats) -> Floats:
        """Return a row of probabilities for each score."""
        ones = self.levels[self.edges.searchsorted(scores, side="right")]
        return np.column_stack([1 - ones, ones])


@dataclass(frozen=True, eq=False)
class TemperatureMap:
    """For rows of scores s: the probabilities are ``softmax(slope * log(s) + biases)``."""

    method: ClassVar[str] = "temperature scaling with a bias for each outcome"
    slope: float
    biases: Floats

    @classmethod
    def fitted(cls, scores: Floats, outcomes: Ints, weights: Floats | None) -> TemperatureMap:
        """Minimise the log loss by Newton's method. It is convex in the slope and the biases."""
        shares, logs = check.weights(weights, len(scores)), _logs(scores)
        pull, count = _PULL * float(shares @ shares), scores.shape[1]
        happened = np.arange(len(scores)), outcomes
        observed = np.append(shares @ logs[happened], check.sums(outcomes, shares, count))
        unchanged = np.append(1.0, np.zeros(count))

        def loss(x: Floats) -> float:
            fit = _log_softmax(x[0] * logs + x[1:])
            return float(pull * np.sum((x - unchanged) ** 2) / 2 - shares @ fit[happened])

        x = unchanged
        for _ in range(_MAX_NEWTON_STEPS):
            mean, covariance = _moments(np.exp(_log_softmax(x[0] * logs + x[1:])), logs, shares)
            gradient = mean - observed + pull * (x - unchanged)
            step = np.linalg.solve(covariance + pull * np.eye(count + 1), gradient)
            present = loss(x)
            while gradient @ step > _CONVERGED and loss(x - step) > present:
                step /= 2
            x = x - step
            if gradient @ step <= _CONVERGED:
                break
        return cls(float(x[0]), check.frozen(x[1:]))

    def __call__(self, scores: Floats) -> Floats:
        """Return a row of probabilities for each row of scores."""
        return np.exp(_log_softmax(self.slope * _logs(scores) + self.biases))


ScoreMap = IsotonicSteps | TemperatureMap


def recalibrated(maps: tuple[ScoreMap, ...], scores: Floats, codes: Ints | None) -> Floats:
    """Return each case's probabilities, by the map of its group, or by the only map."""
    if codes is None or len(maps) == 1:
        return maps[0](scores)
    rows = np.empty((len(scores), 2 if scores.ndim == 1 else scores.shape[1]))
    for code, each in enumerate(maps):
        members = codes == code
        rows[members] = each(scores[members])
    return rows


def _logs(scores: Floats) -> Floats:
    return np.log(np.maximum(scores, _LEAST_SCORE))


def _log_softmax(logits: Floats) -> Floats:
    logits = logits - logits.max(axis=1, keepdims=True)
    return np.asarray(logits - np.log(np.exp(logits).sum(axis=1, keepdims=True)))


def _moments(fit: Floats, logs: Floats, shares: Floats) -> tuple[Floats, Floats]:
    """Return the mean and covariance, under `fit`, of an outcome's log score and indicators."""
    means = np.column_stack([(fit * logs).sum(axis=1), fit])
    squares = np.diag(np.append(shares @ (fit * logs**2).sum(axis=1), shares @ fit))
    squares[0, 1:] = squares[1:, 0] = shares @ (fit * logs)
    return shares @ means, squares - means.T @ (shares[:, None] * means)
