"""Summaries that merge, for rows that are never all in memory.

A summary is a table of disjoint, increasing groups of values. Its columns are each group's least
value, its greatest, its mass, and its mass of outcome 1: counted for scores, expected for
probabilities.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from persuade import checks as check
from persuade.checks import Floats
from persuade.data.columns import Block, Rows
from persuade.data.large import kernels
from persuade.data.large.histogram import Rescan
from persuade.data.large.kernels import Columns
from persuade.data.states import States
from persuade.errors import PersuadeError

#: Up to this many distinct values, a summary is exact.
_MAX_GROUPS = 1_000_000
#: Past that, neighbours are joined until this many are left, which leaves room for the next rows.
_GROUPS_KEPT = 600_000
#: A group of different scores with this share of the mass may hide steps of the isotonic fit.
_HEAVY = 1e-3


@dataclass(frozen=True, eq=False)
class Groups:
    """The summary of some rows."""

    table: Floats
    scores: bool = False
    checksum: int = 0

    @classmethod
    def of(cls, blocks: Iterable[Block]) -> Groups:
        """Summarise checked rows, a block at a time."""
        table, scores, checksum = np.empty((0, 4)), False, 0
        for values, outcomes, weights in blocks:
            scores = outcomes is not None
            if not scores:
                checksum += int(kernels.checksum(values, weights))
            for outcome in (0.0, 1.0) if scores else (None,):
                # Sorting each outcome's values alone is far quicker than sorting whole rows.
                rows = np.flatnonzero(outcomes == outcome) if scores else slice(None)
                masses = None if weights is None else weights[rows]
                table = _merged(table, _sorted(values[rows], masses, outcome))
            table = _coarsened(table, scores)
        return cls(table.copy(), scores, checksum % 2**64)

    def merged(self, other: Groups) -> Groups:
        """Return the summary of the rows of both."""
        scores = self.scores or other.scores  # an empty summary has the default, whatever its kind
        table = _coarsened(_merged(self.table, tuple(other.table.T.copy())), scores)
        return Groups(table.copy(), scores, (self.checksum + other.checksum) % 2**64)

    def states(self, rows: Rows | None) -> States:
        """Return the states of probabilities. `rows`, if given, can be read again."""
        lows, highs, masses, moments = self._columns()
        means = (moments / masses).clip(lows, highs)
        source = None if rows is None else Rescan(rows, self.checksum)
        return States.of_masses(means, masses, lows, highs, source)

    def of_scores(self) -> Columns:
        """Return the lows, highs, masses and masses of outcome 1."""
        lows, highs, masses, positives = self._columns()
        shares = np.where(lows < highs, masses / masses.sum(), 0)
        if shares[worst := shares.argmax()] > _HEAVY:
            check.warn(
                f"the scores from {float(lows[worst])!r} to {float(highs[worst])!r} hold "
                f"{shares[worst]:.1%} of the mass but share one probability, because earlier rows "
                "showed them as rare. Shuffle the rows for a finer fit"
            )
        return lows, highs, masses, positives

    def _columns(self) -> Columns:
        if not len(self.table):
            raise PersuadeError("there is no row with a weight above 0")
        lows, highs, masses, positives = self.table.T.copy()
        with np.errstate(over="ignore"):
            if not np.isfinite(masses.sum()):
                raise PersuadeError("the sum of the weights overflows; scale them down")
        return lows, highs, masses, positives


def _sorted(values: Floats, weights: Floats | None, outcome: float | None) -> Columns:
    """Return each row as a group, in order. With no `outcome`, the values are probabilities."""
    if weights is None:
        values, weights = np.sort(values), np.ones(len(values))
    else:
        order = values.argsort()
        values, weights = values[order], weights[order]
    return values, values, weights, weights * (values if outcome is None else outcome)


def _merged(table: Floats, other: Columns) -> Floats:
    out = np.empty((len(table) + len(other[0]), 4))
    return out[: kernels.merge_groups(table, other, out)]


def _coarsened(table: Floats, scores: bool) -> Floats:
    """If there are too many groups, join the neighbours that lose the least."""
    if len(table) <= _MAX_GROUPS:
        return table
    costs = kernels.joining_costs(table, not scores)
    kept = costs > np.partition(costs, -_GROUPS_KEPT)[-_GROUPS_KEPT]
    return table[: kernels.join_groups(table, kept)]
