"""An optimal chi: its figures, the most orderly rule that carries it out, and its solution."""

from __future__ import annotations

import math
from abc import abstractmethod
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from persuade.checks import Bools, Floats, Ints, frozen, sums, weighted_norm
from persuade.errors import SolverError
from persuade.model.cells import SUMMED, Cells, expected
from persuade.model.certificates import Certificate
from persuade.model.form import CaseForm
from persuade.model.predictor import Predictor
from persuade.model.problem import CompiledProblem, Payoff, ece_allowance
from persuade.model.rule import Rule
from persuade.model.solution import Solution
from persuade.rounding import equal
from persuade.solver.highs import Weights
from persuade.solver.method import AGENT, BINDING_SHARE, OBJECTIVE, Assignment, PayoffScale
from persuade.solver.published import require_met, require_within_budget
from persuade.solver.two_step.pricing import Columns, DualBound, ScaledProblem, spread
from persuade.solver.two_step.program import Bins
from persuade.solver.two_step.windows import (
    Shares,
    SignallingScheme,
    consecutive_windows,
    nested_windows,
    onto_allowed,
)
from persuade.tolerances import FEASIBLE, FLOAT32_GUARD, FLOAT32_MOVE, GAP, ROUNDING


@dataclass(frozen=True, eq=False)
class BinaryAssignment(Assignment):
    """A feasible chi, as `masses` in `columns`, for the prior pooled into `bins`."""

    scaled: ScaledProblem
    bins: Bins
    columns: Columns
    masses: Floats
    #: Each named quantity. A budget's is minus the error cost.
    totals: dict[str, float]
    value: float
    bound: DualBound
    #: The scaled constraints that it had to meet.
    floors: Weights
    best_for_agent: bool = field(default=False, kw_only=True)

    @property
    def upper_bound(self) -> float:
        """The dual bound."""
        return self.bound.value

    @cached_property
    def ece(self) -> float:
        """Its calibration error, before signals that share a cell are merged."""
        errors = abs(self.columns.points - self.columns.predictions)
        return weighted_norm(errors, self.masses, self.scaled.problem.norm)

    @property
    def agent_value(self) -> float | None:
        """What the agent gets."""
        if (agent := self.scaled.cells.agent) is None:
            return None
        return float(self.masses @ expected(agent[self.columns.cell], self.columns.points))

    def total(self, weights: Weights) -> float:
        """Return its value for another weighted sum."""
        return sum(weight * self.totals[name] for name, weight in weights.items())

    def shadow_prices(self, eps: float) -> Floats:
        """Return the slope of the optimum in the one budget."""
        return np.array([_shadow_price(self, eps)])

    def may_spend_less(self, tol: float) -> bool:
        """Return whether the budget has no price, or is not all spent."""
        scaled = self.scaled
        if scaled.error.pointwise:
            return self.shadow_prices(scaled.problem.eps).item() <= GAP * scaled.scale.size
        name = scaled.budget.name
        unspent = self.totals[name] > BINDING_SHARE * self.floors[name]
        return unspent or self.bound.prices.multipliers[name] <= tol / 8

    def require_feasible(self) -> None:
        """Raise unless F is a contraction of the pooled prior and the budget holds."""
        points = np.concatenate([self.bins.atoms, self.columns.points])
        order = points.argsort()
        # The prior's CDF less F's must end at 0. Its integral must never be negative, and end at 0.
        difference = np.concatenate([self.bins.masses, -self.masses])[order].cumsum()
        integral = (difference[:-1] * np.diff(points[order])).cumsum()
        overspent = self.floors[self.scaled.budget.name] - self.totals[self.scaled.budget.name]
        if max(abs(difference[-1]), abs(integral[-1]), -integral.min(), overspent) > FEASIBLE:
            raise SolverError("HiGHS returned an infeasible answer; the scales are too far apart")

    def better_scale(self, tol: float) -> PayoffScale | None:
        """Return a scale to solve again in, if the method's turned out not to suit this optimum."""
        return self.scaled.better_scale(self.columns, self.masses, self.gap > tol)

    @abstractmethod
    def scheme(self) -> SignallingScheme:
        """Return its rule."""

    def solution(self, best: BinaryAssignment, shadow_prices: Floats, **stated: Any) -> Solution:
        """Carry it out. The bound comes from `best`, the optimum before ties were broken."""
        problem, scheme = best.scaled.problem, self.scheme()
        predictor, cell = _predictor(problem, _rounded_where_free(problem, scheme))
        masses, truths = predictor.masses, predictor.true_probabilities

        def total(payoff: Payoff, origin: float = 0.0) -> float:
            table = payoff.table[cell]
            if problem.cells.slope is not None:  # then the principal's payoff is the only quantity
                table = problem.cells.payoffs(cell, predictor.predictions)
            terms = expected(table, truths) - origin
            if payoff.variance_weight:
                terms += payoff.variance_weight * (truths - problem.prior.mean) ** 2
            return float(masses @ terms)

        for row in problem.side_constraints:
            miss = -row.sign * total(row.payoff, row.bound)
            require_met(row.name, miss, spread(problem, row.payoff.table))

        request, value, agent = problem.request, total(problem.objective), problem.cells.agent
        if scheme.prior is not request.prior:
            request = replace(request, prior=scheme.prior)
        found = Solution.of(
            request,
            predictor,
            cell,
            value=value,
            agent_value=None if agent is None else total(Payoff(agent)),
            upper_bound=max(best._rounded_up_bound(), value),
            shadow_price=shadow_prices.item(),
            certificate=_certificate(best.scaled, best.bound),
            **stated,
        )
        moved = FLOAT32_MOVE * weighted_norm(predictor.predictions, masses, problem.norm)
        require_within_budget(found.ece, problem.eps, problem.prior.mean, moved)
        return found

    def _rounded_up_bound(self) -> float:
        """Return the bound, raised by what rounding the probabilities could hide from it."""
        bound, bins, columns = self.bound, self.bins, self.columns
        sensitivity = self.masses @ np.abs(columns.points * bound.lagrangian.slope[columns.cell])
        if len((gamma := bound.prices.gamma).slopes):
            slopes = gamma.slopes[gamma.knots[1:-1].searchsorted(bins.atoms)]
            sensitivity += bins.masses @ np.abs(bins.atoms * slopes)
        return self.scaled.scale.unscaled(bound.value + ROUNDING * float(sensitivity))


#: A column is the solver's noise if it holds less than this mass, and less than this share of the
#: lightest single probability, which could otherwise be that state's own signal.
_LIGHT = 1e-9
_SHARE_OF_A_STATE = 1e-3
#: The scaled value for the agent that may be won or lost in putting a rule in order.
_SAME_FOR_AGENT = 1e-6
#: On a density, the tie is broken on bins, and so only this well. A smaller difference is theirs.
_SAME_ON_A_DENSITY = 2e-4
#: A density is split until the ranges that signals share hold only this share of the prior's mean
#: in all. Those then need no lottery.
_SLIVERS = 2e-10
#: With more signals, slivers that light would be lost in rounding.
_FEW_SIGNALS = 32
#: A rule in order that moves this much probability between signals is not the same for the agent.
_FAR = 1e-3
#: A pool is divided between allowed predictions on at least this many bins of the prior.
_FINE_BINS = 512


class TwoStepAssignment(BinaryAssignment):
    """An optimum of the two-step program, which gives each signal's mass but not its cases."""

    def scheme(self) -> SignallingScheme:
        """Return a rule that gives each signal its mass and its mean, or is just as good."""
        problem, cells = self.scaled.problem, self.scaled.cells
        columns, masses = self._without_noise()
        if problem.values_variance:  # merging signals would lower the variance
            signals, totals = columns.merged(masses, columns.points)
            return nested_windows(self.bins, totals, signals.points).scheme(problem.prior, signals)

        # Merging the signals of one cell keeps every payoff, and cannot raise the error, provided
        # that the cell can publish their mean.
        signals, totals = columns.merged(masses)
        if cells.allowed is not None:
            apart, apart_totals = columns.merged(masses, columns.predictions)
            if len(apart) > len(signals):
                if (scheme := self._divided_pools(signals, totals, apart)) is not None:
                    return scheme
                shares = nested_windows(self.bins, apart_totals, apart.points)
                return shares.scheme(problem.prior, apart)
        free = np.full(len(totals), cells.allowed is None)
        return self._windows(self.bins, signals, totals, free).scheme(problem.prior, signals)

    def signals(self) -> tuple[Columns, Floats]:
        """Return one column for each prediction that is needed, and their masses."""
        allowed = self.scaled.cells.allowed is not None
        return self.columns.merged(self.masses, self.columns.predictions if allowed else None)

    def _divided_pools(
        self, signals: Columns, masses: Floats, apart: Columns
    ) -> SignallingScheme | None:
        """Give each cell its cases, then divide those of a cell that needs two predictions."""
        problem, states = self.scaled.problem, self.bins.states
        pools = np.bincount(apart.cell)[signals.cell] > 1
        cuts = np.append(self.bins.cuts, np.arange(_FINE_BINS) * len(states) // _FINE_BINS)
        shares = self._windows(Bins.at(states, cuts), signals, masses, pools)
        leeway = ece_allowance(states.mean, problem.eps) / 4
        divided = onto_allowed(problem.cells, shares, signals, pools, leeway)
        return divided and divided[0].scheme(problem.prior, divided[1], divided=True)

    def _windows(self, bins: Bins, signals: Columns, masses: Floats, free: Bools) -> Shares:
        """Give the signals consecutive cases if that loses nothing, and else their exact means.

        The prediction of a `free` signal follows its mean, anywhere within its cell.
        """
        scaled, cell = self.scaled, signals.cell
        same_for_agent = _SAME_ON_A_DENSITY if bins.states.has_density else _SAME_FOR_AGENT

        def totals(means: Floats) -> dict[str, float]:
            inside = np.minimum(np.maximum(means, scaled.cells.lo[cell]), scaled.cells.hi[cell])
            predictions = np.where(free, inside, signals.predictions)
            return scaled.totals(Columns(means, cell, predictions), masses)

        def as_good(windows: Shares) -> bool:
            before, after = totals(signals.points), totals(windows.means(len(masses)))
            gains = {name: after[name] - before[name] for name in before}
            return (
                abs(gains.pop(AGENT)) <= same_for_agent
                and gains.pop(OBJECTIVE) >= -GAP / 10
                and min(gains.values()) >= -FEASIBLE / 10
            )

        # Moving a sliver across each cut changes the value and the ECE by far less than is allowed.
        sliver = _SLIVERS * bins.states.mean / min(len(masses), _FEW_SIGNALS)
        sliver *= masses.min() ** (1 - 1 / scaled.problem.norm)
        nested = nested_windows(bins, masses, signals.points, sliver)
        if (nested.signal[1:] >= nested.signal[:-1]).all():
            return nested
        # Most optima are far from any rule in order, which is quick to see.
        mass, moment = np.zeros((2, len(bins.atoms) + 1))
        mass[1:], moment[1:] = bins.masses.cumsum(), (bins.masses * bins.atoms).cumsum()
        slacks = (masses * signals.points).cumsum() - np.interp(masses.cumsum(), mass, moment)
        if scaled.cells.agent is not None and np.abs(slacks).max() > _FAR:
            return nested
        # Refining the bins is the slow part, and it moves the means only a little further apart.
        if as_good(consecutive_windows(nested.bins, masses, None)):
            consecutive = consecutive_windows(nested.bins, masses, sliver)
            if as_good(consecutive):
                return consecutive
        return nested

    def _without_noise(self) -> tuple[Columns, Floats]:
        """Pool each column that holds only the solver's noise into its nearest real neighbour."""
        columns, masses, states = self.columns, self.masses, self.bins.states
        if masses.min() > _LIGHT:
            return columns, masses
        lightest = states.weights[states.lows == states.highs].min(initial=1.0)
        real = np.flatnonzero(masses > min(_LIGHT, _SHARE_OF_A_STATE * lightest))
        real = real[columns.points[real].argsort()]
        points = columns.points[real]
        into = real[((points[1:] + points[:-1]) / 2).searchsorted(columns.points)]
        # A rare event can be light and still matter, so pooling must move neither value nor ECE.
        values = self.scaled.quantities(columns)[0]
        moments = masses * (columns.points - columns.points[into])
        allowance = ece_allowance(states.mean, self.scaled.problem.eps)
        stays = masses * np.abs(values - values[into]) > GAP / 10
        stays |= np.abs(moments) / masses[into] > allowance / 4
        stays[real] = True
        into[stays], moments[stays] = np.flatnonzero(stays), 0
        totals = sums(into, masses, len(masses))[stays]
        points = columns.points[stays] + sums(into, moments, len(masses))[stays] / totals
        return Columns(points, columns.cell[stays], columns.predictions[stays]), totals


#: A prediction within this share of itself from a knot is on the knot.
_ON_KNOT = 1e-10
#: This much mass may change signal, if that saves a lottery.
_SLIVER = 1e-11


class SmoothAssignment(TwoStepAssignment):
    """An optimum under a smooth utility. Each signal keeps its bias, wherever its mean falls."""

    def scheme(self) -> SignallingScheme:
        """Return a rule with one signal for each piece: a non-decreasing one if that is as good."""
        cells, (columns, masses) = self.scaled.cells, self._without_noise()
        # The payoff is linear on a piece and the error is convex, so merging loses nothing.
        cell, signal = np.unique(_pieces(cells, columns.predictions), return_inverse=True)
        totals = sums(signal, masses)
        means, predictions = (
            sums(signal, masses * each) / totals for each in (columns.points, columns.predictions)
        )
        biases = predictions - means if self.scaled.problem.eps else np.zeros(len(means))
        least = self._value(predictions, totals) - GAP / 10 * self.scaled.scale.size

        def published(shares: Shares) -> SignallingScheme:
            # Empty signals are left out, so the biases travel in the place of the predictions.
            scheme = shares.scheme(self.scaled.problem.prior, Columns(means, cell, biases))
            moved = (scheme.true_probabilities + scheme.predictions).clip(0, 1)
            return replace(scheme, cell=cells.holding(moved), predictions=moved)

        scheme = published(consecutive_windows(self.bins, totals, _SLIVER, _SLIVER))
        if self._value(scheme.predictions, scheme.masses) >= least:
            return scheme
        return published(nested_windows(self.bins, totals, means, _SLIVER))

    def _value(self, predictions: Floats, masses: Floats) -> float:
        cells = self.scaled.cells
        return float(masses @ cells.payoffs(cells.holding(predictions), predictions)[:, 0])


def _pieces(cells: Cells, predictions: Floats) -> Ints:
    """Put the predictions on as few pieces as will hold them. A knot is on two pieces."""
    upper = cells.holding(predictions * (1 + _ON_KNOT))
    on_knot = predictions <= cells.lo[upper] * (1 + _ON_KNOT)
    needed = set(upper[~on_knot].tolist())
    for cell in np.unique(upper[on_knot]).tolist():
        if cell - 1 not in needed:
            needed.add(cell)
    return np.where(np.isin(upper, list(needed)), upper, upper - 1)


#: A kink with less than this mass beyond it is the price's way of jumping at the end of the prior.
_THIN_TAIL = 1e-4
#: The budget's multiplier is its shadow price over the norm. Past this norm, rounding hides it.
_LARGE_NORM = 1e5
#: Under a tiny budget, a signal of any real mass errs by less than this share of its probability
#: and the prior's mean together.
_SMALL_ERROR = 1e-3


def _shadow_price(found: BinaryAssignment, eps: float) -> float:
    """Return the derivative of the value with respect to eps, in the user's units.

    For an `eps` of 0, the optimum may be that of a tiny budget.
    """
    scaled, bound, bins, masses = found.scaled, found.bound, found.bins, found.masses
    error, size, norm = scaled.error, scaled.scale.size, scaled.problem.norm
    from_ends = 0.0
    if not bins.states.exact and scaled.cells.slope is None and (eps == 0 or norm == math.inf):
        from_ends = _gain_from_ends(scaled, bound, bins)
        if from_ends and norm < math.inf:
            return math.inf
    if not error.pointwise and error.power <= _LARGE_NORM and (eps > 0 or norm == 1):
        name = scaled.budget.name
        ratio = (-scaled.floors(eps)[name]) ** (1 - 1 / error.power)
        return float(size * bound.prices.multipliers[name] * error.power * ratio / error.unit)
    # More budget lets each signal's true probability move. That gains the slope of its own payoff,
    # less the slope of the price in that direction.
    used, lagrangian, price = found.columns, bound.lagrangian, bound.prices.gamma
    points = used.points
    slope = lagrangian.slope[used.cell] + 2 * lagrangian.curvature * (points - lagrangian.centre)
    slopes = np.concatenate([[-math.inf], price.slopes, [math.inf]])
    downward = slopes[price.knots.searchsorted(points)] - slope
    upward = slope - slopes[price.knots.searchsorted(points, side="right")]
    gains = np.maximum(np.maximum(downward, upward), 0)
    if (along_piece := lagrangian.prediction_slope) is not None:
        # The prediction can move instead, along the piece on either side of it.
        q, cells = used.predictions, scaled.cells
        rising = along_piece[cells.holding(q)] * (q < 1)
        falling = -along_piece[cells.hi.searchsorted(q)] * (q > 0)
        gains = np.maximum(gains, np.maximum(rising, falling))
    if eps == 0:  # a signal with a large error vanishes with the budget
        gains[np.abs(points - used.predictions) > _SMALL_ERROR * (points + bins.states.mean)] = 0
    if from_ends:
        gains[masses < _THIN_TAIL] = 0  # or those signals would be counted twice
    return size * (weighted_norm(gains, masses, 1 / (1 - 1 / norm)) + from_ends)


def _gain_from_ends(scaled: ScaledProblem, bound: DualBound, bins: Bins) -> float:
    """Return the rate of gain from cells that only touch the ends of a continuous prior.

    Such a cell can hold no mass now. With an error of d it holds the tail whose mean is d from
    the end, and each case there gains a fixed amount, which shows as a jump in the price. The rate
    is that gain per unit of d. An average norm charges the error on the tail alone, so under one
    any such gain makes the shadow price infinite.
    """
    states, price = bins.states, bound.prices.gamma
    cells, radius = scaled.cells, scaled.error.radius
    below = np.append(0, states.weights.cumsum())[states.means.searchsorted(price.knots)]
    body = np.flatnonzero((below[1:] > _THIN_TAIL) & (below[:-1] < 1 - _THIN_TAIL))
    tight = bound.candidates.cell[bound.reduced_costs >= bound.max_reduced_cost - GAP]
    low, high = states.hull
    rate = 0.0
    for end, at, nearest in ((low, 0, cells.hi + radius), (high, -1, cells.lo - radius)):
        inset = abs(states.means[at] - end)
        if inset and len(body) and equal(nearest[tight], end, radius).any():
            piece = body[at]
            extended = price.values[piece] + price.slopes[piece] * (end - price.knots[piece])
            if (jump := price.values[at] - extended) > GAP:
                rate += jump * states.weights[at] / inset
    return rate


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
    errors = np.abs(cells.nearest(cell, truths) - truths) - SUMMED * truths
    limit = problem.eps + ece_allowance(problem.prior.mean, problem.eps) / 2
    for signal in (errors * masses ** (1 / problem.norm) > limit).nonzero()[0]:
        truth = truths[signal : signal + 1]
        cell[signal] = np.abs(cells.nearest(slice(None), truth) - truth).argmin()
    return cell


def _clear_of_ties(cells: Cells, cell: Ints, truths: Floats) -> Floats:
    """Return distinct predictions, each the nearest to its truth that is safe in its cell."""
    predictions = cells.clear_of_ties(cell, truths)
    if len(set(predictions.tolist())) < len(predictions):
        # Signals that share a prediction would be one signal, so they part by single floats. Those
        # beside a threshold take larger steps, which stay within `FLOAT32_MOVE` of it in all.
        lo, hi = cells.safe_lo[cell], cells.safe_hi[cell]
        free = (predictions != truths) & (hi - lo > 4 * FLOAT32_MOVE * hi) & (cells.slope is None)
        steps = free * predictions * (FLOAT32_MOVE - FLOAT32_GUARD) / 2 / len(predictions)
        seen = set(predictions[lo > hi].tolist())
        for signal in (lo < hi).nonzero()[0]:
            prediction = predictions[signal]
            inward = 1.0 if prediction - lo[signal] < hi[signal] - prediction else 0.0
            while prediction in seen:
                prediction = math.nextafter(prediction + (2 * inward - 1) * steps[signal], inward)
            seen.add(prediction)
            predictions[signal] = prediction
    return predictions
