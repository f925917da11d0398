"""What the verifier needs of a prior, counted afresh from its states."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from persuade.checks import Floats, sums
from persuade.model.predictor import Predictor
from persuade.model.prior import Prior
from persuade.verification.results import SUMMED

_BLOCK = 2**13  # summing in blocks bounds both memory and the error that gathers


def blocks(size: int, step: int = _BLOCK) -> Iterator[slice]:
    """Cut ``range(size)`` into slices."""
    return (slice(start, start + step) for start in range(0, size, step))


@dataclass(frozen=True, eq=False)
class Replay:
    """What a predictor's rule does to a prior."""

    masses: Floats
    truths: Floats
    #: How far the rule is from giving each state one lottery.
    flaw: float


def replay(predictor: Predictor, prior: Prior) -> Replay:
    """Send every state through the predictor's rule."""
    rule, states, steps = predictor.rule, prior.support, prior.score_edges
    masses, moments = np.zeros((2, len(rule.edges) + 1))
    divided = 0.0
    if steps is not None:
        # The rule must not part scores that share a state.
        divided = float(not np.isin(rule.edges, steps).all())
        steps = np.append(-np.inf, steps)
    for block in blocks(len(states)):
        weights = states.weights[block]
        interval = rule.edges.searchsorted(
            (states.lows if steps is None else steps)[block], "right"
        )
        if steps is None and not states.exact:
            last = rule.edges.searchsorted(states.highs[block], "right")
            divided += weights[last != interval].sum()
        starts = np.flatnonzero(np.diff(interval, prepend=-1))
        masses[interval[starts]] += np.add.reduceat(weights, starts)
        moments[interval[starts]] += np.add.reduceat(weights * states.means[block], starts)

    size, interval = len(predictor.predictions), rule.intervals
    sent = sums(rule.signals, rule.shares * masses[interval], size)
    truths = sums(rule.signals, rule.shares * moments[interval], size) / sent
    flaws = [
        divided,
        -rule.shares.min(),
        np.abs(sums(interval, rule.shares, len(masses)) - 1).max(),
        predictor.takes_scores != (steps is not None),
    ]
    return Replay(sent, truths, float(np.max(flaws)))


def overspread(points: Floats, masses: Floats, prior: Prior) -> float:
    """Measure how far a distribution is from a mean-preserving contraction of the prior.

    In a contraction the lowest mass m has at least the moment of the prior's lowest m, and the
    highest at most that of the prior's highest. Either implies the other, but each resolves
    only its own tail. The result is a share of the moment.
    """
    order = points.argsort()
    points, masses = points[order], masses[order]
    means, weights = prior.states, prior.weights
    least = _moments(means, weights, masses.cumsum() * (1 - SUMMED / 10))
    most = _moments(means[::-1], weights[::-1], masses[::-1].cumsum() * (1 + SUMMED / 10))
    lower, upper = (points * masses).cumsum(), (points * masses)[::-1].cumsum()
    misses = [
        abs(masses.sum() - 1),
        np.max(-masses / np.maximum(np.abs(masses), 1e-300)),
        np.max((least - lower) / np.maximum(least, 1e-300)),
        np.max((upper - most) / np.maximum(upper, 1e-300)),
        abs(lower[-1] - prior.mean) / max(prior.mean, 1e-300),
    ]
    return float(np.max(misses))


def _moments(means: Floats, weights: Floats, masses: Floats) -> Floats:
    """Return the moment of the first part of a distribution, for each of increasing `masses`."""
    found = np.zeros(len(masses))
    mass = moment = 0.0
    done = 0
    for block in blocks(len(means)):
        x = mass + np.append(0, weights[block].cumsum())
        y = moment + np.append(0, (weights[block] * means[block]).cumsum())
        reached = int(masses.searchsorted(x[-1]))
        found[done:reached] = np.interp(masses[done:reached], x, y)
        mass, moment, done = x[-1], y[-1], reached
    found[done:] = moment
    return found
