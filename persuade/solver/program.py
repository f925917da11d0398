"""The two-step linear program on a pooled prior.

There is one balance row for each atom of the prior, and two kinds of column.

- A *pooling* column takes mass from two atoms and puts it on one between them, keeping the
  mean. These generate every mean-preserving contraction, so they are the MPC constraints.
- A *chi* column publishes mass with true probability g in a cell. If g is no atom, the column
  pools it from the atoms on each side, so a new grid point needs no new row.

F is the sum of chi over cells. Splitting a bin only adds rows and columns, and the last basis
stays a basis.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from persuade.checks import Floats, Ints
from persuade.data.states import States
from persuade.errors import SolverError
from persuade.solver.bins import Bins
from persuade.solver.highs import LinearProgram
from persuade.solver.price import Columns, Error, Goal

# HiGHS allows no tolerance under 1e-10, so masses and costs are magnified instead.
_MAGNIFY = 64.0
_WORST_COST = 1e5
_NOISE = 1e-13
_LOPSIDED = 1e-3


@dataclass(frozen=True, eq=False)
class Vertex:
    """An optimum of the program, and its duals."""

    columns: Columns
    masses: Floats
    value: float
    #: The price of each atom, and of each constraint.
    heights: Floats
    multipliers: Floats


class Program:
    """Maximise a goal, keeping each constraint's expectation at or above its floor.

    Each row and column is measured in the most mass that it could hold, so that a rare event
    or a tiny budget is not lost in the solver's absolute tolerances.
    """

    def __init__(self, states: States, error: Error) -> None:
        self._lp = LinearProgram()
        self._error = error
        self._goal: Goal
        (self._low, self._high), mean = states.hull, states.mean
        self._room_below = max(mean - self._low, 1e-15 * mean, 1e-100)
        self._room_above = max(self._high - mean, 1e-15 * mean, 1e-100)
        self.constraints: list[Goal] = []
        self._constraint_rows: list[int] = []
        self.atoms = np.empty(0)
        self._rows = np.empty(0, np.intp)
        # The rows of earlier rounds: a bin that splits leaves its row behind, with no mass.
        self._row_of: dict[float, int] = {}
        self._linked: set[tuple[int, int, int]] = set()
        self._parts: list[tuple[Ints, Columns, Floats, Floats]] = []
        self._elastic = np.empty(0, np.intp)
        self._stretched = False
        self._waiting: list[tuple[Floats, Ints, Floats]] = []
        self.width = 0
        self._solved = False

    def rarity(self, points: Floats) -> Floats:
        """Return 1 over the most mass that a contraction can put on each point (Markov)."""
        up, down = (points - self._low) / self._room_below, (self._high - points) / self._room_above
        return np.maximum(np.maximum(up, down), 1.0)

    def constrain(self, constraint: Goal, floor: float) -> None:
        """Require the expectation of `constraint` to be at least `floor`."""
        self._flush()
        self._constraint_rows.append(
            self._lp.add_row(_MAGNIFY * floor, np.inf, self._coefficients(constraint))
        )
        self.constraints.append(constraint)

    def move_floor(self, position: int, floor: float) -> None:
        """Change one constraint's floor."""
        row = np.array([self._constraint_rows[position]])
        self._lp.bound_rows(row, np.array([_MAGNIFY * floor]), np.array([np.inf]))

    def aim(self, goal: Goal, *, stretch: bool = False) -> None:
        """Change the goal. With `stretch`, floors may be missed at a cost of 1 a unit."""
        if not self.width:
            self._goal = goal
            return
        if goal is self._goal and stretch == self._stretched:
            return
        self._flush()
        if stretch and len(self._elastic) < len(self.constraints):
            rows = np.array(self._constraint_rows[len(self._elastic) :])[:, None]
            self._elastic = np.append(self._elastic, self.width + np.arange(len(rows)))
            self.width += len(rows)
            self._lp.add_columns(np.zeros(len(rows)), rows, np.ones(rows.shape))
        self._goal, self._stretched = goal, stretch
        costs = self._costs(self._coefficients(goal))
        if len(self._elastic):
            costs[self._elastic] = -_MAGNIFY * stretch
            count = len(self._elastic)
            self._lp.bound_columns(self._elastic, np.full(count, np.inf if stretch else 0.0))
        self._lp.set_costs(costs)

    def place(self, bins: Bins) -> Floats:
        """Put the prior's mass on the atoms of `bins`, and return the atoms that are new."""
        atoms, old_atoms, old_rows = bins.atoms, self.atoms, self._rows
        rarity = self.rarity(atoms)
        targets = _MAGNIFY * bins.masses * rarity
        if len(atoms) == 1:
            # Columns draw on two atoms, so a single state gets an empty partner.
            atoms, rarity, targets = np.append(atoms, 2), np.ones(2), np.append(targets, 0)
        self.atoms, self._rarity, inner = atoms, rarity, np.arange(1, len(atoms) - 1)
        if not len(old_rows):
            self._rows = self._lp.add_rows(targets, targets)
            self._chain(inner)
            return bins.atoms

        self._row_of.update(zip(old_atoms.tolist(), old_rows.tolist(), strict=True))
        rows = self._rows = np.array([self._row_of.get(atom, -1) for atom in atoms.tolist()])
        new, known = rows < 0, self._lp.rows
        rows[new] = self._lp.add_rows(targets[new], targets[new])
        wanted, touched = np.zeros(known), np.zeros(known, dtype=bool)
        wanted[rows[~new]] = targets[~new]
        touched[old_rows] = touched[rows[~new]] = True
        self._lp.bound_rows(touched.nonzero()[0], wanted[touched], wanted[touched])
        live = np.zeros(self._lp.rows, dtype=bool)
        live[old_rows] = True
        arrived = ~live[rows]
        inner = inner[arrived[:-2] | arrived[1:-1] | arrived[2:]]
        self._chain(inner)
        # Feed each row that is left behind, so that the columns that draw on it stay useful.
        live[rows] = False
        left_behind = live[old_rows]
        points = old_atoms[left_behind]
        left = self._segment(points)
        self._pool(left, left + 1, points, old_rows[left_behind], self.rarity(points))
        return np.asarray(atoms[arrived])

    def link(self, left: Ints, middle: Ints, right: Ints) -> None:
        """Add columns that pool the `middle` atoms from others, unless they are there."""
        triples = list(map(tuple, self._rows[np.array([left, middle, right])].T.tolist()))
        new = np.array([triple not in self._linked for triple in triples], dtype=bool)
        self._linked.update(triples)
        into = middle[new]
        self._pool(left[new], right[new], self.atoms[into], self._rows[into], self._rarity[into])

    def _chain(self, middle: Ints) -> None:
        """Add a column that pools each `middle` atom from its neighbours.

        A neighbour far closer than the other is passed over. Pooling across such a pair would
        take huge flows that cancel, and lose digits.
        """
        atoms, points = self.atoms, self.atoms[middle]
        left = atoms.searchsorted(points - _LOPSIDED * (atoms[middle + 1] - points)) - 1
        right = atoms[:-1].searchsorted(points + _LOPSIDED * (points - atoms[middle - 1]), "right")
        self._pool(np.maximum(left, 0), right, points, self._rows[middle], self._rarity[middle])

    def _pool(self, left: Ints, right: Ints, points: Floats, target: Ints, rarity: Floats) -> None:
        rows, entries = self._draw(left, right, points, 1 / rarity)
        rows[:, 2], entries[:, 2] = target, -1
        self._queue(np.zeros(len(points)), rows, entries)

    def add(self, columns: Columns) -> None:
        """Add chi columns."""
        points = columns.points
        errors = self._error(points, columns.predictions)
        sizes = 1 / np.maximum(self.rarity(points), errors)  # about the most mass each can hold
        left = self._segment(points)
        rows, entries = self._draw(left, left + 1, points, sizes)
        rows[:, 2:] = self._constraint_rows
        for position, constraint in enumerate(self.constraints, 2):
            entries[:, position] = sizes * constraint(columns.cell, points, errors)
        self._parts.append((self.width + np.arange(len(points)), columns, errors, sizes))
        self._queue(self._costs(sizes * self._goal(columns.cell, points, errors)), rows, entries)

    def solve(self) -> Vertex | None:
        """Return the optimum, or None if the constraints cannot be met with these columns."""
        self._flush()
        if not self._solved:
            self._pool_everything()
        result = self._lp.solve()
        if result is None:
            return None
        x, duals = result[0] / _MAGNIFY, result[1] / _MAGNIFY
        positions, columns, errors, sizes = self._chi()
        used = (x[positions] > _NOISE).nonzero()[0]
        masses, columns = x[positions[used]] * sizes[used], columns[used]
        if abs(masses.sum() - 1) > 1e-7:
            raise SolverError("HiGHS lost some of the prior's mass; the scales are too far apart")
        value = float(masses @ self._goal(columns.cell, columns.points, errors[used]))
        if self._stretched:
            value -= x[self._elastic].sum()
        heights = (duals[self._rows] * self._rarity)[: 1 if self._low == self._high else None]
        multipliers = np.maximum(-duals[self._constraint_rows], 0)
        return Vertex(columns, masses, value, heights, multipliers)

    def _pool_everything(self) -> None:
        """Start from the basis that pools all the mass into the first chi column.

        An optimum pools almost everywhere, so it is few pivots from there.
        """
        self._solved = True
        slack = [False] * len(self.atoms)
        slack[-1 if self._chi()[1].points[0] == self._low else 0] = True
        self._lp.start_from(len(self.atoms) - 1, [True] * len(self.constraints) + slack)

    def _segment(self, points: Floats) -> Ints:
        return self.atoms[1:-1].searchsorted(points, side="right")

    def _draw(self, left: Ints, right: Ints, points: Floats, sizes: Floats) -> tuple[Ints, Floats]:
        """Return rows and entries that take mass `sizes`, with mean `points`, from two atoms."""
        rows = np.full((len(points), 2 + len(self.constraints)), -1)
        entries = np.zeros(rows.shape)
        low, high = self.atoms[left], self.atoms[right]
        sizes = sizes / (high - low)
        rows[:, 0], entries[:, 0] = self._rows[left], sizes * (high - points) * self._rarity[left]
        rows[:, 1], entries[:, 1] = self._rows[right], sizes * (points - low) * self._rarity[right]
        rows[:, 3:] = self._constraint_rows[1:]
        return rows, entries

    def _queue(self, costs: Floats, rows: Ints, entries: Floats) -> None:
        if len(costs):
            self._waiting.append((costs, rows, entries))
            self.width += len(costs)

    def _flush(self) -> None:
        if self._waiting:
            self._lp.add_columns(*map(np.concatenate, zip(*self._waiting, strict=True)))
            self._waiting.clear()

    def _chi(self) -> tuple[Ints, Columns, Floats, Floats]:
        """Return every chi column's position in the program, description, error and size."""
        if len(self._parts) > 1:
            positions, columns, errors, sizes = zip(*self._parts, strict=True)
            joined = Columns.joined(list(columns))
            self._parts = [
                (np.concatenate(positions), joined, np.concatenate(errors), np.concatenate(sizes))
            ]
        return self._parts[0]

    def _coefficients(self, goal: Goal) -> Floats:
        coefficients = np.zeros(self.width)
        if self._parts:
            positions, columns, errors, sizes = self._chi()
            coefficients[positions] = sizes * goal(columns.cell, columns.points, errors)
        return coefficients

    @staticmethod
    def _costs(coefficients: Floats) -> Floats:
        # A ruinous column need only be bad enough to stay out of the optimum.
        return _MAGNIFY * np.maximum(coefficients, -_WORST_COST)
