"""Summaries that merge, for rows that are never all in memory.

A summary is a table of disjoint, increasing groups of values. Its columns are each group's least
value, its greatest, its mass, and its mass of outcome 1: counted for scores, expected for
probabilities.
"""

from __future__ import annotations

import warnings
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from persuade._checks import Floats
from persuade._errors import PersuadeError, PersuadeWarning
from persuade.model.large import kernels
from persuade.model.large.histogram import Rescan
from persuade.model.rows import Block, Rows
from persuade.model.states import States

_MOST = 1_000_000  # up to this many distinct values, a summary is exact
_KEPT = 600_000  # groups that are left when there are more
_HEAVY = 1e-3  # a group of scores with this share of the mass hides real steps of the fit


@dataclass(frozen=True, eq=False)
class Groups:
    """The summary of some rows."""

    table: Floats
    scores: bool = False
    checksum: int = 0

    @classmethod
    def of(cls, blocks: Iterable[Block]) -> Groups:
        """Summarise checked rows, a block at a time."""
        groups = cls(np.empty((0, 4)))
        for values, outcomes, weights in blocks:
            if outcomes is None:
                checksum = int(kernels.checksum(values, weights))
                groups = groups.merged(cls(_points(values, weights, None), False, checksum))
                continue
            tables = []
            for outcome in (0.0, 1.0):  # sorting values alone is far quicker than sorting rows
                rows = np.flatnonzero(outcomes == outcome)
                masses = None if weights is None else weights[rows]
                tables.append(_points(values[rows], masses, outcome))
            groups = groups.merged(cls(kernels.merge_groups(*tables), True))
        return groups

    def merged(self, other: Groups) -> Groups:
        """Return the summary of the rows of both."""
        table, scores = kernels.merge_groups(self.table, other.table), self.scores or other.scores
        if len(table) > _MOST:
            worth = kernels.worth_of_cuts(table, not scores)
            table = kernels.join_groups(table, worth > np.partition(worth, -_KEPT)[-_KEPT])
        return Groups(table, scores, (self.checksum + other.checksum) % 2**64)

    def states(self, rows: Rows | None) -> States:
        """Return the states of probabilities. `rows`, if given, can be read again."""
        lows, highs, masses, moments = self._columns()
        means = (moments / masses).clip(lows, highs)
        source = None if rows is None else Rescan(rows, self.checksum)
        return States.of_masses(means, masses, lows, highs, source)

    def of_scores(self) -> tuple[Floats, Floats, Floats, Floats]:
        """Return the lows, highs, masses and masses of outcome 1."""
        lows, highs, masses, positives = self._columns()
        shares = np.where(lows < highs, masses / masses.sum(), 0)
        if shares[worst := shares.argmax()] > _HEAVY:
            warnings.warn(
                f"the scores from {float(lows[worst])!r} to {float(highs[worst])!r} hold "
                f"{shares[worst]:.1%} of the mass but share one probability, because earlier rows "
                "showed them as rare. Shuffle the rows for a finer fit",
                PersuadeWarning,
                stacklevel=2,
            )
        return lows, highs, masses, positives

    def _columns(self) -> tuple[Floats, Floats, Floats, Floats]:
        if not len(self.table):
            raise PersuadeError("there is no row with a weight above 0")
        lows, highs, masses, positives = (column.copy() for column in self.table.T)
        with np.errstate(over="ignore"):
            if not np.isfinite(masses.sum()):
                raise PersuadeError("the sum of the weights overflows; scale them down")
        return lows, highs, masses, positives


def _points(values: Floats, weights: Floats | None, outcome: float | None) -> Floats:
    """Return a group for each distinct value. With no `outcome`, they are probabilities."""
    if weights is None:
        values = np.sort(values)
    else:
        order = values.argsort()
        values, weights = values[order], weights[order]
    rates = values if outcome is None else np.full(len(values), outcome)
    return kernels.point_groups(values, weights, rates)
