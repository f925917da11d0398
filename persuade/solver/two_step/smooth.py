"""From an optimal chi to a rule, when the payoff has a slope in the prediction."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from persuade.checks import Floats, Ints, sums
from persuade.model.cells import Cells
from persuade.solver.binary.base import Shares
from persuade.solver.binary.columns import Columns
from persuade.solver.method import SignallingScheme
from persuade.solver.two_step.signals import TwoStepAssignment
from persuade.solver.two_step.windows import consecutive_windows, nested_windows
from persuade.tolerances import GAP

#: A prediction within this share of itself from a knot is on the knot.
_ON_KNOT = 1e-10
#: This much mass may change signal, if that saves a lottery.
_SLIVER = 1e-11
#: Splitting a density until its shared ranges are slivers is slow if more are shared than this.
_FEW_SHARED = 16


class SmoothAssignment(TwoStepAssignment):
    """An optimum under a smooth utility. Each signal keeps its bias, wherever its mean falls."""

    def scheme(self) -> SignallingScheme:
        """Return a rule with one signal for each piece, which never falls if that is as good."""
        cells, (columns, masses) = self.scaled.cells, self._without_noise()
        # The payoff is linear on a piece and the error is convex, so merging loses nothing.
        cell, signal = np.unique(_pieces(cells, columns.predictions), return_inverse=True)
        totals = sums(signal, masses)
        means, predictions = (
            sums(signal, masses * each) / totals for each in (columns.points, columns.predictions)
        )
        biases = predictions - means if self.scaled.problem.eps else np.zeros(len(means))
        least = self._worth(predictions, totals) - GAP / 10 * self.scaled.scale.size

        def published(shares: Shares) -> SignallingScheme:
            # Empty signals are left out, so the biases travel in the place of the predictions.
            scheme = shares.scheme(self.scaled.problem.cases, Columns(means, cell, biases))
            moved = (scheme.true_probabilities + scheme.predictions).clip(0, 1)
            return replace(scheme, cell=cells.holding(moved), predictions=moved)

        rough = consecutive_windows(self.bins, totals, None, _SLIVER)
        few = len(rough.atom) - len(np.unique(rough.atom)) <= _FEW_SHARED
        scheme = published(consecutive_windows(self.bins, totals, _SLIVER * few, _SLIVER))
        if self._worth(scheme.predictions, scheme.masses) >= least:
            return scheme
        return published(nested_windows(self.bins, totals, means, _SLIVER * few))

    def _worth(self, predictions: Floats, masses: Floats) -> float:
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
