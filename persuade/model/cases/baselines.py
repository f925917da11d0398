"""What each party gets from `Cases` without persuasion: from the truth, or from no information."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from persuade.checks import Bools, Floats
from persuade.model.cases.block import CaseBlock
from persuade.model.cases.table import Cases
from persuade.model.utilities import Preferences, Utilities
from persuade.rounding import SLACK

#: How many payoffs, one for each case and cell, are held at once.
_PRODUCTS = 2**20


def case_baselines(
    cases: Cases, utilities: Preferences
) -> tuple[float, float | None, float, float | None]:
    """Return both parties' values from the truth, and then from only the mean of all cases.

    A tie goes to the principal.
    """
    tables: Any = utilities if cases.outcome_count > 2 else utilities.cells
    principal, agent = tables.principal, tables.agent
    step, total_weight = 1 + _PRODUCTS // len(principal), cases.total_weight

    def work(block: CaseBlock) -> Floats:
        """Sum the two truthful values, and then what each cell would pay the principal."""
        total = np.zeros(2 + len(principal))
        for part in (block[start : start + step] for start in range(0, len(block), step)):
            paid = part.rows @ principal.T
            if part.stakes is not None:
                actions = utilities.cell_actions if isinstance(utilities, Utilities) else [0]
                paid *= part.stakes[:, actions if part.stakes.shape[1] > 1 else [0]]
            cell = np.where(_possible(utilities, part.rows), paid, -np.inf).argmax(axis=1)
            got = np.zeros(len(part)) if agent is None else (part.rows * agent[cell]).sum(axis=1)
            figures = np.column_stack([paid[np.arange(len(part)), cell], got, paid])
            total += part.totals(figures, None, 1)[0] / total_weight
        return total

    totals, mean = cases.fold(work, operator.add), cases.moments.sum(axis=0)
    cell = np.where(_possible(utilities, mean[None])[0], totals[2:], -np.inf).argmax()
    if agent is None:
        return float(totals[0]), None, float(totals[2 + cell]), None
    return float(totals[0]), float(totals[1]), float(totals[2 + cell]), float(agent[cell] @ mean)


def _possible(utilities: Preferences, rows: Floats) -> Bools:
    """Return which cells each row of probabilities is in, or is nearest to."""
    if rows.shape[1] == 2:
        cells, ones = utilities.cells, rows[:, 1:]
        distances = np.maximum(np.maximum(cells.lo - ones, ones - cells.hi), 0)
        return np.asarray(distances <= distances.min(axis=1, keepdims=True) + SLACK * ones)
    assert isinstance(utilities, Utilities)
    values, noise = rows @ utilities.agent.T, SLACK * rows @ np.abs(utilities.agent).T
    return np.asarray(values + noise >= (values - noise).max(axis=1, keepdims=True))
