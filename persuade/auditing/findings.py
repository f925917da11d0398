"""What an audit finds, and how it is put into words."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any

from persuade.checks import Floats
from persuade.metrics import Cutoff, Decomposition, RegretCurve
from persuade.text import Printable, Summary

_LABELS = {
    "brier": "Brier score",
    "miscalibration": "miscalibration",
    "ece": "ECE by distinct forecast",
    "binned_ece": "ECE in {bins} bins",
    "cutoff_error": "cutoff error",
    "range_score": "clearest range, in standard errors",
    "worst_regret": "regret at the worst threshold",
    "agent_ece": "ECE by the agent's action",
    "agent_regret": "the agent's regret",
}


@dataclass(frozen=True)
class Comparison:
    """One figure, beside what a calibrated forecaster would score with the same forecasts.

    Attributes
    ----------
    label : str
    observed : float
    typical, limit : float
        The calibrated forecaster's mean, and what it stays under with the audit's confidence.
    p_value : float
        The chance that it would score at least `observed`.
    """

    label: str
    observed: float
    typical: float
    limit: float
    p_value: float


@dataclass(frozen=True, eq=False)
class AgentAudit:
    """What the forecasts did for one agent, per row and in its own payoffs.

    Attributes
    ----------
    value, uninformed_value : float
        What it got by taking the forecasts at face value, and from the best single action.
    regret : float
        What the best cutoffs on the same forecasts, chosen in hindsight, would have added.
    ece : float
        The ECE with one bin for each action, in which no error that matters can cancel.
    thresholds : ndarray
    """

    value: float
    uninformed_value: float
    regret: float
    ece: float
    thresholds: Floats


@dataclass(frozen=True, eq=False)
class Curves:
    """An audit's curves on one `grid` of probabilities. Limits hold at each point separately.

    Attributes
    ----------
    grid : ndarray
    frequency, frequency_low, frequency_high : ndarray
        The isotonic fit of outcomes to forecasts, and where a calibrated forecaster's would lie.
    regret, regret_limit : ndarray
        Regret at each threshold, and what a calibrated forecaster's would stay under.
    share : ndarray
        The share of rows with a forecast at or below each point.
    """

    grid: Floats
    frequency: Floats
    frequency_low: Floats
    frequency_high: Floats
    regret: Floats
    regret_limit: Floats
    share: Floats


@dataclass(frozen=True, eq=False, repr=False)
class Audit(Printable):
    """The outcome of `audit`. It prints in plain words, and `persuade.plot.audit` draws it.

    Attributes
    ----------
    rows : int
    decomposition : Decomposition
        The Brier score and its CORP parts.
    cutoff : Cutoff
        The interval of forecasts with the largest error.
    regret : RegretCurve
        Regret at every threshold.
    ranges : tuple of Cutoff
        Intervals that over-predict or under-predict by more than chance, from low to high.
    agent : AgentAudit or None
    comparisons : dict of str to Comparison
        Each error figure with its baseline: "brier", "miscalibration", "ece", "binned_ece",
        "cutoff_error", "range_score", "worst_regret" and, with an agent, "agent_ece" and
        "agent_regret".
    p_value : float
        The chance that a calibrated forecaster would look as bad, over all the figures at once.
    confidence : float
    curves : Curves
    notes : tuple of str
        Cautions on reading the figures.
    """

    rows: int
    decomposition: Decomposition
    cutoff: Cutoff
    regret: RegretCurve
    ranges: tuple[Cutoff, ...]
    agent: AgentAudit | None
    comparisons: Mapping[str, Comparison]
    p_value: float
    confidence: float
    curves: Curves
    notes: tuple[str, ...]

    @property
    def brier(self) -> float:
        """The Brier score."""
        return self.decomposition.score

    @property
    def ece(self) -> float:
        """The ECE by distinct forecast."""
        return self.comparisons["ece"].observed

    @property
    def binned_ece(self) -> float:
        """The ECE in equally wide bins."""
        return self.comparisons["binned_ece"].observed

    @property
    def miscalibrated(self) -> bool:
        """Whether the errors are too large for chance. False is no proof of calibration."""
        return self._beyond_chance(self.p_value)

    def to_dict(self) -> dict[str, Any]:
        """Return the figures and the conclusion as values that `json.dumps` accepts.

        Returns
        -------
        dict

        Examples
        --------
        >>> import persuade
        >>> persuade.audit([0, 1], [0.25, 0.75]).to_dict()["brier"]
        0.0625
        """
        agent = None
        if self.agent is not None:
            agent = asdict(self.agent) | {"thresholds": self.agent.thresholds.tolist()}
        return {
            "rows": self.rows,
            "miscalibrated": self.miscalibrated,
            "p_value": self.p_value,
            "confidence": self.confidence,
            "brier": self.brier,
            "ece": self.ece,
            "binned_ece": self.binned_ece,
            "decomposition": asdict(self.decomposition),
            "cutoff": asdict(self.cutoff),
            "regret": {"worst": self.regret.worst, "worst_threshold": self.regret.worst_threshold},
            "ranges": [asdict(found) for found in self.ranges],
            "agent": agent,
            "comparisons": {name: asdict(figure) for name, figure in self.comparisons.items()},
            "conclusion": self._conclusion(),
            "notes": list(self.notes),
        }

    def _beyond_chance(self, p_value: float) -> bool:
        return beyond_chance(p_value, self.confidence)

    def _conclusion(self) -> list[str]:
        chance = f"on {self.rows:,} row{'s' * (self.rows > 1)} (p = {self.p_value:.2g})."
        cutoff = self.comparisons["cutoff_error"]
        if self.miscalibrated:
            lines = [f"The forecasts are miscalibrated, by more than chance explains {chance}"]
            lines += map(_range_text, self.ranges)
            if not self.ranges:
                clear = [
                    c.label for c in self.comparisons.values() if self._beyond_chance(c.p_value)
                ]
                lines.append(f"No one range stands out. It shows in: {', '.join(clear)}.")
            elif not self._beyond_chance(self.comparisons["binned_ece"].p_value):
                lines.append(f"The {self.comparisons['binned_ece'].label} does not show this.")
        else:
            lines = [f"The errors are no larger than a calibrated forecaster's {chance}"]
            if cutoff.limit:
                lines.append(f"A cutoff error under about {cutoff.limit:.2g} could go unseen.")
        parts = self.decomposition
        if parts.uncertainty:
            skill = 1 - parts.score / parts.uncertainty
            lines.append(
                f"The Brier score is {abs(skill):.1%} {'better' if skill >= 0 else 'worse'} than"
                " that of always forecasting the base rate."
            )
        if self.agent is not None:
            agent = self.agent
            lines.append(
                f"The agent gets {agent.value:.4g} a row, against {agent.uninformed_value:.4g} with"
                f" no forecast and {agent.value + agent.regret:.4g} after recalibration."
            )
        return lines

    def summary(self) -> Summary:
        """Return what it prints as."""
        header = "measure", "observed", "if calibrated", f"{100 * self.confidence:g}% limit", "p"
        rows = [
            (c.label, *(f"{x:.3g}" for x in (c.observed, c.typical, c.limit)), f"{c.p_value:.2g}")
            for c in self.comparisons.values()
        ]
        footer = [f"{self.decomposition}.", f"{self.regret}.", *self.notes]
        return Summary(self._conclusion(), header, rows, footer)


def label(name: str, bins: int) -> str:
    """Return what a table calls one of the figures."""
    return _LABELS[name].format(bins=bins)


def beyond_chance(p_value: float, confidence: float) -> bool:
    """Return whether `p_value` is at most 1 - `confidence`, whichever way that rounds."""
    return p_value <= (1 - confidence) * (1 + 1e-9)


def _range_text(found: Cutoff) -> str:
    low, high = f"{found.low:.3g}", f"{found.high:.3g}"
    where = f"of {low}" if low == high else f"from {low} to {high}"
    way = "over" if found.forecast > found.frequency else "under"
    return (
        f"Forecasts {where} ({100 * found.mass:.3g}% of rows) {way}-predict:"
        f" they average {found.forecast:.3g}, and their outcomes {found.frequency:.3g}."
    )
