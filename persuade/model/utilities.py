"""What the agent and the principal want."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np

from persuade import checks as check
from persuade.checks import Floats, Ints
from persuade.data.labels import column_names, require_same_order
from persuade.errors import PersuadeError
from persuade.model.cells import Cells, distinct_actions, envelope, safe_ends
from persuade.results import StaysFrozen, set_fields
from persuade.rounding import SLACK
from persuade.text import Printable, Summary, counted, rounded_up
from persuade.tolerances import INTERPOLATION, MAX_ACTIONS, MAX_OUTCOMES

Names = Iterable[Any] | None
_LARGEST_PAYOFF = 1e100
#: A label names only this many of the commonest actions.
_NAMED_ACTIONS = 3
#: Between nearer knots, the rounding of a prediction would change its payoff visibly.
_LEAST_STEP = 1e-13
_SHOWN = np.arange(11) / 10
#: The first knots are 0.005 apart, so that round decimals are among them.
_FIRST_PIECES = 200
#: Where each piece is compared with the function, as shares of its width. Two are irrational, or
#: a staircase with a step at every knot and midpoint would pass for a line.
_PROBES = np.array([0.5, 5**0.5 / 4 - 0.25, 5**0.5 / 4 + 0.25])
#: A piece that still misses the function at this width holds a jump. A square root needs 4e-12.
_LEAST_WIDTH = 1e-12
_USE_A_GRID = "give `predictions`, a grid of the values that may be published"


class Preferences(Printable, StaysFrozen):
    """Anything that reduces to cells: one agent, a population, or an indirect utility."""

    #: The outcomes' names, which are their positions unless an agent was given others.
    outcomes: tuple[str, ...] = ("0", "1")

    @property
    def cells(self) -> Cells:
        """The ranges of predictions over which the payoffs are fixed."""
        raise NotImplementedError

    def action_in(self, cell: int) -> str:
        """Say what is done in one of the cells. Without an agent, nothing is."""
        return ""

    def action_shares(self, action: Any) -> Floats:
        """Return the share of agents that take `action` in each cell."""
        raise PersuadeError("an IndirectUtility has no actions to cap")

    def interpolation(self) -> dict[str, float]:
        """Return how far a function is from the lines that replace it, or nothing if none do."""
        return {}

    def cautions(self) -> list[str]:
        """Say how far the utility that is solved for is from the user's, if it differs."""
        return []

    def _require_no_twins(self) -> None:
        """Raise if the principal cares about a tie that no prediction can break."""


@dataclass(frozen=True, eq=False, init=False, repr=False)
class Utilities(Preferences):
    """The payoffs of one agent and of the principal.

    Parameters
    ----------
    agent : array_like, shape (actions, outcomes)
        The agent's payoff for each action, under outcome 0, outcome 1 and any others. Actions may
        come in any order, and may be dominated or duplicated. More than two outcomes need `Cases`.
    principal : array_like, shape (actions,) or (actions, outcomes)
        The principal's payoff for each action, or for each action and outcome.
    actions, outcomes : sequence of str, optional
        Distinct names. By default, their positions: "0", "1" and so on.

    Attributes
    ----------
    agent, principal : ndarray, shape (actions, outcomes)
    actions, outcomes : tuple of str

    Examples
    --------
    >>> Utilities([[1, 0], [0, 1]], principal=[0, 1], actions=["acquit", "convict"])
    An agent with 2 actions.
    <BLANKLINE>
     action   best for  agent  principal
     acquit   0 to 0.5   1, 0          0
    convict   0.5 to 1   0, 1          1
    """

    agent: Floats
    principal: Floats
    actions: tuple[str, ...]
    #: The thresholds as the user gave them, which the agent's payoffs give only to rounding.
    given_thresholds: Floats | None = None
    outcomes: tuple[str, ...] = ("0", "1")

    def __init__(
        self, agent: Any, principal: Any, actions: Names = None, *, outcomes: Names = None
    ) -> None:
        check.same_order(agent=agent, principal=principal, actions=actions)
        tables = {"agent": agent, "principal": principal}
        headings = {name: column_names(x) for name, x in tables.items() if check.table_headings(x)}
        agent = payoff_table("agent", agent, outcomes=None)
        count, width = agent.shape
        principal = payoff_table("principal", principal, per_action=True, outcomes=width)
        if len(principal) != count:
            each = f"each of the {count} actions, but has {len(principal)}"
            raise PersuadeError(f"principal must have a payoff for {each}")
        if outcomes is None and width > 2:  # only then do headings name the outcomes
            outcomes = headings.get("agent")
            require_same_order("agent", outcomes, None)  # such as 2, 1, 0, which are positions too
        actions = distinct_names("actions", actions, count)
        outcomes = distinct_names("outcomes", outcomes, width)
        for name, table in tables.items():
            rows = check.index_of(table)
            if rows is not None and set(rows) == set(actions) and tuple(rows) != actions:
                raise PersuadeError(f"the rows of {name} must be in the order {list(actions)}")
        for name, found in headings.items():
            require_same_order(name, found, outcomes)
        set_fields(self, agent=agent, principal=principal, actions=actions, outcomes=outcomes)

    @classmethod
    def from_thresholds(
        cls, thresholds: Any, principal: Any, actions: Names = None, *, outcomes: Names = None
    ) -> Utilities:
        """Describe the agent by the probabilities at which it moves to its next action.

        The agent's first action pays 0. Passing threshold c adds 1 - c under outcome 1 and
        takes away c under outcome 0, which sets the unit of the agent's value.

        Parameters
        ----------
        thresholds : array_like
            Increasing probabilities, one fewer than the actions. They are kept exactly.
        principal, actions, outcomes
            As for `Utilities`. The thresholds are probabilities of the second outcome.

        Returns
        -------
        Utilities

        Examples
        --------
        >>> Utilities.from_thresholds([0.25], principal=[0, 1]).agent
        array([[ 0.  ,  0.  ],
               [-0.25,  0.75]])
        """
        cuts = check.floats("thresholds", thresholds)
        cuts = check.frozen(check.column("thresholds", cuts) if cuts.size else [])
        ends = [0.0, *cuts.tolist(), 1.0]
        if not all(low <= high for low, high in pairwise(ends)):
            check.probabilities("thresholds", cuts)
            highest = np.maximum.accumulate(cuts)
            check.require("thresholds", cuts, cuts == highest, "in increasing order")
        agent = [(0.0, 0.0)]
        for cut in ends[1:-1]:
            agent.append((agent[-1][0] - cut, agent[-1][1] + (1 - cut)))
        utilities = cls(np.array(agent), principal, actions, outcomes=outcomes)
        set_fields(utilities, given_thresholds=cuts)
        return utilities

    @cached_property
    def _ranges(self) -> tuple[Ints, Floats, Floats, Floats]:
        """The action of each cell, the cell's ends, and the agent's payoffs as they were meant."""
        if (count := len(self.outcomes)) > 2:
            raise PersuadeError(
                f"the utilities have {count} outcomes, and this takes two. More need Cases with a"
                f" row of {count} probabilities each"
            )
        if self.given_thresholds is not None:
            ends = np.array([0.0, *self.given_thresholds.tolist(), 1.0])
            return np.arange(len(self.agent)), ends[:-1], ends[1:], self.agent
        distinct, agent = distinct_actions(self.agent, self.principal)
        best, lo, hi = envelope(agent)
        return distinct[best], lo, hi, agent[best]

    @cached_property
    def cells(self) -> Cells:
        """The ranges of predictions over which the payoffs are fixed."""
        actions, lo, hi, meant = self._ranges
        payoffs = self.principal.take(actions, axis=0), self.agent.take(actions, axis=0)
        return Cells(lo, hi, *safe_ends(meant, lo, hi), *payoffs, np.arange(len(actions)))

    @property
    def cell_actions(self) -> Ints:
        """The action of each cell. With more than two outcomes, each has one that may be empty."""
        return self._ranges[0] if len(self.outcomes) == 2 else np.arange(len(self.actions))

    def action_in(self, cell: int) -> str:
        """Say what is done in one of the cells."""
        return self.actions[int(self.cell_actions[cell])]

    def action_shares(self, action: Any) -> Floats:
        """Return the share of agents that take `action` in each cell."""
        position = self.actions.index(check.choice("an action", str(action), self.actions))
        return np.asarray(self.cell_actions == position, dtype=np.float64)

    def _require_no_twins(self) -> None:
        if len(self.outcomes) > 2:
            actions, agent = distinct_actions(self.agent, self.principal)
            twins = np.argwhere(np.triu((agent[:, None] == agent).all(axis=2), 1))
        else:
            actions, cells = self.cell_actions, self.cells
            alike = (np.diff(cells.lo) == 0) & (np.diff(cells.hi) == 0)
            twins = np.argwhere(alike & (cells.safe_lo <= cells.safe_hi)[1:]) + np.arange(2)
        for first, second in actions[twins]:
            raise PersuadeError(
                f"the agent is indifferent between actions {self.actions[first]!r} and "
                f"{self.actions[second]!r} at every prediction, and the principal is not; "
                "leave out the one that the agent would not take"
            )

    def summary(self) -> Summary:
        """Return what it prints as."""
        title, table = f"An agent with {counted(len(self.actions), 'action')}", {}
        if len(self.outcomes) > 2:
            title += f", and the outcomes {', '.join(self.outcomes)}"
        else:
            best = {a: f"{lo:.4g} to {hi:.4g}" for a, lo, hi, _ in zip(*self._ranges, strict=True)}
            table["best for"] = [best.get(a, "never") for a in range(len(self.actions))]
        for party in ("agent", "principal"):
            table[party] = list(map(payoff_text, getattr(self, party)))
        rows = list(zip(self.actions, *table.values(), strict=True))
        return Summary([f"{title}."], ("action", *table), rows)


def payoff_table(
    name: str, values: Any, *, per_action: bool = False, outcomes: int | None = 2
) -> Floats:
    """Return payoffs by action and outcome. With `per_action`, one column may stand for all.

    If `outcomes` is None, there may be any number from two.
    """
    table = check.floats(name, values)
    if outcomes is None:
        outcomes = max(table.shape[1], 2) if table.ndim == 2 else 2
        check.at_most("outcomes", outcomes, MAX_OUTCOMES)
    single = per_action and (table.ndim == 1 or table.shape[1:] == (1,))
    if not (single or table.shape[1:] == (outcomes,)) or not len(table):
        shapes = f"(actions,) or (actions, {outcomes})" if per_action else f"(actions, {outcomes})"
        raise PersuadeError(f"{name} must have shape {shapes}, but has shape {table.shape}")
    check.at_most("actions", len(table), MAX_ACTIONS)
    check.require(name, table, np.abs(table) <= _LARGEST_PAYOFF, "finite, and within 1e100 of 0")
    return check.frozen(table.reshape(-1, 1).repeat(outcomes, axis=1) if single else table)


def payoff_text(payoffs: Floats) -> str:
    """Show the payoff under each outcome, once if they are all equal."""
    shown = payoffs if np.ptp(payoffs) else payoffs[:1]
    return ", ".join(f"{payoff + 0:.6g}" for payoff in shown)


def distinct_names(what: str, given: Names, count: int) -> tuple[str, ...]:
    """Return `count` different names as text, which are by default their positions."""
    if given is None:
        return check.position_names(count)
    if isinstance(given, str | set) or not isinstance(given, Iterable):
        raise PersuadeError(f"{what} must be a list of names, but is {given!r}")
    names = tuple(map(str, given))
    if len(names) != count:
        raise PersuadeError(f"{what} must have {count} names, but has {len(names)}")
    if len(set(names)) < count:
        repeated = next(name for i, name in enumerate(names) if name in names[:i])
        raise PersuadeError(f"{what} must be distinct, but {repeated!r} is repeated")
    return names


@dataclass(frozen=True, eq=False, init=False, repr=False)
class Population(Preferences):
    """Agents with different utilities, who all act on one prediction.

    Both parties' values are averages over the agents. No tie goes to the principal here: an
    action that is best at a single point is never taken.

    Parameters
    ----------
    members : sequence of Utilities
        Each kind of agent, with what its actions pay the principal.
    shares : array_like, optional
        How common each kind is. They need not sum to 1, and are equal by default.

    Attributes
    ----------
    members : tuple of Utilities
    shares : ndarray

    Examples
    --------
    >>> import persuade
    >>> members = [Utilities.from_thresholds([c], [0, 1], ["pass", "buy"]) for c in (0.4, 0.8)]
    >>> solution = persuade.solve([0, 1], Population(members, shares=[3, 1]), eps=0)
    >>> round(solution.value, 9), solution.predictor.actions
    (0.8125, ('75% buy, 25% pass', 'buy'))
    """

    members: tuple[Utilities, ...]
    shares: Floats

    def __init__(self, members: Iterable[Utilities], shares: Any = None) -> None:
        check.same_order(members=members, shares=shares)
        is_list = isinstance(members, Iterable) and not isinstance(members, Mapping)
        listed = tuple(members) if is_list else ()
        if not listed or not all(isinstance(member, Utilities) for member in listed):
            raise PersuadeError(f"members must be a list of Utilities, but is {members!r:.80}")
        steps = 1 + sum(len(member.actions) - 1 for member in listed)
        check.at_most("cells in a population", max(steps, len(listed)), MAX_ACTIONS)
        for member in listed:
            member._require_no_twins()
        weights = check.frozen(check.weights(shares, len(listed), "shares"))
        set_fields(self, members=listed, shares=weights)
        for outcomes in {member.outcomes for member in listed} - {Utilities.outcomes}:
            require_same_order("a member's payoffs", outcomes, self.outcomes)

    @cached_property
    def outcomes(self) -> tuple[str, ...]:  # type: ignore[override]
        """The outcomes' names, as the first member to name them does."""
        named = (each.outcomes for each in self.members if each.outcomes != Utilities.outcomes)
        return next(named, Utilities.outcomes)

    @cached_property
    def _voters(self) -> list[tuple[float, Utilities, Cells]]:
        """Each member that has a share, with the cells that a prediction can single out."""
        pairs = zip(self.shares.tolist(), self.members, strict=True)
        return [(w, x, x.cells.select(x.cells.safe_lo <= x.cells.safe_hi)) for w, x in pairs if w]

    @cached_property
    def cells(self) -> Cells:
        """The common refinement of the members' cells."""
        lo = np.unique(np.concatenate([cells.lo for _, _, cells in self._voters]))
        safe_lo, safe_hi = np.zeros(len(lo)), np.ones(len(lo))
        principal, agent = np.zeros((2, len(lo), 2))
        for share, _, cells in self._voters:
            own = cells.holding(lo)
            np.maximum(safe_lo, cells.safe_lo[own], out=safe_lo)
            np.minimum(safe_hi, cells.safe_hi[own], out=safe_hi)
            principal += share * cells.principal[own]
            agent += share * np.asarray(cells.agent)[own]
        # Thresholds that differ only by rounding leave a sliver that no prediction can hit.
        kept = safe_lo <= safe_hi
        ends = np.concatenate([[0.0], lo[kept][1:], [1.0]])
        others = safe_lo[kept], safe_hi[kept], principal[kept], agent[kept]
        return Cells(ends[:-1], ends[1:], *others, np.arange(kept.sum()))

    @cached_property
    def usages(self) -> dict[str, Floats]:
        """For each action's name, the share of agents that take it in each cell."""
        names = (name for member in self.members for name in member.actions)
        usages = {name: np.zeros(len(self.cells)) for name in names}
        for share, member, cells in self._voters:
            own = cells.holding(self.cells.safe_lo)
            bounds = own.searchsorted(np.arange(len(cells) + 1))
            for origin, start, stop in zip(cells.origin, bounds, bounds[1:], strict=False):
                usages[member.action_in(origin)][start:stop] += share
        return usages

    def action_in(self, cell: int, *, commonest_first: bool = True) -> str:
        """Say what is done in one of the cells."""
        taken = [(usage[cell], name) for name, usage in self.usages.items() if usage[cell] > 0]
        if len(taken) == 1:
            return taken[0][1]
        named = sorted(taken, key=lambda pair: -pair[0])[:_NAMED_ACTIONS]
        if not commonest_first:
            named.sort(key=taken.index)
        parts = [f"{100 * share:.4g}% {name}" for share, name in named]
        return ", ".join(parts if len(named) == len(taken) else [*parts, "..."])

    def action_shares(self, action: Any) -> Floats:
        """Return the share of agents that take `action` in each cell."""
        return self.usages[check.choice("an action", str(action), tuple(self.usages))]

    def summary(self) -> Summary:
        """Return what it prints as."""
        pairs = zip(self.shares, self.members, strict=True)
        rows = [(f"{share:.4g}", ", ".join(member.actions)) for share, member in pairs]
        return Summary([f"A population of {len(rows)} kinds of agent."], ("share", "actions"), rows)


def comparable_labels(
    actions: Sequence[str], predictions: Floats, utilities: Preferences | None
) -> list[str]:
    """Return a figure's label for each of the `actions` that are taken at `predictions`.

    A population's own labels, such as "80% bid, 20% pass", put the commonest action first, which
    makes them hard to compare. Here its actions come in the order that its members list them.
    """
    if not isinstance(utilities, Population):
        return list(actions)
    cells, label = np.unique(utilities.cells.holding(predictions)).tolist(), utilities.action_in
    ordered = {label(cell): label(cell, commonest_first=False) for cell in cells}
    return [ordered.get(action, action) for action in actions]


def checked_utilities(utilities: Any) -> Preferences:
    """Return a user's utilities, which must be of one of the three kinds."""
    if not isinstance(utilities, Preferences):
        kinds = "a Utilities, a Population or an IndirectUtility"
        raise PersuadeError(f"utilities must be {kinds}, but is {utilities!r:.80}")
    return utilities


@dataclass(frozen=True, eq=False, init=False, repr=False)
class IndirectUtility(Preferences):
    """The principal's utility U(q) of each prediction q, with no agent described.

    Without `predictions`, any prediction may be published, and U is a line between each two
    knots. By default the knots are placed so that the lines are within 5e-7 of the function's
    range wherever it was tried.

    Parameters
    ----------
    utility : callable or array_like
        A function that is called with one prediction at a time, or its values at `predictions`
        or at `knots`. A value is a number. With `predictions` it may also be a pair of payoffs,
        under outcome 0 and outcome 1.
    predictions : array_like, optional
        The only predictions that may be published.
    knots : array_like, optional
        The points to interpolate between, with 0 and 1 among them.

    Attributes
    ----------
    predictions, knots : ndarray or None
        In increasing order. One of the two is None.
    principal : ndarray, shape (predictions or knots, 2)
    interpolation_error : float or None
        The largest distance from the lines to the function, at the points tried. An optimum
        moves by no more than the largest distance anywhere. None if no function was interpolated.
    points_tried : int
        At how many points the two were compared, knots included.

    Raises
    ------
    PersuadeError
        If a function with no grid jumps, is not finite, or pays by outcome.

    Notes
    -----
    A solution's certificate is exact for the lines between the knots, and its payoff scale is
    their range. A spike in the function that is narrower than 0.002 can go unseen, unless `knots`
    marks it.

    Where an optimum reveals, it has one prediction for each line. The sentence that a solution
    prints describes those steps to within the distance that it states. Under a finite norm above 1,
    `solve` may stop at a gap between 1e-9 and 1e-7, with a warning that ``tol=1e-7`` avoids.

    Examples
    --------
    >>> import persuade
    >>> round(persuade.solve([1 / 3], IndirectUtility(lambda q: q**2), eps=0).value, 5)
    0.11111
    >>> on_grid = IndirectUtility(lambda q: q**2, predictions=np.linspace(0, 1, 11))
    >>> round(persuade.solve([0.2, 0.8], on_grid, eps=0).value, 9)
    0.34
    """

    predictions: Floats | None
    principal: Floats
    knots: Floats | None = None
    interpolation_error: float | None = None
    points_tried: int = 0

    def __init__(
        self, utility: Callable[[float], Any] | Any, predictions: Any = None, *, knots: Any = None
    ) -> None:
        if predictions is not None and knots is not None:
            raise PersuadeError("give predictions or knots, but not both")
        check.same_order(utility=utility, predictions=predictions, knots=knots)
        if predictions is not None:
            grid, payoffs = _table("predictions", predictions, utility)
            set_fields(self, predictions=grid, principal=payoffs)
            return
        if not callable(utility) and knots is None:
            raise PersuadeError("utility must be a function, or come with predictions or knots")
        sample, error = _Sampler(utility), None
        if knots is None:
            knots, utility, error = _interpolate(sample)
        knots, payoffs = _table("knots", knots, sample if callable(utility) else utility)
        if knots[0] != 0 or knots[-1] != 1:
            raise PersuadeError(f"knots must run from 0 to 1, not {knots[0]:g} to {knots[-1]:g}")
        check.require("knots", knots, np.diff(knots, prepend=-1) > _LEAST_STEP, "over 1e-13 apart")
        values = _one_payoff(payoffs, knots)
        if callable(utility):
            error = float(sample.probe(_pieces(knots), _pieces(values))[1].max())
        set_fields(self, predictions=None, principal=payoffs, knots=knots)
        set_fields(self, interpolation_error=error, points_tried=sample.calls)

    @cached_property
    def cells(self) -> Cells:
        """A cell for each prediction on the grid, or for each piece between knots."""
        if (grid := self.predictions) is not None:
            return Cells(grid, grid, grid, grid, self.principal, None, np.arange(len(grid)))
        lo, hi = _pieces(np.asarray(self.knots))
        best = np.maximum(self.principal[:-1], self.principal[1:])
        slope = np.diff(self.principal[:, 0]) / (hi - lo)
        return Cells(lo, hi, lo, hi, best, None, np.arange(len(lo)), slope=slope)

    def summary(self) -> Summary:
        """Return what it prints as."""
        points, name = self.cells.lo, "prediction"
        lines = [f"The principal's utility at {len(points)} predictions."]
        if self.knots is not None:
            points, name = self.knots, "knot"
            lines = [f"The principal's utility of any prediction, with {len(points):,} knots."]
        shown = np.arange(len(points))
        if self.interpolation_error is not None:
            # The knots are only a means to follow the function, so a few of them show its shape.
            shown = np.unique(points.searchsorted(_SHOWN))
        rows = [(f"{points[i]:.6g}", payoff_text(self.principal[i])) for i in shown]
        return Summary([*lines, *self.cautions()], (name, "principal"), rows)

    def interpolation(self) -> dict[str, float]:
        """Return how far the function is from the lines that replace it, if any do."""
        if self.interpolation_error is None:
            return {}
        return {"interpolation_error": self.interpolation_error, "points_tried": self.points_tried}

    def cautions(self) -> list[str]:
        """Say that in words."""
        if self.interpolation_error is None:
            return []
        pieces, tried = counted(len(self.cells), "straight piece"), f"{self.points_tried:,} points"
        error = rounded_up(self.interpolation_error)
        return [f"U is taken as {pieces}, within {error} of the function at the {tried} tried."]


def _table(name: str, given: Any, utility: Any) -> tuple[Floats, Floats]:
    """Return the `given` points in order, with the payoffs at each."""
    points = check.probabilities(name, given)
    check.at_most(name, len(points), MAX_ACTIONS)
    order = points.argsort(kind="stable")
    check.require(name, points, np.diff(points[order], prepend=-1)[order.argsort()] > 0, "distinct")
    values = [utility(q) for q in points] if callable(utility) else utility
    payoffs = payoff_table("utility", values, per_action=True)
    check.same_length(**{"utility": payoffs, name: points})
    return check.frozen(points[order]), check.frozen(payoffs[order])


class _Sampler:
    """Calls a user's function, checks what it returns, and counts the calls."""

    def __init__(self, function: Callable[[float], Any]) -> None:
        self._function, self.calls = function, 0

    def __call__(self, q: float) -> float:
        self.calls += 1
        try:
            with np.errstate(all="ignore"):  # a NaN gets a better message below
                value = self._function(q)
        except (ArithmeticError, ValueError) as error:
            raise PersuadeError(
                f"utility must be defined on all of [0, 1], but at {q:.12g} it raised {error!r}"
            ) from error
        if not isinstance(value, float):
            table = payoff_table(f"utility at {q:.12g}", [value], per_action=True)
            return float(_one_payoff(table, np.array([q]))[0])
        if not np.isfinite(value):
            raise PersuadeError(f"utility must be finite, but is {value} at {q:.12g}")
        return value

    def probe(self, ends: Floats, values: Floats) -> tuple[Floats, Floats]:
        """Return the function at the middle of each piece, and how far from it each piece is seen.

        `ends` and `values` have one row for the left ends and one for the right.
        """
        points, lines = (x[0, :, None] + np.outer(x[1] - x[0], _PROBES) for x in (ends, values))
        found = np.reshape([self(q) for q in points.flat], points.shape)
        return found[:, 0], np.abs(found - lines).max(axis=1)


def _one_payoff(table: Floats, points: Floats) -> Floats:
    """Return the payoff at each point, which must be the same under both outcomes.

    Otherwise the expected payoff holds the product of the prediction and its true probability,
    and one prediction for each piece is no longer enough.
    """
    if len(differing := (table[:, 0] != table[:, 1]).nonzero()[0]):
        raise PersuadeError(
            f"a utility with no grid cannot pay by outcome, as this one does at "
            f"{points[differing[0]]:.12g}; {_USE_A_GRID}"
        )
    return table[:, 0]


def _pieces(points: Floats) -> Floats:
    """Return the left and the right end of each piece, as two rows."""
    return np.array([points[:-1], points[1:]])


def _interpolate(sample: _Sampler) -> tuple[Floats, Floats, float]:
    """Halve pieces until they are close to the function. Return knots, values and the distance."""
    knots = np.arange(_FIRST_PIECES + 1) / _FIRST_PIECES
    values = np.array([sample(q) for q in knots])
    untried, distance = np.arange(_FIRST_PIECES), 0.0
    while len(untried):
        centres, misses = sample.probe(_pieces(knots)[:, untried], _pieces(values)[:, untried])
        far = misses > INTERPOLATION * np.ptp(values) + 4 * SLACK * np.abs(values).max()
        distance, at = max(distance, float(misses[~far].max(initial=0))), untried[far]
        _require_progress(_pieces(knots)[:, at], _pieces(values)[:, at], len(knots))
        knots = np.insert(knots, at + 1, knots[at] + (knots[at + 1] - knots[at]) / 2)
        values = np.insert(values, at + 1, centres[far])
        untried = np.add.outer(at + np.arange(len(at)), [0, 1]).ravel()
    # A knot that is on the line between its neighbours can go.
    share = (knots[1:-1] - knots[:-2]) / (knots[2:] - knots[:-2])
    chords = values[:-2] + share * (values[2:] - values[:-2])
    kept = np.r_[True, np.abs(values[1:-1] - chords) > SLACK * np.abs(values).max(), True]
    straightened = np.abs(np.interp(knots, knots[kept], values[kept]) - values).max()
    return knots[kept], values[kept], distance + float(straightened)


def _require_progress(ends: Floats, heights: Floats, knots: int) -> None:
    """Raise if the pieces that still miss the function are too narrow or too many to halve."""
    if (narrow := ends[1] - ends[0] < _LEAST_WIDTH).any():
        at = (np.abs(heights[1] - heights[0]) * narrow).argmax()
        raise PersuadeError(
            f"utility jumps at {round(ends[0, at], 10):.10g}, from {heights[0, at]:.6g} to "
            f"{heights[1, at]:.6g}, or is too steep there to follow. Describe steps with "
            f"Utilities.from_thresholds, or {_USE_A_GRID}"
        )
    if knots + ends.shape[1] > MAX_ACTIONS:
        raise PersuadeError(
            f"utility is too rough to follow with {MAX_ACTIONS:,} straight pieces, as noise or many"
            f" jumps would make it; give `knots` to interpolate between, or {_USE_A_GRID}"
        )
