"""The least that an agent can get from any predictor within a budget."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from typing import Any

import numpy as np

from persuade.auditing.agent import opposed
from persuade.design.methods import choose_method
from persuade.design.solve import solve_problem
from persuade.errors import InfeasibleError, PersuadeError
from persuade.model.cases import Cases
from persuade.model.cells import Decimals, Listed
from persuade.model.constraints import Constraint
from persuade.model.joint import baselines
from persuade.model.options import options_of
from persuade.model.problem import Problem, checked_problem
from persuade.model.solution import Solution
from persuade.model.utilities import Population, Utilities
from persuade.text import rounded_up
from persuade.tolerances import FLOAT32_MOVE, GAP, ROUNDING

# With a floor on resolution the dual price is curved, and an optimality gap of t needs about
# 1 / sqrt(t) signals. So the default gap is wider, unless the prior has only a few states.
_CURVED_GAP, _FEW_STATES = 1e-4, 200
# With a higher floor almost every state needs a signal of its own, which limits their number.
_MAX_RESOLUTION, _MAX_DISTINGUISHED = 0.99999, 2_000
# A difference of two values that is within this share of them is their rounding.
_VALUE_ROUNDING = 64 * ROUNDING
# Each allowed prediction that is on a threshold doubles the number of solves.
_MAX_TIES = 10


@dataclass(frozen=True, eq=False, repr=False)
class WorstCase(Solution):
    """A `Solution` whose principal gains what the agent loses, so `value` is ``-agent_value``.

    No predictor that meets the request gives the agent less than ``agent_value - gap``.

    Attributes
    ----------
    truthful_value : float
    uninformed_value : float
    worth : float
    loss : float
    loss_share : float
    """

    def __post_init__(self) -> None:
        # The certificate bounds the principal's value, which says nothing about the agent's
        # unless the two are opposite.
        problem = self.problem
        if not all(_is_opposed(member, problem.restricted) for member in _members(problem)):
            raise PersuadeError("in a worst case, the principal must gain what the agent loses")
        if extra := [name for name in problem.limits if name not in options_of("worst_case")]:
            raise PersuadeError(f"a worst case cannot have {extra[0]}")
        if self.guarantee is not None:
            raise PersuadeError("a worst case cannot have a guarantee")

    @property
    def truthful_value(self) -> float:
        """The agent's value when every true probability is published as it is."""
        return self._baselines[0]

    @property
    def uninformed_value(self) -> float:
        """The agent's value with no forecast, when it acts on the prior's mean."""
        return self._baselines[1]

    @property
    def worth(self) -> float:
        """What the truthful forecast is worth to the agent, over no forecast."""
        worth = self.truthful_value - self.uninformed_value
        return worth if worth > _VALUE_ROUNDING * abs(self.truthful_value) else 0.0

    @property
    def loss(self) -> float:
        """What the agent loses, against the truthful forecast."""
        loss = self.truthful_value + self.value
        return loss if loss > _VALUE_ROUNDING * abs(self.value) else 0.0

    @property
    def loss_share(self) -> float:
        """The loss as a share of `worth`. Above 1, the agent would do better with no forecast."""
        if self.worth:
            return self.loss / self.worth
        return math.inf if self.loss else 0.0

    @cached_property
    def _baselines(self) -> tuple[float, float]:
        truthful, uninformed = baselines(self.problem.prior, self.problem.utilities)
        return 0.0 - (truthful.value or 0.0), 0.0 - (uninformed.value or 0.0)

    def to_dict(self) -> dict[str, Any]:
        """Return the agent's baselines and loss beside a solution's figures, as plain data."""
        figures = ("truthful_value", "uninformed_value", "worth", "loss", "loss_share")
        own = {name: getattr(self, name) for name in figures}
        return own | super().to_dict() | {"min_resolution": self.problem.min_resolution}

    def doubt(self, gap: float) -> str:
        """Say what a wide `gap` leaves open."""
        return f"Not shown to be the very worst: the agent could get up to {rounded_up(gap)} less."

    def headline(self) -> str:
        """Say how far the agent's value can fall."""
        problem = self.problem
        terms = "within its budget" if problem.group_eps else f"at most {problem.eps:g}"
        terms = f"ECE {terms} (norm {problem.norm:g})"
        if problem.min_resolution:
            terms += f" and resolution at least {problem.min_resolution:g}"
        if len(problem.budgets) > 1:
            terms += " in each group"
        if problem.limits.keys() - {"min_resolution"}:
            terms += ", and the constraints below"
        return f"With {terms}, the agent's value can fall to {0.0 - self.value:.6g}."

    def sentences(self) -> list[str]:
        """Give the figures in words."""
        loss = f"It loses {self.loss:.4g}"
        if self.worth:
            loss += f", or {self.loss_share:.0%} of what the truthful forecast is worth to it."
        else:
            loss += ", and even the truthful forecast is worth nothing to it."
        gets = f"It gets {self.truthful_value:.6g} from the truth, and {self.uninformed_value:.6g}"
        gets += " with no forecast."
        return [self.headline(), gets, loss, *self.limit_sentences()]


def worst_case(
    prior: Any,
    agent: Any,
    eps: float | Mapping[Any, float],
    norm: float = 1,
    min_resolution: float = 0,
    *,
    tol: float | None = None,
    constraints: Sequence[Constraint | str] | None = None,
    decimals: int | None = None,
    predictions: Any = None,
    monotone: bool = False,
    blind: bool = False,
) -> WorstCase:
    """Find the predictor within a budget that is worst for the agent.

    A constant forecast is perfectly calibrated, so a budget alone never promises the agent more
    than it has with no forecast. A floor on resolution does.

    Parameters
    ----------
    prior : Prior, Cases, array_like, dict or SciPy distribution
        Stakes are ignored, since they do not enter the agent's payoff.
    agent : float, array_like, Utilities or Population
        A threshold above which the agent acts, or its payoffs by action and outcome. The
        principal's payoffs in a `Utilities` are ignored.
    eps, norm : float
        The budget on the ECE, as for `solve`.
    min_resolution : float, default 0
        The least variance of E[Y|q], as a share of the prior's variance, in each group. At most
        0.99999 for a continuous prior, or one of more than 2,000 states. With a floor, the agent
        never takes an action that is best only at a single point.
    tol : float, optional
        The gap to certify, as a share of the payoff scale. By default 1e-9, or 1e-4 with a
        floor on resolution and a prior of more than 200 states.
    constraints, decimals, predictions, monotone, blind
        What else the forecaster is held to, as for `solve`, except that it may publish a threshold.

    Returns
    -------
    WorstCase
        A `Solution` that also has `loss` and `loss_share`.

    Notes
    -----
    With a floor on resolution the worst predictor makes many predictions. Those at one threshold
    stay within 2e-7 of it, so their resolution needs about 13 digits, and is lost in a float32.

    An agent is indifferent on its threshold. If `decimals` or `predictions` allow one, the result
    is for the action there that turns out worst. The agent of its `problem` takes that action,
    since its threshold is moved by 2e-7 of itself. That shows in `agent_value`, but not in `value`.
    Up to 10 allowed predictions may be thresholds. With more outcomes, none may be a tie.

    Examples
    --------
    >>> worst_case([0.2, 0.8], agent=[[1, 0], [0, 1]], eps=0.05)
    With ECE at most 0.05 (norm 1), the agent's value can fall to 0.45.
    It gets 0.8 from the truth, and 0.5 with no forecast.
    It loses 0.35, or 117% of what the truthful forecast is worth to it.
    ...
    >>> round(worst_case([0.2, 0.8], [[1, 0], [0, 1]], 0, min_resolution=0.9).loss_share, 6)
    0.1
    """
    outcomes = 2
    if isinstance(prior, Cases):
        prior, outcomes = prior.without_stakes(), prior.outcome_count
    problem = checked_problem(
        prior,
        opposed(agent, outcomes),
        eps,
        norm,
        min_resolution=min_resolution,
        constraints=constraints,
        decimals=decimals,
        predictions=predictions,
        monotone=monotone,
        blind=blind,
    )
    default = GAP
    if problem.min_resolution:
        problem, default = _for_resolution(problem)
    found, errors = [], []
    for each in _with_ties_broken(problem):
        try:
            found.append(solve_problem(each, tol=default if tol is None else tol))
        except InfeasibleError as error:
            errors.append(error)
    if not found:
        if len(set(map(str, errors))) > 1:  # then none of them says what is attainable
            raise InfeasibleError("no predictor meets the request, however the agent breaks ties")
        raise errors[0]
    # The highest bound holds however the agent breaks its ties.
    return WorstCase(**vars(max(found, key=lambda each: each.upper_bound)))


def _members(problem: Problem) -> Sequence[Any]:
    return getattr(problem.utilities, "members", [problem.utilities])


def _is_opposed(member: Any, breaks_ties: bool) -> bool:
    """Return whether the principal gains what the agent loses, but for what breaks its ties."""
    if not isinstance(member, Utilities):
        return False
    agent = member.agent
    moved = FLOAT32_MOVE * np.ptp(agent) + _MAX_TIES * _VALUE_ROUNDING * np.abs(agent).max()
    return bool(np.abs(member.principal + agent).max() <= (2 * moved if breaks_ties else 0))


def _with_ties_broken(problem: Problem) -> Iterator[Problem]:
    """Yield the problem for each way that the agent can act on the thresholds that are allowed.

    It sees only the prediction, so it takes one action on all the cases that get a threshold.
    """
    listed, places = problem.predictions, problem.decimals
    if not problem.restricted or problem.prior.outcome_count > 2:
        if listed is not None and len(problem.cells) < len(listed):
            raise PersuadeError(
                "with more than two outcomes, none of a worst case's predictions may be a tie"
                " between the agent's actions. Leave out predictions, to bound every such rule"
            )
        yield problem
        return
    allowed, steps = Decimals(places or 0) if listed is None else Listed(listed), []
    for member in _members(problem):
        cells = member.cells
        slopes, first = np.unique(np.diff(cells.agent), return_index=True)
        thresholds, rounding = cells.lo[first[1:]], 4 * (cells.safe_lo - cells.lo)[first[1:]]
        points = allowed.around(thresholds - rounding)[1]
        moves = (FLOAT32_MOVE * thresholds + 2 * rounding) * (points <= thresholds + rounding)
        steps.append((member, slopes, points, moves))
    tied = np.unique(np.concatenate([points[moves > 0] for *_, points, moves in steps]))
    if len(tied) > _MAX_TIES:
        raise PersuadeError(
            f"too many allowed predictions are the agent's thresholds: {len(tied)}, and the limit"
            f" is {_MAX_TIES}. Leave out decimals and predictions, to bound every such rule"
        )
    for sides in product([-1, 1], repeat=len(tied)):
        members = []
        for member, slopes, points, moves in steps:
            # A threshold rises if every action above it costs a little more.
            rises = moves * np.append(sides, 0)[tied.searchsorted(points)]
            costs = np.append(0, np.diff(slopes) * rises).cumsum()
            payoffs = member.agent - np.interp(np.diff(member.agent), slopes, costs)
            moved = Utilities(payoffs, member.principal, member.actions, outcomes=member.outcomes)
            members.append(moved if moves.any() else member)
        shares = getattr(problem.utilities, "shares", None)
        agent = members[0] if shares is None else Population(members, shares)
        yield replace(problem, utilities=agent)


def _for_resolution(problem: Problem) -> tuple[Problem, float]:
    """Return a problem that has a floor on resolution as it can be solved, and its default gap."""
    choose_method(problem)  # raises unless each case is one number
    priors = [part.states for part in problem.by_group()]
    most = max(map(len, priors))
    if problem.min_resolution > _MAX_RESOLUTION and most > _MAX_DISTINGUISHED:
        raise PersuadeError(
            f"min_resolution must be at most {_MAX_RESOLUTION} for a continuous prior or one of "
            f"more than {_MAX_DISTINGUISHED:,} states, but is {problem.min_resolution!r}"
        )
    if (problem.cells.safe_lo > problem.cells.safe_hi).any():
        # An action that is best at a single point has room for only one signal. A population
        # leaves such actions out, and a neighbouring action does as much harm.
        assert isinstance(problem.utilities, Utilities)
        problem = replace(problem, utilities=Population([problem.utilities]))
    few = most <= _FEW_STATES and all(states.exact for states in priors)
    return problem, GAP if few else _CURVED_GAP
