"""What each party gets from `Cases` without persuasion: from the truth, or from no information."""

from __future__ import annotations

import operator
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from persuade.checks import Bools, Floats, Ints, sums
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
    tables = _tables(utilities)
    agent, total_weight = tables.agent, cases.total_weight

    def work(block: CaseBlock) -> Floats:
        """Sum the two truthful values, and then what each cell would pay the principal."""
        total = np.zeros(2 + len(tables.principal))
        for part, paid, cell in truthful_parts(block, utilities):
            figures = np.column_stack([_received(utilities, part, paid, cell), paid])
            total += part.totals(figures, None, 1)[0] / total_weight
        return total

    totals, mean = cases.fold(work, operator.add), cases.moments.sum(axis=0)
    cell = np.where(_possible(utilities, mean[None])[0], totals[2:], -np.inf).argmax()
    if agent is None:
        return float(totals[0]), None, float(totals[2 + cell]), None
    return float(totals[0]), float(totals[1]), float(totals[2 + cell]), float(agent[cell] @ mean)


@dataclass(frozen=True, eq=False)
class TruthByGroup:
    """What publishing the truth does in each group. Without groups there is one row."""

    values: Floats
    agent_values: Floats | None
    #: The share of each group that is in each cell or, with more than two outcomes, each action.
    shares: Floats

    def action_rates(self, utilities: Preferences, action: str) -> Floats:
        """Return the share of each group in which the agent takes `action`."""
        return self.shares @ utilities.action_shares(action)


def truthful_by_group(cases: Cases, utilities: Preferences) -> TruthByGroup:
    """Count what the truth does in each group. A tie goes to the principal."""
    tables, groups = _tables(utilities), len(cases.group_masses)
    count = len(tables.principal)

    def work(block: CaseBlock) -> Floats:
        total = np.zeros((groups, 2 + count))
        for part, paid, cell in truthful_parts(block, utilities):
            total[:, :2] += part.totals(_received(utilities, part, paid, cell), part.codes, groups)
            places = cell if part.codes is None else part.codes.astype(np.intp) * count + cell
            weights = np.ones(len(part)) if part.weights is None else part.weights
            total[:, 2:] += sums(places, weights, groups * count).reshape(groups, count)
        return total

    totals = cases.fold(work, operator.add)
    means = totals / totals[:, 2:].sum(axis=1, keepdims=True)
    return TruthByGroup(means[:, 0], None if tables.agent is None else means[:, 1], means[:, 2:])


def truthful_parts(
    block: CaseBlock, utilities: Preferences
) -> Iterator[tuple[CaseBlock, Floats, Ints]]:
    """Yield a few cases at a time, what each cell would pay in each, and the truth's cell."""
    principal = _tables(utilities).principal
    step = 1 + _PRODUCTS // len(principal)
    for part in (block[start : start + step] for start in range(0, len(block), step)):
        paid = part.rows @ principal.T
        if part.stakes is not None:
            actions = utilities.cell_actions if isinstance(utilities, Utilities) else [0]
            paid *= part.stakes[:, actions if part.stakes.shape[1] > 1 else [0]]
        yield part, paid, np.where(_possible(utilities, part.rows), paid, -np.inf).argmax(axis=1)


def _tables(utilities: Preferences) -> Any:
    """Return what has the `principal` and `agent` payoffs of each cell."""
    many = isinstance(utilities, Utilities) and len(utilities.outcomes) > 2
    return utilities if many else utilities.cells


def _received(utilities: Preferences, part: CaseBlock, paid: Floats, cell: Ints) -> Floats:
    """Return what the principal and the agent get in each case."""
    agent = _tables(utilities).agent
    got = np.zeros(len(part)) if agent is None else (part.rows * agent[cell]).sum(axis=1)
    return np.column_stack([paid[np.arange(len(part)), cell], got])


def _possible(utilities: Preferences, rows: Floats) -> Bools:
    """Return which cells each row of probabilities is in, or is nearest to."""
    if rows.shape[1] == 2:
        cells, ones = utilities.cells, rows[:, 1:]
        distances = np.maximum(np.maximum(cells.lo - ones, ones - cells.hi), 0)
        return np.asarray(distances <= distances.min(axis=1, keepdims=True) + SLACK * ones)
    assert isinstance(utilities, Utilities)
    values, noise = rows @ utilities.agent.T, SLACK * rows @ np.abs(utilities.agent).T
    return np.asarray(values + noise >= (values - noise).max(axis=1, keepdims=True))
