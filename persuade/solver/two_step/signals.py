"""From an optimal chi to signals: merge its columns, then give each signal its cases."""

from __future__ import annotations

import numpy as np

from persuade.checks import Floats, Ints, sums
from persuade.model.cells import Cells
from persuade.rounding import SLACK
from persuade.solver.binary.base import BinaryAssignment
from persuade.solver.binary.columns import Columns
from persuade.solver.method import OBJECTIVE, SignallingScheme
from persuade.solver.two_step.windows import cut_windows
from persuade.tolerances import GAP, ece_allowance

#: A column is the solver's noise if it holds less than this mass, and less than this share of the
#: lightest single probability, which could otherwise be that state's own signal.
_LIGHT, _SHARE_OF_A_STATE = 1e-9, 1e-3


class TwoStepAssignment(BinaryAssignment):
    """An optimum of the two-step program, which gives each signal's mass but not its cases."""

    def scheme(self) -> SignallingScheme:
        """Return a rule that gives each signal its mass and its mean."""
        problem, cells = self.scaled.problem, self.scaled.cells
        columns, masses = self._without_noise()
        # Merging the signals of one cell keeps every payoff, and cannot raise the error.
        kept_apart_by = None
        if problem.values_variance:
            kept_apart_by = columns.points
        elif cells.allowed is not None:
            columns, masses = _fewest_predictions(cells, columns, masses)
            kept_apart_by = columns.predictions
        first, signal = _groups(columns.cell, kept_apart_by)
        totals = sums(signal, masses)
        shares = cut_windows(self.bins, totals, sums(signal, masses * columns.points) / totals)
        return shares.scheme(problem.cases, columns[first])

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


def _groups(cell: Ints, keys: Floats | None) -> tuple[Ints, Ints]:
    """Group columns by cell and key. Return one column of each group, and each column's group."""
    order = cell.argsort() if keys is None else np.lexsort((keys, cell))
    new = np.ones(len(cell), dtype=bool)
    new[1:] = cell[order[1:]] != cell[order[:-1]]
    if keys is not None:
        new[1:] |= keys[order[1:]] != keys[order[:-1]]
    group = np.empty_like(order)
    group[order] = new.cumsum() - 1
    return order[new], group


def _fewest_predictions(cells: Cells, columns: Columns, masses: Floats) -> tuple[Columns, Floats]:
    """Pool the calibrated signals of each cell onto the two allowed predictions at their mean."""
    assert cells.allowed is not None
    exact = columns.points == columns.predictions
    cell, group = np.unique(columns.cell[exact], return_inverse=True)
    totals = sums(group, masses[exact])
    means = sums(group, (masses * columns.points)[exact]) / totals
    below, above = cells.allowed.around(means.clip(cells.lo[cell], cells.hi[cell]))
    up = ((means - below) / np.where(above > below, above - below, 1)).clip(0, 1)
    on_one = np.minimum(up, 1 - up) * (above - below) < SLACK * means
    up = np.where(on_one, up.round(), up)
    parts = [
        columns[(~exact).nonzero()[0]],
        Columns(below, cell, below),
        Columns(above, cell, above),
    ]
    masses = np.concatenate([masses[~exact], totals * (1 - up), totals * up])
    kept = (masses > 0).nonzero()[0]
    return Columns.joined(parts)[kept], masses[kept]
