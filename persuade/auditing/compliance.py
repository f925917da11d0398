"""Rows held against a contract: first against its prior, and then against its marks."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import bdtr

from persuade.auditing.agent import ThresholdAgent
from persuade.checks import Floats, sums
from persuade.data.states import States
from persuade.results import AsDict
from persuade.stats.betting import OutcomeCounts, by_outcome
from persuade.stats.sample import Edges, FrequencyTable
from persuade.text import Printable, Summary, contrasted, counted, level_text, without_residue

#: The mean size of a standard normal variable.
MEAN_ABSOLUTE_NORMAL = math.sqrt(2 / math.pi)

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


class BandedPrior:
    """The prior's `shares` by band and outcome, between inner `edges`, and its whole `variance`.

    A contract's cap and its marks are worked out from the prior, so they mean nothing for rows that
    come from another. Whatever the forecaster does, the prior fixes the base rate, and no forecast
    can tell more about the outcome than the true probability does.
    """

    def __init__(self, states: States, edges: Edges) -> None:
        self.edges, self.variance = edges, states.variance
        self.shares = self._in_bands(states.means, by_outcome(states.weights, states.means))
        self.mean = float(self.shares[:, 1].sum())

    def count(self, table: FrequencyTable) -> OutcomeCounts:
        """Count rows by band and outcome. A band predicts the prior's mean in it."""
        counts = self._in_bands(table.forecasts, table.by_outcome)
        masses, ends = self.shares.sum(axis=1), np.concatenate([[0], self.edges.values, [1]])
        middles = (ends[:-1] + ends[1:]) / 2  # for bands where the prior has no mass
        means = np.divide(self.shares[:, 1], masses, out=middles, where=masses > 0)
        return OutcomeCounts(means, self.shares, counts, table.total)

    def contradiction(self, rows: OutcomeCounts, risk: float) -> Contradiction | None:
        """Return a figure of the rows that no forecaster could have under this prior, if any."""
        n, positives = round(rows.rows), round(rows.counts[:, 1].sum())
        tails = bdtr(positives, n, self.mean), bdtr(n - positives, n, 1 - self.mean)
        if min(tails) <= _BASE_RATE_RISK * risk / 2:  # the exact two-sided binomial test
            return Contradiction("base_rate", positives / n, self.mean)
        # The bands can lower the Brier score by no more than the prior's variance.
        skills = (_OUTCOMES - self.mean) ** 2 - (_OUTCOMES - rows.predictions[:, None]) ** 2
        if rows.lower_bound(skills, _SKILL_RISK * risk) > self.variance:
            return Contradiction("skill", rows.mean(skills), self.variance)
        # With any edge as its threshold, an agent can gain no more than from the truth.
        for above, threshold in enumerate(self.edges.values.tolist(), 1):
            shares, counts = (np.add.reduceat(x, [0, above]) for x in (self.shares, rows.counts))
            # With no forecast the agent acts if the mean is above its threshold.
            gains = (_OUTCOMES[:, None] - (self.mean > threshold)) * (_OUTCOMES - threshold)
            truthful = float((shares * gains).sum())
            halves = OutcomeCounts(np.full(2, threshold), shares, counts, rows.rows)
            if halves.lower_bound(gains, _WORTH_RISK * risk / len(self.edges.values)) > truthful:
                return Contradiction("worth", halves.mean(gains), truthful, threshold)
        return None

    def shortfall(
        self, rows: OutcomeCounts, agent: ThresholdAgent, least_gain: float, risk: float
    ) -> Contradiction | None:
        """Return the agent's gain over no forecast, if it is surely under `least_gain`.

        Under the prior the terms ensure that gain. So if the rows meet the terms and still fall
        short, it is the prior that is wrong.
        """
        actions = agent.thresholds.searchsorted(np.append(0, self.edges.values), side="right")
        gains = agent.payoffs[actions] - agent.payoffs[agent.thresholds.searchsorted(self.mean)]
        if rows.upper_bound(gains, _GAIN_RISK * risk) < least_gain:
            return Contradiction("gain", rows.mean(gains), least_gain)
        return None

    def _in_bands(self, forecasts: Floats, masses: Floats) -> Floats:
        """Sum masses by forecast and outcome into those by band. An empty band has zeros."""
        bands, count = self.edges.bins(forecasts), len(self.edges.values) + 1
        return np.column_stack([sums(bands, column, count) for column in masses.T])


@dataclass(frozen=True, repr=False)
class Compliance(Printable, AsDict):
    """A sample held against a contract. It is true only if its `verdict` is "passed".

    Attributes
    ----------
    rows, rows_needed : int
    ece, resolution : float
        Measured in the contract's bands. Resolution is a share of the prior's variance.
    ece_interval, resolution_interval : tuple of float
        Where the population's figures in those bands lie, each with about the `confidence`. The
        second takes the prior as right.
    contradiction : Contradiction or None
        What the rows show that the prior does not allow.
    tied_rows : int
        How many forecasts equal one of the agent's thresholds.
    doubt : str or None
        Why these rows cannot be judged, if they lack outcomes or are plainly not independent.
    eps, min_resolution, pass_ece, pass_resolution, confidence : float
    ties : str
        As in the contract.
    ok : bool
    verdict : str
    reasons : tuple of str
    """

    rows: int
    rows_needed: int
    ece: float
    resolution: float
    ece_interval: tuple[float, float]
    resolution_interval: tuple[float, float]
    contradiction: Contradiction | None
    tied_rows: int
    eps: float
    min_resolution: float
    pass_ece: float
    pass_resolution: float
    confidence: float
    ties: str
    doubt: str | None = None

    @property
    def verdict(self) -> str:
        """One of "passed", "failed", "undecided" and "prior contradicted".

        Too few rows are undecided, unless they already show that a term is broken.
        """
        return self._judged()[0]

    @property
    def ok(self) -> bool:
        """Whether the sample shows that the terms are met."""
        return self.verdict == "passed"

    def __bool__(self) -> bool:
        return self.ok

    @property
    def reasons(self) -> tuple[str, ...]:
        """Why the sample does not pass. Empty if it does."""
        return tuple(self._judged()[1])

    def to_dict(self) -> dict[str, Any]:
        """Return the verdict and the figures, as values that `json.dumps` accepts."""
        verdict = {"ok": self.ok, "verdict": self.verdict, "reasons": list(self.reasons)}
        return verdict | super().to_dict()

    def _judged(self) -> tuple[str, list[str]]:
        """Return the verdict, and the reasons for it."""
        if self.doubt is not None:
            return "undecided", [self.doubt]
        if self.contradiction is not None:
            return "prior contradicted", [str(self.contradiction)]
        if self.rows < self.rows_needed:
            too_few = f"The audit needs {self.rows_needed:,} rows."
            return ("failed", broken) if (broken := self._broken()) else ("undecided", [too_few])
        missed = []
        if self.ece > self.pass_ece:
            measured, mark = contrasted(self.ece, self.pass_ece)
            missed.append(f"The ECE must measure at most {mark}, and is {measured}.")
        if self.resolution < self.pass_resolution:
            measured, mark = contrasted(self.resolution, self.pass_resolution, 4)
            missed.append(f"The resolution must measure at least {mark}, and is {measured}.")
        return "failed" if missed else "passed", missed

    def _broken(self) -> list[str]:
        """Return a sentence for each term that the intervals show to be broken."""
        broken = [f"ECE is over {self.eps:g}"] if self.ece_interval[0] > self.eps else []
        if self.resolution_interval[1] < self.min_resolution:
            broken.append(f"resolution in the bands is under {self.min_resolution:g}")
        return [f"These rows show that the {term}." for term in broken]

    def summary(self) -> Summary:
        """Return what it prints as, with the verdict first."""
        rows, verdict = counted(self.rows), self.verdict
        if verdict == "prior contradicted":
            lead = f"No verdict on the forecaster: the contract's prior is contradicted by {rows}."
            remedy = "The terms rest on the prior, so make the contract again from one that fits."
            return Summary([lead, *self.reasons, remedy])
        ece, resolution = (without_residue(figure, 1) for figure in (self.ece, self.resolution))
        lead = f"{'Passed' if self.ok else 'Not passed'}: ECE {ece:.3g} and resolution"
        lines = [f"{lead} {resolution:.3g} on {rows}.", *self.reasons]
        if verdict == "undecided":
            lines[0] = f"Undecided: {rows} cannot show whether the contract is met."
        if self.doubt is not None:
            return Summary(lines)
        shown = "an ECE from {:.3g} to {:.3g}".format(*self.ece_interval)
        if self.min_resolution:
            shown += " and a resolution from {:.3g} to {:.3g}".format(*self.resolution_interval)
        lines += [
            f"The contract demands {terms_text(self.eps, self.min_resolution)}.",
            f"In its bands these rows show {shown}, with about {level_text(self.confidence)}"
            " confidence. This takes the rows as independent, and the prior as right.",
        ]
        if verdict == "failed" and not self._broken():
            lines += ["The marks are stricter than the terms: the rows do not show a term broken."]
        if self.tied_rows:
            lines.append(
                f"The contract takes the agent to {self.ties} on a forecast that equals its"
                f" threshold, as in {self.tied_rows:,} of the rows."
            )
        return Summary(lines)


def terms_text(eps: float, min_resolution: float) -> str:
    """Put a contract's terms into words."""
    floor = f" and resolution at least {min_resolution:g}" if min_resolution else ""
    return f"ECE at most {eps:g}{floor}"


def ece_interval(bands: FrequencyTable, z: float) -> tuple[float, float]:
    """Return `z` standard errors either side of the ECE in bands, by the normal approximation.

    Noise raises the measured ECE on average, so the lower end also takes off its mean.
    """
    q, rows, ece = bands.forecasts, bands.total, bands.ece()
    squared_errors = bands.positives * (1 - q) ** 2 + (bands.masses - bands.positives) * q**2
    variances = np.maximum(squared_errors, bands.masses * q * (1 - q))
    # As in Wilson's interval, z ** 2 allows for errors too rare to have appeared in so few rows.
    margin = z * math.sqrt(variances.sum() + z**2) / rows
    bias = MEAN_ABSOLUTE_NORMAL * float(np.sqrt(variances).sum()) / rows
    return max(ece - bias - margin, 0.0), min(ece + margin, 1.0)


def resolution_interval(
    bands: FrequencyTable, z: float, second_moment: float, variance: float
) -> tuple[float, float]:
    """Return the same for the resolution, as a share of the prior's `variance`.

    `second_moment` bounds that of one row's share of the figure, as in planning the audit.
    """
    resolution, rate = bands.resolution(), bands.base_rate
    margin, bias = z * math.sqrt(second_moment / bands.total), len(bands) * rate * (1 - rate)
    # Measuring the bands around the rows' own base rate lowers the figure a little, too.
    low, high = resolution - bias / bands.total - margin, resolution + margin
    high += variance / bands.total
    return min(max(low / variance, 0.0), 1.0), min(high / variance, 1.0)
