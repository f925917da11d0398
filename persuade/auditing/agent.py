"""An agent who acts on one probability: its thresholds, whom it selects, and what it gets."""

from __future__ import annotations

import math
import numbers
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from persuade import checks as check
from persuade.checks import Bools, Floats, Ints, frozen, sums
from persuade.errors import PersuadeError
from persuade.model.utilities import Population, Preferences, Utilities, payoff_table
from persuade.results import AsDict, FrozenDict
from persuade.stats.estimates import UNDEFINED, Estimate, Estimator
from persuade.stats.sample import TIE_RULES, Edges, FrequencyTable, Sample
from persuade.text import contrasted, without_residue

_TIE_WORDS = {"worse": "the action that turned out worse", "act": "acting", "pass": "passing"}


def opposed(agent: Any, outcomes: int = 2) -> Any:
    """Return a Utilities or Population: the agent, facing a principal who gains what it loses."""
    if outcomes > 2 and (isinstance(agent, Population) or np.isscalar(agent)):
        raise PersuadeError(
            f"with {outcomes} outcomes the agent must be a Utilities, or payoffs by action and"
            " outcome. A threshold or a population acts on one probability: use that column alone"
        )
    if isinstance(agent, Population):
        return Population([opposed(member) for member in agent.members], agent.shares)
    if isinstance(agent, numbers.Real):
        threshold = check.number("agent's threshold", agent, 0, 1)
        agent = Utilities.from_thresholds([threshold], [0, 0], ["pass", "act"])
    if isinstance(agent, Utilities):
        losses, names = -agent.agent, agent.outcomes
        if (thresholds := agent.given_thresholds) is not None:
            return Utilities.from_thresholds(thresholds, losses, agent.actions, outcomes=names)
        return Utilities(agent.agent, losses, agent.actions, outcomes=names)
    if agent is None or isinstance(agent, Preferences):
        raise PersuadeError(
            "agent must be a threshold, a payoff matrix, a Utilities or a Population, "
            f"but is {'None' if agent is None else 'an IndirectUtility, which has no agent'}"
        )
    # The table goes in as it was given, so that its headings are read.
    return Utilities(agent, -payoff_table("agent", agent, outcomes=outcomes))


class ThresholdAgent:
    """An agent who takes forecasts at face value, as a sum of two-action agents.

    It starts from the payoffs `first`, and crossing threshold c adds ``slope * (outcome - c)``.
    """

    def __init__(self, first: Floats, thresholds: Floats, slopes: Floats) -> None:
        self.thresholds, self.slopes, self.edges = thresholds, slopes, Edges.of(thresholds)
        changes = slopes[:, None] * (np.array([0, 1]) - thresholds[:, None])
        #: By action and outcome, with the actions in order of the forecast.
        self.payoffs = np.vstack([first, changes]).cumsum(axis=0)

    @classmethod
    def of(cls, utilities: Utilities | Population) -> ThresholdAgent:
        """Return the steps between the agent's cells."""
        cells = utilities.cells.select(utilities.cells.lo < utilities.cells.hi)
        assert cells.agent is not None
        slopes = np.diff(cells.agent[:, 1] - cells.agent[:, 0])
        return cls(cells.agent[0], cells.lo[1:][slopes > 0], slopes[slopes > 0])

    @classmethod
    def at(cls, threshold: float) -> ThresholdAgent:
        """Return the agent who gets the outcome less `threshold` by acting, and otherwise 0."""
        return cls(np.zeros(2), np.array([threshold]), np.ones(1))

    def actions(self, forecasts: Floats, ties: str) -> Ints:
        """Return the action that each forecast leads to. On a threshold it may "act" or "pass"."""
        return self.edges.just_above(ties == "pass").bins(forecasts)


@dataclass(frozen=True, eq=False)
class AgentAudit(AsDict):
    """What the forecasts did for one agent, per row and in its own payoffs.

    Attributes
    ----------
    value, uninformed_value : float
        What it got by taking the forecasts at face value, and from the best single action.
    regret : float
        What the best cutoffs on the same forecasts, chosen in hindsight, would have added. No
        recalibration that keeps the order of the forecasts adds more on these rows.
    swap_regret : float
        What replacing each action by the best one in hindsight would have added. It passes `regret`
        only where the forecasts are in the wrong order.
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
    swap_regret: float
    ece: float
    thresholds: Floats
    ties: str
    tied_rows: int
    value_by_ties: Mapping[str, float]

    @classmethod
    def of(
        cls, agent: ThresholdAgent, table: FrequencyTable, ties: str, regret: float, ece: float
    ) -> AgentAudit:
        """Count what the agent got from a table, beside the two errors that were tested."""
        unaided = agent.payoffs @ [1 - table.base_rate, table.base_rate]
        gains = {rule: agent.slopes @ table.gains(agent.edges, rule) for rule in TIE_RULES}
        values = FrozenDict({rule: float(unaided[0] + gain) for rule, gain in gains.items()})
        cells = table.binned(agent.edges.just_above(ties == "pass"))
        best = float((agent.payoffs @ cells.by_outcome.T / table.total).max(axis=0).sum())
        figures = values[ties], float(unaided.max()), regret, max(best - values[ties], 0.0), ece
        return cls(*figures, frozen(agent.thresholds), ties, table.count_on(agent.edges), values)

    def conclusion(self) -> list[str]:
        """Return what it got, in words."""
        hindsight = self.value + self.regret, self.value + self.swap_regret
        figures = self.value, self.uninformed_value, *hindsight
        value, uninformed, by_cutoffs, by_swaps = payoff_texts(*figures)
        lines = [
            f"On these rows the agent gets {value} a row, against {uninformed} from the best single"
            " action.",
            f"The best cutoffs in hindsight give {by_cutoffs}. That is in sample, and the most from"
            " any recalibration that keeps the forecasts in order.",
        ]
        if self.swap_regret > self.regret and by_swaps != by_cutoffs:
            lines.append(f"Swapping its actions, which changes that order, gives {by_swaps}.")
        return lines

    def ties_note(self) -> str:
        """Return how the tied rows were counted, and what the rule changes."""
        acts, passes = contrasted(self.value_by_ties["act"], self.value_by_ties["pass"], 4)
        return (
            f"The forecast equals one of the agent's thresholds in {self.tied_rows:,} of the rows,"
            f" where {_TIE_WORDS[self.ties]} is counted. The agent gets {acts} a row with ties set"
            f" to 'act', and {passes} with 'pass'."
        )


def payoff_texts(*payoffs: float) -> list[str]:
    """Show four digits of each, and 0 for what is only rounding error beside the others."""
    return [f"{without_residue(each, max(map(abs, payoffs))):.4g}" for each in payoffs]


@dataclass(frozen=True)
class Rates(AsDict):
    """What a threshold does, if selecting a case is taken to predict outcome 1.

    Each rate has its own interval, and is NaN if no row has the outcome that it is a share of.

    Attributes
    ----------
    threshold : float
    rule : str
        Which cases are selected, such as "a score of at least 5".
    selection : Estimate
        The share of all the cases that are selected.
    false_positive : Estimate
        The share of those with outcome 0 that are selected.
    false_negative : Estimate
        The share of those with outcome 1 that are not.

    Examples
    --------
    >>> import persuade
    >>> rates = persuade.audit([0, 0, 1, 1], [0.2, 0.6, 0.6, 0.8], agent=0.5).rates[0.5]
    >>> rates.selection.value, rates.false_positive.value, rates.false_negative.value
    (0.75, 0.5, 0.0)
    """

    threshold: float
    rule: str
    selection: Estimate
    false_positive: Estimate
    false_negative: Estimate

    @classmethod
    def of(
        cls, sample: Sample, selected: Bools, threshold: float, rule: str, confidence: float
    ) -> Rates:
        """Count the rows of a sample that are `selected`."""
        if sample.is_plain:  # then only the totals matter
            events, trials = (sums(1 * selected, x, 2) for x in (sample.outcomes, sample.counts))
            sample, selected = Sample(events, np.zeros(2), trials=trials), np.array([False, True])

        def share(cases: Floats, counted: Bools) -> Estimate:
            among, used = replace(sample, outcomes=cases * counted, trials=cases), cases > 0
            return Estimator(among.part(used), confidence).proportion() if used.any() else UNDEFINED

        zeros, ones = sample.counts - sample.outcomes, sample.outcomes
        errors = share(zeros, selected), share(ones, ~selected)
        return cls(threshold, rule, share(sample.counts, selected), *errors)

    def texts(self, *, intervals: bool = False) -> list[str]:
        """Return the three rates as percentages."""
        texts = []
        for rate in self.selection, self.false_positive, self.false_negative:
            texts.append("undefined" if math.isnan(rate.value) else f"{rate.value:.1%}")
            if intervals and not math.isnan(rate.low):
                texts[-1] += f" ({100 * rate.low:.1f} to {100 * rate.high:.1f})"
        return texts
