"""What an audit finds, and how it is put into words."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from persuade.auditing.wording import contrasted, rows_text, without_residue
from persuade.checks import Floats
from persuade.results import AsDict, plain
from persuade.stats.null import is_significant
from persuade.stats.results import Cutoff, Decomposition, RegretCurve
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

_TIE_WORDS = {
    "worse": "the action that turned out worse is counted",
    "act": "it is taken to act as on a higher forecast",
    "pass": "it is taken to pass as on a lower forecast",
}


@dataclass(frozen=True)
class Measure(AsDict):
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
class AgentAudit(AsDict):
    """What the forecasts did for one agent, per row and in its own payoffs.

    Attributes
    ----------
    value, uninformed_value : float
        What it got by taking the forecasts at face value, and from the best single action.
    regret : float
        What the best cutoffs on the same forecasts, chosen in hindsight, would have added. This is
        in sample, so it is a ceiling on what recalibration can be expected to add on new rows.
    ece : float
        The ECE with one bin for each action, in which no error that matters can cancel.
    thresholds : ndarray
    ties : str
        What it is taken to do on a forecast that equals a threshold: "worse", "act" or "pass".
    tied_rows : int
        How many such forecasts there are.
    value_by_ties : mapping of str to float
        What `value` is under each of the three rules.
    """

    value: float
    uninformed_value: float
    regret: float
    ece: float
    thresholds: Floats
    ties: str
    tied_rows: int
    value_by_ties: Mapping[str, float]

    def conclusion(self) -> list[str]:
        """Return what it got, in words."""
        figures = self.value, self.uninformed_value, self.value + self.regret
        scale = max(map(abs, figures))
        value, uninformed, ceiling = (f"{without_residue(x, scale):.4g}" for x in figures)
        return [
            f"On these rows the agent gets {value} a row, against {uninformed} from the best single"
            " action.",
            f"The best cutoffs in hindsight give {ceiling}. That is an in-sample ceiling: expect"
            " no more from recalibration on new rows.",
        ]

    def ties_note(self) -> str:
        """Return how the tied rows were counted, and what the rule changes."""
        acts, passes = contrasted(self.value_by_ties["act"], self.value_by_ties["pass"], 4)
        return (
            f"The forecast equals one of the agent's thresholds in {self.tied_rows:,} of the rows,"
            f" where {_TIE_WORDS[self.ties]}. The agent gets {acts} a row with ties set to 'act',"
            f" and {passes} with 'pass'."
        )


@dataclass(frozen=True, eq=False)
class AuditCurves(AsDict):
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
    comparisons : dict of str to Measure
        Each error figure with its baseline: "brier", "miscalibration", "ece", "binned_ece",
        "cutoff_error", "range_score", "worst_regret" and, with an agent, "agent_ece" and
        "agent_regret".
    p_value : float
        The chance that a calibrated forecaster would look as bad, over all the figures at once.
    confidence : float
    curves : AuditCurves
    notes : tuple of str
        Cautions on reading the figures.
    """

    rows: int
    decomposition: Decomposition
    cutoff: Cutoff
    regret: RegretCurve
    ranges: tuple[Cutoff, ...]
    agent: AgentAudit | None
    comparisons: Mapping[str, Measure]
    p_value: float
    confidence: float
    curves: AuditCurves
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
        return is_significant(self.p_value, self.confidence)

    def to_dict(self) -> dict[str, Any]:
        """Return the figures and the conclusion as values that `json.dumps` accepts.

        The curves are long, and have their own ``curves.to_dict()``.

        Returns
        -------
        dict

        Examples
        --------
        >>> import persuade
        >>> persuade.audit([0, 1], [0.25, 0.75]).to_dict()["brier"]
        0.0625
        """
        names = ("rows", "miscalibrated", "p_value", "confidence", "brier", "ece", "binned_ece")
        parts = ("decomposition", "cutoff", "regret", "ranges", "agent", "comparisons")
        figures = {name: plain(getattr(self, name)) for name in (*names, *parts)}
        return figures | {"conclusion": self.conclusion(), "notes": list(self.notes)}

    def conclusion(self) -> list[str]:
        """Return the findings in words, the verdict first."""
        evidence = f"on {rows_text(self.rows)} (p = {self.p_value:.2g})."
        if self.miscalibrated:
            lines = [f"The forecasts are miscalibrated, by more than chance explains {evidence}"]
            lines += self._where()
        else:
            lines = [f"The errors are no larger than a calibrated forecaster's could be {evidence}"]
            if unseen := self.comparisons["cutoff_error"].limit:
                lines.append(f"A cutoff error under about {unseen:.2g} could go unseen.")
        if self.decomposition.uncertainty:
            skill = 1 - self.brier / self.decomposition.uncertainty
            lines.append(
                f"The Brier score is {abs(skill):.1%} {'better' if skill >= 0 else 'worse'} than"
                " that of always forecasting these rows' base rate."
            )
        if self.agent is not None:
            lines += self.agent.conclusion()
        return [*lines, "The test takes the rows as independent."]

    def _where(self) -> list[str]:
        """Say where the miscalibration is, or failing that, which measures show it."""
        showing = {
            name: measure.label
            for name, measure in self.comparisons.items()
            if is_significant(measure.p_value, self.confidence)
        }
        if not self.ranges:
            return [f"No one range stands out. It shows in: {', '.join(showing.values())}."]
        lines = [_range_text(found) for found in self.ranges]
        if "binned_ece" not in showing:
            lines.append(f"The {self.comparisons['binned_ece'].label} does not show this.")
        return lines

    def summary(self) -> Summary:
        """Return what it prints as."""
        header = "measure", "observed", "if calibrated", f"{100 * self.confidence:g}% limit", "p"
        rows = []
        for measure in self.comparisons.values():
            figures = measure.observed, measure.typical, measure.limit
            cells = (f"{without_residue(figure, max(figures)):.3g}" for figure in figures)
            rows.append((measure.label, *cells, f"{measure.p_value:.2g}"))
        footer = [f"{self.decomposition}.", f"{self.regret}.", *self.notes]
        return Summary(self.conclusion(), header, rows, footer, text_columns=header[:1])


def label(name: str, bins: int) -> str:
    """Return what a table calls one of the figures."""
    return _LABELS[name].format(bins=bins)


def _range_text(found: Cutoff) -> str:
    low, high = contrasted(found.low, found.high)
    forecast, frequency = contrasted(found.forecast, found.frequency)
    where = f"of {low}" if low == high else f"from {low} to {high}"
    way = "over" if found.forecast > found.frequency else "under"
    return (
        f"Forecasts {where} ({100 * found.mass:.3g}% of rows) {way}-predict:"
        f" they average {forecast}, and their outcomes {frequency}."
    )
