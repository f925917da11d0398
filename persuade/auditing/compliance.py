"""A sample held against a contract: the verdict, and what the rows can show."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from persuade.auditing.bands import MEAN_ABSOLUTE_NORMAL
from persuade.auditing.prior_checks import Contradiction
from persuade.auditing.wording import contrasted
from persuade.results import AsDict
from persuade.stats import statistics
from persuade.stats.table import FrequencyTable
from persuade.text import Printable, Summary, counted, level_text, without_residue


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

    @property
    def verdict(self) -> str:
        """One of "passed", "failed", "undecided" and "prior contradicted".

        Too few rows are undecided, unless they already show that a term is broken.
        """
        if self.contradiction is not None:
            return "prior contradicted"
        if self.rows < self.rows_needed:
            return "failed" if self._broken_terms() else "undecided"
        return "failed" if self._missed_marks() else "passed"

    @property
    def ok(self) -> bool:
        """Whether the sample shows that the terms are met."""
        return self.verdict == "passed"

    def __bool__(self) -> bool:
        return self.ok

    @property
    def reasons(self) -> tuple[str, ...]:
        """Why the sample does not pass. Empty if it does."""
        if self.contradiction is not None:
            return (str(self.contradiction),)
        if self.rows < self.rows_needed:
            return self._broken_terms() or (f"The audit needs {self.rows_needed:,} rows.",)
        return self._missed_marks()

    def to_dict(self) -> dict[str, Any]:
        """Return the verdict and the figures, as values that `json.dumps` accepts."""
        verdict = {"ok": self.ok, "verdict": self.verdict, "reasons": list(self.reasons)}
        return verdict | super().to_dict()

    def _missed_marks(self) -> tuple[str, ...]:
        missed = []
        if self.ece > self.pass_ece:
            measured, mark = contrasted(self.ece, self.pass_ece)
            missed.append(f"The ECE must measure at most {mark}, and is {measured}.")
        if self.resolution < self.pass_resolution:
            measured, mark = contrasted(self.resolution, self.pass_resolution, 4)
            missed.append(f"The resolution must measure at least {mark}, and is {measured}.")
        return tuple(missed)

    def _broken_terms(self) -> tuple[str, ...]:
        broken = []
        if self.ece_interval[0] > self.eps:
            broken.append(f"These rows show that the ECE is over {self.eps:g}.")
        if self.resolution_interval[1] < self.min_resolution:
            broken.append(
                "These rows show that the resolution in the bands is under"
                f" {self.min_resolution:g}."
            )
        return tuple(broken)

    def headline(self) -> str:
        """Return the verdict in one sentence."""
        rows = counted(self.rows)
        if self.verdict == "prior contradicted":
            return f"No verdict on the forecaster: the contract's prior is contradicted by {rows}."
        if self.verdict == "undecided":
            return f"Undecided: {rows} cannot show whether the contract is met."
        ece, resolution = (without_residue(figure, 1) for figure in (self.ece, self.resolution))
        figures = f"ECE {ece:.3g} and resolution {resolution:.3g} on {rows}"
        return f"{'Passed' if self.ok else 'Not passed'}: {figures}."

    def explanation(self) -> list[str]:
        """Return the sentences that support the headline."""
        lines = [*self.reasons]
        if self.contradiction is not None:
            return [
                *lines,
                "Chance does not explain that in independent rows. The terms rest on the prior, so"
                " make the contract again from one that fits these cases.",
            ]
        shown = "an ECE from {:.3g} to {:.3g}".format(*self.ece_interval)
        if self.min_resolution:
            shown += " and a resolution from {:.3g} to {:.3g}".format(*self.resolution_interval)
        lines += [
            f"The contract demands {terms_text(self.eps, self.min_resolution)}.",
            f"In its bands these rows show {shown}, with about {level_text(self.confidence)}"
            " confidence.",
            *self._cautions(),
        ]
        if self.tied_rows:
            lines.append(
                f"The contract takes the agent to {self.ties} on a forecast that equals its"
                f" threshold, as in {self.tied_rows:,} of the rows."
            )
        return lines

    def _cautions(self) -> list[str]:
        cautions = []
        if self.verdict == "failed" and not self._broken_terms():
            cautions.append(
                "The marks are stricter than the terms, and these rows do not show a term broken."
            )
        if self.verdict == "failed" and self.resolution < self.pass_resolution:
            cautions.append(
                "Low resolution looks the same whether the forecaster withholds information or"
                " the cases are harder to tell apart than the prior says."
            )
        return [*cautions, "This takes the rows as independent, and the prior as right."]

    def summary(self) -> Summary:
        """Return what it prints as."""
        return Summary([self.headline(), *self.explanation()])


def terms_text(eps: float, min_resolution: float) -> str:
    """Put a contract's terms into words."""
    floor = f" and resolution at least {min_resolution:g}" if min_resolution else ""
    return f"ECE at most {eps:g}{floor}"


def ece_interval(bands: FrequencyTable, z: float) -> tuple[float, float]:
    """Return `z` standard errors either side of the ECE in bands, by the normal approximation.

    Noise raises the measured ECE on average, so the lower end also takes off its mean.
    """
    q, rows, ece = bands.forecasts, bands.total, statistics.ece(bands)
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
    resolution, rate = statistics.resolution(bands), bands.base_rate
    margin, bias = z * math.sqrt(second_moment / bands.total), len(bands) * rate * (1 - rate)
    # Measuring the bands around the rows' own base rate lowers the figure a little, too.
    low, high = resolution - bias / bands.total - margin, resolution + margin
    high += variance / bands.total
    return min(max(low / variance, 0.0), 1.0), min(high / variance, 1.0)
