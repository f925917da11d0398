"""The informativeness gap: the most that any agent gains by switching forecasters."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from persuade import checks as check
from persuade.checks import Floats
from persuade.errors import PersuadeError
from persuade.model.joint import JointTable, divided_at
from persuade.model.predictor import Predictor
from persuade.model.prior import Prior, as_prior
from persuade.model.solution import Solution
from persuade.results import AsDict
from persuade.rounding import SLACK
from persuade.stats.sample import FrequencyTable, Sample
from persuade.text import Printable, Summary

#: Two priors are the same if their figures agree to about the accuracy of the solver.
_SAME_PRIOR = 1e-9
#: Dividing ranges of states more finely adds less than this share to their variance.
_SAME_VARIANCE = 0.01

#: Running sums over millions of weights err by up to this share.
_SUMMED = 1e-12

_ON_ROWS = "To compare on rows, give their outcomes and the result of each predictor's predict()"

#: The most that the weights of a task's thresholds can add up to.
TASK_WEIGHT = 2.0

#: Stretches handled at a time, so that the temporary arrays stay in the processor's cache.
_BLOCK = 1 << 14


@dataclass(frozen=True, repr=False)
class Gap(Printable, AsDict):
    """The most that any agent gains by believing forecaster A instead of B.

    Attributes
    ----------
    value : float
        The gain for each case, in a task where no action's payoff moves by more than 1 with the
        outcome. It is from 0 to 2, and ``float(gap)`` gives it too.
    threshold : float or None
        The one who gains it acts on forecasts above this. None if nobody gains.
    ties : {"act", "pass"} or None
        What that one does on a forecast equal to the threshold.

    Examples
    --------
    >>> from persuade.metrics import informativeness_gap
    >>> gap = informativeness_gap([0, 1], [0.5, 0.5], [0.75, 0.75])
    >>> gap.value, gap.threshold, gap.ties
    (0.5, 0.75, 'act')
    """

    value: float
    threshold: float | None
    ties: str | None

    def __float__(self) -> float:
        return self.value

    def summary(self) -> Summary:
        """Return what it prints as."""
        if self.threshold is None:
            return Summary(["Informativeness gap 0: nobody gains by believing A instead of B"])
        where = "at or above" if self.ties == "act" else "above"
        who = f"an agent who acts {where} {self.threshold:.6g}"
        return Summary([f"Informativeness gap {self.value:.4g}, for {who}"])


@dataclass(frozen=True, eq=False)
class GainDifference:
    """D(t), which is linear on each stretch between neighbouring `forecasts` of A and B together.

    An agent with threshold t gets Y - t by acting and 0 by passing. Believing A in place of B gains
    it ``D(t) = E[(t - Y) (1[A <= t] - 1[B <= t])]``. Every decision task is a sum of such agents.
    If no action's payoff moves by more than 1 with the outcome, their weights add up to at most 2.
    So the informativeness gap is 2 max D.

    On the stretch that starts at ``forecasts[i]`` it is ``(t * masses[i] - positives[i]) / total``.
    Those are A's weight up to there less B's, in all and with outcome 1.
    """

    forecasts: Floats
    masses: Floats
    positives: Floats
    total: float

    @classmethod
    def of_tables(cls, a: FrequencyTable, b: FrequencyTable) -> GainDifference:
        """Return it for two forecasters with one base rate."""
        forecasts = np.concatenate([a.forecasts, b.forecasts])
        order = forecasts.argsort(kind="stable")  # which merges two sorted runs in linear time

        def running(of_a: Floats, of_b: Floats) -> Floats:
            return np.concatenate([of_a / a.total, of_b / -b.total])[order].cumsum()[:-1]

        masses, positives = running(a.masses, b.masses), running(a.positives, b.positives)
        return cls(forecasts[order], masses, positives, 1.0)

    @classmethod
    def of_rows(
        cls, outcomes: Floats, a: Floats, b: Floats, weights: Floats | None
    ) -> GainDifference:
        """Return it for checked rows, with one sort."""
        # The bits of a float in [0, 1] sort as it does, and their top two are 0. Shifting them up
        # makes room to carry the outcome and the forecaster through the sort.
        keys = np.empty((2, len(a)), np.uint64)
        ones = outcomes.astype(np.uint8)
        for key, forecasts, tag in (keys[0], a, ones | 2), (keys[1], b, ones):
            np.left_shift(forecasts.view(np.uint64), 2, out=key)
            key |= tag
        merged = keys.ravel()
        sizes: Any = 1 if weights is None else weights.take(merged.argsort(), mode="wrap")
        merged.sort()  # which is quicker than gathering them in that order
        opens = np.append(True, merged[1:] != merged[:-1])
        if np.count_nonzero(opens) < len(a):  # with so many ties, pooling them saves time
            starts = np.flatnonzero(opens)
            counts = np.diff(starts, append=len(merged))
            merged = merged[starts]
            sizes = counts if weights is None else np.add.reduceat(sizes, starts)
        tags = merged.astype(np.int8)
        steps = ((tags & 2) - 1) * sizes
        merged >>= 2
        kind = np.float64 if weights is not None else np.min_scalar_type(-2 * len(a))
        masses, positives = (x[:-1].cumsum(dtype=kind) for x in (steps, steps * (tags & 1)))
        total = len(a) if weights is None else float(weights.sum())
        return cls(merged.view(np.float64), masses, positives, total)

    def reversed(self) -> GainDifference:
        """Return what believing B in place of A gains."""
        return GainDifference(self.forecasts, -self.masses, -self.positives, self.total)

    @cached_property
    def peaks(self) -> Floats:
        """Twice the greatest D on each stretch, which is at one of its ends."""
        peaks = np.empty(len(self.masses))
        for first in range(0, len(peaks), _BLOCK):
            block = slice(first, first + _BLOCK)
            starts, ends = self.forecasts[:-1][block], self.forecasts[1:][block]
            masses = self.masses[block].astype(np.float64)
            highest = np.maximum(starts * masses, ends * masses) - self.positives[block]
            # No threshold separates forecasts that are equal, or that differ only by rounding.
            highest *= starts < ends * (1 - SLACK)
            np.divide(highest, self.total / TASK_WEIGHT, out=peaks[block])
        return peaks

    def gap(self) -> Gap:
        """Return the informativeness gap of A over B."""
        best = int(self.peaks.argmax())
        rising = bool(self.masses[best] > 0)
        value, threshold = float(self.peaks[best]), float(self.forecasts[best + rising])
        size = max(threshold, float(self.positives.max(initial=0)) / self.total)
        if value <= _SUMMED * size:
            return Gap(0.0, None, None)
        return Gap(value, threshold, "act" if rising else "pass")


def informativeness_gap(outcomes: Any, a: Any, b: Any, weights: ArrayLike | None = None) -> Gap:
    """Return the most that any agent gains by believing `a` instead of `b`.

    The most is over all tasks in which no action's payoff moves by more than 1 with the outcome::

        gap = 2 max over t of E[(t - Y) (1[a <= t] - 1[b <= t])]

    It is exact, and takes O(n log n). A gap of 0 means that `a` never helps more than `b`.

    Parameters
    ----------
    outcomes : array_like or Prior
        What happened: 0 or 1 for each case. To compare predictors, a prior.
    a, b : array_like, Predictor or Solution
        The stated probabilities of outcome 1, or two predictors, made for this prior or another.
        The prior itself stands for the predictor that tells the truth.
    weights : array_like, optional
        Non-negative weights of the cases, on any scale.

    Returns
    -------
    Gap

    Notes
    -----
    The measure is after Feng, Qian and Tang (arXiv 2507.12094). This formula and its
    normalisation are derived here.

    On a sample the gap is too high on average, since it picks the best threshold in hindsight.
    `persuade.compare` gives an interval that allows for that.

    Examples
    --------
    >>> outcomes = [0] * 7 + [1] * 3
    >>> informativeness_gap(outcomes, outcomes, [0.3] * 10)
    Informativeness gap 0.42, for an agent who acts at or above 0.3
    >>> informativeness_gap(outcomes, [0.3] * 10, outcomes).value
    0.0

    What a persuasive predictor costs the agent who is hit worst, with no sampling:

    >>> import persuade
    >>> prior = persuade.Prior({0: 0.7, 1: 0.3})
    >>> judge = persuade.Utilities.from_thresholds([0.5], principal=[0, 1])
    >>> informativeness_gap(prior, prior, persuade.solve(prior, judge, eps=0.05))
    Informativeness gap 0.4, for an agent who acts at or above 0.5
    """
    rules = [getattr(each, "predictor", each) for each in (a, b)]
    if any(isinstance(each, Predictor) and not each.form.is_one_number for each in rules):
        raise PersuadeError(f"a predictor reads stakes, groups or several outcomes. {_ON_ROWS}")
    if any(isinstance(each, Solution | Predictor | Prior) for each in (outcomes, a, b)):
        if weights is not None:
            raise PersuadeError("weights must be None for predictors, whose prior has the weights")
        return _between_predictors(as_prior(outcomes), a, b)
    first, second = check.probabilities("a", a), check.probabilities("b", b)
    check.same_order(outcomes=outcomes, a=a, b=b, weights=weights)
    check.same_length(a=first, b=second)
    rows = Sample.of(outcomes, first, weights)
    return GainDifference.of_rows(rows.outcomes, first, second, rows.weights).gap()


def _between_predictors(prior: Prior, a: Any, b: Any) -> Gap:
    first, second = _predictor("a", a, prior), _predictor("b", b, prior)
    if second is None:  # nobody gains by leaving the truth
        return Gap(0.0, None, None)
    if first is None:
        # The truth's gain is convex in the threshold and the predictor's is linear between its
        # predictions. So the gap is at one of those, and ranges of states need dividing only there.
        states = divided_at(prior.support, second.forecasts)
        first = FrequencyTable.of_counts(
            states.means, states.weights, states.weights * states.means
        )
    return GainDifference.of_tables(first, second).gap()


def _predictor(name: str, given: Any, prior: Prior) -> FrequencyTable | None:
    """Return what a predictor publishes under the prior, or None for the prior itself."""
    rule = getattr(given, "predictor", given)
    if not isinstance(rule, Predictor):
        if _same(given, prior):
            return None
        raise PersuadeError(f"{name} must be a Predictor, a Solution or the prior. {_ON_ROWS}")
    mass = JointTable.on_prior(rule, prior).mass[0]
    return FrequencyTable.of_counts(rule.predictions, mass.sum(axis=1), mass[:, 1])


def _same(given: Any, other: Prior) -> bool:
    """Return whether two priors agree. Ranges of states can be divided in many ways."""
    if not ((one := as_prior(given)).support.exact and other.support.exact):
        spread = math.isclose(one.support.variance, other.support.variance, rel_tol=_SAME_VARIANCE)
        return spread and math.isclose(one.mean, other.mean, rel_tol=_SAME_PRIOR)
    ours, theirs = (np.array([each.states, each.weights]) for each in (one, other))
    return ours.shape == theirs.shape and np.allclose(ours, theirs, rtol=_SAME_PRIOR, atol=0)
