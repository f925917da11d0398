"""The principal's payoff given directly as a function of the prediction."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from persuade import _checks as check
from persuade._checks import Floats
from persuade._errors import PersuadeError
from persuade._text import Summary
from persuade._tolerances import MAX_ACTIONS
from persuade.model.cells import Cells
from persuade.model.utilities import Preferences, payoff_table, payoff_text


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
    def _cells(self) -> Cells:
        grid = self.predictions
        return Cells(grid, grid, grid, grid, self.principal, None, np.arange(len(grid)))

    def _label(self, cell: int) -> str:
        return ""

    def _usage(self, action: Any) -> Floats:
        raise PersuadeError("an IndirectUtility has no actions to cap")

    def _summary(self) -> Summary:
        pairs = zip(self.predictions, self.principal, strict=True)
        rows = [(f"{prediction:.6g}", payoff_text(payoffs)) for prediction, payoffs in pairs]
        title = f"The principal's utility at {len(rows)} predictions."
        return Summary([title], ("prediction", "principal"), rows)
