"""Tests of a contract's prior against the rows in hand.

A contract's cap and its marks are worked out from the prior, so they mean nothing for rows that
come from another. Whatever the forecaster does, the prior fixes the base rate, and no forecast can
tell more about the outcome than the true probability does.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from persuade.auditing.agent import ThresholdSteps
from persuade.auditing.wording import contrasted
from persuade.checks import Floats, Ints, sums
from persuade.data.states import States
from persuade.results import AsDict
from persuade.stats.betting import OutcomeCounts, by_outcome
from persuade.stats.table import Edges, FrequencyTable

_OUTCOMES = np.array([0.0, 1.0])

# The risk of rejecting a true prior is divided among the tests in these shares. The base rate is
# what most often changes, so it gets the most.
_BASE_RATE_RISK = 0.5
_SKILL_RISK = 0.2
_WORTH_RISK = 0.2
_GAIN_RISK = 0.1

_SENTENCES = {
    "base_rate": "Their base rate is {observed}, and the prior's is {allowed}.",
    "skill": "The forecasts improve on the base rate's Brier score by {observed}, and under the"
    " prior even the truth would by only {allowed}.",
    "worth": "The forecasts are worth {observed} a row at a threshold of {threshold:g}, and under"
    " the prior even the truth would be worth only {allowed}.",
    "gain": "They meet the marks, yet the forecasts gain the agent {observed} a row, and under the"
    " prior the terms would give it at least {allowed}.",
}


@dataclass(frozen=True)
class Contradiction(AsDict):
    """A figure of the rows that is further from what the prior allows than chance explains.

    Attributes
    ----------
    figure : str
        "base_rate"; "skill", the Brier score's improvement on the prior's mean; "worth", what the
        forecasts add for an agent with `threshold`; or "gain", what they add for the contract's.
    observed, allowed : float
        The rows' figure, and the nearest that the prior allows.
    threshold : float or None
    """

    figure: str
    observed: float
    allowed: float
    threshold: float | None = None

    def __str__(self) -> str:
        observed, allowed = contrasted(self.observed, self.allowed)
        sentence = _SENTENCES[self.figure]
        return sentence.format(observed=observed, allowed=allowed, threshold=self.threshold)


@dataclass(frozen=True, eq=False)
class BandedPrior:
    """The prior's `shares` by band and outcome, between inner `edges`, and its whole `variance`."""

    edges: Edges
    shares: Floats
    variance: float

    @classmethod
    def of(cls, states: States, edges: Edges) -> BandedPrior:
        """Sum the states in each band."""
        shares = by_outcome(states.weights, states.means)
        return cls(edges, _in_bands(shares, edges.below(states.means)), states.variance)

    @cached_property
    def mean(self) -> float:
        """The probability of outcome 1."""
        return float(self.shares[:, 1].sum())

    def count(self, table: FrequencyTable) -> OutcomeCounts:
        """Count rows by band and outcome. A band predicts the prior's mean in it."""
        by_entry = np.column_stack([table.masses - table.positives, table.positives])
        counts = _in_bands(by_entry, self.edges.below(table.forecasts))
        masses, ends = self.shares.sum(axis=1), np.concatenate([[0], self.edges.values, [1]])
        middles = (ends[:-1] + ends[1:]) / 2  # for bands where the prior has no mass
        means = np.divide(self.shares[:, 1], masses, out=middles, where=masses > 0)
        return OutcomeCounts(means, self.shares, counts, table.total)

    def contradiction(self, rows: OutcomeCounts, risk: float) -> Contradiction | None:
        """Return a figure of the rows that no forecaster could have under this prior, if any."""
        return (
            self._base_rate(rows, _BASE_RATE_RISK * risk)
            or self._skill(rows, _SKILL_RISK * risk)
            or self._worth(rows, _WORTH_RISK * risk)
        )

    def shortfall(
        self, rows: OutcomeCounts, agent: ThresholdSteps, least_gain: float, risk: float
    ) -> Contradiction | None:
        """Return the agent's gain over no forecast, if it is surely under `least_gain`.

        Under the prior the terms ensure that gain. So if the rows meet the terms and still fall
        short, it is the prior that is wrong.
        """
        steps = agent.stakes[:, None] * (_OUTCOMES - agent.thresholds[:, None])
        by_action = np.vstack([np.zeros(2), steps.cumsum(axis=0)])
        actions = agent.thresholds.searchsorted(np.append(0, self.edges.values), side="right")
        gains = by_action[actions] - by_action[agent.thresholds.searchsorted(self.mean)]
        if rows.upper_bound(gains, _GAIN_RISK * risk) < least_gain:
            return Contradiction("gain", rows.mean(gains), least_gain)
        return None

    def _base_rate(self, rows: OutcomeCounts, risk: float) -> Contradiction | None:
        """Apply the exact two-sided binomial test."""
        from scipy.special import bdtr

        n, positives = round(rows.rows), round(rows.counts[:, 1].sum())
        tails = bdtr(positives, n, self.mean), bdtr(n - positives, n, 1 - self.mean)
        if min(tails) <= risk / 2:
            return Contradiction("base_rate", positives / n, self.mean)
        return None

    def _skill(self, rows: OutcomeCounts, risk: float) -> Contradiction | None:
        """Test that the bands lower the Brier score by no more than the prior's variance."""
        skills = (_OUTCOMES - self.mean) ** 2 - (_OUTCOMES - rows.predictions[:, None]) ** 2
        if rows.lower_bound(skills, risk) > self.variance:
            return Contradiction("skill", rows.mean(skills), self.variance)
        return None

    def _worth(self, rows: OutcomeCounts, risk: float) -> Contradiction | None:
        """Test that, with any edge as its threshold, an agent gains no more than from the truth."""
        thresholds = self.edges.values.tolist()
        sides = zip(thresholds, _either_side(self.shares), _either_side(rows.counts), strict=True)
        for threshold, shares, counts in sides:
            # With no forecast the agent acts if the mean is above its threshold.
            changes = np.array([0, 1]) - (self.mean > threshold)
            gains = changes[:, None] * (_OUTCOMES - threshold)
            truthful = float((shares * gains).sum())
            halves = OutcomeCounts(np.full(2, threshold), shares, counts, rows.rows)
            if halves.lower_bound(gains, risk / len(thresholds)) > truthful:
                return Contradiction("worth", halves.mean(gains), truthful, threshold)
        return None


def _in_bands(by_entry: Floats, cuts: Ints) -> Floats:
    """Sum the lines of `by_entry` between increasing `cuts`. An empty band has zeros."""
    bands = cuts.searchsorted(np.arange(len(by_entry)), side="right")
    return np.column_stack([sums(bands, column, len(cuts) + 1) for column in by_entry.T])


def _either_side(by_band: Floats) -> Floats:
    """Return the sums below and above each edge: by edge, side and outcome."""
    below, above = by_band.cumsum(axis=0)[:-1], by_band[::-1].cumsum(axis=0)[::-1][1:]
    return np.stack([below, above], axis=1)
