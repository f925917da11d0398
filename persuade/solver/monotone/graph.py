"""Monotone rules as paths. Layer c has an arc for each run of blocks that cell c could take.

The inputs are pooled, in order, into blocks, and a rule may change only at the cuts between them.
A path takes one arc in each layer, and an empty run skips its cell. If groups have step functions
of their own, their layers follow one another, and each group's last arc leads back to cut 0.

Every quantity is linear in an arc's measures: its mass of outcome 0, its mass of outcome 1, the
share of the budget that it uses, and any stakes of the two outcomes. It has each of them for each
group that shares the step function. So a quantity is a table of rates, with a line for each layer.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import TypeAlias

import numpy as np

from persuade import progress
from persuade.checks import Bools, Floats, Ints, ranges
from persuade.model.cells import Cells, Listed
from persuade.model.problem import Problem

#: For each layer, the cut at which its arc starts, and then the arc's measures.
Path: TypeAlias = Floats

#: The place of the error among the kinds of measure. The masses come before it.
ERROR = 2
#: A graph holds this many measures, in about 200 MB. It lists any others again when it needs them.
MAX_HELD = 15_000_000
#: Up to this many blocks, Python finishes before numba would have loaded.
_MAX_INTERPRETED = 40
#: More steps must lower the error by this share of it, or they are only chasing rounding.
_WORTH_A_STEP = 1e-13


@dataclass(frozen=True, eq=False)
class Runs:
    """Runs of blocks, in order of start. Those of a layer are its arcs."""

    starts: Ints
    stops: Ints
    #: By measure and run. Until they are arcs, the runs' mass and truth, each by group and run.
    measures: Floats

    def __len__(self) -> int:
        return len(self.starts)

    def select(self, kept: Ints) -> Runs:
        """Return some of the runs."""
        return Runs(self.starts[kept], self.stops[kept], self.measures.take(kept, axis=-1))

    def row(self, arc: int) -> list[float]:
        """Return an arc as a row of a path."""
        return [self.starts[arc], *self.measures[:, arc]]

    @cached_property
    def firsts(self) -> Ints:
        """The first run from each cut that has any."""
        return np.flatnonzero(np.diff(self.starts, prepend=-1))


def _with_truths(starts: Ints, stops: Ints, totals: Floats) -> Runs:
    """Return the runs that have these masses and masses of outcome 1, which are overwritten."""
    masses, truths = totals
    np.minimum(np.divide(truths, masses, out=truths, where=masses > 0), 1, out=truths)
    return Runs(starts, stops, totals)


def _running(terms: Floats) -> Floats:
    return np.concatenate([np.zeros((*terms.shape[:-1], 1)), terms.cumsum(axis=-1)], axis=-1)


class StepFunction:
    """The ways to publish blocks in `cells`, with each error as a share of its group's budget.

    If every prediction in a cell is allowed, one step is best, because the distance to a range is
    convex in the true probability. If only some are, several steps may come nearer to the truth.
    Groups that share the steps disagree about which, so for that each prediction must be a cell.
    """

    def __init__(
        self, totals: Floats, stakes: Floats, cells: Cells, budgets: Floats, problem: Problem
    ) -> None:
        """`totals` and `stakes` are as in `Pooled`. `budgets` has each group's largest ECE."""
        self.totals, self.stakes, self.cells, self.budgets = totals, stakes, cells, budgets
        self.norm, self.one_step = problem.norm, problem.one_step
        self.cuts = np.arange(totals.shape[-1] + 1)
        self._divisible = (cells.lo < cells.hi) & (cells.allowed is not None and not self.one_step)
        #: Where the errors are among an arc's measures.
        self._errors_at = slice(ERROR * len(budgets), (ERROR + 1) * len(budgets))
        #: The runs from the first cut, and those to the last. Two cells need no others.
        self._prefixes = _with_truths(0 * self.cuts, self.cuts, _running(totals))
        rests = _running(totals[..., ::-1])[..., ::-1].copy()
        self._suffixes = _with_truths(self.cuts, np.full_like(self.cuts, self.cuts[-1]), rests)

    @cached_property
    def _runs(self) -> Runs:
        """Every run, empty ones too."""
        starts, stops = np.triu_indices(len(self.cuts))
        table = np.zeros((*self.totals.shape[:2], len(starts)))
        # Each run is summed from its own start. A difference of running totals would lose the
        # digits of a light run that follows a heavy one.
        for start, empty in enumerate(np.flatnonzero(starts == stops).tolist()):
            own = table[..., empty + 1 : empty + len(self.cuts) - start]
            self.totals[..., start:].cumsum(axis=-1, out=own)
        return _with_truths(starts, stops, table)

    def layers(self) -> Iterator[tuple[Runs, Callable[[], Runs]]]:
        """Yield each cell's arcs, and a function that lists them again."""
        # The least error with which each group reaches each cut.
        spent = np.full((len(self.budgets), len(self.cuts)), np.inf)
        spent[:, 0] = 0
        for cell in range(len(self.cells)):
            progress.report(f"listing the runs for cell {cell + 1:,} of {len(self.cells):,}")
            listing = partial(self._arcs, cell, spent)
            arcs, before, spent = listing(), spent, np.full(spent.shape, np.inf)
            errors = arcs.measures[self._errors_at]
            for least, earlier, own in zip(spent, before, errors, strict=True):
                np.minimum.at(least, arcs.stops, self._together(earlier[arcs.starts], own))
            yield arcs, listing

    def _arcs(self, cell: int, spent: Floats) -> Runs:
        """Return the arcs that the budgets allow, after the errors that are `spent` at each cut."""
        runs, is_last = self._suffixes, cell == len(self.cells) - 1
        # Whatever follows a cut is published in a higher cell, with at least this much error.
        owed, (masses, truths) = np.zeros(spent.shape), runs.measures
        if not is_last:
            owed = self._cost(masses, np.maximum(self.cells.lo[cell + 1] - truths, 0))
            runs = self._runs if cell else self._prefixes
            reached = np.flatnonzero((spent <= 1).all(axis=0)).max(initial=0)
            some = slice(runs.starts.searchsorted(reached, side="right"))
            runs = Runs(runs.starts[some], runs.stops[some], runs.measures[..., some])
        runs, errors = self._errors(cell, runs)
        totals = self._together(spent.take(runs.starts, axis=1), errors)
        allowed = (self._together(totals, owed.take(runs.stops, axis=1)) <= 1).all(axis=0)
        runs, errors = runs.select(np.flatnonzero(allowed)), errors.compress(allowed, axis=1)
        stakes = [x[:, runs.stops] - x[:, runs.starts] for x in _running(self.stakes[cell])]
        masses, truths = runs.measures
        measures = np.vstack([masses * (1 - truths), masses * truths, errors, *stakes])
        return Runs(runs.starts, np.zeros_like(runs.stops) if is_last else runs.stops, measures)

    def steps(self, path: Path) -> tuple[Ints, Floats]:
        """Return the cell and the prediction of each block, given its part of a path."""
        cuts, listed = [*path[:, 0].astype(int), self.cuts[-1]], []
        errors = path[:, 1:][:, self._errors_at]
        if self.norm == math.inf and not self.one_step:
            # Steps that leave the largest error as it is gain nothing.
            errors = np.broadcast_to(errors.max(axis=0), errors.shape)
        for cell in np.flatnonzero(np.diff(cuts)).tolist():
            within = self._divided(cell, cuts[cell], cuts[cell + 1], errors[cell])
            listed += [(start, cell, prediction) for start, prediction in within]
        starts, cells, predictions = map(np.array, zip(*listed, strict=True))
        used = np.flatnonzero(np.add.reduceat(self.totals[0].sum(axis=0), starts))
        step = used[starts[used[1:]].searchsorted(self.cuts[:-1], side="right")]
        return cells[step], predictions[step]

    def _divided(self, cell: int, start: int, stop: int, errors: Floats) -> list[tuple[int, float]]:
        """Return where each step starts, and its prediction, for a run within these `errors`."""
        totals = self.totals[..., start:stop].sum(axis=-1, keepdims=True)
        whole = _with_truths(np.array([start]), np.array([stop]), totals)
        _, predictions, costs = self._single_steps(cell, whole)
        excess = (costs - errors[:, None] * (1 + _WORTH_A_STEP)).max(axis=0)
        if not self._divisible[cell] or excess.min() <= 0:
            return [(start, float(predictions[excess.argmin()]))]
        runs = self._runs
        inside = runs.select(np.flatnonzero((runs.starts >= start) & (runs.stops <= stop)))
        least = [math.inf] * (stop + 1)
        least[start], routes = 0.0, {start: list[tuple[int, float]]()}
        # The run's error was summed in another order, so rounding may leave a step just over it.
        columns = self._in_order(cell, inside, errors[0] * (1 + _WORTH_A_STEP))
        for begin, end, own, prediction in zip(*(c.tolist() for c in columns), strict=True):
            total = max(least[begin], own) if self.norm == math.inf else least[begin] + own
            if total < least[end] * (1 - _WORTH_A_STEP):
                least[end], routes[end] = total, [*routes[begin], (begin, prediction)]
        return routes[stop]

    def _errors(self, cell: int, runs: Runs) -> tuple[Runs, Floats]:
        """Return the runs, once for each way to publish them, and each group's error in it."""
        if not self._divisible[cell]:
            runs, _, costs = self._single_steps(cell, runs)
            return runs, costs
        end = self.cuts[-1]
        starts, stops, costs, _ = self._in_order(cell, self._runs, 1.0)
        origins, targets = runs.starts, runs.stops
        if (targets == end).all():  # seen from the far end, these runs have a single origin
            starts, stops, costs = end - stops[::-1], end - starts[::-1], costs[::-1].copy()
            origins, targets = end - targets, end - origins
        table = np.full((end + 1, int(origins.max()) + 1), np.inf)
        np.fill_diagonal(table, 0)
        extend: Callable[..., None] = _extend_by_steps
        if end >= _MAX_INTERPRETED:
            from persuade.jit import compiled

            extend = compiled(extend)
        extend(table, starts, stops, costs, self.norm == math.inf)
        return runs, table[None, targets, origins]

    def _single_steps(self, cell: int, runs: Runs) -> tuple[Runs, Floats, Floats]:
        """Return the runs, once for each prediction that could be best, those, and their errors."""
        cells, (masses, truths) = self.cells, runs.measures
        predictions = cells.nearest(slice(cell, cell + 1), truths)
        if len(predictions) > 1 and cells.lo[cell] < cells.hi[cell]:
            # Beyond the predictions that suit the groups, every group's error is larger.
            assert isinstance(cells.allowed, Listed)
            places = cells.allowed.values.searchsorted(predictions)
            highest = places.max(axis=0)
            lowest = np.where(masses > 0, places, highest).min(axis=0)
            run, place = ranges(lowest, highest + 1 - lowest)
            runs, predictions = runs.select(run), cells.allowed.values[None, place]
            masses, truths = runs.measures
        return runs, predictions[0], self._cost(masses, np.abs(predictions[0] - truths))

    def _in_order(self, cell: int, runs: Runs, most: float) -> tuple[Ints, Ints, Floats, Floats]:
        """Return the starts, stops, errors and predictions of the steps that cost at `most`.

        In a best division each step has the allowed prediction that is nearest to its truth, since
        moving it there lowers its error or merges it with a neighbour. The steps come in order of
        that prediction, so any path through them in this order is non-decreasing.
        """
        _, predictions, (costs,) = self._single_steps(cell, runs)
        kept = np.flatnonzero((costs <= most) & (runs.starts < runs.stops))
        kept = kept[predictions[kept].argsort(kind="stable")]
        return runs.starts[kept], runs.stops[kept], costs[kept], predictions[kept]

    def _cost(self, masses: Floats, distances: Floats) -> Floats:
        """Return the share of its group's budget that each mass uses at this distance."""
        budgets, whole = self.budgets[:, None], self._suffixes.measures[0, :, :1]
        if self.norm == math.inf:
            return np.asarray(distances / budgets * (masses > 0))
        if self.norm == 1:
            return np.asarray(distances * masses / (budgets * whole))
        with np.errstate(over="ignore"):  # an infinite cost is simply over the budget
            weighted = distances * (masses / whole) ** (1 / self.norm)
            return np.asarray((weighted / budgets) ** self.norm)

    def _together(self, first: Floats, second: Floats) -> Floats:
        """Return the error of two parts of a rule."""
        return np.asarray(np.maximum(first, second) if self.norm == math.inf else first + second)


def _extend_by_steps(
    table: Floats, starts: Ints, stops: Ints, costs: Floats, largest: bool
) -> None:
    """Lower ``table[stop, origin]``, the cost from one cut to another, by each step in turn."""
    for step in range(len(costs)):
        before, after, cost = table[starts[step]], table[stops[step]], costs[step]
        for origin in range(min(starts[step] + 1, len(before))):
            total = max(before[origin], cost) if largest else before[origin] + cost
            after[origin] = min(after[origin], total)


@dataclass(frozen=True, eq=False)
class Graph:
    """Paths start and end at cut 0. A layer is its arcs, or a function that lists them."""

    layers: Sequence[Runs | Callable[[], Runs]]
    cuts: int

    @classmethod
    def of(cls, functions: Sequence[StepFunction]) -> Graph:
        """Return the layers of each step function in turn."""
        layers: list[Runs | Callable[[], Runs]] = []
        held = 0
        for function in functions:
            for arcs, listing in function.layers():
                held += arcs.measures.size
                layers.append(arcs if held <= MAX_HELD else listing)
        return cls(layers, len(functions[0].cuts))

    def __len__(self) -> int:
        return len(self.layers)

    def __getitem__(self, layer: int) -> Runs:
        arcs = self.layers[layer]
        return arcs if isinstance(arcs, Runs) else arcs()

    def __iter__(self) -> Iterator[Runs]:
        return (self[layer] for layer in range(len(self)))

    @property
    def size(self) -> float:
        """How many measures it has, or infinity if it does not hold them all."""
        return sum(x.measures.size if isinstance(x, Runs) else math.inf for x in self.layers)

    def where(self, test: Callable[[int, Runs], Bools]) -> Graph:
        """Return the arcs that pass a test, which is given each layer's number and arcs."""
        layers = [arcs.select(np.flatnonzero(test(at, arcs))) for at, arcs in enumerate(self)]
        return Graph(layers, self.cuts)

    def onward(self, rates: Floats) -> Floats:
        """Return the most that a path earns from each layer and cut to the end."""
        best = np.full((len(self) + 1, self.cuts), -np.inf)
        best[-1, 0] = 0
        for layer in reversed(range(len(self))):
            if len(arcs := self[layer]):
                gains = rates[layer] @ arcs.measures
                gains += best[layer + 1].take(arcs.stops)
                best[layer, arcs.starts[arcs.firsts]] = np.maximum.reduceat(gains, arcs.firsts)
        return best

    def best_path(self, rates: Floats) -> Path | None:
        """Return the path that earns the most, if there is any path."""
        onward, rows, cut = self.onward(rates), [], 0
        if onward[0, 0] == -np.inf:
            return None
        for layer, arcs in enumerate(self):
            own = slice(*arcs.starts.searchsorted([cut, cut + 1]))
            gains = rates[layer] @ arcs.measures[:, own] + onward[layer + 1, arcs.stops[own]]
            arc = own.start + int(gains.argmax())
            rows.append(arcs.row(arc))
            cut = arcs.stops[arc]
        return np.array(rows)

    def through(self, rates: Floats) -> Iterator[tuple[Runs, Floats]]:
        """Yield each layer, and the most that a path earns if it must take each of its arcs."""
        onward, earned = self.onward(rates), np.append(0, np.full(self.cuts - 1, -np.inf))
        for layer, arcs in enumerate(self):
            gains = rates[layer] @ arcs.measures + earned.take(arcs.starts)
            earned = np.full(self.cuts, -np.inf)
            np.maximum.at(earned, arcs.stops, gains)
            yield arcs, gains + onward[layer + 1].take(arcs.stops)

    def above(self, through: Iterable[tuple[Runs, Floats]], floor: float) -> Graph | None:
        """Return the arcs through which a path can earn `floor`, or None if too many to hold."""
        layers, held = [], 0
        for arcs, most in through:
            layers.append(arcs.select(np.flatnonzero(most >= floor)))
            if (held := held + layers[-1].measures.size) > MAX_HELD:
                return None
        return Graph(layers, self.cuts)


def totals_of(path: Path, tables: Floats) -> Floats:
    """Return what a path earns under each of several tables of rates."""
    return np.asarray((tables * path[:, 1:]).sum(axis=(-2, -1)))
