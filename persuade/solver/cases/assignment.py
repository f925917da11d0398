"""An assignment of bins of cases to signals."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from persuade.checks import Floats
from persuade.errors import SolverError
from persuade.model.cases.predictor import distances
from persuade.solver.cases.bins import CaseBins
from persuade.solver.cases.placing import nearest
from persuade.solver.cases.prices import SignalPrices
from persuade.solver.cases.scaling import CaseLayout, ScaledCases
from persuade.solver.method import Assignment, Weights
from persuade.tolerances import FEASIBLE, GAP

#: A share, or a signal's share of its pool, that is this small is HiGHS's rounding error.
_NO_SHARE = 1e-13
#: A budget that is spent to less than this share does not bind.
_ALL_SPENT = 0.999


@dataclass(frozen=True, eq=False)
class CaseAssignment(Assignment):
    """The `shares` that bins send to cells, and the `prices` that bound every other assignment."""

    scaled: ScaledCases
    #: Returns the method's bins, which may have been split further since.
    bins: Callable[[], CaseBins]
    shares: Floats
    value: float
    bound: float
    prices: SignalPrices

    @property
    def upper_bound(self) -> float:
        """The dual bound."""
        return self.bound

    def lotteries(self, bins: CaseBins) -> Floats:
        """Return the chance of each cell at each leaf."""
        return cleaned(bins.inherited(self.shares))

    @cached_property
    def signal_sums(self) -> Floats:
        """The sums of the features that each group sends to each cell."""
        bins = self.bins()
        return bins.signal_sums(self.lotteries(bins), len(self.scaled.layout.group_masses))

    @cached_property
    def _moments(self) -> Floats:
        return pooled(self.scaled.layout, self.signal_sums)

    @cached_property
    def errors(self) -> Floats:
        """The least calibration error that these signals allow, in each pool."""
        layout, masses = self.scaled.layout, self._moments.sum(axis=2)
        pool, cell = masses.nonzero()
        truths = self._moments[pool, cell] / masses[pool, cell, None]
        errors = np.zeros(masses.shape)
        errors[pool, cell] = distances(nearest(layout, cell, truths), truths)
        if layout.maximum_norm:
            return np.asarray(errors.max(axis=1))
        return np.asarray((masses * errors).sum(axis=1) / layout.pool_masses)

    @property
    def ece(self) -> float:
        """The largest error that any budget counts."""
        return float(self.errors[list(self.scaled.layout.budget_names)].max())

    @property
    def agent_value(self) -> float | None:
        """What the agent gets."""
        agent = self.scaled.layout.cells.agent
        return None if agent is None else float((self._moments * agent).sum())

    def total(self, weights: Weights) -> float:
        """Return its value for another weighted sum."""
        total = float(np.vdot(self.scaled.weighted(weights), self.signal_sums))
        for pool, name in self.scaled.layout.budget_names.items():
            if weights.get(name):
                total -= weights[name] * self.errors[pool] / self.scaled.budget_unit
        return total

    @property
    def shadow_prices(self) -> Floats:
        """The slope of the optimum in each pool's budget."""
        layout, slopes = self.scaled.layout, self.scaled.scale.size * self.prices.slopes
        if layout.maximum_norm:
            return np.asarray((slopes * self._moments.sum(axis=2)).sum(axis=1))
        return np.asarray(slopes.max(axis=1) * layout.pool_masses)

    def shadow_price(self, eps: float) -> float:
        """Return the slope of the optimum when every budget rises together."""
        return float(self.shadow_prices.sum())

    def may_spend_less(self, tol: float) -> bool:
        """Return whether some budget has no price, or is not all spent."""
        layout, prices = self.scaled.layout, self.shadow_prices / self.scaled.scale.size
        if layout.maximum_norm:
            return bool(prices.sum() <= GAP)
        free = prices * self.scaled.budget_unit <= tol
        return bool(((free | (self.errors < _ALL_SPENT * layout.eps)) & (layout.eps > 0)).any())

    def require_feasible(self) -> None:
        """Raise unless every budget holds."""
        layout = self.scaled.layout
        if (self.errors - layout.eps).max() > FEASIBLE * layout.error_unit:
            raise SolverError("HiGHS returned an infeasible answer; the scales are too far apart")


def cleaned(lotteries: Floats) -> Floats:
    """Return lotteries without their rounding errors. Rows of zeros stay so."""
    kept = np.where(lotteries > _NO_SHARE, lotteries, 0)
    totals = kept.sum(axis=1, keepdims=True)
    return np.asarray(kept / np.where(totals > 0, totals, 1))


def pooled(layout: CaseLayout, sums: Floats) -> Floats:
    """Return the joint probability of each pool, cell and outcome, given each group's sums."""
    moments = sums[..., : layout.outcomes]
    return moments.sum(axis=0, keepdims=True) if len(layout.eps) == 1 else moments
