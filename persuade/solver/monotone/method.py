"""The monotone method: a compiled problem as a graph, and a path as a rule."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from persuade.checks import Floats, Ints, frozen, sums, weighted_norm
from persuade.data.counts import BLOCKS, quantile_starts
from persuade.data.states import States, halfway
from persuade.errors import InfeasibleError, PersuadeError, SolverError
from persuade.model.cases import Cases
from persuade.model.cells import Cells, Listed
from persuade.model.form import CaseForm
from persuade.model.monotone import MonotoneCertificate, distinct_inputs
from persuade.model.payoff_scale import scale_of_cases, scale_of_prior
from persuade.model.predictor import Predictor
from persuade.model.prior import Prior
from persuade.model.problem import CompiledProblem, Payoff, Problem, compile_problem, ece_allowance
from persuade.model.rule import Rule
from persuade.model.solution import GroupFigures, Solution
from persuade.model.utilities import Utilities
from persuade.results import FrozenDict
from persuade.solver import answer, driver
from persuade.solver.method import (
    AGENT,
    OBJECTIVE,
    Assignment,
    Evidence,
    Method,
    PayoffScale,
    SignallingScheme,
    Weights,
)
from persuade.solver.monotone import search
from persuade.solver.monotone.graph import (
    ERROR,
    Blocks,
    Graph,
    Path,
    StepFunction,
    error_measures,
    totals_of,
)
from persuade.solver.monotone.search import Lattice, PathProblem, PathSearch
from persuade.solver.two_step.pricing import payoff_scale, spread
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


@dataclass(frozen=True, eq=False)
class Pooled:
    """The cases in order of input, pooled into the blocks between which a rule may change."""

    #: The problem's prior, in as much detail as the blocks need.
    prior: Prior
    #: The input at which each block after the first begins.
    edges: Floats
    #: Shape (2, groups, blocks): the mass, and the mass of outcome 1.
    totals: Floats
    #: Shape (stakes of a case, 2, groups, blocks): each outcome's mass times the stake. Without
    #: stakes, the first two lengths are 1 and 0.
    stakes: Floats

    @classmethod
    def of_prior(cls, problem: Problem) -> Pooled:
        """Make each state a block if there are few. Otherwise cut at about their quantiles."""
        prior = problem.prior
        if (counts := prior.score_counts) is not None:
            weights, truths = counts.weights, counts.frequencies
            # The counts are quantiles already, unless the isotonic fit added very many more.
            few = len(weights) <= 2 * BLOCKS
            starts = np.arange(len(weights)) if few else quantile_starts(weights)
            edges = counts.edges[starts[1:] - 1]
        else:
            states, starts = _states_and_starts(problem)
            if states is not prior.support:
                prior = Prior.of_support(states)
            weights, truths, edges = states.weights, states.means, prior.input_edges(starts[1:])
        totals = np.add.reduceat([[weights], [weights * truths]], starts, axis=-1)
        return cls(prior, edges, totals, np.empty((1, 0, 1, len(starts))))

    @classmethod
    def of_cases(cls, problem: Problem, cases: Cases, count: int) -> Pooled:
        """Cut at about `count` quantiles. Scores are counted with their rows' own outcomes."""
        inputs, weights, groups = cases.inputs(True), cases.weights, len(cases.group_masses)
        lows, highs = distinct_inputs(cases, problem.blind)
        starts = quantile_starts(sums(lows[1:].searchsorted(inputs, side="right"), weights))
        if len(starts) > count:
            starts = starts[np.arange(count) * len(starts) // count]
        if _TAIL * len(lows) > _LEAST_TAIL:
            tail = np.geomspace(_LEAST_TAIL, _TAIL * len(lows), _TAIL_CUTS).astype(np.intp)
            starts = np.union1d(starts, [tail, len(lows) - tail])
        edges = halfway(highs[starts[1:] - 1], lows[starts[1:]])

        place = edges.searchsorted(inputs, side="right")
        if cases.block.codes is not None:
            place += len(starts) * cases.block.codes.astype(np.intp)
        ones = cases.probabilities if cases.outcomes is None else cases.outcomes
        given = [] if cases.given_stakes is None else list(cases.given_stakes.T)
        columns = [1, ones, *(stake * share for stake in given for share in (1 - ones, ones))]
        counted = np.array([sums(place, weights * x, groups * len(starts)) for x in columns])
        totals, stakes = np.split(counted.reshape(-1, groups, len(starts)), [2])
        stakes = stakes.reshape(len(given) or 1, -1, groups, len(starts))
        return cls(problem.prior, edges, totals, stakes)


def _states_and_starts(problem: Problem) -> tuple[States, Ints]:
    """Return the prior's states in enough detail, and the first state of each block."""
    states = problem.prior.support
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
        scheme = driver.optimise(unconstrained, TwoStep, GAP)[1].scheme()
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
        self.pooled: Pooled = (
            start.method.pooled if isinstance(start, MonotonePath) else self._pool()
        )
        self.stakes = self.pooled.stakes[self._stake_columns()]
        self.group_masses = self.pooled.totals[0].sum(axis=1)
        groups = np.arange(len(self.group_masses))
        #: The groups of each step function, as a row.
        self.sharing = groups[None] if request.blind else groups[:, None]
        self.scale = scale or self._first_scale()

        self.limits, self.rates = self._limits(), self._named_rates()
        #: The constraints on whole paths. A limit on the largest error only removes arcs.
        self.shared = problem.constraints if problem.norm < math.inf else problem.side_constraints
        self.functions = [self._step_function(own) for own in self.sharing]
        self._paths: list[Path] = []
        #: Whether this answers the request. Later searches only break ties or word a refusal.
        self._is_first = start is None
        self._work_limits: Sequence[int] = search.WORK_LIMITS
        #: The bound on the objective alone, as a constraint, once it is known.
        self._implied: list[Floats] = []
        if not (isinstance(start, MonotonePath) and self._carries_over(start)):
            self._graph = self._new_graph()

    def _pool(self) -> Pooled:
        request, cells = self.problem.request, len(self.cells)
        if request.cases is None:
            pooled = Pooled.of_prior(request)
        else:
            few = len(request.budgets) > 1 and cells > 2
            pooled = Pooled.of_cases(request, request.cases, _FEW_BLOCKS if few else BLOCKS)
        cuts = len(pooled.edges)
        if len(request.budgets) * cells * (cuts + 1) * (cuts + 2) // 2 > MAX_MONOTONE_RUNS:
            raise PersuadeError(
                f"a monotone rule with {cells:,} actions or predictions to choose from, at {cuts:,}"
                " cuts, is too large to search; use fewer of them, or a prior with fewer states"
            )
        return pooled

    def _stake_columns(self) -> Ints:
        """Return which of a case's stakes counts in each cell."""
        utilities = self.problem.request.utilities
        if isinstance(utilities, Utilities) and len(self.pooled.stakes) > 1:
            return utilities.cell_actions[self.cells.origin]
        return np.zeros(len(self.cells), np.intp)

    def _first_scale(self) -> PayoffScale:
        if self.problem.request.cases is None:
            return payoff_scale(self.problem)
        values = self.block_values(self.rates_of(self.problem.objective))
        silent = values[self.cells.holding(np.array(self.problem.error_scale))]
        gain = (values.max(axis=0) - silent).sum() or np.ptp(values.sum(axis=(1, 2))) or 1.0
        return PayoffScale(float(silent.sum()), float(gain))

    def _limits(self) -> Floats:
        """Return the largest ECE of each group. It is 2 for one whose budget is left out."""
        limits = np.full(len(self.group_masses), 2.0)
        for budget in self.problem.budgets:
            allowance = ece_allowance(self.problem.error_scale, budget.bound)
            limits[budget.group or 0] = budget.bound + _SHARE_OF_ALLOWANCE * allowance
        return limits

    def _named_rates(self) -> dict[str, Floats]:
        """Return the rates of each party's scaled value, and of each constraint's slack."""
        problem, agent = self.problem, self.problem.cells.agent
        rates = {OBJECTIVE: self.rates_of(problem.objective, self.scale.origin) / self.scale.size}
        if agent is not None:
            middle = agent[len(agent) // 2, 0]
            rates[AGENT] = self.rates_of(Payoff(agent), middle) / self.unit_of(agent)
        for budget in problem.budgets:
            group, slack = budget.group or 0, self.constant(0)
            slack[:ERROR, group], slack[ERROR, group] = 1 / self.group_masses[group], -1
            rates[budget.name] = slack
        for row in problem.side_constraints:
            slack = row.sign * self.rates_of(row.payoff, row.bound) / self.unit_of(row.payoff.table)
            rates[row.name] = slack + self.constant(_ROW_ROUNDING)
        return rates

    def _step_function(self, groups: Ints) -> StepFunction:
        blocks = Blocks(self.pooled.totals[:, groups], self.stakes[:, :, groups])
        return StepFunction(
            blocks, self.cells, self.limits[groups], self.problem.norm, self.one_step
        )

    def _new_graph(self) -> Graph:
        """Return the graph without the arcs on which some constraint could not be met.

        Prices alone would mix the rules on either side of a cap, and give a far looser bound.
        """
        graph = Graph.of(self.functions)
        for row in self.problem.side_constraints:
            rates = self.rates[row.name]
            best = np.broadcast_to(rates.max(axis=2, keepdims=True), rates.shape)
            losses, room = self.by_layer(best - rates), self.block_values(best)[0].sum()
            if len(losing := np.flatnonzero(losses.any(axis=1))) != 1:
                graph = (
                    graph.above(graph.through(self.by_layer(rates)), -search.RESOLUTION) or graph
                )
                continue
            # A cap that only one layer bears on is then met by every path.
            layers, arcs = list(graph.layers), graph[at := int(losing[0])]
            layers[at] = arcs.select(np.flatnonzero(losses[at] @ arcs.measures <= room))
            graph, self.shared = (
                Graph(layers, graph.cuts),
                tuple(x for x in self.shared if x is not row),
            )
        return graph

    def _carries_over(self, start: MonotonePath) -> bool:
        """Keep the graph and the path of `start`, if it is of this problem with larger budgets."""
        earlier, old, new = start.method, start.method.problem, self.problem
        same = old.objective is new.objective and old.side_constraints == new.side_constraints
        # A cell's ends depend on the budget only by rounding, and only for the maximum norm or 0.
        same &= np.array_equal([old.cells.lo, old.cells.hi], [new.cells.lo, new.cells.hi])
        if not same or earlier.scale != self.scale or (self.limits > earlier.limits).any():
            return False
        shares = (self.limits / earlier.limits) ** (1 if new.norm == math.inf else new.norm)
        if shares.min() < _LEAST_SHARE or earlier._graph.size == math.inf:
            return False
        natural, errors = np.ones_like(self.constant(0)), error_measures(self.sharing.shape[1])
        natural[ERROR] /= shares[:, None]
        factors = self.by_layer(natural)
        self._graph = earlier._graph.rescaled(factors, errors)
        self._implied, self._work_limits = earlier._implied, earlier._work_limits
        names = {each.name for each in earlier.shared}
        self.shared = tuple(each for each in self.shared if each.name in names)
        measures = start.path[:, 1:] * factors
        if (measures[:, errors] <= 1).all():
            self._paths.append(np.column_stack([start.path[:, 0], measures]))
        return True

    def constant(self, amount: float) -> Floats:
        """Return the rates under which every path earns this `amount`. Its masses sum to 1."""
        cells, stakes, groups, _ = self.stakes.shape
        rates = np.zeros((ERROR + 1 + stakes, groups, cells))
        rates[:ERROR] = amount
        return rates

    def rates_of(self, payoff: Payoff, origin: float = 0.0) -> Floats:
        """Return the rates of a quantity, measured from `origin`."""
        rates, table = self.constant(-origin), payoff.table[..., self.first_cells, :]
        paid_on = rates[ERROR + 1 :] if payoff.staked and self.stakes.size else rates[:ERROR]
        paid_on += np.moveaxis(table, -1, 0).reshape(2, -1, len(self.cells))
        return rates

    def weighted_sum(self, weights: Weights) -> Floats:
        """Return the rates of a weighted sum of the named quantities."""
        return sum((k * self.rates[name] for name, k in weights.items()), self.constant(0))

    def by_layer(self, rates: Floats) -> Floats:
        """Return rates as the graph takes them, with a line for each step function and cell."""
        layers = len(self.sharing) * len(self.cells)
        return rates[:, self.sharing].transpose(1, 3, 0, 2).reshape(layers, -1)

    def block_values(self, rates: Floats) -> Floats:
        """Return what each block would earn, errors aside, by cell, group and block."""
        masses, positives = self.pooled.totals
        values = np.einsum("ogc,ogb->cgb", rates[:ERROR], [masses - positives, positives])
        return np.asarray(values + np.einsum("ogc,cogb->cgb", rates[ERROR + 1 :], self.stakes))

    def unit_of(self, table: Floats) -> float:
        """Return the range of a constraint's payoffs, or the agent's."""
        if self.problem.request.cases is None:
            return spread(self.problem, table)
        return float(np.ptp(table) or np.abs(table).max() or 1.0)

    def maximise(self, objective: Weights, tol: float) -> Assignment | None:
        """Return the best path, or None if no feasible one was found."""
        alone, goal = objective.keys() == {OBJECTIVE}, self.weighted_sum(objective)
        stated = [goal, *(self.rates[each.name] for each in self.shared)]
        tables = np.array([self.by_layer(x) for x in (stated if alone else stated + self._implied)])
        precision = min([1.0, *(abs(weight) for weight in objective.values() if weight)])
        lattice = Lattice() if goal[ERROR].any() else Lattice.of(self.block_values(goal))
        breaks_ties = self.breaks_ties and tol <= GAP and OBJECTIVE in objective
        posed = PathProblem(tables, len(stated), precision, lattice, breaks_ties)
        found = PathSearch(self._graph, posed, self._paths)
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
            self._implied = [self.constant(bound + len(found.best) * search.RESOLUTION) - goal]
            self._graph = found.finalists(tol)
        return MonotonePath(self, found.best, found.value, bound, found.prices, lattice.step)

    @property
    def breaks_ties(self) -> bool:
        """Whether the search itself prefers less error, as it can if one sum of errors counts."""
        problem = self.problem
        return len(problem.budgets) == 1 and problem.norm < math.inf and problem.eps > 0

    def phase_one(self) -> float:
        """Return infinity: the graph has every path from the start, so there is none to add."""
        return math.inf

    def relax(self, amounts: Weights) -> None:
        """Do nothing: the constraints allow for rounding already, and their duals go unused."""

    def better_scale(self, best: Assignment, tol: float) -> PayoffScale | None:
        """Return the payoff scale of the optimum, if this scale is far from it."""
        assert isinstance(best, MonotonePath)
        scale = best.own_scale
        return None if 1 / _UNSUITABLE <= scale.size / self.scale.size <= _UNSUITABLE else scale

    def solution(
        self, chosen: Assignment, best: Assignment, among_optima: str, tol: float
    ) -> Solution:
        """Carry out `chosen`, with the bound of `best`."""
        if self.problem.request.cases is None:
            return answer.solution(self, chosen, best, among_optima, tol=tol)
        assert isinstance(chosen, MonotonePath)
        (predictor, signals), evidence = chosen.published(), best.evidence()
        return Solution.of(
            self.problem.request,
            predictor,
            signals.cell,
            value=chosen.own_scale.origin,
            agent_value=chosen.agent_value,
            upper_bound=max(evidence.upper_bound, chosen.own_scale.origin),
            shadow_price=0.0,
            certificate=replace(evidence.certificate, scale=chosen.own_scale.size),
            method=self.name,
            tol=tol,
            among_optima=among_optima,
            groups=FrozenDict(self._group_figures(chosen, signals, predictor.actions)),
        )

    def _group_figures(
        self, chosen: MonotonePath, signals: Signals, actions: tuple[str, ...]
    ) -> Iterator[tuple[Any, GroupFigures]]:
        """Yield each group's label, and what the published `signals` do within it."""
        problem, masses = self.problem, self.group_masses.tolist()
        values, agent = chosen.earned(problem.objective).sum(axis=1), problem.cells.agent
        gains = None if agent is None else chosen.earned(Payoff(agent)).sum(axis=1)
        for group, name in enumerate(problem.request.source.group_names):
            mass, rates = masses[group], defaultdict[str, float](float)
            for signal in np.flatnonzero(signals.totals[0, group]).tolist():
                rates[actions[signal]] += float(signals.totals[0, group, signal]) / mass
            figures = GroupFigures(
                mass=mass,
                eps=problem.request.budgets[group],
                ece=signals.ece(group, problem.norm),
                value=float(values[group]) / mass,
                agent_value=None if gains is None else float(gains[group]) / mass,
                shadow_price=0.0,
                action_rates=FrozenDict(rates),
            )
            yield name, figures


@dataclass(frozen=True, eq=False)
class Signals:
    """A rule's distinct predictions in order, their cells, and the cases that get each."""

    predictions: Floats
    cell: Ints
    #: The signal of each group and block.
    of_block: Ints
    #: Shape (2, groups, signals): the mass, and the mass of outcome 1.
    totals: Floats

    @classmethod
    def of(cls, pooled: Pooled, cell: Ints, predictions: Floats) -> Signals:
        """Return the signals of a rule that gives each group and block a cell and a prediction."""
        # Complex numbers sort by prediction, and then by cell.
        distinct, signal = np.unique(predictions + 1j * cell, return_inverse=True)
        totals = np.einsum("kgb,gbs->kgs", pooled.totals, np.eye(len(distinct))[signal])
        return cls(distinct.real.copy(), distinct.imag.astype(np.intp), signal, totals)

    def rule(self, edges: Floats, group: int = 0) -> Rule:
        """Return a group's step function, given the `edges` between the blocks."""
        starts = np.flatnonzero(np.diff(self.of_block[group], prepend=-1))
        steps, signals = np.arange(len(starts)), self.of_block[group, starts]
        return Rule.from_entries(edges[starts[1:] - 1], steps, signals, np.ones(len(steps)))

    def figures(self, groups: int | slice = slice(None)) -> tuple[Floats, Floats]:
        """Return each signal's share of some groups' cases, and its true probability there."""
        masses, positives = self.totals[:, groups].reshape(2, -1, len(self.cell)).sum(axis=1)
        return masses / masses.sum(), np.minimum(positives / np.where(masses > 0, masses, 1), 1)

    def ece(self, group: int, norm: float) -> float:
        """Return the calibration error within a group."""
        masses, truths = self.figures(group)
        errors = np.abs(self.predictions - truths) * (masses > 0)
        return weighted_norm(errors, masses, norm)


@dataclass(frozen=True, eq=False)
class MonotonePath(Assignment):
    """A feasible path, and a bound on every other one."""

    method: Monotone
    path: Path
    value: float
    bound: float
    #: The price of each of the method's `shared` constraints.
    prices: Floats
    #: The step between the values of paths, or 0 if they have no common one.
    step: float

    @property
    def upper_bound(self) -> float:
        """The most that a path is worth."""
        return self.bound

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
        problem, signals = self.method.problem, Signals.of(self.method.pooled, *self.steps)
        return max(signals.ece(budget.group or 0, problem.norm) for budget in problem.budgets)

    @property
    def agent_value(self) -> float | None:
        """What the agent gets."""
        agent = self.method.problem.cells.agent
        return None if agent is None else float(self.earned(Payoff(agent)).sum())

    def earned(self, payoff: Payoff) -> Floats:
        """Return what each group and block adds to a quantity."""
        values = self.method.block_values(self.method.rates_of(payoff))
        return np.asarray(np.take_along_axis(values, self.steps[0][None], axis=0)[0])

    @cached_property
    def own_scale(self) -> PayoffScale:
        """Its value, and the payoff scale as the verifier would derive it from this rule."""
        method, problem = self.method, self.method.problem
        earned, cells, table = (
            self.earned(problem.objective),
            problem.cells,
            problem.objective.table,
        )
        if problem.request.cases is None:
            signals = Signals.of(method.pooled, *self.steps)
            received = table[signals.cell], *signals.figures()
            size = scale_of_prior(problem.request, cells.lo, cells.hi, table, *received)
        else:
            for_all = method.block_values(method.rates_of(problem.objective)).sum(axis=(1, 2))
            # Predictions that lead to one action count as one cell.
            firsts = method.first_cells.searchsorted(_merged_by_action(cells)[1])
            cell = firsts.searchsorted(self.steps[0].ravel(), side="right") - 1
            masses = method.pooled.totals[0].ravel()
            size = scale_of_cases(for_all[firsts], cell, masses, earned.ravel())
        return PayoffScale(float(earned.sum()), size)

    def total(self, weights: Weights) -> float:
        """Return its value for another weighted sum."""
        return float(totals_of(self.path, self.method.by_layer(self.method.weighted_sum(weights))))

    def shadow_price(self, eps: float) -> float:
        """Return 0: there are finitely many rules, so the optimum rises only by jumps."""
        return 0.0

    def may_spend_less(self, tol: float) -> bool:
        """Return whether the search left ties in the error to be broken."""
        return not self.method.breaks_ties

    def require_feasible(self) -> None:
        """Do nothing: no path is kept unless its totals meet the constraints."""

    def scheme(self) -> SignallingScheme:
        """Return its rule."""
        pooled = self.method.pooled
        signals = Signals.of(pooled, *self.steps)
        table = signals.cell, signals.predictions, *signals.figures()
        return SignallingScheme(pooled.prior, signals.rule(pooled.edges), *table)

    def published(self) -> tuple[Predictor, Signals]:
        """Return its predictor of `Cases`, and the same signals in the problem's own cells."""
        method, request, (layers, q) = self.method, self.method.problem.request, self.steps
        cells, last_cells = method.problem.cells, np.append(method.first_cells[1:] - 1, -1)
        cell = cells.holding(q).clip(method.first_cells[layers], last_cells[layers] % len(cells))
        signals = Signals.of(method.pooled, cell, cells.clear_of_ties(cell, q))
        form = CaseForm(
            takes_scores=request.cases is not None and request.cases.scores is not None,
            outcome_names=request.utilities.outcomes,
            group_names=() if request.blind else request.source.group_names,
        )
        rule = Rule.joined([signals.rule(method.pooled.edges, own[0]) for own in method.sharing])
        actions = tuple(map(request.utilities.action_in, cells.origin[signals.cell].tolist()))
        return Predictor(signals.predictions, *signals.figures(), actions, form, rule), signals

    def evidence(self) -> Evidence:
        """Return the bound, and the cuts and prices with which the search can be repeated."""
        method, problem, size = self.method, self.method.problem, self.method.scale.size
        prices = dict(zip(method.shared, (size * self.prices).tolist(), strict=True))
        rows = [
            prices.get(row, 0.0) / method.unit_of(row.payoff.table)
            for row in problem.side_constraints
        ]
        budgets = [prices.get(budget, 0.0) for budget in problem.budgets]
        certificate = MonotoneCertificate(
            frozen(method.pooled.edges),
            budgets[0] if len(budgets) == 1 else frozen(budgets),
            frozen(rows),
            size * self.step,
            size,
            method.one_step,
        )
        return Evidence(method.scale.unscaled(self.bound), 0.0, certificate)
