"""What each forecaster is worth to one agent, in the agent's own units."""

from __future__ import annotations

import numbers
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from persuade.auditing.agent import ThresholdSteps, opposed
from persuade.auditing.comparing.results import AgentComparison
from persuade.auditing.comparing.rows import CommonRows
from persuade.checks import Floats, Ints, frozen
from persuade.errors import PersuadeError
from persuade.model.cells import expected
from persuade.model.population import Population
from persuade.model.utilities import Utilities
from persuade.results import FrozenDict
from persuade.stats.paired import Estimate
from persuade.stats.table import Edges


@dataclass(frozen=True, eq=False)
class ThresholdAgent:
    """An agent who takes forecasts at face value. Its actions are in order of the forecast.

    `payoffs` is by action and outcome. `utilities` is None for an agent given as a threshold.
    """

    thresholds: Edges
    payoffs: Floats
    utilities: Utilities | Population | None

    @classmethod
    def of(cls, agent: Any) -> ThresholdAgent:
        """Check a caller's agent."""
        utilities = opposed(agent)
        steps = ThresholdSteps.of(utilities)
        if not len(steps.thresholds):
            raise PersuadeError(
                "the agent takes the same action whatever the forecast, so every forecaster is"
                " worth the same to it. It needs a threshold above 0 and below 1"
            )
        changes = steps.stakes[:, None] * (np.array([0, 1]) - steps.thresholds[:, None])
        payoffs = np.vstack([steps.first, changes]).cumsum(axis=0)
        named = None if isinstance(agent, numbers.Real) else utilities
        return cls(Edges.of(steps.thresholds), payoffs, named)

    @classmethod
    def at_threshold(cls, threshold: float) -> ThresholdAgent:
        """Return the two-action agent of a threshold that was taken from the forecasts."""
        payoffs = np.array([[0, 0], [-threshold, 1 - threshold]])
        return cls(Edges.of(np.array([threshold])), payoffs, None)

    def actions(self, forecasts: Floats, ties: str) -> Ints:
        """Return the action that each forecast leads to."""
        if ties == "act":
            return self.thresholds.low.searchsorted(forecasts, "right")
        return self.thresholds.high.searchsorted(forecasts, "left")

    def difference(
        self, rows: CommonRows, one: Ints, other: Ints | int, confidence: float
    ) -> Estimate:
        """Return the mean payoff of `one` action for each row, less that of the `other`."""
        units = rows.units
        if_0, if_1 = (column[one] - column[other] for column in self.payoffs.T)
        mean, variance = units.mean_and_variance(np.where(rows.outcomes, if_1, if_0))
        # A row's difference has this variance if its chance of outcome 1 leaves the agent
        # indifferent. It is a floor, as the few rows in dispute may all have had one outcome.
        if_independent = units.shares**2 @ np.abs(if_0 * if_1)
        if_identical = np.abs(units.totals(if_0) * units.totals(if_1)).sum()
        floor = rows.by_correlation(if_independent, if_identical)
        one_case = np.ptp(self.payoffs, axis=0).max() ** 2 * rows.one_case_variance
        return units.around(mean, max(variance, floor) + one_case, confidence)

    def value(self, rows: CommonRows, actions: Ints | int, confidence: float) -> Estimate:
        """Return the mean payoff of an action for each row, or of one action for all."""
        payoffs = self.payoffs[actions, rows.outcomes.astype(np.intp)]
        mean, variance = rows.units.mean_and_variance(payoffs)
        possible = self.payoffs[actions] if isinstance(actions, int) else self.payoffs
        one_case = np.ptp(possible) ** 2 * rows.one_case_variance
        return rows.units.around(mean, variance + one_case, confidence)

    def baselines(self, base_rate: float) -> dict[str, int]:
        """Return actions that need no forecast, by name: the first, the last and the best."""
        if self.utilities is None:
            return {"never act": 0, "always act": 1}
        cells, ends = self.utilities.cells, np.r_[0, self.thresholds.values, 1]
        best, named = int(expected(self.payoffs, base_rate).argmax()), {}
        for action in sorted({0, best, len(self.payoffs) - 1}):
            cell = cells.hi.searchsorted(ends[action : action + 2].mean())
            name = self.utilities.action_in(int(cell))
            named[f"always {'take action ' * name.isdigit()}{name}"] = action
        return named


def agent_comparison(
    agent: ThresholdAgent, rows: CommonRows, ties: str, confidence: float
) -> tuple[AgentComparison, dict[str, Ints]]:
    """Return each forecaster's value beside the baselines, and the actions that it leads to."""
    samples = dict(zip(rows.names, rows.samples, strict=True))
    taken, otherwise = (
        {name: agent.actions(sample.forecasts, rule) for name, sample in samples.items()}
        for rule in (ties, "pass" if ties == "act" else "act")
    )
    fixed = agent.baselines(rows.base_rate)

    def values(actions: Mapping[str, Ints | int]) -> FrozenDict[str, Estimate]:
        return FrozenDict({n: agent.value(rows, each, confidence) for n, each in actions.items()})

    def over_baselines(actions: Ints) -> FrozenDict[str, Estimate]:
        return FrozenDict(
            {n: agent.difference(rows, actions, each, confidence) for n, each in fixed.items()}
        )

    result = AgentComparison(
        values=values(taken),
        baselines=values(fixed),
        over_baselines=FrozenDict({name: over_baselines(each) for name, each in taken.items()}),
        thresholds=frozen(agent.thresholds.values),
        has_payoffs=agent.utilities is not None,
        ties=ties,
        tied_rows=FrozenDict({n: int((taken[n] != otherwise[n]).sum()) for n in samples}),
        values_with_other_ties=FrozenDict({n: v.value for n, v in values(otherwise).items()}),
    )
    return result, taken
