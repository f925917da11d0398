"""What an audit of three or more outcomes finds."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from persuade.auditing.findings import Audit, Measure
from persuade.auditing.multiclass import sentences
from persuade.auditing.promises import Promise, promise_of
from persuade.checks import Ints
from persuade.results import AsDict, StaysFrozen, plain
from persuade.stats.paired import Estimate
from persuade.stats.significance import is_significant
from persuade.text import Printable, Summary


@dataclass(frozen=True)
class ActionAudit(AsDict):
    """The rows on which the agent took one action. Payoffs are means over those rows.

    Attributes
    ----------
    share : float
        Their share of all the rows.
    expected_value, value : float
        What the forecasts led the agent to expect, and what it got.
    best_action : str
        The one action that would have done best on them, in hindsight.
    best_value : float
    """

    share: float
    expected_value: float
    value: float
    best_action: str
    best_value: float


@dataclass(frozen=True, eq=False)
class MulticlassAgentAudit(AsDict):
    """What forecasts of several outcomes did for one agent, per row and in its own payoffs.

    Attributes
    ----------
    value, expected_value : float
        What it got by taking the forecasts at face value, and what they led it to expect.
    uninformed_value : float
        What the best single action gave.
    comparisons : dict of str to Measure
        "agent_ece" and "agent_regret", each with its baseline.
    p_value : float
        That of the test of both, adjusted for the audit's other tests.
    recalibration_gain : Estimate or None
        What temperature scaling with a bias for each outcome adds to `value`, by five-fold
        cross-validation. The interval is approximate. None if the rows are worth under 50.
    actions : dict of str to ActionAudit
        Each action that it took.
    ties : str
        Which of tied actions it is taken to choose: the one that did "worse", or the first listed
        ("pass"), or the last ("act").
    tied_rows : int
    ece : float
    regret : float
    """

    value: float
    expected_value: float
    uninformed_value: float
    comparisons: Mapping[str, Measure]
    p_value: float
    recalibration_gain: Estimate | None
    actions: Mapping[str, ActionAudit]
    ties: str
    tied_rows: int

    @property
    def regret(self) -> float:
        """The swap regret: the gain from replacing each action by the best one in hindsight."""
        return self.comparisons["agent_regret"].observed

    @property
    def ece(self) -> float:
        """The ECE with one bin for each action. An error is half an L1 distance."""
        return self.comparisons["agent_ece"].observed

    def to_dict(self) -> dict[str, Any]:
        """Return the figures as values that `json.dumps` accepts."""
        return {"regret": self.regret, "ece": self.ece} | super().to_dict()


@dataclass(frozen=True, eq=False, repr=False)
class MulticlassAudit(Printable, StaysFrozen):
    """The outcome of `audit` for three or more outcomes. `persuade.plot.audit` draws it.

    Attributes
    ----------
    p_value : float
        The least of its tests' p-values, which are adjusted by Holm's method. So a calibrated
        forecaster is called miscalibrated with a chance of at most 1 - `confidence`.
    classes : dict of str to Audit
        The yes-or-no audit of each outcome against the rest, in the order of the columns.
    top_label : Audit
        That of each row's highest probability, as a forecast that its outcome occurs.
    agent : MulticlassAgentAudit or None
    log_loss : float
        In nats. It is infinite if there are `impossible_rows`.
    impossible_rows : ndarray
        The positions of the rows whose outcome was given a probability of 0.
    promised : Promise or None
        The bounds behind `promise`. With a promise for each group, only the `groups` have them.
    groups : dict of MulticlassAudit
        An audit for each group, worst first. Empty without `by`.
    group_count : int
        In a group's audit, how many groups its p-values and its promise allow for. Otherwise 0.
    looks_dependent : bool
        Whether the rows were taken as independent, and plainly are not.
    notes : tuple of str
    miscalibrated : bool
    too_small : bool
    rows : int
    accuracy : float
    brier : float
    flagged : tuple
    flagged_classes : tuple
    promise : str or None

    Examples
    --------
    >>> import persuade
    >>> results = ["home"] * 100 + ["draw"] * 90 + ["away"] * 10
    >>> found = persuade.audit(results, [[0.5, 0.3, 0.2]] * 200, names=["home", "draw", "away"])
    >>> found.miscalibrated, found.flagged_classes
    (True, ('draw', 'away'))
    """

    p_value: float
    classes: Mapping[str, Audit]
    top_label: Audit
    agent: MulticlassAgentAudit | None
    log_loss: float
    impossible_rows: Ints
    promised: Promise | None
    groups: Mapping[Any, MulticlassAudit]
    group_count: int
    looks_dependent: bool
    notes: tuple[str, ...]

    @property
    def rows(self) -> int:
        """The number of rows, without any whose weight is 0."""
        return self.top_label.rows

    @property
    def clusters(self) -> int | None:
        """How many clusters there are. None if the rows are taken as independent."""
        return self.top_label.clusters

    @property
    def weighted(self) -> bool:
        """Whether the rows have unequal weights."""
        return self.top_label.weighted

    @property
    def confidence(self) -> float:
        """How sure a finding must be."""
        return self.top_label.confidence

    @property
    def brier(self) -> float:
        """The Brier score, summed over the outcomes."""
        return sum(each.brier for each in self.classes.values())

    @property
    def accuracy(self) -> float:
        """How often the likeliest outcome occurred. Of equally likely ones, the first counts."""
        return self.top_label.performance.base_rate.value

    @property
    def miscalibrated(self) -> bool:
        """Whether the errors are too large for chance. False is no proof of calibration."""
        return is_significant(self.p_value, self.confidence)

    @property
    def too_small(self) -> bool:
        """Whether nothing was found, and the rows are too few to judge any one outcome."""
        return not self.miscalibrated and all(each.too_small for each in self.classes.values())

    @property
    def flagged_classes(self) -> tuple[str, ...]:
        """The outcomes whose forecasts are miscalibrated."""
        return tuple(name for name, each in self.classes.items() if each.miscalibrated)

    @property
    def flagged(self) -> tuple[Any, ...]:
        """The groups that are miscalibrated, worst first."""
        return tuple(name for name in self.groups if self.groups[name].miscalibrated)

    @property
    def promise(self) -> str | None:
        """Whether the promised ECE is "kept", "broken" or "undecided". None without `eps`.

        A promise for each group is kept only if every group's is.
        """
        promised = promise_of(self)
        return None if promised is None else promised.verdict

    def to_dict(self) -> dict[str, Any]:
        """Return the figures and the conclusion as values that `json.dumps` accepts.

        An infinite log loss is None.

        Returns
        -------
        dict

        Examples
        --------
        >>> import persuade
        >>> persuade.audit([0, 2], [[0.5, 0.25, 0.25], [0.5, 0.5, 0]]).to_dict()["impossible_rows"]
        [1]
        """
        verdict = "miscalibrated", "p_value", "confidence", "flagged_classes", "too_small"
        design = "rows", "clusters", "weighted", "looks_dependent", "group_count"
        figures = "brier", "accuracy", "impossible_rows", "promise", "promised", "agent"
        names = *verdict, *design, *figures, "classes", "top_label", "notes"
        return {name: plain(getattr(self, name)) for name in names} | {
            "log_loss": self.log_loss if math.isfinite(self.log_loss) else None,
            "flagged": list(map(str, self.flagged)),
            "groups": {str(name): plain(group) for name, group in self.groups.items()},
            "conclusion": self.conclusion(),
        }

    def conclusion(self) -> list[str]:
        """Return the findings in words, the verdict first."""
        return sentences.findings(self)

    def summary(self) -> Summary:
        """Return what it prints as."""
        return sentences.summary(self)
