"""The best feasible path: price the constraints, then search ever further below that bound."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from persuade.checks import Floats
from persuade.solver.monotone import labels
from persuade.solver.monotone.graph import Graph, Path, totals_of
from persuade.solver.monotone.lattice import Lattice
from persuade.solver.monotone.prices import Program, best_prices

#: Scaled values this close are tied, and the rule with less error is preferred.
_TIE = 1e-12
#: The first search looks this far below the bound, and each later one this many times further.
_FIRST_DEPTH, _DEEPENING = 1e-7, 3.0
#: The labels that a layer may make, tried in turn. A search with a low limit is quick, and the
#: path that it finds often leaves nothing more to look for.
LABEL_LIMITS = (20_000, 200_000, 2_000_000)
#: Under a lower price on the budget, ties with less error do not stand out by their priced value.
_LEAST_PRICE = 1e-3


@dataclass(eq=False)
class PathSearch:
    """One search. `paths` are those known from earlier searches, and it adds its own to them."""

    graph: Graph
    program: Program
    lattice: Lattice
    paths: list[Path]
    #: Whether to prefer the most slack in the first constraint, the budget, among equal values.
    breaks_ties: bool
    #: The prices of an earlier search for a similar objective, if there was one.
    hint: Floats | None = None

    def __post_init__(self) -> None:
        self.best: Path | None = None
        self.overflowed = False
        self.value, self._slack = -math.inf, 0.0
        self._consider(*self.paths)
        if self.hint is not None and self.best is not None:
            # Any prices show that most arcs lead to nothing as good, and then pricing is quick.
            hint = np.pad(self.hint, (0, len(self.program.tables) - 1 - len(self.hint)))
            through = self.graph.through(self.program.priced(hint))
            self.graph = self.graph.above(through, self.value - self._noise(self.value, hint))
        self.prices, self._priced_bound = best_prices(self.graph, self.program, self.paths)
        self._rounding = self._noise(self._priced_bound, self.prices)
        self.bound = self.lattice.rounded_down(self._priced_bound, self._rounding)
        self._consider(*self.paths)

    @staticmethod
    def _noise(value: float, prices: Floats) -> float:
        return _TIE * float(max(abs(value), 1, *prices))

    def run(self, tol: float, limits: Sequence[int]) -> None:
        """Search until `best` is optimal or within `tol` of `bound`, or all the `limits` fail."""
        depth = max(_FIRST_DEPTH * self.program.precision, _TIE)
        while self._priced_bound > -math.inf and (last := self._last_floor()) <= self._priced_bound:
            if self.bound - self.value <= tol and (self.overflowed or not self.breaks_ties):
                return
            floor = max(self._priced_bound - depth, last)
            if self._search(floor, limits[0]):
                if floor <= self._last_floor():
                    break
                depth *= _DEEPENING
                continue
            # With so few labels the search cannot prove anything. It may still find a good path,
            # which shortens the next search.
            self.overflowed = True
            if floor > last:
                self._search(last, limits[0])
            if not (limits := limits[1:]):
                return
        self.bound = min(self.bound, self.value + 2 * self._rounding + 2 * self.lattice.error)

    def _last_floor(self) -> float:
        """Return the least priced value of any path that could still replace `best`."""
        if self.best is None:
            return self._lowest - self._rounding
        better = self.value + max(
            self.lattice.step - 2 * self.lattice.error - self._rounding, self._rounding
        )
        if not self.breaks_ties:
            return better
        if self.prices[0] < _LEAST_PRICE:
            return self.value - self._rounding
        return min(better, self.value + self.prices[0] * self._slack + self._rounding)

    def _search(self, floor: float, limit: int) -> bool:
        """Look at the paths whose priced value is at least `floor`. Return if all were seen."""
        # With values in steps, the paths that these prices favour may all be worth a little less.
        least = self.lattice.rounded_down(floor, 0) - 2 * self.lattice.error
        if self.best is not None and floor <= self._last_floor():
            least = self.value
        graph = self.graph.above(self._through, floor)
        found = labels.search(
            graph, self.program, self.prices, floor, least - self._rounding, limit
        )
        if found.totals.size:
            tied = np.flatnonzero(found.totals[0] >= found.totals[0].max() - _TIE)
            label = tied[found.totals[1, tied].argmax()] if self.breaks_ties else tied[0]
            self.paths.append(found.path(label))
            self._consider(self.paths[-1])
        unseen = self.lattice.rounded_down(max(floor, found.left_out), self._rounding)
        self.bound = min(self.bound, max(unseen, self.value))
        return found.left_out == -math.inf

    def _consider(self, *paths: Path) -> None:
        for path in paths:
            value, *slacks = totals_of(path, self.program.tables[: self.program.size]).tolist()
            slack = slacks[0] if self.breaks_ties else 0.0
            better = value > self.value + _TIE or (
                value >= self.value - _TIE and slack > self._slack
            )
            if better and min(slacks, default=0) >= -labels.RESOLUTION:
                self.best, self.value, self._slack = path, value, slack

    @cached_property
    def _through(self) -> list[Floats]:
        return self.graph.through(self.program.priced(self.prices))

    @cached_property
    def _lowest(self) -> float:
        """The value of the worst path, feasible or not."""
        return -float(self.graph.onward(-self.program.tables[0])[0, 0])
