"""A whole request: prior, utilities, budget and options, checked and reduced to cells."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from persuade import checks as check
from persuade.checks import Floats
from persuade.errors import InfeasibleError, PersuadeError
from persuade.model.cells import Cells, Decimals, Listed
from persuade.model.pickles import Unpickles
from persuade.model.prior import Prior, as_prior
from persuade.model.utilities import Preferences
from persuade.tolerances import MAX_DECIMALS, ece_allowance


@dataclass(frozen=True, eq=False)
class Rail:
    """A guard rail: E[payoffs[cell, outcome]] + curvature * Var(E[Y|q]) >= floor."""

    name: str
    payoffs: Floats
    floor: float
    curvature: float = 0.0


@dataclass(frozen=True, eq=False)
class Problem(Unpickles):
    """What was asked for. The fields are the arguments of `persuade.solve`, once checked."""

    prior: Prior
    utilities: Preferences
    eps: float
    norm: float = 1.0
    margin: float = 0.0
    decimals: int | None = None
    predictions: Floats | None = None
    min_agent_value: float | None = None
    max_action_rates: tuple[tuple[str, float], ...] = ()
    min_resolution: float = 0.0

    @cached_property
    def cells(self) -> Cells:
        """The ranges of predictions over which the payoffs are fixed."""
        cells = self.utilities.cells
        if not self.restricted:
            return cells.within_reach(ece_allowance(self.prior.mean, self.eps) / 2)
        self.utilities._require_no_twins()
        allowed: Decimals | Listed | None = None
        if self.decimals is not None:
            allowed = Decimals(self.decimals)
        if self.predictions is not None:
            allowed = Listed(self.predictions)
        cells = cells.restricted(self.margin, allowed)
        if not len(cells):
            raise InfeasibleError(
                "no eps would do: every allowed prediction is on, or within the margin of, "
                "one of the agent's thresholds"
            )
        return cells

    @property
    def restricted(self) -> bool:
        """Whether some predictions may not be published."""
        return self.margin > 0 or self.decimals is not None or self.predictions is not None

    @cached_property
    def rails(self) -> tuple[Rail, ...]:
        """The agent's floor, the caps on actions, then the floor on resolution."""
        cells, rails = self.cells, []
        if self.min_agent_value is not None:
            if cells.agent is None:
                raise PersuadeError("min_agent_value needs an agent; an IndirectUtility has none")
            rails.append(Rail("min_agent_value", cells.agent, self.min_agent_value))
        for action, rate in self.max_action_rates:
            usage = self.utilities.action_shares(action)[cells.origin]
            payoffs = -np.column_stack([usage, usage])
            rails.append(Rail(f"max_action_rates[{action!r}]", payoffs, -rate))
        if self.min_resolution > 0 and self.prior.support.variance > 0:
            curvature = 1 / self.prior.support.variance
            nothing = np.zeros((len(cells), 2))
            rails.append(Rail("min_resolution", nothing, self.min_resolution, curvature))
        return tuple(rails)


def checked_problem(
    prior: Any,
    utilities: Any,
    eps: Any,
    norm: Any = 1,
    *,
    margin: Any = 0.0,
    decimals: Any = None,
    predictions: Any = None,
    min_agent_value: Any = None,
    max_action_rates: Any = None,
    min_resolution: Any = 0.0,
) -> Problem:
    """Return the problem for a user's arguments, or raise an error that names the bad one."""
    if not isinstance(utilities, Preferences):
        raise PersuadeError(
            "utilities must be a Utilities, a Population or an IndirectUtility, "
            f"but is {utilities!r:.80}"
        )
    eps, norm = check.number("eps", eps, 0), check.norm(norm)
    margin = check.number("margin", margin, 0, 1)
    min_resolution = check.number("min_resolution", min_resolution, 0, 1)
    if decimals is not None:
        decimals = check.integer("decimals", decimals, 0, MAX_DECIMALS)
    if predictions is not None:
        predictions = _listed(check.probabilities("predictions", predictions), decimals)
    if min_agent_value is not None:
        min_agent_value = check.number("min_agent_value", min_agent_value)
    if not isinstance(max_action_rates, Mapping | None):
        raise PersuadeError(
            f"max_action_rates must be a dict from action to rate, but is {max_action_rates!r}"
        )
    rates = tuple(
        (str(action), check.number(f"max_action_rates[{action!r}]", rate, 0, 1))
        for action, rate in (max_action_rates or {}).items()
    )
    options = (margin, decimals, predictions, min_agent_value, rates, min_resolution)
    prior = as_prior(prior)
    if min_resolution and prior.support.source is not None:
        # The floor is a share of the states' variance, so the states must not change later.
        states = prior.support
        if len(states) < 2000:
            states = states.refined(np.arange(len(states)))
        prior = Prior.of_support(replace(states, source=None))
    return Problem(prior, utilities, eps, norm, *options)


def _listed(predictions: Floats, decimals: int | None) -> Floats:
    if decimals is not None:
        rounded = predictions.round(decimals)
        short = np.abs(rounded - predictions) <= 1e-15
        check.require("predictions", predictions, short, f"written with {decimals} decimals")
        predictions = rounded
    return check.frozen(np.unique(predictions))
