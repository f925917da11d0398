"""The best path that meets the constraints.

Prices on the constraints bound every path by one pass over the graph. The search then looks ever
further below that bound. It extends partial paths, called labels, layer by layer, and drops one if
its bound is too low, if it cannot meet a constraint, or if another at its cut dominates it.

The problem is NP-hard, so the work is limited. A search that runs out returns its best path so far,
with a bound that covers every path that it left out.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cached_property

import numpy as np

from persuade import progress
from persuade.checks import Bools, Floats, Ints, ranges
from persuade.errors import SolverError
from persuade.solver.highs import LinearProgram
from persuade.solver.monotone.graph import Graph, Path, Runs, totals_of

#: The totals that one search's labels may hold, tried in turn. A search with a low limit is quick,
#: and the path that it finds often leaves nothing more to look for.
WORK_LIMITS = (200_000, 2_000_000, 30_000_000)
#: Those of one layer are at most this many, which bounds the memory.
_MAX_TOTALS = 3_000_000
#: A graph that is too large to hold is first searched at this many cuts.
_ROUGH_CUTS = 128

#: Totals are compared in multiples of this, so that rounding does not hide that two are equal.
RESOLUTION = 2.0**-46
#: Scaled values this close are tied, and the rule with less error is preferred.
_TIE = 1e-12
#: Under a lower price on the budget, ties with less error do not stand out by their priced value.
_LEAST_PRICE = 1e-3
#: The first search looks this far below the bound, and each later one so many times further.
_FIRST_DEPTH = 1e-7
_DEEPENING = 3.0
#: A label that has used more or less than its share of a constraint is bounded better by another
#: price, so each price is also tried at these multiples.
_OTHER_PRICES = (0.0, 0.7, 0.95, 1.05, 1.5, 4.0)
#: That takes a pass over the graph for each, which pays once a layer makes this many labels.
_MANY_LABELS = 5000

#: Any prices give a valid bound. Higher ones would round away the payoffs' last digits.
_MAX_PRICE = 1e3
#: Pricing ends when no other prices could lower the bound by this much, or after so many rounds.
_CONVERGED = 1e-9
_MAX_ROUNDS = 100

#: A smaller step between scaled values would not tighten any bound.
_LEAST_STEP = 1e-8
#: In looking for a common step, the last guess is divided by at most this.
_MAX_DIVISOR = 10**5
#: A change in value that is this near to a whole number of steps is one, but for rounding.
_WHOLE = 1e-6


@dataclass(frozen=True)
class Lattice:
    """Unless `step` is 0, each path's value is within `error` of `origin` plus whole steps.

    That is so when masses are counts and payoffs are round. If the payoffs also rise evenly, a vast
    number of paths have the same priced value. No search could rule them all out, but none has to
    if the bound is less than a step above the best.
    """

    origin: float = 0.0
    step: float = 0.0
    error: float = 0.0

    @classmethod
    def of(cls, values: Floats) -> Lattice:
        """Find a common step, from what each block is worth in each cell, the first axis."""
        changes = np.abs(np.diff(values, axis=0)).ravel()
        step = float(changes[changes > _LEAST_STEP].min(initial=math.inf))
        while _LEAST_STEP < step < math.inf:
            multiples = np.rint(changes / step)
            uneven = changes[np.abs(changes / step - multiples) > _WHOLE]
            if not len(uneven):
                step = float(changes.sum() / multiples.sum())  # this has more digits right
                error = float(np.abs(changes - step * multiples).sum())
                return cls(float(values[0].sum()), step, error)
            ratio = Fraction(uneven.min() / step).limit_denominator(_MAX_DIVISOR)
            step /= max(ratio.denominator, 2)
        return cls()

    def rounded_down(self, bound: float, rounding: float) -> float:
        """Return the most that a value can be if it is at most `bound`, give or take `rounding`."""
        if not self.step or not math.isfinite(bound):
            return bound
        steps = math.floor((bound + rounding + self.error - self.origin) / self.step)
        return min(bound, self.origin + steps * self.step + self.error)


@dataclass(eq=False)
class PathSearch:
    """Maximise a path's total for ``tables[0]``, while its total for no other table is negative."""

    graph: Graph
    tables: Floats
    #: How many tables state the problem. Any after them follow from those, and only sharpen bounds.
    size: int
    #: The weight of the objective's smallest part, which the search must be able to see.
    precision: float
    lattice: Lattice
    #: Whether to prefer the most slack in the first constraint, the budget, among equal values.
    breaks_ties: bool
    #: Those known from earlier searches. It adds its own to them.
    paths: list[Path]

    def __post_init__(self) -> None:
        self.best: Path | None = None
        self.value, self._slack = -math.inf, 0.0
        #: Whether a limit on the work was reached.
        self.overflowed = False

    def run(self, tol: float, limits: Sequence[int]) -> None:
        """Search until `best` is optimal or within `tol` of `bound`, or all the `limits` fail."""
        if self.graph.size < math.inf:
            self._take_prices(*self._best_prices())
        else:
            # A search at a few of the cuts gives prices, and a value that most arcs cannot reach.
            few = np.zeros(self.graph.cuts, dtype=bool)
            few[np.linspace(0, len(few) - 1, _ROUGH_CUTS).astype(np.intp)] = True
            rough = replace(self, graph=self.graph.where(lambda _, x: few[x.starts] & few[x.stops]))
            rough.run(tol, limits)
            rates = self._priced(rough.prices)
            self._take_prices(rough.prices, float(self.graph.onward(rates)[0, 0]))
            narrowed = self.graph.above(self.graph.through(rates), self._near_best(tol))
            self.graph, self.overflowed = narrowed or rough.graph, narrowed is None
        if not self.overflowed:
            self._deepen(tol, limits)

    def finalists(self, tol: float) -> Graph:
        """Return the arcs of the paths that could tie with `best`."""
        return self.graph.above(self._through, self._near_best(tol)) or self.graph

    def _priced(self, prices: Floats) -> Floats:
        """Return the rates of the Lagrangian: the objective plus each slack at its price."""
        return np.tensordot(np.append(1, prices), self.tables, 1)

    def _best_prices(self) -> tuple[Floats, float]:
        """Return the prices with the lowest bound, and that bound. New paths are added to `paths`.

        This is column generation for the best mixture of paths, whose duals are the prices.
        """
        tables, paths, count = self.tables, self.paths, len(self.tables) - 1
        mixture, rows = LinearProgram(), np.arange(count + 1)
        mixture.add_rows(np.append(1.0, np.zeros(count)), np.append(1.0, np.full(count, np.inf)))
        if count:  # each constraint may be missed, at the highest price
            ones = np.ones(count)
            mixture.add_columns(-_MAX_PRICE * ones, np.ones(count, np.intp), rows[1:], ones)
        prices = best = np.zeros(count)
        bound, mixed, added = math.inf, -math.inf, 0
        with suppress(SolverError):  # the best prices so far still hold
            for round_ in range(_MAX_ROUNDS):
                progress.report(f"pricing the constraints, round {round_ + 1}")
                rates = self._priced(prices)
                if (path := self.graph.best_path(rates)) is None:
                    return prices, -math.inf
                paths.append(path)
                if (value := float(totals_of(path, rates))) < bound:
                    best, bound = prices, value
                if bound - mixed <= _CONVERGED * self.precision * max(abs(bound), 1):
                    break
                for each in paths[added:]:
                    totals = totals_of(each, tables)
                    mixture.add_columns(totals[:1], rows[-1:] + 1, rows, np.append(1, totals[1:]))
                added = len(paths)
                if (solved := mixture.solve()) is None:
                    break
                mixed, following = solved[1][0], np.abs(solved[1][1:])
                if np.array_equal(following, prices):
                    break
                prices = following
        return best, bound

    def _take_prices(self, prices: Floats, bound: float) -> None:
        self.prices, self._priced_bound = prices, bound
        size = max(abs(bound), 1) if math.isfinite(bound) else 1
        self._rounding = _TIE * size + RESOLUTION * (len(self.graph) + 4 * float(prices.sum()))
        self.bound = self.lattice.rounded_down(bound, self._rounding)
        self._consider(*self.paths)

    def _deepen(self, tol: float, limits: Sequence[int]) -> None:
        depth = max(_FIRST_DEPTH * self.precision, _TIE)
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
            if floor > self._last_floor():
                self._search(self._last_floor(), limits[0] // 4)
            if not (limits := limits[1:]):
                return
        rounding = self._rounding + self.lattice.error
        self.bound = min(self.bound, self.value + 2 * rounding)

    def _near_best(self, tol: float) -> float:
        return self.value - 2 * tol - self._rounding

    def _last_floor(self) -> float:
        """Return the least priced value of any path that could still replace `best`."""
        lattice, rounding = self.lattice, self._rounding
        if self.best is None:
            return self._lowest - rounding
        better = self.value + max(lattice.step - 2 * lattice.error - rounding, rounding)
        if not self.breaks_ties:
            return better
        if self.prices[0] < _LEAST_PRICE:
            return self.value - rounding
        return min(better, self.value + self.prices[0] * self._slack + rounding)

    def _search(self, floor: float, limit: int) -> bool:
        """Look at the paths whose priced value is at least `floor`. Return if all were seen."""
        lattice = self.lattice
        # With values in steps, the paths that these prices favour may all be worth a little less.
        least = lattice.rounded_down(floor, 0) - 2 * lattice.error
        if self.best is not None and floor <= self._last_floor():
            least = self.value
        graph = self.graph.above(self._through, floor) or self.graph
        path, left_out = self._extend_labels(graph, floor, least - self._rounding, limit)
        if path is not None:
            self.paths.append(path)
            self._consider(path)
        unseen = lattice.rounded_down(max(floor, left_out), self._rounding)
        self.bound = min(self.bound, max(unseen, self.value + self._rounding))
        return left_out == -math.inf

    def _consider(self, *paths: Path) -> None:
        for path in paths:
            value, *slacks = totals_of(path, self.tables[: self.size]).tolist()
            slack = slacks[0] if self.breaks_ties else 0.0
            wins_tie = value >= self.value - _TIE and slack > self._slack
            if (value > self.value + _TIE or wins_tie) and min(slacks, default=0) >= -RESOLUTION:
                self.best, self.value, self._slack = path, value, slack

    @cached_property
    def _through(self) -> list[tuple[Runs, Floats]]:
        return list(self.graph.through(self._priced(self.prices)))

    @cached_property
    def _lowest(self) -> float:
        """The value of the worst path, feasible or not."""
        return -float(self.graph.onward(-self.tables[0])[0, 0])

    def _extend_labels(
        self, graph: Graph, floor: float, least_value: float, limit: int
    ) -> tuple[Path | None, float]:
        """Return the best feasible path that is worth `least_value`, and `floor` when it is priced.

        If that would take more totals than the `limit`, the least promising are left out. The
        second number is the most that a path through one of those could be worth.
        """
        tables, weights, rates = self.tables, np.append(1, self.prices), self._priced(self.prices)
        onward = graph.onward(rates)
        # Each test is a sum of the totals, the most that can be added to it, and its minimum.
        units = np.eye(len(tables))[1:]
        together = [units[: self.size - 1].sum(axis=0)] if self.size > 2 else []
        tests = [(w, graph.onward(np.tensordot(w, tables, 1)), 0.0) for w in (*units, *together)]
        # Slack is no use beyond what the worst way on would need, unless it breaks ties.
        enough = np.array([graph.onward(-own) for own in tables[1 : self.size]])
        enough[: self.breaks_ties] = np.inf
        others = [weights + (k - 1) * weights * unit for unit in units for k in _OTHER_PRICES]
        others = [other for other in others if (other != weights).any()]

        cuts, totals, left_out = np.zeros(1, np.intp), np.zeros((len(tables), 1)), -math.inf
        trail = []
        for layer, arcs in enumerate(graph):
            progress.report(f"extending {len(cuts):,} partial rules to cell {layer + 1:,}")
            # With each cut's arcs in order of loss, one search finds those that a label can afford.
            promised = rates[layer] @ arcs.measures + onward[layer + 1, arcs.stops]
            keys = _pairs(arcs.starts, -promised)
            order, earned = keys.argsort(), weights @ totals
            first = arcs.starts.searchsorted(cuts)
            counts = keys[order].searchsorted(_pairs(cuts, earned - floor), side="right") - first
            room = min(limit // ((len(graph) - layer + 1) // 2), _MAX_TOTALS) // len(tables)
            if counts.sum() > room:
                bounds = earned + onward[layer, cuts]
                ranked = np.argsort(-bounds)
                surplus = ranked[counts[ranked].cumsum() > room]
                left_out, counts[surplus] = max(left_out, float(bounds[surplus[0]])), 0
            if counts.sum() > _MANY_LABELS:
                tests += [(w, graph.onward(self._priced(w[1:])), least_value) for w in others]
                others = []

            parents, places = ranges(first, counts)
            taken, limit = order[places], limit - len(tables) * len(parents)
            gains = (tables[:, layer] @ arcs.measures).take(taken, axis=1)
            cuts, totals = arcs.stops[taken], totals.take(parents, axis=1) + gains
            passed = np.ones(len(cuts), dtype=bool)
            for weighting, most, least in tests:
                passed &= weighting @ totals + most[layer + 1].take(cuts) >= least
            kept = np.flatnonzero(passed)
            useful = totals[: self.size].take(kept, axis=1)
            for slack, most in zip(useful[1:], enough, strict=True):
                np.minimum(slack, most[layer + 1].take(cuts[kept]), out=slack)
            kept = kept[_undominated(cuts[kept], useful)]
            if not len(kept):
                return None, left_out
            cuts, totals = cuts[kept], totals.take(kept, axis=1)
            trail.append((arcs, taken[kept], parents[kept]))

        tied = np.flatnonzero(totals[0] >= totals[0].max() - _TIE)
        label, rows = tied[totals[1, tied].argmax()] if self.breaks_ties else tied[0], []
        for arcs, taken, parents in reversed(trail):
            rows.append(arcs.row(taken[label]))
            label = parents[label]
        return np.array(rows[::-1]), left_out


def _undominated(cuts: Ints, totals: Floats) -> Ints:
    """Return the labels to keep. With one constraint, they are exactly the Pareto front.

    Going down the labels of a cut by value, each is compared with the one that has the most slack
    so far, for each constraint. With several that misses some, which costs time and nothing else.
    Rules that differ only in their predictions are many, so those of one value are compared too.
    """
    totals = np.rint(totals / RESOLUTION)
    order = np.lexsort((*-totals[1:2], -totals[0], cuts))
    cuts, slacks, positions = cuts[order], totals[1:].take(order, axis=1), np.arange(len(order))
    comparisons = [(cuts, slack) for slack in slacks] or [(cuts, np.zeros(len(order)))]
    if len(slacks) > 1:
        values = _pairs(cuts, totals[0, order])
        comparisons.append((np.cumsum(values != np.roll(values, 1)), slacks[1]))
    dominated: Bools = np.zeros(len(order), dtype=bool)
    for rivals, slack in comparisons:
        keys = _pairs(rivals, slack)
        is_record = np.ones(len(order), dtype=bool)
        is_record[1:] = keys[1:] > np.maximum.accumulate(keys)[:-1]
        leader = np.maximum.accumulate(positions * is_record)
        dominated |= ~is_record & (slacks.take(leader, axis=1) >= slacks).all(axis=0)
    return np.asarray(order[~dominated])


def _pairs(first: Ints, second: Floats) -> np.ndarray:
    """Return keys that sort by `first` and then by `second`, as complex numbers do."""
    pairs = first.astype(complex)
    pairs.imag = second  # multiplying an infinity by 1j would give NaN
    return pairs
