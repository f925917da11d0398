"""What a column of chi is worth, which columns gain most at given prices, and what that proves.

Everything is in scaled units, in which the budget and the payoff scale are 1. HiGHS's tolerances
are absolute, so only then do they mean the same for every problem.

A column's reduced cost is its value in the Lagrangian, less the price Gamma of its true
probability. Take any convex Gamma, and any multipliers that are not negative. By Jensen's
inequality no feasible predictor is worth more than

    E[Gamma(p)] + the largest reduced cost - the sum of multipliers times floors.
"""

from __future__ import annotations

import math
from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from persuade.checks import Floats, Ints, ranges, sums
from persuade.model.cells import Cells, expected
from persuade.model.payoff_scale import scale_of_smooth
from persuade.model.problem import CompiledProblem, Payoff
from persuade.rounding import SLACK
from persuade.solver.highs import Weights
from persuade.solver.method import AGENT, OBJECTIVE, PayoffScale
from persuade.tolerances import LEAST_REACH, TINY

#: Errors are cut off here, so that a high power of one does not overflow.
_LARGEST_ERROR = 1e200


@dataclass(frozen=True, eq=False)
class Columns:
    """Entries of chi: a true probability g in `points`, its cell, and its prediction there."""

    points: Floats
    cell: Ints
    predictions: Floats

    @classmethod
    def nearest(cls, cells: Cells, points: Floats, cell: Ints) -> Columns:
        """Return columns that publish each point as the nearest prediction in its cell."""
        return cls(points, cell, cells.nearest(cell, points))

    @classmethod
    def joined(cls, parts: Sequence[Columns]) -> Columns:
        """Return all the columns of `parts`."""
        return cls(
            np.concatenate([part.points for part in parts]),
            np.concatenate([part.cell for part in parts]),
            np.concatenate([part.predictions for part in parts]),
        )

    def merged(self, masses: Floats, keys: Floats | None = None) -> tuple[Columns, Floats]:
        """Merge the columns that share a cell and a key, in that order. Return their masses too."""
        group = self.cell
        if keys is not None:  # complex numbers sort by their real part first
            group = np.unique(group + 1j * keys, return_inverse=True)[1]
        totals, moments = sums(group, masses), sums(group, masses * self.points)
        used, member = totals.nonzero()[0], np.empty(len(totals), np.intp)
        member[group] = np.arange(len(group))
        totals, member = totals[used], member[used]
        return Columns(moments[used] / totals, self.cell[member], self.predictions[member]), totals

    def __len__(self) -> int:
        return len(self.points)

    def __getitem__(self, index: Ints) -> Columns:
        return Columns(self.points[index], self.cell[index], self.predictions[index])


@dataclass(frozen=True, eq=False)
class ErrorCost:
    """What a signal takes from the budget: (distance beyond `radius` / `unit`) ** `power`.

    A `pointwise` budget limits each prediction's error, and not their average. Its radius is eps,
    and nothing may be spent beyond it.
    """

    unit: float
    power: float
    radius: float
    pointwise: bool

    def __call__(self, points: Floats, predictions: Floats) -> Floats:
        """Return the cost of publishing each point as its prediction."""
        distance = np.abs(points - predictions)
        if self.pointwise:
            distance -= self.radius + SLACK * np.maximum(points, predictions)
            np.maximum(distance, 0, out=distance)
        distance /= self.unit
        if self.power == 1:
            return distance
        return np.asarray(np.minimum(distance, _LARGEST_ERROR ** (1 / self.power)) ** self.power)

    def best_bias(self, slope: Floats, weight: float) -> Floats:
        """Return the b in [-1, 1] that maximises ``slope * b - weight * cost(b)``."""
        gain = np.abs(slope) * self.unit
        if self.power == 1 or weight in (0, math.inf):
            size = np.where(gain > weight, 1.0, self.radius)
        else:
            with np.errstate(over="ignore"):
                size = self.unit * (gain / (weight * self.power)) ** (1 / (self.power - 1))
        return np.asarray(np.sign(slope) * np.minimum(size, 1))


@dataclass(frozen=True, eq=False)
class Linear:
    """A linear function of chi, such as the objective or the Lagrangian.

    Unit mass with true probability g in cell a is worth
    ``base[a] + slope[a] * g + curvature * (g - centre) ** 2 - error_weight * error``.
    An infinite `error_weight` forbids any error. Under a smooth utility, its prediction q adds
    ``prediction_slope[a] * (q - anchor[a])``.
    """

    base: Floats
    slope: Floats
    curvature: float
    centre: float
    error: ErrorCost
    error_weight: float
    prediction_slope: Floats | None
    anchor: Floats

    def __call__(self, columns: Columns) -> Floats:
        """Return what unit mass is worth in each column."""
        errors = self.error(columns.points, columns.predictions)
        values = self.base[columns.cell] + self.slope[columns.cell] * columns.points
        if self.prediction_slope is not None:
            values += self.prediction_slope[columns.cell] * (
                columns.predictions - self.anchor[columns.cell]
            )
        if self.curvature:
            values += self.curvature * (columns.points - self.centre) ** 2
        if self.error_weight == math.inf:
            return np.where(errors > 0, -math.inf, values)
        return values - self.error_weight * errors if self.error_weight else values


#: With no budget to serve as the unit of error, it is this share of the prior's spread.
_SHARE_OF_SPREAD = 1e-3
#: A difference under this share of a payoff is rounding error.
_PAYOFF_NOISE = 1e-14
#: Where nothing can be gained, the payoff scale is at most this multiple of the payoff itself.
_MAX_SCALE = 1e3
#: A scale is changed if the payoffs that the optimum uses span more than this multiple of it,
_TOO_SMALL_BY = 10
#: or less than this multiple.
_TOO_LARGE_BY = 1e-4
#: HiGHS can use a payoff of up to this many times the scale.
_MAX_PAYOFF = 1e8


class ScaledProblem:
    """The named quantities of a compiled problem, as linear functions of chi.

    Each constraint becomes "its quantity is at least its floor". A budget's quantity is minus the
    error cost, and any other's is its slack, as a share of how much its payoffs vary.
    """

    def __init__(self, problem: CompiledProblem, scale: PayoffScale | None = None) -> None:
        self.problem, self.cells, self.states = problem, problem.cells, problem.prior.support
        (self.budget,) = problem.budgets
        self.error = _error_cost(problem)
        self.scale = scale or payoff_scale(problem)
        #: What one scaled unit of each other constraint is, in the user's units.
        self.row_units = {c.name: spread(problem, c.payoff.table) for c in problem.side_constraints}

        #: The objective comes first, and the budget last.
        self.names = (OBJECTIVE, *self.row_units, AGENT, self.budget.name)
        # Each quantity is a payoff, measured from an origin in a unit. The error is added apart.
        nothing = Payoff(np.zeros((len(self.cells), 2))), 0.0, 1.0
        payoffs, origins, units = zip(
            (problem.objective, self.scale.origin, self.scale.size),
            *(
                (c.payoff, c.bound, c.sign * self.row_units[c.name])
                for c in problem.side_constraints
            ),
            nothing if self.cells.agent is None else _agent_term(problem, self.cells.agent),
            nothing,
            strict=True,
        )
        #: For each quantity and cell, its value at a true probability of 0, and its slope.
        self.lines = np.array([payoff.table for payoff in payoffs]).transpose(2, 0, 1).copy()
        self.lines[1] -= self.lines[0]
        self.lines[0] -= np.array(origins)[:, None]
        self.lines /= np.array(units)[:, None]
        self._curvature = [p.variance_weight / u for p, u in zip(payoffs, units, strict=True)]
        #: A column at each end of each cell, with no error to pay for. Pooled mass gathers there.
        self.at_ends = self.beyond_ends(np.zeros((1, 1)))
        slope = self.cells.slope
        self._prediction_slope = None if slope is None else slope / self.scale.size

    def floors(self, eps: float) -> dict[str, float]:
        """Return each constraint's floor, with a budget of `eps`."""
        error = self.error
        # No column costs more than 1 once eps is past the unit, so a budget of 2 never binds.
        allowed = min(eps / error.unit, 2 ** (1 / error.power)) ** error.power
        budget = 0.0 if error.pointwise else float(allowed)
        return {self.budget.name: -budget, **dict.fromkeys(self.row_units, 0.0)}

    def totals(self, columns: Columns, masses: Floats) -> dict[str, float]:
        """Return each named quantity of `masses` in `columns`."""
        return dict(zip(self.names, (self.quantities(columns) @ masses).tolist(), strict=True))

    def quantities(self, columns: Columns) -> Floats:
        """Return a line for each of `names`, with what unit mass is worth in each column."""
        cell, points = columns.cell, columns.points
        base, slopes = self.lines.take(cell, axis=2)
        table: Floats = base + slopes * points
        if self._prediction_slope is not None:
            from_end = columns.predictions - self.cells.better_end[cell]
            table[0] += self._prediction_slope[cell] * from_end
        if self.problem.values_variance:
            table += np.outer(self._curvature, (points - self.states.mean) ** 2)
        table[-1] = -self.error(points, columns.predictions)
        return table

    def weighted_sum(self, *parts: Weights, forbid_error: bool = False) -> Linear:
        """Return the sum of the quantities under all of these weights."""
        totals = dict.fromkeys(self.names, 0.0)
        for part in parts:
            for name, weight in part.items():
                totals[name] += weight
        weights, error_weight = np.array(list(totals.values())), totals[self.budget.name]
        lines = weights @ self.lines
        return Linear(
            lines[0],
            lines[1],
            float(weights @ self._curvature) if self.problem.values_variance else 0.0,
            self.states.mean,
            self.error,
            math.inf if forbid_error else error_weight,
            None if self._prediction_slope is None else totals[OBJECTIVE] * self._prediction_slope,
            self.cells.better_end,
        )

    def beyond_ends(self, distances: Floats) -> Columns:
        """Return columns at each of `distances` beyond both ends of every cell."""
        cells, reach, (low, high) = self.cells, self.error.radius + distances, self.states.hull
        points = np.concatenate([cells.lo - reach, cells.hi + reach]).ravel()
        inside = ((points >= low) & (points <= high)).nonzero()[0]
        return Columns.nearest(cells, points[inside], inside % len(cells))

    def with_allowed(self, points: Floats) -> Floats:
        """Add the allowed predictions beside each point, where it could be pooled for free."""
        if self.cells.allowed is None:
            return points
        beside, (low, high) = np.concatenate(self.cells.allowed.around(points)), self.states.hull
        return np.unique(np.append(points, beside[(beside >= low) & (beside <= high)]))

    def better_scale(self, used: Columns, masses: Floats, missed_tol: bool) -> PayoffScale | None:
        """Return a scale that suits the columns that an optimum has `used`, if this one does not.

        A constraint can force far worse payoffs than were expected, and then the gap cannot close.
        Or it can rule out the best ones, and then `tol` would be a share of nothing real.
        """
        if self._prediction_slope is not None:
            return None
        payoffs = _expected_or_zero(self.problem.objective.table[used.cell], used.points)
        span, size = float(payoffs.max() - payoffs.min()), self.scale.size
        if missed_tol:  # a payoff that few cases get counts by their share, as it does in `verify`
            span = max(float(masses @ np.abs(payoffs - masses @ payoffs)), span / _MAX_PAYOFF)
        too_small = missed_tol and span > _TOO_SMALL_BY * size
        if not too_small and span > _TOO_LARGE_BY * size:
            return None
        origin = float(masses @ payoffs if span else payoffs[0])
        better = max(payoff_scale(self.problem, origin).size, span)
        return PayoffScale(origin, better) if too_small or better <= _TOO_LARGE_BY * size else None


def payoff_scale(problem: CompiledProblem, origin: float | None = None) -> PayoffScale:
    """Return the most that a cell could add to `origin`, which by default is saying nothing.

    A cell outside the prior's support counts by the share of cases that the budget could send
    there. Losses do not count, so one ruinous action cannot loosen the tolerance.
    """
    cells, states, eps = problem.cells, problem.prior.support, problem.eps
    (low, high), mean = states.hull, states.mean
    if cells.slope is not None:
        ends = cells.end_payoffs
        return PayoffScale(float(ends[0, cells.holding(np.array(mean))]), scale_of_smooth(ends))
    payoffs = _expected_or_zero(problem.objective.table, np.array([[low], [mean], [high]]))
    if origin is None:
        distance = np.abs(cells.nearest(slice(None), np.array([mean])) - mean)
        origin = float(payoffs[1][distance == distance.min()].max())
    outside = np.maximum(cells.lo - high, low - cells.hi)
    if eps == 0 or problem.norm == math.inf:
        shares = 1.0 * (outside <= eps + SLACK * np.maximum(cells.lo, low))
    else:
        shares = np.maximum((eps / np.maximum(outside, eps)) ** problem.norm, LEAST_REACH)
    payoffs -= origin
    noise = _PAYOFF_NOISE * abs(origin)
    if (gain := float((payoffs * shares).max())) > noise + TINY:
        return PayoffScale(origin, gain)
    # Nothing can be gained, so the scale is the least that could be lost.
    losses = np.abs(payoffs).max(axis=0)
    loss = float(losses[losses > noise].min(initial=_MAX_SCALE * abs(origin) or math.inf))
    return PayoffScale(origin, 1.0 if loss == math.inf else loss)


def _expected_or_zero(table: Floats, points: Floats) -> Floats:
    """Return expected payoffs, but 0 where the two outcomes' payoffs cancel to within rounding."""
    payoffs = expected(table, points)
    return np.where(np.abs(payoffs) > SLACK * np.abs(table[:, 0]), payoffs, 0)


def spread(problem: CompiledProblem, table: Floats) -> float:
    """Return the range of expected payoffs over the cells and the prior's support.

    If they differ only by rounding, return their size instead, or 1 if they are all 0.
    """
    payoffs = expected(table, np.array(problem.prior.support.hull)[:, None])
    low, high = float(payoffs.min()), float(payoffs.max())
    size = max(-low, high)
    return high - low if high - low > _PAYOFF_NOISE * size else size or 1.0


def _agent_term(problem: CompiledProblem, table: Floats) -> tuple[Payoff, float, float]:
    """Measure the agent's payoffs from one at the prior's mean, so an offset costs no digits."""
    usual = bisect_right(problem.cells.lo, problem.prior.mean, 1) - 1
    return Payoff(table), table.item(usual, 0), spread(problem, table)


def _error_cost(problem: CompiledProblem) -> ErrorCost:
    cells, states, eps = problem.cells, problem.prior.support, problem.eps
    (low, high), mean = states.hull, states.mean
    if eps == 0 or problem.norm == math.inf:
        # Norm 1 keeps its budget row even at eps 0, because that row's dual is the shadow price.
        width = min(mean - low, high - mean) or mean or 1.0
        unit = _SHARE_OF_SPREAD * max(width, math.sqrt(TINY))
        return ErrorCost(unit, 1.0, eps, pointwise=problem.norm > 1)
    # A budget beyond the largest possible error would make every real error look like nothing.
    farthest = max(float(cells.lo[-1]) - low, high - float(cells.hi[0]))
    nearest_is_best = cells.allowed is None and cells.slope is None
    unit = min(eps, farthest if farthest > SLACK * high and nearest_is_best else 1.0)
    return ErrorCost(max(unit, TINY), problem.norm, 0.0, pointwise=False)


#: Entries of a table of points by cells that are held at once.
_BLOCK = 2**16
#: Of many points, one in so many is compared with every cell.
_STRIDE = 32
#: A bend in the duals under this share of their size is rounding error, and not a kink.
_LEAST_BEND = 1e-13
#: With no more cells than this, a start in more detail costs less than the round that it saves.
FEW_CELLS = 24
#: Pooling columns can carry mass to any atom, so a start needs columns at only about so many.
_FIRST_POINTS = 33
#: Multiples of a guess at the budget's multiplier, under each of which a start is optimised.
_FIRST_WEIGHTS = (16, 4, 1, 0)
_FURTHER_WEIGHTS = (8, 3, 2, 0.5)
#: Above norm 1, a start has errors of these multiples of the unit,
_FIRST_ERRORS = np.array([0.25, 0.5, 1])
#: and errors that have these costs.
_FIRST_COSTS = np.array([4, 16, 256])


@dataclass(frozen=True, eq=False)
class Price:
    """A convex piecewise-linear function. `corners` says which atoms are its knots."""

    corners: Ints
    knots: Floats
    values: Floats
    slopes: Floats

    @classmethod
    def under(cls, points: Floats, duals: Floats) -> Price:
        """Return the lower convex hull of `duals`, by Andrew's monotone chain."""
        slopes = (duals[1:] - duals[:-1]) / (points[1:] - points[:-1])
        bends = np.ones(len(points), dtype=bool)
        bends[1:-1] = slopes[1:] - slopes[:-1] > _LEAST_BEND * np.abs(slopes[1:])
        x, y, hull = points.tolist(), duals.tolist(), [0]
        for k in bends.nonzero()[0].tolist()[1:]:
            while j := hull[-1]:
                i = hull[-2]
                chord = y[i] + (y[k] - y[i]) * (x[j] - x[i]) / (x[k] - x[i])
                if chord - y[j] > _LEAST_BEND * (1 + abs(chord)):
                    break
                hull.pop()
            hull.append(k)
        corners = np.array(hull)
        knots, values = points[corners], duals[corners]
        return cls(corners, knots, values, (values[1:] - values[:-1]) / (knots[1:] - knots[:-1]))

    def __call__(self, points: Floats) -> Floats:
        """Return the price of each point."""
        return np.asarray(np.interp(points, self.knots, self.values))


def first_columns(scaled: ScaledProblem, objective: Linear, atoms: Floats) -> Columns:
    """Return columns for a start, when the price of error is not yet known."""
    unit, power, (low, high) = scaled.error.unit, scaled.error.power, scaled.states.hull
    weights, few = [math.inf], len(scaled.cells) <= FEW_CELLS
    if not scaled.error.pointwise:
        # At this price, an error as wide as the prior costs about the payoff scale.
        guess = (unit / max(high - low, unit)) ** min(power, 2)
        multiples = _FIRST_WEIGHTS + _FURTHER_WEIGHTS if few else _FIRST_WEIGHTS
        weights += [multiple * guess for multiple in sorted(multiples, reverse=True)]
    every = few and len(atoms) < 3 * _FIRST_POINTS
    some = atoms[: -1 : 1 if every else 1 + len(atoms) // _FIRST_POINTS]
    points = np.concatenate([(scaled.states.mean, atoms[-1]), some])
    parts = [best_cells(scaled, objective, points, weights), scaled.at_ends]
    if power > 1 and objective.prediction_slope is None:
        distances = unit * np.append(_FIRST_ERRORS, _FIRST_COSTS ** (1 / power))
        parts.append(scaled.beyond_ends(distances[:, None]))
    return Columns.joined(parts)


def best_cells(
    scaled: ScaledProblem, linear: Linear, points: Floats, error_weights: list[float]
) -> Columns:
    """For each point, return its best column under each of several weights on error."""
    cells, error, points = scaled.cells, scaled.error, scaled.with_allowed(points)
    which, every = np.arange(len(error_weights)), np.arange(len(cells))
    charges = np.minimum(error_weights, 1 / TINY)  # infinity times no error would be NaN
    slope, biases = linear.prediction_slope, None
    if slope is not None:
        biases = np.array([error.best_bias(slope, weight) for weight in error_weights])

    def net_value(which: Ints, cell: Ints, at: Floats) -> Floats:
        predictions = cells.nearest(cell, at if biases is None else at + biases[which, cell])
        gross = linear.base[cell] + linear.slope[cell] * at
        if slope is not None:
            gross = gross + slope[cell] * (predictions - linear.anchor[cell])
        return np.asarray(gross - charges[which] * error(at, predictions))

    # If the best cell does not fall as the point rises, the best cells of a few points fence in
    # those of the points between them.
    step = max(_BLOCK // (len(cells) * len(which)), 1)
    fenced = len(points) > max(step, _STRIDE) and (np.diff(linear.slope) >= 0).all()
    compared = points
    if fenced:
        order = points.argsort()
        compared = points[np.append(order[::_STRIDE], order[-1])]
    best = np.empty((len(compared), len(which)), np.intp)
    for start in range(0, len(compared), step):
        block = slice(start, start + step)
        best[block] = net_value(which[:, None], every, compared[block, None, None]).argmax(2)
    if fenced:
        rank = order.argsort() // _STRIDE
        first = np.minimum(best[rank], best[rank + 1]).ravel()
        counts = np.abs(best[rank + 1] - best[rank]).ravel() + 1
        starts, (pair, cell) = counts.cumsum() - counts, ranges(first, counts)
        found = net_value(pair % len(which), cell, points[pair // len(which)])
        tops = (found == np.maximum.reduceat(found, starts)[pair]).nonzero()[0]
        best = cell[tops[tops.searchsorted(starts)]].reshape(len(points), -1)
    wanted = points[:, None] if biases is None else points[:, None] + biases[which, best]
    predictions = cells.nearest(best, wanted)
    distinct = np.ones(best.shape, dtype=bool)
    distinct[:, 1:] = (best[:, 1:] != best[:, :-1]) | (predictions[:, 1:] != predictions[:, :-1])
    kept = distinct.ravel().nonzero()[0]
    return Columns(points[kept // len(which)], best.take(kept), predictions.take(kept))


def best_columns(
    scaled: ScaledProblem, lagrangian: Linear, price: Price, pieces: Floats
) -> tuple[Columns, Floats]:
    """Return columns among which is each cell's best, and their reduced costs.

    The reduced cost is concave in the true probability, so its maximiser has a closed form. A
    Lagrangian with curvature is not concave, so it is replaced by its chords over `pieces`. They
    lie above it, which keeps the bound valid.
    """
    cells, error = scaled.cells, scaled.error
    cell, curvature, weight = np.arange(len(cells)), lagrangian.curvature, lagrangian.error_weight
    slope, lo, hi = lagrangian.slope, cells.lo, cells.hi
    if curvature:
        left, right = pieces[:-1].repeat(len(cells)), pieces[1:].repeat(len(cells))
        cell = np.tile(cell, len(pieces) - 1)
        slope = slope[cell] + curvature * (left + right - 2 * lagrangian.centre)
        lo, hi = lo[cell], hi[cell]
    if lagrangian.prediction_slope is None:
        points = _best_points(price, error, weight, slope, lo, hi)
    else:
        # While the prediction can follow g, the error is fixed and its slope adds to that in g.
        # Beyond that, the prediction stays at one end of the cell.
        following = price.knots[price.slopes.searchsorted(slope + lagrangian.prediction_slope)]
        lowest, highest = (_best_points(price, error, weight, slope, q, q) for q in (lo, hi))
        points = np.minimum(np.maximum(following, lowest), highest)
    if curvature:
        points = points.clip(left, right)
    wanted = points
    if lagrangian.prediction_slope is not None:
        wanted = points + error.best_bias(lagrangian.prediction_slope, weight)
    predictions = np.minimum(np.maximum(wanted, lo), hi)
    if cells.allowed is not None:
        # The best reduced cost is concave in the prediction too, so a neighbour of it is best.
        cell, predictions = np.tile(cell, 2), np.concatenate(cells.allowed.around(predictions))
        points = _best_points(price, error, weight, slope[cell], predictions, predictions)
    columns = Columns(points, cell, predictions)
    reduced_costs = lagrangian(columns) - price(points)
    if curvature:
        reduced_costs += curvature * (points - left) * (right - points)
    return columns, reduced_costs


def _best_points(
    price: Price, error: ErrorCost, weight: float, slope: Floats, lo: Floats, hi: Floats
) -> Floats:
    """Maximise ``slope * g - weight * error(g, [lo, hi]) - price(g)`` over the price's domain."""
    knots, slopes = price.knots, price.slopes
    if error.power == 1 or weight == 0 or len(knots) == 1:
        # With no charge for error, the best g is the knot where the price gets steeper than
        # `slope`. The charge moves it back towards the cell.
        charge = weight / error.unit
        lowest = np.minimum(lo - error.radius, knots[slopes.searchsorted(slope + charge)])
        highest = np.maximum(hi + error.radius, knots[slopes.searchsorted(slope - charge)])
        return np.minimum(np.maximum(knots[slopes.searchsorted(slope)], lowest), highest)

    def stationary(piece: Ints) -> Floats:
        """Return where the derivative is 0, if the price kept the slope of `piece` everywhere."""
        net_slope = slope - slopes[piece]
        with np.errstate(over="ignore"):
            ratio = np.abs(net_slope) * (error.unit / (weight * error.power))
            distance = error.unit * ratio ** (1 / (error.power - 1))
        return np.where(net_slope > 0, hi + distance, lo - distance)

    # Stationary points fall from piece to piece, so bisect for the first that is not past its own.
    piece = np.zeros(len(slope), np.intp)
    for power in reversed(range((len(slopes) - 1).bit_length())):
        onward = np.minimum(piece + 2**power, len(slopes) - 1)
        piece = np.where(stationary(onward - 1) > knots[onward], onward, piece)
    return np.minimum(np.maximum(stationary(piece), knots[piece]), knots[piece + 1])


@dataclass(frozen=True, eq=False)
class Prices:
    """A price Gamma on true probabilities, and a multiplier for each constraint."""

    gamma: Price
    multipliers: Weights
    #: The expectation of Gamma over the true prior.
    expected: float
    #: How much pooling lowers that, in the bin of each of Gamma's kinks.
    losses: Floats


@dataclass(frozen=True, eq=False)
class DualBound:
    """Prices, and the upper bound on the true problem that they prove."""

    value: float
    prices: Prices
    #: The objective plus each constraint times its multiplier.
    lagrangian: Linear
    #: Where the bound takes chords of a curved Lagrangian. The price's knots are among them.
    pieces: Floats
    #: Each cell's best column at these prices, their reduced costs, and the largest of those.
    candidates: Columns
    reduced_costs: Floats
    max_reduced_cost: float

    @classmethod
    def of(
        cls,
        scaled: ScaledProblem,
        objective: Weights,
        prices: Prices,
        floors: Weights,
        breakpoints: Sequence[Floats] = (),
        *,
        phase_one: bool = False,
    ) -> DualBound:
        """Return the bound that `prices` prove for `objective`.

        A curved Lagrangian is replaced by its chords between the `breakpoints`. In phase one even
        a pointwise budget may be broken, at the price of its multiplier.
        """
        forbid_error, pieces = scaled.error.pointwise and not phase_one, prices.gamma.knots
        lagrangian = scaled.weighted_sum(objective, prices.multipliers, forbid_error=forbid_error)
        if lagrangian.curvature:
            pieces = np.unique(np.concatenate(breakpoints).clip(pieces[0], pieces[-1]))
        candidates, costs = best_columns(scaled, lagrangian, prices.gamma, pieces)
        largest = float(costs.max())
        priced = math.fsum(prices.multipliers[name] * floor for name, floor in floors.items())
        value = prices.expected + largest - priced
        return cls(value, prices, lagrangian, pieces, candidates, costs, largest)
