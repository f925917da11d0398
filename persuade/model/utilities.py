"""What the agent and the principal want."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from persuade import checks as check
from persuade.checks import Floats, Ints
from persuade.errors import PersuadeError
from persuade.model.cells import Cells
from persuade.model.envelope import envelope, safe_ends, snapped
from persuade.model.pickles import Unpickles
from persuade.text import Printable, Summary
from persuade.tolerances import MAX_ACTIONS

_LARGEST_PAYOFF = 1e100


class Preferences(Printable, Unpickles):
    """Anything that reduces to cells: one agent, a population, or an indirect utility."""

    @property
    def cells(self) -> Cells:
        """The ranges of predictions over which the payoffs are fixed."""
        raise NotImplementedError

    def action_in(self, cell: int) -> str:
        """Say what is done in one of the cells."""
        raise NotImplementedError

    def action_shares(self, action: Any) -> Floats:
        """Return the share of agents that take `action` in each cell."""
        raise NotImplementedError

    def _require_no_twins(self) -> None:
        """Raise if the principal cares about a tie that no prediction can break."""


@dataclass(frozen=True, eq=False, init=False, repr=False)
class Utilities(Preferences):
    """The payoffs of one agent and of the principal.

    Parameters
    ----------
    agent : array_like, shape (actions, 2)
        The agent's payoff for each action, under outcome 0 and outcome 1. Actions may come in
        any order, and may be dominated or duplicated.
    principal : array_like, shape (actions,) or (actions, 2)
        The principal's payoff for each action, or for each action and outcome.
    actions : sequence of str, optional
        Distinct names. By default, the actions' positions: "0", "1" and so on.

    Attributes
    ----------
    agent, principal : ndarray, shape (actions, 2)
    actions : tuple of str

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
    given_thresholds: Floats | None

    def __init__(self, agent: Any, principal: Any, actions: Iterable[Any] | None = None) -> None:
        agent = payoff_table("agent", agent)
        principal = payoff_table("principal", principal, per_action=True)
        if len(principal) != len(agent):
            raise PersuadeError(
                f"principal must have a payoff for each of the {len(agent)} actions, "
                f"but has {len(principal)}"
            )
        names = _names(actions, len(agent))
        vars(self).update(agent=agent, principal=principal, actions=names, given_thresholds=None)

    @classmethod
    def from_thresholds(
        cls, thresholds: Any, principal: Any, actions: Iterable[Any] | None = None
    ) -> Utilities:
        """Describe the agent by the probabilities at which it moves to its next action.

        The agent's first action pays 0. Passing threshold c adds 1 - c under outcome 1 and
        takes away c under outcome 0, which sets the unit of the agent's value.

        Parameters
        ----------
        thresholds : array_like
            Increasing probabilities, one fewer than the actions. They are kept exactly.
        principal : array_like, shape (actions,) or (actions, 2)
            The principal's payoff for each action, or for each action and outcome.
        actions : sequence of str, optional
            Distinct names.

        Returns
        -------
        Utilities

        Examples
        --------
        >>> Utilities.from_thresholds([0.25], principal=[0, 1]).agent
        array([[ 0.  ,  0.  ],
               [-0.25,  0.75]])
        """
        if not check.floats("thresholds", thresholds).size:
            cuts = np.empty(0)
        else:
            cuts = check.probabilities("thresholds", thresholds)
        rising = np.ones(len(cuts), dtype=bool)
        rising[1:] = cuts[1:] >= cuts[:-1]
        check.require("thresholds", cuts, rising, "in increasing order")
        agent = np.zeros((len(cuts) + 1, 2))
        agent[1:, 0], agent[1:, 1] = -cuts.cumsum(), (1 - cuts).cumsum()
        utilities = cls(agent, principal, actions)
        vars(utilities)["given_thresholds"] = check.frozen(cuts)
        return utilities

    @cached_property
    def _meant(self) -> Floats:
        """The agent's payoffs, without differences between actions that are only rounding."""
        return snapped(self.agent) if self.given_thresholds is None else self.agent

    @cached_property
    def _ranges(self) -> tuple[Ints, Floats, Floats]:
        """The action of each cell, and the cell's ends."""
        if self.given_thresholds is None:
            # Of actions that are alike to both parties, an argmax takes the first.
            both = np.hstack([self._meant, self.principal]) + 0.0
            distinct = np.sort(np.unique(both, axis=0, return_index=True)[1])
            actions, lo, hi = envelope(self._meant[distinct])
            return distinct[actions], lo, hi
        ends = np.concatenate([[0.0], self.given_thresholds, [1.0]])
        return np.arange(len(self.agent)), ends[:-1], ends[1:]

    @cached_property
    def cells(self) -> Cells:
        """The ranges of predictions over which the payoffs are fixed."""
        actions, lo, hi = self._ranges
        safe = safe_ends(self._meant[actions], lo, hi)
        payoffs = self.principal[actions], self.agent[actions]
        return Cells(lo, hi, *safe, *payoffs, np.arange(len(actions)))

    def action_in(self, cell: int) -> str:
        """Say what is done in one of the cells."""
        return self.actions[int(self._ranges[0][cell])]

    def action_shares(self, action: Any) -> Floats:
        """Return the share of agents that take `action` in each cell."""
        position = self.actions.index(check.choice("an action", str(action), self.actions))
        return np.asarray(self._ranges[0] == position, dtype=np.float64)

    def _require_no_twins(self) -> None:
        cells = self.cells
        twins = (cells.lo[1:] == cells.lo[:-1]) & (cells.safe_lo <= cells.safe_hi)[1:]
        twins &= cells.hi[1:] == cells.hi[:-1]
        if twins.any():
            first = int(twins.argmax())
            raise PersuadeError(
                f"the agent is indifferent between actions {self.action_in(first)!r} and "
                f"{self.action_in(first + 1)!r} at every prediction, and the principal is not; "
                "leave out the one that the agent would not take"
            )

    def summary(self) -> Summary:
        """Return what it prints as."""
        best = {a: f"{lo:.4g} to {hi:.4g}" for a, lo, hi in zip(*self._ranges, strict=True)}
        rows = [
            (name, best.get(a, "never"), payoff_text(self.agent[a]), payoff_text(self.principal[a]))
            for a, name in enumerate(self.actions)
        ]
        title = f"An agent with {len(rows)} action{'s' * (len(rows) > 1)}."
        return Summary([title], ("action", "best for", "agent", "principal"), rows)


def payoff_table(name: str, values: Any, *, per_action: bool = False) -> Floats:
    """Return payoffs by action and outcome. With `per_action`, one column may stand for both."""
    table = check.floats(name, values)
    single = per_action and (table.ndim == 1 or table.shape[1:] == (1,))
    if not (single or table.shape[1:] == (2,)) or not len(table):
        shapes = "(actions,) or (actions, 2)" if per_action else "(actions, 2)"
        raise PersuadeError(f"{name} must have shape {shapes}, but has shape {table.shape}")
    check.at_most("actions", len(table), MAX_ACTIONS)
    check.require(name, table, np.abs(table) <= _LARGEST_PAYOFF, "finite, and within 1e100 of 0")
    return check.frozen(table.reshape(-1, 1).repeat(2, axis=1) if single else table)


def payoff_text(payoffs: Floats) -> str:
    """Show the payoffs under both outcomes, once if they are equal."""
    return ", ".join(f"{payoff + 0:.6g}" for payoff in dict.fromkeys(payoffs.tolist()))


def _names(actions: Iterable[Any] | None, count: int) -> tuple[str, ...]:
    if actions is None:
        return tuple(map(str, range(count)))
    if isinstance(actions, str | set) or not isinstance(actions, Iterable):
        raise PersuadeError(f"actions must be a list of names, but is {actions!r}")
    names = tuple(map(str, actions))
    if len(names) != count:
        raise PersuadeError(f"actions must have {count} names, but has {len(names)}")
    if len(set(names)) < count:
        repeated = next(name for i, name in enumerate(names) if name in names[:i])
        raise PersuadeError(f"actions must be distinct, but {repeated!r} is repeated")
    return names
