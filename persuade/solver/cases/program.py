"""The linear program over bins of cases: the direct one, with each bin pooled at its mean."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from persuade.checks import Floats, Ints, frozen
from persuade.model.certificates import CaseCertificate
from persuade.model.problem import Payoff
from persuade.model.rule import Tree
from persuade.solver.cases.layout import CaseLayout
from persuade.solver.highs import Master, MasterSolution, Weights
from persuade.solver.method import AGENT, OBJECTIVE, PayoffScale
from persuade.solver.published import range_of

#: A budget is measured in this share of the unit of error. What the driver lets a constraint miss
#: is then well within what an ECE may pass its budget by.
_BUDGET_SHARE = 1 / 8
#: A default's payoff is taken away again in the bin's other columns, where a huge one would round
#: away their own.
_MAX_DEFAULT_PAYOFF = 1e3


@dataclass(frozen=True, eq=False)
class SignalPrices:
    """Duals of the program, for a unit of mass among all the cases. Mixtures prove bounds too."""

    #: Lambda, by scope, cell and outcome.
    outcomes: Floats
    #: By scope, cell and face.
    faces: Floats
    multipliers: Weights

    def towards(self, other: SignalPrices, step: float) -> SignalPrices:
        """Return the prices that are a share `step` of the way to `other`."""
        return SignalPrices(
            self.outcomes + step * (other.outcomes - self.outcomes),
            self.faces + step * (other.faces - self.faces),
            {n: x + step * (other.multipliers[n] - x) for n, x in self.multipliers.items()},
        )

    @cached_property
    def slopes(self) -> Floats:
        """How fast each signal's price changes with its error."""
        return np.asarray(self.outcomes.max(axis=2) - self.outcomes.min(axis=2))

    def levelled(self, layout: CaseLayout) -> SignalPrices:
        """Shift each signal's price, so that the least over its allowed truths is exactly 0.

        That is the lowest price that is valid, whatever errors HiGHS left in the duals.
        """
        within = self.outcomes[:, :, None] - self.faces[:, :, None] @ layout.faces
        least = (within * layout.corners).sum(axis=3).min(axis=2)
        if layout.maximum_norm:
            least = least - layout.eps[:, None] * self.slopes
        return replace(self, outcomes=self.outcomes - least[..., None])


class PooledProgram:
    """Sends a share of each bin to each signal. Bins are numbered as the nodes of their tree.

    A bin that is split keeps its columns, and gains one that hands its share to all its children.
    So the last basis stays feasible. That column sends each child to a default cell, and the
    child's own columns move it from there. A child that stays put then costs HiGHS no pivot.

    A bin holds cases of one group, or of every group if the rule is blind. ``groups[bin]`` lists
    them, and ``sums[bin]`` has the sums of the features of each.

    Each constraint has a quantity with a floor. A budget's is minus the error, and any other's is
    its slack.
    """

    def __init__(self, layout: CaseLayout, scale: PayoffScale, groups: Ints, sums: Floats) -> None:
        self.layout, self.scale, self.groups, self.sums = layout, scale, groups, sums
        self.roots, self.tree = len(sums), Tree.of_roots(len(sums), layout.features)
        #: The typical size of each feature.
        self.sizes = np.abs(sums).sum(axis=(0, 1))
        self.budget_unit = _BUDGET_SHARE * layout.error_unit
        masses, rows = layout.cases.group_masses, layout.problem.side_constraints
        self._row_units = {row.name: range_of(row.payoff.table, masses) for row in rows}
        payoffs = self._scaled_payoffs()
        #: The quantities, and the coefficients of all but the budgets, by group, cell and feature.
        self._names = (*payoffs, *layout.budget_names.values())
        self._payoffs = np.array(list(payoffs.values()))
        self.master = Master(self._names, self.floors())
        self._add_signals()

        self._bin_rows = self.master.add_rows(*np.ones((2, self.roots)))
        #: Each bin's parent, default cell, and column that hands it on. -1 stands for none.
        self._parents, self._defaults, self._handovers = np.full((3, self.roots), -1)
        #: Each bin's column for each cell.
        self._columns = np.full((self.roots, len(layout.cells)), -1)

    def _scaled_payoffs(self) -> dict[str, Floats]:
        layout, problem = self.layout, self.layout.problem
        # What every cell pays a group alike changes no choice, but it can be large and cost digits.
        table = layout.linear(problem.objective)
        common = table[:, np.abs(table).max(axis=(0, 2)).argmin()] * (
            layout.cases.stake_columns < 2
        )
        origin = self.scale.origin - float(np.vdot(common[self.groups], self.sums))
        terms = {OBJECTIVE: (table - common[:, None], origin, self.scale.size)}
        for row in problem.side_constraints:
            unit = row.sign * self._row_units[row.name]
            terms[row.name] = layout.linear(row.payoff), row.bound, unit
        if (agent := layout.cells.agent) is not None:
            losses, masses = agent - agent.max(axis=0), layout.cases.group_masses
            terms[AGENT] = layout.linear(Payoff(losses)), 0.0, range_of(losses, masses)
        # A case's probabilities sum to 1, so a constant is a coefficient on each of them.
        constant = np.arange(layout.features) < layout.outcomes
        return {name: (x - origin * constant) / unit for name, (x, origin, unit) in terms.items()}

    def floors(self) -> dict[str, float]:
        """Return each constraint's floor. Under the maximum norm, a budget counts only excess."""
        layout = self.layout
        budgets = np.where(layout.maximum_norm, 0, layout.eps) / self.budget_unit
        floors = {name: -float(budgets[scope]) for scope, name in layout.budget_names.items()}
        return floors | dict.fromkeys(self._row_units, 0.0)

    def weighted(self, *weights: Weights) -> Floats:
        """Return the coefficients of a weighted sum of the quantities, apart from the budgets."""
        count, *shape = self._payoffs.shape
        each = np.array([sum(w.get(name, 0.0) for w in weights) for name in self._names[:count]])
        return np.asarray((each @ self._payoffs.reshape(count, -1)).reshape(shape))

    def _add_signals(self) -> None:
        """Require each signal's cases, moved up and down by its error, to make a prediction."""
        layout, master, units = self.layout, self.master, self.layout.outcome_units
        scopes, (cells, faces, count) = len(layout.eps), layout.faces.shape
        # A signal's rows are its outcomes, its faces, the balance of up and down, and its error.
        balance, height = count + faces, count + faces + 1 + layout.maximum_norm
        lower, upper = np.zeros((2, scopes, cells, height))
        upper[..., count:balance], lower[..., balance + 1 :] = np.inf, -np.inf
        rows = master.add_rows(lower.ravel(), upper.ravel()).reshape(scopes, cells, height)
        self._outcome_rows, self._face_rows = rows[..., :count], rows[..., count:balance]
        self._outcome_units = layout.scope_masses[:, None] * units
        self._face_units = np.abs(layout.faces * units).max(axis=2, initial=0)
        self._face_units[self._face_units == 0] = 1

        # These columns sum to the signals' predictions, times their masses.
        corners = layout.corners / (layout.corners / units).max(axis=2, keepdims=True)
        normals = layout.faces / self._face_units[..., None]
        entries = np.zeros((scopes, *corners.shape[:2], height))
        entries[..., :count], entries[..., count:balance] = -corners / units, corners @ normals.mT
        if layout.maximum_norm:
            entries[..., -1] = -layout.eps[:, None, None] / layout.error_unit * corners.sum(axis=2)
        at = rows[:, :, None].repeat(corners.shape[1], axis=2)
        master.add_columns(at.reshape(-1, height), entries.reshape(-1, height))

        # These move an outcome's mass up or down. Only the moves up count as error.
        others = rows[..., None, balance:].repeat(count, axis=2)
        at = np.concatenate([self._outcome_rows[..., None], others], axis=3)
        up = np.ones((cells * count, at.shape[3]))
        up[:, 0] = np.tile(layout.error_unit / units, cells)
        down = -up * (np.arange(at.shape[3]) < 2)
        for scope, own in enumerate(at.reshape(scopes, *up.shape)):
            is_budget = np.array([[name == layout.budget_names.get(scope)] for name in self._names])
            error = is_budget.repeat(len(up), axis=1) / -_BUDGET_SHARE
            master.add_columns(own, up, None if layout.maximum_norm else error)
            master.add_columns(own, down)
            if layout.maximum_norm:
                master.add_columns(rows[scope, :, -1:], -np.ones((cells, 1)), error[:, :cells])

    def offer(self, bins: Ints, cells: Ints) -> None:
        """Let each of `bins` use one of `cells`, unless it can already."""
        new = (self._columns[bins, cells] < 0) & (cells != self._defaults[bins])
        bins, cells = bins[new], cells[new]
        if not len(bins):
            return
        # A root has no default to leave. Roots are offered their cells before any bin is split.
        signs = np.array([1.0, -1.0] if bins[0] >= self.roots else [1.0])
        sent = np.column_stack([cells, self._defaults[bins]])[:, : len(signs)]
        features = signs[:, None] * self.sums[bins, :, None]
        rows, whole = self._bin_rows[bins, None], np.ones((len(bins), 1))
        self._columns[bins, cells] = self._add_moves(bins, sent, features, rows, whole)

    def split(self, tree: Tree, parents: Ints, sums: Floats, tests: Floats) -> None:
        """Add a bin for each new node of `tree`, given its parent and its sums, parents in order.

        A new bin's default is the cell that is best for it under the `tests`.
        """
        count, cells, groups = len(parents), len(self.layout.cells), self.groups[parents]
        values = (tests[groups[:, 0]] @ sums[..., None])[..., 0]
        sizes = np.abs(sums @ self._payoffs[0, 0].T)
        modest = sizes <= np.maximum(sizes.min(axis=1, keepdims=True), _MAX_DEFAULT_PAYOFF)
        defaults = np.where(modest, values, -np.inf).argmax(axis=1)
        child_rows = self.master.add_rows(np.full(count, -np.inf), np.zeros(count))
        self.tree = tree
        self.groups = np.concatenate([self.groups, groups])
        self.sums = np.concatenate([self.sums, sums[:, None]])
        self._bin_rows = np.concatenate([self._bin_rows, child_rows])
        self._parents = np.concatenate([self._parents, parents])
        self._defaults = np.concatenate([self._defaults, defaults])
        self._handovers = np.concatenate([self._handovers, np.full(count, -1)])
        self._columns = np.concatenate([self._columns, np.full((count, cells), -1)])

        # A parent's new column takes it out of its default, and sends each child to its own.
        place = np.arange(1, count + 1) - parents.searchsorted(parents)
        distinct, family = parents[place == 1], (place == 1).cumsum() - 1
        moved = np.zeros((len(distinct), 1, cells, sums.shape[1]))
        left = self.sums[distinct, 0] * (distinct[:, None] >= self.roots)
        moved[np.arange(len(distinct)), 0, self._defaults[distinct]] = -left
        np.add.at(moved[:, 0], (family, defaults), sums)
        # It draws on the parent's row, and supplies the row of each child.
        rows, shares = np.zeros((2, len(distinct), place.max() + 1), np.intp)
        rows[:, 0], shares[:, 0] = self._bin_rows[distinct], 1
        rows[family, place], shares[family, place] = child_rows, -1
        everywhere = np.arange(cells)[None]
        self._handovers[distinct] = self._add_moves(distinct, everywhere, moved, rows, shares)

    def _add_moves(
        self, bins: Ints, cells: Ints, features: Floats, bin_rows: Ints, shares: Floats | Ints
    ) -> Ints:
        """Add columns that move cases of `bins` to `cells`, and take `shares` of the `bin_rows`.

        Each argument has a line for each column. `features` has the sums that are moved, by the
        bin's groups and by those cells.
        """
        layout, groups = self.layout, self.groups[bins]
        quantities = np.zeros((len(self._names), len(bins)))
        payoffs = self._payoffs[:, groups[..., None], cells[:, None]]
        quantities[: len(payoffs)] = np.einsum("qbgcf,bgcf->qb", payoffs, features)
        scopes, moments = layout.scope_of_group[groups], features[..., : layout.outcomes]
        if len(layout.eps) < groups.shape[1]:  # the bin's groups share their signals
            scopes, moments = scopes[:, :1], moments.sum(axis=1, keepdims=True)
        rows = self._outcome_rows[scopes[..., None], cells[:, None]].reshape(len(bins), -1)
        entries = (moments / self._outcome_units[scopes, None]).reshape(len(bins), -1)
        rows, entries = np.hstack([bin_rows, rows]), np.hstack([shares, entries])
        return self.master.add_columns(rows, entries, quantities, padded=True)

    def values(self, bins: Ints, coefficients: Floats) -> Floats:
        """Return what each of `bins` is worth in each cell, given the features' coefficients."""
        if len(coefficients) == self.groups.shape[1]:
            flat = coefficients.mT.reshape(-1, coefficients.shape[1])
            return np.asarray(self.sums[bins].reshape(len(bins), -1) @ flat)
        own = coefficients[self.groups[bins, 0]]
        return np.asarray(np.einsum("bcf,bf->bc", own, self.sums[bins, 0]))

    def value(self, solution: MasterSolution) -> float:
        """Return the value of `solution`, from its duals."""
        floors = self.master.relaxed_floors
        value = float(solution.duals[self._bin_rows[: self.roots]].sum())
        return value - sum(solution.multipliers[name] * floor for name, floor in floors.items())

    def reduced_costs(self, coefficients: Floats, solution: MasterSolution) -> Floats:
        """Return the reduced cost of each column that the leaves lack, under the duals."""
        leaves = self.tree.leaves
        values, defaults = self.values(leaves, coefficients), self._defaults[leaves, None]
        is_default = defaults == np.arange(values.shape[1])
        left = (values * is_default).sum(axis=1) + solution.duals[self._bin_rows[leaves]]
        return np.where(is_default | (self._columns[leaves] >= 0), -np.inf, values - left[:, None])

    def lotteries(self, solution: MasterSolution) -> Floats:
        """Return the chance of each cell at each leaf. Bins may have been split since."""
        x = np.append(solution.x, np.zeros(self.master.columns + 1 - len(solution.x)))
        shares, handed, ancestors = x[self._columns], x[self._handovers], self._parents.copy()
        children = np.arange(self.roots, len(shares))
        left = handed[ancestors] - handed - shares.sum(axis=1)
        shares[children, self._defaults[children]] = left[children]
        # A leaf inherits its ancestors' shares. Each step doubles the generations that are summed.
        while len(below := np.flatnonzero(ancestors >= 0)):
            shares[below] += shares[ancestors[below]]
            ancestors[below] = ancestors[ancestors[below]]
        shares[self._handovers >= 0] = 0
        return np.asarray(shares)

    def prices(self, solution: MasterSolution) -> SignalPrices:
        """Return the duals as valid prices."""
        masses, duals = self.layout.scope_masses[:, None, None], solution.duals
        outcomes = -duals[self._outcome_rows] / self._outcome_units[:, None]
        faces = np.maximum(-duals[self._face_rows], 0) / (masses * self._face_units)
        return SignalPrices(outcomes, faces, solution.multipliers).levelled(self.layout)

    def lagrangian(self, prices: SignalPrices, objective: Weights) -> Floats:
        """Return the Lagrangian's coefficient for each group, cell and feature."""
        layout, coefficients = self.layout, self.weighted(objective, prices.multipliers)
        coefficients[..., : layout.outcomes] += prices.outcomes[layout.scope_of_group]
        return coefficients

    def budget_cost(self, prices: SignalPrices, objective: Weights) -> float:
        """Return the part of the bound that does not depend on the cases."""
        layout = self.layout
        if layout.maximum_norm:
            return 0.0
        # A weight on a budget's name is a price on error that buys no budget.
        costs = layout.scope_masses * prices.slopes.max(axis=1)
        for scope, name in layout.budget_names.items():
            costs[scope] -= objective.get(name, 0) / self.budget_unit
        return float(np.maximum(costs, 0) @ layout.eps)

    def certificate(self, prices: SignalPrices, payoff_scale: float) -> CaseCertificate:
        """Return the prices in the user's units."""
        rows = np.array([prices.multipliers[name] / unit for name, unit in self._row_units.items()])
        budgets = np.where(self.layout.maximum_norm, 0, prices.slopes.max(axis=1))
        parts = prices.outcomes, prices.faces, budgets, rows
        outcomes, faces, budgets, rows = (frozen(self.scale.size * part) for part in parts)
        return CaseCertificate(outcomes, faces, budgets, rows, payoff_scale)
