"""The records of a problem: its prior, its utilities and its options."""

from __future__ import annotations

from typing import Annotated, Literal, Self

from pydantic import Field

from persuade import checks as check
from persuade.data.states import States
from persuade.errors import PersuadeError
from persuade.io.saved.records import Numbers, Record, Unbounded, require_masses, require_rising
from persuade.model.indirect import IndirectUtility
from persuade.model.population import Population
from persuade.model.prior import Prior
from persuade.model.problem import Problem, checked_problem
from persuade.model.utilities import Preferences, Utilities


class Ranges(Record):
    lows: Numbers
    highs: Numbers


class SavedPrior(Record):
    states: Numbers
    weights: Numbers
    ranges: Ranges | None
    score_edges: Numbers | None

    @classmethod
    def of(cls, prior: Prior) -> Self:
        states = prior.support
        return cls(
            states=prior.states,
            weights=prior.weights,
            ranges=None if states.exact else Ranges(lows=states.lows, highs=states.highs),
            score_edges=prior.score_edges,
        )

    def build(self) -> Prior:
        means, weights = check.probabilities("prior.states", self.states), self.weights
        require_rising("prior.states", means)
        check.same_length(**{"prior.states": means, "prior.weights": weights})
        require_masses("prior.weights", weights)
        check.require("prior.weights", weights, weights > 0, "positive")
        lows = highs = means
        if self.ranges is not None:
            lows = check.probabilities("prior.ranges.lows", self.ranges.lows)
            highs = check.probabilities("prior.ranges.highs", self.ranges.highs)
            check.same_length(**{"prior.states": means, "lows": lows, "highs": highs})
            inside = (lows <= means) & (means <= highs)
            inside[1:] &= highs[:-1] <= lows[1:]
            check.require("prior.states", means, inside, "inside ranges that do not overlap")
        if self.score_edges is not None:
            require_rising("prior.score_edges", self.score_edges)
            if len(self.score_edges) != len(means) - 1:
                raise PersuadeError("prior.score_edges must be one fewer than prior.states")
        return Prior.of_support(States(means, weights, lows, highs), self.score_edges)


class SavedPayoffs(Record):
    form: Literal["payoffs"]
    actions: list[str]
    agent: list[Numbers]
    principal: list[Numbers]

    def build(self) -> Utilities:
        return Utilities(self.agent, self.principal, self.actions)


class SavedThresholds(Record):
    form: Literal["thresholds"]
    actions: list[str]
    thresholds: Numbers
    principal: list[Numbers]

    def build(self) -> Utilities:
        return Utilities.from_thresholds(self.thresholds, self.principal, self.actions)


class SavedPopulation(Record):
    form: Literal["population"]
    members: list[Annotated[SavedPayoffs | SavedThresholds, Field(discriminator="form")]]
    shares: Numbers

    def build(self) -> Population:
        require_masses("utilities.shares", self.shares)
        population = Population([member.build() for member in self.members], self.shares)
        vars(population)["shares"] = self.shares  # normalising again could change a last digit
        return population


class SavedIndirect(Record):
    form: Literal["indirect"]
    predictions: Numbers
    principal: list[Numbers]

    def build(self) -> IndirectUtility:
        return IndirectUtility(self.principal, self.predictions)


SavedUtilities = SavedPayoffs | SavedThresholds | SavedPopulation | SavedIndirect


def _one_agent(utilities: Utilities) -> SavedPayoffs | SavedThresholds:
    actions, principal = list(utilities.actions), list(utilities.principal)
    if utilities.given_thresholds is None:
        agent = list(utilities.agent)
        return SavedPayoffs(form="payoffs", actions=actions, agent=agent, principal=principal)
    return SavedThresholds(
        form="thresholds",
        actions=actions,
        thresholds=utilities.given_thresholds,
        principal=principal,
    )


def _utilities(utilities: Preferences) -> SavedUtilities:
    if isinstance(utilities, Utilities):
        return _one_agent(utilities)
    if isinstance(utilities, Population):
        members = list(map(_one_agent, utilities.members))
        return SavedPopulation(form="population", members=members, shares=utilities.shares)
    assert isinstance(utilities, IndirectUtility)
    return SavedIndirect(
        form="indirect", predictions=utilities.predictions, principal=list(utilities.principal)
    )


class Cap(Record):
    action: str
    rate: float


class SavedProblem(Record):
    eps: float
    norm: Unbounded
    margin: float
    decimals: int | None
    predictions: Numbers | None
    min_agent_value: float | None
    max_action_rates: list[Cap]
    min_resolution: float
    utilities: Annotated[SavedUtilities, Field(discriminator="form")]
    prior: SavedPrior

    @classmethod
    def of(cls, problem: Problem) -> Self:
        return cls.copied(
            problem,
            max_action_rates=[Cap(action=a, rate=rate) for a, rate in problem.max_action_rates],
            utilities=_utilities(problem.utilities),
            prior=SavedPrior.of(problem.prior),
        )

    def build(self) -> Problem:
        rates = {cap.action: cap.rate for cap in self.max_action_rates}
        if len(rates) < len(self.max_action_rates):
            raise PersuadeError("max_action_rates names an action twice")
        problem = checked_problem(
            self.prior.build(),
            self.utilities.build(),
            self.eps,
            self.norm,
            margin=self.margin,
            decimals=self.decimals,
            predictions=self.predictions,
            min_agent_value=self.min_agent_value,
            max_action_rates=rates,
            min_resolution=self.min_resolution,
        )
        if self.min_agent_value is not None and isinstance(self.utilities, SavedIndirect):
            raise PersuadeError("min_agent_value needs an agent; an IndirectUtility has none")
        for action in rates:
            problem.utilities.action_shares(action)  # raises if there is no such action
        return problem
