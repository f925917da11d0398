"""The monotone method: a compiled problem as a graph, and a path as a rule."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, cast

import numpy as np

from persuade.checks import Floats, Ints, frozen, sums
from persuade.data.counts import BLOCKS, quantile_starts
from persuade.data.states import States, halfway
from persuade.errors import InfeasibleError, PersuadeError, SolverError
from persuade.model.cases import Cases
from persuade.model.cells import Cells, Listed
from persuade.model.certificates import MonotoneCertificate, distinct_inputs
from persuade.model.payoff_scale import scale_of_cases, scale_of_prior
from persuade.model.prior import Prior, as_prior
from persuade.model.problem import CompiledProblem, Payoff, Problem, compile_problem, ece_allowance
from persuade.model.rule import Rule
from persuade.model.solution import Solution
from persuade.model.utilities import Utilities
from persuade.solver import driver
from persuade.solver.highs import Weights
from persuade.solver.method import AGENT, OBJECTIVE, Assignment, Method, PayoffScale
from persuade.solver.monotone import search
from persuade.solver.monotone.graph import ERROR, Graph, Path, StepFunction, totals_of
from persuade.solver.monotone.search import Lattice, PathSearch
from persuade.solver.published import Published
from persuade.solver.two_step.answer import BinaryAssignment
from persuade.solver.two_step.pricing import spread
from persuade.solver.two_step.search import TwoStep
from persuade.tolerances import GAP, MAX_MONOTONE_RUNS

#: A rule that meets a constraint exactly must not be lost to rounding, since the next best may be
#: far worse. So it may use this share of the ECE's allowance, and miss another constraint by this
#: share of its range. The verifier allows less, so that it finds no rule that this search refused.
_SHARE_OF_ALLOWANCE = 0.25
_ROW_ROUNDING = 1e-11
#: A graph is reused for smaller budgets, down to this share of the one that it was built for.
#: Below that, the errors that matter may have underflowed in it.
_LEAST_SHARE = 1e-12
#: A search that ends with a wider scaled gap than this has not seen every path that it had to.
_SETTLED = 1e-11
#: The scale is changed if the optimum's own is this many times larger or smaller.
_UNSUITABLE = 100

#: A density is divided until each block can be made of several ranges, and so be near its quantile.
_RANGES_PER_BLOCK = 4
#: Quantiles leave a thin tail whole, so it is also cut at this many evenly spaced probabilities.
_EVEN_CUTS = 50
#: The agent's thresholds are cuts too, so that the truth is among the rules, if they are this few.
_MAX_THRESHOLD_CUTS = 100
#: So are the unconstrained optimum's cuts, if they are this few. Those are only nearly feasible,
#: so there are also cuts at these masses from each.
_MAX_OPTIMUM_CUTS = 20
_NEAR_OPTIMUM = np.array([-1e-5, -1e-8, 0, 1e-8, 1e-5])
#: A density's range at such a cut is divided this many times, which leaves it next to no mass.
_DIVISIONS = 10
#: Where groups are searched together over more than two cells, there are only this many quantiles.
_FEW_BLOCKS = 110
#: Rows also have this many cuts in each tail, from so many rows up to this share of them.
_TAIL_CUTS = 10
_LEAST_TAIL = 20
_TAIL = 0.05


class Pooled:
    """The cases in order of input, pooled into the blocks between which a rule may change."""

    def __init__(self, problem: Problem, cells: Cells) -> None:
        """Make each input a block if there are few. Otherwise cut at about their quantiles."""
        prior, cases, groups = problem.prior, problem.cases, len(problem.budgets)
        if cases is not None:
            count = _FEW_BLOCKS if groups > 1 and len(cells) > 2 else BLOCKS
            edges = _cuts_of_cases(cases, problem.blind, count)
            totals, stakes = _counted(cases, edges)
        else:
            prior, edges, totals = _blocks_of_prior(problem)
            stakes = np.empty((1, 0, *totals.shape[1:]))
        if groups * len(cells) * math.comb(len(edges) + 2, 2) > MAX_MONOTONE_RUNS:
            raise PersuadeError(
                f"a monotone rule with {len(cells):,} actions or predictions to choose from, at"
                f" {len(edges):,} cuts, is too large to search; use fewer of them, or a prior with"
                " fewer states"
            )
        columns = np.zeros(len(cells), np.intp)
        if isinstance(problem.utilities, Utilities) and len(stakes) > 1:
            columns = problem.utilities.cell_actions[cells.origin]
        #: The prior in as much detail as the blocks need, and the inputs between the blocks.
        self.prior, self.edges = prior, edges
        #: Shape (2, groups, blocks): the mass, and the mass of outcome 1.
        self.totals = totals
        #: Shape (cells, 2 or 0, groups, blocks): each outcome's mass times any stake.
        self.stakes = stakes[columns]


def _cuts_of_cases(cases: Cases, blind: bool, count: int) -> Floats:
    """Return about `count` quantiles of the inputs, and a few more cuts in each tail."""
    lows, highs = distinct_inputs(cases, blind)
    distinct = lows[1:].searchsorted(cases.inputs(takes_scores=True), side="right")
    starts = quantile_starts(sums(distinct, cases.weights))
    if len(starts) > count:
        starts = starts[np.arange(count) * len(starts) // count]
    if _TAIL * len(lows) > _LEAST_TAIL:
        tail = np.geomspace(_LEAST_TAIL, _TAIL * len(lows), _TAIL_CUTS).astype(np.intp)
        starts = np.union1d(starts, [tail, len(lows) - tail])
    return halfway(highs[starts[1:] - 1], lows[starts[1:]])


def _counted(cases: Cases, edges: Floats) -> tuple[Floats, Floats]:
    """Return the totals, and those of each stake. Scores count with their rows' own outcomes."""
    shape = len(cases.moments), len(edges) + 1
    place = edges.searchsorted(cases.inputs(takes_scores=True), side="right")
    if cases.block.codes is not None:
        place += shape[1] * cases.block.codes.astype(np.intp)
    ones = cases.probabilities if cases.outcomes is None else cases.outcomes
    given = [] if cases.given_stakes is None else list(cases.given_stakes.T)
    columns = [1, ones, *(stake * share for stake in given for share in (1 - ones, ones))]
    counted = np.array([sums(place, cases.weights * x, math.prod(shape)) for x in columns])
    return counted[:2].reshape(2, *shape), counted[2:].reshape(len(given) or 1, -1, *shape)


def _blocks_of_prior(problem: Problem) -> tuple[Prior, Floats, Floats]:
    """Return the prior in enough detail, the edges between its blocks, and their totals."""
    prior = as_prior(problem.prior)
    if (counts := prior.score_counts) is not None:
        weights, truths = counts.weights, counts.frequencies
        # The counts are quantiles already, unless the isotonic fit added very many more.
        starts = np.arange(len(weights)) if len(weights) <= 2 * BLOCKS else quantile_starts(weights)
        edges = counts.edges[starts[1:] - 1]
    else:
        states, starts = _states_and_starts(problem)
        if states is not prior.support:
            prior = Prior.of_support(states)
        weights, truths, edges = states.weights, states.means, prior.input_edges(starts[1:])
    return prior, edges, np.add.reduceat([[weights], [weights * truths]], starts, axis=-1)


def _states_and_starts(problem: Problem) -> tuple[States, Ints]:
    """Return the prior's states in enough detail, and the first state of each block."""
    states = problem.states
    while len(states) < _RANGES_PER_BLOCK * BLOCKS:
        finer = states.refined(np.arange(len(states)))
        if len(finer) <= len(states):
            break
        states = finer
    states = states.detached()  # or a large input would stay alive
    if len(states) <= BLOCKS:
        return states, np.arange(len(states))
    # The best rule is often the unconstrained optimum, which quantiles alone could miss by far.
    shares = _cuts_of_optimum(problem)
    for _ in range(_DIVISIONS):
        states = states.refined(states.weights[:-1].cumsum().searchsorted(shares))
    near = states.weights[:-1].cumsum().searchsorted(np.add.outer(shares, _NEAR_OPTIMUM).ravel())
    points = np.linspace(*states.hull, _EVEN_CUTS + 1)
    if len(problem.cells) <= _MAX_THRESHOLD_CUTS:
        points = np.append(points, problem.cells.lo)
    extra = np.concatenate([near, near + 1, states.means.searchsorted(points)])
    return states, np.union1d(quantile_starts(states.weights), extra[extra < len(states)])


def _cuts_of_optimum(problem: Problem) -> Floats:
    """Return the share of cases that the unconstrained optimum puts below each of its cells."""
    unconstrained = compile_problem(replace(problem, monotone=False))
    try:
        scheme = cast(BinaryAssignment, driver.optimise(unconstrained, TwoStep, GAP)[1]).scheme()
    except SolverError:
        return np.empty(0)
    shares = np.unique(sums(scheme.cell, scheme.masses).cumsum())[:-1]
    return shares[shares > 0] if len(shares) <= _MAX_OPTIMUM_CUTS else np.empty(0)


def _merged_by_action(cells: Cells) -> tuple[Cells, Ints]:
    """Join neighbouring cells of one prediction that act alike. Also return the first of each.

    `Cases` have a cell for each allowed prediction, and the search is shorter with fewer layers.
    """
    alike = (np.diff(cells.origin) == 0) & (np.diff(cells.principal, axis=0) == 0).all(axis=1)
    if not alike.any():
        return cells, np.arange(len(cells))
    is_first, hi = np.append(True, ~alike), cells.hi[np.append(~alike, True)]
    merged = replace(cells.select(is_first), hi=hi, safe_hi=hi, allowed=Listed(cells.lo))
    return merged, np.flatnonzero(is_first)


class Monotone(Method):
    """Finds the best non-decreasing step function of the input, or one for each group.

    A quantity is held as its rates: what a unit of each measure earns, by measure, group and cell.
    """

    name = "monotone"

    def __init__(
        self,
        problem: CompiledProblem,
        scale: PayoffScale | None = None,
        start: Assignment | None = None,
    ) -> None:
        self.problem, self.error_unit, request = problem, problem.eps, problem.request
        listed = request.decimals is not None or request.predictions is not None
        self.one_step = request.one_step and listed
        #: The cell of each layer, and the first of the problem's cells that it stands for.
        self.cells, self.first_cells = problem.cells, np.arange(len(problem.cells))
        if request.cases is not None and (self.one_step or not request.blind):
            self.cells, self.first_cells = _merged_by_action(problem.cells)
        earlier = start if isinstance(start, MonotonePath) else None
        self.pooled: Pooled = earlier.method.pooled if earlier else Pooled(request, self.cells)
        masses, positives = self.pooled.totals
        #: The mass by outcome, group and block.
        self.mass = np.array([masses - positives, positives])
        self.group_masses = self.mass.sum(axis=0).sum(axis=1)
        #: The groups of each step function, as a row.
        self.sharing = np.arange(len(masses)).reshape((1, -1) if request.blind else (-1, 1))
        honest = self.cells.holding(positives / np.where(masses > 0, masses, 1))
        self.scale = scale or self.scale_of(honest)

        #: The largest ECE of each group. It is 2 for one whose budget is left out.
        self.limits = np.full(len(masses), 2.0)
        for budget in problem.budgets:
            allowance = ece_allowance(problem.error_scale, budget.bound)
            self.limits[budget.group or 0] = budget.bound + _SHARE_OF_ALLOWANCE * allowance
        self.rates = self._named_rates()
        #: The constraints on whole paths. A limit on the largest error only removes arcs.
        self.shared = problem.constraints if problem.norm < math.inf else problem.side_constraints
        #: Whether the search itself prefers less error, as it can if one sum of errors counts.
        self.breaks_ties = len(problem.budgets) == 1 and problem.norm < math.inf and problem.eps > 0
        totals, stakes = self.pooled.totals, self.pooled.stakes
        self.functions: list[StepFunction] = [
            StepFunction(totals[:, own], stakes[:, :, own], self.cells, self.limits[own], request)
            for own in self.sharing
        ]
        self._paths: list[Path] = []
        #: Whether this answers the request. Later searches only break ties or word a refusal.
        self._is_first = start is None
        self._work_limits: Sequence[int] = search.WORK_LIMITS
        #: The bound on the objective alone, as a constraint, once it is known.
        self._implied: list[Floats] = []
        if not (earlier and self._carries_over(earlier)):
            self._graph = self._new_graph()

    def _named_rates(self) -> dict[str, Floats]:
        """Return the rates of each party's scaled value, and of each constraint's slack."""
        problem, agent = self.problem, self.problem.cells.agent
        rates = {OBJECTIVE: self.rates_of(problem.objective, self.scale.origin) / self.scale.size}
        if agent is not None:
            middle = agent[len(agent) // 2, 0]
            rates[AGENT] = self.rates_of(Payoff(agent), middle) / self.unit_of(agent)
        for budget in problem.budgets:
            group, slack = budget.group or 0, self._constant(0)
            slack[:ERROR, group], slack[ERROR, group] = 1 / self.group_masses[group], -1
            rates[budget.name] = slack
        for row in problem.side_constraints:
            slack = row.sign * self.rates_of(row.payoff, row.bound) / self.unit_of(row.payoff.table)
            rates[row.name] = slack + self._constant(_ROW_ROUNDING)
        return rates

    def _new_graph(self) -> Graph:
        """Return the graph without the arcs on which some constraint could not be met.

        Prices alone would mix the rules on either side of a cap, and give a far looser bound.
        """
        graph = Graph.of(self.functions)
        for row in self.problem.side_constraints:
            rates = self.rates[row.name]
            best = np.broadcast_to(rates.max(axis=2, keepdims=True), rates.shape)
            losses, room = self.by_layer(best - rates), self._block_values(best)[0].sum()
            if len(losing := np.flatnonzero(losses.any(axis=1))) != 1:
                through = graph.through(self.by_layer(rates))
                graph = graph.above(through, -search.RESOLUTION) or graph
                continue
            # A cap that only one layer bears on is then met by every path.
            layers, arcs = list(graph.layers), graph[at := int(losing[0])]
            layers[at] = arcs.select(np.flatnonzero(losses[at] @ arcs.measures <= room))
            graph = Graph(layers, graph.cuts)
            self.shared = tuple(each for each in self.shared if each is not row)
        return graph

    def _carries_over(self, start: MonotonePath) -> bool:
        """Keep the graph and the path of `start`, if it is of this problem with larger budgets."""
        earlier, old, new = start.method, start.method.problem, self.problem
        same = old.objective is new.objective and old.side_constraints == new.side_constraints
        # A cell's ends depend on the budget only by rounding, and only for the maximum norm or 0.
        same &= np.array_equal([old.cells.lo, old.cells.hi], [new.cells.lo, new.cells.hi])
        if not same or earlier.scale != self.scale or (self.limits > earlier.limits).any():
            return False
        first = np.concatenate([function.budgets for function in earlier.functions])
        shares = (self.limits / first) ** (1 if new.norm == math.inf else new.norm)
        if shares.min() < _LEAST_SHARE or earlier._graph.size == math.inf:
            return False
        # Errors stay in the units of the budgets for which the graph was first built.
        most = self._constant(0) + np.inf
        most[ERROR] = shares[:, None]
        for budget in new.budgets:
            self.rates[budget.name][ERROR] /= most[ERROR]
        self.functions, caps = earlier.functions, self.by_layer(most)
        self._graph = earlier._graph.where(lambda at, x: (caps[at] >= x.measures.T).all(axis=1))
        self._implied, self._work_limits = earlier._implied, earlier._work_limits
        names = {each.name for each in earlier.shared}
        self.shared = tuple(each for each in self.shared if each.name in names)
        self._paths = [start.path] if (start.path[:, 1:] <= caps).all() else []
        return True

    def _constant(self, amount: float) -> Floats:
        """Return the rates under which every path earns this `amount`. Its masses sum to 1."""
        cells, stakes, groups, _ = self.pooled.stakes.shape
        rates = np.zeros((ERROR + 1 + stakes, groups, cells))
        rates[:ERROR] = amount
        return rates

    def rates_of(self, payoff: Payoff, origin: float = 0.0) -> Floats:
        """Return the rates of a quantity, measured from `origin`."""
        rates, table = self._constant(-origin), payoff.table[..., self.first_cells, :]
        paid_on = rates[ERROR + 1 :] if payoff.staked and self.pooled.stakes.size else rates[:ERROR]
        paid_on += np.moveaxis(table, -1, 0).reshape(2, -1, len(self.cells))
        return rates

    def weighted_sum(self, weights: Weights) -> Floats:
        """Return the rates of a weighted sum of the named quantities."""
        return sum((k * self.rates[name] for name, k in weights.items()), self._constant(0))

    def by_layer(self, rates: Floats) -> Floats:
        """Return rates as the graph takes them, with a line for each step function and cell."""
        layers = len(self.sharing) * len(self.cells)
        return rates[:, self.sharing].transpose(1, 3, 0, 2).reshape(layers, -1)

    def _block_values(self, rates: Floats) -> Floats:
        """Return what each block would earn, errors aside, by cell, group and block."""
        staked = np.einsum("ogc,cogb->cgb", rates[ERROR + 1 :], self.pooled.stakes)
        return np.asarray(np.einsum("ogc,ogb->cgb", rates[:ERROR], self.mass) + staked)

    def earned(self, payoff: Payoff, layers: Ints) -> Floats:
        """Return what each group and block adds to a quantity, if it is in one of `layers`."""
        values = self._block_values(self.rates_of(payoff))
        return np.asarray(np.take_along_axis(values, layers[None], axis=0)[0])

    def unit_of(self, table: Floats) -> float:
        """Return the range of a constraint's payoffs, or the agent's."""
        if self.problem.request.cases is None:
            return spread(self.problem, table)
        return float(np.ptp(table) or np.abs(table).max() or 1.0)

    def scale_of(self, layers: Ints) -> PayoffScale:
        """Return the value and the payoff scale, if each group and block is in one of `layers`."""
        problem, cells, paid = self.problem, self.cells, self.problem.objective
        earned, (masses, positives) = self.earned(paid, layers).ravel(), self.pooled.totals
        if problem.request.cases is None:
            used, signal = np.unique(layers[0], return_inverse=True)
            masses, positives = sums(signal, masses[0]), sums(signal, positives[0])
            received = paid.table[used], masses, positives / np.where(masses > 0, masses, 1)
            size = scale_of_prior(problem.request, cells.lo, cells.hi, paid.table, *received)
        else:
            # Predictions that lead to one action count as one cell.
            firsts, rates = _merged_by_action(cells)[1], self.rates_of(paid)
            for_all = self._block_values(rates).sum(axis=(1, 2))[firsts]
            terms = np.abs(self._block_values(np.abs(rates))).sum(axis=(1, 2))[firsts]
            cell = firsts.searchsorted(layers.ravel(), side="right") - 1
            size = scale_of_cases(for_all, terms, cell, masses.ravel(), earned)
        return PayoffScale(float(earned.sum()), size)

    def maximise(self, objective: Weights, tol: float) -> Assignment | None:
        """Return the best path, or None if no feasible one was found."""
        alone, goal = objective.keys() == {OBJECTIVE}, self.weighted_sum(objective)
        stated = [goal, *(self.rates[each.name] for each in self.shared)]
        tables = np.array([self.by_layer(x) for x in (stated if alone else stated + self._implied)])
        precision = min([1.0, *(abs(weight) for weight in objective.values() if weight)])
        lattice = Lattice() if goal[ERROR].any() else Lattice.of(self._block_values(goal))
        ties = self.breaks_ties and tol <= GAP and OBJECTIVE in objective
        found = PathSearch(self._graph, tables, len(stated), precision, lattice, ties, self._paths)
        found.run(tol, self._work_limits)
        if found.best is None and found.bound > -math.inf and self._is_first:
            raise InfeasibleError(
                "none was found that meets the request, though the search was too large to rule"
                " one out. Loosen a budget or a constraint, or allow fewer predictions"
            )
        if found.best is None:
            return None
        if found.overflowed and found.bound - found.value > _SETTLED:
            # With this many paths, each search that breaks ties would take as long again.
            self._work_limits = self._work_limits[:1]
        bound = max(found.bound, found.value)
        if alone and not self._implied:
            # Later searches only break ties, among paths of which none beats this bound.
            self._implied = [self._constant(bound + len(found.best) * search.RESOLUTION) - goal]
            self._graph = found.finalists(tol)
        return MonotonePath(self, found.best, found.value, found.prices, lattice.step, bound)

    def relax(self, amounts: Weights) -> None:
        """Do nothing: the constraints allow for rounding already, and their duals go unused."""

    def published(self, cell: Ints, predictions: Floats) -> Published:
        """Return the signals of a rule that gives each group and block a cell and a prediction."""
        request, groups = self.problem.request, np.arange(len(cell)).repeat(cell.shape[1])
        if self.pooled.prior is not request.prior:
            request = replace(request, prior=self.pooled.prior)
        mass = self.mass.reshape(2, -1).T
        return Published(request, groups, cell.ravel(), predictions.ravel(), mass)


@dataclass(frozen=True, eq=False)
class MonotonePath(Assignment):
    """A feasible path, and a bound on every other one."""

    method: Monotone
    path: Path
    value: float
    #: The price of each of the method's `shared` constraints.
    prices: Floats
    #: The step between the values of paths, or 0 if they have no common one.
    step: float
    upper_bound: float = math.inf

    @cached_property
    def steps(self) -> tuple[Ints, Floats]:
        """The layer and the prediction of each group and block."""
        method = self.method
        parts = zip(method.functions, np.split(self.path, len(method.functions)), strict=True)
        layers, predictions = zip(*(function.steps(own) for function, own in parts), strict=True)
        groups = method.sharing.shape[1]
        return np.repeat(layers, groups, axis=0), np.repeat(predictions, groups, axis=0)

    @cached_property
    def ece(self) -> float:
        """The largest calibration error of a group that has a budget."""
        problem, table = self.method.problem, self.method.published(*self.steps).table
        return max(table.of_group(x.group or 0).ece(problem.norm) for x in problem.budgets)

    def total(self, weights: Weights) -> float:
        """Return its value for another weighted sum."""
        return float(totals_of(self.path, self.method.by_layer(self.method.weighted_sum(weights))))

    def shadow_prices(self, eps: float) -> Floats:
        """Return zeros: among finitely many rules, the optimum rises only by jumps."""
        return np.zeros(len(self.method.limits))

    def may_spend_less(self, tol: float) -> bool:
        """Return whether the search left ties in the error to be broken."""
        return not self.method.breaks_ties

    def require_feasible(self) -> None:
        """Do nothing: no path is kept unless its totals meet the constraints."""

    def better_scale(self, tol: float) -> PayoffScale | None:
        """Return the payoff scale of this optimum, if the method's is far from it."""
        scale = self.method.scale_of(self.steps[0])
        suits = 1 / _UNSUITABLE <= scale.size / self.method.scale.size <= _UNSUITABLE
        return None if suits else scale

    def solution(self, best: MonotonePath, shadow_prices: Floats, **stated: Any) -> Solution:
        """Carry it out. The bound comes from `best`, the optimum before ties were broken."""
        method, size = best.method, best.method.scale.size
        problem, cells, (layers, q) = method.problem, method.problem.cells, self.steps
        last_cells = np.append(method.first_cells[1:], len(cells)) - 1
        cell = cells.holding(q).clip(method.first_cells[layers], last_cells[layers])
        published = method.published(cell, cells.clear_of_ties(cell, q))
        signals, blocks = published.places.reshape(q.shape), np.arange(q.shape[1])
        rules = [
            Rule.from_entries(method.pooled.edges, blocks, signals[group], np.ones(len(blocks)))
            for group in method.sharing[:, 0]
        ]
        # With the cuts and these prices, the search can be repeated.
        prices = dict(zip(method.shared, (size * best.prices).tolist(), strict=True))
        rows = [prices.get(x, 0) / method.unit_of(x.payoff.table) for x in problem.side_constraints]
        budgets = [prices.get(budget, 0.0) for budget in problem.budgets]
        budget_price = budgets[0] if len(budgets) == 1 else frozen(budgets)
        terms = frozen(rows), size * best.step, method.scale_of(layers).size, method.one_step
        return published.solution(
            Rule.joined(rules),
            None,
            method.earned(problem.objective, layers).sum(axis=1) / method.group_masses,
            shadow_prices,
            method.scale.unscaled(best.upper_bound),
            certificate=MonotoneCertificate(frozen(method.pooled.edges), budget_price, *terms),
            **stated,
        )
