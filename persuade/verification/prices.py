"""The checkers of the two certificates that are prices: for a `Prior`, and for `Cases`."""

from __future__ import annotations

import math

import numpy as np

from persuade.checks import Floats, Ints
from persuade.model.certificates import CaseCertificate, Certificate
from persuade.model.payoff_scale import VALUE_ROUNDING, allowed_gap, reach
from persuade.model.problem import ece_allowance
from persuade.rounding import SLACK
from persuade.tolerances import LEAST_REACH, ROUNDING
from persuade.verification.recount import FilledBlock, Recount, blocks
from persuade.verification.results import Check, Verification, unmet, unproved
from persuade.verification.structure import ONE_PROBABILITY, Polyline, check_theorem

#: Pairs of a cell and a piece of Gamma that are held at once.
_PAIRS = 2**16
#: The error that the solver's linear algebra leaves in a price, as a share of its scale.
_PRICE_NOISE = 1e-12
#: Huge prices have huge rounding errors, behind which a false bound could hide. So rounding
#: excuses at most this share of the payoff scale, and what it excuses counts in the gap.
_MAX_ROUNDING = 1e-4
_MAX_ROUNDING_OF_CASES = 1e-6
#: How far two counts of the payoff scale may differ, as a share of it.
_SAME_SCALE = 1e-3
#: A gain below this share of the value is lost in the value's own digits.
_LEAST_GAIN = 1e-13

_BOUND = "upper_bound is no lower than the certificate proves"
_SCALE = "the certificate's scale is that of the payoffs in play"
_TIED = "Some stated action at best ties with another, so an agent may not take it."


def check_prices(recount: Recount, certificate: Certificate) -> Verification:
    """Recompute the bound from the prices, and compare it with the stated one."""
    solution, problem, scale = recount.solution, recount.problem, recount.payoff_scale
    knots, prices, price = certificate.knots, certificate.prices, certificate.budget_price
    low, high = problem.states.hull
    pointwise = problem.norm == math.inf or problem.eps == 0
    conditions = {
        "it has a finite price at each knot": knots.shape == prices.shape
        and np.isfinite([knots, prices]).all(),
        "its knots increase and span the prior": len(knots) > 0
        and (np.diff(knots) > 0).all()
        and knots[0] <= low <= high <= knots[-1],
        "it prices each constraint": len(certificate.rail_prices) == len(recount.constraints),
        "its budget price suits the problem's norm": certificate.norm == problem.norm
        and (pointwise if price == math.inf else price == 0 or problem.norm < math.inf),
        "its units are positive": 0 < certificate.unit < math.inf
        and 0 < certificate.scale < math.inf,
    }
    if condition := unmet(conditions, min(price, 1), certificate.rail_prices):
        return unproved(condition)
    proof, (gains, shares) = Proof(recount, certificate), _gains_within_reach(recount)
    stated, noise = solution.upper_bound - solution.value, _PRICE_NOISE * certificate.scale
    excused = min(proof.rounding + noise, allowed_gap(solution.value, scale, _MAX_ROUNDING))
    # Whatever the prices, no predictor beats the best cell within reach.
    bound = min(proof.bound, float(gains[shares > 0].max(initial=0)))
    gap = float(np.max([stated, bound, 0]))
    structure, shape = check_theorem(recount, certificate, proof.raised, gap, proof.rounding)
    checks = (
        Check("certificate", "Gamma is convex and no multiplier is negative", proof.dent, noise),
        Check("bound", _BOUND, bound - stated, excused),
        _scale_check(recount, float((gains * shares)[recount.cells.open].max())),
    )
    return Verification((*checks, *shape), structure, gap=gap, stake=scale)


def _gains_within_reach(recount: Recount) -> tuple[Floats, Floats]:
    """Return each cell's most over the value, less rounding, and the share that could reach it."""
    cells, problem, (lo, hi) = recount.cells, recount.problem, recount.cells.ends
    gains = recount.at_hull(cells.principal - recount.solution.value)
    gains -= VALUE_ROUNDING * recount.at_hull(np.abs(cells.principal))  # payoffs may cancel to 0
    shares = reach(problem, lo - cells.rounding[0], hi + cells.rounding[1])
    if problem.eps > 0 and problem.norm < math.inf:
        shares = np.maximum(shares, LEAST_REACH)
    return gains.max(axis=1), shares * cells.open


def _scale_check(recount: Recount, most: float) -> Check:
    """Check that the certificate's scale is payoff that was really in play.

    In play is the span from the worst cell that is used, or that saying nothing leads to, up to
    the `most` that a cell could add.
    """
    solution, cells, mean = recount.solution, recount.cells, recount.problem.states.mean
    distance = np.maximum(np.maximum(cells.ends[0] - mean, mean - cells.ends[1]), 0)
    distance[~cells.open] = np.inf
    # Rounding may put the mean in either of two cells, so the worse one counts too.
    silent = np.flatnonzero(distance <= distance.min() + cells.rounding.max(axis=0))
    used = recount.at_hull(cells.principal - solution.value)[np.append(recount.cell, silent)]
    span = max(most, used.max()) - used.min() if cells.heights is None else recount.payoff_scale
    # With nothing left to gain the gap is 0, whatever the unit.
    excess = solution.certificate.scale - span if most > _LEAST_GAIN * abs(solution.value) else 0.0
    return Check("scale", _SCALE, excess, span)


class Proof:
    """The bound that a well-formed certificate for a `Prior` proves, less the stated value.

    For a convex Gamma and multipliers >= 0, no predictor that meets the request is worth more than
    E[Gamma(p)] + the price of the whole budget + the most that any signal gains over its price. A
    signal earns its payoff and its priced surplus in each constraint, less its priced error.
    """

    def __init__(self, recount: Recount, certificate: Certificate) -> None:
        self.problem, self.cells, self.certificate = recount.problem, recount.cells, certificate
        origin, states = recount.solution.value, self.problem.states
        # A constant in Gamma cancels out of the bound, but a large one would round payoffs away.
        level = float(Polyline(certificate.knots, certificate.prices)(np.array([states.mean]))[0])
        stated = Polyline(certificate.knots, certificate.prices - level)
        convex, self.hull = stated.convexified(), states.hull
        noise = VALUE_ROUNDING * (convex.size(stated.knots) + abs(level) + abs(origin))
        #: How far the stated prices are above a convex function, beyond rounding.
        self.dent = float(np.max(stated.values - convex(stated.knots) - noise))
        # No signal has a true probability outside the prior's hull, so prices there prove nothing.
        self.knots, corners = (np.unique(x.knots.clip(*self.hull)) for x in (stated, convex))
        self.gamma = Polyline(corners, convex(corners))

        self.payoffs = self.cells.principal - origin
        self.sizes, self.curvature, priced_size = np.abs(self.payoffs), 0.0, 0.0
        for price, each in zip(certificate.rail_prices, recount.constraints, strict=True):
            surplus = price * (each.payoffs[0] - each.floor)
            self.payoffs += surplus
            self.sizes += price * (np.abs(each.payoffs[0]) + abs(each.floor))
            self.curvature += price * each.curvature
            priced_size += np.vdot(recount.joint[0], np.abs(surplus[recount.cell]))

        (gain, sure_gain), budget = self._maximum(), self._budget()
        size = self._mean(self.gamma.size) + budget
        # Prices far larger than the payoffs can round those away, and then prove that much less.
        lost = ROUNDING * (size + priced_size)
        #: The bound as computed. The exact one is within `rounding` of it.
        self.bound = self._mean(self.gamma) + budget + gain + lost
        self.rounding = VALUE_ROUNDING * (size + abs(origin) + abs(level)) + gain - sure_gain + lost
        #: Gamma, raised until no signal gains over it.
        self.raised = Polyline(corners, self.gamma.values + gain)

    def _mean(self, function: Polyline) -> float:
        """Return the mean over the prior's states, with each range spread to its ends.

        For a convex function that is the most that any distribution in those ranges gives.
        """
        states, parts = self.problem.states, []
        for block in blocks(len(states)):
            lows, highs = states.lows[block], states.highs[block]
            values = function(lows)
            if not states.exact:
                share = (states.means[block] - lows) / np.maximum(highs - lows, 1e-300)
                values = (1 - share) * values + share * function(highs)
            parts.append((states.weights[block] * values).sum())
        return float(np.sum(parts))

    def _cost(self, distances: Floats) -> Floats:
        """Return the price of errors, where it is finite."""
        price, unit = self.certificate.budget_price, self.certificate.unit
        if price in (0, math.inf):
            return np.zeros_like(distances)
        return np.asarray(price * (distances / unit) ** self.problem.norm)

    def _budget(self) -> float:
        """Return the price of the budget, or of as much of it as could be spent."""
        (lo, hi), (low, high) = self.cells.ends[:, self.cells.open], self.hull
        farthest = max(lo.max() - low, high - hi.min(), 0)
        if self.cells.discrete or self.cells.heights is not None:
            farthest = 1.0  # the best prediction in a cell need not be the nearest
        return float(self._cost(np.array(min(self.problem.eps, farthest))))

    def _maximum(self) -> Floats:
        """Return the most that a signal earns over Gamma: as computed, and less its rounding."""
        cell, pieces = np.flatnonzero(self.cells.open), len(self.knots) - 1
        if not self.curvature or not pieces:
            return self._best(cell, None)
        # The square spoils concavity, so every piece is tried with its chord in its place.
        gains = []
        for block in blocks(len(cell), max(_PAIRS // pieces, 1)):
            some = cell[block]
            gains.append(self._best(some.repeat(pieces), np.tile(np.arange(pieces), len(some))))
        return np.asarray(np.max(gains, axis=0))

    def _best(self, cell: Ints, piece: Ints | None) -> Floats:
        ends = self.cells.ends[:, cell]
        gains, g = self._gains(cell, piece, ends, self.cells.rounding[:, cell])
        if self.cells.discrete:
            # The best gain is concave in the prediction, so the best allowed one is a neighbour.
            neighbours = (np.array([q, q]) for q in self.cells.around(g.clip(*ends)))
            gains = np.hstack([self._gains(cell, piece, q, SLACK * q)[0] for q in neighbours])
        return np.asarray(gains.max(axis=1))

    def _gains(
        self, cell: Ints, piece: Ints | None, ends: Floats, rounding: Floats
    ) -> tuple[Floats, Floats]:
        """Return the two gains of each cell's best signal, and that signal's true probability."""
        lo, hi = self._reaching(ends, rounding)
        slope = self.payoffs[cell, 1] - self.payoffs[cell, 0]
        mean = self.problem.states.mean
        payoffs, chord = self.payoffs[cell], np.zeros(len(cell))
        if self.cells.heights is not None:
            g, q = self._along_line(cell, lo, hi)
            payoffs = payoffs + (self.cells.paid(cell, q) - self.cells.principal[cell])
        elif piece is None:
            g = self._search(slope, lo, hi)
            q = g.clip(lo, hi)
        else:
            left, right = self.knots[piece], self.knots[piece + 1]
            rise = self.curvature * ((left - mean) + (right - mean))
            charged = self.gamma.slopes[self.gamma.knots.searchsorted(left, "right") - 1]
            g = self._peak(slope + rise - charged, lo, hi).clip(left, right)
            chord = self.curvature * ((g - mean) ** 2 + (g - left) * (right - g))
            q = g.clip(lo, hi)
        distance = np.abs(g - q)
        cost, odds = self._cost(distance), np.column_stack([1 - g, g])
        gains = (odds * payoffs).sum(axis=1) + chord - cost - self.gamma(g)
        if self.certificate.budget_price == math.inf:
            eps = self.problem.eps
            gains[distance > eps + ROUNDING * np.maximum(g, q) * (eps > 0)] = -math.inf
        size = (odds * self.sizes[cell]).sum(axis=1) + chord + cost + self.gamma.size(g)
        # The solver's threshold may differ from the exact one in its last digit.
        moved = self._cost(distance + ROUNDING * q * (distance > 0)) - cost
        sure = np.where(np.isfinite(gains), gains - VALUE_ROUNDING * size - moved, gains)
        return np.array([gains, sure]), g

    def _along_line(self, cell: Ints, lo: Floats, hi: Floats) -> tuple[Floats, Floats]:
        """Return the best true probability and prediction on each piece of a smooth utility.

        The gain is concave in the two together. So the best g is the one that would be best if
        the line had no ends, held between the best for a prediction at each end.
        """
        assert self.cells.heights is not None
        rise = np.diff(self.cells.heights[:, cell], axis=0)[0]
        slope, flat = rise / np.diff(self.cells.ends[:, cell], axis=0)[0], np.zeros(len(cell))
        endless = self.gamma.knots[self.gamma.slopes.searchsorted(slope)]
        g = endless.clip(self._search(flat, lo, lo), self._search(flat, hi, hi))
        return g, self._peak(slope, g, g).clip(lo, hi)

    def _reaching(self, ends: Floats, rounding: Floats) -> tuple[Floats, Floats]:
        """Extend each range that misses the prior's hull by no more than rounding, to reach it."""
        (lo, hi), (low, high) = ends, self.hull
        eps = self.problem.eps if self.problem.norm == math.inf else 0.0
        # A prediction must still leave the tie, and a wide tie zone is not left free of charge.
        free = ece_allowance(self.problem.states.mean, self.problem.eps) / 2
        rounding = np.where(rounding <= free, rounding, 0)
        top, bottom = high + eps, low - eps
        lo = np.where((lo > top) & (lo - top <= np.maximum(rounding[0], SLACK * top)), top, lo)
        short = bottom - hi
        reaches = (short > 0) & (short <= np.maximum(rounding[1], SLACK * low))
        return lo, np.where(reaches, bottom, hi)

    def _peak(self, slope: Floats, lo: Floats, hi: Floats) -> Floats:
        """Maximise ``slope * g - cost(distance from g to [lo, hi])`` over the whole line."""
        price, unit, norm = self.certificate.budget_price, self.certificate.unit, self.problem.norm
        if price == math.inf:
            beyond = np.full(len(slope), self.problem.eps)
        elif price == 0 or norm == 1:
            beyond = np.where(np.abs(slope) * unit > price, math.inf, 0)
        else:
            beyond = unit * (np.abs(slope) * unit / (price * norm)) ** (1 / (norm - 1))
        return np.asarray(np.where(slope > 0, hi + beyond, lo - beyond))

    def _search(self, slope: Floats, lo: Floats, hi: Floats) -> Floats:
        """Maximise that less Gamma. It is concave, so bisect for the piece where it turns down."""
        knots, charged = self.gamma.knots, self.gamma.slopes
        if not len(charged):
            return np.full(len(slope), knots[0])
        first, last = np.zeros(len(slope), np.intp), np.full(len(slope), len(charged) - 1)
        while (first < last).any():
            middle = (first + last) // 2
            rising = self._peak(slope - charged[middle], lo, hi) > knots[middle + 1]
            first = np.where(rising, np.minimum(middle + 1, last), first)
            last = np.where(rising, last, middle)
        return np.clip(self._peak(slope - charged[first], lo, hi), knots[first], knots[first + 1])


def check_case_prices(recount: Recount, certificate: CaseCertificate) -> Verification:
    """Recompute the bound from the prices for `Cases`, and compare it with the stated one.

    Suppose that ``prices[g, c] @ t >= -(the cost of the error)`` for every truth t that a
    prediction in cell c could have. Then adding these prices to the payoffs, and paying for the
    budgets, can only raise a predictor's value. With the prices in, each case may as well take its
    best cell.
    """
    solution, problem, scale = recount.solution, recount.problem, recount.payoff_scale
    cells, (groups, _, outcomes) = recount.any_cells, recount.joint.shape
    prices, (origin, corners, faces) = certificate.prices, cells.priced()
    multipliers = certificate.face_prices, certificate.budget_prices, certificate.rail_prices
    shapes = [(groups, *faces.shape[:2]), (groups,), (len(recount.constraints),)]
    smooth = outcomes == 2 and recount.cells.heights is not None
    conditions = {
        "its problem is a linear program": problem.norm in (1, math.inf)
        and not (smooth or problem.min_resolution or problem.monotone),
        "it has a finite price for each group, cell and outcome": np.isfinite(prices).all()
        and prices.shape == (groups, len(origin), outcomes),
        "it prices each face, budget and constraint": [x.shape for x in multipliers] == shapes,
    }
    if condition := unmet(conditions, *multipliers):
        return unproved(condition)
    # By weak duality, no prediction in a cell has a lower price than this.
    relaxed = prices - np.einsum("gcf,cfk->gck", certificate.face_prices, faces)
    least = np.einsum("gck,cjk->gcj", relaxed, corners).min(axis=2)
    # An error of d moves d of probability from one outcome to another.
    slopes, eps = np.ptp(prices, axis=2), np.minimum(problem.budgets, 1)
    steeper = np.maximum(slopes.max(axis=1) - certificate.budget_prices, 0)
    if problem.norm == math.inf:
        least, steeper = least - eps[:, None] * slopes, np.zeros(groups)
    flaws = np.maximum(-least.min(axis=1), steeper) / (np.abs(prices).max(axis=(1, 2)) + scale)

    # Whatever the prices lack is added to them, so the bound holds even within the noise.
    table, masses = prices + np.maximum(-least, 0)[..., None], recount.joint.sum(axis=(1, 2))
    for price, constraint in zip(certificate.rail_prices, recount.constraints, strict=True):
        table += price * (constraint.payoffs[:, origin] - constraint.floor)
    bound = _expected_best(recount, origin, table)
    bound += float(masses @ ((certificate.budget_prices + steeper) * eps))
    size = float(masses @ np.abs(table).max(axis=(1, 2))) + abs(solution.value) + scale
    excused = min(_PRICE_NOISE * size, allowed_gap(solution.value, scale, _MAX_ROUNDING_OF_CASES))
    claim = "no price falls below the cost of its error"
    checks = (
        Check("certificate", claim, flaws.max(), _PRICE_NOISE),
        Check("bound", _BOUND, bound - solution.upper_bound, excused),
        Check("scale", _SCALE, abs(certificate.scale - scale), _SAME_SCALE * scale),
    )
    gap = float(np.max([bound, solution.upper_bound, solution.value])) - solution.value
    _, tied = cells.misnamed(recount.cell, recount.predictions, solution.predictor.actions)
    return Verification(checks, ONE_PROBABILITY, (_TIED,) if tied.any() else (), gap, scale)


def _expected_best(recount: Recount, cells: Ints, prices: Floats) -> float:
    """Return the expectation of the most that a case gets from any cell, with the prices added."""
    problem, payoffs = recount.problem, recount.any_cells.principal[cells]

    def gains(block: FilledBlock) -> Floats:
        values = block.mass @ payoffs.T * block.stakes[:, recount.stake_columns[cells]]
        for group in np.unique(block.groups):
            members = np.flatnonzero(block.groups == group)
            values[members] += block.mass[members] @ prices[group].T
        if not problem.blind:
            return np.asarray(values.max(axis=1).sum())[None, None]
        # Cases of one kind must all take the same cell.
        totals = np.zeros((len(problem.kinds), len(cells)))
        np.add.at(totals, problem.kinds.of_case[block.positions], values)
        return totals

    return float(recount.expectation(gains).max(axis=1).sum())
