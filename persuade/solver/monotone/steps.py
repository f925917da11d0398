"""The error of publishing a run of blocks within one cell.

If every prediction in the cell is allowed, one step is best, because the distance to a range is
convex in the true probability. If only some are, several steps may come nearer to the truth. Each
step can then be given the allowed prediction that is nearest to its own truth: moving it there
either lowers its error or merges it with a neighbour. So the best steps are a shortest path that
takes runs in order of their nearest predictions, and that order is what keeps them from falling.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from itertools import groupby

import numpy as np

from persuade.checks import Floats, Ints
from persuade.model.cells import Cells
from persuade.solver.monotone.blocks import Blocks, Runs

#: Up to this many blocks, Python finishes before numba would have loaded.
_MAX_INTERPRETED = 40
#: More steps must lower the error by this share of it, or they are only chasing rounding.
_WORTH_A_STEP = 1e-13


@dataclass(frozen=True, eq=False)
class StepErrors:
    """Measures errors as shares of a budget, which is an ECE of `unit`."""

    blocks: Blocks
    cells: Cells
    unit: float
    norm: float

    def cost(self, masses: Floats, distances: Floats) -> Floats:
        """Return the share of the budget that each mass uses at its distance from the truth."""
        if self.norm == math.inf:
            return np.asarray(distances / self.unit * (masses > 0))
        if self.norm == 1:
            return distances * masses / self.unit
        with np.errstate(over="ignore"):  # an infinite cost is simply over the budget
            return np.asarray((distances * masses ** (1 / self.norm) / self.unit) ** self.norm)

    def combined(self, first: Floats, second: Floats) -> Floats:
        """Return the cost of two parts of a rule together."""
        return np.asarray(np.maximum(first, second) if self.norm == math.inf else first + second)

    def of_one_step(self, cell: int, runs: Runs) -> tuple[Floats, Floats]:
        """Return the best single prediction for each run, and its cost."""
        predictions = self.cells.nearest(slice(cell, cell + 1), runs.truths)
        return predictions, self.cost(runs.masses, np.abs(predictions - runs.truths))

    def least(self, cell: int, runs: Runs) -> Floats:
        """Return the least cost of each run, in any number of steps. Past 1 it may be too high."""
        if not self._divisible(cell):
            return self.of_one_step(cell, runs)[1]
        size = len(self.blocks) + 1
        table = np.full((size, int(runs.starts.max()) + 1), np.inf)
        np.fill_diagonal(table, 0)
        steps, _, costs = self._in_order(cell, self.blocks.runs, 1.0)
        extend = _compiled() if size > _MAX_INTERPRETED else extend_by_steps
        extend(table, steps.starts, steps.stops, costs, self.norm == math.inf)
        return table[runs.stops, runs.starts]

    def divide(self, cell: int, start: int, stop: int, cost: float) -> list[tuple[int, float]]:
        """Return where each step starts, and its prediction, for a run within this `cost`."""
        blocks = self.blocks
        if not self._divisible(cell):
            truth = blocks.positives[start:stop].sum() / blocks.masses[start:stop].sum()
            return [(start, float(self.cells.nearest(slice(cell, cell + 1), truth)[0]))]
        runs, position = blocks.runs, blocks.position(start, stop)
        (whole,), (undivided,) = self.of_one_step(cell, runs.select(np.array([position])))
        if undivided <= cost * (1 + _WORTH_A_STEP):
            return [(start, float(whole))]
        inside = runs.select(np.flatnonzero((runs.starts >= start) & (runs.stops <= stop)))
        steps, predictions, costs = self._in_order(cell, inside, cost * (1 + _WORTH_A_STEP))
        least = [math.inf] * (stop + 1)
        least[start], routes = 0.0, {start: list[tuple[int, float]]()}
        columns = steps.starts, steps.stops, predictions, costs
        for begin, end, prediction, own in zip(*(c.tolist() for c in columns), strict=True):
            total = max(least[begin], own) if self.norm == math.inf else least[begin] + own
            if total < least[end] * (1 - _WORTH_A_STEP):
                least[end], routes[end] = total, [*routes[begin], (begin, prediction)]
        return [next(same) for _, same in groupby(routes[stop], key=lambda step: step[1])]

    def _divisible(self, cell: int) -> bool:
        return self.cells.allowed is not None and bool(self.cells.lo[cell] < self.cells.hi[cell])

    def _in_order(self, cell: int, runs: Runs, most: float) -> tuple[Runs, Floats, Floats]:
        """Return the runs that cost at `most` as one step, by prediction, and those two figures."""
        predictions, costs = self.of_one_step(cell, runs)
        kept = np.flatnonzero((costs <= most) & (runs.masses > 0))
        kept = kept[predictions[kept].argsort(kind="stable")]
        return runs.select(kept), predictions[kept], costs[kept]


def extend_by_steps(table: Floats, starts: Ints, stops: Ints, costs: Floats, largest: bool) -> None:
    """Lower ``table[stop, origin]``, the cost from one cut to another, by each step in turn."""
    for step in range(len(costs)):
        before, after, cost = table[starts[step]], table[stops[step]], costs[step]
        for origin in range(min(starts[step] + 1, len(before))):
            total = max(before[origin], cost) if largest else before[origin] + cost
            after[origin] = min(after[origin], total)


@cache
def _compiled() -> Callable[..., None]:
    from persuade.jit import kernel

    return kernel(extend_by_steps)
