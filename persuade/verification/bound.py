"""The upper bound that a certificate proves, recomputed from its prices.

For a convex Gamma and multipliers >= 0, no predictor that meets the request is worth more than
E[Gamma(p)] + the price of the whole budget + the most that any signal gains over its price.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from persuade.checks import Floats, Ints
from persuade.model.problem import Problem
from persuade.model.solution import Certificate, Solution
from persuade.tolerances import LEAST_REACH, ROUNDING
from persuade.verification.convex import Polyline
from persuade.verification.prior import blocks
from persuade.verification.results import Check

_ULPS = 16 * ROUNDING  # the error of a short calculation, relative to its terms
_PAIRS = 2**16  # pairs of a cell and a piece that are held at once


@dataclass(frozen=True, eq=False)
class Proof:
    """A recomputed bound. Its figures are measured from the solution's stated value."""

    #: Convex, and raised until no signal gains over it.
    gamma: Polyline
    bound: float
    rounding: float
    #: How far the stated prices are above a convex function, beyond rounding.
    dent: float


def defect(certificate: Certificate, problem: Problem) -> str:
    """Name a condition that the certificate must meet to prove anything, and does not."""
    knots, price = certificate.knots, certificate.budget_price
    low, high = problem.prior.support.hull
    pointwise = problem.norm == math.inf or problem.eps == 0
    conditions = {
        "it has a finite price at each knot": knots.shape == certificate.prices.shape
        and np.isfinite([knots, certificate.prices]).all(),
        "its knots increase and span the prior": len(knots) > 0
        and (np.diff(knots) > 0).all()
        and knots[0] <= low <= high <= knots[-1],
        "it prices each guard rail": len(certificate.rail_prices) == len(problem.rails),
        "its multipliers are not negative": price >= 0
        and ((certificate.rail_prices >= 0) & np.isfinite(certificate.rail_prices)).all(),
        "its budget price suits the problem's norm": certificate.norm == problem.norm
        and (pointwise if price == math.inf else price == 0 or problem.norm < math.inf),
        "its units are positive": 0 < certificate.unit < math.inf
        and 0 < certificate.scale < math.inf,
    }
    return next((condition for condition, met in conditions.items() if not met), "")


def prove(solution: Solution) -> Proof:
    """Return the bound that follows from a certificate with no defect."""
    problem, certificate, origin = solution.problem, solution.certificate, solution.value
    stated = Polyline(certificate.knots, certificate.prices - origin)
    gamma = stated.convexified()
    noise = _ULPS * (gamma.size(stated.knots) + abs(origin))
    dent = float(np.max(stated.values - gamma(stated.knots) - noise))

    market = _Market(solution, gamma)
    gain, budget = market.best_gain(), market.budget()
    states = problem.prior.support
    size = gamma.size.expectation(states) + budget + abs(origin)
    bound = gamma.expectation(states) + budget + gain
    return Proof(Polyline(gamma.knots, gamma.values + gain), bound, _ULPS * size, dent)


class _Market:
    """What a signal earns at the certificate's prices, given its cell and true probability."""

    def __init__(self, solution: Solution, gamma: Polyline) -> None:
        self.problem, self.certificate, self.gamma = solution.problem, solution.certificate, gamma
        self.cells = self.problem.cells
        self.payoffs = self.cells.principal - solution.value
        self.sizes = np.abs(self.payoffs)
        self.curvature = 0.0
        for price, rail in zip(self.certificate.rail_prices, self.problem.rails, strict=True):
            self.payoffs = self.payoffs + price * (rail.payoffs - rail.floor)
            self.sizes = self.sizes + price * (np.abs(rail.payoffs) + abs(rail.floor))
            self.curvature += price * rail.curvature

    def cost(self, distances: Floats) -> Floats:
        """Return the price of errors, where it is finite."""
        price, unit = self.certificate.budget_price, self.certificate.unit
        if price in (0, math.inf):
            return np.zeros_like(distances)
        return np.asarray(price * (distances / unit) ** self.problem.norm)

    def budget(self) -> float:
        """Return the price of the budget, or of as much of it as could be spent."""
        cells, (low, high) = self.cells, self.problem.prior.support.hull
        farthest = max(cells.lo.max() - low, high - cells.hi.min(), 0)
        spendable = min(self.problem.eps, farthest if cells.allowed is None else 1.0)
        return float(self.cost(np.array(spendable)))

    def best_gain(self) -> float:
        """Return the most that a signal earns over Gamma, less the rounding of that figure."""
        cell = np.arange(len(self.cells))
        if not self.curvature or len(self.certificate.knots) == 1:
            return self._best(cell, None)
        # The square spoils concavity, so every piece is tried with its chord in its place.
        pieces = len(self.certificate.knots) - 1
        gains = []
        for block in blocks(len(cell), max(_PAIRS // pieces, 1)):
            some = cell[block]
            gains.append(self._best(some.repeat(pieces), np.tile(np.arange(pieces), len(some))))
        return float(np.max(gains))

    def _best(self, cell: Ints, piece: Ints | None) -> float:
        gains, predictions = self._offers(cell, piece, self.cells.lo[cell], self.cells.hi[cell])
        if self.cells.allowed is None:
            return float(gains.max())
        # The best gain is concave in the prediction, so the best allowed one is a neighbour.
        neighbours = self.cells.allowed.around(predictions)
        return float(np.max([self._offers(cell, piece, q, q)[0] for q in neighbours]))

    def _offers(
        self, cell: Ints, piece: Ints | None, lo: Floats, hi: Floats
    ) -> tuple[Floats, Floats]:
        """Return each cell's best gain with a prediction from `lo` to `hi`, and that prediction."""
        slope = self.payoffs[cell, 1] - self.payoffs[cell, 0]
        if piece is None:
            g, chord = self._search(slope, lo, hi), np.zeros(len(cell))
        else:
            knots, mean = self.certificate.knots, self.problem.prior.mean
            left, right = knots[piece], knots[piece + 1]
            rise = self.curvature * ((left - mean) + (right - mean))
            charged = self.gamma.slopes[self.gamma.knots.searchsorted(left, "right") - 1]
            g = self._peak(slope + rise - charged, lo, hi).clip(left, right)
            chord = self.curvature * ((g - mean) ** 2 + (g - left) * (right - g))
        q = g.clip(lo, hi)
        distance = np.abs(g - q)
        cost, odds = self.cost(distance), np.column_stack([1 - g, g])
        gains = (odds * self.payoffs[cell]).sum(axis=1) + chord - cost - self.gamma(g)
        gains -= _ULPS * ((odds * self.sizes[cell]).sum(axis=1) + chord + cost + self.gamma.size(g))
        if self.certificate.budget_price == math.inf:
            eps = self.problem.eps
            gains[distance > eps + ROUNDING * np.maximum(g, q) * (eps > 0)] = -math.inf
        return gains, q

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
        return np.asarray(
            self._peak(slope - charged[first], lo, hi).clip(*knots[[first, first + 1]])
        )


def claimed_gap(solution: Solution) -> float:
    """Return the gap that a solution may have: `tol` of its scale, or on a grid its own."""
    gap = solution.tol * solution.certificate.scale + _ULPS * abs(solution.value)
    return max(gap, solution.gap) if solution.method == "grid" else gap


def scale_check(solution: Solution) -> Check:
    """Check that the scale, of which `tol` is a share, is payoff that was really in play.

    In play is the span from the worst cell that is used, or that saying nothing leads to, up to
    the best. A cell outside the prior's hull counts by the share of cases that could reach it.
    """
    problem, cells = solution.problem, solution.problem.cells
    (low, high), mean = problem.prior.support.hull, problem.prior.mean
    odds = np.array([[1 - low, 1 - high], [low, high]])
    ends = (cells.principal - solution.value) @ odds
    outside = np.maximum(cells.lo - high, low - cells.hi)
    reach = np.where(outside <= problem.eps, 1, (problem.eps / np.abs(outside)) ** problem.norm)
    reach = np.maximum(reach, LEAST_REACH * (problem.eps > 0 and problem.norm < math.inf))
    silence = np.maximum(np.maximum(cells.lo - mean, mean - cells.hi), 0)
    nearest = np.flatnonzero(silence == silence.min())
    used = np.append(
        solution.cell_indices, nearest[(ends[nearest] @ [high - mean, mean - low]).argmax()]
    )
    best = ends.max(axis=1)
    span = max((best * reach).max(), best[used].max()) - ends[used].min()
    # With nothing left to gain the gap is 0, whatever the unit.
    noise = _ULPS * (np.abs(cells.principal) @ odds).max(axis=1)  # payoffs may cancel to 0
    gain = ((best - noise) * reach).max() > 1e-13 * abs(solution.value)
    excess = solution.certificate.scale - span if gain else 0.0
    return Check("scale", "the payoff at stake is no more than is in play", excess, span)
