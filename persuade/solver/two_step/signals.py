"""From an optimal chi to a rule. Of the rules that carry it out, the most orderly is chosen."""

from __future__ import annotations

import numpy as np

from persuade.checks import Bools, Floats, sums
from persuade.solver.binary.base import BinaryAssignment, Shares
from persuade.solver.binary.bins import Bins
from persuade.solver.binary.columns import Columns
from persuade.solver.method import AGENT, OBJECTIVE, SignallingScheme
from persuade.solver.two_step.allowed import onto_allowed
from persuade.solver.two_step.uniqueness import is_unique
from persuade.solver.two_step.windows import consecutive_windows, nested_windows
from persuade.tolerances import FEASIBLE, GAP, ece_allowance

#: A column is the solver's noise if it holds less than this mass, and less than this share of the
#: lightest single probability, which could otherwise be that state's own signal.
_LIGHT, _SHARE_OF_A_STATE = 1e-9, 1e-3
#: The scaled value for the agent that may be won or lost in putting a rule in order.
_SAME_FOR_AGENT = 1e-6
#: With few signals, a density is split until the ranges that they share hold only this share of the
#: prior's mean in all. Those then need no lottery. With many signals that would take too long.
_FEW_SIGNALS, _SLIVERS = 16, 2e-10
#: A rule in order that moves this much probability between signals is not the same for the agent.
_FAR = 1e-3
#: A pool is divided between allowed predictions on at least this many bins of the prior.
_FINE_BINS = 512


class TwoStepAssignment(BinaryAssignment):
    """An optimum of the two-step program, which gives each signal's mass but not its cases."""

    def is_unique(self) -> bool:
        """Return True if the duals show that this is the only optimum."""
        return is_unique(self.scaled, self.bound, self.columns)

    def scheme(self) -> SignallingScheme:
        """Return a rule that gives each signal its mass and its mean, or is just as good."""
        problem, cells = self.scaled.problem, self.scaled.cells
        columns, masses = self._without_noise()
        if problem.values_variance:  # merging signals would lower the variance
            signals, totals = _merged(columns, masses, columns.points)
            return nested_windows(self.bins, totals, signals.points).scheme(problem.cases, signals)

        # Merging the signals of one cell keeps every payoff, and cannot raise the error, provided
        # that the cell can publish their mean.
        signals, totals = _merged(columns, masses)
        if cells.allowed is not None:
            apart, apart_totals = _merged(columns, masses, columns.predictions)
            if len(apart) > len(signals):
                if (scheme := self._divided_pools(signals, totals, apart)) is not None:
                    return scheme
                shares = nested_windows(self.bins, apart_totals, apart.points)
                return shares.scheme(problem.cases, apart)
        shares = self._windows(
            self.bins, signals, totals, np.full(len(totals), cells.allowed is None)
        )
        return shares.scheme(problem.cases, signals)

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
        return divided and divided[0].scheme(problem.cases, divided[1])

    def _windows(self, bins: Bins, signals: Columns, masses: Floats, free: Bools) -> Shares:
        """Give the signals consecutive cases if that loses nothing, and else their exact means.

        The prediction of a `free` signal follows its mean, anywhere within its cell.
        """
        scaled, cell = self.scaled, signals.cell
        lo = np.where(free, scaled.cells.lo[cell], signals.predictions)
        hi = np.where(free, scaled.cells.hi[cell], signals.predictions)

        def totals(means: Floats) -> Floats:
            moved = Columns(means, cell, np.minimum(np.maximum(means, lo), hi))
            return scaled.quantities(moved, scaled.error(means, moved.predictions)) @ masses

        def as_good(means: Floats) -> bool:
            gains = dict(zip(scaled.names, (totals(means) - before).tolist(), strict=True))
            return bool(
                abs(gains.pop(AGENT)) <= _SAME_FOR_AGENT
                and gains.pop(OBJECTIVE) >= -GAP / 10
                and min(gains.values()) >= -FEASIBLE / 10
            )

        # Moving a sliver across each cut changes the value and the ECE by far less than is allowed.
        sliver = _SLIVERS * bins.states.mean * masses.min() ** (1 - 1 / scaled.problem.norm)
        sliver *= (len(masses) <= _FEW_SIGNALS) / len(masses)
        nested = nested_windows(bins, masses, signals.points, sliver)
        if (nested.signal[1:] >= nested.signal[:-1]).all():
            return nested
        if scaled.cells.agent is not None:  # then most optima are quick to rule out
            ends = np.append(0, masses.cumsum())
            running = (
                np.append(0, bins.masses.cumsum()),
                np.append(0, (bins.masses * bins.atoms).cumsum()),
            )
            if np.abs(np.diff(np.interp(ends, *running)) - masses * signals.points).max() > _FAR:
                return nested
        before = totals(signals.points)
        # Refining the bins is the slow part, and it moves the means only a little further apart.
        if as_good(consecutive_windows(nested.bins, masses, None).means(len(masses))):
            consecutive = consecutive_windows(nested.bins, masses, sliver)
            if as_good(consecutive.means(len(masses))):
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
        worth = self.scaled.weighted_sum({OBJECTIVE: 1.0})(columns, np.zeros(len(columns)))
        moments = masses * (columns.points - columns.points[into])
        allowance = ece_allowance(states.mean, self.scaled.problem.eps)
        stays = masses * np.abs(worth - worth[into]) > GAP / 10
        stays |= np.abs(moments) / masses[into] > allowance / 4
        stays[real] = True
        into[stays], moments[stays] = np.flatnonzero(stays), 0
        totals = sums(into, masses, len(masses))[stays]
        points = columns.points[stays] + sums(into, moments, len(masses))[stays] / totals
        return Columns(points, columns.cell[stays], columns.predictions[stays]), totals


def _merged(columns: Columns, masses: Floats, keys: Floats | None = None) -> tuple[Columns, Floats]:
    """Merge the columns that share a cell and a key, in that order, and return their masses too."""
    cell = columns.cell
    order = cell.argsort() if keys is None else np.lexsort((keys, cell))
    new = np.ones(len(cell), dtype=bool)
    new[1:] = cell[order[1:]] != cell[order[:-1]]
    if keys is not None:
        new[1:] |= keys[order[1:]] != keys[order[:-1]]
    group, first = np.empty_like(order), order[new]
    group[order] = new.cumsum() - 1
    totals = sums(group, masses)
    means = sums(group, masses * columns.points) / totals
    return Columns(means, cell[first], columns.predictions[first]), totals
