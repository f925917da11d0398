"""Monotone rules as paths. Layer c has an arc for each run of blocks that cell c could take.

A path takes one arc in each layer, from cut 0 to the last cut. An empty run skips its cell. Every
quantity is linear in three measures of an arc: its mass of outcome 0, its mass of outcome 1, and
the share of the budget that it uses. So a quantity is a table with three `rates` for each cell.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import TypeAlias

import numpy as np

from persuade import progress
from persuade.checks import Floats, Ints
from persuade.errors import PersuadeError
from persuade.solver.monotone.steps import StepErrors
from persuade.tolerances import MAX_MONOTONE_ARCS, MAX_MONOTONE_RUNS

#: For each layer, the arc's start, its stop and its three measures.
Path: TypeAlias = Floats
MEASURES = slice(2, None)


@dataclass(frozen=True, eq=False)
class Arcs:
    """One layer, in order of start."""

    starts: Ints
    stops: Ints
    #: Shape (3, arcs).
    measures: Floats

    def __len__(self) -> int:
        return len(self.starts)

    def select(self, kept: Ints) -> Arcs:
        """Return some of the arcs."""
        return Arcs(self.starts[kept], self.stops[kept], self.measures.take(kept, axis=1))

    def row(self, arc: int) -> list[float]:
        """Return an arc as a row of a path."""
        return [self.starts[arc], self.stops[arc], *self.measures[:, arc]]

    @cached_property
    def firsts(self) -> Ints:
        """The first arc from each cut that has any."""
        return np.flatnonzero(np.diff(self.starts, prepend=-1))


@dataclass(frozen=True, eq=False)
class Graph:
    """The layers, over the cuts from 0 to `end`."""

    layers: list[Arcs]
    end: int

    @classmethod
    def of(cls, errors: StepErrors, max_masses: Floats) -> Graph:
        """Return the arcs that the budget allows, and that are within each cell's largest mass."""
        blocks, cells = errors.blocks, errors.cells
        end, count = len(blocks), len(cells)
        if count * end * (end + 1) // 2 > MAX_MONOTONE_RUNS:
            raise _too_large(count, end)
        rests, layers, arcs = blocks.suffixes, [], 0
        spent = np.append(0, np.full(end, np.inf))  # the least error that reaches each cut
        for cell in range(count):
            progress.report(f"listing the runs for cell {cell + 1:,} of {count:,}")
            reached = int(np.flatnonzero(spent <= 1).max(initial=0))
            if cell in (0, count - 1):
                some = rests if cell else blocks.prefixes
            else:
                some = blocks.runs.select(slice(blocks.position(reached, end) + 1))
            costs = errors.least(cell, some)
            # Whatever follows is published in a higher cell, which takes at least this much error.
            owed = np.append(np.full(end, np.inf), 0)
            if cell < count - 1:
                owed = errors.cost(rests.masses, np.maximum(cells.lo[cell + 1] - rests.truths, 0))
            totals = errors.combined(spent[some.starts], costs)
            allowed = errors.combined(totals, owed[some.stops]) <= 1
            kept = np.flatnonzero(allowed & (some.masses <= max_masses[cell]))
            if (arcs := arcs + len(kept)) > MAX_MONOTONE_ARCS:
                raise _too_large(count, end)
            some, spent = some.select(kept), np.full(end + 1, np.inf)
            np.minimum.at(spent, some.stops, totals[kept])
            outcomes = some.masses * (1 - some.truths), some.masses * some.truths
            layers.append(Arcs(some.starts, some.stops, np.array([*outcomes, costs[kept]])))
        return cls(layers, end)

    def tightened(self, factor: float) -> Graph:
        """Return the graph for a budget of which each arc uses `factor` times as much."""
        layers = [
            arcs.select(np.flatnonzero(arcs.measures[2] * factor <= 1)) for arcs in self.layers
        ]
        for arcs in layers:
            arcs.measures[2] *= factor
        return Graph(layers, self.end)

    def onward(self, rates: Floats) -> Floats:
        """Return the most that a path earns from each layer and cut to the end."""
        best = np.full((len(self.layers) + 1, self.end + 1), -np.inf)
        best[-1, -1] = 0
        for cell, arcs in reversed(list(enumerate(self.layers))):
            if len(arcs):
                gains = rates[cell] @ arcs.measures
                gains += best[cell + 1].take(arcs.stops)
                best[cell, arcs.starts[arcs.firsts]] = np.maximum.reduceat(gains, arcs.firsts)
        return best

    def best_path(self, rates: Floats) -> Path | None:
        """Return the path that earns the most, if there is any path."""
        onward, rows, cut = self.onward(rates), [], 0
        if onward[0, 0] == -np.inf:
            return None
        for cell, arcs in enumerate(self.layers):
            own = slice(*arcs.starts.searchsorted([cut, cut + 1]))
            gains = rates[cell] @ arcs.measures[:, own] + onward[cell + 1, arcs.stops[own]]
            arc = own.start + int(gains.argmax())
            rows.append(arcs.row(arc))
            cut = arcs.stops[arc]
        return np.array(rows)

    def through(self, rates: Floats) -> list[Floats]:
        """Return the most that a path earns if it must take each arc."""
        onward, earned, found = self.onward(rates), np.append(0, np.full(self.end, -np.inf)), []
        for cell, arcs in enumerate(self.layers):
            gains = rates[cell] @ arcs.measures + earned.take(arcs.starts)
            earned = np.full(self.end + 1, -np.inf)
            np.maximum.at(earned, arcs.stops, gains)
            found.append(gains + onward[cell + 1].take(arcs.stops))
        return found

    def above(self, through: list[Floats], floor: float) -> Graph:
        """Return the graph of the arcs through which a path can earn at least `floor`."""
        pairs = zip(self.layers, through, strict=True)
        return Graph([arcs.select(np.flatnonzero(most >= floor)) for arcs, most in pairs], self.end)


def totals_of(path: Path, tables: Floats) -> Floats:
    """Return what a path earns under each of several tables of rates."""
    return np.asarray((tables * path[:, MEASURES]).sum(axis=(-2, -1)))


def _too_large(cells: int, blocks: int) -> PersuadeError:
    return PersuadeError(
        f"a monotone rule with {cells:,} actions or predictions to choose from, at {blocks - 1:,} "
        "cuts, is too large to search; use fewer of them, or a prior with fewer states"
    )
