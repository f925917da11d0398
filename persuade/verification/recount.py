"""What the verifier works out for itself, from the raw problem and the predictor's rule."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from persuade.checks import Floats, Ints, sums
from persuade.model.cases import CaseBlock
from persuade.model.certificates import CaseCertificate
from persuade.model.constraints import Row
from persuade.model.payoff_scale import scale_of_cases, scale_of_prior, scale_of_smooth
from persuade.model.prior import as_prior
from persuade.model.problem import Problem
from persuade.model.rule import Intervals
from persuade.model.solution import Solution
from persuade.verification.cells import DerivedCells, PolytopeCells, problem_cells

#: Relative error allowed in a figure that is a sum over the prior's states.
SUMMED = 1e-11
#: The share of itself by which a prediction may have moved to leave a tie.
TIE_STEP = 2e-13
#: Summing in blocks of this many terms bounds both the memory and the error that gathers.
_BLOCK = 2**13


def blocks(size: int, step: int = _BLOCK) -> Iterator[slice]:
    """Cut ``range(size)`` into slices."""
    return (slice(start, start + step) for start in range(0, size, step))


class FilledBlock(NamedTuple):
    """Consecutive cases. Without stakes or groups, each has a stake of 1 and is in group 0."""

    positions: slice
    #: By case and outcome.
    mass: Floats
    stakes: Floats
    groups: Ints
    #: What the rule reads of each case.
    seen: Floats


def input_ranges(problem: Problem) -> tuple[Floats, Floats, Floats, Floats]:
    """Return the lows, highs, weights and truths of a prior's ranges, which no rule may divide.

    They are its states, or for a monotone rule its counts by score if it has them.
    """
    prior, states = as_prior(problem.prior), problem.states
    edges, weights, truths = prior.score_edges, states.weights, states.means
    if edges is None:
        return states.lows, states.highs, weights, truths
    if problem.monotone and (counts := prior.score_counts) is not None:
        edges, weights, truths = counts.edges, counts.weights, counts.frequencies
    highs = np.nextafter(np.append(edges, np.inf), -np.inf)
    return np.append(-np.inf, edges), highs, weights, truths


class DerivedConstraint(NamedTuple):
    """The constraint ``E[payoffs[group, cell, outcome]] + curvature * Var(E[Y|q]) >= floor``."""

    name: str
    claim: str
    payoffs: Floats
    floor: float
    curvature: float = 0.0
    #: The group within which the variance is taken.
    group: int = 0


class Recount:
    """A well-formed solution, beside what follows from its raw problem and its predictor's rule."""

    def __init__(self, solution: Solution, cells: DerivedCells | PolytopeCells | None = None):
        self.solution, self.problem, self.predictor = solution, solution.problem, solution.predictor
        self.any_cells, published = cells or problem_cells(self.problem), self.predictor.predictions
        #: The predictions as the cells take them. With two outcomes, those of outcome 1.
        self.predictions = published[:, 1] if published.shape[1:] == (2,) else published
        #: The cell of each prediction, and the principal's payoffs there before any stakes.
        self.cell = self.any_cells.locate(self.predictions, self.predictor.actions)
        self.paid = self.any_cells.paid(self.cell, self.predictions)
        #: Which of a case's stakes multiplies the principal's payoff in each cell.
        self.stake_columns = np.zeros(len(self.any_cells.open), np.intp)
        if self.problem.prior.stake_columns > 1 and self.any_cells.actions is not None:
            self.stake_columns = self.any_cells.actions
        #: The probability of each group, prediction and outcome. Then the same with each case
        #: counted as many times as its stake, and for the cases whose prediction is randomised.
        self.joint, self.staked, self.randomised = self.expectation(self._replay)
        #: How often each prediction is published, and the true probabilities given it.
        self.masses, self.truths = self.joint.sum(axis=(0, 2)), conditional(self.joint.sum(axis=0))
        #: Those beside the budget, in the order of a certificate's multipliers.
        self.constraints = (*map(self._rate_constraint, self.problem.rows), *self._resolutions())
        #: The size of the differences in payoff, against which a gap is measured.
        self.payoff_scale = self._payoff_scale()

    @property
    def cells(self) -> DerivedCells:
        """The cells, for code that runs only with two outcomes."""
        assert isinstance(self.any_cells, DerivedCells)
        return self.any_cells

    def expectation(self, measure: Callable[[FilledBlock], Floats]) -> Floats:
        """Sum a measure over all the cases, a block at a time. A prior's states count as cases."""
        if (cases := self.problem.cases) is None:
            lows, _, weights, truths = input_ranges(self.problem)
            return _summed(measure, CaseBlock(np.c_[1 - truths, truths], weights), lows, 1.0)
        by_intervals = isinstance(self.predictor.partition, Intervals)
        seen = cases.inputs(takes_scores=True) if by_intervals else cases.blind_rows

        def over(block: CaseBlock) -> Floats:
            # An interval may cut the isotonic fit, so it is counted from its rows' own columns.
            if by_intervals and cases.outcomes is not None:
                block = replace(block, rows=np.eye(2)[cases.outcomes], stakes=cases.given_stakes)
            return _summed(measure, block, block.rows if seen is None else seen, cases.total_weight)

        return cases.fold(over, operator.add)

    def _replay(self, block: FilledBlock) -> Floats:
        lottery, regions = self.predictor.lottery, self._regions(block)
        # Each case is listed once for each entry of its region's lottery.
        counts = lottery.starts[regions + 1] - lottery.starts[regions]
        case, first = np.arange(len(regions)).repeat(counts), counts.cumsum() - counts
        entry = np.arange(len(case)) + (lottery.starts[regions] - first)[case]
        signal, sent = lottery.signals[entry], block.mass[case].T * lottery.shares[entry]
        factors = 1, block.stakes[case, self.stake_columns[self.cell[signal]]], counts[case] > 1
        groups, size = len(self.problem.budgets), len(self.cell)
        places = block.groups[case] * size + signal
        totals = np.array([[sums(places, x * f, groups * size) for x in sent] for f in factors])
        return totals.transpose(0, 2, 1).reshape(len(factors), groups, size, -1)

    def _regions(self, block: FilledBlock) -> Ints:
        """Find each case's interval in its group, or follow the tree's tests from its root."""
        partition, form, seen = self.predictor.partition, self.predictor.form, block.seen
        regions, roots = np.empty(len(seen), np.intp), block.groups * bool(form.group_names)
        if isinstance(partition, Intervals):
            first = 0
            for root, edges in enumerate(partition.edges):
                regions[roots == root] = first + edges.searchsorted(seen[roots == root], "right")
                first += len(edges) + 1
            return regions
        if form.stake_columns:
            seen = np.hstack([seen, *(stake[:, None] * seen for stake in block.stakes.T)])
        waiting = [(root, np.flatnonzero(roots == root)) for root in np.unique(roots).tolist()]
        while waiting:
            node, members = waiting.pop()
            branches = slice(partition.first[node], partition.last[node])
            if branches.start == branches.stop:
                regions[members] = node
            elif len(members):
                children = partition.children[branches]
                reached = children[(seen[members] @ partition.tests[branches].T).argmax(axis=1)]
                waiting += [(child, members[reached == child]) for child in set(children.tolist())]
        return regions

    def _rate_constraint(self, row: Row) -> DerivedConstraint:
        """Return a row on the verifier's own cells."""
        cells, moments = self.any_cells, self.joint.sum(axis=1)
        table = np.zeros((len(moments), *cells.principal.shape))
        for term in row.terms:
            given = np.zeros(moments.shape, bool)
            given[tuple(slice(None) if x is None else x for x in (term.group, term.outcome))] = True
            payoffs = np.nan if cells.agent is None else cells.agent
            if term.actions is not None:
                payoffs = np.sum([cells.usage(action) for action in term.actions], axis=0)[:, None]
            table += term.factor * moments.sum() / moments[given].sum() * given[:, None] * payoffs
        written = self.problem.constraints[row.constraint]
        return DerivedConstraint(written.name, f"the predictor meets {written}", -table, -row.bound)

    def _resolutions(self) -> Iterator[DerivedConstraint]:
        """Yield any floor on the resolution, once for each group."""
        problem, floor = self.problem, self.problem.min_resolution
        if not floor > 0:
            return
        nothing = np.zeros((len(problem.budgets), *self.any_cells.principal.shape))
        name, claim = "min_resolution", f"the resolution is at least {floor:g}"
        for group, states in enumerate(part.states for part in problem.by_group()):
            # A prior with one state has no variance to keep, so any predictor meets the floor.
            if (variance := float(states.weights @ (states.means - states.mean) ** 2)) > 0:
                yield DerivedConstraint(name, claim, nothing, floor, 1 / variance, group)

    def _payoff_scale(self) -> float:
        problem, cells, q = self.problem, self.any_cells, self.predictions
        if isinstance(cells, DerivedCells) and cells.heights is not None:
            return scale_of_smooth(cells.heights)
        if problem.cases is None:
            lo, hi = self.cells.ends[:, cells.open]
            used = cells.principal[self.cell], self.masses, self.truths
            return scale_of_prior(problem, lo, hi, cells.principal[cells.open], *used)
        allowed = np.flatnonzero(cells.open)
        position = allowed.searchsorted(self.cell)
        if isinstance(self.solution.certificate, CaseCertificate):
            # Each allowed prediction is then a cell of its own.
            allowed, corners, _ = cells.priced()
            distances = np.abs((np.c_[1 - q, q] if q.ndim == 1 else q)[:, None] - corners[:, 0])
            own = allowed == self.cell[:, None]
            position = np.where(own, distances.sum(axis=2), np.inf).argmin(axis=1)
        totals = np.array([self.joint.sum(axis=(0, 1), keepdims=True)[0]] * 2)
        if problem.prior.stake_columns:
            totals = self.expectation(lambda x: np.array([x.stakes, abs(x.stakes)]).mT @ x.mass)
        paid, (signed, sizes) = cells.principal[allowed], totals[:, self.stake_columns[allowed]]
        for_all, terms = (paid * signed).sum(axis=1), (np.abs(paid) * sizes).sum(axis=1)
        received = (self.staked * self.paid).sum(axis=(0, 2))
        return scale_of_cases(for_all, terms, position, self.masses, received)

    def at_hull(self, payoffs: Floats) -> Floats:
        """Return each cell's expected payoff at a `Prior`'s least and greatest probability."""
        low, high = self.problem.states.hull
        return np.asarray(payoffs @ np.array([[1 - low, 1 - high], [low, high]]))


def conditional(joint: Floats) -> Floats:
    """Return the probabilities of the outcomes in each row. With two, those of outcome 1."""
    shares = joint / joint.sum(axis=1, keepdims=True)
    return np.asarray(shares[:, 1] if joint.shape[1] == 2 else shares)


def relative(a: Floats, b: Floats) -> float:
    """Return the largest difference of two arrays, as a share of the larger entry."""
    if a.shape != b.shape:
        return np.inf
    return float(np.max(np.abs(a - b) / np.maximum(np.maximum(np.abs(a), np.abs(b)), 1e-300)))


def _summed(
    measure: Callable[[FilledBlock], Floats], cases: CaseBlock, seen: Floats, total_weight: float
) -> Floats:
    def filled(at: slice) -> FilledBlock:
        part = cases[at]
        weights = 1.0 if part.weights is None else part.weights[:, None]
        stakes = np.ones((len(part), 1)) if part.stakes is None else part.stakes
        groups = np.zeros(len(part), np.intp) if part.codes is None else part.codes.astype(np.intp)
        return FilledBlock(at, part.rows * (weights / total_weight), stakes, groups, seen[at])

    return np.asarray(sum(measure(filled(at)) for at in blocks(len(cases))))
