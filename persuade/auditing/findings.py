"""What an audit finds."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from persuade.auditing import conclusions
from persuade.auditing.promises import Promise, promise_of
from persuade.auditing.wording import contrasted
from persuade.checks import Floats
from persuade.results import AsDict, StaysFrozen, plain
from persuade.stats.estimates import Performance
from persuade.stats.results import Cutoff, Decomposition, RegretCurve
from persuade.stats.significance import is_significant
from persuade.text import Printable, Summary, without_residue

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
class Audit(Printable, StaysFrozen):
    """The outcome of `audit`. It prints in plain words, and `persuade.plot.audit` draws it.

    Attributes
    ----------
    rows : int
        The cases that count: every trial, but no row with a weight of 0.
    clusters : int or None
        How many there are. None if the rows are taken as independent.
    weighted : bool
    effective_size : float
        How many clusters, or else cases, of equal weight the rows are worth.
    performance : Performance
        Events, observed over expected, intercept, slope, AUC and losses, with intervals.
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
        "cutoff_error", "worst_regret", "slope_score", "intercept_score", "range_score" and, with an
        agent, "agent_ece" and "agent_regret".
    p_value : float
        The chance that a calibrated forecaster would look as bad, over all the figures at once.
        A group's is adjusted for the number of groups.
    confidence : float
    curves : AuditCurves
    notes : tuple of str
        Cautions on reading the figures.
    promised : Promise or None
        The bounds behind `promise`. With a promise for each group, only the `groups` have them.
    groups : dict of Audit
        An audit for each group, worst first. Empty without `by`.
    group_count : int
        In a group's audit, how many groups its p-value and its promise allow for. Otherwise 0.
    too_small : bool
        Whether nothing was found in rows too few to show even a large error: an effective size
        under 30 cases or 10 clusters, or under 5 expected of either outcome.
    ranks : bool
        Whether the forecasts are a recalibration of scores, fitted to the rows of all the groups.
    looks_dependent : bool
        Whether the rows were taken as independent, and plainly are not. A note says why.
    miscalibrated : bool
    ece : float
    binned_ece : float
    brier : float
    flagged : tuple
    promise : str or None

    Notes
    -----
    With q a forecast and Y its outcome, the keys of `comparisons` mean:

    - "brier": the mean of ``(q - Y) ** 2``.
    - "miscalibration": what isotonic recalibration would take off the Brier score.
    - "ece": the ECE by distinct forecast. It is mostly noise if forecasts rarely repeat.
    - "binned_ece": the ECE in bins. Errors can cancel inside a bin.
    - "cutoff_error": the largest size of ``E[(Y - q) 1(q in I)]`` over intervals I.
    - "worst_regret": the most that a better cutoff would gain, over all thresholds.
    - "slope_score" and "intercept_score": the score tests of a slope of 1 and an intercept of 0.
    - "range_score": the largest error of an interval, over the root of 1 plus its variance in rows.
    - "agent_ece" and "agent_regret": the `ece` and the `regret` of `agent`.
    """

    rows: int
    clusters: int | None
    weighted: bool
    effective_size: float
    performance: Performance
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
    promised: Promise | None
    groups: Mapping[Any, Audit]
    group_count: int
    too_small: bool
    ranks: bool
    looks_dependent: bool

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
        """The ECE in bins."""
        return self.comparisons["binned_ece"].observed

    @property
    def miscalibrated(self) -> bool:
        """Whether the errors are too large for chance. False is no proof of calibration."""
        return is_significant(self.p_value, self.confidence)

    @property
    def flagged(self) -> tuple[Any, ...]:
        """The groups that are miscalibrated, worst first."""
        return tuple(name for name, group in self.groups.items() if group.miscalibrated)

    @property
    def promise(self) -> str | None:
        """Whether the promised ECE is "kept", "broken" or "undecided". None without `eps`.

        A promise for each group is kept only if every group's is.
        """
        promised = promise_of(self)
        return None if promised is None else promised.verdict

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
        design = ("clusters", "weighted", "effective_size", "ranks", "looks_dependent")
        more = ("too_small", "group_count", "performance", "promise", "promised")
        figures = {name: plain(getattr(self, name)) for name in (*names, *parts, *design, *more)}
        return figures | {
            "flagged": [str(name) for name in self.flagged],
            "groups": {str(name): group.to_dict() for name, group in self.groups.items()},
            "conclusion": self.conclusion(),
            "notes": list(self.notes),
        }

    def conclusion(self) -> list[str]:
        """Return the findings in words, the verdict first."""
        return conclusions.findings(self)

    def summary(self) -> Summary:
        """Return what it prints as."""
        return conclusions.summary(self)
