"""An assignment as the user sees it: a solution whose figures are counted from its predictor."""

from __future__ import annotations

import math
from contextlib import suppress
from dataclasses import replace

import numpy as np

from persuade.checks import Floats, Ints, frozen, sums, weighted_norm
from persuade.errors import SolverError
from persuade.model.cells import Cells, expected
from persuade.model.form import CaseForm
from persuade.model.predictor import Predictor
from persuade.model.problem import CompiledProblem, Payoff, ece_allowance
from persuade.model.rule import Rule
from persuade.model.solution import Certificate, Solution
from persuade.solver import driver
from persuade.solver.method import Assignment, Method
from persuade.solver.two_step.assignment import BinaryAssignment
from persuade.solver.two_step.pricing import DualBound, ScaledProblem, spread
from persuade.solver.two_step.windows import SignallingScheme
from persuade.tolerances import CONSTRAINT_MISS, FLOAT32_MOVE, ROUNDING

#: The relative error of a signal's true probability, which is a sum over many states.
_SUMMED = 1e-13
#: A budget under this share of the prior's mean gains too little for HiGHS to find its price.
_UNPRICED = 1e-8


def solution(
    method: Method, chosen: Assignment, best: Assignment, among_optima: str, tol: float
) -> Solution:
    """Carry out `chosen`. The bound comes from `best`, the optimum before ties were broken."""
    assert isinstance(chosen, BinaryAssignment)
    assert isinstance(best, BinaryAssignment)
    problem, scheme = method.problem, chosen.scheme()
    predictor, cell = _predictor(problem, _rounded_where_free(problem, scheme))
    masses, truths = predictor.masses, predictor.true_probabilities

    def total(payoff: Payoff, origin: float = 0.0) -> float:
        table = payoff.table[cell]
        if problem.cells.slope is not None:  # then there is no quantity but the principal's payoff
            table = problem.cells.payoffs(cell, predictor.predictions)
        terms = expected(table, truths) - origin
        if payoff.variance_weight:
            terms += payoff.variance_weight * (truths - problem.prior.mean) ** 2
        return float(masses @ terms)

    for row in problem.side_constraints:
        miss = -row.sign * total(row.payoff, row.bound)
        if miss > CONSTRAINT_MISS * spread(problem, row.payoff.table):
            raise SolverError(f"the best predictor found misses {row.name} by {miss:.3g}")

    request, value, agent = problem.request, total(problem.objective), problem.cells.agent
    if scheme.prior is not request.prior:
        request = replace(request, prior=scheme.prior)
    found = Solution.of(
        request,
        predictor,
        cell,
        value=value,
        agent_value=None if agent is None else total(Payoff(agent)),
        upper_bound=max(_upper_bound(best), value),
        shadow_price=_shadow_price(method, best, tol),
        certificate=_certificate(best.scaled, best.bound),
        method=method.name,
        tol=tol,
        among_optima=among_optima,
    )
    over = found.ece - problem.eps - ece_allowance(problem.prior.mean, problem.eps)
    if over > FLOAT32_MOVE * weighted_norm(predictor.predictions, masses, problem.norm):
        raise SolverError(
            f"the best predictor found has ECE {found.ece!r}, over eps = {problem.eps!r}; the "
            "problem's scales are too far apart for float64"
        )
    return found


def _upper_bound(best: BinaryAssignment) -> float:
    """Return the bound, raised by what rounding the probabilities could hide from it."""
    bound, bins, columns = best.bound, best.bins, best.columns
    sensitivity = best.masses @ np.abs(columns.points * bound.lagrangian.slope[columns.cell])
    if len((gamma := bound.prices.gamma).slopes):
        slopes = gamma.slopes[gamma.knots[1:-1].searchsorted(bins.atoms)]
        sensitivity += bins.masses @ np.abs(bins.atoms * slopes)
    return best.scaled.scale.unscaled(bound.value + ROUNDING * float(sensitivity))


def _shadow_price(method: Method, best: Assignment, tol: float) -> float:
    """Return the slope of the optimum in the budget. For a tiny budget, that is the slope at 0."""
    problem = method.problem
    if 0 < problem.eps < _UNPRICED * problem.error_scale and problem.norm < math.inf:
        with suppress(SolverError):
            at_zero = driver.optimise(problem.with_eps(0.0), type(method), tol)[1].shadow_price(0.0)
            if at_zero < math.inf:
                return at_zero
    return best.shadow_price(problem.eps)


def _certificate(scaled: ScaledProblem, bound: DualBound) -> Certificate:
    """Return the prices in the user's units, raised until no column has a positive reduced cost."""
    size, origin, multipliers = scaled.scale.size, scaled.scale.origin, bound.prices.multipliers
    row_prices = [size * multipliers[name] / unit for name, unit in scaled.row_units.items()]
    for row, price in zip(scaled.problem.side_constraints, row_prices, strict=True):
        origin += price * row.sign * row.bound
    knots, high = bound.pieces, scaled.states.hull[1]
    if knots[-1] < high:  # a prior so narrow that it was pooled into one atom
        knots = np.append(knots, high)
    budget_price = size * multipliers[scaled.budget.name]
    return Certificate(
        knots=frozen(knots),
        prices=frozen(origin + size * (bound.prices.gamma(knots) + bound.max_reduced_cost)),
        budget_price=math.inf if scaled.error.pointwise else budget_price,
        unit=scaled.error.unit,
        norm=scaled.problem.norm,
        rail_prices=frozen(row_prices),
        scale=size,
    )


def _predictor(problem: CompiledProblem, scheme: SignallingScheme) -> tuple[Predictor, Ints]:
    """Return the predictor that publishes the signals, and the cell of each of its predictions."""
    cells, cell, predictions = problem.cells, scheme.cell, scheme.predictions
    masses, truths = scheme.masses, scheme.true_probabilities
    if cells.slope is not None:
        predictions = _clear_of_ties(cells, cell, predictions)
    elif cells.allowed is None:
        cell = _without_strays(problem, cell, truths, masses)
        predictions = _clear_of_ties(cells, cell, truths)
    order = predictions.argsort(kind="stable")
    in_order = order.tolist() == list(range(len(order)))
    rule, cell = scheme.rule if in_order else scheme.rule.renumbered(order.argsort()), cell[order]
    actions = tuple(map(problem.request.utilities.action_in, cells.origin[cell].tolist()))
    form = CaseForm(takes_scores=scheme.prior.score_edges is not None)
    figures = predictions[order], masses[order], truths[order]
    return Predictor(*figures, actions, form, rule), cell


def _rounded_where_free(problem: CompiledProblem, scheme: SignallingScheme) -> SignallingScheme:
    """Merge a cell's allowed predictions into one, if they overlap and the budget has room.

    They are mixed only to be calibrated. While there is budget to spare, that gains nothing.
    """
    cells, rule = problem.cells, scheme.rule
    if cells.allowed is None or problem.values_variance:
        return scheme
    cell, predictions = scheme.cell, scheme.predictions.copy()
    masses, truths = scheme.masses.copy(), scheme.true_probabilities.copy()
    into = np.arange(len(cell))
    for shared in np.flatnonzero(np.bincount(cell) > 1):
        entries = np.flatnonzero(cell[rule.lottery.signals] == shared)
        drawn = np.diff(rule.lottery.regions[entries]) == 0
        if not (drawn | (np.diff(predictions[rule.lottery.signals[entries]]) < 0)).any():
            continue
        pool, errors = cell == shared, np.abs(predictions - truths)
        mean = np.average(truths[pool], weights=masses[pool], keepdims=True)
        rounded = cells.nearest(np.array([shared]), mean)
        errors[pool] = np.abs(rounded - mean)
        if weighted_norm(errors, masses, problem.norm) <= problem.eps:
            predictions[pool], truths[pool], into[pool] = rounded, mean, pool.argmax()
    kept, signal = np.unique(into, return_inverse=True)
    if len(kept) == len(cell):
        return scheme
    pairs, entry = np.unique(
        rule.lottery.regions * len(kept) + signal[rule.lottery.signals], return_inverse=True
    )
    intervals, shares = pairs // len(kept), sums(entry, rule.lottery.shares)
    shares /= sums(intervals, shares)[intervals]
    rule = Rule.from_entries(rule.edges, intervals, pairs % len(kept), shares)
    figures = predictions[kept], sums(signal, masses), truths[kept]
    return SignallingScheme(scheme.prior, rule, cell[kept], *figures)


def _without_strays(problem: CompiledProblem, cell: Ints, truths: Floats, masses: Floats) -> Ints:
    """Move any signal that breaks the budget by itself into the cell of its true probability.

    Rounding can misplace a signal of next to no mass, and a high norm would count it in full.
    """
    cells, cell = problem.cells, cell.copy()
    errors = np.abs(cells.nearest(cell, truths) - truths) - _SUMMED * truths
    limit = problem.eps + ece_allowance(problem.prior.mean, problem.eps) / 2
    for signal in (errors * masses ** (1 / problem.norm) > limit).nonzero()[0]:
        truth = truths[signal : signal + 1]
        cell[signal] = np.abs(cells.nearest(slice(None), truth) - truth).argmin()
    return cell


def _clear_of_ties(cells: Cells, cell: Ints, truths: Floats) -> Floats:
    """Return distinct predictions, each the nearest to its truth that is safe in its cell."""
    predictions = cells.clear_of_ties(cell, truths)
    if len(set(predictions.tolist())) < len(predictions):
        # Signals that share a prediction would be one signal, so they part by single floats.
        lo, hi = cells.safe_lo[cell], cells.safe_hi[cell]
        seen = set(predictions[lo > hi].tolist())
        for signal in (lo < hi).nonzero()[0]:
            prediction = predictions[signal]
            inward = 1.0 if prediction - lo[signal] < hi[signal] - prediction else 0.0
            while prediction in seen:
                prediction = math.nextafter(prediction, inward)
            seen.add(prediction)
            predictions[signal] = prediction
    return predictions
