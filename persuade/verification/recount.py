"""What the verifier works out for itself, from the raw problem and the predictor's rule."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from persuade.checks import Floats, Ints, sums
from persuade.model.case_blocks import CaseBlock
from persuade.model.constraints import Row
from persuade.model.payoff_scale import (
    scale_of_cases,
    scale_of_prior,
    scale_of_smooth,
)
from persuade.model.problem import Problem
from persuade.model.rule import Intervals, Tree
from persuade.model.solution import CaseCertificate, Certificate, Solution
from persuade.model.utilities import Utilities
from persuade.verification.cells import DerivedCells, PolytopeCells, problem_cells

#: Summing in blocks of this many terms bounds both the memory and the error that gathers.
_BLOCK = 2**13

#: Sums something over a block of cases, whose weights are their masses. It is also given what the
#: rule reads of each case.
Measure = Callable[[CaseBlock, Floats], Floats]


def blocks(size: int, step: int = _BLOCK) -> Iterator[slice]:
    """Cut ``range(size)`` into slices."""
    return (slice(start, start + step) for start in range(0, size, step))


@dataclass(frozen=True, eq=False)
class Inputs:
    """The cases in order of input, score or probability, in ranges that no rule may divide."""

    lows: Floats
    highs: Floats
    weights: Floats
    #: The probability of outcome 1 in each range.
    truths: Floats
    #: For scores, the edges between the ranges.
    score_edges: Floats | None

    @classmethod
    def of(cls, problem: Problem) -> Inputs:
        """Return the prior's states, or for a monotone rule its counts by score if it has them."""
        prior, states = problem.prior, problem.prior.support
        edges, weights, truths = prior.score_edges, states.weights, states.means
        if edges is None:
            return cls(states.lows, states.highs, weights, truths, None)
        if problem.monotone and (counts := prior.score_counts) is not None:
            edges, weights, truths = counts.edges, counts.weights, counts.frequencies
        lows = np.append(-np.inf, edges)
        return cls(lows, np.nextafter(np.append(edges, np.inf), -np.inf), weights, truths, edges)


@dataclass(frozen=True, eq=False)
class DerivedConstraint:
    """The constraint ``E[payoffs[group, cell, outcome]] + curvature * Var(E[Y|q]) >= floor``."""

    name: str
    claim: str
    payoffs: Floats
    floor: float
    curvature: float = 0.0
    #: The group within which the variance is taken.
    group: int = 0


@dataclass(frozen=True, eq=False)
class Recount:
    """A solution, beside what follows from its raw problem and its predictor's rule."""

    solution: Solution

    @property
    def prices(self) -> Certificate:
        """The certificate, for code that runs only when it is of this kind."""
        assert isinstance(self.solution.certificate, Certificate)
        return self.solution.certificate

    @cached_property
    def cells(self) -> DerivedCells:
        """The cells of a problem with two outcomes."""
        return problem_cells(self.solution.problem)

    @cached_property
    def any_cells(self) -> DerivedCells | PolytopeCells:
        """The problem's cells, whatever the number of outcomes."""
        problem = self.solution.problem
        if len(problem.utilities.outcomes) == 2:
            return self.cells
        assert isinstance(problem.utilities, Utilities)
        return PolytopeCells(problem.utilities, problem.margin, problem.predictions, problem.clip)

    @cached_property
    def predictions(self) -> Floats:
        """The predictions as the cells take them. With two outcomes, those of outcome 1."""
        published = self.solution.predictor.predictions
        return published[:, 1] if published.shape[1:] == (2,) else published

    @cached_property
    def cell(self) -> Ints:
        """The cell of each prediction."""
        return self.any_cells.locate(self.predictions, self.solution.predictor.actions)

    @cached_property
    def paid(self) -> Floats:
        """The principal's payoffs from each prediction, by outcome, before any stakes."""
        return self.any_cells.paid(self.cell, self.predictions)

    @cached_property
    def inputs(self) -> Inputs:
        """The states of a `Prior`, which its rule is applied to."""
        return Inputs.of(self.solution.problem)

    def expectation(self, measure: Measure) -> Floats:
        """Sum a measure over all the cases, a block at a time. A prior's states count as cases."""
        cases = self.solution.problem.cases
        if cases is None:
            inputs = self.inputs
            states = CaseBlock(np.column_stack([1 - inputs.truths, inputs.truths]), inputs.weights)
            return _summed(measure, states, inputs.lows)
        by_intervals = isinstance(self.solution.predictor.partition, Intervals)
        seen = cases.inputs(takes_scores=True) if by_intervals else cases.blind_rows
        # An interval may cut the isotonic fit, so it is counted from its rows' own columns.
        outcomes, total_weight = cases.outcomes if by_intervals else None, cases.total_weight

        def over(block: CaseBlock) -> Floats:
            weights = np.ones(len(block)) if block.weights is None else block.weights
            rows = block.rows if outcomes is None else np.eye(2)[outcomes]
            counted = replace(block, rows=rows, weights=weights / total_weight)
            if outcomes is not None:
                counted = replace(counted, stakes=cases.given_stakes)
            return _summed(measure, counted, block.rows if seen is None else seen)

        return cases.fold(over, operator.add)

    def stakes(self, block: CaseBlock, case: Ints, cell: Ints) -> Floats:
        """Return what multiplies the principal's payoff when each `case` is sent to its `cell`."""
        if block.stakes is None:
            return np.ones(np.broadcast_shapes(case.shape, cell.shape))
        if block.stakes.shape[1] == 1:
            return block.stakes[case, np.zeros_like(cell)]
        assert self.any_cells.actions is not None
        return np.asarray(block.stakes[case, self.any_cells.actions[cell]])

    def payoffs(self, block: CaseBlock, cells: Ints) -> Floats:
        """Return what each of some `cells` would pay the principal in each case of a block."""
        stakes = self.stakes(block, np.arange(len(block))[:, None], cells)
        return np.asarray(block.rows @ self.any_cells.principal[cells].T * stakes)

    @cached_property
    def _replay(self) -> Floats:
        """`joint`, `staked` and the joint mass of the randomised cases, in one pass."""
        predictor, groups = self.solution.predictor, len(self.solution.problem.budgets)
        lottery, size, cell = predictor.lottery, len(predictor.masses), self.cell

        def measure(block: CaseBlock, seen: Floats) -> Floats:
            assert block.weights is not None
            codes = np.zeros(len(block), np.intp) if block.codes is None else block.codes
            roots = codes if predictor.form.group_names else np.zeros_like(codes)
            regions = _regions(predictor.partition, seen, block.stakes, roots)
            # Each case is listed once for each entry of its region's lottery.
            counts = lottery.starts[regions + 1] - lottery.starts[regions]
            case = np.arange(len(block)).repeat(counts)
            first = lottery.starts[regions] - counts.cumsum() + counts
            entry = np.arange(len(case)) + first[case]
            signal = lottery.signals[entry]
            sent = block.rows[case].T * block.weights[case] * lottery.shares[entry]
            places = codes[case] * size + signal
            factors = 1, self.stakes(block, case, cell[signal]), counts[case] > 1
            return np.array([[sums(places, x * f, groups * size) for x in sent] for f in factors])

        return self.expectation(measure).transpose(0, 2, 1).reshape(3, groups, size, -1)

    @property
    def joint(self) -> Floats:
        """The joint probability of each group, prediction and outcome."""
        return np.asarray(self._replay[0])

    @property
    def staked(self) -> Floats:
        """The same, with each case counted as many times as its stake."""
        return np.asarray(self._replay[1])

    @property
    def random_share(self) -> float:
        """The share of the cases whose prediction is randomised."""
        return float(self._replay[2].sum())

    @cached_property
    def masses(self) -> Floats:
        """How often each prediction is published."""
        return np.asarray(self.joint.sum(axis=(0, 2)))

    @cached_property
    def truths(self) -> Floats:
        """The true probabilities given each prediction, in the form of `predictions`."""
        return conditional(self.joint.sum(axis=0))

    @cached_property
    def constraints(self) -> tuple[DerivedConstraint, ...]:
        """The constraints beside the budget, in the order of a certificate's multipliers."""
        problem, found = self.solution.problem, []
        for row in problem.rows:
            given = problem.constraints[row.constraint]
            claim = f"the predictor meets {given}"
            found.append(DerivedConstraint(given.name, claim, -self._counted(row), -row.bound))
        if (floor := problem.min_resolution) > 0:
            nothing = np.zeros((len(problem.budgets), *self.cells.principal.shape))
            claim = f"the resolution is at least {floor:g}"
            parts = [problem] if problem.cases is None else problem.by_group()
            for group, prior in enumerate(part.prior for part in parts):
                # A prior with one state has no variance to keep, so any predictor meets the floor.
                if (variance := float(prior.weights @ (prior.states - prior.mean) ** 2)) > 0:
                    terms = nothing, floor, 1 / variance, group
                    found.append(DerivedConstraint("min_resolution", claim, *terms))
        return tuple(found)

    def _counted(self, row: Row) -> Floats:
        """Return a row's coefficients by group, cell and outcome, on the verifier's own cells."""
        cells, moments = self.any_cells, self.joint.sum(axis=1)
        table = np.zeros((len(moments), *cells.principal.shape))
        for term in row.terms:
            given = np.ones(moments.shape, bool)
            if term.group is not None:
                given &= np.arange(len(moments))[:, None] == term.group
            if term.outcome is not None:
                given &= np.arange(moments.shape[1]) == term.outcome
            if term.actions is None:
                payoffs = np.nan if cells.agent is None else cells.agent
            else:
                payoffs = np.sum([cells.usage(action) for action in term.actions], axis=0)[:, None]
            table += term.factor * moments.sum() / moments[given].sum() * given[:, None] * payoffs
        return table

    @cached_property
    def payoff_scale(self) -> float:
        """The size of the differences in payoff, against which a gap is measured."""
        problem, cells = self.solution.problem, self.any_cells
        if isinstance(cells, DerivedCells) and cells.heights is not None:
            return scale_of_smooth(cells.heights)
        if problem.cases is None:
            lo, hi = self.cells.ends[:, cells.open]
            used = cells.principal[self.cell], self.masses, self.truths
            return scale_of_prior(problem, lo, hi, cells.principal[cells.open], *used)
        allowed = np.flatnonzero(cells.open)
        position = allowed.searchsorted(self.cell)
        if isinstance(self.solution.certificate, CaseCertificate):
            priced = cells.priced()
            allowed, position = priced.origin, priced.holding(self.cell, self.predictions)

        def for_all(block: CaseBlock, _: Floats) -> Floats:
            sizes = replace(block, stakes=None if block.stakes is None else np.abs(block.stakes))
            stakes = self.stakes(sizes, np.arange(len(block))[:, None], allowed)
            terms = block.rows @ np.abs(paid).T * stakes
            return np.asarray(block.weights @ np.array([self.payoffs(block, allowed), terms]))

        outcomes, paid = self.joint.sum(axis=(0, 1)), cells.principal[allowed]
        totals = np.array([paid, np.abs(paid)]) @ outcomes
        if problem.source.stake_columns:
            totals = self.expectation(for_all)
        received = (self.staked * self.paid).sum(axis=(0, 2))
        return scale_of_cases(totals[0], totals[1], position, self.masses, received)

    def at_hull(self, payoffs: Floats) -> Floats:
        """Return each cell's expected payoff at a `Prior`'s least and greatest probability."""
        low, high = self.solution.problem.prior.support.hull
        return np.asarray(payoffs @ np.array([[1 - low, 1 - high], [low, high]]))


def conditional(joint: Floats) -> Floats:
    """Return the probabilities of the outcomes in each row. With two, those of outcome 1."""
    shares = joint / joint.sum(axis=1, keepdims=True)
    return np.asarray(shares[:, 1] if joint.shape[1] == 2 else shares)


def _summed(measure: Measure, cases: CaseBlock, seen: Floats) -> Floats:
    return np.asarray(sum(measure(cases[part], seen[part]) for part in blocks(len(cases))))


def _regions(partition: Intervals | Tree, seen: Floats, stakes: Floats | None, roots: Ints) -> Ints:
    """Find each case's interval in its group, or follow the tree's tests from its root."""
    regions = np.empty(len(seen), np.intp)
    if isinstance(partition, Intervals):
        first = 0
        for root, edges in enumerate(partition.edges):
            regions[roots == root] = first + edges.searchsorted(seen[roots == root], "right")
            first += len(edges) + 1
        return regions
    features = seen
    if stakes is not None:
        features = np.hstack([seen, (stakes[:, :, None] * seen[:, None]).reshape(len(seen), -1)])
    waiting = [(root, np.flatnonzero(roots == root)) for root in np.unique(roots).tolist()]
    while waiting:
        node, members = waiting.pop()
        branches = slice(partition.first[node], partition.last[node])
        if branches.start == branches.stop:
            regions[members] = node
        elif len(members):
            children = partition.children[branches]
            reached = children[(features[members] @ partition.tests[branches].T).argmax(axis=1)]
            waiting += [(child, members[reached == child]) for child in set(children.tolist())]
    return regions
