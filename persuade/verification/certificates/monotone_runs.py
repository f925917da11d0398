"""What a monotone rule can do in one cell: the outcomes and the least error of each run of blocks.

Every table here is indexed by the cut at which a run starts and the cut at which it stops.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import ClassVar

import numpy as np

from persuade.checks import Floats, Ints, sums
from persuade.verification.cells import DerivedCells
from persuade.verification.prior import Inputs

#: A table up to this wide is not worth loading numba for.
_SMALL_TABLE = 40


@dataclass(frozen=True, eq=False)
class RunTable:
    """The runs between a certificate's cuts. Errors are shares of the `budget`."""

    #: The tables grow as the square of the cuts. No solution has nearly this many.
    MAX_CUTS: ClassVar[int] = 4000

    masses: Floats
    truths: Floats
    cells: DerivedCells
    budget: float
    norm: float
    #: The most mass that each cell may take.
    max_masses: Floats

    @classmethod
    def of(
        cls,
        inputs: Inputs,
        cuts: Floats,
        cells: DerivedCells,
        budget: float,
        norm: float,
        max_masses: Floats,
    ) -> RunTable:
        """Count the inputs between each pair of cuts."""
        block, size = cuts.searchsorted(inputs.lows, "right") + 1, len(cuts) + 2
        masses, positives = (
            np.triu(np.broadcast_to(sums(block, terms, size), (size, size)), 1).cumsum(axis=1)
            for terms in (inputs.weights, inputs.weights * inputs.truths)
        )
        truths = np.minimum(positives / np.where(masses > 0, masses, 1), 1)
        return cls(masses, truths, cells, budget, norm, max_masses)

    def within_budget(self, cell: int) -> tuple[Ints, Ints, Floats]:
        """Return the starts and stops of the runs that `cell` could take, and a table for them.

        The table's lines are the mass of outcome 0, the mass of outcome 1 and the least error.
        """
        errors = self._errors(cell)
        starts, stops = np.triu((errors <= 1) & (self.masses <= self.max_masses[cell])).nonzero()
        masses, truths = self.masses[starts, stops], self.truths[starts, stops]
        return (
            starts,
            stops,
            np.array([masses * (1 - truths), masses * truths, errors[starts, stops]]),
        )

    def _errors(self, cell: int) -> Floats:
        lo, hi = self.cells.ends[:, cell]
        predictions = self.truths.clip(lo, hi)
        if several := self.cells.discrete and lo < hi:
            below, above = self.cells.around(predictions)
            predictions = np.where(above - predictions < predictions - below, above, below)
        errors = np.abs(predictions - self.truths) / self.budget * (self.masses > 0)
        if self.norm < math.inf:
            errors = (errors * self.masses ** (1 / self.norm)) ** self.norm
        if not several:
            # The distance to a range is convex, so dividing a run cannot help.
            return np.asarray(errors)
        # In a best division each step has the allowed prediction that is nearest to its truth.
        # Putting steps in front from the highest prediction down keeps the rule from falling.
        starts, stops = ((errors <= 1) & (self.masses > 0)).nonzero()
        order = np.argsort(-predictions[starts, stops])
        starts, stops = starts[order], stops[order]
        least = np.where(np.eye(len(errors), dtype=bool), 0, np.inf)
        prepend = prepend_steps if len(least) <= _SMALL_TABLE else _as_kernel()
        prepend(least, starts, stops, errors[starts, stops], self.norm < math.inf)
        return least


def prepend_steps(least: Floats, starts: Ints, stops: Ints, errors: Floats, summed: bool) -> None:
    """Try each step in turn before the best division so far of whatever follows it."""
    for k, error in enumerate(errors):
        whole, rest = least[starts[k], stops[k] :], least[stops[k], stops[k] :]
        for end in range(len(rest)):
            whole[end] = min(whole[end], error + rest[end] if summed else max(error, rest[end]))


@cache
def _as_kernel() -> Callable[..., None]:
    from persuade import jit

    return jit.kernel(prepend_steps)
