"""Prices on the constraints, which bound every path by one pass over the graph."""

from __future__ import annotations

import math
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from persuade import progress
from persuade.checks import Floats
from persuade.errors import SolverError
from persuade.solver.highs import LinearProgram
from persuade.solver.monotone.graph import Graph, Path, totals_of

#: Any prices give a valid bound. Higher ones would round away the payoffs' last digits.
_MAX_PRICE = 1e3
_MAX_ROUNDS = 100
#: The prices are good enough when no others could lower the bound by more than this.
_CONVERGED = 1e-9


@dataclass(frozen=True, eq=False)
class Program:
    """Maximise a path's total for ``tables[0]``, while its total for no other table is negative."""

    tables: Floats
    #: How many tables state the problem. Any after them follow from those, and only sharpen bounds.
    size: int
    #: The weight of the objective's smallest part, which the search must be able to see.
    precision: float

    def priced(self, prices: Floats) -> Floats:
        """Return the rates of the Lagrangian: the objective plus each slack at its price."""
        return np.tensordot(np.append(1, prices), self.tables, 1)


def best_prices(graph: Graph, program: Program, paths: list[Path]) -> tuple[Floats, float]:
    """Return the prices with the lowest bound, and that bound. New paths are added to `paths`.

    This is column generation for the best mixture of paths, whose duals are the prices.
    """
    tables, count = program.tables, len(program.tables) - 1
    mixture = LinearProgram()
    mixture.add_rows(np.append(1.0, np.zeros(count)), np.append(1.0, np.full(count, np.inf)))
    if count:  # each constraint may be missed, at the highest price
        rows = np.arange(1, count + 1)
        mixture.add_columns(np.full(count, -_MAX_PRICE), np.ones_like(rows), rows, np.ones(count))
    prices = best = np.zeros(count)
    bound, mixed, added = math.inf, -math.inf, 0
    with suppress(SolverError):  # the best prices so far still hold
        for round_ in range(_MAX_ROUNDS):
            progress.report(f"pricing the constraints, round {round_ + 1}")
            rates = program.priced(prices)
            if (path := graph.best_path(rates)) is None:
                return prices, -math.inf
            paths.append(path)
            if (value := float(totals_of(path, rates))) < bound:
                best, bound = prices, value
            if bound - mixed <= _CONVERGED * program.precision * max(abs(bound), 1):
                break
            for each in paths[added:]:
                totals, rows = totals_of(each, tables), np.arange(count + 1)
                mixture.add_columns(totals[:1], rows[-1:] + 1, rows, np.append(1, totals[1:]))
            added = len(paths)
            if (solved := mixture.solve()) is None:
                break
            mixed, following = solved[1][0], np.abs(solved[1][1:])
            if np.array_equal(following, prices):
                break
            prices = following
    return best, bound
