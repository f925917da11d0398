"""The two-step linear program of Feng and Tang, on a pooled prior.

Any predictor is a calibrated predictor F, followed by a miscalibration chi. The variable
chi(g, a) is the mass that has true probability g and is published in cell a:

    maximise    sum of chi(g, a) * payoff(g, a)
    subject to  sum of chi(g, a) * error(g, a) <= the budget
                one more row for each other constraint
                F(g) = sum over a of chi(g, a) is a mean-preserving contraction of the prior

`Master` holds the objective and the named constraints, and `Contraction` holds the last line, for
the prior pooled into `Bins`. There is a column for every real g, so `search` adds only those
that it needs.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from persuade.checks import Floats, Ints
from persuade.data.states import States
from persuade.errors import SolverError
from persuade.solver.highs import NOISE, Master, Weights
from persuade.solver.two_step.pricing import Columns, Price, Prices, ScaledProblem
from persuade.tolerances import TINY

#: Where the first bins start, as shares of the states. The wide tails are cut again.
_FIRST_CUTS = np.append(np.arange(48) / 48, [1 / 256, 255 / 256])
#: One round on all of so many states is quicker than several rounds on bins.
_FEW_STATES = 128
#: Atoms nearer than this share of their size cost digits, so they part only if the gap asks.
_CLOSE = 1e-6
#: A bin splits into this many parts.
_PARTS = 8
#: If no more bins than this split, more rows for each cost less than another round.
_FEW_SPLITS = 16
#: An aim at a kink is good to a few states only once its bin has no more than this many. A few
#: parts are then enough beside the cuts around it.
_MAX_AIMED_STATES = 500
_AIMED_PARTS = 3
#: Where a kink or an edge is expected, these states around it get bins of their own.
_NEAR = np.arange(-8, 10)


@dataclass(frozen=True, eq=False)
class Bins:
    """Runs of states, each pooled into an atom at its mean.

    This is a contraction of the prior, so whatever is feasible for it is feasible for the prior.
    The outer atoms are the ends of the support, with no mass unless a state lies there.
    """

    states: States
    cuts: Ints
    masses: Floats
    atoms: Floats

    @classmethod
    def at(cls, states: States, cuts: Ints) -> Bins:
        """Return the bins between `cuts`, which may repeat and come in any order."""
        size, (low, high) = len(states), states.hull
        # Dividing by the distance between two probabilities under TINY could overflow, so they
        # all share the first bin, whose atom is the least of them.
        tiny = int(states.means.searchsorted(TINY))
        cuts = np.maximum(np.concatenate([(0, 1, size - 1, size), cuts]), tiny)
        cuts[0] = 0
        cuts.sort()
        cuts = np.concatenate([cuts[:1], cuts[1:][cuts[1:] > cuts[:-1]]])
        masses, atoms = states.pool(cuts[:-1], cuts[1:])
        if tiny:
            atoms[0] = low
        if low < atoms[0]:
            cuts, masses, atoms = np.append(0, cuts), np.append(0, masses), np.append(low, atoms)
        if high > max(atoms[-1], TINY):
            cuts, masses = np.append(cuts, size), np.append(masses, 0)
            atoms = np.append(atoms, high)
        return cls(states, cuts, masses, atoms)

    @classmethod
    def first(cls, states: States) -> Bins:
        """Return a few bins with equally many states."""
        size, means = len(states), states.means
        if size > _FEW_STATES:
            return cls.at(states, (size * _FIRST_CUTS).astype(np.intp))
        close = _CLOSE * np.minimum(means[1:], means[-1] - means[0])
        apart = means[1:] - means[:-1] > close + TINY
        if states.exact and apart.all():
            return cls(states, np.arange(size + 1), states.weights, means)
        return cls.at(states, apart.nonzero()[0] + 1)

    @property
    def means(self) -> Floats:
        """The mean of each bin. It is the atom, unless that stands for probabilities under TINY."""
        if self.atoms[0] >= TINY or self.cuts[1] < 2:
            return self.atoms
        return np.append(self.states.pool(self.cuts[:1], self.cuts[1:2])[1], self.atoms[1:])

    def prices(self, duals: Floats, multipliers: Weights) -> Prices:
        """Return the prices that a program's `duals` give, of which each atom has one."""
        return self.priced(Price.under(self.atoms, duals), multipliers)

    def priced(self, gamma: Price, multipliers: Weights) -> Prices:
        """Return these prices, with the expectation of `gamma` before pooling.

        Only a bin that holds a kink loses by pooling, since the price is linear on every other.
        """
        kinks = gamma.corners[1:-1]
        expected = float(self.masses @ gamma(self.atoms))
        if self.atoms is self.states.means:  # nothing is pooled
            return Prices(gamma, multipliers, expected, np.zeros(len(kinks)))
        stops = self.cuts[kinks + 1]
        pooled = stops - self.cuts[kinks] > (1 if self.states.exact else 0)
        excess = self.states.excess(self.atoms[kinks], stops) * pooled
        losses = excess * (gamma.slopes[1:] - gamma.slopes[:-1])
        return Prices(gamma, multipliers, expected + float(losses.sum()), losses)

    def refined(self, chosen: Ints, cell_ends: Floats, aims: Ints) -> Bins:
        """Return finer bins where `chosen`, or these if there are none.

        Dividing a state means integrating, or reading the data again. That is costly, so it waits
        until every chosen bin is down to one state, unless many bins of a density are chosen.
        """
        starts = self.cuts[chosen]
        several = self.cuts[chosen + 1] - starts > 1
        old = states = self.states
        if not several.any():
            with_neighbours = (starts[:, None] + np.arange(-1, 2)).clip(0, len(old) - 1)
            states = old.refined(with_neighbours.ravel())
        elif len(chosen) > _FEW_SPLITS and old.has_density:
            states = old.refined(starts[~several])
        same = states is old or (
            np.array_equal(states.lows, old.lows) and np.array_equal(states.highs, old.highs)
        )
        if same:
            bins = self._split(chosen[several], cell_ends, aims) if several.any() else self
            return bins if len(bins.cuts) > len(self.cuts) else self
        moved = self.cuts_in(states)
        bins = self.at(states, moved)
        return bins._split(
            bins.cuts.searchsorted(moved[chosen], side="right") - 1, cell_ends, aims[:0]
        )

    def cuts_in(self, finer: States) -> Ints:
        """Return the same cuts, as positions among `finer` states."""
        if finer is self.states:
            return self.cuts
        return np.append(finer.means.searchsorted(self.states.lows), len(finer))[self.cuts]

    def _split(self, chosen: Ints, cell_ends: Floats, aims: Ints) -> Bins:
        """Split the `chosen` bins evenly, at a few of the cells' ends, and around the `aims`."""
        starts, stops, means = self.cuts[chosen], self.cuts[chosen + 1], self.states.means
        parts, sizes = _PARTS, stops - starts
        aims = aims if sizes.max() <= _MAX_AIMED_STATES else aims[:0]
        if len(chosen) <= _FEW_SPLITS:
            parts = _AIMED_PARTS if len(aims) and self.states.exact else _PARTS
            if sizes.max() <= 2 * parts:
                parts = sizes.max()
        steps = np.arange(parts)
        cuts = [self.cuts, (starts[:, None] + sizes[:, None] * steps // parts).ravel()]
        if parts < sizes.max():
            first, last = cell_ends.searchsorted(means[[starts, stops - 1]])
            inside = first[:, None] + (last - first)[:, None] * steps // parts
            points = np.concatenate([self.atoms[chosen], cell_ends[inside[last > first].ravel()]])
            cuts += [
                means.searchsorted(points),
                np.minimum(aims[:, None] + _NEAR, len(means)).ravel(),
            ]
        return self.at(self.states, np.concatenate(cuts))


#: The least distance from the mean to an end of the support, as a share of the mean.
_LEAST_ROOM = 1e-15
#: A neighbouring atom nearer than this share of the other neighbour's distance is passed over.
_LOPSIDED = 1e-3
#: Every column withdraws from two atoms, so a lone atom gets an empty partner above all others.
_PARTNER = 2.0


class Contraction:
    """The constraint that F is a mean-preserving contraction of the pooled prior.

    Each atom of the prior has a balance row: what is withdrawn from the atom, less what is pooled
    onto it, equals its mass. A pooling column withdraws mass from two atoms and puts it on one
    between them, keeping the mean. Together such moves give every contraction.

    A column of chi withdraws from the atoms on each side of its true probability, so a new true
    probability needs no new row. Splitting a bin only adds rows and columns, so the last basis
    stays a basis.
    """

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

    def pooling_all(self, point: float) -> tuple[Ints, Ints]:
        """Return the basis that pools all mass into the first column of chi, at `point`.

        It is the first pooling columns, that column, and the slack of one outer row.
        """
        outer = self._rows[-1:] if point == self._low else self._rows[:1]
        return np.arange(len(self._atoms) - 1), outer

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


#: A solution whose mass is further than this from 1 cannot be mended.
_LOST_MASS = 1e-7


@dataclass(frozen=True, eq=False)
class Vertex:
    """An optimum of the program: the columns that it uses, their masses, and the duals."""

    columns: Columns
    masses: Floats
    totals: dict[str, float]
    #: The objective, less the constraints' violation in phase one.
    value: float
    #: The dual of each atom of the prior. Their lower convex hull is the price Gamma.
    duals: Floats
    multipliers: Weights


class TwoStepProgram:
    """The program with the columns that have been generated so far."""

    def __init__(self, scaled: ScaledProblem, master: Master, bins: Bins) -> None:
        self._scaled, self.master, self.bins = scaled, master, bins
        #: Where, beside the atoms, a curved Lagrangian is measured.
        self.breakpoints = [scaled.at_ends.points]
        self.contraction = Contraction(scaled.states, master)
        #: For each column of chi: itself, its quantities, its place in the master, its capacity.
        self._parts: list[tuple[Columns, Floats, Ints, Floats]] = []

    def start(self, columns: Columns) -> None:
        """Add the prior and the first `columns`.

        An optimum pools almost everywhere, so it is few pivots from a basis that pools all.
        """
        self.contraction.set_bins(self.bins)
        self.add(columns)
        self.master.start_from(*self.contraction.pooling_all(float(columns.points[0])))

    def set_bins(self, bins: Bins) -> Floats:
        """Pool the prior into finer `bins`, and return the atoms that are new."""
        self.bins = bins
        return self.contraction.set_bins(bins)

    def add(self, columns: Columns) -> None:
        """Add columns of chi."""
        quantities = self._scaled.quantities(columns)
        # Each variable is a share of the most mass that its column could hold. Otherwise a rare
        # event, or a large error within a small budget, would be lost in HiGHS's tolerances.
        capacities = 1 / np.maximum(self.contraction.row_scale(columns.points), -quantities[-1])
        rows, entries = self.contraction.withdraw(columns.points, capacities)
        positions = self.master.add_columns(rows, entries, capacities * quantities)
        self._parts.append((columns, quantities, positions, capacities))

    def solve(self) -> Vertex | None:
        """Return the optimum, or None if the constraints cannot be met with these columns."""
        solution = self.master.solve()
        if solution is None:
            return None
        if len(self._parts) > 1:
            batches, *arrays = zip(*self._parts, strict=True)
            quantities, positions, capacities = (np.concatenate(each, -1) for each in arrays)
            self._parts = [(Columns.joined(batches), quantities, positions, capacities)]
        columns, quantities, positions, capacities = self._parts[0]
        shares = solution.x[positions]
        used = (shares > NOISE).nonzero()[0]
        masses = shares[used] * capacities[used]
        if abs(masses.sum() - 1) > _LOST_MASS:
            raise SolverError("HiGHS lost some of the prior's mass; the scales are too far apart")
        amounts = quantities.take(used, axis=1) @ masses
        totals = dict(zip(self._scaled.names, amounts.tolist(), strict=True))
        value = sum(weight * totals[name] for name, weight in self.master.objective.items())
        value, duals = value - solution.violation, self.contraction.duals(solution.duals)
        return Vertex(columns[used], masses, totals, value, duals, solution.multipliers)

    def prices(self, objective: Weights) -> Prices:
        """Return the prices that the last optimum's basis gives under another `objective`."""
        duals, multipliers = self.master.duals_for(objective)
        return self.bins.prices(self.contraction.duals(duals), multipliers)
