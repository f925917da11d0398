"""The principal's payoff given directly as a function of the prediction."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from persuade import checks as check
from persuade.checks import Floats
from persuade.errors import PersuadeError
from persuade.model.cells import Cells
from persuade.model.utilities import Preferences, payoff_table, payoff_text
from persuade.text import Summary
from persuade.tolerances import MAX_ACTIONS


@dataclass(frozen=True, eq=False, init=False, repr=False)
class IndirectUtility(Preferences):
    """The principal's utility U(q) of each prediction q on a grid, with no agent described.

    Parameters
    ----------
    utility : callable or array_like
        A function that is called once with each prediction, or its values. A value is a
        number, or a pair of payoffs under outcome 0 and outcome 1.
    predictions : array_like
        The distinct predictions that may be published.

    Attributes
    ----------
    predictions : ndarray
        In increasing order.
    principal : ndarray, shape (predictions, 2)

    Examples
    --------
    >>> import persuade
    >>> convex = IndirectUtility(lambda q: q**2, predictions=np.linspace(0, 1, 11))
    >>> round(persuade.solve([0.2, 0.8], convex, eps=0).value, 9)
    0.34
    """

    predictions: Floats
    principal: Floats

    def __init__(self, utility: Callable[[float], Any] | Any, predictions: Any) -> None:
        grid = check.probabilities("predictions", predictions)
        check.at_most("predictions", len(grid), MAX_ACTIONS)
        order = grid.argsort(kind="stable")
        distinct = np.ones(len(grid), dtype=bool)
        distinct[order[1:]] = np.diff(grid[order]) > 0
        check.require("predictions", grid, distinct, "distinct")
        values = [utility(q) for q in grid] if callable(utility) else utility
        payoffs = payoff_table("utility", values, per_action=True)
        check.same_length(utility=payoffs, predictions=grid)
        vars(self).update(
            predictions=check.frozen(grid[order]), principal=check.frozen(payoffs[order])
        )

    @cached_property
    def cells(self) -> Cells:
        """The ranges of predictions over which the payoffs are fixed."""
        grid = self.predictions
        return Cells(grid, grid, grid, grid, self.principal, None, np.arange(len(grid)))

    def action_in(self, cell: int) -> str:
        """Say what is done in one of the cells."""
        return ""

    def action_shares(self, action: Any) -> Floats:
        """Return the share of agents that take `action` in each cell."""
        raise PersuadeError("an IndirectUtility has no actions to cap")

    def summary(self) -> Summary:
        """Return what it prints as."""
        pairs = zip(self.predictions, self.principal, strict=True)
        rows = [(f"{prediction:.6g}", payoff_text(payoffs)) for prediction, payoffs in pairs]
        title = f"The principal's utility at {len(rows)} predictions."
        return Summary([title], ("prediction", "principal"), rows)
