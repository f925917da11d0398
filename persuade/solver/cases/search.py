"""The method for cases: solve on bins, price every case, bound, and stop or split the bins.

The first bins hold the cases that share the agent's best action. The splits themselves become the
rule, because prices alone can leave two signals tied over a whole region of cases.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from persuade import progress
from persuade.checks import Bools, Floats, Ints
from persuade.errors import InfeasibleError
from persuade.model.problem import CompiledProblem
from persuade.model.rule import Tree
from persuade.solver.cases.answer import CaseAssignment
from persuade.solver.cases.layout import UNSUITABLE, CaseLayout
from persuade.solver.cases.program import PooledProgram, SignalPrices
from persuade.solver.cases.scan import Scanner
from persuade.solver.highs import MasterSolution, Weights
from persuade.solver.method import Assignment, Method, PayoffScale
from persuade.tolerances import FEASIBLE, LEAST_REDUCED_COST

_MAX_ROUNDS = 500
#: The gap under which the steps that break ties between signals are most of it.
_LEAST_GAP = 2e-11
#: A program that has served other budgets is kept until it has this many bins.
_MAX_KEPT_BINS = 3_000

# The rest is tuning. A poor choice costs time, and the bound does not rest on any of it.
#: How many bins of each scope are split in a round. More grow the program faster than they gain.
_SPLITS_PER_ROUND = 60
#: A bin is split if it gains this share of the most that any does.
_WORTH_SPLITTING = 0.3
#: A child is made if it has this share of its parent's gain.
_WORTH_A_CHILD = 0.7
#: The duals swing from round to round, so cases are priced this much short of the way to them.
_DAMPING = 0.7
#: With few prices to a scope, the program is cheap beside a pass over the cases, and swings less.
#: So those three shares rise from 0 to their full size over this range of numbers of prices.
_FEW_TO_MANY_PRICES = (20, 100)
#: If pooling explains less than this share of the gap, the next round is not damped.
_MOSTLY_STALE = 0.1
#: How many of its best signals a new bin is offered.
_FIRST_SIGNALS = 2
#: Many small bins can together gain what none does alone, so this is below HiGHS's tolerance.
_LEAST_REDUCED_COST = LEAST_REDUCED_COST / 64


@dataclass(frozen=True, eq=False)
class Priced:
    """Prices, and what one pass over the cases found under them."""

    prices: SignalPrices
    objective: Weights
    #: The Lagrangian's coefficients. Each case chose the cell for which they are best.
    tests: Floats
    #: The sums of the features by leaf and chosen cell, or None if the bins cannot be split.
    sums: Floats | None
    #: The expectation over the cases of the best that each can get.
    expected: float


class CaseSearch(Method):
    """Solves a problem of `Cases` on a tree of bins, which it refines until the gap closes."""

    name = "cases"

    def __init__(
        self,
        problem: CompiledProblem,
        scale: PayoffScale | None = None,
        start: Assignment | None = None,
    ) -> None:
        self.problem, layout = problem, CaseLayout(problem)
        self.layout, self.error_unit, honest = layout, layout.error_unit, layout.honest()
        self._scanner = None if problem.request.blind else Scanner(layout)
        if self._scanner is None:  # each kind of case is a bin, which holds every group
            block, kinds, count = layout.cases.block, problem.request.kinds, layout.groups
            sums = block.totals(block.features(layout.principal), kinds.pairs, len(kinds) * count)
            sums = sums.reshape(len(kinds), count, -1) / layout.cases.total_weight
            groups = np.tile(np.arange(count), (len(kinds), 1))
            cells = (sums.sum(axis=1) @ honest[0].T).argmax(axis=1)
            taken = np.einsum("bc,bgf->gcf", np.eye(len(layout.cells))[cells], sums)
        else:
            roots = Tree.of_roots(layout.groups, layout.features)
            taken = self._scanner.sums(roots, roots.leaves, honest)
            groups, sums = roots.leaves[:, None], taken.sum(axis=1, keepdims=True)
        self.scale = scale or layout.scale_for(taken)
        self.program = program = PooledProgram(layout, self.scale, groups, sums)
        self.master = program.master
        self._best: Priced | None = None
        prices = len(layout.cells) * layout.outcomes
        self._size = float(np.interp(prices, _FEW_TO_MANY_PRICES, [0, 1]))
        if self._scanner is None:
            program.offer(*self._best_cells(program.tree.leaves, honest))
        else:  # every cell is offered, since some may be empty and the program must start feasible
            everywhere = np.ones(taken.shape[:2], bool)
            program.offer(*everywhere.nonzero())
            program.offer(*self._split(program.tree.leaves, taken, honest, everywhere))

    def maximise(self, objective: Weights, tol: float) -> Assignment | None:
        """Return an assignment within `tol` of its bound, or None if these bins are infeasible."""
        self.master.set_objective(objective)
        if (found := self._search(max(tol, _LEAST_GAP))) is None:
            return None
        optimum, value, self._best = found
        bound, prices = self._bound(self._best, {}), self._best.prices
        return CaseAssignment(self.program, self._scanner, optimum, value, prices, bound)

    def phase_one(self) -> float:
        """Split bins until the constraints are met. Return the violation that is left."""
        self._best = None
        self.master.set_objective({}, phase_one=True)
        if (found := self._search(_LEAST_GAP)) is None:
            raise InfeasibleError(
                "no eps would do: every prediction is within the margin of a tie between actions"
            )
        return found[0].violation

    def move_budget(self, eps: float) -> bool:
        """Change the budget in place, unless the rows or their units depend on it."""
        layout, moved = self.layout, CaseLayout(self.problem.with_eps(eps))
        suits = 1 / UNSUITABLE < moved.error_unit / layout.error_unit < UNSUITABLE
        if layout.maximum_norm or not suits or len(self.program.tree) > _MAX_KEPT_BINS:
            return False
        self.problem, layout.eps = moved.problem, moved.eps
        self.master.set_floors(self.program.floors())
        return True

    def _search(self, tol: float) -> tuple[MasterSolution, float, Priced] | None:
        """Solve, price, bound, and stop or refine. Return the optimum, its value and its proof."""
        program, master, best = self.program, self.master, self._best
        if best is not None and best.objective != master.objective:
            best = self._price(best.prices)
        bound = math.inf if best is None else self._bound(best, master.relaxed_by)
        damped = can_damp = self._scanner is not None and self._size > 0
        for round_ in range(1, _MAX_ROUNDS + 1):
            if (solution := master.solve()) is None:
                return None
            value = program.value(solution)
            if bound - value <= tol:  # earlier prices prove it, which saves a pass
                break
            prices = duals = program.prices(solution)
            if damped and best is not None:
                prices = best.prices.towards(duals, 1 - _DAMPING * self._size).levelled(self.layout)
            priced = self._price(prices)
            if (proved := self._bound(priced, master.relaxed_by)) < bound:
                best, bound = priced, proved
            progress.report(f"{len(program.tree.leaves):,} bins, gap {bound - value:.1e}")
            # Phase one ends once the constraints are met, or are proved impossible.
            decided = master.in_phase_one and (not solution.violation or bound < -2 * FEASIBLE)
            if bound - value <= tol or decided or round_ == _MAX_ROUNDS:
                break
            refined, lost = self._refine(solution, duals, priced, tol)
            if not refined and prices is duals:
                # Nothing is left to gain, so the gap may be only the steps that break ties.
                assert best is not None
                return solution, value, self._price(best.prices, break_ties=False)
            damped = can_damp and lost >= _MOSTLY_STALE * (bound - value)
        assert solution is not None
        assert best is not None
        return solution, value, best

    def _price(self, prices: SignalPrices, break_ties: bool = True) -> Priced:
        """Find each case's best cell under `prices`."""
        program, objective = self.program, self.master.objective
        coefficients, leaves = program.lagrangian(prices, objective), program.tree.leaves
        if self._scanner is None:
            expected = program.values(leaves, coefficients).max(axis=1).sum()
            return Priced(prices, objective, coefficients, None, float(expected))
        # The tests are never below the coefficients, so they still give a bound.
        tests = self.layout.untied(coefficients, program.sizes) if break_ties else coefficients
        groups = program.groups[leaves, 0]
        sums = self._scanner.sums(program.tree, groups, tests)
        return Priced(prices, objective, tests, sums, float(np.vdot(sums, tests[groups])))

    def _bound(self, priced: Priced, relaxed_by: Weights) -> float:
        """Return the most that an assignment is worth, if it may miss the floors by so much."""
        misses = sum(priced.prices.multipliers[name] * x for name, x in relaxed_by.items())
        return priced.expected + misses + self.program.budget_cost(priced.prices, priced.objective)

    def _refine(
        self, solution: MasterSolution, duals: SignalPrices, priced: Priced, tol: float
    ) -> tuple[bool, float]:
        """Add columns and split bins. Return whether it did, and what pooling lost if it split."""
        program, leaves, lost = self.program, self.program.tree.leaves, 0.0
        costs = program.reduced_costs(program.lagrangian(duals, priced.objective), solution)
        gaining = costs.max(axis=1) > _LEAST_REDUCED_COST
        columns = leaves[gaining], costs[gaining].argmax(axis=1)
        if (sums := priced.sums) is not None:
            own, tests = program.groups[leaves, 0], priced.tests
            pooled = tests[own, program.values(leaves, tests).argmax(axis=1)]
            gains = np.einsum("bcf,bcf->bc", tests[own] - pooled[:, None], sums)
            totals = gains.sum(axis=1) * (sums.any(axis=2).sum(axis=1) > 1)
            least = max(self._size * _WORTH_SPLITTING * totals.max(), tol / (8 * len(leaves)))
            chosen = (-totals).argsort(kind="stable")[: _SPLITS_PER_ROUND * len(self.layout.eps)]
            if len(chosen := np.sort(chosen[totals[chosen] > least])):
                gains, lost = gains[chosen], float(totals.sum())
                apart = gains >= self._size * _WORTH_A_CHILD * gains.max(axis=1, keepdims=True)
                bins, cells = self._split(leaves[chosen], sums[chosen], tests, apart)
                columns = np.append(columns[0], bins), np.append(columns[1], cells)
        program.offer(*columns)
        return len(columns[0]) > 0, lost

    def _split(self, leaves: Ints, sums: Floats, tests: Floats, apart: Bools) -> tuple[Ints, Ints]:
        """Split `leaves` by their cases' best cells, and return the columns to offer the children.

        The cells that are not `apart` share a child.
        """
        program, first = self.program, len(self.program.tree)
        leaf, cell = np.nonzero(sums.any(axis=2))
        # Each leaf has a slot for the shared child, and then one for each cell.
        slot = np.where(apart[leaf, cell], cell + 1, 0)
        filled = np.zeros((len(leaves), sums.shape[1] + 1), bool)
        filled[leaf, slot] = True
        child = filled.cumsum().reshape(filled.shape)[leaf, slot] - 1
        parents = leaves[filled.nonzero()[0]]
        totals = np.zeros((len(parents), sums.shape[2]))
        np.add.at(totals, child, sums[leaf, cell])
        assert self._scanner is not None
        self._scanner.note_split(first, leaves[leaf], cell, first + child)
        branches = tests[program.groups[leaves[leaf], 0], cell]
        tree = program.tree.split(leaves[leaf], branches, first + child)
        program.split(tree, parents, totals, tests)
        return self._best_cells(np.arange(first, len(tree)), tests)

    def _best_cells(self, bins: Ints, tests: Floats) -> tuple[Ints, Ints]:
        cells = (-self.program.values(bins, tests)).argsort(axis=1)[:, :_FIRST_SIGNALS]
        return bins.repeat(cells.shape[1]), cells.ravel()
