"""An assignment of cases to signals, and how it becomes a small rule that is seldom randomised."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from persuade import checks as check
from persuade.checks import Bools, Floats, Ints
from persuade.errors import SolverError
from persuade.model.problem import ece_allowance
from persuade.model.rule import Lottery, Rule, Tree
from persuade.model.solution import Solution
from persuade.solver.cases.layout import UNIT_SHARE, UNSUITABLE, CaseLayout
from persuade.solver.cases.program import PooledProgram, SignalPrices
from persuade.solver.cases.scan import Scanner
from persuade.solver.highs import NOISE, LinearProgram, MasterSolution, Weights
from persuade.solver.method import BINDING_SHARE, Assignment, PayoffScale
from persuade.solver.published import Published
from persuade.tolerances import GAP

#: A share up to this size is rounding error too, if its bin is so light that it moves no mass.
_NO_SHARE_OF_LIGHT_BIN = 1e-9
#: Under the maximum norm, HiGHS's tolerance can let up to this mass into a cell that is too far.
_SPECK = 1e-8
#: The share of the cases for which a rule may be randomised, unless identical cases force more.
MAX_RANDOM = 0.01
#: Each round about halves the random bins, so these are enough for any number of cases.
_MAX_ROUNDS = 64
#: HiGHS's tolerance is absolute, so the sums that must be kept are made this large.
_MAGNIFY = 256.0


@dataclass(frozen=True, eq=False)
class CaseAssignment(Assignment):
    """An `optimum` of the program, and the `prices` that bound every other assignment."""

    program: PooledProgram
    #: None if the bins are the kinds of case of a blind rule, which cannot be split.
    scanner: Scanner | None
    optimum: MasterSolution
    value: float
    prices: SignalPrices
    upper_bound: float = np.inf

    def bins(self) -> CaseBins:
        """Return the program's bins as they now are, each with its lottery."""
        program, layout = self.program, self.program.layout
        shares = program.lotteries(self.optimum)
        # HiGHS errs in masses, so the share of a light bin can be further off than the others.
        masses = program.sums[..., : layout.outcomes].sum(axis=(1, 2))
        masses /= layout.cases.group_masses[program.groups].sum(axis=1)
        shares[(shares * masses[:, None] < NOISE) & (shares < _NO_SHARE_OF_LIGHT_BIN)] = 0
        bins = CaseBins(layout, program.tree, program.groups, program.sums, _cleaned(shares))
        return bins.without_specks() if layout.maximum_norm else bins

    @cached_property
    def signal_sums(self) -> Floats:
        """The sums of the features that each group sends to each cell."""
        return self.bins().signal_sums()

    @cached_property
    def _moments(self) -> Floats:
        """The joint probability of each scope, cell and outcome."""
        return self.program.layout.moments(self.signal_sums)

    @cached_property
    def errors(self) -> Floats:
        """The least calibration error that these signals allow, in each scope."""
        layout, masses = self.program.layout, self._moments.sum(axis=2)
        errors = layout.errors(self._moments)
        if layout.maximum_norm:
            return np.asarray(errors.max(axis=1))
        return np.asarray((masses * errors).sum(axis=1) / layout.scope_masses)

    @property
    def ece(self) -> float:
        """The largest error that any budget counts."""
        return float(self.errors[list(self.program.layout.budget_names)].max())

    @property
    def agent_value(self) -> float | None:
        """What the agent gets."""
        agent = self.program.layout.cells.agent
        return None if agent is None else float((self._moments * agent).sum())

    def total(self, weights: Weights) -> float:
        """Return its value for another weighted sum."""
        total = float(np.vdot(self.program.weighted(weights), self.signal_sums))
        for scope, name in self.program.layout.budget_names.items():
            if weights.get(name):
                total -= weights[name] * self.errors[scope] / self.program.budget_unit
        return total

    @property
    def _slopes(self) -> Floats:
        """The slope of the scaled optimum in each scope's budget."""
        layout, slopes = self.program.layout, self.prices.slopes
        if layout.maximum_norm:
            return np.asarray((slopes * self._moments.sum(axis=2)).sum(axis=1))
        return np.asarray(slopes.max(axis=1) * layout.scope_masses)

    def shadow_prices(self, eps: float) -> Floats:
        """Return the slope of the optimum in each scope's budget."""
        return self.program.scale.size * self._slopes

    def may_spend_less(self, tol: float) -> bool:
        """Return whether some budget has no price, or is not all spent."""
        layout = self.program.layout
        if layout.maximum_norm:
            return bool(self._slopes.sum() <= GAP)
        free = self._slopes * self.program.budget_unit <= tol
        return bool(((free | (self.errors < BINDING_SHARE * layout.eps)) & (layout.eps > 0)).any())

    def require_feasible(self) -> None:
        """Raise unless every budget holds."""
        layout = self.program.layout
        for error, eps in zip(self.errors, layout.eps, strict=True):
            if error > eps + ece_allowance(layout.cases.error_scale, eps):
                raise SolverError("HiGHS's answer is infeasible; the scales are too far apart")

    def better_scale(self, tol: float) -> PayoffScale | None:
        """Return a scale to solve again in, if the method's turned out not to suit this optimum."""
        scale = self.program.layout.scale_for(self.signal_sums)
        suits = 1 <= scale.size / UNIT_SHARE / self.program.scale.size < UNSUITABLE
        return None if suits else scale

    def solution(self, best: CaseAssignment, shadow_prices: Floats, **stated: Any) -> Solution:
        """Carry it out. The bound comes from `best`, the optimum before ties were broken."""
        layout, program = best.program.layout, best.program
        bins = self.bins() if self.scanner is None else self.bins().derandomised(self.scanner)
        sums, request = bins.signal_sums(), layout.problem.request
        group, cell = np.nonzero(sums[..., : layout.outcomes].any(axis=2))
        mass = sums[group, cell, : layout.outcomes]
        predictions, on_tie = layout.clear_of_ties(cell, mass / mass.sum(axis=1, keepdims=True))
        published = Published(request, group, cell, predictions, mass)
        signals = np.full(sums.shape[:2], -1)
        signals[group, cell] = published.places
        paid = (layout.linear(layout.problem.objective) * sums).sum(axis=(1, 2))
        solution = published.solution(
            bins.rule(signals),
            bins.random_share,
            paid / check.sums(group, mass.sum(axis=1)),
            shadow_prices,
            program.scale.unscaled(best.upper_bound),
            certificate=program.certificate(best.prices, layout.scale_for(sums).size / UNIT_SHARE),
            **stated,
        )
        if on_tie.any():
            check.warn(
                "the predictor counts on an action that at best ties with another, so an agent may "
                "not take it. To rule such actions out, set a margin"
            )
        return solution


@dataclass(frozen=True, eq=False)
class CaseBins:
    """The bins of a `PooledProgram`, and each leaf's chance of each cell."""

    layout: CaseLayout
    tree: Tree
    groups: Ints
    sums: Floats
    lotteries: Floats

    def signal_sums(self) -> Floats:
        """Return the sums of the features that each group sends to each cell."""
        bins, cells = self.lotteries.nonzero()
        totals = np.zeros((self.layout.groups, len(self.layout.cells), self.layout.features))
        sent = self.lotteries[bins, cells, None, None] * self.sums[bins]
        np.add.at(totals, (self.groups[bins], cells[:, None]), sent)
        return totals

    def without_specks(self) -> CaseBins:
        """Return bins that send nothing to a signal that has next to no mass and is over budget."""
        layout, moments = self.layout, self.layout.moments(self.signal_sums())
        light = moments.sum(axis=2) < _SPECK * layout.scope_masses[:, None]
        limits = [eps + ece_allowance(layout.cases.error_scale, eps) for eps in layout.eps]
        specks = light & (layout.errors(moments) > np.array(limits)[:, None])
        dropped = specks[layout.scope_of_group[self.groups]].any(axis=1) & (self.lotteries < _SPECK)
        return replace(self, lotteries=_cleaned(self.lotteries * ~dropped))

    @property
    def is_random(self) -> Bools:
        """Whether each bin's lottery has more than one outcome."""
        return np.asarray(np.count_nonzero(self.lotteries, axis=1) > 1)

    @property
    def random_share(self) -> float:
        """The share of the cases that are in those bins."""
        return float(self.sums[self.is_random, :, : self.layout.outcomes].sum())

    def derandomised(self, scanner: Scanner) -> CaseBins:
        """Cut random bins in two, and deal the halves out so that each signal keeps its sums.

        A vertex of that linear program leaves only as many bins random as there are sums to keep.
        Since the sums stay, so do the value, the errors and every constraint.
        """
        bins, source, alike = self, None, np.zeros(len(self.tree), bool)
        directions = np.random.default_rng(0)  # almost any direction separates two different cases
        for _ in range(_MAX_ROUNDS):
            parents = np.flatnonzero(bins.is_random & ~alike)
            if bins.random_share < MAX_RANDOM or not len(parents):
                break
            tree, twice = bins._halved(parents, directions), parents.repeat(2)
            wanted = np.append(bins.is_random, np.ones(len(twice), bool))[tree.leaves]
            by_leaf, source = scanner.within(tree, wanted, source)
            halves = by_leaf[-len(twice) :, None]  # new nodes come last, among the leaves too
            one_sided = ~halves.any(axis=2).reshape(-1, 2).all(axis=1)
            alike = np.append(alike, one_sided.repeat(2))
            groups = np.vstack([bins.groups, bins.groups[twice]])
            lotteries = np.vstack([bins.lotteries, bins.lotteries[twice]])
            lotteries[parents] = 0
            bins = CaseBins(self.layout, tree, groups, np.vstack([bins.sums, halves]), lotteries)
            with suppress(SolverError):  # the rows can be nearly dependent; smaller bins do better
                bins = bins._dealt()
        return bins

    def _halved(self, parents: Ints, directions: np.random.Generator) -> Tree:
        """Cut each of `parents` by a plane through its mean."""
        sums, outcomes = self.sums[parents, 0], self.layout.outcomes
        means = sums / sums[:, :outcomes].sum(axis=1, keepdims=True)
        sizes = np.abs(means).max(axis=0)
        direction = directions.normal(size=len(sizes)) / np.where(sizes > 0, sizes, 1)
        tests = np.zeros((len(parents), 2, len(sizes)))
        tests[:, 0], tests[:, 1, :outcomes] = direction, (means @ direction)[:, None]
        # The first test is the larger in size, so its step decides for a case that is on the plane.
        tests[:, :1] = self.layout.untied(tests[:, :1], sizes)
        children = len(self.tree) + np.arange(2 * len(parents))
        return self.tree.split(parents.repeat(2), tests.reshape(-1, len(sizes)), children)

    def _dealt(self) -> CaseBins:
        """Return bins with the same sums for each signal, of which as few as can be are random."""
        lotteries = self.lotteries.copy()
        random = np.flatnonzero(self.is_random & self.sums.any(axis=(1, 2)))
        place, cell = lotteries[random].nonzero()
        sums, groups = self.sums[random[place], 0], self.groups[random[place], 0]
        signal = np.unique(groups * lotteries.shape[1] + cell, return_inverse=True)[1]
        sizes, targets = np.zeros((2, signal.max() + 1, sums.shape[1]))
        np.add.at(sizes, signal, np.abs(sums))
        entries = sums / np.where(sizes > 0, sizes, 1)[signal]
        np.add.at(targets, signal, lotteries[random[place], cell, None] * entries)

        program, bounds = LinearProgram(), _MAGNIFY * np.append(targets, np.ones(len(random)))
        signal_rows, bin_rows = np.split(program.add_rows(bounds, bounds), [targets.size])
        rows = np.column_stack([signal_rows.reshape(targets.shape)[signal], bin_rows[place]])
        entries = np.column_stack([entries, np.ones(len(place))])
        lengths = np.full(len(rows), rows.shape[1])
        program.add_columns(np.zeros(len(rows)), lengths, rows.ravel(), entries.ravel())
        if (result := program.solve()) is not None:
            lotteries[random[place], cell] = result[0] / _MAGNIFY
        return replace(self, lotteries=_cleaned(lotteries))

    def rule(self, signals: Ints) -> Rule:
        """Return the rule, given each group's signal for each cell, or -1 if it sends none."""
        layout, request, lotteries = self.layout, self.layout.problem.request, self.lotteries
        used = lotteries.any(axis=1)
        leaves = np.flatnonzero(used & self.sums.any(axis=(1, 2)) if request.blind else used)
        own = signals[self.groups[leaves]].max(axis=1)
        # A leaf with no cases may name only cells that no case of its group got.
        place, cell = ((lotteries[leaves] > 0) & (own >= 0)).nonzero()
        table = np.zeros((len(leaves), signals.max() + 1))
        table[place, own[place, cell]] = lotteries[leaves[place], cell]
        empty = np.flatnonzero(~table.any(axis=1))
        table[empty, own[empty].max(axis=1)] = 1
        distinct, merged = np.unique(_cleaned(table), axis=0, return_inverse=True)
        labels = np.full(len(lotteries), -1)
        labels[leaves] = merged.ravel()
        if request.blind:
            tree, labels = request.kinds.tree(labels[None], layout.outcomes)
        else:
            tree, labels = _pruned(self.tree, layout.groups, labels)
        if layout.cases.stake_columns > 1:
            tree = tree.absorbing(layout.principal)
        return Rule(tree, Lottery.from_kernel(np.where(labels[:, None] >= 0, distinct[labels], 0)))


def _cleaned(lotteries: Floats) -> Floats:
    """Return lotteries without their rounding errors. Rows of zeros stay so."""
    kept = np.where(lotteries > NOISE, lotteries, 0)
    totals = kept.sum(axis=1, keepdims=True)
    return np.asarray(kept / np.where(totals > 0, totals, 1))


def _pruned(tree: Tree, roots: int, labels: Ints) -> tuple[Tree, Ints]:
    """Drop the tests after which every leaf has the same label. Return each node's label too.

    A node that keeps its tests has the label -1.
    """
    first, last, children = tree.first.tolist(), tree.last.tolist(), tree.children.tolist()
    found, forward = labels.tolist(), list(range(len(tree)))
    for node in reversed(np.flatnonzero(tree.first < tree.last).tolist()):
        below = children[first[node] : last[node]]
        common = {found[child] for child in below}
        found[node] = common.pop() if len(common) == 1 else -1
        if len(set(below)) == 1:
            forward[node] = forward[below[0]]
    kept, counts, targets = [forward[root] for root in range(roots)], [], []
    branches: list[int] = []
    for node in kept:  # it grows, so that children come after their parents
        own = range(first[node], last[node]) if found[node] < 0 else range(0)
        places: dict[int, int] = {}
        for child in (forward[children[branch]] for branch in own):
            if child not in places:
                places[child] = len(kept)
                kept.append(child)
            targets.append(places[child])
        counts.append(len(own))
        branches += own
    ends = np.cumsum(counts)
    tests = tree.tests[np.array(branches, np.intp)]
    return Tree(ends - counts, ends, tests, np.array(targets, np.intp)), np.array(found)[kept]
