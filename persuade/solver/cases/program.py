"""The linear program over bins of cases: the direct one, with each bin pooled at its mean."""

from __future__ import annotations

import numpy as np

from persuade.checks import Bools, Floats, Ints
from persuade.solver.cases.prices import SignalPrices
from persuade.solver.cases.scaling import BUDGET_SHARE, ScaledCases
from persuade.solver.master import Master, MasterSolution


class PooledProgram:
    """Sends a share of each bin to each signal. Bins are numbered as the nodes of their tree.

    A bin that is split keeps its columns, and gains one that hands its share to all its children.
    So the last basis stays feasible.

    A bin holds cases of one group, or of every group if the rule is blind. ``groups[bin]`` lists
    them, and ``sums[bin]`` has the sums of the features of each.
    """

    def __init__(self, scaled: ScaledCases, groups: Ints, sums: Floats) -> None:
        self.scaled, self.layout = scaled, scaled.layout
        self.master = Master(scaled.names, scaled.floors())
        self._add_signals()
        self.groups, self.sums, self.roots = groups, sums, len(sums)
        #: The typical size of each feature.
        self.sizes = np.abs(sums).sum(axis=(0, 1))
        self.bin_rows = self.master.add_rows(*np.ones((2, len(sums))))
        #: Whether each bin has a column for each cell.
        self.offered: Bools = np.zeros((len(sums), len(self.layout.cells)), bool)
        self._columns: list[tuple[Ints, Ints, Ints]] = []

    def _add_signals(self) -> None:
        """Require each signal's cases, moved up and down by its error, to make a prediction."""
        layout, master = self.layout, self.master
        pools, (cells, faces, count) = len(layout.eps), layout.faces.shape
        # A signal's rows are its outcomes, its faces, the balance of up and down, and its error.
        height = count + faces + 1 + layout.maximum_norm
        lower, upper = np.zeros((2, pools, cells, height))
        upper[..., count : count + faces] = np.inf
        lower[..., count + faces + 1 :] = -np.inf
        rows = master.add_rows(lower.ravel(), upper.ravel()).reshape(pools, cells, height)
        self._outcome_rows, self._face_rows = rows[..., :count], rows[..., count : count + faces]
        self._face_units = np.abs(layout.faces * layout.outcome_units).max(axis=2, initial=0)
        self._face_units[self._face_units == 0] = 1
        self._add_predictions(rows)

        moves = np.zeros((2, count, 3))
        moves[..., 0], moves[..., 1], moves[0, :, 2] = (
            layout.error_unit / layout.outcome_units,
            1,
            1,
        )
        moves[1] *= -1
        others = rows[..., None, count + faces :].repeat(count, axis=2)
        at = np.concatenate([self._outcome_rows[..., None], others], axis=3)
        width = at.shape[3]
        for pool in range(pools):
            error = np.zeros((len(self.scaled.names), 1))
            if pool in layout.budget_names:
                error[self.scaled.names.index(layout.budget_names[pool])] = -1 / BUDGET_SHARE
            up, down = np.tile(moves[..., :width], (1, cells, 1))
            counted = None if layout.maximum_norm else error.repeat(len(up), axis=1)
            master.add_columns(at[pool].reshape(-1, width), up, counted)
            master.add_columns(at[pool].reshape(-1, width), down)
            if layout.maximum_norm:
                master.add_columns(rows[pool, :, -1:], -np.ones((cells, 1)), error.repeat(cells, 1))

    def _add_predictions(self, rows: Ints) -> None:
        """Add the columns whose sums are the signals' predictions, times their masses."""
        layout = self.layout
        cells, faces, count = layout.faces.shape
        corners = np.broadcast_to(np.eye(count), (cells, count, count))
        if count == 2:
            ends = np.column_stack([layout.cells.lo, layout.cells.hi])
            corners = np.stack([1 - ends, ends], axis=2)
        corners = corners / (corners / layout.outcome_units).max(axis=2, keepdims=True)
        entries = np.zeros((*rows.shape[:2], count, rows.shape[2]))
        entries[..., :count] = -corners / layout.outcome_units
        normals = layout.faces / self._face_units[..., None]
        entries[..., count : count + faces] = corners @ normals.transpose(0, 2, 1)
        if layout.maximum_norm:
            entries[..., -1] = -(layout.eps / layout.error_unit)[:, None, None] * corners.sum(
                axis=2
            )
        at = rows[:, :, None].repeat(count, axis=2)
        self.master.add_columns(at.reshape(-1, rows.shape[2]), entries.reshape(-1, rows.shape[2]))

    def offer(self, bins: Ints, cells: Ints) -> int:
        """Let each of `bins` use one of `cells`. Return how many of these pairs were new."""
        new = ~self.offered[bins, cells]
        if not new.any():
            return 0
        layout, scaled, bins, cells = self.layout, self.scaled, bins[new], cells[new]
        self.offered[bins, cells] = True
        groups, sums = self.groups[bins], self.sums[bins]
        quantities = np.zeros((len(scaled.names), len(bins)))
        payoffs = scaled.payoffs[:, groups, cells[:, None]]
        quantities[: len(payoffs)] = np.einsum("qbgf,bgf->qb", payoffs, sums)
        pools, moments = layout.pool_of_group[groups], sums[..., : layout.outcomes]
        if len(layout.eps) == 1:
            pools, moments = pools[:, :1], moments.sum(axis=1, keepdims=True)
        moments = moments / (layout.pool_masses[pools][..., None] * layout.outcome_units)
        rows = self._outcome_rows[pools, cells[:, None]].reshape(len(bins), -1)
        rows = np.column_stack([self.bin_rows[bins], rows])
        entries = np.column_stack([np.ones(len(bins)), moments.reshape(len(bins), -1)])
        self._columns.append((self.master.add_columns(rows, entries, quantities), bins, cells))
        return len(bins)

    def split(self, parents: Ints, sums: Floats) -> None:
        """Add a bin for each of `parents`, which are in order, with these sums of features."""
        rows = self.master.add_rows(*np.zeros((2, len(parents))))
        distinct, starts, counts = np.unique(parents, return_index=True, return_counts=True)
        # Columns must be equally long, so the families of each size go in together.
        for count in set(counts.tolist()):
            chosen = counts == count
            children = rows[starts[chosen, None] + np.arange(count)]
            entries = np.append(1.0, -np.ones(count))[None].repeat(len(children), axis=0)
            at = np.column_stack([self.bin_rows[distinct[chosen]], children])
            self.master.add_columns(at, entries)
        self.bin_rows = np.append(self.bin_rows, rows)
        self.groups = np.concatenate([self.groups, self.groups[parents]])
        self.sums = np.concatenate([self.sums, sums[:, None]])
        self.offered = np.vstack([self.offered, np.zeros_like(self.offered[parents])])

    def values(self, bins: Ints, worth: Floats) -> Floats:
        """Return what each of `bins` is worth in each cell, given the features' coefficients."""
        if len(worth) == self.groups.shape[1]:
            flat = worth.transpose(0, 2, 1).reshape(-1, worth.shape[1])
            return np.asarray(self.sums[bins].reshape(len(bins), -1) @ flat)
        return np.asarray(np.einsum("bcf,bf->bc", worth[self.groups[bins, 0]], self.sums[bins, 0]))

    def shares(self, solution: MasterSolution) -> Floats:
        """Return the share of each bin that its own columns send to each cell."""
        columns, bins, cells = map(np.concatenate, zip(*self._columns, strict=True))
        shares = np.zeros(self.offered.shape)
        shares[bins, cells] = solution.x[columns]
        return shares

    def prices(self, solution: MasterSolution) -> SignalPrices:
        """Return the duals as valid prices."""
        layout, duals = self.layout, solution.duals
        masses = layout.pool_masses[:, None, None]
        outcomes = -duals[self._outcome_rows] / (masses * layout.outcome_units)
        faces = np.maximum(-duals[self._face_rows], 0) / (masses * self._face_units)
        return SignalPrices(outcomes, faces, solution.multipliers).levelled(layout)
