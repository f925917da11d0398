"""Rows held against a contract: their figures in its bands, its prior, and the verdict."""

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

# A right prior is rejected with at most this share of 1 - confidence. The pass marks can spare
# that much, since they are set from upper bounds on the variances.
_PRIOR_RISK = 0.2
# The tests divide it in these shares. The base rate is what most often changes.
_RISKS = {"base_rate": 0.5, "skill": 0.2, "worth": 0.2, "gain": 0.1}

#: The mean size of a standard normal variable.
MEAN_ABSOLUTE_NORMAL = math.sqrt(2 / math.pi)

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


class Bands:
    """The prior's `shares` by band and outcome, and the tests of rows in those bands.

    A contract's cap and its marks are worked out from the prior, so they mean nothing for rows that
    come from another. Whatever the forecaster does, the prior fixes the base rate, and no forecast
    can tell more about the outcome than the true probability does.
    """

    def __init__(self, states: States, agent: ThresholdAgent, edges: Edges, moment: float) -> None:
        self.agent, self.edges = agent, edges
        #: The prior's variance, and a bound on the mean square of a row's part in the resolution.
        self.variance, self.second_moment = states.variance, moment
        self.shares = self._totals(states.means, by_outcome(states.weights, states.means))

    def _totals(self, forecasts: Floats, masses: Floats) -> Floats:
        """Sum masses by forecast and outcome into those by band. An empty band has zeros."""
        bands, count = self.edges.bins(forecasts), len(self.edges.values) + 1
        return np.column_stack([sums(bands, column, count) for column in masses.T])

    def contradiction(
        self, table: FrequencyTable, due: float, level: float
    ) -> Contradiction | None:
        """Return a figure of the rows that this prior does not allow, if there is one.

        If the rows meet the terms, those ensure that the agent gains what is `due`.
        """
        risk = _PRIOR_RISK * (1 - level)
        mean, n, events = float(self.shares[:, 1].sum()), table.rows, round(table.positives.sum())
        tails = bdtr(events, n, mean), bdtr(n - events, n, 1 - mean)
        if min(tails) <= _RISKS["base_rate"] * risk / 2:  # the exact two-sided binomial test
            return Contradiction("base_rate", events / n, mean)

        # Predicting the prior's mean in each band lowers the Brier score by at most its variance.
        masses, ends = self.shares.sum(axis=1), np.concatenate([[0], self.edges.values, [1]])
        middles = (ends[:-1] + ends[1:]) / 2  # for bands where the prior has no mass
        means = np.divide(self.shares[:, 1], masses, out=middles, where=masses > 0)
        rows = OutcomeCounts(means, self.shares, self._totals(table.forecasts, table.by_outcome), n)
        outcomes = np.array([0.0, 1.0])
        skills = (outcomes - mean) ** 2 - (outcomes - means[:, None]) ** 2
        if rows.lower_bound(skills, _RISKS["skill"] * risk) > self.variance:
            return Contradiction("skill", rows.mean(skills), self.variance)

        def gains_of(thresholds: Floats, slopes: Floats | float) -> Floats:
            """Return what an agent gains by band and outcome, over acting on the prior's mean."""
            crossings = 1.0 * (ends[:-1, None] >= thresholds) - (mean > thresholds)
            return np.asarray((slopes * crossings) @ (outcomes - thresholds[:, None]))

        # With any edge as its threshold, an agent can gain no more than from the truth.
        for threshold in self.edges.values.tolist():
            gains = gains_of(np.array([threshold]), 1.0)
            truthful = float((self.shares * gains).sum())
            if rows.lower_bound(gains, _RISKS["worth"] * risk / len(self.edges.values)) > truthful:
                return Contradiction("worth", rows.mean(gains), truthful, threshold)
        gains = gains_of(self.agent.thresholds, self.agent.slopes)
        if rows.upper_bound(gains, _RISKS["gain"] * risk) < due:
            return Contradiction("gain", rows.mean(gains), due)
        return None

    def measured(self, table: FrequencyTable, z: float) -> dict[str, Any]:
        """Return the rows' figures for a `Compliance`, with `z` standard errors either side."""
        bands, rows = table.binned(self.edges), table.total
        q, ece, rate = bands.forecasts, bands.ece(), bands.base_rate
        squared_errors = bands.positives * (1 - q) ** 2 + (bands.masses - bands.positives) * q**2
        variances = np.maximum(squared_errors, bands.masses * q * (1 - q))
        # As in Wilson's interval, z ** 2 allows for errors too rare to have appeared in few rows.
        margin = z * math.sqrt(variances.sum() + z**2) / rows
        # Noise raises both figures on average, so each lower end also takes off its mean.
        bias = MEAN_ABSOLUTE_NORMAL * float(np.sqrt(variances).sum()) / rows
        resolution, reach = bands.resolution(), z * math.sqrt(self.second_moment / rows)
        low = (resolution - len(bands) * rate * (1 - rate) / rows - reach) / self.variance
        # Measuring the bands around the rows' own base rate lowers the figure a little, too.
        high = (resolution + reach) / self.variance + 1 / rows
        return {
            "rows": table.rows,
            "ece": ece,
            "resolution": resolution / self.variance,
            "ece_interval": (max(ece - bias - margin, 0.0), min(ece + margin, 1.0)),
            "resolution_interval": (min(max(low, 0.0), 1.0), min(high, 1.0)),
            "tied_rows": table.count_on(self.agent.edges),
        }
