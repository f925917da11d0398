"""The constraint that F is a mean-preserving contraction of the pooled prior.

Each atom of the prior has a balance row: what is withdrawn from the atom, less what is pooled onto
it, equals its mass. A pooling column withdraws mass from two atoms and puts it on one between
them, keeping the mean. Together such moves give every contraction.

A column of chi withdraws from the atoms on each side of its true probability, so a new true
probability needs no new row. Splitting a bin only adds rows and columns, so the last basis stays a
basis.
"""

from __future__ import annotations

import numpy as np

from persuade.checks import Floats, Ints
from persuade.data.states import States
from persuade.solver.binary.bins import Bins
from persuade.solver.master import Master
from persuade.tolerances import TINY

#: The least distance from the mean to an end of the support, as a share of the mean.
_LEAST_ROOM = 1e-15
#: A neighbouring atom nearer than this share of the other neighbour's distance is passed over.
_LOPSIDED = 1e-3
#: Every column withdraws from two atoms, so a lone atom gets an empty partner above all others.
_PARTNER = 2.0


class Contraction:
    """The balance rows and the pooling columns in a master problem."""

    def __init__(self, states: States, master: Master) -> None:
        self._master = master
        (self._low, self._high), mean = states.hull, states.mean
        self._room_below = max(mean - self._low, _LEAST_ROOM * mean, TINY)
        self._room_above = max(self._high - mean, _LEAST_ROOM * mean, TINY)
        self._atoms, self._scales, self._rows = np.empty(0), np.empty(0), np.empty(0, np.intp)
        #: The rows of earlier atoms. A bin that splits leaves its row behind, with no mass.
        self._row_of: dict[float, int] = {}
        self._shortcuts: set[tuple[int, int, int]] = set()

    def row_scale(self, points: Floats) -> Floats:
        """Return 1 over the most mass that a contraction can put on each point.

        That mass follows from Markov's inequality, since a contraction keeps the mean. A row is
        multiplied by this, so that HiGHS's tolerance is a share of what the row could hold.
        """
        up, down = (points - self._low) / self._room_below, (self._high - points) / self._room_above
        return np.maximum(np.maximum(up, down), 1.0)

    def withdraw(self, points: Floats, masses: Floats) -> tuple[Ints, Floats]:
        """Return the rows and entries of columns that withdraw `masses` with means `points`."""
        left = self._left_of(points)
        return self._entries(left, left + 1, points, masses, width=2)

    def duals(self, all_duals: Floats) -> Floats:
        """Return the price of unit mass at each atom."""
        prices = all_duals[self._rows] * self._scales
        return prices[:1] if self._atoms[-1] == _PARTNER else prices

    def set_bins(self, bins: Bins) -> Floats:
        """Put the prior's mass on the atoms of `bins`, and return the atoms that are new."""
        old_atoms, old_rows = self._atoms, self._rows
        self._atoms, self._scales = bins.atoms, self.row_scale(bins.atoms)
        targets = bins.masses * self._scales
        if len(bins.atoms) == 1:
            self._atoms, self._scales = np.append(bins.atoms, _PARTNER), np.ones(2)
            targets = np.append(bins.masses, 0)
        inner = np.arange(1, len(self._atoms) - 1)
        if not len(old_rows):
            self._rows = self._master.add_rows(targets, targets)
            self._pool_from_neighbours(inner)
            return bins.atoms

        self._row_of.update(zip(old_atoms.tolist(), old_rows.tolist(), strict=True))
        self._move_mass(old_rows, targets)
        was_atom, is_atom = np.zeros((2, self._master.rows), dtype=bool)
        was_atom[old_rows] = is_atom[self._rows] = True
        new = ~was_atom[self._rows]
        self._pool_from_neighbours(inner[new[:-2] | new[1:-1] | new[2:]])
        # Pool onto each row that is left behind, so that the columns that use it stay useful.
        gone = ~is_atom[old_rows]
        points, left = old_atoms[gone], self._left_of(old_atoms[gone])
        self._pool(left, left + 1, points, old_rows[gone], self.row_scale(points))
        return np.asarray(self._atoms[new])

    def add_shortcuts(self, left: Ints, middle: Ints, right: Ints) -> None:
        """Add columns that pool the `middle` atoms from distant ones, unless they are there."""
        triples = list(map(tuple, self._rows[np.array([left, middle, right])].T.tolist()))
        new = np.array([triple not in self._shortcuts for triple in triples], dtype=bool)
        self._shortcuts.update(triples)
        onto = middle[new]
        self._pool(left[new], right[new], self._atoms[onto], self._rows[onto], self._scales[onto])

    def start_from_pooling_all(self, point: float) -> None:
        """Start from the basis that pools all mass into the first column of chi, at `point`.

        An optimum pools almost everywhere, so it is few pivots from there. The basis is the first
        pooling columns, that column, and the slack of one outer row.
        """
        outer = self._rows[-1:] if point == self._low else self._rows[:1]
        self._master.start_from(np.arange(len(self._atoms) - 1), outer)

    def _move_mass(self, old_rows: Ints, targets: Floats) -> None:
        """Give each atom a row, its old one if it had one, and empty the other old rows."""
        rows = self._rows = np.array([self._row_of.get(atom, -1) for atom in self._atoms.tolist()])
        known, count = rows >= 0, self._master.rows
        rows[~known] = self._master.add_rows(targets[~known], targets[~known])
        wanted, changed = np.zeros(count), np.zeros(count, dtype=bool)
        wanted[rows[known]] = targets[known]
        changed[old_rows] = changed[rows[known]] = True
        self._master.set_rows(changed.nonzero()[0], wanted[changed])

    def _pool_from_neighbours(self, middle: Ints) -> None:
        """Add a column that pools each `middle` atom from its neighbours.

        A neighbour far closer than the other is passed over. Pooling across such a pair would
        take huge flows that cancel, and lose digits.
        """
        atoms, points = self._atoms, self._atoms[middle]
        left = atoms.searchsorted(points - _LOPSIDED * (atoms[middle + 1] - points)) - 1
        right = atoms[:-1].searchsorted(points + _LOPSIDED * (points - atoms[middle - 1]), "right")
        self._pool(np.maximum(left, 0), right, points, self._rows[middle], self._scales[middle])

    def _pool(self, left: Ints, right: Ints, points: Floats, onto: Ints, scales: Floats) -> None:
        rows, entries = self._entries(left, right, points, 1 / scales, width=3)
        rows[:, 2], entries[:, 2] = onto, -1
        self._master.add_columns(rows, entries)

    def _left_of(self, points: Floats) -> Ints:
        return self._atoms[1:-1].searchsorted(points, side="right")

    def _entries(
        self, left: Ints, right: Ints, points: Floats, masses: Floats, width: int
    ) -> tuple[Ints, Floats]:
        """Share `masses` between two atoms so that the mean is `points`, in `width` entries."""
        rows, entries = np.empty((len(points), width), np.intp), np.empty((len(points), width))
        low, high = self._atoms[left], self._atoms[right]
        density = masses / (high - low)
        rows[:, 0], rows[:, 1] = self._rows[left], self._rows[right]
        entries[:, 0] = density * (high - points) * self._scales[left]
        entries[:, 1] = density * (points - low) * self._scales[right]
        return rows, entries
