"""On a density, solve the optimality conditions of the signals that the search has found.

Bins of width h lose about h ** 2, so the search ends with its cuts and prices good to only five
digits. By then the shape of the optimum is known. Put its signals in order of true probability g,
and let the k-th cut be the quantile x that has the mass of the first k signals below it. Then:

- the first k signals' moment exceeds that of the cases below x by a slack, which is 0 or more;
- the price is a line through each signal, and the lines of neighbours meet at their cut;
- at each cut, either the slack is 0 or the price does not bend;
- each g is at an end of its cell, or else its Lagrangian has the slope of the price;
- each constraint binds, or else its multiplier is 0.

Newton's method solves these equations. Its answer is used only if it is feasible and no worse, and
its prices only if they prove a lower bound.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from persuade.checks import Bools, Floats, Ints
from persuade.data.states import States
from persuade.model.problem import ece_allowance
from persuade.solver.highs import Weights
from persuade.solver.method import AGENT, OBJECTIVE
from persuade.solver.two_step.answer import TwoStepAssignment
from persuade.solver.two_step.pricing import Columns, DualBound, Price, Prices
from persuade.solver.two_step.program import Bins
from persuade.tolerances import LEAST_GAP, ROUNDING, TINY

#: Signals under the first of these shares of the heaviest may come from the bins, and are left out
#: at first.
_LIGHT = (2e-4, 0.0)
#: Scaled slopes, distances and multipliers that the search gives as less than this are 0.
_ZERO = 1e-9
#: Masses and residuals under this are rounding error.
_NOISE = 1e-12
#: An optimum that differs by more for the agent is another one, and would undo the tie-break.
_SAME_CHOICE = 3e-4
_MAX_SHAPES = 8
_MAX_STEPS = 30
#: The slope of the distribution function is measured across this distance.
_SPAN = 1e-7


def polished(found: TwoStepAssignment, bound: DualBound) -> TwoStepAssignment:
    """Return the exact optimum near `found`, with `bound` or a lower one. Else keep `found`."""
    # Only a prior that is cut at the price's kinks lets `verify` find the same bound.
    states = found.bins.states
    if bound is not found.bound:
        states = states.cut_at(bound.prices.gamma.knots)
    bins = Bins.at(states, found.bins.cuts_in(states))
    best = replace(found, bins=bins, value=found.total({OBJECTIVE: 1.0}), bound=bound)
    signals, masses = found.signals()
    max_move = _SAME_CHOICE + abs(found.gap) ** 0.5
    for light in _LIGHT:
        kept = (masses > light * masses.max()).nonzero()[0]
        kept = kept[signals.points[kept].argsort()]
        for _ in range(_MAX_SHAPES):
            conditions = _Conditions(found, states, signals[kept], masses[kept])
            with np.errstate(all="ignore"):  # a step that overflows is not used
                solved = conditions.solve()
            if not (conditions.masses <= _NOISE).any():
                break
            kept = np.delete(kept, conditions.masses.argmin())
        exact = conditions.assignment(best) if solved else best
        moved = abs(exact.totals[AGENT] - found.totals[AGENT])
        if (exact.value >= best.value or exact.gap <= LEAST_GAP) and moved <= max_move:
            best = exact
        if best.gap <= LEAST_GAP or masses.min() > light * masses.max():
            break
    return best


class _Conditions:
    """The optimality conditions for some signals. Probabilities are in units of the prior's spread.

    A cut is given by its `position`, which is x plus the mass below x. That rises steadily along
    the graph of the distribution function, even through an atom or a gap in the support.
    """

    def __init__(
        self, found: TwoStepAssignment, states: States, signals: Columns, masses: Floats
    ) -> None:
        self._scaled, self._coarse = found.scaled, states
        scaled, gamma, error = found.scaled, found.bound.prices.gamma, found.scaled.error
        self.masses = masses / masses.sum()
        self._unit, self._cell = max(states.variance**0.5, TINY), signals.cell
        floors = found.floors
        self._rows = [scaled.names.index(name) for name in floors]
        self._lo, self._hi = scaled.cells.lo[self._cell], scaled.cells.hi[self._cell]
        if scaled.cells.allowed is not None:
            self._lo = self._hi = signals.predictions
        self._ends = np.array([self._lo - error.radius, self._hi + error.radius])

        # Under a linear error, a signal stays on one side of its cell's ends, or is pinned to one.
        self._points = signals.points.copy()
        self._side = 1.0 * (self._points > self._ends[1]) - (self._points < self._ends[0])
        on_end = np.abs(self._points - self._ends) <= _ZERO * self._unit
        self._pinned = np.zeros(len(masses), dtype=bool)
        self._pin((on_end[0] | on_end[1]) & (error.power == 1))

        # The search's prices say where the price bends, and which slopes are held.
        lagrangian = found.bound.lagrangian
        own = lagrangian.slope[self._cell]
        charge = 0.0 if error.pointwise else lagrangian.error_weight
        slopes = np.concatenate([[-np.inf], gamma.slopes, [np.inf]])
        least = slopes[gamma.knots.searchsorted(self._points * (1 - _NOISE))]
        most = slopes[gamma.knots.searchsorted(self._points * (1 + _NOISE), side="right")]
        self._slopes = (own - charge * self._errors()[1]).clip(least, most)
        self._held = ~self._pinned
        for side, touches in ((0, self._pinned), (-1, on_end[0]), (1, on_end[1])):
            along = np.abs(own - side * charge / error.unit - self._slopes) * self._unit < _ZERO
            along &= touches & ~self._held
            self._side[along], self._held[along] = side, True
        self._slopes *= self._unit
        self._tight = np.diff(self._slopes) > _ZERO
        # A small budget makes the error steep, so each quantity gets a unit in which it is not.
        self._units = np.ones((len(scaled.names), 1))
        self._units[-1] = max(self._unit * np.abs(self._errors()[1]).max(), 1)
        units, multipliers = self._units[self._rows, 0], found.bound.prices.multipliers
        self._floors = np.array(list(floors.values())) / units
        self._multipliers = np.array([multipliers[name] for name in floors]) * units
        self._binding = self._multipliers > _NOISE
        self._binding[0] &= not error.pointwise

        below = self.masses.cumsum()[:-1]
        self._use(states)
        self._positions = np.interp(below, self._graph[2], self._graph[0])
        moments = (self.masses * self._points).cumsum()[:-1]
        self._slacks = (moments - self._at(self._positions)[2]) / self._unit

    def solve(self) -> bool:
        """Solve the equations, and make one of each inequality that the solution breaks."""
        for _ in range(_MAX_SHAPES):
            self._slacks[self._tight] = self._multipliers[~self._binding] = 0
            if not self._newton():
                return False
            overlaps = self._slacks < -_NOISE / 100
            side = 1.0 * (self._points > self._ends[1]) - (self._points < self._ends[0])
            crossed = (side != self._side) & ~self._pinned & (self._scaled.error.power == 1)
            missed = (self._totals() < self._floors - _NOISE) & ~self._binding
            if not (overlaps.any() or crossed.any() or missed.any()):
                return bool(self.masses.min() > _NOISE and self._is_precise())
            self._tight |= overlaps
            self._binding |= missed
            self._held &= ~crossed
            self._pin(crossed)
        return False

    def assignment(self, old: TwoStepAssignment) -> TwoStepAssignment:
        """Return the solution, with the lower of its own bound and that of `old`."""
        states, x = self._states, self._at(self._positions)[0]
        cuts = np.append(old.bins.cuts_in(states), states.means.searchsorted(x))
        knots = np.unique(np.append(x[self._tight], states.hull))
        line = np.append(x.searchsorted(knots[:-1], side="right"), len(x))
        values = self._quantities()[0]
        rises = self._slopes[line] * (knots - self._points[line]) / self._unit
        gamma = Price.under(knots, self._weights() @ values[:, line] + rises)
        bound = self._bound(gamma, old.floors)
        return replace(
            old,
            bins=Bins.at(states, cuts),
            columns=self._columns(),
            masses=self.masses,
            totals=self._scaled.totals(self._columns(), self.masses),
            value=float(values[0] @ self.masses),
            bound=bound if bound.value <= old.upper_bound + _NOISE / 10 else old.bound,
        )

    def _is_precise(self) -> bool:
        """Return False for a signal so light that a high norm would feel its mean's rounding."""
        problem = self._scaled.problem
        error = ROUNDING * self._states.mean * self.masses.min() ** (1 / problem.norm - 1)
        return bool(error < ece_allowance(self._states.mean, problem.eps) / 20)

    def _bound(self, gamma: Price, floors: Weights) -> DualBound:
        """Return what `gamma` proves. At eps 0, find the least price at which no error pays."""
        scaled, budget = self._scaled, self._scaled.budget.name
        expected = float(self._states.weights @ gamma(self._states.means))
        found = self._multipliers.clip(0) / self._units[self._rows, 0]
        multipliers = dict(zip(floors, found.tolist(), strict=True))
        if no_budget := floors[budget] == 0 and not scaled.error.pointwise:
            multipliers[budget] = 0.0
        for _ in range(_MAX_STEPS):  # Dinkelbach's method
            prices = Prices(gamma, dict(multipliers), expected, np.empty(0))
            bound = DualBound.of(scaled, {OBJECTIVE: 1.0}, prices, floors)
            errors = scaled.error(bound.candidates.points, bound.candidates.predictions)
            gaining = (bound.reduced_costs > _NOISE) & (errors > 0)
            if not (no_budget and gaining.any()):
                break
            multipliers[budget] += float((bound.reduced_costs[gaining] / errors[gaining]).max())
        return bound

    def _newton(self) -> bool:
        """Take damped steps, which leave alone whatever the equations do not settle."""
        from scipy import sparse
        from scipy.sparse.linalg import splu

        last = np.inf
        for _ in range(_MAX_STEPS):
            residuals, rows, columns, entries = self._linearised()
            if not np.isfinite(size := np.abs(residuals).max()) or not np.isfinite(entries).all():
                return False
            if size <= 16 * ROUNDING or last / 2 < size <= _NOISE:
                return True
            # The step of Levenberg and Marquardt, from a system that does not square the matrix.
            count, damping, last = len(residuals), max(size, _NOISE), size
            every = np.arange(2 * count)
            diagonal = np.repeat([damping, -damping], count)
            places = np.hstack([[rows, columns + count], [columns + count, rows], [every, every]])
            system = sparse.csc_array((np.concatenate([entries, entries, diagonal]), places))
            factors = splu(system, relax=1, panel_size=1)  # it is too sparse to gain from blocks
            step = factors.solve(np.append(-residuals, np.zeros(count)))[count:]
            points, slopes, positions, slacks, multipliers = np.split(step, self._starts()[1:])
            self._points += points * self._unit
            self._slopes += slopes
            self._positions += positions
            self._slacks += slacks
            self._multipliers += multipliers
            self._use(self._coarse.cut_at(self._at(self._positions)[0]))
        return False

    def _starts(self) -> Ints:
        """Return where the unknowns of each kind start: points, slopes, cuts, slacks, multipliers.

        There are as many equations of each kind: moments, slopes, meetings, bends and constraints.
        """
        size = len(self._points)
        return np.cumsum([0, size, size, size - 1, size - 1])

    def _linearised(self) -> tuple[Floats, Ints, Ints, Floats]:
        """Return the residuals, and the rows, columns and entries of their Jacobian."""
        unit, states, weights = self._unit, self._states, self._weights()
        x, below, moments = self._at(self._positions)
        ahead, behind = (self._at(self._positions + each)[1] for each in (_SPAN, -_SPAN))
        density = (ahead - behind) / (2 * _SPAN)  # of mass, per unit of position
        self.masses = masses = np.diff(below, prepend=0, append=1)
        values, gradients, curvatures = self._quantities()
        heights, constrained = weights @ values, self._rows
        slopes, left, right = self._slopes, x - self._points[:-1], x - self._points[1:]
        moments = np.diff(moments + unit * self._slacks, prepend=0, append=states.mean)
        residuals = [
            (masses * self._points - moments) / unit,
            self._held * (unit * weights @ gradients - slopes),
            (slopes[:-1] * left - slopes[1:] * right) / unit - np.diff(heights),
            ~self._tight * np.diff(slopes),
            self._binding * (self._totals() - self._floors),
        ]

        starts, size = self._starts(), len(masses)
        point, slope = starts[:2, None] + np.arange(size)
        cut, slack = starts[2:4, None] + np.arange(size - 1)
        multiplier = starts[4] + np.arange(len(self._rows))[:, None]
        blocks = [
            (point, point, masses),
            (point[:-1], cut, -density * left / unit),
            (point[1:], cut, density * right / unit),
            (point[:-1], slack, -1.0),
            (point[1:], slack, 1.0),
            (slope, point, unit**2 * weights @ curvatures),
            (slope, slope, -1.0),
            (slope, multiplier, unit * gradients[constrained]),
            (cut, slope[:-1], left / unit),
            (cut, slope[1:], -right / unit),
            (cut, cut, -np.diff(slopes) * (1 - density)),
            (cut, multiplier, -np.diff(values[constrained])),
            (slack, slope[:-1], -1.0),
            (slack, slope[1:], 1.0),
            (multiplier, point, unit * masses * gradients[constrained]),
            (multiplier, cut, -density * np.diff(values[constrained])),
        ]
        flat = ([each.ravel() for each in np.broadcast_arrays(*block)] for block in blocks)
        rows, columns, entries = map(np.concatenate, zip(*flat, strict=True))
        always, rest = np.ones(size, dtype=bool), (~self._tight, self._binding)
        used = np.concatenate([always, self._held, always[1:], *rest])[rows]
        used &= np.concatenate([~self._pinned, always, always[1:], *rest])[columns]
        return np.concatenate(residuals), rows[used], columns[used], entries[used]

    def _pin(self, chosen: Bools) -> None:
        nearer = np.where(self._points < self._ends.mean(axis=0), *self._ends)
        self._points[chosen], self._side[chosen], self._pinned[chosen] = nearer[chosen], 0, True

    def _columns(self) -> Columns:
        return Columns(self._points, self._cell, self._points.clip(self._lo, self._hi))

    def _errors(self) -> Floats:
        """Return each signal's error cost, and its first two derivatives."""
        error, points = self._scaled.error, self._points
        if error.power == 1:
            slope = self._side / error.unit
            return np.array([slope * (points - np.where(slope < 0, *self._ends)), slope, 0 * slope])
        beyond = points - points.clip(*self._ends)
        cost, beyond = error(points, points - beyond), np.where(beyond, beyond, np.inf)
        slope = cost * error.power / beyond
        return np.array([cost, slope, slope * (error.power - 1) / beyond])

    def _quantities(self) -> Floats:
        """Return each named quantity of each signal, and its first two derivatives."""
        errors, scaled = self._errors(), self._scaled
        table = np.zeros((3, len(scaled.names), len(self._points)))
        table[:2] = scaled.quantities(self._columns()), scaled.lines[1][:, self._cell]
        table[:, -1] = -errors
        return table / self._units

    def _weights(self) -> Floats:
        weights = np.zeros(len(self._scaled.names))
        weights[0], weights[self._rows] = 1, self._multipliers
        return weights

    def _totals(self) -> Floats:
        return np.asarray(self._quantities()[0][self._rows] @ self.masses)

    def _use(self, states: States) -> None:
        """Keep the position, x, and the mass and the moment below x, at both ends of each state."""
        x = np.column_stack([states.lows, states.highs]).ravel()
        mass, moment = (each.repeat(2)[1:-1] for each in states.cumulative())
        self._states, self._graph = states, (mass + (x - states.mean) / self._unit, x, mass, moment)

    def _at(self, cuts: Floats) -> Floats:
        """Return x, and the mass and the moment below it. These are exact at the ends of states."""
        positions, *curves = self._graph
        return np.array([np.interp(cuts, positions, each) for each in curves])
